"""Which tables and figures an audit's page shows, and their captions.

The sections for clinicians come first, and the statistics one step below. They are made one at a
time, since a notebook shows only the first two. One without blocks is not shown.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fairreg.auditing import caveats, changes, description, tables, verdicts
from fairreg.auditing.results import (
    AuditResults,
    GroupResults,
    PairedResults,
    PartChanges,
    PartResults,
    ValueResults,
    under_targets,
)
from fairreg.data.groups import JOINT, Grouping
from fairreg.data.sample import Sample
from fairreg.data.scores import are_probabilities
from fairreg.data.targets import Question
from fairreg.errors import unknown_name
from fairreg.report import figures, thresholds
from fairreg.report.gap_map import gap_map
from fairreg.report.page import Block, Section
from fairreg.report.statements import Statement, in_words, listed
from fairreg.report.statements.phrases import QUANTITIES, quoted
from fairreg.stats.sweep import sweep_thresholds

MOST_ROWS = 50
MOST_CURVES = 14
DRAWN = ("tpr", "fpr", "auc", "decision_rate")

READING_GROUPS = (
    "Brackets hold 95% intervals. Patients needed is how many each group must have, for "
    "an audit to have an 80% chance of finding 100 more missed per 1,000 cases in one of them."
)
READING_THRESHOLDS = (
    "Each point on a line is one threshold, and the dot is the one in use. The gap is the largest "
    "difference between groups in either error rate. It vanishes at both ends, where everyone or "
    "nobody is flagged, so read it beside the missed cases."
)
READING_GAPS = (
    "A gap is the largest difference between two groups, so even a fair model shows one: the "
    "noise floor is its mean size on groups like these. Brackets hold 95% intervals. The p-value "
    "weighs all groups by their precision, and is adjusted for all {} gaps. Where it finds a "
    "pattern that no single pair shows, only the upper limit is given. The evidence can lie "
    "in another rate, or other groups, than the widest difference."
)
GAP_DEFINITIONS = (
    "Sensitivity is the share of cases found. Equalised odds takes the larger of the gaps in "
    "sensitivity and in the false alarm rate; summed error rates adds the two for the worst pair. "
    "Calibration compares the share of cases at the same scores. The share flagged also reflects "
    "real differences in prevalence. Where prevalence differs, no useful model has both equal "
    "error rates and equal calibration."
)
READING_AUCS = (
    "Pooled AUC gains from any difference in prevalence between groups; the mean within groups "
    "does not. The equity-scaled AUC shrinks the pooled one by the groups' distances from it. "
    "Noise pulls that and the worst group's AUC down where groups are small."
)
READING_MAP = (
    "Each cell holds the largest difference between two groups in either error rate, and in "
    "brackets what chance alone would give. A cell is coloured where the groups differ beyond "
    "sampling noise, allowing for all findings, and says in what. Grey findings are too rare to "
    "show any but a gross gap."
)
READING_GROUP_CHANGES = (
    "Each cell goes from before to after, on the same rows. Brackets hold the 95% interval of the "
    "change. Missed cases and false alarms are per 1,000 of the group's rows."
)
READING_METRIC_CHANGES = (
    "Each change is the value after minus that before, on the same rows, with its 95% interval. A "
    "change is clear if it stays so when allowing for all the changes looked at."
)
READING_FINDING_CHANGES = (
    "Each cell goes from before to after, on the same rows. The gap is the largest difference "
    "between groups in either error rate, averaged over the attributes."
)
NOTES, METHODS = "How the table was read", "Methods, for a paper"


def audit_sections(audit: AuditResults) -> Iterator[Section]:
    """Each group's errors and the limits of the audit, and then the statistics."""
    further, notes = _bullets(verdicts.details(audit)), Section(NOTES, _bullets(audit.notes))
    if audit.several:
        yield Section("Findings by attributes", [findings_map(audit), READING_MAP])
        overview: list[Block] = [tables.each_finding(audit), "Brackets hold 95% intervals."]
        yield Section("Each finding, on all rows", overview)
        yield Section("Further differences, and limits", further)
        yield notes
        for name, part in audit.parts.items():
            limits = verdicts.prevalence(part) + verdicts.shares_flagged(part)
            blocks = _error_blocks(part, audit) + _bullets([*limits, *caveats.of_part(part)])
            yield Section(f"{name}: who is missed, and who is alarmed", blocks)
        gaps = under_targets({n: tables.gaps(part) for n, part in audit.parts.items()}, "finding")
        reading = READING_GAPS.format(audit.n_tests)
        yield Section("Statistics: the gaps", [reading, GAP_DEFINITIONS, gaps])
    else:
        part = audit.parts[None]
        yield Section("Who is missed, and who is alarmed", _error_blocks(part, audit))
        yield Section("Further findings and limits", further)
        yield _at_other_thresholds(threshold_figure(part), READING_THRESHOLDS, part.sample)
        yield notes
        yield Section("Statistics: the gaps", [*_gap_blocks(part), GAP_DEFINITIONS])
        yield _overall_section(part)
        yield from (_attribute_section(part, grouping) for grouping in part.sample.groupings)
    yield Section(METHODS, [str(description.methods(audit))])


def pair_sections(
    pair: PairedResults, stages: tuple[str, str], n_shown: int = verdicts.N_LEADING
) -> Iterator[Section]:
    """Who gains and who pays, each model's own verdict, and then the statistics.

    `stages` name the two models. The first screen has spelt out `n_shown` of the changes in gaps.
    """
    models = dict(zip(stages, (pair.before, pair.after), strict=True))
    sample, notes = pair.before.sample, Section(NOTES, _bullets(pair.before.notes))
    if pair.before.several:
        yield Section("Each finding", [tables.each_finding_changes(pair), READING_FINDING_CHANGES])
        for stage, audit in models.items():
            verdict = _bullets(verdicts.headline(audit))
            yield Section(stage, [*verdict, findings_map(audit), READING_MAP])
        yield notes
        for name, part in pair.parts.items():
            if _differs(part):
                blocks = _bullets(changes.harm(part) + changes.details(part, n_shown=0))
                yield Section(f"{name}: who gains and who pays", blocks + _change_blocks(part))
    else:
        part = pair.parts[None]
        yield Section("Who gains and who pays", _change_blocks(part))
        yield Section("Further changes", _bullets(changes.details(part, n_shown)))
        caption = f"{READING_THRESHOLDS} Here it is averaged over the attributes."
        yield _at_other_thresholds(_pair_threshold_figure(part, stages), caption, sample)
        for stage, audit in models.items():
            yield Section(stage, _bullets(verdicts.headline(audit) + verdicts.details(audit)))
        yield notes
        yield _metric_changes_section(part)
    yield Section(METHODS, [str(description.methods(pair.before, pair.after))])


def value_sections(audit: ValueResults) -> Iterator[Section]:
    """Each group's mean and the limits of the audit, and then the statistics."""
    caption = "Lines are 95% intervals, and the dashed line is the mean of all rows."
    blocks: list[Block] = [value_figure(audit), caption, tables.means(audit)]
    yield Section("Each group's mean", [*blocks, *_pooling(audit.sample)])
    yield Section("Limits", _bullets(caveats.of_values(audit)))
    yield Section(NOTES, _bullets(audit.notes))
    yield Section("Statistics: the gaps", _gap_blocks(audit))
    yield Section(METHODS, [str(description.value_methods(audit))])


def value_figure(audit: ValueResults) -> Figure:
    """The largest groups' means."""
    shown = _largest(tables.in_plain_names(audit.groups, audit), MOST_ROWS)
    title = {"mean": f"Mean of {audit.subject.target or 'the value'}"}
    return figures.intervals(shown, title, {"mean": audit.overall["mean"].item()}, panel_width=6)


def attribute_figures(part: PartResults, attribute: str, label: object) -> dict[str, Figure]:
    """The figures of one attribute and one class, on its largest groups if it has many."""
    sample, has_scores = part.sample, part.predicted.has_scores
    groupings = {g.name: g for g in sample.groupings} | {JOINT: sample.groupings[-1]}
    if attribute not in groupings:
        raise unknown_name("attribute", attribute, groupings)
    question = _find_question(part.predicted.questions, label)
    table, overall = (_of_class(t, question) for t in (part.groups, part.overall))
    table = pd.DataFrame(table.xs(attribute)).assign(code=lambda groups: range(len(groups)))
    shown, codes = _largest(table, MOST_ROWS), sample.compared(groupings[attribute]).codes
    titles = {q: QUANTITIES[q] for q in DRAWN if q != "auc" or has_scores}
    drawn = {"intervals": figures.intervals(shown, titles, {q: overall[q].item() for q in titles})}
    if has_scores:
        curves = {
            str(name): (question.truth[codes == code], question.scores[codes == code])
            for name, code in _largest(table, MOST_CURVES)["code"].items()
        }
        drawn["roc"] = figures.roc_curves(curves)
        if are_probabilities(question.scores):
            drawn["calibration"] = figures.calibration_curves(curves)
    return drawn | {"sizes": figures.group_sizes(shown)}


def threshold_figure(part: PartResults) -> Figure | None:
    """The gaps and the missed cases at every threshold, if one threshold makes the decisions."""
    if not (swept := _sweep(part, part.sample.groupings)):
        return None
    errors, gaps, chosen = swept
    gaps = gaps.rename(columns={JOINT: "intersection"})
    return thresholds.errors_against_gaps(errors, gaps, chosen)


def findings_map(audit: AuditResults) -> Figure:
    """A row for each finding, and a column for each attribute."""
    attributes = [grouping.name for grouping in audit.sample.groupings]
    rows, cells, muted = [], [], []
    for labels in audit.predictions.labels:
        part, n_cases = audit.parts.get(labels.name), int(labels.y.sum())
        missed = f", {part.n_missed / n_cases:.0%} missed" if part else ""
        rows.append((labels.name, f"{n_cases:,} case{'' if n_cases == 1 else 's'}{missed}"))
        cells.append([_map_cell(part, attribute) for attribute in attributes])
        muted.append(part is None or labels.name in audit.too_rare)
    columns = ["intersection" if name == JOINT else name for name in attributes]
    return gap_map(rows, columns, cells, muted)


def _map_cell(part: PartResults | None, attribute: str) -> tuple[str, str]:
    if part is None:
        return "not audited", ""
    gap: Any = part.gaps.xs(attribute).loc["delta_ed"]
    text = "" if pd.isna(gap["value"]) else f"{gap['value']:.2f} ({gap['noise_floor']:.2f})"
    return text, ", ".join(tables.harms(part).get(attribute, []))


def _error_blocks(part: PartResults, audit: AuditResults) -> list[Block]:
    return [tables.errors(part, len(audit.parts)), READING_GROUPS, *_pooling(part.sample)]


def _change_blocks(part: PartChanges) -> list[Block]:
    blanks = in_words(caveats.withheld(sample := part.before.sample))
    return [tables.group_changes(part), READING_GROUP_CHANGES, *blanks, *_pooling(sample)]


def _gap_blocks(results: GroupResults) -> list[Block]:
    return [
        READING_GAPS.format(results.n_tests),
        figures.gaps_against_noise(tables.in_plain_names(results.gaps, results)),
        tables.gaps_with_sources(results),
    ]


def _overall_section(part: PartResults) -> Section:
    blocks: list[Block] = [READING_AUCS] if part.predicted.has_scores else []
    if len(part.summary):
        blocks.append(tables.summaries(part))
    return Section("Statistics: all rows", [*blocks, *tables.rates(part.overall)])


def _attribute_section(part: PartResults, grouping: Grouping) -> Section:
    caption = ["Lines are 95% intervals, and the dashed line is the value on all rows."]
    caption += _pooling(part.sample)
    if len(grouping.labels) > MOST_CURVES:
        caption.append(
            f"Of {len(grouping.labels):,} groups, the largest are drawn: at most {MOST_ROWS} as "
            f"rows and {MOST_CURVES} as curves. The table holds them all."
        )
    label = _class_to_draw(part, grouping.name) if len(part.predicted.questions) > 1 else None
    if label is not None:
        caption.append(
            f"The figures show the class {quoted(label)} against the rest, and the tables all "
            "classes."
        )
    blocks: list[Block] = [" ".join(caption)]
    blocks += attribute_figures(part, grouping.name, label).values()
    blocks += tables.rates(pd.DataFrame(part.groups.xs(grouping.name)))
    crossed = f"the intersection of {listed(part.sample.attributes.names)}"
    return Section(f"Statistics: by {crossed if grouping.name == JOINT else grouping.name}", blocks)


def _class_to_draw(part: PartResults, attribute: str) -> Any:
    """The class in which this attribute's groups are worst harmed, or else the commonest."""
    harmed = (d.contrast.label for d in verdicts.harmful(part) if d.contrast.attribute == attribute)
    return next(harmed, max(part.predicted.questions, key=lambda q: q.truth.sum()).label)


def _metric_changes_section(part: PartChanges) -> Section:
    drawn = tables.in_plain_names(part.changes, part.before)
    drawn = drawn.rename(columns={"low": "value_low", "high": "value_high"})
    figure = figures.intervals(drawn, {"value": "Change"}, {"value": 0}, panel_width=6)
    blocks: list[Block] = [READING_METRIC_CHANGES, figure, tables.metric_changes(part)]
    return Section("Statistics: the changes", blocks)


def _at_other_thresholds(figure: Figure | None, caption: str, sample: Sample) -> Section:
    return Section("At other thresholds", [figure, caption, *_pooling(sample)] if figure else [])


def _pair_threshold_figure(part: PartChanges, stages: tuple[str, str]) -> Figure | None:
    curves = {}
    for stage, model in zip(stages, (part.before, part.after), strict=True):
        if not (swept := _sweep(model, model.sample.attributes.each())):
            return None
        errors, gaps, chosen = swept
        curves[stage] = errors.assign(gap=gaps.mean(axis=1)), chosen
    return thresholds.two_models(curves)


def _sweep(
    part: PartResults, groupings: list[Grouping]
) -> tuple[pd.DataFrame, pd.DataFrame, float] | None:
    predicted, chosen = part.predicted, part.predicted.point.threshold
    if chosen is None or not predicted.has_scores:
        return None
    compared = list(map(part.sample.compared, groupings))
    return *sweep_thresholds(predicted.questions[0], compared, chosen), chosen


def _pooling(sample: Sample) -> list[str]:
    """A caption for figures that ignore the confounder, if there is one."""
    name = sample.within_name
    return [f"Unlike the verdict, these figures pool the levels of {name}."] if name else []


def _bullets(entries: Iterable[Statement | str]) -> list[Block]:
    """A list as a section's blocks, or none if it is empty."""
    sentences = tuple(map(str, entries))
    return [sentences] if sentences else []


def _differs(part: PartChanges) -> bool:
    (old,), (new,) = part.before.predicted.questions, part.after.predicted.questions
    return not (np.array_equal(old.decided, new.decided) and np.array_equal(old.ranks, new.ranks))


def _find_question(questions: list[Question], label: object) -> Question:
    for question in questions:
        if question.label == label or (label is None and len(questions) == 1):
            return question
    raise unknown_name("label", label, [question.label for question in questions])


def _of_class(table: pd.DataFrame, question: Question) -> pd.DataFrame:
    several = "class" in table.index.names
    return pd.DataFrame(table.xs(question.label, level="class")) if several else table


def _largest(table: pd.DataFrame, count: int) -> pd.DataFrame:
    return table[table["n"].rank(method="first", ascending=False) <= count]
