"""Cutting an interval into pieces on which polynomials of a known degree follow a function.

Two quadrature rules, or the points of a scan, can all step over a narrow peak or fall in step with an oscillation.
So the function is first sampled far more densely, in float64, and the samples' Chebyshev coefficients say how many
points it needs. A feature too narrow for these samples is a breakpoint, and lies at the end of a piece.
"""

import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from taylorfit.expression.calculus import polynomial_degree
from taylorfit.expression.floats import evaluate_blurred
from taylorfit.expression.tree import Expression
from taylorfit.polynomial.balls import Floats

MOST_DEGREE, _MOST_ROUGH_DEGREE = 384, 128
"""A piece that needs more is halved. Beside a rough place the rule is tanh-sinh, which takes four times the nodes."""
_BUDGET = 70_000
"""The degrees of all the pieces together: their rules take a few seconds."""
_LEAST_COST = 32
"""What a piece counts for in the budget, however low its degree."""
_SAMPLES, _WIDE_SAMPLES = 512, 2048
"""Either way, the samples lie closer than the 1025 points of the scan for breakpoints."""
_RESOLVED = 1e-14
"""Of a piece's largest value: smaller coefficients are the rounding of the transform."""
_NEGLIGIBLE = 1e-18
"""Of the whole integral."""

Envelope = Callable[[float, float, Floats], Floats]
"""A smooth factor, such as a density, on the piece between two ends at these places in [−1, 1]."""


class Piece(NamedTuple):
    low: float
    high: float
    is_rough: bool
    """Whether a function may be singular at one of its ends."""
    degree: int
    doubt: float = 0.0
    """Its share of the integral of |function|, if the budget ran out before it was resolved."""


class _Spectrum(NamedTuple):
    sizes: Floats
    """Of the Chebyshev coefficients."""
    floor: float
    """Up to this size a coefficient may be rounding."""
    mean: float
    """Of |function|."""

    def degree(self, negligible: float = 0.0) -> int:
        return int(np.flatnonzero(self.sizes > max(self.floor, negligible)).max(initial=0))


def resolve(
    functions: Sequence[Expression], cuts: Sequence[float], rough: Collection[float], envelope: Envelope | None = None
) -> list[Piece]:
    """The pieces between the ascending cuts, ascending, halved until each needs only a moderate degree."""
    pending = deque(Piece(low, high, low in rough or high in rough, 0) for low, high in pairwise(cuts))
    parts = dict.fromkeys(part for each in functions for part in (each, *_summands(each)))
    functions = [each for each in parts if (degree := polynomial_degree(each)) is None or degree > _LEAST_COST]
    if not functions:
        return list(pending)

    @cache
    def spectra(low: float, high: float, is_rough: bool) -> list[_Spectrum]:
        count = _WIDE_SAMPLES if 4 * (high - low) > cuts[-1] - cuts[0] else _SAMPLES
        return [_spectrum(function, low, high, is_rough, count, envelope) for function in functions]

    def areas(piece: Piece) -> Floats:
        return np.array([each.mean for each in spectra(*piece[:3])]) * (piece.high - piece.low)

    done: list[Piece] = []
    totals, spent = sum(map(areas, pending)) + np.full(len(functions), np.finfo(float).tiny), 0
    while pending:
        piece = pending.popleft()
        low, high, is_rough = piece[:3]
        negligible = _NEGLIGIBLE * totals / (high - low)
        degree = max(map(_Spectrum.degree, spectra(low, high, is_rough), negligible))
        most, middle = _MOST_ROUGH_DEGREE if is_rough else MOST_DEGREE, low / 2 + high / 2
        if degree <= most:
            done.append(piece._replace(degree=degree))
            spent += max(degree, _LEAST_COST)
        elif low < middle < high and spent + len(pending) * MOST_DEGREE / 2 < _BUDGET:
            pending += [Piece(low, middle, low in rough, 0), Piece(middle, high, high in rough, 0)]
        else:
            done.append(piece._replace(degree=most, doubt=float((areas(piece) / totals).max())))
    return sorted(done)


def _summands(function: Expression) -> list[Expression]:
    """Each is sampled by itself too, as a faint peak is lost in the rounding of the sum."""
    factors = function.args if function.op == "mul" else (function,)
    return [term for factor in factors if factor.op == "add" for term in factor.args]


def needed_degree(function: Expression, low: float, high: float) -> int:
    """Of the Chebyshev series that follows the function to float64's accuracy; at most about 2000."""
    return _spectrum(function, low, high, False, _WIDE_SAMPLES, None).degree()


@lru_cache(maxsize=16)
def _spectrum(
    function: Expression, low: float, high: float, is_rough: bool, count: int, envelope: Envelope | None
) -> _Spectrum:
    """cₖ = 2/N Σ f(cos θⱼ) cos kθⱼ, by a Fourier transform. Errors eⱼ in the values move each by at most 2 mean(e)."""
    nodes = _chebyshev_nodes(count)
    factor = 1.0 if envelope is None else envelope(low, high, nodes)
    if is_rough:  # This hides a singular end, and leaves what lies between the ends in sight.
        factor = factor * (1 - nodes**2) ** 6
    values, errors = evaluate_blurred(function, low / 2 + high / 2 + (high / 2 - low / 2) * nodes)
    with np.errstate(all="ignore"):
        values, errors = values * factor, errors * factor
        sizes = np.abs(np.fft.rfft(np.concatenate([values, values[::-1]]))[:count]) / count
        heights = np.abs(values)
        floor = float(_RESOLVED * heights.max() + 2 * errors.mean())
    return _Spectrum(sizes, floor, float(heights.mean())) if math.isfinite(floor) else _Spectrum(sizes[:0], 0.0, 0.0)


@cache
def _chebyshev_nodes(count: int) -> Floats:
    return np.cos((np.arange(count) + 0.5) * (math.pi / count))
