"""Any scikit-learn classifier can be a method, by one registry and one path."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.postprocessing import ThresholdOptimizer
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fairreg
from fairreg import FairSearch, InputError, Method, Needs, Spec, compare, metrics
from fairreg.testing import check_debiaser
from held_out import asked
from samples import images, table

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")

X, y, S = table(3000)
PEERS = ["fairlearn-eg", "fairlearn-threshold", "aif360-reweighing"]


def run(methods, **options):
    quick = {"cv": None, "seeds": 1, "n_jobs": 1}
    return compare(X, y, sensitive_features=S, methods=methods, **quick, **options)


def gaps(study):
    return study.by_method("per-attribute mean", "delta_ed")["value"]


class Centred(ClassifierMixin, BaseEstimator):
    """Takes from each group's logits what its prevalence adds to them."""

    needs = Needs(attributes_at_predict=True)

    def fit(self, X, y, sensitive_features):
        self.model_, self.classes_ = LogisticRegression().fit(X, y), np.unique(y)
        rates = pd.Series(y).groupby(self.groups(sensitive_features)).mean()
        self.shifts_ = np.log(rates / (1 - rates))
        return self

    def groups(self, S):
        return np.array(list(map(str, np.asarray(S).tolist())))

    def decision_function(self, X, sensitive_features):
        return (
            self.model_.decision_function(X)
            - self.shifts_[self.groups(sensitive_features)].to_numpy()
        )

    def predict(self, X, sensitive_features):
        return 1 * (self.decision_function(X, sensitive_features) > 0)


class DecidesByGroup(Centred):
    """Its scores are the plain model's, and only its decisions know the groups."""

    def predict_proba(self, X):
        return self.model_.predict_proba(X)


@pytest.mark.long
def test_a_strangers_plain_classifier_is_listed_created_compared_and_searched(plugin):
    plugin("debiaser", Spec("centred", Centred), Spec("by-group", DecidesByGroup))
    assert isinstance(fairreg.create("centred"), Centred)
    piped = [make_pipeline(Centred()), make_pipeline(DecidesByGroup())]
    study = run([LogisticRegression(), "centred", "by-group", *piped])
    plain, *mitigated = gaps(study)
    assert len(mitigated) == 4 and max(mitigated) < plain / 2
    assert "centred needs the attributes to predict." in study.notes
    assert "by-group decides at thresholds of its own." in study.notes

    search = FairSearch(
        methods=["centred"],
        repair=False,
        level_up=False,
        max_auc_loss=0.1,
        settings={"epochs": 2},
        random_state=0,
        n_jobs=1,
    )
    search.fit(X[:2000], y[:2000], sensitive_features=S[:2000])
    assert search.frontier_.query("chosen")["method"].item() == "centred"
    decided = search.predict(X[2000:], sensitive_features=S[2000:])
    assert decided.mean() == pytest.approx(y.mean(), abs=0.04)
    with pytest.raises(InputError, match="needs sensitive_features"):
        search.predict(X)
    with pytest.raises(InputError, match="cannot be saved"):
        search.save("nowhere")


def test_a_classifier_that_declares_nothing_is_read_by_its_signature():
    post = ThresholdOptimizer(
        estimator=RandomForestClassifier(9, max_depth=3), constraints="equalized_odds"
    )
    plain, mitigated = gaps(run([LogisticRegression(), post]))
    assert mitigated < plain / 2


def test_a_pipeline_around_fcro_gets_its_attributes():
    methods = {
        "bare": "fcro",
        "piped": make_pipeline(FunctionTransformer(), fairreg.FCROClassifier()),
    }
    study = run(methods, settings={"epochs": 1})
    assert study.notes == []
    bare, piped = (asked(study, label).scores for label in methods)
    assert piped == pytest.approx(bare, abs=0.01)


@pytest.mark.parametrize("name", PEERS)
def test_a_peer_is_a_registered_method_that_passes_the_kit(name):
    assert name in [spec.name for spec in fairreg.list_debiasers()]
    # A strong penalty lets Fairlearn's reduction converge in a few steps.
    check_debiaser(fairreg.create(name, prior_variance=0.1, folds=2))


@pytest.mark.parametrize("name", PEERS[:2])
def test_a_peer_is_tuned_on_rows_that_its_estimator_has_not_memorised(name):
    """A forest makes no errors on its training rows, so they show no gap to mend."""
    forest, (new, labels, groups) = RandomForestClassifier(15, random_state=0), table(12_000)
    train, test, first = slice(1500), slice(1500, None), groups["attribute_0"]
    peer = fairreg.create(name, estimator=forest, folds=2, random_state=0)
    peer.fit(new[train], labels[train], sensitive_features=first[train])
    decided = peer.predict(new[test], sensitive_features=first[test])
    plain = forest.fit(new[train], labels[train]).predict(new[test])
    found, before = (
        metrics.delta_ed(labels[test], d, sensitive_features=first[test]) for d in (decided, plain)
    )
    assert found < 0.6 * before
    assert (decided == labels[test]).mean() > 0.65


@pytest.mark.parametrize("name", PEERS)
def test_a_peer_wraps_a_method_that_trains_on_pixels(name):
    pixels, labels, attributes = images(120)
    study = compare(
        pixels,
        np.where(labels, "ill", "well"),
        sensitive_features=attributes["sex"],
        pos_label="ill",
        methods=[Method(name, {"estimator": "adv", "estimator__alpha": 2.0, "folds": 2}), name],
        encoder="cnn",
        settings={"epochs": 1},
        cv=None,
        seeds=1,
    )
    assert study.trials["error"].isna().tolist() == [True]
    assert (
        f"{name} (2) is left out: it needs a table or a pretrained encoder's features."
        in study.notes
    )
    assert not any("without its fairness term" in note for note in study.notes)


def test_what_a_peer_cannot_do_is_refused_before_training(cli, tmp_path):
    with pytest.raises(InputError, match="fairlearn-eg gives no scores"):
        FairSearch(methods=["fairlearn-eg"]).fit(X, y, sensitive_features=S)
    pd.concat([X[["x0"]], S], axis=1).assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--target", "y", "--sensitive", "attribute_0", "--out", tmp_path / "m"]
    status, _, errors = cli("fit", tmp_path / "t.csv", *flags, "--method", "fairlearn-eg")
    assert status == 1 and "cannot be saved" in errors


def test_group_thresholds_find_the_attributes_by_name_and_refuse_others():
    peer = fairreg.create("fairlearn-threshold", random_state=0).fit(X, y, sensitive_features=S)
    swapped = peer.predict(X, sensitive_features=S.iloc[:, ::-1])
    assert (swapped == peer.predict(X, sensitive_features=S)).all()
    with pytest.raises(InputError, match="the fit had attribute_0, attribute_1"):
        peer.predict(X, sensitive_features=S["attribute_0"])
    with pytest.warns(fairreg.FairregWarning, match="values that the fit did not see"):
        peer.predict(X, sensitive_features=S.astype(bool))


def test_a_wrapped_network_gets_the_positive_class_and_a_note_on_its_epochs():
    wrapped = Method("aif360-reweighing", {"estimator": "erm"}, "wrapped")
    study = compare(
        X[:400],
        y[:400].map({0: "well", 1: "ill"}),
        sensitive_features=S[:400],
        methods=[wrapped],
        pos_label="ill",
        settings={"threshold": "prevalence", "epochs": 1},
        epoch_selection="auc",
        cv=None,
        seeds=1,
    )
    assert study.trials["error"].isna().all()
    assert any("keeps its last epoch" in note for note in study.notes)
