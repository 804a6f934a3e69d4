"""The best polynomial found among those with machine coefficients, after Brisebarre and Chevillard's fpminimax.

With each coefficient a multiple of its unit in the last place, the polynomials form a lattice. Rounding each on its
own ignores that one can make up for another. After LLL reduction the basis is nearly orthogonal in the fit's own norm,
and rounding there (Babai's nearest plane) comes close. Branch and bound on the loss then improves on that.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from flint import arb, ctx, fmpz_mat

from taylorfit.engines.registry import Problem
from taylorfit.engines.remez import exchange
from taylorfit.engines.ripples import EXACT_BITS, exact_powers, ripples_of, rows_of
from taylorfit.engines.spans import covering, span_in
from taylorfit.errors import SettingError
from taylorfit.polynomial.balls import (
    Balls,
    Floats,
    all_finite,
    balls,
    centres,
    exponent,
    midpoints,
    norm,
    product,
    zeros,
)
from taylorfit.polynomial.fit import Fit, Polynomials
from taylorfit.polynomial.precision import Precision
from taylorfit.polynomial.terms import Indices

_NEGLIGIBLE = 2e-5
"""A gain of this share of the error is not searched for."""
_MOST_NODES = 200
"""Of branch and bound, at up to ten terms. Each solves a relaxed problem, which costs more with more terms."""
_MOST_RESCALINGS = 6
_CHEAP = 1.2
"""Machine coefficients that raise the error by less than this factor cost little."""
_FIRST_COUNT, _HOPELESS = 24, 4
"""A large lattice of coarse units takes minutes to reduce. So past this count the terms grow by halves, until the
error is this many times the best so far."""
_PATIENCE = 3
"""How many more terms are tried after the best count so far."""
_POINTS_A_TERM = 256
"""On an interval: a ripple's top is then missed by (π/512)²/2 = 2e-5 at most."""

Relax = Callable[[Floats, Floats], tuple[Floats, float]]
"""For moves (m, k) and errors (m,): the real multiples of the moves that leave the least loss, and a bound on it."""


class _Loss(NamedTuple):
    """size(errors + design · from_powers · (q − fit)), for coefficients q."""

    design: Floats
    errors: Floats
    from_powers: Balls
    size: Callable[[Floats], float]
    relax: Relax


def representable(problem: Problem, fit: Fit, dataset: Indices, precision: Precision) -> tuple[Fit, Floats]:
    """Each run's fit with machine coefficients, and for the max loss its largest error on the sample."""
    rows = [*rows_of(fit)] * (1 if len(fit) > 1 else len(dataset))
    squares = None if problem.loss.name == "max" else _squared_losses(problem)
    parts, levels = [], np.full(len(rows), np.nan)
    for run, own in enumerate(rows):
        if all_finite(exact := exact_powers(own)):
            nearest = precision.rounded(own.rounded.cleaned()[0])
            if not np.isfinite(nearest).all():
                raise SettingError("precision", f"{precision.name} cannot hold the coefficients; rescale the variables")
            if squares:
                found = _best(squares[dataset[run]], exact, nearest, precision)
            else:
                found, levels[run] = _least_maximum(problem, own, int(dataset[run]), nearest, precision)
            own = Polynomials(balls(found))
        parts.append((np.array([run]), own))
    return Fit.joined(parts, fit.terms, fit.box), levels


def _least_maximum(
    problem: Problem, fit: Polynomials, dataset: int, nearest: Floats, precision: Precision
) -> tuple[Floats, float]:
    count, exact = problem.terms.count, exact_powers(fit)
    ripples = ripples_of(problem, fit, dataset, least=_POINTS_A_TERM * count)
    points = ripples.spread
    stride = 1 if problem.n else max(points.shape[1] // (32 * count), 1)

    def relax(moves: Floats, errors: Floats) -> tuple[Floats, float]:
        """On some of the points, which can only lower the bound."""
        sizes = np.abs(errors)
        is_kept = np.arange(len(errors)) % stride == 0
        is_kept[1:-1] |= (sizes[1:-1] > sizes[:-2]) & (sizes[1:-1] >= sizes[2:])
        is_kept[-1] = True
        if is_kept.sum() <= moves.shape[1] or not sizes.any():
            return _least_squares(moves, errors)[0], 0.0
        basis, triangle = np.linalg.qr(moves[is_kept])
        solution, bound, _ = exchange(basis, errors[is_kept] / sizes.max())
        return np.linalg.solve(triangle, solution) * sizes.max(), bound * sizes.max()

    loss = _Loss(ripples.design(points), points[-2], ripples.span.from_powers, lambda own: np.abs(own).max(), relax)
    found = _best(loss, exact, nearest, precision)
    change = _change(loss, balls(found), exact)
    return found, float(ripples.heights(change, ripples.worst(change)).max()) if problem.n else np.nan


def _squared_losses(problem: Problem) -> list[_Loss]:
    """For each dataset, the distance from the fit at the points, with the ridge term.

    At the optimum of the squared loss, its square is just what a change adds to the loss.
    """
    span = span_in(covering(problem.terms, problem.box), problem.terms)
    frame, count = span.members, problem.terms.count
    roots = np.zeros((1, 0, count))
    for rows in problem.rows(frame):
        design = np.moveaxis(rows.design * (1 if rows.weights is None else np.sqrt(rows.weights)), 0, -1)
        roots = np.linalg.qr(np.hstack([np.broadcast_to(roots, (len(design), *roots.shape[1:])), design])).R
    penalty = np.sqrt(problem.ridge) * frame.matrix[problem.terms.has_constant :] if problem.ridge else roots[0, :0]
    losses = []
    for root in roots:
        # No change is free: not one that rounding hides, nor one that too few points cannot see.
        floor = np.abs(root).max() * (0.1 if problem.norm else 1e-14) * np.eye(count)
        design = np.vstack([root, penalty, floor])
        losses.append(_Loss(design, np.zeros(len(design)), span.from_powers, _length, _least_squares))
    return losses * (len(problem.draws) // len(losses))


def _length(errors: Floats) -> float:
    return float(norm(errors))


def _least_squares(moves: Floats, errors: Floats) -> tuple[Floats, float]:
    basis, triangle = np.linalg.qr(moves)
    along = errors @ basis
    return -np.linalg.solve(triangle, along), float(norm(errors - basis @ along))


def _change(loss: _Loss, coefficients: Balls, exact: Balls) -> Floats:
    with ctx.workprec(EXACT_BITS):
        return midpoints(loss.from_powers @ (coefficients - exact))


def _errors(loss: _Loss, coefficients: Balls, exact: Balls) -> Floats:
    return loss.errors + loss.design @ _change(loss, coefficients, exact)


def _size(loss: _Loss, coefficients: Floats, exact: Balls) -> float:
    return np.nan_to_num(loss.size(_errors(loss, balls(coefficients), exact)), nan=np.inf)


def _best(loss: _Loss, exact: Balls, nearest: Floats, precision: Precision) -> Floats:
    """Zeros stay zero, and the last terms become zero where that errs less.

    More terms have larger coefficients that cancel, and so coarser units. Up to some count the units cost little and
    the error falls, and past it the error soon rises. That count is found by bisection.
    """
    free = np.flatnonzero(midpoints(exact) * (precision.is_fixed or nearest != 0))
    size = partial(_size, loss, exact=exact)
    if not len(free):
        return nearest

    @cache
    def ideal(count: int) -> tuple[_Loss, Balls]:
        own = _shortened(loss, exact, free[:count]) if count < len(free) else exact
        return loss._replace(errors=_errors(loss, own, exact)), own

    def bound(count: int) -> float:
        return loss.size(ideal(count)[0].errors)

    @cache
    def searched(count: int, branches: bool = False) -> Floats:
        if count == len(free):
            return _search(loss, exact, nearest, free, precision, branches=True)
        own_loss, own = ideal(count)
        return _search(own_loss, own, precision.rounded(midpoints(own)), free[:count], precision, branches)

    def error(count: int) -> float:
        return size(searched(count))

    tried = [min(_FIRST_COUNT, len(free))]
    while tried[-1] < len(free) and error(tried[-1]) <= _HOPELESS * min(map(error, tried)):
        tried.append(min(tried[-1] * 3 // 2, len(free)))
    best, counts = min(tried, key=error), range(1, tried[-1])
    if counts and error(best) > _CHEAP * bound(tried[-1]) and error(best) > bound(counts[-1]):
        costly = bisect_left(counts, True, key=lambda count: error(count) > _CHEAP * bound(count))
        fewer, *others = counts[max(costly - 1, 0) :]
        for count in others:
            if count <= fewer + _PATIENCE:
                fewer = min(fewer, count, key=error)
        best = min(best, fewer, key=error)
    return min(searched(best) if best == len(free) else searched(best, branches=True), nearest, key=size)


def _shortened(loss: _Loss, exact: Balls, kept: Indices) -> Balls:
    """The best real coefficients for these terms. As `from_powers` is triangular, the design's first columns span
    the first terms.
    """
    count, own = kept[-1] + 1, zeros(len(exact))
    with ctx.workprec(EXACT_BITS):
        coordinates = centres(loss.from_powers @ exact)
        cut = loss.errors - loss.design[:, count:] @ midpoints(coordinates[count:])
        coordinates[:count] += balls(loss.relax(loss.design[:, :count], cut)[0])
        for k in reversed(kept):
            own[k] = ((coordinates[k] - loss.from_powers[k] @ own) / loss.from_powers[k, k]).mid()
    return own


def _search(loss: _Loss, exact: Balls, nearest: Floats, free: Indices, precision: Precision, branches: bool) -> Floats:
    """A coefficient that moves past a power of two changes its unit, and so the lattice."""
    errors, size = partial(_errors, loss, exact=exact), partial(_size, loss, exact=exact)
    found = [nearest]
    if not np.isfinite(nearest).all() or size(nearest) <= loss.size(loss.errors) * (1 + _NEGLIGIBLE):
        return nearest
    root, units = np.linalg.qr(loss.design).R, precision.spacing(nearest)
    with ctx.workprec(EXACT_BITS):
        for _ in range(_MOST_RESCALINGS):
            steps = _reduced(root, loss.from_powers, np.diag(balls(units))[:, free] + arb(0))
            moves = loss.design @ midpoints(product(loss.from_powers, steps))
            point = balls(np.rint(nearest / units) * units)
            for _ in range(3):  # each pass takes off as much of a long way as float64 resolves
                point = point + steps @ balls(_nearest_plane(moves, errors(point) - loss.errors))
            if branches and (precision.spacing(midpoints(point)) <= units).all():
                found.append(midpoints(point))
                point = point + steps @ balls(_Branching(loss, moves, errors(point)).best)
            found.append(precision.rounded(midpoints(point)))
            if (precision.spacing(found[-1]) <= units).all():
                break
            units = np.maximum(units, precision.spacing(found[-1]))
    return min(found, key=size)


def _reduced(root: Floats, from_powers: Balls, steps: Balls) -> Balls:
    """The columns of an LLL-reduced basis of the same lattice, for the norm ‖root · from_powers · c‖."""
    vectors = product(balls(root.ravel()).reshape(root.shape), from_powers, steps).T
    if not all_finite(vectors):  # on a range so narrow that float64 cannot hold its powers
        return steps
    # The matrix is triangular, so no lattice vector is shorter than its least pivot. That keeps 40 bits.
    pivots = [next((value for value in row[::-1] if value.mid() != 0), arb(1)) for row in vectors]
    scale = arb((1, 40 - min(exponent([pivot]) for pivot in pivots)))
    whole = [[(value * scale).mid().floor().unique_fmpz() for value in row] for row in vectors]
    _, transform = fmpz_mat(whole).lll(transform=True)
    return product(steps, balls(transform.entries()).reshape(len(whole), -1).T)


def _nearest_plane(moves: Floats, errors: Floats) -> Floats:
    """Babai's whole multiples z that make ‖errors + moves·z‖ small."""
    basis, triangle = np.linalg.qr(moves)
    along, multiples = errors @ basis, np.zeros(len(triangle))
    for k in reversed(range(len(triangle))):
        multiples[k] = np.rint(-(along[k] + triangle[k] @ multiples) / triangle[k, k])
    return np.nan_to_num(multiples)


class _Branching:
    """Branch and bound over whole multiples of the moves, the last and coarsest first, from all zeros."""

    def __init__(self, loss: _Loss, moves: Floats, errors: Floats) -> None:
        count = moves.shape[1]
        self.loss, self.moves = loss, moves
        self.best, self.least = np.zeros(count), loss.size(errors)
        self.nodes = _MOST_NODES * 10 // max(count, 10)
        self.slack = np.cumsum([loss.size(move) / 2 for move in moves.T])
        """What rounding the first k multiples can cost."""
        self._visit(errors, np.zeros(0))

    def _visit(self, errors: Floats, held: Floats) -> bool:
        """Search with the last multiples held. False if the relaxed problem shows that there is nothing to gain."""
        left = self.moves.shape[1] - len(held)
        moves = self.moves[:, :left]
        relaxed, bound = self.loss.relax(moves, errors) if left else (np.zeros(0), self.loss.size(errors))
        self.nodes -= 1
        if not bound < self.least * (1 - _NEGLIGIBLE):
            return False
        rounded = _nearest_plane(moves, -moves @ relaxed) if left else relaxed
        if (size := self.loss.size(errors + moves @ rounded)) < self.least:
            self.best, self.least = np.concatenate([rounded, held]), size
        if not left or self.slack[left - 1] < _NEGLIGIBLE * self.least:
            return True
        # The bound is convex in this multiple, so each direction ends at its first failure.
        ways = [(np.floor(relaxed[-1]), -1), (np.floor(relaxed[-1]) + 1, 1)]
        while ways and self.nodes > 0 and bound < self.least * (1 - _NEGLIGIBLE):
            ways.sort(key=lambda way: abs(way[0] - relaxed[-1]))
            multiple, direction = ways.pop(0)
            if self._visit(errors + moves[:, -1] * multiple, np.concatenate([[multiple], held])):
                ways.append((multiple + direction, direction))
        return True
