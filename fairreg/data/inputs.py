"""Tells the accepted forms of X apart, and brings each to a table, images or volumes."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from sklearn.utils import check_array

from fairreg.data.containers import (
    as_array,
    as_frame,
    holds_only_numbers,
    holds_vectors,
    listed_columns,
    unwrap,
)
from fairreg.data.groups import Codes
from fairreg.data.items import IMAGE_KEYS, Items, as_items, is_existing_path, is_loaded_image
from fairreg.data.volumes import is_volume, is_volume_file
from fairreg.errors import InputError, preview

Kind = Literal["table", "images", "volumes"]
IMAGE_SUFFIXES = {
    ".png", ".jpg", ".jpeg", ".jp2", ".tif", ".tiff", ".bmp", ".pgm", ".webp", ".dcm", ".dicom",
}  # fmt: skip
LABEL_KEYS = ("label", "labels", "lab", "target", "class", "y")
UID = re.compile(r"\d+(\.\d+){3,}")  # How archives name DICOM files.


@dataclass(frozen=True)
class Inputs:
    """A DataFrame, or a sequence of images, volumes or a dataset's items that are not yet read."""

    kind: Kind
    rows: Any

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def column_names(self) -> list[str] | None:
        """A table's column names, if it came with any."""
        named = self.kind == "table" and all(isinstance(c, str) for c in self.rows.columns)
        return list(self.rows.columns) if named else None

    def take(self, positions: Codes | Sequence[int]) -> "Inputs":
        """Some of the rows; images are not copied."""
        if self.kind == "table":
            return Inputs(self.kind, self.rows.iloc[np.asarray(positions)])
        if isinstance(self.rows, Items):
            return Inputs(self.kind, self.rows.take(positions))
        return Inputs(self.kind, [self.rows[position] for position in positions])

    @property
    def is_table(self) -> bool:
        """Whether all rows are in memory as numbers and words. Others are read batch by batch."""
        return self.kind == "table"


def as_inputs(X: Any, *, allow_missing: bool = False, keep_items: bool = False) -> Inputs:
    """Check X in any of its forms. Paths must exist, and no image is decoded.

    A dataset of vectors is read into a table, unless `keep_items`.
    """
    if isinstance(X, Inputs):
        return X
    if items := as_items(X):
        first = items[0]
        is_vector = not isinstance(first, Image.Image) and np.ndim(first) == 1
        if not (isinstance(first, str | os.PathLike) or (is_vector and not keep_items)):
            return Inputs("images", items)
        X = list(items)
    if isinstance(X, str | os.PathLike | Image.Image):
        raise InputError(f"X must hold one entry for each sample. For one image, pass [{X!r}].")
    X = unwrap(_without_labels(X), "X")
    if columns := X if isinstance(X, dict) else listed_columns(X):
        X = as_frame(columns, "X")
    images = _as_images(X)
    if images is None:
        return Inputs("table", _as_table(X))
    if not len(images):
        raise InputError("X has no rows.")
    if isinstance(images, list):
        images = list(map(_local_path, images))
        if not allow_missing:
            _check_present(images)
    return Inputs("volumes" if _are_volumes(images) else "images", images)


def check_not_a_manifest(table: pd.DataFrame, y: Codes) -> None:
    """Refuse a table of image paths and their labels, from which a model would copy the label."""
    paths = [name for name, entry in table.iloc[0].items() if _is_present_image(entry)]
    if not paths:
        return
    labels = [pd.factorize(column)[0] for column in y.reshape(len(y), -1).T if np.ptp(column)]
    for name, column in table.drop(columns=paths).items():
        if any(np.array_equal(pd.factorize(column)[0], label) for label in labels):
            raise InputError(
                f"X is a table with image paths in {paths[0]!r} and the label in {name!r}, so the "
                f"model would see no image, and copy the label. Pass X[{paths[0]!r}] alone."
            )


def _without_labels(X: Any) -> Any:
    """The images of a list of (image, label) rows, as MONAI and torchvision keep them.

    Read as a table, such a list would lose its images, and leave the label as the feature.
    """
    if not (isinstance(X, list | tuple) and X and isinstance(X[0], Mapping | tuple | list)):
        return X
    row = X[0] if isinstance(X[0], Mapping) else dict(enumerate(X[0]))
    images = [key for key, entry in row.items() if _is_present_image(entry)]
    others = [key for key in row if key not in images]
    if not images or (not others and not isinstance(X[0], Mapping)):
        return X
    key = next((key for key in images if key in IMAGE_KEYS), images[0])
    others = [other for other in row if other != key]
    if others == [1] or all(str(other).lower() in LABEL_KEYS for other in others):
        try:
            return [entry[key] for entry in X]
        except (LookupError, TypeError) as error:
            raise InputError(
                f"Some rows of X lack the entry {key!r}, which is the image."
            ) from error
    raise InputError(
        f"The rows of X hold an image under {key!r}, beside {preview(map(repr, others))}, and a "
        f"model takes images or a table. Pass [row[{key!r}] for row in X], or a DataFrame of the "
        "features without the images and the label."
    )


def _is_present_image(entry: Any) -> bool:
    return is_loaded_image(entry) or (_is_image(entry) and is_existing_path(_local_path(entry)))


def _local_path(entry: Any) -> Any:
    """A path that was written on Windows, as this system names it. Anything else stays as it is."""
    text = str(entry) if isinstance(entry, str | Path) else ""
    if "\\" not in text or is_existing_path(entry):
        return entry
    path = text.strip('"').replace("\\", os.sep)  # Windows' "Copy as path" adds quotes.
    return path if is_existing_path(path) else entry


def _are_volumes(entries: Any) -> bool:
    """Most of a sample decides, so that one odd file is reported as what it is."""
    sample = entries[:: max(1, len(entries) // 5)] if isinstance(entries, list) else []
    return 2 * sum(map(is_volume, sample)) > len(sample)


def _as_images(X: Any) -> Any:
    if getattr(X, "ndim", 0) > 2:
        return np.asarray(X)
    if isinstance(X, pd.DataFrame | np.ndarray) and X.shape[1:] == (1,):
        # One column is a table too, so its text must look like paths.
        column = np.asarray(X)[:, 0].tolist()
        return column if any(map(_is_image, column[:100])) else None
    if isinstance(X, list) or getattr(X, "ndim", 0) == 1:
        entries = list(X)
        if any(isinstance(entry, str) or _is_image(entry) for entry in entries[:100]):
            return entries
        if entries and isinstance(entries[0], list) and np.ndim(entries[0]) > 1:
            return as_array(entries, "X")
        if entries and isinstance(entries[0], list) and len(entries[0]) == 1:
            return _as_images(np.array(entries, dtype=object))
    return None


def _is_image(entry: Any) -> bool:
    if isinstance(entry, str):
        text = entry.strip('"').replace("\\", "/")
        if Path(text).suffix.lower() in IMAGE_SUFFIXES or is_volume_file(text) or _on_drive(entry):
            return True
        like_a_path = ("/" in text and text.strip("/.") != "") or UID.fullmatch(text) is not None
        return like_a_path and is_existing_path(_local_path(entry))
    return is_loaded_image(entry) or isinstance(entry, os.PathLike)


def _on_drive(path: str) -> bool:
    """Whether a path starts from a Windows drive or from a network share."""
    return not path.startswith("/") and PureWindowsPath(path.strip('"')).is_absolute()


def _check_present(images: list[Any]) -> None:
    missing = []
    for position, entry in enumerate(images):
        if isinstance(entry, str | os.PathLike):
            if not is_existing_path(entry):
                missing.append(os.fspath(entry))
        elif not _is_image(entry):
            missing.append(f"row {position} holds {entry!r}")
    if missing:
        hint = ""
        if os.name != "nt" and any(map(_on_drive, missing)):
            hint = " This machine has no Windows drives, so give the paths as they are here."
        elif not all(Path(path).is_absolute() for path in missing):
            hint = f" Relative paths start from {Path.cwd()}."
        raise InputError(
            f"{len(missing)} of {len(images)} image files are missing: {preview(missing, 20)}."
            + hint
        )


def _as_table(X: Any) -> pd.DataFrame:
    if isinstance(X, list) and X and isinstance(X[0], dict | pd.Series):
        X = pd.DataFrame(X)
    if isinstance(X, pd.DataFrame) and X.shape[1] == 1 and holds_vectors(X.iloc[:, 0]):
        X = X.iloc[:, 0]
    if not isinstance(X, pd.DataFrame):
        array = as_array(X, "X")
        if not _holds_text(array):
            matrix = check_array(
                array, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan"
            )
            return pd.DataFrame(matrix, copy=False)
        X = pd.DataFrame(array)
    if X.empty:
        raise InputError(f"X is empty: its shape is {X.shape}.")
    if X.columns.has_duplicates:
        raise InputError(f"X repeats the columns {preview(X.columns[X.columns.duplicated()])}.")
    return X if holds_only_numbers(X) else _spread_vectors(X.infer_objects())


def _spread_vectors(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a column ``z`` of vectors into the columns ``z[0]``, ``z[1]`` and so on."""
    objects = table.columns[table.dtypes.to_numpy() == np.dtype(object)]
    with_vectors = [name for name in objects if holds_vectors(table[name])]
    if not with_vectors:
        return table
    parts = []
    for name, column in table.items():
        if name not in with_vectors:
            parts.append(column.to_frame())
            continue
        matrix = as_array(column, f"X[{name!r}]")
        if matrix.ndim != 2:
            raise InputError(f"The column {name!r} holds images. Pass it alone as X, or drop it.")
        parts.append(pd.DataFrame(matrix, table.index).add_prefix(f"{name}[").add_suffix("]"))
    return pd.concat(parts, axis=1)


def _holds_text(array: NDArray[Any]) -> bool:
    return (
        array.ndim == 2
        and array.dtype.kind in "OU"
        and any(isinstance(cell, str) for cell in array.flat)
    )
