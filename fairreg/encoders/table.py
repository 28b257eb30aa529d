"""The base of encoders for tables."""

from typing import Any, ClassVar

import pandas as pd
import torch
from torch import Tensor

from fairreg.data.tables import check_categories, describe_columns, encode_table, encoded_width
from fairreg.encoders.base import Encoder


class TableEncoder(Encoder):
    """Imputes, scales and one-hot encodes a table. A subclass writes `module`.

    Notes
    -----
    A column ``z`` of vectors becomes ``z[0]``, ``z[1]`` and so on. A category that fewer than five
    patients have, or that training did not see, is all zeros; a warning says if most of a column's
    new rows hold an unseen one. A row with no value at all is scored from imputed values, with a
    warning.

    Ids, names and birth dates are left out, so that the model neither memorises nor saves them.
    They are known by the column's name, or for text by having over 20 values that are mostly rare,
    or over 100 of which none is common. A table that holds image paths and the label is refused.
    """

    takes: ClassVar[str] = "table"

    def prepare(self, X: pd.DataFrame) -> dict[str, Any]:
        return {"columns": describe_columns(X)}

    def transform(self, rows: pd.DataFrame, augment: bool) -> Tensor:
        return torch.from_numpy(encode_table(rows, self.state["columns"]))

    def check_inputs(self, rows: pd.DataFrame) -> None:
        check_categories(rows, self.state.get("columns", []))

    @property
    def width(self) -> int:
        """How many numbers `transform` makes of a row."""
        return encoded_width(self.state["columns"])
