"""Where to integrate functions under a distribution, and whether the integrals exist at all.

An integral cut off at a finite bound hides a diverging tail, and a rule steps over a pole,
so both the tails and the rough places are probed before any rule is laid down.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from flint import arb, ctx
from msgspec import Struct, field

from taylorfit.data.distributions import Distribution
from taylorfit.expression.breakpoints import SCAN, Breakpoint, breakpoints_between, find_breakpoints
from taylorfit.expression.calculus import polynomial_degree
from taylorfit.expression.floats import evaluate_blurred
from taylorfit.expression.precise import constant_ball, constant_float, evaluate_balls
from taylorfit.expression.target import GROWTH_BITS, POLE_GROWTH, growth, just_wider
from taylorfit.expression.tree import Expression, number, substitute
from taylorfit.polynomial.balls import Floats, balls

# Cutting an interval into pieces on which polynomials of a known degree follow a function.
#
# Two quadrature rules, or the points of a scan, can all step over a narrow peak or fall in step with an oscillation.
# So the function is first sampled far more densely, in float64, and the samples' Chebyshev coefficients say how many
# points it needs. A feature too narrow for these samples is a breakpoint, and lies at the end of a piece.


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


# The domain


_DEPTH = 100
"""Bits: what is left out of an integral is about 2^−100 of it."""

_MOST_FAR_PROBES = 8
"""Past the reach of the rule, rough places matter only as poles, and a periodic function has endless ones."""

_LEAST_DECAY = 0.03
"""An integral whose remainder near a point falls as δ^γ with a smaller γ counts as diverging."""


class NoLimitError(Exception):
    """The limit does not exist or cannot be established. `name` and `offset` say where, if at one place."""

    def __init__(self, cause: str, name: str = "", offset: float = 0.0) -> None:
        super().__init__(cause)
        self.name, self.offset = name, offset


class Domain(Struct):
    distribution: Distribution
    places: dict[float, Callable[[], arb]] = field(default_factory=dict)
    """The cuts between pieces, ends included: each one's float and its value at the working precision."""
    rough: set[float] = field(default_factory=set)
    """The places where an integrand may be singular."""
    pieces: list[Piece] = field(default_factory=list)
    depth: float = _DEPTH
    bits: int = 0
    """The least precision at which the functions can be evaluated near the rough places."""
    has_squares: bool = True
    """Whether the functions' squares are integrable too."""

    @property
    def is_flat(self) -> bool:
        """Whether the density is constant, but for its `end_powers`."""
        return isinstance(self.distribution.density(balls([0])), int)

    @property
    def doubt(self) -> float:
        """The share of an integral that lies where its function could not be resolved."""
        return sum(piece.doubt for piece in self.pieces)

    def cut_up(self, functions: Sequence[Expression]) -> None:
        """Find the pieces, from the places and what the functions do between them."""
        self.pieces = resolve(
            functions, sorted(self.places), self.rough, None if self.is_flat else _Density(self.distribution)
        )

    def cuts(self) -> list[arb]:
        """The pieces' ends."""
        ends = [self.pieces[0].low, *(piece.high for piece in self.pieces)]
        return [self.places[end]() if end in self.places else arb(end) for end in ends]

    def end_powers(self) -> list[arb]:
        return [constant_ball(power) for power in self.distribution.end_powers or ()]


class _Density(Struct, frozen=True):
    """In float64, from its logarithm at three points. Between corners that of every distribution is a parabola."""

    distribution: Distribution

    def __call__(self, low: float, high: float, places: Floats) -> Floats:
        points = balls([low, low / 2 + high / 2, high, self.distribution.bulk[0]])
        with ctx.workprec(128):
            logs = np.log(np.asarray(self.distribution.density(points)))
            left, middle, right = (float(each - logs[-1]) for each in logs[:-1])
        return np.exp(middle + places * ((right - left) / 2 + places * ((left + right) / 2 - middle)))


def survey(distribution: Distribution, functions: Sequence[Expression], degree: int) -> Domain:
    """The domain for functions of one variable times polynomials of this degree. Raises NoLimitError."""
    domain = Domain(distribution)
    middle, width = distribution.bulk
    low, high = (_reach(domain, functions, degree, side) for side in (-1, 1))
    for key, end, reached in zip(("low", "high"), distribution.support, (low, high), strict=True):
        domain.places[reached] = (
            partial(constant_ball, distribution.exact[key]) if reached == end else partial(arb, reached)
        )
    inner = {constant_float(corner): partial(constant_ball, corner) for corner in distribution.corners}
    for distance in 64 * width * 4.0 ** np.arange(16):
        inner |= {place: partial(arb, place) for place in (middle - distance, middle + distance)}
    domain.places |= {place: ball for place, ball in inner.items() if low < place < high}
    if distribution.end_powers:
        domain.rough.update(domain.places)
    for function in functions:
        points, far_probes = _breakpoints(function, distribution, low, high), 0
        for point in sorted(points, key=lambda point: abs(point.position - middle)):
            place = _nearest_cut(domain, point.position)
            if low <= place <= high:
                domain.places.setdefault(place, point.ball)
                domain.rough.add(place)
            elif (far_probes := far_probes + 1) > _MOST_FAR_PROBES:
                continue
            if not _lies_outside(domain, place, point.ball):
                _probe(domain, function, place, domain.places.get(place, point.ball))
    if powers := distribution.end_powers:
        domain.depth = max(domain.depth, _DEPTH / (1 + min(map(constant_float, powers))))
    domain.cut_up(functions)
    return domain


def _breakpoints(function: Expression, distribution: Distribution, low: float, high: float) -> list[Breakpoint]:
    """Between low and high, and more coarsely in the tails beyond."""
    if (low, high) == distribution.support:
        return breakpoints_between(function, low, high)
    middle, width = distribution.bulk
    far = np.clip(middle + width * np.concatenate([-_far(width), _far(width)]), *distribution.support)
    scan = np.concatenate([sorted(set(far[far < low])), np.linspace(low, high, SCAN), sorted(set(far[far > high]))])
    return find_breakpoints(function, function.names[0], just_wider(scan))


def require_bounded(factor: Expression, name: str, domain: Domain, others: Mapping[str, Distribution]) -> None:
    """A grid cannot follow a singularity whose strength depends on the other variables, so that has no limit here."""
    ranges = {other: each.central_range for other, each in others.items() if other != name}
    for share, (place, ball) in itertools.product((0.01, 0.37, 0.99), domain.places.items()):
        line = substitute(factor, {other: number(low + share * (high - low)) for other, (low, high) in ranges.items()})
        with ctx.workprec(GROWTH_BITS):
            point = ball()
        for side, end in zip((-1, 1), domain.distribution.support, strict=True):
            if side * (place - end) < 0 and growth(line, point, side * domain.distribution.bulk[1]) < POLE_GROWTH:
                raise NoLimitError("it is unbounded in a factor that couples variables", name, place)


@lru_cache(maxsize=16)
def _far(width: float) -> Floats:
    """Where the tails are probed, in widths of the distribution from its bulk: to 1e9 widths, and to 1e9 at least."""
    further = np.geomspace(2.0**31, 2.0**31 / width, 12 if width < 0.25 else 0)
    return np.concatenate([2.0 ** (np.arange(-2, 61) / 2), further])


def _nearest_cut(domain: Domain, position: float) -> float:
    return next((cut for cut in domain.places if math.isclose(cut, position, rel_tol=1e-15)), position)


def _reach(domain: Domain, functions: Sequence[Expression], degree: int, side: int) -> float:
    """How far out on one side the integrands matter."""
    distribution = domain.distribution
    (middle, width), end = distribution.bulk, distribution.support[side > 0]
    if abs(end - middle) <= 4 * width:
        return end
    distances = _far(width)[_far(width) * width < abs(end - middle)]
    with ctx.workprec(128):
        x = balls(distances) * (side * width) + middle
        envelope = _log_sizes(distribution.density(x) * np.ones(len(x), dtype=int)) + (2 * degree + 4) * np.log1p(
            distances
        )
        sizes = [_log_sizes(evaluate_balls(function, {function.names[0]: x})) for function in functions]

    def last_that_matters(logs: Floats) -> int:
        return int(np.flatnonzero(logs >= logs.max() - (_DEPTH + 2 * degree) * math.log(2))[-1])

    last = last_that_matters(envelope)
    for function, size in zip(functions, sizes, strict=True):
        name = function.names[0]
        undefined = np.isnan(size)
        if (undefined[1:] & undefined[:-1]).any():
            offset = middle + side * width * distances[undefined][0]
            raise NoLimitError("it is not a finite real number throughout the distribution", name, offset)
        size = np.nan_to_num(size, nan=-1e300, neginf=-1e300)
        if size.max() == -1e300:
            continue
        once, twice = last_that_matters(envelope + size), last_that_matters(envelope + 2 * size)
        if math.isinf(end) and once == len(x) - 1:
            raise NoLimitError("it grows so fast in the distribution's tail that its integrals diverge")
        if math.isinf(end) and twice == len(x) - 1:
            domain.has_squares, twice = False, once
        last = max(last, once, twice)
    return end if last + 1 == len(x) else middle + side * width * distances[last + 1]


def _log_sizes(values: np.ndarray) -> Floats:
    """log |value|, from balls that may lie far outside float64's range; NaN where a ball is not finite."""
    sizes = (arb(value).abs_upper() for value in values)
    return np.array(
        [(float(size.log()) if size > 0 else -math.inf) if size.is_finite() else math.nan for size in sizes]
    )


def _lies_outside(domain: Domain, place: float, ball: Callable[[], arb]) -> bool:
    """Whether a rough place that rounds to an end is beyond it. If so, the rule must reach in to that distance."""
    support, width = domain.distribution.support, domain.distribution.bulk[1]
    if place not in support or place not in domain.places:
        return False
    with ctx.workprec(2 * GROWTH_BITS):
        distance = (ball() - domain.places[place]()) / (width if place == support[1] else -width)
    if not distance > arb((1, -3 * GROWTH_BITS // 2)):
        return False
    depth = _DEPTH - float(distance.log()) / math.log(2)
    domain.depth, domain.bits = max(domain.depth, depth), max(domain.bits, 3 * _DEPTH, int(depth) + 128)
    return True


def _probe(domain: Domain, function: Expression, place: float, ball: Callable[[], arb]) -> None:
    """See how the function behaves on each side of a rough place, and deepen the rule to match."""
    distribution, name = domain.distribution, function.names[0]
    with ctx.workprec(GROWTH_BITS):
        point = ball()
    domain.bits = max(domain.bits, 3 * _DEPTH)
    for side, end in zip((-1, 1), distribution.support, strict=True):
        if side * (place - end) >= 0:
            continue
        rate = growth(function, point, side * distribution.bulk[1])
        if math.isnan(rate):
            raise NoLimitError("it is not a finite real number throughout the distribution", name, place)
        if rate > POLE_GROWTH:
            continue
        powers = distribution.end_powers
        mass = 1 + (constant_float(powers[side < 0]) if powers and place in distribution.support else 0)
        if mass + rate < _LEAST_DECAY:
            raise NoLimitError("its integrals diverge at a pole", name, place)
        if mass + 2 * rate < _LEAST_DECAY:
            domain.has_squares = False
        depth = _DEPTH / (mass + (2 if domain.has_squares else 1) * rate)
        domain.depth, domain.bits = max(domain.depth, depth), max(domain.bits, int(depth) + 128)
