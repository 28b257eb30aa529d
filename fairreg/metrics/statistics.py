"""Rates and AUCs by group, and the gaps between them, on arrays that are already checked.

Whatever has no rows to stand on is NaN, and the gaps leave it out. The gap functions reduce the
last axis, so they also work on stacks of resamples.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.targets import Question

# A term is a quantity, or a sum or difference of two. Each gap is the widest range among its
# terms. For deodds, |a| + |b| = max(|a + b|, |a - b|), which spares forming the pairs of groups;
# its single rates serve the groups that lack a class.
GAP_TERMS: dict[str, tuple[str, ...]] = {
    "delta_auc": ("auc",),
    "dpd": ("decision_rate",),
    "delta_ed": ("tpr", "fpr"),
    "deodds": ("tpr + fpr", "tpr - fpr", "tpr", "fpr"),
    "delta_tpr": ("tpr",),
    "delta_fpr": ("fpr",),
}


def ratio(numerator: Floats | Codes | float, denominator: Floats | Codes) -> Floats:
    """Divide, with NaN where there is nothing to divide by."""
    result: Floats = numerator / np.where(denominator > 0, denominator, np.nan)
    return result


def group_rates(decided: Flags, codes: Codes, n_groups: int, weights: Floats) -> Floats:
    """The weighted share of each group's rows that is decided positive."""
    shifted = codes + 1  # Unknown rows land in bin 0, which is dropped.
    hits = np.bincount(shifted, weights * decided, n_groups + 1)[1:]
    totals = np.bincount(shifted, weights, n_groups + 1)[1:]
    return ratio(hits.astype(float), totals.astype(float))


def placements(
    truth: Flags, ranks: Codes, cells: Codes | None = None, weights: Floats | None = None
) -> Floats:
    """DeLong's placements: the share of the other class that each row is ranked rightly against.

    Rows are compared within their cell, and ties count half. `ranks` number the distinct scores.
    """
    share_below = ratio(*_other_class_below(truth, ranks, cells, weights))
    return np.where(truth, share_below, 1 - share_below)


def group_aucs(question: Question, codes: Codes, n_groups: int, weights: Floats) -> Floats:
    """The weighted ROC AUC within each group: the positives' mean placement."""
    shifted, cases = codes + 1, weights * question.truth
    below, total = _other_class_below(question.truth, question.ranks, shifted, weights)
    # One division at the end keeps AUCs that are equal from differing by rounding.
    wins, pairs = (np.bincount(shifted, cases * n, n_groups + 1)[1:] for n in (below, total))
    return ratio(wins.astype(float), pairs.astype(float))


def pooled_auc(
    questions: Sequence[Question], rows: Codes | Flags | None = None, weights: Floats | None = None
) -> float:
    """The mean over the classes of the AUC on `rows`, or on all rows. `weights` are theirs."""
    if rows is not None:
        questions = [question.take(rows) for question in questions]
    if not (n_rows := len(questions[0].scores)):
        return np.nan
    everyone, weights = np.zeros(n_rows, np.int64), np.ones(n_rows) if weights is None else weights
    by_class = [group_aucs(question, everyone, 1, weights) for question in questions]
    return float(defined_mean(np.concatenate(by_class)))


def _other_class_below(
    truth: Flags, ranks: Codes, cells: Codes | None, weights: Floats | None
) -> tuple[Floats, Floats]:
    """For each row, the weight of its cell's other class: that at lower scores, and all of it."""
    span = ranks.max(initial=0) + 1
    if cells is None or not cells.any():
        ties, tie_cells = ranks, np.zeros(span, np.int64)
    else:
        tie_cells, ties = np.unique(cells * span + ranks, return_inverse=True)
        tie_cells //= span
    below, total = np.empty((2, len(truth)))
    for side in (truth, ~truth):
        counts = np.bincount(ties, side if weights is None else side * weights, len(tie_cells))
        totals = np.bincount(tie_cells, counts)
        in_cell = counts.cumsum() - counts / 2 - (totals.cumsum() - totals)[tie_cells]
        others = np.flatnonzero(~side)
        own = ties[others]
        below[others], total[others] = in_cell[own], totals[tie_cells[own]]
    return below, total


def defined_mean(values: Floats, axis: int = -1) -> Floats:
    """The mean of the values that are not NaN."""
    return ratio(np.nansum(values, axis), np.sum(~np.isnan(values), axis, dtype=float))


def largest(values: Floats) -> Floats:
    """The largest value that is not NaN."""
    result: Floats = np.fmax.reduce(values, axis=-1, initial=np.nan)
    return result


def spread(values: Floats) -> Floats:
    """Largest minus smallest; NaN with fewer than two defined values."""
    enough = np.sum(~np.isnan(values), axis=-1) >= 2
    return np.where(enough, largest(values) + largest(-values), np.nan)


def term_values(term: str, quantities: Mapping[str, Floats]) -> Floats:
    """One of a gap's terms, in each group."""
    match term.split():
        case [first, "+", second]:
            return quantities[first] + quantities[second]
        case [first, "-", second]:
            return quantities[first] - quantities[second]
    return quantities[term]


def gap(metric: str, quantities: Mapping[str, Floats]) -> Floats:
    """One of `GAP_TERMS`, from its quantities in each group."""
    ranges = [spread(term_values(term, quantities)) for term in GAP_TERMS[metric]]
    return np.asarray(np.fmax.reduce(ranges))
