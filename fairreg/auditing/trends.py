"""Which statements hold about the errors along an ordered attribute, and their change."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from fairreg.auditing.results import PartChanges, PartResults
from fairreg.data.sample import Sample
from fairreg.report.statements import Statement, audit_trends as says
from fairreg.report.statements.audit_changes import Change
from fairreg.stats.trends import Trend, group_positions, trend_weights


def axes(sample: Sample) -> dict[str, says.Axis]:
    """The attributes that have a trend to tell. That of two levels is their gap."""
    told, axes = trend_weights(sample), {}
    for grouping in (each for each in sample.groupings if each.name in told):
        assert grouping.order is not None
        labels, positions = np.array(grouping.labels, object), group_positions(sample, grouping)
        order = np.argsort(positions)[: np.sum(~np.isnan(positions))]
        axes[grouping.name] = says.Axis(
            grouping.name,
            grouping.order.continuous,
            tuple(labels[order]),
            tuple(positions[order].tolist()),
            apart=tuple(labels[np.isnan(positions)]),
        )
    return axes


def beyond_noise(part: PartResults) -> list[Trend]:
    return [trend for trend in part.each_trend if trend.tested and trend.exceeds_noise]


def harm(trend: Trend, sample: Sample) -> Statement:
    return says.ErrorsGrow(trend, axes(sample)[trend.attribute], sample.unit, sample.within_name)


def within_noise(part: PartResults) -> Iterator[Statement]:
    """For each attribute, the slopes that the data still allow."""
    flat = (trend for trend in part.each_trend if trend.tested and not trend.exceeds_noise)
    for attribute, own in groupby(flat, lambda trend: trend.attribute):
        yield says.TrendsWithinNoise(tuple(own), axes(part.sample)[attribute])


def clear_changes(part: PartChanges) -> Iterator[Statement]:
    """The slopes that clearly differ between two models."""
    told = axes(part.before.sample)
    for row in part.trends.reset_index().to_dict("records"):
        if row["clear"] and row["attribute"] in told:
            slope = Change(*(row[column] for column in Change._fields))
            yield says.TrendChange(row["quantity"], row.get("class"), slope, told[row["attribute"]])
