"""`explain_gap`, and the standardised gap of an audit with a confounder."""

import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

import fairreg
from fairreg.errors import InputError

simulation = runpy.run_path(Path(__file__).parents[2] / "benchmarks/explanation_simulation.py")
Case, ALL_THREE = simulation["Case"], simulation["ALL_THREE"]
PARTS = ["case_mix", "threshold", "discrimination"]
SENSITIVITY = "group", "sensitivity"


def draw(case=ALL_THREE, patients=3000, seed=0):
    return replace(case, patients=patients).draw(np.random.default_rng(seed))


def explain(data, **changes):
    return fairreg.explain_gap(**data | {"n_boot": 99} | changes)


def words(result):
    return " ".join(result.findings())


def mantel_haenszel(correct, group, level):
    table = pd.Series(correct).groupby([level, group]).agg(["mean", "size"]).unstack().dropna()
    weights = table["size"].prod(axis=1) / table["size"].sum(axis=1)
    return np.average(table["mean"][1] - table["mean"][0], weights=weights)


@pytest.mark.parametrize(
    ("cause", "advice"),
    [("case_mix", "look at view"), ("threshold", "a repair"), ("discrimination", "a better model")],
)
def test_a_planted_cause_gets_most_of_the_gap_and_its_own_advice(cause, advice):
    why = explain(draw(Case(**{cause: 1}), 30_000))
    gap = why.table.loc[SENSITIVITY]
    assert gap[cause] > 0.75 * gap["observed"] > 0.1
    assert (gap["worse_group"], gap["exceeds_noise"]) == ("0", True)
    assert f"Most of it is {cause.replace('_', ' ')}." in why.findings()[0]
    assert f"Next step: {advice}" in why.findings()[2]


def test_the_parts_of_both_rates_are_those_found_by_integration():
    table = explain(draw(patients=100_000)).table.loc["group"]
    for quantity, gap in table.iterrows():
        sign = 1 if gap["worse_group"] == "0" else -1
        for name, true in ALL_THREE.truth(quantity == "sensitivity").items():
            assert gap[name] == pytest.approx(sign * true, abs=0.015)
        assert gap[PARTS].sum() == pytest.approx(gap["observed"])


def test_the_gap_and_its_verdict_are_the_audits():
    data = draw(replace(ALL_THREE, groups=3, rows=2))
    why = explain(data)
    del data["covariates"]
    audit = fairreg.audit(**data, n_boot=99)
    contrast = next(d.contrast for d in audit.parts[None].disparities if d.test == "tpr")
    gap = why.table.loc[SENSITIVITY]
    assert (gap["worse_group"], gap["better_group"]) == ("0", contrast.higher.group)
    assert gap["observed"] == pytest.approx(contrast.difference)
    assert gap["observed_low"] < contrast.low  # It allows for the choice among three pairs.


@pytest.mark.parametrize("decimals", [0, 8], ids=["ratings", "continuous"])
def test_without_covariates_discrimination_is_the_distance_between_roc_curves(decimals):
    data = draw() | {"covariates": None}
    y, group = data["y"], data["sensitive_features"]["group"]
    data["y_score"] = scores = data["y_score"].round(decimals)
    pooled = np.mean(scores[~y] >= 1)
    curves = (roc_curve(y[group == k], scores[group == k])[:2] for k in (0, 1))
    worse, better = (np.interp(pooled, *curve) for curve in curves)
    why = explain(data)
    gap = why.table.loc[SENSITIVITY]
    assert gap["discrimination"] == pytest.approx(better - worse)
    assert gap[["case_mix", "case_mix_low", "case_mix_high"]].tolist() == [0, 0, 0]
    assert "No covariates were given" in words(why)


def test_one_category_gives_mantel_and_haenszels_difference_and_two_the_overlap_weights():
    data = draw()
    y, group = data["y"], data["sensitive_features"]["group"]
    found, view = data["y_score"] >= 1, data["covariates"]["view"]
    gap = explain(data, covariates=view).table.loc[SENSITIVITY]
    assert gap["standardised"] == pytest.approx(mantel_haenszel(found[y], group[y], view[y]))

    site = np.random.default_rng(1).integers(30, size=len(y)).astype(str)
    table = pd.DataFrame({"view": view, "site": np.char.add("site ", site)})
    X = pd.get_dummies(table[y])
    shares = LogisticRegression(C=100, tol=1e-8).fit(X, group[y]).predict_proba(X)[:, 1]
    rates = [np.average(found[y], weights=(group[y] == k) * abs(k - shares)) for k in (0, 1)]
    gap = explain(data, covariates=table).table.loc[SENSITIVITY]
    assert gap["standardised"] == pytest.approx(rates[1] - rates[0], abs=1e-3)


def test_a_case_mix_that_lies_only_in_a_combination_of_covariates_is_found():
    rng, n = np.random.default_rng(0), 20_000
    y, behind, first = rng.random((3, n)) < 0.5
    hard = rng.random(n) < np.where(behind, 0.8, 0.2)
    why = fairreg.explain_gap(
        y, rng.normal(y * (2.5 - 1.5 * hard)), sensitive_features={"group": behind},
        covariates={"view": first, "site": first ^ hard}, n_boot=99,
    )  # fmt: skip
    gap = why.table.loc[SENSITIVITY]
    assert gap["case_mix"] > 0.9 * gap["observed"]
    assert why.by_covariate["case_mix"].abs().max() < 0.01
    assert "look at view and site" in words(why)


def test_copies_of_a_patients_row_do_not_narrow_the_intervals():
    data = draw()
    copies = pd.DataFrame({"y": data["y"], "score": data["y_score"], **data["covariates"]})
    copies = copies.assign(**data["sensitive_features"]).loc[np.repeat(copies.index, 3)]
    repeated = fairreg.explain_gap(
        copies["y"], copies["score"], sensitive_features=copies["group"], threshold=1,
        covariates=copies[["view", "size"]], patients=copies.index, n_boot=99,
    ).table  # fmt: skip
    limits = repeated.filter(regex="_low|_high").columns
    pd.testing.assert_frame_equal(repeated[limits], explain(data).table[limits], atol=0.004)


@pytest.mark.parametrize("kind", ["category", "number", "the attribute"])
def test_covariates_that_do_not_overlap_get_a_message_and_no_parts(kind):
    data = draw()
    group, size = data["sensitive_features"]["group"], data["covariates"]["size"]
    covariates = {
        "category": {"site": np.where(group, "north", "south"), "size": size},
        "number": {"site": size + 20 * group},
        "the attribute": {"group": group},
    }[kind]
    why = explain(data, covariates=covariates)
    assert why.table.filter(regex="|".join([*PARTS, "standardised"])).isna().all(axis=None)
    assert f"hardly overlap in {next(iter(covariates))}, so" in why.findings()[1]
    assert "Next step" not in words(why)


def test_an_attribute_is_a_covariate_only_of_the_other_attributes():
    data = draw()
    data["sensitive_features"]["view"] = data["covariates"]["view"]
    index = explain(data).by_covariate.xs("sensitivity", level="quantity").index
    assert index.tolist() == [("group", "view"), ("group", "size"), ("view", "size")]


def test_too_few_cases_get_a_message_and_no_parts():
    why = explain(draw(patients=90))
    assert why.table.loc[SENSITIVITY, PARTS].isna().all()
    assert why.table["unanswered"].tolist()[0] == "too few patients"
    assert "needs those of 20 patients or more" in words(why)


def test_too_few_false_alarms_leave_only_the_case_mix():
    why = explain(draw(), threshold=3.3)
    gap = why.table.loc[SENSITIVITY]
    assert gap[PARTS].isna().tolist() == [False, True, True]
    assert gap["unanswered"] == "too few errors of the other kind"


def test_scores_that_separate_the_classes_need_no_false_alarms():
    scores, sex = [0.2, 0.8] * 50 + [0.2, 0.4] * 50, ["M"] * 100 + ["F"] * 100
    why = fairreg.explain_gap(
        [0, 1] * 100, scores, sensitive_features={"group": sex}, threshold=0.5
    )
    assert why.table.loc[SENSITIVITY, PARTS].tolist() == [0, 1, 0]


def test_decisions_alone_give_the_case_mix():
    data = draw()
    why = explain(data, y_score=None, threshold=None, y_pred=data["y_score"] >= 1)
    assert why.table["case_mix"].tolist() == pytest.approx(explain(data).table["case_mix"].tolist())
    assert why.table[["threshold", "discrimination"]].isna().all(axis=None)
    assert "Pass the model's scores too" in words(why)


def test_a_fair_model_and_a_single_group_get_no_advice():
    data = draw(Case())
    assert "none to explain" in explain(data).findings()[0]
    alone = explain(data, sensitive_features={"group": ["all"] * 3000})
    assert alone.findings()[0].startswith("No gap can be measured")
    assert alone.table["observed"].isna().all()
    assert "None" not in words(alone)


def test_a_gap_that_only_the_intersection_shows_is_explained():
    data = draw(Case(threshold=2), 6000)
    first = np.random.default_rng(1).integers(2, size=6000)
    crossed = {"sex": first, "age": first ^ data["sensitive_features"]["group"]}
    table = explain(data, sensitive_features=crossed, n_boot=399).table
    assert table.query("exceeds_noise").index.unique("attribute").tolist() == ["joint"]


def test_each_finding_is_explained_on_the_rows_where_it_is_known():
    data = draw()
    known = np.arange(3000) % 4 > 0
    y = pd.DataFrame({"Mass": np.where(known, data["y"], np.nan), "Rare": np.arange(3000) < 9})
    why = explain(data, y=y, y_score=np.column_stack([data["y_score"], -np.arange(3000) / 99 + 2]))
    own = {n: pd.DataFrame(data[n])[known] for n in ("sensitive_features", "covariates")}
    alone = explain(data | own, y=data["y"][known], y_score=data["y_score"][known], patients=None)
    pd.testing.assert_frame_equal(why.table.loc["Mass"][PARTS], alone.table[PARTS])
    pd.testing.assert_frame_equal(why.levels("group", target="Mass"), alone.levels("group"))
    assert why.findings()[0].startswith("Mass: By group")
    assert "Rare: The gap in missed cases by group cannot be explained" in words(why)
    with pytest.raises(InputError, match="Mass"):
        why.figures("group")


def test_of_several_classes_the_clearest_is_explained():
    rng, n = np.random.default_rng(0), 6000
    y, group = rng.integers(3, size=n), rng.integers(2, size=n)
    logits = rng.normal(2 * np.eye(3)[y]) - np.outer(group == 0, [0, 0, 1.2])
    why = fairreg.explain_gap(y, softmax(logits, 1), sensitive_features={"group": group}, n_boot=99)
    gap = why.table.loc[SENSITIVITY]
    assert (gap["class"], gap["worse_group"]) == (2, "0")
    assert gap["threshold"] > 0.75 * gap["observed"]


def test_unknown_values_are_a_group_and_a_level_and_dates_are_numbers():
    data = draw()
    plain, (view, size) = explain(data).table, data["covariates"].values()
    why = explain(
        data,
        sensitive_features={"group": np.where(data["sensitive_features"]["group"], "1", None)},
        covariates={
            "view": np.where(view == "AP", None, view),
            "day": pd.Timestamp("2020") + pd.to_timedelta(1000 * size, "D"),
        },
    )
    assert why.table.loc[SENSITIVITY, "worse_group"] == "not recorded"
    pd.testing.assert_frame_equal(why.table[PARTS], plain[PARTS], atol=0.003)
    assert "view is “not recorded”" in words(why)


def test_the_levels_show_the_mix_and_conceal_a_few_patients():
    data = draw()
    y, group = data["y"], data["sensitive_features"]["group"]
    view = data["covariates"]["view"].astype(object)
    view[np.flatnonzero(y)[:4]] = "Dr Rare's clinic"
    why = explain(data, covariates={"view": view})
    own = y & (group == 0)
    assert why.levels("group").loc[("view", "AP", "0"), ["share", "rate"]].tolist() == (
        pytest.approx(
            [np.mean(view[own] == "AP"), np.mean(data["y_score"][own & (view == "AP")] >= 1)]
        )
    )
    assert why.levels("group").index.unique("level").tolist() == ["AP", "PA"]


def test_levels_that_are_all_too_small_to_show_still_explain():
    why = explain(draw(Case(case_mix=1)), min_group_size=500)
    assert why.levels("group").empty
    assert "look at view" in words(why) and "“AP”" not in words(why)
    assert list(why.figures("group")) == ["parts", "roc"]


def test_the_page_has_its_figures_and_keeps_text_as_text(tmp_path):
    data = draw(Case(case_mix=1))
    view = np.where(data["covariates"]["view"] == "AP", "<script>$x", "PA")
    why = explain(data, covariates={"=view": view})
    page = why.to_html(tmp_path / "why.html")
    assert "<script>" not in page and "&lt;script&gt;$x" in page
    assert page.count("<img") == 3 * len(why.beyond_noise) > 0
    figures = why.figures("group")
    bars = [bar.get_width() / 100 for bar in figures["parts"].axes[0].patches]
    assert bars == pytest.approx(why.table.loc[SENSITIVITY, ["observed", *PARTS]].tolist())
    # Whichever rate is explained, the marks stand where each group is decided.
    marks = [
        sorted(tuple(line.get_xydata()[0]) for line in own["roc"].axes[0].lines[1::2])
        for own in (figures, why.figures("group", "specificity"))
    ]
    np.testing.assert_allclose(*marks)


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        ({"id": [f"p{k}" for k in range(3000)]}, "3,000 categories"),
        ({"view": [None] * 3000}, "unknown in every row"),
        ({"size": np.r_[np.inf, np.arange(2999.0)]}, "holds numbers, and also inf"),
        (["view", "size"], "covariates has 2 rows"),
        (np.zeros((3000, 31)), "limit is 30"),
    ],
)
def test_covariates_that_cannot_be_used_are_refused(covariates, message):
    with pytest.raises(InputError, match=message):
        explain(draw(), covariates=covariates)


def test_covariates_in_another_order_are_refused():
    data = draw()
    with pytest.raises(InputError, match="not in the same order"):
        explain(data, y=pd.Series(data["y"]), covariates=pd.DataFrame(data["covariates"])[::-1])


def test_an_audit_within_levels_shows_the_standardised_gap_beside_the_worst_levels():
    data = draw(Case(threshold=1))
    del data["covariates"]
    y, group = data["y"], data["sensitive_features"]["group"]
    site = np.random.default_rng(1).integers(25, size=3000)
    audit = fairreg.audit(**data, within={"site": site}, n_boot=99)
    gap = audit.standardised.loc[SENSITIVITY]
    expected = mantel_haenszel(data["y_score"][y] >= 1, group[y], site[y])
    assert gap["standardised"] == pytest.approx(expected)
    assert gap["worst_level"] == audit.gaps.loc[("group", "tpr_gap"), "value"] > 2 * expected
    assert f"same mix of site, it is {100 * expected:.1f} points" in words(audit)
    assert next(audit.sections()).title == "The gaps at the same mix of site"
    assert fairreg.audit(**data, n_boot=99).standardised is None


def test_the_standardised_gap_is_of_the_group_that_is_behind_in_all_levels():
    for seed in range(5):
        data = draw(Case(threshold=1, groups=5), 6000, seed)
        del data["covariates"]
        audit = fairreg.audit(**data, within=np.arange(6000) % 40, n_boot=20)
        assert audit.standardised.loc[SENSITIVITY, "worse_group"] == "0"


@pytest.mark.long
def test_an_explanation_and_its_page_load_no_torch():
    code = (
        "import sys, numpy as np, fairreg; r = np.random.default_rng(0); y, g = r.random((2, 2000))"
        " < .5; fairreg.explain_gap(y, r.normal(2 * y - g), sensitive_features=g, covariates="
        "r.normal(g)).to_html(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.long
def test_the_intervals_cover_with_repeated_patients():
    figures = simulation["simulate"](replace(ALL_THREE, patients=800, rows=3), range(250))
    assert min(figures[n] for n in ("Observed", "Case mix", "Threshold", "Discrimination")) >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("name", simulation["CASES"])
def test_the_simulation_meets_its_targets(name):
    figures = simulation["simulate"](simulation["CASES"][name], range(simulation["DATASETS"]))
    assert min(figures[n] for n in ("Observed", "Case mix", "Threshold", "Discrimination")) >= 0.93
    assert not figures["Median share"] <= 0.75
