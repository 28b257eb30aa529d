from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fairreg
from fairreg.datasets import make_shortcut_images
from fairreg.io.model_file import holds_backbone
from sites import adapted, home_model, hospital

FIT = "--method erm --encoder identity --set epochs=15 --set lr=0.05"


def table(n_rows, seed, **params):
    rows = hospital(n_rows, seed, **params)
    return rows.X.round(4).assign(dx=rows.y.map({0: "well", 1: "ill"}), **rows.sensitive_features)


@pytest.fixture(autouse=True)
def at_the_other_hospital(tmp_path, monkeypatch, cli, short_pages):
    monkeypatch.chdir(tmp_path)
    table(1000, 0).to_csv("home.csv", index=False)
    assert cli(*f"fit home.csv --target dx --positive ill --sensitive sex {FIT}".split())[0] == 0
    Path("home.csv").unlink()
    table(200, 1, away=True).to_csv("local.csv", index=False)


def test_predict_reports_the_shift_and_adapting_ends_it(cli):
    table(1000, 2, away=True).to_csv("new.csv", index=False)
    table(1000, 2).to_csv("usual.csv", index=False)
    assert cli("predict", "model.fairreg", "usual.csv")[::2] == (0, "")
    status, _, warned = cli("predict", "model.fairreg", "new.csv")
    assert status == 0 and "differ clearly" in warned and "“x1” is higher" in warned
    before = pd.read_csv("scores.csv")

    status, printed, _ = cli("adapt", "model.fairreg", "local.csv")
    assert status == 0 and "AUC goes from" in printed
    assert "Adaptation to a site: dx" in Path("adapted-audit/report.html").read_text()
    assert {"F", "M"} <= set(pd.read_csv("adapted-audit/groups.csv")["group"])
    assert cli("predict", "adapted.fairreg", "new.csv")[::2] == (0, "")
    after = pd.read_csv("scores.csv")
    old, new = (fairreg.metrics.auc(each.dx == "ill", each.score) for each in (before, after))
    assert old < 0.75 and new > 0.83
    assert (
        after.score[after.prediction == "ill"].min() > after.score[after.prediction == "well"].max()
    )
    assert cli("adapt", "model.fairreg", "local.csv")[0] == 0  # It replaces its own files.


def test_the_sites_own_words_and_rows_give_the_same_model(cli):
    cli("adapt", "model.fairreg", "local.csv")
    local = pd.read_csv("local.csv")
    theirs = local.drop(columns="dx").assign(biopsy=local.dx.map({"ill": "pos", "well": "neg"}))
    both = pd.concat([table(50, 5).assign(ward="a", biopsy="neg"), theirs.assign(ward="b")])
    both.iloc[:, ::-1].to_csv("theirs.csv", index=False, sep=";", decimal=",")
    command = [
        "adapt",
        "model.fairreg",
        "theirs.csv",
        "--target",
        "biopsy",
        "--where",
        "ward=b",
        "--out",
        "b.fairreg",
    ]
    assert "the model's classes are 'ill', 'well'" in cli(*command)[2]
    assert cli(*command, "--positive", "pos")[0] == 0
    scores = [fairreg.load(f"{name}.fairreg").predict_proba(local) for name in ("adapted", "b")]
    assert np.allclose(*scores)


def test_the_column_of_patients_that_fit_was_told_holds_at_the_site(cli):
    def visits(n_patients, seed, **params):
        rows = table(n_patients, seed, **params).reset_index(names="dossier")
        rows = rows.loc[rows.index.repeat(8)]
        return rows.assign(x7=np.random.default_rng(seed).normal(size=len(rows)))

    visits(300, 0).to_csv("home.csv", index=False)
    fit = f"fit home.csv --target dx --positive ill --sensitive sex --patient dossier {FIT}"
    assert cli(*fit.split())[0] == 0
    visits(25, 3).to_csv("usual.csv", index=False)
    assert cli("predict", "model.fairreg", "usual.csv")[::2] == (0, "")
    visits(60, 1, away=True).to_csv("visits.csv", index=False)
    assert "the 60 were split" in cli("adapt", "model.fairreg", "visits.csv")[1]
    assert "the 200 were split" in cli("adapt", "model.fairreg", "local.csv")[1]


def test_too_few_cases_and_a_third_class_write_nothing(cli):
    local = pd.read_csv("local.csv")
    local[:20].to_csv("few.csv", index=False)
    status, printed, error = cli("adapt", "model.fairreg", "few.csv")
    assert (status, printed) == (1, "") and "That takes 30 labelled patients" in error
    local.assign(dx=local.dx.mask(local.index < 30, "very sick")).to_csv("three.csv", index=False)
    assert "holds 'very sick'" in cli("adapt", "model.fairreg", "three.csv")[2]
    assert not list(Path().glob("adapted*"))
    assert (
        "overwrite the input"
        in cli("adapt", "model.fairreg", "local.csv", "--out", "model.fairreg")[2]
    )


def test_a_model_from_python_needs_its_columns_named(cli):
    home_model().save("python.fairreg")
    rows = hospital(200, 1, away=True)
    rows.X.assign(y=rows.y, **rows.sensitive_features).to_csv("coded.csv", index=False)
    command = ["adapt", "python.fairreg", "coded.csv"]
    assert "Give --target and --sensitive" in cli(*command)[2]
    assert cli(*command, "--target", "y", "--sensitive", "sex")[0] == 0
    in_python = adapted(home_model(), rows).predict_proba(rows.X)
    assert np.allclose(fairreg.load("adapted.fairreg").predict_proba(rows.X), in_python, atol=1e-4)


def test_findings_that_a_column_lists_and_a_rule_for_each(cli):
    def listed(n_rows, seed, **params):
        rows = table(n_rows, seed, **params)
        mass = np.where(rows.x5 + rows.x6 > 1, "|Mass", "")
        return rows.assign(dx=(rows.dx + mass).str.replace("well|", ""))

    listed(1000, 0).to_csv("home.csv", index=False)
    listed(200, 1, away=True).to_csv("local.csv", index=False)
    fit = f"fit home.csv --target dx --separator | --negative well --sensitive sex {FIT}"
    assert cli(*fit.split())[0] == 0
    status, printed, _ = cli(
        "adapt", "model.fairreg", "local.csv", "--threshold", "ILL=0.2,mass=0.4"
    )
    assert status == 0 and "ill: AUC goes from" in printed
    local = fairreg.load("adapted.fairreg")
    assert dict(zip(local.classes_, local.threshold_, strict=True)) == {"ill": 0.2, "Mass": 0.4}

    one = table(200, 1, away=True)
    one.assign(Ill=one.dx.map({"ill": 2, "well": 1})).to_csv("one.csv", index=False)
    for flags in (["--target", "Ill", "--positive", "2"], ["--positive", "ill"]):
        status, printed, warned = cli("adapt", "model.fairreg", "one.csv", *flags)
        assert status == 0 and "Mass: There are too few cases" in warned
        column = local.classes_.tolist().index("ill")
        scores = [m.predict_proba(one)[:, column] for m in (local, fairreg.load("adapted.fairreg"))]
        assert np.allclose(*scores)


def test_an_embedded_backbone_stays_in_the_file(cli, shallow_clip):
    images = make_shortcut_images(80)
    paths = [f"{k}.png" for k in range(80)]
    for path, pixels in zip(paths, images.X, strict=True):
        Image.fromarray(pixels).save(path)
    model = fairreg.ERMClassifier(encoder=shallow_clip, epochs=2, random_state=0)
    model.fit(paths, images.y).save("clip.fairreg", embed_backbone=True)
    rows = images.sensitive_features.assign(path=paths, y=images.y)
    rows.assign(path=["lost.png", *paths[1:]]).to_csv("images.csv", index=False)
    command = "adapt clip.fairreg images.csv --image path --target y --sensitive sex"
    assert "lost.png" in cli(*command.split())[2]
    assert cli(*command.split(), "--skip-unreadable")[0] == 0
    assert holds_backbone("adapted.fairreg") and not holds_backbone("model.fairreg")
