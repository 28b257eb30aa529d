"""What a page says before anything else."""

import re

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fairreg import audit, audit_pair, audit_values
from fairreg.report.statements import in_words

rng = np.random.default_rng(0)
N = 6000
age = pd.Series(rng.choice(["old", "young"], N), name="age")
young = (age == "young").to_numpy()
risk = expit(rng.normal(-1 - young, 1.5))
y = rng.random(N) < risk
WHO = {"sensitive_features": age, "n_boot": 199}


def top(found):
    return " ".join(in_words(found.first_screen().statements))


def test_a_useless_model_s_page_opens_with_that_and_not_with_no_difference():
    truth, flagged = np.arange(2000) % 10 == 0, np.arange(2000) % 1000 < 870
    found = audit(truth, y_pred=flagged, sensitive_features=np.arange(2000) // 1000, n_boot=99)
    assert found.findings()[0] == (
        "The model finds 87% of the cases, and flags 87% of the other patients. It flags 10.0 "
        "patients for each case found."
    )
    assert found.findings()[1].startswith("No difference")


def test_a_finding_gives_the_same_gap_as_the_table():
    """The rates are 0.8994 and 0.6036, which round to 29.5 points apart."""
    row, sex = np.arange(20_000) % 10_000, pd.Series(np.repeat(["F", "M"], 10_000), name="sex")
    flagged = row < np.where(sex == "F", 4497, 3018)
    found = audit(row < 5000, y_pred=flagged, sensitive_features=sex, n_boot=99)
    assert f"{found.gaps.loc[('sex', 'tpr_gap'), 'value']:.3f}" == "0.296"
    assert "39.6% of its cases, against 10.1% in “F”. That is 29.6 points more" in top(found)


def test_a_pair_gives_the_patients_flagged_for_each_case_found():
    old, new = ((risk >= t).sum() / (y & (risk >= t)).sum() for t in (0.4, 0.1))
    pair = audit_pair(y, risk, risk, threshold=(0.4, 0.1), **WHO)
    assert f"flagged for each case found go from {old:.1f} to {new:.1f}" in pair.findings()[0]


def test_a_pair_says_that_prevalence_differs_and_where_calibration_is_lost():
    kept = top(audit_pair(y, risk, risk, **WHO))
    assert "prevalence differs" in kept and "Calibration is lost" not in kept
    raised = expit(logit(risk) + young)
    assert "Calibration is lost by age" in top(audit_pair(y, risk, raised, **WHO))
    assert "Calibration is lost" not in top(audit_pair(y, raised, risk, **WHO))


def test_scores_that_are_too_high_for_everyone_are_not_called_risks():
    inflated, words = expit(logit(risk) + 1), "should not be read as risks"
    assert words in top(audit(y, inflated, **WHO)) and words not in top(audit(y, risk, **WHO))
    assert words in top(audit_pair(y, risk, inflated, **WHO))


def test_per_1000_always_counts_all_patients():
    page = audit(y, risk, **WHO, require={"sensitivity": 0.9}).to_html()
    assert "more cases are missed" in page and "more false alarms" in page
    assert set(re.findall(r"[Pp]er 1,000 ?(\w*)", page)) == {"patients"}


def test_one_attribute_is_not_repeated_as_its_own_intersection():
    pair, values = audit_pair(y, risk, risk**2, **WHO), audit_values(risk, **WHO)
    found = pair.before
    tables = [found.gaps, found.summary, found.groups, found.results, found.missing]
    tables += [found.patients_needed(), pair.changes, pair.groups, values.gaps, values.groups]
    for table in tables:
        assert set(table.index.get_level_values("attribute")) - {"overall"} == {"age"}
