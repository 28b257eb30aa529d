"""Lets a plain scikit-learn classifier take tables, images and findings, as a `Debiaser` does."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from fairreg.data.containers import check_aligned
from fairreg.data.groups import Codes, Floats, as_vector, encode_attributes, positive_class
from fairreg.data.inputs import Inputs, as_inputs
from fairreg.data.rows import check_rows
from fairreg.data.tables import describe_columns, encode_table, match_columns
from fairreg.data.targets import SingleLabel, Target, read_findings
from fairreg.encoders.base import Encoder, describe_encoder, resolve_encoder
from fairreg.errors import InputError
from fairreg.methods import adapters
from fairreg.methods.scoring import ClassifierMixin
from fairreg.needs import BOTH_TARGETS, Needs
from fairreg.nn.runtime import choose_runtime, seeded
from fairreg.nn.settings import default_settings
from fairreg.training.features import frozen_features


@dataclass
class FeatureMatrix:
    """Standardised numbers for each row: a pretrained encoder's features, or an encoded table."""

    encoder: Encoder
    device: str
    layout: tuple[list[str] | None, int] | None = None
    columns: list[dict[str, Any]] | None = None
    mean: Any = 0.0
    scale: Any = 1.0

    @classmethod
    def fit(cls, encoder: str | Encoder, inputs: Inputs, device: str) -> tuple[Self, NDArray[Any]]:
        """Learn the preprocessing from the training rows. Return it, and their features."""
        made = cls(resolve_encoder(encoder, inputs.kind, Needs()), device)
        if inputs.kind == "table":
            made.layout = inputs.column_names, inputs.rows.shape[1]
        with default_settings(), seeded(0):
            if made.encoder.fingerprint is not None:
                made.encoder.state = made.encoder.prepare(inputs.rows)
                features = made.transform(inputs)
                made.mean, made.scale = features.mean(0), np.maximum(features.std(0), 1e-6)
                return made, (features - made.mean) / made.scale
        if inputs.kind != "table":
            raise InputError(
                f"This classifier needs features, and {describe_encoder(made.encoder)} is not "
                "pretrained. Use a pretrained encoder."
            )
        made.columns = describe_columns(inputs.rows)
        return made, made.transform(inputs)

    def transform(self, X: Any) -> NDArray[Any]:
        """The features of more rows."""
        inputs = as_inputs(X, keep_items=self.layout is None)
        if (inputs.kind == "table") != (self.layout is not None):
            raise InputError(f"X is read as {inputs.kind}, unlike the training rows.")
        if self.layout is not None:
            inputs = Inputs("table", match_columns(inputs.rows, *self.layout, "the classifier"))
        if self.columns is not None:
            return encode_table(inputs.rows, self.columns)
        self.encoder.check_inputs(inputs.rows)
        runtime = choose_runtime(self.device, "auto", images=not inputs.is_table, verbose=False)
        with default_settings():
            features = frozen_features(self.encoder, inputs, 1, runtime)[0].numpy()
        return np.asarray((features - self.mean) / self.scale)


@dataclass(eq=False, repr=False)
class OnFeatures(ClassifierMixin, BaseEstimator):
    """Gives `estimator` a `FeatureMatrix`, and labels from 0 with the positive class last."""

    needs: ClassVar[Needs] = Needs(attributes=False, targets=BOTH_TARGETS)

    estimator: Any
    _: KW_ONLY
    encoder: str | Encoder = "auto"
    pos_label: Any = None
    device: str = "auto"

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
        metadata = {
            "sensitive_features": sensitive_features,
            "sample_weight": sample_weight,
            "text": text,
            "patients": patients,
        }
        check_aligned(X=X, y=y, **metadata)
        check_trainable(self.estimator)
        rows = check_rows(X, y, patients=patients)
        adapters.check_target(self, rows.target)
        self.classes_, self.target_ = rows.classes, positive_last(rows.target, self.pos_label)
        self.features_, features = FeatureMatrix.fit(self.encoder, rows.inputs, self.device)
        self.estimator_ = adapters.request_metadata(clone(self.estimator))
        if self.target_.findings:
            self.estimator_, labels = ForFindings(self.estimator_), rows.labels
        else:
            labels = self.target_.encode(rows.labels, "y")
            _code_pos_labels(self.estimator_, self.target_)
        adapters.call(self.estimator_, "fit", features, labels, **metadata)
        return self

    @available_if(lambda self: adapters.gives_scores(self.estimator))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """The probability of each class in `classes_`."""
        features = self.features_.transform(X)
        scores = adapters.probabilities(self.estimator_, features, sensitive_features)
        return scores[:, pd.Index(self.target_.classes).get_indexer(pd.Index(self.classes_))]

    def predict(self, X: Any, *, sensitive_features: Any = None) -> NDArray[Any]:
        """The estimator's own decisions, as the user's labels."""
        features = self.features_.transform(X)
        decided = adapters.call(
            self.estimator_, "predict", features, sensitive_features=sensitive_features
        )
        return self.target_.decode(np.asarray(decided, dtype=np.int64))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = getattr(self.estimator, "__sklearn_tags__", lambda: tags)().classifier_tags
        tags.classifier_tags.multi_class = getattr(inner, "multi_class", True)
        return tags


@dataclass(eq=False, repr=False)
class ForFindings(ClassifierMixin, BaseEstimator):
    """One model of all the findings if `estimator` takes these labels, and else one of each."""

    hands_on_metadata: ClassVar[bool] = True

    estimator: Any

    def fit(self, X: Any, y: Any, **metadata: Any) -> Self:
        """As `OnFeatures.fit`, of a table or a matrix."""
        target, codes = read_findings(y)
        self.classes_, tags = target.classes, get_tags(self.estimator)
        attributes = metadata.pop(adapters.ATTRIBUTES, None)
        columns: dict[str, Any] = {name: as_vector(own, name) for name, own in metadata.items()}
        if attributes is not None:
            columns[adapters.ATTRIBUTES] = encode_attributes(attributes, len(codes)).to_frame()

        def fitted(labels: Any, rows: Codes) -> Any:
            model = adapters.request_metadata(clone(self.estimator))
            own = {name: column.take(rows, axis=0) for name, column in columns.items()}
            adapters.call(model, "fit", X.take(rows, axis=0), labels, **own)
            return model

        ours = any(map(adapters.declared_needs, self.get_params().values()))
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
            return adapters.probabilities(self.joint_, X, sensitive_features, findings=True)
        return np.column_stack([
            np.full(len(X), model)
            if isinstance(model, float)
            else adapters.probabilities(model, X, sensitive_features)[:, -1]
            for model in self.each_
        ])  # fmt: skip

    def predict(self, X: Any, *, sensitive_features: Any = None) -> NDArray[Any]:
        """The models' own decisions."""
        decided = [
            np.full(len(X), model > 0.5)
            if isinstance(model, float)
            else adapters.call(model, "predict", X, sensitive_features=sensitive_features)
            for model in self.each_ or [self.joint_]
        ]
        return np.column_stack(decided).astype(np.int64)


def check_trainable(estimator: Any) -> None:
    """Refuse a model that is trained already, to which a `FeatureMatrix` would be other inputs."""
    for part in filter(_is_trained, (estimator, *estimator.get_params().values())):
        raise InputError(
            f"This {type(part).__name__} is trained already, and here it would be given "
            "encoded features instead of its own inputs. Audit its scores, or repair it with "
            "RepairClassifier(FrozenEstimator(model))."
        )


def _is_trained(part: Any) -> bool:
    classifier = isinstance(part, BaseEstimator) and is_classifier(part)
    return isinstance(part, FrozenEstimator) or (classifier and not get_tags(part).requires_fit)


def _code_pos_labels(estimator: Any, target: Target) -> None:
    """Name any positive class inside the estimator by the code that its labels will have."""
    codes = {label: code for code, label in enumerate(target.classes.tolist())}
    for name, label in estimator.get_params().items():
        if name.rpartition("__")[2] == "pos_label" and label is not None:
            # A study writes a class that it sets against the rest as text.
            estimator.set_params(**{name: codes.get(label, codes.get(str(label), label))})


def has_features(encoder: str | Encoder, inputs: Inputs) -> bool:
    """Whether a `FeatureMatrix` can be made of these inputs."""
    return (
        inputs.kind == "table"
        or resolve_encoder(encoder, inputs.kind, Needs()).fingerprint is not None
    )


def as_method(estimator: Any) -> Any:
    """Any classifier as one that takes raw inputs and has an ``encoder``."""
    return estimator if adapters.encodes_inputs(estimator) else OnFeatures(estimator)


def positive_last(target: Target, pos_label: Any) -> Target:
    """Of two classes, make the positive one 1, as Fairlearn and AIF360 require."""
    if target.shape != (1, 2) or pos_label is None:
        return target
    positive = positive_class(target.classes, pos_label)
    return SingleLabel(target.classes[[1 - positive, positive]])
