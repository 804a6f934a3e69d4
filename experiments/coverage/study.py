"""Measure the coverage and width of the Taylor intervals, and the error of `degree: auto`, on known curves."""

import argparse
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import mpmath
import numpy as np
from curves import HELD_OUT, TUNING
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from taylorfit.analysis.intervals import choose_model, taylor_intervals

HERE = Path(__file__).parent
HALVES = {"tuning": TUNING, "held out": HELD_OUT}
CENTERS = ("middle", "edge")
SIZES = (30, 200, 2000)
DESIGNS = ("grid", "random")
NOISES = (0.001, 0.01, 0.1)  # as a share of the curve's standard deviation over its range
ORDERS = np.arange(3)
REPEATS = 5


@dataclass(frozen=True)
class Cell:
    """One curve in one setting. The arrays are indexed [repeat, order]."""

    curve: str
    setting: tuple[str, int, str, float]
    covered: np.ndarray  # an empty interval counts as a miss
    width: np.ndarray  # over the hindsight width; NaN where empty
    auto_error: np.ndarray  # of the first repeat, over the hindsight RMS error


def evaluate(formula: str, x: Any, library: ModuleType) -> Any:
    names = {name: getattr(library, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "atan")}
    return eval(formula, {**names, "x": x})


def hindsight(offsets: np.ndarray, values: np.ndarray, taylor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exact bias and unit-noise spread of every least-squares fit of degree 2 to 12 on 14 windows, a fit a row."""
    biases, spreads = [], []
    for radius in np.abs(offsets).max() * 0.8 ** np.arange(14):
        inside = np.abs(offsets) <= radius
        size = min(13, int(inside.sum()) - 1)
        if size < 3:
            break
        q, r = np.linalg.qr(np.vander(offsets[inside] / radius, size, increasing=True))
        gains = np.linalg.inv(r)[ORDERS] / radius ** ORDERS[:, None]
        biases.append(np.cumsum(gains * (values[inside] @ q), axis=1).T[2:] - taylor)
        spreads.append(np.sqrt(np.cumsum(gains**2, axis=1)).T[2:])
    return np.vstack(biases), np.vstack(spreads)


def auto_estimate(offsets: np.ndarray, labels: np.ndarray) -> np.ndarray:
    choice = choose_model(offsets, labels, None)
    inside = (offsets >= choice.low) & (offsets <= choice.high)
    fit = np.polynomial.Chebyshev.fit(offsets[inside], labels[inside], choice.degree)
    return np.array([fit(0), fit.deriv()(0), fit.deriv(2)(0) / 2])


def run_curve(formula: str, low: float, high: float, repeats: int, random: np.random.Generator) -> Iterator[Cell]:
    scale = evaluate(formula, np.linspace(low, high, 1001), np).std()
    for place, n, design in itertools.product(CENTERS, SIZES, DESIGNS):
        center = low if place == "edge" else (low + high) / 2
        taylor = np.array(mpmath.taylor(lambda x: evaluate(formula, x, mpmath), center, 2), dtype=float)
        x = np.linspace(low, high, n) if design == "grid" else random.uniform(low, high, n)
        offsets, values = x - center, evaluate(formula, x, np)
        bias, spread = hindsight(offsets, values, taylor)
        for noise in NOISES:
            best = np.hypot(bias, noise * scale * spread).min(axis=0)
            samples = values + noise * scale * random.standard_normal((repeats, n))
            found = [taylor_intervals(offsets, labels, None, 2) for labels in samples]
            lows, highs = np.array([one.low for one in found]), np.array([one.high for one in found])
            yield Cell(
                curve=formula,
                setting=(place, n, design, noise),
                covered=(lows <= taylor) & (taylor <= highs),
                width=(highs - lows) / (2 * 1.96 * best),
                auto_error=(auto_estimate(offsets, samples[0]) - taylor) / best,
            )


def coverage_by_setting(cells: list[Cell]) -> dict[tuple, np.ndarray]:
    """Each order's coverage, pooled over the curves."""
    settings = dict.fromkeys(cell.setting for cell in cells)
    return {key: np.mean([cell.covered for cell in cells if cell.setting == key], axis=(0, 1)) for key in settings}


def widths_at(place: str, cells: list[Cell]) -> np.ndarray:
    return np.vstack([cell.width for cell in cells if cell.setting[0] == place])


def summarise(cells: list[Cell]) -> dict[str, str]:
    """The figures as the page prints them."""
    widths = np.array([cell.width for cell in cells])
    figures = {
        "Coverage": f"{np.mean([cell.covered for cell in cells]):.1%}",
        "Coverage of the worst setting and order": f"{np.min(list(coverage_by_setting(cells).values())):.1%}",
        "Empty intervals": f"{np.isnan(widths).mean():.1%}",
        "Median width": f"{np.nanmedian(widths):.2f}",
    }
    for place in CENTERS:
        medians = np.nanmedian(widths_at(place, cells), axis=0)
        figures[f"Median width at the {place}, orders 0, 1, 2"] = ", ".join(f"{width:.1f}" for width in medians)
    # Half of a normal's values lie within 0.6745 standard deviations.
    figures["Median error of `degree: auto`"] = f"{np.median(np.abs([c.auto_error for c in cells])) / 0.6745:.2f}"
    return figures


def summarise_curves(cells: list[Cell]) -> dict[str, str]:
    """Figures for single curves, which mean little without many repeats."""
    coverage = np.array([cell.covered.mean(axis=0) for cell in cells])
    row, order = np.unravel_index(coverage.argmin(), coverage.shape)
    place, n, design, noise = cells[row].setting
    return {
        "Combinations that cover under 85%": f"{np.count_nonzero(coverage < 0.85)} of {coverage.size}",
        "The worst": f"{coverage.min():.0%}: `{cells[row].curve}`, order {order}, {place}, {n} {design}, noise {noise}",
    }


def plot(halves: dict[str, list[Cell]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    groups = list(itertools.product(CENTERS, ORDERS))
    for (name, cells), shift, colour in zip(halves.items(), (-0.18, 0.18), ("#0072b2", "#d55e00"), strict=True):
        settings = coverage_by_setting(cells)
        for position, (place, order) in enumerate(groups):
            shares = [100 * share[order] for setting, share in settings.items() if setting[0] == place]
            left.plot(position + shift + np.linspace(-0.12, 0.12, len(shares)), shares, ".", color=colour, ms=4)
        low, median, high = np.hstack([np.nanpercentile(widths_at(at, cells), [25, 50, 75], axis=0) for at in CENTERS])
        bars = [median - low, high - median]
        right.errorbar(np.arange(len(groups)) + shift, median, bars, fmt="o", color=colour, label=f"{name} curves")
    left.set(title="Coverage of each setting", ylabel="%", ylim=(80, 101), yticks=[80, 85, 90, 95, 100])
    right.set(title="Width over hindsight: median and quartiles", yscale="log")
    right.set_yticks([1, 3, 10, 30], ["1", "3", "10", "30"])
    right.legend(loc="upper left", frameon=False)
    for axes, level in ((left, 95), (right, 1)):
        axes.axhline(level, color="grey", linewidth=0.8, linestyle="--")
        axes.set_xticks(range(len(groups)), [f"order {order}\n{place}" for place, order in groups])
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, help="write results-REPEATS.json, with figures for single curves")
    repeats = parser.parse_args().repeats
    random = np.random.default_rng(0)
    with threadpool_limits(1):
        halves = {
            name: [cell for curve in curves for cell in run_curve(*curve, repeats or REPEATS, random)]
            for name, curves in HALVES.items()
        }
    if repeats:
        results = {name: summarise(cells) | summarise_curves(cells) for name, cells in halves.items()}
    else:
        results = {name: summarise(cells) for name, cells in halves.items()}
        plot(halves, HERE / "coverage.png")
    path = HERE / (f"results-{repeats}.json" if repeats else "results.json")
    path.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
