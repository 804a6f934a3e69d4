"""The numbers that a machine holds: float64, float32, and qN, the multiples of 2^−N."""

import re

import numpy as np
from msgspec import Struct

from taylorfit.polynomial.balls import Floats

MOST_FRACTION_BITS = 62
"""1 must fit in a 64-bit integer."""
MOST_SEARCHED_TERMS = 128
"""The time to reduce their lattice grows with the fourth power of their number."""
CHOICES = f"float64, float32, or q0 to q{MOST_FRACTION_BITS}"


class Precision(Struct, frozen=True):
    name: str

    @staticmethod
    def named(text: str) -> "Precision | None":
        name = text.lower()
        is_fixed = re.fullmatch(r"q[1-9]?[0-9]", name) and int(name[1:]) <= MOST_FRACTION_BITS
        return Precision(name) if is_fixed or name in ("float64", "float32") else None

    @property
    def is_fixed(self) -> bool:
        return self.name.startswith("q")

    @property
    def fraction_bits(self) -> int:
        return int(self.name[1:])

    def rounded(self, values: Floats) -> Floats:
        """The nearest such numbers, infinite where they overflow."""
        with np.errstate(over="ignore"):
            if self.is_fixed:
                return np.ldexp(np.rint(np.ldexp(values, self.fraction_bits)), -self.fraction_bits)
            return np.asarray(values).astype(self.name).astype(float)

    def spacing(self, values: Floats) -> Floats:
        """From each value's magnitude to the next such number above. Results are float64, which limits qN too."""
        if self.is_fixed:
            return np.maximum(np.spacing(np.abs(values)), 2.0**-self.fraction_bits)
        kind = np.finfo(self.name)
        return np.ldexp(1.0, np.frexp(np.maximum(np.abs(values), float(kind.smallest_normal)))[1] - 1 - kind.nmant)
