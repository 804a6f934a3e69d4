"""`degree: auto` with `accuracy`: the lowest degree whose error is within it.

Such a cell's `terms` are the most that it may have, and the candidates are their beginnings.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache

from msgspec.structs import replace

from taylorfit.analysis.chain import Chain
from taylorfit.config.cells import Cell
from taylorfit.data.distributions import Plan
from taylorfit.engines.ripples import max_errors
from taylorfit.engines.settings import DEFAULT_OPTIMIZERS, Loss, Optimizer
from taylorfit.errors import InputError, SettingError
from taylorfit.polynomial.terms import Terms
from taylorfit.study.batches import Batch, Group

Explain = Callable[[Batch], Iterator[tuple[Group, list[Chain]]]]

_PATIENCE = 12
"""Noise, rounding or an engine sets a floor. It is reached once this many degrees together gain under a tenth."""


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
    """No fit beats the ideal one of its degree, whose error only falls. So bisect on that, and walk up from there."""
    accuracy, candidates = cell.accuracy, _candidates(cell)
    assert accuracy is not None
    first, is_in_reach = 0, True
    if _ideal(cell):

        def suffices(place: int) -> bool:
            try:
                return error(_ideal(candidates[place]) or cell) <= accuracy
            except InputError:
                return False  # too few terms to follow a zero; any other cause is raised again below

        low, high = 0, min(3, len(candidates) - 1)
        while high < len(candidates) - 1 and not suffices(high):
            low, high = high + 1, min(2 * high + 1, len(candidates) - 1)
        first = bisect_left(range(high), True, low, key=suffices)
        if not suffices(first) and _ideal(candidates[first]) != candidates[first]:
            first, is_in_reach = 0, False

    errors: dict[int, float] = {}
    refusal, gained, mark, tried = None, first, math.inf, first - 1
    for place, candidate in enumerate(candidates[first:], first):
        if place - gained > _PATIENCE:
            break
        # Strides grow where only a refusal's best is sought, and where slow searches have stopped gaining.
        if place - tried < max(0 if is_in_reach else tried // 3, tried - gained if cell.precision else 0):
            continue
        try:
            found = error(candidate)
        except InputError as cause:
            refusal = refusal or cause
            continue
        if found <= accuracy:
            skipped = candidates[tried + 1 : place] if errors else []
            return next((each for each in skipped if error(each) <= accuracy), candidate)
        if found < 0.9 * mark:
            gained, mark = place, found
        errors[_degree(candidate)], tried = found, place
    if refusal and not errors:
        raise refusal
    column, best = "max_error" if cell.loss.name == "max" else "true_rms", min(errors, key=errors.__getitem__)
    if math.isinf(errors[best]):
        raise SettingError("accuracy", f"no degree up to {max(errors)} has a finite {column} to compare with it")
    reached = f"the best {column} reached is {errors[best]:.3g}, at degree {best}"
    raise SettingError("accuracy", f"no degree up to {max(errors)} is within {accuracy:g}; {reached}")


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
