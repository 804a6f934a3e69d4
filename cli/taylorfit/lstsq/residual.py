"""A polynomial's error against the target, accurate relative to itself however small, and where it is largest."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from random import Random

import numpy as np
from flint import arb, arb_mat, arb_poly, ctx, fmpq
from msgspec import Struct, field
from msgspec.structs import replace

from taylorfit.data.weights import Weight
from taylorfit.expression.breakpoints import Breakpoint, breakpoints_between
from taylorfit.expression.precise import constant_ball
from taylorfit.expression.target import GROWTH_BITS, POLE_GROWTH, EndedTarget, Target, growth
from taylorfit.expression.tree import number
from taylorfit.lstsq.domain import needed_degree, resolve
from taylorfit.lstsq.tolerances import BELOW_FLOATS
from taylorfit.polynomial.balls import (
    EPSILON,
    Balls,
    Floats,
    all_finite,
    balls,
    centres,
    distinct,
    entries,
    matrix,
    midpoints,
    normalised,
    powers_of,
    radii,
    zeros,
)
from taylorfit.polynomial.fit import Polynomials, pick
from taylorfit.polynomial.frames import Box, Chebyshev, Frame
from taylorfit.polynomial.terms import Indices, Terms

_MOST_NODES = 400
_NEGLIGIBLE = arb((1, -57))
"""Coefficients this far below the tail's largest are dropped."""

_EVEN_WEIGHTS = 100
"""A weight that stays within this factor of its median costs the float64 residual two digits at most."""
_MOST_VALUES = 2**21
"""Of a scan, held at once."""
_ZOOM = np.linspace(-1, 1, 33)
_ZOOMS = 4
"""Each narrows a bracket 16-fold, and a smooth peak's height converges with the square of that."""


class ChebyshevSeries(Struct, frozen=True, eq=False):
    """A target in one variable, to be split into an exact head, which least squares reproduces, and a float64 tail.

    The tail keeps float64's full relative accuracy however small it is.
    """

    axis: Chebyshev
    coefficients: Balls
    bits: int
    _parts: dict[int, tuple[Polynomials, Floats, int]] = field(default_factory=dict)

    def split(self, degree: int) -> tuple[Polynomials, Floats, int]:
        """The head in powers, and Chebyshev coefficients t (zero up to `degree`) and e with tail = t · 2^e."""
        if degree not in self._parts:
            with ctx.workprec(self.bits):
                head = Frame(Terms.up_to(degree), (self.axis,)).to_powers(self.coefficients[: degree + 1])
                tail, power = normalised(self.coefficients[degree + 1 :])
            self._parts[degree] = Polynomials(head), np.concatenate([np.zeros(degree + 1), tail]), power
        return self._parts[degree]


def breakpoints_within(target: Target, low: float, high: float) -> list[Breakpoint]:
    return breakpoints_between(target.expression, low, high)


@lru_cache(maxsize=256)
def chebyshev_series(target: Target, low: float, high: float, degree: int) -> ChebyshevSeries | None:
    """The series on an interval, with its tail past `degree` resolved; None where that takes too many terms."""
    axis = Chebyshev.covering(low, high)
    is_exact = target.degree is not None and target.degree < _MOST_NODES
    size = target.degree + 1 if target.degree is not None and is_exact else (degree + 39) // 16 * 16
    bits = 192 + axis.bits(degree) // 64 * 64 - 128
    if not is_exact:  # With fewer nodes, a peak between them would leave a series that looks converged.
        needed = needed_degree(target.expression, low, high)
        while size < needed:
            size *= 2
    while size <= _MOST_NODES:
        with ctx.workprec(bits):
            rows = _interpolate(target, balls([axis.middle]), balls([axis.stretch]), size)
            if rows is None:
                return None
            (coefficients,) = rows
            # A polynomial's own top term is the least that any degree leaves in the tail.
            tail = _largest(coefficients[min(degree + 1, size - 1) :])
            blur = max(value.rad() for value in coefficients)
            if blur > BELOW_FLOATS and blur > tail * _NEGLIGIBLE * _NEGLIGIBLE:
                bits *= 2
                if bits > 8192:
                    return None
                continue
            floor = max(tail * _NEGLIGIBLE, 4 * blur)
            if is_exact or _largest(coefficients[-8:]) <= floor:
                kept = max((k + 1 for k, value in enumerate(coefficients) if abs(value).mid() > floor), default=0)
                coefficients = np.concatenate([coefficients[: max(kept, degree + 1)], zeros(max(degree + 1 - size, 0))])
                expansion = ChebyshevSeries(axis, coefficients, bits)
                return expansion if _holds_between_nodes(expansion, target, low, high, floor * size) else None
            if _largest(coefficients[-8:]) > tail * 0.5 ** (57 * (size - degree - 8) / _MOST_NODES / 2):
                return None
        size *= 2
    return None


def series_together(
    targets: Sequence[Target], sides: Sequence[tuple[float, float]], degree: int
) -> list[ChebyshevSeries | None]:
    """The same for one function about many centers or on many intervals, and None where this cannot tell.

    What is smooth on their hull is so on each, so the search for hidden peaks and kinks is made just once.
    """
    function, unknown = replace(targets[0], center=(number(0),)), [None] * len(targets)
    if any(target.written is not function.written for target in targets):
        return list(unknown)
    ends = np.array(sides) + np.array([target.origin for target in targets])
    low, high = float(np.nextafter(ends.min(), -math.inf)), float(np.nextafter(ends.max(), math.inf))
    whole = None if breakpoints_within(function, low, high) else chebyshev_series(function, low, high, degree)
    if whole is None:
        return list(unknown)
    axes = [Chebyshev.covering(*side) for side in sides]
    with ctx.workprec(whole.bits):
        middles = balls(constant_ball(each.center[0]) + axis.middle for each, axis in zip(targets, axes, strict=True))
        rows = _interpolate(function, middles, balls(axis.stretch for axis in axes), len(whole.coefficients) + 4)
    if rows is None:
        return list(unknown)
    sizes, blur = np.abs(midpoints(rows)), radii(rows[:, -1])
    is_resolved = sizes[:, -4:].max(axis=1) + blur < sizes[:, degree + 1 :].max(axis=1) * float(4 * _NEGLIGIBLE)
    found = zip(axes, rows, is_resolved, strict=True)
    return [ChebyshevSeries(axis, row, whole.bits) if is_good else None for axis, row, is_good in found]


def _interpolate(target: Target, middles: Balls, stretches: Balls, size: int) -> Balls | None:
    """A row of Chebyshev coefficients for each axis."""
    nodes, transform = _cosine_transform(size, ctx.prec)
    values = target.balls([nodes[:, None] / stretches + middles])
    if not all_finite(values) or not np.abs(midpoints(values)).max() <= 1e300:
        return None
    return entries(transform * matrix(values)).T


@lru_cache(maxsize=16)
def _cosine_transform(size: int, bits: int) -> tuple[Balls, arb_mat]:
    """The roots of T_size, and the matrix from values there to Chebyshev coefficients."""
    cosines = np.fromiter((arb.cos_pi_fmpq(fmpq(k, 2 * size)) for k in range(4 * size)), object)
    angles = np.arange(size)[:, None] * np.arange(1, 2 * size, 2) % (4 * size)
    transform = (cosines * 2 / size)[angles]
    transform[0] = arb(1) / size
    return cosines[1 : 2 * size : 2], matrix(transform)


def _holds_between_nodes(expansion: ChebyshevSeries, target: Target, low: float, high: float, tolerance: arb) -> bool:
    """A spike or a kink can hide between the nodes, so look at each breakpoint and on both its sides."""
    places = [point.position for point in breakpoints_within(target, low, high)]
    if not places:
        return True
    edges = np.array([low, *places, high])
    x = balls(np.concatenate([places, edges[1:] / 2 + edges[:-1] / 2]))
    t = (x - expansion.axis.middle) * expansion.axis.stretch
    later = last = zeros(len(x))
    with ctx.workprec(expansion.bits + 2 * len(expansion.coefficients)):
        for value in expansion.coefficients[:0:-1]:
            later, last = t * later * 2 - last + value.mid(), later
        misses = t * later - last + expansion.coefficients[0] - target.balls([x])
    return all_finite(misses) and _largest(misses) <= tolerance


def _largest(values: Balls) -> arb:
    return max(abs(value).mid() for value in values)


class Residual(Struct, frozen=True):
    """Rows of polynomials in a frame, each plus the same function `rest`."""

    frame: Frame
    coefficients: Floats
    rest: Callable[[Floats], Floats] | None = None
    noise: float = 0.0
    """The absolute rounding error of a value, where that is not just relative to the residual."""
    weight: Weight | None = None

    def at(self, points: Floats) -> Floats:
        """Every row at points of shape (variables, m)."""
        return self._weighted(points, lambda basis: self.coefficients @ basis)

    def each_at(self, rows: Indices, points: Floats) -> Floats:
        """Row rows[i] at points[:, i], for points of shape (variables, len(rows), m)."""
        return self._weighted(
            points, lambda basis: (pick(self.coefficients, rows)[:, None] @ basis.swapaxes(0, 1))[:, 0]
        )

    def _weighted(self, points: Floats, combine: Callable[[Floats], Floats]) -> Floats:
        points = self.weight.off_pole(points) if self.weight else points
        values = combine(self.frame.values(points))
        values = values if self.rest is None else values + self.rest(points)
        return values * self.weight(points) if self.weight else values

    def plus(self, frame: Frame, coefficients: Floats) -> "Residual":
        return replace(self, coefficients=self.coefficients + self.frame.change_from(frame) @ coefficients)


def residual_of(
    polynomials: Polynomials, terms: Terms, target: Target, box: Box, weight: Weight | None = None, top: int = 0
) -> Residual:
    """weight · (polynomials − target), for points in the box. Fits of degrees up to `top` share one series."""
    if weight is None:
        return _plain_residual(polynomials, terms, target, box, top)
    sizes = np.abs(weight(weight.off_pole(_probes(box, with_edges=True))))
    # Where the weight all but vanishes, the residual may be large enough to drown the rest.
    if sizes.max() <= min(_EVEN_WEIGHTS * np.sort(sizes)[len(sizes) // 2], _EVEN_WEIGHTS**3 * sizes[:-3].min()):
        plain = _plain_residual(polynomials, terms, target, box, top)
        return replace(plain, noise=plain.noise * float(sizes.max()), weight=weight)
    # The weight magnifies the residual where it is smallest, so only what is subtracted exactly will do.
    frame, anchor = Frame.covering(terms, box), Polynomials(polynomials.anchor)
    return Residual(frame, polynomials.minus_in(frame, anchor), _exact_rest(anchor, frame, target, box), weight=weight)


def _plain_residual(polynomials: Polynomials, terms: Terms, target: Target, box: Box, top: int) -> Residual:
    frame, polynomials = Frame.covering(terms.completed, box), polynomials.completed(terms)
    if target.is_reproduced_by(frame.terms):
        return Residual(frame, polynomials.minus_in(frame, target.taylor(frame.terms, frame.bits)))
    if len(box) == 1 and (expansion := chebyshev_series(target, *box[0], max(terms.degree, top))):
        head, tail, power = expansion.split(terms.degree)
        own = polynomials.minus_in(frame, head)
        coefficients = np.tile(-np.ldexp(tail, power), (len(own), 1))
        coefficients[:, : own.shape[1]] = own
        return Residual(Frame(Terms.up_to(len(tail) - 1), frame.axes), coefficients)
    coefficients = polynomials.minus_in(frame, Polynomials.zero(frame.terms.count))
    plain = Residual(frame, coefficients, lambda points: -target.floats(points)[0])
    probes = _probes(box)
    noise = (
        np.nan_to_num(np.sort(target.floats(probes)[1])[32])
        + 8 * EPSILON * np.abs(np.nan_to_num(coefficients)).sum(axis=1).max()
    )
    if not (np.abs(plain.at(probes)).max(axis=1) < noise * 1e8).any():
        return replace(plain, noise=float(noise))
    anchor = Polynomials(polynomials.anchor)
    return Residual(frame, polynomials.minus_in(frame, anchor), _exact_rest(anchor, frame, target, box))


def scattered(box: Box, count: int, crowding: int = 0) -> Floats:
    """The same random points every time, of shape (variables, count). Each step of `crowding` squares their distance
    from the edges. Importing numpy.random would take as long as a small fit.
    """
    shares = np.frombuffer(Random(0).randbytes(8 * len(box) * count), "<u8").reshape(len(box), count) / 2.0**64
    for _ in range(crowding):
        shares = np.sin(shares * math.pi / 2) ** 2
    low, high = np.array(box).T[..., None]
    return low + (high - low) * shares


def _probes(box: Box, with_edges: bool = False) -> Floats:
    """Points inside the box, and with `with_edges` two corners and the point nearest to the center."""
    inside, (low, high) = scattered(box, 64), np.array(box).T
    return np.column_stack([inside, low, high, np.clip(0, low, high)]) if with_edges else inside


def _exact_rest(anchor: Polynomials, frame: Frame, target: Target, box: Box) -> Callable[[Floats], Floats]:
    """anchor − target, subtracted in ball arithmetic."""
    coefficients = centres(anchor.anchor)

    def rest(points: Floats) -> Floats:
        exact = [balls(x.ravel()) for x in points]
        bits = Frame.covering(frame.terms.completed, box).bits + 128
        while True:
            with ctx.workprec(bits):
                if len(box) == 1:
                    own = np.fromiter(map(arb_poly(list(frame.terms.padded(coefficients))), exact[0]), object)
                else:
                    own = coefficients @ frame.terms.tensor_values([powers_of(x, frame.terms.degree) for x in exact])
                values = own - target.balls(exact)
            nearest = values[np.abs(points).sum(axis=0).argmin()]  # to the center, where a weight may have its pole
            if (
                bits > 1200
                or min(max(value.rel_accuracy_bits() for value in values[:16]), nearest.rel_accuracy_bits()) > 64
            ):
                return midpoints(values).reshape(points.shape[1:])
            bits *= 2

    return rest


def largest(residual: Residual, target: Target, box: Box) -> Floats:
    """Each row's greatest |residual|: infinite where the target is unbounded, NaN where it is not real."""
    count = len(residual.coefficients)
    if len(box) > 1:
        return np.array([_search_box(residual, row, box) for row in range(count)])
    if residual.rest is not None and not (rate := least_growth(target, *box[0])) > POLE_GROWTH:
        return np.full(count, math.nan if math.isnan(rate) else math.inf)
    if residual.weight and weight_poles(residual.weight, *box[0]):
        return np.full(count, math.inf)
    found, scan = np.full(count, math.nan), scan_points(residual, target, *box[0])
    at_once = max(1, _MOST_VALUES // len(scan))
    for first in range(0, count, at_once):
        some = replace(residual, coefficients=residual.coefficients[first : first + at_once])
        rows, _, heights = peaks(some, scan, share=0.9)
        np.fmax.at(found, first + rows, heights)
    return found


def least_growth(target: Target, low: float, high: float) -> float:
    """The most singular `growth` of the target on an interval."""
    return float(np.min([0.0, *(rate for _, rate in _growths(target, low, high))]))


def weight_poles(weight: Weight, low: float, high: float) -> set[float]:
    """Those that no zero of the residual cancels."""
    return poles(weight.factor, low, high) - ({0.0} if weight.beside_center else set())


def poles(target: Target, low: float, high: float) -> set[float]:
    return {place for place, rate in _growths(target, low, high) if rate < POLE_GROWTH}


@lru_cache(maxsize=256)
def _growths(target: Target, low: float, high: float) -> list[tuple[float, float]]:
    """Each breakpoint with the target's `growth` there, once for each side that lies in the interval."""
    rates = []
    at_ends = target.at_ends if isinstance(target, EndedTarget) else {}
    for point in breakpoints_within(target, low, high)[:64]:
        end = min(max(point.position, low), high)
        if end in at_ends and at_ends[end].is_finite():
            continue
        with ctx.workprec(GROWTH_BITS):
            ball = point.ball()
        sides = (side for side, end in ((-1, low), (1, high)) if side * (end - point.position) > 0)
        rates += [(point.position, growth(target.expression, ball, side * (high - low))) for side in sides]
    return rates


def scan_points(residual: Residual, target: Target, low: float, high: float, least: int = 0) -> Floats:
    """Ascending points that separate the residual's peaks."""
    if residual.rest is None and residual.weight is None:
        return _spaced(low, high, least + 8 * residual.frame.terms.count)
    functions = (target, residual.weight.factor) if residual.weight else (target,)
    return _scan_of(functions, low, high, 2048 + 32 * residual.frame.terms.count)


@lru_cache(maxsize=16)
def _scan_of(functions: tuple[Target, ...], low: float, high: float, count: int) -> Floats:
    """Where the functions vary fast, four points to a half wave: one of them is within cos(π/8) > 0.9 of its peak."""
    rough = [point.position for function in functions for point in breakpoints_within(function, low, high)]
    cuts = distinct(np.clip([low, *rough, high], low, high)).tolist()
    pieces = resolve([function.expression for function in functions], cuts, set(rough))
    finer = [_spaced(*piece[:2], 4 * piece.degree) for piece in pieces if len(pieces) > 1 and piece.degree]
    return _graded(distinct(np.concatenate([_spaced(low, high, count), *finer])), rough)


@lru_cache(maxsize=64)
def _spaced(low: float, high: float, count: int) -> Floats:
    points = low / 2 + high / 2 + (high / 2 - low / 2) * np.sin(np.linspace(-math.pi / 2, math.pi / 2, count + 1))
    points[[0, -1]] = low, high
    return np.clip(points, low, high)


def _graded(points: Floats, rough: Sequence[float]) -> Floats:
    steps = (points[-1] - points[0]) * 0.7 ** np.arange(16, 80 if len(rough) < 64 else 24)
    near = np.add.outer(np.array(rough), np.concatenate([-steps, [0], steps]))
    return distinct(np.clip(np.concatenate([points, near.ravel()]), points[0], points[-1]))


def peaks(residual: Residual, scan: Floats, share: float) -> tuple[Indices, Floats, Floats]:
    """The local maxima of |residual| that reach this share of their row's greatest: row, place and height."""
    heights = np.abs(residual.at(scan[None]))
    padded = np.zeros((len(heights), len(scan) + 2))
    padded[:, 1:-1] = heights
    is_peak = ~(heights <= padded[:, :-2]) & ~(heights < padded[:, 2:])
    tops = np.fmax.reduce(heights, axis=1, keepdims=True)
    rows, columns = np.nonzero(is_peak & (heights >= share * tops) | (np.arange(len(scan)) == 0) & (tops == 0))
    places, found = scan[columns], heights[rows, columns]
    # The scan crowds toward its ends, so a peak at an end is already exact.
    inner = np.flatnonzero((columns > 0) & (columns < len(scan) - 1))
    if inner.size:
        own, at = columns[inner], places[inner]
        reach = np.maximum(scan[own + 1] - at, at - scan[own - 1])
        for _ in range(_ZOOMS):
            points = np.clip(at[:, None] + reach[:, None] * _ZOOM, scan[0], scan[-1])
            near = np.nan_to_num(np.abs(residual.each_at(rows[inner], points[None])), posinf=math.inf)
            at, reach = points[np.arange(len(at)), near.argmax(axis=1)], reach / 16
        places[inner], found[inner] = at, near.max(axis=1)
    return rows, places, found


def _search_box(residual: Residual, row: int, box: Box) -> float:
    """Coordinate ascent from the best of many corners and inner points. In several variables this is a search."""
    if not np.isfinite(residual.coefficients[row]).all():
        return math.nan
    low, high = np.array(box).T[..., None]
    rng = np.random.default_rng(0)
    corners = distinct(rng.integers(2, size=(min(8 << len(box), 512), len(box))), axis=0).T
    shares = np.hstack([corners, rng.beta(0.5, 0.5, (len(box), 512))])
    points = np.clip(low + (high - low) * shares, low, high)
    heights = np.abs(residual.each_at(np.array([row]), points[:, None]))[0]
    if not np.isfinite(heights).all():
        return math.nan
    best, top = points[:, np.argsort(-heights)[:6]], heights.max()
    rows, reach = np.full(best.shape[1], row), 1.0
    for _ in range(40):
        before = top
        for axis in range(len(box)):
            trial = np.repeat(best[..., None], 17, axis=2)
            trial[axis] = np.clip(trial[axis] + reach * (high - low)[axis] * _ZOOM[::2], low[axis], high[axis])
            near = np.abs(residual.each_at(rows, trial))
            best, top = trial[:, np.arange(len(rows)), near.argmax(axis=1)], near.max()
        winner = best[:, near.max(axis=1).argmax(), None]
        if not top > before * (1 + reach**2 / 100):
            if reach < 1e-4 or ((winner == low) | (winner == high)).all() and reach < 1:
                break
            reach /= 8
    return float(top)
