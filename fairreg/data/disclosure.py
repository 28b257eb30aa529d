"""Small-cell suppression: the figures of a tiny group are its few patients' own diagnoses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg.data.groups import JOINT, Codes, Flags, Grouping

MIN_GROUP_SIZE = 5  # In patients.


@dataclass(frozen=True)
class Withheld:
    """What a table with a row for each group must not show.

    Attributes
    ----------
    figures : ndarray of bool
        The tiny groups, of which only the size is shown.
    counts : ndarray of bool
        Those, and the groups whose counts would give theirs by subtraction from a total.
    """

    figures: Flags
    counts: Flags

    def apply(
        self, table: pd.DataFrame, counts: Sequence[str] = (), kept: Sequence[str] = ()
    ) -> pd.DataFrame:
        """Blank the table's cells. `counts` count cases or errors, and `kept` reveal nothing."""
        if not self.figures.any():
            return table
        shown = table.copy()
        for name in table.columns.difference(list(kept)):
            column = table[name]
            column = column.astype("Int64") if column.dtype.kind == "i" else column
            hidden = self.counts if name in counts else self.figures
            shown[name] = column & ~hidden if column.dtype.kind == "b" else column.mask(hidden)
        return shown


def withheld(
    grouping: Grouping, patients: Codes | None = None, min_group_size: int = MIN_GROUP_SIZE
) -> Withheld:
    """Decide what to withhold of each group. `patients` are codes; without them, rows count."""
    n_bins, members = len(grouping.labels) + 1, grouping.codes + 1
    if patients is not None and np.bincount(patients).max(initial=0) > 1:
        members = pd.unique(patients * n_bins + members) % n_bins
    sizes = np.bincount(members, minlength=n_bins)[1:]
    tiny = (sizes > 0) & (sizes < min_group_size)
    counts = tiny.copy()
    if tiny.any() and grouping.name == JOINT:
        # Each attribute's own table holds totals of the intersection's groups.
        counts[:] = True
    elif 0 < sizes[tiny].sum() < min_group_size:
        counts[np.where(sizes < min_group_size, np.inf, sizes).argmin()] = True
    return Withheld(tiny, counts)


def hide_rare(features: NDArray[np.float32], patients: Codes) -> NDArray[np.float32]:
    """Level the columns in which only a few patients differ from the rest.

    Such a column's mean would give away their values, and its weight in a model their diagnoses.
    """
    usual = np.median(features, axis=0)
    n_differing = pd.DataFrame(features != usual).groupby(patients).any().sum().to_numpy()
    return np.where(n_differing < MIN_GROUP_SIZE, usual, features)
