"""The sums of a one-variable sample from its Chebyshev moments alone.

Products of Chebyshev polynomials are sums of them, so the means of T_k(x) hold the Gram matrix and the
tail's sums for every degree. The target is never evaluated at the points.
"""

import math
from collections.abc import Sequence

import numpy as np
from flint import arb, ctx

from taylorfit.data.measure import Block, MeasuredSample, Sample
from taylorfit.expression.precise import constant_ball
from taylorfit.expression.target import Target
from taylorfit.lstsq.gram import (
    Channel,
    Parts,
    Projection,
    Sums,
    averaged_share,
    compensated_sum,
    inverse_root,
    lingering,
    mean_over,
    moments_from_pairs,
    noise_size,
    products_from_moments,
)
from taylorfit.lstsq.residual import ChebyshevSeries, Residual, residual_of
from taylorfit.polynomial import doubles
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, entries, matrix, midpoints, norm, normalised, powers_of
from taylorfit.polynomial.batch import Polynomials
from taylorfit.polynomial.frames import UNIT, Box, Chebyshev, Frame
from taylorfit.polynomial.terms import Terms


def sums_from_moments(sample: Sample, expansion: ChebyshevSeries, degrees: Sequence[int]) -> list[Sums]:
    length, top = len(expansion.coefficients), max(degrees)
    squares = {degree: _square(expansion.split(degree)[1]) for degree in degrees}
    count = max(length + top, *map(len, squares.values()))
    moments, noise_products, noise_square = _moments(sample, expansion.axis, count, length)
    products = products_from_moments(moments, top + 1, length)
    gram = products[..., : top + 1].copy()
    found = []
    for degree in degrees:
        head, tail, power = expansion.split(degree)
        terms = Terms.up_to(degree)
        own = (products.reshape(-1, length) @ tail).reshape(-1, top + 1)[:, : terms.count]
        square = moments[:, : len(squares[degree])] @ squares[degree]
        size = float(np.abs(tail) @ (1 + np.arange(length) / 8))
        target = Channel(head, midpoints(expansion.coefficients[: terms.count]), power, own, square, size, 0.0)
        labels, cross = None, np.zeros(1)
        if noise_products is not None:
            zero, noise = Polynomials.zero(terms.count), noise_products[:, : terms.count]
            labels = Channel(zero, np.zeros(terms.count), 0, noise, noise_square, noise_size(sample.n), 0.0)
            cross = noise_products[:, :length] @ tail
        frame, norms = Frame(terms, (expansion.axis,)), np.ones((1, terms.count))
        found.append(Sums(sample.n, frame, gram, norms, target, labels, cross))
    return found


def _square(series: Floats) -> Floats:
    """The Chebyshev series of a series' square, as far as it is above rounding."""
    both_ways = np.concatenate([series[:0:-1] / 2, series[:1], series[1:] / 2])
    square = 2 * np.convolve(both_ways, both_ways)[len(both_ways) - 1 :]
    square[0] /= 2
    return square[: np.flatnonzero(np.abs(square) >= 2.0**-56 * square[0])[-1] + 1] if square[0] else square[:1]


def _moments(sample: Sample, axis: Chebyshev, count: int, noise_count: int) -> tuple[Floats, Floats | None, Floats]:
    """The means of T_k for k below `count`, of noise · T_k for k below `noise_count`, and of noise².

    Baby steps T_i and giant steps T_js give them all, as T_{js+i} = 2·T_js·T_i − T_{js−i}: O(√count) work a point.
    """
    stride = math.isqrt(count) + 1
    giants, noisy_giants = (max(-(-(size - 1) // stride), 1) for size in (count, noise_count))

    def gather(block: Block, draws: slice) -> tuple[Floats, ...]:
        baby = axis.values(block.points[0], stride)
        giant = UNIT.values(baby[stride], giants - 1)
        plain = giant.transpose(1, 0, 2) @ baby.transpose(1, 2, 0)
        if block.labels is None:
            return (plain,)
        square = np.vecdot(block.labels, block.labels)
        if block.points.shape[1] < len(block.labels):
            pairs = (giant[:noisy_giants] * baby[None, :, 0]).reshape(-1, baby.shape[-1])
            return plain, (block.labels @ pairs.T).reshape(-1, noisy_giants, stride + 1), square
        giant[:noisy_giants] *= block.labels
        return plain, giant[:noisy_giants].transpose(1, 0, 2) @ baby.transpose(1, 2, 0), square

    plain, *noise = mean_over(sample, gather, width=stride + giants + 3)
    if not noise:
        return moments_from_pairs(plain), None, np.zeros(1)
    return moments_from_pairs(plain), moments_from_pairs(noise[0]), noise[1]


# Iterative refinement: with the last fit as the head, the next one corrects only what is left.
#
# In float64, for many draws at once, that makes the rounding relative to each draw's own residual. In ball
# arithmetic each round gains all the digits that float64 has beyond the Gram matrix's condition, at a cost
# of O(terms) a point where solving outright costs O(terms²).


_CHUNK_ENTRIES = 50_000


def rounded_refinement(sample: Sample, box: Box, target: Target | None, fit: Projection, averaging: float) -> Sums:
    """The sums of every draw of a drawn sample, with the fits in `fit` as their heads.

    They are taken in each draw's own orthonormal basis, so that errors grow as the points' condition number
    and not as its square. Errors will be multiplied by `averaging` for the mean over the repeats.
    """
    assert target is not None and fit.target is not None
    frame, zero, whitening = fit.frame, Polynomials.zero(fit.frame.terms.count), inverse_root(fit.gram)
    residuals = [residual_of(fit.target.polynomials, frame.terms, target, box)]
    if fit.labels is not None:
        residuals.append(Residual(frame, fit.labels.polynomials.minus_in(frame, zero)))
    count, power = frame.terms.count, math.frexp(np.fmax.reduce(fit.target.rms.value))[1]

    def gather(block: Block, draws: slice) -> tuple[Floats, ...]:
        rows = np.arange(len(sample.draws))[draws]
        table = np.empty((len(rows), count + len(residuals), block.points.shape[-1]))
        np.matmul(whitening[draws], frame.values(block.points).swapaxes(0, 1), out=table[:, :count])
        np.ldexp(-residuals[0].each_at(rows, block.points), -power, out=table[:, count])
        if block.labels is not None:
            np.subtract(block.labels, residuals[1].each_at(rows, block.points), out=table[:, -1])
        return (table @ table.mT,)

    (means,) = mean_over(sample, gather, width=residuals[0].frame.terms.count + 2 * count)
    channels, basis_error = [], norm(_rounding(frame, whitening))
    for k, (own, residual) in enumerate(zip(filter(None, (fit.target, fit.labels)), residuals, strict=True), count):
        exponent, rms = power * (k == count), np.sqrt(means[:, k, k])
        scattered = (
            np.ldexp(residual.noise + _rounding(residual.frame, residual.coefficients), -exponent) + basis_error * rms
        )
        # The target's own coefficients are rounded alike in every draw, and no averaging reduces that.
        shared = np.ldexp(EPSILON * norm(residual.coefficients), -exponent) / (averaging if k == count else 1)
        head, size = own.polynomials.as_exact(), rms * noise_size(sample.n)
        error = 2 * scattered * lingering(sample.n) + shared
        channels.append(Channel(head, np.zeros(0), exponent, means[:, k, :count], rms**2, size, error))
    labels = channels[1] if fit.labels else None
    gram, norms = means[:, :count, :count], np.ones((1, count))
    return Sums(sample.n, frame, gram, norms, channels[0], labels, means[:, count, -1], whitening)


def _rounding(frame: Frame, coefficients: Floats) -> Floats:
    """Of a polynomial's value at a point."""
    return EPSILON * norm(coefficients * (2 + frame.terms.table.sum(axis=1)))


def exact_refinement(sample: Sample, target: Target | None, fit: Projection, bits: int) -> Sums:
    """The sums of one draw, with the fits in `fit` as their heads."""
    frame, terms = fit.frame, fit.frame.terms
    with ctx.workprec(bits):
        points, labels, weights = sample.exact()
        values = {"target": None if target is None else target.balls_at_sample(points), "labels": labels}
        names = [name for name, column in values.items() if column is not None]
        heads = np.array(
            [getattr(fit, name).polynomials.minus_exactly(Polynomials.zero(terms.count))[0] for name in names]
        )
        columns = np.array([values[name] for name in names])
        products = squares = 0
        step = _CHUNK_ENTRIES // terms.count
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
    norms = np.sqrt(np.diagonal(fit.gram, axis1=1, axis2=2))
    return Sums(sample.n, frame, fit.gram, norms, channels.get("target"), channels.get("labels"), cross)


def _channel(head: Balls, products: Balls, square: arb) -> Channel:
    scaled, power = normalised(np.append(products, abs(square).mid().sqrt()))
    blur = float(max(value.rad() for value in products) * arb((1, -power)))
    size = np.abs(scaled[:-1]).max()
    return Channel(Polynomials(head), np.zeros(len(head)), power, scaled[None, :-1], scaled[-1:] ** 2, size, 1e3 * blur)


# Refinement for a long file in one variable: residuals against its own decimals, in double-double arithmetic.


_CHUNK = 4096


def compensated_refinement(sample: MeasuredSample, fit: Projection) -> Sums:
    """The sums of a fit with complete terms, with that fit as their head."""
    frame, (axis,) = fit.frame, fit.frame.axes
    assert fit.labels is not None and isinstance(axis, Chebyshev)
    centred, zero = Frame(frame.terms, (Chebyshev(0.0, axis.stretch),)), Polynomials.zero(frame.terms.count)
    with ctx.workprec(frame.bits + 64):
        head = Polynomials(fit.labels.polynomials.minus_exactly(zero)[0])
        about_middle = centred.to_powers(frame.from_powers(head.anchor))
        coefficients = [doubles.of_ball(value * arb((1, axis.scale * k))) for k, value in enumerate(about_middle)]
        middle = doubles.of_ball(constant_ball(sample.center[0]) + axis.middle)
    slope = np.ldexp(sum(k * abs(value) for k, (value, _) in enumerate(coefficients)), -axis.scale)

    def gather(first: int) -> Parts:
        rows = slice(first, first + _CHUNK)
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
        total[None] / sample.n for total in compensated_sum(map(gather, range(0, sample.n, _CHUNK)))
    )
    rms, doubt = np.sqrt(squares[0]) * averaged_share(sample)
    error = doubt + 64 * EPSILON**2 * sum(abs(value) for value, _ in coefficients)
    labels = Channel(head, np.zeros(0), 0, products, squares[:, 0], rms / 4, error)
    return Sums(sample.n, frame, gram, np.sqrt(np.diagonal(gram, axis1=1, axis2=2)), None, labels, 0.0)


def _known(remainders: Floats) -> Floats:
    return np.where(np.isnan(remainders), 0.0, remainders)
