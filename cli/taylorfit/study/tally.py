"""One optimizer's results for a group's cells, gathered over repeats and turned into table rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace
from numpy.typing import NDArray

from taylorfit.analysis.gap import STEPS, gap_columns
from taylorfit.config.cells import Cell, Experiment
from taylorfit.polynomial.balls import EPSILON, Floats, norm
from taylorfit.study.facts import term_names
from taylorfit.study.result import Table, decode_array, encode_array

Columns = dict[str, NDArray[Any]]

STATUSES = ("ok", "imprecise", "stopped", "diverged", "failed")
"""From best to worst."""

_POOLED = ("train_rms", "true_rms", "taylor_rms", "residual_std")
_OVER_REPEATS: dict[str, Callable[..., Floats]] = {
    "steps": np.max,
    "condition": np.max,
    "stable_rate": np.min,
    "seconds": np.sum,
}


class Tally(Struct, frozen=True):
    """C cells by R repeats by P terms."""

    cells: np.ndarray
    slot: int
    optimizer: str
    term_names: list[str]
    orders: np.ndarray
    factorials: np.ndarray
    has_repeats: bool
    means: np.ndarray
    """(2, QUANTITIES, C, P), as `Chain.measure` has them."""
    squares: dict[str, np.ndarray]
    """(C, P) each: the RMS over the repeats of `std_error` and `zero_scale`."""
    extras: dict[str, np.ndarray]
    """(C, P) each: columns taken from the first repeat."""
    fitted: np.ndarray
    """(C, R, P)."""
    deviations: np.ndarray
    """(C, R, P): `fitted` less a vector that is the same for every repeat, subtracted before rounding."""
    fits: dict[str, np.ndarray]
    """(C, R) each. `status` holds places in STATUSES."""
    messages: list[str]
    """That of each cell's worst repeat."""
    basis: str | None

    def by_cell(self) -> Iterator["Tally"]:
        """Each cell on its own: when one fails in some range of repeats, the ranges no longer hold the same cells."""
        for place in range(len(self.cells)):
            own = slice(place, place + 1)
            yield replace(
                self,
                cells=self.cells[own],
                means=self.means[:, :, own],
                squares={name: values[own] for name, values in self.squares.items()},
                extras={name: values[own] for name, values in self.extras.items()},
                fitted=self.fitted[own],
                deviations=self.deviations[own],
                fits={name: values[own] for name, values in self.fits.items()},
                messages=self.messages[own],
            )


def mean_over_repeats(measured: Floats) -> Floats:
    """From (2, QUANTITIES, C, R, P). Values that are the same in every repeat come through unchanged."""
    if measured.shape[3] == 1:
        return measured[:, :, :, 0]
    changes = measured[0] - measured[0, :, :, :1]
    errors = measured[1].mean(axis=2) + 4 * EPSILON * np.abs(changes).max(axis=2)
    return np.array([measured[0, :, :, 0] + changes.mean(axis=2), errors])


def rms(values: Floats) -> Floats:
    """Over axis 1, the repeats."""
    if values.shape[1] == 1:
        return np.abs(values[:, 0])
    top = np.abs(values).max(axis=1, keepdims=True)
    scaled = np.sqrt(np.mean((values / top) ** 2, axis=1))
    return np.where(np.isnan(scaled), 1, scaled) * top[:, 0]


def merged(parts: list[Tally]) -> Tally:
    """The same cells' tallies over successive ranges of repeats, as one."""
    first = parts[0]
    counts = np.array([part.fitted.shape[1] for part in parts])
    shares = counts / counts.sum()
    means = first.means + sum(share * (part.means - first.means) for share, part in zip(shares, parts, strict=True))
    worst = np.argmax([part.fits["status"].max(axis=1) for part in parts], axis=0)
    return replace(
        first,
        means=means,
        squares={
            name: norm(np.stack([part.squares[name] for part in parts], axis=-1) * np.sqrt(shares))
            for name in first.squares
        },
        fitted=np.concatenate([part.fitted for part in parts], axis=1),
        deviations=np.concatenate([part.deviations for part in parts], axis=1),
        fits={name: np.concatenate([part.fits[name] for part in parts], axis=1) for name in first.fits},
        messages=[parts[part].messages[cell] for cell, part in enumerate(worst)],
    )


def coefficient_columns(tally: Tally) -> Columns:
    columns = gap_columns(tally.means, tally.squares["zero_scale"])
    columns["derivative"] = columns["fitted"] * tally.factorials
    columns["std_error"] = np.where(np.isnan(columns["fitted"]), np.nan, tally.squares["std_error"])
    if tally.has_repeats:
        columns |= _spread_columns(tally, columns["gap"])
    flat = {name: column.ravel() for name, column in (columns | tally.extras).items()}
    return _leading(tally, len(tally.term_names)) | _term_columns(tally, len(tally.cells)) | flat


def fit_columns(tally: Tally) -> Columns:
    statuses = tally.fits["status"]
    columns: Columns = {
        "status": np.array(STATUSES, dtype=object)[statuses.max(axis=1).astype(int)],
        "message": np.array([message or None for message in tally.messages], dtype=object),
        "basis": np.full(len(tally.cells), tally.basis, dtype=object),
    }
    columns |= {name: _over_repeats(name, values) for name, values in tally.fits.items() if name != "status"}
    if tally.has_repeats:
        columns["repeats_ok"] = (statuses == 0).sum(axis=1).astype(float)
    return _leading(tally, 1) | columns


def repeat_columns(tally: Tally) -> Columns:
    """A row for each repeat's each coefficient."""
    cells, repeats, terms = tally.fitted.shape
    return _leading(tally, repeats * terms) | {
        "repeat": np.tile(np.repeat(np.arange(repeats, dtype=float), terms), cells),
        **_term_columns(tally, cells * repeats),
        "fitted": tally.fitted.ravel(),
        "status": np.array(STATUSES, dtype=object)[np.repeat(tally.fits["status"].ravel().astype(int), terms)],
    }


def _over_repeats(name: str, values: Floats) -> Floats:
    if values.shape[1] == 1:
        return values[:, 0]
    return rms(values) if name in _POOLED else _OVER_REPEATS.get(name, np.median)(values, axis=1)


def _spread_columns(tally: Tally, gap: Floats) -> Columns:
    repeats = tally.fitted.shape[1]
    centred = tally.deviations - tally.deviations[:, :1]
    scatter = rms(centred - centred.mean(axis=1, keepdims=True))
    ordered = np.sort(tally.fitted, axis=1)
    columns = {"std": scatter * np.sqrt(np.float64(repeats) / (repeats - 1)), "rmse": np.hypot(gap, scatter)}
    for name, share in (("q025", 0.025), ("q975", 0.975)):
        below, fraction = divmod(share * (repeats - 1), 1)
        low, high = ordered[:, int(below)], ordered[:, min(int(below) + 1, repeats - 1)]
        columns[name] = np.where(np.isnan(ordered[:, -1]), np.nan, low + fraction * (high - low))
    return columns


def row_keys(cells: Sequence[int] | np.ndarray, rows: int, slot: int, optimizer: str) -> Columns:
    """The columns that lead each cell's rows. `cell` and `slot` put them in order later, and are then dropped."""
    count = len(cells) * rows
    return {
        "cell": np.repeat(cells, rows),
        "slot": np.full(count, slot),
        "optimizer": np.array([optimizer] * count, dtype=object),
    }


def _leading(tally: Tally, rows: int) -> Columns:
    return row_keys(tally.cells, rows, tally.slot, tally.optimizer)


def _term_columns(tally: Tally, times: int) -> Columns:
    return {"term": np.array(tally.term_names * times, dtype=object), "order": np.tile(tally.orders, times)}


# Table rows as tasks produce them, and as bytes for resuming.


class Outcome(Struct, frozen=True):
    tables: dict[str, dict[str, np.ndarray]]
    partial: list[Tally]
    """Of cells whose other repeats are in other tasks."""
    failures: dict[int, str]
    notes: list[str]

    @property
    def has_failure(self) -> bool:
        return bool(self.failures) or "failed" in self.tables.get("fits", {}).get("status", ())

    def encode(self) -> bytes:
        return msgpack.encode(self, enc_hook=encode_array)

    @staticmethod
    def decode(content: bytes) -> "Outcome | None":
        """None for damaged bytes, whose task is then simply done again."""
        try:
            return msgpack.decode(content, type=Outcome, dec_hook=decode_array)
        except DecodeError:
            return None


class Rows:
    """Collects rows table by table."""

    def __init__(self, keep_repeats: bool) -> None:
        self._keep_repeats = keep_repeats
        self._parts: dict[str, list[Columns]] = {}
        self.partial: list[Tally] = []
        self.failures: dict[int, str] = {}
        self.notes: dict[str, None] = {}

    def add(self, table: str, columns: Columns) -> None:
        self._parts.setdefault(table, []).append(columns)

    def add_tally(self, tally: Tally) -> None:
        self.add("coefficients", coefficient_columns(tally))
        self.add("fits", fit_columns(tally))
        if self._keep_repeats:
            self.add("repeats", repeat_columns(tally))

    def add_failure(self, cell: int, message: str) -> None:
        self.failures.setdefault(cell, message)

    def outcome(self) -> Outcome:
        tables = {name: join(self._parts.pop(name)) for name in list(self._parts)}
        return Outcome(tables, self.partial, self.failures, list(self.notes))


def join(parts: list[Columns]) -> Columns:
    """One after another, with what a part lacks left empty. The parts are emptied, to keep the peak memory down."""
    sizes = [len(part["cell"]) for part in parts]
    kinds = {name: column.dtype for part in parts for name, column in part.items()}
    return {
        name: np.concatenate(
            [part.pop(name) if name in part else blank(size, kind) for part, size in zip(parts, sizes, strict=True)]
        )
        for name, kind in kinds.items()
    }


def blank(size: int, kind: Any = float) -> np.ndarray:
    return np.full(size, None if kind == object else np.nan, dtype=kind)  # noqa: E721


# The finished tables: rows in the sweep's order, led by the swept keys, with every column in its place.


COLUMNS = {
    "coefficients": (
        *("optimizer", "term", "order", "fitted", "taylor", "limit", "gap", "relative_gap", *STEPS, "derivative"),
        *("std_error", "ci_low", "ci_high", "digits", "gap_digits", "std", "rmse", "q025", "q975"),
    ),
    "fits": (
        *("optimizer", "status", "message", "degree", "n", "train_rms", "true_rms", "taylor_rms", "max_error"),
        *("residual_std", "r_squared", "basis", "steps", "learning_rate", "condition", "stable_rate", "repeats_ok"),
        "seconds",
    ),
}
"""Those that are always there. Others follow where they apply."""

_TEXT = ("optimizer", "term", "status", "message", "basis")


def finished_tables(tables: dict[str, Columns], experiment: Experiment) -> dict[str, Table]:
    coordinates = [cell.coordinates for cell in experiment.cells]
    return {
        name: finished_table(columns, experiment.axes, coordinates, COLUMNS.get(name, ()))
        for name, columns in tables.items()
    }


def finished_table(
    columns: Columns, axes: Sequence[str], coordinates: Sequence[tuple[Any, ...]], always: Sequence[str] = ()
) -> Table:
    """Empties `columns`, so that no more than one column is held twice."""
    numbers = columns.pop("cell")
    order = np.lexsort((columns.pop("slot"), numbers))
    numbers = numbers[order]
    table = {
        axis: np.array([own[place] for own in coordinates], dtype=object)[numbers]
        for place, axis in enumerate(axes)
        if axis != "optimizer"
    }
    for column in dict.fromkeys([*always, *columns]):
        if column in columns:
            values = columns.pop(column)[order]
        else:
            values = np.broadcast_to(blank(1, object if column in _TEXT else float), len(order))
        # A swept degree is also the degree as fitted, and stands once.
        table.setdefault(column, values)
    return Table(table)


def failure_rows(number: int, cell: Cell, message: str) -> dict[str, Columns]:
    """A failed cell keeps its rows, with the reason in `fits` and no numbers."""
    slots = np.arange(len(cell.optimizers))
    labels = np.array([optimizer.label for optimizer in cell.optimizers], dtype=object)
    fits = {"cell": np.full(len(slots), number), "slot": slots, "optimizer": labels}
    rows = {"fits": fits | {"status": _texts("failed", len(slots)), "message": _texts(message, len(slots))}}
    if cell.terms is not None:
        rows["coefficients"] = {name: np.repeat(column, cell.terms.count) for name, column in fits.items()} | {
            "term": np.array(term_names(cell.terms, cell.variables, cell.center) * len(slots), dtype=object),
            "order": np.tile(cell.terms.table.sum(axis=1).astype(float), len(slots)),
        }
    return rows


def _texts(text: str, count: int) -> np.ndarray:
    return np.full(count, text, dtype=object)


# Tasks' outcomes gathered into an experiment's tables.


_MOST_NOTES = 12


class Collector:
    def __init__(self, experiment: Experiment, keep_repeats: bool) -> None:
        self._experiment = experiment
        self._rows = Rows(keep_repeats)
        self._waiting: dict[tuple[int, int], list[Tally]] = {}
        """By cell and optimizer: the ranges of repeats that have come in so far."""
        self._is_stopped = self.is_cut_short = False
        self.notes = self._rows.notes

    def add(self, outcome: Outcome) -> None:
        self.notes.update(dict.fromkeys(outcome.notes))
        for name, columns in outcome.tables.items():
            self._rows.add(name, dict(columns))
        for cell, message in outcome.failures.items():
            self._rows.add_failure(cell, message)
        for tally in (single for partial in outcome.partial for single in partial.by_cell()):
            cell = int(tally.cells[0])
            parts = self._waiting.setdefault((cell, tally.slot), [])
            parts.append(tally)
            if sum(part.fitted.shape[1] for part in parts) == self._experiment.cells[cell].repeats:
                self._rows.add_tally(merged(self._waiting.pop((cell, tally.slot))))

    def stop(self) -> None:
        """Leave out the cells after the first that failed."""
        self._is_stopped = True

    def tables(self) -> dict[str, Table]:
        cells = self._experiment.cells
        for number, message in self._rows.failures.items():
            for name, columns in failure_rows(number, cells[number], message).items():
                self._rows.add(name, columns)
        found = {name: {"cell": np.zeros(0, int), "slot": np.zeros(0, int)} for name in COLUMNS}
        found |= self._rows.outcome().tables
        self.notes.update(dict.fromkeys(digit_notes(found["coefficients"])))
        if self._is_stopped:
            last = found["fits"]["cell"][found["fits"]["status"] == "failed"].min()
            found = {
                name: {key: column[own["cell"] <= last] for key, column in own.items()} for name, own in found.items()
            }
            if left_out := len(cells) - len(set(found["fits"]["cell"].tolist())):
                self.is_cut_short = True
                self.notes[f"--fail-fast stopped at the first failure, leaving out {left_out:,} of the cells."] = None
        return finished_tables(found, self._experiment)

    def sentences(self) -> list[str]:
        notes = list(self.notes)
        if len(notes) <= _MOST_NOTES + 1:
            return notes
        return [
            *notes[: _MOST_NOTES - 2],
            f"{len(notes) - _MOST_NOTES:,} more notes like these are left out.",
            *notes[-2:],
        ]


def digit_notes(coefficients: Columns) -> Iterator[str]:
    if "digits" in coefficients and (coefficients["digits"] < 10).any():
        yield "Some coefficients have fewer than 10 certain digits; `digits` says how many."
