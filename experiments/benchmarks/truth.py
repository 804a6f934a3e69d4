"""What a config's tables should hold, by the tests' mpmath oracles and Gauss quadrature."""

import itertools
from functools import cache

import mpmath as mp

import oracle
from expression.oracle import Outside
from expression.oracle import oracle as read_expression

STEPS = ("gap_truncation", "gap_sampling", "gap_noise", "gap_objective")
NODES = {1: (40, 61), 2: (14, 19), 3: (7, 9)}
"""In each variable, for the coarse and the fine answer, by the number of variables."""

Columns = dict[str, list[mp.mpf]]
Point = tuple[mp.mpf, ...]


@cache
def gauss(count: int, kind: str, alpha: float = 0, beta: float = 0) -> list[tuple[mp.mpf, mp.mpf]]:
    with mp.workdps(130):
        return list(zip(*mp.gauss_quadrature(count, kind, mp.mpf(alpha), mp.mpf(beta)), strict=True))


def rule(keys: dict, center: mp.mpf, count: int) -> list[tuple[mp.mpf, mp.mpf]]:
    """One variable's distribution as offsets from the center, with weights in proportion."""
    name, value = keys["distribution"], {key: mp.mpf(str(keys[key])) for key in keys if key != "distribution"}
    if name == "normal":
        return [(mp.sqrt(2) * value["std"] * x, w) for x, w in gauss(count, "hermite")]
    if name == "half_normal":
        reach = mp.sqrt(count)
        nodes = [(reach * (1 + x), w) for x, w in gauss(count, "legendre")]
        return [(value["std"] * x, w * mp.npdf(x)) for x, w in nodes]
    if name in ("exponential", "laplace"):
        sides = (1, -1) if name == "laplace" else (1,)
        return [(side * value["scale"] * x, w) for side in sides for x, w in gauss(count, "laguerre")]
    if name == "beta":
        nodes = gauss(count, "jacobi", keys["b"] - 1, keys["a"] - 1)
    else:
        nodes = gauss(count, "chebyshev1" if name == "chebyshev" else "legendre")
    return [(value["low"] - center + (value["high"] - value["low"]) * (1 + x) / 2, w) for x, w in nodes]


def error_range(keys: dict, center: mp.mpf) -> list[mp.mpf]:
    """The offsets between which `max_error` is taken."""
    if "high" in keys:
        return [mp.mpf(str(keys[end])) - center for end in ("low", "high")]
    quantile = {
        "normal": lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
        "half_normal": lambda p: mp.sqrt(2) * mp.erfinv(p),
        "exponential": lambda p: -mp.log(1 - p),
        "laplace": lambda p: mp.sign(0.5 - p) * mp.log(1 - abs(2 * p - 1)),
    }[keys["distribution"]]
    return [keys.get("std", keys.get("scale")) * quantile(mp.mpf(p)) for p in ("0.0005", "0.9995")]


def mean(vectors: list[list[mp.mpf]]) -> list[mp.mpf]:
    return [mp.fsum(values) / len(vectors) for values in zip(*vectors, strict=True)]


def pooled(values: list[mp.mpf]) -> mp.mpf:
    return mp.sqrt(mp.fdot(values, values) / len(values))


class Truth:
    """One config at the working precision; `level` is 0 for the coarse answer and 1 for the fine one."""

    def __init__(self, config: dict, powers: list[tuple[int, ...]], level: int) -> None:
        self.config, self.powers, self.level = config, powers, level
        self.variables = config["sampling"]["variables"]
        self.center = mp.mpf(str(config["center"]))
        function = read_expression(config["target"], tuple(self.variables))
        self.target = lambda *offsets: function(*(self.center + offset for offset in offsets))

    def columns(self) -> Columns:
        """Those that the oracle can establish, each with a value for each term or one for the fit."""
        found, fits = self.samples() if self.config["sampling"]["n"] != "inf" else ({}, [])
        for part in (self.taylor, lambda: self.distribution(fits)):
            try:
                found |= part()
            except (Outside, ZeroDivisionError):
                continue
        if not fits and "limit" in found:
            found |= dict.fromkeys(("sample", "labels", "fitted"), found["limit"])
        if "fitted" in found and len(self.variables) == 1 and len(fits) < 2:
            found |= self.max_error(found["fitted"])
        chain = ("taylor", "limit", "sample", "labels", "fitted")
        for name, (start, end) in [*zip(STEPS, itertools.pairwise(chain), strict=True), ("gap", ("taylor", "fitted"))]:
            if start in found and end in found:
                found[name] = [b - a for a, b in zip(found[start], found[end], strict=True)]
        return found

    def taylor(self) -> Columns:
        origin = [mp.mpf(0)] * len(self.variables)
        self.target(*origin)
        if len(origin) == 1:
            series = mp.taylor(self.target, 0, self.powers[-1][0], chop=False)
            return {"taylor": [series[power] for (power,) in self.powers]}
        return {"taylor": [mp.diff(self.target, origin, k) / mp.fprod(map(mp.factorial, k)) for k in self.powers]}

    def design(self, points: list[Point]) -> list[list[mp.mpf]]:
        return [[mp.fprod(map(pow, point, powers)) for point in points] for powers in self.powers]

    def samples(self) -> tuple[Columns, list[list[mp.mpf]]]:
        """The columns that come from the drawn points, and each repeat's fit."""
        noise, ridge = (mp.mpf(str(self.config.get(key, 0))) for key in ("noise", "ridge"))
        rows = []
        for repeat in range(self.config.get("repeats", 1)):
            _, offsets, unit = oracle.drawn(self.config, repeat)
            points = [tuple(map(mp.mpf, point)) for point in offsets.T.tolist()]
            design, exact = self.design(points), [self.target(*point) for point in points]
            labels = [value + noise * z for value, z in zip(exact, unit.tolist(), strict=True)]
            (sample, noisy), _ = oracle.solve(design, [exact, labels])
            penalty = [ridge * any(powers) for powers in self.powers]
            (fitted,), inverse = oracle.solve(design, [labels], penalty=penalty)
            influence = (inverse * mp.matrix(design)).tolist()
            errors = [noise * mp.norm(row) for row in influence]
            rows.append((sample, noisy, fitted, errors, pooled(residuals(fitted, design, labels))))
        samples, noisy, fits, errors, train = map(list, zip(*rows, strict=True))
        found = {"sample": mean(samples), "labels": mean(noisy), "fitted": mean(fits), "train_rms": [pooled(train)]}
        return found | {"std_error": [pooled(each) for each in zip(*errors, strict=True)]}, fits

    def distribution(self, fits: list[list[mp.mpf]]) -> Columns:
        count = NODES[len(self.variables)][self.level]
        rules = [rule(keys, self.center, count) for keys in self.variables.values()]
        nodes = [tuple(zip(*node, strict=True)) for node in itertools.product(*rules)]
        points, weights = [point for point, _ in nodes], [mp.fprod(shares) for _, shares in nodes]
        design, values = self.design(points), [self.target(*point) for point in points]
        (limit,), _ = oracle.solve(design, [values], weights)
        squares = [mp.fdot(weights, [r * r for r in residuals(fit, design, values)]) for fit in fits or [limit]]
        return {"limit": limit, "true_rms": [mp.sqrt(mp.fsum(squares) / len(squares) / mp.fsum(weights))]}

    def max_error(self, fitted: list[mp.mpf]) -> Columns:
        """A scan, and closer scans about its highest point."""

        def error(x: mp.mpf) -> mp.mpf:
            return abs(self.target(x) - mp.fdot(fitted, [x**power for (power,) in self.powers]))

        low, high = error_range(*self.variables.values(), self.center)
        try:
            for count in ((150, 311)[self.level], *[9] * (6 + 4 * self.level)):
                scan = mp.linspace(low, high, count)
                peak, at = max((error(x), at) for at, x in enumerate(scan))
                low, high = scan[max(at - 1, 0)], scan[min(at + 1, count - 1)]
        except Outside:
            return {}
        return {"max_error": [peak]}


def residuals(fitted: list[mp.mpf], design: list[list[mp.mpf]], labels: list[mp.mpf]) -> list[mp.mpf]:
    return [y - mp.fdot(fitted, row) for y, row in zip(labels, zip(*design, strict=True), strict=True)]
