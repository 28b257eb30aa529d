"""The figures and the table on the page of a monitoring."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fairreg.auditing.layout import NOTES as NOTES
from fairreg.auditing.monitoring.measurement import Timeline, Track
from fairreg.auditing.results import OVERALL
from fairreg.data.groups import JOINT, Codes, Flags
from fairreg.report.canvas import COLOURS
from fairreg.report.page import Block, Section
from fairreg.report.period_figure import Panel, draw_periods
from fairreg.report.statements.monitoring import rate_name
from fairreg.report.statements.phrases import attribute_name, percent
from fairreg.stats.group_table import FEWEST_PATIENTS
from fairreg.stats.sequential import Widening

FEWEST_LINES, MOST_LINES = 3, len(COLOURS)
READING_PLOTS = (
    "Sensitivity is the share of cases that the model flags, and specificity the share of the "
    "others that it leaves alone. Each point is one period, with its 95% interval, and is left out "
    "where there are too few labelled patients. The baseline is shaded. A red ring is an alarm: "
    "that period, alone or with those just before it, is worse than chance explains. A red square "
    "marks a group that fell farther behind another, and a dashed line is a requirement."
)


def by_subject(tracks: list[Track]) -> dict[Any, dict[str, list[Track]]]:
    """By finding or class, and then by attribute."""
    subjects: dict[Any, dict[str, list[Track]]] = {}
    for track in tracks:
        name = track.watched.label if track.watched.target is None else track.watched.target
        subjects.setdefault(name, {}).setdefault(track.grouping.name, []).append(track)
    return subjects


def plots(tracks: list[Track], timeline: Timeline) -> Iterator[Section]:
    """Of several findings or classes, the intersection is drawn only where it alarmed."""
    subjects = by_subject(tracks)
    for k, (name, by_attribute) in enumerate(subjects.items()):
        blocks: list[Block] = [READING_PLOTS if k == 0 else ""]
        for attribute, own in by_attribute.items():
            if attribute == JOINT and len(subjects) > 1 and not _alarm_marks(own).any():
                continue
            blocks.append(figure(own, timeline))
            n_drawn, n_groups = len(_groups_to_draw(own)), len(own[0].grouping.labels)
            if n_drawn < n_groups:
                blocks.append(
                    f"This plot shows {n_drawn} of {n_groups} groups: those with an alarm, and "
                    "those with the most cases."
                )
        yield Section("Each group over time" if name is None else f"{name} over time", blocks)


def _alarm_marks(tracks: list[Track]) -> Flags:
    """By track, kind, period and group. The first kind is of a rate, and the second of a gap."""
    marks = np.zeros((len(tracks), 2, *tracks[0].shown.shape), bool)
    for own, track in zip(marks, tracks, strict=True):
        for check, alarms in track.alarms.items():
            for alarm in alarms:
                own[int(isinstance(check, Widening)), alarm.period, alarm.group] = True
    return marks


def _groups_to_draw(tracks: list[Track]) -> Codes:
    """The line of a group with a few cases in each period would only hide the others."""
    cases, alarmed = tracks[0].series.patients.mean(axis=0), _alarm_marks(tracks).any((0, 1, 2))
    n_lines = np.clip(np.sum(alarmed | (cases >= FEWEST_PATIENTS)), FEWEST_LINES, MOST_LINES)
    return np.sort(np.lexsort([-cases, ~alarmed])[:n_lines])


def figure(tracks: list[Track], timeline: Timeline) -> Figure:
    """A panel for each of one grouping's rates, of which sensitivity is the first."""
    grouping, in_time = tracks[0].grouping, np.argsort(timeline.order)
    panels, drawn = [], _groups_to_draw(tracks)
    for track, marks in zip(tracks, _alarm_marks(tracks), strict=True):
        name, floor = rate_name(track.quantity), track.watched.floors.get(track.quantity)
        rates, (alarms, gaps) = (each[:, in_time][:, :, drawn] for each in (track.figures, marks))
        panels.append(Panel(name[0].upper() + name[1:], rates, alarms, gaps, floor))
    whom = "all patients" if grouping.name == OVERALL else f"by {attribute_name(grouping.name)}"
    groups = [] if grouping.name == OVERALL else [grouping.labels[k] for k in drawn]
    baseline = timeline.order[: timeline.n_baseline].tolist()
    return draw_periods(panels, timeline.periods.names, baseline, groups, whom)


def latest_period(table: pd.DataFrame) -> Section:
    """The rows of `Monitoring.table` for its last period, in percentages."""
    rows = table[table["period"] == table["period"].iloc[-1]]
    text = rows[["value", "low", "high", "baseline"]].map(percent).replace("nan%", "")
    names = {"target": "Finding", "attribute": "Attribute", "group": "Group", "class": "Class"}
    shown = rows.filter(list(names)).rename(columns=names)
    shown = shown.replace({"Attribute": {JOINT: "intersection"}})
    shown["Figure"] = rows["quantity"].map(rate_name)
    shown["At the baseline"] = text["baseline"]
    shown["Now"] = text["value"].replace("", "too few labels")
    shown["95% interval"] = (text["low"] + " to " + text["high"]).replace(" to ", "")
    shown["Rows counted"], shown["Alarm"] = rows["cases"], rows["reason"]
    return Section(f"The latest period: {rows['period'].iloc[0]}", [shown])
