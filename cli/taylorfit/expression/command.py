"""A program as a black box. It is split into words and run without a shell, once for each point."""

import hashlib
import json
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import numpy as np

from taylorfit.errors import InputError, RunError
from taylorfit.expression.blackbox import BlackBox, Point
from taylorfit.polynomial.balls import Floats

Bar = Callable[[str], AbstractContextManager[Callable[[float], None] | None]]

_PLACEHOLDER = re.compile(r"(?<!\$)\{([^\W\d]\w*)\}")
_MOST_RUNS = 100_000
_QUOTED = 1500
"""Characters, from the end of a program's error output."""


def placeholders(text: str) -> list[str]:
    names = list(dict.fromkeys(_PLACEHOLDER.findall(text)))
    if not names:
        raise InputError("--command: has no {x} to stand for the point, as in --command './simulate {x}'")
    return names


class Command(BlackBox):
    """Finished evaluations are kept in `folder` until `discard`, so that an interrupted run does not repeat them."""

    budget = 400

    def __init__(self, text: str, names: Sequence[str], folder: Path, jobs: int, seconds: float, bar: Bar) -> None:
        super().__init__(f"<command {' '.join(text.split())}>", names)
        try:
            self._words = shlex.split(text)
        except ValueError as error:
            raise InputError(f"--command: {error}") from None
        self._program = shutil.which(self._words[0])
        if self._program is None:
            raise InputError(f"--command: there is no program {self._words[0]!r} that can be run")
        used = placeholders(text)
        self._aliases = used if len(used) == 1 == len(names) else list(names)
        if set(used) != set(self._aliases):
            raise InputError(f"--command: has the placeholders {', '.join(used)} for the variables {', '.join(names)}")
        self._jobs, self._seconds, self._bar = jobs, seconds, bar
        self._running: set[subprocess.Popen[bytes]] = set()
        self._is_stopping = False
        identity = hashlib.sha256(json.dumps([self._words, self._aliases, os.getcwd()]).encode()).hexdigest()[:12]
        self._file = folder / f".evaluations-{identity}"
        self._first_stamps = self._stamps()
        self._kept: dict[Point, float] = {}
        self._reused: list[Point] = []
        kept = self._load()
        self._is_stale = bool(kept) and not self._still_gives(kept)
        if self._is_stale:
            self.discard()
        else:
            self._kept = kept

    @property
    def notes(self) -> list[str]:
        if self._is_stale:
            return ["The program no longer gives the values that an unfinished run kept, so none was reused."]
        return [
            f"{len(self._reused):,} of the values came from an unfinished run. "
            "One of its points was run again, and agreed."
        ] * bool(self._reused)

    def input_files(self) -> list[str]:
        """The program, and the files that the command names and that its runs have not written."""
        return [file for file, stamp in self._stamps().items() if self._first_stamps.get(file) == stamp]

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)

    def compute(self, points: Floats, strict: bool) -> Floats:
        wanted = list(map(tuple, points.T.tolist()))
        if len(self.known) + len(wanted) > _MOST_RUNS:
            raise InputError(f"--command: the limit is {_MOST_RUNS:,} runs of the program; lower n or repeats")
        self._is_stopping = False
        with ThreadPoolExecutor(self._jobs) as pool, self._bar(f"{len(wanted):,} points") as progress:
            try:
                futures = [pool.submit(self._run, point, strict) for point in wanted]
                for done, future in enumerate(as_completed(futures), 1):
                    future.result()
                    if progress:
                        progress(done / len(futures))
            finally:
                self._is_stopping = True
                pool.shutdown(wait=False, cancel_futures=True)
                for process in self._running.copy():
                    _end(process)
        return np.array([future.result() for future in futures])

    def _run(self, point: Point, strict: bool, keeps: bool = True) -> float:
        if point in self._kept:
            self._reused.append(point)
            return self._kept.pop(point)
        values = dict(zip(self._aliases, map(repr, point), strict=True))
        words = [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in self._words]
        place, pipe = f"--command at {self.place(point)}", subprocess.PIPE
        try:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, process_group=0)
        except OSError as error:
            raise InputError(f"--command: cannot run {words[0]!r}: {error.strerror}") from None
        with process:
            self._running.add(process)
            try:
                output, errors = process.communicate(timeout=0 if self._is_stopping else self._seconds)
            except subprocess.TimeoutExpired as late:
                _end(process)
                cause = f"took longer than {self._seconds:g} s; raise --timeout"
                raise RunError(f"{place}: {cause}{_quoted(late.stderr or b'')}") from None
            finally:
                self._running.discard(process)
        if process.returncode:
            cause = f"the program ended with status {process.returncode}"
            return self.fail(point, RunError(f"{place}: {cause}{_quoted(errors)}"), strict)
        try:
            value = float(output.lower().replace(b"d", b"e"))  # Fortran writes 1.0D+00
        except ValueError:
            cause = f"the program must print one number, but printed {output.decode(errors='replace').strip()[:200]!r}"
            return self.fail(point, RunError(f"{place}: {cause}{_quoted(errors)}"), strict)
        if keeps:
            self._keep(point, value)
        return value

    def _keep(self, point: Point, value: float) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("a") as file:
                file.write("\n" + json.dumps([point, value, self._stamps()]))
        except OSError as error:
            raise RunError(f"cannot write to {self._file.parent}: {error.strerror}; choose --out") from None

    def _load(self) -> dict[Point, float]:
        """Nothing is taken if a file that the command names has changed since, unless the program itself writes it."""
        records = []
        with suppress(OSError):
            for line in self._file.read_bytes().splitlines():
                with suppress(ValueError):  # an interruption may cut a line short
                    records.append(json.loads(line))
        for name, stamp in self._first_stamps.items():
            earlier = {stamps.get(name) for _, _, stamps in records}
            if len(earlier) == 1 and stamp not in earlier:
                self.discard()
                return {}
        return {tuple(point): value for point, value, _ in records}

    def _still_gives(self, kept: dict[Point, float]) -> bool:
        """The program may read files that the command does not name. They matter most far from the first point."""
        first = next(iter(kept))
        point = max(kept, key=lambda own: (math.isfinite(kept[own]), math.dist(own, first)))
        fresh = [self._run(point, strict=True, keeps=False)]
        if fresh != [kept[point]]:  # a random program differs from itself as much
            fresh += [self._run(point, strict=True, keeps=False) for _ in range(3)]
        return bool(abs(kept[point] - np.median(fresh)) <= 4 * np.ptp(fresh))

    def _stamps(self) -> dict[str, int]:
        files = filter(os.path.isfile, [str(self._program), *self._words[1:]])
        return {file: os.stat(file).st_mtime_ns for file in files}


def _end(process: "subprocess.Popen[bytes]") -> None:
    """With whatever it started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _quoted(errors: bytes) -> str:
    lines = errors.decode(errors="replace").strip()[-_QUOTED:].splitlines()
    safe = ("".join(char if char.isprintable() else " " for char in line) for line in lines)
    return "; its error output ends:" * bool(lines) + "".join(f"\n  {line}" for line in safe)
