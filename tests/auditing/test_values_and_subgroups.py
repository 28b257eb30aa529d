"""Audits of a number per case, the search for subgroups, and their simulations."""

import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fairreg import InputError, audit_values, find_subgroups

simulation = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "review_simulation.py")
rng = np.random.default_rng(0)
sex = pd.Series(rng.choice(["F", "M"], 2000), name="sex")
error = pd.Series(rng.normal(5 + 0.5 * (sex == "F")), name="error")


def test_a_gap_in_means_has_welchs_interval_and_names_who_is_worse_off():
    found = audit_values(error, sensitive_features=sex, greater_is_better=False)
    welch = stats.ttest_ind(error[sex == "F"], error[sex == "M"], equal_var=False)
    limits = found.gaps.loc[("sex", "mean_gap"), ["low", "high"]].tolist()
    assert limits == pytest.approx(list(welch.confidence_interval()), abs=0.002)
    assert "“F” is worse off" in found.findings()[1] and "lower is better" in found.to_html()
    for better, words in {True: "“M” is worse off", None: "“M” has the lower mean"}.items():
        found = audit_values(error, sensitive_features=sex, greater_is_better=better)
        assert words in found.findings()[1]


def test_a_confounders_gap_in_means_goes_within_its_levels():
    site = (sex == "F") ^ (rng.random(2000) < 0.2)
    values = rng.normal(2.0 * site)
    assert audit_values(values, sensitive_features=sex).gaps["exceeds_noise"].all()
    assert not audit_values(values, sensitive_features=sex, within=site).gaps["exceeds_noise"].any()


def test_missing_values_are_counted_and_words_refused():
    found = audit_values(error.mask(error.index < 100), sensitive_features=sex)
    assert found.overall["mean"].item() == pytest.approx(error[100:].mean())
    assert "Rows with no value: 100" in " ".join(found.findings())
    for wrong in ("n/a", np.inf):
        with pytest.raises(InputError, match="positions 1\\."):
            audit_values([1, wrong, 2, 3], sensitive_features=list("aabb"))
    constant = audit_values(np.ones(2000), sensitive_features=sex)
    assert constant.gaps["value"].eq(0).all() and not constant.gaps["exceeds_noise"].any()


@pytest.mark.parametrize(
    "values", [np.full(2000, 0.7), np.where(sex == "F", 0.1 + 0.2, 0.3), np.full(2000, 1e9 + 0.1)]
)
def test_rounding_errors_are_no_gap(values):
    site = np.arange(2000) % 2
    for found in (
        audit_values(values, sensitive_features=sex, n_boot=50),
        audit_values(values * (1 + site), sensitive_features=sex, within=site, n_boot=50),
    ):
        assert found.gaps["value"].eq(0).all() and found.gaps["p_value"].eq(1).all()


def test_a_large_offset_changes_no_interval():
    near, far = (audit_values(error + k, sensitive_features=sex, n_boot=50) for k in (0, 1e9))
    np.testing.assert_allclose(far.gaps[["low", "high"]], near.gaps[["low", "high"]], atol=1e-5)


def test_values_that_one_group_lacks_are_named_first():
    lacking = (sex == "F") & (error > 5.5)
    found = audit_values(error.mask(lacking), sensitive_features=sex, n_boot=50)
    assert f"{lacking[sex == 'F'].mean():.0%} of “F” and 0% of “M”" in found.findings()[0]
    assert not audit_values(error.mask(error.index < 400), sensitive_features=sex).cautions


def test_the_search_of_many_columns_needs_little_memory_and_finds_a_late_pair():
    columns = np.random.default_rng(0).normal(size=(2000, 40))
    y, missed = np.arange(2000) % 2, (columns[:, -2:] > 0).all(axis=1)
    tracemalloc.start()
    found = find_subgroups(y, y_pred=y * ~missed, candidates=columns)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert simulation["overlap"](found.rows(found.table["rule"][0]), missed) > 0.9
    assert peak < 25e6


def test_a_planted_subgroup_is_found_and_its_rule_picks_its_rows():
    data = simulation["cohort"](30_000, 1, np.random.default_rng(0))
    table = data["table"].assign(id=[f"p{k}" for k in range(30_000)], empty=None)
    found = find_subgroups(data["y"], data["biased"], candidates=table, threshold=0.5)
    best = found.table.iloc[0]
    assert (best["quantity"], best["exceeds_noise"]) == ("tpr", True)
    assert (best["value"], best["rest"]) == pytest.approx((0.5, 0.75), abs=0.08)
    query = best["rule"].replace("is a", "== 'a'")
    assert (table.eval(query) == found.rows(best["rule"])).all()
    assert best["n"] == found.rows(best["rule"]).sum()
    assert simulation["overlap"](found.rows(best["rule"]), data["planted"]) > 0.7


def test_dates_and_missing_values_make_rules_from_decisions_alone():
    y, dates = rng.integers(2, size=4000), pd.Series(pd.date_range("2020", periods=4000))
    weight = pd.Series(rng.normal(size=4000)).mask(rng.random(4000) < 0.3)
    decided = y | (weight.isna() & (dates.index >= 2000))
    found = find_subgroups(y, y_pred=1 * decided, candidates={"seen": dates, "weight": weight})
    assert found.table.iloc[0][["rule", "quantity"]].tolist() == [
        "seen > 2025-06-01 and weight is unknown",
        "fpr",
    ]


def test_too_few_rows_give_no_rule_and_say_so():
    found = find_subgroups([0, 1] * 5, [0.2, 0.8] * 5, candidates={"a": range(10)})
    assert found.table.empty and "no rule to test" in found.to_html()


@pytest.mark.long
@pytest.mark.parametrize("rows_each", [1, 4])
@pytest.mark.parametrize("study", simulation["STUDIES"])
@pytest.mark.parametrize("n_datasets", [20, pytest.param(400, marks=pytest.mark.slow)])
def test_the_simulations_meet_their_targets(study, rows_each, n_datasets):
    """A count fails if it is implausible at the target rate."""
    for name, rate in simulation["simulate"](study, rows_each, n_datasets).items():
        least, most = {"False": (0, 0.06), "Cover": (0.93, 1), "Power": (0.8, 1)}[name[:5]]
        if "planned for" in name:
            least, most = float(name[-3:]) + np.array([-0.08, 0.08])
        elif study == "subgroups" and rows_each > 1:
            # The target is for 10,000 patients. These are 2,500, and the manual gives 0.51.
            least = 0.5 if name.startswith("Power") else least
        low, high = stats.binom.ppf([1e-3, 1 - 1e-3], n_datasets, [least, most]) / n_datasets
        assert low <= rate <= high, name
