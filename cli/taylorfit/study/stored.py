"""A result's fits, joined again with the cells that they came from."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from msgspec import Struct

from taylorfit.config.cells import Cell, Experiment
from taylorfit.config.load import load_experiment
from taylorfit.data.dataset import DataSet
from taylorfit.data.distributions import Plan
from taylorfit.data.measure import Draw, MeasuredSample
from taylorfit.errors import InputError
from taylorfit.expression.precise import constant_float
from taylorfit.expression.target import Target
from taylorfit.expression.tree import Expression, number
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.frames import Box
from taylorfit.polynomial.terms import Terms
from taylorfit.study.evaluate import label_blocks, open_sample, target_of
from taylorfit.study.result import Result, Table
from taylorfit.study.run import data_digests


def matching(table: Table, row: Mapping[str, Any], keys: Sequence[str]) -> np.ndarray:
    """Which rows of the table agree with `row` on these keys."""
    found = np.ones(len(table), dtype=bool)
    for key in keys:
        found &= table[key] == row[key]
    return found


class StoredFit(Struct, frozen=True, dict=True):
    row: dict[str, Any]
    """Its row of the `fits` table."""
    coefficients: Table
    variables: tuple[str, ...]
    center: tuple[Expression, ...]
    cell: Cell | None
    """None when its data file is no longer what was fitted. Range and target are then unknown."""

    @cached_property
    def terms(self) -> Terms:
        return Terms(len(self.variables), tuple(dict.fromkeys(self.coefficients.values("order"))))

    @property
    def fitted(self) -> Floats:
        return self.coefficients["fitted"]

    @property
    def has_polynomial(self) -> bool:
        return len(self.fitted) > 0 and bool(np.isfinite(self.fitted).all())

    @property
    def origin(self) -> Floats:
        return np.array([constant_float(value) for value in self.center])

    @property
    def target(self) -> Target | None:
        return target_of(self.cell) if self.cell else None

    @property
    def plan(self) -> Plan | None:
        return self.cell.source if self.cell and isinstance(self.cell.source, Plan) else None

    @property
    def data(self) -> DataSet | None:
        return self.cell.source if self.cell and isinstance(self.cell.source, DataSet) else None

    @cached_property
    def range(self) -> Box:
        """Where the fit applies, in the user's coordinates: the central 99.9% of an unbounded distribution."""
        if self.plan:
            return tuple(
                (each.written["low"], each.written["high"]) if each.is_bounded else (at + low, at + high)
                for each, (low, high), at in zip(self.plan.distributions, self.box, self.origin.tolist(), strict=True)
            )
        if self.row.get("low") is not None:
            return ((self.row["low"], self.row["high"]),)
        assert self.data
        return tuple((float(x.min()), float(x.max())) for x in self.data.x)

    @cached_property
    def box(self) -> Box:
        """`range` in offsets from the center."""
        if self.plan:
            return tuple(each.central_range for each in self.plan.distributions)
        return tuple((low - at, high - at) for (low, high), at in zip(self.range, self.origin.tolist(), strict=True))


class StoredRun:
    def __init__(self, result: Result) -> None:
        self.result = result
        self.keys = list(dict.fromkeys([*result.facts.get("axes", ()), "optimizer"]))
        self.cells, self.lost_data = _rebuild(result)

    def fit(self, index: int) -> StoredFit:
        """The fit in this row of the `fits` table."""
        row, table, facts = self.result.fits[index], self.result.coefficients, self.result.facts
        rows = table[matching(table, row, self.keys)]
        if self.cells:
            cell = next(islice((cell for cell in self.cells for _ in cell.optimizers), index, None))
            return StoredFit(row, rows[: cell.terms and cell.terms.count], cell.variables, cell.center, cell)
        if any(key.partition(".")[0] in ("center", "parameters", "data") for key in self.keys):
            raise InputError(f"{self.lost_data}, and this cell of the sweep cannot be rebuilt without it")
        center = tuple(number(Fraction(repr(value))) for value in facts["center"])
        return StoredFit(row, rows, tuple(facts["variables"]), center, None)


def _rebuild(result: Result) -> tuple[list[Cell], str | None]:
    """The cells, or else what became of their data file."""
    if "data" not in result.facts:
        return load_experiment(result.config, origin=result.name).cells, None
    file = f"The data file {result.facts['data']['file']}" if result.facts["data"]["file"] else "A data file"
    try:
        experiment = load_experiment(result.config)
    except InputError:
        return [], f"{file} has moved or can no longer be read"
    if data_digests(experiment) != result.facts["digests"]:
        return [], f"{file} has changed since the run"
    return experiment.cells, None


# The points and labels that a run fitted, drawn again block by block.


def sample_tables(experiment: Experiment) -> Iterator[Table]:
    """Blocks of samples.csv: the variables, then `value`, led by the swept keys and `repeat` where there are any."""
    for cell in experiment.cells:
        for repeat in range(cell.repeats or 1):
            leading = dict(zip(experiment.axes, cell.coordinates, strict=True))
            leading |= {"repeat": repeat} if cell.repeats else {}
            try:
                for columns in sample_columns(cell, repeat):
                    size = len(next(iter(columns.values())))
                    yield Table({name: np.full(size, value, dtype=object) for name, value in leading.items()} | columns)
            except InputError:
                continue  # the cell failed, and its row in `fits` says why


def sample_columns(cell: Cell, repeat: int = 0) -> Iterator[dict[str, np.ndarray]]:
    """One sample in blocks, in the user's coordinates. `n: inf` has no points."""
    sample, _ = open_sample(cell, [Draw(cell.seed, repeat)], cell.noise > 0)
    label = "value_" if "value" in cell.variables else "value"
    if isinstance(sample, MeasuredSample):
        yield dict(zip(cell.variables, sample.x, strict=True)) | {label: sample.y}
    elif sample is not None:
        center = [constant_float(value) for value in cell.center]
        for points, labels, _ in label_blocks(sample, target_of(cell), np.zeros(1, int), np.array([cell.noise])):
            columns = {name: x[0] + origin for name, x, origin in zip(cell.variables, points, center, strict=True)}
            yield columns | {label: labels[0]}
