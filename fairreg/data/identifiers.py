"""Finds a table's ids. Patient ids keep a patient's rows together, and no id is a feature."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.groups import Codes, Flags
from fairreg.data.spelling import name_words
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
_TOO_FEW = "The values of the column {!r} count for nothing: fewer than five patients have them."

# These match a column's name as `name_words` spells it.
_ID = r"(u?u?id|identifier|no|nr|nbr|num|number|(bar)?code|key|hash|sk)"
_PERSON = r"(patient|subject|subj|participant|person|individual)"
_DISGUISED = r"(anon\w*|de ?id\w*|hash(ed)?|masked|pseudo\w*)"
_PATIENT_ID = re.compile(
    rf"(\w+ |{_DISGUISED}|u)?"
    rf"({_PERSON} ?{_ID}|(pat|pt|bene) ?(id|no|num|number)|member ?id|id ?{_PERSON}|"
    rf"mrn( ?{_ID})?|(medical ?record|nhs) ?(no|number)|empi|unique ?pid)"
    rf"( ({_DISGUISED}|[xy0-9]))?"  # Joins add _x, _y and .1.
)
# These may also be a status, as "patient" against "control" is.
_PATIENT_OR_STATUS = re.compile(r"patient|subject|subj|participant|pseudonym")
# And these a count or a diagnosis: PID is also pelvic inflammatory disease.
_PATIENT_OR_OTHER = re.compile(r"person|individual|pid|eid|rid")
_PATIENT_NAME = re.compile(rf"{_PERSON} ?name")
_PART_OF_A_PATIENT = re.compile(
    r"(lesion|record|case|encounter|visit|admission|hadm|(icu ?|patient\w*)?stay|exam|eye|nodule|"
    r"slide) ?u?id|study ?instance ?uid|accession( ?(no|number))?|(case|record|chart) ?(no|number)|"
    r"u?id"
)
_PART_OR_SITE = re.compile(r"study ?u?id|hospital ?(no|number)")
_ID_NAME = re.compile(r"(.* )?(u?u?id|identifier|mrn|accession)( (no|number))?")
_FAMILY_NAME = re.compile(r"(sur|(last|family|full) ?)?name")
_PERSONAL_NAME = re.compile(
    rf"({_PERSON} ?)?((sur|fore|(first|last|family|given|middle|maiden|full) ?)?name|initials|"
    r"dob|birth ?(date|day)|date ?of ?birth|ssn|(tele)?phone ?(no|number)|(home|street) address)"
)
# With many values, these identify something. With few, "telephone" is yes or no.
_ANY_ID = (
    _PATIENT_OR_STATUS, _PATIENT_OR_OTHER, _PART_OF_A_PATIENT, _PART_OR_SITE, _ID_NAME,
    re.compile(rf"({_PERSON} ?)?(tele)?phone"),
)  # fmt: skip
# Such as P0012, or a hash.
_CODE = re.compile(r"[A-Za-z][A-Za-z_-]*[0-9][\w-]*|(?=.*[a-f].*[a-f])[0-9a-f-]{12,}")


def is_personal(name: object) -> bool:
    """Whether a column's name says that it holds patients' ids, names or birth dates."""
    return any(pattern.fullmatch(name_words(name)) for pattern in (_PATIENT_ID, _PERSONAL_NAME))


def _may_be_id(name: object) -> bool:
    """Whether a column's name would suit ids, if it has many values."""
    words = name_words(name)
    return any(pattern.fullmatch(words) for pattern in _ANY_ID)


def may_name_patients(name: object, first_cell: object) -> bool:
    """Whether `patient_column` needs to see a column."""
    is_code = isinstance(first_cell, str) and bool(_CODE.fullmatch(first_cell))
    words = name_words(name)
    is_own = any(pattern.fullmatch(words) for pattern in (_PATIENT_ID, _PATIENT_NAME, _FAMILY_NAME))
    return is_code or is_own or _may_be_id(name)


def recognise_patients(table: pd.DataFrame, attributes: Iterable[Any]) -> "pd.Series[Any] | None":
    """The patient ids among a table's columns or in its index, if there are any."""
    levels = [name for name in table.index.names if isinstance(name, str) and name not in table]
    table = table.reset_index(levels) if levels else table
    if (name := patient_column(table, attributes)) is None:
        return None
    if table[name].hasnans:
        raise _unclear([name], f"holds patient ids, but {table[name].isna().sum()} rows have none")
    return table[name]


def patient_column(table: pd.DataFrame, attributes: Iterable[Any] = ()) -> str | None:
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
    traits = [pd.factorize(np.asarray(column))[0] for column in attributes] if ids else []

    def matching(pattern: re.Pattern[str], more_values_than: float) -> dict[str, Codes]:
        return {
            name: codes
            for name, codes in ids.items()
            if pattern.fullmatch(name_words(name)) and codes.max() >= more_values_than
        }

    def follow_people(columns: dict[str, Codes]) -> dict[str, Codes]:
        return {name: own for name, own in columns.items() if any(_follows(t, own) for t in traits)}

    own = matching(_PATIENT_ID, 1)
    own |= matching(_PATIENT_OR_STATUS, MOST_PLAIN_CATEGORIES if own else 2)
    own |= matching(_PATIENT_OR_OTHER, MOST_PLAIN_CATEGORIES)
    if own := own or follow_people(matching(_PATIENT_OR_OTHER, 2)) or matching(_PATIENT_NAME, 2):
        name = _coarsest(own, must_agree=True)
        if not _PATIENT_ID.fullmatch(name_words(name)) and _are_few_words(table[name]):
            raise _unclear([name], "may hold patient ids")
        # Rows with no id do no harm where nothing shows that any patient repeats.
        return name if _repeats(own[name]) or own[name].min() >= 0 else None
    fewest = max(MOST_PLAIN_CATEGORIES, len(table) / MOST_ROWS_OF_A_PATIENT)
    parts = matching(_PART_OF_A_PATIENT, MOST_PLAIN_CATEGORIES) | matching(_PART_OR_SITE, fewest)
    if repeated := {name: codes for name, codes in parts.items() if _repeats(codes)}:
        return _coarsest(repeated, must_agree=False)
    if suspects := list(follow_people({n: own for n, own in ids.items() if own.max() >= fewest})):
        raise _unclear(suspects, "may hold patient ids, as rows that share one share their group")
    return None


def _is_measured(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "mMc" or (
        column.dtype.kind == "f" and bool((column.dropna() % 1 != 0).any())
    )


def _plain_measurements(table: pd.DataFrame) -> Flags:
    """Columns that are plainly neither ids nor rare values: fractions, with none missing.

    They are found all at once, since an embedding has thousands.
    """
    plain = np.array([isinstance(t, np.dtype) and t.kind == "f" for t in table.dtypes], bool)
    floats = table if plain.all() else table.loc[:, plain]
    fractions = (np.modf(floats.head(100).to_numpy(float))[0] != 0).any(axis=0)
    plain[plain] = fractions & ~floats.isna().any().to_numpy()
    return plain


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
    left_out, hidden, remarks = {}, {}, []
    for name, column in table.loc[:, ~_plain_measurements(table)].items():
        if column.dtype.kind in "mMc":
            continue
        if _names_the_patients(column, owners):
            left_out[name] = "it holds the patients' ids."
        elif is_named_id(column) and (is_numeric(column) or is_personal(name)):
            left_out[name] = (
                "its name says that it identifies people or rows. If it does not, rename it."
            )
        elif is_numeric(column):
            if column.hasnans and _few_have_a_value(column, owners):
                hidden[name] = pd.Series(np.nan, table.index)
                remarks.append(_TOO_FEW.format(name))
            elif patients is not None and _numbers_the_patients(column, owners):
                remarks.append(
                    f"The column {name!r} has another number for each patient, and is used as a "
                    "measurement. Drop it if it is an id."
                )
        else:
            codes = pd.factorize(column)[0]
            sizes = _patients_by_value(codes, owners)
            rare = sizes < FEWEST_PATIENTS_OF_A_CATEGORY
            if is_named_id(column) or _are_mostly_rare(sizes, column):
                left_out[name] = (
                    f"its {len(sizes)} distinct values look like ids, paths or free text. If they "
                    "are numbers, convert them with pd.to_numeric; if categories, merge the rare "
                    "ones and use the dtype category."
                )
            elif rare.any():
                hidden[name] = column.astype(object).mask(np.append(rare, False)[codes], RARE)
                if rare.all() and len(rare) > 1:
                    remarks.append(_TOO_FEW.format(name))
    if len(left_out) == table.shape[1]:
        raise InputError(
            f"X has no feature: {preview(map(repr, left_out))} holds ids or free text. If they are "
            "image paths, pass them as a list; if numbers, convert them with pd.to_numeric."
        )
    remarks += [
        f"The column {n!r} is left out of the features: {why}" for n, why in left_out.items()
    ]
    # A column keeps its place, so that new rows still line up.
    hidden |= dict.fromkeys(left_out, pd.Series(None, table.index, dtype="str"))
    if hidden:
        table = table.copy(deep=False)
        for name, column in hidden.items():
            table[name] = column
    return table, remarks


def is_named_id(column: "pd.Series[Any]") -> bool:
    """Whether a column's name and its number of values show ids or personal details."""
    name = column.name
    if not isinstance(name, str) or not (is_personal(name) or _may_be_id(name)):
        return False
    if is_personal(name):
        most = 2
    elif column.is_unique or _PATIENT_OR_STATUS.fullmatch(name_words(name)):
        most = MOST_PLAIN_CATEGORIES
    else:
        most = MOST_NAMED_CATEGORIES
    return column.nunique() > most and not _is_measured(column)


def _names_the_patients(column: "pd.Series[Any]", owners: Codes) -> bool:
    named = may_name_patients(column.name, None) and not _is_measured(column)
    return named and _repeats(owners) and np.array_equal(pd.factorize(column)[0], owners)


def _numbers_the_patients(column: "pd.Series[Any]", owners: Codes) -> bool:
    several_visits = MOST_PLAIN_CATEGORIES <= owners.max() < len(owners) - 1
    whole = column.dtype.kind in "iu"
    return bool(whole and several_visits and np.array_equal(pd.factorize(column)[0], owners))


def _few_have_a_value(column: "pd.Series[Any]", owners: Codes) -> bool:
    n_patients = len(pd.unique(owners[column.notna()]))
    return bool(0 < n_patients < min(FEWEST_PATIENTS_OF_A_CATEGORY, owners.max() + 1))


def _patients_by_value(codes: Codes, owners: Codes) -> Codes:
    known, base = codes >= 0, len(owners)
    return np.bincount(pd.unique(codes[known] * base + owners[known]) // base)


def _are_mostly_rare(sizes: Codes, column: "pd.Series[Any]") -> bool:
    if len(sizes) <= MOST_PLAIN_CATEGORIES:
        return False
    mostly_rare = 2 * sizes[sizes < FEWEST_PATIENTS_OF_A_CATEGORY].sum() > sizes.sum()
    none_common = len(sizes) > MANY_VALUES and sizes.max() < COMMON_SHARE * sizes.sum()
    return bool(mostly_rare or (none_common and not isinstance(column.dtype, pd.CategoricalDtype)))
