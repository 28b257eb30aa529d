"""A volume as its file stores it, and the slices that are cut from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from fairreg.data.groups import Codes, Floats

Plane = Literal["axial", "coronal", "sagittal", "stored"]
PLANES: tuple[Plane, ...] = ("axial", "coronal", "sagittal")
THICK = 2  # Times a pixel's longer side.
MOST_TILT = math.radians(60)  # Up to it, thick oblique images stand for a plane as they are.
MAX_VOXELS = 2_000_000_000  # A tomosynthesis view of 3,328 x 4,096 x 140 is within it.
MAX_SIDE = 10_000
MAX_CUT_VOXELS = 600_000_000  # Only the slices that are cut are held in memory.


@dataclass(frozen=True)
class Stack:
    """What a header says, before any voxel is read.

    `take` reads the planes at some positions along an axis, as `numpy.take` gives them, with any
    padding masked. Row i of `steps` is one step along stored axis i, in mm towards the patient's
    head, back and left. Without them, the volume is cut along its first axis.
    """

    shape: tuple[int, ...]
    take: Callable[[int, Codes], NDArray[Any]]
    steps: Floats | None = None
    white: float | None = None  # If black is 0, and the format fixes both.
    inverted: bool = False  # Low values are white.
    aspect: float = 1.0  # A pixel's height over its width, if there are no steps.
    modality: str | None = None  # "CT", "MR" and so on.
    upright: bool = True  # Its images are turned by the patient's axes. Those of a breast are not.
    doubts: tuple[str, ...] = ()  # What may be wrong with it, where the header cannot settle that.

    def __post_init__(self) -> None:
        check_size(self.shape)
        if self.steps is not None and not abs(np.linalg.det(np.nan_to_num(self.steps))) > 0:
            raise ValueError("its header gives no usable orientation or spacing. Export it again.")

    @property
    def thick_plane(self) -> Plane | None:
        """The plane of the images, if they lie too far apart to be cut in another."""
        if self.steps is None:
            return None
        if not self.upright:
            return "stored"
        thick = self._thick_axis
        return None if thick is None else PLANES[self._axes().tolist().index(thick)]

    def is_cut_across(self, plane: Plane) -> bool:
        """Whether slices in this plane are made from the edges of thick images."""
        if plane == "stored" or self.thick_plane is None:
            return False
        own = self._thick_axis if self.upright else 0
        return bool(self._axes(PLANES.index(plane))[PLANES.index(plane)] != own)

    def slices(self, count: int, plane: Plane) -> tuple[NDArray[Any], float]:
        """The middles of `count` equal runs of planes, and a pixel's height over its width.

        Slices run from foot to head, front to back, or right to left. Within one, the head or
        else the front is at the top, and the patient's right or else the front is on the left.
        """
        axes, backwards = np.arange(3), np.zeros(3, bool)
        if plane != "stored" and self.steps is not None:
            cut = PLANES.index(plane)
            order = [cut, *(direction for direction in range(3) if direction != cut)]
            axes = self._axes(cut)[order]
            backwards = (self._steps[axes, order] < 0) ^ [False, plane != "axial", False]
        length = self.shape[axes[0]]
        if count * math.prod(self.shape) // length > MAX_CUT_VOXELS:
            raise ValueError(
                f"{count} slices of it are too large: the limit is {MAX_CUT_VOXELS // 10**6} "
                "million voxels. Take fewer slices, or resample it."
            )
        positions = (2 * np.arange(count) + 1) * length // (2 * count)
        planes = self.take(int(axes[0]), length - 1 - positions if backwards[0] else positions)
        planes = planes.transpose(*axes, *range(3, planes.ndim))
        flipped = np.flip(planes, tuple(axis for axis in (1, 2) if backwards[axis]))
        _, down, across = np.linalg.norm(self._steps, axis=1)[axes]
        return flipped, float(down / across)

    @property
    def _steps(self) -> Floats:
        return np.diag([1, self.aspect, 1]) if self.steps is None else self.steps

    @property
    def _thick_axis(self) -> int | None:
        spacing = np.linalg.norm(self._steps, axis=1)
        _, second, widest = np.sort(spacing)
        return int(spacing.argmax()) if widest >= THICK * second else None

    def _axes(self, cut: int | None = None) -> Codes:
        """The stored axes that point most nearly to the head, the back and the left.

        The direction `cut` gets the axis of thick images if they are near enough, or else two scans
        at 40 and 50 degrees would be cut in different ways.
        """
        nearness, thick = (
            np.abs(self._steps.T) / np.linalg.norm(self._steps, axis=1),
            self._thick_axis,
        )
        if cut is not None and thick is not None and nearness[cut, thick] > math.cos(MOST_TILT):
            nearness[cut, thick] += len(PLANES)
        return np.asarray(linear_sum_assignment(nearness, maximize=True)[1])


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a volume by its header, before it fills the memory."""
    if math.prod(shape) > MAX_VOXELS or max(shape) > MAX_SIDE:
        raise ValueError(
            f"it is too large: {' x '.join(map(str, shape))} voxels, where the limit is "
            f"{MAX_VOXELS // 10**9} billion, and {MAX_SIDE:,} along one side. Crop or resample it."
        )
