"""The commands read, match and write tables without a silent change of meaning."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fairreg
from samples import manifest

pytestmark = pytest.mark.usefixtures("short_pages")

AUDIT = ["--target", "dx", "--sensitive", "sex", "--resamples", "20"]
FIT = ["--target", "dx", "--sensitive", "sex", "--method", "erm", "--set", "epochs=2"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scored(classes, present=None, pattern="score_{}"):
    rng = np.random.default_rng(0)
    truth = rng.integers(present or len(classes), size=300)
    scores = np.exp(rng.normal(np.eye(len(classes))[truth]))
    scores /= scores.sum(axis=1, keepdims=True)
    rows = pd.DataFrame(scores, columns=[pattern.format(label) for label in classes])
    rows = rows.assign(dx=np.array(classes)[truth], sex=rng.choice(["F", "M"], 300))
    rows.to_csv("s.csv", index=False)
    return rows


def groups():
    return pd.read_csv("out/groups.csv").query("attribute == 'sex' and group == 'F'")


def women_auc(rows, label, column):
    women = rows[rows.sex == "F"]
    return pytest.approx(roc_auc_score(women.dx == label, women[column]))


def test_version(cli):
    assert cli("--version") == (0, f"fairreg {fairreg.__version__}\n", "")


@pytest.mark.parametrize(
    ("classes", "pattern"), [(["mel", "bcc", "nv"], "p({})"), ([10, 2, 1], "{}")]
)
def test_score_columns_are_matched_by_name(cli, pattern, classes):
    rows = scored(classes, pattern=pattern)
    assert cli("audit", "s.csv", *AUDIT, "--score", ",".join(rows.columns[:3]))[0] == 0
    found = groups().set_index("class")["auc"]
    for label in classes:
        assert found[label] == women_auc(rows, label, pattern.format(label))


def test_a_class_that_no_row_has_keeps_its_column(cli):
    classes = [3, 2, 1]
    rows = scored(classes, present=2)
    columns = ["--score", ",".join(rows.columns[:3])]
    status, out, _ = cli("audit", "s.csv", *AUDIT, *columns)
    assert status == 0 and f"No row has the class '{classes[2]}'" in out
    first, women = classes[0], rows[(rows.sex == "F") & (rows.dx == classes[0])]
    found = groups().set_index("class").loc[first]
    assert found["auc"] == women_auc(rows, first, f"score_{first}")
    assert found["tpr"] == pytest.approx((women.iloc[:, :3].to_numpy().argmax(axis=1) == 0).mean())
    assert cli("audit", "s.csv", *AUDIT, *columns, "--positive", first)[0] == 0
    assert groups()["auc"].item() == women_auc(rows, first, f"score_{first}")


def test_columns_without_class_names_go_in_order_with_a_note(cli):
    rows = scored(["a", "b", "c"]).set_axis(["p1", "p2", "p3", "dx", "sex"], axis=1)
    rows.to_csv("s.csv", index=False)
    assert "'p1' for 'a'" in cli("audit", "s.csv", *AUDIT, "--score", "p1,p2,p3")[1]
    assert groups().set_index("class")["auc"]["b"] == women_auc(rows, "b", "p2")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--score score_a,score_b", "none is named after 'c'"),
        ("--score score_a --positive b", "'score_a' is named after the class 'a'"),
        ("--score score_a,score_a", "twice"),
        (
            "--score score_a --patient sex --patient dx",
            "--patient takes one value, but is given as 'sex' and 'dx'",
        ),
        ("--score score_a --positive=a --positive b", "--positive takes one value"),
        ("--score score_a --where sex", "COLUMN=VALUE"),
    ],
)
def test_contradictions_in_an_audit_are_named(cli, flags, message):
    scored(["a", "b", "c"])
    status, _, err = cli("audit", "s.csv", *AUDIT, *flags.split())
    assert status == 1 and message in err


@pytest.mark.parametrize("flags", ["--set epochs=3", "--set random-state=1 --seed 2"])
def test_a_setting_has_one_value(cli, flags):
    assert "--set gives" in cli("fit", "s.csv", *FIT, *flags.split())[2]


def test_a_groups_flags_reach_the_help(cli):
    words = set(cli("fit", "--help")[1].split())
    assert {"--positive", "--image-root", "--header-row", "--slices"} <= words
    assert not {"--labels", "--inputs", "--reading", "--volumes"} & words


def test_the_same_value_may_be_repeated(cli):
    scored([0, 1])
    assert cli("audit", "s.csv", *AUDIT, *AUDIT[:2], "--score", "score_1")[0] == 0


@pytest.mark.parametrize("cell", ["", "NaN", "failed", "<0.01", "1e999"])
def test_a_faulty_score_is_named_with_its_file_and_row(cli, cell):
    rows = scored([0, 1]).astype(str)
    rows.loc[0, "dx"], rows.loc[5, "score_1"] = "", cell
    rows.to_csv("s.csv", index=False)
    err = cli("audit", "s.csv", *AUDIT, "--score", "score_1")[2]
    assert "s.csv, row 7, column 'score_1'" in err
    assert "--missing" not in err


def test_an_audit_of_training_rows_is_refused(cli):
    rows = scored([0, 1]).assign(split=["train", "test"] * 150)
    rows.to_csv("s.csv", index=False)
    assert "--where 'split=test'" in cli("audit", "s.csv", *AUDIT, "--score", "score_1")[2]
    out = cli("audit", "s.csv", *AUDIT, "--score", "score_1", "--where", "split=test")[1]
    assert "--where" not in out
    assert groups()["auc"].item() == women_auc(rows[1::2], 1, "score_1")


def test_fit_never_sees_the_test_rows(cli):
    rows = scored([0, 1]).assign(split=["train", "val", "test"] * 100)
    probabilities = []
    for test_labels in (rows.dx, 1 - rows.dx):
        rows.assign(dx=rows.dx.mask(rows.split == "test", test_labels)).to_csv("s.csv", index=False)
        out = cli("fit", "s.csv", *FIT, "--threshold", "sensitivity:1")[1]
        assert "uses 100 rows and 100 validation rows, and leaves out 100 test rows" in out
        model = fairreg.load("model.fairreg")
        probabilities.append(model.predict_proba(rows)[:, 1])
    assert list(model.feature_names_in_) == ["score_0", "score_1"]
    np.testing.assert_array_equal(*probabilities)
    validated = probabilities[0][(rows.split == "val") & (rows.dx == 1)]
    assert model.threshold_ == pytest.approx(validated.min(), abs=1e-5)


def test_compare_follows_a_split_column_under_a_title(cli, tmp_path):
    rows = scored([0, 1]).assign(split=["train", "train", "test"] * 100)
    (tmp_path / "s.csv").write_text("Export\n" + rows.to_csv(index=False))
    flags = ["--methods", "erm", "--seeds", 1, "--jobs", 1, "--header-row", 2]
    assert cli("compare", "s.csv", *FIT[:4], *FIT[6:], *flags)[0] == 0
    with np.load(next((tmp_path / "out/trials").glob("*.npz"))) as trial:
        assert trial["test_rows"].tolist() == list(range(2, 300, 3))


def test_predictions_keep_formulas_inert_and_can_be_audited(cli, tmp_path):
    rows = scored(["+ve", "-ve"]).set_axis(["x", "y", "=dx", "sex"], axis=1)
    rows = rows.assign(logit=np.log(rows.x / rows.y).map("{:+.2e}".format), note="=1+1")
    (tmp_path / "s.csv").write_text("Export\n" + rows.to_csv(index=False))
    columns = ["--target", "=dx", "--positive", "+ve", "--sensitive", "sex"]
    assert cli("fit", "s.csv", *columns, *FIT[4:], "--header-row", 2)[0] == 0
    assert cli("predict", "model.fairreg", "s.csv", "--header-row", 2)[0] == 0
    assert cli("predict", "model.fairreg", "scores.csv", "--out", "again.csv")[0] == 0
    written = pd.read_csv("again.csv", dtype=str)
    assert (set(written["note"]), set(written["'=dx"])) == ({"'=1+1"}, {"'+ve", "'-ve"})
    assert written["logit"].tolist() == rows["logit"].tolist()
    assert written["new_score"].tolist() == written["score"].tolist()
    assert cli("audit", "again.csv", *columns, "--score", "score", "--resamples", 20)[0] == 0
    rows = rows.assign(dx=rows["=dx"], score=written["score"].astype(float))
    assert groups()["auc"].item() == women_auc(rows, "+ve", "score")


def test_predict_recodes_features_as_the_fit_did(cli):
    rows = scored([0, 1]).assign(crp=["<0.1", "3", "8"] * 100)
    rows.to_csv("s.csv", index=False)
    rows.drop(columns="sex").to_csv("new.csv", index=False)
    assert cli("fit", "s.csv", *FIT, "--recode", "crp:<0.1=0", "--recode", "sex:M=Male")[0] == 0
    assert cli("predict", "model.fairreg", "new.csv")[0] == 0
    written = pd.read_csv("scores.csv")
    expected = fairreg.load("model.fairreg").predict_proba(rows.assign(crp=[0, 3, 8] * 100))
    assert written["crp"][0] == "<0.1"
    assert written["score"].tolist() == pytest.approx(expected[:, 1].tolist())


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_many_classes_give_no_warning(cli):
    rows = pd.DataFrame({"x": np.linspace(0, 1, 240)})
    fairreg.ERMClassifier(epochs=1).fit(rows, np.arange(240) % 120).save("m.fairreg")
    rows[:3].to_csv("new.csv", index=False)
    assert cli("predict", "m.fairreg", "new.csv")[::2] == (0, "")
    assert pd.read_csv("scores.csv").shape == (3, 122)


@pytest.mark.parametrize("command", ["fit", "compare"])
def test_a_missing_image_is_named_with_the_tables_folder(cli, tmp_path, command):
    (tmp_path / "study").mkdir()
    scored([0, 1]).assign(path="a.png").to_csv("study/s.csv", index=False)
    err = cli(command, "study/s.csv", *FIT[:4], "--image", "path")[2]
    assert "s.csv, row 2" in err and f"folder, {tmp_path / 'study'}." in err


@pytest.mark.parametrize(
    "command",
    [
        "audit absent.csv --target dx --sensitive sex --score s",
        "fit absent.csv --target dx --sensitive sex",
        "predict absent.fairreg absent.csv",
        "compare absent.csv --target dx --sensitive sex",
        "compare --config absent.toml",
        "demo",
    ],
)
def test_an_unwritable_destination_is_refused_before_anything_is_read(cli, tmp_path, command):
    (tmp_path / "file").touch()
    status, out, err = cli(*command.split(), "--out", "file/out")
    assert (status, out) == (1, "")
    assert err.startswith("Error: Cannot write file/out: ")


def test_an_audit_does_not_overwrite_its_table(cli):
    scored([0, 1]).to_csv("results.csv", index=False)
    err = cli("audit", "results.csv", *AUDIT, "--score", "score_1", "--out", ".")[2]
    assert "overwrite the input" in err
    assert len(pd.read_csv("results.csv")) == 300


def test_unreadable_images_are_listed_or_left_out(cli, tmp_path):
    table, model, scores = manifest(tmp_path, 60), tmp_path / "model", tmp_path / "scores.csv"
    (tmp_path / "3.png").write_text("no image")
    (tmp_path / "40.png").write_bytes(b"")
    flags = ["--image", "path", "--target", "dx", "--positive", "ill", "--sensitive", "sex"]
    flags += ["--encoder", "cnn", "--set", "epochs=1"]
    status, _, errors = cli("fit", table, *flags, "--out", model)
    assert status == 1
    assert all(word in errors for word in ("2 of 60", "3.png", "40.png", "--skip-unreadable"))
    (tmp_path / "7.png").unlink()
    status, output, _ = cli("fit", table, *flags, "--out", model, "--skip-unreadable")
    assert (status, fairreg.load(model).task_.n_rows) == (0, 57)
    assert "Left out 3 of 60 rows" in output and "Row 42: Cannot read" in output
    assert cli("predict", model, table, "--out", scores, "--skip-unreadable")[0] == 0
    written = pd.read_csv(scores)
    assert written.index[written["score"].isna()].tolist() == [3, 7, 40]
    last = fairreg.load(model).predict_proba([tmp_path / "59.png"])[0, 0]
    assert written["score"][59] == pytest.approx(last, abs=1e-2)
    flags += ["--methods", "erm,reweight", "--baseline", "reweight", "--seeds", 1]
    flags += ["--jobs", 1, "--cv", 2]
    status, output, _ = cli("compare", table, *flags, "--out", tmp_path, "--skip-unreadable")
    assert status == 0 and "gap against reweight" in output and "Left out 3 of 60" in output
