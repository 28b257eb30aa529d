import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from torch import nn

import fairreg
from fairreg import ERMClassifier, ModuleEncoder, VolumeEncoder
from fairreg.data.volumes import read_slices
from fairreg.datasets import load_harvard_gf
from fairreg.encoders.slices import show, window_limits
from fairreg.testing import check_encoder
from paper_layouts import make_harvard_gf
from phantoms import phantom, phantoms, write_frames, write_nifti, write_series
from samples import METHODS, Counting

X, Y, SEX = phantoms(24)


def blobs():
    """A frozen network whose features say how much of a slice is how bright."""
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return ModuleEncoder(nn.Sequential(*layers))


def quick(encoder, **params):
    return ERMClassifier(encoder=encoder, epochs=1, random_state=0, **params)


def nifti_files(folder, volumes):
    return [write_nifti(folder / f"{k}.nii.gz", volume) for k, volume in enumerate(volumes)]


@pytest.mark.long
@pytest.mark.parametrize("pooling", ["mean", "max", "attention"])
@pytest.mark.parametrize("make", [blobs, lambda: "cnn"], ids=["frozen", "from scratch"])
def test_a_lesion_in_three_of_24_slices_is_learned(make, pooling):
    volumes, y, _ = phantoms(160)
    short = {} if make is blobs else {"epochs": 12, "batch_size": 8}
    model = ERMClassifier(encoder=VolumeEncoder(make(), 8, pooling), random_state=0, **short)
    scores = model.fit(volumes[:80], y[:80]).predict_proba(volumes[80:])[:, 1]
    assert roc_auc_score(y[80:], scores) > 0.9


def test_every_way_to_store_a_volume_gives_the_same_features(tmp_path):
    model = quick(VolumeEncoder(blobs())).fit(nifti_files(tmp_path, X), Y)
    volume = phantom(np.random.default_rng(5), lesion=True)
    features = model.input_features([
        write_nifti(tmp_path / "a.nii", volume),
        write_nifti(tmp_path / "b.nii.gz", volume, (1, 0, 2), (0, 2)),
        write_series(tmp_path / "c", volume, seed=1),
        write_series(tmp_path / "d", volume, (2, 0, 1), (0,), seed=2),
        write_frames(tmp_path / "e.dcm", volume, flips=(1,)),
        write_nifti(tmp_path / "mirrored.nii", volume[:, :, ::-1]),
    ])  # fmt: skip
    np.testing.assert_allclose(features[1:-1], features[[0] * 4], atol=1e-6)
    assert not np.allclose(features[-1], features[0], atol=1e-6)


@pytest.mark.parametrize(("pooling", "reduce"), [("mean", np.mean), ("max", np.max)])
def test_features_are_those_of_the_slices_pooled(pooling, reduce):
    volumes = np.random.default_rng(0).integers(0, 256, (4, 6, 12, 12), dtype=np.uint8)
    y, slices = [0, 1] * 2, volumes[:, [1, 3, 5]].reshape(-1, 12, 12)
    each = quick(blobs()).fit(slices, y * 3).input_features(slices).reshape(4, 3, -1)
    found = quick(VolumeEncoder(blobs(), 3, pooling)).fit(volumes, y).input_features(volumes)
    np.testing.assert_allclose(found, reduce(each, axis=1), atol=1e-2)


def test_a_window_clips_and_proportions_are_kept(tmp_path):
    volume = np.full((4, 10, 25), 1000, np.int16)
    volume[:, :, :8], volume[:, :, 8:16] = -1000, 140
    paths = [write_nifti(tmp_path / "ct.nii", volume)]
    encoder = VolumeEncoder(ModuleEncoder(nn.Identity()), 1, window="soft tissue")
    encoder.state = encoder.prepare(paths)
    shown = encoder.transform(paths, False)[0, 0, 0]
    np.testing.assert_allclose(shown[12, [0, 12, 24]], [0, 0.75, 1], atol=1e-6)
    assert (shown[:, 24] > 0).sum() == 12  # 10 mm of a square of 20 mm and 25 pixels.


def test_slice_features_are_cached_for_every_pooling(empty_cache):
    encoded = []
    for params in ({}, {"pooling": "max"}, {"pooling": "attention"}, {"window": (0, 900)}):
        before = Counting.seen
        quick(VolumeEncoder(Counting(), 4, **params)).fit(X, Y)
        encoded.append((Counting.seen - before) // (4 * len(X)))
    assert encoded == [1, 0, 0, 1]


def test_an_augmented_view_crops_all_slices_alike():
    encoder, volumes = VolumeEncoder("cnn", 4), np.repeat(X[:1, :1], 8, axis=1)
    encoder.state = encoder.prepare(volumes)
    view = encoder.transform(volumes, True)[0]
    assert (view == view[0]).all() and not view.equal(encoder.transform(volumes, False)[0])


def test_memory_does_not_grow_with_the_number_of_volumes(tmp_path, empty_cache):
    rng, peaks = np.random.default_rng(0), []
    paths = nifti_files(tmp_path, (phantom(rng, shape=(32, 64, 64)) for _ in range(40)))
    for part in (paths[:2], paths[2:10], paths[10:]):
        tracemalloc.start()
        quick(VolumeEncoder(blobs(), 8)).fit(part, [0, 1] * (len(part) // 2))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 4 * 32 * 64 * 64 * 2


@pytest.mark.filterwarnings("ignore:DFR.s L1 penalty")
@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("pooling", ["mean", "attention"])
def test_every_method_fits_saves_and_predicts_volumes(name, pooling, shallow_clip, tmp_path):
    encoder = VolumeEncoder(shallow_clip, 2, pooling)
    model = fairreg.create(name, encoder=encoder, epochs=1, random_state=0)
    rows = slice(24 if name == "dfr" else 8)  # With too few to hold out, DFR is ERM.
    model.fit(X[rows], Y[rows], sensitive_features=SEX[rows]).save(tmp_path / "model")
    scores = model.predict_proba(X[:4])
    assert np.ptp(scores[:, 1]) > 0 or name == "boosting"
    # Finding a backbone by its name takes time, and is the same for most methods.
    loaded = fairreg.load(tmp_path / "model", encoder=None if name in ("erm", "maple") else encoder)
    np.testing.assert_allclose(loaded.predict_proba(X[:4]), scores, atol=1e-6)


def test_fine_tuning_changes_the_network_and_leaves_the_users_alone(tmp_path):
    inner = blobs()
    before = fairreg.checksum(inner.network)
    model = quick(VolumeEncoder(inner, 6, "attention"), finetune=True).fit(X, Y)
    (weight,) = (w for w in model.model_.parameters() if w.ndim == 4)
    assert not weight.equal(inner.network[0].weight) and fairreg.checksum(inner.network) == before
    model.save(tmp_path / "model")
    with pytest.raises(fairreg.ModelFileError, match="your own VolumeEncoder"):
        fairreg.load(tmp_path / "model")
    loaded = fairreg.load(tmp_path / "model", encoder=clone(model).encoder)
    np.testing.assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-6)


def test_harvard_gfs_b_scans_train_and_predict(tmp_path):
    make_harvard_gf(tmp_path, 30)
    data = load_harvard_gf(tmp_path, images="oct_bscans")
    model = quick("cnn").fit(data.X, data.y)
    stored = np.stack([np.load(volume.path)["oct_bscans"] for volume in data.X])
    assert isinstance(model.task_.source, VolumeEncoder)
    np.testing.assert_allclose(model.predict_proba(data.X), model.predict_proba(stored), atol=1e-5)


def test_a_study_and_a_repair_take_volumes_and_notice_copies(tmp_path):
    volumes, y, sex = phantoms(60)
    paths = nifti_files(tmp_path, volumes)
    paths[2] = write_series(tmp_path / "copy", volumes[0])
    study = fairreg.compare(
        paths, y, sensitive_features=sex, methods=["erm", "repair"], seeds=1, cv=None,
        settings={"epochs": 2}, encoder=VolumeEncoder(blobs(), 4), n_jobs=1,
    )  # fmt: skip
    assert len(study.summary()) == 2
    assert any("2 rows are duplicates: they have the same volume" in n for n in study.notes)


def test_commands_take_a_table_of_series_and_then_a_folder(cli, tmp_path):
    for k, volume in enumerate(X[:12]):
        write_series(tmp_path / "scans" / f"p{k:02}", volume[::4])
    rows = {"scan": [f"p{k:02}" for k in range(12)], "y": Y[:12], "sex": SEX[:12]}
    pd.DataFrame(rows).to_csv(tmp_path / "t.csv", index=False)
    model, root = tmp_path / "m.fairreg", ["--image-root", tmp_path / "scans"]
    status, _, errors = cli(
        "fit", tmp_path / "t.csv", "--image", "scan", *root, "--target", "y", "--sensitive", "sex",
        "--encoder", "cnn", "--slices", 4, "--window", "-100,1500", "--set", "epochs=1",
        "--out", model,
    )  # fmt: skip
    assert (status, errors) == (0, "")
    assert fairreg.load(model).task_.source.slices == 4
    cli("predict", model, tmp_path / "t.csv", *root, "--out", tmp_path / "a.csv")
    cli("predict", model, tmp_path / "scans", "--out", tmp_path / "b.csv")
    from_table, from_folder = (pd.read_csv(tmp_path / name) for name in ("a.csv", "b.csv"))
    pd.testing.assert_frame_equal(from_table[["scan", "score", "prediction"]], from_folder)


@pytest.mark.parametrize("encoder", ["volume:cnn", VolumeEncoder(Counting(), 3, "attention")])
def test_it_passes_the_kit(encoder):
    check_encoder(encoder)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"slices": 0}, "slices must be"),
        ({"slices": 10**9}, "from 1 to 1,024"),
        ({"pooling": "sum"}, "pooling"),
        ({"window": (40, -1)}, "window must be"),
        ({"window": "liver"}, "lung, soft-tissue"),
        ({"encoder": "mlp"}, "takes table"),
    ],
)
def test_a_wrong_setting_is_named(params, message):
    with pytest.raises(fairreg.InputError, match=message):
        quick(VolumeEncoder(**{"encoder": "cnn", **params})).fit(X, Y)


def test_images_and_volumes_are_not_taken_for_each_other(tmp_path):
    paths = nifti_files(tmp_path, X[:4])
    with pytest.raises(fairreg.InputError, match="fitted on images inputs, but X is read as vol"):
        quick("cnn").fit(X[:, 0], Y).predict(paths)
    with pytest.raises(fairreg.InputError, match=r"a volume is \(slices"):
        quick("volume:cnn").fit(np.zeros((4, 32, 32, 3)), Y[:4])
    with pytest.raises(fairreg.InputError, match="VolumeEncoder"):
        quick(blobs()).fit(paths, Y[:4])


def test_a_saved_model_keeps_its_slices_whichever_encoder_it_is_given(tmp_path):
    X, y, _ = phantoms(20)
    network = fairreg.ModuleEncoder(
        torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.AdaptiveMaxPool2d(1))
    )
    model = fairreg.ERMClassifier(encoder=VolumeEncoder(network, 24, "max", (300, 900)), epochs=1)
    model.fit(X, y).save(tmp_path / "model")
    for given in (network, VolumeEncoder(network, 8, "max", (300, 900))):
        loaded = fairreg.load(tmp_path / "model", encoder=given)
        np.testing.assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-6)


def test_what_lies_outside_a_mask_is_black_in_any_window():
    volume = np.full((4, 8, 8), np.nan)
    volume[:, 2:6, 2:6] = 40
    (shown,) = show(read_slices(volume, 1), window_limits("brain"))
    assert (shown.pixels[0, 0].item(), shown.pixels[3, 3].item()) == (0, 0.5)
