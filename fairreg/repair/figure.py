"""The path of a repair's strengths."""

import pandas as pd
from matplotlib.figure import Figure

from fairreg.report.chart import COLOURS
from fairreg.report.figures import add_legend

TITLES = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"}


def draw_path(frontier: pd.DataFrame, gap_name: str) -> Figure:
    """What each step towards a smaller gap costs, in AUC and in cases found."""
    return _draw({"": frontier}, gap_name)


def draw_paths(frontiers: pd.DataFrame, gap_name: str) -> Figure:
    """A row of `draw_path` for each finding that has a path; if none has, for each finding."""
    each = {str(name): own for name, own in frontiers.groupby(level="target", sort=False)}
    return _draw({name: own for name, own in each.items() if len(own) > 1} or each, gap_name)


def _draw(frontiers: dict[str, pd.DataFrame], gap_name: str) -> Figure:
    figure = Figure(figsize=(9, 1 + 2 * len(frontiers)), layout="constrained")
    figure.set_label("The repair at each strength")
    grid = figure.subplots(len(frontiers), len(TITLES), sharex=True, squeeze=False)
    for row, (name, frontier) in zip(grid, frontiers.items(), strict=True):
        path, chosen = frontier.iloc[1:], frontier[frontier["chosen"]]
        row[0].set_ylabel(name, parse_math=False)
        for axes, column in zip(row, TITLES, strict=True):
            handles = [
                *axes.plot(frontier["gap"][:1], frontier[column][:1], "s", color=COLOURS[1]),
                *axes.plot(path["gap"], path[column], ".-", color=COLOURS[0], linewidth=1),
                *axes.plot(
                    chosen["gap"], chosen[column], "o", markersize=12, mfc="none", color="black"
                ),
            ]
            axes.spines[["top", "right"]].set_visible(False)
    for axes, title in zip(grid[0], TITLES.values(), strict=True):
        axes.set_title(title, fontsize=10)
        axes.set_xlim(left=0)
    figure.supxlabel(f"The {gap_name}, mean over attributes (lower is fairer)", fontsize=10)
    add_legend(figure, handles, ["Before", "Rising strength", "Chosen"])
    return figure
