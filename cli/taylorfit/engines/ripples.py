"""A fit's weighted error as the exchange and the search for machine coefficients see it: values at telling points,
and a well-conditioned basis of the changes that the terms allow.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from flint import arb, ctx
from msgspec.structs import replace

from taylorfit.data.measure import Measure, Sample
from taylorfit.data.weights import Weight
from taylorfit.engines.registry import Problem
from taylorfit.engines.spans import Span, covering, weighted_span
from taylorfit.errors import SettingError
from taylorfit.expression.target import POLE_GROWTH, EndedTarget, Target, growth, shared_target
from taylorfit.expression.tree import call, number, variable
from taylorfit.lstsq.residual import (
    Residual,
    largest,
    least_growth,
    peaks,
    residual_of,
    scan_points,
    scattered,
    weight_poles,
)
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, balls, centres, distinct
from taylorfit.polynomial.fit import Fit, Polynomials
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Terms

EXACT_BITS = 1280
"""Keeps any difference of coefficients that float64 can hold."""
_HALF_THE_DIGITS = 1e-8

Points = Floats
"""A column for each point: its variables, the weighted error there, and its weight."""


class Ripples(NamedTuple):
    """The error of one polynomial, plus any change in the span."""

    span: Span
    spread: Points
    """Over the whole range."""
    worst: Callable[[Floats], Points]
    """The points at which the error peaks after a change."""
    noise: float
    """The rounding error of a value."""

    def design(self, points: Points) -> Floats:
        """(points, terms): what each member of the span adds to the error."""
        return (self.span.frame.values(points[:-2]) * points[-1]).T @ self.span.mixture

    def heights(self, change: Floats, points: Points) -> Floats:
        return _heights(self.span, change, points)


def exact_powers(polynomial: Polynomials) -> Balls:
    """The coefficients of a single row, as exact numbers."""
    with ctx.workprec(EXACT_BITS):
        return centres(polynomial.minus_exactly(Polynomials.zero(len(polynomial.anchor)))[0])


def max_errors(fit: Fit, measure: Measure, top_degree: int = 0) -> Floats:
    """Each row's greatest weighted distance from the target, over the measure's extent."""
    assert measure.target is not None
    return weighted_maxima(replace(fit, box=measure.extent), measure.target, measure.weight, top_degree)


def weighted_maxima(fit: Fit, target: Target, weight: Weight | None, top_degree: int = 0) -> Floats:
    """The same over the fit's own box."""
    box = fit.box
    terms, target, weight = without_pole(fit.terms, target, weight, box)

    def of_part(own: Polynomials) -> Floats:
        return largest(residual_of(own, terms, target, box, weight, top_degree), target, box)

    if terms == fit.terms:
        return fit.each(of_part)
    return np.concatenate([of_part(Polynomials(exact_powers(row))) for row in rows_of(fit)])


def require_float64(fit: Fit, measure: Measure, levels: Floats) -> None:
    """Refuse a fit that its weight puts out of float64's reach, as powers and as a sum of Chebyshev terms alike."""
    if measure.weight is None or measure.target is None:
        return
    frame, box = Frame.covering(fit.terms.completed, measure.extent), measure.extent
    points = measure.weight.off_pole(np.column_stack([scattered(box, 64, crowding=1), *np.array(box).T]))
    weights = np.nan_to_num(np.abs(measure.weight(points)), posinf=0.0)
    size = np.nan_to_num(np.abs(measure.target.floats(points)[0]) * weights).max()
    in_powers = np.abs(fit.coefficients().value) @ np.abs(Frame.monomial(fit.terms).values(points))
    in_chebyshev = np.abs(replace(fit, box=box).chebyshev()) @ np.abs(frame.values(points))
    rounding = EPSILON * np.minimum((in_powers * weights).max(axis=1), (in_chebyshev * weights).max(axis=1))
    for own, level, blur in zip(rows_of(fit), levels, rounding, strict=False):
        if blur > max(level, _HALF_THE_DIGITS * size):
            rounded = Fit.of(Polynomials(balls(own.rounded.value[0])), fit.terms, box)
            if (error := max_errors(rounded, measure)[0]) > 2 * level:
                cause = f"rounding its coefficients raises the maximum error from {level:.3g} to {error:.3g}"
                remedy = "move the center to where the weight is largest, narrow the range, or set precision: float64"
                raise SettingError("weight", f"float64 cannot hold this fit: {cause}; {remedy}")


def rows_of(fit: Fit) -> Iterator[Polynomials]:
    return (fit.parts[part].take(np.array([place])) for part, place in zip(fit.part, fit.place, strict=True))


@lru_cache(maxsize=64)
def without_pole(terms: Terms, target: Target, weight: Weight | None, box: Box) -> tuple[Terms, Target, Weight | None]:
    """Where the residual's zero cancels a pole of the weight, |w·(p − f)| = |w·xᵐ|·|p/xᵐ − f/xᵐ|.

    That is a problem with the same coefficients and an even weight, which float64 can follow.
    """
    has_formula = target.symbol is None and not isinstance(target, EndedTarget)
    if weight is None or not weight.beside_center or not has_formula:
        return terms, target, weight
    order = min(round(-growth(weight.factor.expression, arb(0), box[0][1] or box[0][0])), terms.orders[0])
    series = target.taylor(Terms.up_to(max(order, 0))).anchor
    if order < 1 or not series[-1].is_finite() or not all(value.is_zero() for value in series[:-1]):
        return terms, target, weight
    x, origin = variable(target.names[0]), (number(0),)
    quotient = shared_target(Target(target.expression / x**order, target.names, origin))
    factor = Target(weight.factor.expression * call("abs", x) ** order, target.names, origin)
    return Terms(1, tuple(power - order for power in terms.orders)), quotient, replace(weight, factor=factor)


def ripples_of(problem: Problem, polynomial: Polynomials, dataset: int, least: int = 2048) -> Ripples:
    """Of one polynomial on one of the datasets. An interval is spread with at least `least` points."""
    if isinstance(problem.measure, Sample):
        return _on_sample(problem, problem.measure, polynomial, dataset)
    measure, box = problem.measure, problem.box
    assert measure is not None and measure.target is not None
    if not least_growth(measure.target, *box[0]) > POLE_GROWTH or (
        measure.weight and weight_poles(measure.weight, *box[0])
    ):
        unbounded = f"{measure.target.quoted}{' times the weight' if measure.weight else ''} is unbounded"
        raise SettingError("loss", f"{unbounded} on the interval, so every maximum error is infinite")
    terms, target, weight = without_pole(problem.terms, measure.target, measure.weight, box)
    residual = residual_of(Polynomials(terms.padded(exact_powers(polynomial))), terms.completed, target, box, weight)
    scan = scan_points(residual, target, *box[0], least=least)
    if rest := residual.rest:  # It may be in balls, and every round scans it.
        on_scan = rest(weight.off_pole(scan[None]) if weight else scan[None])
        residual = replace(residual, rest=lambda points: on_scan if _is_like(points, scan) else rest(points))

    def at(places: Floats) -> Points:
        places = weight.off_pole(places) if weight else places
        weights = weight(places[None]) if weight else np.ones(len(places))
        if weight and np.isinf(weights).any():
            weight.at_sample(places[None])  # raises, and names the place
        points = np.array([places, residual.at(places[None])[0], weights])
        return points[:, np.isfinite(points[1])]

    spread = at(scan)
    span = weighted_span(terms, box, spread[0], spread[-1])
    unweighted = replace(residual, weight=None)

    def worst(change: Floats) -> Points:
        added = span.mixture @ change
        if span.frame.axes == residual.frame.axes:  # the residual's frame may go on to higher orders
            added = np.pad(added, (0, residual.frame.terms.count - len(added)))
            moved = replace(residual, coefficients=residual.coefficients + added)
        else:
            moved = Residual(span.frame, added[None], lambda points: _flat(unweighted, points), weight=weight)
        return at(peaks(moved, scan, share=0.5)[1])

    return Ripples(span, spread, worst, residual.noise)


def _is_like(points: Floats, scan: Floats) -> bool:
    """Whether these are the scan's points, of which one may have been moved off a pole."""
    return points.shape == (1, len(scan)) and int(np.count_nonzero(points != scan)) <= 1


def _flat(residual: Residual, points: Floats) -> Floats:
    """The single row at points of one variable, in any shape."""
    return residual.at(points.reshape(1, -1)).reshape(points.shape[1:])


def _on_sample(problem: Problem, measure: Sample, polynomial: Polynomials, dataset: int) -> Ripples:
    """Each call of `worst` is a pass over the sample, of which only the worst points are held."""
    assert problem.datasets is not None
    terms, frame = problem.terms, covering(problem.terms, problem.box)
    sample, level = measure.only(problem.datasets.draw[dataset : dataset + 1]), problem.datasets.noise[dataset]
    if measure.target is None or "labels" in sample.pilot(1).given:
        own = polynomial if frame.terms == terms else polynomial.completed(terms)
        coefficients = own.minus_in(frame, Polynomials.zero(frame.terms.count))
        residual, level = Residual(frame, coefficients, None, 8 * EPSILON * np.abs(coefficients).sum()), 1.0
    else:
        residual = residual_of(polynomial, terms, measure.target, problem.box, measure.weight)
    most = 1000 + 20 * terms.count

    def blocks() -> Iterator[Points]:
        for block in sample.blocks():
            points = block.points[:, 0]
            scale = np.ones(points.shape[1]) if block.scale is None else block.scale[0]
            values = residual.at(points)[0] * (1 if residual.weight else scale)
            values = values - scale * level * sum(given[0] for given in block.given.values())
            roots = 1 if block.weights is None else np.sqrt(block.weights)
            yield np.vstack([points, values * roots, scale * roots])

    span = weighted_span(terms, problem.box, *next(blocks())[[0, -1]])

    def worst(change: Floats) -> Points:
        kept = np.empty((terms.variables + 2, 0))
        for block in blocks():
            kept = np.hstack([kept, block])
            if kept.shape[1] > 4 * most:
                # The worst of each stretch of points, as the very worst crowd about one peak.
                table = np.resize(np.argsort(kept[0]), (most, -(-kept.shape[1] // most)))
                kept = kept[:, distinct(table[np.arange(most), _heights(span, change, kept)[table].argmax(axis=1)])]
        return kept

    return Ripples(span, worst(np.zeros(terms.count)), worst, residual.noise)


def _heights(span: Span, change: Floats, points: Points) -> Floats:
    return np.abs(span.mixture @ change @ span.frame.values(points[:-2]) * points[-1] + points[-2])
