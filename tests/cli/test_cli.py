import sys

import numpy as np
import pandas as pd
import pytest

import fairreg
from samples import manifest, table


@pytest.fixture
def patients(tmp_path):
    X, y, S = table(400)
    rows = X.iloc[:, :6].assign(
        id=[f"{i:04d}" for i in range(400)], ward=np.where(y, "East", "West")
    )
    rows = rows.assign(
        dx=np.where(y, "malignant", "normal"),
        sex=S.attribute_0.map({0: "F", 1: "M"}),
        age=30 + 40 * S.attribute_1,
    )
    rows.to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


COLUMNS = [
    "--target", "dx", "--positive", "malignant", "--sensitive", "sex", "--sensitive", "age:59",
    "--patient", "id",
]  # fmt: skip


def test_compare_on_images(cli, tmp_path):
    status, out, err = cli(
        "compare", manifest(tmp_path), "--image", "path", "--target", "dx", "--positive", "ill",
        "--sensitive", "sex", "--patient", "id", "--methods", "erm, fcro", "--encoder", "cnn",
        "--set", "epochs=1", "--cv", 2, "--seeds", 2, "--jobs", 1, "--out", tmp_path / "out",
    )  # fmt: skip
    assert (status, err) == (0, "")  # No progress bar outside a terminal.
    assert "fcro" in out
    results = pd.read_csv(tmp_path / "out/results.csv")
    assert not results.duplicated(["method", "attribute", "metric"]).any()
    assert results["value"].between(0, 2).all()


@pytest.mark.parametrize(
    "method",
    [
        "fcro --set epochs=20",
        "search --set budget=1 --set folds=2 --set n_jobs=1 --set settings={epochs=20}",
    ],
)
def test_fit_then_predict_keeps_order_and_ids(cli, patients, tmp_path, method):
    model, new, scores = tmp_path / "m.fairreg", tmp_path / "new.csv", tmp_path / "scores.csv"
    assert cli("fit", patients, *COLUMNS, "--method", *method.split(), "--out", model)[0] == 0
    rows = (
        pd.read_csv(patients, dtype=str)
        .drop(columns=["sex", "age"])
        .sample(frac=1, random_state=0)
        .iloc[:, ::-1]
    )
    rows.iloc[0, rows.columns.get_loc("ward")] = "a new ward"
    rows.assign(score="mine", ward=rows.ward.str.lower()).to_csv(new, index=False)
    assert cli("predict", model, new, "--out", scores)[0] == 0
    written = pd.read_csv(scores, dtype={"id": str})
    assert written["id"].tolist() == rows["id"].tolist()
    assert set(written["score"]) == {"mine"}
    assert written["new_score"].tolist() == pytest.approx(
        fairreg.load(model).predict_proba(rows)[:, 0].tolist()
    )
    assert (written["prediction"] == written["dx"]).mean() > 0.9


def test_predict_remembers_the_image_column_and_its_scores_can_be_audited(cli, tmp_path):
    data, model, scores = manifest(tmp_path), tmp_path / "m.fairreg", tmp_path / "scores.csv"
    columns = ["--target", "dx", "--positive", "ill", "--sensitive", "sex"]
    network = ["--image", "path", "--encoder", "cnn", "--set", "epochs=2"]
    assert cli("fit", data, *columns, *network, "--out", model)[0] == 0
    assert cli("predict", model, data, "--out", scores)[0] == 0
    flags = ["--score", "score", "--threshold", "sensitivity:0.7", "--within", "site"]
    status, out, _ = cli("audit", scores, *columns, *flags, "--out", tmp_path)
    rows = pd.read_csv(scores)
    expected = fairreg.audit(
        rows.dx,
        rows.score,
        sensitive_features=rows.sex,
        pos_label="ill",
        threshold="sensitivity:0.7",
        within=rows.site,
        patients=rows.id,
    )
    assert status == 0
    assert expected.findings()[0] in out
    assert pd.read_csv(tmp_path / "results.csv")["value"].tolist() == pytest.approx(
        expected.results["value"].tolist()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare DATA --target xd --sensitive sex", "Unknown column"),
        ("compare DATA --target dx --sensitive sex --patient id", "--positive"),
        ("compare DATA --target dx --positive malignant --sensitive id", "limit is 50"),
        ("compare DATA COLUMNS --methods erm,fcor", "Did you mean 'fcro'"),
        ("compare DATA COLUMNS --seeds 0", "seeds must be"),
        ("compare DATA COLUMNS --out DATA", "data.csv"),
        ("compare nowhere.csv COLUMNS", "nowhere.csv"),
        ("compare --config nowhere.toml", "nowhere.toml"),
        ("compare DATA", "--target"),
        ("audit DATA COLUMNS --score ward", "must be numbers"),
        ("audit DATA COLUMNS --score x0 --threshold high", "threshold rule"),
        ("fit DATA COLUMNS --set epochs", "name=value"),
        ("fit DATA COLUMNS --set lambda_row=high", "lambda_row"),
        ("fit DATA COLUMNS --method search --set budget=many", "budget"),
        ("fit DATA COLUMNS --out DATA", "overwrite"),
        ("predict DATA DATA", "no fairreg model"),
    ],
)
def test_a_mistake_gives_one_line(cli, patients, arguments, message, monkeypatch):
    monkeypatch.chdir(patients.parent)
    status, _, err = cli(
        *arguments.replace("COLUMNS", " ".join(COLUMNS)).replace("DATA", patients.name).split()
    )
    assert status == 1
    assert err.startswith("Error: ") and err.count("\n") == 1
    assert message in err


def test_a_missing_extra_gives_its_install_command(cli, patients, monkeypatch):
    monkeypatch.setitem(sys.modules, "concept_erasure", None)
    assert (
        'pip install ".[leace]"'
        in cli("fit", patients, *COLUMNS, "--method", "leace", "--out", patients.parent / "m")[2]
    )


@pytest.mark.usefixtures("short_pages")
@pytest.mark.parametrize("command", ["audit", "repair"])
def test_a_groups_name_cannot_steer_the_terminal(cli, patients, monkeypatch, command):
    monkeypatch.chdir(patients.parent)
    rows = pd.read_csv(patients)
    biased = np.random.default_rng(0).normal(2 * (rows.dx == "malignant") + 2 * (rows.sex == "M"))
    rows.assign(p=biased).replace({"F": "F\x1b[2J\u202e"}).to_csv("t.csv", index=False)
    flags = ["--sensitive", "sex", "--score", "p", "--resamples", 20]
    status, *printed = cli(command, "t.csv", "--target", "dx", "--positive", "malignant", *flags)
    assert (status, {"\x1b", "\u202e"} & set("".join(printed))) == (0, set())
    assert "F\\x1b[2J" in "".join(printed)
    assert "\x1b" not in cli(command, "t.csv", "--target", "sex", *flags)[2]
