"""Results as Markdown and LaTeX, rounded for reading."""

import re
import unicodedata
from collections.abc import Callable, Iterator

from taylorfit.output.cells import leading_table, ordered_tables
from taylorfit.output.minimax import max_error_lines
from taylorfit.output.numbers import FITTED_DIGITS, FULL_DIGITS, NEEDED_DIGITS, has_values, numbers, settings
from taylorfit.output.prediction import ERRORS, bias_remarks, telling_errors
from taylorfit.output.reading import for_reading
from taylorfit.output.text import printable
from taylorfit.output.verdicts import heading, subject, verdict
from taylorfit.study.result import Result, Table

_SUMMARY_ROWS = 200
_BRIEF_DIGITS = 4
_FULL_COLUMNS = (
    *("fitted", "taylor", "limit", "derivative", "estimate", "ci_low", "ci_high", "loss", "r_squared"),
    *("chebyshev", "numerator", "denominator"),
)
_COEFFICIENT_COLUMNS = (
    *("term", "fitted", "taylor", "limit", "gap", "std_error", "estimate", "ci_low", "ci_high", "std", "rmse"),
)
_GREEK = {
    "αβγδεζηθικλμ": "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu",
    "νξπρστυφχψω\N{MICRO SIGN}": "nu xi pi rho sigma tau upsilon varphi chi psi omega mu",
    "ΓΔΘΛΞΠΣΥΦΨΩ": "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
}
_SYMBOLS = {
    letter: f"\\{name}"
    for letters, names in _GREEK.items()
    for letter, name in zip(letters, names.split(), strict=True)
} | {"°": r"^\circ", "²": "^2", "³": "^3", "±": r"\pm", "·": r"\cdot"}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"\\{sign}{{}}" for sign in "^~"}
    | {sign: f"${sign}$" for sign in "<>|"}
    | {sign: f"{{{sign}}}" for sign in "[*"}
    | {sign: f"${symbol}$" for sign, symbol in _SYMBOLS.items()}
    | {"\\": r"\textbackslash{}", "ß": r"\ss{}", "ø": r"\o{}"}
)


def markdown_chunks(result: Result, most_rows: int | None = None, table: str | None = None) -> Iterator[str]:
    """The title, the tables and the verdict, or else the named table alone."""
    result = for_reading(result)
    if table is not None:
        yield from _markdown_table(result, result.tables[table][:most_rows])
        yield from (f"\n{_markdown(remark)}\n" for remark in _remarks(result, table))
        return
    yield f"# {_markdown(result.name)}\n"
    if line := subject(result):
        yield f"\n{_markdown(line)}\n"
    yield from (f"\n{_markdown(line)}\n" for line in max_error_lines(result))
    for name, rows in ordered_tables(result):
        yield f"\n{_markdown(result.facts['rounding'])}\n\n" if name == "chebyshev" else "\n"
        yield from _markdown_table(result, rows[:most_rows])
        if most_rows and len(rows) > most_rows:
            place = "`show --format markdown`" if name == "chebyshev" else f"{name}.csv"
            yield f"\nThese are the first {most_rows} of the {len(rows):,} rows in {place}.\n"
    if "rounding" in result.facts and "chebyshev" not in result.tables:
        yield f"\n{_markdown(result.facts['rounding'])}\n"
    yield from (f"\n{_markdown(paragraph)}\n" for paragraph in verdict(result))


def markdown_summary(result: Result) -> str:
    """What table.md holds: the head of each table, the verdict and the notes."""
    notes = [f"\nNote: {_markdown(note)}\n" for note in result.notes]
    return "".join([*markdown_chunks(result, _SUMMARY_ROWS), *notes])


def latex_chunks(result: Result, table: str | None = None) -> Iterator[str]:
    """The named table, or else the leading one, as a `tabular` that needs no package."""
    result = for_reading(result)
    rows = leading_table(result) if table is None else result.tables[table]
    names = readable_columns(result, rows) or list(rows.columns)
    is_polynomial = result.kind == "run" and rows is result.coefficients
    if is_polynomial:
        several = ["optimizer"] * (len(set(rows["optimizer"])) > 1)
        names = [name for name in names if name in (*result.facts["axes"], *several, *_COEFFICIENT_COLUMNS)]
    yield f"% {printable(heading(result))}\n"
    yield from (f"% {remark}\n" for remark in _remarks(result, table))
    yield from _tabular(result, rows, names)
    if is_polynomial and "rounding" in result.facts:
        yield f"\n{_latex(result.facts['rounding'])}\n\n"
        if chebyshev := result.tables.get("chebyshev"):
            yield from _tabular(result, chebyshev, readable_columns(result, chebyshev))


def readable_columns(result: Result, table: Table) -> list[str]:
    """Those that hold anything for people. The range of a fit is news only where `degree: auto` chose it."""
    hidden = [NEEDED_DIGITS, FITTED_DIGITS] + ["chebyshev"] * ("fitted" in table.columns)
    if "status" in table.columns and result.config.get("degree") != "auto" and "chosen_degree" not in table.columns:
        hidden += ["low", "high"]
    return [name for name in table.columns if name not in hidden and has_values(table, name)]


def table_cells(
    table: Table, name: str, axes: list[str], as_text: Callable[[str], str], as_number: Callable[[str], str]
) -> Iterator[str]:
    if name in axes or table[name].dtype == object:
        cells = settings(table, name)
        return map({cell: as_text(cell) for cell in set(cells)}.__getitem__, cells)
    # In a table of predictions, a column named after a variable says what was asked.
    is_full = name in _FULL_COLUMNS or name == next(iter(table.columns))
    return map(as_number, numbers(table, name, FULL_DIGITS if is_full else _BRIEF_DIGITS))


def _titles(table: Table, names: list[str]) -> list[str]:
    """The table of errors is for slides. The others keep the names of their CSV files' columns."""
    return names if "seconds" in table.columns else [ERRORS.get(name, name) for name in names]


def _remarks(result: Result, table: str | None) -> list[str]:
    return bias_remarks(telling_errors(result)) if table == "errors" else []


def _markdown_table(result: Result, table: Table) -> Iterator[str]:
    axes = result.facts.get("axes", [])
    names = readable_columns(result, table) or list(table.columns)
    yield f"| {' | '.join(map(_markdown, _titles(table, names)))} |\n"
    yield f"|{'|'.join(':--' if table[name].dtype == object else '--:' for name in names)}|\n"
    for part in table.blocks():
        columns = [table_cells(part, name, axes, _markdown, str) for name in names]
        yield "".join(f"| {' | '.join(row)} |\n" for row in zip(*columns, strict=True))


def _markdown(text: str) -> str:
    """An underscore inside a word is no emphasis, so column names stay plain."""
    escaped = re.sub(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _tabular(result: Result, table: Table, names: list[str]) -> Iterator[str]:
    axes = result.facts.get("axes", [])
    alignments = "".join("l" if table[name].dtype == object else "r" for name in names)
    yield "\\begin{tabular}{" + alignments + "}\n\\hline\n"
    yield " & ".join(map(_latex, _titles(table, names))) + " \\\\\n\\hline\n"
    for part in table.blocks():
        columns = [
            table_cells(part, name, axes, _latex_term if name == "term" else _latex, _latex_number) for name in names
        ]
        yield "".join(" & ".join(row) + " \\\\\n" for row in zip(*columns, strict=True))
    yield "\\hline\n\\end{tabular}\n"


def _latex(text: str) -> str:
    """In ASCII, which every engine sets. A character that plain LaTeX lacks stands as its code point."""
    escaped = re.sub(r"\bpi\b", "π", printable(text)).translate(_LATEX_ESCAPES)
    return re.sub(r"[^\0-\x7f]", lambda match: _latex_letter(match[0]), escaped)


def _latex_letter(letter: str) -> str:
    parts = unicodedata.normalize("NFD", letter)
    if re.fullmatch("[A-Za-z].", parts) and parts[1] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1]]}{{{parts[0]}}}"
    return f"(U+{ord(letter):04X})"


def _latex_number(text: str) -> str:
    mantissa, _, exponent = text.replace("inf", r"\infty").replace(",", "{,}").partition("e")
    return text and (rf"${mantissa} \times 10^{{{exponent}}}$" if exponent else f"${mantissa}$")


def _latex_term(term: str) -> str:
    """A term in mathematics where it is plain enough, and else as text."""
    spelled = re.sub(r"\bpi\b", "π", term)
    plain = "".join("x" if sign.isalpha() and sign in _SYMBOLS else sign for sign in spelled)
    if not re.fullmatch(r"([A-Za-z0-9.()*/+-]|(?<=[A-Za-z0-9)])\^[0-9]+(?![0-9^]))+", plain):
        return _latex(term)
    formula = re.sub(r"\^([0-9]+)", r"^{\1}", spelled).replace("*", r"\,")
    return "$" + "".join(f"{{{_SYMBOLS[sign]}}}" if sign in _SYMBOLS else sign for sign in formula) + "$"
