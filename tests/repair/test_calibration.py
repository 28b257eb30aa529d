"""After ``constraints="calibration"``, a score means the same risk in every group."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import fairreg
from fairreg import FairregWarning, InputError, ScoreRepair
from scored import SCALES, by_group, gap, inputs, patients


def distorted(table):
    """Too extreme for men, and too low for the old."""
    return expit(logit(table.p) * np.where(table.sex == "M", 1.6, 1) - 1.5 * (table.age == "old"))


OLD, NEW = patients(6000), patients(20_000, 1)
SCORES, NEW_SCORES = distorted(OLD), distorted(NEW)


def error(risks):
    """The distance from the true risks, in the group where it is largest."""
    return by_group(NEW, np.abs(risks - NEW.p)).max()


@pytest.mark.parametrize("by_features", [False, True])
@pytest.mark.parametrize("scale", ["probabilities", "percentages", "logits"])
def test_the_scores_become_each_groups_true_risks(scale, by_features, tmp_path):
    fix = ScoreRepair(constraints="calibration")
    fix.fit(SCALES[scale](SCORES), OLD.y, **inputs(OLD, by_features)).save(tmp_path / "fix")
    new = SCALES[scale](NEW_SCORES)
    risks = fairreg.load(tmp_path / "fix").predict_proba(new, **inputs(NEW, by_features))[:, 1]
    assert error(NEW_SCORES) > 0.1 and error(risks) < (0.045 if by_features else 0.02)
    assert fix.predict(SCALES[scale](SCORES), **inputs(OLD, by_features)).sum() == OLD.y.sum()


def test_it_reports_the_audits_gap_and_the_wider_gap_in_error_rates():
    fix = ScoreRepair(constraints="calibration", threshold=0.3).fit(SCORES, OLD.y, **inputs(OLD))
    risks = fix.predict_proba(SCORES, **inputs(OLD))[:, 1]
    audits = (
        fairreg.audit(OLD.y, scores, sensitive_features=OLD[["sex", "age"]], n_boot=20)
        for scores in (SCORES, risks)
    )
    gaps = [
        audit.gaps.xs("calibration_gap", level="metric")["value"][:2].mean() for audit in audits
    ]
    assert fix.frontier_["gap"].tolist() == pytest.approx(gaps) and gaps[1] < gaps[0] / 4
    before, after = gap(OLD, 1 * (SCORES >= 0.3)), gap(OLD, 1 * (risks >= 0.3))
    assert fix.threshold_ == 0.3 and after > before
    assert f"equalised-odds gap goes from {before:.3f} to {after:.3f}" in " ".join(fix.findings_)


def test_true_risks_are_left_alone_however_unequal_their_error_rates():
    fix = ScoreRepair(constraints="calibration").fit(OLD.p, OLD.y, **inputs(OLD))
    assert fix.within_noise_ and not fix.changed_ and fix.promise_ is None


def test_a_case_control_sample_does_not_set_the_level():
    sample = pd.concat([NEW.query("y == 1"), NEW.query("y == 0")[:500]])
    scores = expit(logit(NEW.p) + np.where(NEW.sex == "M", 0.7, -0.7))
    with pytest.warns(FairregWarning, match="enriched with cases"):
        fix = ScoreRepair(constraints="calibration")
        fix.fit(scores[sample.index], sample.y, **inputs(sample))
    assert error(fix.predict_proba(scores, **inputs(NEW))[:, 1]) < 0.03


def test_held_out_risks_are_calibrated_too():
    fix = ScoreRepair(constraints="calibration")
    held_out = fix.cross_fit(NEW_SCORES, NEW.y, **inputs(NEW), folds=2)
    assert error(held_out) < 0.02


def test_it_takes_no_limit():
    with pytest.raises(InputError, match="no strength for max_auc_loss"):
        ScoreRepair(constraints="calibration", max_auc_loss=0.01).fit(OLD.p, OLD.y, **inputs(OLD))
