"""`descent`: every step of each update rule, beside its Taylor prediction."""

import time
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from taylorfit.analysis.trajectory import trace_fit, trace_objective
from taylorfit.config.cells import Cell, Experiment, FreeDescent
from taylorfit.engines.settings import DESCENT_RULES, Optimizer
from taylorfit.errors import SettingError
from taylorfit.lstsq.gram import reporting
from taylorfit.polynomial.balls import computing
from taylorfit.study.batches import Batch, Group, check_memory
from taylorfit.study.evaluate import Baseline, Fitter, GroupRuns, baseline_notes, score
from taylorfit.study.facts import data_sets, describe
from taylorfit.study.result import Result
from taylorfit.study.run import Progress, blamed_on
from taylorfit.study.tally import Rows, finished_table, finished_tables, row_keys


def run_descent(loaded: Experiment | FreeDescent, progress: Progress | None = None) -> Result:
    report = progress or (lambda share: None)
    with computing(), blamed_on(loaded.origin):
        return _on_objective(loaded, report) if isinstance(loaded, FreeDescent) else _on_fit(loaded, report)


def _on_objective(descent: FreeDescent, progress: Progress) -> Result:
    rows = Rows(keep_repeats=False)
    for number, cell in enumerate(descent.cells):
        for slot, optimizer in enumerate(cell.optimizers):
            started = time.perf_counter()
            fit, steps = trace_objective(cell.objective, cell.start, optimizer)
            fit |= {"message": fit["message"] or None, "seconds": time.perf_counter() - started}
            row = {key: np.array([value], float if isinstance(value, float) else object) for key, value in fit.items()}
            rows.add("fits", row_keys([number], 1, slot, optimizer.label) | row)
            rows.add("trajectory", row_keys([number], len(steps["step"]), slot, optimizer.label) | steps)
        progress((number + 1) / len(descent.cells))
    coordinates = [cell.coordinates for cell in descent.cells]
    tables = {
        name: finished_table(columns, descent.axes, coordinates) for name, columns in rows.outcome().tables.items()
    }
    subject = " ".join(str(descent.config.get("objective", "several objectives")).split())
    facts = {"axes": list(descent.axes), "variables": list(descent.cells[0].start), "subject": subject}
    return Result("descent", descent.name, descent.config, tables, [], facts)


def _on_fit(experiment: Experiment, progress: Progress) -> Result:
    rows = Rows(keep_repeats=False)
    rows.notes.update(dict.fromkeys(note for data in data_sets(experiment) for note in data.notes))
    is_named = "optimizer" in experiment.config or any(axis.startswith("optimizer") for axis in experiment.axes)
    cells = [_stepping(cell, rows.notes, is_named) for cell in experiment.cells]
    batches = [Batch([Group([number], [cell])], range(1)) for number, cell in enumerate(cells)]
    check_memory([batches], keep_repeats=False)
    for number, batch in enumerate(batches):
        with reporting(_within(progress, number, len(batches))):
            _trace(GroupRuns(Baseline(batch), batch.groups[0]), rows)
    found = rows.outcome()
    tables = finished_tables(found.tables, experiment)
    return Result("descent", experiment.name, experiment.config, tables, found.notes, describe(experiment))


def _within(progress: Progress, done: int, count: int) -> Callable[[float], None]:
    return lambda share: progress((done + share) / count)


def _stepping(cell: Cell, notes: dict[str, None], is_named: bool) -> Cell:
    """The cell with one sample, and only the optimizers that take steps: gd, if none does."""
    if cell.loss.name == "max":
        raise SettingError("loss", "max has no gradient to descend; use `taylorfit run`")
    rules = tuple(optimizer for optimizer in cell.optimizers if optimizer.name in DESCENT_RULES)
    if others := [optimizer.label for optimizer in cell.optimizers if is_named and optimizer not in rules]:
        instead = "is left out" if rules else "is replaced by gd"
        notes.update(dict.fromkeys(f"{label} takes no steps, so it {instead}." for label in others))
    if cell.repeats:
        notes["`descent` follows one sample: the first of the repeats."] = None
    return replace(cell, optimizers=rules or (Optimizer("gd", "gd"),), repeats=None)


def _trace(runs: GroupRuns, rows: Rows) -> None:
    fitter = Fitter(runs)
    rows.notes.update(dict.fromkeys([*baseline_notes(runs), *fitter.notes]))
    for slot, optimizer in enumerate(runs.cell.optimizers):
        started = time.perf_counter()
        solution, steps = trace_fit(fitter.problem, optimizer)
        rows.add_tally(score(runs, slot, fitter.optimum, fitter.judged(slot, solution, time.perf_counter() - started)))
        rows.add("trajectory", row_keys(runs.group.numbers, len(steps["step"]), slot, optimizer.label) | steps)
