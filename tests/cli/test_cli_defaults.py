"""With no flags, the commands agree on who is flagged, and lose or leak none of the user's data."""

import os
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.special import expit

import fairreg
from fairreg.cli import main

pytestmark = pytest.mark.usefixtures("short_pages")

LABELS = ["--target", "y", "--sensitive", "sex"]
QUICK = ["--resamples", 20]
FIT = ["--method", "erm", "--encoder", "identity", "--set", "epochs=5"]


def cohort(n, seed=0):
    rng = np.random.default_rng(seed)
    male = rng.random(n) < 0.5
    y = rng.random(n) < np.where(male, 0.16, 0.04)
    x = rng.normal(1.5 * y + male)
    return pd.DataFrame({"y": 1 * y, "sex": np.where(male, "M", "F"), "x": x})


def scored(n, seed=0):
    return cohort(n, seed).assign(p=lambda t: expit(t.x - 3))


def sensitivity(table, column):
    return table.loc[table.y == 1, column].mean()


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def repaired_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repaired")
    scored(800).to_csv(folder / "old.csv", index=False)
    scored(50, 1).to_csv(folder / "new.csv", index=False)
    command = ["repair", folder / "old.csv", *LABELS, "--score", "p", *QUICK, "--out", folder / "r"]
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, command)))
    return folder


@pytest.fixture
def repair(repaired_folder, tmp_path):
    """A repair's file, in a copy of the folder in which it was made."""
    shutil.copytree(repaired_folder, tmp_path, dirs_exist_ok=True)
    return "r/repair.fairreg"


def test_fit_predict_audit_and_repair_agree_on_who_is_flagged(cli):
    for seed, name in enumerate(["train", "held", "new"]):
        cohort(2500, seed).to_csv(f"{name}.csv", index=False)
    assert "held-out rows" in cli("fit", "train.csv", *LABELS, *FIT)[1]
    cli("predict", "model.fairreg", "held.csv")
    held = pd.read_csv("scores.csv")
    assert held.prediction.mean() == pytest.approx(held.y.mean(), abs=0.03)
    assert held.prediction.sum() != held.y.sum()  # So the prevalence rule would not pass below.

    said = cli("audit", "scores.csv", *LABELS, "--score", "score", *QUICK, "--out", "audit")[1]
    rates = pd.read_csv("audit/groups.csv").query("attribute == 'sex'").decision_rate
    assert rates.tolist() == pytest.approx(held.groupby("sex").prediction.mean().tolist())
    assert "the column 'prediction'" in said

    cli("repair", "scores.csv", *LABELS, "--score", "score", *QUICK, "--out", "repair")
    told = pd.read_csv("repair/groups.csv").iloc[0]
    assert told.sensitivity_before == pytest.approx(sensitivity(held, "prediction"))

    cli("predict", "model.fairreg", "new.csv", "--out", "before.csv")
    cli("predict", "repair/repair.fairreg", "before.csv", "--out", "after.csv")
    cli("audit", "after.csv", *LABELS, "--score", "score", "--against", "new_score", *QUICK)
    after, told = pd.read_csv("after.csv"), pd.read_csv("out/groups.csv").iloc[0]
    assert (after.prediction != after.new_prediction).any()
    assert told.sensitivity_before == pytest.approx(sensitivity(after, "prediction"))
    assert told.sensitivity_after == pytest.approx(sensitivity(after, "new_prediction"))


@pytest.mark.parametrize(
    ("columns", "flagged"),
    [
        ({"p": "p", "y_pred": "at_half"}, "at_half"),
        ({"score": "p", "prediction": "by_sex"}, "by_sex"),
        ({"score": "p", "new_score": "x", "prediction": "by_sex"}, "y"),  # The later model's.
        ({"p": "p", "prediction": "by_sex"}, "y"),
        ({"p": "p", "prediction": "p"}, "y"),
        ({"score": "p", "decision": "by_sex"}, "y"),  # It may be a doctor's.
        ({"score_new": "p", "prediction": "by_sex"}, "y"),
        ({"p_new": "p", "pred_old": "by_sex", "pred_new": "at_half"}, "at_half"),
        ({"p": "p", "y_pred": "nobody"}, "nobody"),
    ],
)
def test_an_audit_takes_only_the_decisions_that_belong_to_its_scores(cli, columns, flagged):
    table = scored(600).assign(
        nobody=0,
        at_half=lambda t: 1 * (t.p >= 0.5),
        by_sex=lambda t: 1 * (t.x > 1 + (t.sex == "M")),
    )
    written = table[["y", "sex"]].assign(**{name: table[own] for name, own in columns.items()})
    written.to_csv("t.csv", index=False)
    assert cli("audit", "t.csv", *LABELS, "--score", next(iter(columns)), *QUICK)[0] == 0
    assert n_flagged() == table[flagged].sum()


def n_flagged(folder="out"):
    groups = pd.read_csv(f"{folder}/groups.csv").query("attribute == 'sex'")
    return round((groups.n * groups.decision_rate).sum())


def test_the_labels_are_not_taken_for_the_models_decisions(cli):
    table = scored(600).rename(columns={"y": "prediction", "p": "score"})
    table[["sex", "score", "prediction"]].to_csv("t.csv", index=False)
    cli("audit", "t.csv", "--target", "prediction", *LABELS[2:], "--score", "score", *QUICK)
    assert pd.read_csv("out/groups.csv").tpr.max() < 0.9


def test_a_second_model_does_not_get_the_first_ones_decisions(cli):
    table = scored(600).assign(y_pred=0, q=lambda t: expit(t.x))
    table.to_csv("t.csv", index=False)
    cli("audit", "t.csv", *LABELS, "--score", "p", "--against", "q", *QUICK)
    told = pd.read_csv("out/groups.csv").iloc[0]
    found = table.nlargest(table.y.sum(), "q").y.mean()
    assert (told.sensitivity_before, told.sensitivity_after) == (0, pytest.approx(found))


def test_each_finding_keeps_its_decisions_alone_and_beside_one_that_nobody_is_flagged_for(cli):
    table = scored(800).assign(
        rare=cohort(800, 1).y, score_y=lambda t: t.p, score_rare=lambda t: t.p / 9
    )
    table = table.assign(prediction_y=1 * (table.p > 0.1), prediction_rare=0)
    table.to_csv("t.csv", index=False)
    cli("audit", "t.csv", *LABELS, "--score", "score_y", *QUICK)
    assert n_flagged() == table.prediction_y.sum()
    cli("repair", "t.csv", *LABELS, "--target", "rare", "--score", "score_*", *QUICK, "--out", "r")
    told = pd.read_csv("r/groups.csv").query("group == 'all'").sensitivity_before
    assert told.tolist() == pytest.approx([sensitivity(table, "prediction_y"), 0])


def test_a_rare_positive_class_among_several_is_flagged_by_every_command(cli):
    table = cohort(1500)
    table["y"] = np.where(table.y, "mel", np.where(table.x > 0.5, "nv", "bkl"))
    table.to_csv("t.csv", index=False)
    labels = [*LABELS, "--positive", "mel"]
    cli("fit", "t.csv", *labels, *FIT, "--set", "lr=0.1")
    cli("predict", "model.fairreg", "t.csv")
    held = pd.read_csv("scores.csv")
    flagged = held.prediction == "mel"
    assert flagged.mean() == pytest.approx((held.y == "mel").mean(), abs=0.03)
    others = np.where(held.score_nv > held.score_bkl, "nv", "bkl")
    assert (held.prediction == others)[~flagged].all()
    cli("audit", "scores.csv", *labels, "--score", "score", *QUICK)
    assert n_flagged() == flagged.sum()
    cli("repair", "scores.csv", *labels, "--score", "score", *QUICK, "--out", "r")
    told = pd.read_csv("r/groups.csv").iloc[0]
    assert told.sensitivity_before == pytest.approx(flagged[held.y == "mel"].mean())

    # It may decide for a class that the audited rows lack.
    held[held.y != "bkl"].replace({"prediction": {"nv": "bkl"}}).to_csv("t.csv", index=False)
    cli("audit", "t.csv", *labels, "--score", "score", *QUICK)
    assert n_flagged() == flagged[held.y != "bkl"].sum() != (held.y == "mel").sum()


@pytest.mark.parametrize(
    ("mine", "command"),
    [
        ("scores.csv", ["predict", "r/repair.fairreg", "new.csv"]),
        ("model.fairreg", ["fit", "old.csv", *LABELS]),
        ("model-audit/scores.csv", ["fit", "old.csv", *LABELS, "--test-size", 0.2]),
        ("out/results.csv", ["audit", "old.csv", *LABELS, "--score", "p"]),
        ("out/report.html", ["repair", "old.csv", *LABELS, "--score", "p"]),
        ("out/trials.csv", ["compare", "old.csv", *LABELS]),
        ("out/demo/check.html", ["demo"]),
    ],
)
def test_no_default_output_replaces_a_users_file(cli, repair, mine, command):
    Path(mine).parent.mkdir(parents=True, exist_ok=True)
    scored(20).to_csv(mine, index=False)
    before = snapshot()
    status, _, errors = cli(*command)
    assert (status, f"{mine} exists" in errors, snapshot()) == (1, True, before)


def test_a_command_replaces_its_own_output_and_not_another_commands(cli, repair):
    audit = ["audit", "old.csv", *LABELS, "--score", "p", *QUICK]
    for command in (audit, ["predict", repair, "new.csv"], ["fit", "old.csv", *LABELS, *FIT]):
        assert [cli(*command)[0] for _ in range(2)] == [0, 0]
    before = snapshot()
    assert "results of `fairreg repair`" in cli(*audit, "--out", "r")[2]
    assert "results of `fairreg audit`" in cli("repair", *audit[1:])[2]
    assert snapshot() == before


def test_predict_tells_its_own_scores_from_the_users_scores_of_the_same_rows(cli, repair):
    assert [cli("predict", repair, rows)[0] for rows in ("old.csv", "new.csv")] == [0, 0]
    mine = pd.read_csv("scores.csv", dtype=str).assign(prediction=1)
    mine.to_csv("scores.csv", index=False)
    before = snapshot()
    assert "not this command's earlier output" in cli("predict", repair, "new.csv")[2]
    assert snapshot() == before


def test_a_new_model_is_not_left_beside_the_old_ones_audit(cli):
    cohort(400).to_csv("t.csv", index=False)
    cli("fit", "t.csv", *LABELS, *FIT, "--test-size", 0.3)
    assert "which was set" in Path("model-audit/report.html").read_text()
    cli("fit", "t.csv", *LABELS, *FIT, "--seed", 1)
    assert list(Path("model-audit").iterdir()) == []


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("x.xlsx", lambda path: pd.read_excel(path, dtype={"code": str, "icd": str})),
        ("x.parquet", pd.read_parquet),
    ],
)
def test_predict_writes_the_format_that_is_named(cli, repair, name, read):
    rows = scored(50, 1).assign(code="007", remark="=1+1", icd=["250.0", "250.00"] * 25)
    rows.loc[0, "x"] = 1e-7
    rows.to_csv("new.csv", index=False)
    assert cli("predict", repair, "new.csv", "--out", name)[0] == 0
    written, fitted = read(name), fairreg.load(repair)
    assert written[["code", "remark"]].drop_duplicates().to_numpy().tolist() == [["007", "=1+1"]]
    assert written.icd.tolist() == rows.icd.tolist()
    assert written.x.tolist() == pytest.approx(rows.x.tolist())
    assert written.prediction.tolist() == list(fitted.predict(rows.p, sensitive_features=rows.sex))
    if name.endswith("xlsx"):
        assert "f" not in {c.data_type for row in openpyxl.load_workbook(name).active for c in row}


def test_predict_writes_tabs_and_refuses_a_format_that_it_lacks(cli, repair, monkeypatch):
    cli("predict", repair, "new.csv", "--out", "x.tsv")
    assert list(pd.read_table("x.tsv"))[-2:] == ["score", "prediction"]
    assert "cannot write .xls" in cli("predict", repair, "new.csv", "--out", "x.xls")[2]
    monkeypatch.setitem(sys.modules, "zstandard", None)
    assert "package zstandard" in cli("predict", repair, "new.csv", "--out", "x.csv.zst")[2]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_every_output_of_a_private_table_is_private(cli, repair):
    before = snapshot()
    Path("old.csv").chmod(0o600)
    cli("predict", repair, "old.csv")
    cli("audit", "old.csv", *LABELS, "--score", "p", *QUICK)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in snapshot().keys() - before.keys()}
    assert modes == {0o600}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("by_config", [False, True])
def test_a_study_is_as_private_as_its_external_table(cli, by_config):
    cohort(300).to_csv("t.csv", index=False)
    cohort(300, 1).to_csv("other.csv", index=False)
    Path("other.csv").chmod(0o600)
    Path("study.toml").write_text(
        'methods = ["erm"]\n[data]\npath = "t.csv"\ntarget = "y"\nsensitive = ["sex"]\n'
        '[external.other]\npath = "other.csv"\n[settings]\nepochs = 1\n'
    )
    flags = ["t.csv", *LABELS, "--methods", "erm", "--set", "epochs=1", "--external", "other.csv"]
    given = ["--config", "study.toml"] if by_config else flags
    assert cli("compare", *given, "--test-size", 0.3, "--seeds", 1)[0] == 0
    assert {path.stat().st_mode & 0o077 for path in Path("out").rglob("*")} == {0}
