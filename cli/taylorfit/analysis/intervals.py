"""Bias-aware 95% intervals for the Taylor coefficients of the curve behind the data.

The construction is Armstrong and Kolesár's for local polynomial regression: widen a fit's interval by its worst
bias over a class of smooth curves, and take the fit whose interval is shortest. They ask the user for the class;
here it is estimated from the data. docs/intervals.md has the method and its measured coverage.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from msgspec import Struct

from taylorfit.analysis.residuals import BinnedPoints, count_distinct, gather_points, student_975, variance_ratio_score
from taylorfit.errors import InputError

# How smooth the curve is on a window, and how noisy its labels are.
#
# The Legendre coefficients of a smooth curve fall off with their degree, so the few that stand above the noise tell
# the size of those hidden in it. An envelope on the grid below says at which degree they sink into the noise, and how
# steeply. The envelopes are averaged, each weighted by its marginal likelihood.


TERMS = 25
# Every candidate fits the constant and the slope, so their size must not pass for smoothness.
FREE_TERMS = 2


class Smoothness(Struct, frozen=True):
    envelope: np.ndarray  # likely size of each Legendre coefficient
    noise: float  # standard deviation of a score
    freedom: float  # degrees of freedom behind `noise`
    terms: int  # how many leading terms stand above the noise


def estimate_smoothness(scores: np.ndarray, mixing: np.ndarray, leftover: float, freedom: float) -> Smoothness:
    """Take scores = mixing @ coefficients + noise, the coefficients being normal with an envelope for their spread.

    `leftover` is a sum of squares of noise alone, with `freedom` degrees of freedom. The scores are treated as
    independent, which they are where the points fill the window evenly and `mixing` is diagonal.
    """
    logs, squares = _envelopes()
    inflation = 1 + squares @ (mixing[FREE_TERMS:] ** 2).T
    noise_share = 1 / inflation
    count = max(freedom + len(scores) - FREE_TERMS, 1)
    log_variance = np.log((leftover + noise_share @ scores[FREE_TERMS:] ** 2) / count)
    evidence = -0.5 * (np.log(inflation).sum(axis=1) + count * log_variance)
    belief = np.exp(evidence - evidence.max())
    belief /= belief.sum()
    signal_share = 1 - belief @ noise_share
    return Smoothness(
        envelope=np.exp(belief @ logs + belief @ log_variance / 2),
        noise=float(np.sqrt(belief @ np.exp(log_variance))),
        freedom=float(count - signal_share.sum()),
        terms=FREE_TERMS + int(np.count_nonzero(signal_share > 0.5)),
    )


@cache
def _envelopes() -> tuple[np.ndarray, np.ndarray]:
    """The logarithms and the squares of the envelopes, as multiples of the noise, one to a row."""
    # Power 1 is geometric decay. With power 1/2 the decay slows down, as it does near a branch point.
    power = np.array([0.5, 1.0])[:, None, None, None]
    steepness = np.geomspace(0.12, 3.2, 11)[:, None, None]
    # None sinks below degree 3: a term that cannot be seen may lie just under the noise.
    crossing = np.concatenate([np.arange(3.25, 8, 0.75), np.geomspace(8.5, 60, 12)])[:, None]
    logs = steepness * crossing / power * (1 - (np.arange(TERMS) / crossing) ** power)
    logs = logs.clip(-30, 45).reshape(-1, TERMS)
    return logs, np.exp(2 * logs)


# Least-squares fits of every degree on one window, each with its spread and its truncation bias.


TOP_DEGREE = 20
ROUNDING = 1e-15  # no score is known better than this share of the largest label
FEWEST_POINTS = 5  # fewer cannot show how fast the terms fall off
CLUSTER = 0.02  # share of a window's range within which points count as one
NEIGHBOURS = 4  # points on each side that show the local noise
LOST_RANK = 1e-9
SIGMA_DOUBT = 2.5  # normal score of the chi-square past which sigma gives relative weights only
SIGMA_FREEDOM = 1000  # degrees of freedom that a trusted sigma counts for


class Fits(Struct, frozen=True):
    """One window's fits. `estimate`, `spread` and `bias` are of Taylor coefficients, indexed [order, degree]."""

    low: float
    high: float
    estimate: np.ndarray
    spread: np.ndarray
    bias: np.ndarray  # the worst for a curve within the envelope; infinite where there is no bound
    freedom: float  # degrees of freedom behind `spread`
    significance: np.ndarray  # t statistic of the term that each degree adds
    exact: bool  # the top degree leaves only rounding


def fit_window(window: BinnedPoints, sigma_known: bool, top_order: int) -> Fits:
    """One QR factorisation holds every degree: a fit keeps the leading scores of the labels on the basis Q."""
    values, taylor, radius = _legendre_design(window, top_order)
    # In these units the labels are at most 1, and a score has the noise of the window's mean.
    unit = np.abs(window.labels).max() or 1.0
    weights = window.weights / window.weights.max()
    mass = np.linalg.norm(weights)
    basis, mixing = _factorise(values * (weights / mass)[:, None], count_distinct(window.offsets))
    labels = window.labels / unit * weights / mass
    scores = basis.T @ labels
    # Binning is exact to the second order only.
    floor = ROUNDING + np.ptp(window.labels) / unit * np.mean((window.spreads / radius) ** 3) / 6
    freedom = len(labels) - len(scores)
    leftover = np.sum((labels - basis @ scores) ** 2) + (freedom + 1) * floor**2
    smoothness = estimate_smoothness(scores, mixing, leftover, freedom)
    if sigma_known:
        stated_noise = np.hypot(1 / (window.weights.max() * unit * mass), floor)
        if not _refutes(smoothness, stated_noise):
            smoothness = estimate_smoothness(scores, mixing, SIGMA_FREEDOM * stated_noise**2, SIGMA_FREEDOM)

    size = min(len(scores), TOP_DEGREE + 1)
    gains = np.linalg.solve(mixing[:size, :size].T, taylor[:, :size].T).T  # of each order, from each score
    bias = _worst_bias(gains, mixing, taylor, smoothness)
    if _resolved_points(window.offsets) < FEWEST_POINTS:
        bias[:] = np.inf
    scale = unit / radius ** np.arange(top_order + 1)[:, None]
    return Fits(
        low=float(window.offsets[0]),
        high=float(window.offsets[-1]),
        estimate=scale * np.cumsum(gains * scores[:size], axis=1),
        spread=scale * _spread(gains, basis, labels, smoothness),
        bias=scale * bias,
        freedom=smoothness.freedom,
        significance=scores[:size] / smoothness.noise,
        exact=bool(smoothness.noise < 2 * floor and np.isfinite(bias).any()),
    )


def _legendre_design(window: BinnedPoints, top_order: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Orthonormal Legendre polynomials over the points and the center.

    Returns their values at the points, their Taylor coefficients in powers of offset/radius, and the radius.
    """
    low, high = min(window.offsets[0], 0), max(window.offsets[-1], 0)
    middle, radius = (low + high) / 2, (high - low) / 2
    values = np.polynomial.legendre.legvander((np.append(window.offsets, 0) - middle) / radius, TERMS - 1)
    values, taylor = values[:-1], [values[-1]]
    derivative = _differentiation()
    for order in range(1, top_order + 1):
        taylor.append(taylor[-1] @ derivative / order)
    if window.spreads.any():
        # A bin's label is the curve's mean over the bin, which differs from its value by f''·variance/2.
        values = values + (window.spreads[:, None] / radius) ** 2 / 2 * (values @ (derivative @ derivative))
    norms = np.sqrt(2 * np.arange(TERMS) + 1)
    return values * norms, np.array(taylor) * norms, radius


@cache
def _differentiation() -> np.ndarray:
    """The matrix that takes a row of Legendre values at a point to the row of their derivatives."""
    degrees = np.arange(TERMS)
    gaps = degrees - degrees[:, None]
    return np.where((gaps > 0) & (gaps % 2 == 1), 2.0 * degrees[:, None] + 1, 0)


def _factorise(design: np.ndarray, distinct: int) -> tuple[np.ndarray, np.ndarray]:
    """Q and R, cut at the first degree that the points cannot tell from those below it."""
    basis, mixing = np.linalg.qr(design)
    rank = min(distinct, int(np.cumprod(np.abs(mixing.diagonal()) > LOST_RANK).sum()))
    return basis[:, :rank], mixing[:rank]


def _refutes(smoothness: Smoothness, stated_noise: float) -> bool:
    """Whether the labels scatter clearly more than sigma says. A handful of points cannot tell noise from curve."""
    ratio = np.square(smoothness.noise / stated_noise)
    return smoothness.freedom >= 4 and variance_ratio_score(ratio, smoothness.freedom) > SIGMA_DOUBT


def _resolved_points(offsets: np.ndarray) -> float:
    """How many points there are if a tight cluster counts as one."""
    return 1 + float(np.minimum(np.diff(offsets) / (CLUSTER * np.ptp(offsets)), 1).sum())


def _worst_bias(gains: np.ndarray, mixing: np.ndarray, taylor: np.ndarray, smoothness: Smoothness) -> np.ndarray:
    """Each fit's error on each Legendre polynomial, times the envelope, added up with no cancellation."""
    orders, size = gains.shape
    errors = np.cumsum(gains[:, :, None] * mixing[:size], axis=1) - taylor[:, None, :]
    left_out = np.arange(TERMS) > np.arange(size)[:, None]
    bias = np.abs(errors * left_out) @ smoothness.envelope
    return np.where(np.arange(size) >= np.arange(orders).clip(1)[:, None], bias, np.inf)


def _spread(gains: np.ndarray, basis: np.ndarray, labels: np.ndarray, smoothness: Smoothness) -> np.ndarray:
    """The larger of the pooled and the sandwich standard error, widened where neighbouring residuals agree."""
    pilot, fitted = basis[:, : smoothness.terms], basis[:, : gains.shape[1]]
    residuals = labels - pilot @ (pilot.T @ labels)
    squares = _point_variances(residuals, np.sum(pilot**2, axis=1), smoothness.noise)
    pairs = gains[:, :, None] * gains[:, None, :] * ((fitted.T * squares) @ fitted)
    sandwich = pairs.cumsum(axis=1).cumsum(axis=2).diagonal(axis1=1, axis2=2)
    variance = np.maximum(sandwich, np.cumsum(gains**2, axis=1) * smoothness.noise**2)
    # Fitting lowers the correlation by about 1/n for each term.
    count = len(labels)
    correlation = min(residuals[1:] @ residuals[:-1] / squares.sum() + smoothness.terms / count, 1 - 1 / count)
    if correlation > 2 / np.sqrt(count):
        variance *= (1 + correlation) / (1 - correlation)
    return np.sqrt(variance)


def _point_variances(residuals: np.ndarray, leverage: np.ndarray, noise: float) -> np.ndarray:
    """Squared residuals, plus the share of each point's noise that the fit absorbed, judged from its neighbours."""

    def nearby(values: np.ndarray) -> np.ndarray:
        return np.convolve(values, np.ones(2 * NEIGHBOURS + 1))[NEIGHBOURS:-NEIGHBOURS]

    local = (nearby(residuals**2) + noise**2) / (nearby(1 - leverage) + 1)
    return residuals**2 + leverage * np.maximum(local, noise**2)


# Nested windows about the center, and the shortest bias-aware interval that they offer.


FARTHEST = 0.5  # how far outside the points the center may lie, as a share of their range
MOST_WINDOWS = 12
SHRINK = 0.6
FEWEST_OFFSETS = 12
FEWEST_LABELS = 8  # a window with fewer distinct labels shows the steps of their rounding, not the curve

# These four were set on the tuning curves of experiments/coverage.
BIAS_MARGIN = 3.0  # the envelope is a likely size, not a bound
SPREAD_MARGIN = 1.1  # the shortest of many intervals tends to be one whose noise was underrated
NARROWING_COST = 1.2  # each step to a narrower window must gain this factor: fewer points show less of the curve
CLASH = 2.0  # two windows disagree if their intervals, made this much longer, still do not meet


def reaches_center(offsets: np.ndarray) -> bool:
    return bool(max(offsets[0], -offsets[-1]) <= FARTHEST * (offsets[-1] - offsets[0]))


def fit_windows(points: BinnedPoints, sigma_known: bool, top_order: int) -> list[Fits]:
    """The fits of each window, widest first, without the windows that a narrower one contradicts (Lepski's rule)."""
    windows = []
    for window in _nested_windows(points):
        windows.append(fit_window(window, sigma_known, top_order))
        if windows[-1].exact:
            break
    middles, halves = _window_intervals(windows)
    clashes = (np.abs(middles[:, None] - middles) > CLASH * (halves[:, None] + halves))[:, :, :3].any(axis=2)
    return [fits for fits, refuted in zip(windows, np.triu(clashes).any(axis=1), strict=True) if not refuted]


def narrowing_costs(count: int) -> np.ndarray:
    return NARROWING_COST ** np.arange(count)


def shortest_intervals(windows: list[Fits]) -> tuple[np.ndarray, np.ndarray]:
    """The middle and the half-width for each order."""
    middles, halves = _window_intervals(windows)
    best = np.argmin(halves * narrowing_costs(len(windows))[:, None], axis=0)
    orders = np.arange(len(best))
    return middles[best, orders], halves[best, orders]


def _window_intervals(windows: list[Fits]) -> tuple[np.ndarray, np.ndarray]:
    """Middles and half-widths, indexed [window, order], each at the degree that makes it shortest."""
    middles, halves = [], []
    for fits in windows:
        half = _half_widths(fits)
        middles.append(fits.estimate[np.arange(len(half)), half.argmin(axis=1)])
        halves.append(half.min(axis=1))
    return np.array(middles), np.array(halves)


def _half_widths(fits: Fits) -> np.ndarray:
    """The 95% point of |bias + spread·Z|, to within 2%: it runs from 1.96·spread to bias + 1.645·spread."""
    noise, bias = SPREAD_MARGIN * student_975(max(fits.freedom, 1)) * fits.spread, BIAS_MARGIN * fits.bias
    return np.maximum(np.hypot(noise, bias), bias + 1.645 / 1.96 * noise)


def _nested_windows(window: BinnedPoints) -> Iterator[BinnedPoints]:
    for _ in range(MOST_WINDOWS):
        yield window
        distances = np.abs(window.offsets)
        # Shedding a tenth of the points at least makes headway through a long tail or log-spaced data.
        radius = min(SHRINK * distances.max(), np.sort(distances)[len(distances) * 9 // 10])
        window = window[distances <= radius]
        if (
            count_distinct(window.offsets) < FEWEST_OFFSETS
            or count_distinct(np.sort(window.labels)) < FEWEST_LABELS
            or not reaches_center(window.offsets)
        ):
            return


# The degree and window behind `degree: auto`.


LOWEST_DEGREE = 2
LIKELY_BIAS = 0.5  # share of the worst bias, which assumes that no two terms cancel


class Choice(Struct, frozen=True):
    """Fit `degree` to the points whose offsets lie from `low` to `high`, both included."""

    degree: int
    low: float
    high: float


@np.errstate(all="ignore")
def choose_model(offsets: np.ndarray, labels: np.ndarray, sigma: np.ndarray | None) -> Choice:
    """The fit of least estimated error in the Taylor coefficients of orders 0 to 2."""
    points = gather_points(offsets, labels, sigma)
    distinct = count_distinct(points.offsets)
    if distinct <= LOWEST_DEGREE:
        raise InputError(f"degree: auto needs at least 3 distinct points, and the data have {distinct}")
    windows = fit_windows(points, sigma is not None, LOWEST_DEGREE)
    errors = [_errors(fits) for fits in windows]
    best = int(np.argmin(narrowing_costs(len(windows)) * [error.min() for error in errors]))
    fits, degree = windows[best], max(LOWEST_DEGREE, int(errors[best].argmin()))
    # Akaike's rule drops idle top terms, so that data on a polynomial get its degree.
    while degree > LOWEST_DEGREE and fits.significance[degree] ** 2 < 2:
        degree -= 1
    # The outermost points may be bin means, with rows beyond them.
    low = offsets.min() if fits.low == points.offsets[0] else fits.low
    high = offsets.max() if fits.high == points.offsets[-1] else fits.high
    return Choice(degree, float(low), float(high))


def _errors(fits: Fits) -> np.ndarray:
    """Each degree's RMS error, as a geometric mean over the orders, whose units differ."""
    return np.exp(np.log(np.hypot(fits.spread, LIKELY_BIAS * fits.bias)).mean(axis=0))


HIGHEST_ORDER = 10
SPARE_POINTS = 4  # order k takes k + 4 distinct points: k + 1 to fit, the rest to show what is left out


class Intervals(Struct, frozen=True):
    """Ends for orders 0, 1, ...; NaN where the data support no interval, and then `notes` says why."""

    low: np.ndarray
    high: np.ndarray
    notes: list[str]


@np.errstate(all="ignore")  # what overflows becomes an empty interval
def taylor_intervals(offsets: np.ndarray, labels: np.ndarray, sigma: np.ndarray | None, top_order: int) -> Intervals:
    """`offsets` are x − center, in any order; `sigma` is each label's standard deviation, where known."""
    points = gather_points(offsets, labels, sigma)
    distinct = count_distinct(points.offsets)
    ends = np.full((2, top_order + 1), np.nan)
    if distinct < FEWEST_POINTS:
        return _explained(ends, f"that takes at least {FEWEST_POINTS} distinct points, and the data have {distinct}")
    if not reaches_center(points.offsets):
        return _explained(ends, "the center lies outside the data by more than half their range")
    reach = min(top_order, HIGHEST_ORDER, distinct - SPARE_POINTS)
    # Orders 0 to 2 decide which windows to trust, so an interval does not depend on `top_order`.
    middles, halves = shortest_intervals(fit_windows(points, sigma is not None, max(reach, 2)))
    reach = min(reach, int(np.cumprod(np.isfinite(middles + halves)).sum()) - 1)
    ends[:, : reach + 1] = np.array([middles - halves, middles + halves])[:, : reach + 1]
    if reach == HIGHEST_ORDER:
        return _explained(ends, "the truncation bias of so high an order cannot be bounded")
    return _explained(ends, "the points are too few or too close together to bound the truncation bias")


def _explained(ends: np.ndarray, reason: str) -> Intervals:
    """The intervals, with the reason as a note if any of them is empty."""
    low, high = ends
    empty = np.flatnonzero(np.isnan(low))
    if not len(empty):
        return Intervals(low, high, [])
    which = f" from order {empty[0]} on" if empty[0] else ""
    return Intervals(low, high, [f"The Taylor coefficients{which} have no interval: {reason}."])
