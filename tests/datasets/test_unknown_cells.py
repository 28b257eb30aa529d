"""Words and codes for unknown are no negatives, and join no group."""

import pytest

from fairreg import InputError
from fairreg.io.tables.attributes import describe_attributes, read_attributes_like
from fairreg.io.tables.table import Table


def groups(data):
    return data.sensitive_features.iloc[:, 0].astype(object).fillna("-").tolist()


@pytest.mark.parametrize("word", ["Unknown", "not_recorded", "PENDING", "indeterminate", ".a"])
def test_a_word_for_unknown_is_no_label_and_no_group(load, word):
    labels = ["ill", "well", word]
    for named in ({"positive": "ill"}, {"negative": "well"}):
        assert load({"dx": labels}, **named).y.tolist() == ["ill", "well"]
    assert load({"dx": [1, 0, word]}).y.tolist() == [1, 0]
    several = load({"dx": labels, "b": ["well", "ill", "ill"]}, target="dx,b", positive="ill")
    assert several.y.fillna(-1).values.tolist() == [[1, 0], [0, 1], [-1, 1]]
    lists = {"dx": ["Edema|Mass", "Mass", f"Mass|{word}", "possible Edema"]}
    assert load(lists, separator="|").y["Edema"].fillna(-1).tolist() == [1, 0, -1, -1]
    assert load(lists, positive="Edema").y.tolist() == ["Edema", "not Edema"]
    assert groups(load({"site": ["A", "B", word]}, sensitive="site=A")) == ["A", "not A", "-"]
    assert groups(load({"age": [9, 70, word]}, sensitive="age:50")) == ["up to 50", "over 50", "-"]


def test_such_a_word_stays_where_it_is_meant(load):
    labels = {"dx": ["benign", "malignant", "indeterminate", "Nevus, unspecified"]}
    assert len(load(labels)) == len(load(labels, positive="indeterminate")) == 4
    assert len(load(labels, positive="malignant")) == 3
    assert groups(load({"site": ["A", "unknown"]}, sensitive="site=unknown"))[0] == "not unknown"
    assert groups(load({"site": ["F", "M", "NA"]})) == ["F", "M", "-"]
    assert groups(load({"site": ["EU", "AS", "AF", "NA"]}))[-1] == "NA"
    assert groups(load({"site": [1, 2, ".", ".b"]})) == [1, 2, "-", "-"]


@pytest.mark.parametrize(
    ("labels", "n_known"),
    [
        (["complete response", "partial response", "no response"], 3),
        (["improved", "stable", "declined"], 3),
        (["retained", "lost to follow-up"], 2),
        (["gradable", "ungradable"], 2),
        (["employed", "retired", "unable to work"], 3),
        (["yes", "no", "no response"], 2),
        (["dead", "alive", "lost to follow-up"], 2),
        (["ill", "well", "diagnosis unknown"], 2),
    ],
)
def test_an_outcome_that_sounds_unknown_is_judged_by_the_other_labels(load, labels, n_known):
    assert load({"dx": labels}, positive=labels[0]).y.tolist() == labels[:n_known]


def test_codes_beside_yes_and_no(load):
    assert load({"dx": [1, 0, -1]}, missing=[-1], positive=1).y.tolist() == [1, 0]
    assert load({"dx": [1, -1]}, missing=[-1], positive=1).y.tolist() == [1, -1]
    assert load({"dx": [1, 0, -1]}, text_columns="dx").y.nunique() == 3
    for labels, options, advice in [
        ([1, 0, -1], {}, "--missing=-1"),
        ([1, 0, 9], {"positive": 1}, "--missing='9'"),
        ([1, 0, 9], {"positive": 1, "target": "dx,b"}, "--missing='9'"),
        ([1, "", ""], {}, "--negative ''"),
    ]:
        with pytest.raises(InputError, match=advice):
            load({"dx": labels, "b": [0, 1, 1]}, **options)


@pytest.mark.parametrize(
    ("name", "values", "last"),
    [
        ("skin", [1, 6, -1], "-"),
        ("skin", [0, 6, 99], "-"),
        ("age", [0, 80, 999], "-"),
        ("age", [0, 12, 99], "over 2"),
        ("excess", [-2, 1, 5, -1], "up to 2"),
    ],
)
def test_a_code_outside_the_scale_joins_no_band(load, tmp_path, name, values, last):
    assert groups(load({name: values}, sensitive=f"{name}:2"))[-1] == last
    table = Table.open(tmp_path / "t.csv")
    described = describe_attributes(table, [f"{name}:2"])
    table.keep(table.cells.index == table.cells.index[-1])
    assert read_attributes_like(table, described)[name].astype(object).fillna("-")[0] == last


def test_the_values_among_the_rest_are_not_saved(load, tmp_path):
    data = load({"site": ["White", "White - Irish", "Ainu", "Declined"]}, sensitive="site=white")
    table = Table.open(tmp_path / "t.csv")
    described = describe_attributes(table, ["site=white"])
    assert described == {"site=white": {"White": "White", "Declined": ""}}
    assert read_attributes_like(table, described)["site"].fillna("-").tolist() == groups(data)


def test_a_model_that_had_a_group_called_unknown_keeps_it(load, tmp_path):
    load({"site": ["A", "Unknown"]})
    described = {"site": {"A": "A", "Unknown": "Unknown"}}
    read = read_attributes_like(Table.open(tmp_path / "t.csv"), described)
    assert read["site"].tolist() == ["A", "Unknown"]


def test_half_open_age_bands_are_parted_at_the_last_whole_year(load):
    data = load({"age": ["[20-50)", "[50-70)", "70+"]}, sensitive="age:49")
    assert groups(data) == ["up to 49", "over 49", "over 49"]


def test_ticked_boxes_are_no_decimals(load):
    boxes = {"race": ["1", "2", "3", "1,2"]}
    assert groups(load(boxes, sensitive="race")) == boxes["race"]
    with pytest.raises(InputError, match="'1,2' may list two codes"):
        load(boxes)
    assert load({**boxes, "dose": ["0,25"] * 4}).X["race"].tolist() == [1, 2, 3, 1.2]


def test_an_attribute_that_only_unlabelled_rows_have(load):
    with pytest.raises(InputError, match="copy it into the rows with a label"):
        load({"dx": ["", 1, "", 0], "site": ["A", "", "B", ""]})
