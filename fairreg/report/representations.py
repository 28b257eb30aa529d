"""FCRO's figures of what a representation holds."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fairreg.report.canvas import (
    COLOURS,
    GREY,
    MARKERS,
    PrintableFigure,
    add_legend,
    name_panel,
    new_figure,
    plain,
)


def variance_by_rank(shares: "pd.Series[float]") -> Figure:
    """Draw the cumulative share of the variance against the rank in the index."""
    figure, (axes,) = new_figure("Share of sensitive variance by rank", 4.2, 3.4)
    axes.plot(shares.index, shares, marker="o", markersize=4, color=COLOURS[0])
    axes.set(xlabel="Rank", ylabel="Share of the sensitive variance", ylim=(0, 1.02))
    axes.locator_params(axis="x", integer=True)
    return figure


def embedding_and_probe(points: Mapping[str, NDArray[Any]], probe: "pd.Series[float]") -> Figure:
    """Draw each group's (n, 2) points, beside the AUC with which each attribute can be read."""
    figure, (scatter, bars) = new_figure("A representation by subgroup", 3.8, 4.2, 2)
    handles = []
    for index, xy in enumerate(points.values()):
        turn, colour = divmod(index, len(COLOURS))
        marker = MARKERS[turn % len(MARKERS)]
        handles += scatter.plot(*xy.T, marker, color=COLOURS[colour], alpha=0.6, ms=3.7, mew=0)
    scatter.set(xticks=[], yticks=[])
    name_panel(scatter, "t-SNE")
    bars.barh(range(len(probe)), probe, color=COLOURS[0], height=0.4)
    for row, (name, auc) in enumerate(probe.items()):
        bars.text(0.51, row + 0.23, f"{plain(name)}: {auc:.2f}", va="bottom")
    bars.axvline(0.5, color=GREY, linestyle=":")
    bars.set(xlim=(0.4, 1), ylim=(-0.5, len(probe) - 0.4), yticks=[])
    name_panel(bars, "Linear probe", "AUC for the attribute (0.5 is chance)")
    add_legend(figure, handles, list(points))
    return figure


def heat_maps(images: NDArray[Any], maps: NDArray[Any]) -> Figure:
    """Draw (n, height, width, 3) images in [0, 1] above the same with their maps laid over."""
    figure = PrintableFigure(figsize=(2 * len(images), 4), layout="constrained")
    figure.set_label("Grad-CAM++")
    grid = figure.subplots(2, len(images), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for (bare, covered), image, heat in zip(grid.T, images, maps, strict=True):
        bare.imshow(image)
        covered.imshow(image)
        covered.imshow(heat, cmap="inferno", alpha=0.55, vmin=0, vmax=1)
    return figure
