"""A callable or a program as an experiment's target. It is bound after loading, so that no config can hold one."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from taylorfit.analysis.probe import first_reach, local_series, piece_over, pieces_along
from taylorfit.config.cells import Cell, Experiment
from taylorfit.config.load import Overrides, Source, load_experiment
from taylorfit.data.dataset import Cells, DataSet, with_y
from taylorfit.data.distributions import Plan
from taylorfit.errors import InputError, SettingError
from taylorfit.expression.blackbox import BlackBox, Sketch, Symbol
from taylorfit.expression.precise import constant_float
from taylorfit.expression.tree import variable
from taylorfit.lstsq.domain import survey
from taylorfit.polynomial.balls import Floats, computing
from taylorfit.polynomial.terms import Terms
from taylorfit.study.result import Result
from taylorfit.study.run import RunOptions, blamed_on, run_experiment

_ORDERS = {1: 16, 2: 6, 3: 4}
"""Of the Taylor coefficients that are always estimated, by the number of variables."""
_BOUND = 2
"""A Taylor coefficient's error bound, which `digits` counts, is this many half-widths of its 95% interval."""
_NARROW = 0.01
"""A range under this share of the usual first window gets a search of its own."""
_TELLING = 1e-4
"""A coefficient that may be 0 is unknown unless its doubt, over the window, is below this share of the largest term."""


def load_without_target(source: Source, overrides: Overrides, names: Sequence[str]) -> Experiment:
    """With a constant in the target's place. `names` are the variables, unless the config gives those."""
    overrides = [*overrides, ("target", "0")]
    # A center that names the variables cannot be read until they are known.
    config = load_experiment(source, [*overrides, ("center", 0), ("fixed", None), ("weight", None)]).config
    if clash := set(names) & set(config.get("parameters", ())):
        raise _unused(min(clash))
    if names and list(names) != ["x"] and "data" not in config and "variables" not in config.get("sampling", {}):
        overrides += [("target", "+".join(names)), ("sampling.variables", list(names))]
    try:
        experiment = load_experiment(source, overrides)
    except InputError as error:
        if "has no smooth" in str(error):  # said of the stand-in
            raise SettingError("center", "min and max need a formula as the target; give a number") from None
        raise
    if unused := set(config.get("parameters", ())) - set(_words(experiment.config)):
        raise _unused(min(unused))
    if len({cell.variables for cell in experiment.cells}) > 1:
        raise InputError("sweep: a function or a program has the same variables in every cell")
    return experiment


def _unused(parameter: str) -> SettingError:
    return SettingError(f"parameters.{parameter}", "cannot reach a function or a program; give it the value yourself")


def _words(setting: Any) -> list[str]:
    """Those in a config's values, and not in its keys."""
    if isinstance(setting, dict | list):
        return [word for own in (setting.values() if isinstance(setting, dict) else setting) for word in _words(own)]
    return re.findall(r"\w+", str(setting))


def run_black_box(experiment: Experiment, box: BlackBox, options: RunOptions) -> tuple[Result, Experiment]:
    """The result, and the experiment as it was run. It runs in this process, where the function lives."""
    if options.scheduler:
        raise SettingError("scheduler", "cannot run a function or a program; leave it out")
    with blamed_on(experiment.origin), computing():
        cells = _bound(experiment.cells, box)
    bound = replace(experiment, cells=cells, config=experiment.config | {"target": box.label})
    result = run_experiment(bound, replace(options, jobs=1))
    # Two functions of one name are told apart by their values.
    digests = [*result.facts["digests"], hashlib.sha256(box.in_order().tobytes()).hexdigest()]
    note = f"`taylor` is estimated from the values of {box.label}; `digits` counts their rounding and noise."
    return replace(result, facts=result.facts | {"digests": digests}, notes=[note, *box.notes, *result.notes]), bound


def _bound(cells: Sequence[Cell], box: BlackBox) -> list[Cell]:
    """Cells with the same center and range share a sketch."""
    # `derive` and `degree: auto` may ask for orders past the degree, which cost no further calls.
    least = _ORDERS.get(len(cells[0].variables), 2)
    degree = max(cell.terms.degree if cell.terms else least for cell in cells)
    order = max(degree, least)
    sketches: dict[Any, Sketch] = {}
    symbols: dict[Any, Symbol] = {}
    labelled: dict[DataSet, DataSet] = {}
    found = []
    for cell in cells:
        source, center = cell.source, np.array([constant_float(value) for value in cell.center])
        key = cell.center, source.distributions if isinstance(source, Plan) else source
        if key not in sketches:
            sketches[key] = _sketch(box, cell, center, degree, order)
        if cell.weight == "relative":
            _check_sign(box, _sides(cell, center))
        # With no sample, the sketch of one variable serves for everything.
        is_called = not (isinstance(source, Plan) and source.n is None and len(center) == 1)
        symbol = symbols.setdefault((key, is_called), Symbol.of(box.label, sketches[key], box if is_called else None))
        if isinstance(source, DataSet) and source.y_name == "the target":
            source = labelled[source] = labelled.get(source) or _labelled(source, box)
        found.append(replace(cell, target=variable(symbol), source=source))
    return found


def _labelled(data: DataSet, box: BlackBox) -> DataSet:
    """Inputs alone, with the black box's values in place of the stand-in's."""
    labels = box.values(data.x, strict=True)
    if not (is_finite := np.isfinite(labels)).all():
        place = box.place(tuple(data.x[:, is_finite.argmin()]))
        raise SettingError("target", f"{box.label} is not a finite real number at {place}")
    return with_y(data, data.y_name, Cells(labels))


def _taylor(box: BlackBox, center: Floats, terms: Terms, sides: Floats, budget: int | None) -> Floats:
    """The coefficients and their error bounds. A narrow range may hold detail that the usual search steps over."""
    extent, usual = np.abs(sides - center[:, None]).max(axis=1), first_reach(center)
    found = local_series(box, center, terms, budget)
    if (extent < _NARROW * usual).any():
        near = local_series(box, center, terms, budget, reach=np.minimum(extent, usual))
        doubt = sum(_BOUND * (own.coefficients[2] - own.coefficients[1]) for own in (found, near))
        agree = np.abs(found.coefficients[0] - near.coefficients[0]) <= doubt
        found = found if agree[terms.table.sum(axis=1) <= 2].all() else near
    middle, low, high = found.coefficients
    errors = _BOUND * np.nan_to_num(high - low) / 2
    powers = (np.abs(found.window).max(axis=1) ** terms.table).prod(axis=1)
    # A high order that is lost in the noise of a narrow window may still be large over the range.
    unit = (np.minimum(extent, np.maximum(np.abs(center), 1)) ** terms.table).prod(axis=1)
    orders, is_zero = terms.table.sum(axis=1), np.abs(middle) <= errors
    largest = np.fmax.reduce(np.where(is_zero, 0, np.abs(middle) * powers))
    is_lost = is_zero & (errors * np.maximum(powers, unit) > _TELLING * largest) & (largest > 0)
    middle, errors = np.where(is_zero, 0, middle), errors + is_zero * np.abs(middle)
    return np.where(orders >= orders[is_lost].min(initial=terms.degree + 1), np.nan, [middle, errors])


def _calls_to_average(box: BlackBox, cell: Cell, center: Floats) -> int | None:
    """Where a function of one variable is random: enough to know its mean better than the sample does."""
    if len(center) > 1 or not box.is_random(center.item()):
        return None
    size = cell.source.n if isinstance(cell.source, Plan) else cell.source.x.shape[1]
    return min(max(5 * (size or box.budget), 200), box.budget)


def _sides(cell: Cell, center: Floats) -> Floats:
    if isinstance(cell.source, Plan):
        return np.array([each.central_range for each in cell.source.distributions]) + center[:, None]
    low, high = cell.source.x.min(axis=1), cell.source.x.max(axis=1)
    return np.column_stack([low, np.where(low < high, high, low + np.maximum(np.abs(low), 1) * 1e-6)])


def _sketch(box: BlackBox, cell: Cell, center: Floats, top_degree: int, order: int) -> Sketch:
    """In one variable it reaches as far into the distribution's tails as the limit's integrals do."""
    sides, calls = _sides(cell, center), _calls_to_average(box, cell, center)
    taylor = _taylor(box, center, Terms.up_to(order, len(center)), sides, calls)
    if len(center) > 1:
        pieces, degree = piece_over(box, sides)
    else:
        cuts = set(sides[0].tolist())
        if isinstance(cell.source, Plan) and not cell.source.distributions[0].is_bounded:
            cuts |= {center[0] + place for place in survey(cell.source.distributions[0], [], top_degree).places}
            # A piece's error is its largest value's rounding, which must stay far out where it has little weight.
            near = 1.5 * sides[0] - 0.5 * sides[0, ::-1]
            cuts |= {place for place in near.tolist() if min(cuts) < place < max(cuts)}
        pieces, degree = pieces_along(box, sorted(cuts), sides[0].tolist(), (calls or 0) // 2)
    boxes, series, errors = (np.array(column) for column in list(zip(*pieces, strict=True))[:3])
    inside = [point for point in box.failures if ((sides[:, 0] < point) & (point < sides[:, 1])).all()]
    if len(inside) > 1:
        raise box.failures[inside[0]]
    return Sketch(boxes, degree, series, errors, order, taylor)


def _check_sign(box: BlackBox, sides: Floats) -> None:
    points = box.in_order()[:-1]
    values = box.in_order()[-1, ((sides[:, :1] <= points) & (points <= sides[:, 1:])).all(axis=0)]
    if not ((values > 0).all() or (values < 0).all()):
        raise SettingError("weight", f"relative divides by {box.label}, which reaches zero in the range")
