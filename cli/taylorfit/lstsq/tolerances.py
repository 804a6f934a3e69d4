"""How many digits a fit must have, what each method costs, and so which fits are made again.

Costs are formulas, fitted on one machine, so that no result depends on a clock.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
from flint import arb
from msgspec import Struct
from numpy.typing import NDArray

from taylorfit.data.measure import Sample
from taylorfit.lstsq.model import Model, Projection, Solved
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.fit import Estimate, Polynomials, within_taylor
from taylorfit.polynomial.terms import Terms

Flags = NDArray[np.bool_]
Check = tuple[Estimate, float, Floats | float]
"""Values, the relative error that they may have, and an absolute error that is always small enough."""

LEAST_DIGITS = 10
"""A fast path hands back a fit with fewer, and a run that still has one says so."""

# Relative errors that are accepted. A bound of 5e-11 shows as 10 digits, and one of 5e-14 as 13.
TEN_DIGITS = 4e-11
_WHERE_CHEAP = 4e-13
_OF_DECIMALS = 4e-14
"""A table's fit is promised 13 digits."""
_OF_GAPS, _OF_GAPS_WHERE_CHEAP = 1e-7, 1e-11
"""Gaps are printed to 3 digits, and RMS errors may be ten times as far off."""
_OF_NOISE = 1e-9
"""Unit noise's fit needs only a gap's digits, as its share of the labels' fit is checked apart."""
_OF_STD_ERROR, _OF_PENALISED_STD_ERROR = 1e-10, 1e-7
"""The second is a difference of large terms, and is printed to 3 digits."""
_OF_RESIDUAL = 1e-13
"""No pass over a large sample can beat float64's rounding of what the residual itself does to the fit."""
_OF_LABEL_SIZE = 1e-21
"""A long table that lies exactly on a polynomial has no residual to measure its zeros by."""

SETTLED = arb((1, -130))
"""In balls, a coefficient is settled once its radius is this far below what the residual could move it by."""
BELOW_FLOATS = arb((1, -1100))
"""A ball this narrow that holds zero is zero in float64."""
MOST_BITS = 2**15
FINAL_CHANGE, USABLE_CHANGE = 1e-14, 1e-4
"""The relative changes between two quadrature rules at which refining stops, and below which a limit is reported."""
GAUSS_RESOLUTION = 1e-14
"""Of the residual: Gauss rules for grids have float64 nodes."""
MOST_REFINEMENTS = 8
"""A round gains at least 3 digits, or else the Gram matrix is too ill-conditioned to refine on."""

MOST_RAW_POINTS = 4000
"""Past this many points in one variable, compressing them is quicker than solving on them."""
MOST_HELD_POINTS = 100_000
"""Drawn points that compression has failed are held as balls up to this many, at about 1 kB each."""
_LONE_SECONDS, _REPEATED_SECONDS = 3.0, 6.0
"""What a wait for more digits may last: for one sample, and for all the repeats of a cell."""
_PATIENCE_SECONDS = 0.3
"""The same for a long table that has ten digits already."""
_CHEAP_SECONDS = 0.03
"""A lone fit that the ball solver makes this quickly is held to nearly all of float64's digits."""


def sum_rounding(sample: Sample, degree: int) -> float:
    """A mean of products is off by this much, times the sizes of its two factors.

    Adding up costs a few units. Chebyshev's recurrence errs as k² at the ends, but that averages out as 1/√n.
    """
    whitening = sample.correlation.condition if sample.correlation else 0
    return EPSILON * (8 + degree / 2 + (degree + 1) ** 2 / math.sqrt(sample.n) + 8 * whitening) + sample.weight_rounding


def cancellation(channel: str, sample: Sample, unevenness: Floats | None = None) -> Floats | float:
    """How large a channel's sums, and so their roundings, are beside its values.

    Random signs leave about 1/√n. Noise has them, and so has a residual at random points. Under a weight w that
    is multiplied by its `unevenness`, √mean(w⁴)/mean(w²), and a rounded constant in w errs with no such signs.
    """
    if channel != "noise" and not sample.is_random:
        return 1.0
    if sample.weight is None:
        return min(1.0, 16 / math.sqrt(sample.n))
    if unevenness is None or not sample.weight.factor.has_exact_constants:
        return 1.0
    return np.minimum(1.0, 16 * unevenness / math.sqrt(sample.n))


def averaging(repeats: int) -> float:
    """How much of the error bound is left in a mean over random samples, whose roundings are mostly independent."""
    return max(repeats**-0.5, 1 / 32)


def exact_seconds(n: int, terms: Terms) -> float:
    """For the ball solver on n points: O(p) a point in one variable, O(p²) in several, then O(p³) to invert."""
    count = terms.completed.count
    per_point = 1.5e-6 + 2e-7 * count if terms.variables == 1 else 1.5e-6 + 1.5e-7 * count + 8e-9 * count**2
    return 1e-3 + n * per_point + 4e-8 * count**3


def raw_seconds(sample: Sample, terms: Terms) -> float:
    """The same on a sample's own points, with the solves that a covariance matrix takes."""
    is_dense = sample.correlation is not None and sample.correlation.own.ndim == 2
    return exact_seconds(sample.n, terms) + is_dense * (1e-5 * sample.n**2 + 1e-7 * sample.n**3)


def refining_seconds(n: int, terms: Terms) -> float:
    """For one round of refinement in balls, which is O(p) a point."""
    return 2e-3 + n * (1.5e-6 + 1.5e-7 * terms.completed.count)


def compensating_seconds(n: int, terms: Terms) -> float:
    """For one round in double-double arithmetic."""
    return 1e-8 * n * (terms.count + 2)


class Accuracy(Struct, frozen=True):
    """What the fits will be used for, and so how right they must be."""

    repeats: int = 1
    """How many samples the run averages over; each is then judged against the size of all."""
    noise: Sequence[float] = ()
    """The levels at which the noise's fit will be added to the target's."""
    references: Mapping[Terms, Sequence[Polynomials]] = {}
    """The vectors that a fit's gaps are taken from: T, and L where it exists."""
    minds_chance: bool = False
    """Whether a mean over the repeats that is small by chance needs its digits too. That is not worth exact solves."""

    @property
    def seconds(self) -> float:
        """What the ball solver may spend on one sample."""
        return _LONE_SECONDS if self.repeats == 1 else _REPEATED_SECONDS / self.repeats

    def seconds_for(self, fit: Projection) -> float:
        if list(fit.channels) == ["labels"]:
            values = fit.channels["labels"].polynomials.rounded
            if (values.error <= TEN_DIGITS * np.abs(values.value)).all():
                return _PATIENCE_SECONDS
        return self.seconds

    def to_redo(self, fits: Mapping[Model, Projection], sample: Sample) -> dict[Model, Flags]:
        """For each model, the draws whose fits have too few digits: the worst of them, if time is short."""
        # Where it is cheap, a file's decimals are always taken exactly, and so are the two fits that ridge tells apart.
        cheap = (model for model in fits if self.is_cheap(model.terms, sample))
        always = {model.terms for model in cheap if model.ridge or sample.is_decimal}
        chosen = {}
        for model, fit in fits.items():
            if model.least_norm:
                chosen[model] = np.ones(len(sample.draws), bool)  # its Gram matrix is singular
                continue
            shortfall = self.shortfall(model, fit, sample) + 2 * (model.terms in always)
            cost = self._cost(model, sample) / (self.repeats if sample.is_constant else 1)
            flags = self._too_short(shortfall)
            if cost > (self.seconds_for(fit) if sample.correlation else self.seconds):
                allowed = math.ceil(len(flags) * self.seconds / cost) if self.repeats > 1 and cost < 0.1 else 0
                flags[np.argsort(-shortfall)[allowed:]] = False
            chosen[model] = flags
        return chosen

    def unmet(self, model: Model, fit: Projection, sample: Sample) -> Flags:
        """Which draws have too few digits."""
        return self._too_short(self.shortfall(model, fit, sample))

    def _too_short(self, shortfall: Floats) -> Flags:
        """Of repeats, only the mean must be right: the fewest draws are picked that leave it so."""
        if self.repeats == 1:
            return shortfall > 1
        ordered = np.sort(shortfall)
        kept = np.searchsorted(np.cumsum(ordered), len(ordered), "right")
        return shortfall >= np.append(ordered, np.inf)[kept]

    def shortfall(self, model: Model, fit: Projection, sample: Sample) -> Floats:
        """For each draw, the greatest ratio of an error to what it may be."""
        ratios = (self._ratio(*check) for check in self._checks(model, fit, sample))
        return reduce(np.maximum, ratios, np.zeros(len(sample.draws)))

    def _checks(self, model: Model, fit: Projection, sample: Sample) -> Iterator[Check]:
        is_cheap, references = self.is_cheap(model.terms, sample), self.references.get(model.terms, ())
        wanted = _OF_DECIMALS if sample.is_decimal else _WHERE_CHEAP if is_cheap else TEN_DIGITS
        for_gaps = _OF_GAPS_WHERE_CHEAP if is_cheap else _OF_GAPS
        nothing = 0.0 if is_cheap else _OF_LABEL_SIZE * sample.label_size
        can_refine = refining_seconds(sample.n, model.terms) <= self.seconds
        if not model.ridge:
            yield fit.spread, _OF_STD_ERROR, 0.0
        if fit.channels.keys() != {"target"} and (model.ridge or fit.deviation is not fit.spread):
            yield fit.deviation, _OF_PENALISED_STD_ERROR, 0.0

        for name, own in fit.channels.items():
            values, floor = own.polynomials.rounded, nothing * fit.spread.value
            if not is_cheap and not model.ridge:
                reach = np.nan_to_num(fit.spread.value * own.rms.value[:, None])
                reach = within_taylor(reach, references[0].rounded) if references and name != "noise" else reach
                floor = np.fmax(floor, _OF_RESIDUAL * reach)
            own_floor = np.where(values.cleaned() == 0, floor, 0) if can_refine else floor
            yield values, _OF_NOISE if name == "noise" and not is_cheap else wanted, own_floor
            if name == "target" and "noise" in fit.channels:
                yield self._with_noise(own, fit.channels["noise"]), TEN_DIGITS, own_floor
            if not model.ridge:
                yield own.rms, 10 * for_gaps, nothing
                for reference in references if name == "target" else ():
                    # What the reference itself lacks, no better fit can supply.
                    yield own.polynomials.minus(reference), for_gaps, floor + 2 * reference.rounded.error

    def _with_noise(self, target: Solved, unit: Solved) -> Estimate:
        """D at the noise level where its two parts cancel most."""
        exact, noise = target.polynomials.rounded, unit.polynomials.rounded
        levels = np.array(self.noise)[:, None, None]
        values, errors = exact.value + levels * noise.value, exact.error + levels * noise.error
        worst = np.nan_to_num(errors / np.abs(values)).argmax(axis=0)[None]
        return Estimate(np.take_along_axis(values, worst, 0)[0], np.take_along_axis(errors, worst, 0)[0])

    def is_cheap(self, terms: Terms, sample: Sample) -> bool:
        return self.repeats == 1 and raw_seconds(sample, terms) <= _CHEAP_SECONDS

    def _cost(self, model: Model, sample: Sample) -> float:
        """Of making one draw's fit again."""
        terms = model.terms
        if sample.correlation:
            return raw_seconds(sample, terms)
        if terms.variables > 1:
            return min(exact_seconds(sample.n, terms), math.inf if model.ridge else refining_seconds(sample.n, terms))
        if self.repeats == 1:
            return 0.0  # a lone fit in one variable gets its ten digits whatever they cost
        return exact_seconds(min(sample.n, MOST_RAW_POINTS), terms) + 5e-8 * sample.n

    def _ratio(self, estimate: Estimate, wanted: float, floor: Floats | float) -> Floats:
        size = np.abs(estimate.value)
        if self.repeats > 1 and len(size) > 1:
            # What must be right is the mean, which is seldom much smaller than its own standard error.
            middle = len(size) // 2
            typical = np.sort(size, axis=0)[middle] / math.sqrt(self.repeats)
            size = np.fmax(typical, np.abs(np.sort(estimate.value, axis=0)[middle]))
            if self.minds_chance and len(estimate.value) == self.repeats:
                size = np.fmin(size, np.abs(estimate.value.mean(axis=0)))
            size = size / averaging(self.repeats)
        ratio = np.where((estimate.error == 0) | (floor == np.inf), 0, estimate.error / np.fmax(wanted * size, floor))
        return np.fmin(ratio if ratio.ndim == 1 else ratio.max(axis=1), 1e300)
