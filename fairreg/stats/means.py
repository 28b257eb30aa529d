"""The weighted mean of a value in each cell, and its variance when a patient's rows correlate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairreg.data.groups import Codes, Flags, Floats, Grouping
from fairreg.metrics.statistics import ratio
from fairreg.stats.cells import Cells, everyone

LEAST_VARIANCE = 1e-12


@dataclass(frozen=True)
class Means:
    """The mean of `values` over the `counted` rows of each cell, which by default are all.

    Results are shaped (levels, groups); those named `level_` (levels, 1), and `unit_` (units,).
    With weights, a size or count is a sum of weights.
    """

    cells: Cells
    values: np.ndarray
    counted: Flags | bool = True

    @cached_property
    def unit_sizes(self) -> Floats:
        return self.cells.by_unit(self._row_weights)

    @cached_property
    def unit_totals(self) -> Floats:
        return self.cells.by_unit(self.values * self._row_weights)

    @cached_property
    def count(self) -> Floats:
        return self.cells.by_cell(self.unit_sizes)

    @property
    def n_rows(self) -> Floats:
        """The rows behind each mean, whatever their weights."""
        if self.cells.weights is None:
            return self.count
        return self.cells.total(np.full(len(self.values), self.counted))

    @cached_property
    def value(self) -> Floats:
        return ratio(self.cells.by_cell(self.unit_totals), self.count)

    @cached_property
    def simple(self) -> bool:
        """Whether this is a simple random sample: no weights, and one row in each unit."""
        return self.cells.weights is None and bool(self.unit_sizes.max(initial=0) <= 1)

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
        if self.simple:
            return self.unit_sizes
        return self._unit_squares + self.correlation * (self.unit_sizes**2 - self._unit_squares)

    @cached_property
    def unit_influences(self) -> Floats:
        """Each unit's influence: its share of the error in its cell's mean."""
        errors = self.unit_totals - self.unit_sizes * self.cells.to_units(self.value)
        return errors * self.cells.to_units(ratio(1, self.count))

    @property
    def variance(self) -> Floats:
        """The cluster-robust variance of each cell's mean."""
        return self.cells.by_cell(self.unit_influences**2)

    @cached_property
    def null_variance(self) -> Floats:
        """The variance of each cell's mean if the groups of a level do not differ."""
        return ratio(self.level_variance * self.cells.by_cell(self.unit_variances), self.count**2)

    @cached_property
    def design_effect(self) -> Floats:
        """Kish's design effect: how much correlated rows and unequal weights inflate a variance.

        It is the larger of the cell's own estimate and that from the shared correlation, and at
        most what identical rows in each unit would give.
        """
        if self.simple:
            return np.ones(self.cells.shape)
        shared = ratio(self.cells.by_cell(self.unit_variances), self.count)
        if_independent = ratio(self._mean_square - self.value**2, self.count)
        own = ratio(self.variance, if_independent)
        if_identical = ratio(self.cells.by_cell(self.unit_sizes**2), self.count)
        return np.minimum(np.fmax(shared, own), if_identical)

    @property
    def _row_weights(self) -> np.ndarray:
        return self.cells.weighted(np.broadcast_to(self.counted, len(self.values)))

    @cached_property
    def _mean_square(self) -> Floats:
        if self.values.dtype == bool:
            return self.value
        return ratio(self.cells.total(self.values**2 * self._row_weights), self.count)

    @cached_property
    def _unit_squares(self) -> Floats:
        if self.cells.weights is None:
            return self.unit_sizes
        return self.cells.by_unit(self._row_weights**2)

    @cached_property
    def correlation(self) -> float:
        """The intraclass correlation, between two rows of one unit, by the method of moments.

        One correlation serves all cells, since a small group cannot estimate its own.
        """
        # The products of weights, summed over each unit's pairs of rows.
        cells, pairs = self.cells, self.unit_sizes**2 - self._unit_squares
        if_identical = pairs @ cells.to_units(self.level_variance)
        if if_identical <= 0:
            return 1.0
        if cells.weights is None:
            squares = np.nansum(self.count * self.level_variance)
        else:
            errors = self.values - cells.to_units(self.level_mean)[cells.units]
            squares = np.sum((errors * self._row_weights) ** 2)
        products = self.unit_residuals @ self.unit_residuals - squares
        return float(np.clip(products / if_identical, 0, 1))

    def _pool(self, means: Floats) -> Floats:
        """Average over each level's groups, weighted by their rows."""
        totals = np.nansum(means * self.count, axis=1, keepdims=True)
        return ratio(totals, self.count.sum(axis=1, keepdims=True))


def variances_of_means(values: Floats, weights: Floats, groups: Codes, patients: Codes) -> Floats:
    """`Means.null_variance` from bare columns. It stays above 0, so that it can be divided by."""
    if not len(values):
        return np.empty(0)
    grouping = Grouping("groups", ("",) * (groups.max() + 1), groups)
    cells = Cells.cross(grouping, everyone(len(groups)), patients, weights)
    means = Means(cells, values[cells.rows])
    variance = max(means.level_variance.item(), LEAST_VARIANCE)
    return ratio(variance * cells.by_cell(means.unit_variances), means.count**2).ravel()
