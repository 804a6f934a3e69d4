"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, numbers, where

from taylorfit.study.result import Result


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    result, degrees, rows = results["past-the-points"], (5, 15, 19, 31, 63), []
    for norm in ("orthogonal", "monomial"):
        cells = [{"minimum_norm": norm, "degree": degree} for degree in degrees]
        errors = [where(result.fits, cell)["true_rms"][0] for cell in cells]
        gaps = [where(result.coefficients, cell)["gap"][2] for cell in cells]
        rows += [[f"{norm}: true error", *numbers(errors)], [f"{norm}: gap in x²", *numbers(gaps)]]

    def slope(name: str, optimizer: str) -> float:
        return where(results[name].coefficients, {"optimizer": optimizer})["fitted"][1]

    slopes = {
        "Legendre polynomials": [slope("from-zero", "on Legendre"), slope("from-zero", "closed_form")],
        "powers": [slope("from-zero", "on powers"), slope("least-powers", "closed_form")],
    }
    descents = [[basis, *numbers(pair, ".6f")] for basis, pair in slopes.items()]
    return {
        "table": markdown(["degree", *map(str, degrees)], rows),
        "descents": markdown(["basis", "slope after descent", "slope of least norm there"], descents),
    }
