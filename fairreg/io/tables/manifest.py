"""A user's table as a data set, or as the inputs of a fitted model."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import pandas as pd
from pandas.api.types import is_string_dtype

from fairreg.data.spelling import fold
from fairreg.errors import InputError
from fairreg.io.tables.attributes import attribute_columns, read_attributes
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.image_paths import Root, keep_readable, read_image_paths
from fairreg.io.tables.patient_column import choose_patients, read_patients
from fairreg.io.tables.split_column import (
    check_patients_apart,
    choose_split,
    read_split,
    split_columns,
)
from fairreg.io.tables.table import Table
from fairreg.io.tables.target import read_targets, target_names
from fairreg.io.tables.words import as_list

# What pandas and R leave behind when they save their row numbers.
_ROW_NUMBERS = ("", "Unnamed: 0")
_NO_SITE = "names no site. It may be from the one that is left out, so give it one or delete it."


def load_table(
    path: str | PathLike[str],
    *,
    target: str | Iterable[str],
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
    header_row: int | None = None,
    recode: Iterable[str] = (),
    check_images: bool = False,
    skip_unreadable: bool = False,
    separator: str | None = None,
    negative: Any = None,
    image_root: str | PathLike[str] | None = None,
    site: str | None = None,
) -> Dataset:
    """Load a CSV, TSV, Excel or Parquet file with one row for each sample.

    Parameters
    ----------
    path : str or Path
        The table. It may be compressed as .gz, .bz2, .xz, .zst or .zip.
    target : str or list of str
        The column of labels, or a column of yes and no for each of several findings. Rows with no
        label are left out, and counted in `notes`.
    sensitive : list of str
        The attributes: "sex" takes a column as it is, "age:40,60" cuts it into bands that include
        their upper ends, and "race=White" sets one value against all others.
    image : str, optional
        The column of image paths, relative to the table or to `image_root`.
    patient, text, split : str, optional
        The columns of patient ids, of notes, and of "train", "validation" or "test". Patients and
        a split are recognised without being named; "none" says that the table has none.
    features : list of str, optional
        The input columns, without `image`. By default, those that no other argument names.
    drop : list of str
        Columns that are not features.
    positive : optional
        The positive class, as typed: "1" finds the label 1. If cells list several findings, as
        "Effusion|Mass" does, the labels become "Effusion" and "not Effusion". With several
        target columns, it is their word for yes.
    missing : list of str
        Words or codes that mean unknown in attributes, features and labels. A label keeps a code
        that is 0, 1 or one of only two classes.
    where : dict, optional
        Keep the rows where each column has the given value, or one of a list.
    text_columns : list of str
        Features, or the target, that are categories even if they look like numbers.
    sheet : str, optional
        The sheet to read, in a workbook that has several.
    header_row : int, optional
        The header's row, counted from 1. The rows above it are skipped.
    recode : list of str
        Rules that rename values before anything reads them: "sex:M=Male", "race:White*=White"
        for every value that starts so, or "age:999=" for unknown.
    check_images : bool
        Refuse a path that does not exist, naming its row.
    skip_unreadable : bool
        Decode every image, and leave out the rows of those that are missing or fail, with a note.
    separator : str, optional
        Read each finding that the target's cells list, with "|" for "Effusion|Mass".
    negative : optional
        The class that all others are set against, such as "normal". With `separator`, a word for
        no finding; with several target columns, their word for no. "" stands for an empty cell.
    image_root : str or Path, optional
        The folder that image paths start from, if it is not the table's.
    site : str, optional
        The column of hospitals, for `compare`'s ``sites``.

    Returns
    -------
    Dataset
        With several findings, `y` has a column for each: 1, 0, or NaN for unknown.

    Notes
    -----
    The file is read as `read_table` describes. Backslashes in image paths work on every system. A
    first column without a name is no feature, and nor are ids, names, birth dates and the split.

    **Lists of findings.** With `positive`, a cell's findings may be separated by ``|``, ``;``,
    ``,``, a slash or backslash, ``&``, ``+``, ``and``, a tab or a line break, or be written as a
    Python list. A label that only resembles the positive class, such as "Pleural Effusion" for
    "Effusion", stays negative with a note. "possible Effusion", "Effusion?" and "Mass|unknown"
    leave it unknown. Without `positive` or `separator`, each list is a class of its own. With
    `separator`, "No Finding" and "None" list no finding. So does an empty cell, unless the column
    has such a word: then it is unknown.

    **Spellings.** M, Man and Male are one value, and so are F, Woman and Female; Y and Yes; N and
    No; pos, +ve and positive; and neg, -ve and negative. W and White, or Hispanc and Hispanic, are
    kept apart with a note. Under "race=White", "White - Other" and "White (Irish)" are White, and
    "White/Asian" is not. Among the rules of `recode`, one for the whole value or for a longer start
    wins.

    **Ages.** A column holds ages if its name has the word "age", or a cell looks like "45 years" or
    DICOM's ``045Y``, ``018M``, ``006W`` or ``010D``. Cells such as ``90+``, ``>89``, ``<1``,
    ``40-49`` and ``[70-80)`` go to their band. A cut inside a cell's range is an error: ``90+``
    fits "age:89" but not "age:90". Ages count whole years, so "age:49" parts ``[20-50)`` from
    ``[50-70)``. As a feature, a censored age is the nearest whole year that it allows, and any
    other censored value is an error. A range is a category, or an error among numbers.

    **Patients.** The column is a patient's own id, such as ``patient``, ``patient_id``,
    ``PatientID``, ``subject_id``, ``USUBJID`` or ``MRN``. Failing that, it is an id such as
    ``lesion_id``, ``case_id``, ``record_id`` or ``id``, if it has over 20 values and some repeat.
    Reading stops if two such columns disagree, or if the rows that share a surname or another id
    also share their groups. Ids are text, so 007 and 7 differ. Every row needs one, and ids that a
    spreadsheet has rounded are refused.

    **A split.** Words such as "training set", "derivation", "val", "dev", "tuning" and "holdout"
    work too, and so does a column of yes and no named ``is_train`` or ``is_test``. `recode` says
    what other words mean. A patient in two parts, a row with no part, and columns that give
    different splits are errors.

    **Missing values.** A column counts as numbers when half of its filled cells, or most of its
    distinct values, are numbers.

    - An empty cell, NaN, null, N/A, #N/A, ``<NA>`` and a database's backslash-N are missing
      everywhere.
    - NA, ``?``, ``.`` and Stata's ``.a`` to ``.z`` are missing, except in a feature of words. NA is
      a group among three or more abbreviations. Failed formulas such as ``#DIV/0!`` are missing
      among numbers.
    - Words such as "unknown", "not recorded", "declined" and "pending" are missing in attributes
      and labels, and a category in a feature. So are "indeterminate" and "equivocal", unless the
      classes are words and none is named as positive or negative.
    - "None" and "-" are values. Among a feature's numbers they are an error, as they may mean 0.
    - A word that you name, as in "race=Unknown", keeps its meaning, but a class called "unknown" or
      "pending" needs another name from `recode`. A word that can be an outcome, such as "no
      response" beside "partial response", is a class.
    - In an attribute that is cut into bands or set against the rest, a code far outside the scale
      is missing, such as a skin type of -1 or an age of 999. Beside labels of yes and no, such a
      code is refused until `missing` names it.
    """
    table = Table.open(path, missing, sheet, header_row, recode)
    specs, where, drop = as_list(sensitive), where or {}, as_list(drop)
    attribute_names = attribute_columns(table, specs)
    targets = target_names(table, target)
    taken = [*targets, image, text, site, *attribute_names]
    named = [name for name in (patient, split) if not table.is_declined(name)]
    unassigned = table.other_columns([*taken, *named, *where, *drop])
    if image is not None and features is not None:
        raise InputError(f"Both image={image!r} and features are given. Use one or the other.")
    _check_root(image, image_root)

    table.keep_matching(where)
    if image is not None and skip_unreadable:
        keep_readable(table, image, image_root)
    as_text = fold(targets[0]) in map(fold, as_list(text_columns))
    y, pos_label = read_targets(
        table, targets, separator, positive=positive, negative=negative, as_text=as_text
    )
    patient = choose_patients(table, patient, table.other_columns(taken), attribute_names)
    splits = split_columns(table, table.other_columns([*taken, patient, *drop]), as_list(features))
    split = choose_split(table, split, splits)
    if image is None:
        if features is None:
            features = [name for name in unassigned if name not in (patient, *_ROW_NUMBERS)]
            if any(name in table.cells for name in _ROW_NUMBERS):
                table.notes.append("The column without a name is not used as a feature.")
        names = _feature_names(table, features, targets, [*drop, *splits, *as_list(split)])
        X: Any = table.frame(names, text_columns)
    else:
        X = read_image_paths(table, image, image_root, must_exist=check_images)
    patients = read_patients(table, patient)
    parts = None if split is None else read_split(table, split)
    if patients is not None and parts is not None:
        check_patients_apart(table, patients, parts)
    attributes = read_attributes(table, specs)
    sites = None if site is None else table.complete(table.words(site), _NO_SITE)
    return Dataset(
        X=X,
        y=y,
        sensitive_features=attributes,
        patients=patients,
        text=None if text is None else table.text(text).fillna("").reset_index(drop=True),
        split=parts,
        pos_label=pos_label,
        notes=table.distinct_notes(),
        row_numbers=pd.Series(table.cells.index),
        sites=sites,
    )


def load_inputs(
    path: str | PathLike[str],
    *,
    image: str | None = None,
    columns: Iterable[str] | None = None,
    missing: Iterable[object] = (),
    text_columns: Iterable[str] = (),
    sheet: str | None = None,
    header_row: int | None = None,
    recode: Iterable[str] = (),
    check_images: bool = False,
    image_root: str | PathLike[str] | None = None,
) -> tuple[pd.DataFrame, Any]:
    """Load new rows for a fitted model.

    Parameters
    ----------
    path, image, missing, sheet, header_row, recode, check_images, image_root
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
    table = Table.open(path, missing, sheet, header_row, recode)
    X = read_inputs(table, image, columns, text_columns, image_root, check_images=check_images)
    as_text = {name: "str" for name, column in table.cells.items() if is_string_dtype(column)}
    return table.cells.astype(as_text).reset_index(drop=True), X


def read_inputs(
    table: Table,
    image: str | None,
    columns: Iterable[str] | None,
    text_columns: Iterable[str],
    image_root: Root = None,
    *,
    check_images: bool,
) -> Any:
    """The image paths or the features of a table that is open."""
    _check_root(image, image_root)
    if image is not None:
        return read_image_paths(table, image, image_root, must_exist=check_images)
    return table.frame(table.cells.columns if columns is None else as_list(columns), text_columns)


def _check_root(image: str | None, image_root: Root) -> None:
    if image is None and image_root is not None:
        raise InputError("--image-root is given, but no column of paths. Name it with --image.")


def _feature_names(
    table: Table, features: Iterable[str], targets: list[str], left_out: list[str]
) -> list[str]:
    unwanted = set(map(table.header, left_out))
    names = [name for name in as_list(features) if table.header(name) not in unwanted]
    if both := [target for target in targets if fold(target) in map(fold, names)]:
        raise InputError(f"The target {both[0]!r} is also among the features. Leave it out there.")
    if not names:
        raise InputError(
            f"{table.path} has no column left to use as a feature. Name the inputs with --image "
            "or --features."
        )
    return names
