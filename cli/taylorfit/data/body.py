"""The one place that decides what a row of the table means: data, a gap, something to skip, or an error."""

import math
from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from taylorfit.data.cells import (
    SPACE,
    Row,
    find_notation,
    is_missing,
    is_name,
    is_number,
    resembles_number,
)
from taylorfit.data.dataset import DataSpec, FileColumns, choose_columns, counted, missing_note, places, quoted
from taylorfit.data.layout import (
    find_footer,
    find_header,
    find_shape,
    is_second_header,
    names_in_comment,
)
from taylorfit.errors import InputError

_ONE_TABLE = "Keep one table to a file"


class Body:
    """Learns a table's layout from its first rows, then gathers the used columns row by row."""

    def __init__(self, head: Sequence[Row], separator: str | None, spec: DataSpec) -> None:
        self.shape = shape = find_shape(head, separator)
        self.header = find_header(head, shape, spec)
        self.width = max(shape.width, len(self.header.names))
        self.has_sigma = spec.sigma is not None
        names = [" ".join(name.split()) for name in self.header.names]
        names += [""] * (self.width - len(names))
        rows = [row for row in head if row.line >= self.header.start and shape.is_data(row)]
        numeric = [
            place
            for place, name in enumerate(names)
            if place in shape.numeric or name and _is_sparse_numbers(_cells_at(rows, place))
        ]
        self._names = names
        self.columns = choose_columns(names, numeric, spec)
        self._places = [place for place, _ in self.columns]
        whole = [row for row in rows if len(row.cells) >= shape.reach]
        self.notation = find_notation([_cells_at(whole, place) for place in self._places], separator, spec.decimal)
        self.values = [array("d") for _ in self.columns]
        above = [row for row in head if row.line < self.header.start]
        self._preamble = [row for row in above if row.has_content and row.line != self.header.line]
        self._heading = {tuple(row.cells) for row in above if not shape.is_data(row) or row.line == self.header.line}
        self._has_commented_header = any(row.is_comment and row.line == self.header.line for row in above)
        self._last_line = math.inf
        self._footer: list[Row] = []
        self.missing: list[int] = []
        self.kept_before: list[int] = []
        """For each line of `missing`, the number of points above it."""
        self._repeated: list[int] = []
        self._short: list[int] = []
        self._commented: list[int] = []

    def find_end(self, rows_from_end: Iterable[Row]) -> int | None:
        """The first line of the footer, if there is one."""
        self._last_line, self._footer = find_footer(rows_from_end, self.shape)
        return self._footer[0].line if self._footer else None

    def read_all(self, rows: Sequence[Row]) -> FileColumns:
        """The table of a file that is small enough to hold as rows, with every number's own digits."""
        end = self.find_end(reversed(rows)) or math.inf
        inside = (row for row in rows if self.header.start <= row.line < end)
        found = {row.line: numbers for row in inside if (numbers := self.read(row))}
        self.kept_before = np.searchsorted(list(found), self.missing).tolist()
        digits = list(zip(*found.values(), strict=True))
        for values, column in zip(self.values, digits, strict=False):
            values.extend(map(float, column))
        return self.table()._replace(spelling=digits)

    def read(self, row: Row) -> list[str] | None:
        """The row's used cells as Python writes numbers, or None for a row that holds no point."""
        if not row.has_content:
            if row.is_comment:
                self._check_comment(row)
            return None
        if tuple(row.cells) in self._heading:
            self._repeated.append(row.line)
            return None
        if len(row.cells) != self.width:
            self._check_width(row)
        cells = row.at(self._places)
        try:
            numbers = [self._number(row, cell, index) for index, cell in enumerate(cells) if not is_missing(cell)]
        except InputError:
            for index, cell in enumerate(cells):  # in `x,1..5` the slip is to blame, not the name
                if resembles_number(cell) and not is_name(cell):
                    self._number(row, cell, index)
            raise
        if len(numbers) < len(cells):
            self.missing.append(row.line)
            return None
        if self.has_sigma and float(numbers[-1]) <= 0:
            raise self._error(row, -1, f"sigma must be positive, not {quoted(cells[-1])}")
        return numbers

    def _check_comment(self, row: Row) -> None:
        """A comment may be a row with a label such as #1, or the header of another table."""
        if 0 not in self.shape.numeric and self.shape.numbers_in(row) > 1:
            self._commented.append(row.line)
        elif self._has_commented_header and row.line < self._last_line and (names := names_in_comment(row, self.shape)):
            is_new = tuple(row.cells) not in self._heading and names != self.header.names
            if is_new and is_second_header(names, self.header.names):
                raise InputError(
                    f"{self.shape.unit} {row.line}: {quoted(row.text)} names other columns than "
                    f"{self.shape.unit} {self.header.line}. {_ONE_TABLE}"
                )
            self._repeated.append(row.line)

    def _number(self, row: Row, cell: str, index: int) -> str:
        try:
            number = self.notation.read(cell)
        except InputError as error:
            is_remark = not resembles_number(row.cells[0]) and (cell == row.cells[0] or not self.shape.is_data(row))
            hint = f". {_ONE_TABLE}, and start a title or remark with #" if is_remark else ""
            raise self._error(row, index, f"{error}{hint}") from None
        value = float(number)
        if math.isinf(value):
            raise self._error(row, index, f"{quoted(cell)} is too large for float64")
        return number if value else "0"  # 1e-999999999 must not reach exact arithmetic

    def _error(self, row: Row, index: int, cause: str) -> InputError:
        return InputError(f"{self.shape.unit} {row.line}, column {quoted(self.columns[index].name)}: {cause}")

    def _check_width(self, row: Row) -> None:
        """Refuse a row in which a separator too many or too few may have moved numbers to other columns."""
        is_short = len(row.cells) < self.shape.reach
        has_used_cells = max(self._places) < len(row.cells)
        if len(row.cells) > self.width:
            is_wrong = is_number(row.cells[self.shape.reach])
        else:
            is_wrong = is_short and not self._may_end_early(row, has_used_cells) and self.shape.is_data(row)
        if is_wrong:
            raise InputError(
                f"line {row.line}: {quoted(row.text)} has {counted(len(row.cells), 'cell')}, but the table has "
                f"{self.width} columns. Check its separators (data.separator), and write NA for a missing value"
            )
        if is_short and has_used_cells:
            self._short.append(row.line)

    def _may_end_early(self, row: Row, has_used_cells: bool) -> bool:
        """Blanks and tabs at a line's end are easily lost, but between blanks a gap may be in any column."""
        if has_used_cells:
            return self.shape.separator != SPACE
        has_all_numbers = sum(map(is_number, row.cells)) >= len(self.shape.numeric)
        has_stray_comma = "," in row.text and self.notation.mark != ","
        return self.shape.separator in (SPACE, "\t") and not has_all_numbers and not has_stray_comma

    def table(self) -> FileColumns:
        values = [np.frombuffer(column) for column in self.values]
        dropped = [kept + earlier for earlier, kept in enumerate(self.kept_before)]
        return FileColumns(self.columns, values, self._notes(), self._names, dropped)

    def _notes(self) -> list[str]:
        unit = self.shape.unit
        notes = [missing_note(unit, self.missing)] if self.missing else []
        notes += [self.header.note] if self.header.note else []
        remarks = {
            "Skipped numbers above the table": [row.line for row in self._preamble if self.shape.numbers_in(row) > 1],
            "Read the parts between headings as one table": self._repeated,
            "Used rows that have too few cells": self._short,
            "Skipped rows of numbers whose label starts like a comment": self._commented,
        }
        notes += [f"{remark} ({places(unit, lines)})." for remark, lines in remarks.items() if lines]
        units = [row for row in self._preamble if 0 < self.header.line < row.line]
        for rows, where in ((units, "below the header"), (self._footer, "below the data")):
            if rows:
                notes.append(f"Skipped {places(unit, [row.line for row in rows])} {where}: {quoted(rows[0].text)}.")
        return notes


def _cells_at(rows: Sequence[Row], place: int) -> list[str]:
    return [row.cells[place] for row in rows if place < len(row.cells)]


def _is_sparse_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(map(resembles_number, filled)) > len(filled)
