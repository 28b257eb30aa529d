"""Images as an input of the file, with their resizing inside it.

ONNX's Resize lacks Pillow's filters, and many runtimes lack its antialiasing. So each side is
resized by a matrix product, with weights that the graph works out from the image's size.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fairreg.data.inputs import Inputs, as_inputs
from fairreg.deployment.export.graph import Graph
from fairreg.deployment.export.tables import Feed
from fairreg.deployment.export.tracing import Traced
from fairreg.encoders import depth
from fairreg.encoders.image import ImageEncoder
from fairreg.errors import ExportError

# Wide, tall and square, and both larger and smaller than a network's input.
MADE_UP_SIZES = [(331, 500), (331, 500), (331, 500), (97, 60), (256, 256)]


def _bicubic(x: Any) -> Any:
    near, far = (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4)
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def _lanczos(x: Any) -> Any:
    angle = (np.pi * x).clip(1e-9)
    return np.where(x < 3, 3 * np.sin(angle) * np.sin(angle / 3) / (angle * angle), 0)


FILTERS: dict[str, Callable[[Any], Any]] = {
    "bicubic": _bicubic,
    "bilinear": lambda x: (1 - x).clip(0),
    "lanczos": _lanczos,
}


class ImageInput:
    """``image``, as (rows, height, width, 3). `encoded` is what the encoder's `transform` gives."""

    def __init__(self, graph: Graph, encoder: ImageEncoder) -> None:
        self.encoder, state = encoder, encoder.state
        ranges: depth.Ranges = state[depth.RANGES] or {"display": [0.0, 255.0]}
        self.scale, (self.black, self.white) = next(iter(ranges.items()))
        self.dtype = np.uint8 if self.scale == "display" else np.float32
        about = {"channels": "RGB", "black": self.black, "white": self.white}
        image = Traced.input(graph, "image", self.dtype, ["height", "width", 3], **about)
        planes = image.transpose(0, 3, 1, 2).astype(np.float32)
        mean, std = (np.array(state[key], np.float32).reshape(3, 1, 1) for key in ("mean", "std"))
        self.encoded = (self._unit_square(planes) - mean) / std
        if margin := state["margin"]:
            like = np.pad(self.encoded.example, [(0, 0), (0, 0), (0, margin), (0, margin)])
            self.encoded = self.encoded.op("Pad", [0] * 6 + [margin] * 2, like=like)
        self.invalid = [np.minimum(*_sides(planes)) == 0]  # As a failed decoding may give.
        if self.dtype == np.float32:
            total = planes.sum(axis=3).sum(axis=2).sum(axis=1)
            self.invalid.append(np.isnan(total) | np.isinf(total))

    def _unit_square(self, planes: Any) -> Any:
        """As `ImageEncoder.unit_square`, of (rows, 3, height, width)."""
        state, (interpolation, fill) = self.encoder.state, self.encoder.resizing()
        if interpolation not in [*FILTERS, "nearest"]:
            raise ExportError(f"its encoder resizes images with the filter {interpolation!r}.")
        side, like_pillow = state["size"] - state["margin"], fill or interpolation != "bicubic"
        height, width = _sides(planes)
        padded, insides = fill or state["stretch"] is None, []
        for axis, length in ((3, width), (2, height)):  # In torch's order, since each pass rounds.
            # The pixels from `start` to `start + extent` become `size` pixels from `offset` on.
            start, extent, size, offset = 0, length, side, 0
            if padded:
                size = np.rint(side * length / np.maximum(height, width)).clip(1)
                offset = (np.floor if like_pillow else np.rint)((side - size) / 2)
            elif not state["stretch"]:
                extent = np.minimum(height, width)
                start = (length - extent) / 2 if like_pillow else np.floor((length - extent) / 2)
            places = np.arange(side) + 0.5 - offset
            pixels = _pixel_centres(length, planes.shape[axis])
            weights = _weights(interpolation, pixels, places[:, None], start, extent / size)
            if not like_pillow:  # Pillow's filter reaches beyond a crop, and torch's does not.
                weights = np.where((pixels > start) & (pixels < start + extent), weights, 0)
            inside = (places > 0) & (places < size)
            weights = inside[:, None] * weights / weights.sum(axis=1, keepdims=True).clip(1e-9)
            if self.dtype == np.uint8 and not like_pillow:
                weights = _in_16_bits(weights)
            weights = weights.astype(np.float32)
            planes = planes @ weights.transpose(1, 0) if axis == 3 else weights @ planes
            if self.dtype == np.uint8:
                planes = np.floor(planes + 0.5).clip(0, 255)
            insides.append(inside)
        unit = (planes - self.black) / (self.white - self.black)
        if not padded:
            return unit
        colour = np.array(fill or [0, 0, 0], np.float32).reshape(3, 1, 1)
        return np.where(insides[0] & insides[1][:, None], unit, colour)

    def made_up(self, n_rows: int, rng: np.random.Generator) -> list[NDArray[Any]]:
        """A few smooth pictures with some grain. Images cost too much to make `n_rows` of them."""
        made = []
        for height, width in MADE_UP_SIZES:
            coarse = Image.fromarray(rng.integers(20, 235, (5, 7, 3), np.uint8))
            levels = np.array(coarse.resize((width, height))) + rng.normal(0, 8, (height, width, 3))
            values = self.black + (self.white - self.black) * (levels / 255).clip(0, 1)
            made.append(values.astype(np.int64 if self.scale == "integer" else self.dtype))
        return made

    def read(self, X: Any) -> tuple[Inputs, Iterator[Feed]]:
        """The images, and each as the file takes it. They are decoded one at a time."""
        inputs = as_inputs(X, keep_items=True)
        return inputs, ({"image": self._pixels(row)[None]} for row in inputs.rows)

    def _pixels(self, row: Any) -> NDArray[Any]:
        pixels, black, white = self.encoder.read_pixels(row)
        unit = (pixels.astype(np.float64) - black) / (white - black)
        values = self.black + (self.white - self.black) * unit
        values = values.round().clip(0, 255) if self.dtype == np.uint8 else values
        return np.broadcast_to(values, (*values.shape[:2], 3)).astype(self.dtype)


def _sides(planes: Any) -> list[Any]:
    """The height and the width, which are known only when the file runs."""
    return [
        planes.op("Shape", start=axis, end=axis + 1, like=np.ones(1, int)).astype(np.float64)
        for axis in (2, 3)
    ]


def _pixel_centres(length: Traced, in_example: int) -> Any:
    graph, limit = length.graph, length.op("Squeeze").value
    return Traced(graph, graph.op("Range", 0.5, limit, 1.0), np.zeros(in_example))


def _weights(interpolation: str, pixels: Any, places: Any, start: Any, scale: Any) -> Any:
    """Each old pixel's weight in each new one. A filter widens as the image shrinks."""
    if interpolation != "nearest":
        return FILTERS[interpolation](abs(pixels - start - places * scale) / scale.clip(1))
    # Pillow adds up its steps, and their rounding picks between two pixels that are equally near.
    steps: Any = np.where(places > 1, scale, (places > 0) * (start + scale / 2))
    return (np.floor(steps.op("CumSum", 0)) + 0.5 == pixels).astype(np.float64)


def _in_16_bits(weights: Any) -> Any:
    """Round as torch does for 8-bit images: to the finest power of two that fits the largest."""
    largest = weights.op("ReduceMax", like=np.ones((1, 1)))
    unit = 2 ** np.floor(np.log(largest / (2**15 - 0.5)) / np.log(2) + 1)
    return np.rint(weights / unit) * unit
