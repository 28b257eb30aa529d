"""A NIfTI volume, which is read one stored plane at a time."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairreg.data.formats.stacks import Stack, check_size
from fairreg.data.groups import Codes
from fairreg.errors import import_extra

BEST_GZIP_RATIO = 1032
CUT_SHORT = "it is cut short. Copy it again."
NO_ORIENTATION = (
    "the header gives no orientation, so it may be shown mirrored or in another plane than the "
    "others. Save it with its affine."
)
MIRRORED = (
    "the header's qform and sform are mirror images, and the sform is followed. If left and right "
    "are swapped, save it with the right affine."
)


def open_nifti(path: Path) -> Stack:
    """Read the header, and refuse what it shows to be no whole volume."""
    image = import_extra("nibabel", "nifti").load(path)
    shape, stored = tuple(map(int, image.shape)), image.dataobj
    if (channels := math.prod(shape[3:]) * len(stored.dtype.names or "1")) > 1:
        raise ValueError(
            f"it has {channels} channels or time points. Save one 3-D volume in each file."
        )
    if len(shape) < 3 or min(shape[:3]) < 2:
        raise ValueError(f"its shape is {shape}. Save one 3-D volume in each file.")
    if stored.dtype.kind not in "iuf":
        raise ValueError(f"it holds {stored.dtype}, and not one real number for each voxel.")
    check_size(shape[:3])
    most_bytes = path.stat().st_size * (BEST_GZIP_RATIO if path.suffix.lower() == ".gz" else 1)
    if math.prod(shape) * stored.dtype.itemsize > most_bytes:
        raise ValueError(CUT_SHORT)

    def take(axis: int, positions: Codes) -> NDArray[Any]:
        if axis == 2:
            # A gzip file is read forwards only, and its last plane shows that it is whole.
            wanted = sorted({*positions.tolist(), shape[2] - 1})
            by_position = dict(zip(wanted, _planes(path, stored, wanted), strict=True))
            parts = [by_position[position] for position in positions]
        else:
            parts = [
                plane.take(positions, axis) for plane in _planes(path, stored, range(shape[2]))
            ]
        slope, intercept = float(stored.slope), float(stored.inter)
        scaled = [
            (part.astype(np.float64) * slope + intercept).astype(np.float32) for part in parts
        ]
        return np.moveaxis(np.stack(scaled), 0, 2)

    plain = stored.dtype == np.uint8 and (stored.slope, stored.inter) == (1, 0)
    # NIfTI's coordinates point to the right, the front and the head.
    steps = image.affine[2::-1, :3].T * [1, -1, -1]
    return Stack(shape[:3], take, steps, 255.0 if plain else None, doubts=_doubts(image.header))


def _doubts(header: Any) -> tuple[str, ...]:
    if not (header["qform_code"] or header["sform_code"]):
        return (NO_ORIENTATION,)
    both = header["qform_code"] and header["sform_code"]
    # The qform's handedness is the sign in pixdim[0].
    mirrored = both and np.linalg.det(header.get_sform()) * header["pixdim"][0] < 0
    return (MIRRORED,) if mirrored else ()


def _planes(path: Path, stored: Any, positions: Iterable[int]) -> Iterator[NDArray[Any]]:
    """The unscaled planes at rising positions along the last axis."""
    size = math.prod(stored.shape[:2]) * stored.dtype.itemsize
    with import_extra("nibabel.openers", "nifti").ImageOpener(path) as file:
        for position in positions:
            try:
                file.seek(stored.offset + position * size)
                content = file.read(size)
            except EOFError:
                content = b""
            if len(content) < size:
                raise ValueError(CUT_SHORT)
            yield np.frombuffer(content, stored.dtype).reshape(stored.shape[:2], order="F")
