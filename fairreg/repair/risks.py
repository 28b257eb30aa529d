"""The map from shifted logits back to probabilities: expit(slope * logit + intercept)."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from fairreg.data.groups import Floats
from fairreg.metrics.logistic import fit_logistic
from fairreg.repair.path import spread_of
from fairreg.repair.rates import MOST_ROWS, GroupedLogits
from fairreg.repair.scale import AS_LOGITS, Scale

ENRICHED_ODDS_RATIO = 2
STANDARD_ERRORS = 4  # By which the mean risk and the prevalence differ beyond chance.
# What real logits have: a slope of calibration near 1, and a mean risk that a disease could have.
LOGIT_SLOPES, LEAST_MEAN_RISK = (0.25, 2.0), 1e-4


def calibrate(logits: Floats, grouped: GroupedLogits) -> tuple[float, float]:
    """The slope and intercept of one logistic fit over everyone. It never reverses the order."""
    kept, weights = replace(grouped, logits=logits).summary(MOST_ROWS)
    spread, truth = spread_of(logits[kept], weights), grouped.truth[kept].astype(np.int64)
    centre = float(np.median(logits[kept]))  # Raw scores may lie far from 0.
    design = (logits[kept, None] - centre) / spread
    weight, intercept = fit_logistic(design, truth, weights, 2, ridge=1e-6)
    slope = max(weight.item(), 0.01) / spread
    return slope, float(intercept.item() - slope * centre)


def keep_level(shifted: Floats, grouped: GroupedLogits) -> tuple[float, float]:
    """The map under which the shifted logits give the same mean risk as the model's own."""
    level, shifts = mean_risk(grouped), shifted - grouped.logits

    def excess(intercept: float) -> float:
        return float(np.average(expit(shifted + intercept), weights=grouped.weights)) - level

    return 1.0, float(brentq(excess, -shifts.max() - 1, 1 - shifts.min()))


def for_raw_scores(
    scale: Scale, grouped: GroupedLogits, *, out_of_fold: bool
) -> tuple[float, float]:
    """The map for a model's own scores. Only those that are no risks or their logits need one."""
    if scale.top is not None or (not out_of_fold and are_risks(scale, grouped)):
        return AS_LOGITS
    return calibrate(grouped.logits, grouped)


def mean_risk(grouped: GroupedLogits) -> float:
    return float(np.average(expit(grouped.logits), weights=grouped.weights))


def are_risks(scale: Scale, grouped: GroupedLogits) -> bool:
    """Whether the scores have a level of their own, which the rows' prevalence must not replace.

    A sample may be enriched with cases, but hardly ever lacks them. So scores far above its
    prevalence are no risks, as from a model that was trained on balanced classes.
    """
    if scale.top is None:
        return looks_enriched(scale, grouped)
    prevalence, margin = _prevalence(grouped)
    return mean_risk(grouped) < prevalence + margin


def looks_enriched(scale: Scale, grouped: GroupedLogits) -> bool:
    """Whether the rows hold far more cases than the model's risks add up to."""
    level, (prevalence, margin) = mean_risk(grouped), _prevalence(grouped)
    if (
        prevalence - level < margin
        or logit(prevalence) - logit(level) < np.log(ENRICHED_ODDS_RATIO)
        or level < LEAST_MEAN_RISK
    ):
        return False
    low, high = LOGIT_SLOPES
    return scale.top is not None or low < calibrate(grouped.logits, grouped)[0] < high


def _prevalence(grouped: GroupedLogits) -> tuple[float, float]:
    """The share of cases, and how far chance may have taken it."""
    share = float(np.average(grouped.truth, weights=grouped.weights))
    error = np.sqrt(share * (1 - share) / np.count_nonzero(np.bincount(grouped.patients)))
    return share, float(STANDARD_ERRORS * error)
