"""Taylor coefficients alone, and the Padé approximant that they give."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from flint import arb, arb_mat, arb_poly, ctx, fmpq_poly

from taylorfit.config.keys import MAX_TERMS, MAX_VARIABLES
from taylorfit.config.nodes import listed, shown
from taylorfit.errors import InputError, SettingError
from taylorfit.expression.blackbox import BlackBox
from taylorfit.expression.parser import parse
from taylorfit.expression.precise import constant_float
from taylorfit.expression.series import taylor
from taylorfit.expression.target import Target
from taylorfit.expression.tree import Expression, number
from taylorfit.polynomial.balls import Floats, computing
from taylorfit.polynomial.terms import Terms
from taylorfit.study.evaluate import missing_derivative
from taylorfit.study.facts import term_names
from taylorfit.study.result import Result, Table

MOST_ORDER = 1000
MOST_PADE_DEGREE = 50

Center = str | float | Mapping[str, str | float]


def series_result(text: str, order: int | None, center: Center = 0, degrees: str | None = None) -> Result:
    """`degrees`, as M/N, asks for a Padé approximant too. The order is then M + N unless it is given."""
    expression = parse(text)
    target = _target_about(expression, expression.names or ("x",), center)
    tables = {}
    if degrees is not None:
        top, bottom = _pade_degrees(degrees)
        tables["pade"] = _pade_table(target, top, bottom)
        order = top + bottom if order is None else order
    terms = _terms(order, len(target.names))
    with computing(), ctx.workprec(96):
        series = taylor(target.expression, target.names, terms.powers)
        derivatives = [
            None if value is None else value * factor for value, factor in zip(series, terms.factorials, strict=True)
        ]
    columns = _term_columns(terms, target)
    notes = [missing_derivative(target, sum(terms.powers[series.index(None)]))] if None in series else []
    for name, values in (("taylor", series), ("derivative", derivatives)):
        columns[name] = _in_float64(values)
        outside = np.isnan(columns[name]) & np.array([value is not None for value in values])
        if outside.any():
            notes.append(
                f"`{name}` is empty where it lies outside float64's range, first at {columns['term'][outside][0]}."
            )
    config = _config(text, order, center) | ({"pade": degrees} if tables else {})
    tables = {"coefficients": Table(columns)} | tables
    return Result("series", "series", config, tables, notes, _facts(target, " ".join(text.split())))


def black_box_series(
    make: Callable[[tuple[str, ...]], BlackBox],
    names: Sequence[str],
    order: int | None,
    center: Center,
    budget: int | None,
    level: float = 0.95,
) -> Result:
    """Estimates with their intervals. `make` gives the black box for the variables in their final order."""
    from taylorfit.analysis.probe import least_budget, local_series

    target = _target_about(number(0), tuple(names), center)
    terms, box, count = _terms(order, len(names)), make(target.names), len(names)
    least = least_budget(count)
    if budget is not None and not (isinstance(budget, int | np.integer) and budget >= least):
        raise SettingError("budget", f"must be a whole number of calls, at least {least}, not {budget}")
    if not 0 < level < 1:
        raise SettingError("level", f"must lie between 0 and 1, not {level}")
    found = local_series(box, target.origin, terms, budget, level)
    notes = [*_on_failures(box, target, found.noise), *box.notes]
    columns = _term_columns(terms, target) | {"taylor": np.full(terms.count, np.nan)}
    columns |= zip(("estimate", "ci_low", "ci_high"), found.coefficients, strict=True)
    columns["derivative"] = columns["estimate"] * np.array([float(arb(factor)) for factor in terms.factorials])
    missing = columns["term"][np.isnan(columns["estimate"])]
    within = f" within a budget of {budget:,}" if budget else ""
    notes += [f"The values of {box.label} show no coefficient of {own}{within}, so it is empty." for own in missing[:1]]
    window = found.window + target.origin[:, None]
    sides = (f"{name} from {low:.9g} to {high:.9g}" for name, (low, high) in zip(target.names, window, strict=True))
    method = (
        f"From {box.calls:,} calls, with {listed(sides, 'and')}. The noise in a value is about {found.noise:.2g}, "
        f"and the intervals are at the level {level:g}."
    )
    facts = {"calls": box.calls, "noise": found.noise, "window": window.tolist(), "method": method}
    config, tables = _config(box.label, order, center), {"coefficients": Table(columns)}
    return Result("series", "series", config, tables, notes, _facts(target, box.label) | facts)


def _on_failures(box: BlackBox, target: Target, noise: float) -> list[str]:
    """Failures may mark the edge of a domain. They are an error if they leave too few values, or have no place."""
    center = tuple(target.origin.tolist())
    if np.isnan(noise):
        if box.failures:
            raise box.failures.get(center) or next(iter(box.failures.values()))
        where = "near" if np.isfinite(box.known[center]) else "at"
        raise InputError(f"{box.label} has no finite real value {where} the center, {box.place(center)}")
    if not box.failures:
        return []
    box.check_still_works()
    first = str(next(iter(box.failures.values()))).removeprefix("target: ")
    return [f"{len(box.failures):,} of the {box.calls:,} calls failed, and were left out. The first: {first}"]


def _term_columns(terms: Terms, target: Target) -> dict[str, np.ndarray]:
    return {
        "term": np.array(term_names(terms, target.names, target.center), dtype=object),
        "order": terms.table.sum(axis=1).astype(float),
    }


def _config(expression: str, order: int | None, center: Center) -> dict[str, Any]:
    return {"expression": expression, "order": order, "center": dict(center) if isinstance(center, Mapping) else center}


def _facts(target: Target, subject: str) -> dict[str, Any]:
    places = [constant_float(value) for value in target.center]
    return {"axes": [], "variables": list(target.names), "center": places, "subject": subject}


def _pade_degrees(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if found is None:
        raise SettingError("pade", f"must be two degrees, such as 2/2, not '{shown(text)}'")
    top, bottom = map(int, found.groups())
    if max(top, bottom) > MOST_PADE_DEGREE:
        raise SettingError("pade", f"the limit is {MOST_PADE_DEGREE} for each degree, not {top}/{bottom}")
    return top, bottom


def _pade_table(target: Target, top: int, bottom: int) -> Table:
    """The poles are in the user's coordinate, the nearest to the center first. They belong to no order."""
    if len(target.names) > 1:
        raise SettingError("pade", f"needs one variable, but the expression has {listed(target.names, 'and')}")
    # The condition number grows by a few bits for each order, and elimination on balls loses as much again.
    bits = 512 + 64 * (top + bottom)
    with computing(), ctx.workprec(bits):
        series = target.taylor_at(Terms.up_to(top + bottom).powers, bits).tolist()
        if absent := [order for order, value in enumerate(series) if not value.is_finite()]:
            raise SettingError("pade", missing_derivative(target, absent[0]).split(", so")[0])
        found = _pade(series, top, bottom)
        if found is None:
            cause = f"no ratio of degrees {top}/{bottom} agrees with {target.quoted} through order {top + bottom}"
            raise SettingError("pade", f"{cause}; raise or lower one of them by 1")
        places = np.array(_poles(found[1]), dtype=complex) + constant_float(target.center[0])
    size = max(top, bottom) + 1
    columns = {"order": np.arange(size, dtype=float)}
    for name, values in zip(("numerator", "denominator"), found, strict=True):
        columns[name] = np.pad(_in_float64(values), (0, size - len(values)))
        if np.isnan(columns[name]).any():
            raise SettingError("pade", f"the {name} lies outside float64's range; rescale the variable")
    for name, part in (("pole_real", places.real), ("pole_imag", places.imag)):
        columns[name] = np.pad(part, (0, size - len(part)), constant_values=np.nan)
    return Table(columns)


def _in_float64(values: Sequence[arb | None]) -> Floats:
    """NaN for what is missing or outside float64's range."""
    column = np.array([np.nan if value is None else float(value) for value in values])
    is_zero = np.array([value is not None and value.is_zero() for value in values])
    return np.where(np.isinf(column) | (np.abs(column) < np.finfo(float).tiny) & ~is_zero, np.nan, column)


@computing()  # Constants are evaluated with flint.
def _target_about(expression: Expression, names: tuple[str, ...], center: Center) -> Target:
    if not isinstance(center, Mapping):
        return Target(expression, names, (_constant(center),) * len(names))
    if unknown := [name for name in center if name not in names]:
        raise SettingError("center", f"{unknown[0]} is not a variable of the expression, which has {', '.join(names)}")
    names = tuple(dict.fromkeys([*center, *names]))
    return Target(expression, names, tuple(_constant(center.get(name, 0)) for name in names))


def _constant(value: str | float) -> Expression:
    try:
        constant = number(0) if value == 0 else parse(str(value))
        if constant.names:
            raise InputError(f"must be a constant, but {value} has the name {constant.names[0]}")
        constant_float(constant)
    except InputError as error:
        raise SettingError("center", str(error)) from None
    return constant


def _terms(order: int | None, variables: int) -> Terms:
    if not isinstance(order, int | np.integer):
        raise SettingError("order", "missing; give the highest degree" if order is None else "must be a whole number")
    if not 0 <= order <= MOST_ORDER:
        raise SettingError("order", f"must be from 0 to the limit of {MOST_ORDER:,}, not {order}")
    if variables > MAX_VARIABLES:
        raise InputError(f"the expression has {variables} variables, and the limit is {MAX_VARIABLES}")
    terms = Terms.up_to(order, variables)
    if terms.count > MAX_TERMS:
        raise SettingError(
            "order", f"{order} in {variables} variables gives {terms.count:,} terms; the limit is {MAX_TERMS:,}"
        )
    return terms


# Padé approximants: the p/q of degrees M and N, with q(0) = 1, whose series agrees with f's through order M + N.
#
# With f = Σ cₖxᵏ, q solves Σⱼ qⱼ·c_{M+i−j} = 0 for i = 1…N, and p is f·q cut off after xᴹ. The system is Toeplitz and
# very ill-conditioned, so it is solved in ball arithmetic.


_DUST = 1e-17
"""A part of a pole that is this small beside the whole is below float64's rounding of it."""


def _pade(series: Sequence[arb], top: int, bottom: int) -> tuple[list[arb], list[arb]] | None:
    """p and q in lowest terms, or None where no q with q(0) = 1 reaches the order M + N.

    A singular system lies inside a square block of equal entries of the Padé table. Moving up the diagonal reaches
    the block's edge, where the system is regular.
    """
    for less in range(bottom + 1):
        degree = max(top - less, 0)
        if denominator := _denominator(series, degree, bottom - less):
            break
    product = arb_poly(list(series[: top + bottom + 1])) * arb_poly(denominator)
    if not all(product[order].contains(0) for order in range(degree + 1, top + bottom + 1)):
        return None
    return _cleaned([product[order] for order in range(degree + 1)]), _cleaned(denominator)


def _poles(denominator: Sequence[arb]) -> list[complex]:
    """The roots, each as often as it occurs, the nearest first."""
    roots, rest = [], _trimmed(denominator)
    # Rounding would split a multiple root into a cluster, so q / gcd(q, q′) gives up each root once at a time.
    while rest.degree() > 0:
        repeated = _common_factor(rest, rest.derivative())
        simple, rest = divmod(rest, repeated)[0], repeated
        exact = fmpq_poly([value.mid().fmpq() for value in simple.coeffs()])
        with ctx.workprec(96):
            roots += [complex(root) for root, _ in exact.numer().complex_roots()]
    parts = [[part if abs(part) > _DUST * abs(root) else 0.0 for part in (root.real, root.imag)] for root in roots]
    return sorted((complex(*pair) for pair in parts), key=lambda root: (abs(root), root.real, root.imag))


def _denominator(series: Sequence[arb], top: int, bottom: int) -> list[arb]:
    """Empty where the system is singular."""
    if bottom == 0:
        return [arb(1)]
    orders = range(top + 1, top + bottom + 1)
    system = arb_mat([[series[order - j] if order >= j else 0 for j in range(1, bottom + 1)] for order in orders])
    try:
        solution = system.solve(arb_mat([[-series[order]] for order in orders]))
    except ZeroDivisionError:
        return []
    return [arb(1), *solution.entries()]


def _cleaned(values: Sequence[arb]) -> list[arb]:
    return [arb(0) if value.contains(0) else value for value in values]


def _trimmed(coefficients: Sequence[arb]) -> arb_poly:
    return arb_poly(_cleaned(coefficients))


def _common_factor(first: arb_poly, second: arb_poly) -> arb_poly:
    """Euclid's algorithm."""
    while second.degree() >= 0:
        first, second = second, _trimmed(divmod(first, second)[1].coeffs())
    return first
