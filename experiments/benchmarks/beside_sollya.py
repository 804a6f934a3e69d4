"""Minimax kernels beside Sollya's remez or fpminimax with supnorm: the error, and the whole process's CPU time.

python experiments/benchmarks/beside_sollya.py [REPEATS]
"""

import compileall
import json
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

FORMATS = {"float32": "24", "float64": "53", "q15": "15"}
SPELLINGS = {"exp2(x)": "2^x", "gelu(x)": "x*(1+erf(x/sqrt(2)))/2", "sigmoid(x)": "1/(1+exp(-x))"}


class Kernel(NamedTuple):
    target: str
    low: str
    high: str
    powers: range
    is_relative: bool = False
    precision: str | None = None
    leading: int | None = None
    """A further power, whose coefficient is held at 1."""

    def config(self) -> str:
        held = [] if self.leading is None else [self.leading]
        keys = {
            "target": self.target,
            "loss": "max",
            "sampling": {"low": self.low, "high": self.high, "n": "inf"},
            "terms": [*held, *self.powers],
            "fixed": {f"c{power}": 1 for power in held},
            "weight": "relative" if self.is_relative else None,
            "precision": self.precision,
        }
        return json.dumps({key: value for key, value in keys.items() if value})

    def script(self, proves: bool) -> str:
        """It prints a bound that is proven to 1%, as ours is, or else the polynomial's sharp error."""
        held = "0" if self.leading is None else f"x^{self.leading}"
        mode, weight = ("relative", "1/f") if self.is_relative else ("absolute", "1")
        powers = f"[|{','.join(map(str, self.powers))}|]"
        if self.precision:
            kind = "fixed" if self.precision == "q15" else "floating"
            fit = f"fpminimax(f, {powers}, [|{FORMATS[self.precision]}...|], I, {mode}, {kind}, {held})"
        else:
            fit = f"{held} + remez((f - {held})*{weight}, {powers}, I, {weight})"
        # Its exchange needs a Haar system, which odd or even powers are only on one side of zero.
        low = "2^-20" if self.powers.step == 2 else self.low
        setup = f"verbosity = 0!; f = {SPELLINGS.get(self.target, self.target)}; I = [{low}; {self.high}];"
        error = f"sup(supnorm(p, f, I, {mode}, 1/100))" if proves else f"dirtyinfnorm((p - f)*{weight}, I)"
        return f"{setup} p = {fit}; print({error}); quit;"


QUARTER, LOG = ("-pi/4", "pi/4"), ("sqrt(1/2)-1", "sqrt(2)-1")
KERNELS = [
    Kernel("exp(x)", "-1", "1", range(6)),
    Kernel("exp2(x)", "0", "1", range(6), True),
    Kernel("exp2(x)", "0", "1", range(6), True, "float32"),
    Kernel("exp2(x)", "-1/2", "1/2", range(1, 12), True, "float64", 0),
    Kernel("expm1(x)", "-0.35", "0.35", range(2, 7), True, "float32", 1),
    Kernel("sin(x)", *QUARTER, range(3, 8, 2), True, None, 1),
    Kernel("sin(x)", *QUARTER, range(3, 8, 2), True, "float32", 1),
    Kernel("sin(x)", *QUARTER, range(3, 14, 2), True, "float64", 1),
    Kernel("cos(x)", *QUARTER, range(2, 9, 2), True, "float32", 0),
    Kernel("tan(x)", *QUARTER, range(3, 14, 2), True, "float32", 1),
    Kernel("atan(x)", "-1", "1", range(3, 18, 2), True, "float32", 1),
    Kernel("asin(x)", "-1/2", "1/2", range(3, 12, 2), True, "float32", 1),
    Kernel("log1p(x)", *LOG, range(2, 10), True, "float32", 1),
    Kernel("log1p(x)", *LOG, range(2, 21), True, "float64", 1),
    Kernel("erf(x)", "0", "2", range(13), False, "float32"),
    Kernel("sqrt(1+x)", "0", "1", range(5), True, "q15"),
    Kernel("sin(pi/2*x)/2", "-1", "1", range(1, 8, 2), False, "q15"),
    Kernel("log2(1+x)", "0", "1", range(7), False, "q15"),
    Kernel("sigmoid(x)", "0", "4", range(10)),
    Kernel("1/(1+25*x^2)", "-1", "1", range(41)),
    Kernel("gelu(x)", "-4", "4", range(32)),
    Kernel("tanh(x)", "-8", "8", range(64)),
]


def timed(command: list[str], text: str) -> tuple[str, float]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    try:
        printed = subprocess.run(command, input=text, capture_output=True, text=True, timeout=20).stdout
    except subprocess.TimeoutExpired:
        printed = ""
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return printed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compared(kernel: Kernel, repeats: int) -> str:
    """A table row, with the least time of interleaved runs. Sollya's sharp error comes from a run that is not timed."""
    ours, theirs = [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.json")
            path.write_text(kernel.config())
            program = str(Path(sys.executable).with_name("taylorfit"))
            ours.append(timed([program, "run", str(path), "--out", folder, "--format", "json"], ""))
        theirs.append(timed(["sollya"], kernel.script(proves=True)))
    printed, _ = timed(["sollya"], kernel.script(proves=False))
    peer = float((printed.split() or ["nan"])[-1].replace("error", "nan"))
    own = json.loads(ours[0][0])["fits"][0]["max_error"]
    seconds = [f"{min(run[1] for run in runs):.2f}" for runs in (ours, theirs)]
    cells = [kernel.target, str(kernel.powers[-1]), kernel.precision or "", f"{own:.4g}", f"{own / peer:.6f}", *seconds]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    if not shutil.which("sollya"):
        print("Skipped: sollya is not installed.")
        sys.exit()
    compileall.compile_dir(Path(__file__).parents[2] / "cli", quiet=1)  # as an installation does
    print("| target | degree | precision | error | over Sollya's | seconds | Sollya's |")
    for each in KERNELS:
        print(compared(each, int(sys.argv[1]) if sys.argv[1:] else 3), flush=True)
