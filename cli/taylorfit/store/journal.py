"""Finished batches of a long run, kept until the run is stored so that it can go on after an interruption."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from taylorfit.config.cells import Experiment
from taylorfit.errors import InputError
from taylorfit.store.files import writing_to
from taylorfit.store.saving import digest
from taylorfit.study.run import RunOptions, data_digests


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
