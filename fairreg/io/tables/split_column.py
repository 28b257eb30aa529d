"""The column that assigns rows to training, validation and test."""

import re
from collections.abc import Iterable

from fairreg.data.spelling import name_words, yes_or_no
from fairreg.errors import InputError, preview
from fairreg.io.tables.numerals import NUMBER
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import Column, shell_quoted

SPLIT_NAMES = {
    **dict.fromkeys(
        ["train", "training", "trainval", "derivation", "development", "discovery"], "train"
    ),
    **dict.fromkeys(
        ["validation", "valid", "validate", "val", "dev", "tune", "tuning"], "validation"
    ),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], "test"),
}
# Around a part's name, as in "training set", "external test" and "is_test".
_PADDING = re.compile(r"^(is|in|internal|external) | ?(set|data|split|cohort)$")
_SPLIT_HEADER = re.compile(r"(data ?(set)? ?|train ?(val ?)?test ?)?split( name)?")
# Under these names, one word for a part is enough.
_SUBSET_HEADER = re.compile(r"(.* )?(split|partition|fold|(sub|data ?)?set)( \d+)?")
# These may name parts, as "train_0", "eval" and "test2" do.
_TRAINING = re.compile(r"train(ing)?(\b|\d)")
_HELD_OUT = re.compile(r"\b(test(ing)?|e?val(idation|uation)?|h[eo]ld ?out|external)(\b|\d)")
_MOST_PARTS = 20


def read_split(table: Table, name: str) -> Column:
    """Read a column as "train", "validation" and "test"."""
    return table.complete(
        _parts(table, name),
        "names no split. Write train, validation or test, or use --recode. To ignore the column, "
        f"pass --drop {shell_quoted(name)}.",
    )


def split_columns(
    table: Table, candidates: Iterable[str], features: Iterable[str] = ()
) -> list[str]:
    """The columns that are named as a split is, or whose cells name its parts."""
    first, chosen = table.first_cells(), set(map(table.header, features))
    found = []
    for name in candidates:
        named = bool(_SPLIT_HEADER.fullmatch(name_words(name)))
        if not (named or _flagged_part(name)) and re.fullmatch(NUMBER, str(first[name])):
            continue
        readings = _readings(table, name)
        parts = set(readings.values())
        known = parts - {None}
        # A feature may be named "split" for another reason, such as a split heart sound.
        if name in chosen:
            is_split = len(parts) > 1 and parts == known
        else:
            is_split = named or len(known) > 1 or _hints_at_parts(name, readings)
        found += [name] * is_split
    return found


def _hints_at_parts(name: str, readings: dict[str, str | None]) -> bool:
    """Whether a column is a split although its values do not name two parts plainly."""
    words, parts = set(map(name_words, readings)), set(readings.values())
    if any(parts) and _SUBSET_HEADER.fullmatch(name_words(name)):
        return True
    if parts == {"train"} or words == {"train", ""}:
        return True
    return any(map(_TRAINING.match, words)) and any(map(_HELD_OUT.search, words))


def choose_split(table: Table, given: str | None, found: list[str]) -> str | None:
    """The column that the user named, or else the one of `split_columns` that divides the rows."""
    if given is not None:
        return None if table.is_declined(given) else given
    dividing = [name for name in found if table.text(name).nunique(dropna=False) > 1]
    if not dividing:
        return None
    name, *others = dividing
    if not all(_parts(table, other).equals(_parts(table, name)) for other in others):
        raise InputError(
            f"In {table.path}, the columns {preview(map(repr, dividing))} each look like a split. "
            "Name the one to follow with --split, or pass --split none."
        )
    table.notes.append(
        f"The column {name!r} gives the split. To ignore it, pass --drop {shell_quoted(name)}."
    )
    return name


def check_patients_apart(table: Table, patients: Column, parts: Column) -> None:
    """Refuse a split that has a patient in two parts. Rows are named, since ids are private."""
    shared = parts.groupby(patients).transform("nunique") > 1
    if shared.any():
        rows = table.cells.index[(patients == patients[shared].iloc[0]).to_numpy()]
        raise InputError(
            f"In {table.path}, {patients[shared].nunique()} of {patients.nunique()} patients of "
            f"{patients.name!r} are in more than one part of the split {parts.name!r} (one has the "
            f"rows {preview(rows, 6)}), which would flatter the results. Give each patient one "
            "part, or pass --split none to have the rows split by patient. If those are no "
            "patients' ids, pass --patient none."
        )


def training_rows(
    whole: Table, kept: Table, candidates: Iterable[str], filtered: Iterable[str]
) -> "Column | None":
    """Flag the training rows of the split that `kept` was `filtered` by, if it left them all out.

    If no split was filtered by, `kept` must have no training rows: the model may have seen them.
    """
    found = split_columns(whole, candidates)
    chosen = [name for name in map(whole.header, filtered) if name in found]
    for name in chosen or found:
        readings = _readings(kept, name)
        parts = set(readings.values())
        # More unknown words than a split has parts are the folds of a cross-validation.
        if not chosen and ("train" in parts or (None in parts and 1 < len(readings) <= 3)):
            raise _which_rows(kept, name, readings)
        if "train" in parts:
            kept.notes.append(
                f"Rows that {name!r} marks for training are included, which flatters a model that "
                "saw them."
            )
            return None
        if not chosen and parts >= {"validation", "test"}:
            kept.notes.append(
                f"Both the validation and the test rows of {name!r} are included. To take one "
                "part, pass --where."
            )
    return (_parts(whole, chosen[0]) == "train").rename(chosen[0]) if chosen else None


def keep_unseen_patients(table: Table, patients: Column, trained: Column) -> None:
    """Go on without the patients who also have training rows."""
    seen = patients.loc[table.cells.index].isin(patients[trained].dropna())
    if seen.all():
        raise InputError(
            f"In {table.path}, every chosen patient of {patients.name!r} also has rows that "
            f"{trained.name!r} marks for training, which would flatter the model. Score other "
            "patients, or name the right ids with --patient."
        )
    if seen.any():
        table.keep(~seen)
        table.notes.append(
            f"Left out {seen.sum()} of {len(seen)} rows, whose patients also have rows that "
            f"{trained.name!r} marks for training."
        )


def _which_rows(table: Table, name: str, readings: dict[str, str | None]) -> InputError:
    order = ["test", "validation", None, "train"]
    values = sorted(filter(None, readings), key=lambda value: order.index(readings[value]))
    flags = [f"--where {shell_quoted(f'{name}={value}')}" for value in values]
    marks = "marks" if "train" in readings.values() else "may mark"
    return InputError(
        f"In {table.path}, the split {name!r} {marks} training rows, which would flatter a model "
        f"that saw them. Say which rows to use: {' or '.join(flags)}. Repeat --where to take "
        "several parts."
    )


def _parts(table: Table, name: str) -> Column:
    written = table.text(name)
    return written.map(_read_parts(name, written.dropna().unique()))


def _readings(table: Table, name: str) -> dict[str, str | None]:
    """The part that each of a column's values names, if they are few."""
    return _read_parts(name, table.few_values(name, _MOST_PARTS) or ())


def _read_parts(name: str, values: Iterable[str]) -> dict[str, str | None]:
    flagged = _flagged_part(name)
    other = "test" if flagged == "train" else "train"
    flags: dict[object, str] = {} if flagged is None else {1: flagged, 0: other}
    return {value: _part(value) or flags.get(yes_or_no(value)) for value in values}


def _part(text: str) -> str | None:
    return SPLIT_NAMES.get(_PADDING.sub("", name_words(text)).replace(" ", ""))


def _flagged_part(name: str) -> str | None:
    """The part that a column of yes and no stands for. "test" or "is_valid" may mean much else."""
    words = name_words(name)
    is_flag = _PADDING.search(words) or words in ("train", "holdout")
    return part if is_flag and (part := _part(name)) != "validation" else None
