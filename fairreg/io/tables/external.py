"""Another hospital's table, read as the training table was."""

from dataclasses import replace
from os import PathLike
from typing import Any

import pandas as pd

from fairreg.data.spelling import fold
from fairreg.data.tables import is_numeric
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.manifest import load_table
from fairreg.io.tables.recoding import rules_for
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import as_list

# These choose or divide the training table's own rows and columns.
_TRAINING_ONLY = ("site", "split", "drop", "text")


def load_like(
    training: Dataset, shared: dict[str, Any], path: str | PathLike[str], **own: Any
) -> Dataset:
    """Load with the arguments that `training` was loaded with, except where it has its `own`."""
    options = {name: value for name, value in shared.items() if name not in _TRAINING_ONLY}
    options["split"] = "none"  # The study's models have seen none of these rows.
    if options.get("image") is None and isinstance(training.X, pd.DataFrame):
        words = {
            name: column.dropna().unique().tolist()
            for name, column in training.X.items()
            if not is_numeric(column)
        }
        also = dict.fromkeys(as_list(options.get("text_columns", ())), ())
        targets = {name: () for name in as_list(options["target"]) if name in also}
        options |= {"features": list(training.X.columns), "text_columns": words | targets}
    if own.keys() & {"positive", "negative"}:
        options |= {"positive": None, "negative": None}
    options |= own
    # The training table's rules and filters may name columns that this one lacks.
    lacking: list[str] = []
    if inherited := [name for name in ("recode", "where") if name not in own and options.get(name)]:
        columns = Table.open(
            path, (), options.get("sheet"), options.get("header_row")
        ).cells.columns
        if "recode" in inherited:
            options["recode"] = rules_for(options["recode"], columns)
        if "where" in inherited:
            lacking = [name for name in options["where"] if fold(name) not in map(fold, columns)]
            options["where"] = {n: kept for n, kept in options["where"].items() if n not in lacking}
    loaded = load_table(path, **options)
    notes = (f"It has no column {n!r}, so its rows are not filtered by that." for n in lacking)
    return replace(loaded, notes=(*loaded.notes, *notes))
