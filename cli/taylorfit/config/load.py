"""From a file, text, mapping or flags to a checked experiment, with a cell for each combination of its sweep."""

import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from taylorfit.config.cells import Built, Experiment, FreeDescent, expand, fit_cell, free_cell
from taylorfit.config.curves import per_curve
from taylorfit.config.draft import Draft, rule_at
from taylorfit.config.keys import FIT, FREE_DESCENT, MAX_AXES, MAX_BYTES, MAX_CELLS, RANGE, KeyRule
from taylorfit.config.nodes import (
    TRUTHS,
    KeyPath,
    Node,
    as_nodes,
    from_python,
    plain,
    read_yaml,
    shown,
    suggestion,
    tidy,
    word,
)
from taylorfit.config.view import SweepAxis, View, count, real
from taylorfit.data.times import LIKE_DATE
from taylorfit.errors import InputError
from taylorfit.polynomial.balls import computing

Source = Path | bytes | Mapping[str, Any] | None
"""A file, YAML text from standard input, a mapping from Python, or nothing but the overrides."""
Overrides = Sequence[tuple[str, Any]]

_LONGEST_NAME = 200
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"
_PATH_SIGNS = r"[/\\]|(?<=^[A-Za-z]):(?! )"
"""Separators, and the colon of a drive as in D:fit. These are refused everywhere, since configs travel."""
_NOT_ON_WINDOWS = r'(?i)[<>:"|?*]|\.$|^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))'


def load_experiment(
    source: Source, overrides: Overrides = (), *, origin: str | None = None, default_degree: int | None = None
) -> Experiment:
    draft, name = _draft(_read(source, origin), FIT, source, overrides)
    if default_degree is not None and not draft.has("degree"):
        listed = draft.root.at("terms")
        if not (listed and isinstance(listed.value, list)):
            fixed = draft.root.at("fixed")
            held = [
                int(name[1:]) for name in (fixed.entries if fixed else ()) if name[1:].isdecimal() and len(name) < 5
            ]
            draft.override(*as_nodes("degree", max([default_degree, *held])))
    return Experiment(*_parts(draft, name, fit_cell))


def load_descent(source: Source, overrides: Overrides = (), *, origin: str | None = None) -> Experiment | FreeDescent:
    tree = _read(source, origin)
    keys = {*tree.entries, *(key.partition(".")[0] for key, _ in overrides)}
    if keys.isdisjoint(("objective", "start")):
        return Experiment(*_parts(*_draft(tree, FIT, source, overrides), fit_cell))
    return FreeDescent(*_parts(*_draft(tree, FREE_DESCENT, source, overrides), free_cell))


def _read(source: Source, origin: str | None) -> Node:
    """The top mapping, whose place is the origin alone."""
    if isinstance(source, Path):
        origin = origin or shown(str(source), 1000)
        source = _file_bytes(source, origin)
    if not isinstance(source, bytes):
        return from_python(source or {}, origin or ("command line" if source is None else "config"))
    origin = origin or "<stdin>"
    tree = read_yaml(source, origin)
    if tree.value is None:
        raise InputError(f"{origin}: the config is empty; `taylorfit init` gives one to start from")
    return replace(tree, where=origin) if isinstance(tree.value, dict) else tree


def _file_bytes(path: Path, origin: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{origin}: cannot read the config: {getattr(error, 'strerror', None) or error}") from None


def _draft(tree: Node, rule: KeyRule, source: Source, overrides: Overrides) -> tuple[Draft, str]:
    """The draft and its name. A pipe, as from the shell's <(...), gives neither a folder nor a name."""
    file = source if isinstance(source, Path) and source.is_file() and source != Path("/dev/stdin") else None
    draft = Draft.of(tree, rule, file.parent if file else Path())
    for key, value in overrides:
        draft.override(*as_nodes(key, value))
    node = draft.root.at("name")
    if node and node.value != _safe_name(node.value):
        raise node.error(
            f"'{shown(node.value)}' must be a plain folder name: never a path or drive, on one line, "
            f"with no leading dot or outer space, and up to {_LONGEST_NAME} bytes"
        )
    return draft, node.value if node else _default_name(file)


def _default_name(file: Path | None) -> str:
    if file is None:
        return "adhoc"
    return _safe_name(Path(os.path.abspath(file)).parent.name if file.stem == "config" else file.stem)


def _safe_name(text: str) -> str:
    name = "".join(char if char.isprintable() or char in _JOINERS else "-" for char in text)
    name = re.sub(_PATH_SIGNS, "-", name.lstrip(". ")).encode()[:_LONGEST_NAME].decode(errors="ignore").rstrip()
    return (re.sub(_NOT_ON_WINDOWS, "-", name) if sys.platform == "win32" else name) or "adhoc"


@computing()  # Constants are evaluated with flint.
def _parts(
    draft: Draft, name: str, build: Callable[[View, tuple[Any, ...]], Built]
) -> tuple[str, str, dict[str, Any], tuple[str, ...], list[Built]]:
    """The name, origin, config, axes and cells."""
    axes, names_used = build_axes(draft)
    view = View(draft.root, axes)
    view.names_used |= names_used
    cells = expand(view, build)
    view.check_all_taken()
    for newcomer, node in (draft.given_parameters() | draft.newcomers).items():
        if newcomer not in view.names_used:
            raise node.error(f"no expression uses {shown(newcomer)}{suggestion(newcomer, sorted(view.names_used))}")
    return name, draft.root.where, draft.config(name), *per_curve(tuple(".".join(axis.path) for axis in axes), cells)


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
