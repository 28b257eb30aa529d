"""Cross-validation, simultaneous intervals, and harm in view."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, recall_score
from sklearn.naive_bayes import GaussianNB

import fairreg
from fairreg import InputError, compare, metrics
from fairreg.benchmark import verdicts
from fairreg.benchmark.design import StudyDesign
from fairreg.datasets import make_shortcut_findings
from fairreg.report.statements.studies import LevelsDown
from fairreg.stats.paired.changes import Change, Pair
from fairreg.stats.paired.intervals import differences, with_intervals
from fairreg.stats.paired.performance import overall, ranked_within_folds
from held_out import asked, from_scores
from samples import table

X, y, S = table(900)
WINNERS = ["higher", "lower"]


def run(methods, **options):
    given = {"X": X, "y": y, "sensitive_features": S, "settings": {"epochs": 2}, "n_jobs": 1}
    return compare(**given | {"methods": methods, "cv": 3, "seeds": 1} | options)


@pytest.fixture(scope="module")
def two_classes():
    return run(["erm", "fair-probe", "adv"])


@pytest.fixture(scope="module")
def three_classes():
    return run(["erm"], y=THREE_CLASSES)


def test_each_patient_is_tested_once_in_each_repeat_by_a_model_that_never_saw_them():
    rng = np.random.default_rng(0)
    patients = rng.integers(300, size=1000)
    splits = StudyDesign(seeds=2, cv=4).splits(patients % 3, patients)
    assert [(s.repeat, s.fold) for s in splits] == list(np.ndindex(2, 4))
    assert len({split.seed for split in splits}) == 8
    for folds in (splits[:4], splits[4:]):
        assert sorted(np.concatenate([split.test for split in folds])) == list(range(1000))
    for split in splits:
        parts = split.train, split.validation, split.test
        assert sum(len(set(patients[part])) for part in parts) == len(set(patients))
    assert set(splits[0].test) != set(splits[4].test)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0, 3403, 4757), (1, 3231, 5425), (2, 2051, 4829)]),
        ({"folds": 2, "seeds": [4]}, [(8, 7214, 5313), (9, 7373, 5313)]),
    ],
)
def test_without_cv_the_splits_are_those_of_the_first_release(options, expected):
    splits = StudyDesign(**options).splits(np.arange(200) % 3, np.arange(200) // 2)
    assert [(s.seed, int(s.validation.sum()), int(s.test.sum())) for s in splits] == expected


def test_gaps_are_measured_on_the_pooled_decisions(two_seeds):
    pooled = [asked(two_seeds, "erm", repeat) for repeat in (0, 1)]
    assert [question.truth.tolist() for question in pooled] == [y.tolist()] * 2
    gaps = [metrics.delta_ed(y, question.decided, sensitive_features=S) for question in pooled]
    assert two_seeds.by_method("joint", "delta_ed")["value"]["erm"] == pytest.approx(np.mean(gaps))
    assert two_seeds.trials[["repeat", "fold"]].drop_duplicates().shape == (6, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "folds from 2"),
        ({"cv": 2.5}, "folds from 2"),
        ({"folds": 3}, "leave folds and test_size out"),
        ({"test_size": 0.3}, "leave folds and test_size out"),
        ({"split": ["train", "test"] * 450}, "--split none"),
        ({"patients": np.arange(900) % 2}, "more folds than the 2 patients"),
    ],
)
def test_cv_is_refused_where_it_cannot_apply(options, message):
    with pytest.raises(InputError, match=message):
        run(["erm"], **options)


class FailsOnce(fairreg.ERMClassifier):
    def build(self, task):
        assert self.random_state != 4
        return super().build(task)


@pytest.fixture(scope="module")
def two_seeds():
    return run(["erm", FailsOnce()], seeds=2)


def test_a_repeat_that_lacks_a_fold_is_left_out_whole(two_seeds):
    study = two_seeds
    assert list(study.predictions["FailsOnce"]) == [0]
    assert "FailsOnce lacks a fold in 1 of 2 repeats" in study.notes[-1]
    assert study.differences.loc["FailsOnce", "difference"].tolist() == [0, 0]


THREE_CLASSES = np.where(y, "ill", np.where(X.x0 > X.x0.median(), "well", "unsure"))
FINDINGS = make_shortcut_findings(900, unknown=0.1).y.iloc[:, :2].assign(rare=np.arange(900) < 9)


@pytest.mark.parametrize("labels", [y, THREE_CLASSES, FINDINGS], ids=["two", "three", "findings"])
@pytest.mark.parametrize("protocol", [{"cv": 2}, {"cv": None}], ids=["cv", "plain"])
def test_a_difference_is_that_of_the_results(labels, protocol):
    attributes = S.astype(float).mask(np.arange(900)[:, None] % [7, 11] == 0)
    methods = {"erm": LogisticRegression(), "rival": GaussianNB()}
    study = run(methods, y=labels, sensitive_features=attributes, seeds=2, **protocol)
    for attribute, metric in (("overall", "auc"), ("per-attribute mean", "delta_ed")):
        erm, rival = study.by_method(attribute, metric)["value"]
        row = study.differences.loc["rival", metric]
        assert row["difference"] == pytest.approx(rival - erm)
        assert row["low"] < row["difference"] < row["high"]


def test_the_rates_are_scikit_learns(two_classes, three_classes):
    decided = 1 * asked(two_classes, "erm").decided
    value = two_classes.results.query("method == 'erm'").set_index(["attribute", "metric"])["value"]
    assert value["overall", "sensitivity"] == pytest.approx(recall_score(y, decided))
    assert value["overall", "specificity"] == pytest.approx(recall_score(y, decided, pos_label=0))
    assert value["overall", "balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(y, decided)
    )
    assert value["overall", "decision_rate"] == pytest.approx(decided.mean())
    lowest = [pd.Series(decided)[y == 1].groupby(S[name]).mean().min() for name in S]
    assert [value[name, "worst_group_sensitivity"] for name in S] == pytest.approx(lowest)
    assert two_classes.summary()["worst group's sensitivity"]["erm"] == round(min(lowest), 3)

    part = three_classes.predictions["erm"][0].parts[None]
    decided = np.argmax([question.decided for question in part.questions], axis=0)
    reported = three_classes.by_method("overall", "balanced_accuracy")["value"].item()
    assert reported == pytest.approx(balanced_accuracy_score(part.labels.y, decided))


class Thresholds(ClassifierMixin, BaseEstimator):
    """Decides on the first feature, at a threshold for each group."""

    def __init__(self, cuts=(0, 0)):
        self.cuts = cuts

    def fit(self, X, y, sensitive_features=None):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X, sensitive_features=None):
        return 1 * (X[:, 0] > np.array(self.cuts)[sensitive_features.iloc[:, 0].astype(int)])


def test_levelling_down_is_flagged_and_levelling_up_is_not():
    rng = np.random.default_rng(0)
    labels, group = rng.integers(2, size=(2, 4000))
    methods = {
        "plain": Thresholds((0.6, -0.3)),
        "down": Thresholds((0.6, 0.6)),
        "up": Thresholds((-0.3, -0.3)),
        "both": Thresholds((0.1, 0.1)),
    }
    rows = rng.normal(2.0 * labels)[:, None]
    study = run(methods, X=rows, y=labels, sensitive_features={"sex": group}, settings={})
    assert set(study.differences.xs("delta_ed", level="metric")["verdict"]) == {"lower"}
    (flag,) = [said for said in study.findings() if "worse off" in said]
    assert flag.startswith("down narrows the gap only by making a group worse off: where sex is 1")
    (harm,) = [each for each in study.statements() if isinstance(each, LevelsDown)]
    assert (harm.method, harm.rate, str(harm)) == ("down", "sensitivity", flag)
    assert harm.after == pytest.approx(asked(study, "down").decided[labels & group == 1].mean())
    assert any(
        "cannot be told from it" in said and "plain" not in said.split(":")[1]
        for said in study.findings()
    )
    assert "flagged" in study.to_html().split("<table")[1]


def linear_fits(rng, shifts, *, training_noise, rows_each=1, n_patients=1000):
    """Five folds of models that shift one group's scores, and each method's true gap."""
    patients = np.arange(n_patients).repeat(rows_each)
    labels, group = rng.integers(2, size=(2, n_patients))[:, patients]
    signal, folds = rng.normal(size=n_patients)[patients] + 1.5 * labels - 0.75, patients % 5
    scored, gaps = {}, {}
    for name, shift in shifts.items():
        by_fold = rng.normal(shift, training_noise, 5)
        score = 1 / (1 + np.exp(-signal - by_fold[folds] * group))
        scored[name] = {0: from_scores(labels, score, group, patients, folds)}
        gaps[name] = max(abs(norm.cdf(m + by_fold).mean() - norm.cdf(m)) for m in (-0.75, 0.75))
    return scored, gaps


@pytest.mark.parametrize(("shift", "rows_each"), [(0.0, 1), (0.4, 1), (0.4, 4)])
def test_the_interval_covers_the_true_change_also_where_the_gap_closes(shift, rows_each):
    covered, found = [], []
    for rng in np.random.default_rng(0).spawn(150):
        shifts = {"erm": 0.8, "rival": shift}
        scored, gaps = linear_fits(rng, shifts, training_noise=0.02, rows_each=rows_each)
        (interval,) = differences(scored, "erm", {"gap": Pair.gap}).values()
        covered.append(interval.low <= gaps["rival"] - gaps["erm"] <= interval.high)
        found.append(interval.high < 0)
    assert np.mean(covered) >= 0.92
    assert np.mean(found) >= 0.8


def test_copies_that_differ_only_by_training_have_no_winner():
    false_verdicts = []
    for rng in np.random.default_rng(0).spawn(25):
        scored, _ = linear_fits(
            rng, dict.fromkeys("abcdef", 0.8), training_noise=0.5, n_patients=4000
        )
        false_verdicts.append(
            verdicts.against_baseline(scored, "a", {})["verdict"].isin(WINNERS).any()
        )
    assert sum(false_verdicts) <= 3


def test_correlated_rivals_cost_less_than_independent_ones():
    errors = np.random.default_rng(0).normal(size=(20, 1, 20_000)).repeat(2, axis=1)
    alike, unlike = (
        with_intervals({(k,): Change(0.0, e, 0.0, 5, 10**6) for k, e in enumerate(family)})[0,]
        for family in (errors[[0] * 20], errors)
    )
    assert alike.high == pytest.approx(norm.isf(0.025), abs=0.05)
    assert unlike.high == pytest.approx(norm.isf(0.025 / 20), abs=0.07)
    assert alike.detectable == pytest.approx(2.8, abs=0.06)


@pytest.mark.parametrize("study", ["two_classes", "three_classes"])
def test_a_folds_own_scale_does_not_lower_the_auc(study, request):
    study = request.getfixturevalue(study)
    predictions = study.predictions["erm"][0]
    part, folds = predictions.parts[None], predictions.sample.folds
    questions = [replace(q, scores=q.scores ** (1 + 3 * folds)) for q in part.questions]
    rescaled = predictions.map(lambda part: ranked_within_folds(replace(part, questions=questions)))
    reported = study.by_method("overall", "auc")["value"]["erm"]
    assert overall(rescaled)["auc"] == reported
    each = [
        metrics.auc(q.truth[folds == k], q.scores[folds == k]) for q in questions for k in range(3)
    ]
    assert reported == pytest.approx(np.mean(each), abs=0.002)


def test_the_baseline_has_one_verdict_against_the_best(two_classes):
    study = two_classes
    behind, ahead = (
        study.against_best.loc["erm", "delta_ed"],
        study.differences.loc["fair-probe", "delta_ed"],
    )
    assert (behind["best"], behind["verdict"], behind["low"]) == (
        "fair-probe",
        "higher",
        -ahead["high"],
    )
