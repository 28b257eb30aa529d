"""The two groups that show a difference best. The widest often involves only the smallest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairreg.data.groups import Floats
from fairreg.data.targets import Question
from fairreg.stats.bounds import TAIL, Estimate
from fairreg.stats.cells import Cells
from fairreg.stats.means import Means
from fairreg.stats.quantities import Rate
from fairreg.stats.ranges import GroupEstimates, GroupPair

PREVALENCE = "prevalence"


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


@dataclass(frozen=True)
class Comparison:
    """Some terms, compared between the groups in every class and level."""

    terms: Sequence[str]
    classes: Sequence[ClassEstimates]
    cells: Cells

    @cached_property
    def estimates(self) -> GroupEstimates:
        return GroupEstimates.of(self.terms, [each.estimates for each in self.classes])

    def locate(self, pair: GroupPair) -> tuple[ClassEstimates, str, int]:
        """The class, term and level of a pair's row in `estimates`."""
        shape = len(self.classes), len(self.terms), self.cells.shape[0]
        k, term, level = map(int, np.unravel_index(pair.row, shape))
        return self.classes[k], self.terms[term], level

    def clearest(self) -> Contrast | None:
        """The difference that is largest for its precision, or None without two groups."""
        cells, pair = self.cells, self.estimates.clearest()
        if np.isinf(pair.value):
            return None
        of_class, quantity, level = self.locate(pair)
        row, counts = self.estimates.bounds(TAIL)[pair.row], of_class.counts[quantity][level]
        groups = [pair.lower, pair.higher]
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


def clearest_in_prevalence(
    questions: Sequence[Question], cells: Cells, alpha: float
) -> Contrast | None:
    """The clearest difference in prevalence, if any holds by Tukey's simultaneous intervals."""
    classes = []
    for question in questions:
        rate = Rate(Means(cells, question.truth[cells.rows], np.ones(len(cells.rows), bool)))
        estimates, counts = {PREVALENCE: rate.estimate}, {PREVALENCE: rate.counts}
        classes.append(ClassEstimates(question.label, estimates, counts))
    comparison = Comparison([PREVALENCE], classes, cells)
    contrast = comparison.clearest()
    return contrast if contrast and comparison.estimates.low(alpha) > 0 else None
