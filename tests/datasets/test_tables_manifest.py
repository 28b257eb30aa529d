"""A user's table as a data set, and as the inputs of a fitted model."""

import os

import numpy as np
import pandas as pd
import pytest

from fairreg import InputError
from fairreg.data.groups import encode_attributes
from fairreg.datasets import Dataset, load_inputs, load_table

STUDY = """\
id,path,dx,sex,age,race,score,use,note
007,images\\a.png,1,Male,40,White,0.9,Training,Large effusion
7,images/b.png,0,Female,100,Black,0.2,val,
1.10,images/c.png,,Female,50,White,0.4,test,Clear
1.1,images/d.png,0,male ,60,Unknown,0.1,test,None
1.10,images/e.png,1,Female,0,Asian,0.7,TEST,Clear
"""


@pytest.fixture
def load(tmp_path):
    def save_and_load(content=STUDY, **options):
        (tmp_path / "study.csv").write_text(content)
        return load_table(tmp_path / "study.csv", **{"target": "dx", "sensitive": "sex", **options})

    return save_and_load


def test_every_role(load, tmp_path):
    data = load(image="path", patient="id", split="use", text="note", positive="1")
    assert data.X.tolist() == [str(tmp_path / "images" / f"{name}.png") for name in "abde"]
    assert data.y.tolist() == [1, 0, 0, 1]
    assert data.y.dtype == np.int64
    assert data.sensitive_features["sex"].tolist() == ["Male", "Female", "Male", "Female"]
    assert data.patients.tolist() == ["007", "7", "1.1", "1.10"]
    assert data.split.tolist() == ["train", "validation", "test", "test"]
    assert data.text.tolist() == ["Large effusion", "", "None", "Clear"]
    assert repr(data.pos_label) == "1"
    assert data.notes == (
        "Left out 1 of 5 rows with no label in 'dx' (row 4).",
        "In 'sex', spellings of one value were merged: 'male' as 'Male'.",
    )


def test_bands_include_their_upper_end_and_keep_numeric_order(load):
    ages = load(sensitive=["age:5,40,60"], features=["score"]).sensitive_features
    assert ages["age"].tolist() == ["over 5 to 40", "over 60", "over 40 to 60", "up to 5"]
    order = encode_attributes(ages, 4).values[0]
    assert order == ("up to 5", "over 5 to 40", "over 40 to 60", "over 60")


def test_one_value_against_the_rest_leaves_unknowns_missing(load):
    data = load(sensitive=["race=white", "age:50"], features=["score"], missing=["unknown", "0"])
    assert data.sensitive_features.astype("str").fillna("-").to_dict("list") == {
        "race": ["White", "not White", "-", "not White"],
        "age": ["up to 50", "over 50", "over 50", "-"],
    }
    assert data.y.tolist() == [1, 0, 0, 1]  # The code 0 is not applied to labels.


def test_a_spec_may_name_a_column_with_an_operator_in_it(load):
    data = load("dx,q:age,pay,x\n0,30,<=50K,1\n1,70,>50K,2\n", sensitive=["q:age:50", "pay=<=50K"])
    assert data.sensitive_features.iloc[0].to_dict() == {"q:age": "up to 50", "pay": "<=50K"}


def test_features_are_the_columns_that_nothing_else_names(load):
    data = load(patient="id", sensitive=["sex", "age:50"], drop=["path", "note"], split="use")
    assert list(data.X) == ["race", "score"]
    assert list(load(features=["score", "sex"]).X) == ["score", "sex"]
    assert list(load(",dx,sex,x\n0,0,F,5\n1,1,M,6\n").X) == ["x"]


def test_headers_match_in_any_case(load):
    content = "DX,Sex,Grade,X\n0,F,1,5\n1,M,2,6\n"
    data = load(content, drop=["x"], text_columns=["grade"])
    assert (data.y.tolist(), data.X.values.tolist()) == ([0, 1], [["1"], ["2"]])
    with pytest.raises(InputError, match="also among the features"):
        load(content, features=["DX"])


def test_where_filters_before_cells_are_judged(load):
    content = "dx,sex,phase,x\n0,F,1,5\n1,M,2,broken\n1,M,3.0,7\n"
    assert load(content, where={"phase": [1, 3]}).X.to_dict("list") == {"x": [5, 7]}
    assert load(content, where={"sex": "f"}).y.tolist() == [0]


@pytest.mark.parametrize(
    ("labels", "typed", "found"),
    [("TRUE FALSE", "true", True), ("1.0 0.0", "1", 1), ("Sick well", "sick", "Sick")],
)
def test_the_positive_class_takes_the_labels_type(load, labels, typed, found):
    data = load("dx,sex,x\n{},F,1\n{},M,2\n".format(*labels.split()), positive=typed)
    assert repr(data.pos_label) == repr(found)
    assert (data.y == data.pos_label).tolist() == [True, False]


def test_an_unknown_label_is_not_a_negative(load):
    data = load("dx,sex,x\nyes,F,1\nno,M,2\nNA,F,3\nunknown,M,4\n", missing=["unknown"])
    assert data.y.tolist() == ["yes", "no"]
    assert "2 of 4 rows with no label in 'dx', counting 'NA', 'unknown'" in data.notes[0]


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        ((), {"target": "dxx"}, "study.csv.*'dxx'. Did you mean 'dx'"),
        ((), {"sensitive": ["agee:40"]}, "'agee'. Did you mean 'age'"),
        ((), {"features": ["scor"]}, "Did you mean 'score'"),
        ((), {"drop": ["notes"]}, "Did you mean 'note'"),
        ((), {"sensitive": ["age:60,40"]}, "rising order"),
        ((), {"sensitive": ["race:White"]}, "race=VALUE"),
        ((), {"sensitive": ["race=Whte"]}, "Did you mean 'White'"),
        ((), {"sensitive": ["race", "race=White"]}, "given twice"),
        ((), {"sensitive": []}, "No sensitive attribute"),
        ((), {"positive": "yes"}, "'yes'.*Choose from: 0, 1"),
        ((), {"where": {"race": "Green"}}, "'Green'"),
        ((), {"target": "score"}, "'0.9' is not a class"),
        ((), {"features": ["dx"]}, "also among the features"),
        ((), {"features": ["score"], "image": "path"}, "one or the other"),
        (("0.1", "err"), {"features": ["score"]}, "row 5, column 'score': 'err'"),
        ((",100,", ",90+,"), {"sensitive": ["age:95"]}, r"row 3, column 'age': '90\+'"),
        (("d.png,0", "d.png,maybe"), {}, "row 5, column 'dx': 'maybe'"),
        (("\n7,", "\n,"), {"patient": "id"}, "row 3, column 'id'.*names no patient"),
        (("images/b.png", ""), {"image": "path"}, "row 3, column 'path'.*names no image"),
        (("val", "fold1"), {"split": "use"}, "'fold1' names no split"),
    ],
)
def test_mistakes_are_named(load, edit, options, message):
    with pytest.raises(InputError, match=message):
        load(STUDY.replace(*edit) if edit else STUDY, **options)


@pytest.mark.skipif(os.name == "nt", reason="drives exist on Windows")
def test_a_path_on_a_windows_drive(load):
    with pytest.raises(InputError, match="Windows drive"):
        load(STUDY.replace("images\\a", "C:\\scans\\a"), image="path")


def test_inputs_keep_the_table_as_written(tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("id;grade;sex;dose;path\n007;01;male ;0,50;a\\b.png\nNA;2;Female;;c.png\n")
    known = {"grade": ["01", "2"], "sex": ["Female", "Male"]}
    table, X = load_inputs(path, columns=["sex", "dose", "grade"], text_columns=known)
    assert table.to_csv(sep=";", index=False, lineterminator="\n") == path.read_text()
    assert X.fillna(-1).values.tolist() == [["Male", 0.5, "01"], ["Female", -1, "2"]]
    assert load_inputs(path, image="path")[1][0] == str(tmp_path / "a" / "b.png")
    with pytest.raises(InputError, match="Did you mean 'dose'"):
        load_inputs(path, columns=["doses"])


def test_take_keeps_the_fields_aligned():
    S = pd.DataFrame({"sex": list("FMF")})
    data = Dataset(list("abc"), pd.Series([1, 0, 0]), S, pd.Series(list("pqr")), pos_label="1")
    for rows in ([1, 2], np.array([False, True, True])):
        part = data.take(rows)
        assert (len(part), part.X, part.patients.to_dict()) == (2, ["b", "c"], {0: "q", 1: "r"})
        assert part.sensitive_features["sex"].tolist() == ["M", "F"]
        assert part.pos_label == 1
    assert len(data.take([])) == 0
    with pytest.raises(InputError, match="X has 2 rows where 3"):
        Dataset(list("ab"), data.y, S)


def test_real_images_and_attributes(data_dir):
    data = load_table(
        data_dir / "ham10000" / "metadata.csv",
        target="malignant",
        sensitive=["sex", "age:59"],
        image="path",
        missing=["unknown"],
    )
    assert data.y.groupby(data.sensitive_features["age"]).sum().tolist() == [281, 656]
    assert data.sensitive_features.isna().sum().tolist() == [36, 36]
    assert all(map(os.path.isfile, data.X))
