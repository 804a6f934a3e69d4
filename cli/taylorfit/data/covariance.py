"""Reading the labels' covariance matrix from text or a NumPy array, and checking that it is one."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from taylorfit.data.cells import Notation, find_notation, find_separator, is_missing, is_name, make_row, split
from taylorfit.data.dataset import DataSet, DataSpec, counted
from taylorfit.data.reader import REAL_KINDS, array_digest, file_digest, is_pipe, open_npy, reading
from taylorfit.data.tables import content_lines, read_chunks
from taylorfit.errors import InputError
from taylorfit.polynomial.balls import Floats

MAX_ROWS = 5000
"""The matrix then takes 200 MB, and its Cholesky factor a second or two."""
_SAMPLE_LINES = 5
"""A matrix's lines are long and alike, so a few show the separator and the decimal mark."""
_ARITHMETIC = 1e-6
"""An asymmetry, as a share of √(CᵢᵢCⱼⱼ), that computing the matrix may leave, even in float32."""
_COARSEST = 5e-3
"""The largest such share that is put down to printing: 0.4 against 0.5 is a slip, though one in the last place."""

LastPlace = Callable[[int, int], float]
"""The value of the last printed digit of an entry."""


def with_covariance(data: DataSet, source: Path | Floats, spec: DataSpec) -> DataSet:
    """The data with the matrix of its used rows. `spec` is the data file's, and lends its encoding and decimal mark."""
    with reading(source if isinstance(source, Path) else "covariance"):
        if isinstance(source, Path) and is_pipe(source):
            raise InputError("is a pipe; save the covariance matrix to a file")
        if len(data.y) > MAX_ROWS:
            raise InputError(f"the data has {len(data.y):,} rows; with a covariance the limit is {MAX_ROWS:,}")
        if isinstance(source, Path):
            is_array = source.suffix.lower() == ".npy"
            matrix, last_place = _read_array(open_npy(source)) if is_array else _read_text(source, spec)
            digest = f"{data.digest}+{file_digest(source)}"
        else:
            matrix, last_place = _read_array(source)
            digest = f"{data.digest}+{array_digest(matrix)}"
        found = [
            replace(each, covariance=_checked(matrix, _used_rows(len(matrix), each), last_place), digest=digest)
            for each in data.curves or [data]
        ]
        return replace(found[0], curves=tuple(found), notes=data.notes) if data.curves else found[0]


def _read_array(array: np.ndarray) -> tuple[Floats, LastPlace]:
    if array.dtype.kind not in REAL_KINDS:
        raise InputError("does not hold real numbers")
    if array.ndim != 2 or array.shape[0] != array.shape[1]:
        raise InputError(f"a covariance matrix must be square, but this has the shape {array.shape}")
    _check_size(len(array))
    return np.array(array, np.float64), lambda row, column: 0.0


def _read_text(path: Path, spec: DataSpec) -> tuple[Floats, LastPlace]:
    """Rows of numbers, perhaps with the header and the row names that pandas and R write."""
    with path.open("rb") as file:
        lines = list(islice(content_lines(read_chunks(file, spec.encoding)), MAX_ROWS + _SAMPLE_LINES))
    separator = find_separator([text for _, text in lines[-_SAMPLE_LINES:]] or [""], None)
    lines = [(line, text.rstrip().rstrip(separator)) for line, text in lines if _has_content(text, separator)]
    while lines and _is_header(split(lines[0][1], separator), len(lines) - 1):
        del lines[0]
    if not lines:
        raise InputError("holds no matrix: it needs a line of plain numbers for each row")
    size = len(lines)
    _check_size(size)
    sample = [split(text, separator) for _, text in lines[:_SAMPLE_LINES]]
    firsts = [cells[0] for cells in sample]
    has_names = len(sample[0]) == size + 1 and (all(map(is_name, firsts)) or size > 1 and _is_count(firsts))
    notation = find_notation(sample, separator, None)
    if notation.mark is None:
        notation = find_notation(sample, separator, spec.decimal)

    def entries(row: int) -> list[str]:
        return split(lines[row][1], separator)[has_names:]

    matrix = np.empty((size, size))
    for row, (line, _) in enumerate(lines):
        cells = entries(row)
        if len(cells) != size:
            shape = f"it has {counted(size, 'row')} and line {line} has {counted(len(cells), 'cell')}"
            raise InputError(f"a covariance matrix must be square, but {shape}")
        matrix[row] = _numbers(cells, notation, line)

    def last_place(row: int, column: int) -> float:
        digits, _, exponent = notation.read(entries(row)[column]).lower().partition("e")
        decimals = len(digits.partition(".")[2])
        return float(f"1e{int(exponent or 0) - decimals}")

    return matrix, last_place


def _has_content(text: str, separator: str) -> bool:
    """Judged by the line's start, as it may be very long."""
    return make_row(0, text[:200], separator).has_content


def _is_header(cells: list[str], rows_below: int) -> bool:
    names = cells[1:] if not cells[0] else cells
    return all(map(is_name, names)) or len(names) == rows_below and _is_count(names)


def _is_count(cells: list[str]) -> bool:
    return any(cells == [str(start + place) for place in range(len(cells))] for start in (0, 1))


def _numbers(cells: list[str], notation: Notation, line: int) -> list[float]:
    if notation.mark == "." and "_" not in "".join(cells):
        with suppress(ValueError):  # most lines are as Python writes numbers, and there may be 25 million of them
            return [*map(float, cells)]
    try:
        return [np.nan if is_missing(cell) else float(notation.read(cell)) for cell in cells]
    except InputError as error:
        raise InputError(f"line {line}: {error}") from None


def _check_size(size: int) -> None:
    if size > MAX_ROWS:
        raise InputError(f"has more rows than the limit of {MAX_ROWS:,}")


def _used_rows(size: int, data: DataSet) -> list[int]:
    """The matrix is of all the table's rows, or of just those in use."""
    used, others = len(data.y), len(data.all_lines) - len(data.y)
    if size == used:
        return list(range(size))
    if size == used + others:
        return np.searchsorted(data.all_lines, data.lines).tolist()
    gaps = f", and {others:,} more with a missing value or not chosen" if others else ""
    raise InputError(f"the covariance matrix is {size:,} by {size:,}, but the data has {counted(used, 'row')}{gaps}")


def _checked(whole: Floats, rows: list[int], last_place: LastPlace) -> Floats:
    """(C + Cᵀ)/2 on the used rows. The tests are on Cᵢⱼ/√(CᵢᵢCⱼⱼ), so that no row's scale matters."""
    matrix = whole if len(rows) == len(whole) else whole[np.ix_(rows, rows)]

    def entry(i: int, j: int) -> str:
        return f"row {rows[i] + 1}, column {rows[j] + 1} is {matrix[i, j]:.15g}"

    for i, j in np.argwhere(~np.isfinite(matrix))[:1]:
        raise InputError(f"a covariance must be a finite number, but {entry(i, j)}")
    for i in np.flatnonzero(matrix.diagonal() <= 0).tolist():
        raise InputError(f"a covariance matrix must be positive definite, but the variance in {entry(i, i)}")
    std = np.sqrt(matrix.diagonal())
    with np.errstate(over="ignore"):
        asymmetry = np.abs(matrix - matrix.T) / std / std[:, None]
    for i, j in np.argwhere(np.triu(asymmetry > _ARITHMETIC)):
        printed = min(last_place(rows[i], rows[j]), last_place(rows[j], rows[i]))
        if asymmetry[i, j] > min(_COARSEST, _ARITHMETIC + printed / std[i] / std[j]):
            raise InputError(f"a covariance matrix must be symmetric, but {entry(i, j)} and {entry(j, i)}")
    matrix = matrix / 2 + matrix.T / 2
    if not _is_positive_definite(matrix, std):
        cause = "some combination of the labels would have a variance of 0 or less"
        raise InputError(f"a covariance matrix must be positive definite, but with this one {cause}")
    return matrix


def _is_positive_definite(matrix: Floats, std: Floats) -> bool:
    """By Cholesky, whose pivots are off by about n·ε: a smaller one cannot be told from 0."""
    try:
        with np.errstate(over="ignore"):
            pivots = np.linalg.cholesky(matrix / std / std[:, None]).diagonal() ** 2
    except np.linalg.LinAlgError:
        return False
    return bool(pivots.min() > 4 * len(matrix) * np.finfo(float).eps)
