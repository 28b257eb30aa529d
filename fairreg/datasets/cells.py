"""From a file to its cells under their header, with nothing interpreted yet."""

import csv
import io
from collections import Counter
from itertools import islice
from pathlib import Path

import pandas as pd

from fairreg.errors import InputError, preview, unknown_name

_SEPARATORS = ",;\t|"
_ROWS_TO_TRY = 50


def read_cells(path: Path, sheet: str | None = None) -> pd.DataFrame:
    """Read a table as text, or as stored for Parquet, indexed by its rows' numbers in the file."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Give the path of a CSV, TSV, Excel or Parquet file.")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path} is a {suffix} workbook. Save it as .xlsx or as CSV.")
    try:
        if suffix in (".parquet", ".pq"):
            cells = _read_parquet(path)
        elif suffix in (".xlsx", ".xlsm"):
            cells = _under_header(_read_sheet(path, sheet), path)
        else:
            cells = _under_header(_read_delimited(path), path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}. Check the file.") from error
    if cells.empty:
        raise InputError(f"{path} has no rows. It needs a header, then one row for each sample.")
    return cells


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        cells = pd.read_parquet(path)
    except ValueError as error:
        raise InputError(f"{path} is not valid Parquet ({error}). Export it again.") from error
    named_levels = [name for name in cells.index.names if name and name not in cells]
    cells = cells.reset_index(level=named_levels) if named_levels else cells
    cells.columns = _column_names(list(cells.columns), path)
    return cells.set_axis(range(1, len(cells) + 1))


def _read_sheet(path: Path, sheet: str | None) -> pd.DataFrame:
    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except Exception as error:  # A damaged workbook fails in its zip, its XML or its contents.
        raise InputError(
            f"{path} cannot be opened as a workbook ({error}). Save it as .xlsx, with no password."
        ) from error
    filled = [name for name, grid in sheets.items() if not grid.empty]
    if sheet is None and len(filled) > 1:
        raise InputError(
            f"{path} has several sheets: {preview(map(repr, filled))}. Save the one with the "
            "data as a file of its own, or name it with sheet=."
        )
    if sheet is not None and sheet not in sheets:
        raise unknown_name(f"sheet of {path}:", sheet, sheets)
    grid = sheets[sheet or (filled or list(sheets))[0]].fillna("")
    grid.index += 1
    return grid.loc[[any(map(str.strip, row)) for row in grid.to_numpy()]]


def _read_delimited(path: Path) -> pd.DataFrame:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'{path} is not UTF-8 text (see row {line}). Save it with the encoding "CSV UTF-8", '
            "or as .xlsx."
        ) from error
    separator = max(_SEPARATORS, key=lambda candidate: _regularity(text, candidate))
    # pandas pads a short row in silence, which would shift its values into the wrong columns.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows: dict[int, list[str]] = {}
    start = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                rows[start] = row
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {start}: a quotation mark is out of place or never closed ({error}). "
            'Close it, and write a mark inside a quoted value twice ("").'
        ) from error
    _check_widths(rows, separator, path)
    width = max(map(len, rows.values()), default=0)
    padded = [row + [""] * (width - len(row)) for row in rows.values()]
    return pd.DataFrame(padded, index=list(rows), dtype="str")


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How many of the first rows this separator splits alike, and into how many cells."""
    rows = csv.reader(io.StringIO(text[: csv.field_size_limit()]), delimiter=separator)
    widths = Counter(map(len, islice(filter(None, rows), _ROWS_TO_TRY)))
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return (count, width) if width > 1 else (0, 0)


def _check_widths(rows: dict[int, list[str]], separator: str, path: Path) -> None:
    if len(rows) < 2:
        return
    (first, header), *body = rows.items()
    width = Counter(len(row) for _, row in body).most_common(1)[0][0]
    if len(header) == 1:  # A title, unless the table has one column.
        _check_header(header + [""] * (width - 1), first, path)
    # A separator at the end of every row, or of the header alone, shifts nothing.
    if any(header[width:]):
        width = len(header)
    for number, row in body:
        if len(row) != width:
            raise InputError(
                f"{path}, row {number} has {len(row)} cells where {width} are expected: "
                f"{separator.join(row)[:60]!r}. Give every row all its cells, put quotes around "
                f"values that contain {separator!r}, and delete titles, comments and totals."
            )


def _under_header(grid: pd.DataFrame, path: Path) -> pd.DataFrame:
    grid = grid.loc[:, [bool(column.str.strip().any()) for _, column in grid.items()]]
    if grid.empty:
        return grid
    header, cells = grid.iloc[0], grid.iloc[1:]
    _check_header(header.tolist(), grid.index[0], path)
    repeats = cells.index[(cells == header).all(axis=1)]
    if len(repeats):
        raise InputError(f"{path}, row {repeats[0]} repeats the header. Delete that row.")
    _check_last_row(cells, path)
    return cells.set_axis(_column_names(header.tolist(), path), axis=1)


def _check_header(header: list[str], number: int, path: Path) -> None:
    # pandas and R write their row numbers in a first column without a name.
    unnamed = [place for place, name in enumerate(header, 1) if place > 1 and not name.strip()]
    if unnamed:
        raise InputError(
            f"{path}, row {number} ({preview(map(repr, filter(None, header)), 3)}) should be the "
            f"header, but has no name for column {preview(unnamed, 3)}. If it is a title, delete "
            "the rows above the header. Otherwise name every column, and put quotes around "
            "values that contain the separator."
        )


def _check_last_row(cells: pd.DataFrame, path: Path) -> None:
    """A row of totals would pass for a sample, with the number of positives as its class."""
    leading = cells.iloc[:, 0].str.strip(" :").str.lower()
    totals = cells.index[leading.isin(["total", "totals", "grand total", "sum"])]
    if len(totals) == 1 and totals[0] == cells.index[-1] and (cells.iloc[-1] == "").any():
        raise InputError(f"{path}, row {totals[0]} holds totals, not a sample. Delete that row.")


def _column_names(header: list[str], path: Path) -> pd.Index:
    names = pd.Index([" ".join(str(name).split()) for name in header])
    if names.has_duplicates:
        raise InputError(
            f"{path} has more than one column named {names[names.duplicated()][0]!r}. Rename or "
            "delete one of them."
        )
    return names
