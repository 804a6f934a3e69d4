"""The way in to the iterative engines and to scikit-learn."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from taylorfit.engines.descent import descend
from taylorfit.engines.problem import Pace, Problem, Runs, Solution
from taylorfit.engines.regression import Regression, is_reducible
from taylorfit.engines.settings import Loss, Optimizer


def solve(problem: Problem, optimizer: Optimizer, runs: Runs) -> Solution:
    """Each run's result is that of the same run made alone, to rounding."""
    with np.errstate(all="ignore"):
        if optimizer.name == "sklearn":
            from taylorfit.engines.estimators import fit_estimators

            return fit_estimators(problem, optimizer, runs)
        regression = Regression(problem, optimizer, automatic=runs.learning_rate is None)
        groups = regression.groups(len(runs.dataset))
        parts = []
        for done, group in enumerate(groups):
            task = regression.task(runs.dataset[group])
            task = replace(task, progress=partial(_report, problem, done, len(groups)))
            finish = descend(task, optimizer, None if runs.learning_rate is None else runs.learning_rate[group])
            parts.append(regression.solution(task, finish, runs.dataset[group]))
    return parts[0] if len(parts) == 1 else _joined(parts)


def memory_needed(optimizer: Optimizer, loss: Loss, n: int | None, terms_count: int) -> int:
    """Bytes for each dataset, and 0 where the points stream through in constant memory."""
    if n is None or (optimizer.name != "sklearn" and is_reducible(optimizer, loss, n)):
        return 0
    # The design, its copies in other bases, and a dozen vectors of residuals and their derivatives.
    return 8 * n * ((5 if optimizer.name == "sklearn" else 3) * terms_count + 12)


def _report(problem: Problem, done: int, groups: int, share: float) -> None:
    problem.progress((done + share) / groups)


def _joined(parts: list[Solution]) -> Solution:
    """Groups end at different steps, so they have no common history."""
    first = parts[0]
    columns = {
        name: column if isinstance(column, str) else np.concatenate([part.columns[name] for part in parts])
        for name, column in first.columns.items()
    }
    coefficients = np.concatenate([part.coefficients for part in parts])
    pace = Pace(*np.concatenate([part.pace for part in parts if part.pace], axis=1))
    return Solution(
        first.frame, coefficients, [ending for part in parts for ending in part.endings], columns, pace=pace
    )
