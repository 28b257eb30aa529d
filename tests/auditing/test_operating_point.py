"""Who an audit takes to be flagged, and what it says about that."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from fairreg import InputError, audit, audit_pair, audit_values, find_subgroups
from fairreg.report.statements.audit_verdicts import Calibration

rng = np.random.default_rng(0)
N = 2000
sex = pd.Series(rng.choice(["F", "M"], N), name="sex")
women = (sex == "F").to_numpy()
prevalence = np.where(women, 0.03, 0.15)
y = 1 * (rng.random(N) < prevalence)
risk = expit(logit(prevalence) + 1.8 * rng.normal(1.8 * y) - 1.62)
CUT = np.sort(risk)[-y.sum()]
WHO = {"sensitive_features": sex, "n_boot": 99}
Y, RISKS = pd.DataFrame({"Mass": y, "Edema": y}), pd.DataFrame({"Mass": risk, "Edema": risk})


def flagged(found):
    return found.predictions.parts[None].questions[0].decided


@pytest.mark.parametrize("scores", [risk, risk / 1000, 100 * risk, logit(risk)])
def test_the_default_flags_as_many_as_there_are_cases_on_any_scale(scores):
    assert (flagged(audit(y, scores, **WHO)) == (risk >= CUT)).all()


def test_ratings_are_cut_between_their_values():
    ratings = 1 + np.digitize(risk, [0.01, 0.1, CUT, 0.8])
    assert audit(y, ratings, **WHO).threshold == 4
    for off_scale, whom in {0.5: "everyone", 6: "nobody"}.items():
        with pytest.raises(InputError, match=f"flags {whom}, since the scores run from 1 to 5"):
            audit(y, ratings, threshold=off_scale, **WHO)


def test_a_rare_findings_logits_may_all_lie_below_the_threshold():
    found = audit(Y, logit(RISKS) - [0, 20], threshold=0, **WHO)
    assert found.findings()[0].startswith("Edema: The model gives everyone the same decision")


def test_a_float32_score_reaches_the_threshold_that_it_was_written_as():
    found = audit(y, risk.round(1).astype("float32"), threshold=0.7, **WHO)
    assert (flagged(found) == (risk.round(1) >= 0.7)).all()


@pytest.mark.parametrize("values", [(0, 1), (False, True), (-1, 1), (0, 100)])
def test_two_whole_values_are_decisions(values):
    found = audit(y, np.where(risk > 0.2, values[1], values[0]), **WHO)
    pd.testing.assert_frame_equal(found.gaps, audit(y, y_pred=1 * (risk > 0.2), **WHO).gaps)
    assert found.summary.empty and found.groups["calibration_error"].isna().all()


@pytest.mark.parametrize(
    "options",
    [
        {"y_pred": 0 * y},
        {"y_pred": 1 + 0 * y},
        {"y_score": np.full(N, 0.3)},
        {"y_score": risk, "threshold": 0.97},
    ],
)
def test_a_model_that_decides_alike_for_nearly_all_is_not_cleared(options):
    found = audit(y, sensitive_features=np.arange(N) % 2, n_boot=99, **options)
    assert "everyone the same decision" in found.findings()[0]
    assert found.findings()[2].startswith("No verdict")
    assert not found.gaps.xs("tpr_gap", level="metric")["value"].eq(0).any()


def test_a_silent_class_finding_or_second_model_is_not_cleared():
    halves = {"sensitive_features": np.arange(600) // 300, "n_boot": 20}
    classes = np.arange(600) % 3
    found = audit(classes, y_pred=classes.clip(max=1), **halves)
    assert found.findings()[1].startswith("No verdict on “2”")
    labels = pd.DataFrame({"Mass": 1 * (classes == 0), "Edema": 1 * (classes == 1)})
    found = audit(labels, y_pred=labels.assign(Edema=0), **halves)
    assert found.findings()[2].startswith("No verdict on Edema. Otherwise, no difference")
    pair = audit_pair(y, risk, y_pred=(None, 0 * y), **WHO)
    assert pair.changes.loc[("sex", "delta_ed"), ["after", "value"]].isna().all()
    assert "cannot be compared" in " ".join(pair.findings())


def test_every_output_says_where_the_threshold_came_from():
    given = {"threshold": 0.3, "threshold_origin": "set on the validation patients"}
    reports = [
        audit(y, risk, **WHO, **given),
        audit(Y, RISKS, **WHO, **given),
        audit_pair(y, risk, risk, **WHO, **given),
        audit_pair(Y, RISKS, RISKS, **WHO, **given),
    ]
    words = "0.3 or more, set on the validation patients"
    assert all(words in found.methods() for found in reports)
    for found in [*reports, find_subgroups(y, risk, candidates=sex, **given)]:
        assert words in repr(found) and words in str(found.first_screen().facts)


def test_a_pair_shares_a_threshold_only_on_one_scale():
    rescaled = audit_pair(y, risk, 100 * risk, **WHO)
    assert (flagged(rescaled.after) == (risk >= CUT)).all()
    raised = np.where(women, np.sqrt(risk), risk)
    levelled = audit_pair(y, risk, raised, **WHO)
    assert (flagged(levelled.after) == (raised >= CUT)).all()
    assert "as for the first model" in levelled.methods()
    by_finding = audit_pair(Y, RISKS, RISKS.assign(Mass=raised, Edema=risk / 2), **WHO)
    assert by_finding.after.threshold.tolist() == [CUT, CUT / 2]


def test_each_model_of_a_pair_may_have_its_own_threshold_or_decisions():
    pair = audit_pair(y, risk, risk / 2, threshold=(0.3, None), **WHO)
    assert (pair.before.threshold, pair.after.threshold) == (0.3, CUT / 2)
    pair = audit_pair(y, risk, y_pred=(None, 1 * (risk > 0.1)), threshold=0.3, **WHO)
    assert pair.before.threshold == 0.3 and (flagged(pair.after) == (risk > 0.1)).all()


def test_the_first_screen_says_that_prevalence_differs_and_whether_calibration_holds():
    top = " ".join(audit(y, risk, **WHO).findings()[:4])
    assert f"prevalence differs: {y[~women].mean():.0%} in “M”" in top
    assert "Calibration holds by sex" in top
    assert "(by sex). They differ in prevalence too." in top
    distorted = np.where(women, risk**0.3, risk)
    stated = audit(y, distorted, **WHO).statements()[3]
    assert stated.calibration is Calibration.FAILS and "Calibration does not hold" in str(stated)
    top = " ".join(audit(Y, RISKS.assign(Edema=distorted), **WHO).findings()[:4])
    assert "holds for Mass (by sex). Calibration does not hold for Edema (by sex)" in top
    assert "prevalence" not in str(audit(y, risk, sensitive_features=np.arange(N) % 2, n_boot=20))


def test_calibration_is_said_to_hold_only_by_the_attribute_that_it_holds_by():
    site = np.arange(N) % 2
    distorted = expit(logit(risk) + np.where(site, 0.7, -0.7))
    who = {"sensitive_features": {"sex": sex, "site": site}, "n_boot": 199}
    one = audit(y, distorted, **who)
    assert one.gaps.loc[("site", "calibration_gap"), "exceeds_noise"]
    assert "Calibration holds by sex:" in repr(one)
    several = audit(Y, RISKS.assign(Edema=distorted), **who)
    assert several.gaps.loc[("Edema", "site", "calibration_gap"), "exceeds_noise"]
    assert "Calibration holds for Mass (by sex), Edema (by sex)." in repr(several)


def test_each_entry_point_refuses_rows_in_another_order():
    scores, shuffled = pd.Series(risk), sex.sample(frac=1, random_state=0)
    for call in (
        lambda: audit(y, scores, sensitive_features={"sex": shuffled}),
        lambda: audit_pair(y, risk, scores, sensitive_features=women, within=shuffled),
        lambda: audit_values(scores, sensitive_features=shuffled),
        lambda: find_subgroups(y, scores, candidates=shuffled.to_frame()),
    ):
        with pytest.raises(InputError, match="not in the same order"):
            call()


def test_a_threshold_that_only_a_rare_finding_never_reaches_is_not_refused():
    percent = 100 * RISKS.assign(Edema=risk / 10)
    found = audit(Y, percent, threshold=30, **WHO)
    assert found.overall["tpr"].tolist() == pytest.approx([np.mean(risk[y == 1] >= 0.3), 0])
