"""Which class a column of scores is for, what scale it is on, and what cannot be computed."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import fairreg
from fairreg import InputError, Metric, metrics
from fairreg.errors import UndefinedMetricWarning
from fairreg.metrics.metric import get_metric
from samples import table

rng = np.random.default_rng(0)
y, sex = rng.integers(2, size=400), rng.choice(["F", "M"], 400)
LOGITS = rng.normal(2 * y - 1)
PERFECT = np.eye(3)[y] * 0.7 + 0.1  # Its first two columns are the two classes of y.
X, labels, S = table(600)
QUICK = {"settings": {"epochs": 1}, "seeds": 1, "n_jobs": 1, "cv": None}


def test_labels_that_could_count_from_0_or_1_are_not_guessed():
    with pytest.raises(InputError, match="from 0 or from 1"):
        metrics.auc(y + 1, PERFECT)
    assert metrics.auc(y + 1, pd.DataFrame(PERFECT, columns=[1, 2, 3])) == 1
    assert metrics.auc(y + 1, pd.DataFrame(np.roll(PERFECT, 1, 1), columns=np.arange(3))) == 1
    assert metrics.auc(pd.Categorical(y + 1, [3, 2, 1]), PERFECT) == 1
    assert metrics.auc(y, PERFECT) == 1
    assert metrics.auc(2 * y + 1, PERFECT[:, [0, 2, 1]]) == 1
    with pytest.raises(InputError, match="which column is whose"):
        metrics.auc(y + 2, PERFECT)


@pytest.mark.parametrize(
    ("classes", "names"),
    [
        ([False, True], ["score_1", "score_0"]),
        (["benign", "malignant"], ["Malignant", "Benign"]),
        (["benign", "malignant"], ["prob_malignant", "benign_prob"]),
        (["ill", "not ill"], ["P(not ill)", "ill probability"]),
    ],
)
def test_columns_are_matched_however_they_spell_their_class(classes, names):
    assert metrics.auc(np.array(classes)[y], pd.DataFrame(PERFECT[:, [1, 0]], columns=names)) == 1


def test_named_columns_count_by_name():
    words = np.array(["well", "ill"])[y]
    named = pd.DataFrame(PERFECT, columns=["score_well", "score_ill", "score_other"])
    assert metrics.auc(words, named) == metrics.auc(words, named.iloc[:, :2]) == 1
    with pytest.raises(InputError, match="none is named after 'ill'"):
        metrics.auc(words, named.iloc[:, [0, 2]])
    absent = fairreg.audit(words, named, sensitive_features=sex, n_boot=99).findings()
    assert "No row has the class other, so it has no sensitivity and no AUC." in absent
    assert not any("Too small" in finding or "Left out" in finding for finding in absent)
    found = fairreg.audit(words, named, sensitive_features=sex, pos_label="ill", n_boot=20)
    assert found.overall[["tpr", "fpr"]].to_numpy().tolist() == [[1, 0]]


@pytest.mark.parametrize("first", [0, 1])
def test_a_scorer_knows_the_classes_that_a_fold_lacks(first):
    classes = np.arange(300) % 3 + first
    features = np.eye(3)[classes - first]
    clf, fold = LogisticRegression().fit(features, classes), np.isin(classes, [1, 2])
    assert fairreg.make_scorer("auc")(clf, features[fold], classes[fold]) == 1


def test_a_study_survives_test_rows_without_the_first_class():
    classes = np.where(np.arange(600) < 30, 0, labels + 1)
    split = np.where(np.arange(600) < 400, "train", "test")
    study = fairreg.compare(
        X, classes, sensitive_features=S, methods=["fair-probe"], split=split, **QUICK
    )
    asked = study.predictions["fair-probe"][0].parts[None].questions
    expected = np.mean([metrics.auc(classes[400:] == k, asked[k].scores) for k in (1, 2)])
    assert study.by_method("overall", "auc")["value"].item() == pytest.approx(expected)


@pytest.mark.parametrize(("scores", "cut"), [(LOGITS, 0), (100 * expit(LOGITS), 50)])
def test_the_scale_of_the_scores_changes_no_gap(scores, cut, recwarn):
    for own, on_probabilities in (({}, {}), ({"threshold": cut}, {"threshold": 0.5})):
        found, plain = (
            fairreg.audit(y, given, sensitive_features=sex, n_boot=99, **options)
            for given, options in ((scores, own), (expit(LOGITS), on_probabilities))
        )
        # Only probabilities have a calibration.
        expected = plain.gaps["value"].drop("calibration_gap", level="metric")
        assert found.gaps["value"].tolist() == expected.tolist()
    assert not recwarn.list


def test_logits_of_several_classes_count_against_each_other():
    two = np.c_[np.zeros(400), LOGITS] + rng.normal(0, 5, (400, 1))
    assert metrics.auc(y, two) == metrics.auc(y, softmax(two, axis=1))
    classes = np.arange(400) % 3
    three = np.eye(3)[classes] + rng.normal(size=(400, 3))
    expected = metrics.auc(classes, softmax(three, axis=1))
    for offsets in (rng.normal(0, 5, (400, 1)), -three.mean(axis=1, keepdims=True)):
        assert metrics.auc(classes, three + offsets) == pytest.approx(expected)
    assert metrics.auc(classes, 100 * softmax(three, axis=1)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("selection", "arguments", "cause"),
    [
        ("gap:0.02", {"validation": 0.2}, "needs the validation rows' sensitive_features"),
        ("auc", {"validation": (X[labels == 1], labels[labels == 1])}, "one class only"),
        ("worst-group-auc", {"validation": (X, labels, labels)}, "too few groups"),
        ("top-five", {"validation": (X, labels, ["all"] * 600)}, "too few groups"),
    ],
)
def test_a_selection_rule_that_cannot_be_computed_says_so(selection, arguments, cause):
    with pytest.raises(InputError, match=f"cannot be computed.*{cause}"):
        fairreg.ERMClassifier(selection=selection).fit(X + 1, labels, **arguments)


def test_a_study_and_a_search_do_not_choose_on_nan():
    one = ["all"] * 600
    with pytest.raises(InputError, match="cannot be computed"):
        fairreg.compare(X, labels, sensitive_features=one, budget=2, selection="gap:0.02")
    with pytest.raises(InputError, match="delta_ed is undefined"):
        fairreg.FairSearch().fit(X, labels, sensitive_features=one)
    study = fairreg.compare(X, labels, sensitive_features=one, methods=["erm"], **QUICK)
    assert study.findings()[0].startswith("No gap can be measured")
    assert any(note.startswith("delta_ed is undefined") for note in study.notes)


def test_nan_scores_and_a_failing_metric_cost_only_themselves():
    class Broken(LogisticRegression):
        def predict_proba(self, X):
            return np.full((len(X), 2), np.nan)

    def failing(y_true, y_pred, *, sensitive_features):
        raise ZeroDivisionError("no cases")

    study = fairreg.compare(
        X,
        labels,
        sensitive_features=S,
        methods=["erm", Broken()],
        metrics=[Metric(failing)],
        **QUICK,
    )
    assert "Broken failed in 1 of its trials: Its scores are NaN or infinite." in study.notes
    assert "ZeroDivisionError: no cases" in study.notes[-1]
    with pytest.warns(UndefinedMetricWarning, match="nothing is left out"):
        nothing = {"nothing": Metric(lambda *a, **k: np.nan)}
        fairreg.audit(y, expit(LOGITS), sensitive_features=sex, metrics=nothing, n_boot=20)


def test_a_peers_metric_leaves_out_a_group_without_cases():
    truth, groups = [1, 1, 0, 1, 1, 0, 0], list("aaabbbc")
    with pytest.warns(UndefinedMetricWarning, match="'c'"):
        metric = get_metric("fairlearn-equal_opportunity_difference")
        assert metric(truth, [1, 1, 0, 1, 0, 0, 0], sensitive_features=groups) == 0.5


def test_registered_metrics_take_more_intersections_than_an_attribute_may_have_values():
    big, truth, _ = table(6000)
    many = {"a": rng.integers(8, size=6000), "b": rng.integers(7, size=6000)}
    wrapper = {"mine": Metric(lambda *a, **k: metrics.delta_ed(*a, **k), gap=True)}
    found = fairreg.audit(truth, expit(big.x0), sensitive_features=many, metrics=wrapper, n_boot=20)
    assert found.gaps["value"]["joint", "mine"] == found.gaps["value"]["joint", "delta_ed"]
    count = Metric(lambda *_, sensitive_features: pd.Series(sensitive_features).nunique())
    study = fairreg.compare(
        big, truth, sensitive_features=many, methods=["erm"], metrics={"count": count}, **QUICK
    )
    assert study.by_method("joint", "count")["value"].item() == 56


def test_two_metrics_of_one_name_are_refused_in_a_study():
    twins = [Metric(lambda *a, **k: 1.0), Metric(lambda *a, **k: 2.0)]
    with pytest.raises(InputError, match="second metric"):
        fairreg.compare(X, labels, sensitive_features=S, metrics=twins)
    for taken in ("dpd", "accuracy"):
        with pytest.raises(InputError, match="second metric"):
            fairreg.compare(X, labels, sensitive_features=S, metrics={taken: twins[0]})


def test_the_other_classs_scores_get_a_caution_and_guessing_does_not():
    rng = np.random.default_rng(0)
    y, sex = rng.integers(2, size=(2, 400))
    score = (y + 2 * rng.random(400)) / 3
    with pytest.warns(fairreg.FairregWarning, match="rank 1 backwards: the AUC is 0.1"):
        fairreg.audit(y, 1 - score, sensitive_features=sex, n_boot=99)
    assert fairreg.audit(y, rng.random(400), sensitive_features=sex, n_boot=99).cautions == ()


@pytest.mark.parametrize("names", [["p_nevus", "p_non_melanoma"], ["p_nev", "p_mel"]])
def test_columns_that_do_not_name_the_classes_are_refused(names):
    truth, scores = ["nevus", "melanoma"], [[0.1, 0.9], [0.8, 0.2]]
    with pytest.raises(InputError, match="Name one column after each class"):
        metrics.auc(truth, pd.DataFrame(scores, columns=names))
    assert metrics.auc(truth, pd.DataFrame(scores, columns=["p0", "p1"])) == 1


@pytest.mark.parametrize("classes", [["normal", "cancer"], [1, 2]])
def test_the_positive_class_is_asked_for_where_it_changes_the_result(classes):
    decided, named, who = 1 * (LOGITS > 0.5), np.array(classes), {"sensitive_features": sex}
    for name in (spec.name for spec in fairreg.list_metrics()):
        metric = get_metric(name)
        coded, given = (LOGITS, LOGITS) if metric.takes == "scores" else (decided, named[decided])
        right, other = (metric(named[y], given, pos_label=k, **who) for k in classes[::-1])
        assert right == pytest.approx(metric(y, coded, **who)), name
        if right == pytest.approx(other):
            assert metric(named[y], given, **who) == pytest.approx(right), name
        else:
            with pytest.raises(InputError, match="pos_label"):
                metric(named[y], given, **who)


def test_one_is_positive_beside_minus_one_and_in_rows_that_all_have_it():
    assert metrics.auc(2 * y - 1, LOGITS) == metrics.auc(y, LOGITS)
    assert metrics.delta_tpr([1] * 4, [1, 1, 1, 0], sensitive_features=list("aabb")) == 0.5


@pytest.mark.parametrize("name", ["delta_tpr", "fairlearn-equal_opportunity_difference"])
def test_rows_without_an_attribute_are_a_group_and_indexes_must_agree(name):
    truth, decided = pd.Series([1, 0] * 3), pd.Series([1, 0, 1, 0, 0, 0])
    groups = pd.Series(["a", "a", "b", "b", None, None])
    assert get_metric(name)(truth, decided, sensitive_features=groups) == 1
    with pytest.raises(InputError, match="not in the same order"):
        get_metric(name)(truth, decided, sensitive_features=groups[::-1])


def test_a_slice_of_signed_labels_without_cases_has_a_false_positive_gap():
    assert metrics.delta_fpr([-1] * 4, [-1] * 4, sensitive_features=[0, 0, 1, 1]) == 0
