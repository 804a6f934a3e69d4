"""A config as a tree, from YAML, `--set` or Python. Its values are the text written, and know where they stand."""

from __future__ import annotations

import math
import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import pairwise
from typing import Any

import yaml
from msgspec import DecodeError, Raw, Struct, json
from msgspec.structs import replace

from taylorfit.config.keys import ANY, MAX_BYTES, KeyRule
from taylorfit.errors import InputError

KeyPath = tuple[str, ...]

MAX_NESTING = 20
TOO_DEEP = f"the config is nested too deeply; the limit is {MAX_NESTING} levels"
TOO_LARGE = "the config is larger than the limit of 1 MB"

TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INFINITIES = (".inf", "+.inf", "+inf", "infinity", "∞")
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_DECIMAL = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{{1,6}})?")

OTHER_NAMES = {
    **dict.fromkeys(("lr", "rate", "alpha"), "learning_rate"),
    **dict.fromkeys(("iterations", "max_iter"), "steps"),
    **dict.fromkeys(("samples", "n_samples", "points", "size"), "n"),
    **dict.fromkeys(("function", "f"), "target"),
    **dict.fromkeys(("sigma", "sd", "stddev"), "std"),
    **dict.fromkeys(("mse", "l2"), "squared"),
    **dict.fromkeys(("mae", "l1"), "absolute"),
    **dict.fromkeys(("sgd", "gradient_descent"), "gd"),
    **dict.fromkeys(("ols", "lstsq", "exact"), "closed_form"),
    "minimax": "max",
    "gaussian": "normal",
    "linspace": "grid",
    "order": "degree",
    "min": "low",
    "max": "high",
    "tol": "tolerance",
    "path": "file",
    "cov": "covariance",
}
"""What other tools call our keys and values."""


class Node(Struct, eq=False):
    """Never changed once built, so trees share nodes. `key` and `rule` are set by `draft.checked`."""

    value: Any
    """Text, None, a list of nodes or a dict of them."""
    where: str
    """`file:line`, or the option that set it."""
    is_quoted: bool = False
    key: str = ""
    rule: KeyRule = ANY

    @property
    def entries(self) -> dict[str, Node]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list[Node]:
        """A list's items, or else this node alone."""
        return self.value if isinstance(self.value, list) else [self]

    def at(self, *path: str) -> Node | None:
        """The node at this path. A null counts as left out."""
        node: Node | None = self
        for name in path:
            node = node.entries.get(name) if node else None
        return None if node is None or node.value is None else node

    def key_of(self, name: str) -> str:
        return f"{self.key}.{name}" if self.key else name

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {shown(self.key)}: {cause}" if self.key else f"{self.where}: {cause}")


class InMemory(str):
    """In the place of a file's name, with what the file would hold. Only Python can make one."""

    content: Any

    def __new__(cls, content: Any) -> InMemory:
        name = super().__new__(cls, "<frame>")
        name.content = content
        return name


def from_python(value: Any, where: str) -> Node:
    """The tree of a mapping or value given through the Python API."""
    size = 0

    def convert(part: Any, depth: int) -> Node:
        nonlocal size
        if depth > MAX_NESTING or size > MAX_BYTES:
            raise InputError(f"{where}: {TOO_DEEP if depth > MAX_NESTING else TOO_LARGE}")
        size += 2
        if isinstance(part, Node):
            return part
        if isinstance(part, Mapping):
            return Node({str(key): convert(child, depth + 1) for key, child in part.items()}, where)
        if isinstance(part, list | tuple | range) or getattr(part, "ndim", None):
            return Node([convert(item, depth + 1) for item in part], where)
        text = _python_text(part, where)
        size += len(text or "")
        return Node(text, where, isinstance(part, str))

    return convert(value, 0)


def _python_text(value: Any, where: str) -> str | None:
    if value is None or isinstance(value, InMemory):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise InputError(f"{where}: a whole number is too large for float64")
    if isinstance(value, str) or hasattr(value, "__float__"):
        return str(value)
    hint = (
        " here: only the `target` of `run` may be a callable; write others as text, such as 'exp(x)'"
        if callable(value)
        else ""
    )
    raise InputError(f"{where}: a config cannot hold a {type(value).__name__}{hint}")


# What a value's text means, where no parameter is needed to tell


def plain(node: Node) -> Any:
    """A checked tree as JSON values that mean the same."""
    if isinstance(node.value, list):
        return [plain(item) for item in node.value]
    if isinstance(node.value, dict):
        names = node.value if node.rule.entry else [name for name in node.rule.keys if node.at(name)]
        mapping = {name: plain(node.value[name]) for name in names}
        return mapping["name"] if node.rule.short_for == "name" and list(mapping) == ["name"] else mapping
    if node.value is None or node.rule.kind == "any":
        return typed(node)
    if node.rule.kind == "column" and not node.is_quoted and (column := whole_number(node.value)) is not None:
        return column
    return word(node) or (exact_number(node.value) if node.rule.is_numeric else node.value)


def word(node: Node) -> str | None:
    """The one of its rule's words that the node spells, in any letter case and with - for _."""
    if not node.rule.words or not isinstance(node.value, str):
        return None
    text = node.value.strip().lower().replace("-", "_")
    text = "inf" if text in _INFINITIES else text
    return text if text in node.rule.words else None


def typed(node: Node) -> Any:
    """A value with its ordinary type, for what is passed on to an estimator."""
    text = node.value
    if text is None or node.is_quoted:
        return text
    if is_decimal(text) and math.isfinite(float(text)):
        return float(text) if whole_number(text.lstrip("+-").replace("_", "")) is None else int(text)
    return TRUTHS.get(text.lower(), None if text == "None" else text)


def exact_number(text: str) -> int | float | str:
    """The number whose shortest spelling means just what the text does, or else the text."""
    if (whole := whole_number(text)) is not None:
        return whole
    if is_decimal(text) and Decimal(repr(value := float(text))) == Decimal(text):
        return tidy(value)
    return text


def whole_number(text: str) -> int | None:
    """The value of text that is only digits, and few enough to convert at once."""
    return int(text) if len(text) < 60 and text.isascii() and text.isdigit() else None


def is_decimal(text: str) -> bool:
    return _DECIMAL.fullmatch(text) is not None


def tidy(value: float) -> int | float:
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


# Wording for errors


def shown(text: str, width: int = 80) -> str:
    """A user's text, short and safe to print."""
    cut = text if len(text) <= width else text[: width - 3] + "..."
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in cut)


def listed(names: Iterable[str], joint: str = "or") -> str:
    *most, last = (shown(name) for name in names)
    if len(most) > 20:
        most, last = most[:20], f"{len(most) - 19} more"
    return f"{', '.join(most)} {joint} {last}" if most else last


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The end of a message that offers the near spelling, if there is one."""
    from difflib import get_close_matches

    lowered = {name[:100].lower(): name for name in known}
    typed = word[:100].lower()
    meant = OTHER_NAMES[typed] if OTHER_NAMES.get(typed) in lowered else typed
    near = get_close_matches(meant, lowered, 1, cutoff)
    return f"; did you mean {shown(lowered[near[0]])}?" if near else ""


# YAML text and `--set`. Nodes are built from the parser's events, so no scalar is converted and no tag acted on


NULLS = ("", "~", "null", "Null", "NULL")

_PARSER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_TAGS = ("str", "int", "float", "bool", "null", "seq", "map")
_OPTIONS = {"target": "--target", "degree": "--degree", "data.file": "--data"}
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
