"""When two spellings are one value."""

import unicodedata
from collections.abc import Iterable
from typing import Any, TypeAlias

import pandas as pd

Column: TypeAlias = "pd.Series[Any]"

BOOLEANS = {"true": True, "false": False}
# What word processors put in place of quotes and hyphens, and two invisible characters.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013", "''\"\"-", "\u200b\0")


def fold(value: object) -> str:
    """Reduce a value to what is left when case, spacing, typography and a full stop go."""
    plain = unicodedata.normalize("NFKC", str(value)).translate(_TYPOGRAPHY)
    return " ".join(plain.split()).casefold().removesuffix(".")


def meaning(value: object) -> str | float:
    """A key under which "1", "1.0", 1 and True are equal, as are "Male" and "male "."""
    word = fold(value)
    try:
        return float(BOOLEANS.get(word, word))
    except ValueError:
        return word


def find_value(typed: object, column: Column) -> Any:
    """Find the column's own form of a value that a user typed, or None."""
    values = column.dropna().drop_duplicates().tolist()
    exact = [value for value in values if value == typed]
    return next(iter(exact or [v for v in values if meaning(v) == meaning(typed)]), None)


def spelled_as(column: Column, words: Iterable[object]) -> Column:
    """Flag the cells that mean one of `words`."""
    keys = {meaning(word) for word in words}
    return column.isin([v for v in column.dropna().unique().tolist() if meaning(v) in keys])


def one_spelling(column: Column, preferred: Iterable[str] = ()) -> Column:
    """Give each value one spelling: the preferred, else the commonest, else the first sorted."""
    counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    known = list(preferred)
    chosen: dict[str, str] = {}
    for spelling in [*known, *counts.index]:
        chosen.setdefault(fold(spelling), spelling)
    respelt = {s: s if s in known else chosen[fold(s)] for s in counts.index}
    return column.map(respelt).astype("str")


def as_list(given: Any) -> list[Any]:
    """Accept one name or value where several may be given."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if several else [given]
