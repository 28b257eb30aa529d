"""Splits text into cells, at whichever of the usual separators it has."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from fairreg.errors import InputError
from fairreg.io.tables.grid import NumberedRows, check_header, header_row_advice

_SEPARATORS = ",;\t|"
_ROWS_TO_SNIFF = 50


def read_delimited(content: io.BytesIO, path: Path, first_row: int) -> NumberedRows:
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
        rows = NumberedRows(_split_rows(all_lines, separator, path, first_row))
    except UnicodeDecodeError as error:
        # The decoder saw only the last block that was read.
        end = content.tell() - len(error.object) + error.start
        line = content.getvalue().count(b"\n", 0, max(0, end)) + 1
        raise InputError(
            f'{path} is not UTF-8 text (see row {line}). Save it with the encoding "CSV UTF-8", '
            "or as .xlsx. A compressed table needs the suffix .gz, .bz2, .xz or .zip."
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


def _check_widths(rows: NumberedRows, separator: str, path: Path) -> None:
    if len(rows.widths) < 2:
        return
    header, body = rows[0], rows.widths[1:]
    width = Counter(body.tolist()).most_common(1)[0][0]
    if len(header) == 1 and width > 1:
        first_rows = range(min(len(rows.widths), _ROWS_TO_SNIFF))
        check_header(
            NumberedRows((rows.numbers[k], rows[k][:width]) for k in first_rows).as_grid(path), path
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
