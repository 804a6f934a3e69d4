"""Double-double arithmetic on arrays: a number is a float64 and the remainder that rounding took from it."""

import numpy as np
from flint import arb

from taylorfit.polynomial.balls import EPSILON, Balls, Floats, balls, midpoints

Double = tuple[Floats, Floats]

_SPLITTER = 2.0**27 + 1
_TENS = 10.0 ** np.arange(23)
"""The powers of ten that float64 holds exactly."""
GAIN = 2.0**-22
"""Multiples of this below 1 have exact products, and exact sums of up to 512 of those."""


def of_ball(value: arb) -> tuple[float, float]:
    return float(value), float(value - float(value))


def of_balls(values: Balls) -> Double:
    high = midpoints(values)
    return high, midpoints(values - balls(high.ravel()).reshape(high.shape))


def two_sum(a: Floats, b: Floats | float) -> Double:
    """Knuth's."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def halves(a: Floats) -> Double:
    """Two numbers of 26 bits, whose products with others are exact."""
    spread = a * _SPLITTER
    high = spread - (spread - a)
    return high, a - high


def two_product(a: Floats, b: Floats, b_halves: Double) -> Double:
    """Dekker's."""
    (a_high, a_low), (b_high, b_low) = halves(a), b_halves
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def horner(coefficients: list[tuple[float, float]], x: Double) -> Double:
    """A polynomial's values, from its coefficients in ascending order."""
    high, low = (np.full_like(x[0], part) for part in coefficients[-1])
    x_halves = halves(x[0])
    for coefficient, remainder in coefficients[-2::-1]:
        product, lost = two_product(high, x[0], x_halves)
        lost += high * x[1] + low * x[0]
        high, low = two_sum(product, coefficient)
        low += lost + remainder
    return high, low


def row_parts(matrix: Floats) -> Double:
    """Each row cut at `GAIN` of its largest entry, as Ozaki does to make a matrix product's leading part exact."""
    shelf = np.ldexp(1.5 * 2**52 * GAIN, np.frexp(np.abs(matrix).max(axis=-1, keepdims=True))[1])
    high = (matrix + shelf) - shelf
    return high, matrix - high


def times_transposed(left: Double, right: Floats) -> tuple[Floats, Floats]:
    """left · rightᵀ, and a bound on its error before it is rounded."""
    (left_high, left_low), (right_high, right_low) = row_parts(left[0]), row_parts(right)
    left_low = left_low + left[1]
    product = left_high @ right_high.mT + (left_high @ right_low.mT + left_low @ right.mT)
    return product, 4 * EPSILON * (np.abs(left_high) @ np.abs(right_low.mT) + np.abs(left_low) @ np.abs(right.mT))


def chebyshev(x: Floats, middle: float, stretch: float, degree: int) -> Double:
    """T_0 to T_degree at (x − middle) · stretch, along a new first axis: multiples of `GAIN`, and what they lack."""
    fraction, power = np.frexp(stretch)
    offset, lost = (np.ldexp(part, power) for part in two_sum(x, -middle))
    t, rest = two_product(offset, fraction, halves(fraction))
    return _recurrence(t, rest + lost * fraction, degree, factor=2)


def powers(t: Floats, degree: int) -> Double:
    """t⁰ to t^degree in the same form, for |t| ≤ 1."""
    return _recurrence(t, 0.0, degree, factor=1)


def _recurrence(t: Floats, rest: Floats | float, degree: int, factor: int) -> Double:
    """pₖ₊₁ = factor·t·pₖ − (factor − 1)·pₖ₋₁ from 1 and t, where t lacks `rest`."""
    shelf = 1.5 * 2**52 * GAIN
    high, low = np.empty((2, degree + 2, *t.shape))
    high[0], low[0], high[1] = 1, 0, (t + shelf) - shelf
    low[1] = (t - high[1]) + rest
    step, step_high, step_low = factor * t, factor * high[1], factor * low[1]
    for k in range(1, degree):
        exact, small = step_high * high[k], step_low * high[k] + step * low[k]
        if factor == 2:
            exact -= high[k - 1]
            small -= low[k - 1]
        np.subtract(exact + small + shelf, shelf, out=high[k + 1])
        np.add(exact - high[k + 1], small, out=low[k + 1])
    return high[: degree + 1], low[: degree + 1]


def decimal_remainders(values: Floats) -> Floats:
    """What each value lacks of the decimal of up to 15 digits that it was rounded from; NaN if there is none."""
    places = 14 - np.floor(np.log10(np.abs(values) + 1e-300))
    scale = _TENS[np.clip(places, 0, 22).astype(np.intp)]
    scaled, lost = two_product(values, scale, halves(scale))
    digits = np.rint(scaled)
    return np.where(digits / scale == values, ((digits - scaled) - lost) / scale, np.nan)


def exact_sums(values: Floats) -> Floats:
    """Along the last axis, rounded once: the values are cut where their upper parts add up without error."""
    shelf = np.ldexp(3.0, np.frexp(np.abs(values).max() * values.shape[-1])[1])
    upper = (values + shelf) - shelf
    return upper.sum(axis=-1) + (values - upper).sum(axis=-1)
