"""Tables as CSV, Markdown and LaTeX. Whatever a label holds, it stays text.

A named index becomes the first columns; an unnamed one is left out.
"""

import csv
import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairreg._utils.files import atomic_path
from fairreg.report.latex import escape

Destination = str | PathLike[str]

# Text that already has an apostrophe is left alone, so saving a file again adds none.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r" *[+-]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)? *")
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_MARKDOWN_MARKUP = re.compile(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])")


def to_csv(table: pd.DataFrame, path: Destination | None = None) -> str:
    """Return the table as CSV at full precision, and write it to `path` if one is given.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which fairreg's
    readers take off again. A path that ends in ``.tsv`` or ``.tab`` gets tabs.
    """
    if path is not None:
        write_csv(table, path)
    return str(_as_csv(table, path))


def write_csv(table: pd.DataFrame, path: Destination) -> None:
    """Write `to_csv` without keeping the text, compressed if the suffix says so."""
    with atomic_path(path) as temporary:
        _as_csv(table, path, temporary)


def to_markdown(table: pd.DataFrame, path: Destination | None = None, *, digits: int = 3) -> str:
    """Return the table as Markdown, and write it to `path` if one is given."""
    header, rows, numeric = as_text(table, digits)

    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(_MARKDOWN_MARKUP.sub(r"\\\g<0>", cell) for cell in cells) + " |\n"

    rule = line("---:" if right else "---" for right in numeric)
    return save(line(header) + rule + "".join(map(line, rows)), path)


def to_latex(table: pd.DataFrame, path: Destination | None = None, *, digits: int = 3) -> str:
    """Return the table as a booktabs ``tabular``, and write it to `path` if one is given."""
    header, rows, numeric = as_text(table, digits)
    escaped = pd.DataFrame(rows, columns=[escape(name) for name in header], dtype=object)
    text = (
        escaped.map(escape)
        .style.hide()
        .to_latex(column_format="".join("r" if right else "l" for right in numeric), hrules=True)
    )
    return save(text, path)


def as_text(table: pd.DataFrame, digits: int = 3) -> tuple[list[str], list[list[str]], list[bool]]:
    """Return the header and the rows as unescaped text, and which columns hold numbers."""
    flat = _flat(table)
    rows = [[_cell(value, digits) for value in row] for row in flat.itertuples(index=False)]
    numeric = [dtype.kind in "iuf" for dtype in flat.dtypes]
    return [_cell(name, digits) for name in flat.columns], rows, numeric


def with_interval(value: float, low: float, high: float, digits: int = 3) -> str:
    """Write an estimate as ``0.712 [0.655, 0.764]``, or nothing if it is undefined."""
    interval = "" if np.isnan(low) else f" [{low:z.{digits}f}, {high:z.{digits}f}]"
    return "" if np.isnan(value) else f"{value:z.{digits}f}{interval}"


def printable(text: str) -> str:
    """A user's text with spaces for the characters that break XML or steer a terminal."""
    return _CONTROLS.sub(" ", text)


def save(text: str, path: Destination | None) -> str:
    """Write the text to `path` if one is given, and return it."""
    if path is not None:
        with atomic_path(path) as temporary:
            temporary.write_bytes(text.encode())
    return text


def _as_csv(table: pd.DataFrame, name: Destination | None, file: Path | None = None) -> str | None:
    separator = "\t" if {".tsv", ".tab"} & set(Path(str(name).lower()).suffixes[-2:]) else ","
    safe = _flat(table).astype(object).map(_escape_formula).rename(columns=_escape_formula)
    # Quoting all text also holds a label together where the separator is ";" or a tab.
    return safe.to_csv(
        file, sep=separator, index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC
    )


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    named = any(name is not None for name in table.index.names)
    if isinstance(table.columns, pd.MultiIndex):
        table = table.set_axis([" ".join(map(str, parts)) for parts in table.columns], axis=1)
    return table.reset_index(drop=not named, allow_duplicates=True)


def _escape_formula(value: Any) -> Any:
    is_formula = isinstance(value, str) and _FORMULA.match(value)
    return f"'{value}" if is_formula and not _SIGNED_NUMBER.fullmatch(value) else value


def _cell(value: Any, digits: int) -> str:
    if pd.isna(value) is True:
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return f"{value:z.{digits}f}"
    return " ".join(printable(str(value)).split())
