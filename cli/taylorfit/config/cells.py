"""Every combination of the swept keys as a checked cell: all that a run needs, with nothing left to parse."""

import math
import re
from collections.abc import Callable, Collection
from itertools import product
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from taylorfit.config.keys import MAX_DEGREE, MAX_TERMS, MAX_VARIABLES
from taylorfit.config.nodes import Node, listed, plain, shown, suggestion, word
from taylorfit.config.space import check_are_variables, data_set, source, space, variables, weight, with_own_centers
from taylorfit.config.view import (
    View,
    check_not_parameters,
    check_parameters,
    constant,
    count,
    near_name,
    parsed,
    real,
    shared,
)
from taylorfit.config.wanted import Wanted, about_extremum, wanted
from taylorfit.data.dataset import DataSet
from taylorfit.data.distributions import Plan
from taylorfit.engines.registry import DEFAULT_OPTIMIZERS, FULL_BATCH_RULES, OPTIMIZER_KEYS, Loss, Optimizer, solves
from taylorfit.errors import InputError, SettingError
from taylorfit.expression.tree import Expression
from taylorfit.polynomial.precision import CHOICES, MOST_SEARCHED_TERMS, Precision
from taylorfit.polynomial.terms import Terms

Built = TypeVar("Built")
Powers = tuple[int, ...]
Fixed = tuple[tuple[Powers, Expression | None], ...]

_COEFFICIENT = re.compile(r"[cd][0-9]{1,9}(_[0-9]{1,9})*")
_FIT_ONLY = ("epochs", "batch_size", "init", "basis")


class Cell(Struct, frozen=True):
    """One combination of the swept keys. Cells share the objects that they have in common."""

    coordinates: tuple[Any, ...]
    """This cell's value on each of the experiment's axes, as the tables show it: a number or text."""
    variables: tuple[str, ...]
    center: tuple[Expression, ...]
    target: Expression | None
    """In `variables`, with parameters bound and the center not yet subtracted. Optional for data."""
    source: Plan | DataSet
    noise: float
    """The labels' standard deviation: added to a drawn sample, known for data."""
    terms: Terms | None
    """None for `degree: auto`."""
    ridge: float
    loss: Loss
    optimizers: tuple[Optimizer, ...]
    seed: int
    repeats: int | None
    """None where the config has no `repeats`."""
    fixed: Fixed = ()
    """The powers of each held term, in sorted order, and its coefficient: a constant, or None for Taylor's."""
    weight: Expression | str | None = None
    """What multiplies each residual: "relative", or an expression like `target`."""
    minimum_norm: str | None = None
    wanted: Wanted = Wanted()
    precision: Precision | None = None
    accuracy: float | None = None
    """With it, `terms` are the most that `degree: auto` may take."""


class _Loaded(Struct, frozen=True):
    """What every kind of config has beside its cells."""

    name: str
    origin: str
    """Where the config came from, to begin an error message with."""
    config: dict[str, Any]
    """Plain YAML and JSON values that repeat the run from anywhere: what `config.yaml` holds."""
    axes: tuple[str, ...]
    """The swept keys, slowest first."""


class Experiment(_Loaded, frozen=True):
    cells: list[Cell]


class FreeCell(Struct, frozen=True):
    coordinates: tuple[Any, ...]
    objective: Expression
    start: dict[str, float]
    """Every variable of the objective, in the order written."""
    optimizers: tuple[Optimizer, ...]


class FreeDescent(_Loaded, frozen=True):
    """As an Experiment, for a `descent` config that minimises an expression instead of a fit's loss."""

    cells: list[FreeCell]


def expand(view: View, build: Callable[[View, tuple[Any, ...]], Built]) -> list[Built]:
    """Build each cell, the first axis slowest. An error names the cell that it arose in."""
    positions = product(*(range(len(axis.values)) for axis in view.axes))
    cells = []
    for position, coordinates in zip(positions, product(*(axis.coordinates for axis in view.axes)), strict=True):
        view.position = position
        try:
            cells.append(build(view, coordinates))
        except InputError as error:
            if not coordinates:
                raise
            pairs = zip(view.axes, coordinates, strict=True)
            place = ", ".join(f"{'.'.join(axis.path)}={value}" for axis, value in pairs)
            raise InputError(f"{error} (in the cell {shown(place, 300)})") from None
    return cells


def fit_cell(view: View, coordinates: tuple[Any, ...]) -> Cell:
    cell = Cell(
        coordinates,
        *space(view),
        source(view),
        _noise(view),
        terms(view),
        *_ridge_loss_optimizers(view),
        *_seed_and_repeats(view),
        fixed=_fixed(view),
        weight=weight(view),
        minimum_norm=_minimum_norm(view),
        wanted=_wanted(view),
        precision=_precision(view),
        accuracy=_accuracy(view),
    )
    _check(view, cell)
    if cell.wanted.extremum and isinstance(cell.source, DataSet) and cell.source.curves:
        data = with_own_centers(cell.source, lambda curve: about_extremum(view, curve, cell.target, cell.noise)[0])
        return replace(cell, source=data)
    if cell.wanted.extremum:
        center, moved = about_extremum(view, cell.source, cell.target, cell.noise)
        return replace(cell, center=center, source=moved)
    return cell


def free_cell(view: View, coordinates: tuple[Any, ...]) -> FreeCell:
    node = view.find("objective")
    if node is None:
        raise view.error("objective", "missing; give the expression to minimise, such as objective: x^2")
    check_parameters(view)
    check_not_parameters(view, view.entries("start"))
    objective = parsed(view, node)
    if not 0 < len(objective.names) <= MAX_VARIABLES:
        raise node.error(f"has {len(objective.names)} variables; it needs one, and the limit is {MAX_VARIABLES}")
    for optimizer in view.setting("optimizer").items:
        for key in _FIT_ONLY:
            if setting := optimizer.at(key):
                raise setting.error("is for a fit; an objective has no sample or basis, and begins at start")
    rules = optimizers(view, "gd", FULL_BATCH_RULES, "an objective")
    start = _start(view, objective)
    count(view, view.setting("seed"))  # accepted, though nothing here is random
    return FreeCell(coordinates, objective, start, rules)


def _start(view: View, objective: Expression) -> dict[str, float]:
    node = view.setting("start")
    if isinstance(node.value, str):
        return dict.fromkeys(objective.names, real(view, node))
    check_are_variables(node, objective.names)
    for name in objective.names:
        if not node.at(name):
            raise view.error("start", f"needs a value for the objective's variable {name}{near_name(view, [name])}")
    return {name: real(view, child) for name, child in node.entries.items()}


@shared
def _noise(view: View) -> float:
    noise = real(view, view.setting("noise"))
    for key in ("sigma", "covariance"):
        if noise and view.find("data", key):
            raise view.error("noise", f"does not go with data.{key}, which already gives the labels' errors")
    return noise


@shared
def _seed_and_repeats(view: View) -> tuple[int, int | None]:
    repeats = view.find("repeats")
    return count(view, view.setting("seed")), count(view, repeats) if repeats else None


# The model


@shared
def terms(view: View) -> Terms | None:
    degree, chosen = view.find("degree"), view.find("terms")
    size = len(variables(view))
    if degree and word(degree) and not _accuracy(view):
        if data_set(view) is None or size > 1 or chosen:
            raise degree.error("auto needs a data file with one input, and no terms; or a target and an accuracy")
        return None
    orders = _listed_orders(view, chosen, degree) if chosen and not word(chosen) else _orders(view, chosen, degree)
    if not orders:
        raise view.error("terms", "no term is left at this degree")
    is_complete = len(orders) > orders[-1]
    result = Terms.up_to(orders[-1], size) if is_complete else Terms(size, orders)
    if result.count > MAX_TERMS:
        cause = f"{size} variables at degree {result.degree} make {result.count:,} terms; the limit is {MAX_TERMS:,}"
        raise view.error("degree" if degree else "terms", cause)
    return result


def _orders(view: View, parity: Node | None, degree: Node | None) -> tuple[int, ...]:
    if degree is None:
        raise view.error("degree", "missing; give the polynomial's degree, such as degree: 2")
    name = plain(parity) if parity else "all"
    first, stride = {"all": (0, 1), "even": (0, 2), "odd": (1, 2)}[name]
    if not word(degree):
        return tuple(range(first, count(view, degree) + 1, stride))
    size, most = len(variables(view)), MOST_SEARCHED_TERMS if _precision(view) else MAX_TERMS
    orders = tuple(range(first, MAX_DEGREE + 1, stride))
    return tuple(order for place, order in enumerate(orders, 1) if Terms(size, orders[:place]).count <= most)


def _listed_orders(view: View, chosen: Node, degree: Node | None) -> tuple[int, ...]:
    orders = sorted(count(view, item) for item in chosen.items)
    if len(set(orders)) < len(orders):
        raise chosen.error("a power is listed twice")
    top = count(view, degree) if degree and not word(degree) else orders[-1]
    if top < orders[-1] and all(axis.path != ("degree",) for axis in view.axes):
        raise chosen.error(f"lists the power {orders[-1]}, but degree is {top}")
    return tuple(order for order in orders if order <= top)


def named_coefficient(view: View, node: Node, name: str, is_fitted: bool = True) -> tuple[Powers, int] | None:
    """The powers of a name such as c2 or d1_1, and how many times the coefficient it is. None for any other name."""
    if not _COEFFICIENT.fullmatch(name):
        return None
    powers = tuple(map(int, name[1:].split("_")))
    names, fitted = variables(view), terms(view) if is_fitted else None
    if len(powers) != len(names):
        example = name[0] + "_".join(map(str, (*powers, *[0] * len(names))[: len(names)]))
        raise node.error(f"{name} needs one power for each variable ({listed(names, 'and')}), as in {example}")
    order, degree = sum(powers), fitted.degree if fitted else MAX_DEGREE
    if order > degree:
        raise node.error(f"{name} is of degree {order}, but the highest is {degree}")
    if fitted and order not in fitted.orders:
        raise node.error(f"{name} is of degree {order}, which is not among the terms")
    return powers, math.prod(map(math.factorial, powers)) if name[0] == "d" else 1


@shared
def _fixed(view: View) -> Fixed:
    names: dict[Powers, str] = {}
    values: dict[Powers, Expression | None] = {}
    for name, node in view.entries("fixed").items():
        if node.value is None:
            continue
        named = named_coefficient(view, node, name)
        if named is None:
            raise node.error("names no coefficient; write c0, c1, ... for coefficients or d0, d1, ... for derivatives")
        powers, multiple = named
        if names.setdefault(powers, name) != name:
            raise node.error(f"{name} and {names[powers]} are the same term; fix it once")
        if word(node) and not view.find("target"):
            raise node.error("taylor needs a target to expand; give one, or a number here")
        values[powers] = None if word(node) else constant(view, node) / multiple
    if (fitted := terms(view)) and len(values) == fitted.count:
        raise view.error("fixed", "holds every term, which leaves nothing to fit; raise the degree or free a term")
    return tuple((powers, values[powers]) for powers in sorted(values))


@shared
def _wanted(view: View) -> Wanted:
    return wanted(view, lambda node, name: named_coefficient(view, node, name, is_fitted=False))


@shared
def _minimum_norm(view: View) -> str | None:
    return word(view.setting("minimum_norm"))


@shared
def _precision(view: View) -> Precision | None:
    if (node := view.find("precision")) is None:
        return None
    if (precision := Precision.named(node.value)) is None:
        raise node.error(f"must be {CHOICES}, not '{shown(node.value)}'")
    return precision


@shared
def _accuracy(view: View) -> float | None:
    node, degree = view.find("accuracy"), view.find("degree")
    if node is None:
        return None
    if not (degree and word(degree)):
        view.ignore(node, "only degree: auto takes it")
        return None
    if not view.find("target"):
        raise node.error("needs a target to measure the error against")
    if view.find("repeats"):
        raise node.error("does not go with repeats, as each sample would need its own degree; sweep seed instead")
    return real(view, view.take(node))


# The loss and the optimizers


@shared
def _ridge_loss_optimizers(view: View) -> tuple[float, Loss, tuple[Optimizer, ...]]:
    ridge, loss = real(view, view.setting("ridge")), _loss(view)
    if ridge and loss.name == "max":
        raise view.error("ridge", "does not go with loss: max")
    return ridge, loss, _fit_optimizers(view, loss.name)


@shared
def _loss(view: View) -> Loss:
    node, delta = view.setting("loss"), view.find("huber_delta")
    name = word(node)
    if delta and name == "huber":
        return Loss("huber", real(view, view.take(delta)))
    if delta:
        view.ignore(delta, "only loss: huber takes it")
    if name:
        return Loss(name)
    if clash := view.find("parameters", "r"):
        raise clash.error("r is the residual in the loss, so a parameter needs another name")
    expression = parsed(view, node)
    if expression.names != ("r",):
        others = [name for name in expression.names if name != "r"]
        advice = suggestion(node.value, node.rule.words) or near_name(view, others)
        forms = listed([*node.rule.words, "an expression whose one free name is the residual r"])
        raise node.error(f"must be {forms}, not '{shown(node.value)}'{advice}")
    return Loss("expression", expression=expression)


@shared
def _fit_optimizers(view: View, loss: str) -> tuple[Optimizer, ...]:
    able = [name for name in OPTIMIZER_KEYS if solves(name, loss)]
    goal = "this loss" if loss == "expression" else f"the {loss} loss"
    return optimizers(view, DEFAULT_OPTIMIZERS[loss], able, goal)


def optimizers(view: View, default: str, able: Collection[str], goal: str) -> tuple[Optimizer, ...]:
    """The cell's optimizers, each of which must be one of those `able` to minimise the `goal`."""
    found: dict[str, Optimizer] = {}
    for item, node in enumerate(view.setting("optimizer").items):
        optimizer = _optimizer(view, node, item, default)
        if optimizer.name not in able:
            raise node.error(f"{optimizer.name} cannot minimise {goal}; use {listed(able)}")
        if found.setdefault(optimizer.label, optimizer) is not optimizer:
            raise node.error(f"two optimizers are called {shown(optimizer.label)}; give each its own label")
    return tuple(found.values())


def _optimizer(view: View, node: Node, item: int, default: str) -> Optimizer:
    nodes = {key: child for key, child in node.entries.items() if child.value is not None}
    name = plain(nodes.pop("name")) if "name" in nodes else default
    label = _label(nodes.pop("label")) if "label" in nodes else name
    settings = {}
    for key, child in nodes.items():
        if key in OPTIMIZER_KEYS[name]:
            settings[key] = _setting(view, view.take(child, item))
        else:
            takers = [other for other, keys in OPTIMIZER_KEYS.items() if key in keys]
            view.ignore(child, f"{name} does not take it; it is for {listed(takers)}", item)
    if "steps" in settings and "epochs" in settings:
        raise nodes["epochs"].error("give steps or epochs, not both")
    optimizer = Optimizer(name, label, **settings)
    if optimizer.estimator is not None or optimizer.options:
        _check_estimator(optimizer, nodes)
    return optimizer


def _check_estimator(optimizer: Optimizer, nodes: dict[str, Node]) -> None:
    from taylorfit.engines.estimators import check_estimator

    try:
        check_estimator(optimizer.estimator, dict(optimizer.options))
    except SettingError as error:
        raise (nodes.get(error.key) or nodes["estimator"]).error(shown(error.cause, 600)) from None


def _label(node: Node) -> str:
    if not node.value.strip() or not node.value.isprintable() or len(node.value) > 100:
        raise node.error("must be one line of up to 100 characters")
    return node.value


def _setting(view: View, node: Node) -> Any:
    if isinstance(node.value, dict):
        options = sorted(plain(node).items())
        return tuple((key, tuple(value) if isinstance(value, list) else value) for key, value in options)
    if isinstance(node.value, list):
        return tuple(real(view, item) for item in node.value)
    if node.rule.is_numeric:
        return count(view, node) if node.rule.kind == "count" else real(view, node)
    return plain(node)


# What no key can tell by itself


def _check(view: View, cell: Cell) -> None:
    size = cell.terms.count - len(cell.fixed) if cell.terms and not cell.accuracy else 0
    if cell.precision and cell.repeats:
        raise view.error("precision", "does not go with repeats, whose mean is no such number; sweep seed instead")
    if cell.precision and size > MOST_SEARCHED_TERMS:
        raise view.error("precision", f"the search takes up to {MOST_SEARCHED_TERMS} terms, not {size:,}")
    if not isinstance(cell.source, Plan):
        _check_correlated(view, cell, cell.source)
        _check_enough(view, cell, "data", len(cell.source.y), size)
    elif cell.source.n is None:
        _check_infinite(view, cell, cell.source)
    else:
        _check_enough(view, cell, "sampling.n", cell.source.n, size)
    for optimizer in cell.optimizers:
        if isinstance(optimizer.init, tuple) and len(optimizer.init) != size:
            there = f"there are {_free_terms(cell, size)}" if size else "degree: auto leaves the number of terms open"
            raise view.error("optimizer.init", f"lists {len(optimizer.init)} coefficients, but {there}")


def _free_terms(cell: Cell, size: int) -> str:
    return f"{size} free terms" if cell.fixed else f"{size} terms"


def _check_enough(view: View, cell: Cell, key: str, points: int, size: int) -> None:
    is_squared = cell.loss.name == "squared"
    if points >= size or is_squared and (cell.minimum_norm or cell.ridge):
        return
    if key == "sampling.n" and view.find("sampling", "step"):
        key = "sampling.step"
    cause = f"{_free_terms(cell, size)} need at least {size} distinct points, but the sample has only {points}"
    remedy = "set minimum_norm or a positive ridge" + ("" if is_squared else " with the squared loss")
    raise view.error(key, f"{cause}; lower the degree or add points, or {remedy}")


def _check_correlated(view: View, cell: Cell, data: DataSet) -> None:
    has_matrix = data.covariance is not None
    if cell.loss.name != "squared" and (has_matrix or data.systematic):
        raise view.error("data.covariance" if has_matrix else "data.systematic", "goes only with the squared loss")
    if has_matrix and cell.terms is None:
        raise view.error("data.covariance", "does not go with degree: auto; give a degree")


def _check_infinite(view: View, cell: Cell, plan: Plan) -> None:
    if cell.ridge:
        raise view.error("ridge", "needs a finite n, as its penalty is divided by n")
    if cell.noise and cell.loss.name != "squared":
        raise view.error("noise", "with n: inf it needs the squared loss, whose optimum noise does not move; give an n")
    if cell.loss.name == "max" and not (len(plan.distributions) == 1 and plan.distributions[0].is_bounded):
        raise view.error("loss", "max with n: inf needs one variable on a bounded interval; give low and high, or an n")
    for optimizer in cell.optimizers:
        for key in ("batch_size", "epochs", "estimator"):
            if getattr(optimizer, key):
                raise view.error(f"optimizer.{key}", "needs a sample, so n must be finite")
