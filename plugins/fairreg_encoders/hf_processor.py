"""Reads a Hugging Face image processor's preprocessing from what it does to probe images.

Each family has settings of its own, such as ``rescale_offset``, ``include_top`` and
``do_flip_channel_order``, so its output is the one description that they all share.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fairreg import InputError
from fairreg_encoders.preprocessing import LUMA, warn_unless_square

# Three different levels tell the channels' order, and whether the mapping is linear.
PROBE_COLOUR = (51, 102, 204)
DEFAULT_SIDE = 224

Pixels = NDArray[np.float64]


class ProcessorProbe:
    """Describes `processor`, which belongs to the model `name` with `n_channels` inputs."""

    def __init__(self, processor: Any, name: str, n_channels: int) -> None:
        self.processor, self.name, self.grey = processor, name, n_channels == 1
        # A processor that does not resize still declares the size that it expects.
        cropped = getattr(processor, "do_center_crop", False)
        sides = dict(getattr(processor, "crop_size" if cropped else "size", None) or {})
        self.side = sides.get("height") or sides.get("shortest_edge") or DEFAULT_SIDE

    def describe(self) -> dict[str, Any]:
        """The preprocessing, in the keys of `PretrainedEncoder.describe`."""
        height, width = self._process(Image.new("RGB", (self.side, self.side))).shape[1:]
        warn_unless_square(self.name, height, width)
        colours = self._colours()
        return {
            "size": height,
            "interpolation": self._interpolation(),
            **colours,
            **self._geometry(colours),
        }

    def _colours(self) -> dict[str, Any]:
        black, white, mixed = (self._flat(c) for c in ((0, 0, 0), (255, 255, 255), PROBE_COLOUR))
        levels = np.array(PROBE_COLOUR) / 255
        modes = {"L": [levels @ LUMA]} if self.grey else {"RGB": levels, "BGR": levels[::-1]}
        for mode, expected in modes.items():
            error = mixed - (black + (white - black) * expected)
            if (abs(error) < abs(white - black) / 255).all():
                std = 1 / (white - black)
                return {
                    "mode": mode,
                    "mean": self._in_rgb_order(-black * std, "image_mean", mode),
                    "std": self._in_rgb_order(std, "image_std", mode),
                }
        raise self._unsupported("does more to colours than shift, scale and reverse them")

    def _in_rgb_order(self, measured: Pixels, setting: str, mode: str) -> list[float]:
        # Where the declared numbers are the ones in use, they have no rounding error.
        declared = np.array(getattr(self.processor, setting, None) or np.nan)
        if declared.size in (1, measured.size) and np.allclose(declared, measured, 1e-5, 0):
            measured = declared
        values: list[float] = np.broadcast_to(measured, 3).tolist()
        return values[::-1] if mode == "BGR" else values

    def _geometry(self, colours: dict[str, Any]) -> dict[str, Any]:
        """See what becomes of a square marker in the middle of an image twice as wide as high."""
        unit = self.side // 4 + 1
        blank = Image.new("RGB", (8 * unit, 4 * unit), "white")
        marked = blank.copy()
        marked.paste("black", (3 * unit, unit, 5 * unit, 3 * unit))
        background = self._process(blank)
        marker = abs(background - self._process(marked))[0]
        rows, columns = marker.shape
        middle = marker[rows // 2, columns // 2]
        height, width = marker[:, columns // 2].sum() / middle, marker[rows // 2].sum() / middle
        # The marker is a quarter of the whole image's width, and half of the centre square's.
        if rows != columns or width / columns > 3 / 8:
            return {"stretch": False}
        if width / height < 3 / 4:
            return {"stretch": True}
        corner = np.broadcast_to(background[:, -1, -1], 3)
        corner = corner[::-1] if colours["mode"] == "BGR" else corner
        return {"stretch": False, "fill": (corner * colours["std"] + colours["mean"]).tolist()}

    def _interpolation(self) -> str:
        if hasattr(self.processor, "data_config"):  # A timm model in Hugging Face's wrapper.
            return str(self.processor.data_config["interpolation"])
        resample = getattr(self.processor, "resample", None)
        return "bilinear" if resample is None else Image.Resampling(resample).name.lower()

    def _flat(self, colour: tuple[int, int, int]) -> Pixels:
        """The channels that a colour becomes, away from any padding."""
        pixels = self._process(Image.new("RGB", (self.side, self.side), colour))
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]

    def _process(self, image: Image.Image) -> Pixels:
        try:
            output = self.processor(image.convert("L") if self.grey else image, return_tensors="pt")
            pixels: Pixels = output["pixel_values"].double().numpy()
        except Exception as error:  # Each family fails in its own way.
            raise self._unsupported(f"fails on a plain image ({error!r})") from error
        if pixels.ndim != 4 or pixels.shape[:2] != (1, 1 if self.grey else 3):
            raise self._unsupported(f"turns one image into an array of shape {pixels.shape}")
        return pixels[0, :]

    def _unsupported(self, reason: str) -> InputError:
        return InputError(
            f"The image processor of {self.name!r} {reason}, which hf: cannot reproduce. Wrap the "
            "model and its processor in fairreg.ModuleEncoder(module, transform)."
        )
