"""Reads evenly spaced slices of a volume: NIfTI, DICOM or an array."""

import contextlib
import hashlib
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairreg.data.formats.dicom import is_dicom
from fairreg.data.formats.hounsfield import Units, find_units
from fairreg.data.formats.nifti import open_nifti
from fairreg.data.formats.series import holds_frames, open_series, series_files
from fairreg.data.formats.stacks import Plane, Stack
from fairreg.data.images import UnreadableImageError, content_hash
from fairreg.errors import FairregError, FairregWarning, InputError

DEFAULT_SLICES = 16
OTHER_FORMATS = (".nrrd", ".nhdr", ".mha", ".mhd", ".mgz", ".mgh", ".mnc")


@dataclass(frozen=True)
class Slices:
    """Part of a volume, with the values of its file.

    `values` is shaped (slices, height, width), or has three colours as a last axis. `outside` is
    where the file has NaN, and `values` its lowest value. `padding` is what the scanner filled in.
    """

    values: NDArray[np.float32]
    outside: NDArray[np.bool_]
    padding: NDArray[np.bool_]
    aspect: float  # A pixel's height over its width.
    stack: Stack

    @cached_property
    def units(self) -> Units | None:
        """What the format, the header and the values show the units to be."""
        if self.stack.white or self.stack.modality not in (None, "CT", "OT"):
            return "other"
        return find_units(self.values)

    @property
    def is_ct(self) -> bool:
        """Whether it is CT in Hounsfield units, by its values or else by its header."""
        return self.units == "hounsfield" or (self.units is None and self.stack.modality == "CT")


def is_nifti(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith((".nii", ".nii.gz"))


def is_volume_file(path: str | os.PathLike[str]) -> bool:
    """Whether its name says so, also in a format that has to be converted."""
    return is_nifti(path) or os.fspath(path).lower().endswith(OTHER_FORMATS)


def is_volume(entry: Any) -> bool:
    """Whether a row is plainly a volume. An array is not: it may be an image of many channels."""
    if not isinstance(entry, str | os.PathLike):
        return bool(getattr(entry, "is_volume", False))
    if is_volume_file(entry) or os.path.isdir(entry):  # noqa: PTH112 (Path raises on very long text)
        return True
    return os.path.isfile(entry) and is_dicom(entry) and holds_frames(Path(entry))  # noqa: PTH113


def read_slices(source: Any, count: int = DEFAULT_SLICES, plane: Plane | None = None) -> Slices:
    """Cut slices from a file, whichever way it is stored. An array's first axis is cut.

    Without a `plane` they are axial, unless the file holds thick images in another plane.
    """
    with _naming(source):
        stack = _open(source)
        own, doubts = stack.thick_plane, list(stack.doubts)
        plane = plane or own or "axial"
        planes, aspect = stack.slices(count, plane)
        values = np.array(planes, np.float32, order="C")
        padding, lacking = np.ma.getmaskarray(planes), np.isnan(values)
        if lacking.all() or np.isinf(values).any():
            raise ValueError("it holds infinite values, or nothing but NaN.")
        if lacking.any():
            values[lacking] = np.nanmin(values)
    if stack.is_cut_across(plane):
        doubts.append(f"its thick {own} images are cut across, as the model takes {plane} slices.")
    for doubt in doubts:
        warnings.warn(f"In the volume {source}, {doubt}", FairregWarning, stacklevel=2)
    # Analysis tools mark with NaN what lies outside a mask.
    return Slices(values, lacking & ~padding, padding, aspect, stack)


def check_header(source: Any) -> None:
    """Refuse a NIfTI file that is too large or no volume, without reading its voxels."""
    if isinstance(source, str | os.PathLike) and is_nifti(source):
        with _naming(source):
            open_nifti(Path(source))


def volume_hash(source: Any) -> bytes:
    """A digest that changes whenever the volume does, whatever its files' names."""
    with _naming(source):
        if not isinstance(source, str | os.PathLike):
            return content_hash(source)
        files = series_files(Path(source)) if Path(source).is_dir() else [source]
        return hashlib.sha256(b"".join(sorted(map(content_hash, files)))).digest()


@contextlib.contextmanager
def _naming(source: Any) -> Iterator[None]:
    try:
        yield
    except FairregError:
        raise
    except Exception as error:  # Each reader has errors of its own.
        if hasattr(source, "shape"):
            problem = f"Cannot read the array of shape {tuple(source.shape)} as a volume: {error}"
            raise InputError(problem) from error
        raise UnreadableImageError(f"Cannot read the volume {source}: {error}") from error


def _open(source: Any) -> Stack:
    if not isinstance(source, str | os.PathLike):
        return _open_array(np.asarray(source), getattr(source, "display_ready", False))
    if is_nifti(source):
        return open_nifti(Path(source))
    if Path(source).is_dir() or is_dicom(source):
        return open_series(Path(source))
    raise ValueError(
        "it is no .nii or .nii.gz file, multi-frame DICOM file or folder of a series. Convert it "
        "to NIfTI, as with SimpleITK.WriteImage(SimpleITK.ReadImage(path), 'scan.nii.gz')."
    )


def _open_array(array: NDArray[Any], display_ready: bool) -> Stack:
    if array.ndim == 4 and array.shape[3] not in (1, 3) and array.shape[0] in (1, 3):
        array = np.moveaxis(array, 0, 3)
    if array.shape[3:] == (1,):
        array = array[..., 0]
    if array.ndim == 4 and array.shape[3] != 3:
        raise ValueError(
            f"it has {min(array.shape[0], array.shape[3])} channels, and a volume has 1 or 3. "
            "Choose among them, or pass your own 3-D network as a ModuleEncoder."
        )
    if array.ndim not in (3, 4) or min(array.shape[1:3]) < 5:
        raise ValueError("a volume is (slices, height, width), with 1 or 3 channels if any.")
    white = 255.0 if array.dtype == np.uint8 else 1.0 if display_ready else None
    return Stack(array.shape[:3], lambda axis, positions: array.take(positions, axis), None, white)
