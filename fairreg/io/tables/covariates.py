"""A table's columns as the covariates of an explanation."""

import pandas as pd

from fairreg.data.orders import MOST_LEVELS
from fairreg.io.tables.attributes import read_attributes
from fairreg.io.tables.numerals import holds_numbers
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import Column, split_spec

_ISO_DATE = r"\d{4}-\d\d-\d\d"  # Day and month are ambiguous in any other form.


def read_covariates(table: Table, given: list[str]) -> dict[str, Column]:
    """By header. They are read as attributes are, but may be dates, and listed as ``a,b``."""
    specs = []
    for spec in given:
        has_operator = split_spec(spec, table.cells.columns)[1]
        specs += [spec] if has_operator else table.matching([spec])
    columns = read_attributes(table, specs).items() if specs else ()
    return {table.header(str(name)): _from_text(table, str(name), own) for name, own in columns}


def as_dates(text: Column) -> "Column | None":
    """The column as dates, if all of it is written as 2024-01-31 is."""
    if not text.dropna().str.match(_ISO_DATE).all():
        return None
    return pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)


def _from_text(table: Table, name: str, column: Column) -> Column:
    """A measurement with cells such as "90+" must not turn into categories."""
    if column.dtype != "str":
        return column
    if (dates := as_dates(column)) is not None:
        return dates
    if (n_values := column.nunique()) <= MOST_LEVELS:
        return column
    if not holds_numbers(column.dropna()):
        table.notes.append(f"The covariate {name!r} is read as {n_values:,} categories.")
        return column
    own = table.with_missing([*table.missing, *table.unknown_words(name)])
    numbers = own.numbers(name)
    table.notes += own.notes
    return numbers.reset_index(drop=True)
