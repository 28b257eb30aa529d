"""A figure as plain data. `figures.draw` gives it to matplotlib, and `svg` puts it on a page."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY, GRID = "#8a949e", "#e6ebf0"
LONGEST_LABEL = 48
UNIT_LIMITS = (-0.02, 1.02)
BAR_HEIGHT = 0.7
ROOM_FOR_LABELS = 1.25  # Of the longest bar.
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Series:
    """Points that a line joins, unless its `width` is 0. NaN breaks it. Sizes are in points."""

    x: ArrayLike
    y: ArrayLike
    colour: str = COLOURS[0]
    dashes: str = "-"
    width: float = 1.3
    marker: str = ""  # "o" or "D"
    size: float = 4
    labels: Sequence[str] = ()


@dataclass(frozen=True)
class Bars:
    """A horizontal bar for each of the chart's rows."""

    x: ArrayLike
    colour: str = COLOURS[0]
    labels: Sequence[str] = ()


Mark = Series | Bars


@dataclass(frozen=True)
class Panel:
    """One pair of axes, which run from 0 to 1 if it is a `unit` square."""

    title: str
    marks: Sequence[Mark]
    across: str = ""
    up: str = ""
    unit: bool = False


@dataclass(frozen=True)
class Chart:
    """Panels side by side, with sizes in inches. `rows` label a shared axis, from the top down."""

    label: str
    panels: Sequence[Panel]
    panel_width: float
    height: float
    rows: Sequence[object] = ()
    legend: Sequence[tuple[object, Mark]] = ()


def row_limits(n_rows: int) -> tuple[float, float]:
    """The bottom and the top of an axis of rows."""
    return n_rows - 0.4, -0.6


def printable(text: str) -> str:
    """A user's text with spaces for the characters that break XML or steer a terminal."""
    return _CONTROLS.sub(" ", text)


def one_line(label: object) -> str:
    """A user's label, short enough to draw."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    if len(text) > LONGEST_LABEL:
        return f"{text[: LONGEST_LABEL // 2]}…{text[1 - LONGEST_LABEL // 2 :]}"
    return text


def series_style(index: int) -> tuple[str, str]:
    """The colour and the dashes of a chart's `index`-th line."""
    turn, colour = divmod(index, len(COLOURS))
    return COLOURS[colour], ("-", "--", ":", "-.")[turn % 4]
