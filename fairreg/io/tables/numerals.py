"""Turns a column's text into numbers, and refuses what can be read in two ways."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fairreg.errors import InputError, preview
from fairreg.io.tables.cells import cell_error
from fairreg.io.tables.intervals import Interval, as_number, holds_ages, read_interval
from fairreg.io.tables.synonyms import recode_advice
from fairreg.io.tables.words import Column, shell_quoted, spelled_as

NUMBER = r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?"
_MOST_BOXES = 20
_INTEGER = r"[+-]?[0-9]{1,18}"
_MAYBE_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
# A number with something around it, as in "<0.1", "$1,200.50", "12%" or "1 200".
_FORMATTED_NUMBER = r"[<>≤≥~$€£(]? ?[+-]?[0-9][0-9.,'’\s" "\u00a0\u202f" r"]*[%€)]?"  # noqa: RUF001


def holds_numbers(filled: Column) -> bool:
    """Whether a column is a measurement rather than categories."""
    numeric = filled.str.fullmatch(NUMBER)
    if numeric.all():
        return True
    numeric = filled.str.replace("\N{MINUS SIGN}", "-").str.fullmatch(NUMBER)
    numeric |= filled.str.fullmatch(_FORMATTED_NUMBER)
    # Distinct values count too: "not done" may fill most of a column of measurements.
    return bool(numeric.mean() >= 0.5 or numeric[~filled.duplicated()].mean() > 0.5)


def ticked_boxes(numbers: Column) -> Column:
    """The cells such as "1,2" if each lists two of the codes that the other cells hold alone."""
    commas = numbers[numbers.str.contains(",", regex=False)]
    if commas.empty:
        return commas
    codes = set(numbers.unique()) - set(commas.unique())
    pairs = [cell.split(",") for cell in commas.unique()]
    listed = all(first != second and {first, second} <= codes for first, second in pairs)
    halves = all(second == "5" for _, second in pairs)
    return commas if listed and not halves and len(codes) <= _MOST_BOXES else commas.iloc[:0]


def decimal_mark(cells: pd.DataFrame) -> str:
    """A file's decimal mark, inferred from the numbers where it cannot separate thousands."""
    text = cells.select_dtypes(exclude="number")
    with_commas = [any("," in str(cell) for cell in column) for column in text.to_numpy().T]
    for _, column in text.loc[:, with_commas].items():
        filled = column.astype("str").str.strip().replace("", None).dropna()
        numbers = filled[filled.str.fullmatch(NUMBER)]
        unambiguous = numbers[~numbers.str.fullmatch(_MAYBE_THOUSANDS)]
        has_commas = 2 * len(numbers) > len(filled) and unambiguous.str.contains(",").any()
        if has_commas and not len(ticked_boxes(numbers)):
            return ","
    return "."


@dataclass(frozen=True)
class NumberReader:
    """Reads the columns of one file. It masks the `missing` codes, and adds to `notes`.

    With `may_be_ages`, a column that holds ages may have units and censored values.
    """

    path: Path
    missing: list[object]
    notes: list[str]
    decimal_mark: Callable[[], str]
    may_be_ages: bool

    def numbers(self, written: Column, other_fix: str = "", fix: str = "") -> Column:
        """One number for each cell. An error's advice ends with `other_fix`, or is `fix` alone."""
        plain, others, intervals = self._parse(written, other_fix, fix)
        if others.empty:
            return plain
        ages = self.may_be_ages and holds_ages(written)
        read = {cell: as_number(interval, ages=ages) for cell, interval in intervals.items()}
        converted = others.map(read).astype(np.float64)
        if converted.isna().any():
            censored = others[converted.isna()]
            advice = recode_advice(written.name, censored.iloc[0], "NUMBER")
            fix = fix or f"To say which number stands for it, {advice}.{other_fix}"
            raise cell_error(self.path, censored, f"is not a plain number but a range. {fix}")
        self._note_ages(others, converted)
        return plain.fillna(self._mask_missing_codes(converted))

    def bounds(self, written: Column) -> tuple[Column, Column]:
        """The least and the greatest number that each cell allows."""
        plain, others, intervals = self._parse(written)
        low = others.map({cell: found.low for cell, found in intervals.items()}).astype(float)
        high = others.map({cell: found.high for cell, found in intervals.items()}).astype(float)
        censored = low != high
        self._note_ages(others[~censored], low[~censored])
        exact = plain.fillna(self._mask_missing_codes(low[~censored]))
        return exact.fillna(low[censored]), exact.fillna(high[censored])

    def _parse(
        self, written: Column, other_fix: str = "", fix: str = ""
    ) -> tuple[Column, Column, dict[str, Interval]]:
        """The plain numbers, the other filled cells, and the interval that each of those means."""
        written = written.str.replace("\N{MINUS SIGN}", "-")
        is_plain = written.str.fullmatch(NUMBER)
        others = written[written.notna() & ~is_plain]
        ages = self.may_be_ages and len(others) > 0 and holds_ages(written)
        read = {cell: read_interval(cell, ages=ages) for cell in others.unique()}
        intervals = {cell: interval for cell, interval in read.items() if interval}
        if len(intervals) < len(read):
            raise self._not_a_number(others[~others.isin(intervals)], other_fix, fix)
        return self._parse_plain(written.where(is_plain)), others, intervals

    def _parse_plain(self, written: Column) -> Column:
        filled = written.dropna()
        if len(filled) == len(written) and filled.str.fullmatch(_INTEGER).all():
            return filled.astype(object).astype(np.int64)
        self._check_decimal_marks(filled)
        return self._mask_missing_codes(
            written.str.replace(",", ".").astype(object).astype(np.float64)
        )

    def _note_ages(self, cells: Column, years: Column) -> None:
        if len(cells):
            pairs = dict(sorted(zip(cells, years, strict=True)))
            # The youngest and the oldest show the units and the censoring.
            ends = dict.fromkeys(pick(pairs, key=pairs.__getitem__) for pick in (min, max))
            examples = preview(f"{cell!r} as {pairs[cell]:.3g}" for cell in ends)
            self.notes.append(
                f"In {cells.name!r}, {len(cells)} cells were read as ages in years: {examples}."
            )

    def _mask_missing_codes(self, numbers: Column) -> Column:
        # A code such as -99 may be written "-99,0".
        return numbers.mask(spelled_as(numbers, self.missing)) if self.missing else numbers

    def _not_a_number(self, cells: Column, other_fix: str, fix: str) -> InputError:
        first = cells.iloc[0]
        # A cell with a digit says something, and calling it unknown would bias the results.
        advice = (
            recode_advice(cells.name, first, "NUMBER")
            if any(map(str.isdigit, first))
            else f"pass --missing {shell_quoted(first)} if it means unknown"
        )
        fix = fix or f"Write it with no unit or thousands separator, or {advice}.{other_fix}"
        return cell_error(self.path, cells, f"is not a plain number. {fix}")

    def _check_decimal_marks(self, numbers: Column) -> None:
        commas, points = (numbers[numbers.str.contains(mark, regex=False)] for mark in ",.")
        if len(commas) and len(points):
            rarer, usual = sorted([commas, points], key=len)
            raise cell_error(
                self.path,
                rarer,
                f"stands beside {usual.iloc[0]!r} in row {usual.index[0]}. Use one decimal mark, "
                "and no thousands separator.",
            )
        if len(commas) and len(ticked_boxes(numbers)) and self.decimal_mark() != ",":
            raise cell_error(
                self.path,
                commas,
                "may list two codes, or have a decimal comma. Name the column in --text-columns "
                "(text_columns=), or save the file with decimal points.",
            )
        marked = commas if len(commas) else points
        if marked.empty or not marked.str.fullmatch(_MAYBE_THOUSANDS).all():
            return
        if ("," if len(commas) else ".") != self.decimal_mark():
            whole, fraction = marked.iloc[0].replace(",", ".").split(".")
            raise cell_error(
                self.path,
                marked,
                f"could be {whole}{fraction} or a number between whole ones. Save the file with "
                "no thousands separators, and with decimal points throughout.",
            )
