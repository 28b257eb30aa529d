"""Labels of which some are still awaited, while every row already has its decision."""

from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.containers import unwrap
from fairreg.data.findings import holds_findings
from fairreg.data.groups import Flags, as_vector
from fairreg.data.targets import read_findings
from fairreg.data.unknown import UNCERTAIN_CODE, means_uncertain, unknown_among
from fairreg.errors import InputError


def with_stand_ins(y: Any) -> tuple[Any, Flags]:
    """Fill the gaps, so that all rows can be checked and decided as labelled rows are.

    Also returns which labels are real, as (rows, parts). No others may be counted.
    """
    y = unwrap(y, "y")
    if holds_findings(y):
        target, codes = read_findings(y)
        return target.as_given(codes.clip(min=0)), codes >= 0
    column = y if isinstance(y, pd.Series) else pd.Series(as_vector(y, "y"))
    values = column.dropna().unique().tolist()
    if set(values) == {UNCERTAIN_CODE, 0, 1}:
        raise InputError("y holds -1 beside 0 and 1. If it means no label, replace it with NaN.")
    words = [word for word in unknown_among(values) if not means_uncertain(word)]
    words += [value for value in values if str(value).strip() in ("", "NA")]
    known = (column.notna() & ~column.isin(words)).to_numpy()
    if not known.any():
        raise InputError("y has no label. At least the rows of the baseline need theirs.")
    filled = column.iloc[np.where(known, np.arange(len(known)), known.argmax())].infer_objects()
    if isinstance(filled.dtype, pd.CategoricalDtype):
        filled = filled.cat.remove_categories(words)
    return filled.reset_index(drop=True), known[:, None]
