"""How large a table may be. Past these, a file is refused before it fills the memory."""

from pathlib import Path

from fairreg.errors import InputError

MAX_ROWS = 50_000_000
MAX_CELLS = 1_000_000_000
MAX_BYTES = 8_000_000_000  # Once unpacked.
SMALLER = "Keep only the rows and columns that you need"


def check_size(path: Path, *, n_bytes: int = 0, n_rows: int = 0, n_columns: int = 0) -> None:
    """Refuse a table that is past a limit by what has been seen of it so far."""
    sizes = {
        "bytes, unpacked": (n_bytes, MAX_BYTES),
        "rows": (n_rows, MAX_ROWS),
        "cells": (n_rows * n_columns, MAX_CELLS),
    }
    for unit, (size, limit) in sizes.items():
        if size > limit:
            raise InputError(f"{path} is too large: the limit is {limit:,} {unit}. {SMALLER}.")
