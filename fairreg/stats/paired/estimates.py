"""The 95% limits of one model's figures on held-out rows, by the audit's formulas."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from fairreg.data.groups import Grouping
from fairreg.data.predictions import PredictedPart
from fairreg.data.targets import Question
from fairreg.metrics.metric import Metric
from fairreg.metrics.statistics import GAP_TERMS, defined_mean
from fairreg.stats.bounds import TAIL, Bounds, Estimate, Summary, mean_of_classes, term_bounds
from fairreg.stats.cells import Cells
from fairreg.stats.contrasts import ClassEstimates, Comparison
from fairreg.stats.extra_metrics import ExtraMetric
from fairreg.stats.group_table import auc_summaries, lowest_group, shown_estimate
from fairreg.stats.quantities import Rate, measure

WORST_SENSITIVITY = "worst_group_sensitivity"
# A user's metric is called on every draw. These give its floor and its error to about a tenth.
N_PERMUTATIONS, N_RESAMPLES = 64, 40


class GroupEstimates:
    """One part's rates and AUC in each group that is compared or, without any, on all rows."""

    def __init__(self, part: PredictedPart, grouping: Grouping | None = None) -> None:
        sample, self.part = part.sample, part
        self.cells = Cells.compared(sample, grouping) if grouping else Cells.shown(sample)
        names = ["auc", "tpr", "fpr", "decision_rate"]
        self._measured = [(q.label, measure(q, self.cells, names)) for q in part.questions]

    @cached_property
    def rates(self) -> dict[str, Bounds]:
        """The AUC, sensitivity and specificity. Several classes are averaged."""
        alarms = mean_of_classes(self._of_each_class("fpr"))
        return {
            "auc": mean_of_classes(self._of_each_class("auc")),
            "sensitivity": mean_of_classes(self._of_each_class("tpr")),
            "specificity": replace(-alarms, value=1 - alarms.value),
        }

    def overall(self) -> dict[str, Summary]:
        """The AUC and `performance.rates`, of estimates on all rows."""
        questions: Sequence[Question] = self.part.questions
        correct = np.all([q.decided == q.truth for q in questions], axis=0)[self.cells.rows]
        figures = self.rates | {"accuracy": shown_estimate(Rate(self.cells, correct)).bounds()}
        figures["balanced_accuracy"] = figures["sensitivity"]
        if len(questions) == 1:
            own = {name: self._of_each_class(name)[0] for name in ("tpr", "fpr", "decision_rate")}
            youden = term_bounds("tpr - fpr", own, TAIL)
            halved = Bounds((1 + youden.value) / 2, youden.down / 2, youden.up / 2)
            figures |= {"balanced_accuracy": halved, "decision_rate": own["decision_rate"].bounds()}
        return {name: Summary.of(bounds) for name, bounds in figures.items()}

    def summaries(self, pooled: "GroupEstimates") -> dict[str, Summary]:
        """The summaries of the groups' AUCs, and the worst group's sensitivity."""
        aucs = auc_summaries(pooled._of_each_class("auc"), self._of_each_class("auc"))
        return aucs | {WORST_SENSITIVITY: lowest_group(self._of_each_class("tpr"))}

    def gap(self, metric: str) -> tuple[float, float]:
        """The limits of one of the bundled gaps, which must be defined."""
        classes = [ClassEstimates.of(*each) for each in self._measured]
        comparison = Comparison(GAP_TERMS[metric], classes, self.cells)
        return comparison.low(), comparison.high()

    def _of_each_class(self, quantity: str) -> list[Estimate]:
        return [shown_estimate(quantities[quantity]) for _, quantities in self._measured]


def further_metric(
    part: PredictedPart, metric: Metric, grouping: Grouping, value: float
) -> dict[str, float]:
    """The ``low`` and ``high`` limits of a user's metric and, of a gap, its ``noise_floor``."""
    if np.isnan(value) or not np.ptp(part.labels.y):
        return {}
    extra, rng = ExtraMetric("", metric, part, grouping), np.random.default_rng(0)
    null = extra.permuted(N_PERMUTATIONS, rng) if metric.gap else np.empty(0)
    figures = {"noise_floor": float(defined_mean(np.abs(null)))}
    with contextlib.suppress(Exception):  # A metric that fails on a resample keeps its value.
        resampled = extra.bootstrap(N_RESAMPLES, seed=0)
        if len(resampled := resampled[~np.isnan(resampled)]) < N_RESAMPLES / 2:
            return figures
        # The percentiles of so few resamples are too narrow, so Student's limits widen them.
        margin = -special.stdtrit(len(resampled) - 1, TAIL) * resampled.std(ddof=1)
        _, low, high = extra.interval(value, resampled, null)
        least = -np.inf if (np.r_[value, resampled, null] < 0).any() else 0
        figures |= {"low": max(least, min(low, value - margin)), "high": max(high, value + margin)}
    return figures
