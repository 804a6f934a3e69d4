"""The one place that decides what a row means.

A file is blocks of numbers with text between them. The text either only repeats the heading or remarks on the rows, and
the table goes on, or it heads another table.
"""

import math
import re
from array import array
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from taylorfit.data.cells import SPACE, Row, find_notation, is_missing, is_name, is_number, resembles_number
from taylorfit.data.choice import Choice
from taylorfit.data.dataset import Cells, Column, DataSpec, Layout, Rows, Texts, counted, places, quoted
from taylorfit.data.layout import SUMMARY, find_table, is_second_header, names_in_comment, starts_table
from taylorfit.data.times import read_time
from taylorfit.errors import InputError

_PLAIN_NUMBERS = re.compile(r"(?:-?\d{1,99}(?:\.\d{1,99})?(?:[eE][-+]?\d\d?)?\0)*", re.A)
_LETTERS = re.compile(r"[A-Za-z]\.?[A-Za-z]")
_FIRST_WORD = re.compile(r"\W*([^\W\d]*)")


class Body:
    """Learns one table's layout from its first rows, then gathers the wanted columns."""

    def __init__(self, head: Sequence[Row], separator: str | None, spec: DataSpec, before: "Body | None") -> None:
        self.shape, self.header = shape, header = find_table(head, separator, spec)
        self.above = [row for row in head if row.line < header.start and not row.is_blank]
        self.width = max(shape.width, len(header.names))
        self.names: list[str] = [" ".join(name.split()) for name in header.names]
        self.names += [""] * (self.width - len(self.names))
        has_header = header.names and (not header.is_comment or before and is_second_header(self.names, before.names))
        if before and not has_header and before.width == self.width:
            self.names = before.names
        rows = [row for row in head if row.line >= header.start and shape.is_data(row)]
        numeric = {*shape.numeric}
        numeric |= {n for n, name in enumerate(self.names) if name and n not in numeric and _has_numbers(rows, n)}
        self.choice: Choice | InputError
        try:
            units = next((row.cells for row in self.above if 0 < header.line < row.line), ())
            self.choice = Choice(Layout(self.names, sorted(numeric), shape.example.at(range(self.width)), units), spec)
            self.columns = self.choice.wanted
        except InputError as error:  # it may not be the table that is wanted
            self.choice, self.columns = error, [Column(shape.numeric[0], self.names[shape.numeric[0]])]
        self.places = [column.place for column in self.columns]
        self.texts = {index: Texts() for index, column in enumerate(self.columns) if column.is_text}
        whole = [row.at(self.places) for row in rows if len(row.cells) >= shape.reach]
        samples = [cells for index, cells in enumerate(zip(*whole, strict=True)) if index not in self.texts]
        self.notation = find_notation(samples, separator, spec.decimal)
        self.is_wanted = self.keeps_digits = True
        self.values, self.lines = [array("d") for _ in self.columns], array("i")
        self.gap: list[Row] = []
        """The text since the last row of numbers."""
        self._header_row = own = next((row for row in self.above if row.line == header.line), Row(0, "", []))
        self.numbered_header = own.text if shape.is_data(own) else ""
        """A header that would pass for data if it came again."""
        self._has_title = False
        self._heading = {tuple(row.cells) for row in self.above if not shape.is_data(row) or row.line == header.line}
        self._title_words = {first_word(row.text) for row in self.above if row.line != header.line} - {""}
        self._spec, self._is_grouped = spec, bool(spec.by or spec.where or len(spec.x or ()) > 1)
        self._pending: list[list[str]] = []
        self._digits: list[list[str]] = []
        self._remarks: dict[str, list[int]] = {}

    def add(self, row: Row) -> bool:
        """Take the next row, unless it is the first of another table."""
        if row.line < self.header.start or row.is_blank:
            return True
        if self.lines and self._is_text(row):
            self.gap.append(row)
            self._has_title |= not (row.is_comment or self._is_heading(row) or self._may_be_data(row))
            return True
        if self.gap and (any(map(self._sums_up, self.gap)) or self._gap_heads_table(row)):
            return False
        if self.gap:
            self._close_gap()
        self._read(row)
        return True

    def next_heading(self) -> list[Row]:
        """Hands over the text above the next table. Summaries stay, as this one's footer."""
        footer = list(takewhile(lambda row: self.shape.is_data(row) and self._label(row), self.gap))
        heading, self.gap = self.gap[len(footer) :], footer
        return heading

    # Text between the numbers

    def _is_heading(self, row: Row) -> bool:
        """Whether it repeats one of the rows above the numbers."""
        return tuple(row.cells) in self._heading

    def _is_apart(self, row: Row) -> bool:
        return bool(self.gap) or row.line > self.lines[-1] + 1

    def _is_text(self, row: Row) -> bool:
        if row.is_comment or self._is_heading(row):
            return True
        if self._has_title:
            return not starts_table(row, self.shape, self.gap, self._spec.given)
        return not self.shape.is_data(row) or self._is_remark(row) or self._is_summary(row)

    def _starts_with_word(self, row: Row) -> bool:
        """Where the table's rows start with a number or a time."""
        is_due = 0 in self.shape.numeric or read_time(self.shape.example.cells[0])
        return bool(is_due) and row.cells[0][:1].isalpha() and is_name(row.cells[0])

    def _is_remark(self, row: Row) -> bool:
        """In spite of its numbers. Right under the data, `abc,4` is as likely a damaged point."""
        if not self._starts_with_word(row):
            return False
        names = sum(map(is_name, row.at(self.shape.numeric)))
        return self._is_apart(row) or first_word(row.text) in self._title_words or names > 1

    def _label(self, row: Row) -> re.Match[str] | None:
        """A summary's word, unless the first row has one too."""
        label = _LETTERS.search(row.text) and next(filter(None, map(SUMMARY.fullmatch, row.cells)), None)
        return label if label and not any(map(SUMMARY.fullmatch, self.shape.example.cells)) else None

    def _is_summary(self, row: Row) -> bool:
        """Right under the data, Max may be a name, and a word after the numbers may be a category."""
        if not (label := self._label(row)) or self._is_apart(row):
            return bool(label)
        if label["extreme"]:
            return all(self._is_extreme(row, index) for index in range(len(self.columns)) if index not in self.texts)
        return self._stands_out(row, row.cells.index(label.string))

    def _stands_out(self, row: Row, place: int) -> bool:
        """Whether a word leads its row, or stands where the first row has none."""
        return not any(row.cells[:place]) or not any(self.shape.example.at([place]))

    def _is_extreme(self, row: Row, index: int) -> bool:
        """Whether a cell is no number, or else its column's least or greatest, perhaps rounded."""
        self._flush()
        if not is_number(row.at([self.places[index]])[0]):
            return True
        values, own = np.frombuffer(self.values[index]), float(self._cell(row, index))
        return any(math.isclose(own, end.reduce(values), rel_tol=0.01) for end in (np.fmin, np.fmax))

    def _sums_up(self, row: Row) -> bool:
        """Whether it is surely no point: a certain summary that `by` and `where` do not take for a category."""
        if not (self.shape.is_data(row) and (label := self._label(row)) and label["certain"]):
            return False
        place = row.cells.index(label.string)
        is_asked_for = self._spec.by is not None or label.string in (self._spec.where or "")
        is_category = is_asked_for and any(self.places[index] == place for index in self.texts)
        return self._stands_out(row, place) and not is_category

    def _may_be_data(self, row: Row) -> bool:
        """A summary, a remark with numbers or a label without any is a row like any other if the table goes on."""
        is_bare_label = len(row.cells) == self.width and all(map(is_missing, row.at(self.shape.numeric)))
        return is_bare_label or self.shape.is_data(row) and (self._is_summary(row) or self._is_remark(row))

    def _gap_heads_table(self, row: Row) -> bool:
        """By a title, by other names for the columns, or by an input that starts over."""
        new = [other for other in self.gap if not self._is_heading(other)]
        comments = [other for other in new if other.is_comment]
        titles = [other for other in new if self._starts_with_word(other) and not self._is_summary(other)]
        if self._has_title or any(first_word(title.text) in self._title_words for title in comments + titles):
            return True
        for names in (names_in_comment(comment, self.shape) for comment in comments if self.header.is_comment):
            if names and names != self.header.names and is_second_header(names, self.names):
                return True
        if not comments and any(other.cells == self._header_row.cells for other in self.gap):
            return bool(titles or self._title_words and not all(map(self.shape.is_data, new)))
        has_remarks = any(other.is_comment and self.shape.numbers_in(other) < 2 for other in self.gap)
        return bool(has_remarks or titles) and self._starts_over(row)

    def _starts_over(self, row: Row) -> bool:
        """Whether the input is back at its first value, or has run one way and is now nearer that than its last."""
        self._flush()
        values, new = np.frombuffer(self.values[0]), float(self._cell(row, 0))
        is_back = new == values[0] != values[-1]
        if len(values) < 3 or is_back and values[-1] != values[1]:
            return bool(is_back)
        if not abs(new - values[0]) < abs(new - values[-1]):
            return False
        return not (np.diff(values[-1000:]) * (values[-1] - values[0]) < 0).any()

    def _close_gap(self) -> None:
        gap, self.gap = self.gap, []
        for row in gap:
            if self._is_heading(row):
                self._remark("Read the parts between headings as one table", row)
            elif not row.is_comment:
                self._read(row)
            else:
                self._note_comment(row)
                if self._title_words and not self.shape.numbers_in(row) and row is gap[0]:
                    self._remark("Read the rows on both sides of a comment as one table", row)

    def _note_comment(self, row: Row) -> None:
        if 0 not in self.shape.numeric and self.shape.numbers_in(row) > 1:
            self._remark("Skipped rows of numbers whose label starts like a comment", row)
        elif self.header.is_comment and not self.gap and names_in_comment(row, self.shape):
            self._remark("Read the parts between headings as one table", row)

    def _remark(self, remark: str, row: Row) -> None:
        self._remarks.setdefault(remark, []).append(row.line)

    # Rows of numbers

    def _read(self, row: Row) -> None:
        if len(row.cells) != self.width and self.is_wanted:
            self._check_width(row)
        cells = row.at(self.places)
        if self.texts or self.notation.mark != "." or not _PLAIN_NUMBERS.fullmatch("\0".join(cells) + "\0"):
            try:
                cells = [self._cell(row, index) for index in range(len(cells))]
            except InputError:
                for index, cell in enumerate(cells):  # in `x,1..5` the slip is to blame, not the name
                    if resembles_number(cell) and not is_name(cell):
                        self._cell(row, index)
                raise
        self._pending.append(cells)
        self.lines.append(row.line)
        if len(self._pending) * len(cells) > 100_000:
            self._flush()

    def _cell(self, row: Row, index: int) -> str:
        """As Python writes numbers; for text, its place among the column's texts."""
        [cell] = row.at([self.places[index]])
        if index in self.texts:
            return str(self.texts[index].code(cell))
        try:
            number = "nan" if is_missing(cell) else self.notation.read(cell)
            if math.isinf(float(number)):
                raise InputError(f"{quoted(cell)} is too large for float64")
        except InputError as error:
            if not self.is_wanted:
                return "nan"
            is_text = 0 in self.shape.numeric and is_name(row.cells[0])
            hint = ". If this is a title or remark, start it with #" * is_text
            name = quoted(self.columns[index].name)
            raise InputError(f"{self.shape.unit} {row.line}, column {name}: {error}{hint}") from None
        return number if float(number) else "0"  # 1e-999999999 must not reach exact arithmetic

    def _check_width(self, row: Row) -> None:
        """Refuse a row in which a separator too many or too few may have moved numbers to other columns."""
        is_short = len(row.cells) < self.shape.reach
        has_used_cells = max(self.places) < len(row.cells)
        if len(row.cells) > self.width:
            is_wrong = is_number(row.cells[self.shape.reach])
        else:
            is_wrong = is_short and not self._may_end_early(row, has_used_cells)
        if is_wrong:
            raise InputError(
                f"line {row.line}: {quoted(row.text)} has {counted(len(row.cells), 'cell')}, but the table has "
                f"{self.width} columns. Check its separators (data.separator), and write NA for a missing value"
            )
        if is_short and has_used_cells:
            self._remark("Used rows that have too few cells", row)

    def _may_end_early(self, row: Row, has_used_cells: bool) -> bool:
        """Blanks and tabs at a line's end are easily lost, but between blanks a gap may be in any column."""
        if has_used_cells:
            return self.shape.separator != SPACE
        has_all_numbers = sum(map(is_number, row.cells)) >= len(self.shape.numeric)
        has_stray_comma = "," in row.text and self.notation.mark != ","
        return self.shape.separator in (SPACE, "\t") and not has_all_numbers and not has_stray_comma

    def extend(self, columns: Sequence[np.ndarray] | np.ndarray, first_line: int) -> None:
        """Take consecutive rows that are beyond doubt."""
        self._flush()
        self._append(columns)
        self.lines.frombytes(np.arange(first_line, first_line + len(columns[0]), dtype=np.int32).view(np.uint8).data)

    def _flush(self) -> None:
        if self._pending:
            self._digits += self._pending * self.keeps_digits
            self._append(np.array(self._pending, object).T.astype(float, order="C"))
            self._pending = []

    def _append(self, columns: Sequence[np.ndarray] | np.ndarray) -> None:
        for gathered, column in zip(self.values, columns, strict=True):
            gathered.frombytes(column.view(np.uint8).data)

    # The finished table

    def rows(self) -> Rows:
        """Hands the values over."""
        self._flush()
        digits = np.array(self._digits, object).T if self._digits else [None] * len(self.columns)
        cells = {
            column: Cells(np.frombuffer(values), own, list(self.texts.get(index, ())))
            for index, (column, values, own) in enumerate(zip(self.columns, self.values, digits, strict=True))
        }
        inputs, lines, self.values = np.frombuffer(self.values[0]), np.frombuffer(self.lines, np.int32), []
        if len(lines) and lines[-1] - lines[0] >= len(lines) and not self._remarks and not self._is_grouped:
            after = np.flatnonzero(np.diff(lines) > 1) + 1
            if len(after := after[(inputs[after] == inputs[0]) & (inputs[after - 1] != inputs[0])]):
                self._remarks["The input starts over after a break, and the parts are pooled"] = lines[after].tolist()
        return Rows(cells, lines, self._notes(), self.shape.unit)

    def _notes(self) -> list[str]:
        unit, header = self.shape.unit, self.header
        preamble = [row for row in self.above if row.has_content and row.line != header.line]
        for row in preamble:
            if self.shape.numbers_in(row) > 1:
                self._remark("Skipped numbers above the table", row)
        for row in self.gap:
            if row.is_comment:
                self._note_comment(row)
        notes = [header.note] if header.note else []
        notes += [f"{remark} ({places(unit, lines)})." for remark, lines in self._remarks.items()]
        units, footer = [row for row in preamble if 0 < header.line < row.line], [r for r in self.gap if r.has_content]
        for rows, where in ((units, "below the header"), (footer, "below the data")):
            if rows:
                notes.append(f"Skipped {places(unit, [row.line for row in rows])} {where}: {quoted(rows[0].text)}.")
        return notes


def first_word(text: str) -> str:
    return _FIRST_WORD.findall(text[:80])[0].lower()


def _has_numbers(rows: Sequence[Row], place: int) -> bool:
    filled = [cell for row in rows for cell in row.at([place]) if not is_missing(cell)]
    return 2 * sum(map(resembles_number, filled)) > len(filled)
