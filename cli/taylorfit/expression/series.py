"""Taylor coefficients about the origin, from the expression's germs along enough rays.

Where it is singular at the origin, the Taylor polynomial exists up to the order to which all the rays inside its
domain agree on one polynomial.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import combinations_with_replacement
from operator import itemgetter
from typing import Any

from flint import arb, ctx
from msgspec import Struct

from taylorfit.errors import InputError
from taylorfit.expression.functions import leaf_ball, order_fault
from taylorfit.expression.germs import Germ, Germs, Imprecise, NotReal, Power, Puiseux, Ramified, Unknown
from taylorfit.expression.program import Step, lower
from taylorfit.expression.tree import Expression

Direction = tuple[float, ...]
Index = tuple[int, ...]
Parts = list[dict[Index, arb]]
"""Coefficients by power, for each total degree from 0 as far as they exist."""

DEPTH = 1150
"""A derivative is zero when it cannot be told from zero at 2^-(DEPTH + bits), far below float64's range."""

MOST_SPREAD = 4096
"""Zero is sought deeper by the spread of the magnitudes met, up to this many bits."""

PILOT_ORDER = 8
"""A series that ends early shows it at this low order, where retries are cheap."""

GRID_STEP = 2.0**-8
"""The grid stays near its first direction, and so inside the expression's domain."""


def taylor(
    expr: Expression, names: Sequence[str], powers: Sequence[tuple[int, ...]], bits: int = 64
) -> list[arb | None]:
    """The coefficient of each power: right to `bits` bits, or exactly 0, or None from the order where none exists."""
    if fault := order_fault(expr):
        raise InputError(fault)
    order = max(map(sum, powers), default=0)
    axes = [names.index(name) for name in expr.names]
    parts = _parts(expr, order, bits)

    def coefficient(power: tuple[int, ...]) -> arb | None:
        if sum(power) >= len(parts):
            return None
        return parts[sum(power)].get(tuple(power[axis] for axis in axes), arb(0))

    return [coefficient(power) for power in powers]


def _parts(expr: Expression, order: int, bits: int) -> Parts:
    if order > 8 * PILOT_ORDER and len(pilot := _parts(expr, PILOT_ORDER, bits)) <= PILOT_ORDER:
        return pilot
    parts, divided = _Search(expr, order, bits).run()
    if not divided:
        return parts
    # y^2/x tends to 0 along every ray, yet is unbounded. Only a division that leaves a power series is believed.
    further = order + 2
    if len(parts) > order and math.comb(len(expr.names) + further, further) <= 500:
        return parts if len(_Search(expr, further, bits).run()[0]) > further else []
    return parts if len(parts) > order else []


class Rays:
    """Taylor coefficients in t of an expression along rays x = direction * t.

    Rays that agree in the variables of a subexpression share its germ, which makes thousands of them cheap.
    """

    def __init__(self, expr: Expression, order: int, germs: Germs) -> None:
        self.names, self.order, self.germs = expr.names, order, germs
        self.program = lower((expr,), "series")
        self.reach: Power | float = math.inf
        """The least order at which a ray's expansion ran out, where more terms might have helped."""
        self.divided = False
        """Whether a pole met another variable. Then the expression may be unbounded between the rays."""
        self.axes: list[set[int]] = []
        for step in self.program.steps:
            own = set() if step.args else {self.names.index(name) for name in step.leaf.names}
            self.axes.append(own.union(*(self.axes[arg] for arg in step.args)))
        self.memos: list[tuple[Callable[[Direction], Any], dict[Any, Germ]]] = [
            (itemgetter(*axes) if axes else len, {}) for axes in self.axes
        ]

    def along(self, direction: Direction) -> list[arb] | None:
        """The coefficients up to the order, or as far as they exist. None if the ray is outside the domain."""
        values: list[Germ] = []
        try:
            for place, (key, memo) in enumerate(self.memos):
                if (germ := memo.get(shared := key(direction))) is None:
                    germ = memo[shared] = self._germ(place, values, direction)
                values.append(germ)
        except NotReal:
            return None
        except Unknown:
            self.reach = -math.inf
            return []
        return self._read(self.germs.flat(values[self.program.outputs[0]]))

    def _germ(self, place: int, values: list[Germ], direction: Direction) -> Germ:
        step = self.program.steps[place]
        if not step.args:
            return Germ(self._leaf(step, direction))
        operands = [values[arg] for arg in step.args]
        if len(self.axes[place]) > 1:
            vanishing = step.op == "div" and operands[1].plain.start > 0
            self.divided |= vanishing or operands[0].plain.start < 0 or operands[-1].plain.start < 0
        constant_power = step.op == "pow" and not self.axes[step.args[1]]
        return self.germs.apply("constant_pow" if constant_power else step.op, *operands)

    def _leaf(self, step: Step, direction: Direction) -> Puiseux:
        if step.leaf.names:
            return self.germs.monomial(arb(direction[self.names.index(step.leaf.value)]), self.germs.ramification)
        return self.germs.monomial(leaf_ball(step.leaf))

    def _read(self, value: Puiseux) -> list[arb]:
        """The terms in whole powers of x, up to the remainder or the first term in any other power."""
        stride = self.germs.ramification
        valid = value.end
        if self.germs.oscillation and valid > stride:
            # x^m sin(x^-p) has a derivative of order k at 0 only if k < 1 + (m - 1)/(p + 1).
            valid = stride + Fraction((valid - stride) * stride, self.germs.oscillation + stride)
        end = min(valid, self.order * stride + 1)
        found: dict[Power, arb] = {}
        for power, term in enumerate(value.terms.coeffs()):
            if (at := value.start + power) >= end:
                break
            if at >= 0 and at % stride == 0:
                found[at] = term
            elif not self.germs.is_zero(term):
                end = at
        if end == valid <= self.order * stride:
            self.reach = min(self.reach, end / stride)
        return [found[power] if power in found else arb(0) for power in range(0, math.ceil(end), stride)]


class _Search(Struct):
    """Raises the precision, the number of terms and the ramification until the coefficients are settled."""

    expr: Expression
    order: int
    bits: int
    ramification: int = 1
    spread: int = 0
    extra_bits: int = 0
    """Precision beyond the depth of zero. The first try has none, and serves if every zero is exact."""

    def run(self) -> tuple[Parts, bool]:
        reach = -math.inf
        spare = 1 if len(self.expr.names) > 1 else 4
        for length in (self.order + 1 + spare, self.order + 12, 2 * self.order + 32, 3 * self.order + 160):
            parts, rays = self._precisely(length)
            if len(parts) > self.order or rays.reach >= len(parts) + 1 or -math.inf < rays.reach <= reach:
                break
            reach = float(rays.reach)
        return parts, rays.divided

    def _precisely(self, length: int) -> tuple[Parts, Rays]:
        while True:
            depth = DEPTH + self.bits + self.spread
            rays = Rays(self.expr, self.order, Germs(length, self.ramification, depth))
            parts: Parts = []
            try:
                with ctx.workprec(self._precision(depth)):
                    for part in _agreed(rays):
                        parts.append(self._settled(part, len(parts), rays.germs))
            except Ramified as request:
                self.ramification *= request.factor
                continue
            except Imprecise:
                if self.extra_bits < 3000 + 32 * self.order:
                    self.extra_bits = max(3 * self.extra_bits, math.factorial(self.order).bit_length() + 128)
                    continue
            if not rays.germs.cancelled or self.spread >= min(rays.germs.spread, MOST_SPREAD):
                return parts, rays
            self.spread = min(2 * rays.germs.spread, MOST_SPREAD)

    def _precision(self, depth: int) -> int:
        if len(self.expr.names) > 1:  # Interpolation leaves no zero exact, and loses bits at each order.
            return depth + self.extra_bits + 128 + 16 * self.order
        return depth + self.extra_bits if self.extra_bits else self.bits + self.spread + 128

    def _settled(self, part: dict[Index, arb], degree: int, germs: Germs) -> dict[Index, arb]:
        """The part without its zeros."""
        factorial = math.factorial(degree)
        kept = {power: value for power, value in part.items() if not germs.is_zero(value, factorial)}
        if any(value.rel_accuracy_bits() < self.bits for value in kept.values()):
            raise Imprecise
        return kept


def _agreed(rays: Rays) -> Parts:
    """The homogeneous parts, as far as every ray inside the domain confirms them."""
    directions = probes(len(rays.names))
    for base in directions:
        if (first := rays.along(base)) is not None:
            break
    else:
        return []
    parts = _interpolated(rays, base, first)
    for direction in directions if rays.germs.singular and rays.names else ():
        if parts and (line := rays.along(direction)) is not None:
            pairs = enumerate(zip(parts, line, strict=False))
            differing = (k for k, (part, value) in pairs if not rays.germs.is_zero(value - value_at(part, direction)))
            del parts[next(differing, len(line)) :]
    return parts


def _interpolated(rays: Rays, base: tuple[float, ...], first: list[arb]) -> Parts:
    if len(base) < 2:
        flipped = base == (-1,)
        return [{(k,) * len(base): -value if flipped and k % 2 else value} for k, value in enumerate(first)]
    if not first:
        return []
    lines = {index: rays.along(grid_direction(base, index)) or [] for index in triangle(len(base) - 1, len(first) - 1)}
    return [
        interpolate(base, degree, {index: lines[index][degree] for index in triangle(len(base) - 1, degree)})
        for degree in range(min(map(len, lines.values())))
    ]


# A homogeneous polynomial from its values in enough directions


def interpolate(base: Direction, degree: int, values: dict[Index, arb]) -> dict[Index, arb]:
    """Coefficients by power, from the values on `triangle(len(base) - 1, degree)`, which are overwritten.

    The coefficient of t^k along x = d*t is the Taylor polynomial's part of degree k, evaluated at d. With d's first
    component held fixed, that is a polynomial of total degree k in the others, and Newton interpolation on a
    triangular grid recovers it one axis at a time.
    """
    lines = list(_lines(base, degree))
    for convert in (_divide_differences, _expand_newton):
        for nodes, indices in lines:
            line = [values[index] for index in indices]
            convert(nodes, line)
            values.update(zip(indices, line, strict=True))
    scales = [arb(base[0]) ** -power for power in range(degree + 1)]
    return {(degree - sum(index), *index): value * scales[degree - sum(index)] for index, value in values.items()}


def value_at(coefficients: Mapping[Index, arb], direction: Direction) -> arb:
    parts = [arb(part) for part in direction]
    terms = (
        math.prod((part**power for part, power in zip(parts, powers, strict=True) if power), start=coefficient)
        for powers, coefficient in coefficients.items()
    )
    return sum(terms, arb(0))


def probes(count: int) -> Iterator[Direction]:
    """Directions with no simple relation between components: on both sides of each axis plane and near each axis."""
    base = [1 + round(1000 * math.sin(axis) % 1 * 2**20) / 2**20 for axis in range(count)]
    found = [base]
    for axis in range(count if count > 1 else 0):
        found.append([-part if other == axis else part for other, part in enumerate(base)])
        found.append([part if other == axis else part * 2.0**-30 for other, part in enumerate(base)])
    for direction in found:
        yield tuple(direction)
        yield tuple(-part for part in direction)


@lru_cache(maxsize=128)
def triangle(count: int, degree: int) -> list[Index]:
    """Every index with `count` entries that add up to at most `degree`."""
    choices = combinations_with_replacement(range(count + 1), degree) if count else [()]
    return [tuple(map(choice.count, range(count))) for choice in choices]


def grid_direction(base: Direction, index: Index) -> Direction:
    return (*base[:1], *(_node(part, step) for part, step in zip(base[1:], index, strict=True)))


def _node(part: float, step: int) -> float:
    return part * (1 + step * GRID_STEP)


def _lines(base: Direction, degree: int) -> Iterator[tuple[list[arb], list[Index]]]:
    """The grid's lines of two or more points, axis by axis."""
    for axis, part in enumerate(base[1:] if degree else ()):
        nodes = [arb(_node(part, step)) for step in range(degree + 1)]
        for rest in triangle(len(base) - 2, degree - 1):
            yield nodes, [(*rest[:axis], step, *rest[axis:]) for step in range(degree - sum(rest) + 1)]


def _divide_differences(nodes: list[arb], line: list[arb]) -> None:
    """Values to divided differences on even nodes: f[xᵢ..xᵢ₊ₖ] = (f[xᵢ₊₁..xᵢ₊ₖ] - f[xᵢ..xᵢ₊ₖ₋₁]) / (xₖ - x₀)."""
    for level in range(1, len(line)):
        width = nodes[level] - nodes[0]
        line[level:] = [(right - left) / width for left, right in zip(line[level - 1 :], line[level:], strict=False)]


def _expand_newton(nodes: list[arb], line: list[arb]) -> None:
    """Newton's form a₀ + (x - x₀)(a₁ + (x - x₁)(…)) to powers of x, from the innermost bracket out."""
    for level in reversed(range(len(line) - 1)):
        line[level:-1] = [low - nodes[level] * high for low, high in zip(line[level:], line[level + 1 :], strict=False)]
