"""The Gram method: least squares from float64 sums, gathered in flat memory, with a bound on each coefficient's error.

Least squares reproduces any polynomial of its own terms. So each channel y is split into a known polynomial, its
head, and a remainder r, and only r is fitted: G·c = b, with G = mean(φφᵀ) and b = mean(φ·r). Roundings are then
relative to the remainder, however small that is.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from flint import ctx
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.data.measure import Block, Sample
from taylorfit.lstsq.model import Geometry, Model, Projection, Solved
from taylorfit.lstsq.tolerances import cancellation, sum_rounding
from taylorfit.polynomial.balls import EPSILON, Floats, balls, norm, times
from taylorfit.polynomial.fit import Estimate, Polynomials, Shift, pick
from taylorfit.polynomial.frames import Frame, moments_from_pairs, products_from_moments
from taylorfit.polynomial.terms import Indices, Terms

_PILOT_POINTS = 4096
"""Enough for a head that leaves little more than the residual."""


class Channel(NamedTuple):
    """Something to fit, as a known polynomial `head` plus a remainder r · 2^power. Arrays lead with K or 1."""

    head: Polynomials
    power: int
    products: Floats
    """(K, terms): b."""
    square: Floats
    """(K,): the mean of r²."""
    size: Floats | float
    """What the rounding errors of `products` are relative to."""
    point_error: Floats | float
    """The RMS error in the values of r, as far as it does not average out."""


class Basis(NamedTuple):
    """For each draw, combinations W·φ of a frame's functions."""

    whitening: Floats
    """(K or 1, terms, terms): W."""
    to_powers: Floats
    """The frame's `scaled_matrix` times Wᵀ."""
    power_error: Floats
    """Of each entry of that, beyond its rounding."""
    rounding: Floats
    """(K or 1,): takes the place of `sum_rounding`."""
    frame_gram: Floats
    """The Gram matrix of φ itself."""


class Sums(Struct, frozen=True):
    frame: Frame
    gram: Floats
    """(K or 1, terms, terms), perhaps followed by the rows and columns of higher terms."""
    norms: Floats
    """(K or 1, terms): the size of each basis function."""
    channels: dict[str, Channel]
    cross: Floats | float
    """The mean product of the first and the last channel's remainders."""
    basis: Basis | None = None
    """Where the sums are not of the frame's own functions."""
    noise_gram: Floats | None = None
    """mean(w²·φφᵀ) for weighted functions φ, where the weight w does not even out the labels' noise."""


def sums_from_values(sample: Sample, frame: Frame, nested: Sequence[Terms]) -> list[Sums]:
    """The sums for any frame and sample, for terms that each lead the frame's own. A pilot fit gives the heads."""
    count, counts = frame.terms.count, [terms.count for terms in nested]
    heads = _pilot_heads(sample, frame, counts)
    # In one variable, the first and the last row of the Gram matrix determine the rest.
    is_line = count > 2 and frame.terms.variables == 1 and frame.terms.is_complete and sample.is_plain
    stride = count - 1 if is_line else 1

    def gather(block: Block, draws: slice) -> tuple[Floats, ...]:
        basis = block.whiten(frame.values(block.points)).swapaxes(0, 1)
        channels, errors = _read(sample, block)
        remainders = [values[:, None] - heads[name] @ basis for name, values in channels.items()]
        weighted = basis if block.weights is None else basis * block.weights
        scaled = remainders if block.weights is None else [remainder * block.weights for remainder in remainders]
        gram = noise_gram = weighted[:, ::stride] @ basis.mT
        if block.scale is not None and sample.has_noise_apart:
            noise_gram = (weighted * block.scale[:, None] ** 2) @ basis.mT
        products = [remainder @ weighted.mT for remainder in remainders]
        cross = np.vecdot(scaled[0], remainders[-1])
        return gram, noise_gram, errors, cross, *products, *map(np.vecdot, scaled, remainders)

    gram, noise_gram, errors, cross, *parts = sample.mean_of(gather, width=count + 3 * len(counts) + 4)
    if is_line:
        gram, norms = products_from_moments(moments_from_pairs(gram), count, count), np.ones((1, count))
    else:
        norms = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))

    # A weight magnifies the roundings of a few points, so they no longer average out.
    gain = sample.correlation.amplification if sample.correlation else norms.max(axis=1)
    share = sample.averaged_share if sample.is_plain else gain
    # A rounded constant moves all the target's values alike.
    is_scattered = sample.is_plain and sample.is_random and sample.target and sample.target.has_exact_constants
    target_share = sample.averaged_share if is_scattered else 1
    found = []
    for place, terms in enumerate(nested):
        own, channels = Frame(terms, frame.axes), {}
        for name, products, squares in zip(heads, parts, parts[len(heads) :], strict=False):
            head, square = heads[name][place, : terms.count], squares[:, place]
            error = share * (_head_error(own, head, sample) + (sample.label_error if name == "labels" else 0))
            error = error + (np.sqrt(errors) * target_share if name == "target" else 0)
            with ctx.workprec(own.bits + 64):
                exact = Polynomials(own.to_powers(balls(head)))
            size = np.sqrt(square) * cancellation(name, sample)
            channels[name] = Channel(exact, 0, products[:, place, : terms.count], square, size, error)
        apart = noise_gram if sample.has_noise_apart else None
        found.append(Sums(own, gram, norms[:, : terms.count], channels, cross[:, place], noise_gram=apart))
    return found


def _read(sample: Sample, block: Block) -> tuple[dict[str, Floats], Floats]:
    """Each channel's whitened values, and the weighted sum of the squared errors in the target's."""
    channels = {name: block.whiten(values) for name, values in block.given.items()}
    if sample.target is None:
        return channels, np.zeros(1)
    values, errors = sample.target_values(block.points)
    errors = errors * block.correlation.amplification if block.correlation else block.whiten(errors)
    weighted = errors if block.weights is None else errors * block.weights
    return {"target": block.whiten(values)} | channels, np.vecdot(errors, weighted)


def _pilot_heads(sample: Sample, frame: Frame, counts: Sequence[int]) -> dict[str, Floats]:
    """For each channel, a row of coefficients for each count. Any polynomial is a valid head; damping keeps it tame."""
    pilot = sample.pilot(max(_PILOT_POINTS, 4 * frame.terms.count))
    basis = pilot.whiten(frame.values(pilot.points))[:, 0]
    gram = basis @ basis.T
    gram[np.diag_indices_from(gram)] = gram.diagonal() * (1 + 1e-11) + 1e-300
    root = np.nan_to_num(inverse_root(gram[None])[0])
    is_within = np.arange(len(gram)) < np.array(counts)[:, None]
    # Noise has no trend to take out.
    scores = {name: root @ (basis @ values[0]) * (name != "noise") for name, values in _read(sample, pilot)[0].items()}
    return {name: (own * is_within) @ root for name, own in scores.items()}


def _head_error(frame: Frame, head: Floats, sample: Sample) -> float:
    """The rounding in the head's value at a point: ε · Σ |cₖ| · (2 + 2k + 2k·|x|/h), the last for the point's own."""
    stretch = np.ldexp(sample.input_rounding, [1 - axis.scale for axis in frame.axes])
    return EPSILON * float(np.abs(head) @ (2 + 2 * frame.terms.table @ (1 + stretch)))


def solve_sums(sample: Sample, draws: Indices, problems: Sequence[tuple[Model, Sums]]) -> list[Projection]:
    """The models without a ridge share one Gram matrix, which is factorised once for all their degrees."""
    shared = next((inverse_root(sums.gram) for model, sums in problems if not model.ridge), None)
    return [_NormalEquations(sample, model, sums, shared).projection(draws) for model, sums in problems]


def inverse_root(gram: Floats) -> Floats:
    """The lower-triangular W with W·G·Wᵀ = I, or NaN. Its leading blocks are those of G's leading blocks."""
    try:
        return _inverse_of_lower(np.linalg.cholesky(gram).astype(float, copy=False))
    except np.linalg.LinAlgError:
        if len(gram) > 1:
            return np.concatenate([inverse_root(half) for half in np.array_split(gram, 2)])
        # Keep the degrees that float64 can still tell apart.
        root, size = np.full_like(gram, np.nan), gram.shape[-1] * 3 // 4
        if size:
            root[:, :size] = 0
            root[:, :size, :size] = inverse_root(gram[:, :size, :size])
        return root


def _inverse_of_lower(lower: Floats) -> Floats:
    """By halves, which numpy's general inverse cannot know to use."""
    size = lower.shape[-1]
    if size <= 32:
        return np.tril(np.linalg.inv(lower))
    first, second = slice(size // 2), slice(size // 2, None)
    inverse = np.zeros_like(lower)
    inverse[:, first, first] = _inverse_of_lower(lower[:, first, first])
    inverse[:, second, second] = _inverse_of_lower(lower[:, second, second])
    inverse[:, second, first] = -inverse[:, second, second] @ (lower[:, second, first] @ inverse[:, first, first])
    return inverse


class _NormalEquations:
    """A·c = b for A = G + penalty, with first-order bounds on what the sums' roundings do to c.

    With ρ = `sum_rounding` and ν the basis functions' sizes, |δAᵢⱼ| ≤ ρ·νᵢ·νⱼ and |δbⱼ| ≤ ρ·νⱼ·‖r‖. So the coefficients
    of powers, M·c, are off by at most ρ · (‖r‖ + ν·|c|) · |M·A⁻¹|·ν. An error of RMS e in the values adds e · spread.
    """

    def __init__(self, sample: Sample, model: Model, sums: Sums, shared_root: Floats | None) -> None:
        self.sums, self.frame, count, basis = sums, sums.frame, model.terms.count, sums.basis
        self.rounding = basis.rounding if basis else np.array([sum_rounding(sample, model.terms.degree)])
        self.gram, self.norms = sums.gram[:, :count, :count], sums.norms
        to_powers = basis.to_powers if basis else self.frame.scaled_matrix[None]
        self.penalty: Floats | None = None
        if model.ridge:
            # The penalty is ‖P·c‖², where P gives each coefficient of powers times its `strength`.
            self.strength = np.sqrt(sample.scaled_ridge(model.ridge) / sample.n) * model.terms.table.any(axis=1)
            scales = np.ldexp(self.strength, self.frame.exponents)[:, None]
            self.penalised = scales * to_powers
            self.penalty = self.penalised.mT @ self.penalised
            self.norms = np.hypot(sums.norms, np.sqrt(np.diagonal(self.penalty, axis1=1, axis2=2)))
            if basis:
                self.rounding = self.rounding + 2 * (norm((scales * basis.power_error).mT) / self.norms).max(axis=1)
            # The penalty's entries span many orders of magnitude, which would mislead the pivoting.
            rows, columns = self.norms[:, :, None], self.norms[:, None]
            self.root = inverse_root((self.gram + self.penalty) / rows / columns) / columns
        else:
            assert shared_root is not None
            self.root = shared_root[:, :count, :count]
        inverse = self.root.mT @ self.root
        response = to_powers @ inverse

        # First-order bounds hold only while δA changes the inverse little.
        reach = _total(inverse * self.norms[:, None])
        change = self.rounding * _total(reach * self.norms)
        self.instability = np.where(change < 0.1, change, np.inf)[:, None]
        self.influence = _total(response * self.norms[:, None])
        self.influence += self.instability * times(np.abs(to_powers), reach)

        # The covariance is M·A⁻¹·B·A⁻¹·Mᵀ for the noise's Gram matrix B, and M·A⁻¹·Mᵀ where B = A.
        middle = self.gram if model.ridge else None
        if middle is None:
            spread = norm(to_powers @ self.root.mT)
            self.spread = Estimate(spread, spread * self.instability)
        else:
            self.spread = self._sandwich(response, middle)
        self.deviation = self.spread
        if sums.noise_gram is not None:
            middle = sums.noise_gram[:, :count, :count]
            self.deviation = self._sandwich(response, middle)
        self.correlation = partial(_correlation, to_powers, self.root, middle)

    def projection(self, draws: Indices) -> Projection:
        solved = {name: self._fit(channel) for name, channel in self.sums.channels.items()}
        cosine = np.zeros(1)
        if "noise" in solved:
            (_, coefficients, target_rms), noise_rms = solved["target"], solved["noise"][2]
            product = self.sums.cross - np.vecdot(coefficients, self.sums.channels["noise"].products)
            cosine = np.clip(np.nan_to_num(product / target_rms / noise_rms), -1, 1)
        spread = self._unscaled(self.spread)
        deviation = spread if self.deviation is self.spread else self._unscaled(self.deviation)
        channels = {name: fit for name, (fit, _, _) in solved.items()}
        geometry = Geometry(self.frame.terms, self.frame, self.gram)
        if basis := self.sums.basis:
            own = slice(self.frame.terms.count)
            geometry = replace(geometry, gram=basis.frame_gram[:, own, own], whitened=(basis.whitening, self.gram))
        return Projection(draws, channels, cosine, spread, deviation, self.correlation, geometry)

    def _unscaled(self, sizes: Estimate) -> Estimate:
        return Estimate(np.ldexp(sizes.value, self.frame.exponents), np.ldexp(sizes.error, self.frame.exponents))

    def _sandwich(self, response: Floats, middle: Floats) -> Estimate:
        """√(uᵀ·middle·u) for each row u of the response."""
        size = norm(response)
        unit = response / np.where(size > 0, size, 1)[..., None]
        square = np.maximum(np.vecdot(unit @ middle, unit), 0)
        blur = self.rounding[:, None] * _total(unit * np.sqrt(np.diagonal(middle, axis1=1, axis2=2))[:, None]) ** 2
        value = size * np.sqrt(square)
        return Estimate(value, size * np.sqrt(square + blur) - value + value * self.instability)

    def _solve(self, products: Floats) -> Floats:
        coefficients = times(self.root.mT, times(self.root, products))
        if self.penalty is not None:
            # The penalty is too ill-conditioned for an explicit inverse to be backward stable by itself.
            for _ in range(1 if self.sums.basis else 3):
                left_over = products - times(self.gram + self.penalty, coefficients)
                coefficients = coefficients + times(self.root.mT, times(self.root, left_over))
        return coefficients

    def _fit(self, channel: Channel) -> tuple[Solved, Floats, Floats]:
        """Also the coefficients in the sums' basis and the residual's RMS, both without the channel's power of two."""
        products, power, size = channel.products, channel.power, np.asarray(channel.size)
        if self.penalty is not None:
            # The penalty acts on the head as well, so the remainder's own scale is of no use.
            pull = self.strength * channel.head.rounded.value[0]
            products = np.ldexp(products, power) - pull @ self.penalised
            size, power = np.ldexp(size, power) + norm(pull), 0
        coefficients, point_error = self._solve(products), np.ldexp(channel.point_error, channel.power - power)

        size = size + _total(coefficients * self.norms)
        from_sums = (self.rounding * size)[:, None] * self.influence
        from_values = (self.spread.value + self.spread.error) * np.reshape(point_error, (-1, 1))
        error = (from_sums + from_values) * (1 + self.instability)
        shift = self._shift(coefficients, power, np.where(np.isnan(error), np.inf, error))

        # ‖r − c·φ‖² = ‖r‖² − c·b.
        square = np.maximum(channel.square - np.vecdot(coefficients, products), 0)
        rms = np.sqrt(square)
        rms_error = np.sqrt(square + self.rounding * (size**2 + channel.square)) - rms + point_error
        residual = Estimate(np.ldexp(rms, power), np.ldexp(rms_error, power))
        return Solved(channel.head.plus(shift), residual), coefficients, rms

    def _shift(self, coefficients: Floats, power: int, error: Floats) -> Shift:
        if (basis := self.sums.basis) is None:
            return Shift.of(self.frame, coefficients, power, error)
        error = error + times(basis.power_error + 4 * EPSILON * np.abs(basis.to_powers), np.abs(coefficients))
        powers = (np.ldexp(own, self.frame.exponents + power) for own in (times(basis.to_powers, coefficients), error))
        return Shift(self.frame, times(basis.whitening.mT, coefficients), power, Estimate(*powers), is_converted=False)


def _correlation(to_powers: Floats, root: Floats, middle: Floats | None, draws: Indices) -> Floats:
    root = pick(root, draws)
    rows = pick(to_powers, draws) @ root.mT
    if middle is not None:
        rows = rows @ root
        rows = rows / norm(rows)[..., None]
    covariance = (rows if middle is None else rows @ pick(middle, draws)) @ rows.mT
    shrinking = np.diagonal(covariance, axis1=1, axis2=2) ** -0.5
    return covariance * (shrinking[:, :, None] * shrinking[:, None, :])


def _total(errors: Floats) -> Floats:
    """Along the last axis: their sum, or for many independent ones three times their root sum of squares."""
    plain = np.abs(errors).sum(axis=-1)
    return plain if errors.shape[-1] < 16 else np.minimum(plain, 3 * np.sqrt(np.vecdot(errors, errors)))
