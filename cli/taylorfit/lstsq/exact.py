"""The ball method: the normal equations on weighted points, at whatever precision it takes. Its bounds are rigorous."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial

import numpy as np
from flint import arb, arb_mat, ctx
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.data.measure import Sample
from taylorfit.data.weights import InverseCovariance
from taylorfit.errors import InputError
from taylorfit.expression.target import Target
from taylorfit.lstsq.model import LeastNorm, Model, Projection, Solved
from taylorfit.lstsq.tolerances import BELOW_FLOATS, MOST_BITS, SETTLED
from taylorfit.polynomial.balls import (
    Balls,
    Floats,
    all_finite,
    centres,
    entries,
    inverse_of,
    matrix,
    midpoints,
    power_sums,
    powers_of,
    product,
    root,
    widened,
    zeros,
)
from taylorfit.polynomial.fit import Estimate, Polynomials
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Indices, Terms

_BALLS_AT_ONCE = 200_000
"""Of the basis in several variables, which keeps the memory flat."""


class DependentTermsError(InputError):
    """The terms are linearly dependent at the points."""


class Nodes(Struct, frozen=True):
    """Weighted points that stand for n sample points."""

    points: list[Balls]
    n: int
    weights: Balls | None = None
    correlated: InverseCovariance | None = None
    weighted: dict[str, Balls] = {}
    """The sample's `labels` or `noise`, weighed."""
    square: arb | int = 0
    """The weighted sum of their squares."""
    noise_weights: Balls | None = None
    """As `Sums.noise_gram` has them."""
    error: Callable[[Balls, Balls, str], Balls] | None = None
    """Bounds what standing in for the sample costs, from the nodes' influences and residuals; see `compress`."""

    @staticmethod
    def of(sample: Sample) -> "Nodes":
        """The first draw itself, at the working precision."""
        points, given, weights, scale = sample.exact()
        nodes = Nodes(points, sample.n, weights, sample.correlation.inverse() if sample.correlation else None)
        if sample.has_noise_apart and weights is not None:
            nodes = replace(nodes, noise_weights=weights * scale * scale)
        for name, values in given.items():
            weighted = nodes.weigh(values[None])[0]
            nodes = replace(nodes, weighted={name: weighted}, square=values @ weighted)
        return nodes

    def weigh(self, rows: Balls) -> Balls:
        if self.correlated:
            return self.correlated.weigh(rows)
        return rows if self.weights is None else rows * self.weights


class _BallSums:
    """The sums of the complete terms of the top degree, which hold those of every model."""

    def __init__(self, nodes: Nodes, target: Target | None, terms: Terms, is_random: bool) -> None:
        self.nodes, self.terms, self.is_random = nodes, terms, is_random
        self.values = None if target is None else target.balls_at_sample(nodes.points)
        self.weighted = ({} if self.values is None else {"target": nodes.weigh(self.values[None])[0]}) | nodes.weighted
        columns = list(self.weighted.values())
        if (errors := nodes.correlated) is None:
            self.gram, products = self._sums(nodes.weights, columns)
        elif errors.own.ndim == 1:
            gram, products = self._sums(errors.own, [*columns, *errors.shared])
            products, shared = products[: len(columns)], np.reshape(products[len(columns) :], (-1, terms.count))
            self.gram = gram - shared.T @ errors.core @ shared
        else:
            self.gram = product(self.basis, nodes.weigh(self.basis).T)
            products = [self.basis @ column for column in columns]
        self.products = dict(zip(self.weighted, products, strict=True))
        self.noise_gram = None if nodes.noise_weights is None else self._sums(nodes.noise_weights, [])[0]

    @cached_property
    def basis(self) -> Balls:
        return self.basis_at(slice(None))

    def basis_at(self, rows: slice) -> Balls:
        return self.terms.tensor_values([powers_of(x[rows], self.terms.degree) for x in self.nodes.points])

    def mean_product(self, first: str, second: str) -> arb:
        """Of two channels' values. The target comes first."""
        total = self.values @ self.weighted[second] if first == "target" else self.nodes.square
        return total / self.nodes.n

    def residual_product(self, first: str, second: str, solution: Balls, places: Indices) -> arb:
        """The same of their residuals, given the first one's solution."""
        return self.mean_product(first, second) - solution @ self.products[second][places] / self.nodes.n

    def _sums(self, weights: Balls | None, columns: Sequence[Balls]) -> tuple[Balls, list[Balls]]:
        """Σ weight · φφᵀ, and Σ column · φ for each column. In one variable the first is a Hankel matrix."""
        x, count = self.nodes.points[0], self.terms.count
        if self.terms.variables == 1:
            moments = power_sums(x, np.full(len(x), arb(1)) if weights is None else weights, 2 * count - 1)
            gram = moments[np.add.outer(np.arange(count), np.arange(count))]
            return gram, [power_sums(x, column, count) for column in columns]
        step = _BALLS_AT_ONCE // count
        total = products = 0
        for first in range(0, len(x), step):
            rows = slice(first, first + step)
            basis = self.basis_at(rows)
            left = matrix(basis)
            total = left * (left if weights is None else matrix(basis * weights[rows])).transpose() + total
            if columns:
                products = left * matrix(np.stack([column[rows] for column in columns], 1)) + products
        return entries(total), list(entries(products).T) if columns else []


def solve_exactly(
    nodes: Callable[[], Nodes], sample: Sample, target: Target | None, attempts: Mapping[Model, Projection], bits: int
) -> dict[Model, Projection]:
    """Each model's projection on one draw, doubling `bits` until it is settled.

    `nodes` builds the points at the working precision. The float64 `attempts` keep their frames and Gram matrices.
    """
    top = max((model.terms for model in attempts), key=lambda terms: terms.degree).completed
    solved: dict[Model, Projection] = {}
    start = bits
    while len(solved) < len(attempts):
        with ctx.workprec(bits):
            sums = _BallSums(nodes(), target, top, sample.is_random)
            if target is None or sums.values is None or all_finite(sums.values):
                for model in (model for model in attempts if model not in solved):
                    if (inverse := _inverse(sums, model, sample.scaled_ridge(model.ridge))) is None:
                        if bits >= 8 * start:
                            raise DependentTermsError
                    elif found := _solve(sums, model, inverse, attempts[model]):
                        solved[model] = found
            elif bits >= 4 * start:
                first = next(row for row, value in enumerate(sums.values) if not value.is_finite())
                raise target.undefined_at([float(x[first]) for x in sums.nodes.points])
        bits *= 2
    return solved


def _inverse(sums: _BallSums, model: Model, ridge: float) -> Balls | None:
    """The matrix that takes the products b to the coefficients: (G + ridge)⁻¹, or B·(BᵀGB)⁻¹·Bᵀ within a span B."""
    places = model.terms.places
    if model.least_norm is None:
        gram = sums.gram[np.ix_(places, places)]
        return inverse_of(gram + np.diag(places > 0) * arb(repr(ridge)) if ridge else gram)
    span = _least_norm_span(sums.basis[np.ix_(places, model.least_norm.points)], model.least_norm, model.terms)
    if span is None:
        return None
    across = span.transpose()
    at_nodes = entries(across * matrix(sums.basis[places]))
    core = inverse_of(product(at_nodes, sums.nodes.weigh(at_nodes).T))
    return None if core is None else entries(span * matrix(core) * across)


def _least_norm_span(design: Balls, norm: LeastNorm, terms: Terms) -> arb_mat | None:
    """Of all best fits, that of least cᵀNc is N-orthogonal to every polynomial that vanishes at the points.

    So it lies in the span of N⁻¹·φ(xᵢ). A constant that is free of the norm takes the place of one point.
    """
    if norm.spares_constant and terms.has_constant:
        span = design - design[:, :1]
        span[0, 0] = arb(1)
        return matrix(span)
    inverse = _inverse_norm(norm.frame, terms, ctx.prec)
    return None if inverse is None else inverse * matrix(design)


@lru_cache(maxsize=64)
def _inverse_norm(frame: Frame, terms: Terms, bits: int) -> arb_mat | None:
    """N⁻¹, which all the draws share."""
    coordinates = centres(frame.coordinates_of(terms))
    inverse = inverse_of(product(coordinates.T, coordinates))
    return None if inverse is None else matrix(inverse)


@lru_cache(maxsize=64)
def _least_norm_start(model: Model, bits: int) -> Balls:
    """The free coefficients that come nearest to cancelling the fixed part, which the norm counts too."""
    if model.least_norm is None or not model.fixed:
        return zeros(model.terms.count)
    every = centres(model.least_norm.frame.coordinates_of(model.all_terms))
    free = every[:, [model.all_terms.index[powers] for powers in model.terms.powers]]
    fixed = every[:, [model.all_terms.index[powers] for powers, _ in model.fixed]] @ model.fixed_values()
    return -entries(matrix(product(free.T, free)).solve(matrix((fixed @ free)[:, None]), nonstop=True))[:, 0]


def _solve(sums: _BallSums, model: Model, inverse: Balls, attempt: Projection) -> Projection | None:
    """None asks for more precision."""
    places, n = model.terms.places, sums.nodes.n
    block = np.ix_(places, places)
    gram = sums.gram[block]
    solutions = {name: inverse @ products[places] for name, products in sums.products.items()}
    if model.least_norm and model.fixed:
        start = _least_norm_start(model, ctx.prec)
        unseen = start - inverse @ (gram @ start)
        solutions = {name: own if name == "noise" else own + unseen for name, own in solutions.items()}
    squares = {name: sums.residual_product(name, name, solution, places) for name, solution in solutions.items()}
    if model.rank == n and not model.ridge:
        squares = dict.fromkeys(squares, arb(0))

    covariance = product(inverse, gram, inverse) if model.ridge else inverse
    spread = np.array([root(value * n) for value in covariance.diagonal()])
    for name, solution in solutions.items():
        scales = spread * _scale(sums, model, name, squares[name])
        if ctx.prec < MOST_BITS and not is_settled(solution, scales, squares[name] if name == "target" else None):
            return None

    cosine = 0.0
    if {"target", "noise"} <= solutions.keys() and (lengths := root(squares["target"]) * root(squares["noise"])) > 0:
        cosine = float(sums.residual_product("target", "noise", solutions["target"], places) / lengths)
    deviation = spread
    if sums.noise_gram is not None:
        covariance = product(inverse, sums.noise_gram[block], inverse)
        deviation = np.array([root(value * n) for value in covariance.diagonal()])
    return Projection(
        attempt.draws,
        {name: _solved(sums, name, places, inverse, solutions[name], squares[name]) for name in solutions},
        np.array([cosine]),
        _without_error(spread),
        _without_error(deviation),
        partial(_correlation, covariance),
        replace(attempt.geometry, exact=(gram / n, ctx.prec)),
    )


def _correlation(covariance: Balls, draws: Indices) -> Floats:
    rounded = midpoints(covariance)
    if not 1e-300 < rounded.diagonal().min() <= rounded.diagonal().max() < 1e300:
        sizes = np.sqrt(covariance.diagonal())
        rounded = np.nan_to_num(midpoints(covariance / sizes / sizes[:, None]))
    sizes = np.sqrt(rounded.diagonal())
    return np.nan_to_num(rounded / sizes / sizes[:, None])[None]


def _without_error(values: Balls) -> Estimate:
    return Estimate(midpoints(values[None]), np.zeros((1, len(values))))


def _scale(sums: _BallSums, model: Model, name: str, square: arb) -> arb:
    """The least that this channel's coefficients or their gaps can be expected to be, in units of their spread."""
    if name == "target" and not (model.terms.is_complete or sums.is_random):
        # Powers left out can leave a large residual that symmetry keeps from moving the fit at all.
        return arb(0)
    rms, size = root(square), root(sums.mean_product(name, name))
    if rms > 0 or (name == "target" and model.least_norm is None):
        return finest_scale(rms, size, model.terms.degree)
    # Exact labels leave no residual, and their own size is then scale enough. Noise has no gap to resolve.
    return size if name == "noise" else size * SETTLED


def _solved(sums: _BallSums, name: str, places: Indices, inverse: Balls, solution: Balls, square: arb) -> Solved:
    """With the error of standing in for the sample, if the nodes do."""
    rms, rms_error = root(square), arb(0)
    if sums.nodes.error is not None:
        basis = sums.basis[places]
        at_nodes = product(solution[None], basis)[0]
        left_over = sums.values - at_nodes if name == "target" else at_nodes
        solution = widened(solution, sums.nodes.error(product(inverse, basis), left_over, name))
        if name != "target":
            rms_error = root(square + sums.mean_product(name, name) * 1e-15) - rms
    return Solved(Polynomials(solution), Estimate(np.array([float(rms)]), np.array([float(rms_error)])))


def finest_scale(residual: arb, size: arb, degree: int) -> arb:
    """The least that a coefficient's gap can be expected to be, in units of its spread.

    Symmetry makes it one order of the window's width smaller than the residual, and the residual
    is degree + 1 such orders below the target's size.
    """
    return residual * (residual / size).mid().root(degree + 1) if 0 < residual < size else residual


def is_settled(solution: Balls, scales: Balls, square: arb | None) -> bool:
    """Whether more precision could change nothing: not the coefficients, nor their gaps, nor the residual's square."""
    if square is not None and square.rad() > max(abs(square).mid() * 1e-17, BELOW_FLOATS * BELOW_FLOATS):
        return False
    pairs = zip(solution, scales, strict=True)
    return all(value.rad() <= max((scale * SETTLED).mid(), BELOW_FLOATS) for value, scale in pairs)
