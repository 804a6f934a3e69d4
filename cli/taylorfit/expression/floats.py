"""Evaluation in float64: plain and quick, or with an error bound and a rescue of the points that need it."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from flint import ctx

from taylorfit.expression.functions import TABLE
from taylorfit.expression.parser import formula
from taylorfit.expression.precise import evaluate_balls, nearest_float
from taylorfit.expression.program import lower
from taylorfit.expression.tree import Expression
from taylorfit.polynomial.balls import EPSILON, Floats, balls, midpoints, radii

TOLERANCE = 1e-13
"""The largest error bound left alone, relative to the typical value. True errors are several times smaller."""

BLOCK = 8192
"""Points evaluated together: few enough for the intermediate arrays to stay in cache."""

TINY = float(np.finfo(float).tiny)
"""Covers what a rounding may lose to underflow."""

EXACT = np.float64(0)
"""No error. It is recognised by identity, so exact operands cost no pass over an array."""

_IN_NUMPY = {"sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power", "min": "minimum", "max": "maximum"}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": np.power,
    "min": np.minimum,
    "max": np.maximum,
    **{name: function.floats for name, function in TABLE.items() if function.floats},
}


class Bounded(NamedTuple):
    value: Any
    error: Any


def evaluate(expr: Expression, values: Mapping[str, Floats]) -> tuple[Floats, Floats]:
    """Values of the broadcast shape, and a bound on each one's absolute error.

    Points that float64 gets badly wrong are redone in balls. A value is NaN where the expression is not real or
    not defined, and inf where it overflows.
    """
    shape = np.broadcast_shapes(*map(np.shape, values.values()))
    points = {name: np.broadcast_to(np.asarray(values[name], float), shape).reshape(-1) for name in expr.names}
    result, error = np.empty(math.prod(shape)), np.empty(math.prod(shape))
    program = lower((expr,), "floats")
    with np.errstate(all="ignore"):
        for start in range(0, result.size, BLOCK):
            block = slice(start, start + BLOCK)
            (bounded,) = program.run(partial(_leaf, points, block), _apply)
            result[block], error[block] = bounded
        if points and result.size and not error.max() <= TOLERANCE * np.abs(result).mean() < math.inf:
            _rescue(expr, points, result, error)
    return result.reshape(shape), error.reshape(shape)


def evaluate_blurred(expr: Expression, x: Floats) -> Bounded:
    """In one variable, at points that are themselves rounded, with no rescue. What is not finite counts as 0."""
    (values, errors), *_ = _run_bounded((expr,), dict.fromkeys(expr.names, Bounded(x, rounding(x, 2))))
    known = np.isfinite(values) & np.isfinite(errors)
    return Bounded(values, errors) if known.all() else Bounded(np.where(known, values, 0), np.where(known, errors, 0))


def has_exact_constants(expr: Expression) -> bool:
    leaves = (step.leaf for step in lower((expr,), "floats").steps if not step.args)
    return all(leaf.names or _constant(leaf).error is EXACT for leaf in leaves)


def compile_sharp(exprs: Sequence[Expression], names: Sequence[str]) -> Callable[..., list[Any]]:
    """As `compile_floats`, but a value that cancellation leaves with under nine digits is redone in balls."""

    def compiled(*arguments: Any) -> list[Any]:
        points = dict(zip(names, arguments, strict=True))
        found = _run_bounded(tuple(exprs), {name: Bounded(x, EXACT) for name, x in points.items()})
        return [_sharpened(expr, points, *bounded) for expr, bounded in zip(exprs, found, strict=True)]

    return compiled


def compile_floats(
    exprs: Sequence[Expression], names: Sequence[str], autodiff: bool = False
) -> Callable[..., list[Any]]:
    """A function from one array or scalar per name to the expressions' values. Callers set `np.errstate`.

    A value has the broadcast shape of the names it uses, so a constant comes back as a scalar.
    """
    steps, outputs, _ = lower(tuple(exprs), "floats")
    operation = _traced if autodiff else _OPERATIONS.__getitem__
    leaves = [(place, step.leaf) for place, step in enumerate(steps) if not step.args]
    inputs = [(place, names.index(leaf.value)) for place, leaf in leaves if leaf.names]
    constants = {place: np.float64(nearest_float(leaf)) for place, leaf in leaves if not leaf.names}
    start = [constants.get(place) for place in range(len(steps))]
    work = [
        (place, operation(op), args[0], args[1] if len(args) > 1 else None)
        for place, (op, args, _) in enumerate(steps)
        if args
    ]

    def compiled(*arguments: Any) -> list[Any]:
        values: list[Any] = start.copy()
        for place, source in inputs:
            given = arguments[source]
            # Python's own numbers would raise on division by zero.
            values[place] = np.float64(given) if type(given) in (float, int) else given
        for place, function, left, right in work:
            values[place] = function(values[left]) if right is None else function(values[left], values[right])
        return [values[place] for place in outputs]

    return compiled


@cache
def _slope(name: str, autodiff: bool = False) -> Callable[..., list[Any]]:
    return compile_floats([formula(TABLE[name].slope)], ("f", *TABLE[name].arguments), autodiff)


@cache
def _traced(op: str) -> Callable[..., Any]:
    """The operation for autograd: its own arithmetic, and each function of the table as a primitive."""
    import autograd.numpy as anp
    from autograd.extend import defjvp, defvjp, primitive

    if op not in TABLE:
        return getattr(anp, _IN_NUMPY.get(op, op))

    def chain(tangent: Any, value: Any, *arguments: Any) -> Any:
        return anp.multiply(tangent, _slope(op, True)(value, *arguments)[0])

    function, last = primitive(lambda *arguments: _OPERATIONS[op](*arguments)), [len(TABLE[op].arguments) - 1]
    defvjp(function, lambda *point: lambda tangent: chain(tangent, *point), argnums=last)
    defjvp(function, chain, argnums=last)
    return function


# Running error analysis: each operation passes on the errors of its operands, and adds its own


def _run_bounded(exprs: tuple[Expression, ...], given: Mapping[str, Bounded]) -> list[Bounded]:
    with np.errstate(all="ignore"):
        return lower(exprs, "floats").run(lambda leaf: given[leaf.value] if leaf.names else _constant(leaf), _apply)


def _leaf(points: Mapping[str, Floats], block: slice, leaf: Expression) -> Bounded:
    return Bounded(points[leaf.value][block], EXACT) if leaf.names else _constant(leaf)


@lru_cache(maxsize=4096)
def _constant(leaf: Expression) -> Bounded:
    value = np.float64(nearest_float(leaf))
    exact = leaf.op == "number" and leaf.value == float(value)
    return Bounded(value, EXACT if exact else rounding(value, 1))


def _apply(op: str, *operands: Bounded) -> Bounded:
    """One step with its bound. To first order, f(a ± α) is off by |f'(a)| α and f's own rounding."""
    value = _OPERATIONS[op](*(operand.value for operand in operands))
    if op not in TABLE:
        return Bounded(value, binary_error(op, value, *operands))
    function, error = TABLE[op], operands[-1].error
    if error is not EXACT and not function.lipschitz:
        error = error * np.abs(_slope(op)(value, *(operand.value for operand in operands))[0])
    return Bounded(value, total(error, rounding(value, function.roundoff, function.noise)))


def binary_error(op: str, value: Any, left: Bounded, right: Bounded) -> Any:
    """The error of `value`, from operands a ± α and b ± β: what they pass on, and its own rounding.

        a ± b: α + β        a b: |b| α + |a| β + α β        a / b: (α + |a/b| β) / (|b| − β)

    The second-order terms are kept, as an operand that cancelled to zero would otherwise hide its error.
    """
    if op in ("min", "max"):
        return total(left.error, right.error)
    if op == "pow":
        return total(_power_error(value, left, right), rounding(value, 2))
    if op == "mul":
        passed = total(_scaled(left.error, right.value), _scaled(right.error, left.value))
        if left.error is not EXACT and right.error is not EXACT:
            passed = passed + left.error * right.error
    elif op == "div":
        passed = total(left.error, _scaled(right.error, value))
        if passed is not EXACT:
            passed = passed / _least(right)
    else:
        passed = total(left.error, right.error)
    return total(passed, rounding(value, 1))


def _power_error(value: Any, base: Bounded, exponent: Bounded) -> Any:
    """For (a ± α)^(b ± β): |b| s^(b−1) α + |a^b log|a|| β, with s the end of |a| ± α where the power is steepest."""
    error = EXACT
    if base.error is not EXACT:
        steepest = np.where(exponent.value >= 1, np.abs(base.value) + base.error, _least(base))
        error = _scaled(base.error, exponent.value * steepest ** (exponent.value - 1))
    if exponent.error is not EXACT:
        error = total(error, _scaled(exponent.error, value * np.log(np.abs(base.value) + TINY)))
    return error


def rounding(value: Any, units: float, noise: float = 0) -> Any:
    """What one operation adds: (units |value| + noise) ε, and what underflow may lose."""
    if not units:
        return EXACT
    error = np.abs(value)
    error *= units * EPSILON
    error += noise * EPSILON + TINY
    return error


def total(first: Any, second: Any) -> Any:
    return second if first is EXACT else first if second is EXACT else first + second


def _scaled(error: Any, factor: Any) -> Any:
    return EXACT if error is EXACT else error * np.abs(factor)


def _least(operand: Bounded) -> Any:
    size = np.abs(operand.value)
    return size if operand.error is EXACT else np.maximum(size - operand.error, 0.0)


# Redoing in balls what float64 got wrong


def _rescue(expr: Expression, points: Mapping[str, Floats], result: Floats, error: Floats) -> None:
    """Redo in balls, in place, the values that are not finite or not accurate."""
    size, finite = np.abs(result), np.isfinite(result)
    typical = float(np.sum(size / size.size, where=finite & (error <= 1e-3 * size)))
    redo = partial(_redo, expr, points, result, error, typical)
    doubtful = np.flatnonzero(finite & ~(error <= TOLERANCE * np.maximum(size, max(typical, 1e-290))))
    for start in range(0, doubtful.size, BLOCK):
        redo(doubtful[start : start + BLOCK])
    lost, count = np.flatnonzero(~finite), 32
    outside = _outside_domain(expr, {name: array[lost] for name, array in points.items()})
    result[lost[outside]], lost = np.nan, lost[~outside]
    # Batches grow while they are being rescued; one that is all lost shows that the rest are beyond help too.
    while lost.size:
        batch, lost, count = lost[:count], lost[count:], min(4 * count, BLOCK)
        redo(batch)
        if not np.isfinite(result[batch]).any():
            break
    error[~np.isfinite(result)] = np.inf


def _sharpened(expr: Expression, points: Mapping[str, Any], value: Any, error: Any) -> Any:
    blurred = error > 1e-9 * np.abs(value) + 1e-290
    if not blurred.any():
        return value
    result = np.array(value, ndmin=1)
    flat = {name: np.broadcast_to(points[name], result.shape) for name in expr.names}
    _redo(expr, flat, result, np.empty_like(result), 0.0, np.flatnonzero(blurred))
    return np.where(np.isfinite(result), result, value).reshape(np.shape(value))[()]


def _outside_domain(expr: Expression, points: Mapping[str, Floats]) -> np.ndarray:
    """Where some function's argument is outside its domain by more than rounding can explain."""
    outside = np.zeros(points[expr.names[0]].shape, bool)

    def watch(op: str, *operands: Bounded) -> Bounded:
        if op == "pow" or (op in TABLE and TABLE[op].singular):
            outside[_plainly_not_real(op, *operands)] = True
        return _apply(op, *operands)

    lower((expr,), "floats").run(partial(_leaf, points, slice(None)), watch)
    return outside


def _plainly_not_real(op: str, argument: Bounded, exponent: Bounded | None = None) -> Any:
    # The margin also steps over a pole of gamma, which a factor may yet remove.
    margin = 2 * argument.error + rounding(argument.value, 8)
    settled = 2 * margin < np.abs(argument.value)
    if exponent is not None:
        return settled & (argument.value < 0) & (np.abs(exponent.value - np.round(exponent.value)) > exponent.error)
    below, above = _OPERATIONS[op](argument.value - margin), _OPERATIONS[op](argument.value + margin)
    return settled & np.isnan(below) & np.isnan(above)


def _redo(
    expr: Expression, points: Mapping[str, Floats], result: Floats, error: Floats, typical: float, places: Any
) -> None:
    """Evaluate these places in balls, at more bits each round, until each radius is below the value's rounding."""
    for bits in (128, 512, 2560):
        with ctx.workprec(bits):
            precise = evaluate_balls(expr, {name: balls(array[places]) for name, array in points.items()})
        middle, radius = midpoints(precise), radii(precise)
        bounded = np.array([value.is_finite() for value in precise])
        overflowed = np.isinf(result[places]) & ~np.isnan(middle)
        result[places] = np.where(bounded, middle, np.where(overflowed, result[places], np.nan))
        error[places] = radius + rounding(middle, 1)
        places = places[bounded & (radius > EPSILON * np.maximum(np.abs(middle), max(typical, TINY)))]
        if not places.size:
            return
