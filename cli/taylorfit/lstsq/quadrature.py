"""A distribution as weighted points."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from flint import arb, ctx
from msgspec import Struct, field

from taylorfit.data.distributions import Distribution
from taylorfit.errors import SettingError
from taylorfit.expression.breakpoints import find_breakpoints
from taylorfit.expression.precise import constant_ball, constant_float, evaluate_balls
from taylorfit.expression.target import GROWTH_BITS, POLE_GROWTH, Target, growth, just_wider
from taylorfit.expression.tree import Expression, number, substitute
from taylorfit.lstsq.residual import Residual
from taylorfit.polynomial.balls import Balls, Floats, balls, centres, midpoints, power_sums, zeros

# Where to integrate functions under a distribution, and whether the integrals exist at all.
#
# An integral cut off at a finite bound hides a diverging tail, and a rule steps over a pole,
# so both the tails and the rough places are probed before any rule is laid down.


_DEPTH = 100
"""Bits: what is left out of an integral is about 2^−100 of it."""

_MOST_FAR_PROBES = 8
"""Past the reach of the rule, rough places matter only as poles, and a periodic function has endless ones."""

_LEAST_DECAY = 0.03
"""An integral whose remainder near a point falls as δ^γ with a smaller γ counts as diverging."""


class NoLimitError(Exception):
    """The limit does not exist or cannot be established. `name` and `offset` say where, if at one place."""

    def __init__(self, cause: str, name: str = "", offset: float = 0.0) -> None:
        super().__init__(cause)
        self.name, self.offset = name, offset


class Domain(Struct):
    distribution: Distribution
    places: dict[float, Callable[[], arb]] = field(default_factory=dict)
    """The cuts between pieces, ends included: each one's float and its value at the working precision."""
    is_rough: bool = False
    depth: float = _DEPTH
    bits: int = 0
    """The least precision at which the functions can be evaluated near the rough places."""
    has_squares: bool = True
    """Whether the functions' squares are integrable too."""

    @property
    def is_flat(self) -> bool:
        return (
            self.distribution.is_bounded
            and not self.is_rough
            and isinstance(self.distribution.density(balls([0])), int)
        )

    def cuts(self) -> list[arb]:
        return [self.places[place]() for place in sorted(self.places)]

    def end_powers(self) -> list[arb]:
        return [constant_ball(power) for power in self.distribution.end_powers or ()]


def survey(distribution: Distribution, functions: Sequence[Expression], degree: int) -> Domain:
    """The domain for functions of one variable times polynomials of this degree. Raises NoLimitError."""
    domain = Domain(distribution, is_rough=distribution.end_powers is not None)
    middle, width = distribution.bulk
    low, high = (_reach(domain, functions, degree, side) for side in (-1, 1))
    for key, end, reached in zip(("low", "high"), distribution.support, (low, high), strict=True):
        domain.places[reached] = (
            partial(constant_ball, distribution.exact[key]) if reached == end else partial(arb, reached)
        )
    inner = {constant_float(corner): partial(constant_ball, corner) for corner in distribution.corners}
    for distance in 64 * width * 4.0 ** np.arange(16):
        inner |= {place: partial(arb, place) for place in (middle - distance, middle + distance)}
    domain.places |= {place: ball for place, ball in inner.items() if low < place < high}
    far = np.clip(middle + width * np.concatenate([-_far(width), _far(width)]), *distribution.support)
    scan = just_wider(
        np.concatenate([sorted(set(far[far < low])), np.linspace(low, high, 1025), sorted(set(far[far > high]))])
    )
    for function in functions:
        points, far_probes = find_breakpoints(function, function.names[0], scan), 0
        for point in sorted(points, key=lambda point: abs(point.position - middle)):
            place = _nearest_cut(domain, point.position)
            if low <= place <= high:
                domain.places.setdefault(place, point.ball)
                domain.is_rough = True
            elif (far_probes := far_probes + 1) > _MOST_FAR_PROBES:
                continue
            _probe(domain, function, place, domain.places.get(place, point.ball))
    if powers := distribution.end_powers:
        domain.depth = max(domain.depth, _DEPTH / (1 + min(map(constant_float, powers))))
    return domain


def require_bounded(factor: Expression, name: str, domain: Domain, others: Mapping[str, Distribution]) -> None:
    """A grid cannot follow a singularity whose strength depends on the other variables, so that has no limit here."""
    ranges = {other: each.central_range for other, each in others.items() if other != name}
    for share, (place, ball) in itertools.product((0.01, 0.37, 0.99), domain.places.items()):
        line = substitute(factor, {other: number(low + share * (high - low)) for other, (low, high) in ranges.items()})
        with ctx.workprec(GROWTH_BITS):
            point = ball()
        for side, end in zip((-1, 1), domain.distribution.support, strict=True):
            if side * (place - end) < 0 and growth(line, point, side * domain.distribution.bulk[1]) < POLE_GROWTH:
                raise NoLimitError("it is unbounded in a factor that couples variables", name, place)


def _far(width: float) -> Floats:
    """Where the tails are probed, in widths of the distribution from its bulk: to 1e9 widths, and to 1e9 at least."""
    further = np.geomspace(2.0**31, 2.0**31 / width, 12 if width < 0.25 else 0)
    return np.concatenate([2.0 ** (np.arange(-2, 61) / 2), further])


def _nearest_cut(domain: Domain, position: float) -> float:
    return next((cut for cut in domain.places if math.isclose(cut, position, rel_tol=1e-15)), position)


def _reach(domain: Domain, functions: Sequence[Expression], degree: int, side: int) -> float:
    """How far out on one side the integrands matter."""
    distribution = domain.distribution
    (middle, width), end = distribution.bulk, distribution.support[side > 0]
    distances = _far(width)[_far(width) * width < abs(end - middle)]
    if not len(distances) or distances[-1] < 4:
        return end
    with ctx.workprec(128):
        x = balls(distances) * (side * width) + middle
        envelope = _log_sizes(distribution.density(x) * np.ones(len(x), dtype=int)) + (2 * degree + 4) * np.log1p(
            distances
        )
        sizes = [_log_sizes(evaluate_balls(function, {function.names[0]: x})) for function in functions]

    def last_that_matters(logs: Floats) -> int:
        return int(np.flatnonzero(logs >= logs.max() - (_DEPTH + 2 * degree) * math.log(2))[-1])

    last = last_that_matters(envelope)
    for function, size in zip(functions, sizes, strict=True):
        name = function.names[0]
        undefined = np.isnan(size)
        if (undefined[1:] & undefined[:-1]).any():
            offset = middle + side * width * distances[undefined][0]
            raise NoLimitError("it is not a finite real number throughout the distribution", name, offset)
        size = np.nan_to_num(size, nan=-1e300, neginf=-1e300)
        if size.max() == -1e300:
            continue
        once, twice = last_that_matters(envelope + size), last_that_matters(envelope + 2 * size)
        if math.isinf(end) and once == len(x) - 1:
            raise NoLimitError("it grows so fast in the distribution's tail that its integrals diverge")
        if math.isinf(end) and twice == len(x) - 1:
            domain.has_squares, twice = False, once
        last = max(last, once, twice)
    return end if last + 1 == len(x) else middle + side * width * distances[last + 1]


def _log_sizes(values: np.ndarray) -> Floats:
    """log |value|, from balls that may lie far outside float64's range; NaN where a ball is not finite."""
    sizes = (arb(value).abs_upper() for value in values)
    return np.array(
        [(float(size.log()) if size > 0 else -math.inf) if size.is_finite() else math.nan for size in sizes]
    )


def _probe(domain: Domain, function: Expression, place: float, ball: Callable[[], arb]) -> None:
    """See how the function behaves on each side of a rough place, and deepen the rule to match."""
    distribution, name = domain.distribution, function.names[0]
    with ctx.workprec(GROWTH_BITS):
        point = ball()
    domain.bits = max(domain.bits, 3 * _DEPTH)
    for side, end in zip((-1, 1), distribution.support, strict=True):
        if side * (place - end) >= 0:
            continue
        rate = growth(function, point, side * distribution.bulk[1])
        if math.isnan(rate):
            raise NoLimitError("it is not a finite real number throughout the distribution", name, place)
        if rate > POLE_GROWTH:
            continue
        powers = distribution.end_powers
        mass = 1 + (constant_float(powers[side < 0]) if powers and place in distribution.support else 0)
        if mass + rate < _LEAST_DECAY:
            raise NoLimitError("its integrals diverge at a pole", name, place)
        if mass + 2 * rate < _LEAST_DECAY:
            domain.has_squares = False
        depth = _DEPTH / (mass + (2 if domain.has_squares else 1) * rate)
        domain.depth, domain.bits = max(domain.depth, depth), max(domain.bits, int(depth) + 128)


# A distribution as weighted points: quadrature rules fitted to the functions that will be integrated under it.


_MOST_NODES = 60_000
_MOST_GAUSS_NODES = 256


class Quadrature(NamedTuple):
    nodes: Balls
    weights: Balls
    """They add up to 1."""


def rule_on(domain: Domain, level: int, degree: int) -> Quadrature | None:
    """A rule that grows by half with each level, at the working precision; None once it is too large.

    Analytic integrands get Gauss-Legendre. Those with a rough place get tanh-sinh between the places,
    which converges as fast whatever the singularity at a piece's end.
    """
    size = math.ceil((degree + 10 if domain.is_flat else 2 * degree + 48) * 1.5**level / 4) * 4
    size *= 2 if domain.is_rough else 1
    cuts = domain.cuts()
    if size * (len(cuts) - 1) > _MOST_NODES:
        return None
    if domain.is_rough:
        from_low, from_high, unit_weights = _tanh_sinh(size, domain.depth, ctx.prec)
    else:
        from_low, from_high, unit_weights = _gauss_legendre(size, ctx.prec)
    nodes, weights = [], []
    for low, high in zip(cuts, cuts[1:], strict=False):
        width = high - low
        nodes.append(centres(_inside(low, high, from_low, from_high)))
        weight = unit_weights * width * domain.distribution.density(nodes[-1])
        if powers := domain.end_powers():
            # Distances to the ends come from the rule, as the nodes themselves round to the ends.
            to_low = from_low * width + (0 if low is cuts[0] else low - cuts[0])
            to_high = from_high * width + (0 if high is cuts[-1] else cuts[-1] - high)
            weight = weight * to_low ** powers[0] * to_high ** powers[1]
        weights.append(weight)
    total = centres(np.concatenate(weights))
    return Quadrature(np.concatenate(nodes), total / total.sum())


def _inside(low: arb, high: arb, from_low: Balls, from_high: Balls) -> Balls:
    """Each node measured from its nearer end, and kept far enough from it to be told apart."""
    half, width = len(from_low) // 2, high - low

    def apart(end: arb, shares: Balls) -> Balls:
        least = (abs(end) / width * arb((1, 32 - ctx.prec))).mid()
        return np.maximum(shares, least) if least > shares.min() else shares

    return np.concatenate([apart(low, from_low[:half]) * width + low, apart(high, from_high[half:]) * -width + high])


@lru_cache(maxsize=64)
def _gauss_legendre(size: int, bits: int) -> tuple[Balls, Balls, Balls]:
    """Each node's share of the way from either end, and its weight. Large sizes are split into equal panels."""
    panels = -(-size // _MOST_GAUSS_NODES)
    order = size if panels == 1 else _MOST_GAUSS_NODES
    roots, weights = zip(*(arb.legendre_p_root(order, k, weight=True) for k in range(order // 2)), strict=True)
    upper = (np.array(roots, dtype=object) + 1) / 2
    shares = (balls(range(panels))[:, None] + np.concatenate([1 - upper, upper[::-1]])).ravel() / panels
    return centres(shares), centres(shares[::-1]), np.tile(_mirrored(weights), panels)


@lru_cache(maxsize=64)
def _tanh_sinh(size: int, depth: float, bits: int) -> tuple[Balls, Balls, Balls]:
    """As `_gauss_legendre`, reaching to within 2^−depth of each end."""
    reach = math.asinh(depth * math.log(2) / math.pi)
    t = (balls(range(size)) * 2 + (1 - size)) * (arb(reach) / size)
    shares = centres(1 / (np.exp(np.sinh(t) * -arb.pi()) + 1))
    return shares, shares[::-1], np.cosh(t) * shares * shares[::-1]


def _mirrored(values: Sequence[arb]) -> Balls:
    return np.array([*values, *values[::-1]], dtype=object)


# The orthonormal polynomials of a quadrature rule, and the Gauss rules that follow from them.


class Orthonormal:
    """An axis from Chebyshev's algorithm: b_{k+1}·p_{k+1} = (x − a_k)·p_k − b_k·p_{k−1}, with a and b from moments."""

    scale = 0

    def __init__(self, rule: Quadrature, degree: int) -> None:
        self.rule, self._bits = rule, ctx.prec
        count = degree + 1
        # Row k holds the means of p_k · x^j, and of p_k its coefficients.
        means, powers = zeros(count + 1, 2 * count - 1), zeros(count + 1, count)
        means[0], powers[0, 0] = power_sums(*rule, 2 * count - 1), arb(1)
        self._steps: list[tuple[arb, arb]] = []
        below = arb(0)
        for k in range(degree):
            diagonal = (means[k, k + 1] - below * means[k - 1, k]) / means[k, k]
            live = slice(k + 1, 2 * degree - k)
            following = means[k, k + 2 : 2 * degree - k + 1] - means[k, live] * diagonal - means[k - 1, live] * below
            above = (following[0] / means[k, k]).sqrt()
            means[k + 1, live] = following / above
            powers[k + 1, 1 : k + 2] = powers[k, : k + 1]
            powers[k + 1, : k + 1] -= powers[k, : k + 1] * diagonal + powers[k - 1, : k + 1] * below
            powers[k + 1, : k + 2] /= above
            self._steps.append((diagonal, above))
            below = above
        self._means, self._powers = means[:count, :count], powers[:count].T

    def values(self, x: Floats, degree: int) -> Floats:
        table = np.zeros((degree + 2, *x.shape))
        table[0], below = 1, 0.0
        for k, (diagonal, above) in enumerate(self._steps[:degree]):
            table[k + 1] = ((x - float(diagonal)) * table[k] - below * table[k - 1]) / float(above)
            below = float(above)
        return table[: degree + 1]

    def monomials(self, degree: int) -> Balls:
        return self._powers[: degree + 1, : degree + 1]

    def expansions(self, degree: int) -> Balls:
        return self._means[: degree + 1, : degree + 1]

    def bits(self, degree: int) -> int:
        return self._bits

    def project(self, values: Balls, degree: int) -> Balls:
        """The means of values · p_k."""
        return power_sums(self.rule.nodes, self.rule.weights * values, degree + 1) @ self.monomials(degree)

    @cached_property
    def weighted_table(self) -> Balls:
        """weight · p_k at each node, of shape (degree + 1, nodes)."""
        table = [self.rule.weights]
        for _ in self._steps:
            table.append(table[-1] * self.rule.nodes)
        return self._powers.T @ np.array(table)


def gauss_rule(distribution: Distribution, size: int) -> Quadrature:
    """The distribution's own Gauss rule, to float64's accuracy: few nodes, for grids in several variables."""
    nodes, weights = _standard_gauss_rule(distribution, size)
    middle, width = distribution.bulk
    exact = balls(weights)
    return Quadrature(balls(nodes) * width + middle, exact / exact.sum())


@lru_cache(maxsize=256)
def _standard_gauss_rule(distribution: Distribution, size: int) -> tuple[Floats, Floats]:
    """Golub and Welsch's method, after Lanczos's on a fine rule."""
    middle, width = distribution.bulk
    with ctx.workprec(128):
        fine = rule_on(survey(distribution, [], size), 2, size)
        assert fine is not None
        x, start = midpoints((fine.nodes - middle) / width), midpoints(np.sqrt(fine.weights))
    vectors, jacobi = start[None], np.zeros((size + 1, size + 1))
    for k in range(size):
        following = x * vectors[k]
        jacobi[k, k] = vectors[k] @ following
        for _ in range(2):
            following -= vectors @ following @ vectors
        jacobi[k + 1, k] = np.linalg.norm(following)
        vectors = np.vstack([vectors, following / jacobi[k + 1, k]])
    nodes = np.linalg.eigvalsh(jacobi[:size, :size]).astype(float)
    if np.abs(jacobi.diagonal()).max() < 1e-13:
        # Exact symmetry keeps the limit's odd terms exactly zero.
        nodes = (nodes - nodes[::-1]) / 2
        np.fill_diagonal(jacobi, 0)
    # Christoffel's formula keeps the far nodes' tiny weights accurate, which the eigenvectors would not.
    earlier, value, total = np.zeros(size), np.ones(size), np.ones(size)
    for k in range(size - 1):
        earlier, value = value, ((nodes - jacobi[k, k]) * value - jacobi[k, k - 1] * earlier) / jacobi[k + 1, k]
        total += value * value
    return nodes, 1 / total


# A distribution as float64 weighted points, for the losses that have no closed form.


_GRID_POINTS = (15_000, 120_000)


def float_rule(
    target: Target, distributions: Sequence[Distribution], residual: Residual, bends: Sequence[float], level: int
) -> tuple[Floats, Floats]:
    """Points of shape (variables, m) and their weights.

    In one variable the rule is cut where the residual takes a value in `bends`, at which the loss has a kink.
    In several it is a grid, finer for level 1 than for level 0.
    """
    degree = residual.frame.terms.degree
    if len(distributions) > 1:
        return _grid(distributions, degree, level)
    domain = survey(distributions[0], [target.expression] if target.expression.names else [], degree)
    low, high = min(domain.places), max(domain.places)
    scan = np.unique([np.linspace(low, high, 4001), np.linspace(*distributions[0].central_range, 4001)])
    for bend in bends:
        domain.places |= {
            place: partial(arb, place) for place in _crossings(residual, bend, scan)[:200] if low < place < high
        }
    domain.is_rough = True
    with ctx.workprec(max(domain.bits, 128)):
        rule = next(filter(None, (rule_on(domain, size, degree) for size in (2, 1, 0))), None)
    if rule is None:
        raise SettingError("sampling.n", "the target has too many kinks for this loss under `inf`; use a finite n")
    points, weights = midpoints(rule.nodes), midpoints(rule.weights)
    points, places = np.unique(points, return_inverse=True)
    weights = np.bincount(places, weights).astype(float)
    kept = (weights > 1e-19) & np.isfinite(target.floats(points[None])[0])
    return points[None, kept], weights[kept]


def _crossings(residual: Residual, value: float, scan: Floats) -> list[float]:
    above = residual.at(scan[None])[0] > value
    changes = np.flatnonzero(above[1:] != above[:-1])
    left, right = scan[changes], scan[changes + 1]
    for _ in range(45 if changes.size else 0):
        middle = left / 2 + right / 2
        stays = (residual.at(middle[None])[0] > value) == above[changes]
        left, right = np.where(stays, middle, left), np.where(stays, right, middle)
    return left.tolist()


def _grid(distributions: Sequence[Distribution], degree: int, level: int) -> tuple[Floats, Floats]:
    size = min(int(_GRID_POINTS[level] ** (1 / len(distributions))), 100 + 50 * level)
    if size < degree + 3 + level:
        raise SettingError("sampling.n", "a loss other than squared in this many variables needs a finite n")
    rules = [gauss_rule(distribution, size) for distribution in distributions]
    points, weights = (
        np.reshape(np.meshgrid(*map(midpoints, part), indexing="ij"), (len(rules), -1))
        for part in zip(*rules, strict=True)
    )
    weight = weights.prod(axis=0)
    return points[:, weight > 1e-19], weight[weight > 1e-19]
