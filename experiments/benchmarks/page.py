"""The tables of results.md and docs/performance.md, made from results.json."""

from collections.abc import Iterable, Iterator

from suite import HERE, ROOT, Workload, load_groups, load_workloads
from targets import MOST_BEHIND, right_peers, verdicts

RESULTS = HERE / "results.json"
TABLE = HERE / "results.md"
PAGE = ROOT / "docs/performance.md"
HEADLINE = ("first_run", "large_fit", "many_fits", "descent_rates", "stochastic", "large_file")
WORST = 6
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


def table_text(stored: dict) -> str:
    lines = ["# Benchmark results", "", "[Performance](../../docs/performance.md) has the method.", ""]
    lines += [f"- {key}: {value}" for key, value in stored["machine"].items()]
    for title, group in load_groups().items():
        lines += ["", f"## {title}", "", _line(COLUMNS), _line(["---"] * 2 + ["--:"] * 5 + ["---"])]
        for name, workload in group.items():
            if name in stored["results"]:
                first, *others = rows(name, workload, stored["results"])
                lines += map(_line, [[f"`{name}`: {workload.about}", *first[1:]], *others])
    return "\n".join(lines) + "\n"


def page_text(stored: dict) -> str:
    """The page's own prose, with the headline and the worst ratios under it."""
    results, workloads = stored["results"], load_workloads()
    pairs = {}
    for name, sides in results.items():
        if right := right_peers(sides):
            peer = min(right, key=lambda each, right=right: right[each]["seconds"])
            pairs[name] = sides["taylorfit"]["seconds"], peer.rpartition(".")[2], right[peer]["seconds"]

    def table(names: Iterable[str]) -> Iterator[str]:
        yield from (_line(["work", "taylorfit", "peer", "its time", "ratio"]), "|---|--:|---|--:|--:|")
        for name in names:
            own, peer, other = pairs[name]
            figures = f"{own:.2f} s", peer, f"{other:.2f} s", f"{other / own:.{1 + (other < own)}f}×"
            yield _line([f"`{name}`: {workloads[name].about}", *figures])

    behind = [name for name, (own, _, other) in pairs.items() if own - other > MOST_BEHIND]
    worst = sorted(behind, key=lambda name: pairs[name][2] / pairs[name][0])[:WORST]
    lines = ["## Headline", "", f"On {stored['machine']['Hardware']}.", "", *table(HEADLINE), "", "## Worst ratios", ""]
    lines += [f"Of the {len(behind)} workloads that are over {MOST_BEHIND} s behind their peer:", "", *table(worst)]
    return f"{PAGE.read_text(encoding='utf-8').partition(MARK)[0]}{MARK}\n\n" + "\n".join(lines) + "\n"


def _line(row: list[str] | tuple[str, ...]) -> str:
    return f"| {' | '.join(row)} |"
