"""Frozen float32 linear layers through oneDNN, on the processors where torch's default is slow."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

FEWEST_INPUTS = 2**15  # With fewer numbers, converting them takes longer than it saves.


def fastest_linear_layers(cpu: Mapping[str, Any]) -> AbstractContextManager[Any]:
    """On AMD's processors with AVX-512, torch's MKL multiplies at about half of oneDNN's speed."""
    wide_amd = "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f")
    mkl, mkldnn = torch.backends.mkl, torch.backends.mkldnn
    has_both = mkl.is_available() and mkldnn.is_available() and mkldnn.enabled
    return _LinearLayers() if wide_amd and has_both else nullcontext()


class _LinearLayers(TorchFunctionMode):
    """Large products that need no gradient go to oneDNN, which differs only in rounding."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.linear and not kwargs and _suits(*args[:2]):
            return _linear(*args)
        return func(*args, **(kwargs or {}))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = x.reshape(-1, x.shape[-1]).to_mkldnn()
    # oneDNN ignores the strides of a bias.
    product = F.linear(rows, weight.contiguous(), None if bias is None else bias.contiguous())
    return product.to_dense().view(*x.shape[:-1], -1)


def _suits(x: Tensor, weight: Tensor) -> bool:
    if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
        return False
    return _is_plain(x) and _is_plain(weight) and weight.ndim == 2 and x.numel() >= FEWEST_INPUTS


def _is_plain(tensor: Tensor) -> bool:
    dense = tensor.layout == torch.strided and not tensor.is_nested
    return type(tensor) in (Tensor, nn.Parameter) and dense and tensor.dtype == torch.float32
