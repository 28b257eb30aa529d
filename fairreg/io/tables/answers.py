"""Labels of yes and no, for one finding or several."""

from collections.abc import Hashable, Iterable

from fairreg.errors import InputError, preview
from fairreg.io.tables.synonyms import recode_advice
from fairreg.io.tables.table import Table
from fairreg.io.tables.unknown_cells import UNCERTAIN_CODE
from fairreg.io.tables.words import Column, meaning, shell_quoted

_YES = ("yes", "y", "t", "positive", "pos", "+ve", "present")
_NO = ("no", "n", "f", "negative", "neg", "-ve", "absent")
_ANSWERS: dict[Hashable, float] = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)


def answer(value: object) -> Hashable:
    """A key under which "Yes", "TRUE" and "1.0" are all 1."""
    return _ANSWERS.get(meaning(value), meaning(value))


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
