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
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, balls, distinct, norm, normalised, product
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
    counts: Floats
    """Of each panel's points."""
    weight_rounding: float
    """Of each point's weight. With 0 all are 1, and a panel's zeroth moment is an exact count."""

    def nodes(self) -> Nodes:
        """At the working precision."""
        cosines = np.fromiter((arb.cos_pi_fmpq(fmpq(k, 2 * ORDER)) for k in range(4 * ORDER)), object)
        x = (balls(self.middles)[:, None] + balls(self.halves)[:, None] * cosines[1 : 2 * ORDER : 2]).ravel()
        # In balls, since rounding the weights would cost far more than the moments have lost.
        to_weights = (cosines * 2 / ORDER)[np.arange(ORDER)[:, None] * np.arange(1, 2 * ORDER, 2) % (4 * ORDER)]
        to_weights[0] = arb(1) / ORDER
        weights = product(balls(self.moments.ravel()).reshape(-1, ORDER), to_weights).reshape(len(self.moments), -1)
        rows = [np.concatenate([own, balls(kept)]) for own, kept in zip(weights, self.kept[1:], strict=True)]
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

        On a panel, influence · residual = Σ aₖTₖ, and the moments' errors δmₖ move the coefficient by Σ aₖ·δmₖ. The
        last two aₖ stand for those cut off. `residuals` are the target's at the nodes, or else the fit's own values.
        """
        count, mass = len(self.middles) * ORDER, self.moments[0, :, :1]
        residual, power = normalised(residuals)
        of_weights, of_labels = self._moment_errors(0, mass), np.zeros((1, ORDER))
        if channel != "target":
            # Noise has random signs, so its partial sums grow only as the root of their length. A table's decimals are
            # rounded alike wherever they repeat.
            share = 4 / np.sqrt(self.counts) if channel == "noise" else 8 * self.counts**0.25
            of_labels = self._moment_errors(1, mass * math.sqrt(self.square / self.total_weight) * share)
        errors = []
        for row in influences:
            influence, own_power = normalised(row)
            effect, own = _series(influence[:count] * residual[:count]), _series(influence[:count])
            # What float64 shows of the series' end is its own rounding, unless it stands above that.
            cut_off = np.maximum(effect[:, -2:].sum(axis=1) - 64 * EPSILON * effect.max(axis=1), 0) @ mass[:, 0]
            of_kept = self.weight_rounding * np.abs(influence * residual)[count:, None] * self.kept[1, :, None]
            error = arb(float(cut_off) + _added(effect * of_weights) + _added(of_kept)) * arb((1, power))
            error += _added(own * of_labels)
            if channel == "labels" or (channel == "noise" and self.weight_rounding):
                error += (self.weight_rounding + EPSILON) * _added(np.abs(influence[count:] * self.kept[2])[:, None])
            errors.append(error * arb((1, own_power)))
        return np.array(errors, dtype=object)

    def _moment_errors(self, row: int, sizes: Floats) -> Floats:
        """|δmₖ| on each panel, for sums of these sizes: a few roundings of the sum itself, and what is left of Tₖ's own
        k² roundings at each point once they have averaged out, as `Sample.averaged_share` has it.
        """
        at_a_point = EPSILON * (4 + np.arange(ORDER) ** 2) + self.weight_rounding
        errors = 8 * EPSILON * np.abs(self.moments[row]) + sizes * at_a_point * np.minimum(1, 4 * self.counts**-0.25)
        if row == 0 and not self.weight_rounding:
            errors[:, 0] = 0
        return errors


def _series(values: Floats) -> Floats:
    """The sizes of each panel's Chebyshev coefficients, from the values at its nodes."""
    return np.abs(values.reshape(-1, ORDER) @ _TO_COEFFICIENTS.T)


def _added(errors: Floats) -> float:
    """Rows of errors: their sum, or for many independent rows three times their root sum of squares."""
    each = errors.sum(axis=1)
    return float(min(each.sum(), 3 * norm(each)))


def panel_edges(low: float, high: float, count: int, rough: Sequence[float], n: int) -> Floats:
    """Panels spaced as polynomials oscillate, and halving toward each rough place until few points are left."""
    edges = [low / 2 + high / 2 + (high / 2 - low / 2) * np.cos(np.linspace(0, math.pi, count + 1))]
    steps = (high - low) * 0.5 ** np.arange(2, 2 * n.bit_length() + 8)
    edges += [np.concatenate([place - steps, [place], place + steps]) for place in rough]
    return distinct(np.clip(np.concatenate([*edges, [low, high]]), low, high))


def compress(sample: Sample, edges: Floats) -> Compressed:
    """The first draw of a sample, on panels between these edges."""
    middles = edges[:-1] / 2 + edges[1:] / 2
    halves = np.maximum(edges[1:] - middles, middles - edges[:-1])
    counts = np.zeros(len(middles))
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
    first = sample.pilot(2)
    channel = next(iter(first.given), None)
    rounding = sample.weight_rounding + 4 * EPSILON * (first.weights is not None or first.scale is not None)
    panels = middles[dense], halves[dense], moments[:, dense]
    return Compressed(
        sample.n, *panels, kept, channel, float(square), sample.has_noise_apart, counts[dense, None], rounding
    )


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
