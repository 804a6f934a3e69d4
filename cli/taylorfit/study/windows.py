"""Many windows, centers or parameter values at once.

In its own window's coordinate u, every cell has the same points and the same distribution. Its target is a Chebyshev
series Σ aₖTₖ(u) there, whose head least squares reproduces. So each fit is that head plus one shared matrix times the
cell's tail. The batch is a fast path: a cell for which it cannot promise ten digits is handed back.
"""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from flint import ctx
from msgspec import Struct
from msgspec.structs import astuple

from taylorfit.analysis.chain import QUANTITIES, STEPS, gap_columns
from taylorfit.config.cells import Cell
from taylorfit.data.distributions import Plan, build_distribution
from taylorfit.data.samples import first_points
from taylorfit.expression.calculus import polynomial_degree
from taylorfit.expression.target import Target, shared_target
from taylorfit.expression.tree import number
from taylorfit.lstsq.quadrature import gauss_rule
from taylorfit.lstsq.residual import ChebyshevSeries, Residual, chebyshev_series, largest, series_together
from taylorfit.lstsq.tolerances import LEAST_DIGITS
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, all_finite, midpoints, norm, radii, times
from taylorfit.polynomial.fit import Estimate, within_taylor
from taylorfit.polynomial.frames import UNIT, Frame
from taylorfit.polynomial.terms import Indices, Terms
from taylorfit.study.batches import Group, window_of
from taylorfit.study.facts import term_names
from taylorfit.study.scores import Scores
from taylorfit.study.tally import Tally

_MOST_TERMS = 150
"""Of a series, which its Gauss rule must have as many nodes as."""
_LEAST_GAP_DIGITS = 7
_OF_ERRORS = 1e-7
"""The relative error allowed in a step of the gap or an RMS error."""


class _Window(NamedTuple):
    target: Target
    series: ChebyshevSeries


class _Expansions(Struct, frozen=True):
    """Of W windows, for up to P coefficients of powers."""

    series: Floats
    """(W, N)."""
    to_powers: Floats
    """(W, P, P)."""
    taylor: Floats
    """(W, 2, P): the values, then bounds on their errors."""
    heads: Floats
    """(W, 2, P, P): likewise, for each degree."""
    gaps: Floats
    """head − Taylor, subtracted before rounding."""
    middle: Floats
    half: Floats

    @staticmethod
    def of(windows: Sequence[_Window], top: Terms) -> "_Expansions":
        series = np.zeros((len(windows), 1 + max(len(own.series.coefficients) for own in windows)))
        for row, own in zip(series, windows, strict=True):
            row[: len(own.series.coefficients)] = midpoints(own.series.coefficients)
        bits = max(own.series.bits for own in windows)
        with ctx.workprec(bits):
            to_powers = np.array([own.series.axis.monomials(top.degree) for own in windows])
            leading = np.array([own.series.coefficients[: top.count] for own in windows])
            heads = np.cumsum(to_powers * leading[:, None], axis=2).swapaxes(1, 2)
            taylor = np.array([own.target.taylor(top, bits).anchor for own in windows])
            gaps = heads - taylor[:, None]
        middle, stretch = np.array([(own.series.axis.middle, own.series.axis.stretch) for own in windows]).T
        exact = _rounded(taylor), _rounded(heads), _rounded(gaps)
        return _Expansions(series, midpoints(to_powers), *exact, middle, 1 / stretch)

    def take(self, rows: Indices) -> "_Expansions":
        return _Expansions(*(own[rows] for own in astuple(self)))


class _Shared(NamedTuple):
    """R of the QR factorisation of T₀ … T_N₋₁, so that ‖Σ aₖTₖ‖ = ‖R·a‖ in the mean."""

    sample: Floats
    """At the points, with their unit noise as one more column."""
    limit: Floats
    nodes: Floats
    weights: Floats

    @staticmethod
    def of(cell: Cell, count: int) -> "_Shared":
        assert isinstance(cell.source, Plan)
        standard, n = build_distribution(cell.source.distributions[0].name, number(0), {}), cell.source.n
        nodes, weights = map(midpoints, gauss_rule(standard, count))
        limit = np.linalg.qr((UNIT.values(nodes, count - 1) * np.sqrt(weights)).T).R
        if n is None:
            return _Shared(np.pad(limit, ((0, 0), (0, 1))), limit, nodes, weights)
        points, noise = first_points(Plan((standard,), n), cell.seed, True, n)
        assert noise is not None
        columns = np.vstack([UNIT.values(points[0], count - 1), noise])
        return _Shared(np.asarray(np.linalg.qr(columns.T / math.sqrt(n), mode="r")), limit, nodes, weights)


def fit_windows(groups: Sequence[Group], tally: Tally) -> list[int]:
    """Tally these groups, each of one degree, and give the numbers of the cells that are handed back."""
    started, top = time.perf_counter(), max((group.terms for group in groups), key=lambda terms: terms.degree)
    distinct = {window_of(cell): cell for group in groups for cell in group.cells}
    found = {key: own for key, own in zip(distinct, _windows(list(distinct.values()), top), strict=True) if own}
    places, windows = {key: place for place, key in enumerate(found)}, list(found.values())
    if not windows:
        return [own for group in groups for own in group.numbers]
    expansions = _Expansions.of(windows, top)
    shared = _Shared.of(groups[0].cells[0], expansions.series.shape[1])
    seconds = (time.perf_counter() - started) / sum(len(group.cells) for group in groups)

    handed_back = []
    for group in groups:
        rows = np.array([places.get(window_of(cell), -1) for cell in group.cells])
        scores, is_good = _scores(group, expansions.take(rows), shared, windows[0].target, seconds)
        is_good &= rows >= 0
        if is_good.any():
            tally.add_scores(scores.take(np.flatnonzero(is_good).tolist()))
        handed_back += scores.cells[~is_good].tolist()
    return handed_back


def _windows(cells: Sequence[Cell], top: Terms) -> list[_Window | None]:
    """None where the target is a polynomial of these terms, or lacks a short series or a derivative."""
    targets = [shared_target(Target(cell.target, cell.variables, cell.center)) for cell in cells if cell.target]
    sides = [cell.source.distributions[0].support for cell in cells if isinstance(cell.source, Plan)]

    def window(target: Target, side: tuple[float, float], series: ChebyshevSeries | None) -> _Window | None:
        if (degree := polynomial_degree(target.written)) is not None and degree <= top.degree:
            return None
        series = series or chebyshev_series(target, *side, top.degree)
        if series is None or len(series.coefficients) > _MOST_TERMS:
            return None
        return _Window(target, series) if all_finite(target.taylor(top, series.bits).anchor) else None

    if any(target.symbol for target in targets):
        return [None] * len(cells)
    return list(map(window, targets, sides, series_together(targets, sides, top.degree)))


def _rounded(values: Balls) -> Floats:
    middle = midpoints(values)
    return np.stack([middle, radii(values) + EPSILON * np.abs(middle)], axis=1)


def _scores(
    group: Group, own: _Expansions, shared: _Shared, target: Target, seconds: float
) -> tuple[Scores, np.ndarray]:
    """Also which cells have their digits.

    With R = [[R₁, R₂], [0, R₃]] cut after the terms, a tail t is fitted by R₁⁻¹·R₂·t and leaves a residual of ‖R₃·t‖.
    A cell's own points and ends are those in u but for a few roundings δ, each of which moves Tₖ by k²·δ at most.
    """
    terms, cells, count = group.terms, group.cells, group.terms.count
    plans = [cell.source for cell in cells if isinstance(cell.source, Plan)]
    n, noise = plans[0].n, np.array([cell.noise for cell in cells])
    tail, to_powers = own.series[:, count:], own.to_powers[:, :count, :count]
    sample_inverse, limit_inverse = (np.linalg.inv(root[:count, :count]) for root in (shared.sample, shared.limit))
    sample_map = sample_inverse @ shared.sample[:count, count:]
    to_limit = tail @ (limit_inverse @ shared.limit[:count, count:]).T
    to_sample, to_noise = tail @ sample_map[:, :-1].T, noise[:, None] * sample_map[:, -1]

    rounding = 4 * EPSILON * (1 + np.abs(own.middle) / own.half) * np.linalg.cond(sample_inverse)
    tail_error = rounding * (np.abs(tail) @ (4 + np.arange(count, count + tail.shape[1]) ** 2))
    noise_error = rounding * noise * (4 + count**2) * (min(1, 8 / math.sqrt(n)) if n else 0)
    spread, limit_spread = norm(to_powers @ sample_inverse), norm(to_powers @ limit_inverse)
    reach = np.maximum(spread, limit_spread)

    def moved(start: Floats | None, change: Floats, error: Floats) -> Floats:
        value, bound = times(to_powers, change), reach * error[:, None]
        bound += 4 * EPSILON * times(np.abs(to_powers), np.abs(change))
        return np.array([value, bound]) + (0 if start is None else start[:, :, terms.degree, :count].swapaxes(0, 1))

    taylor, total_error = own.taylor[..., :count].swapaxes(0, 1), tail_error + noise_error
    fitted, nothing = moved(own.heads, to_sample + to_noise, total_error), np.zeros((2, len(cells), count))
    found = dict.fromkeys(QUANTITIES, nothing) | {
        "fitted": fitted,
        "taylor": taylor,
        "limit": moved(own.heads, to_limit, tail_error),
        "sample": moved(own.heads, to_sample, tail_error),
        "labels": fitted,
        "gap": moved(own.gaps, to_sample + to_noise, total_error),
        "gap_truncation": moved(own.gaps, to_limit, tail_error),
        "gap_sampling": moved(None, to_sample - to_limit, 2 * tail_error) if n else nothing,
        "gap_noise": moved(None, to_noise, noise_error),
    }
    quantities = np.stack(list(found.values()), axis=1)

    error = np.hstack([to_sample + to_noise, -tail])
    floor = norm(tail @ shared.limit[count:, count:].T)
    train_rms = norm(np.column_stack([tail, noise]) @ shared.sample[count:, count:].T) if n else np.hypot(floor, noise)
    # L − T is orthogonal to L's residual.
    offsets = own.middle[:, None] + own.half[:, None] * shared.nodes
    powers = np.moveaxis(Frame.monomial(terms).values(offsets[None]) * np.sqrt(shared.weights), 0, -1)
    truncation, truncation_error = found["gap_truncation"]
    taylor_rms = np.hypot(floor, norm(times(powers, truncation)))
    frame = Frame(Terms.up_to(error.shape[1] - 1), (UNIT,))
    fits = {"status": 0, "seconds": seconds, "degree": terms.degree, "n": n or math.nan, "train_rms": train_rms}
    fits |= {"true_rms": norm(error @ shared.limit.T), "taylor_rms": taylor_rms}
    fits["max_error"] = largest(Residual(frame, error), target, ((-1.0, 1.0),))
    fits["low"], fits["high"] = np.array([plan.distributions[0].written_range for plan in plans]).T

    zero_scale = within_taylor(
        np.maximum(spread * train_rms[:, None], limit_spread * floor[:, None]), Estimate(*taylor)
    )
    columns = gap_columns(quantities, zero_scale)
    is_right = (columns["digits"] >= LEAST_DIGITS) & (columns["gap_digits"] >= _LEAST_GAP_DIGITS)
    for value, bound in (found[step] for step in STEPS):
        is_right &= bound <= _OF_ERRORS * np.where(np.abs(value) > bound, np.abs(value), np.abs(columns["gap"]))
    is_good = is_right.all(axis=1) & (total_error <= _OF_ERRORS * train_rms) & (floor > 1e-140)
    is_good &= norm(times(np.abs(powers), truncation_error)) <= _OF_ERRORS * taylor_rms

    response = to_powers @ sample_inverse * (noise / math.sqrt(n or math.inf))[:, None, None]
    chebyshev = own.series[:, :count] + error[:, :count]
    means = {"quantities": np.moveaxis(quantities, 2, 0), "chebyshev": chebyshev}
    names = [term_names(terms, cell.variables, cell.center) for cell in cells]
    scores = Scores(
        cells=np.array(group.numbers),
        slot=0,
        optimizer=cells[0].optimizers[0].label,
        terms=terms,
        term_names=names[0],
        box=(plans[0].distributions[0].support,),
        boxes=[(plan.distributions[0].support,) for plan in plans],
        repeats=None,
        means=means | ({"covariance": response @ response.mT} if response.any() else {}),
        squares={"std_error": norm(response), "zero_scale": zero_scale},
        extras={"term": np.array(names, dtype=object)},
        fitted=columns["fitted"][:, None],
        deviations=columns["fitted"][:, None],
        sheaf=chebyshev[:, None],
        fits={name: np.full(len(cells), column, dtype=float)[:, None] for name, column in fits.items()},
        messages=[""] * len(cells),
        basis=None,
    )
    return scores, is_good
