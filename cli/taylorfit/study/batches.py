"""Cells arranged so that they share work.

A batch is cells on one sample. Within it, a group is cells that differ only in seed, noise and
learning rate, which become rows of the same arrays. The arrangement depends on the config alone,
so the digits are the same however many workers there are.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from taylorfit.config.cells import Cell
from taylorfit.config.curves import alike
from taylorfit.data.distributions import Plan, Uniform
from taylorfit.data.measure import BLOCK, Draw
from taylorfit.engines.registry import Optimizer, memory_needed
from taylorfit.errors import InputError
from taylorfit.machine import available_memory
from taylorfit.polynomial.terms import Terms

_MOST_POINTS = 1_000_000
_MOST_DRAWS = 5000
_MOST_NUMBERS = 200_000
"""Of runs × terms in one group's arrays."""

_MOST_HELD = 20 * _MOST_NUMBERS
"""Of the coefficients of all repeats, which wait for their quantiles to be taken."""

_LEAST_WINDOWS, _MOST_WINDOWS = 16, 250
"""Fewer take a few hundredths of a second one by one, which gives more digits."""
_BATCH_SECONDS = 0.5
_TASK_SECONDS = 0.03
_ROW_BYTES = 400
"""Of one row of the coefficients table, while it is put in order. Its covariances come on top."""

Item = TypeVar("Item")
Sliced = TypeVar("Sliced", list, range)


class Group(Struct, frozen=True):
    numbers: list[int]
    """The cells' places in the sweep."""
    cells: list[Cell]

    @property
    def terms(self) -> Terms:
        return _likely_terms(self.cells[0])


class Batch(Struct, frozen=True):
    groups: list[Group]
    repeats: range
    shares: str = "sample"
    """Or for a fast path, `range` among a table's curves, or the `shape` of many windows."""

    @property
    def cell(self) -> Cell:
        """Any one of them, for what they all share."""
        return self.groups[0].cells[0]

    @property
    def draws(self) -> list[Draw]:
        seeds = dict.fromkeys(cell.seed for group in self.groups for cell in group.cells)
        return [Draw(seed, repeat) for seed in seeds for repeat in self.repeats]

    @property
    def seconds(self) -> float:
        """A rough cost, from a formula so that the arrangement never depends on a clock."""
        if self.shares == "shape":
            return 4e-4 * len(self.groups[0].cells) + 5e-5 * sum(len(group.cells) for group in self.groups)
        seeds = len({cell.seed for cell in self.groups[0].cells})
        own = sum(_group_seconds(group, len(self.repeats)) for group in self.groups)
        return own + _sample_seconds(self.cell, seeds * len(self.repeats))

    def halves(self) -> list["Batch"]:
        """Two batches with these cells between them, or none where there is just one cell."""
        if len(self.groups) > 1:
            return [replace(self, groups=part) for part in _pieces(self.groups, -(-len(self.groups) // 2))]
        group = self.groups[0]
        if len(group.cells) == 1:
            return []
        return [replace(self, groups=[part]) for part in _split(group, -(-len(group.cells) // 2))]


Task = list[Batch]
"""What a worker takes at once, and what is saved for resuming."""


def point_count(cell: Cell) -> int:
    """0 for `n: inf`."""
    return (cell.source.n or 0) if isinstance(cell.source, Plan) else len(cell.source.y)


def _likely_terms(cell: Cell) -> Terms:
    """For `degree: auto`, a stand-in to estimate sizes with."""
    return cell.terms if cell.terms and not cell.accuracy else Terms.up_to(8)


def arrange(cells: Sequence[Cell]) -> list[Task]:
    curves = (Group(numbers, [cells[number] for number in numbers]) for numbers in alike(cells))
    together = [*(Batch([group], range(1), "range") for group in curves), *_of_one_shape(cells)]
    taken = {number for batch in together for group in batch.groups for number in group.numbers}
    tasks: list[Task] = [*([batch] for batch in together), []]
    seconds = 0.0
    for batch in by_sample({number: cell for number, cell in enumerate(cells) if number not in taken}):
        if seconds > _TASK_SECONDS:
            tasks.append([])
            seconds = 0.0
        tasks[-1].append(batch)
        seconds += batch.seconds
    return [task for task in tasks if task]


def by_sample(cells: Mapping[int, Cell]) -> Iterator[Batch]:
    """Of the cells with these numbers."""
    return (batch for numbers in _on_one_source(cells) for batch in _batches(numbers, cells))


def window_of(cell: Cell) -> Hashable:
    """Hashing a plan is slow, and the loader shares them, so the very object stands for it."""
    return id(cell.source), cell.target, cell.center


def _of_one_shape(cells: Sequence[Cell]) -> Iterator[Batch]:
    """Plain fits whose points are the same but for a shift and a scale, where many differ in window or target."""
    shapes: dict[Hashable, dict[Hashable, list[int]]] = {}
    for number, cell in enumerate(cells if len(set(map(window_of, cells))) >= _LEAST_WINDOWS else ()):
        if isinstance(plan := cell.source, Plan) and _is_plain_window(cell, plan):
            shape = plan.distributions[0].name, plan.n, cell.seed, cell.variables, cell.optimizers[0].label
            shapes.setdefault(shape, {}).setdefault(window_of(cell), []).append(number)
    for windows in shapes.values():
        for some in _pieces(list(windows.values()), _MOST_WINDOWS) if len(windows) >= _LEAST_WINDOWS else ():
            numbers = sorted(number for own in some for number in own)
            yield Batch(_groups(numbers, cells), range(1), "shape")


def _is_plain_window(cell: Cell, plan: Plan) -> bool:
    return bool(
        len(plan.distributions) == 1
        and isinstance(plan.distributions[0], Uniform)
        and cell.terms
        and cell.terms.is_complete
        and (plan.n is None or cell.terms.count < plan.n <= BLOCK)
        and [optimizer.name for optimizer in cell.optimizers] == ["closed_form"]
        and not (cell.repeats or cell.ridge or cell.fixed or cell.weight or cell.precision or cell.accuracy)
        and not cell.wanted.derived
    )


def _on_one_source(cells: Mapping[int, Cell]) -> Iterator[list[int]]:
    """Cells with one target and plan. Those that share a limit come one after another, to find it cached."""
    by_limit: dict[Hashable, dict[Hashable, list[int]]] = {}
    known: dict[Hashable, list[int]] = {}
    for number, cell in cells.items():
        quick = (window_of(cell), cell.variables, cell.repeats, *_measure_keys(cell))
        if quick not in known:
            where = cell.source.distributions if isinstance(cell.source, Plan) else cell.source
            plans = by_limit.setdefault((where, cell.target, cell.center, cell.variables), {})
            known[quick] = plans.setdefault((point_count(cell), *quick[2:]), [])
        known[quick].append(number)
    return (numbers for plans in by_limit.values() for numbers in plans.values())


def _measure_keys(cell: Cell) -> tuple[Hashable, ...]:
    """What else makes two measures differ. Shared errors depend on the fitted curve, and on a table's known noise."""
    keys: tuple[Hashable, ...] = (cell.terms is None, cell.fixed, cell.weight, cell.precision, cell.accuracy)
    if isinstance(cell.source, Plan):
        return keys
    return (*keys, cell.noise, cell.terms, cell.minimum_norm) if cell.source.systematic else (*keys, cell.noise)


def _batches(numbers: list[int], cells: Mapping[int, Cell]) -> Iterator[Batch]:
    first = cells[numbers[0]]
    repeats = first.repeats or 1
    width = max(_likely_terms(cells[number]).completed.count for number in numbers)
    most_draws = _MOST_POINTS // max(point_count(first) * len(first.variables), width**2)
    # Runs that are solved one by one must not make a batch so long that an interruption loses much.
    most_runs = int(_BATCH_SECONDS / max(_run_seconds(cells[number]) for number in numbers))
    most_draws = max(1, min(most_draws, most_runs, _MOST_DRAWS, _MOST_NUMBERS // width))
    spans = list(_pieces(range(repeats), most_draws))
    by_seed = _partition(numbers, (cells[number].seed for number in numbers))
    for seeds in _pieces(by_seed, max(1, most_draws // repeats)):
        chosen = sorted(number for own in seeds for number in own)
        most_cells = max(1, min(_MOST_NUMBERS // len(spans[0]), _MOST_HELD // repeats) // width)
        most_cells = max(1, min(most_cells, most_runs // len(spans[0])))
        groups = [part for group in _groups(chosen, cells) for part in _split(group, most_cells)]
        budget = max(_BATCH_SECONDS, 2 * _sample_seconds(first, len(seeds) * len(spans[0])))
        for share in _within(groups, budget, len(spans[0]), repeats):
            yield from (Batch(share, span) for span in spans)


def _groups(numbers: list[int], cells: Sequence[Cell] | Mapping[int, Cell]) -> list[Group]:
    rateless: dict[int, tuple[Optimizer, ...]] = {}

    def key(cell: Cell) -> Hashable:
        if id(cell.optimizers) not in rateless:
            rateless[id(cell.optimizers)] = tuple(
                optimizer if optimizer.learning_rate is None else replace(optimizer, learning_rate=1.0)
                for optimizer in cell.optimizers
            )
        return cell.wanted, cell.terms, cell.ridge, cell.minimum_norm, cell.loss, rateless[id(cell.optimizers)]

    alike = _partition(numbers, (key(cells[number]) for number in numbers))
    return [Group(own, [cells[number] for number in own]) for own in alike]


def _within(groups: list[Group], budget: float, span: int, repeats: int) -> Iterator[list[Group]]:
    """Runs of groups that take about `budget` seconds and hold a bounded number of coefficients."""
    share: list[Group] = []
    load = 0.0
    for group in groups:
        held = len(group.cells) * repeats * group.terms.count
        own = max(_group_seconds(group, span) / budget, held / _MOST_HELD)
        if share and load + own > 1:
            yield share
            share, load = [], 0.0
        share.append(group)
        load += own
    yield share


def _sample_seconds(cell: Cell, draws: int) -> float:
    return 2e-3 + draws * (1e-5 + 2e-8 * point_count(cell) * len(cell.variables))


def _group_seconds(group: Group, repeats: int) -> float:
    cell, runs = group.cells[0], len(group.cells) * repeats
    seconds = 0.0
    for optimizer in cell.optimizers:
        seconds += 1e-3 + 1e-6 * runs * group.terms.count + 3e-5 * len(group.cells)
        if not optimizer.engine.is_exact:
            size = optimizer.batch_for(point_count(cell))
            per_epoch = point_count(cell) // size if size else 1
            steps = optimizer.steps or (optimizer.epochs or 1000) * per_epoch
            seconds += 4e-6 * steps * (1 + runs / 100)
    if cell.wanted.derived and not isinstance(cell.source, Plan):
        seconds += 1e-3 * len(group.cells)  # their intervals are sampled
    return seconds + runs * _run_seconds(cell)


def _run_seconds(cell: Cell) -> float:
    """What each run adds, however many are made together."""
    if cell.loss.name == "squared" and all(own.engine.is_exact or own.engine.takes_steps for own in cell.optimizers):
        return 1e-6
    return len(cell.optimizers) * ((3e-4 if cell.loss.name == "huber" else 3e-3) + 2e-6 * point_count(cell))


def _split(group: Group, size: int) -> Iterator[Group]:
    return map(Group, _pieces(group.numbers, size), _pieces(group.cells, size))


def _pieces(items: Sliced, size: int) -> Iterator[Sliced]:
    return (items[first : first + size] for first in range(0, len(items), size))


def _partition(items: Iterable[Item], keys: Iterable[Hashable]) -> list[list[Item]]:
    parts: dict[Hashable, list[Item]] = {}
    for item, key in zip(items, keys, strict=True):
        parts.setdefault(key, []).append(item)
    return list(parts.values())


def check_memory(tasks: Iterable[Task], keep_repeats: bool) -> int:
    """How many tasks can run at once in the memory there is. Refuses the run if that is none."""
    tables = working = 0
    cause = "its tables"
    for batch in (batch for task in tasks for batch in task if batch.repeats.start == 0):
        for group in batch.groups:
            rows = len(group.cells) * len(group.cells[0].optimizers) * group.terms.count
            tables += rows * (_ROW_BYTES + 16 * group.terms.count + 120 * keep_repeats * (batch.cell.repeats or 1))
            needed, reason = _working_bytes(group, len(batch.repeats))
            if needed > working:
                working, cause = needed, reason
    if tables + working < 2**28:
        return 1024
    available = available_memory()
    if tables + working > available:
        raise InputError(
            f"this run needs about {(tables + working) / 1e9:,.1f} GB of memory for "
            f"{cause if working > tables else 'its tables'}, and there are {available / 1e9:,.1f} GB"
        )
    return (available - tables) // max(working, 1)


def _working_bytes(group: Group, repeats: int) -> tuple[int, str]:
    cell, count = group.cells[0], group.terms.count
    n = point_count(cell)
    needs = [(len(group.cells) * (cell.repeats or 1) * (48 * count + 160), "the coefficients of all its repeats")]
    if isinstance(cell.source, Plan) and not cell.source.is_fixed:
        needs.append((8 * n * sum(each.is_fixed for each in cell.source.distributions), "its shuffled grids"))
    for optimizer in cell.optimizers:
        if not optimizer.engine.is_exact:
            datasets = len({(each.seed, each.noise) for each in group.cells}) * repeats
            needed = datasets * memory_needed(optimizer, cell.loss, n, count)
            needs.append((needed, f"{optimizer.name}, which holds all {n:,} points"))
    return max(needs)
