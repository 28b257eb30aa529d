"""Figures that compare groups, from plain tables and arrays."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from fairreg.report.canvas import (
    COLOURS,
    FONT_SIZE,
    GREY,
    ROW_HEIGHT,
    PrintableFigure,
    add_legend,
    line_style,
    name_panel,
    new_figure,
    plain,
    shortened,
)

BAR_HEIGHT = 0.7
ROC_POINTS = 300
ROWS_PER_BIN = 25
PANELS_IN_A_LINE, PANEL_TITLE = 4, 32
LABELLED_SHARES = (0.05, 0.2, 0.4, 0.6, 0.8)  # Of the cases that are missed.
BEYOND_NOISE, WITHIN_NOISE, MUTED = "#f6c9a8", "#eaf2f8", "#f3f4f5"
INK, FAINT_INK = "#1b2733", "#66707a"

Curves = Mapping[str, tuple[ArrayLike, ArrayLike]]


class Sweep(NamedTuple):
    """One model by threshold: ``missed`` and ``false_alarms`` per 1,000 rows, and gaps by name."""

    errors: pd.DataFrame
    gaps: pd.DataFrame
    chosen: float


class DecisionPanel(NamedTuple):
    """One group's net benefit by risk threshold: of each of the `models`, and of flagging all."""

    title: str
    models: pd.DataFrame
    flag_all: "pd.Series[float]"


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
        _whiskers(axes, table[[name, f"{name}_low", f"{name}_high"]].to_numpy(float))
        name_panel(axes, title)
    return figure


def gaps_against_noise(table: pd.DataFrame) -> Figure:
    """Draw each row's ``value``, from ``low`` to ``high``, over a bar for its ``noise_floor``.

    Rows whose ``exceeds_noise`` is true, if there is such a column, get a colour and a shape.
    """
    figure, (axes,) = _in_rows("Gaps and their noise floors", table, 5.2)
    floors = axes.barh(range(len(table)), table["noise_floor"], BAR_HEIGHT, color="#d5dbe1")
    limits = table[["value", "low", "high"]].to_numpy(float)
    legend: dict[str, Any] = {"Gap and its interval": _whiskers(axes, limits)}
    if (beyond := np.asarray(table.get("exceeds_noise", False), bool)).any():
        marked = np.where(beyond[:, None], limits, np.nan)
        legend["Beyond noise"] = _whiskers(axes, marked, COLOURS[1], "D")
    legend["Noise floor"] = floors
    name_panel(axes, across="Gap")
    add_legend(figure, list(legend.values()), list(legend))
    return figure


def changes_against_noise(changes: ArrayLike, noise_floor: float) -> Figure:
    """Draw a histogram of changes, under the normal curve whose deviation is `noise_floor`."""
    figure, (axes,) = new_figure("Changes in the features' means", 5.2, 3)
    limit = max(4 * noise_floor, float(np.quantile(np.abs(changes), 0.99)))
    edges, across = np.linspace(-limit, limit, 41), np.linspace(-limit, limit, 400)
    bars = axes.bar(
        edges[:-1], np.histogram(np.clip(changes, -limit, limit), edges)[0], np.diff(edges),
        align="edge", color=COLOURS[0],
    )  # fmt: skip
    density = np.exp(-0.5 * (across / noise_floor) ** 2) / (noise_floor * np.sqrt(2 * np.pi))
    expected = np.size(changes) * (edges[1] - edges[0]) * density
    (line,) = axes.plot(across, expected, **line_style(1))
    name_panel(axes, across="Change in the mean, in standard deviations", up="Features")
    add_legend(figure, [bars.patches[0], line], ["These rows", "Chance alone"])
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
    """Draw a ROC curve from each group's (is positive, score) arrays, if it has both classes."""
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

    `groups` is as in `roc_curves`. A small group gets fewer `bins`, of about 25 rows or more.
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


def thresholds(models: Sequence[Sweep]) -> Figure:
    """Draw the gaps and the false alarms against the missed cases. A dot is the threshold in use.

    Of several models each has one gap, whose colour it keeps. A single one's thresholds are named.
    """
    figure, (left, right) = new_figure("Gaps and errors at every threshold", 3.5, 3.4, 2)
    alone = len(models) == 1
    lines: list[Line2D] = []
    for errors, gaps, chosen in models:
        missed, alarms = errors["missed"], errors["false_alarms"]
        dot: dict[str, Any] = {"marker": "o", "markersize": 7, "markevery": errors.index == chosen}
        for _, gap in gaps.items():
            lines += left.plot(missed, gap, **line_style(len(lines)), **dot)
        colour = GREY if alone else lines[-1].get_color()
        right.plot(missed, alarms, color=colour, linewidth=1.3, **dot)
    if alone:
        marked = np.unique(np.searchsorted(missed, missed.max() * np.array(LABELLED_SHARES)))
        right.plot(missed.iloc[marked], alarms.iloc[marked], "o", color=GREY, markersize=4)
        for threshold in errors.index[marked]:
            point = missed[threshold], alarms[threshold]
            right.annotate(f"{threshold:z.3g}", point, (4, 4), textcoords="offset points", size=8)
    across, labelled = "Missed cases per 1,000 rows", ", and thresholds" if alone else ""
    name_panel(left, "Equalised-odds gap", across)
    name_panel(right, f"False alarms per 1,000 rows{labelled}", across)
    add_legend(figure, lines, [name for model in models for name in model.gaps])
    return figure


def decision_curves(panels: Sequence[DecisionPanel], in_use: float | None = None) -> Figure:
    """Draw each group's net benefit per 1,000 rows, and mark the threshold `in_use`."""
    across = min(len(panels), PANELS_IN_A_LINE)
    figure, each = new_figure(
        "Decision curves of each group", 2.1, 2.5, across, lines=-(-len(panels) // across)
    )
    legend: dict[str, Line2D] = {}
    for place, (axes, (title, models, flag_all)) in enumerate(zip(each, panels, strict=False)):
        for index, (name, curve) in enumerate(models.items()):
            legend[str(name)] = axes.plot(1000 * curve, **line_style(index))[0]
        legend["Flag everyone"] = axes.plot(1000 * flag_all, color=GREY, linestyle="--")[0]
        legend["Flag nobody"] = axes.axhline(0, color=INK, linewidth=0.8)
        if in_use is not None:
            legend["Threshold in use"] = axes.axvline(in_use, color=GREY, linestyle=":")
        # Flagging everyone falls without bound, and would flatten the rest.
        top = 1000 * max(models.to_numpy().max(), flag_all.max(), 0) or 10
        axes.set_ylim(-0.25 * top, 1.1 * top)
        axes.locator_params(nbins=5)
        up = "" if place % across else "Net benefit per 1,000 rows"
        name_panel(axes, shortened(title, PANEL_TITLE), "Risk threshold", up)
    for spare in each[len(panels) :]:
        spare.remove()
    add_legend(figure, list(legend.values()), list(legend))
    return figure


def gap_map(
    rows: Sequence[tuple[object, str, bool]],
    columns: Sequence[str],
    cells: Sequence[Sequence[tuple[str, str]]],
) -> Figure:
    """Draw a grid of gaps, in which those beyond noise stand out.

    A row is a name, a caption and whether it is muted. A cell is a value and a verdict, if any.
    """
    figure = PrintableFigure(
        figsize=(2.2 + 2 * len(columns), 0.5 + 0.42 * len(rows)), layout="constrained"
    )
    figure.set_label("The gap of each finding by each attribute")
    axes = figure.subplots()
    for y, ((name, caption, faint), row) in enumerate(zip(rows, cells, strict=True)):
        axes.text(-0.55, y - 0.16, plain(name), ha="right", va="center", size=9, color=INK)
        axes.text(-0.55, y + 0.22, caption, ha="right", va="center", size=7.5, color=FAINT_INK)
        for x, (value, verdict) in enumerate(row):
            colour = BEYOND_NOISE if verdict else MUTED if faint else WITHIN_NOISE
            axes.bar(x, 1, 1, y - 0.5, color=colour, edgecolor="white", linewidth=2)
            ink = FAINT_INK if faint and not verdict else INK
            short = plain(textwrap.shorten(verdict, 38, placeholder=" …"))
            axes.text(x, y - 0.16 if verdict else y, value, ha="center", va="center", size=9, c=ink)
            axes.text(x, y + 0.22, short, ha="center", va="center", size=7, color=INK)
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5), yticks=[])
    axes.set_xticks(range(len(columns)), list(map(plain, columns)))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


def _in_rows(
    label: str, table: pd.DataFrame, panel_width: float, panels: int = 1
) -> tuple[Figure, list[Axes]]:
    rows = [": ".join(map(str, key)) if isinstance(key, tuple) else key for key in table.index]
    return new_figure(label, panel_width, 0.9 + ROW_HEIGHT * len(rows), panels, rows=rows)


def _whiskers(axes: Axes, limits: np.ndarray, colour: str = COLOURS[0], mark: str = "o") -> Line2D:
    value, low, high = limits.T
    rows, breaks = np.arange(len(value)), np.full(len(value), np.nan)
    axes.plot(np.column_stack([low, high, breaks]).ravel(), rows.repeat(3), color=colour)
    return axes.plot(value, rows, mark, color=colour, markersize=4)[0]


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
