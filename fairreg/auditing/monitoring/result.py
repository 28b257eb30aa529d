"""What `monitor` returns. Its layout is imported on demand, since that loads matplotlib."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from fairreg.auditing.cautions import find_cautions, one_decision
from fairreg.auditing.monitoring import conclusions
from fairreg.auditing.monitoring.measurement import Timeline, Track, tabulate_tracks
from fairreg.auditing.results import OVERALL
from fairreg.data.groups import JOINT
from fairreg.data.predictions import Predictions
from fairreg.data.requirements import Floors
from fairreg.errors import InputError, preview, unknown_name
from fairreg.report.page import Section
from fairreg.report.reportable import METHODS, FirstScreen, Reportable
from fairreg.report.statements import (
    Statement,
    audit_facts as facts,
    gathered,
    in_words,
    monitoring as says,
)
from fairreg.report.statements.audit_requirements import requirement

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_LEADING = 4  # The alarms on the first screen.


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Monitoring(Reportable):
    """A model's rates and alarms in each period.

    Attributes
    ----------
    table : DataFrame
        A row for each ``period``, ``attribute``, ``group`` and ``quantity``, and of several for
        each ``target`` or ``class``. ``value``, ``low`` and ``high`` are that period's own figure
        and 95% interval, and ``baseline`` is the baseline's figure. An ``alarm`` has a ``reason``,
        and rests on the periods ``since`` the one named. ``cases`` counts the rows that a rate is a
        share of.
    alarms : DataFrame
        The rows of `table` that alarm.
    cautions : tuple of str
        Signs that the arguments are not what they are taken for. They are findings too.
    notes : tuple of str
        How the data was read, for the page.

    Notes
    -----
    The ``reason`` is "fell" for ``sensitivity`` or ``specificity``; "gap widened" for
    ``sensitivity_gap`` or ``specificity_gap``, also if only the better group gained; or "below the
    requirement", also at the baseline. ``share_flagged`` never alarms.
    """

    title = "Monitoring over time"

    predictions: Predictions
    timeline: Timeline
    measured: list[Track]
    required: dict[Any, Floors]
    unwatched: tuple[Statement, ...]
    model_name: str | None
    target_name: str | None
    notes: tuple[str, ...] = ()

    @cached_property
    def table(self) -> pd.DataFrame:
        return tabulate_tracks(self.measured, self.timeline)

    @property
    def results(self) -> pd.DataFrame:
        """The same as `table`."""
        return self.table

    @property
    def alarms(self) -> pd.DataFrame:
        return self.table[self.table["alarm"]]

    @property
    def cautions(self) -> tuple[str, ...]:
        return tuple(in_words(self._doubts))

    def plot(self, attribute: str = OVERALL, label: Any = None) -> "Figure":
        """Each rate over time, in all patients or in one attribute's groups.

        `label` names one of several findings or classes.
        """
        from fairreg.auditing.monitoring import layout

        subjects = layout.by_subject(self.measured)
        if label is None and len(subjects) > 1:
            raise InputError(f"Name the finding or class to draw: {preview(subjects)}.")
        if label is not None and label not in subjects:
            raise unknown_name("finding or class", label, subjects)
        by_attribute = subjects[next(iter(subjects)) if label is None else label]
        if attribute not in by_attribute:
            raise unknown_name("attribute", attribute, by_attribute)
        return layout.figure(by_attribute[attribute], self.timeline)

    def methods(self) -> str:
        """A paragraph on how the alarms were raised, which a paper can quote."""
        return says.methods(
            facts.compared(self.predictions.sample),
            preview(map(says.period, self.timeline.baseline_names)),
            facts.decision(self.predictions),
            requirement(self.required),
        )

    def first_screen(self) -> FirstScreen:
        tracks, timeline = self.measured, self.timeline
        first, *_, last = timeline.periods.names
        about = {
            "Model": self.model_name,
            **facts.target(self.predictions, self.target_name),
            "Decision": facts.decision(self.predictions),
            "Compared": facts.compared(self.predictions.sample),
            "Periods": f"{len(timeline.names)}, from {first} to {last}",
            "Baseline": preview(timeline.baseline_names),
            **({"Required": requirement(self.required)} if self.required else {}),
        }
        raised = conclusions.alarms(tracks, timeline)
        statements = [conclusions.verdict(tracks, timeline), *raised[:N_LEADING]]
        if len(raised) > N_LEADING:
            statements.append(says.MoreAlarms(len(raised) - N_LEADING))
        if raised:
            statements.append(says.NextStep())
        statements += gathered([*conclusions.awaited_labels(tracks, timeline), *self.unwatched])
        if not raised:  # Or a reader would take the silence to hold for every group.
            statements += conclusions.hidden_fall(tracks, timeline)
            main = [t for t in tracks if t.quantity == "sensitivity" and t.grouping.name != JOINT]
            statements += conclusions.unchecked_groups(main)[:N_LEADING]
        return FirstScreen(self._titled(self.target_name), statements, about, self._doubts)

    def details(self) -> list[Statement]:
        further = conclusions.alarms(self.measured, self.timeline)[N_LEADING:]
        return [*further, *conclusions.unchecked_groups(self.measured)]

    def sections(self) -> Iterator[Section]:
        from fairreg.auditing.monitoring import layout

        yield from layout.plots(self.measured, self.timeline)
        yield Section("Further alarms, and limits", [in_words(self.details())])
        yield layout.latest_period(self.table)
        yield Section(layout.NOTES, [self.notes])
        yield Section(METHODS, [self.methods()])

    @cached_property
    def _doubts(self) -> list[Statement]:
        doubts = (
            doubt.about(name)
            for name, part in self.predictions.parts.items()
            for doubt in (*find_cautions(part), *one_decision(part))
        )
        return gathered([*doubts, *conclusions.selective_labels(self.measured, self.timeline)])
