"""Making a black box's sketch: Chebyshev series that follow it to its rounding or noise, within a budget of calls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from taylorfit.analysis.window import rounding
from taylorfit.expression.blackbox import BlackBox, chebyshev_basis
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.terms import Terms

_NODES, _DEGREE = 33, 26
"""Of a piece. The six points to spare measure its error."""
_MOST_TERMS = 700
"""In several variables: about 0.3 s of least squares."""
_DEVIATIONS = 4
"""An error bound is this many times the RMS residual."""
_TAIL_WEIGHT = 1e-3
"""The probability outside a distribution's central range."""
_NARROWEST = 1e-13
"""Of a piece, beside its position or the range."""


class Piece(NamedTuple):
    box: Floats
    series: Floats
    error: float
    is_settled: bool
    size: float


def pieces_along(box: BlackBox, cuts: Sequence[float], central: Sequence[float], calls: int) -> tuple[list[Piece], int]:
    """In one variable: the piece whose error weighs most is halved, until all are settled. Also gives the degree.

    A random function is then averaged over so many `calls`.
    """
    width, start = central[1] - central[0], len(box.known)

    def urgency(piece: Piece) -> float:
        low, high = piece.box[0]
        if piece.is_settled or high - low < _NARROWEST * max(width, abs(low)):
            return 0.0
        return piece.error * (high - low) * (1 if central[0] < (low + high) / 2 < central[1] else _TAIL_WEIGHT)

    pieces = [_piece(box, low, high) for low, high in zip(cuts, cuts[1:], strict=False)]
    typical = max(piece.size for piece in pieces)
    while len(box.known) - start < box.budget and urgency(worst := max(pieces, key=urgency)) > 0:
        low, high = worst.box[0]
        pieces = [piece for piece in pieces if piece is not worst]
        pieces += [_piece(box, low, low / 2 + high / 2), _piece(box, low / 2 + high / 2, high)]
    for place, piece in enumerate(pieces):
        share = np.ptp(np.clip(piece.box, central[0], central[1])) / width
        if piece.is_settled and piece.error and (count := int(calls * share)) > 2 * _NODES:
            pieces[place] = _averaged(box, piece, count)
    # What still dwarfs the function after all the halving is a pole.
    poles = [not piece.is_settled and piece.error > 30 * typical for piece in pieces]
    pieces = [
        own._replace(series=own.series * np.nan) if pole else own for own, pole in zip(pieces, poles, strict=True)
    ]
    return sorted(pieces, key=lambda piece: piece.box[0, 0]), _DEGREE


def piece_over(box: BlackBox, sides: Floats) -> tuple[list[Piece], int]:
    """In several variables: one series, whose total degree rises while its error falls."""
    shares = np.random.default_rng(0).beta(0.5, 0.5, (2 * _MOST_TERMS + 10, len(sides))).T
    found: list[tuple[Piece, int]] = []
    for degree in (1, 2, 4, 6, 9, 13, 18, 25, 35):
        terms = Terms.up_to(degree, len(sides))
        if found and (terms.count > min(_MOST_TERMS, box.budget // 2) or found[-1][0].is_settled):
            break
        points = sides[:, :1] + np.diff(sides) * shares[:, : 2 * terms.count + 10]
        found.append((_fitted(box, sides, terms, points), degree))
        if degree > 6 and found[-1][0].error > found[-3][0].error / 2:
            break
    piece, degree = min(found, key=lambda pair: pair[0].error)
    # Between scattered points a series strays further than at them.
    return [piece._replace(error=_DEVIATIONS * piece.error)], degree


def _piece(box: BlackBox, low: float, high: float) -> Piece:
    """Its residual is noise if short stretches of the piece have as much."""
    piece = _on_line(box, low, high, _NODES, _DEGREE)
    if piece.is_settled:
        return piece
    starts = (low + share * (high - low) for share in (0.37, 0.71))
    if all(piece.error <= 4 * _on_line(box, start, start + (high - low) / 64, 10, 5).error for start in starts):
        return piece._replace(is_settled=True)
    # At a kink the coefficients fall as 1/k², so the error is the sum of many like the last.
    return piece._replace(error=max(piece.error, 2 * float(np.abs(piece.series[_DEGREE // 2 :]).sum())))


def _averaged(box: BlackBox, piece: Piece, count: int) -> Piece:
    """The mean curve. Each coefficient has the deviation σ√(2/count), and K of them leave an RMS error σ√(K/count)."""
    found = _on_line(box, piece.box[0, 0], piece.box[0, 1], count, _DEGREE)
    deviation = found.error / _DEVIATIONS * np.sqrt(2 / count)
    kept = np.flatnonzero(np.abs(found.series) > _DEVIATIONS * deviation).max(initial=0) + 2
    if kept > _DEGREE or not found.error:
        return piece
    series = np.where(np.arange(_DEGREE + 1) < kept, found.series, 0)
    return piece._replace(series=series, error=found.error * np.sqrt(kept / count))


def _on_line(box: BlackBox, low: float, high: float, nodes: int, degree: int) -> Piece:
    points = np.interp(np.sin(np.linspace(-np.pi / 2, np.pi / 2, nodes)), [-1, 1], [low, high])
    return _fitted(box, np.array([[low, high]]), Terms.up_to(degree), points[None])


def _fitted(box: BlackBox, sides: Floats, terms: Terms, points: Floats) -> Piece:
    """A lone point without a value, as 0 is for sin(x)/x or log(x), is left out."""
    values = box.values(points)
    is_finite = np.isfinite(values)
    if (~is_finite).sum() > 1:
        return Piece(sides, np.full(terms.count, np.nan), 0.0, True, 0.0)
    points, values = points[:, is_finite], values[is_finite]
    basis = chebyshev_basis(terms, (points - sides[:, :1]) / np.diff(sides) * 2 - 1).T
    inverse = np.linalg.pinv(basis)
    series = inverse @ values
    series += inverse @ (values - basis @ series)
    scatter = float(np.hypot.reduce(values - basis @ series) / np.sqrt(len(values) - terms.count))
    # The rounding of an input moves a value too.
    least = rounding(values) + EPSILON / 2 * float(np.ptp(values) * (np.abs(sides) / np.diff(sides)).max())
    size = float(np.quantile(np.abs(values), 0.9))
    return Piece(sides, series, _DEVIATIONS * max(scatter, least), scatter <= 3 * least, size)
