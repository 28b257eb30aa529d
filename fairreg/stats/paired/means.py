"""Held-out means by group, with each block of patients' and each fit's term in their error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairreg.data.groups import MISSING, Codes, Floats
from fairreg.data.predictions import PredictedPart
from fairreg.data.sample import Sample
from fairreg.metrics.statistics import defined_mean, placements, ratio
from fairreg.stats.paired.performance import ranked_within_folds

# Patients are resampled in this many random blocks, which bounds the memory for any data set.
N_BLOCKS = 500
# For each quantity: each held-out row's value, and its group, or -1 if it does not count.
Reader = Callable[[PredictedPart], list[tuple[Floats, Codes]]]


@dataclass(frozen=True)
class GroupMeans:
    """One method's means in each repeat. A group with no rows is NaN, and has terms of 0.

    Attributes
    ----------
    values, counts : array (repeats, quantities, groups)
    by_block : array (blocks, repeats, quantities, groups)
        Each block's term in the sampling error of `values`.
    by_fit : array (fits, quantities, groups)
        Each fit's term in the error of their mean over the repeats.
    """

    values: Floats
    counts: Floats
    by_block: Floats
    by_fit: Floats

    @classmethod
    def measure(
        cls, repeats: Sequence[PredictedPart | None], read: Reader, n_groups: int, n_folds: int
    ) -> Self:
        """`repeats` has None where this part is not judged."""
        readings = {r: (part.sample, read(part)) for r, part in enumerate(repeats) if part}
        shape = len(repeats), len(next(iter(readings.values()))[1]), n_groups
        sums, counts = np.zeros((2, N_BLOCKS, *shape))
        fold_sums, fold_counts = np.zeros((2, n_folds, *shape))
        for r, (sample, quantities) in readings.items():
            by_unit = (blocks_of(sample), sums, counts), (folds_of(sample), fold_sums, fold_counts)
            for q, (values, groups) in enumerate(quantities):
                known = groups >= 0
                for units, total, count in by_unit:
                    np.add.at(total[:, r, q], (units[known], groups[known]), values[known])
                    np.add.at(count[:, r, q], (units[known], groups[known]), 1.0)
        sizes = counts.sum(axis=0)
        means = ratio(sums.sum(axis=0), sizes)
        by_block = ratio(sums - means * counts, sizes)
        overall, n_defined = defined_mean(means, axis=0), (sizes > 0).sum(axis=0)
        by_fit = ratio(fold_sums - overall * fold_counts, sizes * n_defined)
        return cls(
            means, sizes, np.nan_to_num(by_block), np.nan_to_num(by_fit).reshape(-1, *shape[1:])
        )

    @classmethod
    def by_jackknife(cls, values: Floats, without_block: Floats, without_fold: Floats) -> Self:
        """The terms of any statistic, from its values without each block and without each fold.

        The last axis of each array is the repeats.
        """
        n_blocks, n_folds, defined = len(without_block), len(without_fold), ~np.isnan(values)
        by_block = (defined_mean(without_block, axis=0) - without_block) * np.sqrt(1 - 1 / n_blocks)
        within_repeat = np.nan_to_num(values - without_fold) * (n_folds - 1)
        by_fit = (within_repeat + values - defined_mean(values)) / (n_folds * max(1, defined.sum()))
        arrays = values, 1.0 * defined, np.nan_to_num(by_block), np.nan_to_num(by_fit).ravel()
        return cls(*(array[..., None, None] for array in arrays))

    def as_auc(self) -> "GroupMeans":
        """From each class's mean placements: the errors of positives and negatives add up."""
        n_classes = np.sum(~np.isnan(self.values[:, ::2]), axis=1, keepdims=True).clip(1)
        return GroupMeans(
            defined_mean(self.values, axis=1)[:, None],
            self.counts.sum(axis=1, keepdims=True),
            self.by_block.sum(axis=2, keepdims=True) / n_classes,
            self.by_fit.sum(axis=1, keepdims=True) / n_classes.max(),
        )


def blocks_of(sample: Sample) -> Codes:
    """A patient has the same block in every repeat and under every method."""
    blocks: Codes = np.random.default_rng(0).integers(N_BLOCKS, size=sample.patient_ids.max() + 1)
    return blocks[sample.patient_ids]


def folds_of(sample: Sample) -> Codes:
    return np.zeros(len(sample), np.int64) if sample.folds is None else sample.folds


def correct_decisions(attribute: int | None) -> Reader:
    """Each class's sensitivity and then its specificity, by one attribute's groups or overall."""

    def read(part: PredictedPart) -> list[tuple[Floats, Codes]]:
        groups = 0 if attribute is None else part.sample.compared_attributes.codes[:, attribute]
        return [
            (1.0 * (question.decided == question.truth), np.where(side, groups, MISSING))
            for question in part.questions
            for side in (question.truth, ~question.truth)
        ]

    return read


def class_placements(part: PredictedPart) -> list[tuple[Floats, Codes]]:
    """DeLong's placements of each class's positives, and then of its negatives, as one group."""
    quantities = []
    for q in ranked_within_folds(part).questions:
        placed = placements(q.truth, q.ranks) if part.has_scores else np.full(len(q.truth), np.nan)
        for side in (q.truth, ~q.truth):
            quantities.append((placed, np.where(side & ~np.isnan(placed), 0, MISSING)))
    return quantities
