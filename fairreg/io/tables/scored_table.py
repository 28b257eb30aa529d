"""A table of labels and a model's scores, as an audit needs it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import pandas as pd

from fairreg.data.spelling import answer
from fairreg.data.tables import spell
from fairreg.errors import InputError, preview
from fairreg.io.tables.attributes import attribute_columns, read_attributes
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.labels import has_finding
from fairreg.io.tables.patient_column import choose_patients, read_patients
from fairreg.io.tables.scores import (
    columns_of_findings,
    named_findings,
    read_scores,
    read_scores_by_finding,
)
from fairreg.io.tables.split_column import keep_unseen_patients, training_rows
from fairreg.io.tables.table import Table
from fairreg.io.tables.target import read_targets, read_yes_no_columns, target_names
from fairreg.io.tables.words import Column, find_value


def load_scores(
    table: Table,
    *,
    target: str | list[str],
    scores: list[str],
    sensitive: list[str],
    patient: str | None,
    positive: Any,
    where: Mapping[str, Any],
    separator: str | None = None,
    negative: Any = None,
    decisions: Sequence[str] = (),
) -> tuple[Dataset, list[Any] | None]:
    """Return the rows with their scores as `X`, and the class or finding of each score column.

    `decisions` are not read here. Their names say which listed findings the model has.
    """
    outputs = {"scores": scores, "decisions": decisions}
    for name, (kind, columns) in product(target_names(table, target), outputs.items()):
        if table.header(name) in map(table.header, columns):
            raise InputError(f"The target {name!r} is also among the {kind}. Leave it out there.")
    taken = [*target_names(table, target), *scores, *decisions]
    patient = keep_audited_rows(table, where, patient, sensitive, taken)
    y, pos_label = read_targets(
        table, target, separator, positive=positive, negative=negative, as_classes=len(scores) > 2
    )
    if separator is not None and y.ndim == 2:
        y = y[named_findings(table, scores or list(decisions), list(y))]
    classes: list[Any] | None
    if not scores:
        X, classes = pd.DataFrame(index=y.index), None
    elif y.ndim == 2:
        X, classes = read_scores_by_finding(table, scores, list(y)), list(y)
    else:
        X, classes = read_scores(table, scores, y, pos_label)
    patients = read_patients(table, patient)
    attributes = read_attributes(table, sensitive)
    notes = audit_notes(table)
    dataset = Dataset(
        X.reset_index(drop=True), y, attributes, patients, pos_label=pos_label, notes=notes
    )
    return dataset, classes


def keep_audited_rows(
    table: Table,
    where: Mapping[str, Any],
    patient: str | None,
    sensitive: list[str],
    taken: Sequence[str] = (),
) -> str | None:
    """Go on with the rows to judge a model on, and return the column of patient ids, if any.

    Training rows are refused unless `where` chooses among the parts. `taken` are the columns of
    labels and outputs.
    """
    attributes = attribute_columns(table, sensitive)
    free = table.other_columns([*taken, *attributes])
    whole = table.with_missing(table.missing)
    table.keep_matching(where)
    found = choose_patients(table, patient, free, attributes)
    # An audit by part, with --sensitive split or --within split, keeps the parts apart.
    trained = training_rows(whole, table, free, list(where))
    # An id that no two chosen rows share may still link them to training rows.
    if trained is not None and (ids := found or choose_patients(whole, patient, free, attributes)):
        keep_unseen_patients(table, whole.text(ids), trained)
    return found


def read_decisions(table: Table, names: list[str], dataset: Dataset) -> Any:
    """A model's decisions: one column, or one for each of several findings."""
    if dataset.findings:
        headers = list(columns_of_findings(table, names, dataset.findings).values())
        for header in headers:
            _decided(table, header)
        decisions = read_yes_no_columns(table, headers, None, None)
        return decisions.set_axis(dataset.findings, axis=1).reset_index(drop=True)
    if len(names) > 1:
        raise InputError(f"One target has one column of decisions, not {preview(names)}.")
    return _read_classes(table, names[0], dataset)


def _decided(table: Table, name: str, classes: Iterable[object] = ()) -> Column:
    """A column's cells, none of which may be unknown."""
    cells = table.codes(name).mask(table.text(name).isin(table.unknown_words(name, but=classes)))
    table.complete(cells, "is no decision. Add one, or delete the row.")
    return cells


def _read_classes(table: Table, name: str, dataset: Dataset) -> Column:
    """A column of decisions, in the labels' own classes.

    With one positive class, yes and no will do as well. The rest is then one other class.
    """
    y, positive = dataset.y, dataset.pos_label
    cells = _decided(table, name, y.unique())
    if positive is None and set(y) == {0, 1}:
        positive = y.max()
    others = [label for label in y.unique() if label != positive]
    classes = {value: find_value(value, y) for value in cells.unique()}
    if positive is not None and others and None in classes.values():
        said: dict[Any, bool] = {0: False, 1: True}
        answers = {value: said.get(answer(value)) for value in classes}
        if others == [f"not {positive}"]:  # The labels were lists of findings, and so are these.
            answers = {v: has_finding(v, positive) if a is None else a for v, a in answers.items()}
        if None not in answers.values() and answer(positive) != 0:
            classes = {value: positive if yes else others[0] for value, yes in answers.items()}
            readings = preview(f"{spell(v)!r} as {spell(label)!r}" for v, label in classes.items())
            table.notes.append(f"The decisions in {name!r} are read so: {readings}.")
    if unmatched := [value for value, label in classes.items() if label is None]:
        raise table.fault(
            table.text(name)[cells.isin(unmatched)],
            f"is none of the classes, which are {preview(map(repr, y.unique().tolist()))}. Rename "
            "it with --recode, name the class for yes with --positive, or pass a column of "
            "scores as --score.",
        )
    return cells.map(classes).reset_index(drop=True)


def holds_decisions(table: Table, name: str) -> bool:
    """Whether a column is words, or two whole numbers, and so cannot be scores."""
    cells = table.codes(name).dropna()
    if cells.dtype.kind in "biuf":
        return cells.nunique() <= 2 and bool((cells % 1 == 0).all())
    return bool(pd.to_numeric(cells, errors="coerce").isna().all())


def read_values(table: Table, name: str) -> Column:
    """A number for each row. Empty cells stay missing."""
    values = table.measurements(
        name, "Values must be numbers.", "is no number. Name it with --missing."
    )
    return values.reset_index(drop=True)


def audit_notes(table: Table) -> tuple[str, ...]:
    """How the table has been read so far."""
    return tuple(dict.fromkeys(table.notes))
