"""The reference, the schema and the shipped configs agree with the loader."""

import json
import re
from pathlib import Path

import pytest
from msgspec.structs import fields

from taylorfit.config.load import load_descent, load_experiment
from taylorfit.config.schema import dump_config, json_schema, starter_text
from taylorfit.data.dataset import DataSpec
from taylorfit.data.distributions import DISTRIBUTIONS
from taylorfit.engines.registry import Optimizer
from taylorfit.expression.functions import EXTREMES, FUNCTIONS

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/config.md").read_text(encoding="utf-8")
SCHEMA = json.loads(json.dumps(json_schema(), allow_nan=False))


def table_rows(header):
    tables = re.findall(rf"^\| {header} \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    rows = ([cell.strip() for cell in row.split("|")[1:-1]] for table in tables for row in table.splitlines())
    return {first.strip("`"): rest for first, *rest in rows}


def schema_keys(schema, prefix=""):
    for name, child in schema.get("properties", {}).items():
        yield prefix + name, child
        if name != "sweep":
            yield from schema_keys(child, f"{prefix}{name}.")


def test_the_reference_has_the_schemas_keys_defaults_and_words():
    rows = table_rows("(?:range )?key")
    keys = dict(schema_keys(SCHEMA)) | dict(schema_keys(SCHEMA["$defs"]["range"]))
    assert set(rows) == set(keys)
    for key, schema in keys.items():
        default, meaning = rows[key]
        assert schema["description"]
        assert re.findall("^`(.*)`$", default) == ([str(schema["default"])] if "default" in schema else []), key
        if "properties" not in schema:
            words = [word for form in schema["anyOf"] for word in form.get("enum", [])]
            assert all(f"`{word}`" in default + meaning for word in words), key


def test_the_reference_has_each_distributions_keys_and_every_function():
    documented = {name: re.findall(r"\w+", keys) for name, (keys, _) in table_rows("distribution").items()}
    assert documented == {name: list(kind.defaults) for name, kind in DISTRIBUTIONS.items()}
    assert set(re.search("The functions are `([^`]*)`", PAGE)[1].split()) == {*FUNCTIONS, *EXTREMES}


@pytest.mark.parametrize(("key", "record"), [("optimizer", Optimizer), ("data", DataSpec)])
def test_the_schema_has_every_setting(key, record):
    keys = set(SCHEMA["properties"][key]["properties"]) - {"covariance", "systematic"}  # applied after reading
    assert keys == {field.name for field in fields(record)} - {
        "extra",
        "parameters",
        "content",
        "has_target",
        "has_covariance",
    }


@pytest.mark.parametrize("text", re.findall("```yaml\n(.*?)```", PAGE, re.DOTALL), ids=lambda text: text[:30])
def test_the_references_examples_load_and_load_back(text):
    loaded = load_descent(text.encode())
    assert load_descent(dump_config(loaded.config).encode()) == loaded


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.yaml")), ids=lambda path: path.stem)
def test_the_shipped_configs_load(path):
    load = load_descent if path.parent.name == "descent" else load_experiment
    assert load(path).name == path.stem


def test_the_starter_loads_with_its_commented_keys_too():
    assert len(load_experiment(starter_text().encode()).cells) == 1
    opened = re.sub(r"^# (?=[a-z]+:|  )", "", starter_text().partition("# The other keys")[0], flags=re.MULTILINE)
    cells = load_experiment(opened.encode()).cells
    assert (len(cells), cells[0].repeats, len(cells[0].optimizers)) == (10, 200, 2)


def test_the_starter_names_every_key():
    documented = {key.rpartition(".")[2] for key in table_rows("(?:range )?key")}
    assert documented <= set(re.findall(r"\w+", starter_text()))


@pytest.mark.parametrize("key", ["objective", "start", "start.x", "derive.slope", "sampling.variables.x.std"])
def test_the_schema_lets_any_key_be_swept(key):
    sweep = SCHEMA["properties"]["sweep"]
    assert key in sweep["properties"] or any(re.search(pattern, key) for pattern in sweep["patternProperties"])


@pytest.mark.parametrize("label", ["1e-3", "089", "null", "no", "a: b", "# c", "[x]", "é'\""])
def test_dumped_text_stays_text(label):
    config = {"name": label, "target": "x", "degree": 1, "optimizer": {"name": "gd", "label": label}}
    again = load_experiment(dump_config(load_experiment(config).config).encode())
    assert (again.name, again.cells[0].optimizers[0].label) == (label, label)
