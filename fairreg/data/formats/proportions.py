"""Gives an image with oblong pixels its true proportions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

NEARLY_SQUARE = 1.01  # Spacings are often rounded differently along the two sides.


def with_square_pixels(
    values: NDArray[Any], pixel_size: tuple[float, float], check_size: Callable[[int, int], None]
) -> NDArray[Any]:
    """Enlarge the image along the longer side of its pixels, whose height and width are given."""
    factors = np.array(pixel_size) / min(pixel_size)
    if factors.max() < NEARLY_SQUARE:
        return values
    from scipy import ndimage  # It is slow to import.

    check_size(*(round(length) for length in factors * values.shape[:2]))
    zoom = [*factors, 1][: values.ndim]
    return np.asarray(ndimage.zoom(values, zoom, order=1, mode="nearest", grid_mode=True))
