"""Rates over time: a line for each group, with its intervals and its alarms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from fairreg.data.groups import Flags, Floats
from fairreg.report.canvas import (
    COLOURS,
    GRID,
    MARKERS,
    add_legend,
    name_panel,
    new_figure,
    plain,
    text_width,
)

PANEL_WIDTH, ALARM_COLOUR = 3.2, "#d00000"
# The groups' points share this much of a period, so that their intervals do not overlap.
DODGE = 0.4
# The vertical axis spans at least this much, or noise in a large sample would look like a fall.
LEAST_RANGE = 0.1


class Panel(NamedTuple):
    """One rate, by period and group. `rates` stacks its values and their two limits."""

    title: str
    rates: Floats
    alarms: Flags
    gap_alarms: Flags
    floor: float | None


def draw_periods(
    panels: Sequence[Panel],
    periods: Sequence[str],
    baseline: Sequence[int],
    groups: Sequence[str],
    whom: str,
) -> Figure:
    """`baseline` holds places in `periods`. Without `groups`, the one line needs no legend."""
    figure, each = new_figure(f"Rates over time, {whom}", PANEL_WIDTH, 3, len(panels))
    every = int(np.ceil(len(periods) * (text_width(periods) + 0.08) / PANEL_WIDTH))
    ticks = range(len(periods) - 1, -1, -every)  # The latest period is always named.
    for axes, panel in zip(each, panels, strict=True):
        for place in baseline:
            axes.axvspan(place - 0.5, place + 0.5, color=GRID, linewidth=0, zorder=0)
        _draw_panel(axes, panel)
        axes.set_xticks(ticks, [plain(periods[k]) for k in ticks])
        axes.set_xlim(-0.5, len(periods) - 0.5)
        name_panel(axes, f"{panel.title}, {whom}")
    if groups:
        keys = [Line2D([], [], color=COLOURS[k], marker=MARKERS[k]) for k in range(len(groups))]
        add_legend(figure, keys, groups)
    return figure


def _draw_panel(axes: Axes, panel: Panel) -> None:
    n_periods, n_groups = panel.alarms.shape
    across = np.arange(n_periods)[:, None] + DODGE * ((np.arange(n_groups) + 0.5) / n_groups - 0.5)
    value, low, high = panel.rates
    for k, colour in enumerate(COLOURS[:n_groups]):
        axes.vlines(across[:, k], low[:, k], high[:, k], colour, linewidth=1, alpha=0.45)
        axes.plot(across[:, k], value[:, k], color=colour, marker=MARKERS[k], ms=3.5, lw=1.3)
    for marked, marker in ((panel.alarms, "o"), (panel.gap_alarms & ~panel.alarms, "s")):
        axes.plot(
            across[marked], value[marked], marker, ms=10, mfc="none", mec=ALARM_COLOUR, mew=1.5
        )
    if panel.floor:
        axes.axhline(panel.floor, color="black", linestyle="--", linewidth=1)
    bottom, top = axes.get_ylim()
    room = max(LEAST_RANGE - (top - bottom), 0) / 2
    axes.set_ylim(max(bottom - room, -0.02), min(top + room, 1.02))
    axes.locator_params(axis="y", steps=[1, 2, 5, 10], nbins=6)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
