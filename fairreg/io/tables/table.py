"""A user's table, read column by column as numbers, categories or ids."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype

from fairreg._utils.permissions import add_source
from fairreg.data.censored import all_are_ages
from fairreg.data.groups import MAX_VALUES
from fairreg.data.identifiers import MOST_PLAIN_CATEGORIES, is_personal
from fairreg.data.spelling import BOOLEANS, fold, meaning, unescaped
from fairreg.data.unknown import STATISTICAL_CODES, unknown_among
from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.cells import header_row_advice, read_cells
from fairreg.io.tables.numerals import (
    NUMBER,
    NumberReader,
    decimal_mark,
    holds_numbers,
    ticked_boxes,
)
from fairreg.io.tables.recoding import covers, parse_rule, recoded
from fairreg.io.tables.words import (
    Column,
    as_list,
    cell_error,
    find_value,
    one_spelling,
    spelled_as,
)

# Programs write these for an empty cell, and nobody names a category so.
_NA_MARKERS = ["nan", "null", "n/a", "#n/a", "<na>", "\\n"]
# A workbook's failed formulas are read as empty cells, and these are the same once saved as CSV.
_FORMULA_ERRORS = ["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]
# Among words, "NA" may be Native American. Among numbers, "None" and "-" may mean 0.
_NUMERIC_NA_MARKERS = ["na", "?", *STATISTICAL_CODES, *_FORMULA_ERRORS]
_HEADER_SEARCH_ROWS = 20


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
        # Each column's text, with the cells that it was read from. Most are asked for many times.
        self._texts: dict[str, tuple[pd.DataFrame, Column]] = {}
        self._recodings: dict[str, dict[str, str]] = {}
        self._unmatched_notes: dict[tuple[str, str], str] = {}  # By column and old value.

    @classmethod
    def open(
        cls,
        path: str | PathLike[str],
        missing: Iterable[object] = (),
        sheet: str | None = None,
        header_row: int | None = None,
        recode: Iterable[str] = (),
    ) -> "Table":
        """Read a file's cells."""
        file = Path(path).expanduser()
        add_source(file)
        table = cls(file, read_cells(file, sheet, header_row), missing)
        for spec in as_list(recode):
            table._add_recoding(spec)
        return table

    def with_missing(self, missing: Iterable[object]) -> "Table":
        """The same cells, with other words for unknown and with notes of their own."""
        other = copy.copy(self)
        other.missing, other.notes = list(missing), []
        return other

    def split_cells(
        self, name: str, split: Callable[[str], list[str]]
    ) -> "tuple[Table, pd.Index[Any]]":
        """A table with a row for each item that a column's cells list, and each item's row here.

        The rules of `recode` then apply to the items, and not to whole cells.
        """
        cells = self._raw_text(name).dropna()
        items = cells.map({cell: split(cell) for cell in cells.unique()}).explode().dropna()
        other = self.with_missing(self.missing)
        other.cells = pd.DataFrame({self.header(name): items.astype("str").to_numpy()})
        for old in self._recodings.get(self.header(name), {}):
            unmatched = self._unmatched_notes[self.header(name), old]
            self.notes = [note for note in self.notes if note != unmatched]
            if not any(covers(old, item) for item in items.unique()):
                self.notes.append(f"{unmatched} In a list, a rule applies to each item.")
        return other, items.index

    def empty_cells(self, name: str) -> Column:
        """Flag the cells with nothing in them, as opposed to a word or a rule for unknown."""
        return self._raw_text(name).fillna("") == ""

    def header(self, name: str) -> str:
        """The file's own name for a column, which may differ in case or spacing."""
        if name in self.cells:
            return name
        alike = [column for column in self.cells.columns if fold(column) == fold(name)]
        if len(alike) == 1:
            return str(alike[0])
        error = unknown_name(f"column of {self.path}:", name, self.cells.columns)
        for number, *row in self._all_cells.head(_HEADER_SEARCH_ROWS).itertuples():
            if fold(name) in map(fold, row):
                advice = header_row_advice(number)
                raise InputError(f"{error} If row {number}, which has it, is the header, {advice}.")
        raise error

    def other_columns(self, names: Iterable[str | None]) -> list[str]:
        """The columns besides these, each of which must exist."""
        taken = {self.header(name) for name in names if name is not None}
        return [name for name in self.cells.columns if name not in taken]

    def matching(self, given: Iterable[str] | None) -> list[str]:
        """The columns in flags such as ``a,b`` or ``score_*``. A column's name may hold either."""
        known, found = list(self.cells.columns), []
        for value in as_list(given):
            for name in (
                [value] if value in known else filter(None, map(str.strip, value.split(",")))
            ):
                pattern = re.compile(re.escape(name).replace(r"\*", ".*"), re.IGNORECASE)
                matches = [] if name in known else list(filter(pattern.fullmatch, known))
                found += matches or [name]
        return found

    def keep(self, rows: Column) -> None:
        """Go on with the flagged rows only."""
        if not rows.all():
            self.cells = self.cells.loc[rows]

    def keep_matching(self, where: Mapping[str, Any]) -> None:
        """Go on with the rows where each column has the given value, or one of a list."""
        for name, given in where.items():
            column, wanted = self.text(name), as_list(given)
            for value in wanted or [""]:
                if find_value(value, column) is None:
                    known = column.dropna().unique()
                    raise unknown_name(f"value of {name!r} in {self.path}:", value, known)
            self.keep(spelled_as(column, wanted))

    def distinct_notes(self) -> tuple[str, ...]:
        """How the table has been read so far. A column that is read twice is noted once."""
        return tuple(dict.fromkeys(self.notes))

    def fault(self, cells: Column, problem: str) -> InputError:
        """Build the error for faulty cells of one column, pointing at the first."""
        return cell_error(self.path, cells, problem)

    def complete(self, column: Column, problem: str) -> Column:
        """A column as it was read, indexed from 0, or an error at its first missing value."""
        if column.hasnans:
            raise self.fault(self.text(str(column.name))[column.isna()], problem)
        return column.reset_index(drop=True)

    def text(self, name: str) -> Column:
        """A column as written or recoded, without padding. Only an empty cell is missing."""
        cells, text = self._texts.get(name, (None, None))
        if cells is not self.cells or text is None:
            text = self._raw_text(name)
            if text.str.startswith("'").any():
                text = text.map(unescaped, na_action="ignore").str.strip()
            rules = self._recodings.get(self.header(name))
            text = _masked(recoded(text, rules) if rules else text, [""])
            self._texts[name] = self.cells, text
        return text.copy(deep=False)

    def unknown_words(self, name: str, but: Iterable[object] = ()) -> list[str]:
        """A column's words for unknown, `but` those that the user named as a class or a group."""
        named = {meaning(word) for word in but if word is not None}
        values = self.text(name).drop_duplicates().dropna()
        if len(values) > MAX_VALUES:  # Most are ids or measurements.
            values = values[~values.str.contains("[0-9]")]
        return sorted(word for word in unknown_among(values.tolist()) if meaning(word) not in named)

    def few_values(self, name: str, most: int) -> list[str] | None:
        """A column's distinct cells as text, with "" for empty. None if there are over `most`."""
        column = self.cells[self.header(name)]
        if not _holds_scalars(column) or len(distinct := column.drop_duplicates()) > most:
            return None
        other = copy.copy(self)
        other.cells = distinct.to_frame()
        return list(other.text(name).fillna("").unique())

    def first_cells(self) -> dict[str, Any]:
        """The first row, which rules out most columns of a wide table at little cost."""
        return dict(zip(self.cells.columns, self.cells.head(1).to_numpy().flat, strict=False))

    def is_declined(self, name: str | None) -> bool:
        """Whether an argument says "none" in place of a column."""
        return fold(name) == "none" and name is not None and name not in self.cells

    def words(self, name: str, known: Iterable[str] = ()) -> Column:
        """A column as categories, each with one spelling: that of `known`, if it is there."""
        written, known = self._masked_text(name), list(known)
        # A model may know "'+ve" and "+ve" as two categories.
        if escaped := [word for word in known if word != unescaped(str(word))]:
            written = written.mask(self._raw_text(name).isin(escaped), self._raw_text(name))
        words = one_spelling(written, known)
        self.notes += _category_notes(name, written, words)
        return words

    def numbers(self, name: str) -> Column:
        """A column as numbers, or an error at the first cell that is not one."""
        return self._number_reader().numbers(self._numeric_text(name))

    def bounds(self, name: str) -> tuple[Column, Column]:
        """The least and the greatest number that each cell allows. They differ for "90+"."""
        return self._number_reader().bounds(self._numeric_text(name))

    def values(self, name: str, *, may_be_ages: bool = True, fix: str = "") -> Column:
        """A column as numbers if most of it is numbers, as booleans, or else as categories.

        `fix` replaces the advice for a cell that is no number.
        """
        written = self._numeric_text(name)
        filled = written.dropna()
        if holds_numbers(filled) or (may_be_ages and all_are_ages(filled)):
            as_text = " If the column holds categories, name it in --text-columns (text_columns=)."
            return self._number_reader(may_be_ages).numbers(written, as_text, fix)
        if filled.str.lower().isin(BOOLEANS).all():
            flags = filled.str.lower().map(BOOLEANS)
            complete = len(flags) == len(self.cells)
            return flags if complete else flags.astype(np.float64).reindex(self.cells.index)
        return self.words(name)

    def codes(self, name: str) -> Column:
        """A column that names groups: numbers if all of it is numbers, or else categories."""
        filled = self._numeric_text(name).dropna()
        numeric = filled.str.fullmatch(NUMBER).all() and not len(ticked_boxes(filled))
        return self.numbers(name) if numeric else self.words(name)

    def frame(self, names: Iterable[str], text_columns: Any = ()) -> pd.DataFrame:
        """Several columns. `text_columns` stay categories, and may map to their known values."""
        if not isinstance(text_columns, dict):
            text_columns = dict.fromkeys(as_list(text_columns), ())
        known = {self.header(name): values for name, values in text_columns.items()}
        headers = {name: self.header(name) for name in names}
        untouched = self.cells.columns.isin(headers.values() - known.keys() - set(self._recodings))
        markers = [*_NA_MARKERS, *_NUMERIC_NA_MARKERS]
        plain = dict(self._number_reader().plain_columns(self.cells.loc[:, untouched], markers))
        columns: dict[str, Any] = {}
        for name, header in headers.items():
            if header in known:
                columns[name] = self.words(name, known[header])
            else:
                columns[name] = plain[header] if header in plain else self.values(name)
        return pd.DataFrame(columns, index=self.cells.index).reset_index(drop=True)

    def _add_recoding(self, spec: str) -> None:
        name, old, new = parse_rule(spec, self.cells.columns)
        unmatched = f"The rule {spec!r} of --recode matches no cell."
        self._unmatched_notes[self.header(name), old] = unmatched
        if not any(covers(old, value) for value in self._raw_text(name).dropna().unique()):
            self.notes.append(unmatched)
        rules = self._recodings.setdefault(self.header(name), {})
        earlier = next((word for word in rules if fold(word) == fold(old)), old)
        if rules.setdefault(earlier, new) != new:
            raise InputError(f"--recode gives {old!r} in {name!r} two meanings. Keep one.")

    def _raw_text(self, name: str) -> Column:
        column = self.cells[self.header(name)].rename(name)
        if not _holds_scalars(column):
            raise InputError(
                f"{self.path}, column {name!r} holds lists or binary data. Drop it, or give each "
                "of its values a column of its own."
            )
        text = column.astype("str").str.strip()
        # One missing id is enough for Parquet to hold 7 as 7.0.
        return text.str.removesuffix(".0") if is_float_dtype(column) else text

    def _masked_text(self, name: str, more_markers: Iterable[str] = ()) -> Column:
        """A column's text, with every marker of a missing value masked."""
        text = _masked(self.text(name), [*_NA_MARKERS, *more_markers])
        return text.mask(spelled_as(text, self.missing)) if self.missing else text

    def _numeric_text(self, name: str) -> Column:
        return self._masked_text(name, more_markers=_NUMERIC_NA_MARKERS)

    def _number_reader(self, may_be_ages: bool = True) -> NumberReader:
        codes = [code for code in map(meaning, self.missing) if isinstance(code, float)]
        return NumberReader(self.path, codes, self.notes, lambda: self._decimal_mark, may_be_ages)

    @cached_property
    def _decimal_mark(self) -> str:
        return decimal_mark(self._all_cells)


def _masked(text: Column, markers: list[str]) -> Column:
    found = text.str.lower().isin(markers)
    return text.mask(found) if found.any() else text


def _holds_scalars(column: Column) -> bool:
    return column.dtype != object or infer_dtype(column) not in ("mixed", "bytes")


def _category_notes(name: str, written: Column, words: Column) -> list[str]:
    """Point out merged spellings, and categories that may mean unknown."""
    notes = []
    respelt = written.notna() & (written != words)
    # Notes reach reports, so they quote nothing that may be a name or an id.
    if respelt.any() and (words.nunique() > MOST_PLAIN_CATEGORIES or is_personal(name)):
        notes.append(
            f"In {name!r}, the spellings of {words[respelt].nunique()} values were merged."
        )
    elif respelt.any():
        pairs = sorted(set(zip(written[respelt], words[respelt], strict=True)))
        changes = preview((f"{old!r} as {new!r}" for old, new in pairs), 3)
        notes.append(f"In {name!r}, spellings of one value were merged: {changes}.")
    return notes + [
        f"In {name!r}, {word!r} was kept as a category. If it means unknown, pass "
        f"--missing {word!r}."
        for word in ("NA", "?")
        if (words == word).any()
    ]


def read_table(
    path: str | PathLike[str],
    *,
    missing: Iterable[object] = (),
    text_columns: Iterable[str] = (),
    sheet: str | None = None,
    header_row: int | None = None,
    recode: Iterable[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel or Parquet file as numbers, booleans and categories.

    The arguments are those of `load_table`. The rows come in order, without the blank ones. If the
    file can be read in more than one way, an `InputError` names the row and the fix.

    Notes
    -----
    ``.xlsx`` and ``.xlsm`` are read as Excel, ``.parquet`` and ``.pq`` as Parquet, and anything
    else as UTF-8 text separated by commas, semicolons, tabs or ``|``. A further ``.gz``, ``.bz2``,
    ``.xz`` or ``.zst`` is unpacked, and so is a ``.zip`` or ``.tar`` of one file.

    These read like a clean file: decimal commas, a byte-order mark, Excel's ``sep=;`` line, any
    line ending, empty columns without a name, spaces around cells, headers in another case, and the
    apostrophe that guards a formula. Values that differ only in case, spacing, typography or a
    final full stop take their commonest spelling, or on a tie the first in sorted order.

    These are refused, in the columns and rows that are used:

    - A title above the header without `header_row`, several sheets without `sheet`, and totals in
      the last row.
    - A row with too few or too many cells, an open quote, a repeated header, and two columns of one
      name.
    - Text that is not UTF-8, ``.xls`` and ``.ods`` workbooks, JSON, and R's row names without a
      header.
    - ``1,234`` where no other number shows a decimal comma, and ``1.234`` where one does.
    - ``12%``, ``<0.1``, ``1,200.50`` or a word among numbers, and ``1,2`` among the codes 1, 2 and
      3.
    """
    table = Table.open(path, missing, sheet, header_row, recode)
    return table.frame(table.cells.columns, text_columns)
