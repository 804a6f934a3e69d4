"""Results in the format asked for. JSON is strict, and written a block of rows at a time."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
from msgspec import Raw, json
from msgspec.structs import replace
from numpy.typing import NDArray

from taylorfit.errors import InputError
from taylorfit.output.cells import leading_table
from taylorfit.output.documents import latex_chunks, markdown_chunks
from taylorfit.study.result import BLOCK_ROWS, Result, Table


def document_chunks(results: Sequence[Result], form: str, table: str | None = None) -> Iterator[bytes]:
    """The results in UTF-8, in any format but the terminal's. `table` names the only one to print."""
    if table is not None:
        results = [_with_table(result, table, form != "csv") for result in results]
    if form == "csv":
        yield from _csv(results, [leading_table(own) if table is None else own.tables[table] for own in results])
        return
    for number, result in enumerate(results):
        if form == "json":
            yield from _json_chunks(result)
            continue
        if number:
            yield b"\n"
        chunks = markdown_chunks(result, table=table) if form == "markdown" else latex_chunks(result, table)
        yield from map(str.encode, chunks)


def _with_table(result: Result, name: str, is_for_people: bool) -> Result:
    """A run's `errors` are columns of its `fits`, and so are not stored again."""
    from taylorfit.output.prediction import error_table

    if "coefficients" in result.tables and "fits" in result.tables:
        result = replace(result, tables=result.tables | {"errors": error_table(result, is_for_people)})
    if name not in result.tables:
        raise InputError(f"--table: {result.name} has no table named {name}; it has {', '.join(result.tables)}")
    return result


def _json_chunks(result: Result) -> Iterator[bytes]:
    """`result.to_dict()` on one line."""
    yield json.encode(result.header()).removesuffix(b"}")
    for name, table in result.main_tables().items():
        yield b"," + json.encode(name) + b":["
        for number, part in enumerate(table.blocks()):
            yield b"," * bool(number) + _rows(part)
        yield b"]"
    yield b"}\n"


def _csv(results: Sequence[Result], tables: list[Table]) -> Iterator[bytes]:
    """Several results share one header: `name`, every swept key, then every other column."""
    if len(results) == 1:
        return csv_chunks(tables)
    axes = [axis for result in results for axis in result.facts["axes"] if axis != "optimizer"]
    names = dict.fromkeys(["name", *axes, *(name for table in tables for name in table.columns)])
    named = (
        Table({"name": np.full(len(table), result.name, dtype=object)} | table.columns)
        for result, table in zip(results, tables, strict=True)
    )
    return csv_chunks(named, list(names))


def _rows(table: Table) -> bytes:
    rows = zip(*map(table.values, table.columns), strict=True)
    return json.encode(list(map(dict, map(partial(zip, table.columns), rows))))[1:-1]


# Tables as CSV, with every digit, and the way back.


Layout = dict[str, list[str] | None]
"""What CSV forgets. For each column: None if it holds floats, else those of its texts that do not read as text."""

_LITERAL = re.compile(r"(-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|true|false)?")
_FORMULA = re.compile(r"'|[\t\r]|\s*[=+@-]")
_EMPTY = Raw(b"")


def csv_chunks(blocks: Iterable[Table], names: Sequence[str] | None = None) -> Iterator[bytes]:
    """One header, then the rows of every block. Columns are `names`, else those of the first block."""
    for number, table in enumerate(blocks):
        names = names or list(table.columns)
        if number == 0:
            yield _lines([map(_text_cell, names)])
        for part in table.blocks():
            yield _lines(zip(*(_cells(part, name) for name in names), strict=True))


def layout_of(table: Table) -> Layout:
    return {
        name: sorted(filter(_reads_as_value, set(column.tolist()))) if column.dtype == object else None
        for name, column in table.columns.items()
    }


def parse_csv(lines: Iterable[str], layout: Layout) -> Table:
    """The table that `csv_chunks` wrote. Raises ValueError or csv.Error for anything else."""
    rows = csv.reader(lines)
    if list(map(_unguarded, next(rows, ()))) != list(layout):
        raise ValueError("its columns have changed")
    parts = [_parsed([()] * len(layout), layout)]
    while block := list(islice(rows, BLOCK_ROWS)):
        if set(map(len, block)) != {len(layout)}:
            raise ValueError("a row has the wrong number of cells")
        parts.append(_parsed(zip(*block, strict=True), layout))
    return Table({name: np.concatenate([part.pop(name) for part in parts]) for name in layout})


def _lines(rows: Iterable[Iterable[Any]]) -> bytes:
    """A JSON array without its brackets is a CSV row, and msgspec writes floats ten times faster than `repr`."""
    return b"\n".join([line[1:-1] for line in map(json.encode, map(tuple, rows))]) + b"\n"


def _cells(table: Table, name: str) -> list[Any]:
    if name not in table.columns:
        return [_EMPTY] * len(table)
    column = table[name]
    if column.dtype == object:
        return [_EMPTY if cell is None else _text_cell(cell) if isinstance(cell, str) else cell for cell in column]
    cells = table.values(name, missing=_EMPTY)
    for row in np.flatnonzero(np.isinf(column)):
        cells[row] = Raw(b"inf" if column[row] > 0 else b"-inf")
    return cells


@lru_cache(maxsize=BLOCK_ROWS)
def _text_cell(text: str) -> Raw:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    if _FORMULA.match(text) and not _LITERAL.fullmatch(text):
        text = "'" + text
    if re.search(r'[",;\t\r\n]', text):
        text = '"' + text.replace('"', '""') + '"'
    return Raw(text.encode())


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'")


def _reads_as_value(cell: Any) -> bool:
    return isinstance(cell, str) and _LITERAL.fullmatch(cell) is not None


def _parsed(columns: Iterable[Sequence[str]], layout: Mapping[str, list[str] | None]) -> dict[str, NDArray[Any]]:
    return {name: _column(cells, layout[name]) for name, cells in zip(layout, columns, strict=True)}


def _column(cells: Sequence[str], texts: list[str] | None) -> NDArray[Any]:
    if texts is None:
        return np.array([cell or "nan" for cell in cells], dtype=float)
    values = {
        cell: json.decode(cell or "null") if _reads_as_value(cell) and cell not in texts else _unguarded(cell)
        for cell in set(cells)
    }
    return np.fromiter(map(values.get, cells), dtype=object)
