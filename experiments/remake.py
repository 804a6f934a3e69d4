"""Remake the figures and pictures of every study, or of those named."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from pages import HERE, STUDIES, fill, fresh_page, fresh_pictures, read_page, run_study
from tables import markdown

COVERAGE = "coverage"


def remade(study: str) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        results = run_study(study, Path(scratch))
        return {"README.md": fresh_page(study, results).encode()} | fresh_pictures(study, results)


def remade_coverage() -> dict[str, bytes]:
    """This study is a script, which writes its own results and picture."""
    subprocess.run([sys.executable, HERE / COVERAGE / "study.py"], check=True)
    halves = json.loads((HERE / COVERAGE / "results.json").read_text(encoding="utf-8"))
    rows = [[figure, value, halves["held out"][figure]] for figure, value in halves["tuning"].items()]
    table = markdown(["", "tuning curves", "held-out curves"], rows)
    return {"README.md": fill(read_page(COVERAGE), {"table": table}).encode()}


def main() -> None:
    known = [*STUDIES, COVERAGE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"any of {', '.join(known)}")
    studies = parser.parse_args().studies or known
    if unknown := [study for study in studies if study not in known]:
        parser.error(f"there is no study named {unknown[0]}; --help lists them")
    for study in studies:
        print(study, flush=True)
        for name, content in (remade_coverage() if study == COVERAGE else remade(study)).items():
            (HERE / study / name).write_bytes(content)


if __name__ == "__main__":
    main()
