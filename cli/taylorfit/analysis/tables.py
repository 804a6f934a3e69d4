"""The estimate for a table's rows, and the degree and window that `degree: auto` takes from it."""

from functools import lru_cache

import numpy as np

from taylorfit.analysis.estimate import Estimate, Known, estimate
from taylorfit.analysis.posterior import taylor_rows
from taylorfit.data.dataset import LABEL, DataSet
from taylorfit.errors import InputError
from taylorfit.expression.floats import evaluate
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.terms import Indices

_LOWEST_DEGREE, _HIGHEST_DEGREE = 2, 20
_FEWEST_OTHERS, _MOST_OTHERS = 5, 150
_UNFORESEEN = 2.5
"""In half-widths of the 95% interval for a new label."""
_IDLE_BIAS = 0.2
"""The share of an interval's half-width by which leaving terms out may move a coefficient."""
_ROUNDING = 1e-14
"""A term this small beside the curve may come from the rounding of the inputs."""
_IDLE_TERM = 2.0
"""A term that is left out is within this many standard deviations of zero."""


@lru_cache(maxsize=2)
def table_estimate(data: DataSet, origin: tuple[float, ...], noise: float, known: Known) -> Estimate:
    """`origin` is the center, and `noise` is 0 where it is not stated."""

    def shared(curve: Floats) -> Floats:
        columns = data.columns | {LABEL: curve}
        return np.nan_to_num(np.array([evaluate(error, columns)[0] for error in data.systematic]))

    sigma = data.sigma if data.sigma is not None else noise or None
    offsets = data.x - np.array(origin)[:, None] if any(origin) else data.x
    return estimate(offsets, data.y[None], sigma, known, data.covariance, shared if data.systematic else None)


def unforeseen_end(data: DataSet, origin: float, noise: float, known: Known) -> int | None:
    """The end row nearest the center, if the others fail to predict it. In a short table such a row cannot be told
    from a sharp turn of the curve, so the estimate follows it.
    """
    n = len(data.y)
    if not _FEWEST_OTHERS < n <= _MOST_OTHERS or data.covariance is not None or data.systematic:
        return None
    offsets = data.x - origin
    row = int(min(offsets.argmin(), offsets.argmax(), key=lambda end: abs(offsets[0, end])))
    sigma = data.sigma if data.sigma is not None else np.full(n, noise or 1.0)
    stated = np.delete(sigma, row) if data.sigma is not None or noise else None
    others = estimate(np.delete(offsets, row, axis=1), np.delete(data.y, row)[None], stated, known)
    middle, low, high = np.array(others.near.band(offsets[:, [row]]))[:, 0, 0]
    spread = np.hypot((high - low) / 2, 2 * others.noise[0] * sigma[row])
    return row if abs(data.y[row] - middle) > _UNFORESEEN * spread + _ROUNDING * np.abs(data.y).max() else None


def automatic_model(found: Estimate, offsets: Floats) -> tuple[Indices, int]:
    """The rows behind the estimate, and the lowest degree whose fit to them has its coefficients of orders 0 to 2."""
    near, powers = found.near, np.arange(_LOWEST_DEGREE + 1)[:, None]
    is_kept = (near.box[0, 0] <= offsets) & (offsets <= near.box[0, 1])
    is_kept[found.outliers.get(0, [])] = False
    kept = offsets[is_kept]
    distinct = max(len(np.unique(kept[:4096])), 0 if len(kept) <= 4096 else len(np.unique(kept[:: len(kept) // 4096])))
    if distinct <= _LOWEST_DEGREE and (distinct := len(np.unique(kept))) <= _LOWEST_DEGREE:
        raise InputError(f"degree: auto needs at least 3 distinct points, and the data have {distinct}")

    # The polynomials are orthogonal on these rows, so a fit of lower degree is the series cut short.
    basis, mean = near.basis[0], near.mean[0].mean(axis=0)
    degrees = basis.shape[1] - 1 - (basis[:, ::-1] != 0).argmax(axis=1)
    shares = mean[:, None] * (basis @ taylor_rows(near.terms, near.box, powers)[0])
    _, low, high = near.coefficients(powers)
    is_needed = (np.abs(np.cumsum(shares[::-1], axis=0)[::-1]) > _IDLE_BIAS * (high - low) / 2 + 1e-300).any(axis=1)
    is_needed |= np.abs(mean) > _IDLE_TERM * near.spread[0].max(axis=0)
    is_needed &= np.abs(mean) > _ROUNDING * np.abs(near.series()).sum()
    degree = degrees[is_needed].max(initial=_LOWEST_DEGREE)
    return np.flatnonzero(is_kept), int(min(degree, _HIGHEST_DEGREE, distinct - 1))
