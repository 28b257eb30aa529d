"""The threshold that a wrapped classifier has of its own, so that its wrapper can keep it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from fairreg.data.targets import Target
from fairreg.data.thresholds import AUTO, ThresholdRule
from fairreg.errors import InputError
from fairreg.methods.on_features import OnFeatures

SOURCE = "that of the model before the repair"


def own_threshold(models: list[Any], target: Target, pos_label: Any) -> Any:
    """The first of the models' thresholds, as a rule for `pos_label`'s probability; or None."""
    for model in map(_deciding, models):
        for name in ("threshold_", "best_threshold_", "threshold"):
            value = getattr(model, name, None)
            if value is None or (isinstance(value, str) and value == AUTO):
                continue
            if not target.findings:
                return _for_class(model, ThresholdRule.parse(value), target, pos_label)
            if isinstance(value, np.ndarray):  # In the model's order, which y may not have.
                value = dict(zip(model.classes_.tolist(), value, strict=True))
            if isinstance(value, Mapping | pd.Series):
                return {key: _sourced(ThresholdRule.parse(rule)) for key, rule in value.items()}
            return (
                value if isinstance(value, list | tuple) else _sourced(ThresholdRule.parse(value))
            )
    return None


def _deciding(model: Any) -> Any:
    """The innermost part that makes the decisions."""
    if isinstance(model, Pipeline):
        return _deciding(model[-1])
    if isinstance(model, FrozenEstimator):
        return _deciding(model.estimator)
    if isinstance(model, OnFeatures):
        return _deciding(getattr(model, "estimator_", model.estimator))
    return _deciding(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def _for_class(model: Any, rule: ThresholdRule, target: Target, pos_label: Any) -> ThresholdRule:
    on_margins = getattr(model, "response_method", None) == "decision_function"
    if rule.name == "fixed" and (on_margins or not hasattr(model, "predict_proba")):
        rule = ThresholdRule("fixed", float(expit(rule.value)))
    label = getattr(model, "pos_label", None)
    theirs = target.classes.tolist()[-1] if label is None else label
    if rule.name == "prevalence" or theirs == target.classes[target.positive(pos_label)]:
        return _sourced(rule)
    if rule.name == "fixed" and len(target.classes) == 2:
        return _sourced(ThresholdRule("fixed", 1 - rule.value))
    raise InputError(
        f"The estimator's threshold is for the class {theirs!r}, and the repair's pos_label is "
        f"{pos_label!r}. Give both one pos_label, or give the repair a threshold."
    )


def _sourced(rule: ThresholdRule) -> ThresholdRule:
    return ThresholdRule(rule.name, rule.value, SOURCE)
