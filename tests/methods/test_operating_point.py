"""A model's default decisions suit a rare outcome, and never rest on its training scores."""

import warnings

import numpy as np
import pandas as pd
import pytest

import fairreg
from fairreg import ERMClassifier, FairregWarning, InputError
from fairreg.data.rows import check_rows

QUICK = {"encoder": "identity", "epochs": 10, "random_state": 0}


def cohort(n, prevalence, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) < prevalence * n
    return rng.normal(size=(n, 2)) + 0.8 * y[:, None], y


def trained_rows(model):
    return sum(model.task_.group_sizes)


def test_a_rare_outcome_is_flagged_about_as_often_as_it_occurs():
    (X, y), (new, _) = cohort(5000, 0.04), cohort(20_000, 0.04, seed=1)
    model = ERMClassifier(**QUICK).fit(X, y)
    assert model.predict(new).mean() == pytest.approx(0.04, abs=0.012)
    assert model.predict_proba(new).argmax(axis=1).mean() < 0.004
    assert (trained_rows(model), "held-out" in model.threshold_origin_) == (4000, True)


@pytest.mark.parametrize("words", [("normal", "cancer"), ("benign", "malignant")])
def test_the_default_needs_no_positive_label(words):
    X, y = cohort(2000, 0.1)
    decided = ERMClassifier(**QUICK).fit(X, np.take(words, y)).predict(X)
    assert (decided == words[1]).mean() == pytest.approx(0.1, abs=0.03)


def test_validation_rows_set_the_threshold_and_nothing_more_is_held_out():
    (X, y), (X_held, y_held) = cohort(500, 0.1), cohort(300, 0.1, seed=1)
    model = ERMClassifier(**QUICK).fit(X, y, validation=(X_held, y_held))
    assert (model.predict(X_held).sum(), trained_rows(model)) == (30, 500)


@pytest.mark.parametrize(("n", "prevalence"), [(400, 0.5), (60, 0.2), (400, 0.01)])
def test_balanced_or_few_patients_all_train_and_are_cut_at_their_prevalence(n, prevalence):
    model = ERMClassifier(**QUICK).fit(*cohort(n, prevalence))
    assert (model.threshold_, trained_rows(model)) == (pytest.approx(prevalence), n)


def test_none_and_weights_ask_for_the_most_probable_class():
    X, y = cohort(400, 0.2)
    plain = ERMClassifier(threshold=None, **QUICK).fit(X, y)
    weighted = ERMClassifier(**QUICK).fit(X, y, sample_weight=1.0 + y)
    for model in (plain, weighted):
        assert (model.predict(X) == model.predict_proba(X).argmax(axis=1)).all()
        assert trained_rows(model) == 400


@pytest.mark.parametrize("rule", ["prevalence", "sensitivity:0.9"])
def test_a_rule_is_refused_where_it_could_only_use_training_rows(rule):
    with pytest.raises(InputError, match="needs held-out patients"):
        ERMClassifier(threshold=rule, **QUICK).fit(*cohort(400, 0.01))


def test_a_fairness_method_refuses_to_train_without_attributes():
    with pytest.raises(InputError, match="FCROClassifier got no sensitive_features"):
        fairreg.FCROClassifier().fit(*cohort(100, 0.5))


@pytest.mark.parametrize("argument", ["y", "sensitive_features", "patients", "sample_weight"])
def test_a_fit_refuses_a_column_in_another_order(argument):
    X, y = cohort(50, 0.5)
    given = {"y": y, "sensitive_features": y, "patients": range(50), "sample_weight": 1.0 + y}
    given = {name: pd.Series(values) for name, values in given.items()}
    given[argument] = given[argument].sort_values(ascending=False)
    with pytest.raises(InputError, match=f"{argument} .*not in the same order"):
        ERMClassifier().fit(pd.DataFrame(X), **given)


def test_a_column_of_patient_ids_keeps_their_rows_out_of_the_threshold():
    X, y = cohort(200, 0.2)
    table = pd.DataFrame(X.repeat(3, axis=0)).add_prefix("x")
    table += np.random.default_rng(0).normal(0, 0.01, table.shape)
    table["patient_id"] = np.arange(1000, 1200).repeat(3)
    found = ERMClassifier(**QUICK).fit(table, y.repeat(3))
    named = ERMClassifier(**QUICK).fit(table, y.repeat(3), patients=table.patient_id)
    by_rows = ERMClassifier(**QUICK).fit(table, y.repeat(3), patients=range(600))
    assert found.threshold_ == named.threshold_ != by_rows.threshold_


RNG = np.random.default_rng(0)
X = RNG.normal(size=(1000, 2))
Y = 1 * (X[:, 0] + RNG.normal(size=1000) > 1.8)


def test_few_patients_with_many_rows_are_enough_to_set_the_threshold():
    fitted = ERMClassifier(**QUICK).fit(X, Y, patients=np.arange(1000) // 20)
    assert "held-out rows" in fitted.threshold_origin_
    assert fitted.predict(X).mean() == pytest.approx(Y.mean(), abs=0.05)


def test_too_few_rows_are_all_trained_on_and_cut_at_the_prevalence():
    assert ERMClassifier(**QUICK).fit(X[:90], Y[:90]).threshold_ == pytest.approx(Y[:90].mean())


def test_weights_that_leave_an_outcome_rare_give_a_warning():
    with pytest.warns(FairregWarning, match="threshold='prevalence'"):
        ERMClassifier(**QUICK).fit(X, Y, sample_weight=1 + (X[:, 1] > 0))
    with warnings.catch_warnings(action="error", category=FairregWarning):
        assert ERMClassifier(**QUICK).fit(X, Y, sample_weight=1 + 8 * Y).threshold_ is None


def test_patients_are_found_in_the_index_and_no_response_is_an_outcome():
    table = pd.DataFrame(X[:6], pd.Index([7, 7, 8, 8, 9, 9], name="patient_id"), ["a", "b"])
    rows = check_rows(table, ["no response", "partial response"] * 3)
    assert (rows.patients.tolist(), rows.y.tolist()) == ([0, 0, 1, 1, 2, 2], [0, 1] * 3)
