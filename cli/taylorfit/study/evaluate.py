"""A worker's job: each batch of cells put to `explain`, and its chains tallied."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.analysis.chain import Chain, Question, Runner, explain
from taylorfit.config.cells import Cell, Experiment
from taylorfit.data.dataset import DataSet, named
from taylorfit.data.distributions import Plan
from taylorfit.data.measure import Datasets, Draw, Sample
from taylorfit.data.samples import TableSample
from taylorfit.engines.registry import run_engine
from taylorfit.errors import InputError
from taylorfit.expression.precise import constant_float
from taylorfit.expression.target import Target
from taylorfit.lstsq.exact import DependentTermsError
from taylorfit.lstsq.solve import solve
from taylorfit.lstsq.tolerances import Accuracy
from taylorfit.polynomial.balls import all_finite, computing
from taylorfit.polynomial.fit import Fit, Polynomials
from taylorfit.polynomial.terms import Terms
from taylorfit.study.batches import Batch, Group, Task, by_sample
from taylorfit.study.facts import term_names
from taylorfit.study.measures import dependent_terms, prepare, target_of
from taylorfit.study.result import Table
from taylorfit.study.scores import Columns, row_keys, score, term_columns
from taylorfit.study.tally import Tally


class Request(Struct, frozen=True):
    """What a task needs to know of the whole run."""

    is_sweep: bool
    keep_repeats: bool
    keep_history: bool


def evaluate_task(task: Task, request: Request) -> Tally:
    tally = Tally(request.keep_repeats)
    with computing():
        for batch in task:
            for own in [batch] if batch.shares == "sample" else _after_fast_path(batch, tally):
                _evaluate_or_fail(own, request, tally)
    return tally.joined()


def _after_fast_path(batch: Batch, tally: Tally) -> Iterator[Batch]:
    """Tally what the batch's fast path can fit, and give the rest."""
    cells = {number: cell for group in batch.groups for number, cell in zip(group.numbers, group.cells, strict=True)}
    if batch.shares == "shape":
        from taylorfit.study.windows import fit_windows

        rest = fit_windows(batch.groups, tally)
    else:
        from taylorfit.study.curves import fit_together

        (group,) = batch.groups
        rest = [group.numbers[place] for place in fit_together(group.cells, group.numbers, tally)]
    return by_sample({number: cells[number] for number in sorted(rest)})


def chains_of(
    batch: Batch, run: Runner = run_engine, finds_limit: bool = True, accuracy: type[Accuracy] = Accuracy
) -> Iterator[tuple[Group, list[Chain]]]:
    """Each group's chains, one for each optimizer. A chain's runs go cell by cell, and within that repeat by repeat."""
    if batch.cell.accuracy:
        from taylorfit.study.accuracy import at_lowest_degrees

        yield from at_lowest_degrees(batch, lambda own: chains_of(own, run))
        return
    draws, repeats = batch.draws, len(batch.repeats)
    first_draws = {draw.seed: place for place, draw in enumerate(draws) if place % repeats == 0}
    cells = [cell for group in batch.groups for cell in group.cells]
    measure, models = prepare([group.cells[0] for group in batch.groups], draws, any(cell.noise for cell in cells))

    # Cells that differ in neither seed nor noise fit the same datasets.
    sources = sorted({(first_draws[cell.seed], float(cell.noise)) for cell in cells})
    places, steps = {source: place * repeats for place, source in enumerate(sources)}, np.arange(repeats)
    firsts, levels = zip(*sources, strict=True)
    datasets = Datasets(np.add.outer(firsts, steps).ravel(), np.repeat(levels, repeats))

    questions = []
    for group, model in zip(batch.groups, models, strict=True):
        rows = np.add.outer([places[first_draws[cell.seed], cell.noise] for cell in group.cells], steps).ravel()
        optimizers = []
        for slot, optimizer in enumerate(group.cells[0].optimizers):
            rates = [cell.optimizers[slot].learning_rate for cell in group.cells]
            optimizers.append((optimizer, None if rates[0] is None else np.repeat(np.array(rates, float), repeats)))
        questions.append(Question(model, group.cells[0].loss, rows, optimizers, batch.cell.precision))
    try:
        chains = explain(measure, datasets, questions, batch.cell.repeats or 1, run, finds_limit, accuracy)
        yield from zip(batch.groups, chains, strict=True)
    except DependentTermsError:
        largest = max((model.terms for model in models), key=lambda terms: terms.count)
        raise dependent_terms(largest, bool(batch.cell.weight)) from None


def evaluate(batch: Batch, request: Request, run: Runner = run_engine) -> Tally:
    tally = Tally(request.keep_repeats)
    is_given = batch.cell.terms and not batch.cell.accuracy
    given = list(dict.fromkeys(group.terms for group in batch.groups)) if is_given else []
    for group, chains in chains_of(batch, run):
        cell, measure = group.cells[0], chains[0].measure
        top_degree = max(terms.degree for terms in given or [chains[0].model.all_terms])
        tally.note(_notes(chains[0]))
        taylor_rms = _taylor_rms(chains[0], cell, given)
        for slot, chain in enumerate(chains):
            scores = score(chain, cell, group.numbers, slot, top_degree, taylor_rms)
            estimate = None
            if isinstance(measure, TableSample):
                from taylorfit.study.observed import estimate_of, observed

                scores, notes = observed(scores, chain, measure, cell, not request.is_sweep and slot == 0)
                tally.note(notes)
                estimate = estimate_of(cell)
            if cell.wanted.derived:
                from taylorfit.study.derived import with_derived

                scores, notes = with_derived(scores, cell, estimate.near if estimate else None)
                tally.note(notes)
            tally.add_scores(scores)
            if snapshots := snapshot_rows(chain, cell, group.numbers[0], slot):
                tally.add("snapshots", snapshots)
            if request.keep_history and batch.repeats.start == 0:
                for history in _histories(chain, group, slot):
                    tally.add("history", history)
    return tally


def missing_derivative(target: Target, order: int) -> str:
    what = f"derivative of order {order}" if order else "finite real value"
    center = target.place([0.0] * len(target.names))
    verb = "shows" if target.symbol else "has"
    return f"{target.quoted} {verb} no {what} at {center}, so `taylor` is empty from that order on."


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


def sample_columns(cell: Cell, repeat: int = 0) -> Iterator[Columns]:
    """One sample in blocks, in the user's coordinates. `n: inf` has no points."""
    bare = replace(cell, terms=Terms.up_to(0, len(cell.variables)) if cell.accuracy else cell.terms)
    bare = replace(bare, fixed=(), weight=None, minimum_norm="monomial")
    measure, _ = prepare([bare], [Draw(cell.seed, repeat)], cell.noise > 0)
    names = [*cell.variables, "value_" if "value" in cell.variables else "value"]
    if isinstance(measure, TableSample):
        yield dict(zip(names, [*measure.x, measure.y], strict=True))
    elif isinstance(measure, Sample):
        origin = np.array([[constant_float(value)] for value in cell.center])
        for block, labels in measure.labelled(Datasets(np.zeros(1, int), np.array([cell.noise]))):
            yield dict(zip(names, [*(block.points[:, 0] + origin), labels[0]], strict=True))


def _evaluate_or_fail(batch: Batch, request: Request, tally: Tally) -> None:
    """In a sweep, a batch that fails is halved until the cells at fault stand alone."""
    source = batch.cell.source
    try:
        if isinstance(source, DataSet) and (source.failure or not len(source.y)):
            raise InputError(source.failure or "no row has a value for this curve")
        own = evaluate(batch, request)
        if isinstance(source, DataSet):
            own.notes = {named(source, note): None for note in own.notes}
        tally.absorb(own)
    except InputError as error:
        if not request.is_sweep:
            raise
        halves = batch.halves()
        for half in halves:
            _evaluate_or_fail(half, request, tally)
        if not halves:
            tally.failures.setdefault(batch.groups[0].numbers[0], str(error))


def _taylor_rms(chain: Chain, cell: Cell, given: Sequence[Terms]) -> float:
    """Taylor's polynomial is one of the model's only if the fixed terms are held at Taylor's values.

    The limits for all the batch's `given` terms are asked for together, so that one cached quadrature serves them.
    """
    limit, model = chain.limit, chain.model
    if limit is None or not all_finite(chain.taylor.parts[0].anchor):
        return math.nan
    if any(value is not None for _, value in cell.fixed):
        held = model.taylor_of_fixed(target_of(cell))
        if not all_finite(held):
            return math.nan
        if not all(value.contains(own) for value, own in zip(model.fixed_values(), held, strict=True)):
            at_taylor = tuple((powers, None) for powers, _ in cell.fixed)
            free = replace(cell, fixed=at_taylor, ridge=0.0, minimum_norm="monomial")
            wanted = [cell.terms]
            if isinstance(cell.source, Plan):
                free, wanted = replace(free, source=replace(cell.source, n=None)), list(given) or wanted
            measure, models = prepare([replace(free, terms=terms) for terms in wanted], [Draw(0, 0)], False)
            limit = solve(models, measure)[models[wanted.index(cell.terms)]].noiseless
    return float(limit.rms_error(chain.taylor)[0]) if limit else math.nan


def _notes(chain: Chain) -> Iterator[str]:
    """Why a value is missing."""
    target, limit, terms = chain.measure.target, chain.limit, chain.model.terms
    if target and limit:
        absent = [row for row, value in enumerate(chain.taylor.parts[0].anchor) if not value.is_finite()]
        if absent:
            yield missing_derivative(target, sum(terms.powers[absent[0]]))
        if limit.status != "ok":
            yield f"{target.quoted} has no established limit: {limit.status}. So `limit` and what needs it are empty."
        elif math.isinf(limit.rms[0]):
            yield f"The square of {target.quoted} has no finite mean, so `true_rms` is infinite and left empty."
        elif math.isnan(limit.rms[0]):
            yield f"The mean square of {target.quoted} could not be established, so `true_rms` is empty."
    yield from chain.notes


def _histories(chain: Chain, group: Group, slot: int) -> Iterator[Columns]:
    """The loss at a few dozen steps of each cell's first repeat, and that repeat's least."""
    if (history := chain.solution.history) is None:
        return
    firsts = slice(None, None, len(chain.statuses) // len(group.numbers))
    levels = chain.solution.columns["least_loss"][firsts]
    for number, losses, level in zip(group.numbers, history.losses.T[firsts], levels, strict=True):
        kept = np.isfinite(losses)
        keys = row_keys([number], int(kept.sum()), slot, chain.optimizer.label)
        steps = history.steps[kept].astype(float)
        yield keys | {"step": steps, "loss": losses[kept], "least_loss": np.full(len(steps), level)}


# The polynomial at some steps of a traced descent, which the report's slider moves through.


def snapshot_rows(chain: Chain, cell: Cell, number: int, slot: int) -> Columns | None:
    """A row for each kept step's each term up to the degree, so that `chebyshev` is the whole polynomial."""
    solution, model = chain.solution, chain.model
    if solution.history is None or solution.history.snapshots is None or solution.frame is None:
        return None
    steps, coefficients = solution.history.snapshots
    fits = model.whole(Fit.of(Polynomials.in_frame(solution.frame, coefficients), model.terms, chain.fitted.box))
    terms = model.all_terms.completed
    powers = np.zeros((len(steps), terms.count))
    powers[:, model.all_terms.places] = fits.coefficients().cleaned()
    return row_keys([number], powers.size, slot, chain.optimizer.label) | {
        "step": np.repeat(steps, terms.count).astype(float),
        **term_columns(terms, term_names(terms, cell.variables, cell.center), len(steps)),
        "fitted": powers.ravel(),
        "chebyshev": fits.chebyshev().ravel(),
    }
