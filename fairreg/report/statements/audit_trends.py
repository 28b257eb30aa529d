"""What an audit says of errors along an ordered attribute."""

import math

import msgspec

from fairreg.report.statements import Statement, listed
from fairreg.report.statements.audit_changes import Change
from fairreg.report.statements.phrases import (
    adjusted,
    interval,
    of_class,
    percent,
    quoted,
    rounded,
    within_levels,
)
from fairreg.stats.trends import Trend


class Axis(msgspec.Struct, frozen=True):
    """An attribute's levels, or a continuous one's bands, from first to last.

    `positions` are their places, or the bands' mean values. The groups in `apart` are no levels.
    """

    attribute: str
    continuous: bool
    labels: tuple[str, ...]
    positions: tuple[float, ...]
    apart: tuple[str, ...]

    @property
    def step(self) -> float:
        """What a sentence gives a slope for: one level, or a round part of a continuous range."""
        span = self.positions[-1] - self.positions[0]
        return 10.0 ** math.floor(math.log10(span / 2)) if self.continuous and span else 1.0

    @property
    def step_name(self) -> str:
        if self.continuous:
            return f"rise of {self.step:,.12g}"
        return f"level from {quoted(self.labels[0])} to {quoted(self.labels[-1])}"


class ErrorsGrow(Statement, frozen=True):
    """A trend beyond noise, told in the direction in which the errors grow."""

    trend: Trend
    axis: Axis
    unit: str
    within: str | None

    def words(self) -> str:
        trend, axis = self.trend, self.axis
        rising = trend.slope < 0
        best, worst = (0, -1) if rising else (-1, 0)
        start, end = quoted(axis.labels[best]), quoted(axis.labels[worst])
        if trend.quantity == "sensitivity":
            harm, among = f"more cases{of_class(trend.label)} are missed", "cases"
        else:
            harm = f"there are more false alarms{of_class(trend.label, 'for')}"
            among = f"negative {self.unit}"
        along, each = f"from {start} towards {end}", "with each level"
        if axis.continuous:
            along = f"as it {'rises' if rising else 'falls'}"
            each = f"with each {'rise' if rising else 'fall'} of {axis.step:,.12g}"
        scale = 100 * axis.step * (-1 if rising else 1)
        more, (low, high) = scale * trend.slope, sorted([scale * trend.low, scale * trend.high])
        form = ".1f" if more >= 0.5 else ".2f"
        limits = f"{interval(low, high, form)}; " if low > 0 else ""
        rates = (trend.rate_at(axis.positions[k]) for k in (best, worst))
        fewest, most = (percent(min(max(1 - rate, 0), 1)) for rate in rates)
        return (
            f"By {axis.attribute}{within_levels(self.within)}, {harm} {along}: {more:{form}} "
            f"points more {each} ({limits}{adjusted(trend.p_adjusted)}). The trend's line goes "
            f"from {fewest} of {among} in {start} to {most} in {end}."
        )


class TrendsWithinNoise(Statement, frozen=True):
    """The slopes of one attribute that the data still allow."""

    trends: tuple[Trend, ...]
    axis: Axis

    def words(self) -> str:
        step, names = 100 * self.axis.step, " or ".join(trend.quantity for trend in self.trends)
        changes = listed(
            f"{t.quantity}{of_class(t.label, 'for')} changes by {rounded(step * t.slope, '+.1f')} "
            f"points ({interval(step * t.low, step * t.high, '+.1f')})"
            for t in self.trends
        )
        return (
            f"By {self.axis.attribute}, no trend in {names} exceeds sampling noise. With each "
            f"{self.axis.step_name}, {changes}."
        )


class TrendChange(Statement, frozen=True):
    """A slope that clearly differs between two models. `label` is the class, of several."""

    quantity: str
    label: object
    slope: Change
    axis: Axis

    def words(self) -> str:
        before, after, low, high, clear = self.slope
        step = 100 * self.axis.step
        slope = Change(step * before, step * after, step * low, step * high, clear)
        verb = "steepens" if abs(after) > abs(before) else "flattens"
        return (
            f"The trend in {self.quantity}{of_class(self.label, 'for')} by {self.axis.attribute} "
            f"{verb}: with each {self.axis.step_name}, its slope in points went "
            f"{slope.written('.1f')}."
        )
