"""Learns a table's preprocessing as plain data, and applies it: impute, scale, one-hot encode."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg._utils.memo import once_for_each
from fairreg.data.containers import holds_only_numbers, is_number_type
from fairreg.errors import FairregWarning, InputError, preview

MAX_CATEGORIES = 200
# Stands for the categories that are too rare to be saved. Like new ones, they count for nothing.
RARE = "<rare>"
# Numbers that pandas keeps as objects: those from a database, and those beside a None.
NUMBER_KINDS = ("decimal", "floating", "mixed-integer-float", "integer")
BLOCK_CELLS = 2**19  # Numbers are handled many columns at a time, in blocks that fit the cache.


class _Layout(NamedTuple):
    """The columns' descriptions as arrays."""

    starts: NDArray[np.intp]  # Of each column's numbers in the encoded row, and then its width.
    plain: NDArray[np.bool_]  # Whether it is a number without a flag for missing values.
    means: NDArray[np.float64]
    scales: NDArray[np.float64]
    categorical: list[int]


@once_for_each
def _layout(columns: list[dict[str, Any]]) -> _Layout:
    return _Layout(
        np.cumsum([0, *map(_width, columns)]),
        np.array(["mean" in column and not column["flag_missing"] for column in columns], bool),
        np.array([column.get("mean", 0) for column in columns], float),
        np.array([column.get("scale", 1) for column in columns], float),
        [position for position, column in enumerate(columns) if "categories" in column],
    )


_as_index: Callable[[list[str]], "pd.Index[Any]"] = once_for_each(pd.Index)


def describe_columns(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Record each column's statistics or its categories."""
    described: dict[int, dict[str, Any]] = {}
    for positions, block in _complete_numbers(table, np.ones(table.shape[1], bool)):
        described.update(zip(positions.tolist(), _statistics(block.T), strict=True))
    return [
        described.get(position) or _describe(name, table.iloc[:, position])
        for position, name in enumerate(table.columns)
    ]


def is_numeric(column: "pd.Series[Any]") -> bool:
    """Whether a column is read as numbers, and not as categories."""
    return column.dtype.kind in "biuf" or pd.api.types.infer_dtype(column) in NUMBER_KINDS


def encoded_width(columns: list[dict[str, Any]]) -> int:
    """How many numbers a row becomes."""
    return sum(map(_width, columns))


def encoded_names(names: list[str], columns: list[dict[str, Any]]) -> list[str]:
    """What each of those numbers stands for, such as ``"sex: female"``."""
    encoded = []
    for name, column in zip(names, columns, strict=True):
        if "categories" in column:
            encoded += [f"{name}: {category}" for category in column["categories"]]
        else:
            encoded.append(name)
        if column["flag_missing"]:
            encoded.append(f"{name}: missing")
    return encoded


def encode_table(table: pd.DataFrame, columns: list[dict[str, Any]]) -> NDArray[np.float32]:
    """Turn a table into numbers. A category that training did not see is all zeros."""
    starts, plain, means, scales, _ = _layout(columns)
    encoded, left = np.empty((len(table), starts[-1]), np.float32), np.ones(len(columns), bool)
    for positions, block in _complete_numbers(table, plain):
        mean, scale = means[positions], scales[positions]
        places = starts[positions]
        in_a_row = places[-1] - places[0] == len(places) - 1  # A slice is several times quicker.
        encoded[:, slice(places[0], places[-1] + 1) if in_a_row else places] = (
            block - mean
        ) / scale
        left[positions] = False
    for position in np.flatnonzero(left).tolist():
        own = _encode(table.iloc[:, position], columns[position])
        encoded[:, starts[position] : starts[position + 1]] = own
    return encoded


def check_categories(table: pd.DataFrame, columns: list[dict[str, Any]]) -> None:
    """Warn of a column whose values are mostly new, as when it is spelt or coded another way."""
    for position in _layout(columns).categorical:
        known = set(columns[position]["categories"])
        if position >= table.shape[1] or not 0 < len(known) < MAX_CATEGORIES:
            continue
        name, values = table.columns[position], table.iloc[:, position]
        counts = values.value_counts().drop(RARE, errors="ignore")
        new = counts[[count > 0 and spell(value) not in known for value, count in counts.items()]]
        if 2 * new.sum() > counts.sum():
            warnings.warn(
                f"{new.sum()} of {len(values)} rows of the column {name!r} hold values that "
                f"training did not see ({preview(map(repr, new.index), 3)}), which count for "
                f"nothing. Training had {preview(map(repr, sorted(known)), 3)}.",
                FairregWarning,
                stacklevel=2,
            )


def match_columns(
    table: pd.DataFrame, names: list[str] | None, count: int, owner: str
) -> pd.DataFrame:
    """Line a table up with the training columns: by name where both have names, else by order."""
    if names is not None and table.columns.dtype.kind not in "biuf":
        if table.columns.equals(wanted := _as_index(names)):
            return table
        if any(isinstance(name, str) for name in table.columns):
            if missing := [repr(name) for name in wanted[~wanted.isin(table.columns)]]:
                raise InputError(
                    f"X lacks columns that the model was fitted on: {preview(missing)}."
                )
            return table[wanted]
    if table.shape[1] != count:
        raise InputError(
            f"X has {table.shape[1]} features, but {owner} is expecting {count} features as input."
        )
    return table


def _complete_numbers(
    table: pd.DataFrame, wanted: NDArray[np.bool_]
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float64]]]:
    """The positions and values of those `wanted` columns that hold only finite NumPy numbers."""
    if not holds_only_numbers(table):
        wanted = wanted & np.array(list(map(is_number_type, table.dtypes)), bool)
    step = max(1, BLOCK_CELLS // max(1, len(table)))
    for start in range(0, len(wanted) if len(table) else 0, step):
        own = wanted[start : start + step]
        block = table if len(own) == len(wanted) else table.iloc[:, start : start + step]
        values = (block if own.all() else block.iloc[:, own]).to_numpy(np.float64)
        if (finite := np.isfinite(values).all(axis=0)).any():
            yield start + np.flatnonzero(own)[finite], values if finite.all() else values[:, finite]


def _width(column: dict[str, Any]) -> int:
    return int(
        (len(column["categories"]) if "categories" in column else 1) + column["flag_missing"]
    )


def _encode(values: "pd.Series[Any]", column: dict[str, Any]) -> NDArray[Any]:
    if "categories" in column:
        codes, seen = pd.factorize(values)
        position = pd.Index(column["categories"]).get_indexer(pd.Index(map(spell, seen)))
        encoded = np.append(position, -1)[codes, None] == np.arange(len(column["categories"]))
    else:
        numbers = _numbers(values.name, values)[:, None]
        filled = np.where(np.isnan(numbers), column["median"], numbers)
        encoded = (filled - column["mean"]) / column["scale"]
    return np.column_stack([encoded, values.isna()]) if column["flag_missing"] else encoded


def _statistics(columns: NDArray[np.float64]) -> list[dict[str, Any]]:
    """Describe each row of `columns`, which has no missing value."""
    columns = np.array(columns, order="C")
    means, scales, count = columns.mean(axis=1), columns.std(axis=1), columns.shape[1]
    columns.sort(axis=1)
    medians = columns[:, [(count - 1) // 2, count // 2]].mean(axis=1)
    # Training says nothing of a constant's other values, so a huge scale keeps them from counting.
    constant = columns[:, 0] == columns[:, -1]
    means, scales = np.where(constant, medians, means), np.where(constant, 1e30, scales)
    return [
        {"median": median, "mean": mean, "scale": scale, "flag_missing": False}
        for median, mean, scale in np.c_[medians, means, scales].tolist()
    ]


def _describe(name: object, column: "pd.Series[Any]") -> dict[str, Any]:
    if column.dtype.kind in "mMc":
        raise InputError(
            f"The column {name!r} has the type {column.dtype}. Turn it into a number, or drop it."
        )
    if not is_numeric(column):
        filled = column.dropna()
        counts = filled.map(spell).astype(str).value_counts().drop(RARE, errors="ignore")
        common = counts.index[:MAX_CATEGORIES]
        return {"categories": sorted(common), "flag_missing": 0 < len(filled) < len(column)}
    numbers = _numbers(name, column)
    known = numbers[~np.isnan(numbers)]
    (described,) = _statistics(known[None] if len(known) else np.zeros((1, 1)))
    return described | {"flag_missing": 0 < len(known) < len(column)}


def _numbers(name: object, column: "pd.Series[Any]") -> NDArray[np.float64]:
    try:
        numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"The column {name!r} held numbers in training, but: {error}") from error
    if np.isinf(numbers).any():
        raise InputError(f"The column {name!r} holds inf. Replace it with NaN, which is imputed.")
    return numbers


def spell(value: Any) -> str:
    """A category as text. A column of whole numbers turns into floats once one is missing."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
