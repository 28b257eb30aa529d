"""What a change of model costs and gains, in plain words. Harm comes first."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fairreg.auditing import description, findings, names
from fairreg.auditing.costs import count_if_shown
from fairreg.auditing.names import distinct, quoted
from fairreg.auditing.results import PairedResults
from fairreg.data.groups import JOINT

# These repeat another gap, or follow prevalence.
SECONDARY = ("deodds", "dpd")
N_LEADING = 3
NOT_COMPARABLE = "The gaps in errors cannot be compared, as a model decides alike for nearly all."


def of_pair(found: PairedResults, stages: tuple[str, str]) -> list[str]:
    """What voids the result, the change in missed cases and who bears it, and then the gaps."""
    stated = description.pair_facts(found, stages)
    return [*alerts(found), *headline(found), *details(found), description.as_sentences(stated)]


def alerts(found: PairedResults) -> list[str]:
    first = findings.alerts(found.before, "The first model")
    return list(dict.fromkeys([*first, *findings.alerts(found.after, "The second model")]))


def headline(found: PairedResults) -> list[str]:
    changed = clear_changes(found)
    steady = "No gap in errors between groups changes by more than sampling noise."
    if found.before.model.decides_alike or found.after.model.decides_alike:
        steady = NOT_COMPARABLE
    elif not found.before.n_tests:
        steady = findings.nothing_to_compare(found.before.sample)
    return [*harm(found), *(changed[:N_LEADING] or [steady])]


def harm(found: PairedResults) -> list[str]:
    """The overall errors and the groups that lose and gain most. A rise in misses leads."""
    table, unit = distinct(found.groups, found.before.sample), names.unit_name(found.before.sample)
    # By position, since a user's attribute may have that name too.
    n_classes = len(found.before.model.questions)
    everyone, groups = table.iloc[:n_classes], table.iloc[n_classes:]
    # With several classes, each whose misses clearly rise is named, or else the nearest to that.
    rises = everyone[everyone["missed_per_1000_low"] > 0]
    named = rises if len(rises) else everyone.nlargest(1, "missed_per_1000_low")
    overall = [
        f"Missed cases{_of_class(row)} {_moves(row, 'missed_per_1000', unit)}. False alarms "
        f"{_moves(row, 'false_alarms_per_1000', unit)}."
        for row in named.itertuples()
    ]
    pays, gains = (list(_groups_that(groups, sign)) for sign in (-1, 1))
    harmed = (groups["sensitivity_clear"] & (groups["sensitivity_change"] < 0)).any()
    first = [*pays, *overall] if harmed and rises.empty else [*overall, *pays]
    return [*first, *_more_alarms(groups, unit), *gains]


def details(found: PairedResults, n_shown: int = N_LEADING) -> list[str]:
    """The clear changes after the first `n_shown`, and that in AUC."""
    aucs = found.changes[found.changes.index.isin([(JOINT, "auc")])]
    return [
        *clear_changes(found)[n_shown:],
        *clear_changes(found, secondary=True),
        *(_describe_change("The AUC", row) for row in aucs.itertuples()),
    ]


def more_missed(groups: pd.DataFrame) -> "pd.Series[float]":
    """How many more of each group's cases the second model misses."""
    return groups["missed_per_1000_change"] * groups["n"] / 1000


def _moves(row: Any, name: str, unit: str) -> str:
    before, after, low, high = (
        getattr(row, f"{name}_{part}") for part in ("before", "after", "low", "high")
    )
    verb = "rise" if low > 0 else "fall" if high < 0 else "go"
    noise = ", within noise" * (verb == "go")
    return (
        f"{verb} from {before:.0f} to {after:.0f} per 1,000 {unit} (change {after - before:+.0f}, "
        f"{names.interval(low, high, '+.0f')}{noise})"
    )


def _of_class(row: Any) -> str:
    return f" of {quoted(row.Index[2])}" if len(row.Index) > 2 else ""


def _groups_that(groups: pd.DataFrame, sign: int) -> Iterator[str]:
    """The group that loses (-1) or gains (1) the most cases, and one that clearly loses more often.

    If the first may be noise, any clear change is named too.
    """
    change = sign * groups["sensitivity_change"]
    moved = groups.assign(cases=-sign * more_missed(groups), change=change).query("cases > 0.5")
    rows: list[Any] = list(moved.nlargest(1, "cases").itertuples())
    steepest: Any
    for steepest in moved[moved["sensitivity_clear"]].nlargest(1, "change").itertuples():
        if not rows[0].sensitivity_clear or (sign < 0 and steepest.change > 2 * rows[0].change):
            rows.append(steepest)
    verb, outcome = ("pays", "missed") if sign < 0 else ("gains", "found")
    for row, rank in zip(rows, ("most", "too"), strict=False):
        yield (
            f"{_name_group(row)} {verb} {rank}: {row.cases:,.0f} more of its "
            f"{count_if_shown(row.positives)}cases{_of_class(row)} are {outcome}. Its sensitivity "
            f"goes from {row.sensitivity_before:.2f} to {row.sensitivity_after:.2f} (change "
            f"{row.sensitivity_change:+.2f}, "
            f"{names.interval(row.sensitivity_low, row.sensitivity_high, '+.2f')}"
            f"{'' if row.sensitivity_clear else '; may be noise among so many groups'})."
        )


def _more_alarms(groups: pd.DataFrame, unit: str) -> Iterator[str]:
    """The group with the most new false alarms, among those whose rise is clear."""
    clear = groups.query("false_alarms_per_1000_clear and false_alarms_per_1000_change > 0")
    counts = clear.assign(alarms=clear["false_alarms_per_1000_change"] * clear["n"])
    for row in counts.nlargest(1, "alarms").itertuples():
        yield (
            f"{_name_group(row)} gets more false alarms{_of_class(row)}: they "
            f"{_moves(row, 'false_alarms_per_1000', unit)}."
        )


def _name_group(row: Any) -> str:
    return f"By {names.attribute_name(row.Index[0])}, {quoted(row.Index[1])}"


def clear_changes(found: PairedResults, *, secondary: bool = False) -> list[str]:
    """Gaps that widen come before those that narrow, and attributes before the intersection."""
    table = distinct(found.changes, found.before.sample).reset_index()
    wanted = (table["metric"] != "auc") & (table["metric"].isin(SECONDARY) == secondary)
    rows: list[Any] = list(table[table["clear"] & wanted].itertuples())
    rows.sort(key=lambda row: (row.attribute == JOINT, row.metric != "delta_ed", row.value < 0))
    said = [_describe_change(names.gap_name(row.attribute, row.metric), row) for row in rows]
    return [sentence.replace("the gap", "The gap", sentence.startswith("the")) for sentence in said]


def _describe_change(subject: str, row: Any) -> str:
    verb = "goes" if not row.clear else "rises" if row.value > 0 else "falls"
    return (
        f"{subject} {verb} from {row.before:.3f} to {row.after:.3f} (change {row.value:+.3f}, "
        f"{names.interval(row.low, row.high, '+.3f')}{'' if row.clear else '; may be noise'})."
    )
