"""Descent step by step: the loss, each change beside its Taylor prediction, and the path taken."""

import numpy as np
from matplotlib.axes import Axes

from taylorfit.engines.objectives import stabilised
from taylorfit.expression.floats import compile_floats
from taylorfit.output.numbers import number
from taylorfit.output.plots.scene import Scene
from taylorfit.output.plots.sheet import (
    BLACK,
    GREY,
    Limits,
    Sheet,
    Style,
    body,
    framing,
    known,
    line_style,
    marker_style,
    short,
    sizes,
    use_best_scale,
    use_steps,
)
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.terms import Indices
from taylorfit.study.result import Table

_MOST_STEPS = 600
_MOST_MARKED = 40
_MOST_PATHS = 4
_FAR_BELOW = 1e-8
"""An optimum this far under every loss, as that of an exact fit is, would flatten the curves."""
_ORDERS = {"first_order": "first order", "second_order": "through second order", "third_order": "through third order"}

_GRID = 161
CONTOUR_SHARES = np.array([0.002, 0.01, 0.03, 0.07, 0.13, 0.22, 0.33, 0.46, 0.6, 0.75, 0.9])
"""The share of the picture that lies below each contour. Even shares suit a narrow valley as well as a bowl."""


def loss_picture(scene: Scene) -> Sheet | None:
    table = "trajectory" if "trajectory" in scene.result.tables else "history"
    shown = [(place, fit, rows) for place, (fit, rows) in enumerate(scene.rows(table)) if len(rows)]
    if not shown:
        return None
    sheet = scene.sheet("Loss against steps", len(shown))
    (axes,) = sheet.stack([3.2])
    seen, last = [], 1.0
    for place, fit, rows in shown:
        steps, losses = rows["step"], rows["loss"]
        if table == "trajectory":
            end = fit.get("loss") or losses[-1] + rows["change"][-1]
            steps, losses = np.append(steps - 1, steps[-1]), np.append(losses, end)
        kept = thinned(len(steps))
        axes.plot(steps[kept], losses[kept], label=scene.label(fit), **_path_style(place, len(steps)))
        # A run that blows up leaves the picture instead of flattening the others.
        reach = 1e4 * (abs(losses[0]) or 1) if fit["status"] == "diverged" and len(shown) > 1 else np.inf
        seen.append(np.clip(losses, -reach, reach))
        last = max(last, steps[-1])
    # With repeats, `fits` has the median optimum, and the history that of the repeat which it follows.
    levels = {(rows[0] if fit.get("repeats_ok") is not None else fit).get("least_loss") for _, fit, rows in shown}
    if any(fit.get("repeats_ok") is not None for _, fit, _ in shown):
        sheet.remarks.append("These are the losses of the first repeat.")
    lowest = known(seen).min(initial=np.inf)
    for level in sorted(level for level in levels if level is not None):
        if level < 0 or level > _FAR_BELOW * lowest:
            axes.axhline(level, color=BLACK, linewidth=0.8, linestyle=":", label="the optimum's loss", zorder=3)
            seen.append(np.array([level]))
        else:
            sheet.remarks.append("The optimum's loss is far below the scale.")
    use_best_scale(axes, known(seen))
    use_steps(axes, 0, last)
    axes.set_ylabel("loss")
    return sheet


def steps_picture(scene: Scene) -> Sheet | None:
    shown = [(fit, rows) for fit, rows in scene.rows("trajectory") if sizes([rows["change"]]).size][:_MOST_PATHS]
    if not shown:
        return None
    sheet = scene.sheet("Each step's change in the loss, predicted and actual", len(shown))
    sheet.remarks.append("A ratio of 1 is a perfect prediction. Below 0, the loss went the other way.")
    panels = sheet.grid(2 * len(shown), 2.4 if len(shown) > 1 else 3.0)
    for changes, ratios, (fit, rows) in zip(panels[::2], panels[1::2], shown, strict=True):
        rows = _until_settled(rows)
        _draw_predictions(changes, ratios, rows[thinned(len(rows))])
        changes.set(title=scene.label(fit, 34), ylabel="change")
        ratios.set_ylabel("actual / predicted")
        for axes in (changes, ratios):
            use_steps(axes, 1, rows["step"][-1])
    return sheet


def path_picture(scene: Scene) -> Sheet | None:
    if "coefficients" in scene.result.tables:
        return None
    objective, *others = scene.run.settings.target.distinct
    names = list(scene.run.settings.variables[0])
    if objective is None or others or len(names) > 2:
        return None
    paths = enumerate(scene.rows("trajectory"))
    shown = [(place, fit, _path(fit, rows, names)) for place, (fit, rows) in paths if len(rows)]
    if not shown:
        return None
    sheet = scene.sheet("The path over the objective", len(shown))
    (axes,) = sheet.stack([4.3 if len(names) == 2 else 3.3])
    settled = [path for _, fit, path in shown if fit["status"] != "diverged"]
    early = [before_leaving(path) for _, _, path in shown]
    limits = [
        path_limits([path[axis] for path in settled], [path[axis] for path in early]) for axis in range(len(names))
    ]
    function = compile_floats([stabilised(objective)], names)
    grid = np.meshgrid(*(np.linspace(*side, _GRID) for side in limits))
    heights = np.broadcast_to(function(*grid)[0], grid[0].shape)
    if len(names) == 2:
        _draw_contours(sheet, axes, grid, heights)
    else:
        axes.plot(grid[0], heights, color=BLACK, linewidth=1.1, label="objective")
        limits.append(framing([body(heights), *(function(path[0])[0] * np.ones(1) for path in settled)]))
    for place, fit, path in shown:
        x, y = path if len(names) == 2 else np.broadcast_arrays(path[0], function(path[0])[0])
        x, y = (_near(values, side) for values, side in zip((x, y), limits, strict=True))
        axes.plot(x, y, label=scene.label(fit), **_path_style(place, len(x)))
        axes.plot(x[-1], y[-1], markersize=8, markeredgecolor=BLACK, zorder=4, **marker_style(place))
        axes.plot(x[0], y[0], "*", color=BLACK, markersize=11, label="start", zorder=5)
    axes.set(xlim=limits[0], ylim=limits[1], xlabel=short(names[0]), ylabel=short([*names, "objective"][1]))
    return sheet


def thinned(count: int) -> Indices:
    """The early steps, and then pairs of neighbours, so that a zigzag stays one."""
    if count <= _MOST_STEPS:
        return np.arange(count)
    firsts = np.concatenate([np.geomspace(1, count - 1, _MOST_STEPS // 3), np.linspace(1, count - 1, _MOST_STEPS // 6)])
    return np.unique(np.add.outer(firsts.round().astype(np.intp), [-1, 0]))


def _path_style(place: int, count: int) -> Style:
    return line_style(place) | (marker_style(place, markersize=3.5) if count <= _MOST_MARKED else {})


def _until_settled(rows: Table) -> Table:
    """Once a run has converged, its steps are rounding errors."""
    size = np.nan_to_num(np.abs(rows["change"]))
    return rows[: np.flatnonzero(size > 1e-20 * np.maximum.accumulate(size))[-1] + 1]


def _draw_predictions(changes: Axes, ratios: Axes, rows: Table) -> None:
    steps, actual, predicted = rows["step"], rows["change"], np.zeros(len(rows))
    marks: Style = {"marker": "o", "ms": 8, "mfc": "none", "mew": 0.8} if len(rows) <= _MOST_MARKED else {}
    changes.plot(steps, actual, color=BLACK, linewidth=0.9, label="actual", zorder=3, **marks)
    values, shares = [actual], [np.array([0.0, 1.0])]
    for place, (name, label) in enumerate(_ORDERS.items()):
        if name == "third_order" and not sizes([rows[name]]).size:
            continue
        predicted = predicted + rows[name]
        changes.plot(steps, predicted, label=label, **_path_style(place, len(rows)))
        ratios.plot(steps, actual / predicted, **_path_style(place, len(rows)))
        values.append(predicted)
        shares.append(body(actual / predicted))
    every, floor = known(values), np.quantile(sizes([actual]), 0.02)
    use_best_scale(changes, every[np.abs(every) >= floor / 2])
    for level in (0, 1):
        ratios.axhline(level, color=GREY, linewidth=0.6, zorder=1)
    ratios.set_ylim(framing(shares[:1], shares, 5))


def _path(fit: dict[str, float | None], rows: Table, names: list[str]) -> Floats:
    """(variables, steps + 1). The last place is NaN where the run diverged."""
    path = np.array([[*rows[f"at_{name}"], fit[f"at_{name}"]] for name in names], dtype=float)
    return path[:, thinned(path.shape[1])]


def before_leaving(path: Floats) -> Floats:
    """The places near enough to the start to make room for, when the path goes on to diverge."""
    distances = np.abs(path - path[:, :1]).max(axis=0)
    return path[:, distances <= 2 * np.fmax(np.abs(path[:, 0]).max(), distances[1])]


def path_limits(settled: list[Floats], early: list[Floats]) -> Limits:
    low, high = framing(settled or early, early)
    return low - 0.15 * (high - low), high + 0.15 * (high - low)


def _near(values: Floats, limits: Limits) -> Floats:
    """Dashing a line that runs a million pictures away takes minutes, so such points are left out."""
    return np.where(np.abs(values - limits[0]) < 300 * (limits[1] - limits[0]), values, np.nan)


def _draw_contours(sheet: Sheet, axes: Axes, grid: tuple[Floats, ...], heights: Floats) -> None:
    axes.grid(False)
    values = known([heights])
    levels = np.unique(np.quantile(values, CONTOUR_SHARES)) if values.size else values
    if len(levels) > 1:
        shades = [str(shade) for shade in np.linspace(1, 0.8, len(levels) + 1)]
        axes.contourf(*grid, heights, levels, colors=shades, extend="both")
        axes.contour(*grid, heights, levels, colors=GREY, linewidths=0.4, linestyles="solid")
        sheet.remarks.append(f"Lighter is lower: the contours run from {number(levels[0])} to {number(levels[-1])}.")
