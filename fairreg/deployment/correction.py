"""One output's correction: a ridge logistic regression on the features, on top of its own logit.

Whether it beats the model is judged by the marginal likelihood, in Laplace's approximation. On 200
rows that is far steadier than a cross-validated AUC.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, log_expit

from fairreg._utils.memo import stored_array
from fairreg.data.groups import Codes, Flags, Floats
from fairreg.metrics.logistic import fit_logistic, principal_directions
from fairreg.stats.shift import effective_size

MOST_DIRECTIONS = 512
LEAST_SCALE = 0.5  # Of the features' mean one, or a rare category would outweigh all the others.
# The standard deviations of the priors, in log-odds: of what the features add to a row, and of
# the slope for each standard deviation of the model's logits.
FEATURE_PRIOR, SLOPE_PRIOR = 1.4, 5.0
LEAST_SLOPE = 0.01  # So that the order of the model's scores is never reversed.
# The log Bayes factor that a correction needs, by whether the features have clearly shifted.
LEAST_EVIDENCE = {True: -1.0, None: 0.0, False: 2.0}
# A likelihood-ratio test of the slope and the intercept, at the 5% level.
LEAST_GAIN_OF_RECALIBRATION = 3.0


class Correction(msgspec.Struct, frozen=True):
    """The new logit is slope * logit + features @ weights + intercept. `weights` may be empty."""

    slope: float
    intercept: float
    weights: list[float]

    def apply(self, logits: Floats, features: Any) -> Floats:
        added = features @ stored_array(self.weights) if self.weights else 0
        return np.asarray(self.slope * logits + added + self.intercept)


@dataclass(frozen=True)
class FeatureBasis:
    """Standardised features, in the directions that the rows span.

    `coordinates` equal ``(features - mean) @ directions.T``, and have a mean square length of 1.
    """

    coordinates: Floats
    mean: Floats
    directions: Floats

    @classmethod
    def of(cls, features: NDArray[Any]) -> Self:
        mean, spread = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
        if not spread.any():
            return cls(np.empty((len(features), 0)), mean, np.empty((0, len(mean))))
        scale = np.maximum(spread, LEAST_SCALE * spread[spread > 0].mean())
        standardised = (features - mean) / scale
        if len(features) >= len(mean) <= MOST_DIRECTIONS:
            directions = np.eye(len(mean))
        else:
            step = -(-len(features) // MOST_DIRECTIONS)
            directions = principal_directions(standardised[::step])[1]
        coordinates = standardised @ directions.T
        length = np.sqrt(np.square(coordinates).sum() / len(features))
        return cls(coordinates / length, mean, directions / scale / length)

    def take(self, rows: Codes) -> Self:
        return replace(self, coordinates=self.coordinates[rows])


def learn_correction(
    logits: Floats, basis: FeatureBasis, truth: Flags, patients: Codes, *, shifted: bool | None
) -> tuple[Correction, Floats] | None:
    """The correction and these rows' held-out logits, or None if nothing beats the model's own."""
    if not truth.any() or truth.all():
        return None
    # A patient's rows are alike, and would else be taken for independent evidence.
    size, y = effective_size(patients), truth.astype(np.int64)
    weight, equal = size / len(y), np.ones(len(y))

    def log_likelihood(scores: Floats) -> float:
        return float(weight * log_expit(np.where(truth, scores, -scores)).sum())

    centre, unit = logits.mean(), (logits.std() or 1) / SLOPE_PRIOR
    own = ((logits - centre) / unit)[:, None]
    slope = max(fit_logistic(own, y, equal, 2, ridge=1 / size)[0].item(), LEAST_SLOPE) / unit
    level = fit_logistic(0 * own, y, equal, 2, ridge=1, offset=slope * logits)[1].item()
    recalibration = Correction(float(slope), level, [])
    start = recalibration.apply(logits, None)

    if basis.coordinates.size:
        design = FEATURE_PRIOR * basis.coordinates
        (weights,), (bias,) = fit_logistic(design, y, equal, 2, ridge=1 / size, offset=start)
        fitted = start + design @ weights + bias
        variances = weight * expit(fitted) * expit(-fitted)
        # Centring allows for the intercept, which has no prior.
        design = design - np.average(design, axis=0, weights=variances)
        precision = np.eye(len(weights)) + design.T @ (variances[:, None] * design)
        complexity = (weights @ weights + np.linalg.slogdet(precision)[1]) / 2
        evidence = log_likelihood(fitted) - float(complexity) - log_likelihood(start)
        if evidence > LEAST_EVIDENCE[shifted]:
            on_features = FEATURE_PRIOR * weights @ basis.directions
            intercept = float(level + bias - on_features @ basis.mean)
            residuals = weight * (y - expit(fitted))
            own_part = _own_influence(design, precision, variances, residuals, patients)
            return Correction(float(slope), intercept, on_features.tolist()), fitted - own_part
    if log_likelihood(start) - log_likelihood(logits) > LEAST_GAIN_OF_RECALIBRATION:
        return recalibration, start
    return None


def _own_influence(
    design: Floats, precision: Floats, variances: Floats, residuals: Floats, patients: Codes
) -> Floats:
    """How much of each row's logit is owed to its own patient's labels, by one Newton step.

    It is the approximate leave-one-out of Rad and Maleki, with a patient's rows left out together.
    """
    solved, influence = np.linalg.solve(precision, design.T).T, np.empty(len(design))
    for rows in pd.Series(patients).groupby(patients).indices.values():
        leverage = design[rows] @ solved[rows].T
        remaining = np.eye(len(leverage)) - variances[rows][:, None] * leverage
        influence[rows] = leverage @ np.linalg.solve(remaining, residuals[rows])
    return influence
