"""From a table of scores to a repair, and on to new rows."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fairreg

FLAGS = ["--target", "dx", "--positive", "ill", "--score", "p", "--resamples", "199"]
GROUPS = ["--sensitive", "sex", "--sensitive", "age:60", "--sensitive", "race=White"]
short_pages = pytest.mark.usefixtures("short_pages")


def scores(n, seed, bias=1.0):
    rng = np.random.default_rng(seed)
    male, age, white = rng.integers(2, size=n), rng.integers(20, 95, n), rng.integers(2, size=n)
    prior = -1.5 + bias * (male + (age > 60) + white - 1.5)
    y = rng.random(n) < expit(prior)
    return pd.DataFrame(
        {
            "id": np.arange(n) // 2,
            "dx": np.where(y, "ill", "well"),
            "p": expit(prior + 2 * rng.normal(2 * y - 1)),
            "sex": np.where(male, "Male", "Female"),
            "age": age,
            "race": np.where(white, "White", rng.choice(["Black", "Asian"], n)),
            **{f"z{k}": rng.normal(3 * v) for k, v in enumerate([male, age > 60, white])},
        }
    )


def gap(table, decided):
    return fairreg.metrics.delta_ed(table["dx"] == "ill", decided, sensitive_features=table["sex"])


@pytest.fixture
def repair(cli, tmp_path):
    def run(table, *flags, folds=2):
        table.to_csv(tmp_path / "old.csv", index=False)
        flags = [*FLAGS, *GROUPS, *flags, "--folds", folds, "--out", tmp_path]
        status, said, errors = cli("repair", tmp_path / "old.csv", *flags)
        assert status == 0, errors
        return said

    return run


@pytest.fixture
def predict(cli, tmp_path):
    def run(table, *flags, model="repair.fairreg"):
        table.to_csv(tmp_path / "new.csv", index=False)
        status, _, errors = cli(
            "predict", tmp_path / model, tmp_path / "new.csv", *flags, "--out", tmp_path / "out.csv"
        )
        assert (status, errors) == (0, "")
        return pd.read_csv(tmp_path / "out.csv")

    return run


def test_a_repair_is_judged_saved_and_applied_to_any_new_rows(
    repair, predict, tmp_path, monkeypatch
):
    monkeypatch.setattr("fairreg.report.page._figure_as_svg", lambda figure: "<svg/>")
    said = repair(scores(4000, 0), "--patient", "id", "--no-level-up", folds=5)
    assert said.startswith("Missed cases rise") and "that the repair was not fitted on" in said
    changes = pd.read_csv(tmp_path / "results.csv").set_index(["attribute", "metric"])
    assert changes.loc[("sex", "delta_ed"), "high"] < 0
    page = (tmp_path / "report.html").read_text()
    assert "Who gains and who pays" in page and "The path of strengths" in page

    new = scores(6000, 1)
    found = predict(new.drop(columns="dx"))
    plain = new["p"] >= new["p"].quantile((new["dx"] == "well").mean())
    assert gap(new, found["prediction"] == "ill") < gap(new, plain) / 3

    # One row holds too few values to find the groups from, and may spell them otherwise.
    row = new.query("race == 'Black' and sex == 'Male'").head(1)
    alone = predict(row.assign(sex="m", race="Other").rename(columns={"p": "q"}), "--score", "q")
    assert alone["score"].item() == pytest.approx(found["score"][row.index].item())


@short_pages
def test_with_features_new_rows_need_no_attributes(repair, predict):
    said = repair(scores(4000, 0), "--features", "z*", "--constraints", "true_positive_rate_parity")
    assert "gap in sensitivity" in said and "acts on the estimate" in said
    new = scores(6000, 1)
    found = predict(new[["p", "z2", "z1", "z0"]])
    plain = new["p"] >= new["p"].quantile((new["dx"] == "well").mean())
    assert gap(new, found["prediction"] == "ill") < 0.7 * gap(new, plain)


@short_pages
def test_a_fair_model_is_left_as_it_is(repair, predict):
    table = scores(2000, 0, bias=0)
    assert "left as they are" in repair(table, "--threshold", "0.3")
    found = predict(table)
    assert found["score"].to_numpy() == pytest.approx(table["p"])
    assert ((found["prediction"] == "ill") == (table["p"] >= 0.3)).all()


def errors_of(table, decided):
    ill = (table["dx"] == "ill").to_numpy()
    return [(ill & ~decided).sum(), (~ill & decided).sum()]


def told(tmp_path, when):
    everyone = pd.read_csv(tmp_path / "groups.csv").iloc[0]
    return [everyone[f"missed_{when}"], everyone[f"false_alarms_{when}"]]


@short_pages
def test_it_keeps_the_operating_point_of_the_models_own_decisions(repair, predict, tmp_path):
    table = scores(1500, 0)
    flagged = (table["p"] >= 0.15).to_numpy()
    said = repair(table.assign(prediction=np.where(flagged, "ill", "well")), "--no-level-up")
    assert told(tmp_path, "before") == errors_of(table, flagged)
    assert (predict(table)["prediction"] == "ill").sum() == flagged.sum()
    top = (tmp_path / "report.html").read_text().split("Using the repair")[0]
    assert "own decisions" in top and "own decisions" in said and "own risk" in top


@short_pages
def test_on_ratings_the_report_holds_for_the_saved_repair(repair, predict, tmp_path):
    table = scores(1500, 0).assign(p=lambda t: np.ceil(5 * t["p"]))
    assert "the saved repair's" in repair(table)
    decided = (predict(table)["prediction"] == "ill").to_numpy()
    assert told(tmp_path, "after") == errors_of(table, decided)


@short_pages
def test_the_files_hold_no_name_and_no_lone_diagnosis(repair, tmp_path):
    table = scores(1500, 0).assign(z3=lambda t: "ward " + (t["id"] % 3).astype(str))
    table.loc[0, ["sex", "z3"]] = "Intersex", "Ms Quill"
    repair(table, "--features", "z*")
    assert b"Quill" not in (tmp_path / "repair.fairreg").read_bytes()
    written = pd.read_csv(tmp_path / "groups.csv", index_col=["attribute", "group"])
    for costs in (written, fairreg.load(tmp_path / "repair.fairreg").costs_):
        assert costs.loc[("sex", "Intersex")].isna().all()


@short_pages
def test_an_interrupted_run_leaves_the_earlier_files(repair, cli, tmp_path, monkeypatch):
    repair(scores(600, 0, bias=0))
    earlier = (tmp_path / "repair.fairreg").read_bytes()
    scores(600, 1).to_csv(tmp_path / "old.csv", index=False)
    monkeypatch.setattr("fairreg.report.page.render_page", Mock(side_effect=KeyboardInterrupt))
    status, _, _ = cli("repair", tmp_path / "old.csv", *FLAGS, *GROUPS, "--out", tmp_path)
    assert status and (tmp_path / "repair.fairreg").read_bytes() == earlier


def test_too_few_resamples_are_refused_before_the_fit(cli, tmp_path, monkeypatch):
    scores(200, 0).to_csv(tmp_path / "old.csv", index=False)
    monkeypatch.setattr(fairreg.ScoreRepair, "cross_fit", Mock(side_effect=AssertionError))
    flags = [*FLAGS[:-1], "3", *GROUPS, "--out", tmp_path]
    status, _, errors = cli("repair", tmp_path / "old.csv", *flags)
    assert status == 1 and "out of range" in errors


def test_fit_saves_a_repair_that_reads_the_attributes(cli, predict, tmp_path):
    table = scores(3000, 0)
    table.to_csv(tmp_path / "old.csv", index=False)
    flags = [
        *FLAGS[:4],
        *GROUPS,
        "--features",
        "p",
        "--method",
        "repair",
        "--set",
        "use_attributes=true",
    ]
    status, said, errors = cli("fit", tmp_path / "old.csv", *flags, "--out", tmp_path / "m")
    assert status == 0 and "were missed" in said, errors
    assert gap(table, predict(table, model="m")["prediction"] == "ill") < 0.06


@short_pages
def test_by_default_no_score_falls_and_the_price_comes_first(repair, predict, tmp_path):
    said = repair(scores(2000, 0))
    (missed, alarms), (still_missed, more) = told(tmp_path, "before"), told(tmp_path, "after")
    price = (more - alarms) / (missed - still_missed)
    assert said.startswith(f"Levelling up costs {price:.1f} false alarms for each case gained")
    new = scores(500, 1)
    assert (predict(new)["score"] >= new["p"] - 1e-6).all()


def test_an_incumbents_column_is_beaten_and_new_rows_do_not_need_it(
    repair, predict, tmp_path, monkeypatch
):
    monkeypatch.setattr("fairreg.report.page._figure_as_svg", lambda figure: "<svg/>")
    table = scores(2000, 0)
    today = (table["p"] * np.random.default_rng(1).uniform(0, 2, 2000) > 0.4).to_numpy()
    said = repair(table.assign(decision=np.where(today, "yes", "no")), "--incumbent", "decision")
    assert said.startswith("On the rows of the fit, no group finds fewer cases")
    assert told(tmp_path, "before") == errors_of(table, today)
    missed, alarms = errors_of(table, (predict(table)["prediction"] == "ill").to_numpy())
    assert missed < errors_of(table, today)[0] and alarms <= errors_of(table, today)[1]
    assert "The incumbent" in (tmp_path / "report.html").read_text()


def test_a_requirement_is_met_and_small_groups_are_named(repair, predict, tmp_path, monkeypatch):
    monkeypatch.setattr("fairreg.report.page._figure_as_svg", lambda figure: "<svg/>")
    table = scores(2000, 0)
    said = repair(table, "--require", "sensitivity:0.9")
    assert said.startswith("Too few cases to prove a sensitivity of 0.9: “Female")
    decided = (predict(table)["prediction"] == "ill").to_numpy()
    assert told(tmp_path, "after") == errors_of(table, decided)
    ill = table.assign(decided=decided).query("dx == 'ill'")
    assert (
        ill.groupby(["sex", ill["age"] > 60, ill["race"] == "White"])["decided"].mean().min() > 0.9
    )
    assert "The requirement" in (tmp_path / "report.html").read_text()


@short_pages
@pytest.mark.parametrize("top", [1, 100])
def test_calibration_is_a_constraint(repair, predict, top):
    table = scores(3000, 0).assign(p=lambda t: top * t["p"] ** np.where(t["sex"] == "Male", 3, 1))
    assert "gap in calibration, averaged" in repair(table, "--constraints", "calibration")
    men = predict(table).query("sex == 'Male'")
    assert men["score"].mean() == pytest.approx((men["dx"] == "ill").mean(), abs=0.005)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--level-up", "--require", "sensitivity:0.9"], "--require may lower some scores"),
        (["--level-up", "--incumbent", "z0"], "--incumbent may lower some scores"),
        (["--incumbent", "dx"], "is also among the decisions"),
        (["--incumbent", "p"], "is none of the classes"),
        (["--require", "specificity:0.9"], "only sensitivity can be required"),
    ],
)
def test_promises_that_cannot_be_made_are_refused(cli, tmp_path, flags, message):
    scores(200, 0).to_csv(tmp_path / "old.csv", index=False)
    status, _, errors = cli(
        "repair", tmp_path / "old.csv", *FLAGS, *GROUPS, *flags, "--out", tmp_path
    )
    assert status == 1 and message in errors
