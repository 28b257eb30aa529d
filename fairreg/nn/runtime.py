"""Where a fit runs, at what precision, and from which random state."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from fairreg.errors import InputError, TrainingError, unknown_name
from fairreg.nn import batch_norm, distributed, onednn
from fairreg.nn.settings import cudnn_settings

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
INT8 = "int8"


@dataclass(frozen=True)
class Runtime:
    """The device and precision of one fit or prediction."""

    device: torch.device
    dtype: torch.dtype
    verbose: bool = False
    shared: bool = False  # Whether the processes of a torchrun job split each batch.
    batch_size: int | None = None  # The user's own, which bounds every pass over images.
    quantized: bool = False  # Whether cached features are made with 8 bits, and not in `dtype`.
    cast_weights: dict[Tensor, Tensor] = field(default_factory=dict, compare=False, repr=False)

    def rows_at_once(self, usual: int) -> int:
        """The size of a batch that is only a matter of speed and memory."""
        return max(1, min(usual, self.batch_size or usual))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Apply to the networks that run inside, and explain running out of memory."""
        token = _active.set(self)
        try:
            with cudnn_settings() if self.device.type == "cuda" else contextlib.nullcontext():
                yield
        except torch.OutOfMemoryError as error:
            raise TrainingError(
                f"{self.device} ran out of memory. Lower batch_size, or views if it is above 1, "
                "or use finetune=False."
            ) from error
        finally:
            _active.reset(token)


_active: ContextVar[Runtime | None] = ContextVar("runtime", default=None)


def choose_runtime(
    device: str, precision: str, *, images: bool, verbose: bool, shared: bool = False
) -> Runtime:
    """Resolve ``"auto"``. Networks on tables are too small to gain from mixed precision."""
    quantized = precision == INT8 and images
    if quantized and device not in ("auto", "cpu"):
        raise InputError(f"precision='int8' is for a CPU, and device={device!r}. Leave one out.")
    chosen = _choose_device("cpu" if quantized else device)
    if precision in ("auto", INT8):
        dtype = _fastest_dtype(chosen) if images else torch.float32
    elif precision in PRECISIONS:
        dtype = PRECISIONS[precision]
    else:
        raise unknown_name("precision", precision, ["auto", *PRECISIONS, INT8])
    return Runtime(chosen, dtype, verbose, shared and distributed.join(chosen), quantized=quantized)


def _choose_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
    try:
        device = torch.device(name)
    except RuntimeError:
        raise unknown_name("device", name, ["auto", *available]) from None
    if not available.get(device.type, True):
        raise InputError(f"device={name!r}, but this machine has none. Use device='auto'.")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", distributed.local_rank())
    return device


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    # Without these instructions a CPU emulates bfloat16, more slowly than float32.
    native = device.type == "cpu" and bool(cpu_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def cpu_capabilities() -> Mapping[str, Any]:
    """The processor's instruction sets. torch does not tell them before 2.11."""
    return dict(getattr(torch.cpu, "get_capabilities", dict)())


def active_device() -> torch.device:
    """The device of the fit or prediction that is under way, or else the CPU."""
    runtime = _active.get()
    return torch.device("cpu") if runtime is None else runtime.device


@contextlib.contextmanager
def mixed_precision(*, frozen: bool = False) -> Iterator[None]:
    """Autocast for a large network. Losses and decompositions stay outside, in float32.

    `frozen` promises that weights without gradients stay as they are, so they are cast only once.
    """
    runtime = _active.get()
    with contextlib.ExitStack() as contexts:
        if runtime is not None and runtime.dtype != torch.float32:
            contexts.enter_context(torch.autocast(runtime.device.type, runtime.dtype))
            # A GPU casts in less time than it takes to watch every call.
            if frozen and runtime.device.type == "cpu":
                contexts.enter_context(_CastOnce(runtime))
        elif frozen and runtime and runtime.device.type == "cpu":
            contexts.enter_context(onednn.fastest_linear_layers(cpu_capabilities()))
        yield


class _CastOnce(TorchFunctionMode):
    """Gives linear layers and convolutions the runtime's copy of their frozen weights.

    Autocast has such a cache too, but only for weights that train, and only for one pass.
    """

    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self.dtype, self.kept = runtime.dtype, runtime.cast_weights

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.linear or func is F.conv2d:
            args = [self._cast(argument) for argument in args]
        return func(*args, **(kwargs or {}))

    def _cast(self, value: Any) -> Any:
        if type(value) is not nn.Parameter or value.requires_grad or value.dtype != torch.float32:
            return value
        if value not in self.kept:
            self.kept[value] = value.to(self.dtype)
        return self.kept[value]


class Accelerated(nn.Module):
    """Runs a network in mixed precision and, under torchrun, on this process's rows only.

    Its output is always the whole batch in float32, so a loss need not know of either.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, *extra: Any) -> Tensor:
        runtime = _active.get()
        if runtime is None or not runtime.shared:
            with mixed_precision():
                output: Tensor = self.network(x, *extra)
            return output.float()
        mine = x[distributed.my_rows(len(x))]
        share = batch_norm.Share(len(mine), distributed.my_real_rows(len(x)))
        with mixed_precision(), batch_norm.across_processes(share if self._has_norm() else None):
            output = self.network(mine, *extra)
        return distributed.gather(output.float(), len(x))

    def _has_norm(self) -> bool:
        """Watching every call takes time, which other networks are spared."""
        return any(isinstance(layer, _BatchNorm) and layer.training for layer in self.modules())


@contextlib.contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch for the block, and then put its generators back."""
    devices = [] if device is None or device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda"):
        reseed(seed, device)
        yield


def reseed(seed: int, device: torch.device | None = None) -> None:
    """Seed the CPU's generator and this device's, and no other."""
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device is not None and device.type == "mps":
        torch.mps.manual_seed(seed)
