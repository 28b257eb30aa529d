"""A table's target: one column of classes, or several findings."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.spelling import answer, fold
from fairreg.data.unknown import UNCERTAIN_CODE, is_unknown_code
from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.finding_lists import read_finding_lists
from fairreg.io.tables.labels import (
    NO_LABEL,
    keep_labelled_rows,
    neither_error,
    only_yes_error,
    read_labels,
)
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import as_list, find_value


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

    In columns of yes and no, `positive` and `negative` are the words for those. With a separator,
    `positive` picks one finding, and `negative` is a word for none. Rows with no label are left
    out of `table`.
    """
    names = target_names(table, target)
    if len(names) == 1 and separator is None and negative != "":
        return read_labels(
            table, names[0], positive, negative=negative, as_text=as_text, as_classes=as_classes
        )
    if separator is None:
        findings = read_yes_no_columns(table, names, positive, negative)
    elif len(names) > 1:
        raise InputError(
            f"--separator reads one column of lists, but the target is {preview(map(repr, names))}."
            " Name one column, or leave --separator out for columns of yes and no."
        )
    else:
        findings = read_finding_lists(table, names[0], separator, negative)
    known = findings.notna().any(axis=1)
    keep_labelled_rows(table, known, preview(map(repr, names)))
    findings = findings[known].reset_index(drop=True)
    if separator is None:
        return findings if len(names) > 1 else findings.iloc[:, 0].astype(np.int64), None
    if positive is None and findings.shape[1] > 1:
        return findings, None
    chosen = findings.columns[0] if positive is None else positive
    return _one_finding(table, names[0], findings, chosen)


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


def read_yes_no_columns(
    table: Table, names: list[str], positive: Any, negative: Any
) -> pd.DataFrame:
    """1, 0 or NaN for each cell. An empty `negative` reads the empty cells as 0."""
    # An age of 0 may be unknown, but a finding's 0 is not.
    unknown = [word for word in table.missing if answer(word) not in (0, 1)]
    words = {w for name in names for w in table.unknown_words(name, [positive, negative])}
    labels = table.with_missing([*NO_LABEL, *unknown, *words])
    columns = {table.header(name): labels.codes(name) for name in names}
    found = {value for column in columns.values() for value in column.dropna().unique().tolist()}
    readings = _readings(table, found, positive, None if negative == "" else negative)
    for name, column in columns.items():
        if (unread := column.notna() & ~column.isin(readings)).any():
            raise neither_error(table, name, unread)
    findings = pd.DataFrame({name: column.map(readings) for name, column in columns.items()})
    findings = findings.astype(np.float64)
    empty = pd.DataFrame({name: table.empty_cells(name) for name in columns})
    if negative == "":
        findings = findings.mask(empty, 0)
    elif empty.any(axis=None) and (findings == 1).any(axis=None) and (findings != 0).all(axis=None):
        raise only_yes_error(table, columns)
    table.notes += _unknown_notes(findings, empty)
    return findings


def _readings(table: Table, found: set[Any], positive: Any, negative: Any) -> dict[Any, float]:
    """The number for each value that has one. A word for one answer leaves the rest the other."""
    answers = {value: answer(value) for value in found}
    given = [(word, code) for word, code in ((positive, 1.0), (negative, 0.0)) if word is not None]
    codes: dict[Hashable, float] = {answer(word): code for word, code in given}
    if len(codes) < len(given):
        raise InputError(f"--positive and --negative are both {positive!r}. Change one.")
    for word, _ in given:
        if answer(word) not in answers.values():
            raise unknown_name(f"value of the target columns of {table.path}:", word, found)
    if len(given) != 1:
        codes = codes or {0: 0.0, 1: 1.0}
        return {value: codes[meant] for value, meant in answers.items() if meant in codes}
    ((word, code),) = given
    answers = {
        value: meant
        for value, meant in answers.items()
        if meant in (*codes, UNCERTAIN_CODE) or not is_unknown_code(value)
    }
    others = sorted(repr(value) for value, meant in answers.items() if meant not in codes)
    table.notes.append(
        f"In the target columns, every value but {word!r} counts as "
        f"{'no' if code else 'yes'}: {preview(others)}."
    )
    return {value: codes.get(meant, 1 - code) for value, meant in answers.items()}


def _unknown_notes(findings: pd.DataFrame, empty: pd.DataFrame) -> list[str]:
    unknown = findings.isna()
    counts = unknown.sum()[unknown.any()]
    if counts.empty:
        return []
    listed = preview(f"{count} in {name!r}" for name, count in counts.items())
    advice = " If an empty cell means no, pass --negative ''." * bool((unknown & empty).any().any())
    return [
        f"{counts.sum()} of {unknown.size} labels are unknown, and count neither as yes nor as no: "
        f"{listed}.{advice}"
    ]
