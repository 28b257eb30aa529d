"""A paired difference in any metric, by the jackknife, for `FairSearch` and further metrics."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from fairreg.data.groups import Codes, Floats
from fairreg.metrics.statistics import defined_mean

BLOCKS = 20


def patient_blocks(patients: Codes) -> Codes:
    """Assign the patients to random blocks, for a delete-a-group jackknife."""
    order: Codes = np.random.default_rng(0).permutation(patients.max() + 1)
    return order[patients] % BLOCKS


@dataclass(frozen=True)
class PairedDifference:
    """An estimate, its standard error and that error's degrees of freedom."""

    value: float
    standard_error: float
    degrees_of_freedom: float

    @classmethod
    def of(cls, changes: Floats, without_folds: Floats | None = None) -> "PairedDifference":
        """From (repeats, 1 + BLOCKS) changes: on all rows, then without each block.

        The jackknife's variance is that of drawing other patients. It is taken after averaging
        the repeats, because their test sets overlap. The variance between the repeats, which is
        that of training again, is added to it. Under cross-validation, that comes from the
        (repeats, folds) changes `without_folds` instead, so that one repeat is enough.
        """
        defined = ~np.isnan(changes[:, 0])
        changes = changes[defined]
        if not len(changes):
            return cls(np.nan, np.nan, np.nan)
        repeats, left_out = len(changes), defined_mean(changes[:, 1:], axis=0)
        parts = [((BLOCKS - 1) * np.nanvar(left_out), BLOCKS - 1)]
        if without_folds is not None:
            n_folds = without_folds.shape[1]
            by_fold = (n_folds - 1) * np.nanvar(without_folds[defined], axis=1)
            sampling = (BLOCKS - 1) * np.nanvar(changes[:, 1:], axis=1)
            parts.append((max(0.0, (by_fold - sampling).mean()) / repeats, repeats * (n_folds - 1)))
        elif repeats > 1:
            # Repeats also differ by their test rows, which the jackknife has counted already.
            sampling = (BLOCKS - 1) * np.nanvar(changes[:, 1:] - left_out, axis=1).sum()
            training = max(0.0, changes[:, 0].var(ddof=1) - sampling / (repeats - 1))
            parts.append((training / repeats, repeats - 1))
        variance = sum(part for part, _ in parts)
        # Satterthwaite's approximation.
        freedom = variance**2 / sum(part**2 / df for part, df in parts) if variance else np.inf
        return cls(float(changes[:, 0].mean()), float(np.sqrt(variance)), float(freedom))

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        """A 95% interval that holds for this many comparisons at once, by Bonferroni."""
        margin = (
            float(stats.t.ppf(1 - 0.025 / comparisons, self.degrees_of_freedom))
            * self.standard_error
        )
        return self.value - margin, self.value + margin


Difference = PairedDifference  # Its released name.
