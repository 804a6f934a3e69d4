"""A result's fits with their settings: all that a plot or an export needs, without the config or the data file."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.config.cells import Cell, Experiment, FreeDescent
from taylorfit.config.load import load_descent, load_experiment
from taylorfit.data.dataset import DataSet
from taylorfit.data.distributions import DISTRIBUTIONS, Plan
from taylorfit.engines.registry import DESCENT_RULES
from taylorfit.errors import InputError
from taylorfit.expression.blackbox import sketch_in, with_sketch, without_sketch
from taylorfit.expression.precise import constant_float
from taylorfit.expression.target import Target, with_ends
from taylorfit.expression.tree import Expression, number
from taylorfit.polynomial.balls import Floats, balls
from taylorfit.polynomial.fit import Fit, Polynomials
from taylorfit.polynomial.frames import Box
from taylorfit.polynomial.terms import Terms
from taylorfit.study.facts import input_unit
from taylorfit.study.result import DistributionParts, FitBlock, FitSettings, KeptRows, PerFit, Result, Table

MOST_KEPT_ROWS = 50_000
"""About a megabyte for x, y and sigma, and as many points as an export's error is measured at against a target."""


def with_settings(result: Result, experiment: Experiment | FreeDescent) -> Result:
    """The result, with what its plots and exports need from the cells."""
    if isinstance(experiment, FreeDescent):
        free = [cell for cell in experiment.cells for _ in cell.optimizers]
        variables = _per_fit([tuple(cell.start) for cell in free])
        return replace(result, settings=FitSettings(variables, _per_fit([cell.objective for cell in free])))
    cells = _cell_of_each_fit(result, experiment.cells)
    plans = [cell.source if isinstance(cell.source, Plan) else None for cell in cells]
    settings = FitSettings(
        variables=_per_fit([cell.variables for cell in cells]),
        target=_per_fit([cell.target for cell in cells], without_sketch),
        sketch=_per_fit([sketch_in(cell.target) for cell in cells]),
        center=_per_fit([cell.center for cell in cells]),
        weight=_per_fit([cell.weight if isinstance(cell.weight, Expression) else None for cell in cells]),
        is_relative=_per_fit([cell.weight == "relative" for cell in cells]),
        precision=_per_fit([cell.precision and cell.precision.name for cell in cells]),
        distributions=_per_fit([plan and plan.distributions for plan in plans], _distribution_parts),
        n=_per_fit([plan and plan.n for plan in plans]),
        seed=_per_fit([cell.seed for cell in cells], str),
        noise=_per_fit([cell.noise for cell in cells]),
        data=_per_fit([cell.source if isinstance(cell.source, DataSet) else None for cell in cells], _kept_rows),
    )
    return replace(result, settings=settings)


class StoredFit(Struct, frozen=True, dict=True, kw_only=True):
    """One row of the `fits` table. It has a plan or data, unless it is of format 1 and its data file is lost."""

    row: dict[str, Any]
    coefficients: Table
    """Its rows of that table."""
    polynomial: Fit | None = None
    """Callable at offsets from the center. None where the fit failed or is not finite."""
    variables: tuple[str, ...]
    center: tuple[Expression, ...]
    target: Target | None
    plan: Plan | None
    seed: int
    noise: float
    data: KeptRows | None
    unit: str = ""
    """Of an input of dates or times, such as `days from 2024-03-01`."""

    @cached_property
    def terms(self) -> Terms:
        return _terms_of(self.coefficients, self.variables)

    @property
    def fitted(self) -> Floats:
        """The coefficients of powers, which are rounded to float64 and so need not evaluate as `polynomial` does."""
        return self.coefficients["fitted"]

    @property
    def origin(self) -> Floats:
        return np.array([constant_float(value) for value in self.center])

    @cached_property
    def range(self) -> Box:
        """Where the fit applies, in the user's coordinates: the central 99.9% of an unbounded distribution."""
        if self.plan:
            sides = zip(self.plan.distributions, self.box, self.origin.tolist(), strict=True)
            return tuple(
                (each.written["low"], each.written["high"]) if each.is_bounded else (at + low, at + high)
                for each, (low, high), at in sides
            )
        if self.row.get("low") is not None:
            return ((self.row["low"], self.row["high"]),)
        assert self.data
        return tuple((float(x.min()), float(x.max())) for x in self.data.x)

    @cached_property
    def box(self) -> Box:
        """`range` in offsets from the center."""
        if self.plan:
            return tuple(each.central_range for each in self.plan.distributions)
        return tuple((low - at, high - at) for (low, high), at in zip(self.range, self.origin.tolist(), strict=True))


class StoredRun:
    """The fits of a `run` or a `descent`."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.keys = fit_keys(result)
        self.settings, self.lost_data = (result.settings, None) if result.settings else _format_1_settings(result)

    def fit(self, index: int) -> StoredFit:
        """The fit in this row of the `fits` table."""
        if self.lost_data and any(key.partition(".")[0] in ("center", "parameters", "data") for key in self.keys):
            raise InputError(f"{self.lost_data}, and this cell of the sweep cannot be rebuilt without it")
        settings, row = self.settings, self.result.fits[index]
        variables, center, written = settings.variables[index], settings.center[index], settings.target[index]
        distributions = tuple(DISTRIBUTIONS[name](values, at) for name, values, at in settings.distributions[index])
        rows = self.result.coefficients[matching(self.result.coefficients, row, self.keys)]
        target = None if written is None else Target(with_sketch(written, settings.sketch[index]), variables, center)
        fit = StoredFit(
            row=row,
            # A sweep that lists one value twice has twin fits, and both match.
            coefficients=rows[: _terms_of(rows, variables).count],
            variables=variables,
            center=center,
            target=with_ends(target, distributions[0].exact_ends) if target and distributions else target,
            plan=Plan(distributions, settings.n[index]) if distributions else None,
            seed=int(settings.seed[index]),
            noise=settings.noise[index],
            data=settings.data[index],
            unit=input_unit(self.result.facts),
        )
        blocks = self.result.blocks or _format_1_blocks(fit, index)
        return replace(fit, polynomial=_polynomial(blocks, index, row["status"]))


def fit_keys(result: Result) -> list[str]:
    """The columns that name a fit."""
    return list(dict.fromkeys([*result.facts.get("axes", ()), "optimizer"]))


def matching(table: Table, row: Mapping[str, Any], keys: Sequence[str]) -> np.ndarray:
    """Which rows of the table agree with `row` on these keys."""
    found = np.ones(len(table), dtype=bool)
    for key in keys:
        found &= table[key] == row[key]
    return found


def _cell_of_each_fit(result: Result, cells: list[Cell]) -> list[Cell]:
    """A run has a row for each optimizer, up to where it stopped. A descent has one for each rule, or else for gd."""
    if result.kind == "run":
        return [cell for cell in cells for _ in cell.optimizers][: len(result.fits)]
    counts = [sum(optimizer.name in DESCENT_RULES for optimizer in cell.optimizers) for cell in cells]
    return [cell for cell, count in zip(cells, counts, strict=True) for _ in range(count or 1)]


def _per_fit(values: list[Any], kept: Callable[[Any], Any] = lambda value: value) -> PerFit[Any]:
    """`kept` gives what is held of each distinct value."""
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    distinct = list(map(kept, places))
    if len(distinct) <= 1:
        return PerFit(distinct)
    return PerFit(distinct, np.fromiter(map(places.get, values), np.min_scalar_type(len(distinct))))


def _distribution_parts(distributions: Sequence[Any] | None) -> tuple[DistributionParts, ...]:
    return tuple((each.name, each.settings, each.center) for each in distributions or ())


def _kept_rows(data: DataSet | None) -> KeptRows | None:
    if data is None:
        return None
    total = len(data.y)
    # Indexing copies, so the result does not keep the whole file alive.
    rows = np.arange(min(total, MOST_KEPT_ROWS))
    if total > MOST_KEPT_ROWS:
        is_kept = np.zeros(total, dtype=bool)
        is_kept[np.random.default_rng(0).choice(total, MOST_KEPT_ROWS, replace=False)] = True
        is_kept[data.x.argmin(axis=1)] = is_kept[data.x.argmax(axis=1)] = True
        rows = np.flatnonzero(is_kept)
    sigma = None if data.sigma is None else data.sigma[rows]
    return KeptRows(data.x_names, data.y_name, data.sigma_name, data.x[:, rows], data.y[rows], sigma, total)


def _terms_of(coefficients: Table, variables: Sequence[str]) -> Terms:
    return Terms(len(variables), tuple(dict.fromkeys(coefficients.values("order"))))


def _polynomial(blocks: list[FitBlock], index: int, status: str) -> Fit | None:
    block = next((block for block in blocks if index in block.rows), None)
    if block is None:
        return None
    place = int(np.argmax(block.rows == index))
    if not np.isfinite(block.chebyshev[place]).all():
        return None
    fit = Fit.from_chebyshev(block.chebyshev[place : place + 1], block.terms, block.box)
    covariance = None if block.covariance is None else block.covariance[place]
    return replace(fit, covariance=covariance, status=status)


def _format_1_settings(result: Result) -> tuple[FitSettings, str | None]:
    """Format 1 kept no settings, so they come from its config. Also says what became of a data file that is lost."""
    facts, load = result.facts, load_descent if result.kind == "descent" else load_experiment
    try:
        loaded = load(result.config | {"name": None}, origin=result.name)
    except InputError:
        if "data" not in facts:
            raise
        fate = "has moved or can no longer be read"
    else:
        tables = [cell.source for cell in loaded.cells if isinstance(cell, Cell) and isinstance(cell.source, DataSet)]
        if {data.digest for data in tables} == set(facts.get("digests", ())):
            settings = with_settings(result, loaded).settings
            assert settings
            return settings, None
        fate = "has changed since the run"
    center = tuple(number(Fraction(repr(value))) for value in facts["center"])
    file = f"The data file {facts['data']['file']}" if facts["data"]["file"] else "A data file"
    return FitSettings(PerFit([tuple(facts["variables"])]), center=PerFit([center])), f"{file} {fate}"


def _format_1_blocks(fit: StoredFit, index: int) -> list[FitBlock]:
    """Format 1 kept only the coefficients of powers, which are taken as exact."""
    if not (fit.plan or fit.data) or not len(fit.fitted) or not np.isfinite(fit.fitted).all():
        return []
    chebyshev = Fit.of(Polynomials(balls(fit.fitted)), fit.terms, fit.box).chebyshev()
    return [FitBlock(np.array([index]), fit.terms, fit.box, chebyshev, None, None)]
