"""The right answers, on each side's own points, and how many digits of them a side has.

A reference takes a cell, one repeat's points and unit noise (None for `n: inf`), and the answer to be judged.
"""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from types import SimpleNamespace

import mpmath as mp
import numpy as np
from flint import arb, arb_mat, ctx, fmpq
from peers import descents, problems

import oracle
from taylorfit.config.load import load_experiment

CELLS = 4
"""How many cells of a sweep are checked, from first to last."""
OUTRIGHT = 250_000
"""The most entries in the design matrices of a cell that is solved in balls unasked."""
BLOCK = 20_000

Draw = tuple[np.ndarray, np.ndarray | float]
Draws = Callable[[dict], Iterable[Draw]]


def own_draws(cell: dict) -> Iterable[Draw]:
    own = load_experiment(cell).cells[0]
    return (oracle.draw_of(own, repeat) for repeat in range(cell.get("repeats", 1)))


def file_rows(count: int) -> np.ndarray:
    """x and y of the data files, in millionths: exp(x) with noise."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, count)
    return np.rint(1e6 * np.array([x, np.exp(x) + rng.normal(0, 0.01, count)]))


def _precision(terms: int) -> int:
    """Decimal digits: the normal equations lose about three for each degree."""
    return 40 + 3 * min(terms, 50)


def count_digits(name: str, config: dict, answer: problems.Answer, draws: Draws) -> float:
    """In the worst value of the cells checked."""
    # Advice is one answer for the whole sweep, and draws its own points.
    base, sweep = (config, {}) if name == "advice" else problems.split(config)
    is_drawn = name != "advice" and ("data" in base or base.get("sampling", {}).get("n", "inf") != "inf")
    cells, errors = problems.settings(sweep), []
    for at in {round(place) for place in np.linspace(0, len(cells) - 1, CELLS)}:
        cell, found = problems.with_keys(base, cells[at]), np.array(answer[at], dtype=float)
        with mp.workdps(_precision(len(found))), ctx.workprec(mp.mp.prec):
            exact = np.mean([globals()[name](cell, draw, found) for draw in (draws(cell) if is_drawn else [None])], 0)
        errors.append(np.max(np.abs(found / exact - 1)))
    worst = np.max(errors)
    return round(-math.log10(max(worst, 1e-16)), 1) if worst < 1 else 0.0


def _long(cell: dict, draw: Draw, rows: slice = slice(None)) -> problems.Sample:
    """Points and labels in long double."""
    x, extra = draw[0][:, rows].astype(np.longdouble), np.broadcast_to(draw[1], draw[0].shape[1])[rows]
    if "data" in cell:
        return x / 10**6, extra.astype(np.longdouble) / 10**6
    target = problems.function(cell["target"], list(problems.variables(cell)))
    return x, target(*x) + np.longdouble(str(cell.get("noise", 0))) * extra


def _ball(value: mp.mpf | np.longdouble) -> arb:
    ratio = Fraction(*(mp.libmp.to_rational(value._mpf_) if isinstance(value, mp.mpf) else value.as_integer_ratio()))
    return arb(fmpq(int(ratio.numerator), int(ratio.denominator)))


_balls = np.frompyfunc(_ball, 1, 1)


def _solve(blocks: Iterable[tuple[np.ndarray, np.ndarray]], ridge: float = 0) -> list[float]:
    """From blocks of the design matrix and the labels."""
    gram = products = 0
    for matrix, labels in blocks:
        rows = arb_mat(matrix.tolist())
        columns = rows.transpose()
        gram, products = columns * rows + gram, columns * arb_mat(labels[:, None].tolist()) + products
    for k in range(1, gram.nrows()):
        gram[k, k] += arb(str(ridge))
    return [float(value) for value in gram.solve(products).entries()]


def least_squares(cell: dict, draw: Draw, answer: np.ndarray) -> list[float] | np.ndarray:
    x, repeats = draw[0], cell.get("repeats", 1)
    if "data" not in cell and len(x) == 1 and repeats * x.size * len(answer) <= OUTRIGHT:
        return in_balls(cell, draw, answer)
    # A mean is far from each repeat's own fit, which takes a step more.
    return smooth_loss(cell, draw, smooth_loss(cell, draw, answer) if repeats > 1 else answer)


def in_balls(cell: dict, draw: Draw, _answer: np.ndarray) -> list[float]:
    """The normal equations in one variable, for fits that are beyond long double."""
    exactly = np.frompyfunc(arb, 1, 1)
    functions = {name: np.frompyfunc(getattr(arb, name), 1, 1) for name in ("exp", "sin", "log1p", "gamma", "erf")}
    target = problems.function(cell["target"], ["x"], SimpleNamespace(pi=arb.pi(), **functions))

    def block(start: int) -> tuple[np.ndarray, np.ndarray]:
        x, unit = (exactly(values[start : start + BLOCK]) for values in np.broadcast_arrays(draw[0][0], draw[1]))
        values = target(x + arb(str(cell.get("center", 0))))
        return problems.design(x[None], cell["degree"]), values + unit * arb(str(cell.get("noise", 0)))

    return _solve(map(block, range(0, draw[0].size, BLOCK)), cell.get("ridge", 0))


def smooth_loss(cell: dict, draw: Draw, answer: np.ndarray) -> np.ndarray:
    """Newton's step from the answer, with residuals and gradient in long double."""
    delta = cell.get("huber_delta")
    derivatives = {
        "squared": lambda r: (r, np.ones(len(r))),
        "huber": lambda r: (np.clip(r, -delta, delta), np.abs(r) < delta),
        "log(cosh(r))": lambda r: (np.tanh(r), np.cosh(r) ** -2),
    }[cell.get("loss", "squared")]
    hessian = np.diag([0.0] + [cell.get("ridge", 0)] * (len(answer) - 1))
    gradient = hessian.astype(np.longdouble) @ answer
    for start in range(0, draw[0].shape[1], BLOCK):
        x, y = _long(cell, draw, slice(start, start + BLOCK))
        matrix = problems.design(x, cell["degree"])
        slope, curvature = derivatives(matrix @ answer - y)
        gradient += slope @ matrix
        matrix = matrix.astype(float)
        hessian += matrix.T * curvature.astype(float) @ matrix
    return answer - np.linalg.solve(hessian, gradient.astype(float))


def absolute(cell: dict, draw: Draw, answer: np.ndarray) -> list[float]:
    """The polynomial through the points nearest the answer, if its multipliers prove it optimal."""
    x, y = _long(cell, draw)
    matrix = problems.design(x, cell["degree"])
    residuals = matrix @ answer - y
    through, others = np.split(np.argsort(np.abs(residuals)), [len(answer)])
    pull = np.sign(residuals[others]) @ matrix[others]
    if np.abs(np.linalg.solve(matrix[through].T.astype(float), pull.astype(float))).max() > 1:
        return [math.nan] * len(answer)
    return _solve([(_balls(matrix[through]), _balls(y[through]))])


def minimax(cell: dict, draw: Draw | None, answer: np.ndarray) -> list[float]:
    """Remez's exchange, on the sample or on the interval. The error must have just the peaks that it needs."""
    target, size = oracle.function(cell["target"]), len(answer)
    if draw is None:
        ends = [cell["sampling"][end] for end in ("low", "high")]
        grid = np.interp(np.cos(np.linspace(np.pi, 0, 600)), (-1, 1), ends)
    else:
        grid = np.sort(draw[0][0])
    points = [mp.mpf(x) for x in grid.tolist()]
    labels = list(map(target, points))
    peaks = [points[round((len(points) - 1) * k / size)] for k in range(size + 1)]
    for _ in range(8):
        levelled = [[x**k for k in range(size)] + [(-1) ** at] for at, x in enumerate(peaks)]
        found = list(mp.lu_solve(levelled, list(map(target, peaks))))[:-1]

        def polynomial(x: mp.mpf, found: list[mp.mpf] = found) -> mp.mpf:
            return mp.fdot(found, [x**k for k in range(size)])

        errors = oracle.floats([y - polynomial(x) for x, y in zip(points, labels, strict=True)])
        arcs = np.split(np.arange(len(errors)), 1 + np.flatnonzero(np.diff(np.sign(errors))))
        peaks = [points[arc[np.abs(errors[arc]).argmax()]] for arc in arcs]
        if draw is None:
            peaks[1:-1] = [_stationary(lambda t: target(t) - polynomial(t), x) for x in peaks[1:-1]]
    return list(oracle.floats(found))


def _stationary(function: Callable, near: mp.mpf) -> mp.mpf:
    return mp.findroot(lambda x: mp.diff(function, x), near, solver="newton", verify=False, maxsteps=4)


def limit(cell: dict, _draw: None, _answer: np.ndarray) -> np.ndarray:
    keys, orders = cell["sampling"], range(cell["degree"] + 1)
    if "std" in keys:
        with mp.workdps(30):
            cuts = [keys["std"] * k for k in (-14, -3, 0, 3, 14)]
            return oracle.floats(oracle.limit(cell["target"], lambda x: mp.npdf(x, 0, keys["std"]), cuts, orders)[0])
    return oracle.floats(oracle.limit(cell["target"], lambda _: 1, [keys["low"], 0, keys["high"]], orders)[0])


def exp_of_sum(cell: dict, _draw: None, _answer: np.ndarray) -> np.ndarray:
    """The limit of exp(x + y + …) under normals, from its Hermite series."""
    count, degree = len(problems.variables(cell)), cell["degree"]
    half = count * cell["sampling"]["std"] ** 2 / 2
    powers = np.rint(np.log2([problems.design(1 + row[:, None], degree)[0] for row in np.eye(count)])).astype(int).T
    sums = [sum((-half) ** j / math.factorial(j) for j in range((degree - sum(k)) // 2 + 1)) for k in powers]
    return math.exp(half) * np.array(sums) / [math.prod(map(math.factorial, k)) for k in powers]


def iterate(cell: dict, draw: Draw, _answer: np.ndarray) -> np.ndarray:
    """The rule's own last step, in long double."""
    hessian, pull = descents.quadratic(*_long(cell, draw), cell["degree"])
    return descents.last(descents.textbook(lambda c: hessian @ c - pull, 0 * pull, cell["optimizer"]))


def fit_table(cell: dict, draw: Draw, answer: np.ndarray) -> list[float]:
    """The last step's first-order and second-order terms."""
    hessian, pull = descents.quadratic(*_long(cell, draw), cell["degree"])
    before = problems.with_keys(cell, {"optimizer.steps": cell["optimizer"]["steps"] - 1})
    g = hessian @ iterate(before, draw, answer) - pull
    d = -cell["optimizer"]["learning_rate"] * g
    return [g @ d, d @ hessian @ d / 2]


def free_table(cell: dict, _draw: None, _answer: np.ndarray) -> np.ndarray:
    objective = oracle.function(cell["objective"], list(cell["start"]))
    theta = np.array([mp.mpf(str(value)) for value in cell["start"].values()])
    d, axes = 0 * theta, np.eye(len(theta), dtype=int).tolist()
    for _ in range(cell["optimizer"]["steps"]):
        theta = theta + d
        d = np.array([-cell["optimizer"]["learning_rate"] * mp.diff(objective, theta, axis) for axis in axes])
    return oracle.floats(mp.taylor(lambda t: objective(*(theta + d * t)), 0, 2, chop=False)[1:])


def series(cell: dict, _draw: None, _answer: np.ndarray) -> np.ndarray:
    """Cauchy's integral by the trapezoidal rule, on a circle well inside the radius of convergence."""
    target, radius, turns = oracle.function(cell["expression"]), mp.mpf(1) / 4, mp.unitroots(128)
    values = [target(cell["center"] + radius * turn) for turn in turns]
    sums = [mp.fdot(values, [(radius * turn) ** -k for turn in turns]) for k in range(cell["order"] + 1)]
    return oracle.floats([total.real / len(turns) for total in sums])


def advice(config: dict, _draw: None, _answer: np.ndarray) -> list[float]:
    """The least RMSE of the slope over a sweep of grids."""
    base, sweep = problems.split(config)
    slope, errors = mp.diff(oracle.function(config["target"]), 0), []
    for keys in problems.settings(sweep):
        fit = oracle.fit(problems.with_keys(base, keys))
        errors.append(mp.hypot(fit["sample"][1] - slope, fit["std_error"][1]))
    return [float(min(errors))]
