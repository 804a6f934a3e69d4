"""Least squares on a sample, right to the last digit that can be had at a sane cost.

Every fit is first made in float64 with an error bound, for all draws and degrees at once.
One that falls short is made again with ball arithmetic.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from flint import arb
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.data.measure import MeasuredSample, Sample
from taylorfit.expression.target import Target
from taylorfit.lstsq.compress import compress, panel_edges
from taylorfit.lstsq.exact import Nodes, solve_exactly
from taylorfit.lstsq.gram import Model, Projection, Sums, solve_rounded, sums_from_values, with_known_parts
from taylorfit.lstsq.residual import breakpoints_within, chebyshev_series
from taylorfit.lstsq.shortcuts import compensated_refinement, exact_refinement, rounded_refinement, sums_from_moments
from taylorfit.lstsq.tolerances import (
    MOST_RAW_POINTS,
    Demand,
    averaging,
    compensating_seconds,
    exact_seconds,
    refining_seconds,
)
from taylorfit.polynomial.balls import norm
from taylorfit.polynomial.batch import Polynomials
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Terms

# Making a float64 fit again with more digits, by the cheapest means that supplies them.


_MOST_REFINEMENTS = 8

Fits = dict[Model, Projection]


class Escalation(Struct, frozen=True):
    """For one draw."""

    sample: Sample
    box: Box
    target: Target | None
    demand: Demand

    def improve(self, attempts: Fits) -> Fits:
        fits, pending = dict(attempts), list(attempts)
        for model in attempts:
            if refinement := self._refinement(model):
                fits[model] = self._refine(model, fits[model], *refinement)
                if self._is_met(model, fits[model]):
                    pending.remove(model)
        if not pending:
            return fits
        bits = max(self._starting_bits(model, attempts[model]) for model in pending)
        for nodes in self._node_sets({model: fits[model] for model in pending}):
            exact = solve_exactly(nodes, self._target_for(pending), pending, [fits[model] for model in pending], bits)
            for model, fit in zip(pending, exact, strict=True):
                fits[model] = _best_of(with_known_parts(fit, model, self.target, self.sample.n), fits[model])
            if all(self._is_met(model, fits[model]) for model in pending):
                break
        return fits

    def _is_met(self, model: Model, fit: Projection) -> bool:
        return not self.demand.unmet(model, fit, self.sample).any()

    def _target_for(self, models: list[Model]) -> Target | None:
        """None where every fit of the target is known already."""
        if self.target and all(not model.ridge and self.target.is_reproduced_by(model.terms) for model in models):
            return None
        return self.target

    def _refinement(self, model: Model) -> tuple[Callable[[Projection, int], Sums], float] | None:
        """How to take a fit's sums again in each round and what a round costs, if that beats solving outright."""
        sample, terms = self.sample, model.terms
        if model.ridge:
            return None
        if isinstance(sample, MeasuredSample) and terms.variables == 1 and terms.is_complete and self.target is None:
            if sample.n > MOST_RAW_POINTS:
                return lambda fit, done: compensated_refinement(sample, fit), compensating_seconds(sample.n, terms)
        elif 3 * (seconds := refining_seconds(sample.n, terms)) < exact_seconds(sample.n, terms):
            return lambda fit, done: exact_refinement(sample, self._target_for([model]), fit, 128 + 64 * done), seconds
        return None

    def _refine(
        self, model: Model, fit: Projection, sums: Callable[[Projection, int], Sums], seconds: float
    ) -> Projection:
        for done in range(min(int(self.demand.seconds_for(fit, self.sample) / seconds), _MOST_REFINEMENTS)):
            if not (fit.spread.error < 1e-3 * fit.spread.value).all():
                break  # too ill-conditioned for float64 to gain anything
            last, fit = fit, solve_rounded(fit.draws, [(model, sums(fit, done))])[0]
            fit = with_known_parts(fit, model, self.target, self.sample.n)
            if self._is_met(model, fit) or not 8 * _worst_error(fit) < _worst_error(last):
                break
        return fit

    def _node_sets(self, fits: Fits) -> Iterator[Callable[[], Nodes]]:
        """Ever costlier stand-ins for the sample, the last of them the sample itself if that is affordable."""
        sample, degree = self.sample, max(model.terms.degree for model in fits)
        is_long_line = len(self.box) == 1 and sample.n > MOST_RAW_POINTS
        seconds = exact_seconds(sample.n, Terms.up_to(degree, len(self.box))) * (2 if sample.is_measured else 1)
        is_affordable = seconds <= max(self.demand.seconds_for(fit, sample) for fit in fits.values())
        if is_long_line and not sample.is_measured:
            yield from (self._compressed(panels, degree) for panels in (2 * degree + 16, 32 * degree + 256))
        elif is_long_line and not is_affordable and any(map(_is_ill_conditioned, fits.values())):
            # Compression rounds a file's labels as float64 does, so it cures nothing but bad conditioning.
            yield self._compressed(2 * degree + 16, degree)
        if is_affordable or (not is_long_line and (len(self.box) == 1 or self.demand.repeats > 1)):
            yield self._raw_nodes

    def _compressed(self, panels: int, degree: int) -> Callable[[], Nodes]:
        return compress(self.sample, panel_edges(*self.box[0], panels, self._rough_places(degree), self.sample.n)).nodes

    def _rough_places(self, degree: int) -> list[float]:
        if self.target is None or chebyshev_series(self.target, *self.box[0], degree) is not None:
            return []
        return [*self.box[0], *(point.position for point in breakpoints_within(self.target, *self.box[0]))]

    def _raw_nodes(self) -> Nodes:
        points, labels, weights = self.sample.exact()
        weighted = labels if labels is None or weights is None else labels * weights
        return Nodes(points, self.sample.n, weights, weighted, arb(0) if labels is None else labels @ weighted)

    def _starting_bits(self, model: Model, attempt: Projection) -> int:
        """Enough, as a rule, for the Gram matrix's condition and for a residual far below the target."""
        bits = 2 * Frame.covering(model.terms.completed, self.box).bits - 64
        if attempt.target is not None:
            size = norm(attempt.target.polynomials.minus_in(attempt.frame, Polynomials.zero(model.terms.count)))
            smallness = float(np.log2(size[0] / attempt.target.rms.value[0]))
            bits += int(2 * smallness) if math.isfinite(smallness) and smallness > 0 else 0
        return -(-bits // 64) * 64


def _is_ill_conditioned(fit: Projection) -> bool:
    return not (fit.spread.error < 1e-10 * fit.spread.value).all()


def _worst_error(fit: Projection) -> float:
    """In units of each coefficient's standard error."""
    errors = [own.polynomials.rounded.error / fit.spread.value for own in (fit.target, fit.labels) if own]
    return float(np.max(errors))


def _best_of(new: Projection, old: Projection) -> Projection:
    """Compressed labels lose digits to cancellation that a pilot head may have kept."""
    if new.labels is None or old.labels is None or not new.labels.rms.error[0]:
        return new
    rms = min(new.labels.rms, old.labels.rms, key=lambda estimate: np.nan_to_num(estimate.error[0], nan=np.inf))
    return old if _worst_error(old) < _worst_error(new) else replace(new, labels=new.labels._replace(rms=rms))


def project(
    sample: Sample, target: Target | None, models: Sequence[Model], demand: Demand
) -> dict[Model, list[Projection]]:
    """For each model, projections that together cover the sample's draws."""
    found: dict[Model, list[Projection]] = {model: [] for model in models}
    for draws, box in sample.by_range(max(model.terms.degree for model in models)):
        part = sample.only(draws)
        rounded = _solve_rounded(part, box, target, models)
        for model, fit in rounded.items():
            rounded[model] = _refined(part, box, target, model, fit, demand)
        short = demand.to_redo(rounded, part)
        for model, flags in short.items():
            if (rows := np.flatnonzero(~flags)).size:
                found[model].append(replace(rounded[model].take(rows), draws=draws[rows]))
        redone = np.flatnonzero(np.any(list(short.values()), axis=0))
        for rows in [redone] if redone.size and part.is_constant else redone[:, None]:
            attempts = {model: rounded[model].take(rows[:1]) for model, flags in short.items() if flags[rows[0]]}
            for model, fit in Escalation(part.only(rows[:1]), box, target, demand).improve(attempts).items():
                found[model].append(replace(fit, draws=draws[rows]))
    return found


def _refined(
    sample: Sample, box: Box, target: Target | None, model: Model, fit: Projection, demand: Demand
) -> Projection:
    """One more float64 pass over all the draws is far quicker than exact solves for more than a few of them."""
    if model.ridge or not sample.is_random or len(sample.draws) < 4:
        return fit
    short = int(demand.unmet(model, fit, sample).sum())
    if short < 0.005 * len(sample.draws):
        return fit
    sums = rounded_refinement(sample, box, target, fit, averaging(demand.repeats))
    refined = with_known_parts(
        replace(solve_rounded(fit.draws, [(model, sums)])[0], gram=fit.gram), model, target, sample.n
    )
    return refined if demand.unmet(model, refined, sample).sum() <= short else fit


def _solve_rounded(sample: Sample, box: Box, target: Target | None, models: Sequence[Model]) -> dict[Model, Projection]:
    solved = {}
    for family in _families(models):
        problems = list(zip(family, _sums(sample, box, target, family), strict=True))
        for model, fit in zip(family, solve_rounded(np.arange(len(sample.draws)), problems), strict=True):
            solved[model] = with_known_parts(fit, model, target, sample.n)
    return solved


def _families(models: Sequence[Model]) -> Iterator[list[Model]]:
    """Models that one pass serves: all those with complete terms, and otherwise those with the same terms."""
    keys = [None if model.terms.is_complete else model.terms for model in models]
    for key in dict.fromkeys(keys):
        yield [model for model, own in zip(models, keys, strict=True) if own == key]


def _sums(sample: Sample, box: Box, target: Target | None, family: Sequence[Model]) -> list[Sums]:
    nested = list(dict.fromkeys(model.terms for model in family))
    top = max(nested, key=lambda terms: terms.degree)
    expansion = None
    if target is not None and top.variables == 1 and top.is_complete and not sample.is_measured:
        expansion = chebyshev_series(target, *box[0], top.degree)
    if expansion is None:
        sums = sums_from_values(sample, Frame.covering(top, box), target, nested)
    else:
        sums = sums_from_moments(sample, expansion, [terms.degree for terms in nested])
    return [sums[nested.index(model.terms)] for model in family]
