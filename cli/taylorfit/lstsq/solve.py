"""The one door to least squares, right to the last digit that can be had at a sane cost.

A sample is first fitted in float64 with an error bound, for all its draws and degrees at once. A draw that falls short
is whitened or refined, and if that fails solved outright in balls.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from flint import arb, ctx
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.data.measure import Datasets, Measure, Population, Sample
from taylorfit.data.samples import TableSample
from taylorfit.expression.target import Target
from taylorfit.lstsq import tolerances
from taylorfit.lstsq.compress import compress, panel_edges
from taylorfit.lstsq.exact import Nodes, solve_exactly
from taylorfit.lstsq.gram import Sums, solve_sums, sums_from_values
from taylorfit.lstsq.limit import find_limits
from taylorfit.lstsq.model import LeastSquares, Model, Projection, Scatter, Solved
from taylorfit.lstsq.residual import breakpoints_within, chebyshev_series
from taylorfit.lstsq.sampled import sampled_limits
from taylorfit.lstsq.shortcuts import ball_refinement, compensated_refinement, sums_from_moments
from taylorfit.lstsq.tolerances import Accuracy, averaging
from taylorfit.lstsq.whitened import can_whiten, whitened_sums
from taylorfit.polynomial.balls import Floats, norm
from taylorfit.polynomial.fit import Estimate, Polynomials, equal_rows, gathered, pick
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Indices, Terms

Projections = dict[Model, Projection]
_FIRST_DRAW = Datasets(np.zeros(1, np.intp), np.zeros(1))
_FEW_POINTS = 30
_MANY_DRAWS = 20
"""With so many, solving every model twice would cost more than whitening them all."""


def solve(
    models: Sequence[Model], measure: Measure, datasets: Datasets = _FIRST_DRAW, accuracy: Accuracy | None = None
) -> dict[Model, LeastSquares]:
    """Each model's fit, with a row for each dataset. Models are solved together because they share the passes.

    Under a distribution a fit may not exist. It is then NaN, and its `status` says why.
    """
    # Freeing one large block makes glibc keep freed memory. Otherwise it returns each pass's temporaries to the system
    # and faults them in again, which can triple a pass's time. Any earlier, that would slow the reading of a file.
    np.empty(30_000_000, dtype=np.uint8)
    if isinstance(measure, Population):
        wanted = tuple(dict.fromkeys(model.terms for model in models))
        find = sampled_limits if measure.target.symbol else find_limits
        limits = find(measure.target, measure.distributions, measure.weight, wanted)
        return {model: limits[model.terms] for model in models}
    assert isinstance(measure, Sample)
    accuracy = replace(accuracy or Accuracy(), noise=sorted(set(datasets.noise.tolist()) - {0.0}))
    found = _project(measure, list(dict.fromkeys(models)), accuracy)
    return {model: _on_datasets(measure, model, own, datasets, accuracy.repeats) for model, own in found.items()}


def _project(sample: Sample, models: Sequence[Model], accuracy: Accuracy) -> dict[Model, list[Projection]]:
    """For each model, projections that together cover the sample's draws."""
    found: dict[Model, list[Projection]] = {model: [] for model in models}
    for draws, box in sample.by_range(max(model.terms.degree for model in models)):
        part = sample.only(draws)
        fits = _in_floats(part, box, models, accuracy)
        short = accuracy.to_redo(fits, part)
        if len(draws) > 1 and not (part.is_random or part.is_constant or part.target is None):
            lacking = {model: fits[model] for model, flags in short.items() if flags.any()}
            fits |= _with_exact_target(part, box, lacking, accuracy)
            short = accuracy.to_redo(fits, part)
        for model, flags in short.items():
            if (rows := np.flatnonzero(~flags)).size:
                found[model].append(replace(fits[model].take(rows), draws=draws[rows]))
        redone = np.flatnonzero(np.any(list(short.values()), axis=0))
        for rows in [redone] if redone.size and part.is_constant else redone[:, None]:
            attempts = {model: fits[model].take(rows[:1]) for model, flags in short.items() if flags[rows[0]]}
            for model, fit in _Retry(part.only(rows[:1]), box, accuracy).improve(attempts).items():
                found[model].append(replace(fit, draws=draws[rows]))
    return found


def _with_exact_target(sample: Sample, box: Box, fits: Projections, accuracy: Accuracy) -> Projections:
    """Draws that differ only in their noise share the target's fit, so one exact solve serves them all."""
    first = np.zeros(1, np.intp)
    attempts = {model: fit.take(first) for model, fit in fits.items() if not model.least_norm}
    found = {}
    for model, exact in _Retry(sample.only(first), box, accuracy).improve(attempts).items():
        channels = fits[model].channels | {"target": exact.channels["target"]}
        found[model] = replace(fits[model], channels=channels, spread=exact.spread, deviation=exact.deviation)
    return found


def _in_floats(sample: Sample, box: Box, models: Sequence[Model], accuracy: Accuracy) -> Projections:
    """One pass serves all the models with complete terms, and otherwise those with the same terms."""
    families: dict[Terms | None, list[Model]] = {}
    for model in models:
        families.setdefault(None if model.terms.is_complete else model.terms, []).append(model)
    solved: Projections = {}
    for family in families.values():
        nested = list(dict.fromkeys(model.terms for model in family))
        sums = dict(zip(nested, _sums(sample, box, nested), strict=True))
        solved |= _solved(sample, box, {model: sums[model.terms] for model in family}, accuracy)
    return {model: solved[model] for model in models}


def _solved(sample: Sample, box: Box, sums: dict[Model, Sums], accuracy: Accuracy) -> Projections:
    """A second, whitened pass in float64 is far quicker than exact solves, unless the sample is lone and small."""
    draws, accuracy = np.arange(len(sample.draws)), replace(accuracy, minds_chance=True)

    def fits_from(sums: dict[Model, Sums]) -> Projections:
        fits = solve_sums(sample, draws, list(sums.items()))
        return {model: _with_known_parts(fit, model, sample) for model, fit in zip(sums, fits, strict=True)}

    def is_short(model: Model) -> bool:
        return accuracy.unmet(model, fits[model], sample).sum() >= 0.005 * len(draws)

    def shortfall(model: Model, fit: Projection) -> float:
        return float(np.log1p(accuracy.shortfall(model, fit, sample)).sum())

    able = [model for model in sums if not model.least_norm]
    if len(draws) <= 3 and sample.n <= tolerances.MOST_RAW_POINTS:
        able = [model for model in able if not accuracy.is_cheap(model.terms, sample)]
    if not able or not can_whiten(sample):
        return fits_from(sums)
    if len(draws) < _MANY_DRAWS:
        fits = fits_from(sums)
        short = list(filter(is_short, able))
        if len(short) <= 3 and _compresses_well(sample, box, short):
            short = []
    else:
        # The others need that pass only if the most terms do, without a ridge or with the strongest.
        able.sort(key=lambda model: (model.terms.count, model.ridge))
        fits = fits_from({model: sums[model] for model in {bool(model.ridge): model for model in able}.values()})
        short = able if any(map(is_short, fits)) else []
    if short:
        again = fits_from(whitened_sums(sample, box, {model: sums[model] for model in short}, accuracy.repeats))
        for model, fit in again.items():
            if first := fits.get(model):  # whose channels are the better where the target is locally a polynomial
                mixed = replace(first, spread=fit.spread, deviation=fit.deviation)
                fit = min(fit, mixed, first, key=partial(shortfall, model))
            fits[model] = fit
    return fits | fits_from({model: own for model, own in sums.items() if model not in fits})


def _compresses_well(sample: Sample, box: Box, models: Sequence[Model]) -> bool:
    """On a long line and a smooth target, compression takes half the time of whitening and gives more digits."""
    if not models or sample.n <= tolerances.MOST_HELD_POINTS or len(box) > 1 or sample.target is None:
        return False
    return chebyshev_series(sample.target, *box[0], max(model.terms.degree for model in models)) is not None


def _sums(sample: Sample, box: Box, nested: Sequence[Terms]) -> list[Sums]:
    top = max(nested, key=lambda terms: terms.degree)
    # Far from the center, the powers that chosen terms leave out would make a huge tail.
    is_near = top.is_complete or box[0][0] <= 0 <= box[0][1]
    is_simple = top.variables == 1 and is_near and not sample.is_decimal
    is_simple &= not (sample.weight and sample.weight.beside_center)
    if is_simple and sample.target and (series := chebyshev_series(sample.target, *box[0], top.degree)):
        return sums_from_moments(sample, series, nested, box)
    return sums_from_values(sample, Frame.covering(top, box), nested)


def _with_known_parts(fit: Projection, model: Model, sample: Sample) -> Projection:
    """A target within the terms' span is its own fit, and as many terms as points leave no residual."""
    if not model.is_ordinary:
        return fit
    channels, nothing = fit.channels, Estimate(np.zeros(1), np.zeros(1))
    if sample.target and sample.target.is_reproduced_by(model.terms):
        others = {name: own for name, own in channels.items() if name != "target"}
        channels = {"target": Solved(sample.target.taylor(model.terms), nothing)} | others
    if sample.n <= model.terms.count:
        channels = {name: own._replace(rms=nothing) for name, own in channels.items()}
    return replace(fit, channels=channels)


class _Retry(Struct, frozen=True):
    """Makes one draw's float64 fits again with more digits, by the cheapest means that supplies them."""

    sample: Sample
    box: Box
    accuracy: Accuracy

    def improve(self, attempts: Projections) -> Projections:
        fits, pending = dict(attempts), list(attempts)
        for model in attempts:
            if refinement := self._refinement(model):
                fits[model] = self._refine(model, fits[model], *refinement)
                if self._is_met(model, fits[model]):
                    pending.remove(model)
        # Models share their sums, at the precision of the hardest. With few points that costs more than it saves.
        alike: dict[Terms | None, Projections] = {}
        for model in pending:
            alike.setdefault(model.terms if self.sample.n <= _FEW_POINTS else None, {})[model] = fits[model]
        for together in alike.values():
            fits |= self._in_balls(together)
        return fits

    def _in_balls(self, fits: Projections) -> Projections:
        bits, short = max(self._starting_bits(*each) for each in fits.items()), dict(fits)
        for nodes in self._node_sets(fits):
            for model, fit in solve_exactly(nodes, self.sample, self._target_for(list(short)), short, bits).items():
                fits[model] = _best_of(_with_known_parts(fit, model, self.sample), fits[model])
            if not (short := {model: fits[model] for model in short if not self._is_met(model, fits[model])}):
                break
        return fits

    def _is_met(self, model: Model, fit: Projection) -> bool:
        return not self.accuracy.unmet(model, fit, self.sample).any()

    def _target_for(self, models: list[Model]) -> Target | None:
        """None where every fit of the target is known already."""
        target = self.sample.target
        is_known = target and all(model.is_ordinary and target.is_reproduced_by(model.terms) for model in models)
        return None if is_known else target

    def _refinement(self, model: Model) -> tuple[Callable[[Projection, int], Sums], float] | None:
        """How to take a fit's sums again in each round and what a round costs, if that beats solving outright."""
        sample, terms = self.sample, model.terms
        if not model.is_ordinary or sample.correlation:
            return None
        is_line, outright = terms.variables == 1 and terms.is_complete, tolerances.exact_seconds(sample.n, terms)
        if isinstance(sample, TableSample) and sample.is_plain and is_line and sample.target is None:
            seconds = tolerances.compensating_seconds(sample.n, terms)
            if sample.n > tolerances.MOST_RAW_POINTS:
                return lambda fit, done: compensated_refinement(sample, fit), seconds
        elif terms.variables > 1 and (seconds := tolerances.refining_seconds(sample.n, terms)) < 0.8 * outright:
            return lambda fit, done: ball_refinement(sample, self._target_for([model]), fit, 128 + 64 * done), seconds
        return None

    def _refine(
        self, model: Model, fit: Projection, sums: Callable[[Projection, int], Sums], seconds: float
    ) -> Projection:
        for done in range(min(int(self.accuracy.seconds_for(fit) / seconds), tolerances.MOST_REFINEMENTS)):
            if not (fit.spread.error < 1e-3 * fit.spread.value).all():
                break  # too ill-conditioned for float64 to gain anything
            last, fit = fit, solve_sums(self.sample, fit.draws, [(model, sums(fit, done))])[0]
            fit = _with_known_parts(replace(last, channels=fit.channels, cosine=fit.cosine), model, self.sample)
            if self._is_met(model, fit) or not 8 * _worst_error(fit) < _worst_error(last):
                break
        return fit

    def _node_sets(self, fits: Projections) -> Iterator[Callable[[], Nodes]]:
        """Ever costlier stand-ins for the sample, the last of them the sample itself if that is affordable."""
        sample, degree = self.sample, max(model.terms.degree for model in fits)
        is_cheap = all(self.accuracy.is_cheap(model.terms, sample) for model in fits)
        if is_cheap or sample.correlation or any(model.least_norm for model in fits):
            yield partial(Nodes.of, sample)
            return
        is_long_line = len(self.box) == 1 and sample.n > tolerances.MOST_RAW_POINTS
        seconds = tolerances.exact_seconds(sample.n, Terms.up_to(degree, len(self.box))) * (1 + sample.is_decimal)
        is_affordable = seconds <= max(map(self.accuracy.seconds_for, fits.values()))
        is_affordable &= sample.is_decimal or not is_long_line or sample.n <= tolerances.MOST_HELD_POINTS
        if is_long_line and not sample.is_decimal:
            yield from (self._compressed(panels, degree) for panels in (2 * degree + 16, 32 * degree + 256))
        elif is_long_line and not is_affordable and any(map(_is_ill_conditioned, fits.values())):
            # Compression rounds decimal labels as float64 does, so it cures nothing but bad conditioning.
            yield self._compressed(2 * degree + 16, degree)
        if is_affordable or (not is_long_line and (len(self.box) == 1 or self.accuracy.repeats > 1)):
            yield partial(Nodes.of, sample)

    def _compressed(self, panels: int, degree: int) -> Callable[[], Nodes]:
        target, weight, side = self.sample.target, self.sample.weight, self.box[0]
        rough = [point.position for point in breakpoints_within(weight.factor, *side)] if weight else []
        if target and (series := chebyshev_series(target, *side, degree)):
            panels += len(series.coefficients) - degree
        elif target:
            rough += [*side, *(point.position for point in breakpoints_within(target, *side))]
        return compress(self.sample, panel_edges(*side, panels, rough, self.sample.n)).nodes

    def _starting_bits(self, model: Model, attempt: Projection) -> int:
        """Enough, as a rule, for the Gram matrix's condition and for a residual far below the target."""
        bits = 2 * Frame.covering(model.terms.completed, self.box).bits + (128 if model.least_norm else -64)
        if own := attempt.channels.get("target"):
            size = norm(own.polynomials.minus_in(attempt.frame, Polynomials.zero(model.terms.count)))
            smallness = float(np.log2(size[0] / own.rms.value[0]))
            bits += int(2 * smallness) if math.isfinite(smallness) and smallness > 0 else 0
        return 64 * math.ceil(bits / 64)


def _is_ill_conditioned(fit: Projection) -> bool:
    return not (fit.spread.error < 1e-10 * fit.spread.value).all()


def _worst_error(fit: Projection) -> float:
    """In units of each coefficient's standard error."""
    return float(np.max([own.polynomials.rounded.error / fit.spread.value for own in fit.channels.values()]))


def _best_of(new: Projection, old: Projection) -> Projection:
    """Compressed labels lose digits to cancellation that a pilot head may have kept."""
    name, own = list(new.channels.items())[-1]
    if name == "target" or not own.rms.error[0]:
        return new
    rms = min(own.rms, old.channels[name].rms, key=lambda estimate: np.nan_to_num(estimate.error[0], nan=np.inf))
    if _worst_error(old) < _worst_error(new):
        return old
    return replace(new, channels=new.channels | {name: own._replace(rms=rms)})


def _on_datasets(
    sample: Sample, model: Model, projections: list[Projection], datasets: Datasets, repeats: int
) -> LeastSquares:
    """The channels put together: a row for each dataset's labels, and in `noiseless` for its target."""
    owner, local = np.empty((2, len(sample.draws)), np.intp)
    for number, projection in enumerate(projections):
        owner[projection.draws], local[projection.draws] = number, np.arange(len(projection.draws))
    owner, draw = owner[datasets.draw], local[datasets.draw]

    part, place = np.empty((2, len(draw)), np.intp)
    scatters, noiseless, labelled, spreads, deviations = [], [], [], [], []
    for number, rows in enumerate(equal_rows(owner)):
        projection, own = projections[owner[rows[0]]], draw[rows]
        part[rows], place[rows] = number, np.arange(len(rows))
        exact, labels = _summed(sample, projection, own, datasets.noise[rows], averaging(repeats))
        scatters.append(Scatter(projection.geometry, projection.correlation))
        noiseless.append((rows, exact))
        labelled.append((rows, labels))
        spreads.append((rows, pick(projection.spread.value, own)))
        deviations.append((rows, pick(projection.deviation.value, own)))

    rms, target_rms = (gathered([(rows, own[1]) for rows, own in parts]) for parts in (labelled, noiseless))
    freedom = sample.n - model.rank
    estimated = rms * (math.sqrt(sample.n / freedom) if freedom > 0 else math.nan)
    levels = sample.noise_levels(datasets, estimated)[:, None]
    # A table's labels have no digits to give beyond their own, however small their residual is.
    size = np.fmax(np.fmax(rms, target_rms), sample.label_size)
    fit = LeastSquares(
        terms=model.terms,
        box=sample.extent,
        parts=[own[0] for _, own in labelled],
        part=part,
        place=place,
        draw=draw,
        scatters=scatters,
        rms=rms,
        spread=gathered(spreads),
        deviation=gathered(deviations) / math.sqrt(sample.n),
        noise=levels,
        residual_size=size,
    )
    if sample.target is None:
        return fit
    return replace(fit, noiseless=replace(fit, parts=[own[0] for _, own in noiseless], rms=target_rms))


def _summed(
    sample: Sample, projection: Projection, draws: Indices, noise: Floats, share: float
) -> tuple[tuple[Polynomials, Floats], tuple[Polynomials, Floats]]:
    """The fit and its residual's RMS on these draws: of the target, and of the labels or of target + level · noise.

    A random draw keeps only the `share` of its error bound that is left in the mean over the repeats.
    """
    fits = {
        name: (own.polynomials.take(draws), pick(own.rms.cleaned(), draws)) for name, own in projection.channels.items()
    }
    exact, rms = next(iter(fits.values()))
    if sample.is_random:
        exact = replace(exact, shifts=tuple(shift.averaged(share) for shift in exact.shifts))
    if "noise" not in fits or not noise.any():
        return (exact, rms), fits.get("labels", (exact, rms))

    unit, cosine, added = (
        projection.channels["noise"].polynomials,
        pick(projection.cosine, draws),
        noise * fits["noise"][1],
    )
    noisy_rms = np.hypot(rms + cosine * added, np.sqrt(1 - np.minimum(cosine**2, 1)) * added)
    if projection.geometry.exact and not exact.shifts and (noise == noise[0]).all():
        with ctx.workprec(projection.geometry.exact[1]):
            noisy = Polynomials(exact.anchor + unit.anchor * arb(repr(float(noise[0]))))
    else:
        noisy = exact.plus(unit.as_shift(projection.frame).averaged(share).take(draws).times(noise))
    return (exact, rms), (noisy, noisy_rms)
