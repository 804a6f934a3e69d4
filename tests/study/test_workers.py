"""One sweep gives one table: on one core, on two, on Dask, and when interrupted."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import taylorfit
from taylorfit.study import workers

SWEEP = {
    "name": "sweep",
    "target": "exp(x)",
    "noise": 0.01,
    "repeats": 20,
    "sweep": {"degree": [1, 4], "sampling.n": {"from": 50, "to": 449}},
}


def start(folder, *options):
    (folder / "sweep.yaml").write_text(json.dumps(SWEEP))
    command = [sys.executable, "-m", "taylorfit", "run", "sweep.yaml", "--format", "csv", *options]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    table, _ = start(tmp_path_factory.mktemp("serial"), "--jobs", "1").communicate()
    assert table.count("\n") == 1 + 400 * 7
    return table


def test_two_jobs(expected, tmp_path):
    assert start(tmp_path, "--jobs", "2").communicate()[0] == expected


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_goes_on(expected, tmp_path, sent, status):
    # Saving starts at once here, so that the signal finds work both done and left on any machine.
    eager = (
        "from taylorfit.study import run; run._WORTH_SAVING_SECONDS = 0; from taylorfit.__main__ import main; main()"
    )
    (tmp_path / "sweep.yaml").write_text(json.dumps(SWEEP))
    first = subprocess.Popen(
        [sys.executable, "-c", eager, "run", "sweep.yaml", "--jobs", "2"], cwd=tmp_path, stdout=subprocess.PIPE
    )
    wait_for(lambda: len([path for path in Path(tmp_path, "results").rglob("*") if path.is_file()]) > 3)
    first.send_signal(sent)
    # The output closes only once the workers have gone too.
    assert first.communicate(timeout=60)[0] == b""
    assert first.returncode == status
    table, notes = start(tmp_path).communicate()
    assert "Resumed" in notes
    assert table == expected


def test_dask_with_a_worker_killed_midway(expected, tmp_path):
    from distributed import Client

    def dask(*arguments):
        options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *options, "--scheduler-file", tmp_path / "scheduler.json"]
        return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)

    processes = [dask("scheduler", "--port", "0"), *(dask("worker", "--no-nanny", "--nthreads", "2") for _ in "ab")]
    try:
        with Client(scheduler_file=tmp_path / "scheduler.json", timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            run = start(tmp_path, "--scheduler", client.scheduler.address)
            wait_for(lambda: all(client.processing().values()))
            processes[1].kill()
            table, notes = run.communicate(timeout=120)
            assert len(client.nthreads()) == 1
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert (run.returncode, table) == (0, expected), notes


@pytest.fixture
def scheduler(tmp_path, monkeypatch):
    """A cluster's address, and a way to start a worker that first runs some code."""
    from distributed import LocalCluster

    monkeypatch.setattr(workers, "_WAIT_SECONDS", 1)
    started = []
    with LocalCluster(n_workers=0, host="127.0.0.1", protocol="tcp", dashboard_address="127.0.0.1:0") as cluster:

        def add_worker(code):
            script = f"{code}\nfrom distributed.cli.dask_worker import main; main()"
            options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--no-nanny"]
            command = [sys.executable, "-c", script, cluster.scheduler_address, *options]
            started.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
            wait_for(lambda: cluster.scheduler.workers)

        yield cluster.scheduler_address, add_worker
        for process in started:
            process.kill()
            process.wait()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import os, taylorfit.study.workers as w; w.evaluate_task = lambda *_: os._exit(1)", "lost its last worker"),
        ("import taylorfit.version as v; v.VERSION = '0.0.1'", "the worker .* has taylorfit 0.0.1, but this is"),
        ("import sys; sys.modules['taylorfit'] = None", "the worker .* has no taylorfit"),
    ],
)
def test_a_cluster_that_cannot_work_says_why(scheduler, code, message):
    address, add_worker = scheduler
    add_worker(code)
    with pytest.raises(taylorfit.RunError, match=message):
        taylorfit.run({"target": "x", "degree": 1}, scheduler=address)


def test_a_scheduler_address_that_is_none():
    with pytest.raises(taylorfit.InputError, match="--scheduler"):
        taylorfit.run({"target": "x", "degree": 1}, scheduler="nonsense://127.0.0.1")
