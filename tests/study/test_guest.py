"""A sweep on several cores leaves the caller's process as it was. Each caller is a script with no `__main__` guard."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from taylorfit.study import workers

PRELUDE = """
import multiprocessing, os, signal, threading, time
import flint, threadpoolctl, taylorfit
from taylorfit.study import workers

print("started", flush=True)
SWEEP = {"target": "exp(x)", "noise": 0.01, "repeats": 20, "sweep": {"degree": [1, 4], "sampling.n": [*range(50, 150)]}}
pools, local_pool = [], workers.local_pool
workers.local_pool = lambda jobs: pools.append(workers.can_fork()) or local_pool(jobs)

def tables(jobs):
    result = taylorfit.run(SWEEP, jobs=jobs)
    return repr([list(result.coefficients), [row | {"seconds": 0} for row in result.fits]])
"""


def call(folder, body):
    (folder / "caller.py").write_text(PRELUDE + body)
    done = subprocess.run([sys.executable, "caller.py"], cwd=folder, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n", "")


@pytest.mark.parametrize("has_thread", [False, True])
def test_the_caller_is_left_as_it_was(tmp_path, has_thread):
    body = f"""
def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    children = set(multiprocessing.active_children())
    blas = threadpoolctl.threadpool_info()
    return handlers, children, dict(os.environ), blas, flint.ctx.prec, flint.ctx.cap, threading.enumerate()

flint.ctx.prec, flint.ctx.cap = 20, 3
signal.signal(signal.SIGTERM, print)
expected = tables(1)
if {has_thread}:
    threading.Thread(target=time.sleep, args=(200,), daemon=True).start()
before = state()
assert tables(2) == expected
assert state() == before, (state(), before)
assert pools == [not {has_thread} and {sys.platform == "linux"}]
"""
    call(tmp_path, body)


@pytest.mark.skipif(sys.platform != "linux", reason="the caller forks")
def test_a_held_lock_a_child_started_midway_and_a_pool_of_the_caller(tmp_path):
    body = """
from taylorfit.polynomial.balls import computing

fork = multiprocessing.get_context("fork")
expected = tables(1)
with fork.Pool(1) as pool:
    assert pool.apply(tables, (2,)) == expected

with local_pool(2):
    child = fork.Process(target=time.sleep, args=(200,), daemon=True)
    child.start()
child.join(0.1)
assert child.is_alive()

held, done = threading.Event(), threading.Event()
def hold():
    with computing():
        held.set()
        done.wait()

from taylorfit.config.load import load_experiment
from taylorfit.study.batches import arrange

tasks = arrange(load_experiment({"target": "x", "degree": 1}).cells)
threading.Thread(target=hold, daemon=True).start()
held.wait()
with local_pool(2) as pool:
    assert len(list(pool.tallies(tasks, workers.Request(False, False, False)))) == 1
"""
    call(tmp_path, body)


def test_runs_in_several_threads_restore_the_precision(tmp_path):
    body = """
import sys
from concurrent.futures import ThreadPoolExecutor

def run(k):
    sampling = {"low": "-pi/3", "high": f"sqrt({k})"}
    return taylorfit.run({"target": "exp(x)", "center": f"pi/{k}", "degree": 3, "sampling": sampling})

sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(4) as threads:
    list(threads.map(run, range(7, 47)))
assert flint.ctx.prec == 53, flint.ctx.prec
"""
    call(tmp_path, body)


class OnlyHere:
    def __reduce__(self):
        return __import__, ("a_module_that_only_the_sender_has",)


def test_a_task_that_cannot_travel_is_done_here(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setattr(workers, "evaluate_task", lambda task, _: threading.current_thread() is threading.main_thread())
    with ThreadPoolExecutor(1) as executor:
        pool = workers.Pool(executor.submit, lambda future: future.result(), workers.pickle.dumps, 2)
        assert list(pool.tallies([1, threading.Lock(), 2, OnlyHere()], None)) == [False, True, False, True]
