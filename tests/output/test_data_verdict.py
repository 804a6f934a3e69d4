"""Every view gives one verdict on a fit to data."""

import numpy as np
import pytest

import taylorfit
from taylorfit.output.documents import markdown_summary


@pytest.mark.parametrize(
    ("keys", "sentence"),
    [
        ({"degree": 1}, "Do not read the fit as Taylor's coefficients: it lies outside the 80% interval"),
        ({"sweep": {"degree": [1, 2]}}, "0 of the 2 fits lie within the 80% interval"),
        ({"degree": 1, "target": "exp(x)"}, "The 80% intervals can be much wider"),
    ],
)
def test_markdown_says_what_the_terminal_does(tmp_path, keys, sentence):
    x = np.linspace(-1, 1, 40)
    y = np.exp(x) + 0.001 * np.random.default_rng(0).standard_normal(40)
    np.savetxt(tmp_path / "d.csv", np.column_stack([x, y]), delimiter=",", header="x,y", comments="")
    result = taylorfit.run({"data": str(tmp_path / "d.csv"), "level": 0.8} | keys)
    assert sentence in " ".join(str(result).split())
    assert sentence in markdown_summary(result)
