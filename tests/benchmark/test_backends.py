"""What clusters do to a study: slow disks, restarts, foreign settings and other folders.

Slurm and Ray are stood in for here, and `test_slurm.py` uses a real Slurm.
"""

import contextlib
import os
import pickle
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pandas as pd
import pytest
import submitit

from fairreg import ERMClassifier, FairregWarning, TrainingError, compare
from fairreg.benchmark.backends import jobs, slurm, slurm_queue
from fairreg.benchmark.backends.origin import Origin, environment
from samples import Counting, image_files, table

X, y, S = table()


def study(out, **options):
    given = {"X": X, "y": y, "sensitive_features": S, "methods": ["fair-probe"], "out": out}
    return compare(**given | {"cv": None, "seeds": 2, "backend": "slurm"} | options)


def on_images(folder=Path(), seed=0):
    paths, labels, attributes = image_files(folder, 80, seed)
    return {"X": paths, "y": labels, "sensitive_features": attributes, "encoder": Counting()}


class Cluster:
    """Runs each job in this process when it is submitted. Its clock moves only by sleeping."""

    def __init__(self, folder):
        self.folder, self.now, self.hidden = folder, 0.0, []
        self.delays, self.starts, self.leaves_result = {}, 1, True

    def command(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def map_array(self, executor, work, *arguments):
        self.variables, self.parameters = dict(os.environ), executor.parameters
        tasks = []
        for position, each in enumerate(zip(*arguments, strict=True)):
            tasks.append(submitit.SlurmJob(executor.folder, f"12_{position}"))
            *_, result = (work(*each) for _ in range(self.starts))
            if self.leaves_result:
                tasks[-1].paths.result_pickle.write_bytes(pickle.dumps(("success", result)))
        for pattern, delay in self.delays.items():
            for path in self.folder.rglob(pattern):
                self.hidden.append((self.now + delay, path, path.read_bytes()))
                self.hide(path)
        return tasks

    def hide(self, path):
        path.unlink()

    def sleep(self, seconds):
        self.now += seconds
        for shows_at, path, content in self.hidden:
            if shows_at <= self.now:
                path.write_bytes(content)


@pytest.fixture
def cluster(tmp_path, monkeypatch, empty_cache):
    fake = Cluster(tmp_path)
    for name in slurm.COMMANDS:
        fake.command(name, f'echo "$@" > {tmp_path}/{name}.called; env > {tmp_path}/{name}.env')
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(submitit.SlurmExecutor, "map_array", lambda *a: fake.map_array(*a))
    monkeypatch.setattr(slurm_queue, "time", mock.Mock(wraps=time, sleep=fake.sleep))
    # A job would change these for the whole process.
    monkeypatch.setattr(slurm, "signal", mock.Mock())
    monkeypatch.setattr(slurm, "Overflow", mock.Mock())
    monkeypatch.setattr(sys, "path", [*sys.path])
    return fake


@pytest.mark.parametrize("late", ["*.npz", "*_result.pkl"])
@pytest.mark.parametrize("stale", [False, True])
def test_files_that_show_a_minute_late_are_waited_for(cluster, tmp_path, late, stale, recwarn):
    cluster.delays = {late: 60}
    if stale:
        cluster.hide = lambda path: path.write_bytes(b"")
    assert study(tmp_path / "out", **on_images(tmp_path)).trials["error"].isna().all()
    assert cluster.now >= 60
    assert not [warning for warning in recwarn if "damaged" in str(warning.message)]


def test_a_killed_jobs_finished_trials_count_although_they_show_late(cluster, tmp_path):
    cluster.delays, cluster.leaves_result = {"*.npz": 60}, False
    assert study(tmp_path / "out").trials["error"].isna().all()


def test_files_that_never_show_are_waited_for_once_and_not_one_by_one(cluster, tmp_path):
    cluster.delays = {"*.npz": float("inf")}
    with pytest.raises(TrainingError, match="not on the shared disk"):
        study(tmp_path / "out", seeds=3)
    assert cluster.now < 2 * slurm_queue.DISK_DELAY_SECONDS


@pytest.mark.parametrize("squeue", ["echo 12_0", "echo 'Socket timed out' >&2; exit 1"])
def test_a_job_is_waited_for_while_it_may_be_queued(cluster, tmp_path, squeue):
    cluster.delays = {"*.npz": 1000, "*_result.pkl": 1000}
    cluster.command("squeue", squeue)
    assert study(tmp_path / "out").trials["error"].isna().all()


def test_a_job_waits_for_the_studys_data(cluster, tmp_path):
    cluster.hidden.append((45, tmp_path / "study.pkl", b"data"))
    assert slurm_queue.read_when_visible(tmp_path / "study.pkl") == b"data"
    with pytest.raises(FileNotFoundError):
        slurm_queue.read_when_visible(tmp_path / "absent.pkl")


def test_an_earlier_job_with_the_same_id_does_not_answer_for_a_new_one(cluster, tmp_path):
    with pytest.raises(TrainingError, match="epochs"):
        study(tmp_path / "out", methods=[ERMClassifier(epochs=-1)])
    cluster.leaves_result = False
    assert study(tmp_path / "out").trials["error"].isna().all()


def test_a_requeued_job_trains_each_trial_once_and_replaces_a_damaged_one(cluster, tmp_path):
    cluster.starts = 2
    with mock.patch.object(jobs, "run_trial", wraps=jobs.run_trial) as trained:
        first = study(tmp_path / "out", slurm={"trials_per_job": 2})
        assert trained.call_count == 2
        next(tmp_path.glob("out/trials/*.npz")).write_bytes(b"damaged")
        with pytest.warns(FairregWarning, match="damaged"):
            second = study(tmp_path / "out")
        assert trained.call_count == 3
    pd.testing.assert_frame_equal(first.results, second.results)


def test_slurms_commands_get_the_clusters_address_and_no_inherited_options(cluster, tmp_path):
    inherited = {
        "SLURM_JOB_ID": "5", "SLURM_CPU_BIND": "mask_cpu:0x3", "SRUN_CPUS_PER_TASK": "8",
        "SBATCH_EXPORT": "NONE", "SBATCH_PARTITION": "short", "SBATCH_ACCOUNT": "radiology",
        "SQUEUE_PARTITION": "short",
    }  # fmt: skip
    cluster.delays = {"*.npz": 1}
    with environment(inherited | {"SLURM_CONF": "/etc/other.conf"}):
        study(tmp_path / "out", slurm={"partition": "gpu"})
        assert inherited.items() <= os.environ.items()
    lines = (tmp_path / "squeue.env").read_text().splitlines()
    for variables in (cluster.variables, dict(line.partition("=")[::2] for line in lines)):
        assert variables["SLURM_CONF"] == "/etc/other.conf"
        assert not inherited.keys() & variables.keys()
    assert (cluster.parameters["partition"], cluster.parameters["account"]) == ("gpu", "radiology")


def test_an_interruption_while_sbatch_runs_cancels_what_it_may_have_queued(cluster, tmp_path):
    def interrupted(executor, *_):
        cluster.name = executor.parameters["job_name"]
        raise KeyboardInterrupt

    cluster.map_array = interrupted
    with pytest.raises(KeyboardInterrupt):
        study(tmp_path / "out")
    assert (tmp_path / "scancel.called").read_text() == f"--name={cluster.name}\n"
    assert not list(tmp_path.glob("out/slurm/data-*"))


@pytest.fixture
def ray(tmp_path, monkeypatch):
    """Its workers run a task when its result is asked for, with their own folder and cache."""
    elsewhere = tmp_path / "worker"
    elsewhere.mkdir()

    def get(task):
        with contextlib.chdir(elsewhere), environment({"FAIRREG_CACHE": str(elsewhere)}):
            result = task[0](*task[1:])
            assert Path.cwd() == elsewhere and not list(elsewhere.iterdir())
        return result

    fake = mock.Mock(get=get, cluster_resources=dict, is_initialized=lambda: False)
    fake.put = lambda value: value
    fake.wait = lambda tasks: (tasks[:1], tasks[1:])
    fake.remote = lambda **_: lambda work: SimpleNamespace(remote=lambda *given: (work, *given))
    monkeypatch.setitem(sys.modules, "ray", fake)
    monkeypatch.chdir(tmp_path)
    with environment({"RAY_USAGE_STATS_ENABLED": None, "FAIRREG_CACHE": "cache"}):
        yield fake


def test_rays_workers_take_relative_paths_from_where_the_study_started(ray, tmp_path):
    method = ERMClassifier(epochs=1, checkpoint="checkpoints")
    results = study("out", backend="ray", methods=[method], **on_images())
    assert results.trials["error"].isna().all()
    assert len(list(tmp_path.glob("out/trials/*.npz"))) == 2
    assert list(tmp_path.glob("cache/features-*"))


def test_ray_starts_without_its_dashboard_and_usage_statistics(ray):
    ray.init.side_effect = lambda **_: ray.saw(os.environ["RAY_USAGE_STATS_ENABLED"])
    study(None, backend="ray")
    ray.init.assert_called_once_with(include_dashboard=False)
    ray.saw.assert_called_once_with("0")


def test_a_terminated_study_cancels_its_tasks_before_it_ends(ray, monkeypatch):
    def terminate(*_):
        signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)

    monkeypatch.setattr("fairreg.benchmark.sweep.write_outcome", terminate)
    monkeypatch.setattr(signal, "raise_signal", ray.process_ends)
    with pytest.raises(SystemExit):
        study("out", backend="ray")
    assert [call[0] for call in ray.mock_calls] == ["init", "cancel", "process_ends"]


def test_a_worker_goes_on_without_the_studys_folder_or_its_own(tmp_path, monkeypatch):
    (tmp_path / "deleted").mkdir()
    monkeypatch.chdir(tmp_path / "deleted")
    (tmp_path / "deleted").rmdir()
    with Origin(str(tmp_path)).entered():
        assert Path.cwd() == tmp_path
    with Origin(str(tmp_path / "on another machine")).entered():
        assert Path.cwd() == tmp_path


@pytest.mark.long
def test_local_workers_follow_the_study_to_another_folder(tmp_path, monkeypatch):
    options = {"backend": "local", "methods": ["erm"], "settings": {"epochs": 2}}
    for seed in (0, 1):  # Other patients under the same file names.
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        options |= on_images(seed=seed)
        parallel = study(None, n_jobs=2, **options)
    pd.testing.assert_frame_equal(parallel.results, study(None, n_jobs=1, **options).results)
