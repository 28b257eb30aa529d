"""A user's table as a data set, or as the inputs of a fitted model."""

import os
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from fairreg.datasets.attributes import read_attributes, split_spec
from fairreg.datasets.dataset import Dataset
from fairreg.datasets.tables import Table
from fairreg.datasets.words import Column, as_list, find_value, fold, meaning, spelled_as
from fairreg.errors import InputError, preview, unknown_name

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "validate", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# What pandas and R leave behind when they save their row numbers.
_ROW_NUMBERS = ("", "Unnamed: 0")


def load_table(
    path: str | PathLike[str],
    *,
    target: str,
    sensitive: Iterable[str],
    image: str | None = None,
    patient: str | None = None,
    text: str | None = None,
    split: str | None = None,
    features: Iterable[str] | None = None,
    drop: Iterable[str] = (),
    positive: Any = None,
    missing: Iterable[object] = (),
    where: Mapping[str, Any] | None = None,
    text_columns: Iterable[str] = (),
    sheet: str | None = None,
) -> Dataset:
    """Load a CSV, TSV, Excel or Parquet file with one row for each sample.

    Parameters
    ----------
    path : str or Path
        The table.
    target : str
        The column of labels. Rows with no label are left out, and counted in `notes`.
    sensitive : list of str
        The attributes: "sex" takes a column as it is, "age:40,60" cuts it into bands that include
        their upper ends, and "race=White" sets one value against all others.
    image : str, optional
        The column of image paths, relative to the table.
    patient, text, split : str, optional
        The columns of patient ids, of notes, and of "train", "validation" or "test".
    features : list of str, optional
        The input columns, without `image`. By default, those that no other argument names.
    drop : list of str
        Columns that are not features.
    positive : optional
        The positive class, as typed: "1" finds the label 1.
    missing : list of str
        Words or codes that mean unknown in attributes and features. A label that is one of the
        words counts as no label; numeric codes never apply to labels.
    where : dict, optional
        Keep the rows where each column has the given value, or one of a list.
    text_columns : list of str
        Features, or the target, that are categories even if they look like numbers.
    sheet : str, optional
        The sheet to read, in a workbook that has several.

    Returns
    -------
    Dataset
    """
    table = Table.open(path, missing, sheet)
    specs, dropped, where = as_list(sensitive), as_list(drop), where or {}
    roles = [name for name in (target, image, patient, text, split) if name is not None]
    roles += [*where, *(split_spec(spec, table.cells.columns)[0] for spec in specs)]
    table.require([*roles, *dropped])
    if image is not None and features is not None:
        raise InputError(f"Both image={image!r} and features are given. Use one or the other.")

    for name, wanted in where.items():
        table.keep(_matching_rows(table, name, as_list(wanted)))
    y = _labels(table, target, as_text=target in as_list(text_columns))
    if image is None:
        X: Any = table.frame(_feature_names(table, features, target, roles, dropped), text_columns)
    else:
        X = _image_paths(table, image)
    patients = None if patient is None else _patients(table, patient)
    parts = None if split is None else read_split(table, split)
    if patients is not None and parts is not None:
        table.notes += _shared_patients(patients, parts)
    if positive is not None and find_value(positive, y) is None:
        raise unknown_name(f"class of {target!r} in {table.path}:", positive, sorted(y.unique()))
    attributes = read_attributes(table, specs)
    return Dataset(
        X=X,
        y=y,
        sensitive_features=attributes,
        patients=patients,
        text=None if text is None else table.text(text).fillna("").reset_index(drop=True),
        split=parts,
        pos_label=positive,
        notes=tuple(dict.fromkeys(table.notes)),
    )


def load_inputs(
    path: str | PathLike[str],
    *,
    image: str | None = None,
    columns: Iterable[str] | None = None,
    missing: Iterable[object] = (),
    text_columns: Iterable[str] = (),
    sheet: str | None = None,
) -> tuple[pd.DataFrame, Any]:
    """Load new rows for a fitted model.

    Parameters
    ----------
    path, image, missing, sheet
        As in `load_table`.
    columns : list of str, optional
        The model's features, without `image`. By default, every column.
    text_columns : list of str, or dict
        The features that were categories in training. With a dict from each to its categories,
        "male" here takes the spelling "Male" that the model knows.

    Returns
    -------
    table : DataFrame
        Every cell as it was written, to be saved again beside the scores.
    X : Series or DataFrame
        The image paths, or the features.
    """
    table = Table.open(path, missing, sheet)
    written = table.cells.reset_index(drop=True)
    if image is not None:
        return written, _image_paths(table, image)
    names = table.cells.columns if columns is None else as_list(columns)
    return written, table.frame(names, text_columns)


def read_split(table: Table, name: str) -> Column:
    """Read a column as "train", "validation" and "test"."""
    written = table.text(name)
    parts = written.str.lower().map(SPLIT_NAMES)
    if parts.isna().any():
        raise table.fault(written[parts.isna()], "names no split. Write train, validation or test.")
    return parts.reset_index(drop=True)


def _matching_rows(table: Table, name: str, wanted: list[Any]) -> Column:
    column = table.text(name)
    for value in wanted or [""]:
        if find_value(value, column) is None:
            raise unknown_name(
                f"value of {name!r} in {table.path}:", value, column.dropna().unique()
            )
    return spelled_as(column, wanted)


def _labels(table: Table, name: str, as_text: bool) -> Column:
    """Read the labels, and leave the rows that have none out of the table."""
    # A code is meant for a measurement: an age of 0 may be unknown, but a label of 0 is not.
    words = [word for word in table.missing if isinstance(meaning(word), str)]
    labels = Table(table.path, table.cells, ["NA", "?", *words])
    known = labels.codes(name).notna()
    if not known.any():
        raise InputError(f"{table.path} has no label in {name!r}. Choose another target.")
    if not known.all():
        rows = known.index[~known]
        found = sorted(labels.text(name)[~known].dropna().unique())
        spelt = f", counting {preview(map(repr, found))} as none" if found else ""
        table.notes.append(
            f"Left out {len(rows)} of {len(known)} rows with no label in {name!r}{spelt} "
            f"(row {preview(rows, 5)})."
        )
    table.keep(known)
    labels.keep(known)
    y = labels.words(name) if as_text else labels.values(name)
    table.notes += labels.notes
    if y.dtype.kind == "f":
        if (y != y.round()).any():
            raise table.fault(y[y != y.round()], "is not a class. Choose a column of labels.")
        y = y.astype(np.int64)
    return y.reset_index(drop=True)


def _feature_names(
    table: Table, features: Iterable[str] | None, target: str, roles: list[str], dropped: list[str]
) -> list[str]:
    if features is None:
        names = [name for name in table.cells.columns if name not in (*roles, *_ROW_NUMBERS)]
        if any(name in table.cells for name in _ROW_NUMBERS):
            table.notes.append("The column without a name is not used as a feature.")
    else:
        names = as_list(features)
    names = [name for name in names if name not in dropped]
    if fold(target) in map(fold, names):
        raise InputError(f"The target {target!r} is also among the features. Leave it out there.")
    if not names:
        raise InputError(
            f"{table.path} has no column left to use as a feature. Name the inputs with --image "
            "or --features."
        )
    return names


def _image_paths(table: Table, name: str) -> Column:
    written = table.text(name).str.strip('"')  # Windows' "Copy as path" adds quotes.
    if written.isna().any():
        raise table.fault(written[written.isna()], "names no image. Add one, or delete the row.")
    if os.name != "nt":
        on_drive = written[[bool(PureWindowsPath(path).drive) for path in written]]
        if len(on_drive):
            raise table.fault(on_drive, "is on a Windows drive. Write it relative to the table.")
    folder = table.path.absolute().parent
    return pd.Series([str(folder / path.replace("\\", "/")) for path in written], name=name)


def _patients(table: Table, name: str) -> Column:
    ids = table.text(name)
    if ids.isna().any():
        raise table.fault(
            ids[ids.isna()],
            "names no patient. Give each row an id, so that no patient falls on both sides of a "
            "split.",
        )
    return ids.reset_index(drop=True)


def _shared_patients(patients: Column, parts: Column) -> list[str]:
    n_parts = parts.groupby(patients).nunique()
    shared = n_parts.index[n_parts > 1]
    if shared.empty:
        return []
    return [
        f"{len(shared)} of {len(n_parts)} patients are in more than one part of the given split "
        f"({preview(shared, 3)}), which flatters test results."
    ]
