"""Brings a volume's slices to the display: one scale, true proportions, and a square."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch.nn import functional as F

from fairreg.data.formats.hounsfield import CT_LIMITS, Limits, Units, find_units
from fairreg.data.volumes import Slices
from fairreg.errors import InputError

# The centre and the width, in Hounsfield units.
WINDOWS = {"lung": (-600, 1500), "soft-tissue": (40, 400), "brain": (40, 80), "bone": (400, 1800)}
OWN_RANGE = "own"
LARGEST_PADDED_SIDE = 1024  # For a strip, whose square would be nearly all padding.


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

    Attributes
    ----------
    ct : bool
        On the fixed scale of CT, and not by its own range.
    outlier_share : float
        The share of voxels at either end that its own range leaves out.
    ceiling : float or None
        How far above white a value may lie, so that a bright lesion stands out and a spike does
        not swamp the rest. None leaves all values as they are, and padding too.
    """

    ct: bool
    outlier_share: float = 0.01
    ceiling: float | None = 2.0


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


def units_of(slices: Slices) -> Units | None:
    """What a volume's format, header and values show its units to be."""
    if slices.white or slices.modality not in (None, "CT", "OT"):
        return "other"
    return find_units(slices.values)


def is_ct(slices: Slices) -> bool:
    """Whether a volume is CT in Hounsfield units, by its values or else by its header."""
    units = units_of(slices)
    return units == "hounsfield" or (units is None and slices.modality == "CT")


def show(slices: Slices, window: Limits | None, scale: Scale | None = None) -> list[ShownSlice]:
    """Apply the window, or else the range that the format fixes, or else the scale."""
    scale = scale or Scale(ct=is_ct(slices))
    values, unseen = slices.values, slices.outside
    if slices.padding and scale.ceiling:
        unseen = unseen | (values == values.clip(*slices.padding))
    if window:
        values = values.clip(*window)
    if window or slices.white:
        black, white = window or (0, slices.white or 1)
    elif scale.ct:
        black, white = CT_LIMITS
    else:
        seen = values[~unseen] if scale.ceiling and not unseen.all() else values
        black, white = _own_limits(seen, scale)
    shown = ((values - black) / ((white - black) or 1)).astype(np.float32)
    shown = 1 - shown if slices.inverted else shown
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
