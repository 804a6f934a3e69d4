"""What calls to a black box show of it: its Taylor coefficients at the center, and its sketch over a range."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from taylorfit.analysis.estimate import MOST_VARIABLES, estimate
from taylorfit.analysis.window import DROWNED, Line, rms_rounding
from taylorfit.errors import SettingError
from taylorfit.expression.blackbox import BlackBox, chebyshev_basis
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.terms import Terms

# Taylor coefficients: search each axis for a window, sample that, and estimate the curve there


_ASIDE = 0.0317
"""Of the window: how far from a center that has no value the search is made."""
_ROUNDING_MARGIN = 3
"""Intervals are widened so much unless the noise is random: rounding errors are neither independent nor even."""
_DESIGNS = ((12, 150), (8, 260), (6, 330), (5, 380), (4, 320), (3, 190), (3, 260), (3, 340), (3, 440))
"""From two variables on: the order that should reach the noise, and the points that determine it."""


class LocalSeries(NamedTuple):
    coefficients: Floats
    """(3, terms): the estimate and its interval's ends. NaN where the function shows no such derivative."""
    noise: float
    """NaN if too few points had a value."""
    window: Floats
    """(variables, 2), in offsets from the center."""


def first_reach(center: Floats) -> Floats:
    return 0.4 * np.maximum(np.abs(center), 1)


@np.errstate(all="ignore")
def local_series(
    box: BlackBox,
    center: Floats,
    terms: Terms,
    budget: int | None = None,
    level: float = 0.95,
    reach: Floats | None = None,
) -> LocalSeries:
    """From `budget` calls, or by default as few as will do. The search starts with the half-widths `reach`."""
    if len(center) > MOST_VARIABLES:
        raise SettingError("target", f"a function's derivatives are estimated in up to {MOST_VARIABLES} variables")
    reach = first_reach(center) if reach is None else reach
    find = _in_one_variable if len(center) == 1 else _in_several
    # One call is kept for `check_still_works`.
    last = box.calls + (budget or (150 if len(center) == 1 else 300 * len(center))) - 1
    site = _Site(box, center, 0 * center, terms, level, budget is None)
    if np.isfinite(box.values(center[:, None])).all():
        return find(site, reach, last - box.calls + 1)
    # A hole, as sin(x)/x has at 0, lies inside the window that is found from beside it. A singularity never does.
    while (left := last - box.calls) >= least_budget(len(center)) - 2:
        base = center + _ASIDE * reach / np.sqrt(np.arange(1, len(center) + 1))
        if not np.isfinite(box.values(base[:, None])).all():
            break
        found = find(site._replace(base=base, shift=base - center), reach, left)
        is_inside = (found.window * [-1, 1] > np.abs(base - center)[:, None]).all()
        if is_inside and np.ptp(found.coefficients[:, 0]) < 30 * found.noise:
            return found
        if (reach := np.minimum(np.diff(found.window)[:, 0] / 2, reach / 4)).min() < 1e-12 * np.abs(center).max():
            break
    return site.nothing(math.nan, np.zeros((len(center), 2)))


def least_budget(variables: int) -> int:
    """For each variable: the noise, two trial windows and as many points again. Several need as many off the axes."""
    return 30 if variables == 1 else 60 * variables


class _Site(NamedTuple):
    """What is asked, and the point that the search starts from. Offsets are from that point."""

    box: BlackBox
    base: Floats
    shift: Floats
    """The base less the center."""
    terms: Terms
    level: float
    is_frugal: bool

    def values(self, offsets: Floats) -> Floats:
        return self.box.values(self.base[:, None] + offsets)

    def line(self, axis: int, reach: float, budget: int, aside: Floats | float = 0.0) -> Line:
        """Along one variable, with the others moved by `aside`."""
        direction = np.eye(len(self.base))[axis]
        start = (aside * (1 - direction))[:, None]
        return Line(lambda x: self.values(start + direction[:, None] * x), self.base[axis], reach, budget)

    def nothing(self, noise: float, window: Floats) -> LocalSeries:
        """Just the value at the center, if it has one."""
        coefficients = np.full((3, self.terms.count), np.nan)
        coefficients[0, 0] = math.nan if self.shift.any() else self.values(self.shift[:, None]).item()
        return LocalSeries(np.where(np.isinf(coefficients), np.nan, coefficients), noise, window + self.shift[:, None])

    def estimated(
        self, offsets: Floats, values: Floats, window: Floats, checks: Floats, is_random: bool
    ) -> tuple[LocalSeries, float]:
        """Also the noise, or if that is more, how far the curve misses the values at `checks`, which are known."""
        shift = self.shift[:, None]
        found = estimate(offsets + shift, values[None], may_be_rounded=False)
        coefficients, noise = np.array(found.coefficients(self.terms.table, self.level))[:, 0], float(found.noise[0])
        if noise < 8 * rms_rounding(values):
            # Rounding errors that happen to drift make the estimate narrow its window for nothing.
            whole = np.array(found.whole.coefficients(self.terms.table, self.level))[:, 0]
            coefficients = np.where(whole[2] - whole[1] < coefficients[2] - coefficients[1], whole, coefficients)
        if not is_random:
            coefficients[1:] += (_ROUNDING_MARGIN - 1) * (coefficients[1:] - coefficients[0])
        curve, low, high = np.array(found.whole.band(checks + shift))[:, 0]
        miss = np.max(np.abs(self.values(checks) - curve) - np.fmin(high - low, 30 * noise)) / 4
        return LocalSeries(coefficients, noise, window + shift), max(noise, float(miss))


def _in_one_variable(site: _Site, reach: Floats, budget: int) -> LocalSeries:
    line, orders = site.line(0, reach[0], budget), np.arange(site.terms.count)
    while True:
        line.search()
        if line.has_jump:
            return site.nothing(0.0 if line.finite_calls > 3 else math.nan, line.cluster * np.array([[-1, 1]]))
        offsets, values = line.sampled(site.is_frugal)
        window = np.array([[offsets.min(), offsets.max()]])
        if len(offsets) < 4:
            return site.nothing(math.nan, window)
        found, miss = site.estimated(offsets[None], values, window, offsets[None], line.is_random)
        if line.smoothness < math.inf:
            width, size = line.rough[-1]
            doubt = 30 * size * (4 / width) ** orders
            found.coefficients[1:] += [-doubt, doubt]
            found.coefficients[:, orders > line.smoothness] = np.nan
            return found
        if miss <= 10 * line.blur(offsets, values):
            return found
        if line.spare < least_budget(1):
            return found if DROWNED * miss < np.ptp(values) else site.nothing(line.noise, window)
        line.ceiling, line.reach = line.reach / 2, line.reach / 4


def _in_several(site: _Site, reach: Floats, budget: int) -> LocalSeries:
    """Each axis is searched alone, and then the box that they span is sampled."""
    count = len(reach)
    order, size = _DESIGNS[count - 2]
    lines = [site.line(axis, reach[axis], budget // (2 * count)) for axis in range(count)]
    for line in lines:
        line.search(order)
    window, noise = np.array([line.window for line in lines]), max(line.noise for line in lines)
    smoothness, share = [line.smoothness for line in lines], max(line.noise_share for line in lines)
    axes = np.hstack([np.outer(unit, line.points()[0]) for unit, line in zip(np.eye(count), lines, strict=True)])
    left = budget - sum(line.calls for line in lines)
    shares = np.random.default_rng(0).beta(0.5, 0.5, (count, min(size, left)))
    is_first, is_random = True, any(line.is_random for line in lines)
    while True:
        offsets = site.base[:, None] + window[:, :1] + np.diff(window) * shares - site.base[:, None]
        values = site.values(offsets)
        is_finite, left = np.isfinite(values), left - len(values)
        found, miss = site.nothing(math.nan, window), math.inf
        if is_finite.sum() > count + 1 and np.diff(window).all():
            checks = axes[:, ((window[:, :1] <= axes) & (axes <= window[:, 1:])).all(axis=0)]
            found, miss = site.estimated(offsets[:, is_finite], values[is_finite], window, checks, is_random)
        # The rounding of a few huge values is no excuse for missing the rest.
        usual = values[np.abs(values) <= 1e3 * np.median(np.where(is_finite, np.abs(values), 0))]
        blur = max(noise, 2 * rms_rounding(usual), share * np.abs(usual).max(initial=0))
        if miss <= 5 * blur:
            break
        if left < len(values):
            is_explained = miss == math.inf or min(smoothness) < math.inf  # by failures, or by a kink
            if not (is_explained or len(usual) and DROWNED * miss < np.ptp(usual)):
                return site.nothing(noise, window)
            break
        # An axis may be tame where the variables together are not: exp(a·10⁶)·b is 0 all along a.
        before, allowance = window.copy(), (left - len(values)) // count
        for axis in range(count) if is_first and allowance >= least_budget(1) else ():
            line = site.line(axis, np.abs(window[axis]).max(), allowance, window @ [0.31, 0.69])
            if math.isfinite(line.value):
                line.search(order)
                if line.smoothness == math.inf and line.window[0] < line.window[1]:
                    window[axis] = np.clip(line.window, *window[axis])
            left -= line.calls
        if (np.diff(window) >= np.diff(before) / 4).all():
            window = before * np.clip((blur / miss) ** (1 / order) / 2, 0.03, 0.5)
        is_first = False
    found.coefficients[:, (site.terms.table > smoothness).any(axis=1)] = np.nan
    return found


# The sketch: Chebyshev series that follow the function to its rounding or noise, within a budget of calls


_PIECE_NODES, _PIECE_DEGREE = 33, 26
"""Of a piece. The six points to spare measure its error."""
_MOST_TERMS = 700
"""In several variables: about 0.3 s of least squares."""
_DEVIATIONS = 4
"""An error bound is this many times the RMS residual."""
_TAIL_WEIGHT = 1e-3
"""The probability outside a distribution's central range."""
_NARROWEST = 1e-13
"""Of a piece, beside its position or the range."""


class Piece(NamedTuple):
    box: Floats
    series: Floats
    error: float
    is_settled: bool
    size: float


def pieces_along(box: BlackBox, cuts: Sequence[float], central: Sequence[float], calls: int) -> tuple[list[Piece], int]:
    """In one variable: the piece whose error weighs most is halved, until all are settled. Also gives the degree.

    A random function is then averaged over so many `calls`.
    """
    width, start = central[1] - central[0], len(box.known)

    def urgency(piece: Piece) -> float:
        low, high = piece.box[0]
        if piece.is_settled or high - low < _NARROWEST * max(width, abs(low)):
            return 0.0
        return piece.error * (high - low) * (1 if central[0] < (low + high) / 2 < central[1] else _TAIL_WEIGHT)

    pieces = [_piece(box, low, high) for low, high in zip(cuts, cuts[1:], strict=False)]
    typical = max(piece.size for piece in pieces)
    while len(box.known) - start < box.budget and urgency(worst := max(pieces, key=urgency)) > 0:
        low, high = worst.box[0]
        pieces = [piece for piece in pieces if piece is not worst]
        pieces += [_piece(box, low, low / 2 + high / 2), _piece(box, low / 2 + high / 2, high)]
    for place, piece in enumerate(pieces):
        share = np.ptp(np.clip(piece.box, central[0], central[1])) / width
        if piece.is_settled and piece.error and (count := int(calls * share)) > 2 * _PIECE_NODES:
            pieces[place] = _averaged(box, piece, count)
    # What still dwarfs the function after all the halving is a pole.
    poles = [not piece.is_settled and piece.error > 30 * typical for piece in pieces]
    pieces = [
        own._replace(series=own.series * np.nan) if pole else own for own, pole in zip(pieces, poles, strict=True)
    ]
    return sorted(pieces, key=lambda piece: piece.box[0, 0]), _PIECE_DEGREE


def piece_over(box: BlackBox, sides: Floats) -> tuple[list[Piece], int]:
    """In several variables: one series, whose total degree rises while its error falls."""
    shares = np.random.default_rng(0).beta(0.5, 0.5, (2 * _MOST_TERMS + 10, len(sides))).T
    found: list[tuple[Piece, int]] = []
    for degree in (1, 2, 4, 6, 9, 13, 18, 25, 35):
        terms = Terms.up_to(degree, len(sides))
        if found and (terms.count > min(_MOST_TERMS, box.budget // 2) or found[-1][0].is_settled):
            break
        points = sides[:, :1] + np.diff(sides) * shares[:, : 2 * terms.count + 10]
        found.append((_least_squares_piece(box, sides, terms, points), degree))
        if degree > 6 and found[-1][0].error > found[-3][0].error / 2:
            break
    piece, degree = min(found, key=lambda pair: pair[0].error)
    # Between scattered points a series strays further than at them.
    return [piece._replace(error=_DEVIATIONS * piece.error)], degree


def _piece(box: BlackBox, low: float, high: float) -> Piece:
    """Its residual is noise if short stretches of the piece have as much."""
    piece = _on_line(box, low, high, _PIECE_NODES, _PIECE_DEGREE)
    if piece.is_settled:
        return piece
    starts = (low + share * (high - low) for share in (0.37, 0.71))
    if all(piece.error <= 4 * _on_line(box, start, start + (high - low) / 64, 10, 5).error for start in starts):
        return piece._replace(is_settled=True)
    # At a kink the coefficients fall as 1/k², so the error is the sum of many like the last.
    return piece._replace(error=max(piece.error, 2 * float(np.abs(piece.series[_PIECE_DEGREE // 2 :]).sum())))


def _averaged(box: BlackBox, piece: Piece, count: int) -> Piece:
    """The mean curve. Each coefficient has the deviation σ√(2/count), and K of them leave an RMS error σ√(K/count)."""
    found = _on_line(box, piece.box[0, 0], piece.box[0, 1], count, _PIECE_DEGREE)
    deviation = found.error / _DEVIATIONS * np.sqrt(2 / count)
    kept = np.flatnonzero(np.abs(found.series) > _DEVIATIONS * deviation).max(initial=0) + 2
    if kept > _PIECE_DEGREE or not found.error:
        return piece
    series = np.where(np.arange(_PIECE_DEGREE + 1) < kept, found.series, 0)
    return piece._replace(series=series, error=found.error * np.sqrt(kept / count))


def _on_line(box: BlackBox, low: float, high: float, nodes: int, degree: int) -> Piece:
    points = np.interp(np.sin(np.linspace(-np.pi / 2, np.pi / 2, nodes)), [-1, 1], [low, high])
    return _least_squares_piece(box, np.array([[low, high]]), Terms.up_to(degree), points[None])


def _least_squares_piece(box: BlackBox, sides: Floats, terms: Terms, points: Floats) -> Piece:
    """A lone point without a value, as 0 is for sin(x)/x or log(x), is left out."""
    values = box.values(points)
    is_finite = np.isfinite(values)
    if (~is_finite).sum() > 1:
        return Piece(sides, np.full(terms.count, np.nan), 0.0, True, 0.0)
    points, values = points[:, is_finite], values[is_finite]
    basis = chebyshev_basis(terms, (points - sides[:, :1]) / np.diff(sides) * 2 - 1).T
    inverse = np.linalg.pinv(basis)
    series = inverse @ values
    series += inverse @ (values - basis @ series)
    scatter = float(np.hypot.reduce(values - basis @ series) / np.sqrt(len(values) - terms.count))
    # The rounding of an input moves a value too.
    least = rms_rounding(values) + EPSILON / 2 * float(np.ptp(values) * (np.abs(sides) / np.diff(sides)).max())
    size = float(np.quantile(np.abs(values), 0.9))
    return Piece(sides, series, _DEVIATIONS * max(scatter, least), scatter <= 3 * least, size)
