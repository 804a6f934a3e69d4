import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import taylorfit
from taylorfit.config.load import load_experiment
from taylorfit.errors import InputError, RunError
from taylorfit.store.runs import list_runs, open_result
from taylorfit.store.saving import add_files, require_writable, resuming, save_result
from taylorfit.study.result import Result, Table
from taylorfit.study.run import RunOptions


def result(order=1):
    table = Table({"term": np.array(["1", "=x"], dtype=object), "taylor": np.array([np.nan, 1 / 3])})
    return Result("series", "demo", {"order": order}, {"coefficients": table}, ["A note."], {"subject": "x/3"})


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_result_comes_back_by_name_id_or_folder(tmp_path):
    stored = save_result(result(), tmp_path)
    folder = Path(stored.path)
    assert {path.name for path in folder.iterdir()} == {"coefficients.csv", "table.md", "config.yaml", "run.json"}
    for reference in ("demo", f"demo/{folder.name}", stored.path, str(folder.parent / "latest"), str(folder.parent)):
        assert open_result(reference, tmp_path).to_dict() == stored.to_dict()


def test_different_runs_never_share_a_folder(tmp_path):
    variants = [result(), result(2), replace(result(), kind="other"), replace(result(), facts={"digests": ["ab"]})]
    paths = [save_result(each, tmp_path).path for each in variants] + [save_result(result(), tmp_path, question=1).path]
    assert list_runs(tmp_path)["runs"]["path"].tolist() == paths[::-1]
    assert open_result("demo", tmp_path).path == paths[-1]
    (tmp_path / "demo" / "latest").unlink()
    assert open_result("demo", tmp_path).path == paths[-1]


def test_a_rerun_repairs_its_files_and_keeps_the_extra_ones(tmp_path):
    folder = Path(save_result(result(), tmp_path, {"plot.svg": b"plot"}).path)
    add_files(folder, {"report.html": [b"a", b"b"]})
    (folder / "coefficients.csv").unlink()
    save_result(result(), tmp_path)
    assert [(folder / name).read_bytes() for name in ("plot.svg", "report.html")] == [b"plot", b"ab"]
    assert open_result("demo", tmp_path).coefficients[1] == {"term": "=x", "taylor": 1 / 3}


def test_a_rerun_with_other_numbers_overwrites_nothing(tmp_path):
    other = replace(result(), tables={"coefficients": Table({"taylor": np.array([0.25])})})
    first = save_result(result(), tmp_path).path
    before = contents(first)
    assert save_result(other, tmp_path).path == save_result(other, tmp_path).path == first + "-2"
    assert contents(first) == before
    assert open_result("demo", tmp_path).coefficients["taylor"].tolist() == [0.25]
    assert save_result(result(), tmp_path).path == open_result("demo", tmp_path).path == first


@pytest.mark.parametrize("has_own_file", [False, True])
@pytest.mark.parametrize("has_links", [False, True])
def test_a_copy_that_followed_links_serves_its_newest_run(tmp_path, monkeypatch, has_own_file, has_links):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "no links here")

    save_result(result(), tmp_path / "results")
    copy = shutil.copytree(tmp_path / "results", tmp_path / "copy")
    if has_own_file:
        (copy / "demo/latest/mine.txt").write_text("mine")
    if not has_links:
        monkeypatch.setattr(Path, "symlink_to", refuse)
    save_result(result(2), copy)
    assert open_result("demo", copy).config == {"order": 2}
    assert (copy / "demo/latest").is_symlink() == (copy / "demo/latest").exists() == has_links
    assert len(list(copy.glob("demo/*/mine.txt"))) == has_own_file
    assert len(list_runs(copy)["runs"]) == 2 + has_own_file


@pytest.mark.parametrize("call", [taylorfit.run, taylorfit.descent, partial(taylorfit.advise, term=1)])
def test_a_real_rerun_finds_its_own_folder(tmp_path, call):
    config = {"target": "exp(x)", "noise": 0.1, "sweep": {"degree": [1, 2]}}
    assert call(config, out=tmp_path).path == call(config, out=tmp_path).path


def test_a_changed_fits_table_is_kept(tmp_path):
    config = {"target": "exp(x)", "degree": 1}
    fits = Path(taylorfit.run(config, out=tmp_path).path, "fits.csv")
    fits.write_bytes(changed := fits.read_bytes().replace(b"0.", b"1."))
    assert taylorfit.run(config, out=tmp_path).path == f"{fits.parent}-2"
    assert fits.read_bytes() == changed


def test_a_stale_folder_named_latest_is_not_believed(tmp_path):
    old = save_result(result(), tmp_path).path
    save_result(result(2), tmp_path)
    (tmp_path / "demo/latest").unlink()
    shutil.copytree(old, tmp_path / "demo/latest")
    assert open_result("demo", tmp_path).config == {"order": 2}


def test_twenty_writers_at_once_lose_nothing(tmp_path):
    out = tmp_path / "results"
    with ThreadPoolExecutor(20) as pool:
        stored = list(pool.map(lambda n: save_result(result(n % 5), out, {f"{n}.txt": b"x"}), range(20)))
    assert all(Path(each.path, f"{n}.txt").exists() for n, each in enumerate(stored))
    assert len(list_runs(out)["runs"]) == 5
    assert os.listdir(out) == ["demo"]


@pytest.mark.parametrize("order", [1, 2])
def test_a_full_disk_leaves_what_was_stored(tmp_path, order):
    def filling():
        yield b"half"
        raise OSError(errno.ENOSPC, "No space left on device")

    save_result(result(), tmp_path)
    before = contents(tmp_path)
    with pytest.raises(RunError, match="No space left on device"):
        save_result(result(order), tmp_path, {"samples.csv": filling()})
    assert contents(tmp_path) == before


def test_a_read_only_folder_is_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anywhere
    with pytest.raises(RunError, match="read-only"):
        require_writable(tmp_path / "new" / "results")


def test_a_write_that_is_killed_shows_nothing_and_is_cleared_later(tmp_path):
    save_result(result(), tmp_path)
    script = f"""
import os
from pathlib import Path
from taylorfit.store.runs import open_result
from taylorfit.store.saving import save_result
out = Path({str(tmp_path)!r})
save_result(open_result("demo", out), out, {{"a": b"a", "b": (os.kill(os.getpid(), 9) for _ in "b")}}, question=1)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert len(os.listdir(tmp_path / "demo")) == 2
    (left,) = tmp_path.glob(".partial-*")
    os.utime(left, (0, 0))
    save_result(result(), tmp_path)
    assert os.listdir(tmp_path) == ["demo"]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("coefficients.csv", lambda content: content[:-4]),
        ("coefficients.csv", lambda content: b"".join(content.splitlines(keepends=True)[:-1])),
        ("coefficients.csv", lambda content: content.replace(b"taylor", b"other")),
        ("coefficients.csv", lambda content: content.replace(b"0.3", b"O.3")),
        ("coefficients.csv", lambda content: b"\xff" + content),
        ("run.json", lambda content: content[:50]),
        ("run.json", lambda content: b'{"format": 1}'),
        ("run.json", lambda content: b"[]"),
    ],
)
def test_damage_is_named(tmp_path, name, damage):
    path = Path(save_result(result(), tmp_path).path, name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{name} is damaged"):
        open_result("demo", tmp_path)


def test_a_newer_format_is_refused_and_hides_no_other_run(tmp_path):
    save_result(result(), tmp_path)
    Path(save_result(result(2), tmp_path).path, "run.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(InputError, match="format 3.*upgrade"):
        open_result("demo", tmp_path)
    listing = list_runs(tmp_path)
    assert (len(listing["runs"]), len(listing.notes)) == (1, 1)


def test_a_mistyped_name_gets_the_near_one(tmp_path):
    save_result(result(), tmp_path)
    with pytest.raises(InputError, match="did you mean demo"):
        open_result("dmeo", tmp_path)


def journal_in(out, degree=1):
    return resuming(load_experiment({"target": "x", "degree": degree}), RunOptions(), out)


def test_a_journal_outlives_only_an_interruption(tmp_path):
    with pytest.raises(KeyboardInterrupt), journal_in(tmp_path) as journal:
        assert not os.listdir(tmp_path)
        journal.save("a/b", b"batch")
        raise KeyboardInterrupt
    with pytest.raises(InputError), journal_in(tmp_path, degree=2) as other:
        assert other.load("a/b") is None
        other.save("a/b", b"other")
        raise InputError
    with journal_in(tmp_path) as journal:
        assert journal.load("a/b") == b"batch"
    assert not os.listdir(tmp_path)


def test_a_journal_bears_a_twin_that_finishes_first(tmp_path):
    with journal_in(tmp_path) as slow:
        with journal_in(tmp_path) as quick:
            quick.save("1", b"one")
        assert slow.load("1") is None
        slow.save("2", b"two")
        assert slow.load("2") == b"two"
    assert not os.listdir(tmp_path)
