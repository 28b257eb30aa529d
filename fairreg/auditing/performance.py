"""Which statements hold of how good a model is, and of whether its scores are risks."""

from collections.abc import Iterator

from fairreg.auditing.results import AuditResults, PartChanges, PartResults, count_errors
from fairreg.data.groups import JOINT
from fairreg.report.statements import Statement, audit_performance as says
from fairreg.report.statements.audit_cautions import Which
from fairreg.stats.bounds import Summary
from fairreg.stats.net_benefit import has_curves

# A calibration error is worth a warning if its lower limit exceeds this; or, for a rare finding,
# this share of the prevalence.
LARGE_ERROR, LARGE_SHARE = 0.05, 0.25


def overall(audit: AuditResults) -> Statement:
    """The errors, the workload and the AUC on all rows."""
    errors = count_errors(audit.parts.values())
    if audit.several:
        aucs = audit.overall["auc"].drop(list(audit.too_rare), errors="ignore").dropna()
        return says.TotalPerformance(errors, tuple(aucs))
    part, auc = audit.parts[None], None
    if part.predicted.has_scores:
        auc = Summary(*part.summary.xs("auc", level="metric").iloc[0].tolist())
    several_classes = len(part.predicted.questions) > 1
    return says.Performance(errors, len(part.sample), part.sample.unit, several_classes, auc)


def miscalibration(part: PartResults, model: Which = None) -> list[Statement]:
    """Probabilities that are wrong for everyone alike, which no gap shows."""
    if not has_curves(part.predicted):
        return []
    (question,), row = part.predicted.questions, part.overall.iloc[0]
    prevalence = float(question.truth.mean())
    tolerated = min(LARGE_ERROR, LARGE_SHARE * min(prevalence, 1 - prevalence))
    if not row["calibration_error_low"] > tolerated:
        return []
    error, mean_score = float(row["calibration_error"]), float(question.scores.mean())
    return [says.Miscalibrated(error, mean_score, prevalence, model)]


def calibration_lost(part: PartChanges) -> Iterator[Statement]:
    """What held of the first model's probabilities, and does not of the second's."""
    if not part.before.predicted.has_risks:
        return
    if not miscalibration(part.before):
        yield from miscalibration(part.after, "second")
    old, new = (_uncalibrated_by(results) for results in (part.before, part.after))
    lost = [by for by in new if by not in old]
    # The intersection shows an attribute's gap again.
    if named := tuple(by for by in lost if by != JOINT or len(new) == 1):
        yield says.CalibrationLost(named)


def _uncalibrated_by(part: PartResults) -> list[str]:
    gaps = part.each_gap.items()
    return [by for (by, metric), gap in gaps if metric == "calibration_gap" and gap.exceeds_noise]
