"""What a study or a search left out, could not do, or was warned of."""

from collections.abc import Hashable
from enum import Enum
from typing import Any

from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.groups import FEWEST_UNRECORDED_OF_A_CLASS, LEAST_UNRECORDED_SHARE, NOT_RECORDED
from fairreg.data.targets import FEWEST_CASES
from fairreg.errors import preview
from fairreg.report.statements import Statement


class Caveat(Enum):
    """The kinds of `Note`. Each value is the sentence, with the names of the figures it takes."""

    # About a method.
    NEEDS_FEATURES = "{method} is left out: it needs a table or a pretrained encoder's features."
    NEEDS_CLIP = "{method} is left out: it needs a CLIP encoder."
    WRONG_TARGET = "{method} is left out: {reason}."
    LAST_EPOCH = (
        "{method} wraps its network, which so keeps its last epoch despite epoch_selection."
    )
    NEEDS_ATTRIBUTES = "{method} needs the attributes to predict."
    NO_SCORES = "{method} gives decisions only, at a threshold of its own."
    DECIDES_ITSELF = "{method} decides at thresholds of its own."
    OWN_THRESHOLD = "{method} decides at the threshold that it was given, and not at the study's."
    OWN_ENCODER = "{method} uses an encoder of its own."
    NOTHING_TO_PROBE = "{method} has no features of its own to probe, so its best AUC is chosen."
    ONE_DECISION = "{method} gave everyone one decision, so its gap of 0 means nothing."
    FAILED = "{method} failed in {n_trials} of its trials: {message}"
    WARNED = "{method} warned in {n_trials} of its trials: {message}"
    LACKS_FOLD = (
        "{method} lacks a fold in {n_lacking} of {n_repeats} repeats, which are left out whole. "
        "Run the study again to retry them."
    )
    LACKS_SITES = (
        "{method} failed without some of the sites, so its means are of other patients than the "
        "rest's. Read only its differences."
    )
    OTHER_BASELINE = "{method} has no result, so differences are measured from {baseline}."

    # About the rows.
    AGAINST_THE_REST = "{positive!r} is set against the {n_others} other classes."
    TEXT_UNUSED = "The text is not used: only a CLIP encoder reads it."
    NO_PATIENT_IDS = "No patient ids were given, so each image counts as another patient."
    UNRECORDED = (
        "{attribute!r} is unknown in {n_unknown} of {n_rows} rows, which count as the group "
        f"{NOT_RECORDED!r}. It takes part in the gaps if it has {FEWEST_UNRECORDED_OF_A_CLASS} "
        f"rows of each class, or {LEAST_UNRECORDED_SHARE:.0%} of all."
    )
    KEPT_OUT_OF_TRAINING = (
        "Up to {n_rows:,} rows of a split are left out of training and validation, since their "
        "patient or a copy of their input is also among the rows that the model is judged on."
    )
    MEANS_OVER_FINDINGS = (
        f"The figures are means over the findings with at least {FEWEST_CASES} cases and "
        f"{FEWEST_CASES} others among the held-out rows, or over all if none has."
    )

    # About other hospitals.
    IN_COHORT = "{cohort}: {note}"
    AT_SEVERAL_SITES = (
        "{n_patients} patients have rows at several sites. When one of those is left out, none of "
        "their rows is trained on."
    )
    SHARED_IDS = (
        "{n_ids} of its patient ids also occur in the training data. If they are the same people, "
        "remove them from one of the two."
    )
    REPEATS_TRAINING = (
        "{n_rows} of its rows are of patients whose inputs repeat the training data, and are left "
        "out."
    )
    READ_AS = "{column!r} is read as {finding!r}."

    def note(self, **figures: Any) -> Statement:
        return Note(self, figures)


class Note(Statement, frozen=True):
    """A caveat with its figures, by name."""

    caveat: Caveat
    figures: dict[str, Any]

    def words(self) -> str:
        return self.caveat.value.format(**self.figures)


class NotCompared(Statement, frozen=True):
    """Each group is an attribute and a value. They are all "not recorded", or else all tiny."""

    groups: tuple[tuple[str, str], ...]

    def words(self) -> str:
        groups = preview(map(": ".join, self.groups))
        if self.groups[0][1] == NOT_RECORDED:
            return f"Too few among the test rows to take part in the gaps: {groups}."
        return (
            f"Where a group has fewer than {MIN_GROUP_SIZE} patients among the test rows, it takes "
            f"no part in the gaps, and its figures are withheld: {groups}."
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


class TinySites(Statement, frozen=True):
    sites: tuple[str, ...]

    def words(self) -> str:
        few = f"fewer than {MIN_GROUP_SIZE} patients"
        return f"These sites have {few}, too few to test on: {preview(map(repr, self.sites))}."


class Unlabelled(Statement, frozen=True):
    findings: tuple[str, ...]

    def words(self) -> str:
        return f"It has no labels for {preview(self.findings, 20)}, which its means leave out."
