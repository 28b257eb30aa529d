"""Against the real scikit-learn, Fairlearn and AIF360."""

import pickle

import fairlearn.metrics as fl
import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient, GridSearch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import fairreg
from fairreg import (
    ERMClassifier,
    FairProbeClassifier,
    FCROClassifier,
    InputError,
    make_scorer,
    metrics,
)
from fairreg.interop.aif import import_aif360
from fairreg.metrics.metric import get_metric
from samples import image_files, python, table

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")

X, y, S = table(900)
INDEX = pd.MultiIndex.from_frame(S)
FIRST = S["attribute_0"]


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def quick(method=ERMClassifier):
    return method(encoder="identity", epochs=5, random_state=0)


@pytest.mark.filterwarnings("error::fairreg.FairregWarning")
def test_routing_reaches_the_fit_and_the_scorers_in_a_pipeline(routing):
    pipeline = Pipeline([("scale", StandardScaler()), ("clf", quick(FCROClassifier))])
    scoring = {name: make_scorer(name, joint=True) for name in ("delta_ed", "es_auc", "auc")}
    found = cross_validate(
        pipeline,
        X,
        y,
        cv=2,
        scoring=scoring,
        params={"sensitive_features": S},
        error_score="raise",
        return_estimator=True,
    )
    _, test = next(StratifiedKFold(2).split(X, y))
    fitted, rows = found["estimator"][0], {"sensitive_features": S.iloc[test]}
    assert found["test_delta_ed"][0] == -metrics.delta_ed(
        y[test], fitted.predict(X.iloc[test]), **rows
    )
    assert found["test_es_auc"][0] == metrics.es_auc(
        y[test], fitted.predict_proba(X.iloc[test]), **rows
    )


def test_grid_search_finds_the_fairer_candidate(routing):
    scorer = pickle.loads(pickle.dumps(make_scorer("delta_ed")))
    search = GridSearchCV(
        FairProbeClassifier(), {"strength": [0, 3]}, scoring=scorer, cv=2, error_score="raise"
    )
    assert search.fit(X, y, sensitive_features=S).best_params_ == {"strength": 3}
    assert "delta_ed" in repr(scorer)


def test_attributes_in_the_index_need_no_routing():
    clf = LogisticRegression().fit(X, y)
    scorer = make_scorer("dpd", prot_attr="attribute_0")
    assert scorer(clf, X, y.set_axis(INDEX)) == -metrics.dpd(
        y, clf.predict(X), sensitive_features=FIRST
    )
    found = cross_validate(clf, X, y.set_axis(INDEX), scoring=scorer, error_score="raise")
    assert (found["test_score"] < 0).all()
    with pytest.raises(InputError, match="Unknown level"):
        scorer(clf, X, y)


def test_a_scorer_scores_the_named_positive_class(routing):
    labels = np.where(y, "malignant", "normal")
    clf = LogisticRegression().fit(X, labels)
    assert make_scorer("auc", pos_label="malignant")(clf, X, labels) > 0.9


@pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")
def test_an_undefined_gap_raises(routing):
    with pytest.raises(InputError, match="undefined on this fold"):
        make_scorer("delta_auc")(LogisticRegression().fit(X, y), X, y, sensitive_features=y)


def test_our_metrics_in_fairlearns_tools():
    scores = quick().fit(X, y).predict_proba(X)[:, 1]
    frame = fl.MetricFrame(metrics=metrics.auc, y_true=y, y_pred=scores, sensitive_features=S)
    assert frame.difference() == pytest.approx(metrics.delta_auc(y, scores, sensitive_features=S))
    from matplotlib.figure import Figure

    axes = fl.plot_model_comparison(
        x_axis_metric=metrics.dpd,
        y_axis_metric=metrics.delta_ed,
        y_true=y,
        sensitive_features=S,
        y_preds={"erm": 1 * (scores > 0.5)},
        ax=Figure().subplots(),
        show_plot=False,
    )
    expected = [f(y, scores > 0.5, sensitive_features=S) for f in (metrics.dpd, metrics.delta_ed)]
    assert axes.collections[0].get_offsets()[0].tolist() == pytest.approx(expected)


@pytest.mark.filterwarnings("error::fairreg.FairregWarning")
def test_threshold_optimizer_keeps_the_fairness_term_by_prefit_or_pipeline():
    fitted = quick(FCROClassifier).fit(X, y, sensitive_features=S)
    recipes = [
        (ThresholdOptimizer(estimator=fitted, prefit=True), {}),
        (
            ThresholdOptimizer(estimator=Pipeline([("clf", quick(FCROClassifier))])),
            {"clf__sensitive_features": S},
        ),
    ]
    for post, extra in recipes:
        decided = post.fit(X, y, sensitive_features=S, **extra).predict(
            X, sensitive_features=S, random_state=0
        )
        assert metrics.dpd(y, decided, sensitive_features=S) < 0.1


def test_threshold_optimizer_on_image_paths(tmp_path):
    paths, labels, attributes = image_files(tmp_path, 60)
    column, sex = np.array([str(path) for path in paths])[:, None], attributes["sex"]
    post = ThresholdOptimizer(estimator=ERMClassifier(encoder="cnn", epochs=1))
    assert post.fit(column, labels, sensitive_features=sex).predict(
        column, sensitive_features=sex
    ).shape == (60,)


@pytest.mark.parametrize(
    ("reduction", "options"),
    [(ExponentiatedGradient, {"max_iter": 5}), (GridSearch, {"grid_size": 7})],
)
def test_reductions_steer_our_estimators_through_weights(reduction, options):
    plain = metrics.dpd(y, quick().fit(X, y).predict(X), sensitive_features=FIRST)
    mitigated = reduction(quick(), DemographicParity(), **options)
    mitigated.fit(X, y, sensitive_features=FIRST)
    draw = {"random_state": 0} if reduction is ExponentiatedGradient else {}
    assert metrics.dpd(y, mitigated.predict(X, **draw), sensitive_features=FIRST) < plain / 2


def test_aif360s_reweighing_and_scorers():
    peer, indexed, labels = import_aif360("sklearn.metrics"), X.set_axis(INDEX), y.set_axis(INDEX)
    reweighed = import_aif360("sklearn.preprocessing").ReweighingMeta(quick()).fit(indexed, labels)
    scorer = peer.make_scorer(peer.statistical_parity_difference, prot_attr="attribute_0")
    plain = quick().fit(indexed, labels)
    assert scorer(plain, indexed, labels) == pytest.approx(
        -metrics.dpd(y, plain.predict(X), sensitive_features=FIRST)
    )
    assert scorer(reweighed, indexed, labels) > scorer(plain, indexed, labels) + 0.1


def test_classification_metric_judges_our_model_and_the_dataset_comes_back():
    labels, sex = np.where(y, "ill", "well"), FIRST.map({0: "female", 1: "male"}).rename("sex")
    clf = quick().fit(X, labels)
    shared = {"sensitive_features": sex, "pos_label": "ill", "X": X, "privileged": "male"}
    truth = fairreg.to_aif360(labels, **shared)
    decided = fairreg.to_aif360(
        labels, y_pred=clf.predict(X), y_score=clf.predict_proba(X), **shared
    )
    judge = import_aif360("metrics").ClassificationMetric(
        truth, decided, [{"sex": 0}], [{"sex": 1}]
    )
    assert judge.equalized_odds_difference() == pytest.approx(
        metrics.delta_ed(labels, clf.predict(X), sensitive_features=sex)
    )
    assert decided.scores[:, 0].tolist() == clf.predict_proba(X)[:, 0].tolist()
    features, back, attributes = fairreg.from_aif360(truth)
    pd.testing.assert_frame_equal(features, X)
    assert (back.tolist(), attributes["sex"].tolist()) == (y.tolist(), sex.tolist())
    assert fairreg.to_aif360(y, sensitive_features=S).features.shape == (900, 2)


def test_importing_aif360_leaves_logging_alone():
    code = """
import logging, fairreg
sys.stderr = sys.stdout
fairreg.to_aif360([0, 1], sensitive_features=[0, 1])
print(logging.root.handlers)
"""
    assert python(code) == "[]\n"


def test_peer_metrics_by_name(routing):
    clf = LogisticRegression().fit(X, y)
    decided, names = clf.predict(X), np.array(["no", "yes"])
    ours = metrics.dpd(y, decided, sensitive_features=FIRST)
    for name in ("fairlearn-demographic_parity_difference", "aif360-statistical_parity_difference"):
        assert make_scorer(name)(clf, X, y, sensitive_features=FIRST) == pytest.approx(-ours)
        # On text labels both libraries would say 0.
        assert get_metric(name)(
            names[y], names[decided], sensitive_features=FIRST
        ) == pytest.approx(ours)
        found = fairreg.audit(y, decided, sensitive_features=FIRST, metrics=[name], n_boot=20)
        assert found.gaps.loc[("attribute_0", name), "value"] == pytest.approx(ours)


def test_from_module_serves_scorers_audits_and_post_processors(routing):
    peer = LogisticRegression().fit(X, y)
    network = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(32, 1)).double()
    network[1].load_state_dict(
        {"weight": torch.tensor(peer.coef_), "bias": torch.tensor(peer.intercept_)}
    )
    wrapped = fairreg.from_module(network)
    assert wrapped.predict_proba(X) == pytest.approx(peer.predict_proba(X), abs=1e-6)
    assert network.training
    scorer = make_scorer("delta_ed")
    assert scorer(wrapped, X, y, sensitive_features=S) == scorer(peer, X, y, sensitive_features=S)
    post = ThresholdOptimizer(estimator=wrapped, prefit=True).fit(X, y, sensitive_features=S)
    assert (
        metrics.dpd(y, post.predict(X, sensitive_features=S, random_state=0), sensitive_features=S)
        < 0.1
    )
    named = fairreg.from_module(network, classes=["well", "ill"], threshold=0.2)
    assert named.classes_.tolist() == ["ill", "well"]
    assert ((named.predict(X) == "ill") == (peer.predict_proba(X)[:, 1] >= 0.2)).all()
    with pytest.raises(InputError, match="classes="):
        fairreg.from_module(torch.nn.Linear(32, 3)).predict(X)


def test_the_privileged_group_is_the_one_that_is_named():
    race, decided = pd.Series(["White", "non-White"] * 4, name="race"), [1, 0, 1, 0, 1, 1, 1, 0]
    with pytest.raises(InputError, match="privileged value of 'race'"):
        fairreg.to_aif360(decided, sensitive_features=race)
    for privileged in ("White", {"race": "White"}):
        dataset = fairreg.to_aif360(decided, sensitive_features=race, privileged=privileged)
        assert dataset.privileged_protected_attributes[0].tolist() == [1]
        judge = import_aif360("metrics").BinaryLabelDatasetMetric(
            dataset, [{"race": 0}], [{"race": 1}]
        )
        assert judge.statistical_parity_difference() == 0.25 - 1
        assert fairreg.from_aif360(dataset)[2]["race"].tolist() == race.tolist()
    with pytest.raises(InputError, match="Did you mean 'White'"):
        fairreg.to_aif360(decided, sensitive_features=race, privileged="Whte")


def test_value_names_of_other_attributes_are_not_used():
    maps = [{1.0: "Male", 0.0: "Female"}, {1.0: "Old", 0.0: "Young"}]
    frame = pd.DataFrame({"sex": [0, 1], "age": [1, 0], "y": [0, 1]})

    class Bundled(import_aif360("datasets").BinaryLabelDataset):
        def __init__(
            self,
            protected_attribute_names=["sex", "age"],  # noqa: B006
            metadata={"protected_attribute_maps": maps},  # noqa: B006
        ):
            super().__init__(
                df=frame, label_names=["y"], metadata=metadata,
                protected_attribute_names=protected_attribute_names,
            )  # fmt: skip

    assert fairreg.from_aif360(Bundled())[2]["age"].tolist() == ["Old", "Young"]
    for names in (["age"], ["age", "sex"]):
        with pytest.warns(fairreg.FairregWarning, match="keep AIF360's codes"):
            assert fairreg.from_aif360(Bundled(names))[2]["age"].tolist() == [1, 0]
