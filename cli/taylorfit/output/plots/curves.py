"""Polynomials as curves: beside target and points, with their errors and residuals."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from msgspec import Struct

from taylorfit.output.numbers import number
from taylorfit.output.plots.scene import (
    Curve,
    Scene,
    ShownPoints,
    affordable,
    curve,
    has_poles,
    relative_density,
    sample_points,
    shown_values,
    shows_rounding,
    taylor_polynomial,
)
from taylorfit.output.plots.sheet import (
    BLACK,
    GREY,
    PALE,
    Sheet,
    Style,
    body,
    dots,
    framing,
    is_wide,
    known,
    line_style,
    marker_style,
    short,
    sizes,
    use_log,
)
from taylorfit.output.text import listed
from taylorfit.output.weighting import Weighting
from taylorfit.polynomial.balls import Balls, Floats, balls
from taylorfit.study.facts import constant_text
from taylorfit.study.predictions import band, stored_curve
from taylorfit.study.stored import StoredFit

MOST_SLICES = 4
_TARGET: Style = {"color": BLACK, "linewidth": 0.8, "zorder": 4}
_MOST_POINTS = 1500
_NEAR_PEAK = 0.97
"""The points that are drawn may miss the top of a ripple by this much."""
_TAYLOR = {"color": BLACK, "linestyle": (0, (1, 1.6)), "zorder": 4}


class Series(Struct, frozen=True):
    fit: StoredFit
    coefficients: Balls
    """Of powers, for every term up to the fit's degree."""
    style: Style
    """Its label, colour and dashes."""
    is_main: bool = True
    """Whether the limits must hold it. Taylor's polynomial may shoot off."""
    weighting: Weighting = Weighting()
    sheaf: Callable[[Floats], Floats] | None = None
    """Gives the values of single repeats at offsets."""
    has_ripples: bool = False
    """Whether it minimises the largest error."""


class Slice:
    """The line along one variable, with the others in the middle of their ranges."""

    def __init__(self, fits: list[StoredFit], axis: int) -> None:
        self.axis, self.widest = axis, max(fits, key=lambda fit: np.ptp(fit.box[axis]))
        self.low, self.high = min(fit.box[axis][0] for fit in fits), max(fit.box[axis][1] for fit in fits)
        origin, self.name = self.widest.origin[axis], short(self.widest.variables[axis], 24)
        self.shift = origin if self.high - self.low > 1e-4 * abs(origin) else 0.0
        if self.shift != origin:
            self.name += f" - {short(constant_text(self.widest.center[axis]), 20)}".replace("- -", "+ ")
        self.name += f" ({self.widest.unit})" * bool(self.widest.unit)

    def offsets(self, low: float, high: float, least: int = 600) -> Floats:
        """Closer together toward the ends, as a polynomial's ripples are."""
        count = (
            affordable(self.widest, max(least, least * self.widest.terms.degree // 40))
            // min(len(self.widest.variables), MOST_SLICES)
            | 1
        )
        middle, width = np.mean(self.widest.box, axis=1), np.ptp(self.widest.box, axis=1)
        points = np.repeat(np.where(abs(middle) > 1e-9 * width, middle, 0)[:, None], count, axis=1)
        points[self.axis] = np.interp(
            np.sin(np.linspace(-1, 1, count) * np.pi / 2), [-1, 0, 1], [low, (low + high) / 2, high]
        )
        return points

    def trace(self, series: Series) -> tuple[Floats, Curve]:
        """A fit is drawn over its own range, and Taylor's polynomial over all."""
        offsets = self.offsets(*(series.fit.box[self.axis] if series.is_main else (self.low, self.high)))
        values, errors = curve(series.fit, series.coefficients, offsets)
        if series.fit.target:
            errors = errors * series.weighting.at(series.fit, offsets)
        return offsets[self.axis] + self.shift, Curve(values, errors)

    def mark(self, axes: Axes) -> None:
        axes.set_xlabel(self.name)
        axes.xaxis.set_major_locator(MaxNLocator(7 if len(self.widest.variables) == 1 else 4, steps=[1, 2, 5, 10]))


def fit_picture(scene: Scene) -> Sheet | None:
    fits = list(scene.comparable.values())
    if not fits:
        return None
    series = [*_fit_series(scene), *_taylor_series(fits, scene.weighting)]
    sheet = scene.sheet("The fit and its error", len(fits))
    sheet.remarks += [f"{scene.label(fit.row)} has no curve." for fit in fits if fit.polynomial is None]
    if fits[0].row.get("repeats_ok") is not None:
        sheet.remarks.append("A bold fit is the mean over the repeats, and any points are the first repeat's.")
    if len(fits[0].variables) == 1:
        _draw_line(sheet, fits, series)
        _draw_estimate(sheet.figure.axes[0], scene, Slice(fits, 0))
    elif series:
        _draw_slices(sheet, fits, series, with_errors=fits[0].target is not None)
    return sheet if sheet.figure.axes else None


def before_after_picture(scene: Scene) -> Sheet | None:
    descents = {place: fit for place, fit in scene.comparable.items() if np.isfinite(_start(fit)).all()}
    if not descents:
        return None
    fits, series = list(descents.values()), _start_series(scene, descents)
    series += [
        Series(
            fit, scene.powers(scene.shown[place], fit), line_style(place, label=f"after, {scene.label(fit.row, 44)}")
        )
        for place, fit in descents.items()
        if fit.polynomial
    ]
    sheet = scene.sheet("The curve before and after descent", len(fits))
    sheet.remarks += [f"{scene.label(fit.row)} has no curve after it." for fit in fits if fit.polynomial is None]
    if len(fits[0].variables) > 1:
        _draw_slices(sheet, fits, series, with_errors=False)
    else:
        line, (axes,) = Slice(fits, 0), sheet.stack([3.3])
        _draw_values(axes, line, series, list(map(line.trace, series)), _shared_points(sheet, fits))
        line.mark(axes)
    return sheet


def agreement_picture(scene: Scene) -> Sheet | None:
    fits = {place: fit for place, fit in scene.comparable.items() if fit.polynomial and len(fit.variables) > 1}
    sheet = scene.sheet("The fit at the points", len(fits))
    points = _shared_points(sheet, list(fits.values())) if fits else None
    if points is None:
        return None
    left, right = sheet.grid(2, 3.1)
    for place, fit in fits.items():
        values, errors = curve(fit, scene.powers(scene.shown[place], fit), points.offsets)
        is_exact = fit.plan and not fit.noise
        style = dots(len(values), **marker_style(place, label=scene.label(fit.row)))
        left.plot(points.labels, values, **style)
        right.plot(values, errors if is_exact else values - points.labels, **style)
        left.set(xlabel=short(fit.data.y_name) if fit.data else "label", ylabel="fit")
    ends = [points.labels.min(), points.labels.max()]
    left.plot(ends, ends, color=GREY, linewidth=0.8, label="fit = label")
    right.axhline(0, color=GREY, linewidth=0.8)
    right.set(xlabel="fit", ylabel="fit - label")
    for axes in (left, right):
        axes.locator_params(axis="x", nbins=4)
    return sheet


def draw_sheaf(axes: Axes, x: Floats, repeats: Floats, colour: str, label: str = "single repeats") -> None:
    for values in repeats:
        axes.plot(x, values, color=colour, linewidth=0.7, alpha=0.3, zorder=1.5, label=label)


def _draw_estimate(axes: Axes, scene: Scene, line: Slice) -> None:
    """The interval for the curve behind the data. Over a sweep it is that of the best fit, or else of the first."""
    place = scene.best_place if scene.best_place in scene.comparable else min(scene.comparable)
    index, offsets = scene.shown[place], line.offsets(line.low, line.high, 200)
    if (found := stored_curve(scene.result, index)) and (interval := band(scene.result, index, offsets)):
        label = f"{100 * found[1]:g}% interval for the curve"
        look: Style = {"color": GREY, "alpha": 0.25, "linewidth": 0, "zorder": 0.8}
        axes.fill_between(offsets[0] + line.shift, interval.low, interval.high, label=label, **look)


def _draw_bars(axes: Axes, x: Floats, y: Floats, sigmas: Floats, colour: str) -> None:
    """Error bars, which fade with their dots."""
    look = {key: dots(len(x))[key] for key in ("alpha", "rasterized")}
    axes.vlines(x, y - sigmas, y + sigmas, color=colour, linewidth=0.8, zorder=1, **look)


def _draw_values(
    axes: Axes, line: Slice, series: list[Series], traces: list[tuple[Floats, Curve]], points: ShownPoints | None
) -> None:
    fit, main = line.widest, []
    if points:
        x, sigmas = points.offsets[0], points.sigmas
        label = "points" if sigmas is None else "points ± sigma"
        axes.plot(x + line.shift, points.labels, color=GREY, label=label, **dots(len(x)))
        main.append(points.labels if fit.data else shown_values(fit, points.labels[(x >= line.low) & (x <= line.high)]))
        if sigmas is not None:
            _draw_bars(axes, x + line.shift, points.labels, sigmas, GREY)
            main.append(np.array(framing(main, [points.labels - sigmas, points.labels + sigmas], 0.5)))
    if fit.target:
        offsets = line.offsets(line.low, line.high)
        values = fit.target.floats(offsets)[0]
        axes.plot(offsets[line.axis] + line.shift, values, label="target", **_TARGET)
        main.append(shown_values(fit, values))
    for each, (x, (values, _)) in zip(series, traces, strict=True):
        axes.plot(x, values, **each.style)
    fitted = [values for each, (_, (values, _)) in zip(series, traces, strict=True) if each.is_main]
    if len(fit.variables) > 1:
        main += fitted  # the target may be flat along a slice
    for each in series:
        if each.sheaf:
            offsets = line.offsets(*each.fit.box[line.axis])
            repeats, label = each.sheaf(offsets), f"single repeats of {each.style['label']}".replace("of fit", "")
            draw_sheaf(axes, offsets[line.axis] + line.shift, repeats, each.style["color"], label)
            fitted.append(body(repeats))
    # Among several fits, a wild one leaves the frame, or it would flatten the rest.
    reach = 1.5 if sum(each.is_main for each in series) == 1 else 0.3
    axes.set_ylim(framing([np.array(framing(main, fitted, reach))], [values for _, (values, _) in traces], 0.1))
    axes.set_ylabel(short(fit.data.y_name, 24) if fit.data else "value")


def _draw_errors(sheet: Sheet, axes: Axes, series: list[Series], traces: list[tuple[Floats, Curve]]) -> None:
    errors = [trace.errors for _, trace in traces]
    main = [own for each, own in zip(series, errors, strict=True) if each.is_main] or errors
    main = [shown_values(series[0].fit, own) for own in main]
    peaks = np.array([np.abs(own).max(initial=0) for own in main])
    for each, (x, (_, own)) in zip(series, traces, strict=True):
        axes.plot(x, np.abs(own) if is_wide([peaks]) else own, **each.style)
        if each.has_ripples and not is_wide([peaks]):
            _draw_ripples(axes, each, x, own)
        if each.is_main and not each.weighting.prefix and shows_rounding(each.fit, own):
            sheet.remarks.append("The error is so small that the rounding of the stored float64 coefficients shows.")
    if is_wide([peaks]):
        use_log(axes, "y", np.array([sizes([peaks]).min() / 100, min(sizes(errors).max(), 100 * peaks.max())]))
    else:
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.set_ylim(framing([*main, np.zeros(1)], errors, 0.6))
    name = series[0].weighting.prefix + "error"
    axes.set_ylabel(f"|{name}|" if is_wide([peaks]) else name)
    low, high = axes.get_ylim()
    if not series[-1].is_main and len(series[-1].fit.variables) == 1 and not has_poles(series[-1].fit):
        off = known([errors[-1]])
        if off.size and np.abs(off).max() > max(-low, high):
            sheet.remarks.append(f"Taylor's error runs off the scale, to {number(np.abs(off).max())}.")


def _draw_ripples(axes: Axes, series: Series, x: Floats, errors: Floats) -> None:
    """The stated largest error on both sides, and a dot on each ripple that reaches it."""
    if not (level := series.fit.row.get("max_error")):
        return
    colour, size = series.style["color"], np.pad(np.nan_to_num(np.abs(errors)), 1)
    for sign in (-1, 1):
        axes.axhline(sign * level, color=colour, linewidth=0.6, linestyle="--", label="± largest error")
    is_peak = (size[1:-1] >= size[:-2]) & (size[1:-1] > size[2:]) & (size[1:-1] > _NEAR_PEAK * level)
    axes.plot(x[is_peak], errors[is_peak], "o", color=colour, markersize=3.5)


def _draw_residuals(axes: Axes, line: Slice, series: list[Series], points: ShownPoints) -> None:
    axes.axhline(0, color=GREY, linewidth=0.6)
    sigmas = points.sigmas
    for each in series:
        low, high = each.fit.box[0]
        used = (points.offsets[0] >= low) & (points.offsets[0] <= high)
        residuals = curve(each.fit, each.coefficients, points.offsets[:, used]).values - points.labels[used]
        x, colour = points.offsets[0, used] + line.shift, each.style["color"]
        weights = each.weighting.at(each.fit, points.offsets[:, used], points.labels[used])
        axes.plot(x, residuals * weights, color=colour, **dots(len(x)))
        if sigmas is not None:
            _draw_bars(axes, x, residuals * weights, sigmas[used] * weights, colour)
    axes.set_ylabel(series[0].weighting.prefix + "residual" if series[0].weighting.prefix else "fit - label")


def _draw_density(axes: Axes, line: Slice, points: ShownPoints | None) -> None:
    if line.widest.plan:
        x = np.linspace(line.low, line.high, 301)
        density = relative_density(line.widest.plan.distributions[0], x)
        top = known([density[1:-1]]).max(initial=1e-300)
        axes.fill_between(x + line.shift, np.minimum(density, top), color=PALE, linewidth=0)
        axes.set_ylim(0, 1.05 * top)
    elif points:
        x = points.offsets[0] + line.shift
        axes.stairs(*np.histogram(x, int(np.clip(np.sqrt(len(x)), 3, 30))), fill=True, color=PALE)
    axes.set_yticks([])
    axes.set_ylabel("density", size=9)
    axes.grid(False)


def _shared_points(sheet: Sheet, fits: list[StoredFit]) -> ShownPoints | None:
    """The sample, if the fits have one in common."""
    if len({(fit.plan, fit.data, fit.seed, fit.noise) for fit in fits}) > 1:
        return None
    points = sample_points(fits[0], min(affordable(fit, _MOST_POINTS) for fit in fits))
    if points and points.total > len(points.labels):
        sheet.remarks.append(f"The {points.total:,} points are thinned to {len(points.labels):,}.")
    return points


def _start(fit: StoredFit) -> Floats:
    return fit.coefficients.columns.get("initial", np.full(1, np.nan))


def _start_series(scene: Scene, descents: dict[int, StoredFit]) -> list[Series]:
    """One curve for each distinct start. Where there are several, each names the fits that set out from it."""
    sharing: dict[tuple[float, ...], list[int]] = {}
    for place, fit in descents.items():
        sharing.setdefault(tuple(np.trim_zeros(_start(fit), "b")), []).append(place)
    series = []
    for places in sharing.values():
        style: Style = {"color": GREY, "linestyle": "--", "label": "before"}
        if len(sharing) > 1:
            names = listed([scene.name(descents[place].row) for place in places], 2)
            style = line_style(places[0], linewidth=0.8, label=f"before, {short(names, 44)}")
        fit = descents[places[0]]
        series.append(Series(fit, fit.terms.padded(balls(_start(fit))), style))
    return series


def _fit_series(scene: Scene) -> list[Series]:
    """Of several fits only the best has its single repeats, which would else hide each other."""
    fits = {place: fit for place, fit in scene.comparable.items() if fit.polynomial}
    series = []
    for place, fit in fits.items():
        is_best = place == scene.best_place and len(fits) > 1 and bool(scene.result.facts.get("axes"))
        has_sheaf = scene.has_sheaf(place) and (place == scene.best_place or len(fits) == 1)
        series.append(
            Series(
                fit,
                scene.powers(scene.shown[place], fit),
                line_style(place, label=scene.label(fit.row) + " (best)" * is_best),
                weighting=scene.weighting,
                sheaf=partial(scene.sheaf, place) if has_sheaf else None,
                has_ripples=fit.row.get("loss", scene.result.config.get("loss")) == "max",
            )
        )
    return series


def _taylor_series(fits: list[StoredFit], weighting: Weighting) -> list[Series]:
    fit = max(fits, key=lambda fit: fit.terms.count)
    if (found := taylor_polynomial(fit)) is None:
        return []
    label = f"Taylor, degree {found[1]}" + " (no higher one exists)" * (found[1] < fit.terms.degree)
    return [Series(fit, found[0], _TAYLOR | {"label": label}, is_main=False, weighting=weighting)]


def _draw_line(sheet: Sheet, fits: list[StoredFit], series: list[Series]) -> None:
    line, points = Slice(fits, 0), _shared_points(sheet, fits)
    traces = list(map(line.trace, series))
    has_density = len({fit.plan and fit.plan.distributions for fit in fits}) == 1
    panels = sheet.stack([2.8, *[1.7] * bool(series), *[0.5] * has_density])
    _draw_values(panels[0], line, series, traces, points)
    if series and line.widest.target:
        _draw_errors(sheet, panels[1], series, traces)
    elif series and points:
        _draw_residuals(panels[1], line, series, points)
    if has_density:
        _draw_density(panels[-1], line, points)
    if abs(line.low + line.high) <= 1.1 * (line.high - line.low):
        for axes in panels:
            axes.axvline(line.shift, color=GREY, linewidth=0.6, zorder=1, label="center")
    if line.widest.plan:
        panels[0].set_xlim(framing([np.array([line.low, line.high]) + line.shift]))
    line.mark(panels[-1])
    sheet.figure.align_ylabels()


def _draw_slices(sheet: Sheet, fits: list[StoredFit], series: list[Series], with_errors: bool) -> None:
    total = len(fits[0].variables)
    count, each = min(total, MOST_SLICES), 1 + with_errors
    extent = f" These are the first {count} of {total}." * (count < total)
    sheet.remarks.append(f"Along each variable, with the others in the middle of their ranges.{extent}")
    panels = sheet.grid(count * each, 1.9)
    for axis in range(count):
        line, own = Slice(fits, axis), panels[axis * each : (axis + 1) * each]
        traces = list(map(line.trace, series))
        _draw_values(own[0], line, series, traces, None)
        if with_errors:
            _draw_errors(sheet, own[1], series, traces)
        for axes in own:
            line.mark(axes)
