"""Against an incumbent, no group finds fewer cases, and there are no more false alarms."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import fairreg
from fairreg import FairregWarning, InputError, RepairClassifier, ScoreRepair
from scored import SCALES, WHO, false_alarms, gap, inputs, patients, sensitivities

pytestmark = pytest.mark.filterwarnings("error::fairreg.FairregWarning")
OLD, NEW = patients(3000), patients(20_000, 1)


def assert_beats(table, decided, today):
    assert (sensitivities(table, decided) >= sensitivities(table, today)).all()
    assert false_alarms(table, decided) <= false_alarms(table, today)


@pytest.mark.parametrize(
    ("scale", "by_features", "threshold"),
    [
        ("probabilities", False, "prevalence"),
        ("probabilities", True, 0.95),
        ("logits", False, "sensitivity:0.99"),
        ("ratings", False, 5),
    ],
)
def test_it_beats_it_and_narrows_the_gap_whatever_the_models_own_threshold(
    scale, by_features, threshold, tmp_path
):
    fix, old, new = ScoreRepair(threshold=threshold), SCALES[scale](OLD.p), SCALES[scale](NEW.p)
    fix.fit(old, OLD.y, **inputs(OLD, by_features), incumbent=OLD.today).save(tmp_path / "fix")
    loaded = fairreg.load(tmp_path / "fix")
    decided = loaded.predict(old, **inputs(OLD, by_features))
    assert_beats(OLD, decided, OLD.today)
    everyone = fix.costs_.iloc[0]
    assert everyone.false_alarms_before == false_alarms(OLD, OLD.today)
    assert everyone.missed_after == (OLD.y > decided).sum()
    assert loaded.promise_ == "incumbent" and "no group finds fewer cases" in loaded.findings_[0]

    decided = loaded.predict(new, **inputs(NEW, by_features))
    assert (sensitivities(NEW, decided) > sensitivities(NEW, NEW.today)).all()
    assert gap(NEW, decided) < 0.5 * gap(NEW, NEW.today)


@pytest.mark.parametrize("by_features", [False, True])
def test_scores_that_cannot_beat_it_keep_the_cases_and_say_so(by_features):
    worse, today = logit(OLD.p) + np.random.default_rng(0).normal(0, 3, 3000), OLD.p > 0.5
    with pytest.warns(FairregWarning, match="cannot beat the incumbent"):
        fix = ScoreRepair().fit(worse, OLD.y, **inputs(OLD, by_features), incumbent=today)
    decided = fix.predict(worse, **inputs(OLD, by_features))
    spare = sensitivities(OLD, decided) - sensitivities(OLD, today)
    assert 0 <= spare.min() < 0.005 and spare.max() < 0.1
    more = false_alarms(OLD, decided) - false_alarms(OLD, today)
    assert f"takes {more} more false alarms" in fix.findings_[0]
    assert "If the incumbent was trained on these rows" in fix.findings_[0]


@pytest.mark.parametrize("by_features", [False, True])
@pytest.mark.parametrize("scale", ["probabilities", "ratings"])
def test_the_incumbents_own_scores_can_always_match_it(scale, by_features):
    scores, today = SCALES[scale](OLD.p), OLD.p > 0.4
    fix = ScoreRepair().fit(scores, OLD.y, **inputs(OLD, by_features), incumbent=today)
    assert_beats(OLD, fix.predict(scores, **inputs(OLD, by_features)), today)


def test_the_guard_against_noise_does_not_leave_cases_behind():
    fair, today = expit(np.random.default_rng(1).normal(3 * OLD.y - 2)), OLD.p > 0.05
    fix = ScoreRepair().fit(fair, OLD.y, **inputs(OLD), incumbent=today)
    assert fix.within_noise_
    assert_beats(OLD, fix.predict(fair, **inputs(OLD)), today)


def test_small_groups_keep_their_cases_and_none_is_silenced():
    table = OLD.copy()
    table.loc[table.query("y == 1 and today == 1 and p < 0.3").index[:6], "sex"] = "hard"
    table.loc[table.query("y == 0 and today == 0").index[:30], "sex"] = "well"
    table["age"] = table["age"].where(table.sex.isin(["F", "M"]), "old")
    fix = ScoreRepair().fit(table.p, table.y, **inputs(table), incumbent=table.today)
    assert_beats(table, fix.predict(table.p, **inputs(table)), table.today)
    others = pd.DataFrame({"sex": ["well", "well", "hard"], "age": ["old", "young", "young"]})
    assert fix.predict([0.8] * 3, sensitive_features=others).all()
    assert not fix.predict([0.001] * 3, sensitive_features=others).any()


def test_weights_count():
    weights = np.random.default_rng(0).choice([0, 0.3, 5], 3000)
    fix = ScoreRepair().fit(OLD.p, OLD.y, **inputs(OLD), sample_weight=weights, incumbent=OLD.today)
    change = weights * (fix.predict(OLD.p, **inputs(OLD)) - OLD.today)
    alarms = (weights * OLD.today)[OLD.y == 0].sum()
    assert (sensitivities(OLD, change) >= 0).all() and -0.2 < change[OLD.y == 0].sum() / alarms <= 0


def test_it_is_read_as_classes_or_as_flags():
    rows = OLD[:1000]
    names, said = (np.where(column, "ill", "well") for column in (rows.y, rows.today))
    expected = ScoreRepair().fit(rows.p, rows.y, **inputs(rows), incumbent=rows.today).findings_
    for y, positive, today in [
        (names, "ill", said),
        (names, "ill", rows.today),
        (1 - rows.y, 0, 1 - rows.today),
        (1 - rows.y, 0, rows.today == 1),
    ]:
        fix = ScoreRepair(pos_label=positive).fit(rows.p, y, **inputs(rows), incumbent=today)
        assert fix.findings_ == expected


def test_wrong_incumbents_are_named(case_means):
    for today, message in [
        (OLD.p, "and not its scores"),
        (OLD.today.to_numpy()[1:], "incumbent has 2999 rows"),
        (OLD.today.mask(OLD.index == 7), "empty at positions 7"),
        (OLD.today[::-1], "not in the same order"),
        (0 * OLD.today, "flags none"),
        (1 - OLD.today, "the wrong way round"),
        (LogisticRegression(), "incumbent is a LogisticRegression"),
    ]:
        with pytest.raises(InputError, match=message):
            ScoreRepair().fit(OLD.p, OLD.y, **inputs(OLD), incumbent=today)
    for fix, message in [
        (case_means(), "CaseMeans takes no incumbent"),
        (ScoreRepair(constraints="calibration"), "Keep one of the two"),
    ]:
        with pytest.raises(InputError, match=message):
            fix.fit(OLD.p, OLD.y, **inputs(OLD), incumbent=OLD.today)


def test_findings_are_matched_by_name_and_a_rare_one_keeps_its_cases():
    rare = 1 * OLD.index.isin(OLD.query("y == 1 and today == 1").index[:5])
    truth = pd.DataFrame({"a": OLD.y, "b": OLD.y.mask(OLD.index < 500), "rare": rare})
    scores = pd.DataFrame(dict.fromkeys(truth, OLD.p))
    today = pd.DataFrame({"rare": OLD.today, "b": 1 * (OLD.p > 0.1), "a": OLD.today})
    with pytest.warns(FairregWarning, match="not proven for rare"):
        fix = ScoreRepair().fit(scores, truth, **inputs(OLD), incumbent=today)
    decided = fix.predict(scores, **inputs(OLD))
    assert_beats(OLD, decided[:, 0], today.a)
    assert_beats(OLD[500:], decided[500:, 1], today.b[500:])
    assert decided[rare == 1, 2].all()


def test_held_out_scores_are_decided_at_the_same_threshold():
    fix = ScoreRepair()
    held_out = fix.cross_fit(OLD.p, OLD.y, **inputs(OLD), incumbent=OLD.today, folds=2)
    assert 0.9 < (fix.decide(held_out) == fix.predict(OLD.p, **inputs(OLD))).mean() < 1


def test_a_classifier_beats_it_on_new_patients():
    X, new_X = (table[["z0", "z1"]].assign(score=logit(table.p)) for table in (OLD, NEW))
    clf = RepairClassifier(LogisticRegression())
    decided = clf.fit(X, OLD.y, sensitive_features=OLD[WHO], incumbent=OLD.today).predict(new_X)
    assert (sensitivities(NEW, decided) > sensitivities(NEW, NEW.today)).all()
    assert false_alarms(NEW, decided) < 1.1 * false_alarms(NEW, NEW.today)
    assert gap(NEW, decided) < 0.5 * gap(NEW, NEW.today)


def test_a_classifier_reads_it_alike_where_false_is_the_positive_class():
    rows = OLD[:1000]
    X, model = logit(rows[["p"]]), LogisticRegression()
    clf = RepairClassifier(model, pos_label=False, use_attributes=True)
    clf.fit(X, rows.y == 0, sensitive_features=rows[WHO], incumbent=rows.today == 0)
    assert clf.costs_.iloc[0].false_alarms_before == false_alarms(rows, rows.today)


@pytest.mark.parametrize("scores", [1 - OLD.p, 0 * OLD.p + 0.3])
def test_scores_that_rank_nothing_promise_nothing(scores):
    for require, today in ((None, OLD.today), ("sensitivity:0.9", None)):
        with pytest.warns(FairregWarning, match="nothing is repaired"):
            fix = ScoreRepair(require=require).fit(scores, OLD.y, **inputs(OLD), incumbent=today)
        assert fix.promise_ is None and not fix.changed_
