"""Which monomials a polynomial has, and maps that act on each variable separately."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from taylorfit.polynomial.balls import Balls, Floats, zeros

Indices = NDArray[np.intp]
Monomial = tuple[int, ...]
"""The power of each variable."""


class Terms(Struct, frozen=True, dict=True):
    """Every monomial whose total degree is in `orders`, by degree and then by variable: 1, x, y, x², xy, y²."""

    variables: int
    orders: tuple[int, ...]
    left_out: tuple[Monomial, ...] = ()
    """Single monomials of those orders that are not among the terms."""

    @staticmethod
    @lru_cache(maxsize=256)
    def up_to(degree: int, variables: int = 1) -> "Terms":
        return Terms(variables, tuple(range(degree + 1)))

    @cached_property
    def count(self) -> int:
        """The number of terms, without listing them."""
        return sum(math.comb(order + self.variables - 1, order) for order in self.orders) - len(self.left_out)

    def without(self, monomials: Collection[Monomial]) -> "Terms":
        if not monomials:
            return self
        orders = tuple(dict.fromkeys(sum(powers) for powers in self.powers if powers not in monomials))
        left_out = {*self.left_out, *(powers for powers in monomials if powers in self.index)}
        return Terms(self.variables, orders, tuple(sorted(powers for powers in left_out if sum(powers) in orders)))

    @property
    def has_constant(self) -> bool:
        return self.orders[0] == 0

    @property
    def degree(self) -> int:
        return self.orders[-1]

    @property
    def is_complete(self) -> bool:
        """Whether no lower power is left out, so that the span survives a change of origin."""
        return len(self.orders) == self.degree + 1 and not self.left_out

    @property
    def completed(self) -> "Terms":
        return Terms.up_to(self.degree, self.variables)

    @cached_property
    def powers(self) -> tuple[tuple[int, ...], ...]:
        axes = range(self.variables)
        every = (
            tuple(map(factors.count, axes))
            for order in self.orders
            for factors in combinations_with_replacement(axes, order)
        )
        return tuple(powers for powers in every if powers not in self.left_out)

    @cached_property
    def table(self) -> Indices:
        """`powers` as an array of shape (terms, variables)."""
        return np.array(self.powers, dtype=np.intp)

    @cached_property
    def index(self) -> dict[tuple[int, ...], int]:
        return {powers: place for place, powers in enumerate(self.powers)}

    @cached_property
    def places(self) -> Indices:
        """Where these terms stand among the complete ones of this or any higher degree."""
        return np.array([self.completed.index[powers] for powers in self.powers], dtype=np.intp)

    @cached_property
    def factorials(self) -> list[int]:
        """What turns each coefficient into a derivative."""
        return [math.prod(map(math.factorial, powers)) for powers in self.powers]

    @cached_property
    def products(self) -> list[tuple[int, int, int]]:
        """For each complete term but the constant: (an earlier term, a variable, its power), whose product it is."""
        recipe = []
        for powers in self.completed.powers[1:]:
            axis = max(axis for axis, power in enumerate(powers) if power)
            recipe.append((self.completed.index[_with_power(powers, axis, 0)], axis, powers[axis]))
        return recipe

    def padded(self, coefficients: Balls) -> Balls:
        """Coefficients of these terms as coefficients of the complete ones."""
        if self.is_complete:
            return coefficients
        vector = zeros(self.completed.count)
        vector[self.places] = coefficients
        return vector

    def tensor_values(self, tables: Sequence[NDArray]) -> NDArray:
        """Each term's values, of shape (terms, ...), from each variable's table of shape (degree + 1, ...)."""
        if self.variables == 1:
            values = tables[0][: self.degree + 1]
        else:
            values = np.empty((self.completed.count, *tables[0].shape[1:]), dtype=tables[0].dtype)
            values[0] = tables[0][0]
            for place, (earlier, axis, power) in enumerate(self.products, 1):
                np.multiply(values[earlier], tables[axis][power], out=values[place])
        return values if self.is_complete else values[self.places]

    def tensor_matrix(self, matrices: Sequence[Floats], rows: "Terms | None" = None) -> Floats:
        """The Kronecker product of one matrix a variable, at these terms' columns and at `rows`."""
        left = (rows or self).table
        product = matrices[0][left[:, :1], self.table[:, 0]]
        for axis in range(1, self.variables):
            product = product * matrices[axis][left[:, axis, None], self.table[:, axis]]
        return product

    def tensor_apply(self, matrices: Sequence[Balls], vector: Balls) -> Balls:
        """`tensor_matrix(matrices) @ vector` for triangular matrices and complete terms, a variable at a time."""
        if self.variables == 1:
            return matrices[0][: self.count, : self.count] @ vector
        result = vector.copy()
        for matrix, lines in zip(matrices, self._lines, strict=True):
            for places in lines:
                size = places.shape[0]
                result[places] = matrix[:size, :size] @ result[places]
        return result

    @cached_property
    def _lines(self) -> list[list[Indices]]:
        """For each variable, the runs of terms that differ in its power alone, as columns grouped by length."""
        lines = []
        for axis in range(self.variables):
            by_length: dict[int, list[list[int]]] = {}
            for powers in self.powers:
                if not powers[axis]:
                    length = self.degree - sum(powers) + 1
                    run = [self.index[_with_power(powers, axis, power)] for power in range(length)]
                    by_length.setdefault(length, []).append(run)
            lines.append([np.array(runs, dtype=np.intp).T for runs in by_length.values()])
        return lines


def _with_power(powers: tuple[int, ...], axis: int, power: int) -> tuple[int, ...]:
    return (*powers[:axis], power, *powers[axis + 1 :])
