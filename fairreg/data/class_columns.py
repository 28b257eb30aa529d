"""Reads the classes out of the names of score columns, such as ``score_ill`` and ``p(well)``."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from itertools import combinations, takewhile
from typing import Any

Words = tuple[str, ...]

# These say what a column holds, and not whose it is.
_OUTPUT_WORDS = {
    "score", "scores", "p", "pr", "prob", "probs", "proba", "probability", "pred", "predicted",
    "prediction", "logit", "logits", "output", "out", "conf", "confidence", "decision",
    "flag", "class", "label", "y", "hat", "of", "for", "new", "model", "risk", "likelihood",
    "probabilities", "softmax", "sigmoid", "percent", "pct", "is",
}  # fmt: skip
NEGATIONS = frozenset({"no", "non", "not", "never", "without"})
_OPPOSITES = NEGATIONS | {"neg", "negative", "absent"}


def strip_shared(
    headers: list[str], wanted: Collection[Hashable], key: Callable[[str], Hashable] = str
) -> list[str]:
    """Strip as few of the words that all headers start and end with as finds the most `wanted`."""
    starts, ends = shared_cuts(headers)
    readings = [[h[left : len(h) - right] for h in headers] for left in starts for right in ends]
    return max(readings, key=lambda names: len(set(wanted) & set(map(key, names))))


def shared_cuts(headers: list[str]) -> tuple[list[int], list[int]]:
    """How many characters may go from the headers' start, and from their end.

    They are those that all headers share, up to the edge of a word, and never a negation.
    """
    if len(headers) < 2:
        return [0], [0]
    start, end = _shared_length(headers), _shared_length([header[::-1] for header in headers])
    first = headers[0]
    starts = [k for k in range(start + 1) if all(_is_edge(h, k) for h in headers)]
    ends = [k for k in range(end + 1) if all(_is_edge(h, len(h) - k) for h in headers)]
    return (
        [k for k in starts if _OPPOSITES.isdisjoint(_words(first[:k]))],
        [k for k in ends if _OPPOSITES.isdisjoint(_words(first[len(first) - k :]))],
    )


def spelling_key(value: object) -> Hashable:
    """A key under which "Ill" equals "ill", and True equals "1" and 1.0."""
    word = str(value).strip().casefold()
    try:
        return float({"true": "1", "false": "0"}.get(word, word))
    except ValueError:
        return word


def mentioned_classes(headers: list[str], classes: Collection[Any]) -> list[Any]:
    """The class that each header names in full, or None.

    Around the name there may be words such as "score", or the same words as around every class or
    in every header. So ``score_Pericardial_Effusion`` beside ``score_Mass`` is not ``Effusion``.
    """
    found = [list(matches) for matches in map(_matcher(classes), headers)]
    uses = Counter(around for matches in found for around, _ in set(matches))
    spelt = [words for words in map(_words, headers) if words]
    start, end = _shared_length(spelt), _shared_length([words[::-1] for words in spelt])

    def fits(before: Words, after: Words) -> bool:
        own = [*before[start:], *after[::-1][end:]] if len(spelt) > 1 else [*before, *after]
        is_pattern = uses[before, after] >= max(2, len(classes))
        is_plain = is_pattern or _OUTPUT_WORDS.issuperset(own)
        return is_plain and _OPPOSITES.isdisjoint([*before, *after])

    return [next((label for around, label in matches if fits(*around)), None) for matches in found]


def negates(header: str, label: Any) -> bool:
    """Whether a header such as ``p_not_ill`` names everything but this class."""
    matches = _matcher([label])(header)
    return any(not NEGATIONS.isdisjoint(before[-1:]) for (before, _), _ in matches)


def count_positions(headers: list[Any]) -> bool:
    """Whether headers such as ``p1`` and ``p2`` only count their columns, from 0 or from 1."""
    starts, ends = shared_cuts(spelt := list(map(str, headers)))
    numbers = [header[starts[-1] : len(header) - ends[-1]] for header in spelt]
    if not all(number.isdecimal() for number in numbers):
        return False
    return any(list(map(int, numbers)) == list(range(k, k + len(numbers))) for k in (0, 1))


def _matcher(
    classes: Collection[Any],
) -> Callable[[str], Iterator[tuple[tuple[Words, Words], Any]]]:
    """A search for the classes in a header, which gives each with the words around it."""
    keys = {label: "".join(_words(label)) for label in classes if isinstance(label, str)}
    counts = Counter(keys.values())
    by_key = {key: label for label, key in keys.items() if counts[key] == 1}

    def matches(header: str) -> Iterator[tuple[tuple[Words, Words], Any]]:
        words = _words(header)
        longest_first = sorted(combinations(range(len(words) + 1), 2), key=lambda s: s[0] - s[1])
        for first, stop in longest_first:
            if (key := "".join(words[first:stop])) in by_key:
                yield (words[:first], words[stop:]), by_key[key]

    return matches


def _words(text: str) -> Words:
    # A sign is part of a name such as "ER+" or ">50K".
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return tuple(re.findall(r"[<>≤≥]|[^\W_]+(?:[+-](?![^\W_]))?", spaced))


def _is_edge(text: str, place: int) -> bool:
    pair = text[max(0, place - 1) : place + 1]
    inside_word = pair.isalpha() and not (pair[0].islower() and pair[-1].isupper())
    return len(pair) < 2 or not (inside_word or pair.isdigit())


def _shared_length(sequences: list[Any]) -> int:
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))))
