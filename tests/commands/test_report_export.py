import json
import math
from html.parser import HTMLParser
from pathlib import Path

import pytest

COLUMN = "<script>$a_%[bold]"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_a_report_is_one_file_in_which_names_stay_text(cli):
    Path("d.csv").write_text(f"{COLUMN},y\n" + "".join(f"{x},{x * x / 3 + x % 2}\n" for x in range(12)))
    cli("run --data d.csv --degree 2 --set 'name=<img src=x>'")
    path = Path(cli("report '<img src=x>'").stdout.strip())
    page = Page(path)
    assert path.name == "report.html" and (path.parent / "run.json").exists()
    assert "script" not in page.tags and f"{COLUMN}^2" in page.texts and "<img src=x>" in page.texts
    assert len(page.links) == 2 and all(link.startswith("data:image/svg+xml") for link in page.links)

    Path("d.csv").unlink()
    done = cli("report '<img src=x>' -o pages/lost.html --format json")
    assert json.loads(done.stdout)["path"] == str(Path("pages/lost.html").resolve())
    assert Page("pages/lost.html").links == page.links and not done.stderr


def test_a_long_table_is_cut_and_an_objective_has_no_code(cli):
    cli("descent -", config="{objective: x^2, start: {x: 1}, optimizer: {name: gd, learning_rate: 0.01, steps: 600}}")
    page = Page(cli("report adhoc").stdout.strip())
    assert page.tags.count("tr") == 501 + 2 + 2 and "the first 500 of the 600 rows" in "".join(page.texts)
    assert "holds no polynomial" in cli("export adhoc --to c", 2).stderr


def test_export_from_a_stored_sweep(cli):
    cli("run -", config="{target: exp(x), sweep: {degree: [1, 9], center: [0, pi]}}")
    choices = cli("export adhoc --to python", 2).stderr.splitlines()
    found = json.loads(cli(f"export adhoc --to python --name f --format json {choices[-1]}").stdout)
    scope = {}
    exec(found["code"], scope)
    assert found["range"] == pytest.approx([math.pi - 1, math.pi + 1])
    assert abs(scope["f"](4) - math.exp(4)) <= found["max_error"] < 1e-7
    assert "KEY=VALUE" in cli("export adhoc --to c --cell degree", 2).stderr
