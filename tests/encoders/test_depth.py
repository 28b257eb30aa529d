"""Deep images get one scale, which is learned in training and checked afterwards."""

import struct
import zlib
from functools import partial

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image

import fairreg
from fairreg import CNNEncoder, ERMClassifier, FairregWarning, InputError
from fairreg.data.images import is_display_ready, read_stored
from fairreg.encoders import depth
from phantoms import write_dicom
from samples import Counting, image_files, images

RAMP = np.linspace(0, 4095, 256).reshape(16, 16)
DEEP = [(RAMP * share).astype(np.uint16) for share in (0.05, 0.2, 0.5, 1)]


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def write_png(path, pixels, colour_type):
    """Pillow writes no 16-bit colour."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", 16, 16, 16, colour_type, 0, 0, 0)
    parts = map(png_chunk, [b"IHDR", b"IDAT", b"IEND"], [header, zlib.compress(rows), b""])
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


def write_colour_tiff(path, pixels, **options):
    path.write_bytes(imagecodecs.tiff_encode(np.dstack([pixels] * 3), photometric="rgb", **options))


WRITERS = {
    "png": lambda path, pixels: Image.fromarray(pixels).save(path, "PNG"),
    "tiff": lambda path, pixels: Image.fromarray(pixels).save(path, "TIFF"),
    "big-endian tiff": lambda path, pixels: Image.fromarray(pixels.astype(">u2")).save(
        path, "TIFF"
    ),
    "float tiff": lambda path, pixels: Image.fromarray(pixels.astype("f4")).save(path, "TIFF"),
    "pgm": lambda path, pixels: Image.fromarray(pixels).save(path, "PPM"),
    "jpeg 2000": lambda path, pixels: Image.fromarray(pixels).save(path, "JPEG2000"),
    "colour png": lambda path, pixels: write_png(path, np.dstack([pixels] * 3), 2),
    "png with alpha": lambda path, pixels: write_png(path, np.dstack([pixels, pixels * 0]), 4),
    "colour tiff": write_colour_tiff,
    "packed colour tiff": lambda path, pixels: write_colour_tiff(path, pixels, compression="lzw"),
    "inverted tiff": lambda path, pixels: path.write_bytes(
        tiff(4095 - pixels, photometric="miniswhite")
    ),
    "dicom": write_dicom,
    "inverted dicom": lambda path, pixels: write_dicom(path, 4095 - pixels, "MONOCHROME1"),
}


def written(folder, kind, arrays=DEEP):
    paths = [folder / f"{kind}-{number}" for number in range(len(arrays))]
    for path, pixels in zip(paths, arrays, strict=True):
        WRITERS[kind](path, pixels)
    return paths


def seen(encoder, training, new):
    encoder.state = encoder.prepare(training)
    return encoder.transform(new, False)[:, 0].numpy()


@pytest.mark.parametrize("kind", WRITERS)
def test_every_deep_format_is_scaled_as_the_training_images_are(tmp_path, kind):
    hot = DEEP[3].copy()
    hot[0, 0] = 4096 * ("inverted" not in kind)
    paths, expected = written(tmp_path, kind, [*DEEP, hot]), np.array([*DEEP, hot]) / 4095
    for training in (paths[:4], paths):
        assert seen(CNNEncoder(), training, paths) / 4 + 0.5 == pytest.approx(expected, abs=1e-5)
    own = fairreg.ModuleEncoder(torch.nn.Identity())
    assert seen(own, paths, paths) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", ["png", "colour png", "png with alpha", "colour tiff"])
def test_read_image_keeps_all_twelve_bits(tmp_path, kind):
    ramp = np.linspace(0, 4095, 256).reshape(16, 16).astype(np.uint16)
    shown = fairreg.read_image(written(tmp_path, kind, [ramp])[0])
    assert shown.dtype == np.float32
    assert shown[:, :, -1] == pytest.approx(ramp / 4095)


def test_a_deep_file_is_decoded_once_to_learn_its_range(tmp_path, monkeypatch):
    paths = written(tmp_path, "png")
    learned = depth.learn(paths)
    depth._measure_file.cache_clear()
    monkeypatch.setattr(depth, "read_stored", None)
    assert depth.learn(paths) == learned


def test_a_network_from_elsewhere_gets_one_scale_too(tmp_path):
    paths, mean = written(tmp_path, "png"), torch.nn.AdaptiveAvgPool2d(1)
    expected = pytest.approx(np.mean(DEEP, axis=(1, 2)) / 4095)
    with pytest.raises(fairreg.InputError, match=r"0 to 4095.*pixel_range"):
        fairreg.from_module(mean, outputs="probabilities").predict_proba(paths)
    told = fairreg.from_module(mean, outputs="probabilities", pixel_range=(0, 4095))
    assert [told.predict_proba([path])[0, 1] for path in paths] == expected


X, y, _ = images(40)
FORMS = {
    "uint8": X,
    "unit floats": X / 255,
    "floats to 255": X.astype(np.float32),
    "int64": X.astype(np.int64),
    "12 bits": (X * (4095 / 255)).astype(np.uint16),
    "16 bits": X.astype(np.uint16) * 257,
    "-1 to 1": X / 127.5 - 1,
    "Hounsfield": X.astype(np.int16) * 8 - 1024,
    "Hounsfield + 1024": X.astype(np.int16) * 8,
    "standardised": (X - X.mean()) / X.std(),
}
LEAVE_DOUBT = {"standardised", "floats to 255", "-1 to 1", "Hounsfield", "Hounsfield + 1024"}


@pytest.mark.parametrize("own_network", [False, True])
@pytest.mark.parametrize("trained_on", FORMS)
def test_another_range_gives_the_same_result_or_a_warning(trained_on, own_network, recwarn):
    encoder = fairreg.ModuleEncoder(torch.nn.Flatten()) if own_network else Counting(size=16)
    clf = ERMClassifier(encoder=encoder, epochs=1, precision="float32", random_state=0)
    expected = clf.fit(FORMS[trained_on], y).embed(FORMS[trained_on])
    assert not recwarn.list
    for name, pixels in FORMS.items():
        recwarn.clear()
        same = np.allclose(clf.embed(pixels), expected, atol=0.02)
        warned = any("may be far off" in str(warning.message) for warning in recwarn)
        assert same or warned, name
        certain = name in ("uint8", "unit floats") and trained_on not in LEAVE_DOUBT
        assert own_network or not certain or (same and not warned), name


def test_masks_in_place_of_images_and_a_darker_part_are_noticed():
    deep = FORMS["16 bits"]
    for training, new in ((X, X // 128), (deep, np.r_[deep[:15] // 16, deep[15:]])):
        clf = ERMClassifier(encoder="cnn", epochs=1).fit(training, y)
        with pytest.warns(FairregWarning, match="(40|15) of 40 images run from"):
            clf.predict(new)


@pytest.mark.parametrize("encoder", ["cnn", Counting()])
def test_one_run_lists_every_unreadable_image(tmp_path, encoder):
    paths, y, S = image_files(tmp_path)
    clf = ERMClassifier(encoder=encoder, epochs=1).fit(paths, y)
    paths[3].write_bytes(b"")
    paths[20].write_bytes(paths[20].read_bytes()[:90])
    paths[39].write_text("no image")
    for work in (
        lambda: clf.predict(paths),
        lambda: clf.fit(paths, y),
        lambda: clf.fit(paths[:30], y[:30], validation=(paths[30:], y[30:])),
        lambda: fairreg.compare(paths, y, sensitive_features=S, encoder=encoder, out=tmp_path),
    ):
        with pytest.raises(
            InputError, match=r"(?s)^3 of 40.*skip-unreadable.*3\.png.*20\.png.*39\.png"
        ):
            work()
    paths[0].unlink()
    assert list(fairreg.find_unreadable(paths)) == [0, 3, 20, 39]


COLOUR = np.random.default_rng(0).integers(0, 4096, (12, 20, 3)).astype(np.uint16)
GREY = COLOUR[:, :, :1]


def tiff(values, **options):
    return imagecodecs.tiff_encode(values.squeeze().copy(), **options)  # It swaps bytes in place.


def in_planes(values, **options):
    return tiff(values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", **options)


def jpeg_2000(values):
    return imagecodecs.jpeg2k_encode(values.squeeze().copy(), level=0)


def packed_big_endian(values):
    return tiff(values, byteorder=">", compression="lzw")


@pytest.mark.parametrize(
    ("values", "encode"),
    [
        (COLOUR, imagecodecs.png_encode),
        (COLOUR, lambda values: tiff(values, photometric="rgb", byteorder=">")),
        (COLOUR, in_planes),
        (COLOUR, lambda values: in_planes(values, compression="lzw")),
        (COLOUR, jpeg_2000),
        (COLOUR, lambda values: b"P6 20 12 65535\n" + values.astype(">u2").tobytes()),
        (GREY.astype(np.int16) - 1000, jpeg_2000),
        (GREY.astype(np.int16) - 1000, packed_big_endian),
        (GREY.astype(np.float32), packed_big_endian),
        ((GREY // 16).astype(np.int8), tiff),
        (GREY.astype(np.uint32) << 20, tiff),
    ],
)
def test_what_pillow_would_cut_or_garble_keeps_every_value(tmp_path, values, encode):
    (tmp_path / "image").write_bytes(encode(values))
    assert not is_display_ready(tmp_path / "image")
    np.testing.assert_array_equal(read_stored(tmp_path / "image").values, values)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_file_in_planes_is_turned_as_pillow_turns_others(tmp_path, orientation):
    # The entry that says "centimetres" makes room for the orientation.
    unit = struct.pack("<HHIH", 296, 3, 1, 3)
    for name, encode in (("planes", in_planes), ("pixels", partial(tiff, photometric="rgb"))):
        content = encode(COLOUR, resolution=(72, 72), resolutionunit=3)
        assert content.count(unit) == 1
        turned = content.replace(unit, struct.pack("<HHIH", 274, 3, 1, orientation))
        (tmp_path / name).write_bytes(turned)
    planes, pixels = (read_stored(tmp_path / name).values for name in ("planes", "pixels"))
    assert np.array_equal(pixels, COLOUR) == (orientation == 1)
    np.testing.assert_array_equal(planes, pixels)


def test_deep_colour_with_oblong_pixels_keeps_its_depth(tmp_path):
    content, density = imagecodecs.png_encode(COLOUR * 0 + 1000), struct.pack(">IIB", 2, 1, 0)
    end = 33  # Of the signature and the first chunk.
    (tmp_path / "image").write_bytes(content[:end] + png_chunk(b"pHYs", density) + content[end:])
    values = read_stored(tmp_path / "image").values
    assert values.shape == (24, 20, 3)
    np.testing.assert_allclose(values, 1000, rtol=1e-6)
