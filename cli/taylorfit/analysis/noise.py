"""What the errors of a curve's labels are like, beyond their size: shared, gross, uneven or drifting.

Each `with_…` takes a fit, and returns it or else one under the further model that its residuals call for.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from taylorfit.analysis.posterior import (
    Posterior,
    chebyshev_rows,
    normal_score,
)
from taylorfit.analysis.smoothing import BLOCK, Points, Smoothed, smoothed
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.terms import Indices

ALARM = 2.5
"""The normal score at which the residuals get a closer look."""
_UNEVEN = 2.9
"""The same for uneven noise, under which it is seldom `_DECISIVE`."""
_DECISIVE = 2.0
"""The gain in log evidence for which the noise gets a further parameter."""
_MOST_OUTLIERS = 0.25
"""Of the rows."""
_GAPS = (3.5, 2.5)
"""Points stand apart if they are this many times as far as the next from the median label, or from the curve."""
_SHOULDER = 0.1
"""The neighbours of a point of a peak miss the curve by at least this share of its own miss."""
_BUMPS = (3, 8)
"""The numbers of neighbours that are summed."""
_MOST_SORTED = 20_000
"""Rows, in the search for runs of residuals."""
_DRIFTS = (0.3, 0.5, 0.7, 0.82, 0.9, 0.95, 0.98, 0.995)
"""The correlations of neighbouring errors that are tried."""
_SHARED_MODE = 10.0
"""A mode of a correlation matrix counts as a shared error as far as its variance is over this many medians."""


# Errors that are known to be correlated


def with_covariance(
    points: Points, covariance: Floats, shared: Callable[[Floats], Floats] | None
) -> tuple[Points, Callable[[Floats], Floats] | None]:
    """Whitening away a strong mode, such as a scale error, would hide the curve's own shape; so those stay apart."""
    sigma = np.sqrt(covariance.diagonal())
    sizes, modes = np.linalg.eigh(covariance / sigma / sigma[:, None])
    sizes = np.maximum(sizes, EPSILON)
    typical = sizes[(len(sizes) - 1) // 2]
    own = np.where(sizes > _SHARED_MODE * typical, _SHARED_MODE * typical, sizes)
    strong = (modes * np.sqrt(sizes - own)).T[sizes > own] * sigma
    points = replace(points, sigma=sigma[None], correlation=modes * np.maximum(own, 1e-13) @ modes.T)
    if not len(strong):
        return points, shared
    return points, lambda curve: np.vstack([strong, shared(curve)]) if shared else strong


def with_shared(fit: Smoothed, shared: Callable[[Floats], Floats]) -> Smoothed:
    """The labels less η·S. What a smooth curve cannot absorb of the errors S tells of their sizes η ~ N(0, I):
    with P the precision that is left, η ~ N(C·S·P·y, C) for C = (I + S·P·Sᵀ)⁻¹.
    """
    points, sizes = fit.points, np.zeros(1)
    for _ in range(4):
        errors = shared(fit.curve[0])
        noise = fit.belief.noise[0] * points.sigma.min()
        smooth = _values(fit.posterior, fit.smoother(errors), points.offsets)
        white, rough = points.whiten(np.stack([errors, errors - smooth])) / noise
        precision = white @ rough.T
        precision = (precision + precision.T) / 2
        strengths, modes = np.linalg.eigh(precision)
        root = modes / np.sqrt(1 + np.maximum(strengths, 0))
        sizes = root @ root.T @ (white @ fit.residuals[0] + precision @ (sizes * np.ones(len(errors))))
        fit = smoothed(replace(points, labels=points.labels - sizes @ errors, shared=root.T @ errors))
    return fit


def _values(posterior: Posterior, series: Floats, offsets: Floats) -> Floats:
    parts = np.split(offsets, range(BLOCK, offsets.shape[2], BLOCK), axis=2)
    return np.hstack([series @ chebyshev_rows(posterior.terms, posterior.box, part)[0] for part in parts])


# What the residuals object to


def is_suspect(fit: Smoothed) -> np.ndarray:
    is_odd = (_drift_score(fit) > ALARM) | (np.abs(_unevenness(fit)).max(axis=1) > _UNEVEN) | ~is_followed(fit)
    is_odd |= _surprise(fit, worst_only=True)[:, 0] > fit.points.outlier_score - 0.4
    return is_odd | _stand_apart(fit).any(axis=1)


def is_followed(fit: Smoothed) -> np.ndarray:
    """Whether the series leaves only noise. A jump, a run or a bump in the residuals is a feature of the curve."""
    points, score = fit.points, _run_score(fit)
    is_feature = (np.abs(score) if points.drift else score) > 1.5 * ALARM
    is_feature |= np.abs(fit.residuals).max(axis=1) > points.outlier_score + 1
    return fit.is_exact | ~(fit.is_cut_short | is_feature | _has_bump(fit))


def _has_bump(fit: Smoothed) -> np.ndarray:
    """Whether the residuals of a few neighbours add up to far more than is usual along the curve. A low, narrow peak
    would else pass for drifting noise.
    """
    points, found = fit.points, np.zeros(len(fit.curve), bool)
    if points.offsets.shape[1] > 1:
        return found
    plain = (points.labels - fit.curve) / points.own_sigma / fit.belief.noise[:, None]
    totals = np.cumsum(_along(points, plain), axis=1)
    for size in (size for size in _BUMPS if totals.shape[1] >= 12 * size):
        sums = np.abs(totals[:, size:] - totals[:, :-size]) / math.sqrt(size)
        usual = np.partition(sums, middle := sums.shape[1] * 2 // 3, axis=1)[:, middle]  # one standard deviation
        found |= sums.max(axis=1) > (points.outlier_score + 0.5) * np.maximum(usual, 0.8)
    return found


def _along(points: Points, values: Floats) -> Floats:
    """In the order of the one variable. Of a long file that is not sorted, only the first rows."""
    x = points.offsets[:, 0, :_MOST_SORTED]
    if points.offsets.shape[1] > 1 or (np.diff(x) >= 0).all() or (np.diff(x) <= 0).all():
        return values
    return np.take_along_axis(values, np.argsort(x, kind="stable"), axis=1)


def refined(fit: Smoothed) -> Smoothed:
    """One curve's fit under the noise that its residuals show, with its outliers left out."""
    if fit.points.correlation is not None:
        return fit
    clean = _without_outliers(fit)
    uneven = _with_uneven_noise(clean)
    if uneven is not clean and clean is not fit:  # they may only lie where the noise is large
        sigma = fit.points.sigma * _noise_shape(clean)
        uneven = _without_outliers(smoothed(replace(fit.points, sigma=sigma)))
    return with_drift(uneven)


def _stand_apart(fit: Smoothed) -> np.ndarray:
    """The points beyond a wide gap in the sizes of the labels, or else of the residuals. Several gross errors, such as
    −999 for a missing value, inflate the noise so much that none of them is a surprise.
    """
    labels, most = fit.points.labels, int(_MOST_OUTLIERS * fit.points.count.min())
    is_apart = np.zeros(labels.shape, bool)
    middle = np.partition(labels, labels.shape[1] // 2, axis=1)[:, labels.shape[1] // 2, None]
    for sizes, gap in zip((labels - middle, fit.residuals), _GAPS, strict=True) if most > 1 else ():
        sizes = np.abs(sizes) * np.isfinite(fit.points.own_sigma)
        top = np.sort(sizes, axis=1)[:, -most - 1 :]
        is_gap = (top[:, 1:] > gap * top[:, :-1]) & (top[:, :-1] > 0)
        is_gap &= ~is_apart.any(axis=1, keepdims=True)
        is_apart |= sizes >= np.where(is_gap, top[:, 1:], np.inf).min(axis=1, keepdims=True)
    return is_apart


def _surprise(fit: Smoothed, worst_only: bool = False) -> Floats:
    """The normal score of each residual, against a curve and a noise that are estimated without it."""
    squares, count = fit.residuals**2, fit.points.count
    squares /= 1 - fit.leverage
    if worst_only:  # the score grows with the square
        squares = squares.max(axis=1, keepdims=True)
    freedom = np.maximum(count - fit.belief.signal.sum(axis=1, keepdims=True) - 1, 1)
    others = np.vecdot(fit.residuals, fit.residuals)[:, None] - squares
    others = np.maximum(others / freedom, 1e-6)
    if fit.points.is_stated:
        others = np.maximum(others, 1 / fit.belief.noise[:, None] ** 2)
        freedom = np.where(others * fit.belief.noise[:, None] ** 2 < 3, np.maximum(freedom, 30), freedom)
    return normal_score(np.sqrt(squares / np.maximum(others, 0.5 * (count > 30))), freedom)


def _without_outliers(fit: Smoothed) -> Smoothed:
    """The worst points are left out, a few at a time since they hide each other. Those that the curve through the
    rest then fails to predict stay out.
    """
    points, limit, trial = fit.points, fit.points.outlier_score, fit
    is_out = np.zeros(points.labels.shape[1], bool)
    most = max(int(_MOST_OUTLIERS * len(is_out)), len(is_out) >= 6)
    for _ in range(6):
        surprise = np.where(is_out, 0, _surprise(trial)[0])
        worst = np.argpartition(-surprise, min(most, len(is_out) - 1))[: most + 1]
        worst = worst[np.argsort(-surprise[worst])]
        worst = worst[surprise[worst] > max(limit - 1.2 + 1.2 * (len(is_out) > BLOCK), 0.7 * surprise.max())]
        worst = np.flatnonzero(apart) if (apart := _stand_apart(trial)[0]).any() else worst
        if not len(worst := worst[: most - is_out.sum()]):
            break
        is_out[worst] = True
        trial = smoothed(replace(points, sigma=np.where(is_out, np.inf, points.sigma)))
    if not is_out.any():
        return fit
    rows = np.flatnonzero(is_out)
    band = trial.posterior.band(points.offsets[0][:, rows[:BLOCK]], 0.99) if len(is_out) <= BLOCK else None
    doubt = 0.0 if band is None else (band.high - band.low)[0] / (2 * 2.576)
    spread = np.hypot(doubt, trial.belief.noise * points.sigma[0, rows])
    misses = np.abs(points.labels - trial.curve)[0, rows] / spread
    is_out[rows] = normal_score(misses, trial.belief.freedom.min()) > limit
    is_out[is_out] = _are_alone(points, trial, np.flatnonzero(is_out))
    if is_out[rows].all():
        return trial
    return smoothed(replace(points, sigma=np.where(is_out, np.inf, points.sigma))) if is_out.any() else fit


def _are_alone(points: Points, fit: Smoothed, rows: Indices) -> np.ndarray:
    """Which of these rows are not among three neighbours that clearly miss the curve on one side, as those of a narrow
    peak do. Three equal labels, such as −999, make no peak.
    """
    n = points.labels.shape[1]
    if points.offsets.shape[1] > 1 or not len(rows):
        return np.ones(len(rows), bool)
    order = np.argsort(points.offsets[0, 0], kind="stable")
    misses = ((points.labels - fit.curve) / points.sigma / fit.belief.noise)[0]
    starts = (np.argsort(order)[rows, None] - np.arange(3)).clip(0, n - 3)
    triples = order[starts[..., None] + np.arange(3)]
    least = (misses[triples] * np.sign(misses[rows, None, None])).min(axis=2)
    is_run = least > np.maximum(2, _SHOULDER * np.abs(misses[rows, None]))
    return ~(is_run & (np.ptp(points.labels[0, triples], axis=2) > 0)).any(axis=1)


def _shapes(offsets: Floats) -> Iterator[Floats]:
    """A trend along each variable, then a bend, which overwrites it."""
    shape = offsets - offsets.mean(axis=2, keepdims=True)
    shape /= np.maximum(shape.max(axis=2, keepdims=True), -shape.min(axis=2, keepdims=True)) + 1e-300
    yield shape
    shape **= 2
    shape -= shape.mean(axis=2, keepdims=True)
    yield shape


def _unevenness(fit: Smoothed) -> Floats:
    """Normal scores for those shapes in the noise's size."""
    if fit.points.is_stated:
        return np.zeros((len(fit.residuals), 1))
    sizes = np.abs(fit.residuals)
    sizes /= np.sqrt(1 - fit.leverage)
    sizes -= sizes.mean(axis=1, keepdims=True)
    variance = np.vecdot(sizes, sizes)[:, None] / sizes.shape[1]
    shapes = _shapes(fit.points.offsets)
    return np.hstack(
        [np.vecdot(own, sizes[:, None]) / (np.sqrt(np.vecdot(own, own) * variance) + 1e-300) for own in shapes]
    )


def _noise_shape(fit: Smoothed) -> Floats:
    """A quadratic for log σ, by Fisher scoring on the squared residuals."""
    is_used = np.isfinite(fit.points.sigma[0])
    shapes = np.vstack([np.ones(len(is_used)), *(shape[0].copy() for shape in _shapes(fit.points.offsets))])
    squares = (fit.residuals**2 / (1 - fit.leverage))[0]
    inverse, logs = np.linalg.pinv(shapes @ shapes.T), np.zeros(len(is_used))
    for _ in range(8):
        logs += ((squares * np.exp(-logs) - 1).clip(max=20) * is_used) @ shapes.T @ inverse @ shapes * 0.7
    return np.exp((logs - logs.mean()).clip(-8, 8) / 2)[None]


def _with_uneven_noise(fit: Smoothed) -> Smoothed:
    if fit.is_cut_short[0] or np.abs(_unevenness(fit)).max() <= _UNEVEN or _run_score(fit)[0] > 2 * ALARM:
        return fit
    trial = smoothed(replace(fit.points, sigma=fit.points.sigma * _noise_shape(fit)))
    return trial if trial.belief.evidence > fit.belief.evidence + 2 * _DECISIVE else fit


def _run_score(fit: Smoothed) -> Floats:
    """`_drift_score` along the variable, whatever the order of the rows."""
    return _drift_score(fit._replace(residuals=_along(fit.points, fit.residuals)))


def _drift_score(fit: Smoothed) -> Floats:
    """The normal score of each residual's correlation with the next, which fitting lowers by 1/n for each term."""
    residuals, n = fit.residuals, fit.residuals.shape[1]
    correlation = np.vecdot(residuals[:, 1:], residuals[:, :-1]) / (np.vecdot(residuals, residuals) + 1e-300)
    is_noise = np.vecdot(residuals, residuals) > n / 4  # and not rounding, under the floor
    return (correlation + fit.belief.signal.sum(axis=1) / n) * math.sqrt(min(n, 10_000)) * is_noise * (n >= 12)


def with_drift(fit: Smoothed) -> Smoothed:
    """Under AR(1) errors in the order of the rows, if the evidence is for them."""
    score, n = _drift_score(fit)[0], fit.residuals.shape[1]
    if score <= ALARM:
        return fit
    best = fit
    for drift in _DRIFTS if n <= BLOCK else [min(score / math.sqrt(min(n, 10_000)), _DRIFTS[-1])]:
        trial = smoothed(replace(fit.points, drift=drift))
        if best is not fit and trial.belief.evidence < best.belief.evidence:
            break
        if trial.belief.evidence > best.belief.evidence:
            best = trial
    return best if best.belief.evidence > fit.belief.evidence + _DECISIVE else fit
