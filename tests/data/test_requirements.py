import pandas as pd
import pytest

from fairreg import InputError
from fairreg.data.requirements import check_requirement, read_requirement

BOTH = {"sensitivity": 0.9, "specificity": 0.5}


@pytest.mark.parametrize(
    "written",
    [
        BOTH,
        pd.Series(BOTH),
        {"Recall": "0.9", "tnr": 0.5},
        ["sensitivity:0.9", "specificity:.5", "sensitivity:0.90"],
        "Sensitivity: 90%, specificity: 50 %",
    ],
)
def test_every_way_to_write_it_gives_the_same_floors(written):
    assert read_requirement(written) == {None: BOTH}


@pytest.mark.parametrize(
    "written",
    [
        {"sensitivity": 0.9, "Mass": {"sensitivity": 0.8, "ppv": 0.1}},
        ["sensitivity:0.9", "mass=sensitivity:0.8,ppv:0.1"],
    ],
)
def test_a_finding_s_own_floor_replaces_the_common_one(written):
    assert read_requirement(written, ["Edema", "Mass"]) == {
        "Edema": {"sensitivity": 0.9},
        "Mass": {"sensitivity": 0.8, "ppv": 0.1},
    }


def test_only_what_is_named_is_required():
    assert read_requirement(None) == read_requirement(None, ["a", "b"]) == {}
    assert read_requirement("1=npv:0.99", [0, 1]) == {1: {"npv": 0.99}}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"sensitivity": 90}, r"For 90%, write 0\.9"),
        ("sensitivity:1", "no number of patients can prove"),
        ({"sensitivity": 0}, "between 0 and 1"),
        ({"sensitivity": float("nan")}, "between 0 and 1"),
        ({"sensitivity": True}, "not a number"),
        ("sensitivity:high", "not a number"),
        ("sensitivity:0,9", "between 0 and 1|decimal point"),
        ("sensitivity=0.9", "Write it as sensitivity:0.9"),
        ({"sensitivty": 0.9}, "Did you mean 'sensitivity'"),
        (["sensitivity:0.9", "recall:0.8"], "as 0.9 and 0.8"),
        (0.9, "names no rate"),
        ({}, "asks for nothing"),
        ("Mass=sensitivity:0.9", "single label"),
    ],
)
def test_a_bad_requirement_is_refused_with_the_fix(written, message):
    with pytest.raises(InputError, match=message):
        read_requirement(written)


def test_an_unknown_finding_and_a_rate_that_the_caller_cannot_meet_are_refused():
    with pytest.raises(InputError, match="Did you mean 'Mass'"):
        read_requirement("Mas=sensitivity:0.9", ["Edema", "Mass"])
    with pytest.raises(InputError, match="only sensitivity can be required"):
        check_requirement(BOTH, rates=["sensitivity"])
