"""Cells that list several findings, as "Effusion|Mass" does."""

import re
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.groups import MAX_CLASSES
from fairreg.data.spelling import fold, meaning
from fairreg.data.unknown import means_unknown
from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.recoding import lookalike_notes
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import NO_LABEL, Column, shell_quoted, spelled_as

_NO_FINDING = ("no finding", "no findings", "no_finding", "no_findings", "nofinding", "none")
# These may be an output that the user wants, so they only get a note.
_MAYBE_NO_FINDING = ("normal", "healthy", "negative", "nil", "unremarkable", "-", "0")
_USUAL_SEPARATORS = ("|", ";", ",")
# A plus sign parts two findings in "Edema+Mass", and belongs to one in "ER+".
_FINDING_SEPARATOR = re.compile(r"[|;,/\\&\n\t]|\s+and\s+|(?<=\w)\s*\+\s*(?=[^\W\d])|['\"]\s+['\"]")
_HEDGE = r"(?:possibl[ey]|probabl[ey]|suspected|questionable|uncertain|likely|query|\?)"
_HEDGED = re.compile(rf"{_HEDGE}[ _]*(.+)|(.+?)[ _,(-]*{_HEDGE}\)?")


def read_finding_lists(table: Table, name: str, separator: str, negative: Any) -> pd.DataFrame:
    """1, 0 or NaN for each row and finding, with the findings in alphabetical order."""
    mark = _separator(table, name, separator)
    words = [word for word in table.missing if isinstance(meaning(word), str)]
    items, rows = table.split_cells(name, lambda cell: _items(cell, mark))
    items.missing = [*NO_LABEL, *words, *items.unknown_words(name, [negative])]
    listed = items.words(name).set_axis(rows)
    table.notes += items.notes
    if negative not in (None, "") and not spelled_as(listed, [negative]).any():
        known = listed.dropna().unique()
        raise unknown_name(f"finding of {name!r} in {table.path}:", negative, known)
    means_none = spelled_as(listed, [*_NO_FINDING, *([] if negative is None else [negative])])
    present = listed[listed.notna() & ~means_none]
    spellings = {fold(finding): finding for finding in present.unique()}
    doubts = {item: spellings.get(_doubted_finding(item) or "") for item in present.unique()}
    doubted = present.map(doubts).dropna()
    present = present[present.map(doubts).isna()]
    names = sorted(present.unique(), key=fold)
    _check_names(table, name, mark, present)

    index = table.cells.index
    flags = np.zeros((len(index), len(names)))
    # An unknown word leaves open each finding that its cell does not list.
    flags[index.get_indexer(listed.index[listed.isna()])] = np.nan
    for found, flag in ((doubted, np.nan), (present, 1)):
        flags[index.get_indexer(found.index), pd.Index(names).get_indexer(pd.Index(found))] = flag
    if len(doubted):
        hedged = preview((repr(item) for item, meant in doubts.items() if meant), 3)
        table.notes.append(f"In {name!r}, {hedged} leaves that finding unknown.")
    if len(open_rows := listed.index[listed.isna()].intersection(present.index)):
        table.notes.append(
            f"In {name!r}, {len(open_rows)} cells list a word for unknown, so the findings that "
            f"they do not list are unknown (row {preview(open_rows, 5)})."
        )
    table.notes += _no_finding_notes(name, listed[means_none], present)
    table.notes += lookalike_notes(present)
    if (empty := table.empty_cells(name)).any():
        # Where a word says that nothing was found, an empty cell says something else.
        unknown = negative != "" and (bool(means_none.any()) or "" in words)
        flags[empty.to_numpy()] = np.nan if unknown else 0
        reading = (
            "unknown. If they mean no finding, pass --negative ''"
            if unknown
            else "no finding. If they mean unknown, pass --missing ''"
        )
        table.notes.append(f"In {name!r}, {empty.sum()} empty cells were read as {reading}.")
    return pd.DataFrame(flags, index, names)


def findings_in(label: object) -> list[str]:
    """The findings in "Edema|Mass", "Edema, Mass" or "['Edema', 'Mass']"."""
    text = str(label)
    if isinstance(meaning(text.replace(",", ".")), float):  # "1,0" has a decimal comma.
        return [text]
    parts = (part.strip(" '\"") for part in _FINDING_SEPARATOR.split(_without_brackets(text)))
    return [part for part in parts if part]


def has_finding(label: object, finding: object) -> bool:
    """Whether a label is the finding, or lists it."""
    return meaning(finding) in map(meaning, [label, *findings_in(label)])


def leaves_open(label: str, finding: object) -> bool:
    """Whether a label such as "Mass|unknown" or "possible Edema" leaves "Edema" undecided."""
    items = [item.strip() for item in re.split(r"[|;]", label)]
    doubted = (
        _doubted_finding(i) == fold(finding) or (i != label and means_unknown(i)) for i in items
    )
    return any(doubted) and fold(finding) not in map(fold, items)


def _doubted_finding(label: str) -> str | None:
    """The finding in "possible effusion" or "effusion?", folded; None for any other label."""
    found = _HEDGED.fullmatch(fold(label))
    return found and (found[1] or found[2])


def _without_brackets(text: str) -> str:
    """The items of a list as Python, JSON or PostgreSQL writes it."""
    return text[1:-1] if text[:1] + text[-1:] in ("[]", "{}", "()") else text


def _separator(table: Table, name: str, typed: str) -> str:
    """What to split the cells at, unless they plainly have another separator."""
    if not typed:
        raise InputError("--separator is empty. Name what stands between findings, such as '|'.")
    mark, bare = typed.replace("\\t", "\t").replace("\\n", "\n"), typed.strip()
    if bare in _USUAL_SEPARATORS:
        mark = bare
    elif bare.isalpha():  # "and" must not split "Gland".
        mark = f" {bare} "
    cells = table.text(name).dropna()
    if cells.str.contains(mark, regex=False).any():
        return mark
    for other in _USUAL_SEPARATORS:
        if len(lists := cells[cells.str.contains(other, regex=False)]):
            raise table.fault(
                lists,
                f"holds {other!r}, and no cell holds the separator {mark!r}. Pass "
                f"--separator {shell_quoted(other)}.",
            )
    return mark


def _items(cell: str, mark: str) -> list[str]:
    # "N/A" is one word even where slashes part the findings.
    parts = [cell] if fold(cell) in ("n/a", "#n/a") else _without_brackets(cell).split(mark)
    items = (part.strip().strip("'\"\u2018\u2019\u201c\u201d") for part in parts)
    return [item for item in items if item]


def _check_names(table: Table, name: str, mark: str, present: Column) -> None:
    names = present.unique()
    if not 0 < len(names) <= MAX_CLASSES:
        raise InputError(
            f"In {table.path}, {name!r} lists {len(names)} findings, and must list between 1 and "
            f"{MAX_CLASSES}. Choose another target, or check --separator."
        )
    known = set(map(fold, names))
    for finding in names:
        parts = findings_in(finding)
        if len(parts) > 1 and known.issuperset(map(fold, parts)):
            raise table.fault(
                present[present == finding],
                f"joins the findings {preview(map(repr, parts))} without the separator. Write "
                f"{mark!r} between them, or give it a name of its own with --recode.",
            )


def _no_finding_notes(name: str, nothing: Column, present: Column) -> list[str]:
    notes = [
        f"In {name!r}, {word!r} is not a finding: its {count} rows have none."
        for word, count in nothing[~nothing.index.isin(present.index)].value_counts().items()
    ]
    if len(both := nothing[nothing.index.isin(present.index)]):
        notes.append(
            f"In {name!r}, {both.index.nunique()} cells list {both.iloc[0]!r} beside findings, "
            f"which count (row {preview(both.index.unique(), 5)})."
        )
    return notes + [
        f"In {name!r}, {word!r} was kept as a finding. If it means that there is none, pass "
        f"--negative {shell_quoted(word)}."
        for word in present.unique()
        if fold(word) in _MAYBE_NO_FINDING
    ]
