"""How many digits a fit must have, and how long the exact solver may take to supply them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from taylorfit.data.measure import MeasuredSample, Sample
from taylorfit.lstsq.gram import Fitted, Model, Projection
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.batch import Estimate, Polynomials, within_taylor
from taylorfit.polynomial.terms import Terms

Flags = NDArray[np.bool_]
Check = tuple[Estimate, float, Floats | float]
"""Values, the relative error that they may have, and an absolute error that is always small enough."""

MOST_RAW_POINTS = 4000
"""Past this many points in one variable, compressing them is quicker than solving on them."""

_PATIENCE_SECONDS = 0.3

_CHEAP_SECONDS = 0.03
"""A lone fit that the exact solver makes this quickly is held to nearly all of float64's digits."""


def averaging(repeats: int) -> float:
    """How much of the error bound is left in a mean over random samples, whose roundings are mostly independent."""
    return max(repeats**-0.5, 1 / 32)


def exact_seconds(n: int, terms: Terms) -> float:
    """Roughly how long the exact solver takes on n points. A formula, so that results never depend on a clock."""
    count = terms.completed.count
    per_point = 1.5e-6 + 2e-7 * count if terms.variables == 1 else 1.5e-6 + 1.5e-7 * count + 4e-9 * count**2
    return 1e-3 + n * per_point + 4e-8 * count**3


def refining_seconds(n: int, terms: Terms) -> float:
    """Likewise for one round of refinement."""
    return 2e-3 + n * (1.5e-6 + 1.5e-7 * terms.completed.count)


def compensating_seconds(n: int, terms: Terms) -> float:
    """Likewise for one round in double-double arithmetic."""
    return 1e-8 * n * (terms.count + 2)


class Demand(Struct, frozen=True):
    repeats: int
    """How many samples the run averages over; each is then judged against the size of all."""
    noise: Sequence[float]
    """The levels at which the fits will be used."""
    references: Callable[[Terms], Sequence[Polynomials]]
    """The vectors that a fit's gaps are taken from: T, and L where it exists."""

    @property
    def seconds(self) -> float:
        """What the exact solver may spend on one sample."""
        return (3.0 if self.repeats == 1 else 6.0) / self.repeats

    def seconds_for(self, fit: Projection, sample: Sample) -> float:
        """A long file that has ten digits already is not worth a long wait for three more."""
        if sample.is_measured and fit.labels is not None:
            values = fit.labels.polynomials.rounded
            if (values.error <= 4e-11 * np.abs(values.value)).all() and fit.target is None:
                return _PATIENCE_SECONDS
        return self.seconds

    def to_redo(self, fits: Mapping[Model, Projection], sample: Sample) -> dict[Model, Flags]:
        """For each model, the draws whose fits have too few digits: the worst of them, if time is short."""
        # Where it is cheap, a file's decimals are always taken exactly, and so are the two fits that ridge tells apart.
        cheap = (model for model in fits if self._is_strict(model.terms, sample))
        always = {model.terms for model in cheap if model.ridge or sample.is_measured}
        chosen = {}
        for model, fit in fits.items():
            shortfall = self._shortfall(model, fit, sample) + 2 * (model.terms in always)
            cost = self._cost(model, sample) / (self.repeats if sample.is_constant else 1)
            flags = self._too_short(shortfall)
            if cost > self.seconds:
                allowed = math.ceil(len(flags) * self.seconds / cost) if self.repeats > 1 and cost < 0.1 else 0
                flags[np.argsort(-shortfall)[allowed:]] = False
            chosen[model] = flags
        return chosen

    def unmet(self, model: Model, projection: Projection, sample: Sample) -> Flags:
        """Which draws have too few digits."""
        return self._too_short(self._shortfall(model, projection, sample))

    def _too_short(self, shortfall: Floats) -> Flags:
        """Of repeats, only the mean must be right: the fewest draws are picked that leave it so."""
        if self.repeats == 1:
            return shortfall > 1
        ordered = np.sort(shortfall)
        return shortfall >= np.append(ordered, np.inf)[np.searchsorted(np.cumsum(ordered), len(ordered), "right")]

    def _shortfall(self, model: Model, projection: Projection, sample: Sample) -> Floats:
        """For each draw, the greatest ratio of an error to what it may be."""
        ratios = (self._ratio(*check) for check in self._checks(model, projection, sample))
        return reduce(np.maximum, ratios, np.zeros(len(sample.draws)))

    def _checks(self, model: Model, projection: Projection, sample: Sample) -> Iterator[Check]:
        is_strict, references = self._is_strict(model.terms, sample), self.references(model.terms)
        wanted = 4e-14 if sample.is_measured else 4e-13 if is_strict else 2e-11
        for_gaps = 1e-11 if is_strict else 1e-7
        # A long file that lies exactly on a polynomial has no residual to measure its zeros by.
        nothing = 1e-21 * sample.label_size if isinstance(sample, MeasuredSample) and not is_strict else 0.0
        has_better = refining_seconds(sample.n, model.terms) <= self.seconds
        for fit in filter(None, (projection.target, projection.labels)):
            values, is_noise = fit.polynomials.rounded, fit is projection.labels and not sample.is_measured
            floor = nothing * projection.spread.value
            if not is_strict and not model.ridge:
                # No pass over a large sample can beat float64's rounding of the residual's own pull.
                pull = np.nan_to_num(projection.spread.value * fit.rms.value[:, None])
                floor = np.fmax(floor, 1e-13 * (pull if is_noise else within_taylor(pull, references[0])))
            own_floor = np.where(values.cleaned() == 0, floor, 0) if has_better else floor
            # Unit noise's fit needs only a gap's digits, as its share of D's is checked apart.
            yield values, 1e-9 if is_noise and not is_strict else wanted, own_floor
            if fit is projection.target and projection.labels and not sample.is_measured:
                yield self._with_noise(fit, projection.labels), 4e-11, own_floor
            if not model.ridge:
                yield from ((fit.rms, 10 * for_gaps, nothing), (projection.spread, 1e-10, 0.0))
                for reference in references if fit is projection.target else ():
                    # What the reference itself lacks, no better fit can supply.
                    yield fit.polynomials.minus(reference), for_gaps, floor + 2 * reference.rounded.error

    def _with_noise(self, target: Fitted, unit: Fitted) -> Estimate:
        """D at the noise level where its two parts cancel most."""
        exact, noise = target.polynomials.rounded, unit.polynomials.rounded
        levels = np.array(self.noise)[:, None, None]
        values, errors = exact.value + levels * noise.value, exact.error + levels * noise.error
        worst = np.nan_to_num(errors / np.abs(values)).argmax(axis=0)[None]
        return Estimate(np.take_along_axis(values, worst, 0)[0], np.take_along_axis(errors, worst, 0)[0])

    def _is_strict(self, terms: Terms, sample: Sample) -> bool:
        return self.repeats == 1 and exact_seconds(sample.n, terms) <= _CHEAP_SECONDS

    def _cost(self, model: Model, sample: Sample) -> float:
        terms = model.terms
        if terms.variables > 1:
            return min(exact_seconds(sample.n, terms), math.inf if model.ridge else refining_seconds(sample.n, terms))
        # A lone fit in one variable gets its ten digits whatever they cost.
        return 0.0 if self.repeats == 1 else exact_seconds(min(sample.n, MOST_RAW_POINTS), terms) + 5e-8 * sample.n

    def _ratio(self, estimate: Estimate, wanted: float, floor: Floats | float) -> Floats:
        size = np.abs(estimate.value)
        if self.repeats > 1 and len(size) > 1:
            # What must be right is the mean, which is seldom much smaller than its own standard error.
            middle = len(size) // 2
            typical = np.sort(size, axis=0)[middle] / math.sqrt(self.repeats)
            size = np.fmax(typical, np.abs(np.sort(estimate.value, axis=0)[middle])) / averaging(self.repeats)
        ratio = np.where((estimate.error == 0) | (floor == np.inf), 0, estimate.error / np.fmax(wanted * size, floor))
        return np.fmin(ratio if ratio.ndim == 1 else ratio.max(axis=1), 1e300)
