"""Each printed remedy is followed, as a user would, and must do what was said."""

import random
import re

import numpy as np
import pytest
from msgspec.structs import replace

import taylorfit
from taylorfit.output.verdicts import verdict

EXP = {"target": "exp(x)", "degree": 2}
NUMBER = r"-?\d[\d.]*(?:e-?\d+)?"
CHOICES = {
    "target": ["exp(x)", "sin(2*x)", "1/(9+x)", "cos(x)+x^3", "x^2"],
    "degree": [2, 3, 5],
    "center": [0, 0, 0.25],
    "noise": [0, 0, 0.01, 1],
    "sampling": [
        {"n": 40},
        {"n": "inf"},
        {"n": 1_000_000},
        {"n": 3, "low": 0.1, "high": 0.8},
        {"distribution": "grid", "low": -0.5, "high": 1.5, "step": 0.1},
        {"distribution": "half_normal", "n": 200},
        {"distribution": "beta", "a": 2, "b": 3, "low": 0.3, "high": 1, "n": 60},
    ],
}
EXTRAS = [
    {"ridge": 1},
    {"loss": "huber", "huber_delta": 0.01},
    {"terms": "odd"},
    {"terms": [0, 2]},
    {"fixed": {"c0": 2}},
    {"fixed": {"c1": "taylor"}},
    {"weight": "2+x^2"},
    {"minimum_norm": "monomial"},
    {"repeats": 10},
    {"optimizer": "cg"},
]


def words(result):
    return " ".join(verdict(result))


def claims(text):
    """Each (value, change) that the text quotes."""
    sentences = re.findall(r"would be (.*?)(?:\.(?: |$)|: little)", text)
    parts = [part for sentence in sentences for part in re.split(rf"(?:, | and )(?={NUMBER} [a-z])", sentence)]
    return [re.fullmatch(rf"({NUMBER}) (.*)", part).groups() for part in parts]


def test_every_remedy_for_a_gap_has_the_outcome_quoted():
    rng, followed = random.Random(0), set()
    for seed in range(120):
        config = {key: rng.choice(values) for key, values in CHOICES.items()} | {"seed": seed}
        for extra in rng.sample(EXTRAS, rng.randrange(3)):
            config |= extra
        if config["sampling"].get("n") == 1_000_000 and len(config) > len(CHOICES) + 1:
            continue
        try:
            result = taylorfit.run(config, jobs=1)
        except taylorfit.InputError:
            continue
        remedies = result.facts.get("remedies", {"trials": []})
        settings = {trial["change"]: trial["set"] for trial in remedies["trials"]}
        quoted = claims(words(result))
        assert len(quoted) == len(settings), config
        for value, change in quoted:
            rows = taylorfit.run(config, overrides=settings[change], jobs=1).coefficients
            (row,) = rows[rows["term"] == remedies["term"]]
            found = row["rmse" if remedies["measure"] == "rmse" else "gap"]
            assert found == pytest.approx(float(value), rel=6e-3, abs=1e-12), (config, change)
            is_offered = f"{value} {change}" in words(result).split("It would be")[0] and abs(found) < abs(
                remedies["now"]
            )
            assert is_offered or "little or no gain" in words(result)
            followed.add(re.sub(r"[-\d.,]+", "#", change))
    assert len(followed) >= 8, followed


def test_every_remedy_for_a_descent_arrives():
    rng, followed = random.Random(1), 0
    for _ in range(30):
        optimizer = {"name": rng.choice(["gd", "momentum", "adam"]), "learning_rate": rng.choice([0.01, 0.3, 3])}
        optimizer |= rng.choice([{"steps": 300}, {"steps": 5}, {"batch_size": 8, "epochs": 20}])
        config = EXP | {"degree": rng.choice([1, 2, 5]), "sampling": {"low": rng.choice([-1, 0]), "n": 64}}
        message = taylorfit.run(config | {"optimizer": optimizer}).fits[0]["message"] or ""
        if named := re.search(r"With `optimizer: (\w+)`", message):
            optimizer = named[1]
        elif rate := re.search(r"With learning_rate (\S+)", message):
            optimizer["learning_rate"] = float(rate[1])
        else:
            assert not message
            continue
        assert taylorfit.run(config | {"optimizer": optimizer}).fits[0]["status"] == "ok"
        followed += 1
    assert followed > 20


def test_a_lower_rate_on_an_objective_is_tried():
    result = taylorfit.descent({"objective": "x^2", "start": 1, "optimizer": {"learning_rate": 3, "steps": 4}})
    assert result.fits[0]["message"].endswith("With learning_rate 0.5 the loss is 0 after step 4.")


def test_a_ridge_is_not_laid_to_the_loss_and_an_odd_target_is_not_sent_to_all_terms():
    text = words(taylorfit.run(EXP | {"ridge": 100, "loss": "huber"}))
    assert "the ridge and the loss `huber` together" in text and "without the ridge" in text
    assert "all terms" not in words(taylorfit.run({"target": "sin(x)", "degree": 3, "terms": "odd"}))


def test_coarse_coefficients_are_laid_to_their_precision():
    assert "precision q3" in words(taylorfit.run(EXP | {"degree": 3, "precision": "q3"}))


def test_outcomes_are_stored_and_without_them_nothing_is_promised(tmp_path):
    result = taylorfit.run(EXP, out=tmp_path)
    assert "would be" in words(result)
    assert words(taylorfit.load("adhoc", tmp_path)) == words(result)
    bare = replace(result, facts={key: value for key, value in result.facts.items() if key != "remedies"})
    assert not re.search("would|narrow|degree", words(bare))
    assert "remedies" not in taylorfit.run(EXP | {"sweep": {"degree": [1, 2]}}).facts


@pytest.mark.parametrize(
    ("changes", "is_known"),
    [
        ({"optimizer": "gd"}, True),
        ({"optimizer": "sklearn"}, True),
        ({"loss": "absolute"}, False),
        ({"loss": "max"}, False),
        ({"optimizer": {"name": "sklearn", "estimator": "Lasso"}}, False),
        ({"optimizer": {"name": "gd", "learning_rate": 0.01, "steps": 3}}, False),
    ],
)
def test_only_least_squares_has_its_standard_error(changes, is_known):
    result = taylorfit.run(EXP | {"noise": 0.1, "sampling": {"distribution": "grid", "n": 21}} | changes)
    expected = 0.1 * np.linalg.norm(np.linalg.pinv(np.vander(np.linspace(-1, 1, 21), 3, increasing=True)), axis=1)
    assert result.coefficients.values("std_error") == (pytest.approx(expected) if is_known else [None] * 3)


@pytest.mark.parametrize("low", [1, 1e-9])
def test_a_narrower_window_keeps_its_end_at_the_center(low):
    config = {"target": "1/x", "degree": 1, "center": low, "sampling": {"low": low, "high": 1e6}}
    assert f"on [{low:g}, 500000]" in words(taylorfit.run(config))


def test_no_window_is_offered_that_could_move_an_extremum():
    config = {"target": "cos(x) + x/9", "degree": 2, "center": "max"}
    trials = taylorfit.run(config).facts["remedies"]["trials"]
    assert [trial["change"] for trial in trials] == ["at degree 4"]


def test_a_gap_with_no_right_digit_gets_neither_cause_nor_remedy():
    random = np.random.default_rng(0)
    result = taylorfit.run({"target": lambda x: np.exp(x) + 0.01 * random.normal(size=np.shape(x)), "degree": 2})
    before, after = words(result).split("no right digit of the gap in")
    assert after.startswith(" the constant") and "the constant" not in before + after.partition(".")[2]
