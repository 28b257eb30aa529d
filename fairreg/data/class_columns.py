"""Reads the classes out of the names of score columns, such as ``score_ill`` and ``p(well)``."""

import re
import warnings
from collections.abc import Callable, Collection, Hashable
from itertools import takewhile
from typing import Any

from fairreg.errors import FairregWarning


def strip_shared(
    headers: list[str], wanted: Collection[Hashable], key: Callable[[str], Hashable] = str
) -> list[str]:
    """Strip as little of what all headers start and end with as finds the most of `wanted`."""
    start, end = shared_length(headers), shared_length([header[::-1] for header in headers])
    readings = [
        [header[left : len(header) - right] for header in headers]
        for left in range(start + 1)
        for right in range(end + 1)
    ]
    return max(readings, key=lambda names: len(set(wanted) & set(map(key, names))))


def spelling_key(value: object) -> Hashable:
    """A key under which "Ill" equals "ill", and True equals "1" and 1.0."""
    word = str(value).strip().casefold()
    try:
        return float({"true": "1", "false": "0"}.get(word, word))
    except ValueError:
        return word


def mentioned_class(header: str, classes: Collection[Any]) -> Any:
    """The class whose words a header holds, the longest if several do; else None."""
    named = [
        c
        for c in classes
        if isinstance(c, str) and _words(c).strip() and _words(c) in _words(header)
    ]
    return max(named, key=len, default=None)


def mentioned_classes(headers: list[str], classes: Collection[Any]) -> list[Any]:
    """The class that each header mentions, with a warning if more words may make it another's.

    Beside ``score_Mass``, ``score_Pericardial_Effusion`` may not be the score of ``Effusion``.
    """
    named = [mentioned_class(header, classes) for header in headers]
    other_words = {
        header: set(_words(header).replace(_words(label), " ", 1).split())
        for header, label in zip(headers, named, strict=True)
        if label is not None
    }
    for header, label in zip(headers, named, strict=True):
        is_only_one = label is not None and named.count(label) == 1
        if is_only_one and any(words < other_words[header] for words in other_words.values()):
            warnings.warn(
                f"The column {header!r} is taken for {label!r}. If it means something else, "
                "rename it or leave it out.",
                FairregWarning,
                stacklevel=2,
            )
    return named


def _words(text: str) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])


def shared_length(texts: list[str]) -> int:
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))))
