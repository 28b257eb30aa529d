"""What each threshold costs in missed cases, beside its false alarms and its gaps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairreg.report.canvas import GREY, add_legend, line_style, name_panel, new_figure

LABELLED_SHARES = (0.05, 0.2, 0.4, 0.6, 0.8)  # Of the cases that are missed.
MISSED, ALARMS = "Missed cases per 1,000 rows", "False alarms per 1,000 rows"


def errors_against_gaps(errors: pd.DataFrame, gaps: pd.DataFrame, chosen: float) -> Figure:
    """Draw one model. Both tables are indexed by threshold.

    `errors` has ``missed`` and ``false_alarms`` per 1,000 rows, and `gaps` a column for each line.
    """
    figure, left, right = _two_panels(f"{ALARMS}, and thresholds")
    missed, alarms = errors["missed"], errors["false_alarms"]
    lines = [_line(left, missed, gaps[name], chosen, line_style(k)) for k, name in enumerate(gaps)]
    _line(right, missed, alarms, chosen, line_style(0) | {"color": GREY})
    marked = np.unique(np.searchsorted(missed, missed.max() * np.array(LABELLED_SHARES)))
    right.plot(missed.iloc[marked], alarms.iloc[marked], "o", color=GREY, markersize=4)
    for threshold in errors.index[marked]:
        point = missed[threshold], alarms[threshold]
        right.annotate(f"{threshold:.3g}", point, (4, 4), textcoords="offset points", size=8)
    add_legend(figure, lines, list(gaps))
    return figure


def two_models(curves: Mapping[str, tuple[pd.DataFrame, float]]) -> Figure:
    """Draw each model's ``gap`` and ``false_alarms`` against ``missed``, and mark its threshold."""
    figure, left, right = _two_panels(ALARMS)
    lines = []
    for index, (table, chosen) in enumerate(curves.values()):
        lines.append(_line(left, table["missed"], table["gap"], chosen, line_style(index)))
        _line(right, table["missed"], table["false_alarms"], chosen, line_style(index))
    add_legend(figure, lines, list(curves))
    return figure


def _two_panels(right_title: str) -> tuple[Figure, Axes, Axes]:
    figure, (left, right) = new_figure("Gaps and errors at every threshold", 3.5, 3.4, 2)
    name_panel(left, "Equalised-odds gap", MISSED)
    name_panel(right, right_title, MISSED)
    return figure, left, right


def _line(
    axes: Axes, across: "pd.Series[Any]", up: "pd.Series[Any]", chosen: float, style: dict[str, Any]
) -> Artist:
    (line,) = axes.plot(across, up, **style)
    axes.plot(across[chosen], up[chosen], "o", color=style["color"], markersize=7)
    return line
