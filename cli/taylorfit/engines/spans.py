"""Well-conditioned bases of the polynomials that some terms allow, under even or uneven weights."""

import math
from functools import lru_cache

import numpy as np
from flint import arb, ctx
from msgspec import Struct

from taylorfit.polynomial.balls import (
    EPSILON,
    Balls,
    Floats,
    balls,
    centres,
    cholesky,
    entries,
    matrix,
    midpoints,
    norm,
    product,
    zeros,
)
from taylorfit.polynomial.frames import Box, Chebyshev, Frame
from taylorfit.polynomial.terms import Terms

_UNEVEN = 1e3
"""Weights that differ by more than this factor would cost Chebyshev's basis as many digits."""


class Span(Struct, frozen=True, eq=False):
    """A basis of the terms' polynomials. Its members are the columns of `mixture` in `frame`.

    In one variable it is also an axis, whose pₖ is zero for each power that is left out.
    """

    terms: Terms
    frame: Frame
    mixture: Floats
    to_powers: Balls
    from_powers: Balls

    @property
    def members(self) -> Frame:
        return self.frame if self.frame.terms == self.terms else Frame(self.terms, (self,))

    @property
    def scale(self) -> int:
        return self.frame.axes[0].scale

    def values(self, x: Floats, degree: int) -> Floats:
        table = np.zeros((degree + 1, *x.shape))
        table[self.terms.places] = np.tensordot(self.mixture.T, self.frame.values([x]), 1)
        return table

    def monomials(self, degree: int) -> Balls:
        return self._padded(self.to_powers, degree)

    def expansions(self, degree: int) -> Balls:
        return self._padded(self.from_powers, degree)

    def bits(self, degree: int) -> int:
        return self.frame.bits

    def _padded(self, own: Balls, degree: int) -> Balls:
        whole = zeros(degree + 1, degree + 1)
        whole[np.ix_(self.terms.orders, self.terms.orders)] = own
        return whole


def covering(terms: Terms, box: Box) -> Frame:
    """In one variable, that of all the powers up to the degree."""
    return Frame.covering(terms.completed if terms.variables == 1 else terms, box)


def weighted_span(terms: Terms, box: Box, x: Floats, weights: Floats) -> Span:
    """For points with these weights, whose first variable is x."""
    frame, weights = covering(terms, box), np.abs(weights)
    if terms.variables == 1 and weights.max() > _UNEVEN * weights.min() and len(weights) > frame.terms.count:
        frame = Frame(frame.terms, (Recurrence.orthogonal(Chebyshev.covering(*box[0]), x, weights, terms.degree),))
    return span_in(frame, terms)


@lru_cache(maxsize=64)
def span_in(frame: Frame, terms: Terms) -> Span:
    """Chosen powers of one variable are nearly dependent, so they are made orthonormal in their coordinates C in the
    frame: with CᵀC = LLᵀ in balls, the basis is C·L⁻ᵀ.
    """
    with ctx.workprec(3 * frame.bits):
        coordinates = centres(frame.coordinates_of(terms))
        if frame.terms == terms:
            return Span(terms, frame, np.eye(terms.count), frame.exact_matrix(), coordinates)
        upper = centres(cholesky(product(coordinates.T, coordinates)).T)
        inverse = centres(entries(matrix(upper).solve(matrix(np.eye(terms.count)), algorithm="approx")))
        return Span(terms, frame, midpoints(product(coordinates, inverse)), inverse, upper)


class Recurrence(Struct, frozen=True):
    """The axis p₀ = 1, bₖ·pₖ₊₁ = (t − aₖ)·pₖ − bₖ₋₁·pₖ₋₁, where t is the variable of `window`."""

    window: Chebyshev
    a: tuple[float, ...]
    b: tuple[float, ...]

    @staticmethod
    def orthogonal(window: Chebyshev, x: Floats, weights: Floats, degree: int) -> "Recurrence":
        """Such that the weights times each pₖ are orthogonal at x, by Stieltjes's procedure."""
        t, a, b = (x - window.middle) * window.stretch, [], [0.0]
        earlier, last = np.zeros(len(x)), weights / norm(weights)
        for _ in range(degree):
            a.append(float(t @ last**2))
            following = (t - a[-1]) * last - b[-1] * earlier
            b.append(max(float(norm(following)), EPSILON))
            earlier, last = last, following / b[-1]
        return Recurrence(window, tuple(a), tuple(b[1:]))

    @property
    def scale(self) -> int:
        return self.window.scale

    def values(self, x: Floats, degree: int) -> Floats:
        t, rows = (x - self.window.middle) * self.window.stretch, [np.zeros(x.shape), np.ones(x.shape)]
        for k in range(degree):
            rows.append(((t - self.a[k]) * rows[-1] - self.b[k - 1] * rows[-2]) / self.b[k])
        return np.array(rows[1:])

    def monomials(self, degree: int) -> Balls:
        rows = zeros(degree + 2, degree + 1)
        rows[0, 0] = arb(1)
        with ctx.workprec(max(ctx.prec, self.bits(degree))):
            slope = arb(self.window.stretch)
            for k in range(degree):
                last, earlier = rows[k, : k + 2], rows[k - 1, : k + 2]
                own = last * (-slope * self.window.middle - self.a[k]) - earlier * self.b[k - 1]
                own[1:] += last[:-1] * slope
                rows[k + 1, : k + 2] = own / self.b[k]
        return rows[:-1].T

    def expansions(self, degree: int) -> Balls:
        """From x = middle + t / stretch and t·pₖ = bₖ·pₖ₊₁ + aₖ·pₖ + bₖ₋₁·pₖ₋₁."""
        rows = zeros(degree + 1, degree + 1)
        rows[0, 0] = arb(1)
        with ctx.workprec(self.bits(degree)):
            a, b = balls(self.a) / self.window.stretch + self.window.middle, balls(self.b) / self.window.stretch
            for k in range(1, degree + 1):
                rows[k, :k] = rows[k - 1, :k] * a[:k]
                rows[k, 1 : k + 1] += rows[k - 1, :k] * b[:k]
                rows[k, : k - 1] += rows[k - 1, 1:k] * b[: k - 1]
        return rows.T

    def bits(self, degree: int) -> int:
        """Each bₖ is 1/2 for Chebyshev's polynomials, and less where the weight is concentrated."""
        return self.window.bits(degree) + sum(max(-math.frexp(each)[1], 0) for each in self.b)
