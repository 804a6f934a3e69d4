"""The benchmark's workloads load, its page is current, and its checks can fail."""

import importlib
import json
import sys
from collections import Counter
from pathlib import Path

import pytest

import taylorfit
from taylorfit.config.load import load_descent, load_experiment

sys.path.append(str(Path(__file__).parents[2] / "experiments/benchmarks"))

import accuracy
import measure
import page
import references
from peers import problems
from suite import Workload, load_groups, load_workloads
from targets import verdicts

WORKLOADS = load_workloads()


def test_the_page_shows_the_stored_results():
    stored = json.loads(page.RESULTS.read_text())
    assert list(stored["results"]) == [name for group in load_groups().values() for name in group]
    assert page.PAGE.read_text(encoding="utf-8") == page.page_text(stored)
    assert page.TABLE.read_text(encoding="utf-8") == page.table_text(stored)


@pytest.mark.parametrize("name", [name for name, workload in WORKLOADS.items() if workload.config])
def test_a_workload_loads(name, tmp_path, monkeypatch):
    workload = WORKLOADS[name]
    config = dict(workload.config)
    if workload.rows:
        monkeypatch.chdir(tmp_path)
        measure.write_data(tmp_path / config["data"], 50)
    if "sweep" in config:
        config["sweep"] = {key: problems.axis(values)[:2] for key, values in config["sweep"].items()}
    if workload.command[0] == "series":
        assert len(taylorfit.series(**config).coefficients) == config["order"] + 1
    elif "objective" in config:
        assert load_descent(config).cells[0].start == config["start"]
    else:
        assert load_experiment({"degree": 1} | config).cells
    for module, function in (peer.split(".") for peer in workload.peers):
        assert callable(getattr(importlib.import_module(f"peers.{module}"), function))
    assert workload.reference is None or callable(getattr(references, workload.reference))


@pytest.mark.parametrize("n", [100, 100_000])
def test_both_references_count_the_digits_of_a_spoiled_answer(n):
    config = {"target": "exp(x)", "sampling": {"n": n}, "noise": 0.1, "degree": 3}
    spoiled = taylorfit.run(config).coefficients["fitted"] * [1, 1, 1 + 1e-7, 1]
    assert references.count_digits("least_squares", config, [spoiled], references.own_draws) == 7


@pytest.mark.parametrize(
    ("peer", "outcome"),
    [
        ({"seconds": 2.1, "in_process": 2, "digits": 9}, "met"),
        ({"seconds": 1.9, "in_process": 1.8, "digits": 9}, "MISSED"),
        ({"seconds": 0.4, "in_process": 0.1, "digits": 9}, "MISSED"),
        ({"seconds": 1.9, "in_process": 1.8, "digits": 2}, "no right peer ran"),
        ({"skipped": "jax is not installed"}, "no right peer ran"),
    ],
)
def test_a_speed_target_counts_right_peers_that_do_work(peer, outcome):
    sides = {"taylorfit": {"seconds": 1, "in_process": 0.1, "digits": 14}, "peer": peer}
    [verdict] = verdicts(Workload("", peers=["peer"], keeps_up=True), sides, {})
    assert verdict.outcome == outcome


def test_beside_a_quick_peer_it_is_enough_to_be_close_behind():
    sides = {"taylorfit": {"seconds": 0.19, "digits": 14}, "peer": {"seconds": 0.1, "in_process": 0.01, "digits": 9}}
    assert [each.outcome for each in verdicts(Workload("", peers=["peer"], keeps_up=True), sides, {})] == ["met"]


def test_the_accuracy_check_finds_a_wrong_digit_and_a_false_zero():
    sampling = {"n": 30, "variables": {"x": {"distribution": "uniform", "low": 0, "high": 1}}}
    config = {"target": "exp(x)", "center": 0, "degree": 2, "noise": 0.01, "sampling": sampling}
    result, answers = taylorfit.run(config), accuracy.oracle_answers(config)
    assert list(accuracy.compare(result, *answers, Counter())) == []
    result.coefficients["limit"][1] *= 1 + 1e-9
    result.coefficients["gap_noise"][2] = 0
    places = [line.partition(":")[0] for line in accuracy.compare(result, *answers, Counter())]
    assert places == ["limit of x", "gap_noise of x^2"]


@pytest.mark.parametrize("seed", range(8))
def test_hard_limits_agree_with_the_proven_oracle(seed):
    config = accuracy.hard_config(seed)
    result, answers = taylorfit.run(config), accuracy.proven_answers(config)
    with accuracy.mp.workdps(50):
        assert list(accuracy.compare(result, *answers, Counter(), is_hard=True)) == []
        result.coefficients["limit"][1] += 1e-9 * abs(result.coefficients["limit"]).max()
        assert len(list(accuracy.compare(result, *answers, Counter(), is_hard=True))) == 1
