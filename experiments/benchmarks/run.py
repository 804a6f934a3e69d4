"""Time taylorfit beside its peers. The exit status is 1 if a target is missed."""

import argparse
import compileall
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from suite import HERE, ROOT, Workload, load_workloads

sys.path.append(str(ROOT / "tests"))

import page
from measure import Bench
from targets import verdicts

LIBRARIES = ("taylorfit", "numpy", "python-flint")
PEER_LIBRARIES = ("numpy", "scipy", "scikit-learn", "polars", "autograd", "jax", "mpmath", "sympy", "chaospy")
ROW = "{:22}{:16}{:>8}{:>8}{:>12}{:>7}{:>8}  {}"


def versions(python: str, names: tuple[str, ...]) -> str:
    script = (
        "import importlib.metadata as m, platform; print('Python', platform.python_version(), end='');"
        f"[print(',', name, each.version, end='') for name in {names} for each in [*m.distributions(name=name)][:1]]"
    )
    return subprocess.check_output([python, "-c", script], text=True)


def machine(peer_python: str) -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    processor = f"{model[1] if model else platform.processor()} ({platform.machine()})"
    return {
        "Hardware": f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}",
        "taylorfit": versions(sys.executable, LIBRARIES),
        "Peers": versions(peer_python, PEER_LIBRARIES),
    }


def chosen(workloads: dict[str, Workload], names: list[str]) -> dict[str, Workload]:
    """Those named, with any that they are measured against or that are measured against them."""
    pairs = [{name, workload.growth.of} for name, workload in workloads.items() if workload.growth]
    wanted = set(names or workloads).union(*(pair for pair in pairs if pair & set(names)))
    return {name: workload for name, workload in workloads.items() if name in wanted}


def write(results: dict[str, dict], names: list[str], peer_python: str) -> None:
    """Store the results, and keep the stored ones of workloads that were not run."""
    if page.RESULTS.exists():
        results = json.loads(page.RESULTS.read_text())["results"] | results
    stored = {"machine": machine(peer_python), "results": {name: results[name] for name in names if name in results}}
    page.RESULTS.write_text(json.dumps(stored, indent=1) + "\n")
    page.TABLE.write_text(page.table_text(stored), encoding="utf-8")
    page.PAGE.write_text(page.page_text(stored), encoding="utf-8")


def main() -> int:
    workloads = load_workloads()
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Workloads: {', '.join(workloads)}.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="the workloads to run; by default all")
    parser.add_argument("--peer-python", default=sys.executable, type=os.path.abspath, help="runs the peers")
    parser.add_argument("--write", action="store_true", help="store results.json and rewrite the pages")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in workloads]:
        parser.error(f"no workload is called {unknown[0]}; --help lists them")
    for folder in (ROOT / "cli", HERE):
        compileall.compile_dir(folder, quiet=1)

    print(ROW.format(*page.COLUMNS))
    results, missed = {}, []
    for name, workload in chosen(workloads, options.names).items():
        with tempfile.TemporaryDirectory() as folder:
            results[name] = Bench(workload, Path(folder), options.peer_python).measure()
        print(*(ROW.format(*row).rstrip() for row in page.rows(name, workload, results)), sep="\n", flush=True)
        missed += [f"{name}: {v.target}" for v in verdicts(workload, results[name], results) if v.outcome == "MISSED"]
    print(f"\nTargets missed: {len(missed)}", *missed, sep="\n  ")
    if options.write:
        write(results, list(workloads), options.peer_python)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
