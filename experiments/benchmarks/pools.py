"""The median wall time of one sweep under each kind of worker, from the command and from a script.

Usage: python experiments/benchmarks/pools.py. The kinds take turns, so that a busy machine slows them alike.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
CONFIG = "{target: exp(x), noise: 0.01, repeats: 10000, sweep: {degree: {from: 1, to: 10}}}"
CALLERS = {
    "command": "sys.argv[1:] = ['run', 'c.yaml', '--jobs', '{jobs}']; from taylorfit.__main__ import main; main()",
    "script": "import taylorfit; taylorfit.run('c.yaml', jobs={jobs})",
}
THREAD = "threading.Thread(target=time.sleep, args=(60,), daemon=True).start()"
KINDS = {"no workers": (1, ""), "fork": (2, ""), "loky": (2, THREAD)}


def seconds(caller: str, kind: str, folder: str) -> float:
    jobs, setup = KINDS[kind]
    code = f"import sys, threading, time\n{setup}\n{CALLERS[caller].format(jobs=jobs)}"
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    cases = [(caller, kind) for caller in CALLERS for kind in KINDS]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "c.yaml").write_text(CONFIG)
        rounds = [[seconds(*case, folder) for case in cases] for _ in range(ROUNDS)]
    for (caller, kind), times in zip(cases, zip(*rounds, strict=True), strict=True):
        print(f"{caller:8} {kind:11} {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
