"""Reads a site's labelled rows and its rules, and holds them to the model's own form."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.containers import check_aligned, unwrap
from fairreg.data.findings import findings_like, holds_findings
from fairreg.data.groups import Codes, Floats, check_length, encode_attributes, encode_labels
from fairreg.data.rows import Rows
from fairreg.data.score_columns import named_labels
from fairreg.data.targets import MultiLabel, SingleLabel, Target
from fairreg.data.thresholds import DEFAULT_RULE, ThresholdRules
from fairreg.data.unreadable import listing_unreadable
from fairreg.deployment import models
from fairreg.deployment.adaptation import DecisionPolicy
from fairreg.errors import InputError, preview
from fairreg.methods import adapters
from fairreg.training import leaks
from fairreg.training.operating_point import is_automatic, parse_rules, thresholded_class


def check_rows(model: Any, X: Any, y: Any, sensitive_features: Any, patients: Any) -> Rows:
    """The rows, with y coded as the model's classes. Patients who share an input count as one."""
    if y is None:
        raise InputError("Adapting needs labels, and y is None. Without any, use check_shift.")
    check_aligned(X=X, y=y, sensitive_features=sensitive_features, patients=patients)
    inputs, y = models.read_inputs(model, X), _with_other_findings(model, unwrap(y, "y"))
    target = _target_of(model, y)
    codes, n_rows = _encode(y, target), len(inputs)
    check_length("y", len(codes), n_rows)
    given = sensitive_features
    attributes = None if given is None else encode_attributes(given, n_rows)
    ids = models.read_patients(patients, inputs, attributes.codes.T if attributes else ())
    rows = Rows(inputs, target, codes, attributes, np.ones(n_rows), ids, None)
    with listing_unreadable(inputs):
        rows, copies = leaks.merge_copies(rows, leaks.input_codes(inputs))
    return replace(rows, remarks=tuple(copies))


def decision_policy(model: Any, target: Target, threshold: Any, pos_label: Any) -> DecisionPolicy:
    """The user's `threshold`, or else the rule that the model's own was set by."""
    own_label, today = models.positive_label(model), getattr(model, "threshold_", None)
    if None not in (own_label, pos_label) and own_label != pos_label:
        raise InputError(
            f"pos_label is {pos_label!r}, and the model's is {own_label!r}. Leave it out."
        )
    label = own_label if pos_label is None else pos_label
    unnamed_class = target.shape[1] > 2 and label is None
    positive = None if unnamed_class else target.positive(label)
    given = not (threshold is None or is_automatic(threshold))
    if not given:
        threshold = None if today is None else _own_rule(model, target)
    if today is not None and positive != thresholded_class(target, own_label):
        if not given and threshold != DEFAULT_RULE:
            raise InputError(
                f"The model's threshold is for the other class than {label!r}. Give threshold= too."
            )
        today = 1 - today
    return DecisionPolicy(positive, today, parse_rules(threshold, target, label), given)


def check_decisions(
    model: Any, X: Any, sensitive_features: Any, target: Target, scores: Floats
) -> None:
    """Refuse a classifier with a threshold of its own that fairreg cannot read."""
    if hasattr(model, "threshold_"):
        return
    decided = adapters.call(model, "predict", X, sensitive_features=sensitive_features)
    if (target.encode(decided, "predict's result") != target.decide(scores, None, None)).any():
        raise InputError(
            f"This {type(model).__name__} does not always decide the class that it finds most "
            "probable, so its decisions cannot be kept or compared. If it wraps a classifier, "
            "adapt that one, and give the rule with threshold=."
        )


def _own_rule(model: Any, target: Target) -> Any:
    """The outermost that was asked for. A number that a rule or a search has chosen is none."""
    for layer in models.with_repairs(model):
        if (promise := getattr(layer, "promise_", None)) in ("require", "incumbent"):
            raise _no_rule(f"set by {promise}=")
        of_repair = getattr(getattr(layer, "postprocessor", None), "threshold", DEFAULT_RULE)
        if str(of_repair) != DEFAULT_RULE:
            return of_repair
        rule = getattr(layer, "threshold_rule_", getattr(layer, "threshold", None))
        innermost = hasattr(layer, "set_threshold")
        if rule is None or (is_automatic(rule) and not innermost):
            continue
        rules = ThresholdRules.parse(rule, target)
        if innermost and rules.name == "fixed" and layer.threshold_origin_ != rules.origin():
            raise _no_rule(f"{layer.threshold_origin_}, and it keeps only the number")
        return rules.written
    return DEFAULT_RULE


def _no_rule(origin: str) -> InputError:
    return InputError(
        f"The model's threshold was {origin}, which is no rule that this site's rows can follow. "
        "Give one, such as 'prevalence' or 'sensitivity:0.9', with threshold= or --threshold."
    )


def _with_other_findings(model: Any, y: Any) -> Any:
    """A site may have labelled only one of the model's findings, in a column of that name."""
    task = getattr(models.innermost(model), "task_", None)
    if task and task.findings and isinstance(y, pd.Series | pd.DataFrame):
        table = pd.DataFrame(y)
        if table.shape[1] == 1 and isinstance(table.columns[0], str):
            finding = named_labels(list(table.columns), task.classes, "finding")[0]
            if finding is not None:
                return table.set_axis([finding], axis=1).reindex(columns=task.classes)
    return y


def _encode(y: Any, target: Target) -> Codes:
    classes = target.classes.tolist()
    if target.findings:
        return target.encode(findings_like(y, classes, "model")[0], "y")
    labels, codes = encode_labels(y)
    if strangers := [label for label in labels.tolist() if label not in classes]:
        raise InputError(
            f"y holds {preview(map(repr, strangers))}, and the model's classes are "
            f"{preview(map(repr, classes))}. Give the labels in those words."
        )
    return np.array([classes.index(label) for label in labels.tolist()], np.int64)[codes]


def _target_of(model: Any, y: Any) -> Target:
    classes, given = np.asarray(model.classes_), holds_findings(y)
    task = getattr(models.innermost(model), "task_", None)
    if task is not None and task.findings != given:
        wanted = "a column for each of the findings" if task.findings else "one of the classes"
        raise InputError(f"For this model, y must hold {wanted} {preview(classes.tolist())}.")
    return (MultiLabel if given else SingleLabel)(classes)
