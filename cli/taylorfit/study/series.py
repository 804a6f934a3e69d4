"""Taylor coefficients alone."""

from collections.abc import Mapping

import numpy as np
from flint import ctx

from taylorfit.config.keys import MAX_TERMS, MAX_VARIABLES
from taylorfit.errors import InputError, SettingError
from taylorfit.expression.parser import parse
from taylorfit.expression.precise import constant_float
from taylorfit.expression.series import taylor
from taylorfit.expression.target import Target
from taylorfit.expression.tree import Expression, number
from taylorfit.polynomial.balls import computing
from taylorfit.polynomial.terms import Terms
from taylorfit.study.evaluate import missing_derivative
from taylorfit.study.facts import term_names
from taylorfit.study.result import Result, Table

MOST_ORDER = 1000

Center = str | float | Mapping[str, str | float]


def series_result(text: str, order: int, center: Center = 0) -> Result:
    expression = parse(text)
    target = _centred(expression, center)
    terms = _terms(order, len(target.names))
    with computing(), ctx.workprec(96):
        series = taylor(target.expression, target.names, terms.powers)
        derivatives = [
            None if value is None else value * factor for value, factor in zip(series, terms.factorials, strict=True)
        ]
    columns = {
        "term": np.array(term_names(terms, target.names, target.center), dtype=object),
        "order": terms.table.sum(axis=1).astype(float),
    }
    notes = [missing_derivative(target, sum(terms.powers[series.index(None)]))] if None in series else []
    for name, values in (("taylor", series), ("derivative", derivatives)):
        column = columns[name] = np.array([np.nan if value is None else float(value) for value in values])
        exact_zero = np.array([value is not None and value.is_zero() for value in values])
        outside = np.isinf(column) | (np.abs(column) < np.finfo(float).tiny) & ~exact_zero
        if outside.any():
            column[outside] = np.nan
            notes.append(
                f"`{name}` is empty where it lies outside float64's range, first at {columns['term'][outside][0]}."
            )
    places = [constant_float(value) for value in target.center]
    facts = {"axes": [], "variables": list(target.names), "center": places, "subject": " ".join(text.split())}
    config = {"expression": text, "order": order, "center": dict(center) if isinstance(center, Mapping) else center}
    return Result("series", "series", config, {"coefficients": Table(columns)}, notes, facts)


def _centred(expression: Expression, center: Center) -> Target:
    names = expression.names or ("x",)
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


def _terms(order: int, variables: int) -> Terms:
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
