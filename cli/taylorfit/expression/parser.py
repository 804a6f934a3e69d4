"""Text to tree, by recursive descent. Nothing is ever executed.

sum = product (("+" | "-") product)*        product = signed (("*" | "/") signed)*
signed = ("+" | "-")* atom ("^" signed)?    atom = number | name | name "(" sum ("," sum)* ")" | "(" sum ")"

An expression in a table's columns also has `names` in back quotes, 'text' and conditions, which stand where a sum may:
either = both ("or" both)*    both = comparison ("and" comparison)*    comparison = "not"* sum (("<" | "==" | …) sum)*
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from typing import NamedTuple

from taylorfit.errors import InputError
from taylorfit.expression.functions import CONSTANTS, EXTREMES, FUNCTIONS, TABLE, call_fault
from taylorfit.expression.tree import Expression, add, call, multiply, number, power, substitute, variable

MAX_LENGTH = 10_000
MAX_DEPTH = 100

_CALLABLE = (*FUNCTIONS, *EXTREMES)
RESERVED: frozenset[str] = frozenset((*_CALLABLE, *CONSTANTS))

_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_PLAIN = str.maketrans("−–‐‑×·⋅∗÷∕\u200b\ufeff", "----****//  ")
_LOWERED = str.maketrans(_RAISED + "⁻", "0123456789-")
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<raised>⁻?[{_RAISED}]+)
    |(?P<name>π|[^\W\d{_RAISED}π][^\W{_RAISED}π]*)
    |(?P<symbol>\*\*|\S)""",
    re.VERBOSE,
)
_COLUMN_TOKEN = re.compile(
    r"""(?P<column>`[^`]+`)|(?P<text>'[^']*'|"[^"]*"|[‘“][^’”]*[’”])
    |(?P<time>\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+)?|\d+:\d\d[\d:.]*)
    |(?P<logic>[<>=!]=|[<>≤≥≠]|(?:and|or|not)\b)|"""
    + _TOKEN.pattern,
    re.VERBOSE,
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_SPELLINGS = {"**": "^", "π": "pi", "≤": "<=", "≥": ">=", "≠": "!="}
_COLUMN_HINTS = {
    "=": "write == to compare",
    "&": "write and",
    "|": "write or, or abs(x) for |x|",
    **dict.fromkeys("!~", "write not, or != for unequal"),
    **dict.fromkeys("`'\"", "this quote is never closed"),
}
_HINTS = {
    "=": "write only the right-hand side",
    "|": "write abs(x) for |x|",
    "!": "write gamma(x + 1) for a factorial",
    "√": "write sqrt(x)",
    "\\": "write plain text such as sin(x)/2, not LaTeX",
    **dict.fromkeys("[]{}", "only round brackets group"),
    **dict.fromkeys("<>", "there are no comparisons; min, max, abs and relu make pieces"),
}
_REWRITES = {
    "pow": "a^b",
    "power": "a^b",
    "sec": "1/cos(x)",
    "csc": "1/sin(x)",
    "cot": "1/tan(x)",
    "sech": "1/cosh(x)",
    "csch": "1/sinh(x)",
    "coth": "1/tanh(x)",
    "sinc": "sin(x)/x",
    "sign": "abs(x)/x",
    "factorial": "gamma(x + 1)",
}


class Token(NamedTuple):
    kind: str
    """ "number", "name", "column", "text", "end", or the symbol itself."""
    text: str
    column: int


@lru_cache(maxsize=1024)
def parse(text: str, in_columns: bool = False) -> Expression:
    """With `in_columns`, constants come back as names, since a column may be called e."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"the expression has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    if not text.strip():
        raise InputError("the expression is empty")
    return (_ColumnParser if in_columns else _Parser)(text, _CALLABLE).whole()


@cache
def formula(text: str) -> Expression:
    """One of the function table's formulas, which may call its internal entries."""
    return _Parser(text, (*TABLE, *EXTREMES)).whole()


def formula_at(text: str, node: Expression) -> Expression:
    """One of the table's formulas, for the call `node`."""
    return substitute(formula(text), dict(zip(TABLE[node.op].arguments, node.args, strict=True), f=node))


def tokenize(text: str, pattern: re.Pattern[str] = _TOKEN) -> list[Token]:
    """The tokens, with the typography of pasted formulas made plain: x² − π reads as x^2 - pi."""
    tokens: list[Token] = []
    for match in pattern.finditer(text.translate(_PLAIN)):
        word, column = _SPELLINGS.get(match[0], match[0]), match.start() + 1
        if match.lastgroup == "raised":
            tokens += [token._replace(column=column) for token in tokenize("^" + word.translate(_LOWERED))[:-1]]
        elif match.lastgroup in ("column", "text"):
            tokens.append(Token(match.lastgroup, text[column : match.end() - 1], column))
        elif match.lastgroup in ("time", "logic"):
            tokens.append(Token("text" if match.lastgroup == "time" else word, word, column))
        elif match.lastgroup == "number" or word.isidentifier():
            tokens.append(Token("name" if word.isidentifier() else "number", word, column))
        elif word in "+-*/^(),":
            tokens.append(Token(word, word, column))
        else:
            hint = pattern is _COLUMN_TOKEN and _COLUMN_HINTS.get(word) or _hint(word, tokens)
            raise refusal(text, column, f"unexpected {word[:20]!r}" + (f": {hint}" if hint else ""))
    return [*tokens, Token("end", "", len(text.rstrip()) + 1)]


class _Parser:
    pattern = _TOKEN

    def __init__(self, text: str, functions: Collection[str]) -> None:
        self.text, self.functions = text, functions
        self.tokens, self.place = tokenize(text, self.pattern), 0
        self.depths = {"(": 0, "^": 0}

    def whole(self) -> Expression:
        expr = self.top()
        if not self.take("end"):
            raise self.missing_operator()
        return expr

    def top(self) -> Expression:
        return self.sum()

    def take(self, *kinds: str) -> Token | None:
        token = self.tokens[self.place]
        if token.kind not in kinds:
            return None
        self.place += 1
        return token

    def sum(self) -> Expression:
        terms = [self.product()]
        while sign := self.take("+", "-"):
            terms.append(self.product() if sign.kind == "+" else -self.product())
        return add(*terms) if len(terms) > 1 else terms[0]

    def product(self) -> Expression:
        factors = [self.signed()]
        while sign := self.take("*", "/"):
            factors.append(self.signed() if sign.kind == "*" else self.signed() ** -1)
        return multiply(*factors) if len(factors) > 1 else factors[0]

    def signed(self) -> Expression:
        negative = False
        while sign := self.take("+", "-"):
            negative ^= sign.kind == "-"
        expr = self.atom()
        if caret := self.take("^"):
            with self.nested(caret):
                expr = expr ** self.signed()
        return -expr if negative else expr

    def atom(self) -> Expression:
        token = self.take("number", "name", "(")
        if token is None:
            found = self.tokens[self.place]
            if found.kind == "end":
                raise self.error(found, "the expression ends too soon")
            raise self.error(found, f"a value is missing before '{found.text}'")
        if token.kind == "number":
            return _decimal(token.text)
        if token.kind == "(":
            return self.bracketed(token)[0]
        if bracket := self.take("("):
            if token.text not in self.functions:
                raise self.error(token, _unknown_function(token.text[:40]))
            return self.called(token, self.bracketed(bracket, commas=True))
        if token.text in self.functions:
            raise self.error(token, f"'{token.text}' is a function: write its argument in brackets, {token.text}(x)")
        return Expression(token.text) if token.text in CONSTANTS else variable(token.text)

    def bracketed(self, bracket: Token, commas: bool = False) -> list[Expression]:
        with self.nested(bracket):
            args = [self.top()]
            while commas and self.take(","):
                args.append(self.top())
        if self.take("end"):
            raise self.error(bracket, "this bracket '(' is never closed")
        if not self.take(")"):
            raise self.missing_operator()
        return args

    def called(self, name: Token, args: list[Expression]) -> Expression:
        if fault := call_fault(name.text, args):
            raise self.error(name, fault)
        return call(name.text, *args)

    @contextmanager
    def nested(self, opener: Token) -> Iterator[None]:
        self.depths[opener.kind] += 1
        if self.depths[opener.kind] > MAX_DEPTH:
            raise self.error(opener, f"the expression is nested too deeply; the limit is {MAX_DEPTH} levels")
        yield
        self.depths[opener.kind] -= 1

    def missing_operator(self) -> InputError:
        before, token = self.tokens[self.place - 1 : self.place + 1]
        if token.kind == ")":
            return self.error(token, "this bracket ')' was never opened")
        if token.kind == ",":
            return self.error(token, "a comma only separates a function's arguments; decimals take a point")
        if token.text == "in":
            return self.error(token, "there is no 'in': join comparisons with or")
        hint = "" if before.kind == token.kind == "number" else f": write {before.text[:20]}*{token.text[:20]}"
        return self.error(token, f"an operator is missing before '{token.text[:20]}'{hint}")

    def error(self, token: Token, cause: str) -> InputError:
        return refusal(self.text, token.column, cause)


class _ColumnParser(_Parser):
    pattern = _COLUMN_TOKEN

    def top(self) -> Expression:
        either = [[self.comparison()]]
        while word := self.take("and", "or"):
            if word.kind == "or":
                either.append([])
            either[-1].append(self.comparison())
        return _joined("or", [_joined("and", both) for both in either])

    def comparison(self) -> Expression:
        """a < b < c means a < b and b < c."""
        is_negated = False
        while self.take("not"):
            is_negated = not is_negated
        left, links = self.sum(), []
        while sign := self.take(*COMPARISONS):
            links.append(Expression(sign.kind, (left, left := self.sum())))
        expr = _joined("and", links or [left])
        return Expression("==", (expr, number(0))) if is_negated else expr

    def atom(self) -> Expression:
        token = self.tokens[self.place]
        is_name = token.kind == "name" and self.tokens[self.place + 1].kind != "("
        if not is_name and token.kind not in ("column", "text"):
            return super().atom()
        self.place += 1
        return Expression("text", (), token.text) if token.kind == "text" else variable(token.text)


def _joined(op: str, parts: list[Expression]) -> Expression:
    return call(op, *parts) if len(parts) > 1 else parts[0]


def _decimal(text: str) -> Expression:
    digits, _, exponent = text.lower().partition("e")
    # Decimal reads any number of digits; int stops at a few thousand.
    mantissa = Fraction(Decimal(digits))
    return multiply(mantissa, power(10, int(Decimal(exponent)))) if exponent else multiply(mantissa)


def refusal(text: str, column: int, cause: str) -> InputError:
    """An error that quotes the text around the column."""
    start, end = max(column - 31, 0), column + 30
    excerpt = ("..." if start else "") + " ".join(text[start:end].split()) + ("..." if end < len(text) else "")
    return InputError(f"{cause} (column {column} of {excerpt!r})")


def _hint(symbol: str, before: list[Token]) -> str | None:
    if symbol == "." and before and before[-1].kind == "name":
        return f"write functions and constants bare, as in exp(x) and pi, without '{before[-1].text[:20]}.'"
    return _HINTS.get(symbol)


def _unknown_function(name: str) -> str:
    from difflib import get_close_matches

    if name.lower() in _REWRITES:
        return f"unknown function '{name}': write {_REWRITES[name.lower()]}"
    near = get_close_matches(name.lower().replace("arc", "a"), _CALLABLE, n=3)
    if len(name) == 1 or name in CONSTANTS:
        return f"unknown function '{name}'; for a product write {name}*(...)"
    if near:
        return f"unknown function '{name}'; did you mean {' or '.join(map(repr, near))}?"
    return f"unknown function '{name}'; the functions are {', '.join(sorted(_CALLABLE))}"
