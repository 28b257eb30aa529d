"""Net benefit, after Vickers and Elkin (2006), "Decision Curve Analysis: A Novel Method for
Evaluating Prediction Models".

It is the cases found minus the false alarms, as shares of all rows. A false alarm is weighted by
the odds of the risk threshold: whoever acts at a risk of 10% accepts nine for each case found.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fairreg.data.groups import Floats, Grouping
from fairreg.data.predictions import PredictedPart
from fairreg.data.targets import Question, reaches
from fairreg.metrics.statistics import ratio
from fairreg.stats.bounds import Bounds, NormalEstimate
from fairreg.stats.cells import Cells
from fairreg.stats.clustered_rates import ClusteredRate
from fairreg.stats.means import Means
from fairreg.stats.quantities import PSEUDO_COUNT, Rate

STEPS = 50
RANGES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


@dataclass(frozen=True)
class NetBenefit:
    """The shares of each cell's rows that are cases `found` and false `alarms`, and the `odds`."""

    found: Rate
    alarms: Rate
    odds: float

    @classmethod
    def of(cls, question: Question, cells: Cells, threshold: float) -> Self:
        """Of the decisions as they were made. The risk `threshold` only weighs their errors."""
        truth, decided = question.truth[cells.rows], question.decided[cells.rows]
        odds = threshold / (1 - threshold)
        return cls(Rate(cells, truth & decided), Rate(cells, ~truth & decided), odds)

    @property
    def value(self) -> Floats:
        return self.found.value - self.odds * self.alarms.value

    def bounds(self) -> Bounds:
        """MOVER on the two shares' limits. No row is in both, so they correlate negatively."""
        shares = self.found, self.alarms
        found, alarms = (ClusteredRate.of(share).estimate().bounds() for share in shares)
        both, neither = found.value * alarms.value, (1 - found.value) * (1 - alarms.value)
        correlation = np.sqrt(np.nan_to_num(ratio(both, neither)))

        def margin(of_found: Floats, of_alarms: Floats) -> Floats:
            weighted = self.odds * of_alarms
            variance: Floats = of_found**2 + weighted**2 + 2 * correlation * of_found * weighted
            return np.sqrt(variance)

        return Bounds(self.value, margin(found.down, alarms.up), margin(found.up, alarms.down))

    def change_from(self, before: "NetBenefit") -> NormalEstimate:
        """The paired change, with discordant pseudo-observations as in `Rate.change_from`."""
        change = Means(self.found.cells, self._row_values - before._row_values)
        sizes = self.found.estimate.size, self.alarms.estimate.size / self.odds
        pseudo_variance = sum(ratio(PSEUDO_COUNT, size**2) for size in sizes)
        return NormalEstimate(change.value, change.variance + pseudo_variance)

    @property
    def _row_values(self) -> Floats:
        return np.asarray(self.found.values - self.odds * self.alarms.values)


def has_curves(part: PredictedPart) -> bool:
    """Decision curves need the probabilities of one positive class."""
    return len(part.questions) == 1 and part.has_risks


def risk_threshold(part: PredictedPart) -> float | None:
    """The risk at which the model acts, if its scores are risks and it is strictly inside (0, 1).

    For decisions that were given, it is the score that flags as many rows.
    """
    if not has_curves(part):
        return None
    threshold, question = part.point.threshold, part.questions[0]
    if threshold is None and (n_flagged := np.count_nonzero(question.decided)):
        threshold = float(np.partition(question.scores, -n_flagged)[-n_flagged])
    return threshold if threshold is not None and 0 < threshold < 1 else None


def default_thresholds(part: PredictedPart) -> Floats:
    """Even steps over a range that holds the prevalence and the threshold in use, with room."""
    reach = 2 * max(float(part.questions[0].truth.mean()), risk_threshold(part) or 0)
    top = next((end for end in RANGES if end >= reach), 1.0)
    return (top * np.arange(1.0, STEPS) / STEPS).round(6)


def decision_curves(
    question: Question, groupings: Sequence[Grouping], thresholds: Floats
) -> Iterator[pd.DataFrame]:
    """For each grouping, by group and ascending threshold: ``net_benefit`` and ``flag_all``."""
    n_reached = np.zeros(len(question.truth), np.int64)
    for threshold in thresholds:
        n_reached += reaches(question.scores, threshold)
    odds = thresholds / (1 - thresholds)
    for grouping in groupings:
        shape = 2, len(grouping.labels) + 1, len(thresholds) + 1
        bins = np.ravel_multi_index((1 * question.truth, grouping.codes + 1, n_reached), shape)
        counts = np.bincount(bins, minlength=int(np.prod(shape))).reshape(shape)[:, 1:]
        # Along the last axis: all rows, and then those that reach each threshold.
        reaching = counts[..., ::-1].cumsum(axis=-1)[..., ::-1].astype(float)
        alarms, found = ratio(reaching, reaching[..., :1].sum(axis=0))
        columns = {
            "net_benefit": found[:, 1:] - odds * alarms[:, 1:],
            "flag_all": found[:, :1] - odds * alarms[:, :1],
        }
        levels = [grouping.labels, thresholds.tolist()]
        index = pd.MultiIndex.from_product(levels, names=["group", "threshold"])
        yield pd.DataFrame({name: column.ravel() for name, column in columns.items()}, index)
