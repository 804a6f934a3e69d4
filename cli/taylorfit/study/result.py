"""What a command produces: tables and notes, and the polynomials and settings that plots and export need."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar, overload

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from taylorfit.expression.blackbox import Sketch
from taylorfit.expression.tree import Expression
from taylorfit.polynomial.frames import Box
from taylorfit.polynomial.terms import Terms

FORMAT = 1
"""The version of the JSON output."""

WHOLE_COLUMNS = frozenset(("order", "digits", "gap_digits", "degree", "n", "steps", "step", "repeat", "repeats_ok"))
"""Counts, held as floats so that they can be missing."""

BLOCK_ROWS = 4096
"""How many rows are turned into Python objects at a time."""

BULK_TABLES = ("history", "repeats", "snapshots")
"""Tables that are stored but left out of the JSON."""

Value = TypeVar("Value")

DistributionParts = tuple[str, tuple[tuple[str, Expression], ...], Expression]
"""A distribution's name, settings and center."""


class Table(Sequence[dict[str, Any]]):
    """Columns of one length. It reads as a list of rows, and `table["gap"]` is a column.

    A column is a float array, with NaN for what is missing, or an object array of text, numbers and None.
    Rows and `values` hold plain Python values, with None for whatever is missing or not finite.
    """

    def __init__(self, columns: Mapping[str, NDArray[Any]]) -> None:
        self.columns = dict(columns)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @overload
    def __getitem__(self, key: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice | NDArray[Any]) -> "Table": ...
    @overload
    def __getitem__(self, key: str) -> NDArray[Any]: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self.columns[key]
        if isinstance(key, slice | np.ndarray):
            return Table({name: column[key] for name, column in self.columns.items()})
        return next(iter(self[np.array([key])]))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for part in self.blocks():
            for row in zip(*map(part.values, self.columns), strict=True):
                yield dict(zip(self.columns, row, strict=True))

    def __repr__(self) -> str:
        return f"Table({len(self)} rows: {', '.join(self.columns)})"

    def blocks(self) -> Iterator["Table"]:
        return (self[start : start + BLOCK_ROWS] for start in range(0, len(self), BLOCK_ROWS))

    def values(self, name: str, missing: Any = None) -> list[Any]:
        column = self.columns[name]
        if column.dtype == object:
            return column.tolist()
        known = np.isfinite(column)
        if name in WHOLE_COLUMNS:
            column = np.where(known, column, 0).astype(np.int64)
        return np.where(known, column, np.fromiter([missing], dtype=object)).tolist()

    def to_pandas(self) -> Any:
        """A pandas DataFrame, with NaN for what is missing."""
        import pandas  # type: ignore[import-untyped]

        return pandas.DataFrame({name: self._typed(name, np.nan) for name in self.columns})

    def to_polars(self) -> Any:
        """A polars DataFrame, with null for what is missing."""
        import polars

        return polars.DataFrame({name: self._typed(name, None) for name in self.columns}, strict=False)

    def _typed(self, name: str, missing: Any) -> list[Any]:
        """A swept key can mix numbers with words, as `n` does with inf. A frame's column then holds text."""
        values = self.values(name, missing)
        if self.columns[name].dtype == object and any(isinstance(value, str) for value in values):
            return [value if value is None else str(value) for value in values]
        return values


class FitBlock(Struct, frozen=True):
    """The polynomials of C rows of the `fits` table that share their terms and their range."""

    rows: np.ndarray
    terms: Terms
    box: Box
    chebyshev: np.ndarray
    """(C, all terms up to the degree), as `Fit.chebyshev` gives them. With repeats, the mean fit."""
    covariance: np.ndarray | None
    """(C, terms, terms), of the coefficients of powers."""
    sheaf: np.ndarray | None
    """(C, a few repeats, all terms up to the degree): the first single fits."""
    curve: list[np.ndarray] | None = None
    """For data: the order and the level of the estimate, and then its `Posterior.arrays`."""


class PerFit(Struct, Generic[Value], frozen=True):
    """A value for each row of the `fits` table. Each distinct one is held once."""

    distinct: list[Value]
    places: np.ndarray | None = None
    """Of each row's value in `distinct`. None where all rows have the first."""

    def __getitem__(self, row: int) -> Value:
        return self.distinct[0 if self.places is None else self.places[row]]

    def take(self, rows: np.ndarray) -> "PerFit[Value]":
        return self if self.places is None else PerFit(self.distinct, self.places[rows])


class KeptRows(Struct, frozen=True, eq=False):
    """A data file's rows in their order: all, or of a long file a fixed sample that holds each input's ends."""

    x_names: tuple[str, ...]
    y_name: str
    sigma_name: str | None
    x: np.ndarray
    """(inputs, kept rows)."""
    y: np.ndarray
    sigma: np.ndarray | None
    total: int
    """How many rows the file had."""


class FitSettings(Struct, frozen=True):
    """What each fit was made of. A free objective stands as the target, and has only variables besides."""

    variables: PerFit[tuple[str, ...]]
    target: PerFit[Expression | None] = PerFit([None])
    center: PerFit[tuple[Expression, ...]] = PerFit([()])
    weight: PerFit[Expression | None] = PerFit([None])
    is_relative: PerFit[bool] = PerFit([False])
    """Whether the weight is `relative`."""
    precision: PerFit[str | None] = PerFit([None])
    distributions: PerFit[tuple[DistributionParts, ...]] = PerFit([()])
    """Empty for a data file."""
    n: PerFit[int | None] = PerFit([None])
    """None for a data file and for `n: inf`."""
    seed: PerFit[str] = PerFit(["0"])
    """In decimal, as it may have 128 bits."""
    noise: PerFit[float] = PerFit([0.0])
    data: PerFit[KeptRows | None] = PerFit([None])
    sketch: PerFit[Sketch | None] = PerFit([None])
    """Of a function or a program, whose `target` is then just its name."""


class Result(Struct):
    kind: str
    """The command that made it: `run`, `descent`, `advise` or `series`."""
    name: str
    config: dict[str, Any]
    tables: dict[str, Table]
    notes: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    """Plain JSON values that describe the run and are not in the config or the tables."""
    path: str | None = None
    """The run's folder, once it is stored."""
    blocks: list[FitBlock] = field(default_factory=list)
    settings: FitSettings | None = None
    """None where nothing was fitted, and in a result that was stored in format 1."""

    @property
    def coefficients(self) -> Table:
        return self.tables["coefficients"]

    @property
    def fits(self) -> Table:
        return self.tables["fits"]

    def __getitem__(self, name: str) -> Any:
        """A table, or any other key of the JSON output."""
        return self.tables[name] if name in self.tables else self.header()[name]

    def header(self) -> dict[str, Any]:
        """The JSON output without its tables."""
        keys = ("kind", "name", "path", "config", "notes", "facts")
        return {"format": FORMAT} | {key: getattr(self, key) for key in keys}

    def main_tables(self) -> dict[str, Table]:
        return {name: table for name, table in self.tables.items() if name not in BULK_TABLES}

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints, as plain Python values."""
        return self.header() | {name: list(table) for name, table in self.main_tables().items()}


def encode_array(array: np.ndarray) -> tuple[str, tuple[int, ...], Any]:
    return array.dtype.str, array.shape, array.tolist() if array.dtype == object else array.tobytes()


def decode_array(kind: type, parts: tuple[str, list[int], Any]) -> np.ndarray:
    dtype, shape, content = parts
    if isinstance(content, list):
        shared: dict[Any, Any] = {}
        return np.array([shared.setdefault(value, value) for value in content], dtype=object)
    return np.frombuffer(content, dtype).reshape(shape)
