"""The path of a repair's strengths."""

import pandas as pd
from matplotlib.figure import Figure

from fairreg.report.canvas import COLOURS, add_legend, name_panel, new_figure, plain

TITLES = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"}


def draw_path(frontier: pd.DataFrame, gap_name: str) -> Figure:
    """What each step towards a smaller gap costs, in AUC and in cases found."""
    return _draw({"": frontier}, gap_name)


def draw_paths(frontiers: pd.DataFrame, gap_name: str) -> Figure:
    """A row of `draw_path` for each finding that has a path; if none has, for each finding."""
    each = {str(name): own for name, own in frontiers.groupby(level="target", sort=False)}
    return _draw({name: own for name, own in each.items() if len(own) > 1} or each, gap_name)


def _draw(frontiers: dict[str, pd.DataFrame], gap_name: str) -> Figure:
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
        row[0].set_ylabel(plain(name))
        row[1].set_xlabel(f"The {gap_name}, mean over attributes (lower is fairer)")
    add_legend(figure, handles, ["Before", "Rising strength", "Chosen"])
    return figure
