"""The default repair lowers no score, whatever the scale and the rows."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import check_grad
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairreg
from fairreg import RepairClassifier, ScoreRepair
from fairreg.datasets import load_table
from fairreg.repair import level_up
from fairreg.repair.fewest_alarms import FewestAlarms, Targets
from scored import SCALES, WHO, false_alarms, gap, inputs, patients, sensitivities

OLD, NEW = patients(2500), patients(20_000, 1)
CUT = np.sort(OLD.p)[-OLD.y.sum()]


@pytest.mark.filterwarnings("ignore:.*did not see|.*is empty")
@pytest.mark.parametrize("by_features", [False, True])
@pytest.mark.parametrize("scale", SCALES)
def test_no_score_falls_and_no_positive_decision_is_lost(scale, by_features):
    """The new rows hold new groups, and scores and features beyond those of the fit."""
    new = NEW.copy()
    new.loc[:99, "sex"], new.loc[50:149, "age"], new.loc[100:199, "z1"] = "X", None, 40
    new.loc[::1000, "p"] = np.resize([1e-12, 1 - 1e-12, 0, 1][: 2 if scale == "logits" else 4], 20)
    old_scores, scores = SCALES[scale](OLD.p), SCALES[scale](new.p).to_numpy()
    fix, untouched = (
        ScoreRepair(max_gap=enough).fit(old_scores, OLD.y, **inputs(OLD, by_features))
        for enough in (None, 1)
    )
    after, before = (f.predict_proba(scores, **inputs(new, by_features)) for f in (fix, untouched))
    given = {"probabilities": scores, "percentages": scores / 100, "logits": expit(scores)}
    assert fix.promise_ == "level_up" and fix.changed_ and not untouched.changed_
    assert (after[:, 1] >= given.get(scale, before[:, 1])).all()
    assert (fix.decide(after) >= untouched.decide(before)).all()
    left = 0.67 if scale == "ratings" else 0.55  # Equal ratings move together.
    assert gap(NEW, fix.decide(after)) < left * gap(NEW, untouched.decide(before))


@pytest.mark.parametrize("bias", [2, -2])
@pytest.mark.parametrize("threshold", ["prevalence", "sensitivity:0.7", 0.3])
def test_miscalibrated_scores_are_not_recalibrated_and_the_best_served_stay(threshold, bias):
    old, new = (expit(logit(table.p) + bias) for table in (OLD, NEW))
    fix = ScoreRepair(threshold=threshold).fit(old, OLD.y, **inputs(OLD))
    raised = fix.predict_proba(new, **inputs(NEW))[:, 1] - new
    assert raised.min() == 0 and (raised[(NEW.sex == "M") & (NEW.age == "old")] < 1e-12).all()
    assert (raised[(NEW.sex == "F") & (NEW.age == "young")] > 0).all()


def test_the_first_line_gives_the_false_alarms_for_each_case_gained():
    fix = ScoreRepair().fit(OLD.p, OLD.y, **inputs(OLD))
    gained = (fix.predict(OLD.p, **inputs(OLD)) == 1) & (OLD.p < CUT)
    cases, alarms = (gained & (OLD.y == 1)).sum(), (gained & (OLD.y == 0)).sum()
    assert f"costs {alarms / cases:.1f} false alarms for each case gained" in fix.findings_[0]
    assert f"{cases} more cases, with {alarms} more false alarms" in fix.findings_[0]


def test_it_spends_fewer_false_alarms_than_the_lower_threshold_that_serves_the_worst_as_well():
    decided = ScoreRepair().fit(OLD.p, OLD.y, **inputs(OLD)).predict(NEW.p, **inputs(NEW))
    worst = NEW.query("y == 1 and sex == 'F' and age == 'young'").p
    lowered = NEW.p >= worst.quantile(1 - sensitivities(NEW, decided)["F", "young"])
    plain = false_alarms(NEW, NEW.p >= CUT)
    assert 0 < false_alarms(NEW, decided) - plain < (false_alarms(NEW, lowered) - plain) / 3


def test_it_does_not_close_a_gap_by_flagging_nearly_everyone():
    """In one group the scores hardly tell the cases from the others."""
    noisy = (OLD.sex == "F") * np.random.default_rng(0).normal(-3 * OLD.y, 1)
    scores = expit(logit(OLD.p) + noisy)
    fix = ScoreRepair(constraints="true_positive_rate_parity").fit(scores, OLD.y, **inputs(OLD))
    chosen, strongest = fix.frontier_.query("chosen").iloc[0], fix.frontier_.iloc[-1]
    assert chosen["specificity"] > strongest["specificity"] + 0.05


def test_several_findings_and_held_out_scores_only_rise():
    truth = pd.DataFrame({"a": OLD.y, "b": OLD.y.mask(OLD.index < 300), "rare": OLD.p > 0.9985})
    logits, fix = logit(np.c_[OLD.p, OLD.p**2, OLD.p / 9]), ScoreRepair()
    held_out = fix.cross_fit(logits, truth, **inputs(OLD), folds=2)
    assert (held_out >= expit(logits)).all() and (held_out > expit(logits))[:, :2].any(axis=0).all()
    assert (fix.predict_proba(logits, **inputs(OLD)) >= expit(logits)).all()
    assert fix.findings_[0].startswith("Over all findings, levelling up costs")


def test_a_classifier_lowers_none_of_its_estimators_scores_and_a_study_sees_its_decisions():
    X, new_X = (table[["z0", "z1"]].assign(score=logit(table.p)) for table in (OLD, NEW))
    clf = RepairClassifier(LogisticRegression()).fit(X, OLD.y, sensitive_features=OLD[WHO])
    plain = clf.estimator_.predict_proba(new_X)[:, 1]
    assert (clf.predict_proba(new_X)[:, 1] >= plain).all()
    assert gap(NEW, clf.predict(new_X)) < gap(NEW, 1 * (plain >= clf.threshold_)) / 2

    methods = {"plain": LogisticRegression(), "repair": RepairClassifier(LogisticRegression())}
    study = fairreg.compare(
        X, OLD.y, sensitive_features=OLD[WHO], methods=methods, cv=2, seeds=1, n_jobs=1
    )
    found, spared = (study.by_method("overall", k)["value"] for k in ("sensitivity", "specificity"))
    # At one share of positive decisions, the two rates could only move the same way.
    assert found["repair"] > found["plain"] + 0.02 and spared["repair"] < spared["plain"] - 0.02


@pytest.mark.parametrize("upward", [False, True])
def test_the_gradient(monkeypatch, upward):
    made = []
    monkeypatch.setattr(
        level_up, "FewestAlarms", lambda *a, **k: made.append(a) or FewestAlarms(*a)
    )
    ScoreRepair().fit(OLD.p, OLD.y, **inputs(OLD))
    targets = Targets(made[0][0].cells // 2, np.array([0.95, 0.9, 0.1, 0.9]), np.full(4, 0.25))
    problem, point = FewestAlarms(*made[0], targets, upward=upward), np.array([0.1, -0.2, 0.11])
    error = check_grad(lambda p: problem(p, 5)[0], lambda p: problem(p, 5)[1], point)
    assert error < 1e-4 * np.linalg.norm(problem(point, 5)[1])


@pytest.mark.long
def test_the_benchmark_on_a_real_table(data_dir, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    protocol, benchmark = map(import_module, ("sixty_forty", "better_off"))
    data = load_table(
        data_dir / "adult/adult.csv", target="salary", sensitive=["race=White", "sex", "age:38"]
    )
    data = replace(data, X=pd.get_dummies(data.X).to_numpy(np.float32), y=1 * data.y.eq(">50K"))
    published, data = data.take(np.arange(8000)), data.take(np.arange(8000, len(data)))
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1)).fit(published.X, published.y)
    train, test = protocol.split(replace(data, X=model.predict_proba(data.X)[:, 1]), 0)
    scored = benchmark.Scored(train, test, (train.X, test.X), seed=0)
    plain, levelled, traded = (
        benchmark.measure(test, decided)
        for _, decided in (
            scored.at(scored.threshold),
            scored.repair(),
            scored.repair(level_up=False),
        )
    )
    missed = [(group, "missed") for group in set(scored.groups)]
    assert levelled["gap"] < 0.55 * plain["gap"]
    assert all(levelled[group] <= plain[group] for group in missed)
    assert any(traded[group] > plain[group] for group in missed)
