"""Several findings, each in a column of yes and no."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.answers import answer, neither_error, only_yes_error
from fairreg.io.tables.labels import NO_LABEL
from fairreg.io.tables.table import Table
from fairreg.io.tables.unknown_cells import UNCERTAIN_CODE, is_unknown_code, unknown_words


def read_finding_columns(
    table: Table, names: list[str], positive: Any, negative: Any
) -> pd.DataFrame:
    """1, 0 or NaN for each cell. An empty `negative` reads the empty cells as 0."""
    # An age of 0 may be unknown, but a finding's 0 is not.
    unknown = [word for word in table.missing if answer(word) not in (0, 1)]
    words = {w for name in names for w in unknown_words(table.text(name), [positive, negative])}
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
