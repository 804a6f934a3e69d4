"""Evaluation in ball arithmetic, at flint's current precision."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb, ctx

from taylorfit.errors import InputError
from taylorfit.expression.functions import TABLE, leaf_ball, simple_fraction, to_fraction
from taylorfit.expression.program import lower
from taylorfit.expression.tree import Expression, rational, substitute, variable
from taylorfit.polynomial.balls import Balls

MOST_FAILURES = 8
"""After this many points with no limit, the expression is plainly undefined and the rest are not examined."""

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "min": np.frompyfunc(arb.min, 2, 1),
    "max": np.frompyfunc(arb.max, 2, 1),
    **{name: np.frompyfunc(each.ball, len(each.arguments), 1) for name, each in TABLE.items() if each.ball},
}


def evaluate_balls(expr: Expression, values: Mapping[str, Balls]) -> Balls:
    """Values of the broadcast shape: the limit at a removable singularity, a non-finite ball where there is none."""
    arrays = {name: np.asarray(array, object) for name, array in values.items()}
    result = np.empty(np.broadcast_shapes(*(array.shape for array in arrays.values())), object)
    (result[...],) = run_balls((expr,), arrays)
    if not all(map(arb.is_finite, result.flat)):
        _fill_limits(expr, {name: np.broadcast_to(arrays[name], result.shape) for name in expr.names}, result)
    return result


def run_balls(exprs: tuple[Expression, ...], values: Mapping[str, Any]) -> list[Any]:
    """Plain ball arithmetic on balls or arrays of them, with no limits taken."""
    with np.errstate(all="ignore"):
        return lower(exprs, "balls").run(
            lambda leaf: values[leaf.value] if leaf.names else leaf_ball(leaf),
            lambda op, *operands: _OPERATIONS[op](*operands),
        )


def constant_ball(expr: Expression) -> arb:
    """The value of an expression without names; non-finite if it has none."""
    return evaluate_balls(expr, {}).item() if expr.args else leaf_ball(expr)


def constant_float(expr: Expression) -> float:
    """The float64 nearest to a constant expression."""
    if expr.names:
        raise InputError(f"unknown name '{expr.names[0]}' in what should be a number")
    value = nearest_float(expr)
    if not math.isfinite(value):
        text = str(expr)
        cause = "is not a real, finite number" if math.isnan(value) else "is too large to be finite in float64"
        raise InputError(f"{text if len(text) <= 60 else text[:57] + '...'} {cause}")
    return value


@lru_cache(maxsize=4096)
def nearest_float(expr: Expression) -> float:
    """As `constant_float`, with NaN and inf in place of errors."""
    if (exact := rational(expr)) is not None:
        try:
            return float(exact)
        except OverflowError:
            return math.inf if exact > 0 else -math.inf
    with ctx.workprec(192):
        value = constant_ball(expr)
        if value.is_finite() and value.rel_accuracy_bits() < 128:
            value = _limit(expr, {})
    return float(value) if value is not None and value.is_finite() else math.nan


def _fill_limits(expr: Expression, arrays: Mapping[str, Balls], result: Balls) -> None:
    """Replace each ball that is not finite by the limit at its point, where there is one."""
    limits: dict[tuple[Fraction | None, ...], arb | None] = {}
    failures = 0
    for place, value in enumerate(result.ravel().tolist()):
        if value.is_finite():
            continue
        point = tuple(_exact_place(array.flat[place]) for array in arrays.values())
        if point not in limits:
            known = {name: at for name, at in zip(arrays, point, strict=True) if at is not None}
            limits[point] = _limit(expr, known) if len(known) == len(point) else None
            failures += limits[point] is None
        if limits[point] is not None:
            result.flat[place] = limits[point]
        if failures == MOST_FAILURES:
            return


def _exact_place(value: arb) -> Fraction | None:
    """The point that a ball stands for: itself if exact, or the simple fraction that it is a rounding of."""
    if not value.is_finite():
        return None
    if value.is_exact():
        return to_fraction(value)
    return simple_fraction(value) if value.rad() < arb((1, -ctx.prec * 3 // 4)) else None


def _limit(expr: Expression, point: Mapping[str, Fraction]) -> arb | None:
    """The constant term of the Taylor series about the point."""
    from taylorfit.expression.series import taylor

    shifted = substitute(expr, {name: at + variable(name) for name, at in point.items()})
    return taylor(shifted, list(point), [(0,) * len(point)], ctx.prec)[0]
