"""What was audited and how: the facts at the top of a page, and a paragraph for a paper."""

from typing import Any

from fairreg import __version__
from fairreg.data.decisions import OperatingPoint
from fairreg.errors import preview
from fairreg.report.statements import Statement, listed
from fairreg.report.statements.phrases import interval, number, quoted, share, within_levels

Interval = tuple[float, float, float]  # A value, and its 95% limits.


class Facts(Statement, frozen=True):
    """Phrases under their headings. None stands for a name that was not given."""

    facts: dict[str, Statement | None]

    def table(self) -> dict[str, str]:
        return {heading: str(fact or "Not named") for heading, fact in self.facts.items()}

    def words(self) -> str:
        return " ".join(f"{heading}: {fact}." for heading, fact in self.facts.items() if fact)


class DecisionRule(Statement, frozen=True):
    """How each part's decisions were made, and where they or their threshold came from."""

    points: tuple[OperatingPoint, ...]
    model: str | None = None

    def words(self) -> str:
        return f"{self.model}. {self.rule()}" if self.model else self.rule()

    def rule(self) -> str:
        if len(rules := set(map(_decision, self.points))) == 1:
            return rules.pop()
        origins = [_origin(point) for point in self.points if point.threshold is not None]
        if len(origins) < len(self.points):
            origins.append("taken from scores of only two values")
        return f"Flagged at each finding's own threshold, {', or '.join(dict.fromkeys(origins))}"

    def in_sentence(self) -> str:
        return self.rule()[0].lower() + self.rule()[1:]


class Compared(Statement, frozen=True):
    """Who was audited.

    `few_unknown` holds the attributes whose group "not recorded" is not compared, and
    `min_group_size` is None if no group is smaller.
    """

    n_rows: int
    n_patients: int
    attributes: tuple[str, ...]
    within: str | None
    any_unknown: bool
    few_unknown: tuple[str, ...]
    min_group_size: int | None

    def words(self) -> str:
        rows = f"{self.n_rows:,} rows of " if self.n_patients < self.n_rows else ""
        crossed = ["their intersection"] if len(self.attributes) > 1 else []
        within = f",{within_levels(self.within)}" if self.within else ""
        by = listed([*self.attributes, *crossed])
        return f"{rows}{self.n_patients:,} patients, by {by}{within}"

    def design(self, what: str) -> str:
        sentences = [f"We audited {what} with fairreg {__version__} on {self}."]
        if self.n_patients < self.n_rows:
            sentences.append("Patients were the independent units.")
        else:
            sentences.append("Rows were taken as independent.")
        if self.any_unknown:
            sentences.append(
                "Patients with no recorded value of an attribute formed a group of their own."
            )
        if self.few_unknown:
            sentences.append(f"By {listed(self.few_unknown)}, it was too small to be compared.")
        if least := self.min_group_size:
            sentences.append(f"Groups of fewer than {least} patients were not compared.")
        return " ".join(sentences)


class PositiveClass(Statement, frozen=True):
    target: str | None
    label: Any
    n_cases: int
    prevalence: float
    unit: str

    def words(self) -> str:
        return (
            f"{self.target or 'the label'} is {quoted(self.label)}, which holds for "
            f"{self.n_cases:,} {self.unit} ({share(self.prevalence)})"
        )


class Classes(Statement, frozen=True):
    target: str | None
    classes: tuple[Any, ...]

    def words(self) -> str:
        return (
            f"{self.target or 'the label'}, in {len(self.classes)} classes, each against the rest: "
            f"{preview(map(quoted, self.classes))}"
        )


class Findings(Statement, frozen=True):
    findings: tuple[Any, ...]

    def words(self) -> str:
        return f"{len(self.findings)}: {preview(self.findings, 20)}"


class Measure(Statement, frozen=True):
    name: str | None
    greater_is_better: bool | None

    def words(self) -> str:
        better = {True: "; higher is better", False: "; lower is better", None: ""}
        return (self.name or "Not named") + better[self.greater_is_better]


class Performance(Statement, frozen=True):
    """Errors as shares of all rows. `sensitivity` is None for several classes."""

    missed: float
    false_alarms: float
    sensitivity: float | None
    auc: Interval | None
    unit: str

    def words(self) -> str:
        auc = f". AUC {self.auc[0]:.3f} ({interval(*self.auc[1:])})" if self.auc else ""
        if self.sensitivity is None:
            return f"Per 1,000 {self.unit}, {1000 * self.missed:.0f} get the wrong class{auc}"
        return (
            f"Finds {share(self.sensitivity)} of the cases. Per 1,000 {self.unit}: "
            f"{1000 * self.missed:.0f} missed cases and {1000 * self.false_alarms:.0f} false "
            f"alarms{auc}"
        )


class TotalPerformance(Statement, frozen=True):
    """Counts over all findings, and the mean AUC of the `n_common` that are not too rare."""

    n_cases: int
    missed: int
    false_alarms: int
    mean_auc: float
    n_common: int

    def words(self) -> str:
        auc = f". Mean AUC {self.mean_auc:.3f} in the {self.n_common} that are not too rare"
        return (
            f"Over all findings, {self.missed:,} of {self.n_cases:,} cases are missed, with "
            f"{self.false_alarms:,} false alarms{auc if self.n_common else ''}"
        )


class OverallMean(Statement, frozen=True):
    mean: Interval

    def words(self) -> str:
        return f"The mean is {number(self.mean[0])} ({interval(*self.mean[1:], None)})"


class Methods(Statement, frozen=True):
    """`n_findings` is None for a single label. A pair has a `second` model."""

    compared: Compared
    decision: DecisionRule
    n_findings: int | None
    several_classes: bool
    has_auc: bool
    has_calibration: bool
    n_boot: int
    n_tests: int
    second: DecisionRule | None

    def words(self) -> str:
        what = "the model"
        if self.n_findings:
            what += f"'s {self.n_findings} findings, each on the rows where its label is known,"
        sentences = [
            self.compared.design(what),
            f"The decision rule was: {self.decision.in_sentence()}.",
        ]
        if self.several_classes:
            sentences.append("Each class was judged against the rest.")
        sentences.append(
            "In each group we estimated the sensitivity, the false positive rate and the share "
            "flagged, with 95% Clopper-Pearson intervals."
        )
        if self.has_auc:
            sentences.append("AUC intervals use the larger of DeLong's and Newcombe's variances.")
        if self.has_calibration:
            sentences.append(
                "Calibration was compared as each group's mean residual from the calibration curve "
                "of all groups, at lower and at higher scores."
            )
        sentences.append(_inference(self.n_boot, self.n_tests))
        if self.second:
            sentences.append(
                "A second model was audited on the same rows. Its decision rule was: "
                f"{self.second.in_sentence()}. Changes in rates have paired Wald intervals with "
                "Bonett and Price's adjustment, and changes in gaps are bounded pair by pair. A "
                "change was called clear if it remained so after Bonferroni's adjustment."
            )
        return " ".join(sentences)


class ValueMethods(Statement, frozen=True):
    compared: Compared
    name: str | None
    n_boot: int
    n_tests: int

    def words(self) -> str:
        design = self.compared.design(f"the mean of {self.name or 'the value'}")
        return (
            f"{design} Means have 95% Student intervals, widened for skewness. "
            f"{_inference(self.n_boot, self.n_tests)}"
        )


def _decision(point: OperatingPoint) -> str:
    if point.threshold is not None:
        return f"Flagged at a score of {point.threshold:.4g} or more, {_origin(point)}"
    if point.decisions_given:
        return f"The model's own decisions, {point.origin or 'as given'}"
    if point.scores_are_decisions:
        return "The model's own decisions, since its scores take only two values, such as 0 and 1"
    return "The class with the highest score"


def _origin(point: OperatingPoint) -> str:
    return point.origin or point.rule.origin()


def _inference(n_boot: int, n_tests: int) -> str:
    return (
        "A gap is the largest difference between two groups, and its lower limit comes from "
        "Tukey's simultaneous intervals. Differences between groups were tested by "
        f"precision-weighted chi-square statistics against {n_boot:,} draws from their null "
        f"distributions. The family-wise error rate over all {n_tests} gaps was held at 5% "
        "by a weighted Westfall-Young step-down procedure."
    )
