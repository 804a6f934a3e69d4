"""A polynomial as the steps of Horner's rule in a precision, which are run to measure the exported code."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from flint import arb, ctx
from msgspec import Struct

from taylorfit.errors import InputError
from taylorfit.expression.precise import constant_ball
from taylorfit.expression.target import Target
from taylorfit.lstsq.residual import largest, residual_of
from taylorfit.polynomial.balls import Balls, Floats, balls, centres, midpoints, norm, radii
from taylorfit.polynomial.batch import Polynomials
from taylorfit.polynomial.frames import Frame
from taylorfit.study.stored import StoredFit

Powers = tuple[int, ...]

_POINTS = 2**15
_EDGE_POINTS = 2**12
_BITS = 256


class Slot(NamedTuple):
    """A variable of the code: `input`, `offset` or `square` with its axis, or `sum` with its depth of nesting."""

    role: str
    place: int


Operand = Slot | float


class Statement(NamedTuple):
    """result = the factors multiplied from left to right, plus any addend."""

    result: Slot
    factors: tuple[Operand, ...]
    addend: Operand | None = None


class Horner(Struct, frozen=True):
    steps: list[Statement]
    result: Operand

    def reads(self, slot: Slot) -> bool:
        return any(slot in step.factors for step in self.steps)

    def run(self, inputs: np.ndarray, input_errors: Floats) -> tuple[Floats, Floats]:
        """Values in the precision of `inputs`, and a bound on their distance from the exact polynomial's.

        This is Wilkinson's running error bound: each operation adds half a unit in its last place. Fusing a
        multiplication with an addition drops one rounding, so the bound holds whether or not a compiler does that.
        """
        kind = inputs.dtype.type
        slots = {Slot("input", axis): pair for axis, pair in enumerate(zip(inputs, input_errors, strict=True))}

        def read(operand: Operand) -> tuple[Any, Any]:
            return slots[operand] if isinstance(operand, Slot) else (kind(operand), np.float64(0))

        for step in self.steps:
            value, error = read(step.factors[0])
            for factor, own in map(read, step.factors[1:]):
                value, error = _rounded(value * factor, error * (abs(factor) + own) + own * abs(value))
            if step.addend is not None:
                addend, own = read(step.addend)
                value, error = _rounded(value + addend, error + own)
            slots[step.result] = value, error
        value, error = read(self.result)
        return np.full(inputs.shape[1], value, dtype=float), np.full(inputs.shape[1], error)


class Accuracy(NamedTuple):
    rms: float
    measured: float
    """The largest error at the points that were tried."""
    most: float
    """At any point. It is infinite where the target is unbounded."""
    points: int


class Exported(Struct, frozen=True, dict=True):
    fit: StoredFit
    precision: str
    """`float64` or `float32`."""

    @cached_property
    def coefficients(self) -> Floats:
        return self._rounded(self.fit.fitted, "a coefficient").astype(float)

    @cached_property
    def center(self) -> Floats:
        return self._rounded(self.fit.origin, "the center").astype(float)

    @cached_property
    def program(self) -> Horner:
        return horner(dict(zip(self.fit.terms.powers, self.coefficients.tolist(), strict=True)), self.center.tolist())

    @property
    def underflows(self) -> int:
        """How many coefficients are too small to keep their digits."""
        tiny = np.finfo(self.precision).smallest_normal
        return int(((self.coefficients != self.fit.fitted) & (np.abs(self.coefficients) < tiny)).sum())

    def accuracy(self) -> Accuracy | None:
        """Against the target over the range, or without one against the labels. None where neither is at hand."""
        if not (self.fit.plan or self.fit.data):
            return None
        for name, ends in zip(self.fit.variables, self.fit.range, strict=True):
            if ends[0] < ends[1] and not np.ptp(self._rounded(np.array(ends), f"the range of {name}")):
                raise self._refusal(f"tell the ends of the range of {name} apart")
        with np.errstate(all="ignore"):
            return self._against_target(self.fit.target) if self.fit.target else self._against_labels()

    def _against_target(self, target: Target) -> Accuracy:
        """The most is the rounded polynomial's own worst error plus the worst that evaluating it can add."""
        points = _trial_points(self.fit)
        inputs, values, rounding = self._run(points)
        errors = _distances(values, target, inputs)
        known = np.isfinite(errors)
        residual = residual_of(Polynomials(self._about_exact_center()), self.fit.terms.completed, target, self.fit.box)
        searched = largest(residual, target, self.fit.box)[0] + residual.noise
        worst = points[:, np.argsort(-np.abs(errors))[:64]]
        scanned = np.fmax.reduce(np.abs(residual.at(worst - self.fit.origin[:, None])[0]))
        measured = float(np.abs(errors[known]).max(initial=0))
        # A user's reference values are float64 at best.
        most = max(searched, scanned, measured - rounding.max()) + (rounding + _half_ulp(values)).max()
        even = errors[:_POINTS][known[:_POINTS]]
        if not np.isfinite(most) or not even.size:
            return Accuracy(math.nan, measured, math.inf, int(known.sum()))
        return Accuracy(_rms(even), measured, float(most), int(known.sum()))

    def _against_labels(self) -> Accuracy | None:
        """At the stored rows that were fitted."""
        assert self.fit.data
        x, y = self.fit.data.x, self.fit.data.y
        low, high = np.array(self.fit.range).T[..., None]
        used = ((x >= low) & (x <= high)).all(axis=0)
        if not used.any():
            return None
        _, values, rounding = self._run(x[:, used])
        errors = np.abs(values - y[used])
        # These values and those of fused code can lie on opposite sides of the exact ones.
        most = errors + 2 * rounding + _half_ulp(y[used])
        return Accuracy(_rms(errors), float(errors.max()), float(most.max()), len(errors))

    def _run(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The inputs as rounded, the code's values, and a bound on all rounding, that of the inputs included."""
        inputs = points.astype(self.precision)
        # A range often ends on a power of two, and below that the spacing is half as wide.
        inward = np.where(np.abs(inputs) >= np.abs(points), np.nextafter(inputs, 0), inputs)
        values, rounding = self.program.run(inputs, _half_ulp(inward) * (inputs.dtype != points.dtype))
        if not np.isfinite(values + rounding).all():
            raise self._refusal("evaluate this polynomial over its range without overflow")
        return inputs.astype(float), values, rounding

    def _about_exact_center(self) -> Balls:
        """The code's polynomial, which is about the rounded center, in the offsets that the target takes."""
        terms = self.fit.terms
        with ctx.workprec(_BITS + Frame.covering(terms.completed, self.fit.box).bits):
            shifts = [constant_ball(exact) - near for exact, near in zip(self.fit.center, self.center, strict=True)]
            matrices = [_shift_matrix(shift, terms.degree) for shift in shifts]
            return centres(terms.completed.tensor_apply(matrices, terms.padded(balls(self.coefficients))))

    def _rounded(self, values: Floats, what: str) -> np.ndarray:
        with np.errstate(over="ignore"):
            rounded = values.astype(self.precision)
        if not np.isfinite(rounded).all():
            raise self._refusal(f"hold {what}, which reaches {np.abs(values).max():.3g}")
        return rounded

    def _refusal(self, task: str) -> InputError:
        remedy = "use --precision float64" if self.precision == "float32" else "fit in a shifted or rescaled variable"
        return InputError(f"{self.precision} cannot {task}; {remedy}")


def horner(coefficients: Mapping[Powers, float], center: Sequence[float]) -> Horner:
    """Nested by variable, the first outermost. Zeros are skipped, so odd or even terms go in squares."""
    bases = [Slot("offset" if at else "input", axis) for axis, at in enumerate(center)]
    terms = {powers: value for powers, value in coefficients.items() if value}
    steps: list[Statement] = []
    result = _nest(terms, bases, 0, steps) if terms else 0.0
    squares = [Statement(Slot("square", axis), (base, base)) for axis, base in enumerate(bases)]
    offsets = [Statement(Slot("offset", axis), (Slot("input", axis),), -at) for axis, at in enumerate(center)]
    for needed in (squares, offsets):
        steps = [step for step in needed if Horner(steps, result).reads(step.result)] + steps
    return Horner(steps, result)


def _nest(terms: Mapping[Powers, float], bases: list[Slot], depth: int, steps: list[Statement]) -> Operand:
    """Append the steps for a polynomial in `bases`. They may overwrite the sums from `depth` on."""
    if not bases:
        return terms[()]
    groups: dict[int, dict[Powers, float]] = {}
    for powers, coefficient in terms.items():
        groups.setdefault(powers[0], {})[powers[1:]] = coefficient
    value = _nest(groups[max(groups)], bases[1:], depth, steps)
    for above, below in pairwise(sorted({0, *groups}, reverse=True)):
        pairs, odd = divmod(above - below, 2)
        addend = _nest(groups[below], bases[1:], depth + 1, steps) if below in groups else None
        factors = (value, *[Slot("square", bases[0].place)] * pairs, *bases[:odd])
        steps.append(Statement(value := Slot("sum", depth), factors, addend))
    return value


def _half_ulp(values: Any) -> Floats:
    """The most by which rounding to these values' own type can have moved them."""
    return np.spacing(abs(values)).astype(float) / 2


def _rounded(value: Any, error: Any) -> tuple[Any, Any]:
    """Rounded another way, the value may lie two errors further out, where the spacing can be wider."""
    return value, error + _half_ulp((abs(value) + 2 * error).astype(value.dtype))


def _trial_points(fit: StoredFit) -> Floats:
    """Evenly spread points for the RMS, then points at and near the edges, where errors tend to peak.

    They are jittered, because a regular grid's short mantissas round more kindly than real inputs do.
    """
    rng, (low, high) = np.random.default_rng(0), np.array(fit.range).T[..., None]
    even = [(rng.permutation(_POINTS) + rng.random(_POINTS)) / _POINTS for _ in fit.variables]
    edges = rng.beta(0.3, 0.3, (len(fit.variables), _EDGE_POINTS))
    shares = np.hstack([even, edges, edges[:, : _EDGE_POINTS // 4].round()])
    return np.clip(np.hstack([low * (1 - shares) + high * shares, fit.origin[:, None]]), low, high)


def _distances(values: Floats, target: Target, inputs: Floats) -> Floats:
    """values − target, not finite where the target is not."""
    with ctx.workprec(_BITS):
        offsets = [balls(x) - constant_ball(center) for x, center in zip(inputs, target.center, strict=True)]
        errors = balls(values) - target.balls(offsets)
    size, doubt = midpoints(errors), radii(errors)
    return np.where(np.isfinite(doubt), np.where(np.abs(size) > doubt, size, 0), np.nan)


def _rms(errors: Floats) -> float:
    return float(norm(errors)) / math.sqrt(len(errors))


def _shift_matrix(shift: arb, degree: int) -> Balls:
    """Column k holds the coefficients of (x + shift)^k."""
    powers = range(degree + 1)
    return np.array([[math.comb(k, j) * shift ** max(k - j, 0) for k in powers] for j in powers], dtype=object)
