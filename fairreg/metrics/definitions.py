"""The public metrics.

All take ``(y_true, y_pred or y_score, *, sensitive_features, sample_weight, pos_label)``. Several
attribute columns are crossed. With more than two classes each is judged against the rest: gaps
take the worst class, and AUCs the mean. So it is with several findings, each on the rows where it
is known; `pos_label` then names one finding. Labels other than 0/1, -1/1 and booleans need
`pos_label` wherever it changes the result.
"""

import warnings
from itertools import compress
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

QUANTITIES = {"auc": "AUC", "decision_rate": "The decision rate", "tpr": "TPR", "fpr": "FPR"}


@over_findings(gap=False)
def auc(
    y_true: Any,
    y_score: Any,
    *,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """Pooled ROC AUC; ties count half. `sensitive_features` is accepted and not used.

    Notes
    -----
    These rules hold for every metric, and for audits and repairs.

    Of the labels 0/1, -1/1 or booleans, 1 is positive. Other labels need `pos_label`, except where
    the choice changes nothing: in `dpd`, `delta_ed`, `deodds` and `delta_auc`, and with a column of
    scores for each class.

    - Columns of scores follow the sorted classes, or the findings. Columns that name them, as
      ``ill``, ``score_ill`` or ``P(Ill)`` do, are matched by their full names, in any order.
    - Columns that are only numbered, as ``p0`` and ``p1``, go by position. They are refused where
      the numbers could either name or count, as for the findings ``y1`` and ``y2``. Other names are
      refused too, unless the classes are numbers. In a file they then go in order, unless the
      labels fit them better in another.
    - If the rows lack a class, name the columns, or pass `y_true` as a Categorical of all classes.
      Numbered labels need neither if they include 0, or run from 1 to the number of columns.
      Deciding a class that no row has counts as an error. Beside findings, spare columns are not
      used.
    - Columns that are not probabilities, percentages or votes are read as logits: of two the
      difference counts, and more go through a softmax.

    Scores where decisions are expected, a continuous attribute, and pandas indexes in different
    orders are errors.
    """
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
    return pd.Series(aucs, list(groups.labels), name="auc")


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
    return -float(statistics.largest(-aucs))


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
    return float(statistics.defined_mean(aucs))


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
    questions = score_questions(y_true, y_score, pos_label, symmetric=True)
    return _gap("delta_auc", questions, sensitive_features, sample_weight)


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
    return pooled / (1 + float(np.nansum(abs(pooled - aucs))))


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
    return _gap("dpd", questions, sensitive_features, sample_weight)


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
    questions = decision_questions(y_true, y_pred, pos_label, symmetric=True)
    return _gap("delta_ed", questions, sensitive_features, sample_weight)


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
    questions = decision_questions(y_true, y_pred, pos_label)
    return _gap("delta_tpr", questions, sensitive_features, sample_weight)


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
    questions = decision_questions(y_true, y_pred, pos_label)
    return _gap("delta_fpr", questions, sensitive_features, sample_weight)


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
    questions = decision_questions(y_true, y_pred, pos_label, symmetric=True)
    return _gap("deodds", questions, sensitive_features, sample_weight)


def _aucs(
    y_true: Any, y_score: Any, sensitive_features: Any, sample_weight: Any, pos_label: Any
) -> tuple[Floats, Grouping]:
    """Each group's AUC, as the mean over the classes."""
    questions = score_questions(y_true, y_score, pos_label)
    values, groups = _by_group(["auc"], questions, sensitive_features, sample_weight)
    return statistics.defined_mean(values["auc"], axis=0), groups


def _gap(name: str, questions: list[Question], attributes: Any, sample_weight: Any) -> float:
    """The gap of the class in which it is widest."""
    quantities = [term for term in statistics.GAP_TERMS[name] if term in QUANTITIES]
    values, _ = _by_group(quantities, questions, attributes, sample_weight)
    gap = float(statistics.largest(statistics.gap(name, values)))
    if np.isnan(gap):
        message = "The gap is undefined: fewer than two groups can be compared."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=4)
    return gap


def _by_group(
    quantities: list[str], questions: list[Question], attributes: Any, sample_weight: Any
) -> tuple[dict[str, Floats], Grouping]:
    """Each quantity, shaped (classes, groups), with a warning where it is undefined."""
    y, values = true_classes(questions), {}
    groups, weights = joint_groups(attributes, y), as_weights(sample_weight, len(y))
    for name in quantities:
        values[name] = np.array([_measure(name, q, groups, weights) for q in questions])
        if undefined := list(compress(groups.labels, np.isnan(values[name]).any(axis=0))):
            warnings.warn(
                f"{QUANTITIES[name]} is undefined, for lack of rows of a class, and is left out "
                f"for: {preview(map(repr, undefined))}.",
                UndefinedMetricWarning,
                stacklevel=5,
            )
    return values, groups


def _measure(quantity: str, question: Question, groups: Grouping, weights: Floats) -> Floats:
    if quantity == "auc":
        return statistics.group_aucs(question, groups.codes, len(groups.labels), weights)
    if quantity != "decision_rate":
        weights = weights * (question.truth if quantity == "tpr" else ~question.truth)
    return statistics.group_rates(question.decided, groups.codes, len(groups.labels), weights)
