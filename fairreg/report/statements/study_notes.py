"""What a study or a search left out, could not do, or was warned of."""

from collections.abc import Hashable
from enum import Enum

from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.groups import FEWEST_UNRECORDED_OF_A_CLASS, LEAST_UNRECORDED_SHARE, NOT_RECORDED
from fairreg.data.targets import FEWEST_CASES
from fairreg.errors import preview
from fairreg.report.statements import Statement


class Caveat(Enum):
    """What sets one method apart from the rest."""

    NEEDS_FEATURES = "is left out: it needs a table or a pretrained encoder's features."
    NEEDS_CLIP = "is left out: it needs a CLIP encoder."
    LAST_EPOCH = "wraps its network, which so keeps its last epoch despite epoch_selection."
    NEEDS_ATTRIBUTES = "needs the attributes to predict."
    NO_SCORES = "gives decisions only, at a threshold of its own."
    DECIDES_ITSELF = "decides at thresholds of its own."
    OWN_THRESHOLD = "decides at the threshold that it was given, and not at the study's."
    OWN_ENCODER = "uses an encoder of its own."
    NOTHING_TO_PROBE = "has no features of its own to probe, so its best AUC is chosen."
    ONE_DECISION = "gave everyone one decision, so its gap of 0 means nothing."
    LACKS_SITES = (
        "failed without some of the sites, so its means are of other patients than the rest's. "
        "Read only its differences."
    )


class AboutMethod(Statement, frozen=True):
    method: str
    caveat: Caveat

    def words(self) -> str:
        return f"{self.method} {self.caveat.value}"


class WrongTarget(Statement, frozen=True):
    """`reason` is the error that a fit would give."""

    method: str
    reason: str

    def words(self) -> str:
        return f"{self.method} is left out: {self.reason}."


class TrialMessage(Statement, frozen=True):
    method: str
    failed: bool
    message: str
    n_trials: int

    def words(self) -> str:
        event = "failed" if self.failed else "warned"
        return f"{self.method} {event} in {self.n_trials} of its trials: {self.message}"


class LacksFold(Statement, frozen=True):
    method: str
    n_lacking: int
    n_repeats: int

    def words(self) -> str:
        return (
            f"{self.method} lacks a fold in {self.n_lacking} of {self.n_repeats} repeats, which "
            "are left out whole. Run the study again to retry them."
        )


class OtherBaseline(Statement, frozen=True):
    failed: str
    baseline: str

    def words(self) -> str:
        return f"{self.failed} has no result, so differences are measured from {self.baseline}."


class AgainstTheRest(Statement, frozen=True):
    positive: Hashable
    n_others: int

    def words(self) -> str:
        return f"{self.positive!r} is set against the {self.n_others} other classes."


class TextUnused(Statement, frozen=True):
    def words(self) -> str:
        return "The text is not used: only a CLIP encoder reads it."


class NoPatientIds(Statement, frozen=True):
    def words(self) -> str:
        return "No patient ids were given, so each image counts as another patient."


class Unrecorded(Statement, frozen=True):
    attribute: str
    n_unknown: int
    n_rows: int

    def words(self) -> str:
        return (
            f"{self.attribute!r} is unknown in {self.n_unknown} of {self.n_rows} rows, which count "
            f"as the group {NOT_RECORDED!r}. It takes part in the gaps if it has "
            f"{FEWEST_UNRECORDED_OF_A_CLASS} rows of each class, or "
            f"{LEAST_UNRECORDED_SHARE:.0%} of all."
        )


class KeptOutOfTraining(Statement, frozen=True):
    most_rows: int

    def words(self) -> str:
        return (
            f"Up to {self.most_rows:,} rows of a split are left out of training and validation, "
            "since their patient or a copy of their input is also among the rows that the model "
            "is judged on."
        )


class NotCompared(Statement, frozen=True):
    """Each group is an attribute and a value. They are all "not recorded", or else all tiny."""

    groups: tuple[tuple[str, str], ...]
    unrecorded: bool

    def words(self) -> str:
        groups = preview(map(": ".join, self.groups))
        if self.unrecorded:
            return f"Too few among the test rows to take part in the gaps: {groups}."
        return (
            f"Where a group has fewer than {MIN_GROUP_SIZE} patients among the test rows, it takes "
            f"no part in the gaps, and its figures are withheld: {groups}."
        )


class MeansOverFindings(Statement, frozen=True):
    def words(self) -> str:
        return (
            f"The figures are means over the findings with at least {FEWEST_CASES} cases and "
            f"{FEWEST_CASES} others among the held-out rows, or over all if none has."
        )


class TooRare(Statement, frozen=True):
    findings: tuple[Hashable, ...]
    in_all_repeats: bool

    def words(self) -> str:
        where = "the means, or not labelled" if self.in_all_repeats else "some of the repeats"
        return f"Too rare to count in {where}: {', '.join(map(str, self.findings))}."


class UndefinedMetric(Statement, frozen=True):
    metric: str
    attributes: tuple[str, ...]
    n_undefined: int
    n_repeats: int
    error: str | None

    def words(self) -> str:
        reason = self.error or "too few groups have the classes that it needs."
        return (
            f"{self.metric} is undefined for {preview(self.attributes)} in {self.n_undefined} of "
            f"{self.n_repeats} repeats, which its means leave out: {reason}"
        )


class InCohort(Statement, frozen=True):
    cohort: str
    statement: Statement

    def words(self) -> str:
        return f"{self.cohort}: {self.statement}"


class TinySites(Statement, frozen=True):
    sites: tuple[str, ...]

    def words(self) -> str:
        sites = preview(map(repr, self.sites))
        return (
            f"These sites have fewer than {MIN_GROUP_SIZE} patients, too few to test on: {sites}."
        )


class AtSeveralSites(Statement, frozen=True):
    n_patients: int

    def words(self) -> str:
        return (
            f"{self.n_patients} patients have rows at several sites. When one of those is left "
            "out, none of their rows is trained on."
        )


class SharedIds(Statement, frozen=True):
    n_ids: int

    def words(self) -> str:
        return (
            f"{self.n_ids} of its patient ids also occur in the training data. If they are the "
            "same people, remove them from one of the two."
        )


class RepeatsTraining(Statement, frozen=True):
    n_rows: int

    def words(self) -> str:
        return (
            f"{self.n_rows} of its rows are of patients whose inputs repeat the training data, and "
            "are left out."
        )


class Unlabelled(Statement, frozen=True):
    findings: tuple[str, ...]

    def words(self) -> str:
        return f"It has no labels for {preview(self.findings, 20)}, which its means leave out."


class ReadAs(Statement, frozen=True):
    column: str
    finding: str

    def words(self) -> str:
        return f"{self.column!r} is read as {self.finding!r}."
