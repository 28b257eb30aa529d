"""Score columns match findings and classes in full, or are refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fairreg import InputError
from fairreg.data.findings import findings_table, in_order_of
from fairreg.data.questions import score_questions
from fairreg.io.tables.scores import read_scores, read_scores_by_finding
from fairreg.io.tables.table import Table

NAMES = ["Effusion", "Mass"]


def findings_in_python(scores, labels):
    return in_order_of(np.array(labels), findings_table(scores, "y_score"), "y_score")


def findings_in_a_file(scores, labels):
    return read_scores_by_finding(Table(Path("t.csv"), scores), list(scores), labels)


def classes_in_python(scores, labels):
    return pd.DataFrame([score_questions(labels, scores, own)[0].scores for own in labels]).T


def classes_in_a_file(scores, labels):
    return read_scores(Table(Path("t.csv"), scores), list(scores), pd.Series(labels), None)


FINDINGS, CLASSES = [findings_in_python, findings_in_a_file], [classes_in_python, classes_in_a_file]


def check(match, labels, headers, places, refusal=None):
    """Each label has one row, which scores highest in the column at its place."""
    scores = np.tile(np.arange(len(headers)) / 100, (len(labels), 1))
    scores[range(len(places)), places] += 0.5
    table = pd.DataFrame(scores, columns=headers)
    if refusal:
        with pytest.raises(InputError, match=refusal):
            match(table, labels)
    else:
        np.testing.assert_allclose(match(table, labels).iloc[:, : len(labels)], scores[:, places])


@pytest.mark.parametrize("match", FINDINGS + CLASSES)
@pytest.mark.parametrize(
    "case",
    [
        (NAMES, ["score_Mass", "prob effusion"], [1, 0]),
        (NAMES, ["resnetMass", "resnetEffusion"], [1, 0]),
        (NAMES, ["vit_mass", "threshold", "vit_effusion"], [2, 0]),
        (NAMES, ["p_Pericardial_Effusion", "p_Mass", "p_Effusion"], [2, 1]),
        (NAMES, ["p_Mass_risk", "p_Mass", "p_Effusion"], [2, 1]),
        (NAMES, ["p(Mass)", "p(Effusion)"], [1, 0]),
        (NAMES, ["Mass_prob", "Effusion_prob"], [1, 0]),
        (NAMES, ["Mass", "Effusion"], [1, 0]),
        (NAMES, ["p1", "p2"], [0, 1]),
        (NAMES, ["score_Pericardial_Effusion", "score_Mass"], [], "none is named after 'Effusion'"),
        (NAMES, ["score_Mass", "new_score_Mass", "score_Effusion"], [], "each name 'Mass'"),
        (NAMES, ["no_Effusion", "no_Mass"], [], "after 'Effusion', 'Mass'"),
        (NAMES, ["Effusion_absent", "Mass_absent"], [], "after 'Effusion', 'Mass'"),
        (NAMES, ["tumour", "fluid"], [], "after 'Effusion', 'Mass'"),
        (NAMES, ["p2", "p1"], [], "after 'Effusion', 'Mass'"),
        (NAMES, ["p1", "p2", "p3"], [], "give 2 columns"),
        (NAMES, ["bioMass", "biomass"], [], "Effusion"),
        (["T1", "T3"], ["p_T1", "p_T2"], [], "none is named after 'T3'"),
        (["T1", "T2"], ["no_T2", "no_T1"], [], "none is named after 'T1', 'T2'"),
    ],
    ids=str,
)
def test_columns_match_in_full_or_not_at_all(match, case):
    check(match, *case)


@pytest.mark.parametrize("match", CLASSES)
@pytest.mark.parametrize(
    "case",
    [
        ([0, 1], ["p_well", "p_ill"], [0, 1]),
        ([0, 1], ["p_ill", "p_well"], [1, 0], "fit them better in another order"),
        ([0, 1], ["new_score_1", "score_0"], [1, 0]),
        *(
            ([1, 2, 10], [form.format(label) for label in (10, 2, 1)], [2, 1, 0])
            for form in ("score_{}", "p({})", "{}_prob", "{}")
        ),
        ([0, 1], ["p1", "p2"], [0, 1]),
        ([1, 2], ["p0", "p1"], [0, 1]),
        ([0, 2], ["p1", "p2", "p3"], [0, 2]),
        ([1, 2], ["p0", "p1", "p2"], [1, 2]),
        ([1, 2], ["p0", "p1", "p2"], [0, 1], "or only counted"),
        (["1", "2"], ["p0", "p1", "p2"], [0, 1], "or only counted"),
        ([0, 1, 3], ["score_0", "score_1", "score_5"], [], "none is named after 3"),
        ([0, 1], ["threshold", "score_1", "score_0"], [], "none is named after 0, 1"),
    ],
    ids=str,
)
def test_numbered_classes_go_by_order_only_where_the_labels_bear_it_out(match, case):
    check(match, *case)


@pytest.mark.parametrize("match", FINDINGS)
def test_findings_may_share_a_part_or_be_only_numbered(match):
    check(match, ["has_Edema", "has_Mass"], ["p_Mass", "p_Edema"], [1, 0])
    check(match, ["y1", "y2"], ["fluid", "tumour"], [0, 1])
    check(match, ["y1", "y2"], ["p1", "p0"], [], "do not name each finding")


@pytest.mark.parametrize("match", FINDINGS)
@pytest.mark.parametrize(
    "case",
    [
        (["y1", "y2"], ["p0", "p1", "p2"], [], "or only counted"),
        (["y1", "y2"], ["p1", "p2", "p0"], [], "or only counted"),
        (["y1", "y2"], ["score_0", "score_1", "score_2"], [], "or only counted"),
        (["1", "2"], ["p0", "p1", "p2"], [], "or only counted"),
        (["y2", "y1"], ["p1", "p2"], [], "or only counted"),
        (["y1", "y2"], ["p1", "p2"], [0, 1]),
        (["y1", "y2"], ["p0", "p1"], [0, 1]),
        (["y1", "y2"], ["p2", "p1"], [1, 0]),
        (["y2", "y1"], ["p2", "p1"], [0, 1]),
        (["y3", "y7"], ["p7", "p3", "p5"], [1, 0]),
        (["y1", "y2"], ["p_y0", "p_y1", "p_y2"], [1, 2]),
        (["1", "2"], ["score_0", "score_1", "score_2"], [1, 2]),
    ],
    ids=str,
)
def test_numbered_findings_are_refused_where_counting_would_match_them_otherwise(match, case):
    check(match, *case)


def test_spare_outputs_may_have_empty_names():
    check(findings_in_python, NAMES, ["Mass", "", "Effusion", ""], [2, 0])


def test_the_scores_of_lists_that_hold_the_positive_class_add_up():
    scores = pd.DataFrame({"score_Mass": [0.5, 0], "score_Edema": 0.25, "score_Edema|Mass": 0.125})
    y = pd.Series(["Mass", "not Mass"])
    summed = read_scores(Table(Path("t.csv"), scores), list(scores), y, "Mass")
    assert summed.squeeze().tolist() == [0.625, 0.125]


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
