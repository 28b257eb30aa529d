"""Decodes one image, from a file or from memory, without losing depth."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fairreg.errors import FairregError, InputError
from fairreg.inputs.dicom import is_dicom, read_dicom

MAX_PIXELS = 80_000_000
BIT_DEPTHS = (8, 10, 12, 14, 16, 32)


def read_image(source: Any) -> NDArray[Any]:
    """Return an image as (height, width, 1 or 3).

    Files and PIL images come back as uint8, or as floats in [0, 1] if they are deeper. Arrays keep
    their values.
    """
    try:
        if isinstance(source, str | os.PathLike):
            pixels = _read_file(Path(source))
        elif isinstance(source, Image.Image):
            pixels = _from_pil(source)
        else:
            pixels = np.asarray(source)
        return _channels_last(pixels)
    except FairregError:
        raise
    except Exception as error:  # Each decoder has errors of its own.
        raise InputError(f"Cannot read the image {_name(source)}: {error}") from error


def content_hash(source: Any) -> bytes:
    """A digest that changes whenever the image does, whatever its name or date."""
    if isinstance(source, str | os.PathLike):
        try:
            with Path(source).open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise InputError(f"Cannot read the image {_name(source)}: {error}") from error
    pixels = read_image(source)
    return hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode() + pixels.tobytes()).digest()


def array_range(images: Any) -> list[float]:
    """The values that stand for black and white in arrays that are not uint8."""
    arrays = [image for image in images if isinstance(image, np.ndarray) and image.dtype != "uint8"]
    low = min((float(image.min()) for image in arrays), default=0.0)
    high = max((float(image.max()) for image in arrays), default=1.0)
    if low < 0:
        return [low, max(high, low + 1e-6)]
    # Interpolation leaves floats a little above 1, which does not make them 8-bit.
    return [0.0, 1.0 if high < 2 else _white(high)]


def _white(brightest: float) -> float:
    # Scanners store 10 to 14 bits in 16-bit files, which would be nearly black on the full scale.
    return next((2.0**bits - 1 for bits in BIT_DEPTHS if brightest < 2**bits), brightest)


def _read_file(path: Path) -> NDArray[Any]:
    if is_dicom(path):
        return read_dicom(path, _check_size)
    with Image.open(path) as image:
        _check_size(image.height, image.width)
        if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
            raise ValueError("it holds several pages. Save the one to classify as its own file.")
        return _from_pil(image)


def _from_pil(image: Image.Image) -> NDArray[Any]:
    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        deep = np.asarray(image, dtype=np.float32)
        black, white = array_range([deep])
        return (deep - black) / (white - black)
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _channels_last(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    elif pixels.ndim == 3 and pixels.shape[2] not in (1, 3) and pixels.shape[0] in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise ValueError(f"an image has height, width and 1, 3 or 4 channels, not {pixels.shape}.")
    _check_size(*pixels.shape[:2])
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ValueError("it holds NaN or infinite values.")
    return pixels[:, :, :3]


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"it is {width} x {height}, and the limit is {MAX_PIXELS // 10**6} megapixels. "
            "Shrink it, or cut it into tiles."
        )


def _name(source: Any) -> str:
    if isinstance(source, np.ndarray):
        return f"array of shape {source.shape}"
    return str(source)
