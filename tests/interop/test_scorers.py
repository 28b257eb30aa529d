"""What a scorer gives its metric and its model, and what a search does when it cannot score."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline

import fairreg
from fairreg import FairregWarning, InputError, Metric, make_scorer, metrics

rng = np.random.default_rng(0)
S = pd.DataFrame({"sex": rng.integers(2, size=600), "tone": rng.integers(8, 12, 600)})
y = pd.Series(rng.integers(2, size=600))
X = pd.DataFrame({"x": 2 * y + 1.5 * S.sex + rng.normal(size=600), "sex": S.sex})
BIASED = LogisticRegression().fit(X[["x"]], y)
DECIDED = BIASED.predict(X[["x"]])


def score(name, S, **options):
    return make_scorer(name, **options)(BIASED, X[["x"]], y, sensitive_features=S)


@pytest.mark.parametrize("several", [False, True])
def test_a_search_that_cannot_score_stops(several):
    scorer = make_scorer("delta_ed")
    scoring = {"scoring": {"gap": scorer}, "refit": "gap"} if several else {"scoring": scorer}
    search = GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=2, **scoring)
    with pytest.raises(InputError, match="enable_metadata_routing"):
        search.fit(X, y)
    with pytest.raises(InputError, match="enable_metadata_routing"):
        scorer(BIASED, X[["x"]], y)
    with (
        sklearn.config_context(enable_metadata_routing=True),
        pytest.raises(InputError, match="undefined on this fold"),
    ):
        search.fit(X, y, sensitive_features=np.zeros(600))


def test_a_plain_search_finds_the_attributes_in_the_table_and_prefers_no_constant_model():
    candidates = [DummyClassifier(), LogisticRegression(C=1e-3), LogisticRegression()]
    search = GridSearchCV(
        make_pipeline(DummyClassifier()),
        {"dummyclassifier": candidates},
        scoring=make_scorer("delta_ed", prot_attr="sex"),
        cv=2,
    )
    with pytest.warns(FairregWarning, match="same prediction"):
        search.fit(X, y)
    assert search.best_index_ == 2
    assert search.cv_results_["mean_test_score"][0] == -2


def test_the_score_is_the_mean_over_attributes_without_tiny_groups():
    each = [metrics.delta_ed(y, DECIDED, sensitive_features=S[name]) for name in S]
    assert score("delta_ed", S) == pytest.approx(-np.mean(each))
    crossed = metrics.delta_ed(y, DECIDED, sensitive_features=S)
    assert score("delta_ed", S, joint=True) == -crossed
    missed = np.flatnonzero((y == 1) & (DECIDED == 0))[0]
    tone = S.tone.mask(S.index == missed, 99)
    rest = tone != 99
    expected = metrics.delta_ed(y[rest], DECIDED[rest], sensitive_features=tone[rest])
    with pytest.warns(FairregWarning, match="too few rows or cases in a fold: 99"):
        assert score("delta_ed", tone) == -expected


def test_a_metric_gets_the_same_groups_from_audits_studies_and_scorers():
    seen = set()

    def note(y_true, y_pred, *, sensitive_features):
        seen.add(tuple(sensitive_features.categories))
        return 0.0

    tone, given = S.tone.mask(S.index < 100), {"metrics": [Metric(note)]}
    score(Metric(note), tone)
    fairreg.audit(y, DECIDED, sensitive_features=tone, n_boot=20, **given)
    fairreg.compare(X, y, sensitive_features=tone, methods=[BIASED], cv=2, n_jobs=1, **given)
    assert seen == {("8", "9", "10", "11", "not recorded")}


def test_a_signed_gap_counts_by_its_size():
    assert score(Metric(lambda *_, sensitive_features: -0.3, gap=True), S) == -0.3


def test_a_scorer_takes_the_positive_class_from_the_model_or_asks():
    words, who = np.where(y, "cancer", "normal"), {"sensitive_features": S.sex}
    plain = LogisticRegression().fit(X[["x"]], words)
    for name in ("auc", "delta_ed"):
        assert make_scorer(name)(plain, X[["x"]], words, **who) == pytest.approx(score(name, S.sex))
    with pytest.raises(InputError, match="pos_label"):
        make_scorer("delta_tpr")(plain, X[["x"]], words, **who)
    told = fairreg.FairProbeClassifier(pos_label="cancer", random_state=0).fit(X, words, **who)
    expected = metrics.delta_tpr(y, told.predict(X) == "cancer", **who)
    assert make_scorer("delta_tpr")(told, X, words, **who) == -expected


@pytest.mark.parametrize("scoring", [None, make_scorer("delta_tpr")])
def test_a_model_that_needs_attributes_to_predict_gets_them(scoring):
    model = fairreg.create("fairlearn-threshold", random_state=0, folds=2)
    train, test, who = np.arange(300), np.arange(300, 600), S.sex.to_numpy()
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(
            make_pipeline(model), X, y, cv=[(train, test)], scoring=scoring,
            params={"sensitive_features": who}, return_estimator=True,
        )  # fmt: skip
    decided = found["estimator"][0][-1].predict(X[300:], sensitive_features=who[test])
    gap = metrics.delta_tpr(y[300:], decided, sensitive_features=who[test])
    assert found["test_score"][0] == (-gap if scoring else np.mean(decided == y[300:]))


def test_weights_reach_the_metric():
    weights = rng.random(600)
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(LogisticRegression(), {}, scoring=make_scorer("dpd"))
        search.estimator.set_fit_request(sample_weight=False)
        given = {"sensitive_features": S.sex, "sample_weight": weights}
        found = search.fit(X[["x"]], y, **given).score(X[["x"]], y, **given)
    assert found == -metrics.dpd(y, DECIDED, **given)
