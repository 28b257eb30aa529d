import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import fairreg
from fairreg import FairregWarning, InputError, SiteAdapter
from fairreg.datasets import make_shortcut_images
from fairreg.deployment.correction import FeatureBasis, learn_correction
from fairreg.io import model_file
from sites import adapted, auc, erm, home_model, hospital

FIXTURES = Path(__file__).parents[1] / "fixtures"
LOCAL, NEW = hospital(200, 1, away=True), hospital(4000, 2, away=True)


@pytest.fixture(scope="module")
def local():
    return adapted(home_model(), LOCAL)


def test_200_labels_restore_the_ranking_the_risks_and_the_threshold(local):
    assert auc(home_model(), NEW) < 0.75 and auc(local, NEW) > 0.83
    assert home_model().predict_proba(NEW.X)[:, 1].mean() > NEW.y.mean() + 0.2
    assert local.predict_proba(NEW.X)[:, 1].mean() == pytest.approx(NEW.y.mean(), abs=0.05)
    assert local.predict(NEW.X).mean() == pytest.approx(NEW.y.mean(), abs=0.07)
    assert local.changed_ and "corrected from its features" in local.findings_[0]


def test_the_audit_is_of_held_out_patients_in_each_group(local):
    change = local.audit_.changes.xs("auc", level="metric").iloc[0]
    assert change["before"] == pytest.approx(auc(home_model(), LOCAL))
    assert change["low"] > 0 and change["after"] < auc(local, LOCAL)
    assert list(local.audit_.groups.xs("sex").index) == ["F", "M", "not recorded"]
    page = local.to_html()
    assert all(part in page for part in ("Who gains and who pays", "ROC curves", "held-out"))


def test_arrays_and_booleans_without_attributes_give_the_same_model(local):
    plain = SiteAdapter(FrozenEstimator(home_model())).fit(
        LOCAL.X.to_numpy(), LOCAL.y.to_numpy() > 0
    )
    assert np.array_equal(plain.predict_proba(NEW.X), local.predict_proba(NEW.X))
    assert not any("“all”" in finding for finding in plain.findings_)


def test_without_a_shift_the_model_is_kept():
    rows, new = hospital(200, 3), hospital(500, 4)
    kept = adapted(home_model(), rows)
    assert not kept.changed_ and "kept unchanged" in kept.findings_[0]
    assert np.array_equal(kept.predict_proba(new.X), home_model().predict_proba(new.X))
    assert np.array_equal(kept.predict(new.X), home_model().predict(new.X))
    assert "Who is missed" in kept.to_html()


def test_another_prevalence_alone_is_recalibrated_and_keeps_the_order():
    rows, new = hospital(300, 3, base_rate=0.5), hospital(3000, 4, base_rate=0.5)
    fitted = adapted(home_model(), rows)
    assert "only recalibrated" in fitted.findings_[0]
    assert auc(fitted, new) == pytest.approx(auc(home_model(), new))
    assert fitted.predict_proba(new.X)[:, 1].mean() == pytest.approx(new.y.mean(), abs=0.05)


def test_the_threshold_follows_the_models_own_rule_unless_told_otherwise():
    model, rows, cases = (
        home_model(threshold="sensitivity:0.9"),
        NEW.take(range(500)),
        NEW.X[NEW.y == 1],
    )
    assert adapted(model, rows).predict(cases).mean() == pytest.approx(0.9, abs=0.04)
    told = adapted(model, rows, threshold="sensitivity:0.6")
    assert told.predict(cases).mean() == pytest.approx(0.6, abs=0.07)
    assert adapted(home_model(threshold=0.3), rows).threshold_ == 0.3
    assert adapted(home_model(threshold=None), rows).threshold_ is None


@pytest.mark.parametrize(
    "repair, rule",
    [(None, "prevalence"), (fairreg.ScoreRepair(threshold="sensitivity:0.8"), "sensitivity:0.8")],
)
def test_a_number_that_a_repair_took_from_its_model_is_no_rule(repair, rule, tmp_path):
    rows, model = hospital(400, 5), FrozenEstimator(home_model())
    model = fairreg.RepairClassifier(model, postprocessor=repair)
    model.fit(rows.X, rows.y, sensitive_features=rows.sensitive_features)
    model.save(path := tmp_path / "repaired.fairreg")
    for each in (model, fairreg.load(path)):
        fitted = adapted(each, LOCAL)
        assert fitted.threshold_rule_ == rule and "the site's" in fitted.threshold_origin_


def test_a_searchs_rule_outlasts_the_file_and_its_number_is_no_rule(tmp_path):
    home, rule = hospital(400, 0), "sensitivity:0.8"
    search = fairreg.FairSearch(methods=[erm()], repair=False, budget=1, folds=2, threshold=rule)
    search.fit(home.X, home.y, sensitive_features=home.sensitive_features)
    adapted(search, LOCAL).save(path := tmp_path / "local.fairreg")
    again = adapted(fairreg.load(path), hospital(200, 6))
    assert again.threshold_rule_ == rule and "80% of the cases" in again.threshold_origin_
    with pytest.raises(InputError, match="keeps only the number"):
        adapted(search.best_estimator_, LOCAL)


@pytest.mark.parametrize("rows_each", [1, 3])
def test_held_out_logits_are_those_of_a_refit_without_the_patient(rows_each):
    rng = np.random.default_rng(0)
    patients = np.repeat(range(60), rows_each)
    features = rng.normal(size=(60, 40))[patients] + 0.1 * rng.normal(size=(len(patients), 40))
    logits = rng.normal(size=60)[patients]
    truth = rng.random(60)[patients] < expit(logits + 3 * features[:, 0])
    basis = FeatureBasis.of(features)
    whole, held_out = learn_correction(logits, basis, truth, patients, shifted=True)
    refitted = np.empty(len(truth))
    for patient in range(60):
        kept, own = np.flatnonzero(patients != patient), patients == patient
        rest = logits[kept], basis.take(kept), truth[kept], patients[kept]
        refitted[own] = learn_correction(*rest, shifted=True)[0].apply(logits[own], features[own])
    in_sample = whole.apply(logits, features)
    assert np.abs(held_out - refitted).mean() < 0.4 * np.abs(in_sample - refitted).mean()


def test_a_patients_repeated_rows_count_once(local):
    patients, once = np.repeat(range(200), 5), local.predict_proba(NEW.X)
    rows = LOCAL.take(patients)
    X = rows.X + np.random.default_rng(0).normal(0, 0.001, rows.X.shape)
    named = SiteAdapter(home_model()).fit(X, rows.y, patients=patients)
    with pytest.warns(FairregWarning, match="duplicates"):
        copies = SiteAdapter(home_model()).fit(rows.X, rows.y)
    for fitted in (named, copies):
        assert fitted.predict_proba(NEW.X) == pytest.approx(once, abs=0.005)
        assert "the 200 were split" in " ".join(fitted.findings_)


@pytest.mark.parametrize("n_cases, n_others", [(0, 100), (4, 100), (100, 4), (10, 15)])
def test_too_few_cases_get_a_message_and_no_number(n_cases, n_others):
    rows = NEW.take([*np.flatnonzero(NEW.y)[:n_cases], *np.flatnonzero(NEW.y == 0)[:n_others]])
    with pytest.warns(FairregWarning, match="too few cases"):
        fitted = adapted(home_model(), rows, threshold="sensitivity:0.9")
    assert len(fitted.findings_) == 1 and fitted.audit_ is None and not fitted.changed_
    assert np.array_equal(fitted.predict(NEW.X), home_model().predict(NEW.X))
    assert "too few cases" in fitted.to_html()


def test_a_saved_adapter_predicts_alike_and_holds_no_row(local, tmp_path):
    local.save(path := tmp_path / "local.fairreg")
    for again in (fairreg.load(path), pickle.loads(pickle.dumps(local))):
        assert np.array_equal(again.predict_proba(NEW.X), local.predict_proba(NEW.X))
        assert np.array_equal(again.predict(NEW.X), local.predict(NEW.X))
        assert again.findings_ == local.findings_

    def longest(value):
        parts = list(value.values()) if isinstance(value, dict) else value
        return max([len(parts), *map(longest, parts)]) if isinstance(parts, list) else 0

    assert longest(json.loads(model_file.read_metadata(path)[0]["fairreg"])) < 30 < len(LOCAL)


def test_the_file_does_not_tell_what_only_a_few_patients_have(tmp_path):
    home, rng = hospital(1000, 0), np.random.default_rng(0)
    more = {"implant": rng.choice(["no", "yes"], 1000), "titre": rng.normal(size=1000)}
    model = erm().fit(home.X.assign(**more), home.y)
    X = LOCAL.X.assign(implant="no", titre=np.nan)
    X.loc[:5, ["implant", "titre"]] = "yes", 3.25
    patients = np.r_[0, 0, 0, 1, 1, 1, 6:200]
    SiteAdapter(model).fit(X, LOCAL.y, patients=patients).save(path := tmp_path / "local.fairreg")
    state = json.loads(model_file.read_metadata(path)[0]["fairreg"])["state"]
    weights = state["adaptation"]["corrections"]["1"]["weights"]
    assert all(weights[:8]) and weights[8:] == [0, 0, 0]
    assert state["feature_summary"]["mean"][8:] == model.input_features(X)[-1, 8:].tolist()


def test_a_later_fit_of_the_users_model_leaves_the_adapter_as_it_is():
    model = erm().fit((home := hospital(500, 0)).X, home.y)
    fitted = adapted(model, LOCAL)
    before = fitted.predict_proba(NEW.X)
    model.fit(LOCAL.X, 1 - LOCAL.y)
    assert np.array_equal(fitted.predict_proba(NEW.X), before)
    assert clone(fitted).model is model and not hasattr(clone(fitted), "findings_")


@pytest.mark.parametrize("frozen", [False, True])
def test_it_can_be_repaired_and_saved_with_the_repair(frozen, tmp_path):
    home, words = hospital(1500, 0), np.array(["well", "ill"])
    model = erm(pos_label="ill").fit(home.X, words[home.y])
    adapter, rows = SiteAdapter(model), NEW.take(range(400))
    if frozen:
        adapter = FrozenEstimator(adapter.fit(LOCAL.X, words[LOCAL.y]))
    repaired = fairreg.RepairClassifier(adapter, pos_label="ill", verbose=False)
    repaired.fit(rows.X, words[rows.y], sensitive_features=rows.sensitive_features)
    assert fairreg.metrics.auc(NEW.y, repaired.predict_proba(NEW.X)[:, 0]) > 0.82
    assert np.mean(repaired.predict(NEW.X) == "ill") == pytest.approx(NEW.y.mean(), abs=0.07)
    repaired.save(path := tmp_path / "both.fairreg")
    assert np.array_equal(fairreg.load(path).predict_proba(NEW.X), repaired.predict_proba(NEW.X))


def test_a_repaired_model_that_needs_the_attributes(tmp_path):
    home, who = hospital(1000, 0), {"sensitive_features": NEW.sensitive_features}
    model = fairreg.RepairClassifier(erm(threshold="sensitivity:0.9"), use_attributes=True)
    fitted = adapted(model.fit(home.X, home.y, sensitive_features=home.sensitive_features), LOCAL)
    assert "90% of the cases among the site's" in fitted.threshold_origin_
    assert "does not hold here" in fitted.findings_[-1]
    fitted.save(path := tmp_path / "local.fairreg")
    assert np.array_equal(fairreg.load(path).predict(NEW.X, **who), fitted.predict(NEW.X, **who))

    model.set_params(require={"sensitivity": 0.8})
    model.fit(home.X, home.y, sensitive_features=home.sensitive_features)
    with pytest.raises(InputError, match="set by require="):
        adapted(model, LOCAL)


def test_each_finding_is_adapted_kept_or_left_for_want_of_cases(tmp_path):
    def findings(rows, seed):
        chance = np.random.default_rng(seed).random((2, len(rows)))
        others = {"steady": chance[0] < expit(2 * rows.X["x5"] - 1), "rare": chance[1] < 0.008}
        return 1.0 * pd.DataFrame({"moved": rows.y, **others, "unlabelled": rows.X["x6"] > 1})

    home = hospital(2000, 0)
    model, y = erm().fit(home.X, findings(home, 0)), findings(LOCAL, 1)[["steady", "rare", "moved"]]
    y.loc[:20, "moved"] = np.nan
    with pytest.warns(FairregWarning, match="rare: There are too few.*Likewise for unlabelled"):
        fitted = SiteAdapter(model).fit(LOCAL.X, y, sensitive_features=LOCAL.sensitive_features)
    before, after = (each.predict_proba(NEW.X) for each in (model, fitted))
    assert fairreg.metrics.auc(NEW.y, after[:, 0]) > 0.83
    assert np.array_equal(before[:, 2:], after[:, 2:])
    assert np.array_equal(model.threshold_[2:], fitted.threshold_[2:])
    assert list(fitted.audit_.parts) == ["moved", "steady"]
    assert "moved: who gains and who pays" in fitted.to_html()
    fitted.save(path := tmp_path / "local.fairreg")
    assert np.array_equal(fairreg.load(path).predict(NEW.X), fitted.predict(NEW.X))


@pytest.mark.parametrize("pos_label", [None, "ill"])
def test_more_than_two_classes_of_which_the_site_lacks_one(pos_label):
    def classes(rows):
        return np.where(rows.y, "ill", np.where(rows.X["x4"] > 0, "other", "well"))

    home = hospital(1500, 0)
    model = erm(pos_label=pos_label).fit(home.X, np.where(home.X["x5"] > 2, "rare", classes(home)))
    with pytest.warns(FairregWarning, match="too few cases of “rare”"):
        fitted = SiteAdapter(model).fit(LOCAL.X, classes(LOCAL))
    assert fitted.predict_proba(NEW.X).sum(axis=1) == pytest.approx(1)
    assert fitted.score(NEW.X, classes(NEW)) > model.score(NEW.X, classes(NEW)) + 0.08
    assert "Who gains and who pays" in fitted.to_html()


def test_a_network_that_learnt_from_pixels():
    images = make_shortcut_images(700)
    home, away = images.take(range(500)), images.take(range(500, 700))
    model = fairreg.ERMClassifier(encoder="cnn", epochs=3, random_state=0, verbose=False)
    model.fit(home.X, home.y)
    assert fairreg.check_shift(model, away.X).shifted is False
    assert fairreg.check_shift(model, 255 - away.X).shifted
    fitted = SiteAdapter(model).fit(255 - away.X, away.y)
    before, after = (each.predict_proba(255 - home.X)[:, 1] for each in (model, fitted))
    assert fairreg.metrics.auc(home.y, after) > fairreg.metrics.auc(home.y, before) + 0.1


@pytest.mark.parametrize("name", ["erm", "repair", "search", "boosting"])
def test_an_older_file_adapts_and_says_why_it_cannot_check_a_shift(name, tmp_path):
    model = fairreg.load(FIXTURES / f"d421ab6/{name}.fairreg")
    rows = pd.read_csv(FIXTURES / "d421ab6/rows.csv").sample(200, replace=True, random_state=0)
    X = rows[list(model.feature_names_in_)].reset_index(drop=True)
    numbers = X.select_dtypes("float").columns
    X[numbers] += (
        np.random.default_rng(0).normal(size=(200, len(numbers))) * X[numbers].std().values
    )
    with pytest.warns(FairregWarning, match="no summary of its training features"):
        assert fairreg.check_shift(model, X).shifted is None
    y = model.classes_[1 * (X[numbers[-1]] > X[numbers[-1]].median())]
    fitted = SiteAdapter(model).fit(X, y)
    assert fitted.score(X, y) > max(0.8, model.score(X, y))
    fitted.save(path := tmp_path / "local.fairreg")
    assert fairreg.check_shift(fairreg.load(path), X).shifted is False


def test_a_strangers_classifier_is_only_recalibrated():
    home = hospital(1000, 0)
    fitted = adapted(LogisticRegression().fit(home.X, home.y), LOCAL, threshold="prevalence")
    assert fitted.predict(NEW.X).mean() == pytest.approx(NEW.y.mean(), abs=0.07)
    with pytest.raises(InputError, match="no Debiaser"):
        fitted.save("never.fairreg")
    with pytest.raises(InputError, match="does not always decide the class"):
        adapted(FixedThresholdClassifier(fitted.model, threshold=0.2).fit(home.X, home.y), LOCAL)


@pytest.mark.parametrize(
    "model, y, params, message",
    [
        (erm, LOCAL.y, {}, "not fitted"),
        (lambda: "model.fairreg", LOCAL.y, {}, "fairreg.load"),
        (fairreg.ScoreRepair, LOCAL.y, {}, "holds no model"),
        (home_model, None, {}, "needs labels"),
        (home_model, LOCAL.y.map({0: "no", 1: "ill"}), {}, "the model's classes are 0, 1"),
        (home_model, LOCAL.y[:100], {}, "100"),
        (home_model, np.c_[LOCAL.y, LOCAL.y], {}, "one of the classes"),
        (home_model, LOCAL.y, {"threshold": "best"}, "threshold rule"),
        (home_model, LOCAL.y, {"folds": 1}, "folds must be"),
        (lambda: home_model(threshold=0.3), LOCAL.y, {"pos_label": 0}, "for the other class"),
    ],
)
def test_bad_input_is_named(model, y, params, message):
    with pytest.raises(InputError, match=message):
        SiteAdapter(model(), **params).fit(LOCAL.X, y)
