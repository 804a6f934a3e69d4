"""What a config would run, as a result that every format can print."""

from typing import Any

import numpy as np

from taylorfit.config.cells import Cell, Experiment
from taylorfit.data.distributions import Plan
from taylorfit.study.result import Result, Table


def plan_result(experiment: Experiment) -> Result:
    cells = experiment.cells
    columns = {axis: [cell.coordinates[place] for cell in cells] for place, axis in enumerate(experiment.axes)}
    columns.setdefault("optimizer", [", ".join(optimizer.label for optimizer in cell.optimizers) for cell in cells])
    columns.setdefault("degree", [cell.terms.degree if cell.terms and not cell.accuracy else "auto" for cell in cells])
    columns["term_count"] = [cell.terms.count if cell.terms and not cell.accuracy else None for cell in cells]
    if "sampling.n" not in columns:
        columns["n"] = list(map(_points, cells))
    columns.setdefault("repeats", [cell.repeats or 1 for cell in cells])
    table = Table({name: np.array(values, dtype=object) for name, values in columns.items()})
    facts = {"axes": list(experiment.axes), "fits": sum(len(cell.optimizers) * (cell.repeats or 1) for cell in cells)}
    return Result("plan", experiment.name, experiment.config, {"cells": table}, facts=facts)


def _points(cell: Cell) -> Any:
    if isinstance(cell.source, Plan):
        return cell.source.n or "inf"
    return len(cell.source.y)
