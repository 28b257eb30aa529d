import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags

import fairreg
from fairreg import FairSearch, Method
from fairreg.benchmark.verdicts import against_baseline
from fairreg.metrics.metric import get_metric
from fairreg.search import estimator
from fairreg.search.frontier import Goal, choose
from fairreg.search.runs import Measured, Run
from held_out import from_scores
from samples import table

X, y, S = table(4000)


def search(groups=S[:2000], **params):
    settings = {
        "methods": ["fair-probe"],
        "budget": 8,
        "settings": {"epochs": 3},
        "n_jobs": 1,
        "random_state": 0,
        "level_up": False,  # The default is tested in test_search_promises.py.
    }
    return FairSearch(**settings | params).fit(X[:2000], y[:2000], sensitive_features=groups)


def candidate(predictions, mitigates, label="", base=None, metric="delta_ed"):
    run = Run(Method(None, label=label), {}, mitigates, base=base)
    run.held_out = Measured.of(predictions, get_metric(metric))
    return run


def chosen_among(runs, metric="delta_ed"):
    return choose(runs, Goal(get_metric(metric), metric, max_auc_loss=1, max_gap=None))


def gap(clf):
    return np.mean(
        [
            fairreg.metrics.delta_ed(
                y[2000:], clf.predict(X[2000:]), sensitive_features=S[a][2000:]
            )
            for a in S
        ]
    )


def test_a_larger_budget_buys_a_smaller_gap_on_new_rows():
    strict, generous = search(max_auc_loss=0, budget=1), search(max_auc_loss=0.05, budget=1)
    assert gap(generous) < gap(strict) / 2
    assert generous.frontier_.query("chosen")["auc_loss"].item() <= 0.05
    assert not generous.within_noise_
    assert "the gain is clear" in generous.findings_[2]
    assert generous.plot().axes[0].get_ylabel() == "AUC"


@pytest.mark.long
def test_a_largest_gap_takes_the_best_auc_under_it():
    frontier = search(max_gap=0.15).frontier_
    assert frontier.query("chosen")["auc"].item() == frontier.query("gap <= 0.15")["auc"].max()
    with pytest.warns(fairreg.FairregWarning, match="No candidate"):
        search(max_gap=0, budget=1, folds=2)


def test_a_strength_is_followed_to_the_edge_of_the_budget():
    found = search(max_auc_loss=0.012, repair=False)
    chosen = found.frontier_.query("chosen").iloc[0]
    assert chosen["method"] == "fair-probe" and 0.009 < chosen["auc_loss"] <= 0.012
    assert found.best_estimator_.strength == float(chosen["params"].removeprefix("strength="))


@pytest.mark.long
def test_the_default_search_goes_on_to_slow_methods_only_if_a_gap_is_left(plugin):
    def tried(found):
        names = {*found.frontier_["method"], *found.dropped_["method"]}
        return {name.removesuffix(" + repair") for name in names}

    plugin("debiaser", fairreg.Spec("aaa", "nowhere:Nothing"))
    quick = {"erm", "fair-probe", "boosting", "reweight"}
    found = search(methods=None, max_auc_loss=0.004, settings={"epochs": 10})
    assert tried(found) == quick | {"fcro", "frp"}
    assert {"fcro", "frp"} <= set(found.dropped_["method"])
    assert any("were missed before" in finding for finding in found.findings_)
    assert tried(search(methods=None, max_auc_loss=0.06, settings={"epochs": 10})) == quick


def test_of_two_repairs_that_tie_the_one_with_less_to_do_is_chosen():
    rng = np.random.default_rng(0)
    truth, group = rng.integers(2, size=(2, 4000))

    def contender(bias, base=None):
        p = 1 / (1 + np.exp(1 - 2 * truth - bias * group - rng.normal(size=4000)))
        return candidate(from_scores(truth, p, group), bias < 1, base=base)

    plain, mild = contender(1), contender(0.6)
    repaired = contender(0, base=plain)
    tying, worse = candidate(repaired.held_out.predictions, True, base=mild), contender(0.4, mild)
    assert chosen_among([plain, mild, repaired, tying]).run is tying
    assert chosen_among([plain, mild, repaired, worse]).run is repaired


def test_a_rival_does_not_tie_by_varying_between_folds():
    rng, folds = np.random.default_rng(0), np.arange(30_000) % 3
    truth, group = rng.integers(2, size=(2, len(folds)))
    noise = rng.normal(size=len(folds))

    def contender(biases, base=None):
        p = 1 / (1 + np.exp(1 - 2 * truth - np.array(biases)[folds] * group - noise))
        return candidate(from_scores(truth, p, group, folds=folds), min(biases) < 1, base=base)

    plain = contender([1, 1, 1])
    repaired, unsteady = contender([0.1, 0.1, 0.1], base=plain), contender([0.9, 0, -0.2])
    assert unsteady.held_out.gap > 1.5 * repaired.held_out.gap
    assert chosen_among([plain, repaired, unsteady]).run is repaired


def test_trees_are_the_base_where_they_are_best_and_the_repair_saves(tmp_path):
    """Both ends of one column hint at the label, which a linear model cannot use."""
    rng = np.random.default_rng(0)
    table = X[:2000].assign(lab=rng.choice([-1, 1], 2000) * rng.normal(4 + 1.5 * y[:2000]))
    found = FairSearch(max_auc_loss=0.01, folds=2, settings={"epochs": 1}, n_jobs=1, random_state=0)
    found.fit(table, y[:2000], sensitive_features=S[:2000]).save(tmp_path / "m")
    assert found.frontier_.query("chosen")["method"].item() == "boosting + repair"
    assert (fairreg.load(tmp_path / "m").predict(table) == found.predict(table)).all()


def test_it_optimises_the_users_gap_at_the_users_operating_point(tmp_path):
    found = search(
        constraints="true_positive_rate_parity", threshold="sensitivity:0.8", use_attributes=True,
        max_auc_loss=0.06, budget=1, folds=2,
    )  # fmt: skip
    found.save(tmp_path / "m")
    decided = fairreg.load(tmp_path / "m").predict(X[2000:], sensitive_features=S[2000:])
    assert decided[y[2000:] == 1].mean() == pytest.approx(0.8, abs=0.04)
    for name in S:
        assert (
            fairreg.metrics.delta_tpr(y[2000:], decided, sensitive_features=S[name][2000:]) < 0.08
        )
    with pytest.raises(fairreg.InputError, match="needs sensitive_features"):
        found.predict(X)
    with pytest.raises(fairreg.InputError, match="Give one of the two"):
        search(constraints="demographic_parity", metric="delta_auc")
    with pytest.raises(fairreg.InputError, match="use_attributes is for the repair"):
        search(use_attributes=True, metric="delta_auc")


def test_a_fair_model_is_kept():
    groups = np.random.default_rng(0).integers(3, size=2000)
    found = search(groups, budget=2)
    assert found.within_noise_ and not found.frontier_.query("chosen")["mitigates"].item()


def test_it_saves_loads_and_clones(tmp_path):
    methods = [fairreg.ReweightClassifier(by="group")]
    found = search(metric="delta_auc", budget=2, folds=2, methods=methods)
    found.save(tmp_path / "m")
    loaded = fairreg.load(tmp_path / "m")
    assert (loaded.predict(X) == found.predict(X)).all()
    assert loaded.findings_ == found.findings_
    pd.testing.assert_frame_equal(loaded.frontier_, found.frontier_)
    assert not hasattr(clone(loaded), "frontier_")


@pytest.mark.parametrize("name", ["predict", "predict_proba", "embed"])
def test_an_unfitted_search_says_so(name):
    with pytest.raises(NotFittedError, match="FairSearch instance is not fitted"):
        getattr(FairSearch(), name)(X)


@pytest.mark.parametrize("wrong", [{"repair": "false"}, {"use_attributes": "no"}, {"folds": 2.5}])
def test_text_is_no_switch_and_a_fraction_no_count(wrong):
    with pytest.raises(fairreg.InputError, match=f"{next(iter(wrong))} must be"):
        search(**wrong)


def test_a_post_processor_does_not_ignore_the_attributes_that_it_is_kept_to():
    with pytest.raises(fairreg.InputError, match="is a post-processor"):
        search(methods=[Method("score-repair", attributes=["attribute_0"])])


def test_a_loaded_search_needs_no_candidate_but_the_chosen_one(tmp_path):
    search(methods=[DummyClassifier()], budget=1, folds=2, repair=False).save(tmp_path / "m")
    loaded = fairreg.load(tmp_path / "m")
    assert not loaded.get_metadata_routing().consumes("predict", ["sensitive_features"])
    loaded.save(tmp_path / "again")
    assert fairreg.load(tmp_path / "again").methods == ["DummyClassifier"]


def test_the_smallest_of_many_noisy_gaps_is_not_taken_for_a_gain():
    """Twelve equally fair models: the plain minimum is nearly always a false winner."""
    naive = guarded = noticed = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        truth, group = rng.integers(2, size=400), rng.integers(2, size=400)
        contenders = []
        for k in range(12):
            p = 1 / (1 + np.exp(1 - 2 * truth - rng.normal(size=400)))
            contenders.append(candidate(from_scores(truth, p, group), k > 0))
        choice = chosen_among(contenders)
        naive += choice.frontier["gap"].argmin() != 0
        guarded += choice.run.mitigates
        noticed += "within sampling noise" in str(choice.statements[0])
    assert naive >= 15
    assert guarded <= 3
    assert noticed >= 17


@pytest.mark.parametrize("name", ["delta_ed", "delta_tpr", "worst_group_auc"])
def test_a_gain_is_what_a_study_says_of_the_same_predictions(name):
    rng, metric = np.random.default_rng(0), get_metric(name)
    truth, group = rng.integers(2, size=(2, 900))
    folds, contenders = np.arange(900) % 3, []
    for bias in (1, 0.5, 0):
        logit = 2 * truth - 1 + rng.normal(bias, 0.3, 3)[folds] * group + rng.normal(size=900)
        predictions = from_scores(truth, 1 / (1 + np.exp(-logit)), group, folds=folds)
        contenders.append(candidate(predictions, bias < 1, str(bias), metric=name))
    frontier = chosen_among(contenders, name).frontier
    further = {} if name == "delta_ed" else {name: metric}
    by_method = {run.method.label: {0: run.held_out.predictions} for run in contenders}
    study = against_baseline(by_method, "1", further)
    said = study.xs(name, level="metric")
    if metric.greater_is_better:
        expected = said[["difference", "low", "high"]]
    else:
        expected = -said[["difference", "high", "low"]]
    assert (frontier[["gain", "gain_low", "gain_high"]][1:].to_numpy() == expected.to_numpy()).all()
    assert frontier["gain"].tolist() == pytest.approx(frontier["gap"][0] - frontier["gap"])


def test_the_frontier_is_measured_at_the_threshold_that_is_deployed(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(
        estimator, "choose", lambda c, *a, **k: seen.extend(c) or choose(c, *a, **k)
    )
    found = search(threshold="sensitivity:0.8", repair=False, budget=1, max_auc_loss=0.1)
    found.save(tmp_path / "m")
    loaded = fairreg.load(tmp_path / "m")
    chosen = seen[found.frontier_["chosen"].argmax()]
    held_out = chosen.held_out.predictions.parts[None].questions[0]
    assert (held_out.decided == (held_out.scores >= loaded.threshold_)).all()
    assert (loaded.predict(X) == (found.predict_proba(X)[:, 1] >= loaded.threshold_)).all()
    assert found.frontier_.query("chosen")["sensitivity"].item() == pytest.approx(0.8, abs=0.002)
    origin = "set to find 80% of the cases among the held-out rows"
    assert loaded.threshold_origin_ == loaded.best_estimator_.threshold_origin_ == origin
    assert any(origin in said for said in loaded.findings_)


def test_its_tags_and_routing_say_what_it_takes():
    tags = get_tags(FairSearch())
    assert tags.input_tags.allow_nan and tags.classifier_tags.multi_label
    routing = FairSearch(use_attributes=True).get_metadata_routing()
    for method in ("fit", "predict", "predict_proba", "score"):
        assert routing.consumes(method, ["sensitive_features"]) == {"sensitive_features"}
    assert not FairSearch().get_metadata_routing().consumes("predict", ["sensitive_features"])
