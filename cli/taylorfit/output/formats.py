"""Results in the format asked for. JSON is strict, and written a block of rows at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from msgspec import json
from msgspec.structs import replace

from taylorfit.errors import InputError
from taylorfit.output.cells import leading_table
from taylorfit.output.csv_format import csv_chunks
from taylorfit.output.documents import latex_chunks, markdown_chunks
from taylorfit.study.result import Result, Table


def document_chunks(results: Sequence[Result], form: str, table: str | None = None) -> Iterator[bytes]:
    """The results in UTF-8, in any format but the terminal's. `table` names the only one to print."""
    if table is not None:
        results = [_with_table(result, table, form != "csv") for result in results]
    if form == "csv":
        yield from _csv(results, [leading_table(own) if table is None else own.tables[table] for own in results])
        return
    for number, result in enumerate(results):
        if form == "json":
            yield from _json_chunks(result)
            continue
        if number:
            yield b"\n"
        chunks = markdown_chunks(result, table=table) if form == "markdown" else latex_chunks(result, table)
        yield from map(str.encode, chunks)


def _with_table(result: Result, name: str, is_for_people: bool) -> Result:
    """A run's `errors` are columns of its `fits`, and so are not stored again."""
    from taylorfit.output.prediction import error_table

    if "coefficients" in result.tables and "fits" in result.tables:
        result = replace(result, tables=result.tables | {"errors": error_table(result, is_for_people)})
    if name not in result.tables:
        raise InputError(f"--table: {result.name} has no table named {name}; it has {', '.join(result.tables)}")
    return result


def _json_chunks(result: Result) -> Iterator[bytes]:
    """`result.to_dict()` on one line."""
    yield json.encode(result.header()).removesuffix(b"}")
    for name, table in result.main_tables().items():
        yield b"," + json.encode(name) + b":["
        for number, part in enumerate(table.blocks()):
            yield b"," * bool(number) + _rows(part)
        yield b"]"
    yield b"}\n"


def _csv(results: Sequence[Result], tables: list[Table]) -> Iterator[bytes]:
    """Several results share one header: `name`, every swept key, then every other column."""
    if len(results) == 1:
        return csv_chunks(tables)
    axes = [axis for result in results for axis in result.facts["axes"] if axis != "optimizer"]
    names = dict.fromkeys(["name", *axes, *(name for table in tables for name in table.columns)])
    named = (
        Table({"name": np.full(len(table), result.name, dtype=object)} | table.columns)
        for result, table in zip(results, tables, strict=True)
    )
    return csv_chunks(named, list(names))


def _rows(table: Table) -> bytes:
    rows = zip(*map(table.values, table.columns), strict=True)
    return json.encode(list(map(dict, map(partial(zip, table.columns), rows))))[1:-1]
