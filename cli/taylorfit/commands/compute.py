"""The commands that fit and store a result: `run`, `descent` and `advise`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from taylorfit.commands import options
from taylorfit.commands.printing import exit_on_failure, print_results, progress_bar
from taylorfit.config.cells import Experiment
from taylorfit.config.load import Overrides, Source, load_descent, load_experiment
from taylorfit.store.saving import extra_files, require_writable, resuming, save_result, write_depfile
from taylorfit.study.result import Result
from taylorfit.study.run import RunOptions, run_experiment


@click.command("run")
@click.argument("configs", nargs=-1, type=options.CONFIG, metavar="[CONFIG]...")
@options.fit_options
@click.option("--dry-run", is_flag=True, help="Check the config and list its cells. Fit and write nothing.")
@options.plot_option
@click.option("--save-samples", is_flag=True, help="Store the points and labels as samples.csv.")
@click.option("--save-repeats", is_flag=True, help="Store every repeat's coefficients as repeats.csv.")
@click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Cores to use.  [default: all, if faster]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
@click.option("--fail-fast", is_flag=True, help="Stop at the first fit that fails.")
@options.program_options
@options.strict_option
@options.depfile_option
def run_command(
    configs: tuple[str, ...],
    overrides: list[tuple[str, Any]],
    form: str,
    table: str | None,
    out: Path,
    dry_run: bool,
    plot: bool,
    save_samples: bool,
    save_repeats: bool,
    jobs: int | None,
    scheduler: str | None,
    fail_fast: bool,
    program: str | None,
    timeout: float | None,
    strict: bool,
    depfile: Path | None,
) -> None:
    """Fit each CONFIG, its sweep and repeats included, and explain each coefficient's gap from Taylor's.

    A CONFIG of - is read from standard input. With --target or --data, and --degree, none is needed.
    """
    options.refuse_without_program(program, timeout=timeout)
    load = load_experiment if program is None else partial(_load_for_program, program)
    experiments = [load(options.config_source(config, overrides), overrides) for config in configs or [None]]
    if dry_run:
        from taylorfit.study.facts import plan_result

        print_results(list(map(plan_result, experiments)), form, table)
        return
    require_writable(out)
    settings = RunOptions(jobs=jobs, scheduler=scheduler, fail_fast=fail_fast, keep_repeats=save_repeats)
    with ExitStack() as journals:
        # A run can still refuse its input, so none is stored until all are done.
        results = []
        for place, experiment in enumerate(experiments):
            if program is None:
                result = _compute(experiment, settings, out, journals)
            else:
                run = _run_program(program, experiment, settings, out, timeout)
                result, experiments[place] = journals.enter_context(run)
            results.append(result)
            if fail_fast and "failed" in results[-1].fits["status"]:
                break
        stored = [
            save_result(result, out, extra_files(result, plot, experiment if save_samples else None))
            for result, experiment in zip(results, experiments, strict=False)
        ]
    if depfile:
        write_depfile(depfile, configs, stored)
    print_results(stored, form, table)
    exit_on_failure(stored, form, strict)


def _compute(experiment: Experiment, settings: RunOptions, out: Path, journals: ExitStack) -> Result:
    journal = journals.enter_context(resuming(experiment, settings, out))
    with progress_bar(experiment.name) as progress:
        return run_experiment(experiment, settings, journal, progress)


def _load_for_program(text: str, source: Source, overrides: Overrides) -> Experiment:
    from taylorfit.expression.command import placeholders
    from taylorfit.study.blackbox import load_without_target

    if any(key == "target" for key, _ in overrides):
        raise click.UsageError("Give --target or --command, not both.")
    return load_without_target(source, overrides, placeholders(text))


@contextmanager
def _run_program(
    text: str, experiment: Experiment, settings: RunOptions, out: Path, seconds: float | None
) -> Iterator[tuple[Result, Experiment]]:
    """The finished evaluations are kept unless the block ends well."""
    from taylorfit.study.blackbox import run_black_box

    command = options.open_program(text, experiment.cells[0].variables, out, settings.jobs, seconds)
    result, bound = run_black_box(experiment, command, settings)
    yield replace(result, facts=result.facts | {"program_files": command.input_files()}), bound
    command.discard()


@click.command("descent")
@click.argument("config", type=options.CONFIG, required=False)
@options.fit_options
@options.plot_option
@options.strict_option
@options.depfile_option
def descent_command(
    config: str | None,
    overrides: list[tuple[str, Any]],
    form: str,
    table: str | None,
    out: Path,
    plot: bool,
    strict: bool,
    depfile: Path | None,
) -> None:
    """Set each step's change in the loss beside its first-, second- and third-order Taylor terms.

    CONFIG is a fit's, or has the keys objective, start and optimizer.
    """
    from taylorfit.study.descent import run_descent

    loaded = load_descent(options.config_source(config, overrides), overrides)
    require_writable(out)
    with progress_bar(loaded.name) as progress:
        result = run_descent(loaded, progress)
    stored = [save_result(result, out, extra_files(result, plot))]
    if depfile:
        write_depfile(depfile, [config or "-"], stored)
    print_results(stored, form, table)
    exit_on_failure(stored, form, strict)


@click.command("advise")
@click.argument("config", type=options.CONFIG, required=False)
@click.option("--term", type=click.IntRange(0, 100), required=True, metavar="K", help="The power to estimate.")
@click.option("--tolerance", type=float, metavar="RMSE", help="Also search for the fewest points with this RMSE.")
@options.fit_options
@options.plot_option
def advise_command(
    config: str | None,
    term: int,
    tolerance: float | None,
    overrides: list[tuple[str, Any]],
    form: str,
    table: str | None,
    out: Path,
    plot: bool,
) -> None:
    """Rank degrees and windows by how well they estimate the Taylor coefficient of power K.

    The candidates are the cells of CONFIG's sweep, or without one a range of degrees and windows.
    """
    from taylorfit.study.advice import advise

    experiment = load_experiment(options.config_source(config, overrides), overrides, default_degree=max(term, 1))
    require_writable(out)
    with progress_bar(experiment.name) as progress:
        result = advise(experiment, term, tolerance, progress)
    stored = save_result(result, out, extra_files(result, plot), question=[term, tolerance])
    print_results([stored], form, table)
