"""The peers' mitigators and our adapters: where they decide, and what they say that they take."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.utils import get_tags

import fairreg
from fairreg import InputError
from fairreg.methods import adapters
from fairreg.methods.on_features import OnFeatures

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")

PEERS = ["fairlearn-eg", "fairlearn-threshold", "aif360-reweighing"]
rng = np.random.default_rng(0)
y, sex = 1 * (rng.random(3000) < 0.05), rng.integers(2, size=3000)
X = rng.normal(size=(3000, 2)) + y[:, None] * [1.2, 0]


@pytest.mark.parametrize("name", PEERS)
def test_cases_of_a_rare_outcome_are_found(name):
    model = fairreg.create(name, random_state=0)
    model.fit(X[:1500], y[:1500], sensitive_features=sex[:1500])
    decided = model.predict(X[1500:], sensitive_features=sex[1500:])
    assert decided[y[1500:] == 1].mean() > 1.5 * decided.mean()
    assert 0.03 < decided.mean() < (0.4 if name == "fairlearn-threshold" else 0.08)
    with pytest.raises(InputError, match="sensitive_features"):
        model.fit(X, y)


def test_the_method_inside_gets_the_attributes_and_all_the_rows():
    model = fairreg.create("aif360-reweighing", estimator="fair-probe", folds=2, device="cpu")
    task = model.fit(X, y, sensitive_features=pd.Series(sex, name="sex")).estimator_.task_
    assert (list(task.attributes), task.n_rows) == (["sex"], 3000)
    assert model.estimator_.device == "cpu"


@pytest.mark.parametrize("estimator", [None, "fair-probe"])
def test_the_positive_class_may_be_the_first(estimator):
    labels = np.where(y, "ill", "well")
    model = fairreg.create(
        "aif360-reweighing", estimator=estimator, pos_label="ill", folds=2, random_state=0
    )
    flagged = model.fit(X, labels, sensitive_features=sex).predict(X) == "ill"
    assert flagged.mean() == pytest.approx(y.mean(), abs=0.02)
    assert flagged[y == 1].mean() > 3 * flagged.mean()
    assert (flagged == (model.predict_proba(X)[:, 0] >= model.threshold_)).all()


@pytest.mark.parametrize("name", [*PEERS, "erm", "boosting", None])
def test_tags_say_what_a_fit_takes(name):
    model = fairreg.create(name) if name else OnFeatures(LogisticRegression())
    adapters.offer(model, epochs=1, folds=2)
    tags, rows, two = get_tags(model), X[:60], np.arange(60) % 2
    claims = [
        (tags.input_tags.allow_nan, np.where(np.eye(60, 2), np.nan, rows), two),
        (tags.input_tags.sparse, sparse.csr_array(rows), two),
        (tags.classifier_tags.multi_class, rows, np.arange(60) % 3),
        (tags.classifier_tags.multi_label, rows, np.c_[two, 1 - two]),
    ]
    for claimed, inputs, labels in claims:
        if claimed:
            model.fit(inputs, labels, sensitive_features=sex[:60])
            assert (
                adapters.call(model, "predict", inputs, sensitive_features=sex[:60]).shape
                == labels.shape
            )
        else:
            with pytest.raises(InputError):
                model.fit(inputs, labels, sensitive_features=sex[:60])


def test_a_splitter_inside_a_classifier_gets_the_patients():
    search = GridSearchCV(LogisticRegression(), {}, cv=GroupKFold(3))
    assert OnFeatures(search).fit(X, y, patients=np.arange(3000) // 2).estimator_.n_splits_ == 3


def test_a_plain_classifier_refuses_rows_in_another_order_and_a_misspelt_argument():
    model, table, labels = OnFeatures(LogisticRegression()), pd.DataFrame(X), pd.Series(y)
    with pytest.raises(InputError, match="not in the same order"):
        model.fit(table, labels[::-1])
    with pytest.raises(InputError, match="not in the same order"):
        model.fit(table, labels, sample_weight=1.0 + labels[::-1])
    with pytest.raises(TypeError, match="sample_weights"):
        model.fit(table, labels, sample_weights=1.0 + labels)


def test_a_plain_classifier_of_findings_takes_metadata_in_any_container():
    model, findings, weights = OnFeatures(LogisticRegression()), np.c_[y, sex], 1.0 + 9 * y
    model.fit(X, findings, sample_weight=tuple(weights), sensitive_features={"sex": list(sex)})
    alone = OnFeatures(LogisticRegression()).fit(X, y, sample_weight=weights)
    assert model.predict_proba(X)[:, 0] == pytest.approx(alone.predict_proba(X)[:, 1])


def test_a_lone_case_cannot_tune_a_mitigator():
    rows = np.arange(40)
    with pytest.raises(InputError, match="all the patients of a class"):
        fairreg.create("aif360-reweighing").fit(
            rows[:, None], rows < 1, sensitive_features=rows % 2
        )
