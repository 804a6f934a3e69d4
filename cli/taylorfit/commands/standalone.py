"""The commands that need no config or stored result: `series`, `init` and `schema`. Each imports only what it uses."""

import shlex
from functools import cache, partial
from pathlib import Path

import click
from msgspec import json

from taylorfit.commands import options
from taylorfit.commands.printing import print_results, tell, write_bytes


# With no short options, -x^2 and -sinh(x) pass as the expression.
@click.command("series", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("expression", metavar="[EXPR]", required=False)
@click.option("--order", type=int, metavar="N", help="The highest total degree.")
@click.option("--pade", metavar="M/N", help="Also the Padé approximant of these degrees. --order is then M + N.")
@click.option("--center", default="0", metavar="C", help="A number, or x=0,y=1 for several variables.  [default: 0]")
@options.program_options
@click.option("--budget", type=int, metavar="N", help="The most runs of --command.  [default: as needed, about 40]")
@click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Runs of --command at a time.  [default: cores]")
@options.out_option
@options.format_option
def series_command(
    expression: str | None,
    order: int | None,
    pade: str | None,
    center: str,
    program: str | None,
    timeout: float | None,
    budget: int | None,
    jobs: int | None,
    out: Path,
    form: str,
) -> None:
    """Print the Taylor coefficients of EXPR, or estimate those of a program.

    Nothing is stored, but --out keeps a program's finished points until all are done.
    """
    options.refuse_without_program(program, timeout=timeout, budget=budget, jobs=jobs)
    if (expression is None) == (program is None):
        raise click.UsageError("Give EXPR or --command, not both." if program else "Missing argument 'EXPR'.")
    if order is None and pade is None:
        raise click.UsageError("Missing option '--order'.")
    from taylorfit.study.series import black_box_series, series_result

    if program is None:
        print_results([series_result(expression or "", order, options.parse_center(center), pade)], form)
        return
    if pade is not None:
        raise click.UsageError("--pade needs EXPR, as a program's estimated coefficients are too inexact for it.")
    from taylorfit.expression.command import placeholders

    opened = cache(partial(options.open_program, program, out=out, jobs=jobs, seconds=timeout))
    result = black_box_series(opened, placeholders(program), order, options.parse_center(center), budget)
    opened(tuple(result.facts["variables"])).discard()
    print_results([result], form)


@click.command("init")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
def init_command(file: str) -> None:
    """Print a commented starter config, or write it to FILE, which must be new."""
    from taylorfit.config.schema import starter_text

    if file == "-":
        write_bytes([starter_text().encode()])
        return
    from taylorfit.store.saving import create_file

    create_file(Path(file), starter_text().encode())
    tell(f"wrote {file}; try: taylorfit run {shlex.quote(file)}")


@click.command("schema")
def schema_command() -> None:
    """Print the JSON Schema of configs, with which an editor can complete and check keys."""
    from taylorfit.config.schema import json_schema

    write_bytes([json.format(json.encode(json_schema())), b"\n"])
