"""Paragraphs and tables laid out to a width. Importing rich for this would take longer than a small fit."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import click

from taylorfit.data.dataset import counted
from taylorfit.output.cells import status_summary
from taylorfit.output.numbers import (
    BRIEF_DIGITS,
    FULL_DIGITS,
    NEEDED_DIGITS,
    are_numbers,
    described,
    has_values,
    number,
    numbers,
    settings,
)
from taylorfit.output.text import printable, sentence
from taylorfit.study.result import Result, Table

_GUTTER = "  "
_WIDEST_PARAGRAPH = 100
_NARROWEST_TEXT = 12
_MOST_CHEBYSHEV_ROWS, _MOST_CHEBYSHEV_FITS = 320, 6

TITLES = {
    "taylor": "Taylor",
    "std_error": "std error",
    "ci_low": "95% from",
    "ci_high": "95% to",
    "rmse": "RMSE",
    "q025": "2.5%",
    "q975": "97.5%",
    "chi_squared": "chi^2/dof",
    "train_rms": "RMS on sample",
    "true_rms": "true RMS",
    "taylor_rms": "Taylor RMS",
    "cv_rms": "leave-one-out",
    "bias_rms": "bias",
    "spread_rms": "spread",
    "r_squared": "R^2",
    "first_order": "1st order",
    "second_order": "2nd order",
    "third_order": "3rd order",
    "gradient_norm": "gradient",
}


class ScreenColumn:
    """A title over cells. Numbers line up on their decimal points and are never folded."""

    def __init__(self, title: str, cells: Iterable[str], numeric: bool = True) -> None:
        self.title = printable(title)
        self.numeric = numeric
        self.cells = _on_points(list(cells)) if numeric else list(map(printable, cells))
        self.width = max(map(_width, [self.title, *self.cells]))

    def lines(self, text: str) -> list[str]:
        """A cell or the title, padded to the width, and folded where it does not fit."""
        parts = [text] if _width(text) <= self.width else _wrap(text, self.width)
        pads = [" " * (self.width - _width(part)) for part in parts]
        return [pad + part if self.numeric else part + pad for part, pad in zip(parts, pads, strict=True)]


class Screen:
    """Blocks of text with an empty line between them."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.blocks: list[list[str]] = []

    def text(self) -> str:
        return "\n\n".join("\n".join(block) for block in self.blocks)

    def title(self, text: str) -> None:
        self.blocks.append([click.style(line, bold=True) for line in self._paragraph(text)])

    def say(self, *paragraphs: str, indent: str = "") -> None:
        """One block, in which each paragraph starts a line and goes on after `indent`."""
        if lines := [line for text in paragraphs for line in self._paragraph(text, indent)]:
            self.blocks.append(lines)

    def verbatim(self, text: str) -> None:
        self.blocks.append(["  " + printable(line) for line in text.splitlines()])

    def fits(self, columns: Sequence[ScreenColumn]) -> bool:
        return _total(columns) <= self.width

    def table(
        self, keys: list[ScreenColumn], columns: list[ScreenColumn], extras: Iterable[list[ScreenColumn]] = ()
    ) -> None:
        """`keys` and `columns`, and the groups of `extras` while there is room.

        What is too wide has its text folded, and then goes on in further tables that repeat the keys.
        """
        columns = list(columns)
        for group in extras:
            if not self.fits(keys + columns + group):
                break
            columns += group
        self._fold(keys + columns)
        page: list[ScreenColumn] = []
        for column in columns:
            if page and not self.fits([*keys, *page, column]):
                self.blocks.append(list(_grid(keys + page)))
                page = []
            page.append(column)
        self.blocks.append(list(_grid(keys + page)))

    def _fold(self, columns: list[ScreenColumn]) -> None:
        """Narrow whichever column is furthest above what its numbers, or readable text, need."""
        floors = [max(map(len, ["-" * 6, *column.cells])) if column.numeric else _NARROWEST_TEXT for column in columns]
        while not self.fits(columns):
            column, floor = max(zip(columns, floors, strict=True), key=lambda pair: pair[0].width - pair[1])
            if column.width <= floor:
                return
            column.width -= 1

    def _paragraph(self, text: str, indent: str = "") -> list[str]:
        """Lines break at spaces alone, so a number or a path stays whole."""
        width = min(self.width, _WIDEST_PARAGRAPH)
        return textwrap.wrap(
            printable(text), width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )


def number_columns(table: Table, *names: str, digits: int = BRIEF_DIGITS) -> list[ScreenColumn]:
    """Those of the named columns that hold anything."""
    return [
        ScreenColumn(TITLES.get(name, name.removeprefix("gap_").replace("_", " ")), numbers(table, name, digits))
        for name in names
        if has_values(table, name)
    ]


def key_columns(table: Table, keys: list[str]) -> list[ScreenColumn]:
    return [ScreenColumn(key, settings(table, key), numeric=are_numbers(table[key].tolist())) for key in keys]


def show_rounding(screen: Screen, result: Result) -> None:
    """Where powers cannot carry a fit of a result made `for_reading`: why, and its Chebyshev coefficients."""
    rounding, table = result.facts.get("rounding", ""), result.tables.get("chebyshev")
    if table and (len(table) > _MOST_CHEBYSHEV_ROWS or len(result.fits) > _MOST_CHEBYSHEV_FITS):
        cause = rounding.partition(" Evaluate")[0]
        screen.say(f"{cause} --format markdown gives the sums of Chebyshev polynomials to use instead.")
        return
    screen.say(rounding)
    if table is None:
        return
    keys = [name for name in table.columns if name not in ("chebyshev", "range", NEEDED_DIGITS)]
    ranges = ScreenColumn("range", settings(table, "range"), numeric=False)
    screen.table(key_columns(table, keys), [*number_columns(table, "chebyshev", digits=FULL_DIGITS), ranges])


def status_line(label: str, fit: dict[str, Any]) -> str:
    """How a fit ended, with the basis, rate and steps that it used."""
    details = [
        fit.get("basis") and f"{fit['basis']} basis",
        fit.get("learning_rate") is not None and f"rate {number(fit['learning_rate'], 4)}",
        fit.get("steps") is not None and counted(fit["steps"], "step"),
        fit.get("repeats_ok") is not None and f"{counted(fit['repeats_ok'], 'repeat')} ok",
    ]
    used = ", ".join(detail for detail in details if detail)
    line = f"{label}: {fit['status']} ({used})." if used else f"{label}: {fit['status']}."
    return f"{line} {sentence(fit['message'])}" if fit["message"] else line


def show_statuses(screen: Screen, fits: Table, keys: list[str]) -> None:
    """The count of each status, and its first fit where that has something to tell."""
    statuses = fits["status"].tolist()
    firsts = [fits[statuses.index(status)] for status in dict.fromkeys(statuses)]
    telling = [fit for fit in firsts if fit["status"] != "ok" or fit["steps"] is not None]
    screen.say(status_summary(fits), *(status_line(f"At {described(fit, keys)}", fit) for fit in telling), indent="  ")


def _grid(columns: list[ScreenColumn]) -> Iterator[str]:
    yield from (click.style(line, bold=True) for line in _row(columns, [column.title for column in columns]))
    yield click.style(_GUTTER.join("-" * column.width for column in columns), dim=True)
    for cells in zip(*(column.cells for column in columns), strict=True):
        yield from _row(columns, cells)


def _row(columns: list[ScreenColumn], cells: Sequence[str]) -> Iterator[str]:
    for parts in zip_longest(*map(ScreenColumn.lines, columns, cells)):
        yield _GUTTER.join(part or " " * column.width for part, column in zip(parts, columns, strict=True)).rstrip()


def _total(columns: Sequence[ScreenColumn]) -> int:
    return sum(column.width for column in columns) + len(_GUTTER) * (len(columns) - 1)


def _on_points(cells: list[str]) -> list[str]:
    points = [len(re.split(r"[.e]", cell, maxsplit=1)[0]) for cell in cells]
    left = max(points, default=0)
    shifted = [" " * (left - point) + cell for cell, point in zip(cells, points, strict=True)]
    width = max(map(len, shifted), default=0)
    return [cell.ljust(width) for cell in shifted]


def _wrap(text: str, width: int) -> list[str]:
    """Fold between words, factors or the parts of a dotted key where that is possible."""
    lines = [""]
    for piece in re.split(r"(?<=[ *])|(?<=[a-z_]\.)", text):
        if lines[-1] and _width(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        for character in piece:
            if character != " " and _width(lines[-1] + character) > width:
                lines.append("")
            lines[-1] += character
    return [line.rstrip() for line in lines]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)
