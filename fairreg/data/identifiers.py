"""Finds a table's ids. Patient ids keep a patient's rows together, and no id is a feature."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.groups import Codes
from fairreg.data.id_names import (
    ID_NAME,
    PART_OF_A_PATIENT,
    PATIENT_ID,
    PATIENT_NAME,
    PATIENT_OR_OTHER,
    is_personal,
    may_name_patients,
    name_words,
)
from fairreg.data.tables import RARE, is_numeric
from fairreg.errors import InputError, preview

# With no more distinct values than this, a column is taken for categories.
MOST_PLAIN_CATEGORIES = 20
MOST_NAMED_CATEGORIES = 50  # A site_id, say.
# A value that fewer patients have could point to one of them, so no model file holds it.
FEWEST_PATIENTS_OF_A_CATEGORY = 5
# Real categories are seldom this many without some being common.
MANY_VALUES, COMMON_SHARE = 100, 0.03
MOST_ROWS_OF_A_PATIENT = 30  # On average. An id with more is a scanner's or a doctor's.
# Rows are one person's if an attribute changes between them this rarely, against chance.
FEWEST_CHANGES_BY_CHANCE, SHARE_OF_CHANCE = 10, 0.1


def patient_column(table: pd.DataFrame, attributes: Iterable[Any] = ()) -> Hashable | None:
    """The column that says which rows are one patient's, or None. It refuses where that is unclear.

    A patient's own id comes first, then a repeated id of something that one patient has, such as a
    lesion. `attributes` are columns such as sex, which show whether other ids follow people.
    """
    named = [
        (name, column)
        for name, column in table.items()
        if isinstance(name, str) and len(column) and may_name_patients(name, column.iloc[0])
    ]
    ids = {name: pd.factorize(column)[0] for name, column in named if not _is_measured(column)}

    def matching(pattern: re.Pattern[str], more_values_than: int) -> dict[str, Codes]:
        return {
            name: codes
            for name, codes in ids.items()
            if pattern.fullmatch(name_words(name)) and codes.max() >= more_values_than
        }

    own = matching(PATIENT_ID, 1)
    own |= matching(PATIENT_OR_OTHER, MOST_PLAIN_CATEGORIES if own else 2)
    if own := own or matching(PATIENT_NAME, 2):
        name = _coarsest(own, must_agree=True)
        if PATIENT_ID.fullmatch(name_words(name)) or not _are_few_words(table[name]):
            return name
        raise _unclear([name], "may hold patient ids")
    parts = matching(PART_OF_A_PATIENT, MOST_PLAIN_CATEGORIES)
    if repeated := {name: codes for name, codes in parts.items() if _repeats(codes)}:
        return _coarsest(repeated, must_agree=False)
    fewest = max(MOST_PLAIN_CATEGORIES, len(table) / MOST_ROWS_OF_A_PATIENT)
    others = [name for name, codes in ids.items() if codes.max() >= fewest]
    traits = [pd.factorize(np.asarray(column))[0] for column in attributes] if others else []
    if suspects := [name for name in others if any(_follows(t, ids[name]) for t in traits)]:
        raise _unclear(suspects, "may hold patient ids, as rows that share one share their group")
    return None


def _is_measured(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "mMc" or (
        column.dtype.kind == "f" and bool((column.dropna() % 1 != 0).any())
    )


def _repeats(codes: Codes) -> bool:
    return bool(codes.max() + 1 < (codes >= 0).sum())


def _are_few_words(column: "pd.Series[Any]") -> bool:
    values = column.dropna().unique()
    few = len(values) <= MOST_PLAIN_CATEGORIES and len(values) < column.count()
    return few and not all(re.search(r"\d", str(value)) for value in values)


def _changes(values: Codes, ids: Codes) -> tuple[int, int]:
    """Of the pairs of successive rows with one id, how many differ in value, and all of them."""
    rows = np.flatnonzero((values >= 0) & (ids >= 0))
    rows = rows[np.argsort(ids[rows], kind="stable")]
    paired = np.diff(ids[rows]) == 0
    return int(np.count_nonzero(np.diff(values[rows])[paired])), int(paired.sum())


def _follows(trait: Codes, ids: Codes) -> bool:
    """Whether rows with one id agree in a trait far more often than strangers do."""
    changes, pairs = _changes(trait, ids)
    counts = np.bincount(trait[trait >= 0])
    by_chance = pairs * (1 - ((counts / max(1, counts.sum())) ** 2).sum())
    return bool(by_chance >= FEWEST_CHANGES_BY_CHANCE and changes <= SHARE_OF_CHANCE * by_chance)


def _coarsest(ids: dict[str, Codes], *, must_agree: bool) -> str:
    """The column that keeps together all the rows that any other does."""
    name = min(ids, key=lambda name: ids[name].max() + (ids[name] < 0).sum())
    for codes in ids.values():
        if _changes(ids[name], codes)[0] or (must_agree and _changes(codes, ids[name])[0]):
            raise _unclear(list(ids), "may each hold patient ids, and they disagree")
    return name


def _unclear(names: list[str], problem: str) -> InputError:
    return InputError(
        f"The column{'s' * (len(names) > 1)} {preview(map(repr, names))} {problem}. A patient's "
        "rows must stay together, so name the column of ids with --patient (patient= in "
        "load_table, patients= with arrays). If each row is another patient, pass --patient none "
        "(patient='none', or patients=range(len(X)))."
    )


def without_ids(table: pd.DataFrame, patients: Codes | None) -> tuple[pd.DataFrame, list[str]]:
    """Empty the columns of ids and personal details, and hide the values that few patients have.

    Return the table, and what to say. Without `patients`, each row is a patient.
    """
    owners = np.arange(len(table)) if patients is None else pd.factorize(patients)[0]
    left_out, hidden, remarks = [], {}, []
    for name, column in table.items():
        if column.dtype.kind in "mMc":
            continue
        if is_numeric(column):
            if is_named_id(column):
                left_out.append(name)
            elif column.hasnans and _are_few(owners[column.notna()]):
                hidden[name] = pd.Series(np.nan, table.index)
            elif patients is not None and _numbers_the_patients(column, owners):
                remarks.append(
                    f"The column {name!r} has another number for each patient, and is used as a "
                    "measurement. Drop it if it is an id."
                )
            continue
        codes = pd.factorize(column)[0]
        sizes = _patients_by_value(codes, owners)
        if is_named_id(column) or _are_mostly_rare(sizes, column):
            left_out.append(name)
        elif (rare := np.append(sizes < FEWEST_PATIENTS_OF_A_CATEGORY, False)[codes]).any():
            hidden[name] = column.astype(object).mask(rare, RARE)
    if len(left_out) == table.shape[1]:
        raise InputError(
            f"X has no feature: {preview(map(repr, left_out))} holds ids or free text. If they are "
            "image paths, pass them as a list; if numbers, convert them with pd.to_numeric."
        )
    remarks += [_left_out_remark(table[name]) for name in left_out]
    # A column keeps its place, so that new rows still line up.
    hidden |= dict.fromkeys(left_out, pd.Series(None, table.index, dtype="str"))
    if hidden:
        table = table.copy(deep=False)
        for name, column in hidden.items():
            table[name] = column
    return table, remarks


def _left_out_remark(column: "pd.Series[Any]") -> str:
    start = f"The column {column.name!r} is left out of the features: its"
    if is_numeric(column) or is_personal(column.name):
        return f"{start} name says that it identifies people or rows. If it does not, rename it."
    return (
        f"{start} {column.nunique()} distinct values look like ids, paths or free text. If they "
        "are numbers, convert them with pd.to_numeric; if categories, merge the rare ones and use "
        "the dtype category."
    )


def is_named_id(column: "pd.Series[Any]") -> bool:
    """Whether a column's name and its number of values show ids or personal details."""
    if not isinstance(column.name, str):
        return False
    name = name_words(column.name)
    if is_personal(name):
        most = 2
    elif PATIENT_OR_OTHER.fullmatch(name):
        most = MOST_PLAIN_CATEGORIES
    elif ID_NAME.fullmatch(name):
        most = MOST_NAMED_CATEGORIES
    else:
        return False
    return column.nunique() > most and not _is_measured(column)


def _numbers_the_patients(column: "pd.Series[Any]", owners: Codes) -> bool:
    several_visits = MOST_PLAIN_CATEGORIES <= owners.max() < len(owners) - 1
    whole = column.dtype.kind in "iu"
    return bool(whole and several_visits and np.array_equal(pd.factorize(column)[0], owners))


def _are_few(owners: Codes) -> bool:
    return 0 < len(pd.unique(owners)) < FEWEST_PATIENTS_OF_A_CATEGORY


def _patients_by_value(codes: Codes, owners: Codes) -> Codes:
    known, base = codes >= 0, len(owners)
    return np.bincount(pd.unique(codes[known] * base + owners[known]) // base)


def _are_mostly_rare(sizes: Codes, column: "pd.Series[Any]") -> bool:
    if len(sizes) <= MOST_PLAIN_CATEGORIES:
        return False
    mostly_rare = 2 * sizes[sizes < FEWEST_PATIENTS_OF_A_CATEGORY].sum() > sizes.sum()
    none_common = len(sizes) > MANY_VALUES and sizes.max() < COMMON_SHARE * sizes.sum()
    return bool(mostly_rare or (none_common and not isinstance(column.dtype, pd.CategoricalDtype)))
