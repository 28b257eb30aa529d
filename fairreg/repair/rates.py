"""The decision rates that a constraint equalises, and how much of their spread is noise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from fairreg.data.disclosure import withheld
from fairreg.data.groups import Attributes, Codes, Flags, Floats, Grouping
from fairreg.metrics.constraints import Constraint

# A group whose rate has this standard error counts half.
TYPICAL_DIFFERENCE = 0.07
FALSE_ALARM_RATE = 0.05
# The chi-square test needs a group to expect this many of the rarer decision.
FEWEST_EXPECTED = 2
# A shift of its own needs this many, and this many patients.
FEWEST_EXPECTED_TO_SHIFT, FEWEST_PATIENTS = 5, 10
MOST_ROWS = 16_000  # The path is fitted on a summary of this many rows.


@dataclass(frozen=True)
class Cohort:
    """The rows that a repair is fitted on. `groups` holds the intersectional group of each."""

    logits: Floats
    truth: Flags
    weights: Floats
    patients: Codes
    groups: Codes
    # One row for each intersectional group, in which unknown counts as a value.
    attributes: Attributes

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

    def take(self, rows: Codes, weights: Floats | None = None) -> "Cohort":
        kept = self.weights[rows] if weights is None else weights
        columns = self.logits[rows], self.truth[rows], kept, self.patients[rows], self.groups[rows]
        return Cohort(*columns, self.attributes)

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
class Comparison:
    """One rate, such as the TPR, across the groups of one attribute that have rows for it.

    Attributes
    ----------
    members, shares : array (cells,)
        The group that each cell counts in, and 1 over that group's weight; or 0 and 0.
    rates, variances : array (groups,)
        The rates before the repair, and their sampling variances if the model were fair.
    """

    members: Codes
    shares: Floats
    rates: Floats
    variances: Floats

    @classmethod
    def of(
        cls, cohort: Cohort, decided: Floats, values: Codes, classes: tuple[int, ...]
    ) -> "Comparison":
        """`values` is the attribute's code in each intersectional group, or -1."""
        cells, totals = np.arange(cohort.n_cells), cohort.cell_sums(1.0)
        counted = np.isin(cells % 2, classes) & (values[cells // 2] >= 0) & (totals > 0)
        members, shares = np.zeros(len(cells), np.int64), np.zeros(len(cells))
        members[counted] = np.unique(values[cells[counted] // 2], return_inverse=True)[1]
        shares[counted] = 1 / np.bincount(members, totals * counted)[members[counted]]
        rows = counted[cohort.cells]
        variances = _variances_of_means(
            decided[rows], cohort.weights[rows], members[cohort.cells[rows]], cohort.patients[rows]
        )
        rates = np.bincount(members, shares * cohort.cell_sums(decided)).astype(float)
        return cls(members, shares, rates, variances)

    def rates_from(self, sums: Floats) -> Floats:
        """The groups' rates, given the `Cohort.cell_sums` of some decisions."""
        return np.asarray(np.bincount(self.members, self.shares * sums), dtype=float)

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

    def p_value(self) -> float:
        """Pearson's test that the true rates are equal, or NaN without two groups to test."""
        pooled = np.average(self.rates, weights=1 / self.variances)
        expected = min(pooled, 1 - pooled) * pooled * (1 - pooled) / self.variances
        rates, variances = (v[expected >= FEWEST_EXPECTED] for v in (self.rates, self.variances))
        if len(rates) < 2:
            return np.nan
        deviations = rates - np.average(rates, weights=1 / variances)
        return float(stats.chi2.sf(np.sum(deviations**2 / variances), len(rates) - 1))


def compare_rates(
    cohort: Cohort, decided: Floats, constraints: str, *, intersections: bool
) -> list[list[Comparison]]:
    """For each attribute that has groups to compare, the rates that the constraint equalises."""
    attributes = cohort.attributes
    joint = intersections and len(attributes.names) > 1
    groupings = attributes.groupings() if joint else attributes.each()
    found = [
        [
            Comparison.of(cohort, decided, codes, classes)
            for classes in Constraint.named(constraints).classes
        ]
        for codes in (_without_tiny(cohort, grouping) for grouping in groupings)
    ]
    usable = [[one for one in each if len(one.rates) > 1] for each in found]
    return [each for each in usable if each]


def _without_tiny(cohort: Cohort, grouping: Grouping) -> Codes:
    """A gap to a tiny group is noise, and its patients' own results. An audit leaves it out too."""
    rows = replace(grouping, codes=grouping.codes[cohort.groups])
    return withheld(rows, pd.factorize(cohort.patients)[0]).without_tiny(grouping).codes


def measurable(cohort: Cohort, grouping: Grouping, cut: float, constraints: str) -> Flags:
    """Which groups have enough patients that a harmful shift would show in a compared rate.

    `grouping` codes the cohort's intersectional groups.
    """
    codes, n_groups = grouping.codes[cohort.groups], len(grouping.labels)
    enough = np.zeros(n_groups, bool)
    for classes in Constraint.named(constraints).classes:
        rows = np.isin(cohort.truth, classes) & (cohort.weights > 0) & (codes >= 0)
        if rows.any():
            rate = np.average(cohort.logits[rows] >= cut, weights=cohort.weights[rows])
            members = pd.unique(cohort.patients[rows] * n_groups + codes[rows]) % n_groups
            sizes = np.bincount(members, minlength=n_groups)
            expected = sizes * min(rate, 1 - rate)
            enough |= (sizes >= FEWEST_PATIENTS) & (expected >= FEWEST_EXPECTED_TO_SHIFT)
    return enough


def exceeds_noise(comparisons: list[list[Comparison]]) -> bool:
    """Whether any rate differs between groups, with Bonferroni's allowance for their number."""
    p_values = np.array([one.p_value() for each in comparisons for one in each])
    return bool((p_values * np.count_nonzero(~np.isnan(p_values)) < FALSE_ALARM_RATE).any())


def mean_gap(comparisons: list[list[Comparison]], sums: Floats, *, denoised: bool = False) -> float:
    """The largest range of a rate, averaged over the attributes."""

    def spread(one: Comparison) -> float:
        rates = one.rates_from(sums)
        if denoised:
            rates = rates - one.noise
            rates = one.reliability * (rates - np.average(rates, weights=one.reliability))
        return float(np.ptp(rates))

    gaps = [max(map(spread, each)) for each in comparisons]
    return float(np.mean(gaps)) if gaps else np.nan


def _variances_of_means(values: Floats, weights: Floats, groups: Codes, patients: Codes) -> Floats:
    """Of each group's weighted mean, with one variance and one intraclass correlation for all."""
    if not len(values):
        return np.empty(0)
    residuals = values - np.average(values, weights=weights)
    variance = max(float(np.average(residuals**2, weights=weights)), 1e-12)
    squares = np.bincount(groups, weights**2)
    if np.bincount(patients).max() > 1:
        keys, cluster = np.unique(patients * len(squares) + groups, return_inverse=True)
        pairs = np.bincount(keys % len(squares), np.bincount(cluster, weights) ** 2) - squares
        weighted = weights * residuals
        products = np.sum(np.bincount(cluster, weighted) ** 2) - weighted @ weighted
        squares = squares + np.clip(products / max(variance * pairs.sum(), 1e-12), 0, 1) * pairs
    return np.asarray(variance * squares / np.bincount(groups, weights) ** 2)
