"""`RepairClassifier` around each kind of estimator, and `boosting` as a base."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.utils import get_tags

import fairreg
from fairreg import FairregWarning, InputError, RepairClassifier, metrics
from fairreg.testing import check_debiaser
from samples import Counting, images, table

X, y, S = table(10_000)
train, test = slice(2000), slice(2000, None)


def fit(estimator=None, X=X, **params):
    made = RepairClassifier(estimator, **{"max_auc_loss": 0.06} | params)
    return made.fit(X[train], y[train], sensitive_features=S[train])


def gap(decided):
    return np.mean([metrics.delta_ed(y[test], decided, sensitive_features=S[a][test]) for a in S])


PLAIN_GAP = gap(LogisticRegression().fit(X[train], y[train]).predict(X[test]))


@pytest.mark.parametrize("use_attributes", [False, True])
def test_it_passes_the_kit(use_attributes):
    check_debiaser(fairreg.create("repair", use_attributes=use_attributes))


@pytest.mark.parametrize(
    "estimator",
    [None, "erm", LinearSVC(), RandomForestClassifier(30)],
    ids=["probe", "erm", "svm", "forest"],
)
def test_it_narrows_the_gap_of_any_classifier_without_attributes(estimator):
    """A forest makes no errors on its training rows, so only held-out scores show its gap."""
    decided = fit(estimator, level_up=False).predict(X[test])
    assert gap(decided) < PLAIN_GAP / 2
    assert decided.mean() == pytest.approx(y.mean(), abs=0.03)
    assert (decided == y[test]).mean() > 0.75


def test_with_attributes_it_needs_them_and_says_so():
    clf = fit(use_attributes=True, level_up=False)
    assert gap(clf.predict(X[test], sensitive_features=S[test])) < PLAIN_GAP / 3
    assert clf.needs.attributes_at_predict and not RepairClassifier.needs.attributes_at_predict
    with pytest.raises(InputError, match="sensitive_features"):
        clf.predict(X[test])


def test_a_pipeline_and_a_frozen_model_get_the_table_as_it_is():
    raw = (100 * X).assign(ward=np.where(y.index % 2, "A", "B"))
    encode = make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough")
    pipeline = make_pipeline(encode, LogisticRegression(max_iter=500))
    assert gap(fit(pipeline, raw).predict(raw[test])) < PLAIN_GAP / 2
    published = clone(pipeline).fit(raw[-2000:], y[-2000:])
    clf = fit(FrozenEstimator(published), raw)
    assert clf.estimator_ is published
    assert gap(clf.predict(raw[test])) < PLAIN_GAP / 2


def test_a_frozen_model_may_have_boolean_labels():
    risks = []
    for labels in (y, y == 1):
        frozen = FrozenEstimator(LogisticRegression().fit(X[test], labels[test]))
        repaired = RepairClassifier(frozen, use_attributes=True)
        repaired.fit(X[train], labels[train], sensitive_features=S[train])
        risks.append(repaired.predict_proba(X, sensitive_features=S))
    np.testing.assert_array_equal(*risks)


def test_a_frozen_model_is_refused_its_own_training_rows():
    forest = RandomForestClassifier(20, random_state=0).fit(X[train], y[train])
    with (
        pytest.warns(FairregWarning, match="If the model was trained on these rows"),
        pytest.raises(InputError, match="rows that it was not trained on"),
    ):
        fit(FrozenEstimator(forest))


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.2),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.8, pos_label=0),
        fairreg.create("fair-probe", strength=0.0, threshold=0.2, verbose=False),
    ],
    ids=["scikit-learn's", "for the other class", "a Debiaser"],
)
def test_a_model_keeps_its_own_threshold(model, frozen):
    model = clone(model).fit(
        X[-2000:], y[-2000:], **{"sensitive_features": S[-2000:]} if hasattr(model, "needs") else {}
    )
    clf = fit(FrozenEstimator(model) if frozen else model, use_attributes=True, level_up=False)
    assert clf.threshold_ == pytest.approx(0.2) and "of the model" in clf.threshold_origin_
    flagged = clf.predict(X[test], sensitive_features=S[test]).mean()
    assert flagged == pytest.approx(model.predict(X[test]).mean(), abs=0.03)
    assert flagged > y.mean() + 0.1


def test_a_threshold_that_is_given_replaces_the_models_own():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.2)
    clf = fit(model, threshold="prevalence", level_up=False)
    assert clf.predict(X[test]).mean() == pytest.approx(y.mean(), abs=0.03)


def test_margins_become_risks():
    rare = (y == 1) & (X["x0"] > X["x0"].median())
    clf = RepairClassifier(LinearSVC(), use_attributes=True, level_up=False)
    clf.fit(X[train], rare[train], sensitive_features=S[train])
    risks = clf.predict_proba(X[test], sensitive_features=S[test])[:, 1]
    assert risks.mean() == pytest.approx(rare.mean(), abs=0.02)


def test_folds_inside_the_estimator_get_the_patients():
    search = GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=GroupKFold(2))
    clf = RepairClassifier(search, folds=2)
    clf.fit(X[:400], y[:400], sensitive_features=S[:400], patients=np.arange(400) // 4)
    assert clf.estimator_.estimator_.n_splits_ == 2


def test_the_tags_follow_the_estimator():
    tags = get_tags(RepairClassifier(LogisticRegression()))
    assert tags.input_tags.allow_nan and tags.input_tags.sparse and tags.classifier_tags.multi_label
    assert not get_tags(RepairClassifier(make_pipeline(LogisticRegression()))).input_tags.allow_nan


@pytest.mark.parametrize(
    "estimator", [None, fairreg.create("boosting", rounds=10)], ids=["probe", "trees"]
)
def test_it_saves_and_loads(tmp_path, estimator):
    clf = fit(estimator)
    clf.save(tmp_path / "m")
    loaded = fairreg.load(tmp_path / "m")
    assert (loaded.predict_proba(X[:500]) == clf.predict_proba(X[:500])).all()
    assert loaded.findings_ == clf.findings_ and loaded.max_auc_loss == 0.06
    again = clone(loaded).fit(X[train], y[train], sensitive_features=S[train])
    assert again.threshold_ == clf.threshold_


def test_an_estimator_that_needs_pickle_is_named(tmp_path):
    with pytest.raises(InputError, match=r"LogisticRegression, is no Debiaser.*ScoreRepair"):
        fit(LogisticRegression()).save(tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_more_than_two_classes_need_a_positive_one():
    names = np.where(y, "ill", np.where(X["x0"] > 0, "odd", "well"))[train]
    with pytest.raises(InputError, match="pos_label"):
        RepairClassifier().fit(X[train], names, sensitive_features=S[train])
    clf = RepairClassifier(pos_label="ill", max_auc_loss=0.06).fit(
        X[train], names, sensitive_features=S[train]
    )
    decided = clf.predict(X[test])
    assert set(decided) == {"ill", "odd", "well"} and gap(1 * (decided == "ill")) < PLAIN_GAP / 2


def test_each_image_is_encoded_once():
    pixels, labels, groups = images(600)
    Counting.seen = 0
    RepairClassifier(encoder=Counting(weights=41)).fit(pixels, labels, sensitive_features=groups)
    assert Counting.seen == 600


def test_it_runs_in_a_study_with_and_without_attributes():
    methods = {
        "plain": LogisticRegression(),
        "blind": "repair",
        "aware": RepairClassifier(use_attributes=True, level_up=False),
    }
    study = fairreg.compare(
        X[:4000], y[:4000], sensitive_features=S[:4000], methods=methods, cv=None, seeds=1, n_jobs=1
    )
    gaps = study.by_method("per-attribute mean", "delta_ed")["value"]
    assert gaps["aware"] < gaps["plain"] / 2 and gaps["blind"] < 0.7 * gaps["plain"]
    assert study.notes == ["aware needs the attributes to predict."]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_boosting_predicts_as_scikit_learn_does_on_new_rows(n_classes):
    rng = np.random.default_rng(0)
    counts = pd.DataFrame(rng.integers(6, size=(1200, 4)))
    labels = (counts[0] * counts[1] + rng.integers(2, size=1200)) % n_classes
    ours = fairreg.BoostingClassifier(rounds=20).fit(counts[:150], labels[:150])
    theirs = HistGradientBoostingClassifier(max_iter=20, l2_regularization=1).fit(
        counts[:150], labels[:150]
    )
    assert ours.predict_proba(counts) == pytest.approx(theirs.predict_proba(counts), abs=1e-5)
