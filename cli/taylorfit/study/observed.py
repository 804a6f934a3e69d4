"""What only a table's fit has: residual statistics, the estimate of Taylor's coefficients, and notes on both."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from taylorfit.analysis.chain import Chain
from taylorfit.analysis.estimate import MOST_VARIABLES, Estimate, Known
from taylorfit.analysis.residuals import residual_notes, variance_ratio_score
from taylorfit.analysis.tables import automatic_model, table_estimate, unforeseen_end
from taylorfit.config.cells import Cell
from taylorfit.config.nodes import listed
from taylorfit.data.dataset import DataSet, counted, places
from taylorfit.data.measure import BLOCK
from taylorfit.data.samples import TableSample
from taylorfit.expression.precise import constant_float
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.terms import Indices, Terms
from taylorfit.study.measures import fixed_values
from taylorfit.study.scores import Scores

VAGUE = "The data say next to nothing"
_LISTED_OUTLIERS = 30
_RESIDUAL_RUNS, _RUN_LENGTH = 200, 500
"""A large file's residuals are examined on this many stretches of consecutive rows."""


def estimate_of(cell: Cell) -> Estimate | None:
    """From all of a table's rows, whichever of them the fit uses. None without a table, or in too many variables."""
    if not isinstance(cell.source, DataSet) or len(cell.variables) > MOST_VARIABLES:
        return None
    return table_estimate(cell.source, tuple(map(constant_float, cell.center)), cell.noise, _known(cell))


def _known(cell: Cell) -> Known:
    return Known(tuple((powers, constant_float(value)) for powers, value in fixed_values(cell)), cell.wanted.parity)


def automatic_window(cell: Cell) -> tuple[Indices, Terms]:
    """The rows and the terms that `degree: auto` chooses."""
    found = estimate_of(cell)
    assert found is not None and isinstance(cell.source, DataSet)
    rows, degree = automatic_model(found, TableSample(cell.source, cell.center).offsets[0])
    return rows, Terms.up_to(max(degree, len(cell.fixed), *(sum(powers) for powers, _ in cell.fixed)))


def observed(scores: Scores, chain: Chain, table: TableSample, cell: Cell, diagnose: bool) -> tuple[Scores, list[str]]:
    """The scores with a table's own columns, and the notes. `diagnose` asks what speaks against the fit."""
    scores = replace(scores, fits=scores.fits | _statistics(scores.fits["train_rms"], chain, table))
    notes = [*_window_notes(chain, table, cell), *_huber_notes(chain, table, cell)]
    found, terms = estimate_of(cell), chain.model.all_terms
    if found is None:
        return scores, [*notes, f"Taylor's coefficients are estimated in up to {MOST_VARIABLES} variables."]
    ends = np.vstack(found.coefficients(terms.table, cell.wanted.level))
    for powers, value in fixed_values(cell):
        ends[:, terms.index[powers]] = constant_float(value)
    columns = dict(zip(("estimate", "ci_low", "ci_high"), np.tile(ends[:, None], (len(scores.cells), 1)), strict=True))
    # As in a batch of curves, a NaN after the order and the level says that the rows are all that is known.
    is_plain = _known(cell) == Known() and not table.correlation
    curve = [np.array([found.whole.order, cell.wanted.level, *[np.nan] * is_plain]), *found.whole.arrays]
    scores = replace(scores, extras=scores.extras | columns, curve=curve)
    notes += _estimate_notes(found, ends, scores, table, cell)
    if diagnose:
        notes += _bias_notes(scores, cell, ends[1], ends[2])
    if diagnose and len(cell.variables) == 1:
        data = table.data
        row = None if found.outliers else unforeseen_end(data, table.origin[0], cell.noise, _known(cell))
        if row is not None:
            notes.append(
                f"The other rows do not predict the last one at their end ({places(data.unit, data.lines[[row]])}). "
                "The estimate takes it for a sharp turn of the curve; if it is an outlier, remove it."
            )
        notes += _residual_notes(chain, table, cell)
        if "chi_squared" in scores.fits:
            notes += _sigma_notes(scores.fits["chi_squared"][0, 0], table.n - chain.model.rank, _stated(table))
    return scores, notes


def _statistics(train_rms: Floats, chain: Chain, table: TableSample) -> dict[str, Floats]:
    """Only `chi_squared` is of whitened residuals, which under correlated errors have no unit of their own."""
    freedom, has_constant = table.n - chain.model.rank, chain.model.all_terms.has_constant
    correction, columns = math.sqrt(table.n / freedom) if freedom else math.nan, {}
    if table.knows_noise and table.scale is None:
        columns["chi_squared"] = (train_rms * correction / chain.labels.noise) ** 2
    if table.correlation:
        weights = (table.correlation.unit / table.correlation.sigma * (1 if table.scale is None else table.scale)) ** 2
        squares = np.zeros(1)
        for rows in np.array_split(np.arange(table.n), 1 + table.n // BLOCK):
            squares = squares + (table.labels[rows] - chain.fitted(table.offsets[:, rows])) ** 2 @ weights[rows]
        train_rms = np.broadcast_to(np.sqrt(squares / table.n), train_rms.size).reshape(train_rms.shape)
        baseline = math.sqrt((table.y - has_constant * np.average(table.y, weights=weights)) ** 2 @ weights / table.n)
    else:
        baseline = table.label_spread if has_constant else table.label_size
    r_squared = 1 - (train_rms / (baseline or math.nan)) ** 2
    return columns | {"train_rms": train_rms, "residual_std": train_rms * correction, "r_squared": r_squared}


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


def _huber_notes(chain: Chain, table: TableSample, cell: Cell) -> Iterator[str]:
    if cell.loss.name != "huber":
        return
    largest = 0.0
    for block in table.blocks():
        residuals = block.whiten(block.given["labels"] - chain.labels(block.points[:, 0])[:1])
        largest = max(largest, float(np.abs(residuals).max()))
    if largest < cell.loss.delta:
        yield (
            f"huber_delta is {cell.loss.delta:g} and no residual is larger than {largest:.3g}, so this fit is plain "
            "least squares. Set it near the size of the noise."
        )


def _estimate_notes(found: Estimate, ends: Floats, scores: Scores, table: TableSample, cell: Cell) -> Iterator[str]:
    data, terms = table.data, scores.terms
    if (rows := found.outliers.get(0)) is not None:
        curve = found.whole.pieced_values(data.x[:, rows[:_RESIDUAL_RUNS]] - table.origin[:, None])
        sigma = data.sigma[rows[:_RESIDUAL_RUNS]] if data.sigma is not None else cell.noise or 1.0
        worst = np.max(np.abs(data.y[rows[:_RESIDUAL_RUNS]] - curve) / sigma) / found.noise[0]
        lines = ", ".join(map(str, data.lines[rows[:_LISTED_OUTLIERS]])) + ", ..." * (len(rows) > _LISTED_OUTLIERS)
        fit = "So does the fit." if cell.terms is None else "The fit does not."
        yield (
            f"The estimate leaves out {counted(len(rows), 'outlier')} ({data.unit}{'s' * (len(rows) > 1)} {lines}), "
            f"{'up to ' * (len(rows) > 1)}{worst:,.0f} standard deviations from the curve. {fit}"
        )
    # These notes name no more than the first order that they concern, so that a sweep of degrees prints each once.
    orders = terms.table.sum(axis=1)
    if np.isnan(ends[1, orders < found.near.order]).any():
        yield "There is no interval: the points about the center are too few to tell the curve from the noise."
    elif np.isnan(ends[1]).any():
        yield f"There is no interval for the highest terms: orders from {found.near.order} on are not estimated."
    # Within its interval, such a term could be zero, or could alone move the curve by more than the labels vary.
    reach = np.abs(found.near.box[0]).max(axis=0)
    swing = (ends[2] - ends[1]) / 2 * np.prod(reach**terms.table, axis=1)
    least, most = data.y.min(), data.y.max()
    is_vague = (ends[1] < 0) & (ends[2] > 0) & (swing > max(2 * (most - least), 1e-9 * max(most, -least), 1e-12))
    if is_vague.any():
        first = _some(scores, is_vague & (orders == orders[is_vague].min()))
        yield f"{VAGUE} about the Taylor coefficient of {first}; expect no more of higher orders."


def _bias_notes(scores: Scores, cell: Cell, low: Floats, high: Floats) -> Iterator[str]:
    fitted = scores.fitted[0, 0]
    slack = 1e-12 * np.abs(fitted)
    beyond = np.maximum(low - fitted, fitted - high)
    if (is_outside := beyond > slack).any():
        # An unbiased fit of high degree scatters past a narrower interval, but not by many of its own errors.
        is_biased = (beyond > 3 * scores.squares["std_error"][0]).any()
        yield (
            f"`fitted` lies outside the {100 * cell.wanted.level:.10g}% interval for the Taylor coefficient of "
            f"{_some(scores, is_outside)}: this fit is {'biased' if is_biased else 'biased or too noisy'}."
            + " Try `degree: auto`."
            * (cell.terms is not None and len(cell.variables) == 1)
        )


def _some(scores: Scores, is_named: np.ndarray) -> str:
    names = ["the constant" if name == "1" else name for name in itertools.compress(scores.term_names, is_named)]
    return listed(names if len(names) <= 5 else [*names[:4], f"{len(names) - 4:,} more"], "and")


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
    return residual_notes(offsets[0], residuals, sigma, chain.model.rank, _stated(table))


def _stated(table: TableSample) -> str:
    """The key that gives the errors."""
    return "covariance" if table.data.covariance is not None else "noise" if table.sigma is None else "sigma"


def _sigma_notes(chi_squared: float, freedom: int, key: str) -> Iterator[str]:
    """`chi_squared` is per degree of freedom. One that is too large shows as lack of fit."""
    if freedom > 0 and variance_ratio_score(chi_squared, freedom) < -3.09:  # the normal 0.1% point
        ratio = math.sqrt(chi_squared)
        yield f"The residuals are only {ratio:.2g} times as large as `{key}` implies, so `std_error` may be too large."
