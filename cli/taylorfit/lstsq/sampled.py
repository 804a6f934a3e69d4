"""L for a black box: quadrature of its values, whose noise and roughness become the error of each coefficient."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
from flint import arb, ctx

from taylorfit.data.distributions import Distribution
from taylorfit.data.weights import Weight
from taylorfit.expression.target import Target
from taylorfit.lstsq.domain import NoLimitError, survey
from taylorfit.lstsq.integrals import Level, WeightedLevel
from taylorfit.lstsq.limit import as_limit, missing_limit
from taylorfit.lstsq.model import LeastSquares
from taylorfit.lstsq.quadrature import Orthonormal, Quadrature, gauss_rule, rule_on, working_bits
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, all_finite, balls, midpoints, product, root, widened
from taylorfit.polynomial.fit import Polynomials
from taylorfit.polynomial.terms import Terms

_SAFETY = 4
"""The error is taken as this many times the change between two rules."""
_USABLE = 0.3
"""An error past this share of the function's size leaves no limit to speak of."""
_FAR, _NEGLIGIBLE = 0.8, 1e-9
"""The integrals exist if, past this share of a rule's reach, so little of the mean square is left."""
_UNSETTLED = "its integrals did not settle within the calls that are affordable"


@lru_cache(maxsize=8)
def sampled_limits(
    target: Target, distributions: tuple[Distribution, ...], weight: Weight | None, wanted: tuple[Terms, ...]
) -> dict[Terms, LeastSquares]:
    """As `find_limits`. By Cauchy and Schwarz, an RMS error ε in the values moves a coefficient by ε · its spread."""
    box = tuple(distribution.central_range for distribution in distributions)
    top = max(wanted, key=lambda terms: terms.degree).completed
    found = {terms: missing_limit(terms, box, _UNSETTLED) for terms in wanted}
    coarse, bits = None, working_bits(distributions, top.degree)
    try:
        with ctx.workprec(bits):
            for rules in _rules(target, distributions, weight, top.degree):
                fine, blur = _level(target, distributions, rules, weight, top)
                if coarse is None:
                    coarse = fine
                    continue
                assert fine.square is not None
                changes = []
                for terms in wanted:
                    solution, spread = fine.solution(terms), fine.spread(terms)
                    changes.append(np.abs(midpoints((solution - coarse.solution(terms)) / spread)).max())
                    error = blur + _SAFETY * changes[-1]
                    if all_finite(solution) and error <= _USABLE * float(root(fine.square)):
                        own = Polynomials(widened(solution, spread * error))
                        rms = math.hypot(float(fine.scale(terms)), fine.above_floor(terms, box))
                        scales = midpoints(spread * fine.scale(terms))
                        found[terms] = as_limit(own, fine.geometry(terms, box), box, rms, scales, bits)
                if max(changes) <= _SAFETY * blur:
                    break
                coarse = fine
    except NoLimitError as error:
        return {terms: missing_limit(terms, box, str(error)) for terms in wanted}
    return found


def _rules(
    target: Target, distributions: Sequence[Distribution], weight: Weight | None, degree: int
) -> Iterator[Sequence[Quadrature]]:
    """Ever finer: in one variable cut where the sketch is, and in several Gauss grids."""
    assert target.symbol
    if len(distributions) == 1:
        weights = [weight.factor.expression] if weight and weight.factor.expression.names else []
        domain = survey(distributions[0], weights, degree)
        cuts = (target.symbol.sketch.boxes[1:, 0, 0] - target.origin[0]).tolist()
        domain.places |= {cut: partial(arb, cut) for cut in cuts if min(domain.places) < cut < max(domain.places)}
        domain.cut_up(weights)
        yield from ([rule] for level in (1, 2, 3) if (rule := rule_on(domain, level, degree)))
        return
    size, left = degree + 2, 2 * target.symbol.box.budget if target.symbol.box else 0
    while (left := left - size ** len(distributions)) >= 0:
        yield [gauss_rule(distribution, size) for distribution in distributions]
        size = max(size + 1, int(size * 1.5 ** (2 / len(distributions))))


def _level(
    target: Target,
    distributions: Sequence[Distribution],
    rules: Sequence[Quadrature],
    weight: Weight | None,
    top: Terms,
) -> tuple[Level, float]:
    """The projection on these rules, and the RMS error of the values."""
    points = np.array(np.meshgrid(*(midpoints(rule.nodes) for rule in rules), indexing="ij"))
    values, errors = target.called(points) if len(rules) > 1 else target.floats(points)
    if not np.isfinite(values).all():
        raise NoLimitError("it is undefined or unbounded in part of the distribution")
    scale = weight(points) if weight else np.ones(values.shape)
    shares = math.prod(np.ix_(*(midpoints(rule.weights) for rule in rules)))
    if len(rules) == 1:
        _check_tails(distributions[0], points[0], shares * (scale * values) ** 2)
    blur = float(np.hypot.reduce(np.sqrt(shares) * scale * (errors + 2 * EPSILON * np.abs(values)), axis=None))
    squares, exact = (balls(own.ravel()).reshape(own.shape) for own in (scale * scale, values))

    def means(grid: Balls, terms: Terms, axes: Sequence[Orthonormal] = ()) -> Balls:
        for axis, rule in enumerate(rules):
            table = rule.weighted_powers(terms.degree)
            table = product(axes[axis].monomials(terms.degree).T, table) if axes else table
            grid = product(grid.reshape(len(grid), -1).T, table.T).reshape(*grid.shape[1:], -1)
        return grid[tuple(terms.table.T)]

    square = means(squares * exact * exact, Terms.up_to(0, len(rules)))[0]
    if weight:
        moments = means(squares, Terms.up_to(2 * top.degree, len(rules)))
        return WeightedLevel((), means(squares * exact, top), square, ctx.prec, moments=moments), blur
    axes = tuple(Orthonormal(rule, top.degree) for rule in rules)
    return Level(axes, means(exact, top, axes), square, ctx.prec), blur


def _check_tails(distribution: Distribution, points: Floats, squares: Floats) -> None:
    """A rule ends somewhere, and so gives a number even for an integral that diverges."""
    for side, end in zip((-1, 1), distribution.support, strict=True):
        distances = side * (points - distribution.bulk[0])
        if math.isinf(end) and not squares[distances > _FAR * distances.max()].sum() <= _NEGLIGIBLE * squares.sum():
            raise NoLimitError("it grows too fast in the distribution's tail")
