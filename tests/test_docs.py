import json
import os
import re
import sys
from pathlib import Path

import pandas as pd
import pytest

import fairreg
from fairreg import metrics
from follow_docs import BLOCK, follow

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def as_a_reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def assert_fairer(change, most_auc_loss):
    """A constant score has no gap either, so the AUC must hold too."""
    for attribute in change.before.sample.attributes.names:
        gap = change.changes.loc[(attribute, "delta_ed")]
        assert change.before.gaps.loc[(attribute, "delta_ed"), "exceeds_noise"]
        assert gap["after"] < 0.6 * gap["before"]
    assert change.changes.loc[("joint", "auc"), "value"] > -most_auc_loss


def test_the_readme_example_ends_fairer_on_new_patients():
    assert_fairer(follow(ROOT / "README.md")["check"], 0.07)


@pytest.mark.long
def test_the_tutorial_ends_fairer_on_new_patients_by_both_routes():
    page = follow(ROOT / "docs/tutorial.md")
    assert "sampling noise" in Path("audit/report.html").read_text()
    assert list(pd.read_csv("scores.csv")) == [*page["table"], "score", "prediction"]
    assert_fairer(page["change"], 0.05)
    assert "pooled test rows of all folds" in Path("study/report.html").read_text()
    new, retrained = page["new"], fairreg.load("fairer.fairreg")
    change = fairreg.audit_pair(
        new["dx"], new["score"], retrained.predict_proba(new["path"])[:, 0],
        sensitive_features=new[["sex", "age"]], pos_label="malignant", threshold="prevalence",
    )  # fmt: skip
    assert_fairer(change, page["search"].max_auc_loss)


@pytest.mark.long
def test_the_notebook_goes_from_an_audit_to_a_report():
    names = {}
    for cell in json.loads((ROOT / "docs/walkthrough.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert_fairer(names["repaired"], 0.078)
    assert_fairer(names["retrained"], 0.05)
    assert "sampling noise" in names["found"]._repr_html_()
    assert "Who gains and who pays" in Path("before-and-after.html").read_text()
    assert "fcro" in Path("study.html").read_text()


def test_the_audit_page_quotes_its_example():
    page = ROOT / "docs/audit.md"
    (quoted,) = re.findall(r"^> (.+)", page.read_text("utf-8"), re.M)
    assert quoted in follow(page)["audit"].findings()


def test_the_example_of_a_requirement_passes():
    assert follow(ROOT / "docs/requirements.md")["audit"].passed


def test_the_example_of_a_repair_finds_more_cases_in_new_patients():
    page = follow(ROOT / "docs/repair.md")
    new, before = page["new"], page["model"].predict(page["new"].X)
    assert (page["flagged"] >= before).all()
    assert page["flagged"][new.y == 1].sum() > before[new.y == 1].sum()


@pytest.mark.long
@pytest.mark.parametrize(
    ("page", "name"),
    [
        ("erm", "fairer"),
        ("frp", "model"),
        ("fcro", "model"),
        ("search", "best"),
        ("models", "model"),
    ],
)
def test_the_examples_of_training_end_with_a_useful_model(page, name):
    names = follow(ROOT / f"docs/{page}.md")
    data = names["data"]
    assert metrics.auc(data.y, names[name].predict_proba(data.X)[:, 1]) > 0.8


def test_the_interoperation_examples():
    page = follow(ROOT / "docs/interop.md")
    negated_gaps = page["search"].cv_results_["mean_test_score"]
    assert negated_gaps[0] < negated_gaps[1] < negated_gaps[2] < 0
    assert page["search"].best_params_ == {"strength": 3}
    ours = metrics.delta_ed(
        page["y"], page["clf"].predict(page["X"]), sensitive_features=page["S"]["attribute_0"]
    )
    assert page["judge"].equalized_odds_difference() == pytest.approx(ours)


def test_the_findings_example_finds_the_two_shortcuts():
    gaps = follow(ROOT / "docs/findings.md")["audit"].gaps
    flagged = gaps.xs("delta_ed", level="metric").drop("joint", level="attribute")["exceeds_noise"]
    assert list(flagged.index[flagged]) == [
        ("finding_0", "attribute_0"),
        ("finding_1", "attribute_1"),
    ]


def test_the_example_of_an_ordered_attribute_finds_its_trend():
    assert follow(ROOT / "docs/trends.md")["audit"].trends["exceeds_noise"].tolist() == [
        True,
        False,
    ]


def test_the_example_of_an_explanation_finds_its_case_mix():
    assert "Most of it is case mix" in follow(ROOT / "docs/explain.md")["why"].findings()[0]


def test_the_example_of_another_hospital_finds_the_shift_and_gains_from_adapting():
    page = follow(ROOT / "docs/sites.md")
    new, models = page["new"], (page["clf"], fairreg.load("adapted.fairreg"))
    before, after = (metrics.auc(new.y, model.predict_proba(new.X)[:, 1]) for model in models)
    assert page["shift"].shifted and after > before + 0.1


@pytest.mark.long
def test_the_example_of_a_study_marks_its_gain_in_the_papers_table():
    page = follow(ROOT / "docs/benchmarks.md")
    assert page["study"].differences["verdict"]["fair-probe", "delta_ed"] == "lower"
    assert r"\textbf" in Path("table.tex").read_text() in Path("study/paper.tex").read_text()
    assert page["audit"].overall["n"].item() == 2000


def test_the_plugin_page_shows_the_example_package_as_it_is():
    blocks = BLOCK.findall((ROOT / "docs/plugins.md").read_text())
    shown = {title.partition("my_plugin/")[2]: code for _, _, title, code in blocks if "/" in title}
    assert len(shown) == 6
    assert shown == {name: (ROOT / "docs/example_plugin" / name).read_text() for name in shown}


@pytest.mark.long
def test_the_readmes_commands_agree_on_who_is_flagged_in_real_images(data_dir, cli):
    rows = pd.read_csv(data_dir / "ham10000/metadata.csv").sample(500, random_state=0)
    rows["path"] = [data_dir / "ham10000" / path for path in rows["path"]]
    rows[:250].to_csv("train.csv", index=False)
    rows[250:].to_csv("test.csv", index=False)
    commands = re.findall(r"^fairreg (.* --out .*)", (ROOT / "README.md").read_text(), re.M)
    assert [cli(*command.split())[0] for command in commands] == [0] * 4

    scored = pd.read_csv("scores.csv")
    assert scored.prediction.tolist() == list(fairreg.load("model.fairreg").predict(scored.path))
    audited = pd.read_csv("audit/groups.csv").query("attribute == 'sex'").set_index("group")
    flagged = scored.groupby("sex").prediction.mean()[["female", "male"]]
    assert audited.decision_rate[flagged.index].tolist() == pytest.approx(flagged.tolist())
    before = pd.read_csv("repair/groups.csv").iloc[0]
    assert before.missed_before == (scored.malignant > scored.prediction).sum() > 0
    assert before.false_alarms_before == (scored.malignant < scored.prediction).sum() > 0
