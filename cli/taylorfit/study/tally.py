"""The one accumulator: a task's rows, the whole run's as the tasks come in, and the finished tables."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from taylorfit.analysis.chain import STEPS
from taylorfit.config.cells import Cell
from taylorfit.lstsq.tolerances import LEAST_DIGITS
from taylorfit.study.facts import term_names
from taylorfit.study.result import FitBlock, Table, decode_array, encode_array
from taylorfit.study.scores import Columns, Scores, merged, row_keys, term_columns

COLUMNS: dict[str, Sequence[str]] = {
    "coefficients": (
        *("optimizer", "term", "order", "fitted", "taylor", "limit", "gap", "relative_gap", *STEPS, "derivative"),
        *("std_error", "ci_low", "ci_high", "digits", "gap_digits", "std", "rmse", "q025", "q975", "chebyshev"),
        "estimate",
    ),
    "fits": (
        *("optimizer", "status", "message", "degree", "n", "train_rms", "true_rms", "taylor_rms", "max_error"),
        *("residual_std", "r_squared", "basis", "steps", "learning_rate", "condition", "stable_rate", "repeats_ok"),
        *("seconds", "low", "high", "bias_rms", "spread_rms", "cv_rms"),
    ),
}
"""Those that are always there. Others follow where they apply."""

_TEXT = ("optimizer", "term", "status", "message", "basis")
_MOST_NOTES = 12


class Tally(Struct):
    """Rows in any order, each with the `cell` and the optimizer's `slot` that will put it in its place."""

    keeps_repeats: bool = False
    parts: dict[str, list[dict[str, np.ndarray]]] = {}
    blocks: list[tuple[int, FitBlock]] = []
    """Each with its slot."""
    waiting: dict[int, dict[int, list[Scores]]] = {}
    """By cell and slot: the ranges of repeats that have come in so far, while others are in other tasks."""
    failures: dict[int, str] = {}
    notes: dict[str, None] = {}

    @staticmethod
    def decode(content: bytes) -> "Tally | None":
        """None for damaged bytes, whose task is then simply done again."""
        try:
            return msgpack.decode(content, type=Tally, dec_hook=decode_array)
        except DecodeError:
            return None

    def encode(self) -> bytes:
        return msgpack.encode(self, enc_hook=encode_array)

    @property
    def has_failure(self) -> bool:
        return bool(self.failures) or any("failed" in part["status"] for part in self.parts.get("fits", ()))

    def note(self, notes: Iterable[str]) -> None:
        self.notes.update(dict.fromkeys(notes))

    def add(self, table: str, columns: Columns) -> None:
        self.parts.setdefault(table, []).append(columns)

    def add_scores(self, scores: Scores) -> None:
        if not scores.is_whole:
            for own in scores.by_cell():
                self._add_range(own)
            return
        self.add("coefficients", scores.coefficient_rows())
        self.add("fits", scores.fit_rows())
        if scores.derived:
            from taylorfit.study.derived import derived_rows

            self.add("derived", derived_rows(scores))
        self.blocks += [(scores.slot, block) for block in scores.blocks()]
        if self.keeps_repeats:
            self.add("repeats", scores.repeat_rows())

    def absorb(self, later: "Tally") -> None:
        self.note(later.notes)
        self.blocks += later.blocks
        self.failures |= {cell: message for cell, message in later.failures.items() if cell not in self.failures}
        for table, parts in later.parts.items():
            self.parts.setdefault(table, []).extend(map(dict, parts))
        for scores in (own for slots in later.waiting.values() for ranges in slots.values() for own in ranges):
            self._add_range(scores)

    def add_failed_cells(self, cells: Sequence[Cell]) -> None:
        """A failed cell keeps its rows, with the reason in `fits` and no numbers."""
        for number, message in self.failures.items():
            cell = cells[number]
            for slot, optimizer in enumerate(cell.optimizers):
                reason = {"status": np.array(["failed"], object), "message": np.array([message], object)}
                self.add("fits", row_keys([number], 1, slot, optimizer.label) | reason)
                if cell.terms is not None and not cell.accuracy:
                    names = term_columns(cell.terms, term_names(cell.terms, cell.variables, cell.center), 1)
                    self.add("coefficients", row_keys([number], cell.terms.count, slot, optimizer.label) | names)

    def joined(self) -> "Tally":
        """With each table in one part, which is quicker to send and to save."""
        self.parts = {table: [_join(parts)] for table, parts in self.parts.items()}
        return self

    def first_failure(self) -> int:
        return min(int(cell) for part in self.parts["fits"] for cell in part["cell"][part["status"] == "failed"])

    def finish(
        self, axes: Sequence[str], coordinates: Sequence[tuple[Any, ...]], always: dict[str, Sequence[str]] = COLUMNS
    ) -> tuple[dict[str, Table], list[FitBlock]]:
        """The tables in the sweep's order, as far as `coordinates` go, and the polynomials of their `fits`."""
        empty = {"cell": np.zeros(0, int), "slot": np.zeros(0, int)}
        found = {name: dict(empty) for name in always} | {name: parts[0] for name, parts in self.joined().parts.items()}
        cells = np.sort(found["fits"]["cell"])
        blocks = [_placed(block, slot, cells, len(coordinates)) for slot, block in self.blocks]
        tables = {name: _table(columns, axes, coordinates, always.get(name, ())) for name, columns in found.items()}
        if "coefficients" in tables and (tables["coefficients"]["digits"] < LEAST_DIGITS).any():
            self.note([f"Some coefficients have fewer than {LEAST_DIGITS} certain digits; `digits` says how many."])
        return tables, [block for block in blocks if len(block.rows)]

    def sentences(self) -> list[str]:
        notes = list(self.notes)
        if len(notes) <= _MOST_NOTES + 1:
            return notes
        return [
            *notes[: _MOST_NOTES - 2],
            f"{len(notes) - _MOST_NOTES:,} more notes like these are left out.",
            *notes[-2:],
        ]

    def _add_range(self, scores: Scores) -> None:
        slots = self.waiting.setdefault(int(scores.cells[0]), {})
        slots.setdefault(scores.slot, []).append(scores)
        if sum(own.fitted.shape[1] for own in slots[scores.slot]) == scores.repeats:
            self.add_scores(merged(slots.pop(scores.slot)))


def _join(parts: list[Columns]) -> Columns:
    """One after another, with what a part lacks left empty. The parts are emptied, to keep the peak memory down."""
    if len(parts) == 1:
        return parts[0]
    sizes = [len(part["cell"]) for part in parts]
    kinds = {name: column.dtype for part in parts for name, column in part.items()}
    return {
        name: np.concatenate(
            [part.pop(name) if name in part else _blank(size, kind) for part, size in zip(parts, sizes, strict=True)]
        )
        for name, kind in kinds.items()
    }


def _blank(size: int, kind: Any) -> np.ndarray:
    return np.full(size, None if kind == object else np.nan, dtype=kind)  # noqa: E721


def _placed(block: FitBlock, slot: int, cells: np.ndarray, count: int) -> FitBlock:
    """With rows of `fits`, whose cells are `cells`, in place of the numbers of its first `count` cells."""
    kept = slice(int(np.searchsorted(block.rows, count)))
    arrays = {name: getattr(block, name) for name in ("chebyshev", "covariance", "sheaf")}
    arrays = {name: values[kept] for name, values in arrays.items() if values is not None}
    return replace(block, rows=np.searchsorted(cells, block.rows[kept]) + slot, **arrays)


def _table(
    columns: Columns, axes: Sequence[str], coordinates: Sequence[tuple[Any, ...]], always: Sequence[str]
) -> Table:
    """Empties `columns`, so that no more than one column is held twice."""
    numbers = columns.pop("cell")
    order = np.lexsort((columns.pop("slot"), numbers))[: np.count_nonzero(numbers < len(coordinates))]
    table = {
        axis: np.array([own[place] for own in coordinates], dtype=object)[numbers[order]]
        for place, axis in enumerate(axes)
        if axis != "optimizer"
    }
    for column in dict.fromkeys([*always, *columns]):
        if column in columns:
            values = columns.pop(column)[order]
        else:
            values = np.broadcast_to(_blank(1, object if column in _TEXT else float), len(order))
        # A swept degree is also the degree as fitted, and stands once. `auto` stays, as it names the fit.
        if column == "degree" and "auto" in list(table.get(column, ())):
            table["chosen_degree"] = np.array(Table({column: values}).values(column), dtype=object)
        table.setdefault(column, values)
    return Table(table)
