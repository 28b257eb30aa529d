"""Exporting classifiers of images, with their resizing."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision.transforms import ToTensor

import fairreg
from exported import assert_repeats, serve
from fairreg.deployment.export.graph import Graph
from fairreg.deployment.export.images import ImageInput
from fairreg.deployment.export.tracing import tracing
from samples import DINO, RESNET, image_files, images as grey_images

pytestmark = pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")

SIZES = [(45, 60), (61, 44), (30, 30), (200, 33), (7, 12), (1, 90), (21, 30), (19, 30)]


def images(n=60, seed=0):
    X, y, S = grey_images(n, seed)
    return np.stack([X, X // 2, 255 - X], axis=3), y, S


def resized(X):
    sizes = np.resize(SIZES[:5], (len(X), 2)).tolist()
    return [np.array(Image.fromarray(x).resize(s)) for x, s in zip(X, sizes, strict=True)]


@pytest.mark.parametrize("deep", [False, True], ids=["8 bits", "deep"])
@pytest.mark.parametrize("framing", [None, True, False, "grey"])
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear", "lanczos", "nearest"])
def test_the_file_resizes_as_the_encoder_does(interpolation, framing, deep, tmp_path):
    encoder, filled = fairreg.TimmEncoder("unused"), framing == "grey"
    trained_on = np.float32([[-1000, 3000]] * 9) if deep else np.zeros((9, 9), np.uint8)
    encoder.state = {
        **fairreg.CNNEncoder().prepare([trained_on]),
        **fairreg.IMAGENET, "size": 32, "margin": 2,
        "interpolation": interpolation, "stretch": False if filled else framing,
        "fill": [0.2, 0.4, 0.6] if filled else None,
    }  # fmt: skip
    with tracing():
        encoded = ImageInput(graph := Graph(), encoder).encoded
        outputs = [(each.value, each.example) for each in (encoded, encoded + 0)]
    graph.save(tmp_path / "resize.onnx", outputs, {})
    session, rng = onnxruntime.InferenceSession(tmp_path / "resize.onnx"), np.random.default_rng(0)
    for size in SIZES:
        noise = rng.integers(50, 206, (2, *size, 3), np.uint8)
        noise = noise * np.float32(15) - 1000 if deep else noise
        difference = (
            session.run(None, {"image": noise})[0] - encoder.transform(noise, False).numpy()
        )
        levels = np.abs(difference) * 255 * min(fairreg.IMAGENET["std"])
        # Each pass over 8-bit pixels rounds, and Pillow's versions differ in which comes first.
        exact = deep or (interpolation == "bicubic" and not filled)
        assert levels.max() < (0.02 if exact else 2.1) and levels.mean() < 0.3, size


def test_files_of_any_size_through_an_adapter_of_a_network_on_pixels(tmp_path):
    paths, y, _ = image_files(tmp_path, 80)
    model = fairreg.ERMClassifier(encoder="cnn", epochs=3, precision="float32", random_state=0)
    adapter = fairreg.SiteAdapter(model.fit(paths, y)).fit(paths, 1 - y)
    served, new = serve(adapter, tmp_path, check=paths), resized(images(20, seed=1)[0])
    assert adapter.changed_ and served.types == {"image": "tensor(uint8)"}
    assert_repeats(served.each_image(new), adapter, new)
    convolutions = [n for n in onnx.load(served.path).graph.node if n.op_type == "Conv"]
    assert len(convolutions) == 3  # The features and the scores come from one pass.
    for shape in [(2, 0, 9, 3), (2, 9, 0, 3), (2, 0, 0, 3)]:
        probabilities, decisions = served(image=np.zeros(shape))
        assert np.isnan(probabilities).all() and decisions.tolist() == [-1, -1]


def test_deeper_images_are_floats_on_their_own_scale(tmp_path):
    X, y, _ = images()
    X = X.astype(np.uint16) * 16
    model = fairreg.ERMClassifier(encoder="cnn", epochs=3, precision="float32").fit(X, y)
    served = serve(model, tmp_path, check=X)
    assert served.metadata["inputs"]["image"]["white"] == 4095
    assert_repeats(served(image=X), model, X, 1e-4)
    assert served(image=np.where(X[:1] > 2000, np.nan, X[:1]))[1] == [-1]


def test_it_warns_where_the_models_own_precision_takes_it_from_the_file(tmp_path):
    X, y, _ = images()
    model = fairreg.ERMClassifier(encoder="cnn", epochs=1, precision="bfloat16", random_state=0)
    head = model.fit(X, y).model_.head
    with torch.no_grad():  # A steep head, with the first row on its boundary.
        head.weight *= 1000
        head.bias -= head(torch.from_numpy(model.embed(X)))[0]
    with pytest.warns(fairreg.FairregWarning, match="lower precision. On the 65 images") as caught:
        served = serve(model, tmp_path, check=X)
    assert model.precision == "bfloat16"
    moved = np.abs(model.predict_proba(X) - served(image=X)[0]).max()
    assert moved > 0.01 and f"by up to {moved:.2g} and" in str(caught[-1].message)
    assert_repeats(served(image=X), model.set_params(precision="float32"), X, 1e-3)


def test_frp_on_clip_leaves_the_text_tower_out(shallow_clip, tmp_path):
    X, y, S = images()
    findings = pd.DataFrame({"a": y, "b": X.mean((1, 2, 3)) > X.mean()})
    model = fairreg.FRPClassifier(encoder=shallow_clip, epochs=2, precision="float32")
    served, new = serve(model.fit(X, findings, sensitive_features=S), tmp_path), resized(X[:20])
    assert_repeats(served.each_image(new), model, new)
    content, weights = served.path.read_bytes(), shallow_clip.network.state_dict()

    def stored(tower):
        matrices = [w for name, w in weights.items() if name.startswith(tower) and w.ndim == 2]
        return [any(m.numpy().tobytes() in content for m in (w, w.T)) for w in matrices]

    assert any(stored("visual.transformer")) and not any(stored(("transformer", "text", "token")))


def test_the_blocks_that_are_not_read_are_left_out(clip_folder, tmp_path):
    X, y, _ = images()
    encoder = fairreg.CLIPEncoder(str(clip_folder), blocks=[1])
    model = fairreg.ERMClassifier(encoder=encoder, epochs=3, precision="float32").fit(X, y)
    served = serve(model, tmp_path)
    assert_repeats(served(image=X), model, X)
    content, blocks = served.path.read_bytes(), encoder.network.visual.transformer.resblocks
    weights = [block.mlp.c_fc.weight.numpy() for block in blocks]
    assert [w.tobytes() in content or w.T.tobytes() in content for w in weights] == [1, 0, 0]


def test_a_network_of_ones_own_exports_unless_it_has_a_python_transform(tmp_path):
    X, y, _ = images()
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 5, 4), torch.nn.ReLU())

    def fitted(transform):
        encoder = fairreg.ModuleEncoder(network, transform)
        return fairreg.ERMClassifier(encoder=encoder, epochs=3, precision="float32").fit(X, y)

    assert_repeats(serve(model := fitted(None), tmp_path, check=X)(image=X), model, X)
    with pytest.raises(fairreg.ExportError, match="Python transform"):
        fairreg.export(fitted(ToTensor()), tmp_path / "other.onnx")


class CropsBlackBorders(fairreg.CNNEncoder):
    """It changes no made-up image, so no check on those could show it."""

    def read_pixels(self, row):
        pixels, black, white = super().read_pixels(row)
        return pixels[pixels.any(axis=(1, 2))], black, white


def test_a_subclass_that_changes_the_pixels_and_a_model_of_volumes_are_refused(tmp_path):
    X, y, _ = images(20)
    for encoder, rows, reason in [
        (CropsBlackBorders(), X, "Python transform"),
        (fairreg.VolumeEncoder("cnn", slices=2), np.stack([X[..., 0]] * 5, 1), "volumes"),
    ]:
        model = fairreg.ERMClassifier(encoder=encoder, epochs=1).fit(rows, y)
        with pytest.raises(fairreg.ExportError, match=reason):
            fairreg.export(model, tmp_path / "model.onnx")


@pytest.mark.long
@pytest.mark.parametrize("encoder", [DINO, RESNET])
def test_a_published_backbone_on_real_images(encoder, data_dir, tmp_path):
    rows = pd.read_csv(data_dir / "fitzpatrick17k/metadata.csv").groupby("malignant").head(12)
    paths = [data_dir / "fitzpatrick17k" / path for path in rows["path"]]
    model = fairreg.ERMClassifier(encoder=encoder, precision="float32", random_state=0)
    model.fit(paths[::2], rows["malignant"][::2])
    pixels = [np.array(Image.open(path).convert("RGB")) for path in paths[1::2]]
    assert_repeats(serve(model, tmp_path).each_image(pixels), model, paths[1::2], 1e-2)
