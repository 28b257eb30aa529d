"""Figures that set several models side by side."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fairreg.report.canvas import (
    BOTTOM,
    COLOURS,
    GREY,
    LEGEND_ROW,
    TOP,
    add_legend,
    name_panel,
    new_figure,
    plain,
    point_style,
    shortened,
)

LIMITS = ["value", "low", "high"]
METHOD_HEIGHT = 0.085  # In inches.
BINS = 5


def pareto_front(gap: NDArray[Any], auc: NDArray[Any]) -> NDArray[np.bool_]:
    """Which points no other beats on both a smaller gap and a higher AUC."""
    at_least = (gap[None] <= gap[:, None]) & (auc[None] >= auc[:, None])
    better = (gap[None] < gap[:, None]) | (auc[None] > auc[:, None])
    front: NDArray[np.bool_] = ~(at_least & better).any(axis=1) & ~np.isnan(gap + auc)
    return front


def against_gap(gaps: pd.DataFrame, panels: Mapping[str, pd.DataFrame], floor: float) -> Figure:
    """Draw each panel's figure against the gap. The first also has the Pareto front.

    Each table has a row for each model, with its ``value`` between ``low`` and ``high``.
    """
    height = max(2.9, LEGEND_ROW * (len(gaps) + 3))
    figure, each = new_figure(
        "Accuracy against the fairness gap", 0.67 * height, height, len(panels)
    )
    points: list[Any] = []
    lines: dict[str, Any] = {}
    for axes, (title, table) in zip(each, panels.items(), strict=True):
        points = []
        for k, label in enumerate(gaps.index):
            (gap, *across), (value, *up) = (t.loc[label, LIMITS].tolist() for t in (gaps, table))
            style = point_style(k)
            cross = [*across, math.nan, gap, gap], [value, value, math.nan, *up]
            axes.plot(*cross, color=style["color"], linewidth=0.9, alpha=0.5)
            points += axes.plot(gap, value, linestyle="", markersize=5, zorder=3, **style)
        gap, value = gaps["value"].to_numpy(), table["value"].to_numpy()
        if axes is each[0] and len(front := np.flatnonzero(pareto_front(gap, value))) > 1:
            front = front[gap[front].argsort()]
            (lines["Pareto front"],) = axes.plot(gap[front], value[front], "--", c=GREY, lw=1)
        if not math.isnan(floor):
            lines["Noise floor"] = axes.axvline(floor, color=GREY, linestyle=":")
        axes.set(xlabel="Equalised-odds gap", ylabel=title, xlim=(0, None))
        axes.locator_params(nbins=4)
    add_legend(figure, [*points, *lines.values()], [*gaps.index, *lines])
    return figure


def methods_in_rows(
    table: pd.DataFrame, panels: Sequence[str], methods: Iterable[str], up: str = ""
) -> Figure:
    """Draw each ``method``'s ``value``, from ``low`` to ``high``, by ``row`` and ``panel``."""
    rows, methods = pd.Index(table["row"].unique()), list(methods)
    panels = [panel for panel in panels if table["panel"].eq(panel).any()]
    height = TOP + BOTTOM + len(rows) * (METHOD_HEIGHT * len(methods) + 0.16)
    height = max(height, LEGEND_ROW * (len(methods) + 1))
    figure, each = new_figure("Each method", 1.35, height, len(panels), rows=list(rows))
    offsets, points = np.linspace(-0.45, 0.45, len(methods) + 2)[1:-1], list[Any]()
    for axes, panel in zip(each, panels, strict=True):
        points = []
        for k, method in enumerate(methods):
            own, style = (
                table[table["panel"].eq(panel) & table["method"].eq(method)],
                point_style(k),
            )
            places = rows.get_indexer(pd.Index(own["row"])) + offsets[k]
            axes.hlines(places, own["low"], own["high"], style["color"], linewidth=1)
            points += axes.plot(own["value"], places, linestyle="", markersize=3.5, **style)
        # The lines go between the rows, where they do not pass for intervals.
        axes.collections[0].set_segments([[(0, k), (1, k)] for k in np.arange(0.5, len(rows) - 1)])  # type: ignore[attr-defined]
        axes.locator_params("x", nbins=3)
        name_panel(axes, panel)
    room = max(16, *(len(str(row)) for row in rows))
    figure.text(
        0.005, 1 - (TOP - 0.09) / height, plain(shortened(up, room)), size=9, style="italic"
    )
    add_legend(figure, points, methods)
    return figure


def calibration_bands(models: Mapping[str, Sequence[tuple[NDArray[Any], NDArray[Any]]]]) -> Figure:
    """For each model, the mean and deviation of its groups' calibration curves, as in FCRO.

    Each model has one (is positive, probability) pair of arrays for each group.
    """
    columns = min(4, len(models))
    lines = math.ceil(len(models) / columns)
    figure, panels = new_figure("Calibration across groups", 1.8, 2.65, columns, lines=lines)
    for spare in panels[len(models) :]:
        spare.remove()
    for axes, (name, groups) in zip(panels, models.items(), strict=False):
        up = "Share of positives" if axes in panels[::columns] else ""
        name_panel(axes, name, "Predicted probability", up)
        axes.set(xlim=(-0.05, 1), ylim=(-0.05, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
        curves = np.array([_binned(*group) for group in groups if len(group[0]) >= 4 * BINS])
        if len(curves):
            # The groups are compared at the same scores, wherever two or more reach them.
            grid = np.linspace(0, 1, 101)
            heights = np.array([np.interp(grid, x, y, np.nan, np.nan) for x, y in curves])
            reached = (~np.isnan(heights)).sum(0) >= min(2, len(curves))
            grid, heights = grid[reached], heights[:, reached]
            mean, spread = np.nanmean(heights, 0), np.nanstd(heights, 0)
            axes.fill_between(grid, mean - spread, mean + spread, fc=COLOURS[0], alpha=0.25)
            axes.plot(grid, mean, color=COLOURS[0])
    return figure


def _binned(truth: NDArray[Any], scores: NDArray[Any]) -> list[list[float]]:
    bins = np.array_split(np.argsort(scores), BINS)
    return [[float(values[rows].mean()) for rows in bins] for values in (scores, truth)]
