"""Expected calibration error in each group, with an interval that can contain 0."""

import numpy as np
from scipy import special

from fairreg.data.groups import Floats
from fairreg.data.scores import are_probabilities
from fairreg.data.targets import Question
from fairreg.metrics.statistics import ratio
from fairreg.stats.bounds import TAIL, Bounds
from fairreg.stats.cells import Cells
from fairreg.stats.means import Means

BINS = 10


def calibration_error(question: Question, cells: Cells) -> Bounds:
    """The mean distance between score and share of positives, over bins of equal width."""
    if not len(question.scores) or not are_probabilities(question.scores):
        return Bounds(*np.full((3, *cells.shape), np.nan))
    scores = question.scores[cells.rows].clip(0, 1)
    errors = Means(cells, question.truth[cells.rows] - scores, np.ones(len(scores), bool))
    bins = cells.codes * BINS + np.minimum(scores * BINS, BINS - 1).astype(np.int64)

    def by_bin(values: Floats) -> Floats:
        sums = np.bincount(bins, cells.weighted(values), errors.count.size * BINS)
        return sums.astype(float).reshape(*cells.shape, BINS)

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
