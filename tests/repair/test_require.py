"""A required sensitivity holds in every group, with 95% confidence."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairreg
from fairreg import FairregWarning, InputError, RepairClassifier, ScoreRepair
from scored import SCALES, WHO, false_alarms, inputs, patients, sensitivities

pytestmark = pytest.mark.filterwarnings("error::fairreg.FairregWarning")
simulation = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "floor_simulation.py")
OLD, NEW, FLOOR = patients(4000), patients(20_000, 1), {"sensitivity": 0.9}


def thresholds(fix, **who):
    """The lowest score that is flagged for these attributes."""
    grid = np.sort(OLD.p)
    attributes = pd.DataFrame(who, index=range(len(grid)))
    return grid[fix.predict(grid, sensitive_features=attributes) == 1].min()


@pytest.mark.parametrize("threshold", ["prevalence", 0.5])
@pytest.mark.parametrize("scale", ["probabilities", "logits"])
def test_each_group_misses_as_many_cases_as_the_binomial_allows(scale, threshold, tmp_path):
    scores = SCALES[scale](OLD.p)
    fix = ScoreRepair(require=FLOOR, threshold=1.5 if scale == "logits" else threshold)
    fix.fit(scores, OLD.y, **inputs(OLD)).save(tmp_path / "fix")
    loaded = fairreg.load(tmp_path / "fix")
    table = OLD.assign(decided=loaded.predict(scores, **inputs(OLD)))
    for _, group in table.groupby(WHO):
        cases = group.query("y == 1")
        missed = (cases.decided == 0).sum()
        assert stats.binom.cdf([missed, missed + 1], len(cases), 0.1).searchsorted(0.05) == 1
        assert group.query("decided == 1").p.min() == cases.query("decided == 1").p.min()
    assert loaded.require == FLOOR and loaded.promise_ == "require"
    assert loaded.findings_[0].startswith("In each of the 4 groups, the true sensitivity")


@pytest.mark.parametrize(
    ("scale", "by_features", "rows_each"),
    [("ratings", False, 1), ("probabilities", True, 1), ("probabilities", False, 3)],
)
def test_an_audit_of_the_same_rows_passes(scale, by_features, rows_each):
    table = OLD.loc[OLD.index.repeat(rows_each)]
    jitter = np.random.default_rng(0).uniform(0.7, 1, len(table))
    scores, ids = SCALES[scale](table.p * jitter), table.index.to_numpy()
    fix = ScoreRepair(require=FLOOR).fit(
        scores, table.y, **inputs(table, by_features), patients=ids
    )
    decided = fix.predict(scores, **inputs(table, by_features))
    who = {"sensitive_features": table[WHO], "patients": ids}
    assert fairreg.audit(table.y, y_pred=decided, **who, require=FLOOR, n_boot=20).passed


def test_copies_of_a_patients_row_prove_nothing_more():
    thrice, alone = OLD.loc[OLD.index.repeat(3)], ScoreRepair(require=FLOOR)
    fix = ScoreRepair(require=FLOOR).fit(
        thrice.p, thrice.y, **inputs(thrice), patients=thrice.index
    )
    expected = alone.fit(OLD.p, OLD.y, **inputs(OLD)).predict(OLD.p, **inputs(OLD))
    assert (fix.predict(OLD.p, **inputs(OLD)) == expected).all()


def test_copies_that_count_as_patients_void_the_proof():
    thrice = OLD.loc[OLD.index.repeat(3)]
    with pytest.warns(FairregWarning, match="0.9 is not proven: 8,000 of 12,000 rows repeat"):
        fix = ScoreRepair(require=FLOOR).fit(thrice.p, thrice.y, **inputs(thrice))
    assert "95% confidence" not in " ".join(fix.findings_)


@pytest.mark.parametrize("out_of_fold", [False, True])
def test_a_proof_on_out_of_fold_scores_says_whose_it_is(out_of_fold):
    fix = ScoreRepair(require=FLOOR).fit(OLD.p, OLD.y, **inputs(OLD), out_of_fold=out_of_fold)
    assert ("proven for the folds' models" in fix.findings_[0]) == out_of_fold


def test_reversed_scores_are_not_said_to_have_been_searched():
    with pytest.warns(FairregWarning, match="no better than guessing"):
        fix = ScoreRepair(require=FLOOR).fit(1 - OLD.p, OLD.y, **inputs(OLD))
    assert fix.promise_ is None and "finds nothing to change" in fix.findings_[1]


def test_the_guard_against_noise_does_not_apply():
    fair = np.random.default_rng(1).normal(2 * OLD.y)
    fix = ScoreRepair(require="sensitivity:0.9").fit(fair, OLD.y, **inputs(OLD))
    assert fix.within_noise_ and sensitivities(OLD, fix.predict(fair, **inputs(OLD))).min() > 0.9


def test_a_small_group_is_named_and_takes_the_most_cautious_threshold_of_its_groups():
    table = OLD.copy()
    for label, count in [(1, 12), (0, 50)]:
        rows = table.query(f"y == {label} and age == 'young' and p > 0.4").index[:count]
        table.loc[rows, "sex"] = "X"
    with pytest.warns(FairregWarning, match="“X, young” needs 29 cases \\(it has 12\\)"):
        fix = ScoreRepair(require=FLOOR).fit(table.p, table.y, **inputs(table))
    by_age = ScoreRepair(require=FLOOR).fit(table.p, table.y, sensitive_features=table[["age"]])
    young = thresholds(by_age, age="young")
    assert thresholds(fix, sex="X", age="young") == young < thresholds(by_age, age="old")
    assert "each of 4 of the 5 groups" in fix.findings_[1]
    with pytest.warns(FairregWarning, match="did not see"):
        assert thresholds(fix, sex="new", age="young") == young


def test_a_tiny_groups_cases_are_not_told():
    table = OLD.copy()
    table.loc[table.query("y == 1").p.idxmin(), "sex"] = "X"
    with pytest.warns(FairregWarning, match="needs 29 cases\\. "):
        fix = ScoreRepair(require=FLOOR).fit(table.p, table.y, **inputs(table))
    assert not fix.predict(table.p, **inputs(table))[table.sex == "X"].any()


def test_with_too_few_cases_in_all_none_is_missed_and_nothing_is_claimed():
    few = OLD[:90]
    with pytest.warns(FairregWarning, match="Too few cases to prove"):
        fix = ScoreRepair(require=FLOOR).fit(few.p, few.y, **inputs(few))
    assert (fix.predict(few.p, **inputs(few)) >= few.y).all()
    assert "95% confidence" not in " ".join(fix.findings_)


def test_a_finding_has_its_own_floor_or_is_levelled_up():
    truth, scores = (pd.DataFrame(dict.fromkeys("abc", column)) for column in (OLD.y, OLD.p))
    require = {"a": {"sensitivity": 0.95}, "b": {"sensitivity": 0.6}}
    fix = ScoreRepair(require=require).fit(scores, truth, **inputs(OLD))
    a, b, _ = (sensitivities(OLD, d).min() for d in fix.predict(scores, **inputs(OLD)).T)
    assert a > 0.95 and 0.6 < b < 0.7
    assert (fix.predict_proba(scores, **inputs(OLD))[:, 2] >= OLD.p).all()
    assert [own.promise_ for own in fix.by_target_.values()] == ["require", "require", "level_up"]
    assert fix.by_target_["b"].require == {"sensitivity": 0.6}


def test_with_an_incumbent_both_floors_hold_and_cases_come_first():
    today = 1 * (OLD.p > 0.05) * (OLD.sex == "M")
    with pytest.warns(FairregWarning, match="and to prove a sensitivity of 0.9,"):
        fix = ScoreRepair(require=FLOOR).fit(OLD.p, OLD.y, **inputs(OLD), incumbent=today)
    decided = fix.predict(OLD.p, **inputs(OLD))
    assert (sensitivities(OLD, decided) >= sensitivities(OLD, today).clip(lower=0.9)).all()
    assert false_alarms(OLD, decided) > false_alarms(OLD, today)


def test_what_it_cannot_do_is_refused():
    for params, message in [
        ({"require": {"specificity": 0.5}}, "only sensitivity can be required"),
        ({"require": {"sensitivity": 90}}, "write 0.9"),
        ({"require": {"Mass": FLOOR}}, "the target is a single label"),
        ({"require": FLOOR, "constraints": "calibration"}, "Keep one of the two"),
        ({"require": FLOOR, "max_gap": 0.1}, "no strength for max_gap"),
    ]:
        for made in (ScoreRepair, RepairClassifier):
            with pytest.raises(InputError, match=message):
                made(**params).fit(OLD[["p"]], OLD.y, sensitive_features=OLD.sex)
    assert ScoreRepair(require=FLOOR).with_limits("equalized_odds", 0.02, 0.1).max_gap is None
    assert not RepairClassifier(require=FLOOR).search_space


def test_a_classifier_meets_it_without_attributes_and_saves(tmp_path):
    X, new_X = (t[["z0", "z1"]].assign(score=SCALES["logits"](t.p)) for t in (OLD, NEW))
    clf = RepairClassifier(require=FLOOR, verbose=False)
    clf.fit(X, OLD.y, sensitive_features=OLD[WHO]).save(tmp_path / "m")
    loaded = fairreg.load(tmp_path / "m")
    decided = loaded.predict(new_X)
    assert loaded.require == FLOOR and sensitivities(NEW, decided).min() > 0.9
    assert decided.mean() < 0.6


@pytest.mark.parametrize(
    "n_fits", [pytest.param(25, marks=pytest.mark.long), pytest.param(400, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "design", ["different ROC curves", "up to five rows a patient", "features, unequal sizes"]
)
def test_the_true_sensitivity_reaches_it_with_fewer_false_alarms(design, n_fits):
    found = simulation["simulate"](simulation["DESIGNS"][design], n_fits)
    fewest = min(stats.binom.ppf(0.001, n_fits, 0.95) / n_fits, 0.92)
    assert found["floor reached, worst group"] >= fewest and found["fewer by"] > 0.2


def test_the_thresholds_origin_covers_a_finding_that_is_left_alone():
    truth = pd.DataFrame(dict.fromkeys("ab", OLD.y))
    scores = pd.DataFrame({"a": OLD.p, "b": stats.norm.cdf(stats.norm.rvs(OLD.y, random_state=1))})
    fix = ScoreRepair(require={"a": FLOOR}).fit(scores, truth, **inputs(OLD))
    assert not fix.by_target_["b"].changed_
    assert "required of every group, or set to flag as many" in fix.threshold_origin_
