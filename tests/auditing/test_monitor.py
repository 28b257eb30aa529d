import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import fairreg
from fairreg.errors import FairregWarning, InputError
from fairreg.stats.rate_series import Span
from fairreg.stats.sequential import error_spent
from follow_docs import follow

ROOT = Path(__file__).parents[2]
Clinic = runpy.run_path(ROOT / "benchmarks/monitor_simulation.py")["Clinic"]


def quarters(women, men=None, n=3000, specificity=0.85, seed=0):
    """One quarter for each of the women's sensitivities. The men's is 0.8 unless given."""
    rng, k = np.random.default_rng(seed), np.repeat(np.arange(len(women)), n)
    y, sex = rng.random(len(k)) < 0.3, rng.choice(["F", "M"], len(k))
    sensitivity = np.where(sex == "F", np.take(women, k), np.take(men or [0.8] * len(women), k))
    flagged = np.where(y, sensitivity, 1 - np.broadcast_to(specificity, len(women))[k])
    score = special.expit(rng.normal(special.ndtri(flagged)))
    return pd.DataFrame({"y": 1.0 * y, "score": score, "sex": sex, "quarter": k + 1})


def without_noise(sensitivities):
    """Each quarter has 500 women with the finding and 500 without, and exactly these rates."""
    k, seat = np.divmod(np.arange(1000 * len(sensitivities)), 1000)
    y = seat < 500
    flagged = seat % 500 < np.round(500 * np.where(y, np.take(sensitivities, k), 0.1))
    return pd.DataFrame({"y": y, "score": 1 * flagged, "sex": "F", "quarter": k + 1})


def watch(rows, by=("sex",), **options):
    options = {"threshold": 0.5, "patients": rows.get("patient")} | options
    return fairreg.monitor(
        rows.y, rows.score, sensitive_features=rows[list(by)], periods=rows.quarter, **options
    )


def alarming(result, group, quantity="sensitivity"):
    return result.alarms.query("group == @group and quantity == @quantity").period.tolist()


def test_each_period_has_the_figures_of_its_own_audit():
    rows = quarters([0.8, 0.6], n=1000)
    rows = pd.concat([rows, rows[::3]]).assign(patient=lambda t: t.index).reset_index(drop=True)
    table = watch(rows).table.set_index(["period", "attribute", "group", "quantity"]).sort_index()
    for quarter, own in rows.groupby("quarter"):
        audit = fairreg.audit(
            own.y, own.score, sensitive_features=own.sex, threshold=0.5, patients=own.patient
        )
        women, limits = audit.groups.loc[("sex", "F")], ["value", "low", "high"]
        for quantity, name in {"sensitivity": "tpr", "share_flagged": "decision_rate"}.items():
            expected = women[[name, f"{name}_low", f"{name}_high"]].tolist()
            assert table.loc[(quarter, "sex", "F", quantity), limits].tolist() == pytest.approx(
                expected
            )
        assert table.value[quarter, "sex", "F", "specificity"] == pytest.approx(1 - women.fpr)
        gap = audit.gaps.value["sex", "tpr_gap"]
        assert table.value[quarter, "sex", "all", "sensitivity_gap"] == pytest.approx(gap)
    assert table.baseline[2].tolist() == pytest.approx(table.value[1].tolist())


def test_a_fall_in_one_group_names_it_and_its_cost():
    result = watch(quarters([0.8, 0.8, 0.8, 0.55, 0.55]))
    assert alarming(result, "F") == alarming(result, "all", "sensitivity_gap") == [4, 5]
    assert set(result.alarms.since) == {4}
    assert "M" not in set(result.alarms.group)
    assert result.findings()[0].startswith("Alarm in period 5")
    fell = result.statements()[1]
    assert (fell.reference, fell.value) == pytest.approx((0.8, 0.55), abs=0.03)
    assert "“F” (sex)" in str(fell)
    assert f"{100 * (fell.reference - fell.value):.0f} more missed in every 100 cases" in str(fell)


def test_a_fall_in_everyone_alarms_without_any_gap():
    result = watch(quarters([0.8, 0.64], [0.8, 0.64], specificity=[0.85, 0.75]))
    assert alarming(result, "all") == alarming(result, "all", "specificity") == [2]
    assert set(result.alarms.reason) == {"fell"}


def test_a_small_lasting_fall_adds_up():
    rows = without_noise([0.8] * 8 + [0.75] * 8)
    assert 10 <= alarming(watch(rows), "F")[0] <= 13
    assert watch(rows[rows.quarter.isin([1, 9])]).alarms.empty


@pytest.mark.parametrize(
    "sensitivity", [[0.6] * 4, [0.6, 0.7, 0.8], [0.6, 0.8, 0.8, 0.8, 0.6, 0.6]], ids=str
)
@pytest.mark.parametrize("seed", range(3))
def test_an_old_gap_a_gain_and_a_return_to_the_baseline_do_not_alarm(sensitivity, seed):
    result = watch(quarters(sensitivity, seed=seed))
    assert result.alarms.empty
    assert result.findings()[0].startswith(f"No alarm from period 2 to {len(sensitivity)}")


def test_a_gap_alarms_when_only_the_better_group_gains():
    alarms = watch(quarters([0.6] * 4, [0.7, 0.7, 0.95, 0.95])).alarms
    assert set(alarms.reason) == {"gap widened"}


@pytest.mark.parametrize("seed", range(3))
def test_a_recovered_period_does_not_alarm(seed):
    result = watch(quarters([0.8, 0.8, 0.4, 0.8, 0.8], seed=seed))
    assert set(result.alarms.period) == {3}
    assert "none after that, up to period 5" in result.findings()[0]
    assert result.findings()[1].endswith("It alarmed in period 3, and has not since.")


def test_a_lucky_period_with_few_cases_does_not_end_an_alarm():
    """The last period finds 8 of its 10 cases, which suits the old rate and the new one."""
    rows = without_noise([0.8, 0.8, 0.6, 0.6, 0.8])
    assert alarming(watch(rows), "F") == [3, 4]
    assert alarming(watch(rows[(rows.quarter < 5) | (rows.index % 50 == 0)]), "F") == [3, 4, 5]


def test_losing_a_gain_does_not_alarm_unless_the_rate_falls_below_the_baseline():
    """The gain of 0.03 is not significant at 5% against the baseline's 500 cases."""
    assert watch(without_noise([0.8] + [0.83] * 8 + [0.78] * 3)).alarms.empty
    assert alarming(watch(without_noise([0.8] + [0.83] * 8 + [0.7] * 2)), "F") == [10, 11]


def test_a_slow_drift_alarms_and_is_told_against_the_baseline():
    result = watch(without_noise(np.linspace(0.8, 0.68, 13)))
    assert alarming(result, "F")[-4:] == [10, 11, 12, 13]
    assert "At the baseline it was 80.0%." in result.findings()[1]


@pytest.mark.parametrize(("step", "points"), [(1, "5.2"), (25, "28.8")])
def test_no_alarm_says_how_large_a_fall_it_may_hide(step, points):
    findings = watch(without_noise([0.8] * 3)[::step]).findings()
    assert f"was up to {points} percentage points below the baseline's in period 3" in findings[1]


@pytest.mark.parametrize("threshold", [0.5, None, "sensitivity:0.8"])
def test_later_periods_change_nothing_before_them(threshold):
    """They bring other scores, a new group, unknown values, and patients with several rows."""
    rows = quarters([0.8, 0.72, 0.66, 0.66, 0.3, 0.3], n=2000).assign(patient=lambda t: t.index)
    late = rows.index[rows.quarter > 4]
    rows.loc[late[::5], "sex"], rows.loc[late[1::9], "sex"] = "X", None
    rows.loc[late, "patient"] = late % 700
    options = {"threshold": threshold, "require": {"sensitivity": 0.75}}
    whole = watch(rows, **options).table
    assert whole.query("period <= 4").alarm.any()
    for last in (2, 3, 4, 5):
        early = watch(rows[rows.quarter <= last], **options).table
        pd.testing.assert_frame_equal(early, whole[: len(early)], check_dtype=False)
        assert len(early) == (whole.period <= last).sum()


def test_a_rule_is_applied_to_the_baseline_alone():
    rows = quarters([0.8] * 3)
    rows.loc[rows.quarter == 3, "score"] /= 2
    result = watch(rows, threshold="sensitivity:0.9", baseline=[1, 2])
    overall = result.table.query("attribute == 'overall' and quantity == 'sensitivity'")
    assert overall.baseline.iloc[0] == pytest.approx(0.9, abs=0.001)
    assert alarming(result, "all") == [3]
    assert "the baseline's labelled rows, and kept since" in result.methods()


def test_periods_before_the_baseline_are_shown_and_not_judged():
    result = watch(quarters([0.3, 0.8, 0.3, 0.8, 0.8, 0.5]), baseline=[4, 2])
    assert result.table.period.unique().tolist() == [1, 2, 3, 4, 5, 6]
    assert set(result.alarms.period) == set(result.alarms.since) == {6}
    drawn = result.plot("sex").axes[0].lines[0].get_ydata()
    assert drawn == pytest.approx([0.3, 0.8, 0.3, 0.8, 0.8, 0.5], abs=0.06)


def test_a_requirement_alarms_from_the_baseline_on():
    result = watch(quarters([0.6] * 3), require={"sensitivity": 0.72, "npv": 0.5})
    assert alarming(result, "F") == [1, 2, 3]
    assert set(result.alarms.reason) == {"below the requirement"}
    assert "M" not in set(result.alarms.group)
    assert set(result.table.query("quantity == 'npv'").required) == {0.5}
    assert "below the 72% that is required" in result.findings()[1]


@pytest.mark.parametrize(
    ("spell", "positive"),
    [
        (lambda y: y, None),
        (lambda y: y.astype("boolean"), None),
        (lambda y: y.map({0: "nevus", 1: "mel"}).fillna(""), "mel"),
        (lambda y: y.map({0: False, 1: True}).tolist(), None),
        (lambda y: y.map({0: "nevus", 1: "mel"}).fillna("pending").astype("category"), "mel"),
    ],
)
def test_rows_without_a_label_count_only_in_the_share_flagged(spell, positive):
    rows = quarters([0.8, 0.8, 0.2])
    late = rows.assign(y=rows.y.mask((rows.quarter == 3) | (rows.index % 4 == 0)))
    y = spell(late.y)
    result = fairreg.monitor(
        y, rows.score, sensitive_features=rows.sex, periods=rows.quarter, threshold=0.5,
        pos_label=positive,
    )  # fmt: skip
    table, flagged = result.table, "quantity == 'share_flagged'"
    assert table.query(flagged).value.tolist() == watch(rows).table.query(flagged).value.tolist()
    rates = f"not {flagged} and period < 3"
    assert (
        table.query(rates).value.tolist() == watch(late.dropna()).table.query(rates).value.tolist()
    )
    assert table.query(f"not {flagged} and period == 3").value.isna().all()
    verdict, awaited, shifted = result.findings()[:3]
    assert verdict.startswith("No alarm in period 2:")
    assert "4,500 of 9,000 rows have no label" in awaited
    assert shifted.startswith("In “F” (sex), the share flagged went from")


def test_labels_that_follow_the_decision_get_a_caution():
    rows = quarters([0.8] * 3)
    rows["y"] = rows.y.mask((rows.quarter == 3) & (rows.score < 0.5) & (rows.index % 2 == 0))
    with pytest.warns(FairregWarning, match="In period 3, 100% of the flagged rows have a label"):
        watch(rows)


def test_patients_who_return_add_no_evidence():
    """The same 1,000 patients come in eight quarters, and then 1,000 others do."""
    rows = without_noise([0.8] * 8 + [0.75] * 8)
    rows["patient"] = rows.index % 1000 + 1000 * (rows.quarter > 8)
    result = watch(rows)
    assert result.alarms.empty
    series = result.measured[0].series
    assert series.estimate(Span(0, 8)).size == pytest.approx(500)
    assert series.estimate(Span(6, 10)).size == pytest.approx(1000, rel=0.01)


def test_the_same_patients_throughout_cost_no_power():
    rows = without_noise([0.8] * 8 + [0.75] * 8)
    returning = watch(rows, patients=rows.index % 1000)
    assert alarming(returning, "F")[:1] <= [alarming(watch(rows), "F")[0] + 1]
    assert alarming(returning, "F")


def test_unknown_values_are_a_group_and_tiny_groups_get_no_number():
    rows = quarters([0.8, 0.8, 0.4])
    rows["sex"] = rows.sex.mask(rows.sex == "F").mask(rows.index % 1000 == 0, "X")
    result = watch(rows)
    assert alarming(result, "not recorded") == [3]
    tiny = result.table.query("group == 'X'")
    assert len(tiny) == 9
    assert tiny[["value", "low", "high", "baseline"]].isna().all(axis=None)
    assert tiny.query("quantity != 'share_flagged'").cases.isna().all()
    assert "By sex, there are too few cases to follow sensitivity in “X”." in result.findings()


def test_several_findings_share_the_error_rate_and_keep_their_own_labels():
    steady, falling = quarters([0.8] * 3, seed=1), quarters([0.8, 0.8, 0.4])
    y = pd.DataFrame({"Mass": falling.y, "Edema": steady.y.mask(steady.index % 2 == 0)})
    y["Hernia"] = 1 * (y.index % 1000 == 0)
    scores = {"Hernia": steady.score, "Edema": steady.score, "Mass": falling.score}
    result = fairreg.monitor(
        y, scores, sensitive_features=falling.sex, periods=falling.quarter,
        require={"Edema": {"specificity": 0.5}},
    )  # fmt: skip
    assert set(result.alarms.target) == {"Mass"}
    cases = result.table.query("attribute == 'overall' and quantity == 'sensitivity'")
    assert cases.groupby("target").cases.sum().to_dict() == y[["Edema", "Mass"]].sum().to_dict()
    assert any(line.startswith("Hernia: Too few cases") for line in result.findings())
    assert len(result.plot("sex", "Mass").axes) == 3
    with pytest.raises(InputError, match="Name the finding or class to draw: Mass, Edema"):
        result.plot()


def test_several_classes_and_given_decisions():
    rng, year = np.random.default_rng(0), np.repeat([2025, 2026], 1500)
    y = rng.choice(["a", "b", "c"], 3000)
    decided = np.where(rng.random(3000) < np.where((year > 2025) & (y == "b"), 0.5, 0.1), "c", y)
    result = fairreg.monitor(y, y_pred=decided, sensitive_features=year % 1, periods=year)
    worse = result.alarms[["class", "quantity"]].drop_duplicates().to_numpy().tolist()
    assert worse == [["b", "sensitivity"], ["c", "specificity"]]


def test_too_few_later_cases_get_a_message_and_no_number():
    rows = quarters([0.8, 0.1])
    result = watch(rows.drop(rows.query("quarter == 2 and y == 1").index[4:]))
    assert result.findings()[0].startswith("Too few cases to tell")
    assert result.table.query("period == 2 and quantity == 'sensitivity'").value.isna().all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t[t.quarter == 1], {}, "one period, 1, so there is no change"),
        (lambda t: t, {"baseline": 2}, "No period follows the baseline"),
        (lambda t: t[2980:], {}, "The baseline, 1, has too few cases"),
        (lambda t: t.assign(y=t.y.mask(t.quarter == 1)), {}, "has too few cases"),
        (lambda t: t.assign(y=np.nan), {}, "y has no label"),
        (lambda t: t.assign(y=t.y.mask(t.quarter == 2, -1)), {"pos_label": 1}, "replace it"),
        (lambda t: t.assign(overall=t.sex), {"by": ["overall"]}, "Rename it"),
        (lambda t: t, {"require": {"sensitivity": 90}}, "write 0.9"),
    ],
)
def test_what_cannot_be_monitored_is_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        watch(change(quarters([0.8] * 2)), **options)


def test_the_page_plots_each_group_and_keeps_labels_as_text():
    rows = quarters([0.8, 0.4], n=1000).replace({"sex": {"F": "<b>$F$"}})
    result = watch(rows)
    page = result.to_html()
    assert page.count("<img") == 2
    assert "<b>" not in page
    assert "“&lt;b&gt;$F$” (sex), sensitivity fell" in page
    (rings,) = (
        n for n in result.plot("sex").axes[0].lines if n.get_marker() == "o" and n.get_ms() > 5
    )
    assert rings.get_ydata() == result.alarms.query("group == '<b>$F$'").value.tolist()


def test_no_number_of_looks_spends_more_than_the_error_rate():
    spent = error_spent(np.arange(10_000))
    assert (np.diff(spent) > 0).all()
    assert spent[[0, 8]] == pytest.approx([0, 0.0375])
    assert spent[-1] < 0.05


def test_the_manuals_example_finds_the_fall(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = follow(ROOT / "docs/monitor.md")["watch"]
    quoted = "".join(f"> {line}\n>\n" for line in result.findings()[:2]).removesuffix(">\n")
    assert quoted in (ROOT / "docs/monitor.md").read_text("utf-8")
    assert "F" in set(result.alarms.group)


@pytest.mark.long
def test_monitoring_loads_no_torch():
    code = (
        "import sys, fairreg; y = [0, 1] * 50; "
        "fairreg.monitor(y, y, sensitive_features=y[:50] * 2, periods=sorted(y[:2] * 50)).to_html()"
        "; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::fairreg.errors.FairregWarning")
def test_false_alarms_and_power_over_eight_quarters():
    assert Clinic(visits=3).alarm_rate("nobody", runs=100) <= 0.05
    assert Clinic().alarm_rate("women", runs=50) >= 0.8
    assert Clinic().alarm_rate("everyone", runs=20) >= 0.8
