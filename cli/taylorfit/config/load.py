"""From a file, YAML text, a mapping or flags to a checked experiment."""

import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from msgspec import DecodeError, Raw, json
from msgspec.structs import replace

from taylorfit.config.cells import Built, Experiment, FreeDescent, expand, fit_cell, free_cell
from taylorfit.config.curves import per_curve
from taylorfit.config.draft import Draft
from taylorfit.config.keys import FIT, FREE_DESCENT, MAX_BYTES, KeyRule
from taylorfit.config.nodes import MAX_NESTING, TOO_DEEP, TOO_LARGE, KeyPath, Node, from_python, shown, suggestion
from taylorfit.config.view import View, build_axes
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


# YAML text and `--set`. Nodes are built from the parser's events, so no scalar is converted and no tag acted on


NULLS = ("", "~", "null", "Null", "NULL")

_PARSER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_TAGS = ("str", "int", "float", "bool", "null", "seq", "map")
_OPTIONS = {"target": "--target", "degree": "--degree", "center": "--center", "data.file": "--data"}
_DECIMAL_COMMA = "a comma separates items here; write decimals with a point"
_SLIPS = (
    (r"^[ -]*\t", "indent with spaces, not tabs"),
    (r"^[^#]*\xa0", "this line holds a no-break space, so type its spaces again"),
    (r"^```", "remove the ``` lines around the config"),
    (r"^[ -]*[\w.]+:\S", "put a space after the colon"),
    (r"^\s*[\w.]+\s*=", "write key: value, with a colon"),
    (r"^\s*[\w.]+:\s+[|*%@`>]", "put the value in quotes"),
)


def read_yaml(text: bytes, origin: str, *, has_lines: bool = True) -> Node:
    """The one document of a YAML or JSON text. Its value is None where the text is empty."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{origin}: {TOO_LARGE}")
    composer = _Composer(_json_as_yaml(text), origin, has_lines)
    try:
        return composer.document()
    except yaml.MarkedYAMLError as error:
        line, cause = _explain(error, text)
        raise InputError(f"{composer.place(line)}: not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        place = composer.place(text.count(b"\n", 0, error.position))
        raise InputError(f"{place}: cannot be read as text ({error.reason}); save it as UTF-8") from None


def _json_as_yaml(text: bytes) -> bytes:
    """Respell the JSON that YAML refuses or misreads, line for line. Any other text is returned as it is.

    That is surrogate pairs, raw control and line-separator characters, tabs, and a line break before a colon.
    """

    def respell(match: re.Match[bytes]) -> bytes:
        escaped = json.decode(match[1]).encode("unicode_escape").replace(b'"', b'\\"')
        return b'"%b"%b%b' % (escaped, match[3] and b": ", match[2])

    try:
        json.decode(text.removeprefix(BOM_UTF8), type=Raw)
        return re.sub(rb'("(?:[^"\\]|\\.)*+")(\s*)(:?)', respell, text).replace(b"\t", b" ")
    except (DecodeError, UnicodeDecodeError, RecursionError):
        return text


def parse_override(text: str) -> tuple[str, Any]:
    """`KEY=VALUE` as a pair for the loader. Only a list, a mapping or a quoted value is read as YAML."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise InputError(f"--set: expected KEY=VALUE, such as sampling.n=500, not '{shown(text)}'")
    if value.startswith(("[", "{", '"', "'")):
        node = read_yaml(os.fsencode(value), f"--set {shown(key)}", has_lines=False)
        return key, _placed(node)
    return key, Node(None if value in NULLS else value, "--set")


def as_nodes(key: str, value: Any) -> tuple[KeyPath, Node]:
    """An override's path and tree. A bare `data` sets only the file, and so keeps the other data keys."""
    node = from_python(value, _OPTIONS.get(key, "override"))
    is_file = key == "data" and isinstance(node.value, str)
    return ("data", "file") if is_file else tuple(key.split(".")), node


def _placed(node: Node) -> Node:
    """The same tree with only the option as its place, since a later message names the key itself."""
    for child in node.value if isinstance(node.value, list) else node.entries.values():
        _placed(child)
    node.where = "--set"
    return node


def _explain(error: yaml.MarkedYAMLError, text: bytes) -> tuple[int, str]:
    """The line and the cause. The parser often notices a slip only on a later line."""
    lines = text.decode("utf-8-sig", "replace").splitlines()
    found = error.problem_mark.line if error.problem_mark else 0
    opened = error.context_mark.line if error.context_mark else found
    if "flow" in (error.context or "") or "quoted" in (error.context or ""):
        return opened, f"{error.problem}; check the brackets and quotes that open on this line"
    for number in range(min(found, len(lines) - 1), -1, -1):
        for pattern, advice in _SLIPS:
            if re.match(pattern, lines[number]):
                return number, advice
    if "':'" in (error.problem or ""):
        return opened, "expected key: value"
    return found, f"{error.problem}; check this line's indentation and colons"


class _Composer:
    def __init__(self, text: bytes, origin: str, has_lines: bool) -> None:
        self.events = yaml.parse(text, _PARSER)
        self.origin, self.has_lines = origin, has_lines
        self.anchors: dict[str, tuple[Node, int]] = {}
        self.size = 0

    def place(self, line: int) -> str:
        return f"{self.origin}:{line + 1}" if self.has_lines else self.origin

    def document(self) -> Node:
        root = Node(None, self.origin)
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (node := self.node(event, 0)).value is not None:
                if root.value is not None:
                    raise node.error("a second YAML document starts here; keep one config in a file")
                root = node
        return root

    def node(self, event: Any, depth: int) -> Node:
        node = Node(None, self.place(event.start_mark.line))
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event.anchor or "", node)
        if depth > MAX_NESTING:
            raise node.error(TOO_DEEP)
        if event.tag and event.tag.removeprefix("tag:yaml.org,2002:") not in _TAGS:
            raise node.error(f"a config takes no YAML tags, but has {shown(event.tag)}")
        before = self.size
        self.size += 1
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value)
            node.is_quoted = event.tag.endswith(":str") if event.tag else bool(event.style)
            node.value = event.value if node.is_quoted or event.value not in NULLS else None
        elif isinstance(event, yaml.SequenceStartEvent):
            node.value = self.children(event, depth)
        else:
            node.value = _mapping(self.children(event, depth))
        if event.anchor:
            self.anchors[event.anchor] = node, self.size - before
        return node

    def alias(self, name: str, here: Node) -> Node:
        if name not in self.anchors:
            raise here.error(f"the alias *{shown(name)} has no complete anchor &{shown(name)} before it")
        node, size = self.anchors[name]
        self.size += size
        if self.size > MAX_BYTES:
            raise here.error(f"{TOO_LARGE}, with its aliases expanded")
        return node

    def children(self, start: Any, depth: int) -> list[Node]:
        nodes, events = [], []
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            nodes.append(self.node(event, depth + 1))
            events.append(event)
        if start.flow_style:
            _check_cut_expressions(nodes, isinstance(start, yaml.MappingStartEvent))
            if isinstance(start, yaml.SequenceStartEvent) and _has_decimal_commas(events):
                raise nodes[0].error(f"{_DECIMAL_COMMA}, or put a space after every comma")
        return nodes


def _check_cut_expressions(nodes: list[Node], is_mapping: bool) -> None:
    for place, (node, after) in enumerate(pairwise(nodes)):
        if isinstance(node.value, str) and not node.is_quoted and node.value.count("(") > node.value.count(")"):
            key = f"{shown(str(nodes[place - 1].value))}: " if is_mapping and place % 2 else ""
            text = shown(f"{node.value}, {after.value if isinstance(after.value, str) else '...'}")
            raise node.error(f'{key}the expression is cut at its comma; put it in quotes: "{text}"')


def _has_decimal_commas(events: list[Any]) -> bool:
    """Whether a list is spaced like [0,1, 0,25]: whole numbers in tight pairs, with a space between the pairs."""
    are_whole = all(getattr(event, "value", "").lstrip("-").isdigit() for event in events)
    if len(events) < 4 or len(events) % 2 or not are_whole:
        return False
    gaps = [after.start_mark.index - before.end_mark.index for before, after in pairwise(events)]
    return max(gaps[::2]) == 1 < min(gaps[1::2])


def _mapping(nodes: list[Node]) -> dict[str, Node]:
    """Each value takes its key's line. A key written here wins over one merged in with `<<`."""
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(nodes[::2], nodes[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error("a key must be a name")
        if key.value == "<<":
            if not all(isinstance(source.value, dict) for source in value.items):
                raise key.error("<< merges only mappings")
            for source in value.items:
                merged |= {name: node for name, node in source.value.items() if name not in merged}
        elif key.value in own:
            raise key.error(f"{shown(key.value)}: repeated key; it is first set at {own[key.value].where}")
        elif value.value is None and key.value[:1].isdigit():
            raise key.error(f"{shown(next(reversed(own), key.value))}: {_DECIMAL_COMMA}, and no thousands separator")
        elif value.value is None and ":" in key.value:
            raise key.error(f"{shown(key.value)}: put a space after the colon")
        else:
            own[key.value] = replace(value, where=key.where)
    return merged | own
