"""The names in a run's folder, and writes that leave a file or folder whole or untouched if the process dies."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from taylorfit.errors import InputError, RunError

FOLDER_FORMAT = 2
"""Format 1 had no fits.bin."""

RECORD = "run.json"
LATEST = "latest"
FITS = "fits.bin"

Content = bytes | Iterable[bytes]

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
