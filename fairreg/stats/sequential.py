"""Sequential tests of rates, with one error rate over all groups and all looks.

At each look, the last 1, 2, 3, 4, 6, 8, 11... periods are compared with those before them, which
is a scan for a change point. The looks share `ALPHA` by a spending function that needs no last
look, and the tests of one look share its part by Bonferroni's rule, with weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.metrics.statistics import ratio
from fairreg.stats.bounds import ALPHA, TAIL, Bounds
from fairreg.stats.rate_series import RateSeries, Span

# The first so many looks share half of the error rate equally, and all later ones the other half.
EARLY_LOOKS = 8
# A rate is tested on no fewer patients than this, in each of the spans that are compared.
FEWEST_TO_TEST = 10


@dataclass(frozen=True)
class Windows:
    """The spans that are tested, as columns. The first `n_baseline` periods are the baseline."""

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

    Of a gap, `group` is the one with the lower rate, and `other` the one with the higher.
    """

    period: int
    since: int
    group: int
    other: int
    reference: float
    value: float


class _Evidence(NamedTuple):
    """By window and column. `harm` is how much worse `value` is, and `latest` the last period."""

    harm: Bounds
    reference: Floats
    value: Floats
    latest: Floats
    group: Codes
    other: Codes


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
        reference, value, latest, group, other = np.broadcast_arrays(*fields)
        # A period that is back nearer to the reference does not alarm for the ones before it.
        alarming = (harm.low > 0) & (np.abs(latest - reference) > np.abs(latest - value))
        clarity = np.where(alarming, ratio(harm.value, harm.down), 0)
        for look in np.unique(self.windows.looks[alarming.any(axis=1)]):
            own = np.flatnonzero(self.windows.looks == look)
            for column in np.flatnonzero(alarming[own].any(axis=0)):
                at = own[clarity[own, column].argmax()], column
                yield Alarm(look, starts[at[0]], group[at], other[at], reference[at], value[at])

    @cached_property
    def _latest(self) -> Floats:
        """Each window's last period's rates."""
        return np.where(self.shown, self.series.each.value, np.nan)[self.windows.looks]

    def _enough(self, span: Span) -> Flags:
        return (self.series.patients_in(span) >= FEWEST_TO_TEST) & ~np.isnan(self._latest)

    def _by_group(self, harm: Bounds, reference: Floats, counts: Flags) -> _Evidence:
        groups, value = np.arange(counts.shape[1]), self.series.value_in(self.windows.span)
        latest = np.where(counts, self._latest, np.nan)
        return _Evidence(harm, reference, value, latest, groups, groups)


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
        shortfall = Bounds(self.floor - rate.value, rate.up, rate.down)
        return self._by_group(shortfall, np.array(self.floor), self.testable)


class Fall(Check):
    """A rate is lower than it was."""

    reason = "fell"

    @cached_property
    def testable(self) -> Flags:
        return self._enough(self.windows.span) & self._enough(Span(0, self.windows.span.start))

    def _evidence(self, tail: Floats) -> _Evidence:
        series, before = self.series, self._reference
        as_good = self._latest >= series.value_in(self.windows.baseline)
        fall = series.fall(before, self.windows.span, tail)
        return self._by_group(fall, series.value_in(before), self.testable & ~as_good)

    @cached_property
    def _reference(self) -> Span:
        """All periods before the window, since the baseline alone is too noisy to find much.

        Those after the baseline are left out if they were clearly better than it. Otherwise a
        return to the baseline would alarm.
        """
        baseline, start = self.windows.baseline, self.windows.span.start
        between = Span(baseline.stop, np.maximum(start, baseline.stop))
        improved = self.series.fall(baseline, between, TAIL).high < 0
        return Span(0, np.where(improved, baseline.stop, start))


class Widening(Fall):
    """The two groups that differ most clearly in a window lie farther apart than they did."""

    reason = "gap widened"

    @property
    def n_tests(self) -> Codes:
        """Any ordered pair of groups might have been chosen."""
        n_groups = self.testable.sum(axis=1)
        return np.asarray(n_groups * (n_groups - 1))

    def _evidence(self, tail: Floats) -> _Evidence:
        series, windows = self.series, self.windows
        rates, rows = series.estimate(windows.span).bounds(), np.arange(len(tail))[:, None]
        lower = np.where(self.testable, rates.high, np.inf).argmin(axis=1, keepdims=True)
        others = self.testable & (np.arange(self.testable.shape[1]) != lower)
        higher = np.where(others, rates.low, -np.inf).argmax(axis=1, keepdims=True)

        def gap(values: Floats) -> Floats:
            values = np.broadcast_to(values, self.testable.shape)
            return np.asarray(values[rows, higher] - values[rows, lower])

        fall = series.fall(self._reference, windows.span, tail)
        growth, value = fall[rows, lower] - fall[rows, higher], gap(rates.value)
        reference, baseline = (gap(series.value_in(s)) for s in (self._reference, windows.baseline))
        # A gap that changes sides, or comes back to its size at the baseline, has not widened.
        wider = value - np.fmax(np.abs(reference), np.abs(baseline)) > growth.value / 2
        latest = np.where(wider & others.any(axis=1, keepdims=True), gap(self._latest), np.nan)
        return _Evidence(growth, reference, value, latest, lower, higher)


def error_spent(n_looks: Codes) -> Floats:
    """The error rate that so many looks have used up. It approaches `ALPHA`."""
    early = n_looks / EARLY_LOOKS
    return ALPHA / 2 * np.where(early <= 1, early, 2 - 1 / np.maximum(early, 1))


def find_alarms(checks: Sequence[Check]) -> dict[Check, list[Alarm]]:
    """Run checks that have the same windows. A look at which none can be made costs nothing."""
    looks = checks[0].windows.looks
    n_tests = np.array([np.bincount(looks, check.n_tests) for check in checks])
    weights = (n_tests > 0) * np.array([[check.weight] for check in checks])
    spent = np.diff(error_spent(np.cumsum(weights.any(axis=0))), prepend=0)
    tails = ratio(spent * weights, weights.sum(axis=0) * n_tests)
    return {c: list(c.alarms(own[looks])) for c, own in zip(checks, tails, strict=True)}
