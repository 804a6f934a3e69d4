"""Running tasks on other processes: this machine's cores, or a Dask cluster.

The process may be a caller's, with threads, children and signal handlers of its own, and these are left alone.
"""

import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct

from taylorfit.errors import InputError, RunError
from taylorfit.study.batches import Task
from taylorfit.study.evaluate import Request, evaluate_task
from taylorfit.study.tally import Tally
from taylorfit.version import VERSION

_WAIT_SECONDS = 10
"""For a Dask scheduler to answer, and for a cluster without workers to get one."""
_WATCH_SECONDS = 0.2
_THREADED_LIBRARIES = ("jax", "tensorflow", "torch")
"""Their native threads are hidden from Python, and a target that calls them hangs in a forked process."""


class Pool(Struct, frozen=True):
    submit: Callable[..., Any]
    """Starts a function on its arguments, and returns the future."""
    wait: Callable[[Any], Tally | None]
    dumps: Callable[[Any], bytes]
    window: int
    """How many tasks may be under way or waiting in memory."""

    def tallies(self, tasks: Iterable[Task], request: Request) -> Iterator[Tally]:
        """Each task's tally, in order. A task that cannot travel, as with some callable targets, is done here."""
        started: deque[tuple[Task, Any]] = deque()
        for task in tasks:
            started.append((task, self._start(task, request)))
            if len(started) >= self.window:
                yield self._finish(*started.popleft(), request)
        while started:
            yield self._finish(*started.popleft(), request)

    def _start(self, task: Task, request: Request) -> Any:
        try:
            parcel = self.dumps((task, request))
        except Exception:  # Pickling runs the caller's code, which may raise anything.
            return None
        return self.submit(_evaluate_parcel, parcel, VERSION)

    def _finish(self, task: Task, future: Any, request: Request) -> Tally:
        tally = None if future is None else self.wait(future)
        return evaluate_task(task, request) if tally is None else tally


def _evaluate_parcel(parcel: bytes, version: str) -> Tally | None:
    """A worker's side. None where the task needs something that only its sender has, such as a module."""
    if version != VERSION:
        raise RunError(f"a worker has taylorfit {VERSION}, but this is {version}; install the same on both")
    try:
        task, request = pickle.loads(parcel)
    except Exception:
        return None
    return evaluate_task(task, request)


# This machine


def may_have_children() -> bool:
    """A worker of a `multiprocessing.Pool` may not, and its pool fills the cores already."""
    multiprocessing = sys.modules.get("multiprocessing")
    return not (multiprocessing and multiprocessing.current_process().daemon)


def can_fork() -> bool:
    """A fork copies each lock as it is, so one that another thread holds would stay shut for ever.

    Only Linux forks safely at all. A thread that holds no lock at a fork says so with `is_fork_safe`.
    """
    harmless = {thread.ident for thread in threading.enumerate() if getattr(thread, "is_fork_safe", False)}
    is_alone = sys._current_frames().keys() - harmless == {threading.get_ident()}
    return sys.platform == "linux" and is_alone and sys.modules.keys().isdisjoint(_THREADED_LIBRARIES)


@contextmanager
def local_pool(jobs: int) -> Iterator[Pool]:
    from concurrent.futures import BrokenExecutor

    with _forked(jobs) if can_fork() else _fresh(jobs) as (executor, dumps):
        try:
            yield Pool(executor.submit, lambda future: future.result(), dumps, 4 * jobs)
        except BrokenExecutor:
            raise RunError(
                "a worker process died, perhaps for lack of memory; run again to go on, or use --jobs 1"
            ) from None


@contextmanager
def _forked(jobs: int) -> Iterator[tuple[Any, Callable[[Any], bytes]]]:
    """Workers that start at once, with everything already imported."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    executor = ProcessPoolExecutor(jobs, get_context("fork"), initializer=_prepare_worker, initargs=(os.getpid(),))
    try:
        yield executor, pickle.dumps
    finally:
        # Python has `kill_workers` only from 3.14.
        for worker in list(executor._processes.values()):
            worker.kill()
        executor.shutdown(cancel_futures=True)


@contextmanager
def _fresh(jobs: int) -> Iterator[tuple[Any, Callable[[Any], bytes]]]:
    """New interpreters. Those of loky, unlike those of `multiprocessing`, do not run the caller's script again."""
    import cloudpickle
    from loky import ProcessPoolExecutor
    from loky.backend import get_context

    executor = ProcessPoolExecutor(
        jobs,
        context=get_context("loky"),
        initializer=_prepare_worker,
        initargs=(os.getpid(),),
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
    try:
        yield executor, cloudpickle.dumps
    finally:
        executor.shutdown(kill_workers=True)


def _prepare_worker(parent: int) -> None:
    # A forked worker has the caller's handlers, which must not run twice.
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def _follow(parent: int) -> None:
    """After kill -9 nobody is left to stop the workers, so each watches for that itself."""
    if sys.platform == "win32":
        from multiprocessing import parent_process

        parent_process().join()
    else:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
    os._exit(1)


# Dask


@contextmanager
def dask_cluster(address: str) -> Iterator[Pool]:
    try:
        import cloudpickle
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
    except ImportError:
        raise InputError(
            '--scheduler needs Dask: install taylorfit with its extra, as in pip install ".[dask]"'
        ) from None
    try:
        client = Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: cannot reach a Dask scheduler at {address}: {error}") from None

    def submit(*call: Any) -> Any:
        return client.submit(*call, pure=False)

    def wait(future: Any) -> Tally | None:
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=1)
            if future.done():
                return future.result()
            _require_worker(client, address, "has lost its last worker", ", and run again to go on")

    with client:
        differences = ""
        try:
            _require_worker(client, address, "has no workers")
            _require_this_version(client, address)
            differences = _other_versions(client)
            yield Pool(submit, wait, cloudpickle.dumps, 16 + 4 * sum(client.nthreads().values()))
        except (OSError, KilledWorker, FutureCancelledError, ImportError) as error:
            cause = f"{differences}; install the same on both, and" if differences else f"{error};"
            raise RunError(f"the Dask cluster at {address} could not finish: {cause} run again to go on") from None


def _require_worker(client: Any, address: str, lack: str, then: str = "") -> None:
    try:
        client.wait_for_workers(1, timeout=_WAIT_SECONDS)
    except TimeoutError:
        raise RunError(
            f"the Dask scheduler at {address} {lack}; start one with `dask worker {address}`{then}"
        ) from None


def _require_this_version(client: Any, address: str) -> None:
    """Asked through the standard library, before any work is sent: one that cannot read it drops the connection."""
    from pkgutil import resolve_name

    question = resolve_name, "taylorfit.version:VERSION"
    found = {f"the worker {at}": answer for at, answer in client.run(*question, on_error="return").items()}
    try:
        found["the scheduler"] = client.run_on_scheduler(*question)
    except (ImportError, AttributeError):
        found["the scheduler"] = None
    for place, version in found.items():
        if version != VERSION:
            has = f"taylorfit {version}" if isinstance(version, str) else "no taylorfit"
            raise RunError(f"{place} of Dask at {address} has {has}, but this is {VERSION}; install the same on both")


def _other_versions(client: Any) -> str:
    """Where the cluster's Python or Dask is not ours. That often works, and is the likely cause when it does not."""
    found = client.get_versions()
    places = {"the scheduler": found["scheduler"]} | {f"the worker {at}": has for at, has in found["workers"].items()}
    for package in ("python", "distributed"):
        here = found["client"]["packages"][package]
        for place, has in places.items():
            if (there := has["packages"].get(package)) != here:
                return f"{place} has {package} {there}, but this is {here}"
    return ""
