"""The base classifier of a wrapper, such as `RepairClassifier` or a peer's mitigator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from fairreg.data.groups import Floats, encode_attributes
from fairreg.data.inputs import Inputs, as_inputs
from fairreg.data.items import as_items
from fairreg.data.rows import Rows
from fairreg.data.scores import read_finding_scores
from fairreg.data.targets import Target
from fairreg.data.thresholds import ThresholdRule
from fairreg.encoders.wrapped import ModuleEncoder
from fairreg.errors import InputError, preview
from fairreg.methods import adapters
from fairreg.methods.cross_fitting import fit_copy, out_of_fold_scores
from fairreg.methods.on_features import FeatureMatrix, ForFindings, OnFeatures, as_method
from fairreg.needs import MULTI_LABEL
from fairreg.training.fitting import draw_seed
from fairreg.training.operating_point import is_automatic


@dataclass
class FittedBase:
    """A wrapper's fitted ``estimator``, and the features that go with its scores.

    A frozen estimator gets X as the user gave it, and so does a `Pipeline` on a table, since they
    bring their own preprocessing. Any other classifier gets it encoded.
    """

    estimator: Any
    matrix: FeatureMatrix | None = None
    frozen: bool = False
    seed: int = 0
    findings: bool = False

    @classmethod
    def fit(cls, wrapper: Any, rows: Rows, X: Any, *, with_features: bool) -> Self:
        """`wrapper` has an estimator, encoder, device, verbose and random_state as parameters."""
        given, seed = adapters.wrapped(wrapper), draw_seed(wrapper.random_state)
        frozen = isinstance(given, FrozenEstimator)
        estimator = given.estimator if frozen else base_of(wrapper, seed)
        if not adapters.gives_scores(estimator):
            raise InputError(f"{type(given).__name__} gives decisions only, and scores are needed.")
        if frozen:
            _check_frozen(estimator, rows)
        else:
            estimator = _adapted(estimator, wrapper, rows)
        matrix = None
        if with_features and not hasattr(estimator, "input_features"):
            matrix = FeatureMatrix.fit(wrapper.encoder, rows.inputs, wrapper.device)[0]
        if not frozen:
            estimator = fit_copy(estimator, _as_taken_by(estimator, X, rows), rows)
        return cls(estimator, matrix, frozen, seed, rows.target.findings)

    def scores(self, X: Any, sensitive_features: Any) -> pd.DataFrame:
        """The probabilities, in a column named after each class."""
        estimator, attributes = self.estimator, None
        if sensitive_features is not None and adapters.needs_of(estimator).attributes_at_predict:
            attributes = sensitive_features
            if not self.frozen:  # In the form that it was fitted with.
                n_rows = len(as_inputs(X, keep_items=True))
                attributes = encode_attributes(attributes, n_rows).to_frame()
        if not adapters.encodes_inputs(estimator) and (isinstance(X, Inputs) or not self.frozen):
            X = as_inputs(X).rows
        scores = adapters.probabilities(estimator, X, attributes, findings=self.findings)
        if self.findings and not isinstance(estimator.classes_, np.ndarray):
            return pd.DataFrame(scores)  # A forest lists each finding's classes, and has no names.
        return pd.DataFrame(scores, columns=pd.Index(estimator.classes_.tolist(), dtype=object))

    def out_of_fold_scores(self, rows: Rows, X: Any, n_folds: int) -> Floats:
        """Each row's probabilities of `rows.classes`. A frozen estimator has seen none of them."""
        if not self.frozen:
            X = _as_taken_by(self.estimator, X, rows)
            return out_of_fold_scores(self.estimator, X, rows, n_folds, self.seed)
        assert rows.attributes is not None
        scores = self.scores(X, rows.attributes.to_frame())
        if self.findings:
            return read_finding_scores(scores, rows.classes, len(rows))
        # Indexing would take the classes False and True for a mask.
        return np.asarray(scores.reindex(columns=rows.classes.tolist()), dtype=float)

    def threshold(self, wrapper: Any, rows: Rows) -> Any:
        """The threshold that the estimator was given or has learnt, for `pos_label`; or None."""
        # A clone has the settings without any earlier fit, and a frozen estimator is its own.
        for model in map(_deciding, [clone(adapters.wrapped(wrapper)), self.estimator]):
            for name in ("threshold_", "best_threshold_", "threshold"):
                value = getattr(model, name, None)
                if value is None or is_automatic(value):
                    continue
                if rows.target.findings:
                    return _for_findings(model, value)
                return _for_class(model, ThresholdRule.parse(value), rows.target, wrapper.pos_label)
        return None

    def features(self, X: Any) -> NDArray[Any]:
        """What the attributes can be estimated from."""
        features = self.matrix.transform(X) if self.matrix else self.estimator.input_features(X)
        return np.asarray(features)


def base_of(wrapper: Any, seed: int) -> Any:
    """A seeded clone of a wrapper's estimator."""
    given = adapters.wrapped(wrapper)
    if isinstance(given, type) or not hasattr(given, "fit"):
        raise InputError(f"estimator is a registry name or a classifier instance, not {given!r}.")
    return adapters.seed_all(clone(given), seed)


def inherit_settings(method: Any, wrapper: Any) -> Any:
    """Give a method its wrapper's encoder and device, unless it names its own."""
    for name in ("encoder", "device"):
        if getattr(method, name, None) == "auto":
            method.set_params(**{name: getattr(wrapper, name)})
    # Only its scores are used, so it need hold no rows out for a threshold.
    return adapters.offer(method, threshold=None)


def wrapper_tags(wrapper: Any, tags: Tags) -> Tags:
    """Fill in scikit-learn's tags of a wrapper with what it takes, given its estimator."""
    given = adapters.wrapped(wrapper)
    if isinstance(given, FrozenEstimator) or _holds_pipeline(given):
        own = get_tags(given).input_tags
        tags.input_tags.allow_nan, tags.input_tags.sparse = own.allow_nan, own.sparse
    tags.classifier_tags.multi_label = MULTI_LABEL in adapters.needs_of(wrapper).targets
    return tags


def inputs_for(encoders: list[Any], X: Any) -> Any:
    """Keep a dataset's items as they are for a user's own network. Any other X passes."""
    own_network = any(isinstance(encoder, ModuleEncoder) for encoder in encoders)
    return as_inputs(X, keep_items=True) if own_network and as_items(X) else X


def _check_frozen(estimator: Any, rows: Rows) -> None:
    check_is_fitted(estimator)
    if not rows.target.findings and set(estimator.classes_.tolist()) != set(rows.classes.tolist()):
        raise InputError(
            f"The frozen estimator has the classes {preview(estimator.classes_)}, and y has "
            f"{preview(rows.classes)}."
        )


def _adapted(estimator: Any, wrapper: Any, rows: Rows) -> Any:
    """The estimator inside the adapters that it needs for these rows."""
    if not (rows.inputs.is_table and _holds_pipeline(estimator)):
        estimator = inherit_settings(as_method(estimator), wrapper)
        adapters.offer(estimator, verbose=wrapper.verbose)
    adapters.check_target(estimator, rows.target)
    if rows.target.findings and not adapters.encodes_inputs(estimator):
        return ForFindings(estimator)
    return estimator


def _holds_pipeline(estimator: Any) -> bool:
    return any(isinstance(part, Pipeline) for part in [estimator, *estimator.get_params().values()])


def _as_taken_by(estimator: Any, X: Any, rows: Rows) -> Any:
    inputs = as_inputs(X, keep_items=not rows.inputs.is_table)
    return inputs if adapters.encodes_inputs(estimator) else inputs.rows


def _deciding(model: Any) -> Any:
    """The innermost part that makes the decisions."""
    if isinstance(model, Pipeline):
        return _deciding(model[-1])
    if isinstance(model, FrozenEstimator):
        return _deciding(model.estimator)
    if isinstance(model, OnFeatures):
        return _deciding(getattr(model, "estimator_", model.estimator))
    return _deciding(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def _for_findings(model: Any, value: Any) -> Any:
    if isinstance(value, np.ndarray):  # In the model's order, which y may not have.
        value = dict(zip(model.classes_.tolist(), value, strict=True))
    if isinstance(value, Mapping | pd.Series):
        return {finding: _sourced(rule) for finding, rule in value.items()}
    return value if isinstance(value, list | tuple) else _sourced(value)


def _for_class(model: Any, rule: ThresholdRule, target: Target, pos_label: Any) -> ThresholdRule:
    on_margins = getattr(model, "response_method", None) == "decision_function"
    if rule.name == "fixed" and (on_margins or not hasattr(model, "predict_proba")):
        rule = ThresholdRule("fixed", float(expit(rule.value)))
    label = getattr(model, "positive_label", getattr(model, "pos_label", None))
    theirs = target.classes.tolist()[-1] if label is None else label
    if rule.name == "prevalence" or theirs == target.classes[target.positive(pos_label)]:
        return _sourced(rule)
    if rule.name == "fixed" and len(target.classes) == 2:
        return _sourced(1 - rule.value)
    raise InputError(
        f"The estimator's threshold is for the class {theirs!r}, and the repair's pos_label is "
        f"{pos_label!r}. Give both one pos_label, or give the repair a threshold."
    )


def _sourced(rule: float | str | ThresholdRule) -> ThresholdRule:
    return replace(ThresholdRule.parse(rule), source="that of the model before the repair")
