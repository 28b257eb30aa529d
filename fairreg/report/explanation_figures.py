"""The figures of one gap's explanation: its parts, the two ROC curves, and the case mix."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from fairreg.report.canvas import (
    COLOURS,
    GREY,
    MARKERS,
    add_legend,
    name_panel,
    new_figure,
)
from fairreg.report.statements.explanations import ERRORS, PART_NAMES, ROWS, WRONGLY
from fairreg.stats.decomposition import GapParts

GROUP_COLOURS = COLOURS[1], COLOURS[0]  # The worse group's, and the better one's.
PART_COLOUR, HEIGHT = "#a9c9e0", 3.3


def draw_parts(gap: GapParts) -> Figure:
    """A bar for the observed gap and for each part that was measured, with its interval."""
    bars = {"Observed gap": gap.observed}
    bars |= {PART_NAMES[part].capitalize(): own for part, own in gap.measured_parts.items()}
    if gap.obstacle:
        bars["The rest"] = gap.standardised
    labels = [f"{name}: {100 * own.value:z.1f}" for name, own in bars.items()]
    figure, (axes,) = new_figure("The gap and its parts", 3.4, HEIGHT, rows=labels)
    value, low, high = 100 * np.array(list(bars.values())).T
    rows = np.arange(len(bars))
    axes.barh(rows, value, 0.5, color=[GREY] + [PART_COLOUR] * (len(bars) - 1))
    axes.hlines(rows, low, high, "black", linewidth=1.3)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    name_panel(axes, f"The gap in {ERRORS[gap.test]}", "Percentage points")
    return figure


def draw_curves(gap: GapParts) -> Figure:
    """Both groups' ROC curves, each with a mark where the model decides."""
    assert gap.curves is not None
    title = "ROC curves" + " at the same case mix" * bool(gap.covariates)
    figure, (axes,) = new_figure(f"{title}, with the decisions in use", 2.8, HEIGHT)
    errors = np.linspace(0, 1, gap.curves.shape[1])
    for k, colour in enumerate(GROUP_COLOURS):
        line = np.array([np.r_[errors, gap.other_errors[k]], np.r_[gap.curves[k], gap.rates[k]]])
        across, up = line if gap.test == "tpr" else 1 - line[::-1]
        axes.plot(across[:-1], up[:-1], color=colour, linewidth=1.3)
        axes.plot(across[-1], up[-1], MARKERS[k], color=colour, mec="white", ms=8, zorder=3)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    name_panel(axes, title, "Negatives flagged", "Cases found")
    _name_groups(figure, gap)
    return figure


def draw_case_mix(gap: GapParts, levels: pd.DataFrame) -> Figure:
    """From `Explanation.levels`: how each group is spread over them, and its errors in each."""
    rows = levels.droplevel("group").index.unique()
    labels = [f"{covariate}: {level}" for covariate, level in rows]
    figure, (left, right) = new_figure(
        "The groups' mix of covariates, and their errors",
        3.2,
        0.9 + 0.34 * len(rows),
        2,
        rows=labels,
    )
    for k, side in enumerate((gap.worse, gap.better)):
        own = levels.xs(side.group, level="group").reindex(rows)
        places, colour = np.arange(len(rows)) + 0.36 * (k - 0.5), GROUP_COLOURS[k]
        left.barh(places, own["share"], 0.34, color=colour)
        right.hlines(places, 1 - own["rate_high"], 1 - own["rate_low"], colour, linewidth=1.3)
        right.plot(1 - own["rate"], places, MARKERS[k], color=colour, markersize=4)
    for axes in (left, right):
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.locator_params("x", nbins=5)
    name_panel(left, f"Share of the group's {ROWS[gap.test]}")
    name_panel(right, f"Share of those that are {WRONGLY[gap.test]}")
    _name_groups(figure, gap)
    return figure


def _name_groups(figure: Figure, gap: GapParts) -> None:
    keys = [Line2D([], [], color=c, marker=MARKERS[k]) for k, c in enumerate(GROUP_COLOURS)]
    add_legend(figure, keys, [gap.worse.group, gap.better.group])
