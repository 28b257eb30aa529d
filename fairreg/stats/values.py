"""The mean of any number per case, such as a Dice score, which may be skewed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from fairreg.data.groups import Floats
from fairreg.metrics.statistics import ratio
from fairreg.stats.bounds import TAIL, Bounds
from fairreg.stats.cells import Cells
from fairreg.stats.means import Means
from fairreg.stats.permutations import permuted_deviations

# A group's variance is raised towards that of all groups, as if by this many patients.
PRIOR_PATIENTS = 10
# Values that differ by this share of their size, as 0.1 + 0.2 and 0.3 do, are equal.
ROUNDING = 1e-14


@dataclass(frozen=True)
class MeanEstimate:
    """Means, with the degrees of freedom and the skewness of their errors."""

    value: Floats
    variance: Floats
    degrees_of_freedom: Floats
    skewness: Floats

    def bounds(self, tail: float = TAIL) -> Bounds:
        """Student's limits, widened towards the long tail by Johnson's Edgeworth term."""
        error, t = np.sqrt(self.variance), -special.stdtrit(self.degrees_of_freedom, tail)
        lean = self.skewness * (2 * special.ndtri(tail) ** 2 + 1) / 6
        return Bounds(self.value, error * (t - lean.clip(max=0)), error * (t + lean.clip(min=0)))


@dataclass(frozen=True)
class Mean:
    """The mean value in each cell. `means` are of the distances from each level's `centre`."""

    means: Means
    centre: Floats

    @classmethod
    def of(cls, values: Floats, cells: Cells) -> "Mean":
        """Centre the values, or their squares' rounding errors would pass for their variance."""
        own, levels = values[cells.rows], cells.codes // cells.shape[1]
        centre = pd.Series(own).groupby(levels).median().reindex(range(cells.shape[0])).to_numpy()
        distances = own - centre[levels]
        distances[np.abs(distances) <= ROUNDING * np.abs(own)] = 0
        return cls(
            Means(cells, distances, np.ones(len(own), bool)),
            np.asarray(centre[:, None], np.float64),
        )

    @property
    def counts(self) -> Floats:
        return self.means.n_rows

    @cached_property
    def estimate(self) -> MeanEstimate:
        units, errors = self._n_units, self.means.unit_residuals
        shrunk = (units - 1) * self._own_variance + PRIOR_PATIENTS * self.means.null_variance
        freedom = units - 1 + PRIOR_PATIENTS
        # One skewness serves all cells, since a small group seldom holds its own outliers.
        skewness = np.mean(errors**3) / (np.mean(errors**2) ** 1.5 or 1) if len(errors) else 0
        variance = np.maximum(self._own_variance, shrunk / freedom)
        return MeanEstimate(
            self.centre + self.means.value, variance, freedom, skewness / np.sqrt(units.clip(min=1))
        )

    @cached_property
    def null_variance(self) -> Floats:
        """The larger of a cell's own and the shared one: equal means need not spread alike."""
        return np.maximum(self.means.null_variance, self._own_variance)

    def null_draws(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """The means if the groups did not differ: (draws, levels, groups)."""
        widening = np.sqrt(np.fmax(ratio(self.null_variance, self.means.null_variance), 1))
        deviations = widening * permuted_deviations(self.means, n_draws, rng)
        return self.centre + self.means.level_mean + deviations

    @cached_property
    def _n_units(self) -> Floats:
        return self.means.cells.by_cell(self.means.unit_sizes > 0)

    @cached_property
    def _own_variance(self) -> Floats:
        squares = self.means.cells.by_cell(self.means.unit_influences**2)
        return np.asarray(squares * self._n_units / np.maximum(self._n_units - 1, 1))
