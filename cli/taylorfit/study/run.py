"""Running an experiment: its tasks done or resumed, and their rows gathered into a result."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Protocol

import numpy as np
from msgspec import Struct

from taylorfit.config.cells import Experiment
from taylorfit.data.measure import reporting
from taylorfit.errors import InputError, RunError
from taylorfit.machine import available_cores
from taylorfit.study.batches import Task, arrange, check_memory
from taylorfit.study.evaluate import Request, evaluate_task
from taylorfit.study.facts import data_sets, describe
from taylorfit.study.remedies import add_remedies
from taylorfit.study.result import Result
from taylorfit.study.stored import with_settings
from taylorfit.study.tally import Tally

Progress = Callable[[float], None]
"""Told the share of the work that is done."""

_WORTH_SAVING_SECONDS = 0.5
_WORTH_FORKING_SECONDS = 0.12
_WORTH_SPAWNING_SECONDS = 2.4
"""A worker that cannot be forked first spends a while on its imports."""
_MOST_HISTORIES = 64


class RunOptions(Struct, frozen=True):
    jobs: int | None = None
    scheduler: str | None = None
    fail_fast: bool = False
    keep_repeats: bool = False


class Journal(Protocol):
    """Keeps finished tasks, so that an interrupted run can go on."""

    def load(self, key: str) -> bytes | None: ...

    def save(self, key: str, content: bytes) -> None: ...


def data_digests(experiment: Experiment) -> list[str]:
    return [data.digest for data in data_sets(experiment)]


@contextmanager
def blamed_on(origin: str) -> Iterator[None]:
    """Errors found while running name the config that they come from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    except MemoryError:
        raise RunError(f"{origin}: out of memory; lower n, the degree or the number of repeats") from None


def run_experiment(
    experiment: Experiment, options: RunOptions, journal: Journal | None = None, progress: Progress | None = None
) -> Result:
    with blamed_on(experiment.origin), np.errstate(all="ignore"):
        tasks = arrange(experiment.cells)
        tally, cells = Tally(options.keep_repeats), experiment.cells
        is_stopped = False
        with closing(_Schedule(experiment, tasks, options, journal, progress).tallies(tally.notes)) as finished:
            for own in finished:
                tally.absorb(own)
                if is_stopped := options.fail_fast and own.has_failure:
                    break
        tally.add_failed_cells(cells)
        kept = cells[: tally.first_failure() + 1] if is_stopped else cells
        done = {number for part in tally.parts["fits"] for number in part["cell"].tolist()} if is_stopped else ()
        tables, blocks = tally.finish(experiment.axes, [cell.coordinates for cell in kept])
    facts = describe(experiment)
    if is_stopped and (left_out := len(cells) - sum(number < len(kept) for number in done)):
        tally.note([f"--fail-fast stopped at the first failure, leaving out {left_out:,} of the cells."])
        facts["stopped_early"] = True
    notes = [note for data in data_sets(experiment) for note in data.notes] + tally.sentences()
    result = Result("run", experiment.name, experiment.config, tables, list(dict.fromkeys(notes)), facts, blocks=blocks)
    add_remedies(result, experiment)
    return with_settings(result, experiment)


class _Schedule:
    def __init__(
        self,
        experiment: Experiment,
        tasks: list[Task],
        options: RunOptions,
        journal: Journal | None,
        progress: Progress | None,
    ) -> None:
        self.tasks, self.options, self.journal = tasks, options, journal if len(tasks) > 1 else None
        self.request = Request(bool(experiment.axes), options.keep_repeats, len(experiment.cells) <= _MOST_HISTORIES)
        self.most_jobs = check_memory(tasks, options.keep_repeats)
        self.costs = [sum(batch.seconds for batch in task) for task in tasks]
        self.progress, self.total, self.done, self.shown = progress, 0.0, 0.0, 0.0

    def tallies(self, notes: dict[str, None]) -> Generator[Tally, None, None]:
        """Every task's tally in order: from the journal where it is there, and else computed and saved."""
        saved = {number: tally for number in range(len(self.tasks)) if (tally := self._load(number))}
        if saved:
            notes[f"Resumed an interrupted run: {len(saved):,} of its {len(self.tasks):,} batches were done."] = None
        pending = [number for number in range(len(self.tasks)) if number not in saved]
        self.total = sum(self.costs[number] for number in pending)
        started, unsaved = time.monotonic(), {}
        with closing(self._compute(pending)) as computed:
            for number in range(len(self.tasks)):
                if number in saved:
                    yield saved.pop(number)
                    continue
                tally = next(computed)
                if self.journal is not None:
                    unsaved[number] = tally
                    if time.monotonic() - started > _WORTH_SAVING_SECONDS:
                        for key in list(unsaved):
                            self.journal.save(self._key(key), unsaved.pop(key).encode())
                self.done += self.costs[number]
                self._report(0.0, 0.0)
                yield tally

    def _key(self, number: int) -> str:
        return f"{number}-of-{len(self.tasks)}"

    def _load(self, number: int) -> Tally | None:
        content = self.journal.load(self._key(number)) if self.journal else None
        return Tally.decode(content) if content else None

    def _report(self, cost: float, share: float) -> None:
        self.shown = max(self.shown, (self.done + cost * share) / self.total)
        if self.progress:
            self.progress(self.shown)

    def _compute(self, pending: list[int]) -> Generator[Tally, None, None]:
        tasks, jobs = [self.tasks[number] for number in pending], self._jobs(len(pending))
        if self.options.scheduler is None and jobs == 1:
            for number in pending:
                with reporting(partial(self._report, self.costs[number])):
                    tally = evaluate_task(self.tasks[number], self.request)
                yield tally
            return
        from taylorfit.study.workers import dask_cluster, local_pool

        with local_pool(jobs) if self.options.scheduler is None else dask_cluster(self.options.scheduler) as pool:
            yield from pool.tallies(tasks, self.request)

    def _jobs(self, tasks: int) -> int:
        asked = self.options.jobs
        jobs = min(available_cores() if asked is None else asked, tasks, self.most_jobs)
        if jobs <= 1 or (asked is None and self.total <= _WORTH_FORKING_SECONDS):
            return 1
        from taylorfit.study.workers import can_fork, may_have_children

        is_worth_it = asked is not None or can_fork() or self.total > _WORTH_SPAWNING_SECONDS
        return jobs if is_worth_it and may_have_children() else 1
