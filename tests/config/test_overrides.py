"""No override is dropped in silence, any JSON reads as JSON, and a name stays in the results folder."""

import json
import random
import sys
from pathlib import PureWindowsPath

import pytest

from taylorfit.config.load import load_experiment, parse_override, read_yaml
from taylorfit.errors import InputError


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d.csv").write_text("x,y\n0,1\n1,2\n2,4\n")
    config = {"target": "x", "degree": 1, "sampling": {"n": 9}, "parameters": {"idle": 1}}
    return lambda line: load_experiment(config, list(map(parse_override, line.split(";"))))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sampling.high=0.1; data=d.csv", "sampling.high: does not go with data"),
        ("data=d.csv; sampling.high=0.1", "sampling: does not go with data"),
        ("sampling=normal; data={file: d.csv}", "sampling: does not go with data"),
        ("sweep.sampling.n=[5, 6]; data.file=d.csv", "sampling.n: does not go with data"),
        ("optimizer.learning_rate=0.1; optimizer=gd", "optimizer.learning_rate: would be lost"),
        ("sampling.n=5; sweep.sampling=[uniform, normal]", "sampling.n: would be lost"),
        ("parameters.idle=2", "no expression uses idle"),
        ("parameters={other: 2}", "no expression uses other"),
    ],
)
def test_an_override_that_would_be_dropped_is_refused(load, line, message):
    with pytest.raises(InputError, match=message):
        load(line)


@pytest.mark.parametrize(
    ("line", "cells"),
    [
        ("data=d.csv", 1),
        ("sampling.n=5; sampling=null; data=d.csv", 1),
        ("sampling.n=5; sampling={n: 6}", 1),
        ("sweep.optimizer.learning_rate=[0.1, 0.2]; optimizer=gd", 2),
        ("sweep.sampling.n=[5, 6]; sweep=null; sampling=normal", 1),
        ("sweep.sampling=[uniform, normal]; sampling.n=5", 2),
        ("parameters.idle=2; target=idle*x", 1),
    ],
)
def test_one_that_is_kept_or_replaced_by_name_is_not(load, line, cells):
    assert len(load(line).cells) == cells


def test_any_json_string_reads_as_json_does():
    draw = random.Random(0)
    for _ in range(300):
        text = "".join(draw.choices('a "\\/:#\t\n\x7f\x85\xe9\u2028\ufeff\uffff\U0001f600u', k=draw.randrange(8)))
        colon, indent = draw.choice([":", " : ", "\n:"]), draw.choice([None, "\t", 2])
        written = json.dumps({"k": [text]}, ensure_ascii=draw.random() < 0.5, indent=indent, separators=(",", colon))
        assert read_yaml(written.encode(), "c.json").at("k").value[0].value == text


def test_yaml_keeps_its_own_escapes_and_json_its_lines():
    assert read_yaml(rb"""k: '"\ud83d\ude00"'""", "c").at("k").value == r'"\ud83d\ude00"'
    assert read_yaml(b'{"a"\n:"\\ud83d\\ude00",\n"b": 1}', "c").at("b").where == "c:3"
    with pytest.raises(InputError, match="c:1"):
        read_yaml(rb'{"k": "\ud83d"}', "c")


@pytest.mark.parametrize(
    ("platform", "name"), [("linux", "D:fit"), *(("win32", name) for name in ("a: b", "a*b", "fit.", "NUL", "con.a"))]
)
def test_a_name_is_a_plain_folder(tmp_path, monkeypatch, platform, name):
    config = {"target": "x", "degree": 1}
    (file := tmp_path / f"{name}.json").write_text(json.dumps(config))
    load_experiment(file)
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(InputError, match="plain folder name"):
        load_experiment(config | {"name": name})
    default = load_experiment(file).name
    assert default != name and PureWindowsPath("C:/results", default).parent == PureWindowsPath("C:/results")
