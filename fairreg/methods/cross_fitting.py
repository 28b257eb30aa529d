"""Out-of-fold scores, on which repairs and mitigators are fitted.

A network is nearly always right on its training rows, and so shows no gap there to mend.

`X` holds the rows as the estimator takes them: their inputs, a table, or a matrix of features.
"""

from typing import Any

import numpy as np
from sklearn.base import clone

from fairreg.data import splits
from fairreg.data.groups import Codes, Floats
from fairreg.data.inputs import Inputs
from fairreg.data.rows import Rows
from fairreg.errors import InputError
from fairreg.methods import adapters


def fit_copy(estimator: Any, X: Any, rows: Rows, positions: Codes | None = None) -> Any:
    """Fit a clone of the estimator on the rows at `positions`, or on all."""
    positions = np.arange(len(rows)) if positions is None else positions
    part = rows.take(positions)
    # The rows' own inputs have been cleared of the patients' ids.
    inputs = part.inputs if adapters.encodes_inputs(estimator) else _take(X, positions)
    return adapters.fit(adapters.request_metadata(clone(estimator)), inputs, part)


def out_of_fold_scores(estimator: Any, X: Any, rows: Rows, n_folds: int, seed: int) -> Floats:
    """Each row's probabilities of `rows.classes`, from a copy that never saw its patient."""
    assert rows.attributes is not None
    scores = np.zeros((len(rows), rows.target.n_outputs))
    for kept, held in splits.folds(rows.strata(), rows.patients, n_folds, seed):
        if not np.ptp(rows.y[kept]):
            raise InputError(
                "The estimator is scored on held-out folds, and one fold holds all the patients "
                "of a class. Give more patients of that class."
            )
        fitted, attributes = fit_copy(estimator, X, rows, kept), rows.attributes.take(held)
        scores[held] = adapters.class_probabilities(
            fitted, _take(X, held), attributes.to_frame(), rows.target
        )
    return scores


def _take(X: Any, positions: Codes) -> Any:
    return X.take(positions) if isinstance(X, Inputs) else X.take(positions, axis=0)
