"""The decision rates that a constraint equalises, and how much of their spread is noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
import pandas as pd

from fairreg.data.groups import MISSING, Attributes, Codes, Flags, Floats, Grouping
from fairreg.data.sample import Sample
from fairreg.metrics.constraints import Constraint
from fairreg.metrics.statistics import placements
from fairreg.stats.means import variances_of_means

# A group whose rate has this standard error counts half.
TYPICAL_DIFFERENCE = 0.07
# For a shift of its own, a group must expect this many of the rarer decision among so many.
FEWEST_EXPECTED_TO_SHIFT, FEWEST_PATIENTS = 5, 10
MOST_ROWS = 16_000  # The path is fitted on a summary of this many rows.

Rates = TypeVar("Rates", bound="GroupRates")


@dataclass(frozen=True)
class Parity:
    """The rates that should be equal in all groups.

    Parameters
    ----------
    constraints : str
        As for `ScoreRepair`.
    intersections : bool
        In the intersectional groups too, and not only in each attribute's.
    """

    constraints: str = "equalized_odds"
    intersections: bool = False

    @property
    def constraint(self) -> Constraint:
        return Constraint.named(self.constraints)


@dataclass(frozen=True)
class GroupedLogits:
    """The rows that a repair is fitted on. `groups` holds the intersectional group of each."""

    logits: Floats
    truth: Flags
    weights: Floats
    groups: Codes
    # One row for each intersectional group, in which unknown counts as a value.
    attributes: Attributes
    sample: Sample

    @classmethod
    def of(cls, logits: Floats, truth: Flags, sample: Sample) -> Self:
        """A group "not recorded" that is too small to compare is unknown, here and in any fold."""
        codes = sample.attributes.codes.copy()
        for name, few in sample.few_unknown.items():
            codes[few, sample.attributes.names.index(name)] = MISSING
        attributes = replace(sample.attributes, codes=codes)
        weights = np.ones(len(truth)) if sample.weights is None else sample.weights
        own = replace(sample, attributes=attributes, classes=None)
        return cls(logits, truth, weights, *distinct_groups(attributes), own)

    @property
    def patients(self) -> Codes:
        return self.sample.patient_ids

    @cached_property
    def compared(self) -> list[Codes]:
        """For each of `Sample.groupings`, each intersectional group's code there, or -1."""
        codes = np.full((len(self.sample.groupings), len(self.attributes.codes)), MISSING)
        for own, grouping in zip(codes, self.sample.groupings, strict=True):
            own[self.groups] = self.sample.compared(grouping).codes
        return list(codes)

    @cached_property
    def cells(self) -> Codes:
        """Each row's group and true class, as one code."""
        return 2 * self.groups + self.truth

    @property
    def n_cells(self) -> int:
        return 2 * len(self.attributes.codes)

    def cell_sums(self, values: Floats | Flags | float) -> Floats:
        """The weighted sum in each cell."""
        return np.bincount(self.cells, self.weights * values, self.n_cells).astype(float)

    def take(self, rows: Codes, weights: Floats | None = None) -> "GroupedLogits":
        kept = self.weights[rows] if weights is None else weights
        columns = self.logits[rows], self.truth[rows], kept, self.groups[rows]
        return GroupedLogits(*columns, self.attributes, self.sample.take(rows))

    def rates(self, parity: Parity) -> list[list["GroupRates"]]:
        """For each attribute that has groups to compare, the rates that should be equal."""
        groupings = self.compared[: None if parity.intersections else len(self.attributes.names)]
        totals = self.cell_sums(1.0)
        each = [
            [GroupRates.among(totals, codes, classes) for classes in parity.constraint.classes]
            for codes in groupings
        ]
        usable = [[one for one in own if one.members.max() > 0] for own in each]
        return [own for own in usable if own]

    def gap(self, decided: Flags, parity: Parity) -> float:
        return mean_gap(self.rates(parity), self.cell_sums(decided))

    def auc(self, scores: Floats) -> float:
        """Of any scores for these rows."""
        ranks, cases = np.unique(scores, return_inverse=True)[1], self.weights * self.truth
        return float(cases @ placements(self.truth, ranks, weights=self.weights) / cases.sum())

    def accuracies(self, sums: Floats) -> tuple[float, float]:
        """The sensitivity and specificity, given the `cell_sums` of some decisions."""
        totals = self.cell_sums(1.0)
        return sums[1::2].sum() / totals[1::2].sum(), 1 - sums[::2].sum() / totals[::2].sum()

    def summary(self, most_rows: int) -> tuple[Codes, Floats]:
        """Rows and weights that stand for all: each large cell's quantiles of the score."""
        sizes = np.bincount(self.cells, minlength=self.n_cells)
        if sizes.sum() <= most_rows:
            return np.arange(len(self.cells)), self.weights
        quota = np.minimum(sizes, max(most_rows // int(np.count_nonzero(sizes)), 10))
        order = np.lexsort((self.logits, self.cells))
        totals, cell = self.cell_sums(1.0), np.repeat(np.arange(self.n_cells), quota)
        place = np.arange(len(cell)) - (np.cumsum(quota) - quota)[cell] + 0.5
        each = totals[cell] / quota[cell]
        reached = (np.cumsum(totals) - totals)[cell] + place * each
        rows = order[np.searchsorted(np.cumsum(self.weights[order]), reached)]
        # A cell that fits is kept whole, with its own weights.
        whole = (quota == sizes)[cell]
        rows[whole] = order[(quota == sizes)[self.cells[order]]]
        return rows, np.where(whole, self.weights[rows], each)


@dataclass(frozen=True)
class GroupRates:
    """One rate, such as the TPR, across the groups of one attribute that have rows for it.

    Attributes
    ----------
    members, shares : array (cells,)
        The group that each cell counts in, and 1 over that group's weight; or 0 and 0.
    """

    members: Codes
    shares: Floats

    @staticmethod
    def among(totals: Floats, values: Codes, classes: tuple[int, ...]) -> "GroupRates":
        """`totals` weigh the cells. `values` is the attribute's code in each joint group, or -1."""
        cells = np.arange(len(totals))
        counted = np.isin(cells % 2, classes) & (values[cells // 2] >= 0) & (totals > 0)
        members, shares = np.zeros(len(cells), np.int64), np.zeros(len(cells))
        members[counted] = np.unique(values[cells[counted] // 2], return_inverse=True)[1]
        shares[counted] = 1 / np.bincount(members, totals * counted)[members[counted]]
        return GroupRates(members, shares)

    def rates_from(self, sums: Floats) -> Floats:
        """The groups' rates, given the `GroupedLogits.cell_sums` of some decisions."""
        return np.asarray(np.bincount(self.members, self.shares * sums), dtype=float)

    def spread(self, sums: Floats) -> float:
        return float(np.ptp(self.rates_from(sums)))


@dataclass(frozen=True)
class Comparison(GroupRates):
    """With the groups' `rates` before the repair, and their `variances` if the model were fair."""

    rates: Floats
    variances: Floats

    @classmethod
    def of(cls, layout: GroupRates, grouped: GroupedLogits, decided: Floats) -> Self:
        counted = layout.shares[grouped.cells] > 0
        groups, patients = layout.members[grouped.cells[counted]], grouped.patients[counted]
        variances = variances_of_means(decided[counted], grouped.weights[counted], groups, patients)
        rates = layout.rates_from(grouped.cell_sums(decided))
        return cls(layout.members, layout.shares, rates, variances)

    @cached_property
    def reliability(self) -> Floats:
        """How much each group counts: near 1 for a large one, and near 0 for a tiny one."""
        return TYPICAL_DIFFERENCE**2 / (TYPICAL_DIFFERENCE**2 + self.variances)

    @cached_property
    def noise(self) -> Floats:
        """The part of each rate that is probably chance, by empirical Bayes.

        The variance of the true rates is DerSimonian and Laird's estimate.
        """
        precision = 1 / self.variances
        deviations = self.rates - np.average(self.rates, weights=precision)
        excess = precision @ deviations**2 - (len(precision) - 1)
        true_variance = max(0, excess / (precision.sum() - precision @ precision / precision.sum()))
        precision = 1 / (self.variances + true_variance)
        deviations = self.rates - np.average(self.rates, weights=precision)
        return np.asarray(deviations * self.variances * precision)

    def denoised_spread(self, sums: Floats) -> float:
        """The range of the rates without their noise, in which a small group counts for little."""
        rates = self.rates_from(sums) - self.noise
        centred = rates - np.average(rates, weights=self.reliability)
        return float(np.ptp(self.reliability * centred))


def compare_rates(
    grouped: GroupedLogits, decided: Floats | Flags, parity: Parity
) -> list[list[Comparison]]:
    """`GroupedLogits.rates`, at these decisions."""
    values = decided.astype(float)
    return [[Comparison.of(one, grouped, values) for one in own] for own in grouped.rates(parity)]


def mean_gap(
    rates: Sequence[Sequence[Rates]],
    sums: Floats,
    spread: Callable[[Rates, Floats], float] = GroupRates.spread,
) -> float:
    """The largest range of a rate, averaged over the attributes."""
    gaps = [max(spread(one, sums) for one in own) for own in rates]
    return float(np.mean(gaps)) if gaps else np.nan


def measurable(grouped: GroupedLogits, grouping: Grouping, cut: float, parity: Parity) -> Flags:
    """Which groups have enough patients that a harmful shift would show in a compared rate.

    `grouping` codes the rows' intersectional groups.
    """
    codes, n_groups = grouping.codes[grouped.groups], len(grouping.labels)
    enough = np.zeros(n_groups, bool)
    for classes in parity.constraint.classes:
        own = np.isin(grouped.truth, classes) & (codes >= 0)
        if own.any():
            rate = np.average(grouped.logits[own] >= cut, weights=grouped.weights[own])
            members = pd.unique(grouped.patients[own] * n_groups + codes[own]) % n_groups
            sizes = np.bincount(members, minlength=n_groups)
            expected = sizes * min(rate, 1 - rate)
            enough |= (sizes >= FEWEST_PATIENTS) & (expected >= FEWEST_EXPECTED_TO_SHIFT)
    return enough


def distinct_groups(attributes: Attributes) -> tuple[Codes, Attributes]:
    """Each row's intersectional group, and the attributes of each such group."""
    groups = attributes.joint(keep_missing=True)
    example = np.zeros(len(groups.labels), np.int64)
    example[groups.codes] = np.arange(len(groups.codes))
    return groups.codes, attributes.take(example)
