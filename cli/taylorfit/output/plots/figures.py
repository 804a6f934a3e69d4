"""Every picture that a result has, by name. Importing this module loads matplotlib."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from taylorfit.errors import InputError
from taylorfit.output.plots.coefficients import gap_picture, intervals_picture
from taylorfit.output.plots.curves import agreement_picture, before_after_picture, fit_picture
from taylorfit.output.plots.descent import loss_picture, path_picture, steps_picture
from taylorfit.output.plots.overfitting import errors_picture, repeats_picture, ridge_picture
from taylorfit.output.plots.scene import Scene
from taylorfit.output.plots.sheet import Sheet, house_style
from taylorfit.output.plots.sweep import Sweep, candidates_map, trade_picture
from taylorfit.output.verdicts import heading
from taylorfit.polynomial.balls import computing
from taylorfit.study.result import Result

Drawing = Callable[[], Sheet | None]
"""Gives None where the result has nothing to show."""

_OF_FITS = {"fit": fit_picture, "points": agreement_picture, "gap": gap_picture, "intervals": intervals_picture}
_OF_DESCENT = {"path": path_picture, "steps": steps_picture, "loss": loss_picture, "before-after": before_after_picture}
_OF_SWEEP = {"errors": errors_picture, "repeats": repeats_picture, "ridge-path": ridge_picture}
_MOST_KEYS = 4


class Picture(NamedTuple):
    name: str
    title: str
    figure: Figure
    files: dict[str, bytes]
    """By format."""


def render_plots(result: Result) -> dict[str, bytes]:
    """Every picture as NAME.png and NAME.svg."""
    found = pictures(Scene(result), ("png", "svg"))
    return {f"{picture.name}.{form}": content for picture in found for form, content in picture.files.items()}


def render_plot(result: Result, name: str) -> bytes:
    """One picture as PNG, without drawing the others."""
    for picture in pictures(Scene(result), ("png",), name):
        return picture.files["png"]
    names = [picture.name for picture in pictures(Scene(result), ())]
    raise InputError(f"{result.name} has no picture named {name}; it has {', '.join(names) or 'none'}")


def main_figure(result: Result) -> Figure:
    """The most telling picture, which is the first in the report."""
    for picture in pictures(Scene(result), ()):
        return picture.figure
    raise InputError(f"{result.name} has nothing to draw")


def pictures(scene: Scene, forms: tuple[str, ...], only: str | None = None) -> Iterator[Picture]:
    for name, draw in _drawings(scene).items():
        with computing(), house_style():
            sheet = draw() if only in (None, name) else None
            if sheet is None:
                continue
            sheet.finish(heading(scene.result))
            files = {form: sheet.encode(form) for form in forms}
        yield Picture(name, sheet.title, sheet.figure, files)


def _drawings(scene: Scene) -> dict[str, Drawing]:
    """The most telling first."""
    result = scene.result
    if result.kind == "advise":
        return {"candidates": partial(trade_picture, result), "heatmap": partial(candidates_map, result)}
    if result.kind not in ("run", "descent") or not len(result.fits):
        return {}
    order = _OF_FITS | _OF_DESCENT if result.kind == "run" else _OF_DESCENT | _OF_FITS
    drawings: dict[str, Drawing] = {name: partial(draw, scene) for name, draw in order.items()}
    if not result.facts.get("axes") or not len(result.tables.get("coefficients", ())):
        return drawings
    sweep = Sweep(result, scene.keys)
    names = {"sweep-" + re.sub(r"[^\w.]", "_", key.name)[:80]: key for key in sweep.keys[:_MOST_KEYS]}
    leading: dict[str, Drawing] = {name: partial(draw, scene) for name, draw in _OF_SWEEP.items()}
    leading |= {name: partial(sweep.along, key) for name, key in names.items()}
    return leading | {"heatmap": sweep.heat_map} | drawings
