"""The mean of a value in each cell, and its variance when a patient's rows are correlated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairreg.data.groups import Flags, Floats
from fairreg.metrics.statistics import ratio
from fairreg.stats.cells import Cells


@dataclass(frozen=True)
class Means:
    """The mean of `values` over the `counted` rows of each cell.

    Results are shaped (levels, groups); those named `level_` (levels, 1), and `unit_` (units,).
    """

    cells: Cells
    values: np.ndarray
    counted: Flags

    @cached_property
    def unit_sizes(self) -> Floats:
        return self.cells.by_unit(self.counted)

    @cached_property
    def unit_totals(self) -> Floats:
        return self.cells.by_unit(self.values * self.counted)

    @cached_property
    def count(self) -> Floats:
        return self.cells.by_cell(self.unit_sizes)

    @cached_property
    def value(self) -> Floats:
        return ratio(self.cells.by_cell(self.unit_totals), self.count)

    @cached_property
    def clustered(self) -> bool:
        """Whether any unit has several rows."""
        return bool(self.unit_sizes.max(initial=0) > 1)

    @cached_property
    def level_mean(self) -> Floats:
        return self._pool(self.value)

    @cached_property
    def level_variance(self) -> Floats:
        """The variance of one row's value, over all groups of a level."""
        return np.maximum(self._pool(self._mean_square) - self.level_mean**2, 0)

    @cached_property
    def unit_residuals(self) -> Floats:
        """How far each unit's total lies from what its level's mean predicts."""
        return self.unit_totals - self.unit_sizes * self.cells.to_units(self.level_mean)

    @cached_property
    def unit_variances(self) -> Floats:
        """The variance of each unit's total, in multiples of one row's."""
        if not self.clustered:
            return self.unit_sizes
        pairs = self.unit_sizes * (self.unit_sizes - 1)
        row_variances = self.cells.to_units(self.level_variance)
        # The intraclass correlation, between two rows of one unit, by the method of moments. One
        # serves all cells, since a small group cannot estimate its own.
        excess = np.sum(self.unit_residuals**2 - self.unit_sizes * row_variances)
        excess_if_identical = np.sum(pairs * row_variances)
        correlation = min(max(excess / excess_if_identical, 0), 1) if excess_if_identical > 0 else 1
        return self.unit_sizes + correlation * pairs

    @cached_property
    def unit_influences(self) -> Floats:
        """Each unit's influence: its share of the error in its cell's mean.

        Their squares sum to the mean's cluster-robust variance.
        """
        errors = self.unit_totals - self.unit_sizes * self.cells.to_units(self.value)
        return errors * self.cells.to_units(ratio(np.ones(1), self.count))

    @cached_property
    def null_variance(self) -> Floats:
        """The variance of each cell's mean if the groups of a level do not differ."""
        return ratio(self.level_variance * self.cells.by_cell(self.unit_variances), self.count**2)

    @cached_property
    def design_effect(self) -> Floats:
        """Kish's design effect: the factor by which correlated rows inflate a mean's variance.

        It is the larger of the cell's own estimate and that from the shared correlation, and at
        most what identical rows in each unit would give.
        """
        if not self.clustered:
            return np.ones(self.cells.shape)
        shared = ratio(self.cells.by_cell(self.unit_variances), self.count)
        if_independent = ratio(self._mean_square - self.value**2, self.count)
        own = ratio(self.cells.by_cell(self.unit_influences**2), if_independent)
        if_identical = ratio(self.cells.by_cell(self.unit_sizes**2), self.count)
        return np.minimum(np.fmax(shared, own), if_identical)

    @cached_property
    def _mean_square(self) -> Floats:
        squares = self.cells.by_unit(self.values**2 * self.counted)
        return ratio(self.cells.by_cell(squares), self.count)

    def _pool(self, means: Floats) -> Floats:
        """Average over each level's groups, weighted by their rows."""
        totals = np.nansum(means * self.count, axis=1, keepdims=True)
        return ratio(totals, self.count.sum(axis=1, keepdims=True))
