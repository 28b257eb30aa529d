"""What a scanner fills in around the patient is black, and never sets the contrast."""

import json

import imagecodecs
import numpy as np
import pydicom
import pytest
import torch

import fairreg
from fairreg.data.volumes import read_slices
from fairreg.encoders.slices import show
from fairreg.io.upgrades import complete
from phantoms import write_dicom, write_series

pytestmark = pytest.mark.filterwarnings("error")

BODY = np.linspace(100, 1000, 256).reshape(16, 16).round()
CORNER = np.zeros((16, 16), bool)
CORNER[1:5, :4] = True
SHOWN = np.where(CORNER, 0, (BODY - 100) / 900)


def add_padding(path, value, limit=None, prefix="", vr=None):
    image = pydicom.dcmread(path)
    vr = vr or ("SS" if value < 0 else "US")
    image.add_new(f"{prefix}PixelPaddingValue", vr, value)
    if limit is not None:
        image.add_new(f"{prefix}PixelPaddingRangeLimit", vr, limit)
    image.save_as(path)
    return path


def padded(path, fill, dtype=np.int16, **tags):
    return write_dicom(path, np.where(CORNER, fill, BODY).astype(dtype), **tags)


@pytest.mark.parametrize("tags", [{}, {"RescaleSlope": 2, "RescaleIntercept": -1024}])
@pytest.mark.parametrize(
    ("fill", "dtype", "stated"),
    [
        (-2000, np.int16, [-2000]),
        (-2000, np.int16, [2**16 - 2000]),
        (2**16 - 2000, np.uint16, [-2000]),
        (30_000, np.int16, [30_000]),
        (np.arange(16), np.uint16, [0, 50]),
        (4095 - np.arange(16), np.uint16, [4095, 4000]),
    ],
)
def test_an_image_is_scaled_without_its_padding(tmp_path, fill, dtype, stated, tags):
    path = add_padding(padded(tmp_path / "a", fill, dtype, **tags), *stated)
    np.testing.assert_allclose(fairreg.read_image(path)[..., 0], SHOWN, atol=1e-6)


@pytest.mark.parametrize("window", [{}, {"WindowCenter": 550.5, "WindowWidth": 901}])
@pytest.mark.parametrize("fill", [-2000, 30_000])
@pytest.mark.parametrize("interpretation", ["MONOCHROME1", "MONOCHROME2"])
def test_padding_is_black_under_any_window_and_inversion(tmp_path, window, fill, interpretation):
    path = padded(tmp_path / "a", fill, interpretation=interpretation, **window)
    expected = SHOWN if interpretation == "MONOCHROME2" else (1 - SHOWN) * ~CORNER
    shown = fairreg.read_image(add_padding(path, fill))
    np.testing.assert_allclose(shown[..., 0], expected, atol=1e-6)


@pytest.mark.parametrize("fill", [-1e30, np.nan])
def test_floats_have_padding_of_their_own(tmp_path, fill):
    image = pydicom.dcmread(padded(tmp_path / "a", 0))
    del image.PixelData
    image.BitsAllocated = 32
    image.FloatPixelData = np.where(CORNER, fill, BODY).astype("<f4").tobytes()
    image.save_as(tmp_path / "a")
    shown = fairreg.read_image(add_padding(tmp_path / "a", fill, prefix="Float", vr="FL"))
    np.testing.assert_allclose(shown[..., 0], SHOWN, atol=1e-6)


def test_a_value_in_the_midst_of_the_tissue_is_no_padding(tmp_path):
    path = padded(tmp_path / "a", 500)
    plain = fairreg.read_image(path)
    np.testing.assert_array_equal(fairreg.read_image(add_padding(path, 500)), plain)


def test_each_slice_is_unpadded_before_its_own_rescale(tmp_path):
    # As in PET, each slice has a slope of its own.
    stored = np.where(CORNER, 30_000, BODY * np.array([4, 2, 1])[:, None, None])
    write_series(tmp_path, stored - 1024, Modality="PT", RescaleIntercept=0, PixelSpacing=[1, 1])
    for file in tmp_path.iterdir():
        image = pydicom.dcmread(add_padding(file, 30_000))
        image.RescaleSlope = 100 / image.pixel_array.min()
        image.save_as(file)
    black, white = np.quantile(np.tile(BODY[~CORNER], 3), [0.01, 0.99])
    expected = ((BODY - black) / (white - black)).clip(0) * ~CORNER
    for image in show(read_slices(tmp_path, 3), None):
        np.testing.assert_allclose(np.asarray(image)[..., 0], expected, atol=0.005)
    with pytest.warns(fairreg.FairregWarning, match="cut across"):
        across = read_slices(tmp_path, 16, "coronal")
    np.testing.assert_array_equal(across.padding, np.stack([CORNER] * 3, axis=1))


@pytest.fixture(params=["cnn", "module"])
def encoder(request):
    if request.param == "cnn":
        return fairreg.CNNEncoder()
    return fairreg.ModuleEncoder(torch.nn.Identity())


def pixels(encoder, path):
    encoder.check_inputs([path])
    values = encoder.transform([path], False)[0, 0].numpy()
    return values / 4 + 0.5 if isinstance(encoder, fairreg.CNNEncoder) else values


def test_a_model_learns_its_range_without_padding(tmp_path, encoder):
    paths = [add_padding(padded(tmp_path / str(fill), fill), fill) for fill in (-2000, 30_000)]
    encoder.state = encoder.prepare(paths)
    for path in paths:
        expected = np.where(CORNER, 100, BODY) / 1023
        np.testing.assert_allclose(pixels(encoder, path), expected, atol=1e-6)


def test_an_older_model_sees_its_files_as_it_was_trained_on_them(tmp_path, encoder):
    path, negative = padded(tmp_path / "a", -2000), tmp_path / "negative"
    negative.write_bytes(imagecodecs.tiff_encode(BODY.astype(np.uint16), photometric="miniswhite"))
    state = json.loads(json.dumps(encoder.prepare([path, negative])))
    del state["literal_pixels"]
    naming = {"name": "cnn", "state": state}
    encoder.state = complete({"encoder": naming})["encoder"]["state"]
    expected = (np.where(CORNER, -2000, BODY) + 2048) / (1023 + 2048)
    np.testing.assert_allclose(pixels(encoder, add_padding(path, -2000)), expected, atol=1e-6)
    np.testing.assert_allclose(pixels(encoder, negative), BODY / 1023, atol=1e-6)
