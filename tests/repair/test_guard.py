"""A repair's guard against noise says what a default audit of the same rows says."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom

import fairreg

AUDITED_AS = {
    "equalized_odds": "delta_ed",
    "true_positive_rate_parity": "tpr_gap",
    "false_positive_rate_parity": "delta_fpr",
    "demographic_parity": "dpd",
}


class GuardOnly(fairreg.ScoreRepair):
    def learn(self, rows):
        return None


def near_the_border(seed, n_findings=1):
    """Patients of two rows each. With the seed, the gap grows past what an audit can find."""
    rng = np.random.default_rng(seed)
    ids = np.arange(500) // 2
    male, y = (rng.random(250) < 0.5)[ids], 1 * (rng.random((500, n_findings)) < 0.4)
    scores = expit(rng.normal(1.5 * y) + (0.15 + 0.08 * seed) * male[:, None] - 1)
    return y.squeeze(), scores.squeeze(), {"sensitive_features": male, "patients": ids}


@pytest.mark.parametrize(("constraints", "metric"), AUDITED_AS.items())
def test_it_agrees_for_each_constraint(constraints, metric):
    verdicts = []
    for seed in range(5):
        y, scores, who = near_the_border(seed)
        audit = fairreg.audit(y, scores, **who)
        if metric == "delta_fpr":  # A default audit tests it, and has no row for it among its gaps.
            beyond = any(disparity.test == "fpr" for disparity in audit.parts[None].disparities)
        else:
            beyond = audit.gaps.loc[("attribute_0", metric), "exceeds_noise"]
        assert GuardOnly(constraints=constraints).fit(scores, y, **who).within_noise_ != beyond
        verdicts.append(beyond)
    assert 0 < sum(verdicts) < len(verdicts)


def test_it_agrees_for_several_findings():
    verdicts = []
    for seed in (2, 3, 4):
        y, scores, who = near_the_border(seed, n_findings=3)
        gaps = fairreg.audit(y, scores, **who).gaps.xs(("attribute_0", "delta_ed"), level=(1, 2))
        fix = GuardOnly().fit(scores, y, **who)
        beyond = {name: not own.within_noise_ for name, own in fix.by_target_.items()}
        assert beyond == gaps["exceeds_noise"].to_dict()
        assert fix.within_noise_ != any(beyond.values())
        verdicts += beyond.values()
    assert 0 < sum(verdicts) < len(verdicts)


def fair_model_is_accused(seed, crossed, rows_each):
    rng = np.random.default_rng([seed, crossed, rows_each])
    ids = np.arange(2000) // rows_each
    group = rng.choice(12, 2000, p=np.arange(1, 13) / 78)[ids]
    truth = rng.random(2000)[ids] < 0.1 + group / 50
    scores = expit(2 * truth - 2 + 0.8 * rng.normal(size=2000)[ids] + 0.6 * rng.normal(size=2000))
    groups = {"race": group // 4, "sex": group % 2, "age": group // 2 % 2} if crossed else group
    fix = fairreg.ScoreRepair(intersections=crossed)
    fix.fit(scores, truth, sensitive_features=groups, patients=ids)
    if fix.within_noise_:
        assert (fix.predict_proba(scores, sensitive_features=groups)[:, 1] == scores).all()
    return not fix.within_noise_


@pytest.mark.parametrize("n_datasets", [8, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_fair_model_with_12_groups_is_left_alone(n_datasets):
    """The gap has only a share of the audit's 5% of false alarms, so there is no lower bound."""
    accused = [
        sum(fair_model_is_accused(seed, crossed, rows_each) for seed in range(n_datasets))
        for crossed in (False, True)
        for rows_each in (1, 4)
    ]
    print(f"Beyond noise in {accused} of {n_datasets} data sets")
    assert sum(accused) <= binom.isf(0.01, 4 * n_datasets, 0.05)
    assert max(accused) <= binom.isf(0.01 / 4, n_datasets, 0.05)
