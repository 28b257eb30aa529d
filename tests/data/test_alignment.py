"""Rows are paired by position, unless their pandas indexes say that this would be wrong."""

import pandas as pd
import pytest

from fairreg import InputError
from fairreg.data.containers import check_aligned


def column(index):
    return pd.Series(0, index)


@pytest.mark.parametrize(
    ("own", "other"),
    [
        (["a", "b", "c"], ["c", "b", "a"]),
        ([0, 1, 2, 3], [2, 0, 3, 1]),  # One was sorted.
        ([1, 2, 3, 5, 6], [1, 2, 4, 5, 6]),  # Each lost another row to dropna.
        (["a", "a", "b"], ["a", "b", "a"]),
    ],
)
@pytest.mark.parametrize("holder", [lambda c: c, pd.DataFrame, lambda c: {"sex": c}, lambda c: [c]])
def test_another_order_is_refused(own, other, holder):
    with pytest.raises(InputError, match=r"y and S.* not in the same order"):
        check_aligned(y=column(own), score=[0.5] * len(own), S=holder(column(other)))


@pytest.mark.parametrize(
    ("own", "other"),
    [
        ([7, 2, 9], [7, 2, 9]),
        ([7, 2, 1, 0], [0, 1, 2, 3]),  # A test split, and a new Series of its predictions.
        (["a.png", "b.png"], [17, 4]),
    ],
)
def test_indexes_that_agree_or_name_different_things_pass(own, other):
    assert check_aligned(y=column(own), S=column(other)) is None
