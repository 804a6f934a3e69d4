"""A cell's variables, the expressions in them, and where its points come from: a distribution or a data file."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from taylorfit.config.keys import DISTRIBUTION_KEYS, MAX_POINTS, MAX_VARIABLES
from taylorfit.config.nodes import InMemory, Node, is_decimal, listed, plain, shown, suggestion, word
from taylorfit.config.view import (
    View,
    check_name,
    check_not_parameters,
    check_parameters,
    constant,
    count,
    near_name,
    parsed,
    real,
    shared,
)
from taylorfit.data.dataset import LABEL, STDIN, Column, DataSet, DataSpec, matches
from taylorfit.data.distributions import DISTRIBUTIONS, Distribution, Grid, Plan, build_distribution
from taylorfit.data.times import typed_position
from taylorfit.errors import InputError, SettingError
from taylorfit.expression.tree import Expression, number, substitute, variable, walk


@shared
def space(view: View) -> tuple[tuple[str, ...], tuple[Expression, ...], Expression | None]:
    """The variables, the center and the target."""
    check_parameters(view)
    check_not_parameters(view, variables(view))
    return variables(view), center(view), _target(view)


@shared
def source(view: View) -> Plan | DataSet:
    if data := data_set(view):
        return data if data.y_name else _labelled(view, data)
    return Plan(_distributions(view), _grid_size(view) or _size(view))


# The variables, and the expressions in them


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
        raise _several_names(view, "target", names, "list the variables under sampling.variables")
    return names[0] if names else "x"


@shared
def center(view: View) -> tuple[Expression, ...]:
    node, names = view.setting("center"), variables(view)
    if word(node):
        return (number(0),) * len(names)  # until the cell has what it takes to find the extremum
    if isinstance(node.value, str):
        return tuple(_position(view, node, name) for name in names)
    if isinstance(node.value, list):
        if len(node.value) != len(names):
            advice = "; to try several values, put the key under sweep" * (len(names) == 1)
            raise node.error(f"needs one number for each of {listed(names, 'and')}, not {len(node.value)}{advice}")
        return tuple(_position(view, given, name) for given, name in zip(node.value, names, strict=True))
    check_are_variables(node, names)
    return tuple(_position(view, given, name) if (given := node.at(name)) else number(0) for name in names)


def with_own_centers(data: DataSet, find: Callable[[DataSet], tuple[Expression, ...]]) -> DataSet:
    """A curve that has none fails alone."""
    curves = []
    for curve in data.curves:
        try:
            curves.append(replace(curve, center=find(curve)) if len(curve.y) else curve)
        except InputError as error:
            curves.append(replace(curve, failure=str(error)))
    return replace(data, curves=tuple(curves))


def _position(view: View, node: Node, name: str) -> Expression:
    """A constant, or for an input of dates or times one of those."""
    data = data_set(view)
    try:
        position = typed_position(node.value, data.clocks.get(name)) if data else None
    except InputError as error:
        raise node.error(str(error)) from None
    return constant(view, node) if position is None else number(position)


@shared
def _written_target(view: View) -> Expression | None:
    node = view.find("target")
    if node is None and data_set(view) is None:
        raise view.error("target", "missing; give a function to fit, such as target: exp(x), or else data")
    return parsed(view, node) if node else None


@shared
def _target(view: View) -> Expression | None:
    target = _written_target(view)
    return target and _in_variables(view, view.setting("target"), target)


@shared
def weight(view: View) -> Expression | str | None:
    node = view.find("weight")
    if node is None:
        return None
    if word(node):
        return word(node)
    expression, data = parsed(view, node), data_set(view)
    if not expression.names and not real(view, node):
        raise node.error("is 0, which leaves nothing to fit")
    for name in (name for name in expression.names if name not in variables(view)):
        # With one input any name would stand for it, and these are surely meant otherwise.
        if advice := suggestion(name, node.rule.words):
            raise node.error(f"{shown(name)} is neither a parameter nor a variable{advice}")
        if data and len(data.x_names) == 1 and _is_other_column(name, data):
            advice = "for 1/|label| write weight: relative, and for a column of errors use data.sigma"
            raise node.error(f"{shown(name)} is a column but no input; {advice}")
    return _in_variables(view, node, expression)


def _is_other_column(name: str, data: DataSet) -> bool:
    found = matches(name, data.header)
    return data.places[0] not in found if found else name == "y"


def _in_variables(view: View, node: Node, expression: Expression) -> Expression:
    """Check that every name is a variable. For a file with one input, any one name stands for it."""
    names, data = variables(view), data_set(view)
    if data:
        _check_constants(node, expression, names)
    if data and len(names) == 1:
        if len(expression.names) > 1:
            raise _several_names(view, node.key, expression.names, "list the inputs under data.x")
        return substitute(expression, dict.fromkeys(expression.names, variable(names[0])))
    for name in expression.names:
        if name not in names:
            cause = f"{shown(name)} is neither a parameter nor one of the variables, {listed(names, 'and')}"
            raise node.error(cause + near_name(view, [name], names))
    return expression


def _several_names(view: View, key: str, names: tuple[str, ...], remedy: str) -> InputError:
    cause = f"has the free names {listed(names, 'and')}; give constants under parameters, or {remedy}"
    return view.error(key, cause + near_name(view, names))


def _check_constants(node: Node, expression: Expression, columns: tuple[str, ...]) -> None:
    for part in walk(expression):
        if part.op in ("e", "pi") and part.op in columns:
            raise node.error(f"{part.op} is a constant here and also a column; rename the column")


def check_are_variables(node: Node, names: tuple[str, ...]) -> None:
    for name, child in node.entries.items():
        if name not in names:
            raise child.error(f"is not among the variables, {listed(names, 'and')}{suggestion(name, names)}")


# The `data` keys


@shared
def data_set(view: View) -> DataSet | None:
    node = view.find("data")
    if node is None:
        return None
    for key in ("sampling", "repeats"):
        if view.find(key):
            raise view.error(key, "does not go with data, as the file's rows are the one sample")
    keys = {key: value for key, value in plain(node).items() if key not in ("covariance", "systematic")}
    if "file" not in keys:
        raise node.error("needs a file")
    keys = {key: tuple(value) if isinstance(value, list) else value for key, value in keys.items()}
    if not isinstance(keys.get("x", ()), tuple):
        keys["x"] = (keys["x"],)
    if (table := node.at("table")) and not word(table):
        keys["table"] = count(view, table)
    path = Path(keys.pop("file"))
    spec = DataSpec(STDIN if path.name == "-" else path, **keys)
    covariance, systematic = node.at("covariance"), node.at("systematic")
    spec = replace(
        spec, parameters=_parameters(view, spec), has_target=_has_target(view), has_covariance=bool(covariance)
    )
    if covariance and node.at("sigma"):
        raise covariance.error("does not go with data.sigma, as the matrix holds the variances too")
    for file in (each for each in (node.at("file"), covariance) if each and not isinstance(each.value, InMemory)):
        if Path(file.value).name != "-" and Path(file.value) != STDIN and not os.path.exists(file.value):
            raise file.error(f"there is no file {shown(file.value, 1000)}")
    errors, columns = _systematic(view, systematic, _read(view, spec)) if systematic else ((), ())
    return _with_errors(view, replace(spec, extra=columns), covariance.value if covariance else None, errors)


def _has_target(view: View) -> bool:
    """Without reading the key, so that a sweep of targets reads the file once."""
    return bool(view.root.at("target")) or any(axis.path == ("target",) for axis in view.axes)


def _parameters(view: View, spec: DataSpec) -> tuple[tuple[str, Expression], ...]:
    words = dict.fromkeys(re.findall(r"[^\W\d]\w*", " ".join(spec.given)))
    view.names_used.update(words)
    return tuple((name, constant(view, node)) for name in words if (node := view.find("parameters", name)))


@shared
def _labelled(view: View, data: DataSet) -> DataSet:
    """Inputs alone, with the target's values for labels."""
    from taylorfit.data.selection import with_labels

    if real(view, view.setting("noise")):
        raise view.error("noise", "is the known error of a table's labels, and this table has inputs alone")
    target = _target(view)
    assert target is not None
    try:
        return with_labels(data, target)
    except InputError as error:
        raise view.error("target", str(error)) from None


@shared
def _read(view: View, spec: DataSpec) -> DataSet:
    from taylorfit.data.reader import from_columns, read_data, reading

    if isinstance(file := view.setting("data", "file").value, InMemory):
        with reading("data"):
            return from_columns(file.content, spec)
    return read_data(replace(spec, content=_piped(view, spec.file)))


@shared
def _piped(view: View, path: Path | None) -> bytes | None:
    from taylorfit.data.reader import piped, reading

    assert path is not None
    with reading(path):
        return piped(path)


@shared
def _with_errors(view: View, spec: DataSpec, covariance: str | None, systematic: tuple[Expression, ...]) -> DataSet:
    if systematic:
        data = _with_errors(view, spec, covariance, ())
        curves = tuple(replace(curve, systematic=systematic) for curve in data.curves)
        return replace(data, systematic=systematic, curves=curves)
    if covariance is None:
        return _read(view, spec)
    from taylorfit.data.covariance import with_covariance

    matrix = covariance.content if isinstance(covariance, InMemory) else Path(covariance)
    return with_covariance(_read(view, spec), matrix, spec)


def _systematic(view: View, node: Node, data: DataSet) -> tuple[tuple[Expression, ...], tuple[Column, ...]]:
    """The shared errors with the label renamed, and the other columns that they use."""
    errors, columns = [], {}
    for item in node.items:
        error = _in_columns(view, item, data)
        for name in error.names:
            place = _column_place(view, item, name, data)
            if place is None or place == data.places[len(data.x_names)]:
                error = substitute(error, {name: variable(LABEL)})
            else:
                columns[name] = Column(place, name)
        errors.append(error)
    return tuple(errors), tuple(columns.values())


def _in_columns(view: View, node: Node, data: DataSet) -> Expression:
    """A column's whole name, which need not read as an expression, or else an expression in columns."""
    text = node.value.strip()
    check_not_parameters(view, [name for name in re.findall(r"\w+", text) if name in data.header])
    if not is_decimal(text) and matches(text, data.header) and not view.find("parameters", text):
        return variable(text)
    expression = parsed(view, node)
    _check_constants(node, expression, data.header)
    return expression if expression.names else constant(view, node)


def _column_place(view: View, node: Node, name: str, data: DataSet) -> int | None:
    """The column of that name; failing that, y is the label and x the only input. None is a label of no one column."""
    found = matches(name, data.header)
    if len(found) > 1:
        raise node.error(f"columns {found[0] + 1} and {found[1] + 1} are both named {shown(name)}")
    if found:
        return found[0]
    inputs = len(data.x_names)
    known = dict(zip(data.x_names, data.places, strict=False)) | ({"x": data.places[0]} if inputs == 1 else {})
    known = {"y": data.places[inputs]} | {key: place for key, place in known.items() if place is not None}
    if name not in known:
        names = [*filter(None, data.header)] or [*known]
        cause = f"{shown(name)} is neither a parameter nor one of the columns, {listed(names, 'and')}"
        raise node.error(cause + near_name(view, [name], names))
    return known[name]


# The `sampling` keys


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
