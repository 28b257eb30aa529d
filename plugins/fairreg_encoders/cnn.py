"""A small convolutional network that needs no download."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg import ImageEncoder, read_image
from fairreg.nn import Features

LARGEST_DEFAULT_SIZE = 64


@dataclass(eq=False, repr=False)
class CNNEncoder(ImageEncoder):
    """Strided convolutions, trained from scratch.

    Parameters
    ----------
    size : int, optional
        The side that images are resized to; by default the first image's, up to 64.
    channels : sequence of int
        The width of each layer, a multiple of 4.
    stretch : bool, optional
        By default the image is padded to a square. True squeezes it, and False keeps its centre.
    """

    size: int | None = None
    channels: Sequence[int] = (16, 32, 64)
    _: KW_ONLY
    stretch: bool | None = None

    def preprocessing(self, X: Sequence[Any]) -> dict[str, Any]:
        side_kept = min if self.stretch is False else max
        size = self.size or min(LARGEST_DEFAULT_SIZE, side_kept(read_image(X[0]).shape[:2]))
        return {"size": int(size), "mean": [0.5] * 3, "std": [0.25] * 3}

    def module(self) -> nn.Module:
        layers: list[nn.Module] = []
        width = 3
        for channels in self.channels:
            # Group norm keeps a row independent of its batch, in training too.
            layers += [nn.Conv2d(width, channels, 3, 2, 1), nn.GroupNorm(4, channels), nn.ReLU()]
            width = channels
        head = [_Pool(4), nn.Flatten(), nn.Linear(16 * width, 128), nn.ReLU()]
        return Features(*layers, *head, dim=128)


class _Pool(nn.AdaptiveAvgPool2d):
    """MPS pools only sizes that divide evenly, and CUDA adds the gradients in any order."""

    def forward(self, input: Tensor) -> Tensor:
        size: Any = self.output_size
        on_cpu = input.device.type == "cpu"
        return super().forward(input) if on_cpu else pool_by_products(input, size)


def pool_by_products(maps: Tensor, size: int) -> Tensor:
    """Adaptive average pooling, as one matrix product along each side."""
    rows, columns = (F.adaptive_avg_pool1d(torch.eye(n), size).to(maps) for n in maps.shape[-2:])
    return rows.T @ maps @ columns
