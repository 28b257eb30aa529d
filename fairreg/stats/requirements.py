"""Whether each group's rate reaches a floor: one-sided limits, and the cases that would settle it.

A model passes only if every group does. That is an intersection-union test, so its error rate is
that of one group, and the limits need no allowance for the number of groups.
"""

import numpy as np
import pandas as pd

from fairreg.data.groups import Flags, Floats
from fairreg.data.targets import Question
from fairreg.stats.bounds import ALPHA, Bounds
from fairreg.stats.cells import Cells
from fairreg.stats.clustered_rates import ClusteredRate
from fairreg.stats.means import Means

PASS, FAIL, CANNOT_TELL = "pass", "fail", "cannot tell"
MOST_CASES = 2**24


def counted_rows(truth: Flags, decided: Flags, name: str) -> Flags:
    """The rows that a rate is a share of."""
    return {"sensitivity": truth, "specificity": ~truth, "ppv": decided, "npv": ~decided}[name]


def measure_rate(question: Question, cells: Cells, name: str) -> ClusteredRate:
    """One of the rates that can be required. Each is the share of right decisions in some rows."""
    truth, decided = question.truth[cells.rows], question.decided[cells.rows]
    counted = counted_rows(truth, decided, name)
    return ClusteredRate.of(Means(cells, truth == decided, counted))[0]  # The one level.


def verdicts(limits: Bounds, floor: float) -> np.ndarray:
    """A group passes if its lower limit reaches the floor, and fails if its upper one is below."""
    return np.select([limits.low >= floor, limits.high < floor], [PASS, FAIL], CANNOT_TELL)


def judge_rate(question: Question, cells: Cells, name: str, floor: float) -> pd.DataFrame:
    """Each group's rate, limits and verdict, and the rows that it has and needs."""
    rate = measure_rate(question, cells, name)
    limits = rate.limits()
    verdict, needed = verdicts(limits, floor), np.full(len(rate.count), np.nan)
    unsettled = (verdict == CANNOT_TELL) & (rate.count > 0)
    needed[unsettled] = _cases_to_settle(rate[unsettled], floor)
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


def _cases_to_settle(rate: ClusteredRate, floor: float) -> Floats:
    """The fewest rows at which the same rate would pass or fail, by bisection."""

    def settles(n_rows: Floats) -> Flags:
        limits = rate.limits(growth=n_rows / rate.count)
        return np.asarray(verdicts(limits, floor) != CANNOT_TELL)

    too_few, enough = rate.count, np.full(len(rate.count), float(MOST_CASES))
    while (enough - too_few > 1).any():
        middle = np.ceil((too_few + enough) / 2)
        settled = settles(middle)
        too_few, enough = np.where(settled, too_few, middle), np.where(settled, middle, enough)
    return np.where(settles(enough), enough, np.nan)
