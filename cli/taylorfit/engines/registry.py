"""The way in to every engine: their settings and registry, what each is given, and what it hands back."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from taylorfit.data.measure import Datasets, Draw, Measure
from taylorfit.expression.tree import Expression
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.fit import Fit
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Indices, Terms

# The registry of engines, and what a config can ask of one. It imports no engine, so that configs load quickly.


SCHEDULES = ("constant", "inverse_time", "cosine")
INITS = ("zeros", "uniform", "normal")
BASES = ("monomial", "standardized", "orthogonal")
GRADIENTS = ("analytic", "autodiff")

DEFAULT_OPTIMIZERS = {
    "squared": "closed_form",
    "absolute": "newton",
    "huber": "newton",
    "expression": "newton",
    "max": "remez",
}


class Loss(Struct, frozen=True):
    name: str = "squared"
    """A key of DEFAULT_OPTIMIZERS."""
    delta: float = 1.0
    """Where Huber's loss turns from a parabola into a line."""
    expression: Expression | None = None
    """For the name `expression`: the loss as a function of `r` = prediction − label."""


class Optimizer(Struct, frozen=True):
    """None leaves a setting to the engine."""

    name: str
    label: str
    learning_rate: float | None = None
    steps: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    tolerance: float | None = None
    momentum: float | None = None
    schedule: str | None = None
    init: str | tuple[float, ...] = "zeros"
    basis: str | None = None
    gradient: str = "analytic"
    estimator: str | None = None
    options: tuple[tuple[str, Any], ...] = ()
    """The estimator's keyword arguments, sorted by name, with lists as tuples."""

    @property
    def engine(self) -> "Engine":
        return ENGINES[self.name]

    def batch_for(self, n: int | None) -> int | None:
        """The size of a mini-batch out of n points, or None where each step sees them all."""
        size = self.batch_size or self.engine.batch_size
        return size if size and n and size < n else None

    @property
    def is_steady(self) -> bool:
        """Whether the learning rate stays as it is."""
        return self.schedule in (None, "constant")


class Engine(Struct, frozen=True):
    function: str
    """`module:function`, from (Problem, Optimizer, Runs) to Solution. It is imported when it first runs."""
    losses: tuple[str, ...]
    keys: tuple[str, ...] = ()
    """What it takes besides `name` and `label`."""
    is_exact: bool = False
    """Whether it returns the optimum itself, as `Solution.exact`."""
    holds_points: Callable[[Optimizer, Loss, int], bool] = lambda optimizer, loss, n: True
    """Whether it keeps all n points in memory."""
    design_copies: int = 3
    """How many arrays of the design's size it then holds at once."""
    rule: str | None = None
    """For a descent, the name of its update rule in `engines.rules`."""
    batch_size: int | None = None
    """For a descent, the size of a mini-batch unless the config gives one."""

    @property
    def takes_steps(self) -> bool:
        return self.rule is not None


def steps_need_points(optimizer: Optimizer, loss: Loss, n: int | None) -> bool:
    """A full-batch descent on squared loss needs only the triangle that the points reduce to."""
    return loss.name != "squared" or optimizer.batch_for(n) is not None


def _never(optimizer: Optimizer, loss: Loss, n: int) -> bool:
    return False


def _descent(rule: str, *own_keys: str, batch_size: int | None = None) -> Engine:
    keys = ("learning_rate", "steps", "epochs", "batch_size", "tolerance", "schedule", "init", "basis", "gradient")
    return Engine(
        "taylorfit.engines.regression:fit_by_descent",
        losses=("squared", "absolute", "huber", "expression"),
        keys=keys + own_keys,
        holds_points=steps_need_points,
        rule=rule,
        batch_size=batch_size,
    )


ENGINES: dict[str, Engine] = {
    "closed_form": Engine(
        "taylorfit.engines.registry:closed_form",
        losses=("squared",),
        is_exact=True,
        holds_points=_never,
    ),
    "sklearn": Engine(
        "taylorfit.engines.estimators:fit_estimators",
        losses=("squared", "absolute", "huber"),
        keys=("estimator", "options", "basis"),
        design_copies=5,
    ),
    "gd": _descent("gd"),
    "sgd": _descent("gd", batch_size=1),
    "momentum": _descent("momentum", "momentum"),
    "nesterov": _descent("nesterov", "momentum"),
    "adam": _descent("adam", "momentum"),
    "rmsprop": _descent("rmsprop"),
    "cg": _descent("cg"),
    "lbfgs": _descent("lbfgs"),
    "newton": _descent("newton"),
    "halley": _descent("halley"),
    "remez": Engine("taylorfit.engines.remez:remez", losses=("max",), is_exact=True, holds_points=_never),
}
OPTIMIZER_KEYS = {name: engine.keys for name, engine in ENGINES.items()}
DESCENT_RULES = tuple(name for name, engine in ENGINES.items() if engine.takes_steps)
FULL_BATCH_RULES = tuple(name for name in DESCENT_RULES if not ENGINES[name].batch_size)
"""Those that need no sample."""


def solves(optimizer: str, loss: str) -> bool:
    """Whether the optimizer of this name can minimise the loss of this name."""
    return loss in ENGINES[optimizer].losses


def memory_needed(optimizer: Optimizer, loss: Loss, n: int | None, terms_count: int) -> int:
    """Bytes for each dataset, and 0 where the points stream through in constant memory."""
    if n is None or not optimizer.engine.holds_points(optimizer, loss, n):
        return 0
    # Besides the designs there are a dozen vectors of residuals and their derivatives.
    return 8 * n * (optimizer.engine.design_copies * terms_count + 12)


# What an engine is given, and what it hands back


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
