"""A table's many curves as the leading axes of a sweep."""

from typing import Any

from msgspec.structs import replace

from taylorfit.config.cells import Cell
from taylorfit.config.keys import FIT, MAX_CELLS
from taylorfit.data.dataset import DataSet
from taylorfit.errors import InputError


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
            by_name.setdefault(name, []).append(replace(cell, source=curve, coordinates=(*name, *cell.coordinates)))
    leading = tuple(key + "_" * (key in _TAKEN or key in axes) for key in keys.pop())
    return leading + axes, [cell for own in by_name.values() for cell in own]


_TAKEN = {
    *FIT.keys,
    *"term order fitted taylor limit gap derivative std_error estimate ci_low ci_high digits std rmse chebyshev".split(),
    *"status message n basis steps learning_rate condition seconds low high step repeat value initial".split(),
}
"""A column of one of these names gets a trailing _, as the tables or the sweep have a use for the name."""
