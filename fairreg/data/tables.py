"""Learns a table's preprocessing as plain data, and applies it: impute, scale, one-hot encode."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg.errors import FairregWarning, InputError, preview

MAX_CATEGORIES = 200
# Stands for the categories that are too rare to be saved. Like new ones, they count for nothing.
RARE = "<rare>"
# Numbers that pandas keeps as objects: those from a database, and those beside a None.
NUMBER_KINDS = ("decimal", "floating", "mixed-integer-float", "integer")


def describe_columns(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Record each column's statistics or its categories."""
    return [_describe(name, column) for name, column in table.items()]


def is_numeric(column: "pd.Series[Any]") -> bool:
    """Whether a column is read as numbers, and not as categories."""
    return column.dtype.kind in "biuf" or pd.api.types.infer_dtype(column) in NUMBER_KINDS


def encoded_width(columns: list[dict[str, Any]]) -> int:
    """How many numbers a row becomes."""
    return sum(
        (len(column["categories"]) if "categories" in column else 1) + column["flag_missing"]
        for column in columns
    )


def encode_table(table: pd.DataFrame, columns: list[dict[str, Any]]) -> NDArray[np.float32]:
    """Turn a table into numbers. A category that training did not see is all zeros."""
    parts: list[Any] = []
    for (name, values), column in zip(table.items(), columns, strict=True):
        if "categories" in column:
            codes, seen = pd.factorize(values)
            position = pd.Index(column["categories"]).get_indexer(pd.Index(map(spell, seen)))
            codes = np.append(position, -1)[codes]
            parts.extend(codes == np.arange(len(column["categories"]))[:, None])
        else:
            numbers = _numbers(name, values)
            filled = np.where(np.isnan(numbers), column["median"], numbers)
            parts.append((filled - column["mean"]) / column["scale"])
        if column["flag_missing"]:
            parts.append(values.isna().to_numpy())
    return np.ascontiguousarray(np.array(parts, dtype=np.float32).reshape(len(parts), len(table)).T)


def check_categories(table: pd.DataFrame, columns: list[dict[str, Any]]) -> None:
    """Warn of a column whose values are mostly new, as when it is spelt or coded another way."""
    for (name, values), column in zip(table.items(), columns, strict=False):
        known = set(column.get("categories", []))
        if not 0 < len(known) < MAX_CATEGORIES:
            continue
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
    if names is not None and any(isinstance(name, str) for name in table.columns):
        missing = [repr(name) for name in names if name not in table.columns]
        if missing:
            raise InputError(f"X lacks columns that the model was fitted on: {preview(missing)}.")
        return table[names]
    if table.shape[1] != count:
        raise InputError(
            f"X has {table.shape[1]} features, but {owner} is expecting {count} features as input."
        )
    return table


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
    flag_missing = 0 < len(known) < len(column)
    if not len(known) or known.min() == known.max():
        constant = float(known[0]) if len(known) else 0.0
        # Training says nothing about other values, so a huge scale keeps them from counting.
        return {"median": constant, "mean": constant, "scale": 1e30, "flag_missing": flag_missing}
    return {
        "median": float(np.median(known)),
        "mean": float(known.mean()),
        "scale": float(known.std()),
        "flag_missing": flag_missing,
    }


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
