"""The QR method of least squares: any number of rows, streamed into one triangle in constant memory.

With the rows A and labels y weighted to a mean, A = QR gives ‖Ac − y‖² = ‖Rc − Qᵀy‖² + rest. A second pass refines Qᵀy
by the corrected seminormal equations: for a first solution c₀ with residuals r, Qᵀy = Rc₀ + R⁻ᵀAᵀr.

Arrays are stacks over the K datasets, and a stack of one serves them all.
"""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
from msgspec import Struct

from taylorfit.polynomial.balls import EPSILON, Floats, norm, times
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Indices

RANK_TOLERANCE = 16 * EPSILON
"""Times the number of terms: a singular value this far below the largest is what rounding leaves of a zero."""

Block = tuple[Floats, Floats, Floats | None]
"""A design (terms, K or 1, m), labels (K, m), and weights (m,) unless they are equal."""


class Reduced(Struct, frozen=True, dict=True):
    """The mean squared error of coefficients c in `frame` is ‖triangle·c − target‖² + rest, for each dataset."""

    frame: Frame
    triangle: Floats
    """(K or 1, p, p). The rows from `rank` on are zero."""
    target: Floats
    rest: Floats
    penalty: Floats
    """(1, q, p): the ridge term is ‖penalty·c‖². It has no rows without ridge."""
    rank: Indices
    """(K or 1,): how many directions the points determine."""

    @property
    def has_few_points(self) -> bool:
        return bool((self.rank < self.frame.terms.count).any())

    @property
    def has_many_minima(self) -> bool:
        return self.has_few_points and not self.penalty.size

    @cached_property
    def stacked(self) -> Floats:
        """The triangle above the penalty."""
        penalty = np.broadcast_to(self.penalty, (len(self.triangle), *self.penalty.shape[1:]))
        return np.concatenate([self.triangle, penalty], axis=1)

    @cached_property
    def stacked_triangle(self) -> Floats:
        return triangle_of(self.stacked)

    @property
    def minimiser(self) -> Floats:
        """c = T⁻¹(RT⁻¹)ᵀ·target, where T is the stacked triangle. There must be only one minimum."""
        inverse = invert(self.stacked_triangle)
        return times(inverse, times((self.triangle @ inverse).mT, self.target))

    @property
    def label_size(self) -> Floats:
        """The labels' RMS, or 1 where they are all zero."""
        size = np.hypot(norm(self.target), np.sqrt(finite(self.rest)))
        return np.where(size > 0, size, 1.0)


def reduce_rows(
    rows: Callable[[Frame], Iterable[Block]], frame: Frame, ridge: float = 0.0, may_lack_rank: bool = False
) -> Reduced:
    """Two passes over the rows. `ridge` weighs the squares of the powers' coefficients against the mean loss.

    Unless `may_lack_rank`, a triangle that is singular to rounding is taken as merely ill-conditioned.
    """
    triangle, target, total, count = _factorise(rows(frame), frame.terms.count)
    rank = np.full(len(triangle), frame.terms.count)
    if may_lack_rank:
        sizes = np.linalg.svd(finite(triangle), compute_uv=False)
        rank = np.minimum((sizes >= RANK_TOLERANCE * frame.terms.count * sizes[:, :1]).sum(axis=1), count)
    if (rank < frame.terms.count).any():
        triangle, target, inverse = _truncate(triangle, target, rank)
    else:
        inverse = invert(triangle)

    guess = times(inverse, target)
    moments, squares = np.zeros_like(guess), np.zeros(len(guess))
    for block in rows(frame):
        design = block[0].swapaxes(0, 1)
        residuals = block[1] - times(design.mT, guess)
        weighted = residuals * (weights_of(block) / total)
        moments += times(design, weighted)
        squares += np.vecdot(weighted, residuals)
    correction = times(inverse.mT, moments)
    rest = np.maximum(squares - np.vecdot(correction, correction), 0)
    penalty = np.sqrt(ridge) * frame.matrix[frame.terms.table.any(axis=1) & (ridge > 0)]
    return Reduced(frame, triangle, times(triangle, guess) + correction, rest, penalty[None], rank)


def split_directions(factor: Floats, rank: Indices, choose: Callable[..., Floats]) -> tuple[Floats, Floats]:
    """(L, Q) with factor = L·Qᵀ in the first `rank` rows, for a square factor whose other rows are zero.

    Q is orthogonal, and its columns from `rank` on are the directions that no point sees. There the triangle L gets the
    pivot that `choose` picks, such as `np.nanmin`. That makes it invertible and keeps its extreme singular values.
    """
    # Householder's method keeps the digits of a graded matrix if its largest rows come first.
    order = np.argsort(-norm(factor.mT), axis=1)[:, :, None]
    rotation, upper = np.linalg.qr(np.take_along_axis(finite(factor.mT), order, axis=1))
    is_free = np.arange(factor.shape[1]) >= rank[:, None]
    pivot = choose(np.where(is_free, np.nan, np.abs(_pivots(upper))), axis=1, keepdims=True)
    lower = upper.mT + np.where(is_free, pivot, 0.0)[:, None] * np.eye(factor.shape[1])
    return lower, np.take_along_axis(rotation, np.argsort(order, axis=1), axis=1)


def finite(values: Floats) -> Floats:
    """LAPACK refuses a whole stack for one dataset's overflow, so that one gets zeros."""
    return np.where(np.isfinite(values), values, 0.0)


def triangle_of(matrices: Floats) -> Floats:
    """R of each QR factorisation, with a positive diagonal."""
    return _positive(_triangulate(finite(matrices), matrices.shape[2]))


def invert(triangles: Floats) -> Floats:
    """A pivot of zero counts as one of rounding size, so that one singular triangle does not stop the stack."""
    is_lost = _pivots(triangles) == 0
    return np.linalg.inv(triangles + EPSILON * is_lost[:, None] * np.eye(triangles.shape[1]))


def weights_of(block: Block) -> Floats:
    _, labels, weights = block
    return np.ones(labels.shape[1]) if weights is None else weights


def _factorise(blocks: Iterable[Block], size: int) -> tuple[Floats, Floats, float, int]:
    """R and Qᵀy of the rows weighted to a mean, the sum of the weights, and the number of rows."""
    total, count, top = 0.0, 0, None
    for block in blocks:
        design, weights = block[0].swapaxes(0, 1), weights_of(block)
        # Datasets that share their points are further columns of one matrix.
        labels = block[1][None] if len(design) == 1 else block[1][:, None]
        columns = np.concatenate([design, labels], axis=1) * np.sqrt(weights)
        top = np.zeros((*columns.shape[:2], size)) if top is None else top
        top = _triangulate(np.concatenate([top, columns], axis=2).mT, size).mT
        total += float(weights.sum())
        count += len(weights)
    assert top is not None
    top = _positive(top.mT) / np.sqrt(total)
    return top[:, :, :size], top[:, :, size:].mT.reshape(-1, size), total, count


def _truncate(triangle: Floats, target: Floats, rank: Indices) -> tuple[Floats, Floats, Floats]:
    """The triangle and target without the singular values past `rank`, and the triangle's pseudoinverse."""
    left, sizes, right = np.linalg.svd(finite(triangle))
    is_kept = np.arange(sizes.shape[1]) < rank[:, None]
    rotation, triangle = np.linalg.qr((sizes * is_kept)[:, :, None] * right)
    inverse = right.mT / np.where(is_kept, sizes, np.inf)[:, None] @ rotation
    return triangle, times((left @ rotation).mT, target), inverse


def _triangulate(matrices: Floats, size: int) -> Floats:
    """The first rows of Qᵀ·matrices, where Q triangulates the first `size` columns."""
    if matrices.shape[2] <= 2 * size:
        return np.asarray(np.linalg.qr(matrices, mode="r"))[:, :size]
    rotation, triangle = np.linalg.qr(matrices[:, :, :size])
    return np.concatenate([triangle, rotation.mT @ matrices[:, :, size:]], axis=2)


def _positive(triangles: Floats) -> Floats:
    return triangles * np.where(_pivots(triangles) < 0, -1.0, 1.0)[:, :, None]


def _pivots(triangles: Floats) -> Floats:
    return np.diagonal(triangles, axis1=1, axis2=2)
