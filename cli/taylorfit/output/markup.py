"""Text and tables as HTML. Users' text stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

import numpy as np

from taylorfit.output.documents import readable_columns, table_cells
from taylorfit.output.screen import TITLES
from taylorfit.output.text import printable
from taylorfit.study.result import Result, Table

_HEADINGS = TITLES | {"gap_digits": "digits of gap", "std": "std over repeats"}


def text(words: str) -> str:
    return escape(printable(words))


def prose(words: str) -> str:
    """A browser would break a line at the sign of an exponent."""
    return re.sub(r"-?[\d.]+e-\d+", r"<span class=whole>\g<0></span>", text(words))


def tag(name: str, words: str, kind: str = "") -> str:
    return f"<{name}{f' class={kind}' * bool(kind)}>{(prose if name in ('p', 'li') else text)(words)}</{name}>"


def heading(column: str) -> str:
    if column.startswith("gap_") and column not in _HEADINGS:
        return f"gap: {column.removeprefix('gap_')}"
    return _HEADINGS.get(column, column.replace("_", " "))


def telling_columns(result: Result, table: Table) -> list[str]:
    """Of coefficients, a column of zeros says nothing. A long message goes last, or it would hide the numbers."""
    names = sorted(readable_columns(result, table), key=lambda name: name == "message")
    if "term" not in names:
        return names
    kept = ("fitted", "taylor")
    return [name for name in names if name in kept or table[name].dtype == object or np.nan_to_num(table[name]).any()]


def html_table(result: Result, table: Table, names: Sequence[str]) -> Iterator[str]:
    axes = result.facts.get("axes", [])
    kinds = ["text" * (table[name].dtype == object) for name in names]

    def row(name: str, cells: Iterable[str]) -> str:
        return f"<tr>{''.join(tag(name, cell, kind) for cell, kind in zip(cells, kinds, strict=True))}</tr>"

    titles = [name if name in axes else heading(name) for name in names]
    yield f'<div class="scroll" tabindex="0"><table>\n<thead>{row("th", titles)}</thead>\n<tbody>'
    columns = [table_cells(table, name, axes, str, str) for name in names]
    yield from (row("td", cells) for cells in zip(*columns, strict=True))
    yield "</tbody></table></div>"
