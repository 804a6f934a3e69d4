"""A proven bound on |weight · (polynomial − target)| over an interval, by Taylor models in ball arithmetic.

On a cell, the error e is its Taylor polynomial about one point plus eₙ(ξ)·tⁿ (Lagrange), and running the expression
on series whose constant term is the whole cell encloses eₙ(ξ). Cells are halved until each one's bound is near the
largest error seen. One that holds a kink, or the edge of a root's domain, shrinks until plain ball arithmetic will do.
"""

import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from flint import arb, arb_poly, arb_series, ctx

from taylorfit.data.measure import Measure, Population
from taylorfit.engines.ripples import exact_powers, require_float64, rows_of
from taylorfit.expression.functions import TABLE, leaf_ball, simple_fraction, to_ball
from taylorfit.expression.precise import constant_ball
from taylorfit.expression.program import lower
from taylorfit.expression.target import Target
from taylorfit.expression.tree import Expression, number, substitute, variable
from taylorfit.lstsq.residual import breakpoints_within
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, all_finite, exponent, midpoints
from taylorfit.polynomial.fit import Fit
from taylorfit.polynomial.frames import Chebyshev

_SLACK = 1.002
"""How far a cell's bound may be above the largest error seen."""
_MOST_CELLS = 6000
_MOST_HALVINGS = 400
_NODES = 4096
"""A polynomial of degree n on [−1, 1] is at most its maximum on these Chebyshev nodes over cos(nπ / 2·_NODES)
(Ehlich and Zeller)."""


class _NoSeries(Exception):
    """An operation may not be analytic on the cell."""


class _Model(NamedTuple):
    """t^power · g, with g's series at t = 0 and enclosures of its series at every t of the cell."""

    point: arb_series
    cell: arb_series
    power: int = 0


def error_bounds(fit: Fit, measure: Measure, levels: Floats) -> Floats:
    """For each row, whose largest error was found to be `levels`. NaN where there is no proof.

    No bound is given for a polynomial that cannot be handed over.
    """
    require_float64(fit, measure, levels)
    if len(measure.extent) > 1:
        return np.full(len(fit), math.nan)
    population, (low, high) = measure.population, measure.extent[0]
    ends = number(low), number(high)
    if isinstance(population, Population):
        distribution = population.distributions[0]
        if not distribution.is_bounded:
            return np.full(len(fit), math.nan)
        ends = distribution.exact["low"], distribution.exact["high"]
    assert measure.target is not None
    weight = measure.weight.factor if measure.weight else None
    bounds = (
        proven_bound(fit.terms.padded(exact_powers(row)), measure.target, weight, ends, level)
        for row, level in zip(rows_of(fit), levels.tolist(), strict=True)
    )
    return np.fromiter(bounds, float)


def proven_bound(
    powers: Balls, target: Target, weight: Target | None, ends: tuple[Expression, Expression], level: float
) -> float:
    """`powers` are the coefficients, and `ends` are offsets from the center. `level` is an error that is reached."""
    if target.symbol or not math.isfinite(level) or not all_finite(powers):
        return math.nan
    if level == 0 and target.degree is not None and target.degree < len(powers):
        return 0.0  # the fit is the target's own polynomial
    low, high = (float(constant_ball(end)) for end in ends)
    depth = max(exponent(powers) - math.frexp(level)[1], 0) if level else 64
    outer, ctx.cap = ctx.cap, min(20 + depth // 4, 96)
    try:
        with ctx.workprec(Chebyshev.covering(low, high).bits(len(powers)) + depth + 64):
            pieces = [
                (_Error(powers, target, weight, anchor), first, last)
                for anchor, first, last in _pieces([target, weight or target], ends)
            ]
            return _bisected(pieces, level)
    finally:
        ctx.cap = outer


def _pieces(functions: list[Target], ends: tuple[Expression, Expression]) -> Iterator[tuple[Expression, arb, arb]]:
    """Stretches that cover the interval, each in offsets from an exact place where 0/0 may have a limit."""
    low, high = map(constant_ball, ends)
    places = (point.ball() for each in functions for point in breakpoints_within(each, float(low), float(high)))
    simple = (simple_fraction(place + arb(0, 1e-18) * place) for place in places)
    anchors = sorted(
        {each for each in simple if each is not None and not (to_ball(each) < low or to_ball(each) > high)}
    )
    if not anchors:
        yield number(0), low.lower(), high.upper()
        return
    cuts = [ends[0], *(number((left + right) / 2) for left, right in pairwise(anchors)), ends[1]]
    for anchor, (first, last) in zip(map(number, anchors), pairwise(cuts), strict=True):
        if (before := constant_ball(first - anchor).lower()) < 0:
            yield anchor, before, arb(0)
        if (after := constant_ball(last - anchor).upper()) > 0:
            yield anchor, arb(0), after


def _bisected(pieces: list[tuple["_Error", arb, arb]], level: float) -> float:
    pending, bound = [(*piece, 0) for piece in pieces], level
    for _ in range(_MOST_CELLS):
        if not pending:
            return bound if math.isfinite(bound) else math.nan
        error, low, high, halvings = pending.pop()
        least, most = error.maximum(low, high)
        level = max(level, least)
        if most <= _SLACK * level:
            bound = max(bound, most)
        elif halvings == _MOST_HALVINGS:
            break
        else:
            middle = ((low + high) / 2).mid()
            pending += [(error, low, middle, halvings + 1), (error, middle, high, halvings + 1)]
    return math.nan


class _Error:
    """weight · (polynomial − target), in offsets from an anchor."""

    def __init__(self, powers: Balls, target: Target, weight: Target | None, anchor: Expression) -> None:
        shift = {target.names[0]: anchor + variable(target.names[0])}
        functions = (target.expression, weight.expression if weight else number(1))
        self.program = lower(tuple(substitute(each, shift) for each in functions), "series")
        self.polynomial = arb_poly(list(powers))(arb_poly([constant_ball(anchor), 1]))

    def maximum(self, low: arb, high: arb) -> tuple[float, float]:
        """A size that |error| reaches on the cell, and one that it cannot exceed."""
        origin = arb(0) if low.is_zero() or high.is_zero() else ((low + high) / 2).mid()
        left, right = low - origin, high - origin
        reach, polynomial = left.union(right), self.polynomial(arb_poly([origin, 1]))
        try:
            return _size(self._model(polynomial, origin, reach, _side(left, right)), left, right)
        except (_NoSeries, ValueError, ZeroDivisionError):
            target, weight = self.program.run(lambda leaf: origin + reach if leaf.names else leaf_ball(leaf), _plain)
            error = weight * (polynomial(reach) - target)
            return float(error.abs_lower()) if error.is_finite() else 0.0, _above(error)

    def _model(self, polynomial: arb_poly, origin: arb, reach: arb, side: int) -> _Model:
        def leaf(node: Expression) -> _Model:
            if node.names:
                return _Model(arb_series([origin, 1]), arb_series([origin + reach, 1]))
            return _Model(*[arb_series([leaf_ball(node)])] * 2)

        apply = partial(_apply, reach, side)
        target, weight = self.program.run(leaf, apply)
        own = _Model(arb_series(polynomial.coeffs()), arb_series(polynomial(arb_poly([reach, 1])).coeffs()))
        return _regular(apply("mul", weight, apply("sub", own, target)))


def _size(model: _Model, left: arb, right: arb) -> tuple[float, float]:
    order = min(model.point.prec, model.cell.prec) - 1
    if order < 1:
        raise _NoSeries
    remainder = _above(model.cell[order] * abs(left).max(abs(right)) ** order)
    onto_unit = arb_poly([(left + right) / 2, (right - left) / 2])
    terms = arb_poly(model.point.coeffs()[:order])(onto_unit).coeffs()
    coefficients = midpoints(np.array(terms, dtype=object))
    remainder += sum(_above(term - own) for term, own in zip(terms, coefficients.tolist(), strict=True))
    # Each term has the rounding of its node (4 roundings, times its power), of the power itself and of the sum.
    remainder += 8 * order * EPSILON * float(np.abs(coefficients).sum())
    if not math.isfinite(remainder):
        raise _NoSeries
    top = float(np.abs(_node_powers(ctx.cap)[:, : len(terms)] @ coefficients).max())
    return top - remainder, (top + remainder) / math.cos(order * math.pi / (2 * _NODES)) * (1 + 1e-12)


@cache
def _node_powers(count: int) -> Floats:
    return np.vander(np.cos(np.pi * (np.arange(_NODES) + 0.5) / _NODES), count, increasing=True).astype(float)


def _above(value: arb) -> float:
    if value.is_zero() or not value.is_finite():
        return 0.0 if value.is_zero() else math.inf
    return math.nextafter(float(value.abs_upper()), math.inf)


def _side(left: arb, right: arb) -> int:
    """The sign of t on the cell, or 0 if it has both."""
    return 1 if left.is_zero() else -1 if right.is_zero() else 0


# The operations on models


def _apply(reach: arb, side: int, op: str, *operands: _Model) -> _Model:
    first, last = operands[0], operands[-1]
    if op == "mul":
        return _Model(first.point * last.point, first.cell * last.cell, first.power + last.power)
    if op == "div":
        last = _stripped(last, ctx.cap)
        _sign(last)
        return _Model(first.point / last.point, first.cell / last.cell, first.power - last.power)
    if op in ("add", "sub"):
        power = min(first.power, last.power)
        first, last = _lowered(first, power, reach), _lowered(last, power, reach)
        if op == "sub":
            return _Model(first.point - last.point, first.cell - last.cell, power)
        return _Model(first.point + last.point, first.cell + last.cell, power)
    if op in ("abs", "min", "max"):
        lead = _stripped(first if op == "abs" else _apply(reach, side, "sub", first, last), ctx.cap)
        sign = _sign(lead) * side ** abs(lead.power % 2)
        if not sign:
            raise _NoSeries
        if op == "abs":
            return _Model(first.point * sign, first.cell * sign, first.power)
        return first if (sign > 0) == (op == "max") else last
    models = [_regular(each) for each in operands]
    if op == "cbrt":
        sign = _sign(models[0])
        return _Model(*(((own * sign).log() / 3).exp() * sign for own in models[0][:2]))
    if op in ("log", "pow") and _sign(models[0]) < 0:
        raise _NoSeries
    return _Model(*(_analytic(op, *(each[part] for each in models)) for part in (0, 1)))


def _analytic(op: str, *operands: arb_series) -> arb_series:
    if op in ("log", "pow"):
        return operands[0].log() if op == "log" else (operands[0].log() * operands[1]).exp()
    if (series := TABLE[op].series) is None:
        raise _NoSeries
    return series(*(order[0] for order in operands[:-1]), operands[-1])


def _sign(model: _Model) -> int:
    if not (model.cell.prec > 0 and (model.cell[0] > 0 or model.cell[0] < 0)):
        raise _NoSeries
    return 1 if model.cell[0] > 0 else -1


def _stripped(model: _Model, most: int) -> _Model:
    """With up to `most` exact zeros at t = 0 divided out.

    If g(0) = 0 then g(t)/t = ∫₀¹ g′(s·t) ds, so its k-th coefficient anywhere on the cell is a mean of g's next one.
    """
    length = min(model.point.prec, model.cell.prec)
    count = next((k for k in range(min(most, length)) if not model.point[k].is_zero()), min(most, length))
    if count >= length:
        raise _NoSeries
    if count == 0:
        return model
    point, cell = (arb_series(own.coeffs()[count:], prec=length - count) for own in model[:2])
    return _Model(point, cell, model.power + count)


def _regular(model: _Model) -> _Model:
    """With power 0. No operation leaves a positive one."""
    model = _stripped(model, -model.power)
    if model.power:
        raise _NoSeries
    return model


def _lowered(model: _Model, power: int, reach: arb) -> _Model:
    for _ in range(model.power - power):
        model = _Model(model.point * arb_series([0, 1]), model.cell * arb_series([reach, 1]), model.power - 1)
    return model


def _plain(op: str, *operands: arb) -> Any:
    """Ball arithmetic, in which a root is taken of the part of its argument that is in its domain."""
    first, last = operands[0], operands[-1]
    if op == "pow" and first.contains(0) and last > 0 and first.is_finite():
        return arb(0).union(first.abs_upper() ** last)
    if op in _BINARY:
        return _BINARY[op](first, last)
    if TABLE[op].ball is None:
        return _analytic(op, arb_series([first], prec=1))[0]
    return TABLE[op].ball(*operands)  # type: ignore[misc]


_BINARY = {
    "add": arb.__add__,
    "sub": arb.__sub__,
    "mul": arb.__mul__,
    "div": arb.__truediv__,
    "pow": arb.__pow__,
    "min": arb.min,
    "max": arb.max,
}
