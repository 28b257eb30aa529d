"""Rows laid out in cells, one for each level of the confounder and each group."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairreg.data.groups import Codes, Floats, Grouping
from fairreg.data.sample import Sample

UNNAMED_LEVEL = "withheld"


@dataclass(frozen=True)
class Cells:
    """The rows whose group and level are known, and the independent units that they form.

    A unit is one patient's rows in one cell. For each of `rows`, `codes` holds its cell and
    `units` its unit, and `weights` its survey weight, unless all are equal. `unit_cells` holds
    each unit's cell. The level of a cell with fewer than `min_size` patients is never named.
    """

    groups: Grouping
    levels: Grouping
    rows: Codes
    codes: Codes
    units: Codes
    unit_cells: Codes
    weights: Floats | None = None
    min_size: int = 0

    @classmethod
    def cross(
        cls, groups: Grouping, levels: Grouping, patients: Codes, weights: Floats | None = None
    ) -> "Cells":
        """Lay the rows out by level, then by group. A row of weight 0 is absent."""
        present = (groups.codes >= 0) & (levels.codes >= 0)
        rows = np.flatnonzero(present if weights is None else present & (weights > 0))
        codes = levels.codes[rows] * len(groups.labels) + groups.codes[rows]
        if weights is not None:
            own = weights[rows]
            weights = own / own.mean() if np.diff(own).any() else None
        n_rows = np.bincount(patients)
        if n_rows.max(initial=0) <= 1:
            units = rows if present.all() else np.arange(len(rows))  # Sharing saves memory.
            return cls(groups, levels, rows, codes, units, codes, weights)
        units, keys = pd.factorize(codes * len(n_rows) + patients[rows])
        return cls(groups, levels, rows, codes, units, keys // len(n_rows), weights)

    @classmethod
    def shown(cls, sample: Sample, grouping: Grouping | None = None) -> "Cells":
        """Lay out one grouping for its table, or all rows as one group."""
        pooled = everyone(len(sample))
        return cls.cross(grouping or pooled, pooled, sample.patients, sample.weights)

    @classmethod
    def compared(cls, sample: Sample, grouping: Grouping, *, by_level: bool = True) -> "Cells":
        """Lay out a grouping by the confounder's levels, for its gaps.

        Tiny groups are left empty, since a gap names its two groups and gives their difference.
        """
        levels = sample.within if by_level and sample.within else everyone(len(sample))
        cells = cls.cross(sample.compared(grouping), levels, sample.patients, sample.weights)
        return cells.concealing(sample.min_group_size)

    @property
    def shape(self) -> tuple[int, int]:
        """(levels, groups)"""
        return len(self.levels.labels), len(self.groups.labels)

    @cached_property
    def patients(self) -> Floats:
        """The number of patients in each cell."""
        return self.by_cell(np.ones(len(self.unit_cells)))

    def concealing(self, min_size: int) -> "Cells":
        """Keep a gap from pointing at fewer patients than this.

        A group's tiny cells are compared if together they are large enough, since a group that is
        spread thinly over the levels would else vanish. Otherwise they are emptied.
        """
        sizes = self.patients
        tiny = sizes < min_size
        kept_units = (~tiny | ((sizes * tiny).sum(axis=0) >= min_size)).ravel()[self.unit_cells]
        if kept_units.all():
            return replace(self, min_size=min_size)
        kept, renumbered = kept_units[self.units], np.cumsum(kept_units) - 1
        rows, codes, units = self.rows[kept], self.codes[kept], renumbered[self.units[kept]]
        unit_cells = self.unit_cells[kept_units]
        weights = None if self.weights is None else self.weights[kept]
        return Cells(self.groups, self.levels, rows, codes, units, unit_cells, weights, min_size)

    def level_name(self, level: int, groups: list[int]) -> str:
        """What a report may call the level in which these groups are compared."""
        tiny = self.patients[level, groups].min() < self.min_size
        return UNNAMED_LEVEL if tiny else self.levels.labels[level]

    def weighted(self, row_values: np.ndarray) -> np.ndarray:
        return row_values if self.weights is None else row_values * self.weights

    def by_unit(self, row_values: np.ndarray) -> Floats:
        """Sum the rows' values within each unit."""
        if len(self.units) == len(self.unit_cells):  # Units are numbered in the rows' order.
            return row_values.astype(float, copy=False)
        return np.bincount(self.units, row_values, len(self.unit_cells)).astype(float, copy=False)

    def by_cell(self, unit_values: np.ndarray) -> Floats:
        """Sum the units' values within each cell, into an array of `shape`."""
        sums = np.bincount(self.unit_cells, unit_values, self.shape[0] * self.shape[1])
        return sums.astype(float).reshape(self.shape)

    def total(self, row_values: np.ndarray) -> Floats:
        """Sum the rows' values within each cell."""
        return self.by_cell(self.by_unit(row_values))

    def to_units(self, cell_values: Floats) -> Floats:
        """Give each unit its cell's value, or 0 where that is undefined."""
        defined = np.nan_to_num(np.broadcast_to(cell_values, self.shape))
        return defined.take(self.unit_cells)


def everyone(n_rows: int) -> Grouping:
    """The grouping that puts all rows in one group."""
    return Grouping("all", ("all",), np.zeros(n_rows, np.int64))
