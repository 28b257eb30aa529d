"""Calibration: each group's error, and whether a score means the same risk in all groups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.scores import are_probabilities
from fairreg.data.targets import Question
from fairreg.metrics.statistics import ratio
from fairreg.stats.bounds import TAIL, Bounds, NormalEstimate
from fairreg.stats.cells import Cells
from fairreg.stats.means import Means

# One band alone would miss scores that are too extreme in one group, but right on average.
BANDS = ("low_score_risk", "high_score_risk")
MOST_BINS = 50
LEAST_RISK = 1e-4
ERROR_BINS = 10


@dataclass(frozen=True)
class Risk:
    """The share of positives in one band of scores, by indirect standardisation.

    It is the band's risk over all groups, plus a group's mean residual from the calibration curve
    of all groups. A model that is wrong alike for everyone therefore shows no difference.

    The bands are drawn apart, though a patient's rows in both err alike. `overlap` is the factor
    by which that raises the variance of their sum.
    """

    residuals: Means
    expected: Means
    overlap: float = 1.0

    @property
    def n_rows(self) -> Floats:
        return self.residuals.n_rows

    @cached_property
    def estimate(self) -> NormalEstimate:
        """A pseudo-count of one wholly mistaken patient keeps a small group's variance up."""
        variance = np.maximum(self.residuals.variance, self.null_variance) + self._pseudo_variance
        return NormalEstimate(self.expected.level_mean + self.residuals.value, variance)

    @cached_property
    def null_variance(self) -> Floats:
        return self._bernoulli_variance / self._effective_size

    def null_draws(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """The risks if all groups shared the curve: (draws, levels, groups).

        Residuals cannot be permuted, since their variance follows the score. A cell's count of
        positives is drawn from the binomial that has its mean and variance.
        """
        mean = np.nan_to_num(self.expected.value, nan=0.5)
        rarer = np.minimum(mean, 1 - mean)
        p = np.clip(1 - np.nan_to_num(self._bernoulli_variance) / rarer, LEAST_RISK, 0.5)
        n = np.nan_to_num(self._effective_size * rarer / p).clip(min=1).round()
        # A stream of its own leaves the other quantities' draws as they are without it.
        drawn = rng.spawn(1)[0].binomial(n.astype(np.int64), p, (n_draws, *n.shape))
        standardised = np.where(mean > 0.5, -1, 1) * (drawn - n * p) / np.sqrt(n * p * (1 - p))
        draws: Floats = self.expected.level_mean + standardised * np.sqrt(self.null_variance)
        return draws

    def change_from(self, before: "Risk") -> NormalEstimate:
        """The paired change. A row may be in this band under one model only."""
        influences = self.residuals.unit_influences - before.residuals.unit_influences
        variance = self.residuals.cells.by_cell(influences**2)
        return NormalEstimate(
            self.estimate.value - before.estimate.value,
            variance + self._pseudo_variance + before._pseudo_variance,
        )

    @cached_property
    def _bernoulli_variance(self) -> Floats:
        risks = self.expected.values
        return Means(self.expected.cells, risks * (1 - risks), self.expected.counted).value

    @cached_property
    def _effective_size(self) -> Floats:
        """How many independent rows would be as precise; NaN without rows."""
        size = self.residuals.count / (self.residuals.design_effect * self.overlap)
        return np.where(size > 0, size, np.nan)

    @property
    def _pseudo_variance(self) -> Floats:
        return self._effective_size**-2


def measure_risks(question: Question, cells: Cells) -> dict[str, Risk]:
    """The risks in two bands of scores, which split each level's information in half."""
    truth = question.truth[cells.rows]
    ranks, levels = question.ranks[cells.rows], cells.codes // cells.shape[1]
    expected, high = np.empty(len(truth)), np.zeros(len(truth), bool)
    weights = cells.weighted(np.ones(len(truth)))
    for level in np.flatnonzero(np.bincount(levels)):
        rows = levels == level
        n_units = int(np.sum(cells.unit_cells // cells.shape[1] == level))
        expected[rows] = _calibration_curve(truth[rows], ranks[rows], weights[rows], n_units)
        information = weights[rows] * expected[rows] * (1 - expected[rows])
        high[rows] = _share_below(ranks[rows], information) >= 0.5
    residuals, risks = truth - expected, expected.clip(LEAST_RISK, 1 - LEAST_RISK)
    bands = [Means(cells, residuals, band) for band in (~high, high)]
    totals = np.array([band.unit_totals for band in bands])
    overlap = 1 + max(0, 2 * totals[0] @ totals[1]) / (np.sum(totals**2) or 1)
    return {
        name: Risk(band, Means(cells, risks, band.counted), overlap)
        for name, band in zip(BANDS, bands, strict=True)
    }


def calibration_error(question: Question, cells: Cells) -> Bounds:
    """Expected calibration error over bins of equal width, with an interval that can contain 0."""
    if not len(question.scores) or not are_probabilities(question.scores):
        return Bounds(*np.full((3, *cells.shape), np.nan))
    scores = question.scores[cells.rows].clip(0, 1)
    errors = Means(cells, question.truth[cells.rows] - scores)
    within_cell = (scores * ERROR_BINS).clip(max=ERROR_BINS - 1).astype(np.int64)
    bins = cells.codes * ERROR_BINS + within_cell

    def by_bin(values: Floats) -> Floats:
        sums = np.bincount(bins, cells.weighted(values), errors.count.size * ERROR_BINS)
        return sums.astype(float).reshape(*cells.shape, ERROR_BINS)

    value = ratio(np.abs(by_bin(errors.values)).sum(axis=-1), errors.count)
    # A small bin's errors may be small by chance, so the Bernoulli variance p(1 - p) is a floor.
    variances = np.maximum(by_bin(errors.values**2), by_bin(scores * (1 - scores)))
    variances *= errors.design_effect[..., None]
    z, total = -special.ndtri(TAIL), variances.sum(axis=-1)
    # Absolute values bias the estimate upwards, by at most a sum of half-normals, one for each
    # bin. The lower limit subtracts that sum's mean and z standard deviations.
    bias = np.sqrt(2 / np.pi * variances).sum(axis=-1)
    overestimate = bias + z * np.sqrt((1 - 2 / np.pi) * total)
    # Noise lowers the estimate by at most one normal sum. A pseudo-count of one wholly mistaken
    # patient keeps this margin above 0.
    underestimate = z * np.sqrt(total + errors.design_effect**2)
    down, up = ratio(overestimate, errors.count), ratio(underestimate, errors.count)
    return Bounds(value, np.minimum(down, value), np.minimum(up, 1 - value))


def _calibration_curve(truth: Flags, ranks: Codes, weights: Floats, n_units: int) -> Floats:
    """Each row's risk, from a straight line within each of some bins of equal size.

    A step would count against the groups whose scores lie at one end of a bin.
    """
    places, n_bins = _share_below(ranks, weights), n_units ** (1 / 3) / 1.5
    bins = (places * min(int(n_bins) or 1, MOST_BINS)).astype(np.int64)
    totals = np.bincount(bins, weights).astype(float)

    def bin_mean(values: np.ndarray) -> Floats:
        return ratio(np.bincount(bins, weights * values).astype(float), totals)[bins]

    # The place among the scores, unlike a score that saturates, is spread evenly over a bin.
    along = places - bin_mean(places)
    spread = bin_mean(along**2)
    slopes = np.where(spread > 1e-12, ratio(bin_mean(along * truth), spread), 0)
    return np.asarray(np.clip(bin_mean(truth) + slopes * along, 0, 1))


def _share_below(ranks: Codes, weights: Floats) -> Floats:
    """For each row, the share of the weight at lower scores. Ties count half."""
    totals = np.bincount(ranks, weights)
    return np.asarray(((np.cumsum(totals) - totals / 2) / (totals.sum() or 1))[ranks])
