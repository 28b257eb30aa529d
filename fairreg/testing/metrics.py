"""What every metric must do, and whether its record tells the truth about it."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from fairreg.metrics.metric import Metric, get_metric
from fairreg.testing.running import require, require_close, run_checks


def check_metric(metric: Metric | str, *, skip: Iterable[str] = ()) -> None:
    """Check a metric.

    Parameters
    ----------
    metric : Metric or its registry name
    skip : list of str
        Checks that cannot apply: ``one_number``, ``row_order``, ``group_names``, ``direction``,
        ``zero_when_fair`` or ``given_label``.
    """
    run_checks(CHECKS, _Subject(get_metric(metric)), skip)


class _Subject:
    """Two groups with the same rows; `biased` serves the second one worse in every way."""

    def __init__(self, metric: Metric) -> None:
        rng = np.random.default_rng(0)
        y = np.arange(200) % 2
        fair = (0.3 + 0.4 * y + rng.normal(0, 0.15, 200)).clip(0.01, 0.99)
        worse = (0.3 + 0.05 * y + rng.normal(0, 0.2, 200)).clip(0.01, 0.99)
        self.metric, self.y, self.groups = metric, np.r_[y, y], np.repeat(["a", "b"], 200)
        self.fair, self.biased = np.r_[fair, fair], np.r_[fair, worse]

    def __str__(self) -> str:
        return str(getattr(self.metric.fn, "__name__", self.metric))

    def value(self, scores: Any, y: Any = None, groups: Any = None) -> Any:
        predicted = scores if self.metric.takes == "scores" else 1 * (scores >= 0.5)
        groups = self.groups if groups is None else groups
        return self.metric(self.y if y is None else y, predicted, sensitive_features=groups)


def one_number(subject: _Subject) -> None:
    value = subject.value(subject.biased)
    require(isinstance(value, Real) and np.isfinite(float(value)), f"it returns {value!r}")


def row_order(subject: _Subject) -> None:
    order = np.random.default_rng(1).permutation(len(subject.y))
    shuffled = subject.value(subject.biased[order], subject.y[order], subject.groups[order])
    require_close(shuffled, subject.value(subject.biased), "it depends on the order of the rows")


def group_names(subject: _Subject) -> None:
    renamed = subject.value(subject.biased, groups=np.where(subject.groups == "a", 1, 0))
    require_close(renamed, subject.value(subject.biased), "it depends on the groups' names")


def direction(subject: _Subject) -> None:
    change = subject.value(subject.fair) - subject.value(subject.biased)
    right = change > 0 if subject.metric.greater_is_better else change < 0
    require(right, "by greater_is_better, a biased and less accurate model is no worse")


def zero_when_fair(subject: _Subject) -> None:
    if subject.metric.gap:
        value = subject.value(subject.fair)
        require_close(value, 0, "gap=True, but identical groups do not give 0")


def given_label(subject: _Subject) -> None:
    if not subject.metric.gap:
        return
    y = np.r_[np.arange(200) % 2, np.arange(200) % 10 == 0]
    conditions = abs(subject.value(y.astype(float), y)) < 1e-9
    require(
        conditions == subject.metric.given_label,
        f"given_label should be {conditions}: with unequal base rates, a perfect model has "
        f"{'no' if conditions else 'a'} gap",
    )


CHECKS = (one_number, row_order, group_names, direction, zero_when_fair, given_label)
