"""A polynomial as the steps of Horner's rule or of Clenshaw's, which are run to measure the exported code."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.frames import Chebyshev

Powers = tuple[int, ...]
Coefficients = Mapping[Powers, float]

_MOST_HELD = 2_000_000
"""Steps times points in one pass, as the error bound keeps every value."""


class Slot(NamedTuple):
    """A variable of the code: a `sum` with its number, or else what is worked out once from the input on an axis."""

    role: str
    place: int


Operand = Slot | float


class Statement(NamedTuple):
    """result = the factors multiplied from left to right, less any subtrahend, plus any addend."""

    result: Slot
    factors: tuple[Operand, ...]
    addend: Operand | None = None
    subtrahend: Operand | None = None


def half_ulp(values: Any) -> Floats:
    """The most by which rounding to these values' own type can have moved them."""
    return np.spacing(abs(values)).astype(float) / 2


class Program(Struct, frozen=True):
    steps: list[Statement]
    result: Operand

    def reads(self, slot: Slot) -> bool:
        return any(slot in step.factors for step in self.steps)

    def run(self, inputs: np.ndarray, input_errors: Floats, rounding: Callable[[Any], Any] = half_ulp) -> Floats:
        """Values in the precision of `inputs`, and a bound on their distance from the exact polynomial's.

        The bound is Σ |∂result/∂v| · rounding(v) over every value v that is rounded (Linnainmaa), to first order.
        Unlike a bound carried forward, it sees that the errors in Clenshaw's recurrence do not compound. Fusing a
        multiplication with an addition drops one rounding, so it holds whether or not a compiler does that.
        """
        size = max(_MOST_HELD // (len(self.steps) + 1), 1)
        parts = (slice(first, first + size) for first in range(0, inputs.shape[1], size))
        return np.hstack([self._run(inputs[:, part], input_errors[:, part], rounding) for part in parts])

    def _run(self, inputs: np.ndarray, input_errors: Floats, rounding: Callable[[Any], Any]) -> Floats:
        tape: list[tuple[Any, list[tuple[int | None, Any]]]] = [(error, []) for error in input_errors]
        """Each value's own error, and the places of its operands with its derivative by each."""
        slots: dict[Slot, tuple[Any, int | None]] = {Slot("input", axis): (x, axis) for axis, x in enumerate(inputs)}

        def read(operand: Operand) -> tuple[Any, int | None]:
            return slots[operand] if isinstance(operand, Slot) else (inputs.dtype.type(operand), None)

        def record(value: Any, *links: tuple[int | None, Any], is_exact: bool = False) -> tuple[Any, int]:
            tape.append((0.0 if is_exact else rounding(value), list(links)))
            return value, len(tape) - 1

        for step in self.steps:
            value, place = read(step.factors[0])
            for other, at in map(read, step.factors[1:]):
                is_scaling = at is None and math.frexp(other)[0] == 0.5
                value, place = record(value * other, (place, other), (at, value), is_exact=is_scaling)
            for sign, operand in ((-1, step.subtrahend), (1, step.addend)):
                if operand is not None:
                    other, at = read(operand)
                    value, place = record(value + sign * other, (place, 1), (at, sign))
            slots[step.result] = value, place

        value, place = read(self.result)
        slopes, bound = {place: np.ones(inputs.shape[1])}, np.zeros(inputs.shape[1])
        for place, (error, links) in reversed(list(enumerate(tape))):
            if (slope := slopes.pop(place, None)) is not None:
                bound += np.abs(slope) * error
                slopes |= {at: slopes.get(at, 0) + slope * sum(d for to, d in links if to == at) for at, _ in links}
        return np.array([np.broadcast_to(value, bound.shape), bound], dtype=float)


def horner(
    coefficients: Coefficients, center: Sequence[float], remainders: Sequence[float] = (), is_plain: bool = False
) -> Program:
    """Nested by variable, the first outermost. Zeros are skipped, so odd or even terms go in squares.

    `remainders` are what the center lost in rounding. With `is_plain`, each step has one multiplication by an offset.
    """
    steps: list[Statement] = []
    nest = partial(_nest_horner, steps=steps, is_plain=is_plain)
    terms = {powers: value for powers, value in coefficients.items() if value}
    return _program(steps, nest(terms, _bases(center), 0) if terms else 0.0, center, remainders, [])


def clenshaw(
    coefficients: Coefficients,
    center: Sequence[float],
    remainders: Sequence[float],
    axes: Sequence[Chebyshev],
    power: int = 0,
) -> Program:
    """offset^power · Σ aₖTₖ(t), nested by variable, by bₖ = 2t·bₖ₊₁ − bₖ₊₂ + aₖ and Σ = t·b₁ − b₂ + a₀."""
    bases, steps = _bases(center), list[Statement]()
    terms = {powers: value for powers, value in coefficients.items() if value}
    result = _nest_clenshaw(terms, 0, steps) if terms else 0.0
    if power:
        steps.append(Statement(Slot("sum", 0), (result, *[bases[0]] * power)))
        result = Slot("sum", 0)
    prelude = []
    for place, (base, axis) in enumerate(zip(bases, axes, strict=True)):
        if axis.middle:
            prelude.append(Statement(Slot("middle", place), (base,), -axis.middle))
        unit = Slot("unit", place)
        prelude.append(Statement(unit, (Slot("middle", place) if axis.middle else base, axis.stretch)))
        prelude.append(Statement(Slot("twice", place), (unit, 2.0)))
    return _program(steps, result, center, remainders, prelude)


def _bases(center: Sequence[float]) -> list[Slot]:
    return [Slot("offset" if at else "input", axis) for axis, at in enumerate(center)]


def _program(
    steps: list[Statement],
    result: Operand,
    center: Sequence[float],
    remainders: Sequence[float],
    prelude: list[Statement],
) -> Program:
    """The steps, led by whatever they read of the offsets, their squares and the prelude."""
    offsets = [
        Statement(Slot("offset", axis), (Slot("input", axis),), -remainders[axis] or None if remainders else None, at)
        for axis, at in enumerate(center)
    ]
    squares = [Statement(Slot("square", base.place), (base, base)) for base in _bases(center)]
    for step in reversed(offsets + squares + prelude):
        if Program(steps, result).reads(step.result):
            steps = [step, *steps]
    return Program(steps, result)


def _by_first_power(terms: Coefficients) -> dict[int, dict[Powers, float]]:
    groups: dict[int, dict[Powers, float]] = {}
    for powers, coefficient in terms.items():
        groups.setdefault(powers[0], {})[powers[1:]] = coefficient
    return groups


def _nest_horner(terms: Coefficients, bases: list[Slot], depth: int, steps: list[Statement], is_plain: bool) -> Operand:
    """Append the steps for a polynomial in `bases`. They may overwrite the sums from `depth` on."""
    if not bases:
        return terms[()]
    groups, base, total = _by_first_power(terms), bases[0], Slot("sum", depth)
    nest = partial(_nest_horner, bases=bases[1:], steps=steps, is_plain=is_plain)
    # In x + x²·(…) the leading term is exact, where x·(1 + x·(…)) would round it twice.
    ends_in_base = not is_plain and min(groups) == 1 < max(groups) and list(groups[1].items()) == [((), 1.0)]
    if ends_in_base:
        del groups[1]
    value = nest(groups[max(groups)], depth=depth)
    for above, below in pairwise(sorted({0, *groups}, reverse=True)):
        addend = nest(groups[below], depth=depth + 1) if below in groups else base if ends_in_base else None
        pairs, odd = (0, 1) if is_plain else divmod(above - below, 2)
        for _ in range(above - below - 1 if is_plain else 0):
            steps.append(Statement(total, (value, base)))
            value = total
        steps.append(Statement(total, (value, *[Slot("square", base.place)] * pairs, *[base] * odd), addend))
        value = total
    return value


def _nest_clenshaw(terms: Coefficients, axis: int, steps: list[Statement]) -> Operand:
    """Each axis has two sums, of which bₖ overwrites bₖ₊₂."""
    if () in terms:
        return terms[()]
    groups = _by_first_power(terms)
    top = max(groups)
    later: Operand | None = None
    last = _nest_clenshaw(groups[top], axis + 1, steps)
    if top and isinstance(last, Slot):
        steps.append(Statement(Slot("sum", 2 * axis + top % 2), (last,)))
        last = steps[-1].result
    for order in reversed(range(top)):
        addend = _nest_clenshaw(groups[order], axis + 1, steps) if order in groups else None
        total = Slot("sum", 2 * axis + order % 2)
        steps.append(Statement(total, (Slot("twice" if order else "unit", axis), last), addend, later))
        later, last = last, total
    return last


# Horner's rule for qN in 64-bit integers: how the sums are scaled so that none overflows, and what they come to.


_MOST_GUARD_BITS = 16
_ENOUGH_GUARD_BITS = 8
"""The sums' roundings are then lost beside that of the result."""


class Scaling(Struct, frozen=True):
    """Inputs and result count units of 2^−bits, and the sums units of 2^−(bits + guard)."""

    bits: int
    guard: int
    splits: int
    """Where a whole product could overflow, the sum (1) or both factors (2) are split at bit `bits`."""

    def whole(self, value: float, result: Slot | None) -> int:
        """A constant in the step with this result."""
        return int(math.ldexp(value, self.bits + (0 if result and result.role == "offset" else self.guard)))

    def product(self, total: str, offset: str) -> str:
        """⌊total · offset / 2^bits⌋, in C and in Python."""
        bits, mask = self.bits, 2**self.bits - 1
        if not self.splits:
            return f"({total} * {offset} >> {bits})"
        high, low = f"({total} >> {bits}) * {offset}", f"({total} & {mask})"
        if self.splits == 1:
            return f"{high} + ({low} * {offset} >> {bits})"
        return f"{high} + {low} * ({offset} >> {bits}) + ({low} * ({offset} & {mask}) >> {bits})"

    def narrowed(self, total: str) -> str:
        return f"({total} + {2 ** (self.guard - 1)}) >> {self.guard}" if self.guard else total

    def run(self, program: Program, inputs: Floats) -> Floats:
        """The code's values, and a bound on their distance from the exact polynomial's."""
        whole = np.ldexp(inputs, self.bits).astype(np.int64).astype(object)  # Python's integers need no splitting
        slots = {Slot("input", axis): x for axis, x in enumerate(whole)}

        def read(operand: Operand | None, result: Slot | None = None) -> Any:
            return slots[operand] if isinstance(operand, Slot) else self.whole(operand or 0.0, result)

        for step in program.steps:
            value = read(step.factors[0])
            for offset in map(read, step.factors[1:]):
                value = value * offset >> self.bits
            slots[step.result] = value - read(step.subtrahend, step.result) + read(step.addend, step.result)
        values = np.ldexp(np.array((read(program.result) + 2**self.guard // 2) >> self.guard, float), -self.bits)

        # Only products round, by under one unit each, and the rest of the rule multiplies that by powers of offsets.
        errors = _magnitudes(program, inputs, 2.0 ** -(self.bits + self.guard), constants=0)[0]
        return np.array(np.broadcast_arrays(values, errors + 2.0 ** -(self.bits + 1) * (self.guard > 0), inputs[0])[:2])


def scaling_for(program: Program, ends: Sequence[tuple[float, float]], bits: int) -> Scaling | None:
    """The best under which no input between the ends can overflow, by the triangle inequality."""
    _, largest_sum, largest_product, largest_offset = _magnitudes(program, np.array(ends), 2.0**-bits, worst=True)

    def room(size: float, scale: int) -> int:
        """How many more bits a number of this size, in units of 2^−scale, may have."""
        return 63 - scale - math.frexp(size * 1.001)[1] if math.isfinite(size) else -1

    guard = min(_MOST_GUARD_BITS, room(max(largest_sum, largest_product) + largest_offset + 1, bits))
    direct = min(guard, room(largest_product, 2 * bits))
    scaling = Scaling(bits, direct, splits=0)
    if direct < min(_ENOUGH_GUARD_BITS, guard) and room(min(largest_offset, 1), 2 * bits) >= 0:
        scaling = Scaling(bits, guard, splits=1 if room(largest_offset, 2 * bits) >= 0 else 2)
    return scaling if min(scaling.guard, room(max(np.abs(ends).max(), largest_offset), bits)) >= 0 else None


def _magnitudes(
    program: Program, inputs: Floats, unit: float, constants: int = 1, worst: bool = False
) -> tuple[Floats, float, float, float]:
    """The rule on absolute values, with `unit` added to each product: its result, and its largest sum, product and
    offset. `worst` takes each offset at its largest.
    """
    offsets = {Slot("input", axis): x for axis, x in enumerate(inputs)}
    sums: dict[Slot, Floats] = {}
    largest = np.zeros(3)

    def read(operand: Operand | None) -> Floats:
        return sums[operand] if isinstance(operand, Slot) else np.array(abs(operand or 0.0) * constants)

    for step in program.steps:
        if step.result.role == "offset":
            offsets[step.result] = inputs[step.result.place] - step.subtrahend
            continue
        total, offset = read(step.factors[0]), np.abs(offsets[step.factors[1]])  # type: ignore[index]
        product = total * (offset.max() if worst else offset)
        sums[step.result] = product + unit + read(step.addend)
        largest = np.maximum(largest, [max(total.max(), sums[step.result].max()), product.max(), offset.max()])
    result = read(program.result)
    return result, max(largest[0], result.max()), largest[1], largest[2]
