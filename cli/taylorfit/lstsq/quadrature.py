"""A distribution as weighted points: quadrature rules, their orthonormal polynomials, and Gauss rules from those."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from taylorfit.data.distributions import Distribution
from taylorfit.errors import SettingError
from taylorfit.expression.target import Target
from taylorfit.lstsq.domain import Domain, NoLimitError, survey
from taylorfit.lstsq.residual import Residual
from taylorfit.polynomial.balls import Balls, Floats, balls, centres, midpoints, power_sums, powers_of, zeros
from taylorfit.polynomial.frames import Chebyshev, Frame
from taylorfit.polynomial.terms import Terms

_MOST_NODES = 160_000
"""About two seconds' work."""
_MOST_CROSSINGS = 200
_GRID_POINTS = (15_000, 120_000)
"""Of the first and the second float64 rule in several variables."""


class Quadrature(NamedTuple):
    nodes: Balls
    weights: Balls
    """They add up to 1."""

    def weighted_powers(self, degree: int) -> Balls:
        """weight · x^k at each node, of shape (degree + 1, nodes)."""
        return powers_of(self.nodes, degree) * self.weights


def rule_on(domain: Domain, level: int, degree: int) -> Quadrature | None:
    """A rule that grows by half with each level, at the working precision; None once it is too large.

    Pieces get Gauss-Legendre, or beside a rough place tanh-sinh, which converges as fast whatever the singularity.
    No piece has the same rule at two levels.
    """
    sizes = _sizes(domain, level, degree)
    if sum(sizes) > _MOST_NODES:
        return None
    cuts = domain.cuts()
    nodes, weights = [], []
    for piece, size, (low, high) in zip(domain.pieces, sizes, pairwise(cuts), strict=True):
        unit_rule = _tanh_sinh(size, domain.depth, ctx.prec) if piece.is_rough else _gauss_legendre(size, ctx.prec)
        from_low, from_high, unit_weights = unit_rule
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


def _sizes(domain: Domain, level: int, degree: int) -> list[int]:
    """Each piece's nodes. n Gauss nodes are exact to degree 2n − 1, and tanh-sinh's lie four times as far apart."""
    sizes = []
    for piece in domain.pieces:
        least = degree + 10 if domain.is_flat and not piece.is_rough else 2 * degree + 48
        # Whole levels, so that pieces share their rules.
        ahead = math.ceil(math.log(max(piece.degree * (1 if piece.is_rough else 0.5) / least, 1), 1.5))
        sizes.append(math.ceil(least * 1.5 ** (level + ahead) / 4) * (8 if piece.is_rough else 4))
    return sizes


def _inside(low: arb, high: arb, from_low: Balls, from_high: Balls) -> Balls:
    """Each node measured from its nearer end, and kept far enough from it to be told apart."""
    half, width = len(from_low) // 2, high - low

    def apart(end: arb, shares: Balls) -> Balls:
        least = (abs(end) / width * arb((1, 32 - ctx.prec))).mid()
        return np.maximum(shares, least) if least > shares.min() else shares

    return np.concatenate([apart(low, from_low[:half]) * width + low, apart(high, from_high[half:]) * -width + high])


@lru_cache(maxsize=64)
def _gauss_legendre(size: int, bits: int) -> tuple[Balls, Balls, Balls]:
    """Each node's share of the way from either end, and its weight."""
    roots, weights = zip(*(arb.legendre_p_root(size, k, weight=True) for k in range(size // 2)), strict=True)
    upper = (np.array(roots, dtype=object) + 1) / 2
    shares = centres(np.concatenate([1 - upper, upper[::-1]]))
    return shares, shares[::-1], np.array([*weights, *weights[::-1]], dtype=object) / 2


@lru_cache(maxsize=64)
def _tanh_sinh(size: int, depth: float, bits: int) -> tuple[Balls, Balls, Balls]:
    """As `_gauss_legendre`, reaching to within 2^−depth of each end."""
    reach = math.asinh(depth * math.log(2) / math.pi)
    t = (balls(range(size)) * 2 + (1 - size)) * (arb(reach) / size)
    shares = centres(1 / (np.exp(np.sinh(t) * -arb.pi()) + 1))
    return shares, shares[::-1], np.cosh(t) * shares * shares[::-1] * (arb.pi() * reach * 2 / size)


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


def working_bits(distributions: Sequence[Distribution], degree: int) -> int:
    """Covers the cancellation in the moments of twice this degree."""
    return 2 * max(Chebyshev.covering(*each.central_range).bits(degree) for each in distributions) + 4 * degree


def orthonormal_frame(distributions: Sequence[Distribution], terms: Terms) -> Frame:
    """The complete terms, made orthonormal under the distributions."""
    with ctx.workprec(2 * working_bits(distributions, terms.degree)):
        return Frame(
            terms.completed, tuple(Orthonormal(_fine_rule(each, terms.degree), terms.degree) for each in distributions)
        )


def _fine_rule(distribution: Distribution, degree: int) -> Quadrature:
    rule = rule_on(survey(distribution, [], degree), 2, degree)
    assert rule is not None
    return rule


def dense_rule(domain: Domain) -> tuple[Floats, Floats]:
    """In float64, with several hundred nodes: more than any side of a grid has."""
    with ctx.workprec(max(domain.bits, 64)):
        rule = rule_on(domain, 0, 300 if domain.is_flat and not domain.rough else 150) or rule_on(domain, 0, 0)
    if rule is None:
        raise NoLimitError("it has too many kinks")
    return midpoints(rule.nodes), midpoints(rule.weights)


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
        fine = _fine_rule(distribution, size)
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


def float_rule(
    target: Target, distributions: Sequence[Distribution], residual: Residual, bends: Sequence[float], level: int
) -> tuple[Floats, Floats]:
    """Points of shape (variables, m) and their weights.

    In one variable the rule is cut where the residual takes a value in `bends`, at which the loss has a kink.
    In several it is a grid. Odd levels are finer than even ones, so a solution that stays has met two rules.
    """
    degree = residual.frame.terms.degree
    if len(distributions) > 1:
        return _grid(distributions, degree, level)
    functions = [target.expression] if target.expression.names else []
    domain = survey(distributions[0], functions, degree)
    low, high = min(domain.places), max(domain.places)
    scan = np.unique([np.linspace(low, high, 4001), np.linspace(*distributions[0].central_range, 4001)])
    for bend in bends:
        crossings = [place for place in _crossings(residual, bend, scan) if low < place < high][:_MOST_CROSSINGS]
        domain.places |= {place: partial(arb, place) for place in crossings}
    domain.rough.update(domain.places)
    domain.cut_up(functions)
    finest = next((size for size in (2, 1) if sum(_sizes(domain, size, degree)) <= _MOST_NODES), None)
    if finest is None or domain.doubt > 1e-12:
        raise SettingError("sampling.n", "the target varies too fast for this loss under `inf`; use a finite n")
    with ctx.workprec(max(domain.bits, 128)):
        rule = rule_on(domain, finest - (level + 1) % 2, degree)
    assert rule is not None
    points, weights = midpoints(rule.nodes), midpoints(rule.weights)
    points, places = np.unique(points, return_inverse=True)
    weights = np.bincount(places, weights).astype(float)
    is_finite = np.isfinite(target.floats(points[None])[0])
    if weights[~is_finite].sum() > 1e-9:  # more than a far tail
        raise target.undefined_at([points[np.where(is_finite, 0, weights).argmax()]])
    kept = (weights > 1e-19) & is_finite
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
