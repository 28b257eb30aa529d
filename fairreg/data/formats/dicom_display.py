"""DICOM's way from stored values to displayed ones (PS3.3 C.11).

pydicom's functions for this overflow on 8-bit and signed tables, and fail on empty tags.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

Values = NDArray[Any]
_WORD = 2**16
_STRAY_SHARE = 0.01  # Of the pixels, which lossy compression may take beyond the padding.
_PIXEL_SIZE_KEYWORDS = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "NominalScannedPixelSpacing",
    "PixelAspectRatio",
)


@dataclass(frozen=True)
class LookupTable:
    """One entry for each value from `first` on. Values beyond either end take that end's entry."""

    first: int
    entries: Values

    @classmethod
    def read(cls, item: Any, descriptor: str, data: str) -> "LookupTable | None":
        """The table under these two keywords, or None if it is empty or incomplete."""
        described, written = numbers(item, descriptor), item.get(data)
        if len(described) != 3 or written is None:
            return None
        count, first, bits = map(int, described)
        count = count % _WORD or _WORD
        if isinstance(written, bytes):
            _, little_endian = item.original_encoding
            entries = np.frombuffer(written, "<u2" if little_endian else ">u2", len(written) // 2)
        else:
            entries = np.atleast_1d(written)
        if bits <= 8 and len(entries) == (count + 1) // 2:  # Two entries share each word.
            entries = entries.astype("<u2").view(np.uint8)
        return cls(first, entries[:count].astype(np.float64)) if len(entries) >= count else None

    def look_up(self, values: Values, *, signed: bool) -> Values:
        """The entries for `values`, which are `signed` if the header lets them be negative."""
        # Files often hold a negative first value as an unsigned word.
        first = self.first - _WORD if signed and self.first >= _WORD // 2 else self.first
        index = (np.rint(values.astype(np.float64)) - first).clip(0, len(self.entries) - 1)
        return self.entries[index.astype(np.intp)]


@dataclass(frozen=True)
class Window:
    """The range of modality values that is shown, and the VOI LUT Function over it."""

    centre: float
    width: float
    function: str

    @property
    def limits(self) -> tuple[float, float]:
        """The values for black and white."""
        return self.centre - self.width / 2, self.centre + self.width / 2

    def show(self, values: Values) -> Values:
        """Display values in [0, 1]."""
        if self.function not in ("LINEAR", "LINEAR_EXACT", "SIGMOID"):
            raise ValueError(
                f"its VOILUTFunction is {self.function!r}, and DICOM defines only LINEAR, "
                "LINEAR_EXACT and SIGMOID. Correct the tag, or remove it."
            )
        offset, width = values - self.centre, self.width
        if self.function == "SIGMOID":
            return np.asarray(expit(4 * offset / width))
        # LINEAR counts whole values, so it is undefined below a width of 1.
        if self.function == "LINEAR" and width >= 1:
            offset, width = offset + 0.5, width - 1
        return (offset / width + 0.5).clip(0, 1) if width else offset > 0


def numbers(item: Any, keyword: str) -> list[float]:
    """A tag's values: none if it is absent or empty, and NaN for text that is no number."""
    written = item.get(keyword)
    if written is None or not str(written).strip():
        return []
    return [float(pd.to_numeric(value, errors="coerce")) for value in np.atleast_1d(written)]


def number(item: Any, keyword: str) -> float | None:
    """The first value of a tag that may be empty, but that the pixels depend on if it is not."""
    found = numbers(item, keyword)
    if found and not np.isfinite(found[0]):
        raise ValueError(f"its {keyword} is '{item.get(keyword)}', not a number. Correct the tag.")
    return found[0] if found else None


def modality_values(stored: Values, dataset: Any, frame: int = 0) -> Values:
    """Apply the modality lookup table, or else the rescale."""
    for source in tag_sources(dataset, "PixelValueTransformationSequence", frame):
        for item in source.get("ModalityLUTSequence") or ():
            if table := LookupTable.read(item, "LUTDescriptor", "LUTData"):
                return table.look_up(stored, signed=bool(dataset.get("PixelRepresentation")))
            if item.get("LUTData"):
                raise ValueError("its modality lookup table is incomplete. Export it again.")
        slope, intercept = number(source, "RescaleSlope"), number(source, "RescaleIntercept")
        if slope is not None or intercept is not None:
            # A slope of 0 would erase the image, so it can only mean that none was set.
            return stored.astype(np.float64) * (slope or 1) + (intercept or 0)
    return stored.astype(np.float64)


def find_voi(dataset: Any) -> LookupTable | Window | None:
    """The first usable VOI lookup table, or else the first usable window."""
    for source in tag_sources(dataset, "FrameVOILUTSequence"):
        for item in source.get("VOILUTSequence") or ():
            table = LookupTable.read(item, "LUTDescriptor", "LUTData")
            if table and np.ptp(table.entries):
                return table
        function = (source.get("VOILUTFunction") or "LINEAR").upper()
        centres, widths = numbers(source, "WindowCenter"), numbers(source, "WindowWidth")
        for centre, width in zip(centres, widths, strict=False):
            if np.isfinite([centre, width]).all() and width > 0:
                return Window(centre, width, function)
    return None


def apply_voi(values: Values, voi: LookupTable | Window, dataset: Any) -> Values:
    """Turn modality values into display values in [0, 1]."""
    if isinstance(voi, Window):
        return voi.show(values)
    # Scanners often declare 16 bits for entries of 12, so the entries set black and white.
    black, white = voi.entries.min(), voi.entries.max()
    entries = voi.look_up(values, signed=_may_be_negative(dataset))
    return np.asarray((entries - black) / (white - black))


def is_ct(dataset: Any) -> bool:
    """Whether the header states a CT slice. A scout or a screen capture is not one."""
    kind = str(getattr(dataset.get("SOPClassUID"), "name", ""))
    modality = dataset.get("Modality") or ("CT" if "CT Image" in kind else None)
    deep_grey = (dataset.get("BitsAllocated") or 0) > 8 and dataset.get("SamplesPerPixel") == 1
    return modality == "CT" and deep_grey and "LOCALIZER" not in (dataset.get("ImageType") or ())


def pixel_size(dataset: Any, frame: int = 0) -> tuple[float, float]:
    """A pixel's height and width: in mm, or else as a bare ratio."""
    for source in tag_sources(dataset, "PixelMeasuresSequence", frame):
        for keyword in _PIXEL_SIZE_KEYWORDS:
            size = numbers(source, keyword)
            if len(size) == 2 and all(0 < length < np.inf for length in size):
                return size[0], size[1]
    return 1.0, 1.0


def find_padding(stored: Values, dataset: Any) -> NDArray[np.bool_]:
    """Where the scanner filled in what it did not see (PS3.3 C.7.5.1.1.2)."""
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(stored.dtype.name, "")
    value = numbers(dataset, f"{prefix}PixelPaddingValue")[:1]
    if not value:
        return np.zeros(stored.shape, bool)
    limits = np.array(value + numbers(dataset, f"{prefix}PixelPaddingRangeLimit")[:1])
    if np.isnan(limits).any():
        return np.asarray(np.isnan(stored))
    if stored.itemsize == 2:  # Files often hold a negative value as an unsigned word, or back.
        limits = limits.astype(np.int64).astype(stored.dtype)
    below, above = stored < limits.min(), stored > limits.max()
    # Padding lies beyond the image's values. Some CT files state 0, which is water.
    is_tissue = min(below.mean(), above.mean()) > _STRAY_SHARE
    return np.asarray(~(below | above | is_tissue))


def is_inverted(dataset: Any) -> bool:
    """Whether low is white. Radiographs state one inversion in both tags, so they do not cancel."""
    return bool(
        dataset.get("PhotometricInterpretation") == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    )


def _may_be_negative(dataset: Any) -> bool:
    levels = 2 ** (dataset.get("BitsStored") or dataset.BitsAllocated)
    lowest = -levels // 2 if dataset.get("PixelRepresentation") else 0
    return bool(modality_values(np.array([lowest, lowest + levels - 1]), dataset).min() < 0)


def tag_sources(dataset: Any, macro: str, frame: int = 0) -> Iterator[Any]:
    """Where a frame's setting may be. Enhanced objects keep theirs in functional groups."""
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or ())[frame : frame + 1]
    for group in (*own, *(dataset.get("SharedFunctionalGroupsSequence") or ())[:1]):
        yield from group.get(macro) or ()
    yield dataset
