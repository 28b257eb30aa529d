"""DICOM as scanners write it: generated files, and the samples that ship inside pydicom."""

from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from fairreg import ERMClassifier, InputError, load, read_image
from fairreg.data.formats.dicom import decode_dicom, find_ct_limits, has_display_range, is_dicom
from fairreg.data.items import Items

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
RAMP = np.linspace(0, 4095, 256).reshape(16, 16).astype(np.uint16)
SIGNED = RAMP.astype(np.int16) - 2048
BYTES = np.arange(256, dtype=np.uint8).reshape(16, 16)
COLOUR = np.dstack([BYTES, BYTES // 2, 255 - BYTES])
WINDOW = {"WindowCenter": 1000.5, "WindowWidth": 1001}
WINDOWED = ((RAMP - 500.0) / 1000).clip(0, 1)
CURVE = np.rint(np.linspace(0, 1, 4096) ** 2 * 65535)


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def image(pixels=RAMP, interpretation="MONOCHROME2", **tags):
    dataset = item(SOPClassUID=uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(pixels, interpretation, 8 if pixels.itemsize == 1 else 12)
    dataset.update(tags)
    return dataset


def lut(entries, first=0, bits=16, form="<u2"):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries) % 2**16, first, bits])
    if form == "US":
        table.add_new("LUTData", "US", [int(entry) for entry in entries])
    else:
        table.add_new("LUTData", "OW", np.asarray(entries).astype(form).tobytes())
    return table


def with_text(dataset, keyword, text):
    """Write what pydicom would refuse to."""
    tag = pydicom.tag.Tag(keyword)
    dataset.add_new(tag, "LO", text)
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return dataset


def compressed(dataset, syntax, stream):
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encapsulate([bytes(stream)])
    dataset["PixelData"].VR = "OB"
    return dataset


def near(expected):
    return pytest.approx(expected, abs=1e-6)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "1.2.840.113619"


@pytest.fixture
def show(path):
    def read(dataset):
        dataset.save_as(path, enforce_file_format=True)
        shown = read_image(path)
        assert shown.dtype == np.float32
        assert has_display_range(path) == (decode_dicom(path).scale == "display")
        return shown.squeeze()

    return read


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("pixels", "first", "tags"),
    [
        (RAMP, 0, {}),
        (RAMP, 100, {"RescaleSlope": 1, "RescaleIntercept": 100}),
        (RAMP, 40000, {"RescaleSlope": 1, "RescaleIntercept": 40000}),
        (RAMP, -1024, {"RescaleSlope": 1, "RescaleIntercept": -1024}),
        (RAMP, 2**16 - 1024, {"RescaleSlope": 1, "RescaleIntercept": -1024}),
        (SIGNED, -2048, {}),
        (SIGNED, 2**16 - 2048, WINDOW),
    ],
)
def test_a_voi_table_may_start_anywhere(show, syntax, pixels, first, tags):
    dataset = image(pixels, VOILUTSequence=[lut(CURVE, first)], **tags)
    dataset.file_meta.TransferSyntaxUID = syntax
    assert show(dataset) == near(CURVE[RAMP] / 65535)


@pytest.mark.parametrize(
    ("bits", "form"), [(8, "u1"), (8, "<u2"), (8, "US"), (9, "<u2"), (12, "US"), (16, "<u2")]
)
def test_a_voi_table_may_have_any_depth(show, bits, form):
    entries = CURVE // 2 ** (16 - bits)
    shown = show(image(VOILUTSequence=[lut(entries, 0, bits, form)]))
    assert shown == near(entries[RAMP] / (2**bits - 1))


@pytest.mark.parametrize(
    ("entries", "first", "expected"),
    [
        (np.arange(1001), 500, WINDOWED),
        (CURVE[::-1], 0, CURVE[::-1][RAMP] / 65535),
        (np.arange(2**16), 0, RAMP / 65535),
    ],
    ids=["short", "falling", "full"],
)
def test_a_voi_table_may_have_any_shape(show, entries, first, expected):
    assert show(image(VOILUTSequence=[lut(entries, first)])) == near(expected)


@pytest.mark.parametrize(
    ("function", "width", "expected"),
    [
        ("", 1001, ((RAMP - 999.5) / 1000 + 0.5).clip(0, 1)),
        ("LINEAR", 1, RAMP >= 1000),
        ("LINEAR_EXACT", 1000, WINDOWED),
        ("SIGMOID", 1000, 1 / (1 + np.exp(-4 * (RAMP - 1000.0) / 1000))),
    ],
)
def test_window_functions(show, function, width, expected):
    shown = show(image(WindowCenter=1000, WindowWidth=width, VOILUTFunction=function))
    assert shown == near(expected.astype(float))


def test_a_window_narrower_than_one(show):
    dataset = image(RescaleSlope=1e-4, RescaleIntercept=0, WindowCenter=0.1, WindowWidth=0.1)
    assert show(dataset) == near(WINDOWED)


@pytest.mark.parametrize(
    "tags",
    [
        {"WindowCenter": None, "WindowWidth": None},
        {"WindowCenter": 0, "WindowWidth": 0},
        {"WindowCenter": 100, "WindowWidth": -5},
        {"WindowCenter": 100},
        {"WindowWidth": 100},
        {"WindowCenter": None, "WindowWidth": 100},
        {"RescaleSlope": None, "RescaleIntercept": None},
        {"RescaleSlope": 0, "RescaleIntercept": 0},
        {"VOILUTSequence": [], "ModalityLUTSequence": []},
        {"VOILUTSequence": [item()], "ModalityLUTSequence": [item()]},
        {"VOILUTSequence": [lut(np.zeros(16))]},
        {"SharedFunctionalGroupsSequence": [], "PerFrameFunctionalGroupsSequence": [item()]},
        {"NumberOfFrames": None, "PresentationLUTShape": None, "PlanarConfiguration": None},
        {"NumberOfFrames": 0},
    ],
)
@pytest.mark.filterwarnings("error")
def test_useless_tags_change_nothing(show, tags):
    assert show(image(**tags)) == near(RAMP / 4095)
    assert show(image(**tags | WINDOW)) == near(WINDOWED)


def test_the_first_usable_window_counts(show):
    dataset = image(WindowCenter=[0, 1000.5, 7], WindowWidth=[0, 1001, 9])
    assert show(dataset) == near(WINDOWED)
    assert show(with_text(image(WindowCenter=5), "WindowWidth", "n/a")) == near(RAMP / 4095)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"RescaleSlope": 2}, 2.0 * RAMP),
        ({"RescaleSlope": None, "RescaleIntercept": -1024}, RAMP - 1024.0),
        ({"RescaleSlope": -1, "RescaleIntercept": 5}, 5.0 - RAMP),
        ({"ModalityLUTSequence": [lut(CURVE)]}, CURVE[RAMP]),
        ({"ModalityLUTSequence": [lut(CURVE // 16, bits=12)]}, CURVE[RAMP] // 16),
        ({"pixels": SIGNED, "ModalityLUTSequence": [lut(CURVE, -2048)]}, CURVE[RAMP]),
        ({"pixels": BYTES, "ModalityLUTSequence": [lut(CURVE)]}, CURVE[BYTES]),
    ],
)
def test_modality_values_come_before_the_window(show, path, tags, expected):
    assert show(image(**tags)) == near((expected - expected.min()) / np.ptp(expected))
    pixels = decode_dicom(path)
    assert (pixels.scale, pixels.inverted, pixels.values.dtype) == ("dicom", False, np.float32)
    assert pixels.values == near(expected)
    assert show(image(**tags, **WINDOW)) == near(((expected - 500) / 1000).clip(0, 1))


@pytest.mark.parametrize(
    "tags",
    [
        {"interpretation": "MONOCHROME1"},
        {"interpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
        {"PresentationLUTShape": "INVERSE"},
    ],
)
def test_inversion_happens_once(show, path, tags):
    assert show(image(**tags)) == near(1 - RAMP / 4095)
    assert decode_dicom(path).inverted
    assert decode_dicom(path).values == near(RAMP)
    assert show(image(**tags, **WINDOW)) == near(1 - WINDOWED)
    assert not decode_dicom(path).inverted


def test_one_frame_of_an_enhanced_object(show):
    shared = item(
        PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1000)],
        FrameVOILUTSequence=[item(WindowCenter=0.5, WindowWidth=1001)],
    )
    dataset = image(NumberOfFrames=1, SharedFunctionalGroupsSequence=[shared])
    assert show(dataset) == near(WINDOWED)
    dataset.PerFrameFunctionalGroupsSequence = [item(FrameVOILUTSequence=[item(**WINDOW)])]
    assert show(dataset) == near(((RAMP - 1500.0) / 1000).clip(0, 1))


def test_floating_point_pixels(show):
    dataset = image(WindowCenter=0.25, WindowWidth=0.25, BitsAllocated=32)
    del dataset.PixelData, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation
    dataset.FloatPixelData = (RAMP / 4000).astype("<f4").tobytes()
    assert show(dataset) == near(WINDOWED)


@pytest.mark.parametrize(
    ("bits", "form", "scale"), [(8, "u1", 1), (8, "<u2", 1), (16, "<u2", 1), (16, "<u2", 257)]
)
def test_palettes_reach_white(show, bits, form, scale):
    dataset = image(BYTES, "PALETTE COLOR", **WINDOW)
    for name, entries in zip(("Red", "Green", "Blue"), COLOUR.reshape(-1, 3).T, strict=True):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, bits])
        written = (entries.astype(form) * scale).tobytes()
        dataset.add_new(f"{name}PaletteColorLookupTableData", "OW", written)
    assert show(dataset) == near(COLOUR / 255)


def test_a_segmented_palette(show):
    dataset = image(BYTES, "PALETTE COLOR")
    # One entry of 0, and then a line of 255 entries up to white.
    segments = np.array([0, 1, 0, 1, 255, 65535], "<u2").tobytes()
    for name in ("Red", "Green", "Blue"):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"Segmented{name}PaletteColorLookupTableData", "OW", segments)
    assert show(dataset) == near(np.dstack([BYTES / 255] * 3))


@pytest.mark.parametrize(("implicit", "order"), [(True, "<"), (False, "<"), (False, ">")])
def test_a_bare_data_set_without_a_suffix(path, implicit, order):
    dataset = image(VOILUTSequence=[lut(CURVE, form=f"{order}u2")])
    dataset.PixelData = RAMP.astype(f"{order}u2").tobytes()
    del dataset.file_meta
    dataset.save_as(path, implicit_vr=implicit, little_endian=order == "<")
    assert read_image(path)[..., 0] == near(CURVE[RAMP] / 65535)
    assert has_display_range(path)


@pytest.mark.parametrize("missing", [128, 132])
def test_file_meta_information_without_a_preamble(path, missing):
    whole = SAMPLES / "MR_small_RLE.dcm"
    path.write_bytes(whole.read_bytes()[missing:])
    assert read_image(path) == near(read_image(whole))


@pytest.mark.parametrize("form", ["PNG", "JPEG", "TIFF", "BMP", "WEBP"])
def test_other_formats_are_not_taken_for_dicom(tmp_path, form):
    Image.fromarray(BYTES).save(tmp_path / "a.dcm", form)
    assert not is_dicom(tmp_path / "a.dcm")


def lossless_stream(syntax, pixels):
    bits = 8 if pixels.itemsize == 1 else 12
    if syntax == uid.JPEG2000Lossless:
        return imagecodecs.jpeg2k_encode(pixels, codecformat="J2K", bitspersample=bits, mct=False)
    # These two formats have no sign, so they hold the stored bits as they are.
    unsigned = pixels.view(f"u{pixels.itemsize}") & (2**bits - 1)
    if syntax == uid.JPEGLSLossless:
        return imagecodecs.jpegls_encode(unsigned)
    predictor = 1 if syntax == uid.JPEGLosslessSV1 else 6
    return imagecodecs.jpeg8_encode(
        unsigned, lossless=True, predictor=predictor, bitspersample=bits
    )


LOSSLESS = [uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless]


@pytest.mark.parametrize("syntax", LOSSLESS)
@pytest.mark.parametrize("pixels", [BYTES, RAMP, SIGNED, COLOUR, COLOUR * np.uint16(16)])
def test_lossless_compression_changes_nothing(show, syntax, pixels):
    dataset = image(pixels, "RGB" if pixels.ndim == 3 else "MONOCHROME2")
    plain = show(dataset)
    assert show(compressed(dataset, syntax, lossless_stream(syntax, pixels))) == near(plain)


@pytest.mark.parametrize("syntax", LOSSLESS)
def test_a_truncated_stream_is_refused(show, syntax):
    stream = lossless_stream(syntax, RAMP)
    with pytest.raises(InputError, match="cut short"):
        show(compressed(image(), syntax, stream[:-20]))


def test_lossless_jpeg_in_ybr(show):
    ybr = pydicom.pixels.convert_color_space(COLOUR, "RGB", "YBR_FULL")
    # The encoder names the channels R, G and B, which pydicom would believe.
    stream = bytes(lossless_stream(uid.JPEGLosslessSV1, ybr))
    stream = stream.replace(b"R\x11\0G\x11\0B", b"\1\x11\0\2\x11\0\3")
    stream = stream.replace(b"R\0G\0B", b"\1\0\2\0\3")
    shown = show(compressed(image(ybr, "YBR_FULL"), uid.JPEGLosslessSV1, stream))
    assert shown == pytest.approx(COLOUR / 255, abs=2 / 255)


def test_lossy_jpeg_of_12_bits(show, path):
    stream = imagecodecs.jpeg8_encode(RAMP, level=100, bitspersample=12)
    show(compressed(image(), uid.JPEGExtended12Bit, stream))
    assert decode_dicom(path).values == pytest.approx(RAMP, abs=2)


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_what_cannot_be_known_is_named(show, path):
    short = lut(CURVE)
    short.LUTData = short.LUTData[:100]
    for dataset, cause in [
        (image(**WINDOW, VOILUTFunction="GAMMA"), "VOILUTFunction is 'GAMMA'"),
        (with_text(image(), "RescaleSlope", "1,5"), "RescaleSlope is '1,5'"),
        (image(ModalityLUTSequence=[short]), "modality lookup table is incomplete"),
        (image(BYTES, "PALETTE COLOR"), "RedPaletteColorLookupTableData is absent"),
        (image(np.stack([RAMP] * 3), NumberOfFrames=None), "several frames"),
        (image(Rows=10000, Columns=10000), "limit is 80 megapixels"),
    ]:
        with pytest.raises(InputError, match=cause):
            show(dataset)
    dataset = pydicom.dcmread(SAMPLES / "MR_small_RLE.dcm")
    show(dataset)
    start = 144 + dataset.file_meta.FileMetaInformationGroupLength
    path.write_bytes(path.read_bytes()[start:])
    with pytest.raises(InputError, match="no TransferSyntaxUID"):
        read_image(path)


# Each of these has one flaw that was put there to test readers.
DAMAGED = {
    "JPEG2000-embedded-sequence-delimiter.dcm": "Unable to decode",
    "MR_truncated.dcm": "less than expected",
    "badVR.dcm": "NumberOfFrames is '1A'",
    "no_meta.dcm": "Cannot read",
}


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@pytest.mark.parametrize("name", sorted(file.name for file in SAMPLES.glob("*.dcm")))
def test_every_sample_with_one_image_is_read(name):
    cause = DAMAGED.get(name)
    if cause is None:
        header = pydicom.dcmread(SAMPLES / name, force=True)
        if "Rows" not in header:
            cause = "DICOM file .* with no image"
        elif header.get("NumberOfFrames", 1) > 1:
            cause = "several frames"
    if cause:
        with pytest.raises(InputError, match=cause):
            read_image(SAMPLES / name)
        return
    shown = read_image(SAMPLES / name)
    assert shown.shape[:2] == (header.Rows, header.Columns)
    assert 0 <= shown.min() < shown.max() <= 1
    assert has_display_range(SAMPLES / name) == (decode_dicom(SAMPLES / name).scale == "display")


@pytest.mark.parametrize("form", ["RLE", "bigendian", "jp2klossless", "jpeg_ls_lossless"])
def test_one_sample_in_every_encoding_matches_pydicoms_window(form):
    plain = pydicom.dcmread(SAMPLES / "MR_small.dcm")
    expected = (pydicom.pixels.apply_voi_lut(plain.pixel_array, plain) + 2**15) / 65535
    assert read_image(SAMPLES / f"MR_small_{form}.dcm")[..., 0] == near(expected)


@pytest.mark.parametrize(
    "keyword",
    ["PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio"],
)
def test_oblong_pixels_keep_the_images_proportions(show, keyword):
    pixels = np.zeros((16, 16), np.uint16)
    pixels[6:10, 4:12] = 4095
    shown = show(image(pixels, **{keyword: [2, 1]}))
    assert shown.shape == (32, 16)
    np.testing.assert_array_equal(shown > 0.5, np.pad(np.ones((8, 8)), [(12, 12), (4, 4)]))
    assert show(image(COLOUR, "RGB", **{keyword: [2, 3]})).shape == (16, 24, 3)
    with pytest.raises(InputError, match="80 megapixels"):
        show(image(**{keyword: [1, 10**6]}))


def ct_file(path, pixels=RAMP, **tags):
    dataset = image(pixels, **{"Modality": "CT", "RescaleIntercept": -1024, **tags})
    dataset.save_as(path, enforce_file_format=True)
    return path


def test_ct_images_share_the_window_that_most_of_them_state(tmp_path):
    lung, soft = ({"WindowCenter": c, "WindowWidth": w} for c, w in [(-600, 1500), (40, 400)])
    paths = [ct_file(tmp_path / str(k), **tags) for k, tags in enumerate([lung, soft, soft, {}])]
    assert find_ct_limits(paths) == [-160, 240]
    assert find_ct_limits(paths[3:]) == [-1000, 1000]
    assert find_ct_limits([ct_file(tmp_path / "mr", Modality="MR"), RAMP]) is None
    for path in paths:
        shown = decode_dicom(path, [-160, 240]).values
        assert shown == near(((RAMP - 1024.0 + 160) / 400).clip(0, 1))
    shifted = ct_file(tmp_path / "shifted", RescaleIntercept=0)
    assert find_ct_limits([shifted]) is None
    unclear = ct_file(tmp_path / "dark", RAMP // 8, RescaleIntercept=0)
    assert find_ct_limits([unclear, shifted]) is None
    assert find_ct_limits([shifted, paths[3]]) == [-1000, 1000]
    assert find_ct_limits(Items(paths, range(4))) == [-160, 240]
    with pytest.raises(ValueError, match="not in Hounsfield units"):
        decode_dicom(shifted, [-160, 240])


@pytest.mark.filterwarnings("error")
def test_a_saved_model_sees_a_ct_slice_alike_whatever_its_window(tmp_path):
    tags = [{"WindowCenter": 40, "WindowWidth": 400}, {"WindowCenter": -600, "WindowWidth": 1500}]
    paths = [ct_file(tmp_path / str(k), **window) for k, window in enumerate([*tags, {}])]
    model = ERMClassifier(encoder="cnn", epochs=1).fit(paths[:1] * 4, [0, 1] * 2)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").embed(paths) == near(model.embed(paths[:1] * 3))
