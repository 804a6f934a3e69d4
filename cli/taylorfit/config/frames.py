"""A data frame, or a mapping of arrays, as a config's `data`. The stored config names no file, so it reads none."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from taylorfit.config.cells import Experiment
from taylorfit.config.keys import FIT
from taylorfit.config.load import Overrides, Source
from taylorfit.config.nodes import InMemory, listed
from taylorfit.data.arrays import real_array
from taylorfit.errors import InputError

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
