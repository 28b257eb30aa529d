import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairreg
from fairreg.datasets import load_table, make_shortcut_findings
from samples import manifest

pytestmark = pytest.mark.usefixtures("short_pages")

NAMES = ["Mass", "Effusion", "Pleural thickening"]  # Not in alphabetical order.
TARGETS = [word for name in NAMES for word in ("--target", name)]
LISTS = ["--target", "findings", "--separator", "|"]
WHO = ["--sensitive", "sex", "--resamples", 20]


@pytest.fixture(scope="module")
def rows():
    data = make_shortcut_findings(600)
    y = data.y.iloc[:, [0, 2, 3]].set_axis(NAMES, axis=1).astype(int)
    models = {name: LogisticRegression().fit(data.X, y[name]) for name in NAMES}
    scores = pd.DataFrame({f"score_{n}": m.predict_proba(data.X)[:, 1] for n, m in models.items()})
    listed = y.apply(lambda row: "|".join(row.index[row == 1]) or "No Finding", axis=1)
    sex = data.sensitive_features["attribute_0"].map({0: "F", 1: "M"})
    more = {"findings": listed, "sex": sex, "id": np.arange(600) // 3}
    return pd.concat([data.X, y, scores.round(6)], axis=1).assign(**more)


@pytest.fixture
def run(cli, rows, tmp_path):
    def run(command, *flags, table=rows, out="out"):
        table.to_csv(tmp_path / "t.csv", index=False)
        status, printed, errors = cli(command, tmp_path / "t.csv", *flags, "--out", tmp_path / out)
        assert status == 0, errors
        return printed

    return run


def gaps(folder):
    table = pd.read_csv(folder / "results.csv").set_index(["target", "attribute", "metric"])
    return table["value"].sort_index()


def test_columns_lists_and_python_give_one_audit(run, rows, tmp_path):
    expected = fairreg.audit(
        rows[NAMES],
        rows.filter(like="score_"),
        sensitive_features=rows["sex"],
        patients=rows["id"],
        n_boot=20,
    )
    expected = expected.results["value"].sort_index()
    renamed = rows.rename(columns={f"score_{name}": f"p{k}" for k, name in enumerate(NAMES)})
    pairs = [
        word for k, name in enumerate(NAMES) for word in ("--target", name, "--score", f"p{k}")
    ]
    for flags, table in [
        ([*TARGETS, "--score", "score_*"], rows),
        ([*LISTS, "--score", "score_*"], rows),
        (pairs, renamed),
    ]:
        printed = run("audit", *flags, *WHO, table=table)
        pd.testing.assert_series_equal(gaps(tmp_path / "out"), expected)
    assert "'p0' for 'Mass'" in printed


def test_decisions_thresholds_and_a_second_model(run, rows, tmp_path):
    cuts = dict(zip(NAMES, [0.3, 0.2, 0.1], strict=True))
    table = rows.assign(**{f"flag {n}": 1 * (rows[f"score_{n}"] >= cut) for n, cut in cuts.items()})
    mapping = "mass=0.3,Effusion=0.2,Pleural thickening=0.1"
    run("audit", *LISTS, "--score", "score_*", "--threshold", mapping, *WHO, out="a")
    run("audit", *LISTS, "--decision", "flag *", *WHO, table=table, out="b")
    first, second = (gaps(tmp_path / out).xs("delta_ed", level="metric") for out in "ab")
    pd.testing.assert_series_equal(first, second)
    printed = run("audit", *TARGETS, "--score", "score_*", "--against", "flag *", *WHO, table=table)
    missed = sum(((rows[n] == 1) & (table[f"flag {n}"] == 0)).sum() for n in NAMES)
    assert f" to {missed} of " in printed


def test_listed_findings_that_the_model_lacks_are_named(run, tmp_path):
    printed = run("audit", *LISTS, "--score", "score_Mass,score_Effusion", *WHO)
    assert "No column is named after Pleural thickening" in printed
    assert set(gaps(tmp_path / "out").index.get_level_values(0)) == {"Mass", "Effusion"}


@pytest.mark.parametrize(
    ("header", "matched"), [("score_Pericardial_Effusion", False), ("score_effusion", True)]
)
def test_another_findings_column_is_not_matched(run, rows, tmp_path, header, matched):
    names = {"score_Effusion": header, "score_Pleural thickening": "score_Pleural_Thickening"}
    printed = run("audit", *LISTS, "--score", "score_*", *WHO, table=rows.rename(columns=names))
    assert ("Effusion" in gaps(tmp_path / "out").index) == matched
    assert ("No column is named after Effusion" in printed) != matched


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*LISTS, "--score", "x0,x1,x2"], "score_NAME"),
        ([*TARGETS, "--score", "x0,x1"], "or give 3 columns"),
        (
            [*TARGETS, "--score", "score_Effusion,x0,x1"],
            "none is named after 'Mass', 'Pleural thickening'",
        ),
        ([*TARGETS, "--score", "score_*", "--explore"], "one finding at a time"),
        ([*TARGETS, "--score", "score_*", "--threshold", "Mass=0.3"], "Effusion"),
        ([*TARGETS, "--decision", "Mass,x0,x1"], "also among the decisions"),
    ],
)
def test_outputs_that_cannot_be_matched_are_refused(cli, rows, tmp_path, flags, message):
    rows.to_csv(tmp_path / "t.csv", index=False)
    status, _, errors = cli("audit", tmp_path / "t.csv", *flags, *WHO, "--out", tmp_path / "out")
    assert status == 1 and message in errors


def test_fit_audits_held_out_patients_and_predict_repeats_their_scores(run, cli, rows, tmp_path):
    printed = run(
        "fit", *LISTS, "--features", ",".join(rows.filter(regex="^x")), "--sensitive", "sex",
        "--patient", "id", "--test-size", 0.2, "--threshold", "prevalence", "--method", "erm",
        "--set", "epochs=2", table=rows.drop(columns=rows.filter(like="score_")), out="m.fairreg",
    )  # fmt: skip
    held = pd.read_csv(tmp_path / "m-audit" / "scores.csv")
    assert "Held out 120 of 600" in printed and (held.groupby("id").size() == 3).all()
    assert fairreg.load(tmp_path / "m.fairreg").task_.n_rows == 384  # A fifth sets thresholds.
    cli("predict", tmp_path / "m.fairreg", tmp_path / "t.csv", "--out", tmp_path / "all.csv")
    everyone = pd.read_csv(tmp_path / "all.csv")
    pd.testing.assert_frame_equal(
        everyone[everyone["id"].isin(held["id"])].reset_index(drop=True), held
    )
    run(
        "audit",
        *LISTS,
        "--score",
        "score_*",
        "--decision",
        "prediction_*",
        "--patient",
        "id",
        *WHO,
        table=held,
    )
    pd.testing.assert_series_equal(gaps(tmp_path / "out"), gaps(tmp_path / "m-audit"))


def test_a_repair_of_findings_is_saved_and_applied(run, cli, rows, tmp_path):
    printed = run("repair", *LISTS, "--score", "score_*", *WHO, "--folds", 2)
    assert "Mass: The" in printed
    saved = tmp_path / "out" / "repair.fairreg"
    cli("predict", saved, tmp_path / "t.csv", "--out", tmp_path / "new.csv")
    new, scores = pd.read_csv(tmp_path / "new.csv"), rows.filter(like="score_")
    expected = fairreg.load(saved).predict_proba(scores, sensitive_features=rows[["sex"]])
    np.testing.assert_allclose(new.filter(like="new_score_"), expected)
    assert not np.allclose(new["new_score_Mass"], new["score_Mass"])


def test_compare_takes_lists(run, rows, tmp_path):
    flags = ["--features", "x0,x1,x2", "--methods", "erm,repair", "--seeds", 1, "--set", "epochs=2"]
    flags += ["--threshold", "prevalence", "--jobs", 1, "--cv", 2]
    run("compare", *LISTS, "--sensitive", "sex", *flags)
    assert set(pd.read_csv(tmp_path / "out" / "by_target.csv")["target"]) == set(NAMES)


def test_unknown_labels_stay_unknown_and_uncertain_ones_need_a_decision(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,x,sex\nyes,1.0,1,F\nNo,,2,M\n,,3,F\nTRUE,-1,4,M\n")
    options = {"target": ["a", "b"], "sensitive": ["sex"]}
    with pytest.raises(fairreg.InputError, match=r"row 5.*uncertain"):
        load_table(tmp_path / "t.csv", **options)
    data = load_table(tmp_path / "t.csv", missing=[-1], **options)
    np.testing.assert_array_equal(data.y, [[1, 1], [0, np.nan], [1, np.nan]])
    assert data.X["x"].tolist() == [1, 2, 4]


def test_negative_test_size_image_root_and_a_folder(cli, tmp_path):
    (folder := tmp_path / "images").mkdir()
    table = pd.read_csv(manifest(folder, 80), dtype=str)
    table["dx"] = table["dx"].where(table["dx"] == "well", np.resize(["mel", "bcc"], len(table)))
    table.to_csv(tmp_path / "t.csv", index=False)
    model, sensitive = tmp_path / "m.fairreg", table.columns[-1]
    status, _, errors = cli(
        "fit", tmp_path / "t.csv", "--image", "path", "--image-root", folder, "--target", "dx",
        "--negative", "well", "--sensitive", sensitive, "--encoder", "cnn", "--set", "epochs=1",
        "--test-size", 0.25, "--patient", "id", "--out", model,
    )  # fmt: skip
    assert status == 0, errors
    assert fairreg.load(model).pos_label == "not well"
    (folder / "._0.png").write_bytes(b"left by macOS")
    _, _, notes = cli("predict", model, folder, "--out", tmp_path / "all.csv")
    assert "Left out 1 files that are no images: data.csv" in notes
    found = pd.read_csv(tmp_path / "all.csv").set_index("path")["score"]
    held = pd.read_csv(tmp_path / "m-audit" / "scores.csv").set_index("path")["score"]
    assert len(found) == len(table)
    np.testing.assert_allclose(found[held.index], held, atol=0.02)
