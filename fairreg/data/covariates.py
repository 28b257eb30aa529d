"""Covariates that may explain a gap, such as the scanner or the lesion's size."""

import re
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data import groups
from fairreg.data.groups import MISSING, Attributes, Grouping, Order
from fairreg.data.orders import measurements, quartiles
from fairreg.errors import InputError

MOST_COVARIATES = 30
MOST_CATEGORIES = 200
SECONDS_A_DAY = 86_400
_UNNAMED = re.compile(r"^attribute(?=_\d+$)")


def encode_covariates(covariates: Any, n_rows: int) -> list[Grouping]:
    """Code columns of categories or numbers. Rows without a value are the level "not recorded".

    The levels of a number are its quartiles, and its `Order` keeps the values.
    """
    if covariates is None:
        return []
    try:
        columns = groups.attribute_columns(covariates, n_rows)
    except InputError as error:
        reworded = str(error).replace("sensitive_features", "covariates")
        reworded = reworded.replace("attribute", "covariate").replace("'sex', 'race'", "'view'")
        raise InputError(reworded) from None
    if len(columns) > MOST_COVARIATES:
        raise InputError(
            f"covariates has {len(columns)} columns, and the limit is {MOST_COVARIATES}. Choose "
            "those that may make a case harder, such as the subtype or the scanner."
        )
    encoded = [_encode(_UNNAMED.sub("covariate", name), own) for name, own in columns.items()]
    return Attributes.of(encoded).with_unknown().each()


def _encode(name: str, column: "pd.Series[Any]") -> Grouping:
    column = _times_as_numbers(column.infer_objects())
    if column.isna().all():
        raise InputError(f"The covariate {name!r} is unknown in every row. Leave it out.")
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if not categorical and (values := measurements(name, column)) is not None:
        bands = quartiles(values).array
        assert isinstance(bands, pd.Categorical)
        labels = tuple(bands.categories)
        return Grouping(name, labels, bands.codes.astype(np.int64), Order(labels, values))
    codes, distinct = pd.factorize(column, sort=True)
    if len(distinct) > MOST_CATEGORIES:
        raise InputError(
            f"The covariate {name!r} has {len(distinct):,} categories, and the limit is "
            f"{MOST_CATEGORIES}. Is it an id? Merge its values. Dates in a file must be "
            "written as 2024-01-31."
        )
    merged, names = pd.factorize(np.array(list(map(groups.group_name, distinct)), dtype=object))
    return Grouping(name, tuple(names), np.append(merged, MISSING)[codes].astype(np.int64))


def _times_as_numbers(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Dates in years, and durations in days."""
    if column.dtype == object and pd.api.types.infer_dtype(column) == "date":
        column = pd.to_datetime(column)
    if column.dtype.kind == "M":
        return pd.Series(column.dt.year + (column.dt.day_of_year - 1) / 366)
    return column.dt.total_seconds() / SECONDS_A_DAY if column.dtype.kind == "m" else column
