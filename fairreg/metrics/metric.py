"""The Metric interface."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from fairreg import registry
from fairreg.data.groups import (
    NOT_RECORDED,
    Attributes,
    Codes,
    Flags,
    Floats,
    Grouping,
    encode_attributes,
)
from fairreg.data.targets import Question
from fairreg.errors import InputError


@dataclass(frozen=True)
class Metric:
    """A Fairlearn-style function, with what scorers, audits and selection rules need to know.

    Parameters
    ----------
    fn : callable
        ``fn(y_true, y_pred, *, sensitive_features)``, returning one number. It may also take
        ``sample_weight`` and ``pos_label``. Audits, studies and scorers give it the groups as an
        ordered ``pd.Categorical`` of their names.
    takes : {"scores", "decisions"}
        What its second argument holds.
    greater_is_better : bool
        Scorers negate the metric when this is false.
    gap : bool
        Whether 0 is fair. An audit gives a gap its noise floor and p-value.
    given_label : bool
        Whether it conditions on the class, so that groups are shuffled within classes.
    """

    fn: Callable[..., Any]
    takes: Literal["scores", "decisions"] = "decisions"
    greater_is_better: bool = False
    gap: bool = False
    given_label: bool = False

    def __post_init__(self) -> None:
        if self.takes not in ("scores", "decisions"):
            raise InputError(f"takes must be 'scores' or 'decisions', not {self.takes!r}.")

    def __call__(self, y_true: Any, y_pred: Any, **options: Any) -> Any:
        return self.fn(y_true, y_pred, **options)

    def measure(
        self,
        questions: Sequence[Question],
        groups: Grouping | None,
        rows: Flags | None = None,
        weights: Floats | None = None,
        **options: Any,
    ) -> float:
        """Its value on those of `rows` that have a group, or NaN if there are none.

        Several questions are the classes of one label. Without scores, the decisions stand in.
        """
        kept = np.ones(len(questions[0].truth), bool) if rows is None else rows
        if groups is not None:
            kept = kept & (groups.codes >= 0)
            options["sensitive_features"] = _named_groups(groups.labels, groups.codes[kept])
        if weights is not None:
            options["sample_weight"] = weights[kept]
        if not kept.any() or not np.any(options.get("sample_weight", 1)):
            return np.nan
        return float(self(*_columns(questions, kept, self.takes == "scores"), **options))


def _columns(questions: Sequence[Question], rows: Flags, scored: bool) -> tuple[Any, Any]:
    """The labels, and the scores or decisions, as a Fairlearn-style function takes them."""
    truth = [q.truth[rows] for q in questions]
    predicted = [(q.scores if scored and len(q.scores) else q.decided)[rows] for q in questions]
    if len(questions) == 1:
        return truth[0].astype(np.int64), predicted[0].astype(float if scored else np.int64)
    y, table = np.argmax(truth, axis=0), np.column_stack(predicted).astype(float)
    # Where a class is absent, the categories still say which column is whose.
    complete = np.bincount(y, minlength=len(questions)).all() or len(questions) == 2
    labels = y if complete else pd.Categorical(y, pd.RangeIndex(len(questions)))
    return labels, table if scored else table.argmax(axis=1)


Metrics = str | Metric | Sequence[str | Metric] | Mapping[str, str | Metric] | None


def compared_attributes(sensitive_features: Any, n_rows: int) -> Attributes:
    """A user's attributes as an audit compares them: rows without a value are a group too."""
    attributes = encode_attributes(sensitive_features, n_rows)
    # Whoever coded them already has chosen which rows to leave out.
    return attributes if attributes is sensitive_features else attributes.with_unknown()


def joint_groups(sensitive_features: Any, y: Codes) -> Grouping:
    """The intersectional groups that a metric compares, on rows of the classes `y`."""
    attributes = compared_attributes(sensitive_features, len(y))
    # `_named_groups` were chosen on all the rows. A resample or a level must not choose anew.
    named = isinstance(sensitive_features, pd.Categorical) and sensitive_features.ordered
    if named and NOT_RECORDED in sensitive_features.categories:
        return attributes.joint()
    return attributes.without_few_unknown(y).joint()


def _named_groups(labels: Sequence[str], codes: Codes) -> pd.Categorical:
    """The ``sensitive_features`` that a metric gets: the rows' groups, by name and in their order.

    `codes` index `labels`, and none is unknown. A group without rows is no category.
    """
    present = np.bincount(codes, minlength=len(labels)) > 0
    names: Any = pd.Index(list(labels), dtype=object)[present]
    return pd.Categorical.from_codes((np.cumsum(present) - 1)[codes], names, ordered=True)


def get_metric(metric: str | Metric) -> Metric:
    """Look a metric up by its registry name; a `Metric` is returned as it is."""
    found: Metric = metric if isinstance(metric, Metric) else registry.resolve("metric", metric)
    return found


def metric_name(metric: str | Metric) -> str:
    """What tables and messages call a metric: its registry name, or else its function's."""
    return metric if isinstance(metric, str) else getattr(metric.fn, "__name__", "metric")


def name_metrics(metrics: Metrics, standard: Collection[str] = ()) -> dict[str, Metric]:
    """Resolve and name the user's metrics, leaving out the `standard` ones that come anyway."""
    listed = [metrics] if isinstance(metrics, str | Metric) else metrics or []
    pairs = listed.items() if isinstance(listed, Mapping) else [(None, m) for m in listed]
    named: dict[str, Metric] = {}
    for key, given in pairs:
        if not isinstance(given, str | Metric):
            raise InputError(
                f"metrics= holds {given!r}. Pass registry names, or wrap a function as in "
                "fairreg.Metric(fn, takes='decisions', gap=True)."
            )
        metric = get_metric(given)
        name = key or metric_name(given)
        if name in standard:
            taken = get_metric(name) if name in registry.specs("metric") else None
        else:
            taken = named.setdefault(name, metric)
        if taken != metric:
            raise InputError(
                f"metrics= gives the name {name!r} to a second metric. Name them yourself, as in "
                "metrics={'my_gap': metric}."
            )
    return named
