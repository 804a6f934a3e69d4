"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, number, numbers

from taylorfit.study.result import Result

PRINTED = {
    "one-input": (4.92702295, 2.027472),
    "five-inputs": (4.36847588, 2.10524944, 1.03287861, 2.92075188, 0.39290605, 1.5431474),
}


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    rows = []
    for name, weights in PRINTED.items():
        for row, printed in zip(results[name].coefficients, weights, strict=True):
            exact = numbers([printed, row["fitted"], row["fitted"] - row["gap_solver"]], ".8f")
            label = f"{name.replace('-', ' ')}: {row['term']}"
            rows.append([label, number(row["taylor"], "g"), *exact, number(row["gap_solver"], ".3f")])
    return {"table": markdown(["term", "true", "printed", "here", "least squares", "`gap_solver`"], rows)}
