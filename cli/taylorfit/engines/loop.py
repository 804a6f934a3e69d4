"""The one loop of every descent, and the task that it is given. It owns the step cap and the tests for stopping."""

import itertools
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from taylorfit.engines.algebra import Flags, is_finite
from taylorfit.engines.minibatch import Batches, Segments, pays_off
from taylorfit.engines.objectives import MeanLoss, Objective, Smoothing, curve_of
from taylorfit.engines.registry import Loss, Optimizer
from taylorfit.engines.rules import Next, Rule, State, Tuning
from taylorfit.polynomial.balls import Floats, norm, times
from taylorfit.polynomial.terms import Indices

LONGEST_STRIDE = 2**19
"""Steps between two checks: enough for mini-batch segments to pay off, and few enough to report progress."""
LOSS_ROUNDING = 1e-14
"""The relative change below which two losses cannot be told apart."""

RATE_FACTORS: dict[str, Callable[[Any, int, int], Any]] = {
    "constant": lambda done, steps, per_epoch: 1.0,
    "inverse_time": lambda done, steps, per_epoch: 1 / (1 + done / per_epoch),
    "cosine": lambda done, steps, per_epoch: np.cos(np.pi / 2 * done / steps) ** 2,
}
"""The factor on the learning rate once `done` steps are taken."""


class DescentTask(Struct, frozen=True):
    """An objective made ready for a descent."""

    objective: Objective
    start: Floats
    """(R, p)."""
    metric: Floats
    """(R or 1, q, p): ‖metric·θ‖ is the size of θ. For a fit that is the RMS of its predictions."""
    size: Floats
    """(R,): the size against which a step is negligible, even if θ is smaller."""
    precision: float
    """The relative size of a negligible step."""
    spectrum: tuple[Floats, Floats] | None = None
    """Each run's least and greatest curvature, if the objective is quadratic."""
    may_whiten: bool = False
    smoothing: Smoothing | None = None
    batches: Batches | None = None
    trail: list[Floats] | None = None
    progress: Callable[[float], None] = lambda share: None

    @property
    def has_corners(self) -> bool:
        """Whether the slope may jump, so that no gradient need vanish at the minimum."""
        return self.smoothing is not None and not self.smoothing.last_width

    def measure(self, theta: Floats) -> Floats:
        return norm(times(self.metric, theta))

    def asked_steps(self, optimizer: Optimizer) -> int | None:
        if optimizer.epochs is not None:
            return optimizer.epochs * (self.batches.per_epoch if self.batches else 1)
        return optimizer.steps


class StepPlan(Struct, frozen=True):
    """How the runs step, and when they stop."""

    rule: Rule
    tuning: Tuning
    steps: Indices
    """(R,): the most that each run takes."""
    schedule: str = "constant"
    batches: Batches | None = None
    small_gradient: Floats | None = None
    """(R,): a run has converged once its gradient is no longer than this."""
    tests_always: bool = False
    """Whether to test the gradient after every step or epoch, and not just now and then."""
    backtracks: bool = False
    """Whether to shorten a step that would end above the loss at the start."""
    trail: list[Floats] | None = None
    """Receives θ after every step."""
    progress: Callable[[float], None] = lambda share: None

    def factor(self, done: Any) -> Any:
        per_epoch = self.batches.per_epoch if self.batches else 1
        return RATE_FACTORS[self.schedule](done, int(self.steps.max()), per_epoch)


class Iterates(NamedTuple):
    theta: Floats
    """Where each run ended. Not finite if it overflowed or left the objective's domain."""
    steps: Indices
    converged: Flags
    marks: list[int]
    losses: list[Floats]
    """Each run's loss after `marks` steps, NaN once it has ended."""


def iterate(objective: Objective, start: Floats, plan: StepPlan, recorded: bool = True) -> Iterates:
    """Step every run to its end. A run that has ended is carried along unread, which is cheaper than masking it."""
    stepper = _Stepper(objective, start, plan)
    theta, state = start, (np.zeros_like(start),) * plan.rule.state_size
    iterates = Iterates(start.copy(), np.zeros_like(plan.steps), np.zeros(len(start), bool), [], [])
    running, done, mark = np.ones(len(start), bool), 0, 0
    while True:
        converged = stepper.has_converged(theta) if plan.tests_always or done == mark else np.zeros_like(running)
        ended = running & (converged | (plan.steps <= done) | ~is_finite(theta))
        iterates.theta[ended], iterates.steps[ended], iterates.converged[ended] = theta[ended], done, converged[ended]
        if recorded and (done == mark or not np.any(running & ~ended)):
            iterates.marks.append(done)
            iterates.losses.append(np.where(running, objective.value(theta), np.nan))
        running &= ~ended
        if not running.any():
            return iterates
        if done == mark:
            mark += min(1 + done // 4, LONGEST_STRIDE) if recorded else LONGEST_STRIDE
            plan.progress(done / plan.steps.max())
        until = min(mark, plan.steps[running].min())
        (theta, state), done = stepper.advance(theta, state, done, until, running)


class _Stepper:
    """Takes the steps between two checks."""

    def __init__(self, objective: Objective, start: Floats, plan: StepPlan) -> None:
        self.objective, self.plan = objective, plan
        self.ceiling = objective.value(start) if plan.backtracks else None
        self.views: Callable[[int], Iterable[Objective]] = partial(itertools.repeat, objective)
        self.segments = None
        if plan.batches and isinstance(objective, MeanLoss):
            self.views = partial(plan.batches.views, objective)
            is_affine = objective.curve == curve_of(Loss()) and not (objective.autodiff or plan.backtracks)
            if is_affine and plan.trail is None and pays_off(plan.rule, start, plan.batches):
                self.segments = Segments(objective, plan.batches, plan.rule, plan.tuning, plan.factor)
        self.untested = np.zeros(len(start), bool)
        self.done = 0

    def has_converged(self, theta: Floats) -> Flags:
        plan = self.plan
        is_mid_epoch = plan.tests_always and plan.batches and self.done % plan.batches.per_epoch
        if plan.small_gradient is None or is_mid_epoch:
            return self.untested
        return norm(self.objective.gradient(theta)) <= plan.small_gradient

    def advance(self, theta: Floats, state: State, done: int, until: int, running: Flags) -> tuple[Next, int]:
        """θ, the state and the count of steps, at `until` or where a test of the gradient is due or met before that."""
        plan = self.plan
        if plan.tests_always and plan.batches:
            until = min(until, (done // plan.batches.per_epoch + 1) * plan.batches.per_epoch)
        if self.segments:
            (theta, state), done = self.segments.advance(theta, state, done, until)
        update, tuning, trail, ceiling = plan.rule.update, plan.tuning, plan.trail, self.ceiling
        rate = base = np.repeat(tuning.rate, theta.shape[1], axis=1)
        scheduled, watched = plan.schedule != "constant", plan.tests_always and not plan.batches
        for view in self.views(until - done):
            if scheduled:
                rate = base * plan.factor(done)
            done += 1
            proposed, state = update(view, theta, state, rate, tuning, done)
            theta = proposed if ceiling is None else self._shortened(theta, proposed, ceiling)
            if trail is not None:
                trail.append(theta)
            if watched and np.count_nonzero(self.has_converged(theta) & running):
                break
        self.done = done
        return (theta, state), done

    def _shortened(self, theta: Floats, proposed: Floats, ceiling: Floats) -> Floats:
        """Backtracking: halve each step until it ends below the ceiling, or level with it but past no valley."""
        slack, slope = LOSS_ROUNDING * np.abs(ceiling), None
        for _ in range(80):
            rise = self.objective.value(proposed) - ceiling
            accepted = rise < -slack
            if accepted.all():
                return proposed
            slope = self.objective.gradient(theta) if slope is None else slope
            before = np.vecdot(slope, proposed - theta)
            if (level := np.abs(rise) <= slack).any():
                after = np.vecdot(self.objective.gradient(proposed), proposed - theta)
                accepted |= level & (after <= 0.9 * np.abs(before))
            # No halving helps a step that sets out uphill, as momentum or a mini-batch may.
            if (kept := accepted | (before >= 0)).all():
                break
            proposed = np.where(kept[:, None], proposed, (theta + proposed) / 2)
        return np.where(accepted[:, None], proposed, theta)
