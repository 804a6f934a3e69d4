"""Which file and columns to read, and what reading them gives."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from taylorfit.data.times import Clock
from taylorfit.errors import InputError
from taylorfit.expression.tree import Expression
from taylorfit.polynomial.balls import Floats

# Wording that the readers share.


_QUOTED_CHARACTERS = 60
_LISTED_PLACES = 5
_LISTED_NAMES = 12


def quoted(text: str) -> str:
    """A user's text, shortened and with its control characters escaped."""
    return repr(text if len(text) <= _QUOTED_CHARACTERS else text[:_QUOTED_CHARACTERS] + "...")


def quoted_list(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:_LISTED_NAMES])) + (", ..." if len(names) > _LISTED_NAMES else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def places(unit: str, numbers: Sequence[int] | NDArray[Any]) -> str:
    """For example `line 4`, or `lines 4, 7, 9, 12, 15, ...`."""
    shown = ", ".join(map(str, numbers[:_LISTED_PLACES])) + (", ..." if len(numbers) > _LISTED_PLACES else "")
    return f"{unit}{'' if len(numbers) == 1 else 's'} {shown}"


# Which file to read, and which of its columns.


STDIN = Path("/dev/stdin")
"""Stands for standard input on any system."""


class Column(NamedTuple):
    place: int
    """From 0."""
    name: str
    is_text: bool = False
    """Whether it is wanted as it is written, and not as numbers."""


class DataSpec(Struct, frozen=True):
    """The config's `data` keys. A column is a name, an expression or a number from 1; None leaves a key open."""

    file: Path | None = None
    x: tuple[str | int, ...] | None = None
    y: str | int | tuple[str | int, ...] | None = None
    sigma: str | int | None = None
    where: str | None = None
    by: str | int | None = None
    table: int | str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    extra: tuple[Column, ...] = ()
    """No key: further columns to read, for `DataSet.columns`."""
    parameters: tuple[tuple[str, Expression], ...] = ()
    """No key: the constants that the expressions may name."""
    content: bytes | None = None
    """No key: what came through the file, if it is a pipe that has been read."""
    has_target: bool = False
    """No key: whether the inputs alone will do."""
    has_covariance: bool = False
    """No key: whether a matrix is to be read, which `decimal` and `encoding` apply to as well."""

    @property
    def given(self) -> list[str]:
        """The names and expressions in the keys that choose columns."""
        labels = self.y if isinstance(self.y, tuple) else () if self.y == "all" else (self.y,)
        return [text for text in (*(self.x or ()), *labels, self.sigma, self.by, self.where) if isinstance(text, str)]


# What a reader gives.


class Cells(NamedTuple):
    """One column of every row."""

    values: Floats
    """NaN where a value is missing. In a column of text, places in `texts`."""
    digits: NDArray[Any] | None = None
    """Each number as it is written, where that is kept."""
    texts: Sequence[str] = ()
    clock: Clock | None = None
    """What the values count from, if they are dates or times."""

    def take(self, rows: NDArray[Any] | slice) -> "Cells":
        return Cells(self.values[rows], None if self.digits is None else self.digits[rows], self.texts, self.clock)


def tidied(text: str) -> str:
    """Without the differences that cannot be seen."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class Texts(dict[str, int]):
    """The distinct texts of a column, each with its place."""

    def code(self, text: str) -> float:
        """Few spellings mean a gap here, since `none` or `Na` may well name a group."""
        text = tidied(text)
        return np.nan if text in ("", "NA", "N/A", "#N/A", "NaN", "nan", "NaT") else self.setdefault(text, len(self))

    def codes(self, texts: Sequence[str], places: NDArray[Any]) -> Floats:
        """For rows that are given by their places in `texts`, or NaN."""
        return np.array([*map(self.code, texts), np.nan])[np.nan_to_num(places, nan=len(texts)).astype(np.intp)]


class Layout(NamedTuple):
    """What is known of a table before its rows are read."""

    names: Sequence[str]
    """Of every column, empty where it has none."""
    numeric: Sequence[int]
    examples: Sequence[str]
    """A typical cell of each column."""
    units: Sequence[str] = ()
    """The row under the header, if there is one."""


class Rows(NamedTuple):
    cells: dict[Column, Cells]
    lines: NDArray[np.int32]
    notes: Sequence[str] = ()
    unit: str = "row"
    spell: Callable[[float], object] = repr
    """The decimal that a float stands for, where its digits are not kept."""


# The points to fit.


LABEL = "<label>"
"""The label's name in a systematic error. No name in an expression can equal it."""


class DataSet(Struct, frozen=True, eq=False):
    """The rows in use. Every value is finite and correctly rounded; `x` has the shape (inputs, rows)."""

    x_names: tuple[str, ...]
    y_name: str
    """Empty for inputs that await a target's labels."""
    sigma_name: str | None
    x: Floats
    y: Floats
    sigma: Floats | None
    notes: tuple[str, ...]
    digest: str
    spell: Callable[[float], object] = repr
    digits: Sequence[NDArray[Any] | None] = ()
    """Of the inputs, y and sigma, as in `Cells`."""
    covariance: Floats | None = None
    """Of the labels in use: symmetric and positive definite."""
    systematic: tuple[Expression, ...] = ()
    """Errors shared by all rows, in `LABEL` and the keys of `columns`."""
    columns: dict[str, Floats] = field(default_factory=dict)
    header: tuple[str, ...] = ()
    """The name of every column of the file, empty where it has none."""
    places: tuple[int | None, ...] = ()
    """Where the inputs, y and sigma stand in `header`; None for what is no single column."""
    lines: NDArray[np.int32] = np.zeros(0, np.int32)
    """Each row's number in the file, from 1."""
    all_lines: NDArray[np.int32] = np.zeros(0, np.int32)
    """The same with the rows that are not in use."""
    unit: str = "row"
    """What those numbers count: `line` or `row`."""
    clocks: dict[str, Clock] = field(default_factory=dict)
    """For each input that is a column of dates or times."""
    curves: tuple["DataSet", ...] = ()
    """Where the table holds many. These are then fitted in its place."""
    curve: dict[str, Any] = field(default_factory=dict)
    """Of one of many curves: its value in each leading column of the tables."""
    center: tuple[Expression, ...] = ()
    """Of such a curve, where each has its own."""
    failure: str = ""
    """Why such a curve cannot be fitted."""

    def decimals(self) -> list[list[str]]:
        """The inputs, then y, then sigma, as decimal strings that `arb` and `Fraction` read exactly."""
        columns = [*self.x, self.y] if self.sigma is None else [*self.x, self.y, self.sigma]
        digits = self.digits or [None] * len(columns)
        return [spelled(Cells(*column), self.spell) for column in zip(columns, digits, strict=True)]


def with_y(data: DataSet, name: str, labels: Cells, **changes: Any) -> DataSet:
    digits = list(data.digits)
    digits[len(data.x)] = labels.digits
    return replace(data, y_name=name, y=labels.values, digits=digits, **changes)


def named(data: DataSet, note: str) -> str:
    """A note that says which of many curves it is about."""
    return f"{', '.join(f'{key} {name}' for key, name in data.curve.items())}: {note}" if data.curve else note


def spelled(cells: Cells, spell: Callable[[float], object]) -> list[str]:
    written = map(spell, cells.values.tolist()) if cells.digits is None else cells.digits.tolist()
    return list(map(str, written))  # flint refuses a subclass of str


# Finding a column by its name.


_UNIT_SUFFIX = re.compile(r"[(\[][^()\[\]]*[)\]]$|/.*|, \S+$")


def without_unit(name: str) -> str:
    return _UNIT_SUFFIX.sub("", name).strip()


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """The places of a name, alone or else with a unit after it. Case is ignored last, since t is not T."""
    for spell in (str, _folded):
        key, spelled = spell(wanted), list(map(spell, names))
        for cut in (str, without_unit):
            if key and (found := [place for place, name in enumerate(spelled) if key in name and cut(name) == key]):
                return found
    return []


# Numbers that a Python caller hands over.


def real_array(values: Any, name: str) -> Floats:
    """NaN stands for what is masked or missing. An array that is float64 already is not copied."""
    try:
        array = np.asanyarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it has the type {array.dtype}")
        return np.asarray(np.ma.filled(array.astype(float, copy=False), np.nan))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
