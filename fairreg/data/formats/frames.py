"""The frames of a DICOM series, and what their headers say of each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fairreg.data.formats.dicom_display import numbers, tag_sources
from fairreg.data.groups import Floats


@dataclass(frozen=True, eq=False)
class Frame:
    """A file's only image, or the one at `index` of several."""

    path: Path
    header: Any
    index: int

    def tag(self, macro: str, keyword: str, length: int) -> Floats | None:
        """A vector from the frame's functional groups, or else from the file's own tags."""
        for source in tag_sources(self.header, macro, self.index):
            vector = np.array(numbers(source, keyword))
            if len(vector) == length and np.isfinite(vector).all():
                return vector
        return None


def of_each(frames: list[Frame], macro: str, keyword: str) -> Floats:
    """A number for each frame, or NaN where it states none."""
    stated = (frame.tag(macro, keyword, 1) for frame in frames)
    return np.array([np.nan if vector is None else vector[0] for vector in stated])


def differ(values: Floats) -> bool:
    """Whether the stated ones are not all the same."""
    return len(np.unique(values[~np.isnan(values)])) > 1
