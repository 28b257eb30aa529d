"""Tells repeated rows from the ties that rounded or coarse scores have by chance.

A tie set is the rows of one group that share a score. Copies of rows leave two marks on them:

- Their sizes vary more than chance allows, given the sizes at the adjacent scores.
- Their rows agree in class more than chance allows, given the classes at the nearby scores.

Both are overdispersion. A tree model leaves the first mark too, since a leaf's rows share a score,
but they differ in class. So the second mark must be large enough to explain the first. Chance is
always estimated within a group and near the score, so scores may depend on class and group.
"""

from dataclasses import dataclass

import numpy as np

from fairreg.data.groups import Codes, Floats
from fairreg.data.targets import Question

# The classes near a score are those of at least this many rows on either side.
NEARBY_ROWS = 20
# Each mark must exceed chance by this many standard deviations.
SIZE_Z, AGREEMENT_Z = 4, 2.5
# One tie set counts for at most this many of its own, so that a rare class cannot decide alone.
MOST_Z_OF_A_SET = 4
# The intraclass correlation of the class, among rows that tie beyond chance, is 1 for copies. In
# a tree's leaves it is seldom above 0.3.
LEAST_CORRELATION = 0.5


@dataclass(frozen=True)
class _TieSets:
    """The tie sets in order of group and score, without each group's first and last.

    Arrays of shape (2, sets) hold the side of the lower scores, then that of the higher.

    Attributes
    ----------
    sizes, positives : array (sets,)
    adjacent_sizes : array (2, sets)
        The group's rows one rounding step away. Scores that are not rounded have none.
    nearby_sizes, nearby_positives : array (2, sets)
        The group's nearest rows, in whole tie sets.
    """

    sizes: Floats
    positives: Floats
    adjacent_sizes: Floats
    nearby_sizes: Floats
    nearby_positives: Floats

    @property
    def class_variance(self) -> Floats:
        """The variance of one row's class, in and near each set."""
        positives = self.positives + self.nearby_positives.sum(axis=0)
        rate: Floats = positives / (self.sizes + self.nearby_sizes.sum(axis=0))
        return rate * (1 - rate)


def ties_exceed_chance(question: Question, groups: Codes) -> bool:
    """Whether more rows are identical in score, class and group than chance explains."""
    sets = _find_tie_sets(question, groups)
    size_excess, size_variance = _size_overdispersion(sets)
    agreement, agreement_variance = _class_overdispersion(sets)
    capped = np.minimum(agreement, MOST_Z_OF_A_SET * np.sqrt(agreement_variance))
    return bool(
        size_excess.sum() > SIZE_Z * np.sqrt(size_variance.sum())
        and capped.sum() > AGREEMENT_Z * np.sqrt(agreement_variance.sum())
        and agreement.sum() > LEAST_CORRELATION * size_excess.sum()
    )


def _find_tie_sets(question: Question, groups: Codes) -> _TieSets:
    """Leave out the lowest and the highest score, where saturated scores pile up."""
    scores = np.empty(question.ranks.max() + 1)
    scores[question.ranks] = question.scores
    inner = (question.ranks > 0) & (question.ranks < len(scores) - 1)
    keys, row_sets = np.unique((groups * len(scores) + question.ranks)[inner], return_inverse=True)
    set_groups, set_ranks = np.divmod(keys, len(scores))
    sizes, positives = np.bincount(row_sets), np.bincount(row_sets, question.truth[inner])
    kept = 1 + np.flatnonzero(set_groups[:-2] == set_groups[2:])

    step = np.diff(scores[1:-1]).min(initial=np.inf)
    sides = np.array([kept - 1, kept + 1])
    adjacent = np.abs(scores[set_ranks[sides]] - scores[set_ranks[kept]]) < 1.5 * step

    rows_before, positives_before = np.r_[0, np.cumsum(sizes)], np.r_[0, np.cumsum(positives)]
    first = np.searchsorted(rows_before, rows_before[kept] - NEARBY_ROWS, "right") - 1
    last = np.searchsorted(rows_before, rows_before[kept + 1] + NEARBY_ROWS)
    starts = np.array([np.maximum(first, np.searchsorted(set_groups, set_groups[kept])), kept + 1])
    ends = np.array([kept, np.minimum(last, np.searchsorted(set_groups, set_groups[kept] + 1))])
    return _TieSets(
        sizes=sizes[kept].astype(float),
        positives=positives[kept].astype(float),
        adjacent_sizes=sizes[sides] * adjacent,
        nearby_sizes=rows_before[ends] - rows_before[starts],
        nearby_positives=positives_before[ends] - positives_before[starts],
    )


def _size_overdispersion(sets: _TieSets) -> tuple[Floats, Floats]:
    """Each set's excess of tied pairs, and its variance under chance.

    By chance, rows split binomially between two adjacent scores, and the split's chi-square has a
    mean of 1. The excess is scaled to what `_class_overdispersion` gives if those pairs are copies.
    """
    both = sets.sizes + sets.adjacent_sizes
    excess = (sets.sizes - sets.adjacent_sizes) ** 2 / both - 1
    # A set averages its two sides, and shares a side with the set that is adjacent there.
    share = np.where(sets.adjacent_sizes > 0, 1 / 4, 1 / 2)
    scale = sets.class_variance
    return scale * (share * excess).sum(axis=0), scale**2 * (share * (1 - 1 / both)).sum(axis=0)


def _class_overdispersion(sets: _TieSets) -> tuple[Floats, Floats]:
    """Each set's excess of pairs that agree in class, and its variance under chance.

    It sums (class of one row - rate below) * (class of the other - rate above) over the set's
    pairs. Taking one rate from each side keeps the mean at or below 0 wherever the rate rises or
    falls with the score, however steeply, as on an ordinal scale.
    """
    n, rate = sets.sizes, sets.positives / sets.sizes
    below, above = sets.nearby_positives / sets.nearby_sizes
    excess = n * (n - 1) * (rate - below) * (rate - above) - n * rate * (1 - rate)
    n_below, n_above = sets.nearby_sizes
    from_nearby_rates = (n - 1) * (n_below + n_above + n) / (n_below * n_above)
    variance = sets.class_variance**2 * n * (n - 1) * (2 + from_nearby_rates)
    # The weight that a pair has in the chi-square of sizes, so that the two can be compared.
    weight = np.mean(1 / (n + sets.adjacent_sizes), axis=0)
    return weight * excess, weight**2 * variance
