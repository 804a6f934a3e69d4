"""What describes a run beyond its tables: the names of its terms, its subject in a line, and its data."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from taylorfit.config.cells import Cell, Experiment
from taylorfit.data.dataset import DataSet
from taylorfit.data.distributions import Distribution, Plan
from taylorfit.data.times import Clock
from taylorfit.expression.precise import constant_float
from taylorfit.expression.tree import Expression, rational
from taylorfit.polynomial.terms import Terms
from taylorfit.study.result import Result, Table

# How terms and numbers are spelled in tables and sentences.

_LONGEST_FORMULA = 12


@lru_cache(maxsize=256)
def term_names(terms: Terms, variables: Sequence[str], center: Sequence[Expression]) -> list[str]:
    """`1`, `x`, `x*y^2`, `(x-2.5)^2`."""
    bases = [_shifted(name, place) for name, place in zip(variables, center, strict=True)]
    return [
        "*".join(base if power == 1 else f"{base}^{power}" for base, power in zip(bases, powers, strict=True) if power)
        or "1"
        for powers in terms.powers
    ]


def constant_text(constant: Expression) -> str:
    """A decimal where one is exact, and otherwise the formula, if it is short: 2.5, pi/2."""
    value = rational(constant)
    if value is not None:
        decimal = repr(float(value)).removesuffix(".0")
        if type(value)(decimal) == value:
            return decimal
    formula = str(constant).replace(" ", "")
    return formula if len(formula) <= _LONGEST_FORMULA else f"{constant_float(constant):.10g}"


def _shifted(name: str, center: Expression) -> str:
    value = constant_float(center)
    if value == 0:
        return f"({name})" if re.search(r"[-+*/^]", re.sub(r"\(.*\)|\[.*\]", "", name)) else name
    size = -center if value < 0 else center
    text = f"({constant_text(size)})" if size.op == "add" else constant_text(size)
    return f"({name}{'+' if value < 0 else '-'}{text})"


# What describes a run beyond its tables: its subject in a line, its variables and its data.


def data_sets(experiment: Experiment) -> list[DataSet]:
    if isinstance(experiment.cells[0].source, Plan):
        return []
    return list(dict.fromkeys(cell.source for cell in experiment.cells if isinstance(cell.source, DataSet)))


def describe(experiment: Experiment) -> dict[str, Any]:
    cell, source = experiment.cells[0], experiment.cells[0].source
    facts = {
        "axes": list(experiment.axes),
        "variables": list(cell.variables),
        "center": [constant_float(value) for value in cell.center],
        "subject": ", ".join(_subject(experiment)),
        "bounded": not isinstance(source, Plan) or all(each.is_bounded for each in source.distributions),
        "digests": list(dict.fromkeys(data.digest for data in data_sets(experiment))),
    }
    if isinstance(source, DataSet):
        facts["level"] = None if "level" in experiment.axes else cell.wanted.level
        facts["data"] = {
            "file": _file(experiment),
            "x": list(source.x_names),
            "y": source.y_name,
            "sigma": source.sigma_name,
            "rows": len(source.y),
            "digest": source.digest,
        }
        if len(source.clocks) == len(source.x) == 1 and all(
            data.clocks == source.clocks for data in data_sets(experiment)
        ):
            facts["clock"] = list(*source.clocks.values())
        if size := len(source.curve):
            count = len({cell.coordinates[:size] for cell in experiment.cells})
            facts["curves"] = {"keys": list(experiment.axes[:size]), "count": count}
    return facts


def input_unit(facts: Mapping[str, Any]) -> str:
    """Such as `days from 2024-03-01` for a lone input of dates or times, and otherwise empty."""
    return Clock(*facts["clock"]).unit if "clock" in facts else ""


def _file(experiment: Experiment) -> str | None:
    data = experiment.config.get("data")
    return data.get("file") if isinstance(data, dict) else data


def _subject(experiment: Experiment) -> list[str]:
    """Such as `exp(x)`, `1,000 half_normal points (std 1)`, `noise 0.1`. What varies over a sweep is left out."""
    cells = experiment.cells
    # Spread over every axis of a sweep, without looking at a million cells.
    others = [*cells[:64], *cells[:: len(cells) // 61 + 1], cells[-1]]
    first = cells[0]

    def is_shared(name: str) -> bool:
        return all(getattr(cell, name) == getattr(first, name) for cell in others)

    parts = [" ".join(str(experiment.config["target"]).split())] if "target" in experiment.config else []
    if isinstance(first.source, Plan):
        parts += _points(first, [cell.source for cell in others if isinstance(cell.source, Plan)], is_shared("center"))
    elif is_shared("source"):
        parts.append(f"{len(first.source.y):,} rows")
    for name in ("noise", "ridge"):
        if getattr(first, name) and is_shared(name):
            parts.append(f"{name} {getattr(first, name):g}")
    if first.loss.name != "squared" and is_shared("loss"):
        parts.append(f"{first.loss.expression or first.loss.name} loss")
    if first.precision and is_shared("precision"):
        parts.append(f"{first.precision.name} coefficients")
    if (first.repeats or 1) > 1 and is_shared("repeats"):
        parts.append(f"{first.repeats:,} repeats")
    return parts


def _points(cell: Cell, plans: list[Plan], has_one_center: bool) -> list[str]:
    plan = plans[0]
    count = "" if any(other.n != plan.n for other in plans) else f"{plan.n:,} " if plan.n else "infinitely many "
    names = {distribution.name for other in plans for distribution in other.distributions}
    text = f"{count}{f'{names.pop()} ' if len(names) == 1 else ''}points"
    if len(cell.variables) > 1:
        return [f"{text} in {len(cell.variables)} variables"]
    is_shared = has_one_center and all(other.distributions == plan.distributions for other in plans)
    return [f"{text} {_settings(plan.distributions[0])}"] if is_shared else [text] * (text != "points")


def _settings(distribution: Distribution) -> str:
    values = dict(distribution.written)
    ends = f"on [{values.pop('low'):.10g}, {values.pop('high'):.10g}]" if distribution.is_bounded else ""
    center = constant_float(distribution.center)
    rest = ", ".join(
        f"{key} {value:.10g}" for key, value in values.items() if key not in ("low", "mean") or value != center
    )
    return f"{ends} ({rest})".strip() if rest else ends


# What a config would run, as a result that every format can print.


def plan_result(experiment: Experiment) -> Result:
    cells = experiment.cells
    columns = {axis: [cell.coordinates[place] for cell in cells] for place, axis in enumerate(experiment.axes)}
    columns.setdefault("optimizer", [", ".join(optimizer.label for optimizer in cell.optimizers) for cell in cells])
    columns.setdefault("degree", [cell.terms.degree if cell.terms and not cell.accuracy else "auto" for cell in cells])
    columns["term_count"] = [cell.terms.count if cell.terms and not cell.accuracy else None for cell in cells]
    if "sampling.n" not in columns:
        columns["n"] = list(map(_size, cells))
    columns.setdefault("repeats", [cell.repeats or 1 for cell in cells])
    table = Table({name: np.array(values, dtype=object) for name, values in columns.items()})
    facts = {"axes": list(experiment.axes), "fits": sum(len(cell.optimizers) * (cell.repeats or 1) for cell in cells)}
    return Result("plan", experiment.name, experiment.config, {"cells": table}, facts=facts)


def _size(cell: Cell) -> Any:
    if isinstance(cell.source, Plan):
        return cell.source.n or "inf"
    return len(cell.source.y)
