"""Shows a volume's slices as the training volumes' were: in one plane, scale and shape."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch.nn import functional as F

from fairreg.data.formats import hounsfield
from fairreg.data.formats.hounsfield import Limits, Units
from fairreg.data.formats.stacks import Plane
from fairreg.data.volumes import Slices, read_slices
from fairreg.errors import FairregWarning, InputError

# The centre and the width, in Hounsfield units.
WINDOWS = {"lung": (-600, 1500), "soft-tissue": (40, 400), "brain": (40, 80), "bone": (400, 1800)}
OWN_RANGE = "own"
LARGEST_PADDED_SIDE = 1024  # For a strip, whose square would be nearly all padding.
VOLUMES_SAMPLED = 8


@dataclass(frozen=True, eq=False)
class ShownSlice:
    """An image with black at 0 and white at 1, from which no encoder learns a range."""

    display_ready: ClassVar[bool] = True

    pixels: NDArray[np.float32]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.pixels, dtype)


@dataclass(frozen=True)
class Scale:
    """How a deep volume is shown when there is no window.

    `ceiling` is how far above white a value may lie, so that a bright lesion stands out and a spike
    does not swamp the rest. None leaves all values as they are, and padding too.
    """

    ct: bool  # On the fixed scale of CT, and not by its own range.
    outlier_share: float = 0.01  # Of the voxels at either end, which its own range leaves out.
    ceiling: float | None = 2.0


@dataclass(frozen=True)
class Viewing:
    """The part of a `VolumeEncoder`'s state that is its own."""

    plane: Plane  # In which every volume is cut.
    scale: Scale
    units: Units | None  # Those that a fixed scale or a window is in, if they are known.
    masked: bool  # NaN marks what lies outside a mask.

    @classmethod
    def learn(cls, volumes: Sequence[Any], count: int, window: Any) -> Self:
        """Read an evenly spaced sample of the training volumes."""
        planes: Counter[Plane] = Counter()
        found: set[Units | None] = set()
        ct = masked = False
        for position in range(0, len(volumes), -(-len(volumes) // VOLUMES_SAMPLED)):
            slices = read_slices(volumes[position], count)
            planes.update(filter(None, [slices.stack.thick_plane]))
            found.add(slices.units)
            ct, masked = ct or slices.is_ct, masked or bool(slices.outside.any())
        if masked:
            warnings.warn(
                "Some training volumes hold NaN. It is taken to mark what lies outside a mask, and "
                "is shown as black, in new volumes too.",
                FairregWarning,
                stacklevel=3,
            )
        limits = window_limits(window)
        units: Units | None = None
        ct = ct and not (isinstance(window, str) and window == OWN_RANGE)
        if (ct and "hounsfield" in found) or _is_for_ct(limits):
            units = "hounsfield"
        elif limits and found == {"other"}:
            units = "other"
        return cls(max(planes, key=planes.__getitem__, default="axial"), Scale(ct), units, masked)

    def show(self, volume: Any, count: int, window: Any) -> list[ShownSlice]:
        """Cut and scale one volume, or refuse it if it would mislead the model."""
        slices = read_slices(volume, count, self.plane)
        if not self.masked and slices.outside.any():
            raise InputError(
                f"{_name(volume)} holds NaN, unlike the training volumes. If that marks what lies "
                "outside a mask, replace it with the background's value."
            )
        if not _is_8_bit_array(volume):  # The encoder's probe is one, and must get through.
            self._check_units(volume, slices)
        return show(slices, window_limits(window), self.scale)

    def check(self, volumes: Sequence[Any]) -> None:
        """Refuse what `show` lets through. No file is read."""
        if self.units == "hounsfield":
            of_each_type = volumes if isinstance(volumes, list) else volumes[:1]
            for volume in filter(_is_8_bit_array, of_each_type):
                self._check_units(volume, read_slices(volume, 1))

    def _check_units(self, volume: Any, slices: Slices) -> None:
        if self.units is None or slices.units in (None, self.units):
            return
        if self.units == "other":
            raise InputError(
                f"{_name(volume)} is in Hounsfield units, and the training volumes were not. Store "
                "it as they were stored, or fit again on volumes like it."
            )
        raise InputError(
            f"{_name(volume)} cannot be shown on this model's CT scale: "
            f"{hounsfield.NOT_HOUNSFIELD} Convert it. Or fit with window={OWN_RANGE!r}, which "
            "scales each volume by its own range, or with a centre and a width in your volumes' "
            "units."
        )


def window_limits(window: Any) -> Limits | None:
    """The values for black and white, from a name or from a centre and a width."""
    if window is None:
        return None
    if isinstance(window, str):
        if window == OWN_RANGE:
            return None
        name = window.strip().lower().replace(" ", "-").replace("_", "-")
        given: Any = WINDOWS.get(name) or window.split(",")
    else:
        given = window
    try:
        centre, width = map(float, given)
    except (TypeError, ValueError):
        centre = width = np.nan
    if not (np.isfinite([centre, width]).all() and width > 0):
        raise InputError(
            f"window must be {', '.join([*WINDOWS, OWN_RANGE])}, or a centre and a width above 0 "
            f"such as (40, 400), not {window!r}."
        )
    return centre - width / 2, centre + width / 2


def _is_for_ct(window: Limits | None) -> bool:
    """A named window, or one that starts below water and would show shifted tissue as white."""
    if window is None:
        return False
    black, white = window
    like_ct = black < -hounsfield.LARGEST_NORMALISED and white < hounsfield.SOFT_TISSUE_PLUS_1024
    return like_ct or window in map(window_limits, WINDOWS)


def _is_8_bit_array(volume: Any) -> bool:
    return isinstance(volume, np.ndarray) and volume.dtype == np.uint8


def _name(volume: Any) -> str:
    return f"The volume {volume}" if isinstance(volume, str | os.PathLike) else "A volume in X"


def show(slices: Slices, window: Limits | None, scale: Scale | None = None) -> list[ShownSlice]:
    """Apply the window, or else the range that the format fixes, or else the scale."""
    scale = scale or Scale(slices.is_ct)
    values, unseen, stack = slices.values, slices.outside, slices.stack
    if scale.ceiling:
        unseen = unseen | slices.padding
    if window:
        values, (black, white) = values.clip(*window), window
    elif stack.white:
        black, white = 0, stack.white
    elif scale.ct:
        black, white = hounsfield.CT_LIMITS
    else:
        seen = values[~unseen] if scale.ceiling and not unseen.all() else values
        black, white = _own_limits(seen, scale)
    shown = ((values - black) / ((white - black) or 1)).astype(np.float32)
    shown = 1 - shown if stack.inverted else shown
    shown = shown.clip(0, scale.ceiling) if scale.ceiling else shown
    shown[unseen] = 0
    return list(map(ShownSlice, _to_square(shown, slices.aspect)))


def _own_limits(values: NDArray[Any], scale: Scale) -> Limits:
    share = scale.outlier_share
    black, white = np.quantile(values, [share, 1 - share]).tolist()
    if scale.ceiling and (tissue := values[values > black]).size:
        # Without the background, of which a masked volume may hold any amount.
        white = float(np.quantile(tissue, 1 - share, method="lower"))
    return (black, white) if white > black else (float(values.min()), float(values.max()))


def _to_square(slices: NDArray[np.float32], aspect: float) -> NDArray[np.float32]:
    """Pad with black, so that any image encoder sees the whole patient in true proportions."""
    images = torch.from_numpy(slices.reshape(*slices.shape[:3], -1)).permute(0, 3, 1, 2)
    stored, extents = slices.shape[1:3], np.array(slices.shape[1:3]) * [aspect, 1]
    side = min(max(stored), max(LARGEST_PADDED_SIDE, 4 * math.isqrt(math.prod(stored))))
    height, width = (side * extents / extents.max()).round().clip(1).astype(int).tolist()
    if (height, width) != images.shape[2:]:
        images = F.interpolate(images, (height, width), mode="bilinear", antialias=True)
    left, top = (side - width) // 2, (side - height) // 2
    padded = F.pad(images, (left, side - width - left, top, side - height - top))
    return padded.permute(0, 2, 3, 1).numpy()
