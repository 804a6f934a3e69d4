import csv
import io
import json
import random

import numpy as np
import pytest

from taylorfit.output.formats import csv_chunks, document_chunks, layout_of, parse_csv
from taylorfit.study.result import BLOCK_ROWS, Result, Table


def text_column(*cells):
    return np.array(cells, dtype=object)


def written(table):
    return b"".join(csv_chunks([table])).decode()


def read_back(table):
    return parse_csv(io.StringIO(written(table), newline=""), layout_of(table))


def test_every_float_keeps_its_bits_across_blocks():
    values = np.random.default_rng(0).integers(0, 2**64, 2 * BLOCK_ROWS + 5, dtype=np.uint64).view(float)
    values = np.where(np.isnan(values), np.nan, values)
    values[:3] = np.inf, -np.inf, np.nan
    table = Table({"a": values, "b": -values})
    rows = list(csv.reader(io.StringIO(written(table))))
    assert rows[:4] == [["a", "b"], ["inf", "-inf"], ["-inf", "inf"], ["", ""]]
    np.testing.assert_array_equal([float(row[0] or "nan") for row in rows[1:]], values)
    np.testing.assert_array_equal(read_back(table)["b"], -values)


def test_any_text_comes_back_unchanged_and_is_no_formula():
    draw = random.Random(1)
    texts = ["".join(draw.choices("=+-@'\",;\t\r\n ]x[1.é", k=draw.randint(1, 5))) for _ in range(3000)]
    table = Table({"=label": text_column(*texts), "order": np.zeros(3000)})
    assert read_back(table)["=label"].tolist() == texts
    for cell, _ in csv.reader(io.StringIO(written(table), newline="")):
        if cell.lstrip().startswith(("=", "+", "-", "@")):
            assert float(cell) < 0


def test_numbers_and_terms_stay_plain():
    table = Table({"h": text_column(-1, -0.5), "term": text_column("1", "(x-2)^2"), "order": np.array([0.0, 2.0])})
    assert written(table) == "h,term,order\n-1,1,0\n-0.5,(x-2)^2,2\n"


def test_mixed_columns_keep_their_types():
    cells = [1, 2.5, 3.0, "inf", "7", None, True, "null", "-x"]
    found = read_back(Table({"key": text_column(*cells), "v": np.zeros(9)}))["key"].tolist()
    assert found == cells
    assert list(map(type, found)) == list(map(type, cells))


def test_a_table_without_rows_keeps_its_columns():
    table = read_back(Table({"term": text_column(), "gap": np.zeros(0)}))
    assert (list(table.columns), len(table)) == (["term", "gap"], 0)


def test_json_is_strict_and_equals_to_dict():
    gaps = np.resize([0.1, np.nan, np.inf], BLOCK_ROWS + 2)
    tables = {"coefficients": Table({"gap": gaps, "order": np.ones(len(gaps))}), "history": Table({"loss": gaps})}
    result = Result("run", "a", {"degree": 1}, tables)
    document = json.loads(b"".join(document_chunks([result], "json")), parse_constant=pytest.fail)
    assert document == result.to_dict()
    assert document["coefficients"][:3] == [{"gap": gap, "order": 1} for gap in (0.1, None, None)]
    assert "history" not in document


def test_several_results_share_one_header():
    one, term = np.ones(1), text_column("x")
    plain = Result("run", "a", {}, {"coefficients": Table({"term": term})}, facts={"axes": []})
    swept = Result("run", "b", {}, {"coefficients": Table({"noise": one, "term": term})}, facts={"axes": ["noise"]})
    assert b"".join(document_chunks([plain, swept], "csv")) == b"name,noise,term\na,,x\nb,1.0,x\n"
