"""The command `series`. It stands apart from those that fit, so that it starts without their imports."""

import re

import click

from taylorfit.commands import options
from taylorfit.commands.printing import print_results
from taylorfit.errors import InputError
from taylorfit.study.series import series_result


# With no short options, -x^2 and -sinh(x) pass as the expression.
@click.command("series", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("expression", metavar="EXPR")
@click.option("--order", type=int, metavar="N", help="The highest total degree.")
@click.option("--pade", metavar="M/N", help="Also the Padé approximant of these degrees. --order is then M + N.")
@click.option("--center", default="0", metavar="C", help="A number, or x=0,y=1 for several variables.  [default: 0]")
@options.format_option
def series_command(expression: str, order: int | None, pade: str | None, center: str, form: str) -> None:
    """Print the Taylor coefficients of EXPR. Nothing is stored."""
    if order is None and pade is None:
        raise click.UsageError("Missing option '--order'.")
    print_results([series_result(expression, order, _parse_center(center), pade)], form)


def _parse_center(text: str) -> str | dict[str, str]:
    if "=" not in text:
        return text
    # Only a comma before NAME= separates: the others belong to min(a, b) and its like.
    pairs = [part.partition("=") for part in re.split(r",(?=\s*\w+\s*=)", text)]
    center = {name.strip(): value.strip() for name, _, value in pairs}
    if len(center) < len(pairs) or not all(center) or not all(center.values()):
        raise InputError(f"--center: expected each variable once, as in x=0,y=1, not {text}")
    return center
