"""A stored fit as code in one precision and form, and the errors of that code."""

import math
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from flint import ctx
from msgspec import Struct

from taylorfit.analysis.proof import proven_bound
from taylorfit.data.weights import Weight
from taylorfit.engines.ripples import EXACT_BITS, exact_powers, weighted_maxima
from taylorfit.errors import InputError
from taylorfit.expression.precise import constant_ball
from taylorfit.expression.target import Target
from taylorfit.expression.tree import Expression, number
from taylorfit.output.horner import Program, Scaling, clenshaw, half_ulp, horner, scaling_for
from taylorfit.output.weighting import Weighting
from taylorfit.polynomial.balls import Balls, Floats, balls, centres, midpoints, norm
from taylorfit.polynomial.fit import Fit, Polynomials
from taylorfit.polynomial.frames import Chebyshev, Frame
from taylorfit.polynomial.precision import Precision
from taylorfit.polynomial.terms import Terms
from taylorfit.study.stored import StoredFit

_POINTS = 2**15
_EDGE_POINTS = 2**12
_BITS = 256
_SLIGHT = 1.1
"""Code that errs by less than this many times the fit's own error has that error."""
_UNSEEN = 1e-6
"""An error below this share of the result's last place need not be proven sharply."""
_MOST_IN_A_ROW = 2**14
"""So many qN inputs on each side of the center are all tried, as there a weight can magnify the last place."""
_BETWEEN_POINTS = 1.01
"""Relative rounding jumps where a value passes a power of two, and the points come within 1% of those places."""


class Accuracy(NamedTuple):
    """All errors are weighted as the fit's were."""

    rms: float
    measured: float
    """The largest error at the points that were tried."""
    most: float
    """At any point. It is infinite where the target is unbounded."""
    rounding: float
    """The part of `most` that the arithmetic adds."""
    points: int
    reach: float
    """The largest value."""
    proven: float | None = None
    """A bound on the error of the code's polynomial in exact arithmetic."""
    ulps: tuple[float, float] | None = None
    """Of a relative fit in floating point: as `measured` and `most`, in units in the target's last place."""


class Trial(Struct, frozen=True, dict=True):
    """The inputs at which code for a fit is run, and what it should return there."""

    fit: StoredFit
    precision: Precision
    weighting: Weighting

    @property
    def weight(self) -> str | None:
        return self.weighting.written

    @property
    def rounds_inputs(self) -> bool:
        """Whether errors count the rounding of a float64 input. Beside a weight's pole, that has no bound."""
        return self.precision.name == "float32" and not (self.weight and self.fit.target)

    @property
    def ends(self) -> tuple[Expression, Expression]:
        """Of the first variable, as exact offsets from the center."""
        if self.fit.plan and (distribution := self.fit.plan.distributions[0]).is_bounded:
            return distribution.exact["low"], distribution.exact["high"]
        return number(self.fit.box[0][0]), number(self.fit.box[0][1])

    @cached_property
    def factor(self) -> Weight | None:
        return self.weighting.factor(self.fit)

    @cached_property
    def points(self) -> Floats:
        if self.fit.target:
            points = _trial_points(self.fit, is_weighted=bool(self.weight))
            if not self._tries_center:
                return points
            steps = np.ldexp(np.arange(-_MOST_IN_A_ROW, _MOST_IN_A_ROW + 1), -self.precision.fraction_bits)
            return np.hstack([points, np.clip(self._nearest_center + steps, *self.fit.range[0])[None]])
        assert self.fit.data
        return self.fit.data.x[:, self._fitted_rows]

    @cached_property
    def inputs(self) -> Floats:
        low, high = np.array(self.fit.range).T[..., None]
        for name, ends in zip(self.fit.variables, self.fit.range, strict=True):
            if ends[0] < ends[1] and not np.ptp(self.rounded(np.array(ends), f"the range of {name}")):
                raise self.refusal(f"tell the ends of the range of {name} apart")
        inputs = self.precision.rounded(self.points)
        if self.rounds_inputs or not self.fit.target:
            return inputs
        return self.precision.rounded(inputs + self.precision.spacing(inputs) * (1 * (inputs < low) - (inputs > high)))

    @cached_property
    def truth(self) -> tuple[Floats, Floats]:
        """The labels, or the target at the inputs, as the sum of two floats."""
        if not (target := self.fit.target):
            assert self.fit.data
            return self.fit.data.y[self._fitted_rows], np.zeros(1)
        with ctx.workprec(_BITS):
            exact = target.balls(
                [balls(x) - constant_ball(at) for x, at in zip(self.inputs, target.center, strict=True)]
            )
            leading = np.array([float(value) if value.is_finite() else math.nan for value in exact])
            return leading, midpoints(exact - leading)

    @cached_property
    def weights(self) -> Floats:
        if self.weight == "relative":
            return 1 / np.abs(self.truth[0])
        return np.abs(self.factor(self.inputs - self.fit.origin[:, None])) if self.factor else np.ones(1)

    @cached_property
    def has_gaps(self) -> np.ndarray:
        """Whether each input may have neighbours that are not tried."""
        if not self._tries_center:
            return np.ones(self.inputs.shape[1], bool)
        return np.ldexp(np.abs(self.inputs[0] - self._nearest_center), self.precision.fraction_bits) >= _MOST_IN_A_ROW

    @property
    def _tries_center(self) -> bool:
        return bool(self.precision.is_fixed and self.weight and self.fit.target and len(self.fit.box) == 1)

    @property
    def _nearest_center(self) -> Floats:
        return self.precision.rounded(np.clip(self.fit.origin[:1], *self.fit.range[0]))

    @cached_property
    def _fitted_rows(self) -> np.ndarray:
        assert self.fit.data
        low, high = np.array(self.fit.range).T[..., None]
        return ((self.fit.data.x >= low) & (self.fit.data.x <= high)).all(axis=0)

    def rounded(self, values: Floats, what: str) -> Floats:
        rounded = self.precision.rounded(values)
        if not np.isfinite(rounded).all():
            raise self.refusal(f"hold {what}, which reaches {np.abs(values).max():.3g}")
        return rounded

    def refusal(self, task: str) -> InputError:
        is_widest = self.precision.name == "float64"
        remedy = "fit in a shifted or rescaled variable" if is_widest else "use --precision float64"
        return InputError(f"{self.precision.name} cannot {task}; {remedy}")


class Exported(Struct, frozen=True, dict=True):
    trial: Trial
    program: Program
    form: str
    terms: Terms
    powers: Balls
    """The code's own polynomial in these terms, exactly."""
    center_error: Floats
    underflows: int
    """How many coefficients are too small to keep their digits."""

    @cached_property
    def scaling(self) -> Scaling | None:
        """For qN."""
        trial = self.trial
        if not trial.precision.is_fixed:
            return None
        if scaling := scaling_for(self.program, trial.fit.range, trial.precision.fraction_bits):
            return scaling
        raise trial.refusal("evaluate this polynomial over its range in 64-bit integers")

    @cached_property
    def accuracy(self) -> Accuracy | None:
        """Against the target over the range, or without one against the labels. None where neither is at hand."""
        trial, fit = self.trial, self.trial.fit
        if not (fit.plan or fit.data) or not trial.points.size:
            return None
        values, rounding = self._run()
        errors = np.abs(values - trial.truth[0] - trial.truth[1]) * trial.weights
        known = np.isfinite(errors)
        even = errors[known & (np.arange(len(errors)) < _POINTS)] if fit.target else errors[known]
        measured, reach = float(errors[known].max(initial=0)), float(np.abs(values).max())
        if fit.target and fit.target.symbol:  # A function is known by its sketch, within that one's doubt.
            rounding = rounding + np.nan_to_num(fit.target.floats(trial.inputs - fit.origin[:, None])[1])
        # A user's reference values are float64 at best.
        added = ((rounding + half_ulp(values)) * trial.weights)[known] * (_BETWEEN_POINTS if trial.weight else 1)
        allowance = float(added[trial.has_gaps[known]].max(initial=0))
        found = Accuracy(_rms(even), measured, math.inf, allowance, int(known.sum()), reach)
        if not even.size:
            return found
        if not fit.target:
            # These values and those of fused code can lie on opposite sides of the exact ones.
            return found._replace(most=float((errors[known] + 2 * added).max()))

        own = Fit.of(Polynomials(self.powers), self.terms, fit.box)
        level = float(np.maximum(weighted_maxima(own, fit.target, trial.factor)[0], (errors[known] - added).max()))
        if not math.isfinite(level):
            return found
        proven = self._proven(fit.target, max(level, _UNSEEN * float((half_ulp(values) * trial.weights)[known].max())))
        level = level if proven is None else proven
        found = found._replace(most=max(level + found.rounding, measured), proven=proven)
        if trial.weight != "relative" or trial.precision.is_fixed:
            return found
        ulps = (trial.precision.spacing(trial.truth[0]) * trial.weights)[known]
        most = (level + (rounding * trial.weights)[known]) / ulps
        return found._replace(ulps=(float((errors[known] / ulps).max()), float(most.max()) * _BETWEEN_POINTS))

    def _proven(self, target: Target, level: float) -> float | None:
        fit, weight = self.trial.fit, self.trial.factor
        if len(fit.box) > 1:
            return None
        ends = self.trial.ends
        bound = proven_bound(self.terms.padded(self.powers), target, weight.factor if weight else None, ends, level)
        return None if math.isnan(bound) else bound

    def _run(self) -> tuple[Floats, Floats]:
        """The code's values, and a bound on all rounding."""
        trial, inputs = self.trial, self.trial.inputs
        errors = self.center_error[:, None] + np.zeros(inputs.shape)
        if trial.precision.is_fixed:
            assert self.scaling
            values, rounding = self.scaling.run(self.program, inputs)
            return values, rounding + self.program.run(inputs, errors, lambda value: 0.0)[1]
        inputs = inputs.astype(trial.precision.name)
        if trial.rounds_inputs:
            # A range often ends on a power of two, and below that the spacing is half as wide.
            errors += half_ulp(np.where(np.abs(inputs) >= np.abs(trial.points), np.nextafter(inputs, 0), inputs))
        values, rounding = self.program.run(inputs, errors)
        if not np.isfinite(values + rounding).all():
            raise trial.refusal("evaluate this polynomial over its range without overflow")
        return values, rounding


def exported(trial: Trial, form: str | None) -> Exported:
    """Without a form: Horner's, unless Clenshaw's errs by a tenth less, and by more than its own rounding."""
    if form:
        return _in_horner(trial) if form == "horner" else _in_clenshaw(trial)
    if trial.precision.is_fixed or trial.fit.polynomial is None:
        return _in_horner(trial)
    try:
        plain = _in_horner(trial)
        first = plain.accuracy
    except InputError as refusal:
        with suppress(InputError):
            if (stable := _in_clenshaw(trial)).accuracy:
                return stable
        raise refusal from None
    if first is None or first.most <= _SLIGHT * (trial.fit.row.get("max_error") or 0):
        return plain
    with suppress(InputError):
        stable = _in_clenshaw(trial)
        assert stable.accuracy
        theirs, ours = (each.most if each.most < math.inf else each.rms for each in (first, stable.accuracy))
        if theirs > max(_SLIGHT * ours, ours + stable.accuracy.rounding):
            return stable
    return plain


def _in_horner(trial: Trial) -> Exported:
    fit, precision = trial.fit, trial.precision
    coefficients = trial.rounded(fit.fitted, "a coefficient")
    center, remainders, error = _center(trial)
    named = dict(zip(fit.terms.powers, coefficients.tolist(), strict=True))
    program = horner(named, center, remainders, is_plain=precision.is_fixed)
    tiny = 0 if precision.is_fixed else np.finfo(precision.name).smallest_normal
    underflows = int(((coefficients != fit.fitted) & (np.abs(coefficients) < tiny)).sum())
    skipped = _leading_zeros(trial)
    terms = Terms(1, fit.terms.orders[skipped:]) if skipped else fit.terms
    return Exported(trial, program, "horner", terms, balls(coefficients[skipped:]), error, underflows)


def _in_clenshaw(trial: Trial) -> Exported:
    """A weighted fit's zero at the center stays a factor, as a sum of Chebyshev terms cannot vanish exactly."""
    fit = trial.fit
    if trial.precision.is_fixed:
        raise InputError(f"--form: {trial.precision.name} is evaluated by Horner's rule only")
    if fit.polynomial is None:
        raise InputError("--form: clenshaw needs the fit's range, which this result has lost")
    power = fit.terms.orders[_leading_zeros(trial)] if trial.weight and len(fit.box) == 1 else 0
    terms = Terms.up_to(fit.terms.degree - power, len(fit.box))
    exact = (Chebyshev.covering(*side) for side in fit.box)
    axes = [Chebyshev(*trial.rounded(np.array([each.middle, each.stretch]), "the range").tolist()) for each in exact]
    if not all(axis.stretch for axis in axes):
        raise trial.refusal("hold the range")
    frame = Frame(terms, tuple(axes))
    coefficients = midpoints(frame.from_powers(exact_powers(fit.polynomial.parts[0])[power:]))
    coefficients = trial.rounded(coefficients, "a coefficient")
    center, remainders, error = _center(trial)
    program = clenshaw(dict(zip(terms.powers, coefficients.tolist(), strict=True)), center, remainders, axes, power)
    with ctx.workprec(EXACT_BITS if terms.variables == 1 else _BITS):
        powers = centres(frame.to_powers(balls(coefficients)))
    shifted = Terms(terms.variables, tuple(order + power for order in terms.orders))
    return Exported(trial, program, "clenshaw", shifted, powers, error, 0)


def _leading_zeros(trial: Trial) -> int:
    return int(np.argmax(trial.fit.fitted != 0)) if trial.weight and len(trial.fit.variables) == 1 else 0


def _center(trial: Trial) -> tuple[list[float], list[float], Floats]:
    """The center as rounded, what that loses as a second such number, and what is still lost."""
    leading = trial.rounded(trial.fit.origin, "the center")
    with ctx.workprec(_BITS):
        rest = np.array([constant_ball(at) for at in trial.fit.center]) - leading
        remainders = trial.precision.rounded(midpoints(rest)) * (not trial.precision.is_fixed)
        return leading.tolist(), remainders.tolist(), np.abs(midpoints(rest - remainders))


def _trial_points(fit: StoredFit, is_weighted: bool) -> Floats:
    """Evenly spread points for the RMS, then points at and near the edges, where errors tend to peak, and for a weight
    points ever nearer to the center.

    They are jittered, because a regular grid's short mantissas round more kindly than real inputs do.
    """
    rng, (low, high) = np.random.default_rng(0), np.array(fit.range).T[..., None]
    even = [(rng.permutation(_POINTS) + rng.random(_POINTS)) / _POINTS for _ in fit.variables]
    edges = rng.beta(0.3, 0.3, (len(fit.variables), _EDGE_POINTS))
    shares = np.hstack([even, edges, edges[:, : _EDGE_POINTS // 4].round()])
    points, origin = [low * (1 - shares) + high * shares], fit.origin[:, None]
    if is_weighted:
        steps, nearest = (high - low) * np.geomspace(1e-18, 1, 2 * _EDGE_POINTS), np.clip(origin, low, high)
        points += [nearest - steps, nearest + steps]
    return np.clip(np.hstack([*points, origin]), low, high)


def _rms(errors: Floats) -> float:
    return float(norm(errors)) / math.sqrt(len(errors)) if len(errors) else math.nan
