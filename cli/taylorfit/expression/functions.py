"""The one table of functions and constants, and the way between exact numbers and balls.

Formulas in the table are written in a function's `arguments`, mostly just `u`, and the function's own value `f`.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from flint import acb, arb, arb_poly, arb_series, ctx, fmpq

from taylorfit.expression.tree import LARGEST_FOLD, Expression, integer, walk

FEW_POINTS = 200_000
"""Up to this many values in all, a loop over `math` costs less than importing scipy.special."""

MOST_ORDER = 1000
"""Of a Bessel function. Arb needs more precision as the order grows."""


class Function(NamedTuple):
    """A function of u, and perhaps of a constant order n. An entry with only a `formula` abbreviates that formula."""

    floats: Callable[..., Any] | None = None
    ball: Callable[..., arb] | None = None
    slope: str = ""
    """The derivative. It serves `derivative`, autograd and the bound on rounding errors."""
    formula: str = ""
    """The function in terms of others, for series. Without one it needs `series`, or a rule in `germs`."""
    series: Callable[..., arb_series] | None = None
    singular: tuple[str, ...] = ()
    """Formulas that vanish where the function is not analytic."""
    transition: bool = False
    """Whether its character changes around u = 0, so that a steep argument makes a narrow feature."""
    smooth: bool = True
    lipschitz: bool = False
    """Whether |slope| <= 1, which spares the error bound from evaluating it."""
    roundoff: float = 2
    """A bound on the relative error of `floats`, in units of 2^-53."""
    noise: float = 0
    """A further absolute error, for a library routine that loses relative accuracy where the value is small."""
    arguments: tuple[str, ...] = ("u",)


class _Special:
    """A function that numpy lacks: from `math` until enough values have been asked for to pay for scipy."""

    def __init__(self, scalar: Callable[[float], float], name: str, cost: int = 1) -> None:
        """`cost` is that of one value, beside a function of `math`."""
        self.scalar, self.name, self.cost, self.asked = scalar, name, cost, 0

    def __call__(self, values: Any) -> Any:
        self.asked += self.cost * np.size(values)
        if self.asked <= FEW_POINTS:
            try:
                return np.array(list(map(self.scalar, np.ravel(values).tolist()))).reshape(np.shape(values))[()]
            except (ValueError, OverflowError):
                pass  # `math` raises at a pole or on overflow, where scipy returns inf or NaN.
        from scipy import special

        return getattr(special, self.name)(values)


def _cbrt(u: arb) -> arb:
    if u.contains(0):
        return u if u.is_zero() or not u.is_finite() else arb(0, u.abs_upper().root(3).upper())
    return u.root(3) if u > 0 else -(-u).root(3)


def _lgamma(u: arb) -> arb:
    return u.lgamma() if u > 0 else abs(u.gamma()).log()


def _logcosh(u: Any) -> Any:
    size = np.abs(u)
    bend = np.minimum(size, 20.0)  # Beyond this it is a straight line, to rounding.
    return np.log1p(2 * np.sinh(bend / 2) ** 2) + (size - bend)


def _sign(u: arb) -> arb:
    return u if u.is_nan() else u.sgn()


def _digamma(u: float) -> float:
    with ctx.workprec(80):
        value = arb(u).digamma()
    if not value.is_finite():
        raise ValueError
    return float(value)


def _polygamma(order: int) -> Function:
    def floats(u: Any) -> Any:
        from scipy import special

        return special.polygamma(order, u)[()]

    def ball(u: arb) -> arb:
        return acb(u).polygamma(order).real

    own = floats if order else _Special(_digamma, "psi", cost=10)
    return Function(own, ball, f"polygamma{order + 1}(u)", singular=_GAMMA_POLES, roundoff=64, noise=16)


def _bessel(kind: str, sign: int, roundoff: float, noise: float) -> Function:
    """J (sign −1) or I (sign +1) of whole order: 2 Zₙ′ = Zₙ₋₁ + sign · Zₙ₊₁."""

    def floats(n: Any, u: Any) -> Any:
        # Past these bounds scipy is off by hundreds of roundings.
        values, far = np.empty(np.shape(u)), np.isfinite(u) & ((abs(n) > 8) | (np.abs(u) > 600))
        if not far.all():
            from scipy import special

            values[...] = getattr(special, f"{kind}v")(n, u)
        places = np.asarray(u)[far].tolist()
        crowded = Counter(round(each / 4) for each in places if abs(each) > abs(n) / 2 + 4)
        with ctx.workprec(96):
            # Within 2 of a point past n/2, the terms of Taylor's series fall as 4ᵏ/k! or faster.
            near = {k: arb_poly(taylor(arb(n), arb(4 * k), 40)) for k, count in crowded.items() if count > 8}
            values[far] = [
                float(near[k](arb(each) - 4 * k) if (k := round(each / 4)) in near else ball(arb(n), arb(each)))
                for each in places
            ]
        return values[()]

    def exact(n: arb, u: arb) -> arb:
        with ctx.workprec(2 * ctx.prec + 2 * int(abs(float(n)))):
            return getattr(u.mid(), f"bessel_{kind}")(n)

    def widened(value: arb, u: arb) -> arb:
        """From the midpoint, as arb's own bound for a wide ball is useless. |Jₙ′| ≤ 1, and |Iₙ′(u)| ≤ I₀(u)."""
        if u.is_exact():
            return +value
        return value + arb(0, 1) * u.rad() * (1 if sign < 0 else u.abs_upper().bessel_i(0))

    def ball(n: arb, u: arb) -> arb:
        return widened(exact(n, u), u)

    def taylor(n: arb, u: arb, count: int) -> list[arb]:
        """From the neighbouring orders, which away from 0 follow Zₖ₋₁ = 2k/u · Zₖ + sign · Zₖ₊₁."""
        orders, row = [n + k for k in range(count - 1, -count, -1)], list[arb]()
        with ctx.workprec(ctx.prec + 4 * count):
            for order in orders:
                recurs = len(row) > 1 and abs(u.mid()) > count
                row.append(2 * (order + 1) / u.mid() * row[-1] + sign * row[-2] if recurs else exact(order, u))
        row, coefficients = [widened(value, u) for value in reversed(row)], []
        for order in range(1, count + 1):
            coefficients.append(row[len(row) // 2])
            row = [(below + sign * above) / (2 * order) for below, above in zip(row, row[2:], strict=False)]
        return coefficients

    def series(n: arb, u: arb_series) -> arb_series:
        start, *rest = u.coeffs() or [arb(0)]
        if not rest:  # flint does not compose with the zero series
            return arb_series([ball(n, start)], prec=u.prec)
        return arb_series(taylor(n, start, u.prec), prec=u.prec)(arb_series([0, *rest], prec=u.prec))

    slope = f"(bessel{kind}(n - 1, u) + {sign}*bessel{kind}(n + 1, u))/2"
    return Function(
        floats, ball, slope, series=series, transition=sign > 0, roundoff=roundoff, noise=noise, arguments=("n", "u")
    )


_ZERO = ("u",)
_UNIT = ("u - 1", "u + 1")
_GAMMA_POLES = ("sin(pi*min(u, 1/2))",)

FUNCTIONS: dict[str, Function] = {
    "exp": Function(np.exp, arb.exp, "f", series=arb_series.exp, transition=True),
    "exp2": Function(np.exp2, lambda u: 2**u, "log(2)*f", "exp(log(2)*u)", transition=True),
    "expm1": Function(np.expm1, arb.expm1, "exp(u)", "exp(u) - 1", transition=True),
    "log": Function(np.log, arb.log, "1/u", singular=_ZERO),
    "ln": Function(formula="log(u)"),
    "log1p": Function(np.log1p, arb.log1p, "1/(1 + u)", "log(1 + u)", singular=("1 + u",)),
    "log2": Function(formula="log(u)/log(2)"),
    "log10": Function(formula="log(u)/log(10)"),
    "sqrt": Function(np.sqrt, arb.sqrt, "1/(2*f)", "u^(1/2)", singular=_ZERO, smooth=False, roundoff=1),
    "cbrt": Function(np.cbrt, _cbrt, "1/(3*f^2)", singular=_ZERO, smooth=False, roundoff=8),
    "hypot": Function(formula="sqrt(u^2 + v^2)", smooth=False, arguments=("u", "v")),
    "sin": Function(np.sin, arb.sin, "cos(u)", series=arb_series.sin, lipschitz=True),
    "cos": Function(np.cos, arb.cos, "-sin(u)", series=arb_series.cos, lipschitz=True),
    "tan": Function(np.tan, arb.tan, "1 + f^2", "sin(u)/cos(u)", singular=("cos(u)",), roundoff=4),
    "asin": Function(np.arcsin, arb.asin, "1/sqrt((1 - u)*(1 + u))", "2*atan(u/(1 + sqrt(1 - u^2)))", singular=_UNIT),
    "acos": Function(np.arccos, arb.acos, "-1/sqrt((1 - u)*(1 + u))", "pi/2 - asin(u)", singular=_UNIT),
    "atan": Function(np.arctan, arb.atan, "1/(1 + u^2)", series=arb_series.atan, transition=True),
    "sinh": Function(np.sinh, arb.sinh, "cosh(u)", "(exp(u) - exp(-u))/2", transition=True, roundoff=4),
    "cosh": Function(np.cosh, arb.cosh, "sinh(u)", "(exp(u) + exp(-u))/2", transition=True, roundoff=4),
    "tanh": Function(
        np.tanh, arb.tanh, "4*sigmoid(2*u)*sigmoid(-2*u)", "2*sigmoid(2*u) - 1", transition=True, roundoff=4
    ),
    "asinh": Function(np.arcsinh, arb.asinh, "1/sqrt(1 + u^2)", "log(u + sqrt(1 + u^2))", transition=True, roundoff=4),
    "acosh": Function(
        np.arccosh, arb.acosh, "1/sqrt((u - 1)*(u + 1))", "log(u + sqrt(u^2 - 1))", singular=_UNIT, roundoff=4
    ),
    "atanh": Function(
        np.arctanh, arb.atanh, "1/((1 - u)*(1 + u))", "log((1 + u)/(1 - u))/2", singular=_UNIT, roundoff=4
    ),
    "erf": Function(
        _Special(math.erf, "erf"), arb.erf, "2/sqrt(pi)*exp(-u^2)", "1 - erfc(u)", transition=True, roundoff=8
    ),
    "erfc": Function(
        _Special(math.erfc, "erfc"),
        arb.erfc,
        "-2/sqrt(pi)*exp(-u^2)",
        series=arb_series.erfc,
        transition=True,
        roundoff=16,
        noise=1,
    ),
    "gamma": Function(
        _Special(math.gamma, "gamma"), arb.gamma, "f*polygamma0(u)", "1/rgamma(u)", singular=_GAMMA_POLES, roundoff=32
    ),
    "lgamma": Function(
        _Special(math.lgamma, "gammaln"),
        _lgamma,
        "polygamma0(u)",
        "-log(abs(rgamma(u)))",
        singular=_GAMMA_POLES,
        roundoff=16,
        noise=32,
    ),
    "besselj": _bessel("j", -1, roundoff=8, noise=16),
    "besseli": _bessel("i", 1, roundoff=64, noise=0),
    "abs": Function(np.abs, abs, "sign(u)", singular=_ZERO, smooth=False, lipschitz=True, roundoff=0),
    "relu": Function(
        lambda u: np.maximum(u, 0.0),
        lambda u: u.max(0),
        "relu(sign(u))",
        "max(u, 0)",
        singular=_ZERO,
        smooth=False,
        lipschitz=True,
        roundoff=0,
    ),
    "sigmoid": Function(
        lambda u: 1 / (1 + np.exp(-u)),
        lambda u: 1 / (1 + (-u).exp()),
        "f*sigmoid(-u)",
        "1/(1 + exp(-u))",
        transition=True,
        roundoff=4,
    ),
    "softplus": Function(
        lambda u: np.logaddexp(0.0, u),
        lambda u: u + (-u).exp().log1p() if u > 0 else u.exp().log1p(),
        "sigmoid(u)",
        "log(1 + exp(u))",
        transition=True,
        roundoff=4,
    ),
    "gelu": Function(formula="u*erfc(-u/sqrt(2))/2"),
    "silu": Function(formula="u*sigmoid(u)"),
}
"""What users may call, beside EXTREMES."""

EXTREMES = ("min", "max")
CONSTANTS: dict[str, Callable[[], arb]] = {"pi": arb.pi, "e": arb.const_e}

TABLE: dict[str, Function] = {
    **FUNCTIONS,
    "sign": Function(np.sign, _sign, "0", "u/abs(u)", singular=_ZERO, smooth=False, roundoff=0),
    "logcosh": Function(_logcosh, lambda u: u.cosh().log(), "tanh(u)", lipschitz=True, roundoff=12),
    "rgamma": Function(series=arb_series.rgamma),
    **{f"polygamma{order}": _polygamma(order) for order in range(6)},
}
"""FUNCTIONS, and those that only their derivatives, series and stable forms need."""


def call_fault(name: str, args: Sequence[Expression]) -> str | None:
    """Why a call is refused, if it is."""
    if name in EXTREMES:
        return f"{name} takes two or more arguments, not 1" if len(args) < 2 else None
    wanted = TABLE[name].arguments
    if len(args) != len(wanted):
        hint = ": write log(x)/log(b) for base b" if name == "log" else ""
        return f"{name} takes {'one argument' if len(wanted) == 1 else 'two arguments'}, not {len(args)}{hint}"
    return None


def order_fault(expr: Expression) -> str | None:
    """The same for the orders of Bessel functions, once parameters have their values."""
    for node in walk(expr):
        has_order = node.op in TABLE and "n" in TABLE[node.op].arguments
        if has_order and ((order := integer(node.args[0])) is None or abs(order) > MOST_ORDER):
            return f"the order n of {node.op}(n, x) must be a whole number from -{MOST_ORDER} to {MOST_ORDER}"
    return None


def to_ball(value: Fraction | int) -> arb:
    return arb(value.numerator if value.denominator == 1 else fmpq(value.numerator, value.denominator))


def leaf_ball(leaf: Expression) -> arb:
    """A number, pi or e at the current precision."""
    return to_ball(leaf.value) if leaf.op == "number" else CONSTANTS[leaf.op]()


def to_fraction(value: arb) -> Fraction | None:
    """A finite ball's midpoint, unless it is too large or too small to write out."""
    mantissa, exponent = map(int, value.mid().man_exp())
    return mantissa * Fraction(2) ** exponent if abs(exponent + mantissa.bit_length()) <= LARGEST_FOLD else None


def simple_fraction(value: arb) -> Fraction | None:
    """A fraction with a small denominator that a narrow ball cannot be told from."""
    if not abs(value) < 2**53:
        return None
    nearest = Fraction(float(value)).limit_denominator(10**6)
    return nearest if value.overlaps(to_ball(nearest)) else None
