"""The report: verdict, plots, tables, notes and config in one file that loads nothing and runs no script."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files

from taylorfit.config.schema import dump_config
from taylorfit.output.cells import ordered_tables, status_summary
from taylorfit.output.documents import readable_columns, table_cells
from taylorfit.output.plots.figures import pictures
from taylorfit.output.plots.scene import Scene
from taylorfit.output.text import printable, sentence
from taylorfit.output.trends import sweep_trends
from taylorfit.output.verdicts import subject, verdict
from taylorfit.study.result import Result, Table
from taylorfit.version import VERSION

_MOST_ROWS = 500
_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""


def render_report(result: Result) -> tuple[bytes, list[str]]:
    """The page, and notes on what it had to leave out."""
    scene = Scene(result)
    lost = scene.run.lost_data if "data" in result.facts else None
    omissions = [f"{lost}, so the points and curves are not drawn."] * bool(lost)
    style = files(__package__).joinpath("report.css").read_text("utf-8")
    parts = [
        _HEAD,
        _tag("title", f"{result.name} - taylorfit"),
        f"<style>\n{style}</style>\n</head>\n<body>\n<main>",
        _tag("h1", result.name),
        _tag("p", subject(result), "aside"),
        '<div class="verdict">',
        *_findings(scene),
        "</div>",
        *_section("Notes", _bullets([*omissions, *result.notes])),
        *_section("Plots", _figures(scene)),
        *_tables(result),
        *_section("Advised config", _yaml(result.facts.get("follow"))),
        *_section("Config", _yaml(result.config)),
        "</main>",
        _tag("footer", f"Made by taylorfit {VERSION}. Tables are rounded; the run's CSV files keep every digit."),
        "</body>\n</html>\n",
    ]
    return "\n".join(parts).encode(), omissions


def _text(text: str) -> str:
    return escape(printable(text))


def _tag(name: str, text: str, kind: str = "") -> str:
    return f"<{name}{f' class={kind}' * bool(kind)}>{_text(text)}</{name}>"


def _section(title: str, body: Iterable[str]) -> list[str]:
    parts = list(body)
    return [_tag("h2", title), *parts] if parts else []


def _bullets(items: list[str]) -> list[str]:
    return ["<ul>", *(_tag("li", item) for item in items), "</ul>"] if items else []


def _yaml(config: dict | None) -> list[str]:
    lines = dump_config(config).splitlines() if config else []
    return ["<pre>" + "\n".join(map(_text, lines)) + "</pre>"] if lines else []


def _findings(scene: Scene) -> Iterator[str]:
    result = scene.result
    yield from (_tag("p", paragraph) for paragraph in verdict(result))
    if result.kind == "advise":
        return
    if result.facts.get("axes"):
        yield _tag("p", status_summary(result.fits))
    if result.kind == "run" and result.facts["axes"]:
        for heading, phrases in sweep_trends(result):
            yield _tag("p", heading)
            yield from _bullets([f"{term}: {phrase}" for term, phrase in phrases.items()])
    troubled = [fit for index in scene.shown if (fit := result.fits[index])["message"]]
    yield from _bullets([sentence(f"{scene.label(fit, 200)}: {fit['message']}") for fit in troubled])


def _figures(scene: Scene) -> Iterator[str]:
    """As images, since several SVGs written into one page would share their ids."""
    for picture in pictures(scene, ("svg",)):
        source = f"data:image/svg+xml;base64,{b64encode(picture.files['svg']).decode()}"
        yield f'<figure><img alt="{_text(picture.title)}" src="{source}"></figure>'


def _tables(result: Result) -> Iterator[str]:
    for name, table in ordered_tables(result):
        if len(table):
            yield from _section(name.capitalize(), _table(result, table[:_MOST_ROWS]))
        if len(table) > _MOST_ROWS:
            yield _tag("p", f"These are the first {_MOST_ROWS} of the {len(table):,} rows in {name}.csv.", "aside")


def _table(result: Result, table: Table) -> Iterator[str]:
    # A long message would push the numbers out of sight.
    names = sorted(readable_columns(result, table), key=lambda name: name == "message")
    kinds = ["text" * (table[name].dtype == object) for name in names]

    def row(tag: str, cells: Iterable[str]) -> str:
        return f"<tr>{''.join(_tag(tag, cell, kind) for cell, kind in zip(cells, kinds, strict=True))}</tr>"

    yield f'<div class="scroll" tabindex="0"><table>\n<thead>{row("th", names)}</thead>\n<tbody>'
    columns = [table_cells(table, name, result.facts.get("axes", []), str, str) for name in names]
    yield from (row("td", cells) for cells in zip(*columns, strict=True))
    yield "</tbody></table></div>"
