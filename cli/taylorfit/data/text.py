"""A text file's bytes as chunks of whole lines."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import BinaryIO, TextIO

from taylorfit.data.cells import COMMENT_MARKS, find_separator
from taylorfit.data.choice import Choice
from taylorfit.data.dataset import DataSpec, Rows, quoted
from taylorfit.data.layout import HEAD_ROWS
from taylorfit.data.tables import Feed, read_tables
from taylorfit.errors import InputError

SMALL_FILE = 500_000
"""Bytes up to which reading row by row is about as quick as importing polars."""
BLOCK = 4_000_000
LONGEST_LINE = 1_000_000

_CELL_LINES = 100
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t|]) *"(?:[^"]|"")*+$')
_CLOSING_QUOTE = re.compile(r'(?:[^"]|"")*+" *(?:[,;\t|]|$)')
_ENCODING_HINT = "set data.encoding (cp1252 or utf-16, say), or save it as UTF-8 text, .xlsx or .npy"


def read_text(file: BinaryIO, size: int, spec: DataSpec) -> tuple[Choice, Rows]:
    chunks = read_chunks(file, spec.encoding)
    first = next(chunks, "\n")
    sample = (text for _, text in content_lines([first]))
    separator = find_separator(list(islice(sample, HEAD_ROWS)) or [""], spec.separator)
    return read_tables(Feed((), chain([first], chunks), separator), spec, size > SMALL_FILE)


def content_lines(chunks: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The lines that are neither blank nor comments, with their numbers."""
    lines = enumerate((match[1] for chunk in chunks for match in re.finditer(r"(.*)\n", chunk)), 1)
    return ((line, text) for line, text in lines if text.strip() and not text.lstrip().startswith(COMMENT_MARKS))


def read_chunks(file: BinaryIO, encoding: str | None) -> Iterator[str]:
    try:
        text = io.TextIOWrapper(file, encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"data.encoding: unknown encoding {quoted(str(encoding))}") from None
    with text:
        try:
            yield from iter(lambda: _next_block(text), "")
        except UnicodeError:
            raise InputError(f"is not {encoding or 'UTF-8'} text: {_ENCODING_HINT}") from None


def _next_block(file: TextIO) -> str:
    block = file.read(BLOCK) + (rest := file.readline(LONGEST_LINE))
    if "\0" in block:
        # Instruments pad with NULs. Within a number they mark lost text, which must not be closed up.
        marked = re.sub(r"(?<=[\d.])\0+(?=[\d.])", "\ufffd", block)
        block, runs = re.subn(r"\0+", "", marked)
        if 4 * (runs + marked.count("\ufffd")) > len(block):
            raise InputError(f"is not text in this encoding: {_ENCODING_HINT}")
    if len(rest) == LONGEST_LINE:
        raise InputError(f"has a line longer than the limit of {LONGEST_LINE:,} characters")
    if '"' in block:
        if block.count('"') % 2:
            block += _rest_of_cell(file)
        block = _join_quoted_lines(block)
    block = block.replace("\ufeff", "")  # joined files have a byte-order mark at every seam
    return block if not block or block.endswith("\n") else block + "\n"


def _rest_of_cell(file: TextIO) -> str:
    lines = []
    for _ in range(_CELL_LINES):
        lines.append(file.readline(LONGEST_LINE))
        if lines[-1].count('"') % 2:
            break
    return "".join(lines)


def _join_quoted_lines(block: str) -> str:
    """Put a row whose quoted cell spans lines on its first line, and empty the others to keep their numbers."""
    lines = block.split("\n")
    for first in [index for index, line in enumerate(lines) if line.count('"') % 2]:
        if lines[first].startswith(COMMENT_MARKS):
            continue
        last = first
        while lines[first].count('"') % 2 and _OPEN_QUOTE.search(lines[first]):
            ahead = range(last + 1, min(first + _CELL_LINES, len(lines)))
            closing = next((index for index in ahead if '"' in lines[index].replace('""', "")), None)
            if closing is None or not _CLOSING_QUOTE.match(lines[closing]) or _is_ditto(lines[first], lines[closing]):
                break
            lines[first : closing + 1] = [" ".join(lines[first : closing + 1])] + [""] * (closing - first)
            last = closing
    return "\n".join(lines)


def _is_ditto(*lines: str) -> bool:
    """Lone quotes that mean `as above` must not swallow the rows between them."""
    return all(re.search(r'[,;\t|] *" *(?:[,;\t|]|$)', line) for line in lines)
