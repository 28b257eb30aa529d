"""A table's target: one column of classes, or several findings."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.spelling import answer, fold, meaning
from fairreg.data.unknown import UNCERTAIN_CODE, is_unknown_code, means_uncertain
from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.finding_lists import (
    findings_in,
    has_finding,
    leaves_open,
    read_finding_lists,
)
from fairreg.io.tables.recoding import (
    left_out_notes,
    lookalike_notes,
    merge_synonyms,
    recode_advice,
)
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import (
    NO_LABEL,
    Column,
    as_list,
    by_frequency,
    find_value,
    shell_quoted,
    spelled_as,
)

LEFT_OUT = "Left out"  # How the note on rows without a label begins.


def read_targets(
    table: Table,
    names: list[str],
    separator: str | None = None,
    *,
    positive: Any = None,
    negative: Any = None,
    as_text: bool = False,
    as_classes: bool = False,
) -> tuple[Any, Any]:
    """Return y and its positive class: a Series of classes, or a DataFrame of findings and None.

    In a column of classes, every class but `negative` is positive, and `as_classes` says that it
    has several, whatever their codes. In columns of yes and no, `positive` and `negative` are the
    words for those. With a separator, `positive` picks one finding, and `negative` is a word for
    none. Rows with no label are left out of `table`.
    """
    if len(names) == 1 and separator is None and negative != "":
        return _read_classes(table, names[0], positive, negative, as_text, as_classes)
    if separator is None:
        findings = read_yes_no_columns(table, names, positive, negative)
    elif len(names) > 1:
        raise InputError(
            f"--separator reads one column of lists, but the target is {preview(map(repr, names))}."
            " Name one column, or leave --separator out for columns of yes and no."
        )
    else:
        findings = read_finding_lists(table, names[0], separator, negative)
    known = findings.notna().any(axis=1)
    _keep_labelled_rows(table, known, preview(map(repr, names)))
    findings = findings[known].reset_index(drop=True)
    if separator is None:
        return findings if len(names) > 1 else findings.iloc[:, 0].astype(np.int64), None
    if positive is None and findings.shape[1] > 1:
        return findings, None
    chosen = findings.columns[0] if positive is None else positive
    return _one_finding(table, names[0], findings, chosen)


def target_names(table: Table, target: str | Iterable[str]) -> list[str]:
    """The target's columns, each once. "a,b" is two, unless a column has that name."""
    headers = set(map(fold, table.cells.columns))
    names: dict[str, str] = {}
    for given in as_list(target):
        parts = [part.strip() for part in str(given).split(",")]
        is_list = fold(given) not in headers and not headers.isdisjoint(map(fold, parts))
        for name in filter(None, parts) if is_list else [given]:
            names.setdefault(table.header(name), name)
    if not names:
        raise InputError("target is empty. Name the column of labels, or one for each finding.")
    return list(names.values())


def read_yes_no_columns(
    table: Table, names: list[str], positive: Any, negative: Any
) -> pd.DataFrame:
    """1, 0 or NaN for each cell. An empty `negative` reads the empty cells as 0."""
    # An age of 0 may be unknown, but a finding's 0 is not.
    codes = [word for word in table.missing if answer(word) not in (0, 1)]
    words = {w for name in names for w in table.unknown_words(name, [positive, negative])}
    labels = table.with_missing([*NO_LABEL, *codes, *words])
    columns = {table.header(name): labels.codes(name) for name in names}
    found = {value for column in columns.values() for value in column.dropna().unique().tolist()}
    readings = _readings(table, found, positive, None if negative == "" else negative)
    for name, column in columns.items():
        if (unread := column.notna() & ~column.isin(readings)).any():
            raise _neither_error(table, name, unread)
    findings = pd.DataFrame({name: column.map(readings) for name, column in columns.items()})
    findings = findings.astype(np.float64)
    empty = pd.DataFrame({name: table.empty_cells(name) for name in columns})
    if negative == "":
        findings = findings.mask(empty, 0)
    elif empty.any(axis=None) and (findings == 1).any(axis=None) and (findings != 0).all(axis=None):
        raise _only_yes_error(table, columns)
    unknown = findings.isna()
    if len(counts := unknown.sum()[unknown.any()]):
        listed = preview(f"{count} in {name!r}" for name, count in counts.items())
        advice = " If an empty cell means no, pass --negative ''."
        table.notes.append(
            f"{counts.sum()} of {unknown.size} labels are unknown, and count neither as yes nor as "
            f"no: {listed}.{advice if (unknown & empty).any(axis=None) else ''}"
        )
    return findings


def _read_classes(
    table: Table, name: str, positive: Any, negative: Any, as_text: bool, as_classes: bool
) -> tuple[Column, Any]:
    labels = table.with_missing(_no_labels(table, name, positive, negative))
    cells = labels.codes(name)
    known = cells.notna()
    if not (as_text or as_classes):
        _check_codes(table, name, cells, chosen=positive is not None or negative is not None)
    _keep_labelled_rows(table, known, repr(name), labels.text(name)[~known].dropna().unique())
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
        unknown += [value for value in values if leaves_open(value, positive)]
    words = [word for word in table.missing if isinstance(meaning(word), str)]
    # An age of 0 may be unknown, but not a class of 0. Nor is -1, where it is one of two classes.
    codes = {meaning(word) for word in table.missing} - {0, 1, *map(meaning, [*words, *named])}
    if len(others - codes) < 2 and cells.notna().all():
        codes = set()
    return [*NO_LABEL, *unknown, *words, *codes]


def _check_codes(table: Table, name: str, cells: Column, *, chosen: bool) -> None:
    """Refuse yes and no beside a code for unknown, or yes with nothing but empty cells."""
    answers = {value: answer(value) for value in cells.dropna().unique().tolist()}
    if set(answers.values()) == {1} and table.empty_cells(name).any():
        raise _only_yes_error(table, [name])
    codes = [value for value, meant in answers.items() if meant not in (0, 1)]
    if codes and set(answers.values()) >= {0, 1} and all(map(is_unknown_code, codes)):
        if chosen and list(map(meaning, codes)) == [UNCERTAIN_CODE]:
            table.notes.append(
                f"In {name!r}, {cells.isin(codes).sum()} labels of -1 count as a class. If they "
                "mean uncertain, pass --missing=-1."
            )
        else:
            raise _neither_error(table, name, cells.isin(codes))


def _neither_error(table: Table, name: str, unread: Column) -> InputError:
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


def _only_yes_error(table: Table, names: Iterable[str]) -> InputError:
    """Build the error for columns that mark the cases, and leave the other cells empty."""
    return InputError(
        f"In {table.path}, the labels of {preview(map(repr, names))} hold only yes and empty "
        "cells, and an empty cell is unknown. If it means no, pass --negative ''."
    )


def _keep_labelled_rows(table: Table, known: Column, names: str, words: Iterable[str] = ()) -> None:
    """Go on with the `known` rows, and count the rest, whose cells are empty or among `words`."""
    if not known.any():
        raise InputError(f"{table.path} has no label in {names}. Choose another target.")
    if not known.all():
        rows, found = known.index[~known], sorted(words)
        spelt = f", counting {preview(map(repr, found))} as none" if found else ""
        table.notes.append(
            f"{LEFT_OUT} {len(rows)} of {len(known)} rows with no label in {names}{spelt} "
            f"(row {preview(rows, 5)})."
        )
    table.keep(known)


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


def _one_finding(table: Table, name: str, findings: pd.DataFrame, typed: Any) -> tuple[Any, Any]:
    """Set one finding against the rest, in the words that `_read_classes` uses."""
    finding = find_value(typed, findings.columns.to_series())
    if finding is None:
        raise unknown_name(f"finding of {name!r} in {table.path}:", typed, findings.columns)
    present = findings[finding].set_axis(table.cells.index)
    _keep_labelled_rows(table, present.notna(), repr(name))
    y = present.dropna().map({1: finding, 0: f"not {finding}"}).rename(name)
    table.notes.append(
        f"The target is {finding!r} alone, which {(y == finding).sum()} of {len(y)} rows list."
    )
    return y.reset_index(drop=True), finding


def _readings(table: Table, found: set[Any], positive: Any, negative: Any) -> dict[Any, float]:
    """The number for each value that has one. A word for one answer leaves the rest the other."""
    answers = {value: answer(value) for value in found}
    given = [(word, code) for word, code in ((positive, 1.0), (negative, 0.0)) if word is not None]
    codes: dict[Hashable, float] = {answer(word): code for word, code in given}
    if len(codes) < len(given):
        raise InputError(f"--positive and --negative are both {positive!r}. Change one.")
    for word, _ in given:
        if answer(word) not in answers.values():
            raise unknown_name(f"value of the target columns of {table.path}:", word, found)
    if len(given) != 1:
        codes = codes or {0: 0.0, 1: 1.0}
        return {value: codes[meant] for value, meant in answers.items() if meant in codes}
    ((word, code),) = given
    answers = {
        value: meant
        for value, meant in answers.items()
        if meant in (*codes, UNCERTAIN_CODE) or not is_unknown_code(value)
    }
    others = sorted(repr(value) for value, meant in answers.items() if meant not in codes)
    table.notes.append(
        f"In the target columns, every value but {word!r} counts as "
        f"{'no' if code else 'yes'}: {preview(others)}."
    )
    return {value: codes.get(meant, 1 - code) for value, meant in answers.items()}
