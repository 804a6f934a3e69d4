"""Batches of polynomials whose differences stay accurate however small they are.

A batch is one exact anchor plus float64 shifts, a row per member. Anchors are subtracted
in ball arithmetic and shared shifts cancel, so rounding happens only after the subtraction.
"""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from flint import arb, ctx
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from taylorfit.polynomial.balls import EPSILON, Balls, Floats, balls, centres, midpoints, radii, zeros
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Indices, Terms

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
