"""The slope along an ordered attribute, its test, and its place among the tests of the gaps."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fairreg.data.predictions import Predictions
from fairreg.stats.gap_tests import measure_gaps
from fairreg.stats.noise import NoiseCheck
from fairreg.stats.trends import trend_weights

simulation = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "trend_simulation.py")
Case = simulation["Case"]
IMPLAUSIBLE = 1e-3


def judged(data, ordered="skin", n_boot=1000, **more):
    predictions = Predictions.check(**data | more, ordered=ordered)
    return measure_gaps(predictions, n_boot=n_boot)[None]


def draw(seed=0, **case):
    return Case(**case).draw(np.random.default_rng(seed))


@pytest.mark.parametrize("continuous", [False, True])
def test_slope_and_p_value_are_those_of_a_regression_on_the_known_rows(continuous):
    data = draw(fall=0.008, unknown=True, continuous=continuous)
    skin, right = data["sensitive_features"]["skin"], (data["y_score"] >= 0.5) == data["y"]
    for trend, side in zip(judged(data, n_boot=4000).trends, (data["y"], ~data["y"]), strict=True):
        rows = side & skin.notna()
        line = stats.linregress(skin[rows], 1.0 * right[rows])
        assert trend.slope == pytest.approx(line.slope)
        assert trend.high - trend.low == pytest.approx(2 * 1.96 * line.stderr, rel=0.1)
        assert trend.p_value == pytest.approx(line.pvalue, abs=0.03)


def test_copies_of_a_patients_row_add_no_evidence_even_in_other_groups():
    data = draw(fall=0.01, continuous=True)
    once, rows = judged(data, n_boot=4000).trends[0], np.repeat(np.arange(len(data["y"])), 3)
    copies = {name: data[name][rows] for name in ("y", "y_score", "patients")}
    skin = data["sensitive_features"]["skin"].to_numpy()[rows]
    copies["sensitive_features"] = {"skin": skin + np.resize([-0.2, 0, 0.2], len(rows))}
    thrice = judged(data, n_boot=4000, **copies).trends[0]
    assert thrice.high - thrice.low == pytest.approx(once.high - once.low, rel=0.05)
    assert thrice.p_value == pytest.approx(once.p_value, abs=0.025)
    as_rows = judged(data, **copies | {"patients": None}).trends[0]
    assert as_rows.high - as_rows.low < 0.65 * (once.high - once.low)


def test_a_weight_counts_in_the_slope_as_copies_do():
    data = draw(fall=0.02)
    weights = np.random.default_rng(1).integers(0, 4, len(data["y"]))
    skin, found = data["sensitive_features"]["skin"], data["y_score"] >= 0.5
    copies = np.repeat(np.arange(len(skin)), weights * data["y"])
    slope = judged(data, n_boot=20, sample_weight=weights).trends[0].slope
    assert slope == pytest.approx(stats.linregress(skin[copies], 1.0 * found[copies]).slope)


def test_a_trend_that_comes_from_the_site_vanishes_within_it():
    data, rng = draw(), np.random.default_rng(1)
    site = rng.random(len(data["y"])) < data["sensitive_features"]["skin"].to_numpy() / 7
    data["y_score"] = np.where(site, data["y_score"] ** 2.5, data["y_score"])
    assert judged(data).trends[0].exceeds_noise
    within = judged(data, within=site).trends[0]
    assert not within.exceeds_noise and within.low < 0 < within.high
    apart = judged(data, within=data["sensitive_features"]["skin"]).trends[0]
    assert np.isnan(apart.slope) and not apart.exceeds_noise


@pytest.mark.parametrize("fall", [0, 0.04])
def test_between_two_levels_the_trend_is_the_gap_and_costs_no_power(fall):
    data = draw(fall=fall, sex=True)
    data["sensitive_features"]["skin"] = 1 * (data["sensitive_features"]["skin"] > 2)
    ordered, plain = judged(data), judged(data, None)
    assert ordered.adjusted == plain.adjusted
    trend, gap = ordered.trends[0], plain.gaps["skin"]["tpr_gap"]
    assert abs(trend.slope) == pytest.approx(gap.value)
    assert trend.exceeds_noise == gap.exceeds_noise == bool(fall)


def test_worse_unknown_rows_make_no_trend():
    data = draw(unknown=True)
    skin = data["sensitive_features"]["skin"]
    data["y_score"] = np.where(skin.isna(), data["y_score"] ** 4, data["y_score"])
    for levels in (skin, skin.clip(2, 3)):
        tests = judged(data, sensitive_features={"skin": levels})
        assert tests.gaps["skin"]["tpr_gap"].exceeds_noise
        assert not any(trend.exceeds_noise for trend in tests.trends)


def test_a_tiny_level_takes_no_part():
    data = draw()
    skin = data["sensitive_features"]["skin"]
    slopes = [
        judged(data, n_boot=20, sensitive_features={"skin": skin.mask(skin.index < 3, own)}).trends
        for own in (7, np.nan)
    ]
    assert slopes[0][0].slope == pytest.approx(slopes[1][0].slope)


def test_a_model_without_misses_has_a_flat_line_with_limits():
    data = draw()
    trend = judged(data, y_score=np.where(data["y"], 0.9, data["y_score"])).trends[0]
    assert trend.low < trend.slope == 0 < trend.high
    assert not trend.tested and not trend.exceeds_noise


def test_a_missed_outlier_is_only_as_surprising_as_a_miss():
    """One row in ten is missed. The normal limit would give it a p-value of 0.003."""
    p_values = []
    for seed in range(10):
        data = draw(seed, sensitivity=0.9, continuous=True)
        data["y"][0], data["y_score"][0] = True, 0.1
        data["sensitive_features"].loc[0, "skin"] = 3000
        p_values.append(judged(data, n_boot=200).trends[0].p_value)
    assert np.mean(p_values) == pytest.approx(0.05, abs=0.03)


def test_the_weight_grows_with_the_levels_and_is_shared():
    levels = {f"of {n}": np.arange(600) % n for n in (2, 3, 6)}
    y = np.arange(600) // 300

    def weights(ordered):
        checked = Predictions.check(y, y, sensitive_features=levels, ordered=ordered)
        return trend_weights(checked.sample)

    assert weights(["of 2", "of 3"]) == {"of 3": 0.25}
    assert weights(True) == {"of 3": 0.2, "of 6": 0.8}


def test_the_gaps_and_the_guard_count_a_trend():
    """The fall grows past what the trend can find, and then past what the other tests can."""
    by_trend_alone = 0
    for fall in np.linspace(0.005, 0.035, 7):
        data = draw(sensitivity=0.8, fall=fall, sex=True)
        del data["patients"]
        data["y_pred"] = 1 * (data.pop("y_score") >= data.pop("threshold"))
        tests = judged(data)
        gaps, predictions = tests.gaps, Predictions.check(**data, ordered="skin")
        for metric, row in (("delta_ed", "delta_ed"), ("delta_tpr", "tpr_gap")):
            beyond = gaps["skin"][row].exceeds_noise or gaps["sex"][row].exceeds_noise
            assert NoiseCheck(predictions, metric).beyond_noise == {None: beyond}
            assert gaps["skin"][row].exceeds_noise or not tests.trends[0].exceeds_noise
            assert gaps["skin"][row].p_adjusted >= gaps["skin"][row].p_value
        by_trend_alone += tests.trends[0].exceeds_noise and tests.adjusted["skin", "tpr"] > 0.05
    assert by_trend_alone


@pytest.mark.long
def test_a_steady_fall_is_found_far_more_often_with_the_order():
    rates = simulation["simulate"](Case(0.8, 0.02, unknown=True, sex=True), 120, n_boot=199)
    assert 120 * rates["With order"] >= stats.binom.ppf(IMPLAUSIBLE, 120, 0.65)
    assert rates["With order"] > rates["Without order"] + 0.15
    assert 120 * rates["Coverage"] >= stats.binom.ppf(IMPLAUSIBLE, 120, 0.95)


@pytest.mark.long
@pytest.mark.parametrize("case", [Case(unknown=True), Case(rows_per_patient=4, continuous=True)])
def test_a_fair_model_raises_few_alarms(case):
    rates = simulation["simulate"](case, 250, n_boot=99)
    assert 250 * rates["With order"] <= stats.binom.isf(IMPLAUSIBLE, 250, 0.05)
    assert 250 * rates["Coverage"] >= stats.binom.ppf(IMPLAUSIBLE, 250, 0.95)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "case"), (simulation["FALLING"] | simulation["FAIR"]).items())
def test_the_documented_targets_are_met(name, case):
    rates = simulation["simulate"](case, simulation["datasets_for"](case))
    assert simulation["missed_targets"](pd.DataFrame([rates], [name])) == []
