"""What was audited and how: the facts at the top of a page, and a paragraph for a paper."""

from collections.abc import Iterator, Sequence
from typing import Any

from fairreg import __version__
from fairreg.data.decisions import OperatingPoint
from fairreg.data.groups import NOT_RECORDED
from fairreg.data.predictions import Predictions
from fairreg.data.requirements import Floors
from fairreg.data.sample import Sample
from fairreg.errors import preview
from fairreg.report.statements import Statement, listed
from fairreg.report.statements.audit_requirements import requirement
from fairreg.report.statements.phrases import interval, number, quoted, share, within_levels
from fairreg.stats.net_benefit import risk_threshold
from fairreg.stats.trends import trend_weights


class Facts(Statement, frozen=True):
    """Phrases under their headings. None stands for a name that was not given."""

    facts: dict[str, str | None]

    def words(self) -> str:
        return " ".join(f"{heading}: {fact}." for heading, fact in self.facts.items() if fact)


def decision(predictions: Predictions, model: str | None = None) -> str:
    """How the decisions were made, and where they or their thresholds came from."""
    points = [part.point for part in predictions.parts.values()]
    rule, *others = set(map(_rule, points))
    if others:
        origins = [p.origin or p.rule.origin() for p in points if p.threshold is not None]
        if len(origins) < len(points):
            origins.append("taken from scores of only two values")
        rule = f"Flagged at each finding's own threshold, {', or '.join(dict.fromkeys(origins))}"
    return f"{model}. {rule}" if model else rule


def compared(sample: Sample) -> str:
    """Who was audited, and in which groups."""
    rows = f"{len(sample):,} rows of " if sample.unit == "rows" else ""
    names = sample.attributes.names
    by = listed([*names, "their intersection"] if len(names) > 1 else names)
    within = f",{within_levels(sample.within_name)}" if sample.within else ""
    return f"{rows}{sample.n_patients:,} patients, by {by}{within}"


def target(predictions: Predictions, name: str | None) -> dict[str, str]:
    """What the model predicts, under the heading that suits it."""
    if predictions.target.findings:
        findings = [each.name for each in predictions.labels]
        return {"Findings": f"{len(findings)}: {preview(findings, 20)}"}
    name, questions = name or "the label", predictions.parts[None].questions
    classes, truth = preview(quoted(question.label) for question in questions), questions[0].truth
    if len(questions) > 1:
        return {"Finding": f"{name}, in {len(questions)} classes, each against the rest: {classes}"}
    cases = f"{truth.sum():,} {predictions.sample.unit} ({share(truth.mean())})"
    return {"A case": f"{name} is {classes}, which holds for {cases}"}


def measure(name: str | None, greater_is_better: bool | None) -> str | None:
    """What a number per case is."""
    if greater_is_better is None:
        return name
    return f"{name or 'Not named'}; {'higher' if greater_is_better else 'lower'} is better"


def overall_mean(mean: float, low: float, high: float) -> str:
    return f"The mean is {number(mean)} ({interval(low, high, None)})"


def methods(
    models: Sequence[Predictions],
    sample: Sample,
    n_boot: int,
    n_tests: int,
    required: dict[Any, Floors],
) -> str:
    """A paragraph that a paper can quote, on one model or on a pair."""
    what, parts = "the model", models[0].parts.values()
    if models[0].target.findings:
        what += f"'s {len(parts)} findings, each on the rows where its label is known,"
    rules = [rule[0].lower() + rule[1:] for rule in map(decision, models)]
    sentences = [*_design(what, sample), f"The decision rule was: {rules[0]}."]
    if any(len(part.questions) > 1 for part in parts):
        sentences.append("Each class was judged against the rest.")
    sentences.append(
        "In each group we estimated the sensitivity, the false positive rate and the share "
        "flagged, with 95% Clopper-Pearson intervals."
    )
    if any(part.has_scores for part in parts):
        sentences.append("AUC intervals use the larger of DeLong's and Newcombe's variances.")
    if any(part.has_risks for part in parts):
        sentences.append(
            "Calibration was compared as each group's mean residual from the calibration curve "
            "of all groups, at lower and at higher scores."
        )
    if any(map(risk_threshold, parts)):
        sentences.append(
            "Net benefit weighted false alarms by the odds of the threshold in use (Vickers and "
            "Elkin, 2006)."
        )
    sentences.append(_inference(n_boot, n_tests))
    if ordered := trend_weights(sample):
        sentences.append(
            f"Along {listed(ordered)}, linear trends in sensitivity and specificity were tested by "
            "permutation (Cochran-Armitage) within that same error rate, leaving out unknown "
            "values. Their slopes have cluster-robust 95% intervals."
        )
    if required:
        sentences.append(
            f"We required {requirement(required)} in every group. A group passed if its one-sided "
            "95% Clopper-Pearson lower limit, at its effective sample size, reached that value, "
            "and failed if its upper limit lay below it."
        )
    if len(models) > 1:
        sentences.append(
            f"A second model was audited on the same rows. Its decision rule was: {rules[1]}. "
            "Changes in rates have paired Wald intervals with Bonett and Price's adjustment, and "
            "changes in gaps are bounded pair by pair. A change was called clear if it remained "
            "so after Bonferroni's adjustment."
        )
    return " ".join(sentences)


def value_methods(name: str | None, sample: Sample, n_boot: int, n_tests: int) -> str:
    """The same for a number per case."""
    design = _design(f"the mean of {name or 'the value'}", sample)
    intervals = "Means have 95% Student intervals, widened for skewness."
    return " ".join([*design, intervals, _inference(n_boot, n_tests)])


def _rule(point: OperatingPoint) -> str:
    if point.threshold is not None:
        origin = point.origin or point.rule.origin()
        return f"Flagged at a score of {point.threshold:z.4g} or more, {origin}"
    if point.decisions_given:
        return f"The model's own decisions, {point.origin or 'as given'}"
    if point.scores_are_decisions:
        return "The model's own decisions, since its scores take only two values, such as 0 and 1"
    return "The class with the highest score"


def _design(what: str, sample: Sample) -> Iterator[str]:
    yield f"We audited {what} with fairreg {__version__} on {compared(sample)}."
    if sample.unit == "rows":
        yield "Patients were the independent units."
    else:
        yield "Rows were taken as independent."
    if any(NOT_RECORDED in values for values in sample.attributes.values):
        yield "Patients with no recorded value of an attribute formed a group of their own."
    if sample.few_unknown:
        yield f"By {listed(sample.few_unknown)}, it was too small to be compared."
    if any(hidden.figures.any() for hidden in sample.withheld.values()):
        yield f"Groups of fewer than {sample.min_group_size} patients were not compared."


def _inference(n_boot: int, n_tests: int) -> str:
    return (
        "A gap is the largest difference between two groups, and its lower limit comes from "
        "Tukey's simultaneous intervals. Differences between groups were tested by "
        f"precision-weighted chi-square statistics against {n_boot:,} draws from their null "
        f"distributions. The family-wise error rate over all {n_tests} gaps was held at 5% "
        "by a weighted Westfall-Young step-down procedure."
    )
