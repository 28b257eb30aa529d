"""Which tables and figures an audit's page shows, and the words around them.

The sections for clinicians come first, and the statistics one step below.
"""

from collections.abc import Sequence

import pandas as pd

from fairreg.auditing import caveats, description, findings, names
from fairreg.auditing.names import QUANTITIES, distinct
from fairreg.auditing.planning import patients_needed
from fairreg.auditing.results import AuditResults, GroupResults, ValueResults
from fairreg.data.groups import JOINT, Grouping
from fairreg.data.scores import are_probabilities
from fairreg.data.targets import Question
from fairreg.errors import unknown_name
from fairreg.report import group_charts, thresholds
from fairreg.report.chart import Chart
from fairreg.report.page import Block, Section
from fairreg.report.tables import with_interval
from fairreg.stats.gaps import TERMS, tests_of
from fairreg.stats.sweep import sweep_thresholds

MOST_ROWS = 50
MOST_CURVES = 14
MOST_CLASSES = 10
DRAWN = ("tpr", "fpr", "auc", "decision_rate")
TABLED = ("tpr", "fpr", "decision_rate"), ("auc", "ppv", "npv", "calibration_error")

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


def audit_sections(found: AuditResults) -> list[Section]:
    """Each group's errors and the limits of the audit, and then the statistics."""
    trade_off = threshold_figure(found)
    summary = names.in_plain_names(distinct(found.summary, found.sample))
    performance: list[Block] = [READING_AUCS] * found.model.has_scores
    if len(summary):
        performance.append(format_intervals(summary, "value", "").unstack(sort=False))
    sections = [
        Section(
            "Who is missed, and who is alarmed",
            [errors_table(found), READING_GROUPS, *pooling(found)],
        ),
        Section("Further findings and limits", bullets(findings.details(found))),
        Section(
            "At other thresholds",
            [trade_off, READING_THRESHOLDS, *pooling(found)] if trade_off else [],
        ),
        Section("How the table was read", bullets(found.notes)),
        Section("Statistics: the gaps", [*_gap_blocks(found), GAP_DEFINITIONS]),
        Section("Statistics: all rows", [*performance, *_format_groups(found.overall)]),
        *(_attribute_section(found, grouping) for grouping in found.sample.groupings),
        Section("Methods, for a paper", [description.methods(found)]),
    ]
    return [section for section in sections if section.blocks]


def value_sections(found: ValueResults) -> list[Section]:
    """The same for a number per case."""
    groups = names.in_plain_names(distinct(found.groups, found.sample))
    table = groups[_counts(groups)].assign(mean=format_intervals(groups, "mean", "mean_"))
    caption = "Lines are 95% intervals, and the dashed line is the mean of all rows."
    sections = [
        Section("Each group's mean", [value_figure(found), caption, table, *pooling(found)]),
        Section("Limits", bullets(caveats.of_values(found))),
        Section("How the table was read", bullets(found.notes)),
        Section("Statistics: the gaps", _gap_blocks(found)),
        Section("Methods, for a paper", [description.value_methods(found)]),
    ]
    return [section for section in sections if section.blocks]


def value_figure(found: ValueResults) -> Chart:
    """The largest groups' means."""
    shown = _largest(names.in_plain_names(distinct(found.groups, found.sample)), MOST_ROWS)
    title = {"mean": f"Mean of {found.subject.target or 'the value'}"}
    return group_charts.intervals(
        shown, title, {"mean": found.overall["mean"].item()}, panel_width=6
    )


def attribute_figures(found: AuditResults, attribute: str, label: object) -> dict[str, Chart]:
    """The figures of one attribute and one class, on its largest groups if it has many."""
    groupings = {g.name: g for g in found.sample.groupings} | {JOINT: found.sample.groupings[-1]}
    if attribute not in groupings:
        raise unknown_name("attribute", attribute, groupings)
    question = _find_question(found, label)
    table, overall = (_of_class(t, question) for t in (found.groups, found.overall))
    table = pd.DataFrame(table.xs(attribute)).assign(code=lambda groups: range(len(groups)))
    shown, codes = _largest(table, MOST_ROWS), found.sample.without_tiny(groupings[attribute]).codes
    titles = {q: QUANTITIES[q] for q in DRAWN if q != "auc" or found.model.has_scores}
    drawn = {
        "intervals": group_charts.intervals(shown, titles, {q: overall[q].item() for q in titles})
    }
    if found.model.has_scores:
        curves = {
            str(name): (question.truth[codes == code], question.scores[codes == code])
            for name, code in _largest(table, MOST_CURVES)["code"].items()
        }
        drawn["roc"] = group_charts.roc_curves(curves)
        if are_probabilities(question.scores):
            drawn["calibration"] = group_charts.calibration_curves(curves)
    return drawn | {"sizes": group_charts.group_sizes(shown)}


def threshold_figure(found: AuditResults) -> Chart | None:
    """The gaps and the missed cases at every threshold, if one threshold makes the decisions."""
    if found.threshold is None or not found.model.has_scores:
        return None
    groupings = list(map(found.sample.without_tiny, found.sample.groupings))
    errors, gaps = sweep_thresholds(found.model.questions[0], groupings, found.threshold)
    gaps = gaps.rename(columns={JOINT: "intersection"})
    return thresholds.errors_against_gaps(errors, gaps, found.threshold)


def pooling(found: GroupResults) -> list[str]:
    """A caption for figures that ignore the confounder, if there is one."""
    within = found.sample.within
    return (
        [f"Unlike the verdict, these figures pool the levels of {within.name}."] if within else []
    )


def bullets(sentences: Sequence[str]) -> list[Block]:
    """A list as a section's blocks, or none if it is empty."""
    return [tuple(sentences)] if sentences else []


def format_intervals(
    table: pd.DataFrame, name: str, prefix: str, digits: int = 3
) -> "pd.Series[str]":
    """The column `name` as text, with the limits in the columns ``{prefix}low`` and ``high``."""
    triples = table[[name, f"{prefix}low", f"{prefix}high"]].to_numpy(dtype=float)
    return pd.Series([with_interval(v, low, high, digits) for v, low, high in triples], table.index)


def errors_table(found: AuditResults) -> pd.DataFrame:
    """Counts and rates per 1,000, as a clinician reads them."""
    groups = distinct(found.groups, found.sample)
    table = groups[[*_counts(groups), "positives"]].rename(columns={"positives": "cases"})
    table = pd.concat([table, error_rates(groups)], axis=1)
    table["patients needed"] = patients_needed(found, 0.1, 0.8)["needed"]
    return names.in_plain_names(table.rename(columns={"n": "rows"}))


def error_rates(groups: pd.DataFrame) -> pd.DataFrame:
    """The missed cases, and both error rates with their intervals."""
    rates = 1000 * groups.filter(regex="^[tf]pr")
    missed = 1000 - rates[["tpr", "tpr_high", "tpr_low"]].set_axis(["v", "low", "high"], axis=1)
    return pd.DataFrame({
        "missed": (groups["positives"] * (1 - groups["tpr"].fillna(0))).round().astype("Int64"),
        "missed per 1,000 cases": format_intervals(missed, "v", "", 0),
        "false alarms per 1,000 negatives": format_intervals(rates, "fpr", "fpr_", 0),
    })  # fmt: skip


def _counts(table: pd.DataFrame) -> list[str]:
    return ["n"] * bool((table["patients"] < table["n"]).any()) + ["patients"]


def _gap_blocks(found: GroupResults) -> list[Block]:
    gaps, table = distinct(found.gaps, found.sample), findings.gaps_in_words(found)
    differing = {(d.contrast.attribute, d.test): d.contrast.quantity for d in found.disparities}

    def evidence(attribute: str, metric: str) -> str:
        tests = tests_of(metric) if metric in TERMS else []
        return ", ".join(
            QUANTITIES[differing[attribute, t]] for t in tests if (attribute, t) in differing
        )

    shown = [
        evidence(*key) if beyond else ""
        for key, beyond in zip(gaps.index, gaps["exceeds_noise"], strict=True)
    ]
    widest = {
        "evidence in": pd.Series(shown),
        "widest in": gaps["quantity"].map(QUANTITIES),
        **{name: gaps[name] for name in ("class", "level") if name in gaps},
        "lowest group": gaps["lower_group"],
        "highest group": gaps["higher_group"],
    }
    return [
        READING_GAPS.format(found.n_tests),
        group_charts.gaps_against_noise(names.in_plain_names(gaps)),
        table.assign(**{name: column.to_numpy() for name, column in widest.items()}),
    ]


def _attribute_section(found: AuditResults, grouping: Grouping) -> Section:
    questions = sorted(found.model.questions, key=lambda question: -question.truth.sum())
    caption = ["Lines are 95% intervals, and the dashed line is the value on all rows."]
    caption += pooling(found)
    if len(grouping.labels) > MOST_CURVES:
        caption.append(
            f"Of {len(grouping.labels):,} groups, the largest are drawn: at most {MOST_ROWS} as "
            f"rows and {MOST_CURVES} as curves. The table holds them all."
        )
    if len(questions) > MOST_CLASSES:
        caption.append(f"The {MOST_CLASSES} commonest classes are drawn.")
    blocks: list[Block] = [" ".join(caption)]
    for question in questions[:MOST_CLASSES]:
        blocks += [f"Class {names.quoted(question.label)} against the rest:"] * (len(questions) > 1)
        blocks += attribute_figures(found, grouping.name, question.label).values()
    blocks += _format_groups(pd.DataFrame(found.groups.xs(grouping.name)))
    crossed = f"the intersection of {names.listed(found.sample.attributes.names)}"
    return Section(f"Statistics: by {crossed if grouping.name == JOINT else grouping.name}", blocks)


def _find_question(found: AuditResults, label: object) -> Question:
    questions = found.model.questions
    for question in questions:
        if question.label == label or (label is None and len(questions) == 1):
            return question
    raise unknown_name("label", label, [question.label for question in questions])


def _of_class(table: pd.DataFrame, question: Question) -> pd.DataFrame:
    several = "class" in table.index.names
    return pd.DataFrame(table.xs(question.label, level="class")) if several else table


def _largest(table: pd.DataFrame, count: int) -> pd.DataFrame:
    return table[table["n"].rank(method="first", ascending=False) <= count]


def _format_groups(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Two narrow tables, since one wide one fits neither a screen nor a sheet of paper."""
    return [
        pd.DataFrame(
            {
                QUANTITIES[name]: format_intervals(table, name, f"{name}_", 2)
                for name in quantities
                if table[name].notna().any()
            }
        )
        for quantities in TABLED
    ]
