"""The estimate of the curve behind noisy labels, from which its Taylor coefficients and all their intervals follow.

`smoothing` gives the posterior on a set of points, and `noise` the model of their errors. This file chooses the points:
a window about the center for the coefficients, and pieces of the range for the curve's values. docs/intervals.md has
the method and its measured coverage.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.analysis.noise import ALARM, is_followed, is_suspect, refined, with_covariance, with_drift, with_shared
from taylorfit.analysis.posterior import Interval, Posterior, taylor_rows
from taylorfit.analysis.residuals import thinned_rows
from taylorfit.analysis.smoothing import BLOCK, MOST_VARIABLES, Known, Points, Smoothed, smoothed
from taylorfit.polynomial.balls import EPSILON, Floats, distinct
from taylorfit.polynomial.terms import Indices

__all__ = ["MOST_VARIABLES", "Estimate", "Known", "estimate"]

_BATCH = 64
"""Curves at a time, so that the work stays in the cache."""
_BINS, _FEWEST_BINNED, _CHUNK = 2048, 30_000, 32_768
"""A long curve in one variable is reduced to the means of bins, a chunk of rows that stays in the cache at a time."""
_FEWEST_IN_WINDOW, _FEWEST_IN_PIECE, _MOST_PIECES = 14, 10, 64
_MEDIAN_BEND = 0.6745 * math.sqrt(6)
"""The median size of the second differences of unit normal noise."""

# The choice of a window. These were set on the tuning curves of experiments/coverage.
_NARROWING = 0.7
"""The share of its rows that a window passes on to the next."""
_FEW_TERMS = 7
"""A curve with fewer terms above the noise gains nothing from a window."""
_MANY_TERMS, _TERM_COST = 11, 0.5
"""Each term beyond so many counts against a window as this much of log width does."""
_SHARP = 0.45
"""But not in a series with Σ wₖ(1 − wₖ) under this, which sinks into the noise within a term or two."""
_WORTHWHILE = 0.05
"""The least gain in log width for which rows are given up."""


class Estimate(Struct, frozen=True, eq=False, dict=True):
    """For each curve of a batch."""

    near: Posterior
    """For the Taylor coefficients, from the window about the center that tells most of them."""
    noise: Floats
    """The labels' standard deviation, or its multiple of `sigma`."""
    outliers: dict[int, Indices]
    """The points that were left out, for the curves that have any."""
    _whole: Callable[[], list[Posterior]]

    @cached_property
    def whole(self) -> Posterior:
        """The first curve over its whole range, as pieces for `Posterior.pieced_band`."""
        with np.errstate(all="ignore"):
            pieces, near = self._whole(), self.near[:1]
        is_new = len(pieces) > 1 or not np.array_equal(pieces[0].box, near.box)
        return _joined(pieces + [near] * (is_new and not np.isnan(near.mean).any()))

    def coefficients(self, powers: Indices, level: float = 0.95) -> Interval:
        """Each of shape (curves, rows of `powers`), where a row has a power for each variable."""
        starts = range(0, len(self.noise), _BATCH)
        return Interval(*np.hstack([self.near[at : at + _BATCH].coefficients(powers, level) for at in starts]))


@np.errstate(all="ignore")
def estimate(
    offsets: Floats,
    labels: Floats,
    sigma: Floats | float | None = None,
    known: Known | None = None,
    covariance: Floats | None = None,
    shared: Callable[[Floats], Floats] | None = None,
    may_be_rounded: bool = True,
) -> Estimate:
    """`labels` are (curves, n), and `offsets` from the center (variables, n) or (curves, variables, n).

    `sigma`, which broadcasts to the labels, or else `covariance` gives their errors. `shared` takes a curve's values
    at the points to the errors that all of them share, (errors, n). Without stated errors, labels that
    `may_be_rounded` are at least as noisy as rounding to their last decimal makes them.
    """
    offsets = offsets if offsets.ndim == 3 else offsets[None]
    errors = np.atleast_2d(np.asarray(1.0 if sigma is None else sigma, float))
    errors = np.broadcast_to(errors, (len(errors), labels.shape[1]))
    is_stated = sigma is not None or covariance is not None
    rounding = _last_decimal(labels) / math.sqrt(12) * (may_be_rounded and not is_stated)
    points = Points(offsets, labels, errors, is_stated, known or Known(), rounding)
    if covariance is not None:
        points, shared = with_covariance(points, covariance, shared)
    elif not (shared or is_stated) and len(offsets) == 1 and (rows := _originals(offsets[0], labels)) is not None:
        found = estimate(offsets[..., rows], labels[:, rows], known=known, may_be_rounded=may_be_rounded)
        return replace(found, outliers={curve: rows[own] for curve, own in found.outliers.items()})
    if not shared and (binned := _binned(points)):
        return _of_one(with_drift(smoothed(binned[0])), binned[1], with_drift)

    parts: list[tuple[Indices, Estimate]] = []
    for start in range(0, len(labels), _BATCH):
        fit = smoothed(points.curves(slice(start, start + _BATCH)))
        is_odd = is_suspect(fit) | (shared is not None)
        for curve in np.flatnonzero(is_odd)[:, None]:
            own = fit.curves(curve)
            own = refined(with_shared(smoothed(own.points), shared) if shared else own)
            parts.append((start + curve, _of_one(own, own.points.left_out, refined)))
        if len(clean := np.flatnonzero(~is_odd)):
            fit = fit.curves(clean)
            whole = partial(_pieces_of, fit.curves(slice(1)))
            parts.append((start + clean, Estimate(_sharpest(fit), fit.belief.noise, {}, whole)))
    if len(parts) == 1:
        return parts[0][1]
    parts.sort(key=lambda part: part[0][0])
    order = np.argsort(np.concatenate([curves for curves, _ in parts]))
    return Estimate(
        _joined([own.near for _, own in parts])[order],
        np.concatenate([own.noise for _, own in parts])[order],
        {int(curves[0]): own.outliers[0] for curves, own in parts if own.outliers},
        parts[0][1]._whole,
    )


def _of_one(fit: Smoothed, outliers: Indices, refine: Callable[[Smoothed], Smoothed]) -> Estimate:
    """On ever narrower windows about the center, until the series follows the curve. `refine` models their noise."""
    near, windows, nearby, is_too_fine = fit, _windows(fit.points), outliers, False
    while (is_too_fine or not is_followed(near)[0]) and (rows := next(windows, None)) is not None:
        near = refine(smoothed(replace(fit.points.rows(rows), drift=0.0)))
        nearby = rows[0, near.points.left_out] if refine is refined else outliers
        is_too_fine = _is_too_fine(near, fit.points)
    posterior, outliers = _sharpest(near), distinct(np.append(outliers, nearby))
    if is_too_fine:
        posterior = replace(posterior, mean=posterior.mean * np.nan, spread=posterior.spread * np.nan)
    whole = partial(_pieces_of, fit, near.points.drift)
    return Estimate(posterior, near.belief.noise, {0: outliers} if len(outliers) else {}, whole)


def _is_too_fine(near: Smoothed, points: Points) -> bool:
    """Whether a small window takes a feature for noise, whose true size shows in the labels' second differences."""
    x = points.offsets[0, 0]
    if points.offsets.shape[1] > 1 or points.correlation is not None or near.is_exact[0]:
        return False
    if len(x) < 3 * _FEWEST_IN_WINDOW or near.curve.size > 4 * _FEWEST_IN_WINDOW:  # or it may well be drift
        return False
    rows = np.argsort(np.abs(x))[: 5 * near.curve.size]
    labels = points.labels[0, rows[np.argsort(x[rows])]]
    usual = max(np.median(np.abs(np.diff(labels, 2))) / _MEDIAN_BEND, points.rounding[0, 0])
    return np.std((near.points.labels - near.curve)[np.isfinite(near.points.sigma)]) > 3 * usual


def _last_decimal(labels: Floats) -> Floats:
    """For each curve, (curves, 1), the largest power of ten up to 1 that its labels are multiples of; or else 0."""
    labels = labels[:, :: 1 + labels.shape[1] // BLOCK]
    steps = 10.0 ** np.minimum(np.floor(np.log10(np.abs(labels).max(axis=1, keepdims=True))), 0) * 0.1 ** np.arange(11)
    multiples = labels[:, None] / steps[..., None]
    is_whole = (np.abs(multiples - np.rint(multiples)) <= 16 * EPSILON * np.abs(multiples)).all(axis=2)
    return np.where(is_whole & (np.abs(multiples).max(axis=2) < 1e12), steps, 0).max(axis=1, keepdims=True)


def _originals(offsets: Floats, labels: Floats) -> Indices | None:
    """The first row at each point, if all the others are copies of those, which would pass for a lack of noise."""
    start = np.sort(offsets[:, :BLOCK].T @ np.sqrt(np.arange(2, 2 + len(offsets))))
    if np.diff(start).all():
        return None
    for size in (BLOCK, None):
        _, first, places = np.unique(offsets[:, :size], axis=1, return_index=True, return_inverse=True)
        if len(first) == places.size or (labels[:, :size] != labels[:, first[places.ravel()]]).any():
            return None
    return np.sort(first)


def _joined(parts: list[Posterior]) -> Posterior:
    count = max(part.mean.shape[-1] for part in parts)
    arrays = zip(*(part.with_polynomials(count).arrays for part in parts), strict=True)
    return Posterior(parts[0].order, *map(np.concatenate, arrays))


# Windows


def _windows(points: Points) -> Iterator[Indices]:
    """Ever fewer of the rows nearest the center, each of shape (curves, rows) and in the rows' own order."""
    offsets, count = points.offsets, points.labels.shape[1]
    distances = np.abs(offsets / (np.ptp(offsets, axis=2, keepdims=True) + 1e-300)).max(axis=1)
    order, fewest = np.argsort(distances, kind="stable"), _FEWEST_IN_WINDOW * 3 ** (offsets.shape[1] - 1)
    steps = np.diff(np.take_along_axis(distances, order, axis=1)) > 0
    fewest = max(fewest, 2 + (np.cumsum(steps, axis=1) < fewest // 2 - 1).sum(axis=1).max())  # half must be distinct
    while count > fewest * 1.1:
        count = max(round(count * _NARROWING), fewest)
        yield np.sort(order[:, :count])


def _terms_in(fit: Smoothed) -> Floats:
    """How many stand above the noise. Those of labels that are exact need no foresight, and do not count."""
    return fit.belief.signal.sum(axis=1) * ~fit.is_exact


def _excess_terms(fit: Smoothed) -> Floats:
    """A long series that sinks slowly into the noise, as that of a peak on a baseline does, has a tail that the prior
    underrates.
    """
    signal = fit.belief.signal
    return (_terms_in(fit) - _MANY_TERMS).clip(0) * (fit.is_cut_short | (np.vecdot(signal, 1 - signal) > _SHARP))


def _sharpest(fit: Smoothed) -> Posterior:
    """For each curve, from the window that best tells its lowest coefficients. Far parts of a curve that take many
    terms to follow can cost more at the center than they tell.
    """
    points, best, noise, curves = fit.points, fit.posterior, fit.belief.noise, np.arange(len(fit.curve))
    if points.offsets.shape[1] > 1 or (_terms_in(fit) < _FEW_TERMS).all():
        return best
    best = Posterior(best.order, *map(np.array, best.arrays))
    least, windows = np.full(len(curves), np.inf), _windows(points)
    while True:
        costs = _log_width(fit) + np.log(fit.belief.noise / noise[curves]).clip(0)
        costs += _TERM_COST * _excess_terms(fit)
        is_better = costs < least[curves] - _WORTHWHILE
        for kept, new in zip(best.arrays, fit.posterior.arrays, strict=True):
            kept[curves[is_better]] = new[is_better]
        least[curves[is_better]] = costs[is_better]
        may_gain = (_terms_in(fit) >= _FEW_TERMS) & (costs < least[curves] + _WORTHWHILE)
        curves = curves[may_gain | (_excess_terms(fit) > 0)]
        if not len(curves) or (rows := next(windows, None)) is None:
            return best
        fit = smoothed(points.curves(curves).rows(rows if len(rows) == 1 else rows[curves]))


def _is_resolved(fit: Smoothed) -> bool:
    return is_followed(fit)[0] and not _excess_terms(fit)[0]


def _log_width(fit: Smoothed) -> Floats:
    """The mean over the three lowest free coefficients. In units of the noise, or a window would win by luck."""
    curve = fit.posterior
    gains = curve.basis @ taylor_rows(curve.terms, curve.box, fit.powers[:3])
    spread = curve.spread / fit.belief.noise[:, None, None]
    return np.log(spread**2 @ gains**2).mean(axis=(1, 2)) / 2


def _pieces_of(fit: Smoothed, drift: float = 0.0) -> list[Posterior]:
    """One curve's posterior, then those of the halves of the halves of its range, down to where each is resolved.

    A piece is fitted on twice its own width, and about its own middle, since its box must hold the center.
    """
    points, pieces = replace(fit.points, drift=drift, known=Known()), [fit.posterior]
    if points.offsets.shape[1] > 1 or drift == fit.points.drift and _is_resolved(fit):
        return pieces
    x, (first, last) = points.offsets[0, 0], fit.posterior.box[0, :, 0]
    least, most = x.min(), x.max()
    to_split = [(least, most)]
    for start, end in to_split:
        middle = (start + end) / 2
        for low, high in (start, middle), (middle, end):
            wide = low - (high - low) / 2, high + (high - low) / 2
            rows = np.flatnonzero((wide[0] <= x) & (x <= wide[1]))
            if len(distinct(x[rows[:BLOCK]])) < _FEWEST_IN_PIECE or len(pieces) > _MOST_PIECES:
                continue
            box = np.array([first if low == least else wide[0], last if high == most else wide[1]])
            own = points.rows(rows)
            piece = smoothed(replace(own, offsets=own.offsets - middle, ends=box[None, None] - middle))
            pieces.append(replace(piece.posterior, box=box[None, :, None]))
            if not _is_resolved(piece):
                to_split.append((low, high))
    return pieces


# A long curve in one variable


def _binned(points: Points) -> tuple[Points, Indices] | None:
    """A point for each narrow bin, with all that its rows say of a smooth curve, and the outliers among the rows.

    A pilot curve p is fitted to some rows. A bin's label is p(x̄) + mean(y − p), which is off only by the bend of
    f − p within the bin. None where the pilot does not follow the curve, or the rows crowd into a few bins.
    """
    n = points.labels.shape[1]
    if n < _FEWEST_BINNED or points.labels.size > n or points.offsets.size > n or points.correlation is not None:
        return None
    x, y = points.offsets[0, 0], points.labels[0]
    some = distinct(np.append(thinned_rows(n, BLOCK - 2), ends := [x.argmin(), x.argmax()]))
    low, width = x[ends[0]], np.ptp(x[ends]) / (_BINS - 1e-6)
    if not width or np.bincount(((x[some] - low) / width).astype(np.intp)).max() > len(some) / 100:
        return None
    pilot = refined(smoothed(points.rows(some)))
    if not is_followed(pilot)[0] or pilot.points.drift or not pilot.belief.noise[0] > 0:
        return None
    edges, stated = low + width * np.arange(_BINS), points.own_sigma[0]
    is_used = np.isfinite(pilot.points.sigma[0])
    order = np.argsort(x[some][is_used])
    shape = np.interp(edges, x[some][is_used][order], (pilot.points.sigma / points.sigma[:, some])[0, is_used][order])
    limits = points.outlier_score * pilot.belief.noise[0] * shape
    pieces = _local_series(pilot.posterior, edges, width, limits.min() * stated.min() / math.sqrt(n) / 100)

    sums, lags, found, least = np.zeros((3, _BINS)), np.zeros(2), [np.zeros(0, np.intp)], stated.min()
    for start in range(0, n, _CHUNK):
        rows = slice(start, start + _CHUNK)
        within = (x[rows] - low) * (1 / width)
        bins = within.astype(np.intp)
        within -= bins
        residuals = y[rows] - _on_local_series(pieces, bins, within)
        weights, scaled = None, residuals
        if len(stated) > 1:
            weights, scaled = (least / stated[rows]) ** 2, residuals * (least / stated[rows])
            within, residuals = within * weights, residuals * weights
        if max(scaled.max(), -scaled.min()) > limits.min() * least:
            is_out = np.abs(scaled) > limits[bins] * least
            found.append(start + np.flatnonzero(is_out))
            bins[is_out], scaled[is_out] = _BINS, 0
        sums += [np.bincount(bins, own, _BINS)[:_BINS] for own in (weights, within, residuals)]
        lags += scaled[1:] @ scaled[:-1], scaled @ scaled

    # A bin's mean has the noise of neighbouring rows only if they share the bin. Outliers in a crowd are a feature.
    left_out, is_sorted = np.concatenate(found), np.abs(np.diff(x[some])).sum() < width * (_BINS + 1)
    crowd = np.bincount(((x[left_out] - low) / width).astype(np.intp), minlength=1).max()
    if (lags[0] > ALARM / 100 * lags[1] and not is_sorted) or crowd > 2 + 5 * len(left_out) / _BINS:
        return None
    (bins,) = np.nonzero(sums[0])
    within, residuals = sums[1:, bins] / sums[0, bins]
    offsets, labels = edges[bins] + width * within, _on_local_series(pieces, bins, within) + residuals
    sigma = least * shape[bins] / np.sqrt(sums[0, bins])
    means = Points(offsets[None, None], labels[None], sigma[None], points.is_stated, points.known, points.rounding)
    return replace(means, ends=x[None, None, ends]), left_out


def _local_series(curve: Posterior, edges: Floats, width: float, negligible: float) -> Floats:
    """The curve's Taylor coefficients about each edge, (orders, edges), in units of the width, as far as they count."""
    series, (low, high) = curve.series()[0], curve.box[0, :, 0]
    found: list[Floats] = []
    while not found or np.abs(series).sum() > negligible:
        found.append(np.polynomial.chebyshev.chebval((2 * edges - low - high) / (high - low), series))
        series = np.polynomial.chebyshev.chebder(series, scl=2 * width / (high - low)) / len(found)
    return np.array(found)


def _on_local_series(pieces: Floats, bins: Indices, within: Floats) -> Floats:
    values = pieces[-1].take(bins, mode="clip")
    for coefficients in pieces[-2::-1]:
        values *= within
        values += coefficients.take(bins, mode="clip")
    return values
