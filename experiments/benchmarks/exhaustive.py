"""Exported C on every input of its range, with warnings as errors and the undefined-behaviour sanitizer.

python experiments/benchmarks/exhaustive.py [STRIDE]
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import taylorfit
from taylorfit.output.export import export_code

FLAGS = ["-O2", "-Wall", "-Wextra", "-Werror", "-fsanitize=undefined", "-fno-sanitize-recover=all", "-ffp-contract=off"]

FLOATS = """
for (int sign = -1; sign < 2; sign += 2)
    for (uint32_t bits = 1; bits < 0x7f800000; bits += STRIDE) {
        float x;
        memcpy(&x, &bits, sizeof x);
        if (x > fmax(-(LOW), HIGH)) break;
        x *= sign;
        if (x < LOW || x > HIGH) continue;
        double exact = reference(x), error = fabs(kernel(x) - exact);
        int power;
        if (error / fabs(exact) > worst) worst = error / fabs(exact);
        if (error * 0x1p24 > ulps * fabs(exact)) {
            frexp(exact, &power);
            ulps = fmax(ulps, ldexp(error, 24 - (power < -125 ? -125 : power)));
        }
        count++;
    }
"""
INTEGERS = """
for (int64_t x = ceil(ldexp(LOW, BITS)); x <= ldexp(HIGH, BITS); x += STRIDE, count++)
    worst = fmax(worst, fabs(ldexp(kernel(x), -BITS) - reference(ldexp(x, -BITS))));
"""


class Kernel(NamedTuple):
    reference: str
    """In C, in doubles."""
    low: Any
    high: Any
    keys: dict[str, Any]


RELATIVE = {"weight": "relative", "precision": "float32"}
KERNELS = {
    "sin(x)": Kernel("sin(x)", "-pi/4", "pi/4", {"degree": 7, "terms": "odd", "fixed": {"c1": 1}} | RELATIVE),
    "log1p(x)": Kernel("log1p(x)", "sqrt(1/2) - 1", "sqrt(2) - 1", {"degree": 9, "fixed": {"c1": 1}} | RELATIVE),
    "sin(pi/2*x)/2": Kernel("sin(acos(0) * x) / 2", -1, 1, {"degree": 7, "terms": "odd", "precision": "q15"}),
    "log(x)": Kernel("log(x)", 1, 2, {"degree": 5, "center": 1.4, "precision": "q15"}),
    "exp(x)": Kernel("exp(x)", 0, "1/8", {"degree": 5, "precision": "q31"}),
    "cos(x)": Kernel("cos(x)", -3, "-23/8", {"degree": 4, "precision": "q31"}),
}


def tried(target: str, stride: int) -> tuple[dict[str, Any], int, float, float]:
    """The export's facts, and the number of inputs run with their largest error and ULPs."""
    kernel = KERNELS[target]
    sampling = {"low": kernel.low, "high": kernel.high, "n": "inf"}
    result = taylorfit.run({"target": target, "loss": "max", "sampling": sampling} | kernel.keys)
    export = export_code(result, 0, "c", name="kernel")
    (low, high), precision = export.facts["range"], export.facts["precision"]
    source = f"""
        #include <math.h>
        #include <stdint.h>
        #include <stdio.h>
        #include <string.h>
        {export.code}
        static double reference(double x) {{ return {kernel.reference}; }}
        int main(void) {{
            double worst = 0, ulps = 0;
            long long count = 0;
            {FLOATS if precision == "float32" else INTEGERS}
            printf("%lld %.17g %.17g", count, worst, ulps);
        }}
    """
    defined = {"LOW": low, "HIGH": high, "STRIDE": stride, "BITS": precision[1:]}
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "kernel")
        command = ["cc", *FLAGS, *(f"-D{name}={value}" for name, value in defined.items()), "-o", str(program)]
        subprocess.run([*command, "-x", "c", "-", "-lm"], input=source, text=True, check=True)
        count, worst, ulps = subprocess.run([program], capture_output=True, text=True, check=True).stdout.split()
    return export.facts, int(count), float(worst), float(ulps)


if __name__ == "__main__":
    for name in KERNELS:
        facts, inputs, error, last_places = tried(name, int(sys.argv[1]) if sys.argv[1:] else 1)
        line = f"{name}, {facts['precision']}, {inputs:,} inputs: {error:.4g}, stated {facts['max_error']}"
        print(line + f"; {last_places:.3f} ULP, stated {facts['max_ulps']}" * bool(last_places), flush=True)
