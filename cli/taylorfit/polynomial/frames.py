"""Bases in which float64 work is done, each with its exact way back to powers of the offset from the center."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
from flint import arb, ctx
from msgspec import Struct

from taylorfit.polynomial.balls import Balls, Floats, balls, entries, matrix, midpoints, zeros
from taylorfit.polynomial.terms import Indices, Terms

Box = tuple[tuple[float, float], ...]
"""The least and the greatest offset of each variable."""


class Axis(Hashable, Protocol):
    """Polynomials p_0, p_1, … of rising degree in one variable."""

    @property
    def scale(self) -> int:
        """They are of ordinary size where |x| is about 2^scale."""

    def values(self, x: Floats, degree: int) -> Floats:
        """p_0(x) to p_degree(x), along a new first axis."""

    def monomials(self, degree: int) -> Balls:
        """Column k holds the coefficients of p_k in powers of x."""

    def expansions(self, degree: int) -> Balls:
        """The inverse: column k holds the coefficients of x^k in p_0, p_1, …."""

    def bits(self, degree: int) -> int:
        """A precision that covers the cancellation between this basis and powers of x."""


class Powers(Struct, frozen=True):
    """(x / 2^scale)^k."""

    scale: int = 0

    def values(self, x: Floats, degree: int) -> Floats:
        table = np.empty((degree + 1, *x.shape))
        table[0] = 1
        scaled = np.ldexp(x, -self.scale)
        for power in range(degree):
            np.multiply(table[power], scaled, out=table[power + 1])
        return table

    def monomials(self, degree: int) -> Balls:
        return np.where(np.eye(degree + 1, dtype=bool), _unscaling(self.scale, degree), zeros(1))

    def expansions(self, degree: int) -> Balls:
        return Powers(-self.scale).monomials(degree)

    def bits(self, degree: int) -> int:
        return 64


class Chebyshev(Struct, frozen=True):
    """T_k((x − middle) · stretch), which stays within ±1 on the interval that it covers."""

    middle: float
    stretch: float

    @staticmethod
    def covering(low: float, high: float) -> "Chebyshev":
        middle = low / 2 + high / 2
        return Chebyshev(middle, 1 / (max(high - middle, middle - low) or abs(middle) or 1.0))

    @property
    def scale(self) -> int:
        return 1 - math.frexp(self.stretch)[1]

    def values(self, x: Floats, degree: int) -> Floats:
        table = np.empty((degree + 2, *x.shape))
        table[0] = 1
        np.multiply(x - self.middle if self.middle else x, self.stretch, out=table[1])
        doubled, rows = 2 * table[1], list(table)
        for earlier, last, row in zip(rows, rows[1:], rows[2:-1], strict=False):
            np.subtract(np.multiply(doubled, last, row), earlier, row)
        return table[: degree + 1]

    def monomials(self, degree: int) -> Balls:
        return _chebyshev_monomials(self, degree, max(ctx.prec, self.bits(degree)))

    def expansions(self, degree: int) -> Balls:
        return _chebyshev_expansions(self, degree)

    def bits(self, degree: int) -> int:
        return 128 + degree * (3 + math.ceil(math.log2(1 + abs(self.middle) * self.stretch)))


UNIT = Chebyshev(0.0, 1.0)


class Frame(Struct, frozen=True, dict=True):
    """A basis for the span of `terms`: products of one axis function a variable."""

    terms: Terms
    axes: tuple[Axis, ...]

    @staticmethod
    def monomial(terms: Terms) -> "Frame":
        return Frame(terms, (Powers(),) * terms.variables)

    @staticmethod
    @lru_cache(maxsize=512)
    def covering(terms: Terms, box: Box) -> "Frame":
        """A well-conditioned frame for points in a box. Only powers keep the span of incomplete terms."""
        if terms.is_complete:
            return Frame(terms, tuple(Chebyshev.covering(*side) for side in box))
        return Frame(terms, tuple(Powers(math.frexp(max(-low, high))[1]) for low, high in box))

    def values(self, points: Sequence[Floats] | Floats) -> Floats:
        """The basis at points of shape (variables, ...), as an array of shape (terms, ...)."""
        degree = self.terms.degree
        return self.terms.tensor_values([axis.values(x, degree) for axis, x in zip(self.axes, points, strict=True)])

    @cached_property
    def bits(self) -> int:
        return max(axis.bits(self.terms.degree) for axis in self.axes)

    @cached_property
    def exponents(self) -> Indices:
        """Row k of the matrix from this frame to powers is `scaled_matrix[k] · 2^exponents[k]`."""
        return -self.terms.table @ np.array([axis.scale for axis in self.axes])

    @cached_property
    def scaled_matrix(self) -> Floats:
        """Kept apart from its exponents, because a narrow window's high powers leave float64's range."""
        return self.terms.tensor_matrix([midpoints(own) for own in self._scaled_monomials()])

    def exact_scaled_matrix(self) -> Balls:
        """`scaled_matrix`, at the working precision."""
        return self.terms.tensor_matrix(self._scaled_monomials())

    @cached_property
    def matrix(self) -> Floats:
        """Takes coefficients in this frame to coefficients of powers."""
        return np.ldexp(self.scaled_matrix, self.exponents[:, None])

    def exact_matrix(self) -> Balls:
        """`matrix`, at the working precision."""
        return self.terms.tensor_matrix([axis.monomials(self.terms.degree) for axis in self.axes])

    def coordinates_of(self, terms: Terms) -> Balls:
        """Column k holds the k-th of these powers in this frame, whose span must hold them."""
        return terms.tensor_matrix([axis.expansions(self.terms.degree) for axis in self.axes], rows=self.terms)

    def to_powers(self, coefficients: Balls) -> Balls:
        """The exact change of basis, at the working precision or the frame's own if that is higher."""
        with ctx.workprec(max(ctx.prec, self.bits)):
            return self._apply([axis.monomials(self.terms.degree) for axis in self.axes], coefficients)

    def from_powers(self, coefficients: Balls) -> Balls:
        with ctx.workprec(self.bits):
            return self._apply([axis.expansions(self.terms.degree) for axis in self.axes], coefficients)

    def products_from_powers(self, products: Balls) -> Balls:
        """The sums of r · basis, from those of r · powers."""
        with ctx.workprec(max(ctx.prec, self.bits)):
            return self._apply([axis.monomials(self.terms.degree).T for axis in self.axes], products)

    def change_from(self, other: "Frame") -> Floats:
        """The matrix that takes coefficients in `other`, whose span lies in this frame's, to coefficients in this."""
        changes = [_change(*pair, self.terms.degree) for pair in zip(self.axes, other.axes, strict=True)]
        return other.terms.tensor_matrix(changes, rows=self.terms)

    def _scaled_monomials(self) -> list[Balls]:
        return [axis.monomials(self.terms.degree) * _unscaling(-axis.scale, self.terms.degree) for axis in self.axes]

    def _apply(self, matrices: list[Balls], coefficients: Balls) -> Balls:
        return self.terms.completed.tensor_apply(matrices, self.terms.padded(coefficients))[self.terms.places]


def _unscaling(scale: int, degree: int) -> Balls:
    return balls((1, -scale * power) for power in range(degree + 1))[:, None]


@lru_cache(maxsize=256)
def _change(to: Axis, source: Axis, degree: int) -> Floats:
    with ctx.workprec(max(to.bits(degree), source.bits(degree))):
        return midpoints(entries(matrix(to.expansions(degree)) * matrix(source.monomials(degree))))


@lru_cache(maxsize=256)
def _chebyshev_monomials(axis: Chebyshev, degree: int, bits: int) -> Balls:
    columns = zeros(degree + 2, degree + 2)
    with ctx.workprec(bits):
        slope = arb(axis.stretch)
        intercept = -slope * axis.middle
        columns[0, 0], columns[1, 0], columns[1, 1] = arb(1), intercept, slope
        for k in range(2, degree + 1):
            columns[k, :k] = columns[k - 1, :k] * (2 * intercept) - columns[k - 2, :k]
            columns[k, 1 : k + 1] += columns[k - 1, :k] * (2 * slope)
    return columns[: degree + 1, : degree + 1].T


@lru_cache(maxsize=256)
def _chebyshev_expansions(axis: Chebyshev, degree: int) -> Balls:
    """From x = middle + t / stretch and t·T_j = (T_{j+1} + T_{|j−1|}) / 2."""
    columns = zeros(degree + 1, degree + 1)
    columns[0, 0] = arb(1)
    with ctx.workprec(axis.bits(degree)):
        middle, step = arb(axis.middle), 0.5 / arb(axis.stretch)
        for k in range(1, degree + 1):
            moved = columns[k - 1, :k] * step
            columns[k, :k] = columns[k - 1, :k] * middle
            columns[k, 1 : k + 1] += moved
            columns[k, : k - 1] += moved[1:]
            columns[k, 1] += moved[0]
    return columns.T


def moments_from_pairs(pairs: Floats) -> Floats:
    """The means of T_0, T_1, …, from those of T_js · T_i at [:, j, i], by T_{js+i} = 2·T_js·T_i − T_{js−i}."""
    stride = pairs.shape[2] - 1
    moments = pairs[:, 0]
    for giant in range(1, pairs.shape[1]):
        moments = np.concatenate([moments, 2 * pairs[:, giant, 1:] - moments[:, -2 : -2 - stride : -1]], axis=1)
    return moments


def products_from_moments(moments: Floats, rows: int, columns: int) -> Floats:
    """The means of T_i · T_j for i below `rows` and j below `columns`, by 2·T_i·T_j = T_{i+j} + T_{|i−j|}."""
    i, j = np.arange(rows)[:, None], np.arange(columns)
    return (moments.take(i + j, axis=1) + moments.take(abs(i - j), axis=1)) / 2
