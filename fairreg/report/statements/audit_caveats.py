"""What an audit could not see, and its other remarks that hold no figure."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

from fairreg.data.groups import FEWEST_UNRECORDED_OF_A_CLASS, NOT_RECORDED
from fairreg.data.targets import FEWEST_CASES
from fairreg.errors import preview
from fairreg.report.statements import Statement, listed
from fairreg.report.statements.phrases import attribute_name, gap_name, quoted
from fairreg.stats.group_table import FEWEST_PATIENTS
from fairreg.stats.subgroup_search import FEWEST_ROWS

_DECIDES_ALIKE = "The gaps in errors cannot be compared, as a model decides alike for nearly all."


class Kind(Enum):
    """Each `Remark`'s sentence. It holds ``all`` its names, ``some``, or some ``quoted``."""

    NO_VERDICT = (
        "No verdict on the gaps until that is checked: as they stand, these rows cannot clear the "
        "model."
    )
    SHARE_FLAGGED = "The share flagged differs even for an accurate model if prevalence does."
    ONLY_DECISIONS = "Only decisions were given, so AUC and calibration are left out."
    TWO_VALUES = (
        "The scores are decisions, with only two values, so AUC and calibration are left out."
    )
    NOT_PROBABILITIES = "The scores are not between 0 and 1, so calibration is left out."
    ABSENT_CLASSES = "No row has the class {some}, so it has no sensitivity and no AUC."
    NEVER_DECIDED = "The model never decides for these classes: {some}."
    FEW_PATIENTS = (
        f"Only a large gap could show in these groups, with fewer than {FEWEST_PATIENTS} "
        "patients: {quoted}."
    )
    FEW_UNKNOWN = (
        f"By {{all}}, {quoted(NOT_RECORDED)} has fewer than {FEWEST_UNRECORDED_OF_A_CLASS} rows of "
        "a class, so it takes no part in the gaps."
    )
    UNAUDITED = "Too rare to audit, for lack of cases or of other rows: {all}."
    UNTESTED = "Not tested, since no two groups have labels to compare: {all}."
    GAPS_STEADY = "No gap in errors between groups changes by more than sampling noise."
    NOT_COMPARABLE = _DECIDES_ALIKE
    NONE_COMPARABLE = f"{{all}}: {_DECIDES_ALIKE}"
    SOME_COMPARABLE = f"{{all}}: {_DECIDES_ALIKE} No other gap changes by more than sampling noise."
    HARMED = "Clearly more cases are missed, overall or in a group, of {all}."
    NONE_HARMED = "In no finding or group do missed cases rise by more than sampling noise."
    NOT_SEARCHED = (
        "Not searched, since they identify patients, hold lists, or have no value that "
        f"{FEWEST_ROWS} patients share and {FEWEST_ROWS} lack: {{some}}."
    )


class Remark(Statement, frozen=True):
    """A fixed sentence, with the `names` of the classes, groups or findings that it concerns."""

    kind: Kind
    names: tuple[Any, ...] = ()

    @classmethod
    def if_any(cls, kind: Kind, names: Iterable[Any]) -> list[Statement]:
        """The remark, unless it concerns nothing."""
        return [cls(kind, named)] if (named := tuple(names)) else []

    def words(self) -> str:
        names = self.names
        return self.kind.value.format(all=listed(names), some=preview(names), quoted=_named(names))


class UnsettledGaps(Statement, frozen=True):
    """Attributes and metrics whose gap is `undefined`, or else significant only by itself."""

    gaps: tuple[tuple[str, str], ...]
    undefined: bool

    def words(self) -> str:
        reason = "Worth checking on new data, as significant alone but not among so many tests"
        if self.undefined:
            reason = "Undefined, for lack of groups to compare"
        return f"{reason}: {preview(gap_name(*gap) for gap in self.gaps)}."


class FewOfAClass(Statement, frozen=True):
    """Groups with few patients of some `classes`, which are named only if several are judged."""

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
    groups: tuple[str, ...]
    classes: tuple[Any, ...]

    def words(self) -> str:
        which = f" ({_named(self.classes)})" if self.classes else ""
        return (
            "Left out of the gaps in AUC and in one error rate, for lack of rows of a "
            f"class{which}: {_named(self.groups)}."
        )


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


class UnlabelledGroups(Statement, frozen=True):
    """Each is a finding, an attribute, and a group in which that finding is never known."""

    groups: tuple[tuple[Any, str, str], ...]

    def words(self) -> str:
        named = listed(f"{name} ({by} {quoted(group)})" for name, by, group in self.groups)
        return f"Not audited in a group that has no labels for it: {named}."


def _named(labels: tuple[Any, ...]) -> str:
    return preview(map(quoted, labels))
