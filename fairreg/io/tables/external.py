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
    rules = [] if "recode" in own else as_list(options.get("recode") or ())
    filters = {} if "where" in own else options.get("where") or {}
    if not (rules or filters):
        return load_table(path, **options)
    cells = Table.open(path, (), options.get("sheet"), options.get("header_row")).cells
    present = [fold(name) for name in cells.columns]
    if rules:
        options["recode"] = rules_for(rules, cells.columns)
    if filters:
        options["where"] = {name: kept for name, kept in filters.items() if fold(name) in present}
    loaded, lacking = load_table(path, **options), [n for n in filters if fold(n) not in present]
    notes = (
        f"It has no column {name!r}, so its rows are not filtered by that." for name in lacking
    )
    return replace(loaded, notes=(*loaded.notes, *notes))
