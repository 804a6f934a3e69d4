"""A polynomial's steps spelled in C and in Python, with identifiers that are safe in both."""

import keyword
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from taylorfit.errors import InputError
from taylorfit.output.horner import Horner, Operand, Slot, Statement

_C_WORDS = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char char16_t char32_t char8_t co_await co_return
    co_yield compl complex concept const const_cast consteval constexpr constinit decltype default delete do double
    dynamic_cast enum errno explicit export extern false float friend goto i386 imaginary inline int linux long mutable
    namespace new noexcept noreturn not_eq nullptr operator or_eq private protected public register reinterpret_cast
    requires restrict short signed sizeof static static_assert static_cast stderr stdin stdout struct switch template
    this thread_local throw true typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void
    volatile wchar_t xor xor_eq
"""
_RESERVED = frozenset([*_C_WORDS.split(), *keyword.kwlist, "np"])
_C_LIBRARY = re.compile(
    r"(c?(a?(sin|cos|tan)h?|exp|log|pow|sqrt|abs)|atan2|cbrt|ceil|erfc?|exp(2|10|m1)|fabs|fdim|floor|fma|fm(ax|in|od)"
    r"|[lt]?gamma|hypot|[jy][01n]|log(2|10|1p|b)|nan|remainder|rint|round|trunc)[fl]?"
    r"|abort|exit|free|index|main|printf|std|time"
)
"""A compiler knows these as built-ins, and would refuse the function or call the library's in its place."""


class Routine(Struct, frozen=True):
    name: str
    program: Horner
    names: Mapping[Slot, str]
    is_single: bool
    """Whether it works in float32."""

    @property
    def inputs(self) -> dict[Slot, str]:
        return {slot: name for slot, name in self.names.items() if slot.role == "input"}

    def spelled(self, operand: Operand, single: str) -> str:
        """`single` is the pattern of a float32 constant, for which nine digits are enough."""
        if isinstance(operand, Slot):
            return self.names[operand]
        return single.format(repr(float(f"{operand:.9g}"))) if self.is_single else repr(operand)

    def formula(self, step: Statement, single: str) -> str:
        product = " * ".join(self.spelled(factor, single) for factor in step.factors)
        if isinstance(step.addend, float) and step.addend < 0:
            return f"{product} - {self.spelled(-step.addend, single)}"
        return product if step.addend is None else f"{product} + {self.spelled(step.addend, single)}"


def _c_source(function: Routine, header: list[str]) -> str:
    kind, single = "float" if function.is_single else "double", "{}f"
    body = [f"(void){name};" for slot, name in function.inputs.items() if not function.program.reads(slot)]
    declared = set()
    for step in function.program.steps:
        declaration = f"{kind} " if step.result.role == "sum" else f"const {kind} "
        prefix = "" if step.result in declared else declaration
        body.append(f"{prefix}{function.names[step.result]} = {function.formula(step, single)};")
        declared.add(step.result)
    body.append(f"return {function.spelled(function.program.result, single)};")
    # A space goes inside whatever would open or close a comment, or make a trigraph.
    comment = [re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in header]
    parameters = ", ".join(f"{kind} {name}" for name in function.inputs.values())
    lines = ["/*", *(f" * {line}".rstrip() for line in comment), " */", f"{kind} {function.name}({parameters})", "{"]
    return "\n".join([*lines, *(f"    {line}" for line in body), "}\n"])


def _python_source(function: Routine, header: list[str]) -> str:
    """It takes numbers or numpy arrays. Python's own floats are all float64, so float32 needs numpy."""
    program, single, inputs = function.program, "np.float32({})", function.inputs
    body = [f"{name} = np.asarray({name}, np.float32)" for name in inputs.values() if function.is_single]
    for step in program.steps:
        # The square of an array of integers could wrap around.
        widening = "1.0 * " * (step.result.role == "square" and step.factors[0] in inputs and not function.is_single)
        body.append(f"{function.names[step.result]} = {widening}{function.formula(step, single)}")
    # Unused inputs still give the result their shape.
    zero = function.spelled(0.0, single)
    unused = "".join(f" + {zero} * {name}" for slot, name in inputs.items() if not program.reads(slot))
    body.append(f"return {function.spelled(program.result, single)}{unused}")
    lines = [f"# {line}".rstrip() for line in header] + ["import numpy as np", "", ""] * function.is_single
    lines.append(f"def {function.name}({', '.join(inputs.values())}):")
    return "\n".join([*lines, *(f"    {line}" for line in body), ""])


LANGUAGES: dict[str, Callable[[Routine, list[str]], str]] = {"c": _c_source, "python": _python_source}


def function_name(asked: str | None, result: str, language: str) -> str:
    """A name that was asked for is used as it is or refused, since the caller's code will spell it."""
    if asked is None:
        return identifier(f"poly {result}", "poly")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", asked):
        cause = "is not an identifier"
    elif asked in _RESERVED or re.match(r"__|_[A-Z]", asked):
        cause = "is a reserved word"
    elif language == "c" and _C_LIBRARY.fullmatch(asked):
        cause = "would clash with C's own function"
    else:
        return asked
    raise InputError(f"--name: {asked!r} {cause}; try {identifier(f'poly {asked}', 'poly')}")


def slot_names(variables: Sequence[str], program: Horner, function: str) -> dict[Slot, str]:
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
            add(slot, f"d{names[factor]}" if slot.role == "offset" else f"{names[factor]}_2")
    return names


def identifier(text: str, fallback: str) -> str:
    """In lower case, which keeps clear of C's macros."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    name = "_".join(re.findall(r"[a-z0-9]+", letters))[:40].rstrip("_") or fallback
    return f"{fallback}_{name}" if name[0].isdigit() else name + "_" * (name in _RESERVED)
