"""The descent engines: a polynomial fit as a task for the descent loop, in the basis that the optimizer asks for."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np
from msgspec.structs import replace

from taylorfit.data.measure import Draw, Stream, generators
from taylorfit.engines.algebra import is_finite
from taylorfit.engines.bases import choose_basis, gather
from taylorfit.engines.descent import DescentReport, descend
from taylorfit.engines.loop import DescentTask
from taylorfit.engines.minibatch import Batches
from taylorfit.engines.objectives import MeanLoss, Quadratic, curve_of, smoothing_of
from taylorfit.engines.registry import History, Optimizer, PaceForecast, Problem, Runs, Solution, steps_need_points
from taylorfit.engines.rules import rule_of
from taylorfit.errors import SettingError
from taylorfit.polynomial.balls import EPSILON, Floats, distinct, times
from taylorfit.polynomial.fit import pick
from taylorfit.polynomial.terms import Indices

NUMBERS_AT_ONCE = 2**22
"""Runs step together in groups whose designs hold about this many numbers, which is 32 MB."""
MOST_SNAPSHOTS = 120
"""Of a traced run: about as many stops as a slider can tell apart."""


def fit_by_descent(problem: Problem, optimizer: Optimizer, runs: Runs) -> Solution:
    regression = Regression(problem, optimizer, automatic=runs.learning_rate is None)
    groups = regression.groups(len(runs.dataset))
    parts = []
    for done, group in enumerate(groups):
        datasets = runs.dataset[group]
        rates = None if runs.learning_rate is None else runs.learning_rate[group]
        task = replace(regression.task(datasets), progress=partial(_report, problem, done, len(groups)))
        parts.append(regression.solution(task, descend(task, optimizer, rates), datasets))
    is_first = np.array([draw.repeat == 0 for draw in problem.draws])[runs.dataset]
    return parts[0] if len(parts) == 1 else _joined(parts, [bool(is_first[group].any()) for group in groups])


class Regression:
    """A problem in the optimizer's basis. `automatic` is whether the engine picks the learning rate."""

    def __init__(self, problem: Problem, optimizer: Optimizer, automatic: bool) -> None:
        if problem.n is None and optimizer.batch_size is not None:
            raise SettingError("optimizer.batch_size", "mini-batches need a finite n; leave it out for n: inf")
        if problem.n is None and optimizer.engine.batch_size:
            raise SettingError("optimizer.name", f"{optimizer.name} needs a finite n; use gd for n: inf")
        self.problem, self.optimizer, self.automatic = problem, optimizer, automatic
        self.batch_size = optimizer.batch_for(problem.n)
        name = optimizer.basis or ("orthogonal" if automatic else "monomial")
        self.basis = choose_basis(name, problem, ideal=automatic)
        self.spectrum = self.basis.spectrum() if problem.loss.name == "squared" else None

        reduced, features = self.basis.reduced, self.basis.features
        autodiff = optimizer.gradient == "autodiff"
        target = np.pad(reduced.target, ((0, 0), (0, reduced.penalty.shape[1])))
        self.squares = Quadratic(reduced.stacked @ features, target, reduced.rest, autodiff)
        self.objective: Quadratic | MeanLoss = self.squares
        if steps_need_points(optimizer, problem.loss, problem.n):
            design, labels, weights = gather(problem, reduced.frame)
            zeros = np.zeros(reduced.penalty.shape[:2])
            penalty = Quadratic(reduced.penalty @ features, zeros, np.zeros(1)) if zeros.size else None
            self.objective = MeanLoss(features.mT @ design, labels, weights, curve_of(problem.loss), penalty, autodiff)
        self.least_loss = self._least_loss()
        # Whatever divides by the curvature, or is tuned to it, needs some in every direction.
        is_tethered = reduced.has_many_minima and (automatic or rule_of(optimizer).second_order)
        self.tether = self.basis.tether() if is_tethered else None

    def _least_loss(self) -> Floats:
        """Each dataset's objective at the optimum, NaN where that is unknown."""
        problem, reduced, objective = self.problem, self.basis.reduced, self.objective
        optimum = problem.least_squares if problem.loss.name == "squared" else problem.optimum
        if optimum is None:
            return np.full(len(problem.draws), np.nan)
        best = np.broadcast_to(optimum.in_frame(reduced.frame), reduced.target.shape)
        if problem.loss.name == "squared":  # In the frame, as the run's own basis may have no digits left.
            return replace(self.squares, factor=reduced.stacked).value(best)
        return objective.value(times(self.basis.inverse, best))

    def groups(self, count: int) -> list[slice]:
        """The runs that step together."""
        rows = self.objective.design if isinstance(self.objective, MeanLoss) else self.squares.factor
        size = max(1, NUMBERS_AT_ONCE // rows[0].size)
        if self.automatic and self.batch_size:
            size = 1  # Rounds differ in length from run to run, and so would their places in a shared shuffle.
        return [slice(first, first + size) for first in range(0, count, size)]

    def task(self, datasets: Indices) -> DescentTask:
        problem, optimizer, basis = self.problem, self.optimizer, self.basis
        draws = [problem.draws[dataset] for dataset in datasets.tolist()]
        start = times(pick(basis.from_powers, datasets), initial_values(optimizer.init, draws, problem.terms.count))
        objective = self.objective.take(datasets)
        if self.tether is not None:
            rows = pick(self.tether, datasets)
            objective = objective.plus(Quadratic(rows, times(rows, start), np.zeros(1)))
        task = DescentTask(
            objective,
            start,
            metric=pick(self.squares.factor, datasets),
            size=basis.reduced.label_size[datasets],
            precision=8 * EPSILON,
            spectrum=self.spectrum and (pick(self.spectrum[0], datasets), pick(self.spectrum[1], datasets)),
            may_whiten=basis.name == "orthogonal" and self.spectrum is None,
            smoothing=smoothing_of(problem.loss),
            batches=Batches(draws, problem.n, self.batch_size) if problem.n and self.batch_size else None,
            progress=problem.progress,
        )
        is_free = self.automatic and optimizer.init == "zeros" and task.asked_steps(optimizer) is None
        return self._warmed(task, datasets) if is_free and problem.loss.name == "expression" else task

    def solution(self, task: DescentTask, report: DescentReport, datasets: Indices) -> Solution:
        basis = self.basis
        to_frame = pick(basis.to_frame, datasets)
        coefficients = times(to_frame, report.iterates.theta)
        coefficients[np.isin(report.endings, ("diverged", "failed"))] = np.nan
        start = times(to_frame, task.start) @ basis.frame.matrix.T
        snapshots = _snapshots(np.concatenate(report.trail), to_frame) if report.trail else None
        return Solution(
            frame=basis.frame,
            coefficients=coefficients,
            endings=report.endings,
            columns={"basis": basis.name, **report.columns, "least_loss": self.least_loss[datasets]},
            history=History(np.array(report.iterates.marks), np.array(report.iterates.losses), start, snapshots),
            pace=report.pace,
            other_minimum=basis.has_least_loss(report.iterates.theta, datasets).tolist() if self._may_stray() else [],
        )

    def _may_stray(self) -> bool:
        """Whether there are many minima, and the runs need not lead to that of least norm."""
        keeps_to_gradients = self.tether is not None or rule_of(self.optimizer).linear
        is_aimed = keeps_to_gradients and self.basis.name == "orthogonal" and self.optimizer.init == "zeros"
        return self.basis.reduced.has_many_minima and not is_aimed

    def _warmed(self, task: DescentTask, datasets: Indices) -> DescentTask:
        """Start from least squares where that is better: far from the labels a loss may overflow or lie flat."""
        fitted = times(pick(self.basis.inverse, datasets), self.basis.reduced.minimiser[datasets])
        cold, warm = task.objective.value(task.start), task.objective.value(fitted)
        is_better = np.isfinite(warm) & ~(cold < warm)
        return replace(task, start=np.where(is_better[:, None], fitted, task.start))


def initial_values(init: str | tuple[float, ...], draws: Sequence[Draw], count: int) -> Floats:
    """Each run's coefficients of powers at step 0."""
    if isinstance(init, tuple):
        if len(init) != count:
            raise SettingError("optimizer.init", f"has {len(init)} values, but the polynomial has {count} terms")
        return np.tile(np.array(init, dtype=float), (len(draws), 1))
    if init == "zeros":
        return np.zeros((len(draws), count))
    streams = generators(draws, Stream.INIT)
    return np.array(
        [stream.random(count) if init == "uniform" else stream.standard_normal(count) for stream in streams]
    )


def spaced_steps(last: int) -> Indices:
    """From 0 to `last`: all of a short run, and of a long one ever sparser ones, as the early steps do the most."""
    if last < MOST_SNAPSHOTS:
        return np.arange(last + 1)
    return distinct(np.append(np.geomspace(1, last, MOST_SNAPSHOTS - 1).round(), 0)).astype(np.intp)


def _snapshots(path: Floats, to_frame: Floats) -> tuple[Indices, Floats]:
    """Up to where the run overflows."""
    coefficients = times(to_frame, path)
    steps = spaced_steps(max(np.logical_and.accumulate(is_finite(coefficients)).sum() - 1, 0))
    return steps, coefficients[steps]


def _report(problem: Problem, done: int, groups: int, share: float) -> None:
    problem.progress((done + share) / groups)


def _joined_history(parts: list[History], has_first_repeat: list[bool]) -> History:
    """Groups record different steps. Only first repeats are drawn, so only their groups add steps."""
    steps = np.unique(np.concatenate([[0], *(part.steps for part in compress(parts, has_first_repeat))]))
    losses = [np.full((len(steps), len(part.start)), np.nan) for part in parts]
    for part, own in compress(zip(parts, losses, strict=True), has_first_repeat):
        own[np.searchsorted(steps, part.steps)] = part.losses
    return History(steps, np.hstack(losses), np.concatenate([part.start for part in parts]))


def _joined(parts: list[Solution], has_first_repeat: list[bool]) -> Solution:
    columns = {
        name: column if isinstance(column, str) else np.concatenate([part.columns[name] for part in parts])
        for name, column in parts[0].columns.items()
    }
    return Solution(
        frame=parts[0].frame,
        coefficients=np.concatenate([part.coefficients for part in parts]),
        endings=[ending for part in parts for ending in part.endings],
        columns=columns,
        history=_joined_history([part.history for part in parts if part.history], has_first_repeat),
        pace=PaceForecast(*np.concatenate([part.pace for part in parts if part.pace], axis=1)),
        other_minimum=[flag for part in parts for flag in part.other_minimum],
    )
