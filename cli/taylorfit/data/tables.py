"""Going through a file's lines and its tables, and choosing or pooling those."""

import io
import re
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import BinaryIO, TextIO

import msgspec
import numpy as np

from taylorfit.data.body import Body, first_word
from taylorfit.data.cells import COMMENT_MARKS, SPACE, Row, find_separator, make_row
from taylorfit.data.choice import Choice
from taylorfit.data.dataset import Cells, DataSpec, Rows, Texts, counted, quoted
from taylorfit.data.layout import HEAD_ROWS, head
from taylorfit.errors import InputError
from taylorfit.polynomial.balls import Floats

_LATER_HEAD_ROWS = 50
"""Rows of numbers that show the layout of each table after the first, of which there may be thousands."""
_FIRST_PIECE = 30_000
"""Characters given to polars at first. Pieces double from there, so little is read past the end of a short table."""
_PLAIN_PIECE = 100_000
"""Characters of plain numbers that are decoded at once, within the cache. A wide table takes some 40 rows."""
_WIDEST_IN_BULK = 200
"""Past this many columns, polars spends longer on each column than Python does on its cells."""
_LISTED_TABLES = 8


class Feed:
    """A file's rows: those that are cut into cells already, then the text that is not."""

    def __init__(self, rows: Iterable[Row] = (), chunks: Iterable[str] = (), separator: str | None = None) -> None:
        self.rows, self.chunks, self.separator = deque(rows), iter(chunks), separator
        self.text, self.place, self.line = "", 0, 1

    def __iter__(self) -> Iterator[Row]:
        while self.rows or self._cut_row():
            yield self.rows.popleft()

    def _cut_row(self) -> bool:
        if piece := self.piece(0):
            self.rows.append(make_row(self.line, piece[:-1], self.separator or ""))
            self.advance(len(piece), 1)
        return bool(piece)

    def piece(self, size: int) -> str:
        """The next whole lines, of about this many characters."""
        if self.place == len(self.text):
            self.text, self.place = next(self.chunks, ""), 0
        return self.text[self.place : self.text.find("\n", min(self.place + size, len(self.text) - 1)) + 1]

    def advance(self, characters: int, lines: int) -> None:
        self.place, self.line = self.place + characters, self.line + lines

    def put_back(self, rows: list[Row]) -> None:
        self.rows.extendleft(reversed(rows))


def read_tables(feed: Feed, spec: DataSpec, is_large: bool = False) -> tuple[Choice, Rows]:
    bodies: list[Body] = []
    while not bodies or feed.rows:
        first_rows = head(feed, _LATER_HEAD_ROWS if bodies else HEAD_ROWS)
        feed.put_back(first_rows)
        body = Body(first_rows, feed.separator, spec, bodies[-1] if bodies else None)
        is_chosen = spec.table in ("all", len(bodies) + 1) or spec.table is None and not bodies
        body.is_wanted, body.keeps_digits = is_chosen and isinstance(body.choice, Choice), not is_large
        bodies.append(body)
        _fill(body, feed, is_large)
        if spec.table == len(bodies):
            break
    if spec.table == "all":
        return _pooled(bodies)
    if len(bodies) != (spec.table or 1):
        raise InputError(_listing(bodies, spec))
    return _finished(bodies[-1])


def _fill(body: Body, feed: Feed, is_large: bool) -> None:
    """Up to the end of the file, or of the table. The next one's heading is then back in the feed."""
    size = _FIRST_PIECE
    for row in feed:
        if not body.add(row):
            feed.put_back([*body.next_heading(), row])
            return
        while is_large and not feed.rows and (piece := feed.piece(max(_PLAIN_PIECE, 400 * body.width))):
            if (columns := _plain_columns(piece, body)) is not None:
                body.extend(columns, feed.line)
                feed.advance(len(piece), columns.shape[1])
                continue
            if body.width > _WIDEST_IN_BULK:
                break
            from taylorfit.data.bulk import read_piece

            characters, lines = read_piece(piece := feed.piece(size), feed.line, body)
            feed.advance(characters, lines)
            if characters < len(piece):
                break
            size *= 2


def _plain_columns(piece: str, body: Body) -> Floats | None:
    """The used columns of whole rows of plain numbers, or None. As a JSON array these need no import of polars."""
    if body.gap or body.texts or body.numbered_header:
        return None
    data, separator, mark = piece.encode(errors="replace"), body.shape.separator or "", body.notation.mark or ""
    frame = data.translate(None, b"0123456789+-eE" + mark.encode() + b" " * (separator != SPACE))
    if frame != (separator * (body.width - 1) + "\n").encode() * (len(frame) // body.width):
        return None
    table = bytes.maketrans(f"{separator}\n{mark}".encode(), b",," + b"." * len(mark))
    try:
        numbers = msgspec.json.decode(b"[%b]" % data[:-1].translate(table), type=list[float])
        values = np.frombuffer(struct.pack(f"{len(frame)}d", *numbers))  # twice as quick as np.array
    except (msgspec.DecodeError, struct.error):
        return None
    return values.reshape(-1, body.width).T[body.places]


def _finished(body: Body) -> tuple[Choice, Rows]:
    if isinstance(body.choice, InputError):
        raise body.choice
    return body.choice, body.rows()


def _listing(bodies: list[Body], spec: DataSpec) -> str:
    titles = [{row.text: None for row in reversed(body.above)} for body in bodies[:_LISTED_TABLES]]
    entries = []
    for number, (body, own) in enumerate(zip(bodies, titles, strict=False), 1):
        # Footers and repeated lines tell the tables apart less well than a line that the first has in another form.
        starts = set(map(first_word, titles[0]))
        telling = [text for text in own if not all(text in other for other in titles)]
        title = [text for text in telling if first_word(text) in starts]
        title += [text for text in list(own)[:2] if text in telling] + list(own)
        span = f"{body.shape.unit}s {body.lines[0]} to {body.lines[-1]}" if body.lines else "no rows"
        span += "".join(f", under {quoted(text)}" for text in title[:1])
        entries.append(f"{number}: {span}" + "".join(f", above {quoted(row.text)}" for row in body.gap[:1]))
    found = f"{counted(len(bodies), 'table')} ({'; '.join(entries)}{'; ...' * (len(bodies) > len(entries))})"
    if spec.table:
        return f"data.table is {spec.table}, but it holds {found}"
    return f"holds {found}. Set data.table to one of them, or to all to pool them"


def _pooled(bodies: list[Body]) -> tuple[Choice, Rows]:
    """Columns are joined by name where the names agree, and else by what they are used for."""
    tables, parts = [], []
    for number, body in enumerate(bodies, 1):
        try:
            tables.append(_finished(body))
        except InputError as error:
            raise InputError(f"table {number}: {error}") from None
        first, own = list(tables[0][1].cells), tables[-1][1].cells
        if [column.is_text for column in own] != [column.is_text for column in first]:
            raise InputError(f"data.table is all, but table {number} has other columns than table 1")
        named = {column[1:]: cells for column, cells in own.items()}
        is_named = len(named) == len(own) and named.keys() == {column[1:] for column in first}
        parts.append([named[column[1:]] for column in first] if is_named else list(own.values()))
    choice, rows = tables[0]
    notes = [f"Pooled {counted(len(tables), 'table')}.", *(note for _, own_rows in tables for note in own_rows.notes)]
    cells = dict(zip(rows.cells, map(_joined, zip(*parts, strict=True)), strict=True))
    return choice, Rows(cells, np.concatenate([each.lines for _, each in tables]), notes, rows.unit)


def _joined(parts: tuple[Cells, ...]) -> Cells:
    if any(part.texts for part in parts):
        texts = Texts()
        codes = [texts.codes(part.texts, part.values) for part in parts]
        return Cells(np.concatenate(codes), None, list(texts))
    digits = [part.digits for part in parts if part.digits is not None]
    return Cells(np.concatenate([part.values for part in parts]), np.concatenate(digits) if digits else None)


# A text file's bytes as chunks of whole lines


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
