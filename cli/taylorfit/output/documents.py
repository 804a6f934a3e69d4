"""Results as Markdown and LaTeX, rounded for reading."""

import re
from collections.abc import Callable, Iterator

from taylorfit.output.cells import leading_table, ordered_tables
from taylorfit.output.numbers import FULL_DIGITS, has_values, numbers, settings
from taylorfit.output.text import printable
from taylorfit.output.verdicts import heading, subject, verdict
from taylorfit.study.result import Result, Table

_SUMMARY_ROWS = 200
_BRIEF_DIGITS = 4
_FULL_COLUMNS = ("fitted", "taylor", "limit", "derivative", "ci_low", "ci_high", "loss", "r_squared")
_COEFFICIENT_COLUMNS = ("term", "fitted", "taylor", "limit", "gap", "std_error", "ci_low", "ci_high", "std", "rmse")
_LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"\\{sign}{{}}" for sign in "^~"}
    | {sign: f"${sign}$" for sign in "<>|"}
    | {sign: f"{{{sign}}}" for sign in "[*"}
    | {"\\": r"\textbackslash{}"}
)


def markdown_chunks(result: Result, most_rows: int | None = None, table: str | None = None) -> Iterator[str]:
    """The title, the tables and the verdict, or else the named table alone."""
    if table is not None:
        yield from _markdown_table(result, result.tables[table][:most_rows])
        return
    yield f"# {_markdown(result.name)}\n"
    if line := subject(result):
        yield f"\n{_markdown(line)}\n"
    for name, rows in ordered_tables(result):
        yield "\n"
        yield from _markdown_table(result, rows[:most_rows])
        if most_rows and len(rows) > most_rows:
            yield f"\nThese are the first {most_rows} of the {len(rows):,} rows in {name}.csv.\n"
    yield from (f"\n{_markdown(paragraph)}\n" for paragraph in verdict(result))


def markdown_summary(result: Result) -> str:
    """What table.md holds: the head of each table, the verdict and the notes."""
    notes = [f"\nNote: {_markdown(note)}\n" for note in result.notes]
    return "".join([*markdown_chunks(result, _SUMMARY_ROWS), *notes])


def latex_chunks(result: Result, table: str | None = None) -> Iterator[str]:
    """The named table, or else the leading one, as a `tabular` that needs no package."""
    rows = leading_table(result) if table is None else result.tables[table]
    axes = result.facts.get("axes", [])
    names = readable_columns(result, rows) or list(rows.columns)
    if result.kind == "run" and rows is result.coefficients:
        several = ["optimizer"] * (len(set(rows["optimizer"])) > 1)
        names = [name for name in names if name in (*axes, *several, *_COEFFICIENT_COLUMNS)]
    yield f"% {printable(heading(result))}\n"
    alignments = "".join("l" if rows[name].dtype == object else "r" for name in names)
    yield "\\begin{tabular}{" + alignments + "}\n\\hline\n"
    yield " & ".join(map(_latex, names)) + " \\\\\n\\hline\n"
    for part in rows.blocks():
        columns = [
            map(_latex_term, part[name]) if name == "term" else table_cells(part, name, axes, _latex, _latex_number)
            for name in names
        ]
        yield "".join(" & ".join(row) + " \\\\\n" for row in zip(*columns, strict=True))
    yield "\\hline\n\\end{tabular}\n"


def readable_columns(result: Result, table: Table) -> list[str]:
    """Those that hold anything for people. The range of a fit is news only where `degree: auto` chose it."""
    degrees = [result.config.get("degree"), *table.columns.get("degree", ())]
    hidden = ["chebyshev"] if "auto" in degrees else ["chebyshev", "low", "high"]
    return [name for name in table.columns if name not in hidden and has_values(table, name)]


def table_cells(
    table: Table, name: str, axes: list[str], as_text: Callable[[str], str], as_number: Callable[[str], str]
) -> Iterator[str]:
    if name in axes or table[name].dtype == object:
        cells = settings(table, name)
        return map({cell: as_text(cell) for cell in set(cells)}.__getitem__, cells)
    return map(as_number, numbers(table, name, FULL_DIGITS if name in _FULL_COLUMNS else _BRIEF_DIGITS))


def _markdown_table(result: Result, table: Table) -> Iterator[str]:
    axes = result.facts.get("axes", [])
    names = readable_columns(result, table) or list(table.columns)
    yield f"| {' | '.join(map(_markdown, names))} |\n"
    yield f"|{'|'.join(':--' if table[name].dtype == object else '--:' for name in names)}|\n"
    for part in table.blocks():
        columns = [table_cells(part, name, axes, _markdown, str) for name in names]
        yield "".join(f"| {' | '.join(row)} |\n" for row in zip(*columns, strict=True))


def _markdown(text: str) -> str:
    """An underscore inside a word is no emphasis, so column names stay plain."""
    escaped = re.sub(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _latex(text: str) -> str:
    return printable(text).translate(_LATEX_ESCAPES)


def _latex_number(text: str) -> str:
    mantissa, _, exponent = text.replace("inf", r"\infty").replace(",", "{,}").partition("e")
    return text and (rf"${mantissa} \times 10^{{{exponent}}}$" if exponent else f"${mantissa}$")


def _latex_term(term: str) -> str:
    """A term in mathematics where it is plain enough, and else as text."""
    if not re.fullmatch(r"([A-Za-z0-9.()*/+-]|(?<=[A-Za-z0-9)])\^[0-9]+(?![0-9^]))+", term):
        return _latex(term)
    return "$" + re.sub(r"\^([0-9]+)", r"^{\1}", term).replace("*", r"\,") + "$"
