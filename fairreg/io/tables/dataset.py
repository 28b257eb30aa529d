"""The record that every loader returns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairreg.data.groups import check_length
from fairreg.errors import InputError
from fairreg.io.tables.words import find_value

_ROW_FIELDS = ("X", "y", "sensitive_features", "patients", "text", "split", "row_numbers", "sites")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs, labels and sensitive attributes, aligned by position.

    Attributes
    ----------
    X : DataFrame, Series or list
        A table of features, or one image for each row: a path, or an object with `__array__`.
    y : Series or DataFrame
        The labels, or a column for each of several findings: 1, 0, or NaN for unknown.
    sensitive_features : DataFrame
        One column for each attribute. Unknown values are missing.
    patients : Series, optional
        Each row's patient.
    text : Series, optional
        A note or report for each row.
    split : Series, optional
        "train", "validation" or "test", where the data comes with a split.
    pos_label : optional
        The positive class. It takes the labels' own type and spelling, so "1" finds the label 1.
    notes : tuple of str
        What the user should know about how the data was read.
    row_numbers : Series, optional
        Each row's number in the file that `load_table` read, as messages give it.
    sites : Series, optional
        Each row's hospital.
    """

    X: Any
    y: Any
    sensitive_features: pd.DataFrame
    patients: "pd.Series[Any] | None" = None
    text: "pd.Series[Any] | None" = None
    split: "pd.Series[Any] | None" = None
    pos_label: Any = None
    notes: tuple[str, ...] = ()
    row_numbers: "pd.Series[Any] | None" = None
    sites: "pd.Series[Any] | None" = None

    def __post_init__(self) -> None:
        for name, values in self._row_fields().items():
            check_length(name, len(values), len(self))
        if self.pos_label is not None:
            if self.findings:
                raise InputError(
                    f"pos_label={self.pos_label!r} does not apply to several findings, where 1 is "
                    "positive. Leave it out."
                )
            found = find_value(self.pos_label, pd.Series(self.y))
            # A subset may hold no positive row, so a label that is not found stays as given.
            if found is not None:
                object.__setattr__(self, "pos_label", found)

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        size = f"{len(self)} rows" + f", {len(self.findings)} findings" * bool(self.findings)
        return f"Dataset({size}, attributes={list(self.sensitive_features)})"

    @property
    def findings(self) -> list[Any]:
        """The names of several findings. It is empty for a single target."""
        return list(pd.DataFrame(self.y).columns) if np.ndim(self.y) == 2 else []

    def take(self, rows: ArrayLike) -> "Dataset":
        """Select rows by position, or with a boolean mask. The result is indexed from 0."""
        chosen = np.asarray(rows)
        positions = np.arange(len(self))[chosen if chosen.size else slice(0)]
        return replace(
            self, **{name: _take(values, positions) for name, values in self._row_fields().items()}
        )

    def _row_fields(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in _ROW_FIELDS}
        return {name: values for name, values in fields.items() if values is not None}


def _take(values: Any, positions: Any) -> Any:
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.iloc[positions].reset_index(drop=True)
    if isinstance(values, list | tuple):
        return [values[position] for position in positions]
    return values[positions]
