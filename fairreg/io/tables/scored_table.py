"""A table of labels and a model's outputs, as an audit needs it."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from fairreg.data.late_labels import with_stand_ins
from fairreg.errors import InputError
from fairreg.io.tables.attributes import attribute_columns, read_attributes
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.patient_column import choose_patients, read_patients
from fairreg.io.tables.scores import named_findings, read_measurements, read_scores
from fairreg.io.tables.split_column import keep_unseen_patients, training_rows
from fairreg.io.tables.table import Table
from fairreg.io.tables.target import LEFT_OUT, read_targets, target_names
from fairreg.io.tables.words import as_list, split_spec


def load_scores(
    table: Table,
    *,
    target: str | list[str],
    scores: list[str],
    sensitive: list[str],
    where: list[str] | None = None,
    patient: str | None = None,
    separator: str | None = None,
    decisions: Sequence[str] = (),
    late_labels: bool = False,
    **classes: Any,
) -> Dataset:
    """The rows to judge a model on, with their scores as `X`.

    `decisions` are not read here. Their names say which listed findings the model has. `classes`
    are ``positive`` and ``negative``. With `late_labels`, rows without a label stay.
    """
    targets, outputs = target_names(table, target), {"scores": scores, "decisions": decisions}
    for name, (kind, columns) in product(targets, outputs.items()):
        if table.header(name) in map(table.header, columns):
            raise InputError(f"The target {name!r} is also among the {kind}. Leave it out there.")
    ids = _keep_audited_rows(table, where, patient, sensitive, [*targets, *scores, *decisions])
    labelled = table.with_missing(table.missing) if late_labels else table
    y, pos_label = read_targets(labelled, targets, separator, as_classes=len(scores) > 2, **classes)
    if separator is not None and y.ndim == 2 and (scores or decisions):
        y = y[named_findings(table, scores or list(decisions), list(y))]
    complete = y
    if late_labels:
        y = y.astype(object).set_axis(labelled.cells.index).reindex(table.cells.index)
        y = y.reset_index(drop=True)
        complete = with_stand_ins(y)[0]
        table.notes += [n.replace(LEFT_OUT, "Kept", 1) for n in labelled.notes]
    X = read_scores(table, scores, complete, pos_label) if scores else None
    patients, attributes = read_patients(table, ids), read_attributes(table, sensitive)
    return Dataset(X, y, attributes, patients, pos_label=pos_label, notes=table.distinct_notes())


def load_values(
    table: Table, name: str, sensitive: list[str], where: list[str] | None, patient: str | None
) -> Dataset:
    """The rows to judge a model on, with a number for each as `y`. Empty cells stay missing."""
    patients = read_patients(table, _keep_audited_rows(table, where, patient, sensitive, [name]))
    y = read_measurements(
        table, name, "Values must be numbers.", "is no number. Name it with --missing."
    )
    return Dataset(None, y.reset_index(drop=True), read_attributes(table, sensitive), patients)


def _keep_audited_rows(
    table: Table,
    conditions: list[str] | None,
    patient: str | None,
    sensitive: list[str],
    taken: list[str],
) -> str | None:
    """Go on with the rows that ``--where`` chooses, and return the column of patient ids, if any.

    Training rows are refused unless it chooses among the parts. `taken` are the columns of labels
    and outputs.
    """
    where: dict[str, list[str]] = {}
    for condition in as_list(conditions):
        name, operator, value = split_spec(condition, table.cells.columns)
        if operator != "=":
            raise InputError(f"--where takes COLUMN=VALUE, such as split=test, not {condition!r}.")
        where.setdefault(name, []).append(value)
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
