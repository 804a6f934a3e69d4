"""Linear algebra on stacks of small matrices, one a run. A stack of one serves every run."""

import numpy as np
from numpy.typing import NDArray

from taylorfit.lstsq.qr import finite
from taylorfit.polynomial.balls import Floats, times

Flags = NDArray[np.bool_]

FLAT = 1e-15
"""An eigenvalue this far below the largest is lost in rounding."""


def is_finite(stack: Floats) -> Flags:
    """For each run, whether all its numbers are."""
    return np.asarray(np.isfinite(stack).reshape(len(stack), -1).all(axis=1))


def extreme_eigenvalues(matrices: Floats) -> tuple[Floats, Floats]:
    """The least and the greatest, of symmetric matrices. NaN for a matrix that is not finite."""
    values = np.linalg.eigvalsh(finite(matrices)).astype(float)
    values[~is_finite(matrices)] = np.nan
    return values[:, 0], values[:, -1]


def spectral_norms(matrices: Floats) -> Floats:
    sizes = np.linalg.svd(finite(matrices), compute_uv=False)[:, 0]
    return np.where(is_finite(matrices), sizes, np.inf)


def balanced_spectrum(hessians: Floats) -> tuple[Floats, Floats, Floats]:
    """(s, Λ, V) with H = diag(s)·V·Λ·Vᵀ·diag(s). Scaling first keeps the small eigenvalues of a graded matrix."""
    hessians = finite(hessians)
    scales = np.sqrt(np.abs(np.diagonal(hessians, axis1=1, axis2=2)))
    scales = np.where(scales > 0, scales, 1.0)
    values, vectors = np.linalg.eigh(finite(hessians / scales[:, :, None] / scales[:, None, :]))
    return scales, values, vectors


def solve_symmetric(hessians: Floats, vectors: Floats) -> Floats:
    """H⁻¹·v, with nothing along the directions in which H is singular."""
    scales, values, axes = balanced_spectrum(hessians)
    kept = np.abs(values) > FLAT * np.abs(values).max(axis=1, keepdims=True)
    return times(axes, times(axes.mT, vectors / scales) * kept / np.where(kept, values, 1.0)) / scales
