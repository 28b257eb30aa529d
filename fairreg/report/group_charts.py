"""Charts that compare groups, from plain tables and arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairreg.report.chart import (
    COLOURS,
    GREY,
    Bars,
    Chart,
    Mark,
    Panel,
    Series,
    one_line,
    row_limits,
    series_style,
)

ROC_POINTS = 300
ROWS_PER_BIN = 25

Curves = Mapping[str, tuple[ArrayLike, ArrayLike]]


def intervals(
    table: pd.DataFrame,
    columns: Mapping[str, str],
    reference: Mapping[str, float] | None = None,
    panel_width: float = 2.1,
) -> Chart:
    panels = []
    for name, title in columns.items():
        marks = _whiskers(table[name], table[f"{name}_low"], table[f"{name}_high"])
        if reference is not None:
            marks.insert(0, Series([reference[name]] * 2, row_limits(len(table)), GREY, "--", 1))
        panels.append(Panel(one_line(title), marks))
    return _in_rows(f"Intervals of {', '.join(columns.values())}", table, panels, panel_width - 0.3)


def gaps_against_noise(table: pd.DataFrame) -> Chart:
    floors, limits = Bars(table["noise_floor"], "#d5dbe1"), table[["value", "low", "high"]]
    marks = _whiskers(*limits.to_numpy(float).T)
    legend: dict[str, Mark] = {"Gap and its interval": marks[-1]}
    beyond = np.asarray(table.get("exceeds_noise", np.zeros(len(table))), bool)
    if beyond.any():
        values, low, high = np.where(beyond, limits.to_numpy(float).T, np.nan)
        marks += _whiskers(values, low, high, COLOURS[1], "D")
        legend["Beyond noise"] = marks[-1]
    panel, legend["Noise floor"] = Panel("", [floors, *marks], across="Gap"), floors
    return _in_rows("Gaps and their noise floors", table, [panel], 5.2, list(legend.items()))


def group_sizes(table: pd.DataFrame) -> Chart:
    sizes, shares = table["n"], table["positives"].astype(float) / table["n"]
    rows = Bars(sizes, COLOURS[0], [f"{size:,.0f}" for size in sizes])
    positives = Bars(shares, COLOURS[1], [f"{s:.2f}" * pd.notna(s) for s in shares])
    panels = [Panel("Rows", [rows]), Panel("Share of rows that are positive", [positives])]
    return _in_rows("Sizes and positive rates", table, panels, 3.8)


def roc_curves(groups: Curves) -> Chart:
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


def calibration_curves(groups: Curves, bins: int = 10) -> Chart:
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
    label: str,
    table: pd.DataFrame,
    panels: Sequence[Panel],
    panel_width: float,
    legend: Sequence[tuple[object, Mark]] = (),
) -> Chart:
    rows = [": ".join(map(str, key)) if isinstance(key, tuple) else key for key in table.index]
    return Chart(label, panels, panel_width, 0.9 + 0.27 * len(rows), rows, legend)


def _whiskers(
    value: Any, low: Any, high: Any, colour: str = COLOURS[0], marker: str = "o"
) -> list[Mark]:
    rows, breaks = np.arange(len(value)), np.full(len(value), np.nan)
    ends = np.column_stack([low, high, breaks]).astype(float).ravel()
    return [
        Series(ends, rows.repeat(3), colour, width=1.5),
        Series(value, rows, colour, width=0, marker=marker),
    ]


def _unit_square(title: str, across: str, up: str, lines: Curves, marker: str) -> Chart:
    curves = [
        Series(x, y, *series_style(index), marker=marker, size=3)
        for index, (x, y) in enumerate(lines.values())
    ]
    panel = Panel(title, [Series([0, 1], [0, 1], GREY, width=0.8), *curves], across, up, unit=True)
    return Chart(title, [panel], 3.3, 3.9, legend=list(zip(lines, curves, strict=True)))
