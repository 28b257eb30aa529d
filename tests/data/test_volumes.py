import itertools
import shutil
import tracemalloc
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from nibabel.testing import data_path
from scipy.spatial.transform import Rotation

import fairreg
from fairreg.data.inputs import as_inputs
from fairreg.data.volumes import read_slices, volume_hash
from phantoms import phantom, write_frames, write_nifti, write_series

VOLUME = phantom(np.random.default_rng(0), lesion=True)
FLIPS = [axes for count in range(4) for axes in itertools.combinations(range(3), count)]
PYDICOM_FILES = Path(pydicom.__file__).parent / "data" / "test_files"


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("write", [write_nifti, write_series, write_frames])
def test_all_48_orientations_give_the_same_slices(tmp_path, write, order):
    volume = VOLUME[:9, :6, :7]
    for number, flips in enumerate(FLIPS):
        path = tmp_path / f"{number}{'.nii.gz' * (write is write_nifti)}"
        found = read_slices(write(path, volume, order, flips), 4)
        np.testing.assert_array_equal(found.values, volume[[1, 3, 5, 7]])
        assert found.aspect == pytest.approx(1.25)


def test_nibabels_sample_is_cut_as_nibabel_orients_it():
    path = data_path / "anatomical.nii"
    ras = nibabel.as_closest_canonical(nibabel.load(path)).get_fdata()
    found = read_slices(path, ras.shape[2]).values
    np.testing.assert_array_equal(found, ras[::-1, ::-1].transpose(2, 1, 0))


def test_pydicoms_series_is_ordered_by_position_and_rescaled():
    folder = PYDICOM_FILES / "dicomdirtests" / "98892001" / "CT5N"
    files = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda f: f.ImagePositionPatient[2])
    expected = [pydicom.pixels.apply_modality_lut(f.pixel_array, f) for f in files]
    np.testing.assert_array_equal(read_slices(folder, 5).values, expected)


@pytest.mark.parametrize("name", ["rtdose.dcm", "examples_ybr_color.dcm"])
def test_frames_without_positions_of_their_own_keep_their_order(name):
    stored = pydicom.dcmread(PYDICOM_FILES / name).pixel_array
    found = read_slices(PYDICOM_FILES / name, len(stored))
    np.testing.assert_allclose(found.values * (255 if found.stack.white else 1), stored, rtol=1e-6)


def test_a_nifti_files_scaling_applies_and_nan_is_background(tmp_path):
    image = nibabel.load(write_nifti(tmp_path / "plain.nii", VOLUME))
    scaled = nibabel.Nifti1Image(image.get_fdata() / 7 + 3, image.affine, dtype=np.int16)
    scaled.to_filename(tmp_path / "scaled.nii")
    np.testing.assert_allclose(
        read_slices(tmp_path / "scaled.nii", 24).values, VOLUME / 7 + 3, atol=0.01
    )
    masked = write_nifti(tmp_path / "masked.nii", np.where(VOLUME < 100, np.nan, VOLUME))
    darkest = VOLUME[VOLUME >= 100].min()
    np.testing.assert_array_equal(read_slices(masked, 24).values, VOLUME.clip(darkest))


def test_what_lies_beside_a_series_is_ignored_and_names_do_not_count(tmp_path):
    first = Path(write_series(tmp_path / "a", VOLUME))
    second = shutil.copytree(first, tmp_path / "b")
    (second / "IM0").rename(second / "zz.dcm")
    shutil.copy(second / "IM1", second / "._IM1")
    (second / "README.txt").write_text("A phantom")
    assert volume_hash(first) == volume_hash(second)
    shutil.copy(PYDICOM_FILES / "dicomdirtests" / "DICOMDIR", second)
    np.testing.assert_array_equal(read_slices(second, 24).values, VOLUME)


def upwards(folder):
    return sorted(folder.iterdir(), key=lambda file: pydicom.dcmread(file).ImagePositionPatient[2])


def lose(folder, positions):
    for file in np.array(upwards(folder))[list(positions)]:
        file.unlink()


def edit(path, **tags):
    image = pydicom.dcmread(path)
    image.update(tags)
    image.save_as(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: edit(f / "IM3", SeriesInstanceUID="1.2.3"), "2 series"),
        (lambda f: shutil.copy(f / "IM3", f / "IM3 copy"), "one position"),
        (lambda f: edit(f / "IM3", ImageOrientationPatient=[0, 1, 0, 0, 0, 1]), "scout"),
        (lambda f: edit(f / "IM3", ImagePositionPatient=None), "IM3 has no ImagePosition"),
        (lambda f: edit(f / "IM3", Rows=10), "differ in size"),
        (lambda f: edit(f / "IM3", PhotometricInterpretation="MONOCHROME1"), "Photometric"),
        (lambda f: upwards(f)[0].write_bytes(bytes(2000)), "empty or damaged"),
        (lambda f: (f / "IM3").write_bytes((f / "IM3").read_bytes()[:400]), "IM3 is cut short"),
        (lambda f: (f / "IM3").write_bytes(b""), "IM3 is empty"),
        (lambda f: lose(f, range(5, 20)), "about 15 slices are missing"),
        (lambda f: lose(f, [5, 6, 7, 9, 10, 11]), "slices are missing"),
        (lambda f: [edit(p, AcquisitionNumber=k % 2) for k, p in enumerate(upwards(f))], "phases"),
        (lambda f: [file.unlink() for file in f.iterdir()], "no DICOM image"),
    ],
)
def test_a_folder_that_is_not_one_whole_series_is_refused(tmp_path, damage, message):
    damage(Path(write_series(tmp_path, VOLUME)))
    with pytest.raises(fairreg.InputError, match=message):
        read_slices(tmp_path)


def test_a_time_series_is_refused():
    with pytest.raises(fairreg.InputError, match="one 3-D volume"):
        read_slices(data_path / "example4d.nii.gz")


def test_too_large_a_volume_is_refused_by_its_header_alone(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((4000, 4000, 4000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    edit(write_frames(tmp_path / "huge.dcm", VOLUME), NumberOfFrames=2**30)
    for name in ("huge.nii", "huge.dcm"):
        with pytest.raises(fairreg.InputError, match=f"{name}: it is too large"):
            fairreg.ERMClassifier(encoder="cnn").fit([tmp_path / name] * 4, [0, 1] * 2)


def test_paths_are_recognised_and_an_odd_one_is_named(tmp_path):
    paths = [
        write_nifti(tmp_path / "a.NII.GZ", VOLUME),
        write_series(tmp_path / "b", VOLUME),
        write_frames(tmp_path / "c.dcm", VOLUME),
    ]
    assert {as_inputs([path]).kind for path in paths} == {"volumes"}
    assert as_inputs([tmp_path / "b" / "IM0"]).kind == "images"
    (reason,) = fairreg.find_unreadable([*paths, tmp_path / "b" / "IM0"]).values()
    assert "IM0: it holds one DICOM image" in reason


@pytest.mark.filterwarnings("error")
def test_a_series_may_change_its_thickness_and_one_lost_slice_is_named(tmp_path):
    folder = Path(write_series(tmp_path, VOLUME))
    lose(folder, [12, 13, 15, 16, 18, 19, 21, 22])
    kept = [*range(12), 14, 17, 20, 23]
    np.testing.assert_array_equal(read_slices(folder, 16).values, VOLUME[kept])
    lose(folder, [5, 12, 13, 14, 15])
    with pytest.warns(fairreg.FairregWarning, match="a slice seems to be missing"):
        read_slices(folder)


def test_time_points_in_one_file_are_refused(tmp_path):
    image = pydicom.dcmread(write_frames(tmp_path / "cine.dcm", VOLUME))
    for time, group in enumerate(image.PerFrameFunctionalGroupsSequence, 1):
        group.PlanePositionSequence[0].ImagePositionPatient = [0, 0, 0]
        group.FrameContentSequence = [pydicom.Dataset()]
        group.FrameContentSequence[0].TemporalPositionIndex = time
    image.save_as(tmp_path / "cine.dcm")
    with pytest.raises(fairreg.InputError, match="time points"):
        read_slices(tmp_path / "cine.dcm")


@pytest.mark.parametrize(
    ("spacing", "expected"),
    [((1, 1, 4), VOLUME[::-1].transpose(2, 0, 1)), ((1, 4, 1), VOLUME[::-1].transpose(1, 0, 2))],
    ids=["sagittal", "coronal"],
)
def test_thick_images_keep_their_plane_with_the_head_up(tmp_path, monkeypatch, spacing, expected):
    monkeypatch.setattr("phantoms.STEPS", np.eye(3)[::-1] * np.array(spacing)[:, None])
    for path in (
        write_nifti(tmp_path / "a.nii.gz", VOLUME, flips=(0, 1)),
        write_series(tmp_path / "b", VOLUME, (2, 0, 1), (2,)),
    ):
        found = read_slices(path, len(expected))
        np.testing.assert_array_equal(found.values, expected)
        assert found.aspect == 1
        with pytest.warns(fairreg.FairregWarning, match="cut across"):
            np.testing.assert_array_equal(read_slices(path, 24, "axial").values, VOLUME)


def test_tomosynthesis_is_not_turned(tmp_path):
    edit(write_frames(tmp_path / "a.dcm", VOLUME, (2, 1, 0)), Modality="MG")
    np.testing.assert_array_equal(read_slices(tmp_path / "a.dcm", 25).values, VOLUME.T[::-1])
    with pytest.warns(fairreg.FairregWarning, match="cut across"):
        read_slices(tmp_path / "a.dcm", 24, "axial")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("write", [write_nifti, write_series])
@pytest.mark.parametrize("degrees", [0, 40, 50, 70])
def test_thick_oblique_images_are_kept_on_both_sides_of_45_degrees(
    tmp_path, monkeypatch, write, degrees
):
    tilt = Rotation.from_euler("x", degrees, degrees=True)
    monkeypatch.setattr("phantoms.STEPS", tilt.apply(np.eye(3)[::-1] * [[4], [1], [1]]).round(6))
    path = write(tmp_path / "a.nii" if write is write_nifti else tmp_path, VOLUME)
    if degrees < 60:
        np.testing.assert_array_equal(read_slices(path, 24, "axial").values, VOLUME)
    else:
        with pytest.warns(fairreg.FairregWarning, match="thick coronal images are cut across"):
            assert read_slices(path, 20, "axial").values.shape == (20, 24, 25)


def test_a_nifti_file_without_an_orientation_is_named(tmp_path):
    nibabel.Nifti1Image(VOLUME, None).to_filename(tmp_path / "a.nii")
    with pytest.warns(fairreg.FairregWarning, match=r"a\.nii, the header gives no orientation"):
        read_slices(tmp_path / "a.nii")


@pytest.mark.filterwarnings("error")
def test_a_nifti_file_whose_two_orientations_are_mirrored_is_named(tmp_path):
    image = nibabel.load(write_nifti(tmp_path / "plain.nii", VOLUME))
    for name, sign in (("same.nii", 1), ("mirrored.nii", -1)):
        image.header.set_qform(image.affine * [sign, 1, 1, 1], 1)
        image.to_filename(tmp_path / name)
    np.testing.assert_array_equal(read_slices(tmp_path / "same.nii", 24).values, VOLUME)
    with pytest.warns(fairreg.FairregWarning, match="mirror images"):
        np.testing.assert_array_equal(read_slices(tmp_path / "mirrored.nii", 24).values, VOLUME)


def test_further_channels_and_other_formats_are_refused_with_the_fix(tmp_path):
    four = np.stack([VOLUME] * 4, axis=3)
    nibabel.Nifti1Image(four, np.eye(4)).to_filename(tmp_path / "a.nii")
    for source in (four, four.T, tmp_path / "a.nii"):
        with pytest.raises(fairreg.InputError, match="it has 4 channels"):
            read_slices(source)
    (tmp_path / "a.nrrd").write_text("NRRD0004")
    (reason,) = fairreg.find_unreadable([tmp_path / "a.nrrd"]).values()
    assert "Convert it to NIfTI" in reason


@pytest.mark.parametrize(
    ("write", "name", "order"),
    [
        (write_nifti, "a.nii.gz", (2, 1, 0)),
        (write_nifti, "a.nii.gz", (0, 1, 2)),
        (write_nifti, "a.nii", (2, 1, 0)),
        (write_frames, "a.dcm", (0, 1, 2)),
    ],
)
def test_a_file_is_read_by_slices_and_to_its_end(tmp_path, write, name, order):
    volume = np.arange(60, dtype=np.int16)[:, None, None] + np.zeros((60, 200, 200), np.int16)
    path = Path(write(tmp_path / name, volume, order))
    read_slices(path, 1)  # Imports take memory too.
    tracemalloc.start()
    found = read_slices(path, 2).values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(found, volume[[15, 45]])
    assert peak < volume.nbytes / 2
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(fairreg.InputError, match=name):
        read_slices(path, 2)
