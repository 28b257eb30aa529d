"""Matches columns of scores to classes or findings, for Python's arguments and for files alike."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, takewhile
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy  # It loads scipy.optimize, which is slow to import, on first use.

from fairreg.data.groups import Codes, Floats
from fairreg.data.spelling import NEGATIONS, meaning, words_of
from fairreg.errors import InputError, preview

Kind = Literal["class", "finding"]
Words = tuple[str, ...]

# As `fairreg predict` names its columns.
_PREDICT_PREFIX = re.compile(r"(new_)*score[_ ]", re.IGNORECASE)
# These say what a column holds, and not whose it is.
_OUTPUT_WORDS = {
    "score", "scores", "p", "pr", "prob", "probs", "proba", "probability", "pred", "predicted",
    "prediction", "logit", "logits", "output", "out", "conf", "confidence", "decision",
    "flag", "class", "label", "y", "hat", "of", "for", "new", "model", "risk", "likelihood",
    "probabilities", "softmax", "sigmoid", "percent", "pct", "is",
}  # fmt: skip
_OPPOSITES = NEGATIONS | {"neg", "negative", "absent"}


class Match(NamedTuple):
    """Each label's column, each column's label or else its own name, and whether names said so."""

    places: list[int]
    labels: list[Any]
    by_name: bool


def match_columns(
    headers: Sequence[Any],
    labels: list[Any],
    kind: Kind,
    source: object,
    rows: tuple[Codes, Floats] | None = None,
) -> Match:
    """Give each label its column: by name, or in order where no name says otherwise.

    `headers` is a range if the columns have no names, and `source` is the argument or the file.
    `rows` are each row's class and scores. Names that leave a doubt must agree with them.
    """
    has_names = not isinstance(headers, range)
    named = named_labels(headers, labels, kind) if has_names else [None] * len(headers)
    if places := _places(labels, named):
        pairs = zip(named, own_names(headers, labels), strict=True)
        match = Match(places, [own if label is None else label for label, own in pairs], True)
    elif not has_names or _may_go_in_order(headers, labels, named, kind):
        match = _in_order(headers, labels, kind, source)
    else:
        raise _unmatched(headers, labels, named, kind, source)
    # Other numbers than 0, 1, 2... are the classes themselves, as in ``columns=model.classes_``.
    are_text = all(isinstance(header, str) for header in headers)
    if rows is not None and (are_text or headers == list(range(len(headers)))):
        _check_against_rows(match, headers, labels, source, *rows)
    return match


def named_labels(headers: Sequence[Any], labels: list[Any], kind: Kind) -> list[Any]:
    """The label that each header names, or None."""
    if (known := {label: label for label in labels}).keys() <= set(headers):
        return [known.get(header) for header in headers]
    spelt = list(map(str, headers))
    named = _named(spelt, labels)
    if kind == "class":
        return named
    if _places(labels, named):
        if not all(map(_PREDICT_PREFIX.match, spelt)):
            _check_not_counted(spelt, labels, named)
        return named
    # Findings were headers too, and may share a part, as label_Mass and label_Edema do.
    cores = _unshared(labels)
    by_core, label_of = _named(spelt, cores), dict(zip(cores, labels, strict=True))
    if len(label_of) < len(labels) or not _places(cores, by_core):
        return named
    _check_not_counted(spelt, cores, by_core)
    return [label_of.get(core) for core in by_core]


def own_names(headers: Sequence[Any], labels: list[Any]) -> list[str]:
    """The headers without as little of what they all share as finds the most labels."""
    spelt, wanted = list(map(str, headers)), set(map(meaning, labels))
    starts, ends = _shared_cuts(spelt)
    readings = [[h[left : len(h) - right] for h in spelt] for left in starts for right in ends]
    if all(map(_PREDICT_PREFIX.match, spelt)):
        readings.insert(0, [_PREDICT_PREFIX.sub("", header, count=1) for header in spelt])
    return max(readings, key=lambda names: len(wanted.intersection(map(meaning, names))))


def mentioned_labels(headers: list[str], labels: list[Any]) -> list[Any]:
    """The label that each header names in full among other words, or None.

    Those may be words such as "score", or the same words as around every label or in every
    header. So ``score_Pericardial_Effusion`` beside ``score_Mass`` is not ``Effusion``.
    """
    by_key, words = _by_joined_words(labels), list(map(words_of, headers))
    found = [list(_mentions(own, by_key)) for own in words]
    uses = Counter(around for mentions in found for around, _ in set(mentions))
    spelt = list(filter(None, words))
    start, end = _shared_length(spelt), _shared_length([own[::-1] for own in spelt])

    def fits(before: Words, after: Words) -> bool:
        own = [*before[start:], *after[::-1][end:]] if len(spelt) > 1 else [*before, *after]
        is_pattern = uses[before, after] >= max(2, len(labels))
        is_plain = is_pattern or _OUTPUT_WORDS.issuperset(own)
        return is_plain and _OPPOSITES.isdisjoint([*before, *after])

    return [next((label for around, label in own if fits(*around)), None) for own in found]


def negates(header: str, label: Any) -> bool:
    """Whether a header such as ``p_not_ill`` names everything but this class."""
    mentions = _mentions(words_of(header), _by_joined_words([label]))
    return any(not NEGATIONS.isdisjoint(before[-1:]) for (before, _), _ in mentions)


def _named(headers: list[str], labels: list[Any]) -> list[Any]:
    by_meaning, own = {meaning(label): label for label in labels}, own_names(headers, labels)
    whole = [by_meaning.get(meaning(name)) for name in own]
    if own != headers and _places(labels, whole):
        return whole
    pairs = zip(whole, mentioned_labels(headers, labels), strict=True)
    return [mentioned if label is None else label for label, mentioned in pairs]


def _places(labels: list[Any], named: Sequence[Any]) -> list[int] | None:
    """Where each label stands among the `named`, if each is there once."""
    counts, places = Counter(named), {name: place for place, name in enumerate(named)}
    complete = all(counts[label] == 1 for label in labels)
    return [places[label] for label in labels] if complete else None


def _may_go_in_order(
    headers: Sequence[Any], labels: list[Any], named: list[Any], kind: Kind
) -> bool:
    """Whether the headers only count the columns, or the labels have no names to miss."""
    found = [label for label in named if label is not None]
    in_place = all(own in (None, label) for own, label in zip(named, labels, strict=False))
    if _count_positions(headers):
        # Beside the class 1, p0 and p1 may count. Beside the class T1, T0 and T1 are names.
        are_names = any(isinstance(meaning(label), str) for label in found)
        return not are_names and (in_place or kind == "class")
    others = [own for own, label in zip(_unshared(headers), named, strict=True) if label is None]
    numbers = set(re.findall(r"\d+", " ".join(others)))
    # A number in the other headers may be another label's, or a label's own that was not read.
    if not in_place or (numbers and (found or len(headers) != len(labels))):
        return False
    if kind == "finding":
        return _count_positions(labels) and numbers.isdisjoint(_unshared(labels))
    return not any(isinstance(label, str) for label in labels)


def _in_order(headers: Sequence[Any], labels: list[Any], kind: Kind, source: object) -> Match:
    if len(headers) == len(labels):
        return Match(list(range(len(labels))), list(labels), False)
    numberings = _numberings(labels, len(headers)) if kind == "class" else []
    if [numbers[0] for numbers in numberings] == labels[:1]:
        return Match([numberings[0].index(label) for label in labels], list(numberings[0]), False)
    if not isinstance(headers, range):
        raise _unmatched(headers, labels, [None] * len(headers), kind, source)
    if kind == "finding":
        raise InputError(
            f"{source} has {len(headers)} columns, and there are {len(labels)} findings: "
            f"{preview(labels)}. Pass one column for each."
        )
    doubt = "They could be numbered from 0 or from 1. " if len(numberings) > 1 else ""
    raise InputError(
        f"{source} has {len(headers)} columns but y_true has {len(labels)} classes: "
        f"{preview(labels)}. {doubt}Say which column is whose, as in pd.DataFrame(y_score, "
        "columns=model.classes_), or pass y_true as a pd.Categorical of all the classes."
    )


def _numberings(labels: list[Any], n_columns: int) -> list[range]:
    """The classes that a model may have, counted from 0 or from 1, if the rows lack some."""
    counted = [] if isinstance(labels[0], bool) else [range(k, k + n_columns) for k in (0, 1)]
    return [numbers for numbers in counted if set(labels) <= set(numbers)]


def _check_not_counted(headers: list[str], names: list[Any], named: list[Any]) -> None:
    """Refuse a match by numbers alone, if they may also count the columns and then give another."""
    if not all(str(name).isdecimal() for name in names):
        return
    counted = sorted(range(len(headers)), key=lambda k: (len(headers[k]), headers[k]))
    agree = names in (named, [named[k] for k in counted])
    if not agree and _count_positions([headers[k] for k in counted]):
        raise InputError(
            f"The columns {preview(map(repr, headers))} may be named after the findings numbered "
            f"{preview(names)} or only counted, which would match them otherwise. Name one column "
            "after each finding, as score_NAME."
        )


def _check_against_rows(
    match: Match,
    headers: Sequence[Any],
    labels: list[Any],
    source: object,
    codes: Codes,
    scores: Floats,
) -> None:
    """Refuse a match that the names leave in doubt, if the rows fit another one better."""
    if _count_positions(headers) != match.by_name:  # Words were matched, or numbers counted.
        return
    means = np.array([scores[codes == k].mean(axis=0) for k in range(len(labels))])
    fit, each = means - means.mean(axis=0), np.arange(len(labels))
    if match.by_name:  # The numbers in p0, p1 and p2 may count, and not name the classes 1 and 2.
        numbers: list[Any] = list(map(meaning, labels))
        rivals = [list(map(n.index, numbers)) for n in _numberings(numbers, len(headers))]
        rivals += [each.tolist()] * (len(headers) == len(labels))
        problem = (
            "may be named after the classes {} or only counted, and fit them better as counted. "
            "If they are named after them, give them in another order. Otherwise name"
        )
    else:  # As p_ill and p_well are, for the classes 0 and 1.
        best = scipy.optimize.linear_sum_assignment(fit[:, match.places], maximize=True)[1]
        rivals = [[match.places[k] for k in best]]
        problem = "do not name the classes {}, and fit them better in another order than this. Name"
    if any(fit[each, rival].sum() > fit[each, match.places].sum() + 1e-8 for rival in rivals):
        raise InputError(
            f"In {source}, the columns {preview(map(repr, headers))} "
            f"{problem.format(preview(labels))} one column after each class, as score_CLASS."
        )


def _unmatched(
    headers: Sequence[Any], labels: list[Any], named: list[Any], kind: Kind, source: object
) -> InputError:
    counts = Counter(named)
    if repeated := [label for label in labels if counts[label] > 1]:
        twins = [repr(h) for h, own in zip(headers, named, strict=True) if own == repeated[0]]
        cause = f"{preview(twins)} each name {repeated[0]!r}"
    else:
        cause = f"none is named after {preview(repr(own) for own in labels if not counts[own])}"
    return InputError(
        f"In {source}, the columns {preview(map(repr, headers))} do not name each {kind} once: "
        f"{cause}. Name one column after each {kind}, as score_NAME, or give {len(labels)} "
        f"columns that are only numbered, in the order {preview(labels)}."
    )


def _count_positions(headers: Sequence[Any]) -> bool:
    """Whether headers such as ``p1`` and ``p2`` count their columns, from 0 or from 1."""
    numbers = [int(own) if own.isdecimal() else None for own in _unshared(headers)]
    return any(numbers == list(range(k, k + len(numbers))) for k in (0, 1))


def _unshared(headers: Sequence[Any]) -> list[str]:
    starts, ends = _shared_cuts(spelt := list(map(str, headers)))
    return [header[starts[-1] : len(header) - ends[-1]] for header in spelt]


def _shared_cuts(headers: list[str]) -> tuple[list[int], list[int]]:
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
        [k for k in starts if _OPPOSITES.isdisjoint(words_of(first[:k]))],
        [k for k in ends if _OPPOSITES.isdisjoint(words_of(first[len(first) - k :]))],
    )


def _by_joined_words(labels: list[Any]) -> dict[str, Any]:
    keys = {label: "".join(words_of(label)) for label in labels if isinstance(label, str)}
    counts = Counter(keys.values())
    return {key: label for label, key in keys.items() if counts[key] == 1}


def _mentions(words: Words, by_key: dict[str, Any]) -> Iterator[tuple[tuple[Words, Words], Any]]:
    """The labels in a header, the longest first, each with the words before and after it."""
    for first, stop in sorted(combinations(range(len(words) + 1), 2), key=lambda s: s[0] - s[1]):
        if (key := "".join(words[first:stop])) in by_key:
            yield (words[:first], words[stop:]), by_key[key]


def _is_edge(text: str, place: int) -> bool:
    pair = text[max(0, place - 1) : place + 1]
    inside_word = pair.isalpha() and not (pair[0].islower() and pair[-1].isupper())
    return len(pair) < 2 or not (inside_word or pair.isdigit())


def _shared_length(sequences: list[Any]) -> int:
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))))
