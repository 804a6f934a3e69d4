"""Least squares on weighted points, solved outright in ball arithmetic at whatever precision it takes."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from flint import arb, ctx
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.errors import InputError
from taylorfit.expression.target import Target
from taylorfit.lstsq.gram import Fitted, Model, Projection
from taylorfit.lstsq.residual import BELOW_FLOATS
from taylorfit.polynomial.balls import (
    Balls,
    all_finite,
    balls,
    entries,
    exponent,
    matrix,
    midpoints,
    power_sums,
    powers_of,
    root,
    widened,
)
from taylorfit.polynomial.batch import Estimate, Polynomials
from taylorfit.polynomial.terms import Indices, Terms

_MOST_BITS = 2**15
_CHUNK_ENTRIES = 200_000

_SETTLED = arb((1, -130))
"""A coefficient is settled once its radius is this far below what the residual could move it by."""


class DependentTermsError(InputError):
    """The terms are linearly dependent at the points."""


class Nodes(Struct, frozen=True):
    """Weighted points that stand for n sample points."""

    points: list[Balls]
    n: int
    weights: Balls | None
    weighted_labels: Balls | None
    label_square: arb
    """Σ weight · label² over the sample."""
    error: Callable[[Balls, Balls, bool], Balls] | None = None
    """Bounds what standing in for the sample costs, from the nodes' influences and residuals; see `compress`."""


class _Equations:
    """The normal equations of the complete terms of the top degree, which hold those of every model."""

    def __init__(self, nodes: Nodes, target: Target | None, terms: Terms) -> None:
        self.nodes, self.terms = nodes, terms
        self.values = None if target is None else target.balls_at_sample(nodes.points)
        self.weighted = {}
        if self.values is not None:
            self.weighted["target"] = self.values if nodes.weights is None else self.values * nodes.weights
        if nodes.weighted_labels is not None:
            self.weighted["labels"] = nodes.weighted_labels
        self.gram, *columns = self._one_variable() if terms.variables == 1 else self._several_variables()
        self.products = dict(zip(self.weighted, columns, strict=True))

    @cached_property
    def basis(self) -> Balls:
        return self._basis(slice(None))

    def mean_product(self, first: str, second: str) -> arb:
        """Of two channels' values. The target comes first."""
        total = self.nodes.label_square if first == "labels" else self.values @ self.weighted[second]
        return total / self.nodes.n

    def residual_product(self, first: str, second: str, solution: Balls, places: Indices) -> arb:
        """The same of their residuals, given the first one's solution."""
        return self.mean_product(first, second) - solution @ self.products[second][places] / self.nodes.n

    def _basis(self, rows: slice) -> Balls:
        return self.terms.tensor_values([powers_of(x[rows], self.terms.degree) for x in self.nodes.points])

    def _one_variable(self) -> list[Balls]:
        x, count = self.nodes.points[0], self.terms.count
        weights = np.full(len(x), arb(1)) if self.nodes.weights is None else self.nodes.weights
        moments = power_sums(x, weights, 2 * count - 1)
        gram = moments[np.add.outer(np.arange(count), np.arange(count))]
        return [gram, *(power_sums(x, column, count) for column in self.weighted.values())]

    def _several_variables(self) -> list[Balls]:
        step = _CHUNK_ENTRIES // self.terms.count
        gram = products = 0
        for first in range(0, len(self.nodes.points[0]), step):
            rows = slice(first, first + step)
            basis = self._basis(rows)
            left = matrix(basis)
            right = left if self.nodes.weights is None else matrix(basis * self.nodes.weights[rows])
            gram = left * right.transpose() + gram
            if self.weighted:
                products = left * matrix(np.stack([column[rows] for column in self.weighted.values()], 1)) + products
        return [entries(gram), *(entries(products).T if self.weighted else ())]


def solve_exactly(
    nodes: Callable[[], Nodes], target: Target | None, models: Sequence[Model], rounded: Sequence[Projection], bits: int
) -> list[Projection]:
    """Each model's projection on one draw. `nodes` builds its points at the working precision.

    `rounded` are the float64 attempts, whose frames and Gram matrices are kept.
    """
    top = max((model.terms for model in models), key=lambda terms: terms.degree).completed
    solved: dict[int, Projection] = {}
    start = bits
    while len(solved) < len(models):
        with ctx.workprec(bits):
            equations = _Equations(nodes(), target, top)
            if target is not None and equations.values is not None and not all_finite(equations.values):
                if bits >= 4 * start:
                    first = next(row for row, value in enumerate(equations.values) if not value.is_finite())
                    raise target.undefined_at([float(x[first]) for x in equations.nodes.points])
            else:
                for place, model in enumerate(models):
                    if place not in solved and (found := _solve(equations, model, rounded[place], bits >= 8 * start)):
                        solved[place] = found
        bits *= 2
    return [solved[place] for place in range(len(models))]


def _solve(equations: _Equations, model: Model, rounded: Projection, must_invert: bool) -> Projection | None:
    """None asks for more precision."""
    places, n = model.terms.places, equations.nodes.n
    gram = equations.gram[np.ix_(places, places)]
    inverse = _inverse(gram + np.diag(places > 0) * arb(repr(model.ridge)) if model.ridge else gram)
    if inverse is None:
        if must_invert:
            raise DependentTermsError
        return None
    covariance = entries(matrix(inverse) * matrix(gram) * matrix(inverse)) if model.ridge else inverse
    spread = np.sqrt(covariance.diagonal() * n)
    solutions = {name: inverse @ products[places] for name, products in equations.products.items()}
    squares = {name: equations.residual_product(name, name, solution, places) for name, solution in solutions.items()}
    for name, solution in solutions.items():
        scales = spread * _scale(equations, model, name, squares[name])
        if ctx.prec < _MOST_BITS and not is_settled(solution, scales, squares[name] if name == "target" else None):
            return None
    fits = {name: _fitted(equations, name, places, inverse, solutions[name], squares[name]) for name in solutions}
    cosine = 0.0
    if len(fits) == 2 and (lengths := root(squares["target"]) * root(squares["labels"])) > 0:
        cosine = float(equations.residual_product("target", "labels", solutions["target"], places) / lengths)
    return replace(
        rounded,
        target=fits.get("target"),
        labels=fits.get("labels"),
        cosine=np.array([cosine]),
        exact_gram=(gram / n, ctx.prec),
        spread=Estimate(midpoints(spread[None]), np.zeros((1, len(spread)))),
    )


def _inverse(gram: Balls) -> Balls | None:
    # Equilibrating by powers of two keeps flint's matrix routines on their fast, accurate path.
    scales = balls((1, -exponent([value]) // 2) for value in gram.diagonal())
    inverse = entries(matrix(gram * scales * scales[:, None]).inv(nonstop=True)) * scales * scales[:, None]
    return inverse if all_finite(inverse) and all(value > 0 for value in inverse.diagonal()) else None


def _scale(equations: _Equations, model: Model, name: str, square: arb) -> arb:
    """The least that this channel's coefficients or their gaps can be expected to be, in units of their spread."""
    if name == "target" and not model.terms.is_complete:
        # Powers left out can leave a large residual that symmetry keeps from moving the fit at all.
        return arb(0)
    rms, size = root(square), root(equations.mean_product(name, name))
    # Exact labels leave no residual, and their own size is then scale enough.
    return finest_scale(rms, size, model.terms.degree) if name == "target" or rms > 0 else size * _SETTLED


def _fitted(equations: _Equations, name: str, places: Indices, inverse: Balls, solution: Balls, square: arb) -> Fitted:
    """With the error of standing in for the sample, if the nodes do."""
    rms, rms_error = root(square), arb(0)
    if equations.nodes.error is not None:
        basis = matrix(equations.basis[places])
        at_nodes = entries(matrix(solution[None]) * basis)[0]
        left_over = equations.values - at_nodes if name == "target" else at_nodes
        errors = equations.nodes.error(entries(matrix(inverse) * basis), left_over, name == "labels")
        solution = widened(solution, errors)
        if name == "labels":
            rms_error = root(square + equations.mean_product(name, name) * 1e-15) - rms
    return Fitted(Polynomials(solution), Estimate(np.array([float(rms)]), np.array([float(rms_error)])))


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
    return all(value.rad() <= max((scale * _SETTLED).mid(), BELOW_FLOATS) for value, scale in pairs)
