"""What a repair keeps: the operating point, the level of the risks, and every group's cases."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import fairreg
from fairreg import FairregWarning, InputError, ScoreRepair


def patients(n, seed=0, base=-2.0):
    """`p` is the true risk, which is higher in men and at the site "north"."""
    rng = np.random.default_rng(seed)
    male, north = rng.random((2, n)) < 0.5
    prior = base + 1.4 * male + 0.6 * north
    y = 1 * (rng.random(n) < expit(prior))
    p = expit(prior + 2 * rng.normal(2 * y - 1))
    sex, site = np.where(male, "M", "F"), np.where(north, "north", "south")
    return pd.DataFrame({"y": y, "p": p, "sex": sex, "site": site})


OLD, NEW, WHO = patients(2500), patients(10_000, 1), ["sex", "site"]
SCALES = {
    "probabilities": lambda p: p,
    "percentages": lambda p: 100 * p,
    "logits": logit,
    "thousands": lambda p: 1000 * p,
    "ratings": lambda p: np.ceil(5 * p),
}
trade = partial(ScoreRepair, level_up=False)


def fitted(table=OLD, scale="probabilities", features=None, **params):
    who = {"sensitive_features": table[WHO], "features": features}
    return ScoreRepair(**params).fit(SCALES[scale](table.p), table.y, **who)


def errors(decided):
    return [(OLD.y > decided).sum(), (OLD.y < decided).sum()]


@pytest.mark.filterwarnings("ignore:.*with equal scores|.*share the score")
@pytest.mark.parametrize("features", [None, np.random.default_rng(0).normal(size=(2500, 3))])
@pytest.mark.parametrize("scale", ["probabilities", "thousands", "ratings"])
def test_the_costs_run_from_the_default_audit_to_predict(scale, features):
    fix, scores = fitted(scale=scale, features=features, level_up=False), SCALES[scale](OLD.p)
    audited = fairreg.audit(OLD.y, scores, sensitive_features=OLD.sex, n_boot=20)
    decided = fix.predict(scores, sensitive_features=OLD[WHO], features=features)
    told = fix.costs_.iloc[0]
    assert [told.missed_before, told.false_alarms_before] == errors(scores >= audited.threshold)
    assert [told.missed_after, told.false_alarms_after] == errors(decided)
    share = (scores >= audited.threshold).mean()
    assert decided.mean() == pytest.approx(share, abs=0.02 * (scale == "ratings"))


def test_it_says_when_ties_move_the_share_flagged_or_prevent_a_repair():
    male, reading = OLD.sex == "M", np.random.default_rng(0).normal(1.8 * OLD.y)
    rating = 1 + np.digitize(reading, [0.2, 1.2, 2.2])
    with pytest.warns(FairregWarning, match="The share flagged goes from"):
        fix = trade(threshold=5).fit(rating + 2 * male, OLD.y, sensitive_features=male)
    assert (fix.predict(rating + 2 * male, sensitive_features=male) == (rating + male >= 4)).all()

    rating = 1 + np.digitize(reading + 0.5 * male, [0.2, 1.2, 2.2])
    with pytest.warns(FairregWarning, match="share the score at the threshold"):
        assert not trade().fit(rating, OLD.y, sensitive_features=male).changed_


@pytest.mark.parametrize("level_up", [False, True])
def test_a_float32_reaches_its_threshold_in_percent_too(level_up):
    scores = (100 * OLD.p).round(1).astype(np.float32).mask(OLD.index < 50, np.float32(30.3))
    fix = ScoreRepair(threshold=30.3, level_up=level_up, max_auc_loss=float(level_up))
    decided = fix.fit(scores, OLD.y, sensitive_features=OLD.sex).predict(
        scores, sensitive_features=OLD.sex
    )
    assert fix.changed_ == level_up and decided[:50].all()


@pytest.mark.parametrize("scale", ["percentages", "logits", "thousands"])
def test_findings_are_cut_as_each_would_be_alone(scale, tmp_path):
    rare = 1 * (OLD.p.rank() > 2495)
    scores = SCALES[scale](pd.DataFrame({"a": OLD.p, "b": OLD.p / 20, "rare": OLD.p / 50}))
    truth = pd.DataFrame({"a": OLD.y, "b": OLD.y * (OLD.index % 20 == 0), "rare": rare})
    trade().fit(scores, truth, sensitive_features=OLD[WHO]).save(tmp_path / "fix")
    decided = fairreg.load(tmp_path / "fix").predict(scores, sensitive_features=OLD[WHO])
    alone = fitted(scale=scale, level_up=False).predict(scores["a"], sensitive_features=OLD[WHO])
    assert (decided.sum(axis=0) == truth.sum()).all()
    assert (decided[:, 0] == alone).mean() > 0.999 and (decided[:, 2] == rare).all()


def test_decide_takes_the_column_that_cross_fit_gives():
    fix = ScoreRepair()
    held_out = fix.cross_fit(OLD.p, OLD.y, sensitive_features=OLD.sex, folds=2)
    assert (fix.decide(held_out) == (held_out >= fix.threshold_)).all()


@pytest.mark.parametrize("scale", ["probabilities", "percentages", "logits"])
def test_a_case_control_sample_leaves_the_risks_at_their_level(scale):
    everyone = patients(30_000, base=-5)
    sample = everyone.groupby("y").head(everyone.y.sum())
    with pytest.warns(FairregWarning, match="50% of these rows are cases"):
        fix = fitted(sample, scale, level_up=False)
    risks = fix.predict_proba(SCALES[scale](everyone.p), sensitive_features=everyone[WHO])[:, 1]
    assert fix.changed_ and risks.mean() == pytest.approx(everyone.y.mean(), rel=0.15)


@pytest.mark.parametrize(
    ("scale", "others"),
    [
        ("percentages", ["probabilities", "logits", "thousands"]),
        ("logits", ["probabilities", "percentages", "thousands"]),
        ("thousands", ["probabilities", "percentages"]),
        ("ratings", ["probabilities", "percentages", "logits"]),
    ],
)
def test_scores_on_another_scale_are_refused_and_a_selection_is_not(scale, others):
    fix = fitted(scale=scale, max_auc_loss=0)
    for other in others:
        with pytest.raises(InputError, match="another scale"):
            fix.predict(SCALES[other](NEW.p), sensitive_features=NEW[WHO])
    for rows in (NEW, NEW[:1], NEW[NEW.y == 1], NEW[NEW.p < 0.15]):
        assert len(fix.predict(SCALES[scale](rows.p), sensitive_features=rows[WHO])) == len(rows)


@pytest.mark.parametrize("level_up", [False, True])
@pytest.mark.parametrize("way", ["attributes", "intersections", "features"])
@pytest.mark.parametrize(("size", "label"), [(6, 0), (60, 0), (6, 1), (20, 1)])
def test_a_small_group_of_one_class_is_neither_silenced_nor_flooded(size, label, way, level_up):
    """The group X is drawn from the men of one site, and so deserves what they get."""
    table, men = OLD.copy(), "sex == 'M' and site == 'north'"
    table.loc[table.query(f"{men} and y == {label}").index[:size], "sex"] = "X"
    features = table[WHO] if way == "features" else None
    fix, new = (
        fitted(table, features=features, intersections=way == "intersections", level_up=level_up),
        NEW.query(men),
    )
    as_x, as_men = (
        fix.predict(new.p, sensitive_features=who, features=who)
        for who in (new[WHO].assign(sex="X"), new[WHO])
    )
    before, ill = new.p >= np.sort(OLD.p)[-OLD.y.sum()], new.y == 1
    assert fix.changed_ and as_x[ill].mean() > as_men[ill].mean() - 0.08
    if level_up:  # Its average lift is at most that of the women, who are behind.
        women = new[WHO].assign(sex="F")
        before = fix.predict(new.p, sensitive_features=women, features=women)
    assert as_x[~ill].mean() < before[~ill].mean() + 0.05


@pytest.mark.filterwarnings("ignore:.*with equal scores|.*share the score")
def test_the_highest_rating_stays_flagged_in_every_group():
    fix = fitted(scale="ratings", threshold=5, constraints="demographic_parity")
    groups = OLD[WHO].drop_duplicates()
    assert fix.changed_ and fix.predict([5] * 4, sensitive_features=groups).all()


def test_patients_with_no_recorded_value_are_repaired_as_a_group():
    old, new = (table.sex.mask(table.sex == "M") for table in (OLD, NEW))
    fix = ScoreRepair().fit(OLD.p, OLD.y, sensitive_features=old)
    named = ScoreRepair().fit(OLD.p, OLD.y, sensitive_features=OLD.sex)
    expected = named.predict(NEW.p, sensitive_features=NEW.sex)
    assert fix.changed_ and (fix.predict(NEW.p, sensitive_features=new) == expected).all()
    with pytest.warns(FairregWarning, match="In 10000 of 10000 rows, 'sex' is empty"):
        fix.predict(NEW.p, sensitive_features=new.mask(NEW.sex == "F"))


@pytest.mark.parametrize("features", [None, OLD[WHO]])
def test_an_attribute_known_only_where_the_weight_is_zero_changes_nothing(features):
    counted = OLD.index >= 100
    who = OLD[WHO].assign(ward=OLD.site.mask(counted))
    decided = [
        ScoreRepair()
        .fit(OLD.p, OLD.y, sensitive_features=given, features=features, sample_weight=1 * counted)
        .predict(OLD.p, sensitive_features=given, features=features)
        for given in (who, who[WHO])
    ]
    assert (decided[0] == decided[1]).all()


def test_a_lone_patient_does_not_set_the_gap():
    table = OLD.copy()
    table.loc[table.query("y == 1 and p < 0.1").index[0], "sex"] = "X"
    gaps = [fitted(rows).frontier_["gap"][0] for rows in (table, OLD)]
    assert gaps[0] == pytest.approx(gaps[1], abs=0.005)


def test_the_scores_of_a_balanced_model_come_back_as_risks():
    old, new = (expit(logit(table.p) + 2) for table in (OLD, NEW))
    fix = trade().fit(old, OLD.y, sensitive_features=OLD.sex)
    risks = fix.predict_proba(new, sensitive_features=NEW.sex)[:, 1]
    assert risks.mean() == pytest.approx(NEW.y.mean(), abs=0.02)


def test_a_finding_that_is_never_rated_and_never_present_is_never_flagged():
    scores, truth = np.c_[(100 * OLD.p).round() * 10, 0 * OLD.p], np.c_[OLD.y, 0 * OLD.y]
    with pytest.warns(FairregWarning, match="too rare to occur"):
        fix = ScoreRepair().fit(scores, truth, sensitive_features=OLD.sex)
    assert not fix.predict(scores, sensitive_features=OLD.sex)[:, 1].any()


def test_ties_do_not_trade_much_sensitivity_for_a_gap_that_only_changes_sides():
    rng = np.random.default_rng(0)
    male = rng.random(2500) < 0.5
    prevalence = np.where(male, 0.3, 0.1)
    y = 1 * (rng.random(2500) < prevalence)
    risk = expit(logit(prevalence) + 1.8 * rng.normal(1.8 * y) - 1.62)
    rating = 1 + np.digitize(risk, [0.05, 0.15, 0.35, 0.7])
    # The nearest cuts would take 0.05 off the gap, and 0.14 off the sensitivity.
    with pytest.warns(FairregWarning, match="share the score at the threshold"):
        fix = trade().fit(rating, y, sensitive_features=male)
    assert not fix.changed_


def test_a_pair_at_the_repairs_threshold_describes_its_decisions():
    fix = fitted(level_up=True)
    repaired = fix.predict_proba(NEW.p, sensitive_features=NEW[WHO])
    options = {"sensitive_features": NEW.sex, "threshold": (None, fix.threshold_), "n_boot": 20}
    found = fairreg.audit_pair(NEW.y, NEW.p, repaired, **options).after.overall["tpr"].item()
    assert found == pytest.approx(fix.decide(repaired)[NEW.y == 1].mean())
