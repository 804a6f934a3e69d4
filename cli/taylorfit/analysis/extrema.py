"""Where a curve has its minimum or its maximum, and its Taylor coefficients about that place."""

import math
from collections.abc import Callable

import numpy as np

from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.terms import Indices, Terms

SIGNS = {"min": 1, "max": -1}
_PROBES, _MOST_HOLLOWS = 4096, 8
_NEWTON_STEPS = 60
"""Enough for the linear convergence at a flat extremum, such as that of x⁴."""


def shifted(terms: Terms, coefficients: Floats, at: Floats, powers: Indices) -> Floats:
    """Polynomials Σ cₖxᵏ, one to a row, about their own points a: the coefficient of power p is Σ C(k, p)·cₖ·aᵏ⁻ᵖ."""
    if not at.any():
        places = [terms.index.get(tuple(own), -1) for own in powers.tolist()]
        return np.where(np.array(places) >= 0, coefficients[:, places], 0.0)
    whole, columns = terms.completed, []
    values = whole.tensor_values([np.vander(own, terms.degree + 1, increasing=True).T for own in at.T])
    for own in powers:
        higher = np.flatnonzero((terms.table >= own).all(axis=1))
        binomials = [math.prod(map(math.comb, terms.powers[place], own.tolist())) for place in higher]
        rest = [whole.index[tuple(left)] for left in (terms.table[higher] - own).tolist()]
        columns.append((coefficients[:, higher] * values[rest].T) @ np.array(binomials, float))
    return np.stack(columns, axis=1)


@np.errstate(all="ignore")
def stationary(quadratic: Callable[[Floats], Floats], start: Floats, sign: int, reach: Floats) -> Floats:
    """Newton's method from each row of `start`; NaN where it finds no minimum of sign·f within `reach`.

    `quadratic` gives the Taylor coefficients up to order 2 at each row of points.
    """
    at, size = start, start.shape[1]
    rows, columns = np.triu_indices(size)
    for _ in range(_NEWTON_STEPS):
        found = sign * np.nan_to_num(quadratic(at)) * np.prod(reach ** Terms.up_to(2, size).table, axis=1)
        upper = np.zeros((len(at), size, size))
        upper[:, rows, columns] = found[:, 1 + size :]
        curvatures, axes = np.linalg.eigh(np.nan_to_num(upper + upper.mT))
        slopes = (found[:, None, 1 : 1 + size] @ axes)[:, 0]
        step = (axes @ np.where(slopes, slopes / np.abs(curvatures), 0).clip(-0.1, 0.1)[..., None])[..., 0]
        at = at - step * reach
        is_lost = ~(np.abs(at - start) <= reach).all(axis=1)
        if ((np.abs(step) < 1e-13).all(axis=1) | is_lost).all():
            break
    is_found = (np.abs(step) < 1e-7).all(axis=1) & (curvatures[:, 0] >= 0) & ~is_lost
    return np.where(is_found[:, None], at, np.nan)


@np.errstate(all="ignore")
def hollows(values: Callable[[Floats], Floats], box: Floats, sign: int) -> Floats:
    """Points of a grid on the box, (2, variables), where sign·f is no higher than next to them: one to a row, from the
    lowest on, those on the border included. A level function has none.
    """
    size = box.shape[1]
    steps = max(round(_PROBES ** (1 / size)), 2)
    grid = np.array(np.meshgrid(*np.linspace(box[0], box[1], steps | 1 if size < 7 else steps).T, indexing="ij"))
    heights = np.nan_to_num(sign * values(grid.reshape(size, -1)), nan=np.inf).reshape(grid.shape[1:])
    is_hollow = np.isfinite(heights) & (np.ptp(heights) > 1e-14 * np.abs(heights.min()))
    for axis in range(size):
        is_hollow &= np.diff(heights, axis=axis, prepend=np.inf) < 0
        is_hollow &= np.diff(heights, axis=axis, append=np.inf) >= 0
    return grid[:, is_hollow].T[np.argsort(heights[is_hollow], kind="stable")[:_MOST_HOLLOWS]]


def settled(quadratic: Callable[[Floats], Floats], start: Floats, box: Floats, sign: int) -> Floats | None:
    """The minimum of sign·f that Newton's method reaches from one point, if that lies in the box."""
    (at,) = stationary(quadratic, start[None], sign, box[1] - box[0])
    return at if ((box[0] <= at) & (at <= box[1])).all() else None


def rival(band: Callable[[Floats], Floats], places: Floats, sign: int) -> Floats | None:
    """The first of the places where sign·f may be as low as at the origin, with a clear ridge between the two.

    `band` gives the least and the greatest that f may be at points of shape (variables, m).
    """
    for place in places:
        least, most = np.sort(sign * band(np.outer(place, np.linspace(0, 1, 17))), axis=0)
        if least[-1] <= most[0] < least.max():
            return place
    return None
