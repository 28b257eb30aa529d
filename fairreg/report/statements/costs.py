"""What a change of decisions costs, in missed cases and false alarms."""

from fairreg.report.statements import Statement
from fairreg.report.statements.phrases import count_if_shown


class TotalCost(Statement, frozen=True):
    """On all rows."""

    cases: float
    missed_before: float
    missed_after: float
    false_alarms_before: float
    false_alarms_after: float
    sensitivity_before: float
    sensitivity_after: float

    def words(self) -> str:
        return (
            f"Of {self.cases:,.0f} cases, {self.missed_before:,.0f} were missed before and "
            f"{self.missed_after:,.0f} are missed after (sensitivity {self.sensitivity_before:.2f} "
            f"to {self.sensitivity_after:.2f}). False alarms go from "
            f"{self.false_alarms_before:,.0f} to {self.false_alarms_after:,.0f}."
        )


class GroupCost(Statement, frozen=True):
    """The group that loses the most cases, or gains the most. `cases` is NaN if withheld."""

    attribute: str
    group: str
    more_missed: float
    cases: float
    sensitivity_before: float
    sensitivity_after: float

    def words(self) -> str:
        verb, outcome = ("pays", "missed") if self.more_missed > 0 else ("gains", "found")
        return (
            f"The group “{self.group}” of {self.attribute} {verb} most, with "
            f"{abs(self.more_missed):,.0f} more of its {count_if_shown(self.cases)}cases {outcome} "
            f"(sensitivity {self.sensitivity_before:.2f} to {self.sensitivity_after:.2f})."
        )


class GroupAlarms(Statement, frozen=True):
    """The group that gets the most new false alarms. `others` is NaN if withheld."""

    attribute: str
    group: str
    more_alarms: float
    others: float

    def words(self) -> str:
        return (
            f"The group “{self.group}” of {self.attribute} gets the most new false alarms: "
            f"{self.more_alarms:,.0f} more among its {count_if_shown(self.others)}negative rows."
        )
