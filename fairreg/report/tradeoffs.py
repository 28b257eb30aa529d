"""Figures that set several models side by side."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fairreg.report.canvas import COLOURS, GREY, MARKERS, add_legend, name_panel, new_figure

AUC_SPAN = 0.1
BINS = 5


def pareto_front(gap: NDArray[Any], auc: NDArray[Any]) -> NDArray[np.bool_]:
    """Which points no other beats on both a smaller gap and a higher AUC."""
    at_least = (gap[None] <= gap[:, None]) & (auc[None] >= auc[:, None])
    better = (gap[None] < gap[:, None]) | (auc[None] > auc[:, None])
    front: NDArray[np.bool_] = ~(at_least & better).any(axis=1) & ~np.isnan(gap + auc)
    return front


def auc_against_gap(points: pd.DataFrame, *, noise_floor: float = math.nan) -> Figure:
    """Draw ``auc`` against ``gap``, with bars for ``auc_std`` and ``gap_std`` where given.

    Rows with the same index label share a marker.
    """
    figure, (axes,) = new_figure("AUC against the fairness gap", 5.6, 4.6)
    points = points.dropna(subset=["gap", "auc"])
    # One model far below the rest would squeeze them into a line, so it is put on the axis.
    floor, true_auc = points["auc"].max() - AUC_SPAN, points["auc"].groupby(level=0).max()
    if (below := points["auc"] < floor).any():
        floor = points["auc"][~below].min() - AUC_SPAN / 10
        points = points.assign(auc=points["auc"].clip(lower=floor))
        if "auc_std" in points:
            points["auc_std"] = points["auc_std"].mask(below, 0)
        axes.set_ylim(floor, points["auc"].max() + AUC_SPAN / 10)
    handles: list[Any] = []
    labels: list[object] = []
    for i, (label, rows) in enumerate(points.groupby(level=0, sort=False)):
        colour, marker = COLOURS[i % len(COLOURS)], MARKERS[i % len(MARKERS)]
        gap, auc, spreads = rows["gap"], rows["auc"], (rows.get("auc_std"), rows.get("gap_std"))
        axes.errorbar(gap, auc, *spreads, "none", color=colour, elinewidth=0.8, alpha=0.35)
        handles += axes.plot(gap, auc, marker, color=colour, zorder=3, clip_on=False)
        off_scale = true_auc[str(label)] < floor
        labels.append(f"{label} (AUC {true_auc[str(label)]:.2f})" if off_scale else label)
    front = points[pareto_front(*points[["gap", "auc"]].to_numpy().T)].sort_values("gap")
    if len(front) > 1:
        handles += axes.plot(front["gap"], front["auc"], "--", color=GREY, linewidth=1)
        labels.append("Pareto front")
    if not math.isnan(noise_floor):
        handles.append(axes.axvline(noise_floor, color=GREY, linestyle=":"))
        labels.append("Noise floor")
    axes.set(xlabel="Equalised-odds gap, mean over attributes (lower is fairer)", ylabel="AUC")
    add_legend(figure, handles, labels)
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
