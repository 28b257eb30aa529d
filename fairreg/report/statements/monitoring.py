"""What monitoring says: alarms, what could not be checked, and how it was done."""

from typing import Any, NamedTuple

from fairreg import __version__
from fairreg.data.groups import JOINT
from fairreg.errors import preview
from fairreg.report.statements import Statement
from fairreg.report.statements.audit_requirements import RATE_NAMES
from fairreg.report.statements.phrases import attribute_name, of_class, percent, quoted, share
from fairreg.stats.sequential import EARLY_LOOKS, EARLY_SHARE, FEWEST_TO_TEST, GAIN_TAIL

BASELINE_ROWS = "the baseline's labelled rows"
_COSTS = {
    "sensitivity": "{} more missed in every 100 cases",
    "specificity": "{} more wrongly flagged in every 100 patients without the finding",
}


def rate_name(quantity: str) -> str:
    return RATE_NAMES.get(quantity, quantity.replace("_", " "))


class Subject(NamedTuple):
    """A rate in one group, or with no `group` in everyone. `label` is one of several classes."""

    quantity: str
    attribute: str
    group: str | None
    label: Any

    @property
    def rate(self) -> str:
        return rate_name(self.quantity) + of_class(self.label, "for")

    @property
    def who(self) -> str:
        if self.group is None:
            return "all patients"
        return quoted(self.group) + ("" if self.attribute == JOINT else f" ({self.attribute})")


def period(name: str) -> str:
    """A bare number would read as a count, unless it is a year."""
    return f"period {name}" if name.isdecimal() and len(name) < 4 else name


def during(first: str, last: str) -> str:
    return f"in {period(last)}" if first == last else f"from {period(first)} to {last}"


class When(NamedTuple):
    """The periods whose rows raised the last alarm, and the period of the `first` alarm.

    It has `ended` if a later period was checked.
    """

    since: str
    until: str
    first: str
    ended: bool = False

    @property
    def span(self) -> str:
        pooled = f"over {period(self.since)} to {self.until}"
        return f"in {period(self.until)}" if self.since == self.until else pooled

    @property
    def history(self) -> str:
        if self.ended:
            return f" It alarmed {during(self.first, self.until)}, and has not since."
        return "" if self.first == self.until else f" It first alarmed in {period(self.first)}."


class Alarmed(Statement, frozen=True):
    """`latest` is the last period that had enough labels to be judged."""

    first: str
    last: str
    latest: str

    def words(self) -> str:
        if self.last != self.latest:
            return (
                f"Alarm {during(self.first, self.last)}. There was none after that, up to "
                f"{period(self.latest)}, which does not prove that the model has recovered."
            )
        since = "" if self.first == self.last else f" The first was in {period(self.first)}."
        return f"Alarm in {period(self.last)}, the latest that can be judged.{since}"


class NoAlarm(Statement, frozen=True):
    first: str
    last: str
    required: bool

    def words(self) -> str:
        meets = ", and whether it meets the requirement" * self.required
        return (
            f"No alarm {during(self.first, self.last)}: no rate got worse, and no gap widened, by "
            "more than chance explains. Only an audit shows whether the model was fair to begin "
            f"with{meets}."
        )


class HiddenFall(Statement, frozen=True):
    """`most` is the upper 95% limit of the fall since the baseline."""

    subject: Subject
    when: When
    most: float

    def words(self) -> str:
        return (
            f"The cases are too few to rule out that {self.subject.rate} was up to "
            f"{100 * self.most:.1f} percentage points below the baseline's {self.when.span}. In a "
            "group, a larger fall could go unnoticed."
        )


class TooFewCases(Statement, frozen=True):
    def words(self) -> str:
        return (
            "Too few cases to tell whether sensitivity has changed: the periods after the baseline "
            f"need labels for {FEWEST_TO_TEST} patients with the finding."
        )


class _Change(Statement, frozen=True):
    subject: Subject
    when: When
    reference: float
    baseline: float
    value: float

    @property
    def baseline_differs(self) -> bool:
        """The reference pools earlier periods, so it can hide a slow drift or a passing gain."""
        return abs(self.baseline - self.reference) >= 0.01


class RateFell(_Change, frozen=True):
    def words(self) -> str:
        points = 100 * (self.reference - self.value)
        cost = _COSTS[self.subject.quantity].format(f"{points:.{0 if points >= 2 else 1}f}")
        baseline = f" At the baseline it was {percent(self.baseline)}." * self.baseline_differs
        return (
            f"In {self.subject.who}, {self.subject.rate} fell from {percent(self.reference)} to "
            f"{percent(self.value)} {self.when.span}. That is {cost}.{baseline}"
            f"{self.when.history}"
        )


class BelowFloor(_Change, frozen=True):
    def words(self) -> str:
        return (
            f"In {self.subject.who}, {self.subject.rate} was {percent(self.value)} "
            f"{self.when.span}, below the {100 * self.reference:.10g}% that is required."
            f"{self.when.history}"
        )


class GapWidened(_Change, frozen=True):
    """The subject is the group with the lower rate."""

    higher: str

    def words(self) -> str:
        def lag(gap: float) -> str:
            return f"{100 * abs(gap):.1f} {'behind' if gap >= 0 else 'ahead'}"

        baseline = f" At the baseline it was {lag(self.baseline)}." * self.baseline_differs
        return (
            f"The gap in {self.subject.rate} by {attribute_name(self.subject.attribute)} widened: "
            f"{quoted(self.subject.group)} was {100 * self.value:.1f} percentage points behind "
            f"{quoted(self.higher)} {self.when.span}, and {lag(self.reference)} before."
            f"{baseline}{self.when.history}"
        )


class MoreAlarms(Statement, frozen=True):
    count: int

    def words(self) -> str:
        return f"{self.count} more {'figure' if self.count == 1 else 'figures'} alarmed; see below."


class NextStep(Statement, frozen=True):
    def words(self) -> str:
        return (
            "Ask what changed at that time: a scanner, a protocol, the patients who are referred, "
            "or how labels are made. After a remedy, start again with a new baseline."
        )


class LabelsAwaited(Statement, frozen=True):
    n_missing: int
    n_rows: int
    latest: str
    missing_there: float

    def words(self) -> str:
        return (
            f"{self.n_missing:,} of {self.n_rows:,} rows have no label, including "
            f"{share(self.missing_there)} of {period(self.latest)}. They count only in the share "
            "flagged."
        )


class FlaggedChanged(Statement, frozen=True):
    subject: Subject
    period: str
    baseline: float
    value: float

    def words(self) -> str:
        return (
            f"In {self.subject.who}, the {self.subject.rate} went from {percent(self.baseline)} at "
            f"the baseline to {percent(self.value)} in {period(self.period)}, beyond chance. "
            "It is no alarm, since the finding may have become more or less common. Getting that "
            "period's labels would settle it."
        )


class SelectiveLabels(Statement, frozen=True):
    period: str
    flagged: float
    others: float

    def words(self) -> str:
        better, worse = ("sensitivity", "specificity")[:: 1 if self.flagged > self.others else -1]
        return (
            f"In {period(self.period)}, {share(self.flagged)} of the flagged rows have a label, "
            f"and {share(self.others)} of the others. If labels follow the model's decision, "
            f"{better} looks better than it is and {worse} worse, which can hide an alarm or "
            "raise one. Label all rows, or a random sample of them."
        )


class Unchecked(Statement, frozen=True):
    subject: Subject
    groups: tuple[str, ...]

    def words(self) -> str:
        rows = "cases" if self.subject.quantity == "sensitivity" else "patients without the finding"
        return (
            f"By {attribute_name(self.subject.attribute)}, there are too few {rows} to follow "
            f"{self.subject.rate} in {preview(map(quoted, self.groups), 4)}."
        )


class NotMonitored(Statement, frozen=True):
    label: Any

    def words(self) -> str:
        return (
            f"Too few cases{of_class(self.label)} to monitor. The baseline needs {FEWEST_TO_TEST} "
            f"patients with it and {FEWEST_TO_TEST} without, so name more periods."
        )


def methods(compared: str, baseline: str, decision: str, requirement: str) -> str:
    """A paragraph that a paper can quote."""
    floors = f" We also tested against a requirement of {requirement}." if requirement else ""
    return (
        f"We monitored the model with fairreg {__version__} on {compared}, with {baseline} as the "
        f"baseline. The decision rule was: {decision[0].lower()}{decision[1:]}. After each period, "
        "we compared the last 1, 2, 3, 4, 6, 8, 11, ... periods with all periods from the baseline "
        "up to them, for a fall in sensitivity or specificity and for a wider gap between groups. "
        "Periods after the baseline were left out of that reference if they were better than it "
        f"at a one-sided level of {GAIN_TAIL:.0%}, and by over a third of the change being tested."
        f"{floors} Differences had MOVER limits from Clopper-Pearson intervals, at effective "
        "sample sizes that allow for each patient's rows within and across periods. Of a "
        f"family-wise error rate of 5%, the first {EARLY_LOOKS} looks spent equal parts of "
        f"{EARLY_SHARE:.0%}, and for larger k the first k looks spent all but "
        f"{EARLY_LOOKS * (1 - EARLY_SHARE):g}/k. The tests of each look shared its part by a "
        "weighted Bonferroni rule."
    )
