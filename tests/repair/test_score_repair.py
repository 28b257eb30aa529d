"""`ScoreRepair`, on scores whose fault is known."""

import functools
import warnings
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import check_grad
from scipy.special import expit, logit, softmax
from sklearn.base import clone

import fairreg
from fairreg import FairregWarning, InputError, ScoreRepair, metrics
from fairreg.repair import rates, shift
from fairreg.repair.features import KnownAttributes
from fairreg.repair.path import Objective, smoothed
from samples import python

RACES = np.array(["Asian", "Black", "White"])


def draw(n, seed=0, bias=1.0):
    """A calibrated model that has learned each group's prevalence, and features that show them."""
    rng = np.random.default_rng(seed)
    sex, race = rng.integers(2, size=n), rng.choice(3, n, p=[0.15, 0.25, 0.6])
    prior = -1.5 + bias * (sex - 0.5 + 0.7 * (race - 1))
    y = 1 * (rng.random(n) < expit(prior))
    score = expit(prior + 2 * rng.normal(2 * y - 1))
    Z = rng.normal(size=(n, 6)) + 3 * np.c_[sex, np.eye(3)[race], np.zeros((n, 2))]
    return score, y, pd.DataFrame({"sex": np.where(sex, "M", "F"), "race": RACES[race]}), Z


score, y, S, Z = draw(8000)
new_score, new_y, new_S, new_Z = draw(60_000, seed=1)
PLAIN = 1 * (new_score >= np.quantile(score, 1 - y.mean()))


@functools.cache
def repaired(**params):
    """Unless told otherwise, the trade that keeps the operating point."""
    return ScoreRepair(**{"level_up": False} | params).fit(score, y, sensitive_features=S)


def gap(decided, metric=metrics.delta_ed):
    return np.mean([metric(new_y, decided, sensitive_features=new_S[name]) for name in new_S])


def sensitivities(decided):
    return pd.Series(decided)[new_y == 1].groupby([new_S["sex"], new_S["race"]]).mean()


def test_with_attributes_it_closes_the_gap_and_keeps_rankings_share_and_calibration():
    fix = repaired()
    found = fix.predict_proba(new_score, sensitive_features=new_S)[:, 1]
    decided = fix.predict(new_score, sensitive_features=new_S)
    assert gap(PLAIN) > 0.15 and gap(decided) < 0.04
    assert (decided == (found >= fix.threshold_)).all()
    assert fix.predict(score, sensitive_features=S).sum() == y.sum()
    assert found.mean() == pytest.approx(new_y.mean(), abs=0.01)
    before, after = (
        metrics.group_auc(new_y, s, sensitive_features=new_S) for s in (new_score, found)
    )
    assert dict(after) == pytest.approx(dict(before), abs=1e-9)


@pytest.mark.parametrize(("level_up", "left"), [(False, 1 / 2), (True, 2 / 3)])
def test_with_features_it_needs_no_attributes_and_keeps_to_its_budget(level_up, left):
    gaps = []
    for budget in (0.003, 0.02):
        fix = ScoreRepair(max_auc_loss=budget, level_up=level_up)
        fix.fit(score, y, sensitive_features=S, features=Z)
        found = fix.predict_proba(new_score, features=new_Z)[:, 1]
        assert metrics.auc(new_y, new_score) - metrics.auc(new_y, found) < budget + 0.001
        gaps.append(gap(fix.predict(new_score, features=new_Z)))
    assert gaps[1] < left * gaps[0] and gaps[0] < 0.9 * gap(PLAIN)
    with pytest.raises(InputError, match="by features="):
        fix.predict(new_score, sensitive_features=new_S)


@pytest.mark.parametrize("level_up", [False, True])
@pytest.mark.parametrize(
    ("constraints", "metric"),
    [
        ("true_positive_rate_parity", metrics.delta_tpr),
        ("false_positive_rate_parity", metrics.delta_fpr),
        ("demographic_parity", metrics.dpd),
    ],
)
def test_each_constraint_closes_its_own_gap(constraints, metric, level_up):
    fix = repaired(constraints=constraints, level_up=level_up)
    decided = fix.predict(new_score, sensitive_features=new_S)
    assert gap(decided, metric) < gap(PLAIN, metric) / 3


def test_it_keeps_a_sensitivity_and_a_number():
    decided = repaired(threshold="sensitivity:0.9").predict(score, sensitive_features=S)
    assert decided[y == 1].sum() == np.ceil(0.9 * y.sum())
    overconfident = expit(3 * logit(score) + 2)
    fix = ScoreRepair(threshold=0.3, level_up=False).fit(overconfident, y, sensitive_features=S)
    assert fix.changed_ and fix.threshold_ == 0.3
    assert fix.predict(overconfident, sensitive_features=S).sum() == (overconfident >= 0.3).sum()


def test_max_gap_stops_early():
    chosen, furthest = (repaired(max_gap=g).frontier_.query("chosen").iloc[0] for g in (0.1, None))
    assert 0.07 < chosen["gap"] <= 0.1 and chosen["auc"] > furthest["auc"]


@pytest.mark.parametrize("features", [False, True])
def test_levelling_up_takes_no_positive_decision_away(features):
    fix = ScoreRepair(level_up=True).fit(
        score, y, sensitive_features=S, features=Z if features else None
    )
    decided = fix.predict(new_score, sensitive_features=new_S, features=new_Z)
    assert (decided >= (new_score >= np.sort(score)[-y.sum()])).all()
    assert gap(decided) < gap(PLAIN) / 2 and decided.mean() < 2 * PLAIN.mean()
    assert "false alarms" in " ".join(fix.findings_) and "pays most" not in " ".join(fix.findings_)
    assert (
        sensitivities(repaired().predict(new_score, sensitive_features=new_S))
        < sensitivities(PLAIN) - 0.05
    ).any()


@pytest.mark.parametrize("n_datasets", [4, pytest.param(200, marks=pytest.mark.slow)])
def test_levelling_up_lowers_no_true_sensitivity_however_noisy_the_fit(n_datasets):
    """The 60,000 new rows stand for the population."""
    changes = []
    for seed in range(n_datasets):
        scores, truth, groups, _ = draw(1500, seed + 2)
        fix = ScoreRepair(level_up=True).fit(scores, truth, sensitive_features=groups)
        before = 1 * (new_score >= np.sort(scores)[-truth.sum()])
        after = fix.predict(new_score, sensitive_features=new_S)
        changes.append(sensitivities(after) - sensitivities(before))
    print(f"Sensitivities changed by {np.min(changes):.3f} to {np.max(changes):.3f}")
    assert np.min(changes) >= 0 and np.mean(changes) > 0.05


def test_intersections_mend_what_no_single_attribute_shows():
    rng = np.random.default_rng(0)
    a, b, truth = rng.integers(2, size=(3, 8000))
    scores, groups = rng.normal(2 * truth) + (a ^ b), {"a": a, "b": b}
    gaps = []
    for intersections in (False, True):
        fix = ScoreRepair(intersections=intersections).fit(scores, truth, sensitive_features=groups)
        decided = fix.predict(scores, sensitive_features=groups)
        gaps.append(metrics.delta_ed(truth, decided, sensitive_features=groups))
    assert gaps[0] > 0.2 and gaps[1] < 0.05


@pytest.mark.parametrize(("level_up", "most"), [(False, 0.2), (True, 0.3)])
def test_a_small_group_is_not_shifted_by_its_noise(level_up, most):
    """Every site is treated alike, and the sexes are not."""
    spreads = []
    for seed in range(3):
        scores, truth, groups, _ = draw(3000, seed)
        groups["site"] = np.random.default_rng(seed).integers(20, size=3000)
        fix = ScoreRepair(level_up=level_up).fit(scores, truth, sensitive_features=groups)
        sites = pd.DataFrame({"sex": "F", "race": "White", "site": range(20)})
        spreads.append(
            logit(fix.predict_proba(np.full(20, 0.4), sensitive_features=sites)[:, 1]).std()
        )
    assert np.mean(spreads) < most  # Matching each site's own rates would take about 0.5.


def test_weights_count_and_rows_without_any_do_not():
    junk = np.r_[score, 1 - score], np.r_[y, y], pd.concat([S, S])
    weighted = ScoreRepair(level_up=False).fit(
        *junk[:2], sensitive_features=junk[2], sample_weight=np.repeat([2, 0], len(y))
    )
    expected = repaired().predict_proba(score, sensitive_features=S)
    assert weighted.predict_proba(score, sensitive_features=S) == pytest.approx(expected, abs=1e-3)
    heavy = ScoreRepair(level_up=False).fit(score, y, sensitive_features=S, sample_weight=1 + 4 * y)
    share = np.average(heavy.predict(score, sensitive_features=S), weights=1 + 4 * y)
    assert share == pytest.approx(np.average(y, weights=1 + 4 * y), abs=0.001)


def test_an_unknown_attribute_gets_the_average_shift_and_a_warning():
    fix = repaired()
    rows = pd.DataFrame({"race": "White", "sex": ["F", None, "M", "other"]})
    with (
        pytest.warns(FairregWarning, match="1 of 4 rows, 'sex' has values .* \\('other'\\)"),
        pytest.warns(FairregWarning, match="1 of 4 rows, 'sex' is empty"),
    ):
        women, unknown, men, other = fix.predict_proba([0.4] * 4, sensitive_features=rows)[:, 1]
    assert women > unknown == other > men
    with pytest.raises(InputError, match="the fit had sex, race"):
        fix.predict([0.4] * 4, sensitive_features=rows[["sex"]])


@pytest.mark.parametrize("form", [logit, lambda p: 100 * p, lambda p: np.c_[1 - p, p]])
def test_logits_percentages_and_both_columns_give_the_same_decisions(form):
    fix = ScoreRepair().fit(form(score), y, sensitive_features=S)
    expected = repaired(level_up=True).predict(new_score, sensitive_features=new_S)
    assert (fix.predict(form(new_score), sensitive_features=new_S) == expected).mean() > 0.998


def test_saturated_scores_are_repaired_and_keep_their_order():
    old, new = (expit(9 * logit(s)).astype(np.float32) for s in (score, new_score))
    assert (old == 1).sum() > 100
    fix = ScoreRepair().fit(old, y, sensitive_features=S)
    assert gap(fix.predict(new, sensitive_features=new_S)) < 0.05
    steps = fix.predict_proba([0, 1e-44, 0.5, 1 - 1e-12, 1], sensitive_features=S.iloc[[0] * 5])
    assert (np.diff(steps[:, 1]) > 0).all()


def test_the_positive_class_may_come_first_or_be_one_of_three():
    expected = repaired(level_up=True).predict(score, sensitive_features=S) == 1
    names = np.where(y, "ill", "well")
    fix = ScoreRepair(pos_label="ill").fit(score, names, sensitive_features=S)
    assert ((fix.predict(score, sensitive_features=S) == "ill") == expected).all()
    assert metrics.auc(y, fix.predict_proba(score, sensitive_features=S)[:, 0]) > 0.9

    names[::2] = np.where(y[::2], "ill", "odd")
    others = softmax(np.random.default_rng(0).normal(size=(len(y), 2)), axis=1)
    matrix = np.c_[score, (1 - score)[:, None] * others]
    with pytest.raises(InputError, match="pos_label"):
        ScoreRepair().fit(matrix, names, sensitive_features=S)
    for given in (score, matrix):
        fix = ScoreRepair(pos_label="ill").fit(given, names, sensitive_features=S)
        assert ((fix.predict(given, sensitive_features=S) == "ill") == expected).all()
    found = fix.predict_proba(matrix, sensitive_features=S)
    assert found[:, 1:] / (1 - found[:, :1]) == pytest.approx(others)


def test_wrong_input_is_named():
    for params, message in [
        ({"constraints": "equalised_odds"}, "Did you mean 'equalized_odds'"),
        ({"max_auc_loss": -1}, "max_auc_loss must be"),
        ({"level_up": "no"}, "level_up must be True or False"),
    ]:
        with pytest.raises(InputError, match=message):
            repaired(**params)
    with pytest.raises(InputError, match="which are decisions"):
        ScoreRepair().fit(score > 0.5, y, sensitive_features=S)
    with pytest.raises(InputError, match="fitted on probabilities"):
        repaired().predict(logit(score), sensitive_features=S)
    with pytest.warns(FairregWarning, match="no better than guessing"):
        assert not ScoreRepair().fit(1 - score, y, sensitive_features=S).changed_
    with pytest.warns(FairregWarning, match="everyone gets one decision"):
        assert not repaired(threshold=1).changed_
    for scores, threshold in [(score, 50), (np.ceil(5 * score), 0.5)]:
        with pytest.raises(InputError, match=r"flags (everyone|nobody), since the scores run"):
            ScoreRepair(threshold=threshold).fit(scores, y, sensitive_features=S)
    with pytest.warns(FairregWarning, match="If the model was trained on these rows"):
        memorised = ScoreRepair().fit((score + 2 * y) / 3, y, sensitive_features=S)
    assert "trained on these rows" in memorised.findings_[0]
    with pytest.raises(InputError, match="not in the same order"):
        ScoreRepair().fit(pd.Series(score), y, sensitive_features=S[::-1])


def test_the_findings_count_the_missed_cases():
    fix = repaired()
    before, after = score >= np.sort(score)[-y.sum()], fix.predict(score, sensitive_features=S) == 1
    missed = [int(((y == 1) & ~decided).sum()) for decided in (before, after)]
    assert (
        f"Of {y.sum():,} cases, {missed[0]} were missed before and {missed[1]} are"
        in fix.findings_[1]
    )
    men = (y == 1) & (S["sex"] == "M")
    assert fix.costs_.loc[("sex", "M"), "missed_after"] == (men & ~after).sum()
    assert fix.frontier_["chosen"].sum() == 1 and len(fix.plot().axes) == 3


def test_cross_fitting_keeps_a_rows_own_label_out_of_its_score(monkeypatch):
    fitted_on, run = [], shift.ShiftSearch.run

    def recording(search, *more, **options):
        fitted_on.append(set(search.rows.patients))
        return run(search, *more, **options)

    monkeypatch.setattr(shift.ShiftSearch, "run", recording)
    fix = ScoreRepair()
    held_out = fix.cross_fit(score, y, sensitive_features=S, patients=np.arange(8000) // 4, folds=3)
    everyone, *folds = fitted_on
    assert sorted(p for fold in folds for p in everyone - fold) == list(range(2000))
    own = fix.predict_proba(score, sensitive_features=S)[:, 1]
    assert 0 < np.abs(held_out - own).mean() < 0.02


@pytest.mark.parametrize("bias", [0, 1])
@pytest.mark.parametrize("features", [False, True])
def test_it_saves_loads_and_clones(tmp_path, features, bias):
    scores, truth, groups, table = draw(2000, bias=bias)
    table = pd.DataFrame(table).add_prefix("z").assign(ward=groups["sex"]) if features else None
    given = {"sensitive_features": groups, "features": table}
    fix = ScoreRepair(pos_label="a").fit(scores, np.where(truth, "a", "b"), **given)
    fix.save(tmp_path / "fix")
    loaded = fairreg.load(tmp_path / "fix")
    assert loaded.changed_ == bool(bias) and loaded.findings_ == fix.findings_
    assert (loaded.predict_proba(scores, **given) == fix.predict_proba(scores, **given)).all()
    assert (loaded.predict(scores, **given) == fix.predict(scores, **given)).all()
    pd.testing.assert_frame_equal(loaded.costs_, fix.costs_)
    assert clone(loaded).get_params() == fix.get_params()


def test_it_loads_no_torch(tmp_path):
    code = """
import numpy as np, fairreg
rng = np.random.default_rng(0)
y, s = rng.integers(2, size=(2, 2000))
score, Z = rng.normal(y + s), rng.normal(s)[:, None]
fix = fairreg.ScoreRepair().fit(score, y, sensitive_features=s, features=Z)
fix.save(sys.argv[1])
print(fairreg.load(sys.argv[1]).changed_, "torch" in sys.modules)
"""
    assert python(code, tmp_path / "fix").split() == ["True", "False"]


def test_a_summary_of_many_rows_gives_the_repair_of_them_all(monkeypatch):
    def decisions():
        return (
            ScoreRepair()
            .fit(new_score, new_y, sensitive_features=new_S)
            .predict(score, sensitive_features=S)
        )

    summarised = decisions()
    monkeypatch.setattr(rates, "MOST_ROWS", len(new_y))
    assert (decisions() == summarised).mean() > 0.995


def test_the_gradient_follows_the_moving_threshold(monkeypatch):
    learn = Mock(return_value=None)
    monkeypatch.setattr(ScoreRepair, "learn", learn)
    ScoreRepair(intersections=True).fit(score, y, sensitive_features=S)
    (rows,) = learn.call_args.args
    margins, table = rows.logits / 3, KnownAttributes.fit(replace(rows, intersections=False))[1]
    with warnings.catch_warnings(action="error"):
        compared = rates.compare_rates(rows, smoothed(margins))
        objective = Objective(rows, margins, score, table, compared, rows.weights, 0.3)
        objective.ridge = 0.1
    point = np.array([0.1, -0.2, 0.05, 1.5, 0.2])
    error = check_grad(
        lambda p: objective(p, 5)[0], lambda p: objective(p, 5)[1], point, epsilon=1e-4
    )
    assert error < 0.01 * np.linalg.norm(objective(point, 5)[1])
