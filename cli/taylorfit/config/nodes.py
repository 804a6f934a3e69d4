"""A config as a tree whose values are the text written, each knowing where it stands, and what that text means."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct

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
