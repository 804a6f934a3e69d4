"""A target's projection on one set of quadrature rules: the means that it takes, and the polynomial that they give."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from flint import arb, ctx
from msgspec import Struct, field

from taylorfit.expression.floats import evaluate
from taylorfit.expression.precise import evaluate_balls
from taylorfit.expression.tree import Expression
from taylorfit.lstsq.domain import Domain, NoLimitError
from taylorfit.lstsq.exact import finest_scale
from taylorfit.lstsq.model import Geometry
from taylorfit.lstsq.quadrature import Orthonormal, Quadrature, dense_rule
from taylorfit.polynomial.balls import (
    EPSILON,
    Balls,
    Floats,
    all_finite,
    balls,
    inverse_of,
    midpoints,
    power_sums,
    product,
    root,
    widened,
    zeros,
)
from taylorfit.polynomial.fit import Polynomials
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Terms

Products = Sequence[Sequence[Expression]]
"""A sum of products, as `separate` gives it."""

_MOST_GRID_POINTS = 6_000_000
"""About a second's work in float64."""
_MOST_EXACT_GRID_POINTS = 40_000
"""Likewise in balls."""
_LINES = 48
_NOT_REAL = "it is not a finite real number throughout the distribution"


class Integrals(Struct, frozen=True):
    """Means of an expression times each basis function, on one rule for each independent variable.

    The expression is a sum of products. A factor in one variable needs only that variable's rule, so twenty
    variables cost no more than twenty rules. A factor that couples variables is summed over their grid.
    """

    names: tuple[str, ...]
    rules: tuple[Quadrature, ...]
    axes: tuple[Orthonormal, ...] | None = None
    """The basis, or None for powers."""
    _values: dict[Expression, Balls] = field(default_factory=dict)

    def means(self, products: Products, terms: Terms) -> Balls:
        """For complete terms."""
        total = zeros(terms.count)
        known: dict[Expression, Balls] = {}
        for factors in products:
            present = {name for factor in factors for name in factor.names}
            absent = [axis for axis, name in enumerate(self.names) if name not in present]
            # Orthonormal functions of an absent variable have mean 0, but for the constant.
            rows = np.flatnonzero(~terms.table[:, absent if self.axes else []].any(axis=1))
            own = np.full(len(rows), arb(1), dtype=object)
            for axis in () if self.axes else absent:
                own = own * power_sums(*self.rules[axis], terms.degree + 1)[terms.table[:, axis]]
            for factor in factors:
                if factor not in known:
                    known[factor] = self._of_factor(factor, terms.degree)
                own = own * known[factor][tuple(terms.table[rows, axis] for axis in self._places(factor))]
            total[rows] += own
        return total

    def can_afford(self, products: Products) -> bool:
        return sum(map(self._grid_size, {factor for own in products for factor in own})) <= _MOST_GRID_POINTS

    def is_exact(self, products: Products) -> bool:
        """Whether every grid is small enough for ball arithmetic. Larger ones are summed in float64."""
        return all(self._grid_size(factor) <= _MOST_EXACT_GRID_POINTS for own in products for factor in own)

    def _places(self, factor: Expression) -> list[int]:
        return [self.names.index(name) for name in factor.names]

    def _grid_size(self, factor: Expression) -> int:
        return math.prod(len(self.rules[axis].nodes) for axis in self._places(factor)) if len(factor.names) > 1 else 0

    def _table(self, axis: int, degree: int) -> Balls:
        """weight · basis function at each node, of shape (degree + 1, nodes)."""
        powers = self.rules[axis].weighted_powers(degree)
        return product(self.axes[axis].monomials(degree).T, powers) if self.axes else powers

    def _of_factor(self, factor: Expression, degree: int) -> Balls:
        """An array with one axis of length degree + 1 for each of the factor's variables."""
        if not self.is_exact([[factor]]):
            return self._on_float_grid(factor, degree)
        places = self._places(factor)
        values = self._at_nodes(factor)
        if len(places) == 1:
            nodes, weights = self.rules[places[0]]
            sums = power_sums(nodes, weights * values, degree + 1)
            return sums @ self.axes[places[0]].monomials(degree) if self.axes else sums
        for axis in places:
            summed = product(values.reshape(len(values), -1).T, self._table(axis, degree).T)
            values = summed.reshape(*values.shape[1:], -1)
        return values

    def _at_nodes(self, factor: Expression) -> Balls:
        """Kept, so that a factor's square costs one product."""
        if factor.names and factor.op == "pow" and factor.args[1].value == 2 and factor.args[0] in self._values:
            return self._values[factor.args[0]] * self._values[factor.args[0]]
        nodes = np.ix_(*(self.rules[axis].nodes for axis in self._places(factor)))
        values = self._values[factor] = evaluate_balls(factor, dict(zip(factor.names, nodes, strict=True)))
        if not all_finite(values):
            raise NoLimitError(_NOT_REAL)
        return values

    def _on_float_grid(self, factor: Expression, degree: int) -> Balls:
        """Slice by slice. By Cauchy and Schwarz, a mean is off by the RMS error of the values times its function's."""
        places = self._places(factor)
        tables = [midpoints(self._table(axis, degree)) for axis in places]
        nodes = [midpoints(self.rules[axis].nodes) for axis in places]
        slices, blur = [], 0.0
        for first, weight in zip(nodes[0], tables[0][0], strict=True):
            values, errors = evaluate(factor, dict(zip(factor.names, np.ix_([first], *nodes[1:]), strict=True)))
            if not np.isfinite(values).all():
                raise NoLimitError(_NOT_REAL)
            slices.append(_contract(values[0], tables[1:]))
            squares = (errors[0] + 8 * EPSILON * np.abs(values[0])) ** 2
            blur += weight * _contract(squares, [table[:1] for table in tables[1:]]).item()
        result = np.tensordot(tables[0], np.array(slices), 1)
        sizes = math.prod(np.ix_(*(np.sqrt((table**2 / table[0]).sum(axis=1)) for table in tables)))
        return widened(balls(result.ravel()), balls(math.sqrt(blur) * np.ravel(sizes))).reshape(result.shape)


def _contract(values: Floats, tables: Sequence[Floats]) -> Floats:
    for table in tables:
        values = np.tensordot(values, table, (0, 1))
    return values


class Lines:
    """A check on grids, which are so coarse that two of them can miss the same ridge and agree.

    Along random lines parallel to each axis, a grid's own rule is compared with a dense one.
    """

    def __init__(self, factors: Sequence[Expression], domains: Mapping[str, Domain]) -> None:
        self._lines = [(factor, name) for factor in factors for name in factor.names]
        self._dense = {name: dense_rule(domains[name]) for name in dict.fromkeys(name for _, name in self._lines)}
        self._held = {
            name: np.random.default_rng(axis).choice(nodes, (_LINES, 1), p=weights)
            for axis, (name, (nodes, weights)) in enumerate(self._dense.items())
        }
        self._truth, self._sizes = self._means(self._dense)
        self._last: Floats | None = None

    def admit(self, rules: Mapping[str, Quadrature]) -> bool:
        """Whether these rules differ from the last ones admitted by enough to reveal their own error."""
        means, _ = self._means({name: tuple(map(midpoints, rules[name])) for name in self._dense})
        if self._last is not None:
            error, change = (np.abs(means - other).mean(axis=1) for other in (self._truth, self._last))
            if (error > 2 * change + 1e-12 * self._sizes.mean(axis=1)).any():
                return False
        self._last = means
        return True

    def _means(self, rules: Mapping[str, tuple[Floats, ...]]) -> tuple[Floats, Floats]:
        """Of each factor along each line, and of its size. The tilt keeps an odd feature from cancelling."""
        means, sizes = [], []
        for factor, name in self._lines:
            (nodes, weights), extent = rules[name], np.abs(self._held[name]).max()
            values = np.nan_to_num(evaluate(factor, self._held | {name: nodes})[0], posinf=0, neginf=0)
            means.append(values @ (weights * (1 + nodes / extent)))
            sizes.append(np.abs(values) @ weights)
        return np.array(means), np.array(sizes)


class Level(Struct, frozen=True, eq=False):
    """The projection on one rule for each variable, in a basis that is orthonormal on those very rules.

    The rules' error then counts only against the residual, and not against the target.
    """

    axes: tuple[Orthonormal, ...]
    means: Balls
    """Of the target times each function of the basis."""
    square: arb | None
    """The mean of the target's square, where that is finite and affordable."""
    bits: int
    ceiling: arb | None = None
    """A bound on `scale`, where the RMS far overstates what the integrals can lose."""

    def solution(self, terms: Terms) -> Balls:
        with ctx.workprec(self.bits):
            if terms.is_complete:
                return Frame(terms, self.axes).to_powers(self.means[: terms.count])
            inverse, products = _normal_equations(self, terms)
            return inverse @ products

    def equations(self, terms: Terms) -> tuple[Balls, Balls]:
        """The Gram matrix of these powers, and their mean products with the target."""
        design = Frame(terms.completed, self.axes).coordinates_of(terms)
        return product(design.T, design), self.means[: len(design)] @ design

    def floor_square(self, terms: Terms) -> arb | None:
        """The mean squared residual of the complete terms."""
        head = self.means[: terms.completed.count]
        with ctx.workprec(self.bits):
            return None if self.square is None else self.square - head @ head

    def above_floor(self, terms: Terms, box: Box) -> float:
        """The RMS that leaving terms out adds to the floor, in quadrature."""
        if terms.is_complete:
            return 0.0
        own, best = Polynomials(terms.padded(self.solution(terms))), Polynomials(self.solution(terms.completed))
        return float(self.geometry(terms.completed, box).distance(own, best)[0])

    def geometry(self, terms: Terms, box: Box) -> Geometry:
        return Geometry(terms, Frame(terms.completed, self.axes))

    def spread(self, terms: Terms) -> Balls:
        """How far a residual of unit RMS can move each coefficient."""
        if not terms.is_complete:
            return np.sqrt(_normal_equations(self, terms)[0].diagonal())
        with ctx.workprec(64):
            squares = [axis.monomials(terms.degree) * axis.monomials(terms.degree) for axis in self.axes]
            return np.sqrt(terms.tensor_apply(squares, np.full(terms.count, arb(1), dtype=object)))

    def size(self, terms: Terms) -> arb:
        """The RMS of the target's projection."""
        return root(self.means @ self.means)

    def scale(self, terms: Terms) -> arb:
        """The residual's RMS, or where that is unknown the size of the two highest orders, which stand in for it."""
        square = self.floor_square(terms)
        if square is None:
            orders = terms.completed.table.sum(axis=1)
            last = self.means[: len(orders)][orders >= terms.degree - 1]
            square = last @ last
        return self._capped(root(square))

    def _capped(self, scale: arb) -> arb:
        return self.ceiling if self.ceiling is not None and self.ceiling < scale else scale

    def finest_scale(self, terms: Terms) -> arb:
        return finest_scale(self.scale(terms), self.size(terms), terms.degree)


class WeightedLevel(Level, frozen=True, eq=False, kw_only=True):
    """The same with a weight w, which need not factor by variable: `means` are of w² · target · power.

    The terms' own residual is the floor here, since a pole of w may leave the other powers without a norm.
    """

    moments: Balls
    """The means of w² · power, up to twice the degree."""

    def solution(self, terms: Terms) -> Balls:
        inverse, products = _normal_equations(self, terms)
        with ctx.workprec(self.bits):
            return inverse @ products

    def equations(self, terms: Terms) -> tuple[Balls, Balls]:
        index = Terms.up_to(2 * terms.degree, terms.variables).index
        sums = (terms.table[:, None] + terms.table).tolist()
        return self.moments[[[index[tuple(powers)] for powers in row] for row in sums],], self.means[terms.places]

    def floor_square(self, terms: Terms) -> arb | None:
        with ctx.workprec(self.bits):
            return None if self.square is None else self.square - self.solution(terms) @ self.means[terms.places]

    def above_floor(self, terms: Terms, box: Box) -> float:
        return 0.0

    def geometry(self, terms: Terms, box: Box) -> Geometry:
        frame, gram = Frame.covering(terms, box), self.equations(terms)[0]
        change = frame.exact_matrix()
        rounded = midpoints(product(change.T, gram, change))[None]
        return Geometry(terms, frame, rounded, (gram, self.bits), float(root(self.moments[0])))

    def spread(self, terms: Terms) -> Balls:
        return np.sqrt(_normal_equations(self, terms)[0].diagonal())

    def size(self, terms: Terms) -> arb:
        return root(self.solution(terms) @ self.means[terms.places])

    def scale(self, terms: Terms) -> arb:
        square = self.floor_square(terms)
        return self.size(terms) if square is None else self._capped(root(square))


@lru_cache(maxsize=64)
def _normal_equations(level: Level, terms: Terms) -> tuple[Balls, Balls]:
    """The inverse Gram matrix, NaN where this precision is too low for it, and the products."""
    with ctx.workprec(level.bits):
        gram, products = level.equations(terms)
        inverse = inverse_of(gram)
    return gram * arb("nan") if inverse is None else inverse, products
