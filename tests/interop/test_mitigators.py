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
from fairreg.data.inputs import as_inputs
from fairreg.interop.draws import draw_decisions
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


@pytest.mark.parametrize("name", PEERS[:2])
def test_patients_who_come_one_by_one_get_the_mixture_that_a_batch_gets(name):
    labels = 1 * (X[:400, 0] + X[:400, 1] * sex[:400] + sex[:400] > 1)
    model = fairreg.create(name, random_state=0, folds=2)
    model.fit(X[:400], labels, sensitive_features=sex[:400])

    def predict(rows, seed):
        model.random_state = seed
        return model.predict(X[rows], sensitive_features=sex[rows])

    chances = predict(np.tile(np.arange(400), 50), None).reshape(50, 400).mean(axis=0)
    undecided = np.flatnonzero((chances > 0) & (chances < 1))[:30]
    singly = np.concatenate([predict([row], 0) for row in undecided])
    assert 0 < singly.mean() < 1
    assert (singly == predict(undecided, 0)).all()


@pytest.mark.parametrize(
    "rows",
    [
        pd.DataFrame({"age": np.arange(600) // 30, "ward": list("abcdefghij") * 60}),
        pd.DataFrame({"code": [f"c{k}" for k in range(600)]}),
        np.ones((600, 2)),
        np.random.default_rng(0).integers(256, size=(600, 4, 4), dtype=np.uint8),
    ],
    ids=["mixed", "words", "equal", "images"],
)
def test_seeded_draws_have_their_probability_on_any_rows(rows):
    def draw(seed):
        return draw_decisions(np.full(600, 0.3), as_inputs(rows), seed)

    assert draw(0).mean() == pytest.approx(0.3, abs=0.06)
    assert (draw(0) == draw(0)).all()
    assert (draw(0) & draw(1)).mean() == pytest.approx(0.09, abs=0.04)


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
