"""Expression trees, and their text, which parses back to the same function.

`op` is "number" or "variable" (with a `value`), "pi", "e", "add" or "mul" (any number of `args`), "pow", or a
function's name. a - b is a + (-1)*b and a/b is a * b^-1, so a long flat formula is a shallow tree. An expression in
a table's columns may also hold a comparison's sign, "and", "or" and "text".
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

LARGEST_FOLD = 8192
"""Rationals longer than this many bits are left as formulas, so that 9^9^9^9 costs nothing."""

SUM, PRODUCT, POWER, ATOM = range(4)
"""How tightly a piece of text binds."""

_NODES: WeakValueDictionary[tuple[Any, ...], Expression] = WeakValueDictionary()
_LOCK = Lock()


class Expression:
    """An immutable node. Equal trees are one object, so comparing and hashing never recurse."""

    __slots__ = ("__weakref__", "args", "names", "op", "value")
    op: str
    args: tuple[Expression, ...]
    value: Any
    names: tuple[str, ...]

    def __new__(cls, op: str, args: tuple[Expression, ...] = (), value: Any = None) -> Expression:
        key = (op, args, value)
        with _LOCK:
            node = _NODES.get(key)
            if node is None:
                node = _NODES[key] = object.__new__(cls)
                names = [value] if op == "variable" else dict.fromkeys(name for arg in args for name in arg.names)
                for slot, content in (("op", op), ("args", args), ("value", value), ("names", tuple(names))):
                    object.__setattr__(node, slot, content)
        return node

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("an Expression cannot be changed")

    def __reduce__(self) -> tuple[Any, ...]:
        return from_rows, (as_rows(self),)

    def __str__(self) -> str:
        done: dict[Expression, _Text] = {}
        for node in walk(self):
            done[node] = _render(node, done)
        return done[self].text

    def __repr__(self) -> str:
        return f"<Expression {self}>"

    def __neg__(self) -> Expression:
        return multiply(-1, self)

    def __add__(self, other: Operand) -> Expression:
        return add(self, other)

    def __radd__(self, other: Operand) -> Expression:
        return add(other, self)

    def __sub__(self, other: Operand) -> Expression:
        return add(self, -other)

    def __rsub__(self, other: Operand) -> Expression:
        return add(other, -self)

    def __mul__(self, other: Operand) -> Expression:
        return multiply(self, other)

    def __rmul__(self, other: Operand) -> Expression:
        return multiply(other, self)

    def __truediv__(self, other: Operand) -> Expression:
        return multiply(self, power(other, -1))

    def __rtruediv__(self, other: Operand) -> Expression:
        return multiply(other, power(self, -1))

    def __pow__(self, other: Operand) -> Expression:
        return power(self, other)

    def __rpow__(self, other: Operand) -> Expression:
        return power(other, self)


Operand = Expression | int | Fraction | float


def number(value: int | Fraction | float) -> Expression:
    """An exact number. A float stands for its binary value."""
    return Expression("number", (), Fraction(value))


def variable(name: str) -> Expression:
    return Expression("variable", (), name)


def call(name: str, *args: Expression) -> Expression:
    """A function of the table. `min` and `max` of many arguments become balanced pairs."""
    if len(args) > 2:
        return reduce_balanced(lambda left, right: Expression(name, (left, right)), args)
    return Expression(name, args)


def rational(expr: Expression) -> Fraction | None:
    return expr.value if expr.op == "number" else None


def integer(expr: Expression) -> int | None:
    return expr.value.numerator if expr.op == "number" and expr.value.denominator == 1 else None


def add(*operands: Operand) -> Expression:
    """The flat sum, with its rational terms gathered."""
    terms = flatten("add", operands)
    if sum(term.op == "number" or _is_scaled_shift(term) for term in terms) > 1:
        terms = flatten("add", map(_open_scaled_shift, terms))
    return _gather("add", terms, operator.add, 0)


def multiply(*operands: Operand) -> Expression:
    """The flat product, rational factor first. A zero stays a factor: 0*log(x) still needs x > 0."""
    factors = sorted(flatten("mul", operands), key=lambda factor: factor.op != "number")
    return _gather("mul", factors, operator.mul, 1)


def power(base: Operand, exponent: Operand) -> Expression:
    base, exponent = _wrap(base), _wrap(exponent)
    value, count = rational(base), integer(exponent)
    if count == 1:
        return base
    if value is not None and count is not None:
        is_defined = value != 0 or count >= 0
        if is_defined and _bits(value) * abs(count) <= LARGEST_FOLD:
            return number(value**count)
    return Expression("pow", (base, exponent))


def substitute(
    expr: Expression, replacements: Mapping[str, Expression], parts: Mapping[Expression, Expression] | None = None
) -> Expression:
    """Replace names, and any whole `parts`, all at once, and fold what becomes rational."""
    done: dict[Expression, Expression] = {}
    for node in walk(expr):
        args = tuple(done[arg] for arg in node.args)
        if parts and node in parts:
            done[node] = parts[node]
        elif node.op == "variable":
            done[node] = _wrap(replacements.get(node.value, node))
        elif args == node.args:
            done[node] = node
        else:
            done[node] = _BUILDERS[node.op](*args) if node.op in _BUILDERS else call(node.op, *args)
    return done[expr]


def walk(*roots: Expression) -> list[Expression]:
    """Every distinct node, each after its arguments. A loop, since a tree may be deeper than Python's stack."""
    seen: dict[Expression, None] = {}
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, opened = stack.pop()
        if opened or not node.args:
            seen[node] = None
        elif node not in seen:
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return list(seen)


def as_rows(expr: Expression) -> list[tuple[str, list[int], Any]]:
    """For storing: each node after its arguments, which it names by their places. Text would not keep every name."""
    places = {node: place for place, node in enumerate(walk(expr))}
    return [(node.op, [places[arg] for arg in node.args], node.value) for node in places]


def from_rows(rows: Iterable[tuple[str, list[int], Any]]) -> Expression:
    nodes: list[Expression] = []
    for op, places, value in rows:
        nodes.append(Expression(op, tuple(nodes[place] for place in places), value))
    return nodes[-1]


def reduce_balanced(join: Callable[[Any, Any], Any], items: Sequence[Any]) -> Any:
    """Reduce as a balanced tree, which keeps both depth and rounding error logarithmic."""
    half = len(items) // 2
    return join(reduce_balanced(join, items[:half]), reduce_balanced(join, items[half:])) if half else items[0]


def _wrap(operand: Operand) -> Expression:
    return operand if isinstance(operand, Expression) else number(operand)


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def flatten(op: str, operands: Iterable[Operand]) -> list[Expression]:
    """The operands, with each sum or product `op` replaced by its own."""
    return [part for node in map(_wrap, operands) for part in (node.args if node.op == op else (node,))]


def _is_scaled_shift(term: Expression) -> bool:
    """Whether the term is k*(c + ...), whose rational k*c may cancel against another term."""
    shape = [factor.op for factor in term.args[:3]]
    return term.op == "mul" and shape == ["number", "add"] and any(part.op == "number" for part in term.args[1].args)


def _open_scaled_shift(term: Expression) -> Expression:
    if not _is_scaled_shift(term):
        return term
    scale, inner = term.args
    return Expression("add", tuple(scale * part for part in inner.args))


def _gather(op: str, parts: list[Expression], join: Callable[[Any, Any], Any], identity: int) -> Expression:
    """Join the rational parts into one, in the place of the first."""
    total, place = Fraction(identity), None
    kept: list[Expression] = []
    for part in parts:
        if part.op == "number" and _bits(total) <= LARGEST_FOLD:
            total = join(total, part.value)
            place = len(kept) if place is None else place
        else:
            kept.append(part)
    if total != identity or not kept:
        kept.insert(place or 0, number(total))
    return kept[0] if len(kept) == 1 else Expression(op, tuple(kept))


_BUILDERS: dict[str, Callable[..., Expression]] = {"add": add, "mul": multiply, "pow": power}


# A tree as text


class _Text(NamedTuple):
    text: str
    binding: int

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def _render(node: Expression, done: dict[Expression, _Text]) -> _Text:
    args = [done[arg] for arg in node.args]
    if node.op == "number":
        return _number(node.value)
    if node.op == "add":
        rest = (f" - {arg.text[1:]}" if arg.text[0] == "-" else f" + {arg.text}" for arg in args[1:])
        return _Text(args[0].text + "".join(rest), SUM)
    if node.op == "mul" or _is_reciprocal(node):
        return _product(node.args if node.op == "mul" else (node,), done)
    if node.op == "pow":
        return _Text(f"{args[0].at_least(ATOM)}^{args[1].at_least(POWER)}", POWER)
    return _Text(f"{node.op}({', '.join(arg.text for arg in args)})" if args else node.value or node.op, ATOM)


def _is_reciprocal(node: Expression) -> bool:
    return node.op == "pow" and node.args[1].value == -1


def _product(factors: tuple[Expression, ...], done: dict[Expression, _Text]) -> _Text:
    scale, divisor = "1", ""
    if factors[0].op == "number":
        scale, slash, denominator = done[factors[0]].text.partition("/")
        factors, divisor = factors[1:], slash + denominator
    rest = "".join(
        f"/{done[factor.args[0]].at_least(POWER)}" if _is_reciprocal(factor) else f"*{done[factor].at_least(POWER)}"
        for factor in factors
    )
    if scale in ("1", "-1") and rest[0] == "*":
        scale, rest = scale[:-1], rest[1:]
    return _Text(scale + rest + divisor, PRODUCT)


def _number(value: Fraction) -> _Text:
    """A short exact decimal where there is one, else a fraction."""
    numerator, denominator = Decimal(value.numerator), Decimal(value.denominator)
    context = Context(prec=24)
    decimal = context.divide(numerator, denominator).normalize(context)
    if not context.flags[Inexact]:
        text = format(decimal, "f" if -5 < decimal.adjusted() < 7 else "e").replace("+", "")
    else:
        text = f"{numerator}/{denominator}" if denominator > 1 else str(numerator)
    return _Text(text, PRODUCT if value < 0 or "/" in text else ATOM)
