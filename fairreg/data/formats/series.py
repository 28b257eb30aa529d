"""A DICOM volume: a folder with one series in it, or one file of several frames."""

import itertools
import operator
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairreg.data.formats import dicom_display as display, series_checks as checks
from fairreg.data.formats.dicom import count_frames, frame_values, is_dicom, open_dicom
from fairreg.data.formats.dicom_display import number, tag_sources
from fairreg.data.formats.frames import Frame
from fairreg.data.formats.stacks import Stack, check_size
from fairreg.data.groups import Codes, Floats

SAME_POSITION_MM = 1e-3
SAME_DIRECTION = 1e-2
NUMBERS = re.compile(r"\d+")
LEFT_BY_SYSTEMS = ("__MACOSX", "Thumbs.db", "desktop.ini")


def is_hidden(name: str) -> bool:
    """Whether a name is one that operating systems leave in folders and archives."""
    return name.startswith(".") or name in LEFT_BY_SYSTEMS


def holds_frames(path: Path) -> bool:
    """Whether a DICOM file's header states several frames."""
    try:
        return count_frames(open_dicom(path, stop_before_pixels=True)) > 1
    except Exception:  # Reading it gives the reason.
        return False


def series_files(folder: Path) -> list[Path]:
    """The DICOM files directly in a folder."""
    files = (file for file in sorted(folder.iterdir()) if not is_hidden(file.name))
    return [file for file in files if file.is_file() and is_dicom(file)]


def open_series(path: Path) -> Stack:
    """Read the headers, and order the frames by their position."""
    files = series_files(path) if path.is_dir() else [path]
    check_size((len(files),))
    if path.is_dir():
        _check_none_is_damaged(path, files)
    frames = list(_frames(files))
    _check_alike(frames)
    first = frames[0].header
    shape = (len(frames), int(first.Rows), int(first.Columns))
    check_size(shape)
    checks.check_one_contrast(frames)
    frames, steps, gaps = _in_order(frames)
    checks.check_one_pass(frames, gaps)
    grey = str(first.get("PhotometricInterpretation")).startswith("MONOCHROME")
    white = (255.0 if _is_plain_8_bit(frames[0]) else None) if grey else 1.0

    def take(axis: int, positions: Codes) -> NDArray[Any]:
        if axis == 0:
            return np.ma.stack(list(_decoded([frames[position] for position in positions])))
        return np.ma.stack([values.take(positions, axis - 1) for values in _decoded(frames)])

    return Stack(
        shape, take, steps, white, display.is_inverted(first),
        aspect=operator.truediv(*display.pixel_size(first)),
        modality="CT" if display.is_ct(first) else first.get("Modality") or None,
        upright=not (first.get("Modality") == "MG" or "Breast" in _kind(first)),
        doubts=checks.find_holes(frames, gaps),
    )  # fmt: skip


def _check_none_is_damaged(folder: Path, files: list[Path]) -> None:
    """A failed copy leaves files that are empty or hold zeros, with names like the others'."""
    names = {NUMBERS.sub("", file.name) for file in files}
    for file in sorted(set(folder.iterdir()) - set(files)):
        if NUMBERS.sub("", file.name) in names and file.is_file() and not is_hidden(file.name):
            raise ValueError(f"{file.name} is empty or damaged. Copy that slice again.")


def _frames(files: list[Path]) -> Iterator[Frame]:
    for file in files:
        header = open_dicom(file, stop_before_pixels=True)
        # A DICOMDIR or a report lies beside the images, and has no size.
        if header.get("Rows") and header.get("Columns"):
            check_size((count_frames(header), header.Rows, header.Columns))
            yield from (Frame(file, header, index) for index in range(count_frames(header)))
        elif "CT Image" in (kind := _kind(header)) or "MR Image" in kind:
            raise ValueError(f"{file.name} is cut short. Copy it again.")


def _kind(header: Any) -> str:
    return str(getattr(header.file_meta.get("MediaStorageSOPClassUID"), "name", ""))


def _check_alike(frames: list[Frame]) -> None:
    if len(frames) < 2:
        raise ValueError(
            f"it holds {'one' if frames else 'no'} DICOM image, and a volume has several. Name "
            "the folder that directly holds the files of one series."
        )
    series = {frame.header.get("SeriesInstanceUID") for frame in frames}
    if len(series) > 1:
        raise ValueError(f"it holds {len(series)} series. Give each series a folder of its own.")
    if len({(frame.header.Rows, frame.header.Columns) for frame in frames}) > 1:
        raise ValueError("its images differ in size. Remove any scout or screen capture from it.")
    if len({str(frame.header.get("PhotometricInterpretation")) for frame in frames}) > 1:
        raise ValueError("its images differ in PhotometricInterpretation. Export the series again.")


def _in_order(frames: list[Frame]) -> tuple[list[Frame], Floats | None, Floats]:
    """The frames along their normal, the `Stack.steps`, and the gaps between neighbours."""
    places = _of_all(frames, "PlanePositionSequence", "ImagePositionPatient", 3)
    cosines = _of_all(frames, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    one_file = frames[0].path == frames[-1].path
    if one_file and (places is None or not np.ptp(places, axis=0).any()):
        checks.check_unplaced(frames)
        return frames, None, np.ones(len(frames) - 1)
    if places is None:
        checks.check_unplaced(frames)
        frames = _by_instance_number(frames)
        instances = [number(frame.header, "InstanceNumber") or 0 for frame in frames]
        return frames, None, np.diff(instances).clip(1)
    if cosines is None:
        cosines = np.array([[1.0, 0, 0, 0, 1, 0]])
    if np.ptp(cosines, axis=0).max() > SAME_DIRECTION:
        raise ValueError("its images lie in different planes. Remove any scout from it.")
    along_row, along_column = cosines[0].reshape(2, 3)
    normal = np.cross(along_row, along_column)
    order = np.argsort(places @ normal)
    gaps = np.diff(places[order] @ normal)
    if gaps.min() < SAME_POSITION_MM:
        raise ValueError(checks.AT_ONE_POSITION)
    down, across = display.pixel_size(frames[0].header, frames[0].index)
    steps = np.array([normal * gaps.mean(), along_column * down, along_row * across])
    # DICOM's coordinates point to the left, the back and the head.
    return [frames[place] for place in order], steps[:, ::-1], gaps


def _of_all(frames: list[Frame], macro: str, keyword: str, length: int) -> Floats | None:
    found = [frame.tag(macro, keyword, length) for frame in frames]
    lacking = [frame for frame, vector in zip(frames, found, strict=True) if vector is None]
    if 0 < len(lacking) < len(frames):
        raise ValueError(f"{lacking[0].path.name} has no {keyword}, unlike others. Remove it.")
    return None if lacking else np.array(found)


def _by_instance_number(frames: list[Frame]) -> list[Frame]:
    keys = [(number(frame.header, "InstanceNumber"), frame.index) for frame in frames]
    if len(set(keys)) < len(keys) or any(instance is None for instance, _ in keys):
        raise ValueError(
            "its images have neither an ImagePositionPatient nor each an InstanceNumber of their "
            "own, so their order is unknown. Export the series again."
        )
    return [frames[place] for place in sorted(range(len(keys)), key=keys.__getitem__)]


def _is_plain_8_bit(frame: Frame) -> bool:
    rescaled = any(
        number(source, "RescaleSlope") not in (None, 0, 1) or number(source, "RescaleIntercept")
        for source in tag_sources(frame.header, "PixelValueTransformationSequence")
    )
    header = frame.header
    return header.get("BitsAllocated") == 8 and not (rescaled or header.get("PixelRepresentation"))


def _decoded(frames: list[Frame]) -> Iterator[NDArray[np.float32]]:
    for _, of_one_file in itertools.groupby(frames, lambda frame: frame.path):
        wanted = list(of_one_file)
        indices = [frame.index for frame in wanted]
        for values in frame_values(wanted[0].path, wanted[0].header, indices):
            yield values.astype(np.float32)
