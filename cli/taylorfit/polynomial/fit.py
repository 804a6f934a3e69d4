"""A batch of fitted polynomials: what a solver returns, what is stored, and all that a plot or an export needs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from flint import arb
from msgspec import Struct
from numpy.typing import NDArray

from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.batch import Estimate, Polynomials, pick
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Indices, Terms

_FIRST = np.zeros(1, np.intp)


class Fit(Struct, frozen=True, eq=False, kw_only=True):
    """One polynomial for each row of a batch. A single row stands for all, as in numpy.

    Rows that were solved apart, in another frame or at a higher precision, keep their own exact anchors:
    row r is row `place[r]` of `parts[part[r]]`.
    """

    terms: Terms
    box: Box
    """Where the fit applies, in offsets from the center."""
    parts: list[Polynomials]
    part: Indices
    place: Indices
    covariance: Floats | None = None
    """(terms, terms): of the coefficients, from the labels' noise."""
    status: str = "ok"
    """Or else how its engine ended, or why it does not exist."""

    @staticmethod
    def of(polynomials: Polynomials, terms: Terms, box: Box) -> "Fit":
        rows = np.arange(polynomials.rows)
        return Fit(terms=terms, box=box, parts=[polynomials], part=np.zeros_like(rows), place=rows)

    @staticmethod
    def joined(parts: list[tuple[Indices, Polynomials]], terms: Terms, box: Box) -> "Fit":
        """From the polynomials of each set of rows."""
        part = gathered([(rows, np.full(len(rows), number)) for number, (rows, _) in enumerate(parts)])
        place = gathered([(rows, np.arange(len(rows))) for rows, _ in parts])
        return Fit(terms=terms, box=box, parts=[own for _, own in parts], part=part, place=place)

    @staticmethod
    def missing(terms: Terms, box: Box) -> "Fit":
        """A fit that does not exist. Whatever needs it comes out as NaN."""
        return Fit.of(Polynomials(np.full(terms.count, arb("nan"), dtype=object)), terms, box)

    @staticmethod
    def from_chebyshev(coefficients: Floats, terms: Terms, box: Box) -> "Fit":
        """The inverse of `chebyshev`. The fit has every term up to the degree of `terms`."""
        frame = Frame.covering(terms.completed, box)
        return Fit.of(Polynomials.in_frame(frame, coefficients), frame.terms, box)

    def __len__(self) -> int:
        return len(self.part)

    def __call__(self, offsets: Floats) -> Floats:
        """Each row at points of shape (variables, m). The sum is of Chebyshev terms, so it is stable on the box."""
        return self.chebyshev() @ Frame.covering(self.terms.completed, self.box).values(offsets)

    def coefficients(self) -> Estimate:
        """Of powers of the offset, each with a bound on its error."""
        return _estimates([(rows, own.rounded) for rows, own in self.by_part()])

    def chebyshev(self) -> Floats:
        """The same polynomials as Σ aₖTₖ on the box, or in several variables as a sum of products of such."""
        frame = Frame.covering(self.terms.completed, self.box)
        zero = Polynomials.zero(frame.terms.count)
        return self.each(lambda own: own.completed(self.terms).minus_in(frame, zero))

    def in_frame(self, frame: Frame) -> Floats:
        """The coefficients in a frame of these terms."""
        return self.each(lambda own: own.minus_in(frame, Polynomials.zero(self.terms.count)))

    def minus(self, other: "Fit") -> Estimate:
        """The difference of the coefficients, subtracted before rounding."""
        return _estimates([(rows, own.minus(theirs)) for rows, own, theirs in self.beside(other)])

    def take(self, rows: Indices) -> "Fit":
        part, place = pick(self.part, rows), pick(self.place, rows)
        return Fit(terms=self.terms, box=self.box, parts=self.parts, part=part, place=place)

    def each(self, measure: Callable[[Polynomials], Floats]) -> Floats:
        """A function of polynomials, which gives a row for each, on all the rows."""
        return gathered([(rows, measure(own)) for rows, own in self.by_part()])

    def by_part(self) -> Iterator[tuple[Indices, Polynomials]]:
        """The rows that share an anchor, and their polynomials."""
        return ((rows, self._at(rows)) for rows in equal_rows(self.part))

    def beside(self, other: "Fit") -> Iterator[tuple[Indices, Polynomials, Polynomials]]:
        """Likewise, for the rows that share an anchor in both fits."""
        if len(self) == len(other) == 1:
            return iter([(_FIRST, self._at(_FIRST), other._at(_FIRST))])
        keys = self.part * len(other.parts) + other.part
        return ((rows, self._at(rows), other._at(rows)) for rows in equal_rows(keys))

    def _at(self, rows: Indices) -> Polynomials:
        return self.parts[pick(self.part, rows)[0]].take(pick(self.place, rows))


def equal_rows(keys: Indices) -> list[Indices]:
    """The places of each distinct key, ascending."""
    if len(keys) == 1:
        return [_FIRST]
    if (keys == keys[0]).all():
        return [np.arange(len(keys))]
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def gathered(parts: list[tuple[Indices, NDArray[Any]]]) -> NDArray[Any]:
    """One array from the values at each set of rows. A lone part stays as it is, and so may be a single row."""
    if len(parts) == 1:
        return parts[0][1]
    whole = np.empty((sum(len(rows) for rows, _ in parts), *parts[0][1].shape[1:]), parts[0][1].dtype)
    for rows, values in parts:
        whole[rows] = values
    return whole


def _estimates(parts: list[tuple[Indices, Estimate]]) -> Estimate:
    if len(parts) == 1:
        return parts[0][1]
    values = gathered([(rows, estimate.value) for rows, estimate in parts])
    return Estimate(values, gathered([(rows, estimate.error) for rows, estimate in parts]))
