"""Sets torch's process-wide switches for the length of our work, and puts them back."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def default_settings() -> Iterator[None]:
    """Undo the caller's ``no_grad``, autocast, default type and default device."""
    with contextlib.ExitStack() as contexts:
        contexts.enter_context(torch.inference_mode(False))
        contexts.enter_context(torch.enable_grad())
        contexts.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            contexts.enter_context(torch.device("cpu"))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            contexts.enter_context(torch.autocast(kind, enabled=False))
        # Inside any autocast, even a disabled one, its cache would keep the first step's weights.
        contexts.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        yield


@contextlib.contextmanager
def cudnn_settings() -> Iterator[None]:
    """Convolutions that a seed repeats, and that do not round float32 to TensorFloat-32."""
    cudnn: Any = torch.backends.cudnn
    cuda = torch.backends.cuda
    with contextlib.ExitStack() as contexts:
        contexts.enter_context(switched(cudnn, "deterministic", True))
        contexts.enter_context(switched(cudnn, "benchmark", False))
        # Reading the older switch, as cudnn.flags does, raises while the newer two differ from it.
        with contextlib.suppress(RuntimeError):
            contexts.enter_context(switched(cudnn, "allow_tf32", False))
        for operation in (cudnn.conv, cudnn.rnn):
            contexts.enter_context(switched(operation, "fp32_precision", "ieee"))
        # cuDNN's attention is compiled for each new shape, which takes longer than most fits gain.
        contexts.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        cuda.enable_cudnn_sdp(False)
        yield


@contextlib.contextmanager
def switched(backend: Any, name: str, value: object) -> Iterator[None]:
    """Set one of the switches in ``torch.backends``."""
    before = getattr(backend, name)
    setattr(backend, name, value)
    try:
        yield
    finally:
        setattr(backend, name, before)
