"""A few blank cells do not set the gaps of the real groups, in any tool. Many are a group."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairreg
from fairreg import metrics
from fairreg.data.predictions import Predictions
from fairreg.data.sample import Sample
from fairreg.data.targets import read_target
from fairreg.interop.fold_metric import FoldMetric
from fairreg.metrics.metric import get_metric
from fairreg.metrics.selection import Candidate

rng = np.random.default_rng(0)
Y, SEX = np.arange(2000) % 4 == 0, pd.Series(rng.choice(["F", "M"], 2000), name="sex")
SCORE = rng.normal(2 * Y + 0.7 * (SEX == "M"))


def with_blanks(n_cases, n_others):
    """The blank cases are all missed."""
    cases, others = np.flatnonzero(Y)[:n_cases], np.flatnonzero(~Y)[:n_others]
    score = np.where(np.isin(np.arange(2000), cases), -3, SCORE)
    return score, SEX.mask(SEX.index.isin([*cases, *others]))


@pytest.mark.parametrize(
    ("n_cases", "n_others", "compared"), [(1, 35, False), (20, 35, True), (1, 200, True)]
)
def test_audit_metric_and_study_agree_on_whether_it_is_compared(n_cases, n_others, compared):
    score, sex = with_blanks(n_cases, n_others)
    sensitivity = pd.Series(score >= 1.5)[Y].groupby(sex).mean()
    expected = sensitivity.max() if compared else np.ptp(sensitivity)

    found = fairreg.audit(Y, score, sensitive_features=sex, threshold=1.5, n_boot=20)
    assert found.gaps.loc[("sex", "tpr_gap"), "value"] == pytest.approx(expected)
    assert found.groups.loc[("sex", "not recorded"), "n"] == n_cases + n_others
    assert ("takes no part in the gaps" in str(found)) != compared
    assert metrics.delta_tpr(Y, score >= 1.5, sensitive_features=sex) == pytest.approx(expected)
    study = fairreg.compare(
        score[:, None], Y, sensitive_features=sex, methods=[LogisticRegression()], cv=2, n_jobs=1
    )
    gaps = study.results.query("attribute == 'sex' and metric == 'delta_ed'")["value"]
    tested = study.predictions[study.baseline][0].parts[None]
    (asked,), groups = tested.questions, tested.sample.attributes.codes[:, 0]
    rates = pd.Series(asked.decided).groupby([asked.truth, groups]).mean()
    assert gaps.item() == pytest.approx(
        np.ptp(rates.unstack().iloc[:, : 2 + compared], axis=1).max()
    )


def test_a_small_one_whose_cases_are_all_missed_keeps_a_model_from_being_cleared():
    score, sex = with_blanks(15, 35)
    fair = score - 0.7 * (SEX == "M")
    with pytest.warns(fairreg.FairregWarning, match="100% of their cases are missed"):
        found = fairreg.audit(Y, fair, sensitive_features=sex, n_boot=99)
    assert "No difference" not in str(found)


def test_one_blank_case_does_not_set_a_repairs_gap():
    score, sex = with_blanks(1, 35)
    before = fairreg.ScoreRepair(threshold=1.5).fit(score, Y, sensitive_features=sex).frontier_
    expected = metrics.delta_ed(Y, score >= 1.5, sensitive_features=sex)
    assert before["gap"].iloc[0] == pytest.approx(expected)


def test_a_metric_that_is_no_gap_gets_the_compared_groups():
    score, sex = with_blanks(3, 35)
    count = fairreg.Metric(lambda y, decided, sensitive_features: len(set(sensitive_features)))
    found = fairreg.audit(Y, score, sensitive_features=sex, metrics={"count": count}, n_boot=20)
    assert found.summary.loc[("sex", "count"), "value"] == 2


def test_a_rare_finding_does_not_take_it_out_of_a_common_ones_gap():
    score, sex = with_blanks(30, 35)
    y = np.column_stack([Y, np.arange(2000) % 20 == 1]).astype(int)
    decided = np.column_stack([score >= 1.5, y[:, 1]]).astype(int)
    expected = metrics.delta_ed(Y, decided[:, 0], sensitive_features=sex)
    scorer = FoldMetric(get_metric("delta_ed"), "delta_ed", joint=False)
    assert scorer(y, decided, sensitive_features=sex) == pytest.approx(expected)
    predictions = Predictions.of(*read_target(y), 1.0 * decided, decided, Sample.check(2000, sex))
    assert Candidate.of(predictions).gap == pytest.approx(expected / 2)


def test_it_is_no_second_group_for_an_audit_or_a_search():
    score, sex = with_blanks(3, 35)
    sex = sex.replace("M", "F")
    found = fairreg.audit(Y, score, sensitive_features=sex, n_boot=20)
    assert "two groups that are large enough" in found.findings()[1]
    search = fairreg.FairSearch(methods=[LogisticRegression()], n_jobs=1)
    with pytest.raises(fairreg.InputError, match="undefined on these rows"):
        search.fit(score[:, None], Y, sensitive_features=sex)
