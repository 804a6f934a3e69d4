"""Tables as CSV, with every digit, and the way back."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
from msgspec import Raw, json
from numpy.typing import NDArray

from taylorfit.study.result import BLOCK_ROWS, Table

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
