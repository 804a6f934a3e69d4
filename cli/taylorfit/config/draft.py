"""A config held to the declared keys, with overrides applied, before any cell is worked out."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from taylorfit.config.keys import FIT, FREE_DESCENT, RANGE, KeyRule
from taylorfit.config.nodes import OTHER_NAMES, InMemory, KeyPath, Node, listed, plain, shown, suggestion, word
from taylorfit.engines.registry import OPTIMIZER_KEYS
from taylorfit.errors import InputError

_KINDS = {"number": "a number", "count": "a whole number", "expression": "an expression", "path": "a file's path"}
_NAMED = (("parameters",), ("sampling", "variables"))
_RIVALS: dict[KeyPath, KeyPath] = {
    ("sampling", "n"): ("sampling", "step"),
    ("sampling", "distribution"): ("sampling", "variables"),
}
"""A key whose default is not written out beside another."""


class Draft(Struct):
    root: Node
    """Everything but the sweep."""
    sweep: dict[KeyPath, Node] = field(default_factory=dict)
    """For each swept key, a list of values or a range."""
    newcomers: dict[str, Node] = field(default_factory=dict)
    """Parameters and variables that only a dotted key names. Unless an expression uses one, it is a typing slip."""
    given: dict[KeyPath, Node] = field(default_factory=dict)
    """What the overrides have set. A later one may replace a key, but not drop it in passing."""

    @staticmethod
    def of(tree: Node, rule: KeyRule, folder: Path) -> "Draft":
        sweep = tree.entries.get("sweep")
        if sweep:
            tree = replace(tree, value={name: node for name, node in tree.entries.items() if node is not sweep})
        draft = Draft(checked(tree, rule, "", folder))
        if sweep and sweep.value is not None:
            draft.sweep = _axes(rule, sweep, (), folder)
        return draft

    def override(self, path: KeyPath, node: Node) -> None:
        if path[0] == "sweep":
            self._override_sweep(path[1:], node)
            return
        key = ".".join(path)
        value = checked(node, rule_at(self.root.rule, path, replace(node, key=key)), key, Path())
        if path in (("data",), ("data", "file")) and value.value is not None:
            for earlier, setting in self.given.items():
                if earlier[0] == "sampling" and self.has(*earlier):
                    raise setting.error("does not go with data, as the file's rows are the one sample")
            self.root.value.pop("sampling", None)
            self.sweep = {axis: values for axis, values in self.sweep.items() if axis[0] != "sampling"}
        self._note_given(path, value, value.items)
        self.note_newcomer(path, value)
        self._pin(path, value)
        if not any(starts_with(path, axis) for axis in self.sweep):
            self.root = assigned(self.root, path, value)

    def _override_sweep(self, path: KeyPath, node: Node) -> None:
        old = self.sweep.get(path[:-1])
        if old and old.rule is RANGE:
            path, node = path[:-1], replace(old, value=old.value | {path[-1]: node})
        if not path or node.value is None:
            for axis in [axis for axis in self.sweep if starts_with(axis, path)]:
                del self.sweep[axis]
                self.given.pop(axis, None)
        if node.value is not None:
            for axis, values in _axes(self.root.rule, node, path, Path()).items():
                self._note_given(axis, values, values.items)
                self.sweep[axis] = values

    def _note_given(self, path: KeyPath, node: Node, values: list[Node]) -> None:
        for earlier in [earlier for earlier in self.given if starts_with(earlier, path)]:
            setting, inner = self.given[earlier], earlier[len(path) :]
            if node.value is None or not inner:
                del self.given[earlier]
            elif earlier not in self.sweep and not any(item.at(*inner) for value in values for item in value.items):
                raise setting.error(f"would be lost, as {node.key} is then set as a whole; set that first")
        if node.value is not None:
            self.given[path] = node

    def given_parameters(self) -> dict[str, Node]:
        """Those that an override sets, which would do nothing unless an expression uses them."""
        whole = self.given.get(("parameters",))
        dotted = {path[1]: node for path, node in self.given.items() if path[:-1] == ("parameters",)}
        given = (whole.entries if whole else {}) | dotted
        return {name: node for name, node in given.items() if self.has("parameters", name)}

    def _pin(self, path: KeyPath, value: Node) -> None:
        """Drop the axes that a value settles, and set it within the swept mappings that hold it."""
        for axis, values in list(self.sweep.items()):
            if _settles(path, value, axis, values):
                del self.sweep[axis]
            elif starts_with(path, axis):
                if values.rule is RANGE:
                    raise value.error(f"{'.'.join(axis)} is swept as one number for every variable")
                inner = path[len(axis) :]
                self.sweep[axis] = replace(values, value=[assigned(swept, inner, value) for swept in values.value])

    def note_newcomer(self, path: KeyPath, node: Node) -> None:
        for home in _NAMED:
            if starts_with(path[:-1], home):
                name, known = path[len(home)], self.root.at(*home)
                if node.value is not None and not (known and name in known.entries):
                    self.newcomers[name] = node

    def config(self, name: str) -> dict[str, Any]:
        """The whole as JSON values, with constant defaults filled in."""
        root = self.root
        for key, rule in dotted_keys(root.rule):
            path = tuple(key.split("."))
            if rule.default and not root.at(*path) and self._needs_default(path):
                root = assigned(root, path, Node(rule.default, root.where, key=key, rule=rule))
        config = {"name": name} | plain(root)
        if self.sweep:
            config["sweep"] = {".".join(path): plain(values) for path, values in self.sweep.items()}
        return config

    def _needs_default(self, path: KeyPath) -> bool:
        if self._is_swept(path) or (path[0] in ("sampling", "noise") and self.has("data")):
            return False
        rival = _RIVALS.get(path)
        return not (rival and self.has(*rival))

    def _is_swept(self, path: KeyPath) -> bool:
        return any(starts_with(axis, path) or starts_with(path, axis) for axis in self.sweep)

    def has(self, *path: str) -> bool:
        return bool(self.root.at(*path)) or self._is_swept(path)


def _settles(path: KeyPath, value: Node, axis: KeyPath, values: Node) -> bool:
    """Whether setting a key leaves an axis nothing to vary. Another optimizer's name still leaves its rate to sweep."""
    if starts_with(axis, path):
        return value.value is None or any(item.at(*axis[len(path) :]) for item in value.items)
    return path[:-1] == axis and all(list(swept.entries) == [path[-1]] for swept in values.items)


def _axes(top: KeyRule, node: Node, path: KeyPath, folder: Path) -> dict[KeyPath, Node]:
    """The swept keys under one key of `sweep`, whether they are written dotted or nested."""
    key = ".".join(path)
    node = replace(node, key=".".join(("sweep", *path)))
    rule = rule_at(top, path, node)
    if path[:1] in (("name",), ("sweep",)):
        raise node.error("cannot be swept")
    if path and isinstance(node.value, list):
        if not node.value:
            raise node.error("the list is empty")
        return {path: replace(node, value=[checked(item, rule, key, folder) for item in node.value])}
    if not isinstance(node.value, dict):
        forms = "a list such as [1, 2] or a range such as {from: 1, to: 5}"
        raise node.error(f"must be {forms}" if path else f"must be a mapping from keys to {forms}")
    ends = (node.at("from"), node.at("to"))
    if path and (not rule.is_mapping or any(end and isinstance(end.value, str) for end in ends)):
        return {path: checked(node, RANGE, node.key, folder)}
    axes: dict[KeyPath, Node] = {}
    for name, child in node.value.items():
        for axis, values in _axes(top, child, (*path, *name.split(".")), folder).items():
            if axes.setdefault(axis, values) is not values:
                raise values.error(f"repeated key; it is first swept at {axes[axis].where}")
    return axes


# Holding a tree to the declared keys


def checked(node: Node, rule: KeyRule, key: str, folder: Path) -> Node:
    """A copy with keys and rules attached, short forms written out and paths made absolute from `folder`."""
    node = Node(node.value, node.where, node.is_quoted, key, rule)
    if isinstance(node.value, dict) and rule.is_mapping:
        node.value = {name: _checked_entry(node, name, child, folder) for name, child in node.value.items()}
    elif isinstance(node.value, list) and rule.item:
        node.value = _checked_items(node, rule.item, folder)
    elif isinstance(node.value, str) and rule.short_for:
        node.value = {rule.short_for: _checked_entry(node, rule.short_for, node, folder)}
    elif isinstance(node.value, str) and rule.kind == "path":
        node.value = node.value if isinstance(node.value, InMemory) else _absolute(node, folder)
    elif node.value is not None and not (isinstance(node.value, str) and (rule.kind or word(node))):
        raise _wrong_shape(node)
    return node


def _checked_entry(parent: Node, name: str, child: Node, folder: Path) -> Node:
    key = parent.key_of(name)
    return checked(child, rule_at(parent.rule, (name,), replace(child, key=key)), key, folder)


def _checked_items(node: Node, rule: KeyRule, folder: Path) -> list[Node] | dict[str, Node]:
    items = [checked(item, rule, node.key, folder) for item in node.value]
    if not items or any(item.value is None and rule.kind != "any" for item in items):
        raise node.error("the list has an empty item" if items else "the list is empty")
    if not (node.rule.entry and node.rule.entry.is_mapping):
        return items
    # A list of variables is short for a mapping in which none has keys of its own.
    names = {item.value: _checked_entry(node, item.value, Node({}, item.where), folder) for item in items}
    if len(names) < len(items):
        raise node.error("a name is listed twice")
    return names


def _absolute(node: Node, folder: Path) -> str:
    if not node.value.strip() or "\0" in node.value:
        raise node.error(f"'{shown(node.value)}' is not a file's path")
    path = folder / os.path.expanduser(node.value)
    return os.path.join(os.path.realpath(path.parent), path.name)


def _wrong_shape(node: Node) -> InputError:
    rule = node.rule
    if isinstance(node.value, str) and re.match(r"[\w.]+:\S", node.value):
        return Node(None, node.where).error(f"{shown(node.value)}: put a space after the colon")
    forms = [_KINDS.get(rule.kind, "a single value")] if rule.kind else []
    forms += rule.words
    if rule.short_for:
        forms.append("a single value")
    if rule.item:
        forms.append("a list such as [1, 3]" if rule.item.is_numeric else "a list")
    if rule.is_mapping:
        forms.append("a mapping of key: value")
    if isinstance(node.value, str):
        return node.error(f"must be {listed(forms)}, not '{shown(node.value)}'{suggestion(node.value, rule.words)}")
    is_series = (rule.kind or rule.words) and (isinstance(node.value, list) or "from" in node.value)
    advice = "; to try several values, put the key under sweep" if is_series else ""
    found = "list" if isinstance(node.value, list) else "mapping"
    return node.error(f"must be {listed(forms)}, not a {found}{advice}")


def _key_advice(name: str, rule: KeyRule) -> str:
    if not rule.keys:
        return "; the key before the last dot has no keys of its own"
    if rule is FIT and name in FREE_DESCENT.keys:
        return " in a fit; objective and start are for `taylorfit descent`"
    if rule is FREE_DESCENT and name in FIT.keys:
        return f" beside objective, which takes {listed(rule.keys, 'and')}"
    if "\N{NO-BREAK SPACE}" in name:
        return "; it holds a no-break space, so type its spaces again"
    if "." in name and name.partition(".")[0] in rule.keys:
        return "; dotted keys are for sweep and --set, so write this one nested"
    meant = OTHER_NAMES.get(name, name)
    homes = [key for key, _ in dotted_keys(FIT) if key.rpartition(".")[2] == meant]
    if homes and meant not in rule.keys and not suggestion(meant, rule.keys, cutoff=0.8):
        return f"; did you mean {homes[0]}?" if "." in homes[0] else f" here; {meant} belongs at the top level"
    return suggestion(meant, rule.keys) or f"; the keys here are {listed(rule.keys, 'and')}"


# Dotted keys


def assigned(node: Node, path: KeyPath, value: Node) -> Node:
    """A copy of a checked tree with one key set, and any mapping on the way to it created."""
    if not path:
        return value
    name, rest = path[0], path[1:]
    if isinstance(node.value, list) and node.rule.is_numeric:
        raise value.error(f"{node.key} is a list; write it as a mapping to set one variable apart")
    if isinstance(node.value, list):
        takers = {item for item in node.value if _takes(item, name)} or set(node.value)
        return replace(node, value=[assigned(item, path, value) if item in takers else item for item in node.value])
    if isinstance(node.value, str) and node.value != node.rule.default:
        raise value.error(f"{node.key} is one number for every variable; write it as a mapping to set one apart")
    child = node.entries.get(name) or blank(node, name, value.where)
    return replace(node, value=node.entries | {name: assigned(child, rest, value)})


def _takes(optimizer: Node, key: str) -> bool:
    """A key set on a list of optimizers goes to those that take it."""
    name = optimizer.at("name")
    return name is None or key in OPTIMIZER_KEYS[word(name) or ""]


def blank(parent: Node, name: str, where: str) -> Node:
    return Node(None, where, key=parent.key_of(name), rule=rule_at(parent.rule, (name,), parent))


def rule_at(rule: KeyRule, path: KeyPath, node: Node) -> KeyRule:
    """The rule of a path below `rule`. An unknown key is blamed on `node`."""
    for name in path:
        child = rule.keys.get(name, rule.entry)
        if child is None:
            raise node.error(f"unknown key{_key_advice(name, rule)}")
        rule = child
    return rule


def dotted_keys(rule: KeyRule, prefix: str = "") -> Iterator[tuple[str, KeyRule]]:
    for name, child in rule.keys.items():
        yield prefix + name, child
        yield from dotted_keys(child, f"{prefix}{name}.")


def starts_with(path: KeyPath, start: KeyPath) -> bool:
    return path[: len(start)] == start
