"""What cells mean: lists of findings, synonyms, subcategories, ages and splits."""

import shlex

import numpy as np
import pandas as pd
import pytest

from fairreg import InputError
from fairreg.datasets import load_inputs, load_table


def said(data):
    return " ".join(data.notes)


@pytest.mark.parametrize("form", ["{}|{}", "{}; {}", "{}, {}", "{}/{}", "{} + {}", "['{}', '{}']"])
@pytest.mark.parametrize("alone", ["Effusion", "Edema|Effusion"])
def test_a_finding_counts_wherever_it_is_listed(load, form, alone):
    labels = [alone, form.format("Effusion", "Mass"), form.format("Mass", "Edema"), "No Effusion"]
    data = load({"dx": labels}, positive="effusion")
    assert data.pos_label == "Effusion"
    assert data.y.tolist() == ["Effusion", "Effusion", "not Effusion", "not Effusion"]
    assert "makes 2 of 4 rows" in said(data)


def test_findings_may_be_numbered(load):
    data = load({"dx": ["1", "2", "2|1", "11", "0"]}, positive=1)
    assert (data.y == data.pos_label).tolist() == [True, False, True, False, False]


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (["3+4", "4+3", "3"], "3+4"),
        (["3", "3+4", "3+", "none", "none", "none"], "3"),
        (["0,0", "1,0"], "0"),
        (["Pneumonia", "Pneumonia, ruled out"], "Pneumonia"),
    ],
)
def test_a_mark_inside_one_class_separates_nothing(load, labels, positive):
    data = load({"dx": labels}, positive=positive, text_columns=["dx"] * (positive != "0"))
    assert np.flatnonzero(data.y == data.pos_label).tolist() == [0]


def test_doubtful_labels_get_a_note_and_can_be_recoded(load):
    labels = {"dx": ["Effusion", "Pleural Effusion", "No Effusion", "Edema|Mass"]}
    doubted = load(labels, positive="Effusion")
    assert "not counted as 'Effusion': 'Pleural Effusion'. " in said(doubted)
    data = load(labels, positive="Effusion", recode=["dx:pleural effusion=Effusion"])
    assert ((data.y == data.pos_label).tolist(), data.notes) == ([True, True, False, False], ())
    assert "'Edema|Mass', is a class of its own" in said(load(labels))
    with pytest.raises(InputError, match="Did you mean 'Edema'"):
        load(labels, positive="Edma")


def test_the_findings_of_a_real_table(data_dir):
    path = data_dir / "nih_cxr14" / "metadata.csv"
    data = load_table(path, target="findings", positive="Effusion", sensitive="sex", image="path")
    assert (data.y == data.pos_label).tolist() == (pd.read_csv(path)["effusion"] == 1).tolist()


def test_synonyms_are_one_group_or_class(load):
    columns = {"sex": ["M", "Male", "f", "Female"], "dx": ["Y", "no", "Yes", "N"]}
    data = load(columns, sensitive="sex", positive="Y")
    assert data.sensitive_features["sex"].tolist() == ["Male", "Male", "Female", "Female"]
    assert (data.y == data.pos_label).tolist() == [True, False, True, False]
    assert "'M' as 'Male'" in said(data)
    against = load(columns, sensitive="sex=M").sensitive_features["sex"]
    assert against.tolist() == ["M", "M", "not M", "not M"]


@pytest.mark.parametrize(
    "pair",
    [
        ("W", "White"),
        ("AA", "African American"),
        ("Asian", "<b>Asian</b>"),
        ("Hispanc", "Hispanic"),
        ("Asian", "Asian - Chinese"),
        ("African American", "African-American"),
    ],
)
def test_lookalikes_stay_apart_with_a_note(load, pair):
    data = load({"race": pair}, sensitive="race")
    assert data.sensitive_features["race"].nunique() == 2
    assert f"--recode 'race:{pair[0]}={pair[1]}'" in said(data)


@pytest.mark.parametrize(
    "values",
    [
        ["Male", "Female"],
        ["Hispanic", "Non-Hispanic"],
        ["Stage I", "Stage II", "Stage III"],
        ["Site 1", "Site 10", "Hospital A", "Hospital B"],
        ["A+", "A-", "AB+", ">$50k", "$25-$50k"],
    ],
)
def test_distinct_groups_get_no_note(load, values):
    assert load({"group": values}, sensitive="group").notes == ()


def test_subcategories_count_as_their_parent(load):
    races = {"race": ["WHITE", "WHITE - OTHER", "White (Irish)", "White/Asian", "Non-White"]}
    data = load(races, sensitive="race=White")
    assert data.sensitive_features["race"].tolist() == ["WHITE"] * 3 + ["not WHITE"] * 2
    assert "count as 'WHITE': 'WHITE - OTHER', 'White (Irish)'" in said(data)
    assert "not counted as 'WHITE': 'White/Asian'. " in said(data)
    never_alone = load({"race": ["White - Irish", "Black - African"]}, sensitive="race=white")
    assert never_alone.sensitive_features["race"].tolist() == ["White", "not White"]


def test_recoding_takes_the_closest_rule(load):
    races = {"Race": ["WHITE", "WHITE - OTHER", "White/Asian", "declined", "Black"]}
    rules = ["race:white*=White", "race:White/Asian=Mixed", "race:Declined=", "race:Blak=B"]
    data = load(races, sensitive="race", recode=rules)
    assert data.sensitive_features["race"].fillna("-").tolist() == [
        "White", "White", "Mixed", "-", "Black",
    ]  # fmt: skip
    assert "'race:Blak=B' of --recode matches no cell" in said(data)
    with pytest.raises(InputError, match="COLUMN:OLD=NEW"):
        load(races, recode=["race=White"])
    with pytest.raises(InputError, match="two meanings"):
        load(races, recode=["race:Black=A", "race:black=B"])


AGES = {
    "045Y": "over 1 to 60", "061Y": "over 60 to 89", "018M": "over 1 to 60", "012M": "up to 1",
    "030W": "up to 1", "400D": "over 1 to 60", "72 years": "over 60 to 89", "60": "over 1 to 60",
    "90+": "over 89", ">89": "over 89", "≥ 90": "over 89", "90 or older": "over 89",
    "<1": "up to 1", "40-49": "over 1 to 60", "[70-80)": "over 60 to 89",
}  # fmt: skip


def test_ages_fall_into_their_bands(load):
    data = load({"age": [*AGES, ""]}, sensitive="age:1,60,89")
    assert data.sensitive_features["age"].astype("str").fillna("").tolist() == [*AGES.values(), ""]


@pytest.mark.parametrize(("age", "cut"), [("90+", 90), (">89", 95), ("<18", 10), ("40-49", 45)])
def test_a_cut_point_inside_a_censored_age_is_named(load, age, cut):
    with pytest.raises(InputError, match=f"row 3.*either side of the cut point {cut}") as caught:
        load({"age": ["50", age]}, sensitive=f"age:{cut}")
    assert "missing" not in str(caught.value).partition("t.csv")[2]


def test_ages_are_numbers_among_the_features(load, tmp_path):
    data = load({"PatientAge": ["045Y", "018M", "90+", ">89", "33"]})
    assert data.X["PatientAge"].tolist() == [45, 1.5, 90, 90, 33]
    assert "4 cells were read as ages in years" in said(data)
    assert load({"age": ["under 40", "40-59", "60+"]}).X["age"].dtype == "str"
    (tmp_path / "one.csv").write_text("age,x\n90+,1\n")
    assert load_inputs(tmp_path / "one.csv")[1]["age"].tolist() == [90]


@pytest.mark.parametrize("cell", ["<0.1", "90+", "5M", "12 mg"])
def test_a_cell_with_a_number_is_never_called_unknown(load, cell):
    with pytest.raises(InputError, match=r"row 4.*--recode") as caught:
        load({"level": ["1", "2", cell]})
    assert "--missing" not in str(caught.value)
    assert load({"level": ["1", "2", cell]}, recode=f"level:{cell}=7").X["level"][2] == 7


def test_labels_with_units_stay_classes(load):
    assert load({"dx": ["5 years", "6 months"]}, positive="5 years").pos_label == "5 years"


def test_advice_keeps_a_value_as_text_in_a_shell(load):
    value = "Cote d'Ivoire $HOME"
    advice = said(load({"site": ["Cote", value]})).partition("pass ")[2].removesuffix(".")
    assert shlex.split(advice) == ["--recode", f"site:Cote={value}"]


def test_a_split_column_is_followed_and_is_no_feature(load):
    parts = {"Split": ["train", "val", "TEST", "train"]}
    for options in ({}, {"features": ["x", "split"]}):
        data = load(parts, **options)
        assert data.split.tolist() == ["train", "validation", "test", "train"]
        assert list(data.X) == ["x"]
    assert load(parts, drop="split").split is None


def test_a_named_feature_called_split_stays_one(load):
    assert load({"split": [20, 40]}, features=["split"]).X["split"].tolist() == [20, 40]


def test_a_missing_image_is_named_with_its_row_and_folder(load, tmp_path):
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match=r"t.csv, row 3, column 'path': 'b.png'") as caught:
        load({"path": ["a.png", "b.png"]}, image="path", check_images=True)
    assert f"folder, {tmp_path}." in str(caught.value)


def test_categories_with_an_apostrophe_keep_the_models_spelling(tmp_path):
    (tmp_path / "t.csv").write_text("'=a,b\n'+ve,'+ve\n+ve,+ve\n")
    known = {"'=a": ["'+ve"], "b": ["'+ve", "+ve"]}
    _, X = load_inputs(tmp_path / "t.csv", columns=list(known), text_columns=known)
    assert X.to_dict("list") == {"'=a": ["'+ve", "'+ve"], "b": ["'+ve", "+ve"]}
