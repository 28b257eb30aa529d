"""Out-of-fold scores come from fits that never saw the row's patient."""

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier

from fairreg.data.rows import check_rows
from fairreg.methods.cross_fitting import out_of_fold_scores

patients = np.arange(120) // 2
X, sex = 1.0 * patients[:, None], patients % 2


def scores_of(estimator, y, sample_weight=None):
    rows = check_rows(X, y, sex, sample_weight, patients)
    return out_of_fold_scores(estimator, X, rows, 3, 0)


def test_a_patients_other_row_does_not_give_the_label_away():
    # Neighbouring patients have opposite labels, so only the same patient would always be right.
    y = patients % 2
    assert (scores_of(KNeighborsClassifier(1), y).argmax(axis=1) == y).mean() < 0.5


def test_a_class_that_a_fold_lacks_keeps_its_column():
    scores = scores_of(DummyClassifier(), np.where(patients == 0, "a", np.where(sex, "b", "c")))
    assert ((scores[:, 0] == 0).sum(), (scores[:2, 0] == 0).all()) == (40, True)
    np.testing.assert_allclose(scores[:, 1:], 0.5, atol=0.05)


def test_the_weights_reach_each_fit():
    scores = scores_of(DummyClassifier(), sex, sample_weight=1 + 8 * sex)
    np.testing.assert_allclose(scores[:, 1], 0.9, atol=0.02)


def test_a_classifier_that_only_decides_scores_0_or_1():
    y = np.where(patients < 30, "well", "ill")
    scores = scores_of(OutputCodeClassifier(LogisticRegression(), code_size=5, random_state=0), y)
    assert set(scores.flat) == {0, 1}
    assert (scores[:, 0] == (y == "ill")).mean() > 0.9
