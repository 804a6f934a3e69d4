import random
from itertools import product

import pytest
from msgspec.structs import replace

from taylorfit.config.load import load_experiment, parse_override
from taylorfit.config.schema import dump_config

BASE = "target: exp(x)\ndegree: 2\n"
AXES = {
    "target": ["exp(h*x)", "sin(t)"],
    "parameters.h": ["1", "pi/4"],
    "center": ["0", "h/2"],
    "sampling.high": ["2*h", "3"],
    "sampling.distribution": ["uniform", "grid", "normal"],
    "sampling.n": ["50", "inf"],
    "noise": ["0", "h/100"],
    "degree": ["1", "4"],
    "terms": ["all", "odd", "[0, 1]"],
    "loss": ["squared", "h*r^4"],
    "optimizer.name": ["gd", "adam"],
    "optimizer.learning_rate": ["0.1", "1/h", "null"],
    "seed": ["0", "7"],
    "repeats": ["2", "3"],
}


def load(text, *sets):
    return load_experiment(text.encode(), [parse_override(pair) for pair in sets])


def coordinates(sweep, rest=""):
    return [cell.coordinates[0] for cell in load(f"{BASE}{rest}\nsweep:\n  {sweep}").cells]


@pytest.mark.parametrize("seed", range(25))
def test_each_cell_is_the_config_alone_and_the_stored_config_loads_back(seed):
    keys = random.Random(seed).sample(sorted(AXES), 4)
    base = "target: exp(h*x)\nparameters: {h: 0.5}\nsampling: {low: -h}\ndegree: 2\noptimizer: gd\n"
    text = base + "sweep:\n" + "".join(f"  {key}: [{', '.join(AXES[key])}]\n" for key in keys)
    experiment = load(text)
    assert experiment.axes == tuple(keys)
    for cell, values in zip(experiment.cells, product(*(AXES[key] for key in keys)), strict=True):
        sets = [f"{key}={value}" for key, value in zip(keys, values, strict=True)]
        assert [replace(cell, coordinates=())] == load(base, *sets).cells == load(text, *sets).cells
    assert load(dump_config(experiment.config)) == experiment


@pytest.mark.parametrize(
    ("sweep", "values"),
    [
        ("degree: {from: 3, to: 1}", [3, 2, 1]),
        ("noise: {from: 0.1, to: 0.5, count: 5}", [0.1, 0.2, 0.3, 0.4, 0.5]),
        ("noise: {from: 0, to: 0.3, step: 0.1}", [0, 0.1, 0.2, 0.3]),
        ("noise: {from: 1, to: 1e-30, count: 31, log: true}", [1, *(float(f"1e-{k}") for k in range(1, 31))]),
        ("center: {from: -pi, to: pi, count: 3}", [-3.141592653589793, 0, 3.141592653589793]),
        ("sampling.n: {from: 10, to: 1000, count: 5, log: yes}", [10, 32, 100, 316, 1000]),
        ("degree: {from: 1, to: 3, count: 10}", [1, 2, 3]),
        ("sampling: {n: [1e2, .inf]}", [100, "inf"]),
        ("center: [1/4, 2*3]", [0.25, 6]),
        ("terms: [[1, 2], Odd]", ["[1, 2]", "odd"]),
        ("sampling: [{std: 2, distribution: Normal}]", ["{distribution: normal, std: 2}"]),
        ("optimizer: [GD, {name: gd, label: brief, steps: 2}]", ["gd", "brief"]),
    ],
)
def test_coordinates(sweep, values):
    assert repr(coordinates(sweep)) == repr(values)


def test_a_coordinate_that_depends_on_another_axis_stays_text():
    assert coordinates("center: [h, 2*k]\n  parameters.h: [3]", "parameters: {h: 1, k: 4}") == ["h", 8]


def test_cells_share_their_parts():
    sweep = "sweep: {degree: [1, 2, 3], parameters.h: [1, 2], seed: [0, 1], sampling.n: [10, 20]}"
    cells = load(f"target: exp(x)\nsampling: {{high: h}}\n{sweep}").cells
    parts = zip(*((c.source, c.source.distributions, c.terms, c.loss, c.optimizers) for c in cells), strict=True)
    assert [len(set(map(id, part))) for part in parts] == [4, 2, 3, 1, 1]


def test_a_key_goes_to_the_cells_and_optimizers_that_take_it():
    cells = load(
        BASE + "sampling: {std: 3}\noptimizer: [closed_form, gd]\n"
        "sweep: {sampling.distribution: [grid, normal], optimizer.steps: [5]}"
    ).cells
    assert [cell.source.distributions[0].value.get("std") for cell in cells] == [None, 3]
    assert [optimizer.steps for optimizer in cells[0].optimizers] == [None, 5]


def test_a_swept_key_wins_over_its_swept_mapping():
    cells = load(BASE + "sweep: {sampling.n: [5, 6], sampling: [{n: 9}, grid]}").cells
    found = [(cell.source.n, cell.source.distributions[0].name) for cell in cells]
    assert found == list(product([5, 6], ["uniform", "grid"]))


def test_a_swept_degree_cuts_listed_terms():
    cells = load("target: x\nterms: [1, 3, 5]\nsweep: {degree: [2, 3, 9]}").cells
    assert [cell.terms.orders for cell in cells] == [(1,), (1, 3), (1, 3, 5)]


@pytest.mark.parametrize(
    ("sweep", "pair", "cells"),
    [
        ("optimizer.steps: [1, 2]", "optimizer=adam", [(1,), (2,)]),
        ("optimizer.steps: [1, 2]", "optimizer={name: adam, steps: 3}", [()]),
        ("optimizer: [gd, adam]", "optimizer.name=cg", [()]),
        ("optimizer.name: [gd, adam]", "optimizer=[cg, newton]", [()]),
        ("optimizer: [closed_form, gd]", "optimizer.steps=3", [("closed_form",), ("gd",)]),
        ("sampling: [{n: 5}, {n: 6}]", "sampling.n=7", [()]),
        ("seed: [1, 2]", "sweep=null", [()]),
        ("seed: [1, 2]", "sweep.noise=[3]", [(1, 3), (2, 3)]),
        ("seed: {from: 1, to: 9}", "sweep.seed.to=2", [(1,), (2,)]),
    ],
)
def test_overrides_of_a_sweep(sweep, pair, cells):
    experiment = load(f"{BASE}sweep:\n  {sweep}", pair)
    assert [cell.coordinates for cell in experiment.cells] == cells
    assert load(dump_config(experiment.config)) == experiment
