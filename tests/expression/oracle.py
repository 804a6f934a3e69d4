"""mpmath's reading of expression text, and random text to read."""

import re

import mpmath as mp

ORACLES = {
    **{
        name: getattr(mp, name)
        for name in [
            *["exp", "expm1", "log", "ln", "log1p", "log10", "sqrt", "erf", "erfc", "gamma"],
            *["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"],
        ]
    },
    "log2": lambda u: mp.log(u, 2),
    "cbrt": lambda u: mp.sign(u) * mp.cbrt(abs(u)),
    "lgamma": lambda u: mp.log(abs(mp.gamma(u))),
    "abs": abs,
    "relu": lambda u: max(u, mp.mpf(0)),
    "sigmoid": lambda u: 1 / (1 + mp.exp(-u)),
    "softplus": lambda u: mp.log1p(mp.exp(u)),
    "gelu": lambda u: u * mp.ncdf(u),
    "silu": lambda u: u / (1 + mp.exp(-u)),
}
DRAWN = tuple(ORACLES)
ORACLES |= {
    "exp2": lambda u: 2**u,
    "hypot": mp.hypot,
    "besselj": mp.besselj,
}
ORACLES["besseli"] = lambda n, u: mp.besseli(abs(n), u)


class Outside(Exception):
    """A subexpression is not real, or is too large for mpmath to go on with."""


def _checked(function):
    def checked(*args):
        try:
            value = function(*args)
        except (ValueError, ZeroDivisionError, OverflowError) as error:
            raise Outside from error
        if isinstance(value, mp.mpc) or not abs(value) < 1e30:
            raise Outside
        return value

    return checked


def oracle(text, names=("x",)):
    """The text as a function of mpmath numbers. Python's grammar with ** for ^ is the same language."""
    source = re.sub(r"(?<![\w.])[\d.]+(e-?\d+)?", r"mpf('\g<0>')", text).replace("^", "**")
    scope = {name: _checked(function) for name, function in {**ORACLES, "min": min, "max": max}.items()}
    return _checked(eval(f"lambda {', '.join(names)}: {source}", {**scope, "mpf": mp.mpf, "pi": mp.pi, "e": mp.e}))


def to_mp(ball):
    mantissa, exponent = ball.mid().man_exp()
    return mp.ldexp(int(mantissa), int(exponent))


def random_text(rng, depth, names=("x",), functions=DRAWN):
    if depth == 0:
        return rng.choice([*names, *names, *names, "2", "0.3", "e", "1.7"])
    left, right = (random_text(rng, below, names, functions) for below in (depth - 1, rng.randrange(depth)))
    if rng.random() < 0.45:
        return f"{rng.choice(functions)}({left})"
    shapes = ["({} + {})", "({} - {})", "{}*{}", "{}/({})", "({})^2", "-({})^-3", "(1 + ({})^2)^atan({})"]
    return rng.choice(shapes).format(left, right)
