"""Standard output for the result; standard error for everything else, the progress bar included."""

import io
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from taylorfit.errors import RunError
from taylorfit.output.text import printable

if TYPE_CHECKING:
    from taylorfit.study.result import Result

_NARROWEST = 40
_DELAY_SECONDS = 0.5
_REFRESH_SECONDS = 0.2

_DRAWING = threading.Lock()
"""A fork waits for this, so that no worker inherits a half-done import or write from the bar's thread."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_DRAWING.acquire, after_in_parent=_DRAWING.release, after_in_child=_DRAWING.release)


def prepare_streams() -> None:
    """A character that the locale lacks is spelled out instead of ending the run."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def share_a_screen() -> bool:
    """Whether both streams lead to one place, as on a terminal or after `2>&1`."""
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except (OSError, AttributeError):
        return False


def tell(message: str) -> None:
    with suppress(OSError):
        click.echo("\n".join(map(printable, message.split("\n"))), err=True)


def write_text(text: str) -> None:
    """Text for people, in the locale's encoding. Styles reach only a terminal, and not under NO_COLOR."""
    with _writing():
        click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def write_bytes(chunks: Iterable[bytes]) -> None:
    """Text for programs, which is UTF-8 in every locale."""
    with _writing():
        for chunk in chunks:
            click.echo(chunk, nl=False)


@contextmanager
def _writing() -> Iterator[None]:
    """A reader that stops early, as `head` does, is no failure."""
    try:
        yield
    except OSError as error:
        # Python would try the unwritten rest again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise RunError(f"cannot write to standard output: {error.strerror}") from None


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None] | None]:
    """Yields the function to call with the share done."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    bar = _Bar(printable(label))
    bar.start()
    try:
        yield bar.report
    finally:
        bar.finished.set()
        bar.join()


class _Bar(threading.Thread):
    is_fork_safe = True

    def __init__(self, label: str) -> None:
        super().__init__(daemon=True)
        self.label = label
        self.share = 0.0
        self.finished = threading.Event()

    def report(self, share: float) -> None:
        self.share = share

    def run(self) -> None:
        if self.finished.wait(_DELAY_SECONDS):
            return
        with _DRAWING:
            self._draw()

    def _rest(self) -> bool:
        """Wait until the next refresh, and say whether the work is over."""
        _DRAWING.release()
        is_over = self.finished.wait(_REFRESH_SECONDS)
        _DRAWING.acquire()
        return is_over

    def _draw(self) -> None:
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("left"),
        )
        with progress.Progress(
            *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
        ) as display:
            task = display.add_task(self.label, total=1)
            while not self._rest():
                display.update(task, completed=self.share, refresh=True)


# Results, and the exit status that they earn


def print_results(results: Sequence["Result"], form: str, table: str | None = None) -> None:
    if form == "table":
        from taylorfit.output.terminal import terminal_view

        width = max(shutil.get_terminal_size().columns, _NARROWEST)
        write_text("\n\n\n".join(terminal_view(result, width) for result in results))
    else:
        from taylorfit.output.formats import document_chunks

        write_bytes(document_chunks(results, form, table))
    for result in results:
        for note in result.notes:
            tell(f"note: {result.name}: {note}" if len(results) > 1 else f"note: {note}")
        if form == "table" and result.path:
            tell(f"stored in {result.path.removeprefix(os.path.join(os.getcwd(), ''))}")


def exit_on_failure(results: Sequence["Result"], form: str, strict: bool) -> None:
    """Exit with 1, saying why, if a fit failed or diverged. In a sweep, divergence is a finding."""
    is_explained = form == "table" and share_a_screen()  # the view above has the fit's message
    faults = list(filter(None, (_fault(result, strict, is_explained) for result in results)))
    if faults:
        tell("\n".join(faults))
        sys.exit(1)


def _fault(result: "Result", strict: bool, is_explained: bool) -> str | None:
    status = result.fits["status"]
    fatal = (status == "failed") | ((status == "diverged") & (not result.facts.get("axes")))
    bad = result.fits[status != "ok" if strict else fatal]
    if not len(bad):
        return None
    first = bad[0]
    others = f" (the first of {len(bad):,} fits that are not ok)" if len(bad) > 1 else ""
    curve = "".join(f"{key} {first[key]}: " for key in result.facts.get("curves", {}).get("keys", ()))
    ending = f"error: {result.name}: {curve}{first['optimizer']} ended as {first['status']}{others}"
    return ending if is_explained else f"{ending}: {first['message']}"
