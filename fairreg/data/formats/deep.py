"""Reads pictures of more than 8 bits, also those that Pillow would cut to 8 bits or garble."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from fairreg.errors import import_extra

Reader = Callable[[Any, Path], NDArray[Any]]

TURNED = (5, 6, 7, 8)  # The EXIF orientations that swap rows and columns.
_FLIPPED_AXES = ((), (1,), (0, 1), (0,))  # After that swap, for orientations 1 to 4 and 5 to 8.
_SEPARATE_PLANES, _SIGNED, _WHITE_IS_ZERO = 2, 2, 0  # Values of TIFF's tags.
# A JPEG 2000 stream starts with these markers, and its first channel's type follows.
_STREAM_START, _TYPE_OFFSET = b"\xff\x4f\xff\x51", 42
_UINT16, _INT16 = 0x0F, 0x8F


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def is_white_at_zero(image: Any) -> bool:
    """Whether a deep TIFF file is a negative. Pillow inverts only one of 8 bits."""
    tags = getattr(image, "tag_v2", {})
    return bool(tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO)


def find_reader(image: Any, path: Path, literal: bool) -> Reader | None:
    """How to decode an opened file, unless Pillow does that right.

    With `literal`, JPEG 2000 and PPM files are left to Pillow.
    """
    colour = image.mode in ("RGB", "RGBA")
    if image.format == "TIFF" and (reader := _tiff_reader(image)):
        return reader
    if image.format in ("PNG", "TIFF") and colour and ";16" in str(image.tile[0].args):
        return _read_both_bytes
    if literal:
        return None
    if image.format == "JPEG2000":
        content = path.read_bytes()
        sample_type = content[content.index(_STREAM_START) + _TYPE_OFFSET]
        if sample_type == _INT16 or (colour and sample_type == _UINT16):
            return _read_jpeg_2000
    if image.format == "PPM" and image.tile[0].codec_name == "ppm":
        return _read_ppm if image.tile[0].args == ("RGB", 2**16 - 1) else None
    return None


def _tiff_reader(image: Any) -> Reader | None:
    tags = image.tag_v2
    bits = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))
    signed = _SIGNED in tags.get(TiffImagePlugin.SAMPLEFORMAT, ())
    planar = tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == _SEPARATE_PLANES
    # libtiff has already put these bytes in the machine's order, and Pillow swaps them again.
    swapped = image.use_load_libtiff and tags.prefix == b"MM" and image.mode in ("I", "F")
    if swapped or (signed and bits == 8) or (planar and bits > 8 and len(image.getbands()) > 1):
        return _read_tiff
    return _read_uint32 if image.mode == "I" and not signed else None


def _read_tiff(image: Any, path: Path) -> NDArray[Any]:
    values: NDArray[Any] = import_extra("imagecodecs", "dicom").tiff_decode(path.read_bytes())
    values = np.moveaxis(values, 0, 2) if values.ndim == 3 else values  # Its planes come first.
    orientation = image.tag_v2.get(ExifTags.Base.Orientation) or 1
    values = values.swapaxes(0, 1) if orientation in TURNED else values
    return np.flip(values, _FLIPPED_AXES[(orientation - 1) % 4]).astype(np.float32)


def _read_uint32(image: Any, path: Path) -> NDArray[Any]:
    return np.asarray(ImageOps.exif_transpose(image)).view(np.uint32).astype(np.float32)


def _read_jpeg_2000(image: Any, path: Path) -> NDArray[Any]:
    values = import_extra("imagecodecs", "dicom").jpeg2k_decode(path.read_bytes())
    return np.atleast_3d(values)[:, :, :3].astype(np.float32)


def _read_ppm(image: Any, path: Path) -> NDArray[Any]:
    values = np.fromfile(path, ">u2", 3 * image.height * image.width, offset=image.tile[0].offset)
    return values.reshape(image.height, image.width, 3).astype(np.uint16)


def _read_both_bytes(image: Any, path: Path) -> NDArray[Any]:
    """Pillow keeps the high bytes alone. Told the other byte order, it gives the low ones."""
    again: Any
    with path.open("rb") as file, Image.open(file) as again:
        args = again.tile[0].args  # Reading a PNG file's EXIF may have emptied those of `image`.
        mode, rest = (args, None) if isinstance(args, str) else (args[0], args[1:])
        grey, other = mode.startswith("LA"), mode[:-1] + ("L" if mode.endswith("B") else "B")
        other = "RGBA" if grey else other  # Grey with alpha is four bytes, and the second is low.
        swapped = other if rest is None else (other, *rest)
        again.tile = [tile._replace(args=swapped) for tile in again.tile]
        high, low = (np.asarray(ImageOps.exif_transpose(each))[:, :, :3] for each in (image, again))
    values: NDArray[Any] = 256 * high.astype(np.uint16) + (low[:, :, 1:2] if grey else low)
    return values
