"""Where a curve has its minimum or its maximum, and its Taylor coefficients about that place."""

import math
from collections.abc import Callable

import numpy as np

from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.terms import Indices, Terms

SIGNS = {"min": 1, "max": -1}
_PROBES = 4096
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
def extremum(
    values: Callable[[Floats], Floats], quadratic: Callable[[Floats], Floats], box: Floats, sign: int
) -> Floats:
    """The lowest point of sign·f on the box, (2, variables), or NaN where that lies on its border."""
    size = box.shape[1]
    steps = max(round(_PROBES ** (1 / size)), 2)
    probes = np.array(np.meshgrid(*np.linspace(box[0], box[1], steps | 1 if size < 7 else steps).T)).reshape(size, -1)
    heights = np.nan_to_num(sign * values(probes), nan=np.inf)
    (at,) = stationary(quadratic, probes.T[[heights.argmin()]], sign, box[1] - box[0])
    is_inside = ((box[0] <= at) & (at <= box[1])).all() and np.ptp(heights) > 1e-14 * np.abs(heights.min())
    return at if is_inside else at * np.nan
