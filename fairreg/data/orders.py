"""Reads the order of the attributes that ``ordered=`` names."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data import groups
from fairreg.data.censored import Span, as_number, named_as_ages, read_span
from fairreg.data.groups import Attributes, Floats, Order, group_name
from fairreg.data.spelling import fold, meaning
from fairreg.data.unknown import unknown_among, unknown_codes
from fairreg.errors import FairregWarning, InputError, preview, unknown_name

# Which attributes are ordered: all, one, several, or by name their levels from first to last.
Ordered = bool | str | Sequence[str] | Mapping[str, Sequence[Any] | None] | None

# A column of more distinct numbers than this is continuous. Deciles are levels.
MOST_LEVELS = 12
N_BANDS = 4
_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
_NUMERAL = re.compile(rf"[0-9]+(?:\.[0-9]+)?|(?<![^\W_])(?:{'|'.join(_ROMAN)})(?![^\W_])")
_SIGNED = r"(-?(?:inf|[0-9]+(?:\.[0-9]+)?))"
# As pandas, R and `band_labels` write bands.
_BAND = re.compile(rf"(?:[(\[]|over ){_SIGNED}(?:, ?| to ){_SIGNED}[)\]]?")


def encode_ordered(sensitive_features: Any, n_rows: int, ordered: Ordered) -> Attributes:
    """`encode_attributes`, with an order for each attribute that is named.

    A continuous one is cut at its quartiles, which gives it groups. Its `Order` keeps the values.
    """
    if ordered is None or ordered is False:
        return groups.encode_attributes(sensitive_features, n_rows)
    columns, values = groups.attribute_columns(sensitive_features, n_rows), {}
    for name, listed in _levels_by_name(ordered, list(columns)).items():
        column = columns[name]
        if listed is None and groups.is_ordered(column):
            continue
        if listed is None and (measured := measurements(name, column)) is not None:
            columns[name], values[name] = quartiles(measured), measured
        else:
            columns[name] = _as_levels(name, column, listed)
    attributes = groups.encode_attributes(columns, n_rows)
    orders = {
        name: replace(own, values=values.get(name)) for name, own in attributes.orders.items()
    }
    return replace(attributes, orders=orders)


def band_labels(cuts: Iterable[float]) -> list[str]:
    """The names of the bands that include their upper ends."""
    names = [f"{cut:z.15g}" for cut in cuts]
    middle = [f"over {low} to {high}" for low, high in pairwise(names)]
    return [f"up to {names[0]}", *middle, f"over {names[-1]}"]


def _levels_by_name(ordered: Ordered, names: list[str]) -> dict[str, list[str] | None]:
    given: Any = names if ordered is True else [ordered] if isinstance(ordered, str) else ordered
    if not isinstance(given, Iterable):
        raise InputError(f"ordered={ordered!r} must name attributes, as in ordered=[{names[0]!r}].")
    levels: dict[str, list[str] | None] = {}
    for key in given:
        name = f"attribute_{key}" if isinstance(key, int) else str(key)
        if name not in names:
            raise unknown_name("attribute in ordered=:", key, names)
        listed = given[key] if isinstance(given, Mapping) else None
        if listed is not None and (isinstance(listed, str | set) or not np.iterable(listed)):
            raise InputError(
                f"ordered= gives {name!r} the levels {listed!r}. Pass a list, from first to last."
            )
        levels[name] = None if listed is None else list(map(group_name, listed))
    return levels


def measurements(name: str, column: "pd.Series[Any]") -> Floats | None:
    """Each row's number, if the column is continuous. A word or a code for unknown is NaN."""
    if column.dtype.kind in "mM":
        raise InputError(
            f"The ordered attribute {name!r} holds times. Pass numbers, such as years."
        )
    codes, distinct = pd.factorize(column)
    if len(distinct) <= MOST_LEVELS:
        return None
    numbers = pd.to_numeric(pd.Series(np.asarray(distinct), name=name), errors="coerce")
    numbers, ages, words = numbers.astype(float), named_as_ages(name), []
    for place in np.flatnonzero(numbers.isna()).tolist():
        span = _span(name, word := group_name(distinct[place]))
        if span and (number := as_number(span, ages=ages)) is not None:
            numbers.iloc[place] = number
        else:
            words.append(word)
    unknown, doubtful = unknown_codes(numbers[np.isfinite(numbers)])
    numbers = numbers.mask(numbers.isin(unknown))
    if numbers.nunique() <= MOST_LEVELS:
        return None
    if faulty := [
        *sorted(set(words) - set(unknown_among(words))),
        *numbers[np.isinf(numbers)].tolist(),
    ]:
        raise InputError(
            f"The column {name!r} holds numbers, and also {preview(map(repr, faulty))}. "
            "Make those cells numbers or empty; on the command line, with --recode or --missing."
        )
    if doubtful:
        warnings.warn(
            f"In {name!r}, -1 is read as a value, though no other is negative. If it means "
            "unknown, make those cells empty (--missing=-1).",
            FairregWarning,
            stacklevel=2,
        )
    return np.append(numbers.to_numpy(), np.nan)[codes]


def quartiles(values: Floats) -> "pd.Series[Any]":
    """The cuts are rounded, so that they can be read and are nobody's own value."""
    known = values[~np.isnan(values)]
    cuts = np.quantile(known, np.arange(1, N_BANDS) / N_BANDS, method="lower")
    digits = 1 - int(np.floor(np.log10(np.ptp(cuts) or np.ptp(known))))
    cuts = np.unique(cuts.round(digits))
    cuts = cuts[(known.min() <= cuts) & (cuts < known.max())]
    if not len(cuts):  # Most rows have the same value, at one end.
        cuts = np.median(np.unique(known), keepdims=True)
    codes = np.where(np.isnan(values), groups.MISSING, np.searchsorted(cuts, values))
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(band_labels(cuts)), ordered=True))


def _as_levels(name: str, column: "pd.Series[Any]", listed: list[str] | None) -> "pd.Series[Any]":
    """The column as an ordered Categorical, in which words and codes for unknown come last."""
    codes, distinct = pd.factorize(column)
    spelt = list(map(group_name, distinct.tolist()))
    labels = sorted(set(spelt))
    steps = _read_steps(name, labels) if listed is None else _match_steps(name, labels, listed)
    categories = pd.Index([*steps, *(label for label in labels if label not in steps)])
    if unplaced := [level for level in Order(tuple(categories)).levels() if level not in steps]:
        raise InputError(
            f"{name!r} has the values {preview(map(repr, unplaced))}, which its order "
            f"({preview(steps)}) leaves out. List them too, or if they mean unknown, make those "
            "cells empty (--missing)."
        )
    codes = np.append(categories.get_indexer(pd.Index(spelt)), groups.MISSING)[codes]
    return pd.Series(pd.Categorical.from_codes(codes, categories, ordered=True))


def _match_steps(name: str, labels: list[str], listed: list[str]) -> list[str]:
    """The listed levels, as the column spells them."""
    spellings = {meaning(label): label for label in labels}
    steps = [own if own in labels else spellings.get(meaning(own), own) for own in listed]
    if len(set(steps)) < len(steps):
        raise InputError(f"The order of {name!r} repeats a level: {preview(listed)}. List it once.")
    return steps


def _read_steps(name: str, labels: list[str]) -> list[str]:
    """The levels in the order of their numbers, numerals or bands."""
    words = unknown_among(labels)
    levels = [label for label in Order(tuple(labels)).levels() if label not in words]
    if len(levels) < 2:
        return levels
    spans = _numbers(name, levels) or _bands(name, levels) or _numerals(levels)
    if spans is None:
        raise _unclear(name, levels, "they are not all numbers, numerals or bands of one kind")
    ranked = sorted(zip(spans, levels, strict=True))
    for (first, one), (second, other) in pairwise(ranked):
        if first == second:
            raise _unclear(name, levels, f"{one!r} and {other!r} stand at the same place")
        if second.low < first.high:
            raise _unclear(name, levels, f"{one!r} and {other!r} overlap")
    if any(span.low < span.high for span in spans):
        return [level for _, level in ranked]
    return _evenly_spaced({level: span.low for span, level in ranked})


def _evenly_spaced(numbers: dict[str, float]) -> list[str]:
    """A level that no row has keeps its place, as 5 does among 1, 2, 3, 4 and 6."""
    values = np.array(list(numbers.values()))
    step = 1 if (np.diff(values) == 1).any() else np.diff(values).min()
    places = (values - values[0]) / step
    if not np.allclose(places, places.round()) or places[-1] >= 2 * len(places):
        return list(numbers)
    by_place = dict(zip(places.round().tolist(), numbers, strict=True))
    return [by_place.get(k, f"absent level {k + 1}") for k in range(round(places[-1]) + 1)]


def _numbers(name: str, levels: list[str]) -> list[Span] | None:
    numbers = [number for number in map(meaning, levels) if isinstance(number, float)]
    if len(numbers) < len(levels) or not np.isfinite(numbers).all():
        return None
    if max(numbers) > 1 and unknown_codes(pd.Series(numbers))[1]:
        raise _unclear(
            name, levels, "-1 may be the first level, or mean unknown (then pass --missing=-1)"
        )
    return [Span(number, number) for number in numbers]


def _bands(name: str, levels: list[str]) -> list[Span] | None:
    """Such as "under 40", "40-59" and "60+"; or "0", "1-2" and "3 or more"."""
    spans = [span for level in levels if (span := _span(name, level))]
    return spans if len(spans) == len(levels) else None


def _span(name: str, text: str) -> Span | None:
    if band := _BAND.fullmatch(fold(text)):
        return Span(*map(float, band.groups()))
    if isinstance(number := meaning(text), float) and np.isfinite(number):
        return Span(number, number)
    return read_span(text, ages=named_as_ages(name))


def _numerals(levels: list[str]) -> list[Span] | None:
    """Such as "IV", "Type 4", "Q1" or "III-IV", where all levels have the same words."""
    spans, wordings = [], set()
    for text in map(fold, levels):
        numerals = _NUMERAL.findall(text)
        numbers = [_ROMAN.index(n) + 1.0 if n in _ROMAN else float(n) for n in numerals]
        if (
            not 1 <= len(numbers) <= 2
            or numbers != sorted(numbers)
            or re.search(r"(^|\s)-\d", text)
        ):
            return None
        # Without a IX before it, X is the stage or grade that could not be assessed.
        if "x" in numerals and not any("ix" in _NUMERAL.findall(fold(each)) for each in levels):
            return None
        before, *between, after = (part.strip() for part in _NUMERAL.split(text))
        if between and between[0] not in ("-", "/", "to", "and", "&"):
            return None
        wordings.add((before, after))
        spans.append(Span(numbers[0], numbers[-1]))
    return spans if len(wordings) == 1 else None


def _unclear(name: str, levels: list[str], cause: str) -> InputError:
    return InputError(
        f"The order of {name!r} cannot be read from its values ({preview(map(repr, levels))}): "
        f"{cause}. List its levels from first to last, as in ordered={{{name!r}: [FIRST, ..., "
        f"LAST]}}, or --ordered {name}:FIRST,...,LAST on the command line."
    )
