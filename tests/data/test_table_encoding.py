import numpy as np
import pandas as pd
import pytest

from fairreg import InputError
from fairreg.data import tables


@pytest.fixture
def mixed(monkeypatch):
    """Complete numbers among every other kind of column, over several blocks."""
    monkeypatch.setattr(tables, "BLOCK_CELLS", 12)
    return pd.DataFrame({
        "a": np.float32([1, 2, 3, 10]), "gap": [1, np.nan, 3, 5], "b": [4, 2, 2, 0],
        "word": ["x", "y", None, "x"], "same": 7.0, "c": [True, False, True, False],
        "empty": np.nan,
    })  # fmt: skip


def test_columns_keep_their_order_and_statistics_across_blocks(mixed):
    columns = tables.describe_columns(mixed)
    assert [column.get("median") for column in columns] == [2.5, 3, 2, None, 7, 0.5, 0]
    expected = [
        (mixed["a"] - 4) / 12.5**0.5, np.array([-2, 0, 0, 2]) / (8 / 3) ** 0.5, [0, 1, 0, 0],
        (mixed["b"] - 2) / 2**0.5, [1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0], [0] * 4,
        [1, -1, 1, -1], [0] * 4,
    ]  # fmt: skip
    assert tables.encode_table(mixed, columns) == pytest.approx(np.array(expected).T)


def test_a_column_that_was_complete_is_imputed_in_new_rows_and_refuses_inf(mixed):
    columns = tables.describe_columns(mixed)
    encoded = tables.encode_table(mixed.assign(b=[np.nan, 2, 2, 4]), columns)
    assert encoded[:, 3] == pytest.approx([0, 0, 0, 2**0.5])
    with pytest.raises(InputError, match="'b' holds inf"):
        tables.encode_table(mixed.assign(b=np.inf), columns)


def test_named_columns_are_matched_in_any_order_and_missing_ones_are_named(mixed):
    names = list(mixed)
    for given in (mixed, mixed.iloc[:, ::-1].assign(more=1), mixed.set_axis(range(7), axis=1)):
        matched = tables.match_columns(given, names, 7, "the model")
        assert matched.set_axis(names, axis=1).equals(mixed)
    with pytest.raises(InputError, match=r"lacks columns .*: 'gap', 'c'\.$"):
        tables.match_columns(mixed.drop(columns=["c", "gap"]), names, 7, "the model")


def test_each_of_many_short_lived_models_gets_its_own_statistics():
    for mean in range(100):
        table = pd.DataFrame({"a": [mean - 1, mean + 1]})
        assert tables.encode_table(table, tables.describe_columns(table)).tolist() == [[-1], [1]]
