"""The public metrics.

All take ``(y_true, y_pred or y_score, *, sensitive_features, sample_weight, pos_label)``. Several
attribute columns are crossed. With more than two classes each is judged against the rest: gaps
take the worst class, and AUCs the mean. So it is with several findings, each on the rows where it
is known; `pos_label` then names one finding. Labels other than 0/1, -1/1 and booleans need
`pos_label` wherever it changes the result.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.containers import unwrap
from fairreg.data.groups import Floats, Grouping, as_weights
from fairreg.data.questions import decision_questions, score_questions
from fairreg.data.targets import Question, true_classes
from fairreg.errors import UndefinedMetricWarning, preview
from fairreg.metrics import statistics
from fairreg.metrics.by_finding import over_findings
from fairreg.metrics.metric import joint_groups


@over_findings(gap=False)
def auc(
    y_true: Any,
    y_score: Any,
    *,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """Pooled ROC AUC; ties count half. `sensitive_features` is accepted and not used."""
    questions = score_questions(y_true, y_score, pos_label)
    weights = as_weights(sample_weight, len(questions[0].truth))
    value = statistics.pooled_auc(questions, weights=weights)
    if np.isnan(value):
        warnings.warn("AUC is undefined on rows of one class.", UndefinedMetricWarning, 3)
    return value


@over_findings(gap=False)
def group_auc(
    y_true: Any,
    y_score: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> "pd.Series[float]":
    """The AUC within each group; NaN for a group with one class."""
    aucs, groups = _aucs(y_true, y_score, sensitive_features, sample_weight, pos_label)
    return pd.Series(statistics.defined_mean(aucs, axis=0), list(groups.labels), name="auc")


@over_findings(gap=False)
def worst_group_auc(
    y_true: Any,
    y_score: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """The smallest of the groups' AUCs."""
    aucs, _ = _aucs(y_true, y_score, sensitive_features, sample_weight, pos_label)
    return -float(statistics.largest(-statistics.defined_mean(aucs, axis=0)))


@over_findings(gap=False)
def mean_group_auc(
    y_true: Any,
    y_score: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """The unweighted mean of the groups' AUCs, which gains nothing from differing base rates."""
    aucs, _ = _aucs(y_true, y_score, sensitive_features, sample_weight, pos_label)
    return float(statistics.defined_mean(statistics.defined_mean(aucs, axis=0)))


@over_findings(gap=True)
def delta_auc(
    y_true: Any,
    y_score: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """The largest group AUC minus the smallest, as in FCRO."""
    aucs, _ = _aucs(y_true, y_score, sensitive_features, sample_weight, pos_label, symmetric=True)
    return _worst_class(statistics.spread(aucs))


@over_findings(gap=False)
def es_auc(
    y_true: Any,
    y_score: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """Equity-scaled AUC, FRP's equation 12: AUC / (1 + sum of |AUC - group AUC|)."""
    y_true, y_score = unwrap(y_true, "y_true"), unwrap(y_score, "y_score")
    sample_weight = unwrap(sample_weight, "sample_weight")
    aucs, _ = _aucs(y_true, y_score, sensitive_features, sample_weight, pos_label)
    if np.isnan(aucs).all():
        return float("nan")
    pooled = auc(y_true, y_score, sample_weight=sample_weight, pos_label=pos_label)
    return pooled / (1 + float(np.nansum(abs(pooled - statistics.defined_mean(aucs, axis=0)))))


@over_findings(gap=True)
def dpd(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """Demographic parity difference, FRP's equation 13: the range of the decision rate."""
    questions = decision_questions(y_true, y_pred, pos_label, symmetric=True)
    groups, weights = _rows(questions, sensitive_features, sample_weight)
    rates = np.array([_rates(q.decided, groups, weights) for q in questions])
    _warn_undefined("The decision rate", rates, groups)
    return _worst_class(statistics.spread(rates))


@over_findings(gap=True)
def delta_ed(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """Equalised-odds gap, FCRO's equation 9: the larger of the TPR range and the FPR range."""
    tpr, fpr = _odds(y_true, y_pred, sensitive_features, sample_weight, pos_label, symmetric=True)
    return _worst_class(statistics.odds_range(tpr, fpr))


@over_findings(gap=True)
def delta_tpr(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """The range of the groups' sensitivities, also called the equal opportunity difference."""
    tpr, _ = _odds(y_true, y_pred, sensitive_features, sample_weight, pos_label)
    return _worst_class(statistics.spread(tpr))


@over_findings(gap=True)
def delta_fpr(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """The range of the groups' false positive rates."""
    _, fpr = _odds(y_true, y_pred, sensitive_features, sample_weight, pos_label)
    return _worst_class(statistics.spread(fpr))


@over_findings(gap=True)
def deodds(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """FRP's equation 14: the largest |TPR difference| + |FPR difference| of any two groups."""
    tpr, fpr = _odds(y_true, y_pred, sensitive_features, sample_weight, pos_label, symmetric=True)
    return _worst_class(statistics.odds_pair_sum(tpr, fpr))


def _rows(
    questions: list[Question], sensitive_features: Any, sample_weight: Any
) -> tuple[Grouping, Floats]:
    y = true_classes(questions)
    return joint_groups(sensitive_features, y), as_weights(sample_weight, len(y))


def _rates(decided: Any, groups: Grouping, weights: Floats) -> Floats:
    return statistics.group_rates(decided, groups.codes, len(groups.labels), weights)


def _aucs(
    y_true: Any,
    y_score: Any,
    sensitive_features: Any,
    sample_weight: Any,
    pos_label: Any,
    *,
    symmetric: bool = False,
) -> tuple[Floats, Grouping]:
    """AUCs shaped (classes, groups)."""
    questions = score_questions(y_true, y_score, pos_label, symmetric=symmetric)
    groups, weights = _rows(questions, sensitive_features, sample_weight)
    codes, n_groups = groups.codes, len(groups.labels)
    aucs = np.array([statistics.group_aucs(q, codes, n_groups, weights) for q in questions])
    _warn_undefined("AUC", aucs, groups)
    return aucs, groups


def _odds(
    y_true: Any,
    y_pred: Any,
    sensitive_features: Any,
    sample_weight: Any,
    pos_label: Any,
    *,
    symmetric: bool = False,
) -> tuple[Floats, Floats]:
    """True and false positive rates, each shaped (classes, groups)."""
    questions = decision_questions(y_true, y_pred, pos_label, symmetric=symmetric)
    groups, weights = _rows(questions, sensitive_features, sample_weight)
    tpr = np.array([_rates(q.decided, groups, weights * q.truth) for q in questions])
    fpr = np.array([_rates(q.decided, groups, weights * ~q.truth) for q in questions])
    _warn_undefined("TPR", tpr, groups)
    _warn_undefined("FPR", fpr, groups)
    return tpr, fpr


def _worst_class(gaps: Floats) -> float:
    gap = float(statistics.largest(gaps))
    if np.isnan(gap):
        message = "The gap is undefined: fewer than two groups can be compared."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=4)
    return gap


def _warn_undefined(quantity: str, values: Floats, groups: Grouping) -> None:
    undefined = [repr(groups.labels[g]) for g in np.flatnonzero(np.isnan(values).any(axis=0))]
    if undefined:
        warnings.warn(
            f"{quantity} is undefined, for lack of rows of a class, and is left out for: "
            f"{preview(undefined)}.",
            UndefinedMetricWarning,
            stacklevel=5,
        )
