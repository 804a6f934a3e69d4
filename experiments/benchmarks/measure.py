"""Run a workload on both sides: time, memory and correct digits."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars
import references
from peers import problems
from suite import HERE, ROOT, Workload

MOST_RUNS = 5
BUDGET = 1.0
"""Seconds, after which a command that has had its fewest runs is not run again."""
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE", "MAKEFLAGS")
TAYLORFIT = str(Path(sys.executable).with_name("taylorfit"))
NEED_A_RESULT = ("export", "report", "show", "list")


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


class CommandFailed(Exception):
    """Holds the last line that the command wrote to standard error."""


def launch(command: list[str], folder: Path) -> Run:
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    launcher = [sys.executable, "-S", str(HERE / "launch.py")]
    done = subprocess.run([*launcher, *command], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise CommandFailed((done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1])
    output, _, usage = done.stdout.rstrip().rpartition("\n")
    return Run(*map(float, usage.split()), output)


def repeat(command: list[str], folder: Path, fewest: int, budget: float = BUDGET) -> list[Run]:
    runs = []
    while len(runs) < fewest or (len(runs) < MOST_RUNS and sum(run.seconds for run in runs) < budget):
        runs.append(launch(command, folder))
    return runs


def figures(runs: list[Run]) -> dict:
    return {"seconds": round(min(run.seconds for run in runs), 4), "megabytes": round(max(r.megabytes for r in runs))}


def write_data(path: Path, rows: int) -> None:
    table = references.file_rows(rows).T / 1e6
    if path.suffix == ".npy":
        np.save(path, table)
    else:
        polars.DataFrame(table, ["x", "y"]).write_csv(path, float_precision=6)


class Bench:
    """One workload in an empty folder."""

    def __init__(self, workload: Workload, folder: Path, peer_python: str) -> None:
        self.workload, self.folder, self.peer_python = workload, folder, peer_python
        self.name, *self.options = workload.command

    def measure(self) -> dict:
        if self.workload.rows:
            write_data(self.folder / self.workload.config["data"], self.workload.rows)
        sides = {"taylorfit": self.own} | {peer: lambda peer=peer: self.peer(peer) for peer in self.workload.peers}
        found = {}
        for name, side in sides.items():
            try:
                found[name] = side()
            except CommandFailed as error:
                found[name] = {"failed": str(error)}
        return found

    def own(self) -> dict:
        config = self.workload.config
        runs = repeat(self.command(config), self.folder, self.workload.runs)
        found = figures(runs)
        if self.workload.engine_faster:
            found["engine"] = round(self.table("fits")["seconds"].sum(), 5)
        if self.name == "series" or self.workload.command == ["run"]:
            calls = repeat(self.call(sys.executable, f"taylorfit.{self.name}", config), self.folder, 1, BUDGET / 2)
            found["in_process"] = self.in_process(calls)
        if self.workload.reference:
            found["digits"] = self.digits(self.answer(runs[-1].output), references.own_draws)
        return found

    def peer(self, name: str) -> dict:
        runs = repeat(
            self.call(self.peer_python, f"peers.{name}", self.workload.config), self.folder, self.workload.runs
        )
        reply = json.loads(runs[-1].output)
        if "missing" in reply:
            return {"skipped": f"{reply['missing']} is not installed"}
        digits = self.digits(reply["answer"], problems.draws)
        return figures(runs) | {"in_process": self.in_process(runs), "digits": digits}

    def write(self, config: dict) -> str:
        path = self.folder / "bench.yaml"
        path.write_text(json.dumps(config))
        return str(path)

    def call(self, python: str, function: str, config: dict) -> list[str]:
        return [python, str(HERE / "stopwatch.py"), function, self.write(config)]

    def command(self, config: dict) -> list[str]:
        """The command line, once what it reads is in place."""
        path, command = self.write(config), [TAYLORFIT, self.name, *self.options]
        if self.name == "make":
            # With -o, Make takes the environment as set up and installs nothing.
            return ["make", "-sC", str(ROOT), "-o", ".venv/.ready", f"CONFIG={path}", f"OUT={self.folder}/results"]
        if self.name == "series":
            return [*command, config["expression"], *(f"--{key}={config[key]}" for key in ("order", "center"))]
        if self.name in NEED_A_RESULT:
            launch([TAYLORFIT, "run", path], self.folder)
            return command
        return [*command, path] if config else command

    @staticmethod
    def in_process(calls: list[Run]) -> float:
        return round(min(json.loads(call.output)["seconds"] for call in calls), 5)

    def table(self, name: str) -> polars.DataFrame:
        return polars.read_csv(self.folder / "results/bench/latest" / f"{name}.csv", infer_schema_length=None)

    def answer(self, output: str) -> problems.Answer:
        """What the last command found, in the form that the peers give."""
        if self.name == "series":
            return [[row["taylor"] for row in json.loads(output)["coefficients"]]]
        if self.name == "descent":
            return [list(self.table("trajectory").select("first_order", "second_order").row(-1))]
        if self.name == "advise":
            return [[self.table("candidates")["rmse"][0]]]
        table = self.table("coefficients")
        return np.split(table["fitted"].cast(float).to_numpy(), np.flatnonzero(table["order"] == 0)[1:])

    def digits(self, answer: problems.Answer, draws: references.Draws) -> float:
        if self.workload.rows:
            x, y = references.file_rows(self.workload.rows)
            return references.count_digits(
                self.workload.reference, self.workload.config, answer, lambda _: [(x[None], y)]
            )
        return references.count_digits(self.workload.reference, self.workload.config, answer, draws)
