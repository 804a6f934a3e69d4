"""Ball arithmetic (python-flint's `arb`) held in numpy object arrays."""

import math
import operator
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, reduce
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Balls = NDArray[Any]

EPSILON = 2.0**-53
"""The unit roundoff of float64."""


_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def computing() -> Iterator[None]:
    """Around any whole computation: flint's precision is global to the process, so threads take turns.

    NaN stands for what is missing and passes through numpy's arithmetic on purpose, so numpy stays quiet.
    """
    # The passes work on pieces that fit one core's cache. On a busy machine, BLAS threads make them ten times slower.
    is_threaded = os.environ.get("OPENBLAS_NUM_THREADS") != "1"
    with (
        _ONE_AT_A_TIME,
        _blas().limit(limits=1) if is_threaded else nullcontext(),
        ctx.workprec(64),
        np.errstate(all="ignore"),
    ):
        yield


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def balls(values: Iterable[Any]) -> Balls:
    """A one-dimensional array of balls. Floats and integers convert exactly."""
    return np.fromiter(map(arb, values.tolist() if isinstance(values, np.ndarray) else values), object)


def zeros(*shape: int) -> Balls:
    return np.full(shape, arb(0), dtype=object)


def midpoints(values: Balls) -> Floats:
    return values.astype(float)


def radii(values: Balls) -> Floats:
    return np.array([float(value.rad()) for value in values.flat]).reshape(values.shape)


def matrix(values: Balls) -> arb_mat:
    rows, columns = values.shape
    return arb_mat(rows, columns, values.ravel().tolist())


def entries(values: arb_mat) -> Balls:
    return np.fromiter(values.entries(), object).reshape(values.nrows(), values.ncols())


def exponent(values: Iterable[arb]) -> int:
    """The least e with every |midpoint| < 2^e, or 0 when all are zero."""
    parts = (value.mid().man_exp() for value in values if value.is_finite())
    return max((int(mantissa.bit_length() + power) for mantissa, power in parts if mantissa), default=0)


def normalised(values: Balls) -> tuple[Floats, int]:
    """Floats f and e with values = f * 2^e, for balls that may lie outside float64's range."""
    plain = midpoints(values)
    if 1e-200 < (top := np.abs(plain).max(initial=0.0)) < 1e200:
        return np.ldexp(plain, -math.frexp(top)[1]), math.frexp(top)[1]
    power = exponent(values.flat)
    return midpoints(values * arb((1, -power))), power


def centres(values: Balls) -> Balls:
    """The midpoints as exact balls."""
    return np.fromiter(map(arb.mid, values.flat), object).reshape(values.shape)


def widened(values: Balls, errors: Iterable[arb]) -> Balls:
    unit = arb(0, 1)
    return np.fromiter((value + unit * error for value, error in zip(values, errors, strict=True)), object)


def all_finite(values: Balls) -> bool:
    return all(map(arb.is_finite, values.flat))


def root(square: arb) -> arb:
    """The square root of a ball that holds a non-negative number, with exact 0 where it may be zero."""
    return square.sqrt() if square > 0 else arb(0)


def inverse_of(gram: Balls) -> Balls | None:
    """Of a positive definite matrix, or None where this precision cannot show it to be one."""
    # Equilibrating by powers of two keeps flint's matrix routines on their fast, accurate path.
    scales = balls((1, -exponent([value]) // 2) for value in gram.diagonal())
    inverse = entries(matrix(gram * scales * scales[:, None]).inv(nonstop=True)) * scales * scales[:, None]
    return inverse if all_finite(inverse) and all(value > 0 for value in inverse.diagonal()) else None


def cholesky(gram: Balls) -> Balls:
    """The lower-triangular L with L·Lᵀ = gram."""
    lower = zeros(*gram.shape)
    for k in range(len(gram)):
        column = gram[k:, k] - lower[k:, : k + 1] @ lower[k, : k + 1]
        lower[k:, k] = column / column[0].sqrt()
    return lower


def product(*factors: Balls) -> Balls:
    """Of matrices, by flint, which is far quicker than numpy's loop over objects."""
    return entries(reduce(operator.mul, map(matrix, factors)))


def power_sums(x: Balls, weights: Balls, count: int) -> Balls:
    """Σ weights · x^k for k below `count`: x^k is a baby step times a giant step, and flint's matrix product sums."""
    stride = math.isqrt(count - 1) + 1
    baby = powers_of(x, stride)
    giant = [weights]
    while len(giant) * stride < count:
        giant.append(giant[-1] * baby[stride])
    return entries(matrix(np.array(giant)) * matrix(baby[:stride].T)).ravel()[:count]


def powers_of(x: Balls, degree: int) -> Balls:
    """x^0 to x^degree, along a new first axis."""
    table = np.full((degree + 1, *x.shape), arb(1), dtype=object)
    for power in range(degree):
        table[power + 1] = table[power] * x if power else x
    return table


def norm(values: Floats) -> Floats:
    """The Euclidean norm along the last axis, without overflow or underflow in the squares."""
    if values.size > 256:
        plain = np.sqrt(np.vecdot(values, values))
        if plain.min() > 1e-140 and plain.max() < 1e140:
            return plain
    return np.hypot.reduce(values, axis=-1, initial=0.0)


def distinct(values: Any, axis: int | None = None) -> NDArray[Any]:
    """Ascending. Plain `np.unique` imports numpy.ma, which takes as long as a small fit."""
    return np.unique(values, axis=axis, return_counts=True)[0]


def times(matrices: Floats, vectors: Any) -> Any:
    """Each matrix of a stack times its row of `vectors`. A stack of one serves every row."""
    return vectors @ matrices[0].T if len(matrices) == 1 else (matrices @ vectors[..., None])[..., 0]
