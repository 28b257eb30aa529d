"""The one pass over plain columns gives what reading each column alone does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from fairreg import InputError
from fairreg.io.tables.numerals import NumberReader
from fairreg.io.tables.table import Table

CELLS = [
    "0", "-0", "7", "007", "-99", "-99.0", "1.5", "0.1", "1.234", "-12.000", "1e3", "2.5E-07", "+3",
    "1,5", "", "NA", "nan", "?", " 4 ", "5.", "1e999", "9007199254740993", "true", "12%", "\u0663",
    "1,234", "-99,0", ",5",
]  # fmt: skip


def both_ways(cells, missing):
    found = []
    for read in (NumberReader.plain_columns, lambda *_: ()):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(NumberReader, "plain_columns", read)
            try:
                found.append(Table(Path("t"), cells, missing).frame(cells.columns))
            except InputError as error:
                found.append(pd.DataFrame([str(error)]))
    pd.testing.assert_frame_equal(*found, check_exact=True)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(CELLS), min_size=4, max_size=4), st.sampled_from([(), (-99, "x")]))
def test_text_reads_the_same(values, missing):
    both_ways(
        pd.DataFrame(np.array(values, object).reshape(2, 2), [2, 4], ["a", "b"], object), missing
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_parquets_numbers_read_the_same(dtype):
    columns = {
        "whole": [1, 2, -3],
        "code": [1, -99, 0],
        "fine": [0.1, 1e-9, 1.234],
        "big": [1e17, 1, 2],
    }
    cells = pd.DataFrame(columns).astype(dtype).assign(gap=[1, np.nan, 2], word=["a", "b", None])
    both_ways(cells, [-99])


def test_plain_columns_take_the_one_pass(monkeypatch):
    monkeypatch.setattr(Table, "values", None)
    cells = pd.DataFrame({"a": ["1", "2"], "b": ["1.234", "NA"], "c": [0.5, 1]}).astype(
        {"a": object, "b": object}
    )
    assert Table(Path("t"), cells).frame(cells.columns).sum().tolist() == [3, 1.234, 1.5]


def test_every_form_of_a_number_keeps_its_value():
    columns = {
        "points": ["+3", "5.", "-.5", "1E+2", "1e999"],
        "commas": ["+3", "5,", "-,5", "1,5e2", "-99,0"],
        "long": ["9007199254740993", "+1", "-0", "007", "-123456789012345678"],
    }
    read = Table(Path("t"), pd.DataFrame(columns, dtype=object), [-99]).frame(columns)
    np.testing.assert_array_equal(read["points"], [3, 5, -0.5, 100, np.inf])
    np.testing.assert_array_equal(read["commas"], [3, 5, -0.5, 150, np.nan])
    assert read["long"].tolist() == [9007199254740993, 1, 0, 7, -123456789012345678]
