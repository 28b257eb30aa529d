"""Turns text into numbers, and refuses what can be read in two ways."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fairreg.data.censored import Span, as_number, holds_ages, read_span
from fairreg.errors import preview
from fairreg.io.tables.recoding import recode_advice
from fairreg.io.tables.words import Column, cell_error, shell_quoted

NUMBER = r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?"
_MAYBE_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
# A number with something around it, as in "<0.1", "$1,200.50", "12%" or "1 200".
_FORMATTED_NUMBER = r"[<>≤≥~$€£(]? ?[+-]?[0-9][0-9.,'’\s" "\u00a0\u202f" r"]*[%€)]?"  # noqa: RUF001
_MOST_BOXES = 20
_CELLS_AT_ONCE = 2_000_000
_LARGEST_INTEGER, _LARGEST_EXACT_FLOAT = 10**18, 2**53


class _Parsed:
    """Columns of text, parsed in one pass. The cells come row by row, as they lie in memory.

    Attributes
    ----------
    values : ndarray of shape (columns, rows)
        NaN where a cell is no plain number.
    commas, points : ndarray of shape (columns, rows)
        Which numbers have that mark.
    may_be_thousands : ndarray of shape (columns,)
        Whether there are marks, and each could separate thousands, as in "1.234".
    """

    def __init__(self, cells: pa.Array, n_columns: int = 1) -> None:
        def flags(found: pa.Array) -> NDArray[Any]:
            return np.asarray(found.fill_null(False)).reshape(-1, n_columns).T

        is_number = pc.match_substring_regex(cells, f"^{NUMBER}$")
        self._text = text = pc.ascii_ltrim(pc.if_else(is_number, cells, None), "+")
        self.commas, self.points = (flags(pc.match_substring(text, mark)) for mark in ",.")
        pointed = pc.replace_substring(text, ",", ".") if self.commas.any() else text
        self.values = np.asarray(pointed.cast(pa.float64())).reshape(-1, n_columns).T
        self._is_whole = flags(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")))
        marked = self.commas | self.points
        # One marked number below 1 settles a column, and spares most tables the second pattern.
        doubtful = marked.any(axis=1) & ~(marked & (abs(self.values) < 1)).any(axis=1)
        if doubtful.any():
            grouped = flags(pc.match_substring_regex(text, f"^{_MAYBE_THOUSANDS}$"))
            doubtful &= (grouped == marked).all(axis=1)
        self.may_be_thousands = np.asarray(doubtful)

    def column(self, position: int, missing: list[float]) -> NDArray[Any]:
        """Integers if every cell is one, and else floats, with NaN for the `missing` codes."""
        values = np.array(self.values[position])
        if missing:
            values[np.isin(values, missing)] = np.nan
        largest = np.abs(values).max(initial=0) if self._is_whole[position].all() else np.nan
        if largest < _LARGEST_EXACT_FLOAT:
            return values.astype(np.int64)
        if largest <= _LARGEST_INTEGER:
            return np.array(self._text[position :: len(self.values)].cast(pa.int64()))
        return values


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
    missing: list[float]
    notes: list[str]
    decimal_mark: Callable[[], str]
    may_be_ages: bool

    def plain_columns(
        self, cells: pd.DataFrame, markers: Collection[str]
    ) -> Iterator[tuple[str, NDArray[Any]]]:
        """The columns that hold only numbers and `markers` of unknown, and raise no doubt.

        They are read many at a time, since a table of embeddings has thousands.
        """
        width, kinds = max(1, _CELLS_AT_ONCE // max(1, len(cells))), cells.dtypes.map(str)
        for kind in ("object", "float32", "float64", "int64") if len(cells) else ():
            names = cells.columns[kinds == kind]
            for start in range(0, len(names), width):
                yield from self._plain_block(cells[names[start : start + width]], markers)

    def numbers(self, written: Column, other_fix: str = "", fix: str = "") -> Column:
        """One number for each cell. An error's advice ends with `other_fix`, or is `fix` alone."""
        plain, others, spans = self._parse(written, other_fix, fix)
        if others.empty:
            return plain
        ages = self.may_be_ages and holds_ages(written)
        read = {cell: as_number(span, ages=ages) for cell, span in spans.items()}
        converted = others.map(read).astype(np.float64)
        if converted.isna().any():
            censored = others[converted.isna()]
            advice = recode_advice(written.name, censored.iloc[0], "NUMBER")
            fix = fix or f"To say which number stands for it, {advice}.{other_fix}"
            raise cell_error(self.path, censored, f"is not a plain number but a range. {fix}")
        return self._with_ages(plain, others, converted)

    def bounds(self, written: Column) -> tuple[Column, Column]:
        """The least and the greatest number that each cell allows."""
        plain, others, spans = self._parse(written)
        low = others.map({cell: found.low for cell, found in spans.items()}).astype(float)
        high = others.map({cell: found.high for cell, found in spans.items()}).astype(float)
        censored = low != high
        exact = self._with_ages(plain, others[~censored], low[~censored])
        return exact.fillna(low[censored]), exact.fillna(high[censored])

    def _plain_block(
        self, cells: pd.DataFrame, markers: Collection[str]
    ) -> Iterator[tuple[str, NDArray[Any]]]:
        flat = cells.to_numpy().ravel()
        try:
            text = pa.array(flat, pa.string() if flat.dtype == object else None, from_pandas=True)
        except pa.ArrowException:  # Parquet may hold lists, dates or decimals.
            return
        text = text.cast(pa.string()).fill_null("")
        parsed = _Parsed(text, cells.shape[1])
        known = ~np.isnan(parsed.values)
        readable = known.T.flatten()
        others = pc.utf8_lower(text.filter(~readable))
        readable[~readable] = np.asarray(pc.is_in(others, pa.array(["", *markers])))
        mixed = parsed.commas.any(axis=1) & parsed.points.any(axis=1)
        plain = readable.reshape(cells.shape).all(axis=0) & known.any(axis=1) & ~mixed
        for k in np.flatnonzero(plain).tolist():
            mark = "," if parsed.commas[k].any() else "."
            in_doubt = mark == "," or parsed.may_be_thousands[k]
            if not in_doubt or mark == self.decimal_mark():
                yield cells.columns[k], parsed.column(k, self.missing)

    def _parse(
        self, written: Column, other_fix: str = "", fix: str = ""
    ) -> tuple[Column, Column, dict[str, Span]]:
        """The plain numbers, the other filled cells, and the span that each of those means."""
        written = written.str.replace("\N{MINUS SIGN}", "-")
        parsed = _Parsed(pa.array(written))
        is_plain = ~np.isnan(parsed.values[0])
        others = written[written.notna() & ~is_plain]
        ages = self.may_be_ages and len(others) > 0 and holds_ages(written)
        read = {cell: read_span(cell, ages=ages) for cell in others.unique()}
        spans = {cell: span for cell, span in read.items() if span}
        if len(unread := others[~others.isin(spans)]):
            advice = f"Write it with no unit or thousands separator, or {_advice(unread)}."
            raise cell_error(
                self.path, unread, f"is not a plain number. {fix or advice + other_fix}"
            )
        self._check_decimal_marks(written, parsed)
        plain = pd.Series(parsed.column(0, self.missing), written.index, name=written.name)
        return plain, others, spans

    def _with_ages(self, plain: Column, cells: Column, years: Column) -> Column:
        """Fill in the `years` that `cells` such as "018M" stand for, and say so."""
        if len(cells):
            pairs = dict(sorted(zip(cells, years, strict=True)))
            # The youngest and the oldest show the units and the censoring.
            ends = dict.fromkeys(pick(pairs, key=pairs.__getitem__) for pick in (min, max))
            examples = preview(f"{cell!r} as {pairs[cell]:.3g}" for cell in ends)
            self.notes.append(
                f"In {cells.name!r}, {len(cells)} cells were read as ages in years: {examples}."
            )
        return plain.fillna(years.mask(years.isin(self.missing)))

    def _check_decimal_marks(self, written: Column, parsed: _Parsed) -> None:
        commas, points = written[parsed.commas[0]], written[parsed.points[0]]
        if len(commas) and len(points):
            rarer, usual = sorted([commas, points], key=len)
            raise cell_error(
                self.path,
                rarer,
                f"stands beside {usual.iloc[0]!r} in row {usual.index[0]}. Use one decimal mark, "
                "and no thousands separator.",
            )
        boxes = len(commas) and len(ticked_boxes(written[~np.isnan(parsed.values[0])]))
        if boxes and self.decimal_mark() != ",":
            raise cell_error(
                self.path,
                commas,
                "may list two codes, or have a decimal comma. Name the column in --text-columns "
                "(text_columns=), or save the file with decimal points.",
            )
        marked, mark = (commas, ",") if len(commas) else (points, ".")
        if parsed.may_be_thousands[0] and mark != self.decimal_mark():
            raise cell_error(
                self.path,
                marked,
                f"could be {marked.iloc[0].replace(mark, '')} or a number between whole ones. Save "
                "the file with no thousands separators, and with decimal points throughout.",
            )


def _advice(unread: Column) -> str:
    """A cell with a digit says something, and calling it unknown would bias the results."""
    first = unread.iloc[0]
    if any(map(str.isdigit, first)):
        return recode_advice(unread.name, first, "NUMBER")
    return f"pass --missing {shell_quoted(first)} if it means unknown"
