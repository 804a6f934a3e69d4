"""Reading a data file of any supported format: text, a workbook or a NumPy array."""

import hashlib
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from taylorfit.data.cells import Row, Stored, is_number
from taylorfit.data.dataset import DataSet, DataSpec, FileColumns, choose_columns, listed, missing_note, quoted
from taylorfit.data.layout import head
from taylorfit.data.text import Body, read_text
from taylorfit.errors import InputError

# Reading a table from a NumPy array file.


REAL_KINDS = "fiu"


def open_npy(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")  # never unpickles
    except (ValueError, TypeError, SyntaxError, TokenError, OverflowError) as error:
        raise InputError(f"cannot be read as a NumPy array of numbers: {quoted(str(error))}") from None


def read_npy(spec: DataSpec) -> FileColumns:
    array = open_npy(spec.file)
    names, stored, notes = _split(array)
    numeric = [place for place, column in enumerate(stored) if column.dtype.kind in REAL_KINDS and column.ndim == 1]
    if not numeric:
        raise InputError(f"holds {quoted(str(array.dtype))} values, not real numbers")
    columns = choose_columns(names, numeric, spec)
    if others := [name for place, name in columns if place not in numeric]:
        raise InputError(f"column {quoted(others[0])} does not hold real numbers")
    with np.errstate(all="ignore"):
        values = [np.array(stored[place], np.float64) for place, _ in columns]
    is_missing = np.logical_or.reduce([np.isnan(column) for column in values])
    for column, (_, name) in zip(values, columns, strict=True):
        _refuse(np.isinf(column), column, name, "a value must be finite")
    if spec.sigma is not None:
        _refuse((values[-1] <= 0) & ~is_missing, values[-1], columns[-1].name, "sigma must be positive")
    if is_missing.any():
        notes.append(missing_note("row", (np.flatnonzero(is_missing) + 1).tolist()))
        values = [column[~is_missing] for column in values]
    return FileColumns(columns, values, notes, names, np.flatnonzero(is_missing).tolist(), Decimal)


def _split(array: NDArray[Any]) -> tuple[list[str], list[NDArray[Any]], list[str]]:
    """The array's column names, its columns, and notes."""
    if array.dtype.names and array.ndim == 1:
        return list(array.dtype.names), [array[name] for name in array.dtype.names], []
    if array.ndim != 2 or min(array.shape) == 0:
        raise InputError(f"holds an array of shape {array.shape}, not rows and columns")
    rows, columns = array.shape
    if columns > 4 * rows or rows == 2 < columns:  # as np.save(file, [x, y]) writes it
        return [""] * rows, list(array), [f"The array has the shape {array.shape}, so its rows were read as columns."]
    return [""] * columns, list(array.T), []


def _refuse(is_wrong: NDArray[np.bool_], column: NDArray[np.float64], name: str, demand: str) -> None:
    if is_wrong.any():
        row = int(is_wrong.argmax())
        raise InputError(f"row {row + 1}, column {quoted(name)}: {demand}, not {column[row]}")


# Reading a table from a spreadsheet.


# A text formula (t="str") may rightly have an empty value.
_UNSAVED_FORMULA = re.compile(rb'(?<!t="str")><f\b[^<>]*+>(?:[^<>]*+</f>)?(?:<v ?/>|<v></v>)?</c>')
_UNSAVED_NOTE = "The workbook has formulas with no saved value: open it in a spreadsheet program and save it."


def read_workbook(spec: DataSpec) -> FileColumns:
    try:
        with spec.file.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            name, rows = _only_table(book) if spec.sheet is None else _named_sheet(book, spec.sheet)
            has_others = spec.sheet is None and len(book.sheet_names) > 1
    except CalamineError as error:
        raise InputError(f"cannot be read as a workbook: {quoted(str(error))}") from None
    try:
        body = Body(head(rows), None, spec)
        table = body.read_all(rows)
    except InputError as error:
        hint = f". {_UNSAVED_NOTE}" if _has_unsaved_formulas(spec.file) else ""
        raise InputError(f"sheet {quoted(name)}: {error}{hint}") from None
    notes = [f"Read the sheet {quoted(name)}, the only visible one with a table of numbers."] if has_others else []
    notes += table.notes
    if body.missing and _has_unsaved_formulas(spec.file):
        notes.append(_UNSAVED_NOTE)
    return table._replace(notes=notes)


def _has_unsaved_formulas(path: Path) -> bool:
    """Scripts write formulas without values, and calamine shows those as empty cells."""
    try:
        with zipfile.ZipFile(path) as archive:
            sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
            return any(_UNSAVED_FORMULA.search(archive.read(name)) for name in sheets)
    except (zipfile.BadZipFile, zlib.error):  # an .xls file, or damage to a sheet that is not used
        return False


def _named_sheet(book: CalamineWorkbook, wanted: str | int) -> tuple[str, list[Row]]:
    names = book.sheet_names
    if isinstance(wanted, int) and 1 <= wanted <= len(names):
        name: str | None = names[wanted - 1]
    else:
        name = next((name for name in names if name.strip().casefold() == str(wanted).strip().casefold()), None)
    if name is None:
        raise InputError(f"data.sheet: there is no sheet {quoted(str(wanted))}. The sheets are {listed(names)}")
    return name, _rows(book, name)


def _only_table(book: CalamineWorkbook) -> tuple[str, list[Row]]:
    sheets = {
        sheet.name: _rows(book, sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    }
    tables = [name for name, rows in sheets.items() if _holds_table(rows)] or [n for n, rows in sheets.items() if rows]
    if not tables:
        raise InputError("holds no data")
    if len(tables) > 1:
        raise InputError(f"has several sheets ({listed(tables)}): choose one with data.sheet")
    return tables[0], sheets[tables[0]]


def _holds_table(rows: list[Row]) -> bool:
    return sum(sum(map(is_number, row.cells)) > 1 for row in head(rows)) > 1


def _rows(book: CalamineWorkbook, name: str) -> list[Row]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    grid = ([*map(_cell, values)] for values in sheet.to_python(skip_empty_area=False))
    return [Row(line, ", ".join(filter(None, cells)), cells) for line, cells in enumerate(grid, 1)]


def _cell(value: object) -> str:
    return Stored(repr(value).removesuffix(".0")) if type(value) in (int, float) else str(value).strip()


# Reading a data file of any supported format.


_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_data(spec: DataSpec) -> DataSet:
    """The used columns of a data file. Anything that cannot be read beyond doubt is an InputError."""
    with reading(spec.file), ThreadPoolExecutor(1) as pool:
        digest = pool.submit(file_digest, spec.file)
        return _data_set(_read_table(spec), spec, digest.result())


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong with a file into an error that begins with its name."""
    try:
        _check_is_file(path)
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read the data file: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{path}: the table does not fit in memory") from None


def _check_is_file(path: Path) -> None:
    if "\0" in str(path):
        raise InputError("is not a valid file name")
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise InputError("is a folder, not a data file")
    if not stat.S_ISREG(mode):
        raise InputError("is a pipe or a device, which cannot be read again to repeat the run: save the data to a file")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_table(spec: DataSpec) -> FileColumns:
    suffix = spec.file.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        return read_workbook(spec)
    if spec.sheet is not None:
        raise InputError("data.sheet is set, but this is no workbook")
    if suffix == ".npy":
        return read_npy(spec)
    return read_text(spec)


def _data_set(table: FileColumns, spec: DataSpec, digest: str) -> DataSet:
    has_sigma, extra = spec.sigma is not None, len(spec.extra)
    names, columns = [name for _, name in table.chosen[extra:]], table.columns[extra:]
    if not len(columns[0]):
        raise InputError(" ".join(["no row has a number in every column used.", *table.notes]))
    inputs = len(columns) - 1 - has_sigma
    if len(set(names[:inputs])) < inputs:
        names = [f"x{number}" for number in range(1, inputs + 1)] + list(names[inputs:])
    return DataSet(
        x_names=tuple(names[:inputs]),
        y_name=names[inputs],
        sigma_name=names[-1] if has_sigma else None,
        x=columns[0][np.newaxis] if inputs == 1 else np.stack(columns[:inputs]),  # one input needs no copy
        y=columns[inputs],
        sigma=columns[-1] if has_sigma else None,
        notes=tuple(table.notes),
        digest=digest,
        spelling=table.spelling if callable(table.spelling) else table.spelling[extra:],
        columns={name: values for (_, name), values in zip(spec.extra, table.columns, strict=False)},
        header=tuple(table.header),
        places=tuple(place for place, _ in table.chosen[extra:]),
        dropped=table.dropped,
    )
