"""The one loop of every descent. It owns the step cap, the non-finite check and the stopping rule."""

import itertools
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from taylorfit.engines.algebra import Flags, is_finite
from taylorfit.engines.minibatch import Batches, Segments, pays_off
from taylorfit.engines.objectives import MeanLoss, Objective, Smoothing, curve_of
from taylorfit.engines.rules import Next, Rule, State, Tuning
from taylorfit.engines.settings import Loss, Optimizer
from taylorfit.polynomial.balls import Floats, norm, times
from taylorfit.polynomial.terms import Indices

LONGEST_STRIDE = 2**19
LOSS_ROUNDING = 1e-14
"""The relative change below which two losses cannot be told apart."""

SCHEDULES: dict[str, Callable[[Any, int, int], Any]] = {
    "constant": lambda done, steps, per_epoch: 1.0,
    "inverse_time": lambda done, steps, per_epoch: 1 / (1 + done / per_epoch),
    "cosine": lambda done, steps, per_epoch: np.cos(np.pi / 2 * done / steps) ** 2,
}
"""The factor on the learning rate once `done` steps are taken."""


class Course(Struct, frozen=True):
    """How the runs step, and when they stop."""

    rule: Rule
    tuning: Tuning
    steps: Indices
    """(R,): the most that each run takes."""
    schedule: str = "constant"
    batches: Batches | None = None
    small_gradient: Floats | None = None
    """(R,): a run has converged once its gradient is no longer than this."""
    punctual: bool = False
    """Whether to test the gradient after every step or epoch, and not just now and then."""
    guarded: bool = False
    """Whether to shorten a step that would end above the loss at the start."""
    trail: list[Floats] | None = None
    """Receives θ after every step."""
    progress: Callable[[float], None] = lambda share: None

    def factor(self, done: Any) -> Any:
        per_epoch = self.batches.per_epoch if self.batches else 1
        return SCHEDULES[self.schedule](done, int(self.steps.max()), per_epoch)


class Iterates(NamedTuple):
    theta: Floats
    """Where each run ended. Not finite if it overflowed or left the objective's domain."""
    steps: Indices
    converged: Flags
    marks: list[int]
    losses: list[Floats]
    """Each run's loss after `marks` steps, NaN once it has ended."""


def iterate(objective: Objective, start: Floats, course: Course, recorded: bool = True) -> Iterates:
    """Step every run to its end. A run that has ended is carried along unread, which is cheaper than masking it."""
    stepper = _Stepper(objective, start, course)
    theta, state = start, (np.zeros_like(start),) * course.rule.slots
    outcome = Iterates(start.copy(), np.zeros_like(course.steps), np.zeros(len(start), bool), [], [])
    running, done, mark = np.ones(len(start), bool), 0, 0
    while True:
        converged = stepper.has_converged(theta) if course.punctual or done == mark else np.zeros_like(running)
        ended = running & (converged | (course.steps <= done) | ~is_finite(theta))
        outcome.theta[ended], outcome.steps[ended], outcome.converged[ended] = theta[ended], done, converged[ended]
        if recorded and (done == mark or not np.any(running & ~ended)):
            outcome.marks.append(done)
            outcome.losses.append(np.where(running, objective.value(theta), np.nan))
        running &= ~ended
        if not running.any():
            return outcome
        if done == mark:
            mark += min(1 + done // 4, LONGEST_STRIDE) if recorded else LONGEST_STRIDE
            course.progress(done / course.steps.max())
        (theta, state), done = stepper.advance(theta, state, done, min(mark, course.steps[running].min()), running)


class _Stepper:
    """Takes the steps between two checks."""

    def __init__(self, objective: Objective, start: Floats, course: Course) -> None:
        self.objective, self.course = objective, course
        self.ceiling = objective.value(start) if course.guarded else None
        self.views: Callable[[int], Iterable[Objective]] = partial(itertools.repeat, objective)
        self.segments = None
        if course.batches and isinstance(objective, MeanLoss):
            self.views = partial(course.batches.views, objective)
            is_affine = objective.curve == curve_of(Loss()) and not (objective.autodiff or course.guarded)
            if is_affine and course.trail is None and pays_off(course.rule, start, course.batches):
                self.segments = Segments(objective, course.batches, course.rule, course.tuning, course.factor)
        self.settled = np.zeros(len(start), bool)
        self.done = 0

    def has_converged(self, theta: Floats) -> Flags:
        course = self.course
        if course.small_gradient is None or (
            course.punctual and course.batches and self.done % course.batches.per_epoch
        ):
            return self.settled
        return norm(self.objective.gradient(theta)) <= course.small_gradient

    def advance(self, theta: Floats, state: State, done: int, until: int, running: Flags) -> tuple[Next, int]:
        """θ, the state and the count of steps, at `until` or where a punctual test is due or met before that."""
        course = self.course
        if course.punctual and course.batches:
            until = min(until, (done // course.batches.per_epoch + 1) * course.batches.per_epoch)
        if self.segments:
            (theta, state), done = self.segments.advance(theta, state, done, until)
        update, tuning, trail, ceiling = course.rule.update, course.tuning, course.trail, self.ceiling
        rate = base = np.repeat(tuning.rate, theta.shape[1], axis=1)
        scheduled, watched = course.schedule != "constant", course.punctual and not course.batches
        for view in self.views(until - done):
            if scheduled:
                rate = base * course.factor(done)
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


# An objective made ready for a descent, and how the descent ended.


class DescentTask(Struct, frozen=True):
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


class Descent(NamedTuple):
    outcome: Iterates
    rate: Floats
    """(R,): the learning rate, or where the engine picks it, the first one."""
    decay: Floats
    """(R,): the forecast from the engine's own settings, NaN where it made none."""
    stalled: Flags
    """(R,): whether the run came to rest although Newton's step was still long."""
