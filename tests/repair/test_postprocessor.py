"""A stranger's post-processor has all that `ScoreRepair` has."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import fairreg
from fairreg import FairregWarning, InputError, PluginError, Postprocessor, RepairClassifier
from fairreg.io.model_file import save_postprocessor
from fairreg.report.statements.audit_changes import TotalCost
from samples import table

rng = np.random.default_rng(0)
male, y = rng.random(1500) < 0.5, 1 * (rng.random(1500) < 0.3)
fair = expit(2 * rng.normal(2 * y - 1) - 0.85)
score = expit(logit(fair) + np.where(male, 1, -1))
S = pd.DataFrame({"sex": np.where(male, "M", "F"), "site": rng.choice(["north", "south"], 1500)})


class Halved(Postprocessor):
    adjusts_by = ()

    def learn(self, rows):
        return fairreg.Learnt(np.float32(0.5), statements=["Every risk is halved."])

    def adjust(self, state, rows):
        return state * rows.scores


def gap(decided):
    return fairreg.metrics.delta_ed(y, decided, sensitive_features=male)


def test_it_is_listed_and_created_by_name(case_means, cli):
    assert [spec.name for spec in fairreg.list_postprocessors()] == ["case-means", "score-repair"]
    assert "case-means" in cli("list")[1]
    made = fairreg.create("case-means", strength=0.5, threshold=0.3)
    assert type(made) is case_means and (made.strength, made.threshold) == (0.5, 0.3)
    assert fairreg.create("score-repair", level_up=True).level_up
    with pytest.raises(InputError, match="Did you mean 'case-means'"):
        fairreg.create("case-mean")
    with pytest.raises(InputError, match=r"RepairClassifier\(postprocessor='case-means'\)"):
        fairreg.compare(S, y, sensitive_features=S, methods=["case-means"])


@pytest.mark.parametrize("form", [lambda p: p, lambda p: 100 * p, lambda p: 7 * logit(p) + 300])
def test_the_base_keeps_the_operating_point_counts_the_cost_and_saves(case_means, form, tmp_path):
    names, scores = np.where(y, "ill", "well"), form(score)
    fix = case_means(pos_label="ill").fit(scores, names, sensitive_features=S)
    decided = fix.predict(scores, sensitive_features=S[["site", "sex"]]) == "ill"
    assert decided.sum() == y.sum() and gap(decided) < gap(score >= np.sort(score)[-y.sum()]) / 3
    (cost,) = (each for each in fix.statements_ if isinstance(each, TotalCost))
    assert cost.after.missed == fix.costs_["missed_after"].iloc[0] == (y > decided).sum()
    fix.save(tmp_path / "fix")
    loaded = fairreg.load(tmp_path / "fix")
    assert ((loaded.predict(scores, sensitive_features=S) == "ill") == decided).all()
    assert loaded.findings_ == fix.findings_ and loaded.get_params() == fix.get_params()


@pytest.mark.parametrize(("threshold", "after"), [("sensitivity:0.9", 1.0), (0.3, 2.0)])
def test_a_rule_is_applied_to_the_adjusted_scores_and_a_number_stays(threshold, after):
    fix = Halved(threshold=threshold).fit(score, y, sensitive_features=S)
    cut = fairreg.audit(y, score, sensitive_features=male, threshold=threshold, n_boot=20).threshold
    assert (fix.predict(score) == (score >= after * cut)).all()
    assert "Every risk is halved." in fix.findings_


def test_each_finding_is_adjusted_on_its_known_rows(case_means):
    truth = pd.DataFrame({"biased": y, "fair": y, "rare": 1 * (score > np.sort(score)[-5])})
    truth, scores = truth.mask(truth.index.to_series() < 300, axis=0), np.c_[score, fair, score / 9]
    fix = case_means()
    held_out = fix.cross_fit(scores, truth, sensitive_features=S, folds=2)
    assert {name: own.changed_ for name, own in fix.by_target_.items()} == {
        "biased": True, "fair": False
    }  # fmt: skip
    assert fix.findings_[0] == "Repaired 1 of 3 findings: biased."
    alone = case_means()
    expected = alone.cross_fit(score[300:], y[300:], sensitive_features=S[300:], folds=2)
    assert held_out[300:, 0] == pytest.approx(expected) and (held_out[:, 1:] == scores[:, 1:]).all()
    unlabelled = fix.predict_proba(scores[:300], sensitive_features=S[:300])[:, 0]
    assert held_out[:300, 0] == pytest.approx(unlabelled)


def test_cross_fitting_adjusts_no_patient_by_a_fit_that_saw_them():
    class Recalls(Postprocessor):
        adjusts_by = ("features",)

        def learn(self, rows):
            return np.unique(rows.features)

        def adjust(self, state, rows):
            return np.isin(rows.features[:, 0], np.float32(state))

    ids, fix = np.arange(1500) // 3, Recalls()
    given = {"sensitive_features": S, "features": np.sqrt(ids)[:, None]}
    assert not fix.cross_fit(score, y, **given, patients=ids, folds=3).any()
    assert fix.predict_proba(score, **given)[:, 1].all()
    with pytest.raises(InputError, match="Recalls needs features="):
        fix.fit(score, y, sensitive_features=S)


def test_a_tiny_group_and_rows_without_weight_teach_it_nothing(case_means):
    groups, weights = S.copy(), np.ones(1500)
    groups.loc[np.flatnonzero(y)[:2], "sex"] = "X"
    groups.loc[1400:, "site"], weights[1400:] = "east", 0
    fix = case_means().fit(score, y, sensitive_features=groups, sample_weight=weights)
    adjusted = fix.predict_proba(score, sensitive_features=groups)[:, 1]
    apart = (groups["sex"] == "X") | (groups["site"] == "east")
    assert (np.isclose(adjusted, score, rtol=1e-9, atol=0) == apart).all()


def test_it_names_its_gap_and_takes_those_limits_that_it_has(case_means):
    class Limited(case_means):
        constraints = "demographic_parity"
        max_gap: float | None = 0.1

    fix = Limited().fit(score, y, sensitive_features=S)
    assert any("gap in the share decided positive" in line for line in fix.findings_)
    limited = fix.with_limits("equalized_odds", 0.02, 0.05)
    assert (limited.constraints, limited.max_gap) == ("demographic_parity", 0.05)
    limited = fairreg.ScoreRepair(max_auc_loss=0.01, max_gap=0.1).with_limits(
        "demographic_parity", 0.02, None
    )
    assert limited.constraints == "demographic_parity"
    assert (limited.max_auc_loss, limited.max_gap) == (0.01, 0.1)


class LiftsWomen(Postprocessor):
    level_up = True

    def learn(self, rows):
        return 2.0

    def adjust(self, state, rows):
        return expit(rows.logits + state * (rows.attributes.to_frame()["sex"] == "F").to_numpy())


@pytest.mark.parametrize("fix", [LiftsWomen(), fairreg.ScoreRepair(level_up=True)])
def test_levelling_up_keeps_every_positive_and_says_that_it_flags_more(fix):
    fix = clone(fix).fit(score, y, sensitive_features=S)
    decided = fix.predict(score, sensitive_features=S)
    assert decided[score >= np.sort(score)[-y.sum()]].all() and decided.sum() > y.sum()
    assert fix.threshold_origin_.endswith("before the repair added positive decisions")
    assert fix.fit(fair, y, sensitive_features=S).changed_ == ("added" in fix.threshold_origin_)
    fix.set_params(threshold=0.3).fit(score, y, sensitive_features=S)
    assert fix.threshold_origin_ == "given by the user"


def test_a_classifiers_subclass_hands_its_own_defaults_on():
    class Levelled(RepairClassifier):
        level_up: bool = True

    fitted = Levelled(LogisticRegression(), use_attributes=True)
    assert fitted.fit(score[:, None], y, sensitive_features=S).repair_.level_up


def test_a_plugins_mistakes_are_named(case_means):
    class Unsaveable(Halved):
        def learn(self, rows):
            return {"model": LogisticRegression()}

    class Logits(Halved):
        def adjust(self, state, rows):
            return rows.logits

    class Peeks(Halved):
        def adjust(self, state, rows):
            return rows.groups.notna()

    for made, message in {
        Unsaveable: "must return plain data.*LogisticRegression",
        Logits: "Logits.adjust must return a probability",
        Peeks: "'attributes' in its adjusts_by",
    }.items():
        with pytest.raises(PluginError, match=message):
            made().fit(score, y, sensitive_features=S)
    with pytest.raises(InputError, match="takes no features="):
        case_means().fit(score, y, sensitive_features=S, features=S)
    with pytest.raises(InputError, match="strength must be a number"):
        case_means(strength="1").fit(score, y, sensitive_features=S)
    with pytest.warns(FairregWarning, match="no better than guessing"):
        assert not Halved().fit(1 - score, y, sensitive_features=S).changed_


def test_one_with_only_a_record_loads_and_is_refused_where_more_is_needed(plugin, tmp_path):
    class Plain:
        factor = 2

        def to_record(self):
            return {"factor": 3}

        @classmethod
        def from_record(cls, record):
            made = cls()
            made.factor = record["factor"]
            return made

    plugin("postprocessor", fairreg.Spec("plain", Plain))
    save_postprocessor(fairreg.create("plain"), tmp_path / "fix")
    assert fairreg.load(tmp_path / "fix").factor == 3
    with pytest.raises(InputError, match=r"'plain' is no fairreg\.Postprocessor"):
        RepairClassifier(postprocessor="plain").fit(S, y, sensitive_features=S)


def test_the_command_judges_saves_and_applies_it(case_means, cli, tmp_path):
    S.assign(y=y, p=score).to_csv(tmp_path / "t.csv", index=False)
    command = ["repair", tmp_path / "t.csv", "--target", "y", "--score", "p", "--sensitive", "sex"]
    command += ["--method", "case-means", "--resamples", 99, "--folds", 2, "--out", tmp_path / "r"]
    for flags in (["--level-up"], ["--max-auc-loss", 0], ["--features", "site"]):
        assert f"'case-means' takes no {flags[0]}" in cli(*command, *flags)[2]
    assert "Did you mean 'strength'" in cli(*command, "--set", "strenght=1")[2]
    status, said, errors = cli(*command, "--set", "strength=0.9", "--set", "threshold=0.4")
    assert status == 0 and "Missed cases" in said and "was not fitted on" in said, errors
    page = (tmp_path / "r/report.html").read_text()
    assert "Who gains and who pays" in page and "The path of strengths" not in page
    cli("predict", tmp_path / "r/repair.fairreg", tmp_path / "t.csv", "--out", tmp_path / "new.csv")
    fix = case_means(strength=0.9, threshold=0.4).fit(score, y, sensitive_features=S["sex"])
    expected = fix.predict(score, sensitive_features=S["sex"])
    assert (pd.read_csv(tmp_path / "new.csv")["prediction"] == expected).all()


X, labels, groups = table(1000)


@pytest.mark.parametrize("by_name", [True, False])
def test_it_follows_a_classifier_and_saves_with_it(case_means, by_name, tmp_path):
    clf = RepairClassifier(postprocessor="case-means" if by_name else case_means(strength=0.9))
    assert clf.needs.attributes_at_predict and not clf.search_space
    clf.fit(X, labels, sensitive_features=groups).save(tmp_path / "m")
    loaded, order = fairreg.load(tmp_path / "m"), X.sample(frac=1, random_state=0).index
    shuffled = loaded.predict_proba(X.loc[order], sensitive_features=groups.loc[order])
    assert shuffled == pytest.approx(clf.predict_proba(X, sensitive_features=groups)[order])
    assert loaded.repair_.changed_ and repr(clone(loaded).postprocessor) == repr(clf.postprocessor)


def test_a_classifier_refuses_what_its_post_processor_cannot_take(case_means):
    for params, message in [
        ({"postprocessor": "case-means", "level_up": True}, "CaseMeans takes no level_up"),
        ({"postprocessor": case_means(threshold=0.2), "threshold": 0.3}, "Keep one"),
        ({"estimator": "case-means"}, "Pass it as postprocessor="),
    ]:
        with pytest.raises(InputError, match=message):
            RepairClassifier(**params).fit(X, labels, sensitive_features=groups)


def test_it_runs_in_a_study(case_means):
    plain = LogisticRegression()
    methods = {"plain": plain, "mine": RepairClassifier(plain, postprocessor="case-means")}
    study = fairreg.compare(
        X, labels, sensitive_features=groups, methods=methods, cv=2, seeds=1, budget=2, n_jobs=1
    )
    gaps = study.by_method("per-attribute mean", "delta_ed")["value"]
    assert (
        gaps["mine"] < gaps["plain"] / 2 and "mine needs the attributes to predict." in study.notes
    )


def search(**params):
    settings = {"settings": {"epochs": 2}, "folds": 2, "n_jobs": 1, "random_state": 0}
    return fairreg.FairSearch(max_auc_loss=0.2, verbose=False, **settings, **params)


@pytest.mark.usefixtures("on_cpu")
def test_a_search_tries_it_once_where_it_is_named(case_means, tmp_path):
    assert not search()._predicts_with_attributes(), "Installing a plugin changes no search."
    best = search(methods=["case-means"], repair=False).fit(X, labels, sensitive_features=groups)
    assert best.frontier_.query("chosen")["method"].item().endswith(" + case-means")
    assert best.frontier_["method"].is_unique
    assert "The chosen model needs sensitive_features= to predict." in best.findings_
    with pytest.raises(InputError, match="needs sensitive_features="):
        best.predict(X)
    best.save(tmp_path / "m")
    loaded, who = fairreg.load(tmp_path / "m"), {"sensitive_features": groups}
    assert (loaded.predict(X, **who) == best.predict(X, **who)).all()
    assert loaded.methods == ["case-means"]


def test_a_search_compares_post_processors_and_names_one_that_did_nothing(case_means):
    class Idle(Halved):
        def learn(self, rows):
            return None

    best = search(methods=[Idle()], postprocessors=["score-repair", case_means(strength=0.1)])
    best.fit(X, labels, sensitive_features=groups)
    tried = {name.partition(" + ")[2] for name in best.frontier_["method"]}
    assert tried == {"", "repair", "CaseMeans(strength=0.1)"} and len(best.predict(X)) == len(X)
    assert any(line.startswith("Idle() left the best") for line in best.findings_)
    for params, message in [
        ({"postprocessors": ["case-means"], "repair": False}, "Leave out one"),
        ({"postprocessors": [case_means(threshold=0.2)]}, "one operating point"),
        ({"postprocessors": "case-means", "metric": "delta_auc"}, "a gap in decision rates"),
    ]:
        with pytest.raises(InputError, match=message):
            search(**params).fit(X, labels, sensitive_features=groups)
