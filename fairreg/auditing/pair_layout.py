"""The page of two models."""

import pandas as pd

from fairreg.auditing import caveats, description, findings, names, pair_findings
from fairreg.auditing.layout import READING_THRESHOLDS, bullets, format_intervals, pooling
from fairreg.auditing.names import distinct
from fairreg.auditing.results import PairedResults
from fairreg.report import group_charts, thresholds
from fairreg.report.chart import Chart
from fairreg.report.page import Block, Section
from fairreg.stats.sweep import sweep_thresholds

READING_GROUPS = (
    "Each cell goes from before to after, on the same rows. Brackets hold the 95% interval of the "
    "change. Missed cases and false alarms are per 1,000 of the group's rows."
)
READING_CHANGES = (
    "Each change is the value after minus that before, on the same rows, with its 95% interval. A "
    "change is clear if it stays so when allowing for all the changes looked at."
)
SHOWN = {
    "missed_per_1000": ("missed cases per 1,000", 0),
    "false_alarms_per_1000": ("false alarms per 1,000", 0),
    "sensitivity": ("sensitivity", 2),
    "specificity": ("specificity", 2),
}


def pair_sections(
    found: PairedResults, titles: tuple[str, str], n_shown: int = pair_findings.N_LEADING
) -> list[Section]:
    """Who gains and who pays, and then the statistics. `titles` name the two models.

    The first screen has spelt out `n_shown` of the changes in gaps.
    """
    trade_off = _threshold_figure(found, titles)
    caption = f"{READING_THRESHOLDS} Here it is averaged over the attributes."
    blanks = caveats.withheld(found.before)
    sections = [
        Section(
            "Who gains and who pays",
            [groups_table(found), READING_GROUPS, *blanks, *pooling(found.before)],
        ),
        Section("Further changes", bullets(pair_findings.details(found, n_shown))),
        Section(
            "At other thresholds", [trade_off, caption, *pooling(found.before)] if trade_off else []
        ),
        *(
            Section(title, bullets([*findings.headline(audit), *findings.details(audit)]))
            for title, audit in zip(titles, (found.before, found.after), strict=True)
        ),
        Section("How the table was read", bullets(found.before.notes)),
        Section("Statistics: the changes", _change_blocks(found)),
        Section("Methods, for a paper", [description.pair_methods(found)]),
    ]
    return [section for section in sections if section.blocks]


def groups_table(found: PairedResults) -> pd.DataFrame:
    groups = distinct(found.groups, found.before.sample)
    table = groups[["positives"]].rename(columns={"positives": "cases"})
    for name, (title, digits) in SHOWN.items():
        parts = groups[[f"{name}_{part}" for part in ("before", "after", "low", "high")]]
        table[title] = [
            f"{old:.{digits}f} → {new:.{digits}f} [{low:+.{digits}f}, {high:+.{digits}f}]"
            * bool(pd.notna(old))
            for old, new, low, high in parts.to_numpy()
        ]
    return names.in_plain_names(table)


def changes_in_words(found: PairedResults) -> pd.DataFrame:
    """The table of changes, as a page or a terminal shows it."""
    changes = names.in_plain_names(distinct(found.changes, found.before.sample))
    change = format_intervals(changes, "value", "")
    return changes[["before", "after"]].assign(change=change, clear=changes["clear"])


def _change_blocks(found: PairedResults) -> list[Block]:
    changes = names.in_plain_names(distinct(found.changes, found.before.sample))
    drawn = changes.rename(columns={"low": "value_low", "high": "value_high"})
    figure = group_charts.intervals(drawn, {"value": "Change"}, {"value": 0}, panel_width=6)
    return [READING_CHANGES, figure, changes_in_words(found)]


def _threshold_figure(found: PairedResults, titles: tuple[str, str]) -> Chart | None:
    curves = {}
    for title, audit in zip(titles, (found.before, found.after), strict=True):
        if audit.threshold is None or not audit.model.has_scores:
            return None
        attributes = list(map(audit.sample.without_tiny, audit.sample.attributes.each()))
        errors, gaps = sweep_thresholds(audit.model.questions[0], attributes, audit.threshold)
        curves[title] = errors.assign(gap=gaps.mean(axis=1)), audit.threshold
    return thresholds.two_models(curves)
