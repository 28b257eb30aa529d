import json
import pickle
import shutil
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import fairreg
from fairreg.errors import ModelFileError, WeightsError
from fairreg.io import model_file
from fairreg.methods import storage
from samples import RESNET, image_files, images, save_clip, table


@pytest.fixture(scope="module")
def fitted():
    X, y, S = table()
    clf = fairreg.FCROClassifier(epochs=1, threshold="prevalence", pos_label="ill")
    return clf.fit(X, np.where(y, "ill", "well"), sensitive_features=S), X


@pytest.fixture
def saved(fitted, tmp_path):
    fitted[0].save(tmp_path / "m.fairreg")
    return *fitted, tmp_path / "m.fairreg"


def rewrite(path, change):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors, record = safetensors.torch.load(path.read_bytes()), json.loads(metadata["fairreg"])
    change(metadata, record)
    header = json.dumps(record)
    safetensors.torch.save_file(
        tensors,
        path,
        metadata
        | {"fairreg": header, "sha256": model_file.digest(header, storage._buffers(tensors))},
    )


def test_a_model_comes_back_whole_without_pickle(saved, monkeypatch):
    clf, X, path = saved
    for module, name in [
        (pickle, "load"),
        (pickle, "loads"),
        (pickle, "Unpickler"),
        (torch, "load"),
    ]:
        monkeypatch.setattr(module, name, None)
    loaded = fairreg.load(path)
    assert loaded.get_params() == clf.get_params()
    assert loaded.threshold_ == clf.threshold_
    assert loaded.threshold_origin_ == clf.threshold_origin_
    assert "held-out" in loaded.threshold_origin_
    assert (loaded.predict(X[X.columns[::-1]]) == clf.predict(X)).all()
    pd.testing.assert_frame_equal(loaded.history_, clf.history_)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda p: p.write_bytes(p.read_bytes()[:-50]), "damaged"),
        (lambda p: p.write_bytes(p.read_bytes()[:-4] + b"\1\2\3\4"), "damaged.*checksum"),
        (lambda p: p.write_bytes(pickle.dumps({})), "no fairreg model"),
        (lambda p: safetensors.torch.save_file({"w": torch.ones(1)}, p), "no fairreg model"),
        (lambda p: p.unlink(), "no such file"),
        (lambda p: rewrite(p, lambda meta, _: meta.update(format="3")), "format 3.*newer.*Upgrade"),
        (
            lambda p: rewrite(p, lambda _, r: r.update(method="os:system", package="theirs")),
            "'theirs'.*not installed",
        ),
        (lambda p: rewrite(p, lambda _, r: r["encoder"].update(name="gone")), "encoder 'gone'"),
    ],
)
def test_each_failure_names_the_file_and_the_cause(saved, damage, cause):
    damage(saved[2])
    with pytest.raises(ModelFileError, match=rf"m\.fairreg.*{cause}"):
        fairreg.load(saved[2])


def test_a_threshold_from_elsewhere_decides_and_is_saved(saved):
    _, X, path = saved
    fairreg.load(path).set_threshold(0.0, "set by hand").save(path)
    loaded = fairreg.load(path)
    assert (loaded.threshold, loaded.threshold_, loaded.threshold_origin_) == (0, 0, "set by hand")
    assert set(loaded.predict(X)) == {"ill"}


def test_a_file_holds_no_patient_path_or_lone_diagnosis(tmp_path):
    paths = image_files(tmp_path, 30)[0]
    groups, y = ["common"] * 24 + ["lone"] * 6, [0, 0, 1] * 8 + [1] * 6
    patients = [f"MRN{min(row, 24)}" for row in range(30)]
    clf = fairreg.ERMClassifier(encoder="cnn", epochs=1, threshold=None)
    clf.fit(paths, y, sensitive_features=groups, patients=patients).save(tmp_path / "m")
    header = model_file.read_metadata(tmp_path / "m")[0]["fairreg"]
    assert not any(word in header for word in ("MRN", ".png", tmp_path.name))
    task = fairreg.load(tmp_path / "m").task_
    assert (task.cell_counts, task.group_counts) == ([[16, 14], [0, 0]], [24, 6])


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    clf, _, path = saved
    before, write = path.read_bytes(), Path.write_bytes

    def disk_fills(self, content):
        write(self, content[:100])
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", disk_fills)
    with pytest.raises(OSError, match="No space"):
        clf.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_a_backbone_is_referenced_checked_and_embedded_on_request(tmp_path):
    X, y, _ = images()
    folder = tmp_path / "clip"
    folder.mkdir()
    clf = fairreg.CoCoOpClassifier(
        encoder=f"clip:{save_clip(folder)}", epochs=1, batch_size=30
    ).fit(X, y)
    small, whole, expected = (
        tmp_path / "small",
        tmp_path / "whole",
        pytest.approx(clf.predict_proba(X)),
    )
    clf.save(small)
    clf.save(whole, embed_backbone=True)
    assert small.stat().st_size * 50 < whole.stat().st_size
    shutil.copytree(folder, tmp_path / "moved")
    weights = safetensors.torch.load((folder / "open_clip_model.safetensors").read_bytes())
    safetensors.torch.save_file(
        {k: 2 * v for k, v in weights.items()}, folder / "open_clip_model.safetensors"
    )
    with pytest.raises(ModelFileError, match=r"small.*have changed"):
        fairreg.load(small)
    shutil.rmtree(folder)
    assert fairreg.load(whole).predict_proba(X) == expected
    assert fairreg.load(small, encoder=f"clip:{tmp_path / 'moved'}").predict_proba(X) == expected


def small_transformer(folder):
    from transformers import Dinov2Config, Dinov2Model

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 56}
    Dinov2Model(Dinov2Config(**sizes)).save_pretrained(folder)
    scaling = {"image_processor_type": "ViTImageProcessor", "size": 56}
    (folder / "preprocessor_config.json").write_text(json.dumps(scaling))
    return f"hf:{folder}"


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("kind", ["timm", "hf"])
def test_embedded_and_finetuned_backbones_need_no_download(tmp_path, monkeypatch, kind, finetune):
    X, y = images(4)[0], [0, 1, 0, 1]
    name = RESNET if kind == "timm" else small_transformer(tmp_path / "hf")
    encoder = fairreg.resolve_encoder(name, "images", fairreg.Needs()).set_params(size=56)
    clf = fairreg.ERMClassifier(encoder=encoder, finetune=finetune, epochs=1).fit(X, y)
    clf.save(tmp_path / "m", embed_backbone=not finetune)
    monkeypatch.setattr(type(encoder), "load", None)
    shutil.rmtree(tmp_path / "hf", ignore_errors=True)
    monkeypatch.setenv("FAIRREG_CACHE", str(tmp_path))
    assert fairreg.load(tmp_path / "m").predict_proba(X) == pytest.approx(
        clf.predict_proba(X), abs=1e-3
    )


def test_a_users_network_is_passed_again(tmp_path):
    X, y, _ = images()
    network = torch.nn.Conv2d(3, 2, 4, 4)

    def encoder(scale=255):
        return fairreg.ModuleEncoder(
            module=network, transform=lambda a: torch.tensor(a).expand(3, -1, -1) / scale
        )

    clf = fairreg.ERMClassifier(encoder=encoder(), epochs=1).fit(X, y)
    clf.save(tmp_path / "m")
    with pytest.raises(ModelFileError, match="encoder="):
        fairreg.load(tmp_path / "m")
    assert (
        fairreg.load(tmp_path / "m", encoder=encoder()).predict_proba(X) == clf.predict_proba(X)
    ).all()
    with pytest.raises(ModelFileError, match="same network and transform"):
        fairreg.load(tmp_path / "m", encoder=encoder(9))


@pytest.mark.parametrize("kind", ["timm", "hf"])
def test_weights_that_cannot_be_had_name_the_alternatives(kind, tmp_path):
    X, y, _ = images()
    with pytest.raises(WeightsError, match="'cnn', which downloads nothing"):
        fairreg.ERMClassifier(encoder=f"{kind}:{tmp_path}").fit(X, y)


def test_a_backbone_loads_from_a_folder(tmp_path):
    from timm.models._hub import save_for_hf

    published = fairreg.TimmEncoder(RESNET.partition(":")[2])
    save_for_hf(published.network, tmp_path, safe_serialization=True)
    assert fairreg.TimmEncoder(str(tmp_path)).fingerprint == published.fingerprint


class Published(fairreg.ImageEncoder):
    """A plugin's encoder that reads its own `stretch`."""

    def transform(self, rows, augment):
        squares = [fairreg.to_square(row, 4, stretch=self.stretch) for row in rows]
        return torch.stack(squares) / 255

    def module(self):
        return fairreg.nn.Features(torch.nn.Flatten(), dim=48)


@pytest.mark.parametrize("stored", [False, 0, None])
def test_a_plugins_model_keeps_the_centre_crop_that_was_the_default(tmp_path, stored):
    X, cropping = np.random.default_rng(0).integers(256, size=(4, 12, 6, 3)), Published()
    X, cropping.stretch = X.astype(np.uint8), False
    clf = fairreg.ERMClassifier(encoder=cropping, epochs=1).fit(X, [0, 1, 0, 1])
    clf.save(tmp_path / "m")

    def as_format_1(metadata, record):
        metadata["format"], record["table"] = "1", None
        record["encoder"]["state"]["stretch"] = stored

    rewrite(tmp_path / "m", as_format_1)
    for _ in range(2):
        loaded = fairreg.load(tmp_path / "m", encoder=Published())
        assert loaded.predict_proba(X) == pytest.approx(clf.predict_proba(X[:, 3:9]))
        loaded.save(tmp_path / "m")


def test_the_callers_precision_does_not_look_like_a_changed_encoder(tmp_path):
    X, y, _ = images(8)
    clf = fairreg.ERMClassifier(encoder="cnn", epochs=1, random_state=0).fit(X, y)
    with torch.autocast("cpu"):
        clf.save(tmp_path / "m")
    try:
        torch.set_default_dtype(torch.float64)
        loaded = fairreg.load(tmp_path / "m")
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert loaded.predict_proba(X) == pytest.approx(clf.predict_proba(X))


def two_layers(first, second, *, swapped=False, factor=1, transform=None):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(1, 1, 3), torch.nn.Conv2d(1, 1, 3)][:: -1 if swapped else 1]
    layers[0].weight.data *= factor
    named = OrderedDict({first: layers[0], "tanh": torch.nn.Tanh(), second: layers[1]})
    return fairreg.ModuleEncoder(torch.nn.Sequential(named), transform)


def test_a_backbone_opens_after_its_library_renames_the_layers_but_not_with_other_weights(tmp_path):
    X, y, _ = images(20)
    model = fairreg.ERMClassifier(encoder=two_layers("a", "b"), epochs=1).fit(X, y)
    model.save(tmp_path / "m")
    renamed = fairreg.load(tmp_path / "m", encoder=two_layers("z", "y"))
    np.testing.assert_array_equal(renamed.predict_proba(X), model.predict_proba(X))
    with pytest.raises(ModelFileError, match="have changed"):
        fairreg.load(tmp_path / "m", encoder=two_layers("z", "y", factor=1.0001))
    with pytest.raises(ModelFileError, match="another output"):
        fairreg.load(tmp_path / "m", encoder=two_layers("c", "d", swapped=True))


def test_renamed_layers_are_refused_where_no_probe_can_check_their_places(tmp_path):
    def noisy(image):
        return torch.from_numpy(np.random.default_rng().random((1, 8, 8), np.float32))

    X, y, _ = images(20)
    model = fairreg.ERMClassifier(encoder=two_layers("a", "b", transform=noisy), epochs=1)
    model.fit(X, y).save(tmp_path / "m")
    with pytest.raises(ModelFileError, match="have changed"):
        fairreg.load(tmp_path / "m", encoder=two_layers("c", "d", swapped=True, transform=noisy))


def test_a_backbone_may_export_state_that_is_no_weight(tmp_path):
    class WithSettings(fairreg.ModuleEncoder):
        def export_weights(self):
            return {**super().export_weights(), "_extra_state": {"version": 2}}

    X, y, _ = images(20)
    encoder = WithSettings(torch.nn.Conv2d(1, 1, 3))
    model = fairreg.ERMClassifier(encoder=encoder, epochs=1).fit(X, y)
    model.save(tmp_path / "m")
    loaded = fairreg.load(tmp_path / "m", encoder=encoder)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
