"""Which statements hold about a change of model. Harm comes first."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from fairreg.auditing import benefit, caveats, performance, trends, verdicts
from fairreg.auditing.results import PairedResults, PartChanges, count_errors
from fairreg.auditing.verdicts import N_LEADING, nothing_to_compare, part_alerts
from fairreg.data.groups import JOINT
from fairreg.report.statements import Statement, audit_changes as says, gathered
from fairreg.report.statements.audit_caveats import Kind, Remark
from fairreg.report.statements.audit_changes import Change, MetricChange

# These repeat another gap, or follow prevalence.
SECONDARY = ("deodds", "dpd")


def alerts(pair: PairedResults) -> list[Statement]:
    return gathered(
        alert.about(name)
        for name, part in pair.parts.items()
        for alert in (*part_alerts(part.before, "first"), *part_alerts(part.after, "second"))
    )


def headline(pair: PairedResults) -> list[Statement]:
    """The change in missed cases and who bears it, the gaps that change, and calibration."""
    if not pair.before.several:
        part = pair.parts[None]
        return [
            *harm(part),
            *_or_why_not([*clear_changes(part)[:N_LEADING], *trends.clear_changes(part)], pair),
            *calibration(pair),
        ]
    lost = {name: _most_lost(part) for name, part in pair.parts.items()}
    harmed = sorted(filter(lost.get, lost), key=lost.__getitem__, reverse=True)
    gaps = [
        gap.about(name)
        for name, part in pair.parts.items()
        for gap in [*clear_changes(part), *trends.clear_changes(part)][:1]
    ]
    old, new = (count_errors(audit.parts.values()) for audit in (pair.before, pair.after))
    return [
        says.TotalCost(old, new, over_findings=True),
        Remark(Kind.HARMED if harmed else Kind.NONE_HARMED, tuple(harmed)),
        *(harm(pair.parts[name])[0].about(name) for name in harmed[:N_LEADING]),
        *_or_why_not(gaps, pair),
        *calibration(pair),
        *caveats.rarity(pair.before),
    ]


def calibration(pair: PairedResults) -> list[Statement]:
    """Where the second model loses calibration, and where prevalence differs."""
    parts = pair.parts.items()
    lost = gathered(s.about(name) for name, p in parts for s in performance.calibration_lost(p))
    return [*lost, *verdicts.prevalences(pair.after, "second")]


def harm(part: PartChanges) -> list[Statement]:
    """The overall errors and the groups that lose and gain most. A rise in misses leads."""
    table, unit = part.groups, part.before.sample.unit
    # By position, since a user's attribute may have that name too.
    n_classes = len(part.before.predicted.questions)
    everyone, groups = table.iloc[:n_classes], table.iloc[n_classes:]
    # With several classes, each whose misses clearly rise is named, or else the nearest to that.
    rises = everyone[everyone["missed_per_1000_low"] > 0]
    named = rises if len(rises) else everyone.nlargest(1, "missed_per_1000_low")
    overall = []
    for row in named.itertuples():
        errors = _change(row, "missed_per_1000_"), _change(row, "false_alarms_per_1000_")
        totals = (part.before.errors, part.after.errors) if n_classes == 1 else None
        overall.append(says.ErrorsChange(_key(row)[2], *errors, unit, totals))
    pays, gains = (list(_groups_that(groups, sign)) for sign in (-1, 1))
    harmed = (groups["sensitivity_clear"] & (groups["sensitivity_change"] < 0)).any()
    first = [*pays, *overall] if harmed and rises.empty else [*overall, *pays]
    return [*first, *_more_alarms(groups, unit), *gains]


def details(part: PartChanges, n_shown: int) -> list[Statement]:
    """The clear changes after the first `n_shown`, and those in AUC and in net benefit."""
    aucs = part.changes[part.changes.index.isin(["auc"], level="metric")].head(1)
    return [
        *clear_changes(part)[n_shown:],
        *clear_changes(part, secondary=True),
        *(MetricChange(JOINT, "auc", _change(row)) for row in aucs.itertuples()),
        *benefit.changes(part),
    ]


def clear_changes(part: PartChanges, *, secondary: bool = False) -> list[MetricChange]:
    """Gaps that widen come before those that narrow, and attributes before the intersection."""
    table = part.changes.reset_index()
    wanted = (table["metric"] != "auc") & (table["metric"].isin(SECONDARY) == secondary)
    rows: list[Any] = list(table[table["clear"] & wanted].itertuples())
    rows.sort(key=lambda row: (row.attribute == JOINT, row.metric != "delta_ed", row.value < 0))
    return [MetricChange(row.attribute, row.metric, _change(row)) for row in rows]


def _or_why_not(changed: Sequence[Statement], pair: PairedResults) -> Sequence[Statement]:
    """The gaps that clearly change, or else why there are none."""
    if changed:
        return changed
    undecided = tuple(
        name
        for name, part in pair.parts.items()
        if part.before.predicted.decides_alike or part.after.predicted.decides_alike
    )
    if undecided and pair.before.several:
        others = len(undecided) < len(pair.parts)
        return [Remark(Kind.SOME_COMPARABLE if others else Kind.NONE_COMPARABLE, undecided)]
    if undecided or pair.before.n_tests:
        return [Remark(Kind.NOT_COMPARABLE if undecided else Kind.GAPS_STEADY)]
    return [nothing_to_compare(pair.before.sample)]


def _most_lost(part: PartChanges) -> float:
    """The most cases that all rows, or one group, clearly lose."""
    lost = part.groups.query("sensitivity_clear and sensitivity_change < 0")
    return float(_more_missed(lost).to_numpy().max(initial=0))


def _more_missed(groups: pd.DataFrame) -> "pd.Series[float]":
    return groups["missed_per_1000_change"] * groups["n"] / 1000


def _groups_that(groups: pd.DataFrame, sign: int) -> Iterator[Statement]:
    """The group that loses (-1) or gains (1) the most cases, and one that clearly loses more often.

    If the first may be noise, any clear change is named too.
    """
    change = sign * groups["sensitivity_change"]
    moved = groups.assign(cases=-sign * _more_missed(groups), change=change).query("cases > 0.5")
    rows: list[Any] = list(moved.nlargest(1, "cases").itertuples())
    steepest: Any
    for steepest in moved[moved["sensitivity_clear"]].nlargest(1, "change").itertuples():
        if not rows[0].sensitivity_clear or (sign < 0 and steepest.change > 2 * rows[0].change):
            rows.append(steepest)
    for row in rows:
        counts = -sign * row.cases, math.nan if pd.isna(row.positives) else row.positives
        sensitivity = _change(row, "sensitivity_")
        yield says.GroupCasesChange(*_key(row), *counts, sensitivity, most=row is rows[0])


def _more_alarms(groups: pd.DataFrame, unit: str) -> Iterator[Statement]:
    """The group with the most new false alarms, among those whose rise is clear."""
    clear = groups.query("false_alarms_per_1000_clear and false_alarms_per_1000_change > 0")
    counts = clear.assign(alarms=clear["false_alarms_per_1000_change"] * clear["n"])
    for row in counts.nlargest(1, "alarms").itertuples():
        yield says.GroupAlarmsRise(*_key(row), _change(row, "false_alarms_per_1000_"), unit)


def _key(row: Any) -> tuple[str, str, Any]:
    """A row's attribute, group and class."""
    attribute, group, *label = row.Index
    return attribute, group, label[0] if label else None


def _change(row: Any, prefix: str = "") -> Change:
    return Change(*(getattr(row, prefix + column) for column in Change._fields))
