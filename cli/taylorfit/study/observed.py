"""What only a table's fit has: residual statistics, intervals for Taylor's coefficients, and notes on both."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from taylorfit.analysis.chain import Chain
from taylorfit.analysis.intervals import Intervals, taylor_intervals
from taylorfit.analysis.residuals import residual_notes, variance_ratio_score
from taylorfit.config.cells import Cell
from taylorfit.data.dataset import DataSet
from taylorfit.data.samples import TableSample
from taylorfit.expression.tree import Expression
from taylorfit.polynomial.balls import Floats
from taylorfit.study.scores import Scores

_RESIDUAL_RUNS, _RUN_LENGTH = 200, 500
"""A large file's residuals are examined on this many stretches of consecutive rows."""


def observed(
    scores: Scores, chain: Chain, table: TableSample, cell: Cell, top_degree: int, diagnose: bool
) -> tuple[Scores, list[str]]:
    """The scores with a table's own columns, and the notes. `diagnose` asks what speaks against the fit."""
    scores = replace(scores, fits=scores.fits | _statistics(scores.fits["train_rms"], chain, table))
    notes = list(_window_notes(chain, table, cell))
    if len(cell.variables) > 1:
        return scores, notes
    intervals, places = _intervals(table.data, table.center, top_degree), chain.model.all_terms.places
    ends = {"ci_low": intervals.low[places], "ci_high": intervals.high[places]}
    scores = replace(
        scores, extras=scores.extras | {name: np.tile(end, (len(scores.cells), 1)) for name, end in ends.items()}
    )
    notes += intervals.notes
    if diagnose:
        notes += _interval_notes(scores, cell, *ends.values())
        notes += _residual_notes(chain, table, cell)
        if "chi_squared" in scores.fits:
            notes += _sigma_notes(scores.fits["chi_squared"][0, 0], table.n - chain.model.rank)
    return scores, notes


def _statistics(train_rms: Floats, chain: Chain, table: TableSample) -> dict[str, Floats]:
    freedom = table.n - chain.model.rank
    residual_std = train_rms * (math.sqrt(table.n / freedom) if freedom else math.nan)
    baseline = table.label_spread if chain.model.all_terms.has_constant else table.label_size
    columns = {"residual_std": residual_std, "r_squared": 1 - (train_rms / baseline) ** 2}
    if table.knows_noise and table.scale is None:
        columns["chi_squared"] = (residual_std / chain.labels.noise) ** 2
    return columns


@lru_cache(maxsize=1)
def _intervals(data: DataSet, center: tuple[Expression, ...], order: int) -> Intervals:
    """From all the rows, whichever of them the fit used."""
    return taylor_intervals(TableSample(data, center).offsets[0], data.y, data.sigma, order)


def _window_notes(chain: Chain, table: TableSample, cell: Cell) -> Iterator[str]:
    for name, origin, (low, high) in zip(cell.variables, table.origin, table.box, strict=True):
        if not low <= 0 <= high:
            yield (
                f"The center {name} = {origin:.10g} lies outside the data, {origin + low:.10g} to "
                f"{origin + high:.10g}, so the coefficients there are extrapolated."
            )
    if cell.terms is None:
        yield (
            f"degree: auto chose degree {chain.model.all_terms.degree} on the window {cell.variables[0]} = "
            f"{table.x.min():.10g} to {table.x.max():.10g}, which holds {table.n:,} of the {len(table.data.y):,} rows."
        )


def _interval_notes(scores: Scores, cell: Cell, low: Floats, high: Floats) -> Iterator[str]:
    fitted = scores.fitted[0, 0]
    is_outside = (fitted < low - 1e-12 * np.abs(fitted)) | (fitted > high + 1e-12 * np.abs(fitted))
    if outside := [name for name, flag in zip(scores.term_names, is_outside, strict=True) if flag]:
        yield (
            f"`fitted` lies outside the 95% interval for the Taylor coefficient of {', '.join(outside)}: "
            "this fit is biased there." + " Try `degree: auto`." * (cell.terms is not None)
        )


def _residual_notes(chain: Chain, table: TableSample, cell: Cell) -> list[str]:
    """Autocorrelation and lack of fit in the least-squares residuals, where the errors are meant to be independent."""
    if table.correlation or table.scale is not None or chain.labels.rms[0] <= 1e-14 * table.label_size:
        return []
    rows: np.ndarray | slice = slice(None)
    if table.n > _RESIDUAL_RUNS * _RUN_LENGTH:
        starts = np.linspace(0, table.n - _RUN_LENGTH, _RESIDUAL_RUNS).astype(int)
        rows = np.add.outer(starts, np.arange(_RUN_LENGTH)).ravel()
    offsets = table.offsets[:, rows]
    residuals = table.labels[rows] - chain.labels(offsets)[0]
    sigma = (
        table.sigma[rows] if table.sigma is not None else np.full(len(residuals), cell.noise) if cell.noise else None
    )
    return residual_notes(offsets[0], residuals, sigma, chain.model.rank)


def _sigma_notes(chi_squared: float, freedom: int) -> Iterator[str]:
    """`chi_squared` is per degree of freedom. One that is too large shows as lack of fit."""
    if freedom > 0 and variance_ratio_score(chi_squared, freedom) < -3.09:  # the normal 0.1% point
        ratio = math.sqrt(chi_squared)
        yield f"The residuals are only {ratio:.2g} times as large as `sigma` implies, so `std_error` may be too large."
