import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import LinearSVC

import fairreg
from fairreg import InputError, Method, compare
from fairreg.benchmark.backends import jobs
from fairreg.benchmark.design import StudyDesign
from fairreg.benchmark.entries import as_entries
from fairreg.metrics.selection import Candidate, SelectionRule
from held_out import asked
from samples import Counting, command, images, python, table

X, y, S = table(600)
QUICK = {"settings": {"epochs": 2}, "cv": None, "seeds": 2, "n_jobs": 1}


def run(methods, **options):
    return compare(
        **{"X": X, "y": y, "sensitive_features": S, "methods": methods, **QUICK, **options}
    )


@pytest.mark.parametrize("folds", [None, 4])
def test_splits_keep_patients_whole_and_strata_in_proportion(folds):
    rng = np.random.default_rng(0)
    patients = rng.integers(700, size=2000)
    strata = rng.choice(4, 700, p=[0.6, 0.3, 0.07, 0.03])[patients]
    splits = StudyDesign(seeds=2, folds=folds).splits(strata, patients)
    for split in splits:
        parts = split.train, split.validation, split.test
        assert sorted(np.concatenate(parts)) == list(range(2000))
        assert sum(len(set(patients[part])) for part in parts) == len(set(patients))
        assert np.bincount(strata[split.test]) == pytest.approx(np.bincount(strata) / 4, abs=8)
    assert len({split.seed for split in splits}) == 2 * (folds or 1)
    assert len({split.test.tobytes() for split in splits}) == (1 if folds else 2)


def test_test_rows_never_touch_tuning_epochs_or_thresholds():
    split = np.array(["train", "validation", "test"])[np.arange(600) % 3]
    test, kept = split == "test", np.arange(600) % 6 == 2
    options = {
        "split": split,
        "budget": 3,
        "selection": "gap:0.02",
        "epoch_selection": "top-five",
        "seeds": 1,
    }
    methods = ["erm", "fcro", "aif360-reweighing"]
    honest = run(methods, **options)
    # Every test label and attribute changes, and half of the test inputs.
    changed = {
        "X": X.add(99.0 * (test & ~kept), axis=0),
        "y": y.mask(test, 1 - y),
        "sensitive_features": S.add(7 * test, axis=0),
    }
    poisoned = run(methods, **options, **changed)
    columns = ["method", "params", "chosen", "threshold", "validation_auc", "validation_gap"]
    pd.testing.assert_frame_equal(honest.trials[columns], poisoned.trials[columns])
    for method in methods:
        first, second = (asked(study, method).scores[kept[test]] for study in (honest, poisoned))
        assert first == pytest.approx(second, abs=1e-6)
    assert not honest.results["value"].equals(poisoned.results["value"])


def test_every_method_gets_the_same_budget_and_fixed_settings_stay():
    for method in as_entries(["erm", "frp", "fcro", Method("adv", {"joint": True})], {}):
        drawn = method.draw_settings(4)
        assert (len({str(params) for params in drawn}), drawn[0]) == (4, {})
        assert all("joint" not in params for params in drawn)


def test_a_post_processor_that_is_named_takes_its_own_settings():
    params = {"postprocessor": "score-repair", "postprocessor__max_auc_loss": 0.05}
    (method,) = as_entries([Method("repair", params)], {})
    assert method.estimator.postprocessor.max_auc_loss == 0.05


def test_selection_rules():
    candidates = [
        Candidate(0.90, 0.70, 0.20, False), Candidate(0.89, 0.80, 0.10, False),
        Candidate(0.85, 0.75, 0.05, False), Candidate(0.95, 0.90, 0.00, True),
        *[Candidate(0.80, 0.60, 0.30, False)] * 2, Candidate(0.60, 0.50, 0.01, False),
    ]  # fmt: skip
    rules = ["auc", "worst-group-auc", "gap:0.02", "top-five", "gap:1"]
    assert [SelectionRule.parse(rule).choose(candidates) for rule in rules] == [0, 1, 1, 2, 6]


class Reseeded(fairreg.ERMClassifier):
    offset: int = 1

    def fit(self, X, y, **arguments):
        self.random_state += 1000 * self.offset
        return super().fit(X, y, **arguments)


def test_erm_against_itself_has_no_winner_and_a_real_gain_is_found():
    twins = [Reseeded(offset=k) for k in range(1, 3)]
    quick = {"epochs": 4, "batch_size": 256, "lr": 0.05}
    big = dict(zip(("X", "y", "sensitive_features"), table(3000), strict=True))
    study = run(
        ["erm", "erm", *twins, "fair-probe"], **big, seeds=4, settings=quick, encoder="identity"
    )
    verdicts = study.differences["verdict"]
    assert verdicts["fair-probe", "delta_ed"] == "lower"
    assert set(verdicts.drop("fair-probe", level="method")) == {"no detectable difference"}
    assert (study.differences.loc["Reseeded", "difference"] != 0).all()
    assert "no detectable difference from erm for: erm (2), Reseeded" in study.to_html()


@pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")
@pytest.mark.usefixtures("on_cpu")
def test_peers_and_any_estimator_stand_beside_ours(tmp_path):
    methods = [
        "erm",
        "vpt",
        "fairlearn-eg",
        "fairlearn-threshold",
        "aif360-reweighing",
        RandomForestClassifier(10),
        LinearSVC(),
    ]
    study = run(methods, y=np.where(y, "ill", "well"), pos_label="ill", seeds=1, out=tmp_path)
    assert study.notes == [
        "vpt is left out: it needs a CLIP encoder.",
        "fairlearn-eg gives decisions only, at a threshold of its own.",
        "fairlearn-threshold needs the attributes to predict.",
        "fairlearn-threshold gives decisions only, at a threshold of its own.",
    ]
    values = pd.read_csv(tmp_path / "results.csv").pivot(
        index=["attribute", "metric"], columns="method", values="value"
    )
    assert values.shape[1] == 6
    assert values.loc["overall", "auc"].dropna().gt(0.6).tolist() == [True] * 4


def test_a_peers_metric_agrees_with_ours():
    metric = "fairlearn-equalized_odds_difference"
    study = run(["erm"], sensitive_features=S["attribute_0"], metrics=[metric], seeds=1)
    theirs, ours = (study.by_method("joint", name).iloc[0] for name in (metric, "delta_ed"))
    assert theirs["value"] == pytest.approx(ours["value"])


def test_the_baseline_is_found_by_method_or_named():
    methods = {"erm": "fair-probe", "tuned": Method("erm", {"lr": 0.1}), "plain": "erm"}
    assert run(methods, seeds=1).baseline == "plain"
    for named in ("erm", "fair-probe"):
        study = run(methods, seeds=1, baseline=named)
        assert study.baseline == "erm"
        assert set(study.differences.index.unique("method")) == {"tuned", "plain"}
    failed = run([Method("erm", {"lr": -1}), "fair-probe"], seeds=1)
    assert failed.notes[-1] == "erm has no result, so differences are measured from fair-probe."


def test_what_would_fail_after_training_is_refused_before(tmp_path, monkeypatch):
    monkeypatch.setattr(fairreg.Debiaser, "build", None)
    monkeypatch.setattr(jobs, "run_trial", None)
    (tmp_path / "report.html").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"Cannot write .*report\.html"):
        run(["erm"], out=tmp_path)
    with pytest.raises(OSError, match=r"Cannot write .*file"):
        fairreg.ERMClassifier(checkpoint=tmp_path / "file").fit(X, y)
    with pytest.raises(InputError, match="Unknown baseline 'em'"):
        run(["erm"], baseline="em")
    with pytest.raises(InputError, match="epochs must be a whole number"):
        run(["erm"], settings={"epochs": "ten"})
    with pytest.raises(InputError, match="Leave selection out"):
        fairreg.FairSearch(settings={"selection": "auc"}).fit(X, y, sensitive_features=S)
    rows, labels, _ = table(8000)
    crowd = np.random.default_rng(0).integers(20, size=(8000, 3))
    for work in (compare, fairreg.FairSearch().fit):
        with pytest.raises(InputError, match="limit is 3000"):
            work(rows, labels, sensitive_features=crowd)


def test_several_classes_and_one_against_the_rest():
    labels = np.where(y, "ill", np.where(X.x0 > X.x0.median(), "well", "mild"))
    assert run(["erm", "fcro"], y=labels).run["classes"] == ["ill", "mild", "well"]
    assert run(["erm"], y=labels, pos_label="ill").notes == [
        "'ill' is set against the 2 other classes."
    ]
    with pytest.raises(InputError, match="pos_label"):
        run(["erm"], y=np.where(y, "ill", "well"))


def test_a_model_with_one_decision_is_flagged():
    study = run(["erm", "fair-probe"], threshold=2)
    assert "erm gave everyone one decision" in study.notes[0]
    assert (
        study.differences.loc[("fair-probe", "delta_ed"), "verdict"] == "one decision for everyone"
    )


def test_a_failed_trial_is_reported_and_the_others_go_on():
    study = run(["erm", Method("fcro", {"rank": -1})])
    assert list(study.predictions) == ["erm"]
    assert study.notes[0].startswith("fcro failed in 2 of its trials: rank must be")


def run_on_images(methods, **options):
    pixels, labels, attributes = images(200)
    return run(
        methods, X=pixels, y=labels, sensitive_features=attributes, encoder=Counting(), **options
    )


def test_each_image_is_encoded_once(empty_cache):
    Counting.seen = 0
    run_on_images(["erm", "frp", LinearSVC()])
    assert Counting.seen == 200


def test_labels_stay_text_in_the_report(tmp_path):
    run(
        {"<script>$x_{$": "erm", "=cmd()": "fair-probe"},
        sensitive_features=S.set_axis(["<b>", "@a"], axis=1),
        out=tmp_path,
    )
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;" in page
    assert "'=cmd()" in (tmp_path / "results.csv").read_text()


SWEEP = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts deaf to Ctrl-C.
from test_compare import run
run(["erm", "fair-probe"], seeds=int(sys.argv[2]), out=sys.argv[1], n_jobs=int(sys.argv[3]))
"""


def start_sweep(folder, seeds, n_jobs):
    process = subprocess.Popen(
        command(SWEEP, folder, seeds, n_jobs), start_new_session=True, stderr=subprocess.DEVNULL
    )
    while len(list(folder.glob("trials/[!.]*.npz"))) < 3:
        assert process.poll() is None
        time.sleep(0.02)
    return process


@pytest.mark.long
def test_a_killed_sweep_resumes(tmp_path, monkeypatch):
    process = start_sweep(tmp_path, seeds=6, n_jobs=1)
    process.kill()
    process.wait()
    finished, ran, run_trial = list(tmp_path.glob("trials/[!.]*.npz")), [], jobs.run_trial
    finished[0].write_bytes(finished[0].read_bytes()[:100])
    monkeypatch.setattr(jobs, "run_trial", lambda *a: ran.append(1) or run_trial(*a))
    resumed = run(["erm", "fair-probe"], seeds=6, out=tmp_path)
    assert len(ran) == 12 - len(finished) + 1
    pd.testing.assert_frame_equal(resumed.results, run(["erm", "fair-probe"], seeds=6).results)
    for change in (
        {"X": X + 1},
        {"settings": {"epochs": 1}},
        {"threshold": 0.5},
        {"encoder": "identity"},
    ):
        ran.clear()
        run(["erm"], seeds=1, out=tmp_path, **change)
        assert ran, f"a stale trial was reused for {list(change)}"


@pytest.mark.long
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)],
)
def test_an_interrupted_or_killed_study_leaves_no_workers(tmp_path, send, number):
    process = start_sweep(tmp_path, seeds=200, n_jobs=2)
    workers = psutil.Process(process.pid).children(recursive=True)
    assert len(workers) >= 2
    send(process.pid, number)
    assert process.wait(60) != 0
    _, left = psutil.wait_procs(workers, timeout=10)
    assert [worker for worker in left if worker.status() != psutil.STATUS_ZOMBIE] == []


FOR_LOCAL_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps it on the loopback address.
    "RAY_USAGE_STATS_ENABLED": "0",
    "PYTHONPATH": str(Path(__file__).parents[1] / "support"),  # Workers unpickle the samples.
}


@contextlib.contextmanager
def local_ray(**resources):
    import ray

    # Ray's API server asks cloud metadata addresses who hosts it, even with usage statistics off.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1",
            object_store_memory=10**8, **resources,
        )  # fmt: skip
    yield
    ray.shutdown()


@pytest.mark.long
def test_processes_and_ray_give_the_serial_result_and_cache_what_workers_use(tmp_path, empty_cache):
    code = """
import os, torch, fairreg
from fairreg.nn import runtime
from test_compare import local_ray, run, run_on_images
class Elsewhere(fairreg.ERMClassifier):
    parent: int = 0
    def build(self, task):
        assert os.getpid() != self.parent
        return super().build(task)
run(["erm", "fcro"], n_jobs=2, out=sys.argv[1] + "/local")
with local_ray():
    run(["erm", "fcro"], n_jobs=2, backend="ray", out=sys.argv[1] + "/ray")
    run([Elsewhere(parent=os.getpid())], n_jobs=1, backend="ray")
    runtime._fastest_dtype = lambda device: torch.float16  # On the head node, and on no worker.
    run_on_images(["erm"], backend="ray")
"""
    python(code, tmp_path, env=os.environ | FOR_LOCAL_RAY, timeout=600)
    assert len(list(empty_cache.glob("*.sqlite"))) == 1
    Counting.seen = 0
    run_on_images(["erm"])
    assert Counting.seen == 0
    run(["erm", "fcro"], out=tmp_path / "serial")
    assert (
        len({(tmp_path / name / "results.csv").read_text() for name in ("serial", "local", "ray")})
        == 1
    )


@pytest.mark.long
def test_ray_gives_its_only_gpu_to_each_trial_in_turn(tmp_path):
    # Ray schedules a declared GPU even where there is none.
    code = """
import ray, fairreg
from test_compare import local_ray, run
class OnTheGpu(fairreg.ERMClassifier):
    def build(self, task):
        assert len(ray.get_gpu_ids()) == 1
        return super().build(task)
with local_ray(num_gpus=1):
    run([OnTheGpu()], n_jobs=2, backend="ray", out=sys.argv[1])
"""
    python(code, tmp_path, env=os.environ | FOR_LOCAL_RAY, timeout=600)
    assert pd.read_csv(tmp_path / "results.csv")["repeats"].max() == 2
