"""A table's many curves as the leading axes of a sweep."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from taylorfit.config.cells import Cell
from taylorfit.config.keys import FIT, MAX_CELLS
from taylorfit.data.dataset import DataSet
from taylorfit.errors import InputError

_FEW_CURVES = 24
"""Up to this many are fitted one by one, exactly, from the file's decimals."""
_LEAST_TOGETHER, _MOST_TOGETHER = 4, 2500
_MOST_DERIVED = 64
"""Derived quantities are sampled curve by curve, so small batches share them out among the workers."""
_MOST_POINTS = 2**15
"""Of a curve in a batch; a stored run keeps them all. A batch holds at most eight times as many."""
_COLUMNS = """term order fitted taylor limit gap derivative std_error estimate ci_low ci_high digits std rmse chebyshev
status message n basis steps learning_rate condition seconds low high step repeat value initial cell slot"""
_TAKEN = {*FIT.keys, *_COLUMNS.split()}
"""A column of one of these names gets a trailing _, as the tables or the sweep have a use for the name."""


def per_curve(axes: tuple[str, ...], cells: list[Any]) -> tuple[tuple[str, ...], list[Any]]:
    """A cell for each curve of each cell, the curves slowest."""
    sources = [cell.source for cell in cells[:1] if isinstance(cell, Cell) and isinstance(cell.source, DataSet)]
    if not sources or not any(cell.source.curves for cell in cells):
        return axes, cells
    keys = {tuple(cell.source.curves[0].curve) if cell.source.curves else () for cell in cells}
    if len(keys) > 1:
        raise InputError("sweep: every cell must tell its curves apart alike, by one data.by or a list in data.y")
    if (size := sum(len(cell.source.curves) for cell in cells)) > MAX_CELLS:
        raise InputError(f"data: its curves make {size:,} cells; the limit is {MAX_CELLS:,}")
    by_name: dict[tuple[Any, ...], list[Cell]] = {}
    for cell in cells:
        for curve in cell.source.curves:
            name = tuple(curve.curve.values())
            own = replace(cell, source=curve, center=curve.center or cell.center, coordinates=name + cell.coordinates)
            by_name.setdefault(name, []).append(own)
    leading = tuple(key + "_" * (key in _TAKEN or key in axes) for key in keys.pop())
    return leading + axes, [cell for same in by_name.values() for cell in same]


def alike(cells: Sequence[Cell]) -> Iterator[list[int]]:
    """The numbers of cells whose curves one batched solve can fit: least squares on like ranges."""
    if len(cells) <= _FEW_CURVES or not (isinstance(cells[0].source, DataSet) and cells[0].source.curve):
        return
    groups: dict[tuple[Any, ...], list[int]] = {}
    for number, cell in enumerate(cells):
        if isinstance(cell.source, DataSet) and _is_plain(cell, cell.source) and (span := _span(cell.source)):
            model = cell.terms, cell.fixed, cell.ridge, cell.center, id(cell.optimizers)
            key = len(cell.source.y), cell.wanted, span, cell.noise, cell.source.sigma is None, model
            groups.setdefault(key, []).append(number)
    for (points, wanted, *_), numbers in groups.items():
        most = min(_MOST_DERIVED if wanted.derived else _MOST_TOGETHER, 8 * _MOST_POINTS // points)
        if len(numbers) >= _LEAST_TOGETHER:
            yield from (numbers[first : first + most] for first in range(0, len(numbers), most))


def _is_plain(cell: Cell, data: DataSet) -> bool:
    terms = cell.terms
    return bool(
        terms
        and terms.variables == 1
        and len(cell.fixed) < terms.count < len(data.y) <= _MOST_POINTS
        and [optimizer.name for optimizer in cell.optimizers] == ["closed_form"]
        and not (cell.target or cell.weight or cell.minimum_norm or cell.precision or cell.accuracy)
        and not (cell.wanted.extremum or data.systematic or data.covariance is not None)
        and not (cell.ridge and data.sigma is not None)  # which scales the ridge, for each curve in its own way
    )


def _span(data: DataSet) -> Hashable:
    """The range to within about a quarter of its width, so that one frame hugs all of a batch's curves."""
    low, high = float(data.x.min()), float(data.x.max())
    if not 1e-100 < high - low < 1e100:
        return None
    rung = 2.0 ** round(math.log2((high - low) / 4))
    return rung, round(low / rung), round(high / rung)
