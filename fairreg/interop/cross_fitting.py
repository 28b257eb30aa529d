"""Any method, fitted on folds of patients, so that a mitigator judges it on rows it has not seen.

A network is nearly always right on its training rows, and so shows no gap there to mend.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from fairreg.data import splits
from fairreg.data.groups import Codes, Floats
from fairreg.data.inputs import Inputs
from fairreg.data.rows import Rows
from fairreg.errors import InputError
from fairreg.methods import protocol


@dataclass(frozen=True)
class Learner:
    """An unfitted method with its training rows. Labels go in and come out as 0 and 1.

    `X` is the rows' inputs or their features, and `names` are the labels that the method is given.
    """

    estimator: Any
    X: Any
    rows: Rows
    names: Any
    n_folds: int
    seed: int

    def fit(self, y: Codes, weights: Floats | None = None, among: Codes | None = None) -> Any:
        """A fitted copy, from all the rows or from some."""
        positions = np.arange(len(y)) if among is None else among
        rows, labels = self.rows.take(positions), self.names[y[positions]]
        assert rows.attributes is not None
        fitted = protocol.request_metadata(clone(self.estimator))
        protocol.call(
            fitted, "fit", self._take(positions), labels, text=rows.text,
            sample_weight=None if weights is None else weights[positions],
            sensitive_features=rows.attributes.to_frame(), patients=rows.patients,
        )  # fmt: skip
        return fitted

    def held_out_scores(self, y: Codes, weights: Floats | None = None) -> Floats:
        """Each row's score from a copy that was fitted without its patient."""
        scores, rows = np.zeros(len(y)), self.rows
        assert rows.attributes is not None
        for kept, held in splits.folds(rows.strata(), rows.patients, self.n_folds, self.seed):
            if not np.ptp(y[kept]):
                raise InputError(
                    "The mitigator is tuned on held-out folds, and one fold holds all the patients "
                    "of a class. Give more patients of that class."
                )
            attributes = rows.attributes.take(held).to_frame()
            fitted = self.fit(y, weights, kept)
            scores[held] = positive_scores(fitted, self._take(held), self.names[1], attributes)
        return scores

    def _take(self, positions: Codes) -> Any:
        return self.X.take(positions) if isinstance(self.X, Inputs) else self.X[positions]


def positive_scores(fitted: Any, X: Any, positive: Any, sensitive_features: Any) -> Floats:
    """The probability of the positive class; of a method that only decides, 0 or 1."""
    if not protocol.gives_scores(fitted):
        decided = protocol.call(fitted, "predict", X, sensitive_features=sensitive_features)
        return np.asarray(decided == positive, dtype=np.float64)
    found = protocol.probabilities(fitted, X, sensitive_features)
    return np.asarray(found[:, fitted.classes_ == positive].sum(axis=1), dtype=np.float64)
