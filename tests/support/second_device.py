"""Runs a fit as if on a GPU: the numbers are the CPU's, and the rules on devices are CUDA's.

It watches calls into torch, so it sees forward passes and optimisers, and not backward passes.
"""

import contextlib
import weakref
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, HOST = torch.device("cuda", 0), torch.device("cpu")
TAKE_ANY_DEVICE = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}
TAKE_HOST_INDICES = {"__getitem__", "__setitem__", "index_put", "index_put_"}
ADD_IN_ANY_ORDER = {"index_add", "index_add_", "scatter_add", "scatter_add_", "scatter_reduce"}


class BreaksOnGpu(AssertionError):
    pass


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


class DeviceRules(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.gpu_memory, self.n_gpu_calls = weakref.WeakSet(), 0

    def is_on_gpu(self, tensor):
        return memory_of(tensor) in self.gpu_memory

    def put_on_gpu(self, result):
        self.gpu_memory.update(map(memory_of, tensors_in(result)))
        return result

    def move(self, tensor, device):
        if (device.type == "cuda") == self.is_on_gpu(tensor):
            return tensor
        return self.put_on_gpu(tensor.clone()) if device.type == "cuda" else tensor.clone()

    def device_of(self, tensor):
        return GPU if self.is_on_gpu(tensor) else HOST

    def convert(self, tensor, *targets, copy=False, **named):
        if targets and isinstance(targets[0], torch.Tensor):
            targets = self.device_of(targets[0]), targets[0].dtype
        device, dtype, _, _ = torch._C._nn._parse_to(*targets, **named)
        if device is not None and device.type == "meta":
            return tensor.to(device)
        moved = self.move(tensor, device or self.device_of(tensor))
        return self.run(torch.Tensor.to, "to", (moved, dtype or tensor.dtype), {"copy": copy})

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__" and func.__self__ is torch.Tensor.device:
            return func(*args) if args[0].is_meta else self.device_of(args[0])
        if name in ("to", "type_as"):
            return self.convert(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return self.move(args[0], torch.device(name))
        device = torch.device(kwargs.get("device") or "meta")
        if device.type == "meta" or name == "_parse_to":
            return self.run(func, name, args, kwargs)
        refuse_generator(name, kwargs if device.type == "cuda" else {})
        return self.move(func(*args, **kwargs | {"device": HOST}), device)

    def run(self, func, name, args, kwargs):
        tensors = tensors_in(args, kwargs)
        fills_a_slice = name == "__setitem__" and not tensors_in(args[1])
        if name in TAKE_ANY_DEVICE or fills_a_slice or not any(map(self.is_on_gpu, tensors)):
            return func(*args, **kwargs)
        self.n_gpu_calls += 1
        if name in ("numpy", "__array__"):
            raise BreaksOnGpu("NumPy cannot read a GPU's memory.")
        if name in ADD_IN_ANY_ORDER:
            raise BreaksOnGpu(f"{name} gives another result in each run.")
        refuse_generator(name, kwargs)
        operands = tensors_in(args[0], args[2:]) if name in TAKE_HOST_INDICES else tensors
        if any(tensor.ndim and not self.is_on_gpu(tensor) for tensor in operands):
            raise BreaksOnGpu(f"{name} got tensors on two devices.")
        return self.put_on_gpu(func(*args, **kwargs))


def memory_of(tensor):
    wrappers = torch._C._functorch
    while wrappers.is_functorch_wrapped_tensor(tensor):
        tensor = wrappers.get_unwrapped(tensor)
    return tensor.untyped_storage()


def refuse_generator(name, kwargs):
    if kwargs.get("generator") is not None:
        raise BreaksOnGpu(f"{name} got the CPU's generator.")


@contextlib.contextmanager
def second_device():
    """Inside, ``device="auto"`` is this device, in float32."""
    with (
        mock.patch.multiple(
            "torch.cuda",
            get_rng_state=mock.DEFAULT,
            set_rng_state=mock.DEFAULT,
            manual_seed=mock.DEFAULT,
            device=contextlib.nullcontext,
        ),
        mock.patch.multiple(
            "fairreg.nn.runtime",
            _choose_device=lambda name: HOST if name == "cpu" else GPU,
            _fastest_dtype=lambda _: torch.float32,
        ),
        mock.patch("fairreg.training.loading.count_workers", return_value=0),
        DeviceRules() as rules,
    ):
        yield rules
