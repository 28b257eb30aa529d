"""Puts a grid of cells under its header, and refuses rows that are not samples."""

from pathlib import Path

import pandas as pd

from fairreg.errors import InputError, preview
from fairreg.io.tables.words import unescaped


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
