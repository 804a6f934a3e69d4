"""The two kinds of finite measure: points drawn from a plan, and the rows of a table."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from flint import arb
from msgspec.structs import replace

from taylorfit.data.dataset import DataSet
from taylorfit.data.distributions import Grid, Place, Plan, Uniform
from taylorfit.data.measure import (
    BLOCK,
    Block,
    Datasets,
    Draw,
    ExactPoints,
    Measure,
    Population,
    Sample,
    Stream,
    generator,
    generators,
    scaled_exactly,
)
from taylorfit.data.weights import Correlation, Weight
from taylorfit.errors import SettingError
from taylorfit.expression.precise import constant_ball, constant_float
from taylorfit.expression.target import Target
from taylorfit.expression.tree import Expression
from taylorfit.polynomial.balls import EPSILON, Floats, balls
from taylorfit.polynomial.frames import Box
from taylorfit.polynomial.terms import Indices

_LEAST_GROUP = 400
"""Each group of draws has a fixed cost, so at a modest degree they share wider frames until groups are this large."""
_MOST_KEPT = 2**22
"""A sample of more numbers than this is drawn again on each pass, so that memory is flat in n."""
_PROBED_ROWS = 4096
"""Enough of a table to tell how often its inputs repeat."""


class DrawnSample(Sample):
    """Points from the seeded streams, drawn block by block."""

    def __init__(
        self,
        plan: Plan,
        draws: Sequence[Draw],
        is_noisy: bool,
        target: Target | None = None,
        weight: Weight | None = None,
    ) -> None:
        assert plan.n is not None
        self.plan, self.draws, self.n, self.is_noisy = plan, tuple(draws), plan.n, is_noisy
        self.target, self.weight = target, weight
        self.extent = tuple(distribution.central_range for distribution in plan.distributions)
        self.is_random = not plan.is_fixed
        self.is_constant = plan.is_fixed and not is_noisy
        self.is_plain = weight is None
        self.chosen_axes = [axis for axis, distribution in enumerate(plan.distributions) if distribution.is_fixed]
        self._kept: dict[int, Block] = {}
        self._orders: dict[tuple[Draw, int], Indices] = {}

    @property
    def ends(self) -> tuple[float, float]:
        return self.plan.distributions[0].written_range

    @property
    def population(self) -> Measure:
        assert self.target is not None
        return Population(self.plan.distributions, self.target, self.weight)

    @property
    def has_noise_apart(self) -> bool:
        return self.weight is not None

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
        subset = DrawnSample(self.plan, [self.draws[row] for row in draws], self.is_noisy, self.target, self.weight)
        subset._kept = {index: block.part(draws) for index, block in self._kept.items()}
        return subset

    def pilot(self, size: int) -> Block:
        if self.plan.is_fixed and self.n > size:
            return DrawnSample(replace(self.plan, n=size), self.draws[:1], self.is_noisy, weight=self.weight).block(0)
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
        given = {}
        if self.is_noisy:
            given["noise"] = np.empty((len(self.draws), size))
            for row, rng in zip(given["noise"], generators(self.draws, Stream.NOISE, index), strict=True):
                rng.standard_normal(out=row)
        if self.weight is None:
            return Block(points, given)
        points = self.weight.off_pole(points)
        return Block(points, given, scale=self.weight.at_sample(points))

    def _grid_numbers(self, draw: Draw, axis: int, start: int, size: int) -> Floats:
        """In several variables each grid is shuffled, or the points would all lie on the diagonal."""
        if self.plan.is_fixed:
            return np.arange(start, start + size, dtype=float)
        if (draw, axis) not in self._orders:
            self._orders[draw, axis] = generator(draw, Stream.POINTS + axis).permutation(self.n)
        return self._orders[draw, axis][start : start + size].astype(float)


def first_points(plan: Plan, seed: int, is_noisy: bool, most: int) -> tuple[Floats, Floats | None]:
    """At most this many offsets of a seed's first draw, and the unit noise there, without drawing the rest."""
    block = DrawnSample(plan, [Draw(seed, 0)], is_noisy).pilot(most)
    return block.points[:, 0], block.given["noise"][0] if is_noisy else None


class TableSample(Sample):
    """A table's rows, or the chosen `rows` of them. The rows are the whole population."""

    is_decimal = True

    def __init__(
        self,
        data: DataSet,
        center: Sequence[Expression],
        draws: Sequence[Draw] = (),
        rows: Indices | None = None,
        *,
        target: Target | None = None,
        weight: Weight | None = None,
        is_relative: bool = False,
        fixed: Target | None = None,
        correlation: Correlation | None = None,
        knows_noise: bool = False,
    ) -> None:
        """`is_relative` weighs each residual by 1/|label|, and `fixed` is taken out of the labels."""
        self.data, self.center, self.draws = data, tuple(center), tuple(draws)
        self.target, self.weight, self.fixed, self.correlation = target, weight, fixed, correlation
        self.rows = slice(None) if rows is None else rows
        self.x, self.y = data.x[:, self.rows], data.y[self.rows]
        self.n = len(self.y)
        self.origin = np.array([constant_float(value) for value in center])
        self.offsets = self.x - self.origin[:, None] if self.origin.any() else self.x
        self.chosen_axes = [0] if len(center) == 1 else []
        self.is_plain = not (weight or is_relative or fixed or correlation)

        self.sigma = None if data.sigma is None else data.sigma[self.rows]
        self.has_own_errors = self.sigma is not None or data.covariance is not None
        self.knows_noise = knows_noise or self.has_own_errors
        self.weights = None
        if correlation:
            self.typical_sigma = correlation.unit
        elif self.sigma is not None:
            self.weights = (self.sigma.min() / self.sigma) ** 2
            self.typical_sigma = float(self.sigma.min() / np.sqrt(self.weights.mean()))
            self.weights /= self.weights.mean()

        self._is_relative = is_relative
        self.scale = self._relative_scale() if is_relative else weight.at_sample(self.offsets) if weight else None
        self.labels = self.y
        if fixed:
            values, errors = fixed.floats(self.offsets)
            self.labels = self.y - values
            self.label_error = float((errors + EPSILON * (np.abs(self.y) + 4 * np.abs(values))).max())

    @cached_property
    def extent(self) -> Box:  # type: ignore[override]
        return self.box

    @cached_property
    def ends(self) -> tuple[float, float]:
        return float(self.x[0].min()), float(self.x[0].max())

    def place(self, row: int) -> str:
        """Such as `x = 1.5`."""
        return ", ".join(f"{name} = {x:.12g}" for name, x in zip(self.data.x_names, self.x[:, row], strict=True))

    def block(self, index: int) -> Block:
        if self.correlation:
            return self._at(slice(None))._replace(correlation=self.correlation)
        return self._at(slice(index * BLOCK, (index + 1) * BLOCK))

    def pilot(self, size: int) -> Block:
        return self._at(np.random.default_rng(0).choice(self.n, size, replace=False) if self.n > size else slice(None))

    def scaled_ridge(self, ridge: float) -> float:
        return ridge * self.typical_sigma * self.typical_sigma if self.has_own_errors else ridge

    def noise_levels(self, datasets: Datasets, estimated: Floats) -> Floats:
        if self.has_own_errors or self.correlation:
            return np.full(len(datasets.noise), self.typical_sigma)
        return np.where(datasets.noise > 0, datasets.noise, estimated)

    @property
    def has_noise_apart(self) -> bool:
        """Without known errors, a weight is taken to say how precise each label is."""
        return self.scale is not None and self.knows_noise

    @property
    def input_rounding(self) -> Floats:
        return np.abs(np.array(self.box) + self.origin[:, None]).max(axis=1)

    @cached_property
    def averaged_share(self) -> float:
        """Six standard deviations of the mean of as many roundings as there are distinct inputs."""
        points = self.pilot(_PROBED_ROWS).points[0, 0]
        size, repeats = len(points), np.unique(points, return_counts=True)[1]
        distinct = size**2 / (float(repeats @ (repeats - 1)) + size**2 / self.n)
        return min(1.0, 6 / math.sqrt(distinct))

    @cached_property
    def label_size(self) -> float:  # type: ignore[override]
        """The weighted RMS of the labels as they were read."""
        return math.sqrt(self._mean_product(self.y, self.y))

    @cached_property
    def label_spread(self) -> float:
        """The same about their weighted mean."""
        ones = np.broadcast_to(1.0, self.n)
        mean = self._mean_product(self.y, ones) / (self._mean_product(ones, ones) or math.nan)  # weights may underflow
        return math.sqrt(self._mean_product(self.y, self.y, mean))

    def _mean_product(self, first: Floats, second: Floats, less: float = 0.0) -> float:
        total, start = 0.0, 0
        for block in self.blocks():
            rows = slice(start, start := start + block.points.shape[-1])
            left = block.whiten(first[None, rows] - less)[0]
            right = left if second is first else block.whiten(second[None, rows] - less)[0]
            total += float(left @ (right if block.weights is None else right * block.weights))
        return total / self.n

    def _at(self, rows: slice | Indices) -> Block:
        weights = None if self.weights is None else self.weights[rows]
        scale = None if self.scale is None else self.scale[None, rows]
        return Block(self.offsets[:, None, rows], {"labels": self.labels[None, rows]}, weights, scale)

    def _relative_scale(self) -> Floats:
        if not self.y.all():
            place = self.place(int(np.abs(self.y).argmin()))
            raise SettingError("weight", f"relative divides by the label, which is zero at {place}")
        return 1 / np.abs(self.y)

    def _exact_unscaled(self) -> ExactPoints:
        """The file's own decimals, not their float64 roundings."""
        columns = [balls(column[self.rows].tolist()) for column in self._decimals]
        points = [x - constant_ball(center) for x, center in zip(columns, self.center, strict=False)]
        labels, weights = columns[len(points)], None
        if self.weights is not None:
            weights = arb(1) / (columns[-1] * columns[-1])
            weights = weights * (self.n / weights.sum())
        exact = ExactPoints(points, {"labels": labels - self.fixed.balls(points) if self.fixed else labels}, weights)
        return scaled_exactly(exact, arb(1) / np.abs(labels)) if self._is_relative else exact

    @cached_property
    def _decimals(self) -> list[np.ndarray]:
        return [np.array(column, dtype=object) for column in self.data.decimals()]
