"""The column that says which rows are one patient's."""

from collections.abc import Iterable

import pandas as pd

from fairreg.data.identifiers import may_name_patients, patient_column
from fairreg.errors import InputError
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import Column

_ROUNDED = r"[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+"
_OR_DECLINE = "If each row is another patient, pass --patient none."


def choose_patients(
    table: Table, given: str | None, candidates: Iterable[str], attributes: Iterable[str]
) -> str | None:
    """The column that the user named, or else the one that is recognised among `candidates`."""
    if given is not None:
        return None if table.is_declined(given) else given
    first = table.first_cells()
    names = [name for name in candidates if may_name_patients(name, first[name])]
    ids = pd.DataFrame({name: _ids(table, name) for name in names})
    try:
        name = patient_column(ids, map(table.text, attributes))
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from None
    if name is not None:
        table.notes.append(
            f"The column {name!r} gives the patients: {ids[name].nunique()} in {len(ids)} rows. If "
            "it does not, name another with --patient, or pass --patient none."
        )
    return name


def read_patients(table: Table, name: str | None) -> "Column | None":
    """Read a column of ids, which every row needs."""
    if name is None:
        return None
    ids = _ids(table, name)
    patients = table.complete(
        ids,
        "names no patient. Give each row an id, so that no patient falls on both sides of a "
        f"split. {_OR_DECLINE}",
    )
    rounded = ids[ids.str.fullmatch(_ROUNDED)]
    if rounded.duplicated().any():
        raise table.fault(
            rounded,
            "is an id that a spreadsheet has rounded, which merges patients. Export the table "
            f"again, with this column formatted as text. {_OR_DECLINE}",
        )
    return patients


def _ids(table: Table, name: str) -> Column:
    """A word such as "unknown" would make one patient of many."""
    ids = table.text(name)
    return ids.mask(ids.isin(["NA", *table.unknown_words(name)]))
