"""Reading a result's tables: which one leads, how rows divide into fits, and the main cause of each gap."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taylorfit.analysis.chain import CAUSES
from taylorfit.output.text import listed
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.terms import Indices
from taylorfit.study.result import Result, Table

UNSPLIT = "not split"
"""The part of a gap whose steps are missing, as when there is no limit."""
SCATTER = "scatter"
"""With repeats: the fits differ from each other by more than their mean differs from Taylor's."""

_LEADING_TABLES = {
    "predict": "predictions",
    "descent": "trajectory",
    "advise": "candidates",
    "plan": "cells",
    "list": "runs",
}


def leading_table(result: Result) -> Table:
    """The table that stands for a result where there is room for only one."""
    return result.tables["pade" if "pade" in result.tables else _LEADING_TABLES.get(result.kind, "coefficients")]


def ordered_tables(result: Result) -> list[tuple[str, Table]]:
    """The main tables by name, the leading one first."""
    return sorted(result.main_tables().items(), key=lambda item: item[1] is not leading_table(result))


def varied_keys(result: Result) -> list[str]:
    """The columns that tell one fit from another."""
    axes = list(result.facts.get("axes", ()))
    several = "optimizer" not in axes and len(set(result.fits["optimizer"])) > 1
    return axes + ["optimizer"] * several


def naming_keys(result: Result) -> list[str]:
    """Those, and in a sweep the degree where `accuracy` chose it."""
    keys = varied_keys(result)
    is_chosen = "accuracy" in result.config or "accuracy" in keys
    return keys + ["degree"] * bool(is_chosen and result.facts.get("axes") and "degree" not in keys)


def status_summary(fits: Table) -> str:
    statuses = fits["status"].tolist()
    if len(set(statuses)) == 1:
        return f"All {len(fits):,} fits have the status {statuses[0]}."
    counts = [f"{statuses.count(status):,} {status}" for status in dict.fromkeys(statuses)]
    return f"Of {len(fits):,} fits: {listed(counts, len(counts))}."


def owners(result: Result) -> Indices:
    """For each row of the coefficients, its row of the fits."""
    rows, keys = result.coefficients, varied_keys(result)
    starts = np.diff(rows["order"], prepend=np.inf) < 0
    starts[1:] |= rows["term"][1:] == rows["term"][:-1]
    for key in keys:
        starts[1:] |= rows[key][1:] != rows[key][:-1]
    fits = np.arange(len(result.fits))
    if starts.sum() != len(fits):
        # A fit that failed before its degree was chosen has no rows.
        index = {tuple(result.fits[key][fit] for key in keys): fit for fit in fits}
        fits = np.array([index[tuple(rows[key][row] for key in keys)] for row in np.flatnonzero(starts)], dtype=np.intp)
    return fits[np.cumsum(starts) - 1]


def term_places(result: Result) -> Indices:
    """For each row of the coefficients, its term's rank among all terms. Names will not do: they follow the center."""
    order = result.coefficients["order"].astype(np.intp)
    rows = np.arange(len(order))
    starts = (np.diff(order, prepend=-1) != 0) | (np.diff(owners(result), prepend=-1) != 0)
    within = rows - np.maximum.accumulate(np.where(starts, rows, 0))
    return np.unique(order * len(order) + within, return_inverse=True)[1]


def codes(column: NDArray[Any]) -> Indices:
    """Each value's rank in order of first appearance."""
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in column.tolist()], dtype=np.intp)


def spread_rows(table: Table, keys: list[str], most: int) -> Indices:
    """At most `most` rows, on a coarser grid of the keys' values that keeps both ends of each."""
    if len(table) <= most:
        return np.arange(len(table))
    ranks = [codes(table[key]) for key in keys]
    counts = [min(int(rank.max()) + 1, most) for rank in ranks]
    while math.prod(counts) > most:
        counts[counts.index(max(counts))] -= 1
    kept = np.ones(len(table), dtype=bool)
    for rank, count in zip(ranks, counts, strict=True):
        kept &= np.isin(rank, np.linspace(rank.max(), 0, count).round().astype(np.intp))
    return np.flatnonzero(kept)[:most]


def gap_steps(coefficients: Table) -> Floats:
    """One row for each of CAUSES, and a last one for UNSPLIT."""
    steps = np.array([coefficients[f"gap_{cause}"] for cause in CAUSES])
    with np.errstate(all="ignore"):
        unsplit = np.where(np.isnan(steps).any(axis=0), coefficients["gap"] - np.nansum(steps, axis=0), 0)
    return np.array([*steps, unsplit])


def main_causes(coefficients: Table) -> list[str]:
    """Each row's largest step, or nothing where the gap is 0, missing or has no right digit."""
    gap = coefficients["gap"]
    names = np.array([*CAUSES, UNSPLIT])[np.nan_to_num(abs(gap_steps(coefficients))).argmax(axis=0)]
    names = np.where((abs(gap) > 0) & (coefficients.columns.get("gap_digits") != 0), names, "")
    return np.where(coefficients.columns.get("std", 0) > abs(gap), SCATTER, names).tolist()
