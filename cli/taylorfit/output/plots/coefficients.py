"""Coefficients: each one's gap by cause, and how uncertain each is."""

import numpy as np
from matplotlib.axes import Axes

from taylorfit.analysis.chain import CAUSES
from taylorfit.output.cells import UNSPLIT, gap_steps
from taylorfit.output.numbers import has_values
from taylorfit.output.plots.scene import Scene
from taylorfit.output.plots.sheet import (
    BLACK,
    BLUE,
    PALE,
    VERMILION,
    Sheet,
    framing,
    marker_style,
    short,
    sizes,
    term_title,
    use_log,
)
from taylorfit.polynomial.balls import Floats
from taylorfit.study.result import Table

_NORMAL_95 = 1.959964
_MOST_BARS = 31
_MOST_PANELS = 6
_TRIFLE = 1e-6


def gap_picture(scene: Scene) -> Sheet | None:
    most = _MOST_BARS if len(scene.shown) <= 2 else _MOST_BARS // 3
    shown = [
        (fit, rows)
        for fit, rows in scene.rows("coefficients")
        if has_values(rows, "gap") and sizes(_parts(rows[:most])).size
    ]
    if not shown:
        return None
    sheet = scene.sheet("Each coefficient's gap from Taylor's, by cause", len(shown))
    sheet.remarks.append("A filled mark is positive and a hollow one negative. The marks add up to the gap.")
    longest = max(len(rows) for _, rows in shown)
    if longest > most:
        sheet.remarks.append(f"These are the first {most} of {longest:,} terms.")
    every = sizes(part for _, rows in shown for part in _parts(rows[:most]))
    panels = sheet.grid(len(shown), 1.1 + 0.24 * min(max(longest, 4), most))
    for axes, (fit, rows) in zip(panels, shown, strict=True):
        use_log(axes, "x", np.array([every.min() / 3, every.max()]))
        _draw_gaps(axes, rows[:most])
        axes.set(xlabel="size", ylim=(min(longest, most) - 0.4, -0.6))
        axes.set_title(scene.label(fit, 34) if scene.keys else "")
    return sheet


def intervals_picture(scene: Scene) -> Sheet | None:
    shown = [(fit, rows) for fit, rows in scene.rows("coefficients") if _is_uncertain(rows)]
    if not shown:
        return None
    terms = list(dict.fromkeys(term for _, rows in shown for term in rows["term"]))
    sheet = scene.sheet("The coefficients and their uncertainty", len(shown))
    if len(terms) > _MOST_PANELS:
        sheet.remarks.append(f"These are the first {_MOST_PANELS} of {len(terms):,} terms.")
    panels = sheet.grid(min(len(terms), _MOST_PANELS), 1.2 + 0.22 * len(shown))
    for axes, term in zip(panels, terms, strict=False):
        ends = [
            _draw_estimate(axes, place, rows[rows["term"] == term][:1])
            for place, (_, rows) in enumerate(shown)
            if term in rows["term"]
        ]
        axes.set(title=term_title(term), xlim=framing(ends), ylim=(len(shown) - 0.3, -0.7))
        axes.set_yticks(*zip(*((place, scene.label(fit, 22)) for place, (fit, _) in enumerate(shown)), strict=True))
        axes.tick_params(left=bool(scene.keys), labelleft=bool(scene.keys) and panels.index(axes) % 2 == 0)
        axes.locator_params(axis="x", nbins=3)
        axes.grid(False, axis="y")
    return sheet


def spread_ends(rows: Table) -> tuple[Floats, str]:
    """The range in which `fitted` falls 95 times in 100, less `fitted`, and what to call it."""
    if has_values(rows, "q025"):
        return np.array([rows["q025"], rows["q975"]]) - rows["fitted"], "central 95% of the repeats"
    return np.outer([-_NORMAL_95, _NORMAL_95], rows["std_error"]), "± 1.96 standard errors"


def _parts(rows: Table) -> list[Floats]:
    """The gap, its steps, and what of it the steps leave unexplained. A trifle would only stretch the scale."""
    steps = gap_steps(rows)
    return [rows["gap"], *np.where(np.abs(steps) < _TRIFLE * np.fmax.reduce(np.abs(steps)), 0, steps)]


def _draw_gaps(axes: Axes, rows: Table) -> None:
    places, (gap, *steps) = np.arange(len(rows)), _parts(rows)
    left = axes.get_xlim()[0]
    axes.barh(places, np.fmax(np.abs(gap) - left, 0), 0.72, left, color=PALE, label="whole gap")
    present = [place for place, step in enumerate(steps) if sizes([step]).size]
    for rank, place in enumerate(present):
        step, style = steps[place], marker_style(place, linestyle="", markersize=6)
        height = places + 0.12 * (rank - (len(present) - 1) / 2)
        axes.plot(np.where(step > 0, step, np.nan), height, label=[*CAUSES, UNSPLIT][place], **style)
        axes.plot(np.where(step < 0, -step, np.nan), height, markerfacecolor="white", **style)
    for place in np.flatnonzero(~(np.abs(gap) > 0)).tolist():
        text = "no gap" if gap[place] == 0 else "no Taylor coefficient"
        axes.text(0.01, place, text, transform=axes.get_yaxis_transform(), va="center", size=8)
    axes.set_yticks(places, [short(term, 18) for term in rows["term"]])
    axes.grid(False, axis="y")


def _is_uncertain(rows: Table) -> bool:
    return has_values(rows, "fitted") and (has_values(rows, "ci_low") or bool(sizes([spread_ends(rows)[0]]).size))


def _draw_estimate(axes: Axes, place: int, row: Table) -> Floats:
    """Returns the values that were drawn."""
    reach, name = spread_ends(row)
    spread, interval = reach[:, 0] + row["fitted"], np.concatenate([row["ci_low"], row["ci_high"]])
    axes.plot(row["fitted"], place, "o", color=BLUE, label="fitted", zorder=3)
    if np.isfinite(spread).all():
        axes.plot(spread, [place] * 2, color=BLUE, label=name)
    if np.isfinite(interval).all():
        axes.plot(interval, [place + 0.3] * 2, "|--", color=VERMILION, ms=8, label="interval for Taylor's")
    if has_values(row, "estimate"):
        axes.plot(row["estimate"], place + 0.3, "s", color=VERMILION, label="estimate of Taylor's")
    if has_values(row, "taylor"):
        axes.plot(row["taylor"], place, "D", color=BLACK, markerfacecolor="none", ms=7, label="Taylor", zorder=4)
    return np.concatenate([row["fitted"], row["taylor"], spread, interval])
