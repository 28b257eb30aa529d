"""A grid of gaps, in which those beyond noise stand out."""

import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fairreg.report.canvas import plain

BEYOND_NOISE, WITHIN_NOISE, MUTED = "#f6c9a8", "#eaf2f8", "#f3f4f5"
INK, FAINT_INK = "#1b2733", "#66707a"
LABELS_WIDTH, CELL_WIDTH, CELL_HEIGHT = 2.2, 2.0, 0.42  # Inches.


def gap_map(
    rows: Sequence[tuple[object, str]],
    columns: Sequence[str],
    cells: Sequence[Sequence[tuple[str, str]]],
    muted: Sequence[bool],
) -> Figure:
    """Each row and cell has a first line and a second. A cell with a second line is coloured."""
    size = LABELS_WIDTH + CELL_WIDTH * len(columns), 0.5 + CELL_HEIGHT * len(rows)
    figure = Figure(figsize=size, layout="constrained")
    figure.set_label("The gap of each finding by each attribute")
    axes = figure.subplots()
    for y, ((name, caption), row, faint) in enumerate(zip(rows, cells, muted, strict=True)):
        axes.text(-0.05, y + 0.34, plain(name), ha="right", va="center", fontsize=9, color=INK)
        axes.text(-0.05, y + 0.72, caption, ha="right", va="center", fontsize=7.5, color=FAINT_INK)
        for x, (value, verdict) in enumerate(row):
            colour = BEYOND_NOISE if verdict else MUTED if faint else WITHIN_NOISE
            axes.add_patch(Rectangle((x, y), 1, 1, facecolor=colour, edgecolor="white", lw=2))
            ink = FAINT_INK if faint and not verdict else INK
            middle = y + (0.34 if verdict else 0.52)
            axes.text(x + 0.5, middle, value, ha="center", va="center", fontsize=9, color=ink)
            short = plain(textwrap.shorten(verdict, 38, placeholder=" …"))
            axes.text(x + 0.5, y + 0.72, short, ha="center", va="center", fontsize=7, color=INK)
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0), yticks=[])
    axes.set_xticks([x + 0.5 for x in range(len(columns))], [plain(name) for name in columns])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure
