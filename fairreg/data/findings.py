"""Reads labels, scores and decisions that have one column for each of several findings."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg.data.class_columns import (
    count_positions,
    mentioned_classes,
    shared_cuts,
    spelling_key,
    strip_shared,
)
from fairreg.data.containers import as_array, as_frame, listed_columns, unwrap
from fairreg.data.groups import MAX_CLASSES, MISSING, Codes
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
        meant = [None if means_unknown(value) else spelling_key(value) for value in values]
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
    named = findings_named(wanted, headers) if by_name else []
    if (places := places_of(wanted, named)) is not None:
        return table.iloc[:, places].set_axis(wanted, axis=1)
    if by_name and not pair_by_order(wanted, headers, named):
        counts = Counter(named)
        raise InputError(
            f"{argument} has the columns {preview(headers)}, which do not name each finding "
            f"once: {preview(name for name in wanted if counts[name] != 1)}. Name one column after "
            f"each finding, or pass an array in the order {preview(wanted)}."
        )
    if len(headers) != len(wanted):
        raise InputError(
            f"{argument} has {len(headers)} columns, and there are {len(wanted)} findings: "
            f"{preview(wanted)}. Pass one column for each."
        )
    return table.set_axis(wanted, axis=1)


def places_of(findings: list[Any], named: list[Any]) -> list[int] | None:
    """Where each finding stands among the `named`, if each is there once."""
    counts, places = Counter(named), {name: place for place, name in enumerate(named)}
    complete = all(counts[finding] == 1 for finding in findings)
    return [places[finding] for finding in findings] if complete else None


def pair_by_order(findings: list[Any], headers: list[Any], named: list[Any]) -> bool:
    """Whether the names leave the order to decide: one side's only count their columns."""
    in_place = all(own in (None, name) for own, name in zip(named, findings, strict=False))
    return in_place and (count_positions(headers) or count_positions(findings))


def _are_names(columns: list[Any]) -> bool:
    return columns != list(range(len(columns)))


def findings_named(findings: list[Any], headers: list[Any]) -> list[Any]:
    """The finding that each header names, or None."""
    if (known := set(findings)) <= set(headers):
        return [header if header in known else None for header in headers]
    named = _named(findings, headers)
    if places_of(findings, named) is not None:
        return named
    # The findings may have a shared part of their own, as label_Mass and label_Edema do.
    starts, ends = shared_cuts(spelt := list(map(str, findings)))
    stripped = [name[starts[-1] : len(name) - ends[-1]] for name in spelt]
    cores = dict(zip(stripped, findings, strict=True))
    by_core = _named(stripped, headers)
    complete = len(cores) == len(findings) and places_of(stripped, by_core) is not None
    return [cores.get(core) for core in by_core] if complete else named


def _named(findings: list[Any], headers: list[Any]) -> list[Any]:
    spelt, by_key = list(map(str, headers)), {spelling_key(name): name for name in findings}
    pairs = zip(
        strip_shared(spelt, by_key, spelling_key), mentioned_classes(spelt, findings), strict=True
    )
    return [by_key.get(spelling_key(core), mentioned) for core, mentioned in pairs]
