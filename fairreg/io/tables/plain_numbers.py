"""Reads the columns of plain numbers in one pass, since a table of embeddings has thousands.

Any column that needs a second look is left to `Table.values`, which gives the same for these.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Whole numbers of this length are exact as floats.
_PLAIN = r"^-?(\d{1,15}|\d+\.\d+|\d+(\.\d+)?[eE][+-]?\d\d?)$"
_CELLS_AT_ONCE = 2_000_000


def read_plain_numbers(
    cells: pd.DataFrame, markers: Collection[str], codes: list[float], mark: Callable[[], str]
) -> dict[str, NDArray[Any]]:
    """`markers` and `codes` mean unknown, and `mark` gives the file's decimal mark."""
    found: dict[str, NDArray[Any]] = {}
    width, kinds = max(1, _CELLS_AT_ONCE // max(1, len(cells))), cells.dtypes.map(str).to_numpy()
    for kind in ("object", "float32", "float64", "int64") if len(cells) else ():
        names = cells.columns[kinds == kind]
        for start in range(0, len(names), width):
            part = cells[names[start : start + width]]
            found |= dict(_read(part, markers, codes, mark))
    return found


def _read(
    cells: pd.DataFrame, markers: Collection[str], codes: list[float], mark: Callable[[], str]
) -> Iterator[tuple[str, NDArray[Any]]]:
    def by_column(values: Any) -> NDArray[Any]:
        return np.asarray(values).reshape(cells.shape).T

    flat = cells.to_numpy().ravel()  # Row by row, as the strings lie in memory.
    try:
        text = pa.array(flat, pa.string() if flat.dtype == object else None, from_pandas=True)
    except pa.ArrowException:  # Parquet may hold lists, dates or decimals.
        return
    text = pc.fill_null(text.cast(pa.string()), "")
    plain = pc.match_substring_regex(text, _PLAIN)
    readable = np.array(plain)
    others = pc.utf8_lower(text.filter(pc.invert(plain)))
    readable[~readable] = np.asarray(pc.is_in(others, pa.array(["", *markers])))
    numbers = by_column(pc.if_else(plain, text, None).cast(pa.float64())).copy()
    numbers[np.isin(numbers, codes)] = np.nan
    known, point = ~np.isnan(numbers), by_column(pc.find_substring(text, "."))
    whole = known & by_column(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")))
    # Only "1.234" may be a thousand and more, in a file with decimal commas.
    dotted = known & (point >= 0)
    doubtful = dotted.any(1) & ~(dotted & (by_column(pc.binary_length(text)) - point != 4)).any(1)
    for k in np.flatnonzero(by_column(readable).all(1) & known.any(1)).tolist():
        if not doubtful[k] or mark() == ".":
            yield cells.columns[k], numbers[k].astype(np.int64) if whole[k].all() else numbers[k]
