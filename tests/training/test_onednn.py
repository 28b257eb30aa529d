import pytest
import torch
from torch.nn import functional as F

import fairreg
from fairreg.nn import runtime
from fairreg.nn.runtime import Runtime

HAS_BOTH = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
WIDE_AMD = {"cpu_name": "AMD EPYC", "avx512_f": True}

pytestmark = pytest.mark.skipif(not HAS_BOTH, reason="torch is built without MKL or oneDNN")


def frozen_pass(work, monkeypatch, cpu=WIDE_AMD):
    """The result, and whether oneDNN took part."""
    monkeypatch.setattr(runtime, "cpu_capabilities", lambda: cpu)
    converted, convert = [], torch.Tensor.to_mkldnn
    monkeypatch.setattr(torch.Tensor, "to_mkldnn", lambda x: converted.append(x) or convert(x))
    with Runtime(torch.device("cpu"), torch.float32).active(), fairreg.mixed_precision(frozen=True):
        return work(), bool(converted)


@pytest.mark.parametrize(
    "shape", [(1024, 64), (8, 128, 64), (2, 4, 8, 16, 64), (2, 2, 2, 2, 64, 64)]
)
@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
def test_linear_layers_give_the_same_values(monkeypatch, shape, strided, has_bias):
    x, weight, bias = torch.randn(shape), torch.randn(24, 64), torch.randn(48)[::2]
    if strided:
        x, weight = x.mT.contiguous().mT, weight.T.contiguous().T
    arguments = x, weight, bias if has_bias else None
    with torch.no_grad():
        result, used = frozen_pass(lambda: F.linear(*arguments), monkeypatch)
    assert used
    torch.testing.assert_close(result, F.linear(*arguments), atol=1e-4, rtol=0)


def test_gradients_and_doubles_keep_torchs_path(monkeypatch):
    x, weight = torch.randn(1024, 64, requires_grad=True), torch.randn(24, 64)
    result, used = frozen_pass(lambda: F.linear(x, weight), monkeypatch)
    assert result.requires_grad
    assert not used
    with torch.no_grad():
        assert not frozen_pass(lambda: F.linear(x.double(), weight.double()), monkeypatch)[1]


@pytest.mark.parametrize(
    "cpu",
    [
        {"cpu_name": "AMD Ryzen 7 3700X", "avx512_f": False},
        {"cpu_name": "Intel Xeon Platinum", "avx512_f": True},
        {"architecture": "arm64"},
    ],
)
def test_other_processors_keep_torchs_path(monkeypatch, cpu):
    x, weight = torch.randn(1024, 64), torch.randn(24, 64)
    with torch.no_grad():
        assert not frozen_pass(lambda: F.linear(x, weight), monkeypatch, cpu)[1]
