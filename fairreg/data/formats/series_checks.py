"""Whether ordered frames are one whole pass over the body, in one contrast and at one time."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fairreg.data.formats.dicom_display import is_ct, numbers, tag_sources
from fairreg.data.formats.frames import Frame, differ, of_each
from fairreg.data.groups import Floats

EVEN = 1.1  # The largest of some numbers over the smallest.
UNEVEN = 1.6  # Positions that are rounded to millimetres give gaps of 2 and 3.
PAUSE_SECONDS = 5  # Between two passes. Within one, neighbouring slices are closer in time.
CONTENT = "FrameContentSequence"
# Each tag with the functional group that holds it in an enhanced file.
CONTRASTS = {
    "EchoNumbers": "MREchoSequence",
    "EchoTime": "MREchoSequence",
    "EffectiveEchoTime": "MREchoSequence",
    "DiffusionBValue": "MRDiffusionSequence",
}
TIMES = ("TemporalPositionIdentifier", "TemporalPositionIndex")
PASSES = ("AcquisitionNumber", "FrameAcquisitionNumber")
AT_ONE_POSITION = (
    "several of its images lie at one position, as copies, contrast phases, echoes, b-values or "
    "time points do. Keep one image for each position."
)


def check_one_contrast(frames: list[Frame]) -> None:
    """Refuse echoes, b-values, or magnitude and phase, wherever their frames lie."""
    for keyword, macro in CONTRASTS.items():
        values = of_each(frames, macro, keyword)
        if differ(values) and np.nanmax(values) > EVEN * np.nanmin(values):
            raise ValueError(_mixed("echoes or b-values", keyword))
    components = {
        source.get("ComplexImageComponent")
        for frame in frames
        for source in tag_sources(frame.header, "MRImageFrameTypeSequence", frame.index)
    }
    if len(components - {None, "MIXED"}) > 1:
        raise ValueError(_mixed("kinds of image", "ComplexImageComponent"))


def check_unplaced(frames: list[Frame]) -> None:
    """Refuse frames without positions of their own, if their other tags show a repeated one."""
    header = frames[0].header
    # Nuclear medicine lists the frames' slices in one tag.
    places = np.array(numbers(header, "SliceVector"))
    if not differ(places):
        places = of_each(frames, CONTENT, "InStackPositionNumber")
    if differ(places):
        repeated = len(np.unique(places)) < len(places)
    else:
        stated = frames[0].tag("PlanePositionSequence", "ImagePositionPatient", 3) is not None
        kind = getattr(header.get("SOPClassUID"), "name", "")
        sectional = any(f"Enhanced {modality}" in kind for modality in ("CT", "MR", "PET"))
        timed = any(differ(of_each(frames, CONTENT, keyword)) for keyword in TIMES)
        repeated = timed or (stated and sectional)
    if repeated:
        raise ValueError(AT_ONE_POSITION)


def check_one_pass(frames: list[Frame], gaps: Floats) -> None:
    """Refuse passes over one region, whose slices would be shuffled together."""
    labels = {keyword: of_each(frames, CONTENT, keyword) for keyword in TIMES}
    # MRI often takes its odd and its even slices in turn, and then they are evenly spaced.
    if is_ct(frames[0].header) or gaps.max() > EVEN * gaps.min():
        labels |= {keyword: of_each(frames, CONTENT, keyword) for keyword in PASSES}
    if is_ct(frames[0].header):
        labels["AcquisitionTime"] = _passes_by_time(frames)
    for keyword, each in labels.items():
        if _alternate(each.astype(str).tolist()):
            raise ValueError(_mixed("contrast phases or time points over one region", keyword))
    growth = np.log(gaps[1:] / gaps[:-1])
    zigzag = (np.abs(growth[1:]) > np.log(UNEVEN)) & (growth[1:] * growth[:-1] < 0)
    if zigzag.sum() >= max(4, len(gaps) / 4):
        raise ValueError(
            "its slices lie close together and far apart by turns, as those of two contrast phases "
            "do. Give each pass a folder of its own, or copy the series again if slices were lost."
        )


def find_holes(frames: list[Frame], gaps: Floats) -> tuple[str, ...]:
    """Refuse a hole of several slices. One lost slice is a doubt, as is a gap left on purpose."""
    # A series may change its thickness, as older head CT does, so any run of even gaps counts.
    runs = sliding_window_view(gaps, min(3, len(gaps)))
    even = runs[runs.max(axis=1) <= EVEN * runs.min(axis=1)]
    usual = even.max(initial=np.quantile(gaps, 0.5, method="lower"))
    thickness = np.nan_to_num(of_each(frames, "PixelMeasuresSequence", "SliceThickness"))
    # Where the thickness changes, the thicker slice may cover the gap.
    covered = np.maximum(thickness[1:], thickness[:-1]) * differ(thickness)
    lost = np.rint(gaps / np.maximum(usual, covered)) - 1
    counted = _numbering(frames)
    unbroken = counted is not None and bool((counted == 1).all())
    if counted is not None:
        # Numbers that skip as far as the positions do show a hole among thin slices, too.
        ratios = (gaps / counted)[:, None] / np.unique(gaps[counted == 1].round(3)).clip(1e-3)
        skipped = ((ratios < EVEN) & (ratios > 1 / EVEN)).any(axis=1)
        lost = np.maximum(lost, (counted - 1) * skipped)
    most, where = int(lost.max()), f"after {frames[lost.argmax()].path.name}"
    if most < 1:
        return ()
    if unbroken:
        return (f"there is a gap {where}, although the images are numbered without one.",)
    if most > 1:
        raise ValueError(
            f"about {most} slices are missing in one gap, {where}. Copy or export the series again."
        )
    return (f"a slice seems to be missing, {where}.",)


def _numbering(frames: list[Frame]) -> Floats | None:
    """How far the scanner's count goes on from each frame to the next, if it follows them."""
    for keyword in ("InStackPositionNumber", "InstanceNumber"):
        steps = np.diff(of_each(frames, CONTENT, keyword))
        if (steps > 0).all() or (steps < 0).all():
            return np.abs(steps)
    return None


def _passes_by_time(frames: list[Frame]) -> Floats:
    """A number for each frame, which rises after each pause in the scan."""
    clock = of_each(frames, CONTENT, "AcquisitionTime")  # As HHMMSS.
    seconds = clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100
    moments = np.unique(seconds)
    starts = moments[1:][np.diff(moments) > PAUSE_SECONDS]
    return np.searchsorted(starts, np.nan_to_num(seconds), side="right").astype(float)


def _alternate(labels: Sequence[Any]) -> bool:
    """Passes that follow one another along the body, or barely overlap, do not."""
    return sum(a != b for a, b in itertools.pairwise(labels)) >= 2 * len(set(labels))


def _mixed(what: str, keyword: str) -> str:
    return f"it holds several {what}, which differ in {keyword}. Export each as its own series."
