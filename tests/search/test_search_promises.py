"""What a search promises: against its plain model, an incumbent, a floor, or calibration."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairreg
from fairreg import FairSearch, InputError
from fairreg.benchmark import setup
from fairreg.data.rows import check_rows
from fairreg.metrics.metric import get_metric
from fairreg.report.statements import promises, searches
from fairreg.search.frontier import Goal, choose
from fairreg.search.promises import BeatIncumbent, LevelUp, Verdict
from fairreg.search.runs import Measured, Run
from held_out import from_scores
from samples import table

X, y, S = table(12_000)
y, OLD, NEW = np.asarray(y), slice(2000), slice(2000, None)
GROUPS = S.groupby(list(S)).ngroup().to_numpy()
QUICK = {
    "methods": ["fair-probe"], "budget": 1, "folds": 2, "settings": {"epochs": 1}, "n_jobs": 1,
    "verbose": False, "random_state": 0,
}  # fmt: skip


def search(labels=y, incumbent=None, **params):
    found = FairSearch(**QUICK | params)
    return found.fit(X[OLD], labels[OLD], sensitive_features=S[OLD], incumbent=incumbent)


def sensitivities(decided, truth=y):
    cases = truth[NEW] == 1
    return pd.Series(np.asarray(decided)[cases]).groupby(GROUPS[NEW][cases]).mean()


def false_alarms(decided):
    return np.asarray(decided)[y[NEW] == 0].sum()


def said(found, kind):
    (statement,) = (each for each in found.statements_ if isinstance(each, kind))
    return statement


@pytest.fixture(scope="module")
def plain():
    found = search(max_auc_loss=0, repair=False, level_up=False)
    assert not found.frontier_.query("chosen")["mitigates"].item()
    return found.predict(X[NEW])


@pytest.fixture(scope="module")
def today():
    """The decisions of an older model, which lacks some of the columns."""
    older = X.iloc[:, : X.shape[1] // 3]
    return LogisticRegression().fit(older[-1000:], y[-1000:]).predict(older)


def test_by_default_the_plain_model_is_repaired_and_no_new_patient_loses_a_flag(plain, tmp_path):
    found = search(max_auc_loss=0.05, methods=["erm"])
    decided = found.predict(X[NEW])
    assert (decided >= plain).all() and said(found, promises.CasesGained).cases > 0
    assert np.ptp(sensitivities(decided)) < 0.7 * np.ptp(sensitivities(plain))
    found.save(tmp_path / "m")
    loaded = fairreg.load(tmp_path / "m")
    assert (loaded.predict(X[NEW]) == decided).all()
    assert (loaded.promise_, loaded.level_up) == ("level_up", True)
    assert [axes.get_ylabel() for axes in loaded.plot().axes] == [
        "AUC",
        "Sensitivity",
        "Specificity",
    ]


def test_a_retrained_winner_gets_a_threshold_at_which_no_group_loses(plain):
    levelled, traded = (search(repair=False, max_auc_loss=0.1, level_up=up) for up in (True, False))
    assert levelled.best_estimator_.strength == traded.best_estimator_.strength > 0
    assert (sensitivities(traded.predict(X[NEW])) - sensitivities(plain)).min() < -0.03
    # The promise is for the held-out rows. On new ones, chance may take a few cases.
    assert (sensitivities(levelled.predict(X[NEW])) - sensitivities(plain)).min() > -0.005
    assert said(levelled, searches.KeepsEachGroupsCases) and traded.promise_ is None
    assert levelled.best_estimator_.threshold_origin_.startswith("lowered until no group")


def test_a_users_own_threshold_stays_and_the_candidate_that_trades_cases_is_named():
    found = search(repair=False, max_auc_loss=0.1, threshold=0.5)
    assert found.threshold_ == 0.5 and not found.frontier_.query("chosen")["mitigates"].item()
    assert not said(found, searches.PassedOver).keeps_cases


@pytest.mark.long
def test_it_beats_an_incumbent_on_new_patients(today, tmp_path):
    words = np.array(["ill", "well"])
    found = search(words[1 - y], words[1 - today][OLD], pos_label="ill", max_auc_loss=0.05)
    found.save(tmp_path / "m")
    loaded = fairreg.load(tmp_path / "m")
    decided = 1 * (loaded.predict(X[NEW]) == "ill")
    assert (sensitivities(decided) >= sensitivities(today[NEW])).all()
    assert false_alarms(decided) < 1.1 * false_alarms(today[NEW])
    assert said(found, searches.AgainstIncumbent).within_alarms and loaded.promise_ == "incumbent"
    assert loaded.incumbent_["sensitivity"] == pytest.approx(today[OLD][y[OLD] == 1].mean())


def test_where_an_incumbent_cannot_be_beaten_cases_come_first():
    rng = np.random.default_rng(0)
    expert = np.where(rng.random(len(y)) < 0.04, 1 - y, y)
    with pytest.warns(fairreg.FairregWarning, match="Cases come first. If the incumbent was"):
        found = search(incumbent=expert[OLD], repair=False, max_auc_loss=0.1)
    frontier, cases = found.frontier_, y[NEW] == 1
    assert not frontier["keeps_promise"].any()
    assert frontier.query("chosen")["specificity"].item() == frontier["specificity"].max()
    assert found.predict(X[NEW])[cases].mean() > expert[NEW][cases].mean()


def test_every_group_reaches_a_required_sensitivity(plain):
    found = search(require={"sensitivity": 0.9}, use_attributes=True)
    decided = found.predict(X[NEW], sensitive_features=S[NEW])
    assert sensitivities(plain).min() < 0.8 and sensitivities(decided).min() > 0.9
    assert found.promise_ == "require" and false_alarms(decided) < 0.7 * (y[NEW] == 0).sum()


def test_calibration_gives_each_group_its_own_share_of_cases():
    rng = np.random.default_rng(0)
    signal, group = rng.normal(size=(6000, 3)), rng.integers(2, size=6000)
    truth = 1 * (signal[:, 0] + 1.5 * group - 1 > rng.logistic(size=6000))
    found = FairSearch(constraints="calibration", use_attributes=True, **QUICK)
    found.fit(signal[:3000], truth[:3000], sensitive_features=group[:3000])
    risks = found.predict_proba(signal[3000:], sensitive_features=group[3000:])[:, 1]
    assert pd.Series(risks - truth[3000:]).groupby(group[3000:]).mean().abs().max() < 0.04
    found.fit(signal[:3000], truth[:3000], sensitive_features=rng.integers(2, size=3000))
    assert said(found, searches.LeftUncalibrated)


@pytest.mark.long
def test_each_of_several_findings_gets_the_promise(today):
    second = np.where(np.arange(len(y)) % 10, X.iloc[:, 0] > 0.5, np.nan)
    Y = pd.DataFrame({"first": y, "second": np.where(np.arange(len(y)) % 7, second, 1)})
    before = search(Y, max_auc_loss=0, repair=False, level_up=False).predict(X[NEW])
    assert (search(Y, methods=["erm"], max_auc_loss=0.05).predict(X[NEW]) >= before).all()
    in_use = pd.DataFrame({"second": X.iloc[:, 0] + X.iloc[:, 1] > 1, "first": today})
    decided = search(Y, in_use[OLD], max_auc_loss=0.05).predict(X[NEW])
    for k, name in enumerate(Y):
        gains = (sensitivities(d, Y[name].to_numpy()) for d in (decided[:, k], in_use[name][NEW]))
        assert np.subtract(*gains).min() > -0.02
    floored = search(Y, require={"first": {"sensitivity": 0.9}}).predict(X[NEW])
    assert sensitivities(floored[:, 0]).min() > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"require": {"sensitivity": 0.9}, "repair": False}, "needs repair=True"),
        ({"require": {"sensitivity": 0.9}, "max_gap": 0.1}, "Keep one"),
        ({"require": {"specificity": 0.9}}, "only sensitivity"),
        ({"require": {"sensitivity": 0.9}, "constraints": "calibration"}, "Keep one"),
        ({"postprocessors": [fairreg.ScoreRepair(require="sensitivity:0.9")]}, "one promise"),
        ({"incumbent": y[OLD], "constraints": "calibration"}, "Keep one"),
        ({"incumbent": y[:10]}, "incumbent"),
        ({"incumbent": np.linspace(0, 1, 2000)}, "not its scores"),
        ({"incumbent": y[OLD], "labels": np.arange(2000) % 3}, "two classes"),
        ({"level_up": "no"}, "level_up must be"),
    ],
)
def test_a_promise_that_cannot_be_made_is_refused_before_training(arguments, message, monkeypatch):
    monkeypatch.setattr("fairreg.search.runs.run_trials", None)
    with pytest.raises(InputError, match=message):
        search(**arguments)


def promise_data(truth, groups, weights=None):
    rows = check_rows(np.arange(len(truth))[:, None] / 7, truth, groups, weights)
    return setup.study_data(rows, [], "auto", None, "prevalence")[0]


def test_an_incumbents_false_alarms_are_spent_but_not_exceeded_by_ties_or_weights():
    truth, flagged = np.array([0, 0, 0, 0, 1, 1]), np.array([1, 1, 0, 0, 1, 0])
    scores = np.array([0.1, 0.4, 0.4, 0.6, 0.7, 0.5])

    def threshold(weights=None):
        promise = BeatIncumbent(promise_data(truth, [0] * 6, weights), flagged)
        return promise.threshold(np.c_[1 - scores, scores], 0.9)

    assert threshold() == 0.5
    assert threshold([3, 1, 1, 1, 1, 1]) == 0.4


def test_one_fold_is_screened_at_a_threshold_that_keeps_each_groups_cases():
    rng = np.random.default_rng(0)
    truth, group = rng.integers(2, size=(2, 2000))
    logits = 2 * truth - 1.5 + rng.normal(size=2000)
    plain, fair = (1 / (1 + np.exp(-own)) for own in (logits + group, logits))
    promise = LevelUp(promise_data(truth, group), 1 * (plain > 0.5), np.c_[1 - plain, plain])
    fold = np.arange(0, 2000, 3)
    threshold = promise.rough_threshold(fold, np.c_[1 - fair, fair][fold], 0.5)
    ahead = fold[(truth[fold] == 1) & (group[fold] == 1)]
    assert (fair[ahead] >= threshold).sum() == (plain[ahead] > 0.5).sum()


@pytest.mark.long
def test_slow_methods_are_spared_if_levelling_up_leaves_a_gap_that_none_could_clearly_beat(
    monkeypatch,
):
    def tried():
        found = search(methods=None, budget=8, max_auc_loss=0.015, settings={"epochs": 10})
        return {*found.frontier_["method"], *found.dropped_["method"]}

    assert "fcro" not in tried()
    monkeypatch.setattr("fairreg.search.exploration.FLOORS_TO_STOP_LEVELLED", 0)
    assert "fcro" in tried()


def test_flagging_everyone_does_not_count_as_levelling_up():
    rng = np.random.default_rng(0)
    truth, group = rng.integers(2, size=(2, 2000))
    p = 1 / (1 + np.exp(1.5 - 2 * truth - group - rng.normal(size=2000)))
    promise = LevelUp(promise_data(truth, group), 1 * (p > 0.5), np.c_[1 - p, p])
    assert promise.verdict(1 * (p > np.where(group, 0.5, 0.27))) == Verdict(True, True)
    assert promise.verdict(1 * (p > np.where(group, 0.6, 0.27))) == Verdict(False, True)
    assert promise.verdict(1 * (p > 0.02)) == Verdict(True, False)


def test_a_repair_that_only_adds_gives_way_only_to_a_clearly_smaller_gap_at_a_fair_price():
    rng, metric = np.random.default_rng(0), get_metric("delta_ed")
    truth, group = rng.integers(2, size=(2, 4000))

    noise = rng.normal(size=4000)

    def contender(bias, offset=1, **fields):
        p = 1 / (1 + np.exp(offset - 2 * truth - bias * group - noise))
        run = Run(fairreg.Method(None), {}, bias < 1, **fields)
        run.held_out = Measured.of(from_scores(truth, p, group), metric)
        return run

    plain, sure = contender(1, only_adds=True), contender(0.4, only_adds=True)
    near, clear = contender(0.388), contender(0)
    assert near.held_out.gap < sure.held_out.gap
    goal = Goal(metric, "delta_ed", 1, None)
    assert choose([plain, sure, near], goal).run is sure
    assert choose([plain, sure, clear], goal).run is clear
    dear = contender(0, offset=-1)
    assert dear.held_out.gap < sure.held_out.gap / 2
    assert choose([plain, sure, dear], goal).run is sure
