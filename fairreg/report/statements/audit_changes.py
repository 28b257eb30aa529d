"""What a change of model costs and gains. `label` is None where only one class is judged."""

from typing import Any, NamedTuple

from fairreg.report.statements import Statement, listed
from fairreg.report.statements.phrases import (
    attribute_name,
    count_if_shown,
    gap_name,
    interval,
    of_class,
    quoted,
)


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
        return (
            f"from {self.before:{form}} to {self.after:{form}} (change {self.value:+{form}}, "
            f"{interval(self.low, self.high, f'+{form}')}{'' if self.clear else remark})"
        )


class ErrorsChange(Statement, frozen=True):
    """On all rows, per 1,000."""

    label: Any
    missed: Change
    false_alarms: Change
    unit: str

    def words(self) -> str:
        return (
            f"Missed cases{of_class(self.label)} {_per_1000(self.missed, self.unit)}. False alarms "
            f"{_per_1000(self.false_alarms, self.unit)}."
        )


class GroupCasesChange(Statement, frozen=True):
    """A group of whose cases more, or fewer, are missed. `n_cases` is None if it is withheld."""

    attribute: str
    group: str
    label: Any
    more_missed: float
    n_cases: int | None
    sensitivity: Change
    most: bool

    def words(self) -> str:
        verb, outcome = ("pays", "missed") if self.more_missed > 0 else ("gains", "found")
        return (
            f"By {attribute_name(self.attribute)}, {quoted(self.group)} {verb} "
            f"{'most' if self.most else 'too'}: {abs(self.more_missed):,.0f} more of its "
            f"{count_if_shown(self.n_cases)}cases{of_class(self.label)} are {outcome}. Its "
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


class GapsSteady(Statement, frozen=True):
    def words(self) -> str:
        return "No gap in errors between groups changes by more than sampling noise."


class GapsNotComparable(Statement, frozen=True):
    """`findings` is empty for a single label."""

    findings: tuple[Any, ...]
    others_steady: bool

    def words(self) -> str:
        which = f"{listed(self.findings)}: " if self.findings else ""
        others = " No other gap changes by more than sampling noise." if self.others_steady else ""
        return (
            f"{which}The gaps in errors cannot be compared, as a model decides alike for nearly "
            f"all.{others}"
        )


class TotalErrorsChange(Statement, frozen=True):
    """Counts over all findings, before and after."""

    n_cases: int
    missed: tuple[int, int]
    false_alarms: tuple[int, int]

    def words(self) -> str:
        return (
            f"Over all findings, missed cases go from {self.missed[0]:,} to {self.missed[1]:,} of "
            f"{self.n_cases:,}, and false alarms from {self.false_alarms[0]:,} to "
            f"{self.false_alarms[1]:,}."
        )


class HarmedFindings(Statement, frozen=True):
    findings: tuple[Any, ...]

    def words(self) -> str:
        if not self.findings:
            return "In no finding or group do missed cases rise by more than sampling noise."
        return f"Clearly more cases are missed, overall or in a group, of {listed(self.findings)}."


def _per_1000(change: Change, unit: str) -> str:
    verb = "rise" if change.low > 0 else "fall" if change.high < 0 else "go"
    return (
        f"{verb} from {change.before:.0f} to {change.after:.0f} per 1,000 {unit} (change "
        f"{change.value:+.0f}, {interval(change.low, change.high, '+.0f')}"
        f"{', within noise' if verb == 'go' else ''})"
    )
