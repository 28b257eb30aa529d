"""Sequential tests of rates, with one error rate over all groups and all looks.

At each look, the last 1, 2, 3, 4, 6, 8, 11... periods are compared with those before them, which
is a scan for a change point. The looks share `ALPHA` by a spending function that needs no last
look, and the tests of one look share its part by Bonferroni's rule, with weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.metrics.statistics import ratio
from fairreg.stats.bounds import ALPHA, Bounds
from fairreg.stats.rate_series import RateSeries, Span

# The first so many looks get this share of the error rate in equal parts, and later ones the rest.
EARLY_LOOKS, EARLY_SHARE = 8, 0.75
# A gain on the baseline counts at this one-sided level, if it is this share of the later harm. A
# stricter rule would overlook more true falls after a baseline that was low by chance.
GAIN_TAIL, LEAST_GAIN = 0.1, 1 / 3
# A rate is tested on no fewer patients than this, in each of the spans that are compared.
FEWEST_TO_TEST = 10


@dataclass(frozen=True)
class Windows:
    """The spans that are tested, as columns: by their last period, and from long to short.

    The first `n_baseline` periods are the baseline.
    """

    span: Span
    n_baseline: int

    @classmethod
    def of(cls, n_periods: int, n_baseline: int) -> "Windows":
        """Each look also has all the periods since the baseline, and all periods."""
        lengths = np.round(np.sqrt(2) ** np.arange(2 * np.log2(n_periods))).astype(int)
        spans = [
            (start, stop)
            for stop in range(n_baseline, n_periods + 1)
            for start in np.unique([0, *np.maximum(stop - lengths, n_baseline), n_baseline])
            if start < stop
        ]
        return cls(Span(*np.array(spans).T[:, :, None]), n_baseline)

    @property
    def baseline(self) -> Span:
        return Span(0, self.n_baseline)

    @property
    def looks(self) -> Codes:
        """Each window's last period."""
        return np.asarray(np.ravel(self.span.stop) - 1)


class Alarm(NamedTuple):
    """From the period `since` to `period`, a figure was `value` where `reference` was expected.

    Of a gap, `group` is the one with the lower rate, and `other` the one with the higher. The
    figure at the `baseline` is NaN if that had too few patients.
    """

    period: int
    since: int
    group: int
    other: int
    reference: float
    baseline: float
    value: float


class _Evidence(NamedTuple):
    """By window and column. `harm` is how much worse the figure is, and NaN if it cannot alarm."""

    harm: Bounds
    group: Codes
    other: Codes
    reference: Floats
    baseline: Floats


@dataclass(frozen=True, eq=False)
class Check(ABC):
    """One kind of alarm for one rate, in each group of a grouping.

    Attributes
    ----------
    weight : float
        Its share of a look's error rate, against the other checks that can be made then.
    shown : ndarray of bool
        By period and group, whether it has enough patients for a report to speak of it.
    """

    reason: ClassVar[str]

    series: RateSeries
    windows: Windows
    weight: float
    shown: Flags

    @property
    @abstractmethod
    def testable(self) -> Flags:
        """By window and group, whether there are enough patients."""

    @abstractmethod
    def _evidence(self, tail: Floats) -> _Evidence:
        """With limits that fail with each window's `tail`."""

    @property
    def n_tests(self) -> Codes:
        """In each window."""
        return np.asarray(self.testable.sum(axis=1))

    def alarms(self, tail: Floats) -> Iterator[Alarm]:
        """For each look and group, the window that shows the harm most clearly."""
        evidence, starts = self._evidence(tail[:, None]), np.ravel(self.windows.span.start)
        harm, *fields = evidence
        figures = np.broadcast_arrays(*fields, self._figure(evidence, self._rows).value)
        alarming = harm.low > 0
        if alarming.any():
            alarming &= ~self._recovered(evidence)
        clarity = np.where(alarming, ratio(harm.value, harm.down), 0)
        for look in np.unique(self.windows.looks[alarming.any(axis=1)]):
            own = np.flatnonzero(self.windows.looks == look)
            for column in np.flatnonzero(alarming[own].any(axis=0)):
                window = own[clarity[own, column].argmax()]
                yield Alarm(look, starts[window], *(each[window, column] for each in figures))

    def _recovered(self, evidence: _Evidence) -> Flags:
        """Whether a window's last periods are clearly unlike it, and nearer to the reference.

        A lucky period with few cases therefore does not interrupt a lasting alarm.
        """
        looks, value = self.windows.looks, self._figure(evidence, self._rows).value
        shortest = np.searchsorted(looks, looks, "right")[:, None] - 1
        recovered = np.zeros(value.shape, bool)
        for step in range(1, np.bincount(looks).max()):
            end = self._figure(evidence, np.minimum(self._rows + step, shortest))
            nearer = np.abs(end.value - evidence.reference) < np.abs(end.value - value)
            recovered |= nearer & ((end.low > value) | (end.high < value))
        return recovered

    def _figure(self, evidence: _Evidence, windows: Codes) -> Bounds:
        """What the `evidence` is about, in these windows."""
        return self._rates[windows, evidence.group]

    @cached_property
    def _rates(self) -> Bounds:
        return self.series.estimate(self.windows.span).bounds()

    @property
    def _rows(self) -> Codes:
        """Each window's place, as a column."""
        return np.arange(len(self.windows.looks))[:, None]

    def _enough(self, span: Span) -> Flags:
        current = (self.shown & (self.series.count > 0))[self.windows.looks]
        return (self.series.patients_in(span) >= FEWEST_TO_TEST) & current


def _only(harm: Bounds, counts: Flags) -> Bounds:
    return replace(harm, value=np.where(counts, harm.value, np.nan))


@dataclass(frozen=True, eq=False)
class Floor(Check):
    """A rate lies below the `floor` that is required."""

    reason = "below the requirement"

    floor: float

    @cached_property
    def testable(self) -> Flags:
        return self._enough(self.windows.span)

    def _evidence(self, tail: Floats) -> _Evidence:
        rate = self.series.estimate(self.windows.span).bounds(tail)
        shortfall = _only(Bounds(self.floor - rate.value, rate.up, rate.down), self.testable)
        groups = np.arange(self.testable.shape[1])
        return _Evidence(shortfall, groups, groups, np.array(self.floor), np.array(np.nan))


class Fall(Check):
    """A rate is lower than it was."""

    reason = "fell"

    @cached_property
    def testable(self) -> Flags:
        return self._enough(self.windows.span) & self._enough(Span(0, self.windows.span.start))

    def _evidence(self, tail: Floats) -> _Evidence:
        series, groups = self.series, np.arange(self.testable.shape[1])
        since_baseline = self._baseline - self._rates.value
        before = self._reference(-self._fall_between, since_baseline)
        fall = series.fall(before, self.windows.span, tail)
        fall = _only(fall, self.testable & ~(since_baseline <= 0))
        return _Evidence(fall, groups, groups, series.value_in(before), self._baseline)

    def _reference(self, gain: Bounds, harm: Floats) -> Span:
        """All periods before the window, since the baseline alone is too noisy to find much.

        Those after the baseline are left out if their `gain` on it is likely to be real, and is
        not small beside the window's `harm`. Otherwise a return to the baseline would alarm.
        """
        improved = (gain.low > 0) & (gain.value > harm * LEAST_GAIN)
        return Span(0, np.where(improved, self.windows.n_baseline, self.windows.span.start))

    @cached_property
    def _baseline(self) -> Floats:
        """A group with too few patients there is compared with its own first periods."""
        enough = self.series.patients_in(self.windows.baseline) >= FEWEST_TO_TEST
        return np.where(enough, self.series.value_in(self.windows.baseline), np.nan)

    @cached_property
    def _fall_between(self) -> Bounds:
        """From the baseline to the periods between it and each window."""
        baseline, start = self.windows.baseline, self.windows.span.start
        between = Span(baseline.stop, np.maximum(start, baseline.stop))
        return self.series.fall(baseline, between, GAIN_TAIL)


class Widening(Fall):
    """The two groups that differ most clearly in a window lie farther apart than they did."""

    reason = "gap widened"

    @property
    def n_tests(self) -> Codes:
        """Any ordered pair of groups might have been chosen."""
        n_groups = self.testable.sum(axis=1)
        return np.asarray(n_groups * (n_groups - 1))

    def _evidence(self, tail: Floats) -> _Evidence:
        series, rates, rows = self.series, self._rates, self._rows
        lower = np.where(self.testable, rates.high, np.inf).argmin(axis=1, keepdims=True)
        others = self.testable & (np.arange(self.testable.shape[1]) != lower)
        higher = np.where(others, rates.low, -np.inf).argmax(axis=1, keepdims=True)

        def gap(values: Floats) -> Floats:
            values = np.broadcast_to(values, self.testable.shape)
            return np.asarray(values[rows, higher] - values[rows, lower])

        def growth(fall: Bounds) -> Bounds:
            return fall[rows, lower] - fall[rows, higher]

        value, baseline = gap(rates.value), gap(self._baseline)
        before = self._reference(-growth(self._fall_between), value - baseline)
        harm = growth(series.fall(before, self.windows.span, tail))
        reference = gap(series.value_in(before))
        # A gap that changes sides, or comes back to its size at the baseline, has not widened.
        wider = value - np.fmax(np.abs(reference), np.abs(baseline)) > harm.value / 2
        harm = _only(harm, wider & others.any(axis=1, keepdims=True))
        return _Evidence(harm, lower, higher, reference, baseline)

    def _figure(self, evidence: _Evidence, windows: Codes) -> Bounds:
        return self._rates[windows, evidence.other] - self._rates[windows, evidence.group]


def error_spent(n_looks: Codes) -> Floats:
    """The error rate that so many looks have used up. It approaches `ALPHA`."""
    early = n_looks / EARLY_LOOKS
    late = 1 - 1 / np.maximum(early, 1)
    return np.asarray(ALPHA * (EARLY_SHARE * np.minimum(early, 1) + (1 - EARLY_SHARE) * late))


def find_alarms(checks: Sequence[Check]) -> dict[Check, list[Alarm]]:
    """Run checks that have the same windows. A look at which none can be made costs nothing."""
    looks = checks[0].windows.looks
    n_tests = np.array([np.bincount(looks, check.n_tests) for check in checks])
    weights = (n_tests > 0) * np.array([[check.weight] for check in checks])
    spent = np.diff(error_spent(np.cumsum(weights.any(axis=0))), prepend=0)
    tails = ratio(spent * weights, weights.sum(axis=0) * n_tests)
    return {c: list(c.alarms(own[looks])) for c, own in zip(checks, tails, strict=True)}
