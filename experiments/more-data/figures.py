"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, number, numbers, where

from taylorfit.study.result import Result


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    result = results["more-points"]
    rows = []
    for n in result.fits["sampling.n"]:
        own = where(result.coefficients, {"sampling.n": n})
        rows.append([f"{n:,.0f} points", *(f"{number(row['fitted'], '.2f')} ± {row['std']:.2f}" for row in own)])
    terms = result.coefficients[:3]
    rows += [["infinite data", *numbers(terms["limit"], ".4f")], ["Taylor", *numbers(terms["taylor"], "g")]]
    return {"table": markdown(["mean ± standard deviation", "1", "x", "x²"], rows)}
