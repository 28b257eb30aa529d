"""What a search concludes."""

import math
from typing import NamedTuple

from fairreg.report.statements import Statement
from fairreg.report.statements.promises import IF_TRAINED_HERE
from fairreg.report.tables import with_interval


class Candidate(NamedTuple):
    """One row of the frontier. `gap` is the mean of `metric` over the attributes."""

    method: str
    params: str
    auc: float
    metric: str
    gap: float


class Unmitigated(Statement, frozen=True):
    """The best plain model. `noise_floor` is NaN for a metric that is no gap."""

    model: Candidate
    noise_floor: float
    within_noise: bool

    def words(self) -> str:
        method, _, auc, metric, gap = self.model
        relation = "within" if self.within_noise else "beyond"
        noise = f", which is {relation} sampling noise (floor {self.noise_floor:.3f})"
        words = (
            f"Without mitigation, {method} reaches AUC {auc:.3f} with a mean {metric} of {gap:.3f}"
        )
        return f"{words}{'' if math.isnan(self.noise_floor) else noise}."


class PlainModelKept(Statement, frozen=True):
    method: str
    within_noise: bool

    def words(self) -> str:
        reason = "No mitigation does better within the limits that were set"
        if self.within_noise:
            reason = "The gap is within noise"
        return f"{reason}, so the plain model ({self.method}) is kept."


class Chosen(Statement, frozen=True):
    model: Candidate

    def words(self) -> str:
        method, params, auc, metric, gap = self.model
        settings = f" ({params})" if params else ""
        return f"Chosen: {method}{settings}, with AUC {auc:.3f} and a mean {metric} of {gap:.3f}."


class Gain(Statement, frozen=True):
    gain: float
    low: float
    high: float
    n_candidates: int

    def words(self) -> str:
        return (
            f"It gains {with_interval(self.gain, self.low, self.high)}, so the gain "
            f"{'is clear' if self.low > 0 else 'may be noise'}. The interval allows for choosing "
            f"among {self.n_candidates} candidates; the estimate itself is optimistic."
        )


class KeepsEachGroupsCases(Statement, frozen=True):
    """Of a choice that levels up, and is another model than the best plain one."""

    def words(self) -> str:
        return (
            "On the held-out rows, no group finds fewer cases than under the plain model. The two "
            "rank patients differently, so a single patient may be flagged by the plain one only."
        )


class AgainstIncumbent(Statement, frozen=True):
    """`gap` is the incumbent's, or NaN for a metric that needs its scores."""

    metric: str
    gap: float
    within_alarms: bool

    def words(self) -> str:
        outcome = "No group finds fewer cases than under the incumbent, "
        if self.within_alarms:
            outcome += "with no more false alarms, on the rows that set the decisions."
        else:
            outcome += "but no candidate does that without more false alarms. Cases come first. "
            outcome += IF_TRAINED_HERE
        gap = f" The incumbent's mean {self.metric} is {self.gap:.3f}."
        return f"{outcome}{'' if math.isnan(self.gap) else gap} Costs are counted from it."


class PassedOver(Statement, frozen=True):
    """The candidate that would have won, had it kept the promise."""

    model: Candidate
    against_incumbent: bool
    keeps_cases: bool

    def words(self) -> str:
        method, params, auc, metric, gap = self.model
        if not self.keeps_cases:
            other = "incumbent" if self.against_incumbent else "plain model"
            reason = f"a group finds fewer cases than under the {other}"
        elif self.against_incumbent:
            reason = "it raises more false alarms than the incumbent"
        else:
            reason = "it needs too many false alarms to keep every group's cases"
        return (
            f"Passed over: {method}{f' ({params})' if params else ''}, with AUC {auc:.3f} and a "
            f"mean {metric} of {gap:.3f}, because {reason}."
            + " With level_up=False, cases may be traded for a smaller gap."
            * (not self.against_incumbent)
        )


class LeftUncalibrated(Statement, frozen=True):
    method: str

    def words(self) -> str:
        return (
            f"The repair found no difference in calibration to mend, so the most accurate model "
            f"({self.method}) is kept as it is."
        )


class MissedMaxGap(Statement, frozen=True):
    max_gap: float

    def words(self) -> str:
        return f"No candidate credibly reaches a gap of {self.max_gap:g}; this is the nearest."


class ThresholdOrigin(Statement, frozen=True):
    """`threshold` is None where each of several findings has its own."""

    threshold: float | None
    origin: str

    def words(self) -> str:
        if self.threshold is None:
            return f"Each finding's threshold was {self.origin}."
        return f"The threshold of {self.threshold:.3g} was {self.origin}."


class Misclassified(Statement, frozen=True):
    """The cost among more than two classes."""

    n_rows: int
    before: int
    after: int

    def words(self) -> str:
        return (
            f"Of {self.n_rows:,} rows, {self.before:,} were misclassified, and now {self.after:,} "
            "are."
        )
