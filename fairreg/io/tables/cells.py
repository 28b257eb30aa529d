"""From a file to its cells under their header, with nothing interpreted yet."""

import bz2
import csv
import gzip
import io
import lzma
import re
import tarfile
import zipfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairreg.data.spelling import unescaped
from fairreg.data.tables import spell
from fairreg.errors import InputError, preview, unknown_name

# Past these, a file is refused before it fills the memory.
MAX_ROWS = 50_000_000
MAX_CELLS = 1_000_000_000
MAX_BYTES = 8_000_000_000  # Once unpacked.
_SMALLER = "Keep only the rows and columns that you need"
PARQUET, _WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
}
_PACKED = (*_DECOMPRESSORS, ".zip", ".tar")
_BLOCK_BYTES = 2**24
_SEPARATORS = ",;\t|"
_ROWS_TO_SNIFF = 50


class _NumberedRows:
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
        _check_size(path, n_rows=len(self.widths) - 1, n_columns=width)
        grid = np.full((len(self.widths), width), "", object)
        grid[np.arange(width) < self.widths[:, None]] = np.array(self.cells, object)
        return pd.DataFrame(grid, self.numbers, dtype=object, copy=False)


def read_cells(path: Path, sheet: str | None = None, header_row: int | None = None) -> pd.DataFrame:
    """Read a table as text, or as stored for Parquet, indexed by its rows' numbers in the file."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Give the path of a CSV, TSV, Excel or Parquet file.")
    first_row = 1 if header_row is None else header_row
    if not isinstance(first_row, Integral) or first_row < 1:
        raise InputError(
            f"--header-row (header_row=) counts rows from 1, as spreadsheets do: {header_row!r}."
        )
    cells = None
    with suppress(MemoryError):  # What was read is freed here, which leaves room for the message.
        cells = _read_by_suffix(path, sheet, first_row)
    if cells is None:
        raise InputError(
            f"{path} is too large for the memory that is free. {_SMALLER}, or save it as Parquet, "
            "which takes less."
        )
    if cells.empty:
        below = f" below row {first_row}" if first_row > 1 else ""
        raise InputError(
            f"{path} has no rows{below}. It needs a header, then one row for each sample."
        )
    return cells


def header_row_advice(row: object = "N") -> str:
    """The fix for a title above the header."""
    return f"give the header's row with --header-row {row} (header_row={row})"


def _read_by_suffix(path: Path, sheet: str | None, first_row: int) -> pd.DataFrame:
    suffix = (Path(path.stem) if path.suffix.lower() in _PACKED else path).suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path} is a {suffix} workbook. Save it as .xlsx or as CSV.")
    content = _read_bytes(path, is_text=suffix not in (*PARQUET, *_WORKBOOKS))
    if suffix in PARQUET:
        if first_row > 1:
            raise InputError(f"{path} is Parquet, which has no header row. Leave --header-row out.")
        return _read_parquet(content, path)
    if suffix in _WORKBOOKS:
        rows = _read_workbook(content, path, sheet, first_row)
    else:
        rows = _read_delimited(content, path, first_row)
    return _under_header(rows.as_grid(path), path)


@contextmanager
def _failing_as(problem: str, fix: str) -> Iterator[None]:
    """A damaged file fails in its compression, its XML or its contents, each with its own error."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{problem} ({error}). {fix}.") from error


def _read_bytes(path: Path, *, is_text: bool) -> io.BytesIO:
    _check_size(path, n_bytes=path.stat().st_size)
    content, n_rows = io.BytesIO(), 0
    fix = "Unpack it yourself" if path.suffix.lower() in _PACKED else "Check the file"
    with _failing_as(f"{path} cannot be read", fix), _unpacked(path) as file:
        while block := file.read(_BLOCK_BYTES):
            content.write(block)
            n_rows += block.count(b"\n") if is_text else 0
            _check_size(path, n_bytes=content.tell(), n_rows=n_rows - 1)
    content.seek(0)
    return content


@contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    suffix = path.suffix.lower()
    if suffix in _PACKED and ".tar" in map(str.lower, path.suffixes[-2:]):
        with tarfile.open(path) as tar:
            yield tar.extractfile(_only_file([each.name for each in tar if each.isfile()]))
    elif suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            yield archive.open(_only_file([n for n in archive.namelist() if not n.endswith("/")]))
    else:
        with _DECOMPRESSORS.get(suffix, io.FileIO)(path) as file:
            yield file


def _only_file(names: list[str]) -> str:
    files = [name for name in names if not Path(name).name.startswith("._")]  # macOS adds these.
    if len(files) != 1:
        raise ValueError(f"it must hold one file, and holds {preview(files) or 'none'}")
    return files[0]


def _read_parquet(content: io.BytesIO, path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    with _failing_as(f"{path} is not valid Parquet", "Export it again"):
        stored = read_metadata(content)
        _check_size(path, n_rows=stored.num_rows, n_columns=stored.num_columns)
        cells = pd.read_parquet(content)
    named_levels = [name for name in cells.index.names if name and name not in cells]
    cells = cells.reset_index(level=named_levels) if named_levels else cells
    cells.columns = _column_names(list(cells.columns), path)
    return cells.set_axis(range(1, len(cells) + 1))


def _read_workbook(
    content: io.BytesIO, path: Path, sheet: str | None, first_row: int
) -> _NumberedRows:
    """The rows of one sheet. No other sheet is read through."""
    import openpyxl  # type: ignore[import-untyped]

    fix = "Save it as .xlsx, with no password"
    with _failing_as(f"{path} cannot be opened as a workbook", fix):
        _check_size(path, n_bytes=sum(part.file_size for part in zipfile.ZipFile(content).filelist))
        book = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
        sheets = {each.title: each for each in book.worksheets}
        if sheet is None:
            filled = [name for name, each in sheets.items() if any(_filled_rows(each))]
            if len(filled) > 1:
                raise InputError(
                    f"{path} has several sheets: {preview(map(repr, filled))}. Name the one with "
                    "the data with --sheet (sheet=)."
                )
            sheet = (filled or list(sheets))[0]
        if sheet not in sheets:
            raise unknown_name(f"sheet of {path}:", sheet, sheets)
        return _NumberedRows(row for row in _filled_rows(sheets[sheet]) if row[0] >= first_row)


def _filled_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # One stray cell would pad every row to its column.
    for number, cells in enumerate(sheet.rows, 1):
        row = ["" if c.value is None or c.data_type == "e" else spell(c.value) for c in cells]
        while row and not row[-1].strip():
            row.pop()
        if row:
            yield number, row


def _read_delimited(content: io.BytesIO, path: Path, first_row: int) -> _NumberedRows:
    """The rows from `first_row` on that are not blank, which must be equally wide."""
    lines = io.TextIOWrapper(content, encoding="utf-8-sig")
    try:
        if first_row == 1 and re.fullmatch(r"sep=.\n", lines.readline()):  # This is for Excel.
            first_row = 2
        lines.seek(0)
        # Titles go unparsed: they may hold other separators and stray quotation marks.
        for _ in islice(lines, first_row - 1):
            pass
        start = lines.read(csv.field_size_limit())
        _check_format(start, path)
        separator = max(_SEPARATORS, key=lambda candidate: _separator_score(start, candidate))
        all_lines = chain(io.StringIO(start + lines.readline()), lines)
        rows = _NumberedRows(_split_rows(all_lines, separator, path, first_row))
    except UnicodeDecodeError as error:
        # The decoder saw only the last block that was read.
        end = content.tell() - len(error.object) + error.start
        line = content.getvalue().count(b"\n", 0, max(0, end)) + 1
        raise InputError(
            f'{path} is not UTF-8 text (see row {line}). Save it with the encoding "CSV UTF-8", '
            "or as .xlsx. A compressed table needs the suffix .gz, .bz2, .xz, .zst or .zip."
        ) from error
    _check_widths(rows, separator, path)
    return rows


def _check_format(start: str, path: Path) -> None:
    if re.match(r'\s*(\[\s*)*\{\s*"', start):
        raise InputError(
            f"{path} is JSON, not a table. Save its records as CSV, with one row for each sample; "
            "pandas.json_normalize makes such a table."
        )
    if re.match(r'"[^"\n]*"( "[^"\n]*")+\n', start):
        raise InputError(
            f"{path} has spaces between its cells, as R's write.table puts them. Save it with "
            "write.csv(table, row.names = FALSE)."
        )


def _split_rows(
    lines: Iterable[str], separator: str, path: Path, first_row: int
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that is not blank, with the line on which it starts."""
    # pandas pads a short row in silence, which would shift its values into the wrong columns.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start, title = first_row, f" If it is a title, {header_row_advice()}."
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield start, row
                title = ""
            start = first_row + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, row {start}: a quotation mark is out of place or never closed ({error}). "
            f'Close it, and write a mark inside a quoted value twice ("").{title}'
        ) from error


def _separator_score(text: str, separator: str) -> tuple[int, int]:
    """How many of the first rows this separator splits alike, and into how many cells."""
    rows = csv.reader(io.StringIO(text), delimiter=separator)
    widths = Counter(map(len, islice(filter(None, rows), _ROWS_TO_SNIFF)))
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return (count, width) if width > 1 else (0, 0)


def _check_widths(rows: _NumberedRows, separator: str, path: Path) -> None:
    if len(rows.widths) < 2:
        return
    header, body = rows[0], rows.widths[1:]
    width = Counter(body.tolist()).most_common(1)[0][0]
    if len(header) == 1 and width > 1:
        first_rows = range(min(len(rows.widths), _ROWS_TO_SNIFF))
        _check_header(
            _NumberedRows((rows.numbers[k], rows[k][:width]) for k in first_rows).as_grid(path),
            path,
        )
    # A separator at the end of every row, or of the header alone, shifts nothing.
    if any(header[width:]):
        width = len(header)
    if (body != width).any():
        position = int((body != width).argmax()) + 1
        row = rows[position]
        raise InputError(
            f"{path}, row {rows.numbers[position]} has {len(row)} cells where {width} are "
            f"expected: {separator.join(row)[:60]!r}. Give every row all its cells, put quotes "
            f"around values that contain {separator!r}, and delete comments and totals. Under a "
            f"title, {header_row_advice()}."
        )


def _under_header(grid: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Take the first row as the names of the columns."""
    grid = grid.loc[:, [any(map(str.strip, column)) for column in grid.to_numpy().T]]
    if grid.empty:
        return grid
    header, cells = grid.iloc[0], grid.iloc[1:]
    _check_header(grid, path)
    repeats = cells.index[(cells.to_numpy() == header.to_numpy()).all(axis=1)]
    if len(repeats):
        raise InputError(f"{path}, row {repeats[0]} repeats the header. Delete that row.")
    # A row of totals would pass for a sample, with the number of positives as its class.
    leading = cells.iloc[:, 0].str.strip(" :").str.lower()
    totals = cells.index[leading.isin(["total", "totals", "grand total", "sum"])]
    if len(totals) == 1 and totals[0] == cells.index[-1] and (cells.iloc[-1] == "").any():
        raise InputError(f"{path}, row {totals[0]} holds totals, not a sample. Delete that row.")
    return cells.set_axis(_column_names(header.tolist(), path), axis=1)


def _check_header(grid: pd.DataFrame, path: Path) -> None:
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


def _column_names(header: list[str], path: Path) -> pd.Index:
    """Tidy the names, which must differ."""
    names = pd.Index([" ".join(unescaped(str(name)).split()) for name in header])
    if names.has_duplicates:
        raise InputError(
            f"{path} has more than one column named {names[names.duplicated()][0]!r}. Rename or "
            "delete one of them."
        )
    return names


def _check_size(path: Path, *, n_bytes: int = 0, n_rows: int = 0, n_columns: int = 0) -> None:
    """Refuse a table that is past a limit by what has been seen of it so far."""
    sizes = {
        "bytes, unpacked": (n_bytes, MAX_BYTES),
        "rows": (n_rows, MAX_ROWS),
        "cells": (n_rows * n_columns, MAX_CELLS),
    }
    for unit, (size, limit) in sizes.items():
        if size > limit:
            raise InputError(f"{path} is too large: the limit is {limit:,} {unit}. {_SMALLER}.")
