"""A search's candidates: what each one's gap costs in AUC, missed cases and false alarms."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from fairreg.report.canvas import COLOURS, GREY, MARKERS, add_legend, name_panel, new_figure, plain

RATES = {"sensitivity": "Sensitivity", "specificity": "Specificity"}


def draw_frontier(
    table: pd.DataFrame, metric: str, incumbent: Mapping[str, float] | None = None
) -> Figure:
    """One panel for the AUC, and for two classes one for each rate. `table` is ``frontier_``."""
    table = table.dropna(subset=["gap", "auc"])
    heights = {"auc": "AUC"} | {rate: label for rate, label in RATES.items() if rate in table}
    figure, panels = new_figure("The candidates of a search", 3.0, 3.8, len(heights))
    labels = table["method"].where(table["mitigates"], "no mitigation")
    broke = ~table.get("keeps_promise", pd.Series(True, table.index))
    legend: dict[object, Any] = {}
    for axes, (height, title) in zip(panels, heights.items(), strict=True):
        name_panel(axes, "", f"Mean {plain(metric)} (lower is fairer)", title)
        if height in RATES:
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.locator_params(axis="y", steps=[1, 2, 5, 10], min_n_ticks=3)
        for i, (label, rows) in enumerate(table.groupby(labels, sort=False)):
            colour, marker = COLOURS[i % len(COLOURS)], MARKERS[i % len(MARKERS)]
            style: dict[str, Any] = {"color": colour, "marker": marker}
            for hollow, own in rows.groupby(broke):
                fill = "none" if hollow else "full"
                axes.plot(own["gap"], own[height], ls="", fillstyle=fill, zorder=3, **style)
            legend[label] = Line2D([], [], ls="", **style)
        chosen = table.loc[table["chosen"], ["gap", height]].to_numpy().T
        (legend["Chosen"],) = axes.plot(*chosen, "ko", markersize=15, fillstyle="none")
        if incumbent and height in incumbent:
            legend["Incumbent"] = axes.axhline(incumbent[height], color=GREY, linestyle=":")
        if incumbent:
            axes.axvline(incumbent["gap"], color=GREY, linestyle=":")
    if len(front := table[table["on_frontier"]].sort_values("gap")) > 1:
        (legend["Pareto front"],) = panels[0].plot(front["gap"], front["auc"], "--", c=GREY, lw=1)
    if broke.any():
        legend["Breaks the promise"] = Line2D([], [], ls="", c=GREY, marker="o", fillstyle="none")
    add_legend(figure, list(legend.values()), list(legend))
    return figure
