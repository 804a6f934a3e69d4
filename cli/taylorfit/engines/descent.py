"""A descent from start to ending: the textbook run or the engine's own, then what the curvature says of it.

With a learning rate the run is the rule's equation, step for step. Without one it goes in short rounds, each the plain
rule tuned to the Hessian at its start. Between rounds the basis is made orthogonal again under that Hessian, if the
choice is the engine's, and the rounding of a loss's corners is narrowed.
"""

from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from taylorfit.engines.algebra import Flags, extreme_eigenvalues, is_finite
from taylorfit.engines.loop import LOSS_ROUNDING, DescentTask, Iterates, StepPlan, iterate
from taylorfit.engines.objectives import MeanLoss, Objective
from taylorfit.engines.registry import Optimizer, PaceForecast
from taylorfit.engines.rules import MOMENTUM, Parabola, Tuning, batch_sharpness, rule_of, tune
from taylorfit.polynomial.balls import EPSILON, Floats, distinct, norm, times
from taylorfit.polynomial.fit import pick
from taylorfit.polynomial.terms import Indices

MOST_ROUNDS = 2000
"""Ends a run whose rounds are a step or two each, long before the cap on steps would."""
MOST_STEPS = 100_000
"""As many steps as are worth waiting for by default. The other caps are multiples of it."""
RUNAWAY = 1e50
"""A run this many times the size of its task is falling without end, though its squares are still finite."""
UNDERFLOW = 1e-250
"""A loss such as exp(r) must not be followed until its slope rounds to zero."""
SPENT_GRADIENT = 1e-15
"""A gradient that has fallen by this factor is rounding error."""
BLOW_UP = 1e3
"""A loss that has grown by this factor is no passing swing of momentum."""
MARGIN = 1e-12
"""A rate this near the stable one is that one, to rounding: the error neither grows nor shrinks."""


class DescentReport(NamedTuple):
    endings: list[str]
    columns: dict[str, Floats]
    pace: PaceForecast
    iterates: Iterates
    trail: list[Floats] | None


class TunedIterates(NamedTuple):
    iterates: Iterates
    rate: Floats
    """(R,): the learning rate, or where the engine picks it, the first one."""
    decay: Floats
    """(R,): the forecast from the engine's own settings, NaN where it made none."""
    stalled: Flags
    """(R,): whether the run came to rest although Newton's step was still long."""


def descend(task: DescentTask, optimizer: Optimizer, rates: Floats | None) -> DescentReport:
    """Callers set `np.errstate`: overflow is an ending here, not an accident."""
    descent = Rounds(task, optimizer).run() if rates is None else _textbook(task, optimizer, rates)
    iterates, count = descent.iterates, len(task.start)
    lost = ~is_finite(iterates.theta)
    low, high = _curvatures(task, np.where(lost[:, None], task.start, iterates.theta))
    is_saddle = iterates.converged & (low < -1e-7 * np.abs(np.nan_to_num(high))) & (task.smoothing is None)
    pace = _pace(task, optimizer, descent, low, high)
    endings = np.where(iterates.converged, "converged", "out_of_steps")
    if rates is not None and optimizer.is_steady:
        is_at_limit = rates >= (1 - MARGIN) * pace.rate_limit
        endings[~iterates.converged & (is_at_limit | _gains_nothing(task, optimizer, iterates, rates))] = "oscillating"
    endings[descent.stalled | is_saddle] = "stalled"
    is_past_limit = descent.rate > (1 + MARGIN) * pace.rate_limit
    endings[lost | _is_unstable(task, optimizer, iterates, is_past_limit)] = "diverged"
    endings[_has_failed(task, iterates)] = "failed"
    if task.spectrum is None and (endings == "diverged").any():
        # The curvature where a run blew up to says nothing about which rate to choose.
        low, high = _curvatures(task, np.where((endings == "diverged")[:, None], task.start, iterates.theta))
        pace = _pace(task, optimizer, descent, low, high)
    columns = {
        "steps": iterates.steps.astype(float),
        "learning_rate": descent.rate,
        "condition": np.where(low > 0, high / low, np.nan),
        "stable_rate": np.full(count, np.nan) if task.batches else 2 / high,
    }
    return DescentReport(endings.tolist(), columns, pace, iterates, task.trail)


def _textbook(task: DescentTask, optimizer: Optimizer, rates: Floats) -> TunedIterates:
    gradient_at = task.objective.gradient
    first = norm(gradient_at(task.start))
    spent = SPENT_GRADIENT * (np.maximum(first, norm(gradient_at(0 * task.start))) if task.spectrum else first)
    small = spent if task.asked_steps(optimizer) is None else None
    plan = StepPlan(
        rule_of(optimizer),
        Tuning(rates[:, None], _given_momentum(optimizer)),
        np.full(len(rates), _most_steps(task, optimizer)),
        optimizer.schedule or "constant",
        task.batches,
        small if optimizer.tolerance is None else optimizer.tolerance * first,
        tests_always=optimizer.tolerance is not None,
        trail=task.trail,
        progress=task.progress,
    )
    iterates = iterate(task.objective, task.start, plan)
    # Steps too small to change θ stall a run a little short of a spent gradient.
    converged = iterates.converged | (norm(gradient_at(iterates.theta)) <= 100 * spent)
    return TunedIterates(
        iterates._replace(converged=converged), rates, np.full(len(rates), np.nan), np.zeros_like(converged)
    )


def _most_steps(task: DescentTask, optimizer: Optimizer) -> int:
    """The cap on a run with a learning rate."""
    if (asked := task.asked_steps(optimizer)) is not None:
        return asked
    if task.batches:
        return max(10_000, min(100 * task.batches.per_epoch, 10 * MOST_STEPS))
    if rule_of(optimizer).second_order:
        return 1000
    return MOST_STEPS if task.spectrum else 10_000


def _given_momentum(optimizer: Optimizer) -> float:
    return MOMENTUM if optimizer.momentum is None else optimizer.momentum


class Rounds:
    """A descent with no learning rate."""

    def __init__(self, task: DescentTask, optimizer: Optimizer) -> None:
        self.task, self.optimizer, self.rule = task, optimizer, rule_of(optimizer)
        count = len(task.start)
        self.theta, self.taken = task.start.copy(), np.zeros(count, np.intp)
        self.rate, self.decay = np.full((2, count), np.nan)
        self.best_loss, self.best_step = np.full((2, count), np.inf)
        self.idle = np.zeros(count, np.intp)
        self.converged, self.stalled = np.zeros((2, count), bool)
        self.asked = task.asked_steps(optimizer)
        self.budget = np.full(count, MOST_STEPS if self.asked is None else self.asked)
        self.width = self.last_width = np.zeros(count)
        if task.smoothing:
            self.last_width = np.maximum(task.smoothing.last_width, 8 * EPSILON * task.size)
            residuals = cast(MeanLoss, task.objective).residuals(task.start)
            self.width = np.maximum(np.abs(residuals).max(axis=1), self.last_width)

    def run(self) -> TunedIterates:
        task, tolerance = self.task, self.optimizer.tolerance
        # A count of steps with no tolerance is taken in full, even after arriving.
        takes_all = self.asked is not None and tolerance is None
        small = (tolerance or 0.0) * norm(task.objective.gradient(self.theta))
        counts, losses = [self.taken.copy()], [task.objective.value(self.theta)]
        self.theta[~np.isfinite(losses[0])] = np.nan
        while True:
            self.theta[task.measure(self.theta) > RUNAWAY * task.size] = np.inf
            runs = np.flatnonzero((takes_all | ~self.converged) & (self.taken < self.budget) & is_finite(self.theta))
            if not runs.size or (len(counts) > MOST_ROUNDS and not takes_all):
                break
            self._round(runs, takes_all)
            if tolerance is not None:
                self.converged |= norm(task.objective.gradient(self.theta)) <= small
            counts.append(self.taken.copy())
            losses.append(task.objective.value(self.theta))
            task.progress(float(np.mean(np.where(self.converged & (not takes_all), 1, self.taken / self.budget))))
        iterates = Iterates(self.theta, self.taken, self.converged, *_history(np.array(counts), np.array(losses)))
        return TunedIterates(iterates, self.rate, self.decay, self.stalled & self.converged)

    def _round(self, runs: Indices, takes_all: bool) -> None:
        task, theta = self.task, self.theta[runs]
        objective = self._objective(runs)
        local, origin = objective.around(theta), np.zeros_like(theta)
        metric = pick(task.metric, runs)
        size = np.maximum(task.size[runs], norm(times(metric, theta)))
        reach = np.maximum(norm(theta), size / norm(metric).max(axis=1))
        model = Parabola.of(local.gradient(origin), local.hessian(origin), reach)
        self._take_stock(runs, local.value(origin), norm(times(metric, model.step)), size)
        axes = None
        if task.may_whiten or self.rule.inverts_hessian:
            axes, model = model.whitening, model.whitened()
            local = local.around(origin, axes)
        rate_divisor = None
        if task.batches:
            local = cast(MeanLoss, local).controlled()
            rate_divisor = batch_sharpness(local, model, task.batches.size)
        tuning, decay = tune(self.rule, model, self.optimizer.momentum, rate_divisor)
        self.rate[runs] = np.where(self.taken[runs] == 0, tuning.rate[:, 0], self.rate[runs])
        self.decay[runs] = decay
        trail: list[Floats] | None = None if task.trail is None else []
        steps, schedule = self._lengths(runs, decay, takes_all), self.optimizer.schedule or "constant"
        plan = StepPlan(self.rule, tuning, steps, schedule, task.batches, backtracks=task.spectrum is None, trail=trail)
        iterates = iterate(local, origin, plan, recorded=False)

        def moved(steps: Floats) -> Floats:
            return theta + (steps if axes is None else times(axes, steps))

        self.theta[runs] = moved(iterates.theta)
        self.taken[runs] += iterates.steps
        if task.trail is not None and trail:
            task.trail.append(moved(np.concatenate(trail)))

    def _objective(self, runs: Indices) -> Objective:
        objective = self.task.objective if len(runs) == len(self.theta) else self.task.objective.take(runs)
        if not self.task.smoothing:
            return objective
        return replace(cast(MeanLoss, objective), curve=self.task.smoothing.curve, width=self.width[runs, None])

    def _take_stock(self, runs: Indices, loss: Floats, step: Floats, size: Floats) -> None:
        """Decide from Newton's step which runs are in their last round, and which move on to sharper corners."""
        best_loss, best_step, width = self.best_loss[runs], self.best_step[runs], self.width[runs]
        improved = (loss + LOSS_ROUNDING * np.abs(loss) + UNDERFLOW < best_loss) | (step < 0.99 * best_step)
        idle = np.where(improved, 0, self.idle[runs] + 1)
        arrived = (step <= self.task.precision * size) | (idle >= 3)
        is_sharp = width <= self.last_width[runs]
        narrowed = ~is_sharp & (arrived | (step <= width / 10))
        self.converged[runs] |= is_sharp & arrived
        # Along a level stretch between corners, Newton's step is all rounding.
        self.stalled[runs] = (idle >= 3) & (step > 1e-6 * size) & (self.task.smoothing is None)
        self.width[runs] = np.where(narrowed, np.maximum(width / 10, self.last_width[runs]), width)
        self.idle[runs] = np.where(narrowed, 0, idle)
        self.best_loss[runs] = np.where(narrowed, np.inf, np.minimum(best_loss, loss))
        self.best_step[runs] = np.where(narrowed, np.inf, np.where(improved, np.minimum(best_step, step), best_step))

    def _lengths(self, runs: Indices, decay: Floats, takes_all: bool) -> Indices:
        """Enough steps to shrink the error a thousandfold on a quadratic and tenfold elsewhere, but few at first."""
        taken, shortest = self.taken[runs], 3 * self.theta.shape[1]
        if self.task.spectrum is None:
            is_brief = self.rule.second_order and not self.task.batches
            wanted = np.minimum(2.3 / decay, shortest if is_brief else np.maximum(200, taken // 8))
        else:
            wanted = np.minimum(7 / decay, np.maximum(taken, 10 * shortest))
        if self.asked is None:  # A longer run is worth the wait only if it will arrive.
            least, most = (MOST_STEPS, 10 * MOST_STEPS) if self.task.spectrum else (MOST_STEPS // 4, MOST_STEPS)
            self.budget[runs] = np.where(25 / decay <= most, most, np.maximum(least, taken + 1))
        left = self.budget[runs] - taken
        wanted = np.where(takes_all & self.converged[runs], left, np.ceil(np.nan_to_num(wanted)))
        return np.clip(wanted, 1, left).astype(np.intp)


def _history(counts: Indices, losses: Floats) -> tuple[list[int], list[Floats]]:
    """Each run's latest loss at a few dozen of the ends of the longest run's rounds."""
    rounds = distinct(np.geomspace(1, len(counts), 48).round().astype(np.intp)) - 1
    marks = distinct(counts[rounds, counts[-1].argmax()]).tolist()
    runs = np.arange(counts.shape[1])
    latest = [losses[(counts <= mark).sum(axis=0) - 1, runs] for mark in marks]
    return marks, [np.where(counts[-1] >= mark, loss, np.nan) for mark, loss in zip(marks, latest, strict=True)]


def _curvatures(task: DescentTask, theta: Floats) -> tuple[Floats, Floats]:
    """The Hessian's least and greatest eigenvalues, the latter NaN unless it is positive."""
    spectrum = task.spectrum or extreme_eigenvalues(task.objective.hessian(theta))
    low, high = (np.broadcast_to(extreme, len(theta)) for extreme in spectrum)
    return low, np.where(high > 0, high, np.nan)


def _pace(task: DescentTask, optimizer: Optimizer, descent: TunedIterates, low: Floats, high: Floats) -> PaceForecast:
    rule, mu, unknown = rule_of(optimizer), _given_momentum(optimizer), np.full(len(low), np.nan)
    if task.batches:
        return PaceForecast(unknown, unknown)
    if not np.isnan(descent.decay).all():
        return PaceForecast(unknown if task.has_corners else descent.decay, unknown)
    gains = (descent.rate,) if rule.second_order else (descent.rate * low, descent.rate * high)
    decay = np.min([rule.decay(gain, mu) for gain in gains], axis=0)
    if rule.second_order and rule.state_size:
        decay = np.where(descent.rate == 1, 2 * np.arctanh(np.sqrt(low / high)), np.nan)
    limit = rule.gain_limit(mu) / (np.ones_like(high) if rule.second_order else high)
    return PaceForecast(decay if optimizer.is_steady and not task.has_corners else unknown, limit)


def _gains_nothing(task: DescentTask, optimizer: Optimizer, iterates: Iterates, rates: Floats) -> Flags:
    """Whether the run's second half went to and fro, and gained under a tenth of what such steps promise at its end."""
    rule, mu, objective, theta = rule_of(optimizer), _given_momentum(optimizer), task.objective, iterates.theta
    if not (task.batches or task.has_corners) and (task.spectrum or rule.adaptive):
        return np.zeros(len(theta), bool)  # The spectrum decides, and Adam's next step depends on its whole past.
    state, tuning = (np.zeros_like(theta),) * rule.state_size, Tuning(rates[:, None], mu)
    step = rule.update(objective, theta, state, tuning.rate, tuning, 1)[0] - theta
    slope, next_slope = (np.vecdot(objective.gradient(point), step) for point in (theta, theta + step))
    promise = np.abs(slope + np.vecdot(step, times(objective.hessian(theta), step)) / 2)
    half = iterates.steps // 2
    late = np.where(np.array(iterates.marks)[:, None] >= half, iterates.losses, np.nan)
    last = objective.value(theta)
    rounding = LOSS_ROUNDING * np.abs(last)
    is_wasted = np.fmax.reduce(late) - last + rounding < 0.1 * half * promise
    changes = np.diff(late, axis=0)
    wavers = (changes > rounding).any(axis=0) & (changes < -rounding).any(axis=0)
    turns_back = wavers | (slope * next_slope < 0) | (task.batches is not None)
    # Momentum swings for a while even on its way to the minimum.
    is_settled = (half * (1 - mu) >= 5) | (not rule.has_momentum)
    return is_wasted & turns_back & is_settled


def _is_unstable(task: DescentTask, optimizer: Optimizer, iterates: Iterates, too_fast: Flags) -> Flags:
    """On a quadratic the spectrum decides. Elsewhere the loss must have grown, and hugely if the rate looks safe."""
    if task.spectrum and not task.batches and optimizer.is_steady:
        return too_fast
    first, last = task.objective.value(task.start), task.objective.value(iterates.theta)
    scale = np.abs(first) + np.nan_to_num(np.abs(task.objective.value(0 * task.start)), posinf=0)
    # Adam's steps are bounded by its rate, so it can stray but not blow up.
    blown_up = (last - first > BLOW_UP * scale) & (not rule_of(optimizer).adaptive) & (scale > 0)
    return np.isinf(last) | blown_up | (too_fast & (last > first) & ~iterates.converged)


def _has_failed(task: DescentTask, iterates: Iterates) -> Flags:
    """The loss is not finite at the start, or a run of modest size has left its domain."""
    if task.spectrum:
        return np.broadcast_to(~np.isfinite(task.spectrum[1]), len(task.start))
    losses = np.array(iterates.losses)
    was_modest = np.fmax.reduce(np.abs(losses), axis=0) <= BLOW_UP * (1 + np.abs(losses[0]))
    is_undefined = np.isnan(task.objective.value(iterates.theta)) & ~np.isinf(iterates.theta).any(axis=1)
    return ~np.isfinite(losses[0]) | (is_undefined & was_modest)
