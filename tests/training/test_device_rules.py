"""Every method, encoder and use of a model keeps the rules that a GPU would enforce."""

from unittest import mock

import numpy as np
import pytest
import torch

import fairreg
from fairreg.datasets import make_shortcut_findings
from samples import CLIP_ONLY, METHODS, RESNET, Counting, images, table
from second_device import GPU, BreaksOnGpu, second_device

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests run on the real one"),
    pytest.mark.filterwarnings("ignore:.*pin_memory"),
    pytest.mark.usefixtures("short_recipes", "empty_cache"),
]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.nn.Linear(3, 1)(x),
        lambda x: torch.ones(3)[x.long()],
        lambda x: np.asarray(x.relu()[1:]),
        lambda x: x.index_add(0, x.long(), x),
        lambda x: torch.randn(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_usual_mistakes_are_caught(mistake):
    mistake(torch.ones(3))
    with second_device(), pytest.raises(BreaksOnGpu):
        mistake(torch.ones(3).to(GPU))


def check(model, X, y, S, tmp_path, **others):
    """It fits and predicts on the device, and its file gives the same on a CPU."""
    with second_device() as rules:
        scores = model.fit(X, y, sensitive_features=S, **others).predict_proba(X)
        model.save(tmp_path / "model")
    assert rules.n_gpu_calls > 0
    encoder = model.encoder if isinstance(model.encoder, Counting) else None
    loaded = fairreg.load(tmp_path / "model", encoder=encoder).set_params(precision="float32")
    np.testing.assert_allclose(loaded.predict_proba(X), scores, atol=1e-5)


@pytest.mark.parametrize("name", METHODS)
def test_every_method(name, shallow_clip, tmp_path):
    model = fairreg.create(name, random_state=0)
    on_clip = name in CLIP_ONLY
    model.set_params(epochs=1, **({"encoder": shallow_clip} if on_clip else {}))
    check(model, *(images(40) if on_clip else table(80)), tmp_path)


@pytest.mark.parametrize("name", ["frp", "fcro", "adv"])
def test_several_findings(name, tmp_path):
    data = make_shortcut_findings(120, random_state=0)
    model = fairreg.create(name, epochs=1, random_state=0)
    check(model, data.X, data.y, data.sensitive_features, tmp_path)


@pytest.mark.parametrize("options", [{}, {"preset": "paper", "views": 2}, {"finetune": True}])
def test_frp_on_clip_with_notes(options, shallow_clip, tmp_path):
    model = fairreg.FRPClassifier(encoder=shallow_clip, n_ctx=2, epochs=1, **options)
    check(model, *images(40), tmp_path, text=["a note"] * 40)


@pytest.mark.parametrize(
    "options",
    [
        {"encoder": "cnn"},
        {"encoder": Counting(), "views": "fresh"},
        {"encoder": Counting(), "finetune": True, "selection": "auc"},
        {"encoder": fairreg.TimmEncoder(RESNET.removeprefix("timm:"), size=32)},
    ],
    ids=["from scratch", "fresh views", "fine-tuned", "timm"],
)
def test_ways_of_encoding_images(options, tmp_path):
    model = fairreg.FCROClassifier(epochs=1, checkpoint=tmp_path / "checkpoints", **options)
    check(model, *images(40), tmp_path, validation=0.25)


@pytest.mark.parametrize("pooling", ["mean", "attention"])
def test_volumes(pooling, tmp_path):
    X, y, S = images(24)
    model = fairreg.ERMClassifier(encoder=fairreg.VolumeEncoder("cnn", slices=2, pooling=pooling))
    check(
        model.set_params(epochs=1),
        np.stack([X.reshape(*X.shape[:3], -1)[..., 0]] * 6, 1),
        y,
        S,
        tmp_path,
    )


def test_a_repair_and_an_adapter_around_a_model_on_the_device():
    (X, y, S), model = images(160), fairreg.ERMClassifier(encoder=Counting(), epochs=2)
    with second_device():
        repaired = fairreg.RepairClassifier(model).fit(X, y, sensitive_features=S)
        adapted = fairreg.SiteAdapter(model.fit(X, y)).fit(X[:80], y[:80])
        scores = [each.predict_proba(X) for each in (repaired, adapted)]
    with mock.patch("fairreg.nn.runtime._fastest_dtype", return_value=torch.float32):
        on_cpu = [each.predict_proba(X) for each in (repaired, adapted)]
    np.testing.assert_allclose(scores, on_cpu, atol=1e-5)
