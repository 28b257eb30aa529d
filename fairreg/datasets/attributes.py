"""Sensitive attributes from specs such as "sex", "age:40,60" and "race=White"."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd

from fairreg.datasets.tables import Table
from fairreg.datasets.words import Column, as_list, find_value
from fairreg.errors import InputError, unknown_name


def split_spec(spec: str, columns: Iterable[str]) -> tuple[str, str, str]:
    """Split a spec into its column, its operator ("", ":" or "=") and what follows."""
    places = [place for place, mark in enumerate(spec) if mark in ":="] + [len(spec)]
    # A column's name may itself hold either mark, so the longest name that exists wins.
    known = set(columns)
    place = max((p for p in places if spec[:p].strip() in known), default=places[0])
    return spec[:place].strip(), spec[place : place + 1], spec[place + 1 :].strip()


def read_attributes(table: Table, specs: Iterable[str]) -> pd.DataFrame:
    """Make one column for each spec, named after the column that it reads."""
    attributes: dict[str, Column] = {}
    for spec in as_list(specs):
        name, operator, argument = split_spec(spec, table.cells.columns)
        if name in attributes:
            raise InputError(f"The attribute {name!r} is given twice. Keep one of its forms.")
        column = _bands(table, name, argument) if operator == ":" else table.codes(name)
        unknown = int(column.isna().sum())
        if unknown == len(column):
            raise InputError(f"{table.path} has no value of {name!r}. Choose another attribute.")
        if unknown:
            table.notes.append(f"{name!r} is unknown in {unknown} of {len(column)} rows.")
        if operator == "=":
            column = _one_against_rest(column, argument, table)
        attributes[name] = column
    if not attributes:
        raise InputError("No sensitive attribute is named. Name one or more, such as 'sex'.")
    return pd.DataFrame(attributes).reset_index(drop=True)


def _bands(table: Table, name: str, listed: str) -> Column:
    try:
        cuts = [float(cut) for cut in listed.split(",")]
    except ValueError:
        cuts = [np.nan]
    edges = [-np.inf, *cuts, np.inf]
    if not all(low < high for low, high in pairwise(edges)):
        raise InputError(
            f"The cut points in '{name}:{listed}' must be numbers in rising order, as in "
            f"'{name}:40,60'. To set one value against the rest, write "
            f"'{name}=VALUE'."
        )
    names = [f"{cut:.15g}" for cut in cuts]
    middle = [f"over {low} to {high}" for low, high in pairwise(names)]
    labels = [f"up to {names[0]}", *middle, f"over {names[-1]}"]
    return pd.cut(table.numbers(name), edges, labels=labels)


def _one_against_rest(column: Column, typed: str, table: Table) -> Column:
    value = find_value(typed, column)
    if value is None:
        known = sorted(column.dropna().unique())
        raise unknown_name(f"value of {column.name!r} in {table.path}:", typed, known)
    label = value if isinstance(value, str) else f"{value:.15g}"
    codes = np.where(column.isna(), -1, column != value)
    groups = pd.Categorical.from_codes(codes, pd.Index([label, f"not {label}"]))
    return pd.Series(groups, index=column.index)
