"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, numbers, where

from taylorfit.study.result import Result

PRINTED = (1.5053, -1.2411, 2.2543)


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    one, many = results["exp-one-sample"].coefficients, results["exp-many-samples"]
    draws = [where(many["repeats"], {"order": order})["fitted"] for order in range(3)]
    ranks = [(drawn < printed).mean() for drawn, printed in zip(draws, PRINTED, strict=True)]
    rows = [
        ["Taylor", *numbers(one["taylor"], "g")],
        ["printed in the article", *numbers(PRINTED, ".4f")],
        ["scikit-learn on one sample here", *numbers(one["fitted"], ".4f")],
        ["infinite data", *numbers(one["limit"], ".4f")],
        ["standard deviation over 10,000 samples", *numbers(many.coefficients["std"], ".2f")],
        ["share of them below the printed value", *numbers(ranks, ".0%")],
    ]
    return {"table": markdown(["coefficient of", "1", "x", "x²"], rows)}
