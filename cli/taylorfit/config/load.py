"""From a file, text, mapping or flags to a checked experiment."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from taylorfit.config.cells import Built, Experiment, FreeDescent, expand, fit_cell, free_cell
from taylorfit.config.curves import per_curve
from taylorfit.config.document import as_nodes, read_yaml
from taylorfit.config.draft import Draft
from taylorfit.config.keys import FIT, FREE_DESCENT, MAX_BYTES, KeyRule
from taylorfit.config.nodes import Node, from_python, shown, suggestion
from taylorfit.config.sweep import build_axes
from taylorfit.config.view import View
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
