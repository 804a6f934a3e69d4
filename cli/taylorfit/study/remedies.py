"""Remedies are tried before they are offered: a run's cell is fitted again with one thing changed.

The outcomes are stored with the result. Which trials are made follows from a formula for their cost and never from a
clock, so a config always gets the same words. A sweep is its user's own set of trials, and gets none.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from taylorfit.analysis.chain import CAUSES, QUANTITIES, Chain
from taylorfit.config.cells import Cell, Experiment, FreeCell
from taylorfit.config.keys import MAX_DEGREE
from taylorfit.data.distributions import POSITIONS, Distribution, Plan, Scaled, build_distribution
from taylorfit.data.measure import Sample
from taylorfit.engines.registry import DEFAULT_OPTIMIZERS, Loss, Optimizer
from taylorfit.errors import InputError
from taylorfit.expression.precise import constant_float
from taylorfit.expression.tree import number
from taylorfit.lstsq.model import Model, Projection
from taylorfit.lstsq.residual import chebyshev_series
from taylorfit.lstsq.tolerances import Accuracy, Check
from taylorfit.polynomial.balls import computing
from taylorfit.polynomial.fit import Estimate
from taylorfit.polynomial.terms import Terms
from taylorfit.study.batches import Batch, Group, point_count
from taylorfit.study.evaluate import chains_of
from taylorfit.study.measures import target_of
from taylorfit.study.result import Result, Table

_BUDGET = 0.013
"""Seconds, as `Batch.seconds` counts them. That includes scoring, which a trial skips, so about 10 ms are spent."""
_BALL_SECONDS = 2e-6
"""For each point, where the fast paths may not reach ten digits and the sums are taken in balls."""
_EASY_SERIES = 64
"""A target with no more Chebyshev terms than this has a limit that the first quadrature rules find."""
_FREE_STEPS = 100
"""Of a trial on an objective, each of which also costs its derivatives."""
_MORE_POINTS = 16
"""A factor that quarters the scatter, which one draw is likely to show."""
_QUOTED = 1e-3
"""The relative error that an outcome may have, as it is quoted to three digits."""
_CLOSED_FORM = Optimizer("closed_form", "closed_form")


class Change(NamedTuple):
    words: str
    """As in `at degree 4`."""
    settings: dict[str, Any]
    """The dotted keys that make the change, as `--set` takes them."""
    cell: Cell
    is_window: bool = False


class _Quotable(Accuracy, frozen=True):
    """A trial needs only its gap, to the digits that are quoted."""

    def _checks(self, model: Model, fit: Projection, sample: Sample) -> Iterator[Check]:
        yield fit.spread, _QUOTED**2, 0.0
        for name, own in fit.channels.items():
            for taylor in self.references[model.terms][:1] if name == "target" and not model.ridge else ():
                negligible = _QUOTED**3 * fit.spread.value * own.rms.value[:, None]
                yield own.polynomials.minus(taylor), _QUOTED**2, negligible + 2 * taylor.rounded.error


class _Trials:
    """Fits changed cells for as long as the budget lasts."""

    def __init__(self) -> None:
        self.left = _BUDGET

    def run(self, cell: Cell) -> Chain | None:
        """None for a cell that costs too much or is refused."""
        if (cost := _seconds(cell)) > self.left:
            return None
        self.left -= cost
        try:
            return next(chains_of(_batch(cell), finds_limit=False, accuracy=_Quotable))[1][0]
        except InputError:
            return None


def add_remedies(result: Result, experiment: Experiment) -> None:
    """What helps a fit that fell short goes into its message, and what moves the largest gap into `facts`."""
    cell, fits, trials = experiment.cells[0], result.fits, _Trials()
    if experiment.axes or not experiment.config or len(fits) != len(cell.optimizers):
        return
    if cell.target is not None and not set(cell.target.names) <= set(cell.variables):
        return  # the other name is the user's own code, which is not called behind their back
    if cell.precision or cell.accuracy:  # each fit is a search, whose cost no formula bounds
        return
    cells = [replace(cell, optimizers=(optimizer,)) for optimizer in cell.optimizers]
    is_ok = fits["status"] == "ok"
    with computing():
        for row in np.flatnonzero(~is_ok).tolist():
            _extend_message(fits, row, _solver_remedies(cells[row], fits[row], trials))
        if result.kind == "run" and is_ok.any() and cell.terms:
            first = cells[is_ok.argmax()]
            rows = result.coefficients[result.coefficients["optimizer"] == first.optimizers[0].label]
            result.facts |= _gap_remedies(first, rows, experiment.config, trials)


def add_rate_remedy(result: Result, cell: FreeCell) -> None:
    """For a descent on an objective that went too fast: where a lower rate leads."""
    from taylorfit.analysis.trajectory import trace_objective

    row = int((result.fits["status"] != "ok").argmax())
    fit, optimizer = result.fits[row], cell.optimizers[row]
    if result.facts["axes"] or fit["status"] == "ok" or not optimizer.learning_rate:
        return
    rate, steps = _lower_rate(fit), min(optimizer.steps or _FREE_STEPS, _FREE_STEPS)
    end, path = trace_objective(cell.objective, cell.start, replace(optimizer, learning_rate=rate, steps=steps))
    if len(path["loss"]) and end["loss"] < min(path["loss"][0], math.inf if fit["loss"] is None else fit["loss"]):
        outcome = f"With learning_rate {rate:g} the loss is {end['loss']:.3g} after step {end['steps']:.0f}."
        _extend_message(result.fits, row, [outcome])


def _extend_message(fits: Table, row: int, sentences: list[str]) -> None:
    fits["message"][row] = " ".join([fits["message"][row] or "", *sentences]).strip() or None


# What a trial costs


def _batch(cell: Cell) -> Batch:
    return Batch([Group([0], [cell])], range(cell.repeats or 1))


def _seconds(cell: Cell) -> float:
    """`Batch.seconds`, and what it leaves out: exact solves, which grow as the cube of the terms, and a limit."""
    optimizer, is_squared = cell.optimizers[0], cell.loss.name == "squared"
    if cell.terms is None or not (isinstance(cell.source, Plan) or cell.source.covariance is None):
        return math.inf
    is_open_ended = optimizer.engine.takes_steps and not (optimizer.steps or optimizer.epochs)
    # Left to itself, a full-batch rule whitens a quadratic and arrives at once. On other losses only Newton's does.
    is_quick = optimizer == _bare(optimizer) and not optimizer.engine.batch_size
    if is_open_ended and not (is_quick and (is_squared or optimizer.name == "newton")):
        return math.inf
    seconds = _batch(cell).seconds + 2e-3 * (cell.terms.count / 12) ** 3 * (cell.repeats or 1)
    if n := point_count(cell):
        is_plain = cell.terms.is_complete and not (cell.fixed or cell.ridge or cell.weight)
        is_bounded = not isinstance(cell.source, Plan) or all(each.is_bounded for each in cell.source.distributions)
        return seconds + (0 if is_plain and is_bounded else _BALL_SECONDS * n * (cell.repeats or 1))
    assert isinstance(cell.source, Plan)
    distribution, target = cell.source.distributions[0], target_of(cell)
    series = len(cell.variables) == 1 and target and chebyshev_series(target, *distribution.central_range, 0)
    if not series or len(series.coefficients) > _EASY_SERIES:
        return math.inf
    return seconds * (1 if distribution.is_bounded else 2)


def _bare(optimizer: Optimizer) -> Optimizer:
    return Optimizer(optimizer.name, optimizer.label)


# Remedies for a fit that did not reach its optimum


def _solver_remedies(cell: Cell, fit: dict[str, Any], trials: _Trials) -> list[str]:
    """The first of ever larger changes with which the fit arrives."""
    for words, optimizer in _other_optimizers(cell, fit):
        chain = trials.run(replace(cell, optimizers=(optimizer,))) if optimizer != cell.optimizers[0] else None
        if chain and set(chain.statuses) == {"ok"}:
            steps = chain.solution.columns["steps"] if optimizer.engine.takes_steps else None
            return [f"With {words} it arrives" + ("." if steps is None else f" by step {np.max(steps):,.0f}.")]
    return []


def _other_optimizers(cell: Cell, fit: dict[str, Any]) -> Iterator[tuple[str, Optimizer]]:
    own, default = cell.optimizers[0], DEFAULT_OPTIMIZERS[cell.loss.name]
    if own.learning_rate and fit["status"] == "diverged" and (own.steps or 0) >= 50:  # fewer seldom arrive at any rate
        yield f"learning_rate {_lower_rate(fit):g}", replace(own, learning_rate=_lower_rate(fit))
    yield f"`optimizer: {own.name}` alone, which picks its own settings,", _bare(own)
    if default != own.name:
        yield f"`optimizer: {default}`", Optimizer(default, default)


def _lower_rate(fit: dict[str, Any]) -> float:
    return float(f"{min(fit['learning_rate'], fit['stable_rate'] or math.inf) / 2:.2g}")


# Remedies for a gap


def _gap_remedies(cell: Cell, rows: Table, config: dict[str, Any], trials: _Trials) -> dict[str, Any]:
    """The largest gap after each change that bears on its causes. With repeats, the RMS gap."""
    sizes = np.nan_to_num(rows["rmse"] if cell.repeats else rows["gap"]) * (rows["gap_digits"] > 0)
    place = int(np.abs(sizes).argmax())
    if not sizes[place]:
        return {}
    assert cell.terms is not None
    row, powers = rows[place], cell.terms.powers[place]
    causes = _causes(row)
    measure, now = "rmse" if cell.repeats else "gap", float(sizes[place])
    base: dict[str, Any] = {}
    is_truncation = causes[0] == "truncation" and row["gap_truncation"] is not None
    if _seconds(cell) > trials.left and _has_same_limit(cell) and is_truncation:
        # The sample is too large to fit again, but truncation does not depend on it.
        assert isinstance(cell.source, Plan)
        cell = replace(cell, source=replace(cell.source, n=None), repeats=None, optimizers=(_CLOSED_FORM,))
        causes, measure, now = causes[:1], "truncation", row["gap_truncation"]
        base = {"sampling.n": "inf", "repeats": None, "optimizer": "closed_form"}
    outcomes = []
    changes = {change.words: change for cause in causes for change in _changes(cause, cell, row["order"])}
    for change in changes.values():
        if config.get("center") in ("min", "max") and change.is_window:
            continue  # another window may have another extremum, and so other terms
        chain = trials.run(change.cell)
        if chain and set(chain.statuses) == {"ok"} and math.isfinite(gap := _gap(chain, powers, measure, now)):
            settings = _without_step(config, change) | change.settings | base
            outcomes.append({"change": change.words, "set": settings, "value": gap})
    found = {"optimizer": row["optimizer"], "term": row["term"], "measure": measure, "now": now, "trials": outcomes}
    return {"remedies": found} if outcomes else {}


def _causes(row: dict[str, Any]) -> list[str]:
    """Those with at least a fifth of the largest one's size, largest first. Without a limit, the window is tried."""
    sizes = {cause: abs(row[f"gap_{cause}"] or 0) for cause in CAUSES}
    if row["gap_truncation"] is None:
        sizes["truncation"] = abs(row["gap"])
    scatter = "noise" if row["std_error"] != 0 else "sampling"
    sizes[scatter] = max(sizes[scatter], row["std"] or 0)
    ranked = sorted(sizes, key=lambda cause: -sizes[cause])
    return [cause for cause in ranked if sizes[cause] >= sizes[ranked[0]] / 5]


def _has_same_limit(cell: Cell) -> bool:
    """Whether the fit tends to the limit of least squares as the data grow."""
    return isinstance(cell.source, Plan) and cell.loss.name == "squared" and not cell.ridge


def _gap(chain: Chain, powers: tuple[int, ...], measure: str, now: float) -> float:
    """NaN where rounding hides the digits that would be quoted, unless the gap has all but closed."""
    place = chain.model.all_terms.index[powers]
    found = Estimate(*chain.quantities()[:, QUANTITIES.index("gap"), :, place])
    gaps = found.cleaned()
    if found.error.max() > _QUOTED * max(np.abs(gaps).max(), _QUOTED * abs(now)):
        return math.nan
    return math.hypot(*gaps) / math.sqrt(len(gaps)) if measure == "rmse" else float(gaps[0])


def _without_step(config: dict[str, Any], change: Change) -> dict[str, Any]:
    """A trial keeps a grid's count of points, where a config may have given their spacing."""
    has_step = "step" in config.get("sampling", {})
    return {"sampling.step": None, "sampling.n": point_count(change.cell)} if has_step else {}


def _changes(cause: str, cell: Cell, order: int) -> Iterator[Change]:
    if cause == "truncation":
        yield from _freer_models(cell)
        yield from _window(cell, 0.5)
        yield from _degree(cell, 2, order)
    elif cause == "objective":
        if cell.ridge:
            yield Change("without the ridge", {"ridge": 0}, replace(cell, ridge=0.0))
        if cell.loss.name != "squared":
            settings = {"loss": "squared", "huber_delta": None, "optimizer": "closed_form"}
            yield Change("with the squared loss", settings, replace(cell, loss=Loss(), optimizers=(_CLOSED_FORM,)))
    elif cause == "solver":
        name = DEFAULT_OPTIMIZERS[cell.loss.name]
        if name != cell.optimizers[0].name:
            yield Change(f"with {name}", {"optimizer": name}, replace(cell, optimizers=(Optimizer(name, name),)))
    else:
        yield from _more_points(cell) if cause == "sampling" or cell.noise else ()
        if cause == "noise" and order:
            yield from _window(cell, 2)
            yield from _degree(cell, -1, order)


def _freer_models(cell: Cell) -> Iterator[Change]:
    terms = cell.terms
    assert terms is not None
    if any(value is not None for _, value in cell.fixed):
        yield Change("with nothing fixed", {"fixed": None}, replace(cell, fixed=()))
    # Terms that the target lacks, as an odd function lacks the even ones, have nothing to take up.
    target = target_of(cell)
    if target and not terms.is_complete:
        series = zip(terms.completed.powers, target.taylor(terms.completed).anchor, strict=True)
        if any(powers not in terms.index and not value.contains(0) for powers, value in series):
            settings = {"terms": "all", "degree": terms.degree}
            yield Change("with all terms", settings, replace(cell, terms=terms.completed))


def _degree(cell: Cell, step: int, order: int) -> Iterator[Change]:
    """Up by two, since on a symmetric window one more power moves only every other term."""
    terms = cell.terms
    assert terms is not None
    orders = [*terms.orders, *range(terms.degree + 1, terms.degree + step + 1)] if step > 0 else terms.orders[:step]
    if not orders or not max([order, *(sum(powers) for powers, _ in cell.fixed)]) <= orders[-1] <= MAX_DEGREE:
        return
    if terms.is_complete:
        words, settings = f"at degree {orders[-1]}", {"degree": orders[-1], "terms": "all"}
        changed = Terms.up_to(orders[-1], terms.variables)
    else:
        orders = [each for each in orders if each <= terms.degree or each == terms.degree + step]
        words = f"with the power {orders[-1]} as well" if step > 0 else f"without the power {terms.degree}"
        settings, changed = {"degree": orders[-1], "terms": orders}, Terms(terms.variables, tuple(orders))
    if changed.count > len(cell.fixed):
        yield Change(words, settings, replace(cell, terms=changed))


def _more_points(cell: Cell) -> Iterator[Change]:
    if isinstance(cell.source, Plan) and cell.source.n:
        n = _MORE_POINTS * cell.source.n
        is_drawn_once = not cell.repeats and (cell.noise or not cell.source.is_fixed)
        words = f"with {n:,} points" + " in one draw" * bool(is_drawn_once)
        yield Change(words, {"sampling.n": n}, replace(cell, source=replace(cell.source, n=n)))


def _window(cell: Cell, factor: float) -> Iterator[Change]:
    if not isinstance(cell.source, Plan):
        return
    olds = cell.source.distributions
    values = [_scaled(each, factor) for each in olds]
    try:
        news = tuple(map(_with_settings, olds, values))
    except InputError:
        return
    settings: dict[str, float] = {}
    for name, own in zip(cell.variables, values, strict=True):
        prefix = f"sampling.variables.{name}" if len(olds) > 1 else "sampling"
        settings |= {f"{prefix}.{key}": value for key, value in own.items()}
    if len(olds) > 1:
        words = f"on windows {'half' if factor < 1 else 'twice'} as wide"
    elif "low" in values[0]:
        words = "on [{low:.15g}, {high:.15g}]".format(**values[0])
    else:
        words = "with {} {:.15g}".format(*next(iter(values[0].items())))
    yield Change(words, settings, replace(cell, source=replace(cell.source, distributions=news)), is_window=True)


def _scaled(distribution: Distribution, factor: float) -> dict[str, float]:
    """The settings that scale it about the center, or about its end nearest to a center that lies outside it."""
    values = distribution.written
    if isinstance(distribution, Scaled):
        return {distribution.spread: float(f"{factor * values[distribution.spread]:.15g}")}
    pivot = min(max(constant_float(distribution.center), values["low"]), values["high"])
    # Short decimals, which a user can type, and still right to a thousandth of the width.
    places = 3 - math.floor(math.log10(distribution.bulk[1]))
    # An end at the pivot stays, so it keeps four digits of its own too: [1, 1e6] must not come to start at 0.
    finer = max(places, 3 - math.floor(math.log10(abs(pivot) or 1)))
    ends = {key: pivot + factor * (values[key] - pivot) for key in ("low", "high")}
    return {key: round(end, finer if end == pivot else places) + 0.0 for key, end in ends.items()}


def _with_settings(distribution: Distribution, values: dict[str, float]) -> Distribution:
    given = {key: value + distribution.center if key in POSITIONS else value for key, value in distribution.settings}
    given |= {key: number(Fraction(repr(value))) for key, value in values.items()}
    return build_distribution(distribution.name, distribution.center, given)
