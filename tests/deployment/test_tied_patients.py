"""Patients with equal rows must not all change sides on a device that rounds another way."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator

import fairreg
from fairreg.data.thresholds import ThresholdRule

pytestmark = pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")

rng = np.random.default_rng(0)
X, sex = rng.integers(2, size=(2000, 3)), rng.integers(2, size=2000)
y = rng.random(2000) < 0.05 + 0.1 * X @ [1, 2, 3] * (1 + sex / 2)


@pytest.fixture(scope="module")
def model():
    return fairreg.ERMClassifier(epochs=10, lr=0.02, random_state=0).fit(X, y)


def assert_ties_stay_flagged(fitted, risks):
    decisions = fitted.decide(risks)
    lowest = risks[decisions, 1].min()
    assert (risks[:, 1] == lowest).sum() > 50
    assert lowest == pytest.approx(fitted.threshold_, rel=2e-4)
    for rounding in (1 - 1e-5, 1 + 1e-5):
        np.testing.assert_array_equal(fitted.decide(risks * rounding), decisions)


def test_an_adapter(model):
    adapter = fairreg.SiteAdapter(model, threshold="sensitivity:0.8").fit(X, y)
    assert_ties_stay_flagged(adapter, adapter.predict_proba(X))


@pytest.mark.parametrize("constraints", ["equalized_odds", "calibration"])
def test_a_repair_of_a_frozen_model(model, constraints):
    repaired = fairreg.RepairClassifier(
        FrozenEstimator(model), use_attributes=True, constraints=constraints, threshold="prevalence"
    ).fit(X, y, sensitive_features=sex)
    assert_ties_stay_flagged(repaired, repaired.predict_proba(X, sensitive_features=sex))


def test_a_threshold_read_from_decisions_is_lowered_and_one_that_was_typed_is_not(model):
    scores = model.predict_proba(X)[:, 1]
    tied = np.unique(scores)[5]
    read, typed = (
        fairreg.ScoreRepair(threshold=threshold).fit(scores, y, sensitive_features=sex)
        for threshold in (ThresholdRule("fixed", tied, "read from its decisions"), tied)
    )
    assert_ties_stay_flagged(read, read.predict_proba(scores, sensitive_features=sex))
    assert typed.threshold_ == tied


def test_a_finding_that_is_too_rare_to_repair(model):
    scores = model.predict_proba(X)[:, [1, 1]]
    findings = np.c_[y, np.arange(len(y)) < 3]
    repair = fairreg.ScoreRepair().fit(scores, findings, sensitive_features=sex)
    risks = repair.predict_proba(scores, sensitive_features=sex)
    assert list(repair.by_target_) == [0] and repair.decide(risks)[:, 1].sum() > 50
    np.testing.assert_array_equal(repair.decide(risks * (1 - 1e-5)), repair.decide(risks))
