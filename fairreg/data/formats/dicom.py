"""Reads a DICOM image as a viewer would show it."""

import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairreg.data.formats import dicom_display as display
from fairreg.data.formats.hounsfield import CT_LIMITS, NOT_HOUNSFIELD, Limits, Units, find_units
from fairreg.data.formats.stored import StoredImage, check_pixels, with_square_pixels
from fairreg.errors import import_extra

# The Hounsfield units of black and white in every CT file. With None, each has its own window.
CTLimits = Sequence[float] | None

HEADERS_SAMPLED = 100
IMAGES_SAMPLED = 8
_PREAMBLE = 128
_MARKER = b"DICM"
# A bare data set starts with a tag of group 2, or of group 8 in either byte order.
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")
_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_SEVERAL_FRAMES = (
    "it holds several frames. Save the one to classify as its own file, or read all as a volume "
    "with encoder='volume'."
)


def is_dicom(source: Any) -> bool:
    """Archives name their files by UID, so the first bytes count, not the suffix."""
    if not isinstance(source, str | os.PathLike):
        return False
    start = _first_bytes(source)
    return start[_PREAMBLE:] == _MARKER or start.startswith((_MARKER, *_FIRST_GROUPS))


def has_display_range(path: Path, ct_limits: CTLimits = None) -> bool:
    """Whether `decode_dicom` gives the scale ``"display"``. Only the header is read."""
    header = open_dicom(path, stop_before_pixels=True)
    on_shared_scale = bool(ct_limits) and display.is_ct(header)
    return on_shared_scale or _is_colour(header) or display.find_voi(header) is not None


def decode_dicom(path: Path, ct_limits: CTLimits = None, literal: bool = False) -> StoredImage:
    """Decode the image, with square pixels, and take it as far towards the display as it says how.

    Without a window it stays in modality values. `ct_limits` take the place of a CT image's own.
    Padding is shown as the darkest part of the image, unless `literal`.
    """
    dataset = open_dicom(path)
    stored = _stored_values(dataset)
    if _is_colour(dataset):
        image = StoredImage(_colours(stored, dataset), "display")
    else:
        image = _greys(stored, dataset, ct_limits if display.is_ct(dataset) else None, literal)
    values = with_square_pixels(image.values.astype(np.float32), display.pixel_size(dataset))
    return replace(image, values=values)


def find_ct_limits(images: Sequence[Any]) -> CTLimits:
    """One black and white for the CT files among `images`, or None if there are none.

    It is the window that most of them state, since a window is a viewer's choice, and may follow
    the site or the diagnosis.
    """
    if not isinstance(images, list) and not isinstance(images[0], str | os.PathLike):
        return None
    windows: dict[Limits, list[Path]] = defaultdict(list)
    for image in images[:: 1 + len(images) // HEADERS_SAMPLED]:
        with contextlib.suppress(Exception):  # Reading it gives the reason.
            header = is_dicom(image) and open_dicom(Path(image), stop_before_pixels=True)
            if header and display.is_ct(header):
                voi = display.find_voi(header)
                limits = voi.limits if isinstance(voi, display.Window) else CT_LIMITS
                windows[limits].append(Path(image))
    if not windows:
        return None
    commonest = max(sorted(windows), key=lambda limits: len(windows[limits]))
    paths = list(itertools.chain(*windows.values()))
    units = set(map(_units, paths[:: 1 + len(paths) // IMAGES_SAMPLED]))
    # Cone-beam CT has grey values of its own.
    return None if "other" in units and "hounsfield" not in units else list(commonest)


def _units(path: Path) -> Units | None:
    with contextlib.suppress(Exception):  # Reading it gives the reason.
        dataset = open_dicom(path)
        return find_units(_without_padding(_stored_values(dataset), dataset)[0])
    return None


def count_frames(dataset: Any) -> int:
    """How many frames the header states."""
    return max(1, int(display.number(dataset, "NumberOfFrames") or 1))


def frame_values(path: Path, header: Any, frames: Sequence[int]) -> Iterator[NDArray[Any]]:
    """These frames' RGB in [0, 1], or their modality values with the padding masked.

    The caller has checked their size.
    """
    if count_frames(header) == 1:
        stored = iter([_stored_values(open_dicom(path), any_size=True)] * len(frames))
    else:
        _check_channels(header)
        # pydicom reads single frames from a file only if it is standard and not deflated.
        syntax = header.file_meta.get("TransferSyntaxUID")
        seekable = _first_bytes(path)[_PREAMBLE:] == _MARKER and syntax and not syntax.is_deflated
        dataset = header if seekable else open_dicom(path)
        _prepare_decoders(dataset)
        read = import_extra("pydicom.pixels", "dicom").iter_pixels
        source = path if seekable else dataset
        next(read(source, indices=[count_frames(header) - 1]))  # It fails if the file is cut short.
        stored = read(source, indices=frames)
    colour = _is_colour(header)
    for frame, values in zip(frames, stored, strict=True):
        if colour:
            yield _colours(values, header)
        else:
            padding = display.find_padding(values, header)
            yield np.ma.array(display.modality_values(values, header, frame), mask=padding)


def _without_padding(stored: NDArray[Any], dataset: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The modality values, with the darkest of them in place of padding, and where that lies."""
    values = display.modality_values(stored, dataset)
    padding = display.find_padding(stored, dataset)
    if padding.any() and not padding.all():
        seen = values[~padding]
        values[padding] = seen.max() if display.is_inverted(dataset) else seen.min()
    return values, padding


def _greys(stored: NDArray[Any], dataset: Any, ct_limits: CTLimits, literal: bool) -> StoredImage:
    if literal:
        values, padding = display.modality_values(stored, dataset), np.zeros(stored.shape, bool)
    else:
        values, padding = _without_padding(stored, dataset)
    voi = display.find_voi(dataset)
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinite values.")
    if ct_limits is not None:
        if find_units(values) == "other" and np.ptp(values):
            raise ValueError(f"{NOT_HOUNSFIELD} Check its RescaleSlope and RescaleIntercept.")
        black, white = ct_limits
        voi = display.Window((black + white) / 2, white - black, "LINEAR_EXACT")
    if voi is None:
        return StoredImage(values, "dicom", display.is_inverted(dataset))
    shown = display.apply_voi(values, voi, dataset).astype(np.float32)
    shown = 1 - shown if display.is_inverted(dataset) else shown
    shown[padding] = 0
    return StoredImage(shown, "display")


def _check_channels(dataset: Any) -> None:
    if (channels := dataset.get("SamplesPerPixel") or 1) not in (1, 3):
        raise ValueError(f"it has {channels} channels, not 1 or 3. Export it as grey or RGB.")


def _first_bytes(path: str | os.PathLike[str]) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(_PREAMBLE + len(_MARKER))


def open_dicom(path: Path, *, stop_before_pixels: bool = False) -> Any:
    """The file as a pydicom data set."""
    start = _first_bytes(path)
    # pydicom takes a file with both the preamble and the marker, or with neither.
    marker_alone = start.startswith(_MARKER) and start[_PREAMBLE:] != _MARKER
    source = BytesIO(bytes(_PREAMBLE) + path.read_bytes()) if marker_alone else path
    pydicom = import_extra("pydicom", "dicom")
    return pydicom.dcmread(source, stop_before_pixels=stop_before_pixels, force=True)


def _stored_values(dataset: Any, *, any_size: bool = False) -> NDArray[Any]:
    if not (
        dataset.get("Rows") and dataset.get("Columns") and any(map(dataset.get, _PIXEL_KEYWORDS))
    ):
        kind = getattr(dataset.get("SOPClassUID"), "name", "of no stated kind")
        raise ValueError(
            f"it is a DICOM file ({kind}) with no image in it. Leave it out, or copy it again "
            "if it was cut short."
        )
    if not any_size:
        check_pixels(dataset.Rows, dataset.Columns)
    _check_channels(dataset)
    if count_frames(dataset) > 1:
        raise ValueError(_SEVERAL_FRAMES)
    dataset.add_new("NumberOfFrames", "IS", 1)
    _prepare_decoders(dataset)
    stored: NDArray[Any] = dataset.pixel_array
    # pydicom returns all the frames that it finds, whatever the header says.
    if stored.size > dataset.Rows * dataset.Columns * dataset.SamplesPerPixel:
        raise ValueError(_SEVERAL_FRAMES)
    return stored


def _prepare_decoders(dataset: Any) -> None:
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _uncompressed_syntax(dataset)
    import_extra("fairreg.data.formats.dicom_codecs", "dicom")


def _uncompressed_syntax(dataset: Any) -> Any:
    """The transfer syntax of a file that states none, from the way that its tags are written."""
    if "PixelData" in dataset and dataset["PixelData"].is_undefined_length:
        raise ValueError(
            "it is compressed DICOM, with no TransferSyntaxUID to say how. Export it again with "
            "its file meta information."
        )
    uid = import_extra("pydicom.uid", "dicom")
    implicit, little_endian = dataset.original_encoding
    if implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian


def _is_colour(dataset: Any) -> bool:
    has_palette = dataset.get("PhotometricInterpretation") == "PALETTE COLOR"
    return bool(has_palette or dataset.get("SamplesPerPixel") == 3)


def _colours(stored: NDArray[Any], dataset: Any) -> NDArray[Any]:
    """RGB in [0, 1]. pydicom has already converted from YBR."""
    if stored.ndim == 3:
        return (stored.astype(np.float32) / float(2**dataset.BitsStored - 1)).clip(0, 1)
    if "SegmentedRedPaletteColorLookupTableData" in dataset:
        rgba = import_extra("pydicom.pixels", "dicom").apply_color_lut(stored, dataset)
        return np.asarray(rgba[..., :3] / np.iinfo(rgba.dtype).max)
    channels, brightest = [], 0.0
    for colour in ("Red", "Green", "Blue"):
        prefix = f"{colour}PaletteColorLookupTable"
        table = display.LookupTable.read(dataset, f"{prefix}Descriptor", f"{prefix}Data")
        if table is None:
            raise ValueError(f"its {prefix}Data is absent or incomplete. Export it again.")
        channels.append(table.look_up(stored, signed=bool(dataset.PixelRepresentation)))
        brightest = max(brightest, table.entries.max())
    # Palettes of 8 bits are often stored, and even declared, as 16.
    return np.asarray(np.dstack(channels) / (255 if brightest <= 255 else 65535))
