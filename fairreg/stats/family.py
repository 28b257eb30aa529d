"""The audit's former way to collect its tests, until it calls `measure_gaps`."""

from dataclasses import dataclass, field
from typing import Any

from fairreg.stats.contrasts import Disparity as Disparity
from fairreg.stats.gap_tests import GapTests, GroupingTests, judge
from fairreg.stats.gaps import WEIGHTS as WEIGHTS, GroupingDraws

Adjusted = GapTests


@dataclass
class Family:
    rows: dict[str, Any] = field(default_factory=dict)
    groupings: dict[str, GroupingTests] = field(default_factory=dict)
    n_tests: int = 0

    def add(self, classes: Any, cells: Any) -> None:
        self.groupings[cells.groups.name] = GroupingTests.of(GroupingDraws(classes, cells))

    def add_metric(self, attribute: str, metric: str, row: Any) -> None:
        self.leave_out(attribute, metric)
        self.groupings[attribute].gaps[metric] = row[0]
        self.groupings[attribute].statistics |= row[1]

    def leave_out(self, attribute: str, metric: str) -> None:
        self.groupings[attribute].gaps.pop(metric, None)

    def undefine_zeros(self, metrics: Any) -> None:
        for tests in self.groupings.values():
            tests.undefine_zeros(metrics)

    def judge(self, adjusted: Any = None) -> Any:
        tests = adjusted or adjust_together([self])[0]
        self.rows = {a: {m: g.as_row() for m, g in own.items()} for a, own in tests.gaps.items()}
        self.n_tests = tests.n_tests
        return tests.disparities


def adjust_together(families: Any) -> list[Adjusted]:
    return judge([family.groupings for family in families])
