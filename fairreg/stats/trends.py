"""The trend of a rate along an ordered attribute: its slope, and what a fair model would show.

The slope is that of a least-squares line through the rows, with an intercept for each level of the
confounder. Its test is Cochran and Armitage's, by permutation. A patient is one unit even across
groups, since an age or a rated skin type can differ between one patient's rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fairreg.data.groups import MISSING, Codes, Flags, Floats, Grouping
from fairreg.data.sample import Sample
from fairreg.data.targets import Question
from fairreg.metrics.statistics import ratio
from fairreg.stats import significance
from fairreg.stats.bounds import ALPHA, NormalEstimate, Summary
from fairreg.stats.cells import Cells, everyone
from fairreg.stats.limits import MAX_CELLS
from fairreg.stats.means import Means
from fairreg.stats.permutations import permuted_deviations
from fairreg.stats.quantities import PSEUDO_COUNT

# By the test that compares the groups in any order: the quantity whose trend is tested, and its
# share of the trends' false alarms.
QUANTITIES = {"tpr": "sensitivity", "fpr": "specificity"}
SHARES = {"tpr": 0.8, "fpr": 0.2}
# From this many levels, an attribute's trends weigh as much as all other tests together.
FULL_WEIGHT_LEVELS = 6
# A continuous attribute is permuted in this many bins. What they leave is drawn as normal.
N_BINS = 50


@dataclass(frozen=True)
class Trend:
    """How sensitivity or specificity changes with each level, or each unit of a continuous value.

    Attributes
    ----------
    test : str
        That of the same rate, between the groups in any order.
    tested : bool
        Whether it is a test of its own. Between two levels, a trend is their gap.
    label
        Of several classes, the one with the clearest trend.
    centre : tuple of float
        The rows' mean position and rate, through which the line runs.
    """

    attribute: str
    test: str
    continuous: bool
    tested: bool = False
    slope: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan
    p_adjusted: float = np.nan
    label: Any = None
    centre: tuple[float, float] = (np.nan, np.nan)

    @property
    def quantity(self) -> str:
        return QUANTITIES[self.test]

    @property
    def exceeds_noise(self) -> bool:
        return bool(self.p_adjusted <= ALPHA)

    def rate_at(self, position: float) -> float:
        """The fitted line."""
        return self.centre[1] + self.slope * (position - self.centre[0])


@dataclass(frozen=True)
class Regression:
    """A value of some rows against their positions, within the `levels` of a confounder."""

    values: np.ndarray
    positions: Floats
    levels: Grouping
    patients: Codes
    weights: Floats

    @classmethod
    def of(cls, values: np.ndarray, counted: Flags, sample: Sample, grouping: Grouping) -> Self:
        """On the `counted` rows that have a position, and that the gaps compare."""
        cells, positions = Cells.compared(sample, grouping), grouping.positions()
        rows = cells.rows[(counted & ~np.isnan(positions))[cells.rows]]
        levels = replace(cells.levels, codes=cells.levels.codes[rows])
        patients = pd.factorize(sample.patients[rows])[0]
        weights = np.ones(len(rows)) if sample.weights is None else sample.weights[rows]
        return cls(values[rows], positions[rows], levels, patients, weights)

    @cached_property
    def defined(self) -> bool:
        """Whether some level of the confounder has two positions."""
        return bool(len(self.values) and self._distances.any())

    @cached_property
    def centre(self) -> tuple[float, float]:
        position, value = np.average([self.positions, self.values], axis=1, weights=self.weights)
        return float(position), float(value)

    @cached_property
    def slope(self) -> float:
        return float(self._influences @ self._residuals)

    @cached_property
    def estimate(self) -> NormalEstimate:
        """With the larger of the cluster-robust variance, and that of rows which spread alike.

        Pseudo-observations keep the second from vanishing where the model makes no error.
        """
        errors = self._influences * (self._residuals - self.slope * self._distances)
        robust = np.sum(np.bincount(self.patients, errors) ** 2)
        shared = self._variance(self._row_variances + PSEUDO_COUNT / len(self.values))
        return NormalEstimate(np.array(self.slope), np.array(max(robust, shared)))

    def z_scores(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """The slope over its standard error under the null, and then each permutation's."""
        variance = self._variance(self._row_variances)
        if variance <= 0:
            return np.zeros(1 + n_draws)
        cells = Cells.cross(self._bins(), self.levels, self.patients, self.weights)
        means, influences = Means(cells, self.values), cells.total(self._influences)
        slopes = np.nansum(permuted_deviations(means, n_draws, rng) * influences, axis=(1, 2))
        # Permutations miss the spread within a bin, and that a patient's rows in several go
        # together. If they vary more than the slope does, they are scaled down.
        permuted = float(np.nansum(means.null_variance * influences**2))
        if variance > permuted and not np.isclose(variance, permuted, atol=0):
            slopes += rng.normal(0, np.sqrt(variance - permuted), n_draws)
        return np.append(self.slope / np.sqrt(variance), slopes / np.sqrt(max(variance, permuted)))

    def _bins(self) -> Grouping:
        """Bins are equally wide, so that an outlier, which moves the slope most, has its own."""
        distinct, codes = np.unique(self.positions, return_inverse=True)
        most = min(N_BINS, max(MAX_CELLS // len(self.levels.labels), 2))
        if len(distinct) > most:
            edges = np.linspace(distinct[0], distinct[-1], most + 1)[1:-1]
            codes = np.searchsorted(edges, self.positions)
        return Grouping("bins", ("",) * (codes.max() + 1), codes)

    def _variance(self, row_variances: Floats) -> float:
        """The slope's, if the rows have these variances and a patient's rows correlate.

        As in `Means.design_effect`, the correlation's effect is the larger of two estimates.
        """
        spreads = self._influences * np.sqrt(row_variances)
        independent = float(spreads @ spreads)
        if self.patients.max() + 1 == len(self.patients) or not independent:
            return independent
        if_identical = np.sum(np.bincount(self.patients, spreads) ** 2) / independent
        standardised = np.nan_to_num(ratio(self._residuals, np.sqrt(self._row_variances)))
        pooled = everyone(len(self.values))
        cells = Cells.cross(pooled, pooled, self.patients, self.weights)
        shared = 1 + Means(cells, standardised).correlation * (if_identical - 1)
        terms = self._influences * self._residuals
        own = np.sum(np.bincount(self.patients, terms) ** 2) / (terms @ terms or 1)
        return independent * float(min(max(shared, own), max(if_identical, 1)))

    def _level_means(self, values: np.ndarray) -> Floats:
        """Each row's mean over its level of the confounder."""
        codes, weights = self.levels.codes, self.weights
        totals = np.bincount(codes, weights * values)
        return np.asarray(totals[codes] / np.bincount(codes, weights)[codes])

    def _centred(self, values: np.ndarray) -> Floats:
        """Exactly 0 in a level whose rows all agree, where a mean would leave rounding errors."""
        example = np.zeros(len(self.levels.labels))
        example[self.levels.codes] = values
        shifted = values - example[self.levels.codes]
        return np.asarray(shifted - self._level_means(shifted))

    @cached_property
    def _distances(self) -> Floats:
        return self._centred(self.positions)

    @cached_property
    def _residuals(self) -> Floats:
        return self._centred(self.values)

    @cached_property
    def _row_variances(self) -> Floats:
        return self._level_means(self._residuals**2)

    @cached_property
    def _influences(self) -> Floats:
        """The slope is the sum of the rows' values, each times its influence."""
        weighted = self.weights * self._distances
        return np.asarray(weighted / (weighted @ self._distances))


def correct_rows(question: Question, test: str) -> tuple[Flags, Flags]:
    """Whether each decision is right, and the rows among which that gives the test's quantity."""
    return question.decided == question.truth, question.truth == (test == "tpr")


def group_positions(sample: Sample, grouping: Grouping) -> Floats:
    """Each group's mean position, or NaN for a group that is no level or is not compared."""
    positions = grouping.positions()
    codes = np.where(np.isnan(positions), MISSING, sample.compared(grouping).codes) + 1
    totals, counts = (
        np.bincount(codes, each, len(grouping.labels) + 1)[1:]
        for each in (np.nan_to_num(positions), np.ones(len(codes)))
    )
    return ratio(totals.astype(float), counts.astype(float))


def trend_weights(sample: Sample) -> dict[str, float]:
    """By attribute, the weight of its trends, as a multiple of all other tests' together.

    A trend has one degree of freedom where a test of the groups in any order has levels - 1, so its
    weight grows with the levels. Of two it has none. Several attributes share at most 1.
    """
    weights = {}
    for grouping in sample.groupings:
        if grouping.order is None:
            continue
        n_levels = int(np.sum(~np.isnan(group_positions(sample, grouping))))
        if grouping.order.continuous and n_levels:
            n_levels = FULL_WEIGHT_LEVELS
        if n_levels > 2:
            weights[grouping.name] = min((n_levels - 2) / (FULL_WEIGHT_LEVELS - 2), 1)
    total = max(sum(weights.values()), 1)
    return {name: weight / total for name, weight in weights.items()}


def measure_trend(
    questions: Sequence[Question],
    test: str,
    sample: Sample,
    grouping: Grouping,
    n_draws: int,
    rng: np.random.Generator,
) -> tuple[Trend, Floats]:
    """The trend of the class where it is clearest, and its statistic, as observed and permuted."""
    assert grouping.order is not None
    trend = Trend(grouping.name, test, grouping.order.continuous)
    chi_squares = np.zeros((len(questions), 1 + n_draws))
    for k, question in enumerate(questions):
        line = Regression.of(*correct_rows(question, test), sample, grouping)
        if not line.defined:
            continue
        chi_squares[k] = line.z_scores(n_draws, rng) ** 2
        if np.isnan(trend.slope) or chi_squares[:, 0].argmax() == k:
            slope, low, high = Summary.of(line.estimate.bounds())
            label = question.label if len(questions) > 1 else None
            trend = replace(trend, slope=slope, low=low, high=high, label=label, centre=line.centre)
    statistic = significance.standardise(chi_squares.max(axis=0))
    p_value = np.nan if np.isnan(trend.slope) else significance.p_value(statistic)
    return replace(trend, p_value=p_value), statistic


def trend_change(
    before: Question, after: Question, test: str, sample: Sample, grouping: Grouping
) -> tuple[float, float, NormalEstimate]:
    """Two models' slopes on the same rows, and the paired change from the first to the second."""
    (old, counted), (new, _) = correct_rows(before, test), correct_rows(after, test)
    line = Regression.of(new.astype(float) - old, counted, sample, grouping)
    if not line.defined:
        return np.nan, np.nan, NormalEstimate(np.array(np.nan), np.array(np.nan))
    first = Regression.of(old, counted, sample, grouping).slope
    return first, first + line.slope, line.estimate
