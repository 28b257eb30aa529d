"""A table's preprocessing, for whatever needs a matrix of numbers and no network."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg.data import tables
from fairreg.data.groups import Codes, check_length
from fairreg.data.identifiers import without_ids
from fairreg.data.inputs import Inputs, as_inputs
from fairreg.errors import FairregWarning, InputError


@dataclass(frozen=True)
class TableCoder:
    """Imputes, scales and one-hot encodes a table in any container. It is plain data."""

    names: list[str] | None
    columns: list[dict[str, Any]]

    @classmethod
    def fit(
        cls, features: Any, n_rows: int, patients: Codes | None = None
    ) -> tuple[Self, NDArray[np.float32]]:
        """Learn the preprocessing. Return it, and these rows as numbers.

        It keeps no category that only a few `patients` have.
        """
        inputs = as_table(features, n_rows)
        table, remarks = without_ids(inputs.rows, patients)
        for remark in remarks:
            warnings.warn(remark, FairregWarning, stacklevel=4)
        made = cls(inputs.column_names, tables.describe_columns(table))
        return made, tables.encode_table(table, made.columns)

    def encode(self, features: Any, n_rows: int) -> NDArray[np.float32]:
        """More rows as numbers."""
        given: pd.DataFrame = as_table(features, n_rows).rows
        table = tables.match_columns(given, self.names, len(self.columns), "the repair")
        tables.check_categories(table, self.columns)
        return tables.encode_table(table, self.columns)


def as_table(features: Any, n_rows: int) -> Inputs:
    """Check that `features` is a table of this many rows."""
    inputs = as_inputs(features.to_frame() if isinstance(features, pd.Series) else features)
    if inputs.kind != "table":
        raise InputError("features must be a table or a matrix, such as the images' embeddings.")
    check_length("features", len(inputs), n_rows)
    return inputs
