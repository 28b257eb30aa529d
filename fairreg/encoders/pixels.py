"""Resizes and augments decoded images. Randomness comes from torch's generator."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

AUGMENTATIONS = ("shrink", "crop", "rotate")
# Each side keeps at least this share of its length.
SHRINK_TO = 0.8
CROP_AREA = (0.5, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)
# Up to half a turn, as in FCRO.
ROTATION_DEGREES = (0, 180)


def to_square(
    pixels: NDArray[Any],
    size: int,
    *,
    stretch: bool | None = None,
    augmentation: str | None = None,
    black: float = 0.0,
) -> Tensor:
    """Return (3, size, size) floats on the scale of `pixels`.

    Parameters
    ----------
    pixels : array of shape (rows, columns, 1 or 3)
    size : int
    stretch : bool, optional
        By default the whole image keeps its proportions, and is padded to a square. True squeezes
        it into the square, and False keeps only its centre.
    augmentation : {"shrink", "crop", "rotate"}, optional
        Shrink, move and flip the whole image at random; take a random resized crop and flip it;
        or rotate the square.
    black : float
        The value that pads the image.
    """
    if augmentation == "crop":
        return _random_crop(_as_batch(pixels), size)[0].float().expand(3, -1, -1)
    image = _as_batch(pixels if stretch or stretch is None else _centre_crop(pixels))
    sides = np.array(image.shape[2:] if stretch is None else (1, 1))
    sides, place = size * sides / sides.max(), np.full(2, 0.5)
    if augmentation == "shrink":
        sides = sides * torch.empty(2).uniform_(SHRINK_TO, 1).numpy()
        place = torch.rand(2).numpy()
        image = image.flip(3) if torch.rand(()) < 0.5 else image
    height, width = sides.round().clip(1).astype(int).tolist()
    if image.shape[2:] != (height, width):
        image = F.interpolate(image, (height, width), mode="bicubic", antialias=True)
    image = image.float()
    if (height, width) != (size, size):
        top, left = (place * [size - height, size - width]).round().astype(int).tolist()
        image = F.pad(image, (left, size - width - left, top, size - height - top), value=black)
    if augmentation == "rotate":
        image = _random_rotation(image)
    return image[0].expand(3, -1, -1)


def _as_batch(pixels: NDArray[Any]) -> Tensor:
    # Eight-bit images have a much faster resize, which rounds as Pillow's does.
    dtype = np.uint8 if pixels.dtype == np.uint8 else np.float32
    return torch.from_numpy(np.array(pixels, dtype, order="C"))[None].permute(0, 3, 1, 2)


def _centre_crop(pixels: NDArray[Any]) -> NDArray[Any]:
    height, width = pixels.shape[:2]
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    return pixels[top : top + side, left : left + side]


def _random_crop(image: Tensor, size: int) -> Tensor:
    from torchvision.transforms import v2  # It is slow to import.

    # No squarish crop holds half of a long image, and torchvision would always take its centre.
    # So beyond 3:2, the crops' aspects move towards the image's own.
    (height, width), (low, high) = image.shape[2:], CROP_ASPECT
    elongation = max(1.0, CROP_AREA[0] * max(height, width) / min(height, width) / low)
    shift = elongation if width > height else 1 / elongation
    aspects = low * shift, high * shift
    crop = v2.RandomResizedCrop(size, CROP_AREA, aspects, v2.InterpolationMode.BICUBIC)
    flipped: Tensor = v2.RandomHorizontalFlip()(crop(image))
    return flipped


def _random_rotation(image: Tensor) -> Tensor:
    from torchvision.transforms import v2

    # The corners are 0 with no fill too, and a fill would cost a second pass.
    rotation = v2.RandomRotation(ROTATION_DEGREES, v2.InterpolationMode.BILINEAR, fill=None)
    rotated: Tensor = rotation(image)
    return rotated
