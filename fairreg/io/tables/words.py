"""Normalises the spellings of values and names, so that they can be compared."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, TypeAlias

import pandas as pd

Column: TypeAlias = "pd.Series[Any]"

BOOLEANS = {"true": True, "false": False}
# What word processors put in place of quotes and hyphens, and two invisible characters.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013", "''\"\"-", "\u200b\0")
# The apostrophe that keeps a spreadsheet from running "+ve" or "=A1" as a formula.
_FORMULA_ESCAPE = re.compile(r"^'(\s*[=+\-@]|[\t\r])")


def unescaped(text: str) -> str:
    """Take off the apostrophe that guards against formulas."""
    return _FORMULA_ESCAPE.sub(r"\1", text)


def fold(value: object) -> str:
    """Case-fold a value, and normalise its Unicode, spacing, quotes and final full stop."""
    plain = unicodedata.normalize("NFKC", unescaped(str(value))).translate(_TYPOGRAPHY)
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
    """Accept one name or value where several may be given."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if several else [given]
