"""The options that commands share. This module stays light, so that `--help` is quick."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from taylorfit.commands.printing import progress_bar
from taylorfit.errors import InputError
from taylorfit.machine import available_cores

if TYPE_CHECKING:
    from taylorfit.expression.command import Command

CONFIG = click.Path(allow_dash=True, readable=False)

format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json", "markdown", "latex"], case_sensitive=False),
    default="table",
    help="How to print the result.  [default: table]",
)
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="results",
    metavar="DIR",
    help="The results folder.  [default: results]",
)
plot_option = click.option("--plot", is_flag=True, help="Store plots with the result, as PNG and SVG.")
depfile_option = click.option(
    "--depfile",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="TARGET.d",
    help="Write Make rules that remake TARGET when the config or data changes, or the result is gone.",
)
strict_option = click.option("--strict", is_flag=True, help="Exit with 1 unless every fit is ok.")


def table_option(command: Callable[..., None]) -> Callable[..., None]:
    """Add --table, which only some formats take."""

    @click.option(
        "--table", metavar="NAME", help="The table to print as CSV, Markdown or LaTeX, such as fits or errors."
    )
    @wraps(command)
    def check(table: str | None, form: str, **rest: Any) -> None:
        if table is not None and form in ("table", "json"):
            raise click.BadParameter("it needs --format csv, markdown or latex.", param_hint="'--table'")
        command(table=table, form=form, **rest)

    return check


def text_or_json_option(about: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """--format for a command that prints no table."""
    forms = click.Choice(["text", "json"], case_sensitive=False)
    return click.option("--format", "form", type=forms, default="text", help=f"{about}  [default: text]")


def override_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --set and the flags that are short for it, which reach the command as `overrides`."""

    @click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Set a dotted key. Repeatable.")
    @click.option("--target", metavar="EXPR", help="The function to fit.")
    @click.option("--degree", metavar="N", help="The polynomial's total degree.")
    @click.option("--center", metavar="X", help="The point to expand about: a number, min, max, or x=0,y=1.")
    @click.option("--data", type=click.Path(readable=False), metavar="FILE", help="A data file to fit; - reads stdin.")
    @click.option("--x", multiple=True, metavar="COLUMN", help="The input: a column or expression. Repeatable.")
    @click.option("--y", multiple=True, metavar="COLUMN", help="The labels. Repeat it, or say all, for many curves.")
    @click.option("--sigma", metavar="COLUMN", help="Each label's standard deviation.")
    @click.option("--where", metavar="CONDITION", help="Keep the rows for which this holds.")
    @click.option("--by", metavar="COLUMN", help="One fit for each value of this column.")
    @click.option("--derive", multiple=True, metavar="NAME=EXPR", help="A formula in c0, c1, d2, ... Repeatable.")
    @wraps(command)
    def gather(settings: tuple[str, ...], data: str | None, **rest: Any) -> None:
        from taylorfit.config.load import parse_override

        flags = {key: rest.pop(key) for key in ("target", "degree", "center")}
        flags["center"] = flags["center"] and parse_center(flags["center"])
        flags["data.file"] = "/dev/stdin" if data == "-" else data and os.path.abspath(data)
        flags |= {f"data.{key}": _columns(rest.pop(key)) for key in ("x", "y", "sigma", "by")}
        flags["data.where"] = rest.pop("where")
        given = [(key, value) for key, value in flags.items() if value is not None]
        for name, sign, formula in (text.partition("=") for text in rest.pop("derive")):
            if not (sign and name.strip()) or "." in name:
                raise click.BadParameter("it must be NAME=EXPR, such as slope=c1.", param_hint="'--derive'")
            given.append((f"derive.{name.strip()}", formula))
        command(overrides=[*map(parse_override, settings), *given], **rest)

    return gather


def fit_options(command: Callable[..., None]) -> Callable[..., None]:
    """Those of every command that fits: the overrides, --format, --table and --out."""
    return override_options(format_option(table_option(out_option(command))))


def _columns(given: str | tuple[str, ...] | None) -> Any:
    """As YAML would read them: a whole number is a column's place."""
    if isinstance(given, tuple):
        return list(map(_columns, given)) if len(given) > 1 else _columns(given[0] if given else None)
    return int(given) if given and given.isdecimal() and len(given) < 10 else given


def parse_center(text: str) -> str | dict[str, str]:
    """A constant, or NAME=VALUE pairs."""
    if "=" not in text:
        return text
    # Only a comma before NAME= separates: the others belong to min(a, b) and its like.
    pairs = [part.partition("=") for part in re.split(r",(?=\s*\w+\s*=)", text)]
    center = {name.strip(): value.strip() for name, _, value in pairs}
    if len(center) < len(pairs) or not all(center) or not all(center.values()):
        raise InputError(f"--center: expected each variable once, as in x=0,y=1, not {text}")
    return center


def config_source(argument: str | None, overrides: list[tuple[str, Any]]) -> Path | bytes | None:
    """What the config loader takes for a CONFIG argument."""
    if argument is None and not overrides:
        raise click.UsageError("Give a config file, or --target or --data. `taylorfit init` prints a starter config.")
    if argument == "-":
        from taylorfit.config.keys import MAX_BYTES

        # One byte past the limit is enough for the loader to refuse.
        return sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    return None if argument is None else Path(argument)


# --command: a program as the target. It comes from the command line alone, never from a config or a result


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
