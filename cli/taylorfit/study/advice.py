"""`advise`: which degree and window estimate one Taylor coefficient best, and how many points that takes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from taylorfit.analysis.chain import QUANTITIES, Chain
from taylorfit.config.cells import Cell, Experiment
from taylorfit.config.keys import MAX_DEGREE, MAX_POINTS
from taylorfit.config.load import load_experiment
from taylorfit.data.distributions import Plan, Scaled
from taylorfit.data.measure import Sample
from taylorfit.errors import InputError, SettingError
from taylorfit.expression.precise import constant_float
from taylorfit.lstsq.model import Model, Projection
from taylorfit.lstsq.tolerances import Accuracy, Check
from taylorfit.polynomial.balls import computing, norm
from taylorfit.polynomial.fit import Estimate
from taylorfit.polynomial.terms import Terms
from taylorfit.study.batches import Batch, Group, point_count
from taylorfit.study.evaluate import chains_of, missing_derivative
from taylorfit.study.facts import describe, term_names
from taylorfit.study.measures import target_of
from taylorfit.study.result import Result, Table
from taylorfit.study.run import Progress, RunOptions, blamed_on, run_experiment

# The degrees and windows that `advise` compares, each as a cell and the settings that give it.


_EXTRA_DEGREES = 8
_FACTORS = [2 ** (step / 2) for step in range(4, -13, -1)]
"""Of the config's own window: from four times as wide to a 64th of it."""

_NARROWEST = [10.0**-step for step in (2.5, 3, 4, 6)]
"""With little noise the best window is narrower still."""


class Candidate(NamedTuple):
    settings: dict[str, Any]
    cell: Cell


def plan_of(cell: Cell) -> Plan:
    assert isinstance(cell.source, Plan), "advise refuses a data file before it looks at candidates"
    return cell.source


def candidates(experiment: Experiment, order: int) -> list[Candidate]:
    """The cells of the sweep, or without one a range of degrees and windows."""
    if experiment.axes:
        return [Candidate(dict(zip(experiment.axes, cell.coordinates, strict=True)), cell) for cell in experiment.cells]
    cell = experiment.cells[0]
    every = _degrees(experiment.config.get("terms"), cell.terms.degree if cell.terms else 0, order)
    degrees = [degree for degree in every if all(sum(powers) <= degree for powers, _ in cell.fixed)]
    found = []
    for window in _windows(experiment, cell):
        try:
            n = point_count(configured(experiment, window | {"degree": degrees[0]}).cells[0]) or math.inf
            swept = {**experiment.config, "sweep": {"degree": [degree for degree in degrees if degree < n]}}
            cells = load_experiment(swept, list(window.items())).cells
        except InputError:
            continue  # such as a grid left with too few steps
        found += [Candidate({"degree": each.coordinates[0], **window}, each) for each in cells]
    return found


def configured(experiment: Experiment, settings: dict[str, Any]) -> Experiment:
    """The experiment with these keys set, and no longer swept."""
    config = experiment.config
    if "sampling.n" in settings and "step" in config.get("sampling", {}):
        config = {**config, "sampling": {key: value for key, value in config["sampling"].items() if key != "step"}}
    return load_experiment(config, list(settings.items()), origin=experiment.origin)


def _degrees(terms: list[int] | str | None, own: int, order: int) -> range:
    """From the order's up, past the config's `own` degree. A list of terms fixes the degree, and a parity its step."""
    if isinstance(terms, list):
        return range(own, own + 1)
    return range(order, min(max(order + _EXTRA_DEGREES, own), MAX_DEGREE) + 1, 2 if terms else 1)


def _windows(experiment: Experiment, cell: Cell) -> Iterator[dict[str, float]]:
    """The window scaled about the center, or about its own end nearest to a center that lies outside it."""
    distribution = plan_of(cell).distributions[0]
    sampling = experiment.config.get("sampling", {})
    prefix = f"sampling.variables.{cell.variables[0]}" if "variables" in sampling else "sampling"
    values, seen = distribution.written, set()
    for factor in _FACTORS + _NARROWEST:
        if isinstance(distribution, Scaled):
            window = {distribution.spread: _scaled(0.0, values[distribution.spread], factor, None)}
        else:
            low, high = values["low"], values["high"]
            pivot = min(max(constant_float(cell.center[0]), low), high)
            step = (high - low) / (point_count(cell) - 1) if "step" in sampling else None
            if step:
                pivot = low + step * round((pivot - low) / step)
            window = {key: _scaled(pivot, values[key], factor, step) for key in ("low", "high")}
        if (key := tuple(window.values())) not in seen:
            seen.add(key)
            yield {f"{prefix}.{name}": value for name, value in window.items()}


def _scaled(pivot: float, end: float, factor: float, step: float | None) -> float:
    """An end moved to `factor` times its distance from the pivot: a short decimal, or whole steps of a grid."""
    if factor == 1 or end == pivot:
        return end
    distance = (end - pivot) * factor
    return float(f"{pivot + (step * round(distance / step) if step else float(f'{distance:.2g}')):.15g}")


# The bias and spread of one coefficient, for each cell of an experiment.


_LEAST_DESIGNS, _USUAL_DESIGNS = 4, 400
_DESIGN_POINTS, _REPEATED_DESIGN_POINTS = 200_000, 2_000_000
"""In all the draws of random points, which are held at once: without `repeats`, and with it."""
_CAREFUL_DESIGNS, _CAREFUL_POINTS, _LEAST_CAREFUL = 4000, 1_000_000, 12
"""For a figure that is promised: how many draws, how many points in all, and how many draws at the least."""
_OF_RMSE = 1e-7
"""The share of a candidate's RMSE that rounding may make up."""


class Scatter(NamedTuple):
    bias: float
    std: float
    floor: float
    """The bias with infinite data: L − T."""
    doubt: float = 0.0
    """Two standard errors of `rmse`, where it is an average over draws."""

    @property
    def rmse(self) -> float:
        return math.hypot(self.bias, self.std)


def design_count(cell: Cell) -> int | None:
    """Over how many draws of the points to average; None where they are fixed."""
    if plan_of(cell).is_fixed:
        return None
    wanted, points = (cell.repeats, _REPEATED_DESIGN_POINTS) if cell.repeats else (_USUAL_DESIGNS, _DESIGN_POINTS)
    return min(max(points // point_count(cell), _LEAST_DESIGNS), wanted)


def with_more_draws(cell: Cell) -> Cell:
    """The cell with more draws. Rare bad draws of few points make up much of the mean square, and a few miss them."""
    if plan_of(cell).is_fixed or not is_linear(cell):
        return cell
    count = min(max(_CAREFUL_POINTS // point_count(cell), _LEAST_CAREFUL), _CAREFUL_DESIGNS)
    return replace(cell, repeats=max(count, cell.repeats or 0))


def least_points(cell: Cell) -> int:
    """The n below which no average over draws can be trusted.

    All n random points fall within a width ε with a chance of about εⁿ⁻¹, and a fit of degree d then has a variance of
    ε⁻²ᵈ. So its mean is infinite up to n = 2d + 1, and its average over draws has no standard error up to n = 4d + 1.
    """
    assert cell.terms is not None
    plan = plan_of(cell)
    is_tame = plan.distributions[0].is_fixed or plan.distributions[0].is_sequence or cell.ridge or not cell.noise
    return cell.terms.count - len(cell.fixed) if is_tame or not cell.terms.degree else 4 * cell.terms.degree + 2


def is_linear(cell: Cell) -> bool:
    """Whether the fit is linear in the labels, so that the noise's share is known without drawing any."""
    return cell.optimizers[0].name == "closed_form"


def scatters(cells: Sequence[Cell], order: int, progress: Progress = lambda share: None) -> list[Scatter | InputError]:
    """For each cell, or else why it cannot be fitted."""
    found: dict[int, Scatter | InputError] = {}
    alike: dict[object, list[int]] = {}
    for number, cell in enumerate(cells):
        if is_linear(cell):
            alike.setdefault(
                (cell.target, cell.center, cell.source, cell.seed, cell.repeats, cell.fixed, cell.weight), []
            ).append(number)
        else:
            found[number] = _simulated(cell, order)
            progress(len(found) / len(cells))
    for numbers in alike.values():
        count = design_count(cells[numbers[0]])
        groups = [
            Group([number], [replace(cells[number], noise=0.0, repeats=count, optimizers=cells[number].optimizers[:1])])
            for number in numbers
        ]
        found |= _linear_scatters(Batch(groups, range(count or 1)), cells, order)
        progress(len(found) / len(cells))
    return [found[number] for number in range(len(cells))]


class _Rough(Accuracy, frozen=True):
    """Advice needs a few digits of one coefficient. Ten of every one would send most draws to the ball solver."""

    def _checks(self, model: Model, fit: Projection, sample: Sample) -> Iterator[Check]:
        yield fit.deviation, _OF_RMSE, 0.0


def _linear_scatters(batch: Batch, cells: Sequence[Cell], order: int) -> dict[int, Scatter | InputError]:
    found: dict[int, Scatter | InputError] = {}
    try:
        for group, (chain,) in chains_of(batch, accuracy=_Rough):
            noise = cells[group.numbers[0]].noise
            scatter, rounding = _of_chain(chain, noise, order)
            if not rounding <= _OF_RMSE * scatter.rmse:
                scatter, _ = _of_chain(next(chains_of(Batch([group], batch.repeats)))[1][0], noise, order)
            found[group.numbers[0]] = scatter
        return found
    except InputError as error:
        parts = [_linear_scatters(half, cells, order) for half in batch.halves()]
        return parts[0] | parts[1] if parts else {batch.groups[0].numbers[0]: error}


def _of_chain(chain: Chain, noise: float, order: int) -> tuple[Scatter, float]:
    """Given the points, the bias is the noiseless fit's gap g and the spread is its standard error σs.

    Over the draws the bias is mean(g), and by the law of total variance std² = var(g) + σ² mean(s²).
    Also the RMS of the bounds on those gaps' rounding.
    """
    place = chain.model.all_terms.orders.index(order)
    estimate = Estimate(*chain.quantities()[..., place])
    values = dict(zip(QUANTITIES, estimate.cleaned(), strict=True))
    rounding = float(norm(estimate.error[QUANTITIES.index("gap")])) / math.sqrt(len(values["gap"]))
    gaps, spreads = values["gap"], chain.model.with_fixed(chain.penalised.deviation)[:, place]
    from_points = float(norm(gaps - gaps.mean())) / math.sqrt(len(gaps) - 1) if len(gaps) > 1 else 0.0
    std = math.hypot(from_points, noise * float(norm(spreads)) / math.sqrt(len(spreads)))
    scatter = Scatter(float(gaps.mean()), std, float(values["gap_truncation"][0]))
    if len(gaps) == 1 or not scatter.rmse:
        return scatter, rounding
    # A root has half the relative error of its square, so this is two standard errors of it.
    squares = (np.hypot(gaps, noise * spreads) / scatter.rmse) ** 2
    return scatter._replace(doubt=scatter.rmse * float(squares.std(ddof=1)) / math.sqrt(len(gaps))), rounding


def _simulated(cell: Cell, order: int) -> Scatter | InputError:
    """Other losses and engines are run on samples with drawn noise."""
    own = replace(cell, coordinates=(), optimizers=cell.optimizers[:1], repeats=cell.repeats or 100)
    try:
        table = run_experiment(Experiment("", "", {}, (), [own]), RunOptions(jobs=1)).coefficients
    except InputError as error:
        return error
    row = table["order"].tolist().index(order)
    bias, std, floor = (float(table[name][row]) for name in ("gap", "std", "gap_truncation"))
    return Scatter(bias, std, floor, doubt=2 * std / math.sqrt(own.repeats or 1))


# Ranking the candidates, and the fewest points that meet a tolerance.


_MOST_TRIED_POINTS = 300_000
"""Past this, n follows from the spread's falling as 1/√n rather than from trying it."""

_TRIAL_POINTS = 1000
"""`n: inf` has no spread to forecast from, so a sample of this size is tried in its place."""
_FEW_POINTS = 4
_MOST_CHECKED = 4
_UNSTEADY = "rare draws of so few random points have errors without bound"


class Ranked(NamedTuple):
    candidate: Candidate
    scatter: Scatter


def advise(
    experiment: Experiment, term: int, tolerance: float | None = None, progress: Progress | None = None
) -> Result:
    if tolerance is not None and not 0 < tolerance < math.inf:
        raise InputError(f"--tolerance must be a positive number, not {tolerance}")
    with computing(), blamed_on(experiment.origin):
        name = _checked_term(experiment, term)
        ranked, notes = _rank(candidates(experiment, term), term, progress or (lambda share: None))
        best = ranked[0]
        sentences = [
            f"For the coefficient of {name}, use {_spelled(best.candidate.settings)}: {_summary(best.scatter)}."
        ]
        if not _has_enough_points(best.candidate.cell):
            sentences.append(f"The true RMSE may be far larger, as {_UNSTEADY}.")
        settings = best.candidate.settings
        facts: dict[str, Any] = describe(_without_repeats(experiment)) | {"term": name, "axes": list(settings)}
        if tolerance is not None:
            n, chosen, sentence = _meet(ranked, term, tolerance)
            sentences.append(sentence)
            facts |= {"tolerance": tolerance, "smallest_n": n}
            settings = chosen.settings | {"sampling.n": n} if n else settings
        facts |= {"recommendation": sentences, "follow": configured(experiment, settings).config}
    columns = {key: np.array([each.candidate.settings[key] for each in ranked], object) for key in facts["axes"]}
    columns |= {key: np.array([getattr(each.scatter, key) for each in ranked]) for key in ("bias", "std", "rmse")}
    return Result("advise", experiment.name, experiment.config, {"candidates": Table(columns)}, notes, facts)


def _without_repeats(experiment: Experiment) -> Experiment:
    """For the title: the advice is about one sample, however many the config averages."""
    return replace(experiment, cells=[replace(cell, repeats=None) for cell in experiment.cells])


def _checked_term(experiment: Experiment, term: int) -> str:
    cell = experiment.cells[0]
    target = target_of(cell)
    if not isinstance(cell.source, Plan) or target is None:
        raise SettingError("data", "advise needs a model `target` and a `sampling` plan; for a file, use degree: auto")
    if len(cell.variables) > 1:
        raise SettingError("sampling.variables", "advise works in one variable")
    for key in ("accuracy", "precision"):
        if any(getattr(each, key) is not None for each in experiment.cells):
            raise SettingError(key, "advise does not take it, as it ranks the error of one coefficient; use run")
    if not 0 <= term <= MAX_DEGREE:
        raise InputError(f"--term must be from 0 to the degree limit of {MAX_DEGREE}, not {term}")
    if any(sum(powers) == term for each in experiment.cells for powers, _ in each.fixed):
        raise SettingError("fixed", f"holds the coefficient of power {term}, so there is nothing to estimate")
    chosen = experiment.config.get("terms")
    is_left_out = term not in chosen if isinstance(chosen, list) else chosen == ("odd", "even")[term % 2]
    if is_left_out and "terms" not in experiment.axes:
        raise SettingError("terms", f"leaves out the power {term}, so there is nothing to estimate")
    terms = Terms(1, (term,))
    if not target.taylor(terms).anchor[0].is_finite():
        raise SettingError("target", missing_derivative(target, term).split(", so")[0] + " to estimate")
    return term_names(terms, cell.variables, cell.center)[0]


def _rank(every: list[Candidate], term: int, progress: Progress) -> tuple[list[Ranked], list[str]]:
    able = [each for each in every if each.cell.terms and term in each.cell.terms.orders]
    if not able:
        raise InputError(f"--term: no candidate fit has the power {term}; raise the degree or n")
    notes = [f"{len(every) - len(able)} cells have no power {term} and are left out."] * (len(able) < len(every))
    steady = [each for each in able if _has_enough_points(each.cell)]
    if steady and len(steady) < len(able):
        notes.append(f"{len(able) - len(steady)} candidates are left out, as {_UNSTEADY}.")
    able = steady or able
    found = scatters([each.cell for each in able], term, progress)
    ranked = [Ranked(each, scatter) for each, scatter in zip(able, found, strict=True) if isinstance(scatter, Scatter)]
    ranked = sorted((each for each in ranked if math.isfinite(each.scatter.rmse)), key=lambda each: each.scatter.rmse)
    errors = [each for each in found if isinstance(each, InputError)]
    if not ranked:
        raise (
            errors[0] if errors else InputError("no candidate fit converges; check the optimizer with `taylorfit run`")
        )
    if len(ranked) < len(able):
        notes.append(f"{len(able) - len(ranked)} candidates cannot be fitted{f' ({errors[0]})' if errors else ''}.")
    ranked = _with_sure_leader(ranked, term)
    cell = ranked[0].candidate.cell
    if not is_linear(cell):
        notes.append("This fit is not linear in the labels, so bias and spread come from simulated repeats.")
    elif count := design_count(cell):
        notes.append(
            f"The points are random, so the figures average {count} draws of them or more; the noise's share is exact."
        )
    if not cell.noise:
        notes.append("There is no `noise`, so the figures allow for none; set it to your data's.")
    return ranked, notes


def _has_enough_points(cell: Cell) -> bool:
    return plan_of(cell).is_fixed or not cell.noise or point_count(cell) >= least_points(cell)


def _with_sure_leader(ranked: list[Ranked], term: int) -> list[Ranked]:
    """The best of many averages is likely a lucky one, so each leader is measured again on more draws."""
    checked: list[Candidate] = []
    while (leader := ranked[0].candidate) not in checked and len(checked) < _MOST_CHECKED:
        checked.append(leader)
        cell = with_more_draws(leader.cell)
        if design_count(cell) != design_count(leader.cell) and isinstance(own := scatters([cell], term)[0], Scatter):
            ranked = sorted([Ranked(leader, own), *ranked[1:]], key=lambda each: each.scatter.rmse)
    return ranked


def _meet(ranked: list[Ranked], term: int, tolerance: float) -> tuple[int | None, Candidate, str]:
    """The fewest points found with which a candidate's RMSE is within the tolerance, that candidate, and a sentence.

    The RMSE need not fall at every step in n, so no search short of trying every n proves one the smallest.
    """
    if not all(point_count(each.candidate.cell) for each in ranked):
        trials = [_with_points(each.candidate, point_count(each.candidate.cell) or _TRIAL_POINTS) for each in ranked]
        ranked, _ = _rank(trials, term, lambda share: None)
    hopeful = sorted(ranked, key=lambda each: _forecast(each, tolerance))[:6]
    found: list[tuple[float, Candidate]] = []
    for each in hopeful:
        if not found or _forecast(each, tolerance) < 2 * min(n for n, _ in found):
            found.append((_fewest_points(each, term, tolerance), each.candidate))
    n, candidate = min(found, key=lambda pair: pair[0])
    if n <= _MOST_TRIED_POINTS and plan_of(candidate.cell).is_fixed:
        n, candidate = _undercut(int(n), candidate, ranked, term, tolerance)
    if n <= MAX_POINTS:
        how = "found" if n <= _MOST_TRIED_POINTS else "forecast"
        goal = f"The fewest points {how} for an RMSE within {tolerance:g}"
        return int(n), candidate, f"{goal} are {int(n):,}, with {_spelled(candidate.settings)}."
    floors = [abs(each.scatter.floor) for each in ranked if math.isfinite(each.scatter.floor)]
    cause = f"it would take about {n:.1e} points, past the limit of 1e9; lower the noise"
    if math.isinf(n):
        cause = "the fit has no limit as the data grow; bound the window"
        if floors:
            cause = f"with infinite data, truncation leaves each candidate a bias of at least {min(floors):.3g}"
    return None, candidate, f"No n was found to meet a tolerance of {tolerance:g}: {cause}."


def _undercut(n: int, best: Candidate, ranked: list[Ranked], term: int, tolerance: float) -> tuple[int, Candidate]:
    """On few points the bias is not the limit's, so a forecast can pass over a candidate that does with fewer.

    Each whose spread allows it is tried just below n, and at every n near its own least.
    """
    trials: list[Candidate] = []
    for each in ranked:
        least, spread = least_points(each.candidate.cell), each.scatter.std / tolerance
        # A quarter of what 1/√n forecasts, as few points reach the window's ends and so do better.
        floor = max(least, min(point_count(each.candidate.cell) * spread * spread / 4, n))
        counts = {*range(least, least + _FEW_POINTS), n - 1} if plan_of(each.candidate.cell).is_fixed else ()
        trials += [_with_points(each.candidate, count) for count in counts if floor <= count < n]
    trials = [each for each in trials if is_linear(each.cell)]
    for trial, found in zip(trials, scatters([each.cell for each in trials], term), strict=True):
        if isinstance(found, Scatter) and found.rmse <= tolerance:
            fewest = min(point_count(trial.cell), _fewest_points(Ranked(trial, found), term, tolerance))
            n, best = min((n, best), (int(fewest), trial), key=lambda pair: pair[0])
    return n, best


def _forecast(each: Ranked, tolerance: float) -> float:
    """The n that meets the tolerance if the bias is the limit's and the variance falls as 1/n."""
    n, scatter = point_count(each.candidate.cell), each.scatter
    floor, spread = scatter.floor / tolerance, (scatter.std + scatter.doubt) / tolerance
    if abs(floor) < 1:
        return max(n * spread * spread / (1 - floor**2), least_points(each.candidate.cell))
    return n if scatter.rmse <= tolerance else math.inf


def _with_points(candidate: Candidate, n: int) -> Candidate:
    return candidate._replace(cell=replace(candidate.cell, source=replace(plan_of(candidate.cell), n=n)))


def _fewest_points(each: Ranked, term: int, tolerance: float) -> float:
    """Bracket the forecast, then bisect."""
    cell, guess = each.candidate.cell, _forecast(each, tolerance)
    assert cell.terms is not None

    def at(n: int) -> Ranked | None:
        trial = _with_points(each.candidate, n)
        found = scatters([with_more_draws(trial.cell)], term)[0]
        return Ranked(trial, found) if isinstance(found, Scatter) else None

    def meets(n: int) -> bool:
        found = at(n)
        return found is not None and found.scatter.rmse + found.scatter.doubt <= tolerance

    if math.isfinite(guess) and (near := at(int(min(max(guess, 2 * cell.terms.count), _MOST_TRIED_POINTS)))):
        guess = _forecast(near, tolerance)
    if guess > _MOST_TRIED_POINTS:
        return guess if math.isinf(guess) else math.ceil(guess)
    low, high = least_points(cell) - 1, max(math.ceil(guess), least_points(cell))
    step = 1 if plan_of(cell).is_fixed else max(1, high // 25)
    while not meets(high):
        low, high, step = high, high + step, 4 * step
        if high > 4 * _MOST_TRIED_POINTS:
            return math.inf
    while high - step > low and meets(high - step):
        high, step = high - step, 4 * step
    low = max(low, high - step)
    # With random points the RMSE is itself an estimate, so a closer bracket would mean nothing.
    while high - low > (1 if plan_of(cell).is_fixed else max(1, high // 100)):
        middle = (low + high) // 2
        low, high = (low, middle) if meets(middle) else (middle, high)
    return high


def _spelled(settings: dict[str, Any]) -> str:
    return ", ".join(
        f"{key} {value:g}" if isinstance(value, float) else f"{key} {value}" for key, value in settings.items()
    )


def _summary(scatter: Scatter) -> str:
    return f"RMSE {scatter.rmse:.3g}, from bias {scatter.bias:.3g} and spread {scatter.std:.3g}"
