"""What was audited and how: the facts at the top of a page, and a paragraph for a paper."""

from collections.abc import Mapping

from fairreg import __version__
from fairreg.auditing import names
from fairreg.auditing.names import quoted
from fairreg.auditing.results import AuditResults, PairedResults, ValueResults
from fairreg.auditing.sample import ModelOutputs, Sample
from fairreg.data.groups import JOINT, NOT_RECORDED
from fairreg.errors import preview

PAIRED = (
    "A second model was audited on the same rows. Its decision rule was: {}. "
    "Changes in rates have paired Wald "
    "intervals with Bonett and Price's adjustment, and changes in gaps are bounded pair by pair. A "
    "change was called clear if it remained so after Bonferroni's adjustment."
)


def facts(found: AuditResults) -> dict[str, str]:
    """Which model, which finding, which threshold, on whom, and how it does overall."""
    return {
        "Model": found.subject.model or "Not named",
        **_finding(found),
        "Decision": decision_rule(found.model),
        "Compared": cohort(found.sample),
        "Overall": _performance(found),
    }


def pair_facts(found: PairedResults, titles: tuple[str, str]) -> dict[str, str]:
    """The same for two models, which `titles` tell apart."""
    models = {
        title: ". ".join(filter(None, [audit.subject.model, decision_rule(audit.model)]))
        for title, audit in zip(titles, (found.before, found.after), strict=True)
    }
    return {**models, **_finding(found.before), "Compared": cohort(found.before.sample)}


def value_facts(found: ValueResults) -> dict[str, str]:
    """The same for a number per case."""
    better = {True: "; higher is better", False: "; lower is better", None: ""}
    mean, low, high = found.overall[["mean", "mean_low", "mean_high"]].iloc[0]
    return {
        **({"Model": found.subject.model} if found.subject.model else {}),
        "Measure": (found.subject.target or "Not named") + better[found.greater_is_better],
        "Compared": cohort(found.sample),
        "Overall": f"The mean is {names.number(mean)} ({names.interval(low, high, None)})",
    }


def overview(found: AuditResults) -> str:
    """The facts as sentences, for where there is no page."""
    return as_sentences(facts(found))


def as_sentences(stated: Mapping[str, str]) -> str:
    return " ".join(f"{name}: {fact}." for name, fact in stated.items() if fact != "Not named")


def decision_rule(model: ModelOutputs) -> str:
    """How the decisions were made, and where they or their threshold came from."""
    if model.threshold is not None:
        return f"Flagged at a score of {model.threshold:.4g} or more, {threshold_origin(model)}"
    if model.decisions_given:
        return f"The model's own decisions, {model.origin or 'as given'}"
    if model.scores_are_decisions:
        return "The model's own decisions, since its scores take only two values, such as 0 and 1"
    return "The class with the highest score"


def threshold_origin(model: ModelOutputs) -> str:
    return model.origin or model.rule.origin()


def methods(found: AuditResults) -> str:
    """A paragraph that a paper can quote."""
    return " ".join([
        design(found.sample, "the model"),
        estimation(found, decision_rule(found.model)),
        inference(found.n_boot, found.n_tests),
    ])  # fmt: skip


def pair_methods(found: PairedResults) -> str:
    """The same for two models."""
    return f"{methods(found.before)} {paired(decision_rule(found.after.model))}"


def paired(rule: str) -> str:
    """The methods of a second model, which is decided by `rule`."""
    return PAIRED.format(_in_sentence(rule))


def value_methods(found: ValueResults) -> str:
    """The same for a number per case."""
    what = f"the mean of {found.subject.target or 'the value'}"
    return (
        f"{design(found.sample, what)} Means have 95% Student intervals, widened for skewness. "
        f"{inference(found.n_boot, found.n_tests)}"
    )


def design(sample: Sample, what: str) -> str:
    clustered = names.unit_name(sample) == "rows"
    said = [
        f"We audited {what} with fairreg {__version__} on {cohort(sample)}.",
        "Patients were the independent units." if clustered else "Rows were taken as independent.",
    ]
    if any(NOT_RECORDED in values for values in sample.attributes.values):
        said.append("Patients with no recorded value of an attribute formed a group of their own.")
    if sample.few_unknown:
        said.append(f"By {names.listed(sample.few_unknown)}, it was too small to be compared.")
    if any(hidden.figures.any() for hidden in sample.withheld.values()):
        said.append(f"Groups of fewer than {sample.min_group_size} patients were not compared.")
    return " ".join(said)


def estimation(found: AuditResults, rule: str) -> str:
    return " ".join(
        [
            f"The decision rule was: {_in_sentence(rule)}.",
            *["Each class was judged against the rest."] * (len(found.model.questions) > 1),
            "In each group we estimated the sensitivity, the false positive rate and the share "
            "flagged, with 95% Clopper-Pearson intervals.",
            *["AUC intervals use the larger of DeLong's and Newcombe's variances."]
            * found.model.has_scores,
            *[
                "Calibration was compared as each group's mean residual from the calibration curve "
                "of all groups, at lower and at higher scores."
            ]
            * ("calibration_gap" in found.gaps.index.unique("metric")),
        ]
    )


def inference(n_boot: int, n_tests: int) -> str:
    return (
        "A gap is the largest difference between two groups, and its lower limit comes from "
        "Tukey's simultaneous intervals. Differences between groups were tested by "
        f"precision-weighted chi-square statistics against {n_boot:,} draws from their null "
        f"distributions. The family-wise error rate over all {n_tests} gaps was held at 5% "
        "by a weighted Westfall-Young step-down procedure."
    )


def _in_sentence(phrase: str) -> str:
    return phrase[0].lower() + phrase[1:]


def _finding(found: AuditResults) -> dict[str, str]:
    questions, target = found.model.questions, found.subject.target or "the label"
    if len(questions) > 1:
        classes = preview(quoted(question.label) for question in questions)
        return {
            "Finding": f"{target}, in {len(questions)} classes, each against the rest: {classes}"
        }
    truth = questions[0].truth
    return {
        "A case": f"{target} is {quoted(questions[0].label)}, which holds for {truth.sum():,} "
        f"{names.unit_name(found.sample)} ({names.share(truth.mean())})"
    }


def cohort(sample: Sample) -> str:
    n_rows, n_patients = len(sample.patients), int(sample.patients.max()) + 1
    size = f"{n_rows:,} rows of " * bool(n_patients < n_rows) + f"{n_patients:,} patients"
    crossed = ["their intersection"] * (len(sample.groupings) > 1)
    within = f", within the levels of {sample.within.name}" if sample.within else ""
    return f"{size}, by {names.listed([*sample.attributes.names, *crossed])}{within}"


def _performance(found: AuditResults) -> str:
    questions, unit = found.model.questions, names.unit_name(found.sample)
    missed = sum((q.truth & ~q.decided).mean() for q in questions)
    if len(questions) > 1:
        said = f"Per 1,000 {unit}, {1000 * missed:.0f} get the wrong class"
    else:
        alarms = (~questions[0].truth & questions[0].decided).mean()
        said = (
            f"Finds {names.share(found.overall['tpr'].item())} of the cases. Per 1,000 {unit}: "
            f"{1000 * missed:.0f} missed cases and {1000 * alarms:.0f} false alarms"
        )
    if not found.model.has_scores:
        return said
    auc, low, high = found.summary.xs(JOINT).loc[["auc"]].iloc[0]
    return f"{said}. AUC {auc:.3f} ({names.interval(low, high)})"
