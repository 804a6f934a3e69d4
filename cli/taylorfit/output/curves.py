"""The terminal view of many curves: a row for each, with one coefficient and its interval."""

import os
from typing import Any

import numpy as np

from taylorfit.data.dataset import counted
from taylorfit.output.cells import varied_keys
from taylorfit.output.screen import Screen, ScreenColumn, key_columns, number_columns, show_statuses
from taylorfit.study.result import Result, Table

_MOST_CURVES = 100
"""A plate of 96 wells is shown whole."""
_DIGITS = 6


def show_curves(screen: Screen, result: Result) -> None:
    fits, rows, curves = result.fits, result.coefficients, result.facts["curves"]
    keys = list(dict.fromkeys([*curves["keys"], *varied_keys(result)]))
    file = result.facts["data"]["file"]
    inputs, source = ", ".join(result.facts["data"]["x"]), f" of {os.path.basename(file)}" if file else ""
    screen.say(f"Fitted {counted(curves['count'], 'curve')}{source} against {inputs}.")
    shown = fits[:_MOST_CURVES]
    columns = number_columns(shown, "n", digits=10)
    if len(rows):
        title, chosen = _of_interest(result)
        chosen = chosen[: len(shown)]
        names = ("fitted", "std_error", "estimate", "ci_low", "ci_high")
        for column in number_columns(chosen, *names, digits=_DIGITS):
            cells = dict(zip(_owners(chosen, keys), column.cells, strict=True))
            columns.append(ScreenColumn(column.title, [cells.get(fit, "").strip() for fit in _owners(shown, keys)]))
        extent = f" in the first {len(shown)} of {len(fits):,} fits" * (len(shown) < len(fits))
        screen.say(f"{title}{extent} (--format csv has every term):")
    if (shown["status"] != "ok").any():
        columns.append(ScreenColumn("status", shown["status"], numeric=False))
    screen.table(key_columns(shown, keys), columns, [number_columns(shown, "residual_std")])
    show_statuses(screen, fits, keys)


def _of_interest(result: Result) -> tuple[str, Table]:
    """The first derived quantity; or else the slope, or the lowest term above it that the model has."""
    if derived := result.tables.get("derived"):
        return f"The derived {derived['name'][0]}", derived[derived["name"] == derived["name"][0]]
    rows = result.coefficients
    term = rows["term"][np.argmin(np.where(rows["order"] > 0, rows["order"], np.inf))]
    return f"The coefficient of {term}", rows[rows["term"] == term]


def _owners(rows: Table, keys: list[str]) -> list[tuple[Any, ...]]:
    return list(zip(*(rows[key].tolist() for key in keys), strict=True))
