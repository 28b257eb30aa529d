"""The map from shifted logits back to probabilities: expit(slope * logit + intercept)."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from fairreg.data.groups import Floats
from fairreg.metrics.logistic import fit_logistic
from fairreg.repair.path import spread_of
from fairreg.repair.rates import summarise
from fairreg.repair.rows import LabelledRows

ENRICHED_ODDS_RATIO = 2
STANDARD_ERRORS = 4  # By which the mean risk and the prevalence differ beyond chance.
# What real logits have: a slope of calibration near 1, and a mean risk that a disease could have.
LOGIT_SLOPES, LEAST_MEAN_RISK = (0.25, 2.0), 1e-4


def calibrate(logits: Floats, rows: LabelledRows) -> tuple[float, float]:
    """The slope and intercept of one logistic fit over everyone. It never reverses the order."""
    kept, weights = summarise(rows, logits)
    # Raw scores may lie far from 0.
    centre, spread = float(np.median(logits[kept])), spread_of(logits[kept], weights)
    design = (logits[kept, None] - centre) / spread
    weight, intercept = fit_logistic(design, 1 * rows.truth[kept], weights, 2, ridge=1e-6)
    slope = max(weight.item(), 0.01) / spread
    return slope, float(intercept.item() - slope * centre)


def keep_level(shifted: Floats, rows: LabelledRows) -> tuple[float, float]:
    """The map under which the shifted logits give the same mean risk as the model's own."""
    level, shifts = mean_risk(rows), shifted - rows.raw_logits

    def excess(intercept: float) -> float:
        return rows.mean(expit(shifted + intercept)) - level

    return 1.0, float(brentq(excess, -shifts.max() - 1, 1 - shifts.min()))


def mean_risk(rows: LabelledRows) -> float:
    return rows.mean(expit(rows.raw_logits))


def have_own_level(rows: LabelledRows) -> bool:
    """Whether the scores are risks or their logits, whose level the prevalence must not replace.

    A sample may be enriched with cases, but hardly ever lacks them. So scores far above its
    prevalence are no risks, as from a model that was trained on balanced classes.
    """
    if rows.out_of_fold:
        return False
    if rows.scale.top is None:
        return look_enriched(rows)
    return mean_risk(rows) < rows.mean(rows.truth) + _margin(rows)


def look_enriched(rows: LabelledRows) -> bool:
    """Whether the rows hold far more cases than the model's risks add up to."""
    level, prevalence, (low, high) = mean_risk(rows), rows.mean(rows.truth), LOGIT_SLOPES
    return bool(
        prevalence - level >= _margin(rows)
        and logit(prevalence) - logit(level) >= np.log(ENRICHED_ODDS_RATIO)
        and level >= LEAST_MEAN_RISK
        and (rows.scale.top is not None or low < calibrate(rows.raw_logits, rows)[0] < high)
    )


def _margin(rows: LabelledRows) -> float:
    """How far chance may have taken the share of cases."""
    share = rows.mean(rows.truth)
    return float(STANDARD_ERRORS * np.sqrt(share * (1 - share) / rows.sample.n_patients))
