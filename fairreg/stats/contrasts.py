"""The two groups that show a difference best. The widest often involves only the smallest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairreg.stats.bounds import TAIL
from fairreg.stats.cells import Cells
from fairreg.stats.gaps import ClassStatistics, compare_groups, locate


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


def clearest(
    quantities: Sequence[str], classes: Sequence[ClassStatistics], cells: Cells
) -> Contrast | None:
    """The difference that is largest for its precision, or None without two groups."""
    estimates = compare_groups(quantities, [c.estimates for c in classes])
    pair = estimates.clearest()
    if np.isinf(pair.value):
        return None
    of_class, quantity, level = locate(pair, quantities, classes, cells)
    row, counts = estimates.bounds(TAIL)[pair.row], of_class.counts[quantity][level]
    lower, higher = (
        Side(cells.groups.labels[k], float(row.value[k]), int(counts[k]))
        for k in (pair.lower, pair.higher)
    )
    difference = row[pair.higher] - row[pair.lower]
    return Contrast(
        cells.groups.name,
        quantity,
        lower,
        higher,
        float(difference.low),
        float(difference.high),
        label=of_class.label if len(classes) > 1 else None,
        confounder=cells.levels.name,
        level=cells.level_name(level, [pair.lower, pair.higher]) if cells.shape[0] > 1 else None,
    )
