"""What makes some residuals count more than others: a weight that varies with the point, or correlated errors."""

from functools import cached_property

import numpy as np
from flint import arb
from msgspec import Struct

from taylorfit.errors import SettingError
from taylorfit.expression.target import Target
from taylorfit.polynomial.balls import Balls, Floats, balls, entries, matrix


class Weight(Struct, frozen=True):
    """w, by which each residual is multiplied."""

    factor: Target
    beside_center: float = 0.0
    """Where w has a pole at the center, which the residual's zero cancels: a point so near it that the weighted
    residual there is its limit."""

    def off_pole(self, points: Floats) -> Floats:
        return np.where(points == 0, self.beside_center, points) if self.beside_center else points

    def __call__(self, points: Floats) -> Floats:
        """At points of shape (variables, ...)."""
        return self.factor.sharp_floats(points)[0]

    def at_sample(self, points: Floats) -> Floats:
        values = self(points)
        if not np.isfinite(values).all():
            place = self.factor.place(points[:, ~np.isfinite(values)][:, 0].tolist())
            raise SettingError("weight", f"{self.factor.quoted} is not a finite real number at the point {place}")
        return values


class Correlation(Struct, frozen=True, eq=False, dict=True):
    """Errors of covariance C = C₀ + SᵀS: each row's own, and those that all the rows share."""

    own: Floats
    """C₀, as a matrix, or as each row's standard deviation where it is diagonal."""
    shared: Floats
    """S, of shape (errors, n)."""

    @cached_property
    def sigma(self) -> Floats:
        return self.own if self.own.ndim == 1 else np.sqrt(self.own.diagonal())

    @cached_property
    def unit(self) -> float:
        """The σ to which whitened errors are scaled, so that residuals keep the labels' units."""
        return float(self.sigma.min() / np.sqrt(np.mean((self.sigma.min() / self.sigma) ** 2)))

    def whiten(self, values: Floats) -> Floats:
        """unit · C^−½ along the last axis. With C₀ = LLᵀ and SL⁻ᵀ = U·diag(s)·V, that is (I − Vᵀ·diag(t)·V)·L⁻¹
        for t = 1 − 1/√(1 + s²), so shared errors need no n × n matrix.
        """
        values, (shrinking, directions) = self._own_whitened(values), self._shared_directions
        return self.unit * (values - (values @ directions.T * shrinking) @ directions)

    @cached_property
    def amplification(self) -> float:
        """A bound on the norm of `whiten`, and so on what it makes of rounding errors."""
        if self.own.ndim == 1:
            return self.unit / float(self.own.min())
        sizes = np.abs(self._inverse_root)
        return self.unit * float(np.sqrt(sizes.sum(axis=0).max() * sizes.sum(axis=1).max()))

    @cached_property
    def condition(self) -> float:
        """How many roundings `whiten` is itself off by: the conditions of C₀'s factor and of the shared part."""
        own = 1.0 if self.own.ndim == 1 else (self.amplification * self.sigma.max() / self.unit) ** 2
        return float(own / (1 - self._shared_directions[0].max(initial=0.0)))

    def inverse(self) -> "InverseCovariance":
        """At the working precision."""
        shared, own, square = _decimals(self.shared), _decimals(self.own), arb(self.unit) ** 2
        plain = InverseCovariance(square / (own * own) if own.ndim == 1 else own / square, shared[:0], shared[:0, :0])
        if not len(shared):
            return plain
        weighed = plain.weigh(shared)
        core = matrix(weighed @ shared.T + np.eye(len(shared), dtype=int) * square)
        return InverseCovariance(plain.own, weighed, entries(core.inv(nonstop=True)))

    @cached_property
    def _inverse_root(self) -> Floats:
        return np.linalg.inv(np.linalg.cholesky(self.own)).astype(float)

    def _own_whitened(self, values: Floats) -> Floats:
        return values / self.own if self.own.ndim == 1 else values @ self._inverse_root.T

    @cached_property
    def _shared_directions(self) -> tuple[Floats, Floats]:
        _, sizes, directions = np.linalg.svd(self._own_whitened(self.shared), full_matrices=False)
        return 1 - 1 / np.hypot(1, sizes), directions


class InverseCovariance(Struct, frozen=True):
    """unit² · C⁻¹ in balls, by Woodbury's identity: A − Bᵀ·K·B for A = unit² · C₀⁻¹."""

    own: Balls
    """A's diagonal, or where C₀ is dense the matrix A⁻¹."""
    shared: Balls
    """B = S·A."""
    core: Balls
    """K = (unit² · I + B·Sᵀ)⁻¹."""

    def weigh(self, rows: Balls) -> Balls:
        if self.own.ndim == 1:
            weighed = rows * self.own
        else:
            weighed = entries(matrix(self.own).solve(matrix(rows.T), nonstop=True)).T
        return weighed - rows @ self.shared.T @ self.core @ self.shared if len(self.shared) else weighed


def _decimals(values: Floats) -> Balls:
    """The shortest decimals that round to these floats, which are the ones that a file held."""
    distinct, places = np.unique(values.ravel(), return_inverse=True)
    return balls(map(repr, distinct.tolist()))[places].reshape(values.shape)
