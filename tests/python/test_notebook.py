"""The example notebook runs in a real kernel, and its results display as tables and pictures."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient


def test_the_notebook_runs_and_displays_its_results(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "docs/example.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    fit, picture, _, gaps, series = (cell.outputs[-1].data for cell in notebook.cells if cell.cell_type == "code")
    assert "<td>x^3</td>" in fit["text/html"]
    assert "image/png" in picture
    assert "truncation" in gaps["text/html"].lower()
    assert "ci_low" in series["text/html"]
