"""L: least squares under the distribution itself, found by refining a quadrature until two levels agree."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np
from flint import arb, arb_mat, ctx
from msgspec import Struct

from taylorfit.data.distributions import Distribution, Normal, build_distribution
from taylorfit.expression.calculus import derivative, polynomial_degree, separate
from taylorfit.expression.floats import evaluate
from taylorfit.expression.precise import constant_ball, constant_float, evaluate_balls
from taylorfit.expression.target import Target
from taylorfit.expression.tree import Expression, add, call, number, substitute, variable, walk
from taylorfit.lstsq.exact import finest_scale, is_settled
from taylorfit.lstsq.quadrature import (
    NoLimitError,
    Orthonormal,
    Quadrature,
    gauss_rule,
    require_bounded,
    rule_on,
    survey,
)
from taylorfit.lstsq.residual import BELOW_FLOATS
from taylorfit.polynomial.balls import (
    EPSILON,
    Balls,
    Floats,
    all_finite,
    balls,
    entries,
    matrix,
    midpoints,
    norm,
    powers_of,
    root,
    widened,
    zeros,
)
from taylorfit.polynomial.batch import Polynomials
from taylorfit.polynomial.frames import Chebyshev, Frame
from taylorfit.polynomial.terms import Terms

# A target's coordinates in the orthonormal polynomials of independent variables, on one set of rules.
#
# The target is a sum of products. A factor in one variable needs only that variable's rule, so twenty
# variables cost no more than twenty rules. A factor that couples variables is summed over their grid.


_MOST_GRID_POINTS = 6_000_000
_MOST_EXACT_GRID_POINTS = 40_000
_NOT_REAL = "it is not a finite real number throughout the distribution"


class Integrals(Struct, frozen=True):
    names: tuple[str, ...]
    axes: tuple[Orthonormal, ...]

    def coordinates(self, products: Sequence[Sequence[Expression]], terms: Terms) -> Balls:
        """The means of target · basis, for complete terms."""
        total = zeros(terms.count)
        known: dict[Expression, Balls] = {}
        for factors in products:
            present = {name for factor in factors for name in factor.names}
            absent = [axis for axis, name in enumerate(self.names) if name not in present]
            rows = np.flatnonzero(~terms.table[:, absent].any(axis=1))
            product = np.full(len(rows), arb(1), dtype=object)
            for factor in factors:
                if factor not in known:
                    known[factor] = self._of_factor(factor, terms.degree)
                product = (
                    product * known[factor][tuple(terms.table[rows, self.names.index(name)] for name in factor.names)]
                )
            total[rows] += product
        return total

    def can_afford(self, products: Sequence[Sequence[Expression]]) -> bool:
        factors = {factor for product in products for factor in product}
        return sum(map(self._grid_size, factors)) <= _MOST_GRID_POINTS

    def is_exact(self, products: Sequence[Sequence[Expression]]) -> bool:
        """Whether every grid is small enough for ball arithmetic. Larger ones are summed in float64."""
        return all(self._grid_size(factor) <= _MOST_EXACT_GRID_POINTS for product in products for factor in product)

    def _grid_size(self, factor: Expression) -> int:
        axes = self._axes_of(factor)
        return math.prod(len(axis.rule.nodes) for axis in axes) if len(axes) > 1 else 0

    def _axes_of(self, factor: Expression) -> list[Orthonormal]:
        return [self.axes[self.names.index(name)] for name in factor.names]

    def _of_factor(self, factor: Expression, degree: int) -> Balls:
        """An array with one axis of length degree + 1 for each of the factor's variables."""
        axes = self._axes_of(factor)
        if not self.is_exact([[factor]]):
            return self._on_float_grid(factor, degree)
        grid = dict(zip(factor.names, np.ix_(*(axis.rule.nodes for axis in axes)), strict=True))
        values = evaluate_balls(factor, grid) if axes else np.array(constant_ball(factor), dtype=object)
        if not all_finite(values):
            raise NoLimitError(_NOT_REAL)
        if len(axes) == 1:
            return axes[0].project(values, degree)
        for axis in axes:
            table = matrix(axis.weighted_table[: degree + 1].T)
            values = entries(matrix(values.reshape(len(values), -1).T) * table).reshape(*values.shape[1:], -1)
        return values

    def _on_float_grid(self, factor: Expression, degree: int) -> Balls:
        axes = self._axes_of(factor)
        tables = [midpoints(axis.weighted_table[: degree + 1]) for axis in axes]
        nodes = [midpoints(axis.rule.nodes) for axis in axes]
        slices, blur = [], 0.0
        for first, weight in zip(nodes[0], tables[0][0], strict=True):
            values, errors = evaluate(factor, dict(zip(factor.names, np.ix_([first], *nodes[1:]), strict=True)))
            if not np.isfinite(values).all():
                raise NoLimitError(_NOT_REAL)
            slices.append(_contract(values[0], tables[1:]))
            blur += (
                weight
                * _contract((errors[0] + 8 * EPSILON * np.abs(values[0])) ** 2, [t[:1] for t in tables[1:]]).item()
            )
        result = np.tensordot(tables[0], np.array(slices), 1)
        return widened(balls(result.ravel()), [arb(math.sqrt(blur))] * result.size).reshape(result.shape)


def _contract(values: Floats, tables: Sequence[Floats]) -> Floats:
    for table in tables:
        values = np.tensordot(values, table, (0, 1))
    return values


# A target's projection on ever finer quadrature rules.
#
# Each level's basis is orthonormal on that level's own rule, so the rule's error counts only
# against the residual, not against the target.


GAUSS_RESOLUTION = 1e-14
"""Of the residual: Gauss rules for grids have float64 nodes."""

_MOST_BITS = 2**14
_MOST_GAUSS_NODES = 160
_KINKS = ("abs", "relu", "min", "max", "sqrt", "cbrt")
"""In one variable inside a factor that couples several, these still tell where to cut that variable's rule."""


class Level(Struct, frozen=True, eq=False):
    """The projection on one rule for each variable."""

    axes: tuple[Orthonormal, ...]
    coordinates: Balls
    square: arb | None
    """The mean of the target's square, where that is finite and affordable."""
    bits: int

    def frame(self, terms: Terms) -> Frame:
        return Frame(terms.completed, self.axes)

    def solution(self, terms: Terms) -> Balls:
        head = self.coordinates[: terms.completed.count]
        with ctx.workprec(self.bits):
            if terms.is_complete:
                return self.frame(terms).to_powers(head)
            design, inverse = _normal_equations(self, terms)
            return entries(inverse * (design.transpose() * matrix(head[:, None])))[:, 0]

    def floor_square(self, terms: Terms) -> arb | None:
        """The mean squared residual of the complete terms."""
        head = self.coordinates[: terms.completed.count]
        with ctx.workprec(self.bits):
            return None if self.square is None else self.square - head @ head

    def spread(self, terms: Terms) -> Balls:
        """How far a residual of unit RMS can move each coefficient."""
        if not terms.is_complete:
            return np.sqrt(entries(_normal_equations(self, terms)[1]).diagonal())
        with ctx.workprec(64):
            squares = [axis.monomials(terms.degree) * axis.monomials(terms.degree) for axis in self.axes]
            return np.sqrt(terms.tensor_apply(squares, np.full(terms.count, arb(1), dtype=object)))

    def scale(self, terms: Terms) -> arb:
        """The residual's RMS, or where that is unknown the size of the two highest orders, which stand in for it."""
        square = self.floor_square(terms)
        if square is None:
            orders = terms.completed.table.sum(axis=1)
            last = self.coordinates[: len(orders)][orders >= terms.degree - 1]
            square = last @ last
        return root(square)

    def finest_scale(self, terms: Terms) -> arb:
        return finest_scale(self.scale(terms), root(self.coordinates @ self.coordinates), terms.degree)


@lru_cache(maxsize=64)
def _normal_equations(level: Level, terms: Terms) -> tuple[arb_mat, arb_mat]:
    """Incomplete terms in orthonormal coordinates, and the inverse of their Gram matrix."""
    with ctx.workprec(level.bits):
        design = matrix(terms.tensor_matrix([axis.expansions(terms.degree) for axis in level.axes], terms.completed))
        return design, (design.transpose() * design).inv(nonstop=True)


class Ladder:
    """The levels for one target and the terms wanted of it. Raises NoLimitError where the integrals do not exist."""

    def __init__(self, target: Target, distributions: Sequence[Distribution], wanted: Sequence[Terms]) -> None:
        self._names = target.names
        self._top = max(wanted, key=lambda terms: terms.degree).completed
        inexact = [terms for terms in wanted if not target.is_reproduced_by(terms)]
        self._deepest = max(inexact, key=lambda terms: terms.degree, default=None)
        self._products = separate(target.expression)
        self._square_products = separate(target.expression**2)
        factors = dict.fromkeys(factor for product in self._products for factor in product)
        self._coupled = [factor for factor in factors if len(factor.names) > 1]
        kinks = {node: None for factor in self._coupled for node in walk(factor) if node.op in _KINKS}
        self._domains = [
            survey(distribution, [part for part in (*factors, *kinks) if part.names == (name,)], self._top.degree)
            for name, distribution in zip(target.names, distributions, strict=True)
        ]
        for factor, (name, domain) in itertools.product(self._coupled, zip(target.names, self._domains, strict=True)):
            if name in factor.names and domain.bits:
                require_bounded(factor, name, domain, dict(zip(target.names, distributions, strict=True)))
        cancellation = max(Chebyshev.covering(*each.central_range).bits(self._top.degree) for each in distributions)
        bits = max(2 * cancellation + 4 * self._top.degree, *(domain.bits for domain in self._domains))
        self._bits = -(-bits // 64) * 64
        self.has_square = all(domain.has_squares for domain in self._domains)

    def resolution(self, level: Level, terms: Terms) -> arb:
        """What the rules can resolve, in units of a coefficient's spread."""
        return level.scale(terms) * GAUSS_RESOLUTION if self._coupled else level.finest_scale(terms) * 1e-24

    def levels(self) -> Iterator[Level]:
        for fineness in itertools.count():
            while True:
                with ctx.workprec(self._bits):
                    integrals = self._integrals(fineness)
                    if integrals is None:
                        return
                    level = self._level(integrals)
                    if self._bits >= _MOST_BITS or self._is_precise(level, integrals):
                        break
                self._bits *= 2
            yield level

    def _integrals(self, number: int) -> Integrals | None:
        """None once the rules would be too large."""
        axes = []
        for axis in range(len(self._names)):
            if (rule := self._rule(axis, number)) is None:
                return None
            axes.append(Orthonormal(rule, self._top.degree))
        integrals = Integrals(self._names, tuple(axes))
        return integrals if integrals.can_afford([self._coupled]) else None

    def _rule(self, axis: int, number: int) -> Quadrature | None:
        domain, degree = self._domains[axis], self._top.degree
        if not self._coupled:
            return rule_on(domain, number, degree)
        if domain.bits or not any(self._names[axis] in factor.names for factor in self._coupled):
            return rule_on(domain, number, degree)
        # A grid grows about eightfold with each level, and each of its sides by half at most.
        size, growth = degree + 3, min(1.5, 8 ** (1 / max(len(factor.names) for factor in self._coupled)))
        for _ in range(number):
            size = max(size + 1, round(size * growth))
        return gauss_rule(domain.distribution, size) if size <= _MOST_GAUSS_NODES and number < 12 else None

    def _level(self, integrals: Integrals) -> Level:
        square = None
        if self.has_square and integrals.can_afford(self._square_products):
            square = integrals.coordinates(self._square_products, Terms.up_to(0, len(self._names)))[0]
        return Level(integrals.axes, integrals.coordinates(self._products, self._top), square, self._bits)

    def _is_precise(self, level: Level, integrals: Integrals) -> bool:
        """Whether rounding at this precision is negligible beside the smallest residual asked for."""
        if not all_finite(level.coordinates) or not all_finite(level.spread(self._top)):
            return False
        if self._deepest is None or not integrals.is_exact([*self._products, *self._square_products]):
            return True
        scales = level.spread(self._deepest) * level.finest_scale(self._deepest)
        return is_settled(level.solution(self._deepest), scales, level.floor_square(self._deepest))


# The limit of g(a·x) under normal inputs, such as a neuron's output, in any number of variables.
#
# Whatever is orthogonal to u = a·x is independent of it, so the projection is that of g in the one variable u.


_INDEX = "a·x"
"""A name that no variable of a user can have."""


def direction_of(target: Target, distributions: Sequence[Distribution]) -> list[Expression] | None:
    """a, if the inputs are normal and the target is a function of a·x that is not a polynomial."""
    is_normal = all(type(each) is Normal and each.support == (-math.inf, math.inf) for each in distributions)
    if not is_normal or len(target.expression.names) < 2 or target.degree is not None:
        return None
    curved = (node for node in walk(target.expression) if polynomial_degree(node) not in (0, 1))
    forms = {arg: None for node in curved for arg in node.args if polynomial_degree(arg) == 1}
    slopes = [[derivative(form, name) for name in target.names] for form in forms]
    if not slopes or any(slope.names for row in slopes for slope in row):
        return None
    first, pivot = slopes[0], _pivot(slopes[0])
    crossings = (
        row[pivot] * own - first[pivot] * slope for row in slopes for own, slope in zip(first, row, strict=True)
    )
    return first if constant_float(first[pivot]) and not any(map(constant_float, crossings)) else None


def _pivot(direction: Sequence[Expression]) -> int:
    return int(np.argmax([abs(constant_float(slope)) for slope in direction]))


class SingleIndexLadder:
    """As a Ladder, from the levels of g."""

    def __init__(
        self,
        target: Target,
        distributions: Sequence[Distribution],
        wanted: Sequence[Terms],
        direction: list[Expression],
    ) -> None:
        self._distributions, self._direction = distributions, direction
        self._top = max(wanted, key=lambda terms: terms.degree).completed
        self._line = Terms.up_to(self._top.degree)
        pivot = _pivot(direction)
        along = dict.fromkeys(target.names, number(0)) | {target.names[pivot]: variable(_INDEX) / direction[pivot]}
        pairs = list(zip(direction, distributions, strict=True))
        mean = add(*(slope * each.exact["mean"] for slope, each in pairs))
        std = call("sqrt", add(*((slope * each.exact["std"]) ** 2 for slope, each in pairs)))
        inner = Target(substitute(target.expression, along), (_INDEX,), (number(0),))
        self._ladder = Ladder(
            inner, [build_distribution("normal", number(0), {"mean": mean, "std": std})], [self._line]
        )
        self.has_square = self._ladder.has_square

    def resolution(self, level: Level, terms: Terms) -> arb:
        return level.scale(terms) * GAUSS_RESOLUTION

    def levels(self) -> Iterator[Level]:
        return map(self._spread_out, self._ladder.levels())

    def _spread_out(self, level: Level) -> Level:
        """The polynomial in u, expanded by the multinomial theorem."""
        top, orders = self._top, self._top.table.sum(axis=1).tolist()
        counts = [math.factorial(order) // factorial for order, factorial in zip(orders, top.factorials, strict=True)]
        with ctx.workprec(level.bits):
            slopes = top.tensor_values([powers_of(np.array([constant_ball(a)]), top.degree) for a in self._direction])
            powers = level.solution(self._line)[orders] * slopes[:, 0] * np.array(counts, dtype=object)
            axes = tuple(Orthonormal(gauss_rule(each, top.degree + 2), top.degree) for each in self._distributions)
            coordinates, floor = Frame(top, axes).from_powers(powers), level.floor_square(self._line)
            return Level(axes, coordinates, None if floor is None else floor + coordinates @ coordinates, level.bits)


_UNSETTLED = "its integrals did not settle on the largest rule that is affordable"
_FINAL, _USABLE = 1e-14, 1e-4
"""The relative changes between levels at which refining stops, and below which a limit is reported at all."""


class Limit(Struct, frozen=True, eq=False, dict=True):
    """The limit for one choice of terms."""

    terms: Terms
    polynomials: Polynomials
    """L, with the quadrature's error in its radii."""
    complete: Polynomials
    """The limit of all the terms up to this degree."""
    floor: float
    """The RMS error of `complete`: infinite where the target's square diverges, NaN if unknown."""
    zero_scale: Floats
    """The size against which a zero coefficient's digits are counted."""
    level: Level

    @cached_property
    def frame(self) -> Frame:
        """Orthonormal under the distribution."""
        return self.level.frame(self.terms)

    @property
    def coordinates(self) -> Floats:
        """The target's, in `frame`."""
        return midpoints(self.level.coordinates[: self.frame.terms.count])

    def rms_error(self, polynomials: Polynomials) -> Floats:
        """Against the target, under the distribution, by Pythagoras."""
        return np.hypot(self.floor, norm(polynomials.completed(self.terms).minus_in(self.frame, self.complete)))


@lru_cache(maxsize=64)
def find_limits(
    target: Target, distributions: tuple[Distribution, ...], wanted: tuple[Terms, ...]
) -> dict[Terms, Limit | str]:
    """For each choice of terms its limit, or the reason why it has none."""
    found: dict[Terms, Limit | str] = dict.fromkeys(wanted, _UNSETTLED)
    pending = list(wanted)
    try:
        ladder: Ladder | SingleIndexLadder
        if direction := direction_of(target, distributions):
            ladder = SingleIndexLadder(target, distributions, wanted, direction)
        else:
            ladder = Ladder(target, distributions, wanted)
        levels = ladder.levels()
        coarse = next(levels, None)
        while pending and coarse and (fine := next(levels, None)):
            for terms in pending.copy():
                found[terms], is_final = _compare(target, terms, ladder, coarse, fine)
                if is_final:
                    pending.remove(terms)
            coarse = fine
    except NoLimitError as error:
        return dict.fromkeys(wanted, _reason(error, target))
    return found


def _reason(error: NoLimitError, target: Target) -> str:
    if error.name not in target.names:
        return str(error)
    center = target.center[target.names.index(error.name)]
    return f"{error}, near {Target(target.written, (error.name,), (center,)).place([error.offset])}"


def _compare(
    target: Target, terms: Terms, ladder: Ladder | SingleIndexLadder, coarse: Level, fine: Level
) -> tuple[Limit | str, bool]:
    """The limit with the two levels' difference as its error, and whether a finer level could add nothing."""
    with ctx.workprec(fine.bits):
        spread, taylor = fine.spread(terms), target.taylor(terms, fine.bits)
        if target.is_reproduced_by(terms):
            is_final = abs(float(spread[-1] / coarse.spread(terms)[-1]) - 1) < 1e-10
            return Limit(terms, taylor, taylor.completed(terms), 0.0, np.zeros(terms.count), fine), is_final
        solution, scales = fine.solution(terms), spread * fine.scale(terms)
        changes, least_errors = np.abs(solution - coarse.solution(terms)), spread * ladder.resolution(fine, terms)
        gaps = solution - taylor.anchor
        is_final = is_usable = True
        for change, value, gap, scale, least_error in zip(changes, solution, gaps, scales, least_errors, strict=True):
            size, blur = abs(value).mid(), value.rad() + BELOW_FLOATS
            least = min(size, abs(gap).mid()) if gap.is_finite() else size
            is_final &= _is_below(change, 4 * blur, least * _FINAL, least_error)
            is_usable &= _is_below(change + value.rad(), 8 * BELOW_FLOATS, size * _USABLE, scale * _USABLE)
        floor = math.nan if ladder.has_square else math.inf
        square, earlier = fine.floor_square(terms), coarse.floor_square(terms)
        if square is not None and earlier is not None:
            change = abs(square - earlier)
            is_final &= _is_below(change, square * 100 * _FINAL, 4 * square.rad(), BELOW_FLOATS**2)
            if _is_below(change + square.rad(), square * _USABLE, BELOW_FLOATS):
                floor = float(root(square))
        # Slow convergence, as across a kink between variables, leaves more than the last change.
        errors = (changes if is_final else changes * 8) + least_errors / 4
        own = Polynomials(widened(solution, errors))
        complete = own if terms.is_complete else Polynomials(fine.solution(terms.completed))
        limit = Limit(terms, own, complete, floor, midpoints(scales), fine)
    return limit if is_usable else _UNSETTLED, is_final


def _is_below(value: arb, *bounds: arb) -> bool:
    return any(value.mid() <= bound.mid() for bound in bounds)
