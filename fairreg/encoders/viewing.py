"""Learns from the training volumes how all are cut and scaled, and holds new volumes to it."""

import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fairreg.data.formats.hounsfield import (
    LARGEST_NORMALISED,
    NOT_HOUNSFIELD,
    SOFT_TISSUE_PLUS_1024,
    Limits,
    Units,
)
from fairreg.data.formats.stacks import Plane
from fairreg.data.volumes import Slices, read_slices
from fairreg.encoders.slices import (
    OWN_RANGE,
    WINDOWS,
    Scale,
    ShownSlice,
    is_ct,
    show,
    units_of,
    window_limits,
)
from fairreg.errors import FairregWarning, InputError

VOLUMES_SAMPLED = 8


@dataclass(frozen=True)
class Viewing:
    """The part of a `VolumeEncoder`'s state that is its own.

    Attributes
    ----------
    plane : str
        In which every volume is cut.
    scale : Scale
    units : str or None
        Those that a fixed scale or a window is in, if they are known.
    masked : bool
        NaN marks what lies outside a mask.
    """

    plane: Plane
    scale: Scale
    units: Units | None
    masked: bool

    @classmethod
    def learn(cls, volumes: Sequence[Any], count: int, window: Any) -> Self:
        """Read an evenly spaced sample of the training volumes."""
        planes: Counter[Plane] = Counter()
        found: set[Units | None] = set()
        ct = masked = False
        for position in range(0, len(volumes), -(-len(volumes) // VOLUMES_SAMPLED)):
            slices = read_slices(volumes[position], count)
            planes.update([slices.thick_plane] if slices.thick_plane else [])
            found.add(units_of(slices))
            ct, masked = ct or is_ct(slices), masked or bool(slices.outside.any())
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

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**{**saved, "scale": Scale(**saved["scale"])})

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
        if self.units is None or units_of(slices) in (None, self.units):
            return
        if self.units == "other":
            raise InputError(
                f"{_name(volume)} is in Hounsfield units, and the training volumes were not. Store "
                "it as they were stored, or fit again on volumes like it."
            )
        raise InputError(
            f"{_name(volume)} cannot be shown on this model's CT scale: {NOT_HOUNSFIELD} Convert "
            f"it. Or fit with window={OWN_RANGE!r}, which scales each volume by its own range, or "
            "with a centre and a width in your volumes' units."
        )


def _is_for_ct(window: Limits | None) -> bool:
    """A named window, or one that starts below water and would show shifted tissue as white."""
    if window is None:
        return False
    black, white = window
    like_ct = black < -LARGEST_NORMALISED and white < SOFT_TISSUE_PLUS_1024
    return like_ct or window in map(window_limits, WINDOWS)


def _is_8_bit_array(volume: Any) -> bool:
    return isinstance(volume, np.ndarray) and volume.dtype == np.uint8


def _name(volume: Any) -> str:
    return f"The volume {volume}" if isinstance(volume, str | os.PathLike) else "A volume in X"
