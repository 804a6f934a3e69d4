"""A polynomial fit as a task for the descent loop, in the basis that the optimizer asks for."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.data.measure import Draw, Stream, generators
from taylorfit.engines.algebra import finite, spectral_norms, take, times
from taylorfit.engines.descent import Finish
from taylorfit.engines.loop import DescentTask
from taylorfit.engines.minibatch import Batches
from taylorfit.engines.objectives import MeanLoss, Quadratic, curve_of, smoothing_of
from taylorfit.engines.problem import DesignRows, History, Problem, Solution
from taylorfit.engines.settings import Loss, Optimizer
from taylorfit.errors import SettingError
from taylorfit.polynomial.balls import EPSILON, Floats, norm
from taylorfit.polynomial.frames import Axis, Chebyshev, Frame
from taylorfit.polynomial.terms import Indices

# A problem reduced to a triangle, and the bases in which an engine can work on it.


class Reduced(Struct, frozen=True, dict=True):
    """The mean squared error of coefficients c in `frame` is ‖triangle·c − target‖² + rest, for each dataset."""

    frame: Frame
    triangle: Floats
    """(K or 1, p, p)."""
    target: Floats
    rest: Floats
    penalty: Floats
    """(1, q, p): the ridge term is ‖penalty·c‖². It has no rows without ridge."""

    @staticmethod
    def of(problem: Problem) -> "Reduced":
        """Two passes: a running QR factorisation, then one refinement of its solution against the points."""
        frame = Frame.covering(problem.terms, problem.box)
        triangle, target, total = _factorise(problem, frame)
        inverse = _inverse(triangle)
        guess = times(inverse, target)
        moments, squares = np.zeros_like(guess), np.zeros(len(guess))
        for rows in problem.rows(frame):
            design = rows.design.swapaxes(0, 1)
            residuals = rows.labels - times(design.mT, guess)
            weighted = residuals * (weights_of(rows) / total)
            moments += times(design, weighted)
            squares += np.vecdot(weighted, residuals)
        correction = times(inverse.mT, moments)
        rest = np.maximum(squares - np.vecdot(correction, correction), 0)
        penalised = frame.matrix[problem.terms.table.any(axis=1) & (problem.ridge > 0)]
        penalty = np.sqrt(problem.ridge / (problem.n or 1)) * penalised[None]
        return Reduced(frame, triangle, times(triangle, guess) + correction, rest, penalty)

    @cached_property
    def stacked(self) -> Floats:
        """The triangle above the penalty."""
        penalty = np.broadcast_to(self.penalty, (len(self.triangle), *self.penalty.shape[1:]))
        return np.concatenate([self.triangle, penalty], axis=1)

    @cached_property
    def stacked_triangle(self) -> Floats:
        return _positive(_triangulate(finite(self.stacked), self.frame.terms.count))

    @property
    def label_size(self) -> Floats:
        """The labels' RMS, or 1 where they are all zero."""
        size = np.hypot(norm(self.target), np.sqrt(finite(self.rest)))
        return np.where(size > 0, size, 1.0)


class Basis(Struct, frozen=True):
    """Features for an engine to weigh with θ. Each matrix is (K or 1, p, p)."""

    name: str
    features: Floats
    """Takes θ to coefficients in the covering frame."""
    inverse: Floats
    frame: Frame
    """The frame that θ converts to with the least rounding."""
    to_frame: Floats
    from_powers: Floats

    def spectrum(self, reduced: Reduced) -> tuple[Floats, Floats]:
        """The extreme eigenvalues of the squared loss's Hessian. The least keeps its digits through the inverse."""
        triangle = reduced.stacked_triangle
        low = 2 / spectral_norms(self.inverse @ _inverse(triangle)) ** 2
        return low, 2 * spectral_norms(triangle @ self.features) ** 2


def choose_basis(name: str, reduced: Reduced, with_penalty: bool = False) -> Basis:
    """`with_penalty` makes the orthogonal basis so under the ridge term too."""
    frame, triangle = reduced.frame, reduced.triangle
    terms = frame.terms
    powers = terms.tensor_matrix([_powers_in(axis, terms.degree) for axis in frame.axes])[None]
    if name == "orthogonal":
        triangle = reduced.stacked_triangle if with_penalty else triangle
        features = _inverse(triangle)
        return Basis(name, features, triangle, frame, features, triangle @ powers)
    identity, monomial = np.eye(terms.count)[None], Frame.monomial(terms)
    if name == "monomial":
        return Basis(name, powers, frame.matrix[None], monomial, identity, identity)
    # Row 0 of the triangle holds the means, and the rest the spread about them. Without a constant term the means
    # stay, since removing them would change the model.
    has_constant = terms.orders[0] == 0
    columns = triangle @ powers
    spreads = norm(columns[:, 1:].mT if has_constant else columns.mT)
    spreads = np.where(spreads > 0, spreads, 1.0)
    features, to_powers, from_powers = (
        powers / spreads[:, None],
        identity / spreads[:, None],
        identity * spreads[:, None],
    )
    if has_constant:
        means = columns[:, 0, 1:] / triangle[:, :1, 0]
        to_powers[:, 0, 1:], from_powers[:, 0, 1:] = -means / spreads[:, 1:], means
        features[:, 0, 1:] = -(triangle[:, :1, 1:] @ features[:, 1:, 1:])[:, 0] / triangle[:, :1, 0]
    return Basis(name, features, from_powers @ frame.matrix, monomial, to_powers, from_powers)


def weights_of(rows: DesignRows) -> Floats:
    return np.ones(rows.labels.shape[1]) if rows.weights is None else rows.weights


def gather(problem: Problem, frame: Frame) -> tuple[Floats, Floats, Floats]:
    """All the rows in memory: designs (K or 1, p, n), labels (K, n), and weights that add up to 1."""
    blocks = [(rows.design.swapaxes(0, 1).copy(), rows.labels.copy(), weights_of(rows)) for rows in problem.rows(frame)]
    design, labels, weights = (np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True))
    return design, labels, weights / weights.sum()


def _factorise(problem: Problem, frame: Frame) -> tuple[Floats, Floats, float]:
    """R and Qᵀy of the rows weighted to a mean, and the sum of the weights."""
    size, total, top = frame.terms.count, 0.0, None
    for rows in problem.rows(frame):
        design, weights = rows.design.swapaxes(0, 1), weights_of(rows)
        # Datasets that share their points are further columns of one matrix.
        labels = rows.labels[None] if len(design) == 1 else rows.labels[:, None]
        block = np.concatenate([design, labels], axis=1) * np.sqrt(weights)
        top = np.zeros((*block.shape[:2], size)) if top is None else top
        top = _triangulate(np.concatenate([top, block], axis=2).mT, size).mT
        total += float(weights.sum())
    assert top is not None
    top = _positive(top.mT) / np.sqrt(total)
    return top[:, :, :size], top[:, :, size:].mT.reshape(-1, size), total


def _triangulate(matrices: Floats, size: int) -> Floats:
    """The first rows of Qᵀ·matrices, where Q triangulates the first `size` columns."""
    if matrices.shape[2] <= 2 * size:
        return np.asarray(np.linalg.qr(matrices, mode="r"))[:, :size]
    rotation, triangle = np.linalg.qr(matrices[:, :, :size])
    return np.concatenate([triangle, rotation.mT @ matrices[:, :, size:]], axis=2)


def _positive(triangles: Floats) -> Floats:
    return triangles * np.where(np.diagonal(triangles, axis1=1, axis2=2) < 0, -1.0, 1.0)[:, :, None]


def _inverse(triangles: Floats) -> Floats:
    is_lost = np.diagonal(triangles, axis1=1, axis2=2) == 0
    return np.linalg.inv(triangles + EPSILON * is_lost[:, None] * np.eye(triangles.shape[1]))


def _powers_in(axis: Axis, degree: int) -> Floats:
    """Column k holds x^k in the axis's functions."""
    if not isinstance(axis, Chebyshev):
        return np.diag(np.ldexp(1.0, axis.scale * np.arange(degree + 1)))
    # x = middle + t/stretch, and t·T_k is the mean of T_k's neighbours, where T_−1 is T_1.
    times_t = (np.eye(degree + 1, k=1) + np.eye(degree + 1, k=-1)) / 2
    times_t[1:2, 0] = 1
    columns = [np.eye(degree + 1)[0]]
    for _ in range(degree):
        columns.append(axis.middle * columns[-1] + times_t @ columns[-1] / axis.stretch)
    return np.array(columns).T


# A polynomial fit as a task for the descent loop.


NUMBERS_AT_ONCE = 2**22
"""Runs step together in groups whose designs hold about this many numbers."""


def has_batches(optimizer: Optimizer, n: int | None) -> bool:
    return optimizer.batch_size is not None and (n is None or optimizer.batch_size < n)


def is_reducible(optimizer: Optimizer, loss: Loss, n: int | None) -> bool:
    """Whether the steps need only the reduced triangle, and not the points."""
    return loss.name == "squared" and not has_batches(optimizer, n)


class Regression:
    """A problem in the optimizer's basis."""

    def __init__(self, problem: Problem, optimizer: Optimizer, automatic: bool) -> None:
        if problem.n is None and optimizer.batch_size is not None:
            raise SettingError("optimizer.batch_size", "mini-batches need a finite n; leave it out for n: inf")
        self.problem, self.optimizer, self.automatic = problem, optimizer, automatic
        self.reduced = reduced = Reduced.of(problem)
        name = optimizer.basis or ("orthogonal" if automatic else "monomial")
        self.basis: Basis = choose_basis(name, reduced, with_penalty=automatic)
        autodiff, features = optimizer.gradient == "autodiff", self.basis.features
        target = np.pad(reduced.target, ((0, 0), (0, reduced.penalty.shape[1])))
        self.squares = Quadratic(reduced.stacked @ features, target, reduced.rest, autodiff)
        self.spectrum = self.basis.spectrum(reduced) if problem.loss.name == "squared" else None
        self.objective: Quadratic | MeanLoss = self.squares
        if not is_reducible(optimizer, problem.loss, problem.n):
            design, labels, weights = gather(problem, reduced.frame)
            zeros = np.zeros(reduced.penalty.shape[:2])
            penalty = Quadratic(reduced.penalty @ features, zeros, np.zeros(1)) if zeros.size else None
            self.objective = MeanLoss(features.mT @ design, labels, weights, curve_of(problem.loss), penalty, autodiff)

    def groups(self, count: int) -> list[slice]:
        """The runs that step together."""
        rows = self.objective.design if isinstance(self.objective, MeanLoss) else self.squares.factor
        size = max(1, NUMBERS_AT_ONCE // rows[0].size)
        if self.automatic and has_batches(self.optimizer, self.problem.n):
            size = 1  # Rounds differ in length from run to run, and so would their places in a shared shuffle.
        return [slice(first, first + size) for first in range(0, count, size)]

    def task(self, datasets: Indices) -> DescentTask:
        problem, optimizer = self.problem, self.optimizer
        draws = [problem.draws[dataset] for dataset in datasets.tolist()]
        start = times(
            take(self.basis.from_powers, datasets), initial_values(optimizer.init, draws, problem.terms.count)
        )
        batches = None
        if problem.n and optimizer.batch_size and has_batches(optimizer, problem.n):
            batches = Batches(draws, problem.n, optimizer.batch_size)
        task = DescentTask(
            self.objective.take(datasets),
            start,
            take(self.squares.factor, datasets),
            self.reduced.label_size[datasets],
            8 * EPSILON,
            self.spectrum and (take(self.spectrum[0], datasets), take(self.spectrum[1], datasets)),
            may_whiten=self.basis.name == "orthogonal" and self.spectrum is None,
            smoothing=smoothing_of(problem.loss),
            batches=batches,
            progress=problem.progress,
        )
        is_free = self.automatic and optimizer.init == "zeros" and task.asked_steps(optimizer) is None
        return self._warmed(task, datasets) if is_free and problem.loss.name == "expression" else task

    def solution(self, task: DescentTask, finish: Finish, datasets: Indices) -> Solution:
        basis = self.basis
        to_frame = take(basis.to_frame, datasets)
        coefficients = times(to_frame, finish.theta)
        coefficients[np.isin(finish.endings, ("diverged", "failed"))] = np.nan
        start = times(to_frame, task.start) @ basis.frame.matrix.T
        history = History(np.array(finish.outcome.marks), np.array(finish.outcome.losses), start)
        columns: dict[str, Floats | str] = {"basis": basis.name, **finish.columns}
        return Solution(basis.frame, coefficients, finish.endings, columns, history, finish.pace)

    def _warmed(self, task: DescentTask, datasets: Indices) -> DescentTask:
        """Start from least squares where that is better: far from the labels a loss may overflow or lie flat."""
        squares = self.squares.take(datasets)
        scales = norm(squares.factor.mT)
        fitted = times(np.linalg.pinv(np.nan_to_num(squares.factor / scales[:, None])), squares.target) / scales
        cold, warm = task.objective.value(task.start), task.objective.value(fitted)
        return replace(task, start=np.where((np.isfinite(warm) & ~(cold < warm))[:, None], fitted, task.start))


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
