"""One model's AUC, rates and metrics on held-out rows."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.groups import Flags
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.targets import Question
from fairreg.errors import FairregWarning
from fairreg.metrics.metric import Metric
from fairreg.metrics.selection import part_gap
from fairreg.metrics.statistics import defined_mean, group_rates, largest, pooled_auc
from fairreg.stats.gap_tests import measure_parts

N_BOOT = 399


def ranked_within_folds(part: PredictedPart) -> PredictedPart:
    """Scores for a pooled AUC. Each fold's model has a scale of its own, so they become ranks."""
    folds = part.sample.folds
    if not part.has_scores or folds is None or not np.ptp(folds):
        return part
    sizes = np.bincount(folds)[folds]
    questions = [
        replace(q, scores=(pd.Series(q.scores).groupby(folds).rank().to_numpy() - 0.5) / sizes)
        for q in part.questions
    ]
    return replace(part, questions=questions)


def one_decision(predictions: Predictions) -> bool:
    """Whether everyone got the same decision, which makes any gap 0."""
    questions = (q for part in predictions.judged.values() for q in part.questions)
    return all(q.decided.all() or not q.decided.any() for q in questions)


def rates(part: PredictedPart) -> dict[str, float]:
    """The pooled rates. Of more than two classes, they are means over each against the rest."""
    by_class = [
        [defined_mean(1.0 * (q.decided == q.truth)[side]) for side in (q.truth, ~q.truth)]
        for q in part.questions
    ]
    sensitivity, specificity = defined_mean(np.array(by_class), axis=0).tolist()
    binary = len(part.questions) == 1
    return {
        "accuracy": float(np.all([q.decided == q.truth for q in part.questions], axis=0).mean()),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "balanced_accuracy": (sensitivity + specificity) / 2 if binary else sensitivity,
        **({"decision_rate": float(part.questions[0].decided.mean())} if binary else {}),
    }


def overall(predictions: Predictions) -> dict[str, float]:
    """The AUC and the `rates`, as means over the judged parts."""
    each = [
        {"auc": pooled_auc(part.questions), **rates(part)} for part in predictions.judged.values()
    ]
    return {name: float(defined_mean(np.array([own[name] for own in each]))) for name in each[0]}


def mean_gap(predictions: Predictions, metric: Metric, kept: Flags | None = None) -> float:
    """A metric's mean over the attributes and the judged parts, signed so that lower is better.

    Only the `kept` rows count, but the groups that are compared are those of all the rows.
    """
    with warnings.catch_warnings(action="ignore", category=FairregWarning):
        gaps = [
            part_gap(metric, part, None if kept is None else kept[part.labels.rows])
            for part in predictions.judged.values()
            if part.has_scores or metric.takes == "decisions"
        ]
    return float(defined_mean(np.array(gaps)))


def noise_floors(part: PredictedPart) -> dict[tuple[str, str], float]:
    """By attribute, the bundled gaps in decisions that a fair model would show."""
    if not np.ptp(part.labels.y):
        return {}
    questions = [Question(q.label, q.truth, decided=q.decided) for q in part.questions]
    tests = measure_parts({None: replace(part, questions=questions)}, {}, N_BOOT, seed=0)[None]
    return {
        (attribute, metric): tests.gap(attribute, metric).noise_floor
        for attribute, own in tests.groupings.items()
        for metric in own.gaps
    }


def lowest_sensitivity(y_true: Any, y_pred: Any, *, sensitive_features: pd.Categorical) -> float:
    """Of more than two classes, a group's sensitivity is its mean over them."""
    groups = sensitive_features.codes.astype(np.int64)
    truth, decided = np.asarray(y_true), np.asarray(y_pred)
    several = isinstance(y_true, pd.Categorical) or max(truth.max(), decided.max()) > 1
    by_class = [
        group_rates(decided == k, groups, groups.max() + 1, 1.0 * (truth == k))
        for k in (np.unique(truth) if several else [1])
    ]
    return -float(largest(-defined_mean(np.array(by_class), axis=0)))
