"""The path of a repair's strengths."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from fairreg.report.canvas import COLOURS, add_legend, name_panel, new_figure, plain

TITLES = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"}


def draw_paths(frontiers: Mapping[Any, pd.DataFrame], gap_name: str) -> Figure:
    """What each step towards a smaller gap costs, in AUC and in cases found.

    Each part that has a path gets a row of panels; if none has, each part does.
    """
    frontiers = {name: own for name, own in frontiers.items() if len(own) > 1} or frontiers
    figure, panels = new_figure(
        "The repair at each strength", 2.0, 2.8, len(TITLES), lines=len(frontiers)
    )
    for k, (name, frontier) in enumerate(frontiers.items()):
        path, chosen = frontier.iloc[1:], frontier[frontier["chosen"]]
        row = panels[k * len(TITLES) : (k + 1) * len(TITLES)]
        for axes, (column, title) in zip(row, TITLES.items(), strict=True):
            handles = [
                *axes.plot(frontier["gap"][:1], frontier[column][:1], "s", color=COLOURS[1]),
                *axes.plot(path["gap"], path[column], ".-", color=COLOURS[0], linewidth=1),
                *axes.plot(
                    chosen["gap"], chosen[column], "o", markersize=12, mfc="none", color="black"
                ),
            ]
            axes.set_xlim(left=0)
            name_panel(axes, title)
        row[0].set_ylabel("" if name is None else plain(str(name)))
        row[1].set_xlabel(f"The {gap_name}, mean over attributes (lower is fairer)")
    add_legend(figure, handles, ["Before", "Rising strength", "Chosen"])
    return figure
