"""`degree: auto` with `accuracy`: the lowest degree whose error is within it.

Such a cell's `terms` are the most that it may have, and the candidates are their beginnings.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache

from msgspec.structs import replace

from taylorfit.analysis.chain import Chain
from taylorfit.config.cells import Cell
from taylorfit.data.distributions import Plan
from taylorfit.engines.registry import DEFAULT_OPTIMIZERS, Loss, Optimizer
from taylorfit.engines.ripples import max_errors
from taylorfit.errors import InputError, SettingError
from taylorfit.polynomial.terms import Terms
from taylorfit.study.batches import Batch, Group

Explain = Callable[[Batch], Iterator[tuple[Group, list[Chain]]]]

_PATIENCE = 12
"""Noise, rounding or an engine sets a floor. It is reached once this many degrees together gain under a tenth."""
_GAIN, _MACHINE_GAIN = 0.9, 0.5
"""Past their floor, more machine coefficients still gain a little by making up for each other, at a great cost."""
_FAR = 10
"""Machine coefficients that miss the accuracy by this factor have their floor as soon as one stride gains nothing."""


def at_lowest_degrees(batch: Batch, explain: Explain) -> Iterator[tuple[Group, list[Chain]]]:
    """Each cell as a group of its own, at its degree."""

    @cache
    def chains(cell: Cell) -> list[Chain]:
        return next(explain(Batch([Group([0], [cell])], batch.repeats)))[1]

    for group in batch.groups:
        for number, cell in zip(group.numbers, group.cells, strict=True):
            chosen = _lowest(cell, cache(lambda own: max(_error(chain, own) for chain in chains(own))))
            yield Group([number], [chosen]), chains(chosen)


def _lowest(cell: Cell, error: Callable[[Cell], float]) -> Cell:
    """No fit beats the ideal one of its degree, whose error only falls. So search on that, and walk up from there."""
    accuracy, candidates = cell.accuracy, _candidates(cell)
    assert accuracy is not None

    def ideal_error(place: int) -> float:
        try:
            return error(_ideal(candidates[place]) or cell)
        except InputError:
            return math.inf  # too few terms to follow a zero; any other cause is raised again below

    first = _first_within(accuracy, cache(ideal_error), len(candidates)) if _ideal(cell) else 0
    if first == len(candidates):
        ideal = _ideal(candidates[-1]) or cell
        exactly = "" if ideal == candidates[-1] else ", even with exact values and coefficients"
        raise _refusal(cell, {_degree(ideal): error(ideal)}, exactly)

    errors: dict[int, float] = {}
    refusal, gained, mark, tried, stride = None, first, math.inf, first - 1, 1
    for place, candidate in enumerate(candidates[first:], first):
        if place < tried + stride:
            continue
        try:
            found = error(candidate)
        except InputError as cause:
            refusal = refusal or cause
            if place - gained >= _PATIENCE:
                break
            continue
        if found <= accuracy:
            skipped = candidates[tried + 1 : place] if errors else []
            return next((each for each in skipped if error(each) <= accuracy), candidate)
        if found < (_MACHINE_GAIN if cell.precision else _GAIN) * mark:
            gained, mark = place, found
        errors[_degree(candidate)], tried = found, place
        # Searches for machine coefficients are slow, so their strides grow once they stop gaining.
        is_far = bool(cell.precision) and mark > _FAR * accuracy
        stride = max(place - gained if cell.precision else 1, 1 + is_far)
        if place + stride - gained > _PATIENCE or (is_far and place > gained):
            break
    raise refusal if refusal and not errors else _refusal(cell, errors)


def _first_within(accuracy: float, error: Callable[[int], float], count: int) -> int:
    """The first of `count` places whose error is within the accuracy, or else `count`.

    A smooth target's error falls geometrically, so each try is where the line through two known log errors meets it.
    """
    earlier, low, high = -1, -1, count
    while high - low > 1:
        first, last = (low, high) if high < count else (earlier, low)
        place = 4 * low + 3 if high == count else (low + high) // 2
        if first >= 0 and math.inf > error(first) > 1.001 * error(last) > 0:
            share = math.log(error(first) / accuracy) / math.log(error(first) / error(last))
            place = math.ceil(first + share * (last - first))
            if high == count:  # A kink's error falls ever more slowly, and the first few degrees tell little.
                place = min(max(place, low + low // 4), 4 * low + 3)
        place = min(max(place, low + 1) if low >= 0 or high < count else 3, high - 1)
        if error(place) <= accuracy:
            high = place
        else:
            earlier, low = low, place
    return high


def _refusal(cell: Cell, errors: dict[int, float], condition: str = "") -> SettingError:
    """From the errors at each degree that was tried."""
    assert cell.accuracy is not None
    column, best = "max_error" if cell.loss.name == "max" else "true_rms", min(errors, key=errors.__getitem__)
    if math.isinf(errors[best]):
        return SettingError("accuracy", f"no degree up to {max(errors)} has a finite {column} to compare with it")
    shown = next(text for digits in range(3, 18) if float(text := f"{errors[best]:.{digits}g}") > cell.accuracy)
    reached = f"the best {column} reached is {shown}, at degree {best}"
    return SettingError("accuracy", f"no degree up to {max(errors)} is within {cell.accuracy:g}{condition}; {reached}")


def _candidates(cell: Cell) -> list[Cell]:
    """By rising degree, those that hold every fixed term and a free one."""
    assert cell.terms is not None
    size, orders = cell.terms.variables, cell.terms.orders
    least = max((sum(powers) for powers, _ in cell.fixed), default=0)
    every = (Terms(size, orders[:count]) for count in range(1, len(orders) + 1))
    able = (terms for terms in every if terms.degree >= least and terms.count > len(cell.fixed))
    return [replace(cell, terms=terms, accuracy=None) for terms in able]


def _ideal(cell: Cell) -> Cell | None:
    """The cell whose fit has the least error that these terms allow, where there is an exact engine for it."""
    plan, loss = cell.source, "max" if cell.loss.name == "max" else "squared"
    if not isinstance(plan, Plan) or (
        loss == "max" and not (len(plan.distributions) == 1 and plan.distributions[0].is_bounded)
    ):
        return None
    optimizers = (Optimizer(DEFAULT_OPTIMIZERS[loss], DEFAULT_OPTIMIZERS[loss]),)
    source = plan if plan.n is None else replace(plan, n=None)
    return replace(cell, source=source, noise=0.0, ridge=0.0, loss=Loss(loss), optimizers=optimizers, precision=None)


def _error(chain: Chain, cell: Cell) -> float:
    if cell.loss.name == "max":
        error = max_errors(chain.fitted, chain.measure)[0]
    else:
        error = chain.limit.rms_error(chain.fitted)[0] if chain.limit else math.nan
    return math.inf if math.isnan(error) else float(error)


def _degree(cell: Cell) -> int:
    assert cell.terms is not None
    return cell.terms.degree
