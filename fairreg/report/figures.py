"""Figures from plain tables and arrays. They are built without pyplot, so none stays open."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairreg.report import chart as style, group_charts
from fairreg.report.chart import Bars, Chart, Mark, one_line, printable
from fairreg.report.group_charts import Curves


def plain(label: object) -> str:
    """Make a user's label safe to draw: one short line, in which ``$`` starts no formula."""
    return _literal(one_line(label))


def _literal(text: str) -> str:
    return printable(text).replace("$", r"\$")


def new_figure(
    label: str, width: float, height: float, panels: int = 1, *, share: bool = True
) -> tuple[Figure, list[Axes]]:
    """Start a figure of panels side by side, which may `share` their vertical axis."""
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.set_label(label)
    row: list[Axes] = list(figure.subplots(1, panels, sharey=share, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color=style.GRID)
        axes.set_axisbelow(True)
    return figure, row


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[object]) -> None:
    """Put a legend to the right of the panels."""
    # The labels are set afterwards, since matplotlib drops those that start with an underscore.
    legend = figure.legend(
        handles, ["label"] * len(handles), loc="outside right center", frameon=False, fontsize=9
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(plain(label))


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
    return draw(group_charts.intervals(table, columns, reference, panel_width))


def gaps_against_noise(table: pd.DataFrame) -> Figure:
    """Draw each row's ``value``, from ``low`` to ``high``, over a bar for its ``noise_floor``.

    Rows whose ``exceeds_noise`` is true, if there is such a column, get a colour and a shape.
    """
    return draw(group_charts.gaps_against_noise(table))


def group_sizes(table: pd.DataFrame) -> Figure:
    """Draw each row's size ``n`` and the share of it that its ``positives`` make up."""
    return draw(group_charts.group_sizes(table))


def roc_curves(groups: Curves) -> Figure:
    """Draw a ROC curve for each group that has both classes.

    Parameters
    ----------
    groups : mapping
        Each group's label, and its rows' (is positive, score) arrays.
    """
    return draw(group_charts.roc_curves(groups))


def calibration_curves(groups: Curves, bins: int = 10) -> Figure:
    """Draw each group's share of positives against its mean score, in bins of equal size.

    Parameters
    ----------
    groups : mapping
        Each group's label, and its rows' (is positive, probability) arrays.
    bins : int
        The most bins. A small group gets fewer, so that each holds about 25 rows or more.
    """
    return draw(group_charts.calibration_curves(groups, bins))


def draw(chart: Chart) -> Figure:
    """The chart as a figure that a user can change."""
    labels = [*chart.rows, *(label for label, _ in chart.legend)]
    text_width = 0.7 * bool(chart.legend) + 0.08 * max(map(len, map(plain, labels)), default=0)
    width = (chart.panel_width + 0.6) * len(chart.panels) + text_width
    figure, row = new_figure(
        chart.label, width, chart.height, len(chart.panels), share=bool(chart.rows)
    )
    artists: dict[int, Any] = {}
    for axes, panel in zip(row, chart.panels, strict=True):
        artists |= {id(mark): _draw_mark(axes, mark) for mark in panel.marks}
        axes.set_title(plain(panel.title), fontsize=10)
        axes.set(xlabel=_literal(panel.across), ylabel=_literal(panel.up))
        if panel.unit:
            axes.set(xlim=style.UNIT_LIMITS, ylim=style.UNIT_LIMITS)
    if chart.rows:
        row[0].set_yticks(range(len(chart.rows)), list(map(plain, chart.rows)))
        row[0].set_ylim(style.row_limits(len(chart.rows)))
    if chart.legend:
        names, marks = zip(*chart.legend, strict=True)
        add_legend(figure, [artists[id(mark)] for mark in marks], names)
    return figure


def _draw_mark(axes: Axes, mark: Mark) -> Any:
    x = np.asarray(mark.x, float)
    if isinstance(mark, Bars):
        bars = axes.barh(range(len(x)), x, style.BAR_HEIGHT, color=mark.colour)
        if mark.labels:
            axes.bar_label(bars, list(map(plain, mark.labels)), padding=3)
            axes.margins(x=style.ROOM_FOR_LABELS - 1)
            axes.locator_params("x", nbins=5)
        return bars
    y = np.asarray(mark.y, float)
    for label, *point in zip(mark.labels, x, y, strict=False):
        axes.annotate(
            plain(label), (point[0], point[1]), (4, 4), textcoords="offset points", size=8
        )
    return axes.plot(
        x, y, color=mark.colour, marker=mark.marker, markersize=mark.size,
        linestyle=mark.dashes if mark.width else "", linewidth=mark.width,
    )[0]  # fmt: skip
