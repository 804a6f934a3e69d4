"""Time many curves, and a large file with `where` and an expression, against the usual scripts.

Run it as `python experiments/benchmarks/many_curves.py [RUNS]`. Each time is the least of RUNS whole processes.
"""

import os
import subprocess
import sys
import tempfile
import time

MAKE = """
import numpy as np, polars as pl
rng, x = np.random.default_rng(0), np.linspace(-1, 1, 50)
y = np.exp(rng.uniform(0.5, 1.5, (10_000, 1)) * x) + 0.01 * rng.standard_normal((10_000, 50))
long = {"well": np.repeat([f"w{n}" for n in range(10_000)], 50), "x": np.tile(x, 10_000), "y": y.ravel()}
pl.DataFrame(long).write_csv("long.csv", float_precision=6)
pl.DataFrame({"x": x} | {f"w{n}": row for n, row in enumerate(y)}).write_csv("wide.csv", float_precision=6)
x = rng.uniform(-1, 1, 5_000_000)
pl.DataFrame({"x": x, "y": np.exp(x + 0.01 * rng.standard_normal(len(x)))}).write_csv("large.csv", float_precision=6)
"""
OLS = """
import numpy as np, pandas as pd, statsmodels.api as sm
def fit(x, y):
    found = sm.OLS(y.to_numpy(), np.vander(x.to_numpy(), 3, increasing=True)).fit()
    return np.column_stack([found.params, found.bse, found.conf_int()])
"""
SAVE = "\npd.DataFrame(np.vstack(rows)).to_csv('peer.csv')"
BY_GROUP = OLS + "rows = [fit(g.x, g.y) for _, g in pd.read_csv('long.csv').groupby('well', sort=False)]" + SAVE
BY_COLUMN = OLS + "d = pd.read_csv('wide.csv'); rows = [fit(d.x, d[name]) for name in d.columns[1:]]" + SAVE
POLARS = """
import numpy as np, polars as pl
d = pl.read_csv("large.csv").filter(pl.col("x") > -0.5)
print(np.polynomial.Polynomial.fit(d["x"].to_numpy(), d["y"].log().to_numpy(), 10).convert())
"""
CASES = {
    "by group": ("--data long.csv --by well --degree 2", BY_GROUP),
    "by column": ("--data wide.csv --y all --degree 2", BY_COLUMN),
    "large file": ("--data large.csv --x x --y log(y) --where x>-0.5 --degree 10", POLARS),
}


def measure(arguments: list[str], folder: str) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 3
    with tempfile.TemporaryDirectory() as scratch:
        measure(["-c", MAKE], scratch)
        for name, (flags, peer) in CASES.items():
            commands = ["-m", "taylorfit", "run", *flags.split()], ["-c", peer]
            figures = [[measure(command, scratch) for command in commands] for _ in range(runs)]
            for who, own in zip(("taylorfit", "peer"), zip(*figures, strict=True), strict=True):
                print("{:12}{:12}{:6.2f} s {:6.2f} s of CPU {:6.0f} MB".format(name, who, *min(own)), flush=True)
