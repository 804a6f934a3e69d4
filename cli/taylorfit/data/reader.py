"""Reading a table of any kind: text, a workbook, a NumPy array or columns in memory."""

import hashlib
import io
import re
import stat
import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from taylorfit.data.cells import Row, Stored, is_missing, is_number, is_value
from taylorfit.data.choice import Choice
from taylorfit.data.dataset import STDIN, Cells, Column, DataSet, DataSpec, Layout, Rows, Texts, quoted, quoted_list
from taylorfit.data.layout import head
from taylorfit.data.selection import select
from taylorfit.data.tables import Feed, read_tables, read_text
from taylorfit.errors import InputError

# Arrays


REAL_KINDS = "fiu"


def open_npy(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")  # never unpickles
    except (ValueError, TypeError, SyntaxError, TokenError, OverflowError) as error:
        raise InputError(f"cannot be read as a NumPy array of numbers: {quoted(str(error))}") from None


def from_columns(columns: Mapping[str, Any], spec: DataSpec) -> DataSet:
    """As `read_data`, for named columns in memory, which are flat and equally long. `spec.file` is not used."""
    _refuse_keys(spec, "separator", "decimal", "encoding", "sheet", "table", kind="columns in memory")
    arrays = [np.asarray(column) for column in columns.values()]
    choice, rows = _read_arrays(list(map(str, columns)), arrays, spec)
    with ThreadPoolExecutor() as pool:
        digests = pool.map(array_digest, [cells.values for cells in rows.cells.values()])
        header = [(column, cells.texts) for column, cells in rows.cells.items()]
        return select(choice, rows, hashlib.sha256(repr([*header, *digests]).encode()).hexdigest())


def array_digest(values: NDArray[Any]) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()


def _read_npy(path: Path, spec: DataSpec) -> tuple[Choice, Rows]:
    array = open_npy(path)
    if not array.dtype.names and array.dtype.kind not in REAL_KINDS:
        raise InputError(f"holds {quoted(str(array.dtype))} values, not real numbers")
    names, stored, notes = _split(array)
    choice, rows = _read_arrays(names, stored, spec)
    return choice, rows._replace(notes=notes)


def _read_arrays(names: Sequence[str], arrays: Sequence[NDArray[Any]], spec: DataSpec) -> tuple[Choice, Rows]:
    if not len(arrays[0]):
        raise InputError("holds no data")
    examples = [next((text for text in map(_text, array) if not _is_gap(text)), "") for array in arrays]
    numeric = [
        place
        for place, (array, example) in enumerate(zip(arrays, examples, strict=True))
        if array.ndim == 1 and (array.dtype.kind in REAL_KINDS + "m" or array.dtype == object and is_number(example))
    ]
    choice = Choice(Layout(names, numeric, examples), spec)
    cells = {column: _cells(arrays[column.place], column) for column in choice.wanted}
    return choice, Rows(cells, np.arange(1, len(arrays[0]) + 1, dtype=np.int32), spell=Decimal)


def _text(value: Any) -> str:
    return "" if value is None else value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _is_gap(text: str) -> bool:
    return is_missing(text) or text == "NaT"


def _cells(array: NDArray[Any], column: Column) -> Cells:
    if array.ndim == 1 and column.is_text:
        texts = Texts()
        return Cells(np.array([texts.code(_text(value)) for value in array], float), None, list(texts))
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    if array.ndim == 1 and array.dtype.kind in "OUS":
        array = np.array([_real(value, row, column) for row, value in enumerate(array, 1)])
    if array.ndim > 1 or array.dtype.kind not in REAL_KINDS + "b":
        raise InputError(f"column {quoted(column.name)} does not hold real numbers")
    with np.errstate(all="ignore"):
        values = np.array(array, np.float64)
    for row in np.flatnonzero(np.isinf(values))[:1].tolist():
        raise InputError(f"row {row + 1}, column {quoted(column.name)}: a value must be finite, not {values[row]}")
    return Cells(values)


def _real(value: Any, row: int, column: Column) -> float:
    try:
        return np.nan if _is_gap(_text(value)) else float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"row {row}, column {quoted(column.name)}: {quoted(_text(value))} is not a number") from None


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


# Workbooks


# A text formula (t="str") may rightly have an empty value.
_UNSAVED_FORMULA = re.compile(rb'(?<!t="str")><f\b[^<>]*+>(?:[^<>]*+</f>)?(?:<v ?/>|<v></v>)?</c>')
_UNSAVED_NOTE = "The workbook has formulas with no saved value: open it in a spreadsheet program and save it."


def _read_workbook(path: Path, spec: DataSpec) -> tuple[Choice, Rows]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            name, rows = _only_table(book) if spec.sheet is None else _named_sheet(book, spec.sheet)
            has_others = spec.sheet is None and len(book.sheet_names) > 1
    except CalamineError as error:
        raise InputError(f"cannot be read as a workbook: {quoted(str(error))}") from None
    try:
        choice, table = read_tables(Feed(rows), spec)
    except InputError as error:
        hint = f". {_UNSAVED_NOTE}" if _has_unsaved_formulas(path) else ""
        raise InputError(f"sheet {quoted(name)}: {error}{hint}") from None
    notes = [f"Read the sheet {quoted(name)}, the only visible one with a table of numbers."] if has_others else []
    notes += table.notes
    if any(np.isnan(cells.values).any() for cells in table.cells.values()) and _has_unsaved_formulas(path):
        notes.append(_UNSAVED_NOTE)
    return choice, table._replace(notes=notes)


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
        raise InputError(f"data.sheet: there is no sheet {quoted(str(wanted))}. The sheets are {quoted_list(names)}")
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
        raise InputError(f"has several sheets ({quoted_list(tables)}): choose one with data.sheet")
    return tables[0], sheets[tables[0]]


def _holds_table(rows: list[Row]) -> bool:
    return sum(sum(map(is_value, row.cells)) > 1 for row in head(rows)) > 1


def _rows(book: CalamineWorkbook, name: str) -> list[Row]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    grid = ([*map(_cell, values)] for values in sheet.to_python(skip_empty_area=False))
    return [Row(line, ", ".join(filter(None, cells)), cells) for line, cells in enumerate(grid, 1)]


def _cell(value: object) -> str:
    return Stored(repr(value).removesuffix(".0")) if type(value) in (int, float) else str(value).strip()


# Files and pipes


_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_data(spec: DataSpec) -> DataSet:
    """The used columns of a data file. Anything that cannot be read beyond doubt is an InputError."""
    path = spec.file
    assert path is not None
    with reading(path), ThreadPoolExecutor(1) as pool:
        if (content := piped(path) if spec.content is None else spec.content) is not None:
            _refuse_keys(spec, "sheet", kind="a pipe, which is read as text")
            return select(*read_text(io.BytesIO(content), len(content), spec), hashlib.sha256(content).hexdigest())
        digest = pool.submit(file_digest, path)
        return select(*_read_file(path, spec), digest.result())


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn whatever goes wrong with a file into an error that begins with its name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read the data file: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{path}: the table does not fit in memory") from None


def is_pipe(path: Path) -> bool:
    if "\0" in str(path):
        raise InputError("is not a valid file name")
    mode = stat.S_IFIFO if path == STDIN else path.stat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)):
        raise InputError(f"is a {'folder' if stat.S_ISDIR(mode) else 'device'}, not a data file")
    return stat.S_ISFIFO(mode)


def piped(path: Path) -> bytes | None:
    """All that comes through a pipe, which can be read only once. None for a file."""
    if path == STDIN:
        return sys.stdin.buffer.read() if sys.stdin else b""
    return path.read_bytes() if is_pipe(path) else None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_file(path: Path, spec: DataSpec) -> tuple[Choice, Rows]:
    text_keys = () if spec.has_covariance else ("decimal", "encoding")
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        _refuse_keys(spec, "separator", *text_keys[1:], kind="a workbook")
        return _read_workbook(path, spec)
    _refuse_keys(spec, "sheet", kind="a file that is no workbook")
    if path.suffix.lower() == ".npy":
        _refuse_keys(spec, "table", "separator", *text_keys, kind="an array")
        return _read_npy(path, spec)
    with path.open("rb") as file:
        return read_text(file, path.stat().st_size, spec)


def _refuse_keys(spec: DataSpec, *keys: str, kind: str) -> None:
    for key in keys:
        if getattr(spec, key) is not None:
            raise InputError(f"data.{key} has no meaning for {kind}")
