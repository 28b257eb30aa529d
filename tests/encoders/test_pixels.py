"""Resizing and augmentation."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
import torch
from PIL import ExifTags, Image

import fairreg
from fairreg import to_square
from samples import images, python

SIZE = 64


def views(pixels, augmentation, n=200):
    torch.manual_seed(0)
    drawn = [to_square(pixels, SIZE, stretch=False, augmentation=augmentation) for _ in range(n)]
    return torch.stack(drawn).numpy()


def coordinates(height, width):
    """An image whose first two channels hold each pixel's row and column."""
    return np.dstack([*np.mgrid[:height, :width], np.zeros((height, width))]).astype(np.float32)


@pytest.mark.parametrize("shape", [(200, 200), (150, 200), (100, 400), (400, 100)])
def test_crops_keep_half_of_the_area_or_more_and_half_are_flipped(shape):
    drawn = views(coordinates(*shape), "crop")
    rows, columns = (drawn[:, axis, -1, -1] - drawn[:, axis, 0, 0] for axis in (0, 1))
    # The outer pixels' centres lie half a pixel inside the crop.
    areas = np.abs(rows * columns) * (SIZE / (SIZE - 1)) ** 2 / np.prod(shape)
    assert 0.49 < areas.min() < 0.55
    assert areas.max() > 0.75
    assert len(np.unique(areas)) > 150
    assert (rows > 0).all()
    assert 0.4 < (columns < 0).mean() < 0.6


@pytest.mark.parametrize(("shape", "kept"), [((128, 32), (64, 16)), ((10, 20), (32, 64))])
def test_an_oblong_image_keeps_its_proportions_between_black_bars(shape, kept):
    square = to_square(np.full((*shape, 1), 7.0), SIZE, black=-3)[0]
    top, left = (SIZE - kept[0]) // 2, (SIZE - kept[1]) // 2
    expected = torch.full((SIZE, SIZE), -3.0)
    expected[top : SIZE - top, left : SIZE - left] = 7
    torch.testing.assert_close(square, expected)


@pytest.mark.parametrize("shape", [(100, 100), (60, 200), (200, 60)])
def test_every_default_view_holds_all_four_corners(shape):
    corners = np.zeros((*shape, 3), np.uint8)
    corners[:8, :8, 0] = corners[-8:, -8:, 1] = corners[:8, -8:, 2] = corners[-8:, :8, :2] = 255
    encoder = fairreg.CNNEncoder()
    encoder.state = encoder.prepare([corners])
    torch.manual_seed(0)
    drawn = encoder.transform([corners] * 40, True)
    for view in drawn:
        assert len((view > 0).flatten(1).unique(dim=1).T) >= 5  # With the black between them.
    assert len(drawn.unique(dim=0)) > 30


def test_the_cache_tells_the_centre_crop_from_the_whole_image(empty_cache, clip_folder):
    X = np.random.default_rng(0).integers(256, size=(4, 32, 16, 3), dtype=np.uint8)

    def features(rows, **options):
        encoder = fairreg.CLIPEncoder(str(clip_folder), **options)
        clf = fairreg.ERMClassifier(encoder=encoder, epochs=1, precision="float32")
        return clf.fit(rows, [0, 1, 0, 1]).input_features(rows)

    whole, cropped = features(X), features(X, stretch=False)
    np.testing.assert_allclose(cropped, features(X[:, 8:24]), atol=1e-5)
    bars = np.pad(X, [(0, 0), (0, 0), (8, 8), (0, 0)])
    assert abs(whole - features(bars)).max() < abs(whole - cropped).max() / 3


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(
    "shape", [(2, 16, 16), (4, 16, 16), (5, 16, 16), (16, 16, 2), (16, 16, 4), (16, 16, 5)]
)
def test_a_channel_that_would_be_lost_is_refused(shape, dtype):
    X = np.random.default_rng(0).integers(200, size=(4, *shape)).astype(dtype)
    with pytest.raises(fairreg.InputError, match=f"has {min(shape)} channels"):
        fairreg.ERMClassifier(encoder="cnn", epochs=1).fit(X, [0, 1, 0, 1])


def test_the_last_channel_counts_in_the_ways_that_the_refusal_names():
    X = np.random.default_rng(0).random((4, 4, 16, 16), np.float32)
    other = np.concatenate([X[:, :3], X[::-1, 3:]], axis=1)
    volume = fairreg.VolumeEncoder("cnn", slices=4, pooling="attention")
    for encoder in (volume, fairreg.ModuleEncoder(torch.nn.Conv2d(4, 2, 8, 8))):
        clf = fairreg.ERMClassifier(encoder=encoder, epochs=1, random_state=0).fit(X, [0, 1, 0, 1])
        assert abs(clf.embed(X) - clf.embed(other)).max() > 1e-3


def test_alpha_is_no_measurement_but_a_tiff_channel_or_a_frame_is(tmp_path):
    rgba = np.random.default_rng(0).integers(255, size=(8, 8, 4), dtype=np.uint8)
    opaque = np.dstack([rgba[:, :, :3], np.full((8, 8), 255, np.uint8)])
    for name, pixels in {"a.png": rgba, "opaque.tif": opaque, "a.tif": rgba}.items():
        Image.fromarray(pixels).save(tmp_path / name)
    rounded = Image.fromarray(opaque)
    rounded.putpixel((0, 0), (*rgba[0, 0, :3], 0))
    rounded.save(tmp_path / "rounded.png")
    empty = opaque * np.uint8([1, 1, 1, 0])
    for source in (tmp_path / "rounded.png", tmp_path / "opaque.tif", opaque, empty):
        assert np.array_equal(fairreg.read_image(source), rgba[:, :, :3])
    with pytest.warns(fairreg.FairregWarning, match="alpha channel of some images is ignored"):
        assert np.array_equal(fairreg.read_image(tmp_path / "a.png"), rgba[:, :, :3])
    Image.frombytes("RGBX", (8, 8), rgba.tobytes()).save(tmp_path / "extra.tif")
    first, second = map(Image.fromarray, (rgba[:, :, 0], rgba[:, :, 1]))
    first.save(tmp_path / "cine.gif", append_images=[second], save_all=True)
    for name, cause in {"a.tif": "4 chan", "extra.tif": "4 chan", "cine.gif": "frames"}.items():
        with pytest.raises(fairreg.InputError, match=cause):
            fairreg.read_image(tmp_path / name)


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
def test_a_files_oblong_pixels_are_made_square(tmp_path, suffix):
    path, picture, turned = tmp_path / f"a.{suffix}", Image.new("L", (20, 10), 9), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for dpi, shape in {(200, 100): (20, 20), (100, 300): (10, 60), (72, 1): (10, 20)}.items():
        picture.save(path, dpi=dpi)
        np.testing.assert_array_equal(fairreg.read_image(path), np.full((*shape, 1), 9))
    picture.save(path, dpi=(100, 300))
    with Image.open(path) as opened:
        assert fairreg.read_image(opened.resize((8, 8))).shape == (8, 8, 1)
    picture.save(path, dpi=(100, 300), exif=turned)
    assert fairreg.read_image(path).shape == (60, 10, 1)


def test_a_model_of_opaque_arrays_is_held_to_its_probe(tmp_path, monkeypatch):
    X = np.stack([*[images(4)[0]] * 3, np.full((4, 16, 16), 255, np.uint8)], axis=-1)
    fairreg.ERMClassifier(encoder="cnn", epochs=1).fit(X, [0, 1, 0, 1]).save(tmp_path / "m")
    fairreg.load(tmp_path / "m")
    monkeypatch.setattr(torch.nn, "ReLU", torch.nn.Tanh)
    with pytest.raises(fairreg.ModelFileError, match="another output"):
        fairreg.load(tmp_path / "m")


def test_rotations_span_half_a_turn():
    drawn, middle = views(coordinates(SIZE, SIZE), "rotate"), SIZE // 2
    step = drawn[:, :2, middle, middle + 8] - drawn[:, :2, middle, middle]
    degrees = np.degrees(np.arctan2(*step.T))
    assert 0 <= degrees.min() < 10
    assert 170 < degrees.max() <= 180


@pytest.mark.parametrize("augmentation", [None, "crop", "rotate"])
@pytest.mark.parametrize("value", [np.uint8(200), np.uint16(60_000), np.int16(-1000), -2.5])
def test_values_keep_their_scale(augmentation, value):
    drawn = views(np.full((90, 120, 1), value), augmentation, n=3)
    assert drawn.shape == (3, 3, SIZE, SIZE)
    np.testing.assert_allclose(drawn[:, :, 20:44, 20:44], value, rtol=1e-5)


def test_a_new_process_imports_torchvision_only_to_augment_and_decodes_dicom_beside_it():
    code = """
import numpy, fairreg
for augmentation in (None, "crop"):
    fairreg.to_square(numpy.ones((9, 9, 1)), 4, stretch=False, augmentation=augmentation)
    print("torchvision" in sys.modules)
print(int(fairreg.read_image(sys.argv[1])[0, 0] @ [4, 2, 1]))
"""
    lossless_jpeg = Path(pydicom.__file__).parent / "data/test_files/SC_rgb_jpeg_gdcm.dcm"
    assert python(code, lossless_jpeg).split() == ["False", "True", "4"]
