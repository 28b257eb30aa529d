"""A table with a model's predictions, written in the format that its file's name says."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from fairreg._utils.files import atomic_path
from fairreg.errors import InputError
from fairreg.io.tables.cells import PARQUET
from fairreg.report.tables import write_csv

MOST_ROWS_OF_A_SHEET = 1_048_575
_WORKBOOK = ".xlsx"
_NOT_WRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".json", ".feather", ".dta", ".sav", ".rds")
# A leading zero or a sixteenth digit would be lost, as in an id.
_PLAIN_NUMBER = r"-?(0|[1-9]\d{0,14})(\.\d+)?(e[-+]\d\d)?"


def with_predictions(table: pd.DataFrame, rows: Any, fitted: Any, scores: Any) -> pd.DataFrame:
    """Add a model's scores and decisions to some `rows`. A name that is taken gets ``new_``."""
    added: dict[str, Any] = {}
    for name, values in _predictions(fitted, scores).items():
        while name in table or name in added:
            name = f"new_{name}"
        added[name] = pd.Series(values, rows, dtype=object)
    return pd.concat([table, pd.DataFrame(added)], axis=1)


def check_format(path: Path, n_rows: int) -> None:
    """Refuse, before any scoring, a file that could not hold the table."""
    suffix = path.suffix.lower()
    if suffix in _NOT_WRITTEN:
        raise InputError(
            f"fairreg cannot write {suffix}. Name a .csv, .tsv, .xlsx or .parquet file."
        )
    if suffix == ".zst" and not find_spec("zstandard"):
        raise InputError("Writing .zst needs the package zstandard. Install it, or name a .gz.")
    if suffix == _WORKBOOK and n_rows > MOST_ROWS_OF_A_SHEET:
        raise InputError(
            f"{n_rows:,} rows do not fit into a workbook. Name a .csv or .parquet file."
        )


def write_table(table: pd.DataFrame, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in (*PARQUET, _WORKBOOK):
        write_csv(table, path)
        return
    typed = table.apply(_with_numbers)
    with atomic_path(path) as temporary:
        if suffix == _WORKBOOK:
            _write_workbook(typed, temporary)
        else:
            typed.to_parquet(temporary, index=False)


def _predictions(fitted: Any, probabilities: Any) -> dict[str, Any]:
    classes, decided = fitted.classes_.tolist(), fitted.decide(probabilities)
    columns = {f"score_{label}": probabilities[:, k] for k, label in enumerate(classes)}
    if decided.ndim == 2:
        return columns | {f"prediction_{name}": decided[:, k] for k, name in enumerate(classes)}
    label = getattr(fitted, "positive_label", getattr(fitted, "repair_", fitted).pos_label)
    if label in classes or classes in ([0, 1], [-1, 1]):
        positive = classes.index(label) if label in classes else 1
        columns = {"score": probabilities[:, positive], **(columns if len(classes) > 2 else {})}
    return {**columns, "prediction": decided}


def _with_numbers(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Cells were read as text. A column of plain numbers becomes numbers again."""
    column = column.infer_objects()
    if column.dtype.kind != "O":
        return column
    text = column.astype("str")
    filled = text.mask(text == "")
    if not filled.dropna().str.fullmatch(_PLAIN_NUMBER).all():
        return text
    numbers = filled.astype("float64")
    # Codes such as ICD-9's 250.0 and 250.00 differ only as text.
    return text if numbers.nunique() < filled.nunique() else numbers.convert_dtypes()


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    import openpyxl  # type: ignore[import-untyped]
    from openpyxl.cell import WriteOnlyCell  # type: ignore[import-untyped]
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE  # type: ignore[import-untyped]

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("scores")

    def as_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"  # Else openpyxl takes text that starts with "=" for a formula.
        return cell

    sheet.append(list(map(as_cell, table.columns)))
    for row in table.astype(object).itertuples(index=False):
        sheet.append(list(map(as_cell, row)))
    book.save(path)
