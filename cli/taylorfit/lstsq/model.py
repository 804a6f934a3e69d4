"""What least squares is asked for, and what it finds."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from flint import arb, ctx
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.expression.precise import constant_ball
from taylorfit.expression.target import Target
from taylorfit.expression.tree import Expression
from taylorfit.polynomial.balls import Balls, Floats, cholesky, midpoints, norm, product, root
from taylorfit.polynomial.fit import Estimate, Fit, Polynomials, Shift, equal_rows, gathered, pick
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Indices, Monomial, Terms

TAYLOR_BITS = 1280
"""Enough for any gap from Taylor's coefficient that float64 can hold."""

Fixed = tuple[tuple[Monomial, Expression], ...]
"""Coefficients that are held, each at a constant."""


class LeastNorm(Struct, frozen=True, eq=False):
    """Which of the many best fits to take where the points do not determine the terms."""

    points: Indices
    """The points that are independent for these terms, as many as the design matrix's rank."""
    frame: Frame
    """The norm is that of the coefficients in this frame."""
    spares_constant: bool = False
    """Whether the constant is free of it, as at the end of the ridge path."""

    def root(self, frame: Frame) -> Floats:
        """R with norm = ‖R·c‖, for coefficients c in another frame."""
        return self.frame.change_from(frame)


class Model(Struct, frozen=True, dict=True):
    """Minimise Σ (weight · residual)² + ridge · ‖c‖², the constant left out of c, over the terms that are not fixed."""

    all_terms: Terms
    fixed: Fixed = ()
    ridge: float = 0.0
    least_norm: LeastNorm | None = None
    """Only where there are too few points, and no ridge."""

    @cached_property
    def terms(self) -> Terms:
        """The free ones. Solvers and engines see only these, as the measure has the fixed part taken out."""
        return self.all_terms.without([powers for powers, _ in self.fixed])

    @property
    def is_ordinary(self) -> bool:
        """Whether it is plain least squares with one solution, which reproduces any polynomial of its terms."""
        return not self.ridge and self.least_norm is None

    @property
    def rank(self) -> int:
        """How many of the free terms the points determine."""
        return len(self.least_norm.points) if self.least_norm else self.terms.count

    def with_fixed(self, free: Floats, fixed: Floats | float = 0.0) -> Floats:
        """Values of the free terms and of the fixed ones, along the last axis, as values of all the terms."""
        if not self.fixed:
            return free
        every = np.empty((*free.shape[:-1], self.all_terms.count), dtype=free.dtype)
        every[..., [self.all_terms.index[powers] for powers in self.terms.powers]] = free
        every[..., [self.all_terms.index[powers] for powers, _ in self.fixed]] = fixed
        return every

    def whole(self, fit: Fit) -> Fit:
        """A fit of the free terms with the fixed part put back."""
        if not self.fixed:
            return fit
        with ctx.workprec(Frame.covering(self.all_terms.completed, fit.box).bits):
            values = self.fixed_values()

        def padded(shift: Shift) -> Shift:
            return replace(shift, powers=Estimate(*map(self.with_fixed, (shift.powers.value, shift.powers.error))))

        parts = [Polynomials(self.with_fixed(own.anchor, values), tuple(map(padded, own.shifts))) for own in fit.parts]
        return Fit(terms=self.all_terms, box=fit.box, parts=parts, part=fit.part, place=fit.place)

    def taylor_of_fixed(self, target: Target | None) -> Balls:
        """Taylor's coefficients of the fixed terms, NaN where there are none."""
        if target is None:
            return np.full(len(self.fixed), arb("nan"), dtype=object)
        return replace(target, less=None).taylor_at([powers for powers, _ in self.fixed], TAYLOR_BITS)

    def fixed_values(self) -> Balls:
        """At the working precision."""
        return np.array([constant_ball(value) for _, value in self.fixed], dtype=object)


class Geometry(Struct, frozen=True, eq=False):
    """How large a polynomial of `terms` is under a measure: ‖p‖² = cᵀGc, for its coefficients c in `frame`."""

    terms: Terms
    frame: Frame
    gram: Floats | None = None
    """(K or 1, terms, terms): G, or None where the frame is orthonormal."""
    exact: tuple[Balls, int] | None = None
    """The Gram matrix of the powers in balls, and its precision."""
    unit_size: float = 1.0
    """‖1‖, which a weight changes."""
    whitened: tuple[Floats, Floats] | None = None
    """W and W·G·Wᵀ, where G itself is too ill-conditioned to measure by."""

    def take(self, draws: Indices) -> "Geometry":
        if self.gram is None:
            return self
        whitened = self.whitened and (pick(self.whitened[0], draws), pick(self.whitened[1], draws))
        return replace(self, gram=pick(self.gram, draws), whitened=whitened)

    def distance(self, first: Polynomials, second: Polynomials) -> Floats:
        """‖first − second‖."""
        if self.gram is None:
            return norm(first.completed(self.terms).minus_in(self.frame, second.completed(self.terms)))
        difference, gram = first.minus_in(self.frame, second), self.gram
        if self.whitened and self.exact is None:
            whitening, gram = self.whitened
            difference = np.linalg.solve(whitening.mT, difference[..., None])[..., 0].astype(float, copy=False)
        size = norm(difference)
        unit = difference / np.where(size > 0, size, 1)[:, None]
        square = np.vecdot(unit, (gram @ unit[..., None])[..., 0])
        if self.exact is None or not (square < 1e-6 * self.gram.max()).any():
            return size * np.sqrt(np.maximum(square, 0))
        # The difference is large between the points and small at them, which float64 cannot follow.
        exact, bits = self.exact
        with ctx.workprec(bits):
            return np.array([float(root(row @ exact @ row)) for row in first.minus_exactly(second)])

    def root(self, frame: Frame) -> Floats:
        """R with ‖p‖ = ‖R·c‖, for coefficients c in another frame of the terms. For a distribution."""
        if self.exact is None:
            return self.frame.change_from(frame)
        with ctx.workprec(self.exact[1]):
            return midpoints(product(cholesky(self.exact[0]).T, frame.exact_matrix()))

    def rotated(self, polynomial: Polynomials) -> Floats:
        """R·c for one exact polynomial, without the cancellation of that product in float64."""
        if self.exact is None:
            return polynomial.completed(self.terms).minus_in(self.frame, Polynomials.zero(self.frame.terms.count))[0]
        with ctx.workprec(self.exact[1]):
            return midpoints(polynomial.anchor @ cholesky(self.exact[0]))


class Solved(NamedTuple):
    """The fit of one channel."""

    polynomials: Polynomials
    rms: Estimate
    """(K or 1,): of the residual."""


class Projection(Struct, frozen=True):
    """One model's channels on the draws that one method solved together. Arrays lead with their number, or with 1."""

    draws: Indices
    channels: dict[str, Solved]
    cosine: Floats
    """Of the angle between the first and the last channel's residuals."""
    spread: Estimate
    """(K, terms): how far a change of unit RMS in the weighted labels can move each coefficient."""
    deviation: Estimate
    """(K, terms): each coefficient's standard deviation at unit noise, times √n. Without a weight, `spread`."""
    correlation: Callable[[Indices], Floats]
    """The coefficients' correlation matrices for these of the draws, worked out when asked for."""
    geometry: Geometry

    @property
    def frame(self) -> Frame:
        return self.geometry.frame

    def take(self, rows: Indices) -> "Projection":
        if len(rows) == len(self.draws):
            return self
        return Projection(
            rows,
            {name: Solved(own.polynomials.take(rows), own.rms.take(rows)) for name, own in self.channels.items()},
            pick(self.cosine, rows),
            self.spread.take(rows),
            self.deviation.take(rows),
            lambda own: self.correlation(rows[own]),
            self.geometry.take(rows),
        )


class Scatter(NamedTuple):
    """What a part of a least-squares fit knows of its draws."""

    geometry: Geometry
    correlation: Callable[[Indices], Floats] | None = None


class LeastSquares(Fit, frozen=True, eq=False, kw_only=True):
    """A fit with its residual and its response to noise. Each array has a row for each dataset, or one for all."""

    rms: Floats
    """Of the weighted residual: infinite where the target's square diverges, and NaN where it is unknown."""
    residual_size: Floats
    """The largest of the channels' residuals, or of a table's labels."""
    spread: Floats
    """How far a change of unit RMS in the weighted labels can move each coefficient."""
    deviation: Floats
    """Each coefficient's standard error at unit noise."""
    noise: Floats
    """(rows, 1): the labels' standard deviation, as given or else as the residuals suggest."""
    scatters: list[Scatter]
    """One for each part."""
    draw: Indices
    """Each row's draw, as its part numbers them."""
    bits: int = 0
    """The precision that it took, if it was solved in balls alone."""
    noiseless: "LeastSquares | None" = None
    """The fit of the target's own values at the same points."""

    def take(self, rows: Indices) -> "LeastSquares":
        by_row = ("part", "place", "draw", "rms", "residual_size", "spread", "deviation", "noise")
        noiseless = self.noiseless and self.noiseless.take(rows)
        return replace(self, noiseless=noiseless, **{name: pick(getattr(self, name), rows) for name in by_row})

    def rms_error(self, other: Fit) -> Floats:
        """Of any fit in these terms. The residual is orthogonal to them, so ‖q − y‖² = ‖p − y‖² + ‖q − p‖²."""
        if other.parts is self.parts or not np.isfinite(self.rms).any():
            return self.rms
        distances = [
            (rows, self._scatter(rows).geometry.take(pick(self.draw, rows)).distance(theirs, own))
            for rows, own, theirs in self.beside(other)
        ]
        return np.hypot(self.rms, gathered(distances))

    def covariances(self, errors: Floats) -> Floats:
        """(rows or 1, terms, terms), for these standard errors."""
        parts = []
        for rows in equal_rows(self.part):
            correlation = self._scatter(rows).correlation
            parts.append((rows, correlation(self.draw[rows]) if correlation else np.zeros((1, 1, 1))))
        return gathered(parts) * (errors[:, :, None] * errors[:, None, :])

    def _scatter(self, rows: Indices) -> Scatter:
        return self.scatters[pick(self.part, rows)[0]]
