"""The command group: it loads only the command asked for, and turns errors into messages and exit statuses."""

import sys
from importlib import import_module
from typing import Any

import click

from taylorfit.commands.printing import prepare_streams, tell
from taylorfit.errors import InputError, RunError
from taylorfit.version import VERSION

COMMANDS = {
    "run": ("compute", "Fit, and explain each coefficient's gap from Taylor's."),
    "series": ("standalone", "Print Taylor coefficients alone."),
    "descent": ("compute", "Set each optimizer step beside its Taylor prediction."),
    "advise": ("compute", "Find the degree and window that estimate a coefficient best."),
    "predict": ("predict", "Evaluate or invert a stored fit, with intervals for data."),
    "export": ("results", "Write a stored polynomial as C or Python."),
    "report": ("results", "Write a stored result as one HTML page with plots."),
    "list": ("results", "List the stored results."),
    "show": ("results", "Print a stored result again."),
    "init": ("standalone", "Print a commented starter config, or write it to a file."),
    "schema": ("standalone", "Print the JSON Schema of configs, for editors."),
}
"""The module that holds each NAME_command, and its summary, which stands here so that `--help` imports none."""


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f"taylorfit.commands.{COMMANDS[cmd_name][0]}"), f"{cmd_name}_command")

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(_unknown_command(args[0]))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        prepare_streams()
        try:
            return super().invoke(ctx)
        except InputError as error:
            status, message = 2, f"error: {error}"
        except RunError as error:
            status, message = 1, f"error: {error}"
        except UnicodeEncodeError:
            status, message = 1, "error: a name or path is not valid text in this locale: use a UTF-8 one, or rename it"
        except MemoryError:
            status, message = 1, "error: out of memory; try a smaller n, degree or sweep"
        except KeyboardInterrupt:
            status, message = 130, "interrupted"
        tell(message)
        sys.exit(status)


def _unknown_command(name: str) -> str:
    from difflib import get_close_matches

    near = [f"run {name}"] if name.endswith((".yaml", ".yml")) else get_close_matches(name, COMMANDS, 1)
    return f"No such command {name!r}." + (f" Did you mean `taylorfit {near[0]}`?" if near else "")


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["--help", "-h"]})
@click.version_option(VERSION, prog_name="taylorfit", message="%(prog)s %(version)s")
def taylorfit() -> None:
    """Fit a polynomial, set it beside the Taylor polynomial, and learn exactly why they differ.

    \b
    Try: taylorfit run --target "exp(x)" --degree 2
    """
