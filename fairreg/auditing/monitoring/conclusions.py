"""What monitoring says: its verdict, its alarms, and what it could not check."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fairreg.auditing.monitoring.measurement import FLAGGED, Timeline, Track
from fairreg.auditing.results import OVERALL
from fairreg.data.groups import JOINT
from fairreg.report.statements import Statement, gathered, monitoring as says
from fairreg.stats.bounds import TAIL, term_bounds
from fairreg.stats.rate_series import RateSeries, Span
from fairreg.stats.sequential import Alarm, Check, Fall, Floor, Widening

# Remarks are outside the alarms' error rate, so they get a small one of their own.
REMARK_ALPHA = 0.01


def verdict(tracks: list[Track], timeline: Timeline) -> Statement:
    """Whether anything alarmed, and up to which period that could be told."""
    names = timeline.names
    judged = [
        look
        for track in tracks
        for check in track.alarms
        if track.quantity == "sensitivity" and type(check) is Fall
        for look in check.windows.looks[check.n_tests > 0]
    ]
    if periods := [a.period for t in tracks for alarms in t.alarms.values() for a in alarms]:
        return says.Alarmed(names[min(periods)], names[max(periods)], names[max(periods + judged)])
    if not judged:
        return says.TooFewCases()
    required = any(track.watched.floors for track in tracks)
    return says.NoAlarm(names[timeline.n_baseline], names[max(judged)], required)


def hidden_fall(tracks: list[Track], timeline: Timeline) -> list[Statement]:
    """How far sensitivity may have fallen lately without an alarm, where that is farthest."""
    limits, names = [], timeline.names
    for track in tracks:
        if (track.quantity, track.grouping.name) != ("sensitivity", OVERALL):
            continue
        check = next(check for check in track.alarms if type(check) is Fall)
        for window in np.flatnonzero(check.testable)[-1:]:  # The latest, and of those the shortest.
            start, stop = (int(np.ravel(each)[window]) for each in check.windows.span)
            most = track.series.fall(check.windows.baseline, Span(start, stop), TAIL).high.item()
            when = says.When(names[start], names[stop - 1], names[start])
            statement = says.HiddenFall(_subject(track, 0), when, most)
            limits.append((most, statement.about(track.watched.target)))
    limits.sort(key=lambda pair: pair[0])
    return [statement for most, statement in limits[-1:] if most > 0]


def alarms(tracks: list[Track], timeline: Timeline) -> list[Statement]:
    """One statement for each figure that alarmed. Missed cases in whole groups come first."""
    ranked = []
    for track in tracks:
        for check, raised in track.alarms.items():
            runs: dict[int, list[Alarm]] = {}
            for alarm in raised:
                runs.setdefault(0 if isinstance(check, Widening) else alarm.group, []).append(alarm)
            for run in runs.values():
                detail = track.grouping.name == JOINT, isinstance(check, Widening)
                last, lesser = run[-1], track.quantity != "sensitivity"
                rank = *detail, lesser, -last.period, -abs(last.value - last.reference)
                ranked.append((rank, _alarm(track, check, run, timeline.names)))
    return [statement for _, statement in sorted(ranked, key=lambda pair: pair[0])]


def _alarm(track: Track, check: Check, run: list[Alarm], names: list[str]) -> Statement:
    last, labels = run[-1], track.grouping.labels
    ended = bool(check.testable[check.windows.looks > last.period, last.group].any())
    when = says.When(names[last.since], names[last.period], names[run[0].period], ended)
    reference, baseline, value = map(float, (last.reference, last.baseline, last.value))
    figures = _subject(track, last.group), when, reference, baseline, value
    statement: Statement
    if isinstance(check, Widening):
        statement = says.GapWidened(*figures, labels[last.other])
    else:
        statement = (says.BelowFloor if isinstance(check, Floor) else says.RateFell)(*figures)
    return statement.about(track.watched.target)


def _subject(track: Track, group: int) -> says.Subject:
    grouping = track.grouping
    label = None if grouping.name == OVERALL else grouping.labels[group]
    return says.Subject(track.quantity, grouping.name, label, track.watched.label)


def awaited_labels(tracks: list[Track], timeline: Timeline) -> Iterator[Statement]:
    """How many labels are missing, and what the decisions alone say of the latest period."""
    last, name = timeline.last, timeline.names[timeline.last]
    for target, own in _flagged_by_target(tracks).items():
        missing = ~own[0].watched.known
        if not missing.any():
            continue
        latest = missing[timeline.rows[last]].mean()
        yield says.LabelsAwaited(int(missing.sum()), len(missing), name, latest).about(target)
        if latest < 0.5:
            continue
        baseline, now = Span(0, timeline.n_baseline), Span(last, last + 1)
        compared = [track for track in own if track.grouping.name != JOINT]
        tail = REMARK_ALPHA / 2 / sum(len(track.grouping.labels) for track in compared)
        shifts = []
        for track in compared:
            fall = track.series.fall(baseline, now, tail)
            legible = track.legible[last] & track.legible[: baseline.stop].any(axis=0)
            for group in np.flatnonzero(((fall.low > 0) | (fall.high < 0)) & legible).tolist():
                old, new = (track.series.value_in(span)[group] for span in (baseline, now))
                shifts.append(says.FlaggedChanged(_subject(track, group), name, old, new))
        if shifts:
            yield max(shifts, key=lambda each: abs(each.value - each.baseline)).about(target)


def selective_labels(tracks: list[Track], timeline: Timeline) -> Iterator[Statement]:
    """Labels that come sooner for flagged patients raise sensitivity and lower specificity."""
    for target, (track, *_) in _flagged_by_target(tracks).items():
        known, decided = track.watched.known, track.watched.question.decided
        if known.all():
            continue
        flagged, others = (RateSeries(track.series.layout, known, s) for s in (decided, ~decided))
        shares = {"flagged": flagged.each, "others": others.each}
        difference = term_bounds("flagged - others", shares, REMARK_ALPHA / 2 / len(timeline.rows))
        clear = (difference.low > 0) | (difference.high < 0)
        if clear.any():
            k = np.where(clear, np.abs(difference.value), 0).argmax()
            values = flagged.each.value[k, 0], others.each.value[k, 0]
            yield says.SelectiveLabels(timeline.names[k], *values).about(target)


def unchecked_groups(tracks: list[Track]) -> list[Statement]:
    """The groups whose sensitivity or specificity could never be compared with its past."""
    statements = []
    for track in tracks:
        for check in (check for check in track.alarms if type(check) is Fall):
            grouping, never = track.grouping, ~check.testable.any(axis=0)
            if never.any() and grouping.name != OVERALL:
                groups = tuple(np.array(grouping.labels, object)[never])
                subject = says.Subject(track.quantity, grouping.name, None, track.watched.label)
                statements.append(says.Unchecked(subject, groups).about(track.watched.target))
    return gathered(statements)


def _flagged_by_target(tracks: list[Track]) -> dict[Any, list[Track]]:
    """The tracks of the share flagged. Each list begins with one of all rows."""
    by_target: dict[Any, list[Track]] = {}
    for track in (track for track in tracks if track.quantity == FLAGGED):
        by_target.setdefault(track.watched.target, []).append(track)
    return by_target
