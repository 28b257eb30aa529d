"""The one test of a gap: its weights, and its short answer for repairs and searches."""

import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fairreg
from fairreg.data.groups import MISSING, Attributes
from fairreg.data.predictions import Predictions
from fairreg.stats import noise
from fairreg.stats.gap_tests import measure_gaps
from fairreg.stats.group_table import describe_part
from fairreg.stats.noise import NoiseCheck

pytestmark = pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")


def make_rows(seed, n=600, bias=0.0):
    """Patients with about three rows each, which err alike. `bias` raises women's scores."""
    rng = np.random.default_rng(seed)
    patients = rng.integers(n // 3, size=n)
    S = pd.DataFrame({"sex": rng.choice(["F", "M"], n), "site": rng.choice(["a", "b", "c"], n)})
    S = S.iloc[patients].reset_index(drop=True)
    logit = rng.normal(size=n)[patients] + rng.normal(-0.5, 0.7, n)
    y = 1 * (rng.random(n) < expit(logit))
    score = expit(logit + bias * (S["sex"] == "F").to_numpy())
    return {"y": y, "y_score": score, "sensitive_features": S, "patients": patients}


def figures(rows, weights=None):
    predictions = Predictions.check(**rows, threshold=0.4, sample_weight=weights)
    tests = measure_gaps(predictions, n_boot=50)[None]
    columns = ["value", "low", "high", "noise_floor", "p_value", "p_adjusted"]
    listed = {(a, m): gap.as_row() for a, own in tests.gaps.items() for m, gap in own.items()}
    return pd.DataFrame(listed.values(), list(listed), columns)


ROWS = make_rows(0, bias=0.6)
WEIGHTS = np.random.default_rng(1).lognormal(0, 0.7, 600)


def test_equal_weights_are_no_weights():
    pd.testing.assert_frame_equal(figures(ROWS, np.full(600, 2.5)), figures(ROWS))


def test_only_the_ratios_of_the_weights_count():
    pd.testing.assert_frame_equal(figures(ROWS, WEIGHTS * 1e-7), figures(ROWS, WEIGHTS))


def test_rows_of_weight_0_are_absent():
    # One site vanishes, and another is left with too few patients to compare.
    site = ROWS["sensitive_features"]["site"].to_numpy()
    kept = (site == "a") | ((site == "b") & (np.cumsum(site == "b") <= 3))
    rest = {name: column[kept] for name, column in ROWS.items()}
    weighted = figures(ROWS, WEIGHTS * kept)
    pd.testing.assert_frame_equal(weighted, figures(rest, WEIGHTS[kept]))
    assert np.isnan(weighted["value"]["site", "dpd"])


def test_weighted_gaps_are_the_weighted_metrics():
    table, decided = figures(ROWS, WEIGHTS), 1 * (ROWS["y_score"] >= 0.4)
    options = {"sensitive_features": ROWS["sensitive_features"]["site"], "sample_weight": WEIGHTS}
    for name, predicted in (("deodds", decided), ("dpd", decided), ("delta_auc", ROWS["y_score"])):
        expected = getattr(fairreg.metrics, name)(ROWS["y"], predicted, **options)
        assert table["value"]["site", name] == pytest.approx(expected)
    assert (table["noise_floor"] > figures(ROWS)["noise_floor"]).mean() > 0.9


def test_a_users_metric_gets_the_weights():
    predictions = Predictions.check(**ROWS, sample_weight=WEIGHTS)
    own = {"mine": fairreg.Metric(fairreg.metrics.delta_tpr, gap=True)}
    gaps = measure_gaps(predictions, metrics=own, n_boot=20)[None].gaps["sex"]
    assert gaps["mine"].value == pytest.approx(gaps["tpr_gap"].value)


def test_the_groups_table_is_weighted_and_counts_rows():
    predictions = Predictions.check(**ROWS, sample_weight=WEIGHTS)
    tables = describe_part(predictions.parts[None], measure_gaps(predictions, n_boot=20)[None])
    expected = fairreg.metrics.auc(ROWS["y"], ROWS["y_score"], sample_weight=WEIGHTS)
    assert tables.overall["auc"].item() == pytest.approx(expected)
    assert tables.groups["sex"]["n"].sum() == 600


def test_false_alarms_stay_near_5_percent_with_weights_and_repeated_patients():
    alarms = []
    for seed in range(150):
        rows, rng = make_rows(seed, 450), np.random.default_rng([seed, 1])
        sex = rows["sensitive_features"] = rows["sensitive_features"]["sex"]
        weights = rng.lognormal(0, 0.8, 450)[rows["patients"]] * np.where(sex == "F", 3, 1)
        predictions = Predictions.check(**rows, threshold=0.4, sample_weight=weights)
        alarms.append(min(measure_gaps(predictions, n_boot=39)[None].adjusted.values()) <= 0.05)
    assert 0.01 < np.mean(alarms) < 0.1


@pytest.mark.parametrize("bias", [0, 0.4, 0.6, 3])
def test_the_short_answer_is_the_audits(bias):
    rows = make_rows(2, bias=bias)
    gaps, predictions = fairreg.audit(**rows).gaps, Predictions.check(**rows)
    for metric, row, joint in (("delta_ed", "delta_ed", True), ("delta_tpr", "tpr_gap", False)):
        own = gaps.xs(row, level="metric").drop([] if joint else ["joint"])
        check = NoiseCheck(predictions, metric, intersections=joint)
        assert check.beyond_noise == {None: own["exceeds_noise"].any()}
        assert check.noise_floors[None] == pytest.approx(own["noise_floor"].mean())


def test_close_cases_that_a_pilot_settles_have_the_audits_verdict():
    settled = []
    for bias in np.linspace(0.2, 0.9, 8):
        predictions = Predictions.check(**make_rows(1, 300, bias))
        check, tests = NoiseCheck(predictions, "delta_ed"), measure_gaps(predictions)[None]
        expected = any(tests.gap(name, "delta_ed").exceeds_noise for name in ("sex", "site"))
        assert check.beyond_noise == {None: expected}
        settled.append([check._settle(pilot) is not None for pilot in noise.PILOTS])
    assert [False, True] in settled


def test_clear_cases_need_no_full_test(monkeypatch):
    monkeypatch.delattr(noise, "measure_parts")
    rows, women = make_rows(3, 1500), (make_rows(3, 1500)["sensitive_features"]["sex"] == "F")
    twins = {
        name: pd.concat([pd.DataFrame(column)] * 2).to_numpy() for name, column in rows.items()
    }
    twins |= {"sensitive_features": np.repeat(["F", "M"], 1500), "patients": None}
    assert NoiseCheck(Predictions.check(**twins), "delta_fpr").beyond_noise == {None: False}
    biased = rows | {"y_score": np.where(women, rows["y_score"] ** 0.2, rows["y_score"])}
    assert NoiseCheck(Predictions.check(**biased), "delta_fpr").beyond_noise == {None: True}


def test_findings_share_one_error_rate_and_each_has_its_verdict():
    fair, biased = make_rows(4), make_rows(4, bias=3)
    y = pd.DataFrame({"fair": fair["y"], "biased": fair["y"]})
    rows = fair | {"y": y, "y_score": np.c_[fair["y_score"], biased["y_score"]]}
    predictions = Predictions.check(**rows)
    assert NoiseCheck(predictions, "dpd").beyond_noise == {"fair": False, "biased": True}
    tests = measure_gaps(predictions, n_boot=100)["fair"]
    alone = measure_gaps(Predictions.check(**fair), n_boot=100)[None]
    assert tests.alone().adjusted == alone.adjusted
    assert all(tests.adjusted[key] >= p for key, p in alone.adjusted.items())
    assert tests.adjusted != alone.adjusted


def test_a_users_metric_is_never_called_in_a_thread():
    threads = set()

    def flagged(y_true, y_pred, *, sensitive_features):
        threads.add(threading.current_thread())
        return y_pred.mean()

    rows = make_rows(4, 150)
    rows |= {"y": np.c_[rows["y"], rows["y"]], "y_score": np.c_[rows["y_score"], rows["y_score"]]}
    fairreg.audit(**rows, metrics=[fairreg.Metric(flagged)], n_boot=20)
    assert threads == {threading.current_thread()}


def test_a_users_metric_with_a_bundled_name_is_the_users():
    def dpd(y_true, y_pred, *, sensitive_features):
        return 0.25

    rows = make_rows(5, 150, bias=3)
    rows["sensitive_features"] = rows["sensitive_features"]["sex"]
    check = NoiseCheck(Predictions.check(**rows), fairreg.Metric(dpd, gap=True))
    assert check.beyond_noise == {None: False} and check.noise_floors == {None: 0.25}


@pytest.mark.parametrize("labels", [(), ("a", "b")])
def test_an_attribute_that_nobody_has_gives_no_gap(labels):
    predictions = Predictions.check(**ROWS)
    part, sex = predictions.parts[None], predictions.sample.attributes.each()[0]
    codes = np.c_[sex.codes, np.full(600, MISSING)]
    sample = replace(
        part.sample, attributes=Attributes(("sex", "race"), (sex.labels, labels), codes)
    )
    blank = replace(predictions, sample=sample, parts={None: replace(part, sample=sample)})
    tests = measure_gaps(blank, n_boot=20)[None]
    floors = [tests.gap(name, "delta_ed").noise_floor for name in ("sex", "race", "joint")]
    assert floors[0] > 0 and np.isnan(floors[1:]).all()
