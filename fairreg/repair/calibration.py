"""Calibration within groups: each gets its own intercept and slope, shrunk towards everyone's."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from fairreg.data.groups import Floats
from fairreg.data.targets import Question
from fairreg.metrics.logistic import fit_logistic
from fairreg.metrics.statistics import defined_mean, largest, spread
from fairreg.repair import risks
from fairreg.repair.path import ShiftFeatures, spread_of
from fairreg.repair.rates import summarise
from fairreg.repair.rows import LabelledRows
from fairreg.repair.shift import UNBOUNDED, Shift
from fairreg.stats.calibration import measure_risks
from fairreg.stats.cells import Cells

# The standard deviations of the priors, in log-odds: of a group's own intercept, and for each
# standard deviation of the scores, of its own slope and of everyone's.
INTERCEPT_PRIOR, SLOPE_PRIOR, SHARED_PRIOR = 1.0, 0.5, 30.0
LEAST_SLOPE = 0.01  # So that no group's order is reversed.


@dataclass(frozen=True)
class GroupCalibration:
    """A logit's distance from `centre` is multiplied by `slope`, and `intercept` is added."""

    centre: float
    slope: Shift
    intercept: Shift

    @classmethod
    def fit(cls, rows: LabelledRows, features: ShiftFeatures) -> Self:
        """One logistic regression. Each column is scaled so that the common ridge is its prior."""
        kept, weights = summarise(rows, rows.raw_logits)
        logits, truth = rows.raw_logits[kept], rows.truth[kept]
        table, unit = features.table[features.index[kept]], spread_of(logits, weights)
        # Midway between the classes, a change of slope moves the mean risk least.
        centre = float(np.mean([np.median(logits[truth]), np.median(logits[~truth])]))
        scaled, width = (logits[:, None] - centre) / unit, table.shape[1]
        priors = np.repeat([SHARED_PRIOR, SLOPE_PRIOR, INTERCEPT_PRIOR], [1, width, width])
        design = priors * np.hstack([scaled, scaled * table, table])
        ridge = 1 / rows.sample.n_patients
        found, bias = fit_logistic(design, 1 * truth, weights, 2, ridge=ridge)
        shared, slopes, intercepts = np.split(priors * found.ravel(), [1, 1 + width])
        bounds = LEAST_SLOPE / unit, np.inf
        slope = Shift((slopes / unit).tolist(), shared.item() / unit, bounds)
        made = cls(centre, slope, Shift(intercepts.tolist(), bias.item(), UNBOUNDED))
        if not keeps_level(rows):
            return made
        level = risks.keep_level(made._logits(rows.raw_logits, features), rows)[1]
        return replace(made, intercept=replace(made.intercept, offset=bias.item() + level))

    def probabilities(self, logits: Floats, features: ShiftFeatures) -> Floats:
        return np.asarray(expit(self._logits(logits, features)))

    def _logits(self, logits: Floats, features: ShiftFeatures) -> Floats:
        return self.intercept.apply(self.slope.of(features) * (logits - self.centre), features)


def keeps_level(rows: LabelledRows) -> bool:
    """A case-control sample shows how the groups differ, but not the level of their risks."""
    return not rows.out_of_fold and risks.look_enriched(rows)


def calibration_gap(rows: LabelledRows, scores: Floats) -> float:
    """The audit's gap in calibration, averaged over the attributes."""
    question, sample, gaps = Question(None, rows.truth, scores), rows.sample, []
    for grouping in sample.groupings if rows.intersections else sample.attributes.each():
        bands = measure_risks(question, Cells.compared(sample, grouping)).values()
        gaps.append(largest(spread(np.vstack([band.estimate.value for band in bands]))))
    return float(defined_mean(np.array(gaps)))
