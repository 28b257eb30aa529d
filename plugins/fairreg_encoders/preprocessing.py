"""Prepares images as a pretrained model's own library does: its filter, padding and channels."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from fairreg import FairregWarning

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in Pillow's conversion to grey.


def resize(
    pixels: NDArray[Any],
    black: float,
    white: float,
    size: int,
    interpolation: str,
    stretch: bool | None,
    fill: Sequence[float] | None,
) -> Tensor:
    """Return (3, size, size) floats, with black at 0 and white at 1.

    With a `fill`, the whole image lies in the middle of a square of that colour. Otherwise the
    result is its centre square, unless `stretch` squeezes all of it into the square.
    """
    height, width = pixels.shape[:2]
    rows, columns, box = size, size, (0.0, 0.0, float(width), float(height))
    if fill:
        shrink = max(height, width) / size
        rows, columns = max(1, round(height / shrink)), max(1, round(width / shrink))
    elif not stretch:
        side = min(height, width)
        left, top = (width - side) / 2, (height - side) / 2
        box = (left, top, left + side, top + side)
    # Pillow takes floats only one channel at a time.
    planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32), 2, 0)
    resample = Image.Resampling[interpolation.upper()]
    resized = [Image.fromarray(plane).resize((columns, rows), resample, box) for plane in planes]
    image = (torch.from_numpy(np.array(resized, np.float32)) - black) / (white - black)
    if not fill:
        return image.expand(3, -1, -1)
    square = torch.tensor(fill).view(3, 1, 1).repeat(1, size, size)
    top, left = (size - rows) // 2, (size - columns) // 2
    square[:, top : top + rows, left : left + columns] = image
    return square


def convert(images: Tensor, mode: str) -> Tensor:
    """Turn a batch of RGB images into the mode "RGB", "BGR" or "L", which is one grey channel."""
    if mode == "L":
        return (images * images.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    return images.flip(1) if mode == "BGR" else images


def warn_unless_square(name: object, height: int, width: int) -> None:
    """Say that a model which was trained on oblong images will not get them."""
    if height != width:
        warnings.warn(
            f"{name!r} was trained on images of {height} by {width} pixels, but encoders give it "
            "squares, so its features differ from its own library's. To keep its shape, wrap it "
            "and its transform in fairreg.ModuleEncoder.",
            FairregWarning,
            stacklevel=2,
        )
