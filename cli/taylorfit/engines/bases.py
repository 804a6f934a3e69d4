"""The features that an iterative engine weighs: monomial, standardized or orthogonal, from a problem's triangle."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from taylorfit.engines.algebra import Flags, spectral_norms
from taylorfit.engines.registry import Problem
from taylorfit.lstsq.qr import Reduced, invert, reduce_rows, split_directions, triangle_of, weights_of
from taylorfit.polynomial.balls import Floats, norm, times
from taylorfit.polynomial.fit import pick
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Indices

LEAST_LOSS_MISFIT = 1e-9
"""Predictions this near the best ones, relative to the labels, have the least loss: far within what is `ok`."""


class Basis(Struct, frozen=True):
    """Features for an engine to weigh with θ. Each matrix is (K or 1, p, p)."""

    name: str
    reduced: Reduced
    features: Floats
    """Takes θ to coefficients in the covering frame."""
    inverse: Floats
    frame: Frame
    """The frame that θ converts to with the least rounding."""
    to_frame: Floats
    from_powers: Floats

    def spectrum(self) -> tuple[Floats, Floats]:
        """The extreme eigenvalues of the squared loss's Hessian, over the directions that the loss determines."""
        if self.reduced.has_many_minima:
            factor, _ = self._split()
            inverse = invert(factor.mT)
        else:
            # The least eigenvalue keeps its digits through the inverse.
            factor = self.reduced.stacked_triangle @ self.features
            inverse = self.inverse @ invert(self.reduced.stacked_triangle)
        return 2 / spectral_norms(inverse) ** 2, 2 * spectral_norms(factor) ** 2

    def tether(self) -> Floats:
        """Rows T that span the directions which no point sees, at a size within the spectrum.

        Adding ‖T·(θ − θ₀)‖² to a loss with many minima leaves one: the nearest to θ₀, where gradient descent ends.
        """
        factor, rotation = self._split()
        is_free = np.arange(factor.shape[1]) >= self.reduced.rank[:, None]
        return (factor * is_free[:, :, None]) @ rotation.mT

    def has_least_loss(self, theta: Floats, datasets: Indices) -> Flags:
        reduced = self.reduced
        misfit = times(pick(reduced.triangle @ self.features, datasets), theta) - reduced.target[datasets]
        return norm(misfit) <= LEAST_LOSS_MISFIT * reduced.label_size[datasets]

    def _split(self) -> tuple[Floats, Floats]:
        return split_directions(self.reduced.triangle @ self.features, self.reduced.rank, np.nanmin)


def choose_basis(name: str, problem: Problem, ideal: bool) -> Basis:
    """`ideal` makes the orthogonal basis so under the whole objective, whose Hessian is then 2I."""
    frame, monomial = Frame.covering(problem.terms, problem.box), Frame.monomial(problem.terms)
    may_lack_rank = problem.ridge > 0 or problem.norm is not None
    reduced = reduce_rows(problem.rows, frame, problem.ridge / (problem.n or 1), may_lack_rank)
    powers, identity = frame.change_from(monomial)[None], np.eye(problem.terms.count)[None]
    if name == "monomial":
        return Basis(name, reduced, powers, frame.matrix[None], monomial, identity, identity)
    if name == "standardized":
        return _standardized(reduced, powers)
    if reduced.has_many_minima and problem.norm:
        return _orthogonal_in_norm(reduced, problem.norm, powers, ideal)
    triangle = reduced.stacked_triangle if ideal or reduced.has_few_points else reduced.triangle
    features = invert(triangle)
    return Basis(name, reduced, features, triangle, frame, features, triangle @ powers)


def gather(problem: Problem, frame: Frame) -> tuple[Floats, Floats, Floats]:
    """All the rows in memory: designs (K or 1, p, n), labels (K, n), and weights that add up to 1."""
    blocks = [(rows.design.swapaxes(0, 1).copy(), rows.labels.copy(), weights_of(rows)) for rows in problem.rows(frame)]
    design, labels, weights = (np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True))
    return design, labels, weights / weights.sum()


def _standardized(reduced: Reduced, powers: Floats) -> Basis:
    """(xᵏ − mean) / spread. Without a constant term the means stay, since removing them would change the model."""
    frame, triangle = reduced.frame, reduced.triangle
    has_constant = not frame.terms.table[0].any()
    # Row 0 holds the means and the rest the spread about them, each times the size of the constant's column.
    columns, unit = triangle @ powers, triangle[:, :1, 0]
    spreads = norm(columns[:, 1:].mT) / np.abs(unit) if has_constant else norm(columns.mT)
    spreads = np.where(spreads > 0, spreads, 1.0)[:, None]
    identity = np.eye(frame.terms.count)
    features, to_powers, from_powers = powers / spreads, identity / spreads, identity * spreads
    if has_constant:
        means = columns[:, 0, 1:] / unit
        to_powers[:, 0, 1:] = -means / spreads[:, 0, 1:]
        from_powers[:, 0, 1:] = means
        features[:, 0, 1:] = -(triangle[:, :1, 1:] @ features[:, 1:, 1:])[:, 0] / unit
    inverse = from_powers @ frame.matrix
    return Basis("standardized", reduced, features, inverse, Frame.monomial(frame.terms), to_powers, from_powers)


def _orthogonal_in_norm(reduced: Reduced, norm_in: Callable[[Frame], Floats], powers: Floats, ideal: bool) -> Basis:
    """Orthonormal under the norm, so that the least θ is the fit of least norm.

    `ideal` then rescales among the directions that the points see, which leaves that fit the least.
    """
    frame, monomial = reduced.frame, Frame.monomial(reduced.frame.terms)
    inverse = triangle_of(norm_in(monomial)[None])
    # A norm of the coefficients themselves keeps its digits only in their own frame.
    is_plain = np.array_equal(inverse[0], np.diag(np.diag(inverse[0])))
    identity = np.eye(frame.terms.count)
    if is_plain:
        frame, to_covering, from_covering, from_powers = monomial, powers, frame.matrix, identity
    else:
        inverse = triangle_of(norm_in(frame)[None])
        to_covering, from_covering, from_powers = identity, identity, powers
    to_frame = invert(inverse)
    if ideal:
        # The unseen directions get the smallest features, which do not magnify the rounding that strays into them.
        factor, rotation = split_directions(reduced.triangle @ to_covering @ to_frame, reduced.rank, np.nanmax)
        to_frame = to_frame @ rotation @ invert(factor.mT).mT
        inverse = factor @ rotation.mT @ inverse
    features = to_covering @ to_frame
    return Basis("orthogonal", reduced, features, inverse @ from_covering, frame, to_frame, inverse @ from_powers)
