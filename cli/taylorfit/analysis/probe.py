"""Taylor coefficients of a black box: find its noise, search for a window, sample that, and estimate the curve there.

On a window of half-width h, a function with a singularity at distance R has Chebyshev coefficients that fall by
ρ = h / (R + √(R² − h²)) with each order. Reaching the noise σ takes K = log σ / log ρ orders, and a slope's error is
about σ·K^1.5 / h. That is least near ρ = 0.2 whatever σ is, so the search is for the window with that rate.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from taylorfit.analysis.estimate import MOST_VARIABLES, estimate
from taylorfit.errors import SettingError
from taylorfit.expression.blackbox import BlackBox, chebyshev_basis
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.terms import Terms

LEAST_BUDGET = 30
"""Calls for each variable: the noise, two trial windows and as many points again."""
DEFAULT_BUDGET = 150
_USUAL_CALLS = 40
_BEST_RATE = 0.22
_LOWEST_EXACT_RATE = 0.13
"""The estimate's series has 24 orders, and 18 of them reach float64's rounding at this rate."""
_CLUSTER = np.array([0, -1, -0.4142, 0.3183, 0.7321, 0.9511])
"""Uneven, so that a rounded function's steps do not line up with the points."""
_CLUSTER_SHARE = 1e-5
"""Of the window: a cubic term there is near float64's rounding."""
_TRIAL = 9
_DROWNED = 100
"""A trial window whose values span fewer times the noise than this may be far too wide, and not too narrow."""
_DESIGNS = ((12, 150), (8, 260), (6, 330), (5, 380), (4, 320), (3, 190), (3, 260), (3, 340), (3, 440))
"""From two variables on: the order that should reach the noise, and the points that determine it."""


class LocalSeries(NamedTuple):
    coefficients: Floats
    """(3, terms): the estimate and its interval's ends. NaN where the function shows no such derivative."""
    noise: float
    window: Floats
    """(variables, 2), in offsets from the center."""


def local_series(box: BlackBox, center: Floats, terms: Terms, budget: int, level: float = 0.95) -> LocalSeries:
    """The function must be finite at the center. It is called at most `budget` times."""
    count = len(center)
    if count > MOST_VARIABLES:
        raise SettingError("target", f"a function's derivatives are estimated in up to {MOST_VARIABLES} variables")
    lines = []
    for axis in range(count):
        direction = np.eye(count)[:, axis, None]
        along = lambda offsets, direction=direction: box.values(center[:, None] + direction * offsets)  # noqa: E731
        lines.append(_Line(along, center[axis], budget if count == 1 else budget // (2 * count)))
    if count == 1:
        return lines[0].series(terms, level)

    order, size = _DESIGNS[count - 2]
    for line in lines:
        line.search(order)
    window, noise = np.array([line.window for line in lines]), max(line.noise for line in lines)
    left = budget - sum(len(line.seen) for line in lines)
    shares = np.random.default_rng(0).beta(0.5, 0.5, (count, min(size, left)))
    while True:
        offsets = center[:, None] + window[:, :1] + np.diff(window) * shares - center[:, None]
        values = box.values(center[:, None] + offsets)
        is_finite, left = np.isfinite(values), left - len(values)
        if is_finite.sum() <= count + 1:
            return LocalSeries(np.full((3, terms.count), np.nan), noise, window)
        found = _estimated(offsets[:, is_finite], values[is_finite], terms, level, window)
        # Each axis alone may be tame where the variables together are not.
        noise = max(noise, rounding(values[is_finite]))
        if left < len(values) or found.noise <= 5 * noise:
            break
        window = window * np.clip((noise / found.noise) ** (1 / order) / 2, 0.03, 0.5)
    found.coefficients[:, (terms.table > [line.smoothness for line in lines]).any(axis=1)] = np.nan
    return found


def rounding(values: Floats) -> float:
    """The RMS error of the largest value, if all are float32s, or printed with few digits, or else just float64s."""
    size, distinct = float(np.abs(values).max()), np.unique(values).tolist()
    if len(distinct) >= 4:
        if (values.astype(np.float32) == values).all():
            return size * 2.0**-25
        digits = max(len(f"{abs(value):.14e}".partition("e")[0].rstrip("0")) - 1 for value in distinct)
        if digits <= 13:
            return 10.0 ** (math.floor(math.log10(size)) + 1 - digits) / math.sqrt(12)
    return size * EPSILON / 2


def _estimated(offsets: Floats, values: Floats, terms: Terms, level: float, window: Floats) -> LocalSeries:
    found = estimate(offsets, values[None])
    coefficients = np.array(found.coefficients(terms.table, level))[:, 0]
    # An order that the series does not reach comes back as exactly 0 ± 0.
    coefficients[:, (terms.table.sum(axis=1) > found.near.order)] = np.nan
    return LocalSeries(coefficients, float(found.noise[0]), window)


class _Line:
    """The function along one variable, in offsets from the center."""

    def __init__(self, values: Callable[[Floats], Floats], center: float, budget: int) -> None:
        self._values, self._center, self._budget = values, center, budget
        self.seen: dict[float, float] = {}
        self.reach = self._widest = 0.4 * max(abs(center), 1)
        self.window, self.noise, self.smoothness = (-self.reach, self.reach), 0.0, math.inf
        self._cluster, self._ceiling = math.inf, math.inf
        self._has_jump = self._is_noise_checked = False
        self._rough: list[tuple[float, float]] = []
        """The reach and the last coefficients' size, of each window that was too wide."""

    def series(self, terms: Terms, level: float) -> LocalSeries:
        while True:
            self.search()
            if self._has_jump:
                value = np.where(np.arange(terms.count), np.nan, self.seen[0.0])
                return LocalSeries(np.tile(value, (3, 1)), 0.0, self._cluster * np.array([[-1, 1]]))
            # Points beyond the usual number are of use against noise alone, and are taken only if asked for.
            spare = self._budget - len(self.seen)
            least = 10 if self.noise > 1e-9 * abs(self.seen[0.0]) else 16
            size = spare if self._budget != DEFAULT_BUDGET else max(_USUAL_CALLS - len(self.seen), least)
            if size := min(size, spare, 1000):
                self._at(self._spread(np.cos(np.pi * (np.arange(size) + 0.5) / size)))
            offsets, values = self._within(self.window)
            if len(offsets) < 4:
                return LocalSeries(np.full((3, terms.count), np.nan), math.nan, np.array([self.window]))
            found = _estimated(offsets[None], values, terms, level, np.array([self.window]))
            is_followed = found.noise <= 10 * max(self.noise, rounding(values), self._jitter(offsets, values))
            if is_followed or self.smoothness < math.inf or self._budget - len(self.seen) < LEAST_BUDGET:
                break
            self._ceiling, self.reach = self.reach / 2, self.reach / 4
        if self.smoothness < math.inf:
            doubt = 30 * self._rough[-1][1] * (4 / self._rough[-1][0]) ** np.arange(terms.count)
            found.coefficients[1:] += [-doubt, doubt]
            found.coefficients[:, np.arange(terms.count) > self.smoothness] = np.nan
        return found

    def search(self, order: int | None = None) -> None:
        """Sets `window`, and `smoothness` if none is resolved. `order` asks that so many orders reach the noise."""
        floor, growths, reserve = 0.0, 0, 0 if order else 8
        least = max(1e-12 * abs(self._center), 1e-13 * min(abs(self._center) or 1, 1))
        rate = math.inf
        while len(self.seen) + _TRIAL + reserve + 5 * self._needs_noise() <= self._budget or not self.seen:
            if self._needs_noise():
                self._measure_noise(_CLUSTER_SHARE * self.reach)
            if self._has_jump:
                self.smoothness = 0
                return
            self.window = (-self._side(-1), self._side(1))
            if self.window[0] == self.window[1]:
                is_defined = False
            else:
                offsets = self._spread(np.sin(np.linspace(-np.pi / 2, np.pi / 2, _TRIAL)))
                is_defined = bool(np.isfinite(values := self._at(offsets)).all())
            if not is_defined:
                self.reach /= 2 if self.window[0] < self.window[1] else 16
                if self.reach < least:
                    break
                continue
            if np.ptp(values) < _DROWNED * self.noise and self._is_noise_a_feature():
                continue
            rate, factor, tail = self._judge(offsets, values, order)
            if factor < 0.75:
                self._ceiling = self.reach
                self._rough.append((self.reach, tail))
                factor /= 4 ** min(len(self._rough) - 1, 2) if not floor and rate > 0.3 else 1
            elif order and tail <= 2 * self.noise + rounding(values) and self.reach >= self._widest:
                return  # a straight axis does not say that the variables' products are tame far out
            elif factor > 1.5 and growths < 5 and self._ceiling > 2 * self.reach:
                floor, growths = self.reach, growths + 1
            else:
                return
            wanted = self.reach * factor
            if factor < 1 and self.reach < 2 * floor or rate < 0.3 and 0.4 < factor < 1:
                # So near the goal, another trial would cost more than it gains.
                self.reach = max(wanted, floor)
                self.window = (-self._side(-1), self._side(1))
                return
            self.reach = wanted if floor < wanted < self._ceiling else math.sqrt(floor * self._ceiling)
            if self.reach < least:
                break
        if floor:
            self.reach = floor
            self.window = (-self._side(-1), self._side(1))
        elif len(self._rough) > 2 and rate > _BEST_RATE:
            # What a polynomial cannot follow shrinks as h^γ, and the derivatives below γ exist.
            (wide, large), (narrow, small) = self._rough[-2:]
            self.smoothness = math.floor(math.log(large / small) / math.log(wide / narrow) - 0.3)

    def _judge(self, offsets: Floats, values: Floats, order: int | None) -> tuple[float, float, float]:
        """The rate ρ on a trial window, the factor that would bring it to the best, and the last coefficients' size."""
        low, high = self.window
        basis = chebyshev_basis(Terms.up_to(_TRIAL - 1), (offsets[None] - low) / (high - low) * 2 - 1)
        sizes = np.maximum.accumulate(np.abs(np.linalg.solve(basis.T, values))[::-1])[::-1]
        noise = 2 * max(self.noise, rounding(values), self._jitter(offsets, values), 1e-300)
        last, share = int((sizes[1:] > noise).sum()), noise / max(sizes[1], noise)
        if last >= 7:
            rate = max((sizes[7] / sizes[1]) ** (1 / 6), (sizes[7] / sizes[3]) ** (1 / 4))
        else:
            rate = share ** (1 / max(last, 1))
            rate = min(rate, (sizes[last] / sizes[1]) ** (1 / (last - 1))) if last > 2 else rate
        best = min(_BEST_RATE, max(share ** (1 / order), 1e-3) if order else max(share ** (1 / 18), _LOWEST_EXACT_RATE))
        factor = min(best / rate, 1e3) if rate < 0.45 or last < 7 else 1 / 8
        if last <= 2 and share > 1e-3:
            factor = max(factor, 4 if last else 30)
        elif last < 7:
            factor = max(factor, 1)
        if noise > 8 * self.noise or self.noise < 4 * EPSILON * np.abs(values).max():
            # Rounding grows with the values, so nothing is gained once they have doubled.
            most = 3 if last > 4 and self.reach <= self._widest else 1  # but higher orders gain from one step
            factor = min(factor, max(2 * abs(self.seen[0.0]) / max(sizes[1], 1e-300), most))
        return rate, factor, float(sizes[7])

    def _jitter(self, offsets: Floats, values: Floats) -> float:
        """What the rounding of the input does to a value."""
        return float(EPSILON * (abs(self._center) + self.reach) * np.ptp(values) / np.ptp(offsets))

    def _needs_noise(self) -> bool:
        return self._cluster > 1e-3 * self.reach

    def _is_noise_a_feature(self) -> bool:
        """Noise is as large at any spacing. What shrinks with it is the function's own shape, on a finer scale."""
        if self._is_noise_checked or len(self.seen) + 2 * _TRIAL > self._budget:
            return False
        cluster, noise = self._cluster, self.noise
        self._measure_noise(1e-4 * cluster)
        if 0 < self.noise < noise / 30:
            self.reach, self._ceiling = cluster, self.reach
            return True
        self.noise, self._is_noise_checked = max(noise, self.noise), True
        return False

    def _measure_noise(self, width: float) -> None:
        """The scatter about a parabola, at points so close that the function itself is one."""
        self._cluster = max(width, 64 * EPSILON * abs(self._center))
        offsets = self._exact(self._cluster * _CLUSTER)
        values = self._at(offsets)
        is_finite = np.isfinite(values)
        offsets, values = offsets[is_finite] / self._cluster, values[is_finite] - values[0]
        self.noise = 0.0
        if len(values) > 3:
            misses = values - np.polyval(np.polyfit(offsets, values, 2), offsets)
            self.noise = math.hypot(*misses) / math.sqrt(len(values) - 3)
        if len(values) == len(_CLUSTER) and self.noise > 1e4 * EPSILON * abs(self.seen[0.0]):
            # Noise is not explained by a line with a step at the center, and a jump is.
            steps = np.column_stack([offsets, offsets < 0, offsets > 0])
            self._has_jump = math.hypot(*values - steps @ np.linalg.lstsq(steps, values)[0]) < 1e-4 * self.noise

    def _side(self, sign: int) -> float:
        """How far the window may reach: short of any failure, to the last point that had a value."""
        failed = [sign * x for x, value in self.seen.items() if sign * x > 0 and not math.isfinite(value)]
        if min(failed, default=math.inf) > self.reach * (1 + 1e-9):
            return self.reach
        return max(sign * x for x in self.seen if 0 <= sign * x < min(failed))

    def _spread(self, nodes: Floats) -> Floats:
        low, high = self.window
        return self._exact((low + high) / 2 + (high - low) / 2 * nodes)

    def _exact(self, offsets: Floats) -> Floats:
        """The offsets of the points that float64 can hold."""
        return self._center + offsets - self._center

    def _at(self, offsets: Floats) -> Floats:
        values = self._values(offsets)
        self.seen.update(zip(offsets.tolist(), values.tolist(), strict=True))
        return values

    def _within(self, window: tuple[float, float]) -> tuple[Floats, Floats]:
        offsets, values = np.array(list(self.seen.items())).T
        slack = 1e-3 * (window[1] - window[0])
        kept = (offsets >= window[0] - slack) & (offsets <= window[1] + slack) & np.isfinite(values)
        return offsets[kept], values[kept]
