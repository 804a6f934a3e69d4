"""An old Python under Make, and the arguments of Windows."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.mark.skipif(not shutil.which("make"), reason="needs Make")
def test_an_old_python_is_named_and_spoils_no_retry(tmp_path):
    def make(python):
        command = ["make", "-f", ROOT / "Makefile", f"PYTHON=./{python}", ".venv/.ready"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env={"PATH": os.environ["PATH"]})

    (tmp_path / "pyproject.toml").touch()
    old = f'"{sys.executable}" -c "import sys; sys.version_info = (3, 9, 0); exec(sys.argv[1])" "$2"'
    script(tmp_path / "old", old)
    done = make("old")
    assert done.returncode and "needs Python 3.11 or later, not 3.9" in done.stderr
    assert not (tmp_path / ".venv").exists()

    script(tmp_path / ".venv/bin/python", old)
    script(tmp_path / ".venv/bin/pip", "")
    script(tmp_path / "new", f'[ "$1" = -c ] && exec "{sys.executable}" "$@"; cp .venv/bin/pip .venv/bin/python')
    assert make("new").returncode == 0


def test_an_expression_is_no_wildcard_on_windows(tmp_path):
    (tmp_path / "x+1+x").touch()
    code = """
import os, types, click.core
click.core.os = types.SimpleNamespace(**vars(os) | {"name": "nt"})
from taylorfit.__main__ import main
main()
"""
    command = [sys.executable, "-c", code, "series", "x*x", "--order", "2", "--format", "json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "x*x" in done.stdout, done.stderr
