"""An image as its file stores it, which is what the reader of any format returns."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

MAX_PIXELS = 80_000_000
NEARLY_SQUARE = 1.01  # Spacings are often rounded differently along the two sides.

# Only "display" says what black and white are: it is uint8, or floats in [0, 1].
Scale = Literal["display", "integer", "float", "dicom"]


@dataclass(frozen=True)
class StoredImage:
    """Pixel values and their scale. If `inverted`, low ones are still to be shown as white."""

    values: NDArray[Any]
    scale: Scale
    inverted: bool = False


def check_pixels(height: int, width: int) -> None:
    """Refuse an image by its size, before it fills the memory."""
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"it is {width} x {height}, and the limit is {MAX_PIXELS // 10**6} megapixels. "
            "Shrink it, or cut it into tiles."
        )


def with_square_pixels(values: NDArray[Any], pixel_size: tuple[float, float]) -> NDArray[Any]:
    """Enlarge the image along the longer side of its pixels, whose height and width are given."""
    factors = np.array(pixel_size) / min(pixel_size)
    if factors.max() < NEARLY_SQUARE:
        return values
    from scipy import ndimage  # It is slow to import.

    check_pixels(*(round(length) for length in factors * values.shape[:2]))
    zoom = [*factors, 1][: values.ndim]
    return np.asarray(ndimage.zoom(values, zoom, order=1, mode="nearest", grid_mode=True))
