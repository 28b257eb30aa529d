"""The words and codes in a column that stand for no value, although nobody said so."""

import re
from collections.abc import Iterable

from fairreg.data.groups import MAX_VALUES
from fairreg.data.unknown import unknown_among
from fairreg.io.tables.intervals import named_as_ages
from fairreg.io.tables.words import Column, fold, meaning

UNCERTAIN_CODE = -1  # CheXpert's and MIMIC-CXR's.
_NEGATIVE_CODES = (-1, -3, -7, -8, -9, -77, -88, -99, -999, -9999)
_HIGH_CODES = (99, 999, 9999)
_HEDGE = r"(?:possibl[ey]|probabl[ey]|suspected|questionable|uncertain|likely|query|\?)"
_HEDGED = re.compile(rf"{_HEDGE}[ _]*(.+)|(.+?)[ _,(-]*{_HEDGE}\)?")


def unknown_words(cells: Column, but: Iterable[object] = ()) -> list[str]:
    """The column's words for unknown, `but` those that the user named as a class or a group."""
    named = {meaning(word) for word in but if word is not None}
    values = cells.drop_duplicates().dropna()
    if len(values) > MAX_VALUES:  # Most are ids or measurements.
        values = values[~values.str.contains("[0-9]")]
    return sorted(word for word in unknown_among(values.tolist()) if meaning(word) not in named)


def doubted_finding(label: str) -> str | None:
    """The finding in "possible effusion" or "effusion?", folded; None for any other label."""
    found = _HEDGED.fullmatch(fold(label))
    return found and (found[1] or found[2])


def is_unknown_code(value: object) -> bool:
    """Whether a label beside yes and no is a number that registries write for unknown."""
    return meaning(value) in (9, *_HIGH_CODES, *_NEGATIVE_CODES)


def may_hold_codes(cells: Column) -> bool:
    """Whether `unknown_codes` could find any among these cells, which is quicker to tell."""
    return bool(cells.str.match("[-\N{MINUS SIGN}]|99").any())


def unknown_codes(numbers: Column) -> tuple[list[float], list[float]]:
    """The codes that lie far outside a column's scale, and those that may be its lowest value."""
    values = numbers.dropna().drop_duplicates()
    low, high = values[values < 0], values[values.isin(_HIGH_CODES)]
    scale = values[(values >= 0) & ~values.isin(_HIGH_CODES)]
    ages = named_as_ages(numbers.name)
    if len(scale) < 2 or not (ages or low.isin(_NEGATIVE_CODES).all()):
        return [], []
    adjoins = (low == UNCERTAIN_CODE) & (scale.min() < 1) & (not ages)
    far_above = high[(high > 5 * scale.max()) & ((high > 99) | (not ages))]
    return sorted([*low[~adjoins], *far_above]), low[adjoins].tolist()
