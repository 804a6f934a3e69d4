"""Many curves at once: those of one length and range are the draws of one sample, and share one solve.

The batch is a fast path. A curve for which float64 cannot promise ten digits is solved exactly, and an irregular one is
handed back, to be fitted on its own.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.polynomial import chebyshev

from taylorfit.analysis.chain import QUANTITIES, Question, explain, gap_columns
from taylorfit.analysis.estimate import Known, estimate
from taylorfit.analysis.posterior import Posterior
from taylorfit.config.cells import Cell
from taylorfit.data.dataset import DataSet, counted, named, places
from taylorfit.data.measure import Block, Datasets, Draw, Sample
from taylorfit.data.samples import TableSample
from taylorfit.expression.precise import constant_float
from taylorfit.lstsq.model import Model, Projection
from taylorfit.lstsq.tolerances import LEAST_DIGITS, TEN_DIGITS, Accuracy, Check, Flags
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Indices
from taylorfit.study.derived import with_derived
from taylorfit.study.measures import fixed_part, fixed_values
from taylorfit.study.result import Result
from taylorfit.study.scores import Scores, score
from taylorfit.study.tally import Tally

_LEAST_RESIDUAL = 1e-9
"""Of the labels' size. A smaller one has under six digits in float64."""
_OF_GAPS = 1e-6
"""The relative error allowed in what a ridge does to a coefficient, which is printed to three digits."""
_LEAST_SLACK = 1e-6
"""Of 1 − leverage, which the error at a left-out point is divided by."""
_ESTIMATED_TOGETHER = 64
"""So few posteriors stay in the cache until their intervals are taken."""


class _TenDigits(Accuracy, frozen=True):
    """Of the coefficients alone: a batch takes its residuals from the points."""

    def to_redo(self, fits: Mapping[Model, Projection], sample: Sample) -> dict[Model, Flags]:
        return {model: self.unmet(model, fit, sample) for model, fit in fits.items()}

    def _checks(self, model: Model, fit: Projection, sample: Sample) -> Iterator[Check]:
        yield fit.channels["labels"].polynomials.rounded, TEN_DIGITS, 0.0


class _Residuals(NamedTuple):
    """Of each curve, weighted."""

    rms: Floats
    std: Floats
    cv_rms: Floats
    least_slack: Floats


class CurveSample(Sample):
    """K curves of n points in one variable, with the model's fixed part taken out of their labels."""

    is_constant = False
    target = weight = None

    def __init__(self, curves: Sequence[DataSet], cell: Cell, model: Model) -> None:
        self.curves, self.cell, origin = curves, cell, constant_float(cell.center[0])
        self.x, self.y = np.array([curve.x[0] for curve in curves]), np.array([curve.y for curve in curves])
        self.offsets, self.n, self.draws = self.x - origin, self.y.shape[1], (Draw(0, 0),) * len(curves)
        self.sigma = None if curves[0].sigma is None else np.array([curve.sigma for curve in curves])
        self.is_plain, self.scale = self.sigma is None, np.ones_like(self.y)
        if self.sigma is not None:
            self.scale = self.sigma.min(axis=1, keepdims=True) / self.sigma
            self.scale /= _rms(self.scale)[:, None]
        held = [constant_float(value) * self.offsets**power for (power,), value in model.fixed]
        self.labels, self.model = self.y - sum(held), model
        self.extent = self.box
        self.low, self.high = self.x.min(axis=1), self.x.max(axis=1)
        self.plain = self._residuals(0.0)
        self.penalised = self._residuals(model.ridge) if model.ridge else self.plain

        # Rounding a decimal moves a label by ε·|y|, and a point by ε·|x| along a slope that Markov's inequality bounds.
        degree = model.all_terms.degree
        slope = degree**2 * sum(np.ptp(part, axis=1) for part in (self.y, *held)) / (self.high - self.low)
        sizes = np.abs(self.y) + (degree + 4) * sum(map(np.abs, held))
        self.label_error = EPSILON * (sizes.max(axis=1) + (np.abs(self.x).max(axis=1) + abs(origin)) * slope)

    def _residuals(self, ridge: float) -> _Residuals:
        """‖y‖² − c·b cancels for a close fit, so r = y − Q·Qᵀ·y is taken at the points. A ridge adds rows to Q·R."""
        frame = Frame.covering(self.model.terms, self.box)
        design = np.moveaxis(frame.values(self.offsets[None]) * self.scale, 0, -1)
        if ridge:
            penalty = math.sqrt(ridge) * frame.matrix * self.model.terms.table.any(axis=1, keepdims=True)
            design = np.concatenate([design, np.broadcast_to(penalty, (len(design), *penalty.shape))], axis=1)
        q, labels = np.linalg.qr(design)[0][:, : self.n], self.labels * self.scale
        residuals, slack = labels - (q @ (q.mT @ labels[..., None]))[..., 0], 1 - np.vecdot(q, q)
        rms = _rms(residuals)
        freedom = self.n - self.model.terms.count
        return _Residuals(rms, rms * math.sqrt(self.n / freedom), _rms(residuals / slack), slack.min(axis=1))

    @property
    def is_regular(self) -> Flags:
        """Which curves determine the terms, leave a residual that float64 resolves, and are not all copied rows."""
        points = np.sort(self.x + 1j * self.y, axis=1)
        inputs, rows = (1 + np.count_nonzero(np.diff(own, axis=1), axis=1) for own in (points.real, points))
        is_resolved = self.plain.rms > _LEAST_RESIDUAL * _rms((np.abs(self.y) + np.abs(self.labels)) * self.scale)
        is_determined = (inputs >= self.model.terms.count) & (self.plain.least_slack > _LEAST_SLACK)
        return is_resolved & is_determined & ((inputs == self.n) | (inputs < rows))

    @property
    def ends(self) -> tuple[float, float]:
        return float(self.low.min()), float(self.high.max())

    def block(self, index: int) -> Block:
        return Block(self.offsets[None], {"labels": self.labels}, scale=None if self.is_plain else self.scale)

    def only(self, draws: Indices) -> Sample:
        """A lone curve is a table, whose decimals can be taken exactly."""
        if len(draws) > 1:
            return self
        fixed = fixed_part(self.model.fixed, self.cell.variables)
        return TableSample(self.curves[draws[0]], self.cell.center, self.draws[:1], fixed=fixed)

    def pilot(self, size: int) -> Block:
        """The curves have no trend in common to take out."""
        return Block(self.offsets[None, :1], {"labels": np.zeros((1, self.n))})

    def noise_levels(self, datasets: Datasets, estimated: Floats) -> Floats:
        if self.sigma is not None:
            return (self.sigma * self.scale)[:, 0]
        return np.where(datasets.noise > 0, datasets.noise, self.plain.std)


def fit_together(cells: Sequence[Cell], numbers: Sequence[int], tally: Tally) -> list[int]:
    """Tally the curves of these like cells, and give the places of those that are handed back."""
    cell, curves = cells[0], [cell.source for cell in cells if isinstance(cell.source, DataSet)]
    assert cell.terms is not None
    model, runs = Model(cell.terms, fixed_values(cell), cell.ridge), np.arange(len(cells))
    sample = CurveSample(curves, cell, model)
    if (is_good := sample.is_regular).all():
        datasets = Datasets(runs, np.full(len(runs), cell.noise))
        question = Question(model, cell.loss, runs, [(cell.optimizers[0], None)])
        [[chain]] = explain(sample, datasets, [question], accuracy=_TenDigits)
        scores = score(chain, cell, numbers, 0, cell.terms.degree, math.nan)
        if (is_good := _has_its_digits(scores, model)).all():
            scores = _with_statistics(scores, sample, datasets, constant_float(cell.center[0]))
            tally.add_scores(_estimated(scores, sample, cell, curves, tally))
            return []
    good = np.flatnonzero(is_good).tolist()
    again = fit_together([cells[at] for at in good], [numbers[at] for at in good], tally) if good else []
    return [*np.flatnonzero(~is_good).tolist(), *(good[at] for at in again)]


def _has_its_digits(scores: Scores, model: Model) -> Flags:
    quantities = np.moveaxis(scores.means["quantities"], 0, 2)
    digits = gap_columns(quantities, scores.squares["zero_scale"])["digits"]
    is_good = (digits >= LEAST_DIGITS).all(axis=1) & (scores.fits["status"][:, 0] == 0)
    if model.ridge:  # whose effect is a difference of two fits, and may be 0 for the constant alone
        shifts, errors = quantities[:, QUANTITIES.index("gap_objective")]
        is_good &= (errors <= _OF_GAPS * np.abs(shifts))[:, scores.terms.table.any(axis=1)].all(axis=1)
    return is_good


def _with_statistics(scores: Scores, sample: CurveSample, datasets: Datasets, origin: float) -> Scores:
    own = sample.penalised
    mean = (sample.y * sample.scale**2).mean(axis=1, keepdims=True) * scores.terms.has_constant
    fits = {"train_rms": own.rms, "residual_std": own.std, "cv_rms": own.cv_rms, "low": sample.low, "high": sample.high}
    fits["r_squared"] = 1 - (own.rms / _rms((sample.y - mean) * sample.scale)) ** 2
    if sample.sigma is not None or datasets.noise.any():
        fits["chi_squared"] = (own.std / sample.noise_levels(datasets, own.std)) ** 2
    return replace(
        scores,
        fits=scores.fits | {name: column[:, None] for name, column in fits.items()},
        extras={"chebyshev": _on_own_ranges(scores, sample.low - origin, sample.high - origin)},
    )


def _on_own_ranges(scores: Scores, low: Floats, high: Floats) -> Floats:
    """Each fit's Chebyshev coefficients on its own range, by interpolation. NaN where one has no term to stand by."""
    degree, places = scores.terms.degree, scores.terms.places
    nodes = chebyshev.chebpts1(degree + 1)
    offsets = ((low + high)[:, None] + (high - low)[:, None] * nodes) / 2
    shared = Frame.covering(scores.terms.completed, scores.box).values(offsets[None])
    values = np.vecdot(np.moveaxis(shared, 0, -1), scores.means["chebyshev"][:, None])
    found = np.linalg.solve(chebyshev.chebvander(nodes, degree), values.T).T
    left_out = np.abs(np.delete(found, places, axis=1)) > 64 * EPSILON * np.abs(values).max(axis=1, keepdims=True)
    return np.where(left_out.any(axis=1, keepdims=True), np.nan, found[:, places])


def _estimated(scores: Scores, sample: CurveSample, cell: Cell, curves: Sequence[DataSet], tally: Tally) -> Scores:
    """With the estimate of each curve, its derived quantities and its notes."""
    is_shared, origin = (sample.offsets == sample.offsets[0]).all(), constant_float(cell.center[0])
    known = Known(tuple((powers, constant_float(value)) for powers, value in sample.model.fixed), cell.wanted.parity)
    ends, singles, derived = np.empty((3, len(curves), scores.terms.count)), scores.by_cell(), []
    for start in range(0, len(curves), _ESTIMATED_TOGETHER):
        own = slice(start, start + _ESTIMATED_TOGETHER)
        offsets = sample.offsets[:1] if is_shared else sample.offsets[own, None]
        sigma = cell.noise or None if sample.sigma is None else sample.sigma[own]
        found = estimate(offsets, sample.y[own], sigma, known)
        ends[:, own] = found.coefficients(scores.terms.table, cell.wanted.level)
        for place, curve in enumerate(curves[own]):
            notes = []
            if (rows := found.outliers.get(place)) is not None:
                where = places(curve.unit, curve.lines[rows])
                notes.append(f"The estimate leaves out {counted(len(rows), 'outlier')} ({where}).")
            if not sample.low[start + place] <= origin <= sample.high[start + place]:
                notes.append("The center lies outside the data, so the coefficients are extrapolated.")
            if cell.wanted.derived:
                single, remarks = with_derived(next(singles), cell, found.near[place : place + 1])
                derived.append(single.derived)
                notes += remarks
            tally.note(named(curve, note) for note in notes)
    for powers, value in known.fixed:
        ends[..., scores.terms.index[powers]] = value
    return replace(
        scores,
        extras=scores.extras | dict(zip(("estimate", "ci_low", "ci_high"), ends, strict=True)),
        derived={name: np.concatenate([own[name] for own in derived]) for name, _ in cell.wanted.derived},
        curve=[_recipe(found.whole.order, cell.wanted.level, known)],
    )


def _recipe(order: int, level: float, known: Known) -> Floats:
    """A posterior is 20 kB, far more than its points, so it is found again from those when it is asked for."""
    held = [number for (power,), value in known.fixed for number in (power, value)]
    return np.array([order, level, np.nan if known.parity is None else known.parity, *held])


def posterior_again(result: Result, index: int) -> Posterior:
    """Of the batched curve in this row of `fits`, from its stored points and its `_recipe`."""
    assert result.settings is not None
    rows, [center] = result.settings.data[index], result.settings.center[index]
    recipe = next(block.curve for block in result.blocks if index in block.rows)
    assert rows is not None and recipe is not None
    parity, *held = recipe[0][2:].tolist() or [math.nan]
    fixed = tuple(((int(power),), value) for power, value in zip(held[::2], held[1::2], strict=True))
    sigma = rows.sigma if rows.sigma is not None else result.settings.noise[index] or None
    known = Known(fixed, None if math.isnan(parity) else int(parity))
    return estimate(rows.x - constant_float(center), rows.y[None], sigma, known).whole


def _rms(values: Floats) -> Floats:
    return np.sqrt(np.mean(values * values, axis=1))
