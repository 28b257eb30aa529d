import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom

from fairreg import InputError, audit, audit_pair

rng = np.random.default_rng(0)
N = 3000
sex = pd.Series(rng.choice(["F", "M"], N), name="sex")
women = (sex == "F").to_numpy()
risk = expit(rng.normal(-1.5, 1.5, N))
y = rng.random(N) < risk
worse = np.where(women, rng.permutation(risk), risk)
WHO = {"sensitive_features": sex, "n_boot": 20}


def by_hand(flagged, threshold, rows=women):
    return np.mean((flagged & y)[rows]) - np.mean((flagged & ~y)[rows]) * threshold / (
        1 - threshold
    )


def test_each_group_s_net_benefit_is_that_of_the_threshold_in_use():
    found = audit(y, risk, threshold=0.2, **WHO)
    row = found.groups.loc[("sex", "F")]
    assert row["net_benefit"] == pytest.approx(by_hand(risk >= 0.2, 0.2))
    assert found.overall["net_benefit"].item() == pytest.approx(
        by_hand(risk >= 0.2, 0.2, slice(None))
    )
    values = ((risk >= 0.2) * np.where(y, 1, -0.25))[women]
    width = 2 * 1.96 * values.std() / np.sqrt(len(values))
    assert row["net_benefit_high"] - row["net_benefit_low"] == pytest.approx(width, rel=0.06)


def test_given_decisions_are_weighed_at_the_score_that_flags_as_many():
    found = audit(y, risk, y_pred=risk >= 0.2, **WHO)
    expected = by_hand(risk >= 0.2, risk[risk >= 0.2].min())
    assert found.groups.loc[("sex", "F"), "net_benefit"] == pytest.approx(expected)


def test_the_curves_flag_at_each_threshold_ties_included():
    rounded = risk.round(1)
    curves = audit(y, rounded, **WHO).decision_curves([0.3, 0.1]).loc["sex", "F"]
    assert list(curves.index) == [0.1, 0.3]
    for threshold, row in curves.iterrows():
        assert row["net_benefit"] == pytest.approx(by_hand(rounded >= threshold, threshold))
        assert row["flag_all"] == pytest.approx(by_hand(np.ones(N, bool), threshold))


def test_a_rare_finding_s_curves_cover_low_risks():
    rare = rng.random(N) < risk / 20
    thresholds = audit(rare, risk / 20, **WHO).decision_curves().index.unique("threshold")
    assert thresholds.min() < rare.mean() and thresholds.max() < 0.2


def test_a_pair_weighs_false_alarms_alike_and_names_the_group_that_loses():
    pair = audit_pair(y, risk, worse, threshold=(0.2, 0.3), **WHO)
    row = pair.groups.loc[("sex", "F")]
    assert row["net_benefit_before"] == pytest.approx(by_hand(risk >= 0.2, 0.2))
    assert row["net_benefit_after"] == pytest.approx(by_hand(worse >= 0.3, 0.2))
    assert row["net_benefit_low"] < row["net_benefit_change"] < row["net_benefit_high"] < 0
    assert row["net_benefit_clear"] and "patients in “F” by sex falls" in repr(pair)
    change = pair.decision_curves([0.2])["change"]["sex"]
    assert list(change) == pytest.approx(
        [by_hand(worse >= 0.2, 0.2) - row["net_benefit_before"], 0]
    )
    assert "in “F” by sex" in next(s for s in pair.after.findings() if "flagging nobody" in s)


def test_the_figure_draws_the_table():
    found = audit(y, risk, **WHO)
    panels = {axes.get_title(): axes for axes in found.plot_decision_curves().axes}
    assert list(panels) == ["All rows", "sex: F", "sex: M"]
    drawn = panels["sex: F"].lines[0].get_ydata()
    np.testing.assert_allclose(drawn, 1000 * found.decision_curves().loc["sex", "F"]["net_benefit"])


def test_a_tiny_group_has_neither_net_benefit_nor_curve():
    who = {"sensitive_features": sex.mask(sex.index < 3, "X"), "n_boot": 20}
    pair = audit_pair(y, risk, worse, **who)
    assert pair.before.groups.loc[("sex", "X")].filter(like="net_benefit").isna().all()
    assert pair.groups.loc[("sex", "X")].filter(regex="net_benefit_(?!clear)").isna().all()
    assert "X" not in pair.decision_curves().index.get_level_values("group")
    assert len(pair.plot_decision_curves().axes) == 3


def test_each_finding_has_its_own():
    labels, scores = pd.DataFrame({"a": y, "b": y}), pd.DataFrame({"a": risk, "b": worse})
    found = audit(labels, scores, threshold=0.2, **WHO)
    expected = by_hand(worse >= 0.2, 0.2)
    assert found.groups.loc[("b", "sex", "F"), "net_benefit"] == pytest.approx(expected)
    assert found.decision_curves([0.2]).loc[("b", "sex", "F", 0.2), "net_benefit"] == pytest.approx(
        expected
    )


def test_it_needs_probabilities_and_risks_as_thresholds():
    found = audit(y, 100 * risk, **WHO)
    assert found.groups["net_benefit"].isna().all()
    for call in (found.decision_curves, found.plot_decision_curves):
        with pytest.raises(InputError, match="need probabilities"):
            call()
    for thresholds in ([10, 20], [0, 0.5], [], "low"):
        with pytest.raises(InputError, match="strictly between 0 and 1"):
            audit(y, risk, **WHO).decision_curves(thresholds)


@pytest.mark.long
def test_the_intervals_cover_in_small_groups_of_patients_with_several_rows():
    simulation = runpy.run_path(
        Path(__file__).parents[2] / "benchmarks" / "requirement_simulation.py"
    )
    for clinic in simulation["CLINICS"]:
        covered = simulation["benefit_coverage"](simulation["Design"](4, 0.5), 30, clinic, 300)
        assert 1 - min(covered) <= binom.isf(1e-3, 300, 0.05) / 300
