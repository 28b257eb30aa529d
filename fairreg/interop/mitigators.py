"""The peers' mitigators around logistic regression, ready for `compare`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

from fairreg.errors import InputError
from fairreg.groups import Codes, encode_attributes
from fairreg.interop.aif import import_aif360


class _Mitigator(ClassifierMixin, BaseEstimator):
    """`prior_variance` sets the ridge penalty on standardised features, as in ``fair-probe``."""

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {"prior_variance": (1.0, 4.0, 16.0)}

    def __init__(self, prior_variance: float = 4.0, random_state: int | None = None) -> None:
        self.prior_variance = prior_variance
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, sensitive_features: Any) -> Self:
        y = np.asarray(y)
        if np.unique(y).tolist() != [0, 1]:
            raise InputError("Fairlearn's and AIF360's mitigators take two classes only.")
        labels = self._labels(sensitive_features, len(y))
        both = pd.Series(y).groupby(labels).nunique() == 2
        # The peers fail on a group with one class, and decide 0 for one that they have not seen.
        self.groups_ = (
            pd.Series(labels).value_counts().index.intersection(both.index[both], sort=False)
        )
        self.classes_ = np.array([0, 1])
        learner = LogisticRegression(C=self.prior_variance / X.shape[1], max_iter=500)
        self.estimator_ = self._fit(learner, X, y, self._groups(sensitive_features, len(y)))
        return self

    def _fit(self, learner: Any, X: Any, y: NDArray[Any], groups: Codes) -> Any:
        raise NotImplementedError

    def _labels(self, sensitive_features: Any, n_rows: int) -> NDArray[Any]:
        joint = encode_attributes(sensitive_features, n_rows).joint(keep_missing=True)
        return np.array(joint.labels)[joint.codes]

    def _groups(self, sensitive_features: Any, n_rows: int) -> Codes:
        """Positions among the usable groups. Any other row joins the largest, which is first."""
        found: Codes = self.groups_.get_indexer(pd.Index(self._labels(sensitive_features, n_rows)))
        return found.clip(min=0)


class Reduction(_Mitigator):
    """Fairlearn's ``ExponentiatedGradient`` under equalised odds."""

    def _fit(self, learner: Any, X: Any, y: NDArray[Any], groups: Codes) -> Any:
        from fairlearn.reductions import EqualizedOdds, ExponentiatedGradient

        return ExponentiatedGradient(learner, EqualizedOdds()).fit(X, y, sensitive_features=groups)

    def predict(self, X: Any) -> Any:
        return self.estimator_.predict(X, random_state=self.random_state)


class GroupThresholds(_Mitigator):
    """Fairlearn's ``ThresholdOptimizer`` under equalised odds."""

    def _fit(self, learner: Any, X: Any, y: NDArray[Any], groups: Codes) -> Any:
        from fairlearn.postprocessing import ThresholdOptimizer

        optimizer = ThresholdOptimizer(estimator=learner, constraints="equalized_odds")
        return optimizer.fit(np.asarray(X, dtype=np.float64), y, sensitive_features=groups)

    def predict(self, X: Any, *, sensitive_features: Any) -> Any:
        groups, X = self._groups(sensitive_features, len(X)), np.asarray(X, dtype=np.float64)
        return self.estimator_.predict(X, sensitive_features=groups, random_state=self.random_state)


class Reweighing(_Mitigator):
    """AIF360's ``Reweighing``, which makes label and group independent."""

    def _fit(self, learner: Any, X: Any, y: NDArray[Any], groups: Codes) -> Any:
        indexed = pd.DataFrame(X, pd.Index(groups, name="group"))
        reweighing = import_aif360("sklearn.preprocessing").Reweighing()
        return learner.fit(X, y, sample_weight=reweighing.fit_transform(indexed, y)[1])

    def predict_proba(self, X: Any) -> Any:
        return self.estimator_.predict_proba(X)

    def predict(self, X: Any) -> Any:
        return self.estimator_.predict(X)
