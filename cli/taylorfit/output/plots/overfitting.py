"""The standard pictures of regression: error on the sample against true error, single repeats, and the ridge path."""

import numpy as np
from matplotlib.axes import Axes

from taylorfit.output.cells import owners
from taylorfit.output.numbers import has_values
from taylorfit.output.plots.curves import Slice, draw_sheaf
from taylorfit.output.plots.scene import Scene, brief, shown_values
from taylorfit.output.plots.sheet import (
    BLACK,
    BLUE,
    GREY,
    MOST_SERIES,
    Sheet,
    framing,
    is_wide,
    line_style,
    short,
    sizes,
    use_best_scale,
    use_log,
)
from taylorfit.output.plots.sweep import Key, Sweep, in_order, key_style, section
from taylorfit.output.prediction import ERRORS, best_fit, bias_remarks, error_table, flexibility_key, telling_errors
from taylorfit.polynomial.terms import Indices

_MOST_PANELS = 4
_BELOW_BEST = 300
"""How far the scale reaches below the least error away from the sample, where an exact fit's own error plunges."""


def errors_picture(scene: Scene) -> Sheet | None:
    """A panel for each of a few values of the next key, with any further keys held at the best fit."""
    name, found = flexibility_key(scene.result), best_fit(scene.result)
    if name is None or found is None:
        return None
    (best, measure), fits = found, telling_errors(scene.result)
    key = Key.of(fits, name)
    others = [other for other in Sweep(scene.result, scene.keys).keys if other.name != name]
    subject = "Error on the sample and away from it" if has_values(fits, "n") else "The errors"
    sheet = Sheet(f"{subject}, against {name}")
    rows, sheet.remarks = section(fits, others[1:], best)
    groups = {"": rows}
    for other in others[:1]:
        title = short(brief(other.name), 24) or other.name
        ranks = other.spread(_MOST_PANELS)
        if len(ranks) < len(other.values):
            sheet.remarks.append(f"This shows {len(ranks)} of the {len(other.values):,} values of {title}.")
        groups = {f"{title} {other.text(rank, 24)}": rows & (other.ranks == rank) for rank in ranks}
    names = [column for column in error_table(scene.result).columns if column in ERRORS]
    drawn = np.any(list(groups.values()), axis=0)
    seen, away = sizes(fits[column][drawn] for column in names), sizes([fits[measure][drawn]])
    if not away.size:
        return None
    sheet.remarks += bias_remarks(fits[np.flatnonzero(drawn)])
    seen = np.maximum(seen, away.min() / _BELOW_BEST)
    panels = sheet.grid(len(groups), 3.6 if len(groups) == 1 else 2.6)
    for axes, (title, own) in zip(panels, groups.items(), strict=True):
        if is_wide([seen], 20):
            use_log(axes, "y", seen)
        else:
            axes.set_ylim(0, 1.06 * seen.max())
        _draw_errors(axes, scene, key, in_order(key, own), names, measure)
        axes.set(title=title, ylabel="error" if "max_error" in names else "RMS error")
        key.mark(axes)
    return sheet


def _draw_errors(axes: Axes, scene: Scene, key: Key, rows: Indices, names: list[str], measure: str) -> None:
    fits, x = telling_errors(scene.result)[rows], key.positions[key.ranks[rows]]
    for place, name in enumerate(ERRORS):
        if name in names:
            # An error of 0 leaves a logarithmic scale through its floor.
            values = np.maximum(fits[name], axes.get_ylim()[0] / 100)
            is_part = name in ("bias_rms", "spread_rms")
            axes.plot(x, values, **key_style(key, place, ERRORS[name]), linewidth=1.1 if is_part else 2.2)
    if np.isfinite(fits[measure]).any():
        least = np.nanargmin(fits[measure])
        axes.plot(x[least], fits[measure][least], "*", color=BLACK, markersize=13, label=f"least {ERRORS[measure]}")
    terms = np.bincount(owners(scene.result), minlength=len(scene.result.fits))[rows]
    if (terms == fits["n"]).sum() == 1:
        axes.axvline(x[terms == fits["n"]][0], color=GREY, linewidth=0.8, ls=":", label="as many terms as points")


def repeats_picture(scene: Scene) -> Sheet | None:
    """Bias is how far the mean fit lies from the target, and spread how far the single fits lie from their mean."""
    fits = {place: fit for place, fit in scene.comparable.items() if fit.polynomial and scene.has_sheaf(place)}
    if len(fits) < 2 or len(next(iter(fits.values())).variables) > 1:
        return None
    sheet = scene.sheet("Single repeats about their mean", len(fits))
    for axes, (place, fit) in zip(sheet.grid(len(fits), 2.1), fits.items(), strict=True):
        assert fit.polynomial
        line = Slice([fit], 0)
        offsets = line.offsets(line.low, line.high)
        x, mean = offsets[0] + line.shift, fit.polynomial(offsets)[0]
        draw_sheaf(axes, x, scene.sheaf(place, offsets), BLUE)
        axes.plot(x, mean, color=BLUE, label="mean fit")
        target = fit.target.floats(offsets)[0] if fit.target else mean
        axes.plot(x, target, color=BLACK, linewidth=0.9, label="target" if fit.target else None)
        level = shown_values(fit, target)
        axes.set(title=scene.label(fit.row, 34), ylim=framing([level], [level - np.ptp(level), level + np.ptp(level)]))
        line.mark(axes)
    return sheet


def ridge_picture(scene: Scene) -> Sheet | None:
    result = scene.result
    if "ridge" not in result.facts["axes"] or len((key := Key.of(result.fits, "ridge")).values) < 2:
        return None
    sweep, sheet = Sweep(result, scene.keys), Sheet("The ridge path: each coefficient against the penalty")
    held = [other for other in sweep.keys if other.name != "ridge"]
    own, sheet.remarks = section(result.fits, held, (best_fit(result) or (0,))[0])
    rows, owner, table = in_order(key, own), owners(result), result.coefficients
    paths = [table[owner == row] for row in rows]
    if len({len(path) for path in paths}) > 1 or not any(has_values(path, "fitted") for path in paths):
        return None
    (axes,) = sheet.stack([3.6])
    values = np.array([path["fitted"][:MOST_SERIES] for path in paths]).T
    for place, (term, fitted) in enumerate(zip(paths[0]["term"], values, strict=False)):
        axes.plot(key.positions[key.ranks[rows]], fitted, **line_style(place, label=short(term, 16)))
    if len(paths[0]) > MOST_SERIES:
        sheet.remarks.append(f"These are the first {MOST_SERIES} of {len(paths[0]):,} terms.")
    # Every path ends near 0, which must not stretch the scale.
    peaks = sizes([np.fmax.reduce(np.abs(values), axis=1)])
    use_best_scale(axes, np.copysign(np.maximum(np.abs(values), peaks.min() if peaks.size else 0), values))
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.set_ylabel("coefficient")
    key.mark(axes)
    return sheet
