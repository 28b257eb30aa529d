import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import fairreg
from fairreg import ERMClassifier, FairregWarning
from fairreg.benchmark.design import StudyDesign
from fairreg.data import splits
from held_out import asked
from samples import Counting, images, table

SEEDED = settings(derandomize=True, max_examples=60, deadline=None, database=None)
QUICK = {"methods": ["fair-probe"], "seeds": 2, "cv": 2, "n_jobs": 1}


@SEEDED
@given(st.lists(st.integers(1, 6), min_size=30, max_size=80), st.integers(0, 999), st.booleans())
def test_splits_keep_patients_apart(sizes, seed, with_folds):
    rng = np.random.default_rng(seed)
    patients = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    strata = rng.integers(5, size=len(patients))
    drawn = StudyDesign([seed], 3 if with_folds else None).splits(strata, patients)
    for parts in [
        *((split.train, split.validation, split.test) for split in drawn),
        *splits.folds(strata, patients, 4, seed),
    ]:
        assert sorted(np.concatenate(parts)) == list(range(len(patients)))
        assert sum(len(set(patients[part])) for part in parts) == len(sizes)


@pytest.mark.parametrize("rule", ["sensitivity:0.9", "prevalence"])
def test_a_threshold_rule_holds_on_new_patients(rule):
    """Each patient has two nearly equal rows, which a network memorises."""
    rng = np.random.default_rng(0)
    y = (rng.random(5000) < 0.25).astype(int)
    X = rng.normal(size=(5000, 200))
    X[:, :8] += 0.5 * y[:, None]
    ids = np.repeat(np.arange(1500), 2)
    clf = ERMClassifier(threshold=rule, random_state=0)
    decided = clf.fit(X[ids] + rng.normal(0, 0.01, (3000, 200)), y[ids], patients=ids).predict(
        X[1500:]
    )
    found = decided.mean() if rule == "prevalence" else decided[y[1500:] == 1].mean()
    assert found == pytest.approx(0.25 if rule == "prevalence" else 0.9, abs=0.06)
    assert clf.task_.n_rows == 2400


def test_with_too_few_cases_to_hold_out_the_rule_is_refused():
    X, y = table(40)[0], np.arange(40) < 4
    with pytest.raises(fairreg.InputError, match="needs held-out patients"):
        ERMClassifier(epochs=1, threshold="prevalence").fit(X, y)


@pytest.mark.usefixtures("short_recipes")
@pytest.mark.parametrize("kind", ["images", "table"])
def test_copies_under_two_patients_are_named_and_kept_on_one_side(kind):
    X, y, S = images(100) if kind == "images" else table(100)
    twice = np.tile(np.arange(100), 2)
    X, encoder = (X[twice], Counting()) if kind == "images" else (X.iloc[twice], "auto")
    shared = {"sensitive_features": S.iloc[twice], "patients": range(200)}
    study = fairreg.compare(X, y[twice], **shared, encoder=encoder, **QUICK)
    assert study.notes[0].startswith("200 rows are duplicates")
    for repeat in study.predictions["fair-probe"]:
        assert set(pd.Series(asked(study, "fair-probe", repeat).scores).value_counts()) == {2}
    with pytest.warns(FairregWarning, match="200 rows are duplicates"):
        ERMClassifier(encoder=encoder, epochs=1).fit(X, y[twice], validation=0.2)
    search = fairreg.FairSearch(
        methods=["fair-probe"], budget=1, folds=2, encoder=encoder, settings={"epochs": 1},
        n_jobs=1,
    )  # fmt: skip
    assert "200 rows are duplicates" in search.fit(X, y[twice], **shared).findings_[-1]


def test_people_with_the_same_coarse_features_are_no_copies():
    rng = np.random.default_rng(0)
    X, y, sex = rng.integers(3, size=(400, 4)), rng.integers(2, size=400), rng.integers(2, size=400)
    assert fairreg.compare(X, y, sensitive_features=sex, **QUICK).notes == []


def test_a_given_validation_set_names_what_it_shares():
    X, y, _ = images(90)
    X[89] = X[5]
    with pytest.warns(FairregWarning, match="1 identical images in both training and validation"):
        ERMClassifier(encoder=Counting(), epochs=1).fit(X[:60], y[:60], validation=(X[60:], y[60:]))
