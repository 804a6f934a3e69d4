"""The minimax polynomial, by Remez's method: solve on a few points, add the places where the error peaks, repeat.

It fits a correction to the least-squares solution, whose residual is known to full relative accuracy.
So a minimax error of 1e-30 is found as well as one of 0.1.
"""

from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from taylorfit.engines.registry import Optimizer, Problem, Runs, Solution
from taylorfit.engines.ripples import EXACT_BITS, Ripples, exact_powers, ripples_of, rows_of
from taylorfit.errors import SettingError
from taylorfit.polynomial.balls import Floats, balls, exponent, midpoints, norm, widened
from taylorfit.polynomial.fit import Fit, Polynomials
from taylorfit.polynomial.terms import Indices

_MOST_ROUNDS = 60
_TIE = 1e-10
"""A bound that rises by less than this share has stopped."""
_MOST_TIED = 8
_CONVERGED = 1e-8
"""An error that is within this share of the least possible."""


class Minimax(NamedTuple):
    polynomial: Polynomials
    level: float
    """The largest error."""
    excess: float
    """How far `level` may be above the least possible, relatively."""
    rounds: int


class Reference(NamedTuple):
    """p + 1 rows at which the residual has one size, with these signs."""

    rows: Indices
    signs: Floats


def remez(problem: Problem, optimizer: Optimizer, runs: Runs) -> Solution:
    """The engine."""
    start = problem.least_squares
    assert start is not None
    rows = rows_of(start) if len(start) > 1 else [*rows_of(start)] * len(problem.draws)
    found = [_minimax(own, ripples_of(problem, own, row)) for row, own in enumerate(rows)]
    by_run = [found[row] for row in runs.dataset.tolist()]
    columns: dict[str, Floats | str] = {"steps": np.array([each.rounds for each in by_run], float)}
    if problem.n:
        columns["train_max"] = np.array([each.level for each in by_run])
    causes = {
        run: f"the exchange ended with its error up to {each.excess:.1e} above the least"
        for run, each in enumerate(by_run)
        if not each.excess < _CONVERGED
    }
    parts = [(np.array([row]), each.polynomial) for row, each in enumerate(found)]
    return Solution(
        exact=Fit.joined(parts, problem.terms, start.box).take(runs.dataset),
        endings=["out_of_steps" if run in causes else "converged" for run in range(len(by_run))],
        columns=columns,
        causes=causes,
    )


def _minimax(start: Polynomials, ripples: Ripples) -> Minimax:
    known = ripples.spread
    design, size = ripples.design(known), np.abs(known[-2]).max()
    if size <= ripples.noise or len(design) == design.shape[1]:
        return Minimax(start, 0.0, 0.0, 0)
    reference, bound, tied = None, 0.0, list[Floats]()
    for rounds in range(1, _MOST_ROUNDS + 1):  # noqa: B007
        basis, triangle = np.linalg.qr(design)
        try:
            solution, share, reference = exchange(basis, known[-2] / size, reference)
            change = np.linalg.solve(triangle, solution) * size
        except np.linalg.LinAlgError:
            raise SettingError("loss", "float64 cannot tell the terms apart here; lower the degree") from None
        tied = [*tied, change] if share * size <= bound * (1 + _TIE) else [change]
        bound = share * size
        points = ripples.worst(change)
        heights = ripples.heights(change, points)
        level = float(heights.max())
        # A change that float64 cannot evaluate to the digits wanted is no excuse for lacking them.
        rounding = ripples.noise + min(4e-15 * (size + (np.abs(design) @ np.abs(change)).max()), _CONVERGED * size)
        if level <= bound + rounding:
            break
        if len(tied) > 2:
            # Many polynomials are best. Each round's is a corner of their set and pokes out, but a mean lies inside.
            mean = np.mean(tied[-_MOST_TIED:], axis=0)
            if (own := float(ripples.heights(mean, ripples.worst(mean)).max())) < level:
                change, level = mean, own
            if level <= bound * (1 + _TIE) + rounding:
                break
        points = points[:, heights > bound]
        known, design = np.hstack([known, points]), np.vstack([design, ripples.design(points)])
    excess = max(level - bound - rounding, 0.0)

    # The optimum's coefficients are as uncertain as a change of this size in the values can make them.
    # A fit that stopped short makes no claim to be the optimum.
    doubt = rounding + (max(level - bound, 0.0) if excess < _CONVERGED * level else 0.0)
    with ctx.workprec(EXACT_BITS):
        to_powers = ripples.span.to_powers
        scales = balls((1, exponent(row)) for row in to_powers)
        spread = norm(np.linalg.solve(triangle.T, midpoints(to_powers.T / scales)).T.astype(float))
        errors = balls(spread * np.sqrt(len(design))) * scales * arb(8 * doubt)
        powers = widened(exact_powers(start) + to_powers @ balls(change), errors)
    return Minimax(Polynomials(powers), level, excess / level, rounds)


def exchange(basis: Floats, values: Floats, start: Reference | None = None) -> tuple[Floats, float, Reference]:
    """The c that minimises max |basis·c + values|, that maximum's lower bound, and the reference that proves it.

    `basis` is (m, p) with m > p and orthonormal columns. `start` is the reference found on some of these rows.
    This is Stiefel's exchange, the simplex method on the dual linear program. It needs no Haar condition, so it serves
    chosen terms and several variables too. A reference's multipliers μ ≥ 0, with Σ μ·s·row = 0 for its signs s,
    prove that no c does better on it. The worst row enters, and the one whose μ reaches 0 leaves.
    """
    count = basis.shape[1]
    start = start or _first_reference(basis, values)
    rows, signs = start.rows.copy(), start.signs.copy()
    tolerance = 4e-16 * np.abs(values).max()
    for step in range(200 + 100 * count):
        if step % 32 == 0:
            system = np.column_stack([signs[:, None] * basis[rows], -np.ones(count + 1)])
            inverse = np.linalg.inv(system)
        if step == 0:
            # A tiny uneven excess breaks ties, without which symmetric problems could cycle.
            multipliers = np.maximum(-inverse[-1], 0) + 1e-11 * (1.5 + np.sin(np.arange(count + 1) ** 2) / 2)
        wanted = -signs * values[rows]
        solution = inverse @ wanted
        solution += inverse @ (wanted - system @ solution)
        residual = basis @ solution[:-1] + values
        slack = tolerance + 2 * np.abs(signs * residual[rows] - solution[-1]).max()
        entering = int(np.abs(residual).argmax())
        if abs(residual[entering]) <= solution[-1] + slack:
            break
        sign = np.sign(residual[entering])
        row = np.append(sign * basis[entering], -1)
        shares = row @ inverse
        ratios = np.where(shares > 1e-11, multipliers / np.maximum(shares, 1e-11), np.inf)
        leaving = int(ratios.argmin())
        multipliers -= ratios[leaving] * shares
        multipliers[leaving], rows[leaving], signs[leaving], system[leaving] = ratios[leaving], entering, sign, row
        column = inverse[:, leaving] / shares[leaving]
        inverse -= np.outer(column, shares)
        inverse[:, leaving] = column
    return solution[:-1], float(solution[-1]), Reference(rows, signs)


def _first_reference(basis: Floats, values: Floats) -> Reference:
    """p rows as independent as pivoting finds them, and the row that their interpolant misses most."""
    rest, chosen = basis.copy(), []
    for _ in range(basis.shape[1]):
        sizes = np.vecdot(rest, rest)
        chosen.append(int(sizes.argmax()))
        rest -= np.outer(rest @ rest[chosen[-1]] / sizes.max(), rest[chosen[-1]])
    misses = np.abs(values - basis @ np.linalg.solve(basis[chosen], values[chosen]))
    misses[chosen] = -1
    reference = np.array([*chosen, misses.argmax()])
    null = np.append(np.linalg.solve(basis[chosen].T, -basis[reference[-1]]), 1)
    null *= np.copysign(1 / np.abs(null).sum(), null @ values[reference])
    return Reference(reference, np.where(null < 0, -1.0, 1.0))
