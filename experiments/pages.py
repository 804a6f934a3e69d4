"""A study's page says what to run, where the figures go and which pictures it shows. This module follows it."""

import io
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from PIL import Image

import taylorfit
from taylorfit.output.plots.figures import render_plot
from taylorfit.study.result import Result

HERE = Path(__file__).parent
STUDIES = sorted(path.parent.name for path in HERE.glob("*/figures.py"))

_COMMANDS = re.compile(r"```sh\n(.*?)```", re.DOTALL)
_SPAN = re.compile(r"(<!--(\w+)-->).*?(<!--/-->)", re.DOTALL)
_PICTURE = re.compile(r"\]\((([\w-]+)\.([\w.-]+)\.png)\)")
_PROGRAMS = {"python": [sys.executable], "taylorfit": [sys.executable, "-m", "taylorfit"]}


def read_page(study: str) -> str:
    return (HERE / study / "README.md").read_text(encoding="utf-8")


def run_study(study: str, scratch: Path) -> dict[str, Result]:
    """Run the page's commands as they are printed, on a copy of its folder. Returns the results by name."""
    shutil.copytree(HERE / study, scratch / HERE.name / study)
    for line in "".join(_COMMANDS.findall(read_page(study))).splitlines():
        command, _, comment = line.partition("#")
        program, *arguments = shlex.split(command)
        done = subprocess.run([*_PROGRAMS[program], *arguments], cwd=scratch, capture_output=True, text=True)
        if done.returncode != (1 if "exits with 1" in comment else 0):
            raise RuntimeError(f"`{line}` exited with {done.returncode}:\n{done.stderr}")
    out = scratch / "results"
    return {folder.name: taylorfit.load(folder.name, out) for folder in out.iterdir()}


def fresh_page(study: str, results: Mapping[str, Result]) -> str:
    figures = runpy.run_path(str(HERE / study / "figures.py"))["figures"]
    return fill(read_page(study), figures(results))


def fill(page: str, figures: Mapping[str, str]) -> str:
    """Put each figure between <!--its_name--> and <!--/-->."""
    if unmatched := figures.keys() ^ {span[2] for span in _SPAN.finditer(page)}:
        raise ValueError(f"a figure without a mark, or a mark without a figure: {', '.join(sorted(unmatched))}")
    return _SPAN.sub(lambda span: span[1] + figures[span[2]] + span[3], page)


def fresh_pictures(study: str, results: Mapping[str, Result]) -> dict[str, bytes]:
    """The page's images, by file name. RESULT.PICTURE.png is the picture that `--plot` stores as PICTURE.png."""
    links = _PICTURE.findall(read_page(study))
    return {file: _with_palette(render_plot(results[result], picture)) for file, result, picture in links}


def _with_palette(png: bytes) -> bytes:
    """Much smaller, and without matplotlib's version in the file."""
    stream = io.BytesIO()
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image.quantize().save(stream, "png", optimize=True)
    return stream.getvalue()
