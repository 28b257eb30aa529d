"""Refuses a test of gaps that could not reach a verdict, or would take too long."""

from numbers import Integral

import numpy as np

from fairreg.data.sample import Sample
from fairreg.errors import InputError

MAX_CELLS = 3000
# The smallest p-value is 1 / (draws + 1), which must lie below 0.05.
MIN_DRAWS = 20
# Draws times cells: the size of the largest arrays that an audit holds.
MAX_DRAWN_VALUES = 20_000_000
# Cells times classes or findings: the rows of the largest table, which set the running time.
MAX_TABLE_ROWS = 60_000


def check_seed(seed: int | None) -> None:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"random_state={seed!r} must be a whole number from 0 up, or None.")


def check_cells(sample: Sample) -> int:
    """Return the most groups of a grouping times the confounder's levels, unless too many."""
    n_levels = len(sample.within.labels) if sample.within else 1
    n_cells = n_levels * max(len(grouping.labels) for grouping in sample.groupings)
    if n_cells > MAX_CELLS:
        crossed = " crossed with within=" if sample.within else ""
        raise InputError(
            f"sensitive_features{crossed} gives {n_cells} groups, and an audit's limit "
            f"is {MAX_CELLS}. Audit fewer attributes at a time, or merge some of their values."
        )
    return n_cells


def check_draws(sample: Sample, n_boot: int, seed: int | None, n_questions: int = 1) -> None:
    """Refuse too few draws for a test at the 5% level, or more work than an audit can do."""
    n_cells = check_cells(sample)
    check_seed(seed)
    most = MAX_DRAWN_VALUES // max(n_cells, 1)
    if not isinstance(n_boot, Integral) or not MIN_DRAWS <= n_boot <= most:
        raise InputError(
            f"n_boot={n_boot!r} is out of range. For these groups, pass a whole number from "
            f"{MIN_DRAWS} to {most}."
        )
    if n_questions * n_cells > MAX_TABLE_ROWS:
        raise InputError(
            f"{n_questions} classes or findings in {n_cells} groups are more than an "
            f"audit's limit, which is {MAX_TABLE_ROWS:,} for their product. Audit fewer "
            "attributes, classes or findings at a time."
        )
