"""The table `derived`: formulas in the coefficients, for the fit, for the target and for the curve behind the data."""

import math
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from taylorfit.analysis.extrema import SIGNS, hollows, rival, shifted, stationary
from taylorfit.config.cells import Cell
from taylorfit.expression.calculus import polynomial_degree
from taylorfit.expression.floats import compile_floats
from taylorfit.expression.precise import constant_float
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.terms import Terms
from taylorfit.study.measures import target_of
from taylorfit.study.scores import Columns, Scores, row_keys

if TYPE_CHECKING:
    from taylorfit.analysis.posterior import Posterior

_SOURCES = ("fitted", "taylor", "estimate", "ci_low", "ci_high")
_TIE = 1e-4
"""Of the ridge between two extrema of a target: what a grid may miss of their depth."""
_TAIL_DRAWS, _MOST_NUMBERS = 200, 2**23
"""The draws that lie beyond each end of an interval, as far as their series fit in this many numbers."""


def with_derived(scores: Scores, cell: Cell, curve: "Posterior | None") -> tuple[Scores, list[str]]:
    """The scores with each quantity's `_SOURCES`, by cell and repeat, and the notes."""
    wanted, (cells, repeats, _) = cell.wanted, scores.fitted.shape
    found = np.full((len(wanted.derived), cells, repeats, len(_SOURCES)), np.nan)
    reach = np.ptp(np.array(scores.box), axis=1)
    fitted = _of_polynomials(cell, scores.terms, scores.fitted.reshape(cells * repeats, -1), reach)
    found[..., 0] = fitted.reshape(-1, cells, repeats)
    if target := target_of(cell):
        powers = [own for _, own, _ in wanted.coefficients]
        taylor = target.taylor_at(powers, 128).astype(float)[None] if powers else np.zeros((1, 0))
        found[..., 1] = _formulas(cell, taylor, np.zeros((1, len(cell.center))))[..., None]
    notes: list[str] = []
    if curve is None:
        blank = (name for (name, _), own in zip(wanted.derived, found, strict=True) if np.isnan(own).all())
        notes += [f"{name} is empty: it is not a finite real number, for the fit or the target." for name in blank]
    else:
        found[..., 2:] = _estimates(cell, curve, reach, notes)[:, None, None]
    if wanted.extremum:
        notes += _rival_notes(cell, np.array(scores.box).T, wanted.extremum)
    return replace(scores, derived=dict(zip(dict(wanted.derived), found, strict=True))), notes


def derived_rows(scores: Scores) -> Columns:
    """With repeats, `fitted` is the mean of each repeat's own value."""
    found = np.stack(list(scores.derived.values()), axis=1).reshape(-1, scores.fitted.shape[1], len(_SOURCES))
    fitted, columns = found[..., 0], dict(zip(_SOURCES, found[:, 0].T, strict=True))
    if scores.repeats:
        changes = fitted - fitted[:, :1]
        columns["fitted"] = fitted[:, 0] + changes.mean(axis=1)
        columns["std"] = changes.std(axis=1) * np.sqrt(np.float64(scores.repeats) / (scores.repeats - 1))
        columns["rmse"] = np.hypot(columns["fitted"] - columns["taylor"], changes.std(axis=1))
    names = np.array(list(scores.derived) * len(scores.cells), dtype=object)
    return row_keys(scores.cells, len(scores.derived), scores.slot, scores.optimizer) | {"name": names} | columns


@np.errstate(all="ignore")
def _rival_notes(cell: Cell, box: Floats, kind: str) -> list[str]:
    """Where the center is not the curve's one most extreme point."""
    if target := target_of(cell):
        places = hollows(lambda points: target.floats(points)[0], box, SIGNS[kind])

        def band(points: Floats) -> Floats:
            values = target.floats(points)[0]
            return values + np.array([[-_TIE], [_TIE]]) * np.ptp(values)
    else:
        from taylorfit.study.observed import estimate_of

        found = estimate_of(cell)
        assert found is not None
        places = hollows(found.whole.pieced_values, box, SIGNS[kind])

        def band(points: Floats) -> Floats:
            return np.array(found.whole.pieced_band(points, cell.wanted.level)[1:])

    if (place := rival(band, places, SIGNS[kind])) is None:
        return []
    steps = 10.0 ** (np.floor(np.log10(box[1] - box[0])) - 2)
    place = np.rint((place + np.array([constant_float(value) for value in cell.center])) / steps) * steps + 0.0
    where = ", ".join(f"{name} = {x:.12g}" for name, x in zip(cell.variables, place, strict=True))
    how = "low or lower" if kind == "min" else "high or higher"
    return [f"The center is a local {kind}imum: the curve is about as {how} near {where}."]


def _formulas(cell: Cell, coefficients: Floats, at: Floats) -> Floats:
    """(quantities, rows), from rows of the named coefficients and of offsets from the center."""
    wanted = cell.wanted
    names = [*(name for name, _, _ in wanted.coefficients), *wanted.centers]
    values = (coefficients * [float(multiple) for _, _, multiple in wanted.coefficients]).T
    places = at.T + np.array([[constant_float(value)] for value in cell.center])
    with np.errstate(all="ignore"):
        found = np.array(np.broadcast_arrays(at[:, 0], *compile_floats(_written(cell), names)(*values, *places))[1:])
    return np.where(np.isfinite(found), found, np.nan)


def _written(cell: Cell) -> list:
    return [formula for _, formula in cell.wanted.derived]


def _powers(cell: Cell) -> np.ndarray:
    return np.array([own for _, own, _ in cell.wanted.coefficients], np.intp).reshape(-1, len(cell.center))


def _of_polynomials(cell: Cell, terms: Terms, rows: Floats, reach: Floats, highest: int | None = None) -> Floats:
    """For polynomials in powers of the offset, each about its own extremum where that is the center."""
    at, powers = np.zeros((len(rows), terms.variables)), _powers(cell)
    if kind := cell.wanted.extremum:
        low_orders = Terms.up_to(2, terms.variables).table
        at = stationary(lambda points: shifted(terms, rows, points, low_orders), at, SIGNS[kind], reach)
    coefficients = shifted(terms, rows, at, powers) if len(powers) else rows[:, :0]
    is_known = powers.sum(axis=1) <= (terms.degree if highest is None else highest)
    return _formulas(cell, np.where(is_known, coefficients, np.nan), at)


def _estimates(cell: Cell, curve: "Posterior", reach: Floats, notes: list[str]) -> Floats:
    """(quantities, 3): the value for the mean curve, and the central interval of the values for plausible ones."""
    from taylorfit.analysis.posterior import taylor_rows

    wanted, terms, powers = cell.wanted, curve.terms, _powers(cell)
    tail = (1 - wanted.level) / 2
    count = 64 * math.ceil(min(max(_TAIL_DRAWS / tail, 4096), _MOST_NUMBERS / terms.count / terms.variables**2) / 64)
    taylor = taylor_rows(terms, curve.box, terms.table)[0]
    series = np.vstack([curve.series(), curve.draws(count)[0]])
    values = _of_polynomials(cell, terms, series @ taylor, reach, terms.degree - 1)

    found = np.full((len(values), 3), np.nan)
    for row, ((name, formula), own) in enumerate(zip(wanted.derived, values, strict=True)):
        defined = own[np.isfinite(own)]
        found[row, 0] = own[0]
        if len(defined) > len(own) / 2:
            found[row, 1:] = np.quantile(defined, [tail, 1 - tail])
            if not found[row, 1] <= own[0] <= found[row, 2]:
                found[row, 0] = np.median(defined)
        if any(sum(powers) >= curve.order for used, powers, _ in wanted.coefficients if used in formula.names):
            notes.append(f"{name} has no estimate: orders from {curve.order} on are not estimated.")
        elif np.isnan(curve.spread).any():
            notes.append(f"{name} has no interval: the points are too few to tell the curve from the noise.")
        elif not len(defined):
            notes.append(f"{name} has no estimate: it is not a finite real number for the curves that the data allow.")
        elif tail * len(own) < len(own) - len(defined):
            ending = "its interval is for the others" if len(defined) > len(own) / 2 else "it has no interval"
            share = 1 - len(defined) / len(own)
            notes.append(f"{name} does not exist for {share:.0%} of the curves that the data allow, so {ending}.")
        if polynomial_degree(formula) == 1 and len(powers) and not wanted.extremum and len(defined) == len(own):
            # A linear formula needs no draws, so that `d2` has just twice the interval of its coefficient.
            rows = taylor_rows(terms, curve.box, powers)
            sizes = np.abs(curve.spread[0].max(axis=0) @ np.abs(curve.basis[0] @ rows[0])) + 1e-300
            sizes = np.exp2(np.ceil(np.log2(sizes)) + 30)
            probes = np.vstack([np.zeros(len(powers)), np.diag(sizes)])
            origin, *moved = _formulas(cell, probes, np.zeros((len(probes), terms.variables)))[row]
            ends = curve.interval(rows @ ((np.array(moved) - origin) / sizes)[:, None], wanted.level)
            found[row, 1:] = own[0] + np.array([ends.low - ends.estimate, ends.high - ends.estimate])[:, 0, 0]
    return found
