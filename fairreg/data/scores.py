"""Checks scores, and finds out which class each of their columns is for."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from fairreg.data.containers import as_array, as_frame, listed_columns, unwrap
from fairreg.data.findings import findings_table, in_order_of
from fairreg.data.groups import Codes, Floats, check_length
from fairreg.data.score_columns import match_columns
from fairreg.errors import InputError, preview

# A float32 softmax can overshoot 1 by this much.
ROUNDING = 1e-6


def read_scores(y_score: Any, n_rows: int | None) -> tuple[Floats, list[Any] | None]:
    """Return one column of scores or one for each class, and the columns' names, if any."""
    given = unwrap(y_score, "y_score")
    if columns := given if isinstance(given, dict) else listed_columns(given, n_rows):
        given = as_frame(columns, "y_score")
    array = as_array(given, "y_score")
    try:
        scores = np.where(pd.isna(array), np.nan, array) if array.dtype == object else array
        scores = np.asarray(scores, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"y_score must hold numbers, such as predict_proba's: {error}") from error
    if scores.ndim == 3 and scores.shape[1] == 1:  # Rows that a network scored one at a time.
        scores = scores[:, 0]
    if scores.ndim not in (1, 2):
        raise InputError(f"y_score must be a column or a matrix, but has shape {scores.shape}.")
    n_rows = len(scores) if n_rows is None else n_rows
    check_length("y_score", len(scores), n_rows)
    if not n_rows:
        raise InputError("y_score is empty.")
    broken = ~np.isfinite(scores.reshape(n_rows, -1)).all(axis=1)
    if broken.any():
        raise InputError(
            f"y_score is NaN or infinite at positions {preview(np.flatnonzero(broken))}."
        )
    if scores.shape[1:] in ((), (1,)):
        return scores.reshape(n_rows), None
    names = given.columns if isinstance(given, pd.DataFrame) else pd.RangeIndex(0)
    named = len(names) == scores.shape[1] and not names.identical(pd.RangeIndex(len(names)))
    return scores, list(names) if named else None


def read_finding_scores(
    y_score: Any, findings: NDArray[Any], n_rows: int | None, threshold: Any = None
) -> Floats:
    """Scores or decisions shaped (rows, findings), in the order of `findings`.

    A `threshold` that goes with them by position is refused if that order is not theirs.
    """
    given = unwrap(y_score, "y_score")
    shapes = {np.shape(p)[1:] for p in given} if isinstance(given, list) else set()
    if shapes == {(1,), (2,)}:
        raise InputError(
            "y_score has one column only for some findings, as a forest gives for those that were "
            "constant in training. Leave those findings out, of y and of y_score."
        )
    if shapes == {(2,)}:
        given = np.column_stack([np.asarray(p)[:, 1] for p in given])  # As forests give them.
    written = findings_table(given, "y_score")
    table = in_order_of(findings, written, "y_score")
    by_position = isinstance(threshold, list | tuple | np.ndarray) and len(set(threshold)) > 1
    if by_position and not table.equals(
        written.iloc[:, : len(findings)].set_axis(table.columns, axis=1)
    ):
        raise InputError(
            "y and y_score have their findings in different orders, so the order of the thresholds "
            "is unclear. Name them, as in threshold=dict(zip(clf.classes_, clf.threshold_))."
        )
    return read_scores(table, n_rows)[0]


def column_classes(
    y_true: Any,
    present: NDArray[Any],
    n_columns: int,
    names: list[Any] | None,
    rows: tuple[Codes, Floats] | None = None,
) -> list[Any]:
    """The class of each column, where `present` are the classes that occur in these rows.

    `rows` are each row's class and scores. Names that leave a doubt must agree with them.
    """
    headers = range(n_columns) if names is None else names
    if len(present) < len(declared := declared_classes(y_true)) == n_columns:
        with suppress(InputError):  # The spare columns may have other names than the categories.
            return match_columns(headers, declared, "class", "y_score").labels
    return match_columns(headers, present.tolist(), "class", "y_score", rows).labels


def declared_classes(y_true: Any) -> list[Any]:
    """The sorted categories of categorical labels, which may be more than occur."""
    dtype = getattr(y_true, "dtype", None)
    return sorted(dtype.categories.tolist()) if isinstance(dtype, pd.CategoricalDtype) else []


def class_scores(scores: Floats) -> Floats:
    """Columns that each rank the rows for their own class.

    A logit means something only against the other classes' logits. Percentages and votes add up
    alike in every row, and stay as they are.
    """
    add_up = np.ptp(scores.sum(axis=1)) <= 0.02 * np.abs(scores).max()
    if are_probabilities(scores) or (add_up and (scores.shape[1] == 2 or scores.min() >= 0)):
        return scores
    return np.asarray(scores - scores[:, ::-1] if scores.shape[1] == 2 else softmax(scores, axis=1))


def are_probabilities(scores: Floats) -> bool:
    """Whether the scores lie between 0 and 1."""
    return bool(scores.min() >= -ROUNDING and scores.max() <= 1 + ROUNDING)
