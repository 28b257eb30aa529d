"""From a file to its cells under their header, with nothing interpreted yet."""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.io.common import get_handle, infer_compression  # type: ignore[import-not-found]

from fairreg.errors import InputError, preview
from fairreg.io.tables.header import check_header, column_names, header_row_advice, under_header
from fairreg.io.tables.limits import SMALLER, check_size
from fairreg.io.tables.words import Column
from fairreg.io.tables.workbooks import sheet_rows

_SEPARATORS = ",;\t|"
_ROWS_TO_SNIFF = 50
_BLOCK_BYTES = 2**24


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
            f"{path} is too large for the memory that is free. {SMALLER}, or save it as Parquet, "
            "which takes less."
        )
    if cells.empty:
        below = f" below row {first_row}" if first_row > 1 else ""
        raise InputError(
            f"{path} has no rows{below}. It needs a header, then one row for each sample."
        )
    return cells


def cell_error(path: Path, cells: Column, problem: str) -> InputError:
    """Build the error for faulty cells of one column, pointing at the first."""
    more = f" (also row {preview(cells.index[1:], 3)})" if len(cells) > 1 else ""
    value: str = "the empty cell" if cells.isna().iloc[0] else repr(str(cells.iloc[0]))
    return InputError(
        f"{path}, row {cells.index[0]}{more}, column {cells.name!r}: {value} {problem}"
    )


def _read_by_suffix(path: Path, sheet: str | None, first_row: int) -> pd.DataFrame:
    suffix = (Path(path.stem) if infer_compression(path, "infer") else path).suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path} is a {suffix} workbook. Save it as .xlsx or as CSV.")
    is_parquet, is_workbook = suffix in (".parquet", ".pq"), suffix in (".xlsx", ".xlsm")
    content = _read_bytes(path, is_text=not (is_parquet or is_workbook))
    if is_parquet:
        if first_row > 1:
            raise InputError(f"{path} is Parquet, which has no header row. Leave --header-row out.")
        return _read_parquet(content, path)
    if is_workbook:
        rows = (row for row in sheet_rows(content, path, sheet) if row[0] >= first_row)
        return under_header(_Rows(rows).as_grid(path), path)
    try:
        return under_header(_read_delimited(content, path, first_row), path)
    except UnicodeDecodeError as error:
        # The decoder saw only the last block that was read.
        end = content.tell() - len(error.object) + error.start
        line = content.getvalue().count(b"\n", 0, max(0, end)) + 1
        raise InputError(
            f'{path} is not UTF-8 text (see row {line}). Save it with the encoding "CSV UTF-8", '
            "or as .xlsx. A compressed table needs the suffix .gz, .bz2, .xz or .zip."
        ) from error


def _read_bytes(path: Path, *, is_text: bool) -> io.BytesIO:
    check_size(path, n_bytes=path.stat().st_size)
    content, n_rows = io.BytesIO(), 0
    try:
        with get_handle(path.absolute(), "rb", compression="infer", is_text=False) as opened:
            while block := opened.handle.read(_BLOCK_BYTES):
                content.write(block)
                n_rows += block.count(b"\n") if is_text else 0
                check_size(path, n_bytes=content.tell(), n_rows=n_rows - 1)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each decompressor has errors of its own.
        fix = "Unpack it yourself" if infer_compression(path, "infer") else "Check the file"
        raise InputError(f"{path} cannot be read ({error}). {fix}.") from error
    content.seek(0)
    return content


def _read_parquet(content: io.BytesIO, path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    try:
        stored = read_metadata(content)
        check_size(path, n_rows=stored.num_rows, n_columns=stored.num_columns)
        cells = pd.read_parquet(content)
    except InputError:
        raise
    except (ValueError, OSError) as error:
        raise InputError(f"{path} is not valid Parquet ({error}). Export it again.") from error
    named_levels = [name for name in cells.index.names if name and name not in cells]
    cells = cells.reset_index(level=named_levels) if named_levels else cells
    cells.columns = column_names(list(cells.columns), path)
    return cells.set_axis(range(1, len(cells) + 1))


class _Rows:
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


def _read_delimited(content: io.BytesIO, path: Path, first_row: int) -> pd.DataFrame:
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
        rows = _Rows(_split_rows(all_lines, separator, path, first_row))
    finally:
        lines.detach()  # The caller still needs `content`, to say where decoding failed.
    _check_widths(rows, separator, path)
    return rows.as_grid(path)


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


def _check_widths(rows: _Rows, separator: str, path: Path) -> None:
    if len(rows.widths) < 2:
        return
    header, body = rows[0], rows.widths[1:]
    width = Counter(body.tolist()).most_common(1)[0][0]
    if len(header) == 1 and width > 1:
        first_rows = range(min(len(rows.widths), _ROWS_TO_SNIFF))
        check_header(
            _Rows((rows.numbers[k], rows[k][:width]) for k in first_rows).as_grid(path), path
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
