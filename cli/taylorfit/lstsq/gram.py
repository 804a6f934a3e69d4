"""What least squares on a sample yields."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
from flint import ctx
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.data.measure import Block, MeasuredSample, Sample
from taylorfit.expression.target import Target
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, balls, norm, root
from taylorfit.polynomial.batch import Estimate, Polynomials, Shift, pick
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Indices, Terms


class Model(NamedTuple):
    terms: Terms
    ridge: float = 0.0
    """The factor of ‖c‖², the constant left out, that is added to the sum of squared errors."""


class Fitted(NamedTuple):
    """The fit of one channel."""

    polynomials: Polynomials
    rms: Estimate
    """(K or 1,): of the residual."""

    def take(self, rows: Indices) -> "Fitted":
        return Fitted(self.polynomials.take(rows), self.rms.take(rows))


class Projection(Struct, frozen=True):
    """One model's fits on some of a sample's draws. Arrays lead with their number, or with 1 where they agree."""

    draws: Indices
    target: Fitted | None
    labels: Fitted | None
    """The fit of unit noise, whose anchor is zero, or of a file's labels."""
    cosine: Floats
    """Of the angle between the two residuals."""
    spread: Estimate
    """(K, terms): each coefficient's standard error at unit noise, times √n."""
    frame: Frame
    gram: Floats
    exact_gram: tuple[Balls, int] | None = None
    """From the exact solver: the Gram matrix of the powers, and its precision."""

    def take(self, rows: Indices) -> "Projection":
        if len(rows) == len(self.draws):
            return self
        target, labels = (fit and fit.take(rows) for fit in (self.target, self.labels))
        return Projection(
            rows, target, labels, pick(self.cosine, rows), self.spread.take(rows), self.frame, pick(self.gram, rows)
        )

    def distance(self, first: Polynomials, second: Polynomials, rows: Indices) -> Floats:
        """The RMS difference at the points of the draws `rows`."""
        difference = first.minus_in(self.frame, second)
        size = norm(difference)
        unit = difference / np.where(size > 0, size, 1)[:, None]
        square = np.vecdot(unit, (pick(self.gram, rows) @ unit[..., None])[..., 0])
        if self.exact_gram is None or not (square < 1e-6).any():
            return size * np.sqrt(np.maximum(square, 0))
        # The difference is large between the points and small at them, which float64 cannot follow.
        gram, bits = self.exact_gram
        with ctx.workprec(bits):
            return np.array([float(root(row @ gram @ row)) for row in first.minus_exactly(second)])


def with_known_parts(projection: Projection, model: Model, target: Target | None, n: int) -> Projection:
    """A target within the terms' span is its own fit, and as many terms as points leave no residual."""
    nothing = Estimate(np.zeros(1), np.zeros(1))
    if model.ridge:
        return projection
    if target is not None and target.is_reproduced_by(model.terms):
        projection = replace(projection, target=Fitted(target.taylor(model.terms), nothing))
    if n > model.terms.count:
        return projection
    fitted, labels = (fit and fit._replace(rms=nothing) for fit in (projection.target, projection.labels))
    return replace(projection, target=fitted, labels=labels)


# One pass over a sample, in pieces that fit the processor's cache.


Parts = tuple[Floats, ...]

_CACHED_NUMBERS = 100_000
_LEAST_POINTS = 1000

progress: ContextVar[Callable[[float], None]] = ContextVar("progress", default=lambda share: None)
"""Told how much of a long pass is done."""


@contextmanager
def reporting(listener: Callable[[float], None]) -> Iterator[None]:
    token = progress.set(listener)
    try:
        yield
    finally:
        progress.reset(token)


def mean_over(sample: Sample, gather: Callable[[Block, slice], Parts], width: int) -> Parts:
    """The means of the sums that `gather` takes over a block, each an array that leads with the block's K or 1.

    `gather` is also told which draws the block holds. `width` is how many numbers `gather` holds for each point.
    """
    points = max(_CACHED_NUMBERS // width, _LEAST_POINTS)

    def over_block(index: int) -> Parts:
        block = sample.block(index)
        progress.get()(index / sample.block_count)
        count, size = block.points.shape[1:]
        step = max(points // size, 1)
        groups = [slice(None)] if count == 1 else [slice(first, first + step) for first in range(0, count, step)]
        length = -(-size // -(-size // points))
        columns = [slice(first, first + length) for first in range(0, size, length)]
        rows = [_add([gather(block.part(draws, part), draws) for part in columns]) for draws in groups]
        return rows[0] if len(rows) == 1 else tuple(map(np.concatenate, zip(*rows, strict=True)))

    return tuple(total / sample.n for total in compensated_sum(map(over_block, range(sample.block_count))))


def compensated_sum(items: Iterable[Parts]) -> Parts:
    """Kahan's summation, so that the rounding does not grow with the number of blocks."""
    remaining = iter(items)
    totals = list(next(remaining))
    lost: list[Floats | float] = [0.0] * len(totals)
    for parts in remaining:
        for place, part in enumerate(parts):
            step = part + lost[place]
            total = totals[place] + step
            lost[place], totals[place] = step - (total - totals[place]), total
    return tuple(totals)


def _add(items: list[Parts]) -> Parts:
    return items[0] if len(items) == 1 else tuple(sum(parts[1:], parts[0]) for parts in zip(*items, strict=True))


# The float64 sums over a sample from which its least-squares fits follow, gathered in constant memory.


_PILOT_POINTS = 4096


class Channel(NamedTuple):
    """Something to fit, as a known polynomial `head` plus a remainder r · 2^power. Arrays lead with K or 1."""

    head: Polynomials
    head_in_frame: Floats
    power: int
    products: Floats
    """(K, terms): the means of basis · r."""
    square: Floats
    """(K,): the mean of r²."""
    size: Floats | float
    """What the rounding errors of `products` are relative to."""
    point_error: Floats | float
    """The RMS error in the values of r, as far as it does not average out."""


class Sums(Struct, frozen=True):
    n: int
    frame: Frame
    gram: Floats
    """(K or 1, terms, terms), perhaps followed by the rows and columns of higher terms."""
    norms: Floats
    """(K or 1, terms): the size of each basis function."""
    target: Channel | None
    labels: Channel | None
    cross: Floats | float
    """The mean product of the two channels' remainders."""
    whitening: Floats | None = None
    """(K, terms, terms), where the sums are not of the frame's functions but of these combinations of them."""

    @property
    def rounding(self) -> float:
        """A sum of products is off by this much, times the sizes of its two factors.

        Adding up costs a few units; the recurrence's errors grow as k² at the ends, but average out.
        """
        degree = self.frame.terms.degree
        return EPSILON * (8 + degree / 2 + (degree + 1) ** 2 / math.sqrt(self.n))


def sums_from_values(sample: Sample, frame: Frame, target: Target | None, nested: Sequence[Terms]) -> list[Sums]:
    """The sums for any frame and target, for terms that each lead the frame's own.

    A pilot fit on a few points serves as the head, so that the sums round relative to the residual.
    """
    counts = [terms.count for terms in nested]
    pilot = sample.pilot(max(_PILOT_POINTS, 4 * frame.terms.count))
    heads = {name: _pilot_heads(frame, pilot, values[0], counts) for name, values in _read(pilot, target)[0].items()}
    if "labels" in heads and not sample.is_measured:
        heads["labels"][:] = 0  # noise has no trend to take out

    # In one variable, the first and the last row of the Gram matrix determine the rest.
    count = frame.terms.count
    stride = count - 1 if count > 2 and frame.terms.variables == 1 and frame.terms.is_complete else 1

    def gather(block: Block, draws: slice) -> tuple[Floats, ...]:
        basis, (channels, errors) = frame.values(block.points).swapaxes(0, 1), _read(block, target)
        remainders = [values[:, None] - heads[name] @ basis for name, values in channels.items()]
        weighted = basis if block.weights is None else basis * block.weights
        scaled = remainders if block.weights is None else [remainder * block.weights for remainder in remainders]
        products = [remainder @ weighted.mT for remainder in remainders]
        cross = np.vecdot(scaled[0], remainders[-1])
        return weighted[:, ::stride] @ basis.mT, errors, cross, *products, *map(np.vecdot, scaled, remainders)

    gram, errors, cross, *parts = mean_over(sample, gather, width=count + 3 * len(counts) + 4)
    if stride > 1:
        gram, norms = products_from_moments(moments_from_pairs(gram), count, count), np.ones((1, count))
    else:
        norms = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
    averaging = averaged_share(sample)
    found = []
    for place, terms in enumerate(nested):
        own, channels = Frame(terms, frame.axes), {}
        for name, products, squares in zip(heads, parts, parts[len(heads) :], strict=False):
            head, square = heads[name][place, : terms.count], squares[:, place]
            error = _head_error(own, head, sample) * averaging + (np.sqrt(errors) if name == "target" else 0)
            size = np.sqrt(square) * (1 if name == "target" or sample.is_measured else noise_size(sample.n))
            with ctx.workprec(own.bits + 64):
                exact = Polynomials(own.to_powers(balls(head)))
            channels[name] = Channel(exact, head, 0, products[:, place, : terms.count], square, size, error)
        both = channels.get("target"), channels.get("labels")
        found.append(Sums(sample.n, own, gram, norms[:, : terms.count], *both, cross[:, place]))
    return found


def _read(block: Block, target: Target | None) -> tuple[dict[str, Floats], Floats]:
    """Each channel's values, and the weighted sum of the squared errors in the target's."""
    channels = {} if block.labels is None else {"labels": block.labels}
    if target is None:
        return channels, np.zeros(1)
    values, errors = target.at_sample(block.points)
    return {"target": values} | channels, np.vecdot(errors, errors if block.weights is None else errors * block.weights)


def _pilot_heads(frame: Frame, pilot: Block, values: Floats, counts: Sequence[int]) -> Floats:
    """One row of coefficients for each count. Any polynomial is a valid head; the damping keeps it a tame one."""
    basis = frame.values(pilot.points)[:, 0]
    gram, products = basis @ basis.T, basis @ values
    gram[np.diag_indices_from(gram)] *= 1 + 1e-11
    gram[np.diag_indices_from(gram)] += 1e-300
    heads = np.zeros((len(counts), frame.terms.count))
    for head, count in zip(heads, counts, strict=True):
        head[:count] = np.linalg.solve(gram[:count, :count], products[:count])
    return heads


def _head_error(frame: Frame, head: Floats, sample: Sample) -> float:
    """The rounding in the head's value at a point; for data also that of the file's decimals."""
    spread = 2.0 * frame.terms.table.sum(axis=1)
    if isinstance(sample, MeasuredSample):
        reach = np.abs(np.array(sample.box) + sample.origin[:, None]).max(axis=1)
        spread = spread + 2 * frame.terms.table @ np.ldexp(reach, [1 - axis.scale for axis in frame.axes])
    return EPSILON * float(np.abs(head) @ (2 + spread))


def averaged_share(sample: Sample) -> float:
    """What is left in a fit of roundings that differ from point to point: six standard deviations of their mean."""
    if not isinstance(sample, MeasuredSample):
        return lingering(sample.n)
    points = sample.pilot(_PILOT_POINTS).points[0, 0]
    size, repeats = len(points), np.unique(points, return_counts=True)[1]
    distinct = size**2 / (float(repeats @ (repeats - 1)) + size**2 / sample.n)
    return min(1.0, 6 / math.sqrt(distinct))


def lingering(n: int) -> float:
    """The same for drawn points, with room for the regular roundings of a grid."""
    return min(1.0, 4 * n**-0.25)


def noise_size(n: int) -> float:
    """Sums of terms with random signs stay small, and so does their rounding."""
    return min(1.0, 16 / math.sqrt(n))


# Least squares from float64 sums, with a bound on each coefficient's error.


def solve_rounded(draws: Indices, problems: Sequence[tuple[Model, Sums]]) -> list[Projection]:
    """Solve models whose sums share one Gram matrix, which is factorised once for all their degrees."""
    shared = inverse_root(problems[0][1].gram)
    return [_System(model, sums, shared).projection(draws) for model, sums in problems]


def inverse_root(gram: Floats) -> Floats:
    """The lower-triangular W with W·G·Wᵀ = I, or NaN. Its leading blocks are those of G's leading blocks."""
    try:
        return _inverse_of_lower(np.linalg.cholesky(gram).astype(float, copy=False))
    except np.linalg.LinAlgError:
        if len(gram) > 1:
            return np.concatenate([inverse_root(half) for half in np.array_split(gram, 2)])
        # Keep the degrees that float64 can still tell apart.
        root, size = np.full_like(gram, np.nan), gram.shape[-1] * 3 // 4
        if size:
            root[:, :size] = 0
            root[:, :size, :size] = inverse_root(gram[:, :size, :size])
        return root


def _inverse_of_lower(lower: Floats) -> Floats:
    """By halves, which numpy's general inverse cannot know to use."""
    size = lower.shape[-1]
    if size <= 32:
        return np.tril(np.linalg.inv(lower))
    first, second = slice(size // 2), slice(size // 2, None)
    inverse = np.zeros_like(lower)
    inverse[:, first, first] = _inverse_of_lower(lower[:, first, first])
    inverse[:, second, second] = _inverse_of_lower(lower[:, second, second])
    inverse[:, second, first] = -inverse[:, second, second] @ (lower[:, second, first] @ inverse[:, first, first])
    return inverse


class _Solved(NamedTuple):
    fitted: Fitted
    coefficients: Floats
    """In the sums' basis, and like `rms` without the channel's power of two."""
    rms: Floats


class _System:
    def __init__(self, model: Model, sums: Sums, shared_root: Floats) -> None:
        self.sums, self.frame, count = sums, sums.frame, model.terms.count
        self.gram = sums.gram[:, :count, :count]
        self.root = plain_root = shared_root[:, :count, :count]
        self.norms = sums.norms
        self.penalty: Floats | None = None
        if model.ridge:
            penalised = self.frame.matrix[int(model.terms.orders[0] == 0) :]
            self.penalty = model.ridge / sums.n * penalised.T @ penalised
            self.norms = np.hypot(sums.norms, np.sqrt(self.penalty.diagonal()))
            # The penalty's entries span many orders of magnitude, which would mislead the pivoting.
            rows, columns = self.norms[:, :, None], self.norms[:, None]
            self.root = inverse_root((self.gram + self.penalty) / rows / columns) / columns
        inverse = self.root.mT @ self.root
        whitened = inverse @ self.gram @ plain_root.mT if model.ridge else self.root.mT
        to_powers = self.frame.scaled_matrix if sums.whitening is None else self.frame.scaled_matrix @ sums.whitening.mT
        self.spread = norm(to_powers @ whitened)
        # Entry (i, j) of the matrix is off by rounding · norms[i] · norms[j], and first-order bounds
        # hold only while that changes its inverse little.
        reach = _total(inverse * self.norms[:, None])
        change = sums.rounding * _total(reach * self.norms)
        self.instability = np.where(change < 0.1, change, np.inf)[:, None]
        self.influence = _total(to_powers @ inverse * self.norms[:, None])
        """How far errors of norms[j] in the sums can move each coefficient of the scaled powers."""
        self.influence += self.instability * _times(np.abs(to_powers).reshape(-1, count, count), reach)

    def projection(self, draws: Indices) -> Projection:
        target, labels = (channel and self._fit(channel) for channel in (self.sums.target, self.sums.labels))
        cosine = np.zeros(1)
        if target and labels and self.sums.labels:
            product = self.sums.cross - np.vecdot(target.coefficients, self.sums.labels.products)
            cosine = np.clip(np.nan_to_num(product / target.rms / labels.rms), -1, 1)
        spread = np.ldexp(self.spread, self.frame.exponents)
        estimate = Estimate(spread, spread * self.instability)
        return Projection(
            draws, target and target.fitted, labels and labels.fitted, cosine, estimate, self.frame, self.gram
        )

    def _solve(self, products: Floats) -> Floats:
        coefficients = _times(self.root.mT, _times(self.root, products))
        if self.penalty is not None:
            # The penalty is too ill-conditioned for an explicit inverse to be backward stable by itself.
            for _ in range(3):
                left_over = products - _times(self.gram + self.penalty, coefficients)
                coefficients = coefficients + _times(self.root.mT, _times(self.root, left_over))
        return coefficients

    def _fit(self, channel: Channel) -> _Solved:
        products, power, size = channel.products, channel.power, np.asarray(channel.size)
        if self.penalty is not None:
            # The penalty pulls on the head as well, so the remainder's own scale is of no use.
            products = np.ldexp(products, power) - self.penalty @ channel.head_in_frame
            size, power = np.ldexp(size, power) + np.sqrt(self.penalty.diagonal()) @ np.abs(channel.head_in_frame), 0
        coefficients = self._solve(products)
        size = size + _total(coefficients * self.norms)
        error = self.sums.rounding * size[:, None] * self.influence
        error = (error + self.spread * np.reshape(channel.point_error, (-1, 1))) * (1 + self.instability)
        square = np.maximum(channel.square - np.vecdot(coefficients, products), 0)
        rms = np.sqrt(square)
        rms_error = np.sqrt(square + self.sums.rounding * (size**2 + channel.square)) - rms + channel.point_error
        in_frame = coefficients if self.sums.whitening is None else _times(self.sums.whitening.mT, coefficients)
        shift = Shift.of(self.frame, in_frame, power, np.where(np.isnan(error), np.inf, error))
        residual = Estimate(np.ldexp(rms, power), np.ldexp(rms_error, power))
        return _Solved(Fitted(channel.head.plus(shift), residual), coefficients, rms)


def _total(errors: Floats) -> Floats:
    """Along the last axis: their sum, or for many independent ones three times their root sum of squares."""
    plain = np.abs(errors).sum(axis=-1)
    return plain if errors.shape[-1] < 16 else np.minimum(plain, 3 * np.sqrt(np.vecdot(errors, errors)))


def _times(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix times its vector; one matrix serves all the vectors in a single product."""
    return vectors @ matrices[0].T if len(matrices) == 1 else (matrices @ vectors[..., None])[..., 0]


# Means of products of Chebyshev polynomials, from 2·T_i·T_j = T_{i+j} + T_{|i−j|}. Arrays lead with a batch axis.


def moments_from_pairs(pairs: Floats) -> Floats:
    """The means of T_0, T_1, …, from those of T_js · T_i at [:, j, i], for i up to the stride s."""
    stride = pairs.shape[2] - 1
    moments = pairs[:, 0]
    for giant in range(1, pairs.shape[1]):
        moments = np.concatenate([moments, 2 * pairs[:, giant, 1:] - moments[:, -2 : -2 - stride : -1]], axis=1)
    return moments


def products_from_moments(moments: Floats, rows: int, columns: int) -> Floats:
    """The means of T_i · T_j for i below `rows` and j below `columns`."""
    i, j = np.arange(rows)[:, None], np.arange(columns)
    return (moments.take(i + j, axis=1) + moments.take(abs(i - j), axis=1)) / 2
