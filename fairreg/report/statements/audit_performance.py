"""How good a model is, whatever its gaps: errors, workload, calibration and net benefit."""

from statistics import fmean

from fairreg.errors import preview
from fairreg.report.statements import Statement, listed
from fairreg.report.statements.audit_cautions import Which
from fairreg.report.statements.audit_changes import Change, Errors
from fairreg.report.statements.phrases import attribute_name, interval, number, quoted, share
from fairreg.stats.bounds import Summary


class Performance(Statement, frozen=True):
    """Of a single label on `n_rows`. With several classes, `errors` are summed over them."""

    errors: Errors
    n_rows: int
    unit: str
    several_classes: bool
    auc: Summary | None

    def words(self) -> str:
        errors, unit, auc = self.errors, self.unit, self.auc
        ranking = f" The AUC is {auc.value:.3f} ({interval(auc.low, auc.high)})." if auc else ""
        if self.several_classes:
            wrong = share(errors.missed / self.n_rows)
            return f"The model gives {wrong} of the {unit} the wrong class.{ranking}"
        others = errors.false_alarms / (self.n_rows - errors.cases)
        return (
            f"The model finds {share(errors.sensitivity)} of the cases, and flags {share(others)} "
            f"of the other {unit}.{_workload(errors, unit)}{ranking}"
        )


class TotalPerformance(Statement, frozen=True):
    """Of several findings. `aucs` has those that are not too rare."""

    errors: Errors
    aucs: tuple[float, ...]

    def words(self) -> str:
        errors, aucs = self.errors, self.aucs
        ranking = ""
        if aucs:
            ranking = (
                f" The mean AUC is {fmean(aucs):.3f} in the {len(aucs)} that are not too rare."
            )
        return (
            f"Over all findings, the model misses {errors.missed:,} of {errors.cases:,} cases, "
            f"with {errors.false_alarms:,} false alarms.{_workload(errors, 'findings')}{ranking}"
        )


class Miscalibrated(Statement, frozen=True):
    """On all rows, the probabilities are clearly not the risks. `model` names one of a pair."""

    error: float
    mean_score: float
    prevalence: float
    model: Which = None

    def words(self) -> str:
        opening = f"Calibration is lost: the {self.model} model's" if self.model else "The"
        return (
            f"{opening} scores should not be read as risks. Their calibration error is "
            f"{self.error:.3f}; the mean score is {share(self.mean_score)}, and the prevalence "
            f"{share(self.prevalence)}."
        )


class CalibrationLost(Statement, frozen=True):
    """By these attributes, only the second model's gap in calibration exceeds noise."""

    attributes: tuple[str, ...]

    def words(self) -> str:
        return (
            f"Calibration is lost by {listed(map(attribute_name, self.attributes))}: under the "
            "second model, the same score means another risk in some groups."
        )


class NoNetBenefit(Statement, frozen=True):
    """Each of `groups` is an attribute and a value."""

    groups: tuple[tuple[str, str], ...]
    threshold: float

    def words(self) -> str:
        return (
            f"At a risk threshold of {number(self.threshold)}, flagging nobody has a higher net "
            f"benefit than the model in {preview(map(_named, self.groups))}."
        )


class NetBenefitChange(Statement, frozen=True):
    """Per 1,000 rows of one `group`, which is an attribute and a value, or of all."""

    group: tuple[str, str] | None
    change: Change
    threshold: float
    unit: str

    def words(self) -> str:
        where = f" in {_named(self.group)}" if self.group else ""
        verb = "goes" if not self.change.clear else "rises" if self.change.value > 0 else "falls"
        return (
            f"At a risk threshold of {number(self.threshold)}, the net benefit per 1,000 "
            f"{self.unit}{where} {verb} {self.change.written('.1f', '; may be noise')}."
        )


def _workload(errors: Errors, flagged: str) -> str:
    if errors.missed == errors.cases:
        return ""
    return f" It flags {errors.flagged_per_case:,.1f} {flagged} for each case found."


def _named(group: tuple[str, str]) -> str:
    return f"{quoted(group[1])} by {attribute_name(group[0])}"
