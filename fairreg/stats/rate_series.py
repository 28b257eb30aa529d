"""A rate in each period and group, and its estimate over any run of periods.

Nothing about a period depends on the rows of later ones.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fairreg.data.groups import Codes, Flags, Floats, Grouping
from fairreg.metrics.statistics import ratio
from fairreg.stats.bounds import Bounds, Proportion, term_bounds
from fairreg.stats.cells import Cells, everyone
from fairreg.stats.clustered_rates import ClusteredRate
from fairreg.stats.means import Means


class Span(NamedTuple):
    """The periods from `start` up to but not including `stop`. Both broadcast against groups."""

    start: Codes | int
    stop: Codes | int


@dataclass(frozen=True)
class PeriodCells:
    """One grouping's rows and `Cells` in each period.

    `links` has a code for each unit of all the periods, which the same patient in the same group
    shares. It is None if nobody returns in another period.
    """

    grouping: Grouping
    rows: list[Codes]
    cells: list[Cells]
    links: Codes | None

    @classmethod
    def of(cls, grouping: Grouping, rows: list[Codes], patients: Codes) -> Self:
        """Every row must belong to a group."""
        repeats = patients.max() + 1 < len(patients)
        each, keys = [], []
        for own in rows:
            groups = Grouping(grouping.name, grouping.labels, grouping.codes[own])
            ids = pd.factorize(patients[own])[0] if repeats else np.arange(len(own))
            cells = Cells.cross(groups, everyone(len(own)), ids)
            key = np.empty(len(cells.unit_cells), np.int64)
            key[cells.units] = patients[own] * len(groups.labels) + groups.codes
            each.append(cells)
            keys.append(key)
        if not repeats:
            return cls(grouping, rows, each, None)
        links, distinct = pd.factorize(np.concatenate(keys))
        return cls(grouping, rows, each, links if len(distinct) < len(links) else None)

    def products(self, unit_values: list[Floats]) -> Floats:
        """For each pair of periods, the sum over a group's patients of their values' products."""
        assert self.links is not None
        n_periods, n_groups = len(self.cells), len(self.grouping.labels)
        columns = np.concatenate([k * n_groups + c.unit_cells for k, c in enumerate(self.cells)])
        values = np.concatenate(unit_values)
        kept = values != 0
        shape = self.links.max() + 1, n_periods * n_groups
        matrix = sparse.csr_array((values[kept], (self.links[kept], columns[kept])), shape)
        gram, sums = (matrix.T @ matrix).tocoo(), np.zeros((n_periods, n_periods, n_groups))
        sums[gram.row // n_groups, gram.col // n_groups, gram.row % n_groups] = gram.data
        return sums


class _Covariance:
    """A matrix of periods by periods for each group, whose blocks are summed in constant time."""

    def __init__(self, matrix: Floats) -> None:
        self._corners = np.pad(matrix, ((1, 0), (1, 0), (0, 0))).cumsum(axis=0).cumsum(axis=1)
        self._diagonal = _Totals(np.diagonal(matrix).T)

    def inflation(self, weights: list[tuple[Span, Floats]]) -> Floats:
        """The variance of a weighted sum of spans, over what independent periods would give."""
        full = sum(u * v * self._block(a, b) for a, u in weights for b, v in weights)
        independent = sum(u**2 * self._diagonal.over(span) for span, u in weights)
        return np.asarray(np.fmax(ratio(full, np.asarray(independent)), 1))

    def _block(self, a: Span, b: Span) -> Floats:
        sums, groups = self._corners, np.arange(self._corners.shape[2])
        added = sums[a.stop, b.stop, groups] + sums[a.start, b.start, groups]
        return np.asarray(added - sums[a.start, b.stop, groups] - sums[a.stop, b.start, groups])


class _Totals:
    """Sums over spans, of an array of periods by groups."""

    def __init__(self, values: Floats) -> None:
        self._before = np.pad(np.nan_to_num(values), ((1, 0), (0, 0))).cumsum(axis=0)

    def over(self, span: Span) -> Floats:
        groups = np.arange(self._before.shape[1])
        return np.asarray(self._before[span.stop, groups] - self._before[span.start, groups])


class RateSeries:
    """The share of the `counted` rows in which `values` is true.

    Attributes
    ----------
    each : Proportion
        By period and group, as an audit of that period estimates it.
    count, patients : ndarray
        The counted rows there, and their patients.
    """

    def __init__(self, layout: PeriodCells, values: Flags, counted: Flags) -> None:
        self.layout = layout
        pairs = zip(layout.cells, layout.rows, strict=True)
        means = [Means(cells, values[rows], counted[rows]) for cells, rows in pairs]
        estimates = [ClusteredRate.of(each).estimate() for each in means]
        self.each = Proportion(*np.concatenate([(e.value, e.size) for e in estimates], axis=1))
        self.count = np.concatenate([each.count for each in means])
        self.patients = np.concatenate([m.cells.by_cell(m.unit_sizes > 0) for m in means])
        self._covariances = None
        if layout.links is not None:
            errors = [m.unit_influences * m.cells.to_units(m.count) for m in means]
            # The second holds if a patient's outcome is the same at every visit.
            by_unit = errors, [each.unit_sizes for each in means]
            self._covariances = [_Covariance(layout.products(each)) for each in by_unit]

    def patients_in(self, span: Span) -> Floats:
        """A patient counts once for each period."""
        return self._totals["patients"].over(span)

    def value_in(self, span: Span) -> Floats:
        return ratio(self._totals["hits"].over(span), self._totals["count"].over(span))

    def estimate(self, span: Span) -> Proportion:
        """The rate over some periods together."""
        return self._estimates([(span, 1)])[0]

    def fall(self, before: Span, after: Span, tail: Floats | float) -> Bounds:
        """The rate `before` minus the rate `after`."""
        old, new = self._estimates([(before, 1), (after, -1)])
        return term_bounds("old - new", {"old": old, "new": new}, tail)

    def _estimates(self, signed: list[tuple[Span, int]]) -> list[Proportion]:
        """Each span's rate, with the effective size that suits the sum of them with these signs.

        Patients who return make one span less precise, and a change between two more precise. The
        net effect is a design effect, which is never taken to be below 1.
        """
        counts = [self._totals["count"].over(span) for span, _ in signed]
        plain = [
            Proportion(self.value_in(span), ratio(count**2, self._totals["variance"].over(span)))
            for (span, _), count in zip(signed, counts, strict=True)
        ]
        if self._covariances is None:
            return plain
        weights = [(span, ratio(sign, n)) for (span, sign), n in zip(signed, counts, strict=True)]
        seen, worst = (each.inflation(weights) for each in self._covariances)
        worst = np.maximum(seen, worst)
        return [
            ClusteredRate(
                p.value, p.size, seen, worst, np.minimum(p.value, 1 - p.value) * p.size / worst
            ).estimate()
            for p in plain
        ]

    @cached_property
    def _totals(self) -> dict[str, _Totals]:
        columns: dict[str, np.ndarray] = {
            "count": self.count,
            "patients": self.patients,
            "hits": np.round(self.each.value * self.count),
            "variance": ratio(self.count**2, self.each.size),  # Of the hits, in those of one row.
        }
        return {name: _Totals(column) for name, column in columns.items()}
