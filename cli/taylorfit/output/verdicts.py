"""A result's title and closing words: why a fit differs from Taylor's, or how a descent went."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taylorfit.analysis.chain import CAUSES
from taylorfit.data.dataset import counted
from taylorfit.output.cells import SCATTER, UNSPLIT, main_causes, owners, term_places, varied_keys
from taylorfit.output.estimates import data_verdict, level_text
from taylorfit.output.minimax import is_minimax
from taylorfit.output.numbers import described, has_values, number, numbers
from taylorfit.output.text import listed
from taylorfit.output.trends import distances
from taylorfit.polynomial.terms import Indices, Terms
from taylorfit.study.result import Result, Table

_MOST_CAUSES = 3
_LOW_ORDER = 2
_CLEAR_GAIN = 0.9
"""A change is offered as a remedy if it leaves less than this share of a gap."""
_MOST_DESCENTS = 8
_MOST_TIED = 3
_TIE = 1e-6
"""Errors that differ by no more than this share count as equal."""


def subject(result: Result) -> str:
    """One line on what was run."""
    parts = [result.facts.get("subject", "")]
    if result.kind in ("run", "descent") and has_values(result.fits, "degree"):
        degrees = set(result.fits.values("degree")) - {None}
        if len(degrees) == 1 and "degree " not in parts[0]:
            parts.append(f"degree {degrees.pop()}")
    return ", ".join(filter(None, parts))


def heading(result: Result) -> str:
    return ": ".join(filter(None, [result.name, subject(result)]))


def verdict(result: Result) -> list[str]:
    """Plain paragraphs on what the numbers say."""
    if result.kind == "run":
        return _on_run(result)
    if result.kind == "descent":
        return _on_descents(result)
    return [" ".join(result.facts["recommendation"])] if result.kind == "advise" else []


def _on_run(result: Result) -> list[str]:
    """Among several fits, the verdict is on the one that approximates best, or else the first good one."""
    fits, keys, owner = result.fits, varied_keys(result), owners(result)
    usable = np.bincount(owner, np.isfinite(result.coefficients["fitted"]), len(fits)) > 0
    if not usable.any():
        return ["No fit gave coefficients, so there is nothing to set beside Taylor's."]
    if "data" in result.facts and not has_values(result.coefficients, "gap"):
        return data_verdict(result)
    errors = fits["max_error" if is_minimax(fits) else "true_rms"]
    errors = np.where(usable & np.isfinite(errors), errors, np.inf)
    is_ranked = bool(result.facts["axes"]) and len(fits) > 1 and errors.min() < np.inf
    lowest = np.flatnonzero(errors <= errors.min() * (1 + _TIE))
    best = int(lowest[0] if is_ranked else (usable * (1 + (fits["status"] == "ok"))).argmax())
    first, *rest = _fit_verdict(result, result.coefficients[owner == best], fits[best : best + 1])
    if len(fits) == 1 or not (result.facts["axes"] or has_values(result.coefficients, "gap")):
        return [first, *rest]
    lead = f"With {described(fits[best], keys).removeprefix('optimizer ')}: {first[0].lower()}{first[1:]}"
    return [_on_ranking(result, lowest), lead] if is_ranked else [lead, *rest, *_on_optimizers(result)]


def _on_ranking(result: Result, lowest: Indices) -> str:
    """The closest curve need not have the closest coefficients. They are compared on the terms that all fits have."""
    fits, keys, owner, place = result.fits, varied_keys(result), owners(result), term_places(result)
    shared = np.bincount(place)[place] == np.count_nonzero(np.bincount(owner))
    worst = np.full(len(fits), np.nan)
    np.fmax.at(worst, owner[shared], distances(result.coefficients)[shared])
    places = listed([f"at {described(fit, keys)}" for fit in fits[lowest]], _MOST_TIED)
    error = "maximum error" if is_minimax(fits) else "true RMS error"
    claim = f"The {error} is lowest" if len(lowest) == 1 else f"The best {error} is a tie,"
    text = f"{claim} {places}"
    if not worst[lowest[0]] > 2 * np.fmin.reduce(worst):
        return f"{text}."
    nearest = [f"at {described(fit, keys)}" for fit in fits[worst <= np.nanmin(worst) * (1 + _TIE)]]
    return f"{text}, but the largest gap in the terms that all fits share is least {listed(nearest, _MOST_TIED)}."


def _on_optimizers(result: Result) -> list[str]:
    if result.facts["axes"]:
        return []
    short = result.fits["optimizer"][result.fits["status"] != "ok"].tolist()
    return [f"{listed(short)} did not reach the optimum." if short else "Every optimizer reached its optimum."]


def _fit_verdict(result: Result, rows: Table, fit: Table) -> list[str]:
    """Paragraphs on the coefficients `rows` of the one-row table `fit`."""
    paragraphs = _on_gaps(result, rows, fit) if has_values(rows, "gap") else []
    paragraphs += _on_remedies(result.facts.get("remedies"))
    if np.isnan(rows["gap"]).any():
        paragraphs.append(f"There is no Taylor coefficient to compare with in {_named(rows[np.isnan(rows['gap'])])}.")
    return [*paragraphs, *_on_intervals(result, rows), *_on_errors(fit)]


def _on_gaps(result: Result, rows: Table, fit: Table) -> list[str]:
    """One paragraph for each main cause, the cause of the largest gap first. A sweep puts low orders before size."""
    is_held = _is_held(result, rows, fit[0]) & (abs(rows["gap"]) > 0)
    causes = np.where(is_held, "", main_causes(rows))
    size = np.nan_to_num(rows["rmse" if has_values(rows, "rmse") else "gap"])
    largest: dict[str, int] = {}
    tiers = np.maximum(rows["order"], _LOW_ORDER) if result.facts["axes"] else np.zeros(len(rows))
    for row in np.lexsort((-abs(size), tiers)):
        if causes[row]:
            largest.setdefault(str(causes[row]), row)
    paragraphs = [
        f"{_diagnosis(cause, rows[causes == cause])}{_account(cause, result, rows, row, fit[0])}"
        for cause, row in list(largest.items())[:_MOST_CAUSES]
    ]
    if is_held.any():
        held = f"`fixed` holds {_named(rows[is_held])} away from Taylor's value."
        paragraphs.insert(0, f"{held} That counts as truncation, as does what the free terms move to make up for it.")
    if len(unknown := rows[(rows["gap_digits"] == 0) & (causes == "") & ~is_held]):
        blur = "The target's noise or rounding" if result.settings and result.settings.sketch[0] else "Rounding"
        paragraphs.append(f"{blur} leaves no right digit of the gap in {_named(unknown)}.")
    return paragraphs or ["The fitted coefficients equal Taylor's wherever both exist: there is no gap to explain."]


def _is_held(result: Result, rows: Table, fit: dict[str, Any]) -> NDArray[np.bool_]:
    """Which of one fit's terms `fixed` names, in the config or in a sweep."""
    swept = [f"{key}:" for key, value in fit.items() if key.startswith("fixed.") and value is not None]
    names = re.findall(r"\b[cd]([\d_]+)['\"]?:", f"{fit.get('fixed', result.config.get('fixed'))} {swept}")
    held = [tuple(map(int, name.split("_"))) for name in names]
    if not held:
        return np.zeros(len(rows), bool)
    terms = Terms(len(held[0]), tuple(dict.fromkeys(rows.values("order"))))
    return np.resize([powers in held for powers in terms.powers], len(rows))


def _named(rows: Table) -> str:
    return listed(["the constant" if term == "1" else term for term in rows["term"]])


def _diagnosis(cause: str, rows: Table) -> str:
    """The start of a sentence, which `_account` ends."""
    if cause == SCATTER:
        return f"In {_named(rows)}, the scatter between repeats outweighs the mean gap"
    subject = f"The gaps in {_named(rows)} are" if len(rows) > 1 else f"The gap in {_named(rows)} is"
    if cause == UNSPLIT:
        missing = [name for name in CAUSES if np.isnan(rows[f"gap_{name}"]).any()]
        return f"{subject} mostly {listed(missing, len(CAUSES))}, in shares that are not known"
    total = np.nansum([abs(rows[f"gap_{name}"]) for name in CAUSES], axis=0)
    extent = "mostly" if (abs(rows[f"gap_{cause}"]) >= total / 2).all() else "led by"
    return f"{subject} {extent} {'the ' * (cause in ('objective', 'solver'))}{cause}"


def _account(cause: str, result: Result, rows: Table, row: int, fit: dict[str, Any]) -> str:
    """What the result's own numbers say of a cause. What a change would do is left to `_on_remedies`."""
    if cause == "truncation":
        return _on_limit(result, rows[row : row + 1], fit)
    if cause == "objective":
        return _on_objective(result, rows[row : row + 1], fit)
    if cause == "solver" and fit["status"] == "ok":
        if precision := fit.get("precision", result.config.get("precision")):
            return f", which keeps to coefficients of precision {precision}."
        # An `ok` fit has a message only if it was bound for another point than the optimum.
        rounding = ", which is as near its optimum as its tolerance or float64's rounding lets it be."
        return f". {fit['message']}" if fit.get("message") else rounding
    if cause == "solver":
        return ", which did not reach its optimum."
    if cause == UNSPLIT:
        return "." if has_values(rows, "limit") else ". Without a limit, more data need not settle the fit."
    if cause == "sampling":
        return ". That part comes from fitting these points and not their whole distribution."
    error = rows["std_error"][row]
    return f". The standard error in {_named(rows[row : row + 1])} is {number(error)}." if error > 0 else "."


def _on_limit(result: Result, row: Table, fit: dict[str, Any]) -> str:
    # The limit is that of least squares, and another loss, or a solver that falls short, tends elsewhere.
    is_there = row["fitted"][0] == row["limit"][0]
    strays = np.nan_to_num(row["gap_objective"][0]) or abs(row["gap_solver"][0]) > _TIE * abs(row["limit"][0])
    if "data" in result.facts or is_there or fit["n"] is None or strays:
        return ", which more data over the same range will not close."
    digits = int(min(row["digits"][0], 4))
    if not digits or number(row["limit"][0], digits, exact=False) == number(row["taylor"][0], digits, exact=False):
        distance = number(abs(row["gap_truncation"][0]), int(min(row["gap_digits"][0], 3)))
        goal = f"which lies {distance} from Taylor's value"
    else:
        goal = f"{numbers(row, 'limit', 4)[0]}, not to Taylor's {numbers(row, 'taylor', 4)[0]}"
    return f", which more data will not close: it takes {_named(row)} to the limit, {goal}."


def _on_objective(result: Result, row: Table, fit: dict[str, Any]) -> str:
    """The step is one for the ridge and the loss together, so neither is blamed alone."""
    ridge, loss = (fit.get(key, result.config.get(key)) for key in ("ridge", "loss"))
    parts = ["the ridge"] * (ridge not in (None, 0, "0")) + [f"the loss `{loss}`"] * (loss not in (None, "squared"))
    mover = f"{listed(parts)} together move" if len(parts) > 1 else f"{parts[0] if parts else 'it'} moves"
    return f": {mover} {_named(row)} by {numbers(row, 'gap_objective')[0]} from plain least squares."


def _on_remedies(remedies: dict[str, Any] | None) -> list[str]:
    """The outcomes of the changes that were tried when the run was made."""
    if not remedies:
        return []
    now, term = remedies["now"], "the constant" if remedies["term"] == "1" else remedies["term"]
    better: list[str] = []
    others: list[str] = []
    for trial in remedies["trials"]:
        helps = abs(trial["value"]) < _CLEAR_GAIN * abs(now)
        (better if helps else others).append(f"{number(trial['value'])} {trial['change']}")
    measure = "RMS gap" if remedies["measure"] == "rmse" else remedies["measure"]
    subject = f"The {measure} in {term}, now {number(now)},"
    if not better:
        return [f"{subject} would be {listed(others, len(others))}: little or no gain."]
    rest = f" It would be {listed(others, len(others))}: little or no gain." if others else ""
    return [f"{subject} would be {listed(better, len(better))}.{rest}"]


def _on_intervals(result: Result, rows: Table) -> list[str]:
    if not has_values(rows, "ci_low"):
        return []
    outside = rows[(rows["fitted"] < rows["ci_low"]) | (rows["fitted"] > rows["ci_high"])]
    ending = f"The fit lies outside them in {_named(outside)}." if len(outside) else "Quote the intervals."
    intervals = f"The {level_text(result)}intervals"
    return [f"{intervals} can be much wider than standard errors, as they allow for powers left out. {ending}"]


def _on_errors(fit: Table) -> list[str]:
    train, true, taylor = (float(fit[name][0]) for name in ("train_rms", "true_rms", "taylor_rms"))
    sentences = []
    if true > 0 and 1.5 * true < taylor < np.inf:
        sentences.append(f"The fit approximates the target better: Taylor's RMS error is {_times(taylor / true)}.")
    elif taylor > 0 and 1.5 * taylor < true < np.inf:
        sentences.append(f"Taylor's polynomial approximates better: the fit's RMS error is {_times(true / taylor)}.")
    if train > 0 and 2 * train < true < np.inf:
        sentences.append(f"The error on the sample flatters the fit: the true one is {_times(true / train)}.")
    return [" ".join(sentences)] if sentences else []


def _times(ratio: float) -> str:
    return f"{ratio:,.0f} times as large" if 10 <= ratio < 1e4 else f"{number(ratio, 2)} times as large"


def paths(result: Result) -> list[Table]:
    """The trajectory of each row of the fits. One that took no step has an empty one."""
    trajectory, keys = result.tables["trajectory"], varied_keys(result)
    starts = np.flatnonzero(np.diff(trajectory["step"], prepend=np.inf) <= 0).tolist()
    ends = [*starts[1:], len(trajectory)]
    found = {
        tuple(trajectory[key][start] for key in keys): trajectory[start:end]
        for start, end in zip(starts, ends, strict=False)
    }
    return [found.get(tuple(fit[key] for key in keys), trajectory[:0]) for fit in result.fits]


def overtaking_rows(path: Table) -> Indices:
    """The downhill steps whose second-order term undoes all that the first-order term gains."""
    first = path["first_order"]
    return np.flatnonzero(_is_clear(path) & (first < 0) & (path["second_order"] >= -first))


def descent_verdict(path: Table, fit: dict[str, Any]) -> str:
    clear = path[_is_clear(path)]
    if not len(clear):
        return "No step has a slope or curvature to compare."
    with np.errstate(all="ignore"):
        sentences = [_on_curvature(path, clear, fit), _on_uphill(clear), _on_higher_orders(clear)]
    return " ".join(filter(None, sentences))


def _is_clear(path: Table) -> NDArray[np.bool_]:
    """Once a run has converged, its steps are rounding errors and say nothing."""
    size = np.maximum(abs(path["first_order"]), abs(path["second_order"]))
    return np.isfinite(size) & (size > 1e-20 * np.fmax.accumulate(np.where(np.isfinite(size), size, 0)))


def _on_curvature(path: Table, clear: Table, fit: dict[str, Any]) -> str:
    overtaking = overtaking_rows(path)
    if len(overtaking):
        return _on_overtaking(path[int(overtaking[0])], len(overtaking), len(path), fit)
    downhill = clear[clear["first_order"] < 0]
    if not len(downhill):
        return ""
    share = (downhill["second_order"] / -downhill["first_order"]).max()
    if share <= 0:
        return "Curvature never overtakes the slope: it is flat or bends downward along every step."
    percent = number(100 * share, 2 if share < 0.99 else 4)
    return f"Curvature never overtakes the slope: it takes back at most {percent}% of a step's first-order gain."


def _on_overtaking(step: dict[str, Any], count: int, total: int, fit: dict[str, Any]) -> str:
    text = (
        f"Curvature first overtakes the slope at step {step['step']:,}, where it adds {number(step['second_order'])} "
        f"against a gain of {number(-step['first_order'])}, and does so in {count:,} of {counted(total, 'step')}."
    )
    rate, stable = fit.get("learning_rate"), step["stable_rate"]
    # The message of a diverged fit already gives its own rule's stable rate.
    if rate and stable and rate > stable and fit["status"] != "diverged":
        text += f" The rate {number(rate)} is above {number(stable)}, the most that plain gd can bear there."
    return text


def _on_uphill(clear: Table) -> str:
    uphill = clear["step"][clear["first_order"] > 0]
    if not len(uphill):
        return ""
    return f"The slope itself is uphill in {counted(len(uphill), 'step')}, first in step {uphill[0]:,.0f}."


def _on_higher_orders(clear: Table) -> str:
    rest = abs(clear["third_order"] + clear["remainder"])
    share = rest / (abs(clear["first_order"]) + abs(clear["second_order"]))
    if not np.isfinite(share).all():
        return ""
    worst = int(share.argmax())
    if share[worst] < 1e-9:
        return "The first two terms account for every change."
    size = f"{number(100 * share[worst], 2)}% of" if share[worst] < 0.99 else f"{number(share[worst], 2)} times"
    return f"Higher orders weigh most at step {clear['step'][worst]:,.0f}: {size} the size of the first two terms."


def _on_descents(result: Result) -> list[str]:

    keys = varied_keys(result)
    return [
        f"{described(fit, keys)}: " * bool(keys) + descent_verdict(path, fit)
        for path, fit in zip(paths(result), result.fits[:_MOST_DESCENTS], strict=False)
    ]
