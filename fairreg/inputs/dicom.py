"""Reads a DICOM image as a viewer would show it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairreg.errors import import_extra


def is_dicom(path: Path) -> bool:
    """Archives name their files by UID, so the marker in the header counts, not the suffix."""
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def read_dicom(path: Path, check_size: Callable[[int, int], None]) -> NDArray[Any]:
    """Apply the rescale, the first window and MONOCHROME1's inversion; the result is in [0, 1]."""
    pydicom = import_extra("pydicom", "dicom")
    dataset = pydicom.dcmread(path)
    check_size(dataset.Rows, dataset.Columns)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise ValueError("it holds several frames. Save the one to classify as its own file.")
    stored: NDArray[Any] = dataset.pixel_array
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours: NDArray[Any] = pydicom.pixels.apply_color_lut(stored, dataset)
        return colours.astype(np.float32) / np.iinfo(colours.dtype).max
    if stored.ndim == 3:
        return stored.astype(np.float32) / float(2**dataset.BitsStored - 1)

    values = pydicom.pixels.apply_modality_lut(stored, dataset)
    if dataset.get("VOILUTSequence") or dataset.get("WindowWidth") is not None:
        # pydicom's output range varies with the file, so find it by windowing the extremes.
        extremes = np.array([-(2**30), 2**30], dtype=np.int64)
        whole = np.rint(values).astype(np.int64) if dataset.get("VOILUTSequence") else values
        with np.errstate(over="ignore"):
            black, white = map(float, pydicom.pixels.apply_voi_lut(extremes, dataset))
        values = pydicom.pixels.apply_voi_lut(whole, dataset)
    else:
        black, white = float(values.min()), float(values.max())
    shown: NDArray[Any] = (values.astype(np.float32) - black) / ((white - black) or 1.0)
    return 1 - shown if dataset.PhotometricInterpretation == "MONOCHROME1" else shown
