"""Numbers that a Python caller hands over, as float64 arrays."""

from typing import Any

import numpy as np

from taylorfit.errors import InputError
from taylorfit.polynomial.balls import Floats


def real_array(values: Any, name: str) -> Floats:
    """NaN stands for what is masked or missing. An array that is float64 already is not copied."""
    try:
        array = np.asanyarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it has the type {array.dtype}")
        return np.asarray(np.ma.filled(array.astype(float, copy=False), np.nan))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
