"""The tables of docs/performance.md, made from results.json."""

from collections.abc import Iterator

from suite import HERE, ROOT, Workload, load_groups
from targets import verdicts

RESULTS = HERE / "results.json"
PAGE = ROOT / "docs/performance.md"
MARK = "<!-- The benchmark writes everything below this line. -->"
COLUMNS = ("workload", "side", "seconds", "ratio", "in process", "MB", "digits", "targets")


def cells(side: dict, own: dict) -> list[str]:
    """From `seconds` to `digits`."""
    if "seconds" not in side:
        return [""] * 5
    ratio = f"{side['seconds'] / own['seconds']:.1f}×" if side is not own and "seconds" in own else ""
    in_process = f"{side['in_process']:.3g}" if "in_process" in side else ""
    digits = f"{side['digits']:.1f}" if "digits" in side else ""
    return [f"{side['seconds']:.2f}", ratio, in_process, f"{side['megabytes']:,}", digits]


def rows(name: str, workload: Workload, results: dict[str, dict]) -> Iterator[list[str]]:
    """taylorfit's row, then one for each peer."""
    sides = results[name]
    own = sides["taylorfit"]
    for label, side in sides.items():
        remarks = [f"{word}: {side[word]}" for word in ("skipped", "failed") if word in side]
        if side is own:
            remarks += map(str, verdicts(workload, sides, results))
        yield [name if side is own else "", label.rpartition(".")[2], *cells(side, own), "; ".join(remarks)]


def tables(stored: dict) -> str:
    lines = ["## Machine", "", *(f"- {key}: {value}" for key, value in stored["machine"].items())]
    for title, group in load_groups().items():
        lines += ["", f"## {title}", "", _line(COLUMNS), _line(["---"] * 2 + ["--:"] * 5 + ["---"])]
        for name, workload in group.items():
            if name in stored["results"]:
                first, *others = rows(name, workload, stored["results"])
                lines += map(_line, [[f"`{name}`: {workload.about}", *first[1:]], *others])
    return "\n".join(lines)


def _line(row: list[str] | tuple[str, ...]) -> str:
    return f"| {' | '.join(row)} |"


def page_text(stored: dict) -> str:
    """The page's own prose, with these results under it."""
    return f"{PAGE.read_text(encoding='utf-8').partition(MARK)[0]}{MARK}\n\n{tables(stored)}\n"
