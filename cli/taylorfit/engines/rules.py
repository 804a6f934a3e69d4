"""The update rules, and the settings that each needs near a point, worked out from the Hessian there.

An update takes θ and its state to the next ones. α is the learning rate, μ the momentum, and t the step from 1.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from taylorfit.engines.algebra import FLAT, balanced_spectrum, extreme_eigenvalues, solve_symmetric
from taylorfit.engines.objectives import MeanLoss, Objective
from taylorfit.engines.registry import Optimizer
from taylorfit.lstsq.qr import finite
from taylorfit.polynomial.balls import Floats, norm, times

MOMENTUM = 0.9
"""The usual μ of textbooks and libraries."""
ADAM_MEMORY = 0.999
"""Kingma and Ba's β₂."""
RMSPROP_MEMORY = 0.9
"""Hinton's."""
LBFGS_PAIRS = 10
"""How many past steps L-BFGS remembers, as in SciPy."""

State = tuple[Floats, ...]
Next = tuple[Floats, State]


class Tuning(NamedTuple):
    """A rule's settings. Arrays are columns, a row a run."""

    rate: Floats
    momentum: Floats | float = MOMENTUM
    epsilon: Floats | float = 1e-8
    curvature: Floats | None = None
    """A positive definite stand-in for the Hessian, with which every step leads downhill."""


Update = Callable[[Objective, Floats, State, Floats, Tuning, int], Next]


class Rule(NamedTuple):
    """An update, and how it behaves on a parabola of curvature λ, where only the gain a = αλ and μ matter."""

    update: Update
    state_size: int = 0
    """How many vectors its state holds. They start at zero."""
    gain_limit: Callable[[Any], Any] = lambda mu: 2.0
    """Above this gain the error grows."""
    damping: Callable[[Any, Any], Any] = lambda gain, mu: 1 + gain
    """B, such that a step multiplies the error by 1 − u for the roots of u² − Bu + a."""
    has_momentum: bool = False
    linear: bool = False
    """Whether a step on a quadratic is an affine map of θ and the state."""
    second_order: bool = False
    """Whether it divides by the curvature, so that its gain is α itself."""
    adaptive: bool = False
    """Whether it divides by the size of past gradients, so that its rate bounds its steps."""

    @property
    def inverts_hessian(self) -> bool:
        return self.second_order and not self.state_size

    def decay(self, gain: Floats, mu: Floats | float) -> Floats:
        """−log of the factor by which a step shrinks the error, accurate however close that is to 1."""
        damping = self.damping(gain, mu)
        larger = (damping + np.sqrt(damping**2 - 4 * gain + 0j)) / 2
        roots = np.stack([larger, gain / larger])
        return -np.log1p(np.maximum(np.abs(roots) ** 2 - 2 * roots.real, -1)).max(axis=0) / 2


def rule_of(optimizer: Optimizer) -> Rule:
    return globals()[optimizer.engine.rule or ""]


def _rule(**traits: Any) -> Callable[[Update], Rule]:
    return partial(Rule, **traits)


@_rule(linear=True)
def gd(objective: Objective, theta: Floats, state: State, rate: Floats, tuning: Tuning, t: int) -> Next:
    """θ ← θ − α∇J(θ)."""
    return theta - rate * objective.gradient(theta), state


@_rule(
    state_size=1,
    has_momentum=True,
    linear=True,
    gain_limit=lambda mu: 2 + 2 * mu,
    damping=lambda gain, mu: 1 - mu + gain,
)
def momentum(objective: Objective, theta: Floats, state: State, rate: Floats, tuning: Tuning, t: int) -> Next:
    """Polyak's heavy ball: v ← μv + ∇J(θ), θ ← θ − αv."""
    velocity = tuning.momentum * state[0] + objective.gradient(theta)
    return theta - rate * velocity, (velocity,)


@_rule(
    state_size=1,
    has_momentum=True,
    linear=True,
    gain_limit=lambda mu: (2 + 2 * mu) / (1 + 2 * mu),
    damping=lambda gain, mu: 1 - mu + gain * (1 + mu),
)
def nesterov(objective: Objective, theta: Floats, state: State, rate: Floats, tuning: Tuning, t: int) -> Next:
    """The gradient is taken where the velocity leads: v ← μv + ∇J(θ − αμv), θ ← θ − αv."""
    carried = tuning.momentum * state[0]
    velocity = carried + objective.gradient(theta - rate * carried)
    return theta - rate * velocity, (velocity,)


_adaptive_rule = partial(_rule, adaptive=True, gain_limit=lambda mu: np.nan, damping=lambda gain, mu: np.nan * gain)


@_adaptive_rule(state_size=1)
def rmsprop(objective: Objective, theta: Floats, state: State, rate: Floats, tuning: Tuning, t: int) -> Next:
    """Hinton: v ← 0.9v + 0.1g², θ ← θ − αg/(√v + ε)."""
    gradient = objective.gradient(theta)
    square = RMSPROP_MEMORY * state[0] + (1 - RMSPROP_MEMORY) * gradient**2
    return theta - rate * (gradient / (np.sqrt(square) + tuning.epsilon)), (square,)


@_adaptive_rule(state_size=2, has_momentum=True)
def adam(objective: Objective, theta: Floats, state: State, rate: Floats, tuning: Tuning, t: int) -> Next:
    """Kingma and Ba: θ ← θ − α·m̂/(√v̂ + ε), with m̂ and v̂ the unbiased running means of ∇J and its square."""
    gradient = objective.gradient(theta)
    mean = tuning.momentum * state[0] + (1 - tuning.momentum) * gradient
    square = ADAM_MEMORY * state[1] + (1 - ADAM_MEMORY) * gradient**2
    spread = np.sqrt(square / (1 - ADAM_MEMORY**t)) + tuning.epsilon
    return theta - rate * (mean / (1 - tuning.momentum**t) / spread), (mean, square)


@_rule(state_size=2, second_order=True)
def cg(objective: Objective, theta: Floats, state: State, rate: Floats, tuning: Tuning, t: int) -> Next:
    """Polak and Ribière: p ← βp − g with β = max(0, g·(g − g′)/g′·g′), then θ ← θ − α·(g·p)/(pᵀHp)·p."""
    direction, previous = state
    gradient = objective.gradient(theta)
    beta = _ratio(np.vecdot(gradient, gradient - previous), np.vecdot(previous, previous))
    direction = np.maximum(beta, 0) * direction - gradient
    return theta + rate * _line_step(objective, theta, tuning, gradient, direction), (direction, gradient)


@_rule(state_size=2 * LBFGS_PAIRS, second_order=True)
def lbfgs(objective: Objective, theta: Floats, state: State, rate: Floats, tuning: Tuning, t: int) -> Next:
    """Nocedal's two loops give p = Bg, for the B that takes each recent change y of the gradient to its step s.

    Then θ ← θ − α·(g·p)/(pᵀHp)·p. Both gradients of a y are of one mini-batch, and a pair with s·y ≤ 0 is ignored.
    """
    pairs = list(zip(state[::2], state[1::2], strict=True))[: t - 1]  # the newest first
    bends = [np.maximum(np.vecdot(s, y), 0) for s, y in pairs]
    direction = gradient = objective.gradient(theta)
    shares = []
    for (s, y), bend in zip(pairs, bends, strict=True):
        shares.append(_ratio(np.vecdot(s, direction), bend))
        direction = direction - shares[-1] * y
    if pairs:
        scale = _ratio(bends[0], np.vecdot(state[1], state[1]))
        direction = np.where(scale > 0, scale, 1) * direction
    for (s, y), bend, share in reversed(list(zip(pairs, bends, shares, strict=True))):
        direction = direction + (share - _ratio(np.vecdot(y, direction), bend)) * s
    moved = theta + rate * _line_step(objective, theta, tuning, gradient, direction)
    return moved, (moved - theta, objective.gradient(moved) - gradient, *state[:-2])


@_rule(second_order=True)
def newton(objective: Objective, theta: Floats, state: State, rate: Floats, tuning: Tuning, t: int) -> Next:
    """θ ← θ − αH⁻¹∇J."""
    return theta - rate * solve_symmetric(_hessian(objective, theta, tuning), objective.gradient(theta)), state


@_rule(second_order=True)
def halley(objective: Objective, theta: Floats, state: State, rate: Floats, tuning: Tuning, t: int) -> Next:
    """θ ← θ + αd, where (H + ½∇³J[s])·d = −∇J and s is Newton's step."""
    gradient, hessian = objective.gradient(theta), _hessian(objective, theta, tuning)
    plain = -solve_symmetric(hessian, gradient)
    step = -solve_symmetric(hessian + objective.third(theta, plain) / 2, gradient)
    if tuning.curvature is not None:
        step = np.where(np.vecdot(gradient, step)[:, None] < 0, step, plain)
    return theta + rate * step, state


def _hessian(objective: Objective, theta: Floats, tuning: Tuning) -> Floats:
    return objective.hessian(theta) if tuning.curvature is None else tuning.curvature


def _line_step(objective: Objective, theta: Floats, tuning: Tuning, gradient: Floats, direction: Floats) -> Floats:
    """To the bottom of the objective's parabola along a direction."""
    bend = np.vecdot(direction, times(_hessian(objective, theta, tuning), direction))
    return -_ratio(np.vecdot(gradient, direction), np.abs(bend)) * direction


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """A column of quotients, 0 where the run has nothing left to divide."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom != 0)[:, None]


class Parabola(NamedTuple):
    """A convex quadratic that stands for the objective near a point."""

    gradient: Floats
    curvature: Floats
    whitening: Floats
    """W, with Wᵀ·curvature·W = 2I: the Hessian that squared loss has in the orthogonal basis."""

    @staticmethod
    def of(gradient: Floats, hessian: Floats, reach: Floats) -> "Parabola":
        """Negative curvature is flipped. Where there is any, or none at all, steps are kept to about `reach`."""
        scales, values, axes = balanced_spectrum(hessian)
        floor = 10 * FLAT * np.abs(values).max(axis=1, keepdims=True)
        reach = reach[:, None] * np.where(values[:, :1] > floor, 1e12, 1.0)
        steepness = np.abs(times(axes.mT, finite(gradient) / scales)) * norm(axes.mT / scales[:, None, :])
        values = np.maximum(np.maximum(np.abs(values), floor), finite(steepness / reach))
        values = np.where(values > 0, values, 1.0)[:, None, :]
        curvature = (axes * values) @ axes.mT * scales[:, :, None] * scales[:, None, :]
        return Parabola(gradient, curvature, (axes * np.sqrt(2 / values)) @ axes.mT / scales[:, :, None])

    @property
    def step(self) -> Floats:
        """To the model's minimum."""
        return -times(self.whitening, times(self.whitening.mT, self.gradient)) / 2

    def whitened(self) -> "Parabola":
        identity = np.broadcast_to(np.eye(self.gradient.shape[1]), self.curvature.shape)
        return Parabola(times(self.whitening.mT, self.gradient), 2 * identity, identity)


def batch_sharpness(local: MeanLoss, model: Parabola, size: int) -> Floats:
    """How much more sharply than the whole sample a mini-batch of this size may curve."""
    origin = np.zeros_like(model.gradient)
    sharpest = (np.abs(local.weighted(origin, 2)) * (local.design**2).sum(axis=1)).max(axis=1) * len(local.weights)
    return 1 + finite(sharpest / extreme_eigenvalues(model.curvature)[1]) / size


def tune(rule: Rule, model: Parabola, chosen_mu: float | None, rate_divisor: Floats | None) -> tuple[Tuning, Floats]:
    """Settings that are stable on the model, and the decay of its slowest error in each step.

    `rate_divisor` divides the rate, and is None for full batches.
    """
    low, high = extreme_eigenvalues(model.curvature)
    flatness = np.clip(low / high, 1e-30, 1)
    gain = np.ones_like(high) if rate_divisor is None else 1 / rate_divisor
    if rule.second_order:
        decay = 2 * np.arctanh(np.sqrt(flatness)) if rule.state_size else np.inf * gain
        return Tuning(gain[:, None], curvature=model.curvature), decay if rate_divisor is None else gain * flatness / 2
    mu = _tuned_momentum(rule, flatness, chosen_mu, rate_divisor is None)
    if rate_divisor is not None:
        gain = gain * (1 - mu)
    elif not rule.state_size:
        gain = np.minimum(2 / (1 + flatness), 1.9)
    if not rule.adaptive:
        decay = np.minimum(rule.decay(gain * flatness, mu), rule.decay(gain, mu))
        return Tuning((gain / high)[:, None], mu[:, None]), decay
    # With ε as large as the gradient, Adam's steps lie between those of two stable heavy balls.
    # Without momentum the larger of those gains, 2, would be on the edge.
    gain = gain if rule.has_momentum else gain / 2
    epsilon = np.maximum(np.abs(model.gradient).max(axis=1), 1e-300)
    tuning = Tuning((2 * gain / high * epsilon)[:, None], mu[:, None], epsilon[:, None])
    return tuning, momentum.decay(gain * flatness * (1 - mu), mu)


def _tuned_momentum(rule: Rule, flatness: Floats, chosen: float | None, full_batch: bool) -> Floats:
    if chosen is not None:
        return np.full_like(flatness, chosen)
    if not rule.has_momentum:
        return np.zeros_like(flatness)
    if rule.adaptive or not full_batch:
        return np.full_like(flatness, 0.5)
    return (1 - np.sqrt(flatness)) / (1 + np.sqrt(flatness))
