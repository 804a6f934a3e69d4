"""The error table of a run: the error on the sample beside that on new points, and which fit predicts best."""

import numpy as np

from taylorfit.output.cells import naming_keys, spread_rows, varied_keys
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
    "max_error": "maximum error",
}
_SIGMAS = 3


def telling_errors(result: Result) -> Table:
    """The `fits` table without the errors that would mislead.

    `n: inf` has no sample. And the mean of R fits is off by spread/√R even where they have no bias.
    """
    fits = result.fits
    columns = fits.columns | {"train_rms": np.where(np.isnan(fits["n"]), np.nan, fits["train_rms"])}
    if has_values(fits, "bias_rms"):
        repeats = np.array([fit.get("repeats", result.config.get("repeats")) for fit in fits], float)
        chance = _SIGMAS * fits["spread_rms"] / np.sqrt(repeats)
        columns["bias_rms"] = np.where(fits["bias_rms"] < chance, np.nan, fits["bias_rms"])
    return Table(columns)


def bias_remarks(fits: Table) -> list[str]:
    """For rows of `telling_errors`."""
    if "bias_rms" not in fits.columns or not (np.isnan(fits["bias_rms"]) & (fits["spread_rms"] > 0)).any():
        return []
    return [f"A bias is left out where chance could give it: under {_SIGMAS} times spread/sqrt(repeats)."]


def error_table(result: Result, is_for_people: bool = True) -> Table:
    """A row for each fit: the keys that vary, the errors that exist, and the status if any is not ok."""
    fits = telling_errors(result) if is_for_people else result.fits
    names = [name for name in ERRORS if has_values(fits, name)]
    left_out = ["max_error"] * (not is_minimax(fits)) + ["train_rms"] * (not has_values(fits, "n"))
    names = [name for name in names if name not in left_out] + ["status"] * bool((fits["status"] != "ok").any())
    return Table({name: fits[name] for name in (*(naming_keys(result) or ["optimizer"]), *names)})


def best_fit(result: Result) -> tuple[int, str] | None:
    """The row of `fits` with the least error away from the sample, and the column that says so."""
    for name in ["max_error"] * is_minimax(result.fits) + ["true_rms", "cv_rms"]:
        if np.isfinite(errors := result.fits.columns.get(name, np.zeros(0))).any():
            return int(np.nanargmin(errors)), name
    return None


def flexibility_key(result: Result) -> str | None:
    """The swept key along which a sample's error and the error elsewhere can be set side by side,
    or a minimax fit's errors shown.

    Of several, it is that with the most values.
    """
    if result.kind != "run" or best_fit(result) is None:
        return None
    if not (has_values(result.fits, "n") or is_minimax(result.fits)):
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
    (best, measure), keys, table = found, naming_keys(result), error_table(result)
    shown = rows_with_best(result, varied_keys(result), most)
    extent = f" ({len(shown)} of {len(table):,} fits)" * (len(shown) < len(table))
    place = f"{numbers(table[best : best + 1], measure)[0]}, at {described(table[best], keys)}"
    screen.say(f"Each fit's errors{extent}. The least {ERRORS[measure]} is {place}:")
    marks = ScreenColumn("", ["least" * int(row == best) for row in shown], numeric=False)
    screen.table(key_columns(table[shown], keys), [*number_columns(table[shown], *ERRORS), marks])
    screen.say(*bias_remarks(telling_errors(result)[shown]))
