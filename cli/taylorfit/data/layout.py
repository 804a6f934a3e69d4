"""The shape of the rows of numbers, and the row above them that names the columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from msgspec import Struct

from taylorfit.data.cells import (
    COMMENT_MARKS,
    SPACE,
    Row,
    is_missing,
    is_name,
    is_number,
    is_value,
    resembles_number,
    split,
)
from taylorfit.data.dataset import DataSpec, counted, matches, quoted, without_unit
from taylorfit.data.times import read_time, stamps
from taylorfit.errors import InputError
from taylorfit.expression.parser import parse

# What shape the rows of numbers have.


HEAD_ROWS = 1000
"""How many rows, comments and empty ones aside, are searched for a table."""
_HEAD_NUMBERS = 20_000
"""Enough to show a layout, so that a very wide table is searched less far."""

_LABEL = re.compile(r"[^\W\d].*[:=]")
SUMMARY = re.compile(
    r"\W*((?P<certain>((grand|sub)[ -]?)?(totals?|totale|sums?|summe|somme|gesamt)|means?|averages?|avg|mittelwert|"
    r"moyenne|median|variance|(std?\.?|standard)[ _]?(dev(iation)?|err(or)?))|"
    r"(?P<extreme>min(imum)?|max(imum)?)|count|std|s\.?d|s\.?e(\.?m)?|rsd|cv|var|range)\W*(\(.*\))?",
    re.I,
)
"""The label of a row that sums up the others. Any but the certain ones may also name a point, as Max and SD do."""


class Shape(Struct, frozen=True):
    """The commonest kind of row."""

    separator: str | None
    """None in a workbook."""
    width: int
    numeric: tuple[int, ...]
    """The places of its numbers, from 0."""
    example: Row
    """The first such row that is no header."""

    @property
    def reach(self) -> int:
        """The number of cells up to the last number."""
        return self.numeric[-1] + 1

    @property
    def unit(self) -> str:
        return "line" if self.separator else "row"

    def is_data(self, row: Row) -> bool:
        """Whether a row was meant as data. Doubt counts as yes: an error is better than a lost row."""
        cells = row.cells
        if not row.has_content or (0 in self.numeric and _LABEL.fullmatch(cells[0])):
            return False
        if 0 in self.numeric and is_name(cells[0]) and 2 * sum(map(resembles_number, cells)) < len(cells) - 1:
            return False  # a sentence with numbers in it
        if self.separator == SPACE and len(cells) != self.width:
            return 2 * sum(map(resembles_number, cells)) >= len(cells) or self.numbers_in(row) > 1
        if all(map(is_missing, cells)) or any(map(resembles_number, row.at(self.numeric))):
            return True
        if self.separator and len(cells) < self.reach:  # perhaps typed with another separator
            return sum(map(resembles_number, words := re.split(r"[,;\s]+", row.text))) > max(1, len(words) / 2)
        return all(map(is_missing, cells[self.numeric[0] : self.reach])) and any(cells[self.numeric[0] : self.reach])

    def numbers_in(self, row: Row) -> int:
        return sum(map(resembles_number, row.at(self.numeric)))


def head(rows: Iterable[Row], most: int = HEAD_ROWS) -> list[Row]:
    """The first rows, with no more than `most` that end in a number."""
    taken, filled, numeric, numbers = [], 0, 0, 0
    for row in rows:
        taken.append(row)
        filled += row.has_content
        if row.has_content and is_number(row.cells[-1]):
            numeric, numbers = numeric + 1, numbers + len(row.cells)
        if filled == HEAD_ROWS or numeric == most or numbers > _HEAD_NUMBERS and numeric > 4:
            break
    return taken


def find_table(rows: Sequence[Row], separator: str | None, spec: DataSpec) -> tuple[Shape, "Header"]:
    """The first table: that of the commonest kind of row, unless another block of numbers ends above it."""
    shape = find_shape(rows, separator)
    above = [row for row in rows if row.line < shape.example.line and not row.is_blank]
    for _, group in groupby(above, lambda row: row.is_comment or _kind(row)):
        block = list(group)
        if len(block) > 1 and starts_table(block[0], shape, above[: above.index(block[0])], spec.given):
            for end in (row.line for row in above if row.line > block[-1].line and not shape.is_data(row)):
                return find_table([row for row in rows if row.line < end], separator, spec)
    return shape, find_header(rows, shape, spec)


def starts_table(row: Row, shape: Shape, above: Sequence[Row], wanted: list[str]) -> bool:
    """Among text, a row of numbers that has no label, or is like the table's own, or has the wanted names over it."""
    numbers = sum(map(is_value, row.cells))
    if not row.has_content or numbers < min(2, len(shape.numeric)):
        return False
    is_unlabelled = is_value(row.cells[0]) and 2 * numbers >= len(row.cells)
    is_named = any(_has_all(wanted or ["x", "y"], other.cells) for other in above[-2:])
    return is_unlabelled or is_named or _kind(row) == _kind(shape.example)


def _kind(row: Row) -> tuple[int, tuple[int, ...]]:
    return len(row.cells), tuple(place for place, cell in enumerate(row.cells) if resembles_number(cell))


def find_shape(rows: Sequence[Row], separator: str | None) -> Shape:
    kinds = [(row, _kind(row)) for row in rows if row.has_content]
    for least in (2, 1):
        # Reversed, so that a tie goes to the later kind: preambles come first.
        counts = Counter(
            kind for row, kind in reversed(kinds) if len(kind[1]) >= least or kind[1] and any(map(read_time, row.cells))
        )
        if counts:
            [(commonest, _)] = counts.most_common(1)
            alike = [row for row, kind in kinds if kind == commonest]
            example = next((row for row in alike[:2] if any(map(is_number, row.cells))), alike[0])
            return Shape(separator, *commonest, example)
    where = f" in the first {HEAD_ROWS:,} rows" if len(kinds) == HEAD_ROWS else ""
    hint = "; if there are some, set data.separator" if separator and len(kinds) > 1 else ""
    raise InputError(f"found no rows of numbers{where}{hint}" if kinds else "holds no data")


# Reading one row as names or units, and telling such a row from mistyped data.


_UNIT = re.compile(
    r"%?[(\[].*[)\]]|(?=.*([^\W\d]|[°%]))\S{0,8}[/°%^·µ²³]\S{0,8}|[kMmcn]?([msgAVKNJW]|Pa|Hz|eV)"
    r"|(?i:units?|seconds?|met(er|re)s?|volts?|counts)"
)
_WORD = re.compile(r"(?![\dOoIlS]+$)[^\W\d]")
_NAME_WITH_UNIT = re.compile(r"\S+(?:\s+[(\[][^()\[\]]*[)\]])?")


def is_heading(row: Row, shape: Shape) -> bool:
    """Names such as `2θ,I` and units such as `1/cm,1` hold digits, but are no mistyped data."""
    cells = row.at(shape.numeric)
    words = [cell for cell in cells if not resembles_number(cell) and not is_missing(cell)]
    is_units = any(map(_UNIT.fullmatch, words)) and set(cells) <= {"1", *words}
    is_whole = len(row.cells) == shape.width or shape.separator != SPACE
    return bool(words) and is_whole and (is_units or all(map(is_name, cells)))


def may_be_heading(row: Row, shape: Shape) -> bool:
    """Names that all hold digits, as in `13C,1H`, or a word and whole numbers, as in `lambda,300,310` or `Run 4`."""
    is_ragged = shape.separator == SPACE and len(row.cells) != shape.width
    if is_ragged and 0 not in shape.numeric:  # a label with a blank in it
        return False
    cells = row.cells if is_ragged else row.at(shape.numeric)
    numbers = [cell for cell in cells if not is_name(cell)]
    if len(numbers) == 1 and shape.separator != SPACE:  # `abc,4` is as likely a damaged point
        return False
    return not numbers or all(map(str.isdecimal, numbers)) and is_name(cells[0]) and bool(_WORD.match(cells[0]))


def may_be_units(names: list[str]) -> bool:
    return all(len(name) <= 3 or _UNIT.fullmatch(name) for name in names)


def names_in_comment(comment: Row, shape: Shape) -> list[str]:
    """The names that a comment would give the columns, if it can be read so."""
    ways = fitting_names(comment, shape, shape.width)
    return next((names for names in ways if all(is_name(names[place]) for place in shape.numeric)), [])


def is_second_header(names: list[str], first: list[str]) -> bool:
    """A few words may be a remark, but not if they are symbols, carry units or take up a name of the first header."""
    return names[0] in first or all(len(name) <= 2 or without_unit(name) != name for name in names)


def fitting_names(row: Row, shape: Shape, widest: int) -> list[list[str]]:
    """The ways to read a row as names that suit the columns below it."""
    cells, separator = row.cells, shape.separator
    filled = [place for place, cell in enumerate(shape.example.cells) if cell]
    is_padded = separator == "\t" and len(cells) != shape.width and sum(map(bool, cells)) == len(filled) and cells[0]
    if separator is None or (separator != SPACE and len(cells) > filled[-1] and not is_padded):
        return [[_uncommented(cells[0]), *cells[1:]], cells] if row.is_comment else [cells]
    ways = _ways_to_split(_uncommented(row.text))
    if separator == SPACE:
        ways = (_over_stamp(names, shape) for names in ways)
        return [names for names in ways if shape.reach <= len(names) <= widest]
    if separator != "\t" and not row.is_comment:
        return []
    placed = [dict(zip(filled, names, strict=True)) for names in ways if len(names) == len(filled)]
    return [[names.get(place, "") for place in range(shape.width)] for names in placed]


def _over_stamp(names: list[str], shape: Shape) -> list[str]:
    """Between blanks, one name may stand over a date and its time."""
    for date in stamps(shape.example.cells) if len(names) == shape.width - 1 else ():
        if "time" not in "".join(names[date + 1 : date + 2]).lower():
            return [*names[: date + 1], "", *names[date + 1 :]]
    return names


def _uncommented(text: str) -> str:
    return text.lstrip("".join(COMMENT_MARKS)).strip()


def _ways_to_split(text: str) -> Iterator[list[str]]:
    """Names over aligned columns may hold blanks, carry units, or follow a label such as `Data:`."""
    for names in (re.sub(r"^\w+:\s", "", text).strip(), text):
        yield [name.strip(",;") for name in re.split(r"\s{2,}|\t", names)]
        if mark := re.search(r"[,;]", re.sub(r'"[^"]*"|\([^()]*\)|\[[^\[\]]*\]', "", names)):
            yield split(names.rstrip(",;"), mark[0])  # and then the blanks are within the names
            continue
        if '"' not in names:
            yield _NAME_WITH_UNIT.findall(names)
        yield split(names, SPACE)


# Finding the row that names the columns among the titles, units and comments above the numbers.


_NEAREST_ROWS = 4


class Header(NamedTuple):
    names: list[str]
    """Empty where the file has no header."""
    line: int
    start: int
    """The line on which the data begin."""
    note: str = ""
    is_comment: bool = False


def find_header(rows: Sequence[Row], shape: Shape, spec: DataSpec) -> Header:
    """The nearest row that holds the wanted names, or else the nearest that could name the columns."""
    data = [row for row in rows if row is shape.example or shape.is_data(row) and not is_heading(row, shape)]
    block = _block(rows, data, shape)
    start, widest = block[0].line, max(len(row.cells) for row in block)
    wanted = spec.given or ["x", "y"]
    above = [row for row in reversed(rows) if row.line <= shape.example.line and any(row.cells)]
    nearest = next((row for row in above if row.line < start and row.has_content), None)
    if nearest and _omits_row_names(nearest, block, shape, wanted):
        note = f"Took the first column for row names, as the header on line {nearest.line} is one cell short."
        return Header(["", *nearest.cells], nearest.line, start, note)
    for row in sorted(above, key=lambda row: row.is_comment):
        for names in fitting_names(row, shape, widest):
            if _has_all(wanted, names) or _is_pandas_default(names):
                below = (other.line for other in data if other.line > row.line)
                return Header(names, row.line, next(below, rows[-1].line + 1), is_comment=row.is_comment)
    header = _nearest_header([row for row in above if row.line < start], shape, widest, start)
    if nearest and not header:
        _refuse_misfit(nearest, shape, spec, wanted)
    return header or _header_of_numbers(block, shape)


def _block(rows: Sequence[Row], data: list[Row], shape: Shape) -> list[Row]:
    """The data from the first typical row on, and the rows just above it that have a gap or a typing error."""
    lines = {row.line for row in data}
    others = (row.line for row in rows if row.line < shape.example.line and row.has_content and row.line not in lines)
    last_other = max(others, default=0)
    return [row for row in data if row.line > last_other]


def _has_all(wanted: list[str], names: list[str]) -> bool:
    """Each is one of the names, or an expression in some of them."""
    return all(any(matches(name, names) for name in (text, *_names_in(text))) for text in wanted)


def _names_in(text: str) -> tuple[str, ...]:
    try:
        return parse(text, in_columns=True).names
    except InputError:
        return ()


def _header_of_numbers(block: list[Row], shape: Shape) -> Header:
    """With no header above them, the first rows may be titles or a header in spite of their numbers."""
    rows = list(takewhile(lambda row: row is not shape.example and may_be_heading(row, shape), block))
    start = block[len(rows)].line
    if not rows:
        return Header([], 0, start)
    row = rows[-1]
    names = row.cells if len(row.cells) == shape.width and shape.numbers_in(row) > 1 else []
    note = f"Took {shape.unit} {row.line} for a {'header' if names else 'title'}: {quoted(row.text)}."
    return Header(names, row.line, start, note)


def _omits_row_names(row: Row, block: list[Row], shape: Shape, wanted: list[str]) -> bool:
    """R's write.table starts each row with its name, quoted or a count, and leaves that column out of the header."""
    if len(row.cells) != shape.width - 1 or not all(map(is_name, row.cells)) or not shape.example.cells[-1]:
        return False
    if all(other.text.startswith('"') for other in [row, *block]):
        return any(f'"{other.at(shape.numeric)[-1]}"' not in other.text for other in block)  # R quotes no numbers
    firsts = [other.cells[0] for other in block]
    is_count = len(firsts) > 2 and all(
        re.fullmatch(r"\d{1,9}", a) and b == str(int(a) + 1) for a, b in pairwise(firsts)
    )
    # Unquoted, the row could be a title or leave out a column of remarks, and commas could be decimal ones.
    return (
        is_count and shape.reach == shape.width and shape.separator not in (",", None) and _has_all(wanted, row.cells)
    )


def _nearest_header(above: list[Row], shape: Shape, widest: int, start: int) -> Header | None:
    near = [row for row in above if row.has_content][:_NEAREST_ROWS]
    near = near or [row for row in above[:1] if row.is_comment]
    found: Header | None = None
    for row in near:
        names = next((names for names in fitting_names(row, shape, widest) if _names_every_column(names, shape)), None)
        if found and all(map(_UNIT.fullmatch, found.names)) and len(row.cells) == shape.width > 2:
            names = names or row.cells * may_be_heading(row, shape)  # numbered channels, as in `x-axis,1,2`
        if found and (not names or row.line != found.line - 1):
            break
        if names:
            found = Header(names, row.line, start, is_comment=row.is_comment)
            if not may_be_units(names):  # units have the header above them
                break
        elif shape.separator == SPACE and not is_heading(row, shape):  # higher up, any few words would pass for names
            break
    return found


def _names_every_column(names: list[str], shape: Shape) -> bool:
    """An index column, the first of three or more, may go unnamed."""
    needed = shape.numeric[1:] if len(shape.numeric) > 2 else shape.numeric
    return all(names[place] and not is_number(names[place]) for place in needed)


def _is_pandas_default(names: list[str]) -> bool:
    return len(names) > 2 and names == ["", *map(str, range(len(names) - 1))]


def _refuse_misfit(row: Row, shape: Shape, spec: DataSpec, wanted: list[str]) -> None:
    """A header that does not suit the numbers must not pass for a title."""
    if shape.separator is None:
        return
    place = f"line {row.line}, {quoted(row.text)},"
    is_asked_for = bool(spec.given) and _has_all(wanted, row.cells)
    is_header = is_asked_for or shape.separator != SPACE and not any(map(is_number, row.cells))
    if is_header and 1 < len(row.cells) < shape.width:
        raise InputError(
            f"{place} names {len(row.cells)} columns, but line {shape.example.line}, {quoted(shape.example.text)}, "
            f"has {counted(shape.width, 'cell')}. Name every column, quote cells that hold the separator (see "
            "data.separator and data.decimal), or start a title with #"
        )
    if spec.x is None and spec.y is None and re.match(r"\W*y\b.*\bx\b", row.text[:200], re.I):
        raise InputError(f"{place} puts y before x but does not line up with the columns: set data.x and data.y")
