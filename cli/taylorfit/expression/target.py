"""The target as a function of the offsets from the center, and what is worked out about it once."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np
from flint import arb, ctx
from msgspec import Struct

from taylorfit.errors import SettingError
from taylorfit.expression.blackbox import Symbol
from taylorfit.expression.calculus import polynomial_degree
from taylorfit.expression.floats import TOLERANCE, evaluate, has_exact_constants
from taylorfit.expression.precise import constant_ball, constant_float, evaluate_balls, run_balls
from taylorfit.expression.series import taylor
from taylorfit.expression.tree import Expression, add, number, substitute, variable
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, all_finite, balls, midpoints, radii
from taylorfit.polynomial.fit import Polynomials
from taylorfit.polynomial.terms import Terms

GROWTH_BITS = 768

POLE_GROWTH = -1e-3
"""A `growth` below this is a pole's. A logarithm's is about −1/60."""

_POLYNOMIAL_BITS = 1280
"""A polynomial's series is also its fit, and no two copies of that may differ within float64's range."""


class Target(Struct, frozen=True, dict=True):
    written: Expression
    names: tuple[str, ...]
    center: tuple[Expression, ...]
    less: Expression | None = None
    """A polynomial in the offsets that is taken out of it: a model's fixed part."""

    @cached_property
    def symbol(self) -> Symbol | None:
        """The black box whose value `written` uses, if any."""
        return next((name for name in self.written.names if isinstance(name, Symbol)), None)

    @cached_property
    def origin(self) -> Floats:
        return np.array([constant_float(value) for value in self.center])

    @cached_property
    def expression(self) -> Expression:
        """In the offsets. A black box has no formula, and gives a stand-in in which a search finds just its poles.
        That is so large that a value taken from it by mistake is not finite in float64.
        """
        if self.symbol is None:
            return self._formula
        poles = (1 / (variable(self.names[0]) - (place - self.origin[0].item())) for place in self.symbol.sketch.gaps)
        return add(*map(variable, self.names), *poles) * 10**800

    @cached_property
    def _formula(self) -> Expression:
        shifts = {name: center + variable(name) for name, center in zip(self.names, self.center, strict=True)}
        shifted = substitute(self.written, shifts)
        return shifted if self.less is None else shifted - self.less

    @cached_property
    def degree(self) -> int | None:
        """A bound on the degree, where the target is a polynomial."""
        return None if self.symbol else polynomial_degree(self.expression)

    @cached_property
    def has_exact_constants(self) -> bool:
        """Whether float64 holds them all, so that its values err only by roundings that differ from point to point."""
        return self.symbol is None and has_exact_constants(self.expression)

    def along(self, axis: int, point: Sequence[float]) -> "Target":
        """As a function of one variable, with the others held at these offsets."""
        if len(self.names) == 1:
            return self
        name = self.names[axis]
        held = {other: number(offset) for other, offset in zip(self.names, point, strict=True) if other != name}
        return Target(substitute(self.expression, held), (name,), (number(0),))

    def floats(self, points: Floats) -> tuple[Floats, Floats]:
        """Values and error bounds at points of shape (variables, ...), not finite where the target is not.

        A black box answers from its sketch.
        """
        named = dict(zip(self.names, points, strict=True))
        if self.symbol is None:
            return evaluate(self._formula, named)
        own, doubt = self.symbol.sketch(self._placed(points))
        values, errors = evaluate(self._formula, named | {self.symbol: own})
        return values, errors + np.abs(evaluate(self._formula, named | {self.symbol: own + doubt})[0] - values)

    def called(self, points: Floats, strict: bool = False) -> tuple[Floats, Floats]:
        """As `floats`, but from a black box's own values. They count as exact, as a table's labels do."""
        if self.symbol is None or self.symbol.box is None:
            return self.floats(points)
        own = self.symbol.box.values(self._placed(points), strict)
        return evaluate(self._formula, dict(zip(self.names, points, strict=True)) | {self.symbol: own})

    def _placed(self, offsets: Floats) -> Floats:
        return (np.asarray(offsets).T + self.origin).T

    def sharp_floats(self, points: Floats) -> tuple[Floats, Floats]:
        """As `floats`, but each value is accurate beside its own size, and not just beside the typical one."""
        values, errors = self.floats(points)
        for bits in (256, 2048):
            if not (blurred := errors > TOLERANCE * np.abs(values)).any():
                break
            with ctx.workprec(bits):
                exact = self.balls([balls(x[blurred]) for x in points])
            values[blurred] = midpoints(exact)
            errors[blurred] = radii(exact) + EPSILON * np.abs(values[blurred])
        return values, errors

    def at_sample(self, points: Floats, sharp: bool = False) -> tuple[Floats, Floats]:
        """As `floats` or `sharp_floats`, but a value that is not real and finite is an error."""
        if self.symbol:
            values, errors = self.called(points, strict=True)
            if not (is_finite := np.isfinite(values)).all():
                raise self.undefined_at(points[:, ~is_finite][:, 0].tolist())
            return values, errors
        values, errors = self.sharp_floats(points) if sharp else self.floats(points)
        if np.isfinite(values).all():
            return values, errors
        values, errors, known = values.copy(), errors.copy(), {}
        sizes = [abs(constant_float(center)) for center in self.center]
        for place in zip(*np.nonzero(~np.isfinite(values)), strict=True):
            point = tuple(points[:, *place].tolist())
            if point not in known:
                blurred = [arb(x, EPSILON * (abs(x) + size)) for x, size in zip(point, sizes, strict=True)]
                known[point] = self._at_edge(blurred)
            if not math.isfinite(known[point]):
                raise self.undefined_at(point)
            values[place], errors[place] = float(known[point]), float(known[point].rad())
        return values, errors

    def undefined_at(self, offsets: Sequence[float]) -> SettingError:
        return SettingError(
            "target", f"{self.quoted} is not a finite real number at the sample point {self.place(offsets)}"
        )

    def place(self, offsets: Sequence[float]) -> str:
        """Such as `x = 1.5`, in the user's coordinates."""
        coordinates = zip(self.names, self.center, offsets, strict=True)
        return ", ".join(
            f"{name} = {_moved(offset, constant_float(center)):.12g}" for name, center, offset in coordinates
        )

    @property
    def quoted(self) -> str:
        text = str(self.written)
        return text if len(text) <= 120 else f"{text[:117]}..."

    def balls(self, points: Sequence[Balls]) -> Balls:
        return self._balls(points, lambda symbol, places: symbol.sketch(places)[0])

    def _balls(self, points: Sequence[Balls], unknown: Callable[[Symbol, Floats], Floats]) -> Balls:
        named = dict(zip(self.names, points, strict=True))
        if self.symbol:
            own = unknown(self.symbol, self._placed(np.array(np.broadcast_arrays(*map(midpoints, points)))))
            named[self.symbol] = balls(own.ravel()).reshape(own.shape)
        return evaluate_balls(self._formula, named)

    def balls_at_sample(self, points: Sequence[Balls]) -> Balls:
        values = self._balls(points, Symbol.recalled) if self.symbol else self.balls(points)
        for row in (row for row, value in enumerate(values) if not value.is_finite()):
            values[row] = self._at_edge([x[row] for x in points])
            if not values[row].is_finite():
                break
        return values

    def _at_edge(self, point: Sequence[arb]) -> arb:
        """The value at a decimal that lies on the edge of the domain, as 0.3 does for sqrt(x − 0.3), or NaN.

        Its ball reaches outside, so the value is taken from just inside, if the target is continuous there.
        """
        steps = np.array([8, 8192, -8, -8192])
        with ctx.workprec(ctx.prec + 64):
            near = self.balls([steps * x.rad() + x.mid() for x in point])
        sides = [pair for pair in (near[:2], near[2:]) if all_finite(pair)]
        if len(sides) != 1 or not abs(sides[0][0] - sides[0][1]) < 1e-3 * (1 + abs(sides[0][0])):
            return arb("nan")
        return sides[0][0] + arb(0, 1) * abs(sides[0][0] - sides[0][1])

    def taylor(self, terms: Terms, bits: int = 64) -> Polynomials:
        """T, with a ball that is not finite where a derivative does not exist."""
        least = bits if self.degree is None else max(bits, _POLYNOMIAL_BITS)
        return _taylor(self, terms, math.ceil(least / 128) * 128)

    def taylor_at(self, powers: Sequence[tuple[int, ...]], bits: int) -> Balls:
        """The same for any monomials."""
        if self.symbol:
            sketch = self.symbol.sketch
            index, estimates = Terms.up_to(sketch.order, len(self.names)).index, sketch.taylor.T.tolist()
            own = [arb(*estimates[index[each]]) if each in index else arb("nan") for each in powers]
            rest = Target(number(0), self.names, self.center, self.less).taylor_at(powers, bits)
            with ctx.workprec(bits):
                return rest + np.array(own, dtype=object)
        series = taylor(self.expression, self.names, powers, bits)
        return np.fromiter((arb("nan") if value is None else value for value in series), object)

    def is_reproduced_by(self, terms: Terms) -> bool:
        """Whether the target lies in the span of the terms, so that any least-squares fit of it is its own series."""
        if self.degree is None or self.degree > terms.degree:
            return False
        series = self.taylor(terms.completed).anchor
        return all_finite(series) and all(value.is_zero() for value in np.delete(series, terms.places))


@lru_cache(maxsize=256)
def shared_target(target: Target) -> Target:
    """The one copy of equal targets, so that what it works out about itself is worked out once."""
    return target


def growth(expression: Expression, point: arb, step: float) -> float:
    """γ such that |f(point + δ·step)| goes as δ^γ when δ falls to 0: negative at a pole, NaN where f is not real.

    `point` must be known to GROWTH_BITS.
    """
    with ctx.workprec(GROWTH_BITS):
        probes = balls([(1, -60), (1, -120)]) * step + point
        near, nearer = evaluate_balls(expression, dict.fromkeys(expression.names, probes)) * np.ones(2, dtype=int)
        if not near.is_finite() or not nearer.is_finite():
            return math.nan
        if near.contains(0) or nearer.contains(0):
            return 0.0
        return float(abs(near / nearer).log() / (60 * arb(2).log()))


def just_wider(scan: Floats) -> Floats:
    """An ascending scan with one more float at each end: a singularity may lie just past an end's inward rounding."""
    return np.concatenate([[np.nextafter(scan[0], -math.inf)], scan, [np.nextafter(scan[-1], math.inf)]])


def _moved(offset: float, center: float) -> float:
    """center + offset, with the dust that their rounding leaves at zero removed."""
    return 0.0 if abs(center + offset) < 1e-15 * abs(center) else center + offset


@lru_cache(maxsize=256)
def _taylor(target: Target, terms: Terms, bits: int) -> Polynomials:
    return Polynomials(target.taylor_at(terms.powers, bits))


# An interval whose end lies at, or within rounding of, a place where the target is singular.
#
# Points are float64 offsets from the center, so an end is rounded. That is harmless unless the target is steep there:
# about the center 0.5, the float nearest to the end 1e-20 is 6e-17, where log(x) is −37 and not −46.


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
