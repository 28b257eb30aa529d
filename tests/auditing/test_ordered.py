"""Ordered attributes in an audit: its table of trends, its verdict, its page and its command."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtri

import fairreg
from fairreg.report.statements.audit_trends import ErrorsGrow, TrendChange, TrendsWithinNoise
from fairreg.report.statements.audit_verdicts import GroupsDiffer, NoDifference

TYPES = np.array(["I", "II", "III", "IV", "V", "VI"])


def make_table(fall, n=200):
    """Exactly 90% of `n` cases are found, less `fall` a type. 20% of negatives are flagged."""
    level, y = np.arange(12 * n) // (2 * n), np.arange(12 * n) // n % 2
    noise = ndtri((np.arange(12 * n) % n + 0.5) / n)
    fair, score = (expit(noise + ndtri(np.where(y, 0.9 - f * level, 0.2))) for f in (0, fall))
    table = {"y": y, "fair": fair, "p": score, "skin": TYPES[level], "level": level}
    return pd.DataFrame(table).sample(frac=1, random_state=0, ignore_index=True)


def audit(table, by="skin", **options):
    decided, options = 1 * (table["p"] >= 0.5), {"ordered": by} | options
    return fairreg.audit(table["y"], y_pred=decided, sensitive_features=table[[by]], **options)


def said(found, kind):
    return [statement for statement in found.statements() if isinstance(statement, kind)]


TABLE = make_table(0.02)


def test_a_fall_that_the_groups_alone_hide_leads_the_verdict():
    found, unordered = audit(TABLE), audit(TABLE, ordered=None)
    assert said(unordered, NoDifference) and unordered.trends.empty
    assert list(unordered.trends) == list(found.trends)
    assert found.trends.index.tolist() == [("skin", "sensitivity"), ("skin", "specificity")]
    assert found.trends["slope"].tolist() == pytest.approx([-0.02, 0])
    assert found.trends["exceeds_noise"].tolist() == [True, False]
    assert found.gaps["exceeds_noise"]["skin", "tpr_gap"]
    assert said(found, GroupsDiffer)[0].tests == {"tpr": ["skin"]}
    sentence = str(said(found, ErrorsGrow)[0])
    assert "missed from “I” towards “VI”: 2.0 points more with each level" in sentence
    assert "from 10.0% of cases in “I” to 20.0% in “VI”" in sentence
    assert "no trend in specificity" in str(said(found, TrendsWithinNoise)[0])
    assert "Cochran-Armitage" in found.methods() and "Cochran" not in unordered.methods()
    assert (found.patients_needed()["needed"] > unordered.patients_needed()["needed"]).all()


def test_a_categorical_needs_no_naming_and_the_sentence_follows_the_harm():
    backwards = pd.Categorical(TABLE["skin"], TYPES[::-1], ordered=True)
    found = audit(TABLE.assign(skin=backwards), ordered=None)
    assert found.trends["slope"]["skin", "sensitivity"] == pytest.approx(0.02)
    assert "from “I” towards “VI”: 2.0 points more" in str(said(found, ErrorsGrow)[0])


def test_false_alarms_that_grow_are_a_falling_specificity():
    found = audit(TABLE.assign(y=1 - TABLE["y"], p=1 - TABLE["p"]))
    assert found.trends["slope"].tolist() == pytest.approx([0, -0.02])
    assert "more false alarms from “I” towards “VI”" in str(said(found, ErrorsGrow)[0])


def test_a_continuous_attribute_has_a_slope_for_each_unit():
    ita = 60 - 20 * TABLE["level"] + np.random.default_rng(0).normal(0, 0.1, len(TABLE))
    found = audit(TABLE.assign(ita=ita), "ita")
    row = found.trends.loc[("ita", "sensitivity")]
    assert row["slope"] == pytest.approx(0.001, rel=0.01) and row["per"] == "unit"
    assert len(found.groups) == 4
    assert "as it falls: 1.0 points more with each fall of 10" in str(said(found, ErrorsGrow)[0])


def test_two_levels_have_a_row_and_neither_sentence_nor_figure():
    table = make_table(0.05).assign(old=lambda rows: rows["level"] > 2)
    found = audit(table, "old")
    assert found.trends["slope"]["old", "sensitivity"] == pytest.approx(-0.15)
    assert found.trends["exceeds_noise"].tolist() == [True, False]
    assert found.findings() == audit(table, "old", ordered=None).findings()
    with pytest.raises(fairreg.InputError, match="three levels"):
        found.plot_trends()


def test_the_page_draws_the_levels_in_order_with_the_line():
    unknown = TABLE.head(150).assign(skin=None)
    found = audit(pd.concat([TABLE, unknown], ignore_index=True))
    sensitivity, specificity = found.plot_trends().axes
    assert [tick.get_text() for tick in sensitivity.get_xticklabels()] == list(TYPES)
    points, line = sensitivity.lines
    assert points.get_ydata() == pytest.approx(0.9 - 0.02 * np.arange(6))
    assert line.get_ydata() == pytest.approx([0.9, 0.8])
    assert specificity.lines[0].get_ydata() == pytest.approx(0.8)
    assert [line.get_linestyle(), specificity.lines[1].get_linestyle()] == ["-", "--"]
    page = found.to_html()
    assert "the line leaves out “not recorded”" in page and "trend in sensitivity" in page


def test_findings_share_the_error_rate_with_their_trends():
    y = pd.DataFrame({"fair": TABLE["y"], "biased": TABLE["y"]})
    decided = 1 * (make_table(0.025)[["fair", "p"]].to_numpy() >= 0.5)
    found = fairreg.audit(y, y_pred=decided, sensitive_features=TABLE["skin"], ordered=True)
    beyond = found.trends.index[found.trends["exceeds_noise"]]
    assert beyond.tolist() == [("biased", "skin", "sensitivity")]
    assert said(found, ErrorsGrow)[0].parts == ("biased",)
    shared, alone = found.trends.loc["biased"], found.by_target["biased"].trends
    assert (shared["p_adjusted"] >= alone["p_adjusted"]).all()
    assert "biased: who is missed" in found.to_html()


def test_of_several_classes_the_clearest_is_named():
    table = make_table(0.04)
    y = np.where(table["y"], "c", np.resize(["a", "b"], len(table)))
    decided = np.where(table["y"] & (table["p"] < 0.5), "a", y)
    who = {"sensitive_features": table[["skin"]], "ordered": "skin"}
    pair = fairreg.audit_pair(y, y_pred=(y, decided), **who)
    assert pair.after.trends["class"].tolist() == ["c", "a"]
    assert pair.trends["value"]["skin", "sensitivity"].tolist() == pytest.approx([0, 0, -0.04])
    assert "more cases of “c” are missed" in str(said(pair.after, ErrorsGrow)[0])
    assert pair.plot_trends().axes[0].get_title() == "Sensitivity for “c”"


def test_a_pair_says_that_a_trend_flattens():
    who = {"sensitive_features": TABLE[["skin"]], "ordered": "skin", "threshold": 0.5}
    decided = [1 * (TABLE[column] >= 0.5) for column in ("p", "fair")]
    pair = fairreg.audit_pair(TABLE["y"], y_pred=decided, **who | {"threshold": None})
    row = pair.trends.loc[("skin", "sensitivity")]
    assert row[["before", "after", "value"]].tolist() == pytest.approx([-0.02, 0, 0.02])
    assert pair.trends["clear"].tolist() == [True, False]
    # The same rows are missed by both, so the change is surer than either slope.
    assert row["high"] - row["low"] < 0.7 * np.ptp(pair.before.trends.iloc[0][["low", "high"]])
    assert "by skin flattens" in str(said(pair, TrendChange)[0])
    assert "-2.0 → 0.0" in pair.to_html()


@pytest.mark.parametrize(
    ("flags", "slope"),
    [
        ("--sensitive Skin --ordered skin", -0.02),
        ("--ordered skin:vi,v,iv,iii,ii,i", 0.02),
        ("--sensitive level:1,3", -0.04),
    ],
)
def test_the_command_writes_the_trends(cli, tmp_path, monkeypatch, flags, slope):
    monkeypatch.setattr("fairreg.auditing.Audit.sections", lambda self: iter([]))
    TABLE.to_csv(tmp_path / "scores.csv", index=False)
    common = "--target", "y", "--score", "p", "--threshold", 0.5, "--resamples", 50
    status = cli("audit", tmp_path / "scores.csv", *common, *flags.split(), "--out", tmp_path / "o")
    assert status[0] == 0
    assert pd.read_csv(tmp_path / "o/trends.csv")["slope"][0] == pytest.approx(slope)


def test_a_repair_acts_on_a_trend_as_the_audit_does():
    table = make_table(0.02, n=240)
    for skin in (table["skin"], table["skin"].astype(pd.CategoricalDtype(TYPES, ordered=True))):
        found = fairreg.audit(table["y"], table["p"], sensitive_features=skin, threshold=0.5)
        fix = fairreg.ScoreRepair(threshold=0.5).fit(
            table["p"], table["y"], sensitive_features=skin
        )
        beyond = found.gaps["exceeds_noise"]["skin", "delta_ed"]
        assert beyond == (not fix.within_noise_) == (skin.dtype == "category")


def test_the_repair_command_takes_the_order_and_its_file_needs_none(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fairreg.repair.audit.RepairAudit.sections", lambda self: iter([]))
    make_table(0.02, n=240).assign(ita=lambda rows: rows.index / 7).to_csv("t.csv", index=False)
    common = "repair t.csv --target y --score p --threshold 0.5 --folds 2 --resamples 50"
    assert cli(*f"{common} --sensitive level --ordered level --out fix".split())[0] == 0
    assert not fairreg.load("fix/repair.fairreg").within_noise_
    assert cli("predict", "fix/repair.fairreg", "t.csv", "--out", "new.csv")[0] == 0
    new = pd.read_csv("new.csv")
    assert (new["score"] > new["p"] + 1e-3)[new["level"] == 5].mean() > 0.9
    for flags, cause in {"ita --ordered ita": "into bands", "skin --ordered ita": "too"}.items():
        status, _, error = cli(*f"{common} --sensitive {flags}".split())
        assert status == 1 and cause in error
