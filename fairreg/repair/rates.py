"""The decision rates that a constraint equalises, and how much of their spread is noise."""

from functools import cached_property

import numpy as np

from fairreg.data.groups import MISSING, Attributes, Codes, Flags, Floats
from fairreg.metrics.statistics import placements
from fairreg.repair.rows import LabelledRows
from fairreg.stats.means import variances_of_means

TYPICAL_DIFFERENCE = 0.07  # A group whose rate has this standard error counts half.
MOST_ROWS = 16_000  # The path is fitted on a summary of this many rows.


class Comparison:
    """One rate, such as the TPR, across the groups of one attribute that have rows for it.

    Attributes
    ----------
    members, shares : array (cells,)
        The group that each cell counts in, and 1 over that group's weight; or 0 and 0.
    rates, variances : array (groups,)
        The rates before the repair, and their variances if the model were fair.
    """

    def __init__(
        self,
        rows: LabelledRows,
        codes: Codes,
        classes: tuple[int, ...],
        decided: Floats | Flags,
    ) -> None:
        """`codes` is the attribute's value in each cell, or -1."""
        self.rows, self.decided = rows, decided
        counted = np.isin(np.arange(len(codes)) % 2, classes) & (codes >= 0)
        self.members, self.shares = np.zeros(len(codes), np.int64), np.zeros(len(codes))
        self.members[counted] = members = np.unique(codes[counted], return_inverse=True)[1]
        self.shares[counted] = 1 / np.bincount(members, rows.cell_sums(1.0)[counted])[members]

    def rates_from(self, sums: Floats) -> Floats:
        """The groups' rates, given the `LabelledRows.cell_sums` of some decisions."""
        return np.asarray(np.bincount(self.members, self.shares * sums), dtype=float)

    @cached_property
    def rates(self) -> Floats:
        return self.rates_from(self.rows.cell_sums(self.decided))

    @cached_property
    def variances(self) -> Floats:
        rows, counted = self.rows, self.shares[self.rows.cells] > 0
        decided, groups = self.decided[counted].astype(float), self.members[rows.cells[counted]]
        return variances_of_means(decided, rows.weights[counted], groups, rows.patients[counted])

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

    def deviations(self, sums: Floats) -> Floats:
        """`rates_from`, without their noise and around their mean."""
        rates = self.rates_from(sums) - self.noise
        return np.asarray(rates - self.reliability @ rates / self.reliability.sum())


def compare_rates(rows: LabelledRows, decided: Floats | Flags) -> list[list[Comparison]]:
    """For each attribute that has groups to compare, the rates that should be equal."""
    comparisons, n_attributes = [], len(rows.distinct.names)
    for grouping in rows.sample.groupings[: None if rows.intersections else n_attributes]:
        codes = np.full(2 * len(rows.distinct.codes), MISSING)
        codes[rows.cells] = rows.sample.compared(grouping).codes
        each = [Comparison(rows, codes, classes, decided) for classes in rows.constraint.classes]
        if usable := [one for one in each if one.members.max() > 0]:
            comparisons.append(usable)
    return comparisons


def mean_gap(comparisons: list[list[Comparison]], sums: Floats, *, denoised: bool = False) -> float:
    """The largest range of a rate, averaged over the attributes.

    Once `denoised`, a small group counts for little.
    """

    def spread(one: Comparison) -> float:
        rates = one.reliability * one.deviations(sums) if denoised else one.rates_from(sums)
        return float(rates.max() - rates.min())

    gaps = [max(map(spread, own)) for own in comparisons]
    return sum(gaps) / len(gaps) if gaps else np.nan


class Baseline:
    """The model as it is, against which other scores and decisions for `rows` are measured.

    `rows` may be a summary of `everyone`, whose rates are compared at `decided`.
    """

    def __init__(self, rows: LabelledRows, everyone: LabelledRows, decided: Floats | Flags) -> None:
        self.rows, self.comparisons = rows, compare_rates(everyone, decided)
        self.totals, self.shares, self.n_patients = rows.cell_sums(1.0), [], []
        for label in (True, False):
            weights = rows.weights * (rows.truth == label)
            self.shares.append(weights / weights.sum())
            # Kish's effective number of patients in the class.
            weights = everyone.weights * (everyone.truth == label)
            totals = np.bincount(everyone.patients, weights)
            self.n_patients.append(totals.sum() ** 2 / (totals @ totals))
        self.placements = self._placements(rows.raw_logits)
        self.auc = float(np.average(self.placements, weights=rows.weights * rows.truth))

    def measure(self, sums: Floats, scores: Floats | None = None) -> dict[str, float]:
        """A row of a frontier, from the decisions' `cell_sums`. The error is DeLong's."""
        after = self.placements if scores is None else self._placements(scores)
        lost = self.placements - after
        loss = float(self.shares[0] @ lost)
        classes = zip(self.shares, self.n_patients, strict=True)
        return {
            "auc": float(self.shares[0] @ after),
            "auc_loss": loss,
            "auc_loss_error": sum(share @ (lost - loss) ** 2 / n for share, n in classes) ** 0.5,
            "gap": mean_gap(self.comparisons, sums),
            "sensitivity": sums[1::2].sum() / self.totals[1::2].sum(),
            "specificity": 1 - sums[::2].sum() / self.totals[::2].sum(),
        }

    def _placements(self, scores: Floats) -> Floats:
        ranks = np.unique(scores, return_inverse=True)[1]
        return placements(self.rows.truth, ranks, weights=self.rows.weights)


def summarise(rows: LabelledRows, logits: Floats) -> tuple[Codes, Floats]:
    """The positions and weights of rows that stand for all: each large cell's quantiles."""
    if len(rows) <= MOST_ROWS:
        return np.arange(len(rows)), rows.weights
    totals, order = rows.cell_sums(1.0), np.lexsort((logits, rows.cells))
    sizes = np.bincount(rows.cells, minlength=len(totals))
    quota = np.minimum(sizes, max(MOST_ROWS // int(np.count_nonzero(sizes)), 10))
    cell = np.repeat(np.arange(len(totals)), quota)
    place = np.arange(len(cell)) - (np.cumsum(quota) - quota)[cell] + 0.5
    each = totals[cell] / quota[cell]
    reached = (np.cumsum(totals) - totals)[cell] + place * each
    kept = order[np.searchsorted(np.cumsum(rows.weights[order]), reached)]
    # A cell that fits is kept whole, with its own weights.
    whole = (quota == sizes)[cell]
    kept[whole] = order[(quota == sizes)[rows.cells[order]]]
    return kept, np.where(whole, rows.weights[kept], each)


def distinct_groups(attributes: Attributes) -> tuple[Codes, Attributes]:
    """Each row's intersectional group, and the attributes of each such group."""
    groups = attributes.joint(keep_missing=True)
    example = np.zeros(len(groups.labels), np.int64)
    example[groups.codes] = np.arange(len(groups.codes))
    return groups.codes, attributes.take(example)
