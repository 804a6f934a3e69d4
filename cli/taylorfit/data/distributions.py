"""What a sampling distribution is: it knows how to draw points and the density that its limit is taken under.

Everything here is in offsets from the center. Settings stay exact expressions; points are float64.
"""

import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
from flint import arb, ctx
from msgspec import Struct
from numpy.typing import NDArray

from taylorfit.errors import SettingError
from taylorfit.expression.precise import constant_ball, constant_float
from taylorfit.expression.tree import Expression, number
from taylorfit.polynomial.balls import Balls, Floats

CENTRAL_SHARE = 0.999
"""An unbounded distribution's `max_error` is taken over this central share."""

POSITIONS = ("low", "high", "mean")
_LARGEST, _SMALLEST = 1e150, 1e-150


class Place(NamedTuple):
    """Where in a sample a block lies, for the distributions whose points have an order."""

    start: int
    axis: int


class Distribution(Struct, frozen=True, dict=True):
    settings: tuple[tuple[str, Expression], ...]
    center: Expression

    name: ClassVar[str]
    defaults: ClassVar[dict[str, int | None]]
    """The keys taken. A position's default is an offset from the center; None means there is no default."""
    is_fixed: ClassVar[bool] = False
    """Whether the points are the same for every seed."""
    is_sequence: ClassVar[bool] = False
    """Whether the blocks of one sample share their randomness."""

    @cached_property
    def exact(self) -> dict[str, Expression]:
        return dict(self.settings)

    @cached_property
    def value(self) -> dict[str, float]:
        return {key: constant_float(setting) for key, setting in self.settings}

    @cached_property
    def written(self) -> dict[str, float]:
        """The settings in the user's coordinates."""
        if self.center is number(0):
            return self.value
        return {key: constant_float(value + self.center if key in POSITIONS else value) for key, value in self.settings}

    @cached_property
    def support(self) -> tuple[float, float]:
        """The ends, rounded inward so that a target defined only between them is defined at every point."""
        return self._end("low", 1), self._end("high", -1)

    @property
    def exact_ends(self) -> tuple[tuple[float, Expression], ...]:
        """Each finite end, as `support` has it and exactly."""
        ends = zip(self.support, ("low", "high"), strict=True)
        return tuple((offset, self.exact[key]) for offset, key in ends if key in self.exact)

    @property
    def is_bounded(self) -> bool:
        return "low" in self.exact and "high" in self.exact

    @property
    def bulk(self) -> tuple[float, float]:
        """A point where the density is near its peak, and the distance over which it changes."""
        low, high = self.support
        return low / 2 + high / 2, high / 2 - low / 2

    @property
    def corners(self) -> tuple[Expression, ...]:
        """Inner points where the density has a kink or a narrow peak."""
        return ()

    @property
    def end_powers(self) -> tuple[Expression, Expression] | None:
        """(p, q) where the density has the factors (x − low)^p · (high − x)^q."""
        return None

    @cached_property
    def central_range(self) -> tuple[float, float]:
        if self.is_bounded:
            return self.support
        tail = (1 - CENTRAL_SHARE) / 2
        return self.quantile(tail), self.quantile(1 - tail)

    @cached_property
    def written_range(self) -> tuple[float, float]:
        """`central_range` in the user's coordinates."""
        if self.is_bounded:
            return self.written["low"], self.written["high"]
        low, high = self.central_range
        return constant_float(self.center) + low, constant_float(self.center) + high

    def density(self, x: Balls) -> Balls | int:
        """The density up to a constant factor, without the factors of `end_powers`."""
        return 1

    def quantile(self, share: float) -> float:
        """Needed only where the support is unbounded."""
        raise NotImplementedError

    def fill(self, out: Floats, rng: "np.random.Generator", place: Place) -> None:
        """Write standard variates, which `rescale` then turns into offsets for many draws at once."""
        raise NotImplementedError

    def rescale(self, out: Floats) -> None:
        low, high = self.support
        out *= high - low
        out += low
        if low + (high - low) > high:
            np.minimum(out, high, out=out)

    def check(self) -> None:
        for key, value in self.value.items():
            if key not in POSITIONS and not _SMALLEST <= value <= _LARGEST:
                raise SettingError(key, f"must be positive (from {_SMALLEST:g} to {_LARGEST:g}), not {value:g}")
            if abs(value) > _LARGEST:
                raise SettingError(key, f"must lie within {_LARGEST:g} of the center")
        may_be_empty = self.is_bounded and self.value["high"] <= self.value["low"]
        if may_be_empty and constant_float(self.exact["high"] - self.exact["low"]) <= 0:
            low, high = self.written["low"], self.written["high"]
            raise SettingError("high", f"must be above low, but low is {low:.15g} and high is {high:.15g}")
        middle, width = self.bulk
        key = "high" if self.is_bounded else next(key for key in self.value if key not in POSITIONS)
        if width < _SMALLEST:
            raise SettingError(key, f"the window is narrower than the limit of {_SMALLEST:g}")
        if width < abs(middle) * 1e-14:
            raise SettingError(key, "the points are too close for float64 to tell apart; move `center` to them")

    def _end(self, key: str, inward: int) -> float:
        if key not in self.exact:
            return -inward * math.inf
        value = self.value[key]
        with ctx.workprec(192):
            outside = (constant_ball(self.exact[key]) - value) * inward > 0
        return math.nextafter(value, inward * math.inf) if outside else value


# Sobol' points, addressed by index so that any block of a long sequence costs the same.


BITS = 53

# Joe and Kuo (2008), dimensions 2 to 20: a primitive polynomial's inner coefficients and the first direction numbers.
_DIRECTIONS = (
    (0, (1,)), (1, (1, 3)), (1, (1, 3, 1)), (2, (1, 1, 1)), (1, (1, 1, 3, 3)), (4, (1, 3, 5, 13)),
    (2, (1, 1, 5, 5, 17)), (4, (1, 1, 5, 5, 5)), (7, (1, 1, 7, 11, 19)), (11, (1, 1, 5, 1, 1)),
    (13, (1, 1, 1, 3, 11)), (14, (1, 3, 5, 5, 31)), (1, (1, 3, 3, 9, 7, 49)), (13, (1, 1, 1, 15, 21, 21)),
    (16, (1, 3, 1, 13, 27, 49)), (19, (1, 1, 1, 15, 7, 5)), (22, (1, 3, 1, 15, 13, 25)),
    (25, (1, 1, 5, 5, 19, 61)), (1, (1, 3, 7, 11, 23, 15, 103)),
)  # fmt: skip


def sobol_integers(dimension: int, start: int, count: int) -> NDArray[np.uint64]:
    """Points start, …, start + count − 1 of one dimension, times 2^BITS. `start` is a multiple of 2^k ≥ count."""
    directions = _directions(dimension)
    first = 0
    for bit, direction in enumerate(directions):
        first ^= direction * (start >> bit & 1)
    points = np.array([first], dtype=np.uint64)
    for direction in directions[: (count - 1).bit_length()]:
        points = np.concatenate([points, points ^ np.uint64(direction)])
    return points[:count]


@lru_cache
def _directions(dimension: int) -> list[int]:
    if dimension == 0:
        numbers = [1] * 32
    else:
        inner, initial = _DIRECTIONS[dimension - 1]
        numbers, order = list(initial), len(initial)
        while len(numbers) < 32:
            following = numbers[-order] ^ numbers[-order] << order
            for back in range(1, order):
                following ^= (inner >> order - 1 - back & 1) * numbers[-back] << back
            numbers.append(following)
    return [number << BITS - 1 - bit for bit, number in enumerate(numbers)]


# The distributions on an interval.


class Uniform(Distribution, frozen=True):
    name = "uniform"
    defaults = {"low": -1, "high": 1}

    def fill(self, out: Floats, rng: "np.random.Generator", place: Place) -> None:
        rng.random(out=out)


class Sobol(Uniform, frozen=True):
    """A Sobol' sequence with a random digital shift, so that repeats are independent."""

    name = "sobol"
    is_sequence = True

    def fill(self, out: Floats, rng: "np.random.Generator", place: Place) -> None:
        shift = rng.integers(2**BITS, dtype=np.uint64)
        out[:] = (sobol_integers(place.axis, place.start, len(out)) ^ shift) * 2.0**-BITS


class Grid(Uniform, frozen=True):
    name = "grid"
    is_fixed = True

    def at(self, index: Floats, n: int) -> Floats:
        """The points of these numbers. The weighted mean keeps a symmetric grid exactly so."""
        low, high = self.support
        if n == 1:
            return np.full(index.shape, self.bulk[0])
        points = np.clip((low * (n - 1 - index) + high * index) / (n - 1), low, high)
        points[index == 0], points[index == n - 1] = low, high
        return points

    def count_steps(self, step: Expression) -> int:
        """The n of a grid with this spacing."""
        if constant_float(step) < 1e-300 * max(1.0, self.bulk[1]):
            raise SettingError("step", "must be positive, and not so small that the points cannot be counted")
        steps = constant_float((self.exact["high"] - self.exact["low"]) / step)
        if abs(steps - round(steps)) > 1e-9 * steps:
            raise SettingError("step", f"must divide high - low, as both ends are included; it fits {steps:.6g} times")
        return round(steps) + 1


class ChebyshevNodes(Grid, frozen=True):
    name = "chebyshev"

    @property
    def end_powers(self) -> tuple[Expression, Expression]:
        return -number(1) / 2, -number(1) / 2

    def at(self, index: Floats, n: int) -> Floats:
        middle, half = self.bulk
        angle = (2 * index + 1 - n) * (math.pi / (2 * n))
        return np.clip(middle + half * np.sign(angle) * np.sin(np.abs(angle)), *self.support)


class Beta(Distribution, frozen=True):
    name = "beta"
    defaults = {"a": None, "b": None, "low": -1, "high": 1}

    @property
    def end_powers(self) -> tuple[Expression, Expression]:
        return self.exact["a"] - 1, self.exact["b"] - 1

    @property
    def corners(self) -> tuple[Expression, ...]:
        a, b, low, high = (self.exact[key] for key in ("a", "b", "low", "high"))
        return ((b * low + a * high) / (a + b),) if min(self.value["a"], self.value["b"]) > 20 else ()

    def fill(self, out: Floats, rng: "np.random.Generator", place: Place) -> None:
        out[:] = rng.beta(self.value["a"], self.value["b"], len(out))

    def check(self) -> None:
        for key in "ab":
            if key not in self.exact:
                raise SettingError(key, "the beta distribution needs both shapes, a and b")
        super().check()


# The distributions with a tail.


class Scaled(Distribution, frozen=True):
    """A standard shape, moved to the setting `origin` and stretched by the setting `spread`."""

    origin: ClassVar[str]
    spread: ClassVar[str]

    @property
    def bulk(self) -> tuple[float, float]:
        return self.value[self.origin], self.value[self.spread]

    def standardised(self, x: Balls) -> Balls:
        return (x - constant_ball(self.exact[self.origin])) / constant_ball(self.exact[self.spread])

    def rescale(self, out: Floats) -> None:
        out *= self.value[self.spread]
        out += self.value[self.origin]
        if np.isfinite(self.support).any():
            np.clip(out, *self.support, out=out)


class Normal(Scaled, frozen=True):
    name = "normal"
    defaults = {"mean": 0, "std": 1, "low": None, "high": None}
    origin, spread = "mean", "std"

    @property
    def bulk(self) -> tuple[float, float]:
        (low, high), (mean, std) = self.support, super().bulk
        peak = min(max(mean, low), high)
        return peak, min(std / max(1, abs(peak - mean) / std), high - low)

    def density(self, x: Balls) -> Balls:
        z = self.standardised(x)
        return np.exp(z * z * arb(-0.5))

    def quantile(self, share: float) -> float:
        from statistics import NormalDist

        side, first, last = self._cut_shares()
        z = NormalDist().inv_cdf(first + (last - first) * (share if side > 0 else 1 - share))
        return self.value[self.origin] + side * z * self.value["std"]

    def fill(self, out: Floats, rng: "np.random.Generator", place: Place) -> None:
        if "low" in self.exact or "high" in self.exact:
            from scipy.special import ndtri

            side, first, last = self._cut_shares()
            out[:] = side * ndtri(first + (last - first) * (rng.random(len(out)) + 2.0**-54))
        else:
            rng.standard_normal(out=out)

    def check(self) -> None:
        super().check()
        _, first, last = self._cut_shares()
        if last - first < max(1e-300, 1e-9 * last):
            key = "low" if "low" in self.exact else "high"
            raise SettingError(key, "the cut leaves too little of the normal to draw from; use `uniform` or widen it")

    def _cut_shares(self) -> tuple[int, float, float]:
        """Φ at the cuts, mirrored (side −1) when they lie in the upper tail, where Φ would round to 1."""
        low, high = ((end - self.value[self.origin]) / self.value["std"] for end in self.support)
        side, low, high = (-1, -high, -low) if low > 0 else (1, low, high)
        return side, math.erfc(-low / math.sqrt(2)) / 2, math.erfc(-high / math.sqrt(2)) / 2


class HalfNormal(Normal, frozen=True):
    name = "half_normal"
    defaults = {"low": 0, "std": 1}
    origin = "low"

    def fill(self, out: Floats, rng: "np.random.Generator", place: Place) -> None:
        np.abs(rng.standard_normal(out=out), out=out)


class Exponential(Scaled, frozen=True):
    name = "exponential"
    defaults = {"low": 0, "scale": 1}
    origin, spread = "low", "scale"

    def density(self, x: Balls) -> Balls:
        return np.exp(-self.standardised(x))

    def quantile(self, share: float) -> float:
        return self.value["low"] - self.value["scale"] * math.log1p(-share)

    def fill(self, out: Floats, rng: "np.random.Generator", place: Place) -> None:
        rng.standard_exponential(out=out)


class Laplace(Scaled, frozen=True):
    name = "laplace"
    defaults = {"mean": 0, "scale": 1}
    origin, spread = "mean", "scale"

    @property
    def corners(self) -> tuple[Expression, ...]:
        return (self.exact["mean"],)

    def density(self, x: Balls) -> Balls:
        return np.exp(-np.abs(self.standardised(x)))

    def quantile(self, share: float) -> float:
        distance = -self.value["scale"] * math.log(2 * min(share, 1 - share))
        return self.value["mean"] + math.copysign(distance, share - 0.5)

    def fill(self, out: Floats, rng: "np.random.Generator", place: Place) -> None:
        out[:] = rng.laplace(size=len(out))


# Every distribution, by name.


DISTRIBUTIONS: dict[str, type[Distribution]] = {
    kind.name: kind for kind in (Uniform, Sobol, Grid, ChebyshevNodes, Normal, HalfNormal, Exponential, Laplace, Beta)
}


def build_distribution(name: str, center: Expression, given: Mapping[str, Expression]) -> Distribution:
    """A checked distribution from constant settings as the user wrote them. Keys that it does not take are ignored."""
    kind = DISTRIBUTIONS[name]
    settings = []
    for key, default in kind.defaults.items():
        if key in given:
            is_moved = key in POSITIONS and center is not number(0)
            settings.append((key, given[key] - center if is_moved else given[key]))
        elif default is not None:
            settings.append((key, number(default)))
    distribution = kind(tuple(settings), center)
    distribution.check()
    return distribution


# A sampling plan: how many points, from which distribution in each variable.


class Plan(Struct, frozen=True):
    distributions: tuple[Distribution, ...]
    n: int | None
    """None for `n: inf`, which fits the distribution itself."""

    @property
    def is_fixed(self) -> bool:
        """Whether every draw has the same points. Grids in several variables are paired at random."""
        return self.n is None or (len(self.distributions) == 1 and self.distributions[0].is_fixed)
