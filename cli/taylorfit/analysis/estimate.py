"""The estimate of the curve behind noisy labels, from which its Taylor coefficients and all their intervals follow.

`posterior` takes the errors to be independent and of one size. This file makes them so: it whitens what is known of
them, and where the residuals object, it leaves out outliers, models uneven or drifting noise, or narrows the window.
docs/intervals.md has the method and its measured coverage.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.analysis.posterior import (
    Belief,
    Interval,
    Posterior,
    believe,
    chebyshev_rows,
    normal_score,
    orthogonal_scores,
    taylor_rows,
)
from taylorfit.analysis.residuals import thinned_rows
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.terms import Indices, Monomial, Terms

_ORDERS = (24, 14, 10, 7, 5, 4, 4, 3, 3, 3)
"""Of the series, by the number of variables: some 300 terms at most."""
MOST_VARIABLES = len(_ORDERS)
_BATCH = 64
"""Curves at a time, so that the work stays in the cache."""
_BLOCK = 4096
"""A longer curve is reduced to its Gram matrix, this many rows at a time."""
_BINS, _FEWEST_BINNED, _CHUNK = 2048, 30_000, 32_768
"""A long curve in one variable is reduced to the means of bins, a chunk of rows that stays in the cache at a time."""
_ALARM = 2.5
"""The normal score at which the residuals get a closer look."""
_DECISIVE = 2.0
"""The gain in log evidence for which the noise gets a further parameter."""
_FALSE_OUTLIERS = 1e-3
"""The share of clean curves in which a point is left out."""
_FEWEST_IN_WINDOW = 14
_DRIFTS = (0.3, 0.5, 0.7, 0.82, 0.9, 0.95, 0.98, 0.995)
"""The correlations of neighbouring errors that are tried."""
_SHARED_MODE = 10.0
"""A mode of a correlation matrix counts as a shared error as far as its variance is over this many medians."""


class Known(Struct, frozen=True):
    """What is known of the curve."""

    fixed: tuple[tuple[Monomial, float], ...] = ()
    """Taylor coefficients, by their powers."""
    parity: int | None = None
    """0 for a curve that is even about the center, 1 for an odd one."""


class Estimate(Struct, frozen=True, eq=False):
    """For each curve of a batch."""

    near: Posterior
    """For the Taylor coefficients: from a narrower window, where one series cannot follow the whole curve."""
    whole: Posterior
    """For values over the whole range."""
    noise: Floats
    """The labels' standard deviation, or its multiple of `sigma`."""
    outliers: dict[int, Indices]
    """The points that were left out, for the curves that have any."""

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
) -> Estimate:
    """`labels` are (curves, n), and `offsets` from the center (variables, n) or (curves, variables, n).

    `sigma`, which broadcasts to the labels, or else `covariance` gives their errors. `shared` takes a curve's values
    at the points to the errors that all of them share, (errors, n).
    """
    offsets = offsets if offsets.ndim == 3 else offsets[None]
    errors = np.atleast_2d(np.asarray(1.0 if sigma is None else sigma, float))
    errors = np.broadcast_to(errors, (len(errors), labels.shape[1]))
    points = _Points(offsets, labels, errors, sigma is not None or covariance is not None, known or Known())
    if covariance is not None:
        points, shared = _with_covariance(points, covariance, shared)
    elif (
        not (shared or points.is_stated) and len(offsets) == 1 and (rows := _originals(offsets[0], labels)) is not None
    ):
        found = estimate(offsets[..., rows], labels[:, rows], known=known)
        return replace(found, outliers={curve: rows[own] for curve, own in found.outliers.items()})
    if not shared and (binned := _binned(points)):
        fit, outliers = _with_drift(_fit(binned[0])), {0: binned[1]} if len(binned[1]) else {}
        return Estimate(_narrowed(fit).posterior, fit.posterior, fit.belief.noise, outliers)
    nears: list[Posterior] = []
    wholes: list[Posterior] = []
    noises, outliers = [], {}
    for start in range(0, len(labels), _BATCH):
        batch = points.curves(slice(start, start + _BATCH))
        fit = _fit(batch)
        noise, done = fit.belief.noise.copy(), 0
        for curve in np.flatnonzero(_is_suspect(fit) | (shared is not None)).tolist():
            one = slice(curve, curve + 1)
            own, left_out = _refined(_fit(batch.curves(one)) if shared and len(noise) > 1 else fit.curves(one), shared)
            before = [fit.posterior[done:curve]] * (done < curve)
            nears += [*before, _narrowed(own).posterior]
            wholes += [*before, own.posterior]
            noise[curve], done = own.belief.noise[0], curve + 1
            if len(left_out):
                outliers[start + curve] = left_out
        rest = [fit.posterior[done:]] * (done < len(noise))
        nears += rest
        wholes += rest
        noises.append(noise)
    first = _joined(nears)
    is_same = all(one is other for one, other in zip(nears, wholes, strict=True))
    return Estimate(first, first if is_same else _joined(wholes), np.concatenate(noises), outliers)


def _originals(offsets: Floats, labels: Floats) -> Indices | None:
    """The first row at each point, if all the others are copies of those, which would pass for a lack of noise."""
    start = np.sort(offsets[:, :_BLOCK].T @ np.sqrt(np.arange(2, 2 + len(offsets))))
    if np.diff(start).all():
        return None
    for size in (_BLOCK, None):
        _, first, places = np.unique(offsets[:, :size], axis=1, return_index=True, return_inverse=True)
        if len(first) == places.size or (labels[:, :size] != labels[:, first[places.ravel()]]).any():
            return None
    return np.sort(first)


def _joined(parts: list[Posterior]) -> Posterior:
    return Posterior(parts[0].order, *map(np.concatenate, zip(*(part.arrays for part in parts), strict=True)))


# One pass


class _Points(Struct, frozen=True):
    offsets: Floats
    labels: Floats
    sigma: Floats
    """Infinite for a point that is left out."""
    is_stated: bool
    """Or else `sigma` is relative."""
    known: Known
    drift: float = 0.0
    """The correlation of each error with the one before."""
    decorrelation: Floats | None = None
    shared: Floats | None = None
    """(errors, n), each of unit variance; the labels are already corrected by their likeliest sizes."""
    ends: Floats | None = None
    """Of the rows that these points are the means of."""

    def curves(self, chosen: slice) -> "_Points":
        arrays = {"offsets": self.offsets, "labels": self.labels, "sigma": self.sigma}
        return replace(self, **{name: own if len(own) == 1 else own[chosen] for name, own in arrays.items()})

    def rows(self, chosen: slice | Indices) -> "_Points":
        arrays = {"offsets": self.offsets, "labels": self.labels, "sigma": self.sigma, "shared": self.shared}
        return replace(self, ends=None, **{name: own[..., chosen] for name, own in arrays.items() if own is not None})

    @property
    def own_sigma(self) -> Floats:
        """With just one column where it is the same for all points, so that a long curve needs no copies of it."""
        return self.sigma if self.sigma.strides[1] else self.sigma[:, :1]

    @property
    def count(self) -> Indices:
        """Of the points in use, (curves, 1)."""
        is_used = np.isfinite(self.own_sigma)
        return is_used.sum(axis=1, keepdims=True) * (self.sigma.shape[1] // is_used.shape[1])

    @property
    def outlier_score(self) -> float:
        """The z with n·P(|Z| > z) = _FALSE_OUTLIERS, from P(|Z| > z) ≈ exp(−z²/2) / 5 in that range."""
        return math.sqrt(2 * math.log(self.labels.shape[1] / _FALSE_OUTLIERS / 5))

    def whiten(self, values: Floats) -> Floats:
        """Of shape (curves, any, n), to errors that are independent and of the size of the least `sigma`."""
        weights = (self.own_sigma.min(axis=1, keepdims=True) / self.own_sigma)[:, None]
        values = values if (weights == 1).all() else values * weights
        if self.drift:
            later = (values[..., 1:] - self.drift * values[..., :-1]) / math.sqrt(1 - self.drift**2)
            values = np.concatenate([values[..., :1], later * (self.sigma[:, None, 1:] < np.inf)], axis=-1)
        return values if self.decorrelation is None else values @ self.decorrelation


class _Fit(NamedTuple):
    points: _Points
    posterior: Posterior
    belief: Belief
    curve: Floats
    """The mean curve at the points."""
    residuals: Floats
    """Whitened, in units of the noise."""
    leverage: Floats
    is_cut_short: Floats
    """Whether the series' last terms still stand above the noise."""
    smoother: Callable[[Floats], Floats]
    """The series that other labels, (any, n), would give for the first curve under the same envelopes."""

    def curves(self, chosen: slice) -> "_Fit":
        return self._replace(
            points=self.points.curves(chosen),
            posterior=self.posterior[chosen],
            belief=Belief(*(own[chosen] for own in self.belief)),
            **{name: getattr(self, name)[chosen] for name in ("curve", "residuals", "leverage", "is_cut_short")},
        )


def _fit(points: _Points) -> _Fit:
    offsets, known, n = points.offsets, points.known, points.labels.shape[1]
    terms = Terms.up_to(_ORDERS[offsets.shape[1] - 1], offsets.shape[1])
    box = _hull(offsets if points.ends is None else points.ends, known)
    kept, span, base = _span(terms, box, known)
    is_used, counts = np.isfinite(points.own_sigma), points.count
    labels = points.labels if is_used.all() else points.labels * is_used
    unit = np.maximum(labels.max(axis=1, keepdims=True), -labels.min(axis=1, keepdims=True))
    unit = np.exp2(np.frexp(unit)[1] - 1.0)  # a power of two, which divides exactly
    base = base * np.ones_like(unit)
    if kept[0] == 0:
        base[:, 0] += labels.sum(axis=1) / counts[:, 0]

    def blocks() -> Iterator[tuple[_Points, Floats]]:
        size = n if points.decorrelation is not None else _BLOCK
        for start in range(0, n, size):
            part = points.rows(slice(start, start + size))
            yield part, chebyshev_rows(terms, box, part.offsets)

    whole = list(blocks()) if n <= _BLOCK or points.decorrelation is not None else []

    def values(series: Floats) -> Floats:
        found = np.empty((*series.shape[:2], n))
        for start, (_, rows) in zip(range(0, n, _BLOCK), whole or blocks(), strict=False):
            np.matmul(series, rows, out=found[..., start : start + rows.shape[2]])
        return found

    labels = points.labels - (values(base[:, None])[:, 0] if known.fixed else base[:, :1])
    labels /= unit
    labels = points.whiten(labels[:, None])[:, 0]
    least = points.own_sigma.min(axis=1)

    def designs() -> Iterator[Floats]:
        for part, rows in whole or blocks():
            design = part.whiten(rows if len(kept) == terms.count else span @ rows)
            scale = (least / part.own_sigma.min(axis=1))[:, None, None]
            yield design if (scale == 1).all() else design * scale

    design, reduced, rest = (next(designs()), labels, 0.0) if whole else _reduced(designs, labels)
    found = orthogonal_scores(design, span, reduced)
    found = found._replace(leftover=found.leftover + rest)
    # The labels' rounding need not average out, so the floor is on the noise of their mean.
    floor = EPSILON / 4 * found.seen.max(axis=1) * np.ones(len(unit))
    stated = least / unit[:, 0] if points.is_stated else None
    belief = believe(found, terms, kept, int(counts[0, 0]), floor, stated)

    def smoother(others: Floats) -> Floats:
        white = points.whiten(others[None])[0]
        scores = (white if whole else _reduced(designs, white)[1]) @ found.directions[0].T
        return (scores * belief.signal[0] / np.where(found.seen[0], found.seen[0], 1)) @ found.basis[0]

    curves = len(unit)
    posterior = Posterior(
        terms.degree,
        np.broadcast_to(box, (curves, *box.shape[1:])),
        base,
        np.broadcast_to(found.basis, (curves, *found.basis.shape[1:])),
        belief.mean * unit[..., None],
        belief.spread * unit[..., None],
        belief.freedom,
        np.zeros((curves, 0, terms.count)) if points.shared is None else smoother(points.shared)[None],
    )
    curve = values(posterior.series()[:, None])[:, 0]
    noise = belief.noise * unit[:, 0]
    residuals = points.whiten(np.subtract(points.labels, curve, out=labels)[:, None])[:, 0]
    residuals /= noise[:, None]
    leverage = (belief.signal[:, None] @ found.directions**2)[:, 0] if whole else np.zeros((curves, 1))
    is_last = terms.table.sum(axis=1)[kept] > terms.degree * 0.8
    jacobian = np.log(np.where(is_used, least[:, None] / points.own_sigma, 1)).sum(axis=1)
    jacobian -= (n - 1) / 2 * math.log(1 - points.drift**2)
    belief = belief._replace(noise=noise / least, evidence=belief.evidence + jacobian)
    is_cut_short = belief.signal[:, is_last].mean(axis=1) > 0.5
    return _Fit(points, posterior, belief, curve, residuals, leverage.clip(0, 1 - 1e-9), is_cut_short, smoother)


def _hull(offsets: Floats, known: Known) -> Floats:
    """The box about the points and the center."""
    low, high = np.minimum(offsets.min(axis=2), 0), np.maximum(offsets.max(axis=2), 0)
    high = np.where(low == high, 1, high)
    if known.parity is not None:
        high = np.maximum(high, -low)
        low = -high
    return np.stack([low, high], axis=1)


def _span(terms: Terms, box: Floats, known: Known) -> tuple[Indices, Floats, Floats]:
    """The terms that are free, their series with the fixed coefficients taken out, and the series of the fixed part."""
    fixed = {powers: value for powers, value in known.fixed if powers in terms.index}
    is_free = np.ones(terms.count, bool) if known.parity is None else terms.table.sum(axis=1) % 2 == known.parity
    places = [terms.index[powers] for powers in fixed]
    is_free[places] = False
    kept = np.flatnonzero(is_free)
    span = np.eye(terms.count)[kept]
    if not fixed:
        return kept, span, np.zeros((1, terms.count))
    # Each held coefficient is set through the Chebyshev term of its own powers.
    taylor = taylor_rows(terms, box, terms.table[places])
    setters = np.linalg.inv(taylor[:, places]) @ np.eye(terms.count)[places]
    return kept, span - taylor[:, kept] @ setters, np.array(list(fixed.values())) @ setters


def _reduced(designs: Callable[[], Iterator[Floats]], labels: Floats) -> tuple[Floats, Floats, Floats]:
    """A square design and labels with the same normal equations, and the sum of squares that they leave out.

    A second pass, on the residuals of the first, wins back the digits that the Gram matrix loses.
    """
    gram = moments = np.zeros(())
    parts = np.split(labels[:, None], range(_BLOCK, labels.shape[1], _BLOCK), axis=2)
    for design, part in zip(designs(), parts, strict=True):
        gram, moments = gram + design @ design.mT, moments + part @ design.mT
    sizes, vectors = np.linalg.eigh(gram)
    sizes = np.sqrt(np.where(sizes > 1e-13 * sizes[:, -1:], sizes, 0))[:, None]  # the rest is the Gram's rounding
    inverse = vectors / np.where(sizes, sizes, np.inf)
    first = moments @ inverse
    pilot, moments, squares = first @ inverse.mT, np.zeros(()), np.zeros((len(labels), 1))
    for design, part in zip(designs(), parts, strict=True):
        rest = part - pilot @ design
        moments, squares = moments + rest @ design.mT, squares + np.vecdot(rest, rest)
    second = moments @ inverse
    return vectors * sizes, (first + second)[:, 0], np.maximum(squares - np.vecdot(second, second), 0)[:, 0]


# A long curve in one variable


def _binned(points: _Points) -> tuple[_Points, Indices] | None:
    """A point for each narrow bin, with all that its rows say of a smooth curve, and the outliers among the rows.

    A pilot curve p is fitted to some rows. A bin's label is p(x̄) + mean(y − p), which is off only by the bend of
    f − p within the bin. None where the pilot does not follow the curve, or the rows crowd into a few bins.
    """
    n = points.labels.shape[1]
    if n < _FEWEST_BINNED or points.labels.size > n or points.offsets.size > n or points.decorrelation is not None:
        return None
    x, y = points.offsets[0, 0], points.labels[0]
    some = np.union1d(thinned_rows(n, _BLOCK - 2), ends := [x.argmin(), x.argmax()])
    low, width = x[ends[0]], np.ptp(x[ends]) / (_BINS - 1e-6)
    if not width or np.bincount(((x[some] - low) / width).astype(np.intp)).max() > len(some) / 100:
        return None
    pilot, _ = _refined(_fit(points.rows(some)), None)
    if pilot.is_cut_short[0] or pilot.points.drift or not pilot.belief.noise[0] > 0:
        return None
    edges, stated = low + width * np.arange(_BINS), points.own_sigma[0]
    is_used = np.isfinite(pilot.points.sigma[0])
    order = np.argsort(x[some][is_used])
    shape = np.interp(edges, x[some][is_used][order], (pilot.points.sigma / points.sigma[:, some])[0, is_used][order])
    limits = points.outlier_score * pilot.belief.noise[0] * shape
    pieces = _pieces(pilot.posterior, edges, width, limits.min() * stated.min() / math.sqrt(n) / 100)

    sums, lags, found, least = np.zeros((3, _BINS)), np.zeros(2), [np.zeros(0, np.intp)], stated.min()
    for start in range(0, n, _CHUNK):
        rows = slice(start, start + _CHUNK)
        within = (x[rows] - low) * (1 / width)
        bins = within.astype(np.intp)
        within -= bins
        residuals = y[rows] - _on_pieces(pieces, bins, within)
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
    if (lags[0] > _ALARM / 100 * lags[1] and not is_sorted) or crowd > 2 + 5 * len(left_out) / _BINS:
        return None
    (bins,) = np.nonzero(sums[0])
    within, residuals = sums[1:, bins] / sums[0, bins]
    offsets, labels = edges[bins] + width * within, _on_pieces(pieces, bins, within) + residuals
    sigma = least * shape[bins] / np.sqrt(sums[0, bins])
    means = _Points(offsets[None, None], labels[None], sigma[None], points.is_stated, points.known)
    return replace(means, ends=x[None, None, ends]), left_out


def _pieces(curve: Posterior, edges: Floats, width: float, negligible: float) -> Floats:
    """The curve's Taylor coefficients about each edge, (orders, edges), in units of the width, as far as they count."""
    series, (low, high) = curve.series()[0], curve.box[0, :, 0]
    found: list[Floats] = []
    while not found or np.abs(series).sum() > negligible:
        found.append(np.polynomial.chebyshev.chebval((2 * edges - low - high) / (high - low), series))
        series = np.polynomial.chebyshev.chebder(series, scl=2 * width / (high - low)) / len(found)
    return np.array(found)


def _on_pieces(pieces: Floats, bins: Indices, within: Floats) -> Floats:
    values = pieces[-1].take(bins, mode="clip")
    for coefficients in pieces[-2::-1]:
        values *= within
        values += coefficients.take(bins, mode="clip")
    return values


# Errors that are known to be correlated


def _with_covariance(
    points: _Points, covariance: Floats, shared: Callable[[Floats], Floats] | None
) -> tuple[_Points, Callable[[Floats], Floats] | None]:
    """Whitening away a strong mode, such as a scale error, would hide the curve's own shape; so those stay apart."""
    sigma = np.sqrt(covariance.diagonal())
    sizes, modes = np.linalg.eigh(covariance / sigma / sigma[:, None])
    sizes = np.maximum(sizes, EPSILON)
    typical = sizes[(len(sizes) - 1) // 2]
    own = np.where(sizes > _SHARED_MODE * typical, _SHARED_MODE * typical, sizes)
    strong = (modes * np.sqrt(sizes - own)).T[sizes > own] * sigma
    points = replace(points, sigma=sigma[None], decorrelation=modes / np.sqrt(own) @ modes.T)
    if not len(strong):
        return points, shared
    return points, lambda curve: np.vstack([strong, shared(curve)]) if shared else strong


def _with_shared(fit: _Fit, shared: Callable[[Floats], Floats]) -> _Fit:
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
        fit = _fit(replace(points, labels=points.labels - sizes @ errors, shared=root.T @ errors))
    return fit


def _values(posterior: Posterior, series: Floats, offsets: Floats) -> Floats:
    parts = np.split(offsets, range(_BLOCK, offsets.shape[2], _BLOCK), axis=2)
    return np.hstack([series @ chebyshev_rows(posterior.terms, posterior.box, part)[0] for part in parts])


# What the residuals object to


def _is_suspect(fit: _Fit) -> np.ndarray:
    scores = np.maximum(_drift_score(fit), np.abs(_unevenness(fit)).max(axis=1))
    return (
        fit.is_cut_short | (scores > _ALARM) | (_surprise(fit, worst_only=True)[:, 0] > fit.points.outlier_score - 0.7)
    )


def _refined(fit: _Fit, shared: Callable[[Floats], Floats] | None) -> tuple[_Fit, Indices]:
    """One curve's fit under the noise that its residuals show, and its outliers."""
    if shared:
        fit = _with_shared(fit, shared)
    if fit.points.decorrelation is not None:
        return fit, np.zeros(0, np.intp)
    clean = _without_outliers(fit)
    uneven = _with_uneven_noise(clean)
    if uneven is not clean and clean is not fit:  # they may only lie where the noise is large
        sigma = fit.points.sigma * _noise_shape(clean)
        uneven = _without_outliers(_fit(replace(fit.points, sigma=sigma)))
    return _with_drift(uneven), np.flatnonzero(np.isinf(uneven.points.sigma[0]))


def _surprise(fit: _Fit, worst_only: bool = False) -> Floats:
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


def _without_outliers(fit: _Fit) -> _Fit:
    """The worst points are left out, a few at a time since they hide each other. Those that the curve through the
    rest then fails to predict stay out.
    """
    points, limit, trial = fit.points, fit.points.outlier_score, fit
    is_out = np.zeros(points.labels.shape[1], bool)
    most = (len(is_out) + 4) // 10
    for _ in range(6):
        surprise = np.where(is_out, 0, _surprise(trial)[0])
        worst = np.argpartition(-surprise, min(most, len(is_out) - 1))[: most + 1]
        worst = worst[np.argsort(-surprise[worst])][: most - is_out.sum()]
        worst = worst[surprise[worst] > max(limit - 1.2 + 1.2 * (len(is_out) > _BLOCK), 0.7 * surprise.max())]
        if not len(worst):
            break
        is_out[worst] = True
        trial = _fit(replace(points, sigma=np.where(is_out, np.inf, points.sigma)))
    if not is_out.any() or trial.is_cut_short[0] or _drift_score(trial)[0] > 2 * _ALARM:
        return fit  # the points stand out from a curve that the series cannot follow
    rows = np.flatnonzero(is_out)
    band = trial.posterior.band(points.offsets[0][:, rows[:_BLOCK]], 0.99) if len(is_out) <= _BLOCK else None
    doubt = 0.0 if band is None else (band.high - band.low)[0] / (2 * 2.576)
    spread = np.hypot(doubt, trial.belief.noise * points.sigma[0, rows])
    misses = np.abs(points.labels - trial.curve)[0, rows] / spread
    is_out[rows] = normal_score(misses, trial.belief.freedom.min()) > limit
    if is_out[rows].all():
        return trial
    return _fit(replace(points, sigma=np.where(is_out, np.inf, points.sigma))) if is_out.any() else fit


def _shapes(offsets: Floats) -> Iterator[Floats]:
    """A trend along each variable, then a bend, which overwrites it."""
    shape = offsets - offsets.mean(axis=2, keepdims=True)
    shape /= np.maximum(shape.max(axis=2, keepdims=True), -shape.min(axis=2, keepdims=True)) + 1e-300
    yield shape
    shape **= 2
    shape -= shape.mean(axis=2, keepdims=True)
    yield shape


def _unevenness(fit: _Fit) -> Floats:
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


def _noise_shape(fit: _Fit) -> Floats:
    """A quadratic for log σ, by Fisher scoring on the squared residuals."""
    is_used = np.isfinite(fit.points.sigma[0])
    shapes = np.vstack([np.ones(len(is_used)), *(shape[0].copy() for shape in _shapes(fit.points.offsets))])
    squares = (fit.residuals**2 / (1 - fit.leverage))[0]
    inverse, logs = np.linalg.pinv(shapes @ shapes.T), np.zeros(len(is_used))
    for _ in range(8):
        logs += ((squares * np.exp(-logs) - 1).clip(max=20) * is_used) @ shapes.T @ inverse @ shapes * 0.7
    return np.exp((logs - logs.mean()).clip(-8, 8) / 2)[None]


def _with_uneven_noise(fit: _Fit) -> _Fit:
    if fit.is_cut_short[0] or np.abs(_unevenness(fit)).max() <= _ALARM or _drift_score(fit)[0] > 2 * _ALARM:
        return fit
    trial = _fit(replace(fit.points, sigma=fit.points.sigma * _noise_shape(fit)))
    return trial if trial.belief.evidence > fit.belief.evidence + 2 * _DECISIVE else fit


def _drift_score(fit: _Fit) -> Floats:
    """The normal score of each residual's correlation with the next, which fitting lowers by 1/n for each term."""
    residuals, n = fit.residuals, fit.residuals.shape[1]
    correlation = np.vecdot(residuals[:, 1:], residuals[:, :-1]) / (np.vecdot(residuals, residuals) + 1e-300)
    is_noise = np.vecdot(residuals, residuals) > n / 4  # and not rounding, under the floor
    return (correlation + fit.belief.signal.sum(axis=1) / n) * math.sqrt(min(n, 10_000)) * is_noise * (n >= 12)


def _with_drift(fit: _Fit) -> _Fit:
    """Under AR(1) errors in the order of the rows, if the evidence is for them."""
    score, n = _drift_score(fit)[0], fit.residuals.shape[1]
    if score <= _ALARM:
        return fit
    best = fit
    for drift in _DRIFTS if n <= _BLOCK else [min(score / math.sqrt(min(n, 10_000)), _DRIFTS[-1])]:
        trial = _fit(replace(fit.points, drift=drift))
        if best is not fit and trial.belief.evidence < best.belief.evidence:
            break
        if trial.belief.evidence > best.belief.evidence:
            best = trial
    return best if best.belief.evidence > fit.belief.evidence + _DECISIVE else fit


def _narrowed(fit: _Fit) -> _Fit:
    """On ever narrower windows about the center, until the series follows the curve."""
    while fit.points.decorrelation is None:
        points = fit.points
        # What AR(1) errors leave correlated, or leave as a jump, is a feature of the curve.
        is_feature = (
            abs(_drift_score(fit)[0]) > 1.5 * _ALARM or np.abs(fit.residuals).max() > fit.points.outlier_score + 1
        )
        if not (fit.is_cut_short[0] or points.drift and is_feature):
            break
        offsets = points.offsets[0]
        distances = np.abs(offsets / (np.ptp(offsets, axis=1, keepdims=True) + 1e-300)).max(axis=0)
        radius = distances.min() + np.ptp(distances) * 0.6 ** (1 / len(offsets))
        rows = np.flatnonzero(distances <= min(radius, np.sort(distances)[len(distances) * 9 // 10 - 1]))
        fewest = _FEWEST_IN_WINDOW * 3 ** (len(offsets) - 1)
        if len(rows) == len(distances) or len(np.unique(distances[rows[:_BLOCK]])) < fewest // 2 or len(rows) < fewest:
            break
        fit = _with_drift(_fit(replace(points.rows(rows), drift=0.0)))
    return fit
