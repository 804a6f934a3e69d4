import numpy as np
import pytest

import taylorfit
from taylorfit.study import batches

NUMBERS = ("fitted", "limit", "gap", "gap_sampling", "gap_noise", "gap_objective", "std_error", "std", "q975")


@pytest.mark.parametrize(
    ("keys", "sweep"),
    [
        ({}, {"degree": [1, 8], "noise": [0, 0.1], "seed": [3, 4]}),
        ({"repeats": 7, "noise": 0.1}, {"sampling.distribution": ["grid", "normal"], "ridge": [0, 1]}),
        ({"optimizer": {"name": "adam", "steps": 30}}, {"optimizer.learning_rate": [0.1, 0.01], "seed": [0, 1]}),
        ({}, {"loss": ["squared", "huber", "max"], "target": ["exp(x)", "abs(x)"]}),
    ],
)
def test_a_cell_equals_its_config_run_alone(keys, sweep):
    config = {"target": "exp(x)", "degree": 3, "sampling": {"n": 40}} | keys
    swept = taylorfit.run(config | {"sweep": sweep})
    for fit in swept.fits:
        cell = {axis: fit[axis] for axis in sweep}
        alone = taylorfit.run(config, overrides=cell)
        rows = swept.coefficients[np.all([swept.coefficients[axis] == value for axis, value in cell.items()], axis=0)]
        for column in NUMBERS:
            np.testing.assert_allclose(rows[column], alone.coefficients[column], rtol=1e-10, atol=1e-15, err_msg=column)
        assert fit["true_rms"] == pytest.approx(alone.fits["true_rms"][0], rel=1e-10)


def test_rows_follow_the_sweep_with_the_first_key_slowest():
    config = {"target": "x", "optimizer": ["closed_form", "cg"], "sweep": {"seed": [5, 2], "degree": [1, 0]}}
    rows = [(row["seed"], row["degree"], row["optimizer"]) for row in taylorfit.run(config).fits]
    assert rows == [(seed, degree, name) for seed in (5, 2) for degree in (1, 0) for name in ("closed_form", "cg")]


def test_repeats_split_over_batches_give_the_same_table(monkeypatch):
    config = {"target": "sin(x)", "noise": 0.1, "repeats": 50, "sampling": {"n": 20}, "sweep": {"degree": [1, 3]}}
    whole = taylorfit.run(config, keep_repeats=True)
    monkeypatch.setattr(batches, "_MOST_DRAWS", 7)
    split = taylorfit.run(config, jobs=1, keep_repeats=True)
    for column in NUMBERS:
        np.testing.assert_allclose(split.coefficients[column], whole.coefficients[column], rtol=1e-11)
    np.testing.assert_allclose(split.fits["true_rms"], whole.fits["true_rms"], rtol=1e-12)
    np.testing.assert_allclose(split.tables["repeats"]["fitted"], whole.tables["repeats"]["fitted"], rtol=1e-10)
    assert split.fits.values("repeats_ok") == [50, 50]


FAILING = {
    "target": "log(x)",
    "center": 1,
    "degree": 1,
    "sampling": {"high": 2},
    "sweep": {"sampling.low": [1, -1, 0.5]},
}


@pytest.mark.parametrize("keys", [{}, {"repeats": 3000}])
def test_a_failed_cell_is_a_row_and_the_rest_go_on(keys):
    result = taylorfit.run(FAILING | keys, jobs=1)
    assert result.fits.values("status") == ["ok", "failed", "ok"]
    assert "log(x)" in result.fits[1]["message"]
    assert [value is None for value in result.coefficients.values("fitted")] == [False, False, True, True, False, False]


def test_fail_fast_stops_there():
    result = taylorfit.run(FAILING, fail_fast=True)
    assert result.fits.values("status") == ["ok", "failed"]
    assert "leaving out 1" in result.notes[-1]


def test_means_are_empty_if_a_repeat_diverged():
    optimizer = {"name": "gd", "learning_rate": 0.95, "steps": 50}
    result = taylorfit.run({"target": "x", "degree": 1, "repeats": 30, "sampling": {"n": 4}, "optimizer": optimizer})
    assert result.fits[0]["status"] == "diverged"
    assert result.coefficients.values("fitted") == result.coefficients.values("q025") == [None, None]


def test_a_run_too_large_for_memory_is_refused():
    with pytest.raises(taylorfit.InputError, match="GB of memory"):
        taylorfit.run({"target": "exp(x)", "degree": 90, "optimizer": "sklearn", "sampling": {"n": 1e9}})


def test_a_free_objective_can_be_swept(tmp_path):
    """On k·x² each step multiplies x by 1 − 2kα."""
    sweep = {"parameters.k": [1, 3], "optimizer.learning_rate": [0.1, 0.4]}
    config = {"objective": "k*x^2", "start": {"x": 1}, "optimizer": {"name": "gd", "steps": 30}, "sweep": sweep}
    result = taylorfit.load(taylorfit.descent(config, out=tmp_path).path)
    assert result.fits.values("at_x") == pytest.approx([0.8**30, 0.2**30, 0.4**30, None])
    assert result.fits[3]["status"] == "diverged"


def test_noise_under_infinite_data_moves_the_loss_and_not_the_fit():
    config = {"target": "x", "degree": 0, "noise": 2, "sampling": {"n": "inf"}}
    result = taylorfit.descent(config | {"optimizer": {"name": "gd", "learning_rate": 0.1, "steps": 1}})
    assert result.fits["train_rms"][0] ** 2 == pytest.approx(4 + 1 / 3) == result["trajectory"]["loss"][0]
    with pytest.raises(taylorfit.InputError, match="needs the squared loss"):
        taylorfit.run(config | {"loss": "absolute"})
