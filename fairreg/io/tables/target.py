"""A table's target: one column of classes, or several findings."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.finding_columns import read_finding_columns
from fairreg.io.tables.finding_lists import read_finding_lists
from fairreg.io.tables.labels import keep_labelled_rows, read_labels
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import as_list, find_value, fold


def read_targets(
    table: Table,
    target: str | Iterable[str],
    separator: str | None = None,
    *,
    positive: Any = None,
    negative: Any = None,
    as_text: bool = False,
    as_classes: bool = False,
) -> tuple[Any, Any]:
    """Return y and its positive class: a Series of classes, or a DataFrame of findings and None.

    With a separator, `positive` picks one finding. Rows with no label are left out of `table`.
    """
    names = target_names(table, target)
    if len(names) == 1 and separator is None and negative != "":
        return read_labels(
            table, names[0], positive, negative=negative, as_text=as_text, as_classes=as_classes
        )
    if separator is None:
        findings = read_findings(table, names, None, positive=positive, negative=negative)
        return findings if len(names) > 1 else findings.iloc[:, 0].astype(np.int64), None
    findings = read_findings(table, names, separator, negative=negative)
    if positive is None and findings.shape[1] > 1:
        return findings, None
    chosen = findings.columns[0] if positive is None else positive
    return _one_finding(table, names[0], findings, chosen)


def read_findings(
    table: Table,
    targets: Sequence[str],
    separator: str | None,
    *,
    positive: Any = None,
    negative: Any = None,
) -> pd.DataFrame:
    """Read several yes/no columns, or one whose cells list findings as "Effusion|Mass" does.

    The result has a column for each finding: 1, 0, or NaN for unknown. It is indexed from 0, and
    the rows with no known label are left out of it and of `table`. In yes/no columns, `positive`
    and `negative` are the words for yes and no. In lists, `negative` is a word for no finding.
    """
    names = target_names(table, targets)
    if separator is None:
        findings = read_finding_columns(table, names, positive, negative)
    elif len(names) > 1:
        raise InputError(
            f"--separator reads one column of lists, but the target is {preview(map(repr, names))}."
            " Name one column, or leave --separator out for columns of yes and no."
        )
    else:
        findings = read_finding_lists(table, names[0], separator, negative)
    known = findings.notna().any(axis=1)
    keep_labelled_rows(table, known, preview(map(repr, names)))
    return findings[known].reset_index(drop=True)


def target_names(table: Table, target: str | Iterable[str]) -> list[str]:
    """The target's columns, each once. "a,b" is two, unless a column has that name."""
    headers = set(map(fold, table.cells.columns))
    names: dict[str, str] = {}
    for given in as_list(target):
        parts = [part.strip() for part in str(given).split(",")]
        is_list = fold(given) not in headers and not headers.isdisjoint(map(fold, parts))
        for name in filter(None, parts) if is_list else [given]:
            names.setdefault(table.header(name), name)
    if not names:
        raise InputError("target is empty. Name the column of labels, or one for each finding.")
    return list(names.values())


def _one_finding(table: Table, name: str, findings: pd.DataFrame, typed: Any) -> tuple[Any, Any]:
    """Set one finding against the rest, in the words that `read_labels` uses."""
    finding = find_value(typed, findings.columns.to_series())
    if finding is None:
        raise unknown_name(f"finding of {name!r} in {table.path}:", typed, findings.columns)
    present = findings[finding].set_axis(table.cells.index)
    keep_labelled_rows(table, present.notna(), repr(name))
    y = present.dropna().map({1: finding, 0: f"not {finding}"}).rename(name)
    table.notes.append(
        f"The target is {finding!r} alone, which {(y == finding).sum()} of {len(y)} rows list."
    )
    return y.reset_index(drop=True), finding
