"""L: least squares under the distribution itself, found by refining a quadrature until two levels agree."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from flint import arb, ctx
from msgspec.structs import replace

from taylorfit.data.distributions import Distribution, Normal, build_distribution
from taylorfit.data.weights import Weight
from taylorfit.expression.calculus import derivative, polynomial_degree, separate
from taylorfit.expression.precise import constant_ball, constant_float
from taylorfit.expression.target import Target
from taylorfit.expression.tree import Expression, add, call, number, substitute, variable, walk
from taylorfit.lstsq.domain import Domain, NoLimitError, require_bounded, survey
from taylorfit.lstsq.exact import is_settled
from taylorfit.lstsq.integrals import Integrals, Level, Lines, Products, WeightedLevel
from taylorfit.lstsq.model import Geometry, LeastSquares, Scatter
from taylorfit.lstsq.quadrature import Orthonormal, Quadrature, gauss_rule, rule_on, working_bits
from taylorfit.lstsq.tolerances import BELOW_FLOATS, FINAL_CHANGE, GAUSS_RESOLUTION, MOST_BITS, USABLE_CHANGE
from taylorfit.polynomial.balls import Floats, all_finite, midpoints, powers_of, root, widened
from taylorfit.polynomial.fit import Fit, Polynomials
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Terms

_MOST_GAUSS_NODES = 160
"""Past this, the far weights of a Gauss rule underflow float64."""
_KINKS = ("abs", "relu", "min", "max", "sqrt", "cbrt")
"""In one variable inside a factor that couples several, these still tell where to cut that variable's rule."""
_PEAKED = 10_000
"""An RMS this far above the mean size comes from a near pole: 1e50 against 230 for 1/x on [1e-100, 1]."""
_SLOW_DEGREE = 100
"""A series this long may fall as a mere power of its index, and a rule's error with it."""
_INDEX = "a·x"
"""A name that no variable of a user can have."""
_UNSETTLED = "its integrals did not settle on the largest rule that is affordable"


@lru_cache(maxsize=64)
def find_limits(
    target: Target, distributions: tuple[Distribution, ...], weight: Weight | None, wanted: tuple[Terms, ...]
) -> dict[Terms, LeastSquares]:
    """For each choice of terms its limit. One that does not exist is NaN, with the reason as its status."""
    box = tuple(distribution.central_range for distribution in distributions)
    found: dict[Terms, LeastSquares | None] = dict.fromkeys(wanted)
    pending = list(wanted)
    try:
        ladder: Ladder | SingleIndexLadder
        if weight is None and (direction := direction_of(target, distributions)):
            ladder = SingleIndexLadder(target, distributions, wanted, direction)
        else:
            ladder = Ladder(target, distributions, wanted, weight)
        levels = ladder.levels()
        coarse = next(levels, None)
        while pending and coarse and (fine := next(levels, None)):
            for terms in pending.copy():
                found[terms], is_final = _compare(target, terms, box, ladder, coarse, fine)
                if is_final:
                    pending.remove(terms)
            coarse = fine
    except NoLimitError as error:
        return {terms: missing_limit(terms, box, _reason(error, target)) for terms in wanted}
    return {terms: found[terms] or missing_limit(terms, box, _UNSETTLED) for terms in wanted}


def _reason(error: NoLimitError, target: Target) -> str:
    if error.name not in target.names:
        return str(error)
    center = target.center[target.names.index(error.name)]
    return f"{error}, near {Target(target.written, (error.name,), (center,)).place([error.offset])}"


def missing_limit(terms: Terms, box: Box, reason: str) -> LeastSquares:
    missing, geometry = Fit.missing(terms, box).parts[0], Geometry(terms, Frame.monomial(terms.completed))
    return replace(as_limit(missing, geometry, box, math.nan, np.zeros(terms.count), 0), status=reason)


def as_limit(own: Polynomials, geometry: Geometry, box: Box, rms: float, scales: Floats, bits: int) -> LeastSquares:
    """With endless points, noise moves nothing."""
    first = np.zeros(1, np.intp)
    limit = LeastSquares(
        terms=geometry.terms,
        box=box,
        parts=[own],
        part=first,
        place=first,
        draw=first,
        scatters=[Scatter(geometry)],
        rms=np.array([rms]),
        residual_size=np.ones(1),
        spread=scales[None],
        deviation=np.zeros((1, len(scales))),
        noise=np.zeros((1, 1)),
        bits=bits,
    )
    return replace(limit, noiseless=limit)


def _compare(
    target: Target, terms: Terms, box: Box, ladder: "Ladder | SingleIndexLadder", coarse: Level, fine: Level
) -> tuple[LeastSquares | None, bool]:
    """The limit with the two levels' difference as its error, and whether a finer level could add nothing."""
    with ctx.workprec(fine.bits):
        spread, taylor = fine.spread(terms), target.taylor(terms, fine.bits)
        if target.is_reproduced_by(terms):
            is_final = abs(float(spread[-1] / coarse.spread(terms)[-1]) - 1) < 1e-10
            return as_limit(taylor, fine.geometry(terms, box), box, 0.0, np.zeros(terms.count), fine.bits), is_final

        solution, scales = fine.solution(terms), spread * fine.scale(terms)
        changes, least_errors = np.abs(solution - coarse.solution(terms)), spread * ladder.resolution(fine, terms, box)
        gaps = solution - taylor.anchor
        is_final = is_usable = True
        for change, value, gap, scale, least_error in zip(changes, solution, gaps, scales, least_errors, strict=True):
            size, blur = abs(value).mid(), value.rad() + BELOW_FLOATS
            least = min(size, abs(gap).mid()) if gap.is_finite() else size
            is_final &= _is_below(change, 4 * blur, least * FINAL_CHANGE, least_error)
            is_usable &= _is_below(change + value.rad(), 8 * BELOW_FLOATS, size * USABLE_CHANGE, scale * USABLE_CHANGE)

        floor = math.nan if ladder.has_square else math.inf
        square, earlier = fine.floor_square(terms), coarse.floor_square(terms)
        if square is not None and earlier is not None:
            change = abs(square - earlier)
            is_final &= _is_below(change, square * 100 * FINAL_CHANGE, 4 * square.rad(), BELOW_FLOATS**2)
            if _is_below(change + square.rad(), square * USABLE_CHANGE, BELOW_FLOATS):
                floor = float(root(square))
        if not is_usable:
            return None, is_final
        # Slow convergence, as across a kink between variables or near a singularity, leaves more than the last change.
        errors = (changes if is_final and not ladder.is_slow else changes * 8) + least_errors / 4
        own, rms = Polynomials(widened(solution, errors)), math.hypot(floor, fine.above_floor(terms, box))
        return as_limit(own, fine.geometry(terms, box), box, rms, midpoints(scales), fine.bits), is_final


def _is_below(value: arb, *bounds: arb) -> bool:
    return any(value.mid() <= bound.mid() for bound in bounds)


def _gauss_resolution(level: Level, terms: Terms, box: Box) -> arb:
    """Float64 nodes err in proportion to the whole residual, with what the terms leave out."""
    return (level.scale(terms) + level.above_floor(terms, box)) * GAUSS_RESOLUTION


class Ladder:
    """A target's projections on ever finer rules. Raises NoLimitError where the integrals do not exist."""

    def __init__(
        self,
        target: Target,
        distributions: Sequence[Distribution],
        wanted: Sequence[Terms],
        weight: Weight | None = None,
    ) -> None:
        self._names, self._distributions = target.names, distributions
        self._widest = max(wanted, key=lambda terms: terms.degree)
        self._top = self._widest.completed
        inexact = [terms for terms in wanted if not target.is_reproduced_by(terms)]
        self._deepest = max(inexact, key=lambda terms: terms.degree, default=None)

        function = target.expression
        if weight is None:
            self._products, self._square_products = separate(function), separate(function**2)
            self._weight_products: Products = ()
            self._domains = self._survey(self._products)
            self.has_square = all(domain.has_squares for domain in self._domains)
        else:
            square = weight.factor.expression**2
            self._products, self._square_products = separate(square * function), separate(square * function**2)
            self._weight_products = separate(square)
            # The terms' lowest power cancels a pole of the weight at the center.
            lowest = variable(self._names[0]) ** min(terms.orders[0] for terms in wanted) if weight.beside_center else 1
            needed = [*separate(square * lowest * lowest), *separate(square * function * lowest)]
            try:
                self._domains, self.has_square = self._survey([*needed, *self._square_products]), True
            except NoLimitError:
                self._domains, self.has_square = self._survey(needed), False
        bits = max(working_bits(distributions, self._top.degree), *(domain.bits for domain in self._domains))
        self._bits = 64 * math.ceil(bits / 64)
        self.is_slow = any(piece.degree > _SLOW_DEGREE for domain in self._domains for piece in domain.pieces)
        self._doubt = sum(domain.doubt for domain in self._domains)
        if self._doubt > USABLE_CHANGE:
            raise NoLimitError("it varies too fast for the largest rule that is affordable")

    def _survey(self, products: Products) -> list[Domain]:
        """Each variable's domain for these integrands. Notes the factors that couple variables."""
        factors = dict.fromkeys(factor for own in products for factor in own)
        self._coupled = [factor for factor in factors if len(factor.names) > 1]
        kinks = {node: None for factor in self._coupled for node in walk(factor) if node.op in _KINKS}
        distributions = dict(zip(self._names, self._distributions, strict=True))
        domains = {
            name: survey(distribution, [part for part in (*factors, *kinks) if part.names == (name,)], self._top.degree)
            for name, distribution in distributions.items()
        }
        for factor, (name, domain) in itertools.product(self._coupled, domains.items()):
            if name in factor.names and domain.bits:
                require_bounded(factor, name, domain, distributions)
        return list(domains.values())

    def resolution(self, level: Level, terms: Terms, box: Box) -> arb:
        """What the rules can resolve, in units of a coefficient's spread."""
        finest = _gauss_resolution(level, terms, box) if self._coupled else level.finest_scale(terms) * 1e-24
        return finest + self.unresolved(level, terms)

    def unresolved(self, level: Level, terms: Terms) -> arb | float:
        """The same for the pieces that no rule follows, all of whose integral may be wrong."""
        return self._doubt and (level.scale(terms) + level.size(terms)) * (4 * self._doubt * (terms.degree + 1))

    def levels(self) -> Iterator[Level]:
        lines = Lines(self._coupled, dict(zip(self._names, self._domains, strict=True))) if self._coupled else None
        for fineness in itertools.count():
            with ctx.workprec(self._bits):
                integrals = self._integrals(fineness)
            if integrals is None:
                return
            if lines and not lines.admit(dict(zip(self._names, integrals.rules, strict=True))):
                continue
            while True:
                with ctx.workprec(self._bits):
                    level = self._level(integrals)
                    if self._bits >= MOST_BITS // 2 or self._is_precise(level, integrals):
                        break
                self._bits *= 2
                with ctx.workprec(self._bits):
                    integrals = self._integrals(fineness) or integrals
            yield level

    def _integrals(self, number: int) -> Integrals | None:
        """None once the rules would be too large."""
        rules = tuple(rule for axis in range(len(self._names)) if (rule := self._rule(axis, number)))
        if len(rules) < len(self._names):
            return None
        axes = None if self._weight_products else tuple(Orthonormal(rule, self._top.degree) for rule in rules)
        integrals = Integrals(self._names, rules, axes)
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
        square, variables = None, len(self._names)
        means = integrals.means(self._products, self._top)
        if self.has_square and integrals.can_afford(self._square_products):
            square = integrals.means(self._square_products, Terms.up_to(0, variables))[0]
        if integrals.axes:
            level, norm = Level(integrals.axes, means, square, self._bits), arb(1)
        else:
            moments = integrals.means(self._weight_products, Terms.up_to(2 * self._top.degree, variables))
            if not self._coupled and (moments[0].is_zero() or moments[0].contains(0) and self._bits >= MOST_BITS // 2):
                raise NoLimitError("the weight is 0 throughout the range")
            level, norm = WeightedLevel((), means, square, self._bits, moments=moments), root(moments[0])
        if square is None or not square > (_PEAKED * level.size(self._widest)) ** 2:
            return level
        sizes = [[call("abs", factor) for factor in factors] for factors in self._products]
        return replace(level, ceiling=_PEAKED * integrals.means(sizes, Terms.up_to(0, variables))[0] / norm)

    def _is_precise(self, level: Level, integrals: Integrals) -> bool:
        """Whether rounding at this precision is negligible beside the smallest residual asked for."""
        is_exact = integrals.is_exact([*self._products, *self._square_products, *self._weight_products])
        if not all_finite(level.means) or not all_finite(level.spread(self._top if level.axes else self._widest)):
            return not (is_exact or level.axes)
        if self._deepest is None or not is_exact:
            return True
        scales = level.spread(self._deepest) * level.finest_scale(self._deepest)
        return is_settled(level.solution(self._deepest), scales, level.floor_square(self._deepest))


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
    """As a Ladder, for a target g(a·x) under normal inputs, such as a neuron's output, in any number of variables.

    Whatever is orthogonal to u = a·x is independent of it, so the projection is that of g in the one variable u.
    """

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
        self.has_square, self.is_slow = self._ladder.has_square, self._ladder.is_slow

    def resolution(self, level: Level, terms: Terms, box: Box) -> arb:
        return _gauss_resolution(level, terms, box) + self._ladder.unresolved(level, terms)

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
