"""Reading a large file's ordinary rows with polars. Every other row goes to `Body.read`, as in a small file."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from taylorfit.data.body import Body
from taylorfit.data.cells import (
    COMMENT_MARKS,
    SPACE,
    make_row,
)
from taylorfit.polynomial.balls import Floats

_COMMENT = rf"^\s*({'|'.join(COMMENT_MARKS)})"
_WORD_OR_DATE = r"^\s*(\p{L}|$)|\d[-:/]\d|^\d+[.,]\d\d?[.,]\d+$"


def read_block(block: str, first_line: int, separator: str, body: Body) -> int:
    """Add a block's rows to the body, and return the number of its lines."""
    data = block.replace("−", "-").encode(errors="replace")
    columns, is_ordinary = _parse(data, separator, body)
    if not is_ordinary.all():
        lines = block.split("\n")
        values, is_kept = np.array(columns), is_ordinary.copy()
        for index in np.flatnonzero(~is_ordinary).tolist():
            if lines[index] and (numbers := body.read(make_row(first_line + index, lines[index], separator))):
                values[:, index], is_kept[index] = [float(number) for number in numbers], True
        columns = [column[is_kept] for column in values]
        gaps = np.array(body.missing[len(body.kept_before) :], np.intp) - first_line
        body.kept_before += (len(body.values[0]) + np.cumsum(is_kept)[gaps]).tolist()
    for gathered, column in zip(body.values, columns, strict=True):
        gathered.frombytes(column.view(np.uint8).data)
    return len(is_ordinary)


def _parse(data: bytes, separator: str, body: Body) -> tuple[list[Floats], NDArray[np.bool_]]:
    """The used columns, a value for each line, and which lines are beyond doubt."""
    frame = _frame(data, separator, body)
    columns = [np.asarray(frame[str(place)].to_numpy(), np.float64) for place, _ in body.columns]
    reach = body.shape.reach
    is_ordinary = np.ones(frame.height, bool)
    for cells in (frame["0"], frame[str(reach - 1)]):
        if cells.dtype == pl.String:
            is_ordinary &= ~cells.str.contains(_COMMENT).fill_null(False).to_numpy()
    is_ordinary &= frame[str(reach - 1)].is_not_null().to_numpy()
    if (beyond := frame[str(reach)]).count():  # a number there may have been pushed out by a separator too many
        is_ordinary &= beyond.cast(pl.String).str.contains(_WORD_OR_DATE).fill_null(True).to_numpy()
    for column in columns:
        is_ordinary &= np.isfinite(column)
    if body.has_sigma:
        is_ordinary &= columns[-1] > 0
    return columns, is_ordinary


def _frame(data: bytes, separator: str, body: Body) -> pl.DataFrame:
    """The used cells, and those that show a comment or a row of the wrong length; null where they are no numbers."""
    mark, reach = body.notation.mark, body.shape.reach
    used = {place for place, _ in body.columns}
    data = _without_padding(data, separator)
    if b"D" in data:  # Fortran's exponents
        data = data.replace(b"D+", b"E+").replace(b"D-", b"E-")
    if b'"' in data:
        data = _without_stray_quotes(data, separator)
    if mark == ",":
        # With the marks swapped, polars reads decimal commas and rejects points.
        swap = bytes.maketrans(b".,", b",.")
        data, separator = data.translate(swap), separator.translate(swap)
    types: list[type[pl.DataType]] = [pl.String] * (max(reach, *used) + 1)
    for place in used:
        types[place] = pl.Float64 if mark else pl.Int64  # the first fraction must go to the body, which learns the mark
    return pl.read_csv(
        (separator.join(map(str, range(len(types)))) + "\n").encode() + data,
        separator=separator,
        schema={str(place): kind for place, kind in enumerate(types)},
        columns=sorted(used | {0, reach - 1, reach}),
        ignore_errors=True,
        truncate_ragged_lines=True,
    )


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
