"""The two groups that show a difference best, and the limits of the largest difference.

A gap is the largest entry of a table of pairwise differences. Its lower limit must hold for all
pairs at once, since noise decides which pair looks largest; that is what lets it be 0. Its upper
limit need only hold for the pair that truly is largest.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from fairreg.data.groups import Floats
from fairreg.data.targets import Question
from fairreg.metrics.statistics import ratio, spread
from fairreg.stats.bounds import ALPHA, TAIL, Bounds, Estimate, term_bounds
from fairreg.stats.cells import Cells
from fairreg.stats.quantities import Quantity, measure

# Groups are paired this many at a time, which bounds the memory for thousands of groups.
BLOCK = 64


@dataclass(frozen=True)
class Side:
    """One group's value, and the rows behind it."""

    group: str
    value: float
    count: int


@dataclass(frozen=True)
class Contrast:
    """One quantity in two groups. `label`, the class, and `level` are None if there is only one.

    `low` and `high` are the 95% limits of this pair's own difference.
    """

    attribute: str
    quantity: str
    lower: Side
    higher: Side
    low: float
    high: float
    label: Any
    confounder: str
    level: str | None

    @property
    def difference(self) -> float:
        return self.higher.value - self.lower.value


@dataclass(frozen=True)
class Disparity:
    """A quantity in which an attribute's groups differ beyond noise."""

    test: str
    contrast: Contrast
    p_adjusted: float


@dataclass(frozen=True)
class ClassEstimates:
    """By quantity, one class's estimate in each cell, and the rows behind that."""

    label: Any
    estimates: Mapping[str, Estimate]
    counts: Mapping[str, Floats]

    @classmethod
    def of(cls, label: Any, quantities: Mapping[str, Quantity]) -> Self:
        """Keep what is needed of the quantities, and none of their rows."""
        estimates = {name: quantity.estimate for name, quantity in quantities.items()}
        return cls(label, estimates, {name: own.n_rows for name, own in quantities.items()})


class GroupPair(NamedTuple):
    """Two groups in one row of a `Comparison`, and the `value` that they maximise."""

    value: float
    row: int
    higher: int
    lower: int


@dataclass(frozen=True)
class Comparison:
    """Some terms, with a column for each group, and a row for each class, term and level."""

    terms: Sequence[str]
    classes: Sequence[ClassEstimates]
    cells: Cells

    def bounds(self, tail: float) -> Bounds:
        """The estimates with their limits, each of which fails with probability `tail`."""
        rows = [term_bounds(t, each.estimates, tail) for each in self.classes for t in self.terms]
        return Bounds.concatenate(rows)

    def low(self, alpha: float = ALPHA) -> float:
        """The gap's lower limit, from Tukey's simultaneous intervals for all pairs.

        `alpha` is two-sided, and is split evenly among the rows (Bonferroni).
        """
        values = self._intervals.value
        n_rows = int(np.sum(~np.isnan(spread(values))))
        tail = tukey_tail(int(np.sum(~np.isnan(values), axis=1).max()), alpha / n_rows)
        return max(0.0, best_pair(lambda pairs: pairs.low, self.bounds(tail)).value)

    def high(self) -> float:
        """The gap's upper limit."""
        return best_pair(lambda pairs: pairs.high, self._intervals).value

    def widest(self) -> dict[str, Any]:
        """Where the groups lie farthest apart, by attribute of a `Gap`."""
        pair = best_pair(lambda pairs: pairs.value, self._intervals)
        of_class, term, level = self._locate(pair)
        return {
            "higher_group": self.cells.groups.labels[pair.higher],
            "lower_group": self.cells.groups.labels[pair.lower],
            "quantity": term,
            "label": of_class.label,
            "level": self.cells.level_name(level, [pair.lower, pair.higher]),
        }

    def clearest(self) -> Contrast | None:
        """The difference that is largest for its precision, or None without two groups.

        The widest often involves only the smallest groups.
        """
        pair = best_pair(lambda pairs: ratio(pairs.value, pairs.down), self._intervals)
        if np.isinf(pair.value):
            return None
        of_class, quantity, level = self._locate(pair)
        row, counts = self._intervals[pair.row], of_class.counts[quantity][level]
        cells, groups = self.cells, [pair.lower, pair.higher]
        lower, higher = (
            Side(cells.groups.labels[k], float(row.value[k]), int(counts[k])) for k in groups
        )
        difference = row[pair.higher] - row[pair.lower]
        return Contrast(
            cells.groups.name,
            quantity,
            lower,
            higher,
            float(difference.low),
            float(difference.high),
            label=of_class.label if len(self.classes) > 1 else None,
            confounder=cells.levels.name,
            level=cells.level_name(level, groups) if cells.shape[0] > 1 else None,
        )

    @cached_property
    def _intervals(self) -> Bounds:
        return self.bounds(TAIL)

    def _locate(self, pair: GroupPair) -> tuple[ClassEstimates, str, int]:
        """The class, term and level of a pair's row."""
        shape = len(self.classes), len(self.terms), self.cells.shape[0]
        k, term, level = map(int, np.unravel_index(pair.row, shape))
        return self.classes[k], self.terms[term], level


def clearest_in_prevalence(
    questions: Sequence[Question], cells: Cells, alpha: float
) -> Contrast | None:
    """The clearest difference in prevalence, if any holds by Tukey's simultaneous intervals."""
    classes = [ClassEstimates.of(q.label, measure(q, cells, ["prevalence"])) for q in questions]
    comparison = Comparison(["prevalence"], classes, cells)
    contrast = comparison.clearest()
    return contrast if contrast and comparison.low(alpha) > 0 else None


@cache
def tukey_tail(n_groups: int, alpha: float) -> float:
    """The tail at which all pairs' intervals hold together with probability 1 - `alpha`.

    This inverts the studentised range, since importing scipy.stats takes longer than an audit.
    """
    top, low, high = np.linspace(-9, 9, 721), 0.0, 20.0
    density, below_top = n_groups * np.exp(-(top**2) / 2) / np.sqrt(2 * np.pi), special.ndtr(top)
    while high - low > 1e-10:
        width = (low + high) / 2
        all_within = (below_top - special.ndtr(top - width)) ** (n_groups - 1)
        too_narrow = np.trapezoid(density * all_within, top) < 1 - alpha
        low, high = (width, high) if too_narrow else (low, width)
    return float(special.ndtr(-high / np.sqrt(2)))


def best_pair(criterion: Callable[..., Floats], *tables: Bounds) -> GroupPair:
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
