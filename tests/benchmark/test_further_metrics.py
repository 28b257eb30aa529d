"""A user's metric gets what the bundled ones get."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import fairreg
from fairreg import Metric, Spec, compare
from fairreg.stats.paired.changes import Pair, of_metric
from fairreg.stats.paired.intervals import differences
from held_out import asked, from_scores

rng = np.random.default_rng(0)
sex = rng.integers(2, size=1200)
y = 1 * (rng.random(1200) < np.where(sex, 0.6, 0.2))
X = rng.normal(np.c_[1.5 * y, 4.0 * sex])


def flagged_gap(y_true, y_pred, *, sensitive_features):
    """The first group's share flagged minus the second's, so it has a sign."""
    first = sensitive_features.codes == 0
    return y_pred[first].mean() - y_pred[~first].mean()


FLAGGED_GAP = Metric(flagged_gap, gap=True)


class Blind(LogisticRegression):
    """It sees the second feature, which shows sex, only if `tol` is above 0.001."""

    search_space = {"tol": (1e-4, 1e-2)}  # noqa: RUF012

    def fit(self, X, y):
        super().fit(X, y)
        self.coef_[0, 1] *= self.tol > 1e-3
        return self


def run(methods, **options):
    given = {"sensitive_features": {"sex": sex}, "methods": methods, "cv": 3, "n_jobs": 1}
    return compare(X, y, **given | options)


def test_a_metric_gets_the_groups_by_name_and_in_their_order():
    seen = set()

    def record(y_true, y_pred, *, sensitive_features):
        seen.add(tuple(sensitive_features.categories))
        return np.mean(sensitive_features == "young")

    age = pd.Categorical.from_codes(sex, ["young", "old"], ordered=True)
    study = run([Blind()], sensitive_features={"age": age}, metrics=[Metric(record)])
    assert seen == {("young", "old")}
    assert study.by_method("age", "record")["value"].item() == np.mean(sex == 0)


def test_the_page_shows_no_signed_zero():
    tiny = Metric(lambda y_true, y_pred, *, sensitive_features: -1e-5)
    study = run({"a": Blind(), "b": Blind()}, metrics={"tiny": tiny})
    assert (study.group_changes["difference"] == 0).all()
    assert not re.search(r">[+-]0\.000", study.to_html())


def test_a_gap_gets_a_noise_floor_and_a_paired_interval():
    study = run([LogisticRegression(), Blind()], metrics=[FLAGGED_GAP])
    mine, ours = (study.by_method("per-attribute mean", name) for name in ("flagged_gap", "dpd"))
    assert mine["value"].tolist() == pytest.approx(ours["value"].tolist())
    assert mine["noise_floor"].tolist() == pytest.approx(ours["noise_floor"].tolist(), rel=0.3)
    row = study.differences.loc["Blind", "flagged_gap"]
    assert row["difference"] == pytest.approx(mine["value"].diff().iloc[1])
    assert row["low"] < row["difference"] < row["high"] < 0 and row["verdict"] == "lower"
    (said,) = [said for said in study.findings() if "flagged_gap" in said]
    assert "Blind has a lower flagged_gap" in said and "Of 1,000 cases, it misses" in said


def interval(predictions):
    (difference,) = differences(predictions, "a", {"gap": of_metric(FLAGGED_GAP)}).values()
    return difference


def test_methods_that_differ_only_by_training_get_no_verdict_from_one_seed():
    folds, false_verdicts = np.arange(1200) % 5, 0
    for draws in np.random.default_rng(0).spawn(20):
        scores = (expit(X[:, 0] - 1 + sex * draws.normal(0.5, 0.5, 5)[folds]) for _ in "ab")
        a, b = ({0: from_scores(y, score, sex, folds=folds)} for score in scores)
        change = interval({"a": a, "b": b})
        false_verdicts += not change.low <= 0 <= change.high
    assert false_verdicts <= 3


def test_the_interval_covers_when_repeats_share_their_test_rows():
    """Each repeat shifts the rival's scores a little, and by nothing on average."""
    accuracy = of_metric(Metric(lambda y, decided, sensitive_features: np.mean(y == decided)))
    covered, widths = [], []
    for draws in np.random.default_rng(0).spawn(60):
        labels, groups = draws.integers(2, size=(2, 300))
        signal = draws.normal(labels - 0.5, size=(2, 300))
        a, b = (
            {r: from_scores(labels, expit(own + draws.normal(0, 0.1)), groups) for r in range(2)}
            for own in signal
        )
        (change,) = differences({"a": a, "b": b}, "a", {"accuracy": accuracy}).values()
        covered.append(change.low <= 0 <= change.high)
        widths.append(change.high - change.low)
    assert np.mean(covered) >= 0.9
    # Two independent accuracies of 0.69 on 300 rows; a second repeat on those rows adds nothing.
    assert np.median(widths) == pytest.approx(2 * 2.09 * np.sqrt(2 * 0.69 * 0.31 / 300), rel=0.15)


def test_the_jackknife_agrees_with_the_closed_form_of_an_auc():
    draws, ratios = np.random.default_rng(0), []
    auc = of_metric(Metric(fairreg.metrics.auc, "scores", greater_is_better=True))
    for _ in range(8):
        scores = expit(X[:, 0] + draws.normal(size=(2, 1200)))
        pair = Pair(*({0: from_scores(y, score, sex)} for score in scores))
        called, closed = auc(pair), pair.auc()
        assert called.value == pytest.approx(closed.value)
        ratios.append(called.sampling_error / closed.sampling_error)
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)


def test_a_resample_keeps_an_unrecorded_group_that_is_just_large_enough():
    groups = np.array(["F", "M"], object)[sex]
    groups[np.r_[np.flatnonzero(y)[:20], np.flatnonzero(1 - y)[:35]]] = None
    seen = set()

    def count(y_true, y_pred, *, sensitive_features):
        seen.add(len(sensitive_features.categories))
        return 0.0

    run([LogisticRegression()] * 2, sensitive_features=groups, metrics=[Metric(count)], cv=2)
    assert seen == {3}


@pytest.mark.parametrize(
    ("selection", "blind"),
    [("registered:0.2", True), ("registered:0.001", False), ("mine", True), (FLAGGED_GAP, True)],
)
def test_a_metric_chooses_the_setting(selection, blind, plugin):
    plugin("metric", Spec("registered", FLAGGED_GAP))
    options = {"metrics": {"mine": FLAGGED_GAP}, "budget": 2, "cv": None, "seeds": 1}
    trials = run([Blind()], selection=selection, **options).trials
    assert trials["params"][trials["chosen"]].item() == ("" if blind else "tol=0.01")
    assert trials.iloc[0, -1] < trials.iloc[1, -1]


def test_a_metric_that_a_perfect_model_leaves_undefined_can_choose():
    def share_of_errors(y_true, y_pred, *, sensitive_features):
        wrong = y_true != y_pred
        return np.mean(sensitive_features.codes[wrong]) if wrong.any() else np.nan

    trials = run([Blind()], selection=Metric(share_of_errors), budget=2, cv=None, seeds=1).trials
    assert trials["chosen"].argmax() == trials["validation_share_of_errors"].argmin()


def test_a_metric_chooses_the_epoch(tmp_path):
    def spread(y_true, y_score, *, sensitive_features):
        return np.std(y_score)

    def scores(greater_is_better):
        metric = Metric(spread, "scores", greater_is_better=greater_is_better)
        model = fairreg.ERMClassifier(epochs=4, lr=1e-4)
        study = run([model], epoch_selection=metric, cv=None, seeds=1, out=tmp_path)
        return asked(study, "erm").scores

    assert scores(False).std() < scores(True).std()
