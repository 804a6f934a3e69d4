"""The command `predict`."""

import math
from pathlib import Path
from typing import Any

import click

from taylorfit.commands import options
from taylorfit.commands.printing import print_results
from taylorfit.commands.results import wishes_of
from taylorfit.errors import InputError
from taylorfit.store.runs import open_result


@click.command("predict")
@click.argument("reference", metavar="RESULT")
@click.option("--at", "points", multiple=True, metavar="X[,X...]", help="Inputs; with several variables, a point's.")
@click.option("--inverse", "values", multiple=True, metavar="Y[,Y...]", help="Values whose inputs are wanted.")
@click.option("--optimizer", metavar="LABEL", help="Only this optimizer's fit.")
@click.option("--cell", "cells", multiple=True, metavar="KEY=VALUE", help="Only this cell of a sweep. Repeatable.")
@options.format_option
@options.out_option
def predict_command(
    reference: str,
    points: tuple[str, ...],
    values: tuple[str, ...],
    optimizer: str | None,
    cells: tuple[str, ...],
    form: str,
    out: Path,
) -> None:
    """Evaluate or invert a stored fit. For data, the estimate of the curve stands beside it, with its interval.

    RESULT is a name, for its latest run, or NAME/ID, or a run's folder.
    """
    if bool(points) == bool(values):
        raise click.UsageError("Give either --at or --inverse.")
    # Not at the top, so that --help does not wait for the numerics.
    from taylorfit.output.export import chosen_fit
    from taylorfit.study.predictions import predict

    result, wishes = open_result(reference, out), wishes_of(cells, optimizer)
    option, clock = ("--at", result.facts.get("clock")) if points else ("--inverse", None)
    asked = [[_number(option, part, clock) for part in text.split(",")] for text in points or values]
    if "coefficients" not in result.tables or "fits" not in result.tables:
        raise InputError(f"{result.name} holds no polynomial; predict takes the result of a fit")
    indices = [chosen_fit(result, wishes)] if wishes else range(len(result.fits))
    print_results([predict(result, indices, asked, is_inverse=bool(values))], form)


def _number(option: str, text: str, clock: list[Any] | None) -> float:
    from taylorfit.config.nodes import shown
    from taylorfit.data.times import Clock, typed_position
    from taylorfit.expression.parser import parse
    from taylorfit.expression.precise import constant_float

    try:
        if (position := typed_position(text, Clock(*clock) if clock else None)) is not None:
            return float(position)
    except InputError as error:
        raise InputError(f"{option}: {error}") from None
    try:
        expression = parse(text)
        value = math.nan if expression.names else constant_float(expression)
    except InputError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{option}: '{shown(text)}' is not a finite number")
    return value
