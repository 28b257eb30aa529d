"""The bases of encoders for images."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from fairreg.data.formats.dicom import find_ct_limits
from fairreg.encoders import depth
from fairreg.encoders.base import Encoder
from fairreg.encoders.pixels import AUGMENTATIONS, to_square
from fairreg.encoders.volume import VolumeEncoder
from fairreg.errors import InputError, unknown_name
from fairreg.needs import Needs
from fairreg.nn.towers import VisionLanguageTowers

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
"""The ``mean`` and ``std`` of ImageNet's channels, on a scale from 0 to 1."""


class ImageEncoder(Encoder):
    """Decodes, resizes and normalises images. A subclass writes `module`.

    Attributes
    ----------
    stretch : bool or None
        By default the whole image keeps its proportions, and is padded to a square. True squeezes
        it into the square. False is the centre crop, which cuts off the ends of an oblong image.
    augmentation : {"shrink", "crop", "rotate"} or None
        See `to_square`. The default is ``"shrink"``, or ``"crop"`` with ``stretch=False``.

    Notes
    -----
    Files and arrays of more than 8 bits share one scale, which is learned from the training images:
    the smallest of 8, 10, 12, 14, 16 or 32 bits that holds them, or 0 to 1, or their own range if
    they have negative values. The brightest 0.01% of an image's pixels do not count, and nothing is
    clipped. New images give a warning if their values lie far beyond that scale, if a quarter of
    them have unusual extremes, or if their type cannot be converted with certainty.

    CT files share the commonest window of the training files. `read_image` and `from_module` use
    each file's own.
    """

    takes: ClassVar[str] = "images"
    augmentation: str | None = None
    stretch: bool | None = None

    def preprocessing(self, X: Sequence[Any]) -> dict[str, Any]:
        """The ``size``, ``mean`` and ``std`` that the network expects."""
        return {"size": 224, **IMAGENET}

    def choose(self, kind: str, needs: Needs) -> Encoder:
        return self if self.accepts_kind(kind) or kind == "table" else VolumeEncoder(self)

    def accepts_kind(self, kind: str) -> bool:
        own = type(self)
        inherited = (ImageEncoder.transform, ImageEncoder.read_pixels)
        reads_its_files = (own.transform, own.read_pixels) != inherited
        return super().accepts_kind(kind) and (kind != "volumes" or reads_its_files)

    def prepare(self, X: Sequence[Any]) -> dict[str, Any]:
        if self.stretch not in (None, True, False):
            raise InputError(f"stretch must be True, False or None, not {self.stretch!r}.")
        stretch = None if self.stretch is None else bool(self.stretch)
        augmentation = self.augmentation or ("crop" if stretch is False else "shrink")
        if augmentation not in AUGMENTATIONS:
            raise unknown_name("augmentation", augmentation, AUGMENTATIONS)
        return {
            "margin": 0,
            **self.preprocessing(X),
            **depth.learn(X, find_ct_limits(X)),
            depth.SCALES_EACH_FILE: False,
            "augmentation": augmentation,
            "stretch": stretch,
        }

    def transform(self, rows: Sequence[Any], augment: bool) -> Tensor:
        batch = torch.stack([self.unit_square(row, augment) for row in rows])
        mean, std = (torch.tensor(self.state[key]).view(3, 1, 1) for key in ("mean", "std"))
        batch, margin = batch.sub_(mean).div_(std), self.state["size"] - self._side
        return F.pad(batch, (0, margin, 0, margin)) if margin else batch

    @property
    def _side(self) -> int:
        """The side of the image, without any ``margin`` that the network does not look at."""
        return int(self.state["size"] - self.state["margin"])

    def check_inputs(self, rows: Sequence[Any]) -> None:
        if self.state.get(depth.SCALES_EACH_FILE):
            rows = [row for row in rows if isinstance(row, np.ndarray)]
        depth.check(rows, self.state)

    def read_pixels(self, row: Any) -> tuple[NDArray[Any], float, float]:
        """An image's pixels, and the values that stand for black and white in them."""
        by_itself = self.state[depth.SCALES_EACH_FILE] and not isinstance(row, np.ndarray)
        ranges = None if by_itself else self.state[depth.RANGES]
        return depth.read_pixels(
            row, ranges, self.state[depth.CT_LIMITS], self.state[depth.LITERAL]
        )

    def resizing(self) -> tuple[str, Sequence[float] | None]:
        """For `export`: the Pillow filter that `unit_square` uses, and any colour it pads with."""
        return "bicubic", None

    def unit_square(self, row: Any, augment: bool) -> Tensor:
        """One image as (3, side, side), with black at 0 and white at 1. Nothing is clipped."""
        state, (pixels, black, white) = self.state, self.read_pixels(row)
        augmentation = state["augmentation"] if augment else None
        image = to_square(
            pixels, self._side, stretch=state["stretch"], augmentation=augmentation, black=black
        )
        scaled: Tensor = (image - black) / (white - black) if black else image / white
        return scaled


class VisionLanguageEncoder(ImageEncoder, VisionLanguageTowers):
    """An image encoder with a text tower in the same space. `Needs.clip` asks for one.

    A subclass also implements the methods of `fairreg.nn.towers.VisionLanguageTowers`.
    """

    def as_vision_language(self) -> Self | None:
        return self
