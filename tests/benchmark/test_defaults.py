"""What a study does unasked: its protocol, its thresholds, its groups and its files."""

import re
import stat
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import fairreg
from fairreg import ERMClassifier, FairSearch, InputError, compare, metrics
from fairreg.benchmark.backends import jobs
from held_out import asked
from samples import table

X, y, S = table(600)
THIRDS = np.array(["train", "validation", "test"])[np.arange(600) % 3]


def run(methods=None, **options):
    given = {"X": X, "y": y, "sensitive_features": S["attribute_0"], "n_jobs": 1}
    return compare(**given | {"methods": methods or [LogisticRegression()]} | options)


def test_every_patient_is_tested_once_by_default():
    study = run()
    assert list(study.predictions["LogisticRegression"]) == [0]
    assert asked(study, "LogisticRegression").truth.tolist() == y.tolist()
    assert study.trials["fold"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "given", [{"split": THIRDS}, {"folds": 2}, {"test_size": 0.25}, {"cv": None}, {"cv": False}]
)
def test_a_test_set_that_was_asked_for_is_kept(given):
    design = run(**given).run
    assert "cv" not in design and design["test_size"] == 0.25
    assert len(design["seeds"]) == 3 * given.get("folds", 1)


def test_a_table_with_three_cases_can_be_studied():
    study = run(X=X[:40], y=np.arange(40) < 3, sensitive_features=np.arange(40) % 2)
    assert study.trials["error"].isna().all()
    assert len(asked(study, "LogisticRegression").truth) == 40


def visits(n_patients=150, each=4):
    """The features tell patients apart, and the labels are noise."""
    rng, patients = np.random.default_rng(0), np.arange(n_patients).repeat(each)
    features = rng.normal(size=(n_patients, 4))[patients] + rng.normal(0, 0.01, (len(patients), 4))
    labels, sex = rng.integers(2, size=(2, n_patients))[:, patients]
    return {"X": pd.DataFrame(features).add_prefix("x"), "y": labels, "sensitive_features": sex}


def test_a_column_of_patient_ids_keeps_patients_whole():
    data = visits()
    data["X"]["patient_id"] = [f"P{number}" for number in np.arange(600) // 4]
    study = run([KNeighborsClassifier(1)], **data)
    assert study.by_method("overall", "auc")["value"].item() < 0.6


@pytest.mark.parametrize("shared", ["patients", "inputs"])
def test_what_a_given_split_tests_on_is_not_trained_on(shared):
    data, patients = visits(), np.arange(600) // 4
    if shared == "inputs":
        data["X"] = data["X"].groupby(patients).transform("first")
    else:
        data["patients"] = patients
    # The last visit of 50 patients is for testing, and their other visits are marked for training.
    split = np.where((np.arange(600) % 4 == 3) & (patients < 50), "test", "train")
    study = run([KNeighborsClassifier(1)], **data, split=split, seeds=1)
    assert study.by_method("overall", "auc")["value"].item() < 0.7
    train, validation, test = map(int, re.findall(r"\d+", study.run["rows"]))
    assert (train + validation, test) == (400, 50)
    with pytest.raises(InputError, match="shares patients"):
        run(**data, split=THIRDS)


def test_a_common_profile_in_a_table_is_no_copy():
    data = visits(600, 1)
    data["X"][:300] = 0.0
    study = run(**data, split=THIRDS, seeds=1)
    assert study.run["rows"] == "200 train, 200 validation, 200 test"


def test_a_method_is_measured_at_the_decisions_that_it_would_deploy():
    quick = {"epochs": 2, "random_state": 0}
    methods = {
        "default": ERMClassifier(**quick),
        "rule": ERMClassifier(threshold="sensitivity:0.95", **quick),
        "most probable": ERMClassifier(threshold=None, **quick),
        "repair": fairreg.create("repair", estimator=ERMClassifier(threshold=0.4, **quick)),
    }
    study = run(methods, split=THIRDS, seeds=1)
    train, held, test = (part == THIRDS for part in ("train", "validation", "test"))
    for label, model in methods.items():
        more = {} if label == "repair" else {"validation": (X[held], y[held])}
        model.fit(X[train], y[train], sensitive_features=S["attribute_0"][train], **more)
        assert asked(study, label).decided.tolist() == model.predict(X[test]).tolist()
    assert "rule decides at a threshold that was set to find 95% of the cases" in study.to_html()


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_a_plain_classifier_keeps_the_threshold_that_it_was_given(wrap):
    fixed = FixedThresholdClassifier(LogisticRegression(), threshold=0.1)
    study = run({"own": wrap(fixed), "plain": LogisticRegression()}, threshold=0.7, cv=2)
    for label, threshold in {"own": 0.1, "plain": 0.7}.items():
        scored = asked(study, label)
        assert (scored.decided == (scored.scores >= threshold)).all()
    assert "plain decides at a threshold of 0.7 that was given by the user." in study.findings()[-1]


def test_an_own_threshold_stays_with_the_class_that_it_was_given_for():
    words = {"y": y.map({0: "well", 1: "ill"}), "pos_label": "ill", "cv": 2}
    fixed = FixedThresholdClassifier(LogisticRegression(), threshold=0.1, pos_label="ill")
    scored = asked(run({"own": fixed}, **words), "own")
    assert (scored.decided == (scored.scores >= 0.1)).all()
    with pytest.raises(InputError, match="erm is for the class 'well'"):
        run([ERMClassifier(threshold=0.9, pos_label="well")], **words)


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline, FixedThresholdClassifier])
def test_a_trained_model_is_not_given_encoded_features(wrap):
    with pytest.raises(InputError, match="trained already"):
        run([wrap(FrozenEstimator(LogisticRegression().fit(X, y)))])


class NoBaseClass:
    def get_params(self, deep=True):
        return {}

    def set_params(self):
        return self

    def fit(self, X, y):
        self.classes_, self.model_ = np.arange(2), LogisticRegression().fit(X, y)

    def predict_proba(self, X):
        return self.model_.predict_proba(X)


def test_a_classifier_needs_no_base_class():
    aucs = run([LogisticRegression(), NoBaseClass()], cv=2).by_method("overall", "auc")["value"]
    assert aucs["NoBaseClass"] == aucs["LogisticRegression"]


def test_reweighing_is_fitted_once_in_a_trial(monkeypatch):
    fits = []
    monkeypatch.setattr(
        "fairreg.interop.mitigators.out_of_fold_scores", lambda *given: fits.append(given)
    )
    study = run(["aif360-reweighing"], cv=2)
    assert not fits and study.trials["threshold"].between(0.2, 0.8).all()


def test_a_finding_without_validation_cases_is_not_cut_at_one_half(tmp_path):
    findings = pd.DataFrame({"common": y, "rare": (np.arange(600) < 30) & (THIRDS != "validation")})
    study = run(y=findings, split=THIRDS, seeds=1, out=tmp_path)
    with np.load(next(tmp_path.glob("trials/*.npz"))) as trial:
        highest = trial["validation_scores"][:, 1].max()
    assert study.trials["threshold"][0][1] == pytest.approx(highest, abs=1e-6)
    assert any("'rare'" in note for note in study.notes)
    with pytest.raises(InputError, match=r"validation rows of a split: rare: .* needs cases"):
        run(y=findings, split=THIRDS, threshold="sensitivity:0.9")


def test_patients_with_no_recorded_attribute_are_a_group():
    rng = np.random.default_rng(0)
    race = rng.choice(np.array(["a", "b", None]), 600)
    signal = np.where(pd.isna(race), 0, y) + rng.normal(0, 0.1, 600)
    study = run(
        [LogisticRegression(), KNeighborsClassifier()],
        X=signal[:, None], sensitive_features={"race": race}, threshold=0.5, cv=2,
    )  # fmt: skip
    decided = 1 * asked(study, "LogisticRegression").decided
    audited = fairreg.audit(y, y_pred=decided, sensitive_features={"race": race}).gaps["value"]
    gap = study.by_method("race", "delta_ed")["value"].iloc[0]
    assert gap == pytest.approx(audited["race", "delta_ed"]) and gap > 0.9
    assert "not recorded" in study.group_changes.index.unique("group")


def test_a_lone_patients_diagnosis_is_in_no_table(tmp_path):
    race = np.where(np.arange(600) == np.flatnonzero(y)[0], "lone", S["attribute_0"].astype(str))
    methods = [LogisticRegression(), KNeighborsClassifier()]
    study = run(methods, sensitive_features={"race": race}, cv=2, out=tmp_path)
    assert "lone" not in {*study.group_changes.index.unique("group"), *study.group_aucs["group"]}
    assert "lone" not in "".join((tmp_path / "report.html").read_text().split("<table")[3:])
    decided, others = 1 * asked(study, "LogisticRegression").decided, race != "lone"
    assert study.by_method("race", "dpd")["value"].iloc[0] == pytest.approx(
        metrics.dpd(y[others], decided[others], sensitive_features=race[others])
    )


def test_a_folder_holds_one_studys_files(tmp_path):
    run(sites=np.arange(600) % 2, test_size=0.3, seeds=1, out=tmp_path)
    assert (tmp_path / "cohorts.csv").exists()
    run(test_size=0.3, seeds=1, out=tmp_path)
    assert not (tmp_path / "cohorts.csv").exists()
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("trials/*")} == {0o600}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 10**12}, "limit is 500"),
        ({"seeds": 2.5}, "seeds must be a count"),
        ({"seeds": 100, "cv": 100}, "limit is 2,000"),
        ({"budget": 10**6}, "limit is 100,000"),
        ({"methods": [LogisticRegression()] * 201}, "limit is 200"),
        ({"y": y.sort_values()}, "order"),
        ({"split": pd.Series(THIRDS)[::-1]}, "order"),
        ({"y": np.arange(600) % 3, "threshold": 0.3}, "applies to two classes"),
    ],
)
def test_what_cannot_be_right_is_refused_before_training(options, message, monkeypatch):
    monkeypatch.setattr(jobs, "run_trial", None)
    with pytest.raises(InputError, match=message):
        run(**options)


@pytest.mark.parametrize(
    ("params", "labels", "message"),
    [
        ({"folds": 101}, y, "limit is 100"),
        ({"budget": 1001}, y, "limit is 1000"),
        ({"methods": [ERMClassifier(threshold=0.3)]}, y, "one operating point"),
        ({"settings": {"threshold": 0.3}}, y, "one operating point"),
        ({"metric": "worst_group_auc", "max_gap": 0.1}, y, "better when larger"),
        ({}, y.sort_values(), "order"),
    ],
)
def test_a_search_refuses_before_training_too(params, labels, message, monkeypatch):
    monkeypatch.setattr(jobs, "run_trial", None)
    with pytest.raises(InputError, match=message):
        FairSearch(**params).fit(X, labels, sensitive_features=S)


def test_a_search_flags_the_positive_one_of_three_classes():
    classes = np.where(np.arange(600) % 10 == 0, "a", y.map({0: "b", 1: "c"}))
    quick = {"methods": ["fair-probe"], "budget": 1, "settings": {"epochs": 1}, "folds": 2}
    search = FairSearch(pos_label="a", n_jobs=1, random_state=0, **quick)
    decided = search.fit(X, classes, sensitive_features=S).predict(X)
    assert set(decided) == {"a", "b", "c"} and 20 < (decided == "a").sum() < 120
    assert ((decided == "a") == (search.predict_proba(X)[:, 0] >= search.threshold_)).all()
    with pytest.raises(InputError, match="erm is for the class 'a'"):
        run([ERMClassifier(pos_label="a")], y=classes)


class Complaining(ERMClassifier):
    fails: bool = False

    def fit(self, X, y):
        if self.fails:
            raise OSError(f"{X.rows[0]} is locked")
        for path in X.rows:
            warnings.warn(f"In {path}, all is dark.", fairreg.FairregWarning, stacklevel=2)
        return super().fit(X, y)


def test_a_report_names_no_file_of_a_patient(tmp_path):
    paths = [tmp_path / f"Smith {number}.png" for number in range(20)]
    for number, path in enumerate(paths):
        Image.new("L", (8, 8), number).save(path)
    methods = {"a": Complaining(epochs=1), "b": Complaining(fails=True)}
    labels, sex = np.divmod(np.arange(20) % 4, 2)
    study = run(methods, X=paths, y=labels, sensitive_features=sex, encoder="cnn", cv=2)
    assert "a warned in 2 of its trials: In (a file), all is dark." in study.notes
    assert "Smith" not in study.to_html() + study.trials.to_csv()
