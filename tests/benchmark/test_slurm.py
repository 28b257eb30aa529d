"""Studies on a real Slurm, which these tests start for themselves."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch

import fairreg
import local_slurm
from fairreg import InputError, compare
from fairreg.benchmark.backends import slurm_queue
from fairreg.benchmark.backends.slurm import check_settings, sbatch_parameters
from fairreg.encoders.cache import FeatureCache, Overflow
from fairreg.nn import Features
from samples import command, image_files, table

WAITING = """
import pathlib, time, fairreg
class Waiting(fairreg.ERMClassifier):
    def build(self, task):
        pathlib.Path("started").touch()
        time.sleep(300)
"""


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    if not all(map(shutil.which, local_slurm.PROGRAMS)) or os.geteuid():
        pytest.skip("needs Slurm's daemons and munge, and root to start them")
    with local_slurm.running(tmp_path_factory.mktemp("slurm")) as conf:
        monkeypatch.setenv("SLURM_CONF", str(conf))
        yield


def tiny_methods(folder):
    """Local classes travel with the study, as those of a user's script do."""

    class Pretrained(fairreg.ImageEncoder):
        def preprocessing(self, X):
            return {"size": 4, "mean": [0.5] * 3, "std": [0.25] * 3}

        def module(self):
            return Features(torch.nn.Flatten(), dim=48)

        def transform(self, rows, augment):
            if job := os.environ.get("SLURM_JOB_ID"):
                with (folder / "decoded").open("a") as log:
                    log.write(f"{job}\n" * len(rows))
            return super().transform(rows, augment)

        @property
        def fingerprint(self):
            return "flat"

    class Held(fairreg.ERMClassifier):
        def build(self, task):
            if self.random_state == 1 and (folder / "hold").exists():
                (folder / "held").write_text(
                    "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ)
                )
                time.sleep(300)
            return super().build(task)

    return Pretrained(), Held()


@pytest.mark.long
def test_a_study_on_slurm_resumes_after_a_cancelled_job_and_equals_the_serial_one(
    slurm, tmp_path, empty_cache, monkeypatch
):
    monkeypatch.setattr(slurm_queue, "DISK_DELAY_SECONDS", 2)
    monkeypatch.chdir(tmp_path)
    # Each of these alone would stop the jobs, or hide them from squeue.
    inherited = {"SLURM_MEM_PER_CPU": "9000", "SBATCH_PARTITION": "absent", "SQUEUE_STATES": "F"}
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    paths, y, S = image_files(Path(), 150)
    encoder, held = tiny_methods(tmp_path)
    out = tmp_path / "a folder"

    def run(**options):
        return compare(
            paths, y, sensitive_features=S, methods=["fair-probe", held], encoder=encoder, cv=2,
            seeds=1, settings={"epochs": 2}, **options,
        )  # fmt: skip

    settings = {"partition": "main", "time": "0:10:00", "memory": "2G", "trials_per_job": 2}
    on_slurm = {"backend": "slurm", "slurm": settings, "out": out}
    (tmp_path / "hold").touch()
    with ThreadPoolExecutor(1) as pool:
        started = pool.submit(run, **on_slurm)
        local_slurm.wait_for(lambda: started.done() or (tmp_path / "held").exists(), 240)
        assert not started.done(), started.result().notes
        assert len(list(out.glob("slurm/data-*/*"))) == 1
        subprocess.run(["scancel", local_slurm.wait_for((tmp_path / "held").read_text)], check=True)
        interrupted = started.result(240)
    assert interrupted.trials["error"].notna().tolist() == [False, False, False, True]
    assert any("Its Slurm job was cancelled" in note for note in interrupted.notes)
    decoded = pd.read_csv(tmp_path / "decoded", header=None)[0].value_counts()
    assert (decoded >= 100).sum() == 1

    (tmp_path / "hold").unlink()
    finished = {path: path.stat().st_mtime_ns for path in out.glob("trials/*.npz")}
    resumed, serial = run(**on_slurm), run(n_jobs=1)
    assert len(finished) == 3
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    pd.testing.assert_frame_equal(resumed.results, serial.results)
    pd.testing.assert_frame_equal(resumed.differences, serial.differences)
    assert not list(out.glob("slurm/data-*"))

    with pytest.raises(InputError, match=r"(?s)Slurm refused the jobs.*partition"):
        run(backend="slurm", slurm={"partition": "absent"}, out=tmp_path / "other")


@pytest.mark.long
def test_a_hang_up_cancels_the_jobs_and_removes_the_data(slurm, tmp_path):
    # The method's module is on the script's path alone, as one beside a user's script is.
    (tmp_path / "code").mkdir()
    (tmp_path / "code/waiting.py").write_text(WAITING)
    code = """
import signal
signal.signal(signal.SIGHUP, signal.SIG_DFL)
sys.path.insert(0, "code")
from test_compare import run
from waiting import Waiting
run([Waiting()], backend="slurm", out="out", slurm={"memory": "2G"})
"""
    with subprocess.Popen(command(code), cwd=tmp_path) as study:
        try:
            local_slurm.wait_for(lambda: study.poll() or (tmp_path / "started").exists(), 240)
        finally:
            study.send_signal(signal.SIGHUP)
    assert study.returncode == -signal.SIGHUP
    assert not list(tmp_path.glob("out/slurm/data-*"))
    local_slurm.wait_for(lambda: not subprocess.check_output(["squeue", "--noheader"]), 60)


def test_jobs_read_the_cache_without_locks_and_never_write_it(empty_cache, tmp_path, monkeypatch):
    cache = FeatureCache("features")
    cache.write([(b"old", b"1")])
    before = cache.path.read_bytes()
    for name in ("folder", "without_locks", "read_only"):
        monkeypatch.setattr(Overflow, name, getattr(Overflow, name))
    Overflow.share(tmp_path / "shared", read_only=True)
    hold = "import sqlite3; db = sqlite3.connect(sys.argv[1]); db.execute('BEGIN EXCLUSIVE')"
    locking = command(f"{hold}; print(flush=True); input()", cache.path)
    with subprocess.Popen(locking, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as locker:
        locker.stdout.readline()
        cache.write([(b"new", b"2")])
        assert dict(cache.read([b"new", b"old"])) == {1: b"1"}
        locker.communicate(b"\n")
    assert cache.path.read_bytes() == before


def test_what_the_cache_cannot_take_reaches_the_jobs_through_the_studys_folder(
    tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FAIRREG_CACHE", str(tmp_path / "file/cache"))
    for name in ("folder", "without_locks", "read_only"):
        monkeypatch.setattr(Overflow, name, getattr(Overflow, name))
    Overflow.share(tmp_path / "shared", read_only=False)
    with pytest.warns(fairreg.FairregWarning, match="cannot be used"):
        FeatureCache("features").write([(b"key", b"1")])
    Overflow.share(tmp_path / "shared", read_only=True)
    assert dict(FeatureCache("features").read([b"key"])) == {0: b"1"}


def test_settings_reach_sbatch_in_its_own_terms():
    given = sbatch_parameters(check_settings({"gpus": "a100:2", "memory": "16G", "time": 90}))
    assert (given["gres"], given["mem"], given["time"]) == ("gpu:a100:2", "16G", "90")
    assert sbatch_parameters({})["time"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slurm": {"time": "2:00"}}, "hours:minutes:seconds"),
        ({"slurm": {"memory": 16}}, "with its unit"),
        ({"slurm": {"partition": "gpu\nrm -r data"}}, "without spaces"),
        ({"slurm": {"gpu": 1}}, "Did you mean 'gpus'"),
        ({"slurm": {"gpus": 1}, "backend": "local"}, "backend is 'local'"),
        ({"out": None}, "needs out="),
        ({}, "sbatch is not found"),
    ],
)
def test_what_slurm_would_misread_is_refused(options, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    X, y, S = table()
    with pytest.raises(InputError, match=message):
        compare(X, y, sensitive_features=S, **{"backend": "slurm", "out": tmp_path} | options)
