import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings, strategies as st
from PIL import Image

from fairreg import ERMClassifier, InputError, read_image
from fairreg.data.inputs import as_inputs
from fairreg.data.tables import describe_columns, encode_table, encoded_width
from phantoms import write_dicom
from samples import image_files, images

RAMP = np.tile(np.arange(256, dtype=np.uint8), (4, 1))


def test_every_form_of_image_gives_the_same_model(tmp_path):
    paths, y, _ = image_files(tmp_path)
    X, names = images(40)[0], [str(path) for path in paths]
    rgb = np.repeat(X[..., None], 3, axis=3)
    forms = [
        names, pd.Series(names, index=range(40, 0, -1)), pd.DataFrame({"path": names}),
        np.array(names)[:, None], X, rgb, X / 255, X.astype(float), X.astype(np.uint16) * 257,
        torch.tensor(rgb).permute(0, 3, 1, 2) / 255, [Image.fromarray(x) for x in X], list(X),
    ]  # fmt: skip
    clf = ERMClassifier(encoder="cnn", epochs=1, random_state=0)
    expected = clf.fit(paths, y).predict_proba(paths)
    for form in forms:
        assert clf.fit(form, y).predict_proba(form) == pytest.approx(expected, abs=1e-3)


def test_images_of_any_size_and_mode_mix():
    pictures = [
        Image.new(mode, size, 1)
        for mode in ("L", "RGBA", "P", "CMYK", "1", "I;16")
        for size in ((9, 70), (50, 20))
    ]
    clf = ERMClassifier(encoder="cnn", epochs=1, views="fresh").fit(pictures, [0, 1] * 6)
    assert clf.embed(pictures).shape == (12, 128)


def test_all_missing_files_are_named_together_and_paths_are_not_opened(tmp_path):
    (tmp_path / "broken.png").write_text("no image")
    with pytest.raises(InputError, match=r"2 of 3.*a\.png.*b\.png"):
        as_inputs([tmp_path / "a.png", tmp_path / "broken.png", tmp_path / "b.png"])
    assert as_inputs([tmp_path / "broken.png"]).kind == "images"


@pytest.mark.parametrize("content", [b"", b"no image", "truncated"])
def test_an_unreadable_image_is_named(tmp_path, content):
    paths, y, _ = image_files(tmp_path, 10)
    paths[3].write_bytes(paths[3].read_bytes()[:90] if content == "truncated" else content)
    with pytest.raises(InputError, match=r"Cannot read the image .*3\.png"):
        ERMClassifier(encoder="cnn", epochs=1).fit(paths, y)


@pytest.mark.parametrize(("suffix", "white"), [("png", 65535), ("png", 4095), ("tiff", 65535)])
def test_deep_images_keep_their_depth(tmp_path, suffix, white):
    deep = np.linspace(0, white, 1024).astype(np.uint16).reshape(32, 32)
    Image.fromarray(deep).save(tmp_path / f"deep.{suffix}")
    assert read_image(tmp_path / f"deep.{suffix}")[..., 0] == pytest.approx(deep / white)


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RAMP).save(tmp_path / f"turned.{suffix}", exif=exif)
    shown = read_image(tmp_path / f"turned.{suffix}")
    np.testing.assert_allclose(shown[:, :, 0], np.rot90(RAMP, -1), atol=2)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_image_is_refused(tmp_path):
    Image.new("1", (10_000, 9_000)).save(tmp_path / "slide.png")
    with pytest.raises(InputError, match=r"slide\.png.*80 megapixels"):
        read_image(tmp_path / "slide.png")


def dicom(*arguments, **tags):
    return read_image(write_dicom(*arguments, **tags))


def test_dicom_rescale_window_and_inversion(tmp_path):
    stored, path = RAMP.astype(np.uint16) * 8, tmp_path / "1.2.840.113619"
    window = {
        "RescaleSlope": 2,
        "RescaleIntercept": -1000,
        "WindowCenter": [40, 0],
        "WindowWidth": [401, 9],
    }
    expected = ((2.0 * stored - 1000 - 39.5) / 400 + 0.5).clip(0, 1)
    assert dicom(path, stored, **window)[..., 0] == pytest.approx(expected, abs=1e-4)
    assert dicom(path, stored, "MONOCHROME1", **window)[..., 0] == pytest.approx(
        1 - expected, abs=1e-4
    )
    assert dicom(path, stored)[..., 0] == pytest.approx(RAMP / 255, abs=1e-6)
    colour = np.dstack([RAMP, RAMP // 2, RAMP // 4])
    assert dicom(path, colour, "RGB") == pytest.approx(colour / 255, abs=1e-6)
    with pytest.raises(InputError, match="several frames"):
        dicom(path, np.stack([stored, stored]))


def mixed_table(n=200):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({
        "dose": pd.array(rng.integers(9, size=n), "Int64"), "ward": rng.choice(["a", "b", None], n),
        "smoker": rng.random(n) < 0.5, "stage": pd.Categorical(rng.integers(3, size=n)),
        "empty": np.nan, "lab": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
    })  # fmt: skip
    return frame, frame.ward.eq("a")


@pytest.mark.usefixtures("on_cpu")
def test_a_mixed_table_is_matched_by_name():
    X, y = mixed_table()
    clf = ERMClassifier(epochs=30, lr=0.003, random_state=0).fit(X, y)
    assert clf.score(X, y) == 1
    rearranged = X.iloc[:, ::-1].assign(extra=1, empty=5.0, stage=X.stage.astype(float))
    assert clf.predict_proba(rearranged) == pytest.approx(clf.predict_proba(X))
    assert np.isfinite(clf.predict_proba(X.assign(ward="new"))).all()
    with pytest.raises(InputError, match=r"lacks.*'dose'"):
        clf.predict(X.drop(columns="dose"))
    with pytest.raises(InputError, match="'lab' held numbers"):
        clf.predict(X.assign(lab="high"))
    with pytest.raises(InputError, match="fitted on table"):
        clf.predict(images(3)[0])


numbers = st.lists(st.none() | st.floats(-1e6, 1e6, width=32), min_size=6, max_size=6)
words = st.lists(st.none() | st.text(max_size=3), min_size=6, max_size=6)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(numbers | words, min_size=1, max_size=4))
def test_any_table_encodes_finitely_and_row_by_row(columns):
    frame = pd.DataFrame(dict(enumerate(columns)))
    described = describe_columns(frame)
    encoded = encode_table(frame, described)
    assert encoded.shape == (6, encoded_width(described))
    assert np.isfinite(encoded).all()
    assert (encode_table(frame.iloc[[4]], described) == encoded[4]).all()
