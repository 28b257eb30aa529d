"""A default fit flags about as many rows as have a rare outcome, or says why it cannot."""

import warnings

import numpy as np
import pandas as pd
import pytest

from fairreg import ERMClassifier, FairregWarning
from fairreg.data.rows import check_rows

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1000, 2))
Y = 1 * (X[:, 0] + RNG.normal(size=1000) > 1.8)


def quick(**settings):
    return ERMClassifier(encoder="identity", epochs=5, random_state=0, **settings)


def test_few_patients_with_many_rows_are_enough_to_set_the_threshold():
    fitted = quick().fit(X, Y, patients=np.arange(1000) // 20)
    assert "held-out rows" in fitted.threshold_origin_
    assert fitted.predict(X).mean() == pytest.approx(Y.mean(), abs=0.05)


def test_too_few_rows_are_all_trained_on_and_cut_at_the_prevalence():
    assert quick().fit(X[:90], Y[:90]).threshold_ == pytest.approx(Y[:90].mean())


def test_weights_that_leave_an_outcome_rare_give_a_warning():
    with pytest.warns(FairregWarning, match="threshold='prevalence'"):
        quick().fit(X, Y, sample_weight=1 + (X[:, 1] > 0))
    with warnings.catch_warnings(action="error", category=FairregWarning):
        assert quick().fit(X, Y, sample_weight=1 + 8 * Y).threshold_ is None


def test_patients_are_found_in_the_index_and_no_response_is_an_outcome():
    table = pd.DataFrame(X[:6], pd.Index([7, 7, 8, 8, 9, 9], name="patient_id"), ["a", "b"])
    rows = check_rows(table, ["no response", "partial response"] * 3)
    assert (rows.patients.tolist(), rows.y.tolist()) == ([0, 0, 1, 1, 2, 2], [0, 1] * 3)
