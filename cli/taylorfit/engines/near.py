"""Absolute loss on very many points, reduced to those that lie near the fit: Portnoy and Koenker's preprocessing.

A subsample's fit is close to the optimum. The points far above it stay above, so their loss is linear in the fit, and
is that of one heavy point at their mean; likewise those far below. The reduced loss is never more than the true one,
and equal to it while no far point is crossed. So a minimum that crosses none is the true minimum.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from taylorfit.data.measure import compensated_sum
from taylorfit.engines.registry import DesignRows, Problem
from taylorfit.lstsq.qr import weights_of
from taylorfit.polynomial.balls import EPSILON, Floats, norm
from taylorfit.polynomial.frames import Frame

LEAST_POINTS = 2**17
"""Fewer are solved whole in about a second."""
_MOST_CONDITION = 1e13
"""A subsample whose Gram matrix is worse than this has missed points that the fit depends on."""


class Points(NamedTuple):
    """One dataset's rows in the covering frame, as one table: the design, then the labels, then the weights."""

    frame: Frame
    table: Floats

    @property
    def is_sound(self) -> bool:
        return bool(np.linalg.cond(self.table[:-2] @ self.table[:-2].T) < _MOST_CONDITION)

    def rows(self, frame: Frame) -> Iterator[DesignRows]:
        design, labels, weights = self.table[:-2], self.table[-2], self.table[-1]
        design = design if frame == self.frame else self.frame.change_from(frame).T @ design
        yield DesignRows(design[:, None], labels[None], weights / weights.mean())


class Band(NamedTuple):
    """The points whose residual is within `width` · ‖W·φ‖, where W whitens the design.

    By Cauchy and Schwarz, moving the fit by δ crosses no other point while ‖W⁻ᵀ·δ‖ < `width`.
    """

    center: Floats
    whitening: Floats
    width: float

    def distances(self, table: Floats) -> Floats:
        scaled = self.whitening @ table[:-2]
        return (table[-2] - self.center @ table[:-2]) / np.sqrt(np.einsum("ij,ij->j", scaled, scaled))

    def holds(self, coefficients: Floats) -> bool:
        return bool(np.linalg.norm(np.linalg.solve(self.whitening.T, coefficients - self.center)) < 0.999 * self.width)


def subsample(problem: Problem, frame: Frame) -> Points:
    """Of the size that balances its own cost against that of the band, which narrows as 1/√size."""
    assert problem.n is not None
    share, rng = (2 * problem.n * frame.terms.count) ** (2 / 3) / problem.n, np.random.default_rng(0)
    tables = [table[:, rng.random(table.shape[1]) < share] for table in _tables(problem, frame)]
    return Points(frame, np.hstack(tables))


def shares(few: Points) -> list[float]:
    """Of the points, for the bands to try in turn. Past half of them there is nothing to gain.

    For noise of density f at its median, ‖W⁻ᵀ·δ‖ is χ/(2f) with p degrees of freedom, and a band of that width holds a
    share χ·√(p/size). χ is seldom above √p + 2.
    """
    count, size = few.table[:-2].shape
    first = (math.sqrt(count) + 2) * math.sqrt(count / size)
    return [first * factor for factor in (1, 1.5, 2, 4) if first * factor < 0.6]


def band_about(center: Floats, few: Points, share: float) -> Band | None:
    """The band that holds this share of the subsample, unless it is lost in the labels' rounding."""
    band = Band(center, np.linalg.inv(np.linalg.qr(few.table[:-2].T, mode="r")).T, 0.0)
    width = float(np.quantile(np.nan_to_num(np.abs(band.distances(few.table))), share))
    return band._replace(width=width) if width > 1e4 * EPSILON * norm(few.table[-2]) else None


def within(problem: Problem, frame: Frame, band: Band) -> Points:
    """The band's points, and one for all those on each side of it."""
    near = []

    def sums(table: Floats) -> tuple[Floats]:
        distances = band.distances(table)
        sides = np.array([distances > band.width, distances < -band.width])
        near.append(table[:, ~sides.any(axis=0)])
        weights = sides * table[-1]
        return (np.vstack([table[:-1] @ weights.T, weights.sum(axis=1)]),)

    (far,) = compensated_sum(map(sums, _tables(problem, frame)))
    far = far[:, far[-1] > 0]
    far[:-1] /= far[-1]
    return Points(frame, np.hstack([*near, far]))


def _tables(problem: Problem, frame: Frame) -> Iterator[Floats]:
    assert problem.n is not None
    done = 0
    for rows in problem.rows(frame):
        yield np.vstack([rows.design[:, 0], rows.labels, weights_of(rows)])
        done += rows.labels.shape[1]
        problem.progress(done / problem.n)
