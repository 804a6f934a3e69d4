"""The registry of engines, and what a config can ask of one. It imports no engine, so that configs load quickly."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from taylorfit.expression.tree import Expression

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
        "taylorfit.engines.problem:closed_form",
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
