"""Every volume is cut and scaled as the training volumes were."""

import numpy as np
import pydicom
import pytest
from torch import nn

import fairreg
from phantoms import write_nifti, write_series

# Air, water, contrast and bone, side by side.
CT = np.zeros((4, 20, 20), np.int16) + np.repeat([-1000, 0, 200, 800], 5).astype(np.int16)
MRI = CT + 1000
pytestmark = pytest.mark.filterwarnings("error")


def viewer(training, **params):
    """A function from a volume to the pixels of the first slice that the network gets."""
    encoder = fairreg.VolumeEncoder(fairreg.ModuleEncoder(nn.Identity()), 2, **params)
    encoder.state = encoder.prepare(training)

    def view(volume):
        encoder.check_inputs([volume])
        return encoder.transform([volume], False)[0, 0, 0].numpy()

    return view


def with_spike(volume, value):
    spiked = volume.astype(np.float32)
    spiked[1, 0, 0] = value
    return spiked


def test_ct_keeps_one_scale_whatever_else_it_holds():
    view = viewer([CT])
    for volume in (CT, with_spike(CT, 20_000), np.where(CT < 0, -3024, CT)):
        np.testing.assert_allclose(view(volume)[10, ::5], [0, 0.5, 0.6, 0.9], atol=1e-6)
    assert view(with_spike(CT, 20_000)).max() == 2
    np.testing.assert_allclose(view(CT.clip(0, 200))[10, ::5], [0.5, 0.5, 0.6, 0.6], atol=1e-6)


def test_a_header_shows_that_a_crop_without_air_is_ct(tmp_path):
    crop = write_series(tmp_path, CT.clip(0, 200))
    np.testing.assert_allclose(viewer([crop])(crop)[10, [4, 16]], [0.5, 0.6], atol=1e-6)


@pytest.mark.parametrize(("training", "window"), [(MRI, None), (CT, "own")])
def test_a_volumes_own_range_ignores_its_gain_and_a_spike(training, window):
    view = viewer([training], window=window)
    for volume in (MRI, 3 * MRI, with_spike(MRI, 30_000), with_spike(MRI, -30_000)):
        np.testing.assert_allclose(view(volume)[10, ::5], [0, 10 / 18, 12 / 18, 1], atol=1e-6)


def test_a_scanners_padding_does_not_set_the_range(tmp_path):
    write_series(tmp_path, np.where(CT < 0, -1024, CT), Modality="MR")
    for file in tmp_path.iterdir():
        image = pydicom.dcmread(file)
        image.add_new("PixelPaddingValue", "US", 0)
        image.save_as(file)
    shown = viewer([tmp_path])(tmp_path)
    np.testing.assert_allclose(shown[10, [3, 8, 12, 16]], [0, 0, 0.25, 1], atol=0.01)


@pytest.mark.parametrize("window", [None, "soft-tissue", (50, 350)])
@pytest.mark.parametrize("other", [CT + 1024, CT / 1000, (MRI // 8).astype(np.uint8)])
def test_other_units_are_refused_on_the_scale_of_ct(window, other):
    with pytest.raises(fairreg.InputError, match="not in Hounsfield units"):
        viewer([CT], window=window)(other)
    if window:
        with pytest.raises(fairreg.InputError, match="not in Hounsfield units"):
            viewer([other], window=window)


def test_a_window_in_other_units_refuses_hounsfield_units():
    view = viewer([CT + 1024], window=(1024, 400))
    np.testing.assert_allclose(view(CT + 1024)[10, ::5], [0, 0.5, 1, 1])
    with pytest.raises(fairreg.InputError, match="training volumes were not"):
        view(CT)


def test_nan_is_a_mask_only_if_it_was_one_in_training():
    masked = with_spike(CT, np.nan)
    with pytest.raises(fairreg.InputError, match="holds NaN, unlike the training volumes"):
        viewer([CT])(masked)
    with pytest.warns(fairreg.FairregWarning, match="outside a mask"):
        view = viewer([masked])
    assert view(masked)[0, 0] == 0


def test_a_saved_model_cuts_new_volumes_in_the_plane_of_its_training(tmp_path, monkeypatch):
    volume = np.moveaxis(CT, 0, 2)
    monkeypatch.setattr("phantoms.STEPS", np.eye(3)[::-1] * np.array([[1], [1], [4]]))
    thick = write_nifti(tmp_path / "thick.nii", volume)
    monkeypatch.setattr("phantoms.STEPS", np.eye(3)[::-1])
    thin = write_nifti(tmp_path / "thin.nii", np.repeat(volume, 4, axis=2))
    model = fairreg.ERMClassifier(encoder=fairreg.VolumeEncoder("cnn", 2), epochs=1)
    model.fit([thick] * 4, [0, 1] * 2).save(tmp_path / "model")
    found = fairreg.load(tmp_path / "model").embed([thin, thick])
    np.testing.assert_allclose(found, model.embed([thick] * 2), atol=1e-6)
