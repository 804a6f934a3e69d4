"""Cutting lines into cells, and what a cell holds: a number under a decimal mark, a missing value or text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import NamedTuple

from msgspec import Struct

from taylorfit.data.dataset import quoted
from taylorfit.data.times import read_time
from taylorfit.errors import InputError

# What one cell holds: a number, a missing value, a mistyped number or text.


_MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "n/d", "n.d.", "nan", "-nan", "+nan", "<na>", "null", "none", "missing", "\\n"]
    + ["-", "--", "---", "–", "—", "−", ".", "?"]
    + ["#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"]
    + ["ovrflw", "over", "#sat"]  # a plate reader's saturated wells
)
_LONGEST_NUMBER = 1100  # room for the exact expansion of any float64
_LONGEST_TYPO = 60
_LOOKALIKES = str.maketrans("−–—－．，", "----.,")
_GROUP_SPACES = " '’\u00a0\u2009\u202f"
_TO_ASCII = str.maketrans("−–‐‑dD", "----ee")


def _pattern(mark: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?P<group>[{thousands}{_GROUP_SPACES}])\d{{3}}(?:(?P=group)\d{{3}})*"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.A)


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = re.compile(r"-?\d{1,99}(?:\.\d{0,99})?(?:[eE][-+]?\d{1,9})?", re.A)
_DATE_OR_TIME = re.compile(r"\d{4}([-/.])\d\d?\1\d|\d\d?([-/.])(\d\d?|[A-Za-z]{3})\2\d\d|\d+:\d\d|\d{4}-\d\d$")
_MISTYPED = re.compile(
    r"""[-+(<>~≈=$€£'"\s]* (
        [.,]?\d [-+\d.,;:\sOoIlSe]* (\)|%|\*+|\?)?  # digits, with letters that look like them
      | [\dOoIl]* [.,] [OoIl]* \d .*                # a fraction, whatever follows
      | \d+ \s? ([^\W\d]|[€°]){1,3} \d*             # a whole number with a stray letter or a unit
      | inf(inity)? | Inf(inity)? | INF | ∞
    )""",
    re.X,
)
_NAME_WITH_DIGITS = re.compile(r"=.*|\d++(?![OoIlSe]+\d*$)([.,]\d+ | ?)([^\W\d]|[°%]).*")


class Stored(str):
    """A number that a workbook holds as a number, so that no decimal mark applies to it."""


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_plain(cell: str) -> bool:
    """A quick test for the commonest cell: a number as Python writes it."""
    return bool(_PLAIN.fullmatch(cell))


def normalized(cell: str, mark: str) -> str | None:
    """The number as Python writes numbers, or None if the cell is no number under this decimal mark."""
    if isinstance(cell, Stored):
        return cell
    text = cell.partition(" #")[0].rstrip().translate(_TO_ASCII)
    if len(text) > _LONGEST_NUMBER or not (match := _NUMBER[mark].fullmatch(text)):
        return None
    return (text.replace(match["group"], "") if match["group"] else text).replace(mark, ".")


def is_number(cell: str) -> bool:
    """Under either mark. `2,` is more likely a number with a separator after it."""
    if cell[:1].isalpha():
        return False
    return bool(is_plain(cell) or normalized(cell, ".") or normalized(cell, ",") and not cell.endswith(","))


def is_value(cell: str) -> bool:
    """A number, a date or a time."""
    return is_number(cell) or read_time(cell) is not None


def resembles_number(cell: str) -> bool:
    """True for a number and for what was probably meant as one, but not for a name, a unit or a date."""
    if is_number(cell):
        return True
    text = cell[:_LONGEST_TYPO].translate(_LOOKALIKES)
    return bool(_MISTYPED.fullmatch(text)) and not _DATE_OR_TIME.match(text)


def is_name(cell: str) -> bool:
    """True for text, also with digits as in `2θ` or `10 K`, but not for a slip such as `4.O`, `1..5` or `1O`."""
    if is_missing(cell) or is_number(cell):
        return False
    return not resembles_number(cell) or bool(_NAME_WITH_DIGITS.fullmatch(cell))


# The decimal mark of a table, and reading cells under it.


_MARKS = {".": ".", "point": ".", "dot": ".", "period": ".", ",": ",", "comma": ","}
_MARK_NAMES = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
_DATE_HINT = ", and a date must be written as in 2024-03-31"
_THREE_DIGITS = re.compile(r"-?\d{3}")


class Notation(Struct):
    """How numbers are written. `1,234` reads two ways, and is read only where something says which is meant."""

    mark: str | None
    """None until a cell shows it."""
    grouped: bool
    """Whether the other mark is known to group thousands."""
    presumed: str | None = None
    """The mark that is taken for decimal in a cell that reads two ways, while `mark` is None."""

    def read(self, cell: str) -> str:
        """The cell as Python writes numbers."""
        if self.mark == "." and is_plain(cell):
            return cell
        readings = _readings(cell)
        if not readings:
            is_odd_date = _DATE_OR_TIME.match(cell) and not read_time(cell)
            raise InputError(f"{quoted(cell)} is not a number" + _DATE_HINT * bool(is_odd_date))
        if len(readings) == 2 and readings["."] == readings[","]:
            return readings["."]
        if self.mark is None:
            self.mark = next(iter(readings)) if len(readings) == 1 else self.presumed
            if len(readings) == 2 and (self.mark is None or self.mark not in cell):
                raise _ambiguous(cell, readings)
        assert self.mark is not None
        if self.mark not in readings:
            raise InputError(
                f"{quoted(cell)} is not a number with a decimal {_MARK_NAMES[self.mark]}, "
                "which the file is read with (see data.decimal)"
            )
        if len(readings) == 2 and self.mark not in cell and not self.grouped:
            raise _ambiguous(cell, readings)
        return readings[self.mark]


def find_notation(columns: Sequence[Sequence[str]], separator: str | None, decimal: str | None) -> Notation:
    """The notation that `data.decimal` names, or else the one that the first cells of the used columns show."""
    if decimal is not None:
        if decimal.lower() not in _MARKS:
            raise InputError(f"data.decimal must be point or comma, not {quoted(decimal)}")
        return Notation(_MARKS[decimal.lower()], grouped=True)
    marked = [list(filter(_has_mark, column)) for column in columns]
    every = list(chain.from_iterable(marked))
    has_points_alone = not any("," in cell or cell.count(".") > 1 for cell in every)
    if has_points_alone and any(len(_readings(cell)) == 1 for cell in every):
        return Notation(".", grouped=False)  # as below, but without reading every cell of a wide table
    telling = [(cell, *found) for cell in every if len(found := _readings(cell)) == 1]
    if telling:
        [(mark, _)] = Counter(mark for _, mark in telling).most_common(1)
        return Notation(mark, grouped=any(found == mark and _OTHER[mark] in cell for cell, found in telling))
    usual = "," if separator == ";" else "."
    # Semicolons go with either mark, but 950 in the same column as 1.200 speaks for thousands.
    beside_marked = (cell for cells, column in zip(marked, columns, strict=True) if cells for cell in column)
    if separator == ";" and any(map(_THREE_DIGITS.fullmatch, beside_marked)):
        return Notation(None, grouped=False)
    seen = [mark for mark in (".", usual) if any(mark in cell for cell in every if _readings(cell))]
    return Notation(seen[0] if seen else None, grouped=False, presumed=usual)


def _has_mark(cell: str) -> bool:
    return ("." in cell or "," in cell) and not isinstance(cell, Stored)


def _readings(cell: str) -> dict[str, str]:
    return {mark: number for mark in ".," if (number := normalized(cell, mark))}


def _ambiguous(cell: str, readings: dict[str, str]) -> InputError:
    return InputError(
        f"{quoted(cell)} is ambiguous: set data.decimal to point if it means {readings['.']}, "
        f"or to comma if it means {readings[',']}"
    )


# Cutting lines into cells, and finding the separator to cut at.


SPACE = " "
"""As a separator, any run of blanks and tabs."""
COMMENT_MARKS = ("#", "%", "//", "!")

# In order of precedence: a file with semicolons and decimal commas also splits into numbers at its commas.
_SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": SPACE}
_RULE = re.compile(r"[-=_*~+|:,;\s\x1a─-╿]*")
_RULE_STROKE = re.compile(r"[-=_*~─-╿]{2}|\x1a")
_WORD = re.compile(r'"((?:[^"]|"")*+)"(?!\S)|(\S+)')
_FUSED = re.compile(r"\d+(?:[eE][-+]?\d+)?(?:\s+[-+−]?\d+)+")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\s]*', re.I)


class Row(NamedTuple):
    line: int
    text: str
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        first = self.cells[0] if self.cells else ""
        return first.startswith(COMMENT_MARKS) and not is_missing(first)

    @property
    def has_content(self) -> bool:
        """False for an empty row, a rule and a comment."""
        is_rule = _RULE.fullmatch(self.text) and _RULE_STROKE.search(self.text)
        return any(self.cells) and not is_rule and not self.is_comment

    @property
    def is_blank(self) -> bool:
        """An empty row or a rule."""
        return not (self.has_content or self.is_comment)

    def at(self, places: Iterable[int]) -> list[str]:
        """The cells at these places, empty beyond the row's end."""
        cells, width = self.cells, len(self.cells)
        return [cells[place] if place < width else "" for place in places]


def split(text: str, separator: str) -> list[str]:
    if separator == SPACE:
        return _split_at_blanks(text)
    if '"' not in text:
        return list(map(str.strip, text.split(separator)))
    # A stray quote is part of its cell, where the csv module would refuse it or let it swallow the cells after it.
    mark = re.escape(separator)
    cells = re.findall(rf'{mark}(?: *+"((?:[^"]|"")*+)" *(?![^{mark}])|([^{mark}]*))', separator + text)
    return [(inside.replace('""', '"') or bare).strip() for inside, bare in cells]


def _split_at_blanks(text: str) -> list[str]:
    cells = [(inside or bare).strip() for inside, bare in _WORD.findall(text)]
    remarks = (place for place, cell in enumerate(cells) if place and cell.startswith("#") and not is_missing(cell))
    return cells if cells and cells[0].startswith(COMMENT_MARKS) else cells[: next(remarks, None)]


def make_row(line: int, text: str, separator: str) -> Row:
    return Row(line, text.strip(), split(text, separator))


def find_separator(lines: Sequence[str], setting: str | None) -> str:
    """The separator that `data.separator` or Excel's `sep=` line names, or else the one that yields numbers."""
    if setting is not None:
        return _named_separator(setting)
    if hint := _EXCEL_HINT.fullmatch(lines[0]):
        return _named_separator(hint[1])
    tables = {
        separator: [make_row(0, line, separator) for line in lines if separator in line or separator == SPACE]
        for separator in _SEPARATORS.values()
    }
    for test in (_has_two_numbers, _has_some_number):
        if found := _best_separator(tables, test):
            return found
    return ","


def _named_separator(setting: str) -> str:
    separator = {**_SEPARATORS, "\\t": "\t", "whitespace": SPACE}.get(setting.lower(), setting)
    if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n\0.-+':
        raise InputError(
            f"data.separator must be {', '.join(_SEPARATORS)} or one such character, not {quoted(setting)}"
        )
    return separator


def _best_separator(tables: dict[str, list[Row]], test: Callable[[list[str]], bool]) -> str | None:
    widths = {
        separator: [len(row.cells) for row in rows if row.has_content and test(row.cells) and not _cuts(row, separator)]
        for separator, rows in tables.items()
    }
    most = max(map(len, widths.values()))
    if not most:
        return None
    best = next(separator for separator, found in widths.items() if 2 * len(found) >= most)
    return SPACE if best == "\t" and _tabs_are_padding(tables["\t"], widths) else best


def _tabs_are_padding(rows: list[Row], widths: dict[str, list[int]]) -> bool:
    """Tabs that only line columns up vary in number or take turns with blanks, and hide no empty column."""
    tabbed, spaced = widths["\t"], widths[SPACE]
    is_ragged = len(set(tabbed)) > 1 or len(tabbed) < len(spaced)
    return is_ragged and len(set(spaced)) == 1 and all(sum(map(bool, row.cells)) <= spaced[0] for row in rows)


def _has_two_numbers(cells: list[str]) -> bool:
    return len(list(islice(filter(is_value, cells), 2))) == 2


def _has_some_number(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(resembles_number, cells))


def _cuts(row: Row, separator: str) -> bool:
    """Whether commas cut through the numbers of aligned columns, as in `1,5  2,5`."""
    return separator == "," and any(map(_FUSED.fullmatch, row.cells[1:-1]))
