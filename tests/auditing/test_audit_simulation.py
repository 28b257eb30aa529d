"""The audit's false alarms, coverage and power, on data whose true gaps are known.

The slow tier holds the documented targets at full size. The quick tier fails where a count is
implausible for a correct audit, which would therefore pass on other seeds too.
"""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from fairreg import audit
from fairreg.data.predictions import Predictions
from fairreg.stats.gap_tests import measure_gaps

simulation = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "audit_simulation.py")
Case = simulation["Case"]
QUICK_CASES = [Case(0.1, 1), Case(0.25, 4)]
FAIR_DATASETS, PAIRED_DATASETS = 300, 30
IMPLAUSIBLE = 1e-3


def most_failures(rate, trials):
    return binom.isf(IMPLAUSIBLE, trials, rate) / trials


def too_many_alarms(p_values):
    """The gaps, and the metrics over all attributes, whose alarm rate is implausible."""
    rates = (p_values <= 0.05).mean()
    # The four attributes give nearly independent tests. The extra 1% allows for their dependence,
    # and for taking the worst of several rates.
    by_metric = rates.groupby(level="metric").mean()
    return [
        *rates.index[rates > most_failures(0.06, len(p_values))],
        *by_metric.index[by_metric > most_failures(0.06, 4 * len(p_values))],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("case", simulation["CASES"], ids=str)
def test_the_documented_targets_are_met(case):
    rates = simulation["simulate"](case, simulation["DATASETS"], simulation["N_BOOT"])
    figures = simulation["summarise"](rates)
    print(pd.Series(figures).round(3).to_string())
    assert simulation["missed_targets"](figures) == []


@pytest.mark.long
@pytest.mark.parametrize("case", QUICK_CASES, ids=str)
def test_a_fair_model_raises_few_alarms(case):
    runs = []
    for seed in range(FAIR_DATASETS):
        data = case.draw(simulation["ROWS"], np.random.default_rng(seed))
        predictions = Predictions.check(data["y"], data["fair"], **data["who"])
        # An audit's own gaps, without the tables that would take half of the time.
        gaps = measure_gaps(predictions, n_boot=99, seed=seed)[None].gaps
        runs.append([(gap.p_value, gap.low) for own in gaps.values() for gap in own.values()])
    columns = pd.MultiIndex.from_product([gaps, gaps["joint"]], names=["attribute", "metric"])
    p_values, lows = (pd.DataFrame(each.T, columns=columns) for each in np.transpose(runs))
    assert too_many_alarms(p_values) == []
    assert (lows > 0).mean().max() <= most_failures(0.05, FAIR_DATASETS)
    # The check is sharp enough. P-values come in steps of 0.01, so this audit would raise an alarm
    # at 0.12 or less: 12% false alarms.
    assert too_many_alarms(p_values * 0.05 / 0.125)


@pytest.mark.long
@pytest.mark.parametrize("case", QUICK_CASES, ids=str)
def test_coverage_and_power(case):
    rates = simulation["simulate"](case, PAIRED_DATASETS, n_boot=99)
    for kind in ("covers gap", "covers change", "covers cost"):
        assert 1 - rates[kind].mean() <= most_failures(0.05, 4 * PAIRED_DATASETS)
    assert 1 - rates["covers summary"].mean() <= most_failures(0.05, PAIRED_DATASETS)
    assert 1 - rates["covers group"].mean() <= most_failures(0.05, 12 * PAIRED_DATASETS)
    assert 1 - rates["power"].item() <= most_failures(0.1, PAIRED_DATASETS)


def test_correlated_rows_raise_false_alarms_unless_patients_are_named():
    alarms = []
    for seed in range(60):
        data = Case(0.25, 4).draw(2000, np.random.default_rng(seed))
        who = data["who"]
        joint = who["sensitive_features"].groupby(["sex", "age", "race"]).ngroup().rename("cell")
        decided = {"y_pred": 1 * (data["fair"] >= 0.5), "sensitive_features": joint, "n_boot": 99}
        audits = (audit(data["y"], patients=ids, **decided) for ids in (who["patients"], None))
        alarms.append([found.gaps["p_value"]["cell", "delta_ed"] <= 0.05 for found in audits])
    by_patient, by_row = np.mean(alarms, axis=0)
    assert by_patient <= most_failures(0.05, len(alarms)) < by_row


def test_the_true_values_are_those_of_a_large_sample():
    case = Case(0.25, 1)
    data = case.draw(200_000, np.random.default_rng(0))
    truth, _ = simulation["true_values"](case, 0.25)
    found = audit(data["y"], data["biased"], **data["who"], n_boot=20, threshold=0.5)
    assert truth["joint", "delta_ed"] == 0.25
    assert truth.xs("delta_ed", level=1).drop("joint").eq(0).all()
    np.testing.assert_allclose(found.results["value"], truth[found.results.index], atol=0.05)


def test_a_missed_target_is_reported():
    figures = {"False alarms: a": 0.08, "Coverage: b": 0.91, "Power: c": 0.79, "Power: d": 0.8}
    assert simulation["missed_targets"](figures) == list(figures)[:3]
