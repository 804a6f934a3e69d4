"""A chain in numbers: the gap's steps and the fit's errors, gathered over the repeats and laid out as table rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from taylorfit.analysis.chain import QUANTITIES, Chain, gap_columns
from taylorfit.config.cells import Cell
from taylorfit.data.samples import TableSample
from taylorfit.engines.ripples import max_errors
from taylorfit.polynomial.balls import EPSILON, Floats, norm
from taylorfit.polynomial.fit import Estimate
from taylorfit.polynomial.frames import Box
from taylorfit.polynomial.terms import Terms
from taylorfit.study.facts import term_names
from taylorfit.study.result import FitBlock
from taylorfit.study.validation import cv_rms, error_vectors, mean_and_spread

Columns = dict[str, NDArray[Any]]

STATUSES = ("ok", "imprecise", "stopped", "diverged", "failed")
"""From best to worst."""
SHEAF = 20
"""How many single repeats are kept for the plots."""
_POOLED = ("train_rms", "true_rms", "taylor_rms", "residual_std")
_OVER_REPEATS: dict[str, Callable[..., Floats]] = {
    "steps": np.max,
    "condition": np.max,
    "stable_rate": np.min,
    "seconds": np.sum,
}
"""Any other column of `fits` takes the median."""


class Scores(Struct, frozen=True, kw_only=True):
    """One optimizer's results for C cells, by R repeats, by P terms."""

    cells: np.ndarray
    slot: int
    optimizer: str
    terms: Terms
    term_names: list[str]
    box: Box
    boxes: list[Box] = []
    """Each cell's own, where they differ."""
    repeats: int | None
    """How many the cells have in all, of which these may be a range."""
    means: dict[str, np.ndarray]
    """Over the repeats, each led by C: `quantities`, `chebyshev`, and where they apply `covariance` and `error`."""
    squares: dict[str, np.ndarray]
    """Each led by C: the RMS over the repeats of `std_error`, `zero_scale`, and the `spread` about the mean `error`."""
    extras: dict[str, np.ndarray]
    """(C, P) each: columns taken from the first repeat."""
    fitted: np.ndarray
    """(C, R, P)."""
    deviations: np.ndarray
    """(C, R, P): `fitted` less a vector that is the same for every repeat, subtracted before rounding."""
    sheaf: np.ndarray
    """The first repeats' Chebyshev coefficients."""
    fits: dict[str, np.ndarray]
    """(C, R) each. `status` holds places in STATUSES."""
    messages: list[str]
    """That of each cell's worst repeat."""
    basis: str | None
    derived: dict[str, np.ndarray] = {}
    """(C, R, ...) for each name in `derive`."""
    curve: list[np.ndarray] | None = None

    @property
    def is_whole(self) -> bool:
        return self.fitted.shape[1] == (self.repeats or 1)

    def by_cell(self) -> Iterator["Scores"]:
        """Each cell on its own: when one fails in some range of repeats, the ranges no longer hold the same cells."""
        return (self.take([place]) for place in range(len(self.cells)))

    def take(self, places: list[int]) -> "Scores":
        arrays = {name: getattr(self, name)[places] for name in ("cells", "fitted", "deviations", "sheaf")}
        for name in ("means", "squares", "extras", "fits", "derived"):
            arrays[name] = {key: values[places] for key, values in getattr(self, name).items()}
        boxes = self.boxes and [self.boxes[place] for place in places]
        return replace(self, **arrays, boxes=boxes, messages=[self.messages[place] for place in places])

    def coefficient_rows(self) -> Columns:
        columns = gap_columns(np.moveaxis(self.means["quantities"], 0, 2), self.squares["zero_scale"])
        columns["derivative"] = columns["fitted"] * np.array(self.terms.factorials, dtype=float)
        columns["std_error"] = np.where(np.isnan(columns["fitted"]), np.nan, self.squares["std_error"])
        if self.terms.variables == 1:
            # On a lopsided range, chosen powers have Chebyshev terms of other orders too, for which there is no row.
            chebyshev = self.means["chebyshev"]
            has_rows = ~np.delete(chebyshev, self.terms.places, axis=1).any(axis=1, keepdims=True)
            columns["chebyshev"] = np.where(has_rows, chebyshev[:, self.terms.places], np.nan)
        if self.repeats:
            columns |= _spread_columns(self, columns["gap"])
        flat = {name: column.ravel() for name, column in (columns | self.extras).items()}
        return self._keys(self.terms.count) | term_columns(self.terms, self.term_names, len(self.cells)) | flat

    def fit_rows(self) -> Columns:
        statuses = self.fits["status"]
        columns: Columns = {
            "status": np.array(STATUSES, dtype=object)[statuses.max(axis=1).astype(int)],
            "message": np.array([message or None for message in self.messages], dtype=object),
            "basis": np.full(len(self.cells), self.basis, dtype=object),
        }
        columns |= {name: _over_repeats(name, values) for name, values in self.fits.items() if name != "status"}
        if self.repeats:
            columns["repeats_ok"] = (statuses == 0).sum(axis=1).astype(float)
        if "error" in self.means:
            columns |= {"bias_rms": norm(self.means["error"]), "spread_rms": self.squares["spread"][:, 0]}
        return self._keys(1) | columns

    def repeat_rows(self) -> Columns:
        """A row for each repeat's each coefficient."""
        cells, repeats, terms = self.fitted.shape
        return self._keys(repeats * terms) | {
            "repeat": np.tile(np.repeat(np.arange(repeats, dtype=float), terms), cells),
            **term_columns(self.terms, self.term_names, cells * repeats),
            "fitted": self.fitted.ravel(),
            "status": np.array(STATUSES, dtype=object)[np.repeat(self.fits["status"].ravel().astype(int), terms)],
        }

    def blocks(self) -> Iterator[FitBlock]:
        """Their `rows` are the cells' numbers, until the table is in order."""
        sheaf = self.sheaf if self.repeats else None
        chebyshev, covariance = self.means["chebyshev"], self.means.get("covariance")
        alike: dict[Box, list[int]] = {}
        for place, box in enumerate(self.boxes):
            alike.setdefault(box, []).append(place)
        for box, own in alike.items() or [(self.box, slice(None))]:
            scatter = None if covariance is None else covariance[own]
            yield FitBlock(self.cells[own], self.terms, box, chebyshev[own], scatter, sheaf, curve=self.curve)

    def _keys(self, rows: int) -> Columns:
        return row_keys(self.cells, rows, self.slot, self.optimizer)


def score(chain: Chain, cell: Cell, numbers: Sequence[int], slot: int, top_degree: int, taylor_rms: float) -> Scores:
    """For cells like this one, whose runs are the chain's rows: cell by cell, and within a cell repeat by repeat."""
    model, runs, solution = chain.model, len(chain.statuses), chain.solution

    def by_cell(values: Floats) -> Floats:
        """From an array that leads with the runs, or with 1 for all of them."""
        return np.broadcast_to(values, (runs, *values.shape[1:])).reshape(len(numbers), -1, *values.shape[1:])

    quantities, std_error = chain.quantities(), chain.std_error()
    chebyshev = by_cell(model.whole(chain.fitted).chebyshev())
    means = {
        "quantities": _mean_over_repeats(by_cell(np.moveaxis(quantities, 2, 0))),
        "chebyshev": chebyshev.mean(axis=1),
    }
    if (std_error > 0).any():
        covariance = by_cell(chain.penalised.covariances(std_error)).mean(axis=1)
        means["covariance"] = model.with_fixed(model.with_fixed(covariance).mT)
    squares = {"std_error": std_error, "zero_scale": chain.zero_scale()}
    squares = {name: _rms(by_cell(model.with_fixed(values))) for name, values in squares.items()}
    if cell.repeats and (vectors := error_vectors(chain)) is not None:
        means["error"], squares["spread"] = mean_and_spread(by_cell(vectors))

    statuses = np.array([STATUSES.index(status) for status in chain.statuses])
    worst = by_cell(statuses).argmax(axis=1) + np.arange(0, runs, runs // len(numbers))
    fits = {"status": statuses, "seconds": chain.seconds / runs, "degree": model.all_terms.degree}
    fits |= _errors(chain, cell, top_degree) | {"taylor_rms": taylor_rms}
    fits |= {name: column for name, column in solution.columns.items() if not isinstance(column, str)}
    if isinstance(chain.measure, TableSample) and cell.loss.name == "squared":
        fits["cv_rms"] = cv_rms(chain, chain.measure, cell)
    if len(cell.variables) == 1:
        fits["low"], fits["high"] = chain.measure.ends
    extras = {}
    if solution.history:
        extras["initial"] = by_cell(model.with_fixed(solution.history.start, model.fixed_values().astype(float)))[:, 0]

    fitted, errors = quantities[:, 0]
    return Scores(
        cells=np.array(numbers),
        slot=slot,
        optimizer=chain.optimizer.label,
        terms=model.all_terms,
        term_names=term_names(model.all_terms, cell.variables, cell.center),
        box=chain.measure.extent,
        repeats=cell.repeats,
        means=means,
        squares=squares,
        extras=extras,
        fitted=by_cell(Estimate(fitted, errors).cleaned()),
        deviations=by_cell(_deviations(quantities[0]) if cell.repeats else fitted),
        sheaf=chebyshev[:, :SHEAF].copy(),
        fits={name: np.full(runs, column, dtype=float).reshape(len(numbers), -1) for name, column in fits.items()},
        messages=[chain.messages[run] for run in worst.tolist()],
        basis=str(solution.columns["basis"]) if "basis" in solution.columns else None,
    )


def merged(parts: list[Scores]) -> Scores:
    """The same cells' scores over successive ranges of repeats, as one."""
    first = parts[0]
    counts = np.array([part.fitted.shape[1] for part in parts])
    shares = counts / counts.sum()
    worst = np.argmax([part.fits["status"].max(axis=1) for part in parts], axis=0)

    def mean(name: str) -> Floats:
        start = first.means[name]
        return start + sum(share * (part.means[name] - start) for share, part in zip(shares, parts, strict=True))

    def pooled(name: str) -> Floats:
        sizes = np.stack([part.squares[name] for part in parts], axis=-1)
        if name == "spread":  # Each range's is about its own mean.
            centres = np.stack([part.means["error"] for part in parts], axis=1)
            sizes = np.hypot(sizes, norm(centres - mean("error")[:, None])[:, None])
        return norm(sizes * np.sqrt(shares))

    return replace(
        first,
        means={name: mean(name) for name in first.means if all(name in part.means for part in parts)},
        squares={name: pooled(name) for name in first.squares},
        fitted=np.concatenate([part.fitted for part in parts], axis=1),
        deviations=np.concatenate([part.deviations for part in parts], axis=1),
        sheaf=np.concatenate([part.sheaf for part in parts[:SHEAF]], axis=1)[:, :SHEAF],
        fits={name: np.concatenate([part.fits[name] for part in parts], axis=1) for name in first.fits},
        derived={name: np.concatenate([part.derived[name] for part in parts], axis=1) for name in first.derived},
        messages=[parts[part].messages[cell] for cell, part in enumerate(worst)],
    )


def row_keys(cells: Sequence[int] | np.ndarray, rows: int, slot: int, optimizer: str) -> Columns:
    """The columns that lead each cell's rows. `cell` and `slot` put them in order later, and are then dropped."""
    count = len(cells) * rows
    return {
        "cell": np.repeat(cells, rows),
        "slot": np.full(count, slot),
        "optimizer": np.array([optimizer] * count, dtype=object),
    }


def term_columns(terms: Terms, names: list[str], times: int) -> Columns:
    return {
        "term": np.array(names * times, dtype=object),
        "order": np.tile(terms.table.sum(axis=1).astype(float), times),
    }


def _errors(chain: Chain, cell: Cell, top_degree: int) -> dict[str, Floats | float]:
    measure, fitted = chain.measure, chain.fitted
    errors: dict[str, Floats | float] = {"n": measure.n or math.nan}
    errors["train_rms"] = chain.labels.rms_error(fitted)
    errors["true_rms"] = chain.limit.rms_error(fitted) if chain.limit else math.nan
    if measure.n is None:
        noise = chain.datasets.noise * chain.labels.scatters[0].geometry.unit_size
        errors["train_rms"] = np.hypot(errors["train_rms"], noise)
    if measure.target and not cell.repeats:
        errors["max_error"] = levels = max_errors(fitted, measure, top_degree)
        if cell.loss.name == "max":
            from taylorfit.analysis.proof import error_bounds

            errors["error_bound"] = error_bounds(fitted, measure, levels)
    return errors


def _deviations(quantities: Floats) -> Floats:
    """F − L, F − T or F: the first that exists. A spread far below F's last digit shows only in a difference."""
    fitted, gap = (quantities[QUANTITIES.index(name)] for name in ("fitted", "gap"))
    from_limit = quantities[QUANTITIES.index("gap_sampling") :].sum(axis=0)
    return np.where(np.isfinite(from_limit).all(axis=0), from_limit, np.where(np.isnan(gap), fitted, gap))


def _mean_over_repeats(quantities: Floats) -> Floats:
    """From (C, R, 2, QUANTITIES, P). Values that are the same in every repeat come through unchanged."""
    if quantities.shape[1] == 1:
        return quantities[:, 0]
    values, errors = quantities[:, :, 0], quantities[:, :, 1]
    changes = values - values[:, :1]
    rounding = 4 * EPSILON * np.abs(changes).max(axis=1)
    return np.stack([values[:, 0] + changes.mean(axis=1), errors.mean(axis=1) + rounding], axis=1)


def _rms(values: Floats) -> Floats:
    """Over axis 1, the repeats."""
    if values.shape[1] == 1:
        return np.abs(values[:, 0])
    top = np.abs(values).max(axis=1, keepdims=True)
    scaled = np.sqrt(np.mean((values / top) ** 2, axis=1))
    return np.where(np.isnan(scaled), 1, scaled) * top[:, 0]


def _over_repeats(name: str, values: Floats) -> Floats:
    if values.shape[1] == 1:
        return values[:, 0]
    return _rms(values) if name in _POOLED else _OVER_REPEATS.get(name, np.median)(values, axis=1)


def _spread_columns(scores: Scores, gap: Floats) -> Columns:
    repeats = scores.fitted.shape[1]
    centred = scores.deviations - scores.deviations[:, :1]
    scatter = _rms(centred - centred.mean(axis=1, keepdims=True))
    ordered = np.sort(scores.fitted, axis=1)
    columns = {"std": scatter * np.sqrt(np.float64(repeats) / (repeats - 1)), "rmse": np.hypot(gap, scatter)}
    for name, share in (("q025", 0.025), ("q975", 0.975)):
        below, fraction = divmod(share * (repeats - 1), 1)
        low, high = ordered[:, int(below)], ordered[:, min(int(below) + 1, repeats - 1)]
        columns[name] = np.where(np.isnan(ordered[:, -1]), np.nan, low + fraction * (high - low))
    return columns
