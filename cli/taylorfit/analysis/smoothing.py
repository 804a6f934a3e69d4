"""One pass from points to the posterior of their curves, under a given model of the errors.

`posterior` takes the errors to be independent and of one size. Here they are whitened to be so, and what is known of
the curve is taken out of its series.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.analysis.posterior import (
    Belief,
    Posterior,
    believe,
    chebyshev_rows,
    orthogonal_scores,
    taylor_rows,
)
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.terms import Indices, Monomial, Terms

_ORDERS = (24, 14, 10, 7, 5, 4, 4, 3, 3, 3)
"""Of the series, by the number of variables: some 300 terms at most."""
MOST_VARIABLES = len(_ORDERS)
BLOCK = 4096
"""A longer curve is reduced to its Gram matrix, this many rows at a time."""
_FALSE_OUTLIERS = 1e-3
"""The share of clean curves in which a point is left out."""
_EXACT = 1e-14
"""Of the curve's size."""


class Known(Struct, frozen=True):
    """What is known of the curve."""

    fixed: tuple[tuple[Monomial, float], ...] = ()
    """Taylor coefficients, by their powers."""
    parity: int | None = None
    """0 for a curve that is even about the center, 1 for an odd one."""


class Points(Struct, frozen=True, dict=True):
    offsets: Floats
    labels: Floats
    sigma: Floats
    """Infinite for a point that is left out."""
    is_stated: bool
    """Or else `sigma` is relative."""
    known: Known
    rounding: Floats
    """(curves, 1): the least that the noise can be."""
    drift: float = 0.0
    """The correlation of each error with the one before."""
    correlation: Floats | None = None
    shared: Floats | None = None
    """(errors, n), each of unit variance; the labels are already corrected by their likeliest sizes."""
    ends: Floats | None = None
    """Of the box, where it is not that about the points and the center."""

    def curves(self, chosen: slice | Indices) -> "Points":
        arrays = {"offsets": self.offsets, "labels": self.labels, "sigma": self.sigma, "rounding": self.rounding}
        if len(self.labels) == 1:
            return self
        return replace(self, **{name: own if len(own) == 1 else own[chosen] for name, own in arrays.items()})

    def rows(self, chosen: slice | Indices) -> "Points":
        """`chosen` may have a row for each curve."""
        if isinstance(chosen, np.ndarray) and chosen.ndim == 2:
            if len(chosen) == 1:
                return self.rows(chosen[0])
            labels, sigma = (np.take_along_axis(own, chosen, axis=1) for own in (self.labels, self.sigma))
            return replace(
                self, offsets=np.take_along_axis(self.offsets, chosen[:, None], 2), labels=labels, sigma=sigma
            )
        arrays = {"offsets": self.offsets, "labels": self.labels, "sigma": self.sigma, "shared": self.shared}
        arrays["correlation"] = None if self.correlation is None else self.correlation[chosen]
        return replace(self, ends=None, **{name: own[..., chosen] for name, own in arrays.items() if own is not None})

    @cached_property
    def decorrelation(self) -> Floats:
        assert self.correlation is not None
        return np.linalg.inv(np.linalg.cholesky(self.correlation)).T

    @property
    def left_out(self) -> Indices:
        return np.flatnonzero(np.isinf(self.own_sigma[0]))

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
        return values if self.correlation is None else values @ self.decorrelation


class Smoothed(NamedTuple):
    points: Points
    posterior: Posterior
    belief: Belief
    curve: Floats
    """The mean curve at the points."""
    residuals: Floats
    """Whitened, in units of the noise."""
    leverage: Floats
    powers: Indices
    """Of the Taylor coefficients that are free."""
    is_cut_short: np.ndarray
    """Whether the series' last terms still stand above the noise."""
    smoother: Callable[[Floats], Floats]
    """The series that other labels, (any, n), would give for the first curve under the same envelopes."""

    @property
    def is_exact(self) -> np.ndarray:
        """Whether the noise is that of float64."""
        size = np.abs(self.posterior.series()).sum(axis=1)
        return self.belief.noise * self.points.own_sigma.min(axis=1) < _EXACT * size

    def curves(self, chosen: slice | Indices) -> "Smoothed":
        if len(self.curve) == 1:
            return self
        return self._replace(
            points=self.points.curves(chosen),
            posterior=self.posterior[chosen],
            belief=Belief(*(own[chosen] for own in self.belief)),
            **{name: getattr(self, name)[chosen] for name in ("curve", "residuals", "leverage", "is_cut_short")},
        )


def smoothed(points: Points) -> Smoothed:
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

    def blocks() -> Iterator[tuple[Points, Floats]]:
        for start in range(0, n, BLOCK):
            part = points.rows(slice(start, start + BLOCK))
            yield part, chebyshev_rows(terms, box, part.offsets)

    whole = [(points, chebyshev_rows(terms, box, offsets))] if n <= BLOCK or points.correlation is not None else []

    def values(series: Floats) -> Floats:
        found = np.empty((*series.shape[:2], n))
        for start, (_, rows) in zip(range(0, n, BLOCK), whole or blocks(), strict=False):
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
    # Float rounding need not average out, so the floor is on the noise of their mean.
    floor = np.maximum(EPSILON / 4 * found.seen.max(axis=1), least * points.rounding[:, 0] / unit[:, 0])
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
    leverage = leverage.clip(0, 1 - 1e-9)
    return Smoothed(points, posterior, belief, curve, residuals, leverage, terms.table[kept], is_cut_short, smoother)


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
    parts = np.split(labels[:, None], range(BLOCK, labels.shape[1], BLOCK), axis=2)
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
