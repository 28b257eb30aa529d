"""Finds what a user typed among a table's values and names, and quotes it in messages."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from fairreg.data.spelling import fold, meaning
from fairreg.errors import InputError, preview

Column: TypeAlias = "pd.Series[Any]"
NO_LABEL = ("NA", "?")


def find_value(typed: object, column: Column) -> Any:
    """Find the column's own form of a value that a user typed, or None."""
    values = column.dropna().drop_duplicates().tolist()
    exact = [value for value in values if value == typed]
    return next(iter(exact or [v for v in values if meaning(v) == meaning(typed)]), None)


def spelled_as(column: Column, words: Iterable[object]) -> Column:
    """Flag the cells that mean one of `words`."""
    keys = {meaning(word) for word in words}
    return column.isin([v for v in column.dropna().unique().tolist() if meaning(v) in keys])


def by_frequency(column: Column) -> list[Any]:
    """A column's distinct values, the commonest first, and ties in sorted order."""
    counts = column.value_counts().sort_index()
    return list(counts.sort_values(ascending=False, kind="stable").index)


def one_spelling(column: Column, preferred: Iterable[str] = ()) -> Column:
    """Give each value one spelling: the preferred, else the commonest, else the first sorted."""
    spellings = by_frequency(column)
    known = list(preferred)
    chosen: dict[str, str] = {}
    for spelling in [*known, *spellings]:
        chosen.setdefault(fold(spelling), spelling)
    respelt = {s: s if s in known else chosen[fold(s)] for s in spellings}
    return column.map(respelt).astype("str")


def split_spec(spec: str, columns: Iterable[str]) -> tuple[str, str, str]:
    """Split a spec into its column, its operator ("", ":" or "=") and what follows."""
    places = [place for place, mark in enumerate(spec) if mark in ":="] + [len(spec)]
    # A column's name may itself hold either mark, so the longest name that exists wins.
    known = set(map(fold, columns))
    place = max((p for p in places if fold(spec[:p]) in known), default=places[0])
    return spec[:place].strip(), spec[place : place + 1], spec[place + 1 :].strip()


def shell_quoted(text: str) -> str:
    """Quote a user's text for advice that may be pasted into a shell."""
    return "'" + text.replace("'", "'\\''") + "'"


def as_list(given: Any) -> list[Any]:
    """Accept one name or value, or None, where several may be given."""
    if given is None:
        return []
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if several else [given]


def cell_error(path: Path, cells: Column, problem: str) -> InputError:
    """Build the error for faulty cells of one column, pointing at the first."""
    more = f" (also row {preview(cells.index[1:], 3)})" if len(cells) > 1 else ""
    value: str = "the empty cell" if cells.isna().iloc[0] else repr(str(cells.iloc[0]))
    return InputError(
        f"{path}, row {cells.index[0]}{more}, column {cells.name!r}: {value} {problem}"
    )
