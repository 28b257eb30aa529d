"""What a repair promised, whether it could keep that, and at what price."""

from typing import Any, NamedTuple

from fairreg.report.statements import Statement, listed
from fairreg.report.statements.phrases import quoted
from fairreg.report.statements.repairs import Caveat, Doubt

MOST_NAMED = 12
# The usual reason for an incumbent that nothing can beat.
IF_TRAINED_HERE = "If the incumbent was trained on these rows, they flatter it: use others."


class Kept(Statement, frozen=True):
    """A promise that holds of the saved repair. It leads the findings."""


class Broken(Doubt, frozen=True):
    """A promise that these scores, or so few cases, do not allow."""


class CasesGained(Statement, frozen=True):
    """What levelling up finds and costs: of one label, or summed `over_findings`."""

    cases: float
    false_alarms: float
    over_findings: bool = False

    def words(self) -> str:
        cases, alarms = _counted(self.cases, "more case"), self.false_alarms
        if round(self.cases) < 1:
            price = f"gains no case, and costs {_counted(alarms, 'more false alarm')}"
        else:
            price = (
                f"costs {alarms / self.cases:.1f} false alarms for each case gained: it finds "
                f"{cases}, with {_counted(alarms, 'more false alarm')}"
            )
        opening = "Over all findings, levelling up" if self.over_findings else "Levelling up"
        return f"{opening} {price}. No score falls, so no case is lost."


class BeatsIncumbent(Kept, frozen=True):
    more_cases: float
    fewer_alarms: float

    def words(self) -> str:
        return (
            "On the rows of the fit, no group finds fewer cases than under the incumbent, and "
            f"there are no more false alarms: {_counted(self.more_cases, 'more case')} and "
            f"{_counted(self.fewer_alarms, 'fewer false alarm')} in all."
        )


class CannotBeatIncumbent(Broken, frozen=True):
    """`floor` is a requirement that had to be met as well."""

    more_alarms: float
    floor: float | None

    def words(self) -> str:
        also = "" if self.floor is None else f", and to prove a sensitivity of {self.floor:g},"
        cause = "" if also else f" {IF_TRAINED_HERE}"
        return (
            f"These scores cannot beat the incumbent. To find as many cases in every group{also} "
            f"takes {_counted(self.more_alarms, 'more false alarm')} than it raises. Cases come "
            f"first, so the repair raises them.{cause}"
        )


class LosesToIncumbent(Broken, frozen=True):
    groups: tuple[str, ...]

    def words(self) -> str:
        return (
            "Fewer cases are found than under the incumbent in "
            f"{_some_of(list(map(quoted, self.groups)))}."
        )


class GapAgainstIncumbent(Statement, frozen=True):
    """On the rows of the fit."""

    gap_name: str
    before: float
    after: float

    def words(self) -> str:
        narrower = round(self.after, 3) < round(self.before, 3)
        return (
            f"The {self.gap_name}, averaged over the attributes, goes from the incumbent's "
            f"{self.before:.3f} to {self.after:.3f}."
        ) + ("" if narrower else " That is no narrower.")


class FloorProven(Kept, frozen=True):
    """`out_of_fold` scores come from other models than the one that will predict."""

    floor: float
    n_proven: int
    n_groups: int
    out_of_fold: bool = False

    def words(self) -> str:
        some = "" if self.n_proven == self.n_groups else f"{self.n_proven} of "
        which = (
            "the one group" if self.n_groups == 1 else f"each of {some}the {self.n_groups} groups"
        )
        limit = ""
        if self.out_of_fold:
            limit = " That is proven for the folds' models, so confirm it for the final one."
        return (
            f"In {which}, the true sensitivity is at least {self.floor:g} with 95% confidence, for "
            f"patients like these.{limit}"
        )


class CopiesVoidProof(Broken, frozen=True):
    """Repeated rows that count as patients make every limit too narrow."""

    floor: float
    n_repeats: int
    n_rows: int

    def words(self) -> str:
        return (
            f"A sensitivity of {self.floor:g} is not proven: {self.n_repeats:,} of "
            f"{self.n_rows:,} rows repeat another's score, class and groups, and each was counted "
            "as a patient. Drop the duplicates, or name the patients."
        )


class SmallGroup(NamedTuple):
    """`cases` is None if withheld."""

    name: str
    cases: int | None
    needed: int


class FloorUnproven(Broken, frozen=True):
    floor: float
    groups: tuple[SmallGroup, ...]

    def words(self) -> str:
        each = [
            f"{quoted(name)} needs {needed:,} cases" + ("" if has is None else f" (it has {has:,})")
            for name, has, needed in self.groups
        ]
        return (
            f"Too few cases to prove a sensitivity of {self.floor:g}: {_some_of(each)}. Such a "
            "group takes the most cautious threshold of the groups that it belongs to."
        )


class RareFindingsHeld(Broken, frozen=True):
    """Findings that are too rare to repair, under a requirement or against an incumbent."""

    names: tuple[Any, ...]

    def words(self) -> str:
        return (
            f"The promise is not proven for {listed(self.names)}, with so few cases. The threshold "
            "is only lowered until every case that had to be found here is flagged."
        )


class FromRowsOfProof(Statement, frozen=True):
    def words(self) -> str:
        return (
            "These figures are the saved repair's, on the rows of its fit. Expect a slightly "
            "lower sensitivity on new patients, for which the floor allows."
        )


class CalibratedToRows(Caveat, frozen=True):
    def words(self) -> str:
        return (
            "The risks are calibrated to these rows. If cases are commoner here than in use, give "
            "a sample_weight that restores their share."
        )


class ErrorGapAfterCalibration(Statement, frozen=True):
    before: float
    after: float

    def words(self) -> str:
        return (
            f"The equalised-odds gap goes from {self.before:.3f} to {self.after:.3f}. Where "
            "prevalence differs between groups, equal risks cost equal error rates."
        )


def _counted(count: float, noun: str) -> str:
    return f"{count:z,.0f} {noun}{'' if round(count) == 1 else 's'}"


def _some_of(words: list[str]) -> str:
    rest = len(words) - MOST_NAMED
    return listed(words if rest <= 1 else [*words[:MOST_NAMED], f"{rest} more groups"])
