"""Symbolic derivatives, and what can be read off an expression: its degree, smoothness and separate factors."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, product

from taylorfit.expression.functions import EXTREMES, TABLE
from taylorfit.expression.parser import formula_at
from taylorfit.expression.tree import Expression, add, call, flatten, integer, multiply, number, walk

Product = list[Expression]
Sum = list[Product]

ZERO, ONE = number(0), number(1)

_ADDITION_RULES = {
    "sin": ((1, "sin", "cos"), (1, "cos", "sin")),
    "cos": ((1, "cos", "cos"), (-1, "sin", "sin")),
    "sinh": ((1, "sinh", "cosh"), (1, "cosh", "sinh")),
    "cosh": ((1, "cosh", "cosh"), (1, "sinh", "sinh")),
}
"""f(a + b) as the sum of sign * g(a) * h(b)."""


@lru_cache(maxsize=4096)
def derivative(expr: Expression, name: str) -> Expression:
    """The partial derivative. At a kink: 0 for abs and relu, and the mean of the two slopes for min and max."""
    slopes: dict[Expression, Expression] = {}
    for node in walk(expr := spelled_out(expr)):
        slopes[node] = _slope(node, [slopes[arg] for arg in node.args]) if name in node.names else ZERO
    return slopes[expr]


@lru_cache(maxsize=512)
def spelled_out(expr: Expression) -> Expression:
    """The expression with the table's abbreviations, such as gelu, replaced by their formulas."""
    done: dict[Expression, Expression] = {}
    for node in walk(expr):
        done[node] = Expression(node.op, tuple(done[arg] for arg in node.args), node.value)
        if node.op in TABLE and TABLE[node.op].floats is None:
            done[node] = formula_at(TABLE[node.op].formula, done[node])
    return done[expr]


def polynomial_degree(expr: Expression) -> int | None:
    """An upper bound on the total degree, or None unless the expression is written as a polynomial."""
    degrees: dict[Expression, int] = {}
    for node in walk(expr):
        if not node.names or not node.args:
            degrees[node] = len(node.names)
        elif node.op in ("add", "mul"):
            parts = [degrees[arg] for arg in node.args]
            degrees[node] = max(parts) if node.op == "add" else sum(parts)
        elif node.op == "pow" and (count := integer(node.args[1])) is not None and count >= 0:
            degrees[node] = degrees[node.args[0]] * count
        else:
            return None
    return degrees[expr]


def is_smooth(expr: Expression) -> bool:
    """False if a variable passes through a kink or a root."""
    return not any(_is_rough(node) for node in walk(expr) if node.names)


def _is_rough(node: Expression) -> bool:
    if node.op == "pow":
        return bool(node.args[0].names) and integer(node.args[1]) is None
    return node.op in EXTREMES or (node.op in TABLE and not TABLE[node.op].smooth)


def _slope(node: Expression, inner: list[Expression]) -> Expression:
    if node.op == "variable":
        return ONE
    if node.op == "add":
        return add(*inner)
    if node.op == "mul":
        return _product_slope(node.args, inner)
    if node.op == "pow":
        base, exponent = node.args
        log_base = ONE if base.op == "e" else call("log", base)
        # (a^b)' = b a^(b-1) a' + a^b log(a) b'
        return _times(exponent, base ** (exponent - 1), inner[0]) + _times(node, log_base, inner[1])
    if node.op in EXTREMES:
        first, second = node.args
        lead = call("sign", first - second if node.op == "max" else second - first)
        return _times((1 + lead) / 2, inner[0]) + _times((1 - lead) / 2, inner[1])
    return _times(formula_at(TABLE[node.op].slope, node), inner[-1])


def _product_slope(factors: tuple[Expression, ...], slopes: list[Expression]) -> Expression:
    """The product rule on halves, so that n factors cost n log n and not n^2."""
    half = len(factors) // 2
    if not half:
        return slopes[0]
    left, right = _product_slope(factors[:half], slopes[:half]), _product_slope(factors[half:], slopes[half:])
    return _times(left, *factors[half:]) + _times(*factors[:half], right)


def _times(*factors: Expression) -> Expression:
    return ZERO if ZERO in factors else multiply(*factors)


# Separating the variables


def separate(expr: Expression, most: int = 4096) -> Sum:
    """The expression as a sum of at most `most` products of factors in separate variables, so its integral factorises.

    What depends on one variable stays one factor, so its removable singularities stay removable.
    """
    done: dict[Expression, Sum] = {}
    for node in walk(expr):
        split = _split(node, [done[arg] for arg in node.args], most) if len(node.names) > 1 else None
        helps = split and all(len(factor.names) < len(node.names) for factors in split for factor in factors)
        done[node] = split if split and helps else [[node]]
    return done[expr]


def _split(node: Expression, args: list[Sum], most: int) -> Sum | None:
    if node.op == "add":
        return _sum(args, most) or _sum([[[term]] for term in node.args], most)
    if node.op == "mul":
        whole = [[[factor]] for factor in node.args]
        return _rejoin_quotients(_distribute(args, most) or _distribute(whole, most) or [], node)
    if node.op == "pow":
        return _power(node, args, most)
    if node.op == "exp":
        return [[call("exp", part) for part in _independent_terms(args[0])]]
    if node.op == "abs" and len(args[0]) == 1:
        return [[call("abs", factor) for factor in args[0][0]]]
    if node.op in _ADDITION_RULES:
        parts = _independent_terms(args[0])
        return _addition_theorem(node.op, parts) if 2 ** (len(parts) - 1) <= most else None
    return None


def _sum(terms: list[Sum], most: int) -> Sum | None:
    """All the products, those in one and the same variable added into one."""
    alone: dict[frozenset[str], list[Expression]] = {}
    mixed: Sum = []
    for factors in chain.from_iterable(terms):
        if len(names := _names(factors)) > 1:
            mixed.append(factors)
        else:
            alone.setdefault(names, []).append(multiply(*factors))
    products = [[add(*parts)] for parts in alone.values()] + mixed
    return products if len(products) <= most else None


def _distribute(sums: list[Sum], most: int) -> Sum | None:
    """(Σ aᵢ)(Σ bⱼ)… multiplied out and collected, or None if that makes too many products."""
    total = sums[0]
    for other in sums[1:]:
        if len(total) * len(other) > 4 * most:
            return None
        total = _collect(_disjoint([*left, *right], _multiplied) for left, right in product(total, other))
    return total if len(total) <= most else None


def _collect(products: Iterable[Product], name: str | None = None) -> Sum:
    """Add up the products that differ only in their constant and their factor in `name`."""
    groups: dict[frozenset[Expression], tuple[Product, list[Expression]]] = {}
    for factors in products:
        shared = [factor for factor in factors if factor.names not in ((), (name,))]
        own = _multiplied(*(factor for factor in factors if factor.names in ((), (name,))))
        groups.setdefault(frozenset(shared), (shared, []))[1].append(own)
    collected = ((add(*owns) if len(owns) > 1 else owns[0], shared) for shared, owns in groups.values())
    return [shared if shared and own.value == 1 else [own, *shared] for own, shared in collected]


def _rejoin_quotients(products: Sum, node: Expression) -> Sum:
    """Keep (sin(x + y) - sin(y))/x from falling into pieces that each have a pole."""
    for factor in node.args:
        if factor.op == "pow" and len(factor.names) == 1 and len(products) > 1:
            unscaled = (_disjoint(flatten("mul", factors), _multiplied) for factors in products)
            products = _collect(unscaled, factor.names[0])
    return products


def _power(node: Expression, args: list[Sum], most: int) -> Sum | None:
    base, exponent = node.args
    if not base.names and (base.op in ("e", "pi") or (base.op == "number" and base.value > 0)):
        return [[base**part for part in _independent_terms(args[1])]]
    count = integer(exponent)
    if count is not None and len(args[0]) == 1:
        return [[factor**count for factor in args[0][0]]]
    return _distribute([args[0]] * count, most) if count is not None and 0 < count <= 64 else None


def _addition_theorem(name: str, parts: list[Expression]) -> Sum:
    if len(parts) == 1:
        return [[call(name, parts[0])]]
    return [
        [sign * call(first, parts[0]), *rest]
        for sign, first, second in _ADDITION_RULES[name]
        for rest in _addition_theorem(second, parts[1:])
    ]


def _independent_terms(products: Sum) -> list[Expression]:
    """Terms in separate variables that add up to the sum; its constant joins the first."""
    terms = sorted(_disjoint([multiply(*factors) for factors in products], add), key=lambda term: bool(term.names))
    return terms if terms[0].names else [add(*terms[:2]), *terms[2:]]


def _disjoint(parts: list[Expression], join: Callable[..., Expression]) -> list[Expression]:
    """Join the parts that share a variable, and the constants."""
    groups: list[tuple[set[str], list[Expression]]] = []
    for part in parts:
        names, members = set(part.names or ("",)), [part]
        for group in [group for group in groups if not names.isdisjoint(group[0])]:
            groups.remove(group)
            names, members = names | group[0], group[1] + members
        groups.append((names, members))
    return [join(*members) if len(members) > 1 else members[0] for _, members in groups]


@lru_cache(maxsize=4096)
def _multiplied(*factors: Expression) -> Expression:
    """The product in a fixed order, so that a*b and b*a are collected."""
    return multiply(*sorted(flatten("mul", factors), key=_text))


@lru_cache(maxsize=4096)
def _text(factor: Expression) -> str:
    return str(factor)


def _names(factors: Product) -> frozenset[str]:
    return frozenset(name for factor in factors for name in factor.names)
