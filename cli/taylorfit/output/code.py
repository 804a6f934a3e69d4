"""A polynomial's steps spelled in C and in Python."""

import re
from collections.abc import Callable, Mapping

from msgspec import Struct

from taylorfit.output.horner import Operand, Program, Slot, Statement
from taylorfit.output.integers import Scaling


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
