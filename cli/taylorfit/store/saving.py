"""Writing a result into `results/NAME/ID/`, with its run's journal and the Make rules that say when it is stale."""

import csv
import filecmp
import hashlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from taylorfit.config.cells import Experiment
from taylorfit.config.schema import dump_config
from taylorfit.errors import InputError, RunError
from taylorfit.output.documents import markdown_summary
from taylorfit.output.formats import csv_chunks, layout_of
from taylorfit.store.runs import FITS, FOLDER_FORMAT, LATEST, RECORD, encode_fits
from taylorfit.study.result import Result
from taylorfit.study.run import RunOptions, data_digests
from taylorfit.version import VERSION

Content = bytes | Iterable[bytes]

_LIBRARIES = ("numpy", "flint", "scipy", "sklearn", "polars")


def save_result(result: Result, out: Path, extras: Mapping[str, Content] | None = None, question: Any = None) -> Result:
    """Store a result with any extra files, and return it with its path.

    `question` is whatever shaped the result besides its config and data, such as the term that `advise` was given.
    """
    identity = digest(result.kind, result.config, *map(result.facts.get, ("digests", "stopped_early")), question)
    files = {**(extras or {}), **_files(result)}
    with writing_to(out), staging_folder(out) as staging:
        write_files(staging, files)
        _retire(out / result.name / LATEST)
        folder = _settle(staging, out.resolve() / result.name, identity, list(files))
    _link_latest(folder, out)
    remove_abandoned(out)
    return replace(result, path=str(folder))


def _settle(staging: Path, parent: Path, identity: str, names: list[str]) -> Path:
    """Move a run to ID, or to ID-2, ID-3, ... where that holds other numbers, as from other libraries or hardware."""
    parent.mkdir(exist_ok=True)
    numbers = [name for name in names if name.endswith((".csv", ".yaml", FITS))]
    for attempt in count(1):
        folder = parent / (identity if attempt == 1 else f"{identity}-{attempt}")
        try:
            staging.rename(folder)
            break
        except OSError:
            if not folder.is_dir():
                raise
        if all(_same_numbers(staging / name, folder / name) for name in numbers if (folder / name).exists()):
            # Old and new files agree, so each can be replaced on its own.
            move_files(staging, folder, names)
            break
    return folder


def _same_numbers(new: Path, old: Path) -> bool:
    if new.name != "fits.csv":
        return filecmp.cmp(new, old, shallow=False)
    with suppress(ValueError, csv.Error):
        return all(ours == theirs for ours, theirs in zip(_untimed_rows(new), _untimed_rows(old), strict=True))
    return False


def _untimed_rows(path: Path) -> Iterator[dict[str, str]]:
    """How long a fit took differs on every run."""
    with path.open(encoding="utf-8", newline="") as stream:
        yield from (row | {"seconds": ""} for row in csv.DictReader(stream))


def keep_page(path: Path, page: bytes, is_whole: bool) -> bool:
    """Write a report, and say whether it was written: one with parts left out never replaces another page."""
    if not is_whole and os.path.isfile(path):
        with writing_to(path):
            return path.read_bytes() == page
    add_files(path.parent, {path.name: page})
    return True


def extra_files(result: Result, plot: bool, samples_of: Experiment | None = None) -> dict[str, Content]:
    """The files that a run keeps only when asked. Their makers are slow to import."""
    files: dict[str, Content] = {}
    if plot:
        from taylorfit.output.plots.figures import render_plots

        files |= render_plots(result)
    if samples_of:
        from taylorfit.study.evaluate import sample_tables

        files["samples.csv"] = csv_chunks(sample_tables(samples_of))
    return files


def write_depfile(path: Path, configs: Sequence[str], results: Sequence[Result]) -> None:
    """Make rules, as a C compiler writes them for headers.

    The target is `path` without its suffix. It is stale when an input is newer or a stored run is gone.
    """
    data = [file for result in results for key in ("data", "sweep") for file in _files_in(result.config.get(key))]
    programs = [file for result in results for file in result.facts.get("program_files", ())]
    inputs = [_escaped(file) for file in dict.fromkeys([*configs, *data, *programs]) if os.path.isfile(file)]
    records = [_escaped(f"{result.path}/{RECORD}") for result in results]
    target = _escaped(str(path.with_suffix("")))
    lines = [f"{target}: {' '.join(inputs)}"]
    lines += [f"{target}: $(if $(wildcard {record}),,{record})" for record in records]
    # An empty rule lets Make go on when the file is gone.
    lines += [f"{file}:" for file in inputs + records]
    add_files(path.parent, {path.name: os.fsencode("\n".join(lines) + "\n")})


def require_writable(out: Path) -> None:
    """Fail before the work rather than after it, and create nothing."""
    existing = next(folder for folder in (out, *out.absolute().parents) if os.path.exists(folder))
    if not os.access(existing, os.W_OK):
        raise RunError(f"cannot write to {out}: {existing} is read-only; choose another folder with --out")


def digest(*parts: Any) -> str:
    """A name for plain values under this version of taylorfit. Two formats never share a folder."""
    return hashlib.sha256(json.encode([VERSION, FOLDER_FORMAT, *parts])).hexdigest()[:12]


def _files(result: Result) -> dict[str, Content]:
    """The record comes last, since it is what marks a folder as a run."""
    files: dict[str, Content] = {f"{name}.csv": csv_chunks([table]) for name, table in result.tables.items()}
    if result.settings:
        files[FITS] = encode_fits(result.blocks, result.settings)
    files["table.md"] = markdown_summary(result).encode()
    files["config.yaml"] = dump_config(result.config).encode()
    if result.facts.get("follow"):
        files["advised.yaml"] = dump_config(result.facts["follow"]).encode()
    files[RECORD] = json.format(json.encode(_record(result))) + b"\n"
    return files


def _record(result: Result) -> dict[str, Any]:
    libraries = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    return {key: value for key, value in result.header().items() if key != "path"} | {
        "format": FOLDER_FORMAT,
        "has_fits": result.settings is not None,
        "time": datetime.now(UTC).isoformat(timespec="microseconds"),
        "versions": {"taylorfit": VERSION, "python": sys.version.split()[0], **libraries},
        "tables": {name: {"rows": len(table), "columns": layout_of(table)} for name, table in result.tables.items()},
    }


def _link_latest(folder: Path, out: Path) -> None:
    """The link is a convenience: on a disk without links, a name still finds its newest run by the records."""
    latest = folder.parent / LATEST
    with suppress(OSError), staging_folder(out) as staging:
        try:
            (staging / LATEST).symlink_to(folder.name, target_is_directory=True)
            move_files(staging, folder.parent, [LATEST])
        except OSError:
            latest.unlink()


def _retire(latest: Path) -> None:
    """A copy that follows links makes `latest` a folder. It is kept under another name, unless a run has all of it."""
    if latest.is_symlink() or not latest.is_dir():
        return
    with suppress(OSError):  # A twin run may be quicker.
        runs = [run for run in latest.parent.iterdir() if run != latest and not run.name.startswith("copy-")]
        kept = latest.rename(latest.with_name(f"copy-{os.urandom(4).hex()}"))
        names = os.listdir(kept)
        if any(filecmp.cmpfiles(kept, run, names, shallow=False)[0] == names for run in runs):
            shutil.rmtree(kept)


def _files_in(value: Any) -> Iterator[str]:
    """A stored config names its data files by absolute path."""
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _files_in(child)
    elif isinstance(value, str) and os.path.isabs(value):
        yield value


def _escaped(name: str) -> str:
    """Make has no escape for some signs, but it expands wildcards, so `?` stands for them."""
    return re.sub(r"[^\w./^+@-]", "?", name)


# Finished batches of a long run, kept until the run is stored so that it can go on after an interruption


class FolderJournal(Struct, frozen=True):
    """One file for each batch. Twin runs may share the folder, and either may remove it at any time."""

    folder: Path

    def load(self, key: str) -> bytes | None:
        try:
            return (self.folder / digest(key)).read_bytes()
        except OSError:
            return None

    def save(self, key: str, content: bytes) -> None:
        partial = self.folder / f"partial-{os.urandom(8).hex()}"
        with writing_to(self.folder.parent), suppress(FileNotFoundError, FileExistsError):
            self.folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(content)
            partial.replace(self.folder / digest(key))

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def resuming(experiment: Experiment, options: RunOptions, out: Path) -> Iterator[FolderJournal]:
    """The run's journal. It is removed when the block ends well or the input is refused, and kept otherwise."""
    identity = digest(experiment.config, data_digests(experiment), options.keep_repeats)
    journal = FolderJournal(out / f".resume-{identity}")
    try:
        yield journal
    except InputError:
        journal.discard()
        raise
    journal.discard()


# Writes that leave a file or folder whole or untouched if the process dies


_PARTIAL = ".partial-"
_ABANDONED_SECONDS = 24 * 3600


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message."""
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot write to {place}: {error.strerror or error}") from None


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder to write in, on the same disk as the destination. What is left in it is removed."""
    folder = parent / (_PARTIAL + os.urandom(8).hex())
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_files(folder: Path, files: Mapping[str, Content]) -> None:
    for name, content in files.items():
        with open(folder / name, "wb") as stream:
            stream.writelines([content] if isinstance(content, bytes) else content)


def add_files(folder: Path, files: Mapping[str, Content]) -> None:
    """Put files into a folder, such as a stored run's. Each one appears, or replaces its namesake, whole."""
    with writing_to(folder), staging_folder(folder) as staging:
        write_files(staging, files)
        move_files(staging, folder, files)


def move_files(source: Path, destination: Path, names: Iterable[str]) -> None:
    for name in names:
        os.replace(source / name, destination / name)


def create_file(path: Path, content: bytes) -> None:
    """Write a new file, and never replace one."""
    if os.path.lexists(path):
        raise InputError(f"{path} already exists: give another name")
    add_files(path.parent, {path.name: content})


def remove_abandoned(parent: Path) -> None:
    """Clear away the staging folders of processes that were killed long ago."""
    for folder in parent.glob(_PARTIAL + "*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)
