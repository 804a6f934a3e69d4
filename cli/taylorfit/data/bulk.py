"""Reading a large file's ordinary rows with polars. Every other row goes to `Body.add`, as in a small file."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from taylorfit.data.body import Body
from taylorfit.data.cells import COMMENT_MARKS, SPACE, make_row
from taylorfit.data.layout import SUMMARY
from taylorfit.polynomial.balls import Floats

_COMMENT_OR_SUMMARY = rf"(?i)^\s*({'|'.join(COMMENT_MARKS)}|{SUMMARY.pattern}$)"
_WORD_OR_DATE = r"^\s*(\p{L}|$)|\d[-:/]\d|^\d+[.,]\d\d?[.,]\d+$"
_SWAP = str.maketrans(".,", ",.")


def read_piece(piece: str, first_line: int, body: Body) -> tuple[int, int]:
    """Add whole lines to the body as far as its table goes. Gives the number of characters and of lines taken."""
    separator = body.shape.separator or ""
    columns, is_ordinary = _parse(piece, separator, body)
    if is_ordinary.all() and not body.gap and not body.numbered_header:
        body.extend(columns, first_line)
        return len(piece), len(is_ordinary)
    lines, index = piece.split("\n"), 0
    if body.numbered_header:
        is_ordinary &= [line.strip() != body.numbered_header for line in lines[:-1]]
    for stop in [*np.flatnonzero(~is_ordinary).tolist(), len(is_ordinary)]:
        while index < min(stop + 1, len(is_ordinary)):
            if index < stop and not body.gap:
                body.extend([column[index:stop] for column in columns], first_line + index)
                index = stop
            elif not lines[index] or body.add(make_row(first_line + index, lines[index], separator)):
                index += 1
            else:
                return sum(map(len, lines[:index])) + index, index
    return len(piece), index


def _parse(piece: str, separator: str, body: Body) -> tuple[list[Floats], NDArray[np.bool_]]:
    """The used columns, a value for each line, and which lines are beyond doubt."""
    # The first fraction must go to the body, which learns the decimal mark from it.
    number = pl.Float64 if body.notation.mark else pl.Int64
    frame, reach = _frame(piece, separator, body, number), body.shape.reach
    doubts = [frame[str(reach - 1)].is_null()]
    doubts += [cells.str.contains(_COMMENT_OR_SUMMARY) for cells in frame if _holds_text(cells)]
    if 0 in body.shape.numeric and _holds_text(frame["0"]):
        doubts.append(~frame["0"].str.contains(r"^\s*[-+.]?\d"))
    if (beyond := frame[str(reach)]).count():  # a number there may have been pushed out by a separator too many
        doubts.append(~beyond.cast(pl.String).str.contains(_WORD_OR_DATE))
    is_ordinary = ~np.logical_or.reduce([doubt.fill_null(False).to_numpy() for doubt in doubts])
    columns = {}
    for index, column in enumerate(body.columns):
        if not column.is_text:
            columns[index] = np.asarray(frame[str(column.place)].cast(number, strict=False).to_numpy(), np.float64)
            is_ordinary &= np.isfinite(columns[index])
    if not columns:
        is_ordinary[:] = False
    for index, texts in body.texts.items():
        cells = frame[str(body.columns[index].place)].fill_null("").set(pl.Series(~is_ordinary), "")
        distinct = cells.unique(maintain_order=True)
        written = [text.translate(_SWAP) for text in distinct] if body.notation.mark == "," else distinct.to_list()
        columns[index] = texts.codes(written, cells.cast(pl.Enum(distinct)).to_physical().to_numpy())
    return [columns[index] for index in range(len(columns))], is_ordinary


def _holds_text(cells: pl.Series) -> bool:
    return cells.dtype == pl.String and cells.count() > 0


def _frame(piece: str, separator: str, body: Body, number: type[pl.DataType]) -> pl.DataFrame:
    """Every cell, and one more to show a row that is too long. A used cell is null where it is no number."""
    if not body.texts:  # which must stay as they are written
        piece = piece.replace("−", "-")
        if "D" in piece:  # Fortran's exponents
            piece = piece.replace("D+", "E+").replace("D-", "E-")
    data = piece.encode(errors="replace")
    if separator == SPACE or b'"' not in data:  # within quotes, a blank beside a separator is part of the cell
        data = _without_padding(data, separator)
    if b'"' in data:
        data = _without_stray_quotes(data, separator)
    if body.notation.mark == ",":
        # With the marks swapped, polars reads decimal commas and rejects points.
        data, separator = data.translate(bytes.maketrans(b".,", b",.")), separator.translate(_SWAP)
    numbers = {column.place for column in body.columns} - {body.columns[index].place for index in body.texts}
    schema = {str(place): number if place in numbers else pl.String for place in range(body.width + 1)}
    data = (separator.join(schema) + "\n").encode() + data
    return pl.read_csv(data, separator=separator, schema=schema, ignore_errors=True, truncate_ragged_lines=True)


def _without_stray_quotes(data: bytes, separator: str) -> bytes:
    """Empty the lines whose quotes polars would misread, which leaves them to the body."""
    mark = f"\\x{ord(separator):02x}"
    cell = f'("([^"]|"")*"|[^"{mark}]*)'
    lines = pl.Series(data.decode().split("\n"))
    is_stray = ~lines.str.contains(f"^{cell}({mark}{cell})*$")
    return "\n".join(lines.set(is_stray, "")).encode() if is_stray.any() else data


def _without_padding(data: bytes, separator: str) -> bytes:
    """Drop the blanks that line cells up: polars accepts none after a number, and counts each as a separator."""
    if separator == SPACE:
        data = data.replace(b"\t", b" ")
    if b" " not in data:
        return data
    codes = np.frombuffer(b"\n" + data, np.uint8)
    is_blank = codes == ord(" ")
    is_spare = is_blank[1:] & (is_blank[:-1] | (codes[:-1] == ord("\n")))
    mark = separator.encode()
    return codes[1:][~is_spare].tobytes().replace(b" " + mark, mark).replace(b" \n", b"\n")
