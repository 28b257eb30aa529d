"""Learns from the training images which values are black and white, and holds new images to it."""

import contextlib
import functools
import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fairreg._utils.digests import digest
from fairreg._utils.outputs import file_digest
from fairreg.data.formats.dicom import CTLimits
from fairreg.data.formats.stored import Scale, StoredImage
from fairreg.data.images import (
    black_and_white,
    content_hash,
    is_display_ready,
    on_own_scale,
    read_image,
    read_stored,
)
from fairreg.encoders.cache import FeatureCache
from fairreg.errors import FairregWarning

Ranges = Mapping[str, list[float]]
# Keys of an encoder's state. By scale: black and white, and where images' extremes usually lie.
RANGES, SPANS = "pixel_ranges", "pixel_spans"
CT_LIMITS = "ct_limits"
# If set, the ranges are for arrays, and each deep file is scaled by its own brightest pixel.
SCALES_EACH_FILE = "scales_each_file"
# If set, files are read with `literal`; see `read_stored`.
LITERAL = "literal_pixels"
HOT_PIXEL_SHARE = 1e-4
SCALES: tuple[Scale, ...] = ("integer", "float", "dicom")
UNMEASURED = np.full(2, np.nan)  # Such a file says its own range, and is not decoded for it.
TITLES = {
    "display": "8-bit or windowed values",
    "integer": "whole numbers of more than 8 bits",
    "float": "floats",
    "dicom": "DICOM values without a window",
}


def learn(images: Iterable[Any], ct_limits: CTLimits = None) -> dict[str, Any]:
    """The entries of an encoder's state that say how deep images are scaled."""
    found = _extremes_by_scale(images, ct_limits, False)
    return {
        RANGES: {scale: _range_of(scale, found[scale]) for scale in SCALES if scale in found},
        SPANS: {scale: _usual_extremes(extremes) for scale, extremes in found.items()},
        CT_LIMITS: ct_limits or None,
        LITERAL: False,
    }


def read_pixels(
    image: Any, ranges: Ranges | None, ct_limits: CTLimits, literal: bool = False
) -> tuple[NDArray[Any], float, float]:
    """An image's pixels, and the values that stand for black and white in them.

    Without `ranges`, a deep file is scaled by its own brightest pixel.
    """
    if ranges is None:
        is_picture = isinstance(image, str | os.PathLike | Image.Image)
        own = on_own_scale(read_stored(image, None, literal)) if is_picture else read_image(image)
        stored, ranges = StoredImage(own, "display"), {}
    else:
        stored = read_stored(image, ct_limits, literal)
    pixels, scale = stored.values, stored.scale
    if scale == "display":
        return pixels, 0.0, 255.0 if pixels.dtype == np.uint8 else 1.0
    black, white = ranges.get(scale) or _borrowed_range(scale, _extremes(pixels)[None], ranges)
    return (pixels, white, black) if stored.inverted else (pixels, black, white)


def check(images: Iterable[Any], state: Mapping[str, Any], *, converts: bool = True) -> None:
    """Warn if these images' values lie in another range than the training images' did.

    `converts` says that the encoder brings arrays of any type to one scale.
    """
    if state.get(RANGES) is None:  # The encoder leaves the values to code of its own.
        return
    ranges, spans = state[RANGES], state[SPANS]
    measured = _extremes_by_scale(images, state[CT_LIMITS], state[LITERAL])
    for scale, extremes in measured.items():
        if scale in ranges or scale in spans:
            usual = spans.get(scale)
            problem = _out_of_range(extremes, ranges.get(scale)) or _unusual(extremes, usual)
        elif converts and _converts_safely(scale, extremes, ranges):
            problem = _unusual_once_converted(scale, extremes, ranges, spans)
        else:
            trained = " and ".join(TITLES[known] for known in spans)
            problem = f"{len(extremes)} images hold {TITLES[scale]}, and training had {trained}."
        if problem:
            advice = "Their results may be far off. Give them the training images' type and range."
            warnings.warn(f"{problem} {advice}", FairregWarning, stacklevel=2)


def _out_of_range(extremes: NDArray[Any], learned: list[float] | None) -> str | None:
    if learned is None:
        return None
    black, white = learned
    margin = (white - black) / 2
    outside = extremes[(extremes[:, 0] < black - margin / 2) | (extremes[:, 1] > white + margin)]
    if len(outside):
        return (
            f"{len(outside)} of {len(extremes)} images reach from {outside.min():g} to "
            f"{outside.max():g}, where training took {black:g} for black and {white:g} for white."
        )
    return None


def _unusual(extremes: NDArray[Any], usual: list[list[float]] | None) -> str | None:
    """A shift or a change of scale shows in many images' darkest or brightest value."""
    measured = extremes[~np.isnan(extremes[:, 0])]
    if usual is None or not len(measured):
        return None
    lowest, typical, highest = np.array(usual)
    margin = (typical[1] - typical[0]) / 4
    shifted = ((measured < lowest - margin) | (measured > highest + margin)).any(axis=1)
    flatter = np.median(measured[:, 1] - measured[:, 0]) < (typical[1] - typical[0]) / 3
    unusual = measured[shifted | flatter]
    if len(unusual) <= len(measured) / 4 or not margin:
        return None
    darkest, brightest = np.median(unusual, axis=0)
    return (
        f"{len(unusual)} of {len(extremes)} images run from about {darkest:g} to {brightest:g}, "
        f"and the training images from about {typical[0]:g} to {typical[1]:g}."
    )


def _unusual_once_converted(
    scale: Scale, extremes: NDArray[Any], ranges: Ranges, spans: Mapping[str, Any]
) -> str | None:
    trained_on = next(iter(spans))
    white = 255 if scale == "display" else _borrowed_range(scale, extremes, ranges)[1]
    trained_white = ranges[trained_on][1] if trained_on in ranges else 255
    return _unusual(extremes * trained_white / white, spans[trained_on])


def _converts_safely(scale: Scale, extremes: NDArray[Any], ranges: Ranges) -> bool:
    """Whether black and white are plain for images of a type that training did not have."""
    if any(black < 0 for black, _ in ranges.values()):
        return False
    if scale == "display":
        return True
    own = _range_of(scale, extremes)
    if own in ranges.values() or (scale == "float" and own == [0.0, 1.0]):
        return True
    return own == [0.0, 255.0] == _borrowed_range(scale, extremes, ranges)


def _borrowed_range(scale: Scale, extremes: NDArray[Any], ranges: Ranges) -> list[float]:
    """For a type that training did not have: the same values may just be stored another way."""
    own = _range_of(scale, extremes)
    deep = [learned for learned in ranges.values() if learned[1] > 1]
    return own if not deep or (scale == "float" and own == [0.0, 1.0]) else deep[0]


def _range_of(scale: Scale, extremes: NDArray[Any]) -> list[float]:
    darkest, brightest = float(extremes[:, 0].min()), float(extremes[:, 1].max())
    if scale == "dicom" and darkest < 0:
        # Round limits stay the same from split to split, which then share their cached features.
        return [-(2.0 ** math.ceil(math.log2(-darkest))), black_and_white(0, brightest)[1]]
    return black_and_white(darkest, brightest)


def _usual_extremes(extremes: NDArray[Any]) -> list[list[float]] | None:
    """Low, median and high quantiles of the images' darkest and brightest values."""
    measured = extremes[~np.isnan(extremes[:, 0])]
    return np.quantile(measured, [0.01, 0.5, 0.99], axis=0).tolist() if len(measured) else None


def _extremes_by_scale(
    images: Iterable[Any], ct_limits: CTLimits, literal: bool
) -> dict[Scale, NDArray[Any]]:
    """Each image's darkest and brightest value, shaped (images, 2) for each scale."""
    found, limits = defaultdict(list), tuple(ct_limits or ())
    for image in images:
        is_file = isinstance(image, str | os.PathLike)
        scale, extremes = (
            _measure_file(image, _signature(image), limits, literal)
            if is_file
            else _measure(image, literal)
        )
        found[scale].append(extremes)
    return {scale: np.array(extremes) for scale, extremes in found.items()}


def _measure(image: Any, literal: bool) -> tuple[Scale, NDArray[Any]]:
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.size:
        return "display", np.array([image.min(), image.max()], dtype=float)
    if is_display_ready(image, None, literal):
        return "display", UNMEASURED
    if isinstance(image, np.ndarray):  # Of any shape: a user's own network may take a volume.
        return "integer" if image.dtype.kind in "iu" else "float", _extremes(image)
    stored = read_stored(image, None, literal)
    return stored.scale, _extremes(stored.values)


@functools.lru_cache(maxsize=2**19)
def _measure_file(
    path: Any, signature: object, ct_limits: CTLimits, literal: bool
) -> tuple[Scale, NDArray[Any]]:
    """Every fit asks again, so the answer is kept, and on disk if it takes decoding."""
    if is_display_ready(path, ct_limits, literal):
        return "display", UNMEASURED
    cache, key = FeatureCache(f"extremes {literal} {reading_digest()}"), content_hash(path)
    for _, value in cache.read([key]):
        return SCALES[value[0]], np.frombuffer(value[1:])
    scale, extremes = _measure(path, literal)
    cache.write([(key, bytes([SCALES.index(scale)]) + extremes.tobytes())])
    return scale, extremes


@functools.cache
def reading_digest() -> str:
    """A digest of the code that decodes and scales images and volumes, which no probe runs."""
    encoders = Path(__file__).parent
    data = encoders.with_name("data")
    files = [*data.glob("formats/*.py"), data / "images.py", data / "volumes.py"]
    files += [encoders / name for name in ("depth.py", "pixels.py", "slices.py")]
    return digest(sorted(map(file_digest, files)))


def _signature(path: Any) -> object:
    with contextlib.suppress(OSError):  # Reading it gives the better message.
        status = Path(path).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _extremes(values: NDArray[Any]) -> NDArray[Any]:
    """The darkest and the brightest value. A few hot pixels do not make an image deeper."""
    flat = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
    if not flat.size:
        return np.zeros(2)
    darkest, brightest = float(flat.min()), float(flat.max())
    channels = 3 if values.ndim == 3 and 3 in values.shape else 1
    n_hot = min(max(round(HOT_PIXEL_SHARE * flat.size), channels), flat.size - 1)
    without_hot = float(np.partition(flat, -n_hot - 1)[-n_hot - 1])
    # In an image that is nearly all black, the few bright pixels are the picture.
    return np.array([darkest, without_hot if without_hot > darkest else brightest])
