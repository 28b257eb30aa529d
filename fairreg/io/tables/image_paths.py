"""A table's column of image files."""

import os
from pathlib import Path, PureWindowsPath
from typing import TypeAlias

import pandas as pd

from fairreg._utils.permissions import add_source
from fairreg.errors import InputError, preview
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import Column

Root: TypeAlias = str | os.PathLike[str] | None


def read_image_paths(table: Table, name: str, root: Root = None, *, must_exist: bool) -> Column:
    """Read paths that start from `root` or the table's folder, and return them as absolute ones.

    A path may be a folder, as that of a DICOM series is.
    """
    written = table.text(name).str.strip('"')  # Windows' "Copy as path" adds quotes.
    table.complete(written, "names no image. Add one, or delete the row.")
    if os.name != "nt":
        on_drive = written[[bool(PureWindowsPath(path).drive) for path in written]]
        if len(on_drive):
            raise table.fault(on_drive, "is on a Windows drive. Write it relative to the table.")
    folder = table.path.absolute().parent if root is None else Path(root).expanduser().absolute()
    if root is not None and not folder.is_dir():
        raise InputError(
            f"--image-root {root} is not a folder. Name the one that paths start from."
        )
    paths = [str(folder / path.replace("\\", "/")) for path in written]
    # Path.exists raises on text that is too long for a path.
    absent = written[[must_exist and not os.path.exists(path) for path in paths]]  # noqa: PTH110
    if len(absent):
        start = "the table's folder" if root is None else "--image-root"
        raise table.fault(
            absent,
            f"is not a file. Relative paths start from {start}, {folder}. "
            f"{len(absent)} of {len(paths)} image files are missing: {preview(absent, 20)}. "
            "If they are elsewhere, name their folder with --image-root. To leave their rows out, "
            "pass --skip-unreadable.",
        )
    for path in filter(os.path.exists, paths[:1]):  # The first stands for all.
        add_source(Path(path))
    return pd.Series(paths, name=name)


def keep_readable(table: Table, name: str, root: Root = None) -> None:
    """Go on without the rows whose image is missing or cannot be decoded, and list them."""
    from fairreg.data.unreadable import find_unreadable  # It loads scikit-learn.

    named = table.text(name).notna()
    n_rows, reasons = len(named), dict.fromkeys(named.index[~named], "No image is named.")
    table.keep(named)
    rows = table.cells.index
    if len(rows):
        paths = read_image_paths(table, name, root, must_exist=False)
        # Notes reach reports, and a path often holds the patient's id.
        for position, reason in find_unreadable(paths).items():
            reasons[rows[position]] = reason.replace(paths[position], "its file")
    if len(reasons) == n_rows:
        raise InputError(
            f"No image of {table.path} can be read. {next(iter(reasons.values()))} Without "
            "--skip-unreadable, the message names the files."
        )
    if reasons:
        table.keep(pd.Series(~rows.isin(list(reasons)), rows))
        table.notes.append(f"Left out {len(reasons)} of {n_rows} rows whose image cannot be read.")
        table.notes += [f"Row {row}: {reasons[row]}" for row in sorted(reasons)]
