"""Many curves at once: those of one length and range are the draws of one sample, and share one solve.

The batch is a fast path. A curve for which float64 cannot promise ten digits is handed back, to be fitted on its own.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from taylorfit.analysis.chain import Question, explain, gap_columns
from taylorfit.analysis.estimate import Known, estimate
from taylorfit.analysis.posterior import Posterior
from taylorfit.config.cells import Cell
from taylorfit.data.dataset import DataSet, counted, named, places
from taylorfit.data.measure import Block, Datasets, Sample
from taylorfit.data.streams import Draw
from taylorfit.expression.precise import constant_float
from taylorfit.lstsq.model import Model, Projection
from taylorfit.lstsq.tolerances import Accuracy
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.study.result import Result
from taylorfit.study.scores import Scores, score
from taylorfit.study.tally import Tally

_LEAST_RESIDUAL = 1e-9
"""Of the labels' size. A smaller one has under six digits in float64."""
_LEAST_DIGITS = 10
_LEAST_SLACK = 1e-6
"""Of 1 − leverage, which the error at a left-out point is divided by."""
_ESTIMATED_TOGETHER = 64
"""So few posteriors stay in the cache until their intervals are taken."""


class _InFloats(Accuracy, frozen=True):
    def to_redo(self, fits: Mapping[Model, Projection], sample: Sample) -> dict[Model, Any]:
        return {model: np.zeros(len(sample.draws), bool) for model in fits}


class CurveSample(Sample):
    """K curves of n points in one variable."""

    is_constant = False
    target = weight = None

    def __init__(self, curves: Sequence[DataSet], origin: float, degree: int) -> None:
        self.x, self.y = np.array([curve.x[0] for curve in curves]), np.array([curve.y for curve in curves])
        self.offsets, self.n, self.draws = self.x - origin, self.y.shape[1], (Draw(0, 0),) * len(curves)
        self.sigma = None if curves[0].sigma is None else np.array([curve.sigma for curve in curves])
        self.is_plain, self.scale = self.sigma is None, np.ones_like(self.y)
        if self.sigma is not None:
            self.scale = self.sigma.min(axis=1, keepdims=True) / self.sigma
            self.scale /= _rms(self.scale)[:, None]
        self.extent = self.box
        self.low, self.high = self.x.min(axis=1), self.x.max(axis=1)

        # ‖y‖² − c·b cancels for a close fit, so the residual is taken from the points: r = y − Q·Qᵀ·y.
        unit = (2 * self.x - (self.low + self.high)[:, None]) / (self.high - self.low)[:, None]
        q, self.r = np.linalg.qr(np.polynomial.chebyshev.chebvander(unit, degree) * self.scale[..., None])
        labels = self.y * self.scale
        self.scores = q.mT @ labels[..., None]
        residuals, self.slack = labels - (q @ self.scores)[..., 0], 1 - np.vecdot(q, q)
        self.residual, self.sizes, self.cv_rms = _rms(residuals), _rms(labels), _rms(residuals / self.slack)
        # Rounding a decimal moves a label by ε·|y|, and a point by ε·|x| along a slope that Markov's inequality bounds.
        slope = degree**2 * np.ptp(self.y, axis=1) / (self.high - self.low)
        reach = np.abs(self.x).max(axis=1) + abs(origin)
        self.label_error = EPSILON * (np.abs(self.y).max(axis=1) + reach * slope)

    @property
    def ends(self) -> tuple[float, float]:
        return float(self.low.min()), float(self.high.max())

    def block(self, index: int) -> Block:
        return Block(self.offsets[None], {"labels": self.y}, scale=None if self.is_plain else self.scale)

    def pilot(self, size: int) -> Block:
        """The curves have no trend in common to take out."""
        return Block(self.offsets[None, :1], {"labels": np.zeros((1, self.n))})

    def noise_levels(self, datasets: Datasets, estimated: Floats) -> Floats:
        if self.sigma is not None:
            return (self.sigma * self.scale)[:, 0]
        return np.where(datasets.noise > 0, datasets.noise, self.residual_std)

    @property
    def residual_std(self) -> Floats:
        return self.residual * math.sqrt(self.n / (self.n - self.r.shape[1]))


def fit_together(cells: Sequence[Cell], numbers: Sequence[int], tally: Tally) -> list[int]:
    """Tally the curves of these like cells, and give the places of those that are handed back."""
    cell, curves = cells[0], [cell.source for cell in cells if isinstance(cell.source, DataSet)]
    assert cell.terms is not None
    sample, runs = CurveSample(curves, constant_float(cell.center[0]), cell.terms.degree), np.arange(len(cells))
    distinct = 1 + np.count_nonzero(np.diff(np.sort(sample.x, axis=1), axis=1), axis=1)
    is_good = (distinct >= cell.terms.count) & (sample.residual > _LEAST_RESIDUAL * sample.sizes)
    is_good &= sample.slack.min(axis=1) > _LEAST_SLACK
    if is_good.all():
        datasets = Datasets(runs, np.full(len(runs), cell.noise))
        question = Question(Model(cell.terms), cell.loss, runs, [(cell.optimizers[0], None)])
        [[chain]] = explain(sample, datasets, [question], accuracy=_InFloats)
        scores = score(chain, cell, numbers, 0, cell.terms.degree, math.nan)
        digits = gap_columns(np.moveaxis(scores.means["quantities"], 0, 2), scores.squares["zero_scale"])["digits"]
        is_good = (digits >= _LEAST_DIGITS).all(axis=1) & (scores.fits["status"][:, 0] == 0)
        if is_good.all():
            tally.add_scores(_estimated(_with_statistics(scores, sample, datasets), sample, cell, curves, tally))
            return []
    good = np.flatnonzero(is_good).tolist()
    again = fit_together([cells[at] for at in good], [numbers[at] for at in good], tally) if good else []
    return [*np.flatnonzero(~is_good).tolist(), *(good[at] for at in again)]


def _with_statistics(scores: Scores, sample: CurveSample, datasets: Datasets) -> Scores:
    mean = (sample.y * sample.scale**2).mean(axis=1, keepdims=True)
    fits = {"train_rms": sample.residual, "residual_std": sample.residual_std, "low": sample.low, "high": sample.high}
    fits["cv_rms"] = sample.cv_rms
    fits["r_squared"] = 1 - (sample.residual / _rms((sample.y - mean) * sample.scale)) ** 2
    if sample.sigma is not None or datasets.noise.any():
        fits["chi_squared"] = (sample.residual_std / sample.noise_levels(datasets, sample.residual_std)) ** 2
    return replace(
        scores,
        fits=scores.fits | {name: column[:, None] for name, column in fits.items()},
        extras={"chebyshev": np.linalg.solve(sample.r, sample.scores)[..., 0]},  # each on its own range
    )


def _estimated(scores: Scores, sample: CurveSample, cell: Cell, curves: Sequence[DataSet], tally: Tally) -> Scores:
    is_shared = (sample.offsets == sample.offsets[0]).all()
    ends = np.empty((3, len(curves), scores.terms.count))
    for start in range(0, len(curves), _ESTIMATED_TOGETHER):
        own = slice(start, start + _ESTIMATED_TOGETHER)
        offsets = sample.offsets[:1] if is_shared else sample.offsets[own, None]
        found = estimate(offsets, sample.y[own], cell.noise or None if sample.sigma is None else sample.sigma[own])
        ends[:, own] = found.coefficients(scores.terms.table, cell.wanted.level)
        for place, rows in found.outliers.items():
            left = curves[start + place]
            where = places(left.unit, left.lines[rows])
            tally.note([named(left, f"The estimate leaves out {counted(len(rows), 'outlier')} ({where}).")])
    origin = constant_float(cell.center[0])
    for place in np.flatnonzero((sample.low > origin) | (sample.high < origin)).tolist():
        tally.note([named(curves[place], "The center lies outside the data, so the coefficients are extrapolated.")])
    columns = dict(zip(("estimate", "ci_low", "ci_high"), ends, strict=True))
    # A posterior is 20 kB, far more than its points, so it is found again from those when it is asked for.
    curve = [np.array([found.whole.order, cell.wanted.level])]
    return replace(scores, extras=scores.extras | columns, curve=curve)


def posterior_again(result: Result, index: int) -> Posterior:
    """Of the batched curve in this row of `fits`, from its stored points."""
    assert result.settings is not None
    rows, [center] = result.settings.data[index], result.settings.center[index]
    assert rows is not None
    sigma = rows.sigma if rows.sigma is not None else result.settings.noise[index] or None
    return estimate(rows.x - constant_float(center), rows.y[None], sigma, Known()).whole


def _rms(values: Floats) -> Floats:
    return np.sqrt(np.mean(values * values, axis=1))
