"""The base of encoders for images."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from fairreg.encoder import Encoder
from fairreg.errors import unknown_name
from fairreg.inputs.images import array_range, read_image
from fairreg.inputs.pixels import AUGMENTATIONS, to_square

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


class ImageEncoder(Encoder):
    """Decodes, crops, resizes and normalises images. A subclass writes `module`.

    Attributes
    ----------
    augmentation : {"crop", "rotate"}
        Random resized crops with flips, or rotations of up to half a turn.
    stretch : bool
        Squeeze the whole image into the square, instead of keeping its centre.
    """

    takes: ClassVar[str] = "images"
    augmentation: str = "crop"
    stretch: bool = False

    def preprocessing(self, X: Sequence[Any]) -> dict[str, Any]:
        """The ``size``, ``mean`` and ``std`` that the network expects."""
        return {"size": 224, **IMAGENET}

    def prepare(self, X: Sequence[Any]) -> dict[str, Any]:
        if self.augmentation not in AUGMENTATIONS:
            raise unknown_name("augmentation", self.augmentation, AUGMENTATIONS)
        return {
            **self.preprocessing(X),
            "array_range": array_range(X),
            "augmentation": self.augmentation,
            "stretch": self.stretch,
        }

    def transform(self, rows: Sequence[Any], augment: bool) -> Tensor:
        batch = torch.stack([self._unit_square(row, augment) for row in rows])
        mean, std = (torch.tensor(self.state[key]).view(3, 1, 1) for key in ("mean", "std"))
        return batch.sub_(mean).div_(std)

    def _unit_square(self, row: Any, augment: bool) -> Tensor:
        state, pixels = self.state, read_image(row)
        augmentation = state["augmentation"] if augment else None
        image = to_square(
            pixels, state["size"], stretch=state["stretch"], augmentation=augmentation
        )
        if pixels.dtype == np.uint8:
            return image / 255
        black, white = state["array_range"] if isinstance(row, np.ndarray) else (0.0, 1.0)
        scaled: Tensor = (image - black) / (white - black)
        return scaled
