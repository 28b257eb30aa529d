"""Reads ``incumbent=``: the decisions of the model in use."""

from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.groups import Flags, as_vector, check_length
from fairreg.data.scores import read_finding_scores
from fairreg.data.targets import Target
from fairreg.errors import InputError, preview

_FIX = "Pass the decisions of the model in use, as its predict gives them, and not its scores."


def read_incumbent(incumbent: Any, target: Target, pos_label: Any, n_rows: int) -> Flags:
    """Which rows it flags, shaped (rows, parts). It holds y's classes, 0 and 1, or booleans."""
    if hasattr(incumbent, "predict"):
        raise InputError(f"incumbent is a {type(incumbent).__name__}. {_FIX}")
    if target.findings:
        flagged = _of_findings(incumbent, target, n_rows)
    else:
        flagged = _of_one_label(incumbent, target, pos_label, n_rows)[:, None]
    if not flagged.any():
        raise InputError(f"incumbent flags none of these rows, so there is nothing to beat. {_FIX}")
    return flagged


def _of_findings(incumbent: Any, target: Target, n_rows: int) -> Flags:
    try:
        values = read_finding_scores(incumbent, target.classes, n_rows)
    except InputError as error:
        raise InputError(str(error).replace("y_score", "incumbent")) from None
    if not np.isin(values, (0, 1)).all():
        raise InputError(f"incumbent must hold 0 or 1 for each finding. {_FIX}")
    return np.asarray(values == 1)


def _of_one_label(incumbent: Any, target: Target, pos_label: Any, n_rows: int) -> Flags:
    column, classes = as_vector(incumbent, "incumbent"), target.classes.tolist()
    check_length("incumbent", len(column), n_rows)
    codes, found = pd.factorize(column)
    if (codes < 0).any():
        raise InputError(
            f"incumbent is empty at positions {preview(np.flatnonzero(codes < 0))}. Give each row "
            "a decision, or leave those rows out."
        )
    values, positive = found.tolist(), classes[target.positive(pos_label)]
    strangers = [value for value in values if value not in (*classes, f"not {positive}")]
    # True equals 1, but means "flagged" also where 1 is not the positive class.
    says_yes_or_no = column.dtype == bool and target.classes.dtype != bool
    if not (strangers or says_yes_or_no):
        return np.asarray(np.array([value == positive for value in values])[codes])
    if not set(values) <= {0, 1}:
        raise InputError(
            f"incumbent holds {preview(map(repr, strangers), 3)}, and the classes are "
            f"{preview(map(repr, classes))}. {_FIX}"
        )
    return np.asarray(column == 1, dtype=bool)
