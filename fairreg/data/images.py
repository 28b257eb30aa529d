"""Decodes one image, from a file or from memory, without losing depth."""

import contextlib
import hashlib
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from fairreg._utils.outputs import file_digest
from fairreg.data.containers import unwrap
from fairreg.data.formats import deep
from fairreg.data.formats.dicom import CTLimits, decode_dicom, has_display_range, is_dicom
from fairreg.data.formats.stored import Scale, StoredImage, check_pixels, with_square_pixels
from fairreg.errors import FairregError, FairregWarning, InputError

BIT_DEPTHS = (8, 10, 12, 14, 16, 32)
# Where Pillow puts a file's pixels per unit of length, across and down.
DENSITY_KEYS = ("dpi", "aspect", "resolution", "jfif_density")
MOST_OBLONG = 10  # Beyond it, one of the two was left at a default.


class UnreadableImageError(InputError):
    """An image cannot be decoded."""


def read_image(source: Any) -> NDArray[Any]:
    """Return an image as (height, width, 1 or 3).

    Files and PIL images come back as uint8, or if they are deeper as floats in [0, 1], scaled by
    their own brightest pixel. Arrays keep their values.

    Notes
    -----
    A DICOM file is known by its first bytes, and needs no suffix, preamble or file meta
    information. Its grey values take these steps:

    1. The modality lookup table, or else the rescale. An empty or zero slope counts as 1.
    2. The first VOI lookup table that is whole and not flat, from its lowest entry to its highest.
       Otherwise the first window of positive width: LINEAR, LINEAR_EXACT or SIGMOID.
    3. One inversion, if it is MONOCHROME1 or its PresentationLUTShape is INVERSE.
    4. Padding becomes black, or without a window the image's darkest value. A stated padding value
       with pixels on both sides of it is tissue, and stays.

    A frame's functional groups come before the shared ones. RGB, YBR and palette images come back
    as RGB, with no window. Oblong pixels are resampled to square ones, in any format.

    pydicom decodes plain, deflated and RLE files, Pillow 8-bit JPEG and most JPEG 2000, and
    imagecodecs the rest of JPEG, JPEG-LS and JPEG 2000. GDCM or pylibjpeg go first if installed.
    imagecodecs, from the ``dicom`` extra, also reads the deep TIFF and JPEG 2000 files that Pillow
    cannot. A PIL image is taken as Pillow decoded it, which keeps only 8 bits of each colour. So is
    a JPEG 2000 or PPM file whose colours have 9 to 15 bits.

    Alpha is ignored in a PNG file, with a warning if it could be a measurement. Elsewhere a fourth
    channel must be opaque or empty.
    """
    if not isinstance(source, str | os.PathLike | Image.Image):
        with _naming(source):
            return _channels_last(np.asarray(unwrap(source, "the image")))
    return on_own_scale(read_stored(source))


def on_own_scale(image: StoredImage) -> NDArray[Any]:
    """An image that does not say what black and white are, scaled by its own values."""
    if image.scale == "display":
        return image.values
    black, white = float(image.values.min()), float(image.values.max())
    if image.scale != "dicom":
        black, white = black_and_white(black, white)
    shown = np.asarray((image.values - black) / ((white - black) or 1.0), np.float32)
    return 1 - shown if image.inverted else shown


def read_stored(source: Any, ct_limits: CTLimits = None, literal: bool = False) -> StoredImage:
    """Decode an image as (height, width, 1 or 3), for a scale that all images share.

    `literal` takes the values as pydicom and Pillow give them: DICOM's padding counts as image, a
    deep TIFF negative is not inverted, and deep colour in JPEG 2000 and PPM is cut to 8 bits.
    """
    with _naming(source):
        stored = _decode(source, ct_limits, literal)
        return replace(stored, values=_channels_last(stored.values))


def is_display_ready(source: Any, ct_limits: CTLimits = None, literal: bool = False) -> bool:
    """Whether `read_stored` would give the scale ``"display"``. Only a file's header is read."""
    with _naming(source):
        if is_dicom(source):
            return has_display_range(Path(source), ct_limits)
        if not isinstance(source, str | os.PathLike | Image.Image):
            return getattr(source, "display_ready", False) or np.asarray(source).dtype == np.uint8
        with _opened(source) as image:
            return not (deep.is_deep_grey(image) or _deep_reader(image, source, literal))


def content_hash(source: Any) -> bytes:
    """A digest that changes whenever the image does, whatever its name or date."""
    with _naming(source):
        if isinstance(source, str | os.PathLike):
            return bytes.fromhex(file_digest(Path(source)))
        stored = _decode(source)  # Of any shape: a user's own network may take a volume.
    layout = f"{stored.values.shape}{stored.values.dtype}{stored.scale}"
    return hashlib.sha256(layout.encode() + stored.values.tobytes()).digest()


def black_and_white(darkest: float, brightest: float) -> list[float]:
    """The values that stand for black and white, in images that span these."""
    if darkest < 0:
        return [darkest, max(brightest, darkest + 1e-6)]
    if brightest < 2:  # Interpolation leaves floats a little above 1, which is not 8-bit.
        return [0.0, 1.0]
    # Scanners store 10 to 14 bits in 16-bit files, which would be nearly black on the full scale.
    return [0.0, next((2.0**bits - 1 for bits in BIT_DEPTHS if brightest < 2**bits), brightest)]


@contextlib.contextmanager
def _naming(source: Any) -> Iterator[None]:
    try:
        yield
    except FairregError:
        raise
    except Exception as error:  # Each decoder has errors of its own.
        name = f"array of shape {source.shape}" if isinstance(source, np.ndarray) else source
        raise UnreadableImageError(f"Cannot read the image {name}: {error}") from error


def _decode(source: Any, ct_limits: CTLimits = None, literal: bool = False) -> StoredImage:
    if is_dicom(source):
        return decode_dicom(Path(source), ct_limits, literal)
    if not isinstance(source, str | os.PathLike | Image.Image):
        values = np.asarray(source)
        if getattr(source, "display_ready", False) or values.dtype == np.uint8:
            return StoredImage(values, "display")
        return StoredImage(values, "integer" if values.dtype.kind in "iu" else "float")
    with _opened(source) as image:
        read, size = _deep_reader(image, source, literal), _pixel_size(image)
        values = with_square_pixels(read() if read else _from_pil(image), size)
        _warn_of_lost_alpha(image)
        if not (read or deep.is_deep_grey(image)):
            return StoredImage(values, "display")
        scale: Scale = "float" if image.mode == "F" else "integer"
        return StoredImage(values, scale, deep.is_white_at_zero(image) and not literal)


def _pixel_size(image: Image.Image) -> tuple[float, float]:
    """A pixel's height and width, as a ratio."""
    # A PIL image that was resized keeps its file's tags, but has no format.
    stated = (image.info[key] for key in DENSITY_KEYS if image.format and key in image.info)
    across, down = map(float, next(stated, (1, 1)))
    if across == down or not 0 < across / MOST_OBLONG <= down <= across * MOST_OBLONG:
        return 1, 1
    turned = image.getexif().get(ExifTags.Base.Orientation) in deep.TURNED
    return (down, across) if turned else (across, down)


def _warn_of_lost_alpha(image: Image.Image) -> None:
    """Transparency leaves most of a picture opaque, and a measurement in its place does not."""
    if image.mode not in ("LA", "RGBA"):
        return
    alpha = np.asarray(image.getchannel("A"))
    if np.ptp(alpha) and np.mean(alpha == 255) < 0.5:
        warnings.warn(
            "The alpha channel of some images is ignored, although it varies and is mostly not "
            f"opaque. If it is a measurement, {_ways_to_keep(len(image.mode))}",
            FairregWarning,
            stacklevel=2,
        )


@contextlib.contextmanager
def _opened(source: Any) -> Iterator[Image.Image]:
    if isinstance(source, Image.Image):
        yield source
        return
    # Given the name, Pillow maps a TIFF file into memory, and scrambles one that is stored turned.
    with Path(source).open("rb") as file, Image.open(file) as image:
        check_pixels(image.height, image.width)
        # A phone's JPEG may hold previews of its picture.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ValueError(
                "it holds several pages or frames. Save the one to classify as its own file."
            )
        if image.format == "TIFF":
            _check_samples(image, source)
        yield image


def _check_samples(tiff: Any, path: Any) -> None:
    """Microscopes write their channels where a TIFF file has its alpha, or beyond."""
    bands, n_samples = tiff.getbands(), tiff.tag_v2.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)
    if n_samples > len(bands):
        raise ValueError(_lost_channels(n_samples))
    if "A" in bands:
        with Image.open(path) as copy:  # Decoding discards what says the file's depth.
            if not _is_opaque(np.asarray(copy.getchannel("A"))):
                raise ValueError(_lost_channels(n_samples))


def _from_pil(image: Image.Image) -> NDArray[Any]:
    image = ImageOps.exif_transpose(image)
    if deep.is_deep_grey(image):
        return np.asarray(image, dtype=np.float32)
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _deep_reader(
    image: Image.Image, source: Any, literal: bool
) -> Callable[[], NDArray[Any]] | None:
    """A PIL image has no file to go back to."""
    read = None if image is source else deep.find_reader(image, Path(source), literal)
    return read and partial(read, image, Path(source))


def _channels_last(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    elif pixels.ndim == 3 and pixels.shape[2] not in (1, 3) and pixels.shape[0] in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or not pixels.size:
        raise ValueError(f"an image has height, width and 1 or 3 channels, not {pixels.shape}.")
    if pixels.shape[2] not in (1, 3, 4):
        raise ValueError(_lost_channels(min(pixels.shape[::2])))
    if pixels.shape[2] == 4 and pixels[:, :, 3].any() and not _is_opaque(pixels[:, :, 3]):
        raise ValueError(_lost_channels(4))
    check_pixels(*pixels.shape[:2])
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ValueError("it holds NaN or infinite values.")
    return pixels[:, :, :3]


def _is_opaque(channel: NDArray[Any]) -> bool:
    return bool(channel.flat[0] in (1, 2**8 - 1, 2**16 - 1) and (channel == channel.flat[0]).all())


def _lost_channels(n_channels: int) -> str:
    return (
        f"it has {n_channels} channels, and an image has 1 or 3. If the last is alpha, drop it. If "
        f"all are measurements, {_ways_to_keep(n_channels)}"
    )


def _ways_to_keep(n_channels: int) -> str:
    return (
        "pass arrays shaped (channels, height, width) with "
        f"encoder=fairreg.VolumeEncoder(slices={n_channels}, pooling='attention'), or float arrays "
        "to a network of your own in fairreg.ModuleEncoder."
    )
