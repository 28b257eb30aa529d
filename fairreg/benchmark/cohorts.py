"""Reads a study's sites and external data sets, and holds them to the training rows' form."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairreg.benchmark.design import Split, sure_copies
from fairreg.benchmark.trials import StudyData
from fairreg.data import groups
from fairreg.data.containers import check_aligned, unwrap
from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.findings import findings_like
from fairreg.data.groups import MISSING, Attributes, Codes, Grouping
from fairreg.data.inputs import Inputs, as_inputs
from fairreg.data.rows import Rows
from fairreg.data.sample import Sample
from fairreg.data.tables import describe_columns, encode_table, match_columns
from fairreg.data.targets import Target
from fairreg.data.unreadable import listing_unreadable
from fairreg.datasets import Dataset
from fairreg.errors import InputError, preview, unknown_name
from fairreg.report.statements import Statement, Text
from fairreg.report.statements.study_notes import Caveat, TinySites, Unlabelled
from fairreg.training import leaks

INTERNAL = "internal"


def split_off_sites(X: Any, sites: Any) -> tuple[Any, Any]:
    """If `sites` names a column of X, take it out of the features."""
    if not isinstance(sites, str):
        return X, sites
    table = unwrap(X, "X")
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"sites={sites!r} names a column, and X has none. Pass each row's site.")
    if sites not in table.columns:
        raise unknown_name("column of X", sites, table.columns)
    return table.drop(columns=sites), table[sites]


def read_sites(sites: Any, patients: Codes) -> tuple[Grouping | None, list[Statement]]:
    """A site of a few patients is only trained on, since its figures would be their diagnoses."""
    if sites is None:
        return None, []
    column = groups.as_vector(sites, "sites")
    try:
        attributes = groups.encode_attributes({"site": column}, len(patients))
    except InputError as error:
        cause = str(error).partition(" Cut it into")[0].replace("sensitive_features", "sites")
        raise InputError(cause.replace("attribute ", "column ")) from None
    (given,) = attributes.each()
    if (unknown := np.flatnonzero(given.codes < 0)).size:
        raise InputError(
            f"{len(unknown)} rows have no site, at positions {preview(unknown)}. They may be from "
            "the one that is left out, so give them a site or remove them."
        )
    if len(given.labels) < 2:
        raise InputError(f"All rows are from {given.labels[0]!r}. Leaving a site out takes two.")
    labels, tiny = np.array(given.labels, object), Sample(attributes, patients).left_out(given)
    notes: list[Statement] = [TinySites(tuple(labels[tiny]))] if tiny.any() else []
    if np.count_nonzero(~tiny) < 2:
        raise InputError(f"{notes[0]} Leaving a site out takes two larger ones.")
    codes = np.where(tiny, MISSING, np.cumsum(~tiny) - 1)[given.codes]
    return Grouping(given.name, tuple(labels[~tiny]), codes), notes


def site_notes(sites: Grouping | None, patients: Codes) -> list[Statement]:
    if sites is None:
        return []
    n_patients = int((pd.Series(sites.codes).groupby(patients).nunique() > 1).sum())
    return [Caveat.AT_SEVERAL_SITES.note(n_patients=n_patients)] if n_patients else []


def add_external(
    data: StudyData,
    external: Any,
    given: Target,
    pos_label: Any,
    patients: Any,
    sites: Grouping | None,
    splits: Sequence[Split],
) -> tuple[StudyData, list[Statement]]:
    """`given`, `pos_label` and `patients` are the user's, from before the study recoded them."""
    datasets = external.values() if isinstance(external, Mapping) else [None]
    if not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise InputError("external maps names to data sets, as {'Boston': Dataset(X, y, S)}.")
    names = [INTERNAL, *(sites.labels if sites else ()), *map(str, external)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Two cohorts are named {repeated[0]!r}. Give each site and external data set a name "
            f"of its own, other than {INTERNAL!r}."
        )
    cohorts: dict[str, Rows] = {}
    notes: list[Statement] = []
    for name, dataset in external.items():
        try:
            rows, on_labels = _read(dataset, data, given, pos_label)
            cohorts[str(name)], left_out = _unseen(rows, data.rows, splits)
        except InputError as error:
            raise InputError(f"In the external data set {name!r}: {error}") from error
        own = [*map(Text, dataset.notes), *on_labels, *left_out, *_shared_ids(dataset, patients)]
        notes += [Caveat.IN_COHORT.note(cohort=name, note=note) for note in own]
    return replace(data, external=cohorts), notes


def _shared_ids(dataset: Dataset, patients: Any) -> list[Statement]:
    """Two hospitals may number different patients alike, so only the user can tell."""
    if dataset.patients is None or patients is None or isinstance(patients, range):
        return []
    own, theirs = (groups.as_vector(ids, "patients") for ids in (patients, dataset.patients))
    shared = set(own.tolist()) & set(theirs.tolist())
    return [Caveat.SHARED_IDS.note(n_ids=len(shared))] if shared else []


def _unseen(rows: Rows, internal: Rows, splits: Sequence[Split]) -> tuple[Rows, list[Statement]]:
    """Leave out the external patients with an input that some model learns from."""
    with listing_unreadable(rows.inputs):
        copies = sure_copies(leaks.input_codes(internal.inputs, rows.inputs), rows.inputs)
    own, theirs = np.split(copies, [len(internal)])
    learnt = np.zeros(len(internal), bool)
    for split in splits:
        learnt[split.train] = learnt[split.validation] = True
    seen = np.isin(rows.patients, rows.patients[np.isin(theirs, own[learnt])])
    if len(np.unique(rows.patients[~seen])) < MIN_GROUP_SIZE:
        repeated = f"{seen.sum()} of its rows are of patients whose inputs repeat the training data"
        cause = f"{repeated}, so fewer" if seen.any() else "Fewer"
        raise InputError(
            f"{cause} than {MIN_GROUP_SIZE} patients are there to test on. Give more of the other "
            "hospital's own patients."
        )
    if not seen.any():
        return rows, []
    return rows.take(np.flatnonzero(~seen)), [Caveat.REPEATS_TRAINING.note(n_rows=int(seen.sum()))]


def _read(
    dataset: Dataset, data: StudyData, given: Target, pos_label: Any
) -> tuple[Rows, list[Statement]]:
    internal, n_rows = data.rows, len(dataset)
    assert internal.attributes is not None
    check_aligned(
        X=dataset.X, y=dataset.y, sensitive_features=dataset.sensitive_features,
        patients=dataset.patients,
    )  # fmt: skip
    inputs = _inputs_like(dataset.X, internal.inputs)
    if given.findings:
        labels, notes = _findings_like(dataset.y, given)
    else:
        labels, notes = _labels_like(dataset, data, given, pos_label), []
    y = internal.target.encode(labels, "Its y")
    groups.check_length("y", len(y), len(inputs))
    attributes = _attributes_like(dataset.sensitive_features, internal.attributes, n_rows)
    patients = groups.encode_patients(dataset.patients, n_rows)
    return Rows(inputs, internal.target, y, attributes, np.ones(n_rows), patients, None), notes


def _inputs_like(X: Any, internal: Inputs) -> Inputs:
    inputs = as_inputs(X, keep_items=not internal.is_table)
    if inputs.kind != internal.kind:
        raise InputError(f"X is read as {inputs.kind}, and the study's as {internal.kind}.")
    if not inputs.is_table:
        return inputs
    own = internal.rows
    table = match_columns(inputs.rows, internal.column_names, own.shape[1], "the study")
    table = table.set_axis(own.columns, axis=1)
    encode_table(table, describe_columns(own))  # Words among numbers fail now, not in each trial.
    return Inputs("table", table)


def _labels_like(dataset: Dataset, data: StudyData, given: Target, pos_label: Any) -> Any:
    """A data set that names its positive class may have its own words for the two."""
    y, own, classes = groups.as_vector(dataset.y, "y"), dataset.pos_label, given.classes.tolist()
    if pd.isna(y).any():
        raise InputError(f"y is missing in {pd.isna(y).sum()} rows. Leave those out.")
    if data.pos_label is None or (own is None and len(classes) == 2):
        return y
    positive = data.pos_label if len(classes) == 2 else pos_label
    if own in classes and own != positive:
        raise InputError(f"Its positive class is {own!r}, and the study's is {positive!r}.")
    if len(classes) == 2 and len(values := pd.unique(y)) > 2:
        raise InputError(
            f"y has the classes {preview(map(repr, values))}, and the study has two. Recode the "
            "others, or leave their rows out."
        )
    is_positive = y == (positive if own is None else own)
    if not is_positive.any():
        raise unknown_name("class", positive if own is None else own, pd.unique(y))
    return data.target.classes[1 * is_positive]


def _findings_like(y: Any, target: Target) -> tuple[Any, list[Statement]]:
    """Findings that another hospital did not label are unknown there."""
    table, columns = findings_like(y, target.classes.tolist(), "study")
    lacking = tuple(name for name in target.classes.tolist() if name not in columns)
    notes: list[Statement] = [Unlabelled(lacking)] if lacking else []
    for finding, column in columns.items():
        if column != finding:
            notes.append(Caveat.READ_AS.note(column=column, finding=finding))
    return table, notes


def _attributes_like(sensitive_features: Any, internal: Attributes, n_rows: int) -> Attributes:
    """The same attributes in the same order, with whichever groups this hospital has."""
    own = groups.encode_attributes(sensitive_features, n_rows)
    unnamed = "attribute_0" in (own.names[0], internal.names[0])
    if set(internal.names) <= set(own.names):
        order = [own.names.index(name) for name in internal.names]
    elif unnamed and len(own.names) == len(internal.names):
        order = list(range(len(own.names)))
    else:
        raise InputError(
            f"It has the attributes {preview(own.names)}, and gaps can be compared only on the "
            f"study's: {preview(internal.names)}."
        )
    named = zip(internal.names, order, strict=True)
    return Attributes.of([replace(own.each()[k], name=name) for name, k in named])
