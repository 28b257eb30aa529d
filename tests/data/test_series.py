"""A series is one whole pass in one contrast, as single files or as an enhanced object."""

import numpy as np
import pydicom
import pytest
from pydicom import uid

import fairreg
from fairreg.data.volumes import read_slices
from phantoms import write_dicom

pytestmark = pytest.mark.filterwarnings("error")

EVEN = 2.0 * np.arange(12)
BY_TURNS, IN_HALVES = np.arange(12) % 2, np.arange(12) // 6
MACROS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "EffectiveEchoTime": "MREchoSequence",
    "DiffusionBValue": "MRDiffusionSequence",
    "ComplexImageComponent": "MRImageFrameTypeSequence",
}


def planes(n):
    return np.arange(n, dtype=np.uint16)[:, None, None] + np.zeros((n, 6, 6), np.uint16)


def tags_of_each(heights, columns):
    columns = {"ImagePositionPatient": [[0, 0, z] for z in heights], **columns}
    lists = [np.asarray(column).tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def files(folder, heights, modality="MR", **columns):
    for k, tags in enumerate(tags_of_each(heights, columns)):
        write_dicom(folder / f"IM{k}", planes(len(heights))[k], Modality=modality, **tags)
    return folder


def enhanced(folder, heights, modality="MR", **columns):
    groups = []
    for tags in tags_of_each(heights, columns):
        groups.append(group := pydicom.Dataset())
        for keyword, value in tags.items():
            macro = MACROS.get(keyword, "FrameContentSequence")
            group.setdefault(macro, [pydicom.Dataset()]).value[0].update({keyword: value})
    return write_dicom(
        folder / "frames", planes(len(heights)), PerFrameFunctionalGroupsSequence=groups,
        Modality=modality, SOPClassUID=getattr(uid, f"Enhanced{modality}ImageStorage"),
    )  # fmt: skip


def assert_read_in_order(path, n):
    np.testing.assert_array_equal(read_slices(path, n, "stored").values, planes(n))


@pytest.mark.parametrize(
    ("write", "modality", "keyword", "values"),
    [
        (files, "MR", "EchoNumbers", 1 + IN_HALVES),
        (files, "MR", "EchoTime", 10 + 80 * BY_TURNS),
        (files, "MR", "DiffusionBValue", 1000.0 * BY_TURNS),
        (files, "MR", "TemporalPositionIdentifier", 1 + BY_TURNS),
        (files, "CT", "AcquisitionNumber", 1 + BY_TURNS),
        (files, "CT", "AcquisitionTime", [f"10{15 + k % 2}0{k / 10}" for k in range(12)]),
        (enhanced, "MR", "EffectiveEchoTime", 2.3 + 2.3 * BY_TURNS),
        (enhanced, "MR", "DiffusionBValue", 800.0 * IN_HALVES),
        (enhanced, "MR", "ComplexImageComponent", ["MAGNITUDE", "PHASE"] * 6),
        (enhanced, "MR", "TemporalPositionIndex", 1 + BY_TURNS),
        (enhanced, "CT", "FrameAcquisitionNumber", 1 + BY_TURNS),
    ],
)
def test_a_mixture_is_refused_even_at_even_positions(tmp_path, write, modality, keyword, values):
    with pytest.raises(fairreg.InputError, match=f"differ in {keyword}\\."):
        read_slices(write(tmp_path, EVEN, modality, **{keyword: values}))


@pytest.mark.parametrize("write", [files, enhanced])
@pytest.mark.parametrize("offset", [0.01, 0.5, 1.5])
def test_two_passes_without_a_tag_show_in_their_positions(tmp_path, write, offset):
    with pytest.raises(fairreg.InputError, match="two contrast phases"):
        read_slices(write(tmp_path, 5 * (np.arange(12) // 2) + offset * BY_TURNS))


@pytest.mark.parametrize(
    "columns",
    [{}, {"TemporalPositionIndex": range(1, 13)}, {"InStackPositionNumber": [1, 2, 3] * 4}],
)
def test_frames_at_one_position_are_no_volume(tmp_path, columns):
    with pytest.raises(fairreg.InputError, match="one position"):
        read_slices(enhanced(tmp_path, np.zeros(12), **columns))


def test_gated_spect_is_refused_and_plain_spect_is_read(tmp_path):
    assert_read_in_order(write_dicom(tmp_path / "a", planes(6), SliceVector=[*range(1, 7)]), 6)
    with pytest.raises(fairreg.InputError, match="time points"):
        read_slices(write_dicom(tmp_path / "a", planes(6), SliceVector=[1, 2, 3] * 2))


@pytest.mark.parametrize(
    ("write", "heights", "modality", "columns"),
    [
        (files, EVEN, "MR", {"AcquisitionNumber": 1 + BY_TURNS}),
        (files, EVEN, "MR", {"EchoTime": 2.3 + 0.02 * IN_HALVES}),
        (files, EVEN, "CT", {"AcquisitionNumber": 1 + IN_HALVES}),
        (files, EVEN, "CT", {"AcquisitionTime": ["105959", "110001"] * 6}),
        (files, EVEN, "CT", {"AcquisitionTime": [f"10{10 + k // 3}00" for k in range(12)]}),
        (files, np.round(2.5 * np.arange(12) + 0.01), "CT", {}),
        (files, [*EVEN[:10], 28, 38], "CT", {"SliceThickness": [2] * 10 + [10] * 2}),
        (files, EVEN, "CT", {"InstanceNumber": np.arange(12) + 100 * IN_HALVES}),
        (files, EVEN, "CT", {"InstanceNumber": range(1, 24, 2)}),
        (enhanced, np.zeros(12), "MR", {"InStackPositionNumber": range(1, 13)}),
    ],
    ids=[
        "odd and even slices in turn", "stations with their shortest echo", "chest, then abdomen",
        "across the hour", "step and shoot", "rounded positions", "two thick slices on top",
        "numbered anew", "every second image kept", "positions removed",
    ],
)  # fmt: skip
def test_what_scanners_do_on_purpose_is_read(tmp_path, write, heights, modality, columns):
    assert_read_in_order(write(tmp_path, heights, modality, **columns), 12)


@pytest.mark.parametrize(
    ("write", "keyword"), [(files, "InstanceNumber"), (enhanced, "InStackPositionNumber")]
)
def test_the_numbering_tells_two_slabs_from_a_hole(tmp_path, write, keyword):
    heights, numbers = EVEN + 20 * IN_HALVES, np.arange(1, 13)
    with pytest.warns(fairreg.FairregWarning, match="numbered without one"):
        assert_read_in_order(write(tmp_path, heights, **{keyword: numbers}), 12)
    with pytest.raises(fairreg.InputError, match="about 10 slices are missing"):
        read_slices(write(tmp_path, heights, **{keyword: numbers + 10 * IN_HALVES}))


def test_a_hole_among_thin_slices_is_not_hidden_by_thick_ones(tmp_path):
    heights, numbers = [0, 1, 2, 7, 8, 13, 18, 23, 28], [20, 19, 18, 13, 12, 11, 10, 9, 8]
    with pytest.raises(fairreg.InputError, match="4 slices are missing in one gap, after IM2"):
        read_slices(files(tmp_path, heights, InstanceNumber=numbers))
