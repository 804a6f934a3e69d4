"""--command: a program as the target. It comes from the command line alone, never from a config or a result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from taylorfit.commands.streams import progress_bar
from taylorfit.machine import available_cores

if TYPE_CHECKING:
    from taylorfit.config.cells import Experiment
    from taylorfit.config.load import Overrides, Source
    from taylorfit.expression.command import Command
    from taylorfit.study.result import Result
    from taylorfit.study.run import RunOptions

_DEFAULT_SECONDS = 600


def program_options(command: Callable[..., None]) -> Callable[..., None]:
    about = "A program that prints one number is the target, as in './simulate {x}'. No shell is used."
    limit = f"How long --command may take for one point.  [default: {_DEFAULT_SECONDS}]"
    seconds = click.FloatRange(0, 1e6, min_open=True)
    command = click.option("--timeout", type=seconds, metavar="SECONDS", help=limit)(command)
    return click.option("--command", "program", metavar="'PROGRAM {x}'", help=about)(command)


def refuse_without_program(program: str | None, **given: object) -> None:
    for name, value in given.items():
        if program is None and value is not None:
            raise click.UsageError(f"--{name} is for --command.")


def open_program(text: str, names: Sequence[str], out: Path, jobs: int | None, seconds: float | None) -> "Command":
    from taylorfit.expression.command import Command

    return Command(text, names, out, jobs or available_cores(), seconds or _DEFAULT_SECONDS, progress_bar)


def load_for_program(text: str, source: "Source", overrides: "Overrides") -> "Experiment":
    from taylorfit.expression.command import placeholders
    from taylorfit.study.blackbox import load_without_target

    if any(key == "target" for key, _ in overrides):
        raise click.UsageError("Give --target or --command, not both.")
    return load_without_target(source, overrides, placeholders(text))


@contextmanager
def run_program(
    text: str, experiment: "Experiment", options: "RunOptions", out: Path, seconds: float | None
) -> Iterator[tuple["Result", "Experiment"]]:
    """The finished evaluations are kept unless the block ends well."""
    from msgspec.structs import replace

    from taylorfit.study.blackbox import run_black_box

    command = open_program(text, experiment.cells[0].variables, out, options.jobs, seconds)
    result, bound = run_black_box(experiment, command, options)
    yield replace(result, facts=result.facts | {"program_files": command.input_files()}), bound
    command.discard()
