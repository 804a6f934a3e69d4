"""A polynomial fit as a scikit-learn regressor."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from taylorfit.api import fit
from taylorfit.errors import InputError, SettingError
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.terms import Terms

_DEPENDENT = 1e-10
"""A term adds nothing if lower ones leave less than this share of it, on standardised inputs."""


class TaylorRegressor(RegressorMixin, BaseEstimator):
    """`taylorfit.fit` for a Pipeline or a grid search. The parameters are config keys, and `options` holds any others.

    After `fit`, `result_` is the whole result, and `coef_` has a coefficient for each row of `powers_`. With too few
    rows the fit has the least norm. A term that repeats lower ones, as an indicator's square does, is held at 0.

    >>> model = TaylorRegressor(degree=2).fit([[0], [1], [2], [3]], [1, 2, 5, 10])
    >>> model.predict([[4]]).round(9)
    array([17.])
    """

    def __init__(
        self,
        degree: int | str = 2,
        center: Any = 0,
        terms: Any = None,
        ridge: float = 0.0,
        loss: str = "squared",
        options: dict[str, Any] | None = None,
    ) -> None:
        self.degree = degree
        self.center = center
        self.terms = terms
        self.ridge = ridge
        self.loss = loss
        self.options = options

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """The variables are a frame's columns, or else x, or x1, x2 and so on."""
        inputs, labels = validate_data(self, X, y, y_numeric=True, dtype=np.float64)
        keys = self.get_params()
        options = keys.pop("options") or {}
        if twice := keys.keys() & options.keys():
            raise SettingError("options", f"{min(twice)} is a parameter of the regressor itself; give it there")
        keys |= options
        names = getattr(self, "feature_names_in_", None)
        columns = inputs if names is None else dict(zip(names, inputs.T, strict=True))
        if self.loss == "squared":
            keys.setdefault("minimum_norm", "monomial")
        try:
            self.result_ = fit(columns, labels, **keys)
        except InputError as error:
            if "collinear" not in str(error) or keys["terms"] or "fixed" in keys or not isinstance(self.degree, int):
                raise
            self.result_ = fit(columns, labels, **keys, fixed=dict.fromkeys(_dependent(inputs, self.degree), 0))
        self.result_(inputs[:1])  # raises if there is no one polynomial
        rows = self.result_.coefficients
        self.coef_ = rows["fitted"]
        self.powers_ = Terms(inputs.shape[1], tuple(dict.fromkeys(rows.values("order")))).table
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return self.result_(*validate_data(self, X, reset=False, dtype=np.float64).T)


def _dependent(inputs: Floats, degree: int) -> Iterator[str]:
    """The names of the coefficients whose terms lie in the span of lower ones, by Gram and Schmidt's method."""
    spread = np.ptp(inputs, axis=0)
    scaled = (inputs - inputs[0]) / np.where(spread, spread, 1)
    basis = np.zeros((0, len(inputs)))
    for powers in Terms.up_to(degree, inputs.shape[1]).powers:
        rest = column = (scaled**powers).prod(axis=1)
        for _ in range(2):
            rest = rest - basis @ rest @ basis
        if np.linalg.norm(rest) <= _DEPENDENT * np.linalg.norm(column):
            yield "c" + "_".join(map(str, powers))
        else:
            basis = np.vstack([basis, rest / np.linalg.norm(rest)])
