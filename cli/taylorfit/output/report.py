"""The report: verdict, sliders, plots, tables, notes and config in one file that loads nothing."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.resources import files

from taylorfit.config.schema import dump_config
from taylorfit.output.cells import ordered_tables, status_summary
from taylorfit.output.explorer import explorer
from taylorfit.output.markup import html_table, tag, telling_columns, text
from taylorfit.output.minimax import max_error_lines
from taylorfit.output.plots.figures import pictures
from taylorfit.output.plots.scene import Scene
from taylorfit.output.reading import for_reading
from taylorfit.output.text import sentence
from taylorfit.output.trends import sweep_trends
from taylorfit.output.verdicts import subject, verdict
from taylorfit.polynomial.balls import computing
from taylorfit.study.result import Result
from taylorfit.version import VERSION

_MOST_ROWS = 500
_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{}'"
"""Only the sliders' own script may run."""


def render_report(result: Result) -> tuple[bytes, list[str]]:
    """The page, and notes on what it had to leave out."""
    readable = for_reading(result)
    scene = Scene(result)
    lost = scene.run.lost_data if "data" in result.facts else None
    omissions = [f"{lost}, so the points and curves are not drawn."] * bool(lost)
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("report.css", "report.js"))
    policy = _POLICY.format(b64encode(sha256(script.encode()).digest()).decode())
    with computing():
        sliders = explorer(scene, readable)
    parts = [
        _HEAD,
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        tag("title", f"{result.name} - taylorfit"),
        f"<style>\n{style}</style>\n</head>\n<body>\n<main>",
        tag("h1", result.name),
        tag("p", subject(result), "aside"),
        '<div class="verdict">',
        *_findings(scene),
        "</div>",
        *_section("Notes", _bullets([*omissions, *result.notes])),
        *_section("Step by step" if result.kind == "descent" else "Fit by fit", sliders),
        *_section("Plots", _figures(scene)),
        *_tables(readable),
        *_section("Advised config", _yaml(result.facts.get("follow"))),
        *_section("Config", _yaml(result.config)),
        "</main>",
        tag("footer", f"Made by taylorfit {VERSION}. Tables are rounded; the run's CSV files keep every digit."),
        *[f"<script>{script}</script>"] * bool(sliders),
        "</body>\n</html>\n",
    ]
    return "\n".join(parts).encode(), omissions


def _section(title: str, body: Iterable[str]) -> list[str]:
    parts = list(body)
    return [tag("h2", title), *parts] if parts else []


def _bullets(items: list[str]) -> list[str]:
    return ["<ul>", *(tag("li", item) for item in items), "</ul>"] if items else []


def _yaml(config: dict | None) -> list[str]:
    lines = dump_config(config).splitlines() if config else []
    return ["<pre>" + "\n".join(map(text, lines)) + "</pre>"] if lines else []


def _findings(scene: Scene) -> Iterator[str]:
    result = scene.result
    yield from (tag("p", paragraph) for paragraph in [*max_error_lines(result), *verdict(result)])
    if result.kind == "advise":
        return
    if result.facts.get("axes"):
        yield tag("p", status_summary(result.fits))
    if result.kind == "run" and result.facts["axes"]:
        for heading, phrases in sweep_trends(result):
            yield tag("p", heading)
            yield from _bullets([f"{term}: {phrase}" for term, phrase in phrases.items()])
    troubled = [fit for index in scene.shown if (fit := result.fits[index])["message"]]
    yield from _bullets([sentence(f"{scene.label(fit, 200)}: {fit['message']}") for fit in troubled])


def _figures(scene: Scene) -> Iterator[str]:
    """As images, since several SVGs written into one page would share their ids."""
    for picture in pictures(scene, ("svg",)):
        source = f"data:image/svg+xml;base64,{b64encode(picture.files['svg']).decode()}"
        yield f'<figure><img alt="{text(picture.title)}" src="{source}"></figure>'


def _tables(result: Result) -> Iterator[str]:
    rounding = [tag("p", result.facts["rounding"])] if "rounding" in result.facts else []
    for name, table in ordered_tables(result):
        if len(table):
            head = table[:_MOST_ROWS]
            yield tag("h2", name.capitalize())
            yield from rounding * (name == ("chebyshev" if "chebyshev" in result.tables else "coefficients"))
            yield from html_table(result, head, telling_columns(result, head))
        if len(table) > _MOST_ROWS:
            place = "show --format markdown" if name == "chebyshev" else f"{name}.csv"
            yield tag("p", f"These are the first {_MOST_ROWS} of the {len(table):,} rows in {place}.", "aside")
