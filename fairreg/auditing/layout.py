"""Which tables and figures an audit's page shows, and their captions.

The sections for clinicians come first, and the statistics one step below. They are made one at a
time, since a notebook shows only the first two.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fairreg.auditing import benefit, caveats, changes, performance, tables, trends, verdicts
from fairreg.auditing.results import (
    OVERALL,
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
from fairreg.errors import InputError, unknown_name
from fairreg.report import figures
from fairreg.report.page import Block, Section
from fairreg.report.statements import in_words, listed
from fairreg.report.statements.phrases import QUANTITIES, number, of_class, quoted
from fairreg.report.trend_figure import Panel, Series, draw_trends
from fairreg.stats.net_benefit import has_curves, risk_threshold
from fairreg.stats.sweep import sweep_thresholds
from fairreg.stats.trends import SHARES, Trend

MOST_ROWS = 50
MOST_CURVES = 14
MOST_PANELS = 12
DRAWN = ("tpr", "fpr", "auc", "decision_rate")

READING_GROUPS = (
    "Brackets hold 95% intervals. Patients needed is how many each group must have, for "
    "an audit to have an 80% chance of finding a sensitivity 10 points lower in one of them."
)
READING_REQUIREMENT = (
    "Brackets hold one-sided 95% limits. A group passes if the lower one reaches what is required, "
    "and fails if the upper one does not. Rows are those that the rate is a share of, such as the "
    "cases for sensitivity. Rows needed is how many in all would settle the verdict, if the rate "
    "stayed as it is."
)
READING_STANDARDISED = (
    "Figures are percentage points, with 95% intervals. The audit's gaps are those of the worst "
    "level of {0}, which noise inflates. The standardised gap is the adjusted one: it gives two "
    "groups the same mix of {0}. The observed gap ignores {0}. Overlap is the share of their mix "
    "that the two groups have in common."
)
READING_BENEFIT = (
    "Net benefit is the cases found minus the false alarms, each weighted by the odds of the risk "
    "at which one would act. The table takes that risk to be {}, and brackets hold 95% intervals."
)
READING_CURVES = (
    "A decision curve gives the net benefit of flagging at each risk. A model helps where it lies "
    "above flagging everyone and above flagging nobody, which is 0. Net benefit grows with "
    "prevalence, so compare within a group. Only the largest groups are drawn if there are many."
)
READING_TRENDS = (
    "Each point is a level, or a band of a continuous attribute, with its 95% interval. The line "
    "is fitted to the rows, so larger levels weigh more. It is solid where the trend exceeds "
    "sampling noise. One level at an end can make a trend, so read the points too."
)
READING_THRESHOLDS = (
    "Each point on a line is one threshold, and the dot is the one in use. The gap is the largest "
    "difference between groups in either error rate. It vanishes at both ends, where everyone or "
    "nobody is flagged, so read it beside the missed cases."
)
READING_GAPS = (
    "A gap is the largest difference between two groups, so even a fair model shows one: the "
    "noise floor is its mean size on groups like these. Brackets hold 95% intervals. The p-value "
    "weighs all groups by their precision, and is adjusted for all {} gaps and any trends. Where "
    "it finds a pattern that no single pair shows, only the upper limit is given. The evidence can "
    "lie in another rate, or other groups, than the widest difference."
)
GAP_DEFINITIONS = (
    "Sensitivity is the share of cases found. Equalised odds takes the larger of the gaps in "
    "sensitivity and in the false alarm rate; summed error rates adds the two for the worst pair. "
    "Calibration compares the share of cases at the same scores. The share flagged also reflects "
    "real differences in prevalence. Where prevalence differs, no useful model has both equal "
    "error rates and equal calibration."
)
READING_INTERVALS = "Lines are 95% intervals, and the dashed line is the value on all rows."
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
TRENDS = "Along the order"
NOTES = "How the table was read"


def requirement_sections(judged: pd.DataFrame | None, audit: AuditResults) -> Iterator[Section]:
    """Each group against the requirement, if there is one."""
    if judged is not None:
        blanks = in_words(caveats.withheld(audit.sample))
        table = tables.requirements(judged, audit)
        yield Section(
            "The requirement", [table, READING_REQUIREMENT, *blanks, _pooling(audit.sample)]
        )


def standardised_sections(gaps: pd.DataFrame | None, audit: AuditResults) -> Iterator[Section]:
    """The worst level's gaps beside the standardised ones, if there is a confounder."""
    if gaps is not None and len(gaps):
        name = audit.sample.within_name
        blocks: list[Block] = [tables.gap_parts(gaps, audit), READING_STANDARDISED.format(name)]
        yield Section(f"The gaps at the same mix of {name}", blocks)


def audit_sections(audit: AuditResults) -> Iterator[Section]:
    """Each group's errors and the limits of the audit, and then the statistics."""
    further, notes = [verdicts.details(audit)], Section(NOTES, [audit.notes])
    if audit.several:
        yield Section("Findings by attributes", [findings_map(audit), READING_MAP])
        overview: list[Block] = [tables.each_finding(audit), "Brackets hold 95% intervals."]
        yield Section("Each finding, on all rows", overview)
        yield Section("Further differences, and limits", further)
        yield notes
        for name, part in audit.parts.items():
            limits = [*verdicts.prevalence(part), *verdicts.shares_flagged(part)]
            blocks = [*_error_blocks(part, audit), [*limits, *caveats.of_part(part)]]
            blocks += [*_trend_blocks({"": part}, tables.slopes(part)), *_benefit_blocks(part)]
            yield Section(f"{name}: who is missed, and who is alarmed", blocks)
        gaps = under_targets({n: tables.gaps(part) for n, part in audit.parts.items()}, "finding")
        reading = READING_GAPS.format(audit.n_tests)
        yield Section("Statistics: the gaps", [reading, GAP_DEFINITIONS, gaps])
        return
    part = audit.parts[None]
    yield Section("Who is missed, and who is alarmed", _error_blocks(part, audit))
    yield Section(TRENDS, _trend_blocks({"": part}, tables.slopes(part)))
    yield Section("Further findings and limits", further)
    yield Section("Net benefit", [*_benefit_blocks(part), *_curve_blocks({"The model": part})])
    if figure := threshold_figure({"": part}):
        yield Section("At other thresholds", [figure, READING_THRESHOLDS, _pooling(part.sample)])
    yield notes
    yield Section("Statistics: the gaps", [*_gap_blocks(part), GAP_DEFINITIONS])
    reading = READING_AUCS if part.predicted.has_scores else ""
    summaries = tables.summaries(part) if len(part.summary) else ""
    yield Section("Statistics: all rows", [reading, summaries, *tables.rates(part.overall)])
    yield from (_attribute_section(part, grouping) for grouping in part.sample.groupings)


def pair_sections(pair: PairedResults, stages: tuple[str, str], n_shown: int) -> Iterator[Section]:
    """Who gains and who pays, each model's own verdict, and then the statistics.

    `stages` name the two models. The first screen has spelt out `n_shown` of the changes in gaps.
    """
    models = dict(zip(stages, (pair.before, pair.after), strict=True))
    notes = Section(NOTES, [pair.before.notes])
    if pair.before.several:
        yield Section("Each finding", [tables.each_finding_changes(pair), READING_FINDING_CHANGES])
        for stage, audit in models.items():
            yield Section(stage, [verdicts.headline(audit), findings_map(audit), READING_MAP])
        yield notes
        for name, part in pair.parts.items():
            if _differs(part):
                costs = changes.harm(part) + changes.details(part, n_shown=0)
                blocks: list[Block] = [costs, *_change_blocks(part), *_benefit_change_blocks(part)]
                both = {stage: audit.parts[name] for stage, audit in models.items()}
                blocks += _trend_blocks(both, tables.slope_changes(part))
                yield Section(f"{name}: who gains and who pays", blocks)
        return
    part = pair.parts[None]
    yield Section("Who gains and who pays", _change_blocks(part))
    yield Section("Further changes", [changes.details(part, n_shown)])
    both = {stage: audit.parts[None] for stage, audit in models.items()}
    yield Section(TRENDS, _trend_blocks(both, tables.slope_changes(part)))
    yield Section("Net benefit", [*_benefit_change_blocks(part), *_curve_blocks(both)])
    if figure := threshold_figure(both):
        caption = f"{READING_THRESHOLDS} Here it is averaged over the attributes."
        yield Section("At other thresholds", [figure, caption, _pooling(pair.before.sample)])
    for stage, audit in models.items():
        yield Section(
            stage,
            [[performance.overall(audit), *verdicts.headline(audit), *verdicts.details(audit)]],
        )
    yield notes
    drawn = tables.in_plain_names(part.changes, part.before)
    drawn = drawn.rename(columns={"low": "value_low", "high": "value_high"})
    figure = figures.intervals(drawn, {"value": "Change"}, {"value": 0}, panel_width=6)
    blocks = [READING_METRIC_CHANGES, figure, tables.metric_changes(part)]
    yield Section("Statistics: the changes", blocks)


def value_sections(audit: ValueResults) -> Iterator[Section]:
    """Each group's mean and the limits of the audit, and then the statistics."""
    caption = "Lines are 95% intervals, and the dashed line is the mean of all rows."
    means: list[Block] = [value_figure(audit), caption, tables.means(audit), _pooling(audit.sample)]
    yield Section("Each group's mean", means)
    yield Section("Limits", [list(caveats.of_values(audit))])
    yield Section(NOTES, [audit.notes])
    yield Section("Statistics: the gaps", _gap_blocks(audit))


def value_figure(audit: ValueResults) -> Figure:
    """The largest groups' means."""
    shown = _largest(tables.in_plain_names(audit.groups, audit), MOST_ROWS)
    title = {"mean": f"Mean of {audit.target_name or 'the value'}"}
    return figures.intervals(shown, title, {"mean": audit.overall["mean"].item()}, panel_width=6)


def attribute_figures(part: PartResults, attribute: str, label: Any) -> dict[str, Figure]:
    """The figures of one attribute and one class, on its largest groups if it has many."""
    sample, has_scores = part.sample, part.predicted.has_scores
    groupings = {g.name: g for g in sample.groupings} | {JOINT: sample.groupings[-1]}
    if attribute not in groupings:
        raise unknown_name("attribute", attribute, groupings)
    questions = {question.label: question for question in part.predicted.questions}
    label = next(iter(questions)) if label is None and len(questions) == 1 else label
    if label not in questions:
        raise unknown_name("label", label, questions)
    question, overall = questions[label], part.overall
    table = pd.DataFrame(part.groups.xs(attribute))
    if len(questions) > 1:
        table, overall = (pd.DataFrame(each.xs(label, level="class")) for each in (table, overall))
    table = table.assign(code=range(len(table)))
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


def threshold_figure(models: Mapping[str, PartResults]) -> Figure | None:
    """The gaps and the errors at every threshold, if thresholds make the decisions.

    One model shows each grouping's gap. Several show its mean over the attributes, by their names.
    """
    sweeps = []
    for name, part in models.items():
        predicted, sample, chosen = part.predicted, part.sample, part.predicted.point.threshold
        if chosen is None or not predicted.has_scores:
            return None
        compared = list(map(sample.compared, sample.groupings))
        errors, gaps = sweep_thresholds(predicted.questions[0], compared, chosen)
        if len(models) > 1:
            gaps = gaps[list(sample.attributes.names)].mean(axis=1).to_frame(name)
        sweeps.append(figures.Sweep(errors, gaps.rename(columns=tables.CROSSED), chosen))
    return figures.thresholds(sweeps)


def decision_figure(models: Mapping[str, PartResults], thresholds: Any = None) -> Figure:
    """Each model's decision curves on all rows and the largest groups, attributes first."""
    first, *_ = parts = list(models.values())
    curves = benefit.part_curves([part.predicted for part in parts], thresholds)
    lines = pd.DataFrame(
        {name: own["net_benefit"] for name, own in zip(models, curves, strict=True)}
    )
    sizes = first.groups.query(f"patients >= {first.sample.min_group_size}")["n"]
    crossed = sizes.index.get_level_values("attribute") == JOINT
    order = np.lexsort((-sizes.to_numpy(), crossed))
    titles = {(OVERALL, "all"): "All rows"} | {
        (by, group): group if by == JOINT else f"{by}: {group}"
        for by, group in sizes.index[np.sort(order[: MOST_PANELS - 1])]
    }
    panels = []
    for key, title in titles.items():
        rows = lines.droplevel("threshold").index.isin([key])
        own, flag_all = (each[rows].droplevel([0, 1]) for each in (lines, curves[0]))
        panels.append(figures.DecisionPanel(title, own, flag_all["flag_all"]))
    return figures.decision_curves(panels, risk_threshold(first.predicted))


def trend_figure(models: Mapping[str, PartResults]) -> Figure:
    """A row for each attribute with a trend, of one model or of several by their names."""
    last, panels = list(models.values())[-1], []
    axes = trends.axes(last.sample)
    for k, trend in enumerate(last.each_trend):
        if axis := axes.get(trend.attribute):
            # Of several classes, each model has its own clearest, and a panel shows one.
            series = {
                name: _along_order(part, part.each_trend[k], axis.labels)
                for name, part in models.items()
                if part.each_trend[k].label == trend.label
            }
            title = trend.quantity.capitalize() + of_class(trend.label, "for")
            panels.append(Panel(title, axis, series))
    if not panels:
        raise InputError("No ordered attribute has three levels or more. Name one in ordered=.")
    return draw_trends(panels, list(models), columns=len(SHARES))


def findings_map(audit: AuditResults) -> Figure:
    """A row for each finding, and a column for each attribute."""
    attributes = [grouping.name for grouping in audit.sample.groupings]
    rows, cells = [], []
    for labels in audit.predictions.labels:
        part, n_cases = audit.parts.get(labels.name), int(labels.y.sum())
        missed = f", {part.errors.missed / n_cases:.0%} missed" if part else ""
        caption = f"{n_cases:,} case{'' if n_cases == 1 else 's'}{missed}"
        rows.append((labels.name, caption, part is None or labels.name in audit.too_rare))
        cells.append([_map_cell(part, by) if part else ("not audited", "") for by in attributes])
    return figures.gap_map(rows, [tables.CROSSED.get(by, by) for by in attributes], cells)


def _map_cell(part: PartResults, attribute: str) -> tuple[str, str]:
    gap = part.tested[attribute]["delta_ed"]
    text = "" if np.isnan(gap.value) else f"{gap.value:.2f} ({gap.noise_floor:.2f})"
    return text, ", ".join(tables.harms(part).get(attribute, []))


def _along_order(part: PartResults, trend: Trend, labels: tuple[str, ...]) -> Series:
    groups = pd.DataFrame(part.groups.xs(trend.attribute))
    if len(part.predicted.questions) > 1:
        # An undefined trend has no class, and then nothing is drawn.
        groups = groups[groups.index.isin([trend.label], level="class")].droplevel("class")
    columns = [trend.test, f"{trend.test}_low", f"{trend.test}_high"]
    rates = groups.reindex(list(labels))[columns].to_numpy(float)
    return Series(trend, rates if trend.test == "tpr" else 1 - rates)


def _trend_blocks(models: Mapping[str, PartResults], slopes: pd.DataFrame) -> list[Block]:
    if slopes.empty:
        return []
    sample, caption = next(iter(models.values())).sample, [READING_TRENDS]
    caption += [
        f"By {axis.attribute}, the line leaves out {listed(map(quoted, axis.apart))}."
        for axis in trends.axes(sample).values()
        if axis.apart
    ]
    if name := sample.within_name:
        caption.append(f"The slope is that within the levels of {name}, and the points pool them.")
    of_what = "the slope's change" if len(models) > 1 else "the slope"
    brackets = f"Slopes are in percentage points, and brackets hold the 95% interval of {of_what}."
    return [trend_figure(models), " ".join(caption), slopes, brackets]


def _error_blocks(part: PartResults, audit: AuditResults) -> list[Block]:
    return [tables.errors(part, len(audit.parts)), READING_GROUPS, _pooling(part.sample)]


def _change_blocks(part: PartChanges) -> list[Block]:
    blanks = in_words(caveats.withheld(sample := part.before.sample))
    return [tables.group_changes(part), READING_GROUP_CHANGES, *blanks, _pooling(sample)]


def _benefit_blocks(part: PartResults) -> list[Block]:
    if (threshold := risk_threshold(part.predicted)) is None:
        return []
    reading, harmed = READING_BENEFIT.format(number(threshold)), list(benefit.harmed_groups(part))
    return [tables.net_benefit(part), reading, harmed]


def _benefit_change_blocks(part: PartChanges) -> list[Block]:
    if (threshold := benefit.shared_threshold(part.before.predicted, part.after.predicted)) is None:
        return []
    reading = READING_BENEFIT.format(f"{number(threshold)} for both models' own decisions")
    return [tables.net_benefit_changes(part), reading]


def _curve_blocks(models: Mapping[str, PartResults]) -> list[Block]:
    drawable = all(has_curves(part.predicted) for part in models.values())
    return [decision_figure(models), READING_CURVES] if drawable else []


def _gap_blocks(results: GroupResults) -> list[Block]:
    return [
        READING_GAPS.format(results.n_tests),
        figures.gaps_against_noise(tables.in_plain_names(results.gaps, results)),
        tables.gaps_with_sources(results),
    ]


def _attribute_section(part: PartResults, grouping: Grouping) -> Section:
    caption = [READING_INTERVALS, _pooling(part.sample)]
    if len(grouping.labels) > MOST_CURVES:
        caption.append(
            f"Of {len(grouping.labels):,} groups, the largest are drawn: at most {MOST_ROWS} as "
            f"rows and {MOST_CURVES} as curves. The table holds them all."
        )
    label, questions = None, part.predicted.questions
    if len(questions) > 1:
        # The class in which this attribute's groups are worst harmed, or else the commonest.
        harms = (
            d.contrast for d in verdicts.harmful(part) if d.contrast.attribute == grouping.name
        )
        label = (next(harms, None) or max(questions, key=lambda q: q.truth.sum())).label
        caption.append(
            f"The figures show the class {quoted(label)} against the rest, and the tables all "
            "classes."
        )
    blocks: list[Block] = [" ".join(filter(None, caption))]
    blocks += attribute_figures(part, grouping.name, label).values()
    blocks += tables.rates(pd.DataFrame(part.groups.xs(grouping.name)))
    crossed = f"the intersection of {listed(part.sample.attributes.names)}"
    return Section(f"Statistics: by {crossed if grouping.name == JOINT else grouping.name}", blocks)


def _pooling(sample: Sample) -> str:
    """A caption for figures that ignore the confounder, if there is one."""
    name = sample.within_name
    return f"Unlike the verdict, these figures pool the levels of {name}." if name else ""


def _differs(part: PartChanges) -> bool:
    (old,), (new,) = part.before.predicted.questions, part.after.predicted.questions
    return not (np.array_equal(old.decided, new.decided) and np.array_equal(old.ranks, new.ranks))


def _largest(table: pd.DataFrame, count: int) -> pd.DataFrame:
    return table[table["n"].rank(method="first", ascending=False) <= count]
