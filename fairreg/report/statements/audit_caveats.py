"""What an audit could not see. A gap is named by its attribute and its metric."""

from typing import Any

from fairreg.data.groups import FEWEST_UNRECORDED_OF_A_CLASS, NOT_RECORDED
from fairreg.data.targets import FEWEST_CASES
from fairreg.errors import preview
from fairreg.report.statements import Statement, listed
from fairreg.report.statements.phrases import attribute_name, gap_name, quoted
from fairreg.stats.group_table import FEWEST_PATIENTS


class NearMisses(Statement, frozen=True):
    gaps: tuple[tuple[str, str], ...]

    def words(self) -> str:
        return (
            "Worth checking on new data, as significant alone but not among so many tests: "
            f"{preview(gap_name(*gap) for gap in self.gaps)}."
        )


class UndefinedGaps(Statement, frozen=True):
    gaps: tuple[tuple[str, str], ...]

    def words(self) -> str:
        named = preview(gap_name(*gap) for gap in self.gaps)
        return f"Undefined, for lack of groups to compare: {named}."


class FewOfAClass(Statement, frozen=True):
    """`classes` is empty where only one is judged."""

    attribute: str
    groups: tuple[str, ...]
    classes: tuple[Any, ...]

    def words(self) -> str:
        return (
            f"By {attribute_name(self.attribute)}, there are fewer than {FEWEST_PATIENTS} patients "
            f"of {_named(self.classes) or 'one class'} in {_named(self.groups)}. Only a large gap "
            "could show there."
        )


class NoneOfAClass(Statement, frozen=True):
    """`classes` is empty where only one is judged."""

    groups: tuple[str, ...]
    classes: tuple[Any, ...]

    def words(self) -> str:
        which = f" ({_named(self.classes)})" if self.classes else ""
        return (
            "Left out of the gaps in AUC and in one error rate, for lack of rows of a "
            f"class{which}: {_named(self.groups)}."
        )


class FewPatients(Statement, frozen=True):
    groups: tuple[str, ...]

    def words(self) -> str:
        return (
            f"Only a large gap could show in these groups, with fewer than {FEWEST_PATIENTS} "
            f"patients: {_named(self.groups)}."
        )


class FewUnknown(Statement, frozen=True):
    attributes: tuple[str, ...]

    def words(self) -> str:
        return (
            f"By {listed(self.attributes)}, {quoted(NOT_RECORDED)} has fewer than "
            f"{FEWEST_UNRECORDED_OF_A_CLASS} rows of a class, so it takes no part in the gaps."
        )


class AbsentClasses(Statement, frozen=True):
    classes: tuple[Any, ...]

    def words(self) -> str:
        return f"No row has the class {preview(self.classes)}, so it has no sensitivity and no AUC."


class NeverDecided(Statement, frozen=True):
    classes: tuple[Any, ...]

    def words(self) -> str:
        return f"The model never decides for these classes: {preview(self.classes)}."


class OnlyDecisions(Statement, frozen=True):
    given_as_scores: bool

    def words(self) -> str:
        reason = "Only decisions were given"
        if self.given_as_scores:
            reason = "The scores are decisions, with only two values"
        return f"{reason}, so AUC and calibration are left out."


class NotProbabilities(Statement, frozen=True):
    def words(self) -> str:
        return "The scores are not between 0 and 1, so calibration is left out."


class GroupsWithheld(Statement, frozen=True):
    min_group_size: int
    n_groups: int

    def words(self) -> str:
        return (
            f"Groups of fewer than {self.min_group_size} patients ({self.n_groups:,} here) count "
            "in the overall figures but are not shown or compared, since that would reveal their "
            "patients' own results. Any count that would give theirs by subtraction is blank too."
        )


class LevelsWithheld(Statement, frozen=True):
    min_group_size: int
    within: str

    def words(self) -> str:
        return (
            f"Where a group has fewer than {self.min_group_size} patients in a level of "
            f"{self.within}, that level's name is withheld. If it has under {self.min_group_size} "
            "in all such levels, those rows are not compared."
        )


class RareFindings(Statement, frozen=True):
    cases: dict[Any, int]

    def words(self) -> str:
        counted = listed(f"{name} ({count:,})" for name, count in self.cases.items())
        return (
            f"Too rare to show any but a gross gap, with under {FEWEST_CASES} cases or under "
            f"{FEWEST_CASES} others (cases in brackets): {counted}."
        )


class UnauditedFindings(Statement, frozen=True):
    findings: tuple[Any, ...]

    def words(self) -> str:
        return f"Too rare to audit, for lack of cases or of other rows: {listed(self.findings)}."


class UntestedFindings(Statement, frozen=True):
    findings: tuple[Any, ...]

    def words(self) -> str:
        return f"Not tested, since no two groups have labels to compare: {listed(self.findings)}."


class UnlabelledGroups(Statement, frozen=True):
    """Each is a finding, an attribute, and a group in which that finding is never known."""

    groups: tuple[tuple[Any, str, str], ...]

    def words(self) -> str:
        named = listed(f"{name} ({by} {quoted(group)})" for name, by, group in self.groups)
        return f"Not audited in a group that has no labels for it: {named}."


def _named(labels: tuple[Any, ...]) -> str:
    return preview(map(quoted, labels))
