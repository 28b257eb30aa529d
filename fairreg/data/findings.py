"""Reads labels, scores and decisions that have one column for each of several findings."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg.data.containers import as_array, as_frame, listed_columns, unwrap
from fairreg.data.groups import MAX_CLASSES, MISSING, Codes
from fairreg.data.score_columns import match_columns, named_labels
from fairreg.data.spelling import meaning
from fairreg.data.unknown import means_unknown
from fairreg.errors import InputError, preview


def holds_findings(y: Any, argument: str = "y") -> bool:
    """Whether y has two columns or more. Pass it unwrapped if it may be an iterator."""
    given = unwrap(y, argument)
    shape = (given if isinstance(given, pd.DataFrame) else as_array(given, argument)).shape
    return len(shape) == 2 and shape[1] > 1


def findings_table(given: Any, argument: str) -> pd.DataFrame:
    """Any container as a table with a column for each finding."""
    table = unwrap(given, argument)
    if columns := table if isinstance(table, dict) else listed_columns(table):
        table = as_frame(columns, argument)
    if not isinstance(table, pd.DataFrame) or table.shape[1] == 1:
        array = as_array(table, argument)
        if array.ndim != 2:
            raise InputError(
                f"{argument} must have a column for each finding, but has shape {array.shape}."
            )
        table = pd.DataFrame(array)
    if not len(table):
        raise InputError(f"{argument} is empty.")
    if table.shape[1] > MAX_CLASSES:
        raise InputError(f"{argument} has {table.shape[1]} columns. The limit is {MAX_CLASSES}.")
    # A network's spare outputs may have empty names.
    _check_names(table.columns[table.columns != ""], argument)
    return table


def _check_names(names: "pd.Index[Any]", argument: str) -> None:
    if names.nlevels > 1 or names.has_duplicates:
        raise InputError(
            f"The columns of {argument} are named {preview(names)}. Give each finding one name of "
            "its own."
        )


def encode_findings(table: pd.DataFrame, argument: str) -> Codes:
    """1 where a finding is present, 0 where it is absent, and -1 where it is not known."""
    _check_names(table.columns, argument)
    codes = np.empty(table.shape, np.int64)
    for position, (name, column) in enumerate(table.items()):
        places, values = pd.factorize(column)
        meant = [None if means_unknown(value) else meaning(value) for value in values]
        pairs = zip(values.tolist(), meant, strict=True)
        if strangers := [value for value, answer in pairs if answer not in (0, 1, None)]:
            uncertain = " If -1 means uncertain, replace it with NaN." * (-1 in meant)
            raise InputError(
                f"{argument} has {table.shape[1]} columns, so each is read as a finding: 0, 1, or "
                f"missing for unknown. But {name!r} holds {preview(map(repr, strangers), 3)}."
                f"{uncertain} A single target must be one column."
            )
        codes[:, position] = np.array([MISSING if m is None else m for m in [*meant, None]])[places]
    return codes


def in_order_of(findings: NDArray[Any], table: pd.DataFrame, argument: str) -> pd.DataFrame:
    """Match columns to findings by name, such as ``score_Mass``. Unnamed ones go by order."""
    wanted, headers = findings.tolist(), table.columns.tolist()
    by_name = set(wanted) == set(headers) or (_are_names(wanted) and _are_names(headers))
    match = match_columns(headers if by_name else range(len(headers)), wanted, "finding", argument)
    return table.iloc[:, match.places].set_axis(wanted, axis=1)


def findings_like(y: Any, wanted: list[Any], owner: str) -> tuple[pd.DataFrame, dict[Any, Any]]:
    """Another hospital's labels of these findings, and by finding the column that was read.

    A finding that it did not label is unknown there. Unnamed columns stay as they are.
    """
    table = findings_table(y, "y")
    if not all(isinstance(name, str) for name in [*wanted, *table.columns]):
        return table, dict(zip(wanted, wanted, strict=True))
    names = pd.Index(named_labels(list(table.columns), wanted, "finding"))
    if names.isna().all() or names.dropna().has_duplicates:
        raise InputError(
            f"y has the columns {preview(table.columns)}. Name them after the {owner}'s findings: "
            f"{preview(wanted)}."
        )
    columns = dict(zip(names.dropna(), table.columns[names.notna()], strict=True))
    return table.set_axis(names, axis=1).loc[:, names.notna()].reindex(columns=wanted), columns


def _are_names(columns: list[Any]) -> bool:
    return columns != list(range(len(columns)))
