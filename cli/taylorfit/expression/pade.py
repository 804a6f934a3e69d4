"""Padé approximants: the p/q of degrees M and N, with q(0) = 1, whose series agrees with f's through order M + N.

With f = Σ cₖxᵏ, q solves Σⱼ qⱼ·c_{M+i−j} = 0 for i = 1…N, and p is f·q cut off after xᴹ. The system is Toeplitz and
very ill-conditioned, so it is solved in ball arithmetic.
"""

from collections.abc import Sequence

from flint import arb, arb_mat, arb_poly, ctx, fmpq_poly

_DUST = 1e-17
"""A part of a pole that is this small beside the whole is below float64's rounding of it."""


def pade_bits(top: int, bottom: int) -> int:
    """The condition number grows by a few bits for each order, and elimination on balls loses as much again."""
    return 512 + 64 * (top + bottom)


def pade(series: Sequence[arb], top: int, bottom: int) -> tuple[list[arb], list[arb]] | None:
    """p and q in lowest terms, or None where no q with q(0) = 1 reaches the order M + N.

    A singular system lies inside a square block of equal entries of the Padé table. Moving up the diagonal reaches
    the block's edge, where the system is regular.
    """
    for less in range(bottom + 1):
        degree = max(top - less, 0)
        if denominator := _denominator(series, degree, bottom - less):
            break
    product = arb_poly(list(series[: top + bottom + 1])) * arb_poly(denominator)
    if not all(product[order].contains(0) for order in range(degree + 1, top + bottom + 1)):
        return None
    return _cleaned([product[order] for order in range(degree + 1)]), _cleaned(denominator)


def poles(denominator: Sequence[arb]) -> list[complex]:
    """The roots, each as often as it occurs, the nearest first."""
    roots, rest = [], _trimmed(denominator)
    # Rounding would split a multiple root into a cluster, so q / gcd(q, q′) gives up each root once at a time.
    while rest.degree() > 0:
        repeated = _common_factor(rest, rest.derivative())
        simple, rest = divmod(rest, repeated)[0], repeated
        exact = fmpq_poly([value.mid().fmpq() for value in simple.coeffs()])
        with ctx.workprec(96):
            roots += [complex(root) for root, _ in exact.numer().complex_roots()]
    parts = [[part if abs(part) > _DUST * abs(root) else 0.0 for part in (root.real, root.imag)] for root in roots]
    return sorted((complex(*pair) for pair in parts), key=lambda root: (abs(root), root.real, root.imag))


def _denominator(series: Sequence[arb], top: int, bottom: int) -> list[arb]:
    """Empty where the system is singular."""
    if bottom == 0:
        return [arb(1)]
    orders = range(top + 1, top + bottom + 1)
    system = arb_mat([[series[order - j] if order >= j else 0 for j in range(1, bottom + 1)] for order in orders])
    try:
        solution = system.solve(arb_mat([[-series[order]] for order in orders]))
    except ZeroDivisionError:
        return []
    return [arb(1), *solution.entries()]


def _cleaned(values: Sequence[arb]) -> list[arb]:
    return [arb(0) if value.contains(0) else value for value in values]


def _trimmed(coefficients: Sequence[arb]) -> arb_poly:
    return arb_poly(_cleaned(coefficients))


def _common_factor(first: arb_poly, second: arb_poly) -> arb_poly:
    """Euclid's algorithm."""
    while second.degree() >= 0:
        first, second = second, _trimmed(divmod(first, second)[1].coeffs())
    return first
