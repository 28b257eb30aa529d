"""Confidence limits for the largest difference between two groups, and for its change.

A gap is the largest entry of a table of pairwise differences. Its lower limit must hold for all
pairs at once, since noise decides which pair looks largest; that is what lets it be 0. Its upper
limit need only hold for the pair that truly is largest.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from fairreg.data.groups import Floats
from fairreg.metrics.statistics import ratio, spread
from fairreg.stats.bounds import ALPHA, TAIL, Bounds, Estimate, sum_bounds

# Groups are paired this many at a time, which bounds the memory for thousands of groups.
BLOCK = 64
# The Bonferroni split of `tail` among the three limits behind `largest_rise`.
CHANGE_SHARE, BEFORE_SHARE, AFTER_SHARE = 0.6, 0.2, 0.2


class GroupPair(NamedTuple):
    """Two groups in one row of a `GroupEstimates`, and the `value` that they maximise."""

    value: float
    row: int
    higher: int
    lower: int


@dataclass(frozen=True)
class GroupEstimates:
    """A matrix of estimates, with a column for each group. Groups are compared within a row.

    A row is one class, quantity and level. `bounds(tail)` gives the estimates with their limits,
    each of which fails with probability `tail`.
    """

    bounds: Callable[[float], Bounds]

    @classmethod
    def of(cls, terms: Sequence[str], classes: Sequence[Mapping[str, Estimate]]) -> Self:
        """Stack the terms into rows, by class, then term, then level."""

        @cache
        def bounds(tail: float) -> Bounds:
            return Bounds.concatenate([_term_bounds(t, c, tail) for c in classes for t in terms])

        return cls(bounds)

    def widest(self) -> GroupPair:
        """The pair that lies farthest apart."""
        return _best_pair(lambda pairs: pairs.value, self.bounds(TAIL))

    def clearest(self) -> GroupPair:
        """The pair that lies farthest apart for its precision."""
        return _best_pair(lambda pairs: ratio(pairs.value, pairs.down), self.bounds(TAIL))

    def low(self, alpha: float = ALPHA) -> float:
        """The gap's lower limit, from Tukey's simultaneous intervals for all pairs.

        `alpha` is two-sided, and is split evenly among the rows (Bonferroni).
        """
        values = self.bounds(TAIL).value
        n_rows = int(np.sum(~np.isnan(spread(values))))
        tail = _tukey_tail(int(np.sum(~np.isnan(values), axis=1).max()), alpha / n_rows)
        return max(0.0, _best_pair(lambda pairs: pairs.low, self.bounds(tail)).value)

    def high(self) -> float:
        """The gap's upper limit."""
        return _best_pair(lambda pairs: pairs.high, self.bounds(TAIL)).value


def largest_rise(
    before: GroupEstimates, after: GroupEstimates, change: GroupEstimates, tail: float
) -> float:
    """An upper limit for the gap `after` minus the gap `before`.

    For the pair that is widest afterwards, the rise is at most that pair's own change, and it is
    that pair's difference minus the gap before. The first bound is tight when the models are
    alike, the second when the gap has closed. It takes three limits, so each gets a share of
    `tail` (Bonferroni).
    """
    least_before = before.low(alpha=2 * BEFORE_SHARE * tail)

    def rise(changes: Bounds, afterwards: Bounds) -> Floats:
        return np.minimum(changes.high, afterwards.high - least_before)

    limits = change.bounds(CHANGE_SHARE * tail), after.bounds(AFTER_SHARE * tail)
    return _best_pair(rise, *limits).value


def _term_bounds(term: str, estimates: Mapping[str, Estimate], tail: float) -> Bounds:
    if term in estimates:
        return estimates[term].bounds(tail)
    first, sign, second = term.split()
    return sum_bounds(estimates[first], estimates[second], tail, subtract=sign == "-")


@cache
def _tukey_tail(n_groups: int, alpha: float) -> float:
    """The tail at which all pairs' intervals hold together with probability 1 - `alpha`.

    This inverts the studentised range, since importing scipy.stats takes longer than an audit.
    """
    top, low, high = np.linspace(-9, 9, 721), 0.0, 20.0
    density = n_groups * np.exp(-(top**2) / 2) / np.sqrt(2 * np.pi)
    while high - low > 1e-10:
        width = (low + high) / 2
        all_within = (special.ndtr(top) - special.ndtr(top - width)) ** (n_groups - 1)
        too_narrow = np.trapezoid(density * all_within, top) < 1 - alpha
        low, high = (width, high) if too_narrow else (low, width)
    return float(special.ndtr(-high / np.sqrt(2)))


def _best_pair(criterion: Callable[..., Floats], *tables: Bounds) -> GroupPair:
    """Maximise a function of the tables' pairwise differences.

    The value is -inf if no row has two groups to compare.
    """
    best = GroupPair(-np.inf, 0, 0, 0)
    for row, values in enumerate(tables[0].value):
        defined = np.flatnonzero(~np.isnan(values))
        for start in range(0, len(defined), BLOCK):
            higher = defined[start : start + BLOCK]
            criteria = criterion(*(t[row, higher[:, None]] - t[row, defined] for t in tables))
            criteria = np.where(
                np.isnan(criteria) | (higher[:, None] == defined), -np.inf, criteria
            )
            i, j = np.unravel_index(criteria.argmax(), criteria.shape)
            if criteria[i, j] > best.value:
                best = GroupPair(float(criteria[i, j]), row, int(higher[i]), int(defined[j]))
    return best
