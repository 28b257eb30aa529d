"""Score columns match findings and classes in full, or are refused."""

import numpy as np
import pandas as pd
import pytest

from fairreg import InputError
from fairreg.data.findings import findings_table, in_order_of
from fairreg.io.tables.finding_outputs import match_columns
from fairreg.io.tables.scores import read_scores
from fairreg.io.tables.table import Table

NAMES = ["Effusion", "Mass"]


def scores(headers):
    return pd.DataFrame([range(len(headers))] * 2, columns=headers)


def in_python(table):
    return in_order_of(np.array(NAMES), findings_table(table, "y_score"), "y_score").iloc[0]


def as_findings(table):
    return table[list(match_columns(Table("t.csv", table), list(table), NAMES).values())].iloc[0]


def as_classes(table):
    return read_scores(Table("t.csv", table), list(table), pd.Series(NAMES), None)[0].iloc[0, :2]


@pytest.mark.parametrize("match", [in_python, as_findings, as_classes])
@pytest.mark.parametrize(
    ("headers", "places"),
    [
        (["score_Mass", "prob effusion"], [1, 0]),
        (["resnetMass", "resnetEffusion"], [1, 0]),
        (["vit_mass", "threshold", "vit_effusion"], [2, 0]),
        (["p_Pericardial_Effusion", "p_Mass", "p_Effusion"], [2, 1]),
        (["p1", "p2"], [0, 1]),
        (["score_Pericardial_Effusion", "score_Mass"], None),
        (["no_Effusion", "no_Mass"], None),
        (["Effusion_absent", "Mass_absent"], None),
        (["tumour", "fluid"], None),
        (["p2", "p1"], None),
        (["bioMass", "biomass"], None),
    ],
)
def test_columns_match_in_full_or_not_at_all(match, headers, places):
    if places is None:
        with pytest.raises(InputError, match="Effusion"):
            match(scores(headers))
    else:
        assert match(scores(headers)).tolist() == places


def test_spare_outputs_may_have_empty_names():
    assert in_python(scores(["Mass", "", "Effusion", ""])).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        *((header, ["benign", "ill"]) for header in ("p_benign", "p_not_ill", "vit_benign")),
        ("score_0", [0, 1]),
    ],
)
def test_the_other_classs_column_is_refused(header, labels):
    cells = {header: [0.2, 0.9], "score_1": [0.8, 0.1], "vit_ill": [0.8, 0.1]}
    table = Table("t.csv", pd.DataFrame(cells))
    with pytest.raises(InputError, match="is named after the class"):
        read_scores(table, [header], pd.Series(labels), labels[1])


def test_words_go_with_numbered_classes_only_in_an_order_that_the_labels_bear_out():
    table = Table("t.csv", pd.DataFrame({"p_well": [0.8, 0.1], "p_ill": [0.2, 0.9]}))
    y = pd.Series([0, 1])
    assert list(read_scores(table, ["p_well", "p_ill"], y, None)[0]) == ["p_well", "p_ill"]
    with pytest.raises(InputError, match="fit them better in another order"):
        read_scores(table, ["p_ill", "p_well"], y, None)
