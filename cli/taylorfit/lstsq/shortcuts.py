"""Quicker or more accurate ways to the Gram method's sums. None changes the problem that is solved.

Moments spare evaluating the target. Iterative refinement takes the last fit as the head, so that the next one corrects
only what is left: in double-doubles for a long table, and in balls for many terms.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from taylorfit.data.measure import Block, Parts, Sample, compensated_sum
from taylorfit.data.samples import TableSample
from taylorfit.expression.precise import constant_ball
from taylorfit.expression.target import Target
from taylorfit.lstsq.gram import Channel, Sums
from taylorfit.lstsq.model import Projection
from taylorfit.lstsq.residual import ChebyshevSeries
from taylorfit.lstsq.tolerances import cancellation
from taylorfit.polynomial import doubles
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, entries, matrix, normalised, powers_of
from taylorfit.polynomial.fit import Polynomials
from taylorfit.polynomial.frames import UNIT, Box, Chebyshev, Frame, moments_from_pairs, products_from_moments
from taylorfit.polynomial.terms import Terms

_BALLS_AT_ONCE = 50_000
"""Of the basis, which keeps the memory flat."""
_DOUBLES_AT_ONCE = 4096
"""Points whose intermediate arrays all stay in cache."""


def sums_from_moments(sample: Sample, expansion: ChebyshevSeries, nested: Sequence[Terms], box: Box) -> list[Sums]:
    """The sums of a drawn sample in one variable, for a target that this Chebyshev series resolves.

    Products of Chebyshev polynomials are sums of them, so the means of T_k(x) hold the Gram matrix and the tail's sums
    for every degree. The target is never evaluated at the points.
    """
    length, top = len(expansion.coefficients), max(terms.degree for terms in nested)
    parts = [_split(expansion, terms) for terms in nested]
    squares = [_square(tail) for _, tail, _ in parts]
    count = max(length + top, 2 * top + 1, *map(len, squares))
    moments, noise = _moments(sample, expansion.axis, count, length)
    products = products_from_moments(moments, top + 1, length)
    gram, rms_weight = products[..., : top + 1].copy(), np.sqrt(moments[:, :1])
    noise_gram = products_from_moments(noise.moments, top + 1, top + 1) if noise and sample.weight else None
    found = []
    for terms, (head, tail, power), series in zip(nested, parts, squares, strict=True):
        count = terms.degree + 1
        own = (products.reshape(-1, length) @ tail).reshape(-1, top + 1)[:, :count]
        size = float(np.abs(tail) @ (1 + np.arange(length) / 8)) * rms_weight[:, 0]
        square = moments[:, : len(series)] @ series
        channels, cross = {"target": Channel(head, power, own, square, size, 0.0)}, np.zeros(1)
        if noise:
            zero, size = Polynomials.zero(terms.count), np.sqrt(noise.square) * cancellation("noise", sample)
            channels["noise"] = Channel(zero, 0, noise.products[:, :count], noise.square, size, 0.0)
            cross = noise.products[:, :length] @ tail
        frame = Frame(terms.completed, (expansion.axis,))
        sums = Sums(frame, gram, rms_weight * np.ones(count), channels, cross, noise_gram=noise_gram)
        found.append(sums if terms.is_complete else _in_powers(sums, Frame.covering(terms, box)))
    return found


def _split(expansion: ChebyshevSeries, terms: Terms) -> tuple[Polynomials, Floats, int]:
    """As the series' own `split`. The powers that are not among the terms go from the head to the tail."""
    if terms.is_complete:
        return expansion.split(terms.degree)
    kept, rest = expansion.split(terms.degree)[0].anchor[terms.places], expansion.coefficients.copy()
    with ctx.workprec(expansion.bits):
        rest[: terms.degree + 1] -= Frame(terms.completed, (expansion.axis,)).coordinates_of(terms) @ kept
        return Polynomials(kept), *normalised(rest)


def _in_powers(sums: Sums, frame: Frame) -> Sums:
    """The sums of chosen powers, which are combinations of the complete terms' Chebyshev polynomials."""
    change = sums.frame.change_from(frame)
    channels = {name: own._replace(products=own.products @ change) for name, own in sums.channels.items()}
    noise_gram = None if sums.noise_gram is None else change.T @ sums.noise_gram @ change
    gram, norms = change.T @ sums.gram @ change, sums.norms @ np.abs(change)
    return Sums(frame, gram, norms, channels, sums.cross, noise_gram=noise_gram)


def _square(series: Floats) -> Floats:
    """The Chebyshev series of a series' square, as far as it is above rounding."""
    both_ways = np.concatenate([series[:0:-1] / 2, series[:1], series[1:] / 2])
    square = 2 * np.convolve(both_ways, both_ways)[len(both_ways) - 1 :]
    square[0] /= 2
    return square[: np.flatnonzero(np.abs(square) >= 2.0**-56 * square[0])[-1] + 1] if square[0] else square[:1]


class _NoiseMoments(NamedTuple):
    products: Floats
    """The means of w²·noise·T_k."""
    square: Floats
    moments: Floats
    """Those of w⁴·T_k, for `Sums.noise_gram`."""


def _moments(sample: Sample, axis: Chebyshev, count: int, noise_count: int) -> tuple[Floats, _NoiseMoments | None]:
    """The means of w²·T_k for k below `count`, and the noise's for k below `noise_count`. w is the weight, or 1.

    Baby steps T_i and giant steps T_js give them all, as T_{js+i} = 2·T_js·T_i − T_{js−i}: O(√count) work a point.
    """
    stride = math.isqrt(count) + 1
    giants, noisy_giants = (max(-(-(size - 1) // stride), 1) for size in (count, noise_count))

    def gather(block: Block, draws: slice) -> tuple[Floats, ...]:
        baby = axis.values(block.points[0], stride)
        giant = block.whiten(block.whiten(UNIT.values(baby[stride], giants - 1)))

        def with_baby(rows: Floats) -> Floats:
            return rows.transpose(1, 0, 2) @ baby.transpose(1, 2, 0)

        plain = with_baby(giant)
        if (noise := block.given.get("noise")) is None:
            return (plain,)
        twice_weighted = plain if block.scale is None else with_baby(giant * block.scale**2)
        if block.points.shape[1] < len(noise):
            pairs = (giant[:noisy_giants] * baby[None, :, 0]).reshape(-1, baby.shape[-1])
            noisy = (noise @ pairs.T).reshape(-1, noisy_giants, stride + 1)
        else:
            noisy = with_baby(np.multiply(giant[:noisy_giants], noise, out=giant[:noisy_giants]))
        noise = block.whiten(noise)
        return plain, noisy, np.vecdot(noise, noise), twice_weighted

    plain, *noise = sample.mean_of(gather, width=stride + giants + 3)
    moments = moments_from_pairs(plain)
    if not noise:
        return moments, None
    apart = moments_from_pairs(noise[2]) if sample.weight else moments
    return moments, _NoiseMoments(moments_from_pairs(noise[0]), noise[1], apart)


def ball_refinement(sample: Sample, target: Target | None, fit: Projection, bits: int) -> Sums:
    """The sums of one draw, with the fits in `fit` as their heads, and its float64 Gram matrix.

    A round gains the digits that float64 has beyond that matrix's condition. It costs O(terms) a point, where
    solving outright costs O(terms²).
    """
    frame, terms, gram = fit.frame, fit.frame.terms, fit.geometry.gram
    assert gram is not None
    with ctx.workprec(bits):
        points, given, weights, _ = sample.exact()
        values = ({"target": target.balls_at_sample(points)} if target else {}) | given
        names, columns, zero = list(values), np.array(list(values.values())), Polynomials.zero(terms.count)
        heads = np.array([fit.channels[name].polynomials.minus_exactly(zero)[0] for name in names])
        products = squares = 0
        step = _BALLS_AT_ONCE // terms.count
        for first in range(0, sample.n, step):
            rows = slice(first, first + step)
            basis = matrix(terms.tensor_values([powers_of(x[rows], terms.degree) for x in points]))
            residuals = columns[:, rows] - entries(matrix(heads) * basis)
            weighted = matrix((residuals if weights is None else residuals * weights[rows]).T)
            products, squares = basis * weighted + products, matrix(residuals) * weighted + squares
        in_frame = [frame.products_from_powers(column / sample.n) for column in entries(products).T]
        means = entries(squares) / sample.n
        channels = {name: _channel(heads[k], in_frame[k], means[k, k]) for k, name in enumerate(names)}
        cross = float(means[0, -1] * arb((1, -channels[names[0]].power - channels[names[-1]].power)))
    return Sums(frame, gram, np.sqrt(np.diagonal(gram, axis1=1, axis2=2)), channels, cross)


def _channel(head: Balls, products: Balls, square: arb) -> Channel:
    scaled, power = normalised(np.append(products, abs(square).mid().sqrt()))
    blur = float(max(value.rad() for value in products) * arb((1, -power)))
    size = np.abs(scaled[:-1]).max()
    return Channel(Polynomials(head), power, scaled[None, :-1], scaled[-1:] ** 2, size, 1e3 * blur)


def compensated_refinement(sample: TableSample, fit: Projection) -> Sums:
    """The sums of a plain table in one variable: residuals against its own decimals, in double-double arithmetic."""
    frame, (axis,) = fit.frame, fit.frame.axes
    assert isinstance(axis, Chebyshev)
    centred, zero = Frame(frame.terms, (Chebyshev(0.0, axis.stretch),)), Polynomials.zero(frame.terms.count)
    with ctx.workprec(frame.bits + 64):
        head = Polynomials(fit.channels["labels"].polynomials.minus_exactly(zero)[0])
        about_middle = centred.to_powers(frame.from_powers(head.anchor))
        coefficients = [doubles.of_ball(value * arb((1, axis.scale * k))) for k, value in enumerate(about_middle)]
        middle = doubles.of_ball(constant_ball(sample.center[0]) + axis.middle)
    slope = np.ldexp(sum(k * abs(value) for k, (value, _) in enumerate(coefficients)), -axis.scale)

    def gather(first: int) -> Parts:
        rows = slice(first, first + _DOUBLES_AT_ONCE)
        x, y = sample.x[0, rows], sample.y[rows]
        x_rest, y_rest = doubles.decimal_remainders(x), doubles.decimal_remainders(y)
        offsets, lost = doubles.two_sum(x, -middle[0])
        offsets, lost = doubles.two_sum(offsets, lost + _known(x_rest) - middle[1])
        high, low = doubles.horner(coefficients, (offsets * 2.0**-axis.scale, lost * 2.0**-axis.scale))
        residuals = (y - high) + (_known(y_rest) - low)
        # A value with more digits than float64 tells apart is known only to its rounding.
        doubt = EPSILON * (np.isnan(y_rest) * np.abs(y) + np.isnan(x_rest) * np.abs(x) * slope) / 2
        basis = centred.values([offsets])
        weighted = basis if sample.weights is None else basis * sample.weights[rows]
        squares = np.array([residuals, doubt]) ** 2 @ weighted[0]
        return weighted @ basis.T, doubles.exact_sums(weighted * residuals), squares

    gram, products, squares = (
        total[None] / sample.n for total in compensated_sum(map(gather, range(0, sample.n, _DOUBLES_AT_ONCE)))
    )
    rms, doubt = np.sqrt(squares[0]) * sample.averaged_share
    error = doubt + 64 * EPSILON**2 * sum(abs(value) for value, _ in coefficients)
    labels = Channel(head, 0, products, squares[:, 0], rms / 4, error)
    return Sums(frame, gram, np.sqrt(np.diagonal(gram, axis1=1, axis2=2)), {"labels": labels}, 0.0)


def _known(remainders: Floats) -> Floats:
    return np.where(np.isnan(remainders), 0.0, remainders)
