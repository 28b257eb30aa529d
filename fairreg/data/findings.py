"""Reads labels, scores and decisions that have one column for each of several findings."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg.data.class_columns import mentioned_classes, shared_length, spelling_key, strip_shared
from fairreg.data.containers import as_array, as_frame, listed_columns, unwrap
from fairreg.data.groups import MAX_CLASSES, MISSING, Codes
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
    if table.columns.nlevels > 1 or table.columns.has_duplicates:
        raise InputError(
            f"The columns of {argument} are named {preview(table.columns)}. Give each finding one "
            "name of its own."
        )
    return table


def encode_findings(table: pd.DataFrame, argument: str) -> Codes:
    """1 where a finding is present, 0 where it is absent, and -1 where it is not known."""
    codes = np.empty(table.shape, np.int64)
    for position, (name, column) in enumerate(table.items()):
        places, values = pd.factorize(column)
        meant = [spelling_key(value) for value in values]
        if strangers := [v for v, m in zip(values.tolist(), meant, strict=True) if m not in (0, 1)]:
            uncertain = " If -1 means uncertain, replace it with NaN." * (-1 in meant)
            raise InputError(
                f"{argument} has {table.shape[1]} columns, so each is read as a finding: 0, 1, or "
                f"missing for unknown. But {name!r} holds {preview(map(repr, strangers), 3)}."
                f"{uncertain} A single target must be one column."
            )
        codes[:, position] = np.array([*meant, MISSING])[places]
    return codes


def in_order_of(findings: NDArray[Any], table: pd.DataFrame, argument: str) -> pd.DataFrame:
    """Match columns to findings: by name, such as ``Mass`` or ``score_Mass``, or else by order."""
    wanted, headers = findings.tolist(), table.columns.tolist()
    by_name = set(wanted) == set(headers) or (_are_names(wanted) and _are_names(headers))
    named = findings_named(wanted, headers) if by_name else []
    if all(named.count(finding) == 1 for finding in wanted):
        return table.iloc[:, [named.index(finding) for finding in wanted]].set_axis(wanted, axis=1)
    if len(headers) != len(wanted):
        raise InputError(
            f"{argument} has {len(headers)} columns, and there are {len(wanted)} findings: "
            f"{preview(wanted)}. Pass one column for each."
        )
    if any(name not in (None, own) for name, own in zip(named, wanted, strict=False)):
        raise InputError(
            f"{argument} has the columns {preview(headers)}, which name only some of the findings "
            f"{preview(wanted)}, and in another order. Name one column after each finding."
        )
    return table.set_axis(wanted, axis=1)


def _are_names(columns: list[Any]) -> bool:
    return columns != list(range(len(columns)))


def findings_named(findings: list[Any], headers: list[Any]) -> list[Any]:
    """The finding that each header names, or None."""
    if set(findings) <= set(headers):
        return [header if header in findings else None for header in headers]
    named = _named(findings, headers)
    # The findings may have a shared part of their own, as label_Mass and label_Edema do.
    cores = dict(zip(_without_shared_words(list(map(str, findings))), findings, strict=True))
    by_core = _named(list(cores), headers) if None in named and len(cores) == len(findings) else []
    complete = all(by_core.count(core) == 1 for core in cores)
    return [cores.get(core) for core in by_core] if complete else named


def _named(findings: list[Any], headers: list[Any]) -> list[Any]:
    spelt, by_key = list(map(str, headers)), {spelling_key(name): name for name in findings}
    pairs = zip(
        strip_shared(spelt, by_key, spelling_key), mentioned_classes(spelt, findings), strict=True
    )
    return [by_key.get(spelling_key(core), mentioned) for core, mentioned in pairs]


def _without_shared_words(names: list[str]) -> list[str]:
    start, end = (
        len(re.sub(r"[^\W_]*$", "", each[0][: shared_length(each)]))
        for each in (names, [name[::-1] for name in names])
    )
    return [name[start : len(name) - end] for name in names]
