"""What a stored run's folder holds, and finding runs and reading them back."""

import csv
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import DecodeError, Struct, json, msgpack
from msgspec.structs import replace

from taylorfit.errors import InputError
from taylorfit.expression.tree import Expression, as_rows, from_rows
from taylorfit.output.formats import Layout, parse_csv
from taylorfit.study.result import FitBlock, FitSettings, Result, Table, decode_array, encode_array

FOLDER_FORMAT = 2
"""Format 1 had no fits.bin."""

RECORD = "run.json"
LATEST = "latest"
FITS = "fits.bin"

_LIST_COLUMNS = ("name", "id", "kind", "time", "subject", "path")


class StoredTable(Struct):
    rows: int
    columns: Layout


class Record(Struct):
    """What is read of run.json."""

    kind: str
    name: str
    time: str
    config: dict[str, Any]
    notes: list[str]
    facts: dict[str, Any]
    tables: dict[str, StoredTable]
    has_fits: bool = False


class _Stamp(Struct):
    format: int


def open_result(reference: str, out: Path) -> Result:
    """The stored result that `reference` means: a run's folder, or a name in `out` for its latest run."""
    folder = _find_run(reference, out)
    record = _read_record(folder)
    result = _result(folder, record)
    if not record.has_fits:
        return result
    with _reading(folder / FITS):
        return _with_fits(result, (folder / FITS).read_bytes())


def open_tables(reference: str, out: Path) -> Result:
    """As `open_result`, for printing: without the polynomials and their settings."""
    folder = _find_run(reference, out)
    return _result(folder, _read_record(folder))


def _find_run(reference: str, out: Path) -> Path:
    for place in (out / reference, Path(reference)):
        if _is_run(place):
            return place.resolve()
        runs, latest = _run_folders(place), place / LATEST
        # Only a link is sure to be the latest: a copy that follows links leaves a folder of that name.
        if _is_run(latest) and (latest.is_symlink() or not runs):
            return latest.resolve()
        if runs:
            return max(runs, key=lambda run: _read_record(run).time).resolve()
    raise InputError(_not_found(reference, out))


def list_runs(out: Path) -> Result:
    """The table `runs`, newest first, with a note on each run that cannot be read."""
    rows, notes = [], []
    for folder in (run for named in _folders(out) for run in _run_folders(named)):
        try:
            record = _read_record(folder)
        except InputError as error:
            notes.append(str(error))
        else:
            subject = record.facts.get("subject", "")
            rows.append((folder.parent.name, folder.name, record.kind, record.time, subject, str(folder.resolve())))
    rows.sort(key=lambda row: row[_LIST_COLUMNS.index("time")], reverse=True)
    columns = np.array(rows, dtype=object).reshape(-1, len(_LIST_COLUMNS)).T
    return Result("list", "results", {}, {"runs": Table(dict(zip(_LIST_COLUMNS, columns, strict=True)))}, notes)


def _read_record(folder: Path) -> Record:
    with _reading(folder / RECORD):
        content = (folder / RECORD).read_bytes()
        version = json.decode(content, type=_Stamp).format
        if version <= FOLDER_FORMAT:
            return json.decode(content, type=Record)
    raise InputError(f"{folder} has format {version}, newer than format {FOLDER_FORMAT} known here: upgrade taylorfit")


def _result(folder: Path, record: Record) -> Result:
    tables = {name: _read_table(folder / f"{name}.csv", stored) for name, stored in record.tables.items()}
    return Result(record.kind, record.name, record.config, tables, record.notes, record.facts, str(folder))


def _read_table(path: Path, stored: StoredTable) -> Table:
    with _reading(path), path.open(encoding="utf-8-sig", newline="") as stream:
        table = parse_csv(_whole_lines(stream), stored.columns)
        if len(table) != stored.rows:
            raise ValueError(f"it has {len(table):,} rows of {stored.rows:,}")
        return table


def _whole_lines(stream: Iterator[str]) -> Iterator[str]:
    """A file cut inside its last number would otherwise read as a shorter number."""
    line = ""
    for line in stream:
        yield line
    if not line.endswith("\n"):
        raise ValueError("it is cut short")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, csv.Error, DecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"{path} is damaged or unreadable ({cause}): run its config.yaml again") from None


def _folders(parent: Path) -> list[Path]:
    try:
        return sorted(entry for entry in parent.iterdir() if entry.is_dir())
    except (OSError, ValueError):
        return []


def _run_folders(named: Path) -> list[Path]:
    return [run for run in _folders(named) if run.name != LATEST and _is_run(run)]


def _is_run(folder: Path) -> bool:
    return os.path.isfile(folder / RECORD)


def _not_found(reference: str, out: Path) -> str:
    from difflib import get_close_matches

    if os.path.isdir(reference):
        return f"{reference} is not a stored run: it has no {RECORD}"
    names = [named.name for named in _folders(out) if _run_folders(named)]
    near = get_close_matches(Path(reference).stem, names, 1)
    hint = f"did you mean {near[0]}?" if near else "`taylorfit list` shows what is there"
    return f"no result named {reference} in {out}; {hint}"


# A result's polynomials and their settings as bytes: a CRC-32, and then MessagePack


_CHECKSUM_BYTES = 4


class _Content(Struct):
    blocks: list[FitBlock]
    settings: FitSettings


def encode_fits(blocks: list[FitBlock], settings: FitSettings) -> Iterator[bytes]:
    """Lazily, so that the bytes are held only while they are written."""
    body = msgpack.encode(_Content(blocks, settings), enc_hook=_encode)
    yield from (_checksum(body), body)


def _with_fits(result: Result, content: bytes) -> Result:
    """The result with what `encode_fits` wrote. Raises ValueError or msgspec.DecodeError for anything else."""
    checksum, body = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    # A changed byte inside an array would otherwise read as another number.
    if checksum != _checksum(body):
        raise ValueError("its checksum is wrong")
    found = msgpack.decode(body, type=_Content, dec_hook=_decode)
    return replace(result, blocks=found.blocks, settings=found.settings)


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)


def _encode(value: np.ndarray | np.generic | Fraction | Expression) -> Any:
    if isinstance(value, Expression):
        return as_rows(value)
    if isinstance(value, Fraction):
        # MessagePack's integers end at 64 bits, and Python's decimal text at 4,300 digits.
        return hex(value.numerator), hex(value.denominator)
    return encode_array(value) if isinstance(value, np.ndarray) else value.item()


def _decode(kind: type, parts: Any) -> np.ndarray | Expression:
    if kind is not Expression:
        return decode_array(kind, parts)
    return from_rows((op, places, _fraction(*value) if op == "number" else value) for op, places, value in parts)


def _fraction(numerator: str, denominator: str) -> Fraction:
    return Fraction(int(numerator, 16), int(denominator, 16))
