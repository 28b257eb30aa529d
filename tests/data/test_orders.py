"""The order of an attribute: how it is read, and that it survives every recoding."""

import numpy as np
import pandas as pd
import pytest

from fairreg.data.groups import encode_attributes
from fairreg.data.orders import encode_ordered
from fairreg.data.sample import Sample
from fairreg.errors import FairregWarning, InputError

NAN = np.nan


def read(values, ordered="x", name="x"):
    return encode_ordered({name: values}, len(values), ordered).each()[0]


@pytest.mark.parametrize(
    "levels",
    [
        [8, 9, 10, 11],
        ["8", "9", "10", "11"],
        [10, 20, 30],
        [0.5, 1.0, 1.5],
        [0, 10, 50, 200],
        [-2, -1, 0, 1, 2],
        ["\N{MINUS SIGN}4", "\N{MINUS SIGN}3", "\N{MINUS SIGN}2"],
        [False, True],
        ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X"],
        ["Type IV", "type V", "Type VI"],
        ["decile 8", "decile 9", "decile 10"],
        ["Q1", "Q2", "Q3"],
        ["I-II", "III\N{EN DASH}IV", "V/VI"],
        ["<40", "40-59", "60-99", "100+"],
        ["0", "1-2", "3 or more"],
        ["up to 9", "over 9 to 10", "over 10"],
        ["(-inf, -30.0]", "(-30.0, 10.0]", "(10.0, inf]"],
    ],
    ids=str,
)
def test_levels_are_put_in_the_order_of_their_numbers(levels):
    grouping = read(levels[::-1])
    assert grouping.positions().tolist() == list(range(len(levels)))[::-1]
    assert grouping.places().tolist() == list(range(len(levels)))


@pytest.mark.parametrize("values", [[1, 2, 3, 6], ["I", "II", "III", "VI"]])
def test_a_level_that_no_row_has_keeps_its_place(values):
    assert read(values).positions().tolist() == [0, 1, 2, 5]
    assert read(values).labels == tuple(map(str, values))


@pytest.mark.parametrize("unknown", [None, "unknown", "Not recorded", "indeterminate", -1, -9, 99])
def test_unknown_is_no_level(unknown):
    np.testing.assert_equal(read([2, unknown, 1, 3]).positions(), [1, NAN, 0, 2])
    categories = [1, 2, 3] if unknown is None else [unknown, 1, 2, 3]
    given = pd.Categorical([2, unknown, 1, 3], categories, ordered=True)
    np.testing.assert_equal(read(given, None).positions(), [1, NAN, 0, 2])


def test_a_categorical_or_a_list_gives_any_order():
    levels = ["negative", "equivocal", "weak", "positive"]
    values = ["positive", "negative", "equivocal"]
    given = pd.Categorical(values, levels, ordered=True)
    for grouping in (read(given), read(given, None), read(values, {"x": map(str.title, levels)})):
        assert grouping.positions().tolist() == [3, 0, 1]
    assert read(given.as_unordered(), None).order is None
    assert read([1.0, 2.0, 3.0], {"x": [3, 2, 1]}).positions().tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("values", "ordered", "cause"),
    [
        (["low", "medium", "high"], "x", "not all numbers, numerals or bands.*--ordered x:FIRST"),
        (["I", "II", "other"], "x", "not all numbers"),
        (["stage 1", "grade 2"], "x", "not all numbers"),
        (["I", "II", "III", "X"], "x", "not all numbers"),
        (["I", "2", "II"], "x", "'2' and 'II' stand at the same place"),
        (["40-60", "50-70"], "x", "'40-60' and '50-70' overlap"),
        ([-1, 0, 1, 2, 3], "x", "-1 may be the first level, or mean unknown"),
        (["a", "b", "c"], {"x": ["a", "b"]}, "values 'c', which its order .a, b. leaves out"),
        (["a", "b"], {"x": ["a", "b", "A"]}, "repeats a level"),
        (["a", "b"], {"x": "a,b"}, "Pass a list"),
        ([1, 2], "y", "Unknown attribute in ordered=: 'y'"),
        ([1, 2], 2.5, "must name attributes"),
        (pd.date_range("2020", periods=3), "x", "holds times"),
        ([*range(20), "dark"], "x", "holds numbers, and also 'dark'"),
        ([*range(20), np.inf], "x", "holds numbers, and also inf"),
    ],
)
def test_an_unclear_order_is_refused_with_its_cause(values, ordered, cause):
    with pytest.raises(InputError, match=cause):
        read(values, ordered)


def test_a_continuous_attribute_keeps_its_values_and_gets_quartiles():
    ita = np.linspace(-49.9, 70.1, 401)
    grouping = read([*ita, None, "unknown", -999, 999])
    np.testing.assert_equal(grouping.positions(), [*ita, NAN, NAN, NAN, NAN])
    assert grouping.labels == ("up to -20", "over -20 to 10", "over 10 to 40", "over 40")
    assert np.bincount(grouping.codes + 1).tolist() == [4, 100, 100, 100, 101]


@pytest.mark.parametrize("common", [0.37, 100])
def test_a_value_that_most_rows_share_leaves_two_bands(common):
    assert len(read([*range(1, 21), *[common] * 200]).labels) == 2


def test_a_lone_minus_one_in_a_measurement_is_doubted():
    with pytest.warns(FairregWarning, match="-1 is read as a value"):
        assert read(list(range(-1, 20))).positions()[0] == -1


def test_censored_ages_are_continuous():
    ages = [*map(str, range(20, 90)), "90+"]
    assert read(ages, "age", "age").positions().tolist() == list(range(20, 91))


def test_without_an_order_a_measurement_is_refused_and_pointed_to_it():
    with pytest.raises(InputError, match="ordered="):
        read([0.1, 0.25], None)


def test_the_order_survives_recoding():
    table = {"x": [6, 1, NAN, 2, 3, 6], "sex": list("FMFMFM"), "ita": np.arange(6.0)}
    sample = Sample.check(6, table, ordered="x")
    rows, expected = np.array([0, 2, 3, 4]), [5, NAN, 1, 2]
    taken = sample.take(rows)
    for attributes in (
        taken.attributes,
        taken.without_empty_groups().attributes,
        taken.attributes.without_few_unknown(np.zeros(4)),
        encode_attributes(taken.attributes.to_frame(), 4),
    ):
        assert list(attributes.orders) == ["x"]
        np.testing.assert_equal(attributes.each()[0].positions(), expected)
    continuous = Sample.check(40, np.arange(40) / 3, ordered=True).take(rows)
    assert continuous.without_empty_groups().groupings[0].positions().tolist() == list(rows / 3)
