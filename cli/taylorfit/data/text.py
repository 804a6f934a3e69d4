"""Reading a table from a text file, in blocks of whole lines."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from taylorfit.data.body import Body
from taylorfit.data.cells import (
    COMMENT_MARKS,
    Row,
    find_separator,
    make_row,
)
from taylorfit.data.dataset import DataSpec, FileColumns, quoted
from taylorfit.data.layout import (
    HEAD_ROWS,
    head,
)
from taylorfit.errors import InputError

SMALL_FILE = 500_000
"""Bytes up to which reading row by row is about as quick as importing polars."""
BLOCK = 4_000_000
LONGEST_LINE = 1_000_000

_CELL_LINES = 100
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t|]) *"(?:[^"]|"")*+$')
_CLOSING_QUOTE = re.compile(r'(?:[^"]|"")*+" *(?:[,;\t|]|$)')
_ENCODING_HINT = "set data.encoding (cp1252 or utf-16, say), or save it as UTF-8 text, .xlsx or .npy"


def read_text(spec: DataSpec) -> FileColumns:
    with _opened(spec.file, spec.encoding) as file:
        return _read_blocks(_blocks(file), spec)


def content_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """The lines that are neither blank nor comments, with their numbers."""
    with _opened(path, encoding) as file:
        lines = (text for block in _blocks(file) for text in block.split("\n")[:-1])
        for line, text in enumerate(lines, 1):
            if text.strip() and not text.lstrip().startswith(COMMENT_MARKS):
                yield line, text


@contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[TextIO]:
    try:
        file = path.open(encoding=encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"data.encoding: unknown encoding {quoted(str(encoding))}") from None
    with file:
        try:
            yield file
        except UnicodeError:
            raise InputError(f"is not {encoding or 'UTF-8'} text: {_ENCODING_HINT}") from None


def _read_blocks(blocks: Iterator[str], spec: DataSpec) -> FileColumns:
    block = next(blocks, "\n")
    sample = (text for _, text in _filled_lines(block) if not text.lstrip().startswith(COMMENT_MARKS))
    separator = find_separator(list(islice(sample, HEAD_ROWS)) or [""], spec.separator)
    rows = (make_row(line, text, separator) for line, text in _filled_lines(block))
    first_rows = head(rows)
    body = Body(first_rows, separator, spec)
    if spec.file.stat().st_size <= SMALL_FILE:
        return body.read_all([*first_rows, *rows])
    return _read_in_bulk(block, blocks, separator, body)


def _read_in_bulk(block: str, blocks: Iterator[str], separator: str, body: Body) -> FileColumns:
    from taylorfit.data.bulk import read_block

    line = body.header.start
    block = block.split("\n", line - 1)[-1]
    for following in blocks:
        line += read_block(block, line, separator, body)
        block = following
    after_last = line + block.count("\n")
    if end := body.find_end(_rows_from_end(block, after_last, separator)):
        block = block[: len(block) - len(block.split("\n", end - line)[-1])]
    read_block(block, line, separator, body)
    return body.table()


def _filled_lines(block: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. Lazy, since the layout needs only the first few."""
    return ((line, match[1]) for line, match in enumerate(re.finditer(r"(.*)\n", block), 1) if match[1].strip())


def _rows_from_end(block: str, after_last: int, separator: str) -> Iterator[Row]:
    end, line = len(block) - 1, after_last - 1
    while end >= 0:
        start = block.rfind("\n", 0, end) + 1
        yield make_row(line, block[start:end], separator)
        end, line = start - 1, line - 1


def _blocks(file: TextIO) -> Iterator[str]:
    """Blocks that end with a line end. The last is never a short one, so that it holds the whole footer."""
    block = _next_block(file)
    while following := _next_block(file):
        if len(following) < BLOCK // 2:
            block += following
        else:
            yield block
            block = following
    if block:
        yield block


def _next_block(file: TextIO) -> str:
    block = file.read(BLOCK) + (rest := file.readline(LONGEST_LINE))
    if "\0" in block:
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
