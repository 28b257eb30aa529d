import itertools
import warnings

import fairlearn.metrics as fl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.metrics import roc_auc_score

from fairreg import InputError, metrics
from fairreg.data.thresholds import ThresholdRule
from fairreg.errors import UndefinedMetricWarning

seeded = settings(derandomize=True, max_examples=6, deadline=None, database=None)


def draw(seed, n=400):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    S = pd.DataFrame({"a": rng.choice(list("pqr"), n), "b": rng.integers(2, size=n)})
    return y, (y * rng.random() + rng.random(n)).round(1), S, rng.random(n) + 0.1


@seeded
@given(st.integers(0, 10**6), st.booleans())
def test_equal_to_fairlearn(seed, weighted):
    y, scores, S, weights = draw(seed)
    options = {"sensitive_features": S, "sample_weight": weights if weighted else None}
    decided = 1 * (scores > 0.7)
    assert metrics.dpd(y, decided, **options) == pytest.approx(
        fl.demographic_parity_difference(y, decided, **options)
    )
    assert metrics.delta_ed(y, decided, **options) == pytest.approx(
        fl.equalized_odds_difference(y, decided, **options)
    )
    frame = fl.MetricFrame(
        metrics=roc_auc_score,
        y_true=y,
        y_pred=scores,
        sensitive_features=S,
        sample_params={"sample_weight": options["sample_weight"]},
    )
    assert metrics.auc(y, scores, **options) == pytest.approx(frame.overall)
    assert metrics.group_auc(y, scores, **options).tolist() == pytest.approx(
        frame.by_group.tolist()
    )
    assert metrics.delta_auc(y, scores, **options) == pytest.approx(frame.difference())
    assert metrics.worst_group_auc(y, scores, **options) == pytest.approx(frame.group_min())
    assert metrics.mean_group_auc(y, scores, **options) == pytest.approx(frame.by_group.mean())
    equity = frame.overall / (1 + (frame.by_group - frame.overall).abs().sum())
    assert metrics.es_auc(y, scores, **options) == pytest.approx(equity)


@seeded
@given(st.integers(0, 10**6))
def test_deodds_is_the_worst_pair(seed):
    y, scores, S, _ = draw(seed)
    decided = scores > 0.7
    rates = pd.Series(decided).groupby([S.a, S.b, y]).mean().unstack().to_numpy()
    worst = max(abs(p - q).sum() for p, q in itertools.combinations(rates, 2))
    assert metrics.deodds(y, decided, sensitive_features=S) == pytest.approx(worst)


@seeded
@given(st.integers(0, 10**6))
def test_label_type_and_container_do_not_matter(seed):
    y, scores, S, _ = draw(seed)
    decided, names = 1 * (scores > 0.7), np.array(["well", "ill"])
    expected = metrics.delta_ed(y, decided, sensitive_features=S)
    for form in (
        S.to_numpy(),
        S.to_dict("list"),
        list(S.itertuples(index=False)),
        pd.MultiIndex.from_frame(S),
    ):
        assert metrics.delta_ed(names[y], names[decided], sensitive_features=form) == pytest.approx(
            expected
        )
    assert metrics.auc(names[y], scores, pos_label="ill") == pytest.approx(metrics.auc(y, scores))


def test_several_classes_take_the_mean_auc_and_the_worst_gap():
    rng = np.random.default_rng(0)
    y, S = rng.integers(3, size=600), rng.integers(3, size=600)
    scores = rng.dirichlet([1, 1, 1], 600) * 0.8 + 0.2 * np.eye(3)[y]
    decided = scores.argmax(1)
    assert metrics.auc(y, scores) == pytest.approx(roc_auc_score(y, scores, multi_class="ovr"))
    gaps = [
        fl.equalized_odds_difference(y == k, decided == k, sensitive_features=S) for k in range(3)
    ]
    assert metrics.delta_ed(y, decided, sensitive_features=S) == pytest.approx(max(gaps))


@pytest.mark.parametrize(("label", "used", "unused"), [(1, "TPR", "FPR"), (0, "FPR", "TPR")])
def test_a_gap_warns_only_of_the_rate_that_it_uses(label, used, unused):
    metric, y = getattr(metrics, f"delta_{used.lower()}"), [label, 1 - label, label, label]
    with warnings.catch_warnings(action="error"):
        assert metric(y, [1, 1, 1, 0], sensitive_features=list("aabb")) == 0.5
    with pytest.warns(UndefinedMetricWarning, match=f"{used}.*'c'") as caught:
        metric([*y, 1 - label], [1, 1, 1, 0, 0], sensitive_features=list("aabbc"))
    assert not any(unused in str(each.message) for each in caught)


def test_a_group_without_positives_is_named_and_left_out():
    y, S = [0, 1, 0, 1, 0, 0], list("aabbcc")
    with pytest.warns(UndefinedMetricWarning, match="TPR.*'c'"):
        assert metrics.delta_ed(y, y, sensitive_features=S) == 0
    with pytest.warns(UndefinedMetricWarning, match="'c'"):
        assert np.isnan(metrics.group_auc(y, y, sensitive_features=S)["c"])


@pytest.mark.parametrize("name", ["dpd", "delta_ed", "deodds", "delta_auc"])
def test_one_group_has_no_gap(name):
    with pytest.warns(UndefinedMetricWarning, match="fewer than two"):
        assert np.isnan(getattr(metrics, name)([0, 1], [0, 1], sensitive_features=["a", "a"]))


def test_a_missing_attribute_is_one_more_value():
    y, scores, S, _ = draw(1)
    holes = S.assign(a=S.a.mask(np.arange(len(S)) % 3 == 0))
    filled = S.assign(a=S.a.astype(str).where(holes.a.notna(), "none"))
    aucs = metrics.group_auc(y, scores, sensitive_features=filled)
    pooled = roc_auc_score(y, scores)
    with warnings.catch_warnings(action="error"):
        found = metrics.es_auc(y, scores, sensitive_features=holes)
    assert found == pytest.approx(pooled / (1 + (aucs - pooled).abs().sum()))


@pytest.mark.parametrize(
    ("y_pred", "S", "message"),
    [
        ([0.2, 0.9, 0.1, 0.6], list("aabb"), "decisions, not scores"),
        (["no", "yes", "no", "no"], list("aabb"), "decisions, not scores"),
        ([0, 1, 0, 1], [20.5, 31.2, 44.0, 61.7], "pd.cut"),
        ([0, 1, 0, 1], list("aab"), "3 rows where 4"),
        ([0, 1, 0], list("aabb"), "3 rows where 4"),
        ([0, 1, 0, 1], "sex", "one row for each sample"),
    ],
)
def test_bad_input_is_refused(y_pred, S, message):
    with pytest.raises(InputError, match=message):
        metrics.dpd([0, 1, 0, 1], y_pred, sensitive_features=S)


def test_threshold_rules():
    y, scores = np.arange(10) >= 6, np.array([0, 1, 2, 3, 7, 8, 4, 5, 6, 9]) / 10
    assert ThresholdRule.parse("prevalence").choose(y, scores) == 0.6
    assert ThresholdRule.parse("sensitivity:0.75").choose(y, scores) == 0.5
    assert ThresholdRule.parse("0.3").choose(y, scores) == 0.3
    with pytest.raises(InputError, match="Did you mean 'prevalence'"):
        ThresholdRule.parse("prevalance")
    with pytest.raises(InputError, match="fraction"):
        ThresholdRule.parse("sensitivity:90")
