"""The cells of one sheet of an Excel workbook."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairreg.data.tables import spell
from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.limits import check_size


def sheet_rows(
    content: io.BytesIO, path: Path, sheet: str | None
) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each row that is not blank. No other sheet is read through."""
    import openpyxl  # type: ignore[import-untyped]

    try:
        check_size(path, n_bytes=sum(part.file_size for part in zipfile.ZipFile(content).filelist))
        book = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
        sheets = {each.title: each for each in book.worksheets}
        filled = [name for name in sheets if sheet is None and next(_rows(sheets[name]), None)]
        if len(filled) > 1:
            raise InputError(
                f"{path} has several sheets: {preview(map(repr, filled))}. Name the one with the "
                "data with --sheet (sheet=)."
            )
        if sheet is not None and sheet not in sheets:
            raise unknown_name(f"sheet of {path}:", sheet, sheets)
        yield from _rows(sheets[sheet or (filled or list(sheets))[0]])
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook fails in its zip, its XML or its contents.
        raise InputError(
            f"{path} cannot be opened as a workbook ({error}). Save it as .xlsx, with no password."
        ) from error


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # One stray cell would pad every row to its column.
    for number, cells in enumerate(sheet.rows, 1):
        row = ["" if c.value is None or c.data_type == "e" else spell(c.value) for c in cells]
        while row and not row[-1].strip():
            row.pop()
        if row:
            yield number, row
