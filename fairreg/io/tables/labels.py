"""A column of labels: its classes, and the rules that all labels of yes and no share."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from fairreg.data.spelling import answer, fold, meaning
from fairreg.data.unknown import UNCERTAIN_CODE, is_unknown_code, means_uncertain, means_unknown
from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.recoding import (
    left_out_notes,
    lookalike_notes,
    merge_synonyms,
    recode_advice,
)
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import Column, by_frequency, find_value, shell_quoted, spelled_as

# A plus sign parts two findings in "Edema+Mass", and belongs to one in "ER+".
_FINDING_SEPARATOR = re.compile(r"[|;,/\\&\n\t]|\s+and\s+|(?<=\w)\s*\+\s*(?=[^\W\d])|['\"]\s+['\"]")
_HEDGE = r"(?:possibl[ey]|probabl[ey]|suspected|questionable|uncertain|likely|query|\?)"
_HEDGED = re.compile(rf"{_HEDGE}[ _]*(.+)|(.+?)[ _,(-]*{_HEDGE}\)?")
NO_LABEL = ("NA", "?")


def read_labels(
    table: Table,
    name: str,
    positive: Any = None,
    *,
    as_text: bool = False,
    negative: Any = None,
    as_classes: bool = False,
) -> tuple[Column, Any]:
    """Return the labels and the positive class, and leave the rows with no label out of `table`.

    With `negative`, every class but that one is positive. `as_classes` says that the labels are
    several classes, whatever their codes.
    """
    labels = table.with_missing(_no_labels(table, name, positive, negative))
    cells = labels.codes(name)
    known = cells.notna()
    if not (as_text or as_classes):
        _check_codes(table, name, cells, chosen=positive is not None or negative is not None)
    keep_labelled_rows(table, known, repr(name), labels.text(name)[~known].dropna().unique())
    labels.keep(known)
    y = None if positive is None else _finding_against_rest(labels, name, positive)
    if y is None:
        y = labels.words(name) if as_text else labels.values(name, may_be_ages=False)
        named = negative if positive is None else positive
        y = _text_classes(labels, y, named) if y.dtype == "str" else _integer_classes(labels, y)
    table.notes += labels.notes
    pos_label = None if positive is None else _find_class(table, name, y, positive)
    if negative is not None:
        y, pos_label = _rest_against(table, y, _find_class(table, name, y, negative), pos_label)
    return y.reset_index(drop=True), pos_label


def _no_labels(table: Table, name: str, positive: Any, negative: Any) -> list[object]:
    """The words and codes that stand for no label in this column."""
    cells, named = table.text(name), [word for word in (positive, negative) if word is not None]
    values, unknown = cells.dropna().unique(), table.unknown_words(name, but=named)
    others = {answer(value) for value in values if value not in unknown and value not in NO_LABEL}
    # Among classes that nothing is set against, "indeterminate" is one more, and no negative.
    if not named and any(isinstance(other, str) for other in others):
        unknown = [word for word in unknown if not means_uncertain(word)]
    if positive is not None:
        unknown += [value for value in values if _leaves_open(value, positive)]
    words = [word for word in table.missing if isinstance(meaning(word), str)]
    # An age of 0 may be unknown, but not a class of 0. Nor is -1, where it is one of two classes.
    codes = {meaning(word) for word in table.missing} - {0, 1, *map(meaning, [*words, *named])}
    if len(others - codes) < 2 and cells.notna().all():
        codes = set()
    return [*NO_LABEL, *unknown, *words, *codes]


def _leaves_open(label: str, finding: object) -> bool:
    """Whether a label such as "Mass|unknown" or "possible Edema" leaves "Edema" undecided."""
    items = [item.strip() for item in re.split(r"[|;]", label)]
    doubted = (
        doubted_finding(i) == fold(finding) or (i != label and means_unknown(i)) for i in items
    )
    return any(doubted) and fold(finding) not in map(fold, items)


def doubted_finding(label: str) -> str | None:
    """The finding in "possible effusion" or "effusion?", folded; None for any other label."""
    found = _HEDGED.fullmatch(fold(label))
    return found and (found[1] or found[2])


def _check_codes(table: Table, name: str, cells: Column, *, chosen: bool) -> None:
    """Refuse yes and no beside a code for unknown, or yes with nothing but empty cells."""
    answers = {value: answer(value) for value in cells.dropna().unique().tolist()}
    if set(answers.values()) == {1} and table.empty_cells(name).any():
        raise only_yes_error(table, [name])
    codes = [value for value, meant in answers.items() if meant not in (0, 1)]
    if codes and set(answers.values()) >= {0, 1} and all(map(is_unknown_code, codes)):
        if chosen and list(map(meaning, codes)) == [UNCERTAIN_CODE]:
            table.notes.append(
                f"In {name!r}, {cells.isin(codes).sum()} labels of -1 count as a class. If they "
                "mean uncertain, pass --missing=-1."
            )
        else:
            raise neither_error(table, name, cells.isin(codes))


def neither_error(table: Table, name: str, unread: Column) -> InputError:
    """Build the error for the flagged cells, which are neither yes nor no."""
    cells = table.text(name)[unread]
    first = cells.iloc[0]
    if meaning(first.replace(",", ".")) == UNCERTAIN_CODE:
        return table.fault(
            cells,
            "may mean uncertain, as in CheXpert, or absent. To keep such labels unknown, pass "
            "--missing=-1. To count them as no, pass --positive 1; as yes, --negative 0.",
        )
    return table.fault(
        cells,
        "is neither yes nor no, and this column is read as one finding. If it means unknown, pass "
        f"--missing={shell_quoted(first)}; if yes, {recode_advice(name, first, '1')}. A column of "
        "classes must be the only --target, with words for them or named in --text-columns.",
    )


def only_yes_error(table: Table, names: Iterable[str]) -> InputError:
    """Build the error for columns that mark the cases, and leave the other cells empty."""
    return InputError(
        f"In {table.path}, the labels of {preview(map(repr, names))} hold only yes and empty "
        "cells, and an empty cell is unknown. If it means no, pass --negative ''."
    )


def keep_labelled_rows(table: Table, known: Column, names: str, words: Iterable[str] = ()) -> None:
    """Go on with the `known` rows, and count the rest, whose cells are empty or among `words`."""
    if not known.any():
        raise InputError(f"{table.path} has no label in {names}. Choose another target.")
    if not known.all():
        rows, found = known.index[~known], sorted(words)
        spelt = f", counting {preview(map(repr, found))} as none" if found else ""
        table.notes.append(
            f"Left out {len(rows)} of {len(known)} rows with no label in {names}{spelt} "
            f"(row {preview(rows, 5)})."
        )
    table.keep(known)


def findings_in(label: object) -> list[str]:
    """The findings in "Edema|Mass", "Edema, Mass" or "['Edema', 'Mass']"."""
    text = str(label)
    if isinstance(meaning(text.replace(",", ".")), float):  # "1,0" has a decimal comma.
        return [text]
    parts = (part.strip(" '\"") for part in _FINDING_SEPARATOR.split(without_brackets(text)))
    return [part for part in parts if part]


def without_brackets(text: str) -> str:
    """The items of a list as Python, JSON or PostgreSQL writes it."""
    return text[1:-1] if text[:1] + text[-1:] in ("[]", "{}", "()") else text


def has_finding(label: object, finding: object) -> bool:
    """Whether a label is the finding, or lists it."""
    return meaning(finding) in map(meaning, [label, *findings_in(label)])


def _find_class(table: Table, name: str, y: Column, typed: Any) -> Any:
    """The labels' own form of a class that a user typed."""
    found = find_value(typed, y)
    if found is None:
        known = {f for label in y.unique() for f in (label, *findings_in(label))}
        single = sorted({str(label) for label in known if "|" not in str(label)})
        raise unknown_name(f"class of {name!r} in {table.path}:", typed, single)
    return found


def _rest_against(table: Table, y: Column, negative: Any, positive: Any) -> tuple[Column, Any]:
    """Make one positive class of all but `negative`. A single such class keeps its name."""
    others = [label for label in by_frequency(y) if label != negative]
    if not others:
        raise InputError(
            f"--negative {negative!r} is the only class of {y.name!r}. Check --target."
        )
    if positive is not None and others != [positive]:
        raise InputError(
            f"--negative {negative!r} makes {preview(map(repr, others), 5)} positive, but "
            f"--positive is {positive!r}. Leave out one of them."
        )
    if len(others) == 1:
        return y, others[0]
    rest = f"not {negative}"
    table.notes.append(
        f"In {y.name!r}, every class but {negative!r} counts as {rest!r}, which is positive and "
        f"makes {(y != negative).sum()} of {len(y)} rows: {preview(map(repr, others), 5)}."
    )
    return (y == negative).map({True: str(negative), False: rest}), rest


def _finding_against_rest(labels: Table, name: str, positive: Any) -> "Column | None":
    """Set `positive` against the rest if some cells list it among others; otherwise None."""
    cells, merges = merge_synonyms(labels.text(name), positive)
    values = by_frequency(cells)
    counted = [value for value in values if has_finding(value, positive)]
    present, alone = cells.isin(counted), spelled_as(cells, [positive])
    # If every label lists it, the others qualify it, as "Pneumonia, ruled out" does.
    if present.equals(alone) or (present.all() and alone.any()):
        return None
    spellings = (part for value in counted for part in (value, *findings_in(value)))
    finding = next(part for part in spellings if meaning(part) == meaning(positive))
    lists = [value for value in counted if meaning(value) != meaning(positive)]
    labels.notes += merges
    labels.notes.append(
        f"In {name!r}, {(present & ~alone).sum()} rows list {finding!r} among other findings "
        f"({preview(map(repr, lists), 3)}). They count as positive, which makes {present.sum()} "
        f"of {len(cells)} rows. To count one of these labels as negative, "
        f"{recode_advice(name, lists[0], 'other')}."
    )
    labels.notes += left_out_notes(name, finding, set(values) - set(counted))
    return present.map({True: finding, False: f"not {finding}"})


def _text_classes(labels: Table, y: Column, positive: Any) -> Column:
    y, merges = merge_synonyms(y, positive)
    labels.notes += merges
    lists = sorted(label for label in y.unique() if re.search(r"[|;]", label))
    if positive is not None:
        found = find_value(positive, y)
        others = [label for label in y.unique() if label != found]
        labels.notes += left_out_notes(y.name, found, others) if found else []
    elif lists:
        labels.notes.append(
            f"In {y.name!r}, each list of findings, such as {lists[0]!r}, is a class of its own. "
            "To study one finding, name it with --positive; for all of them, pass --separator."
        )
    else:
        labels.notes += lookalike_notes(y)
    return y


def _integer_classes(labels: Table, y: Column) -> Column:
    if y.dtype.kind != "f":
        return y
    if (y != y.round()).any():
        raise labels.fault(y[y != y.round()], "is not a class. Choose a column of labels.")
    return y.astype(np.int64)
