"""Every operation of an expression on its germ along a ray from the origin, x = direction * t^q for small t > 0.

A germ is a Puiseux series in t: it may start at any rational power, and knows how far it is valid. On one side of the
origin each sign is settled, so kinks, roots and logarithms all have expansions there.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from flint import arb, arb_poly, arb_series, ctx

from taylorfit.expression.functions import TABLE, simple_fraction, to_ball, to_fraction
from taylorfit.polynomial.balls import exponent

Power = int | Fraction

MOST_TERMS = 2048
MOST_RAMIFIED = 12
"""The largest q in x = t^q: enough for halves, thirds and quarters together."""

SLIGHT = Fraction(1, 10**15)
"""In remainders, t^-SLIGHT stands for log(t)."""

_SMALL, _LARGE = arb((1, -128)), arb((1, 128))


class Imprecise(Exception):
    """A ball is too wide to tell from zero."""


class Unknown(Exception):
    """There is no expansion, or none with this many terms."""


class Ramified(Exception):
    """Fractional powers meet whole ones: start again with t^factor in place of t."""

    def __init__(self, factor: int) -> None:
        self.factor = factor


class NotReal(Exception):
    """The ray leaves the expression's domain."""


class Puiseux(NamedTuple):
    """t^start * terms + O(t^end). The first term is not zero; with no terms, start = end."""

    start: Power
    terms: arb_poly
    end: Power

    @property
    def known(self) -> bool:
        return self.start < self.end

    def shifted(self, power: Power) -> "Puiseux":
        return Puiseux(_plain(self.start + power), self.terms, _plain(self.end + power))

    def negated(self) -> "Puiseux":
        return Puiseux(self.start, -self.terms, self.end)


def bound(power: Power) -> Puiseux:
    """O(t^power)."""
    return Puiseux(power, arb_poly(), power)


ZERO = bound(10**12)


class Germ(NamedTuple):
    """plain + logs * log(t). The logarithm is kept apart as long as it may cancel, as in log(sin(x)) - log(x)."""

    plain: Puiseux
    logs: Puiseux = ZERO


class PuiseuxArithmetic:
    """Operations on expansions of `length` terms. A ball around zero that is narrower than 2^-depth is zero."""

    def __init__(self, length: int, ramification: int, depth: int) -> None:
        self.length, self.ramification = length * ramification, ramification
        self.negligible = arb((1, -depth))
        self.cancelled = False
        """Whether a leading term was taken for zero without being exactly so."""
        self.spread = 0
        """The largest binary exponent of a leading term, where extreme: by so much may a false zero be magnified."""

    def is_zero(self, value: arb, scale: int = 1) -> bool:
        if value > 0 or value < 0:
            return False
        if not value.rad() * scale < self.negligible:
            raise Imprecise
        return True

    def make(self, start: Power, terms: arb_poly, end: Power) -> Puiseux:
        """The expansion with the terms past its end, and its leading zeros, removed."""
        terms = terms.truncate(max(math.ceil(end - start), 0))
        for skipped in range(terms.length()):
            if not self.is_zero(leading := terms[skipped]):
                if not _SMALL < abs(leading) < _LARGE:
                    self.spread = max(self.spread, abs(exponent([leading])))
                return Puiseux(_plain(start + skipped), terms.right_shift(skipped) if skipped else terms, end)
            self.cancelled |= not leading.is_zero()
        return bound(end)

    def monomial(self, coefficient: arb, power: Power = 0) -> Puiseux:
        return ZERO if coefficient.is_zero() else self.make(power, arb_poly([coefficient]), power + self.length)

    def add(self, first: Puiseux, second: Puiseux) -> Puiseux:
        if first.start > second.start:
            first, second = second, first
        end, offset = min(first.end, second.end), second.start - first.start
        if second.start < end and self.is_whole(offset):
            return self.make(first.start, first.terms + second.terms.left_shift(int(offset)), end)
        return self.make(first.start, first.terms, min(end, second.start))

    def multiply(self, first: Puiseux, second: Puiseux) -> Puiseux:
        """(t^a A + O(t^m)) (t^b B + O(t^n)) = t^(a+b) A B + O(t^min(a+n, b+m))."""
        end = min(first.start + second.end, second.start + first.end)
        return self.make(first.start + second.start, first.terms * second.terms, _plain(end))

    def is_whole(self, power: Power) -> bool:
        """Whether the power is an integer. Asks for a fresh start if an affordable one would make it so."""
        factor = power.denominator
        if factor > 1 and factor * self.ramification <= MOST_RAMIFIED and factor * self.length <= MOST_TERMS:
            raise Ramified(factor)
        return factor == 1

    def of_unit(self, function: Callable[[arb_series], arb_series], value: Puiseux) -> Puiseux:
        """The function of value / t^start."""
        if not value.known:
            raise Unknown
        return self._apply(function, value.terms, value.end - value.start)

    def compose(self, function: Callable[[arb_series], arb_series], value: Puiseux) -> Puiseux:
        """A function that is analytic on the real line, of a value with a finite limit."""
        if value.start < 0 or value.end <= 0:
            raise Unknown
        end = min(value.end, self.length)
        if value.start < end and self.is_whole(value.start):
            return self._apply(function, value.terms.left_shift(int(value.start)), end)
        return self._apply(function, arb_poly(), min(end, value.start))

    def _apply(self, function: Callable[[arb_series], arb_series], terms: arb_poly, end: Power) -> Puiseux:
        count = math.ceil(end) if terms.length() > 1 else 1
        outer, ctx.cap = ctx.cap, count
        try:
            return self.make(0, arb_poly(function(arb_series(terms, prec=count)).coeffs()), _plain(end))
        finally:
            ctx.cap = outer


class Germs(PuiseuxArithmetic):
    """The operations of a program, on germs."""

    singular = False
    """Whether an operation met a point where it is not analytic, so that other rays may disagree."""
    oscillation: Power = 0
    """The largest p of a sin(t^-p) in a remainder. Each derivative of that remainder loses p + 1 powers of t."""

    def apply(self, op: str, *operands: Germ) -> Germ:
        if rule := _RULES.get(op):
            return rule(self, *operands)
        orders = (order.plain.terms[0] for order in operands[:-1])
        return Germ(self.analytic(op, self.flat(operands[-1]), *orders))

    def flat(self, germ: Germ) -> Puiseux:
        """The germ with its logarithm moved into the remainder."""
        return germ.plain if germ.logs is ZERO else self.add(germ.plain, bound(germ.logs.start - SLIGHT))

    def watched(self, germ: Germ) -> Puiseux:
        """The argument of an operation that is singular at zero."""
        value = self.flat(germ)
        self.singular |= value.start != 0 or not value.known
        return value

    def sum(self, left: Germ, right: Germ) -> Germ:
        logs = left.logs if right.logs is ZERO else self.add(left.logs, right.logs)
        return Germ(self.add(left.plain, right.plain), logs)

    def difference(self, left: Germ, right: Germ) -> Germ:
        return self.sum(left, _negated(right))

    def product(self, left: Germ, right: Germ) -> Germ:
        if left.logs is ZERO:
            left, right = right, left
        factor = self.flat(right)
        return Germ(self.multiply(left.plain, factor), ZERO if left.logs is ZERO else self.multiply(left.logs, factor))

    def quotient(self, left: Germ, right: Germ) -> Germ:
        divisor = self.watched(right)
        if right.logs.known and right.logs.start <= right.plain.start:
            return self.product(left, Germ(bound(SLIGHT - right.logs.start)))
        return self.product(left, Germ(self.of_unit(arb_series.inv, divisor).shifted(-divisor.start)))

    def variable_power(self, base: Germ, exponent: Germ) -> Germ:
        return self.exp(self.product(exponent, self.log(base)))

    def constant_power(self, base: Germ, exponent: Germ) -> Germ:
        if exponent.plain.end <= 0:
            raise Unknown
        value, power = self.watched(base), exponent.plain.terms[0]
        if power.is_zero():
            return Germ(self.monomial(arb(1)))
        if not value.terms[0] < 0:
            return Germ(self.positive_power(value, power))
        if (count := _exactly(power)).denominator != 1:
            raise NotReal
        size = self.positive_power(value.negated(), power)
        return Germ(size.negated() if count % 2 else size)

    def positive_power(self, value: Puiseux, power: arb) -> Puiseux:
        """(t^a U)^p = t^(a p) U^p."""
        if not value.known and power > 0:
            return bound(value.end * _exactly(power))
        unit = self.of_unit(lambda series: series.sqrt() if power == 0.5 else series**power, value)
        return unit.shifted(value.start * _exactly(power)) if value.start else unit

    def cbrt(self, germ: Germ) -> Germ:
        value, third = self.watched(germ), to_ball(Fraction(1, 3))
        if value.terms[0] < 0:
            return Germ(self.positive_power(value.negated(), third).negated())
        return Germ(self.positive_power(value, third))

    def absolute(self, germ: Germ) -> Germ:
        value = self.watched(germ)
        return Germ(value.negated() if value.terms[0] < 0 else value)

    def maximum(self, left: Germ, right: Germ) -> Germ:
        lead = self.watched(self.difference(left, right))
        if not lead.known:
            return self.sum(left, Germ(lead))
        return left if lead.terms[0] > 0 else right

    def minimum(self, left: Germ, right: Germ) -> Germ:
        return _negated(self.maximum(_negated(left), _negated(right)))

    def log(self, germ: Germ) -> Germ:
        """log(t^a U) = log(U) + a log(t)."""
        value = self.watched(germ)
        if value.terms[0] < 0:
            raise NotReal
        return Germ(self.of_unit(arb_series.log, value), self.monomial(to_ball(value.start)))

    def exp(self, germ: Germ) -> Germ:
        power = Fraction(0)
        if germ.logs.known and germ.logs.start == 0:  # exp(c log t) = t^c
            power = _exactly(germ.logs.terms[0])
            germ = Germ(germ.plain, self.add(germ.logs, self.monomial(-germ.logs.terms[0])))
        return Germ(self.analytic("exp", self.flat(germ)).shifted(power or 0))

    def analytic(self, name: str, value: Puiseux, *orders: arb) -> Puiseux:
        series = TABLE[name].series
        if series is None:
            raise Unknown
        if value.start >= 0 and value.end > 0:
            return self.compose(partial(series, *orders), value)
        self.singular = True
        return self.at_infinity(name, value)

    def at_infinity(self, name: str, value: Puiseux) -> Puiseux:
        """Of an unbounded u: exp(-∞) and erfc(±∞) are flat, atan(u) = ±π/2 - atan(1/u), and sin and cos are O(1)."""
        sign = (value.terms[0] > 0) - (value.terms[0] < 0)
        if (name, sign) in (("exp", -1), ("erfc", 1)):
            return ZERO
        if (name, sign) == ("erfc", -1):
            return self.monomial(arb(2))
        if name == "atan" and sign:
            inverse = self.of_unit(arb_series.inv, value).shifted(-value.start)
            return self.add(self.monomial(sign * arb.pi() / 2), self.compose(arb_series.atan, inverse).negated())
        if name in ("sin", "cos", "besselj", "atan", "erfc"):
            self.oscillation = max(self.oscillation, (0 if value.known else self.oscillation) - value.start)
            return bound(0)
        raise Unknown


def _plain(power: Power) -> Power:
    """Whole powers as int, whose arithmetic is much quicker than Fraction's."""
    return power.numerator if power.denominator == 1 else power


def _negated(germ: Germ) -> Germ:
    return Germ(germ.plain.negated(), ZERO if germ.logs is ZERO else germ.logs.negated())


def _exactly(power: arb) -> Fraction:
    value = simple_fraction(power) or to_fraction(power)
    if value is None:
        raise Unknown
    return value


_RULES: dict[str, Callable[..., Germ]] = {
    "add": Germs.sum,
    "sub": Germs.difference,
    "mul": Germs.product,
    "div": Germs.quotient,
    "pow": Germs.variable_power,
    "constant_pow": Germs.constant_power,
    "min": Germs.minimum,
    "max": Germs.maximum,
    "abs": Germs.absolute,
    "cbrt": Germs.cbrt,
    "log": Germs.log,
    "exp": Germs.exp,
}
