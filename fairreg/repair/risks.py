"""The map from shifted logits back to probabilities: expit(slope * logit + intercept)."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from fairreg.data.groups import Floats
from fairreg.metrics.logistic import fit_logistic
from fairreg.repair.path import spread_of
from fairreg.repair.rates import MOST_ROWS, Cohort
from fairreg.repair.scale import Scale

ENRICHED_ODDS_RATIO = 2
STANDARD_ERRORS = 4  # By which the mean risk and the prevalence differ beyond chance.
# What real logits have: a slope of calibration near 1, and a mean risk that a disease could have.
LOGIT_SLOPES, LEAST_MEAN_RISK = (0.25, 2.0), 1e-4


def calibrate(logits: Floats, cohort: Cohort) -> tuple[float, float]:
    """The slope and intercept of one logistic fit over everyone. It never reverses the order."""
    rows, weights = replace(cohort, logits=logits).summary(MOST_ROWS)
    spread, truth = spread_of(logits[rows], weights), cohort.truth[rows].astype(np.int64)
    centre = float(np.median(logits[rows]))  # Raw scores may lie far from 0.
    design = (logits[rows, None] - centre) / spread
    weight, intercept = fit_logistic(design, truth, weights, 2, ridge=1e-6)
    slope = max(weight.item(), 0.01) / spread
    return slope, float(intercept.item() - slope * centre)


def keep_level(shifted: Floats, cohort: Cohort) -> tuple[float, float]:
    """The map under which the shifted logits give the same mean risk as the model's own."""
    level, shifts = mean_risk(cohort), shifted - cohort.logits

    def excess(intercept: float) -> float:
        return float(np.average(expit(shifted + intercept), weights=cohort.weights)) - level

    return 1.0, float(brentq(excess, -shifts.max() - 1, 1 - shifts.min()))


def mean_risk(cohort: Cohort) -> float:
    return float(np.average(expit(cohort.logits), weights=cohort.weights))


def are_risks(scale: Scale, cohort: Cohort) -> bool:
    """Whether the scores have a level of their own, which the rows' prevalence must not replace.

    A sample may be enriched with cases, but hardly ever lacks them. So scores far above its
    prevalence are no risks, as from a model that was trained on balanced classes.
    """
    if scale.top is None:
        return looks_enriched(scale, cohort)
    prevalence, margin = _prevalence(cohort)
    return mean_risk(cohort) < prevalence + margin


def looks_enriched(scale: Scale, cohort: Cohort) -> bool:
    """Whether the rows hold far more cases than the model's risks add up to."""
    level, (prevalence, margin) = mean_risk(cohort), _prevalence(cohort)
    if (
        prevalence - level < margin
        or logit(prevalence) - logit(level) < np.log(ENRICHED_ODDS_RATIO)
        or level < LEAST_MEAN_RISK
    ):
        return False
    low, high = LOGIT_SLOPES
    return scale.top is not None or low < calibrate(cohort.logits, cohort)[0] < high


def _prevalence(cohort: Cohort) -> tuple[float, float]:
    """The share of cases, and how far chance may have taken it."""
    share = float(np.average(cohort.truth, weights=cohort.weights))
    error = np.sqrt(share * (1 - share) / len(np.unique(cohort.patients)))
    return share, float(STANDARD_ERRORS * error)
