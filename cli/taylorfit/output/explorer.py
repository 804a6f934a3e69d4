"""The report's sliders: a view of each fit of a sweep and each step of a descent, among which a script only picks."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from msgspec import json

from taylorfit.engines.objectives import stabilised
from taylorfit.engines.regression import spaced_steps
from taylorfit.expression.floats import compile_floats
from taylorfit.output.cells import naming_keys, owners, varied_keys
from taylorfit.output.markup import heading, html_table, prose, tag, telling_columns, text
from taylorfit.output.minimax import is_minimax
from taylorfit.output.numbers import described, has_values, number, numbers, setting
from taylorfit.output.plots.curves import Slice
from taylorfit.output.plots.descent import CONTOUR_SHARES, before_leaving, path_limits
from taylorfit.output.plots.scene import (
    Scene,
    curve,
    sample_points,
    shown_values,
    single_repeats,
    taylor_polynomial,
)
from taylorfit.output.plots.sheet import Limits, body, framing, known
from taylorfit.output.plots.sweep import Key
from taylorfit.output.prediction import ERRORS, best_fit, rows_with_best, telling_errors
from taylorfit.output.weighting import Weighting
from taylorfit.polynomial.balls import Floats, midpoints
from taylorfit.polynomial.frames import Frame
from taylorfit.study.result import Result, Table
from taylorfit.study.stored import StoredFit, matching

_MOST_FITS = 1000
_MOST_DESCENTS = 12
_MOST_SHEAF_CURVES = 2000
_MOST_TERMS = 70
_MOST_POINTS = 300
_CURVE_POINTS = 150
"""These keep the sliders' part of the page to a few megabytes."""
_MOST_SEARCHED = 5 * 10**7
"""Each fit's rows are searched for in the whole table. This many comparisons take a few seconds."""
_WIDTH, _HEIGHT = 1400, 800
"""Of the drawing area, in units fine enough for whole numbers."""
_COLUMNS = ("term", "fitted", "taylor", "gap", "std", "std_error", "estimate", "ci_low", "ci_high")
_LEGEND = {"fit": "fit", "repeat": "single repeats", "taylor": "Taylor", "target": "target"}


class View(NamedTuple):
    """Markup for each slot of the page, in the page's order."""

    backdrop: str = ""
    taylor: str = ""
    curves: str = ""
    errors: str = ""
    caption: str = ""
    table: str = ""


class Canvas(NamedTuple):
    """Draws in SVG within these limits."""

    x: Limits
    y: Limits
    height: int = _HEIGHT

    def line(self, x: Floats, y: Floats, kind: str) -> str:
        """It breaks where a value is missing."""
        moves, pen = [], "M"
        for across, up in zip(*self._placed(x, y), strict=True):
            is_known = math.isfinite(across + up)
            moves += [f"{pen}{across:.0f} {up:.0f}"] if is_known else []
            pen = " " if is_known else "M"
        return f'<path class="{kind}" d="{"".join(moves)}"/>'

    def dots(self, x: Floats, y: Floats, kind: str) -> str:
        places = zip(*self._placed(x, y), strict=True)
        moves = [f"M{across:.0f} {up:.0f}h0" for across, up in places if math.isfinite(across + up)]
        return f'<path class="{kind}" d="{"".join(moves)}"/>'

    def axes(self, name: str, content: str) -> str:
        """Grid and labels, and over them what does not move."""
        parts = [f'<text x="{_WIDTH // 2}" y="{self.height + 135}" text-anchor="middle">{text(name)}</text>']
        for tick, label in _ticks(self.x):
            at = self._placed(np.array([tick]), np.zeros(1))[0][0]
            parts.append(f'<path class="grid" d="M{at:.0f} 0v{self.height}"/>')
            parts.append(f'<text x="{at:.0f}" y="{self.height + 65}" text-anchor="middle">{label}</text>')
        for tick, label in _ticks(self.y):
            at = self._placed(np.zeros(1), np.array([tick]))[1][0]
            parts.append(f'<path class="grid" d="M0 {at:.0f}h{_WIDTH}"/>')
            # A long label stands inside, where a phone has room for it.
            place = 'x="8" dy="-8"' if len(label) > 5 else 'x="-15" dy="14" text-anchor="end"'
            parts.append(f'<text y="{at:.0f}" {place}>{label}</text>')
        return "".join(parts) + _clipped(content)

    def _placed(self, x: Floats, y: Floats) -> tuple[list[float], list[float]]:
        shares = [(values - low) / (high - low) for values, (low, high) in ((x, self.x), (y, self.y))]
        across, up = np.clip(shares, -20, 20)
        return (across * _WIDTH).tolist(), ((1 - up) * self.height).tolist()


def explorer(scene: Scene, readable: Result) -> list[str]:
    """The section's markup, which shows the best fit or a descent's end until a slider moves. Empty if none could.

    `readable` is the scene's result made `for_reading`.
    """
    result = scene.result
    is_descent = "trajectory" in result.tables
    if not (is_descent or (result.kind == "run" and result.facts["axes"] and len(result.fits) > 1)):
        return []
    most = (
        _MOST_DESCENTS if is_descent else int(np.clip(_MOST_SEARCHED / (len(result.coefficients) + 1), 50, _MOST_FITS))
    )
    if not len(result.fits) or scene.run.lost_data:
        return []
    rows = rows_with_best(result, varied_keys(result), most)
    keys = [key for name in scene.keys if len((key := Key.of(result.fits[rows], name)).values) > 1]
    painter = _Painter(scene, readable, _MOST_SHEAF_CURVES // len(rows))
    steps, views = zip(*(painter.views(row) for row in rows.tolist()), strict=True)

    pieces: dict[str, int] = {}
    fits = [
        {
            "ranks": [int(key.ranks[place]) for key in keys],
            "labels": [key.text(key.ranks[place], 40) for key in keys],
            "steps": [f"{step:,}" for step in steps[place]],
            "views": [[pieces.setdefault(piece, len(pieces)) for piece in view] for view in views[place]],
        }
        for place in range(len(rows))
    ]
    first = rows.tolist().index(best[0]) if (best := best_fit(result)) else 0
    sliders = [_slider(key.name, "key", key.ranks[first], len(key.values)) for key in keys]
    sliders += [_slider("step", "step", len(views[first]) - 1, len(views[first]))] * is_descent
    view, drawn = views[first][-1], "".join(pieces)
    names = _LEGEND | ({"fit": "mean fit"} if has_values(result.fits, "repeats_ok") else {})
    legend = [tag("span", name, kind) for kind, name in names.items() if f'class="{kind}"' in drawn]
    data = json.encode({"pieces": list(pieces), "fits": fits}).decode().replace("</", "<\\/").replace("<!", "\\u003c!")
    extent = f"The sliders reach {len(rows):,} of the {len(result.fits):,} fits."
    return [
        '<div id="explorer">',
        f'<div class="sliders" hidden>{"".join(sliders)}</div>',
        _drawing("A drawing of the table below", _HEIGHT, "".join(f"<g data-slot>{own}</g>" for own in view[:3])),
        f'<p class="legend">{"".join(legend)}</p>',
        f'<div data-slot class="errors">{view.errors}</div>',
        f'<p data-slot aria-live="polite">{view.caption}</p>',
        f"<div data-slot>{view.table}</div>",
        *[tag("p", extent, "aside")] * (len(rows) < len(result.fits)),
        "</div>",
        f'<script type="application/json" id="views">{data}</script>',
    ]


class _Backdrop(NamedTuple):
    canvas: Canvas
    line: Slice
    markup: str


class _Painter:
    """Makes the views of one result. Fits of one sample share a backdrop, so the axes stay still."""

    def __init__(self, scene: Scene, readable: Result, most_repeats: int) -> None:
        self.readable, self.owners = readable, owners(readable) if readable.kind == "run" else np.zeros(0)
        self.scene, self.result, self.most_repeats = scene, scene.result, most_repeats
        self._backdrops: dict[tuple[Any, ...], _Backdrop] = {}

    def views(self, index: int) -> tuple[list[int], list[View]]:
        """A descent's steps and the view after each, or else one view."""
        row = self.result.fits[index]
        chosen = naming_keys(self.result)[len(varied_keys(self.result)) :]
        name = described(row, self.scene.keys + chosen) or row["optimizer"]
        if "coefficients" not in self.result.tables:
            return self._on_objective(index, row, name)
        fit = self.scene.run.fit(index)
        if row["status"] == "failed" or not len(fit.fitted):
            return [0], [View(caption=text(f"{name}: failed: {row['message']}"))]
        canvas, line, backdrop = self._backdrop(fit)
        offsets = line.offsets(*fit.box[0], _CURVE_POINTS)
        x = offsets[0] + line.shift
        still = View(backdrop, self._taylor(fit, canvas, x, offsets))
        if "snapshots" in self.result.tables and len(snapshots := self._rows("snapshots", row)):
            (block,) = (own for own in self.result.blocks if index in own.rows)
            basis = Frame.covering(fit.terms.completed, block.box).values(offsets)

            def draw(chebyshev: Floats) -> str:
                return _clipped(canvas.line(x, chebyshev @ basis, "fit"))

            return self._on_fit(fit, name, snapshots, still, draw)

        curves = [
            canvas.line(x, own, "repeat") for own in single_repeats(self.result, index, offsets)[: self.most_repeats]
        ]
        curves += [canvas.line(x, fit.polynomial(offsets)[0], "fit")] if fit.polynomial else []
        errors = self._errors[index : index + 1]
        sizes = [f"{ERRORS[own]} {numbers(errors, own)[0]}" for own in ERRORS if has_values(errors, own)]
        caption = f"{name}: " + ", ".join([row["status"]] * (row["status"] != "ok") + sizes) + "."
        view = still._replace(curves=_clipped("".join(curves)), errors=self._ripples(index, fit, canvas, line))
        return [0], [view._replace(caption=prose(caption), table=self._coefficient_table(index, fit))]

    @cached_property
    def _errors(self) -> Table:
        return telling_errors(self.result)

    def _ripples(self, index: int, fit: StoredFit, above: Canvas, line: Slice) -> str:
        """A minimax fit's error on a scale of its own, as its curve hides behind the target's."""
        level = fit.row.get("max_error")
        if not (is_minimax(self.result.fits) and fit.polynomial and level and math.isfinite(level)):
            return ""
        weighting = Weighting.of(self.scene.run.settings, index)
        offsets = line.offsets(*fit.box[0], max(_CURVE_POINTS, 8 * fit.terms.degree))
        errors = curve(fit, self.scene.powers(index, fit), offsets).errors * weighting.at(fit, offsets)
        unit = 10.0 ** math.floor(math.log10(level))
        canvas = Canvas(above.x, (-1.3 * level / unit, 1.3 * level / unit), _HEIGHT // 2)
        name = f"{weighting.prefix}error" + f", in units of {setting(unit)}" * (unit != 1)
        content = canvas.line(offsets[0] + line.shift, errors / unit, "fit")
        return _drawing(f"The {name}", canvas.height, canvas.axes(name, content))

    def _coefficient_table(self, index: int, fit: StoredFit) -> str:
        """With the digits that the polynomial needs, and as a Chebyshev sum too where powers cannot carry it."""
        if self.readable.kind != "run":
            return self._table(fit.coefficients[:_MOST_TERMS], self._coefficient_columns)
        rows = self.readable.coefficients[self.owners == index]
        markup = self._table(rows[:_MOST_TERMS], self._coefficient_columns)
        if len(rows) > _MOST_TERMS:
            return markup + tag("p", f"These are the first {_MOST_TERMS} of {len(rows):,} terms.", "aside")
        series = self.readable.tables.get("chebyshev")
        if series and len(own := series[matching(series, fit.row, varied_keys(self.result))]):
            markup += tag(
                "p", "Powers in float64 cannot carry this fit. Use this sum, with the range mapped to [-1, 1]."
            )
            markup += self._table(own, ["term", "chebyshev", "range"])
        return markup

    @cached_property
    def _coefficient_columns(self) -> list[str]:
        telling = telling_columns(self.result, self.result.coefficients)
        return [name for name in _COLUMNS if name in telling]

    def _rows(self, table: str, row: dict[str, Any]) -> Table:
        whole = self.result.tables[table]
        return whole[matching(whole, row, self.scene.run.keys)]

    def _table(self, table: Table, names: list[str]) -> str:
        return "".join(html_table(self.result, table, names))

    def _backdrop(self, fit: StoredFit) -> _Backdrop:
        kind = fit.target, fit.variables, fit.center, fit.plan, fit.data, fit.seed, fit.noise, fit.box
        if kind in self._backdrops:
            return self._backdrops[kind]
        line, points = Slice([fit], 0), sample_points(fit, _MOST_POINTS)
        offsets = line.offsets(line.low, line.high)
        across, up = [offsets[0]], []
        if fit.target:
            target = fit.target.floats(offsets)[0]
            up += [shown_values(fit, target) + 2 * sign * fit.noise for sign in (-1, 1)]
        if points and fit.data:
            across, up = [*across, points.offsets[0]], [*up, points.labels]
        low, high = framing(up)
        margin = 0.15 * (high - low)
        canvas = Canvas(framing([known(across) + line.shift]), (low - margin, high + margin))
        content = canvas.line(offsets[0] + line.shift, target, "target") if fit.target else ""
        if points and len(fit.variables) == 1:
            content += canvas.dots(points.offsets[0] + line.shift, points.labels, "points")
        name = line.name + ", the others in mid-range" * (len(fit.variables) > 1)
        return self._backdrops.setdefault(kind, _Backdrop(canvas, line, canvas.axes(name, content)))

    def _taylor(self, fit: StoredFit, canvas: Canvas, x: Floats, offsets: Floats) -> str:
        if (found := taylor_polynomial(fit)) is None:
            return ""
        values = midpoints(found[0]) @ Frame.monomial(fit.terms.completed).values(offsets)
        return _clipped(canvas.line(x, values, "taylor"))

    def _on_fit(
        self, fit: StoredFit, name: str, snapshots: Table, still: View, draw: Callable[[Floats], str]
    ) -> tuple[list[int], list[View]]:
        path, own = self._rows("trajectory", fit.row), fit.coefficients
        steps, views = list(dict.fromkeys(snapshots.values("step"))), []
        for step in steps:
            rows = snapshots[snapshots["step"] == step][: fit.terms.completed.count]
            columns = {"term": own["term"], "fitted": rows["fitted"][fit.terms.places]}
            columns |= {"optimum": own["fitted"] - own["gap_solver"], "taylor": own["taylor"]}
            table = Table(columns)[:_MOST_TERMS]
            views.append(
                still._replace(
                    curves=draw(rows["chebyshev"]),
                    caption=_step_caption(name, path, step),
                    table=self._table(table, [column for column in columns if has_values(table, column)]),
                )
            )
        return steps, views

    def _on_objective(self, index: int, row: dict[str, Any], name: str) -> tuple[list[int], list[View]]:
        settings, path = self.scene.run.settings, self._rows("trajectory", row)
        names, objective = list(settings.variables[index]), settings.target[index]
        if not len(path) or objective is None:
            return [0], [View(caption=text(f"{name}: {row['status']} before its first step."))]
        places = np.array([[*path[f"at_{own}"], row[f"at_{own}"]] for own in names], dtype=float)
        steps = spaced_steps(len(path) - (not np.isfinite(places[:, -1]).all()))
        places, function = places[:, steps], compile_floats([stabilised(objective)], names)
        sides = zip(places[:2], before_leaving(places), strict=False)
        limits = [path_limits([whole] * (row["status"] != "diverged"), [early]) for whole, early in sides]
        grid = np.meshgrid(*(np.linspace(*side, 61 if len(names) > 1 else _CURVE_POINTS) for side in limits))
        if len(names) == 1:
            heights, (x, y) = function(*grid)[0] + 0 * grid[0], np.broadcast_arrays(places[0], function(places[0])[0])
            canvas = Canvas(limits[0], framing([body(heights)], [y]))
            backdrop = canvas.axes(names[0], canvas.line(grid[0], heights, "contour"))
        else:
            canvas, (x, y) = Canvas(limits[0], limits[1]), places[:2]
            lines = _contours(grid, function(*grid)[0] + 0 * grid[0]) if len(names) == 2 else ()
            content = "".join(canvas.line(own[:, 0], own[:, 1], "contour") for own in lines)
            backdrop = canvas.axes(f"{names[0]} across, {names[1]} up", content)
        views = []
        for count, step in enumerate(steps.tolist(), 1):
            drawn = canvas.line(x[:count], y[:count], "trail") + canvas.dots(
                x[count - 1 : count], y[count - 1 : count], "here"
            )
            table = Table({"variable": np.array(names, dtype=object), "value": places[:, count - 1]})
            caption = _step_caption(name, path, step)
            views.append(View(backdrop, "", _clipped(drawn), "", caption, self._table(table, list(table.columns))))
        return steps.tolist(), views


def _step_caption(name: str, path: Table, step: int) -> str:
    """Row k of a trajectory has the loss after k steps, and the change that the next one makes."""
    caption = f"{name}, step {step:,}"
    if step < len(path):
        row = path[step : step + 1]
        terms = [f"{heading(own)} {numbers(row, own)[0] or 'unknown'}" for own in ("first_order", "second_order")]
        caption += f": loss {number(row['loss'][0], 6)}. The next step changes it by {numbers(row, 'change')[0]}"
        caption += f" ({', '.join(terms)})"
    elif step == len(path):
        caption += ", the last"
    return prose(caption + ".")


def _contours(grid: tuple[Floats, ...], heights: Floats) -> Iterator[Floats]:
    values = known([heights])
    levels = np.unique(np.quantile(values, CONTOUR_SHARES)) if values.size else values
    if len(levels) > 1:
        for lines in Figure().subplots().contour(*grid, heights, levels).allsegs:
            yield from lines


def _ticks(limits: Limits) -> list[tuple[float, str]]:
    low, high = limits
    ticks = [
        tick for tick in map(float, MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)) if low <= tick <= high
    ]
    return [(tick, f"{tick if abs(tick) > 1e-9 * (high - low) else 0:.12g}") for tick in ticks]


def _drawing(label: str, height: int, content: str) -> str:
    return f'<svg viewBox="-160 -30 {_WIDTH + 200} {height + 185}" role="img" aria-label="{label}">{content}</svg>'


def _clipped(content: str) -> str:
    return f'<svg width="{_WIDTH}" height="{_HEIGHT}">{content}</svg>'


def _slider(name: str, kind: str, value: int, count: int) -> str:
    control = f'<input type="range" data-{kind} autocomplete="off" min="0" max="{count - 1}" value="{value}">'
    return f"<label>{tag('span', name)}{control}<span aria-hidden=true></span></label>"
