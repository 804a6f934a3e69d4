"""The `sklearn` engine: scikit-learn's linear regressors, fed so that they lose no rank."""

import contextlib
import inspect
import io
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from taylorfit.data.measure import Draw, Stream, generator
from taylorfit.engines.bases import choose_basis, gather
from taylorfit.engines.registry import Optimizer, Problem, Runs, Solution
from taylorfit.errors import SettingError
from taylorfit.polynomial.balls import EPSILON, Floats, norm, times
from taylorfit.polynomial.fit import pick

MOST_REFITS = 2000
"""Reweighting gains a constant share a refit, and a small one where Huber's δ is narrow."""
_RIDGE_KEYS = {"alpha", "solver", "tol", "max_iter", "random_state", "copy_X"}
"""The options of Ridge that leave its objective the config's."""
_STOCHASTIC = ("SGDRegressor", "PassiveAggressiveRegressor")
_UNCENTRED = ("HuberRegressor", "QuantileRegressor", "RANSACRegressor", "TheilSenRegressor", *_STOCHASTIC)
"""Their loss need not be squared, so their intercept does not follow from the means."""
_NO_ESTIMATOR = "No estimator of scikit-learn minimises absolute loss with ridge. Use newton."


class _Dataset(NamedTuple):
    design: Floats
    """(n, p), in the engine's basis."""
    labels: Floats
    weights: Floats
    penalty: Floats
    draw: Draw
    has_few_points: bool


class _EstimatorRun(NamedTuple):
    theta: Floats | float
    ending: str
    cause: str = ""
    steps: float = np.nan


def fit_estimators(problem: Problem, optimizer: Optimizer, runs: Runs) -> Solution:
    is_default = optimizer.estimator in (None, "LinearRegression") and not optimizer.options
    is_default &= optimizer.estimator is None or problem.loss.name == "squared"
    is_unpenalised = optimizer.estimator in (None, "LinearRegression") and not dict(optimizer.options).get("positive")
    name = optimizer.basis or ("orthogonal" if is_unpenalised else "monomial")
    basis = choose_basis(name, problem, ideal=is_default)
    reduced = basis.reduced
    penalties = basis.tether() if reduced.has_many_minima else reduced.penalty @ basis.features
    designs, labels, weights = gather(problem, reduced.frame)
    wanted, places = np.unique(runs.dataset, return_inverse=True)
    fits = []
    for done, index in enumerate(wanted[:, None]):
        design = pick(designs, index)[0].T @ pick(basis.features, index)[0]
        penalty, draw = pick(penalties, index)[0], problem.draws[index[0]]
        dataset = _Dataset(design, labels[index[0]], weights, penalty, draw, reduced.has_few_points)
        fits.append(_quietly(problem, optimizer, dataset, is_default))
        problem.progress((done + 1) / len(wanted))
    fits = [fits[place] for place in places]
    thetas = np.array([np.broadcast_to(fit.theta, problem.terms.count) for fit in fits])
    columns: dict[str, Floats | str] = {"basis": name, "steps": np.array([fit.steps for fit in fits])}
    if problem.loss.name == "squared":
        low, high = basis.spectrum()
        columns["condition"] = np.broadcast_to(pick(high / low, runs.dataset), len(fits))
    may_stray = reduced.has_many_minima and not (is_default and name == "orthogonal")
    return Solution(
        frame=basis.frame,
        coefficients=times(pick(basis.to_frame, runs.dataset), thetas),
        endings=[fit.ending for fit in fits],
        columns=columns,
        other_minimum=basis.has_least_loss(thetas, runs.dataset).tolist() if may_stray else [],
        causes={run: fit.cause for run, fit in enumerate(fits) if fit.cause},
        own_objective=not is_default and _has_own_objective(problem, optimizer),
    )


def check_estimator(estimator: str | None, options: Mapping[str, Any]) -> None:
    if estimator is None and not options:
        return
    kind = _regressor(estimator or "LinearRegression")
    known = list(inspect.signature(kind).parameters)
    for option in options:
        if option not in known:
            raise SettingError("options", f"{kind.__name__} has no option {option!r}; {_hint(option, known)}")
    try:
        kind(**_plain(options))._validate_params()
    except (TypeError, ValueError) as error:
        raise SettingError("options", _first_sentence(error)) from None


def _quietly(problem: Problem, optimizer: Optimizer, dataset: _Dataset, is_default: bool) -> _EstimatorRun:
    """Fit, with scikit-learn's complaints turned into an ending."""
    from sklearn.exceptions import ConvergenceWarning

    if is_default and problem.loss.name == "absolute" and problem.ridge:
        return _EstimatorRun(np.nan, "failed", _NO_ESTIMATOR)
    name = optimizer.estimator or "scikit-learn"
    with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("always")
        try:
            fit = _refitted(problem, dataset) if is_default else _named(problem, optimizer, dataset)
        except (ValueError, TypeError, ArithmeticError) as error:
            ending = "diverged" if "overflow occurred" in str(error) else "failed"
            return _EstimatorRun(np.nan, ending, f"{name} gave up: {_first_sentence(error)}")
    misfit = norm(np.sqrt(dataset.weights) * (dataset.design @ fit.theta - dataset.labels))
    if not misfit <= 100 * np.abs(dataset.labels).max():
        cause = f"{name} returned a fit with an RMS residual of {misfit:.3g}."
        return _EstimatorRun(np.nan, "diverged", cause, fit.steps)
    for warning in caught:
        if issubclass(warning.category, ConvergenceWarning):
            return fit._replace(ending="out_of_steps", cause=f"{name} warned: {_first_sentence(warning.message)}")
    return fit


def _refitted(problem: Problem, dataset: _Dataset) -> _EstimatorRun:
    """The config's own objective. Each refit is of the last one's residuals, which recovers the digits it lost.

    HuberRegressor fits a scale too, so Huber's loss is minimised by reweighting least squares.
    """
    loss = problem.loss
    design, labels, weights, penalty = dataset[:4]
    rows = np.concatenate([design, penalty]) if len(penalty) else design
    targets = np.append(labels, np.zeros(len(penalty)))
    theta, model = np.zeros(design.shape[1]), _model("LinearRegression", {"fit_intercept": False})
    for refit in range(MOST_REFITS):
        residuals = targets - rows @ theta
        shares = weights
        if refit and loss.name == "huber":
            shares = weights / 2 / np.maximum(np.abs(residuals[: len(labels)]) / loss.delta, 1)
        elif refit and loss.name == "absolute":
            model = _model("QuantileRegressor", {"fit_intercept": False, "alpha": 0.0, "solver": "highs-ipm"})
        shares = np.append(shares, np.ones(len(penalty))) / weights.mean()
        # The first fit only has to come close, so a few of many points will do.
        used = slice(None, None, 1 if refit or dataset.has_few_points else max(len(labels) // (500 * len(theta)), 1))
        scale = np.abs(residuals[used]).mean() or 1.0
        uneven = shares[used] if np.ptp(shares) else None
        change = scale * model.fit(rows[used], residuals[used] / scale, uneven).coef_
        theta = theta + change
        if refit and (loss.name != "huber" or np.abs(design @ change).max() <= 64 * EPSILON * np.abs(labels).max()):
            return _EstimatorRun(theta, "converged")
    return _EstimatorRun(theta, "out_of_steps", "Reweighted least squares is slow on this loss; use newton.")


def _named(problem: Problem, optimizer: Optimizer, dataset: _Dataset) -> _EstimatorRun:
    """The estimator as its user would call it: the constant is its intercept, and so escapes its penalty."""
    name, options = optimizer.estimator or "LinearRegression", _plain(dict(optimizer.options))
    design, labels, weights = dataset[:3]
    has_intercept = not problem.terms.table[0].any() and design.shape[1] > 1 and options.get("fit_intercept", True)
    # Weighted or whitened rows, and those that stand for a distribution, have no column of ones.
    constant = design[:, 0]
    is_split = has_intercept and np.ptp(constant) == 0
    is_projected = has_intercept and not is_split and name not in _UNCENTRED
    if is_projected:
        # Under squared loss a free coefficient can be projected out, which is what centring does for a column of ones.
        mean = weights * constant / (weights @ constant**2)
        feature_means, label_mean = mean @ design[:, 1:], mean @ labels
        design, labels = design[:, 1:] - np.outer(constant, feature_means), labels - constant * label_mean
    seed = int(generator(dataset.draw, Stream.SHUFFLE).integers(2**32))
    defaults = {"random_state": seed, **({"alpha": problem.ridge} if name == "Ridge" and problem.ridge else {})}
    # RANSAC leaves the intercept to the estimator inside it.
    defaults["estimator"] = _model("LinearRegression", {"fit_intercept": bool(is_split)})
    model = _model(name, {**options, "fit_intercept": bool(is_split)}, defaults)
    weighting = {"sample_weight": weights / weights.mean()} if np.ptp(weights) else {}
    model.fit(design[:, 1:] if is_split else design, labels, **weighting)
    fitted = getattr(model, "estimator_", model)
    theta = np.append(fitted.intercept_ / constant[0], fitted.coef_) if is_split else np.ravel(fitted.coef_)
    if is_projected:
        theta = np.append(label_mean - feature_means @ theta, theta)
    steps = getattr(model, "n_iter_", None)
    return _EstimatorRun(theta, "converged", steps=np.nan if steps is None else float(np.max(steps)))


def _has_own_objective(problem: Problem, optimizer: Optimizer) -> bool:
    """Whether the estimator is built to minimise something other than the config's objective."""
    options = dict(optimizer.options)
    if optimizer.estimator == "Ridge" and problem.loss.name == "squared" and options.keys() <= _RIDGE_KEYS:
        return optimizer.basis not in (None, "monomial") or options.get("alpha", problem.ridge or 1) != problem.ridge
    if optimizer.estimator in (None, "LinearRegression"):
        return bool(options.get("positive"))
    # Stochastic estimators call themselves converged wherever they slow down, so their word counts for nothing.
    return optimizer.estimator not in _STOCHASTIC


def _model(name: str, options: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> Any:
    kind = _regressor(name)
    known = inspect.signature(kind).parameters
    # LinearRegression's `tol` is a cutoff on singular values, below which it drops rank in silence.
    settings = {**({"tol": 0.0} if name == "LinearRegression" else {}), **(defaults or {}), **options}
    return kind(**{key: value for key, value in settings.items() if key in known})


def _regressor(name: str) -> Any:
    from sklearn import linear_model
    from sklearn.base import RegressorMixin

    # Generalised linear models predict through a link, so their coefficients are not a polynomial's.
    excluded = ("MultiTask", "Gamma", "Poisson", "Tweedie")
    kinds = {key: getattr(linear_model, key) for key in linear_model.__all__ if not key.startswith(excluded)}
    kinds = {key: kind for key, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, RegressorMixin)}
    if name not in kinds:
        raise SettingError("estimator", f"{name!r} is no linear regressor of scikit-learn; {_hint(name, kinds)}")
    return kinds[name]


def _hint(wanted: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    by_lower_case = {name.lower(): name for name in known}
    near = get_close_matches(wanted.lower(), by_lower_case, 1)
    return f"did you mean {by_lower_case[near[0]]!r}?" if near else f"choose from {', '.join(by_lower_case.values())}"


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, tuple) else value for key, value in options.items()}


def _first_sentence(complaint: object) -> str:
    return " ".join(str(complaint).split()).split(". ")[0].rstrip(".") + "."
