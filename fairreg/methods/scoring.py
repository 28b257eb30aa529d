"""What scikit-learn asks of our classifiers: a default score, their metadata and their tags."""

from typing import Any

import numpy as np
from sklearn import base
from sklearn.metrics import accuracy_score

from fairreg.data.containers import check_aligned
from fairreg.data.findings import holds_findings
from fairreg.data.targets import MultiLabel
from fairreg.methods import adapters
from fairreg.needs import MULTI_LABEL


class ClassifierMixin(base.ClassifierMixin):
    """scikit-learn's mixin, with a `score` that passes over unknown labels."""

    def score(self: Any, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> float:
        """The share of rows that are right, in each of their known labels.

        `metadata` is for `predict`: the ``sensitive_features`` of a model that needs them.
        """
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X, **metadata)
        if np.ndim(predicted) == 2 and holds_findings(y, "y"):
            codes = MultiLabel(np.asarray(self.classes_)).encode(y, "y")
            y = np.where(codes < 0, predicted, codes)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def get_metadata_routing(self) -> Any:
        """Its requests, with the attributes for predicting and scoring if it needs them."""
        routing = super().get_metadata_routing()
        if self._predicts_with_attributes():
            for method in (routing.predict, routing.predict_proba, routing.score):
                if method.requests.get(adapters.ATTRIBUTES) is None:
                    method.add_request(param=adapters.ATTRIBUTES, alias=True)
        return routing

    def _predicts_with_attributes(self) -> bool:
        return bool(adapters.declared_needs(self) and adapters.needs_of(self).attributes_at_predict)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if needs := adapters.declared_needs(self):  # It then encodes its inputs itself.
            tags.input_tags.allow_nan = tags.input_tags.sparse = True
            tags.classifier_tags.multi_label = MULTI_LABEL in needs.targets
        return tags
