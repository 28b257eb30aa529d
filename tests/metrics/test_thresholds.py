"""One place chooses thresholds, for rare outcomes and for scores on any scale."""

import numpy as np
import pytest

from fairreg import InputError
from fairreg.data.targets import MultiLabel, SingleLabel, reaches
from fairreg.data.thresholds import ThresholdRule, ThresholdRules

PREVALENCE = ThresholdRule.parse("prevalence")


@pytest.mark.parametrize("scale", [lambda p: p, lambda p: 100 * p, np.log, lambda p: p / 1000])
def test_the_prevalence_rule_flags_the_same_rows_on_any_scale(scale):
    risk = np.arange(1, 201) / 1000
    truth = np.isin(np.arange(200), [3, 150, 199])
    flagged = reaches(scale(risk), PREVALENCE.choose(truth, scale(risk)))
    assert np.flatnonzero(flagged).tolist() == [197, 198, 199]


@pytest.mark.parametrize(("n_cases", "cut"), [(1, 5), (12, 5), (30, 4), (99, 2)])
def test_ratings_are_cut_where_the_count_is_nearest_and_never_for_all_or_none(n_cases, cut):
    ratings = np.repeat([1.0, 2, 3, 4, 5], [30, 10, 20, 30, 10])
    assert PREVALENCE.choose(np.arange(100) < n_cases, ratings) == cut


@pytest.mark.parametrize("rule", ["prevalence", "sensitivity:0.75"])
def test_weights_count_as_repeated_rows(rule):
    rng = np.random.default_rng(0)
    scores, truth, counts = rng.random(60), rng.random(60) < 0.3, rng.integers(4, size=60)
    rule = ThresholdRule.parse(rule)
    repeated = rule.choose(truth.repeat(counts), scores.repeat(counts))
    assert rule.choose(truth, scores, counts.astype(float)) == repeated


def test_a_float32_score_reaches_the_number_that_it_is_printed_as():
    scores = np.float32([0.6, 0.7, 0.8]).astype(float)
    assert reaches(scores, 0.7).tolist() == [False, True, True]
    assert not reaches(np.array([0.69999999]), 0.7).any()
    assert not reaches(np.zeros(1), 1e-60).any()


def test_rows_without_a_case_are_named_as_a_doubt():
    rules = ThresholdRules.parse("prevalence", SingleLabel(np.array(["bad", "good"])))
    assert "hold no case" in rules.doubts(np.ones(30, int), positive=0)[0]
    assert rules.doubts(np.ones(30, int), positive=1) == []


def test_a_finding_without_cases_is_not_cut_at_one_half():
    target, y = MultiLabel(np.array(["Mass", "Hernia"])), np.array([[0, 0], [0, 0], [1, 0]])
    scores = np.array([[0.1, 0.001], [0.2, 0.004], [0.3, 0.002]])
    cuts = ThresholdRules.parse("prevalence", target).choose(y, scores)
    assert cuts == pytest.approx([0.3, 0.004])
    assert reaches(scores, cuts).sum(axis=0).tolist() == [1, 0]
    with pytest.raises(InputError, match=r"Hernia.*needs cases"):
        ThresholdRules.parse("sensitivity:0.9", target).choose(y, scores)
