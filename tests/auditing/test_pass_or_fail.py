"""Audits against a requirement."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, binom

from fairreg import FairregWarning, audit, audit_pair

SIMULATION = Path(__file__).parents[2] / "benchmarks" / "requirement_simulation.py"
NINETY = {"sensitivity": 0.9}


def clinic(**groups):
    """Each group's cases found, cases, false alarms and negatives."""
    rows = [
        (name, truth, int(k < flagged))
        for name, (found, cases, alarms, others) in groups.items()
        for truth, flagged, count in ((1, found, cases), (0, alarms, others))
        for k in range(count)
    ]
    return pd.DataFrame(rows, columns=["site", "y", "flag"])


def judged(table, require=NINETY, by="site", **options):
    return audit(
        table["y"],
        y_pred=table["flag"],
        sensitive_features=table[by],
        n_boot=20,
        require=require,
        **options,
    )


GOOD, BAD, OPEN = (195, 200, 40, 200), (160, 200, 40, 200), (38, 40, 40, 200)


def test_the_limits_are_exact_and_one_sided_and_give_the_three_verdicts():
    found = judged(clinic(a=GOOD, b=BAD, c=OPEN), {"sensitivity": 0.9, "specificity": 0.5})
    rows = found.requirements.xs("site").xs("sensitivity", level="quantity")
    hits, n = np.array([195, 160, 38]), np.array([200, 200, 40])
    np.testing.assert_allclose(rows["value"], hits / n)
    np.testing.assert_allclose(rows["low"], beta.ppf(0.05, hits, n - hits + 1))
    np.testing.assert_allclose(rows["high"], beta.ppf(0.95, hits + 1, n - hits))
    assert list(rows["verdict"]) == ["pass", "fail", "cannot tell"] and list(rows["cases"]) == list(
        n
    )
    specificity = found.requirements.xs("specificity", level="quantity")
    assert specificity["value"].eq(0.8).all() and specificity["verdict"].eq("pass").all()
    assert found.passed is False and "reach a sensitivity of 90% in every" in found.findings()[0]


def test_predictive_values_can_be_required():
    found = judged(clinic(a=GOOD, b=BAD), {"ppv": 0.5, "npv": 0.9})
    np.testing.assert_allclose(
        found.requirements.loc["site", "value"], found.groups[["ppv", "npv"]].to_numpy().ravel()
    )


@pytest.mark.parametrize(
    ("other", "passed", "opening", "named"),
    [
        (GOOD, True, "Pass:", "at least 94.8%"),
        (BAD, False, "Fail:", "80.0% on 200 cases in “b”"),
        (OPEN, False, "Cannot tell:", "95.0% on 40 cases in “b”"),
    ],
)
def test_the_verdict_leads(other, passed, opening, named):
    found = judged(clinic(a=GOOD, b=other))
    assert found.passed is passed
    assert found.findings()[0].startswith(opening) and named in found.findings()[1]
    assert next(found.sections()).title == "The requirement" and "We required" in found.methods()


def test_without_a_requirement_nothing_passes():
    found = judged(clinic(a=GOOD, b=GOOD), None)
    assert found.passed is None and found.requirements is None


@pytest.mark.parametrize(("found", "verdict"), [(38, "pass"), (35, "fail"), (20, "pass")])
def test_the_cases_needed_are_the_fewest_that_settle_it(found, verdict):
    cases = 40 if found > 20 else 20
    table = judged(clinic(a=GOOD, b=(found, cases, 5, 50))).requirements
    needed, rate = table.loc[("site", "b", "sensitivity"), "cases_needed"], found / cases
    n = np.array([needed - 1, needed])
    low, high = (
        beta.ppf(0.05, rate * n, n - rate * n + 1),
        beta.ppf(0.95, rate * n + 1, n - rate * n),
    )
    assert list(low >= 0.9 if verdict == "pass" else high < 0.9) == [False, True]
    assert pd.isna(table.loc[("site", "a", "sensitivity"), "cases_needed"])


def test_a_rate_on_the_floor_is_never_settled():
    found = judged(clinic(a=GOOD, b=(36, 40, 5, 50)))
    assert found.requirements["cases_needed"].isna().all() and "So near the floor" in repr(found)


def test_a_patient_s_identical_rows_count_once():
    table = clinic(a=GOOD, b=OPEN)
    copied = table.loc[table.index.repeat(5)].reset_index()
    once, five_times = (
        judged(table).requirements,
        judged(copied, patients=copied["index"]).requirements,
    )
    pd.testing.assert_frame_equal(
        once[["low", "high", "verdict"]], five_times[["low", "high", "verdict"]]
    )
    assert five_times["cases_needed"].max() == pytest.approx(5 * once["cases_needed"].max(), abs=5)


def test_one_stray_error_does_not_show_that_a_patient_s_rows_are_independent():
    table = clinic(a=(299, 300, 0, 300))
    table["id"] = np.arange(600) // 10
    found = judged(table, patients=table["id"])
    one_sided = found.requirements.loc[("site", "a", "sensitivity"), "low"]
    assert beta.ppf(0.025, 29, 2) < found.groups.loc[("site", "a"), "tpr_low"] < one_sided


def test_copies_that_pass_for_patients_prove_nothing():
    rng = np.random.default_rng(0)
    y, sex = np.arange(400) % 2, rng.choice(["F", "M"], 400)
    rows = (np.repeat(column, 5) for column in (y, rng.normal(4 * y), sex))
    y, score, sex = rows
    with pytest.warns(FairregWarning, match="repeat"):
        found = audit(y, score, sensitive_features=sex, threshold=2, n_boot=20, require=NINETY)
    assert found.requirements["verdict"].eq("pass").all()
    assert not found.passed and "too narrow for a pass" in repr(found)


def test_the_intersection_must_pass_too():
    table = clinic(aa=(170, 200, 0, 50), ab=(900, 900, 0, 50), ba=(900, 900, 0, 50), bb=GOOD)
    table = table.assign(sex=table["site"].str[0], age=table["site"].str[1])
    verdicts = judged(table, by=["sex", "age"]).requirements["verdict"]
    assert list(verdicts[verdicts != "pass"].index) == [("joint", "a, a", "sensitivity")]


@pytest.mark.parametrize("small", [(0, 0, 5, 50), (0, 3, 0, 1), (3, 3, 0, 1)])
def test_a_group_without_cases_or_too_tiny_to_show_stops_a_pass_and_reveals_nothing(small):
    found = judged(clinic(a=(1980, 2000, 40, 200), b=GOOD, c=small))
    row = found.requirements.loc[("site", "c", "sensitivity")]
    assert row[["value", "low", "high"]].isna().all() and row["cases_needed"] == 29
    assert row["verdict"] == "cannot tell" and not found.passed
    assert found.requirements.loc["site", "cases"].isna().sum() == (0 if small[1] == 0 else 2)


@pytest.mark.filterwarnings("ignore:By site, the groups that are too small")
@pytest.mark.parametrize(("unknown", "passed"), [((6, 6, 1, 9), True), ((1, 6, 1, 9), False)])
def test_a_few_blank_cells_need_not_prove_the_floor_but_can_fail_it(unknown, passed):
    table = clinic(a=GOOD, b=GOOD, blank=unknown).replace({"site": {"blank": None}})
    found = judged(table)
    assert found.passed is passed
    assert ("not recorded" in found.requirements.loc["site"].index) is not passed
    assert ("need not prove" in repr(found)) is passed


def test_a_large_unknown_group_must_pass_like_any_other():
    assert not judged(clinic(a=GOOD, blank=OPEN).replace({"site": {"blank": None}})).passed


def test_a_threshold_that_the_audit_set_is_pointed_out():
    table = clinic(a=GOOD, b=GOOD)
    score = 0.9 * table["flag"] + np.linspace(0, 0.1, len(table))
    for threshold in (None, 0.9):
        found = audit(
            table["y"],
            score,
            sensitive_features=table["site"],
            threshold=threshold,
            require=NINETY,
            n_boot=20,
        )
        assert ("set on these same rows" in repr(found)) is (threshold is None)


def test_each_of_several_classes_is_judged():
    y = np.tile(list("xyz"), 200)
    decided = np.where((y == "z") & (np.arange(600) < 150), "unsure", y)
    found = audit(
        y, y_pred=decided, sensitive_features=np.arange(600) // 300, require=NINETY, n_boot=20
    )
    verdicts = found.requirements.loc["attribute_0", "verdict"].droplevel("quantity")
    assert len(verdicts) == 6 and list(verdicts[verdicts != "pass"].index) == [("0", "z")]
    assert "sensitivity for “z” is 50.0%" in found.findings()[1]


def test_findings_have_their_own_floors_and_none_passes_unseen():
    good, bad = clinic(a=GOOD, b=GOOD), clinic(a=GOOD, b=BAD)
    y = pd.DataFrame({"Edema": good["y"], "Mass": bad["y"], "Hernia": 0})
    y["Nodule"] = good["y"].where(good["site"] == "a")
    flags = pd.DataFrame(
        {"Edema": good["flag"], "Mass": bad["flag"], "Hernia": 0, "Nodule": good["flag"]}
    )

    def run(require):
        return audit(y, y_pred=flags, sensitive_features=good["site"], n_boot=20, require=require)

    found = run(NINETY)
    assert "90% (for Mass) in" in found.findings()[0] and found.findings()[1].startswith("Mass: ")
    assert found.by_target["Edema"].passed and found.by_target["Mass"].passed is False
    assert run({"Edema": NINETY, "Mass": {"sensitivity": 0.7}}).passed
    for unseen in ("Hernia", "Nodule"):
        found = run({"Edema": NINETY, unseen: NINETY})
        assert (
            found.requirements.loc[(unseen, "site", "b", "sensitivity"), "verdict"] == "cannot tell"
        )
        assert not found.passed and f"90% (for {unseen}) in" in found.findings()[0]


def test_a_pair_passes_if_its_second_model_does():
    good, bad = clinic(a=GOOD, b=GOOD), clinic(a=GOOD, b=BAD)
    who = {"sensitive_features": good["site"], "n_boot": 20, "require": NINETY}
    pair = audit_pair(good["y"], y_pred=(bad["flag"], good["flag"]), **who)
    row = pair.requirements.loc[("site", "b", "sensitivity")]
    assert list(row[["value_before", "verdict_before", "value", "verdict"]]) == [
        0.8,
        "fail",
        0.975,
        "pass",
    ]
    assert pair.passed and not pair.before.passed and "The first model fails" in repr(pair)
    assert pair.findings()[0].startswith("Pass: with 95% confidence, the second model")
    assert audit_pair(good["y"], y_pred=(good["flag"], bad["flag"]), **who).passed is False


@pytest.mark.long
@pytest.mark.parametrize(("n_patients", "rate"), [(100, 0.9), (300, 0.97)])
def test_a_floor_at_the_true_rate_is_seldom_passed_where_errors_come_together(n_patients, rate):
    simulation = runpy.run_path(SIMULATION)
    design = simulation["Design"](4, 0.9, uneven=True)
    *wrong, plain = simulation["limits_beyond_truth"](design, n_patients, rate, datasets=2000)
    assert max(wrong) <= binom.isf(1e-3, 2000, 0.05) / 2000 < plain
