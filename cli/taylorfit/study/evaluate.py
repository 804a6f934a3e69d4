"""A batch's sample, and the checks that only its points can settle."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
from flint import arb, ctx
from msgspec import Struct, field
from msgspec.structs import replace

from taylorfit.analysis.gap import QUANTITIES, Chain, missing
from taylorfit.analysis.residuals import variance_ratio_score
from taylorfit.config.cells import Cell
from taylorfit.data.dataset import DataSet
from taylorfit.data.distributions import Plan
from taylorfit.data.measure import Block, Draw, DrawnSample, MeasuredSample, Sample
from taylorfit.engines.optimum import Optimum, find_optimum
from taylorfit.engines.problem import DesignRows, History, Problem, Runs, Solution
from taylorfit.engines.remez import Minimax, Residuals, minimax_on_interval, minimax_on_sample
from taylorfit.errors import InputError, SettingError
from taylorfit.expression.target import POLE_GROWTH, Target, shared_target
from taylorfit.expression.tree import Expression
from taylorfit.lstsq.exact import DependentTermsError
from taylorfit.lstsq.gram import Model, Projection, progress
from taylorfit.lstsq.limit import Limit, find_limits
from taylorfit.lstsq.quadrature import float_rule
from taylorfit.lstsq.residual import Residual, largest, least_growth, poles, residual_of, scan_points
from taylorfit.lstsq.solve import project
from taylorfit.lstsq.tolerances import Demand, averaging
from taylorfit.polynomial.balls import EPSILON, Floats, all_finite, computing, norm
from taylorfit.polynomial.batch import Estimate, Polynomials, Shift, pick, within_taylor
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Indices, Terms
from taylorfit.study.batches import Batch, Group, Task
from taylorfit.study.facts import term_names
from taylorfit.study.tally import STATUSES, Columns, Outcome, Rows, Tally, mean_over_repeats, rms, row_keys

_COLLINEAR = 1e-15
"""Scaled inputs with a singular value this small are dependent but for the rounding of their decimals."""

_NOWHERE_SPECIAL = np.euler_gamma
"""Other variables are held at powers of this share of their ranges, so that a pole which moves with them is missed."""


def target_of(cell: Cell) -> Target | None:
    return None if cell.target is None else shared_target(cell.target, cell.variables, cell.center)


def open_sample(cell: Cell, draws: Sequence[Draw], is_noisy: bool) -> tuple[Sample | None, Terms | None]:
    """The sample, which is None for `n: inf`, and the terms that `degree: auto` chose."""
    if isinstance(cell.source, Plan):
        return None if cell.source.n is None else DrawnSample(cell.source, draws, is_noisy), None
    sample = MeasuredSample(cell.source, cell.center, draws)
    if cell.terms is not None:
        return sample, None
    from taylorfit.analysis.intervals import choose_model

    offsets = sample.offsets[0]
    choice = choose_model(offsets, sample.y, sample.sigma)
    rows = np.flatnonzero((offsets >= choice.low) & (offsets <= choice.high))
    return MeasuredSample(cell.source, cell.center, draws, rows), Terms.up_to(choice.degree)


def check_sample(sample: Sample, target: Target | None, terms: Terms, names: Sequence[str]) -> None:
    """Refuse points that cannot determine the terms, or at which the target is infinite."""
    distinct = int(sample.distinct(terms.count).min())
    if distinct < terms.count:
        points = "1 distinct point" if distinct == 1 else f"{distinct} distinct points"
        raise SettingError("degree", f"{points} cannot determine {terms.count} terms; lower the degree or add points")
    if isinstance(sample, MeasuredSample) and len(names) > 1 and terms.orders[:2] == (0, 1):
        _check_independent(sample, names)
    if target is not None:
        for axis in _fixed_axes(sample):
            _check_off_poles(sample, target, axis)


def _fixed_axes(sample: Sample) -> list[int]:
    """The variables whose values were chosen and not drawn, and so may be meant to lie exactly on a pole."""
    if isinstance(sample, DrawnSample):
        return [axis for axis, distribution in enumerate(sample.plan.distributions) if distribution.is_fixed]
    return [0] if len(sample.box) == 1 else []


def _check_independent(sample: MeasuredSample, names: Sequence[str]) -> None:
    for name, (low, high) in zip(names, sample.box, strict=True):
        if low == high:
            raise SettingError("data.x", f"{name} has one distinct value, so it is collinear with the constant term")
    # Inputs that are independent on some rows are so on all, which spares most large files the full check.
    for x in (sample.x[:, :: max(sample.n // 4096, 1)], sample.x):
        centred = x - x.mean(axis=1, keepdims=True)
        sizes = np.abs(x).max(axis=1, keepdims=True) * np.sqrt(x.shape[1])
        _, values, directions = np.linalg.svd(np.linalg.qr((centred / np.where(sizes, sizes, 1)).T, mode="r"))
        if values[-1] > _COLLINEAR:
            return
    involved = [name for name, share in zip(names, directions[-1], strict=True) if abs(share) > 1e-6]
    raise SettingError("data.x", f"the inputs {', '.join(involved)} are collinear; leave one of them out")


def _check_off_poles(sample: Sample, target: Target, axis: int) -> None:
    """A grid point that is meant to be 0.3 misses a pole at 0.3 by a rounding, and would get a huge finite value."""
    low, high = sample.box[axis]
    inside = [start + _NOWHERE_SPECIAL**place * (end - start) for place, (start, end) in enumerate(sample.box, 1)]
    for pole in poles(target.along(axis, inside), low, high) if low < high else ():
        tolerance = 4e-16 * max(abs(pole), (high - low) * bool(pole))
        for block in sample.blocks():
            if (hits := np.abs(block.points[axis] - pole) <= tolerance).any():
                point = block.points[:, hits][:, 0].tolist()
                raise target.undefined_at([*point[:axis], pole, *point[axis + 1 :]])


def dependent_terms(terms: Terms) -> InputError:
    cause = "the inputs are collinear, or one takes too few distinct values for its powers"
    if terms.variables == 1:
        cause = "points that mirror each other about the center, or lie on it, are not distinct to odd or even terms"
    return SettingError("degree", f"the {terms.count} terms are linearly dependent at these points: {cause}")


# What a batch's cells share, and all its optimizers are measured against: the sample, T, L and least squares.


class Baseline:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.cell, self.draws = batch, batch.cell, batch.draws
        self.target = target_of(self.cell)
        self._noise = sorted({float(cell.noise) for group in batch.groups for cell in group.cells} - {0.0})
        self.sample, self._chosen = open_sample(self.cell, self.draws, bool(self._noise))
        wanted = tuple(dict.fromkeys(self.terms(group.cells[0]) for group in batch.groups))
        self._largest = max(wanted, key=lambda terms: terms.count)
        self.top_degree = max(terms.degree for terms in wanted)
        if self.sample is not None:
            check_sample(self.sample, self.target, self._largest, self.cell.variables)
        self.limits: dict[Terms, Limit | str] = {}
        if self.target is not None and isinstance(self.cell.source, Plan):
            self.limits = find_limits(self.target, self.cell.source.distributions, wanted)
        started = time.perf_counter()
        self._projections = {} if self.sample is None else self._project(self.sample)
        self.seconds = time.perf_counter() - started
        """Spent on least squares."""

    def terms(self, cell: Cell) -> Terms:
        terms = cell.terms or self._chosen
        assert terms is not None
        return terms

    def limit(self, terms: Terms) -> Limit | None:
        limit = self.limits.get(terms)
        return limit if isinstance(limit, Limit) else None

    def taylor(self, terms: Terms) -> Polynomials:
        """To as many bits as the gaps from it need, which the limit has found out."""
        if self.target is None:
            return missing(terms.count)
        limit = self.limit(terms)
        return self.target.taylor(terms, limit.level.bits if limit else 1280 if terms.variables == 1 else 384)

    @cached_property
    def error_box(self) -> Box:
        """Where `max_error` is taken."""
        if isinstance(self.cell.source, Plan):
            return tuple(distribution.central_range for distribution in self.cell.source.distributions)
        assert self.sample is not None
        return self.sample.box

    def pieces(self, cell: Cell, draws: Indices, noise: Floats) -> list["Piece"]:
        """For runs of this cell's model on these draws at these noise levels."""
        terms = self.terms(cell)
        limit = self.limit(terms)
        if self.sample is not None:
            ridged = self._projections[self._model(cell, self.sample)] if cell.ridge else None
            assembly = Assembly(self.sample, limit, cell.repeats or 1, draws, noise)
            return assembly.pieces(self._projections[Model(terms)], ridged)
        if limit is None:
            raise SettingError(
                "sampling.n", f"inf needs the limit, and {self.cell.target} has none: {self.limits[terms]}"
            )
        return [limit_piece(limit, len(draws))]

    def _model(self, cell: Cell, sample: Sample) -> Model:
        return Model(self.terms(cell), sample.scaled_ridge(cell.ridge))

    def _project(self, sample: Sample) -> dict[Model, list[Projection]]:
        cells = [group.cells[0] for group in self.batch.groups]
        models = [model for cell in cells for model in (Model(self.terms(cell)), self._model(cell, sample))]
        demand = Demand(self.cell.repeats or 1, self._noise, self._references)
        try:
            return project(sample, self.target, list(dict.fromkeys(models)), demand)
        except DependentTermsError:
            raise dependent_terms(self._largest) from None

    def _references(self, terms: Terms) -> list[Polynomials]:
        limit = self.limit(terms)
        return [self.taylor(terms), *([limit.polynomials] if limit else [])]


# L, S and D for a group's runs, put together from the projections of the target and of the unit noise.


class Piece(Struct, frozen=True):
    """Least squares for some of a group's runs: those whose draws share a projection."""

    runs: Indices
    limit: Polynomials
    sample: Polynomials
    labels: Polynomials
    penalised: Polynomials
    """With the ridge term, if there is one."""
    rms: Floats
    """Of `labels` against the labels."""
    spread: Floats
    """Each coefficient's standard error at unit noise."""
    penalised_spread: Floats
    zero_scale: Floats
    """What the residual could move each coefficient by. A zero's digits are counted against it."""
    projection: Projection | None
    local: Indices
    """Each run's draw, as the projection numbers them."""


def limit_piece(limit: Limit, count: int) -> Piece:
    """For `n: inf`, where every step after the first is zero."""
    exact, runs = limit.polynomials, np.arange(count)
    rms, spread = limit.rms_error(exact), np.zeros((1, limit.terms.count))
    return Piece(runs, exact, exact, exact, exact, rms, spread, spread, limit.zero_scale[None], None, runs)


class Assembly(Struct, frozen=True):
    """For runs on these draws of a sample, at these noise levels."""

    sample: Sample
    limit: Limit | None
    repeats: int
    draws: Indices
    noise: Floats

    def pieces(self, plain: list[Projection], ridged: list[Projection] | None) -> list[Piece]:
        if ridged is None:
            return [self._piece(*part) for part in self._parts(plain)]
        pieces, others = [], list(self._parts(ridged))
        for projection, runs, local in self._parts(plain):
            for other, other_runs, other_local in others:
                both, here, there = np.intersect1d(runs, other_runs, assume_unique=True, return_indices=True)
                if both.size:
                    own = other_local[there]
                    best = self._on_labels(other, own, self.noise[both], self._on_target(other, own))
                    piece = self._piece(projection, both, local[here])
                    # The penalty pulls on the whole fit, and not just on its residual.
                    size = norm(piece.labels.minus_in(projection.frame, Polynomials.zero(len(best.anchor))))
                    scale = np.fmax(piece.zero_scale, pick(other.spread.value, own) * size[:, None])
                    spread = self._standard_errors(other, own)
                    pieces.append(replace(piece, penalised=best, penalised_spread=spread, zero_scale=scale))
        return pieces

    def _parts(self, projections: list[Projection]) -> Iterator[tuple[Projection, Indices, Indices]]:
        """Each projection, the runs on its draws, and those draws as it numbers them."""
        for projection in projections:
            local = np.full(len(self.sample.draws), -1)
            local[projection.draws] = np.arange(len(projection.draws))
            runs = np.flatnonzero(local[self.draws] >= 0)
            if runs.size:
                yield projection, runs, local[self.draws[runs]]

    def _piece(self, projection: Projection, runs: Indices, local: Indices) -> Piece:
        exact, noise = self._on_target(projection, local), self.noise[runs]
        labels = self._on_labels(projection, local, noise, exact)
        target_rms, rms = (
            pick(fit.rms.cleaned(), local) if fit else np.zeros(1) for fit in (projection.target, projection.labels)
        )
        limit = exact
        if not self.sample.is_measured:
            cosine, part = pick(projection.cosine, local), noise * rms
            rms = np.hypot(target_rms + cosine * part, np.sqrt(1 - np.minimum(cosine**2, 1)) * part)
            limit = self.limit.polynomials if self.limit else missing(len(exact.anchor))
        # A file's labels have no digits to give beyond their own, however small their residual is.
        size = self.sample.label_size if isinstance(self.sample, MeasuredSample) else 0.0
        pull = pick(projection.spread.value, local) * np.fmax(np.fmax(rms, target_rms), size)[:, None]
        zero_scale = np.fmax(pull, self.limit.zero_scale if self.limit else 0)
        errors = self._standard_errors(projection, local)
        return Piece(runs, limit, exact, labels, labels, rms, errors, errors, zero_scale, projection, local)

    def _on_target(self, projection: Projection, local: Indices) -> Polynomials:
        if projection.target is None:
            return missing(projection.frame.terms.count)
        fit = projection.target.polynomials.take(local)
        return replace(fit, shifts=tuple(map(self._averaged, fit.shifts))) if self.sample.is_random else fit

    def _on_labels(self, projection: Projection, local: Indices, noise: Floats, exact: Polynomials) -> Polynomials:
        """The fit of a file's labels, or that of the target plus each run's multiple of the unit noise's."""
        if projection.labels is None or not (noise.any() or self.sample.is_measured):
            return exact
        unit = projection.labels.polynomials
        if self.sample.is_measured:
            return unit.take(local)
        if projection.exact_gram and not exact.shifts and (noise == noise[0]).all():
            with ctx.workprec(projection.exact_gram[1]):
                return Polynomials(exact.anchor + unit.anchor * arb(repr(float(noise[0]))))
        return exact.plus(self._averaged(unit.as_shift(projection.frame)).take(local).times(noise))

    def _averaged(self, shift: Shift) -> Shift:
        """With the share of its error that is left in the mean over the repeats."""
        return shift.averaged(averaging(self.repeats))

    def _standard_errors(self, projection: Projection, local: Indices) -> Floats:
        return pick(projection.spread.value, local) * (self.sample.typical_sigma / np.sqrt(self.sample.n))


# What the engines are given: a sample's or a distribution's points as rows of a design matrix.


_MOST_NUMBERS = 500_000
"""In one block of rows."""

Labelled = tuple[Floats, Floats, Floats | None]
"""As a Block, but with each dataset's whole labels."""


def build_problem(baseline: Baseline, cell: Cell, draws: Indices, noise: Floats) -> Problem:
    """One dataset for each of these draws and noise levels. For `n: inf` the rows serve squared loss alone."""
    terms, sample = baseline.terms(cell), baseline.sample
    named = tuple(baseline.draws[draw] for draw in draws)
    if sample is None:
        limit = baseline.limit(terms)
        assert limit is not None
        rows = partial(_limit_rows, limit, noise)
        return Problem(terms, cell.loss, 0.0, None, baseline.error_box, named, rows, progress.get())
    rows = partial(_sample_rows, sample, baseline.target, draws, noise)
    return Problem(terms, cell.loss, sample.scaled_ridge(cell.ridge), sample.n, sample.box, named, rows, progress.get())


def on_rule(problem: Problem, target: Target, points: Floats, weights: Floats) -> Problem:
    """The problem with a quadrature rule for its rows."""
    labels = np.broadcast_to(target.at_sample(points)[0], (len(problem.draws), len(weights)))

    def rows(frame: Frame) -> Iterator[DesignRows]:
        yield DesignRows(frame.values(points[:, None]), labels, weights / weights.mean())

    return replace(problem, rows=rows)


def label_blocks(
    sample: Sample, target: Target | None, draws: Indices, noise: Floats, width: int = 1
) -> Iterator[Labelled]:
    """Each dataset's points, labels and weights, in blocks that leave room for `width` numbers a point."""
    size = max(_MOST_NUMBERS // (width * len(draws)), 256)
    for whole in sample.blocks():
        for first in range(0, whole.points.shape[-1], size):
            block = whole.part(slice(None), slice(first, first + size))
            yield _labelled(block, None if sample.is_measured else target, draws, noise)


def _labelled(block: Block, target: Target | None, draws: Indices, noise: Floats) -> Labelled:
    if target is None:
        assert block.labels is not None
        return block.points, np.broadcast_to(block.labels, (len(draws), block.labels.shape[1])), block.weights
    block = block.part(draws)
    values = target.at_sample(block.points)[0]
    if block.labels is not None:
        values = values + noise[:, None] * block.labels
    return block.points, np.broadcast_to(values, (len(draws), values.shape[1])), block.weights


def _sample_rows(
    sample: Sample, target: Target | None, draws: Indices, noise: Floats, frame: Frame
) -> Iterator[DesignRows]:
    for points, labels, weights in label_blocks(sample, target, draws, noise, frame.terms.count):
        yield DesignRows(frame.values(points), labels, weights)


def _limit_rows(limit: Limit, noise: Floats, frame: Frame) -> Iterator[DesignRows]:
    """Under the distribution, the mean squared error is a plain sum of squares in orthonormal coordinates."""
    design = np.pad(limit.frame.change_from(frame), ((0, 1), (0, 0)))
    floors = np.hypot(limit.floor if math.isfinite(limit.floor) else 0.0, noise)
    labels = np.column_stack([np.tile(limit.coordinates, (len(noise), 1)), floors])
    scale = math.sqrt(len(design))
    yield DesignRows(design.T[:, None] * scale, labels * scale, None)


# A group's runs: one for each cell and repeat, in that order.


class GroupRuns:
    def __init__(self, baseline: Baseline, group: Group) -> None:
        self.baseline, self.group, self.cell = baseline, group, group.cells[0]
        self.terms = baseline.terms(self.cell)
        self.repeats = len(baseline.batch.repeats)
        starts = {draw.seed: place * self.repeats for place, draw in enumerate(baseline.draws[:: self.repeats])}
        self.draws = np.add.outer([starts[cell.seed] for cell in group.cells], np.arange(self.repeats)).ravel()
        self.noise = np.repeat([float(cell.noise) for cell in group.cells], self.repeats)
        self.count = len(self.draws)
        self.pieces: list[Piece] = baseline.pieces(self.cell, self.draws, self.noise)

    @cached_property
    def datasets(self) -> tuple[np.ndarray, np.ndarray]:
        """Runs that differ only in learning rate share a dataset: each dataset's first run, and each run's dataset."""
        _, firsts, numbers = np.unique(self.draws + 1j * self.noise, return_index=True, return_inverse=True)
        return firsts, numbers

    @cached_property
    def problem(self) -> Problem:
        firsts = self.datasets[0]
        return build_problem(self.baseline, self.cell, self.draws[firsts], self.noise[firsts])

    def for_engine(self, slot: int) -> Runs:
        rates = [cell.optimizers[slot].learning_rate for cell in self.group.cells]
        return Runs(self.datasets[1], None if rates[0] is None else np.repeat(np.array(rates, float), self.repeats))

    def least_squares(self, frame: Frame) -> Floats:
        """Each dataset's least-squares coefficients in a frame."""
        zero = Polynomials.zero(self.terms.count)
        return self.gather([piece.penalised.minus_in(frame, zero) for piece in self.pieces])[self.datasets[0]]

    def gather(self, parts: list[Floats]) -> Floats:
        """One row for each run, from one array for each piece."""
        whole = np.empty((self.count, *parts[0].shape[1:]))
        for piece, part in zip(self.pieces, parts, strict=True):
            whole[piece.runs] = part
        return whole


# O for the losses other than squared: minimax, and those that `engines.optimum` solves.


class Optima(Struct, frozen=True):
    pieces: list[Polynomials]
    """One for each of the group's pieces."""
    problem: Problem | None = None
    """What the engines are to solve."""
    notes: tuple[str, ...] = ()
    minimax: list[Minimax] | None = None
    """One for each run."""


def find_optima(runs: GroupRuns) -> Optima:
    if runs.cell.loss.name == "max":
        return _minimax_optima(runs)
    problem = runs.problem
    start = runs.least_squares(Frame.covering(runs.terms, problem.box))
    problem, optimum = (problem, find_optimum(problem, start)) if problem.n else _under_distribution(runs, start)
    shift = Shift.of(optimum.frame, optimum.coefficients)
    shift = replace(shift, powers=Estimate(shift.powers.value, shift.powers.error + optimum.error))
    zero, numbers = Polynomials.zero(runs.terms.count), runs.datasets[1]
    return Optima([zero.plus(shift.take(numbers[piece.runs])) for piece in runs.pieces], problem, tuple(optimum.notes))


def _under_distribution(runs: GroupRuns, start: Floats) -> tuple[Problem, Optimum]:
    """Solve on a rule, lay the next rule about the loss's kinks under that solution, and repeat until it stays."""
    target, plan, frame = runs.baseline.target, runs.cell.source, Frame.covering(runs.terms, runs.problem.box)
    assert target is not None and isinstance(plan, Plan)
    loss = runs.cell.loss
    bends = (-loss.delta, loss.delta) if loss.name == "huber" else (0.0,)
    change = np.full_like(start, math.inf)
    for round_number in range(12 if len(plan.distributions) == 1 else 2):
        residual = Residual(frame, start[:1], lambda points: -target.floats(points)[0])
        problem = on_rule(runs.problem, target, *float_rule(target, plan.distributions, residual, bends, round_number))
        optimum = find_optimum(problem, start)
        found = optimum.coefficients @ frame.change_from(optimum.frame).T
        if not np.isfinite(found).all():
            break
        change, start = np.abs(found - start) @ np.abs(frame.matrix.T), found
        if round_number and (change <= np.maximum(1e-10 * runs.pieces[0].zero_scale, 4 * optimum.error)).all():
            break
    return problem, replace(optimum, error=optimum.error + 4 * change)


def _minimax_optima(runs: GroupRuns) -> Optima:
    found: dict[int, Minimax] = {}
    pieces = []
    for piece in runs.pieces:
        own = [_minimax(runs, piece, row) for row in range(len(piece.runs))]
        found.update(zip(piece.runs.tolist(), own, strict=True))
        pieces.append(piece.labels.plus(Shift.stack([minimax.correction for minimax in own])))
    return Optima(pieces, minimax=[found[run] for run in range(runs.count)])


def _minimax(runs: GroupRuns, piece: Piece, row: int) -> Minimax:
    baseline, terms, run = runs.baseline, runs.terms, piece.runs[row]
    start, target, sample = piece.labels.take(np.array([row])), baseline.target, baseline.sample
    box = baseline.error_box if sample is None else sample.box
    frame = Frame.covering(terms, box)
    if sample is None:
        assert target is not None
        if not least_growth(target, *box[0]) > POLE_GROWTH:
            raise SettingError(
                "loss", f"{target.quoted} is unbounded on the interval, so every maximum error is infinite"
            )
        residual = residual_of(start, terms, target, box)
        return minimax_on_interval(frame, residual, scan_points(residual, target, *box[0], least=2048))
    if target is None or sample.is_measured:
        coefficients = start.minus_in(frame, Polynomials.zero(terms.count))
        residual, factor = Residual(frame, coefficients, None, 8 * EPSILON * np.abs(coefficients).sum()), 1.0
    else:
        residual, factor = residual_of(start, terms, target, box), runs.noise[run]
    own = sample.only(runs.draws[run : run + 1])

    def blocks() -> Iterator[Residuals]:
        for points, labels, weights in own.blocks():
            values = residual.at(points[:, 0])[0] - (0 if labels is None else factor * labels[0])
            yield np.vstack([points[:, 0], values, np.ones(len(values)) if weights is None else np.sqrt(weights)])

    return minimax_on_sample(frame, blocks, residual.noise)


# One optimizer on a group's runs: F, and how each run ended.


class Fitting(Struct, frozen=True):
    fitted: list[Polynomials]
    """One for each of the group's pieces."""
    statuses: list[str]
    messages: list[str]
    seconds: float
    """For all the runs."""
    columns: dict[str, Floats | str] = field(default_factory=dict)
    history: History | None = None


class Fitter:
    """Finds a group's optimum once, and runs each optimizer. The engines load only when one is needed."""

    def __init__(self, runs: GroupRuns) -> None:
        self.runs = runs
        self.optimum = [piece.penalised for piece in runs.pieces]
        self.notes: tuple[str, ...] = ()
        self._seconds = 0.0
        if runs.cell.loss.name != "squared":
            started = time.perf_counter()
            self.optimum, self.notes = self._optima.pieces, self._optima.notes
            self._seconds = time.perf_counter() - started

    @property
    def problem(self) -> Problem:
        if self.runs.cell.loss.name == "squared":
            return self.runs.problem
        return self._optima.problem or self.runs.problem

    def fit(self, slot: int) -> Fitting:
        runs, optimizer = self.runs, self.runs.cell.optimizers[slot]
        if optimizer.name == "closed_form":
            share = runs.count / sum(len(group.cells) * runs.repeats for group in runs.baseline.batch.groups)
            return Fitting(self.optimum, ["ok"] * runs.count, [""] * runs.count, runs.baseline.seconds * share)
        if optimizer.name == "remez":
            return self._remez()
        from taylorfit.engines.problem import run_engine

        started = time.perf_counter()
        solution = run_engine(self.problem, optimizer, runs.for_engine(slot))
        return self.judged(slot, solution, time.perf_counter() - started)

    def judged(self, slot: int, solution: Solution, seconds: float) -> Fitting:
        from taylorfit.analysis.status import judge

        runs = self.runs
        assert solution.frame is not None and solution.coefficients is not None
        fitted = [Polynomials.in_frame(solution.frame, solution.coefficients[piece.runs]) for piece in runs.pieces]
        distance = runs.gather([mine.minus(best).cleaned() for mine, best in zip(fitted, self.optimum, strict=True)])
        optimum = runs.gather([best.rounded.cleaned() for best in self.optimum])
        verdicts = judge(self.problem, runs.cell.optimizers[slot], runs.for_engine(slot), solution, distance, optimum)
        return Fitting(fitted, *verdicts, seconds, solution.columns, solution.history)

    @cached_property
    def _optima(self) -> "Optima":

        return find_optima(self.runs)

    def _remez(self) -> Fitting:
        found = self._optima.minimax or []
        messages = [
            "" if each.excess < 1e-8 else f"the exchange ended with its error up to {each.excess:.1e} above the least"
            for each in found
        ]
        columns: dict[str, Floats | str] = {"steps": np.array([each.rounds for each in found], float)}
        if self.runs.baseline.sample is not None:
            columns["train_max"] = np.array([each.level for each in found])
        return Fitting(
            self.optimum, ["stopped" if text else "ok" for text in messages], messages, self._seconds, columns
        )


# A fitting measured against the baseline: the gap's steps, and the errors of the fit.


_FEW_DIGITS = (
    "float64 cannot resolve these coefficients, and exact arithmetic on so large a problem would take too long; "
    "see `digits`, or lower the degree or n"
)


def score(runs: GroupRuns, slot: int, optimum: list[Polynomials], fitting: Fitting) -> Tally:
    terms, cells = runs.terms, len(runs.group.cells)
    taylor = runs.baseline.taylor(terms)
    measured = np.empty((2, len(QUANTITIES), runs.count, terms.count))
    for piece, best, mine in zip(runs.pieces, optimum, fitting.fitted, strict=True):
        chain = Chain(taylor, piece.limit, piece.sample, piece.labels, best, mine)
        measured[:, :, piece.runs] = chain.measure()
    zero_scale = within_taylor(runs.gather([piece.zero_scale for piece in runs.pieces]), taylor)
    fitted = Estimate(*measured[:, 0])
    statuses, messages = _with_lost_digits(fitting, fitted, zero_scale)
    worst = statuses.reshape(cells, -1).argmax(axis=1) + runs.repeats * np.arange(cells)
    numbers = {name: column for name, column in fitting.columns.items() if not isinstance(column, str)}
    fits = {"status": statuses, "seconds": fitting.seconds / runs.count, **_errors(runs, fitting.fitted), **numbers}

    def by_cell(values: Floats) -> Floats:
        return values.reshape(*values.shape[:-2], cells, runs.repeats, terms.count)

    return Tally(
        cells=np.array(runs.group.numbers),
        slot=slot,
        optimizer=runs.cell.optimizers[slot].label,
        term_names=term_names(terms, runs.cell.variables, runs.cell.center),
        orders=terms.table.sum(axis=1).astype(float),
        factorials=np.array(terms.factorials, dtype=float),
        has_repeats=runs.cell.repeats is not None,
        means=mean_over_repeats(by_cell(measured)),
        squares={"std_error": rms(by_cell(_standard_errors(runs))), "zero_scale": rms(by_cell(zero_scale))},
        extras={} if fitting.history is None else {"initial": by_cell(fitting.history.start)[:, 0]},
        fitted=by_cell(fitted.cleaned()),
        deviations=by_cell(_deviations(runs, measured)),
        fits={name: np.full(runs.count, column, dtype=float).reshape(cells, -1) for name, column in fits.items()},
        messages=[messages[run] for run in worst.tolist()],
        basis=str(fitting.columns["basis"]) if "basis" in fitting.columns else None,
    )


def _with_lost_digits(fitting: Fitting, fitted: Estimate, zero_scale: Floats) -> tuple[Floats, list[str]]:
    statuses, messages = np.array(list(map(STATUSES.index, fitting.statuses))), list(fitting.messages)
    if not fitting.columns:
        lost = ~(fitted.error <= 1e-6 * np.maximum(np.abs(fitted.value), zero_scale)).all(axis=1)
        for run in np.flatnonzero(lost):
            statuses[run], messages[run] = STATUSES.index("imprecise"), _FEW_DIGITS
    return statuses, messages


def _deviations(runs: GroupRuns, measured: Floats) -> Floats:
    """F − L, F − T or F: the first that exists. A spread far below F's last digit shows only in a difference."""
    fitted, gap = (measured[0, QUANTITIES.index(name)] for name in ("fitted", "gap"))
    if runs.cell.repeats is None:
        return fitted
    from_limit = measured[0, QUANTITIES.index("gap_sampling") :].sum(axis=0)
    has_limit = np.isfinite(from_limit).all(axis=0) & (runs.baseline.limit(runs.terms) is not None)
    return np.where(has_limit, from_limit, np.where(np.isnan(gap), fitted, gap))


def _standard_errors(runs: GroupRuns) -> Floats:
    sample, spread = runs.baseline.sample, runs.gather([piece.spread for piece in runs.pieces])
    if not isinstance(sample, MeasuredSample):
        return np.where(runs.noise[:, None] > 0, spread, 0) * runs.noise[:, None]
    if sample.sigma is not None:
        return spread
    residual = runs.gather([piece.rms for piece in runs.pieces])
    return spread * _per_degree_of_freedom(residual, sample.n, runs.terms.count)[:, None]


def _per_degree_of_freedom(residual: Floats, n: int, count: int) -> Floats:
    """An RMS over n points, as the standard deviation that `count` fitted terms leave."""
    return residual * (math.sqrt(n / (n - count)) if n > count else math.nan)


def _errors(runs: GroupRuns, fitted: list[Polynomials]) -> dict[str, Floats | float]:
    baseline, sample, taylor = runs.baseline, runs.baseline.sample, runs.baseline.taylor(runs.terms)
    pairs = list(zip(runs.pieces, fitted, strict=True))
    true = runs.gather([_true_rms(runs, *pair) for pair in pairs])
    train = np.hypot(true, runs.noise) if sample is None else runs.gather([_train_rms(*pair) for pair in pairs])
    errors: dict[str, Floats | float] = {
        "degree": runs.terms.degree,
        "n": math.nan if sample is None else sample.n,
        "train_rms": train,
        "true_rms": true,
        "taylor_rms": _true_rms(runs, runs.pieces[0], taylor)[0] if all_finite(taylor.anchor) else math.nan,
    }
    if baseline.target is not None and runs.cell.repeats is None:
        errors["max_error"] = runs.gather([_max_error(runs, baseline.target, mine) for mine in fitted])
    if isinstance(sample, MeasuredSample):
        errors["residual_std"] = _per_degree_of_freedom(train, sample.n, runs.terms.count)
        errors["r_squared"] = 1 - (train / (sample.label_size if runs.terms.orders[0] else sample.label_spread)) ** 2
        if sample.sigma is not None:
            errors["chi_squared"] = (errors["residual_std"] / sample.typical_sigma) ** 2
        if runs.cell.terms is None:
            errors["low"], errors["high"] = sample.x.min(), sample.x.max()
    return errors


def _train_rms(piece: Piece, fitted: Polynomials) -> Floats:
    """D's residual is orthogonal to every polynomial, so F's is found by Pythagoras."""
    if fitted is piece.labels or piece.projection is None:
        return piece.rms
    return np.hypot(piece.rms, piece.projection.distance(fitted, piece.labels, piece.local))


def _true_rms(runs: GroupRuns, piece: Piece, polynomials: Polynomials) -> Floats:
    if limit := runs.baseline.limit(runs.terms):
        return limit.rms_error(polynomials)
    projection = piece.projection
    if projection is None or projection.target is None or not isinstance(runs.baseline.sample, MeasuredSample):
        return np.full(1, math.nan)
    floor = pick(projection.target.rms.cleaned(), piece.local)
    return np.hypot(floor, projection.distance(polynomials, piece.sample, piece.local))


def _max_error(runs: GroupRuns, target: Target, fitted: Polynomials) -> Floats:
    box = runs.baseline.error_box
    return largest(residual_of(fitted, runs.terms, target, box, runs.baseline.top_degree), target, box)


# A worker's job: from batches of cells to table rows.


if TYPE_CHECKING:
    from taylorfit.analysis.intervals import Intervals


class Request(Struct, frozen=True):
    """What a task needs to know of the whole run."""

    is_sweep: bool
    keep_repeats: bool
    keep_history: bool


def evaluate_task(task: Task, request: Request) -> Outcome:
    rows = Rows(request.keep_repeats)
    with computing():
        for batch in task:
            _evaluate_or_fail(batch, request, rows)
    return rows.outcome()


class _Found(Struct):
    tallies: list[Tally] = field(default_factory=list)
    histories: list[Columns] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _evaluate_or_fail(batch: Batch, request: Request, rows: Rows) -> None:
    """In a sweep, a batch that fails is halved until the cells at fault stand alone."""
    try:
        found = _evaluate(batch, request)
    except InputError as error:
        if not request.is_sweep:
            raise
        halves = batch.halves()
        for half in halves:
            _evaluate_or_fail(half, request, rows)
        if not halves:
            rows.add_failure(batch.groups[0].numbers[0], str(error))
        return
    rows.notes.update(dict.fromkeys(found.notes))
    for history in found.histories:
        rows.add("history", history)
    for tally in found.tallies:
        if batch.is_whole:
            rows.add_tally(tally)
        else:
            rows.partial.append(tally)


def _evaluate(batch: Batch, request: Request) -> _Found:
    baseline, found = Baseline(batch), _Found()
    sample = baseline.sample
    for group in batch.groups:
        runs = GroupRuns(baseline, group)
        fitter = Fitter(runs)
        found.notes += [*baseline_notes(runs), *fitter.notes]
        if isinstance(sample, MeasuredSample):
            found.notes += data_notes(runs, sample)
        for slot in range(len(runs.cell.optimizers)):
            fitting = fitter.fit(slot)
            tally = score(runs, slot, fitter.optimum, fitting)
            if isinstance(sample, MeasuredSample) and runs.terms.variables == 1:
                intervals = _intervals(sample.data, sample.center, baseline.top_degree)
                tally = _with_intervals(tally, intervals, runs.terms)
                found.notes += intervals.notes
                if not request.is_sweep and slot == 0:
                    found.notes += diagnosis(runs, sample, tally)
            found.tallies.append(tally)
            if request.keep_history and batch.repeats.start == 0:
                found.histories += _histories(runs, slot, fitting)
    return found


def _with_intervals(tally: Tally, intervals: "Intervals", terms: Terms) -> Tally:
    ends = {"ci_low": intervals.low, "ci_high": intervals.high}
    columns = {name: np.tile(values[terms.places], (len(tally.cells), 1)) for name, values in ends.items()}
    return replace(tally, extras=tally.extras | columns)


@lru_cache(maxsize=1)
def _intervals(data: DataSet, center: tuple[Expression, ...], order: int) -> "Intervals":
    """From all the rows, whichever of them the fit used."""
    from taylorfit.analysis.intervals import taylor_intervals

    return taylor_intervals(MeasuredSample(data, center, ()).offsets[0], data.y, data.sigma, order)


def _histories(runs: GroupRuns, slot: int, fitting: Fitting) -> Iterator[Columns]:
    """The loss at a few dozen steps of each cell's first repeat."""
    if fitting.history is None:
        return
    for place, number in enumerate(runs.group.numbers):
        losses = fitting.history.losses[:, place * runs.repeats]
        kept = np.isfinite(losses)
        keys = row_keys([number], int(kept.sum()), slot, runs.cell.optimizers[slot].label)
        yield keys | {"step": fitting.history.steps[kept].astype(float), "loss": losses[kept]}


_RESIDUAL_RUNS, _RUN_LENGTH = 200, 500
"""A large file's residuals are examined on this many stretches of consecutive rows."""


def missing_derivative(target: Target, order: int) -> str:
    what = f"derivative of order {order}" if order else "finite real value"
    center = target.place([0.0] * len(target.names))
    return f"{target.quoted} has no {what} at {center}, so `taylor` is empty from that order on."


def baseline_notes(runs: GroupRuns) -> Iterator[str]:
    baseline, terms, target = runs.baseline, runs.terms, runs.baseline.target
    if target is None:
        return
    absent = [row for row, value in enumerate(baseline.taylor(terms).anchor) if not value.is_finite()]
    if absent:
        yield missing_derivative(target, sum(terms.powers[absent[0]]))
    limit = baseline.limits.get(terms)
    if isinstance(limit, str):
        yield f"{target.quoted} has no established limit: {limit}. So `limit` and what needs it are empty."
    elif limit and math.isinf(limit.floor):
        yield f"The square of {target.quoted} has no finite mean, so `true_rms` is infinite and left empty."
    elif limit and math.isnan(limit.floor):
        yield f"The mean square of {target.quoted} could not be established, so `true_rms` is empty."


def data_notes(runs: GroupRuns, sample: MeasuredSample) -> Iterator[str]:
    names = runs.cell.variables
    for name, origin, (low, high) in zip(names, sample.origin, sample.box, strict=True):
        if not low <= 0 <= high:
            yield (
                f"The center {name} = {origin:.10g} lies outside the data, {origin + low:.10g} to "
                f"{origin + high:.10g}, so the coefficients there are extrapolated."
            )
    if runs.cell.terms is None:
        yield (
            f"degree: auto chose degree {runs.terms.degree} on the window {names[0]} = {sample.x.min():.10g} to "
            f"{sample.x.max():.10g}, which holds {sample.n:,} of the {len(sample.data.y):,} rows."
        )


def diagnosis(runs: GroupRuns, sample: MeasuredSample, tally: Tally) -> Iterator[str]:
    """What speaks against a lone fit to a file in one variable."""
    yield from _interval_notes(runs, tally.fitted[0, 0], tally.extras["ci_low"][0], tally.extras["ci_high"][0])
    yield from _residual_notes(runs, sample)
    if sample.sigma is not None:
        yield from _sigma_notes(tally.fits["chi_squared"][0, 0], sample.n - runs.terms.count)


def _sigma_notes(chi_squared: float, freedom: int) -> Iterator[str]:
    """`chi_squared` is per degree of freedom. One that is too large shows as lack of fit."""
    if freedom > 0 and variance_ratio_score(chi_squared, freedom) < -3.09:  # the normal 0.1% point
        ratio = math.sqrt(chi_squared)
        yield f"The residuals are only {ratio:.2g} times as large as `sigma` implies, so `std_error` may be too large."


def _residual_notes(runs: GroupRuns, sample: MeasuredSample) -> list[str]:
    """Autocorrelation and lack of fit in the least-squares residuals."""
    from taylorfit.analysis.residuals import residual_notes

    rows: np.ndarray | slice = slice(None)
    if sample.n > _RESIDUAL_RUNS * _RUN_LENGTH:
        starts = np.linspace(0, sample.n - _RUN_LENGTH, _RESIDUAL_RUNS).astype(int)
        rows = np.add.outer(starts, np.arange(_RUN_LENGTH)).ravel()
    frame, offsets = Frame.covering(runs.terms, sample.box), sample.offsets[:, rows]
    coefficients = runs.pieces[0].labels.minus_in(frame, Polynomials.zero(runs.terms.count))[0]
    residuals = sample.y[rows] - coefficients @ frame.values(offsets)
    if runs.pieces[0].rms[0] <= 1e-14 * np.abs(coefficients).sum():
        return []
    return residual_notes(offsets[0], residuals, None if sample.sigma is None else sample.sigma[rows], runs.terms.count)


def _interval_notes(runs: GroupRuns, fitted: Floats, low: Floats, high: Floats) -> Iterator[str]:
    slack = 1e-12 * np.abs(fitted)
    names = term_names(runs.terms, runs.cell.variables, runs.cell.center)
    outside = [name for name, out in zip(names, (fitted < low - slack) | (fitted > high + slack), strict=True) if out]
    if outside:
        yield (
            f"`fitted` lies outside the 95% interval for the Taylor coefficient of {', '.join(outside)}: "
            "this fit is biased there." + " Try `degree: auto`." * (runs.cell.terms is not None)
        )
