"""The terminal view of a result: a function of the stored result and the width alone."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from taylorfit.analysis.chain import CAUSES
from taylorfit.data.dataset import counted
from taylorfit.output.cells import main_causes, naming_keys, owners, spread_rows, term_places, varied_keys
from taylorfit.output.estimates import estimate_columns, show_derived, show_estimates, show_predictions
from taylorfit.output.minimax import is_minimax, max_error_lines
from taylorfit.output.numbers import BRIEF_DIGITS, FULL_DIGITS, described, has_values, number, numbers
from taylorfit.output.prediction import bias_remarks, show_error_table, telling_errors
from taylorfit.output.reading import for_reading
from taylorfit.output.screen import (
    Screen,
    ScreenColumn,
    key_columns,
    number_columns,
    show_rounding,
    show_statuses,
    status_line,
)
from taylorfit.output.text import listed
from taylorfit.output.trends import sweep_trends, term_name
from taylorfit.output.verdicts import descent_verdict, heading, overtaking_rows, paths, subject, verdict
from taylorfit.polynomial.terms import Indices
from taylorfit.study.result import Result, Table

Choice = tuple[list[ScreenColumn], list[list[ScreenColumn]]]
"""The columns to show, and groups of further ones for a wide screen."""

_MOST_ROWS = 320
_MOST_FITS = 32
_MOST_TERMS = 16
_MOST_PATHS = 6
_MOST_STEPS = 16
_MOST_SUMMARIES = 24
_MOST_CANDIDATES = 10
_MOST_CELLS = 50
"""How many of each a screen shows. The CSV files have them all."""

_ERRORS = (
    *("train_rms", "true_rms", "cv_rms", "bias_rms", "spread_rms", "taylor_rms", "max_error"),
    *("residual_std", "chi_squared", "r_squared"),
)
_MEASURES = {
    "rmse": "Each coefficient's RMS gap from Taylor's, over the repeats",
    "gap": "Each coefficient's gap, fitted minus Taylor",
    "fitted": "The fitted coefficients",
}


def terminal_view(result: Result, width: int) -> str:
    """Text with ANSI styles, which reads as well without them."""
    screen, result = Screen(width), for_reading(result)
    if result.kind != "list":
        screen.title(subject(result) if result.kind == "series" else heading(result))
    _VIEWS[result.kind](screen, result)
    show_rounding(screen, result)
    return screen.text()


def _show_run(screen: Screen, result: Result) -> None:
    if "curves" in result.facts:
        from taylorfit.output.estimates import show_curves

        show_curves(screen, result)
        screen.say(*verdict(result))
        return
    if "data" in result.facts and not any(axis.startswith("data") for axis in result.facts["axes"]):
        screen.say(_data_line(result.facts["data"], set(result.fits.values("n")) - {None}))
    for line in max_error_lines(result):
        screen.say(line)
    if result.facts["axes"]:
        _show_sweep(screen, result)
    else:
        _show_fits(screen, result)
    for paragraph in verdict(result):
        screen.say(paragraph)


def _data_line(data: dict[str, Any], sizes: set[int]) -> str:
    """`degree: auto` may fit a window that holds only some of the rows."""
    weights = f", weighted by {data['sigma']}" if data["sigma"] else ""
    part = f"{max(sizes):,} of " if sizes and max(sizes) < data["rows"] else ""
    rows = f"{part}the {counted(data['rows'], 'row')} of {os.path.basename(data['file'])}"
    return f"Fitted {data['y']} against {listed(data['x'], len(data['x']))}{weights}, on {rows}."


def _show_fits(screen: Screen, result: Result) -> None:
    keys = varied_keys(result)
    rows = result.coefficients[np.argsort(term_places(result), kind="stable")]
    _show_coefficients(screen, result, rows[:_MOST_ROWS], keys)
    if len(rows) > _MOST_ROWS:
        screen.say(f"The other {len(rows) - _MOST_ROWS:,} rows are in coefficients.csv, or use --format csv.")
    show_derived(screen, result)
    _show_errors(screen, errors := telling_errors(result), naming_keys(result))
    screen.say(*bias_remarks(errors))
    labels = [described(fit, keys) if result.facts["axes"] else fit["optimizer"] for fit in result.fits]
    if not result.facts["axes"] or has_values(result.fits, "steps") or has_values(result.fits, "message"):
        screen.say(*map(status_line, labels, result.fits), indent="  ")


def _show_coefficients(screen: Screen, result: Result, rows: Table, keys: list[str]) -> None:
    """Fits of one term stand together, under its name."""
    terms = rows["term"].tolist()
    names = [term if term != above else "" for above, term in zip([None, *terms], terms, strict=False)]

    def lead() -> list[ScreenColumn]:
        return [ScreenColumn("term", names, numeric=False), *key_columns(rows, keys)]

    if from_file := "data" in result.facts:
        show_estimates(screen, result, lead(), rows)
    if not from_file or has_values(rows, "taylor"):
        _show_fitting(screen, lead(), rows, _gap_columns)


def _show_fitting(screen: Screen, lead: list[ScreenColumn], rows: Table, make: Callable[[Table, int], Choice]) -> None:
    """Give up digits before giving up the layout."""
    for digits in (FULL_DIGITS, 8, 6):
        columns, extras = make(rows, digits)
        if screen.fits(lead + columns):
            break
    screen.table(lead, columns, extras)


def _gap_columns(rows: Table, digits: int) -> Choice:
    columns = number_columns(rows, "fitted", "taylor", digits=digits) + number_columns(rows, "gap", "std")
    if any(causes := main_causes(rows)):
        columns.append(ScreenColumn("main cause", causes, numeric=False))
    steps = [f"gap_{cause}" for cause in CAUSES if np.nan_to_num(rows[f"gap_{cause}"]).any()]
    noisy = ["std_error"] * bool(np.nan_to_num(rows["std_error"]).any())
    extras = [
        number_columns(rows, "rmse"),
        number_columns(rows, "limit", digits=digits),
        number_columns(rows, *steps) if len(steps) > 1 else [],
        number_columns(rows, *noisy),
        number_columns(rows, "q025", "q975", digits=4),
    ]
    return columns, extras


def _show_errors(screen: Screen, fits: Table, keys: list[str]) -> None:
    """Taylor's polynomial is one more row where all fits share it, and else a column."""
    errors = Table({name: fits[name] for name in _ERRORS if has_values(fits, name)})
    if not errors.columns.keys() - {"taylor_rms"}:
        return
    lead = key_columns(fits, keys)
    taylor = set(fits.values("taylor_rms")) - {None}
    if len(taylor) == 1 and len(keys) <= 1 and "true_rms" in errors.columns:
        labels = [described(fit, keys).removeprefix("optimizer ") or "fit" for fit in fits]
        lead = [ScreenColumn("error of", [*labels, "Taylor polynomial"], numeric=False)]
        last = dict.fromkeys(errors.columns, np.nan) | {"true_rms": taylor.pop()}
        errors = Table({name: np.append(errors[name], last[name]) for name in last if name != "taylor_rms"})
    columns = number_columns(errors, *dict.fromkeys(("max_error",) * is_minimax(fits) + _ERRORS[:-1]))
    if has_values(errors, "r_squared"):
        columns.append(ScreenColumn("R^2", map(_r_squared, errors["r_squared"].tolist())))
    screen.table(lead, columns)


def _r_squared(value: float) -> str:
    """With enough digits to show how far it is from 1."""
    return number(value, int(np.clip(3 - np.log10(1 - value), 4, 15)) if value < 1 else 4)


def _show_sweep(screen: Screen, result: Result) -> None:
    if len(result.fits) <= 2 or (len(result.fits) <= 6 and len(result.coefficients) <= 24):
        _show_fits(screen, result)
    else:
        show_error_table(screen, result, _MOST_FITS)
        _show_sweep_summary(screen, result)
        show_derived(screen, result)
        show_statuses(screen, result.fits, varied_keys(result))
    for title, phrases in sweep_trends(result):
        width = max(map(len, phrases))
        screen.say(title, *(f"  {term:{width}}  {phrase}" for term, phrase in phrases.items()), indent="      ")


def _show_sweep_summary(screen: Screen, result: Result) -> None:
    """One row for each fit and one column for each term, as far as there is room."""
    keys = varied_keys(result)
    shown = spread_rows(result.fits, keys, _MOST_FITS)
    fits = result.fits[shown]
    measure = next((name for name in _MEASURES if has_values(result.coefficients, name)), "fitted")
    terms, count = _term_columns(result, shown, measure)
    closing = number_columns(fits, "true_rms") or number_columns(fits, "train_rms")
    closing = number_columns(fits, "max_error") if is_minimax(fits) else closing
    if (result.fits["status"] != "ok").any() or has_values(fits, "steps"):
        closing += [*number_columns(fits, "steps"), ScreenColumn("status", fits["status"], numeric=False)]
    lead = key_columns(fits, naming_keys(result))
    while len(terms) > 2 and not screen.fits(lead + terms + closing):
        terms.pop()
    parts = [f"{len(shown)} of {len(result.fits):,} fits"] * (len(shown) < len(result.fits))
    parts += [f"{len(terms)} of {count:,} terms"] * (len(terms) < count)
    extent = f" ({' and '.join(parts)}; --format csv has all)" if parts else ""
    screen.say(f"{_MEASURES[measure]}{extent}:")
    screen.table(lead, terms + closing)


def _term_columns(result: Result, shown: Indices, measure: str) -> tuple[list[ScreenColumn], int]:
    owner, place = owners(result), term_places(result)
    visible = np.isin(owner, shown)
    columns = []
    for term in np.flatnonzero(np.bincount(place[visible]))[:_MOST_TERMS]:
        chosen = visible & (place == term)
        rows = result.coefficients[chosen]
        texts = numbers(rows, measure, 6 if measure == "fitted" else BRIEF_DIGITS)
        cells = dict(zip(owner[chosen].tolist(), texts, strict=True))
        columns.append(ScreenColumn(term_name(rows), [cells.get(fit, "") for fit in shown.tolist()]))
    return columns, int(place.max()) + 1


def _show_descent(screen: Screen, result: Result) -> None:
    keys = varied_keys(result)
    if len(result.fits) > _MOST_PATHS:
        _show_descent_summary(screen, result, keys)
        return
    for path, fit in zip(paths(result), result.fits, strict=True):
        label = described(fit, keys) if result.facts.get("axes") else fit["optimizer"]
        screen.say(status_line(label, fit), indent="  ")
        if len(path):
            _show_steps(screen, path)
            screen.say(descent_verdict(path, fit))


def _show_steps(screen: Screen, path: Table) -> None:
    rows = path[_telling_rows(path)]
    columns = number_columns(rows, "loss", digits=4)
    columns += number_columns(rows, "change", "first_order", "second_order")
    higher = [name for name in ("third_order", "remainder") if np.nan_to_num(path[name]).any()]
    places = [
        ScreenColumn(name.removeprefix("at_"), numbers(rows, name, 4))
        for name in rows.columns
        if name.startswith("at_")
    ]
    extras = [number_columns(rows, "stable_rate"), number_columns(rows, "gradient_norm"), places]
    screen.table(number_columns(rows, "step"), columns + number_columns(rows, *higher), extras)
    if len(rows) < len(path):
        screen.say(f"These are {len(rows)} of {len(path):,} steps; trajectory.csv and --format csv have all.")


def _telling_rows(path: Table) -> Indices:
    """The first steps, ever sparser later ones, and the turn where curvature overtakes the slope."""
    if len(path) <= _MOST_STEPS + 4:
        return np.arange(len(path))
    sparse = np.geomspace(4, len(path), _MOST_STEPS - 5).round().astype(int) - 1
    turn = overtaking_rows(path)[:1]
    return np.array(sorted({0, 1, 2, *sparse, *turn, *np.maximum(turn - 1, 0)}))


def _show_descent_summary(screen: Screen, result: Result, keys: list[str]) -> None:
    shown = spread_rows(result.fits, keys, _MOST_SUMMARIES)
    fits, every_path = result.fits[shown], paths(result)
    turns = [every_path[fit]["step"][overtaking_rows(every_path[fit])] for fit in shown]
    columns = [
        ScreenColumn("status", fits["status"], numeric=False),
        *number_columns(fits, "steps", "stable_rate"),
        ScreenColumn("curvature wins at step", [f"{turn[0]:,.0f}" if len(turn) else "none" for turn in turns]),
    ]
    screen.table(key_columns(fits, keys), columns, [number_columns(fits, "learning_rate")])
    screen.say("trajectory.csv and --format csv have every step of each fit.")
    show_statuses(screen, result.fits, keys)


def _show_advice(screen: Screen, result: Result) -> None:
    from taylorfit.config.schema import dump_config

    candidates, measures = result.tables["candidates"], ("bias", "std", "rmse")
    best = candidates[:_MOST_CANDIDATES]
    extent = f"The best {len(best)} of {len(candidates):,} candidates" if len(best) < len(candidates) else "Candidates"
    screen.say(f"{extent} for the coefficient of {result.facts['term']}, by RMSE:")
    keys = [key for key in best.columns if key not in measures]
    screen.table(key_columns(best, keys), number_columns(best, *measures))
    screen.say(*verdict(result))
    if result.facts.get("follow"):
        screen.say("This config follows the advice, and is stored as advised.yaml:")
        screen.verbatim(dump_config(result.facts["follow"]))


def _show_series(screen: Screen, result: Result) -> None:
    rows = result.coefficients
    terms = ScreenColumn("term", rows["term"], numeric=False)
    if "estimate" in rows.columns:
        columns = estimate_columns(result, rows)
        screen.table([terms], columns, [number_columns(rows, "derivative", digits=6)])
        screen.say(result.facts["method"])
        return
    screen.table([terms], number_columns(rows, "taylor", "derivative", digits=FULL_DIGITS + 2))
    if pade := result.tables.get("pade"):
        screen.say(f"The Padé approximant {result.config['pade']}, in the same powers:")
        columns = number_columns(pade, "numerator", "denominator", digits=FULL_DIGITS + 2)
        screen.table(number_columns(pade, "order"), columns)
        poles = pade[np.isfinite(pade["pole_real"])]
        screen.say("Its poles, the nearest first:" if poles else "It has no poles.")
        if poles:
            screen.table([], number_columns(poles, "pole_real", "pole_imag", digits=FULL_DIGITS))


def _show_plan(screen: Screen, result: Result) -> None:
    cells, axes = result.tables["cells"], result.facts["axes"]
    shown = cells[spread_rows(cells, axes, _MOST_CELLS)]
    screen.table(key_columns(shown, axes), key_columns(shown, [key for key in shown.columns if key not in axes]))
    extent = f" These are {len(shown)} of them; --format csv lists all." if len(shown) < len(cells) else ""
    size = f"{counted(len(cells), 'cell')}, {counted(result.facts['fits'], 'fit')} in all"
    screen.say(f"The config is valid: {size}.{extent} Nothing was run or written.")


def _show_list(screen: Screen, result: Result) -> None:
    runs = result.tables["runs"]
    if not len(runs):
        screen.say("No results are stored here.")
        return
    times = ScreenColumn("time (UTC)", [time[:16].replace("T", " ") for time in runs["time"]])
    columns = [ScreenColumn("id", runs["id"], numeric=False), ScreenColumn("kind", runs["kind"], numeric=False), times]
    subjects = ScreenColumn("subject", runs["subject"], numeric=False)
    names = ScreenColumn("name", runs["name"], numeric=False)
    room = screen.width - sum(each.width + 2 for each in (names, *columns))
    subjects.width = min(subjects.width, max(20, room))
    screen.table([names], columns, [[subjects]])


_VIEWS = {
    "run": _show_run,
    "descent": _show_descent,
    "advise": _show_advice,
    "series": _show_series,
    "predict": show_predictions,
    "plan": _show_plan,
    "list": _show_list,
}
