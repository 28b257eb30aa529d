"""What a review board asks: missed cases, calibration, decisions, costs and sample sizes."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax

from fairreg import InputError, Metric, audit, audit_pair, metrics
from fairreg.stats.sweep import sweep_thresholds

rng = np.random.default_rng(0)
N = 6000
S = pd.DataFrame({"sex": rng.choice(["F", "M"], N), "site": rng.choice(["a", "b", "c"], N)})
women = (S["sex"] == "F").to_numpy()
risk = expit(rng.normal(-1, 1.5, N))
y = 1 * (rng.random(N) < risk)
harmed = np.where(women & (y == 1), risk * 0.6, risk)


def audited(score=risk, **options):
    return audit(y, score, **{"sensitive_features": S, "n_boot": 199} | options)


def test_the_gap_in_sensitivity_is_the_public_metric():
    gap = audited(harmed, threshold=0.5).gaps.loc[("sex", "tpr_gap")]
    expected = metrics.delta_tpr(y, 1 * (harmed >= 0.5), sensitive_features=S["sex"])
    assert gap["value"] == pytest.approx(expected)
    assert (gap["lower_group"], gap["exceeds_noise"]) == ("F", True)


@pytest.mark.parametrize(
    "distort", [np.sqrt, lambda p: expit(3 * logit(p))], ids=["high", "extreme"]
)
def test_a_calibration_gap_is_one_groups_distortion_and_not_everyones(distort):
    alike, apart = (
        audited(scores, threshold="prevalence").gaps.loc[("sex", "calibration_gap")]
        for scores in (distort(risk), np.where(women, distort(risk), risk))
    )
    assert not alike["exceeds_noise"] and alike["low"] == 0
    assert apart["exceeds_noise"] and apart["low"] > 0.03


def test_calibration_is_in_the_verdict_only_for_probabilities():
    found = audited(np.where(women, np.sqrt(risk), risk))
    assert "what a score means (by sex)" in found.findings()[1]
    assert "the same score means a higher risk in “M”" in " ".join(found.findings())
    assert "calibration_gap" not in audited(logit(risk), threshold=0).gaps.index.unique("metric")


def test_a_users_metric_keeps_a_name_that_is_now_ours():
    def tpr_gap(y_true, y_pred, *, sensitive_features):
        return 0.25

    found = audited(metrics=[Metric(tpr_gap, gap=True)], n_boot=20, sensitive_features=S[["sex"]])
    assert found.results.index.is_unique and found.gaps.loc[("sex", "tpr_gap"), "value"] == 0.25
    assert "tpr_gap" in found.to_csv() and found.to_html()


def test_decisions_stand_in_for_a_threshold_with_or_without_scores():
    expected, decided = audited(harmed, threshold=0.3), 1 * (harmed >= 0.3)
    both, alone = audited(harmed, y_pred=decided), audited(None, y_pred=decided)
    pd.testing.assert_frame_equal(both.gaps, expected.gaps)
    assert set(alone.gaps.index.unique("metric")) == {"dpd", "delta_ed", "deodds", "tpr_gap"}
    limits = ["value", "low", "high"]
    pd.testing.assert_frame_equal(alone.gaps[limits], expected.gaps.loc[alone.gaps.index, limits])
    assert alone.threshold is None and "own decisions" in alone.to_html()
    for options, message in [
        ({"y_pred": decided, "threshold": 0.3}, "Leave out one"),
        ({"y_pred": harmed}, "decisions, not scores"),
        ({}, "or its decisions as y_pred"),
        (
            {"y_pred": decided, "metrics": [Metric(lambda *a, **k: 0, takes="scores")]},
            "takes scores",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            audited(None, **options)


def test_the_cost_of_a_change_is_counted_and_leads_the_findings():
    pair = audit_pair(y, risk, 0.7 * risk, sensitive_features=S, n_boot=50, threshold=0.5)
    before, after = (1000 * ((y == 1) & (scores < 0.5)) for scores in (risk, 0.7 * risk))
    for key, rows in {("overall", "all"): np.ones(N, bool), ("sex", "F"): women}.items():
        row = pair.groups.loc[key]
        assert row["missed_per_1000_before"] == pytest.approx(before[rows].mean())
        assert row["specificity_after"] == pytest.approx(np.mean(0.7 * risk[rows & (y == 0)] < 0.5))
        change = (after - before)[rows]
        margin = 1.96 * change.std() / np.sqrt(len(change))
        assert row["missed_per_1000_high"] == pytest.approx(change.mean() + margin, abs=0.1)
    assert pair.findings()[0].startswith(
        f"Missed cases rise from {before.mean():.0f} to {after.mean():.0f} per 1,000 patients"
    )


def test_a_group_that_loses_leads_even_if_the_total_is_steady():
    traded = expit(logit(risk) + np.where(women, -0.5, 0.5))
    decisions = 1 * (risk >= 0.5), 1 * (traded >= 0.5)
    pair = audit_pair(y, y_pred=decisions, sensitive_features=S, n_boot=50)
    assert pair.findings()[0].startswith("By sex, “F” pays most") and "→" in pair.to_html()


def paired(kinds):
    """From the counts of (label, old decision, new decision, group)."""
    y, old, new, group = np.repeat(np.array(list(kinds)), list(kinds.values()), axis=0).T
    positive = "1" if "1" in y else None
    return audit_pair(
        y, y_pred=(old, new), sensitive_features={"g": group}, pos_label=positive, n_boot=50
    )


def test_a_clear_harm_in_one_class_is_not_hidden_by_a_larger_noisy_change():
    counts = {"nnb": 60, "nbn": 45, "nnn": 600, "bbb": 200, "mmn": 10, "mmm": 200, "bb?": 1}
    pair = paired({(*kind, "all"): count for kind, count in counts.items()})
    assert pair.findings()[0].startswith("Missed cases of “m” rise from 0 to 9 per 1,000")


def test_moved_false_alarms_and_a_small_groups_steep_loss_are_named():
    counts = {"010A": 40, "000A": 160, "001B": 40, "000B": 160}
    counts |= {"110A": 30, "111A": 480, "110B": 14, "111B": 20}
    pair = paired({tuple(kind): count for kind, count in counts.items()})
    said = " ".join(pair.findings())
    assert "“A” pays most: 30 more" in said and "“B” pays too: 14 more of its 34" in said
    assert "“B” gets more false alarms" in said


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"threshold": 1}, "misses every case"),
        ({"score": 100 * risk, "threshold": 0.5}, "suits probabilities"),
        ({"score": 1 - risk}, "backwards"),
        ({"score": None, "y_pred": 1 * (risk < 0.5)}, "backwards"),
    ],
)
def test_what_voids_a_result_comes_first(options, words):
    with warnings.catch_warnings(action="ignore"):
        found = audited(**options)
    assert words in found.findings()[0]
    assert not any(said.startswith("No difference") for said in found.findings())


def test_the_page_names_its_subject_in_plain_words():
    labels, scores = pd.Series(y.astype(float), name="effusion"), pd.Series(harmed, name="DenseNet")
    page = audit(labels, scores, sensitive_features=S["sex"], n_boot=100, threshold=0.5).to_html()
    assert "<title>Fairness audit: effusion</title>" in page and "<dd>DenseNet</dd>" in page
    assert "effusion is “1”" in page and "0.5 or more" in page and "all 6 gaps" in page
    assert not any(name in page for name in (">dpd<", "delta_ed", "deodds", "tpr_gap"))


def test_a_finding_among_many_classes_names_its_class():
    codes = rng.choice(4, N, p=[0.5, 0.3, 0.196, 0.004])
    scores = softmax(rng.normal(2 * np.eye(4)[codes] * ~(women & (codes == 1))[:, None]), axis=1)
    found = audit(np.array(list("abcd"))[codes], scores, sensitive_features=S["sex"], n_boot=100)
    assert "more cases of “b” are missed in “F”" in found.findings()[2]
    assert any("fewer than 20 patients of “d” in" in said for said in found.findings())
    assert found.patients_needed().index.equals(found.groups.index)
    assert "The figures show the class “b”" in list(found.sections())[-2].blocks[0]


def test_the_sweep_agrees_with_an_audit_at_each_threshold():
    found = audited(harmed)
    (question,) = found.predictions.parts[None].questions
    errors, gaps = sweep_thresholds(question, found.sample.groupings, 0.5)
    for threshold in (0.5, errors.index[30]):
        decided = harmed >= threshold
        assert errors.loc[threshold, "missed"] == pytest.approx(1000 * np.mean(y & ~decided))
        expected = metrics.delta_ed(y, 1 * decided, sensitive_features=S)
        assert gaps.loc[threshold, "joint"] == pytest.approx(expected)
    assert len(found.plot_thresholds().axes) == 2


def test_patients_needed_grows_as_the_gap_shrinks():
    found = audited()
    wide, narrow = found.patients_needed(gap=0.2), found.patients_needed(gap=0.1)
    assert wide.index.equals(found.groups.index) and list(wide) == ["patients", "needed"]
    assert (narrow["needed"] / wide["needed"]).between(3.5, 4.5).all()
    with pytest.raises(InputError, match="gap=10 must be a fraction"):
        found.patients_needed(gap=10)


def test_a_group_of_one_cannot_push_the_calibration_gap_beyond_what_risks_allow():
    rng = np.random.default_rng(0)
    score = rng.random(2000)
    y, group = rng.random(2000) < score, np.r_[["alone"], rng.choice(["a", "b"], 1999)]
    found = audit(y, score, sensitive_features={"g": group}, min_group_size=1)
    gap = found.gaps.loc["g", "calibration_gap"]
    assert gap["value"] <= gap["high"] == 1
