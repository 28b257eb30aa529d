"""Whether new rows' features come from the distribution that a summary describes.

Three tests look at the distance between the means, at the rows' spread, and at each feature
alone. Each asks for a least size too, since among enough rows any difference is significant.
"""

from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats

from fairreg.data.groups import Codes, Floats

FEWEST_PATIENTS = 20
ALPHA = 0.01  # Of each of the three tests.
# In standard deviations. 0.1 is the usual limit for the imbalance of a covariate.
LEAST_DISTANCE, LEAST_OF_ONE_FEATURE = 0.1, 0.5
LEAST_SPREAD_RATIO = 1.25
ROWS_FOR_FREEDOM = 256


class FeatureSummary(msgspec.Struct, frozen=True):
    """Averages over the training rows, from which no row can be recovered.

    Attributes
    ----------
    mean, scale : list of float
        What standardises each feature.
    deviation : list of float
        Each standardised feature's mean absolute value.
    variance : float
        Their mean variance, which is below 1 if some hardly vary.
    freedom : float
        How many independent features would vary as these do together (Satterthwaite).
    size : float
        The rows' `effective_size`.
    """

    mean: list[float]
    scale: list[float]
    deviation: list[float]
    variance: float
    freedom: float
    size: float

    @classmethod
    def of(cls, features: NDArray[Any], scale: NDArray[Any], patients: Codes) -> Self | None:
        """None if the patients are too few to hide each other, or the features are constant."""
        mean = features.mean(axis=0, dtype=float).astype(features.dtype)
        standardised = features - mean  # The one copy, since every fit pays for this.
        standardised /= scale
        variance = float(np.einsum("ij,ij->i", standardised, standardised).mean()) / len(mean)
        if len(np.unique(patients)) < FEWEST_PATIENTS or not 0 < variance < np.inf:
            return None
        some = standardised[:: -(-len(features) // ROWS_FOR_FREEDOM)]
        products = (some @ some.T)[np.triu_indices(len(some), 1)] / (len(mean) * variance)
        freedom = 1 / np.clip(np.square(products).mean(), 1 / len(mean), 1)
        deviation = np.abs(standardised, out=standardised).mean(axis=0).astype(float).round(4)
        return cls(
            mean.tolist(), scale.tolist(), deviation.tolist(), variance, float(freedom),
            effective_size(patients),
        )  # fmt: skip


@dataclass(frozen=True)
class FeatureShift:
    """How new rows differ from the training rows, in standard deviations.

    Attributes
    ----------
    distance, noise_floor : float
        The root mean square of the differences in the features' means, and what chance would give.
    spread : float
        The rows' mean distance from the training mean, as a multiple of the training rows'.
    far, spread_differs : bool
        Whether each of those is clear.
    features : DataFrame
        For each feature, the difference in its ``mean`` and in its ``spread``, each with the
        ``_low`` and ``_high`` of a 95% interval, and whether either is ``clear``.
    """

    distance: float
    noise_floor: float
    spread: float
    far: bool
    spread_differs: bool
    features: pd.DataFrame

    @property
    def clear(self) -> bool:
        return self.far or self.spread_differs or bool(self.features["clear"].any())


def measure_shift(summary: FeatureSummary, features: NDArray[Any], patients: Codes) -> FeatureShift:
    """Compare new rows with the summary. Patients, numbered from 0, are the independent units."""
    standardised = (features - np.array(summary.mean)) / np.array(summary.scale)
    # A value that the summary's rows hardly had would seem huge, so a wider spread is pooled in.
    pooled = np.sqrt(np.maximum((1 + standardised.var(axis=0)) / 2, 1))
    standardised, deviation = standardised / pooled, summary.deviation / pooled
    size, student = effective_size(patients), stats.t(patients.max())
    with_training = 1 + size / summary.size  # The summary has sampling noise of its own.

    means, variances = _means(standardised, patients)
    squared = float(np.square(means).mean()) / summary.variance
    by_chance = with_training * max(float(variances.mean()) / summary.variance, 1 / size)
    p_value = stats.chi2.sf(summary.freedom * squared / by_chance, summary.freedom)
    far = p_value < ALPHA and squared - by_chance >= LEAST_DISTANCE**2

    relative = np.abs(standardised).mean(axis=1, keepdims=True) / deviation.mean()
    spread, variance = (each.item() for each in _means(relative, patients))
    if_independent = (summary.variance - np.square(deviation).mean()) / (len(means) * size)
    variance = max(variance, if_independent / deviation.mean() ** 2)
    differs = abs(spread - 1) > student.isf(ALPHA / 2) * (with_training * variance) ** 0.5
    differs &= not 1 / LEAST_SPREAD_RATIO < spread < LEAST_SPREAD_RATIO

    table = pd.DataFrame({"clear": np.zeros(len(means), bool)})
    spreads = _means(np.abs(standardised) - deviation, patients)
    for name, (value, own_variance) in {"mean": (means, variances), "spread": spreads}.items():
        # A rare value may be absent from the new rows, which then seem to vary too little.
        error = np.sqrt(with_training * np.maximum(own_variance, 1 / size))
        margin, beyond_noise = (student.isf(p) * error for p in (0.025, ALPHA / (4 * len(means))))
        table[[name, f"{name}_low", f"{name}_high"]] = np.c_[value, value - margin, value + margin]
        table["clear"] |= np.abs(value) >= np.maximum(beyond_noise, LEAST_OF_ONE_FEATURE)
    return FeatureShift(squared**0.5, by_chance**0.5, spread, bool(far), bool(differs), table)


def _means(values: Floats, patients: Codes) -> tuple[Floats, Floats]:
    """Each column's mean and its variance, with patients as clusters."""
    n_rows, means = len(patients), values.mean(axis=0)
    by_patient = sparse.csr_array((np.full(n_rows, 1 / n_rows), (patients, np.arange(n_rows))))
    influences = by_patient @ (values - means)
    return means, np.square(influences).sum(axis=0) * len(influences) / (len(influences) - 1)


def effective_size(patients: Codes) -> float:
    """How many independent rows these are worth, if a patient's rows are all alike (Kish)."""
    rows_of_each = np.bincount(patients)
    return float(rows_of_each.sum() ** 2 / np.square(rows_of_each).sum())
