"""Two common ways to a derivative with an error bar. Each gives middles and half-widths, indexed [repeat, order]."""

import numpy as np
from scipy import stats

MOST_POINTS = 200
"""The Gaussian process takes more as the means of this many groups of neighbours."""


def aicc_polynomial(offsets: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The polynomial of least AICc, of degree 2 to 14, with textbook intervals."""
    n, radius, sizes = len(offsets), np.abs(offsets).max(), np.arange(3, 16)
    q, r = np.linalg.qr(np.vander(offsets / radius, sizes[-1], increasing=True))
    gains, scores = np.linalg.inv(r)[:3] / radius ** np.arange(3)[:, None], labels @ q
    squares = np.array([np.sum((labels - scores[:, :size] @ q.T[:size]) ** 2, axis=1) for size in sizes]).T
    best = np.argmin(n * np.log(squares) + 2 * (sizes + 1) * n / (n - sizes - 2), axis=1)
    is_used, freedom = np.arange(sizes[-1]) < sizes[best, None], n - sizes[best]
    noise = np.sqrt(squares[np.arange(len(best)), best] / freedom) * stats.t.ppf(0.975, freedom)
    return (scores * is_used) @ gains.T, noise[:, None] * np.sqrt(is_used @ gains.T**2)


def gaussian_process(offsets: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With an RBF kernel, whose length, height and noise have the greatest marginal likelihood on a grid."""
    order, n = np.argsort(offsets), min(len(offsets), MOST_POINTS)
    x, y = offsets[order].reshape(n, -1).mean(axis=1), labels[:, order].reshape(len(labels), n, -1).mean(axis=2)
    mean, ratios = y.mean(axis=1, keepdims=True), np.geomspace(1e-11, 1, 34)[:, None]
    costs, middles, halves = [], [], []
    for length in np.ptp(x) * np.geomspace(0.04, 3, 14):
        sizes, modes = np.linalg.eigh(np.exp(-(np.subtract.outer(x, x) ** 2) / (2 * length**2)))
        inverse, scores = 1 / (sizes.clip(0) + ratios), (y - mean) @ modes
        # The covariances of the Taylor coefficients with the labels, and their own variances.
        cross = np.array([x**0, x / length**2, (x**2 / length**2 - 1) / (2 * length**2)])
        cross = (cross * np.exp(-(x**2) / (2 * length**2))) @ modes
        left = (np.array([1, length**-2, 0.75 * length**-4]) - inverse @ cross.T**2).clip(0)
        height = inverse @ scores.T**2 / n
        costs.append(n * np.log(height) - np.log(inverse).sum(axis=1, keepdims=True))
        middles.append((inverse[:, None] * scores) @ cross.T + mean * [1, 0, 0])
        halves.append(1.96 * np.sqrt(height[..., None] * left[:, None]))
    best = np.vstack(costs).argmin(axis=0), np.arange(len(y))
    return np.vstack(middles)[best], np.vstack(halves)[best]
