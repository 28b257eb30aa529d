"""Each rate in each period and group, the checks that are made on it, and their table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fairreg.auditing.results import OVERALL
from fairreg.data.disclosure import withheld
from fairreg.data.groups import JOINT, Codes, Flags, Floats, Grouping
from fairreg.data.periods import Periods
from fairreg.data.requirements import Floors
from fairreg.data.sample import Sample
from fairreg.data.targets import Question
from fairreg.errors import InputError
from fairreg.stats.bounds import Proportion
from fairreg.stats.cells import everyone
from fairreg.stats.contrasts import ClassEstimates, Comparison
from fairreg.stats.rate_series import PeriodCells, RateSeries, Span
from fairreg.stats.requirements import counted_rows
from fairreg.stats.sequential import (
    FEWEST_TO_TEST,
    Alarm,
    Check,
    Fall,
    Floor,
    Widening,
    Windows,
    find_alarms,
)

FLAGGED = "share_flagged"
# Shares of the error rate. Cases are scarce and intersections small, and a gap seldom widens
# unless a group's rate falls.
RATE_WEIGHTS = {"sensitivity": 6, "specificity": 1}
ATTRIBUTE_WEIGHT, FLOOR_WEIGHT, GAP_SHARE = 2, 3, 0.2
COLUMNS = [
    "target", "period", "attribute", "group", "class", "quantity", "value", "low", "high",
    "baseline", "alarm", "reason", "since", "cases", "required",
]  # fmt: skip


@dataclass(frozen=True)
class Timeline:
    """The periods in the order of testing: the baseline, those after it, and then any others.

    `order` holds their places in `periods`. The others are only shown.
    """

    periods: Periods
    order: Codes
    n_baseline: int
    n_judged: int

    @classmethod
    def of(cls, periods: Periods, baseline: Any) -> Self:
        names = periods.names
        if len(names) < 2:
            raise InputError(
                f"All rows are from one period, {names[0]}, so there is no change to measure. "
                "Monitoring needs two or more. An audit judges a single period."
            )
        first = [0] if baseline is None else periods.find(baseline)
        judged = [*first, *range(first[-1] + 1, len(names))]
        if judged == first:
            raise InputError(
                f"No period follows the baseline, which ends with {names[-1]}. Name an earlier one."
            )
        order = np.array([*judged, *(k for k in range(len(names)) if k not in judged)])
        return cls(periods, order, len(first), len(judged))

    @cached_property
    def names(self) -> list[str]:
        return list(map(self.periods.names.__getitem__, self.order))

    @property
    def baseline_names(self) -> list[str]:
        return self.names[: self.n_baseline]

    @property
    def last(self) -> int:
        return self.n_judged - 1

    @cached_property
    def in_baseline(self) -> Flags:
        return np.isin(self.periods.codes, self.order[: self.n_baseline])

    @cached_property
    def rows(self) -> list[Codes]:
        """Each period's."""
        codes = self.periods.codes
        each = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        return [each[place] for place in self.order]


class Watched(NamedTuple):
    """One finding or class, with all rows' decisions. Only the `known` rows' truth is real."""

    target: Any
    label: Any
    question: Question
    known: Flags
    floors: Floors


@dataclass(frozen=True, eq=False)
class Track:
    """One rate of one grouping over time. Arrays are by period of the `Timeline`, and group.

    Attributes
    ----------
    shown, counts_shown : ndarray of bool
        Whether the group is large enough for a report to speak of it, and to count its cases.
    legible : ndarray of bool
        Whether it also has enough cases for a number.
    alarms : dict
        Those of each check.
    """

    watched: Watched
    quantity: str
    series: RateSeries
    shown: Flags
    counts_shown: Flags
    legible: Flags
    alarms: dict[Check, list[Alarm]] = field(default_factory=dict)

    @property
    def grouping(self) -> Grouping:
        return self.series.layout.grouping

    @cached_property
    def figures(self) -> Floats:
        """The values and their two limits, stacked. They are NaN unless `legible`."""
        limits = self.series.each.bounds()
        return np.where(self.legible, [limits.value, limits.low, limits.high], np.nan)


def measure_periods(watched: list[Watched], sample: Sample, timeline: Timeline) -> list[Track]:
    """Every track, with its alarms."""
    overall = Grouping(OVERALL, ("all",), everyone(len(sample)).codes)
    layouts = [
        PeriodCells.of(grouping, timeline.rows, sample.patients)
        for grouping in (overall, *sample.groupings)
    ]
    tracks = [t for each in watched for layout in layouts for t in _tracks(each, layout, sample)]
    windows = Windows.of(timeline.n_judged, timeline.n_baseline)
    checks = {check: track for track in tracks for check in _checks(track, windows)}
    for check, alarms in find_alarms(list(checks)).items():
        checks[check].alarms[check] = alarms
    return tracks


def _tracks(watched: Watched, layout: PeriodCells, sample: Sample) -> Iterator[Track]:
    truth, decided, least = watched.question.truth, watched.question.decided, sample.min_group_size
    grouping, shown, counts_shown = layout.grouping, [], []
    for rows, cells in zip(layout.rows, layout.cells, strict=True):
        labelled = cells.by_unit(watched.known[rows]) > 0
        hidden = withheld(
            Grouping(grouping.name, grouping.labels, cells.unit_cells[labelled]), None, least
        )
        shown.append(~hidden.figures)
        counts_shown.append(~hidden.counts)
    for name in RATE_WEIGHTS | watched.floors:
        counted = counted_rows(truth, decided, name) & watched.known
        series = RateSeries(layout, truth == decided, counted)
        yield Track(
            watched, name, series, np.array(shown), np.array(counts_shown), series.patients >= least
        )
    series = RateSeries(layout, decided, np.ones_like(decided))
    large = series.patients >= least
    yield Track(watched, FLAGGED, series, large, np.ones_like(large), large)


def _checks(track: Track, windows: Windows) -> Iterator[Check]:
    name, series, shown = track.grouping.name, track.series, track.shown
    scale = 1 if name in (OVERALL, JOINT) else ATTRIBUTE_WEIGHT
    if weight := scale * RATE_WEIGHTS.get(track.quantity, 0):
        yield Fall(series, windows, weight, shown)
        if name != OVERALL:
            yield Widening(series, windows, GAP_SHARE * weight, shown)
    if floor := track.watched.floors.get(track.quantity):
        yield Floor(series, windows, scale * FLOOR_WEIGHT, shown, floor)


def gap_of(quantity: str) -> str:
    return f"{quantity}_gap"


def tabulate_tracks(tracks: list[Track], timeline: Timeline) -> pd.DataFrame:
    """The table `Monitoring.table`."""
    blocks = [block for track in tracks for block in _blocks(track, timeline)]
    table = pd.DataFrame({name: np.concatenate([b[name] for b in blocks]) for name in COLUMNS})
    # A group that has no row yet would make an earlier period's table depend on later ones.
    table = table[np.concatenate([block["present"] for block in blocks])]
    table = table.sort_values("period", kind="stable", ignore_index=True)
    labels = pd.Series(timeline.periods.labels)
    table["period"] = labels.to_numpy()[table["period"]]
    table["since"] = labels.astype(object).reindex(table["since"]).to_numpy()
    unused = [name for name in ("target", "class", "required") if table[name].isna().all()]
    return table.drop(columns=unused).astype({"cases": "Int64"})


def _blocks(track: Track, timeline: Timeline) -> Iterator[dict[str, np.ndarray]]:
    """The columns of a track's groups, and then of the gap between them."""
    series, baseline = track.series, Span(0, timeline.n_baseline)
    at_baseline = series.value_in(baseline)
    of_baseline = track.legible[: timeline.n_baseline].any(axis=0)
    present = np.concatenate([cells.patients > 0 for cells in series.layout.cells])
    yield _block(
        track,
        timeline,
        [check for check in track.alarms if not isinstance(check, Widening)],
        group=np.array(track.grouping.labels, object),
        quantity=track.quantity,
        **dict(zip(["value", "low", "high"], track.figures, strict=True)),
        baseline=np.where(of_baseline, at_baseline, np.nan),
        cases=np.where(track.counts_shown, series.count, np.nan),
        required=track.watched.floors.get(track.quantity, np.nan),
        present=present,
    )
    if widening := [check for check in track.alarms if isinstance(check, Widening)]:
        compared = track.legible & (series.patients >= FEWEST_TO_TEST)
        gaps = np.array([_gap(series, k, own) for k, own in enumerate(compared)])
        first = at_baseline[of_baseline & (series.patients_in(baseline) >= FEWEST_TO_TEST)]
        yield _block(
            track,
            timeline,
            widening,
            group="all",
            quantity=gap_of(track.quantity),
            **dict(zip(["value", "low", "high"], gaps.T[:, :, None], strict=True)),
            baseline=np.ptp(first) if len(first) > 1 else np.nan,
            cases=np.nan,
            required=np.nan,
            present=True,
        )


def _block(
    track: Track, timeline: Timeline, checks: Sequence[Check], **columns: Any
) -> dict[str, np.ndarray]:
    """Add the alarms and the names to columns by period and group, and flatten them."""
    shape = columns["value"].shape
    reason, since = np.full(shape, None, object), np.full(shape, -1)
    for check in checks:
        for alarm in track.alarms[check]:
            cell = alarm.period, 0 if isinstance(check, Widening) else alarm.group
            if reason[cell] is None:
                since[cell] = timeline.order[alarm.since]
            reason[cell] = " and ".join(filter(None, [reason[cell], check.reason]))
    names = {"target": track.watched.target, "class": track.watched.label}
    names |= {"attribute": track.grouping.name}
    columns |= {"period": timeline.order[:, None], "reason": reason, "since": since}
    columns |= {"alarm": since >= 0}
    flat = {name: np.broadcast_to(column, shape).ravel() for name, column in columns.items()}
    return flat | {name: np.array([each] * since.size, object) for name, each in names.items()}


def _gap(series: RateSeries, period: int, compared: Flags) -> Floats:
    """The largest difference between two groups, with the limits that an audit gives it."""
    if compared.sum() < 2:
        return np.full(3, np.nan)
    rates = Proportion(*(a[period, compared][None] for a in (series.each.value, series.each.size)))
    estimates = ClassEstimates(None, {"rate": rates}, {})
    comparison = Comparison(["rate"], [estimates], series.layout.cells[period])
    return np.array([np.ptp(rates.value), comparison.low(), comparison.high()])
