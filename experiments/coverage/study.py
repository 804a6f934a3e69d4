"""Measure the coverage, width and error of the estimate on known curves, beside two common methods."""

import argparse
import itertools
import json
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import mpmath
import numpy as np
from curves import HELD_OUT, PEAKS, POLYNOMIALS, SURFACES, TUNING
from matplotlib.figure import Figure
from rivals import aicc_polynomial, gaussian_process
from threadpoolctl import threadpool_limits

from taylorfit.analysis.estimate import estimate
from taylorfit.analysis.posterior import taylor_rows
from taylorfit.polynomial.terms import Terms

HERE = Path(__file__).parent
CURVES = {"tuning": TUNING, "held out": HELD_OUT}
NOISES = (0.001, 0.01, 0.1)  # as a share of the curve's standard deviation over its range
PLACES = {"middle": 0.5, "edge": 0.0, "outside": -0.15}  # of the center, as a share of the range
POWERS = np.arange(3)[:, None]
REPEATS = 10
PEERS = {"Gaussian process": gaussian_process, "AICc polynomial": aicc_polynomial}


@dataclass(frozen=True)
class Case:
    """One curve in one setting, with a row of labels for each repeat."""

    family: str
    setting: tuple[Any, ...]
    offsets: np.ndarray
    values: np.ndarray
    labels: np.ndarray
    noise: float
    taylor: np.ndarray
    powers: np.ndarray
    known: dict[str, Any]
    """What the estimate is told of the errors."""


def evaluate(formula: str, library: ModuleType, x: Any, y: Any = 0, z: Any = 0) -> Any:
    names = {name: getattr(library, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "atan")}
    return eval(formula, {**names, "x": x, "y": y, "z": z})


def errors(kind: str, values: np.ndarray, noise: float, draw: Callable[..., np.ndarray]) -> tuple[np.ndarray, dict]:
    """The labels' errors, and what is stated of them."""
    n = len(values)
    if kind == "scale":
        return noise * draw(n) + 0.02 * values * draw(1), {"sigma": noise, "shared": lambda curve: 0.02 * curve[None]}
    if kind.startswith("AR(1)"):
        covariance = noise**2 * 0.6 ** np.abs(np.subtract.outer(range(n), range(n)))
        return draw(n) @ np.linalg.cholesky(covariance).T, {"covariance": covariance} if kind == "AR(1)" else {}
    if kind == "uneven":
        return noise * draw(n) * np.geomspace(3, 1 / 3, n), {}
    if kind == "outlier":
        return noise * (draw(n) + 30 * (np.arange(n) == n // 3)), {}
    return noise * draw(n), {"sigma": noise} if kind == "stated" else {}


def families(half: str) -> dict[str, tuple[list, Iterator[tuple]]]:
    """The curves, and each setting's place of the center, number of points, design and kind of errors."""
    curves, both, grid, product = CURVES[half], ("middle", "edge"), ["grid"], itertools.product
    return {
        "smooth curves": (curves, product(both, (30, 200, 2000), ("grid", "random"), ["unstated"])),
        "constants to cubics": (POLYNOMIALS[half], product(both, (10, 30, 200), grid, ["unstated"])),
        "4 to 8 points": (curves, product(both, (4, 6, 8), grid, ("stated", "unstated"))),
        "center outside": (curves, product(["outside"], (8, 30, 200), grid, ["stated"])),
        "stated shared or AR(1) errors": (curves, product(both, [30], grid, ("scale", "AR(1)"))),
        "unstated AR(1), uneven, outlier": (
            curves,
            product(both, [200], grid, ("AR(1) unstated", "uneven", "outlier")),
        ),
        "peaks on a long baseline": (PEAKS[half], product(["middle"], (200, 2000), ("grid", "random"), ["unstated"])),
    }


def cases(half: str, repeats: int) -> Iterator[Case]:
    random = np.random.default_rng(zlib.crc32(half.encode()))

    def draw(n: int) -> np.ndarray:
        return random.standard_normal((repeats, n))

    for family, (curves, settings) in families(half).items():
        for (place, n, design, kind), (formula, low, high) in itertools.product(settings, curves):
            center = low + max(PLACES[place], 0) * (high - low)
            start = low - min(PLACES[place], 0) * (high - low)
            x = np.linspace(start, high, n) if design == "grid" else random.uniform(start, high, n)
            taylor = np.array(mpmath.taylor(lambda x, f=formula: evaluate(f, mpmath, x), center, 2), dtype=float)
            values, scale = evaluate(formula, np, x), evaluate(formula, np, np.linspace(low, high, 1001)).std() or 1
            for share in NOISES:
                error, known = errors(kind, values, share * scale, draw)
                setting, offsets = (place, n, design, kind, share), (x - center)[None]
                yield Case(family, setting, offsets, values, values + error, share * scale, taylor, POWERS, known)
    for (size, n), formula in itertools.product(((2, 40), (2, 300), (3, 300)), SURFACES[half]):
        x, powers = random.uniform(-1, 1, (size, n)), Terms.up_to(2, size).table
        taylor = [
            mpmath.diff(lambda *x, f=formula: evaluate(f, mpmath, *x), [0] * size, own) for own in powers.tolist()
        ]
        taylor, values = np.array(taylor, dtype=float) / Terms.up_to(2, size).factorials, evaluate(formula, np, *x)
        for share in NOISES:
            noise = share * values.std()
            labels = values + noise * draw(n)
            yield Case("2 and 3 variables", (size, n, share), x, values, labels, noise, taylor, powers, {})


def hindsight(case: Case) -> np.ndarray:
    """For each order, the least exact RMS error of any least-squares fit of degree 2 to 12 on any of 14 windows."""
    offsets, found = case.offsets[0], []
    for radius in np.abs(offsets).max() * 0.8 ** np.arange(14):
        inside = np.abs(offsets) <= radius
        size = min(13, int(inside.sum()) - 1)
        if size < 3:
            break
        q, r = np.linalg.qr(np.vander(offsets[inside] / radius, size, increasing=True))
        gains = np.linalg.inv(r)[:3] / radius**POWERS
        bias = np.cumsum(gains * (case.values[inside] @ q), axis=1).T[2:] - case.taylor
        found.append(np.hypot(bias, case.noise * np.sqrt(np.cumsum(gains**2, axis=1)).T[2:]))
    return np.vstack(found).min(axis=0)


def measure(case: Case, with_peers: bool = True) -> dict[str, np.ndarray]:
    """Arrays indexed [repeat, coefficient]. Widths and errors are multiples of hindsight's."""

    def covers(low: np.ndarray, high: np.ndarray, truth: Any = case.taylor) -> np.ndarray:
        return (low <= truth) & (truth <= high)

    found = estimate(case.offsets, case.labels, **case.known)
    middle, low, high = found.coefficients(case.powers)
    figures = {"covered": covers(low, high), "covered at 0.68": covers(*found.coefficients(case.powers, 0.68)[1:])}
    if case.family != "smooth curves":
        return figures
    best = hindsight(case)
    figures |= {"width": (high - low) / (2 * 1.96 * best), "error": (middle - case.taylor) / best}
    if with_peers:
        drawn = found.near.draws(1024) @ taylor_rows(found.near.terms, found.near.box, POWERS)
        ends = np.quantile(derived(drawn), [0.025, 0.975], axis=1)
        figures["derived covered"] = covers(*ends, derived(case.taylor))
        for name, peer in PEERS.items():
            middle, half = peer(case.offsets[0], case.labels)
            figures[f"{name} covered"] = covers(middle - half, middle + half)
            figures[f"{name} width"], figures[f"{name} error"] = half / (1.96 * best), (middle - case.taylor) / best
    return figures


def derived(taylor: np.ndarray) -> np.ndarray:
    """The graph's curvature, which is far from linear in the coefficients."""
    return 2 * taylor[..., 2] / (1 + taylor[..., 1] ** 2) ** 1.5


def coverage_by_setting(found: list[tuple[Case, dict]], family: str) -> dict[tuple, float]:
    """Of each setting and order, pooled over the curves."""
    pools: dict[tuple, list[np.ndarray]] = {}
    for case, figures in found:
        for order in range(3 if case.family == family else 0):
            pools.setdefault((*case.setting, order), []).append(figures["covered"][:, case.powers.sum(axis=1) == order])
    return {key: float(np.mean(pool)) for key, pool in pools.items()}


def summarise(found: list[tuple[Case, dict]]) -> dict[str, str]:
    """The figures as the page prints them."""

    def pooled(name: str, family: str | None = None) -> np.ndarray:
        chosen = [figures for case, figures in found if name in figures and family in (None, case.family)]
        return np.concatenate([figures[name].ravel() for figures in chosen] or [[np.nan]])

    def error(name: str) -> float:
        """The median of each case's and order's RMS error."""
        return np.median([np.sqrt(np.mean(own[name] ** 2, axis=0)) for _, own in found if name in own])

    rows = {"Coverage at 0.95; at 0.68": f"{pooled('covered').mean():.1%}; {pooled('covered at 0.68').mean():.1%}"}
    for family in dict.fromkeys(case.family for case, _ in found):
        shares = np.array(list(coverage_by_setting(found, family).values()))
        rows[f"{family}: coverage; worst; under 90%"] = (
            f"{pooled('covered', family).mean():.1%}; {shares.min():.0%}; {np.sum(shares < 0.9)} of {len(shares)}"
        )
    rows["Coverage of a derived curvature"] = f"{pooled('derived covered').mean():.1%}"
    for name, prefix in {"The estimate": "", **{name: f"{name} " for name in PEERS}}.items():
        if any(f"{prefix}width" in figures for _, figures in found):
            share, width = pooled(f"{prefix}covered", "smooth curves").mean(), np.median(pooled(f"{prefix}width"))
            rows[f"{name}: coverage; width; error"] = f"{share:.1%}; {width:.2f}; {error(f'{prefix}error'):.2f}"
    lines = [case for case, _ in found if case.family == "constants to cubics" and case.setting[:2] == ("edge", 10)]
    ratios = [line_ratio(case) for case in lines if case.taylor[1] and abs(case.taylor[2]) < 1e-9]
    return rows | {"Slope of a 10-point line at its end, width over least squares'": f"{np.median(ratios):.1f}"}


def line_ratio(case: Case) -> np.ndarray:
    _, low, high = estimate(case.offsets, case.labels).coefficients(POWERS)
    _, covariance = np.polyfit(case.offsets[0], case.labels.T, 1, cov=True)
    return (high - low)[:, 1] / (2 * 2.306 * np.sqrt(covariance[0, 0]))  # Student's t with 8 degrees of freedom


def plot(halves: dict[str, list[tuple[Case, dict]]], path: Path) -> None:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    for (name, found), shift, colour in zip(halves.items(), (-0.2, 0.2), ("#0072b2", "#d55e00"), strict=True):
        names = list(dict.fromkeys(case.family for case, _ in found))
        for row, family in enumerate(names):
            shares = 100 * np.array(list(coverage_by_setting(found, family).values()))
            places = row + shift + np.linspace(-0.15, 0.15, len(shares))
            axes.plot(shares, places, ".", color=colour, ms=4, label=None if row else f"{name} curves")
        axes.set_yticks(range(len(names)), names)
    axes.axvline(95, color="grey", linewidth=0.8, linestyle="--")
    axes.set(xlabel="Coverage of each setting and order, %")
    axes.invert_yaxis()
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with threadpool_limits(1):
        halves = {half: [(case, measure(case)) for case in cases(half, REPEATS)] for half in CURVES}
    plot(halves, HERE / "coverage.png")
    results = {half: summarise(found) for half, found in halves.items()}
    (HERE / "results.json").write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
