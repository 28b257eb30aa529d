"""All the tests of one audit, which share one chance of a false alarm."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fairreg.data.groups import Floats
from fairreg.stats import gaps
from fairreg.stats.bounds import ALPHA
from fairreg.stats.cells import Cells
from fairreg.stats.contrasts import Contrast, clearest
from fairreg.stats.gaps import TERMS, TESTS, ClassStatistics, Row
from fairreg.stats.significance import step_down_evidence, weighted_evidence

# Each test's share of the false alarms. The decision rate follows prevalence, so it gets least.
WEIGHTS = {"tpr": 3, "auc": 3, "fpr": 2, "risk": 2, "decision_rate": 1}
OTHER_WEIGHT = 3

Adjusted = dict[tuple[str, str], float]  # P-values by attribute and test.


@dataclass(frozen=True)
class Disparity:
    """A quantity in which an attribute's groups differ beyond noise."""

    test: str
    contrast: Contrast
    p_adjusted: float


@dataclass
class Family:
    """Collects each grouping's `rows` of the table of gaps, and then judges them together."""

    rows: dict[str, dict[str, Row]] = field(default_factory=dict)
    # By attribute and test, and by attribute and metric. A user's metric is its own test.
    _statistics: dict[tuple[str, str], Floats] = field(default_factory=dict)
    _tests: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    _measured: dict[str, tuple[Sequence[ClassStatistics], Cells]] = field(default_factory=dict)

    def add(self, classes: Sequence[ClassStatistics], cells: Cells) -> None:
        """Add a grouping's bundled gaps."""
        name = cells.groups.name
        self._measured[name], self.rows[name] = (classes, cells), {}
        for metric in gaps.made_of(TERMS, classes[0].estimates):
            row = self.rows[name][metric] = gaps.gap_row(metric, classes, cells)
            if "p_value" in row:
                tests = self._tests[name, metric] = gaps.tests_of(metric)
                self._statistics |= {(name, t): gaps.over_classes(t, classes) for t in tests}
                row["clearest"] = clearest([q for t in tests for q in TESTS[t]], classes, cells)

    def add_metric(self, attribute: str, metric: str, row: Row) -> None:
        """Add a user's gap, whose row has its `statistics`. It replaces ours of that name."""
        self.leave_out(attribute, metric)
        self.rows[attribute][metric], test = row, f"metric {metric}"
        if "statistics" in row:
            self._tests[attribute, metric] = [test]
            self._statistics[attribute, test] = row.pop("statistics")

    def leave_out(self, attribute: str, metric: str) -> None:
        """Free a name for a user's metric."""
        self.rows[attribute].pop(metric, None)
        self._tests.pop((attribute, metric), None)

    def undefine_zeros(self, metrics: Sequence[str]) -> None:
        """Make these gaps undefined where they are 0, for a model that cannot show any."""
        for attribute, rows in self.rows.items():
            for metric in metrics:
                if rows.get(metric, {}).get("value") == 0:
                    rows[metric] = {"value": np.nan}
                    self._tests.pop((attribute, metric), None)

    @cached_property
    def evidence(self) -> Floats:
        """By test, how surprising the observed statistic is, and then each null draw."""
        weights = [WEIGHTS.get(test, OTHER_WEIGHT) for _, test in self._statistics]
        return weighted_evidence(np.array(list(self._statistics.values())), np.array(weights))

    @property
    def n_tests(self) -> int:
        """The number of gaps that have a p-value."""
        return len(self._tests)

    def judge(self, adjusted: Adjusted | None = None) -> tuple[Disparity, ...]:
        """Give each row its adjusted p-value and verdict. Return what differs, worst harm first.

        `adjusted` comes from `adjust_together`, if other families share the error rate.
        """
        adjusted = adjust_together([self])[0] if adjusted is None else adjusted
        for name, rows in self.rows.items():
            for metric, row in rows.items():
                own = [adjusted[name, test] for test in self._tests.get((name, metric), [])]
                row["p_adjusted"] = max(min(own), row["p_value"]) if own else np.nan
                row["exceeds_noise"] = bool(row["p_adjusted"] <= ALPHA)
        return tuple(
            Disparity(test, contrast, float(adjusted[name, test]))
            for test in TESTS
            for name, measured in self._measured.items()
            if adjusted.get((name, test), 1) <= ALPHA
            and (contrast := clearest(TESTS[test], *measured))
        )


def adjust_together(families: Sequence[Family]) -> list[Adjusted]:
    """Each family's p-values, adjusted for the tests of them all."""
    evidence = []
    for shift, family in enumerate(f for f in families if f._statistics):
        # Families with one seed draw alike, which would make a maximum over them too small.
        observed, draws = np.split(family.evidence, [1], axis=1)
        evidence.append(np.hstack([observed, np.roll(draws, shift, axis=1)]))
    found = iter(step_down_evidence(np.vstack(evidence)) if evidence else ())
    return [{key: float(next(found)) for key in family._statistics} for family in families]
