"""The way in to every engine: what it is given, and what it hands back."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from taylorfit.data.measure import Datasets, Measure
from taylorfit.data.streams import Draw
from taylorfit.engines.settings import Loss, Optimizer
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.fit import Fit
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Indices, Terms


class DesignRows(NamedTuple):
    """Some of a problem's points as rows of its design matrices, for all its K datasets."""

    design: Floats
    """(terms, K, m), or (terms, 1, m) where the datasets share their points."""
    labels: Floats
    """(K, m)."""
    weights: Floats | None
    """(m,), or None for equal weights. The mean loss is the weighted mean."""


class Problem(Struct, frozen=True):
    """K datasets that share a model: minimise mean loss + (ridge / n) · ‖powers' coefficients but the constant‖²."""

    terms: Terms
    loss: Loss
    ridge: float
    n: int | None
    """None for a distribution, whose rows are then a quadrature rule."""
    box: Box
    """Holds the points, so `Frame.covering(terms, box)` is a sound frame to start from."""
    draws: tuple[Draw, ...]
    """One a dataset: it sets the streams of `init` and of shuffling."""
    rows: Callable[[Frame], Iterator[DesignRows]]
    """All the points in blocks, in any frame of `terms`. Each call is a new pass, in constant memory."""
    progress: Callable[[float], None] = lambda share: None
    """Told the share of the work that is done, now and then."""
    least_squares: Fit | None = None
    """The exact optimum of the squared loss, a row for each dataset."""
    optimum: Fit | None = None
    """The same of another loss, once it is found."""
    measure: Measure | None = None
    """What the rows come from, for an engine that needs more than rows."""
    datasets: Datasets | None = None
    """Which of the measure's draws and noise levels the K datasets are."""
    norm: Callable[[Frame], Floats] | None = None
    """For `minimum_norm`: the matrix R, where ‖R·c‖ is the norm to minimise for coefficients c in that frame."""

    def during(self, start: float, end: float) -> "Problem":
        """For a stage that takes this stretch of the work."""
        return replace(self, progress=lambda share: self.progress(start + share * (end - start)))


class Runs(NamedTuple):
    """The R runs to make on a problem, stepped together as arrays."""

    dataset: Indices
    """(R,): which of the K datasets each run fits."""
    learning_rate: Floats | None
    """(R,): in place of the optimizer's own, and None exactly when that is."""


class Solution(Struct, frozen=True, kw_only=True):
    """Coefficients and why the engine stopped. `analysis`, which knows the optimum, gives the status."""

    exact: Fit | None = None
    """From an exact engine, a row for each run. The others give `frame` and `coefficients`."""
    frame: Frame | None = None
    coefficients: Floats | None = None
    """(R, terms), in `frame`. NaN where a run diverged or failed."""
    endings: list[str]
    """For each run: `converged`, `out_of_steps`, `oscillating` (more steps would not help), `stalled` (at rest, but at
    no minimum), `diverged` or `failed`."""
    columns: dict[str, Floats | str] = field(default_factory=dict)
    """What ran, as columns of the `fits` table: `basis`, `steps`, `learning_rate`, `condition`, `stable_rate`."""
    history: "History | None" = None
    pace: "PaceForecast | None" = None
    causes: dict[int, str] = field(default_factory=dict)
    """By run: what the engine itself has to say about the ending."""
    own_objective: bool = False
    """Whether an estimator minimised a loss or penalty of its own, so that O is not what it aimed at."""
    other_minimum: list[bool] = field(default_factory=list)
    """With too few points: whether each run reached the least loss, by a way that need not lead to the least norm."""


class PaceForecast(NamedTuple):
    """What the Hessian's spectrum says about each run of a descent. NaN where it says nothing."""

    decay: Floats
    """(R,): a step shrinks the slowest error by exp(−decay)."""
    rate_limit: Floats
    """(R,): the learning rate above which this rule is unstable."""


class History(NamedTuple):
    """A few dozen states of each run, log-spaced from step 0 to the last, for the pictures."""

    steps: Indices
    """(H,)."""
    losses: Floats
    """(H, R), NaN after a run has ended."""
    start: Floats
    """(R, terms): the coefficients of powers at step 0."""
    snapshots: tuple[Indices, Floats] | None = None
    """Of a traced run: some steps from 0 to the last, and the coefficients after each, in the solution's frame."""


def run_engine(problem: Problem, optimizer: Optimizer, runs: Runs) -> Solution:
    """Each run's result is that of the same run made alone, to rounding."""
    module, function = optimizer.engine.function.split(":")
    with np.errstate(all="ignore"):  # Overflow is an ending here, not an accident.
        return getattr(import_module(module), function)(problem, optimizer, runs)


def closed_form(problem: Problem, optimizer: Optimizer, runs: Runs) -> Solution:
    assert problem.least_squares is not None
    return Solution(exact=problem.least_squares.take(runs.dataset), endings=["converged"] * len(runs.dataset))
