"""Random streams that depend on the seed, the repeat and their purpose alone."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from flint import arb
from msgspec.structs import replace

from taylorfit.data.dataset import DataSet
from taylorfit.data.distributions import Grid, Place, Plan, Uniform
from taylorfit.expression.precise import constant_ball, constant_float
from taylorfit.expression.tree import Expression
from taylorfit.polynomial.balls import Balls, Floats, balls
from taylorfit.polynomial.frames import Box
from taylorfit.polynomial.terms import Indices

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


# What all samples have in common: they are blocks of weighted points.


BLOCK = 2**16
"""Points in a block. Each block has its own stretch of the random streams, so changing this moves the points."""


class Block(NamedTuple):
    """m points of each of K samples."""

    points: Floats
    """(variables, K, m) offsets from the center, or (variables, 1, m) where the samples share them."""
    labels: Floats | None
    """(K, m): what is fitted besides the target. That is unit noise, or a file's labels."""
    weights: Floats | None
    """(m,), with mean 1 over the whole sample."""

    def part(self, draws: slice | Indices, columns: slice = slice(None)) -> "Block":
        points = self.points if self.points.shape[1] == 1 else self.points[:, draws]
        return Block(
            points[..., columns],
            None if self.labels is None else self.labels[draws if len(self.labels) > 1 else slice(None), columns],
            None if self.weights is None else self.weights[columns],
        )


class ExactPoints(NamedTuple):
    """One whole sample in balls."""

    points: list[Balls]
    labels: Balls | None
    weights: Balls | None


class Sample(ABC):
    """K samples of n points each."""

    draws: tuple[Draw, ...]
    n: int
    is_measured = False
    is_random = False
    is_constant = True
    """Whether every draw has the same points and labels."""
    typical_sigma = 1.0
    """The σ of a point whose weight is 1."""

    @abstractmethod
    def block(self, index: int) -> Block: ...

    @abstractmethod
    def only(self, draws: Indices) -> "Sample": ...

    @abstractmethod
    def pilot(self, size: int) -> Block:
        """At most `size` points of the first draw, spread over all of it."""

    @property
    def block_count(self) -> int:
        return -(-self.n // BLOCK)

    def scaled_ridge(self, ridge: float) -> float:
        """A ridge that is meant beside weights of 1/σ², for this sample's weights of mean 1."""
        return ridge * self.typical_sigma * self.typical_sigma

    def blocks(self) -> Iterator[Block]:
        return map(self.block, range(self.block_count))

    @cached_property
    def extremes(self) -> tuple[Floats, Floats]:
        """The least and greatest offsets, each of shape (variables, K or 1)."""
        ends = np.array([(block.points.min(axis=-1), block.points.max(axis=-1)) for block in self.blocks()])
        return ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)

    @property
    def box(self) -> Box:
        low, high = self.extremes
        return tuple(zip(low.min(axis=1).tolist(), high.max(axis=1).tolist(), strict=True))

    def by_range(self, degree: int) -> list[tuple[Indices, Box]]:
        """The samples in groups that one frame of this degree serves, each with its box."""
        return [(np.arange(len(self.draws)), self.box)]

    def whole(self) -> Block:
        """Every block, joined."""
        points, *others = zip(*self.blocks(), strict=True)
        labels, weights = (None if parts[0] is None else np.concatenate(parts, axis=-1) for parts in others)
        return Block(np.concatenate(points, axis=-1), labels, weights)

    def exact(self) -> ExactPoints:
        """The first sample, at the working precision."""
        points, labels, _ = self.whole()
        return ExactPoints([balls(x[0]) for x in points], None if labels is None else balls(labels[0]), None)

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


# Samples drawn from a plan, block by block.


_LEAST_GROUP = 400
"""Each group of draws has a fixed cost, so at a modest degree they share wider frames until groups are this large."""

_MOST_KEPT = 2**22
"""A sample of more numbers than this is drawn again on each pass, so that memory is flat in n."""


class DrawnSample(Sample):
    def __init__(self, plan: Plan, draws: Sequence[Draw], is_noisy: bool) -> None:
        assert plan.n is not None
        self.plan, self.draws, self.n, self.is_noisy = plan, tuple(draws), plan.n, is_noisy
        self.is_random = not plan.is_fixed
        self.is_constant = plan.is_fixed and not is_noisy
        self._kept: dict[int, Block] = {}
        self._orders: dict[tuple[Draw, int], Indices] = {}

    def block(self, index: int) -> Block:
        if index in self._kept:
            return self._kept[index]
        block = self._draw(index)
        if self.n * len(self.draws) * len(self.plan.distributions) <= _MOST_KEPT:
            self._kept[index] = block
        return block

    def only(self, draws: Indices) -> "DrawnSample":
        if len(draws) == len(self.draws):
            return self
        subset = DrawnSample(self.plan, [self.draws[row] for row in draws], self.is_noisy)
        subset._kept = {index: block.part(draws) for index, block in self._kept.items()}
        return subset

    def pilot(self, size: int) -> Block:
        if self.plan.is_fixed and self.n > size:
            return DrawnSample(replace(self.plan, n=size), self.draws[:1], self.is_noisy).block(0)
        return self.block(0).part(slice(1), slice(size))

    @property
    def box(self) -> Box:
        if self._fills_support:
            return tuple(distribution.support for distribution in self.plan.distributions)
        return super().box

    def by_range(self, degree: int) -> list[tuple[Indices, Box]]:
        """A frame must hug its sample to stay well-conditioned, the more so the higher the degree.

        Each range is rounded outward to a ladder, so that many samples share one frame and one expansion.
        """
        if self._fills_support or len(self.plan.distributions) > 1:
            return super().by_range(degree)
        low, high = (end[0] for end in self.extremes)
        rung = np.ldexp(1.0, np.frexp((high - low).max() / min(max(degree**2 / 4, 4), 64))[1])
        while 2 * rung <= (high - low).max() or len(low) == 1:
            ends = np.floor(low / rung) * rung, np.ceil(high / rung) * rung
            groups: dict[tuple[float, float], list[int]] = {}
            for row, side in enumerate(zip(*np.clip(ends, *self.plan.distributions[0].support).tolist(), strict=True)):
                groups.setdefault(side, []).append(row)
            if len(groups) <= 1 + len(low) / _LEAST_GROUP or degree > 12:
                break
            rung *= 2
        else:
            return super().by_range(degree)
        return [(np.array(rows), (side,)) for side, rows in groups.items()]

    @property
    def _fills_support(self) -> bool:
        return all(isinstance(distribution, Uniform) for distribution in self.plan.distributions)

    def _draw(self, index: int) -> Block:
        start = index * BLOCK
        size = min(BLOCK, self.n - start)
        points = np.empty((len(self.plan.distributions), 1 if self.plan.is_fixed else len(self.draws), size))
        for axis, distribution in enumerate(self.plan.distributions):
            if isinstance(distribution, Grid):
                for row, draw in zip(points[axis], self.draws, strict=False):
                    row[:] = distribution.at(self._grid_numbers(draw, axis, start, size), self.n)
                continue
            streams = generators(self.draws, Stream.POINTS + axis, 0 if distribution.is_sequence else index)
            place = Place(start, axis)
            for row, rng in zip(points[axis], streams, strict=True):
                distribution.fill(row, rng, place)
            distribution.rescale(points[axis])
        if not self.is_noisy:
            return Block(points, None, None)
        noise = np.empty((len(self.draws), size))
        for row, rng in zip(noise, generators(self.draws, Stream.NOISE, index), strict=True):
            rng.standard_normal(out=row)
        return Block(points, noise, None)

    def _grid_numbers(self, draw: Draw, axis: int, start: int, size: int) -> Floats:
        """In several variables each grid is shuffled, or the points would all lie on the diagonal."""
        if self.plan.is_fixed:
            return np.arange(start, start + size, dtype=float)
        if (draw, axis) not in self._orders:
            self._orders[draw, axis] = generator(draw, Stream.POINTS + axis).permutation(self.n)
        return self._orders[draw, axis][start : start + size].astype(float)


# A data file's rows as a sample.


class MeasuredSample(Sample):
    """A data file's rows, or the chosen `rows` of them."""

    is_measured = True

    def __init__(
        self, data: DataSet, center: Sequence[Expression], draws: Sequence[Draw], rows: Indices | None = None
    ) -> None:
        self.data, self.center, self.draws = data, tuple(center), tuple(draws)
        self._rows = slice(None) if rows is None else rows
        self.x, self.y = data.x[:, self._rows], data.y[self._rows]
        self.sigma = None if data.sigma is None else data.sigma[self._rows]
        self.n = len(self.y)
        self.origin = np.array([constant_float(value) for value in center])
        self.weights = None
        if self.sigma is not None:
            self.weights = (self.sigma.min() / self.sigma) ** 2
            self.typical_sigma = float(self.sigma.min() / np.sqrt(self.weights.mean()))
            self.weights /= self.weights.mean()

    @cached_property
    def offsets(self) -> Floats:
        """(variables, n)."""
        return self.x - self.origin[:, None] if self.origin.any() else self.x

    @cached_property
    def label_size(self) -> float:
        """The labels' weighted RMS."""
        return self._rms_about(0.0)

    @cached_property
    def label_spread(self) -> float:
        """The same about their mean."""
        return self._rms_about(float(self.y.mean() if self.weights is None else self.y @ self.weights / self.n))

    def _rms_about(self, middle: float) -> float:
        total = 0.0
        for first in range(0, self.n, BLOCK):
            part = self.y[first : first + BLOCK] - middle
            total += float(part @ (part if self.weights is None else part * self.weights[first : first + BLOCK]))
        return math.sqrt(total / self.n)

    def block(self, index: int) -> Block:
        return self._at(slice(index * BLOCK, (index + 1) * BLOCK))

    def pilot(self, size: int) -> Block:
        return self._at(np.random.default_rng(0).choice(self.n, size, replace=False) if self.n > size else slice(None))

    def _at(self, rows: slice | Indices) -> Block:
        weights = None if self.weights is None else self.weights[rows]
        return Block(self.offsets[:, None, rows], self.y[None, rows], weights)

    def only(self, draws: Indices) -> "MeasuredSample":
        return self

    def exact(self) -> ExactPoints:
        """The file's own decimals, not their float64 roundings."""
        columns = [balls(column[self._rows].tolist()) for column in self._decimals]
        points = [x - constant_ball(center) for x, center in zip(columns, self.center, strict=False)]
        weights = None
        if self.sigma is not None:
            weights = arb(1) / (columns[-1] * columns[-1])
            weights = weights * (self.n / weights.sum())
        return ExactPoints(points, columns[len(points)], weights)

    @cached_property
    def _decimals(self) -> list[np.ndarray]:
        return [np.array(column, dtype=object) for column in self.data.decimals()]
