"""Batches of fitted polynomials: what a solver returns, what is stored, and all that a plot or an export needs."""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from flint import arb, ctx
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from taylorfit.polynomial.balls import EPSILON, Balls, Floats, balls, centres, midpoints, radii, zeros
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Indices, Terms

# Batches of polynomials whose differences stay accurate however small they are.
#
# A batch is one exact anchor plus float64 shifts, a row per member. Anchors are subtracted
# in ball arithmetic and shared shifts cancel, so rounding happens only after the subtraction.


MOST_DIGITS = 15


def pick(values: NDArray[Any], rows: Indices) -> NDArray[Any]:
    """Those rows of an array, whose single row may stand for all."""
    return values if len(values) == 1 else values[rows]


class Estimate(Struct, frozen=True):
    """Float64 values with a bound on each one's absolute error."""

    value: Floats
    error: Floats

    @staticmethod
    def of(values: Balls) -> "Estimate":
        return Estimate(midpoints(values), radii(values))

    def take(self, rows: Indices) -> "Estimate":
        return Estimate(pick(self.value, rows), pick(self.error, rows))

    def cleaned(self) -> Floats:
        """The values, with 0 for those smaller than their own error bound, and NaN where there is no bound."""
        return np.where(np.abs(self.value) <= self.error, self.error * 0.0, self.value)

    def digits(self, neighbours: Floats | float = 0.0) -> Floats:
        """Correct significant digits. Those of a zero are counted against `neighbours`."""
        size = np.abs(self.value)
        relative = self.error / np.where(size <= self.error, neighbours, size)
        digits = np.floor(-np.log10(2 * np.where(self.error == 0, 0, relative) + EPSILON))
        return np.clip(digits, 0, MOST_DIGITS)


def within_taylor(scale: Floats, taylor: Estimate) -> Floats:
    """A scale for zeros, held to the size of Taylor's coefficient: an error above that has resolved nothing."""
    size = np.abs(taylor.value)
    return np.where(size > 0, np.minimum(scale, size), scale)


class Shift(Struct, frozen=True, eq=False):
    """Polynomials `coefficients · 2^power` in a frame, and the same in powers of the offset."""

    frame: Frame
    coefficients: Floats
    power: int
    powers: Estimate
    identity: object = field(default_factory=object)
    """Survives `take`, so that the same rows of one shift cancel however they were picked."""
    is_converted: bool = True
    """Whether `powers` came from `coefficients`, by a matrix whose rounding all rows have in common."""

    @staticmethod
    def of(frame: Frame, coefficients: Floats, power: int = 0, error: Floats | float = 0.0) -> "Shift":
        """`error` bounds that of `frame.scaled_matrix @ coefficients`."""
        matrix, exponents = frame.scaled_matrix.T, frame.exponents + power
        bound = error + 4 * EPSILON * (np.abs(coefficients) @ np.abs(matrix))
        powers = Estimate(np.ldexp(coefficients @ matrix, exponents), np.ldexp(bound, exponents))
        return Shift(frame, coefficients, power, powers)

    @staticmethod
    def stack(shifts: list["Shift"]) -> "Shift":
        """The rows of shifts that share their frame and power."""
        values, errors = (np.vstack([getattr(shift.powers, part) for shift in shifts]) for part in ("value", "error"))
        coefficients = np.vstack([shift.coefficients for shift in shifts])
        return Shift(shifts[0].frame, coefficients, shifts[0].power, Estimate(values, errors))

    def take(self, rows: Indices) -> "Shift":
        return replace(self, coefficients=pick(self.coefficients, rows), powers=self.powers.take(rows))

    def averaged(self, share: float) -> "Shift":
        """With this share of its error. What all rows have in common stays."""
        if share == 1:
            return self
        common = Shift.of(self.frame, self.coefficients, self.power).powers.error / 4 if self.is_converted else 0
        return replace(self, powers=Estimate(self.powers.value, self.powers.error * share + common))

    def times(self, factors: Floats) -> "Shift":
        """Each row multiplied by its own non-negative factor."""
        column = factors[:, None]
        error = self.powers.error + 3 * EPSILON * np.abs(self.powers.value)
        powers = Estimate(self.powers.value * column, error * column)
        return Shift(self.frame, self.coefficients * column, self.power, powers, is_converted=self.is_converted)


class Polynomials(Struct, frozen=True, eq=False, dict=True):
    """`anchor` plus the sum of `shifts`, as coefficients of powers of the offset. A single row broadcasts."""

    anchor: Balls
    shifts: tuple[Shift, ...] = ()

    @staticmethod
    @lru_cache
    def zero(count: int) -> "Polynomials":
        return Polynomials(zeros(count))

    @staticmethod
    def in_frame(frame: Frame, coefficients: Floats) -> "Polynomials":
        """Rows of float64 coefficients, taken as exact."""
        if len(coefficients) == 1:
            return Polynomials(frame.to_powers(balls(coefficients[0])))
        return Polynomials.zero(frame.terms.count).plus(Shift.of(frame, coefficients))

    @cached_property
    def rows(self) -> int:
        return max((len(shift.coefficients) for shift in self.shifts), default=1)

    def plus(self, shift: Shift) -> "Polynomials":
        return Polynomials(self.anchor, (*self.shifts, shift))

    def take(self, rows: Indices) -> "Polynomials":
        """The very same object where nothing changes, so that `rounded` is worked out once."""
        if self.rows == 1 or (self.rows == len(rows) and (rows == np.arange(self.rows)).all()):
            return self
        return Polynomials(self.anchor, tuple(shift.take(rows) for shift in self.shifts))

    def as_shift(self, frame: Frame) -> Shift:
        """These polynomials, rounded to float64 in a frame."""
        coefficients = self.minus_in(frame, Polynomials.zero(len(self.anchor)))
        is_converted = not self.shifts or any(shift.is_converted for shift in self.shifts)
        return Shift(frame, coefficients, 0, self.rounded, is_converted=is_converted)

    @cached_property
    def rounded(self) -> Estimate:
        """The coefficients, of shape (rows, terms)."""
        return _add_up(Estimate.of(self.anchor[None]), [(1, shift) for shift in self.shifts])

    def minus(self, other: "Polynomials") -> Estimate:
        if self.anchor is other.anchor:
            start = Estimate(*np.zeros((2, 1, len(self.anchor))))
        else:
            with ctx.workprec(64):
                start = Estimate.of((self.anchor - other.anchor)[None])
        return _add_up(start, self._differing_shifts(other))

    def minus_in(self, frame: Frame, other: "Polynomials") -> Floats:
        """The difference in a frame, where its size on the frame's range can be read without cancellation."""
        total = np.zeros((1, frame.terms.count))
        if self.anchor is not other.anchor:
            with ctx.workprec(frame.bits):
                total += midpoints(frame.from_powers(centres(self.anchor - other.anchor)))
        for sign, shift in self._differing_shifts(other):
            same = shift.frame == frame
            moved = shift.coefficients if same else shift.coefficients @ frame.change_from(shift.frame).T
            total = total + sign * np.ldexp(moved, shift.power)
        return total

    def minus_exactly(self, other: "Polynomials") -> Balls:
        """The difference's midpoints in powers, at the working precision."""
        total = centres(self.anchor - other.anchor)[None]
        for sign, shift in self._differing_shifts(other):
            rows = np.array([shift.frame.to_powers(balls(row)) for row in shift.coefficients])
            total = total + rows * arb((sign, shift.power))
        return total

    def completed(self, terms: Terms) -> "Polynomials":
        """These polynomials of `terms` as ones of the complete terms, for `minus_in`."""
        return self if terms.is_complete else Polynomials(terms.padded(self.anchor), self.shifts)

    def _differing_shifts(self, other: "Polynomials") -> list[tuple[int, Shift]]:
        """Those of self − other that do not cancel, each with its sign."""
        shared = {shift.identity for shift in self.shifts} & {shift.identity for shift in other.shifts}
        signed = [(1, shift) for shift in self.shifts] + [(-1, shift) for shift in other.shifts]
        return [(sign, shift) for sign, shift in signed if shift.identity not in shared]


def _add_up(start: Estimate, shifts: list[tuple[int, Shift]]) -> Estimate:
    if not shifts:
        return start
    value, error = start.value, start.error + 2 * EPSILON * np.abs(start.value)
    for sign, shift in shifts:
        value = value + shift.powers.value if sign > 0 else value - shift.powers.value
        error = error + shift.powers.error
    return Estimate(value, error)


# A fit: such batches, row by row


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
