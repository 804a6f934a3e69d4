"""The Python interface. A config is a mapping or a file's path, and `overrides` sets its dotted keys.

Nothing is written unless `out` names a results folder. Bad input raises InputError; a fit that fails is a row
of `result.fits` with its status.
"""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from taylorfit.config.cells import Experiment
from taylorfit.config.keys import FIT
from taylorfit.config.load import Overrides, Source, load_descent, load_experiment
from taylorfit.config.nodes import InMemory, listed
from taylorfit.data.dataset import real_array
from taylorfit.errors import InputError, SettingError
from taylorfit.expression.blackbox import Function, required_names
from taylorfit.interactive import Result
from taylorfit.study import result as plain
from taylorfit.study.run import RunOptions, run_experiment
from taylorfit.study.series import Center, black_box_series, series_result

Place = str | os.PathLike[str]
Config = Mapping[str, Any] | Place


def run(
    config: Config,
    *,
    overrides: Mapping[str, Any] | None = None,
    out: Place | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    fail_fast: bool = False,
    keep_repeats: bool = False,
) -> Result:
    """Run a config, with its sweep and repeats. Its `target` may be a callable, and its `data` a frame.

    >>> import math
    >>> result = run({"target": math.exp, "degree": 2, "sampling": {"low": -1, "high": 1, "n": "inf"}})
    >>> result.coefficients["taylor"].round(9)
    array([1. , 1. , 0.5])
    """
    options = RunOptions(jobs=jobs, scheduler=scheduler, fail_fast=fail_fast, keep_repeats=keep_repeats)
    function, source, changes = _without_function(*_source(config, overrides))
    if function:
        from taylorfit.study.blackbox import load_without_target, run_black_box

        names = required_names(function)
        experiment = load_with_frame(partial(load_without_target, names=names * (len(names) > 1)), source, changes)
        box = Function(function, experiment.cells[0].variables)
        return _stored(run_black_box(experiment, box, options)[0], out)
    experiment = load_with_frame(load_experiment, source, changes)
    if out is None:
        return Result.of(run_experiment(experiment, options))
    from taylorfit.store.saving import resuming

    with resuming(experiment, options, Path(out)) as journal:
        return _stored(run_experiment(experiment, options, journal), out)


def fit(
    x: ArrayLike | Mapping[str, ArrayLike],
    y: ArrayLike,
    degree: int | str | None = None,
    *,
    sigma: ArrayLike | None = None,
    out: Place | None = None,
    **keys: Any,
) -> Result:
    """`run` on arrays, with config keys as keywords. Rows with NaN or a masked value are left out, with a note.

    `x` is one column, named x, or several: x1, x2 and so on, or a frame's or a mapping's. `sigma` is the standard
    deviation of each label, or one for all. `covariance`, `systematic` and `where` are the keys of `data`.

    >>> fit([0, 1, 2, 3], [1, 2, 5, 10], degree=2, center=1).coefficients.values("fitted")
    [2.0, 2.0, 1.0]
    """
    if "data" in keys:
        raise SettingError("data", "does not go with fit, whose data are x and y; use run")
    columns = _inputs(x, np.size(y))
    label, errors = (_unlike(name, columns) for name in ("y", "sigma"))
    data: dict[str, Any] = {"x": list(columns), "y": label, "frame": columns}
    columns[label] = _array(y, "y")
    if sigma is not None:
        deviations = _array(sigma, "sigma")
        columns[errors] = deviations if deviations.ndim else np.broadcast_to(deviations, columns[label].shape)
        data["sigma"] = errors
    data |= {key: keys.pop(key) for key in ("covariance", "systematic", "where") if key in keys}
    return run({"degree": degree, **keys, "data": data}, out=out)


def series(
    expression: str | Callable[..., Any],
    order: int | None = None,
    center: Center = 0,
    *,
    pade: str | tuple[int, int] | None = None,
    budget: int | None = None,
    level: float | None = None,
) -> Result:
    """The Taylor coefficients through `order`, in `result.coefficients`.

    Those of a formula are exact, and `pade="2/2"` adds the table `pade`. Those of a callable are estimated, with
    intervals at `level`, from at most `budget` calls.

    >>> import math
    >>> series(math.log, 2, center=1).coefficients["estimate"][1:].round(9)
    array([ 1. , -0.5])
    """
    if not callable(expression):
        if budget is not None or level is not None:
            raise SettingError(
                "level" if budget is None else "budget", "is for a callable; a formula's series is exact"
            )
        if not isinstance(center, Mapping) and np.ndim(center):
            raise SettingError("center", "a formula's variables have no order, so name them, as in {'x': 0, 'y': 1}")
        degrees = None if pade is None else "/".join(map(str, np.ravel(pade)))
        return Result.of(series_result(expression, order, center, degrees))
    if pade is not None:
        raise SettingError("pade", "needs a formula, as a callable's estimated coefficients are too inexact for it")
    names = required_names(expression)
    if isinstance(center, Mapping):
        names = list(center) if len(center) >= len(names) else names
    elif np.ndim(center):
        values = np.ravel(center).tolist()
        names = names if len(names) == len(values) else [f"x{number + 1}" for number in range(len(values))]
        center = dict(zip(names, values, strict=True))
    elif len(names) < 2:
        names = ["x"]
    make = partial(Function, expression)
    return Result.of(black_box_series(make, names, order, center, budget, 0.95 if level is None else level))


def descent(config: Config, *, overrides: Mapping[str, Any] | None = None, out: Place | None = None) -> Result:
    """Each optimizer step beside its Taylor prediction, in `result["trajectory"]`."""
    from taylorfit.study.descent import run_descent

    loaded = load_with_frame(load_descent, *_source(config, overrides))
    return _stored(run_descent(loaded), out)


def advise(
    config: Config,
    term: int,
    *,
    tolerance: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: Place | None = None,
) -> Result:
    """Degrees and windows for the coefficient of power `term`, best first, in `result["candidates"]`."""
    from taylorfit.study.advice import advise

    experiment = load_with_frame(partial(load_experiment, default_degree=max(term, 1)), *_source(config, overrides))
    return _stored(advise(experiment, term, tolerance), out, question=[term, tolerance])


def load(result: Place, out: Place = "results") -> Result:
    """A stored result, by its name in `out` or by its folder."""
    from taylorfit.store.runs import open_result

    return Result.of(open_result(os.fspath(result), Path(out)))


def _inputs(x: Any, rows: int) -> dict[str, np.ndarray]:
    if isinstance(x, Mapping) or is_frame(x) and all(isinstance(name, str) for name in getattr(x, "columns", [0])):
        return {name: _array(x[name], name, kinds="fiuMm") for name in getattr(x, "columns", x)}
    inputs = _array(x, "x", kinds="fiuMm")
    if inputs.ndim == 2 and inputs.shape[1] > 1 and (len(inputs) > 1 or rows == 1):
        return {f"x{number}": column for number, column in enumerate(inputs.T, 1)}
    return {"x": inputs}


def _unlike(name: str, taken: Mapping[str, Any]) -> str:
    return _unlike(f"{name}_", taken) if name in taken else name


def _array(values: ArrayLike, name: str, kinds: str = "fiu") -> np.ndarray:
    """Arrays of these kinds are left for the reader to convert, as it makes its copy."""
    kind = getattr(getattr(values, "dtype", None), "kind", "O")
    return np.asanyarray(values) if kind in kinds else real_array(values, name)


def _source(config: Config, overrides: Mapping[str, Any] | None) -> tuple[Source, Overrides]:
    return config if isinstance(config, Mapping) else Path(config), list((overrides or {}).items())


def _without_function(source: Source, overrides: Overrides) -> tuple[Callable[..., Any] | None, Source, Overrides]:
    """The target if it is a callable, and the rest."""
    target = source.get("target") if isinstance(source, Mapping) else None
    if isinstance(source, Mapping) and callable(target):
        if isinstance(sweep := source.get("sweep"), Mapping) and "target" in sweep:
            raise SettingError("sweep.target", "does not go with a callable, which is the one target")
        source = {**source, "target": None}
    target = dict(overrides).get("target", target)
    rest = [(key, value) for key, value in overrides if not (key == "target" and callable(value))]
    return target if callable(target) else None, source, rest


def _stored(result: plain.Result, out: Place | None, question: Any = None) -> Result:
    if out is None:
        return Result.of(result)
    from taylorfit.store.saving import save_result

    return Result.of(save_result(result, Path(out), question=question))


# A data frame, or a mapping of arrays, as a config's `data`. The stored config names no file, so it reads none


Loaded = TypeVar("Loaded", bound=Experiment | Any)


def load_with_frame(load: Callable[[Source, Overrides], Loaded], source: Source, overrides: Overrides) -> Loaded:
    """What `load` gives, where `data`, `data.frame` or an override of them may hold columns."""
    if isinstance(source, Mapping) and "data" in source:
        source = {**source, "data": _data(source["data"])}
    changes = []
    for key, value in overrides:
        keys = _data({"frame": value} if key == "data.frame" else value if key == "data" else None)
        if isinstance(keys, dict) and isinstance(keys.get("file"), InMemory):
            changes += [(f"data.{name}", setting) for name, setting in keys.items()]
        else:
            changes.append((key, _matrix(value) if key == "data.covariance" else keys if key == "data" else value))
    loaded = load(source, changes)
    if not isinstance(data := loaded.config.get("data"), dict):
        return loaded
    names = {key: str(value) for key, value in data.items() if isinstance(value, InMemory)}
    return replace(loaded, config=loaded.config | {"data": data | names})


def _data(data: Any) -> Any:
    """The value of `data`, with its arrays in the place of files."""
    frame, keys = _split(data)
    if frame is not None:
        columns, keys = _columns(frame), keys or {}
        asked = np.hstack([np.array(keys.get(key, ""), object) for key in ("x", "y", "sigma")])
        if "column0" in columns and any(str(own).isdigit() for own in asked):
            raise InputError("data: a number could be a column's label or its place; write column0, column1 and so on")
        keys = {**keys, "file": InMemory(columns)}
    if isinstance(keys, Mapping) and "covariance" in keys:
        keys = {**keys, "covariance": _matrix(keys["covariance"])}
    return keys


def _matrix(value: Any) -> Any:
    if isinstance(value, list | tuple) or getattr(value, "ndim", None):
        return InMemory(real_array(value, "data.covariance"))
    return value


def _split(data: Any) -> tuple[Any, Any]:
    """The frame, if there is one, and the other keys."""
    if not isinstance(data, Mapping):
        return (data, None) if is_frame(data) else (None, data)
    if is_frame(data.get("frame")) or isinstance(data.get("frame"), Mapping):
        if data.get("file") is not None:
            raise InputError("config: data: give a frame or a file, not both")
        return data["frame"], {key: value for key, value in data.items() if key != "frame"} or None
    is_columns = data and all(hasattr(value, "__len__") and not isinstance(value, str) for value in data.values())
    # {x: [a, b], y: [c, d]} names the columns of a file that an override gives.
    is_keys = is_columns and all(
        key in FIT.keys["data"].keys and isinstance(next(iter(value), 0), str) for key, value in data.items()
    )
    return (data, None) if is_columns and not is_keys else (None, data)


def is_frame(data: Any) -> bool:
    if type(data).__name__ == "LazyFrame":
        raise InputError("data: a LazyFrame holds no values yet; pass its .collect()")
    return hasattr(data, "columns") or bool(getattr(getattr(data, "dtype", None), "names", None))


def _columns(frame: Any) -> dict[str, np.ndarray]:
    """Views where they can be: the reader makes the one copy, and only of the columns in use."""
    names = list((frame.dtype.names or ()) if isinstance(frame, np.ndarray) else getattr(frame, "columns", frame))
    # A number will not do as the name of a variable.
    texts = [f"column{name}" if isinstance(name, int | np.integer) else str(name) for name in names]
    if len(set(texts)) < len(names):
        raise InputError("data: two columns have the same name")
    columns = {text: _column(frame[name], text) for name, text in zip(names, texts, strict=True)}
    if len({len(column) for column in columns.values()}) != 1:
        lengths = [f"{name} has {len(column):,}" for name, column in columns.items()] or ["there are none"]
        raise InputError(f"data: the columns must have the same length, but {listed(lengths, 'and')}")
    return columns


def _column(values: Any, name: str) -> np.ndarray:
    """With NaN or None for what is masked or missing."""
    try:
        array = np.asanyarray(values)
    except ValueError:
        raise InputError(f"data: the rows of {name} differ in length") from None
    if array.ndim == 0 or array.size not in array.shape:
        raise InputError(f"data: {name} must be one column, but has the shape {array.shape}")
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(float if array.dtype.kind in "biuf" else object), np.nan)
    elif array.dtype == object and hasattr(values, "isna"):  # pandas has a missing value of its own
        array = np.where(values.isna(), np.nan, array)
    return np.asarray(array).reshape(-1)
