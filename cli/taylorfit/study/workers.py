"""Running tasks on other processes: this machine's cores, or a Dask cluster."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from taylorfit.errors import InputError, RunError
from taylorfit.study.batches import Task
from taylorfit.study.evaluate import Request, evaluate_task
from taylorfit.study.tally import Tally
from taylorfit.version import VERSION

_WORKER_WAIT_SECONDS = 10

Submit = Callable[[Task], Any]
"""Starts a task and returns its future."""


def in_order(submit: Submit, tasks: Iterable[Task], window: int) -> Iterator[Tally]:
    """Each task's tally, with no more than `window` of them under way or waiting in memory."""
    futures: deque[Any] = deque()
    for task in tasks:
        futures.append(submit(task))
        if len(futures) >= window:
            yield futures.popleft().result()
    while futures:
        yield futures.popleft().result()


@contextmanager
def local_pool(jobs: int, request: Request) -> Iterator[Submit]:
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    # Forked workers start at once, with everything already imported; only Linux forks safely.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(jobs, context, initializer=_prepare_worker)
    try:
        yield lambda task: pool.submit(evaluate_task, task, request)
    except BrokenProcessPool:
        raise RunError(
            "a worker process died, perhaps for lack of memory; run again to go on, or use --jobs 1"
        ) from None
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown(cancel_futures=True)


def _prepare_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()
    _use_one_blas_thread()


def _follow_parent() -> None:
    """After kill -9 nobody is left to stop the workers, so each watches for that itself."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _use_one_blas_thread() -> None:
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        from threadpoolctl import threadpool_limits

        threadpool_limits(1)


@contextmanager
def dask_cluster(address: str, request: Request) -> Iterator[tuple[Submit, int]]:
    """A way to submit, and how many tasks the cluster can run at once."""
    try:
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
    except ImportError:
        raise InputError(
            '--scheduler needs Dask: install taylorfit with its extra, as in pip install ".[dask]"'
        ) from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise RunError(
                f"the Dask scheduler at {address} has no workers; start one with `dask worker {address}`"
            ) from None
        try:
            slots = sum(client.nthreads().values())
            yield lambda task: client.submit(_evaluate_remotely, _Opaque(task), request, VERSION, pure=False), slots
        except (OSError, KilledWorker, FutureCancelledError, ImportError) as error:
            raise RunError(f"the Dask cluster at {address} could not finish: {error}; run again to go on") from None


class _Opaque:
    """Keeps Dask from searching a task's cells for futures."""

    def __init__(self, task: Task) -> None:
        self.task = task


def _evaluate_remotely(wrapped: _Opaque, request: Request, version: str) -> Tally:
    if version != VERSION:
        raise RunError(f"a Dask worker has taylorfit {VERSION}, but this is {version}; install the same on both")
    _use_one_blas_thread()
    return evaluate_task(wrapped.task, request)
