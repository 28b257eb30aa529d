"""The metrics of `metrics=`, which are called on every resample and every permutation."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairreg.data.groups import Codes, Floats, Grouping
from fairreg.data.predictions import PredictedPart
from fairreg.data.targets import Question
from fairreg.errors import UndefinedMetricWarning
from fairreg.metrics.metric import Metric
from fairreg.metrics.statistics import defined_mean
from fairreg.stats.bounds import TAIL, Summary
from fairreg.stats.cells import Cells

# The registry's metrics that every audit computes anyway.
SUMMARIES = ("auc", "worst_group_auc", "mean_group_auc", "es_auc")
BUNDLED = ("delta_auc", "dpd", "delta_ed", "deodds", *SUMMARIES)


@dataclass(frozen=True)
class ExtraMetric:
    """A `Metric`, bound to one model's outputs and one grouping.

    A gap takes its worst class and level, and any other metric the mean over the classes.
    """

    name: str
    metric: Metric
    part: PredictedPart
    grouping: Grouping

    @cached_property
    def cells(self) -> Cells:
        return Cells.compared(self.part.sample, self.grouping, by_level=self.metric.gap)

    def observed(self) -> float:
        """The metric on the rows as they are; NaN, with a warning, if it refuses them."""
        try:
            value, reason = self._evaluate(self.cells.codes), "it is undefined."
        except ValueError as error:
            value, reason = float("nan"), str(error)
        if np.isnan(value):
            message = f"{self.name} is left out for {self.grouping.name!r}: {reason}"
            warnings.warn(message, UndefinedMetricWarning, stacklevel=2)
        return value

    def bootstrap(self, n_draws: int, seed: int) -> Floats:
        """The metric on patients drawn with replacement. One seed gives one series of draws."""
        rng, values = np.random.default_rng(seed), []
        row_patients, distinct = pd.factorize(self.part.sample.patients[self.cells.rows])
        for _ in range(n_draws):
            drawn = rng.integers(len(distinct), size=len(distinct))
            times = np.bincount(drawn, minlength=len(distinct))[row_patients]
            values.append(self._of_draw(self.cells.codes, times))
        return np.array(values)

    def permuted(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """The metric's null distribution, from permuting units among groups within strata.

        The strata are the levels, crossed with the classes if the metric is `given_label`.
        """
        cells = self.cells
        strata = cells.unit_cells // cells.shape[1]
        for question in self.part.questions if self.metric.given_label else []:
            for side in (question.truth, ~question.truth):
                strata = pd.factorize(2 * strata + (cells.by_unit(side[cells.rows]) > 0))[0]
        cells_by_stratum = cells.unit_cells[np.argsort(strata, kind="stable")]
        new_cells, values = np.empty_like(cells.unit_cells), []
        for _ in range(n_draws):
            # A random fraction keeps the strata in order, and permutes the units in each.
            new_cells[np.argsort(strata + rng.random(len(strata)))] = cells_by_stratum
            values.append(self._of_draw(new_cells[cells.units]))
        return np.array(values)

    def noise_floor(self, n_draws: int, rng: np.random.Generator) -> float:
        """The mean size of a fair model's gap."""
        return float(defined_mean(np.abs(self.permuted(n_draws, rng))))

    def interval(self, value: float, resampled: Floats, null: Floats) -> Summary:
        """The bootstrap interval, which for a gap allows for the bias that its `null` shows."""
        low, high = percentiles(resampled)
        low, high = min(low, value), max(high, value)
        if not len(null):
            return Summary(value, low, high)
        noise = percentiles(np.abs(null), 2 * TAIL)[1]
        if not (np.r_[value, resampled, null] < 0).any():
            # An unsigned gap is biased upwards, and its resamples never reach 0. The bias is at
            # most what a fair model shows, so the lower limit subtracts the null's 95th percentile.
            low = float(np.clip(value - noise, 0, low))
        elif self.cells.shape != (1, 2) or len(self.part.questions) > 1:
            # A signed gap is the most extreme of several, and so is biased away from 0 as well.
            low, high = min(low, value - noise), max(high, value + noise)
        return Summary(value, low, high)

    def _of_draw(self, codes: Codes, times: Codes | int = 1) -> float:
        try:
            return self._evaluate(codes, times)
        except ValueError:  # A draw may lack a class or a group.
            return np.nan

    def _evaluate(self, codes: Codes, times: Codes | int = 1) -> float:
        """With the rows in the cells `codes`, each so many `times`."""
        rows = np.arange(len(codes)).repeat(times)
        levels, groups = np.divmod(codes[rows], self.cells.shape[1])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The audit names the small groups once, itself.
            values = np.array(
                [
                    self._call(question, rows[levels == level], groups[levels == level])
                    for question in self.part.questions
                    for level in np.flatnonzero(np.bincount(levels))
                ]
            )
        if self.metric.gap and not np.isnan(values).all():
            return float(values[np.nanargmax(np.abs(values))])
        return float(defined_mean(values))

    def _call(self, question: Question, rows: Codes, groups: Codes) -> float:
        cells = self.cells
        value = self.metric.measure(
            [question.take(cells.rows[rows])],
            replace(cells.groups, codes=groups),
            weights=None if cells.weights is None else cells.weights[rows],
        )
        return value if np.isfinite(value) else np.nan


def percentiles(draws: Floats, tail: float = TAIL) -> tuple[float, float]:
    """The percentile interval of the draws that are not NaN."""
    low, high = pd.Series(draws).quantile([tail, 1 - tail])
    return low, high
