"""Figures that compare groups, from plain tables and arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from fairreg.report.canvas import (
    COLOURS,
    FONT_SIZE,
    GREY,
    ROW_HEIGHT,
    add_legend,
    line_style,
    name_panel,
    new_figure,
)

BAR_HEIGHT = 0.7
ROC_POINTS = 300
ROWS_PER_BIN = 25

Curves = Mapping[str, tuple[ArrayLike, ArrayLike]]


def intervals(
    table: pd.DataFrame,
    columns: Mapping[str, str],
    reference: Mapping[str, float] | None = None,
    panel_width: float = 2.1,
) -> Figure:
    """Draw estimates with their intervals: a line for each row, a panel for each quantity.

    Parameters
    ----------
    table : DataFrame
        Indexed by label, with the columns ``NAME``, ``NAME_low`` and ``NAME_high``.
    columns : mapping
        Each ``NAME`` to draw, and its panel's title.
    reference : mapping, optional
        For each ``NAME``, where to draw a dashed line, such as the value on all rows.
    """
    label = f"Intervals of {', '.join(columns.values())}"
    figure, panels = _in_rows(label, table, panel_width - 0.3, len(columns))
    for axes, (name, title) in zip(panels, columns.items(), strict=True):
        if reference is not None:
            axes.axvline(reference[name], color=GREY, linestyle="--", linewidth=1)
        _whiskers(axes, *table[[name, f"{name}_low", f"{name}_high"]].to_numpy(float).T)
        name_panel(axes, title)
    return figure


def gaps_against_noise(table: pd.DataFrame) -> Figure:
    """Draw each row's ``value``, from ``low`` to ``high``, over a bar for its ``noise_floor``.

    Rows whose ``exceeds_noise`` is true, if there is such a column, get a colour and a shape.
    """
    figure, (axes,) = _in_rows("Gaps and their noise floors", table, 5.2)
    floors = axes.barh(range(len(table)), table["noise_floor"], BAR_HEIGHT, color="#d5dbe1")
    limits = table[["value", "low", "high"]].to_numpy(float).T
    legend: dict[str, Any] = {"Gap and its interval": _whiskers(axes, *limits)}
    if (beyond := np.asarray(table.get("exceeds_noise", False), bool)).any():
        marked = np.where(beyond, limits, np.nan)
        legend["Beyond noise"] = _whiskers(axes, *marked, colour=COLOURS[1], marker="D")
    name_panel(axes, across="Gap")
    add_legend(figure, [*legend.values(), floors], [*legend, "Noise floor"])
    return figure


def group_sizes(table: pd.DataFrame) -> Figure:
    """Draw each row's size ``n`` and the share of it that its ``positives`` make up."""
    figure, panels = _in_rows("Sizes and positive rates", table, 3.8, 2)
    shares = table["positives"].astype(float) / table["n"]
    drawn = ("Rows", table["n"], ",.0f"), ("Share of rows that are positive", shares, ".2f")
    for axes, colour, (title, values, form) in zip(panels, COLOURS, drawn, strict=False):
        bars = axes.barh(range(len(table)), values, BAR_HEIGHT, color=colour)
        labels = [format(value, form) if pd.notna(value) else "" for value in values]
        axes.bar_label(bars, labels, padding=3, fontsize=FONT_SIZE)
        axes.margins(x=0.25)
        axes.locator_params("x", nbins=5)
        name_panel(axes, title)
    return figure


def roc_curves(groups: Curves) -> Figure:
    """Draw a ROC curve for each group that has both classes.

    Parameters
    ----------
    groups : mapping
        Each group's label, and its rows' (is positive, score) arrays.
    """
    lines = {}
    for label, (truth, scores) in groups.items():
        positive = np.asarray(truth, bool)
        if positive.any() and not positive.all():
            # Ranking the distinct scores draws a tie as one diagonal step.
            ranks = np.unique(-np.asarray(scores, float), return_inverse=True)[1] + 1
            fpr, tpr = (
                np.bincount(ranks, rows).cumsum() / rows.sum() for rows in (~positive, positive)
            )
            kept = np.unique(np.searchsorted(fpr + tpr, np.linspace(0, 2, ROC_POINTS)))
            lines[label] = fpr[kept], tpr[kept]
    return _unit_square("ROC curves", "False alarm rate", "Sensitivity", lines, "")


def calibration_curves(groups: Curves, bins: int = 10) -> Figure:
    """Draw each group's share of positives against its mean score, in bins of equal size.

    Parameters
    ----------
    groups : mapping
        Each group's label, and its rows' (is positive, probability) arrays.
    bins : int
        The most bins. A small group gets fewer, so that each holds about 25 rows or more.
    """
    lines = {}
    for label, (truth, scores) in groups.items():
        probabilities = np.asarray(scores, float)
        if len(probabilities):
            count = np.clip(len(probabilities) // ROWS_PER_BIN, 1, bins)
            edges = np.quantile(probabilities, np.linspace(0, 1, count + 1)[1:-1])
            rows = pd.DataFrame({"score": probabilities, "share": np.asarray(truth, float)})
            means = rows.groupby(np.searchsorted(edges, probabilities)).mean()
            lines[label] = means["score"], means["share"]
    return _unit_square("Calibration curves", "Mean score", "Share of positives", lines, "o")


def _in_rows(
    label: str, table: pd.DataFrame, panel_width: float, panels: int = 1
) -> tuple[Figure, list[Axes]]:
    rows = [": ".join(map(str, key)) if isinstance(key, tuple) else key for key in table.index]
    return new_figure(label, panel_width, 0.9 + ROW_HEIGHT * len(rows), panels, rows=rows)


def _whiskers(
    axes: Axes, value: Any, low: Any, high: Any, colour: str = COLOURS[0], marker: str = "o"
) -> Artist:
    rows, breaks = np.arange(len(value)), np.full(len(value), np.nan)
    axes.plot(np.column_stack([low, high, breaks]).ravel(), rows.repeat(3), color=colour)
    return axes.plot(value, rows, marker, color=colour, markersize=4)[0]


def _unit_square(title: str, across: str, up: str, lines: Curves, marker: str) -> Figure:
    figure, (axes,) = new_figure(title, 3.2, 3.9)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    curves = [
        axes.plot(x, y, marker=marker, markersize=3, **line_style(index))[0]
        for index, (x, y) in enumerate(lines.values())
    ]
    name_panel(axes, title, across, up)
    add_legend(figure, curves, list(lines))
    return figure
