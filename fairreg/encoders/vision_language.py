"""The base of CLIP-like encoders."""

from typing import Self

from fairreg.encoders.image import ImageEncoder
from fairreg.nn.towers import VisionLanguageTowers


class VisionLanguageEncoder(ImageEncoder, VisionLanguageTowers):
    """An image encoder with a text tower in the same space. `Needs.clip` asks for one.

    A subclass also implements the methods of `fairreg.nn.towers.VisionLanguageTowers`.
    """

    def as_vision_language(self) -> Self:
        return self
