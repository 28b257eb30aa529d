"""Methods that rebalance give risks, and boosting is as good as scikit-learn's."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

import fairreg
from held_out import asked

pytestmark = pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")

rng = np.random.default_rng(0)
sex = rng.integers(2, size=6000)
classes = np.digitize(rng.random(6000) - 0.04 * sex, [0.05, 0.85])
X = np.c_[1.5 * np.eye(3)[classes], sex] + rng.normal(size=(6000, 4))
TARGETS = {"two": 1 * (classes == 0), "three": classes, "findings": np.eye(3)[classes][:, ::2]}
TRAIN, TEST = slice(1500), slice(1500, None)


def fitted(name, y, **params):
    model = fairreg.create(name, epochs=6, random_state=0, **params)
    return model.fit(X[TRAIN], y[TRAIN], sensitive_features=sex[TRAIN])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (n, k)
        for n in ("reweight", "group-dro", "dfr", "jtt", "fcro", "orth")
        for k in ("two", "three")
    ]
    + [("reweight", "findings")],
)
def test_probabilities_average_the_prevalence(name, kind):
    y = TARGETS[kind]
    shares = y[TRAIN].mean(axis=0) if y.ndim == 2 else np.bincount(y[TRAIN]) / 1500
    assert fitted(name, y).predict_proba(X[TEST]).mean(axis=0) == pytest.approx(shares, rel=0.15)


def test_the_correction_changes_no_decision():
    corrected = fitted("reweight", TARGETS["two"])
    balanced = fitted("reweight", TARGETS["two"], prior_correction=False)
    assert balanced.predict_proba(X)[:, 1].mean() > 0.25
    assert (balanced.predict(X) == corrected.predict(X)).all()


@pytest.mark.parametrize("name", ["reweight", "group-dro", "dfr"])
def test_without_the_correction_a_rare_class_among_three_is_found(name):
    decided = fitted(name, classes, prior_correction=False).predict(X[TEST])
    assert np.mean(decided[classes[TEST] == 0] == 0) > 0.5


WIDE = np.c_[X, rng.normal(size=(6000, 200))]


@pytest.mark.parametrize(("kind", "threshold"), [("three", "auto"), ("two", 0.1)])
def test_a_rare_class_in_wide_inputs_keeps_its_risk(kind, threshold):
    y, model = TARGETS[kind], fairreg.GroupDROClassifier(threshold=threshold, random_state=0)
    model.fit(WIDE[TRAIN], y[TRAIN], sensitive_features=sex[TRAIN])
    shares = np.bincount(y[TRAIN]) / 1500
    assert model.predict_proba(WIDE[TEST]).mean(axis=0) == pytest.approx(shares, rel=0.2)


def test_a_study_of_wide_inputs_measures_risks():
    y, split = TARGETS["two"], np.where(np.arange(6000) < 1500, "train", "test")
    study = fairreg.compare(
        WIDE, y, sensitive_features=sex, methods=["group-dro"], split=split, seeds=1, n_jobs=1
    )
    risks = asked(study, "group-dro").scores
    assert risks.mean() == pytest.approx(y[TRAIN].mean(), rel=0.2)


def test_enriched_validation_rows_do_not_raise_the_risks():
    y = TARGETS["two"]
    rows = 1500 + np.r_[np.flatnonzero(y[TEST])[:200], np.flatnonzero(1 - y[TEST])[:200]]
    model = fairreg.ReweightClassifier(epochs=6, random_state=0).fit(
        X[TRAIN], y[TRAIN], sensitive_features=sex[TRAIN], validation=(X[rows], y[rows])
    )
    assert model.predict_proba(X[TEST])[:, 1].mean() == pytest.approx(y[TRAIN].mean(), rel=0.15)


@pytest.mark.parametrize("kind", ["two", "three"])
def test_boosting_matches_scikit_learns(kind):
    y, weights = TARGETS[kind], 1 + sex[TRAIN]
    ours = fairreg.create("boosting", rounds=30, threshold=None, random_state=0)
    theirs = HistGradientBoostingClassifier(max_iter=30, l2_regularization=1.0, random_state=0)
    own, peer = (
        log_loss(y[TEST], m.fit(X[TRAIN], y[TRAIN], sample_weight=weights).predict_proba(X[TEST]))
        for m in (ours, theirs)
    )
    assert own < 1.03 * peer


def test_boosting_takes_many_rows_of_few_patients():
    model = fairreg.create("boosting", rounds=2, random_state=0)
    model.fit(X, TARGETS["two"], patients=np.arange(6000) % 3)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(TARGETS["two"].mean(), rel=0.1)
