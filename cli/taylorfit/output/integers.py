"""Horner's rule for qN in 64-bit integers: how the sums are scaled so that none overflows, and what they come to."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from taylorfit.output.horner import Operand, Program, Slot
from taylorfit.polynomial.balls import Floats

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
