"""The minimax polynomial, by Remez's method: solve on a few points, add the places where the error peaks, repeat.

It fits a correction to the least-squares solution, whose residual is known to full relative accuracy.
So a minimax error of 1e-30 is found as well as one of 0.1.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from taylorfit.data.measure import Sample
from taylorfit.engines.problem import Problem, Runs, Solution
from taylorfit.engines.settings import Optimizer
from taylorfit.errors import SettingError
from taylorfit.expression.target import POLE_GROWTH
from taylorfit.lstsq.residual import Residual, least_growth, peaks, residual_of, scan_points, weight_poles
from taylorfit.polynomial.balls import EPSILON, Floats, norm
from taylorfit.polynomial.batch import Polynomials, Shift
from taylorfit.polynomial.fit import Fit
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Indices

Residuals = Floats
"""A column for each point: its variables, the weighted least-squares residual there, and its weight."""

_MOST_ROUNDS = 60


class Minimax(NamedTuple):
    correction: Shift
    level: float
    """The largest error."""
    excess: float
    """How far `level` may be above the least possible, relatively."""
    rounds: int


def remez(problem: Problem, optimizer: Optimizer, runs: Runs) -> Solution:
    """The engine."""
    start = problem.least_squares
    assert start is not None
    found: dict[int, Minimax] = {}
    parts = []
    for rows, own in start.by_part():
        rows = rows if len(start) > 1 else np.arange(len(problem.draws))
        found |= {
            row: _minimax_of(problem, own.take(np.array([place])), row) for place, row in enumerate(rows.tolist())
        }
        parts.append((rows, own.plus(Shift.stack([found[row].correction for row in rows]))))
    by_run = [found[row] for row in runs.dataset.tolist()]
    columns: dict[str, Floats | str] = {"steps": np.array([each.rounds for each in by_run], float)}
    if problem.n:
        columns["train_max"] = np.array([each.level for each in by_run])
    causes = {
        run: f"the exchange ended with its error up to {each.excess:.1e} above the least"
        for run, each in enumerate(by_run)
        if not each.excess < 1e-8
    }
    return Solution(
        exact=Fit.joined(parts, problem.terms, start.box).take(runs.dataset),
        endings=["out_of_steps" if run in causes else "converged" for run in range(len(by_run))],
        columns=columns,
        causes=causes,
    )


def _minimax_of(problem: Problem, start: Polynomials, dataset: int) -> Minimax:
    """The correction to one dataset's least-squares fit."""
    measure, terms, box = problem.measure, problem.terms, problem.box
    assert measure is not None and problem.datasets is not None
    frame, target, weight = Frame.covering(terms, box), measure.target, measure.weight
    if not isinstance(measure, Sample):
        assert target is not None
        if not least_growth(target, *box[0]) > POLE_GROWTH or (weight and weight_poles(weight, *box[0])):
            unbounded = f"{target.quoted}{' times the weight' if weight else ''} is unbounded on the interval"
            raise SettingError("loss", f"{unbounded}, so every maximum error is infinite")
        residual = residual_of(start, terms, target, box, weight)
        return minimax_on_interval(frame, residual, scan_points(residual, target, *box[0], least=2048))

    sample, level = measure.only(problem.datasets.draw[dataset : dataset + 1]), problem.datasets.noise[dataset]
    if target is None or "labels" in sample.pilot(1).given:
        coefficients = start.minus_in(frame, Polynomials.zero(terms.count))
        residual, level = Residual(frame, coefficients, None, 8 * EPSILON * np.abs(coefficients).sum()), 1.0
    else:
        residual = residual_of(start, terms, target, box, weight)

    def blocks() -> Iterator[Residuals]:
        for block in sample.blocks():
            points = block.points[:, 0]
            scale = np.ones(points.shape[1]) if block.scale is None else block.scale[0]
            values = residual.at(points)[0] * (1 if residual.weight else scale)
            values = values - scale * level * sum(given[0] for given in block.given.values())
            roots = 1 if block.weights is None else np.sqrt(block.weights)
            yield np.vstack([points, values * roots, scale * roots])

    return minimax_on_sample(frame, blocks, residual.noise)


def minimax_on_interval(frame: Frame, residual: Residual, scan: Floats) -> Minimax:
    def worst(correction: Floats) -> Residuals:
        return at(peaks(residual.plus(frame, correction), scan, share=0.5)[1])

    def at(places: Floats) -> Residuals:
        places = residual.weight.off_pole(places) if residual.weight else places
        weights = residual.weight(places[None]) if residual.weight else np.ones(len(places))
        points = np.array([places, residual.at(places[None])[0], weights])
        return points[:, np.isfinite(points[1])]

    return _minimax(frame, at(scan), worst, residual.noise)


def minimax_on_sample(frame: Frame, blocks: Callable[[], Iterable[Residuals]], noise: float) -> Minimax:
    """`blocks` passes over the sample, of which only the worst points are held."""
    most = 1000 + 20 * frame.terms.count

    def worst(correction: Floats) -> Residuals:
        kept = np.empty((frame.terms.variables + 2, 0))
        for block in blocks():
            kept = np.hstack([kept, block])
            if kept.shape[1] > 4 * most:
                # The worst of each stretch of points, as the very worst crowd about one peak.
                table = np.resize(np.argsort(kept[0]), (most, -(-kept.shape[1] // most)))
                heights = _heights(frame, correction, kept)[table]
                kept = kept[:, np.unique(table[np.arange(most), heights.argmax(axis=1)])]
        return kept

    return _minimax(frame, worst(np.zeros(frame.terms.count)), worst, noise)


def _minimax(frame: Frame, known: Residuals, worst: Callable[[Floats], Residuals], noise: float) -> Minimax:
    count, size = frame.terms.count, _heights(frame, np.zeros(frame.terms.count), known).max()
    if size <= noise or known.shape[1] == count:
        return Minimax(Shift.of(frame, np.zeros((1, count))), 0.0, 0.0, 0)
    for rounds in range(1, _MOST_ROUNDS + 1):  # noqa: B007
        design = (frame.values(known[:-2]) * known[-1]).T
        correction, bound = exchange(design, known[-2] / size)
        correction, bound = correction * size, bound * size
        points = worst(correction)
        heights = _heights(frame, correction, points)
        level = float(heights.max())
        rounding = noise + 4e-15 * (size + np.abs(correction).sum())
        if level <= bound + rounding:
            break
        known = np.hstack([known, points[:, heights > bound]])
    excess = max(level - bound, 0.0)
    # The coefficients are as uncertain as a change of this size in the values can make them.
    spread = norm(np.linalg.solve(np.linalg.qr(design).R.T, frame.scaled_matrix.T).T.astype(float)) * np.sqrt(
        len(design)
    )
    error = 8 * (excess + rounding) * spread
    return Minimax(Shift.of(frame, correction[None], error=error), level, max(excess - rounding, 0) / level, rounds)


def _heights(frame: Frame, correction: Floats, points: Residuals) -> Floats:
    return np.abs(correction @ frame.values(points[:-2]) * points[-1] + points[-2])


def exchange(design: Floats, values: Floats) -> tuple[Floats, float]:
    """The c that minimises max |design·c + values|, and that maximum's lower bound. design is (m, p), m > p.

    This is Stiefel's exchange, the simplex method on the dual linear program. It needs no Haar condition, so it serves
    chosen terms and several variables too.
    The reference is p + 1 rows at which the residual has one size, E, with signs s. Their multipliers μ ≥ 0,
    with Σ μ·s·row = 0, prove that no c does better. The worst row enters, and the one whose μ reaches 0 leaves.
    """
    basis, triangle = np.linalg.qr(design)
    count = basis.shape[1]
    reference, signs, multipliers = _first_reference(basis, values)
    # A tiny random excess breaks ties, without which symmetric problems could cycle.
    multipliers += 1e-11 * np.random.default_rng(0).uniform(1, 2, count + 1)
    tolerance = 4e-16 * np.abs(values).max()
    for step in range(200 + 100 * count):
        if step % 32 == 0 or count < 32:
            inverse = np.linalg.inv(np.column_stack([signs[:, None] * basis[reference], -np.ones(count + 1)]))
        solution = inverse @ (-signs * values[reference])
        residual = basis @ solution[:-1] + values
        slack = tolerance + 2 * np.abs(signs * residual[reference] - solution[-1]).max()
        entering = int(np.abs(residual).argmax())
        if abs(residual[entering]) <= solution[-1] + slack:
            break
        sign = np.sign(residual[entering])
        shares = np.append(sign * basis[entering], -1) @ inverse
        ratios = np.where(shares > 1e-11, multipliers / np.maximum(shares, 1e-11), np.inf)
        leaving = int(ratios.argmin())
        multipliers -= ratios[leaving] * shares
        multipliers[leaving], reference[leaving], signs[leaving] = ratios[leaving], entering, sign
        column = inverse[:, leaving] / shares[leaving]
        inverse -= np.outer(column, shares)
        inverse[:, leaving] = column
    return np.linalg.solve(triangle, solution[:-1]), float(solution[-1])


def _first_reference(basis: Floats, values: Floats) -> tuple[Indices, Floats, Floats]:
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
    return reference, np.where(null < 0, -1.0, 1.0), np.abs(null)
