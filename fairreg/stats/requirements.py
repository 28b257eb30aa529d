"""Whether each group's rate reaches a floor: one-sided limits, and the cases that would settle it.

A model passes only if every group does. That is an intersection-union test, so its error rate is
that of one group, and the limits need no allowance for the number of groups.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.targets import Question
from fairreg.metrics.statistics import ratio
from fairreg.stats.bounds import ALPHA, Bounds, Proportion
from fairreg.stats.cells import Cells
from fairreg.stats.means import Means

PASS, FAIL, CANNOT_TELL = "pass", "fail", "cannot tell"
# A design effect is raised as if so many more patients erred in all their rows.
PSEUDO_PATIENTS = 2
MOST_CASES = 2**24


@dataclass(frozen=True)
class ClusteredRate:
    """A rate in each group, and what its precision depends on.

    Only patients with an error show whether a patient's errors come together. Near a rate of 1
    they are few, and the estimated `design_effect` is often far too small. It is therefore drawn
    towards `worst_design_effect`, which holds if a patient's rows always agree, the more so the
    fewer patients are `informative`.
    """

    value: Floats
    count: Floats
    design_effect: Floats
    worst_design_effect: Floats
    informative: Floats

    @classmethod
    def of(cls, cells: Cells, right: Flags, counted: Flags) -> Self:
        """The share of the `counted` rows that are `right`. `cells` has a single level."""
        rate = Means(cells, right[cells.rows], counted[cells.rows])
        sizes, hits = rate.unit_sizes, rate.unit_totals
        informative = np.minimum(cells.by_cell(hits < sizes), cells.by_cell(hits > 0))
        worst = ratio(cells.by_cell(sizes**2), rate.count)
        return cls(rate.value[0], rate.count[0], rate.design_effect[0], worst[0], informative[0])

    def __getitem__(self, groups: Flags | Codes) -> Self:
        return type(self)(*(getattr(self, field.name)[groups] for field in fields(self)))

    def limits(self, growth: Floats | float = 1.0) -> Bounds:
        """One-sided 95% limits, if each group had `growth` times as many patients."""
        trust = growth * self.informative / (growth * self.informative + PSEUDO_PATIENTS)
        design_effect = trust * self.design_effect + (1 - trust) * self.worst_design_effect
        return Proportion(self.value, growth * self.count / design_effect).bounds(ALPHA)

    def cases_to_settle(self, floor: float) -> Floats:
        """The fewest rows at which the same rate would pass or fail, by bisection."""

        def settles(n_rows: Floats) -> Flags:
            return verdicts(self.limits(n_rows / self.count), floor) != CANNOT_TELL

        too_few, enough = self.count, np.full(len(self.count), float(MOST_CASES))
        while (enough - too_few > 1).any():
            middle = np.ceil((too_few + enough) / 2)
            settled = settles(middle)
            too_few, enough = np.where(settled, too_few, middle), np.where(settled, middle, enough)
        return np.where(settles(enough), enough, np.nan)


def measure_rate(question: Question, cells: Cells, name: str) -> ClusteredRate:
    """One of the rates that can be required. Each is the share of right decisions in some rows."""
    truth, decided = question.truth, question.decided
    counted = {"sensitivity": truth, "specificity": ~truth, "ppv": decided, "npv": ~decided}
    return ClusteredRate.of(cells, truth == decided, counted[name])


def verdicts(limits: Bounds, floor: float) -> np.ndarray:
    """A group passes if its lower limit reaches the floor, and fails if its upper one is below."""
    return np.select([limits.low >= floor, limits.high < floor], [PASS, FAIL], CANNOT_TELL)


def judge_rate(question: Question, cells: Cells, name: str, floor: float) -> pd.DataFrame:
    """Each group's rate, limits and verdict, and the rows that it has and needs."""
    rate = measure_rate(question, cells, name)
    limits = rate.limits()
    verdict, needed = verdicts(limits, floor), np.full(len(rate.count), np.nan)
    unsettled = (verdict == CANNOT_TELL) & (rate.count > 0)
    needed[unsettled] = rate[unsettled].cases_to_settle(floor)
    columns = {
        "value": rate.value,
        "low": limits.low,
        "high": limits.high,
        "verdict": verdict,
        "cases": rate.count,
        "cases_needed": needed,
    }
    return pd.DataFrame(columns, pd.Index(cells.groups.labels, name="group"))


def fewest_to_pass(floor: float) -> int:
    """The independent rows that prove a floor if none of them is wrong: 29 for 0.9."""
    return int(np.ceil(np.log(ALPHA) / np.log(floor)))
