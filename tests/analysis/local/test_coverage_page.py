import json
from pathlib import Path

STUDY = Path(__file__).parents[3] / "experiments" / "coverage"


def test_the_page_shows_the_stored_results_and_their_coverage_is_near_the_level():
    results = json.loads((STUDY / "results.json").read_text(encoding="utf-8"))
    lines = (STUDY / "README.md").read_text(encoding="utf-8").splitlines()
    for figure, tuning in results["tuning"].items():
        assert f"| {figure} | {tuning} | {results['held out'][figure]} |" in lines
    for figures in results.values():
        assert 93 <= float(figures["Coverage at 0.95; at 0.68"].partition("%")[0]) <= 97
