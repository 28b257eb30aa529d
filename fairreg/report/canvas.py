"""What all figures share: colours, safe labels, and their frame.

Figures are built without pyplot, so none stays open. Margins are set here, in inches, since
matplotlib's layout engines would take most of a page's time.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "osD^vPX<>"  # More than there are colours, so that the pairs do not repeat.
GREY, GRID = "#8a949e", "#e6ebf0"
FONT_SIZE, LONGEST_LABEL = 9, 48
TOP, BOTTOM, RIGHT, FOR_AN_AXIS, BETWEEN_SHARED = 0.3, 0.55, 0.2, 0.7, 0.35
ROW_HEIGHT, LEGEND_ROW = 0.27, 0.2


class PrintableFigure(Figure):
    """A figure whose PDF and EPS files embed TrueType fonts, since publishers refuse Type 3."""

    def savefig(self, fname: Any, **options: Any) -> None:
        # The pages of a PdfPages share fonts, which are written under the settings at its end.
        is_a_page = hasattr(fname, "get_pagecount")
        settings: Any = {} if is_a_page else {"pdf.fonttype": 42, "ps.fonttype": 42}
        with matplotlib.rc_context(settings):
            super().savefig(fname, **options)


def plain(label: object) -> str:
    """Make a user's label safe to draw: one short line, in which ``$`` starts no formula."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    return shortened(text, LONGEST_LABEL).replace("$", r"\$")


def shortened(text: str, longest: int) -> str:
    """Cut the middle out, since labels often differ only at their ends."""
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def line_style(index: int) -> dict[str, Any]:
    """The colour and the dashes of a figure's `index`-th line."""
    turn, colour = divmod(index, len(COLOURS))
    dashes = ("-", "--", ":", "-.")[turn % 4]
    return {"color": COLOURS[colour], "linestyle": dashes, "linewidth": 1.3}


def point_style(index: int) -> dict[str, Any]:
    """The colour and the marker of a figure's `index`-th model."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def new_figure(
    label: str,
    panel_width: float,
    height: float,
    panels: int = 1,
    *,
    lines: int = 1,
    rows: Sequence[object] | None = None,
) -> tuple[Figure, list[Axes]]:
    """Start a figure with `lines` of `panels` each. `label` is its alternative text on a page.

    With `rows`, the panels share a vertical axis that has these labels, from the top down.
    """
    left = FOR_AN_AXIS if rows is None else text_width(rows) + 0.2
    between = FOR_AN_AXIS if rows is None else BETWEEN_SHARED
    width = left + panels * panel_width + (panels - 1) * between + RIGHT
    figure = PrintableFigure(figsize=(width, height * lines))
    figure.set_label(label)
    figure.subplots_adjust(
        left / width, BOTTOM / height / lines, 1 - RIGHT / width, 1 - TOP / height / lines,
        between / panel_width, (TOP + BOTTOM) / (height - TOP - BOTTOM),
    )  # fmt: skip
    each: list[Axes] = list(figure.subplots(lines, panels, squeeze=False).flat)
    for axes in each:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=FONT_SIZE, length=0)
        axes.grid(color=GRID)
        axes.set_axisbelow(True)
        # Placed by hand, the axes' labels need not measure every tick's.
        axes.xaxis.set_label_coords(0.5, -0.25 / (height - TOP - BOTTOM))
        axes.yaxis.set_label_coords(-0.5 / panel_width, 0.5)
        if rows is not None:
            axes.set(yticks=[], ylim=(len(rows) - 0.4, -0.6))
            across = axes.get_yaxis_transform()
            axes.hlines(range(len(rows)), 0, 1, GRID, linewidth=0.8, transform=across, zorder=0)
    if rows is not None:
        each[0].set_yticks(range(len(rows)), list(map(plain, rows)))
    return figure, each


def name_panel(axes: Axes, title: object = "", across: str = "", up: str = "") -> None:
    """Give a panel its title and its axes' labels."""
    axes.set_title(plain(title), fontsize=10, y=1)
    axes.set(xlabel=across, ylabel=up)


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[object]) -> None:
    """Widen a `new_figure` for a legend to the right of its panels."""
    (width, height), margins = figure.get_size_inches(), figure.subplotpars
    kept = width / (width + text_width(labels) + 0.55)
    figure.set_size_inches(width / kept, max(height, LEGEND_ROW * (len(labels) + 1)))
    figure.subplots_adjust(left=margins.left * kept, right=margins.right * kept)
    # The labels are set afterwards, since matplotlib drops those that start with an underscore.
    legend = figure.legend(
        handles, ["label"] * len(handles), loc="center left", bbox_to_anchor=(kept, 0.5),
        borderaxespad=0, frameon=False, fontsize=FONT_SIZE,
    )  # fmt: skip
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(plain(label))


def text_width(labels: Iterable[object]) -> float:
    """Of the widest label, in inches. A letter that the font may lack counts as a wide one."""
    font = FontProperties(size=FONT_SIZE)
    texts = ("".join(c if c.isascii() else "@" for c in plain(label)) for label in labels)
    widths = (text_to_path.get_text_width_height_descent(t, font, ismath=False)[0] for t in texts)
    return 1.1 * float(max(widths, default=0)) / 72  # Hinting widens letters on a screen.
