"""What multiplies each error of a stored fit."""

from typing import NamedTuple

import numpy as np

from taylorfit.data.weights import Weight
from taylorfit.expression.target import Target
from taylorfit.expression.tree import Expression, call
from taylorfit.lstsq.residual import poles
from taylorfit.polynomial.balls import Floats
from taylorfit.study.result import FitSettings
from taylorfit.study.stored import StoredFit


class Weighting(NamedTuple):
    expression: Expression | None = None
    is_relative: bool = False

    @staticmethod
    def of(settings: FitSettings, row: int) -> "Weighting":
        return Weighting(settings.weight[row], settings.is_relative[row])

    @property
    def written(self) -> str | None:
        """As the config has it."""
        return "relative" if self.is_relative else None if self.expression is None else str(self.expression)

    @property
    def prefix(self) -> str:
        return "relative " if self.is_relative else "" if self.expression is None else "weighted "

    def factor(self, fit: StoredFit) -> Weight | None:
        """The weight, unless it comes from the labels."""
        written = 1 / call("abs", fit.target.written) if self.is_relative and fit.target else self.expression
        if written is None:
            return None
        target, (low, high) = Target(written, fit.variables, fit.center), fit.box[0]
        has_pole = len(fit.box) == 1 and 0 in poles(target, low, high)
        return Weight(target, (high or low) * 2.0**-64 * has_pole)

    def at(self, fit: StoredFit, offsets: Floats, labels: Floats | None = None) -> Floats:
        """NaN at a pole."""
        if self.is_relative:
            weights = 1 / np.abs(fit.target.sharp_floats(offsets)[0] if fit.target else labels)  # type: ignore[arg-type]
        elif self.expression is not None:
            weights = Target(self.expression, fit.variables, fit.center).sharp_floats(offsets)[0]
        else:
            weights = np.ones(offsets.shape[1])
        return np.where(np.isfinite(weights), weights, np.nan)
