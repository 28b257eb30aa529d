"""Rates along ordered attributes: each level with its interval, and the fitted line."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fairreg.data.groups import Floats
from fairreg.report.canvas import (
    COLOURS,
    MARKERS,
    add_legend,
    name_panel,
    new_figure,
    plain,
    text_width,
)
from fairreg.report.statements.audit_trends import Axis
from fairreg.stats.trends import Trend

PANEL_WIDTH = 3.6
# Two models' points lie this share of the axis apart, so that their intervals do not overlap.
DODGE = 0.02


class Series(NamedTuple):
    """One model's trend, and each level's value and its two limits: (levels, 3)."""

    trend: Trend
    rates: Floats


class Panel(NamedTuple):
    title: str
    axis: Axis
    models: Mapping[str, Series]


def draw_trends(panels: Sequence[Panel], models: Sequence[str], columns: int) -> Figure:
    """A line is solid where its trend exceeds noise, and dashed elsewhere."""
    label = "Sensitivity and specificity along each ordered attribute"
    figure, each = new_figure(label, PANEL_WIDTH, 3, columns, lines=len(panels) // columns)
    for axes, panel in zip(each, panels, strict=True):
        _draw_panel(axes, panel, models)
    if len(models) > 1:
        keys = [Line2D([], [], color=COLOURS[k], marker=MARKERS[k]) for k in range(len(models))]
        add_legend(figure, keys, models)
    return figure


def _draw_panel(axes: Axes, panel: Panel, models: Sequence[str]) -> None:
    axis, positions = panel.axis, np.array(panel.axis.positions)
    for name, (trend, rates) in panel.models.items():
        k = models.index(name)
        across = positions + (k - (len(models) - 1) / 2) * DODGE * np.ptp(positions)
        axes.vlines(across, rates[:, 1], rates[:, 2], COLOURS[k], linewidth=1.3)
        axes.plot(across, rates[:, 0], MARKERS[k], color=COLOURS[k], markersize=4)
        ends, dashes = positions[[0, -1]], "-" if trend.exceeds_noise else "--"
        axes.plot(ends, list(map(trend.rate_at, ends)), dashes, color=COLOURS[k], linewidth=1.3)
    if not axis.continuous:
        axes.set_xticks(*_legible(axis))
    axes.margins(x=0.1)
    name_panel(axes, panel.title, plain(axis.attribute))


def _legible(axis: Axis) -> tuple[list[float], list[str]]:
    """As many of the levels' labels as fit side by side, from the first on."""
    spacing = PANEL_WIDTH / 1.2 / np.ptp(axis.positions)
    every = int(np.ceil(text_width(axis.labels) / spacing))
    if every > 1 and len(axis.labels) <= 2 * every:  # The ends at least say which way it runs.
        every = len(axis.labels) - 1
    return list(axis.positions[::every]), list(map(plain, axis.labels[::every]))
