"""Puts rows of cells under their header, and refuses rows that are not samples or are too many."""

from array import array
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from fairreg.data.spelling import unescaped
from fairreg.errors import InputError, preview

# Past these, a file is refused before it fills the memory.
MAX_ROWS = 50_000_000
MAX_CELLS = 1_000_000_000
MAX_BYTES = 8_000_000_000  # Once unpacked.
SMALLER = "Keep only the rows and columns that you need"


def check_size(path: Path, *, n_bytes: int = 0, n_rows: int = 0, n_columns: int = 0) -> None:
    """Refuse a table that is past a limit by what has been seen of it so far."""
    sizes = {
        "bytes, unpacked": (n_bytes, MAX_BYTES),
        "rows": (n_rows, MAX_ROWS),
        "cells": (n_rows * n_columns, MAX_CELLS),
    }
    for unit, (size, limit) in sizes.items():
        if size > limit:
            raise InputError(f"{path} is too large: the limit is {limit:,} {unit}. {SMALLER}.")


class NumberedRows:
    """Numbered rows, with all their cells in one list: a list for each would double the memory."""

    def __init__(self, rows: Iterable[tuple[int, list[str]]]) -> None:
        self.cells: list[str] = []
        numbers, widths = array("q"), array("q")
        for number, row in rows:
            self.cells += row
            numbers.append(number)
            widths.append(len(row))
        self.numbers, self.widths = np.asarray(numbers), np.asarray(widths)

    def __getitem__(self, position: int) -> list[str]:
        start = self.widths[:position].sum()
        return self.cells[start : start + self.widths[position]]

    def as_grid(self, path: Path) -> pd.DataFrame:
        """One block of objects, since thousands of typed columns are slow to make and to select."""
        width = int(self.widths.max(initial=0))
        check_size(path, n_rows=len(self.widths) - 1, n_columns=width)
        grid = np.full((len(self.widths), width), "", object)
        grid[np.arange(width) < self.widths[:, None]] = np.array(self.cells, object)
        return pd.DataFrame(grid, self.numbers, dtype=object, copy=False)


def under_header(grid: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Take the first row as the names of the columns."""
    grid = grid.loc[:, [any(map(str.strip, column)) for column in grid.to_numpy().T]]
    if grid.empty:
        return grid
    header, cells = grid.iloc[0], grid.iloc[1:]
    check_header(grid, path)
    repeats = cells.index[(cells.to_numpy() == header.to_numpy()).all(axis=1)]
    if len(repeats):
        raise InputError(f"{path}, row {repeats[0]} repeats the header. Delete that row.")
    _check_last_row(cells, path)
    return cells.set_axis(column_names(header.tolist(), path), axis=1)


def check_header(grid: pd.DataFrame, path: Path) -> None:
    """Refuse a first row that leaves columns without a name, as a title does."""
    header = grid.iloc[0].tolist()
    # pandas and R write their row numbers in a first column without a name.
    unnamed = [place for place, name in enumerate(header, 1) if place > 1 and not name.strip()]
    if not unnamed:
        return
    full_rows = (number for number, _, *rest in grid.itertuples() if all(map(str.strip, rest)))
    row_names = (
        " If the first column holds R's row names, save the table with row.names = FALSE."
        * (unnamed == [len(header)])
    )
    raise InputError(
        f"{path}, row {grid.index[0]} ({preview(map(repr, filter(None, header)), 3)}) should be "
        f"the header, but has no name for column {preview(unnamed, 3)}. If it is a title, "
        f"{header_row_advice(next(full_rows, 'N'))}. Otherwise name every column, and put quotes "
        f"around values that contain the separator.{row_names}"
    )


def header_row_advice(row: object = "N") -> str:
    """The fix for a title above the header."""
    return f"give the header's row with --header-row {row} (header_row={row})"


def column_names(header: list[str], path: Path) -> pd.Index:
    """Tidy the names, which must differ."""
    names = pd.Index([" ".join(unescaped(str(name)).split()) for name in header])
    if names.has_duplicates:
        raise InputError(
            f"{path} has more than one column named {names[names.duplicated()][0]!r}. Rename or "
            "delete one of them."
        )
    return names


def _check_last_row(cells: pd.DataFrame, path: Path) -> None:
    """A row of totals would pass for a sample, with the number of positives as its class."""
    leading = cells.iloc[:, 0].str.strip(" :").str.lower()
    totals = cells.index[leading.isin(["total", "totals", "grand total", "sum"])]
    if len(totals) == 1 and totals[0] == cells.index[-1] and (cells.iloc[-1] == "").any():
        raise InputError(f"{path}, row {totals[0]} holds totals, not a sample. Delete that row.")
