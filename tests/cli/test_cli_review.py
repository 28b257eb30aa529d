"""``fairreg audit`` with decisions, two models, values and the search for subgroups."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

pytestmark = pytest.mark.usefixtures("short_pages")

LABELS = "--target dx --positive ill --sensitive sex"


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, n = np.random.default_rng(0), 3000
    ill, sex, ward = rng.random(n) < 0.4, rng.choice(["F", "M"], n), rng.choice(list("ABC"), n)
    old = expit(rng.normal(2 * (ill & (ward != "C")) - 1))
    table = pd.DataFrame({"dx": np.where(ill, "ill", "well"), "sex": sex, "ward": ward, "old": old})
    table = table.assign(
        mrn=range(n), new=old * 0.7, prediction=np.where(old >= 0.5, "ill", "well"),
        flag=np.where(old >= 0.5, "Yes", "no"), dice=rng.normal(0.8 - 0.03 * (sex == "F"), 0.05),
    )  # fmt: skip
    table.to_csv("t.csv", index=False)
    return table


@pytest.fixture
def run(cli, table):
    def run(flags):
        status, out, err = cli("audit", "t.csv", *flags.split(), "--resamples", "20")
        return out if status == 0 else err

    return run


@pytest.mark.parametrize("column", ["prediction", "flag"])
def test_decisions_are_read_as_classes_or_as_yes_and_no(run, table, column):
    assert "own decisions" in run(f"{LABELS} --decision {column}")
    expected = (table.query("dx == 'ill'")["old"] >= 0.5).groupby(table["sex"]).mean()
    assert pd.read_csv("out/groups.csv")["tpr"][:2].tolist() == pytest.approx(expected.tolist())


def test_two_models_are_compared_by_their_missed_cases(run):
    assert "as many rows as the first model" in run(f"{LABELS} --score old --against dice")
    change = pd.read_csv("out/groups.csv").iloc[0]
    assert change["missed_per_1000_change"] == pytest.approx(change["false_alarms_per_1000_change"])
    assert "Missed cases rise" in run(f"{LABELS} --score old --against new --threshold 0.5")
    assert pd.read_csv("out/groups.csv")["missed_per_1000_low"][0] > 0
    run(f"{LABELS} --score old --against new --threshold 0.5 --against-threshold 0.35")
    assert pd.read_csv("out/groups.csv")["missed_per_1000_change"].eq(0).all()
    for old in ("--decision flag", "--score old"):
        assert "AUC" not in run(f"{LABELS} {old} --against prediction")
        assert pd.read_csv("out/groups.csv")["missed_per_1000_change"].eq(0).all()


def test_dates_are_searched_and_other_text_is_named(run, table):
    days = pd.Timestamp("2020") + pd.to_timedelta(
        table.index % 700 + 1400 * table["ward"].eq("C"), "D"
    )
    table.assign(seen=days, other=days.dt.strftime("%d/%m/%Y")).to_csv("t.csv", index=False)
    said = run(f"{LABELS} --score old --candidates seen,other")
    assert "Where seen > 202" in said and re.search("Not searched.*: other", said)


def test_exploring_leaves_out_ids_and_the_models_outputs(run, table):
    table.drop(columns=["new", "flag"]).to_csv("t.csv", index=False)
    assert "Where ward is C" in run(f"{LABELS} --score old --explore")
    assert pd.read_csv("out/subgroups.csv")["rule"][0] == "ward is C"
    assert "Columns searched: sex, ward, dice." in Path("out/report.html").read_text()


def test_a_value_needs_no_target(run):
    assert "“F” is worse off" in run("--value dice --higher-is-better --sensitive sex")
    assert set(pd.read_csv("out/results.csv")["metric"]) == {"mean_gap"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (LABELS, "Missing option --score, --decision or --value"),
        (f"{LABELS} --value dice", "--value does not go with --target"),
        (f"{LABELS} --decision flag --threshold 0.3", "does not go with --threshold"),
        (f"{LABELS} --decision old", "pass a column of scores as --score"),
        (f"{LABELS} --decision dx", "is also among the decisions"),
        ("--value ward --sensitive sex", "is no number"),
    ],
)
def test_flags_that_do_not_fit_are_named(run, flags, message):
    assert message in run(flags)


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        ("--require sensitivity:0.5 --require specificity:0.7", 0, "Pass: "),
        ("--require sensitivity:0.5 --require specificity:0.9", 3, "Fail: "),
        ("--require sensitivity:0.61", 3, "Cannot tell: "),
        ("--require sensitivity:0.5 --against new", 3, "Fail: the second model"),
    ],
)
def test_the_exit_status_says_whether_the_requirement_is_met(cli, table, flags, status, said):
    arguments = f"audit t.csv {LABELS} --score old --threshold 0.5 --resamples 20 {flags}"
    code, out, _ = cli(*arguments.split())
    assert code == status and said in out and said in Path("out/report.html").read_text()
    written = pd.read_csv("out/requirements.csv").query("quantity == 'sensitivity'")
    scores = table.query("dx == 'ill'")["new" if "against" in flags else "old"]
    expected = (scores >= 0.5).groupby(table["sex"]).mean()
    assert written["value"][1:].tolist() == pytest.approx(expected.tolist())


def test_a_later_run_leaves_no_stale_verdict_or_curves(run):
    run(f"{LABELS} --score old --require sensitivity:0.5")
    assert {"requirements.csv", "decision_curves.csv"} < {p.name for p in Path("out").iterdir()}
    run(f"{LABELS} --decision flag")
    assert {p.name for p in Path("out").iterdir()} == {"report.html", "results.csv", "groups.csv"}


def test_a_bad_requirement_is_an_error_and_no_verdict(cli, run):
    status, _, error = cli(
        "audit", "t.csv", *f"{LABELS} --score old --require sensitivity:90".split()
    )
    assert status == 1 and "write 0.9" in error and not Path("out").exists()
    assert "does not go with --require" in run("--value dice --sensitive sex --require ppv:0.9")
