"""The commands that read stored results: `list`, `show`, `export` and `report`."""

import os
from pathlib import Path

import click
from msgspec import json

from taylorfit.commands import options
from taylorfit.commands.printing import print_results, tell, write_bytes, write_text
from taylorfit.errors import InputError
from taylorfit.output.text import printable
from taylorfit.store.runs import list_runs, open_result, open_tables
from taylorfit.study.result import FORMAT


@click.command("list")
@options.format_option
@options.out_option
def list_command(form: str, out: Path) -> None:
    """List the stored results, newest first."""
    print_results([list_runs(out)], form)


@click.command("show")
@click.argument("reference", metavar="RESULT")
@options.format_option
@options.table_option
@options.out_option
def show_command(reference: str, form: str, table: str | None, out: Path) -> None:
    """Print a stored result. RESULT is a name, for its latest run, or NAME/ID, or a run's folder."""
    print_results([open_tables(reference, out)], form, table)


@click.command("export")
@click.argument("reference", metavar="RESULT")
@click.option(
    "--to", "language", type=click.Choice(["c", "python"], case_sensitive=False), required=True, help="The language."
)
@click.option(
    "--precision",
    metavar="float64|float32|qN",
    help="Of the coefficients and the arithmetic.  [default: the result's, or float64]",
)
@click.option(
    "--form",
    "rule",
    type=click.Choice(["horner", "clenshaw"], case_sensitive=False),
    help="How it is evaluated.  [default: horner, unless that loses accuracy]",
)
@click.option("--name", metavar="NAME", help="The function's name.  [default: poly_ and the result's name]")
@click.option("--optimizer", metavar="LABEL", help="Which optimizer's fit, if there are several.")
@click.option("--cell", "cells", multiple=True, metavar="KEY=VALUE", help="Which cell of a sweep. Repeatable.")
@options.text_or_json_option("The code alone, or JSON with its range and errors.")
@options.out_option
def export_command(
    reference: str,
    language: str,
    precision: str | None,
    rule: str | None,
    name: str | None,
    optimizer: str | None,
    cells: tuple[str, ...],
    form: str,
    out: Path,
) -> None:
    """Print a stored polynomial as a function, headed by its range and its error.

    RESULT is a name, for its latest run, or NAME/ID, or a run's folder.
    """
    # Not at the top, so that `list` and `show` do not wait for the numerics.
    from taylorfit.output.export import chosen_fit, export_code

    wishes = wishes_of(cells, optimizer)
    result = open_result(reference, out)
    export = export_code(result, chosen_fit(result, wishes), language, precision, name, rule)
    write_bytes([json.encode(export.to_dict()), b"\n"] if form == "json" else [export.code.encode()])
    for note in export.notes:
        tell(f"note: {note}")


def wishes_of(cells: tuple[str, ...], optimizer: str | None) -> list[tuple[str, str]]:
    return [*map(_wish, cells), *([("optimizer", optimizer)] if optimizer else [])]


def _wish(text: str) -> tuple[str, str]:
    key, sign, value = text.partition("=")
    if not sign:
        raise click.BadParameter("it must be KEY=VALUE, such as degree=3.", param_hint="'--cell'")
    return key.strip(), value.strip()


@click.command("report")
@click.argument("reference", metavar="RESULT")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="FILE",
    help="Where to write the page.  [default: report.html in the run's folder]",
)
@options.text_or_json_option("How to print the page's path.")
@options.out_option
def report_command(reference: str, output: Path | None, form: str, out: Path) -> None:
    """Write a stored result as one HTML page with plots, which needs no network, and print its path.

    RESULT is a name, for its latest run, or NAME/ID, or a run's folder.
    """
    if output and os.path.exists(output) and not os.path.isfile(output):
        raise click.BadParameter("it must be an ordinary file.", param_hint="'--output'")
    result = open_result(reference, out)
    # Not at the top, so that --help and a mistyped name do not wait for matplotlib.
    from taylorfit.output.report import render_report
    from taylorfit.store.saving import keep_page

    page, notes = render_report(result)
    path = Path(os.path.realpath(output or f"{result.path}/report.html"))
    if not keep_page(path, page, is_whole=result.settings is not None or not notes):
        if output:
            raise InputError(f"{output} is kept, as the new page would lack parts; give another name. {notes[0]}")
        notes = [f"The page written earlier is kept, as a new one would lack parts: {notes[0]}"]
    if form == "json":
        write_bytes([json.encode({"format": FORMAT, "path": str(path), "notes": notes}), b"\n"])
    else:
        write_text(printable(str(path)))
    for note in notes:
        tell(f"note: {note}")
