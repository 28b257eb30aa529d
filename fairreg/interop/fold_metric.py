"""What a scorer measures on one fold. The metric gets its labels and groups as in a study."""

import inspect
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from fairreg.data.findings import holds_findings
from fairreg.data.groups import (
    Attributes,
    Codes,
    Flags,
    Grouping,
    as_vector,
    as_weights,
    check_length,
    encode_labels,
    positive_class,
)
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.sample import Sample
from fairreg.data.scores import read_finding_scores
from fairreg.data.targets import SingleLabel, Target, read_findings
from fairreg.errors import FairregWarning, InputError, UndefinedMetricWarning, preview, unknown_name
from fairreg.metrics.metric import Metric, compared_attributes
from fairreg.metrics.statistics import defined_mean, largest

# With fewer, a group's rates are near 0 or 1 by chance, and every model has the same large gap.
FEWEST_ROWS, FEWEST_OF_A_CLASS = 10, 5
# The score of a model that treats everyone alike. No bundled gap exceeds 2.
WORST_SCORE = -2.0


class FoldMetric:
    """A metric that fails loudly, where a silent NaN would choose a model at random."""

    def __init__(self, metric: Metric, name: str, joint: bool) -> None:
        self.metric, self.__name__, self.joint = metric, name, joint
        self.sign = 1 if metric.greater_is_better else -1

    def takes(self, name: str) -> bool:
        """Whether the metric has this keyword."""
        parameters = inspect.signature(self.metric.fn).parameters
        return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    @property
    def compares_groups(self) -> bool:
        parameter = inspect.signature(self.metric.fn).parameters.get("sensitive_features")
        return self.metric.gap or (parameter is not None and parameter.default is parameter.empty)

    def check_attributes(self, sensitive_features: Any) -> None:
        if sensitive_features is None and self.compares_groups:
            raise InputError(
                f"The {self.__name__} scorer got no sensitive_features. Call "
                "sklearn.set_config(enable_metadata_routing=True) and pass them to fit or in "
                "params=, or keep them in X's columns or y's index and name them with prot_attr=."
            )

    def __call__(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        pos_label: Any = None,
        classes: Any = None,
        **options: Any,
    ) -> float:
        """`classes` are the estimator's, since a fold's own labels may lack some."""
        self.check_attributes(sensitive_features)
        n_rows = len(y_pred)
        attributes = Attributes.none(n_rows)
        if sensitive_features is not None:
            attributes = compared_attributes(sensitive_features, n_rows)
        weights = None if sample_weight is None else as_weights(sample_weight, n_rows)
        # A scorer knows no patients and shows no group's figures. `_large_enough` is its rule.
        sample = Sample(attributes, np.arange(n_rows), weights, min_group_size=1)
        if holds_findings(y_true):
            value = self._score(self._findings(y_true, y_pred, pos_label, sample), options)
        else:
            target, y, predicted = self._coded(y_true, y_pred, classes)
            views = [(target, y, predicted)]
            if pos_label is not None or target.n_outputs <= 2:
                views = [_against_rest(k, y, predicted) for k in _positives(target, pos_label)]
            value, *others = (
                self._score(self._predictions(*view, sample).parts.values(), options)
                for view in views
            )
            if not np.allclose(others, value, equal_nan=True):
                positive_class(target.classes)  # It matters which, so this asks for it.
        if np.isnan(value):
            raise InputError(
                f"{self.__name__} is undefined on this fold, where too few groups have the classes "
                "that it needs. Use fewer folds, stratify them by class and group, or merge groups."
            )
        return value

    def _coded(self, y_true: Any, y_pred: Any, classes: Any) -> tuple[SingleLabel, Codes, Any]:
        """The labels as codes, and the decisions as codes or a column of scores for each class."""
        truth, scored = as_vector(y_true, "y"), self.metric.takes == "scores"
        check_length("y", len(truth), len(y_pred))
        if classes is None:
            classes = np.unique(truth if scored else y_pred)
        target = SingleLabel(encode_labels([*truth.tolist(), *classes.tolist()])[0])
        if not scored:
            return target, target.encode(truth, "y"), target.encode(y_pred, "The prediction")
        scores = np.zeros((len(truth), target.n_outputs))
        scores[:, target.encode(classes, "classes_")] = y_pred
        return target, target.encode(truth, "y"), scores

    def _predictions(self, target: Target, y: Codes, predicted: Any, sample: Sample) -> Predictions:
        """Only what the metric takes was asked of the model."""
        if self.metric.takes == "scores":
            return Predictions.of(target, y, predicted, np.zeros_like(y), sample)
        return Predictions.of(target, y, None, predicted, sample)

    def _findings(self, y_true: Any, y_pred: Any, only: Any, sample: Sample) -> list[PredictedPart]:
        target, y = read_findings(y_true)
        predicted = read_finding_scores(y_pred, target.classes, len(y))
        if self.metric.takes == "decisions" and not np.isin(predicted, (0, 1)).all():
            raise InputError(f"{self.__name__} takes decisions: 0 or 1 for each finding.")
        predictions = self._predictions(target, y, predicted, sample)
        if only is None:
            return list(predictions.judged.values())
        if only not in target.classes.tolist():
            raise unknown_name("finding", only, target.classes.tolist())
        return [part for name, part in predictions.parts.items() if name == only]

    def _score(self, parts: Collection[PredictedPart], options: dict[str, Any]) -> float:
        """The mean over the attributes, of the worst part's gap or else of the parts' mean."""
        if not parts:
            return np.nan
        outputs = (q.scores if p.has_scores else q.decided for p in parts for q in p.questions)
        if self.compares_groups and all((each == each[0]).all() for each in outputs):
            warnings.warn(
                f"A model gives every row of a fold the same prediction. That is no fairness, so "
                f"its {self.__name__} score is {WORST_SCORE:g}.",
                FairregWarning,
                stacklevel=2,
            )
            return self.sign * WORST_SCORE
        values = np.array([self._by_attribute(part, options) for part in parts]).T
        # A signed gap is as unfair below 0 as above.
        by_attribute = largest(abs(values)) if self.metric.gap else defined_mean(values)
        return float(defined_mean(by_attribute))

    def _by_attribute(self, part: PredictedPart, options: dict[str, Any]) -> list[float]:
        sample, questions = part.sample, part.questions
        if len(questions) == 1 and "pos_label" in inspect.signature(self.metric.fn).parameters:
            options = options | {"pos_label": 1}
        grouped = self.compares_groups or self.takes("sensitive_features")
        if not (grouped and sample.attributes.names):
            return [self.metric.measure(questions, None, None, sample.weights, **options)]
        groupings = sample.groupings[-1:] if self.joint else sample.attributes.each()
        drops_small, values = self.compares_groups and not self.joint, []
        for groups in map(sample.compared, groupings):
            rows = self._large_enough(part, groups) if drops_small else None
            values.append(self.metric.measure(questions, groups, rows, sample.weights, **options))
        return values

    def _large_enough(self, part: PredictedPart, grouping: Grouping) -> Flags:
        """The rows of the groups to keep, which are all if else nothing could be compared."""

        def count(rows: Any) -> Codes:
            return np.bincount(grouping.codes[rows] + 1, minlength=len(grouping.labels) + 1)[1:]

        sizes, truth = count(slice(None)), part.questions[0].truth
        enough = sizes >= FEWEST_ROWS
        if len(part.questions) == 1 and (self.metric.given_label or part.has_scores):
            enough &= np.minimum(count(truth), count(~truth)) >= FEWEST_OF_A_CLASS
        small = np.flatnonzero(~enough & (sizes > 0) & (enough.sum() >= 2))
        if len(small):
            warnings.warn(
                f"The {self.__name__} scorer leaves out the groups of {grouping.name!r} that have "
                f"too few rows or cases in a fold: {preview(grouping.labels[g] for g in small)}.",
                UndefinedMetricWarning,
                stacklevel=2,
            )
        return ~np.isin(grouping.codes, small)


def _positives(target: SingleLabel, pos_label: Any) -> list[int]:
    """The positive class, or both of two classes if nothing says which it is."""
    try:
        return [target.positive(pos_label)]
    except InputError:
        if pos_label is not None:
            raise
        return list(range(target.n_outputs))


def _against_rest(k: int, y: Codes, predicted: Any) -> tuple[SingleLabel, Codes, Any]:
    """Two classes, of which class `k` is the second."""
    own = predicted[:, k] if predicted.ndim == 2 else 1 * (predicted == k)
    return SingleLabel(np.arange(2)), 1 * (y == k), own
