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
from taylorfit.engines.problem import Problem
from taylorfit.errors import SettingError
from taylorfit.expression.ends import EndedTarget
from taylorfit.expression.target import POLE_GROWTH, Target, growth, shared_target
from taylorfit.expression.tree import call, number, variable
from taylorfit.lstsq.residual import Residual, largest, least_growth, peaks, residual_of, scan_points, weight_poles
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, centres, cholesky, entries, matrix, midpoints, product
from taylorfit.polynomial.batch import Polynomials
from taylorfit.polynomial.fit import Fit
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Terms

EXACT_BITS = 1280
"""Keeps any difference of coefficients that float64 can hold."""

Points = Floats
"""A column for each point: its variables, the weighted error there, and its weight."""


class Span(NamedTuple):
    """A basis of the terms' polynomials. Its members are the columns of `mixture` in `frame`."""

    frame: Frame
    mixture: Floats
    to_powers: Balls
    from_powers: Balls


@lru_cache(maxsize=64)
def span_of(terms: Terms, box: Box) -> Span:
    """Chosen powers of one variable are nearly dependent, so they are made orthonormal in their Chebyshev
    coordinates C: with CᵀC = LLᵀ in balls, the basis is C·L⁻ᵀ.
    """
    frame = Frame.covering(terms.completed if terms.variables == 1 else terms, box)
    with ctx.workprec(3 * frame.bits):
        coordinates = centres(frame.coordinates_of(terms))
        if frame.terms == terms:
            return Span(frame, np.eye(terms.count), frame.exact_matrix(), coordinates)
        upper = centres(cholesky(product(coordinates.T, coordinates)).T)
        inverse = centres(entries(matrix(upper).solve(matrix(np.eye(terms.count)), algorithm="approx")))
        return Span(frame, midpoints(product(coordinates, inverse)), inverse, upper)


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
    span = span_of(terms, box)
    residual = residual_of(Polynomials(terms.padded(exact_powers(polynomial))), terms.completed, target, box, weight)
    scan = scan_points(residual, target, *box[0], least=least)

    def at(places: Floats) -> Points:
        places = weight.off_pole(places) if weight else places
        weights = weight(places[None]) if weight else np.ones(len(places))
        points = np.array([places, residual.at(places[None])[0], weights])
        return points[:, np.isfinite(points[1])]

    def worst(change: Floats) -> Points:
        """Both frames are Chebyshev's on the box, and the residual's may go on to higher orders."""
        added = np.pad(span.mixture @ change, (0, residual.frame.terms.count - span.frame.terms.count))
        return at(peaks(replace(residual, coefficients=residual.coefficients + added), scan, share=0.5)[1])

    return Ripples(span, at(scan), worst, residual.noise)


def _on_sample(problem: Problem, measure: Sample, polynomial: Polynomials, dataset: int) -> Ripples:
    """Each call of `worst` is a pass over the sample, of which only the worst points are held."""
    assert problem.datasets is not None
    terms, span = problem.terms, span_of(problem.terms, problem.box)
    sample, level = measure.only(problem.datasets.draw[dataset : dataset + 1]), problem.datasets.noise[dataset]
    if measure.target is None or "labels" in sample.pilot(1).given:
        own = polynomial if span.frame.terms == terms else polynomial.completed(terms)
        coefficients = own.minus_in(span.frame, Polynomials.zero(span.frame.terms.count))
        residual, level = Residual(span.frame, coefficients, None, 8 * EPSILON * np.abs(coefficients).sum()), 1.0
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

    def worst(change: Floats) -> Points:
        kept = np.empty((terms.variables + 2, 0))
        for block in blocks():
            kept = np.hstack([kept, block])
            if kept.shape[1] > 4 * most:
                # The worst of each stretch of points, as the very worst crowd about one peak.
                table = np.resize(np.argsort(kept[0]), (most, -(-kept.shape[1] // most)))
                kept = kept[:, np.unique(table[np.arange(most), _heights(span, change, kept)[table].argmax(axis=1)])]
        return kept

    return Ripples(span, worst(np.zeros(terms.count)), worst, residual.noise)


def _heights(span: Span, change: Floats, points: Points) -> Floats:
    return np.abs(span.mixture @ change @ span.frame.values(points[:-2]) * points[-1] + points[-2])
