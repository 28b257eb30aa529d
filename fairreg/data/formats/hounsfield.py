"""The Hounsfield scale of CT, and how to tell whether values are on it."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Limits = tuple[float, float]
Units = Literal["hounsfield", "other"]

CT_LIMITS: Limits = (-1000.0, 1000.0)  # From air to dense bone.
AIR = (-1100, -500)  # With aerated lung. Scanners pad with lower values.
SOFT_TISSUE_PLUS_1024 = 900
LARGEST_NORMALISED = 20
NOT_HOUNSFIELD = (
    "its values are not in Hounsfield units, as those of a CT scan are, where air is -1000 and "
    "water 0. It may be another kind of scan, be rescaled, or be stored 1024 too high."
)


def find_units(values: NDArray[Any]) -> Units | None:
    """What a scan's values show their units to be. A crop of soft tissue does not show it."""
    values = values.ravel()[:: 1 + 2 * (values.size // 2_000_000)]
    air = np.mean((values > AIR[0]) & (values < AIR[1]))
    # Phase maps and subtractions go on below air, where CT has one padding value at most.
    below_air = np.mean((values > values.min()) & (values <= AIR[0]))
    if air > 0.002 and below_air < air / 4:
        return "hounsfield"
    too_bright = np.mean(values > SOFT_TISSUE_PLUS_1024) > 0.1
    return "other" if too_bright or np.abs(values).max() <= LARGEST_NORMALISED else None
