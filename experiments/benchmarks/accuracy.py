"""Compare random configs with mpmath: no stated digit may be wrong, and a reported 0 must be negligible.

The oracle answers twice, the second time with more digits and nodes. The difference is its own uncertainty, and a
value that is less certain than the tolerance counts as unsettled, not as checked.
With --hard the configs have fast oscillation, many decades, near poles or narrow peaks, and the oracle is proven.
"""

import argparse
import json
import math
import random
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import mpmath as mp

sys.path.append(str(Path(__file__).parents[2] / "tests"))

from proven import hard_config, proven_answers, scanned_error
from truth import STEPS, Columns, Truth

import taylorfit
from expression.oracle import Outside, random_text
from taylorfit.config.load import load_experiment
from taylorfit.study.result import Result

DISTRIBUTIONS = ("uniform", "sobol", "grid", "chebyshev", "beta", "normal", "half_normal", "exponential", "laplace")
SUMMARIES = ("train_rms", "true_rms", "max_error")
TOLERANCE = 1e-3
"""Relative, for the columns that state no digits of their own."""
NEGLIGIBLE = 1e-10
"""A reported 0 may be this share of its column's values within two orders of it, or for a step, of the gap."""


def random_distribution(rng: random.Random, center: float, width: float) -> dict:
    name = rng.choice(DISTRIBUTIONS)
    if name in ("normal", "half_normal", "exponential", "laplace"):
        return {"distribution": name, "std" if "normal" in name else "scale": width / 4}
    low, high = (round(center + end * width, 9) for end in rng.choice([(-1, 1), (-1, 1), (0, 1), (-0.5, 1), (1, 2)]))
    shapes = dict(zip("ab", rng.choice([(2, 5), (0.5, 3)]), strict=True)) if name == "beta" else {}
    return {"distribution": name, "low": low, "high": high, **shapes}


def random_config(seed: int) -> dict:
    rng = random.Random(seed)
    names = ("x", "y", "z")[: rng.choice([1, 1, 1, 1, 1, 2, 2, 3])]
    target = ""
    while not set(names) <= set(re.findall(r"\w+", target)):
        target = random_text(rng, rng.randint(1, 3), names)
    center, width = rng.choice([0, 0, 0.5, 0.7, 1.3, -0.4, 3]), rng.choice([1e-4, 0.01, 0.1, 0.3, 1, 2])
    degree = rng.choice([[1, 2, 3, 4, 5, 6, 8, 12, 20 if width > 0.1 else 10], [1, 2, 3, 4], [1, 2, 3]][len(names) - 1])
    variables = {name: random_distribution(rng, center, width) for name in names}
    n = rng.choice([30, 60, 200, "inf"])
    config = {"target": target, "center": center, "degree": degree, "sampling": {"n": n, "variables": variables}}
    choices = {"terms": ["odd", "even", sorted({0, degree // 2, degree})]}
    if n != "inf":
        choices |= {"noise": [1e-9, 0.01, 1], "ridge": [1e-8, 0.01, 10], "repeats": [2, 3]}
    return config | {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.25} | {"seed": seed}


def oracle_answers(config: dict) -> list[Columns]:
    powers = list(load_experiment(config).cells[0].terms.powers)
    spreads = [keys.get("std") or keys.get("scale") or keys["high"] - keys["low"] for keys in variables_of(config)]
    lost = config["degree"] * (1 + max(0, -math.log10(min(spreads))))
    answers = []
    for level in (0, 1):
        with mp.workdps(int(45 + lost) + 15 * level):
            answers.append(Truth(config, powers, level).columns())
    return answers


def variables_of(config: dict) -> list[dict]:
    return list(config["sampling"]["variables"].values())


def claims(result: Result) -> Iterator[tuple[str, int, float | None, float]]:
    """Each value's column and row, itself, and the relative error that it may have."""
    for at, row in enumerate(result.coefficients):
        for column in ("fitted", "taylor", "limit"):
            yield column, at, row[column], 10.0 ** -(row["digits"] or 0)
        yield "gap", at, row["gap"], 10.0 ** -(row["gap_digits"] or 0)
        for column in (*STEPS, "std_error"):
            yield column, at, row[column], max(TOLERANCE, 10.0 ** -(row["gap_digits"] or 0) * (column in STEPS))
    for column in SUMMARIES:
        yield column, 0, result.fits[0][column], TOLERANCE


def compare(result: Result, coarse: Columns, fine: Columns, tally: Counter, is_hard: bool = False) -> Iterator[str]:
    """A line for each value that disagrees."""
    orders, terms = result.coefficients["order"], result.coefficients["term"]
    floor = 1e-30 * max(map(abs, fine.get("fitted", [0])))
    if is_hard:  # Oscillation can cancel every coefficient, down to what the rules resolve of a target of size 1.
        floor = max(floor, 1e-23)
    for column, at, value, tolerance in claims(result):
        if value is None or column not in coarse or column not in fine:
            tally["values empty" if value is None else "values beyond the oracle"] += 1
            continue
        true, doubt = fine[column][at], 30 * abs(fine[column][at] - coarse[column][at])
        near = [abs(other) for other, order in zip(fine[column], orders, strict=False) if abs(order - orders[at]) <= 2]
        if column in STEPS and "gap" in fine:
            near.append(abs(fine["gap"][at]))
        allowed = tolerance * abs(value) if value else max(NEGLIGIBLE * max(near), floor, sys.float_info.min)
        if abs(value - true) > allowed + doubt:
            place = column if column in SUMMARIES else f"{column} of {terms[at]}"
            yield f"{place}: {value!r}, oracle {mp.nstr(true, 17)}, allowed {float(allowed):.1g}"
        tally["values checked" if doubt <= allowed else "values unsettled"] += 1


def check(config: dict, tally: Counter, is_hard: bool = False) -> list[str]:
    """The config's disagreements. `tally` counts what was checked and what could not be."""
    try:
        started = time.perf_counter()
        result = taylorfit.run(config, jobs=1)
    except taylorfit.InputError as error:
        tally["configs refused"] += 1
        return [f"refused: {error}"] if is_hard else []
    tally["configs over 1 s"] += time.perf_counter() - started > 1
    if result.fits[0]["status"] == "failed":
        return [f"failed: {result.fits[0]['message']}"]
    try:
        answers = proven_answers(config) if is_hard else oracle_answers(config)
    except (Outside, ZeroDivisionError):
        tally["configs beyond the oracle"] += 1
        return []
    tally["configs compared"] += 1
    tally["configs with under 10 digits"] += bool((result.coefficients["digits"] < 10).any())
    with mp.workdps(50):
        problems = list(compare(result, *answers, tally, is_hard))
    if is_hard:
        tally["configs with a proven limit"] += "limit" in answers[0]
        scanned = scanned_error(config, result.coefficients["fitted"].tolist())
        if not (stated := result.fits["max_error"][0]) >= scanned * (1 - TOLERANCE):
            problems.append(f"max_error: {stated}, but a scan finds {scanned}")
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=3000)
    parser.add_argument("--first", type=int, default=0, help="the first case's seed")
    parser.add_argument("--hard", action="store_true", help="limits that are hard to integrate")
    options = parser.parse_args()
    tally = Counter()
    for seed in range(options.first, options.first + options.cases):
        config = hard_config(seed) if options.hard else random_config(seed)
        if problems := check(config, tally, options.hard):
            tally["configs that disagree"] += 1
            print(json.dumps(config), *problems, sep="\n  ", flush=True)
    print(*(f"{count:8,} {what}" for what, count in sorted(tally.items())), sep="\n")
    return bool(tally["configs that disagree"])


if __name__ == "__main__":
    sys.exit(main())
