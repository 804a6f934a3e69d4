"""The estimate for people: tables rounded to what the uncertainty supports, and the verdict on a fit to data."""

import math
import os
from typing import Any

import numpy as np

from taylorfit.data.dataset import counted
from taylorfit.output.cells import owners, varied_keys
from taylorfit.output.numbers import FULL_DIGITS, described, has_values, number, numbers
from taylorfit.output.screen import Screen, ScreenColumn, key_columns, number_columns, show_statuses
from taylorfit.output.text import listed
from taylorfit.study.result import Result, Table

_MOST_ROWS = 100
_MOST_DIGITS = 15


def level_text(result: Result) -> str:
    """Such as `95% `, or nothing where it is swept."""
    level = result.facts.get("level", 0.95)
    return f"{100 * level:.10g}% " if level else ""


def rounded(values: np.ndarray, rows: Table, direction: int = 0) -> list[str]:
    """To the second digit of each row's half-width. An interval's ends go outward, in this `direction`."""
    texts = []
    for value, half in zip(values.tolist(), ((rows["ci_high"] - rows["ci_low"]) / 2).tolist(), strict=True):
        if not (math.isfinite(value) and 0 < half < math.inf):
            texts.append(number(value, FULL_DIGITS if half == 0 else 6))
            continue
        place = math.floor(math.log10(max(half, abs(value) * 10.0 ** (2 - _MOST_DIGITS), 1e-290))) - 1
        steps = (round, math.ceil, math.floor)[direction](value / 10.0**place)
        digits = len(str(abs(steps)))
        if place >= -7 and digits + place <= 7:
            texts.append(f"{steps * 10.0**place:.{max(-place, 0)}f}")
        else:
            texts.append(number(steps * 10.0**place, digits, exact=False))
    return texts


def estimate_columns(
    result: Result,
    rows: Table,
) -> list[ScreenColumn]:
    """`fitted`, and beside it the estimate with its interval."""
    if not has_values(rows, "ci_low"):
        return number_columns(rows, "fitted", "estimate", digits=FULL_DIGITS)
    level = level_text(result)
    # The fit keeps the digits that it takes to compare it with the interval.
    supported = (
        np.log10(np.abs(rows.columns.get("fitted", 0)) / np.maximum(rows["ci_high"] - rows["ci_low"], 1e-300) + 1) + 2.5
    )
    digits = int(np.clip(np.nan_to_num(supported[rows["ci_high"] > rows["ci_low"]]).max(initial=0), 6, FULL_DIGITS))
    middle = [ScreenColumn("estimate", rounded(rows["estimate"], rows))] if has_values(rows, "estimate") else []
    return [
        *number_columns(rows, "fitted", digits=digits),
        *middle,
        ScreenColumn(f"{level}from", rounded(rows["ci_low"], rows, -1)),
        ScreenColumn(f"{level}to", rounded(rows["ci_high"], rows, 1)),
    ]


def show_estimates(screen: Screen, result: Result, lead: list[ScreenColumn], rows: Table) -> None:
    """The coefficients of a fit to data. The fit's own standard error stands with it, apart from the interval."""
    with np.errstate(all="ignore"):
        columns = estimate_columns(result, rows)
    place = int(has_values(rows, "fitted"))
    screen.table(lead, [*columns[:place], *number_columns(rows, "std_error", digits=2), *columns[place:]])


def show_derived(screen: Screen, result: Result) -> None:
    if "derived" not in result.tables:
        return
    rows = result.tables["derived"][:_MOST_ROWS]
    lead = [ScreenColumn("derived", rows["name"], numeric=False), *key_columns(rows, varied_keys(result))]
    exact = [ScreenColumn("Taylor", numbers(rows, "taylor", FULL_DIGITS))] if has_values(rows, "taylor") else []
    with np.errstate(all="ignore"):
        screen.table(lead, [*estimate_columns(result, rows), *exact, *number_columns(rows, "std", "rmse")])
    if len(rows) < len(result.tables["derived"]):
        screen.say(f"These are the first {len(rows)} rows of derived.csv.")


def show_predictions(screen: Screen, result: Result) -> None:
    rows, keys = result.tables["predictions"], result.facts["axes"]
    names = list(rows.columns)
    asked = [ScreenColumn(name, map(_asked, rows[name].tolist())) for name in names[len(keys) : names.index("fitted")]]
    marks = ["extrapolated" * mark for mark in rows["extrapolated"]]
    with np.errstate(all="ignore"):
        columns = estimate_columns(result, rows) + [ScreenColumn("", marks, numeric=False)] * any(marks)
    screen.table(key_columns(rows, keys) + asked, columns)
    if has_values(rows, "ci_low"):
        screen.say("The intervals are for the curve itself, without the noise of one more measurement.")


def _asked(value: float) -> str:
    return number(value, _MOST_DIGITS)


def data_verdict(result: Result) -> list[str]:
    """Whether the fits may be read as Taylor's coefficients."""
    from taylorfit.study.observed import VAGUE

    rows, keys = result.coefficients, varied_keys(result)
    is_judged = np.isfinite(rows["fitted"]) & np.isfinite(rows.columns.get("ci_low", np.nan))
    if not is_judged.any():
        return ["The data cannot tell whether these are the curve's Taylor coefficients: std error covers noise alone."]
    with np.errstate(all="ignore"):
        slack = 1e-12 * np.abs(rows["fitted"])
        is_off = (rows["fitted"] < rows["ci_low"] - slack) | (rows["fitted"] > rows["ci_high"] + slack)
    interval, owner = f"{level_text(result)}interval", owners(result)
    quote = "The estimate and its interval allow for the powers left out, which std error does not."
    if result.facts["axes"] and len(result.fits) > 1:
        good = np.setdiff1d(owner[is_judged], owner[is_off])
        first = f", first at {described(result.fits[int(good[0])], keys)}" if len(good) else ""
        return [
            f"{len(good):,} of the {len(result.fits):,} fits lie within the {interval} for Taylor's coefficient in "
            f"every term{first}. {quote}"
        ]
    if not is_off.any() and any(VAGUE in note for note in result.notes):
        return [f"The fit lies within every {interval}, but only the narrow ones vouch for it. {quote}"]
    if not is_off.any():
        return [
            f"The fit lies within every {interval}, so it may be read as Taylor's coefficients, to within those "
            f"intervals. {quote}"
        ]
    terms = listed(["the constant" if term == "1" else term for term in dict.fromkeys(rows["term"][is_off])])
    if len(good := np.setdiff1d(owner[is_judged], owner[is_off])):
        terms += f", except with {listed(result.fits['optimizer'][good].tolist())}"
    quoted = "estimate" if has_values(rows, "estimate") else "interval"  # format 1 has no estimate
    return [
        f"Do not read the fit as Taylor's coefficients: it lies outside the {interval} in {terms}. "
        f"Quote the {quoted} of them, which allows for the powers left out."
    ]


# The terminal view of many curves: a row for each, with one coefficient and its interval.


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
