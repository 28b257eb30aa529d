"""From a file to its cells under their header, with nothing interpreted yet."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from fairreg.data.tables import spell
from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.delimited import read_delimited
from fairreg.io.tables.grid import SMALLER, NumberedRows, check_size, column_names, under_header

PARQUET, _WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_PACKED = (*_DECOMPRESSORS, ".zip", ".tar")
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
        rows = read_delimited(content, path, first_row)
    return under_header(rows.as_grid(path), path)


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
    check_size(path, n_bytes=path.stat().st_size)
    content, n_rows = io.BytesIO(), 0
    fix = "Unpack it yourself" if path.suffix.lower() in _PACKED else "Check the file"
    with _failing_as(f"{path} cannot be read", fix), _unpacked(path) as file:
        while block := file.read(_BLOCK_BYTES):
            content.write(block)
            n_rows += block.count(b"\n") if is_text else 0
            check_size(path, n_bytes=content.tell(), n_rows=n_rows - 1)
    content.seek(0)
    return content


@contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    suffixes = [suffix.lower() for suffix in path.suffixes]
    if path.suffix.lower() in _PACKED and ".tar" in suffixes[-2:]:
        with tarfile.open(path) as tar:
            yield tar.extractfile(_only_file([each.name for each in tar if each.isfile()]))
    elif suffixes[-1:] == [".zip"]:
        with zipfile.ZipFile(path) as archive:
            yield archive.open(_only_file([n for n in archive.namelist() if not n.endswith("/")]))
    else:
        with _DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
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
        check_size(path, n_rows=stored.num_rows, n_columns=stored.num_columns)
        cells = pd.read_parquet(content)
    named_levels = [name for name in cells.index.names if name and name not in cells]
    cells = cells.reset_index(level=named_levels) if named_levels else cells
    cells.columns = column_names(list(cells.columns), path)
    return cells.set_axis(range(1, len(cells) + 1))


def _read_workbook(
    content: io.BytesIO, path: Path, sheet: str | None, first_row: int
) -> NumberedRows:
    """The rows of one sheet. No other sheet is read through."""
    import openpyxl  # type: ignore[import-untyped]

    fix = "Save it as .xlsx, with no password"
    with _failing_as(f"{path} cannot be opened as a workbook", fix):
        check_size(path, n_bytes=sum(part.file_size for part in zipfile.ZipFile(content).filelist))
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
        return NumberedRows(row for row in _filled_rows(sheets[sheet]) if row[0] >= first_row)


def _filled_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # One stray cell would pad every row to its column.
    for number, cells in enumerate(sheet.rows, 1):
        row = ["" if c.value is None or c.data_type == "e" else spell(c.value) for c in cells]
        while row and not row[-1].strip():
            row.pop()
        if row:
            yield number, row
