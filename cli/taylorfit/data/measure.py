"""What a polynomial is fitted to: points, labels and weights, whether drawn, read from a table or laid by quadrature.

A measure offers up to three channels to fit: the `target`'s values, a table's `labels`, and unit `noise`. Least squares
is linear in them, so each is solved once, and a dataset is the labels or else target + level · noise.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from flint import arb

from taylorfit.data.distributions import Distribution
from taylorfit.data.weights import Correlation, Weight
from taylorfit.expression.floats import TOLERANCE
from taylorfit.expression.target import Target
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, balls
from taylorfit.polynomial.frames import Box
from taylorfit.polynomial.terms import Indices, Terms

# Random streams that depend on the seed, the repeat and their purpose alone.


# The golden-ratio jump of numpy's `jumped`, which keeps any two positions far apart in the period.
_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835


class Draw(NamedTuple):
    """Names one sample."""

    seed: int
    repeat: int


class Stream(IntEnum):
    NOISE = 0
    INIT = 1
    SHUFFLE = 2
    POINTS = 3
    """The first variable's; variable k has POINTS + k."""


def generators(draws: Sequence[Draw], stream: int, block: int = 0) -> Iterator["np.random.Generator"]:
    """Each draw's generator in turn. It is one object moved about, so use it before asking for the next."""
    bits = np.random.PCG64DXSM(0)
    shared = np.random.Generator(bits)
    for seed, repeat in draws:
        bits.state = _origin(seed, stream)
        bits.advance(((repeat << 32) + block) * _JUMP % 2**128)
        yield shared


def generator(draw: Draw, stream: int, block: int = 0) -> "np.random.Generator":
    return next(generators([draw], stream, block))


@lru_cache(maxsize=4096)
def _origin(seed: int, stream: int) -> Any:
    return np.random.PCG64DXSM(np.random.SeedSequence(seed, spawn_key=(int(stream),))).state


# Measures


BLOCK = 2**16
"""Points in a block. Each block has its own stretch of the random streams, so changing this moves the points."""
_CACHED_NUMBERS = 100_000
"""A pass works on pieces of about this many numbers, which fit the processor's cache."""
_LEAST_POINTS = 1000
"""In such a piece, so that numpy's overhead stays small."""
_MOST_ROW_NUMBERS = 500_000
"""In one block of an engine's rows."""

Parts = tuple[Floats, ...]

progress: ContextVar[Callable[[float], None]] = ContextVar("progress", default=lambda share: None)
"""Told how much of a long pass is done."""


@contextmanager
def reporting(listener: Callable[[float], None]) -> Iterator[None]:
    token = progress.set(listener)
    try:
        yield
    finally:
        progress.reset(token)


class Datasets(NamedTuple):
    """The label sets that are fitted on a measure: a draw of its points each, and the noise level there."""

    draw: Indices
    noise: Floats

    def take(self, rows: Indices) -> "Datasets":
        return Datasets(self.draw[rows], self.noise[rows])


class Block(NamedTuple):
    """m points of each of K draws. An axis of length 1 is shared by all of them."""

    points: Floats
    """(variables, K or 1, m): offsets from the center."""
    given: dict[str, Floats]
    """(K or 1, m) for the channels `labels` and `noise`, where the measure has them."""
    weights: Floats | None = None
    """(m,): 1/σ², with mean 1 over the whole sample. They multiply each point's loss."""
    scale: Floats | None = None
    """(K or 1, m): multiplies each residual."""
    correlation: Correlation | None = None

    def part(self, draws: slice | Indices, columns: slice = slice(None)) -> "Block":
        def cut(values: Floats) -> Floats:
            return (values if values.shape[-2] == 1 else values[..., draws, :])[..., columns]

        return Block(
            cut(self.points),
            {name: cut(values) for name, values in self.given.items()},
            None if self.weights is None else self.weights[columns],
            None if self.scale is None else cut(self.scale),
            self.correlation,
        )

    def whiten(self, values: Floats) -> Floats:
        """Values of shape (..., K or 1, m) as the loss sees them: scaled, and with their errors made independent."""
        values = values if self.scale is None else values * self.scale
        return values if self.correlation is None else self.correlation.whiten(values)


class ExactPoints(NamedTuple):
    """One whole draw in balls."""

    points: list[Balls]
    given: dict[str, Balls]
    weights: Balls | None = None
    """As a block's `weights` times the square of its `scale`."""
    scale: Balls | None = None


class Measure:
    """The `target`, and any labels, are without the model's fixed part."""

    target: Target | None
    weight: Weight | None
    draws: tuple[Draw, ...]
    n: int | None
    extent: Box
    """Where a fit applies: the points' range, or the central 99.9% of an unbounded distribution."""

    @property
    def ends(self) -> tuple[float, float]:
        """The first variable's `extent` in the user's coordinates."""
        raise NotImplementedError

    @property
    def population(self) -> "Measure":
        """The measure that more and more points tend to."""
        return self

    def scaled_ridge(self, ridge: float) -> float:
        """A ridge that is meant beside weights of 1/σ², for this measure's weights of mean 1."""
        return ridge


class Population(Measure):
    """A distribution itself, which least squares lays quadrature rules on."""

    def __init__(
        self,
        distributions: tuple[Distribution, ...],
        target: Target,
        weight: Weight | None = None,
        draws: Sequence[Draw] = (),
    ) -> None:
        self.distributions, self.weight, self.draws, self.n = distributions, weight, tuple(draws), None
        self.target: Target = target
        self.extent = tuple(distribution.central_range for distribution in distributions)

    @property
    def ends(self) -> tuple[float, float]:
        return self.distributions[0].written_range


class Sample(Measure):
    """K draws of n points each, handed out in blocks."""

    n: int
    is_random = False
    is_constant = True
    """Whether every draw has the same points and labels."""
    is_decimal = False
    """Whether the points and labels are exact decimals, which the blocks hold rounded."""
    is_plain = True
    """Whether the blocks have no scale and no correlation, and hold the labels as they were given."""
    correlation: Correlation | None = None
    typical_sigma = 1.0
    """The σ of a point whose weight is 1."""
    label_size = 0.0
    """The RMS of the `labels` channel."""
    label_error = 0.0
    """What taking the fixed part out of a label can have cost it."""
    chosen_axes: Sequence[int] = ()
    """The variables whose values were chosen and not drawn, and so may be meant to lie exactly on a pole."""

    def block(self, index: int) -> Block:
        raise NotImplementedError

    def pilot(self, size: int) -> Block:
        """At most `size` points of the first draw, spread over all of it."""
        raise NotImplementedError

    def only(self, draws: Indices) -> "Sample":
        return self

    def noise_levels(self, datasets: Datasets, estimated: Floats) -> Floats:
        """The σ of a point of weight 1 in each dataset. `estimated` is what the residuals suggest."""
        return datasets.noise

    @property
    def has_noise_apart(self) -> bool:
        """Whether the labels' errors are known apart from `scale`, which then does not even them out."""
        return False

    @property
    def input_rounding(self) -> Floats | float:
        """For each variable, the size that the points' own rounding is relative to."""
        return 0.0

    @property
    def averaged_share(self) -> float:
        """What is left in a fit of roundings that differ from point to point.

        Independent ones leave 1/√n, and the 8 has room for the larger ones at the ends. The fourth root has room for
        the regular roundings of a grid.
        """
        return min(1.0, 4 * self.n**-0.25, 8 / math.sqrt(self.n) if self.is_random else 1)

    @cached_property
    def weight_rounding(self) -> float:
        """The relative error in the square of a block's `scale`."""
        pilot = self.pilot(_LEAST_POINTS)
        if self.weight is None:
            return 0.0 if pilot.scale is None else 4 * EPSILON
        values, errors = self.weight.factor.sharp_floats(pilot.points)
        return 2 * float(np.fmin(errors / np.abs(values), TOLERANCE).max())

    @property
    def block_count(self) -> int:
        return 1 if self.correlation else -(-self.n // BLOCK)

    def blocks(self) -> Iterator[Block]:
        return map(self.block, range(self.block_count))

    def target_values(self, points: Floats) -> tuple[Floats, Floats]:
        """With their error bounds. A weight may magnify the smallest of them, so all are then made sharp."""
        assert self.target is not None
        return self.target.at_sample(points, sharp=self.weight is not None)

    def labelled(self, datasets: Datasets, width: int = 1) -> Iterator[tuple[Block, Floats]]:
        """Blocks that leave room for `width` numbers a point, with each dataset's points and its (K, m) labels."""
        size = self.n if self.correlation else max(_MOST_ROW_NUMBERS // (width * len(datasets.draw)), 256)
        for whole in self.blocks():
            for first in range(0, whole.points.shape[-1], size):
                block = whole.part(slice(None), slice(first, first + size)).part(datasets.draw)
                labels = block.given["labels"] if "labels" in block.given else self.target_values(block.points)[0]
                if "noise" in block.given:
                    labels = labels + datasets.noise[:, None] * block.given["noise"]
                yield block, np.broadcast_to(labels, (len(datasets.draw), labels.shape[1]))

    def mean_of(self, gather: Callable[[Block, slice], Parts], width: int) -> Parts:
        """The means of the sums that `gather` takes over a block, each an array that leads with the block's K or 1.

        `gather` is also told which draws the block holds. `width` is how many numbers it holds for each point.
        """
        points = self.n if self.correlation else max(_CACHED_NUMBERS // width, _LEAST_POINTS)

        def over_block(index: int) -> Parts:
            block = self.block(index)
            progress.get()(index / self.block_count)
            count, size = block.points.shape[1:]
            step = max(points // size, 1)
            groups = [slice(None)] if count == 1 else [slice(first, first + step) for first in range(0, count, step)]
            length = math.ceil(size / math.ceil(size / points))
            columns = [slice(first, first + length) for first in range(0, size, length)]
            rows = [_add([gather(block.part(draws, part), draws) for part in columns]) for draws in groups]
            return rows[0] if len(rows) == 1 else tuple(map(np.concatenate, zip(*rows, strict=True)))

        return tuple(total / self.n for total in compensated_sum(map(over_block, range(self.block_count))))

    @cached_property
    def extremes(self) -> tuple[Floats, Floats]:
        """The least and greatest offsets, each of shape (variables, K or 1)."""
        ends = np.array([(block.points.min(axis=-1), block.points.max(axis=-1)) for block in self.blocks()])
        return ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)

    @property
    def box(self) -> Box:
        """Holds all the points."""
        low, high = self.extremes
        return tuple(zip(low.min(axis=1).tolist(), high.max(axis=1).tolist(), strict=True))

    def by_range(self, degree: int) -> list[tuple[Indices, Box]]:
        """The draws in groups that one frame of this degree serves, each with its box."""
        return [(np.arange(len(self.draws)), self.box)]

    def exact(self) -> ExactPoints:
        """The first draw, at the working precision."""
        exact = self._exact_unscaled()
        if self.weight is None:
            return exact
        return scaled_exactly(exact, self.weight.factor.balls_at_sample(exact.points))

    def _exact_unscaled(self) -> ExactPoints:
        blocks = list(self.blocks())
        points = np.concatenate([block.points[:, 0] for block in blocks], axis=-1)
        given = {name: np.concatenate([block.given[name][0] for block in blocks]) for name in blocks[0].given}
        return ExactPoints([balls(x) for x in points], {name: balls(values) for name, values in given.items()})

    def distinct(self, enough: int) -> Indices:
        """Each sample's number of distinct points, counted no further than `enough`."""
        first = self.block(0).points[0, :, : 2 * enough]
        counts = 1 + np.count_nonzero(np.diff(np.sort(first, axis=-1), axis=-1), axis=-1)
        for row in np.flatnonzero(counts < enough):
            seen: set[tuple[float, ...]] = set()
            for block in self.blocks():
                seen.update(zip(*block.points[:, row].tolist(), strict=True))
                if len(seen) >= enough:
                    break
            counts[row] = len(seen)
        return counts

    def telling_points(self, terms: Terms) -> Indices:
        """Which points of the first draw each tell these terms something new, no more of them than there are terms."""
        is_mirrored = len({order % 2 for order in terms.orders}) == 1
        seen: dict[tuple[float, ...], int] = {}
        start = 0
        for block in self.blocks():
            for row, point in enumerate(zip(*block.points[:, 0].tolist(), strict=True), start):
                is_weighted = block.scale is None or block.scale[0, row - start] != 0
                if is_weighted and (any(point) or terms.has_constant):
                    seen.setdefault(max(point, tuple(-x for x in point)) if is_mirrored else point, row)
                if len(seen) == terms.count:
                    return np.array(list(seen.values()))
            start += block.points.shape[-1]
        return np.array(list(seen.values()), dtype=np.intp)


def scaled_exactly(exact: ExactPoints, scale: Balls) -> ExactPoints:
    weights = scale * scale * (arb(1) if exact.weights is None else exact.weights)
    return exact._replace(weights=weights, scale=scale)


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
