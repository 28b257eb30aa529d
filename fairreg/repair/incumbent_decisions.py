"""Reads ``incumbent=``: the decisions of the model in use."""

from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.groups import Codes, Flags, as_vector, check_length
from fairreg.data.scores import read_finding_scores
from fairreg.data.targets import Target
from fairreg.errors import InputError, preview

_FIX = "Pass the decisions of the model in use, as its predict gives them, and not its scores."
# An incumbent that is so many standard errors worse than chance was read the wrong way round.
REVERSED_ERRORS = 3


def read_incumbent(incumbent: Any, target: Target, y: Codes, pos_label: Any) -> Flags:
    """Which rows it flags, shaped (rows, parts). It holds y's classes, 0 and 1, or booleans."""
    if hasattr(incumbent, "predict"):
        raise InputError(f"incumbent is a {type(incumbent).__name__}. {_FIX}")
    if target.findings:
        flagged = _of_findings(incumbent, target, len(y))
    else:
        flagged = _of_one_label(incumbent, target, pos_label, len(y))[:, None]
    if not flagged.any():
        raise InputError(f"incumbent flags none of these rows, so there is nothing to beat. {_FIX}")
    for part, own in zip(target.parts(y), flagged.T, strict=True):
        _check_direction(own[part.rows], part.y == target.positive(pos_label), part.name)
    return flagged


def _check_direction(flagged: Flags, truth: Flags, finding: Any) -> None:
    """Reversed decisions are easily beaten, and would allow nearly everyone a false alarm."""
    if not (0 < flagged.sum() < len(flagged) and 0 < truth.sum() < len(truth)):
        return
    if np.corrcoef(flagged, truth)[0, 1] * np.sqrt(len(truth)) < -REVERSED_ERRORS:
        of = "" if finding is None else f" of {finding!r}"
        raise InputError(
            f"incumbent flags {flagged[truth].mean():.0%} of the cases{of} and "
            f"{flagged[~truth].mean():.0%} of the others, as if it were the wrong way round. Give "
            "it the positive class where the model in use flags a row."
        )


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
