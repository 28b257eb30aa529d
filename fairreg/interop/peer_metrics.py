"""Fairlearn's and AIF360's group metrics as `Metric` records.

Both libraries compute the numbers. These wrappers give them 0/1 labels and one known group for
each row, since on other input they raise or, worse, return 0.
"""

import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.containers import check_aligned
from fairreg.data.groups import Flags, Floats, Grouping, as_weights
from fairreg.data.questions import decision_questions, score_questions
from fairreg.data.targets import true_classes
from fairreg.errors import UndefinedMetricWarning, preview
from fairreg.interop.aif import import_aif360
from fairreg.interop.plugin import AIF360_METRICS, FAIRLEARN_METRICS
from fairreg.metrics.metric import Metric, joint_groups


def _with_fairlearn(name: str, y: Any, predicted: Any, groups: Any, weights: Any) -> float:
    import fairlearn.metrics

    function = getattr(fairlearn.metrics, name)
    return float(function(y, predicted, sensitive_features=groups, sample_weight=weights))


def _with_aif360(name: str, y: Any, predicted: Any, groups: Any, weights: Any) -> float:
    """AIF360 sets one privileged group against the rest; each group takes that turn."""
    function, truth = getattr(import_aif360("sklearn.metrics"), name), pd.Series(y, groups)
    values = np.array(
        [function(truth, predicted, priv_group=g, sample_weight=weights) for g in np.unique(groups)]
    )
    if name.endswith("ratio"):
        return float(np.min(np.minimum(values, 1 / np.maximum(values, 1e-300))))
    return float(np.max(np.abs(values)))


class _PeerMetric:
    def __init__(self, compute: Callable[..., float], name: str) -> None:
        self.compute, self.__name__ = compute, name
        self.on_scores = "auc" in name
        self.greater_is_better = name.endswith(("ratio", "min"))
        # The others change with the choice of the positive class.
        self.symmetric = not self.greater_is_better and any(
            word in name for word in ("parity", "odds", "accuracy")
        )

    def __call__(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sensitive_features: Any,
        sample_weight: Any = None,
        pos_label: Any = None,
    ) -> float:
        check_aligned(
            y_true=y_true,
            y_pred=y_pred,
            sensitive_features=sensitive_features,
            sample_weight=sample_weight,
        )
        questions = (score_questions if self.on_scores else decision_questions)(
            y_true, y_pred, pos_label, symmetric=self.symmetric
        )
        n_rows = len(questions[0].truth)
        groups = joint_groups(sensitive_features, true_classes(questions))
        weights, values = as_weights(sample_weight, n_rows), []
        for question in questions:
            rows = self._usable_rows(question.truth, groups, weights)
            if len(np.unique(groups.codes[rows])) > 1:
                predicted = question.scores if self.on_scores else 1 * question.decided
                columns = (1 * question.truth, predicted, groups.codes, weights)
                values.append(self.compute(self.__name__, *(column[rows] for column in columns)))
        worst = pd.Series(values, dtype=float).agg("min" if self.greater_is_better else "max")
        if np.isnan(worst):
            warnings.warn(f"{self.__name__} is undefined on these rows.", UndefinedMetricWarning, 3)
        return float(worst)

    def _usable_rows(self, truth: Flags, groups: Grouping, weights: Floats) -> Flags:
        """Leave out a group that lacks a class, whose rate both libraries would count as 0."""
        both = [truth, ~truth]
        sides = {"opportunity": [truth], "false_positive": [~truth], "odds": both, "auc": both}
        usable = np.ones(len(groups.labels), bool)
        for side in (side for word in sides if word in self.__name__ for side in sides[word]):
            usable &= np.bincount(groups.codes + 1, weights * side, len(usable) + 1)[1:] > 0
        if not usable.all():
            warnings.warn(
                f"{self.__name__} leaves out the groups that lack a class: "
                f"{preview(repr(groups.labels[g]) for g in np.flatnonzero(~usable))}.",
                UndefinedMetricWarning,
                stacklevel=4,
            )
        return np.append(usable, False)[groups.codes]


def _records(compute: Callable[..., float], names: tuple[str, ...]) -> SimpleNamespace:
    records = {}
    for name in names:
        fn = _PeerMetric(compute, name)
        records[name] = Metric(
            fn,
            takes="scores" if fn.on_scores else "decisions",
            greater_is_better=fn.greater_is_better,
            gap=not fn.greater_is_better,
            given_label=not name.startswith(("demographic", "statistical", "disparate")),
        )
    return SimpleNamespace(**records)


fairlearn = _records(_with_fairlearn, FAIRLEARN_METRICS)
aif360 = _records(_with_aif360, AIF360_METRICS)
