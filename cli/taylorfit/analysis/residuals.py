"""Checks that a fit's residuals look like independent noise."""

import math

import numpy as np


def variance_ratio_score(ratio: float, upper: float, lower: float = math.inf) -> float:
    """The normal score of an F(upper, lower) ratio, from the near-normal cube roots of its two mean squares.

    With `lower` left infinite, the ratio is a chi-square over its degrees of freedom.
    """
    root, above, below = ratio ** (1 / 3), 2 / (9 * upper), 2 / (9 * lower)
    return ((1 - below) * root - (1 - above)) / math.sqrt(above + below * root**2)


def thinned_rows(count: int, most: int) -> np.ndarray:
    """At most `most` rows, one from each stretch of the file, placed so as not to lock on to a cycle in it."""
    if count <= most:
        return np.arange(count)
    edges = np.arange(most + 1) * count // most
    turns = np.arange(most) * (np.sqrt(5) - 1) / 2
    return edges[:-1] + ((turns - np.floor(turns)) * np.diff(edges)).astype(np.intp)


def count_distinct(ascending: np.ndarray) -> int:
    return min(len(ascending), 1 + int(np.count_nonzero(np.diff(ascending))))


ALARM = 2.88  # the normal score that a correct model passes once in 500 tests
MOST_CHECKED_ROWS = 20_000
EXTRA_TERMS = 3
MOST_PARAMETERS = 30  # for the test of extra terms, whose cost grows with their square
# In a long file even a departure too small to matter is significant.
LEAST_CORRELATION = 0.1
LEAST_VARIANCE_RATIO = 1.1


@np.errstate(all="ignore")
def residual_notes(
    offsets: np.ndarray, residuals: np.ndarray, sigma: np.ndarray | None, parameters: int, key: str = "sigma"
) -> list[str]:
    """Sentences on autocorrelation and lack of fit. Rows are in file order, `parameters` counts the fitted terms, and
    `key` is the setting that gave `sigma`.
    """
    if len(residuals) <= parameters:
        return []
    rows = thinned_rows(len(residuals), MOST_CHECKED_ROWS)
    order = np.argsort(offsets[rows], kind="stable")
    ascending, ordered = offsets[rows][order], residuals[rows][order]
    if not np.isfinite(ordered).all() or _is_float_rounding(ordered):
        return []
    errors = np.ones(len(ordered)) if sigma is None else sigma[rows][order]
    standard = ordered / errors
    over_sigma = None if sigma is None else _excess_over_sigma(standard, parameters, key)
    standard, weights = standard / np.abs(standard).max(), errors.min() / errors
    misfit, correlation = _excess_over_replicates(ascending, standard, weights, parameters), None
    if not _is_sawtooth(ascending, ordered):
        misfit = misfit or _smooth_pattern(ascending, standard, weights, parameters)
        correlation = _autocorrelation(offsets, residuals, sigma, parameters)
    misfit = misfit or over_sigma
    notes = []
    if misfit:
        notes.append(f"The residuals show lack of fit: {misfit}. Try a higher degree or a narrower window.")
    if correlation:
        notes.append(
            f"The residuals are autocorrelated ({correlation:.2f} from one row to the next), so std_error is too "
            "small: the polynomial misses part of the curve, or the noise drifts."
        )
    return notes


def _is_float_rounding(residuals: np.ndarray) -> bool:
    """The difference of two nearly equal floats is tiny and has few significant bits."""
    mantissas = np.frexp(residuals)[0] * 2**12
    return bool(np.abs(residuals).max() < 1e-2 and np.mean(mantissas == np.rint(mantissas)) > 0.75)


def _is_sawtooth(ascending: np.ndarray, residuals: np.ndarray) -> bool:
    """Rounded labels on a smooth curve leave residuals that fill a band evenly and keep jumping right across it."""
    scaled = (residuals - residuals.min()) / np.ptp(residuals)
    jumps = (np.abs(np.diff(scaled)) > 0.8) & (np.diff(ascending) > 0)
    return bool(scaled.std() > 0.22 and np.count_nonzero(jumps) >= 3)


def _excess_over_sigma(standard: np.ndarray, parameters: int, key: str) -> str | None:
    """The chi-square test."""
    freedom = len(standard) - parameters
    ratio = standard @ standard / freedom
    if ratio > LEAST_VARIANCE_RATIO and variance_ratio_score(ratio, freedom) > ALARM:
        return f"they are {ratio**0.5:.3g} times as large as {key} allows, unless {key} is too small"
    return None


def _excess_over_replicates(
    ascending: np.ndarray, standard: np.ndarray, weights: np.ndarray, parameters: int
) -> str | None:
    """The pure-error F test: the means of repeated points against the scatter within them."""
    groups = np.concatenate([[0], np.cumsum(np.diff(ascending) > 0)])
    between, within = groups[-1] + 1 - parameters, len(groups) - groups[-1] - 1
    means = np.bincount(groups, weights * standard) / np.bincount(groups, weights**2)
    explained = weights * means[groups]
    pure_error = np.sum((standard - explained) ** 2)
    if between < 1 or within < 1 or pure_error < 1e-20:  # copied rows say nothing of the noise
        return None
    ratio = (explained @ explained / between) / (pure_error / within)
    if ratio > LEAST_VARIANCE_RATIO and variance_ratio_score(ratio, between, within) > ALARM:
        return f"they are {ratio**0.5:.3g} times as large as the scatter of repeated points allows"
    return None


def _smooth_pattern(ascending: np.ndarray, standard: np.ndarray, weights: np.ndarray, parameters: int) -> str | None:
    """The F test of the next few powers, guarded against uneven noise by their sandwich variance."""
    size = min(parameters + EXTRA_TERMS, count_distinct(ascending), len(standard) - 2)
    if size <= parameters or parameters > MOST_PARAMETERS:
        return None
    unit = 2 * (ascending - ascending[0]) / np.ptp(ascending) - 1
    basis = np.linalg.qr(np.polynomial.legendre.legvander(unit, size - 1) * weights[:, None])[0]
    scores = basis.T @ standard
    squares, freedom = (standard - basis @ scores) ** 2, len(standard) - size
    local = np.mean(squares / (1 + 1e-9 - np.sum(basis**2, axis=1)) @ basis[:, parameters:] ** 2)
    ratio = np.mean(scores[parameters:] ** 2) / max(local, squares.sum() / freedom, 1e-30)
    if variance_ratio_score(ratio, size - parameters, freedom) > ALARM:
        share = 1 - squares.sum() / (standard @ standard)
        return f"a smooth pattern makes up {100 * share:.3g}% of their variance"
    return None


def _autocorrelation(
    offsets: np.ndarray, residuals: np.ndarray, sigma: np.ndarray | None, parameters: int
) -> float | None:
    """The correlation of each row with the next, if it is clearly positive."""
    rows = thinned_rows(len(residuals) - 1, MOST_CHECKED_ROWS)
    pairs = np.array([rows, rows + 1])
    standard = residuals[pairs] if sigma is None else residuals[pairs] / sigma[pairs]
    first, second = (standard - standard.mean()) / np.abs(standard).max()
    products = first * second
    size = np.linalg.norm(first) * np.linalg.norm(second)
    correlation = products.sum() / size
    # In a file sorted by x, fitting lowers the correlation by about 1/n for each term.
    steps = offsets[rows + 1] - offsets[rows]
    lowered = (parameters if (steps >= 0).all() or (steps <= 0).all() else 1) / len(residuals)
    # The scatter of the products keeps the test's level where the noise is uneven.
    error = max(np.linalg.norm(products - products.mean()) / size, len(rows) ** -0.5)
    if correlation > LEAST_CORRELATION and correlation + lowered > ALARM * error:
        return float(correlation)
    return None
