"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, number, numbers, where

from taylorfit.study.result import Result


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    result = results["quadratic"]
    rows = [["the function, as in the article", *numbers([4, -1, 2], "g"), ""]]
    for fit in result.fits:
        own = where(result.coefficients, {"optimizer": fit["optimizer"]})
        rows.append([fit["optimizer"], *numbers(own["fitted"], ".3f"), f"`{fit['status']}`"])
    descent = result.fits[0]
    least_curvature = 2 / descent["stable_rate"] / descent["condition"]
    left = (1 - descent["learning_rate"] * least_curvature) ** descent["steps"]
    return {"table": markdown(["coefficient of", "1", "x", "x²", "status"], rows), "left": number(left, ".0%")}
