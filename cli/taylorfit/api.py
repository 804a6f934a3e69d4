"""The Python interface. A config is a mapping or a file's path, and `overrides` sets its dotted keys.

Nothing is written unless `out` names a results folder. Bad input raises InputError; a fit that fails is a row
of `result.fits` with its status.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from taylorfit.config.load import Overrides, Source, load_descent, load_experiment
from taylorfit.study.result import Result
from taylorfit.study.run import RunOptions, run_experiment
from taylorfit.study.series import series_result

Place = str | os.PathLike[str]
Config = Mapping[str, Any] | Place


def run(
    config: Config,
    *,
    overrides: Mapping[str, Any] | None = None,
    out: Place | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    fail_fast: bool = False,
    keep_repeats: bool = False,
) -> Result:
    """Run a config, with its sweep and repeats."""
    experiment = load_experiment(*_source(config, overrides))
    options = RunOptions(jobs=jobs, scheduler=scheduler, fail_fast=fail_fast, keep_repeats=keep_repeats)
    if out is None:
        return run_experiment(experiment, options)
    from taylorfit.store.journal import resuming

    with resuming(experiment, options, Path(out)) as journal:
        return _stored(run_experiment(experiment, options, journal), out)


def series(expression: str, order: int, center: str | float | Mapping[str, str | float] = 0) -> Result:
    """The Taylor coefficients of `expression` through `order`, in `result.coefficients`."""
    return series_result(expression, order, center)


def descent(config: Config, *, overrides: Mapping[str, Any] | None = None, out: Place | None = None) -> Result:
    """Each optimizer step beside its Taylor prediction, in `result["trajectory"]`."""
    from taylorfit.study.descent import run_descent

    loaded = load_descent(*_source(config, overrides))
    return _stored(run_descent(loaded), out)


def advise(
    config: Config,
    term: int,
    *,
    tolerance: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: Place | None = None,
) -> Result:
    """Degrees and windows for the coefficient of power `term`, best first, in `result["candidates"]`."""
    from taylorfit.study.advice import advise

    experiment = load_experiment(*_source(config, overrides), default_degree=max(term, 1))
    return _stored(advise(experiment, term, tolerance), out, question=[term, tolerance])


def load(result: Place, out: Place = "results") -> Result:
    """A stored result, by its name in `out` or by its folder."""
    from taylorfit.store.runs import open_result

    return open_result(os.fspath(result), Path(out))


def _source(config: Config, overrides: Mapping[str, Any] | None) -> tuple[Source, Overrides]:
    return config if isinstance(config, Mapping) else Path(config), list((overrides or {}).items())


def _stored(result: Result, out: Place | None, question: Any = None) -> Result:
    if out is None:
        return result
    from taylorfit.store.saving import save_result

    return save_result(result, Path(out), question=question)
