"""Takes any scikit-learn classifier to several findings."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags

from fairreg.data.groups import Codes, Floats, as_vector, encode_attributes
from fairreg.data.targets import read_findings
from fairreg.methods import protocol
from fairreg.methods.scoring import ClassifierMixin


class ForFindings(ClassifierMixin, BaseEstimator):
    """One model of all the findings if `estimator` takes these labels, and else one of each.

    X is a table or a matrix.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        text: Any = None,
        patients: Any = None,
    ) -> Self:
        """The arguments are those of `Debiaser.fit`; `estimator` gets those that it takes."""
        target, codes = read_findings(y)
        self.classes_, tags = target.classes, get_tags(self.estimator)
        given = {"sample_weight": sample_weight, "text": text, "patients": patients}
        columns: dict[str, Any] = {
            name: as_vector(own, name) for name, own in given.items() if own is not None
        }
        if sensitive_features is not None:
            columns["sensitive_features"] = encode_attributes(sensitive_features, len(y)).to_frame()

        def fitted(labels: Any, rows: Codes) -> Any:
            model = protocol.request_metadata(clone(self.estimator))
            own = {name: column.take(rows, axis=0) for name, column in columns.items()}
            protocol.call(model, "fit", X.take(rows, axis=0), labels, **own)
            return model

        ours = any(map(protocol.declared_needs, [self.estimator, *self.get_params().values()]))
        complete = (codes >= 0).all() and np.ptp(codes, axis=0).all()
        self.joint_: Any = None
        self.each_: list[Any] = []
        if getattr(tags.classifier_tags, "multi_label", False) and (ours or complete):
            self.joint_ = fitted(target.as_given(codes) if ours else codes, np.arange(len(codes)))
            return self
        for part in target.parts(codes):
            if len(set(part.y)) < 2:  # It is always or never there, and gets a smoothed prevalence.
                self.each_.append((part.y.sum() + 0.5) / (len(part.y) + 1))
            else:
                labels = part.y if tags.target_tags.single_output else part.y[:, None]
                self.each_.append(fitted(labels, part.rows))
        return self

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """The probability of each finding."""
        if self.joint_ is not None:
            return protocol.probabilities(self.joint_, X, sensitive_features, findings=True)
        return np.column_stack([
            np.full(len(X), model)
            if isinstance(model, float)
            else protocol.probabilities(model, X, sensitive_features)[:, -1]
            for model in self.each_
        ])  # fmt: skip

    def predict(self, X: Any, *, sensitive_features: Any = None) -> NDArray[Any]:
        """The models' own decisions."""
        decided = [
            np.full(len(X), model > 0.5)
            if isinstance(model, float)
            else protocol.call(model, "predict", X, sensitive_features=sensitive_features)
            for model in self.each_ or [self.joint_]
        ]
        return np.column_stack(decided).astype(np.int64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        tags.classifier_tags.multi_label, tags.classifier_tags.multi_class = True, False
        tags.target_tags.single_output = False
        return tags
