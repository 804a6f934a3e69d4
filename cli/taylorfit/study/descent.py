"""`descent`: every step of each update rule, beside its Taylor prediction."""

import time
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from taylorfit.analysis.trajectory import trace_fit, trace_objective
from taylorfit.config.cells import Cell, Experiment, FreeDescent
from taylorfit.data.measure import reporting
from taylorfit.engines.registry import DESCENT_RULES, Optimizer, Problem, Runs, Solution
from taylorfit.errors import SettingError
from taylorfit.polynomial.balls import computing
from taylorfit.study.batches import Batch, Group, check_memory
from taylorfit.study.evaluate import Request, evaluate
from taylorfit.study.facts import data_sets, describe
from taylorfit.study.remedies import add_rate_remedy, add_remedies
from taylorfit.study.result import Result
from taylorfit.study.run import Progress, blamed_on
from taylorfit.study.scores import Columns, row_keys
from taylorfit.study.stored import with_settings
from taylorfit.study.tally import Tally


def run_descent(loaded: Experiment | FreeDescent, progress: Progress | None = None) -> Result:
    report = progress or (lambda share: None)
    with computing(), blamed_on(loaded.origin):
        result = _on_objective(loaded, report) if isinstance(loaded, FreeDescent) else _on_fit(loaded, report)
    return with_settings(result, loaded)


def _on_objective(descent: FreeDescent, progress: Progress) -> Result:
    tally = Tally()
    for number, cell in enumerate(descent.cells):
        for slot, optimizer in enumerate(cell.optimizers):
            started = time.perf_counter()
            fit, steps = trace_objective(cell.objective, cell.start, optimizer)
            fit |= {"message": fit["message"] or None, "seconds": time.perf_counter() - started}
            row = {key: np.array([value], float if isinstance(value, float) else object) for key, value in fit.items()}
            tally.add("fits", row_keys([number], 1, slot, optimizer.label) | row)
            tally.add("trajectory", row_keys([number], len(steps["step"]), slot, optimizer.label) | steps)
        progress((number + 1) / len(descent.cells))
    tables, _ = tally.finish(descent.axes, [cell.coordinates for cell in descent.cells], always={})
    subject = " ".join(str(descent.config.get("objective", "several objectives")).split())
    facts = {"axes": list(descent.axes), "variables": list(descent.cells[0].start), "subject": subject}
    result = Result("descent", descent.name, descent.config, tables, [], facts)
    add_rate_remedy(result, descent.cells[0])
    return result


def _on_fit(experiment: Experiment, progress: Progress) -> Result:
    tally = Tally()
    tally.note(note for data in data_sets(experiment) for note in data.notes)
    is_named = "optimizer" in experiment.config or any(axis.startswith("optimizer") for axis in experiment.axes)
    cells = [_stepping(cell, tally.notes, is_named) for cell in experiment.cells]
    batches = [Batch([Group([number], [cell])], range(1)) for number, cell in enumerate(cells)]
    check_memory([batches], keep_repeats=False)
    for number, batch in enumerate(batches):
        with reporting(_within(progress, number, len(batches))):
            tally.absorb(_traced(batch))
    tables, blocks = tally.finish(experiment.axes, [cell.coordinates for cell in cells])
    facts = describe(experiment)
    result = Result("descent", experiment.name, experiment.config, tables, list(tally.notes), facts, blocks=blocks)
    add_remedies(result, replace(experiment, cells=cells))
    return result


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


def _traced(batch: Batch) -> Tally:
    """One cell's fits, by engines that write down each step."""
    trajectories: list[Columns] = []

    def trace(problem: Problem, optimizer: Optimizer, runs: Runs) -> Solution:
        solution, steps = trace_fit(problem, optimizer)
        keys = row_keys(batch.groups[0].numbers, len(steps["step"]), len(trajectories), optimizer.label)
        trajectories.append(keys | steps)
        return solution

    tally = evaluate(batch, Request(is_sweep=True, keep_repeats=False, keep_history=False), trace)
    for columns in trajectories:
        tally.add("trajectory", columns)
    return tally
