"""How AUC and each gap change between two models scored on the same rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairreg.data.groups import Codes
from fairreg.data.targets import Question
from fairreg.stats.bounds import Estimate, NormalEstimate
from fairreg.stats.cells import Cells
from fairreg.stats.extra_metrics import ExtraMetric, percentiles
from fairreg.stats.gaps import TERMS, made_of
from fairreg.stats.quantities import compared_quantities, measure
from fairreg.stats.ranges import GroupEstimates, largest_rise
from fairreg.stats.summaries import mean_of_classes

# A change's lower and upper limit, given the probability with which each may fail.
ChangeLimits = Callable[[float], tuple[float, float]]


@dataclass(frozen=True)
class PairedEstimates:
    """Each class's estimates under both models, and their paired changes."""

    before: list[dict[str, Estimate]]
    after: list[dict[str, Estimate]]
    changes: list[dict[str, NormalEstimate]]

    @classmethod
    def measure(
        cls, before: list[Question], after: list[Question], cells: Cells, *, risks: bool = False
    ) -> "PairedEstimates":
        """Measure both models in the same cells."""
        paired = cls([], [], [])
        has_scores = bool(len(before[0].scores) and len(after[0].scores))
        names = compared_quantities(has_scores, risks)
        for questions in zip(before, after, strict=True):
            # Any: each quantity meets its own kind, which the dictionaries' type cannot say.
            old: Any = measure(questions[0], cells, names)
            new: Any = measure(questions[1], cells, names)
            paired.before.append({name: old[name].estimate for name in names})
            paired.after.append({name: new[name].estimate for name in names})
            paired.changes.append({name: new[name].change_from(old[name]) for name in names})
        return paired

    def auc_limits(self, tail: float) -> tuple[float, float]:
        """The limits of the change in AUC, where the cells are a single group."""
        change = mean_of_classes([changes["auc"] for changes in self.changes], tail)
        return change.low.item(), change.high.item()

    def gap_limits(self) -> dict[str, ChangeLimits]:
        """The limits of the change in each bundled gap."""
        return {metric: self._limits_of(metric) for metric in made_of(TERMS, self.changes[0])}

    def _limits_of(self, metric: str) -> ChangeLimits:
        old, new, change = (
            GroupEstimates.of(TERMS[metric], e) for e in (self.before, self.after, self.changes)
        )
        # The lower limit is the upper limit of the change back, from `after` to `before`.
        negated = [
            {k: NormalEstimate(-d.value, d.variance) for k, d in c.items()} for c in self.changes
        ]
        reverse = GroupEstimates.of(TERMS[metric], negated)
        return lambda tail: (
            -largest_rise(new, old, reverse, tail),
            largest_rise(old, new, change, tail),
        )


def bootstrap_limits(
    metrics: tuple[ExtraMetric, ExtraMetric],
    noise_floors: tuple[float, float],
    patients: Codes,
    n_draws: int,
    seed: int,
) -> ChangeLimits:
    """An extra metric's paired bootstrap interval: both models see the same resamples.

    Noise may inflate either model's gap, so the limits are widened by the noise floors.
    """
    before, after = (metric.bootstrap(patients, n_draws, seed) for metric in metrics)
    floor_before, floor_after = np.nan_to_num(noise_floors)

    def limits(tail: float) -> tuple[float, float]:
        low, high = percentiles(after - before, tail)
        return low - floor_after, high + floor_before

    return limits
