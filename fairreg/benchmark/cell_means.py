"""Held-out rates and AUCs, with how much each block of patients and each fit moves them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata

from fairreg.benchmark.measures import ScoredPart
from fairreg.data.groups import Codes, Floats
from fairreg.metrics.statistics import defined_mean, ratio

# Patients are resampled in this many random blocks, which bounds the memory for any data set.
N_BLOCKS = 500
# For each row of a table: each held-out row's value, and its cell, or -1 if it is in none.
Reader = Callable[[ScoredPart], list[tuple[Floats, Codes]]]


@dataclass(frozen=True)
class CellMeans:
    """A table of means in each repeat. A cell with no rows is NaN, and moves nothing.

    Attributes
    ----------
    values, counts : array (repeats, rows, groups)
    by_block : array (blocks, repeats, rows, groups)
        Each block's term in the sampling error of `values`.
    by_fit : array (fits, rows, groups)
        Each fit's term in the error of their mean over the repeats.
    """

    values: Floats
    counts: Floats
    by_block: Floats
    by_fit: Floats

    @classmethod
    def measure(
        cls, repeats: Sequence[ScoredPart | None], read: Reader, n_groups: int, n_folds: int
    ) -> Self:
        """`repeats` has None where this finding is not judged."""
        tables = {r: (part, read(part)) for r, part in enumerate(repeats) if part is not None}
        shape = len(repeats), len(next(iter(tables.values()))[1]), n_groups
        sums, counts = np.zeros((2, N_BLOCKS, *shape))
        fold_sums, fold_counts = np.zeros((2, n_folds, *shape))
        for r, (part, rows) in tables.items():
            blocks = _blocks(part.patients)
            folds = np.zeros_like(blocks) if part.folds is None else part.folds
            for row, (values, cells) in enumerate(rows):
                known = cells >= 0
                for units, total, count in (
                    (blocks, sums, counts),
                    (folds, fold_sums, fold_counts),
                ):
                    at: Any = units[known], r, row, cells[known]
                    np.add.at(total, at, values[known])
                    np.add.at(count, at, 1.0)
        sizes = counts.sum(axis=0)
        means = ratio(sums.sum(axis=0), sizes)
        by_block = ratio(sums - means * counts, sizes)
        overall, n_defined = defined_mean(means, axis=0), (sizes > 0).sum(axis=0)
        by_fit = ratio(fold_sums - overall * fold_counts, sizes * n_defined)
        return cls(
            means, sizes, np.nan_to_num(by_block), np.nan_to_num(by_fit).reshape(-1, *shape[1:])
        )

    def as_auc(self) -> "CellMeans":
        """One cell, from `placements`: the errors of positives and negatives add up."""
        n_classes = np.sum(~np.isnan(self.values[:, ::2]), axis=1, keepdims=True).clip(1)
        return CellMeans(
            defined_mean(self.values, axis=1)[:, None],
            self.counts.sum(axis=1, keepdims=True),
            self.by_block.sum(axis=2, keepdims=True) / n_classes,
            self.by_fit.sum(axis=1, keepdims=True) / n_classes.max(),
        )


def correct_decisions(attribute: int) -> Reader:
    """Each class's sensitivity and then its specificity, by the groups of one attribute."""

    def read(part: ScoredPart) -> list[tuple[Floats, Codes]]:
        groups = part.compared.codes[:, attribute]
        return [
            (1.0 * (question.decided == question.truth), np.where(side, groups, -1))
            for question in part.target.questions(part.y, decisions=part.decisions)
            for side in (question.truth, ~question.truth)
        ]

    return read


def placements(part: ScoredPart) -> list[tuple[Floats, Codes]]:
    """DeLong's placements of each class's positives, and then of its negatives."""
    rows = []
    for question in part.target.questions(part.y, scores=part.ranking):
        truth, ranks = question.truth, rankdata(question.scores)
        defined = part.scores is not None and 0 < truth.sum() < len(truth)
        for side in (truth, ~truth):
            below = np.zeros(len(truth))
            below[side] = (ranks[side] - rankdata(question.scores[side])) / max(1, (~side).sum())
            rows.append((np.where(truth, below, 1 - below), np.where(side & defined, 0, -1)))
    return rows


def _blocks(patients: Codes) -> Codes:
    """A patient has the same block in every repeat and under every method."""
    blocks: Codes = np.random.default_rng(0).integers(N_BLOCKS, size=patients.max() + 1)
    return blocks[patients]
