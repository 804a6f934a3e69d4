"""Printing results, and the exit status that they earn."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from taylorfit.commands.streams import share_a_screen, tell, write_bytes, write_text
from taylorfit.output.formats import document_chunks
from taylorfit.study.result import Result

_NARROWEST = 40


def print_results(results: Sequence[Result], form: str, table: str | None = None) -> None:
    if form == "table":
        _print_views(results)
    else:
        write_bytes(document_chunks(results, form, table))
    for result in results:
        for note in result.notes:
            tell(f"note: {result.name}: {note}" if len(results) > 1 else f"note: {note}")
        if form == "table" and result.path:
            tell(f"stored in {_nearby(Path(result.path))}")


def _print_views(results: Sequence[Result]) -> None:
    from taylorfit.output.terminal import terminal_view

    width = max(shutil.get_terminal_size().columns, _NARROWEST)
    write_text("\n\n\n".join(terminal_view(result, width) for result in results))


def _nearby(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def exit_on_failure(results: Sequence[Result], form: str, strict: bool) -> None:
    """Exit with 1, saying why, if a fit failed or diverged. In a sweep, divergence is a finding."""
    is_explained = form == "table" and share_a_screen()  # the view above has the fit's message
    faults = list(filter(None, (_fault(result, strict, is_explained) for result in results)))
    if faults:
        tell("\n".join(faults))
        sys.exit(1)


def _fault(result: Result, strict: bool, is_explained: bool) -> str | None:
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
