"""How well a fit predicts: its true error split into bias and spread, and a table's leave-one-out error."""

import math
from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from taylorfit.analysis.chain import Chain
from taylorfit.config.cells import Cell
from taylorfit.data.measure import BLOCK
from taylorfit.data.samples import TableSample
from taylorfit.lstsq.model import Geometry, Model
from taylorfit.polynomial.balls import EPSILON, Floats, balls, cholesky, inverse_of, midpoints, norm, powers_of, product
from taylorfit.polynomial.fit import Polynomials, gathered
from taylorfit.polynomial.frames import Frame
from taylorfit.study.measures import norm_frame

_WANTED, _ACCEPTED = 1e-9, 1e-6
"""Bounds on the relative error of `cv_rms`. The second is that at which a coefficient counts as imprecise."""
_LIGHT = 1e-4
"""A leverage that cannot reach the three digits printed."""
_CHEAP, _AFFORDABLE = 50_000, 1_000_000
"""Entries of a design matrix in balls: a tenth of a second's worth, and a few seconds'."""
_MOST_CANCELLED = 1e-5
"""A product that is smaller than its terms by more than this keeps fewer than 10 digits."""


def error_vectors(chain: Chain) -> Floats | None:
    """For each run, fit − target in coordinates that are orthonormal under the distribution.

    The limit's residual is orthogonal to every term, so it is one more coordinate, and a row's norm is `true_rms`.
    """
    limit = chain.limit
    if limit is None or not np.isfinite(limit.rms).all():
        return None
    geometry = limit.scatters[0].geometry
    within = gathered([(rows, _rotated(geometry, own, best)) for rows, own, best in chain.fitted.beside(limit)])
    return np.column_stack([within, np.full(len(within), limit.rms[0])])


def _rotated(geometry: Geometry, first: Polynomials, second: Polynomials) -> Floats:
    """R·(first − second), for the Cholesky factor R of the Gram matrix."""
    if geometry.exact is None:  # The frame is orthonormal.
        return first.completed(geometry.terms).minus_in(geometry.frame, second.completed(geometry.terms))
    difference = first.minus_in(geometry.frame, second)
    root = geometry.root(geometry.frame)
    rotated = difference @ root.T
    if not (norm(rotated) < _MOST_CANCELLED * norm(np.abs(difference) @ np.abs(root).T)).any():
        return rotated
    gram, bits = geometry.exact
    with ctx.workprec(bits):
        return midpoints(product(np.array(list(first.minus_exactly(second))), cholesky(gram)))


def mean_and_spread(errors: Floats) -> tuple[Floats, Floats]:
    """Of error vectors, cells by repeats: each cell's mean vector, and the RMS distance from it as a column."""
    changes = errors - errors[:, :1]
    mean = changes.mean(axis=1, keepdims=True)
    spread = norm((changes - mean).reshape(len(errors), -1)) / math.sqrt(errors.shape[1])
    return errors[:, 0] + mean[:, 0], spread[:, None]


def cv_rms(chain: Chain, table: TableSample, cell: Cell) -> Floats:
    """For each run, the weighted RMS error at each row of the fit to the other rows.

    That error is rᵢ/(1 − hᵢ), for the residual r and the leverage h, so nothing is fitted again. The formula is that of
    least squares with independent errors, and says nothing of a run that ended elsewhere.
    """
    reached = np.array(chain.statuses) == "ok"
    if chain.solution.exact is None:
        fitted, optimum = chain.fitted.chebyshev(), chain.optimum.chebyshev()
        reached &= norm(fitted - optimum) <= _ACCEPTED * norm(optimum)
    model = chain.model
    is_open = table.n <= model.terms.count and not (model.ridge or cell.minimum_norm)
    if table.correlation or is_open or not reached.any():
        return np.full(len(reached), np.nan)

    value, error = _in_floats(chain, table)
    # Past about 50 terms the products of matrices cost more than their entries.
    size = max(table.n, model.terms.count) * model.terms.count * (1 + model.terms.count / 50)
    if not error <= _WANTED and size <= (_CHEAP if error <= _ACCEPTED else _AFFORDABLE):
        value = _in_balls(table, model, norm_frame(table, cell, model) if cell.minimum_norm else None)
    elif not error <= _ACCEPTED:
        value = math.nan
    return np.where(reached, value, np.nan)


class _Rounded(NamedTuple):
    value: float
    relative_error: float


def _in_floats(chain: Chain, table: TableSample) -> _Rounded:
    """cv² = train² + mean(r²·(1/(1 − h)² − 1)), in one pass. The first part is known, and the second is small."""
    unknown, first = _Rounded(math.nan, math.inf), np.zeros(1, np.intp)
    fit = chain.penalised.take(first)
    geometry = fit.scatters[fit.part[0]].geometry
    frame, unit = geometry.frame, table.label_size or 1.0
    found = _leverage_root(geometry, table.scaled_ridge(chain.model.ridge) / table.n)
    if found is None:
        return unknown
    root, condition = found
    coefficients = fit.in_frame(frame)[0] / unit

    # A rounded input moves Tₖ by up to k² times its share of the range.
    widths = np.ptp(table.box, axis=1) / 2
    shift = 2 + frame.terms.table.sum(axis=1) ** 2 * np.max(table.input_rounding / widths)
    residual_error = 2 * EPSILON * (np.abs(coefficients) @ shift + 1) + table.label_error / unit
    leverage_error = 4 * EPSILON * (condition + math.sqrt(condition) * shift[-1] + frame.terms.count)

    excess = doubt = 0.0
    blocks, share = table.labelled(chain.datasets.take(first), 4 * frame.terms.count), 1.0
    if _is_evenly_light(table, frame, root):
        some = table.pilot(BLOCK)
        blocks, share = iter([(some, some.given["labels"])]), BLOCK / table.n
    for block, labels in blocks:
        design = frame.values(block.points[:, 0])
        weights = (1.0 if block.weights is None else block.weights) / table.n
        weights = weights * (1.0 if block.scale is None else block.scale[0] ** 2)
        residuals = np.abs(labels[0] / unit - coefficients @ design)
        rotated = root @ design
        leverage = np.einsum("ij,ij->j", rotated, rotated) * weights
        least_rest = 1 - leverage.max()
        if not least_rest > 2 * leverage_error:
            return unknown
        gain = weights * leverage * (2 - leverage) / (1 - leverage) ** 2
        added = float(gain @ residuals**2) / share
        excess += added
        doubt += residual_error * (2 * gain @ residuals + residual_error * gain.sum())
        doubt += 2 * added * leverage_error / least_rest

    train = float(chain.labels.take(first).rms_error(fit)[0]) / unit
    if train == 0:
        return _Rounded(0.0, 0.0)
    size = math.hypot(train, math.sqrt(excess))
    return _Rounded(unit * size, doubt / size / size)


def _is_evenly_light(table: TableSample, frame: Frame, root: Floats) -> bool:
    """Whether no point of the range has much leverage. cv_rms then exceeds train_rms by less than that share, and a
    sample of the rows tells by how much.
    """
    if table.n < 10 * BLOCK or frame.terms.variables > 1 or table.weights is not None or table.scale is not None:
        return False
    ((low, high),) = table.box
    grid = low + (high - low) * np.sin(np.linspace(0, np.pi / 2, 16 * frame.terms.degree + 2)) ** 2
    return bool(((root @ frame.values(grid[None])) ** 2).sum(axis=0).max() < _LIGHT * table.n)


def _leverage_root(geometry: Geometry, ridge: float) -> tuple[Floats, float] | None:
    """B with BᵀB = (G + ridge·MᵀM)⁻¹, where M gives the penalised coefficients, and how B magnifies rounding."""
    assert geometry.gram is not None
    gram, frame = geometry.gram[0], geometry.frame
    scales = np.sqrt(gram.diagonal())
    if not np.isfinite(gram).all() or not scales.all():
        return None
    sizes, axes = np.linalg.eigh(gram / scales / scales[:, None])
    if not sizes[0] > EPSILON * sizes[-1]:
        return None
    root, condition = (axes / np.sqrt(sizes)).T / scales, sizes[-1] / sizes[0]
    if not ridge:
        return root, condition
    penalty = math.sqrt(ridge) * (frame.matrix * (frame.terms.table.sum(axis=1, keepdims=True) > 0)) @ root.T
    if not np.isfinite(penalty).all():
        return None
    _, strengths, directions = np.linalg.svd(penalty)
    return directions / np.hypot(1, strengths)[:, None] @ root, condition + strengths[0]


def _in_balls(table: TableSample, model: Model, least_norm: Frame | None) -> float:
    """NaN where some row's leverage is 1, so that the other rows leave the fit undetermined.

    The fit of least norm is the limit of a vanishing ridge on that norm. That ridge falls as the precision rises, until
    two results agree.
    """
    terms, last = model.terms, math.nan
    bits = 2 * Frame.covering(terms.completed, table.box).bits
    for precision in (bits, 2 * bits, 4 * bits, 8 * bits):
        with ctx.workprec(precision):
            exact = table.exact()
            design = terms.tensor_values([powers_of(x, terms.degree) for x in exact.points])
            weights = balls(np.ones(table.n)) if exact.weights is None else exact.weights
            gram = product(design * weights, design.T)
            if model.ridge:
                gram = gram + np.diag((terms.table.sum(axis=1) > 0) * table.scaled_ridge(model.ridge))
            elif least_norm:
                # The frame's own error does not shrink with the precision, and the vanishing ridge would magnify it.
                root = np.frompyfunc(arb.mid, 1, 1)(least_norm.coordinates_of(terms))
                gram = gram + product(root.T, root) * weights.sum() * arb(2) ** (-precision // 4)
            if (inverse := inverse_of(gram)) is None:
                continue
            influence, labels = product(inverse, design * weights), exact.given["labels"]
            errors = (labels - influence @ labels @ design) / (1 - (influence * design).sum(axis=0))
            square = (weights * errors * errors).sum() / table.n
            if abs(square) < (arb(table.label_size) * EPSILON**4) ** 2:
                return 0.0
            value = float(square.sqrt()) if square.rel_accuracy_bits() > 50 else math.nan
        if abs(value - last) <= _WANTED * value or (math.isfinite(value) and (model.ridge or not least_norm)):
            return value
        last = value
    return math.nan
