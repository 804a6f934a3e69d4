"""The workloads, as the files in workloads/ describe them."""

from pathlib import Path

import msgspec

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


class Growth(msgspec.Struct, forbid_unknown_fields=True):
    """The most that each figure may be, as a multiple of another workload's."""

    of: str
    most: dict[str, float]


class Workload(msgspec.Struct, forbid_unknown_fields=True):
    about: str
    config: dict = {}
    """A taylorfit config or, for `series`, the arguments of `taylorfit.series`."""
    command: list[str] = msgspec.field(default_factory=lambda: ["run"])
    """A command and its options, or `make`."""
    rows: int = 0
    """Of the file to write for the config's `data`."""
    peers: list[str] = []
    """MODULE.FUNCTION under peers/."""
    reference: str | None = "least_squares"
    """The function of references.py that the digits are counted against."""
    runs: int = 1
    """The fewest timed runs."""

    faster: float | None = None
    """Times faster than the fastest peer, as whole processes."""
    keeps_up: bool = False
    """With the fastest peer that gets the answer right: twice as fast if that is slow, and else close behind."""
    faster_in_process: float | None = None
    engine_faster: float | None = None
    """The engine's own time against the peer's time in process."""
    seconds: float | None = None
    megabytes: float | None = None
    growth: Growth | None = None


class Group(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    workloads: dict[str, dict]
    defaults: dict = {}


def load_groups() -> dict[str, dict[str, Workload]]:
    """Workloads by name, under the title of each file."""
    groups = [msgspec.yaml.decode(path.read_bytes(), type=Group) for path in sorted(HERE.glob("workloads/*.yaml"))]
    return {
        group.title: {name: msgspec.convert(group.defaults | keys, Workload) for name, keys in group.workloads.items()}
        for group in groups
    }


def load_workloads() -> dict[str, Workload]:
    return {name: workload for group in load_groups().values() for name, workload in group.items()}
