"""A data frame, or a mapping of arrays, as a config's `data`. The stored config names no file, so it reads none."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from taylorfit.config.cells import Experiment
from taylorfit.config.keys import FIT
from taylorfit.config.load import Overrides, Source
from taylorfit.config.nodes import listed
from taylorfit.data.arrays import real_array
from taylorfit.errors import InputError

Loaded = TypeVar("Loaded", bound=Experiment | Any)

FRAME = "<frame>"
"""In the place of the file's name."""


def load_with_frame(load: Callable[[Source, Overrides], Loaded], source: Source, overrides: Overrides) -> Loaded:
    """What `load` gives, where `data`, `data.frame` or an override of them may hold columns."""
    frame, rest = None, []
    if isinstance(source, Mapping) and isinstance(source.get("data"), Mapping):
        matrix = source["data"].get("covariance")
        if np.ndim(matrix) == 2:
            with _saved(real_array(matrix, "data.covariance"), "covariance") as file:
                loaded = load_with_frame(load, {**source, "data": {**source["data"], "covariance": file}}, overrides)
            return _without_file(loaded, "covariance")
    if isinstance(source, Mapping) and "data" in source:
        frame, keys = _split(source["data"])
        source = {**source, "data": keys}
    for key, value in overrides:
        own, keys = _split({"frame": value} if key == "data.frame" else value if key == "data" else None)
        if own is None:
            frame = None if key in ("data", "data.file") else frame
            rest.append((key, value))
        else:
            frame = own
            rest += [(f"data.{name}", setting) for name, setting in (keys or {}).items()]
    if frame is None:
        return load(source, rest)
    with _saved(_records(frame), "data") as file:
        return _without_file(load(source, [*rest, ("data.file", file)]), "file")


@contextmanager
def _saved(array: np.ndarray, name: str) -> Iterator[Path]:
    """The reader of .npy files takes typed columns as they are, so an array means just what a file would."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = Path(folder).resolve() / f"{name}.npy"
        np.save(file, array)
        try:
            yield file
        except InputError as error:
            raise InputError(str(error).replace(str(file), name)) from None


def _without_file(loaded: Loaded, key: str) -> Loaded:
    data = loaded.config["data"]
    data = data | {key: FRAME} if isinstance(data, dict) else FRAME
    return replace(loaded, config=loaded.config | {"data": data})


def _split(data: Any) -> tuple[Any, Any]:
    """The frame, if there is one, and the other keys."""
    if not isinstance(data, Mapping):
        is_frame = hasattr(data, "columns") or bool(getattr(getattr(data, "dtype", None), "names", None))
        return (data, None) if is_frame else (None, data)
    if hasattr(data.get("frame"), "columns") or isinstance(data.get("frame"), Mapping):
        if data.get("file") is not None:
            raise InputError("config: data: give a frame or a file, not both")
        return data["frame"], {key: value for key, value in data.items() if key != "frame"} or None
    is_columns = data and all(hasattr(value, "__len__") and not isinstance(value, str) for value in data.values())
    # {x: [a, b], y: [c, d]} names the columns of a file that an override gives.
    is_keys = is_columns and all(
        key in FIT.keys["data"].keys and isinstance(next(iter(value), 0), str) for key, value in data.items()
    )
    return (data, None) if is_columns and not is_keys else (None, data)


def _records(frame: Any) -> np.ndarray:
    if isinstance(frame, np.ndarray):
        return frame
    names = list(frame.columns if hasattr(frame, "columns") else frame)
    if len(set(map(str, names))) < len(names):
        raise InputError("data: two columns have the same name")
    columns = {str(name): _column(frame[name], str(name)) for name in names}
    if len({len(column) for column in columns.values()}) != 1:
        lengths = [f"{name} has {len(column):,}" for name, column in columns.items()] or ["there are none"]
        raise InputError(f"data: the columns must have the same length, but {listed(lengths, 'and')}")
    records = np.empty(len(columns[str(names[0])]), [(name, column.dtype) for name, column in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records


def _column(values: Any, name: str) -> np.ndarray:
    """Numbers with NaN for what is masked or missing, times, or else text."""
    try:
        array = np.asanyarray(values)
    except ValueError:
        raise InputError(f"data: the rows of {name} differ in length") from None
    if array.ndim == 0 or array.size not in array.shape:
        raise InputError(f"data: {name} must be one column, but has the shape {array.shape}")
    if np.ma.isMaskedArray(array):
        array = np.ma.filled(array.astype(float if array.dtype.kind in "biuf" else object), np.nan)
    array = np.asarray(array).reshape(-1)
    if array.dtype != object:
        return array
    texts = np.array(["" if str(value) in ("None", "nan", "<NA>", "NaT") else str(value) for value in array], str)
    try:
        return np.where(texts == "", "nan", texts).astype(float) if not isinstance(array[0], str) else texts
    except (ValueError, IndexError):
        return texts
