"""Takes a metric of one target to several findings."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from fairreg.data.containers import check_aligned, unwrap
from fairreg.data.findings import holds_findings
from fairreg.data.groups import as_weights
from fairreg.data.scores import read_finding_scores
from fairreg.data.targets import read_findings
from fairreg.errors import UndefinedMetricWarning, preview, unknown_name
from fairreg.metrics import statistics
from fairreg.metrics.metric import compared_attributes

Function = TypeVar("Function", bound=Callable[..., Any])


def _each_finding(
    metric: Callable[..., Any], y_true: Any, y_pred: Any, **options: Any
) -> dict[Any, Any]:
    """A metric's value on each finding's known rows; given ``pos_label``, on that one's alone."""
    target, codes = read_findings(y_true, "y_true")
    predicted = read_finding_scores(y_pred, target.classes, len(codes))
    parts, only = target.parts(codes), options.pop("pos_label", None)
    if only is not None and only not in target.classes.tolist():
        raise unknown_name("finding", only, target.classes.tolist())
    by_row: dict[str, Any] = {}
    if (attributes := options.get("sensitive_features")) is not None:
        by_row["sensitive_features"] = compared_attributes(attributes, len(codes))
    if (weights := options.get("sample_weight")) is not None:
        by_row["sample_weight"] = as_weights(weights, len(codes))
    values, undefined = {}, []
    for part in parts if only is None else [p for p in parts if p.name == only]:
        own = {name: column.take(part.rows) for name, column in by_row.items()}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            usable = len(part.rows) and np.any(own.get("sample_weight", 1))
            scores = predicted[part.rows, part.column]
            values[part.name] = metric(part.y, scores, **options | own) if usable else np.nan
        if not usable or any(w.category is UndefinedMetricWarning for w in caught):
            undefined.append(repr(part.name))
        for other in (w for w in caught if w.category is not UndefinedMetricWarning):
            warnings.warn(other.message, stacklevel=3)
    if undefined:
        warnings.warn(
            f"These findings are too rare in some or all groups, which are left out of their "
            f"figures: {preview(undefined)}.",
            UndefinedMetricWarning,
            stacklevel=3,
        )
    return values


def over_findings(*, gap: bool) -> Callable[[Function], Function]:
    """Let a metric take a y_true with a column for each finding, and check its rows' order.

    A gap takes the worst finding, and any other figure the mean.
    """

    def decorate(metric: Function) -> Function:
        signature = inspect.signature(metric)

        @functools.wraps(metric)
        def of_any_target(*arguments: Any, **options: Any) -> Any:
            bound = signature.bind(*arguments, **options)
            check_aligned(**bound.arguments)
            y_true, y_pred = unwrap(bound.args[0], "y_true"), bound.args[1]
            if not holds_findings(y_true, "y_true"):
                return metric(y_true, y_pred, **bound.kwargs)
            values = _each_finding(metric, y_true, y_pred, **bound.kwargs)
            if any(isinstance(value, pd.Series) for value in values.values()):
                return pd.DataFrame(values).mean(axis=1).rename("auc")
            combine = statistics.largest if gap else statistics.defined_mean
            return float(combine(np.array(list(values.values()), dtype=float)))

        return cast("Function", of_any_target)

    return decorate
