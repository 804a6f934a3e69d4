"""A large one-variable sample as a few hundred weighted nodes, for the exact solver.

The range is cut into panels so narrow that basis · residual is a polynomial of low degree on each.
A panel's points are replaced by Chebyshev nodes whose weights have the same moments. Rounding then
acts as a tiny local change of the weights, which moves the fit only relative to its residual,
however ill-conditioned the sample is. Panels with few points, as in a heavy tail, keep them.
"""

import math
from collections.abc import Sequence

import numpy as np
from flint import arb, fmpq
from msgspec import Struct

from taylorfit.data.measure import Block, Parts, Sample, compensated_sum, progress
from taylorfit.lstsq.exact import Nodes
from taylorfit.lstsq.tolerances import cancellation
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, balls, normalised
from taylorfit.polynomial.frames import UNIT

ORDER = 20
"""Nodes to a panel."""

_ANGLES = (np.arange(ORDER) + 0.5) * math.pi / ORDER
_TO_COEFFICIENTS = np.cos(np.arange(ORDER)[:, None] * _ANGLES) * np.where(np.arange(ORDER), 2, 1)[:, None] / ORDER
_CHUNK = 4096


class Compressed(Struct, frozen=True):
    n: int
    middles: Floats
    halves: Floats
    moments: Floats
    """(rows, panels, ORDER): of the rows that `_sorted_table` has after x."""
    kept: Floats
    """The sparse panels' columns of that table."""
    channel: str | None
    """The sample's `labels` or `noise`, whose weighted sum of squares is `square`."""
    square: float
    has_noise_weights: bool

    def nodes(self) -> Nodes:
        """At the working precision."""
        roots = np.fromiter((arb.cos_pi_fmpq(fmpq(2 * k + 1, 2 * ORDER)) for k in range(ORDER)), object)
        x = (balls(self.middles)[:, None] + balls(self.halves)[:, None] * roots).ravel()
        weights = (self.moments @ _TO_COEFFICIENTS).reshape(len(self.moments), -1)
        rows = [balls(np.concatenate(pair)) for pair in zip(weights, self.kept[1:], strict=True)]
        return Nodes(
            [np.concatenate([x, balls(self.kept[0])])],
            self.n,
            weights=rows[0],
            weighted={self.channel: rows[1]} if self.channel else {},
            square=arb(self.square),
            noise_weights=rows[-1] if self.has_noise_weights else None,
            error=self._error,
        )

    @property
    def total_weight(self) -> float:
        return float(self.moments[0, :, 0].sum() + self.kept[1].sum())

    def _error(self, influences: Balls, residuals: Balls, channel: str) -> Balls:
        """What rounded moments and cut-off series can move each coefficient by, to first order.

        `residuals` are the target's at the nodes, or for labels the fit's own values.
        """
        count = len(self.middles) * ORDER
        residual, power = normalised(residuals[:count])
        panels = self.moments[0, :, 0]
        label_size = (
            0.0 if channel == "target" else math.sqrt(self.square / self.total_weight) * cancellation(channel, self.n)
        )
        errors = []
        for row in influences[:, :count]:
            influence, own_power = normalised(row)
            effect = (influence * residual).reshape(-1, ORDER)
            cut_off = np.abs(effect @ _TO_COEFFICIENTS[-2:].T).sum(axis=1)
            error = arb(float(panels @ (32 * EPSILON * np.abs(effect).max(axis=1) + cut_off))) * arb((1, power))
            error += float(panels @ np.abs(influence).reshape(-1, ORDER).max(axis=1)) * 32 * EPSILON * label_size
            errors.append(error * arb((1, own_power)))
        return np.array(errors, dtype=object)


def panel_edges(low: float, high: float, count: int, rough: Sequence[float], n: int) -> Floats:
    """Panels spaced as polynomials oscillate, and halving toward each rough place until few points are left."""
    edges = [low / 2 + high / 2 + (high / 2 - low / 2) * np.cos(np.linspace(0, math.pi, count + 1))]
    steps = (high - low) * 0.5 ** np.arange(2, 2 * n.bit_length() + 8)
    edges += [np.concatenate([place - steps, [place], place + steps]) for place in rough]
    return np.unique(np.clip(np.concatenate([*edges, [low, high]]), low, high))


def compress(sample: Sample, edges: Floats) -> Compressed:
    """The first draw of a sample, on panels between these edges."""
    middles = edges[:-1] / 2 + edges[1:] / 2
    halves = np.maximum(edges[1:] - middles, middles - edges[:-1])
    counts = np.zeros(len(middles), dtype=int)
    sparse: list[Floats] = []

    def gather(index: int) -> Parts:
        progress.get()(index / sample.block_count)
        table, square = _sorted_table(sample.block(index), sample.has_noise_apart)
        starts = np.concatenate([[0], np.searchsorted(table[0], edges[1:-1]), [table.shape[1]]])
        sizes = np.diff(starts)
        counts[:] += sizes
        panel = np.repeat(np.arange(len(middles)), sizes)
        sparse.append(np.vstack([panel, table])[:, (counts <= ORDER)[panel]])
        moments = np.zeros((len(table) - 1, len(middles), ORDER))
        for first in range(0, table.shape[1], _CHUNK):
            last = min(first + _CHUNK, table.shape[1])
            own = panel[first:last]
            basis = UNIT.values((table[0, first:last] - middles[own]) / halves[own], ORDER - 1)
            for number in range(own[0], own[-1] + 1):
                left, right = max(starts[number], first), min(starts[number + 1], last)
                moments[:, number] += table[1:, left:right] @ basis[:, left - first : right - first].T
        return moments, square

    moments, square = compensated_sum(map(gather, range(sample.block_count)))
    dense = counts > ORDER
    kept = np.concatenate(sparse, axis=1)
    kept = kept[1:, ~dense[kept[0].astype(int)]]
    channel = next(iter(sample.pilot(1).given), None)
    panels = middles[dense], halves[dense], moments[:, dense]
    return Compressed(sample.n, *panels, kept, channel, float(square), sample.has_noise_apart)


def _sorted_table(block: Block, has_noise_weights: bool) -> tuple[Floats, Floats]:
    """By rising x, the rows x, weight, and any weight · label and noise's weight; and Σ weight · label²."""
    x = block.points[0, 0]
    scale = np.ones(len(x)) if block.scale is None else block.scale[0]
    if not block.given and block.scale is None:
        return np.stack([np.sort(x), scale]), np.zeros(())
    weights = scale**2 * (1 if block.weights is None else block.weights)
    labels = [values[0] for values in block.given.values()]
    rows = [x, weights, *(weights * own for own in labels), *([weights * scale**2] if has_noise_weights else [])]
    return np.stack(rows).take(np.argsort(x), axis=1), np.sum([weights @ own**2 for own in labels])
