"""Mini-batches: shuffled passes over a sample, and millions of their steps at the speed of array arithmetic.

A linear rule's step on squared loss is an affine map of its state. So a stretch of steps is cut into segments, which
take their steps side by side, each from every vector of a basis of start states. That gives each segment's map, and
chaining the maps gives the state after the stretch. Every step is taken, by the rule's own update.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
from msgspec import Struct

from taylorfit.data.measure import Draw, Stream, generator
from taylorfit.engines.objectives import MeanLoss, Objective
from taylorfit.engines.rules import Next, Rule, State, Tuning
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.fit import pick
from taylorfit.polynomial.terms import Indices

GATHERED = 2**18
"""Numbers of the design that are copied out at a time."""
SHORTEST_STRETCH = 128
"""Fewer steps than this do not repay building the maps."""
LONGEST_SEGMENT = 128
"""This many steps share the cost of chaining a segment's map."""
NUMBERS_IN_CACHE = 2**15
"""The segments' states stay within 256 kB."""
MOST_WORK = 4000
"""Past this many products a step, a plain loop's overhead is the smaller cost."""


class Batches:
    """Deals each run's points in batches of `size`. An epoch's last batch holds what is left."""

    def __init__(self, draws: Sequence[Draw], n: int, size: int) -> None:
        self.n, self.size = n, size
        self.per_epoch = -(-n // size)
        distinct = {draw: place for place, draw in enumerate(dict.fromkeys(draws))}
        self._shufflers = [generator(draw, Stream.SHUFFLE) for draw in distinct]
        self._deck_of_run = np.array([distinct[draw] for draw in draws])
        self._waiting = np.empty((len(distinct), 0, size), dtype=np.intp)

    def deal(self, steps: int) -> Indices:
        """The points of the next steps, of shape (runs or 1, steps, size), with −1 in a short batch's gaps."""
        if (lacking := steps - self._waiting.shape[1]) > 0:
            epochs = -(-lacking // self.per_epoch)
            decks = np.empty((len(self._shufflers), epochs, self.per_epoch * self.size), dtype=np.intp)
            decks[:, :, self.n :] = -1
            for deck, shuffler in zip(decks, self._shufflers, strict=True):
                deck[:, : self.n] = np.arange(self.n)
                shuffler.permuted(deck[:, : self.n], axis=1, out=deck[:, : self.n])
            self._waiting = np.concatenate([self._waiting, decks.reshape(len(decks), -1, self.size)], axis=1)
        dealt, self._waiting = self._waiting[:, :steps], self._waiting[:, steps:]
        return dealt if len(dealt) == 1 else dealt[self._deck_of_run]

    def shares(self, points: Indices, axis: int = -1) -> Floats | float:
        """What turns the points' weights into their weights within a batch, which runs along `axis`."""
        if self.n % self.size == 0:
            return self.n / self.size
        present = points >= 0
        return present * (self.n / present.sum(axis=axis, keepdims=True))

    def views(self, whole: MeanLoss, steps: int) -> Iterator[MeanLoss]:
        """The loss on each of the next batches."""
        at_once = max(1, GATHERED // (len(self._deck_of_run) * self.size * whole.design.shape[1]))
        for done in range(0, steps, at_once):
            points = self.deal(min(at_once, steps - done)).swapaxes(0, 1)
            designs, labels = _gather(whole.design.mT, points).mT, _gather(whole.labels, points)
            weights = whole.weights[points] * self.shares(points)
            for step, chosen in enumerate(points):
                control = whole.control and (_gather(whole.control[0], chosen), whole.control[1])
                parts = designs[step], labels[step], weights[step]
                yield MeanLoss(*parts, whole.curve, whole.penalty, whole.autodiff, whole.width, control)


def pays_off(rule: Rule, theta: Floats, batches: Batches) -> bool:
    runs, size = theta.shape
    return rule.linear and runs * batches.size * size * (size * (rule.state_size + 1) + 1) <= MOST_WORK


class Segments:
    """Takes stretches of steps on a squared loss."""

    def __init__(self, whole: MeanLoss, batches: Batches, rule: Rule, tuning: Tuning, factor: Callable) -> None:
        self.whole, self.batches, self.rule, self.tuning, self.factor = whole, batches, rule, tuning, factor
        self.labels = whole.labels + whole.control[0] / 2 if whole.control else whole.labels
        self.rows = np.ascontiguousarray(whole.design.mT)
        self.equal_weights = bool(np.all(whole.weights == whole.weights[0]))

    def advance(self, theta: Floats, state: State, done: int, until: int) -> tuple[Next, int]:
        """θ, the state and the count of steps, as near to `until` as whole segments reach."""
        vectors = np.concatenate([theta, *state], axis=1)
        widest = max(16, NUMBERS_IN_CACHE // (theta.shape[1] * (vectors.shape[1] + 1)))
        while (left := until - done) >= SHORTEST_STRETCH:
            length = min(max(math.isqrt(left) // 4, left // widest), LONGEST_SEGMENT)
            count = min(left // length, widest)
            points = self.batches.deal(length * count).reshape(-1, count, length, self.batches.size)
            factors = self.factor(done + np.arange(length * count).reshape(count, length).T)
            for run, vector in enumerate(vectors):
                ordered = np.ascontiguousarray(points[run % len(points)].transpose(1, 2, 0))
                vector[:] = _chained(self._maps(run, ordered, factors)) @ np.append(vector, 1)
            done += length * count
        theta, *vectors_of_state = np.split(vectors, len(state) + 1, axis=1)
        return (theta, tuple(vectors_of_state)), done

    def _maps(self, run: int, points: Indices, factors: Floats | float) -> Floats:
        """Each segment's map, of shape (S, state, state + 1), from points of shape (steps, size, S)."""
        rows, labels = self.rows[run % len(self.rows)], self.labels[run % len(self.labels)]
        size, parts = rows.shape[1], self.rule.state_size + 1
        basis = np.repeat(np.eye(size * parts + 1, size * parts)[:, :, None], points.shape[2], axis=2)
        theta, *vectors_of_state = map(np.ascontiguousarray, np.split(basis, parts, axis=1))
        state = tuple(vectors_of_state)
        tuning = Tuning(self.tuning.rate[run, 0], np.ravel(self.tuning.momentum)[0])
        weights = self.whole.weights[0] if self.equal_weights else self.whole.weights[points]
        weights = np.broadcast_to(2 * weights * self.batches.shares(points, axis=1), points.shape)
        shared = self._shared_terms(run)
        for step, chosen in enumerate(points):
            design = np.ascontiguousarray(rows.take(chosen, axis=0).mT)
            batch = cast(Objective, _SegmentBatches(design, labels.take(chosen), weights[step], *shared))
            rate = tuning.rate * (factors if isinstance(factors, float) else factors[step])
            theta, state = self.rule.update(batch, theta, state, rate, tuning, 0)
        return np.concatenate([theta, *state], axis=1).T

    def _shared_terms(self, run: int) -> tuple[Floats | None, Floats | None]:
        """The part of the gradient that is the same for every batch, as curvature·θ − offset."""
        penalty, control, rows = self.whole.penalty, self.whole.control, np.array([run])
        curvature = offset = None
        if penalty:
            curvature, offset = pick(penalty.curvature, rows)[0], pick(penalty.steepest_descent, rows).T
        if control:
            offset = (0.0 if offset is None else offset) - pick(control[1], rows).T
        return curvature, offset


def _gather(stack: Floats, points: Indices) -> Floats:
    """Each run's rows of the stack at its points, which are of shape (..., runs or 1, size)."""
    return stack[np.arange(len(stack))[:, None], points]


class _SegmentBatches(Struct):
    """One batch for each of S segments. θ is (start states, p, S), and only the last start state feels the labels."""

    design: Floats
    """(size, p, S)."""
    labels: Floats
    weights: Floats
    curvature: Floats | None
    offset: Floats | None

    def gradient(self, theta: Floats) -> Floats:
        slopes = np.einsum("cps,bps->cbs", theta, self.design)
        slopes[-1] -= self.labels
        slopes *= self.weights
        gradient = slopes * self.design if len(self.design) == 1 else np.einsum("cbs,bps->cps", slopes, self.design)
        if self.curvature is not None:
            gradient += self.curvature @ theta
        if self.offset is not None:
            gradient[-1] -= self.offset
        return gradient


def _chained(maps: Floats) -> Floats:
    """The affine maps applied in order, multiplied in pairs."""
    count, size, _ = maps.shape
    square = np.zeros((count, size + 1, size + 1))
    square[:, :-1], square[:, -1, -1] = maps, 1
    while len(square) > 1:
        even = len(square) // 2 * 2
        square = np.concatenate([square[1:even:2] @ square[:even:2], square[even:]])
    return square[0, :-1]
