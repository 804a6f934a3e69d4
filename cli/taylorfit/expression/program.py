"""Expressions as a straight line of unary and binary steps, which every evaluator runs with its own arithmetic."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from taylorfit.expression.functions import TABLE
from taylorfit.expression.parser import formula
from taylorfit.expression.tree import Expression, integer, number, reduce_balanced, walk

Arithmetic = Literal["floats", "balls", "series"]

LONGEST_CHAIN = 128
"""Integer powers up to this one become multiplications: quicker, and defined for a ball around zero."""


class Step(NamedTuple):
    op: str
    """ "leaf", "add", "sub", "mul", "div", "pow", "min", "max", or a function of the table."""
    args: tuple[int, ...]
    """The places of earlier steps."""
    leaf: Any = None
    """A leaf's Expression: a variable, a number, pi or e; for floats, any constant expression."""


class Program(NamedTuple):
    steps: list[Step]
    outputs: list[int]
    spent: list[list[int]]
    """For each step, the places that nothing after it reads."""

    def run(self, leaf: Callable[[Expression], Any], apply: Callable[..., Any]) -> list[Any]:
        """The outputs, from `apply(op, *operands)`. Intermediate arrays are dropped as soon as they are spent."""
        values: list[Any] = []
        for step, spent in zip(self.steps, self.spent, strict=True):
            values.append(apply(step.op, *[values[arg] for arg in step.args]) if step.args else leaf(step.leaf))
            for place in spent:
                values[place] = None
        return [values[place] for place in self.outputs]


@lru_cache(maxsize=512)
def lower(exprs: tuple[Expression, ...], arithmetic: Arithmetic) -> Program:
    """The steps that compute the expressions, each common subexpression once."""
    builder = _Builder(arithmetic)
    outputs = builder.include(exprs, {})
    steps = _prune(list(builder.places), outputs)
    renumbered = {old: new for new, old in enumerate(steps)}
    kept = [Step(op, tuple(renumbered[arg] for arg in args), leaf) for op, args, leaf in steps.values()]
    outputs = [renumbered[place] for place in outputs]
    last_use = {arg: place for place, step in enumerate(kept) for arg in step.args}
    spent = [[arg for arg in step.args if last_use[arg] == at and arg not in outputs] for at, step in enumerate(kept)]
    return Program(kept, outputs, spent)


def _prune(steps: list[Step], outputs: list[int]) -> dict[int, Step]:
    needed = set(outputs)
    for place in reversed(range(len(steps))):
        if place in needed:
            needed.update(steps[place].args)
    return {place: steps[place] for place in sorted(needed)}


class _Builder:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.places: dict[Step, int] = {}

    def emit(self, op: str, *args: int, leaf: Expression | None = None) -> int:
        return self.places.setdefault(Step(op, args, leaf), len(self.places))

    def constant(self, value: int) -> int:
        return self.emit("leaf", leaf=number(value))

    def include(self, exprs: tuple[Expression, ...], done: dict[Expression, int]) -> list[int]:
        for node in walk(*exprs):
            if node not in done:
                done[node] = self.node(node, done)
        return [done[expr] for expr in exprs]

    def node(self, node: Expression, done: dict[Expression, int]) -> int:
        if not node.args or (self.arithmetic == "floats" and not node.names):
            return self.emit("leaf", leaf=node)
        if node.op == "add":
            return self.combine(_grouped(node), ("add", "sub"), _negated, done)
        if node.op == "mul":
            return self.combine(_grouped(node), ("mul", "div"), _inverted, done)
        if node.op == "pow":
            return self.power(node.args[0], node.args[1], done)
        return self.call(node.op, *(done[arg] for arg in node.args))

    def combine(
        self,
        parts: list[Expression],
        ops: tuple[str, str],
        opposite: Callable[[Expression], Expression | None],
        done: dict[Expression, int],
    ) -> int:
        """A sum with one subtraction, or a product with one division."""

        def joined(group: list[Expression]) -> int:
            places = [done[part] if part in done else self.node(part, done) for part in group]
            return int(reduce_balanced(lambda left, right: self.emit(ops[0], left, right), places))

        opposites = [opposite(part) for part in parts]
        direct = [part for part, other in zip(parts, opposites, strict=True) if other is None]
        if len(direct) in (0, len(parts)):
            return joined(parts)
        return self.emit(ops[1], joined(direct), joined([other for other in opposites if other is not None]))

    def power(self, base: Expression, exponent: Expression, done: dict[Expression, int]) -> int:
        count = integer(exponent)
        if base.op == "e":
            return self.call("exp", done[exponent])
        if exponent.value == 0.5 and self.arithmetic != "series":
            return self.call("sqrt", done[base])
        if count is None or abs(count) > LONGEST_CHAIN:
            return self.emit("pow", done[base], done[exponent])
        if count == 0:  # As 0*base + 1, which is undefined wherever the base is.
            return self.emit("add", self.emit("mul", self.constant(0), done[base]), self.constant(1))
        place = done[base]
        for bit in bin(abs(count))[3:]:
            place = self.emit("mul", place, place)
            if bit == "1":
                place = self.emit("mul", place, done[base])
        return place if count > 0 else self.emit("div", self.constant(1), place)

    def call(self, name: str, *args: int) -> int:
        function = TABLE.get(name)
        if function and function.formula and (self.arithmetic == "series" or function.floats is None):
            given = dict(zip(map(formula, function.arguments), args, strict=True))
            return self.include((formula(function.formula),), given)[0]
        return self.emit(name, *args)


def _grouped(node: Expression) -> list[Expression]:
    """The node's arguments, joined where they have the same variables.

    So pi + x - pi rounds its constant once, and sin(x)*y/x divides before it meets y.
    """
    groups: dict[tuple[str, ...], list[Expression]] = {}
    for arg in node.args:
        groups.setdefault(arg.names, []).append(arg)
    if len(groups) == 1:
        return list(node.args)
    return [Expression(node.op, tuple(group)) if len(group) > 1 else group[0] for group in groups.values()]


def _negated(term: Expression) -> Expression | None:
    return term.args[1] if term.op == "mul" and len(term.args) == 2 and term.args[0].value == -1 else None


def _inverted(factor: Expression) -> Expression | None:
    if factor.op == "number":  # x/3 is exact where x*(1/3) is not.
        return number(factor.value.denominator) if factor.value.numerator == 1 else None
    return factor.args[0] if factor.op == "pow" and factor.args[1].value == -1 else None
