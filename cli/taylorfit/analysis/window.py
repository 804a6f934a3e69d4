"""The window on which to sample a black box along one variable, and its noise there.

On a window of half-width h, a function with a singularity at distance R has Chebyshev coefficients that fall by
ρ = h / (R + √(R² − h²)) with each order. Reaching the noise σ takes K = log σ / log ρ orders, and a slope's error is
about σ·K^1.5 / h. That is least near ρ = 0.2 whatever σ is, so the search is for the window with that rate.

The search starts on the scale of the center, or of 1. A function on a far finer scale looks like noise or a jump from
there. But noise is as large between neighbouring floats as anywhere, and a function's own shape is not.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from taylorfit.expression.blackbox import chebyshev_basis
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.terms import Terms

_USUAL_CALLS, _MOST_POINTS = 40, 5000
_BEST_RATE = 0.22
_LOWEST_EXACT_RATE = 0.13
"""The estimate's series has 24 orders, and 18 of them reach float64's rounding at this rate."""
_CLUSTER = np.sin([0, -1.5, -0.43, 0.32, 0.82, 1.26])
"""Uneven and irrational, so that neither a rounded function's steps nor a wave's crests line up with the points."""
_CLUSTER_SHARE = 1e-5
"""Of the window: a cubic term there is near float64's rounding."""
_TRIAL = 9
_NODES = np.sin(np.linspace(-np.pi / 2, np.pi / 2, _TRIAL))
DROWNED = 100
"""A window whose values span fewer times their scatter than this shows little of the function."""
_RUNG, _RUNGS = math.exp(4.6), 20
"""A finer scale is looked for in so many steps of this factor, from the cluster's width and from the center's size."""


def rms_rounding(values: Floats) -> float:
    """The RMS error of the largest value, if all are float32s, or printed with few digits, or else just float64s."""
    size, distinct = float(np.abs(values).max(initial=0)), np.unique(values).tolist()
    found = [size * EPSILON / 2]
    if len(distinct) >= 4:
        if (values.astype(np.float32) == values).all():
            found.append(size * 2.0**-25)
        digits = max(len(f"{abs(value):.14e}".partition("e")[0].rstrip("0")) - 1 for value in distinct)
        if digits <= 13:
            found.append(10.0 ** (math.floor(math.log10(size)) + 1 - digits) / math.sqrt(12))
    return max(found)


class Line:
    """The function along one variable, in offsets from a point where it has a value."""

    def __init__(self, values: Callable[[Floats], Floats], center: float, reach: float, budget: int) -> None:
        self._values, self._center, self._budget = values, center, budget
        self._known: dict[float, float] = {}
        self._seen: dict[float, float] = {}
        """What the estimate is made from: not points so close that a rounded function repeats one error at all."""
        self._usual = _USUAL_CALLS
        self.value = self._at(np.zeros(1)).item()
        self.reach = self._widest = reach
        self.window, self.noise, self.smoothness = (-reach, reach), 0.0, math.inf
        self.cluster, self.ceiling = math.inf, math.inf
        self.noise_share = 0.0
        """Of a value: the noise away from a zero at the center."""
        self.is_random = self.has_jump = False
        """`has_jump` stands for all that looks like one: no window was found on which a polynomial comes near."""
        self.rough: list[tuple[float, float]] = []
        """The reach and the last coefficients' size, of each window that was too wide."""

    @property
    def calls(self) -> int:
        return len(self._known)

    @property
    def finite_calls(self) -> int:
        return sum(map(math.isfinite, self._known.values()))

    @property
    def spare(self) -> int:
        return self._budget - self.calls

    def sampled(self, is_frugal: bool) -> tuple[Floats, Floats]:
        """The window's points, once it is filled. More than the usual number help against noise alone."""
        least = 9 if self.noise > 1e-9 * abs(self.value) else 16
        size = max(self._usual - self.calls, least) if is_frugal else self.spare
        if (size := min(size, self.spare, _MOST_POINTS)) > 0:
            self._at(self._spread(np.cos(np.pi * (np.arange(size) + 0.5) / size)))
        return self.points()

    def points(self) -> tuple[Floats, Floats]:
        offsets, values = np.array(list(self._seen.items())).T
        low, high = self.window
        slack = 1e-3 * (high - low)
        kept = (offsets >= low - slack) & (offsets <= high + slack) & np.isfinite(values)
        if self.noise_share:  # the cluster would pass for a lack of noise everywhere
            kept &= (np.abs(offsets) > 1e-3 * self.reach) | (offsets == 0)
        return offsets[kept], values[kept]

    def blur(self, offsets: Floats, values: Floats) -> float:
        return max(self.noise, self.noise_share * np.abs(values).max(), self._rounding(offsets, values))

    def search(self, order: int | None = None) -> None:
        """Sets `window`, and `smoothness` if none is resolved. `order` asks that so many orders reach the noise."""
        floor, growths, reserve = 0.0, 0, 0 if order else 8
        if self.cluster == math.inf:
            self._measure_noise()
            self._find_scale()
        least, rate = max(1e-12 * abs(self._center), 1e-13 * min(abs(self._center) or 1, self._widest)), math.inf
        self._set_window()
        while self.has_jump or self.spare >= _TRIAL + reserve + 5 * self._needs_noise():
            if self._needs_noise() and not self.has_jump:
                self._measure_noise()
            if self.has_jump:
                self.smoothness = 0
                return
            self._set_window()
            if self.window[0] == self.window[1]:
                is_defined = False
            else:
                offsets = self._spread(_NODES)
                is_defined = bool(np.isfinite(values := self._at(offsets)).all())
            if not is_defined:
                self.reach /= 2 if self.window[0] < self.window[1] else 16
                if self.reach < least:
                    break
                continue
            rate, factor, tail = self._judge(offsets, values, order)
            if factor < 0.75:
                self.ceiling = self.reach
                self.rough.append((self.reach, tail))
                factor /= 4 ** min(len(self.rough) - 1, 2) if not floor and rate > 0.3 else 1
            elif order and tail <= 2 * self.noise + rms_rounding(values) and self.reach >= self._widest:
                return  # a straight axis does not say that the variables' products are tame far out
            elif factor > 1.5 and growths < 5 and self.ceiling > 2 * self.reach:
                floor, growths = self.reach, growths + 1
            else:
                return
            wanted = self.reach * factor
            if factor < 1 and self.reach < 2 * floor or rate < 0.3 and 0.4 < factor < (2.5 if growths > 1 else 1):
                # So near the goal, another trial would cost more than it gains.
                self.reach = min(max(wanted, floor), self.ceiling)
                self._set_window()
                return
            self.reach = wanted if floor < wanted < self.ceiling else math.sqrt(floor * self.ceiling)
            if self.reach < least:
                break
        if floor:
            self.reach = floor
            self._set_window()
        elif len(self.rough) > 2 and rate > _BEST_RATE:
            # What a polynomial cannot follow shrinks as h^γ, and the derivatives below γ exist.
            (wide, large), (narrow, small) = self.rough[-2:]
            self.smoothness = math.floor(math.log(large / small) / math.log(wide / narrow) - 0.3)
        elif rate >= 0.45:  # out of calls, or of values
            self.has_jump, self.smoothness = True, 0

    def _judge(self, offsets: Floats, values: Floats, order: int | None) -> tuple[float, float, float]:
        """The rate ρ on a trial window, the factor that would bring it to the best, and the last coefficients' size."""
        sizes = _envelope(offsets, values)
        noise = 2 * max(self.blur(offsets, values), 1e-300)
        if (span := float(np.ptp(self.points()[1]))) > 2 * np.ptp(values) + 10 * noise:
            return 1.0, 1 / 8, span  # the trial has stepped over what earlier points showed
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
            factor = min(factor, max(2 * abs(self.value) / max(sizes[1], 1e-300), most))
        elif factor > 1 and last > 1:  # a polynomial would grow until its rounding drowned the noise
            factor = min(factor, max((noise / (1e4 * EPSILON * sizes[0])) ** (1 / last), 1))
        return rate, factor, float(sizes[7])

    def _rounding(self, offsets: Floats, values: Floats) -> float:
        """Of a value, or what that of the input does to one."""
        jitter = EPSILON * (abs(self._center) + np.abs(offsets).max()) * np.ptp(values) / np.ptp(offsets)
        return max(rms_rounding(values), float(jitter))

    def _needs_noise(self) -> bool:
        return self.cluster > 1e-3 * self.reach

    def _measure_noise(self) -> None:
        """The scatter about a parabola, at points so close that the function itself is one."""
        self.cluster = max(_CLUSTER_SHARE * self.reach, 64 * EPSILON * abs(self._center))
        offsets = self._exact(self.cluster * _CLUSTER)
        values = self._at(offsets)
        # Equal values may lie on one step of a rounded function, whose noise shows only over many steps.
        for wider in (self._exact(factor * offsets) for factor in (40, 1600)):
            if self.spare < 3 * _TRIAL or _are_distinct(values) or not self._change(wider[1:2]) > 0:
                continue
            if _are_distinct(own := self._ask(wider)) and _scatter(_CLUSTER, own, 2) < 1e-4 * abs(self.value):
                offsets, values = wider, self._at(wider)
        is_finite = np.isfinite(values)
        offsets, values = offsets[is_finite] / self.cluster, values[is_finite] - self.value
        self.noise, self.has_jump = _scatter(offsets, values, 2), False
        if is_finite.all() and self.noise > 1e4 * EPSILON * abs(self.value):
            # Noise is not explained by a line with a step at the center, and a jump is.
            steps = np.column_stack([offsets, offsets < 0, offsets > 0])
            self.has_jump = math.hypot(*values - steps @ np.linalg.lstsq(steps, values)[0]) < 1e-4 * self.noise
        self.noise_share = 0.0
        if abs(self.value) < np.ptp(values) < 1e9 * self.noise and self.spare > 3 * _TRIAL:
            # Noise that is a share of the value all but vanishes at a zero, so it is measured away from that.
            offsets = self._exact(self.reach * (_CLUSTER[-2] + _CLUSTER_SHARE * _CLUSTER))
            if np.isfinite(far := self._ask(offsets)).all() and far.any():
                scatter = _scatter((offsets - offsets[0]) / self.cluster, far - far[0], 2)
                self.noise_share = scatter / np.abs(far).max() if scatter > 30 * self.noise else 0.0

    def _find_scale(self) -> None:
        """Moves the search to a finer scale, if what the cluster took for noise, a jump or an edge is smooth there."""
        twin = 4 * math.ulp(self._center) if self._center else 1e-100
        offsets, sides = self._exact(self.cluster * _CLUSTER), np.array([-1, 1])
        if not np.isfinite(self._ask(offsets)).all():
            sides = sides[np.isfinite(self._ask(self._exact(twin * sides)))]
        if not len(sides):
            return
        offsets = offsets[np.isin(np.sign(offsets), [0, *sides])]
        values, ends = self._ask(offsets), self._ask(self._exact(self.reach * sides))
        span = float(np.abs(ends[np.isfinite(ends)] - self.value).max(initial=0))
        scatter, floor = self.noise, 4 * EPSILON * abs(self.value)
        if not np.isfinite(values).all():
            scatter = math.inf
        elif (
            span <= 10 * scatter
            and self._change(self._rungs()[: min(12, self.spare // 4)] * sides[-1]) > 30 * scatter + floor
        ):
            scatter = math.inf  # a pulse between the center and all the other points
        else:
            unexplained = _scatter(offsets / self.cluster, values - self.value, len(values) - 2)
            is_curved = 1e3 * unexplained < scatter < 1e-2 * np.ptp(values)
            if is_curved or unexplained <= 10 * self._rounding(offsets, values):
                return
        for near in self._exact(twin * sides[-1] * np.array([[1], [2], [3]])):
            floor = max(floor, 3 * self._change(near))
            if floor > 0.3 * scatter:
                self.is_random = True
                self.noise = max(self.noise, abs(self._at(near).item() - self.value) / 2)
                return
        is_drowned = self.has_jump or scatter == math.inf or 0 < span <= DROWNED * scatter or (ends == self.value).all()
        scale = self._descend(sides, scatter, floor)
        if scale and (is_drowned or any(self._bends(step * scale, sides, floor, span) for step in (1, 10))):
            self.reach = min(30 * scale, 0.4 * abs(self._center) if abs(self._center) > scale else math.inf)
            self._widest, self._seen = self.reach, {0.0: self.value}
            self._usual += self.calls
            self.is_random = floor > 1e4 * EPSILON * abs(self.value) > 0
            self._measure_noise()
        elif is_drowned:
            self.has_jump = True

    def _rungs(self) -> Floats:
        steps = _RUNG ** -np.arange(_RUNGS)
        rungs = self.cluster * _CLUSTER[-1] * steps
        rungs = np.append(rungs, abs(self._center) * steps * (abs(self._center) < rungs[-1]))
        return rungs[rungs > math.ulp(self._center)]

    def _descend(self, sides: Floats, scatter: float, floor: float) -> float | None:
        """The widest step h from which |f(h) − f(0)| is below the scatter, and falls as a whole power of h."""
        for wide, narrow in pairwise(self._rungs().tolist()):
            if self.spare < 2 * _TRIAL:
                break
            large, small = self._change(wide * sides), self._change(narrow * sides)
            if large <= floor:
                continue
            if small <= floor or large / 3 < small < 30 * floor:  # down to the noise
                return narrow if not large < scatter / 10 else wide * (_RUNG if large < scatter / 1e5 < math.inf else 1)
            power = np.log(large / small) / math.log(wide / narrow)
            if large < scatter / 10 and abs(power - max(np.rint(power), 1)) < 0.05:
                return wide
        return None

    def _bends(self, reach: float, sides: Floats, floor: float, span: float) -> bool:
        """Whether it curves smoothly, and far more than the wide window shows. Between the steps of a rounded
        intermediate value a function is smooth too, but there its slope is wrong and it has no such curve.
        """
        if self.spare < 3 * _TRIAL or not self._change(reach * sides) > floor:
            return False
        offsets = self._exact(np.interp(_NODES, [-1, 1], [reach * min(sides[0], 0), reach * max(sides[-1], 0)]))
        if len(set(offsets)) < _TRIAL:
            return False
        sizes = _envelope(offsets, self._ask(offsets))
        return bool(sizes[2] > 30 * max(sizes[6], floor / 10, span * (reach / self.reach) ** 2))

    def _change(self, offsets: Floats) -> float:
        return float(np.abs(self._ask(self._exact(offsets)) - self.value).max(initial=0))

    def _set_window(self) -> None:
        self.window = (-self._side(-1), self._side(1))

    def _side(self, sign: int) -> float:
        """How far the window may reach: short of any failure, to the last point that had a value."""
        failed = [sign * x for x, value in self._seen.items() if sign * x > 0 and not math.isfinite(value)]
        if min(failed, default=math.inf) > self.reach * (1 + 1e-9):
            return self.reach
        return max(sign * x for x in self._seen if 0 <= sign * x < min(failed))

    def _spread(self, nodes: Floats) -> Floats:
        low, high = self.window
        return self._exact((low + high) / 2 + (high - low) / 2 * nodes)

    def _exact(self, offsets: Floats) -> Floats:
        """The offsets of the points that float64 can hold."""
        return self._center + offsets - self._center

    def _ask(self, offsets: Floats) -> Floats:
        values = self._values(offsets)
        self._known.update(zip(offsets.tolist(), values.tolist(), strict=True))
        return values

    def _at(self, offsets: Floats) -> Floats:
        values = self._ask(offsets)
        self._seen.update(zip(offsets.tolist(), values.tolist(), strict=True))
        return values


def _are_distinct(values: Floats) -> bool:
    return len(np.unique(values, equal_nan=False)) >= len(values) - 1


def _scatter(offsets: Floats, values: Floats, degree: int) -> float:
    """The standard deviation about a polynomial, or 0 with no point to spare."""
    if (spare := len(values) - degree - 1) < 1:
        return 0.0
    return math.hypot(*values - np.polyval(np.polyfit(offsets, values, degree), offsets)) / math.sqrt(spare)


def _envelope(offsets: Floats, values: Floats) -> Floats:
    """For each order of a trial's Chebyshev series, the largest coefficient from it on."""
    basis = chebyshev_basis(Terms.up_to(_TRIAL - 1), (offsets[None] - offsets[0]) / np.ptp(offsets) * 2 - 1)
    return np.maximum.accumulate(np.abs(np.linalg.solve(basis.T, values))[::-1])[::-1]
