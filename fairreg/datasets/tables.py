"""A user's table, read column by column as numbers, categories or ids."""

from collections.abc import Iterable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype

from fairreg.datasets.cells import read_cells
from fairreg.datasets.words import BOOLEANS, Column, as_list, fold, one_spelling, spelled_as
from fairreg.errors import InputError, preview, unknown_name

# Programs write these for an empty cell, and nobody names a category so.
_EMPTY = ["nan", "null", "n/a", "#n/a", "<na>", "\\n"]
# Among words, "NA" may be Native American. Among numbers, "None" and "-" may mean 0.
_EMPTY_AMONG_NUMBERS = ["na", "?", "."]

_NUMBER = r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?"
_WHOLE = r"[+-]?[0-9]{1,18}"
_MAYBE_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
# A number with something around it, as in "<0.1", "$1,200.50", "12%" or "1 200".
_DRESSED_NUMBER = r"[<>≤≥~$€£(]? ?[+-]?[0-9][0-9.,'’\s" "\u00a0\u202f" r"]*[%€)]?"  # noqa: RUF001


class Table:
    """The cells of a file, interpreted only when a column is asked for.

    A fault in a column that nobody uses then stops nothing. `cells` is indexed by the rows'
    numbers in the file, and `notes` collects what the user should know about the reading.
    """

    def __init__(self, path: Path, cells: pd.DataFrame, missing: Iterable[object] = ()) -> None:
        self.path = path
        self.cells = cells
        self.missing = as_list(missing)
        self.notes: list[str] = []
        self._all_cells = cells

    @classmethod
    def open(
        cls, path: str | PathLike[str], missing: Iterable[object] = (), sheet: str | None = None
    ) -> "Table":
        """Read a file's cells."""
        file = Path(path).expanduser()
        return cls(file, read_cells(file, sheet), missing)

    def require(self, names: Iterable[str]) -> None:
        """Refuse a name that is not in the header. A column in another case takes the name."""
        for name in names:
            if name in self.cells:
                continue
            alike = [column for column in self.cells.columns if fold(column) == fold(name)]
            if len(alike) != 1:
                raise unknown_name(f"column of {self.path}:", name, self.cells.columns)
            self.cells = self.cells.rename(columns={alike[0]: name})

    def keep(self, rows: Column) -> None:
        """Go on with the flagged rows only."""
        self.cells = self.cells.loc[rows]

    def fault(self, cells: Column, problem: str) -> InputError:
        """Build the error for faulty cells of one column, pointing at the first."""
        more = f" (also row {preview(cells.index[1:], 3)})" if len(cells) > 1 else ""
        value: str = "the empty cell" if cells.isna().iloc[0] else repr(str(cells.iloc[0]))
        return InputError(
            f"{self.path}, row {cells.index[0]}{more}, column {cells.name!r}: {value} {problem}"
        )

    def text(self, name: str) -> Column:
        """A column as written, without padding. Only an empty cell is missing."""
        self.require([name])
        column = self.cells[name]
        if column.dtype == object and infer_dtype(column) in ("mixed", "bytes"):
            raise InputError(
                f"{self.path}, column {name!r} holds lists or binary data. Drop it, or give each "
                "of its values a column of its own."
            )
        text = column.astype("str").str.strip()
        if is_float_dtype(column):  # One missing id is enough for Parquet to hold 7 as 7.0.
            text = text.str.removesuffix(".0")
        return text.mask(text == "")

    def words(self, name: str, known: Iterable[str] = ()) -> Column:
        """A column as categories, each with one spelling: that of `known`, if it is there."""
        written = self._present(name)
        words = one_spelling(written, known)
        respelt = written.notna() & (written != words)
        if respelt.any():
            pairs = sorted(set(zip(written[respelt], words[respelt], strict=True)))
            changes = preview((f"{old!r} as {new!r}" for old, new in pairs), 3)
            self.notes.append(f"In {name!r}, spellings of one value were merged: {changes}.")
        for word in ("NA", "?"):
            if (words == word).any():
                self.notes.append(
                    f"In {name!r}, {word!r} was kept as a category. If it means unknown, pass "
                    f"--missing {word!r}."
                )
        return words

    def numbers(self, name: str, other_fix: str = "") -> Column:
        """A column as numbers, or an error at the first cell that is not one."""
        written = self._present(name, also_empty=_EMPTY_AMONG_NUMBERS)
        written = written.str.replace("\N{MINUS SIGN}", "-")
        filled = written.dropna()
        strays = filled[~filled.str.fullmatch(_NUMBER)]
        if len(strays):
            raise self.fault(
                strays,
                "is not a plain number. Write it with no unit or thousands separator, or pass "
                f"--missing {strays.iloc[0]!r} if it means unknown.{other_fix}",
            )
        if len(filled) == len(written) and filled.str.fullmatch(_WHOLE).all():
            return filled.astype(object).astype(np.int64)
        self._check_decimal_marks(filled)
        numbers = written.str.replace(",", ".").astype(object).astype(np.float64)
        # A code such as -99 may be written "-99,0".
        return numbers.mask(spelled_as(numbers, self.missing)) if self.missing else numbers

    def values(self, name: str) -> Column:
        """A column as numbers if most of it is numbers, as booleans, or else as categories."""
        filled = self._present(name, also_empty=_EMPTY_AMONG_NUMBERS).dropna()
        numeric = filled.str.fullmatch(_NUMBER)
        if not numeric.all():
            numeric |= filled.str.fullmatch(_DRESSED_NUMBER)
        # Distinct values count too: "not done" may fill most of a column of measurements.
        if numeric.all() or numeric.mean() >= 0.5 or numeric[~filled.duplicated()].mean() > 0.5:
            return self.numbers(name, " If the column holds categories, name it in text_columns.")
        if filled.str.lower().isin(BOOLEANS).all():
            flags = filled.str.lower().map(BOOLEANS)
            complete = len(flags) == len(self.cells)
            return flags if complete else flags.astype(np.float64).reindex(self.cells.index)
        return self.words(name)

    def codes(self, name: str) -> Column:
        """A column that names groups: numbers if all of it is numbers, or else categories."""
        filled = self._present(name, also_empty=_EMPTY_AMONG_NUMBERS).dropna()
        return self.numbers(name) if filled.str.fullmatch(_NUMBER).all() else self.words(name)

    def frame(self, names: Iterable[str], text_columns: Any = ()) -> pd.DataFrame:
        """Several columns. `text_columns` stay categories, and may map to their known values."""
        known = (
            text_columns
            if isinstance(text_columns, dict)
            else dict.fromkeys(as_list(text_columns), ())
        )
        self.require(known)
        known = {fold(name): values for name, values in known.items()}
        columns = {
            name: self.words(name, known[fold(name)]) if fold(name) in known else self.values(name)
            for name in names
        }
        return pd.DataFrame(columns, index=self.cells.index).reset_index(drop=True)

    def _present(self, name: str, also_empty: Iterable[str] = ()) -> Column:
        text = self.text(name)
        text = text.mask(text.str.lower().isin([*_EMPTY, *also_empty]))
        return text.mask(spelled_as(text, self.missing)) if self.missing else text

    def _check_decimal_marks(self, numbers: Column) -> None:
        commas, points = (numbers[numbers.str.contains(mark, regex=False)] for mark in ",.")
        if len(commas) and len(points):
            rarer, usual = sorted([commas, points], key=len)
            raise self.fault(
                rarer,
                f"stands beside {usual.iloc[0]!r} in row {usual.index[0]}. Use one decimal mark, "
                "and no thousands separator.",
            )
        marked = commas if len(commas) else points
        if marked.empty or not marked.str.fullmatch(_MAYBE_THOUSANDS).all():
            return
        if ("," if len(commas) else ".") != self._decimal_mark:
            whole, fraction = marked.iloc[0].replace(",", ".").split(".")
            raise self.fault(
                marked,
                f"could be {whole}{fraction} or a number between whole ones. Save the file with "
                "no thousands separators, and with decimal points throughout.",
            )

    @cached_property
    def _decimal_mark(self) -> str:
        """The mark that the file uses in the numbers that can be read only one way."""
        for _, column in self._all_cells.items():
            filled = column.astype("str").str.strip().replace("", None).dropna()
            numbers = filled[filled.str.fullmatch(_NUMBER)]
            clear = numbers[~numbers.str.fullmatch(_MAYBE_THOUSANDS)]
            if 2 * len(numbers) > len(filled) and clear.str.contains(",").any():
                return ","
        return "."


def read_table(
    path: str | PathLike[str],
    *,
    missing: Iterable[object] = (),
    text_columns: Iterable[str] = (),
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel or Parquet file as numbers, booleans and categories.

    Parameters
    ----------
    path : str or Path
        The file. Its suffix selects Excel or Parquet; anything else is delimited UTF-8 text.
    missing : list of str
        Words or codes that mean unknown, in any case.
    text_columns : list of str
        Columns that stay text even if they look like numbers, such as ids.
    sheet : str, optional
        The sheet to read, in a workbook that has several.

    Returns
    -------
    DataFrame
        The rows in order, without the blank ones.

    Raises
    ------
    InputError
        If the file can be read in more than one way. The message names the row and the fix.
    """
    table = Table.open(path, missing, sheet)
    return table.frame(table.cells.columns, text_columns)
