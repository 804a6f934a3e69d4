"""The Gram method's sums in each draw's own orthonormal basis, where the points are ill-conditioned.

This is Cholesky QR with a preconditioner. Any matrix W makes a basis q = W·φ, and a W that roughly whitens the Gram
matrix makes one in which float64 loses nothing. Only W·φ and the way back to powers, M·Wᵀ, cancel, and these two
products are taken with extra bits. As W is triangular, one pass serves all degrees; and once it is turned to make the
penalty diagonal too, one pass serves all ridges.
"""

import math
from collections.abc import Sequence

import numpy as np
from flint import ctx
from msgspec.structs import replace

from taylorfit.data.measure import Block, Sample
from taylorfit.lstsq.gram import Basis, Channel, Sums, inverse_root
from taylorfit.lstsq.model import Model
from taylorfit.lstsq.residual import Residual, residual_of
from taylorfit.lstsq.tolerances import averaging, cancellation
from taylorfit.polynomial import doubles
from taylorfit.polynomial.balls import EPSILON, Floats, balls, norm
from taylorfit.polynomial.fit import Polynomials
from taylorfit.polynomial.frames import Box, Chebyshev, Frame
from taylorfit.polynomial.terms import Terms

_DAMPING = 1e-13
"""Above a Gram matrix's own rounding, so that it has a Cholesky factor however singular it is."""
_SUM_ROUNDING = 8 * EPSILON
"""As `sum_rounding`, for a basis whose values are rounded only once."""


def can_whiten(sample: Sample) -> bool:
    """It takes a drawn sample of a formula, whose residual can be evaluated without cancellation."""
    has_pole = sample.weight and sample.weight.beside_center
    return sample.target is not None and not (sample.target.symbol or sample.is_decimal or has_pole)


def whitened_sums(sample: Sample, box: Box, plain: dict[Model, Sums], repeats: int) -> dict[Model, Sums]:
    """Each model's sums again. The `plain` ones share a Gram matrix, and give the heads."""
    top = max(plain.values(), key=lambda sums: sums.frame.terms.count)
    whitening = _whitening(sample, top.frame, top.gram)
    ridged: dict[Terms, list[Model]] = {}
    for model in plain:
        if model.ridge:
            ridged.setdefault(model.terms, []).append(model)

    def again(frame: Frame, whitening: Floats, sums: list[tuple[Sums, Polynomials]]) -> list[Sums]:
        assert sample.target is not None
        degree = top.gram.shape[-1] - 1 if frame.terms.variables == 1 and frame.terms.is_complete else 0
        residuals = [residual_of(head, own.frame.terms, sample.target, box, top=degree) for own, head in sums]
        return _sums(sample, frame, whitening, sums, residuals, averaging(repeats))

    found = {}
    if ordinary := {model: (own, _head(own)) for model, own in plain.items() if not model.ridge}:
        found = dict(zip(ordinary, again(top.frame, whitening, list(ordinary.values())), strict=True))
    for terms, models in ridged.items():
        own, count = plain[models[0]], terms.count
        head, turned = _head(own), _turned(own.frame, whitening[:, :count, :count])
        with_head, whole = again(own.frame, turned, [(own, head), (own, Polynomials.zero(count))])
        # The penalty pulls on the head, which under a strong ridge is a larger thing to round than the target itself.
        pull = norm(head.rounded.value[0, int(terms.has_constant) :]) / math.sqrt(sample.n)
        size = np.ldexp(np.mean(whole.channels["target"].size), whole.channels["target"].power)
        found |= {model: with_head if pull * math.sqrt(model.ridge) < size else whole for model in models}
    return found


def _head(sums: Sums) -> Polynomials:
    """The first pass's head, moved to the fit of all the draws together, which leaves the least to round."""
    channel, count = sums.channels["target"], sums.frame.terms.count
    root = np.nan_to_num(_damped_root(sums.gram[:, :count, :count].mean(axis=0)[None])[0])
    step = np.ldexp(root.T @ (root @ channel.products.mean(axis=0)), channel.power)
    with ctx.workprec(sums.frame.bits + 64):
        return Polynomials(channel.head.anchor + sums.frame.to_powers(balls(step)))


def _whitening(sample: Sample, frame: Frame, gram: Floats) -> Floats:
    """A lower-triangular W with W·G·Wᵀ near I. Where G is too near singular to tell, the points are asked again."""
    count = frame.terms.count
    gram = gram[:, :count, :count]
    whitening = _damped_root(gram)
    sizes = np.diagonal(gram, axis1=1, axis2=2)[:, None]
    rough = np.flatnonzero((whitening**2 * sizes).max(axis=(1, 2)) * _DAMPING > 0.01)
    if rough.size:
        first = whitening[rough]

        def gather(block: Block, draws: slice) -> tuple[Floats]:
            basis = first[draws] @ block.whiten(frame.values(block.points)).swapaxes(0, 1)
            return (basis @ basis.mT,)

        whitening[rough] = _damped_root(sample.only(rough).mean_of(gather, width=2 * count)[0]) @ first
    return whitening


def _damped_root(gram: Floats) -> Floats:
    return inverse_root(gram * (1 + _DAMPING * np.eye(gram.shape[-1])))


def _turned(frame: Frame, whitening: Floats) -> Floats:
    """Another orthonormal basis, in which the penalised coefficients' matrix has orthogonal columns."""
    own = slice(int(frame.terms.has_constant), None)
    penalised = np.nan_to_num((frame.matrix @ whitening.mT)[:, own, own], posinf=0.0, neginf=0.0)
    turned = whitening.copy()
    turned[:, own] = np.linalg.svd(penalised).Vh @ whitening[:, own]
    return turned


def _sums(
    sample: Sample,
    frame: Frame,
    whitening: Floats,
    heads: Sequence[tuple[Sums, Polynomials]],
    residuals: Sequence[Residual],
    share: float,
) -> list[Sums]:
    """One pass, for heads whose terms each lead the frame's. `share` of the errors will be left in the mean."""
    pilot, count, is_line = sample.pilot(64), frame.terms.count, frame.terms.variables == 1
    powers = np.frexp(np.abs(_at(residuals, pilot.points)).max(axis=-1)[0])[1]
    parts = doubles.row_parts(whitening)

    def gather(block: Block, draws: slice) -> tuple[Floats, ...]:
        if is_line:
            high, low = _split_values(frame, block.points[0])
            basis = parts[0][draws] @ high + (parts[1][draws] @ high + whitening[draws] @ low)
        else:
            basis = whitening[draws] @ frame.values(block.points).swapaxes(0, 1)
        left = np.ldexp(-_at(residuals, block.points), -powers[:, None])
        weight_sums = np.zeros((len(basis), 2))
        if block.scale is not None:
            basis, left, square = basis * block.scale[:, None], left * block.scale[:, None], block.scale**2
            weight_sums = np.column_stack([square.sum(axis=1), np.vecdot(square, square)])
        sums = weight_sums, basis @ basis.mT, left @ basis.mT, np.vecdot(left, left)
        if "noise" not in block.given:
            return sums
        noise = block.whiten(block.given["noise"])
        apart = sums[1] if block.scale is None else (basis * square[:, None]) @ basis.mT
        return *sums, (noise[:, None] @ basis.mT)[:, 0], np.vecdot(noise, noise), np.vecdot(left, noise[:, None]), apart

    width = max(own.frame.terms.count for own in residuals) // 4 + 3 * count
    weight_means, gram, products, squares, *noise = sample.mean_of(gather, width)
    norms = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
    value_error = _rounding(frame, whitening) * (2 * doubles.GAIN * count if is_line else 1)
    with ctx.workprec(frame.bits):
        to_powers, power_error = doubles.times_transposed(doubles.of_balls(frame.exact_scaled_matrix()), whitening)

    # An error in the values counts with the weight w, and averages out only over n·mean(w²)²/mean(w⁴) points.
    rms_weight = unevenness = np.ones(1)
    if sample.weight:
        rms_weight, unevenness = np.sqrt(weight_means[:, 0]), np.sqrt(weight_means[:, 1]) / weight_means[:, 0]
    left_over = np.minimum(sample.averaged_share * unevenness, 1) * rms_weight
    found = []
    for place, ((plain, head), residual, power) in enumerate(zip(heads, residuals, powers.tolist(), strict=True)):
        own, square = slice(plain.frame.terms.count), squares[:, place]
        scattered = 2 * (residual.noise + _rounding(residual.frame, residual.coefficients)) * left_over
        # The target's own coefficients are rounded alike in every draw, and no averaging reduces that.
        error = np.ldexp(scattered + EPSILON * norm(residual.coefficients) * rms_weight / share, -power)
        size = np.sqrt(square) * cancellation("target", sample, unevenness)
        channels = {"target": Channel(head, power, products[:, place, own], square, size, error)}
        if noise:
            zero, size = Polynomials.zero(own.stop), np.sqrt(noise[1]) * cancellation("noise", sample, unevenness)
            channels["noise"] = Channel(zero, 0, noise[0][:, own], noise[1], size, 0.0)
        rounding = _SUM_ROUNDING + sample.weight_rounding + 2 * left_over * (value_error / norms)[:, own].max(axis=1)
        basis = Basis(whitening[:, own, own], to_powers[:, own, own], power_error[:, own, own], rounding, plain.gram)
        cross, apart = (noise[2][:, place], noise[3] if sample.weight else None) if noise else (0.0, None)
        found.append(Sums(plain.frame, gram, norms[:, own], channels, cross, basis, apart))
    return found


def _split_values(frame: Frame, x: Floats) -> doubles.Double:
    """A frame in one variable, (K, terms, m), with extra bits."""
    (axis,), terms = frame.axes, frame.terms
    if isinstance(axis, Chebyshev):
        high, low = doubles.chebyshev(x, axis.middle, axis.stretch, terms.degree)
    else:
        high, low = (own[terms.places] for own in doubles.powers(np.ldexp(x, -axis.scale), terms.degree))
    return high.swapaxes(0, 1), low.swapaxes(0, 1)


def _at(residuals: Sequence[Residual], points: Floats) -> Floats:
    """(K, residuals, m). Those that are tails of one series are evaluated together."""
    alike: dict[object, list[int]] = {}
    for place, residual in enumerate(residuals):
        alike.setdefault((residual.frame, residual.rest), []).append(place)
    values = np.empty((len(residuals), points[0].size))
    for places in alike.values():
        stacked = np.vstack([residuals[place].coefficients for place in places])
        values[places] = replace(residuals[places[0]], coefficients=stacked).at(points.reshape(len(points), -1))
    return values.reshape(-1, *points.shape[1:]).swapaxes(0, 1)


def _rounding(frame: Frame, coefficients: Floats) -> Floats:
    """Of a polynomial's value at a point."""
    return EPSILON * norm(coefficients * (2 + frame.terms.table.sum(axis=1)))
