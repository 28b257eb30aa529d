"""Gathers what was audited and how, for the top of a page and for a paper's methods."""

from fairreg.auditing.results import AuditResults, PairedResults, ValueResults
from fairreg.data.groups import JOINT, NOT_RECORDED
from fairreg.data.sample import Sample
from fairreg.report.statements import Statement, Text, audit_facts as says
from fairreg.report.statements.audit_facts import Facts


def facts(audit: AuditResults) -> Facts:
    """Which model, which finding, which threshold, on whom, and how it does overall."""
    return Facts({
        "Model": Text(audit.subject.model) if audit.subject.model else None,
        **_target(audit),
        "Decision": _decision(audit),
        "Compared": _compared(audit.sample),
        "Overall": _performance(audit),
    })  # fmt: skip


def pair_facts(pair: PairedResults, stages: tuple[str, str]) -> Facts:
    """The same for two models, which `stages` tell apart."""
    models = {
        stage: _decision(audit, audit.subject.model)
        for stage, audit in zip(stages, (pair.before, pair.after), strict=True)
    }
    return Facts({**models, **_target(pair.before), "Compared": _compared(pair.before.sample)})


def value_facts(audit: ValueResults) -> Facts:
    """The same for a number per case."""
    mean, low, high = audit.overall[["mean", "mean_low", "mean_high"]].iloc[0]
    name, better = audit.subject.target, audit.greater_is_better
    return Facts({
        **({"Model": Text(audit.subject.model)} if audit.subject.model else {}),
        "Measure": says.Measure(name, better) if name or better is not None else None,
        "Compared": _compared(audit.sample),
        "Overall": says.OverallMean((mean, low, high)),
    })  # fmt: skip


def methods(audit: AuditResults, second: AuditResults | None = None) -> Statement:
    """A paragraph that a paper can quote, on one model or on a pair."""
    parts = audit.parts.values()
    return says.Methods(
        _compared(audit.sample),
        _decision(audit),
        n_findings=len(parts) if audit.several else None,
        several_classes=any(len(part.predicted.questions) > 1 for part in parts),
        has_auc=any(part.predicted.has_scores for part in parts),
        has_calibration="calibration_gap" in audit.gaps.index.unique("metric"),
        n_boot=audit.n_boot,
        n_tests=audit.n_tests,
        second=_decision(second) if second else None,
    )


def value_methods(audit: ValueResults) -> Statement:
    compared = _compared(audit.sample)
    return says.ValueMethods(compared, audit.subject.target, audit.n_boot, audit.n_tests)


def _decision(audit: AuditResults, model: str | None = None) -> says.DecisionRule:
    return says.DecisionRule(tuple(part.predicted.point for part in audit.parts.values()), model)


def _compared(sample: Sample) -> says.Compared:
    any_tiny = any(hidden.figures.any() for hidden in sample.withheld.values())
    return says.Compared(
        n_rows=len(sample),
        n_patients=sample.n_patients,
        attributes=tuple(sample.attributes.names),
        within=sample.within_name,
        any_unknown=any(NOT_RECORDED in values for values in sample.attributes.values),
        few_unknown=tuple(sample.few_unknown),
        min_group_size=sample.min_group_size if any_tiny else None,
    )


def _target(audit: AuditResults) -> dict[str, Statement]:
    if audit.several:
        return {"Findings": says.Findings(tuple(each.name for each in audit.predictions.labels))}
    part, name = audit.parts[None], audit.subject.target
    labels = tuple(question.label for question in part.predicted.questions)
    if len(labels) > 1:
        return {"Finding": says.Classes(name, labels)}
    prevalence, unit = part.n_cases / len(part.sample), part.sample.unit
    return {"A case": says.PositiveClass(name, labels[0], part.n_cases, prevalence, unit)}


def _performance(audit: AuditResults) -> Statement:
    parts = audit.parts.values()
    missed, alarms = sum(p.n_missed for p in parts), sum(p.n_false_alarms for p in parts)
    if audit.several:
        aucs = audit.overall["auc"].drop(list(audit.too_rare), errors="ignore").dropna()
        n_cases = sum(part.n_cases for part in parts)
        return says.TotalPerformance(n_cases, missed, alarms, aucs.mean(), len(aucs))
    predicted, n_rows, auc = audit.parts[None].predicted, len(audit.sample), None
    if predicted.has_scores:
        value, low, high = audit.summary.xs(JOINT).loc[["auc"]].iloc[0]
        auc = value, low, high
    sensitivity = audit.overall["tpr"].item() if len(predicted.questions) == 1 else None
    return says.Performance(missed / n_rows, alarms / n_rows, sensitivity, auc, audit.sample.unit)
