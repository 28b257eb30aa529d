"""scikit-learn scorers for any registered metric."""

import inspect
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import sklearn
import sklearn.metrics
from sklearn.base import BaseEstimator

from fairreg.data.findings import holds_findings
from fairreg.data.groups import as_vector
from fairreg.errors import InputError, unknown_name
from fairreg.metrics.by_finding import combine, each_finding
from fairreg.metrics.metric import Metric, get_metric, metric_name

SCORING_METHODS = ("predict_proba", "decision_function")


def make_scorer(
    metric: str | Metric, *, prot_attr: str | Sequence[str] | None = None, **options: Any
) -> Any:
    """Make a scorer for ``cross_validate`` or ``GridSearchCV``. Gaps are negated.

    Of several findings, a gap is that of the worst one, and any other metric their mean.
    Pass ``error_score="raise"`` to those: otherwise they turn this scorer's errors into NaN, and
    ``GridSearchCV`` picks its first candidate.

    Parameters
    ----------
    metric : str or Metric
        A name from `list_metrics`, or a record.
    prot_attr : str or list of str, optional
        Levels of ``y``'s pandas index that hold the attributes, as in AIF360. Without it, the
        scorer requests ``sensitive_features`` through metadata routing.
    **options
        For the metric, such as ``pos_label``.
    """
    record = get_metric(metric)
    levels = [prot_attr] if isinstance(prot_attr, str) else prot_attr
    make = partial(
        sklearn.metrics.make_scorer,
        _Checked(record, metric_name(metric), levels),
        greater_is_better=record.greater_is_better,
        **options,
    )
    takes_scores = record.takes == "scores"
    scorer = make(response_method=SCORING_METHODS if takes_scores else "predict")
    # The request outlives the context, so the scorer works whenever routing is switched on.
    with sklearn.config_context(enable_metadata_routing=True):
        scorer.set_score_request(sensitive_features=levels is None)
    return _WithClasses(scorer, make(response_method="predict")) if takes_scores else scorer


class _WithClasses:
    """Tells the metric all the estimator's classes, since a fold's own labels may lack some."""

    def __init__(self, scorer: Any, of_findings: Any) -> None:
        self.scorer, self.of_findings = scorer, of_findings

    def __call__(self, estimator: Any, X: Any, y_true: Any, **metadata: Any) -> float:
        if holds_findings(y_true):
            return float(self.of_findings(_FindingScores(estimator), X, y_true, **metadata))
        classes, labels = getattr(estimator, "classes_", ()), as_vector(y_true, "y")
        if len(classes) > 2 and set(labels) < set(classes):
            index = y_true.index if isinstance(y_true, pd.Series | pd.DataFrame) else None
            y_true = pd.Series(pd.Categorical(labels, pd.Index(classes)), index)
        return float(self.scorer(estimator, X, y_true, **metadata))

    def set_score_request(self, **requests: Any) -> "_WithClasses":
        self.scorer.set_score_request(**requests)
        return self

    def __getattr__(self, name: str) -> Any:
        # While it is being unpickled, there is no scorer yet.
        return getattr(self.__dict__.get("scorer"), name)

    def __repr__(self) -> str:
        return repr(self.scorer)


class _FindingScores(BaseEstimator):
    """Predicts the scores, since scikit-learn would take two findings for two classes."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def predict(self, X: Any) -> Any:
        scoring = getattr(self.estimator, "predict_proba", None) or self.estimator.decision_function
        scores, names = scoring(X), getattr(self.estimator, "classes_", None)
        return pd.DataFrame(scores, columns=names) if isinstance(names, np.ndarray) else scores


class _Checked:
    """A metric that fails loudly, where a silent NaN would choose a model at random."""

    def __init__(self, metric: Metric, name: str, levels: Sequence[str] | None) -> None:
        self.metric, self.__name__, self.levels = metric, name, levels

    def __call__(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        **options: Any,
    ) -> float:
        if self.levels is not None:
            sensitive_features = _from_index(y_true, self.levels)
        if sensitive_features is not None:
            options["sensitive_features"] = sensitive_features
        elif _requires_attributes(self.metric):
            raise InputError(
                f"The {self.__name__} scorer got no sensitive_features. Call "
                "sklearn.set_config(enable_metadata_routing=True) and pass them to fit or in "
                "params=, or keep them in y's pandas index and name its levels with prot_attr=."
            )
        if sample_weight is not None:
            options["sample_weight"] = sample_weight
        if holds_findings(y_true):
            each = each_finding(self.metric, y_true, y_pred, **options)
            value = float(combine(each, gap=self.metric.gap))
        else:
            value = float(self.metric(y_true, y_pred, **options))
        if math.isnan(value):
            raise InputError(
                f"{self.__name__} is undefined on this fold, where too few groups have the classes "
                "that it needs. Use fewer folds, stratify them by class and group, or merge groups."
            )
        return value


def _requires_attributes(metric: Metric) -> bool:
    parameter = inspect.signature(metric.fn).parameters.get("sensitive_features")
    return metric.gap or (parameter is not None and parameter.default is parameter.empty)


def _from_index(y_true: Any, levels: Sequence[str]) -> pd.DataFrame:
    if not isinstance(y_true, pd.Series | pd.DataFrame):
        raise InputError(
            f"prot_attr={list(levels)} names levels of y's index, so pass y as a Series."
        )
    for level in levels:
        if level not in y_true.index.names:
            raise unknown_name("level of y's index", level, y_true.index.names)
    return y_true.index.to_frame(index=False)[list(levels)]
