"""Every numeric column of `coefficients` and `fits`, against its definition worked out in mpmath."""

import mpmath as mp
import numpy as np
import pytest

import oracle
import taylorfit

STEPS = ("gap_truncation", "gap_sampling", "gap_noise", "gap_objective", "gap_solver")
CENTER, RIDGE, RATE, COUNT = 0.5, 0.25, 0.125, 6
START = [1, -1, 0.5, 2]
GD = {"name": "gd", "learning_rate": RATE, "steps": COUNT, "init": START}
# Every Taylor coefficient is negative, so that a lost sign or absolute value shows.
MODEL = {"target": "-exp(x)", "center": CENTER, "degree": 3, "ridge": RIDGE}
WINDOW = {"low": -0.5, "high": 2}
ENDS = [-1, 1.5]
"""The window, as offsets from the center."""


@pytest.fixture(autouse=True)
def _high_precision():
    with mp.workdps(40):
        yield


def target(offset):
    return -mp.exp(CENTER + mp.mpf(offset))


def taylor():
    return np.array([target(0) / mp.factorial(k) for k in range(4)])


def value(polynomial, offset):
    return mp.fsum(c * mp.mpf(offset) ** k for k, c in enumerate(polynomial))


def rms(values, weights=None):
    return mp.sqrt(np.average(np.array(values) ** 2, axis=0, weights=weights))


def true_rms(polynomial):
    return mp.sqrt(mp.quad(lambda u: (value(polynomial, u) - target(u)) ** 2, ENDS) / (ENDS[1] - ENDS[0]))


def max_error(polynomial, low, high):
    """The error peaks at an end or where its slope vanishes."""

    def slope(u):
        return value([k * c for k, c in enumerate(polynomial)][1:], u) - target(u)

    grid = mp.linspace(low, high, 60)
    turns = [pair for pair in zip(grid, grid[1:], strict=False) if slope(pair[0]) * slope(pair[1]) < 0]
    peaks = [low, high, *(mp.findroot(slope, pair, solver="anderson") for pair in turns)]
    return max(abs(value(polynomial, u) - target(u)) for u in peaks)


def limit():
    return np.array(oracle.limit(f"-exp({CENTER} + x)", lambda u: 1, ENDS, range(4))[0])


class Points:
    """S, D, O and F on points with labels, and the columns that follow from them."""

    def __init__(self, offsets, labels, optimizer, sigma=None):
        self.offsets, self.labels, self.n = offsets, np.array(labels), len(offsets)
        self.weights = np.array([mp.mpf(1)] * self.n if sigma is None else [s**-2 for s in sigma])
        self.powers = np.array([[u**k for u in offsets] for k in range(4)])
        self.exact, penalty = np.array(list(map(target, offsets))), [0, RIDGE, RIDGE, RIDGE]
        plain, inverse = oracle.solve(self.powers, [self.exact, labels], self.weights)
        (optimum,), penalised = oracle.solve(self.powers, [labels], self.weights, penalty)
        self.spread = np.array([mp.sqrt(oracle.ridge_covariance(penalised, inverse)[k, k]) for k in range(4)])
        self.hessian = 2 * ((self.powers * self.weights) @ self.powers.T + np.diag(penalty)) / self.weights.sum()
        fitted = optimum = np.array(optimum)
        if optimizer == GD:
            fitted = np.array(START)
            for _ in range(COUNT):
                fitted = fitted - RATE * self.hessian @ (fitted - optimum)
        self.fitted, self.chain = fitted, [*map(np.array, plain), optimum, fitted]

    def distance(self, polynomial, values):
        return rms(polynomial @ self.powers - values, self.weights)

    def descent_columns(self):
        least, *_, most = mp.eigsy(mp.matrix(self.hessian.tolist()), eigvals_only=True)
        optimum = self.chain[-2]
        loss = self.distance(optimum, self.labels) ** 2 + RIDGE * (optimum[1:] ** 2).sum() / self.weights.sum()
        curvatures = {"condition": most / least, "stable_rate": 2 / most}
        return {"steps": COUNT, "learning_rate": RATE, "least_loss": loss} | curvatures


def drawn(config, repeat=0):
    _, (offsets,), noise = oracle.drawn(config, repeat)
    labels = [target(u) + config["noise"] * mp.mpf(z) for u, z in zip(offsets.tolist(), noise.tolist(), strict=True)]
    return Points(list(map(mp.mpf, offsets.tolist())), labels, config["optimizer"])


def chebyshev(polynomial, ends):
    """By discrete orthogonality at four Chebyshev nodes."""
    angles = [mp.pi * (k + 0.5) / 4 for k in range(4)]
    values = [value(polynomial, (ends[0] + ends[1] + (ends[1] - ends[0]) * mp.cos(angle)) / 2) for angle in angles]
    return [mp.fdot(values, [mp.cos(k * angle) for angle in angles]) / (2 if k else 4) for k in range(4)]


def range_columns(ends=ENDS):
    return {"low": CENTER + ends[0], "high": CENTER + ends[1]}


def chain_columns(*chain, ends=ENDS):
    """From L, S, D, O and F."""
    first, fitted = taylor(), chain[-1]
    return dict(zip(STEPS, np.diff([first, *chain], axis=0), strict=True)) | {
        "order": range(4),
        "fitted": fitted,
        "taylor": first,
        "limit": chain[0],
        "gap": fitted - first,
        "relative_gap": (fitted - first) / abs(first),
        "derivative": fitted * [1, 1, 2, 6],
        "chebyshev": chebyshev(fitted, ends),
    }


def check(table, expected, unchecked=()):
    """A column with numbers must be expected, so that a new one cannot go untested."""
    filled = {name for name, column in table.columns.items() if column.dtype != object and np.isfinite(column).any()}
    assert filled - {"seconds", "digits", "gap_digits", *unchecked} == set(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], oracle.floats(np.ravel(values)), rtol=1e-10, err_msg=name)


def check_digits(table, expected):
    for digits, names in (("digits", ("fitted", "taylor", "limit")), ("gap_digits", ("gap",))):
        assert ((table[digits] >= 10) & (table[digits] <= 15)).all()
        for name in names:
            assert (oracle.correct_digits(table[name], expected[name]) >= table[digits]).all(), name


@pytest.mark.parametrize("optimizer", ["closed_form", GD], ids=["closed_form", "gd"])
def test_a_noisy_sample(optimizer):
    config = MODEL | {"sampling": WINDOW | {"n": 25}, "noise": 0.125, "optimizer": optimizer}
    result, points = taylorfit.run(config), drawn(config)
    coefficients = chain_columns(limit(), *points.chain) | {"std_error": 0.125 * points.spread}
    fits = range_columns() | {
        "degree": 3,
        "n": 25,
        "train_rms": points.distance(points.fitted, points.labels),
        "true_rms": true_rms(points.fitted),
        "taylor_rms": true_rms(taylor()),
        "max_error": max_error(points.fitted, *ENDS),
    }
    if optimizer == GD:
        coefficients["initial"] = START
        del coefficients["std_error"]  # a descent that stopped short is not least squares
        fits |= points.descent_columns()
    else:
        check_digits(result.coefficients, coefficients)
    check(result.coefficients, coefficients)
    check(result.fits, fits)


def test_infinitely_many_points():
    result = taylorfit.run(MODEL | {"ridge": 0, "noise": 0.125, "sampling": WINDOW | {"n": "inf"}})
    best = limit()
    coefficients = chain_columns(*[best] * 5) | {"std_error": [0] * 4}
    check(result.coefficients, coefficients)
    check_digits(result.coefficients, coefficients)
    errors = {"true_rms": true_rms(best), "taylor_rms": true_rms(taylor()), "max_error": max_error(best, *ENDS)}
    check(result.fits, errors | range_columns() | {"degree": 3, "train_rms": mp.hypot(errors["true_rms"], 0.125)})


@pytest.mark.parametrize("optimizer", ["closed_form", GD], ids=["closed_form", "gd"])
def test_repeats(optimizer):
    config = MODEL | {"sampling": WINDOW | {"n": 25}, "noise": 0.125, "optimizer": optimizer, "repeats": 5}
    result, samples = taylorfit.run(config), [drawn(config, repeat) for repeat in range(5)]
    fitted = np.array([points.fitted for points in samples], dtype=float)
    coefficients = chain_columns(limit(), *np.mean([points.chain for points in samples], axis=0)) | {
        "std_error": [0.125 * rms([points.spread[k] for points in samples]) for k in range(4)],
        "std": fitted.std(axis=0, ddof=1),
        "rmse": [rms(errors) for errors in (fitted - taylor()).T],
        "q025": np.quantile(fitted, 0.025, axis=0),
        "q975": np.quantile(fitted, 0.975, axis=0),
    }
    fits = range_columns() | {
        "degree": 3,
        "n": 25,
        "train_rms": rms([points.distance(points.fitted, points.labels) for points in samples]),
        "true_rms": rms([true_rms(points.fitted) for points in samples]),
        "taylor_rms": true_rms(taylor()),
        "repeats_ok": 5,
        "bias_rms": true_rms(fitted.mean(axis=0)),
    }
    fits["spread_rms"] = mp.sqrt(fits["true_rms"] ** 2 - fits["bias_rms"] ** 2)
    if optimizer == GD:
        each = [points.descent_columns() for points in samples]
        coefficients["initial"] = START
        del coefficients["std_error"]  # a descent that stopped short is not least squares
        fits |= each[0] | {
            "repeats_ok": 0,
            "least_loss": sorted(own["least_loss"] for own in each)[2],
            "condition": max(own["condition"] for own in each),
            "stable_rate": min(own["stable_rate"] for own in each),
        }
    check(result.coefficients, coefficients)
    check(result.fits, fits)


def write(path, *columns):
    path.write_text("x,y,s\n" + "".join(",".join(row) + "\n" for row in zip(*columns, strict=True)))
    return {"file": path, "x": "x", "y": "y"}


@pytest.mark.parametrize("optimizer", ["closed_form", GD], ids=["closed_form", "gd"])
@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "sigma"])
def test_a_data_file(tmp_path, weighted, optimizer):
    rng, n = np.random.default_rng(0), 30
    x, sigma = rng.uniform(-0.5, 2, n), rng.uniform(0.05, 0.3, n)
    texts = [[f"{cell:.3f}" for cell in column] for column in (x, sigma * rng.normal(size=n) - np.exp(x), sigma)]
    data = write(tmp_path / "d.csv", *texts) | ({"sigma": "s"} if weighted else {})
    result = taylorfit.run(MODEL | {"data": data, "optimizer": optimizer})

    x, y, sigma = np.array([list(map(mp.mpf, column)) for column in texts])
    points = Points(x - CENTER, y, optimizer, sigma if weighted else None)
    train, per_freedom = points.distance(points.fitted, y), mp.sqrt(mp.mpf(n) / (n - 4))
    scale = 1 if weighted else points.distance(points.chain[1], y) * per_freedom
    ends = min(points.offsets), max(points.offsets)
    coefficients = chain_columns(points.chain[0], *points.chain, ends=ends) | {"std_error": points.spread * scale}
    fits = range_columns(ends) | {
        "degree": 3,
        "n": n,
        "train_rms": train,
        "true_rms": points.distance(points.fitted, points.exact),
        "taylor_rms": points.distance(taylor(), points.exact),
        "max_error": max_error(points.fitted, min(points.offsets), max(points.offsets)),
        "residual_std": train * per_freedom,
        "r_squared": 1 - (train / rms(y - np.average(y, weights=points.weights), points.weights)) ** 2,
    }
    if weighted:
        fits["chi_squared"] = mp.fsum(((points.fitted @ points.powers - y) / sigma) ** 2) / (n - 4)
    if optimizer == GD:
        coefficients["initial"] = START
        del coefficients["std_error"]  # a descent that stopped short is not least squares
        fits |= points.descent_columns()
    else:
        check_digits(result.coefficients, coefficients)
    check(result.coefficients, coefficients, unchecked=("estimate", "ci_low", "ci_high"))
    check(result.fits, fits, unchecked=["cv_rms"])  # tests/study/test_validation.py has it


def test_intervals_close_in_on_taylor_without_noise(tmp_path):
    """No formula gives their ends, but on exact labels both must be Taylor's coefficient to many digits."""
    x = [k / 40 for k in range(-20, 61)]
    data = write(tmp_path / "d.csv", map(repr, x), (repr(float(-mp.exp(value))) for value in x), "1" * len(x))
    table, exact = (
        taylorfit.run({"data": data, "center": CENTER, "degree": 2}).coefficients,
        oracle.floats(taylor())[:3],
    )
    assert ((table["ci_low"] <= exact) & (exact <= table["ci_high"])).all()
    np.testing.assert_allclose([table["ci_low"], table["ci_high"]], [exact, exact], rtol=1e-7)


def test_degree_auto_states_the_window_that_it_fitted(tmp_path):
    x = np.arange(-150, 201) / 50
    y = np.abs(x - 2) + np.exp(-(x**2)) + 0.001 * np.random.default_rng(0).normal(size=len(x))
    data = write(tmp_path / "d.csv", map(repr, x.tolist()), map(repr, y.tolist()), "1" * len(x))
    result = taylorfit.run({"data": data, "center": CENTER, "degree": "auto"})
    (row,) = result.fits
    assert row["low"] in x and row["high"] in x and x[0] < row["low"] < CENTER < row["high"] < 2
    inside = (row["low"] <= x) & (x <= row["high"])
    powers = [[(mp.mpf(repr(u)) - CENTER) ** k for u in x[inside].tolist()] for k in range(row["degree"] + 1)]
    (best,), _ = oracle.solve(powers, [[mp.mpf(repr(label)) for label in y[inside].tolist()]])
    assert row["n"] == inside.sum()
    assert oracle.correct_digits(result.coefficients["fitted"], best).min() >= 13


def test_another_loss():
    """The constant of least absolute error is the median, and that of least maximum error the midrange."""
    config = {"target": "exp(x)", "degree": 0, "sampling": {"distribution": "grid", "n": 5}}
    result = taylorfit.run(config | {"sweep": {"loss": ["absolute", "max"]}})
    mean = float(mp.fsum(mp.exp(mp.mpf(k) / 2) for k in range(-2, 3)) / 5)
    np.testing.assert_allclose(result.coefficients["gap_objective"], [1 - mean, np.cosh(1) - mean], rtol=1e-10)
    assert result.fits.values("train_max") == [None, pytest.approx(np.sinh(1), rel=1e-10)]
