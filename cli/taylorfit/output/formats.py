"""The choice of output format, strict JSON, and the result that stands for a dry run."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec import json

from taylorfit.config.cells import Cell, Experiment
from taylorfit.data.distributions import Plan
from taylorfit.study.result import Result, Table

# The choice of output format. Each is imported only when asked for.


LEADING_TABLES = {"descent": "trajectory", "advise": "candidates", "plan": "cells", "list": "runs"}


def leading_table(result: Result) -> Table:
    """The table that stands for a result where there is room for only one."""
    return result.tables[LEADING_TABLES.get(result.kind, "coefficients")]


def ordered_tables(result: Result) -> list[tuple[str, Table]]:
    """The main tables by name, the leading one first."""
    return sorted(result.main_tables().items(), key=lambda item: item[1] is not leading_table(result))


def document_chunks(results: Sequence[Result], form: str) -> Iterator[bytes]:
    """The results in UTF-8, in any format but the terminal's."""
    if form == "csv":
        yield from _csv(results)
        return
    for number, result in enumerate(results):
        if form == "json":
            yield from json_chunks(result)
        else:
            from taylorfit.output.documents import latex_chunks, markdown_chunks

            yield b"\n" * bool(number)
            yield from map(str.encode, markdown_chunks(result) if form == "markdown" else latex_chunks(result))


def _csv(results: Sequence[Result]) -> Iterator[bytes]:
    """Several results share one header: `name`, every swept key, then every other column."""
    from taylorfit.output.csv_format import csv_chunks

    tables = list(map(leading_table, results))
    if len(results) == 1:
        return csv_chunks(tables)
    axes = [axis for result in results for axis in result.facts["axes"] if axis != "optimizer"]
    names = dict.fromkeys(["name", *axes, *(name for table in tables for name in table.columns)])
    named = (
        Table({"name": np.full(len(table), result.name, dtype=object)} | table.columns)
        for result, table in zip(results, tables, strict=True)
    )
    return csv_chunks(named, list(names))


# Results as strict JSON, written a block of rows at a time.


def json_chunks(result: Result) -> Iterator[bytes]:
    """`result.to_dict()` on one line."""
    yield json.encode(result.header()).removesuffix(b"}")
    for name, table in result.main_tables().items():
        yield b"," + json.encode(name) + b":["
        for number, part in enumerate(table.blocks()):
            yield b"," * bool(number) + _rows(part)
        yield b"]"
    yield b"}\n"


def _rows(table: Table) -> bytes:
    rows = zip(*map(table.values, table.columns), strict=True)
    return json.encode(list(map(dict, map(partial(zip, table.columns), rows))))[1:-1]


# What a config would run, as a result that every format can print.


def plan_result(experiment: Experiment) -> Result:
    cells = experiment.cells
    columns = {axis: [cell.coordinates[place] for cell in cells] for place, axis in enumerate(experiment.axes)}
    columns.setdefault("optimizer", [", ".join(optimizer.label for optimizer in cell.optimizers) for cell in cells])
    columns.setdefault("degree", [cell.terms.degree if cell.terms else "auto" for cell in cells])
    columns["term_count"] = [cell.terms.count if cell.terms else None for cell in cells]
    if "sampling.n" not in columns:
        columns["n"] = list(map(_points, cells))
    columns.setdefault("repeats", [cell.repeats or 1 for cell in cells])
    table = Table({name: np.array(values, dtype=object) for name, values in columns.items()})
    facts = {"axes": list(experiment.axes), "fits": sum(len(cell.optimizers) * (cell.repeats or 1) for cell in cells)}
    return Result("plan", experiment.name, experiment.config, {"cells": table}, facts=facts)


def _points(cell: Cell) -> Any:
    if isinstance(cell.source, Plan):
        return cell.source.n or "inf"
    return len(cell.source.y)
