import pickle

import numpy as np
import pytest
import torch

import fairreg
from fairreg.benchmark.backends import jobs
from fairreg.encoders import quantized
from fairreg.errors import InputError

pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("empty_cache")

X = np.random.default_rng(0).random((24, 3, 8, 8), np.float32)
y = np.arange(24) % 2


def model(precision, *layers, **settings):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Flatten(2), torch.nn.Linear(64, 4), *layers)
    encoder = fairreg.ModuleEncoder(network.append(torch.nn.Flatten()))
    return fairreg.ERMClassifier(encoder=encoder, precision=precision, epochs=1, **settings)


def test_features_are_rounded_alike_in_any_company_and_converted_once(monkeypatch, tmp_path):
    exact, rounded = (model(precision).fit(X, y) for precision in ("float32", "int8"))
    error = np.abs(rounded.input_features(X) - exact.input_features(X)).max()
    assert 1e-4 < error < 0.02

    new = 1 - X
    together = rounded.input_features(new)
    monkeypatch.setenv("FAIRREG_CACHE", str(tmp_path / "another"))
    np.testing.assert_array_equal(rounded.input_features(new[:1]), together[:1])

    # Another process finds the converted backbone in the cache.
    monkeypatch.delattr(quantized, "_quantize")
    monkeypatch.setattr(quantized, "_sessions", {})
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rounded)).input_features(new), together)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"finetune": True}, "frozen backbone's cached features"),
        ({"views": "fresh"}, "frozen backbone's cached features"),
        ({"device": "cuda"}, "is for a CPU"),
    ],
)
def test_what_would_not_run_in_8_bits_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        model("int8", **settings).fit(X, y)


def test_a_study_on_gpus_leaves_such_a_method_on_the_cpu(monkeypatch):
    run_trial = jobs.run_trial
    monkeypatch.setattr(jobs, "run_trial", lambda data, trial, _: run_trial(data, trial, "cuda:0"))
    encoder, rounded = model("int8").encoder, fairreg.ERMClassifier(precision="int8", epochs=1)
    study = fairreg.compare(
        np.concatenate([X, 1 - X, X / 2]), np.tile(y, 3), sensitive_features=np.arange(72) // 2 % 2,
        methods={"erm": rounded}, encoder=encoder, seeds=1, budget=1, cv=None, n_jobs=1,
    )  # fmt: skip
    assert study.trials["error"].isna().all()


class Branching(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_a_backbone_that_cannot_be_exported_is_refused(capsys):
    with pytest.raises(InputError, match=r"cannot export.*precision='auto'"):
        model("int8", Branching()).fit(X, y)
    assert not capsys.readouterr().err


def test_export_refuses_a_model_that_its_float32_file_would_not_repeat(tmp_path):
    with pytest.raises(fairreg.ExportError, match="rounded to 8 bits"):
        fairreg.export(model("int8").fit(X, y), tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()
