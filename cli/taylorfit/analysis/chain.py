"""The gap between a fit and the Taylor polynomial, as five steps along a chain of six fits.

T (Taylor's) → L (least squares under the distribution) → S (at the points) → D (on the labels) → O (the optimum of the
objective asked for) → F (what the engine returned).
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from flint import ctx
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.data.measure import Datasets, Measure, Population, Sample, progress, reporting
from taylorfit.engines.registry import (
    DEFAULT_OPTIMIZERS,
    DesignRows,
    Loss,
    Optimizer,
    Problem,
    Runs,
    Solution,
    run_engine,
)
from taylorfit.errors import SettingError
from taylorfit.lstsq.model import TAYLOR_BITS, LeastSquares, Model
from taylorfit.lstsq.solve import solve
from taylorfit.lstsq.tolerances import Accuracy
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.fit import Estimate, Fit, Polynomials, within_taylor
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.precision import Precision
from taylorfit.polynomial.terms import Indices, Terms

CAUSES = ("truncation", "sampling", "noise", "objective", "solver")
STEPS = tuple(f"gap_{cause}" for cause in CAUSES)
QUANTITIES = ("fitted", "taylor", "limit", "sample", "labels", "gap", *STEPS)
"""What `Chain.quantities` gives, in order. The first five are the vectors whose digits are counted."""

_FEW_DIGITS = (
    "float64 cannot resolve these coefficients, and exact arithmetic on so large a problem would take too long; "
    "see `digits`, or lower the degree or n"
)
_ROUGH_TARGET = "the target's noise or roughness leaves fewer than six digits of the limit; see `digits`, or give an n"
_LEAST_SQUARES_SHARE = 0.15
"""Of the time of a fit under another loss, for the progress bar."""

Runner = Callable[[Problem, Optimizer, Runs], Solution]


class Question(NamedTuple):
    """R runs of one model and loss, by each of several optimizers."""

    model: Model
    loss: Loss
    dataset: Indices
    """(R,): which of the measure's datasets each run fits."""
    optimizers: Sequence[tuple[Optimizer, Floats | None]]
    """Each with its runs' learning rates."""
    precision: Precision | None = None


class Chain(Struct, frozen=True, kw_only=True):
    """One optimizer's answer to a question. The fits are of the model's free terms, with a row for each run."""

    measure: Measure
    model: Model
    loss: Loss
    datasets: Datasets
    taylor: Fit
    limit: LeastSquares | None
    sample: LeastSquares | None
    labels: LeastSquares
    optimum: Fit
    fitted: Fit
    penalised: LeastSquares
    """D with the ridge term, if there is one."""
    optimizer: Optimizer
    solution: Solution
    statuses: list[str]
    messages: list[str]
    seconds: float
    notes: Sequence[str] = ()

    def quantities(self) -> Floats:
        """An array of shape (2, QUANTITIES, runs, all terms): the values, then bounds on their errors."""
        model, box = self.model, self.fitted.box
        fits = (self.taylor, self.limit, self.sample, self.labels, self.optimum, self.fitted)
        missing = Fit.missing(model.terms, box)
        free = _steps([fit or missing for fit in fits], len(self.statuses))
        if not model.fixed:
            return free
        with ctx.workprec(TAYLOR_BITS):
            held = Fit.of(Polynomials(model.fixed_values()), model.terms, box)
        taylor = Fit.of(Polynomials(model.taylor_of_fixed(self.measure.target)), model.terms, box)
        return model.with_fixed(free, _steps([taylor, *[held] * 5], len(self.statuses)))

    def std_error(self) -> Floats:
        """(runs or 1, free terms): of the fit reported, from the labels' noise.

        That is known where the fit is the one of least squares with the ridge term, and NaN for any other.
        """
        solution = self.solution
        is_other = np.isin(self.statuses, ("stopped", "diverged", "failed")) | solution.own_objective
        is_other |= self.loss.name != "squared" or np.array(solution.other_minimum or False)
        deviation = self.penalised.deviation
        if is_other.any():
            deviation = np.where(is_other[:, None], np.nan, deviation)
        return np.where(self.labels.noise == 0, 0, deviation * self.labels.noise)

    def zero_scale(self) -> Floats:
        """What the residual could move each free coefficient by. A zero's digits are counted against it."""
        scale = self.labels.spread * self.labels.residual_size[:, None]
        if self.limit:
            scale = np.fmax(scale, self.limit.spread * self.limit.residual_size[:, None])
        if self.model.ridge:
            # The penalty acts on the whole fit, and not just on its residual.
            zero = Fit.of(Polynomials.zero(self.model.terms.count), self.model.terms, self.fitted.box)
            scale = np.fmax(scale, self.penalised.spread * self.labels.rms_error(zero)[:, None])
        return within_taylor(scale, self.taylor.coefficients())


def explain(
    measure: Measure,
    datasets: Datasets,
    questions: Sequence[Question],
    repeats: int = 1,
    run: Runner = run_engine,
    finds_limit: bool = True,
    accuracy: type[Accuracy] = Accuracy,
) -> Iterator[list[Chain]]:
    """For each question, a chain for each of its optimizers. All share the series, the limit and the passes.

    Where only the whole gap is wanted, `finds_limit` spares a sample the integrals, and S stands in for L.
    """
    plain = {question.model: replace(question.model, ridge=0.0) for question in questions}
    asked = {model: replace(model, least_norm=None) if model.ridge else model for model in plain}
    limits: dict[Terms, LeastSquares] = {}
    if isinstance(measure.population, Population) and (finds_limit or measure.n is None):
        limits = {model.terms: limit for model, limit in solve(list(plain), measure.population).items()}
    taylors = {model.terms: _taylor(measure, model.terms, limits.get(model.terms)) for model in plain}
    references = {terms: list(taylor.parts) for terms, taylor in taylors.items()}
    for terms, limit in limits.items():
        references[terms] += limit.parts if limit.status == "ok" else []

    started = time.perf_counter()
    report = progress.get()
    part = 1 if all(_default(question).engine.is_exact for question in questions) else _LEAST_SQUARES_SHARE
    with reporting(lambda share: report(share * part)):
        fits = solve([*plain.values(), *asked.values()], measure, datasets, accuracy(repeats, references=references))
    seconds_a_run = (time.perf_counter() - started) / sum(len(question.dataset) for question in questions)

    for question in questions:
        model, rows = question.model, question.dataset
        labels = fits[plain[model]].take(rows)
        if labels.status != "ok":
            assert measure.target is not None
            cause = f"inf needs the limit, and {measure.target.written} has none: {labels.status}"
            raise SettingError("sampling.n", cause)
        if measure.n is None and measure.target and not np.isfinite(labels.chebyshev()).all():
            raise SettingError("target", f"{measure.target.quoted} is too large for float64 on this range")
        shared = partial(
            Chain,
            measure=measure,
            model=model,
            loss=question.loss,
            datasets=datasets.take(rows),
            taylor=taylors[model.terms],
            limit=limits.get(model.terms, labels.noiseless),
            sample=labels.noiseless,
            labels=labels,
            penalised=fits[asked[model]].take(rows) if model.ridge else labels,
        )
        used, dataset = np.unique(rows, return_inverse=True)
        problem = _problem(measure, question, datasets.take(used), fits[asked[model]].take(used))
        chains = _answers(question, problem, dataset, shared, run, seconds_a_run * len(rows))
        yield [_in_precision(chain, problem, dataset, question.precision) for chain in chains]


def _taylor(measure: Measure, terms: Terms, limit: LeastSquares | None) -> Fit:
    """To as many bits as the gaps from it need, which the limit has found out."""
    if measure.target is None:
        return Fit.missing(terms, measure.extent)
    bits = limit.bits if limit and limit.bits else TAYLOR_BITS if terms.variables == 1 else 384
    return Fit.of(measure.target.taylor(terms, bits), terms, measure.extent)


def _problem(measure: Measure, question: Question, datasets: Datasets, least_squares: LeastSquares) -> Problem:
    """What the engines are given."""
    model = question.model
    if isinstance(measure, Sample):
        box, rows = measure.box, partial(_sample_rows, measure, datasets)
    else:
        box, rows = measure.extent, partial(_limit_rows, least_squares, datasets)
    return Problem(
        model.terms,
        question.loss,
        measure.scaled_ridge(model.ridge),
        measure.n,
        box,
        tuple(measure.draws[draw] for draw in datasets.draw.tolist()),
        rows,
        progress.get(),
        least_squares=least_squares,
        measure=measure,
        datasets=datasets,
        norm=model.least_norm.root if model.least_norm and not model.ridge else None,
    )


def _sample_rows(sample: Sample, datasets: Datasets, frame: Frame) -> Iterator[DesignRows]:
    for block, labels in sample.labelled(datasets, frame.terms.count):
        yield DesignRows(block.whiten(frame.values(block.points)), block.whiten(labels), block.weights)


def _limit_rows(limit: LeastSquares, datasets: Datasets, frame: Frame) -> Iterator[DesignRows]:
    """Under the distribution the mean squared error is ‖R·c − R·L‖² + rms² + noise², a plain sum of squares."""
    geometry = limit.scatters[0].geometry
    design = np.pad(geometry.root(frame), ((0, 1), (0, 0)))
    floors = np.hypot(np.nan_to_num(limit.rms, posinf=0.0), datasets.noise * geometry.unit_size)
    labels = np.column_stack([np.tile(geometry.rotated(limit.parts[0]), (len(floors), 1)), floors])
    yield DesignRows(design.T[:, None] * np.sqrt(len(design)), labels * np.sqrt(len(design)), None)


def _default(question: Question) -> Optimizer:
    return Optimizer(DEFAULT_OPTIMIZERS[question.loss.name], "")


def _answers(
    question: Question, problem: Problem, dataset: Indices, shared: "partial[Chain]", run: Runner, seconds: float
) -> Iterator[Chain]:
    """O is found once, by the loss's exact engine where it has one. Then each optimizer is run and judged by it."""
    started, exact, shortcut = time.perf_counter(), None, None
    notes: list[str] = []
    default = _default(question)
    if default.engine.is_exact:
        exact = run_engine(problem, default, Runs(dataset, None))
        assert exact.exact is not None
        optimum = exact.exact
    else:
        from taylorfit.engines.optimum import optimum_of

        problem, notes, shortcut = optimum_of(problem.during(_LEAST_SQUARES_SHARE, 1))
        assert problem.optimum is not None
        optimum = problem.optimum.take(dataset)
    seconds += time.perf_counter() - started

    for optimizer, rates in question.optimizers:
        started, runs = time.perf_counter(), Runs(dataset, rates)
        if exact and optimizer.name == default.name:
            solution = exact
        elif shortcut and run is run_engine and replace(optimizer, label="") == default:
            # With no settings, the engine is free to choose its start and to leave out what cannot matter.
            reduced = replace(shortcut.problem, optimum=problem.optimum)
            solution = run(reduced, replace(optimizer, init=shortcut.start), runs)
        else:
            solution = run(problem, optimizer, runs)
        own_seconds = seconds if solution is exact else time.perf_counter() - started
        answer = partial(
            shared, optimizer=optimizer, solution=solution, optimum=optimum, seconds=own_seconds, notes=notes
        )
        if solution.exact:
            statuses = ["ok" if ending == "converged" else "stopped" for ending in solution.endings]
            messages = [solution.causes.get(number, "") for number in range(len(dataset))]
            yield _with_lost_digits(answer(fitted=solution.exact, statuses=statuses, messages=messages))
        else:
            from taylorfit.analysis.status import judge

            assert solution.frame is not None and solution.coefficients is not None
            fitted = Fit.of(Polynomials.in_frame(solution.frame, solution.coefficients), optimum.terms, optimum.box)
            vectors = np.broadcast_arrays(fitted.minus(optimum).cleaned(), optimum.coefficients().cleaned())
            statuses, messages = judge(problem, optimizer, runs, solution, *vectors)
            yield answer(fitted=fitted, statuses=statuses, messages=messages)


def _in_precision(chain: Chain, problem: Problem, dataset: Indices, precision: Precision | None) -> Chain:
    """F becomes the best polynomial found with machine coefficients, so their cost is in the last step."""
    if precision is None:
        return chain
    from taylorfit.engines.lattice import representable

    fitted, levels = representable(problem, chain.fitted, dataset, precision)
    columns = chain.solution.columns | ({"train_max": levels} if "train_max" in chain.solution.columns else {})
    return replace(chain, fitted=fitted, solution=replace(chain.solution, columns=columns, own_objective=True))


def _with_lost_digits(chain: Chain) -> Chain:
    """Least squares that could not afford six digits is `imprecise`."""
    if not isinstance(chain.fitted, LeastSquares):
        return chain
    fitted = chain.fitted.coefficients()
    if (fitted.error <= 1e-6 * np.abs(fitted.value)).all():
        return chain
    is_lost = ~(fitted.error <= 1e-6 * np.maximum(np.abs(fitted.value), chain.zero_scale())).all(axis=1)
    is_rough = chain.measure.n is None and chain.measure.target and chain.measure.target.symbol
    for number in np.flatnonzero(np.broadcast_to(is_lost, len(chain.statuses))):
        chain.statuses[number], chain.messages[number] = "imprecise", _ROUGH_TARGET if is_rough else _FEW_DIGITS
    return chain


def _steps(fits: Sequence[Fit], runs: int) -> Floats:
    estimates = [fit.coefficients() for fit in (fits[-1], *fits[:4])]
    estimates += [fits[-1].minus(fits[0]), *(later.minus(earlier) for earlier, later in pairwise(fits))]
    table = np.empty((2, len(QUANTITIES), runs, estimates[0].value.shape[1]))
    for place, estimate in enumerate(estimates):
        table[0, place], table[1, place] = estimate.value, estimate.error
    return table


def gap_columns(means: Floats, zero_scale: Floats) -> dict[str, Floats]:
    """The table's columns from `Chain.quantities` and `Chain.zero_scale`, averaged over the repeats."""
    estimate = Estimate(*means)
    values = dict(zip(QUANTITIES, estimate.cleaned(), strict=True))
    digits = estimate.digits(zero_scale)
    gap, gap_error = values["gap"], means[1, QUANTITIES.index("gap")]

    # A step that is lost in its own error is reported as 0, and the gap must still be the steps' sum.
    steps = np.array([values[step] for step in STEPS])
    total = steps.sum(axis=0)
    differs = np.abs(total - gap) > 2**20 * EPSILON * np.abs(steps).max(axis=0)
    # Where that would change the gap visibly, the lost steps are not small but unknown.
    is_unsplit = differs & (total != 0) & (np.abs(total - gap) > 1e-3 * np.abs(total) + 1e3 * gap_error)
    for step in STEPS if is_unsplit.any() else ():
        is_lost = (values[step] == 0) & (means[1, QUANTITIES.index(step)] > np.abs(total - gap) / len(STEPS))
        values[step] = np.where(is_unsplit & is_lost, np.nan, values[step])
    differs &= ~is_unsplit
    gap_error = np.where(differs, gap_error + np.abs(total - gap), gap_error)
    gap = np.where(differs, total, gap)

    return {
        **{name: values[name] for name in ("fitted", "taylor", "limit")},
        "gap": gap,
        "relative_gap": np.where(values["taylor"] == 0, np.nan, gap / np.abs(values["taylor"])),
        **{step: values[step] for step in STEPS},
        "digits": np.where(np.isnan(values["fitted"]), np.nan, np.fmin.reduce(digits[:5])),
        "gap_digits": Estimate(gap, gap_error).digits(zero_scale),
    }
