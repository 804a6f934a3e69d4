"""A target on an interval whose end lies at, or within rounding of, a place where it is singular.

Points are float64 offsets from the center, so an end is rounded. That is harmless unless the target is steep there:
about the center 0.5, the float nearest to the end 1e-20 is 6e-17, where log(x) is −37 and not −46.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from flint import arb, ctx

from taylorfit.expression.precise import constant_ball, run_balls
from taylorfit.expression.target import GROWTH_BITS, Target
from taylorfit.expression.tree import Expression, substitute
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, balls

_STEEP = 1e-10
"""An end matters if a few roundings of it move the value by this much."""
_VISIBLE = 1e-14
"""A smaller change of value is no more than the rounding of the point does to the polynomial."""


class EndedTarget(Target, frozen=True, dict=True):
    """At the float that stands for an end, it has the value of the end itself."""

    ends: tuple[tuple[float, Expression], ...] = ()

    @cached_property
    def at_ends(self) -> dict[float, arb]:
        """Not finite where the target has no value."""
        with ctx.workprec(GROWTH_BITS):
            return {x: constant_ball(substitute(self.expression, {self.names[0]: end})) for x, end in self.ends}

    @cached_property
    def _corrections(self) -> dict[float, arb]:
        with ctx.workprec(GROWTH_BITS):
            rounded = Target.balls(self, [balls(list(self.at_ends))])
            pairs = zip(self.at_ends.items(), rounded, strict=True)
            return {x: value for (x, value), near in pairs if not abs(value - near) < _VISIBLE * (1 + abs(value))}

    def floats(self, points: Floats) -> tuple[Floats, Floats]:
        values, errors = Target.floats(self, points)
        for x, value in self._corrections.items():
            at, nearest = points[0] == x, float(value) if value.is_finite() else math.nan
            values[at], errors[at] = nearest, EPSILON * abs(nearest)
        return values, errors

    def balls(self, points: Sequence[Balls]) -> Balls:
        values = Target.balls(self, points)
        for x, value in self._corrections.items():
            values[np.equal(points[0], x)] = value
        return values


def _is_steep(target: Target, x: float) -> bool:
    with ctx.workprec(64):
        (value,) = run_balls((target.expression,), {target.names[0]: arb(x, 8 * EPSILON * abs(x))})
    return not value.is_finite() or value.rad() > _STEEP * (1 + abs(value).mid())


def with_ends(target: Target, ends: tuple[tuple[float, Expression], ...]) -> Target:
    """The target on an interval, given the float and the exact offset of each finite end. Mostly it is unchanged."""
    if len(target.names) != 1 or target.degree is not None:
        return target
    singular = tuple((x, end) for x, end in ends if _is_steep(target, x))
    return EndedTarget(target.written, target.names, target.center, target.less, singular) if singular else target
