"""What a post-processor gained, what to doubt, and what to know before relying on it."""

from typing import Any

from fairreg.data.targets import FEWEST_CASES
from fairreg.report.statements import Statement, Text


class Doubt(Statement, frozen=True):
    """A sign that the scores or the operating point are not as meant. A fit warns of it."""


class Caveat(Statement, frozen=True):
    """What holds of a method on any rows. It is said once, and on a page's first screen."""


class WordedDoubt(Text, Doubt, frozen=True):
    """A doubt that comes in words, as from a stored file."""


class NoBetterThanGuessing(Doubt, frozen=True):
    auc: float

    def words(self) -> str:
        return (
            f"The AUC is {self.auc:.2f}, no better than guessing, so nothing is repaired. Check "
            "that these are the positive class's scores."
        )


class PerfectScores(Doubt, frozen=True):
    """The scores separate so many cases as hardly any but training rows' do."""

    auc: float

    def words(self) -> str:
        return (
            f"The AUC is {self.auc:.3f}. If the model was trained on these rows, neither their gap "
            "nor their threshold holds for new patients. Fit the repair on other rows."
        )


class ThresholdOffScale(Doubt, frozen=True):
    threshold: float

    def words(self) -> str:
        return (
            f"The threshold {self.threshold:g} suits probabilities, and the scores are none. It is "
            "taken on their own scale."
        )


class OneDecision(Doubt, frozen=True):
    def words(self) -> str:
        return "At this threshold everyone gets one decision, so there is no gap to mend."


class EnrichedSample(Doubt, frozen=True):
    prevalence: float
    mean_risk: float
    false_alarm_rate: float

    def words(self) -> str:
        return (
            f"{self.prevalence:.0%} of these rows are cases, and the model's risks average "
            f"{self.mean_risk:.1%}. If the sample is enriched with cases, a threshold set by its "
            f"prevalence is too low: it flags {self.false_alarm_rate:.0%} of those without the "
            "finding. Give the threshold in use, one such as 'sensitivity:0.9', or a sample_weight "
            "that restores the true prevalence."
        )


class TiesBlockShift(Doubt, frozen=True):
    tied: float

    def words(self) -> str:
        return (
            f"{self.tied:.0%} of the rows share the score at the threshold, and move together. No "
            "shift both narrows the gap and keeps the operating point. One that flags more may: "
            "leave out level_up=False, or --no-level-up."
        )


class TiesMoveShare(Doubt, frozen=True):
    before: float
    after: float

    def words(self) -> str:
        return (
            f"The share flagged goes from {self.before:.1%} to {self.after:.1%}. Patients with "
            "equal scores move together, so these ties allow no nearer share."
        )


class NothingToCompare(Statement, frozen=True):
    changed: bool

    def words(self) -> str:
        outcome = "no gap can be measured" if self.changed else "the scores are left as they are"
        return f"No attribute has two groups to compare, so {outcome}."


class LeftAlone(Statement, frozen=True):
    """`has_path` says whether shifts of many strengths were tried."""

    gap_name: str
    gap: float
    within_noise: bool
    has_path: bool

    def words(self) -> str:
        if self.within_noise:
            reason = "That is within sampling noise"
        elif self.has_path:
            reason = "No shift of the groups with enough patients narrows it within the limits"
        else:
            reason = "The method finds nothing to change"
        return (
            f"The {self.gap_name}, averaged over the attributes, is {self.gap:.3f}. {reason}, so "
            "the scores are left as they are."
        )


class RatesStay(Statement, frozen=True):
    sensitivity: float
    specificity: float

    def words(self) -> str:
        return (
            f"The sensitivity stays at {self.sensitivity:.2f}, and the specificity at "
            f"{self.specificity:.2f}."
        )


class GapAndAuc(Statement, frozen=True):
    """On the rows of the fit."""

    gap_name: str
    gap_before: float
    gap_after: float
    auc_before: float
    auc_after: float

    def words(self) -> str:
        return (
            f"The {self.gap_name}, averaged over the attributes, goes from {self.gap_before:.3f} "
            f"to {self.gap_after:.3f}, and the AUC from {self.auc_before:.3f} to "
            f"{self.auc_after:.3f}."
        )


class AuditedGap(Statement, frozen=True):
    """As the audit of a repair measures it."""

    gap_name: str
    before: float
    after: float
    noise_floor: float

    def words(self) -> str:
        return (
            f"The {self.gap_name}, averaged over the attributes, goes from {self.before:.3f} to "
            f"{self.after:.3f}. Sampling noise alone gives {self.noise_floor:.3f}."
        )


class LargerBudget(Statement, frozen=True):
    auc_loss: float
    budget: float
    gap: float

    def words(self) -> str:
        return (
            f"Giving up {self.auc_loss:.3f} of AUC, and not {self.budget:g}, would reach a gap of "
            f"{self.gap:.3f}."
        )


class CostsCalibration(Caveat, frozen=True):
    def words(self) -> str:
        return (
            "The repaired scores are not each patient's own risk: where prevalence differs between "
            "groups, equal error rates cost calibration within them."
        )


class EstimatesGroups(Caveat, frozen=True):
    def words(self) -> str:
        return (
            "This repair estimates each patient's groups from the features, and acts on the "
            "estimate. At another site the estimate can stand for something else."
        )


class NeedsAttributes(Statement, frozen=True):
    """Of a search's choice."""

    def words(self) -> str:
        return "The chosen model needs sensitive_features= to predict."


class GaveNoCandidate(Statement, frozen=True):
    """Of a post-processor that the user named in a search."""

    name: str

    def words(self) -> str:
        return f"{self.name} left the best models' scores as they were, so it gave no candidate."


class FromRowsOfFit(Statement, frozen=True):
    def words(self) -> str:
        return "These figures are from the rows of the fit. Expect a larger gap on new patients."


class FromHeldOutRows(Statement, frozen=True):
    def words(self) -> str:
        return (
            "These figures are from patients that the repair was not fitted on. The folds' errors "
            "cancel in part, so expect a somewhat larger gap on new patients."
        )


class FromSavedRepair(Statement, frozen=True):
    def words(self) -> str:
        return (
            "These figures are the saved repair's, on the rows of its fit, since many scores are "
            "tied and repairs of fewer patients cut them elsewhere. Expect a larger gap on new "
            "patients."
        )


class FindingsRepaired(Statement, frozen=True):
    names: tuple[Any, ...]
    n_findings: int

    def words(self) -> str:
        if not self.names:
            return "No finding's scores are changed."
        return f"Repaired {len(self.names)} of {self.n_findings} findings: {_joined(self.names)}."


class FindingsWithinNoise(Statement, frozen=True):
    names: tuple[Any, ...]

    def words(self) -> str:
        return f"Left as they are, with gaps within sampling noise: {_joined(self.names)}."


class TooRare(Statement, frozen=True):
    names: tuple[Any, ...]

    def words(self) -> str:
        return (
            f"Too rare to repair, with under {FEWEST_CASES} cases or under {FEWEST_CASES} others: "
            f"{_joined(self.names)}."
        )


def _joined(names: tuple[Any, ...]) -> str:
    return ", ".join(map(str, names))
