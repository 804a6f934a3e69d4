"""What a descent minimises: a quadratic, a mean loss over points, or a formula, each with three derivatives.

An objective serves R runs at once: `theta` is (R, p), a row a run.
"""

from collections.abc import Callable
from functools import cache, cached_property, lru_cache, reduce
from typing import Any, Protocol, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.engines.registry import Loss
from taylorfit.expression.calculus import ZERO, derivative, spelled_out
from taylorfit.expression.floats import compile_floats, compile_sharp
from taylorfit.expression.precise import nearest_float
from taylorfit.expression.tree import Expression, Operand, add, call, number, rational, variable, walk
from taylorfit.polynomial.balls import Floats, times
from taylorfit.polynomial.fit import pick
from taylorfit.polynomial.terms import Indices

RESIDUAL, WIDTH = variable("r"), variable("width")
Compiled = Callable[..., list[Any]]


class Objective(Protocol):
    def value(self, theta: Floats) -> Floats: ...

    def gradient(self, theta: Floats) -> Floats: ...

    def hessian(self, theta: Floats) -> Floats:
        """(R, p, p), or (1, p, p) where the runs share it."""

    def third(self, theta: Floats, direction: Floats) -> Floats:
        """∇³J[direction]: how the Hessian changes along the direction."""

    def around(self, origin: Floats, axes: Floats | None = None) -> Self:
        """The same function of φ, where θ = origin + axes·φ. Small steps then keep their digits."""

    def take(self, runs: Indices) -> Self: ...


class Quadratic(Struct, frozen=True, dict=True):
    """‖factor·θ − target‖² + rest: a squared loss reduced to a few rows, so that a step's cost is free of n."""

    factor: Floats
    target: Floats
    rest: Floats
    autodiff: bool = False

    @cached_property
    def curvature(self) -> Floats:
        return 2 * self.factor.mT @ self.factor

    @cached_property
    def steepest_descent(self) -> Floats:
        """Minus the gradient at zero."""
        return 2 * times(self.factor.mT, self.target)

    def value(self, theta: Floats) -> Floats:
        return ((times(self.factor, theta) - self.target) ** 2).sum(axis=-1) + self.rest

    def gradient(self, theta: Floats) -> Floats:
        if self.autodiff:
            return _autograd_gradient(self.value, theta)
        return times(self.curvature, theta) - self.steepest_descent

    def hessian(self, theta: Floats) -> Floats:
        return self.curvature

    def third(self, theta: Floats, direction: Floats) -> Floats:
        return np.zeros_like(self.curvature)

    def around(self, origin: Floats, axes: Floats | None = None) -> Self:
        factor = self.factor if axes is None else self.factor @ axes
        return replace(self, factor=factor, target=self.target - times(self.factor, origin))

    def take(self, runs: Indices) -> Self:
        factor, target, rest = (pick(stack, runs) for stack in (self.factor, self.target, self.rest))
        return replace(self, factor=factor, target=target, rest=rest)

    def plus(self, other: "Quadratic") -> Self:
        """The sum, where the other has as many runs."""
        factor = np.concatenate([self.factor, other.factor], axis=1)
        target = np.concatenate([self.target, other.target], axis=1)
        return replace(self, factor=factor, target=target, rest=self.rest + other.rest)


class LossCurve(Struct, frozen=True, dict=True):
    """The loss `value` and its `slope`, as expressions in the residual and a smoothing width."""

    value: Expression
    slope: Expression

    def __call__(self, residuals: Floats, order: int = 0, width: Floats | float = 0.0) -> Floats:
        """The derivative of this order, in the shape of `residuals`."""
        (result,) = _compiled(self, order, False)(residuals, width)
        return result if np.shape(result) == residuals.shape else np.broadcast_to(result, residuals.shape)

    def traced(self, residuals: Any, width: Floats | float) -> Any:
        """The loss in operations that autograd can follow."""
        return _compiled(self, 0, True)(residuals, width)[0]

    @cached_property
    def is_convex(self) -> bool:
        """Whether the slope never falls, on a fine logarithmic grid of residuals of both signs."""
        sizes = np.logspace(-20, 20, 8001)
        residuals = np.concatenate([-sizes[::-1], sizes])
        with np.errstate(all="ignore"):
            slopes = self(residuals, 1)[np.isfinite(self(residuals))]
            slopes = slopes[np.isfinite(slopes)]
            return not np.any(np.diff(slopes) < -1e-12 * (np.abs(slopes[1:]) + 1e-2))


class Smoothing(Struct, frozen=True):
    """A loss that Newton's method can follow from afar, and that becomes the true one as its width shrinks."""

    curve: LossCurve
    last_width: float
    """At this width it is the true loss."""


class MeanLoss(Struct):
    """Σ weight · loss(prediction − label) + penalty, over points held in memory."""

    design: Floats
    """(R or 1, p, n)."""
    labels: Floats
    """(R or 1, n)."""
    weights: Floats
    """(n,), or a row a run for a mini-batch."""
    curve: LossCurve
    penalty: Quadratic | None = None
    autodiff: bool = False
    width: Floats | float = 0.0
    """(R, 1), for a curve with rounded corners."""
    control: tuple[Floats, Floats] | None = None
    """Each point's slope at an anchor, and the gradient that they add up to. See `controlled`."""

    def residuals(self, theta: Floats) -> Floats:
        return times(self.design.mT, theta) - self.labels

    def value(self, theta: Floats) -> Floats:
        return self._total(self.curve(self.residuals(theta), 0, self.width), theta)

    def gradient(self, theta: Floats) -> Floats:
        if self.autodiff:
            gradient = _autograd_gradient(self._traced_value, theta)
        else:
            gradient = times(self.design, self.weighted(theta, 1))
            if self.penalty:
                gradient = gradient + self.penalty.gradient(theta)
        if self.control:
            slopes, total = self.control
            return gradient - times(self.design, self.weights * slopes) + total
        return gradient

    def hessian(self, theta: Floats) -> Floats:
        hessian = self._gram(self.weighted(theta, 2))
        return hessian + self.penalty.curvature if self.penalty else hessian

    def third(self, theta: Floats, direction: Floats) -> Floats:
        return self._gram(self.weighted(theta, 3) * times(self.design.mT, direction))

    def weighted(self, theta: Floats, order: int) -> Floats:
        """Each point's weight times this derivative of its loss."""
        return self.weights * self.curve(self.residuals(theta), order, self.width)

    def around(self, origin: Floats, axes: Floats | None = None) -> Self:
        design = self.design if axes is None else axes.mT @ self.design
        penalty = self.penalty and self.penalty.around(origin, axes)
        return replace(self, design=design, labels=-self.residuals(origin), penalty=penalty)

    def take(self, runs: Indices) -> Self:
        design, labels = pick(self.design, runs), pick(self.labels, runs)
        control = self.control and (pick(self.control[0], runs), pick(self.control[1], runs))
        width = self.width if isinstance(self.width, float) else self.width[runs]
        penalty = self.penalty and self.penalty.take(runs)
        return replace(self, design=design, labels=labels, penalty=penalty, width=width, control=control)

    def plus(self, other: Quadratic) -> Self:
        return replace(self, penalty=self.penalty.plus(other) if self.penalty else other)

    def controlled(self) -> Self:
        """Mini-batches of the result have exact gradients at θ = 0, and little noise near it (SVRG)."""
        slopes = self.curve(-self.labels, 1, self.width)
        return replace(self, control=(slopes, times(self.design, self.weights * slopes)))

    def _traced_value(self, theta: Any) -> Any:
        return self._total(self.curve.traced(self.residuals(theta), self.width), theta)

    def _total(self, losses: Any, theta: Any) -> Any:
        total = (losses * self.weights).sum(axis=-1)
        return total + self.penalty.value(theta) if self.penalty else total

    def _gram(self, weights: Floats) -> Floats:
        return (self.design * weights[:, None, :]) @ self.design.mT


class Formula:
    """An expression's derivatives in the variables `names`, each compiled when it is first needed."""

    def __init__(self, expr: Expression, names: tuple[str, ...]) -> None:
        self.expr, self.names = stabilised(expr), names
        # No name that a user can write holds a prime.
        self._moves = tuple(f"{name}'" for name in names)
        self.along = cache(self._along)

    @cached_property
    def value(self) -> Compiled:
        return compile_floats([self.expr], self.names)

    @cached_property
    def traced(self) -> Compiled:
        return compile_floats([self.expr], self.names, autodiff=True)

    @cached_property
    def gradient(self) -> Compiled:
        return compile_floats(self._partials([self.expr]), self.names)

    @cached_property
    def hessian(self) -> Compiled:
        """Its terms may cancel where the gradient's do not: that of √(1 + x²) is 1/s − x²/s³ = 1/s³."""
        return compile_sharp(self._partials(self._partials([self.expr])), self.names)

    @cached_property
    def third(self) -> Compiled:
        """The Hessian of ∇J·s, as a function of the variables and then s."""
        return compile_sharp(self._partials(self._partials([self._directional(1)])), self.names + self._moves)

    def _along(self, order: int) -> Compiled:
        """The derivative of this order in t of J(θ + t·d) at t = 0, as a function of the variables and then d."""
        compiler = compile_sharp if order in (2, 3) else compile_floats
        return compiler([self._directional(order)], self.names + self._moves)

    def _partials(self, exprs: list[Expression]) -> list[Expression]:
        return [derivative(expr, name) for expr in exprs for name in self.names]

    def _directional(self, order: int) -> Expression:
        expr = self.expr
        for _ in range(order):
            slopes = zip(self._partials([expr]), self._moves, strict=True)
            expr = add(*(slope * variable(move) for slope, move in slopes if slope is not ZERO))
        return expr


class FreeObjective(Struct, frozen=True):
    """A formula's value at origin + axes·θ."""

    formula: Formula
    autodiff: bool = False
    origin: Floats | None = None
    axes: Floats | None = None

    def value(self, theta: Floats) -> Floats:
        return tabulate(self.formula.value, self._point(theta))[:, 0]

    def gradient(self, theta: Floats) -> Floats:
        if self.autodiff:
            gradient = _autograd_gradient(self._traced_value, self._point(theta))
        else:
            gradient = tabulate(self.formula.gradient, self._point(theta))
        return gradient if self.axes is None else times(self.axes.mT, gradient)

    def hessian(self, theta: Floats) -> Floats:
        return self._square(tabulate(self.formula.hessian, self._point(theta)))

    def third(self, theta: Floats, direction: Floats) -> Floats:
        return self._square(tabulate(self.formula.third, self._point(theta), self._move(direction)))

    def around(self, origin: Floats, axes: Floats | None = None) -> Self:
        if self.axes is not None:
            axes = self.axes if axes is None else self.axes @ axes
        return replace(self, origin=self._point(origin), axes=axes)

    def take(self, runs: Indices) -> Self:
        return self

    def _move(self, theta: Floats) -> Floats:
        return theta if self.axes is None else times(self.axes, theta)

    def _point(self, theta: Floats) -> Floats:
        return self._move(theta) if self.origin is None else self.origin + self._move(theta)

    def _traced_value(self, points: Any) -> Any:
        return self.formula.traced(*(points[:, axis] for axis in range(points.shape[1])))[0]

    def _square(self, entries: Floats) -> Floats:
        size = len(self.formula.names)
        matrices = entries.reshape(-1, size, size)
        return matrices if self.axes is None else self.axes.mT @ matrices @ self.axes


@lru_cache(maxsize=64)
def curve_of(loss: Loss) -> LossCurve:
    if loss.name == "huber":
        return _huber(number(loss.delta))
    if loss.expression:
        return _differentiated(stabilised(loss.expression))
    return _differentiated(call("abs", RESIDUAL) if loss.name == "absolute" else RESIDUAL**2)


@lru_cache(maxsize=64)
def smoothing_of(loss: Loss) -> Smoothing | None:
    """None for a loss that needs none."""
    if loss.name == "huber":
        return Smoothing(_huber(WIDTH), loss.delta)
    rounded = _rounded(curve_of(loss).value)
    return Smoothing(_differentiated(rounded), 0.0) if WIDTH.value in rounded.names else None


@lru_cache(maxsize=64)
def stabilised(expr: Expression) -> Expression:
    """The same function, for `compile_floats`: log(cosh(r)) and log(1 + exp(r)) become finite for every r."""
    done: dict[Expression, Expression] = {}
    logarithms: dict[Expression, Expression] = {}
    for node in walk(expr := spelled_out(expr)):
        done[node] = Expression(node.op, tuple(done[arg] for arg in node.args), node.value)
        if node.names and node.op in ("log", "log1p") and node.args[0] in logarithms:
            inner = logarithms[node.args[0]]
            done[node] = inner if node.op == "log" else call("softplus", inner)
        if (logarithm := _logarithm(node, done, logarithms)) is not None:
            logarithms[node] = logarithm
    return done[expr]


def tabulate(function: Compiled, *blocks: Floats) -> Floats:
    """The function's values, a row for each row of its arguments."""
    arguments = np.concatenate(blocks, axis=1) if len(blocks) > 1 else blocks[0]
    if len(arguments) == 1:  # Scalars are several times quicker than arrays of one element.
        return np.array([function(*arguments[0])])
    return np.stack([np.broadcast_to(column, len(arguments)) for column in function(*arguments.T)], axis=1)


def _autograd_gradient(value: Any, theta: Floats) -> Floats:
    """Each run's gradient, from one reverse pass over the sum of their values."""
    from autograd import make_vjp

    reverse_pass, values = make_vjp(value)(theta)
    return reverse_pass(np.ones(np.shape(values)))


def _logarithm(
    node: Expression, done: dict[Expression, Expression], logarithms: dict[Expression, Expression]
) -> Expression | None:
    """The logarithm of a node that is positive by its form, from those of its arguments."""
    if not node.names:
        return call("log", node) if nearest_float(node) > 0 else None
    args = done[node].args
    if node.op == "exp":
        return args[0]
    if node.op == "cosh":
        return call("logcosh", args[0])
    if node.op == "sigmoid":
        return -call("softplus", -args[0])
    if node.op == "pow" and node.args[0] in logarithms:
        return args[1] * logarithms[node.args[0]]
    if node.op not in ("add", "mul") or not all(arg in logarithms for arg in node.args):
        return None
    # A constant goes first, where nothing cancels against it.
    parts = sorted((logarithms[arg] for arg in node.args), key=lambda part: bool(part.names))
    return add(*parts) if node.op == "mul" else reduce(lambda a, b: a + call("softplus", b - a), parts)


def _differentiated(value: Expression) -> LossCurve:
    return LossCurve(value, derivative(value, "r"))


def _huber(delta: Expression) -> LossCurve:
    clipped = call("min", call("max", RESIDUAL, -delta), delta)
    return LossCurve(clipped * (RESIDUAL - clipped / 2), clipped)


@lru_cache(maxsize=256)
def _compiled(curve: LossCurve, order: int, autodiff: bool) -> Compiled:
    expr = curve.slope if order else curve.value
    for _ in range(order - 1):
        expr = derivative(expr, "r")
    return compile_floats([expr], ("r", "width"), autodiff)


def _rounded(expr: Expression) -> Expression:
    """The expression with each |u| made √(u² + width²), also inside min, max, relu and roots that touch zero."""
    done: dict[Expression, Expression] = {}
    for node in walk(expr):
        args = tuple(done[arg] for arg in node.args)
        if node.names and node.op == "abs":
            done[node] = _soft_abs(args[0])
        elif node.names and node.op in ("min", "max", "relu"):
            first, second = (*args, number(0))[:2]
            done[node] = (first + second + (-1 if node.op == "min" else 1) * _soft_abs(first - second)) / 2
        elif node.names and _is_root(node) and WIDTH.value not in args[0].names and _vanishes_at_zero(args[0]):
            done[node] = Expression(node.op, (args[0] + WIDTH**2, *args[1:]))
        else:
            done[node] = Expression(node.op, args, node.value)
    return done[expr]


def _soft_abs(inner: Operand) -> Expression:
    return call("sqrt", inner**2 + WIDTH**2)


def _is_root(node: Expression) -> bool:
    exponent = rational(node.args[1]) if node.op == "pow" else None
    return node.op in ("sqrt", "cbrt") or (exponent is not None and exponent.denominator > 1)


def _vanishes_at_zero(expr: Expression) -> bool:
    with np.errstate(all="ignore"):
        return bool(compile_floats([expr], ("r",))(0.0)[0] == 0)
