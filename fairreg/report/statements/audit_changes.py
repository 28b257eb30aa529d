"""What a change of model costs and gains. `label` is None where only one class is judged."""

import math
from typing import Any, NamedTuple

from fairreg.report.statements import Statement
from fairreg.report.statements.phrases import (
    attribute_name,
    gap_name,
    interval,
    of_class,
    quoted,
    rounded,
)


class Errors(NamedTuple):
    """One model's counts on all rows."""

    cases: float
    missed: float
    false_alarms: float

    @property
    def sensitivity(self) -> float:
        return 1 - self.missed / self.cases if self.cases else math.nan

    @property
    def flagged_per_case(self) -> float:
        """The rows that are flagged for each case that is found."""
        found = self.cases - self.missed
        return 1 + self.false_alarms / found if found else math.nan


class Change(NamedTuple):
    """A figure under two models, and the 95% limits of its change.

    It is `clear` if it is not 0 even when allowing for all the changes looked at.
    """

    before: float
    after: float
    low: float
    high: float
    clear: bool

    @property
    def value(self) -> float:
        return self.after - self.before

    def written(self, form: str, remark: str = "") -> str:
        change, limits = rounded(self.value, f"+{form}"), interval(self.low, self.high, f"+{form}")
        return (
            f"from {self.before:z{form}} to {self.after:z{form}} (change {change}, "
            f"{limits}{'' if self.clear else remark})"
        )


class TotalCost(Statement, frozen=True):
    """The counts on all rows: of one label, or summed `over_findings`."""

    before: Errors
    after: Errors
    over_findings: bool = False

    def words(self) -> str:
        old, new = self.before, self.after
        alarms = f"from {old.false_alarms:,.0f} to {new.false_alarms:,.0f}"
        if self.over_findings:
            return (
                f"Over all findings, missed cases go from {old.missed:,.0f} to {new.missed:,.0f} "
                f"of {old.cases:,.0f}, and false alarms {alarms}."
                f"{_workload(old, new, 'findings')}"
            )
        return (
            f"Of {old.cases:,.0f} cases, {old.missed:,.0f} were missed before and "
            f"{new.missed:,.0f} are missed after (sensitivity {old.sensitivity:.2f} to "
            f"{new.sensitivity:.2f}). False alarms go {alarms}."
        )


class GroupCost(Statement, frozen=True):
    """The group that loses the most cases, or gains the most. `cases` is NaN if withheld."""

    attribute: str
    group: str
    missed_change: float
    cases: float
    sensitivity_before: float
    sensitivity_after: float

    def words(self) -> str:
        verb, outcome = ("pays", "missed") if self.missed_change > 0 else ("gains", "found")
        return (
            f"The group “{self.group}” of {self.attribute} {verb} most, with "
            f"{abs(self.missed_change):,.0f} more of its {_if_shown(self.cases)}cases {outcome} "
            f"(sensitivity {self.sensitivity_before:.2f} to {self.sensitivity_after:.2f})."
        )


class GroupAlarms(Statement, frozen=True):
    """The group that gets the most new false alarms. `others` is NaN if withheld."""

    attribute: str
    group: str
    false_alarms_change: float
    others: float

    def words(self) -> str:
        return (
            f"The group “{self.group}” of {self.attribute} gets the most new false alarms: "
            f"{self.false_alarms_change:,.0f} more among its {_if_shown(self.others)}negative rows."
        )


class ErrorsChange(Statement, frozen=True):
    """On all rows, per 1,000. `totals` are both models' counts, if one class is judged."""

    label: Any
    missed: Change
    false_alarms: Change
    unit: str
    totals: tuple[Errors, Errors] | None = None

    def words(self) -> str:
        workload = _workload(*self.totals, self.unit) if self.totals else ""
        return (
            f"Missed cases{of_class(self.label)} {_per_1000(self.missed, self.unit)}. False alarms "
            f"{_per_1000(self.false_alarms, self.unit)}.{workload}"
        )


class GroupCasesChange(Statement, frozen=True):
    """A group of whose cases more, or fewer, are missed. `cases` is NaN if withheld."""

    attribute: str
    group: str
    label: Any
    more_missed: float
    cases: float
    sensitivity: Change
    most: bool

    def words(self) -> str:
        verb, outcome = ("pays", "missed") if self.more_missed > 0 else ("gains", "found")
        return (
            f"By {attribute_name(self.attribute)}, {quoted(self.group)} {verb} "
            f"{'most' if self.most else 'too'}: {abs(self.more_missed):,.0f} more of its "
            f"{_if_shown(self.cases)}cases{of_class(self.label)} are {outcome}. Its "
            "sensitivity goes "
            f"{self.sensitivity.written('.2f', '; may be noise among so many groups')}."
        )


class GroupAlarmsRise(Statement, frozen=True):
    attribute: str
    group: str
    label: Any
    false_alarms: Change
    unit: str

    def words(self) -> str:
        return (
            f"By {attribute_name(self.attribute)}, {quoted(self.group)} gets more false "
            f"alarms{of_class(self.label)}: they {_per_1000(self.false_alarms, self.unit)}."
        )


class MetricChange(Statement, frozen=True):
    """Of a gap, of a user's metric, or of the pooled AUC."""

    attribute: str
    metric: str
    change: Change

    def words(self) -> str:
        name = "The AUC" if self.metric == "auc" else gap_name(self.attribute, self.metric, "The")
        verb = "goes" if not self.change.clear else "rises" if self.change.value > 0 else "falls"
        return f"{name} {verb} {self.change.written('.3f', '; may be noise')}."


def _if_shown(count: float) -> str:
    """A count and a space, to stand before a noun; or nothing if it is withheld."""
    return "" if math.isnan(count) else f"{count:,.0f} "


def _workload(before: Errors, after: Errors, flagged: str) -> str:
    """A space and a sentence, unless either model finds no case."""
    old, new = before.flagged_per_case, after.flagged_per_case
    if math.isnan(old + new):
        return ""
    return f" The {flagged} flagged for each case found go from {old:,.1f} to {new:,.1f}."


def _per_1000(change: Change, unit: str) -> str:
    verb = "rise" if change.low > 0 else "fall" if change.high < 0 else "go"
    return (
        f"{verb} from {change.before:.0f} to {change.after:.0f} per 1,000 {unit} (change "
        f"{rounded(change.value, '+.0f')}, {interval(change.low, change.high, '+.0f')}"
        f"{', within noise' if verb == 'go' else ''})"
    )
