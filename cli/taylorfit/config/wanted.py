"""What a config wants to learn of the curve: `level`, `derive`, and a `center` at its minimum or maximum."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from msgspec import Struct

from taylorfit.config.nodes import Node, plain, shown, word
from taylorfit.config.space import data_set, variables
from taylorfit.config.view import View, near_name, parsed, real
from taylorfit.data.dataset import DataSet
from taylorfit.data.distributions import Plan, build_distribution
from taylorfit.expression.parser import parse
from taylorfit.expression.target import Target
from taylorfit.expression.tree import Expression, number, substitute, variable
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.terms import Monomial, Terms

LEVEL = 0.95
_CLEARLY = 0.999


class Wanted(Struct, frozen=True):
    level: float = LEVEL
    derived: tuple[tuple[str, Expression], ...] = ()
    """Each name, with its formula in the names of `coefficients` and of `centers`."""
    coefficients: tuple[tuple[str, Monomial, int], ...] = ()
    """Each name, its powers, and how many times the coefficient it is."""
    centers: tuple[str, ...] = ()
    extremum: str | None = None
    """`min` or `max`, where the center is at it."""
    parity: int | None = None
    """For `terms: even` 0, and for `terms: odd` 1."""


def wanted(view: View, coefficient: Callable[[Node, str], tuple[Monomial, int] | None]) -> Wanted:
    """`coefficient` reads a name such as c2."""
    names, extremum, chosen = variables(view), word(view.setting("center")), view.find("terms")
    parity = {"even": 0, "odd": 1}.get(word(chosen) or "") if chosen else None
    if (level := view.find("level")) and data_set(view) is None:
        raise level.error("is for the intervals of a data file; a target's coefficients are exact")
    if extremum and not view.find("target") and (view.entries("fixed") or parity is not None):
        raise view.error(
            "center", f"{extremum} is not known exactly, so it does not go with fixed or odd or even terms"
        )

    centers = ("center",) if len(names) == 1 else tuple(f"center_{name}" for name in names)
    formulas = {name: variable(name) for name in centers if extremum}
    used = {}
    for label, node in view.entries("derive").items():
        if node.value is None:
            continue
        if label in centers or not label.strip() or not label.isprintable():
            raise node.error("needs a name of its own, on one line")
        formula = parsed(view, node)
        for name in parse(node.value).names:
            if view.find("parameters", name) and (name in centers or coefficient(node, name)):
                raise node.error(f"{name} is the curve's own here, so the parameter {name} needs another name")
        earlier = {}
        for name in (name for name in formula.names if name not in centers):
            if named := coefficient(node, name):
                used[name] = named
            elif name in formulas:
                earlier[name] = formulas[name]
            else:
                kinds = f"a coefficient such as c1 or d2, a parameter, an earlier quantity or {centers[0]}"
                raise node.error(f"{shown(name)} is not {kinds}{near_name(view, [name], [*centers, *formulas])}")
        formulas[label] = substitute(formula, earlier)
    coefficients = tuple((name, *named) for name, named in used.items())
    return Wanted(
        real(view, level) if level else LEVEL, tuple(formulas.items()), coefficients, centers, extremum, parity
    )


def about_extremum(
    view: View, source: Plan | DataSet, target: Expression | None, noise: float
) -> tuple[tuple[Expression, ...], Plan | DataSet]:
    """The center, and the same points as offsets from it. A target's extremum is taken before the data's."""
    from taylorfit.analysis.extrema import SIGNS, hollows, settled

    names, kind = variables(view), plain(view.setting("center"))
    if isinstance(source, Plan):
        box = np.array([each.central_range for each in source.distributions]).T
    else:
        box = np.array([source.x.min(axis=1), source.x.max(axis=1)])
    if target is not None:
        exact = Target(target, names, (number(0),) * len(names))
        starts = hollows(lambda points: exact.floats(points)[0], box, SIGNS[kind])
        found: Iterator[Floats | None] = (settled(partial(_quadratic, exact), at, box, SIGNS[kind]) for at in starts)
        decimals = np.full(len(names), 15)
    else:
        assert isinstance(source, DataSet)
        found = _estimated_extrema(view, source, noise, box, SIGNS[kind])
        decimals = np.full(len(names), 6)  # `derived` has the rest
    if (at := next((at for at in found if at is not None), None)) is None:
        sides = ", ".join(f"{name} = {low:.10g} to {high:.10g}" for name, (low, high) in zip(names, box.T, strict=True))
        raise view.error("center", f"the curve has no smooth {kind}imum inside its range, {sides}; give a number")
    decimals -= np.ceil(np.log10(box[1] - box[0])).astype(int)
    center = tuple(
        parse(repr(round(value, places) + 0.0)) for value, places in zip(at.tolist(), decimals.tolist(), strict=True)
    )
    if isinstance(source, DataSet):
        return center, source
    pairs = zip(source.distributions, center, strict=True)
    return center, Plan(tuple(build_distribution(each.name, own, each.exact) for each, own in pairs), source.n)


def _quadratic(target: Target, at: Floats) -> Floats:
    if not np.isfinite(at).all():
        return np.full((1, Terms.up_to(2, at.shape[1]).count), np.nan)
    moved = Target(target.written, target.names, tuple(map(number, at[0].tolist())))
    return moved.taylor_at(Terms.up_to(2, at.shape[1]).powers, 128).astype(float)[None]


def _estimated_extrema(view: View, data: DataSet, noise: float, box: Floats, sign: int) -> Iterator[Floats]:
    """Each is seen on the whole range, and then found from the window about that place. One that is not the most
    extreme point must clearly bend, or it may be a ripple of the noise.
    """
    from taylorfit.analysis.estimate import MOST_VARIABLES, Known
    from taylorfit.analysis.extrema import hollows, settled
    from taylorfit.analysis.tables import table_estimate

    if box.shape[1] > MOST_VARIABLES:
        raise view.error("center", f"the extremum of data is found in up to {MOST_VARIABLES} variables")
    middle, squares = box.mean(axis=0), 2 * np.eye(box.shape[1], dtype=np.intp)
    whole = table_estimate(data, tuple(middle.tolist()), noise, Known()).whole
    for rank, start in enumerate(middle + hollows(whole.pieced_values, box - middle, sign)):
        near = table_estimate(data, tuple(start.tolist()), noise, Known()).near
        at = settled(near.quadratic, np.zeros(len(start)), near.box[0].clip(*(box - start)), sign)
        if at is not None and (not rank or (sign * np.array(near.coefficients(squares, _CLEARLY)) > 0).all()):
            yield start + at
