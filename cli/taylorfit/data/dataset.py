"""Which file and columns to read, and what reading them gives."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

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


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:_LISTED_NAMES])) + (", ..." if len(names) > _LISTED_NAMES else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def places(unit: str, numbers: Sequence[int]) -> str:
    """For example `line 4`, or `lines 4, 7, 9, 12, 15, ...`."""
    shown = ", ".join(map(str, numbers[:_LISTED_PLACES])) + (", ..." if len(numbers) > _LISTED_PLACES else "")
    return f"{unit}{'' if len(numbers) == 1 else 's'} {shown}"


def missing_note(unit: str, numbers: Sequence[int]) -> str:
    return f"Left out {counted(len(numbers), 'row')} with a missing value ({places(unit, numbers)})."


# Which file to read, and which of its columns.


class Column(NamedTuple):
    place: int
    """From 0."""
    name: str


class DataSpec(Struct, frozen=True):
    """The config's `data` keys. A column is a name or a number from 1; None leaves a key to be worked out."""

    file: Path
    x: tuple[str | int, ...] | None = None
    y: str | int | None = None
    sigma: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    extra: tuple[Column, ...] = ()
    """No key: further columns to read, for `DataSet.columns`."""


# What reading a data file gives.


LABEL = "<label>"
"""The label's name in a systematic error. No name in an expression can equal it."""

Spelling = Sequence[Sequence[str]] | Callable[[float], object]
"""The columns as the file spells them, or else how to spell a float."""


class DataSet(Struct, frozen=True, eq=False):
    """The rows in use. Every value is finite and correctly rounded; `x` has the shape (inputs, rows)."""

    x_names: tuple[str, ...]
    y_name: str
    sigma_name: str | None
    x: Floats
    y: Floats
    sigma: Floats | None
    notes: tuple[str, ...]
    digest: str
    spelling: Spelling = repr
    covariance: Floats | None = None
    """Of the labels in use: symmetric and positive definite."""
    systematic: tuple[Expression, ...] = ()
    """Errors shared by all rows, in `LABEL` and the keys of `columns`."""
    columns: dict[str, Floats] = field(default_factory=dict)
    header: tuple[str, ...] = ()
    """The name of every column of the file, empty where it has none."""
    places: tuple[int, ...] = ()
    """Where the inputs, y and sigma stand in `header`."""
    dropped: Sequence[int] = ()
    """Which of the file's rows, from 0, were left out for a missing value."""

    def decimals(self) -> list[list[str]]:
        """The inputs, then y, then sigma, as decimal strings that `arb` and `Fraction` read exactly."""
        if not callable(self.spelling):
            return [list(map(str, column)) for column in self.spelling]  # flint refuses a subclass of str
        columns = [*self.x, self.y] if self.sigma is None else [*self.x, self.y, self.sigma]
        return [[str(self.spelling(value)) for value in column.tolist()] for column in columns]


class FileColumns(NamedTuple):
    """What the reader of one format returns, in the order of `choose_columns`."""

    chosen: Sequence[Column]
    columns: Sequence[Floats]
    notes: Sequence[str]
    header: Sequence[str]
    dropped: Sequence[int]
    spelling: Spelling = repr


# Choosing the columns to fit.


_UNIT_SUFFIX = re.compile(r"[(\[][^()\[\]]*[)\]]$|/.*")


def without_unit(name: str) -> str:
    return _UNIT_SUFFIX.sub("", name).strip()


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """The places of a name, alone or else with a unit after it. Case is ignored last, since t is not T."""
    for key, spelled in ((wanted, names), (_folded(wanted), [*map(_folded, names)])):
        for candidates in (spelled, map(without_unit, spelled)):
            if key and (found := [place for place, name in enumerate(candidates) if name == key]):
                return found
    return []


def choose_columns(names: Sequence[str], numeric: Sequence[int], spec: DataSpec) -> list[Column]:
    """The extra columns, the inputs, y and sigma. `names` has an entry for every column, empty where it has none."""
    inputs = spec.x or ()
    x = [_given("x", wanted, names, f"x{n}" if len(inputs) > 1 else "x") for n, wanted in enumerate(inputs, 1)]
    y = [] if spec.y is None else [_given("y", spec.y, names, "y")]
    sigma = [] if spec.sigma is None else [_given("sigma", spec.sigma, names, "sigma")]
    taken = [column.place for column in x + y + sigma]
    if repeated := [place for place in taken if taken.count(place) > 1]:
        raise InputError(f"column {repeated[0] + 1} is used twice among data.x, data.y and data.sigma")
    keys = [key for key, given in (("x", x), ("y", y)) if not given]
    defaults = _defaults(keys, names, numeric, taken)
    return [*spec.extra] + (x or [defaults["x"]]) + (y or [defaults["y"]]) + sigma


def _given(key: str, wanted: str | int, names: Sequence[str], unnamed: str) -> Column:
    is_place = isinstance(wanted, int) and 1 <= wanted <= len(names)
    if not is_place and (found := matches(str(wanted), names)):
        return Column(_only(found, key, str(wanted)), str(wanted))
    if isinstance(wanted, int):
        if not is_place:
            raise InputError(f"data.{key} is {wanted}, but the columns are numbered from 1 to {len(names)}")
        return Column(wanted - 1, names[wanted - 1] or unnamed)
    if not any(names):
        raise InputError(f"data.{key} is {quoted(wanted)}, but no header names the columns: give a number from 1")
    from difflib import get_close_matches

    hint = "".join(f"; did you mean {quoted(name)}?" for name in get_close_matches(wanted, names, 1))
    raise InputError(f"data.{key}: no column is named {quoted(wanted)}. The columns are {listed(names)}{hint}")


def _only(found: list[int], key: str, name: str) -> int:
    if len(found) > 1:
        raise InputError(
            f"columns {found[0] + 1} and {found[1] + 1} are both named {quoted(name)}: give data.{key} as a number"
        )
    return found[0]


def _defaults(keys: list[str], names: Sequence[str], numeric: Sequence[int], taken: list[int]) -> dict[str, Column]:
    """The columns named x and y, or else the columns of numbers that are left, if they are just enough."""
    named = {key: [place for place in matches(key, names) if place not in taken] for key in keys}
    if all(named.values()):
        return {key: Column(_only(found, key, key), key) for key, found in named.items()}
    free = [place for place in numeric if place not in taken]
    if len(free) > len(keys) and any(names) and not names[free[0]]:
        del free[0]  # an index, as pandas and R write it
    if len(free) == len(keys):
        return {key: Column(place, names[place] or key) for key, place in zip(keys, free, strict=True)}
    found = counted(len(numeric), "column") + " of numbers"
    if any(names):
        found += f" ({listed([names[place] for place in numeric])})"
    if len(free) < len(keys):
        raise InputError(f"found only {found}, too few for x and y; if there are more, set data.separator")
    raise InputError(f"found {found}: say which to use with {' and '.join(f'data.{key}' for key in keys)}")
