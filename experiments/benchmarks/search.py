"""Find slow runs: draw ordinary configs, and set each one's time and memory beside what its size calls for.

python experiments/benchmarks/search.py --first 0 --count 1000

Each config runs as `taylorfit run --jobs 1` in a fork of this process, so its caches are cold and its imports done.
Its time is that fork's CPU time plus the start-up. Any traceback is reported too. Needs Linux.
"""

import argparse
import json
import math
import os
import pkgutil
import random
import signal
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

import taylorfit
from taylorfit.commands.group import taylorfit as command
from taylorfit.config.load import load_experiment
from taylorfit.study.batches import point_count

MOST_RATIO = 3
START_SECONDS, START_MEGABYTES = 0.15, 60
SKLEARN_SECONDS = 0.6
"""Its import, which the fork is spared."""
MOST_SECONDS = 1.5
"""Larger configs are drawn again, so that a thousand take minutes."""

ANYWHERE = (
    *("exp(x)", "sin(x)", "cos(3*x)", "sin(2*pi*x)", "tanh(2*x)", "1/(1 + 25*x^2)", "exp(-x^2)", "erf(x)", "atan(x)"),
    *("abs(x)", "relu(x - 0.2)", "gelu(x)", "softplus(x)", "x^3 - x", "exp(-x)*sin(4*x)", "sqrt(1 + x^2)", "sin(20*x)"),
    *("abs(sin(2*x))", "besselj(0, x)", "sigmoid(3*x)"),
)
POSITIVE = ("log1p(x)", "sqrt(x + 0.1)", "1/(1 + x)", "gamma(1 + x/4)", "exp2(-x)")
SEVERAL = ("exp(x + y/2)", "sin(x)*cos(y)", "x*y + tanh(x - y)", "exp(-x^2 - y^2)*z", "log(3 + x^2 + y^2 + z^2)")
BOUNDED = ("uniform", "uniform", "uniform", "grid", "chebyshev", "sobol")
RULES = ("gd", "momentum", "nesterov", "adam", "rmsprop", "cg", "lbfgs", "newton", "sgd")


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def drawn(seed: int, folder: str) -> tuple[dict, Cost]:
    """A config, whose data file is written to the folder, and what it calls for."""
    os.chdir(folder)
    rng = random.Random(seed)
    while True:
        config = rng.choice([_gap, _gap, _gap, _sweep, _sweep, _engine, _several, _table, _table, _approximation])(rng)
        try:
            cost = called_for(config)
        except taylorfit.InputError:
            continue
        if cost.seconds < MOST_SECONDS:
            return config, cost


def _gap(rng: random.Random) -> dict:
    name = rng.choice([*BOUNDED, "normal", "normal", "half_normal", "exponential", "laplace"])
    sampling = {"distribution": name, "n": rng.choice([20, 50, 200, 1000, 1000, 10**4, 10**5, 10**6, "inf"])}
    is_positive = name in ("half_normal", "exponential")
    if name in BOUNDED:
        sampling["low"], sampling["high"] = rng.choice([(-1, 1), (-1, 1), (0, 1), (-0.1, 0.1), (-3, 3), (0, 5)])
        is_positive = sampling["low"] == 0
    degree = rng.choice([1, 2, 2, 3, 3, 4, 5, 6, 8, 10, 15])
    config = {"target": rng.choice(ANYWHERE + POSITIVE * 2 * is_positive), "sampling": sampling, "degree": degree}
    extras = {
        "noise": (0.5, [0.001, 0.1, 0.3]),
        "repeats": (0.3, [10, 100, 1000]),
        "ridge": (0.12, [1e-6, 0.01, 1]),
        "fixed": (0.08, [{"c0": 0}, {"c0": "taylor"}]),
        "weight": (0.08, ["relative", "1/(1 + x^2)"]),
        "terms": (0.06, ["odd", "even"]),
        "derive": (0.05, [{"slope": "d1"}]),
        "seed": (0.5, range(100)),
    }
    return config | {key: rng.choice(values) for key, (share, values) in extras.items() if rng.random() < share}


def _sweep(rng: random.Random) -> dict:
    config, count = _gap(rng), rng.choice([4, 10, 40])
    window = {"normal": "std", "half_normal": "std", "exponential": "scale", "laplace": "scale"}
    axes = {
        "degree": {"from": 1, "to": rng.choice([4, 10, 15, 20])},
        "ridge": {"from": 1e-8, "to": 10, "count": count, "log": True},
        "noise": {"from": 0.001, "to": 1, "count": count, "log": True},
        "seed": {"from": 1, "to": count},
        "center": {"from": 0, "to": 0.5, "count": count},
        "sampling.n": {"from": 30, "to": 3000, "count": count, "log": True},
        "sampling." + window.get(config["sampling"]["distribution"], "high"): {"from": 0.2, "to": 2, "count": count},
    }
    keys = rng.sample([*axes, "degree", "degree"], rng.choice([1, 1, 2]))
    if rng.random() < 0.1:
        config["target"] = config["target"] + " + exp(a*x)"
        return config | {"sweep": {"parameters.a": {"from": -0.4, "to": 0.4, "count": count}}}
    if rng.random() < 0.1:
        config |= {"minimum_norm": rng.choice(["monomial", "orthogonal"])}
        config["sampling"]["n"] = 12
    return config | {"sweep": {key: axes[key] for key in keys}}


def _engine(rng: random.Random) -> dict:
    config = _gap(rng) | {"degree": rng.randint(1, 6)}
    config["loss"] = rng.choice(["squared", "squared", "squared", "huber", "absolute", "log(cosh(r))"])
    if rng.random() < 0.7:
        config["optimizer"] = {"name": rng.choice([*RULES, "sklearn"])}
        if config["optimizer"]["name"] != "sklearn" and rng.random() < 0.6:
            config["optimizer"] |= {"learning_rate": rng.choice([0.001, 0.01]), "steps": rng.choice([100, 1000, 10**4])}
    return config


def _several(rng: random.Random) -> dict:
    target = rng.choice(SEVERAL)
    sampling = {"distribution": rng.choice(["uniform", "normal", "sobol"]), "n": rng.choice([500, 5000, 10**5, "inf"])}
    sampling["variables"] = ["x", "y", "z"][: 2 + ("z" in target)]
    config = {"target": target, "sampling": sampling, "degree": rng.randint(1, 5), "noise": rng.choice([0, 0.1])}
    return config | rng.choice([{}, {}, {"repeats": 20}, {"sweep": {"degree": [1, 2, 3]}}])


def _table(rng: random.Random) -> dict:
    rows, curves = rng.choice([8, 20, 100, 1000, 30_000, 300_000]), rng.choice([1, 1, 1, 6, 50, 500])
    rows = rows if curves == 1 else min(rows, 100)
    draws = np.random.default_rng(rng.getrandbits(32))
    x = np.tile(np.linspace(-1, 2, rows), curves) if rng.random() < 0.5 else draws.uniform(-1, 2, rows * curves)
    z, sigma = draws.uniform(-1, 1, len(x)), rng.choice([1e-4, 0.01, 0.1]) * draws.uniform(0.7, 1.4, len(x))
    curve = rng.choice([np.exp, np.cos, lambda x: 1 + 2 * x, lambda x: 1 / (2 + x)])
    data, y = {"file": "rows.csv", "x": "x", "y": "y"}, 3 + curve(x) + sigma * draws.standard_normal(len(x))
    if curves > 1:
        data["by"] = "run"
    elif rows > 20 and rng.random() < 0.2:
        data["x"], y = ["x", "z"], y + x * z
    table = np.column_stack([np.repeat(np.arange(curves), rows), x, z, y, sigma])
    np.savetxt("rows.csv", table, "%.7g", ",", header="run,x,z,y,s", comments="")
    data |= rng.choice([{}, {}, {}, {"sigma": "s"}, {"where": "x < 1.5"}, {"y": "log(y)"}, {"systematic": "0.01*y"}])
    extras = [{"degree": "auto"}, {"derive": {"rate": "c1/c0"}}, {"loss": "huber", "huber_delta": 0.05}, {"ridge": 0.1}]
    extras += [{"sweep": {"degree": [1, 2, 3, 4]}}, {"fixed": {"c0": 4}}, {"center": 0.5}, {"weight": "relative"}]
    return {"data": data, "degree": rng.randint(1, 5)} | rng.choice([{}] * 8 + extras)


def _approximation(rng: random.Random) -> dict:
    low, high = rng.choice([(-1, 1), (0, 1), (-0.5, 0.5), (0, 3)])
    target = rng.choice(ANYWHERE + POSITIVE * 2 * (low == 0))
    config = {"target": target, "sampling": {"low": low, "high": high, "n": "inf"}, "loss": "max"}
    config |= rng.choice([{"degree": rng.randint(2, 16)}, {"degree": "auto", "accuracy": rng.choice([1e-3, 1e-7])}])
    return config | rng.choice([{}, {}, {"weight": "relative"}, {"precision": "float32"}, {"precision": "q15"}])


def called_for(config: dict) -> Cost:
    """What a plain numpy loop needs for the coefficients alone, from timings of `polyfit` and of a descent."""
    seconds, megabytes = START_SECONDS, 0.0
    cells = load_experiment(config).cells
    for cell in cells:
        n, optimizer = point_count(cell) or 1000, cell.optimizers[0]
        terms = cell.terms.count if cell.terms and not cell.accuracy else 12
        solves = 1 if cell.loss.name == "squared" else 20  # by reweighting, or by exchange
        solves *= 12 if cell.accuracy or not cell.terms else 1  # one for each degree that is tried
        fit = solves * (4e-5 + 2.5e-8 * n * terms)
        if optimizer.engine.takes_steps:
            fit += (optimizer.steps or 1000) * (1e-5 + 2e-9 * (optimizer.batch_for(n) or n) * terms)
        seconds += fit * (cell.repeats or 1)
        is_held = cell.loss.name != "squared" or not optimizer.engine.is_exact or "data" in config
        megabytes = max(megabytes, is_held * 16e-6 * n * terms)
    if "data" in config:
        seconds += 1e-8 * os.path.getsize(config["data"]["file"])
    return Cost(seconds + SKLEARN_SECONDS * (optimizer.name == "sklearn"), START_MEGABYTES + megabytes)


def measured(config: dict, patience: float) -> tuple[Cost, int]:
    """The cost and the exit status, which is 99 after a traceback."""
    Path("config.json").write_text(json.dumps(config))
    sys.stdout.flush()
    # A fork starts with the pages that no file backs.
    _, resident, shared = map(int, Path("/proc/self/statm").read_text().split()[:3])
    before = (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    if not (child := os.fork()):
        signal.setitimer(signal.ITIMER_PROF, patience)
        errors = os.fdopen(os.dup(2), "w", buffering=1)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        try:
            command(["run", "config.json", "--jobs", "1"])
        except SystemExit as ending:
            os._exit(ending.code)
        except Exception:
            traceback.print_exc(file=errors)
        os._exit(99)
    _, status, usage = os.wait4(child, 0)
    seconds = START_SECONDS + usage.ru_utime + usage.ru_stime
    seconds += SKLEARN_SECONDS * (config.get("optimizer", {}).get("name") == "sklearn")
    added = max(usage.ru_maxrss * 1024 - before, 0) / 1e6
    return Cost(seconds, START_MEGABYTES + added), os.waitstatus_to_exitcode(status)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", nargs="*", type=int, help="run just these, and print them all")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--patience", type=float, default=12, help="stop a run at this many times what it calls for")
    options = parser.parse_args()
    for module in pkgutil.walk_packages(taylorfit.__path__, "taylorfit."):
        if ".plots" not in module.name:
            import_module(module.name)
    import_module("sklearn.linear_model")
    # Loading a config would warm this process's caches, and start threads that a fork does not survive.
    apart, ratios, faults = ProcessPoolExecutor(1), [], 0
    for seed in options.seeds or range(options.first, options.first + options.count):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            config, due = apart.submit(drawn, seed, folder).result()
            cost, status = measured(config, options.patience * due.seconds)
        time, memory = (taken / owed for taken, owed in zip(cost, due, strict=True))
        ratios.append(max(time, memory))
        faults += status == 99
        if options.seeds or ratios[-1] > MOST_RATIO or status == 99:
            figures = f"{cost.seconds:.2f} s, {time:.1f}×; {cost.megabytes:.0f} MB, {memory:.1f}×; exit {status}"
            print(f"{seed}: {figures}: {json.dumps(config)}", flush=True)
    ratios.sort()
    slow = sum(ratio > MOST_RATIO for ratio in ratios)
    print(f"{slow} of {len(ratios)} over {MOST_RATIO}×; {faults} tracebacks")
    print(*(f"{share:.0%}: {ratios[math.ceil(share * len(ratios)) - 1]:.1f}×" for share in (0.5, 0.9, 0.99, 1)))
    return bool(slow or faults)


if __name__ == "__main__":
    sys.exit(main())
