"""A fit gives the same model whatever the caller has switched in torch, and switches nothing."""

import contextlib

import numpy as np
import pytest
import torch

import fairreg
from fairreg.nn.runtime import Runtime, choose_runtime
from fairreg.nn.settings import switched
from samples import Counting, images, table


@contextlib.contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "no gradients": torch.no_grad,
    "inference mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cuda" if torch.cuda.is_available() else "cpu"),
    "autocast that is switched off": lambda: torch.autocast("cpu", enabled=False),
    "float64": doubles,
    "another default device": lambda: torch.device("meta"),
}
MODELS = {
    "table": lambda: fairreg.FRPClassifier(epochs=2, random_state=0),
    "frozen": lambda: fairreg.FCROClassifier(encoder=Counting(), epochs=2, random_state=0),
    "fine-tuned": lambda: fairreg.ERMClassifier(
        encoder=Counting(), finetune=True, precision="bfloat16", epochs=4, lr=0.01, random_state=0
    ),
    "peer": lambda: fairreg.create("aif360-reweighing", encoder=Counting()),
}


@pytest.mark.usefixtures("short_recipes")
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("model", MODELS)
def test_the_callers_settings_do_not_reach_a_fit(model, setting, empty_cache):
    X, y, S = table(60) if model == "table" else images(60)

    def scores():
        return MODELS[model]().fit(X, y, sensitive_features=S).predict_proba(X)

    with SETTINGS[setting]():
        inside = scores()
    np.testing.assert_array_equal(inside, scores())
    assert torch.is_autocast_cache_enabled()


def test_a_fit_that_is_interrupted_without_gradients_switches_them_on_again():
    class Interrupted(fairreg.ERMClassifier):
        def loss(self, model, batch):
            torch.set_grad_enabled(False)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Interrupted().fit(*table(60)[:2])
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_cudnn_is_exact_and_repeatable_only_while_our_networks_run(precision):
    cudnn = torch.backends.cudnn

    def switches():
        attention = torch.backends.cuda.cudnn_sdp_enabled()
        return cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision, attention

    with switched(cudnn, "benchmark", True), switched(cudnn.conv, "fp32_precision", precision):
        with Runtime(torch.device("cuda"), torch.float32).active():
            assert switches() == (True, False, "ieee", False)
        assert switches() == (False, True, precision, True)


def test_a_network_may_still_use_cudnns_older_switches():
    with Runtime(torch.device("cuda"), torch.float32).active():
        assert not torch.backends.cudnn.allow_tf32
        with torch.backends.cudnn.flags(enabled=False):
            assert not torch.backends.cudnn.enabled
    assert torch.backends.cudnn.allow_tf32


def test_a_torch_that_does_not_list_the_processors_instructions_runs_in_float32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    assert choose_runtime("cpu", "auto", images=True, verbose=False).dtype == torch.float32


def test_patients_with_equal_rows_stay_flagged_when_a_device_rounds_their_risk_down():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(1000, 3))
    y = rng.random(1000) < 0.05 + 0.2 * X.sum(1) * X[:, 0]
    model = fairreg.ERMClassifier(epochs=10, random_state=0).fit(X, y, validation=(X, y))
    risks, decisions = model.predict_proba(X), model.predict(X)
    assert 0.1 < decisions.mean() < 0.4
    assert risks[decisions, 1].min() == pytest.approx(model.threshold_, rel=2e-4)
    for rounding in (1 - 1e-5, 1 + 1e-5):
        np.testing.assert_array_equal(model.decide(risks * rounding), decisions)
