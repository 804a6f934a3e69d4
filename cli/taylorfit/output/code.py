"""Exported code: names that are safe in C, C++ and Python, and a polynomial's steps spelled in them."""

import ctypes
import keyword
import os
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from taylorfit.errors import InputError
from taylorfit.output.horner import Operand, Program, Scaling, Slot, Statement

# Names for exported code that are safe in C, C++ and Python.


_C_WORDS = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char char16_t char32_t char8_t co_await co_return
    co_yield compl complex concept const const_cast consteval constexpr constinit decltype default delete do double
    dynamic_cast enum errno explicit export extern false float friend goto i386 imaginary inline int linux long mutable
    namespace new noexcept noreturn not_eq nullptr operator or_eq private protected public register reinterpret_cast
    requires restrict short signed sizeof static static_assert static_cast stderr stdin stdout struct switch template
    this thread_local throw true typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void
    volatile wchar_t xor xor_eq
"""
_RESERVED = frozenset([*_C_WORDS.split(), *keyword.kwlist, "np", "int32_t", "int64_t"])
_C_MATH = """
    a?(sin|cos|tan)(h|pi)? atan2(pi)? abs cbrt ceil compoundn conj copysign drem erfc? exp(2|10)?(m1)? fabs fdim
    finite floor fma fm(ax|in)(mag|imum\\w*)? fmod frexp [lt]?gamma hypot ilogb [jy][01n] ldexp l*(rint|round)
    l?logb log(2|10)?(p1)? log1p modf nan nearbyint next(after|toward|up|down) pow(10|n|r)? remainder remquo
    rootn roundeven r?sqrt scalb(l?n)? signbit significand sincos trunc
"""
_C_OTHERS = """
    c(arg|imag|proj|real)[fl]? fpclassify is(finite|inf|nan|normal|unordered|zero|subnormal|canonical|signaling)[fl]?
    is(greater|less)(equal|greater)? (is|to)w?(alnum|alpha|ascii|blank|cntrl|x?digit|graph|lower|print|punct|upper)
    isw?space
    (str|w?mem|wcs)n?(cat|r?chr|cmp|coll|cpy|c?spn|dup|error|ftime|len|move|pbrk|set|str|tok|to(f|l?d|u?ll?)|xfrm)
    v?(f|s|sn)?w?(print|scan)f f?(get|put)w?(c|s|char) f(open|close|read|write|flush|seek|tell|eof|error) alloca free
    (m|c|re|aligned_)alloc (l|ll|imax)?(abs|div) ffs(l|ll)? ato(f|i|l|ll) s?rand (at|_|quick_)?exit abort assert bsearch
    qsort getenv system signal raise remove rename index (c|asc|diff|gm|local|mk)?time clock (set|long)jmp offsetof
    va_(arg|copy|end|start) main std (s?size|ptrdiff|wchar|time|clock|float|double|l*div|u?int\\w+)_t
"""
_C_MACROS = """
    I EOF NULL NAN INFINITY HUGE_VAL[FL]? BUFSIZ FILE E(DOM|RANGE|ILSEQ) SIG[A-Z]{3,4} \\w+_(MIN|MAX|WIDTH) U?INT\\w+_C
    (M|FLT|DBL|LDBL|FP|FE|EXIT|SEEK|CHAR|MATH|LC)_[A-Z0-9_]+ math_errhandling
"""
_C_LIBRARY = re.compile(
    "|".join([f"c?({'|'.join(_C_MATH.split())})([fl]|[fd](16|32|64|128)x?)?", *_C_OTHERS.split(), *_C_MACROS.split()])
)
"""The standard headers' names, which a compiler would refuse, or replace by its own built-in."""

_PATTERNS = {"offset": "d{}", "square": "{}_2", "middle": "{}_m", "unit": "t_{}", "twice": "{}_twice"}
"""The name of what is worked out from another variable."""


def function_name(asked: str | None, result: str, language: str) -> str:
    """A name that was asked for is used as it is or refused, since the caller's code will spell it."""
    if asked is None:
        return identifier(f"poly {result}", "poly")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", asked):
        cause = "is not an identifier"
    elif asked in _RESERVED or re.match(r"__|_[A-Z]", asked):
        cause = "is a reserved word"
    elif language == "c" and _is_in_c_library(asked):
        cause = "would clash with a name in the C library"
    else:
        return asked
    raise InputError(f"--name: {asked!r} {cause}; try {identifier(f'poly {asked}', 'poly')}")


def _is_in_c_library(name: str) -> bool:
    """A function of a name that the system's library exports would take that one's place in the whole program."""
    return bool(_C_LIBRARY.fullmatch(name)) or (os.name == "posix" and hasattr(ctypes.CDLL(None), name))


def slot_names(variables: Sequence[str], program: Program, function: str) -> dict[Slot, str]:
    """Distinct names, the inputs' first: x, then dx for its offset, dx_2 for its square, and p, p1, … for sums."""
    names: dict[Slot, str] = {}

    def add(slot: Slot, wish: str) -> None:
        while wish in _RESERVED or wish == function or wish in names.values():
            wish += "_"
        names[slot] = wish

    for axis, variable in enumerate(variables):
        add(Slot("input", axis), identifier(variable, "x"))
    for slot, factor in {step.result: step.factors[0] for step in program.steps}.items():
        if slot.role == "sum":
            add(slot, f"p{slot.place or ''}")
        elif isinstance(factor, Slot):
            add(slot, _PATTERNS[slot.role].format(names[factor]))
    return names


def identifier(text: str, fallback: str) -> str:
    """In lower case, which keeps clear of C's macros."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    name = "_".join(re.findall(r"[a-z0-9]+", letters))[:40].rstrip("_") or fallback
    return f"{fallback}_{name}" if name[0].isdigit() else name + "_" * (name in _RESERVED)


# A polynomial's steps spelled in C and in Python.


class Routine(Struct, frozen=True):
    name: str
    program: Program
    names: Mapping[Slot, str]
    kind: str
    """The C type of its inputs and result."""
    scaling: Scaling | None = None
    """For integers."""

    @property
    def inputs(self) -> dict[Slot, str]:
        return {slot: name for slot, name in self.names.items() if slot.role == "input"}

    def spelled(self, operand: Operand, pattern: str, result: Slot | None = None) -> str:
        """`pattern` is that of a constant. For float32, nine digits are enough."""
        if isinstance(operand, Slot):
            return self.names[operand]
        if self.scaling:
            return pattern.format(self.scaling.whole(operand, result))
        return pattern.format(repr(float(f"{operand:.9g}") if self.kind == "float" else operand))

    def formula(self, step: Statement, pattern: str) -> str:
        factors = [self.spelled(factor, pattern) for factor in step.factors]
        text = self.scaling.product(*factors) if self.scaling and len(factors) > 1 else " * ".join(factors)
        for signs, operand in (("-+", step.subtrahend), ("+-", step.addend)):
            if isinstance(operand, float):
                text += f" {signs[operand < 0]} {self.spelled(abs(operand), pattern, step.result)}"
            elif operand is not None:
                text += f" {signs[0]} {self.names[operand]}"
        return text

    def returned(self, pattern: str) -> str:
        result = self.spelled(self.program.result, pattern)
        return self.scaling.narrowed(result) if self.scaling else result


def _c_source(function: Routine, header: list[str]) -> str:
    kind = function.kind
    inner, pattern = ("int64_t", "INT64_C({})") if function.scaling else (kind, "{}f" if kind == "float" else "{}")
    body = [f"(void){name};" for slot, name in function.inputs.items() if not function.program.reads(slot)]
    declared = set()
    for step in function.program.steps:
        declaration = f"{inner} " if step.result.role == "sum" else f"const {inner} "
        prefix = "" if step.result in declared else declaration
        body.append(f"{prefix}{function.names[step.result]} = {function.formula(step, pattern)};")
        declared.add(step.result)
    result = function.returned(pattern)
    body.append(f"return {result};" if inner == kind else f"return ({kind})({result});")
    body = [line.replace("INT64_C(-", "-INT64_C(") for line in body]  # the macro takes no sign
    # A space goes inside whatever would open or close a comment, or make a trigraph.
    comment = [re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in header]
    lines = ["/*", *(f" * {line}".rstrip() for line in comment), " */"]
    lines += ["#include <stdint.h>", ""] * bool(function.scaling)
    parameters = ", ".join(f"{kind} {name}" for name in function.inputs.values())
    return "\n".join([*lines, f"{kind} {function.name}({parameters})", "{", *(f"    {line}" for line in body), "}\n"])


def _python_source(function: Routine, header: list[str]) -> str:
    """It takes numbers or numpy arrays. Python's own floats are all float64, so the other precisions need numpy."""
    program, inputs = function.program, function.inputs
    dtype = "np.int64" if function.scaling else "np.float32" if function.kind == "float" else None
    pattern = "np.float32({})" if function.kind == "float" else "{}"
    body = [f"{name} = np.asarray({name}, {dtype})" for name in inputs.values() if dtype]
    for step in program.steps:
        # The square of an array of integers could wrap around.
        widening = "1.0 * " * (step.result.role == "square" and step.factors[0] in inputs and not dtype)
        body.append(f"{function.names[step.result]} = {widening}{function.formula(step, pattern)}")
    # Unused inputs still give the result their shape.
    zero, result = function.spelled(0.0, pattern), function.returned(pattern)
    unused = "".join(f" + {zero} * {name}" for slot, name in inputs.items() if not program.reads(slot))
    body.append(f"return ({result}){unused}" if unused and function.scaling else f"return {result}{unused}")
    lines = [f"# {line}".rstrip() for line in header] + ["import numpy as np", "", ""] * bool(dtype)
    lines.append(f"def {function.name}({', '.join(inputs.values())}):")
    return "\n".join([*lines, *(f"    {line}" for line in body), ""])


LANGUAGES: dict[str, Callable[[Routine, list[str]], str]] = {"c": _c_source, "python": _python_source}
