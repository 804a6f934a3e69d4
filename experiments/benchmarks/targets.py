"""Whether a workload's figures meet its targets."""

from collections.abc import Iterator
from typing import NamedTuple

from suite import Workload

RIGHT_DIGITS = 6
"""A peer is right with this many, or within one of taylorfit's."""
SLOW_SECONDS, MOST_BEHIND = 0.5, 0.1
FIGURES = {"seconds": "time", "megabytes": "memory", "in_process": "time in process"}


class Verdict(NamedTuple):
    target: str
    outcome: str
    """`met`, `MISSED`, or why the target does not apply."""

    def __str__(self) -> str:
        return f"{self.target}: {self.outcome}"


def verdicts(workload: Workload, sides: dict[str, dict], results: dict[str, dict]) -> Iterator[Verdict]:
    own = sides["taylorfit"]
    if "failed" in own:
        yield _verdict("runs", False)
        return
    peers = [side for name, side in sides.items() if name != "taylorfit" and "seconds" in side]
    if workload.faster:
        yield _ratio(workload.faster, "", own["seconds"], [peer["seconds"] for peer in peers])
    if workload.keeps_up and workload.peers and not workload.faster:
        yield _keeping_up(sides)
    calls = [peer["in_process"] for peer in peers]
    if workload.faster_in_process:
        yield _ratio(workload.faster_in_process, " in process", own["in_process"], calls)
    if workload.engine_faster:
        yield _ratio(workload.engine_faster, " in the engine", own["engine"], calls)
    if workload.seconds:
        yield _verdict(f"under {workload.seconds:g} s", own["seconds"] < workload.seconds)
    if workload.megabytes:
        yield _verdict(f"under {workload.megabytes:g} MB", own["megabytes"] < workload.megabytes)
    if workload.growth:
        base = results[workload.growth.of]["taylorfit"]
        for figure, most in workload.growth.most.items():
            target = f"{FIGURES[figure]} at most {most:g}× {workload.growth.of}"
            growth = own[figure] / base.get(figure, float("nan"))
            yield _verdict(f"{target} ({growth:.2f}×)", growth <= most)


def _verdict(target: str, is_met: bool) -> Verdict:
    return Verdict(target, "met" if is_met else "MISSED")


def _ratio(least: float, where: str, seconds: float, peers: list[float]) -> Verdict:
    if not peers:
        return Verdict(f"{least:g}×{where}", "no peer ran")
    return _verdict(f"{least:g}×{where} ({min(peers) / seconds:.2f}×)", min(peers) >= least * seconds)


def right_peers(sides: dict[str, dict]) -> dict[str, dict]:
    least = min(RIGHT_DIGITS, sides["taylorfit"].get("digits", 0) - 1)
    return {name: side for name, side in sides.items() if name != "taylorfit" and side.get("digits", -9) >= least}


def _keeping_up(sides: dict[str, dict]) -> Verdict:
    seconds, right = sides["taylorfit"]["seconds"], [peer["seconds"] for peer in right_peers(sides).values()]
    if not right:
        return Verdict("keeps up", "no right peer ran")
    if min(right) > SLOW_SECONDS:
        return _ratio(2, "", seconds, right)
    behind = seconds - min(right)
    return _verdict(f"at most {MOST_BEHIND} s behind ({behind:+.2f} s)", behind <= MOST_BEHIND)
