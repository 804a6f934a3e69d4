"""The figures of this study's page."""

from collections.abc import Mapping

import numpy as np
from tables import markdown, number, where

from taylorfit.study.result import Result

WINDOWS = {"[0, h]": 0, "[−h, h]": 1}


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    rows = []
    for label, side in WINDOWS.items():
        own = where(results["windows"].coefficients, {"parameters.side": side})
        wide, narrow = (where(own, {"parameters.h": h})["gap"] for h in (1e-3, 1e-4))
        orders = np.log10(wide / narrow).round(2)
        laws = [f"{number(gap / 1e-4**order)} h<sup>{order:g}</sup>" for gap, order in zip(narrow, orders, strict=True)]
        rows.append([label, *laws])
    return {"table": markdown(["gap, measured at h = 0.001 and 0.0001", "1", "x", "x²"], rows)}
