"""A sweep's axes, and the config as one cell sees it: its keys, expressions and numbers, with parameters bound.

Reading a key notes which axes it depends on. A `shared` part is then built once for each combination of values on
just the axes that it read, so no part has to declare them.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Context, Decimal
from fractions import Fraction
from functools import wraps
from operator import itemgetter
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from msgspec import Struct, field

from taylorfit.config.draft import Draft, assigned, blank, rule_at, starts_with
from taylorfit.config.keys import MAX_AXES, MAX_CELLS, RANGE, KeyRule
from taylorfit.config.nodes import (
    TRUTHS,
    KeyPath,
    Node,
    is_decimal,
    listed,
    plain,
    shown,
    suggestion,
    tidy,
    whole_number,
    word,
)
from taylorfit.data.times import LIKE_DATE, read_time
from taylorfit.errors import InputError
from taylorfit.expression.functions import order_fault
from taylorfit.expression.parser import MAX_LENGTH, RESERVED, parse
from taylorfit.expression.precise import constant_float
from taylorfit.expression.tree import Expression, rational, substitute, variable

P = ParamSpec("P")
T = TypeVar("T")

MAX_CHAIN = 40


class SweepAxis(NamedTuple):
    path: KeyPath
    values: list[Node]
    coordinates: list[Any]


class _Memory(Struct):
    axes: int = 0
    """A bit for each axis that the part has read."""
    pick: Callable[[tuple[int, ...]], Any] = len
    """From a position to its places on those axes; with no axis, any constant will do."""
    parts: dict[Any, Any] = field(default_factory=dict)


class _Bound(NamedTuple):
    expression: Expression
    length: int
    """Of its text with the parameters written out. Parameters built on each other can double it at every link."""


class View:
    def __init__(self, root: Node, axes: Sequence[SweepAxis] = ()) -> None:
        self.root, self.axes = root, axes
        self.position: tuple[int, ...] = (0,) * len(axes)
        self.axes_read = 0
        self.memories: dict[Any, _Memory] = {}
        self.names_used: set[str] = set()
        self.parameters_open: list[str] = []
        self._overlaps: dict[KeyPath, list[int]] = {}
        self._idle: dict[tuple[str, int], tuple[Node, str] | None] = {}

    def find(self, *path: str) -> Node | None:
        """This cell's value of a key, or None where it is left out."""
        node = self.root.at(*path)
        for number in self._overlapping(path):
            self.axes_read |= 1 << number
            axis = self.axes[number]
            value = axis.values[self.position[number]]
            if len(axis.path) <= len(path):
                node = value.at(*path[len(axis.path) :])
            else:
                node = assigned(node or self._blank(path, value.where), axis.path[len(path) :], value)
        return node

    def setting(self, *path: str) -> Node:
        """As `find`, for a key with a constant default."""
        if node := self.find(*path):
            return node
        node = self._blank(path, self.root.where)
        node.value = node.rule.default
        return node

    def entries(self, *path: str) -> dict[str, Node]:
        node = self.find(*path)
        return node.entries if node else {}

    def error(self, key: str, cause: str) -> InputError:
        """An error at a dotted key, or at the nearest mapping above it that is written."""
        path = tuple(key.split("."))
        written = (self.find(*path[:length]) for length in range(len(path), 0, -1))
        nearest = next(filter(None, written), self.root)
        return Node(None, nearest.where, key=key).error(cause)

    def take(self, node: Node, item: int = 0) -> Node:
        """Note that this cell has a use for a key that others may ignore. Each item of a list has its own keys."""
        self._idle[node.key, item] = None
        return node

    def ignore(self, node: Node, cause: str, item: int = 0) -> None:
        self._idle.setdefault((node.key, item), (node, cause))

    def check_all_taken(self) -> None:
        for node, cause in filter(None, self._idle.values()):
            raise node.error(cause)

    def _blank(self, path: KeyPath, where: str) -> Node:
        node = self.root
        for name in path:
            node = blank(node, name, where)
        return node

    def _overlapping(self, path: KeyPath) -> list[int]:
        """The axes at, above or below a key, outermost first so that a swept key wins over its swept mapping."""
        if path not in self._overlaps:
            paths = [axis.path for axis in self.axes]
            numbers = [n for n, other in enumerate(paths) if starts_with(path, other) or starts_with(other, path)]
            self._overlaps[path] = sorted(numbers, key=lambda number: len(paths[number]))
        return self._overlaps[path]


def shared(build: Callable[Concatenate[View, P], T]) -> Callable[Concatenate[View, P], T]:
    """Remember a part of a cell by its arguments and the swept values that it depends on."""

    @wraps(build)
    def recall(view: View, *args: Any) -> T:
        name = (build, args) if args else build
        memory = view.memories.get(name) or view.memories.setdefault(name, _Memory())
        part = memory.parts.get(memory.pick(view.position), memory)
        if part is memory:
            outer, view.axes_read = view.axes_read, memory.axes
            part = build(view, *args)  # type: ignore[call-arg]
            if view.axes_read != memory.axes:
                numbers = [number for number in range(len(view.axes)) if view.axes_read >> number & 1]
                memory.axes, memory.pick, memory.parts = view.axes_read, itemgetter(*numbers), {}
            memory.parts[memory.pick(view.position)] = part
            view.axes_read = outer
        view.axes_read |= memory.axes
        return part

    return recall  # type: ignore[return-value]


# Expressions and numbers


def parsed(view: View, node: Node) -> Expression:
    return _bind(view, node).expression


def constant(view: View, node: Node) -> Expression:
    """A number kept exact."""
    expression = parsed(view, node)
    _in_range(node, _evaluate(view, node, expression))
    return expression


def real(view: View, node: Node) -> float:
    if is_decimal(node.value) and math.isfinite(value := float(node.value)):
        return _in_range(node, value + 0.0)
    return _in_range(node, _evaluate(view, node, parsed(view, node)))


def count(view: View, node: Node) -> int:
    if (whole := whole_number(node.value)) is not None:
        _in_range(node, whole)
        return whole
    value = real(view, node)
    if not value.is_integer():
        raise node.error(f"must be a whole number, not {value!r}")
    if value < 2**53:
        return int(value)
    exact = rational(parsed(view, node))
    if exact is None or exact.denominator != 1:
        raise node.error(f"must be a whole number, not {shown(node.value)}")
    return exact.numerator


def _bind(view: View, node: Node) -> _Bound:
    text = node.value.replace("_", "") if is_decimal(node.value) else node.value
    if read_time(text):
        raise node.error(f"{shown(text)} is a date or time, which is not taken here")
    try:
        expression = parse(text)
    except InputError as error:
        is_infinite = text.lower().lstrip("+-") == ".inf"
        raise node.error("must be finite" if is_infinite else str(error)) from None
    view.names_used.update(expression.names)
    known = {name: bound for name in expression.names if (bound := _parameter(view, name))}
    length = len(text) + sum(known[name].length for name in re.findall(r"[^\W\d]\w*", text) if name in known)
    if length > MAX_LENGTH:
        raise node.error(f"with its parameters written out, it is past the limit of {MAX_LENGTH:,} characters")
    if known:
        expression = substitute(expression, {name: bound.expression for name, bound in known.items()})
    if fault := order_fault(expression):
        raise node.error(fault)
    return _Bound(expression, length)


@shared
def _parameter(view: View, name: str) -> _Bound | None:
    node, chain = view.find("parameters", name), view.parameters_open
    if node is None:
        return None
    if name in chain:
        raise node.error(f"is defined by itself: {shown(' -> '.join([*chain[chain.index(name) :], name]))}")
    if len(chain) >= MAX_CHAIN:
        raise node.error(f"parameters depend on each other past the limit of {MAX_CHAIN} levels")
    check_name(node, name, "parameter")
    chain.append(name)
    bound = _bind(view, node)
    chain.pop()
    _evaluate(view, node, bound.expression)
    return bound if rational(bound.expression) is None else _Bound(bound.expression, 0)


def _evaluate(view: View, node: Node, expression: Expression) -> float:
    if expression.names:
        name = expression.names[0]
        if name.lower() in ("inf", "infinity", "nan") and "inf" not in node.rule.words:
            raise node.error(f"must be a finite number, not {name}")
        advice = near_name(view, [name], (*node.rule.words, "pi"))
        raise node.error(f"must be {listed(['a number', *node.rule.words])}, but {shown(name)} is no parameter{advice}")
    try:
        return constant_float(expression)
    except InputError as error:
        raise node.error(str(error)) from None


def _in_range(node: Node, value: float) -> float:
    rule = node.rule
    if rule.low <= value <= rule.high and value != rule.excluded:
        return value
    raise node.error(f"{_bound_missed(rule, value)}, not {value:.15g}")


def _bound_missed(rule: KeyRule, value: float) -> str:
    if value <= rule.low:
        return f"must be above {rule.low}" if rule.low == rule.excluded else f"must be {rule.low} or more"
    if rule.high == rule.excluded:
        return f"must be below {rule.high}"
    return f"must be within the limit of {rule.high:,}" if rule.high < 1e12 else f"must be at most {rule.high:.3g}"


# Names


@shared
def check_parameters(view: View) -> None:
    """Check every parameter, used or not."""
    for name, node in view.entries("parameters").items():
        if _parameter(view, name) is None:
            raise node.error("has no value")


def check_not_parameters(view: View, variables: Iterable[str]) -> None:
    for name in variables:
        if node := view.find("parameters", name):
            raise node.error(f"{shown(name)} is a variable here, so a parameter needs another name")


def check_name(node: Node, name: str, role: str) -> None:
    if name in RESERVED:
        raise node.error(f"{name} is a built-in function or constant, so a {role} needs another name")
    with suppress(InputError):
        if parse(name) is variable(name):
            return
    raise node.error(f"an expression cannot use this as a {role}'s name; write a letter, then letters, digits or _")


def near_name(view: View, names: Iterable[str], others: Iterable[str] = ()) -> str:
    """The end of a message that offers a parameter, or one of `others`, for a mistyped name."""
    known = [*view.entries("parameters"), *others]
    return next(filter(None, (suggestion(name, known) for name in list(names)[:20])), "")


# A sweep's axes: ranges written out, and each value as the tables show it


class _Range(NamedTuple):
    size: int
    values: Callable[[], Iterable[float]]
    """Left uncalled until the whole sweep is known to be within the limit."""


def build_axes(draft: Draft) -> tuple[list[SweepAxis], set[str]]:
    """The axes, slowest first, and the names that their ranges use."""
    unswept = _without_swept_parameters(draft)
    ranges = {
        path: _range(unswept, rule_at(draft.root.rule, path, node), node)
        for path, node in draft.sweep.items()
        if node.rule is RANGE
    }
    cells = math.prod(ranges[path].size if path in ranges else len(node.value) for path, node in draft.sweep.items())
    for size, limit, unit in ((len(draft.sweep), MAX_AXES, "keys"), (cells, MAX_CELLS, "cells")):
        if size > limit:
            where, amount = next(iter(draft.sweep.values())).where, f"{size:,}" if size < 10**18 else "too many"
            raise InputError(f"{where}: sweep: it has {amount} {unit}; the limit is {limit:,}")
    axes = []
    for path, node in draft.sweep.items():
        draft.note_newcomer(path, node)
        _check_nothing_is_lost(draft.root, path, node)
        axes.append(_range_axis(draft, path, node, ranges[path]) if path in ranges else _list_axis(draft, path, node))
    return axes, unswept.names_used


def _without_swept_parameters(draft: Draft) -> View:
    parameters = draft.root.at("parameters")
    if parameters is None:
        return View(draft.root)
    swept = {path[1:] for path in draft.sweep if path[0] == "parameters"}
    kept = {name: node for name, node in parameters.entries.items() if not swept & {(), (name,)}}
    return View(Node({"parameters": Node(kept, parameters.where)}, draft.root.where))


def _check_nothing_is_lost(root: Node, path: KeyPath, node: Node) -> None:
    """A swept mapping replaces the written one, which is surely not meant where that one waits for a name or file."""
    base = root.at(*path)
    if base is None or not any(map(base.at, base.entries)):
        return
    if (short := base.rule.short_for) in ("name", "file") and not base.at(short):
        raise node.error(f"would replace the keys under {base.key}; sweep {base.key}.{short} to keep them")


def _range(view: View, rule: KeyRule, node: Node) -> _Range:
    start, end, size, step, log = (node.at(key) for key in RANGE.keys)
    if not (rule.is_numeric or rule.kind in ("any", "column")):
        raise node.error("is no number, so it takes a list and not a range")
    if start is None or end is None:
        raise node.error("a range needs both from and to")
    if size and step:
        raise step.error("a range takes count or step, not both")
    first, last = Decimal(repr(real(view, start))), Decimal(repr(real(view, end)))
    if rule.kind == "count" and max(abs(first), abs(last)) > 2**53:
        raise node.error("a range of whole numbers must stay within 2^53; give a list")
    is_log = log is not None and TRUTHS[word(log) or ""]
    if is_log and (size is None or first * last <= 0):
        raise node.error("a log range needs a count, and two ends of the same sign other than 0")
    if size is None:
        return _stepped(node, Fraction(first), Fraction(last), Fraction(repr(real(view, step))) if step else None)
    points = count(view, size)
    spread = _geometric if is_log else _linear
    if rule.kind != "count":
        return _Range(points, lambda: spread(first, last, points))
    distinct = min(points, abs(round(last) - round(first)) + 1)
    return _Range(distinct, lambda: dict.fromkeys(math.floor(value + 0.5) for value in spread(first, last, points)))


def _stepped(node: Node, first: Fraction, last: Fraction, step: Fraction | None) -> _Range:
    if step is None and (first.denominator, last.denominator) != (1, 1):
        raise node.error("a range between numbers that are not whole needs a count or a step")
    steps = abs(last - first) / (step or 1)
    if abs(steps - round(steps)) * 10**9 > steps:
        raise node.error("step must divide the distance between from and to, as both are included")
    return _Range(round(steps) + 1, lambda: _linear(first, last, round(steps) + 1))


def _linear(first: Decimal | Fraction, last: Decimal | Fraction, size: int) -> list[float]:
    """In whole numbers with one rounding at the end, so that 0.1 to 0.5 passes through 0.3."""
    (a, b), (c, d) = first.as_integer_ratio(), last.as_integer_ratio()
    gaps = max(size - 1, 1)
    return [(a * d * (gaps - place) + c * b * place) / (b * d * gaps) for place in range(size)]


def _geometric(first: Decimal, last: Decimal, size: int) -> list[float]:
    """With spare digits and one rounding at the end, so that powers of ten are hit exactly."""
    context = Context(prec=40)
    ratio = context.power(context.divide(last, first), context.divide(1, max(size - 1, 1)))
    values, value = [], first
    for _ in range(size):
        values.append(float(value))
        value = context.multiply(value, ratio)
    return values


def _range_axis(draft: Draft, path: KeyPath, node: Node, span: _Range) -> SweepAxis:
    key, rule = ".".join(path), rule_at(draft.root.rule, path, node)
    numbers = [tidy(float(value)) for value in span.values()]
    return SweepAxis(path, [Node(repr(number), node.where, False, key, rule) for number in numbers], numbers)


def _list_axis(draft: Draft, path: KeyPath, node: Node) -> SweepAxis:
    values: list[Node] = node.value
    if path == ("optimizer",):
        return SweepAxis(path, values, _labels(values))
    files = [value.at("file") if list(value.entries) == ["file"] else value for value in values]
    if all(file and file.value and file.rule.kind == "path" for file in files):
        return SweepAxis(path, values, list(_short_paths([file.value for file in files if file])))
    unswept = _without_swept_parameters(draft)
    return SweepAxis(path, values, [_coordinate(unswept, value) for value in values])


def _labels(values: list[Node]) -> list[Any]:
    def label(optimizer: Node) -> str:
        node = optimizer.at("label") or optimizer.at("name")
        return plain(node) if node else "default"

    labels: dict[str, None] = {}
    for value in values:
        if (text := ", ".join(map(label, value.items))) in labels:
            raise value.error(f"two optimizers are called {shown(text)}; give each its own label")
        labels[text] = None
    return list(labels)


def _short_paths(paths: list[str]) -> list[str]:
    """Without the folders that they share, which also makes them the same wherever the config is run from."""
    folder = os.path.commonpath([os.path.dirname(path) for path in paths])
    return [os.path.relpath(path, folder) for path in paths]


def _coordinate(unswept: View, node: Node) -> int | float | str:
    value = plain(node)
    if isinstance(value, str) and node.rule.is_numeric and not word(node) and not LIKE_DATE.fullmatch(value):
        try:
            return tidy(real(unswept, node))
        except InputError:
            # It depends on a swept parameter, or else its first cell reports it.
            unswept.parameters_open.clear()
    return value if type(value) in (int, float) else _compact(value)


def _compact(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_compact(child)}" for key, child in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_compact, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)
