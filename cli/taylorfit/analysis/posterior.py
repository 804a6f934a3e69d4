"""A posterior over smooth curves, given labels whose errors are independent and of one size.

The curve is f = Σ bₖqₖ. The polynomials qₖ are orthogonal on the points and of unit size on a box, so the labels'
score on qₖ is zₖ = vₖbₖ + σεₖ, where vₖ is how much of qₖ the points see. The constant and the slopes have a flat
prior, and every other bₖ is normal with deviation σeₖ, for an envelope e that falls with the degree. With
wₖ = (vₖeₖ)² / (1 + (vₖeₖ)²),

    bₖ | e, σ  ~  N(wₖzₖ/vₖ, σ²eₖ²(1 − wₖ)),      −2 log p(z | e, σ) = Σ (1 − wₖ)zₖ²/σ² − log(1 − wₖ) + …

σ is integrated out, and envelopes are averaged by that evidence. All is diagonal, so a thousand of them cost little.
"""

import math
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.terms import Indices, Terms

COMPONENTS = 32
"""Envelopes that stand for the whole average, each for an equal share of it."""
_UNSEEN = 1e-12
"""A polynomial of unit size that is this small on the points vanishes there but for rounding."""
_WELL_SEEN = 1e-4
"""Where no polynomial is smaller than this beside the best seen, QR finds them to 12 digits."""
_NEARLY_EXACT = 1e-6
"""Labels whose noise is under this share of them need the further digits of Gram–Schmidt."""
_CERTAIN = 1e7
"""Degrees of freedom that a known noise counts for."""
_UNDER_FLOOR = 0.1
"""Where the labels' variance is under this share of what rounding gives, rounding is all their noise."""
_DOUBT = 0.01
"""The prior odds that the labels scatter more than their stated errors say."""
_BISECTIONS = 14
_POINTS_AT_ONCE = 4096


class Interval(NamedTuple):
    estimate: Floats
    low: Floats
    high: Floats


class Posterior(Struct, frozen=True, eq=False):
    """For each curve of a batch, an even mixture of Student distributions over Chebyshev series on its box.

    A component's series is base + (mean + spread·t) @ basis + normal @ shared.
    """

    order: int
    box: Floats
    """(curves, 2, variables): the lowest and the highest offsets."""
    base: Floats
    """(curves, terms)"""
    basis: Floats
    """(curves, polynomials, terms)"""
    mean: Floats
    """(curves, components, polynomials), as is `spread`."""
    spread: Floats
    freedom: Floats
    """(curves, components)"""
    shared: Floats
    """(curves, errors, terms)"""

    @property
    def terms(self) -> Terms:
        return Terms.up_to(self.order, self.box.shape[-1])

    @property
    def arrays(self) -> tuple[Floats, ...]:
        return self.box, self.base, self.basis, self.mean, self.spread, self.freedom, self.shared

    def __getitem__(self, curves: slice | Indices) -> "Posterior":
        return Posterior(self.order, *(array[curves] for array in self.arrays))

    def with_polynomials(self, count: int) -> "Posterior":
        """Padded with zeros, as a curve with fixed coefficients has fewer."""
        if not (lacking := count - self.mean.shape[-1]):
            return self
        mean, spread = (np.pad(own, ((0, 0), (0, 0), (0, lacking))) for own in (self.mean, self.spread))
        return replace(self, basis=np.pad(self.basis, ((0, 0), (0, lacking), (0, 0))), mean=mean, spread=spread)

    def series(self) -> Floats:
        """The mean curves, (curves, terms)."""
        return self.base + (self.mean.mean(axis=1, keepdims=True) @ self.basis)[:, 0]

    def coefficients(self, powers: Indices, level: float = 0.95) -> Interval:
        """Taylor's, each (curves, rows of `powers`). NaN from the series' own order on, where nothing is left out."""
        found = self.interval(taylor_rows(self.terms, self.box, powers), level)
        return Interval(*np.where(powers.sum(axis=1) < self.order, found, np.nan))

    def quadratic(self, at: Floats) -> Floats:
        """The mean curves' Taylor coefficients up to order 2, about offsets of shape (curves, variables)."""
        powers = Terms.up_to(2, at.shape[1]).table
        return (self.series()[:, None] @ taylor_rows(self.terms, self.box, powers, at))[:, 0]

    def band(self, offsets: Floats, level: float = 0.95) -> Interval:
        """The curves' values at offsets of shape (variables, m), each (curves, m)."""
        return self.interval(chebyshev_rows(self.terms, self.box, offsets[None]), level)

    def pieced_band(self, offsets: Floats, level: float = 0.95) -> Interval:
        """Each (m,), where the batch holds the pieces of one curve."""
        found = np.zeros((3, offsets.shape[1]))
        for piece, rows, shares in self._pieces_at(offsets):
            found[:, rows] += shares * np.vstack(piece.band(offsets[:, rows], level))
        return Interval(*found)

    def pieced_values(self, offsets: Floats) -> Floats:
        """The estimate of `pieced_band` alone."""
        found = np.zeros(offsets.shape[1])
        for piece, rows, shares in self._pieces_at(offsets):
            found[rows] += (
                shares * (piece.series() @ chebyshev_rows(self.terms, piece.box, offsets[None, :, rows]))[0, 0]
            )
        return found

    def _pieces_at(self, offsets: Floats) -> Iterator[tuple["Posterior", Indices, Floats]]:
        """Each piece, the points that it bears on, and its shares of them. The first spans the whole box. A later
        one covers the earlier ones in the middle half of its own, and fades out towards its sides within the whole.
        """
        left = np.ones(offsets.shape[1])
        for place, (low, high) in reversed(list(enumerate(self.box[..., None]))):
            above = np.where(low > self.box[0, 0, :, None], offsets - low, np.inf)
            below = np.where(high < self.box[0, 1, :, None], high - offsets, np.inf)
            shares = left * (8 * np.minimum(above, below) / (high - low) - 1).clip(0, 1).prod(axis=0)
            left = left - shares
            for start in range(0, len(rows := np.flatnonzero(shares)), _POINTS_AT_ONCE):
                own = rows[start : start + _POINTS_AT_ONCE]
                yield self[place : place + 1], own, shares[own]

    def draws(self, count: int = 4096) -> Floats:
        """Series of shape (curves, count, terms), the same on every call. `count` is a multiple of 2·COMPONENTS."""
        size, components = self.mean.shape[-1], np.arange(count // 2) % COMPONENTS
        student, normal = _deviates(count // 2, size, self.shared.shape[1], tuple(self.freedom.ravel().tolist()))
        middle = (self.base[:, None] + self.mean @ self.basis)[:, components]
        away = (self.spread[:, components] * student) @ self.basis + normal @ self.shared
        return np.concatenate([middle + away, middle - away], axis=1)

    @np.errstate(all="ignore")
    def interval(self, rows: Floats, level: float) -> Interval:
        """Of linear functions of the series, whose weights are (curves, terms, functions)."""
        gains = self.basis @ rows
        size = np.abs(gains).max(axis=1, keepdims=True) + 1e-300  # keeps the squares in range, as does `unit`
        unit = self.spread.max(axis=(1, 2), keepdims=True) + 1e-300
        shared = np.sum((self.shared @ rows / size / unit) ** 2, axis=1, keepdims=True)
        own = (self.spread / unit) ** 2 @ (gains / size) ** 2
        freedom = np.minimum(self.freedom[..., None] * (1 + shared / (own + 1e-300)) ** 2, _CERTAIN)  # Welch's rule
        means = self.mean @ gains
        middle = means.mean(axis=1, keepdims=True)
        ends = _mixture_ends((means - middle) / size / unit, np.sqrt(own + shared), freedom, level)
        estimate = (self.base[:, None] @ rows + middle)[:, 0]
        low, high = ends * (size * unit)[:, 0]
        return Interval(estimate, estimate + np.minimum(low, 0), estimate + np.maximum(high, 0))


@lru_cache(maxsize=2)
def _deviates(count: int, size: int, errors: int, freedoms: tuple[float, ...]) -> tuple[Floats, Floats]:
    """Student's for the polynomials and normal ones for the shared errors. Curves of one length have the same."""
    random = np.random.default_rng(0)
    normal = random.standard_normal((count, size + errors))
    normal /= np.sqrt(np.mean(normal**2, axis=0))
    freedom = np.reshape(freedoms, (-1, COMPONENTS))[:, np.arange(count) % COMPONENTS, None]
    return normal[:, :size] * np.sqrt(freedom / random.chisquare(freedom)), normal[:, size:]


# Chebyshev series on a box


def chebyshev_rows(terms: Terms, box: Floats, offsets: Floats) -> Floats:
    """Each term's values, (curves, terms, m), at offsets of shape (curves, variables, m)."""
    low, high = box[:, 0, :, None], box[:, 1, :, None]
    unit = (offsets - (low + high) / 2) / ((high - low) / 2)
    tables, twice = np.empty((terms.degree + 1, *unit.shape)), 2 * unit
    tables[0], tables[1] = 1, unit
    for before, last, new in zip(tables, tables[1:], tables[2:], strict=False):  # in place, unlike `chebvander`
        np.multiply(last, twice, out=new)
        new -= before
    return terms.tensor_values(list(tables.transpose(2, 0, 1, 3))).swapaxes(0, 1)


def taylor_rows(terms: Terms, box: Floats, powers: Indices, at: Floats | float = 0.0) -> Floats:
    """Each term's Taylor coefficients of these powers, (curves, terms, powers), about offsets (curves, variables)."""
    radius = (box[:, 1] - box[:, 0]) / 2
    tables = [np.polynomial.chebyshev.chebvander((at - box.mean(axis=1)) / radius, terms.degree)]
    for order in range(1, powers.max() + 1):
        tables.append(tables[-1] @ _differentiation(terms.degree) / (order * radius[..., None]))
    table = np.stack(tables, axis=-1)
    factors = (table[:, axis, terms.table[:, axis, None], powers[:, axis]] for axis in range(terms.variables))
    return math.prod(factors)  # type: ignore[return-value]


@cache
def _differentiation(degree: int) -> Floats:
    """Takes a row of Chebyshev values at a point to the row of their derivatives."""
    return np.vstack([np.polynomial.chebyshev.chebder(np.eye(degree + 1)), np.zeros(degree + 1)])


# The prior. Its constants were set on the tuning curves of experiments/coverage.

_STEEPNESS = np.geomspace(0.12, 5.0, 13)
"""By how much log e falls with each degree, where it sinks into the noise."""
_CROSSINGS = np.concatenate([np.arange(2, 8, 0.5), np.geomspace(8, 40, 19)])
"""The degree at which it does."""
_BENDS = (0.5, 1.0, 1.5)
"""log e is linear in degree**bend: the fall slows near a branch point, and quickens for a function with no pole."""
_POLYNOMIALS = {1: 0.15, 2: 0.01, 3: 0.003, 4: 0.001, 5: 0.001}
"""The prior odds that the curve is a polynomial of each degree, but for a next term as small as the noise."""
_SLOW, _LOW_SLOW = 0.24, 1.5
"""Under this steepness, log e must start above this: a slow fall that stays near the noise would fit any line."""
_LOW_CROSSING = 3.0
"""The prior is thinned for crossings under this degree."""
_STRAY_SLOPE = 0.002
"""The odds that a slope's size has nothing to do with the rest of the curve."""
_MARGIN = 3.0
"""In several variables, the chosen envelopes are raised by this factor: real surfaces have lone large terms."""
_COHERENT, _MOST_COHERENT = 0.5, 1.3
"""A series falls slowly near a singularity, where its terms add up in step and not at random. So in one variable the
margin grows with Σ wₖ(1 − wₖ) over this, a measure of how many terms lie near the noise, up to its most."""
_TILT = 1.5
"""In several variables, log e may fall this much faster along one of them, or along all the others."""


@lru_cache(maxsize=8)
def _envelopes(terms: Terms) -> tuple[Floats, Floats]:
    """The squares of the envelopes, (envelopes, terms), from the smoothest on, and the logarithms of their priors."""
    degrees = terms.table.sum(axis=1)
    thinning = 1 if terms.variables == 1 else 2
    bend, steepness, crossing = (
        grid.reshape(-1, 1) for grid in np.meshgrid(_BENDS[: 4 - thinning], _STEEPNESS[::thinning], _CROSSINGS)
    )
    logs = steepness * crossing / bend * (1 - (degrees / crossing) ** bend)
    prior = np.minimum(crossing / _LOW_CROSSING, 1) ** 2
    is_possible = steepness * crossing / bend * (1 - (2 / crossing) ** bend) < 45  # or the noise is below rounding
    is_possible &= (steepness > _SLOW) | (logs[:, [terms.variables + 1]] > _LOW_SLOW)
    logs, prior = logs[is_possible[:, 0]], prior[is_possible] / prior[is_possible].sum()
    if terms.variables > 1:
        tilts = np.unique(np.vstack([np.eye(terms.variables), 1 - np.eye(terms.variables)]), axis=0)
        tilted = _TILT * (tilts @ terms.table.T)
        logs = np.vstack([logs, *(logs - tilt for tilt in tilted)])
        prior = np.concatenate([prior, np.tile(prior, len(tilts)) / len(tilts)]) / 2
    for degree, odds in _POLYNOMIALS.items():
        heights = np.arange(1.0, 40, 1.5)[:, None]
        logs = np.vstack(
            [logs, np.where(degrees <= degree, heights + (degree - degrees), 2.5 * (degree + 1 - degrees))]
        )
        prior = np.append(prior, odds / (heights + 5) / np.sum(1 / (heights + 5)))
    logs = logs.clip(-40, 42)
    order = np.argsort(np.logaddexp(0, logs[:, degrees > 1] + 2).sum(axis=1), kind="stable")
    return np.exp(2 * logs[order]), np.log(prior[order])


# From labels to the posterior


class Scores(NamedTuple):
    """What the labels say. Each has a leading axis of curves, of length 1 where they all share it."""

    basis: Floats
    """The series of each qₖ."""
    directions: Floats
    """Its values at the points, scaled to unit length."""
    seen: Floats
    """vₖ, or 0."""
    scores: Floats
    leftover: Floats
    """The sum of squares of what no polynomial explains."""


def orthogonal_scores(design: Floats, span: Floats, labels: Floats) -> Scores:
    """For the series `span`, whose values at the points are the rows of `design`."""
    if quick := _by_qr(design, span):
        found = _scores(*quick, labels)
        if (found.leftover > _NEARLY_EXACT**2 * np.vecdot(labels, labels)).all():
            return found
    return _scores(*_by_gram_schmidt(design, span), labels)


def _scores(basis: Floats, directions: Floats, seen: Floats, labels: Floats) -> Scores:
    scores, rest = np.zeros(()), labels[None] if len(directions) == 1 else labels[:, None]
    for _ in range(2):
        step = rest @ directions.mT
        scores, rest = scores + step, rest - step @ directions
    return Scores(basis, directions, seen, scores.reshape(len(labels), -1), np.vecdot(rest, rest).ravel())


def _by_qr(design: Floats, span: Floats) -> tuple[Floats, Floats, Floats] | None:
    """With designᵀ = Q·R, the series R⁻ᵀ·span have the values Qᵀ. None unless the points see them all well."""
    if design.shape[2] <= design.shape[1]:
        return None
    q, r = np.linalg.qr(design.mT)
    diagonal = r.diagonal(axis1=1, axis2=2)[..., None]
    if not (np.abs(diagonal) > _WELL_SEEN * np.abs(diagonal).max(axis=1, keepdims=True)).all():
        return None
    basis = np.linalg.inv(r).mT @ span
    seen = 1 / np.sqrt(np.vecdot(basis, basis))
    if not (seen > _WELL_SEEN * seen.max(axis=1, keepdims=True)).all():
        return None
    return basis * (np.sign(diagonal) * seen[..., None]), q.mT * np.sign(diagonal), seen


def _by_gram_schmidt(design: Floats, span: Floats) -> tuple[Floats, Floats, Floats]:
    """Twice over. A polynomial that the points do not see has no part in the later ones."""
    curves, count, points = design.shape
    rows = np.concatenate([design, np.broadcast_to(span, (curves, *span.shape[-2:]))], axis=2)
    duals = np.zeros_like(design)
    least = (_UNSEEN * np.abs(design).max(axis=(1, 2))[:, None]) ** 2
    for place in range(count):
        row = rows[:, place : place + 1]
        for _ in range(2 if place else 0):
            row -= (row[..., :points] @ duals[:, :place].mT) @ rows[:, :place]
        row /= np.sqrt(np.vecdot(row[..., points:], row[..., points:]))[..., None]
        square = np.vecdot(row[..., :points], row[..., :points])
        duals[:, place] = row[:, 0, :points] * ((square > least) / (square + 1e-300))
    values = rows[..., :points]
    seen = np.sqrt(np.vecdot(values, values)) * duals.any(axis=2)
    return rows[..., points:], duals * seen[..., None], seen


class Belief(NamedTuple):
    """The components of `Posterior`, with what the checks of the residuals need."""

    mean: Floats
    spread: Floats
    freedom: Floats
    signal: Floats
    """(curves, polynomials): the average wₖ."""
    noise: Floats
    evidence: Floats
    """The logarithm of the marginal likelihood, up to a constant."""


@lru_cache(maxsize=8)
def _free_envelopes(terms: Terms, kept: tuple[int, ...]) -> tuple[Floats, Floats, Floats]:
    """The squares for these terms, unbounded up to the slopes; the slopes' own mean square; and the log priors."""
    squares, prior = _envelopes(terms)
    squares, degrees = squares[:, kept], terms.table[list(kept)].sum(axis=1)
    slopes = squares[:, degrees == 1].sum(axis=1) / max(np.count_nonzero(degrees == 1), 1)
    return np.ascontiguousarray(np.where(degrees <= 1, 1e60, squares)), slopes, prior


def believe(found: Scores, terms: Terms, kept: Indices, count: int, floor: Floats, stated: Floats | None) -> Belief:
    """`kept` are the terms that the polynomials stand for, and `count` the number of labels. The noise is at least
    `floor`, and is `stated` unless the labels clearly scatter more.
    """
    squares, slope_squares, prior = _free_envelopes(terms, tuple(kept.tolist()))
    seen, scores, degrees = found.seen, found.scores, terms.table[kept].sum(axis=1)
    is_flat, is_slope = (degrees <= 1) & (seen > 0), degrees == 1
    # Envelopes are in units of the noise of the best seen score. A slope that the points cannot see is unbounded.
    best = seen.max(axis=1, keepdims=True) + 1e-300
    visible = np.where(is_flat, 0, seen / best) ** 2
    noise_share = squares * visible[:, None]  # the large arrays are worked on in place, which halves the time
    noise_share += 1
    np.reciprocal(noise_share, out=noise_share)
    freedom = np.maximum(count - is_flat.sum(axis=1, keepdims=True), 1e-3) * np.ones((len(scores), 1))
    energy = np.where(is_flat, 0, scores**2)
    total = energy @ noise_share[0].T if len(seen) == 1 else (noise_share @ energy[..., None])[..., 0]
    total += found.leftover[:, None]
    evidence = prior + np.log(noise_share, out=noise_share) @ np.full(len(kept), 0.5)
    evidence = evidence - np.log(np.where(is_flat, seen, 1)).sum(axis=1, keepdims=True)
    if stated is None:
        total /= freedom
        variance = np.maximum(total, floor[:, None] ** 2)
        fitness = np.log(variance)
        fitness += np.divide(total, variance, out=total)
        fitness *= -freedom / 2
        evidence = np.add(fitness, evidence, out=fitness)
    else:
        # The doubted noise is at its likeliest, and pays Occam's factor of 1/√freedom for that.
        known = stated[:, None] ** 2 + floor[:, None] ** 2
        larger = np.maximum(total / freedom, known)
        variance = np.hstack([np.broadcast_to(known, total.shape), larger])
        evidence = np.hstack(
            [evidence + np.log(odds) for odds in (np.ones_like(freedom), _DOUBT / np.sqrt(1 + freedom))]
        )
        evidence = evidence - (np.tile(total, 2) / variance + freedom * np.log(variance)) / 2

    peak = evidence.max(axis=1, keepdims=True)
    evidence -= peak
    shares = np.exp(np.maximum(evidence, -60).astype(np.float32))
    if is_slope.any():
        # The slopes are not shrunk, but an envelope that foresees their size is the likelier.
        ratio = np.mean(scores[:, is_slope] ** 2, axis=1, keepdims=True) / variance
        foreseen = 1 + slope_squares * np.mean((seen / best)[:, is_slope] ** 2, axis=1, keepdims=True)
        ratio += 1
        ratio /= foreseen if stated is None else np.tile(foreseen, 2)
        ratio = np.minimum(ratio, 100, out=ratio).astype(np.float32)
        shares *= np.sqrt(ratio) * np.exp(-0.5 * ratio) + _STRAY_SLOPE

    shares = np.cumsum(shares, axis=1, dtype=float)
    marks = (np.arange(COMPONENTS) + 0.5) / COMPONENTS
    picks = np.array(list(map(np.ndarray.searchsorted, shares, marks * shares[:, -1:]))).clip(max=shares.shape[1] - 1)
    noise = np.sqrt(np.take_along_axis(variance, picks, axis=1))
    is_known = (picks < len(prior)) & (stated is not None)
    if stated is None:
        is_known = np.take_along_axis(total, picks, axis=1) < _UNDER_FLOOR
    chosen = squares[picks % len(prior)]
    noise_share = 1 / (1 + chosen * visible[:, None])
    blur = np.vecdot(noise_share, 1 - noise_share).clip(max=_MOST_COHERENT)[..., None]
    margin = 1 + (blur / _COHERENT) ** 2 if terms.variables == 1 else _MARGIN**2
    chosen = np.where(is_flat[:, None], 1e60, chosen * margin) / best[..., None] ** 2
    posterior_variance = 1 / (1 / chosen + seen[:, None] ** 2)
    # With no label to spare, nothing tells the noise; nor does anything bound a slope that the points cannot see.
    is_open = ((freedom < 1) & (stated is None)) | ((squares[0] == 1e60) & (seen == 0)).any(axis=1, keepdims=True)
    noise = np.where(is_open, np.nan, noise)
    return Belief(
        mean=posterior_variance * (seen * scores)[:, None],
        spread=noise[..., None] * np.sqrt(posterior_variance),
        freedom=np.where(is_known, _CERTAIN, np.maximum(freedom, 1)),
        signal=posterior_variance.mean(axis=1) * seen**2,
        noise=np.sqrt(np.mean(noise**2, axis=1)),
        evidence=peak[:, 0] + np.log(shares[:, -1]),
    )


# Quantiles, without the import of scipy


def normal_score(student: Floats, freedom: Floats | float) -> Floats:
    """The normal deviate with the same tail, after Wallace: within 4% up to 3, from 2 degrees of freedom on."""
    size = np.sqrt(freedom * np.log1p(student**2 / freedom))
    return np.copysign((8 * freedom + 1) / (8 * freedom + 3) * size, student)


@cache
def _normal_tail() -> Floats:
    """P(Z > z) for z from −8 to 8, in steps of 1/256."""
    return np.array([math.erfc(step / 256 / math.sqrt(2)) / 2 for step in range(-2048, 2049)])


def _mixture_ends(means: Floats, spreads: Floats, freedom: Floats, level: float) -> Floats:
    """The central interval of mixtures along axis 1, by bisection in asinh(distance / a typical spread)."""
    typical = np.sort(np.abs(means) + spreads, axis=1)[:, None, COMPONENTS * 7 // 8] + 1e-300
    # `normal_score` in steps of the table, with its constant factors taken out of the loop and the components first.
    # Single precision is finer than the bisection, and twice as quick.
    scales = 1 / (np.maximum(spreads / typical, 1e-15) * np.sqrt(freedom))
    gains = 256 * (8 * freedom + 1) / (8 * freedom + 3) * np.sqrt(freedom)
    arrays: list[np.ndarray] = [np.stack([own, own], dtype=np.float32) for own in (means / typical, scales, gains)]
    means, scales, gains = (np.moveaxis(own, 2, 0).copy() for own in arrays)
    means[:, 0] *= -1
    place, step = np.full_like(means[0], 4.0), 4.0
    for _ in range(_BISECTIONS):
        student = np.sinh(place) - means
        student *= scales
        scores = np.square(student)
        np.sqrt(np.log1p(scores, out=scores), out=scores)
        scores *= gains
        np.copysign(np.minimum(scores, 2048, out=scores), student, out=scores)
        scores += 2048.5
        tails = _normal_tail().take(scores.astype(np.intp), mode="clip")
        place += np.where(tails.sum(axis=0) > COMPONENTS * (1 - level) / 2, step, -step)
        step /= 2
    return np.sinh(place.astype(float)) * typical[:, 0] * np.array([-1, 1])[:, None, None]
