"""The error table of a run: the error on the sample beside that on new points, and which fit predicts best."""

import numpy as np

from taylorfit.output.cells import spread_rows, varied_keys
from taylorfit.output.minimax import is_minimax
from taylorfit.output.numbers import described, has_values, numbers
from taylorfit.output.screen import Screen, ScreenColumn, key_columns, number_columns
from taylorfit.polynomial.terms import Indices
from taylorfit.study.result import Result, Table

FLEXIBILITY_KEYS = ("degree", "ridge", "sampling.n")
"""The keys that decide how closely a fit can follow its sample."""
ERRORS = {
    "train_rms": "error on the sample",
    "true_rms": "true error",
    "cv_rms": "leave-one-out error",
    "bias_rms": "bias",
    "spread_rms": "spread",
    "max_error": "largest error",
}


def error_table(result: Result) -> Table:
    """A row for each fit: the keys that vary, the errors that exist, and the status if any is not ok."""
    fits = result.fits
    names = [name for name in ERRORS if has_values(fits, name)]
    left_out = ["max_error"] * (not is_minimax(fits)) + ["train_rms"] * (not has_values(fits, "n"))
    names = [name for name in names if name not in left_out] + ["status"] * bool((fits["status"] != "ok").any())
    return Table({name: fits[name] for name in (*(varied_keys(result) or ["optimizer"]), *names)})


def best_fit(result: Result) -> tuple[int, str] | None:
    """The row of `fits` with the least error away from the sample, and the column that says so."""
    for name in ["max_error"] * is_minimax(result.fits) + ["true_rms", "cv_rms"]:
        if np.isfinite(errors := result.fits.columns.get(name, np.zeros(0))).any():
            return int(np.nanargmin(errors)), name
    return None


def flexibility_key(result: Result) -> str | None:
    """The swept key along which a sample's error and the error elsewhere can be set side by side.

    Of several, it is that with the most values.
    """
    if result.kind != "run" or not has_values(result.fits, "n") or best_fit(result) is None:
        return None
    swept = [key for key in FLEXIBILITY_KEYS if key in result.facts["axes"]]
    counts = {key: count for key in swept if (count := len(set(result.fits[key].tolist()))) > 1}
    return max(counts, key=counts.__getitem__, default=None)


def rows_with_best(result: Result, keys: list[str], most: int) -> Indices:
    """At most this many rows of `fits`, spread over a sweep. The best takes the place of the nearest inner one."""
    rows, best = spread_rows(result.fits, keys, most), best_fit(result)
    if best is None or best[0] in rows:
        return rows
    if len(rows) == most:
        rows = np.delete(rows, 1 + np.abs(rows[1:-1] - best[0]).argmin())
    return np.sort(np.append(rows, best[0]))


def show_error_table(screen: Screen, result: Result, most: int) -> None:
    """For a sweep that has a `flexibility_key`."""
    if not flexibility_key(result) or (found := best_fit(result)) is None:
        return
    (best, measure), keys, table = found, varied_keys(result), error_table(result)
    shown = rows_with_best(result, keys, most)
    extent = f" ({len(shown)} of {len(table):,} fits)" * (len(shown) < len(table))
    place = f"{numbers(table[best : best + 1], measure)[0]}, at {described(table[best], keys)}"
    screen.say(f"Each fit's errors{extent}. The least {ERRORS[measure]} is {place}:")
    marks = ScreenColumn("", ["least" * int(row == best) for row in shown], numeric=False)
    screen.table(key_columns(table[shown], keys), [*number_columns(table[shown], *ERRORS), marks])
