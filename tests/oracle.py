"""Least squares in mpmath, sharing no code with the package but the points that it drew."""

import re

import mpmath as mp
import numpy as np

from taylorfit.config.load import load_experiment
from taylorfit.data.measure import Draw
from taylorfit.data.samples import DrawnSample

NAMES = {
    **{
        name: getattr(mp, name)
        for name in [
            "exp",
            "expm1",
            "log",
            "log1p",
            "sqrt",
            "sin",
            "cos",
            "tan",
            "atan",
            "sinh",
            "cosh",
            "tanh",
            "asinh",
            "erf",
        ]
    },
    "gamma": mp.gamma,
    "abs": abs,
    "max": max,
    "pi": mp.pi,
    "relu": lambda x: max(x, 0),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "gelu": lambda x: x * mp.erfc(-x / mp.sqrt(2)) / 2,
    "mpf": mp.mpf,
}


def function(text, names=("x",)):
    """The tests' own expressions as mpmath functions, with exact decimals."""
    exact = re.sub(r"(?<![\w.])(\d+\.?\d*(?:e-?\d+)?)", r"mpf('\1')", text).replace("^", "**")
    return eval(f"lambda {', '.join(names)}: {exact}", dict(NAMES))


def drawn(config, repeat=0):
    """The cell, its offsets of shape (variables, n), and its unit noise."""
    cell = load_experiment(config).cells[0]
    return cell, *draw_of(cell, repeat)


def draw_of(cell, repeat):
    blocks = list(DrawnSample(cell.source, [Draw(cell.seed, repeat)], True).blocks())
    return np.hstack([own.points[:, 0] for own in blocks]), np.hstack([own.given["noise"][0] for own in blocks])


def solve(columns, labels, weights=None, penalty=None):
    """The weighted least-squares coefficients for each list of labels, and the inverse Gram matrix."""
    weighted = columns if weights is None else [[a * w for a, w in zip(c, weights, strict=True)] for c in columns]
    count = len(columns)
    gram = mp.matrix(count)
    for i in range(count):
        for j in range(i + 1):
            gram[i, j] = gram[j, i] = mp.fdot(weighted[i], columns[j])
        gram[i, i] += penalty[i] if penalty else 0
    inverse = invert(gram)
    return [list(inverse * mp.matrix([mp.fdot(column, y) for column in weighted])) for y in labels], inverse


def ridge_covariance(penalised, plain):
    """At unit noise, from the inverse Gram matrices with the penalty and without."""
    return penalised * invert(plain) * penalised


def invert(gram):
    scale = mp.diag([1 / mp.sqrt(gram[i, i]) for i in range(gram.rows)])
    return scale * (scale * gram * scale) ** -1 * scale


def fit(config, repeat=0):
    """S, D, O, the standard errors and the residual's RMS for a config's sample, at the current precision."""
    cell, offsets, noise = drawn(config, repeat)
    points = [[mp.mpf(value) for value in row] for row in offsets.T.tolist()]
    target, center = function(config["target"], cell.variables), mp.mpf(str(config.get("center", 0)))
    exact = [target(*(center + value for value in point)) for point in points]
    labels = [value + mp.mpf(repr(cell.noise)) * z for value, z in zip(exact, noise.tolist(), strict=True)]
    columns = [
        [mp.fprod(x**k for x, k in zip(point, powers, strict=True)) for point in points] for powers in cell.terms.powers
    ]
    (sample, noisy), inverse = solve(columns, [exact, labels])
    best, covariance = noisy, inverse
    if cell.ridge:
        penalty = [mp.mpf(repr(cell.ridge)) * any(powers) for powers in cell.terms.powers]
        (best,), penalised = solve(columns, [labels], penalty=penalty)
        covariance = ridge_covariance(penalised, inverse)
    residuals = [y - mp.fdot(best, row) for y, row in zip(labels, zip(*columns, strict=True), strict=True)]
    square = mp.fdot(residuals, residuals)
    return {
        "sample": sample,
        "labels": noisy,
        "optimum": best,
        "std_error": [cell.noise * mp.sqrt(covariance[i, i]) for i in range(len(columns))],
        "train_rms": mp.sqrt(square / len(points)),
        # What the residual could move each coefficient by, against which a zero's digits are counted.
        "zero_scale": [mp.sqrt(square * inverse[i, i]) for i in range(len(columns))],
    }


def limit(text, density, cuts, orders):
    """L and its RMS error under a density, by mpmath's quadrature between the cuts."""
    target = function(text)

    def mean(integrand):
        return mp.quad(lambda x: integrand(x) * density(x), cuts)

    moments = {k: mean(lambda x, k=k: x**k) for k in {i + j for i in orders for j in orders} | {0}}
    products = mp.matrix([mean(lambda x, k=k: target(x) * x**k) for k in orders])
    found = list(invert(mp.matrix([[moments[i + j] for j in orders] for i in orders])) * products)
    square = mean(lambda x: (target(x) - mp.fsum(c * x**k for c, k in zip(found, orders, strict=True))) ** 2)
    return found, mp.sqrt(square / moments[0])


def floats(values):
    return np.array([float(value) for value in values])


def correct_digits(found, exact, negligible=0):
    """For each value; 17 where it is the nearest float64 to the exact one, and 0 where it is missing.

    A reported zero has no right digit, unless the exact value is at most `negligible`: one bound, or one for each
    value. An exact zero can come out of the oracle as a tiny number.
    """

    def digits(value, true, bound):
        if value == float(true) or (value == 0 and abs(true) <= bound):
            return 17
        if value == 0 or not np.isfinite(value):
            return 0
        return float(-mp.log10(abs(value - true) / abs(value)))

    bounds = np.broadcast_to(negligible, len(found))
    return np.array([digits(*each) for each in zip(found, exact, bounds, strict=True)])
