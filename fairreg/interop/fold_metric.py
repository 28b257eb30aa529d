"""What a scorer measures on one fold. The metric gets its labels and groups as in a study."""

import inspect
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairreg.data.findings import holds_findings
from fairreg.data.groups import (
    Attributes,
    Codes,
    Floats,
    Grouping,
    as_vector,
    as_weights,
    check_length,
    encode_labels,
    positive_class,
)
from fairreg.data.scores import read_finding_scores
from fairreg.data.targets import SingleLabel, read_findings
from fairreg.errors import FairregWarning, InputError, UndefinedMetricWarning, preview, unknown_name
from fairreg.metrics.by_finding import combine
from fairreg.metrics.metric import Metric, compared_attributes, named_groups
from fairreg.metrics.selection import judged_parts
from fairreg.metrics.statistics import defined_mean

# With fewer, a group's rates are near 0 or 1 by chance, and every model has the same large gap.
FEWEST_ROWS, FEWEST_OF_A_CLASS = 10, 5
# The score of a model that treats everyone alike. No bundled gap exceeds 2.
WORST_SCORE = -2.0


@dataclass(frozen=True)
class _Problem:
    """One label or finding on the `rows` where it is known. Of two classes, 1 is positive."""

    rows: Codes
    y: Any
    predicted: Any
    two_classes: bool = True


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
        n_rows, attributes = len(y_pred), None
        if sensitive_features is not None:
            attributes = compared_attributes(sensitive_features, n_rows)
        weights = None if sample_weight is None else as_weights(sample_weight, n_rows)

        def value_of(problems: list[_Problem]) -> float:
            return self._mean_over_attributes(problems, attributes, weights, options)

        if holds_findings(y_true):
            value = value_of(_finding_problems(y_true, y_pred, pos_label))
        else:
            target, y, predicted = self._coded(y_true, y_pred, classes)
            if pos_label is None and target.n_outputs > 2:
                labels = target.for_metric(y, predicted)[0]
                value = value_of([_Problem(np.arange(n_rows), labels, predicted, False)])
            else:
                values = [
                    value_of([_against_rest(k, y, predicted)])
                    for k in _positives(target, pos_label)
                ]
                if not np.allclose(values, values[0], equal_nan=True):
                    positive_class(target.classes)  # It matters which, so this asks for it.
                value = values[0]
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

    def _mean_over_attributes(
        self,
        problems: list[_Problem],
        attributes: Attributes | None,
        weights: Floats | None,
        options: dict[str, Any],
    ) -> float:
        alike = all((p.predicted == p.predicted[0]).all() for p in problems)
        if alike and self.compares_groups:
            warnings.warn(
                f"A model gives every row of a fold the same prediction. That is no fairness, so "
                f"its {self.__name__} score is {WORST_SCORE:g}.",
                FairregWarning,
                stacklevel=2,
            )
            return self.sign * WORST_SCORE
        by_problem = [
            [self._call(p, grouping, weights, options) for grouping in self._groups(p, attributes)]
            for p in problems
        ]
        by_attribute = zip(*by_problem, strict=True)
        values = [combine(dict(enumerate(each)), gap=self.metric.gap) for each in by_attribute]
        return float(defined_mean(np.array(values)))

    def _groups(self, problem: _Problem, attributes: Attributes | None) -> list[Grouping | None]:
        """The groupings of the problem's own rows."""
        if attributes is None:
            return [None]
        own = attributes.take(problem.rows).without_few_unknown(np.asarray(problem.y))
        return [own.joint()] if self.joint else [*own.each()]

    def _call(
        self,
        problem: _Problem,
        grouping: Grouping | None,
        weights: Floats | None,
        options: dict[str, Any],
    ) -> float:
        kept, given = np.ones(len(problem.rows), bool), dict(options)
        if grouping is not None and (self.compares_groups or self.takes("sensitive_features")):
            codes = grouping.codes
            if self.compares_groups and not self.joint:
                kept = ~np.isin(codes, self._too_small(problem, grouping))
            kept &= codes >= 0
            given["sensitive_features"] = named_groups(grouping.labels, codes[kept])
        if weights is not None:
            given["sample_weight"] = weights[problem.rows][kept]
        if problem.two_classes and "pos_label" in inspect.signature(self.metric.fn).parameters:
            given["pos_label"] = 1
        if not kept.any() or not np.any(given.get("sample_weight", 1)):
            return np.nan
        value = self.metric(problem.y[kept], problem.predicted[kept], **given)
        # A signed gap is as unfair below 0 as above.
        return float(abs(value) if self.metric.gap else value)

    def _too_small(self, problem: _Problem, grouping: Grouping) -> Codes:
        """The groups to leave out, which are none if that would leave nothing to compare."""
        codes = grouping.codes

        def count(rows: Any) -> Codes:
            return np.bincount(codes[rows] + 1, minlength=len(grouping.labels) + 1)[1:]

        sizes = count(slice(None))
        enough = sizes >= FEWEST_ROWS
        if problem.two_classes and (self.metric.given_label or self.metric.takes == "scores"):
            enough &= np.minimum(count(problem.y == 0), count(problem.y == 1)) >= FEWEST_OF_A_CLASS
        small = np.flatnonzero(~enough & (sizes > 0) & (enough.sum() >= 2))
        if len(small):
            warnings.warn(
                f"The {self.__name__} scorer leaves out the groups of {grouping.name!r} that have "
                f"too few rows or cases in a fold: {preview(grouping.labels[g] for g in small)}.",
                UndefinedMetricWarning,
                stacklevel=2,
            )
        return small


def _positives(target: SingleLabel, pos_label: Any) -> list[int]:
    """The positive class, or both of two classes if nothing says which it is."""
    try:
        return [target.positive(pos_label)]
    except InputError:
        if pos_label is not None:
            raise
        return list(range(target.n_outputs))


def _against_rest(k: int, y: Codes, predicted: Any) -> _Problem:
    own = predicted[:, k] if predicted.ndim == 2 else 1 * (predicted == k)
    return _Problem(np.arange(len(y)), 1 * (y == k), own)


def _finding_problems(y_true: Any, y_pred: Any, only: Any) -> list[_Problem]:
    target, codes = read_findings(y_true)
    predicted = read_finding_scores(y_pred, target.classes, len(codes))
    if only is None:
        parts = judged_parts(target, codes)
    elif not (parts := [part for part in target.parts(codes) if part.name == only]):
        raise unknown_name("finding", only, target.classes.tolist())
    return [_Problem(p.rows, p.y, predicted[p.rows, p.column]) for p in parts if len(p.rows)]
