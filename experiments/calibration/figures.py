"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, numbers

from taylorfit.study.predictions import predict
from taylorfit.study.result import Result

COLUMNS = ("fitted", "estimate", "ci_low", "ci_high")

SIGNALS = (0.1, 0.35, 0.55)


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    doses = zip(predict(results["sensor"], [0], [SIGNALS], is_inverse=True)["predictions"], SIGNALS, strict=True)
    rows = [
        [str(signal), *numbers([4 * signal / (1 - signal), *map(row.get, COLUMNS)], ".2f")] for row, signal in doses
    ]
    return {"table": markdown(["signal", "true dose", "quadratic", "estimate", "95% from", "95% to"], rows)}
