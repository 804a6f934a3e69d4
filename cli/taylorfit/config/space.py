"""A cell's variables, center and target, and where its points come from."""

import os
from pathlib import Path
from typing import NamedTuple

from taylorfit.config.keys import DISTRIBUTION_KEYS, MAX_POINTS, MAX_VARIABLES
from taylorfit.config.nodes import Node, listed, plain, shown, suggestion, word
from taylorfit.config.view import (
    View,
    check_name,
    check_not_parameters,
    check_parameters,
    constant,
    count,
    formula,
    near_name,
    shared,
)
from taylorfit.data.dataset import DataSet, DataSpec
from taylorfit.data.distributions import DISTRIBUTIONS, Distribution, Grid, Plan, build_distribution
from taylorfit.errors import InputError, SettingError
from taylorfit.expression.tree import Expression, number, substitute, variable, walk

# A cell's variables, center and target, and the data file that may name them.


class Space(NamedTuple):
    variables: tuple[str, ...]
    center: tuple[Expression, ...]
    target: Expression | None


@shared
def space(view: View) -> Space:
    check_parameters(view)
    check_not_parameters(view, variables(view))
    return Space(variables(view), center(view), _target(view))


@shared
def data_set(view: View) -> DataSet | None:
    node = view.find("data")
    if node is None:
        return None
    for key in ("sampling", "repeats"):
        if view.find(key):
            raise view.error(key, "does not go with data, as the file's rows are the one sample")
    keys = plain(node)
    if "file" not in keys:
        raise node.error("needs a file")
    if "x" in keys:
        keys["x"] = tuple(keys["x"]) if isinstance(keys["x"], list) else (keys["x"],)
    spec = DataSpec(**keys | {"file": Path(keys["file"])})
    if not os.path.exists(spec.file):
        raise view.error("data.file", f"there is no file {shown(str(spec.file), 1000)}")
    return _read(view, spec)


@shared
def _read(view: View, spec: DataSpec) -> DataSet:
    from taylorfit.data.reader import read_data

    return read_data(spec)


@shared
def _written_target(view: View) -> Expression | None:
    node = view.find("target")
    if node is None and data_set(view) is None:
        raise view.error("target", "missing; give a function to fit, such as target: exp(x), or else data")
    return formula(view, node) if node else None


@shared
def variables(view: View) -> tuple[str, ...]:
    data, listing = data_set(view), view.entries("sampling", "variables")
    for name, node in listing.items():
        check_name(node, name, "variable")
    names = data.x_names if data else tuple(listing) or (_only_variable(view),)
    if len(names) > MAX_VARIABLES:
        key = "data.x" if data else "sampling.variables"
        raise view.error(key, f"there are {len(names)} variables; the limit is {MAX_VARIABLES}")
    return names


def _only_variable(view: View) -> str:
    target = _written_target(view)
    names = target.names if target else ()
    if len(names) > 1:
        raise _several_names(view, names, "list the variables under sampling.variables")
    return names[0] if names else "x"


def _several_names(view: View, names: tuple[str, ...], remedy: str) -> InputError:
    cause = f"has the free names {listed(names, 'and')}; give constants under parameters, or {remedy}"
    return view.error("target", cause + near_name(view, names))


@shared
def _target(view: View) -> Expression | None:
    target, names, data = _written_target(view), variables(view), data_set(view)
    if target is None:
        return None
    for node in walk(target) if data else ():
        if node.op in ("e", "pi") and node.op in names:
            cause = f"{node.op} is a constant here and also an input column; rename the column"
            raise view.error("target", cause)
    if data and len(names) == 1:
        if len(target.names) > 1:
            raise _several_names(view, target.names, "list the inputs under data.x")
        return substitute(target, dict.fromkeys(target.names, variable(names[0])))
    for name in target.names:
        if name not in names:
            cause = f"{shown(name)} is neither a parameter nor one of the variables, {listed(names, 'and')}"
            raise view.error("target", cause + near_name(view, [name], names))
    return target


@shared
def center(view: View) -> tuple[Expression, ...]:
    node, names = view.setting("center"), variables(view)
    if isinstance(node.value, str):
        return (constant(view, node),) * len(names)
    check_are_variables(node, names)
    return tuple(constant(view, given) if (given := node.at(name)) else number(0) for name in names)


def check_are_variables(node: Node, names: tuple[str, ...]) -> None:
    for name, child in node.entries.items():
        if name not in names:
            raise child.error(f"is not among the variables, {listed(names, 'and')}{suggestion(name, names)}")


# The `sampling` keys as a plan.


@shared
def source(view: View) -> Plan | DataSet:
    if data := data_set(view):
        return data
    return Plan(_distributions(view), _grid_size(view) or _size(view))


@shared
def _distributions(view: View) -> tuple[Distribution, ...]:
    return tuple(_distribution(view, name, middle) for name, middle in zip(variables(view), center(view), strict=True))


def _distribution(view: View, variable: str, middle: Expression) -> Distribution:
    nodes = _keys_of(view, variable)
    kind = nodes.pop("distribution") if "distribution" in nodes else view.setting("sampling", "distribution")
    name = plain(view.take(kind))
    takes = DISTRIBUTIONS[name].defaults
    given = {}
    for key, node in nodes.items():
        if key in takes:
            given[key] = constant(view, view.take(node))
        else:
            view.ignore(node, f"the {name} distribution does not take it; its keys are {listed(takes, 'and')}")
    try:
        return build_distribution(name, middle, given)
    except SettingError as error:
        if blamed := nodes.get(error.key):
            raise blamed.error(error.cause) from None
        home = f"variables.{variable}." if view.find("sampling", "variables", variable) else ""
        raise view.error(f"sampling.{home}{error.key}", error.cause) from None


def _keys_of(view: View, variable: str) -> dict[str, Node]:
    """A variable's own keys, and for the rest those that stand directly under `sampling`."""
    nodes = {}
    for key in DISTRIBUTION_KEYS:
        common, own = view.find("sampling", key), view.find("sampling", "variables", variable, key)
        if common and own:
            view.ignore(common, "has no effect, as each variable that takes it sets its own")
        if node := own or common:
            nodes[key] = node
    return nodes


@shared
def _size(view: View) -> int | None:
    node = view.setting("sampling", "n")
    return None if word(node) else count(view, node)


@shared
def _grid_size(view: View) -> int | None:
    """The n that `step` gives, where it applies."""
    step = view.find("sampling", "step")
    if step is None:
        return None
    grid, *others = _distributions(view)
    if others or type(grid) is not Grid:
        view.ignore(step, "only a grid in one variable takes it; give n")
        return None
    if view.find("sampling", "n"):
        raise step.error("a grid takes n or step, not both")
    try:
        size = grid.count_steps(constant(view, view.take(step)))
    except SettingError as error:
        raise step.error(error.cause) from None
    if size > MAX_POINTS:
        raise step.error(f"gives {size:.3g} points; the limit is {MAX_POINTS:,}")
    return size
